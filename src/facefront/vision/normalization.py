"""Rowley's preprocessing of a window: lighting correction, then histogram equalization."""

import numpy as np

from facefront.base.arrays import Array, BoolArray, Float32Array, Float64Array
from facefront.compute.jit import inline, kernel

# Corrected values closer than this share of a window's largest magnitude count as equal. They
# differ by rounding alone, which equalization would blow up to full contrast.
TIE_TOLERANCE = 1e-6
_BATCH_PIXELS = 1 << 15  # keeps the temporaries in the cache


def normalize_windows(windows: Array) -> Float32Array:
    """Correct the lighting of (n, height, width) windows, and equalize each one's histogram.

    A least-squares plane is fitted to the pixels inside `oval_mask`, and subtracted. Every pixel
    then becomes its mid-rank among those pixels, from -1 to 1. A flat window becomes zeros.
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
        ties = (TIE_TOLERANCE * np.abs(pixels).max(axis=1)).astype(np.float32)
        _mid_ranks(corrected, np.sort(corrected.compress(inside, axis=1)), ties, ranks[batch])
    return ranks.reshape(windows.shape)


def oval_mask(height: int, width: int) -> BoolArray:
    """Return a mask of the pixels whose centers lie in the ellipse inscribed in the window."""
    rows, columns = np.indices((height, width))
    radii = np.hypot((2 * rows + 1 - height) / height, (2 * columns + 1 - width) / width)
    return np.asarray(radii <= 1)


def plane_basis(height: int, width: int) -> Float64Array:
    """Return a constant, a vertical ramp and a horizontal ramp as flat images: (3, pixels)."""
    rows, columns = np.indices((height, width)).reshape(2, -1)
    return np.stack([np.ones(height * width), rows - rows.mean(), columns - columns.mean()])


@kernel
def _mid_ranks(
    values: Float32Array, references: Float32Array, tolerances: Float32Array, ranks: Float32Array
) -> None:
    """Write into `ranks` each value's mid-rank, from -1 to 1, in its sorted row of `references`.

    Each row is one window. Values that differ by at most the window's tolerance count as tied.
    """
    size = references.shape[1]
    below = np.empty(values.shape[1], np.uint32)
    for window in range(len(values)):
        ascending, tolerance = references[window], tolerances[window]
        _count_below(ascending, values[window] - tolerance, below)
        for pixel in range(values.shape[1]):
            top = values[window, pixel] + tolerance
            low = high = np.int64(below[pixel])
            if low + 1 < size and ascending[low + 1] <= top:
                high = np.searchsorted(ascending, top, side="right")
            elif low < size:
                high += ascending[low] <= top
            ranks[window, pixel] = np.float32(low + high - size) / np.float32(size)


@inline
def _count_below(ascending: Float32Array, limits: Float32Array, counts: Array) -> None:
    """Write into `counts` how many of the `ascending` values lie below each of the `limits`.

    The binary searches advance together, so that none waits for the result of its last step.
    """
    counts[:] = 0
    remaining = len(ascending)
    while remaining > 0:
        half = np.uint32((remaining + 1) // 2)
        probes = ascending[half - 1 :]
        for i in range(len(limits)):
            counts[i] += half * np.uint32(probes[counts[i]] < limits[i])
        remaining //= 2
