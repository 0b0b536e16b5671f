"""COCO: a JSON file of images, categories and annotations for each split."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from facefront.base.errors import InputError
from facefront.data.formats import annotations
from facefront.data.formats.annotations import Annotation, AnnotationSet, ImageFinder

_JsonObject: TypeAlias = dict[str, Any]

_UPRIGHT = "export upright boxes, or polygons"


def find_coco_files(paths: Sequence[Path]) -> list[Path]:
    """Return the JSON files among `paths` that hold COCO boxes, rather than captions or others."""
    instances = [path for path in paths if path.name.startswith("instances_")]
    contents = ((path, path.read_bytes()) for path in instances or paths)
    return [path for path, text in contents if b'"annotations"' in text and b'"images"' in text]


def read_coco(root: Path, paths: Sequence[Path]) -> AnnotationSet:
    """Read COCO JSON files with images under `root`. A file's folder or name gives its split."""
    labels = AnnotationSet("COCO", ImageFinder(root))
    for path in paths:
        _read_file(path, labels)
    labels.drop_unused_classes()  # Roboflow adds a parent category, which no box has
    return labels


def _read_file(path: Path, labels: AnnotationSet) -> None:
    """Add the categories, images and annotations of one COCO JSON file to `labels`."""
    document = _load_json(path)
    categories = {}
    for location, category in _iter_records(document, "categories", path):
        key = _require_text(category, "id", location)
        categories[key] = str(category.get("name") or key).strip()
        if isinstance(points := category.get("keypoints"), list) and not labels.landmark_names:
            labels.landmark_names = tuple(map(str, points))
    labels.class_names += categories.values()

    split = labels.finder.split_of(path) or annotations.split_in_name(path.stem)
    files = {}
    for location, record in _iter_records(document, "images", path):
        if (key := _require_text(record, "id", location)) in files:
            raise InputError(f"{location}: another image has the id {key} too")
        image = labels.find_image(_require_text(record, "file_name", location), path, path)
        size = record.get("width"), record.get("height")
        files[key] = labels.add(image, split, size) if image else None

    for location, record in _iter_records(document, "annotations", path):
        if (key := _require_text(record, "image_id", location)) not in files:
            labels.skipped["boxes of an image_id that no image has"].append(location)
        elif file := files[key]:
            name, box = _class_name(record, categories, location), _parse_box(record, location)
            ignored = any(annotations.is_true(record.get(flag)) for flag in ("iscrowd", "ignore"))
            points = _parse_keypoints(record, len(labels.landmark_names), location)
            file.annotations.append(Annotation(location, name, box, ignored, points))


def _load_json(path: Path) -> _JsonObject:
    """Parse a JSON file, and raise InputError unless it has COCO's "images" and "annotations"."""
    document = annotations.read_json(path)
    if not (isinstance(document, dict) and {"images", "annotations"} <= document.keys()):
        raise InputError(
            f'{path} is not COCO JSON, which has "images" and "annotations": '
            "export the labels as COCO, YOLO or Pascal VOC"
        )
    return document


def _iter_records(document: _JsonObject, key: str, path: Path) -> Iterator[tuple[str, _JsonObject]]:
    """Yield each object in the list `document[key]`, after a location like "a.json, images[3]"."""
    records = document.get(key) or []
    if not (isinstance(records, list) and all(isinstance(record, dict) for record in records)):
        raise InputError(f'{path}: "{key}" must be a list of objects')
    return ((f"{path}, {key}[{index}]", record) for index, record in enumerate(records))


def _require_text(record: _JsonObject, key: str, location: str) -> str:
    """Return a required field as text, so that the ids 7, 7.0 and "7" are equal."""
    if (value := record.get(key)) is None:
        raise InputError(f'{location} has no "{key}"')
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _class_name(record: _JsonObject, categories: dict[str, str], location: str) -> str:
    """Return the name of an annotation's category, or its id if the file lists no `categories`."""
    if not categories and "category_id" not in record:
        return annotations.DEFAULT_CLASS
    key = _require_text(record, "category_id", location)
    if categories and key not in categories:
        raise InputError(f"{location}: no category has the id {key}")
    return categories.get(key, key)


def _parse_box(record: _JsonObject, location: str) -> annotations.Box:
    """Return an annotation's xywh `bbox`, or else the box around its polygons.

    A box that CVAT rotated about its center gives the upright box around it.
    """
    match record.get("bbox"), record.get("segmentation"):
        case [_, _, _, _] as values, _:
            x, y, width, height = annotations.parse_coordinates(values, location)
            box = annotations.bounding_box((x, x + width), (y, y + height))
            return annotations.rotate_box(box, _parse_rotation(record, location))
        case [_, _, _, _, _], _:
            raise InputError(
                f'{location}: "bbox" has a fifth value, as a rotated box has: {_UPRIGHT}'
            )
        case None | [], [[_, _, *_], *_] as parts if all(isinstance(p, list) for p in parts):
            points = annotations.parse_coordinates((v for part in parts for v in part), location)
            return annotations.bounding_box(points[0::2], points[1::2])
    raise InputError(f'{location}: "bbox" must be [x, y, width, height]')


def _parse_rotation(record: _JsonObject, location: str) -> float:
    """Return a box's CVAT rotation in degrees. Refuse other tools', whose pivot is unknown."""
    for key in ("rotation", "angle"):
        if record.get(key):
            raise InputError(
                f'{location}: the box has a rotation, "{key}": {record[key]}; {_UPRIGHT}'
            )
    attributes = record.get("attributes")
    rotation = attributes.get("rotation") if isinstance(attributes, dict) else None
    return annotations.parse_number(rotation or 0, "the rotation", location)


def _parse_keypoints(
    record: _JsonObject, count: int, location: str
) -> list[annotations.Point | None]:
    """Return an annotation's `count` keypoints, None where unlabeled, or [] if it has others."""
    keypoints = record.get("keypoints")
    if not (isinstance(keypoints, list) and len(keypoints) == 3 * count):
        return []
    values = annotations.parse_coordinates(keypoints, location)
    triples = zip(values[0::3], values[1::3], values[2::3], strict=True)
    return [(x, y) if visibility else None for x, y, visibility in triples]
