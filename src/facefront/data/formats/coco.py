"""COCO: a JSON file of images, categories and annotations for each split."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from facefront.base.errors import InputError
from facefront.data.formats.annotations import (
    MISSING,
    UNKNOWN_POINT,
    UNNAMED_CLASS,
    AnnotatedFile,
    Annotation,
    Annotations,
    Box,
    PictureFinder,
    Point,
    bounding_box,
    is_true,
    parse_number,
    read_text,
    split_named,
    stated_size,
)

Record = dict[str, Any]


def coco_files(paths: Sequence[Path]) -> list[Path]:
    """The JSON files of boxes among `paths`. COCO's own folder has captions and the like too."""
    instances = [path for path in paths if path.name.startswith("instances_")]
    return [path for path in instances or paths if b'"annotations"' in (text := path.read_bytes())
            and b'"images"' in text]  # fmt: skip


def read_coco(root: Path, paths: Sequence[Path]) -> Annotations:
    """Read JSON files. If there are several, their names or folders say which split each is."""
    finder, found = PictureFinder(root), Annotations("COCO")
    for path in paths:
        split = finder.split_of(path) or split_named(path.stem)
        _read_file(path, split, finder, found)
    # Roboflow adds a parent category, which no box has.
    used = {one.name for file in found.files for one in file.annotations}
    found.class_names = [name for name in dict.fromkeys(found.class_names) if name in used]
    return found


def _read_file(path: Path, split: str | None, finder: PictureFinder, found: Annotations) -> None:
    document = _load(path)
    names = {}
    for place, category in _records(document, "categories", path):
        key = _id(category, "id", place)
        names[key] = str(category.get("name") or key).strip()
        if isinstance(points := category.get("keypoints"), list) and not found.landmark_names:
            found.landmark_names = tuple(map(str, points))
    found.class_names += names.values()

    files: dict[str, AnnotatedFile | None] = {}
    for place, image in _records(document, "images", path):
        key, name = _id(image, "id", place), str(_required(image, "file_name", place))
        if key in files:
            raise InputError(f"{place}: another image has the id {key} too")
        files[key] = None
        if picture := finder.find(name, path):
            size = stated_size(image.get("width"), image.get("height"))
            files[key] = AnnotatedFile(picture, split, stated_size=size)
        else:
            found.skipped[MISSING].append(f"{name} ({path})")
    found.files += filter(None, files.values())

    for place, record in _records(document, "annotations", path):
        if (key := _id(record, "image_id", place)) not in files:
            found.skipped["boxes of an image_id that no image has"].append(place)
        elif file := files[key]:
            name = _class_name(record, names, place)
            landmarks = _landmarks(record, len(found.landmark_names), place)
            ignored = is_true(record.get("iscrowd")) or is_true(record.get("ignore"))
            file.annotations.append(
                Annotation(place, name, _box(record, place), ignored, landmarks)
            )


def _load(path: Path) -> Record:
    try:
        document = json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise InputError(f"{path}, line {error.lineno}: not valid JSON: {error.msg}") from error
    except RecursionError as error:
        raise InputError(f"{path} is nested too deeply to be COCO JSON") from error
    if not (isinstance(document, dict) and {"images", "annotations"} <= document.keys()):
        raise InputError(
            f'{path} is not COCO JSON, which has "images" and "annotations": '
            "export the labels as COCO, YOLO or Pascal VOC"
        )
    return document


def _records(document: Record, key: str, path: Path) -> Iterator[tuple[str, Record]]:
    """The objects in a list, each with its place. JSON is often one line, so they are counted."""
    records = document.get(key) or []
    if not (isinstance(records, list) and all(isinstance(one, dict) for one in records)):
        raise InputError(f'{path}: "{key}" must be a list of objects')
    return ((f"{path}, {key}[{index}]", record) for index, record in enumerate(records))


def _required(record: Record, key: str, place: str) -> object:
    if record.get(key) is None:
        raise InputError(f'{place} has no "{key}"')
    return record[key]


def _id(record: Record, key: str, place: str) -> str:
    """An id as text, so that 7, 7.0 and "7" are the same."""
    value = _required(record, key, place)
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _class_name(record: Record, names: dict[str, str], place: str) -> str:
    if not names:
        return _id(record, "category_id", place) if "category_id" in record else UNNAMED_CLASS
    if (key := _id(record, "category_id", place)) not in names:
        raise InputError(f"{place}: no category has the id {key}")
    return names[key]


def _box(record: Record, place: str) -> Box:
    match record.get("bbox"), record.get("segmentation"):
        case [_, _, _, _] as values, _:
            x, y, width, height = (
                parse_number(value, "each value of bbox", place) for value in values
            )
            return bounding_box((x, x + width), (y, y + height))
        case None | [], [[_, _, *_], *_] as parts if all(isinstance(p, list) for p in parts):
            values = [
                parse_number(value, "a coordinate", place) for part in parts for value in part
            ]
            return bounding_box(values[0::2], values[1::2])
    raise InputError(f'{place}: "bbox" must be [x, y, width, height]')


def _landmarks(record: Record, count: int, place: str) -> list[Point]:
    written = record.get("keypoints")
    if not (isinstance(written, list) and len(written) == 3 * count):
        return []
    values = [parse_number(value, "each value of keypoints", place) for value in written]
    triples = zip(values[0::3], values[1::3], values[2::3], strict=True)
    return [(x, y) if is_labelled else UNKNOWN_POINT for x, y, is_labelled in triples]
