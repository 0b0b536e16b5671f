"""Choosing where to look in a frame of video, by cues that cost far less than a scan.

Each level of the pyramid is divided into spots, half a window apart. A spot is scanned if an
object was seen there lately, or if it has contrast and has changed enough since its last scan.
Change adds up, so whatever creeps into view is noticed too.
"""

from collections import deque
from collections.abc import Sequence

import numpy as np

from facefront.compute.arrays import Bools, Bytes, Doubles, Floats, Ints, Longs
from facefront.compute.jit import inline, kernel
from facefront.detection.grid import EVERYWHERE
from facefront.detection.pyramid import SCALE_STEP

CELL = 4  # cues are read from means of so many pixels squared, which quiets a sensor's noise
CHANGE = 12  # grey levels by which a cell must move to count
CHANGED_SHARE = 1 / 3  # of a window's cells
LEAST_CONTRAST = 5.0  # the standard deviation of a window's cells, in grey levels
MEMORY = 5  # frames
DRIFT, GROWTH = 0.2, 1.4  # how far from an object to look for it: in its widths, and in scale


class Attention:
    """Follows one stream of frames. Every `interval`-th is scanned whole."""

    def __init__(self, window: tuple[int, int], interval: int) -> None:
        self._window, self._interval = window, interval
        self._seen = deque([np.empty((0, 4))], MEMORY)
        self._start((0, 0))

    def areas(self, frame: Bytes) -> Doubles:
        """Where to scan this frame, in the terms of `tiles_over`."""
        if self._interval == 1:
            return EVERYWHERE
        if frame.shape != self._shape:
            self._start(frame.shape)
        is_due = self._frames % self._interval == 0
        self._frames += 1
        sums = _summed_cues(frame, self._settled)
        if is_due:
            self._unscanned[:] = 0
            return EVERYWHERE
        chosen = _choose(sums, self._unscanned, np.concatenate(self._seen), *self._window)
        return np.reshape(chosen, (-1, 6))

    def remember(self, boxes: Doubles) -> None:
        """Note what was found in the latest frame, or nearly found."""
        self._seen.append(boxes)

    def _start(self, shape: tuple[int, ...]) -> None:
        self._shape, self._frames = shape, 0
        self._settled = np.zeros((shape[0] // CELL, shape[1] // CELL), np.int32)
        spots = sum(rows * columns for rows, columns in _grids(*self._settled.shape, *self._window))
        self._unscanned = np.zeros(spots, np.float32)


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
def _summed_cues(frame: Bytes, settled: Ints) -> Longs:
    """Summed-area tables of the cells that changed, of brightness, and of its square.

    `settled` holds each cell's brightness when it last changed, and is brought up to date.
    """
    rows, columns = settled.shape
    sums = np.zeros((3, rows + 1, columns + 1), np.int64)
    upright = np.empty(columns * CELL, np.uint16)
    for row in range(rows):
        upright[:] = 0
        for pixels in frame[row * CELL : (row + 1) * CELL]:
            for x in range(len(upright)):
                upright[x] += pixels[x]
        changes = total = squares = 0
        for column in range(columns):
            brightness = 0
            for x in range(CELL):
                brightness += upright[np.uint64(column * CELL + x)]
            brightness //= CELL * CELL
            if abs(brightness - settled[row, column]) > CHANGE:
                settled[row, column] = brightness
                changes += 1
            total, squares = total + brightness, squares + brightness * brightness
            for cue, along_row in enumerate((changes, total, squares)):
                sums[cue, row + 1, column + 1] = sums[cue, row, column + 1] + along_row
    return sums


@kernel
def _choose(
    sums: Longs, unscanned: Floats, seen: Doubles, height: int, width: int
) -> Sequence[Sequence[float]]:
    """`unscanned` holds, for each spot of each level, the share that changed since its scan."""
    areas, first = [], 0
    grids = _grids(sums.shape[1] - 1, sums.shape[2] - 1, height, width)
    for level, (rows, columns) in enumerate(grids):
        step_y, step_x = height * SCALE_STEP**level / 2, width * SCALE_STEP**level / 2
        changed = unscanned[first : first + rows * columns].reshape(rows, columns)
        first += rows * columns
        wanted = _stirring(sums, changed, step_y, step_x)
        _mark_around(seen, wanted, step_y, step_x)
        for top, bottom, left, right in _cover(wanted):
            changed[top:bottom, left:right] = 0
            size = 2 * step_x
            areas.append((left * step_x, top * step_y, right * step_x, bottom * step_y, size, size))
    return areas


@kernel
def _stirring(sums: Longs, changed: Floats, step_y: float, step_x: float) -> Bools:
    """Add this frame's change to each spot's, and tell which have enough of it and of contrast."""
    wanted = np.zeros(changed.shape, np.bool_)
    for row in range(changed.shape[0]):
        top, bottom = _cells_around(row, step_y, sums.shape[1] - 1)
        for column in range(changed.shape[1]):
            left, right = _cells_around(column, step_x, sums.shape[2] - 1)
            cells = top, bottom, left, right
            changes = _mean(sums[0], cells)
            if changes > 0:
                changed[row, column] += changes
                variance = _mean(sums[2], cells) - _mean(sums[1], cells) ** 2
                has_contrast = variance >= LEAST_CONTRAST**2
                wanted[row, column] = has_contrast and changed[row, column] >= CHANGED_SHARE
    return wanted


@inline
def _cells_around(spot: int, step: float, cells: int) -> tuple[int, int]:
    """Along one side, the cells of the window in the middle of a spot."""
    first, last = int((spot - 0.5) * step / CELL), int((spot + 1.5) * step / CELL)
    return min(max(first, 0), cells), min(last + 1, cells)


@inline
def _mean(table: Longs, cells: tuple[int, int, int, int]) -> float:
    top, bottom, left, right = cells
    total: int = table[bottom, right] - table[bottom, left] - table[top, right] + table[top, left]
    return total / max((bottom - top) * (right - left), 1)


@kernel
def _mark_around(boxes: Doubles, wanted: Bools, step_y: float, step_x: float) -> None:
    for x, y, width, height in boxes:
        size = np.sqrt(width * height / (4 * step_x * step_y))  # in this level's windows
        if 1 / GROWTH <= size <= GROWTH:
            row, column, reach = (y + height / 2) / step_y, (x + width / 2) / step_x, 2 * DRIFT
            top, left = max(int(row - reach), 0), max(int(column - reach), 0)
            wanted[top : int(row + reach) + 1, left : int(column + reach) + 1] = True


@kernel
def _cover(wanted: Bools) -> list[tuple[int, int, int, int]]:
    """A few rectangles, as (top, bottom, left, right), since each costs a border to scan."""
    rectangles = []
    for top, bottom in _runs(wanted):
        for left, right in _runs(wanted[top:bottom].T):
            for start, end in _runs(wanted[top:bottom, left:right]):
                rectangles.append((top + start, top + end, left, right))
    return rectangles


@kernel
def _runs(wanted: Bools) -> list[tuple[int, int]]:
    """The stretches of rows that want anything. Two that are one row apart are joined."""
    runs = [(0, 0)][:0]
    for row in range(len(wanted)):
        for is_wanted in wanted[row]:
            if is_wanted:
                start = runs.pop()[0] if runs and row - runs[-1][1] <= 1 else row
                runs.append((start, row + 1))
                break
    return runs
