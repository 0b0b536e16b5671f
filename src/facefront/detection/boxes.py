"""IoU and non-maximum suppression. A box is a row of (x, y, width, height)."""

import numpy as np

from facefront.base.arrays import BoolArray, Float64Array, Int64Array

_PAIRS_AT_ONCE = 2**16


def pairwise_iou(first: Float64Array, second: Float64Array) -> Float64Array:
    """Intersection over union, for each of `first` with each of `second`."""
    return paired_iou(first[:, None], second[None])


def paired_iou(a: Float64Array, b: Float64Array) -> Float64Array:
    """Intersection over union of the boxes in the same place in each array."""
    ends = np.minimum(a[..., :2] + a[..., 2:], b[..., :2] + b[..., 2:])
    shared = np.maximum(ends - np.maximum(a[..., :2], b[..., :2]), 0).prod(axis=-1)
    ratios: Float64Array = shared / (a[..., 2] * a[..., 3] + b[..., 2] * b[..., 3] - shared)
    return ratios


def box_centers(boxes: Float64Array) -> Float64Array:
    return boxes[:, :2] + boxes[:, 2:] / 2


def boxes_from_centers(middles: Float64Array, sizes: Float64Array) -> Float64Array:
    return np.hstack([middles - sizes / 2, sizes])


def set_aspect_ratio(boxes: Float64Array, window: tuple[int, int]) -> Float64Array:
    """Boxes of the same centre and area, in the proportions of a (height, width)."""
    scales = np.sqrt(boxes[:, 2:3] * boxes[:, 3:] / (window[0] * window[1]))
    return boxes_from_centers(box_centers(boxes), scales * window[::-1])


def match_boxes(found: Float64Array, truth: Float64Array, overlap: float) -> BoolArray:
    """Which of the boxes `found`, best first, claim a true box that no better one has claimed."""
    unclaimed, claims = pairwise_iou(found, truth), np.zeros(len(found), np.bool_)
    for index, row in enumerate(unclaimed):
        if row.max(initial=-1) >= overlap:
            claims[index] = True
            unclaimed[:, row.argmax()] = -1
    return claims


def non_max_suppression(
    boxes: Float64Array, scores: Float64Array, most_iou: float, classes: Int64Array | None = None
) -> Int64Array:
    """Indices, best first, of the boxes that no better kept one of their class overlaps more."""
    order = np.argsort(-scores, kind="stable")
    ranked_classes = None if classes is None else classes[order]
    better, worse = overlapping_pairs(boxes[order], most_iou, ranked_classes)
    # Each round settles at least the next box, so this ends with what the greedy loop keeps.
    kept = np.ones(len(order), np.bool_)
    while True:
        spared = np.ones(len(order), np.bool_)
        spared[worse[kept[better]]] = False
        if np.array_equal(spared, kept):
            return order[kept]
        kept = spared


def overlapping_pairs(
    boxes: Float64Array, most_iou: float, classes: Int64Array | None = None
) -> Int64Array:
    """(2, pairs): the lower and higher index of every two boxes of a class that overlap more."""
    boxes = boxes.astype(np.float64)
    if classes is not None:  # set the classes side by side, so that none meets another
        boxes[:, 0] += classes * 4 * np.ceil(np.abs(boxes).max(initial=0))
    by_left = np.argsort(boxes[:, 0])
    left, top, width, height = boxes[by_left].T.copy()
    right, bottom, area = left + width, top + height, width * height
    # Of the boxes that start after one, only those that start early enough can share so much.
    counts = np.searchsorted(left, right - most_iou * width, "right") - np.arange(len(left)) - 1
    counts = counts.clip(0)
    cuts = np.searchsorted(counts.cumsum(), np.arange(_PAIRS_AT_ONCE, counts.sum(), _PAIRS_AT_ONCE))
    pairs = []
    for rows in np.split(np.arange(len(left)), cuts):
        runs = counts[rows]
        a = rows.repeat(runs)
        b = np.arange(len(a)) + (rows + 1 + runs - runs.cumsum()).repeat(runs)  # those after each
        down = np.minimum(bottom[a], bottom[b]) - np.maximum(top[a], top[b])
        a, b, down = a[down > 0], b[down > 0], down[down > 0]
        shared = down * (np.minimum(right[a], right[b]) - left[b])
        pairs.append(np.stack([a, b])[:, shared > most_iou * (area[a] + area[b] - shared)])
    return np.sort(by_left[np.hstack(pairs)], axis=0)


def box_sizes(boxes: Float64Array) -> Float64Array:
    """The square root of each box's area."""
    return np.sqrt(boxes[:, 2] * boxes[:, 3])


def clip_boxes(boxes: Float64Array, shape: tuple[int, ...]) -> Float64Array:
    """The part of each box that lies in a picture of `shape`."""
    starts = np.maximum(boxes[:, :2], 0)
    return np.hstack([starts, np.minimum(boxes[:, :2] + boxes[:, 2:], shape[1::-1]) - starts])
