"""A picture at every scale, each level four fifths of the one before."""

import threading
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from facefront.base.arrays import Int64Array, UInt8Array
from facefront.compute.jit import inline, kernel
from facefront.compute.simd import LANES, Vector, convert, lane_numbers, load, shuffler, store

SCALE_STEP = 1.25
MARGIN = 16  # repeated edge pixels around each level, so that scanning needs no border cases

# Five pixels become four: the k-th of them mixes pixels k and k + 1, as 7:1, 5:3, 3:5 and 1:7.
_left_pixels = shuffler([lane + lane // 4 for lane in range(LANES)])
_right_pixels = shuffler([lane + lane // 4 + 1 for lane in range(LANES)])


class Planes(NamedTuple):
    """Grey pictures that lie in one block of memory."""

    pixels: UInt8Array
    layout: (
        Int64Array  # a row a picture: the index of its first pixel, its row pitch, width, height
    )


def build_pyramid(picture: UInt8Array, smallest: tuple[int, int]) -> Planes:
    """The picture itself, then every level that still holds `smallest`, a (height, width)."""
    pyramid, finish = start_pyramid(picture, smallest)
    finish()
    return pyramid


def start_pyramid(
    picture: UInt8Array, smallest: tuple[int, int]
) -> tuple[Planes, Callable[[], None]]:
    """A pyramid with only its first level, and a call that any thread may make to have the rest."""
    height, width = picture.shape
    layout, size = list[tuple[int, ...]](), 0
    while not layout or (height >= smallest[0] and width >= smallest[1]):
        pitch = width + 2 * MARGIN
        layout.append((size + MARGIN * pitch + MARGIN, pitch, width, height))
        size += (height + 2 * MARGIN) * pitch
        height, width = height * 4 // 5, width * 4 // 5
    pyramid = Planes(np.empty(size + 4 * LANES, np.uint8), np.array(layout, np.int64))
    level_of(pyramid, 0)[:] = picture
    _fill_levels(*pyramid, 0, 1)
    filling, filled = threading.Lock(), 1

    def finish() -> None:
        nonlocal filled
        with filling:
            _fill_levels(*pyramid, filled, len(layout))
            filled = len(layout)

    return pyramid, finish


def level_of(pyramid: Planes, level: int) -> UInt8Array:
    origin, pitch, width, height = pyramid.layout[level].tolist()
    return pyramid.pixels[origin : origin + height * pitch].reshape(height, pitch)[:, :width]


@kernel
def _fill_levels(pixels: UInt8Array, layout: Int64Array, first: int, end: int) -> None:
    for level in range(first, end):
        origin, pitch, width, height = layout[level]
        if level > 0:
            _shrink(pixels, layout[level - 1, 0], layout[level - 1, 1], layout[level])
        _repeat_edges(pixels, origin, pitch, width, height)


@inline
def _shrink(pixels: UInt8Array, source: int, source_pitch: int, target: Int64Array) -> None:
    origin, pitch, width, height = target
    right_share = convert((lane_numbers() & 3) * 2 + 1, np.int16)
    for y in range(height):
        upper, lower_share = source + (y + y // 4) * source_pitch, (y & 3) * 2 + 1
        for x in range(0, width, LANES):
            first = _mix_rows(pixels, upper + x + x // 4, source_pitch, lower_share)
            second = _mix_rows(pixels, upper + x + x // 4 + LANES, source_pitch, lower_share)
            left, right = _left_pixels(first, second), _right_pixels(first, second)
            mixed = (left * 8 + (right - left) * right_share + 32) >> 6
            store(pixels, origin + y * pitch + x, convert(mixed, np.uint8))


@inline
def _mix_rows(pixels: UInt8Array, at: int, pitch: int, lower_share: int) -> Vector:
    upper, lower = convert(load(pixels, at), np.int16), convert(load(pixels, at + pitch), np.int16)
    return upper * 8 + (lower - upper) * lower_share


@inline
def _repeat_edges(pixels: UInt8Array, origin: int, pitch: int, width: int, height: int) -> None:
    for row in range(origin, origin + height * pitch, pitch):
        pixels[row - MARGIN : row] = pixels[row]
        pixels[row + width : row + width + MARGIN] = pixels[row + width - 1]
    top, bottom = origin - MARGIN, origin - MARGIN + (height - 1) * pitch
    for distance in range(pitch, (MARGIN + 1) * pitch, pitch):
        for step in range(0, pitch, LANES):
            x = min(step, pitch - LANES)
            store(pixels, top - distance + x, load(pixels, top + x))
            store(pixels, bottom + distance + x, load(pixels, bottom + x))
