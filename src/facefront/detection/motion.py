"""Choosing the parts of a video's frame that a convolutional detector has to scan.

The frame is divided into blocks. Those around an object that was seen lately are scanned, and those
that have changed since their last scan. Change adds up, so whatever creeps into view is noticed
too. Where that makes much of the frame, as when the camera moves, frames take turns.
"""

from collections import deque
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np
from scipy import ndimage

from facefront.base.arrays import Array, BoolArray, Float64Array, UInt8Array
from facefront.detection.boxes import pairwise_iou
from facefront.detection.detections import Detections, concatenate, empty_detections
from facefront.detection.model import Limits

Part: TypeAlias = tuple[slice, slice]  # rows and columns of pixels

BLOCK = 32  # pixels; a multiple of a network's strides, so that a part keeps the frame's grid
CELL = 4  # pixels; change is read from four samples in each, which quiets a sensor's noise
CHANGE = 12  # levels by which a cell must move to count
CHANGED_CELLS = 3  # of a block: about half of the smallest face
CUT = 1 / 3  # of all cells: so many more change at a cut than in the frame before
MEMORY = 5  # frames
REACH = 0.75  # of an object's size: how far around it to look, and at least half a block
_WEAK, _WEAKEST = 1 / 4, 0.1  # candidates are followed from this share of the threshold, and score
_LITTLE = 1 / 4  # of a whole scan: what a frame may cost when it is not its turn
_NOT_WORTH_SKIPPING = 300  # blocks, which make 640x480 pixels
_STEADY_IOU, _STEADY_SHARE = 0.3, 0.8
_COST_OF_A_PART = 32  # blocks that could be scanned in the time that one more call takes


class Motion:
    """Follows one stream of frames. Every `interval`-th is scanned whole, and so is a cut.

    Much change is followed up in one frame of `turns`. In the others only known objects are looked
    for. If the caller `bridges_gaps` they are skipped, unless they are small or objects move fast.
    """

    def __init__(self, interval: int, turns: int = 2, bridges_gaps: bool = False) -> None:
        self._interval, self._turns, self._bridges_gaps = interval, turns, bridges_gaps
        self._frames = 0
        self._shape: tuple[int, ...] = ()
        self._seen = deque[Detections](maxlen=MEMORY)
        self._last = self._scanned = np.empty((0, 0), np.int16)  # cells: last frame, last scan
        self._moved = 0.0  # the share of cells that changed in the last frame

    def find(
        self, frame: UInt8Array, limits: Limits, scan: Callable[[UInt8Array, Limits], Detections]
    ) -> Detections:
        """What `scan` finds in those parts of the next frame that need it."""
        parts = self._parts(frame)
        threshold = min(limits.threshold, max(_WEAKEST, _WEAK * limits.threshold))
        lower = limits._replace(threshold=threshold)
        found = scan_parts(frame, parts, lambda pixels: scan(pixels, lower))
        if parts:
            self._seen.append(found)
        return found

    def _parts(self, frame: UInt8Array) -> list[Part]:
        cells = _cells(frame)
        if frame.shape != self._shape:
            self._shape, self._frames, self._last = frame.shape, 0, cells
        moved = float(_changed(cells, self._last).mean())
        is_cut, number = moved - self._moved > CUT, self._frames
        self._last, self._moved, self._frames = cells, moved, number + 1
        if is_cut or number % self._interval == 0:
            self._scanned = cells.copy()
            return [_whole(frame.shape)]
        known = blocks_around(np.vstack([one.boxes for one in self._seen]), frame.shape)
        parts = parts_over(known | _changed_blocks(cells, self._scanned))
        if number % self._interval % self._turns and _cost(parts) > _LITTLE * known.size:
            if not self._bridges_gaps:
                parts = parts_over(known)
            elif _cost(parts) > _NOT_WORTH_SKIPPING and self._is_steady():
                parts = []
        for rows, columns in parts:
            own = tuple(slice(one.start // CELL, one.stop // CELL) for one in (rows, columns))
            self._scanned[own] = cells[own]
        return parts

    def _is_steady(self) -> bool:
        """Whether the likely objects lay in nearly the same places in the last two scans."""
        now, before = self._seen[-1], self._seen[-2] if len(self._seen) > 1 else empty_detections()
        overlaps = pairwise_iou(now.boxes[now.confidences >= 0.5], before.boxes)
        stayed = overlaps.max(axis=1, initial=0) >= _STEADY_IOU
        return bool(stayed.sum() >= _STEADY_SHARE * len(stayed))


def blocks_around(boxes: Float64Array, shape: tuple[int, ...]) -> BoolArray:
    """The blocks of a frame of `shape` in which to look for these objects again."""
    blocks = np.zeros((-(-shape[0] // BLOCK), -(-shape[1] // BLOCK)), np.bool_)
    reach = np.maximum(REACH * boxes[:, 2:], BLOCK / 2)
    starts = np.floor((boxes[:, :2] - reach) / BLOCK)
    ends = np.ceil((boxes[:, :2] + boxes[:, 2:] + reach) / BLOCK)
    for left, top, right, bottom in np.hstack([starts, ends]).clip(0).astype(int).tolist():
        blocks[top:bottom, left:right] = True
    return blocks


def parts_over(blocks: BoolArray) -> list[Part]:
    """Rectangles, apart from each other, that hold the blocks; or the frame, if that costs less."""
    blocks = blocks.copy()
    while True:
        groups = ndimage.find_objects(ndimage.label(blocks)[0])
        if all(blocks[group].all() for group in groups):
            break
        for group in groups:
            blocks[group] = True
    if blocks.sum() + _COST_OF_A_PART * (len(groups) - 1) >= blocks.size:
        groups = [_whole(blocks.shape)]
    return [
        (slice(BLOCK * y.start, BLOCK * y.stop), slice(BLOCK * x.start, BLOCK * x.stop))
        for y, x in groups
    ]


def scan_parts(
    frame: UInt8Array, parts: Sequence[Part], scan: Callable[[UInt8Array], Detections]
) -> Detections:
    """What `scan` finds in the parts, best first and in the frame's pixels."""
    if not parts:  # only `scan` knows the shape of its landmarks
        return scan(frame[:1, :1]).select(slice(0))
    moved = []
    for rows, columns in parts:
        one, corner = scan(frame[rows, columns]), (columns.start, rows.start)
        landmarks = None if one.landmarks is None else one.landmarks + corner
        moved.append(
            Detections(one.boxes + np.pad(corner, (0, 2)), one.scores, one.classes, landmarks)
        )
    found = concatenate(moved)
    return found.select(np.argsort(-found.scores, kind="stable"))


def _cost(parts: Sequence[Part]) -> float:
    """In blocks."""
    pixels = sum((y.stop - y.start) * (x.stop - x.start) for y, x in parts)
    return pixels / BLOCK**2 + _COST_OF_A_PART * (len(parts) - 1)


def _whole(shape: tuple[int, ...]) -> Part:
    return slice(0, shape[0]), slice(0, shape[1])


def _cells(frame: UInt8Array) -> Array:
    """For each cell the sum of a red, two green and a blue sample; zeros fill the last blocks."""
    cells = np.zeros([-(-side // BLOCK) * (BLOCK // CELL) for side in frame.shape[:2]], np.int16)
    for down, across in np.ndindex(2, 2):
        samples = frame[down * CELL // 2 :: CELL, across * CELL // 2 :: CELL]
        samples = samples if frame.ndim == 2 else samples[..., down + across]
        cells[: samples.shape[0], : samples.shape[1]] += samples
    return cells


def _changed(cells: Array, earlier: Array) -> BoolArray:
    return np.asarray(np.abs(cells - earlier) > 4 * CHANGE)


def _changed_blocks(cells: Array, earlier: Array) -> BoolArray:
    """With their neighbours, which hold the rest of an object and what is around it."""
    side = BLOCK // CELL
    counts = _changed(cells, earlier).reshape(len(cells) // side, side, -1, side).sum(axis=(1, 3))
    return np.asarray(ndimage.maximum_filter(counts >= CHANGED_CELLS, 3))
