"""Geometry of boxes, IoU and non-maximum suppression. A box is a row of (x, y, width, height)."""

import numpy as np

from facefront.base.arrays import BoolArray, Float64Array, Int64Array

_CHUNK_PAIRS = 2**16  # pairs of boxes that are compared at once, which bounds the memory
_MAX_DENSE_BOXES = 32  # for so few, comparing all pairs is quicker than finding the near ones


def box_centers(boxes: Float64Array) -> Float64Array:
    """Return the (x, y) center of each xywh box, with shape (n, 2)."""
    return boxes[:, :2] + boxes[:, 2:] / 2


def box_sizes(boxes: Float64Array) -> Float64Array:
    """Return the square root of each xywh box's area, with shape (n,)."""
    return np.sqrt(boxes[:, 2] * boxes[:, 3])


def boxes_from_centers(centers: Float64Array, sizes: Float64Array) -> Float64Array:
    """Build (n, 4) xywh boxes from (n, 2) centers and (n, 2) widths and heights."""
    return np.concatenate([centers - sizes / 2, sizes], axis=1)


def set_aspect_ratio(boxes: Float64Array, window: tuple[int, int]) -> Float64Array:
    """Reshape xywh boxes to the aspect of a (height, width) `window`, keeping center and area."""
    scales = np.sqrt(boxes[:, 2:3] * boxes[:, 3:] / (window[0] * window[1]))
    return boxes_from_centers(box_centers(boxes), scales * window[::-1])


def clip_boxes(boxes: Float64Array, shape: tuple[int, ...]) -> Float64Array:
    """Clip xywh boxes to an image whose `shape` starts with (height, width)."""
    starts = np.maximum(boxes[:, :2], 0)
    return np.hstack([starts, np.minimum(boxes[:, :2] + boxes[:, 2:], shape[1::-1]) - starts])


def intersection_areas(a: Float64Array, b: Float64Array) -> Float64Array:
    """Compute the area shared by corresponding xywh boxes of two broadcastable (..., 4) arrays."""
    ends = np.minimum(a[..., :2] + a[..., 2:], b[..., :2] + b[..., 2:])
    sides = np.maximum(ends - np.maximum(a[..., :2], b[..., :2]), 0)
    return np.asarray(sides[..., 0] * sides[..., 1])


def paired_iou(a: Float64Array, b: Float64Array) -> Float64Array:
    """Compute the IoU of corresponding xywh boxes of two broadcastable (..., 4) arrays."""
    shared = intersection_areas(a, b)
    return shared / (a[..., 2] * a[..., 3] + b[..., 2] * b[..., 3] - shared)


def pairwise_iou(first: Float64Array, second: Float64Array) -> Float64Array:
    """Compute the (n, m) IoU matrix of n xywh boxes `first` and m xywh boxes `second`."""
    return paired_iou(first[:, None], second[None])


def match_boxes(boxes: Float64Array, true_boxes: Float64Array, iou_threshold: float) -> BoolArray:
    """Flag which xywh `boxes`, sorted best first, are true positives. A true box matches once."""
    ious, is_match = pairwise_iou(boxes, true_boxes), np.zeros(len(boxes), np.bool_)
    for index, row in enumerate(ious):
        if row.max(initial=-1) >= iou_threshold:
            is_match[index] = True
            ious[:, row.argmax()] = -1
    return is_match


def non_max_suppression(
    boxes: Float64Array,
    scores: Float64Array,
    iou_threshold: float,
    classes: Int64Array | None = None,
) -> Int64Array:
    """Return the indices of the xywh boxes that greedy NMS keeps, best first.

    With `classes`, a box suppresses only boxes of its own class.
    """
    order = np.argsort(-scores, kind="stable")
    ranked_classes = None if classes is None else classes[order]
    better, worse = overlapping_pairs(boxes[order], iou_threshold, ranked_classes)
    # Each round settles at least the next box, so this ends with what the greedy loop keeps.
    kept = np.ones(len(order), np.bool_)
    while True:
        survives = np.ones(len(order), np.bool_)
        survives[worse[kept[better]]] = False
        if np.array_equal(survives, kept):
            return order[kept]
        kept = survives


def overlapping_pairs(
    boxes: Float64Array, iou_threshold: float, classes: Int64Array | None = None
) -> Int64Array:
    """Find all pairs of xywh boxes with an IoU above the threshold.

    Returns the lower and the higher index of each pair, with shape (2, pairs). With `classes`, only
    boxes of the same class are paired.
    """
    boxes = boxes.astype(np.float64)
    if classes is not None:  # set the classes side by side, so that none meets another
        boxes[:, 0] += classes * 4 * np.ceil(np.abs(boxes).max(initial=0))
    if len(boxes) <= _MAX_DENSE_BOXES:
        areas = boxes[:, 2] * boxes[:, 3]
        shared = intersection_areas(boxes[:, None], boxes)
        pairs_twice = np.array(
            np.nonzero(shared > iou_threshold * (areas[:, None] + areas - shared))
        )
        return pairs_twice[:, pairs_twice[0] < pairs_twice[1]]
    by_left = np.argsort(boxes[:, 0])
    left, top, width, height = boxes[by_left].T.copy()
    right, bottom, area = left + width, top + height, width * height
    # Of the boxes that start after a box, only those that start early enough can overlap so much.
    ends = np.searchsorted(left, right - iou_threshold * width, "right")
    counts = (ends - np.arange(len(left)) - 1).clip(0)
    cuts = np.searchsorted(counts.cumsum(), np.arange(_CHUNK_PAIRS, counts.sum(), _CHUNK_PAIRS))
    pairs = []
    for rows in np.split(np.arange(len(left)), cuts):
        runs = counts[rows]
        a = rows.repeat(runs)
        b = np.arange(len(a)) + (rows + 1 + runs - runs.cumsum()).repeat(runs)  # those after each
        shared_height = np.minimum(bottom[a], bottom[b]) - np.maximum(top[a], top[b])
        touch = shared_height > 0
        a, b = a[touch], b[touch]
        shared = shared_height[touch] * (np.minimum(right[a], right[b]) - left[b])
        pairs.append(np.stack([a, b])[:, shared > iou_threshold * (area[a] + area[b] - shared)])
    return np.sort(by_left[np.hstack(pairs)], axis=0)
