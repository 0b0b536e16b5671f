"""Reading a cascade's training images, and the boxes of their objects, from the user's data."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from facefront.base.arrays import BoolArray, Float64Array, UInt8Array
from facefront.base.errors import InputError, OnError
from facefront.base.names import format_names, match_name
from facefront.data.boxes import BoxDataset, check_not_percentages, detect_box_format, read_boxes
from facefront.data.dataset import Dataset, Roles
from facefront.data.formats.box_csv import open_box_table
from facefront.data.reading import read_data
from facefront.detection.boxes import box_centers, boxes_from_centers
from facefront.detection.model import BOX_OVER_RADIUS
from facefront.media.images import read_gray
from facefront.vision.windows import has_usable_landmarks, landmark_transforms, mean_shape

_WINDOW_AREA = 400  # pixels, of the default window
_CLOSE_UP_FRACTION = 0.25  # an image is a close-up if one object covers more of it
_MAX_LANDMARK_ERROR = 0.3  # in landmark radii; faces further from the mean shape are profiles
_CONTEXT = 1.5  # the side of an object with its surroundings, over the side of its box
_MAX_VAL_IMAGES = 2500  # with objects, and as many without
_PLAIN_COLUMNS = ("file", "x", "y", "width", "height")


@dataclass(frozen=True, eq=False)
class TrainingImage:
    """A gray image in which every object has a box. A background has no boxes.

    It is read whenever it is needed, so that memory does not grow with the data set.
    """

    read: Callable[[], UInt8Array]
    shape: tuple[int, ...]  # height and width
    boxes: Float64Array
    angles: Float64Array  # of each object about its box's center, in radians, clockwise
    name: str = ""  # where a user will find it

    @property
    def n_pixels(self) -> int:
        """The image's height times its width."""
        return self.shape[0] * self.shape[1]

    @property
    def is_close_up(self) -> bool:
        """Whether one object covers over a quarter of the image, which leaves little background."""
        max_area = self.boxes[:, 2:].prod(axis=1).max(initial=0)
        return bool(max_area > _CLOSE_UP_FRACTION * self.n_pixels)


def read_positives(path: Path, label: str | None, on_error: OnError) -> Dataset | BoxDataset:
    """Read a data set of objects: boxes in any format, a CSV of landmarks, or a folder of crops.

    A CSV of `file,x,y,width,height` is read as a `Dataset`, since checkpoints of format 1 hold its
    fingerprint and depend on the order of its rows.
    """
    label_format = detect_box_format(path)
    if label_format == "CSV" and path.is_dir():
        warnings.warn(
            f"the images of {path} are taken whole, as crops; name its CSV to use the boxes",
            stacklevel=2,
        )
    elif label_format and not (label_format == "CSV" and _has_plain_columns(path)):
        return read_boxes(path, label=label, on_error=on_error)
    return read_data(path, Roles(label=label, group=""))


def positive_images(
    dataset: Dataset | BoxDataset, positive: str | None, on_error: OnError
) -> list[TrainingImage]:
    """List a data set's train and val images, with boxes on the class `positive`, or on all.

    An object is framed by its box, else by its landmarks, else it fills its image.
    """
    if isinstance(dataset, BoxDataset):
        return list(_images_from_annotations(dataset, positive, on_error))
    dataset = _select_rows(dataset, positive)
    if dataset.boxes is not None:
        images = list(_images_from_box_rows(dataset, on_error))
        boxes = dataset.boxes[~np.isnan(dataset.boxes[:, 0])]
        check_not_percentages(boxes, [max(image.shape) for image in images] or [0], dataset.source)
        return images
    if dataset.landmarks is not None:
        return list(_images_from_landmarks(dataset, dataset.landmarks, on_error))
    return [
        _make_image(dataset, row, pixels.shape, np.array([[0.0, 0.0, *pixels.shape[::-1]]]))
        for row, pixels in dataset.iter_images(on_error)
    ]


def background_images(dataset: Dataset, on_error: OnError) -> list[TrainingImage]:
    """List a data set's readable images as training images without any object."""
    images = dataset.iter_images(on_error)
    return [_make_image(dataset, row, pixels.shape, np.empty((0, 4))) for row, pixels in images]


def default_window(images: Sequence[TrainingImage]) -> tuple[int, int]:
    """Return an even (height, width) of about 400 pixels, with the boxes' median aspect ratio."""
    boxes = np.vstack([image.boxes for image in images])
    ratio = np.sqrt(np.median(boxes[:, 3] / boxes[:, 2]))
    halves = np.rint(np.sqrt(_WINDOW_AREA) / 2 * np.array([ratio, 1 / ratio])).clip(4, 32)
    return 2 * int(halves[0]), 2 * int(halves[1])


def train_val_split(
    images: Sequence[TrainingImage], rng: np.random.Generator
) -> tuple[list[TrainingImage], list[TrainingImage]]:
    """Split images at random, holding out an eighth of those with objects and of those without."""
    train, val = [], []
    for has_objects in (True, False):
        group = [image for image in images if bool(len(image.boxes)) == has_objects]
        shuffled = [group[index] for index in rng.permutation(len(group))]
        n_val = min(max(len(group) // 8, len(group) > 1), _MAX_VAL_IMAGES)
        val += shuffled[:n_val]
        train += shuffled[n_val:]
    return train, val


def resize_with_boxes(
    pixels: UInt8Array, boxes: Float64Array, scales: Float64Array
) -> tuple[UInt8Array, Float64Array]:
    """Resize a gray image and its (n, 4) xywh boxes by the (x, y) factors `scales`."""
    size = np.maximum(np.rint(pixels.shape[::-1] * scales), 1).astype(int)
    resized = Image.fromarray(pixels).resize((size[0], size[1]), Image.Resampling.BICUBIC)
    return np.asarray(resized), boxes * np.tile(size / pixels.shape[::-1], 2)


def _has_plain_columns(path: Path) -> bool:
    """Return whether a CSV has the columns file, x, y, width and height."""
    with open_box_table(path) as sheet:
        return all(match_name(name, sheet.header) for name in _PLAIN_COLUMNS)


def _resolve_class(positive: str | None, classes: Collection[str], source: Path) -> str | None:
    """Return the class that `positive` names, or None, with a warning if that merges several."""
    if positive is None:
        if len(classes) > 1:
            warnings.warn(
                f"{source} has the classes {format_names(classes)}, and all count as the object; "
                "`positive` picks one",
                stacklevel=2,
            )
        return None
    if (name := match_name(positive, classes)) is None:
        raise InputError(f"{source} has no class {positive!r}; it has {format_names(classes)}")
    return name


def _select_rows(dataset: Dataset, positive: str | None) -> Dataset:
    """Keep a table's train and val rows, and only the objects of the class `positive`."""
    if dataset.splits is not None:
        dataset = dataset.take(np.isin(dataset.splits, ("train", "val")))
    if dataset.roles.label is None:
        return dataset
    labels = dataset.column(dataset.roles.label)
    if (name := _resolve_class(positive, sorted(set(labels) - {""}), dataset.source)) is None:
        return dataset
    if dataset.boxes is None:
        return dataset.take(labels == name)
    return replace(dataset, boxes=np.where((labels == name)[:, None], dataset.boxes, np.nan))


def _images_from_annotations(
    dataset: BoxDataset, positive: str | None, on_error: OnError
) -> Iterator[TrainingImage]:
    """Yield the train and val images of a detection data set, with unusable boxes masked out."""
    if name := _resolve_class(positive, dataset.class_names, dataset.source):
        dataset = dataset.select([name])
    for entry in (*dataset.splits.get("train", ()), *dataset.splits.get("val", ())):
        read = partial(read_gray, entry.path)
        try:
            shape = read().shape
        except (ValueError, OSError) as error:
            on_error(error)
            continue
        is_tiny = (entry.boxes[:, 2:] < 1).any(axis=1)
        is_unusable = entry.ignored | is_tiny | _is_centered_outside(entry.boxes, shape)
        boxes = entry.boxes[~is_unusable]
        image = TrainingImage(read, shape, boxes, np.zeros(len(boxes)), str(entry.path))
        yield _mask_out(image, entry.boxes[is_unusable])


def _images_from_box_rows(dataset: Dataset, on_error: OnError) -> Iterator[TrainingImage]:
    """Yield the images of a table with a row for each box. An impossible box is an error."""
    boxes = list(dataset.boxes_by_image().values())
    assert dataset.files is not None
    first_rows = dataset.take(np.sort(np.unique(dataset.files, return_index=True)[1]))
    for row, pixels in first_rows.iter_images(on_error):
        if _is_centered_outside(boxes[row], pixels.shape).any():
            raise InputError(
                f"{first_rows.place(row)}: a box of this image lies outside its "
                f"{pixels.shape[1]}x{pixels.shape[0]} pixels; x and y are a box's top left corner"
            )
        if (boxes[row][:, 2:] < 1).any():
            raise InputError(
                f"{first_rows.place(row)}: a box of this image is under a pixel wide or high; "
                "give boxes in pixels, not as fractions of the image"
            )
        yield _make_image(first_rows, row, pixels.shape, boxes[row])


def _images_from_landmarks(
    dataset: Dataset, landmarks: Float64Array, on_error: OnError
) -> Iterator[TrainingImage]:
    """Yield the images of a table of landmarks, with a square box and an angle for each object.

    Objects whose landmarks are far from the mean shape are masked out, with a warning.
    """
    rows = np.flatnonzero(has_usable_landmarks(landmarks))
    if len(rows) == 0:
        raise InputError(f"{dataset.source}: no row has two or more landmarks that lie apart")
    template = mean_shape(landmarks[rows])
    matrices = landmark_transforms(template, landmarks[rows])
    # Each complex pose has the object's radius as its magnitude, and its rotation as its angle.
    centers, poses = matrices[:, :2, 2], matrices[:, 0, 0] + 1j * matrices[:, 1, 0]
    expected = template @ matrices[:, :2, :2].transpose(0, 2, 1) + centers[:, None]
    errors = np.sqrt(np.mean(np.sum((landmarks[rows] - expected) ** 2, axis=2), axis=1))
    fits = errors <= _MAX_LANDMARK_ERROR * np.abs(poses)
    if n_dropped := len(dataset) - np.count_nonzero(fits):
        warnings.warn(
            f"{dataset.source}: left out {n_dropped:,} of {len(dataset):,} rows, whose landmarks "
            "are missing or far from the average shape",
            stacklevel=2,
        )
    boxes = boxes_from_centers(centers, np.outer(BOX_OVER_RADIUS * np.abs(poses), (1, 1)))
    by_file = defaultdict(list)
    for index, row in enumerate(rows.tolist()):
        by_file[row if dataset.files is None else dataset.files[row]].append(index)
    groups = [np.array(group) for group in by_file.values() if fits[group].any()]
    first_rows = dataset.take(rows[[group[fits[group]][0] for group in groups]])
    for row, pixels in first_rows.iter_images(on_error):
        kept, dropped = groups[row][fits[groups[row]]], groups[row][~fits[groups[row]]]
        image = _make_image(first_rows, row, pixels.shape, boxes[kept])
        yield _mask_out(replace(image, angles=np.angle(poses[kept])), _add_context(boxes[dropped]))


def _is_centered_outside(boxes: Float64Array, shape: tuple[int, ...]) -> BoolArray:
    """Return whether each xywh box has its center outside an image of (height, width) `shape`."""
    centers = box_centers(boxes)
    return np.asarray(((centers < 0) | (centers > shape[::-1])).any(axis=1))


def _mask_out(image: TrainingImage, boxes: Float64Array) -> TrainingImage:
    """Return the image with xywh `boxes` painted gray, to be neither objects nor background."""

    def read_masked() -> UInt8Array:
        """Read the image and paint over the boxes, sparing the surroundings of its objects."""
        pixels = image.read()
        mask = np.zeros(pixels.shape, np.bool_)
        for group, is_masked in ((boxes, True), (_add_context(image.boxes), False)):
            xyxy = np.hstack([group[:, :2], group[:, :2] + group[:, 2:]])
            for left, top, right, bottom in xyxy.clip(0).round().astype(int):
                mask[top:bottom, left:right] = is_masked
        return np.where(mask, np.uint8(pixels.mean()), pixels)

    return replace(image, read=read_masked) if len(boxes) else image


def _add_context(boxes: Float64Array) -> Float64Array:
    """Enlarge xywh boxes about their centers, to 1.5 times their width and height."""
    return boxes_from_centers(box_centers(boxes), _CONTEXT * boxes[:, 2:])


def _make_image(
    dataset: Dataset, row: int, shape: tuple[int, ...], boxes: Float64Array
) -> TrainingImage:
    """Wrap the image in one row of a table as a `TrainingImage` with upright xywh `boxes`."""
    read = partial(dataset.load_image, row)
    return TrainingImage(read, shape, boxes, np.zeros(len(boxes)), dataset.place(row))
