"""Turning DATA into a detector's training scenes: pictures, and where their objects are."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from facefront.base.arrays import Float64Array, UInt8Array
from facefront.base.errors import InputError, OnError
from facefront.base.names import format_names, match_name
from facefront.cascade.training.scenes import Scene
from facefront.data.boxes import BoxDataset, check_not_percentages, read_boxes
from facefront.data.dataset import Dataset, Roles
from facefront.data.formats.box_formats import box_format
from facefront.data.formats.sheet import open_sheet
from facefront.data.reading import read_data
from facefront.detection.boxes import box_centers, boxes_from_centers
from facefront.detection.model import BOX_OVER_RADIUS
from facefront.media.images import read_gray
from facefront.vision.alignment import has_usable_landmarks, mean_shape, place_on_landmarks

WINDOW_AREA = 400
_WORST_FIT = 0.3  # in radii; faces beyond it are mostly profiles
_SURROUND = 1.5  # an object with what lies around it, in sides of its box
_PLAIN_COLUMNS = ("file", "x", "y", "width", "height")


def read_positives(path: Path, label: str | None, on_error: OnError) -> Dataset | BoxDataset:
    """Boxes in any of their formats, a list of landmarks, or a folder of crops.

    A CSV of `file,x,y,width,height` is read as a `Dataset`, since checkpoints of format 1 hold its
    fingerprint and depend on the order of its rows.
    """
    found = box_format(path)
    if found == "CSV" and path.is_dir():
        warnings.warn(
            f"the pictures of {path} are taken whole, as crops; name its CSV to use the boxes",
            stacklevel=2,
        )
    elif found and not (found == "CSV" and _has_plain_columns(path)):
        return read_boxes(path, label=label, on_error=on_error)
    return read_data(path, Roles(label=label))


def object_scenes(
    dataset: Dataset | BoxDataset, positive: str | None, on_error: OnError
) -> list[Scene]:
    """The scenes of the `positive` class, or of all, and never of a test split.

    An object is framed by its box, else by its landmarks, else it is its whole picture.
    """
    if isinstance(dataset, BoxDataset):
        return list(_labelled(dataset, positive, on_error))
    dataset = _rows_to_learn(dataset, positive)
    if dataset.boxes is not None:
        scenes = list(_boxed(dataset, on_error))
        boxes = dataset.boxes[~np.isnan(dataset.boxes[:, 0])]
        check_not_percentages(boxes, [max(one.shape) for one in scenes] or [0], dataset.source)
        return scenes
    if dataset.landmarks is not None:
        return list(_landmarked(dataset, dataset.landmarks, on_error))
    return [
        _scene(dataset, row, picture.shape, np.array([[0.0, 0.0, *picture.shape[::-1]]]))
        for row, picture in dataset.pictures(on_error)
    ]


def background_scenes(dataset: Dataset, on_error: OnError) -> list[Scene]:
    pictures = dataset.pictures(on_error)
    return [_scene(dataset, row, picture.shape, np.empty((0, 4))) for row, picture in pictures]


def median_window(scenes: Sequence[Scene]) -> tuple[int, int]:
    """The (height, width) of about 400 pixels, in whole cells, with the boxes' median shape."""
    boxes = np.vstack([scene.boxes for scene in scenes])
    ratio = np.sqrt(np.median(boxes[:, 3] / boxes[:, 2]))
    cells = np.rint(np.sqrt(WINDOW_AREA) / 2 * np.array([ratio, 1 / ratio])).clip(4, 32)
    return 2 * int(cells[0]), 2 * int(cells[1])


def _has_plain_columns(path: Path) -> bool:
    with open_sheet(path) as sheet:
        return all(match_name(name, sheet.header) for name in _PLAIN_COLUMNS)


def _chosen_class(positive: str | None, classes: Collection[str], source: Path) -> str | None:
    if positive is None:
        if len(classes) > 1:
            warnings.warn(
                f"{source} has the classes {format_names(classes)}, and all count as the object; "
                "`positive` picks one",
                stacklevel=2,
            )
        return None
    if (chosen := match_name(positive, classes)) is None:
        raise InputError(f"{source} has no class {positive!r}; it has {format_names(classes)}")
    return chosen


def _rows_to_learn(dataset: Dataset, positive: str | None) -> Dataset:
    if dataset.splits is not None:
        dataset = dataset.take(np.isin(dataset.splits, ("train", "val")))
    if dataset.roles.label is None:
        return dataset
    labels = dataset.column(dataset.roles.label)
    if (chosen := _chosen_class(positive, sorted(set(labels) - {""}), dataset.source)) is None:
        return dataset
    if dataset.boxes is None:
        return dataset.take(labels == chosen)
    return replace(dataset, boxes=np.where((labels == chosen)[:, None], dataset.boxes, np.nan))


def _labelled(dataset: BoxDataset, positive: str | None, on_error: OnError) -> Iterator[Scene]:
    if chosen := _chosen_class(positive, dataset.class_names, dataset.source):
        dataset = dataset.select([chosen])
    for picture in (*dataset.splits.get("train", ()), *dataset.splits.get("val", ())):
        read = partial(read_gray, picture.path)
        try:
            height, width = read().shape
        except (ValueError, OSError) as error:
            on_error(error)
            continue
        middles = box_centers(picture.boxes)
        is_cut = ((middles < 0) | (middles > (width, height))).any(axis=1)
        unusable = picture.ignored | is_cut | (picture.boxes[:, 2:] < 1).any(axis=1)
        boxes = picture.boxes[~unusable]
        scene = Scene(read, (height, width), boxes, np.zeros(len(boxes)), str(picture.path))
        yield _hiding(scene, picture.boxes[unusable])


def _boxed(dataset: Dataset, on_error: OnError) -> Iterator[Scene]:
    boxes = list(dataset.boxes_by_picture().values())
    assert dataset.files is not None
    pictures = dataset.take(np.sort(np.unique(dataset.files, return_index=True)[1]))
    for row, picture in pictures.pictures(on_error):
        middles = box_centers(boxes[row])
        if ((middles < 0) | (middles > picture.shape[::-1])).any():
            raise InputError(
                f"{pictures.place(row)}: a box of this picture lies outside its "
                f"{picture.shape[1]}x{picture.shape[0]} pixels; x and y are a box's top left corner"
            )
        if (boxes[row][:, 2:] < 1).any():
            raise InputError(
                f"{pictures.place(row)}: a box of this picture is under a pixel wide or high; "
                "give boxes in pixels, not as shares of the picture"
            )
        yield _scene(pictures, row, picture.shape, boxes[row])


def _landmarked(dataset: Dataset, landmarks: Float64Array, on_error: OnError) -> Iterator[Scene]:
    rows = np.flatnonzero(has_usable_landmarks(landmarks))
    if len(rows) == 0:
        raise InputError(f"{dataset.source}: no row has two or more landmarks that lie apart")
    template = mean_shape(landmarks[rows])
    placements = place_on_landmarks(template, landmarks[rows])
    middles, turns = placements[:, :2, 2], placements[:, 0, 0] + 1j * placements[:, 1, 0]
    expected = template @ placements[:, :2, :2].transpose(0, 2, 1) + middles[:, None]
    misfits = np.sqrt(np.mean(np.sum((landmarks[rows] - expected) ** 2, axis=2), axis=1))
    fitting = np.flatnonzero(misfits <= _WORST_FIT * np.abs(turns))
    if left_out := len(dataset) - len(fitting):
        warnings.warn(
            f"{dataset.source}: left out {left_out:,} of {len(dataset):,} rows, whose landmarks "
            "are missing or far from the average shape",
            stacklevel=2,
        )
    boxes = boxes_from_centers(middles, np.outer(BOX_OVER_RADIUS * np.abs(turns), (1, 1)))
    fits = np.isin(np.arange(len(rows)), fitting)
    by_picture = defaultdict(list)
    for index, row in enumerate(rows.tolist()):
        by_picture[row if dataset.files is None else dataset.files[row]].append(index)
    groups = [np.array(group) for group in by_picture.values() if fits[group].any()]
    pictures = dataset.take(rows[[group[fits[group]][0] for group in groups]])
    for row, picture in pictures.pictures(on_error):
        kept, others = groups[row][fits[groups[row]]], groups[row][~fits[groups[row]]]
        scene = _scene(pictures, row, picture.shape, boxes[kept])
        yield _hiding(replace(scene, tilts=np.angle(turns[kept])), _surrounds(boxes[others]))


def _hiding(scene: Scene, boxes: Float64Array) -> Scene:
    """The scene with `boxes` painted over, so that they are neither objects nor background."""
    if len(boxes) == 0:
        return scene
    return replace(scene, read=partial(_painted_over, scene.read, boxes, _surrounds(scene.boxes)))


def _painted_over(
    read: Callable[[], UInt8Array], boxes: Float64Array, spared: Float64Array
) -> UInt8Array:
    picture = read()
    hidden = np.zeros(picture.shape, np.bool_)
    for group, value in ((boxes, True), (spared, False)):
        corners = np.hstack([group[:, :2], group[:, :2] + group[:, 2:]])
        for left, top, right, bottom in corners.clip(0).round().astype(int):
            hidden[top:bottom, left:right] = value
    return np.where(hidden, np.uint8(picture.mean()), picture)


def _surrounds(boxes: Float64Array) -> Float64Array:
    return boxes_from_centers(box_centers(boxes), _SURROUND * boxes[:, 2:])


def _scene(dataset: Dataset, row: int, shape: tuple[int, ...], boxes: Float64Array) -> Scene:
    read, upright = partial(dataset.picture, row), np.zeros(len(boxes))
    return Scene(read, (shape[0], shape[1]), boxes, upright, dataset.place(row))
