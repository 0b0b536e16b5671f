"""Label assignment: which cells answer for which object, chosen by what they predict so far.

As in SimOTA (Ge, Liu, Wang, Li and Sun 2021), an object takes its best few cells, and takes more
of them the better their boxes fit.
"""

import numpy as np

from facefront.base.arrays import Float32Array, Float64Array, Int64Array
from facefront.compute.jit import inline_without_refcounts, kernel
from facefront.convnet.training.mosaic import IGNORED

BACKGROUND, NEITHER = -1, -2  # in place of an object's index

_REACH = 1.6  # strides from an object's centre, along each axis
_FEWEST_CELLS, _MOST_CELLS = 1.5, 8.0  # across an object, at the strides that may answer for it
_BEST_BOXES = 9  # whose IoUs add up to the number of cells taken
_SAME_OBJECT, _INSIDE = 0.3, 0.6


@kernel
def assign(
    predicted: Float32Array,
    odds: Float32Array,
    strides: Int64Array,
    side: int,
    canvases: Int64Array,
    boxes: Float64Array,
    classes: Int64Array,
) -> Int64Array:
    """For each (canvas, cell): the index of its object, or BACKGROUND, or NEITHER.

    Cells run row by row through the square grid of each of `strides`. `predicted` holds their
    corners and `odds` their log odds for each class. The other arrays are a `Batch`'s.
    """
    owners = np.full(predicted.shape[:2], BACKGROUND, np.int64)
    claims = np.full(predicted.shape[:2], np.inf)
    room = 16 * len(strides)
    cells, ious, costs = np.empty(room, np.int64), np.empty(room), np.empty(room)
    for index in range(len(boxes)):
        canvas, box = canvases[index], boxes[index]
        if classes[index] < 0:
            _spare(predicted[canvas], box, classes[index] == IGNORED, owners[canvas])
            continue
        x, y, size = (box[0] + box[2]) / 2, (box[1] + box[3]) / 2, np.sqrt(_area(box))
        count = start = 0
        for stride in strides:
            grid = side // stride
            is_fine_enough = size >= _FEWEST_CELLS * stride or stride == strides.min()
            is_coarse_enough = size <= _MOST_CELLS * stride or stride == strides.max()
            if is_fine_enough and is_coarse_enough:
                across = min(_REACH, max(0.75, (box[2] - box[0]) / 2 / stride))
                down = min(_REACH, max(0.75, (box[3] - box[1]) / 2 / stride))
                for row in _cells_near(y / stride, down, grid):
                    for column in _cells_near(x / stride, across, grid):
                        cells[count] = cell = start + row * grid + column
                        shared = _intersection(predicted[canvas, cell], box)
                        ious[count] = shared / (_area(predicted[canvas, cell]) + size**2 - shared)
                        distance = np.hypot(column + 0.5 - x / stride, row + 0.5 - y / stride)
                        doubt = np.logaddexp(0, -odds[canvas, cell, classes[index]])
                        costs[count] = -3 * np.log(ious[count] + 1e-6) + 0.5 * (doubt + distance)
                        count += 1
            start += grid**2
        taken = max(1, round(np.sort(ious[:count])[-_BEST_BOXES:].sum()))
        for best in np.argsort(costs[:count])[:taken]:
            if costs[best] < claims[canvas, cells[best]]:
                claims[canvas, cells[best]], owners[canvas, cells[best]] = costs[best], index
    return owners


@inline_without_refcounts
def _spare(predicted: Float32Array, box: Float64Array, is_region: bool, owners: Int64Array) -> None:
    """Exempt from the loss each free cell that predicts this box, or anything inside a region."""
    for cell in range(len(owners)):
        shared, area = _intersection(predicted[cell], box), _area(predicted[cell])
        is_same = shared > _SAME_OBJECT * (area + _area(box) - shared)
        if owners[cell] == BACKGROUND and (is_same or (is_region and shared > _INSIDE * area)):
            owners[cell] = NEITHER


@inline_without_refcounts
def _cells_near(centre: float, reach: float, grid: int) -> range:
    return range(max(0, int(np.ceil(centre - reach - 0.5))), min(grid, int(centre + reach + 0.5)))


@inline_without_refcounts
def _intersection(first: Float32Array, second: Float64Array) -> float:
    width = min(first[2], second[2]) - max(first[0], second[0])
    height = min(first[3], second[3]) - max(first[1], second[1])
    return max(width, 0.0) * max(height, 0.0)


@inline_without_refcounts
def _area(corners: Float32Array | Float64Array) -> float:
    return (corners[2] - corners[0]) * (corners[3] - corners[1])  # type: ignore[no-any-return]
