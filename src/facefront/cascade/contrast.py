"""Local contrast normalisation, paid once a pixel instead of once a window.

A picture is read as cells of 2x2 pixels. A pixel loses the mean of the 5x5 cells around its own,
and is divided by their mean absolute deviation plus a floor. The result has a row for each of a
cell's four pixels, so that the same pixel of sixteen neighbouring windows is one vector.
"""

import numpy as np

from facefront.base.arrays import Float32Array, Int64Array, UInt8Array
from facefront.compute.jit import inline, kernel
from facefront.compute.simd import LANES, Vector, convert, load, shuffler, store, zero_floats

RADIUS = 2  # cells
REACH = 2 * RADIUS  # cells beyond a window that bear on its pixels
DEVIATION_FLOOR = 3.0  # grey levels; keeps noise on flat ground from being blown up
_PER_PIXEL = 1 / (4 * (2 * RADIUS + 1) ** 2)

_even = shuffler(list(range(0, 2 * LANES, 2)))
_odd = shuffler(list(range(1, 2 * LANES, 2)))


@kernel
def workspace(rows: int, columns: int) -> tuple[Float32Array, Float32Array]:
    """Room to normalise so many cells: (cells, sums), each (row, 4 or 3, column)."""
    rows, pitch = rows + 2 * REACH, cell_pitch(columns)
    cells, sums = zero_floats(rows * 4 * pitch), zero_floats(rows * 3 * pitch)
    return cells.reshape(rows, 4, pitch), sums.reshape(rows, 3, pitch)


@kernel
def cell_pitch(columns: int) -> int:
    """An odd number of cache lines, so that rows do not compete for the same sets."""
    return ((columns + 2 * REACH) // LANES + 2 | 1) * LANES


@kernel
def cell_index(y: int, x: int, pitch: int) -> int:
    """Where `normalise` leaves pixel (y, x) of its area."""
    return ((REACH + y // 2) * 4 + y % 2 * 2 + x % 2) * pitch + REACH + x // 2


@kernel
def normalise(
    pixels: UInt8Array,
    origin: int,
    pitch: int,
    rows: int,
    columns: int,
    cells: Float32Array,
    sums: Float32Array,
) -> None:
    """Normalise the `rows` x `columns` cells that start at pixel `origin`, into `cells`."""
    width = cells.shape[2]
    rows, columns = rows + 2 * REACH, columns + 2 * REACH
    origin -= 2 * REACH * (pitch + 1)
    brightness, deviation, vertical = 0, width, 2 * width  # the three rows of `sums`
    # The three steps follow each other down the picture, while their rows are still in cache.
    for row in range(rows):
        for x in range(0, columns, LANES):
            source, at = origin + 2 * row * pitch + 2 * x, row * 4 * width + x
            total = _split(pixels, source, cells, at, width)
            total += _split(pixels, source + pitch, cells, at + 2 * width, width)
            store(sums, row * 3 * width + brightness + x, total)

        if row >= 2 * RADIUS:
            centre = row - RADIUS
            _sum_rows(sums, centre * 3 * width + brightness, columns, vertical)
            for x in range(0, columns, LANES):
                mean, at = _mean_across(sums, vertical + x), centre * 4 * width + x
                total = _subtract(cells, at, mean) + _subtract(cells, at + width, mean)
                at += 2 * width
                total += _subtract(cells, at, mean) + _subtract(cells, at + width, mean)
                store(sums, centre * 3 * width + deviation + x, total)

        if row >= 2 * REACH:
            centre = row - REACH
            _sum_rows(sums, centre * 3 * width + deviation, columns, vertical)
            for x in range(0, columns, LANES):
                gain = 1 / (_mean_across(sums, vertical + x) + DEVIATION_FLOOR)
                for at in range(centre * 4 * width + x, (centre + 1) * 4 * width, width):
                    store(cells, at, load(cells, at) * gain)


@kernel
def normalised_windows(
    pixels: UInt8Array, origins: Int64Array, pitches: Int64Array, height: int, width: int
) -> Float32Array:
    """The windows that start at `origins` as the scan sees them, a row each."""
    rows, columns = (height + 1) // 2, (width + 1) // 2
    cells, sums = workspace(rows, columns)
    flat = cells.reshape(-1)
    sources = [cell_index(y, x, cells.shape[2]) for y in range(height) for x in range(width)]
    windows = np.empty((len(origins), height * width), np.float32)
    for window in range(len(origins)):
        normalise(pixels, origins[window], pitches[window], rows, columns, cells, sums)
        for pixel, source in enumerate(sources):
            windows[window, pixel] = flat[source]
    return windows


@inline
def _split(pixels: UInt8Array, source: int, cells: Float32Array, at: int, width: int) -> Vector:
    first, second = load(pixels, source), load(pixels, source + LANES)
    even, odd = convert(_even(first, second), np.float32), convert(_odd(first, second), np.float32)
    store(cells, at, even)
    store(cells, at + width, odd)
    return even + odd


@inline
def _sum_rows(sums: Float32Array, centre: int, columns: int, target: int) -> None:
    step = 3 * sums.shape[2]
    for x in range(0, columns, LANES):
        store(sums, target + x, _sum_around(sums, centre + x, step))


@inline
def _mean_across(sums: Float32Array, centre: int) -> Vector:
    return _sum_around(sums, centre, 1) * _PER_PIXEL


@inline
def _sum_around(sums: Float32Array, centre: int, step: int) -> Vector:
    total = load(sums, centre)
    for distance in range(1, RADIUS + 1):
        total += load(sums, centre - distance * step) + load(sums, centre + distance * step)
    return total


@inline
def _subtract(cells: Float32Array, at: int, mean: Vector) -> Vector:
    difference = load(cells, at) - mean
    store(cells, at, difference)
    return abs(difference)
