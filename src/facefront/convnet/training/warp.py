"""The kernel that paints one view of a picture into a mosaic."""

from typing import NamedTuple

import numpy as np

from facefront.base.arrays import Float32Array, Int64Array
from facefront.compute.jit import inline_without_refcounts, kernel
from facefront.convnet.training.picture_cache import Pixels


class Tile(NamedTuple):
    left: int
    top: int
    width: int
    height: int


@kernel
def warp(
    source: Pixels,
    inverse: Float32Array,
    colour: Float32Array,
    noise: Float32Array,
    noise_starts: Int64Array,
    grain: np.float32,
    canvas: Float32Array,
    tile: Tile,
) -> None:
    """Fill a tile from `source` at `inverse` times (x, y, 1), recoloured and with noise."""
    samples = np.empty(tile.width, np.uint32)
    inside = np.empty(tile.width, np.float32)
    (rr, rg, rb, r1), (gr, gg, gb, g1), (br, bg, bb, b1) = colour
    for row in range(tile.height):
        _sample_row(source, inverse, row, samples, inside)
        values = canvas[tile.top + row].reshape(-1)[3 * tile.left :]
        grains = noise[noise_starts[row] :]
        for x in range(tile.width):
            red, green = np.float32(samples[x] & 255), np.float32(samples[x] >> 8 & 255)
            blue, speck = np.float32(samples[x] >> 16), grain * grains[x]
            values[3 * x] = inside[x] * _level(rr * red + rg * green + rb * blue + r1 + speck)
            values[3 * x + 1] = inside[x] * _level(gr * red + gg * green + gb * blue + g1 + speck)
            values[3 * x + 2] = inside[x] * _level(br * red + bg * green + bb * blue + b1 + speck)


@inline_without_refcounts
def _sample_row(
    source: Pixels, inverse: Float32Array, row: int, samples: Pixels, inside: Float32Array
) -> None:
    """Bilinear samples along a row of the view. Places are in 65,536ths of a pixel."""
    height, width = source.shape
    step_u, step_v = int(inverse[0, 0] * 65536), int(inverse[1, 0] * 65536)
    first_u = int((inverse[0, 0] / 2 + inverse[0, 1] * (row + 0.5) + inverse[0, 2]) * 65536)
    first_v = int((inverse[1, 0] / 2 + inverse[1, 1] * (row + 0.5) + inverse[1, 2]) * 65536)
    for x in range(len(samples)):
        u, v = first_u + x * step_u, first_v + x * step_v
        inside[x] = (u >= 0) & (u < width << 16) & (v >= 0) & (v < height << 16)
        u, v = min(max(u - 32768, 0), width - 1 << 16), min(max(v - 32768, 0), height - 1 << 16)
        left, right = np.uint32(u >> 16), np.uint32(u + 65535 >> 16)
        top, bottom = np.uint32(v >> 16), np.uint32(v + 65535 >> 16)
        upper = _blend(_spread(source[top, left]), _spread(source[top, right]), u >> 8 & 255)
        lower = _blend(_spread(source[bottom, left]), _spread(source[bottom, right]), u >> 8 & 255)
        blended = _blend(upper, lower, v >> 8 & 255)
        samples[x] = blended & 0xFF00FF | blended >> 24


@inline_without_refcounts
def _spread(pixel: int) -> int:
    """Red, blue and green with a free byte above each, so that one product scales all three."""
    return pixel & 0xFF00FF | (pixel & 0xFF00) << 24


@inline_without_refcounts
def _blend(first: int, second: int, share: int) -> int:
    return first * (256 - share) + second * share + 0x80_0080_0080 >> 8 & 0xFF_00FF_00FF


@inline_without_refcounts
def _level(value: np.float32) -> np.float32:
    return min(max(value, np.float32(0)), np.float32(255))
