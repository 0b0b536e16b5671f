"""Rowley's preprocessing of a window: lighting correction, then histogram equalisation."""

import numpy as np

from facefront.base.arrays import Array, BoolArray, Float32Array, Float64Array
from facefront.compute.jit import inline, kernel

# Corrected values closer than this share of a window's largest magnitude count as equal. They
# differ by rounding alone, which equalisation would blow up to full contrast.
TIE = 1e-6
_BATCH_PIXELS = 1 << 15  # keeps the temporaries in the cache


def normalize_windows(windows: Array) -> Float32Array:
    """For each of the (n, height, width) windows, subtract its plane and rank what is left.

    The least-squares plane and the histogram are fitted to the pixels under an oval. Every pixel
    then becomes its mid-rank among those, from -1 to 1. A flat window becomes zeros.
    """
    count, height, width = windows.shape
    inside = oval_mask(height, width).ravel()
    plane = plane_basis(height, width)
    fit = np.linalg.pinv(plane * inside)
    ranks = np.empty((count, height * width), np.float32)
    batch_size = max(1, _BATCH_PIXELS // (height * width))
    for start in range(0, count, batch_size):
        batch = slice(start, start + batch_size)
        pixels = windows[batch].reshape(-1, height * width).astype(np.float64)
        corrected = (pixels - pixels @ fit @ plane).astype(np.float32)
        ties = (TIE * np.abs(pixels).max(axis=1)).astype(np.float32)
        _rank(corrected, np.sort(corrected.compress(inside, axis=1)), ties, ranks[batch])
    return ranks.reshape(windows.shape)


def oval_mask(height: int, width: int) -> BoolArray:
    """The pixels whose centres lie in the ellipse that touches the window's four sides."""
    rows, columns = np.indices((height, width))
    radii = np.hypot((2 * rows + 1 - height) / height, (2 * columns + 1 - width) / width)
    return np.asarray(radii <= 1)


def plane_basis(height: int, width: int) -> Float64Array:
    """A constant, a vertical ramp and a horizontal ramp, as (3, pixels)."""
    rows, columns = np.indices((height, width)).reshape(2, -1)
    return np.stack([np.ones(height * width), rows - rows.mean(), columns - columns.mean()])


@kernel
def _rank(
    values: Float32Array, ascending: Float32Array, ties: Float32Array, ranks: Float32Array
) -> None:
    size = ascending.shape[1]
    below = np.empty(values.shape[1], np.uint32)
    for window in range(len(values)):
        ladder, tie = ascending[window], ties[window]
        _count_below(ladder, values[window] - tie, below)
        for pixel in range(values.shape[1]):
            top = values[window, pixel] + tie
            low = high = np.int64(below[pixel])
            if low + 1 < size and ladder[low + 1] <= top:
                high = np.searchsorted(ladder, top, side="right")
            elif low < size:
                high += ladder[low] <= top
            ranks[window, pixel] = np.float32(low + high - size) / np.float32(size)


@inline
def _count_below(ladder: Float32Array, limits: Float32Array, counts: Array) -> None:
    """Binary searches, all advanced together so that none waits for its own last step."""
    counts[:] = 0
    remaining = len(ladder)
    while remaining > 0:
        half = np.uint32((remaining + 1) // 2)
        probes = ladder[half - 1 :]
        for i in range(len(limits)):
            counts[i] += half * np.uint32(probes[counts[i]] < limits[i])
        remaining //= 2
