"""Choosing where to look in a frame of video, by cues that cost far less than a scan.

Each level of the pyramid is divided into spots, half a window apart. A spot is scanned if an
object was seen there lately, or if it has contrast and has changed enough since its last scan.
Change adds up, so whatever creeps into view is noticed too. Odd and even levels take turns to
follow it up, since an object shows in two neighbouring levels.
"""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from facefront.base.arrays import (
    BoolArray,
    Float32Array,
    Float64Array,
    Int32Array,
    Int64Array,
    UInt8Array,
)
from facefront.cascade.grid import EVERYWHERE
from facefront.cascade.pyramid import SCALE_STEP
from facefront.compute.jit import inline, kernel

CELL = 4  # cues are read from means of so many pixels squared, which quiets a sensor's noise
CHANGE = 12  # grey levels by which a cell must move to count
CHANGED_SHARE = 1 / 3  # of a window's cells
CUT = 1 / 3  # of all cells: so many more change at a cut than in the frame before
LEAST_CONTRAST = 5.0  # the standard deviation of a window's cells, in grey levels
MEMORY = 5  # frames
DRIFT, GROWTH = 0.2, 1.4  # how far from an object to look for it: in its widths, and in scale


class _Cues(NamedTuple):
    settled: Int32Array  # each cell's brightness when it last changed
    changes: Int32Array  # a summed-area table of the cells that changed in the latest frame
    unscanned: Float32Array  # for each spot of each level, the share that changed since its scan


class Attention:
    """Follows one stream of frames. Every `interval`-th is scanned whole, and so is a cut."""

    def __init__(self, window: tuple[int, int], interval: int) -> None:
        self._window, self._interval = window, interval
        self._seen = deque([np.empty((0, 4))], MEMORY)
        self._start((0, 0))

    def areas(self, frame: UInt8Array) -> Float64Array:
        """Where to scan this frame, in the terms of `tiles_over`."""
        if self._interval == 1:
            return EVERYWHERE
        if frame.shape != self._shape:
            self._start(frame.shape)
        cues, number = self._cues, self._frames
        self._frames += 1
        # All of a first frame is new, which says nothing of how much usually changes.
        changed_before = cues.changes[-1, -1] if number > 1 else 0
        _note_changes(frame, cues.settled, cues.changes)
        is_cut = cues.changes[-1, -1] - changed_before > CUT * cues.settled.size
        if is_cut or number % self._interval == 0:
            cues.unscanned[:] = 0
            return EVERYWHERE
        chosen = _choose(*cues, np.concatenate(self._seen), *self._window, number % 2)
        return np.array(chosen).reshape(-1, 6)

    def remember(self, boxes: Float64Array) -> None:
        """Note what was found in the latest frame, or nearly found."""
        self._seen.append(boxes)

    def _start(self, shape: tuple[int, ...]) -> None:
        self._shape, self._frames = shape, 0
        rows, columns = shape[0] // CELL, shape[1] // CELL
        spots = sum(down * across for down, across in _grids(rows, columns, *self._window))
        self._cues = _Cues(
            np.zeros((rows, columns), np.int32),
            np.zeros((rows + 1, columns + 1), np.int32),
            np.zeros(spots, np.float32),
        )


@kernel
def _grids(cell_rows: int, cell_columns: int, height: int, width: int) -> list[tuple[int, int]]:
    """The rows and columns of spots in each level."""
    down, across = (cell_rows + 1) * CELL / height, (cell_columns + 1) * CELL / width  # windows
    grids = []
    while min(down, across) >= 1:
        grids.append((int(np.ceil(2 * down)), int(np.ceil(2 * across))))
        down, across = down / SCALE_STEP, across / SCALE_STEP
    return grids


@kernel
def _note_changes(frame: UInt8Array, settled: Int32Array, changes: Int32Array) -> None:
    rows, columns = settled.shape
    upright, moved = np.empty(columns * CELL, np.int32), np.empty(columns, np.int32)
    for row in range(rows):
        upright[:] = 0
        for y in range(row * CELL, (row + 1) * CELL):
            pixels = frame[y]
            for x in range(len(upright)):
                upright[x] += pixels[x]
        cells = settled[row]
        for column in range(columns):  # apart from the running sum, so that it is vectorised
            brightness = 0
            for x in range(CELL):
                brightness += upright[np.uint64(column * CELL + x)]
            brightness //= CELL * CELL
            moved[column] = abs(brightness - cells[column]) > CHANGE
            cells[column] = brightness if moved[column] else cells[column]
        along_row = 0
        for column in range(columns):
            along_row += moved[column]
            changes[row + 1, column + 1] = changes[row, column + 1] + along_row


@kernel
def _choose(
    settled: Int32Array,
    changes: Int32Array,
    unscanned: Float32Array,
    seen: Float64Array,
    height: int,
    width: int,
    turn: int,
) -> Sequence[Sequence[float]]:
    areas, first = [], 0
    for level, (rows, columns) in enumerate(_grids(len(settled), settled.shape[1], height, width)):
        step_y, step_x = height * SCALE_STEP**level / 2, width * SCALE_STEP**level / 2
        down = _cells_around(rows, step_y, settled.shape[0])
        across = _cells_around(columns, step_x, settled.shape[1])
        changed = unscanned[first : first + rows * columns].reshape(rows, columns)
        first += rows * columns
        wanted = _stirring(settled, changes, changed, down, across, level % 2 == turn)
        _mark_around(seen, wanted, step_y, step_x)
        for top, bottom, left, right in _cover(wanted):
            changed[top:bottom, left:right] = 0
            size = 2 * step_x
            areas.append((left * step_x, top * step_y, right * step_x, bottom * step_y, size, size))
    return areas


@kernel
def _cells_around(spots: int, step: float, cells: int) -> Int64Array:
    """Along one side, the range of cells of the window in the middle of each spot."""
    ranges = np.empty((spots, 2), np.int64)
    for spot in range(spots):
        first, last = int((spot - 0.5) * step / CELL), int((spot + 1.5) * step / CELL)
        ranges[spot, 0], ranges[spot, 1] = min(max(first, 0), cells - 1), min(last + 1, cells)
    return ranges


@kernel
def _stirring(
    settled: Int32Array,
    changes: Int32Array,
    changed: Float32Array,
    down: Int64Array,
    across: Int64Array,
    has_turn: bool,
) -> BoolArray:
    """Add this frame's change to each spot's, and tell which have enough of it and of contrast."""
    wanted = np.zeros(changed.shape, np.bool_)
    for row in range(len(down)):
        top, bottom = down[row, 0], down[row, 1]
        for column in range(len(across)):
            left, right = across[column, 0], across[column, 1]
            count = changes[bottom, right] - changes[bottom, left]
            count -= changes[top, right] - changes[top, left]
            if count > 0:
                changed[row, column] += count / ((bottom - top) * (right - left))
            if has_turn and changed[row, column] >= CHANGED_SHARE:
                wanted[row, column] = _deviation(settled[top:bottom, left:right]) >= LEAST_CONTRAST
                changed[row, column] = 0
    return wanted


@inline
def _deviation(cells: Int32Array) -> float:
    """The standard deviation of a few dozen of the cells."""
    count = total = squares = 0
    for row in range(0, cells.shape[0], cells.shape[0] // 8 + 1):
        for column in range(0, cells.shape[1], cells.shape[1] // 8 + 1):
            cell = cells[row, column]
            count, total, squares = count + 1, total + cell, squares + cell * cell
    return float(np.sqrt(count * squares - total * total) / count)


@kernel
def _mark_around(boxes: Float64Array, wanted: BoolArray, step_y: float, step_x: float) -> None:
    for x, y, width, height in boxes:
        size = np.sqrt(width * height / (4 * step_x * step_y))  # in this level's windows
        if 1 / GROWTH <= size <= GROWTH:
            row, column, reach = (y + height / 2) / step_y, (x + width / 2) / step_x, 2 * DRIFT
            top, left = max(int(row - reach), 0), max(int(column - reach), 0)
            wanted[top : int(row + reach) + 1, left : int(column + reach) + 1] = True


@kernel
def _cover(wanted: BoolArray) -> list[tuple[int, int, int, int]]:
    """A few rectangles, as (top, bottom, left, right), since each costs a border to scan."""
    rectangles = []
    for top, bottom in _runs(wanted):
        for left, right in _runs(wanted[top:bottom].T):
            for start, end in _runs(wanted[top:bottom, left:right]):
                rectangles.append((top + start, top + end, left, right))
    return rectangles


@kernel
def _runs(wanted: BoolArray) -> list[tuple[int, int]]:
    """The stretches of rows that want anything. Two that are one row apart are joined."""
    runs = [(0, 0)][:0]
    for row in range(len(wanted)):
        for is_wanted in wanted[row]:
            if is_wanted:
                start = runs.pop()[0] if runs and row - runs[-1][1] <= 1 else row
                runs.append((start, row + 1))
                break
    return runs
