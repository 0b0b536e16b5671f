"""`read_boxes`, which reads images with labeled boxes as labeling tools export them."""

import os
import warnings
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from facefront.base.arrays import Array, BoolArray, Float64Array, Int64Array
from facefront.base.checks import MAX_CLASSES
from facefront.base.errors import InputError, OnError
from facefront.base.limits import check_limit
from facefront.base.names import format_names, match_name, normalize_name
from facefront.data.dataset import check_label_length, hash_chunks
from facefront.data.formats import box_csv, coco, cvat, labelme, voc, yolo
from facefront.data.formats.annotations import (
    MISSING_IMAGES,
    AnnotatedFile,
    AnnotationSet,
    with_suffix,
)
from facefront.data.formats.unsupported import find_unsupported_labels
from facefront.data.labels import unify_labels
from facefront.data.mirroring import pair_landmarks
from facefront.media.images import IMAGE_SUFFIXES, Orientation, list_files, read_upright_size

_SPLIT_NAMES = ("train", "val", "test")
_UNREADABLE_IMAGES = "images that cannot be read"
_EMPTY_BOXES = "boxes with no area"
_OUTSIDE_BOXES = "boxes that lie outside their image"
_RESHAPED_IMAGES = "images of another shape than their labels state"
_MIN_BOXES_TO_REFUSE_UNIT = 10
_MAX_STRETCH = 0.02  # of the aspect ratio, which rounding changes when an image is resized
_MAX_OVERHANG = 1.05  # times a stated size, within which the boxes must end if that size is right


@dataclass(frozen=True, eq=False)
class LabeledImage:
    """An image file and its objects, in pixels of the upright image."""

    path: Path
    width: int
    height: int
    boxes: Float64Array  # (n, 4), as x, y, width and height; they may overhang the image
    classes: Int64Array  # (n,), indices into the dataset's class names
    ignored: BoolArray  # (n,), True for difficult or crowd boxes: neither object nor background
    landmarks: Float64Array  # (n, k, 2), NaN where unknown
    columns: Mapping[str, Array] = field(default_factory=dict)  # a CSV's cells, one for each box

    def take(self, rows: Array) -> "LabeledImage":
        """Return a copy with only the boxes that an array of indices or a boolean mask selects."""
        arrays = self.boxes[rows], self.classes[rows], self.ignored[rows], self.landmarks[rows]
        columns = {name: cells[rows] for name, cells in self.columns.items()}
        return LabeledImage(self.path, self.width, self.height, *arrays, columns)


@dataclass(frozen=True, eq=False)
class BoxDataset:
    """Labeled images by split. If the data names fewer than two splits, all are in "train"."""

    source: Path
    class_names: tuple[str, ...]
    landmark_names: tuple[str, ...]
    splits: dict[str, tuple[LabeledImage, ...]]
    format: str = "CSV"
    skipped: Mapping[str, Sequence[str]] = field(default_factory=dict)  # locations, by reason
    flip_indices: tuple[int, ...] = ()  # each landmark's mirror image, if the labels state it

    @property
    def mirrored_landmarks(self) -> tuple[int, ...]:
        """For each landmark, the index of the one in its place in a mirrored image, or UNKNOWN."""
        return self.flip_indices or pair_landmarks(self.landmark_names)

    @property
    def images(self) -> tuple[LabeledImage, ...]:
        """The images of all splits."""
        return tuple(image for split in self.splits.values() for image in split)

    def select(self, names: Iterable[str]) -> "BoxDataset":
        """Return a copy with only these classes, in this order. Other objects become background."""
        kept: dict[str, int] = {}
        for name in names:
            if (known := match_name(str(name), self.class_names)) is None:
                known_names = format_names(self.class_names, 30)
                raise InputError(f"{self.source} has no class {name!r}; it has {known_names}")
            kept.setdefault(known, len(kept))
        return self.remap_classes(list(kept), np.array([kept.get(n, -1) for n in self.class_names]))

    def remap_classes(self, names: Sequence[str], indices: Int64Array) -> "BoxDataset":
        """Return a copy with the classes `names`, in which old class i becomes `indices[i]`.

        Boxes whose class maps to -1 are dropped.
        """

        def remap(image: LabeledImage) -> LabeledImage:
            """Return one image with the new classes."""
            classes = indices[image.classes]
            return replace(image, classes=classes).take(classes >= 0)

        splits = {name: tuple(map(remap, split)) for name, split in self.splits.items()}
        return replace(self, class_names=tuple(names), splits=splits)

    def fingerprint(self) -> dict[str, str]:
        """Hash each part that training depends on, such as "boxes" and "splits".

        Moving the data changes no hash. Checkpoints store them, so keys and hashes must not change.
        """
        images = self.images
        parts: dict[str, Iterable[bytes]] = {
            "pictures": (image.path.read_bytes() for image in images),
            "boxes": (image.boxes.tobytes() + image.ignored.tobytes() + b"\n" for image in images),
            "labels": (ascii(self.class_names).encode(), *(i.classes.tobytes() for i in images)),
            "landmarks": (image.landmarks.tobytes() for image in images),
            "splits": (f"{name} {len(split)}".encode() for name, split in self.splits.items()),
        }
        return {name: hash_chunks(chunks) for name, chunks in parts.items()}

    def describe(self) -> dict[str, Any]:
        """Return counts and sizes of the images and boxes as JSON values, for summary.json.

        A box's size is the square root of its area, in pixels.
        """
        images = self.images
        boxes = np.vstack([image.boxes[~image.ignored] for image in images])
        box_sizes = np.sqrt(boxes[:, 2] * boxes[:, 3])
        percentiles = {"p5": 5, "median": 50, "p95": 95} if len(boxes) else {}
        sizes = sorted(([i.width, i.height] for i in images), key=lambda size: size[0] * size[1])
        ranks = {"smallest": 0, "median": len(sizes) // 2, "largest": -1}
        classes = {
            name: np.concatenate([image.classes[~image.ignored] for image in split])
            for name, split in self.splits.items()
        }
        return {
            "source": str(self.source),
            "format": self.format,
            "pictures": {name: len(split) for name, split in self.splits.items()},
            "backgrounds": sum(len(image.boxes) == 0 for image in images),
            "boxes": {
                name: {split: int(np.sum(indices == index)) for split, indices in classes.items()}
                for index, name in enumerate(self.class_names)
            },
            "ignored": sum(int(image.ignored.sum()) for image in images),
            "landmarks": list(self.landmark_names),
            "picture_size": {name: sizes[rank] for name, rank in ranks.items()},
            "box_size": {
                name: float(np.percentile(box_sizes, q).round(1)) for name, q in percentiles.items()
            },
            "skipped": {reason: len(locations) for reason, locations in self.skipped.items()},
        }

    def __str__(self) -> str:
        """Format the counts and sizes from `describe` as a small table, for a terminal."""
        data = self.describe()
        rows = [("", *self.splits)]
        for name, counts in [("images", data["pictures"]), *data["boxes"].items()]:
            title = name if name.isprintable() else repr(name)
            rows.append((title, *(f"{count:,}" for count in counts.values())))
        width = max(len(row[0]) for row in rows)
        lines = [f"{title:<{width}}" + "".join(f"{n:>9}" for n in cells) for title, *cells in rows]
        smallest, _, largest = ("{}x{}".format(*size) for size in data["picture_size"].values())
        lines.append(f"Images are {smallest}" + (f" to {largest}" if largest != smallest else ""))
        if box := data["box_size"]:
            lines[-1] += "; nine boxes in ten are {p5:.0f} to {p95:.0f} pixels across".format(**box)
        notes = {"Images without a box": data["backgrounds"], "Difficult or crowd": data["ignored"]}
        notes |= {f"Skipped, {reason}": count for reason, count in data["skipped"].items()}
        lines += [f"{note}: {count:,}" for note, count in notes.items() if count]
        return "\n  ".join([f"{self.source} ({self.format})", *lines])


def read_boxes(
    path: str | os.PathLike[str],
    classes: Sequence[str] | None = None,
    *,
    label: str | None = None,
    on_error: OnError | None = None,
) -> BoxDataset:
    """Read a dataset of images with labeled boxes, detecting its format from the files.

    Only each image's header is read. Unusable images and boxes are skipped, with one warning for
    each reason.

    Parameters
    ----------
    path : path
        A folder in the format of Pascal VOC, YOLO, COCO, LabelMe or CVAT, or of CSVs. A YAML, JSON
        or CSV file, or CVAT's XML, may also be named itself.
    classes : sequence of str, optional
        The classes to keep, in order. By default, all.
    label : str, optional
        The column of classes in a CSV.
    on_error : callable, optional
        Receives an error for each missing or unreadable image, in place of the warning.
    """
    source = Path(path)
    try:
        labels = _read_annotations(source, label)
    except InputError as error:
        _refuse_unsupported_format(source, error)
        raise
    class_names, class_indices = _index_classes(labels, source)
    files = _merge_duplicates(labels)
    boxed = [annotation for file in files for annotation in file.annotations]
    if boxed and labels.format not in ("CSV", "YOLO"):  # whose readers know their unit
        full_scale = box_csv.detect_full_scale(boxed, None, source)
        files = [replace(file, full_scale=full_scale) for file in files]
    splits: dict[str, list[LabeledImage]] = {}
    usable = _read_sizes(files, labels)
    for file, size, orientation in usable:
        image = _to_labeled_image(file, size, orientation, class_indices, labels)
        splits.setdefault(file.split or "train", []).append(image)
    by_split = {name if len(splits) > 1 else "train": tuple(s) for name, s in splits.items()}
    skipped = {reason: locations for reason, locations in labels.skipped.items() if locations}
    dataset = BoxDataset(
        source,
        class_names,
        labels.landmark_names,
        by_split,
        labels.format,
        skipped,
        labels.flip_indices,
    )
    _check_usable(dataset)
    if all(file.full_scale is None for file in files):
        boxes = np.array([annotation.box for annotation in boxed]).reshape(-1, 4)
        longer_sides = [int(max(file.stated_size or size)) for file, size, _ in usable]
        check_not_percentages(boxes, longer_sides, source, is_csv=labels.format == "CSV")
    for reason, locations in skipped.items():
        if on_error and (verb := {MISSING_IMAGES: "find", _UNREADABLE_IMAGES: "read"}.get(reason)):
            for location in locations:
                on_error(InputError(f"cannot {verb} {location}"))
        else:
            message = f"{source}: skipped {reason}: {len(locations):,}, such as {locations[0]}"
            warnings.warn(message, stacklevel=2)
    return dataset.select(classes) if classes else dataset


def detect_box_format(path: Path) -> str | None:
    """Return the name of the format of the boxes at `path`, such as "COCO" or "CSV", or None.

    The format may be one that `read_boxes` refuses.
    """
    if path.is_dir():
        files = list_files(path)
        unsupported = (name for _, name in find_unsupported_labels(files))
        return _detect_folder_format(files)[0] or next(unsupported, None)
    by_suffix = {".json": "COCO", ".xml": "CVAT"} | dict.fromkeys(yolo.YAML_SUFFIXES, "YOLO")
    return by_suffix.get(path.suffix.lower()) or ("CSV" if box_csv.is_box_csv(path) else None)


def check_not_percentages(
    boxes: Float64Array, longer_sides: Sequence[int], source: Path, *, is_csv: bool = True
) -> None:
    """Raise InputError if (n, 4) xywh boxes that should be in pixels look like percentages.

    They do if all end within 100 pixels of the corner, in images whose `longer_sides` are mostly
    200 pixels or more. Doubtful cases get only a warning.
    """
    ends = boxes[:, :2] + boxes[:, 2:]
    if len(boxes) == 0 or ends.max() > 101 or np.median(longer_sides) < 200:
        return
    advice = "Convert them to pixels"
    if is_csv:
        advice = "Add the unit to the names of the four columns, as in x_percent or x_px"
    message = (
        f"{source}: every box ends within 100 pixels of the top left corner, as if in per "
        f"cent. {advice}"
    )
    # Only a CSV can say that such boxes are pixels. Elsewhere, whole numbers are taken to say so.
    is_many, is_fractional = len(boxes) >= _MIN_BOXES_TO_REFUSE_UNIT, (boxes % 0.5).any()
    if (is_many or is_fractional) if is_csv else (is_many and is_fractional):
        raise InputError(message)
    warnings.warn(message, stacklevel=3)


def _detect_folder_format(files: Sequence[Path]) -> tuple[str | None, list[Path]]:
    """Return the format of the labels among a folder's `files`, and the files that decide it."""
    if configs := list(filter(yolo.is_yolo_yaml, with_suffix(files, *yolo.YAML_SUFFIXES))):
        return "YOLO", sorted(configs, key=lambda path: (len(path.parts), path.stem != "data"))
    if documents := coco.find_coco_files(with_suffix(files, ".json")):
        return "COCO", documents
    if any(map(voc.is_voc, with_suffix(files, ".xml"))):
        return "Pascal VOC", []
    if documents := list(filter(cvat.is_cvat, with_suffix(files, ".xml"))):
        return "CVAT", documents
    images = with_suffix(files, *IMAGE_SUFFIXES)
    stems = {image.stem for image in images}
    if any(yolo.is_yolo_labels(path) for path in with_suffix(files, ".txt") if path.stem in stems):
        return "YOLO", []
    if tables := list(filter(box_csv.is_box_csv, with_suffix(files, ".csv", ".tsv"))):
        return "CSV", tables
    if any(map(labelme.is_labelme, with_suffix(files, ".json"))):
        return "LabelMe", with_suffix(files, ".json")
    return "YOLO" if yolo.has_yolo_labels(images) else None, []


def _read_annotations(source: Path, label: str | None) -> AnnotationSet:
    """Parse the label files at `source`, a folder or a file, with the reader for their format."""
    suffix = source.suffix.lower()
    if not source.exists():
        raise InputError(f"{source} does not exist")
    if source.is_dir():
        match _detect_folder_format(files := list_files(source)):
            case "YOLO", [yaml_file, *_]:
                return _read_annotations(yaml_file, label)
            case "YOLO", []:
                return yolo.read_yolo(source, files, None)
            case "COCO", documents:
                return coco.read_coco(source, documents)
            case "Pascal VOC", _:
                return voc.read_voc(source, files)
            case "CVAT", documents:
                return cvat.read_cvat(source, documents)
            case "LabelMe", documents:
                return labelme.read_labelme(source, documents)
            case "CSV", tables:
                return box_csv.read_box_csvs(source, tables, label)
        if len(tables := with_suffix(files, ".csv")) == 1:  # its reader says what is wrong with it
            return box_csv.read_box_csvs(source, tables, label)
    elif suffix in yolo.YAML_SUFFIXES:
        return yolo.read_yolo(source.parent, list_files(source.parent), source)
    elif suffix == ".json":
        read = labelme.read_labelme if labelme.is_labelme(source) else coco.read_coco
        return read(source.parent, [source])
    elif suffix == ".xml" and cvat.is_cvat(source):
        return cvat.read_cvat(source.parent, [source])
    elif suffix in (".zip", ".tar", ".tgz"):
        raise InputError(f"{source} is an archive: unpack it, and name the folder")
    elif suffix in (".xml", ".names", ".data"):
        raise InputError(f"{source} is one file of a data set: name the folder that holds it all")
    elif suffix not in (".npz", *IMAGE_SUFFIXES):
        return box_csv.read_box_csvs(source.parent, [source], label)
    raise InputError(
        f"{source} has no boxes: give the whole folder of a data set, as Pascal VOC, YOLO, COCO, "
        "LabelMe or CVAT, or a CSV with the columns file,x,y,width,height"
    )


def _refuse_unsupported_format(source: Path, error: InputError) -> None:
    """Raise an InputError that names the labels' format, if that is why `error` was raised."""
    files = list_files(source) if source.is_dir() else [source]
    if not str(error).startswith(f"{source} has no boxes"):
        files = [path for path in files if path.name in str(error)]
    for path, name in find_unsupported_labels(files):
        raise InputError(
            f"{path} is in {name}, which is not read: export or convert the labels to COCO, YOLO "
            "or Pascal VOC"
        ) from error


def _index_classes(labels: AnnotationSet, source: Path) -> tuple[tuple[str, ...], dict[str, int]]:
    """Return the ordered class names, and the class index of each spelling in the label files."""
    used = labels.used_class_names()
    check_limit(len(set(used)), MAX_CLASSES, "classes", source, "are these the classes' names?")
    check_label_length(max(used, key=len, default=""), source)
    unified = dict(zip(used, map(str, unify_labels(used, labels.class_names)), strict=True))
    others = sorted(
        set(unified.values()) - set(labels.class_names),
        key=lambda name: (len(name) if name.isdecimal() else np.inf, normalize_name(name)),
    )
    names = tuple(dict.fromkeys([*labels.class_names, *others]))
    return names, {spelling: names.index(name) for spelling, name in unified.items()}


def _merge_duplicates(labels: AnnotationSet) -> list[AnnotatedFile]:
    """Return each image once, ordered by split.

    An image that is in two splits stays in the earlier, so that nothing trained on is tested. One
    that is listed twice within a split gets the boxes of both entries.
    """
    files: dict[Path, AnnotatedFile] = {}
    for file in sorted(labels.files, key=lambda file: _SPLIT_NAMES.index(file.split or "train")):
        first = files.setdefault(file.path.resolve(), file)
        if (first.split or "train") != (file.split or "train"):
            labels.skipped["images that an earlier split has too"].append(str(file.path))
        elif first is not file:
            known = {(annotation.class_name, annotation.box) for annotation in first.annotations}
            first.annotations += [a for a in file.annotations if (a.class_name, a.box) not in known]
    return list(files.values())


def _read_sizes(
    files: Sequence[AnnotatedFile], labels: AnnotationSet
) -> list[tuple[AnnotatedFile, tuple[int, int], Orientation]]:
    """Return each usable file with its image's upright (width, height) and its orientation.

    A stated size stays only where the boxes are pixels of it: if the image was resized since, or
    was labeled on its side. `labels.skipped` records the files that are left out.
    """
    readable, mismatches = [], {}
    for file in files:
        try:
            size, orientation = read_upright_size(file.path)
        except Exception:  # decoders answer damaged files with errors of many types
            reason = f"{file.path}: it is not an image, or is damaged"
            labels.skipped[_UNREADABLE_IMAGES].append(reason)
            continue
        readable.append((file, size, orientation))
        sizes = (None, size, size[::-1]) if orientation.swap else (None, size)
        if file.annotations and not file.full_scale and file.stated_size not in sizes:
            mismatches[file.path] = not _boxes_end_within(file, file.stated_size or size)
    # If boxes overrun the stated sizes, those are wrong, and the images were not resized.
    are_sizes_wrong = 10 * sum(mismatches.values()) > len(mismatches)
    usable, notes = [], defaultdict(list)
    for file, size, orientation in readable:
        if (stated := file.stated_size) and file.path in mismatches:
            note = "{} is {}x{}, and its labels say {:g}x{:g}".format(file.path, *size, *stated)
            shapes = (size, size[::-1]) if orientation.swap else (size,)
            are_sides_swapped = stated == size[::-1] and _boxes_end_within(file, size)
            if are_sizes_wrong or mismatches[file.path] or are_sides_swapped:
                notes["read as pixels of the image as it is"].append(note)
                file.stated_size = None
            elif any(_has_same_shape(stated, shape) for shape in shapes):
                notes["scaled with the image"].append(note)
            else:
                labels.skipped[_RESHAPED_IMAGES].append(note)
                continue
        usable.append((file, size, orientation))
    for action, (first, *others) in notes.items():
        message = f"{first}; the boxes of {1 + len(others):,} such images are {action}"
        warnings.warn(message, stacklevel=3)
    return usable


def _boxes_end_within(file: AnnotatedFile, size: tuple[float, float]) -> bool:
    """Return whether all of a file's boxes end within an image of this (width, height)."""
    boxes = np.array([annotation.box for annotation in file.annotations])
    return bool((boxes[:, :2] + boxes[:, 2:] <= _MAX_OVERHANG * np.array(size)).all())


def _has_same_shape(first: tuple[float, float], second: tuple[float, float]) -> bool:
    """Return whether two sizes have the same aspect ratio, apart from rounding."""
    return abs(first[0] * second[1] / (first[1] * second[0]) - 1) <= _MAX_STRETCH


def _to_labeled_image(
    file: AnnotatedFile,
    size: tuple[int, int],
    orientation: Orientation,
    class_indices: Mapping[str, int],
    labels: AnnotationSet,
) -> LabeledImage:
    """Convert a file's annotations to pixels of the upright image, whose (width, height) is `size`.

    Boxes that are empty or outside the image are dropped. `labels.skipped` records what is lost.
    """
    annotations = file.annotations
    boxes = np.array([annotation.box for annotation in annotations], np.float64).reshape(-1, 4)
    landmarks = np.full((len(boxes), len(labels.landmark_names), 2), np.nan)
    for row, annotation in zip(landmarks, annotations, strict=True):
        if annotation.landmarks:
            row[:] = [point or (np.nan, np.nan) for point in annotation.landmarks]
    stated = file.stated_size or size
    # The labeling tool may have ignored the EXIF orientation, and shown the image on its side.
    is_sideways = orientation.swap and stated != size and _has_same_shape(stated, size[::-1])
    is_sideways &= stated == size[::-1] or not _has_same_shape(stated, size)
    shown = np.array(size[::-1] if is_sideways else size)
    scale = shown / (file.full_scale or stated)
    boxes *= np.tile(scale, 2)
    landmarks *= scale
    if is_sideways:
        corners = np.stack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]])
        corners = orientation.upright_points(corners, size)
        boxes = np.hstack([corners.min(axis=0), np.ptp(corners, axis=0)])
        landmarks = orientation.upright_points(landmarks, size)
    is_empty = (boxes[:, 2:] <= 0).any(axis=1)
    is_outside = ((boxes[:, :2] >= size) | (boxes[:, :2] + boxes[:, 2:] <= 0)).any(axis=1)
    for reason, mask in ((_EMPTY_BOXES, is_empty), (_OUTSIDE_BOXES, is_outside & ~is_empty)):
        labels.skipped[reason] += [annotations[row].location for row in np.flatnonzero(mask)]
    columns = {
        name: np.array([annotation.columns.get(name, "") for annotation in annotations], object)
        for name in (annotations[0].columns if annotations else ())
    }
    classes = np.array([class_indices[a.class_name] for a in annotations], np.int64)
    ignored = np.array([annotation.ignored for annotation in annotations], np.bool_)
    image = LabeledImage(file.path, *size, boxes, classes, ignored, landmarks, columns)
    return image.take(np.flatnonzero(~(is_empty | is_outside)))


def _check_usable(dataset: BoxDataset) -> None:
    """Raise InputError if no image could be read, or if over a fifth of the boxes lie outside."""
    source, skipped = dataset.source, dataset.skipped
    if 4 * len(reshaped := skipped.get(_RESHAPED_IMAGES, ())) > len(dataset.images):
        raise InputError(
            f"{reshaped[0]}; {len(reshaped):,} images differ so in shape. Use the images that were "
            "labeled, or correct the labels' sizes and boxes"
        )
    if not dataset.images:
        if locations := skipped.get(MISSING_IMAGES):
            raise InputError(f"{source}: none of its images is there, such as {locations[0]}")
        if locations := skipped.get(_UNREADABLE_IMAGES):
            raise InputError(f"{source}: none of its images can be read, such as {locations[0]}")
        raise InputError(f"{source} lists no images")
    outside = skipped.get(_OUTSIDE_BOXES, ())
    if 4 * len(outside) > sum(len(image.boxes) for image in dataset.images):
        raise InputError(
            f"{outside[0]}: the box lies outside its image, as {len(outside):,} do in all; give "
            "pixels from the top left corner. Were the images resized after they were labeled?"
        )
