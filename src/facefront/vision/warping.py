"""Cutting windows out of a picture."""

import numpy as np

from facefront.base.arrays import Array, Float32Array, Float64Array
from facefront.base.errors import InputError
from facefront.compute.jit import inline, kernel

_MOST_SAMPLES_A_SIDE = 32


def cut_windows(picture: Array, placements: Array, shape: tuple[int, int]) -> Float32Array:
    """One window of `shape` (height, width) from a grey picture for each placement.

    Interpolation is bilinear. A window's pixel that covers several of the picture's is their
    average, so that large pictures do not alias. Beyond the picture its edge is repeated.
    """
    if picture.ndim != 2 or picture.size == 0:
        raise InputError(f"a picture must be grey and not empty; got the shape {picture.shape}")
    if not np.isfinite(placements).all():
        raise InputError("a window's place in its picture is not finite")
    windows = np.empty((len(placements), *shape), np.float32)
    _cut(np.array(picture, np.float32, order="C"), np.array(placements, np.float64), windows)
    return windows


@kernel
def _cut(picture: Float32Array, placements: Float64Array, windows: Float32Array) -> None:
    for index in range(len(windows)):
        (xx, xy, x0), (yx, yy, y0) = placements[index, 0], placements[index, 1]
        across, down = _samples(xx, yx), _samples(xy, yy)
        window = windows[index]
        window[:] = 0
        for sample in range(across * down):
            left, top = (sample % across + 0.5) / across, (sample // across + 0.5) / down
            for row in range(window.shape[0]):
                x = xx * left + xy * (row + top) + x0
                y = yx * left + yy * (row + top) + y0
                for column in range(window.shape[1]):
                    window[row, column] += _bilinear(picture, x + xx * column, y + yx * column)
        window /= np.float32(across * down)


@inline
def _samples(step_x: float, step_y: float) -> int:
    """About one sample for each of the picture's pixels along a step of one window pixel."""
    return int(max(1.0, min(np.hypot(step_x, step_y) + 0.5, _MOST_SAMPLES_A_SIDE)))


@inline
def _bilinear(picture: Float32Array, x: float, y: float) -> float:
    last_row, last_column = picture.shape[0] - 1, picture.shape[1] - 1
    x = min(x - 0.5, last_column) if x > 0.5 else 0.0
    y = min(y - 0.5, last_row) if y > 0.5 else 0.0
    left, top = int(x), int(y)
    right, bottom = min(left + 1, last_column), min(top + 1, last_row)
    upper = picture[top, left] + (x - left) * (picture[top, right] - picture[top, left])
    lower = picture[bottom, left] + (x - left) * (picture[bottom, right] - picture[bottom, left])
    return float(upper + (y - top) * (lower - upper))
