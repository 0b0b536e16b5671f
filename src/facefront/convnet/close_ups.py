"""A second look at doubtful candidates: each is cut out, mirrored, and brought to a good size.

A close-up costs a hundredth of a megapixel, and shows detail that a reduced picture had lost.
"""

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np
from PIL import Image

from facefront.base.arrays import UInt8Array
from facefront.convnet.voting import averaged, best_votes
from facefront.detection.boxes import box_centers, box_sizes, paired_iou
from facefront.detection.detections import Detections, concatenate, confidence_to_score, scale_odds

Scan: TypeAlias = Callable[
    [UInt8Array, float], Detections
]  # every box of at least a score in a picture

LEAST_DOUBTFUL, _SURE = confidence_to_score(0.04), confidence_to_score(0.9)
_UNSEEN = confidence_to_score(0.01)  # the vote of a close-up that shows nothing
_SIDE, _OBJECT = 96, 44  # pixels of a close-up, and of its object
_MOST_ENLARGED = 2.0  # times; a network has learned from little that is so blurred
_PLAIN = 64  # pixels; a smaller object is false more often than its close-up says
_SAME_OBJECT = 0.4  # IoU


def with_close_ups(
    found: Detections, most: int, copies: Sequence[UInt8Array], scan: Scan
) -> Detections:
    """`found`, after close-ups have voted on its first `most` doubtful ones; in a new order.

    `copies` are the picture, and then any reduced copies of it.
    """
    is_doubtful = (found.scores >= LEAST_DOUBTFUL) & (found.scores < _SURE)
    is_chosen = is_doubtful & (is_doubtful.cumsum() <= most)
    if not (chosen := found.select(is_chosen)):
        return found
    sizes = box_sizes(chosen.boxes)
    sides = _SIDE * np.maximum(sizes / _OBJECT, 1 / _MOST_ENLARGED)
    corners = box_centers(chosen.boxes) - sides[:, None] / 2
    sheet = Image.new("RGB", (_SIDE, _SIDE * len(sides)))
    for index, square in enumerate(np.column_stack([corners, sides]).tolist()):
        sheet.paste(_close_up(copies, *square), (0, _SIDE * index))
    seen = scan(np.asarray(sheet.transpose(Image.Transpose.FLIP_LEFT_RIGHT)), _UNSEEN)

    owners = (box_centers(seen.boxes)[:, 1] // _SIDE).astype(int).clip(0, len(sides) - 1)
    x, y, width, height = seen.boxes.T
    unmirrored = np.column_stack([_SIDE - x - width, y - _SIDE * owners, width, height])
    seen = seen.with_boxes(unmirrored * sides[owners, None] / _SIDE)
    seen.boxes[:, :2] += corners[owners]
    is_same = paired_iou(seen.boxes, chosen.boxes[owners]) > _SAME_OBJECT
    is_same &= seen.classes == chosen.classes[owners]

    boxes, scores = best_votes(chosen, seen.select(is_same), owners[is_same], _UNSEEN)
    scores = scale_odds(scores, np.minimum(sizes / _PLAIN, 1))
    return concatenate([found.select(~is_chosen), averaged(chosen, boxes, scores)])


def _close_up(copies: Sequence[UInt8Array], x: float, y: float, side: float) -> Image.Image:
    """A square of the picture, on black, from the smallest copy that is sharp enough."""
    height, width = copies[0].shape[:2]
    sharp = (copy for copy in copies if side * len(copy) / height >= _SIDE)
    source = min(sharp, key=len, default=copies[0])
    across, down = source.shape[1] / width, len(source) / height
    left, top, right, bottom = x * across, y * down, (x + side) * across, (y + side) * down
    column, row = math.floor(left), math.floor(top)
    part = np.zeros((int(bottom) + 1 - row, int(right) + 1 - column, 3), np.uint8)
    inside = part[max(0, -row) :, max(0, -column) :]
    pixels = source[max(0, row) :, max(0, column) :][: len(inside), : inside.shape[1]]
    inside[: len(pixels), : pixels.shape[1]] = pixels
    square = left - column, top - row, right - column, bottom - row
    return Image.fromarray(part).resize((_SIDE, _SIDE), Image.Resampling.BILINEAR, square)
