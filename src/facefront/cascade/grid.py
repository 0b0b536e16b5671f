"""Where windows stand: at every second pixel of every level, in tiles that fit the cache.

A position is (level, row, column); a tile is a position and its numbers of rows and columns.
"""

import numpy as np

from facefront.base.arrays import Float64Array, Int64Array
from facefront.cascade.pyramid import SCALE_STEP, Planes
from facefront.compute.jit import inline, kernel

STRIDE = 2
OVERHANG = 2  # positions by which windows reach past each edge, for objects cut by the frame
TILE_ROWS, TILE_COLUMNS = 96, 256

EVERYWHERE = np.array([[-np.inf, -np.inf, np.inf, np.inf, 0, np.inf]])


@kernel
def tiles_over(layout: Int64Array, height: int, width: int, areas: Float64Array) -> Int64Array:
    """Tiles that hold every window of the areas.

    An area is (left, top, right, bottom, smallest, largest) in the picture's pixels: the range of
    the objects' centres, and of their widths.
    """
    tiles = [0][:0]  # an empty list that Numba knows the type of
    for level in range(len(layout)):
        scale = SCALE_STEP**level
        if layout[level, 2] < width or layout[level, 3] < height:
            break
        for area in areas:
            left, top, right, bottom, smallest, largest = area
            if not smallest / SCALE_STEP**0.5 <= width * scale <= largest * SCALE_STEP**0.5:
                continue
            first_row, end_row = _positions(top / scale, bottom / scale, height, layout[level, 3])
            first, end = _positions(left / scale, right / scale, width, layout[level, 2])
            for row in range(first_row, end_row, TILE_ROWS):
                for column in range(first, end, TILE_COLUMNS):
                    rows, columns = min(TILE_ROWS, end_row - row), min(TILE_COLUMNS, end - column)
                    tiles.extend([level, row, column, rows, columns])
    return np.array(tiles, np.int64).reshape(-1, 5)


def boxes_at(positions: Int64Array, window: tuple[int, int]) -> Float64Array:
    """The windows' (x, y, width, height) in the picture's pixels."""
    boxes = np.empty((len(positions), 4))
    boxes[:, :2] = (positions[:, :0:-1] - OVERHANG) * STRIDE
    boxes[:, 2:] = window[::-1]
    boxes *= SCALE_STEP ** positions[:, :1]
    return boxes


def origins_of(pyramid: Planes, positions: Int64Array) -> tuple[Int64Array, Int64Array]:
    """The index of each window's first pixel, and its row pitch."""
    origins, pitches = np.ascontiguousarray(pyramid.layout[positions[:, 0], :2].T)
    y, x = (positions[:, 1:].T - OVERHANG) * STRIDE
    return origins + y * pitches + x, pitches


def positions_in(tiles: Int64Array, numbers: Int64Array) -> Int64Array:
    """The positions of windows that are numbered through the tiles, row by row."""
    sizes = tiles[:, 3] * tiles[:, 4]
    ends = np.cumsum(sizes)
    owners = np.searchsorted(ends, numbers, side="right")
    positions = tiles[owners, :3]
    positions[:, 1:] += np.column_stack(
        np.divmod(numbers - (ends - sizes)[owners], tiles[owners, 4])
    )
    return positions


def count_windows(tiles: Int64Array) -> int:
    return int(tiles[:, 3] @ tiles[:, 4])


@inline
def _positions(low: float, high: float, window: int, side: int) -> tuple[int, int]:
    """The range of positions along one side whose windows have their centres in [low, high)."""
    count = (side - window) // STRIDE + 1 + 2 * OVERHANG
    first = np.ceil((low - window / 2) / STRIDE) + OVERHANG
    end = np.ceil((high - window / 2) / STRIDE) + OVERHANG
    return int(min(max(first, 0), count)), int(min(max(end, 0), count))
