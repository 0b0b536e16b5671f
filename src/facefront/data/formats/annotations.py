"""The form that every box format is parsed into, and how annotations are matched to image files."""

import json
import math
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import takewhile
from operator import eq
from pathlib import Path, PurePosixPath
from typing import Any, TypeAlias
from urllib.parse import unquote
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from facefront.base.errors import InputError
from facefront.base.names import SPLITS, normalize_name
from facefront.media.images import IMAGE_SUFFIXES, list_images

Box: TypeAlias = tuple[float, float, float, float]  # x, y, width, height
Point: TypeAlias = tuple[float, float]  # x, y

DEFAULT_CLASS = "object"
MISSING_IMAGES = "images that are not there"  # a key of `AnnotationSet.skipped`
NOT_BOXES = "points, lines and other shapes that give no box"  # another

_LABEL_FOLDERS = {"annotations", "annotation", "labels", "data", "xml", "xmls"}
_MASK_FOLDERS = {"segmentationclass", "segmentationobject", "masks"}


@dataclass
class Annotation:
    """One labeled box, in the units of its label file."""

    location: str  # the file and line, for messages
    class_name: str
    box: Box
    ignored: bool = False  # marked as difficult or as a crowd
    landmarks: Sequence[Point | None] = ()  # None where unknown
    columns: Mapping[str, str] = field(default_factory=dict)  # the cells of a CSV's row


@dataclass
class AnnotatedFile:
    """An image file that has not been opened yet, with its annotations."""

    path: Path
    split: str | None
    stated_size: tuple[float, float] | None = None  # the width and height that the labels give
    annotations: list[Annotation] = field(default_factory=list)
    full_scale: float | None = None  # 1 for fractions, 100 for percent, 0 for stated pixels


class ImageFinder:
    """An index of the images under a folder, for names that may be another machine's paths."""

    def __init__(self, root: Path, *, search_parent: bool = True) -> None:
        """Index the images under `root`, and under its parent if `root` is a folder of labels."""
        self.root = root
        self._parent: ImageFinder | None = None
        if search_parent and normalize_name(root.resolve().name) in _LABEL_FOLDERS:
            self._parent = ImageFinder(root.resolve().parent, search_parent=False)

    @cached_property
    def images(self) -> list[Path]:
        """All images under the root, except segmentation masks."""
        paths = list_images(self.root)
        return [path for path in paths if normalize_name(path.parent.name) not in _MASK_FOLDERS]

    @cached_property
    def _by_stem(self) -> dict[str, list[Path]]:
        """The images, by their normalized file name without the suffix."""
        index = defaultdict(list)
        for path in self.images:
            index[normalize_name(path.stem)].append(path)
        return index

    def find(self, name: str, label_file: Path) -> Path | None:
        """Return the image that `label_file` calls `name`, or None if there is none.

        If the path does not exist as written, the image with the same stem and the most similar
        path is chosen. A tie raises InputError.
        """
        stated = PurePosixPath(name.replace("\\", "/"))
        if os.path.isfile(path := label_file.parent / stated):  # noqa: PTH113  (never raises)
            return path
        stem = stated.stem if stated.suffix.lower() in IMAGE_SUFFIXES else stated.name
        key = normalize_name(stem if normalize_name(stem) in self._by_stem else unquote(stem))
        matches = [p for p in self._by_stem.get(key, ()) if self._may_be(p, stated, label_file)]
        if not matches:
            return self._parent.find(name, label_file) if self._parent else None
        if len(matches) == 1:
            return matches[0]
        ranked = sorted((_path_similarity(path, stated, label_file), path) for path in matches)
        (second_similarity, second), (similarity, best) = ranked[-2:]
        if similarity == second_similarity:
            message = f"{label_file}: {name!r} could be {second} or {best}: rename or remove one"
            raise InputError(message)
        return best

    def split_of(self, path: Path) -> str | None:
        """Return the split that a folder between the root and `path` is named after, or None."""
        folders = Path(os.path.relpath(path.parent, self.root)).parts
        return next(filter(None, map(split_in_name, folders)), None)

    def _may_be(self, image: Path, stated: PurePosixPath, label_file: Path) -> bool:
        """Return whether `image` can be the one at the path `stated` in `label_file`.

        The answer is no for an image in another split, or outside a stated folder that exists.
        """
        if len({self.split_of(image), self.split_of(label_file)} - {None}) > 1:
            return False
        folder = label_file.parent / stated.parent
        has_folder = stated.parent.name and os.path.isdir(folder)  # noqa: PTH112  (never raises)
        return not has_folder or folder.resolve() in image.resolve().parents


@dataclass
class AnnotationSet:
    """The annotations of a whole dataset, which a format's reader fills in."""

    format: str
    finder: ImageFinder
    files: list[AnnotatedFile] = field(default_factory=list)
    class_names: list[str] = field(default_factory=list)  # those whose order the format fixes
    landmark_names: tuple[str, ...] = ()
    flip_indices: tuple[int, ...] = ()  # YOLO's `flip_idx`
    # The locations of what was left out, by reason.
    skipped: defaultdict[str, list[str]] = field(default_factory=lambda: defaultdict(list))

    def used_class_names(self) -> list[str]:
        """Return the class name of every annotation, as the label files spell it."""
        return [annotation.class_name for file in self.files for annotation in file.annotations]

    def add(self, image: Path, split: str | None, size: Iterable[object] = ()) -> AnnotatedFile:
        """Add an image without annotations and return it. `size` is its stated width and height."""
        self.files.append(file := AnnotatedFile(image, split, _parse_size(size)))
        return file

    def add_image_of(
        self, label_file: Path, stated_name: str, size: Iterable[object]
    ) -> AnnotatedFile | None:
        """Add the one image that `label_file` describes and return it, or note it as missing."""
        # The stated name is often left over from before the files were renamed, so it goes last.
        names = label_file.stem + Path(stated_name).suffix, label_file.stem, stated_name
        for name in filter(None, names):
            if image := self.finder.find(name, label_file):
                split = self.finder.split_of(label_file) or self.finder.split_of(image)
                return self.add(image, split, size)
        self.skipped[MISSING_IMAGES].append(f"that of {label_file}")
        return None

    def skip_unlabeled_images(self, reason: str) -> None:
        """Record the images under the root that have not been added, as skipped for `reason`."""
        labeled = {file.path for file in self.files}
        self.skipped[reason] += [str(image) for image in self.finder.images if image not in labeled]

    def drop_unused_classes(self) -> None:
        """Remove repeats from `class_names`, and the classes that no box has."""
        used = set(self.used_class_names())
        self.class_names = [name for name in dict.fromkeys(self.class_names) if name in used]

    def find_image(self, name: str, label_file: Path, location: object) -> Path | None:
        """Return the image that `label_file` calls `name`, or note it as missing at `location`."""
        if (image := self.finder.find(name, label_file)) is None:
            self.skipped[MISSING_IMAGES].append(f"{name} ({location})")
        return image

    def read_image_list(self, path: Path) -> Iterator[Path]:
        """Yield the images that a text file names, one on each line, and record missing ones."""
        for line, name in read_lines(path):
            if image := self.find_image(name, path, f"{path}, line {line}"):
                yield image

    def apply_split_lists(self, lists: Sequence[tuple[str, Path]]) -> None:
        """Assign images to splits by `lists`, pairs of a split and a text file that lists images.

        Images in no list are skipped, or are kept for training if there is no list for "train".
        """
        by_path = {file.path.resolve(): file for file in self.files}
        listed = [
            replace(by_path.get(image.resolve(), AnnotatedFile(image, split)), split=split)
            for split, path in lists
            for image in self.read_image_list(path)
        ]
        listed_paths = {file.path.resolve() for file in listed}
        unlisted = [file for path, file in by_path.items() if path not in listed_paths]
        if any(split == "train" for split, _ in lists):
            self.skipped["images in no split's list"] += [str(file.path) for file in unlisted]
            unlisted = []
        self.files = listed + unlisted


def split_in_name(name: str) -> str | None:
    """Return the one split in a name such as "valid", "train2017" or "instances_Test", or None."""
    words = re.findall("[a-z]+", normalize_name(name))
    splits = {SPLITS.get(word) for word in words} - {None, "extern"}
    return splits.pop() if len(splits) == 1 else None


def with_suffix(paths: Iterable[Path], *suffixes: str) -> list[Path]:
    """Return the `paths` that end in one of the lowercase `suffixes`, in any letter case."""
    return [path for path in paths if path.suffix.lower() in suffixes]


def read_text(path: Path) -> str:
    """Read a UTF-8 file, with or without a byte-order mark. Other encodings raise InputError."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text: save it as UTF-8") from error


def read_lines(path: Path) -> list[tuple[int, str]]:
    """Return the line number and stripped text of each non-empty line of a UTF-8 file."""
    lines = enumerate(map(str.strip, read_text(path).split("\n")), 1)
    return [(number, line) for number, line in lines if line]


def read_json(path: Path) -> Any:
    """Parse a JSON file, or raise InputError with the line of the fault."""
    try:
        return json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise InputError(f"{path}, line {error.lineno}: not valid JSON: {error.msg}") from error
    except RecursionError as error:
        raise InputError(f"{path} is nested too deeply to hold labels") from error


def read_xml(path: Path) -> Element:
    """Parse an XML file, with lowercase tags and each element's line number as attribute "line"."""
    builder, parser = TreeBuilder(), expat.ParserCreate()
    parser.StartElementHandler = lambda tag, attributes: builder.start(
        tag.lower(), attributes | {"line": str(parser.CurrentLineNumber)}
    )
    parser.EndElementHandler = lambda tag: builder.end(tag.lower())
    parser.CharacterDataHandler = builder.data
    try:
        parser.Parse(path.read_bytes(), True)
    except expat.ExpatError as error:
        reason = expat.ErrorString(error.code)
        raise InputError(f"{path}, line {error.lineno}: not valid XML: {reason}") from error
    except (ValueError, LookupError) as error:  # an encoding that expat lacks
        raise InputError(f"{path}, line 1: {error}: save it as UTF-8") from error
    return builder.close()


def parse_number(value: object, description: str, location: str) -> float:
    """Convert `value` to a finite float, allowing a decimal comma.

    Otherwise raises InputError that, at `location`, `description` must be a number.
    """
    try:
        number = float(str(value).replace(",", "."))
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise InputError(f"{location}: {description} must be a number, not {value!r}")
    return number


def parse_coordinates(values: Iterable[object], location: str) -> list[float]:
    """Convert `values` to finite floats, or raise InputError that names `location`."""
    return [parse_number(value, "a coordinate", location) for value in values]


def is_true(value: object) -> bool:
    """Return whether a flag such as `difficult` or `iscrowd` is set: 1, "true" or "yes"."""
    return normalize_name(str(value)) in ("1", "1.0", "1,0", "true", "yes")


def bounding_box(xs: Sequence[float], ys: Sequence[float]) -> Box:
    """Return the x, y, width and height of the smallest box around some points."""
    return min(xs), min(ys), max(xs) - min(xs), max(ys) - min(ys)


def rotate_box(box: Box, degrees: float) -> Box:
    """Return the upright xywh box around an xywh `box` that is rotated about its center."""
    if not degrees:
        return box
    x, y, width, height = box
    cos, sin = abs(math.cos(math.radians(degrees))), abs(math.sin(math.radians(degrees)))
    new_width, new_height = width * cos + height * sin, width * sin + height * cos
    return x + (width - new_width) / 2, y + (height - new_height) / 2, new_width, new_height


def ellipse_box(center: Point, radii: Point, degrees: float) -> Box:
    """Return the upright xywh box around a rotated ellipse."""
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    rx, ry = math.hypot(radii[0] * cos, radii[1] * sin), math.hypot(radii[0] * sin, radii[1] * cos)
    return center[0] - rx, center[1] - ry, 2 * rx, 2 * ry


def _parse_size(size: Iterable[object]) -> tuple[float, float] | None:
    """Convert a stated width and height to floats. Return None if they are absent or unusable."""
    try:
        width, height = (float(str(side)) for side in size)
    except ValueError:
        return None
    return (width, height) if min(width, height) > 1 else None


def _path_similarity(image: Path, stated: PurePosixPath, label_file: Path) -> tuple[int, ...]:
    """Return a sort key that grows with how well `image` fits a path `stated` in `label_file`."""
    folders, label_folders = image.parent.parts, label_file.parent.parts
    split = split_in_name(label_file.stem)
    return (
        _common_prefix_length(folders[::-1], stated.parent.parts[::-1]),
        _common_prefix_length(folders, label_folders),
        len(set(folders) & set(label_folders)),
        split is not None and split in map(split_in_name, folders[-2:]),
        normalize_name(image.suffix) == normalize_name(stated.suffix),
        normalize_name(image.parent.name) in ("images", "jpegimages"),
        image.stem in (stated.stem, stated.name),
    )


def _common_prefix_length(first: Iterable[str], second: Iterable[str]) -> int:
    """Count the leading names that two sequences share, ignoring case and extra spaces."""
    return sum(takewhile(bool, map(eq, map(normalize_name, first), map(normalize_name, second))))
