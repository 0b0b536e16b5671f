"""The pictures in a detector's report: labelled samples, and its worst misses and false boxes.

Boxes are laid over a picture by the page and not drawn into it, so class names stay text.
"""

import io
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from facefront.base.arrays import Float64Array, Int64Array
from facefront.data.boxes import LabeledImage
from facefront.detection.boxes import box_centers, boxes_from_centers, pairwise_iou
from facefront.detection.metrics import AREAS, Found, match
from facefront.media.images import read_rgb
from facefront.reports.page import data_uri

_SAMPLES, _SAMPLE_SIDE = 9, 480  # whole lines of the page; pixels
_MISTAKES, _MISTAKE_SIDE = 12, 200
_FROM_ONE_PICTURE = 2
_CONTEXT = 2.0  # a mistake's view, in sides of its box
_SAME, _TOUCHING = 0.5, 0.1  # IoUs
_GOLDEN_ANGLE = 137  # degrees of hue between one class and the next
_LABEL_HUE, _DETECTION_HUE = 120, 350


class Frame(NamedTuple):
    """A box over a view, in shares of the view's width and height."""

    box: Sequence[float]
    name: str
    hue: int
    is_ignored: bool = False


class View(NamedTuple):
    """The address of a picture or a part of one, with what the page lays over and under it."""

    image: str
    frames: Sequence[Frame]
    points: Sequence[Sequence[float]]  # landmarks, in shares
    caption: str
    path: Path


class Mistakes(NamedTuple):
    """The counts at one confidence, and views of the worst mistakes."""

    found: int
    missed: int
    causes: Counter[str]  # of the false boxes
    misses: list[View]
    false_boxes: list[View]


class _Mistake(NamedTuple):
    picture: LabeledImage
    box: Float64Array
    caption: str
    labels: Float64Array  # the boxes to show as labelled
    detections: Float64Array  # and as detected


def labelled_samples(pictures: Sequence[LabeledImage], names: Sequence[str]) -> list[View]:
    """A few pictures with their labels: evenly spread, and of as many classes as they can be."""
    spread = np.unique(np.linspace(0, len(pictures) - 1, 500).astype(int))
    left = [pictures[index] for index in np.random.default_rng(0).permutation(spread)]
    shown: Counter[int] = Counter()
    views = []
    for _ in range(min(_SAMPLES, len(left))):
        picture = max(left, key=lambda one: sum(4.0 ** -shown[c] for c in set(one.classes)))
        left.remove(picture)
        shown.update(set(picture.classes))
        size = np.array([picture.width, picture.height])
        frames = [
            Frame((box / np.tile(size, 2)).tolist(), names[c], _hue(c), bool(is_ignored))
            for box, c, is_ignored in zip(
                picture.boxes, picture.classes, picture.ignored, strict=True
            )
        ]
        points = picture.landmarks[np.isfinite(picture.landmarks).all(axis=2)] / size
        image = _read(picture.path)
        image.thumbnail((_SAMPLE_SIDE, _SAMPLE_SIDE))
        views.append(View(_jpeg(image), frames, points.tolist(), picture.path.name, picture.path))
    return views


def worst_mistakes(
    pictures: Sequence[LabeledImage],
    detections: Sequence[Found],
    names: Sequence[str],
    confidence: float,
) -> Mistakes:
    """At `confidence`: the misses that it was furthest from finding, and the surest false boxes."""
    matches = match(pictures, detections, np.array([_SAME]), [AREAS["all"]])
    confidences, true = -np.expm1(-matches.scores), matches.true[0, 0]
    reached = np.zeros(len(matches.true_classes))
    reached[matches.claimed[0, 0, true]] = confidences[true]
    is_found = (reached >= confidence) & (reached > 0)
    objects = [(picture, row) for picture in pictures for row in range(len(picture.boxes))]
    owners = np.repeat(np.arange(len(pictures)), [len(picture.boxes) for picture in pictures])

    def miss(index: int) -> _Mistake:
        picture, row = objects[index]
        box, name = picture.boxes[row : row + 1], names[picture.classes[row]]
        how = f"only {reached[index]:.2f}" if reached[index] else "not seen"
        return _Mistake(picture, box, f"{name}: {how}", box, box[:0])

    def false_box(index: int) -> tuple[str, _Mistake]:
        picture, found = pictures[matches.pictures[index]], detections[matches.pictures[index]]
        box, own = found.boxes[matches.rows[index]][None], matches.classes[index]
        cause, rows = _cause(box, own, picture)
        why = f"labelled {names[picture.classes[rows[0]]]}" if cause == "wrong class" else cause
        caption = f"{names[own]} {confidences[index]:.2f}: {why}"
        return cause, _Mistake(picture, box, caption, picture.boxes[rows], box)

    missed = np.flatnonzero(matches.counted[0] & ~is_found)
    areas = np.array([objects[i][0].boxes[objects[i][1], 2:].prod() for i in missed])
    missed = missed[np.lexsort((-areas, reached[missed]))]
    false = np.flatnonzero(matches.false[0, 0] & (confidences >= confidence))
    false = false[np.argsort(-confidences[false], kind="stable")]
    read = lru_cache(1)(_read)
    return Mistakes(
        found=int(is_found.sum()),
        missed=len(missed),
        causes=Counter(false_box(index)[0] for index in false.tolist()),
        misses=[_view(miss(index), read) for index in _varied(missed, owners)],
        false_boxes=[_view(false_box(i)[1], read) for i in _varied(false, matches.pictures)],
    )


def _cause(box: Float64Array, own_class: int, picture: LabeledImage) -> tuple[str, Int64Array]:
    """Why a detection is false, and the row of the label that shows it, if one does."""
    ious, is_own = pairwise_iou(box, picture.boxes)[0], picture.classes == own_class
    causes = {
        "duplicate": is_own & (ious >= _SAME),
        "wrong class": ious >= _SAME,
        "misplaced": is_own & (ious >= _TOUCHING),
    }
    for cause, labels in causes.items():
        if labels.any():
            return cause, np.argmax(ious * labels, keepdims=True)
    return "no label there", np.empty(0, np.int64)


def _varied(ranked: Iterable[int], owners: Int64Array) -> list[int]:
    """The first mistakes, without letting one crowded picture fill the sheet."""
    taken: Counter[int] = Counter()
    chosen = []
    for index in ranked:
        taken[owners[index]] += 1
        if taken[owners[index]] <= _FROM_ONE_PICTURE:
            chosen.append(index)
    return chosen[:_MISTAKES]


def _view(mistake: _Mistake, read: Callable[[Path], Image.Image]) -> View:
    """A square around a mistake."""
    picture = mistake.picture
    longest = max(picture.width, picture.height)
    side = round(np.clip(_CONTEXT * mistake.box[0, 2:].max(), 16, 1.1 * longest))
    left, top = (
        boxes_from_centers(box_centers(mistake.box), np.full((1, 2), side))[0, :2]
        .round()
        .astype(int)
    )
    image = read(picture.path).crop((left, top, left + side, top + side))
    frames = [
        Frame(((box - (left, top, 0, 0)) / side).tolist(), "", hue)
        for boxes, hue in ((mistake.labels, _LABEL_HUE), (mistake.detections, _DETECTION_HUE))
        for box in boxes
    ]
    small = image.resize((_MISTAKE_SIDE, _MISTAKE_SIDE), reducing_gap=2)
    return View(_jpeg(small), frames, [], mistake.caption, picture.path)


def _hue(class_index: int) -> int:
    return int(_LABEL_HUE + _GOLDEN_ANGLE * class_index) % 360


def _read(path: Path) -> Image.Image:
    """The picture, or a grey stand-in if only its header could be read."""
    try:
        return Image.fromarray(read_rgb(path))
    except (ValueError, OSError):
        return Image.new("RGB", (_SAMPLE_SIDE, _SAMPLE_SIDE), "grey")


def _jpeg(image: Image.Image) -> str:
    file = io.BytesIO()
    image.save(file, "JPEG", quality=80)
    return data_uri("image/jpeg", file.getvalue())
