"""The cascade's non-maximum suppression, which also drops a box that lies inside a better one."""

import numpy as np

from facefront.base.arrays import Float64Array, Int64Array
from facefront.compute.jit import inline_without_refcounts, kernel


def suppress(
    boxes: Float64Array, scores: Float64Array, iou: float, inside: float = 1.0
) -> Int64Array:
    """The boxes, best first, that no better one suppresses.

    A box suppresses another if their intersection is more than `iou` of their union, or more
    than `inside` of the smaller.
    """
    by_top = np.argsort(boxes[:, 1], kind="stable")
    by_score = np.argsort(-scores[by_top], kind="stable")
    return by_top[_greedy(boxes[by_top], by_score, iou, inside)]


@kernel
def _greedy(boxes: Float64Array, by_score: Int64Array, iou: float, inside: float) -> Int64Array:
    """`boxes` are sorted by their top edges, so only a stretch of them can touch each."""
    suppressed = np.zeros(len(boxes), np.bool_)
    kept, count = np.empty(len(boxes), np.int64), 0
    for best in by_score:
        if suppressed[best]:
            continue
        kept[count], count = best, count + 1
        top, height = boxes[best, 1], boxes[best, 3]
        # A box over 1 / iou times as tall can only matter by holding this one.
        highest = -np.inf if inside < 1 else top - height / iou
        other = best
        while other > 0 and boxes[other - 1, 1] >= highest:
            other -= 1
        while other < len(boxes) and boxes[other, 1] < top + height:
            shared = _shared(boxes, best, other, 0) * _shared(boxes, best, other, 1)
            area, other_area = boxes[best, 2] * height, boxes[other, 2] * boxes[other, 3]
            limit = min(iou * (area + other_area - shared), inside * min(area, other_area) + 1e-6)
            suppressed[other] |= shared > limit
            other += 1
    return kept[:count]


@inline_without_refcounts
def _shared(boxes: Float64Array, a: int, b: int, axis: int) -> float:
    end = min(boxes[a, axis] + boxes[a, axis + 2], boxes[b, axis] + boxes[b, axis + 2])
    return float(max(end - max(boxes[a, axis], boxes[b, axis]), 0.0))
