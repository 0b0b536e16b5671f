"""Masks, and deciding which detections of a still image get one."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from facefront.base.arrays import BoolArray, Float64Array
from facefront.detection.boxes import box_sizes, intersection_areas
from facefront.detection.detections import Detections

Hidden: TypeAlias = Literal["yes", "no", "keep"]

SURE_CONFIDENCE = 0.5
DOUBTFUL_FRACTION = 0.5  # of the threshold: candidates from there up are listed for review

_SUPPORT_CONFIDENCE = 0.3  # from which an object makes others of its size more likely
_BOX_ERROR = 1.25  # pixels by which each side of a detection may be off
_WEAK_BOX_ERROR = 0.085  # of its size, in addition, at a confidence of 0
_COVERED_FRACTION = 0.7  # of a box inside another, from which it counts as lying in that one
_CHUNK_SIZE = 256  # boxes that are compared with all others at once, which bounds the memory


class ConfidenceThreshold(NamedTuple):
    """The confidence that a box needs to be hidden.

    A large false box spoils the image, and a large real object is seldom in doubt. So it rises
    from `small` to `large` between two `sizes`, which are shares of the image's shorter side. A
    faint box is more often real in a crowd, so it is then divided by ``(1 + n) ** support``, where
    n counts the likely objects of half to twice the box's size. It is never below `floor`.
    """

    small: float
    large: float
    sizes: tuple[float, float] = (0, 1)
    support: float = 0
    floor: float = 0

    def ratios(self, detections: Detections, shape: tuple[int, int]) -> Float64Array:
        """Divide each confidence by its threshold in an image of `shape`; 1 or more passes."""
        sizes, confidences = box_sizes(detections.boxes), detections.confidences
        likely = np.sort(sizes[confidences >= _SUPPORT_CONFIDENCE])
        peers = np.searchsorted(likely, 2 * sizes) - np.searchsorted(likely, sizes / 2)
        needed = np.interp(sizes / min(shape), self.sizes, (self.small, self.large))
        return np.asarray(
            confidences / np.maximum(needed / (1 + peers) ** self.support, self.floor)
        )


class Mask(NamedTuple):
    """A box to hide ("yes"), a doubtful one that is left visible ("no"), or a face to "keep"."""

    box: tuple[float, ...]  # x, y, width and height before padding, to a tenth of a pixel
    hidden: Hidden
    confidence: float | None = None  # None if no detector gave it
    track: int | None = None  # in a still image each object is a track of its own

    def grow(self, margin: float) -> "Mask":
        """Return the mask with `margin` times its box's size added on each side."""
        x, y, width, height = self.box
        box = x - margin * width, y - margin * height, *((1 + 2 * margin) * n for n in self.box[2:])
        return self._replace(box=tuple(round(value, 1) for value in box))

    def to_row(self, frame: int | None) -> list[Any]:
        """Return the mask's cells for the CSV of boxes, from `x` to `track`."""
        return [*(self.box or [None] * 4), self.hidden, self.confidence, frame, self.track]

    @staticmethod
    def from_row(row: Sequence[Any]) -> tuple[int, "Mask"]:
        """Parse the CSV cells that `to_row` returns, into the frame's number and the mask."""
        *box, hidden, confidence, frame, track = row
        return frame or 0, Mask(() if box[0] is None else tuple(box), hidden, confidence, track)


def hidden_boxes(masks: Iterable[Mask]) -> Float64Array:
    """Return the (n, 4) xywh boxes of those masks that are to be hidden."""
    return np.array([mask.box for mask in masks if mask.hidden == "yes"], np.float64).reshape(-1, 4)


def select_masks(
    detections: Detections, threshold: ConfidenceThreshold, shape: tuple[int, int]
) -> list[Mask]:
    """Return a still image's masks: hidden for detections that pass, doubtful for near misses.

    Each box is grown by its likely error, which is larger for a weak detection.
    """
    ratios, (x, y, width, height) = threshold.ratios(detections, shape), detections.boxes.T
    dx, dy = _BOX_ERROR + _WEAK_BOX_ERROR * (1 - detections.confidences) * (width, height)
    boxes = np.column_stack([x - dx, y - dy, width + 2 * dx, height + 2 * dy]).round(1)
    is_hidden = ratios >= 1
    is_listed = is_hidden | (ratios >= DOUBTFUL_FRACTION)
    is_listed[~is_hidden] &= ~lie_within(boxes[~is_hidden], boxes[is_hidden])
    confidences = detections.confidences.round(3).tolist()
    return [
        Mask(tuple(boxes[index].tolist()), "yes" if is_hidden[index] else "no", confidences[index])
        for index in np.flatnonzero(is_listed)
    ]


def lie_within(boxes: Float64Array, covers: Float64Array) -> BoolArray:
    """Mark those of the (n, 4) xywh `boxes` that lie mostly inside one of the xywh `covers`."""
    chunks = np.split(boxes, range(_CHUNK_SIZE, len(boxes), _CHUNK_SIZE))
    shared = [intersection_areas(part[:, None], covers).max(axis=1, initial=0) for part in chunks]
    return np.asarray(np.concatenate(shared) >= _COVERED_FRACTION * boxes[:, 2:].prod(axis=1))


def is_in_image(box: Sequence[float], shape: tuple[int, int]) -> bool:
    """Tell whether at least a pixel of an xywh box lies in an image of (height, width) `shape`."""
    x, y, width, height = box
    return 1 - width <= x <= shape[1] - 1 and 1 - height <= y <= shape[0] - 1
