"""What each format of boxes is read into, and how its pictures and splits are found."""

import math
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import takewhile
from operator import eq
from pathlib import Path, PurePosixPath
from typing import NamedTuple
from urllib.parse import unquote

from facefront.base.errors import InputError
from facefront.base.names import SPLITS, normalize_name
from facefront.media.images import IMAGE_SUFFIXES, list_images

Box = tuple[float, float, float, float]  # x, y, width, height
Point = tuple[float, float]

UNNAMED_CLASS = "object"
UNKNOWN_POINT = (math.nan, math.nan)
MISSING = "pictures that are not there"
UNLISTED = "pictures in no split's list"

_LABEL_FOLDERS = {"annotations", "annotation", "labels", "data", "xml", "xmls"}
_MASK_FOLDERS = {"segmentationclass", "segmentationobject", "masks"}


class Annotation(NamedTuple):
    """One box, and the `place` (file and line) where a user will find it."""

    place: str
    name: str
    box: Box
    ignored: bool = False
    landmarks: Sequence[Point] = ()
    columns: Mapping[str, str] = {}


@dataclass
class AnnotatedFile:
    """A picture that has not been opened yet, with its boxes as the labels state them."""

    path: Path
    split: str | None
    annotations: list[Annotation] = field(default_factory=list)
    stated_size: tuple[float, float] | None = None  # width, height
    full_scale: float | None = None  # 1 for fractions, 100 for per cent, 0 for pixels if stated


@dataclass
class Annotations:
    """All that a format's files say. `skipped` maps a reason to the places that it applies to."""

    format: str
    files: list[AnnotatedFile] = field(default_factory=list)
    class_names: list[str] = field(default_factory=list)  # those whose order the format fixes
    landmark_names: tuple[str, ...] = ()
    skipped: defaultdict[str, list[str]] = field(default_factory=lambda: defaultdict(list))


class PictureFinder:
    """Finds the pictures that labels name, though the names may be another machine's paths."""

    def __init__(self, root: Path, *, look_beside: bool = True) -> None:
        self.root = root
        # Pictures often lie beside a folder of labels.
        is_inner = look_beside and normalize_name(root.resolve().name) in _LABEL_FOLDERS
        self._outer = PictureFinder(root.resolve().parent, look_beside=False) if is_inner else None

    @cached_property
    def pictures(self) -> list[Path]:
        """Every picture under the root, but for masks."""
        return [
            p for p in list_images(self.root) if normalize_name(p.parent.name) not in _MASK_FOLDERS
        ]

    @cached_property
    def _by_stem(self) -> dict[str, list[Path]]:
        stems = defaultdict(list)
        for path in self.pictures:
            stems[normalize_name(path.stem)].append(path)
        return stems

    def find(self, name: str, label_file: Path) -> Path | None:
        """The picture at `name`, else the one of that stem whose path is most like it."""
        written = PurePosixPath(name.replace("\\", "/"))
        has_suffix = written.suffix.lower() in IMAGE_SUFFIXES
        if os.path.isfile(path := label_file.parent / written):  # noqa: PTH113  (never raises)
            return path
        stem = written.stem if has_suffix else written.name
        candidates = self._by_stem.get(normalize_name(stem)) or self._by_stem.get(
            normalize_name(unquote(stem))
        )
        candidates = [p for p in candidates or () if self._may_be(p, written, label_file)]
        if not candidates:
            return self._outer.find(name, label_file) if self._outer else None
        if len(candidates) == 1:
            return candidates[0]
        ranked = sorted((_likeness(path, written, label_file), path) for path in candidates)
        (second_likeness, second), (likeness, best) = ranked[-2:]
        if likeness == second_likeness:
            raise InputError(
                f"{label_file}: {name!r} could be {second} or {best}: rename or remove one"
            )
        return best

    def _may_be(self, picture: Path, written: PurePosixPath, label_file: Path) -> bool:
        """A namesake in another split, or outside the folder that is named, is another picture."""
        splits = {self.split_of(picture), self.split_of(label_file)}
        folder = label_file.parent / written.parent
        is_elsewhere = (
            bool(written.parent.name)
            and os.path.isdir(folder)  # noqa: PTH112  (never raises)
            and folder.resolve() not in picture.resolve().parents
        )
        return len(splits - {None}) < 2 and not is_elsewhere

    def split_of(self, path: Path) -> str | None:
        """The split that a folder between the root and `path` is named for."""
        folders = Path(os.path.relpath(path.parent, self.root)).parts
        return next(filter(None, map(split_named, folders)), None)


def _likeness(path: Path, written: PurePosixPath, label_file: Path) -> tuple[int, ...]:
    def shared(first: Iterable[str], second: Iterable[str]) -> int:
        return sum(
            takewhile(bool, map(eq, map(normalize_name, first), map(normalize_name, second)))
        )

    split = split_named(label_file.stem)
    return (
        shared(path.parent.parts[::-1], written.parent.parts[::-1]),
        shared(path.parent.parts, label_file.parent.parts),
        len(set(path.parent.parts) & set(label_file.parent.parts)),
        split is not None and split in map(split_named, path.parent.parts[-2:]),
        normalize_name(path.suffix) == normalize_name(written.suffix),
        normalize_name(path.parent.name) in ("images", "jpegimages"),
        path.stem in (written.stem, written.name),
    )


def split_named(name: str) -> str | None:
    """The one split in a name such as "valid", "train2017" or "instances_Test"."""
    named = {SPLITS.get(word) for word in re.findall("[a-z]+", normalize_name(name))} - {
        None,
        "extern",
    }
    return named.pop() if len(named) == 1 else None


def apply_split_lists(
    found: Annotations, lists: Sequence[tuple[str, Path]], finder: PictureFinder
) -> None:
    """Keep the files that the (split, text file) `lists` name, in those splits.

    Without a list for training, the files that no list names are the training split.
    """
    by_path = {file.path.resolve(): file for file in found.files}
    listed, reached = [], set()
    for split, path in lists:
        for line, name in text_lines(path):
            picture = finder.find(name, path)
            if picture is None:
                found.skipped[MISSING].append(f"{name} ({path}, line {line})")
            else:
                reached.add(key := picture.resolve())
                file = by_path.get(key, AnnotatedFile(picture, split))
                listed.append(replace(file, split=split))
    rest = [file for key, file in by_path.items() if key not in reached]
    if any(split == "train" for split, _ in lists):
        found.skipped[UNLISTED] += [str(file.path) for file in rest]
        rest = []
    found.files = listed + rest


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text: save it as UTF-8") from error


def text_lines(path: Path) -> list[tuple[int, str]]:
    """The lines that are not blank, stripped, each with its number."""
    lines = enumerate(map(str.strip, read_text(path).split("\n")), 1)
    return [(parse_number, line) for parse_number, line in lines if line]


def parse_number(value: object, what: str, place: str) -> float:
    """`value` as a finite number. Text may have a decimal comma."""
    try:
        result = float(str(value).replace(",", "."))
    except ValueError:
        result = math.nan
    if not math.isfinite(result):
        raise InputError(f"{place}: {what} must be a number, not {value!r}")
    return result


def is_true(value: object) -> bool:
    """Whether a flag such as `difficult` or `iscrowd` is set, however it is written."""
    return normalize_name(str(value)) in ("1", "1.0", "1,0", "true", "yes")


def bounding_box(xs: Sequence[float], ys: Sequence[float]) -> Box:
    return min(xs), min(ys), max(xs) - min(xs), max(ys) - min(ys)


def stated_size(width: object, height: object) -> tuple[float, float] | None:
    """A picture's size as its labels give it, or None if they give none that is usable."""
    try:
        size = float(str(width)), float(str(height))
    except ValueError:
        return None
    return size if min(size) > 1 else None
