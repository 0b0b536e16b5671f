"""Replacing the pixels of a region by what a few cells' means tell of them, or by black."""

import math
from itertools import pairwise
from typing import Literal, TypeAlias

import numpy as np

from facefront.base.arrays import Array, Float32Array, Float64Array, Int64Array
from facefront.media.planes import Plane

Style: TypeAlias = Literal["blur", "pixelate", "solid"]

CELLS = 6  # along a region's longer side, whatever its size
_SMALLEST_CELL = 3  # pixels
_HAIR = 1.75  # times the padding of the other sides
_SOFTNESS = 0.6  # the blur's standard deviation, in cells


def padded(boxes: Float64Array, padding: float) -> Float64Array:
    """(n, 4) boxes grown on each side by a share of their size, and by more above for hair."""
    sizes = boxes[:, 2:]
    corners = boxes[:, :2] - sizes * padding * (1, _HAIR)
    return np.hstack([corners, sizes * (1 + padding * np.array([2, 1 + _HAIR]))])


def hide(planes: list[Plane], regions: Float64Array, shape: tuple[int, int], style: Style) -> None:
    """Hide (n, 4) regions, given in the pixels of a picture of `shape`, in each of its planes.

    What is left of a region depends only on the means of its cells, so no filter can restore more.
    """
    for x, y, width, height in regions[regions[:, 2].argsort(kind="stable")].tolist():
        cell = max(width, height, CELLS * _SMALLEST_CELL) / CELLS
        for pixels, black in planes:
            rows, down = _span(y, height, cell, shape[0], pixels.shape[0])
            columns, across = _span(x, width, cell, shape[1], pixels.shape[1])
            if (region := pixels[rows, columns]).size == 0:
                continue
            if style == "solid":
                region[:] = region.max() if black is None else black
            else:
                values = _coarse(region, down, across, style)
                region[:] = values if region.dtype.kind == "f" else np.rint(values, out=values)


def _span(
    start: float, length: float, cell: float, side: int, stored: int
) -> tuple[slice, Int64Array]:
    """Along one axis of a plane: the pixels that a region touches, and its cells' edges there."""
    scale = stored / side
    first = min(stored, max(0, math.floor(start * scale)))
    end = max(first, min(stored, math.ceil((start + length) * scale)))
    cells = min(CELLS, (end - first) // 2, round((end - first) / scale / cell))
    return slice(first, end), np.linspace(0, end - first, max(1, cells) + 1).round().astype(int)


def _coarse(region: Array, down: Int64Array, across: Int64Array, style: Style) -> Float32Array:
    strips = [region[top:end].mean(axis=0) for top, end in pairwise(down)]
    means = np.add.reduceat(strips, across[:-1], axis=1) / np.diff(across)
    return _spread(down, style) @ means.astype(np.float32) @ _spread(across, style).T


def _spread(edges: Int64Array, style: Style) -> Float32Array:
    """(pixels, cells): how much of each cell's mean a pixel takes."""
    widths = np.diff(edges)
    if style == "pixelate":
        return np.eye(len(widths), dtype=np.float32).repeat(widths, axis=0)
    distances = (np.arange(edges[-1])[:, None] + 0.5 - edges[:-1] - widths / 2) / widths.mean()
    weights = np.exp(-0.5 * (distances / _SOFTNESS) ** 2, dtype=np.float32)
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))
