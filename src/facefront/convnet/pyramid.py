"""The image pyramid: choosing the scales at which a network runs, and resizing the image."""

import math
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np
from PIL import Image

from facefront.base.arrays import UInt8Array
from facefront.base.limits import MAX_PIXELS, check_limit
from facefront.convnet.model import ConvNet, Scaling, macs_per_pixel

LEVEL_OVERLAP = 1.5  # neighboring levels both look for sizes within this factor of their border
_BAND_PIXELS = 2**16  # averaged at a time, so that their sums stay in the cache
_STRIP_ROWS = 2048  # resized at a time, since Pillow would hold a huge image several times over


class PyramidLevel(NamedTuple):
    """A factor to resize the image by, and the object sizes to keep there, in resized pixels."""

    scale: float
    min_size: float
    max_size: float


def pyramid_levels(
    scaling: Scaling,
    height: int,
    width: int,
    min_size: float | None = None,
    max_size: float = math.inf,
) -> list[PyramidLevel]:
    """Choose the levels, finest first, that cover objects of `min_size` to `max_size` pixels."""
    scale, levels = scaling.scale(height, width), []
    if min_size is not None and min_size * scale < scaling.min_size:
        # The usual levels still follow, so a lower limit only adds objects.
        upscale = scaling.min_size / min_size
        levels.append(PyramidLevel(upscale, 0, LEVEL_OVERLAP * scaling.min_size * upscale / scale))
    elif min_size is not None and scaling.input_size is None:
        # Objects at the network's own limit are often missed, hence the margin of two.
        scale = min(scale, 1 / max(1, min_size // (2 * scaling.min_size)))
    max_object = min(LEVEL_OVERLAP * max(height, width), 2 * max_size)
    for index in range(scaling.levels):
        lower = scaling.max_size / scaling.step / LEVEL_OVERLAP if index else 0
        is_last = index == scaling.levels - 1 or max_object * scale <= scaling.max_size
        levels.append(PyramidLevel(scale, lower, math.inf if is_last else scaling.max_size))
        if is_last:
            break
        scale /= scaling.step
    return levels


def scaled_shape(height: int, width: int, scale: float) -> tuple[int, int]:
    """Return the (height, width) of an image that is resized by `scale`, at least 1 pixel each."""
    return max(1, round(height * scale)), max(1, round(width * scale))


def build_pyramid(
    image: UInt8Array, scaling: Scaling, min_size: float | None, max_size: float
) -> list[tuple[PyramidLevel, UInt8Array]]:
    """Return each of the `pyramid_levels` with the RGB image resized to it."""
    pyramid, source, (height, width) = [], image, image.shape[:2]
    for level in pyramid_levels(scaling, height, width, min_size, max_size):
        resized_image = resize_image(source, *scaled_shape(height, width, level.scale))
        source = resized_image if level.scale <= 1 else image
        pyramid.append((level, resized_image))
    return pyramid


def count_macs(network: ConvNet, height: int, width: int) -> float:
    """Count the multiply-adds of scanning the whole pyramid of an image of this size."""
    stride, cells = network.coarsest_stride, 0
    for level in pyramid_levels(network.scaling, height, width):
        cells += math.prod(math.ceil(round(n * level.scale) / stride) for n in (height, width))
    return cells * stride**2 * macs_per_pixel(network.layers)


def pooling_factor(old_shape: tuple[int, ...], height: int, width: int) -> int | None:
    """Return n if (height, width) is 1/n of `old_shape` to within a block, for a whole n over 1."""
    factor = round(old_shape[1] / width)
    leftover = max(abs(old_shape[0] - factor * height), abs(old_shape[1] - factor * width))
    return factor if factor > max(1, leftover) else None


def resize_image(image: UInt8Array, height: int, width: int) -> UInt8Array:
    """Resize an RGB image: to 1/n of its size by average pooling, else by Pillow's bilinear."""
    if (height, width) == image.shape[:2]:
        return image
    check_limit(height * width, MAX_PIXELS, "pixels", "the enlarged image", "raise `min_size`")
    output = np.empty((height, width, 3), np.uint8)
    if factor := pooling_factor(image.shape, height, width):
        _average_pool(image, factor, output)
        return output
    step = len(image) / height
    support = math.ceil(step) + 1  # of the filter, in rows
    for top in range(0, height, _STRIP_ROWS):
        rows = min(_STRIP_ROWS, height - top)
        start, stop = top * step, min((top + rows) * step, len(image))
        first = max(0, int(start) - support)
        strip = Image.fromarray(image[first : int(stop) + support])
        box = (0, start - first, image.shape[1], stop - first)
        strip = strip.resize((width, rows), Image.Resampling.BILINEAR, box)
        output[top : top + rows] = np.asarray(strip)
    return output


def _average_pool(image: UInt8Array, factor: int, out: UInt8Array) -> None:
    """Write the means of `factor` x `factor` blocks to `out`, like Pillow's `reduce` but faster."""
    height, width = out.shape[:2]
    row_runs = _block_runs(len(image), height, factor, math.ceil(_BAND_PIXELS / (factor * width)))
    column_runs = _block_runs(image.shape[1], width, factor, width)
    for (rows, block_height), (columns, block_width) in product(row_runs, column_runs):
        region = image[factor * rows.start :, factor * columns.start :]
        _write_block_means(region, block_height, block_width, out[rows, columns])


def _block_runs(length: int, count: int, factor: int, max_run: int) -> Iterator[tuple[slice, int]]:
    """Split `count` blocks along an axis of `length` pixels into runs of blocks of equal size.

    Yields a slice of at most `max_run` blocks, and their size: `factor`, or less at the edge.
    """
    complete = min(count, length // factor)
    for start in range(0, complete, max_run):
        yield slice(start, min(start + max_run, complete)), factor
    if complete < count:
        yield slice(complete, count), length - factor * complete


def _write_block_means(
    image: UInt8Array, block_height: int, block_width: int, out: UInt8Array
) -> None:
    """Fill `out` with the rounded means of the equal blocks at the top left of an RGB image."""
    (height, width), area = out.shape[:2], block_height * block_width
    image = image[: block_height * height, : block_width * width]
    rows = image[::block_height].astype(np.min_scalar_type(256 * area), order="C")
    for row in range(1, block_height):
        rows += image[row::block_height]
    # Summing the block that starts at every pixel is wasteful, but contiguous and so faster.
    values = rows.ravel()
    sums = values[: len(values) - 3 * (block_width - 1)] + area // 2
    for column in range(1, block_width):
        sums += values[3 * column :][: len(sums)]
    sums //= area
    means = sums.astype(np.uint8)
    for channel in range(3):
        out[..., channel] = means[channel :: 3 * block_width].reshape(height, width)
