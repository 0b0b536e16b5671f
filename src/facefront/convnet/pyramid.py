"""The scales at which a network sees a picture, and the picture at each."""

import math
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np
from PIL import Image

from facefront.base.arrays import UInt8Array
from facefront.base.limits import MAX_PIXELS, check_limit
from facefront.convnet.model import ConvNet, Scaling, macs_per_pixel

LEVEL_OVERLAP = 1.5  # two levels both look for the sizes within this factor of their border
_BAND = 2**16  # pixels, whose sums stay in the cache
_STRIP = 2048  # rows; Pillow would hold a huge picture several times over


class Level(NamedTuple):
    """A scale to run the network at, and the sizes to keep there, in the network's pixels."""

    scale: float
    smallest: float
    largest: float


def pyramid_levels(
    scaling: Scaling, height: int, width: int, min_size: float | None, max_size: float | None
) -> list[Level]:
    """The levels that cover the widths asked for in a picture, from the finest."""
    scale, levels = scaling.scale(height, width), []
    if min_size is not None and min_size * scale < scaling.smallest:
        # The usual levels still follow, so a lower limit only adds objects.
        enlarged = scaling.smallest / min_size
        levels.append(Level(enlarged, 0, LEVEL_OVERLAP * scaling.smallest * enlarged / scale))
    elif min_size is not None and scaling.input_size is None:
        # Objects at the network's own limit are often missed, hence the margin of two.
        scale = min(scale, 1 / max(1, min_size // (2 * scaling.smallest)))
    for index in range(scaling.levels):
        smallest = scaling.largest / scaling.step / LEVEL_OVERLAP if index else 0
        reach = min(LEVEL_OVERLAP * max(height, width), 2 * (max_size or math.inf))
        is_last = index == scaling.levels - 1 or reach * scale <= scaling.largest
        levels.append(Level(scale, smallest, math.inf if is_last else scaling.largest))
        if is_last:
            break
        scale /= scaling.step
    return levels


def pyramid(
    pixels: UInt8Array, scaling: Scaling, min_size: float | None, max_size: float | None
) -> list[tuple[Level, UInt8Array]]:
    """Each of `pyramid_levels`, with the picture at its scale."""
    levels, source, (height, width) = [], pixels, pixels.shape[:2]
    for level in pyramid_levels(scaling, height, width, min_size, max_size):
        scaled = resized(source, *(max(1, round(side * level.scale)) for side in (height, width)))
        source = scaled if level.scale <= 1 else pixels
        levels.append((level, scaled))
    return levels


def count_macs(network: ConvNet, height: int, width: int) -> float:
    """The multiply-adds that a picture of this size takes."""
    multiple, pixels = network.coarsest_stride, 0
    for level in pyramid_levels(network.scaling, height, width, None, None):
        rows, columns = (
            math.ceil(round(side * level.scale) / multiple) for side in (height, width)
        )
        pixels += rows * columns * multiple**2
    return pixels * macs_per_pixel(network.layers)


def resized(pixels: UInt8Array, height: int, width: int) -> UInt8Array:
    """By Pillow's bilinear filter; or, to 1/n of the size, by the mean of the pixels covered."""
    if (height, width) == pixels.shape[:2]:
        return pixels
    check_limit(height * width, MAX_PIXELS, "pixels", "the enlarged picture", "raise `min_size`")
    (old_height, old_width), factor = pixels.shape[:2], round(pixels.shape[1] / width)
    leftover = max(abs(old_height - factor * height), abs(old_width - factor * width))
    if factor > max(1, leftover):
        return _reduced(pixels, height, width, factor)
    scaled = np.empty((height, width, 3), np.uint8)
    step = old_height / height
    reach = math.ceil(step) + 1  # of the filter, in rows
    for top in range(0, height, _STRIP):
        rows = min(_STRIP, height - top)
        start, stop = top * step, min((top + rows) * step, old_height)
        first = max(0, int(start) - reach)
        strip = Image.fromarray(pixels[first : int(stop) + reach])
        box = (0, start - first, old_width, stop - first)
        strip = strip.resize((width, rows), Image.Resampling.BILINEAR, box)
        scaled[top : top + rows] = np.asarray(strip)
    return scaled


def _reduced(pixels: UInt8Array, height: int, width: int, factor: int) -> UInt8Array:
    """As Pillow's `reduce`, but quicker."""
    means = np.empty((height, width, 3), np.uint8)
    bands = _runs(len(pixels), height, factor, -(-_BAND // (factor * width)))
    sides = _runs(pixels.shape[1], width, factor, width)
    for (rows, down), (columns, across) in product(bands, sides):
        part = pixels[factor * rows.start :, factor * columns.start :]
        _put_block_means(part, down, across, means[rows, columns])
    return means


def _runs(side: int, count: int, factor: int, longest: int) -> Iterator[tuple[slice, int]]:
    """Runs of `count` blocks along a side, and their blocks' size. The last may be cut short."""
    whole = min(count, side // factor)
    yield from ((slice(at, min(at + longest, whole)), factor) for at in range(0, whole, longest))
    if whole < count:
        yield slice(whole, count), side - factor * whole


def _put_block_means(pixels: UInt8Array, down: int, across: int, means: UInt8Array) -> None:
    """Every sum runs along memory, which repays those that are not needed."""
    (height, width), area = means.shape[:2], down * across
    pixels = pixels[: down * height, : across * width]
    rows = pixels[::down].astype(np.min_scalar_type(256 * area), order="C")
    for row in range(1, down):
        rows += pixels[row::down]
    values = rows.ravel()
    sums = values[: len(values) - 3 * (across - 1)] + area // 2
    for column in range(1, across):
        sums += values[3 * column :][: len(sums)]
    sums //= area
    every_mean = sums.astype(np.uint8)  # of the block that starts at each pixel
    for colour in range(3):
        means[..., colour] = every_mean[colour :: 3 * across].reshape(height, width)
