"""Non-maximum suppression for thousands of windows, which can also drop a box inside another."""

import numpy as np

from facefront.base.arrays import Float64Array, Int64Array
from facefront.compute.jit import inline_without_refcounts, kernel

PROPOSAL_IOU = 0.5  # of windows that overlap by more, only the best is verified
IOU_THRESHOLD = 0.3  # for the final detections
IOS_THRESHOLD = 0.6  # the same, for the intersection over the smaller box


def suppress(
    boxes: Float64Array, scores: Float64Array, iou_threshold: float, ios_threshold: float = 1.0
) -> Int64Array:
    """Run greedy non-maximum suppression, and return the indices of the kept boxes, best first.

    A box suppresses a worse one if their intersection is more than `iou_threshold` of their union,
    or more than `ios_threshold` of the smaller box. `boxes` is (n, 4) xywh.
    """
    by_top = np.argsort(boxes[:, 1], kind="stable")
    by_score = np.argsort(-scores[by_top], kind="stable")
    return by_top[_suppress_sorted(boxes[by_top], by_score, iou_threshold, ios_threshold)]


@kernel
def _suppress_sorted(
    boxes: Float64Array, by_score: Int64Array, max_iou: float, max_ios: float
) -> Int64Array:
    """Run non-maximum suppression on xywh boxes sorted by top edge, in the order `by_score`."""
    suppressed = np.zeros(len(boxes), np.bool_)
    kept, count = np.empty(len(boxes), np.int64), 0
    for best in by_score:
        if suppressed[best]:
            continue
        kept[count], count = best, count + 1
        top, height = boxes[best, 1], boxes[best, 3]
        # A box over 1 / max_iou times as tall can only matter by containing this one.
        min_top = -np.inf if max_ios < 1 else top - height / max_iou
        other = best
        while other > 0 and boxes[other - 1, 1] >= min_top:
            other -= 1
        while other < len(boxes) and boxes[other, 1] < top + height:
            shared = _overlap_length(boxes, best, other, 0) * _overlap_length(boxes, best, other, 1)
            area, other_area = boxes[best, 2] * height, boxes[other, 2] * boxes[other, 3]
            union, smaller = area + other_area - shared, min(area, other_area)
            suppressed[other] |= shared > min(max_iou * union, max_ios * smaller + 1e-6)
            other += 1
    return kept[:count]


@inline_without_refcounts
def _overlap_length(boxes: Float64Array, a: int, b: int, axis: int) -> float:
    """Return the pixels that xywh boxes `a` and `b` share along x (`axis` 0) or y (`axis` 1)."""
    end = min(boxes[a, axis] + boxes[a, axis + 2], boxes[b, axis] + boxes[b, axis + 2])
    return float(max(end - max(boxes[a, axis], boxes[b, axis]), 0.0))
