"""Pictures with labelled boxes, read from Pascal VOC, YOLO, COCO or CSV."""

import hashlib
import os
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image

from facefront.base.arrays import Array, BoolArray, Float64Array, Int64Array
from facefront.base.checks import MAX_CLASSES
from facefront.base.errors import InputError
from facefront.base.limits import check_limit
from facefront.base.names import format_names, match_name, normalize_name, unify_labels
from facefront.data.formats.annotations import MISSING, AnnotatedFile, Annotations
from facefront.data.formats.box_formats import read_annotations

SPLIT_NAMES = ("train", "val", "test")

_UNREADABLE = "pictures that cannot be read"
_OUTSIDE = "boxes that lie outside their picture"
_FEWEST_TO_JUDGE_A_UNIT = 10


@dataclass(frozen=True, eq=False)
class LabeledImage:
    """A picture file and its objects, in pixels of the upright picture."""

    path: Path
    width: int
    height: int
    boxes: Float64Array  # (n, 4), as x, y, width and height; they may overhang the picture
    classes: Int64Array  # (n,), indices of the data set's class names
    ignored: BoolArray  # (n,): difficult or a crowd, and so neither object nor background
    landmarks: Float64Array  # (n, k, 2), NaN where unknown
    columns: Mapping[str, Array] = field(default_factory=dict)  # a CSV's cells, for each box

    def take(self, rows: Array) -> "LabeledImage":
        """The same picture with the boxes that these indices, or this mask, pick."""
        return replace(
            self,
            boxes=self.boxes[rows],
            classes=self.classes[rows],
            ignored=self.ignored[rows],
            landmarks=self.landmarks[rows],
            columns={name: cells[rows] for name, cells in self.columns.items()},
        )


@dataclass(frozen=True, eq=False)
class BoxDataset:
    """Labelled pictures in the splits that the data names, or all in "train" if it names none."""

    source: Path
    class_names: tuple[str, ...]
    landmark_names: tuple[str, ...]
    splits: dict[str, tuple[LabeledImage, ...]]
    format: str = "CSV"
    skipped: Mapping[str, Sequence[str]] = field(default_factory=dict)  # places, by reason

    @property
    def pictures(self) -> tuple[LabeledImage, ...]:
        """Those of every split."""
        return tuple(picture for split in self.splits.values() for picture in split)

    def select(self, names: Iterable[str]) -> "BoxDataset":
        """Keep these classes, in this order. Objects of the others become background."""
        kept: dict[str, None] = {}
        for name in names:
            if (known := match_name(str(name), self.class_names)) is None:
                known_names = format_names(self.class_names, most=30)
                raise InputError(f"{self.source} has no class {name!r}; it has {known_names}")
            kept[known] = None
        indices = np.full(len(self.class_names), -1)
        indices[[self.class_names.index(name) for name in kept]] = range(len(kept))
        return self.relabelled(list(kept), indices)

    def relabelled(self, names: Sequence[str], indices: Int64Array) -> "BoxDataset":
        """With the classes `names`. `indices` has each old one's new index, or -1 to drop it."""

        def changed(picture: LabeledImage) -> LabeledImage:
            classes = indices[picture.classes]
            return replace(picture, classes=classes).take(classes >= 0)

        splits = {name: tuple(map(changed, split)) for name, split in self.splits.items()}
        return replace(self, class_names=tuple(names), splits=splits)

    def fingerprint(self) -> dict[str, str]:
        """A digest of each part that training depends on. Moving the data changes none."""
        pictures = self.pictures
        parts: dict[str, Iterable[bytes]] = {
            "pictures": (picture.path.read_bytes() for picture in pictures),
            "boxes": (p.boxes.tobytes() + p.ignored.tobytes() + b"\n" for p in pictures),
            "labels": (ascii(self.class_names).encode(), *(p.classes.tobytes() for p in pictures)),
            "landmarks": (picture.landmarks.tobytes() for picture in pictures),
            "splits": (f"{name} {len(split)}".encode() for name, split in self.splits.items()),
        }
        digests = {name: hashlib.sha256() for name in parts}
        for name, chunks in parts.items():
            for chunk in chunks:
                digests[name].update(chunk)
        return {name: digest.hexdigest()[:16] for name, digest in digests.items()}

    def describe(self) -> dict[str, Any]:
        """What was read, as plain values. A box's size is the root of its area, in pixels."""
        pictures = self.pictures
        boxes = np.vstack([picture.boxes[~picture.ignored] for picture in pictures])
        sizes = np.percentile(np.sqrt(boxes[:, 2] * boxes[:, 3]), (5, 50, 95)) if len(boxes) else ()
        shapes = sorted(([p.width, p.height] for p in pictures), key=lambda s: s[0] * s[1])
        counts = {name: self._class_counts(split) for name, split in self.splits.items()}
        return {
            "source": str(self.source),
            "format": self.format,
            "pictures": {name: len(split) for name, split in self.splits.items()},
            "backgrounds": sum(len(picture.boxes) == 0 for picture in pictures),
            "boxes": {
                name: {split: int(count[index]) for split, count in counts.items()}
                for index, name in enumerate(self.class_names)
            },
            "ignored": sum(int(picture.ignored.sum()) for picture in pictures),
            "landmarks": list(self.landmark_names),
            "picture_size": {
                "smallest": shapes[0],
                "median": shapes[len(shapes) // 2],
                "largest": shapes[-1],
            },
            "box_size": dict(
                zip(("p5", "median", "p95"), np.round(sizes, 1).tolist(), strict=False)
            ),
            "skipped": {reason: len(places) for reason, places in self.skipped.items()},
        }

    def __str__(self) -> str:
        return format_description(self.describe())

    def _class_counts(self, pictures: Sequence[LabeledImage]) -> Int64Array:
        classes = np.concatenate([picture.classes[~picture.ignored] for picture in pictures])
        return np.bincount(classes, minlength=len(self.class_names))


def format_description(data: Mapping[str, Any]) -> str:
    """`BoxDataset.describe` as a small table, for a terminal."""
    rows = [("", *data["pictures"]), ("pictures", *(f"{n:,}" for n in data["pictures"].values()))]
    for name, split in data["boxes"].items():
        rows.append(
            (name if name.isprintable() else repr(name), *map("{:,}".format, split.values()))
        )
    width = max(len(row[0]) for row in rows)
    lines = [f"{data['source']} ({data['format']})"]
    lines += [f"  {name:<{width}}" + "".join(f"{n:>9}" for n in counts) for name, *counts in rows]
    smallest, _, largest = ("{}x{}".format(*size) for size in data["picture_size"].values())
    sizes = f"  Pictures are {smallest}" + (f" to {largest}" if largest != smallest else "")
    if box := data["box_size"]:
        sizes += f"; nine boxes in ten are {box['p5']:.0f} to {box['p95']:.0f} pixels across"
    notes = {"Pictures without a box": data["backgrounds"], "Difficult or crowd": data["ignored"]}
    notes |= {f"Skipped, {reason}": count for reason, count in data["skipped"].items()}
    return "\n".join([*lines, sizes, *(f"  {note}: {n:,}" for note, n in notes.items() if n)])


def read_boxes(
    path: str | os.PathLike[str],
    classes: Sequence[str] | None = None,
    *,
    label: str | None = None,
    on_error: Callable[[Exception], None] | None = None,
) -> BoxDataset:
    """Read a VOC, YOLO or COCO folder, a YOLO YAML, a COCO JSON, or a CSV or folder of CSVs.

    `classes` keeps only those. `label` names a CSV's column of classes. Of each picture only the
    header is read. What cannot be used is skipped, with one warning for each reason; pictures
    that are missing or unreadable go to `on_error` instead, if that is given.
    """
    source = Path(path)
    found = read_annotations(source, label)
    class_names, indices = _classes(found, source)
    splits: dict[str, list[LabeledImage]] = {name: [] for name in SPLIT_NAMES}
    files = _each_picture_once(found)
    for file in files:
        if picture := _labelled(file, indices, found):
            splits[file.split or "train"].append(picture)
    filled = {name: tuple(split) for name, split in splits.items() if split}
    if len(filled) == 1:
        filled = {"train": filled.popitem()[1]}
    skipped = {reason: places for reason, places in found.skipped.items() if places}
    dataset = BoxDataset(source, class_names, found.landmark_names, filled, found.format, skipped)
    _check_is_usable(dataset)
    if found.format == "CSV" and all(file.full_scale is None for file in files):
        boxes = np.vstack([picture.boxes for picture in dataset.pictures])
        check_not_percentages(boxes, [max(p.width, p.height) for p in dataset.pictures], source)
    _warn_of_resizing(files, dataset.pictures)
    for reason, places in skipped.items():
        if on_error and reason in (MISSING, _UNREADABLE):
            for place in places:
                on_error(InputError(f"cannot {'find' if reason == MISSING else 'read'} {place}"))
        else:
            message = f"{source}: skipped {reason}: {len(places):,}, such as {places[0]}"
            warnings.warn(message, stacklevel=2)
    return dataset.select(classes) if classes else dataset


def _classes(found: Annotations, source: Path) -> tuple[tuple[str, ...], dict[str, int]]:
    """The classes' names, and the index of each spelling that the labels use."""
    written = [one.name for file in found.files for one in file.annotations]
    check_limit(len(set(written)), MAX_CLASSES, "classes", source, "are these the classes' names?")
    unified = dict(zip(written, map(str, unify_labels(written, found.class_names)), strict=True))
    others = sorted(
        set(unified.values()) - set(found.class_names),
        key=lambda name: (len(name) if name.isdecimal() else np.inf, normalize_name(name)),
    )
    names = tuple(dict.fromkeys([*found.class_names, *others]))
    return names, {spelling: names.index(name) for spelling, name in unified.items()}


def _each_picture_once(found: Annotations) -> list[AnnotatedFile]:
    """A picture that is in two splits stays in the earlier, so that nothing trained on is tested.

    Within a split, a picture that is named twice has the boxes of both.
    """
    files: dict[Path, AnnotatedFile] = {}
    for file in sorted(found.files, key=lambda file: SPLIT_NAMES.index(file.split or "train")):
        first = files.setdefault(file.path.resolve(), file)
        if (first.split or "train") != (file.split or "train"):
            found.skipped["pictures that an earlier split has too"].append(str(file.path))
        elif first is not file:
            known = {(one.name, one.box) for one in first.annotations}
            first.annotations += [a for a in file.annotations if (a.name, a.box) not in known]
    return list(files.values())


def _labelled(
    file: AnnotatedFile, indices: Mapping[str, int], found: Annotations
) -> LabeledImage | None:
    """The picture with its boxes in upright pixels. What is unusable goes to `found.skipped`."""
    try:
        size, orientation = upright_size(file.path)
    except Exception:  # decoders answer damaged files with errors of many types
        found.skipped[_UNREADABLE].append(f"{file.path}: it is not a picture, or is damaged")
        return None
    annotations = file.annotations
    boxes = np.array([one.box for one in annotations], np.float64).reshape(-1, 4)
    landmarks = np.full((len(boxes), len(found.landmark_names), 2), np.nan)
    for row, one in zip(landmarks, annotations, strict=True):
        if one.landmarks:
            row[:] = one.landmarks
    if file.full_scale:
        boxes *= np.tile(size, 2) / file.full_scale
        landmarks *= np.array(size) / file.full_scale
    elif orientation >= 5 and file.stated_size == size[::-1] != size:
        # The labelling tool ignored the EXIF orientation, and showed the picture on its side.
        ends = [
            _turned(end, orientation, size) for end in (boxes[:, :2], boxes[:, :2] + boxes[:, 2:])
        ]
        boxes = np.hstack([np.minimum(*ends), np.abs(ends[1] - ends[0])])
        landmarks = _turned(landmarks, orientation, size)
    is_empty = (boxes[:, 2:] <= 0).any(axis=1)
    is_outside = ((boxes[:, :2] >= size) | (boxes[:, :2] + boxes[:, 2:] <= 0)).any(axis=1)
    for reason, rows in (("boxes with no area", is_empty), (_OUTSIDE, is_outside & ~is_empty)):
        found.skipped[reason] += [annotations[row].place for row in np.flatnonzero(rows)]
    columns = {
        name: np.array([one.columns.get(name, "") for one in annotations], dtype=object)
        for name in (annotations[0].columns if annotations else ())
    }
    classes = np.array([indices[one.name] for one in annotations], np.int64)
    ignored = np.array([one.ignored for one in annotations], np.bool_)
    picture = LabeledImage(file.path, *size, boxes, classes, ignored, landmarks, columns)
    return picture.take(np.flatnonzero(~(is_empty | is_outside)))


def upright_size(path: Path) -> tuple[tuple[int, int], int]:
    """A picture's (width, height) once upright, and the EXIF orientation that makes it so."""
    with warnings.catch_warnings(action="ignore"), Image.open(path) as image:
        # PNG's own `getexif` decodes the pixels, and a TIFF's size is upright already.
        orientation = Image.Image.getexif(image).get(ExifTags.Base.Orientation)
        if orientation not in (5, 6, 7, 8):
            return image.size, 1
        return (image.size if image.format == "TIFF" else image.size[::-1]), int(orientation)


def _turned(points: Float64Array, orientation: int, size: tuple[int, int]) -> Float64Array:
    """Points of the stored picture in the upright one, for the orientations that swap the axes."""
    mirrored = (orientation in (6, 7), orientation in (7, 8))
    return np.where(mirrored, size - points[..., ::-1], points[..., ::-1])


def _check_is_usable(dataset: BoxDataset) -> None:
    source, skipped = dataset.source, dataset.skipped
    if not dataset.pictures:
        if places := skipped.get(MISSING):
            raise InputError(f"{source}: none of its pictures is there, such as {places[0]}")
        if places := skipped.get(_UNREADABLE):
            raise InputError(f"{source}: none of its pictures can be read, such as {places[0]}")
        raise InputError(f"{source} lists no pictures")
    outside = skipped.get(_OUTSIDE, ())
    if 4 * len(outside) > sum(len(picture.boxes) for picture in dataset.pictures):
        raise InputError(
            f"{outside[0]}: the box lies outside its picture, as {len(outside):,} do in all; give "
            "pixels from the top left corner. Were the pictures resized after they were labelled?"
        )


def _warn_of_resizing(files: Sequence[AnnotatedFile], pictures: Sequence[LabeledImage]) -> None:
    stated = {file.path: file.stated_size for file in files}
    differing = [
        (picture, size)
        for picture in pictures
        if (size := stated[picture.path])
        and sorted(size) != sorted((picture.width, picture.height))
    ]
    for picture, (width, height) in differing[:1]:
        warnings.warn(
            f"{picture.path} is {picture.width}x{picture.height}, and its labels say "
            f"{width:g}x{height:g}; {len(differing):,} pictures differ so. Boxes are read as "
            "pixels of the picture as it is, which is wrong if it was resized since",
            stacklevel=3,
        )


def check_not_percentages(boxes: Float64Array, longer_sides: Sequence[int], source: Path) -> None:
    """Boxes that all keep to the first 100 pixels of larger pictures are likely in per cent."""
    if (
        len(boxes) == 0
        or (boxes[:, :2] + boxes[:, 2:]).max() > 101
        or np.median(longer_sides) < 200
    ):
        return
    message = (
        f"{source}: every box ends within 100 pixels of the top left corner, as if in per "
        "cent. Add the unit to the names of the four columns, as in x_percent or x_px"
    )
    if len(boxes) >= _FEWEST_TO_JUDGE_A_UNIT or (boxes % 0.5).any():
        raise InputError(message)
    warnings.warn(message, stacklevel=3)
