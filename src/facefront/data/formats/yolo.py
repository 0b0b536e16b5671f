"""YOLO: a text file for each picture, in the layouts of Ultralytics and of Darknet."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from string import digits
from typing import Any

import yaml

from facefront.base.checks import MAX_CLASSES
from facefront.base.errors import InputError
from facefront.base.names import SPLITS, normalize_name
from facefront.data.formats.annotations import (
    MISSING,
    UNKNOWN_POINT,
    AnnotatedFile,
    Annotation,
    Annotations,
    PictureFinder,
    apply_split_lists,
    bounding_box,
    parse_number,
    read_text,
    split_named,
    text_lines,
)
from facefront.media.images import IMAGE_SUFFIXES, list_images

YAML_SUFFIXES = (".yaml", ".yml")

_NAME_FILES = ("classes.txt", "_darknet.labels", "predefined_classes.txt", "labels.txt")
_PICTURE_FOLDERS = ("images", "jpegimages", "imgs", "img")
_INNER_FOLDERS = (*_PICTURE_FOLDERS, "labels", *SPLITS)
_LABEL_LINE = re.compile(rb"\s*[^\n]+?([ \t,;]+[-+.0-9eE]+){4}")  # faulty ones too
_PICTURES_TRIED = 100
_MOST_OVERHANG = 0.5  # of the picture; a coordinate further out must be in another unit


@dataclass(frozen=True)
class _Layout:
    """What the numbers on a line mean."""

    names: Sequence[str]  # empty if no file names the classes
    keypoints: int = 0
    keypoint_values: int = 2  # 3 with visibility


def is_yolo_yaml(path: Path) -> bool:
    """Whether a YAML file describes a data set, rather than a model or a run."""
    return re.search(rb"(?m)(^|[{,] ?)\W{0,4}(names|nc)\W? ?:", path.read_bytes()) is not None and (
        re.search(rb"(?m)^backbone ?:", path.read_bytes()) is None
    )


def is_yolo_labels(path: Path) -> bool:
    with path.open("rb") as file:
        return _LABEL_LINE.match(file.read(256)) is not None


def has_yolo_labels(pictures: Sequence[Path]) -> bool:
    """Whether a folder of pictures has its label files in a folder beside it."""
    labels = filter(None, (_labels_beside(path.absolute()) for path in pictures[:_PICTURES_TRIED]))
    return any(map(is_yolo_labels, labels))


def read_yolo(root: Path, files: Sequence[Path], config_file: Path | None) -> Annotations:
    """Read the pictures under `root`, whose other `files` are given, or those that a YAML names."""
    config = _read_config(config_file) if config_file else {}
    layout = _layout(config, config_file, files) if config_file else _outer_layout(root, files)
    finder, found = PictureFinder(root), Annotations("YOLO", class_names=list(layout.names))
    entries = [
        (SPLITS.get(normalize_name(str(key))), value) for key, value in config.items() if value
    ]
    entries = [(split, value) for split, value in entries if split in ("train", "val", "test")]
    if config_file and entries:
        for split, value in entries:
            pictures = _configured_pictures(config_file, config, str(split), value, finder, found)
            found.files += [AnnotatedFile(picture, split) for picture in pictures]
        # Roboflow's YAML often leaves out the test folder that lies beside it.
        unnamed = {"val", "test"} - {file.split for file in found.files}
        others = [AnnotatedFile(picture, finder.split_of(picture)) for picture in finder.pictures]
        found.files += [f for f in others if f.split in unnamed and _labels_beside(f.path)]
    else:
        found.files = [AnnotatedFile(path, finder.split_of(path)) for path in finder.pictures]
        if lists := _split_lists(files):
            apply_split_lists(found, lists, finder)
    _attach_labels(found, files, layout, finder)
    if not layout.names:
        used = [int(one.name) for file in found.files for one in file.annotations]
        found.class_names = list(map(str, range(max(used, default=-1) + 1)))
    found.landmark_names = tuple(f"point{index + 1}" for index in range(layout.keypoints))
    return found


def _read_config(path: Path) -> dict[Any, Any]:
    try:
        # Every value stays text, so that a class called "no" or "007" keeps its name.
        config = yaml.load(read_text(path), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f"{path}, line {mark.line + 1}" if mark else path
        raise InputError(f"{place}: not valid YAML: {getattr(error, 'problem', error)}") from error
    if not isinstance(config, dict):
        raise InputError(f"{path} must give `names`, `train` and `val`, as YOLO's data.yaml does")
    return {key: value for key, value in config.items() if value not in ("", "null", "~", "None")}


def _layout(config: dict[Any, Any], source: Path, files: Sequence[Path]) -> _Layout:
    match config.get("names"):
        case list(names):
            pass
        case dict(numbered) if all(k.isdecimal() and int(k) < MAX_CLASSES for k in numbered):
            by_index = {int(key): name for key, name in numbered.items()}
            names = [by_index.get(index, index) for index in range(max(by_index, default=-1) + 1)]
        case None:
            lists = [
                p
                for p in files
                if normalize_name(p.suffix) == ".names" or normalize_name(p.name) in _NAME_FILES
            ]
            names = [name for _, name in text_lines(lists[0])] if lists else []
        case _:
            raise InputError(f"{source}: `names` must be a list, or a map from 0, 1, 2... to names")
    match config.get("kpt_shape", ["0", "2"]):
        case [str(count), "2" | "3" as values] if count.isdecimal():
            return _Layout([str(name).strip() for name in names], int(count), int(values))
    raise InputError(f"{source}: `kpt_shape` must be [keypoints, 2] or [keypoints, 3]")


def _outer_layout(root: Path, files: Sequence[Path]) -> _Layout:
    """For a folder without a YAML. It may be one split of a data set that names its classes."""
    layout, folder = _layout({}, root, files), root.resolve()
    while not layout.names and normalize_name(folder.name).rstrip(digits) in _INNER_FOLDERS:
        folder = folder.parent
        beside = sorted(filter(Path.is_file, folder.iterdir()))
        configs = [p for p in beside if p.suffix.lower() in YAML_SUFFIXES and is_yolo_yaml(p)]
        config = _read_config(configs[0]) if configs else {}
        layout = _layout(config, configs[0] if configs else folder, beside)
    return layout


def _configured_pictures(
    config_file: Path,
    config: dict[Any, Any],
    split: str,
    value: object,
    finder: PictureFinder,
    found: Annotations,
) -> Iterator[Path]:
    """The pictures of a split, which the YAML gives as folders or as text files that list them."""
    for entry in value if isinstance(value, list) else [value]:
        path = _locate(str(entry), config_file.parent, str(config.get("path", "")))
        if path is None and split == "train":
            raise InputError(f"{config_file}: cannot find {entry!r}, the pictures of `{split}`")
        if path is None:
            found.skipped["splits that are not there"].append(f"{entry} ({config_file})")
        elif path.is_dir():
            yield from list_images(path)
        else:
            for line, name in text_lines(path):
                if picture := finder.find(name, path):
                    yield picture
                else:
                    found.skipped[MISSING].append(f"{name} ({path}, line {line})")


def _locate(entry: str, folder: Path, base: str) -> Path | None:
    """Where `entry` is: under the YAML's `path`, its folder or the parent, or by its last parts."""
    written = PurePosixPath(entry.replace("\\", "/"))
    parent, base = folder.resolve().parent, base.replace("\\", "/")
    parts = written.parts[written.is_absolute() :]
    tails = [folder.joinpath(*parts[start:]) for start in range(len(parts)) if parts[start] != ".."]
    outside = [folder / base / written, parent / base / written, parent / written]
    # Roboflow writes "../train/images" for a folder that lies beside the YAML.
    inside_first = tails[:1] if ".." in parts else []
    return next((path for path in (*inside_first, *outside, *tails) if path.exists()), None)


def _split_lists(files: Sequence[Path]) -> list[tuple[str, Path]]:
    """Darknet's train.txt and the like, which name a picture on each line."""
    return [
        (split, path)
        for path in files
        if path.suffix.lower() == ".txt"
        and normalize_name(path.stem) in SPLITS
        and (split := split_named(path.stem))
        and any(Path(name).suffix.lower() in IMAGE_SUFFIXES for _, name in text_lines(path)[:1])
    ]


def _labels_beside(picture: Path) -> Path | None:
    """The label file under labels/ for a picture under images/, or else in the picture's folder."""
    *folders, name = picture.with_suffix(".txt").parts
    candidates = [
        Path(*folders[:depth], labels, *folders[depth + 1 :], name)
        for depth in reversed(range(len(folders)))
        if normalize_name(folders[depth]) in _PICTURE_FOLDERS
        for labels in ("labels", "Labels")
    ]
    return next((path for path in (*candidates, Path(*folders, name)) if path.is_file()), None)


def _attach_labels(
    found: Annotations, files: Sequence[Path], layout: _Layout, finder: PictureFinder
) -> None:
    """Give each picture the boxes of its label file. A picture without one is a background."""
    label_files = {f.path.resolve(): _labels_beside(f.path.absolute()) for f in found.files}
    used = {path.resolve() for path in label_files.values() if path}
    for path in files:  # those in folders of other names
        if path.suffix.lower() == ".txt" and path.resolve() not in used and is_yolo_labels(path):
            if (picture := finder.find(path.stem, path)) is None:
                found.skipped[MISSING].append(f"that of {path}")
            elif label_files.get(picture.resolve()) is None:
                label_files[picture.resolve()] = path
    for file in found.files:
        file.full_scale = 1
        if labels := label_files[file.path.resolve()]:
            lines = [(at, line) for at, line in text_lines(labels) if not line.startswith("#")]
            file.annotations = [_parse(line, f"{labels}, line {at}", layout) for at, line in lines]


def _parse(line: str, place: str, layout: _Layout) -> Annotation:
    first, *cells = line.split()
    name = _class_name(first, place, layout.names)
    values = [parse_number(cell, "a coordinate", place) for cell in cells]
    step, landmarks = layout.keypoint_values, []
    if layout.keypoints and len(values) == 4 + layout.keypoints * step:
        points = [values[start : start + step] for start in range(4, len(values), step)]
        landmarks = [(p[0], p[1]) if p[-1] > 0 and p[0] >= 0 else UNKNOWN_POINT for p in points]
        values = values[:4]
    elif len(values) == 5:  # a confidence or a track follows the box
        values = values[:4]
    if len(values) < 4 or len(values) % 2:
        raise InputError(
            f"{place} has {len(cells) + 1} values: a line is a class, then a box's centre x, "
            "centre y, width and height, or a polygon's x y pairs"
        )
    if abs((furthest := max(values, key=lambda v: abs(v - 0.5))) - 0.5) > 0.5 + _MOST_OVERHANG:
        raise InputError(
            f"{place}: {furthest:g} looks like pixels; YOLO's coordinates are fractions of the "
            "picture's width and height, from 0 to 1"
        )
    if len(values) > 4:
        return Annotation(place, name, bounding_box(values[0::2], values[1::2]))
    x, y, width, height = values
    box = (x - width / 2, y - height / 2, width, height)
    return Annotation(place, name, box, landmarks=landmarks)


def _class_name(cell: str, place: str, names: Sequence[str]) -> str:
    try:
        index = float(cell)
    except ValueError:
        raise InputError(
            f"{place} starts with {cell!r}: a line starts with the class's number, from 0, "
            "and spaces part its values"
        ) from None
    count = len(names) or MAX_CLASSES
    if not (index.is_integer() and 0 <= index < count):
        raise InputError(f"{place}: there is no class {cell}; they are numbered 0 to {count - 1}")
    return names[int(index)] if names else str(int(index))
