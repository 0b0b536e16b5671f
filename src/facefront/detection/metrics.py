"""Mean average precision by COCO's rules. It equals pycocotools', with areas taken from boxes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from facefront.base.arrays import Array, BoolArray, Float64Array, Int64Array
from facefront.data.boxes import LabeledImage

IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
AREAS = {
    "all": (0, np.inf),
    "small": (0, 32**2),
    "medium": (32**2, 96**2),
    "large": (96**2, np.inf),
}

_RECALLS = np.linspace(0, 1, 101)
_USUAL_CAP = 100


class Found(Protocol):
    """The part of `Detections` that is scored."""

    @property
    def boxes(self) -> Array: ...
    @property
    def scores(self) -> Array: ...
    @property
    def classes(self) -> Array: ...


@dataclass(frozen=True)
class Matches:
    """Every detection of some pictures, with its fate for each range of areas and IoU threshold.

    Detections are in the order of their pictures, and the best of a picture comes first.
    """

    pictures: Int64Array  # (detections,): the index of each one's picture
    rows: Int64Array  # its index among that picture's detections
    scores: Float64Array
    classes: Int64Array
    claimed: Array  # (areas, thresholds, detections): the true box, counted over pictures, or -1
    true: BoolArray  # the same shape: it found an object
    false: BoolArray  # it found neither an object nor an ignored box
    true_classes: Int64Array  # (true boxes,)
    counted: BoolArray  # (areas, true boxes): it is an object to be found


def mean_average_precision(
    pictures: Sequence[LabeledImage],
    detections: Sequence[Found],
    class_names: Sequence[str],
    *,
    max_detections: int | None = None,
) -> dict[str, Any]:
    """Score one `Detections` for each picture.

    Returns `map50`, `map50_95`, and `by_class` and `by_size`, which give both of those and the
    number of `objects` for each class name and for "small", "medium" and "large". A figure is
    None where there is no object. Each picture's best `max_detections` of a class count: by
    default COCO's 100, or twice the most boxes of a class in a picture if that is over 100.
    """
    if max_detections is None:
        most = max((np.bincount(p.classes, minlength=1).max() for p in pictures), default=0)
        max_detections = _USUAL_CAP if most <= _USUAL_CAP else 2 * int(most)
    matches = match(pictures, detections, max_detections=max_detections)
    shape = len(AREAS), len(class_names)
    objects, precision = np.zeros(shape, np.int64), np.zeros((*shape, len(IOU_THRESHOLDS)))
    order = np.argsort(-matches.scores, kind="stable")
    for index in range(len(class_names)):
        ranked = order[matches.classes[order] == index]
        objects[:, index] = matches.counted[:, matches.true_classes == index].sum(axis=1)
        for area in np.flatnonzero(objects[:, index]):
            lanes = zip(matches.true[area][:, ranked], matches.false[area][:, ranked], strict=True)
            precision[area, index] = [
                _average_precision(*lane, objects[area, index]) for lane in lanes
            ]

    def figures(area: int, classes: slice = slice(None)) -> dict[str, Any]:
        counts = objects[area, classes]
        present = precision[area, classes][counts > 0]
        return {
            "objects": int(counts.sum()),
            "map50": float(present[:, 0].mean()) if len(present) else None,
            "map50_95": float(present.mean()) if len(present) else None,
        }

    overall = figures(0)
    return {
        "map50": overall["map50"],
        "map50_95": overall["map50_95"],
        "by_class": {name: figures(0, slice(i, i + 1)) for i, name in enumerate(class_names)},
        "by_size": {name: figures(area) for area, name in enumerate(AREAS) if name != "all"},
    }


def match(
    pictures: Sequence[LabeledImage],
    detections: Sequence[Found],
    thresholds: Float64Array = IOU_THRESHOLDS,
    areas: Sequence[tuple[float, float]] = tuple(AREAS.values()),
    max_detections: int | None = None,
) -> Matches:
    """Let each detection, best first, claim the free true box of its class that it overlaps most.

    An ignored box is claimed only for want of an object, and by any number of detections.
    """
    rows = [_best_rows(found, max_detections) for found in detections]

    def joined(arrays: Sequence[Array], empty: Array) -> Array:
        return np.concatenate([empty, *arrays])

    no_boxes, no_indices = np.empty((0, 4)), np.empty(0, np.int64)
    kept = list(zip(detections, rows, strict=True))
    boxes = joined([found.boxes[best] for found, best in kept], no_boxes)
    scores = joined([found.scores[best] for found, best in kept], np.empty(0))
    classes = joined([found.classes[best] for found, best in kept], no_indices)
    true_boxes = joined([picture.boxes for picture in pictures], no_boxes)
    ignored = joined([picture.ignored for picture in pictures], np.empty(0, np.bool_))

    pairs, start, true_start = [], 0, 0
    for picture, best in zip(pictures, rows, strict=True):
        own = slice(start, start + len(best))
        ious = _ious(boxes[own], picture) * (classes[own, None] == picture.classes)
        found, truth = np.nonzero(ious >= thresholds.min())
        turns = np.cumsum(np.diff(found, prepend=-1) > 0)
        pairs.append(np.stack([turns, found + start, ious[found, truth], truth + true_start]))
        start, true_start = own.stop, true_start + len(picture.boxes)

    counted = _within(true_boxes, areas) & ~ignored
    candidates = np.hstack([np.empty((4, 0)), *pairs])
    claimed = _claim(candidates, len(boxes), counted, ignored, thresholds)
    or_none = np.pad(counted, ((0, 0), (0, 1)))  # the added column answers for -1
    return Matches(
        pictures=np.repeat(np.arange(len(rows)), [len(best) for best in rows]),
        rows=joined(rows, no_indices),
        scores=scores,
        classes=classes,
        claimed=claimed,
        true=np.stack([flags[boxes] for flags, boxes in zip(or_none, claimed, strict=True)]),
        false=(claimed < 0) & _within(boxes, areas)[:, None],
        true_classes=joined([picture.classes for picture in pictures], no_indices),
        counted=counted,
    )


def _best_rows(found: Found, cap: int | None) -> Int64Array:
    """The best `cap` detections of each class, best first."""
    order = np.argsort(-found.scores, kind="stable")
    if cap is None or len(order) <= cap:
        return order
    by_class = np.argsort(found.classes[order], kind="stable")
    classes = found.classes[order][by_class]
    ranks = np.arange(len(order)) - np.searchsorted(classes, classes)
    return order[np.sort(by_class[ranks < cap])]


def _ious(boxes: Float64Array, picture: LabeledImage) -> Float64Array:
    """IoU with each true box; with an ignored one, the share of the detection that lies in it."""
    (x, y, width, height), (tx, ty, t_width, t_height) = boxes.T[..., None], picture.boxes.T
    across = np.minimum(x + width, tx + t_width) - np.maximum(x, tx)
    down = np.minimum(y + height, ty + t_height) - np.maximum(y, ty)
    shared, area = across.clip(0) * down.clip(0), width * height
    union = np.where(picture.ignored, area, area + t_width * t_height - shared)
    ious: Float64Array = shared / np.maximum(union, np.finfo(float).tiny)
    return ious


def _within(boxes: Float64Array, areas: Sequence[tuple[float, float]]) -> BoolArray:
    area = boxes[:, 2] * boxes[:, 3]
    return np.array([(low <= area) & (area <= high) for low, high in areas])


def _claim(
    pairs: Float64Array,
    count: int,
    counted: BoolArray,
    ignored: BoolArray,
    thresholds: Float64Array,
) -> Array:
    """Greedy matching, for all pictures, areas and thresholds at once.

    The rows of `pairs` are a turn, a detection, an IoU and a true box. One detection of each
    picture claims in a turn, so the claims of a turn never compete.
    """
    pairs = pairs[:, np.lexsort(pairs[::-1])]  # a detection's best pair comes last
    claimed = np.full((len(counted), len(thresholds), count), -1, np.int32)
    taken = np.zeros((len(counted), len(thresholds), len(ignored)), np.bool_)
    for turn in (
        np.split(pairs, np.flatnonzero(np.diff(pairs[0])) + 1, axis=1) if pairs.size else ()
    ):
        found, ious, truth = turn[1].astype(np.int64), turn[2], turn[3].astype(np.int64)
        is_open = (ious >= thresholds[:, None]) & ~taken[:, :, truth]
        preference = np.arange(len(truth)) + len(truth) * counted[:, None, truth]
        starts = np.flatnonzero(np.diff(found, prepend=-1))
        best = np.maximum.reduceat(np.where(is_open, preference, -1), starts, axis=2)
        area, threshold, _ = lanes = np.nonzero(best >= 0)
        chosen = best[lanes] % len(truth)
        claimed[area, threshold, found[chosen]] = truth[chosen]
        taken[area, threshold, truth[chosen]] = ~ignored[truth[chosen]]
    return claimed


def _average_precision(true: BoolArray, false: BoolArray, objects: int) -> float:
    """The mean, over 101 recalls, of the best precision at that recall or more."""
    right = np.arange(1, np.count_nonzero(true) + 1)
    precision = right / (right + np.cumsum(false)[true])
    envelope = np.maximum.accumulate(np.append(precision, 0)[::-1])[::-1]
    return float(envelope[np.searchsorted(right / objects, _RECALLS)].mean())
