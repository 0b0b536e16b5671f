"""Choosing which parts of a video frame to scan, from cues that cost far less than a scan.

Each pyramid level is divided into *zones* of half a window's width and height. A zone is scanned
if an object was seen there recently, or if it has contrast and enough of it has changed since its
last scan. Change adds up, so an object that creeps into view is noticed too. Odd and even levels
take turns to follow up on change, since an object shows in two neighboring levels.

Changed cells are those of `detection.frame_changes`. Its search for scene cuts is not repeated
here, because that would add a fifth to the time of a frame.
"""

from collections import deque
from collections.abc import Sequence

import numpy as np

from facefront.base.arrays import BoolArray, Float32Array, Float64Array, Int32Array, UInt8Array
from facefront.cascade.pyramid import SCALE_STEP, WHOLE_IMAGE
from facefront.compute.jit import inline, kernel
from facefront.detection.frame_changes import CELL_SIZE, cell_means, changed_cells

MIN_CHANGED_FRACTION = 1 / 3  # of the cells in a window
MAX_CHANGE_RISE = 1 / 3  # of all cells, from one frame to the next; more is scanned whole
MIN_CONTRAST = 5.0  # the standard deviation of a window's cell means, in gray levels
BOX_MEMORY = 5  # frames for which a box's surroundings are rescanned
MAX_SHIFT = 0.2  # how far from a recent box to look, in window sizes
MAX_SCALE_CHANGE = 1.4  # how much larger or smaller than a recent box to look


class Attention:
    """Selects the regions to scan in each frame of one video, for a (height, width) window."""

    def __init__(self, window: tuple[int, int], full_scan_every: int) -> None:
        """Start with no previous frame, for a detection window of (height, width) pixels.

        One frame in `full_scan_every` will be scanned whole.
        """
        self._window, self._full_scan_every = window, full_scan_every
        self._reference = np.empty((0, 0), np.uint8)  # each cell's mean when it last changed
        self._recent_boxes = deque([np.empty((0, 4))], BOX_MEMORY)
        self._frame_index = self._n_changed = 0
        # For each zone of each level, the fraction of its window that changed since its last scan.
        self._pending = np.empty(0, np.float32)

    def select_regions(self, frame: UInt8Array) -> Float64Array:
        """Return the regions of the next gray frame to scan, in the form that `make_tiles` takes.

        That is the whole frame once in `full_scan_every` frames, and when much of it suddenly
        changes, as at a scene cut.
        """
        if self._full_scan_every == 1:
            return WHOLE_IMAGE
        cells = cell_means(frame)
        self._frame_index += 1
        if cells.shape != self._reference.shape or not cells.size:
            self._reference, self._frame_index = cells.copy(), 0
        changed = changed_cells(cells, self._reference)
        np.copyto(self._reference, cells, where=changed)
        n_changed_before, self._n_changed = self._n_changed, int(np.count_nonzero(changed))
        is_sudden = self._n_changed - n_changed_before > MAX_CHANGE_RISE * cells.size
        if is_sudden or self._frame_index % self._full_scan_every == 0:
            grids = _zone_grids(cells.shape, self._window)
            self._pending = np.zeros(sum(rows * columns for rows, columns in grids), np.float32)
            return WHOLE_IMAGE
        boxes, parity = np.concatenate(self._recent_boxes), self._frame_index % 2
        regions = _select_regions(cells, changed, self._pending, boxes, self._window, parity)
        return np.array(regions).reshape(-1, 6)

    def remember_boxes(self, boxes: Float64Array) -> None:
        """Record the latest frame's (n, 4) xywh boxes, to scan there in the next frames."""
        self._recent_boxes.append(boxes)


@kernel
def _zone_grids(cells_shape: tuple[int, ...], window: tuple[int, int]) -> list[tuple[int, int]]:
    """Return the (rows, columns) of the grid of half-window zones on each pyramid level."""
    windows_down = (cells_shape[0] + 1) * CELL_SIZE / window[0]
    windows_across = (cells_shape[1] + 1) * CELL_SIZE / window[1]
    grids = []
    while min(windows_down, windows_across) >= 1:
        grids.append((int(np.ceil(2 * windows_down)), int(np.ceil(2 * windows_across))))
        windows_down, windows_across = windows_down / SCALE_STEP, windows_across / SCALE_STEP
    return grids


@kernel
def _select_regions(
    cells: UInt8Array,
    changed: BoolArray,
    pending: Float32Array,
    boxes: Float64Array,
    window: tuple[int, int],
    parity: int,
) -> Sequence[Sequence[float]]:
    """List the regions to scan: those near recent `boxes`, and those that have changed enough.

    `cells` are the means of the frame's small blocks of pixels, and `changed` is the mask of those
    that changed. `pending` holds each zone's unscanned change, and is updated in place. Only the
    pyramid levels of the given `parity` (0 or 1) follow up on change in this frame.
    """
    integral = _integral_image(changed)
    regions, first = [], 0
    for level, (rows, columns) in enumerate(_zone_grids(cells.shape, window)):
        step_y, step_x = window[0] * SCALE_STEP**level / 2, window[1] * SCALE_STEP**level / 2
        zones = pending[first : first + rows * columns].reshape(rows, columns)
        first += rows * columns
        mask = _mark_changed(cells, integral, zones, (step_y, step_x), level % 2 == parity)
        _mark_near_boxes(boxes, mask, step_y, step_x)
        for top, bottom, left, right in _cover_with_rectangles(mask):
            zones[top:bottom, left:right] = 0
            bounds = left * step_x, top * step_y, right * step_x, bottom * step_y
            regions.append((*bounds, 2 * step_x, 2 * step_x))
    return regions


@kernel
def _integral_image(mask: BoolArray) -> Int32Array:
    """Return the summed-area table of a mask, with a leading row and column of zeros."""
    integral = np.zeros((mask.shape[0] + 1, mask.shape[1] + 1), np.int32)
    for row in range(mask.shape[0]):
        row_sum = 0
        for column in range(mask.shape[1]):
            row_sum += mask[row, column]
            integral[row + 1, column + 1] = integral[row, column + 1] + row_sum
    return integral


@kernel
def _mark_changed(
    cells: UInt8Array,
    integral: Int32Array,
    pending: Float32Array,
    step: tuple[float, float],
    is_due: bool,
) -> BoolArray:
    """Add this frame's change to one level's `pending`, and return the mask of zones to scan.

    `cells` are the frame's cell means, `integral` is the summed-area table of its changed cells,
    and `step` is a zone's (height, width) in pixels. Unless `is_due`, the mask is empty. A zone is
    a rectangle of half a window's height and width, and a cell a small block of pixels.
    """
    mask = np.zeros(pending.shape, np.bool_)
    n_columns = pending.shape[1]
    column_ranges = [_cell_range(zone, step[1], cells.shape[1]) for zone in range(n_columns)]
    for row in range(len(mask)):
        top, bottom = _cell_range(row, step[0], cells.shape[0])
        for column, (left, right) in enumerate(column_ranges):
            count = integral[bottom, right] - integral[bottom, left]
            count -= integral[top, right] - integral[top, left]
            if count > 0:
                pending[row, column] += count / ((bottom - top) * (right - left))
            if is_due and pending[row, column] >= MIN_CHANGED_FRACTION:
                mask[row, column] = _estimate_std(cells[top:bottom, left:right]) >= MIN_CONTRAST
                pending[row, column] = 0
    return mask


@inline
def _cell_range(zone: int, step: float, n_cells: int) -> tuple[int, int]:
    """Return the range of pixel blocks, along one axis, under a window centered on a zone.

    `zone` is an index in a grid whose entries are `step` pixels long. There are `n_cells` blocks.
    """
    first, last = int((zone - 0.5) * step / CELL_SIZE), int((zone + 1.5) * step / CELL_SIZE)
    return min(max(first, 0), n_cells - 1), min(last + 1, n_cells)


@inline
def _estimate_std(cells: UInt8Array) -> float:
    """Estimate the standard deviation of a 2-D array from at most 8x8 of its values."""
    count = total = squares = 0
    for row in range(0, cells.shape[0], cells.shape[0] // 8 + 1):
        for column in range(0, cells.shape[1], cells.shape[1] // 8 + 1):
            value = np.int64(cells[row, column]).item()
            count, total, squares = count + 1, total + value, squares + value * value
    return float(np.sqrt(count * squares - total * total) / count)


@kernel
def _mark_near_boxes(boxes: Float64Array, mask: BoolArray, step_y: float, step_x: float) -> None:
    """Set `mask` around each xywh box that has about the size of this pyramid level's window.

    `mask` is a grid over the frame, whose entries are `step_y` by `step_x` pixels.
    """
    for x, y, width, height in boxes:
        size = np.sqrt(width * height / (4 * step_x * step_y))  # in this level's windows
        if 1 / MAX_SCALE_CHANGE <= size <= MAX_SCALE_CHANGE:
            row, column, radius = (y + height / 2) / step_y, (x + width / 2) / step_x, 2 * MAX_SHIFT
            top, left = max(int(row - radius), 0), max(int(column - radius), 0)
            mask[top : int(row + radius) + 1, left : int(column + radius) + 1] = True


@kernel
def _cover_with_rectangles(mask: BoolArray) -> list[tuple[int, int, int, int]]:
    """Cover a mask with a few (top, bottom, left, right) rectangles, since each costs a border."""
    rectangles = []
    for top, bottom in _nonempty_row_ranges(mask):
        for left, right in _nonempty_row_ranges(mask[top:bottom].T):
            for start, end in _nonempty_row_ranges(mask[top:bottom, left:right]):
                rectangles.append((top + start, top + end, left, right))
    return rectangles


@kernel
def _nonempty_row_ranges(mask: BoolArray) -> list[tuple[int, int]]:
    """Return the (start, end) of each run of rows with a True value, bridging gaps of one row."""
    ranges = [(0, 0)][:0]  # an empty list that Numba knows the type of
    for row in range(len(mask)):
        for is_set in mask[row]:
            if is_set:
                start = ranges.pop()[0] if ranges and row - ranges[-1][1] <= 1 else row
                ranges.append((start, row + 1))
                break
    return ranges
