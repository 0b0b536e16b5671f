"""The image pyramid, and the grid of windows on it.

Each level is four fifths of the one before, and a window stands at every second pixel of every
level. A window's *position* is (level, row, column) in that grid. A *tile* is a block of windows
small enough for the CPU's cache: a position, then its numbers of rows and columns.
"""

import threading
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from facefront.base.arrays import Float64Array, Int64Array, UInt8Array
from facefront.compute.jit import inline, kernel
from facefront.compute.simd import LANES, Vector, convert, lane_numbers, load, shuffler, store

SCALE_STEP = 1.25  # the size of a level over the size of the next
PADDING = 16  # repeated edge pixels around each level, so that scanning needs no border cases
STRIDE = 2  # pixels between neighboring windows
OVERHANG = 2  # strides by which windows reach past each edge, for objects cut by the frame
TILE_ROWS = 96  # windows
TILE_COLUMNS = 256  # windows
WHOLE_IMAGE = np.array([[-np.inf, -np.inf, np.inf, np.inf, 0, np.inf]])  # see `make_tiles`

# Five pixels become four: the k-th of them mixes pixels k and k + 1, as 7:1, 5:3, 3:5 and 1:7.
_left_pixels = shuffler([lane + lane // 4 for lane in range(LANES)])
_right_pixels = shuffler([lane + lane // 4 + 1 for lane in range(LANES)])


class Pyramid(NamedTuple):
    """The levels of a gray image pyramid, in one flat buffer."""

    pixels: UInt8Array
    layout: Int64Array  # a row for each level: index of its first pixel, row pitch, width, height

    def get_level(self, level: int) -> UInt8Array:
        """Return one level as a (height, width) view into the buffer."""
        origin, pitch, width, height = self.layout[level].tolist()
        return self.pixels[origin : origin + height * pitch].reshape(height, pitch)[:, :width]

    def locate_windows(self, positions: Int64Array) -> tuple[UInt8Array, Int64Array, Int64Array]:
        """Return the buffer, and the index of the first pixel and the row pitch of each window.

        `positions` has each window's (level, row, column). The pitch is the distance between two
        rows.
        """
        origins, pitches = np.ascontiguousarray(self.layout[positions[:, 0], :2].T)
        y, x = (positions[:, 1:].T - OVERHANG) * STRIDE
        return self.pixels, origins + y * pitches + x, pitches


def build_pyramid(image: UInt8Array, min_shape: tuple[int, int]) -> Pyramid:
    """Build the pyramid of a gray image, down to the last level of at least `min_shape`."""
    pyramid, finish = start_pyramid(image, min_shape)
    finish()
    return pyramid


def start_pyramid(
    image: UInt8Array, min_shape: tuple[int, int]
) -> tuple[Pyramid, Callable[[], None]]:
    """Return a pyramid with only level 0 filled in, and a thread-safe call that fills the rest.

    `min_shape` is the (height, width) that the smallest level must still hold.
    """
    height, width = image.shape
    layout, size = list[tuple[int, ...]](), 0
    while not layout or (height >= min_shape[0] and width >= min_shape[1]):
        pitch = width + 2 * PADDING
        layout.append((size + PADDING * pitch + PADDING, pitch, width, height))
        size += (height + 2 * PADDING) * pitch
        height, width = height * 4 // 5, width * 4 // 5
    pyramid = Pyramid(np.empty(size + 4 * LANES, np.uint8), np.array(layout, np.int64))
    pyramid.get_level(0)[:] = image
    _fill_levels(*pyramid, 0, 1)
    lock, filled = threading.Lock(), 1

    def finish() -> None:
        """Fill the remaining levels, or wait for the thread that is filling them."""
        nonlocal filled
        with lock:
            _fill_levels(*pyramid, filled, len(layout))
            filled = len(layout)

    return pyramid, finish


@kernel
def make_tiles(layout: Int64Array, height: int, width: int, regions: Float64Array) -> Int64Array:
    """Cover the windows in some regions of an image with tiles, of shape (n, 5).

    Parameters
    ----------
    layout : ndarray of shape (n_levels, 4)
        `Pyramid.layout`.
    height, width : int
        The window's size in pixels.
    regions : ndarray of shape (n_regions, 6)
        In the image's pixels: the left, top, right and bottom bounds of the objects' centers,
        then their minimum and maximum width.
    """
    tiles = [0][:0]  # an empty list that Numba knows the type of
    for level in range(len(layout)):
        scale, level_width, level_height = SCALE_STEP**level, layout[level, 2], layout[level, 3]
        if level_width < width or level_height < height:
            break
        for left, top, right, bottom, min_width, max_width in regions:
            if not min_width / SCALE_STEP**0.5 <= width * scale <= max_width * SCALE_STEP**0.5:
                continue
            first_row, end_row = _grid_range(top / scale, bottom / scale, height, level_height)
            first, end = _grid_range(left / scale, right / scale, width, level_width)
            for row in range(first_row, end_row, TILE_ROWS):
                for column in range(first, end, TILE_COLUMNS):
                    rows, columns = min(TILE_ROWS, end_row - row), min(TILE_COLUMNS, end - column)
                    tiles.extend([level, row, column, rows, columns])
    return np.array(tiles, np.int64).reshape(-1, 5)


def count_windows(tiles: Int64Array) -> int:
    """Count the sliding windows in `tiles`, the (n, 5) blocks of windows from `make_tiles`."""
    return int(tiles[:, 3] @ tiles[:, 4])


def window_positions(tiles: Int64Array, indices: Int64Array) -> Int64Array:
    """Return the (level, row, column) of windows, which `indices` count row by row in the tiles."""
    sizes = tiles[:, 3] * tiles[:, 4]
    ends = np.cumsum(sizes)
    tile_ids = np.searchsorted(ends, indices, side="right")
    offsets = np.divmod(indices - (ends - sizes)[tile_ids], tiles[tile_ids, 4])
    positions = tiles[tile_ids, :3]
    positions[:, 1:] += np.column_stack(offsets)
    return positions


def window_boxes(positions: Int64Array, window: tuple[int, int]) -> Float64Array:
    """Convert (level, row, column) positions to (x, y, width, height) in the image's pixels."""
    boxes = np.empty((len(positions), 4))
    boxes[:, :2] = (positions[:, :0:-1] - OVERHANG) * STRIDE
    boxes[:, 2:] = window[::-1]
    boxes *= SCALE_STEP ** positions[:, :1]
    return boxes


@inline
def _grid_range(low: float, high: float, window_side: int, level_side: int) -> tuple[int, int]:
    """Return the range of grid indices, along one axis, of the windows centered in [low, high)."""
    count = (level_side - window_side) // STRIDE + 1 + 2 * OVERHANG
    first = np.ceil((low - window_side / 2) / STRIDE) + OVERHANG
    end = np.ceil((high - window_side / 2) / STRIDE) + OVERHANG
    return int(min(max(first, 0), count)), int(min(max(end, 0), count))


@kernel
def _fill_levels(pixels: UInt8Array, layout: Int64Array, first: int, end: int) -> None:
    """Compute and pad the pyramid levels from `first` up to `end`, each from the one before."""
    for level in range(first, end):
        origin, pitch, width, height = layout[level]
        if level > 0:
            _downscale(pixels, layout[level - 1, 0], layout[level - 1, 1], layout[level])
        _pad_edges(pixels, origin, pitch, width, height)


@inline
def _downscale(pixels: UInt8Array, source: int, source_pitch: int, target: Int64Array) -> None:
    """Shrink the pyramid level that starts at `pixels[source]` bilinearly to 4/5 of its size.

    `target` holds the new level's start index in `pixels`, row pitch, width and height.
    """
    origin, pitch, width, height = target
    right_weight = convert((lane_numbers() & 3) * 2 + 1, np.int16)
    for y in range(height):
        upper, lower_weight = source + (y + y // 4) * source_pitch, (y & 3) * 2 + 1
        for x in range(0, width, LANES):
            first = _blend_rows(pixels, upper + x + x // 4, source_pitch, lower_weight)
            second = _blend_rows(pixels, upper + x + x // 4 + LANES, source_pitch, lower_weight)
            left, right = _left_pixels(first, second), _right_pixels(first, second)
            blended = (left * 8 + (right - left) * right_weight + 32) >> 6
            store(pixels, origin + y * pitch + x, convert(blended, np.uint8))


@inline
def _blend_rows(pixels: UInt8Array, index: int, pitch: int, lower_weight: int) -> Vector:
    """Return a weighted sum of 16 pixels at `index` and those below; the weights add up to 8."""
    upper = convert(load(pixels, index), np.int16)
    return upper * 8 + (convert(load(pixels, index + pitch), np.int16) - upper) * lower_weight


@inline
def _pad_edges(pixels: UInt8Array, origin: int, pitch: int, width: int, height: int) -> None:
    """Fill the padding around the level that starts at `origin` by repeating its edge pixels."""
    for row in range(origin, origin + height * pitch, pitch):
        pixels[row - PADDING : row] = pixels[row]
        pixels[row + width : row + width + PADDING] = pixels[row + width - 1]
    top, bottom = origin - PADDING, origin - PADDING + (height - 1) * pitch
    for distance in range(pitch, (PADDING + 1) * pitch, pitch):
        for step in range(0, pitch, LANES):
            x = min(step, pitch - LANES)
            store(pixels, top - distance + x, load(pixels, top + x))
            store(pixels, bottom + distance + x, load(pixels, bottom + x))
