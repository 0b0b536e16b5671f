"""YOLO: a text file of boxes for each image, in the layouts of Ultralytics and Darknet."""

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
from facefront.data.formats import annotations
from facefront.data.formats.annotations import Annotation, AnnotationSet, read_lines, with_suffix
from facefront.data.formats.yolo_keypoints import infer_keypoint_shape
from facefront.media.images import IMAGE_SUFFIXES, list_images

YAML_SUFFIXES = (".yaml", ".yml")

_CLASS_LIST_NAMES = ("classes.txt", "_darknet.labels", "predefined_classes.txt", "labels.txt")
_IMAGE_FOLDERS = ("images", "jpegimages", "imgs", "img")
_INNER_FOLDERS = (*_IMAGE_FOLDERS, "labels", *SPLITS)
_LABEL_LINE = re.compile(rb"\s*[^\n]+?([ \t,;]+[-+.0-9eE]+){4}")  # matches malformed ones too
_CLASS_NAMES_KEY = re.compile(rb"(?m)(^|[{,] ?)\W{0,4}(names|nc)\W? ?:")
_MAX_PROBED_IMAGES = 100
_MAX_OVERHANG = 0.5  # a fraction of the image; a coordinate further outside is in another unit


@dataclass(frozen=True)
class _YoloSchema:
    """What the numbers on a line of a label file mean."""

    class_names: Sequence[str]  # empty if no file names the classes
    # The number of keypoints, and of values for each: 2, or 3 with visibility. None if not stated.
    keypoint_shape: tuple[int, int] | None = None
    flip_indices: tuple[int, ...] = ()


def is_yolo_yaml(path: Path) -> bool:
    """Return whether a YAML file describes a YOLO dataset, rather than a model or a run."""
    text = path.read_bytes()
    return bool(_CLASS_NAMES_KEY.search(text)) and not re.search(rb"(?m)^backbone ?:", text)


def is_yolo_labels(path: Path) -> bool:
    """Return whether a text file starts like YOLO labels: a class and at least four numbers."""
    with path.open("rb") as file:
        return _LABEL_LINE.match(file.read(256)) is not None


def has_yolo_labels(images: Sequence[Path]) -> bool:
    """Return whether any of the first `images` has a YOLO label file in a standard location."""
    label_files = (_find_label_file(image.absolute()) for image in images[:_MAX_PROBED_IMAGES])
    return any(map(is_yolo_labels, filter(None, label_files)))


def read_yolo(root: Path, files: Sequence[Path], yaml_file: Path | None) -> AnnotationSet:
    """Read a YOLO dataset: the images that `yaml_file` names, or else all those under `root`.

    `files` are all files under `root`, among them labels, class names and lists of splits.
    """
    config = _load_yaml(yaml_file) if yaml_file else {}
    schema = _read_schema(config, yaml_file, files) if yaml_file else _find_schema(root, files)
    finder = annotations.ImageFinder(root)
    labels = AnnotationSet("YOLO", finder, class_names=list(schema.class_names))
    entries = list(_iter_split_entries(config))
    if yaml_file and entries:
        for split, entry in entries:
            path = _resolve_entry(entry, yaml_file.parent, str(config.get("path", "")))
            if path is not None:
                for image in list_images(path) if path.is_dir() else labels.read_image_list(path):
                    labels.add(image, split)
            elif split == "train":
                raise InputError(f"{yaml_file}: cannot find {entry!r}, the images of `train`")
            else:
                labels.skipped["splits that are not there"].append(f"{entry} ({yaml_file})")
        # Roboflow's YAML often leaves out the test folder that lies beside it.
        unlisted_splits = {"val", "test"} - {file.split for file in labels.files}
        for image in finder.images:
            if finder.split_of(image) in unlisted_splits and _find_label_file(image):
                labels.add(image, finder.split_of(image))
    else:
        for image in finder.images:
            labels.add(image, finder.split_of(image))
        if lists := _find_split_lists(files):
            labels.apply_split_lists(lists)
    _read_label_files(labels, files, schema)
    if not schema.class_names:
        n_classes = 1 + max(map(int, labels.used_class_names()), default=-1)
        labels.class_names = list(map(str, range(n_classes)))
    return labels


def _load_yaml(path: Path) -> dict[Any, Any]:
    """Parse a dataset's YAML file, leaving out keys whose value is null."""
    try:
        # Every value stays text, so that a class called "no" or "007" keeps its name.
        config = yaml.load(annotations.read_text(path), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", error)
        location = f"{path}, line {mark.line + 1}" if mark else path
        raise InputError(f"{location}: not valid YAML: {problem}") from error
    if not isinstance(config, dict):
        raise InputError(f"{path} must give `names`, `train` and `val`, as YOLO's data.yaml does")
    return {key: value for key, value in config.items() if value not in ("", "null", "~", "None")}


def _read_schema(config: dict[Any, Any], source: Path, files: Sequence[Path]) -> _YoloSchema:
    """Read class names and keypoint shape from a YAML `config`, or from a class list in `files`."""
    match config.get("names"):
        case list(names):
            pass
        case dict(numbered) if all(k.isdecimal() and int(k) < MAX_CLASSES for k in numbered):
            by_index = {int(key): name for key, name in numbered.items()}
            names = [by_index.get(index, index) for index in range(max(by_index, default=-1) + 1)]
        case None:
            class_list = next(filter(_is_class_list, files), None)
            names = [name for _, name in read_lines(class_list)] if class_list else []
        case _:
            raise InputError(f"{source}: `names` must be a list, or a map from 0, 1, 2... to names")
    match config.get("kpt_shape"):
        case None:
            shape = None
        case [str(count), "2" | "3" as values] if count.isdecimal():
            shape = int(count), int(values)
        case _:
            raise InputError(f"{source}: `kpt_shape` must be [keypoints, 2] or [keypoints, 3]")
    flips = config.get("flip_idx", [])
    if not (isinstance(flips, list) and all(str(index).isdecimal() for index in flips)):
        raise InputError(f"{source}: flip_idx must be a list of keypoints' numbers, from 0")
    return _YoloSchema([str(name).strip() for name in names], shape, tuple(map(int, flips)))


def _is_class_list(path: Path) -> bool:
    """Return whether a file is named like a list of classes, such as classes.txt or obj.names."""
    return path.suffix.lower() == ".names" or normalize_name(path.name) in _CLASS_LIST_NAMES


def _find_schema(root: Path, files: Sequence[Path]) -> _YoloSchema:
    """Find the class names for a folder without a YAML, also above it if it is one split."""
    schema, folder = _read_schema({}, root, files), root.resolve()
    while not schema.class_names and normalize_name(folder.name).rstrip(digits) in _INNER_FOLDERS:
        folder = folder.parent
        files = sorted(filter(Path.is_file, folder.iterdir()))
        yaml_file = next(filter(is_yolo_yaml, with_suffix(files, *YAML_SUFFIXES)), None)
        config = _load_yaml(yaml_file) if yaml_file else {}
        schema = _read_schema(config, yaml_file or folder, files)
    return schema


def _iter_split_entries(config: dict[Any, Any]) -> Iterator[tuple[str, str]]:
    """Yield a YAML's splits, each with the path of a folder of images or of a list of them."""
    for key, value in config.items():
        split = SPLITS.get(normalize_name(str(key)))
        if split and split != "extern" and value:
            yield from ((split, str(e)) for e in (value if isinstance(value, list) else [value]))


def _resolve_entry(entry: str, folder: Path, base: str) -> Path | None:
    """Find a path that a YAML in `folder` gives, or return None.

    It may be relative to the YAML's `path` key (`base`), to `folder` or to its parent. Failing
    those, its last parts are tried under `folder`, since it may be from another machine.
    """
    stated = PurePosixPath(entry.replace("\\", "/"))
    parent, base = folder.resolve().parent, base.replace("\\", "/")
    parts = stated.parts[1:] if stated.is_absolute() else stated.parts
    tails = [folder.joinpath(*parts[start:]) for start in range(len(parts)) if parts[start] != ".."]
    candidates = [folder / base / stated, parent / base / stated, parent / stated, *tails]
    if ".." in parts:  # Roboflow writes "../train/images" for a folder that lies beside the YAML
        candidates = tails[:1] + candidates
    return next(filter(Path.exists, candidates), None)


def _find_split_lists(files: Sequence[Path]) -> list[tuple[str, Path]]:
    """Return Darknet's lists of images, such as train.txt, each as its split and the file."""
    return [
        (split, path)
        for path in with_suffix(files, ".txt")
        if normalize_name(path.stem) in SPLITS
        and (split := annotations.split_in_name(path.stem))
        and any(Path(name).suffix.lower() in IMAGE_SUFFIXES for _, name in read_lines(path)[:1])
    ]


def _find_label_file(image: Path) -> Path | None:
    """Return an image's label file: under labels/ in place of images/, or beside it, or None."""
    *folders, name = image.with_suffix(".txt").parts
    candidates = [
        Path(*folders[:depth], label_folder, *folders[depth + 1 :], name)
        for depth in reversed(range(len(folders)))
        if normalize_name(folders[depth]) in _IMAGE_FOLDERS
        for label_folder in ("labels", "Labels")
    ]
    return next(filter(Path.is_file, [*candidates, Path(*folders, name)]), None)


def _read_label_files(labels: AnnotationSet, files: Sequence[Path], schema: _YoloSchema) -> None:
    """Give each image in `labels` the boxes of its label file. An image without one has none."""
    label_files = {f.path.resolve(): _find_label_file(f.path.absolute()) for f in labels.files}
    matched = {path.resolve() for path in label_files.values() if path}
    for path in with_suffix(files, ".txt"):  # label files in folders with other names
        if path.resolve() not in matched and is_yolo_labels(path):
            if (image := labels.finder.find(path.stem, path)) is None:
                labels.skipped[annotations.MISSING_IMAGES].append(f"that of {path}")
            elif label_files.get(image.resolve()) is None:
                label_files[image.resolve()] = path
    lines = {
        path: {
            f"{path}, line {n}": line for n, line in read_lines(path) if not line.startswith("#")
        }
        for path in filter(None, label_files.values())
    }
    rows = {
        location: _parse_line(line, location, schema.class_names)
        for file_lines in lines.values()
        for location, line in file_lines.items()
    }
    shape = schema.keypoint_shape or infer_keypoint_shape(
        {location: values for location, (_, values) in rows.items() if len(values) > 5}
    )
    labels.landmark_names = tuple(f"point{index + 1}" for index in range(shape[0]))
    labels.flip_indices = schema.flip_indices if shape[0] else ()
    if labels.flip_indices and sorted(labels.flip_indices) != list(range(shape[0])):
        raise InputError(
            f"{labels.finder.root}: flip_idx must list each keypoint from 0 to {shape[0] - 1} once"
        )
    for file in labels.files:
        file.full_scale = 1
        if label_file := label_files[file.path.resolve()]:
            file.annotations = [_to_annotation(key, *rows[key], shape) for key in lines[label_file]]


def _parse_line(line: str, location: str, names: Sequence[str]) -> tuple[str, list[float]]:
    """Split a line of a label file into the name of its class and its numbers."""
    first, *cells = line.split()
    return _class_name(first, location, names), annotations.parse_coordinates(cells, location)


def _to_annotation(
    location: str, name: str, values: list[float], keypoint_shape: tuple[int, int]
) -> Annotation:
    """Convert a line's `values`, a box with optional keypoints or a polygon, to an annotation."""
    (n_keypoints, step), landmarks = keypoint_shape, []
    if len(values) == 5 and not (0 <= values[4] <= 1 or values[4].is_integer()):
        raise InputError(
            f"{location}: the last value, {values[4]:g}, looks like a rotation: export rotated "
            "boxes as their four corners"
        )
    if n_keypoints and len(values) == 4 + n_keypoints * step:
        points = [values[start : start + step] for start in range(4, len(values), step)]
        landmarks = [(p[0], p[1]) if p[-1] > 0 and p[0] >= 0 else None for p in points]
    if landmarks or len(values) == 5:  # a fifth value is a confidence or a track id
        values = values[:4]
    elif n_keypoints and len(values) > 5:
        raise InputError(
            f"{location} has {len(values) + 1} values, and a class, a box and the keypoints of "
            f"kpt_shape make {5 + n_keypoints * step}"
        )
    if len(values) < 4 or len(values) % 2:
        raise InputError(
            f"{location} has {len(values) + 1} values: a line is a class, then a box's center x, "
            "center y, width and height, or a polygon's x y pairs"
        )
    furthest = max(values, key=lambda value: abs(value - 0.5))
    if not -_MAX_OVERHANG <= furthest <= 1 + _MAX_OVERHANG:
        raise InputError(
            f"{location}: {furthest:g} looks like pixels; YOLO's coordinates are fractions of the "
            "image's width and height, from 0 to 1"
        )
    if len(values) > 4:
        return Annotation(location, name, annotations.bounding_box(values[0::2], values[1::2]))
    x, y, width, height = values
    box = (x - width / 2, y - height / 2, width, height)
    return Annotation(location, name, box, landmarks=landmarks)


def _class_name(cell: str, location: str, names: Sequence[str]) -> str:
    """Return the name of the class whose index is in `cell`, or the index if `names` is empty."""
    try:
        index = float(cell)
    except ValueError:
        raise InputError(
            f"{location} starts with {cell!r}: a line starts with the class's number, from 0, "
            "and spaces separate its values"
        ) from None
    last = (len(names) or MAX_CLASSES) - 1
    if not (index.is_integer() and 0 <= index <= last):
        raise InputError(f"{location}: there is no class {cell}; they are numbered 0 to {last}")
    return names[int(index)] if names else str(int(index))
