"""Scanning only parts of a video's frames with a convnet, for users who set `full_scan_every`.

A frame is divided into blocks. Those around a recent detection are scanned, and those that have
changed since their last scan. Where that is much of the frame, as when the camera moves, the
changed blocks are scanned in every second frame.
"""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np
from scipy import ndimage

from facefront.base.arrays import BoolArray, Float64Array, UInt8Array
from facefront.detection.detections import Detections, concatenate, confidence_to_score
from facefront.detection.frame_changes import CELL_SIZE, ChangeDetector
from facefront.detection.model import Limits

Region: TypeAlias = tuple[slice, slice]  # rows and columns of blocks

BLOCK_SIZE = 32  # pixels; a multiple of a network's strides, so a region keeps the frame's grid

_CELLS_PER_SIDE = BLOCK_SIZE // CELL_SIZE
_MIN_CHANGED_CELLS = 3  # of a block: about half of the smallest face
_MEMORY = 5  # frames in which a detection's surroundings are scanned again
_SEARCH_MARGIN = 0.75  # of a box's size, on each side of it; at least half a block
_WEAK_FRACTION = 0.25  # of the threshold, from which candidates are followed too
_MIN_WEAK_CONFIDENCE = 0.1
_MAX_ODD_FRAME_COST = 0.25  # of a full scan, above which changed blocks wait for the next frame
_CALL_COST = 32  # blocks that could be scanned in the time that one more call takes


class Motion:
    """Chooses what to scan in one stream of frames. Every `interval`-th and each cut is whole."""

    def __init__(self, interval: int) -> None:
        """Start with no earlier frame. One frame in `interval` will be scanned whole."""
        self._interval, self._frame_number, self._changes = interval, -1, ChangeDetector()
        self._recent_boxes = deque[Float64Array](maxlen=_MEMORY)
        self._unscanned: BoolArray = np.empty(0, np.bool_)  # cells changed since their last scan

    def find(
        self, frame: UInt8Array, limits: Limits, scan: Callable[[UInt8Array, Limits], Detections]
    ) -> Detections:
        """Run `scan` on the regions of the next frame that need it, and join its detections.

        They come best first, in the frame's pixels, and include some below the threshold.
        """
        weak = max(confidence_to_score(_MIN_WEAK_CONFIDENCE), _WEAK_FRACTION * limits.threshold)
        limits = limits._replace(threshold=min(limits.threshold, weak))
        if not (regions := self._select_regions(frame)):
            return scan(frame[:1, :1], limits)[:0]  # only `scan` knows the shape of its landmarks
        detections = scan_regions(frame, regions, lambda pixels: scan(pixels, limits))
        self._recent_boxes.append(detections.boxes)
        return detections

    def _select_regions(self, frame: UInt8Array) -> list[Region]:
        """Return the rectangles of blocks to scan in the next frame, and mark them as scanned."""
        _, changed, is_cut, _ = self._changes.update(frame)
        rows, columns = (-(-side // BLOCK_SIZE) for side in frame.shape[:2])
        self._frame_number += 1
        phase = self._frame_number % self._interval
        if is_cut or phase == 0:
            self._unscanned = np.zeros(np.multiply((rows, columns), _CELLS_PER_SIDE), np.bool_)
            return [(slice(0, rows), slice(0, columns))]
        self._unscanned[: changed.shape[0], : changed.shape[1]] |= changed
        counts = self._unscanned.reshape(rows, _CELLS_PER_SIDE, columns, -1).sum(axis=(1, 3))
        # The neighbors of a changed block hold the rest of an object and its context.
        moving = ndimage.maximum_filter(counts >= _MIN_CHANGED_CELLS, 3)
        known = blocks_around(np.vstack(self._recent_boxes), frame.shape)
        regions = cover_blocks(known | moving)
        if phase % 2 and _scan_cost(regions) > _MAX_ODD_FRAME_COST * known.size:
            regions = cover_blocks(known)
        for region in regions:
            self._unscanned[_scale_region(region, _CELLS_PER_SIDE)] = False
        return regions


def scan_regions(
    frame: UInt8Array, regions: Sequence[Region], scan: Callable[[UInt8Array], Detections]
) -> Detections:
    """Run `scan` on one or more regions, and return its detections best first in frame pixels."""
    parts = []
    for rows, columns in regions:
        part = scan(frame[_scale_region((rows, columns), BLOCK_SIZE)])
        x, y = BLOCK_SIZE * columns.start, BLOCK_SIZE * rows.start
        landmarks = None if part.landmarks is None else np.add(part.landmarks, (x, y))
        parts.append(replace(part, boxes=np.add(part.boxes, (x, y, 0, 0)), landmarks=landmarks))
    detections = concatenate(parts)
    return detections[np.argsort(-detections.scores, kind="stable")]


def cover_blocks(blocks: BoolArray) -> list[Region]:
    """Cover the marked blocks with disjoint rectangles, or the whole grid if that is faster."""
    blocks = blocks.copy()
    while True:
        regions: list[Region] = ndimage.find_objects(ndimage.label(blocks)[0])
        if all(blocks[region].all() for region in regions):
            break
        for region in regions:
            blocks[region] = True
    whole = (slice(0, blocks.shape[0]), slice(0, blocks.shape[1]))
    return regions if _scan_cost(regions) < blocks.size else [whole]


def blocks_around(boxes: Float64Array, frame_shape: tuple[int, ...]) -> BoolArray:
    """Mark where the objects of (n, 4) xywh boxes may lie in the next frame.

    The result is a mask over the frame's grid of blocks, each `BLOCK_SIZE` pixels square.
    """
    blocks = np.zeros([-(-side // BLOCK_SIZE) for side in frame_shape[:2]], np.bool_)
    margins = np.maximum(_SEARCH_MARGIN * boxes[:, 2:], BLOCK_SIZE / 2)
    starts = np.floor((boxes[:, :2] - margins) / BLOCK_SIZE)
    ends = np.ceil((boxes[:, :2] + boxes[:, 2:] + margins) / BLOCK_SIZE)
    for left, top, right, bottom in np.hstack([starts, ends]).clip(0).astype(int).tolist():
        blocks[top:bottom, left:right] = True
    return blocks


def _scan_cost(regions: Sequence[Region]) -> int:
    """Estimate the time to scan the regions, in blocks."""
    blocks: int = sum((y.stop - y.start) * (x.stop - x.start) for y, x in regions)
    return blocks + _CALL_COST * (len(regions) - 1)


def _scale_region(region: Region, factor: int) -> tuple[slice, ...]:
    """Convert slices of blocks to slices of a grid that is `factor` times as fine."""
    return tuple(slice(factor * side.start, factor * side.stop) for side in region)
