"""The kernel that warps and recolors an image into one tile of a mosaic, in a single pass."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from facefront.base.arrays import Float32Array, Int64Array
from facefront.compute.jit import inline_without_refcounts, kernel

PackedPixels: TypeAlias = NDArray[np.uint32]  # red in the lowest byte, then green and blue
Tile: TypeAlias = tuple[int, int, int, int]  # left, top, width and height in a mosaic


@kernel
def warp_affine(
    source: PackedPixels,
    inverse: Float32Array,
    border_gain: np.float32,
    color_matrix: Float32Array,
    noise: Float32Array,
    noise_starts: Int64Array,
    noise_scale: np.float32,
    mosaic: Float32Array,
    tile: Tile,
) -> None:
    """Fill a tile of a (height, width, 3) `mosaic` with a warped, recolored and noisy `source`.

    The (2, 3) matrix `inverse` maps the tile's (x, y, 1) to a position in `source`; outside it the
    tile repeats the edge times `border_gain`, so 0 is black. The (3, 4) `color_matrix` maps
    (r, g, b, 1) to the new color. Each row adds `noise_scale` times the values of `noise` from that
    row's index in `noise_starts`.
    """
    left, top, width, height = tile
    samples, inside = np.empty(width, np.uint32), np.empty(width, np.float32)
    (rr, rg, rb, r1), (gr, gg, gb, g1), (br, bg, bb, b1) = color_matrix
    for row in range(height):
        _sample_row(source, inverse, row, samples, inside)
        values = mosaic[top + row].reshape(-1)[3 * left :]
        row_noise = noise[noise_starts[row] :]
        for x in range(width):
            red, green = np.float32(samples[x] & 255), np.float32(samples[x] >> 8 & 255)
            blue, grain = np.float32(samples[x] >> 16), noise_scale * row_noise[x]
            gain = max(inside[x], border_gain)
            values[3 * x] = gain * _clip(rr * red + rg * green + rb * blue + r1 + grain)
            values[3 * x + 1] = gain * _clip(gr * red + gg * green + gb * blue + g1 + grain)
            values[3 * x + 2] = gain * _clip(br * red + bg * green + bb * blue + b1 + grain)


@inline_without_refcounts
def _sample_row(
    source: PackedPixels,
    inverse: Float32Array,
    row: int,
    samples: PackedPixels,
    inside: Float32Array,
) -> None:
    """Fill `samples` with a bilinearly warped row, and `inside` with 1 where it is in `source`."""
    height, width = source.shape
    # Positions are fixed-point numbers with 16 fractional bits.
    step_u, step_v = int(inverse[0, 0] * 65536), int(inverse[1, 0] * 65536)
    first_u = int((inverse[0, 0] / 2 + inverse[0, 1] * (row + 0.5) + inverse[0, 2]) * 65536)
    first_v = int((inverse[1, 0] / 2 + inverse[1, 1] * (row + 0.5) + inverse[1, 2]) * 65536)
    for x in range(len(samples)):
        u, v = first_u + x * step_u, first_v + x * step_v
        inside[x] = (u >= 0) & (u < width << 16) & (v >= 0) & (v < height << 16)
        u, v = min(max(u - 32768, 0), width - 1 << 16), min(max(v - 32768, 0), height - 1 << 16)
        left, right = np.uint32(u >> 16), np.uint32(u + 65535 >> 16)
        top, bottom = np.uint32(v >> 16), np.uint32(v + 65535 >> 16)
        upper = _blend(_widen(source[top, left]), _widen(source[top, right]), u >> 8 & 255)
        lower = _blend(_widen(source[bottom, left]), _widen(source[bottom, right]), u >> 8 & 255)
        blended = _blend(upper, lower, v >> 8 & 255)
        samples[x] = blended & 0xFF00FF | blended >> 24


@inline_without_refcounts
def _widen(pixel: int) -> int:
    """Give each color of a packed pixel 16 bits, so that one multiplication scales all three."""
    return pixel & 0xFF00FF | (pixel & 0xFF00) << 24


@inline_without_refcounts
def _blend(first: int, second: int, weight: int) -> int:
    """Interpolate between two widened pixels, with `weight` / 256 of the second."""
    return first * (256 - weight) + second * weight + 0x80_0080_0080 >> 8 & 0xFF_00FF_00FF


@inline_without_refcounts
def _clip(value: np.float32) -> np.float32:
    """Clip a color value to the range 0 to 255."""
    return min(max(value, np.float32(0)), np.float32(255))
