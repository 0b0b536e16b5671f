"""Running a cascade's stages over the windows of a pyramid, with SIMD.

Local contrast is normalized first, once for each pixel instead of once for each window. The image
is read as *cells* of 2x2 pixels. The mean of the 5x5 cells around a pixel's own is subtracted from
it, and the result is divided by their mean absolute deviation plus a floor. The output has a row
for each of a cell's four pixels, so that the same pixel of 16 neighboring windows is one vector.

Windows are then scored a *strip* at a time: as many as fill a few vectors. Every stage reads a
*block*, a buffer in which the same pixel of a strip's windows is contiguous. For the first stage a
strip is a few rows of 16 neighbors, which share most of their block with the next rows. For later
stages it holds the surviving windows, transposed into place.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numba import types

from facefront.base.arrays import Float32Array, Float64Array, Int64Array, UInt8Array
from facefront.cascade.model import Stage
from facefront.cascade.pyramid import OVERHANG, STRIDE, TILE_ROWS, Pyramid, make_tiles, window_boxes
from facefront.cascade.suppression import PROPOSAL_IOU, suppress
from facefront.compute import simd
from facefront.compute.jit import inline, inline_without_refcounts, intrinsic, kernel
from facefront.compute.simd import LANES, Vector, convert, fma, load, splat, store, zero_floats
from facefront.compute.threads import ThreadGroup
from facefront.network import strips
from facefront.network.strips import STRIP, Strip, load_strip, store_strip

RADIUS = 2  # cells on each side, in the neighborhood of contrast normalization
MARGIN = 2 * RADIUS  # cells outside a window that affect its normalized pixels
DEVIATION_FLOOR = 3.0  # gray levels; keeps noise in flat areas from being amplified
_MEAN_FACTOR = 1 / (4 * (2 * RADIUS + 1) ** 2)  # one over the pixels in a neighborhood
_STRIP_ROWS = STRIP // LANES  # rows of windows in a strip of the first stage

_even_lanes = simd.shuffler(list(range(0, 2 * LANES, 2)))
_odd_lanes = simd.shuffler(list(range(1, 2 * LANES, 2)))


class CompiledStages(NamedTuple):
    """The stages' networks as flat arrays. As in a `Network`, a stage's last unit is its output."""

    window: tuple[int, int]  # height and width in pixels
    cell_rows: int  # the window's height in 2x2 cells
    cell_columns: int
    block_height: int  # vectors in each column of the first stage's block
    first_unit: Int64Array  # of each stage, and one past the last
    thresholds: Float32Array
    first_connection: Int64Array  # of each unit, and one past the last
    biases: Float32Array
    output_weights: Float32Array
    offsets: Int64Array  # of each connection's pixel, in the block
    weights: Float32Array


class _ScanBuffers(NamedTuple):
    """The scratch arrays of one call of `run_stages`."""

    cells: Float32Array  # a tile's contrast-normalized pixels
    block: Float32Array
    outputs: Float32Array  # a strip of scores, and a strip for a hidden unit's sums
    survivors: Int64Array  # the windows that have passed so far, as offsets into `cells`
    scores: Float32Array  # of the survivors


def compile_stages(stages: Sequence[Stage], window: tuple[int, int]) -> CompiledStages:
    """Flatten the stages of a (height, width) window into the arrays that `run_stages` reads."""
    rows, columns = (window[0] + 1) // 2, (window[1] + 1) // 2
    y, x = np.indices(window).reshape(2, -1)
    height = TILE_ROWS + rows | 1  # odd, so that the first stage's columns use all cache sets
    first_offsets = (((y % 2 * 2 + x % 2) * columns + x // 2) * height + y // 2) * LANES
    later_offsets = ((2 * y + x % 2) * columns + x // 2) * STRIP
    networks = [stage.network for stage in stages]
    offsets = [later_offsets[network.sources] for network in networks]
    offsets[0] = first_offsets[networks[0].sources]
    return CompiledStages(
        window,
        rows,
        columns,
        height,
        np.cumsum([0, *(network.hidden + 1 for network in networks)]),
        np.array([stage.threshold for stage in stages], np.float32),
        np.cumsum(np.hstack([0, *(np.diff(network.starts) for network in networks)])),
        np.hstack([network.biases for network in networks]),
        np.hstack([[*network.output_weights, 0] for network in networks], dtype=np.float32),
        np.hstack(offsets),
        np.hstack([network.input_weights for network in networks]),
    )


def propose_boxes(
    stages: CompiledStages,
    pyramid: Pyramid,
    regions: Float64Array,
    threads: ThreadGroup,
    finish_pyramid: Callable[[], None] = lambda: None,
) -> Float64Array:
    """Return xywh boxes of the windows that pass every stage, after non-maximum suppression.

    `make_tiles` describes the `regions`. `finish_pyramid` is the call from `start_pyramid`, if
    the pyramid's smaller levels are still to be filled.
    """

    def scan_chunk(chunk: Int64Array) -> tuple[Int64Array, Float32Array]:
        """Run the stages on some tiles, once the pyramid levels that they need are filled."""
        if chunk[:, 0].any():
            finish_pyramid()
        return run_stages(stages, *pyramid, chunk)

    tiles = make_tiles(pyramid.layout, *stages.window, regions)
    n_chunks = 1 if threads.size == 1 else 8 * threads.size
    work = np.cumsum(tiles[:, 3] * tiles[:, 4])
    # The chunks get ever smaller, so that all threads end together.
    ends = 1 - np.linspace(1, 0, n_chunks + 1)[1:-1] ** 1.5
    splits = np.searchsorted(work, work.max(initial=0) * ends)
    chunks = np.split(tiles, np.unique(splits[splits > 0]))
    # The smallest levels go first: one thread fills them while the others scan the image itself.
    last, *others = threads.map(scan_chunk, [chunks[-1], *chunks[:-1]])
    finish_pyramid()
    positions, scores = (np.concatenate(column) for column in zip(*others, last, strict=True))
    boxes = window_boxes(positions, stages.window)
    return boxes[suppress(boxes, scores, PROPOSAL_IOU)]


@kernel
def run_stages(
    stages: CompiledStages, pixels: UInt8Array, layout: Int64Array, tiles: Int64Array
) -> tuple[Int64Array, Float32Array]:
    """Find the windows in the `tiles` of a pyramid (`pixels`, `layout`) that pass every stage.

    Returns their (level, row, column) positions, and their scores from the last stage.
    """
    max_rows = max_columns = 0
    for tile in tiles:
        max_rows, max_columns = max(max_rows, tile[3]), max(max_columns, tile[4])
    cells, sums = allocate_cells(max_rows + stages.cell_rows, max_columns + stages.cell_columns)
    size = max(stages.cell_rows * STRIP, stages.block_height * LANES)
    block = zero_floats(4 * stages.cell_columns * size + LANES * STRIP)
    survivors = np.empty(max_rows * max_columns + LANES, np.int64)
    scores = np.empty(len(survivors), np.float32)
    buffers = _ScanBuffers(cells, block, zero_floats(2 * STRIP), survivors, scores)
    passed = []
    for level, top, left, rows, columns in tiles:
        pitch = layout[level, 1]
        origin = layout[level, 0] + ((top - OVERHANG) * pitch + left - OVERHANG) * STRIDE
        shape = rows - 1 + stages.cell_rows, columns - 1 + stages.cell_columns
        normalize_contrast(pixels, origin, pitch, shape, cells, sums)
        count = _run_first_stage(stages, buffers, rows, columns)
        for stage in range(1, len(stages.thresholds)):
            count = _run_later_stage(stages, buffers, stage, count)
        for k in range(count):
            row, column = divmod(survivors[k], 4 * cells.shape[2])
            passed.append((level, top + row, left + column, scores[k]))

    positions, last_scores = np.empty((len(passed), 3), np.int64), np.empty(len(passed), np.float32)
    for k in range(len(passed)):
        positions[k, 0], positions[k, 1], positions[k, 2], last_scores[k] = passed[k]
    return positions, last_scores


@inline_without_refcounts
def _run_first_stage(stages: CompiledStages, buffers: _ScanBuffers, rows: int, columns: int) -> int:
    """Score all windows of a tile, list those that pass in `buffers`, and return their number."""
    cells, block, outputs, survivors, scores = buffers
    step, count = 4 * cells.shape[2], 0
    for column in range(0, columns, LANES):
        in_tile, copied = (1 << min(LANES, columns - column)) - 1, 0
        for row in range(0, rows, _STRIP_ROWS):
            needed = min(row + _STRIP_ROWS, rows) + stages.cell_rows - 1
            _fill_block(stages, cells, block, column, range(copied, needed))
            copied = needed
            _score_strip(stages, 0, block, row * LANES, outputs)
            for down in range(min(_STRIP_ROWS, rows - row)):
                passed = simd.bits(load(outputs, down * LANES) >= stages.thresholds[0]) & in_tile
                while passed:
                    lane = _count_trailing_zeros(passed)
                    survivors[count] = (row + down) * step + column + lane
                    scores[count] = outputs[down * LANES + lane]
                    count += 1
                    passed &= passed - 1
    return count


@inline
def _fill_block(
    stages: CompiledStages, cells: Float32Array, block: Float32Array, column: int, rows: range
) -> None:
    """Copy rows of normalized pixels to the first stage's buffer, for 16 windows from `column`.

    Each row is copied once for each horizontal shift, so that every load is a whole cache line.
    """
    pitch, shifts = cells.shape[2], stages.cell_columns
    for row in rows:
        source = cell_index(0, 0, pitch) + 4 * row * pitch + column
        for corner in range(4):
            for shift in range(shifts):
                target = ((corner * shifts + shift) * stages.block_height + row) * LANES
                store(block, target, load(cells, source + corner * pitch + shift))


@inline_without_refcounts
def _run_later_stage(stages: CompiledStages, buffers: _ScanBuffers, stage: int, count: int) -> int:
    """Run a stage on the `count` windows that have passed so far, and return how many pass.

    Those that pass are moved to the start of the list in `buffers`.
    """
    cells, block, outputs, survivors, scores = buffers
    pitch, columns, kept = cells.shape[2], stages.cell_columns, 0
    corner = cell_index(0, 0, pitch)
    survivors[count : count + LANES] = 0
    for first in range(0, count, STRIP):
        size = min(STRIP, count - first)
        for lane in range(0, size, LANES):
            # A row's last 16x16 square writes past its end, and the next row overwrites that.
            for row in range(4 * stages.cell_rows):
                for x in range(0, columns, LANES):
                    source, target = corner + row * pitch + x, (row * columns + x) * STRIP + lane
                    _transpose(cells, source, survivors, first + lane, block, target)
        _score_strip(stages, stage, block, 0, outputs)
        for lane in range(size):
            survivors[kept], scores[kept] = survivors[first + lane], outputs[lane]
            kept += outputs[lane] >= stages.thresholds[stage]
    return kept


@inline
def _score_strip(
    stages: CompiledStages, stage: int, block: Float32Array, start: int, outputs: Float32Array
) -> None:
    """Run one stage's network on a batch of windows from `block[start]`, and fill `outputs`."""
    output_unit = stages.first_unit[stage + 1] - 1
    store_strip(outputs, 0, _weighted_sum(stages, output_unit, block, start))
    for unit in range(stages.first_unit[stage], output_unit):
        store_strip(outputs, STRIP, _weighted_sum(stages, unit, block, start))
        for lane in range(0, STRIP, LANES):
            activation = simd.tanh(load(outputs, STRIP + lane))
            store(outputs, lane, fma(activation, stages.output_weights[unit], load(outputs, lane)))


@inline
def _weighted_sum(stages: CompiledStages, unit: int, block: Float32Array, start: int) -> Strip:
    """Return a unit's bias plus its weighted pixels, for the batch of windows at `block[start]`."""
    total = strips.repeat_vector(splat(stages.biases[unit]))
    for connection in range(stages.first_connection[unit], stages.first_connection[unit + 1]):
        index = np.uint64(connection)  # unsigned, or Numba checks for a negative index
        pixel = load_strip(block, start + stages.offsets[index])
        total = strips.add_scaled(total, splat(stages.weights[index]), pixel)
    return total


@intrinsic
def _count_trailing_zeros(_: Any, number: Any) -> Any:
    """Return the index of the lowest set bit of an integer."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        """Generate the LLVM instruction that counts trailing zero bits."""
        return builder.cttz(values[0], context.get_constant(types.boolean, False))

    return number(number), generate


@intrinsic
def _transpose(
    _: Any, cells: Any, source: Any, survivors: Any, first: Any, block: Any, target: Any
) -> Any:
    """Gather 16 pixels of each of 16 windows, and store them in `block` with a row for each pixel.

    The pixels of window k start at `cells[source + survivors[first + k]]`.
    """
    halves = [[k + half + side for k in range(8) for side in (0, LANES)] for half in (0, 8)]

    def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
        """Generate the LLVM loads, shuffles and stores of a 16x16 transposition."""

        def address(array_type: Any, array: Any, index: Any, offset: Any) -> Any:
            """Generate an LLVM pointer to the vector at `array[index + offset]`."""
            total = builder.add(index, offset)
            return simd.emit_address(context, builder, array_type, array, total)

        index = context.get_value_type(types.intp)
        data = context.make_array(survivors)(context, builder, values[2]).data
        starts = builder.gep(data, [values[3]])
        offsets = [builder.load(builder.gep(starts, [index(k)])) for k in range(LANES)]
        rows = [builder.load(address(cells, values[0], values[1], k), align=4) for k in offsets]
        for _round in range(4):  # four perfect shuffles make a transposition
            pairs = zip(rows[:8], rows[8:], strict=True)
            rows = [simd.emit_lanes(builder, *pair, lanes) for pair in pairs for lanes in halves]
        for k, row in enumerate(rows):
            builder.store(row, address(block, values[4], values[5], index(k * STRIP)), align=4)

    return types.void(cells, types.intp, survivors, types.intp, block, types.intp), generate


@kernel
def allocate_cells(rows: int, columns: int) -> tuple[Float32Array, Float32Array]:
    """Allocate the output and scratch arrays for `normalize_contrast` on this many 2x2 cells."""
    # An odd number of cache lines, so that rows do not compete for the same cache sets.
    rows, pitch = rows + 2 * MARGIN, ((columns + 2 * MARGIN) // LANES + 2 | 1) * LANES
    cells, sums = zero_floats(rows * 4 * pitch), zero_floats(rows * 3 * pitch)
    return cells.reshape(rows, 4, pitch), sums.reshape(rows, 3, pitch)


@kernel
def cell_index(y: int, x: int, pitch: int) -> int:
    """Return the flat index of pixel (y, x) in the output of `normalize_contrast`."""
    return ((MARGIN + y // 2) * 4 + y % 2 * 2 + x % 2) * pitch + MARGIN + x // 2


@kernel
def normalize_contrast(
    pixels: UInt8Array,
    origin: int,
    pitch: int,
    shape: tuple[int, int],
    cells: Float32Array,
    sums: Float32Array,
) -> None:
    """Normalize the local contrast of a rectangle of an image, and write it to `cells`.

    The rectangle starts at index `origin` of the flat `pixels`, whose rows are `pitch` apart.
    `shape` is its (rows, columns) in 2x2 cells. `cells` and `sums` come from `allocate_cells`.
    """
    width = cells.shape[2]
    rows, columns = shape[0] + 2 * MARGIN, shape[1] + 2 * MARGIN
    origin -= 2 * MARGIN * (pitch + 1)
    brightness, deviation, vertical = 0, width, 2 * width  # the three rows of `sums`
    # The three steps follow each other down the image, while their rows are still in cache.
    for row in range(rows):
        for x in range(0, columns, LANES):
            source, index = origin + 2 * row * pitch + 2 * x, row * 4 * width + x
            total = _deinterleave(pixels, source, cells, index)
            total += _deinterleave(pixels, source + pitch, cells, index + 2 * width)
            store(sums, row * 3 * width + brightness + x, total)

        if row >= 2 * RADIUS:
            center = row - RADIUS
            _sum_vertically(sums, center * 3 * width + brightness, columns, vertical)
            for x in range(0, columns, LANES):
                mean, index = _local_mean(sums, vertical + x), center * 4 * width + x
                total = _subtract(cells, index, mean) + _subtract(cells, index + width, mean)
                index += 2 * width
                total += _subtract(cells, index, mean) + _subtract(cells, index + width, mean)
                store(sums, center * 3 * width + deviation + x, total)

        if row >= 2 * MARGIN:
            center = row - MARGIN
            _sum_vertically(sums, center * 3 * width + deviation, columns, vertical)
            for x in range(0, columns, LANES):
                gain = 1 / (_local_mean(sums, vertical + x) + DEVIATION_FLOOR)
                for index in range(center * 4 * width + x, (center + 1) * 4 * width, width):
                    store(cells, index, load(cells, index) * gain)


@kernel
def extract_windows(
    pixels: UInt8Array, origins: Int64Array, pitches: Int64Array, height: int, width: int
) -> Float32Array:
    """Cut out contrast-normalized windows as the stages see them, of shape (n, height * width).

    Window i starts at index `origins[i]` of the flat `pixels`, and its rows are `pitches[i]` apart.
    """
    shape = (height + 1) // 2, (width + 1) // 2
    cells, sums = allocate_cells(*shape)
    flat = cells.reshape(-1)
    sources = [cell_index(y, x, cells.shape[2]) for y in range(height) for x in range(width)]
    windows = np.empty((len(origins), height * width), np.float32)
    for window in range(len(origins)):
        normalize_contrast(pixels, origins[window], pitches[window], shape, cells, sums)
        for pixel, source in enumerate(sources):
            windows[window, pixel] = flat[source]
    return windows


@inline
def _deinterleave(pixels: UInt8Array, source: int, cells: Float32Array, target: int) -> Vector:
    """Copy the even and the odd ones of 32 pixels to two rows of `cells`; return their sums."""
    first, second = load(pixels, source), load(pixels, source + LANES)
    even = convert(_even_lanes(first, second), np.float32)
    odd = convert(_odd_lanes(first, second), np.float32)
    store(cells, target, even)
    store(cells, target + cells.shape[2], odd)
    return even + odd


@inline
def _sum_vertically(sums: Float32Array, center: int, columns: int, target: int) -> None:
    """Add up the five rows of cell sums around index `center`, into the row at index `target`."""
    step = 3 * sums.shape[2]
    for x in range(0, columns, LANES):
        store(sums, target + x, _sum_neighbors(sums, center + x, step))


@inline
def _local_mean(sums: Float32Array, center: int) -> Vector:
    """Return the mean pixel of the 5x5 cells around each of 16 cells, from their vertical sums."""
    return _sum_neighbors(sums, center, 1) * _MEAN_FACTOR


@inline
def _sum_neighbors(sums: Float32Array, center: int, step: int) -> Vector:
    """Add the vector at index `center` to the `RADIUS` vectors on each side, `step` apart."""
    total = load(sums, center)
    for distance in range(1, RADIUS + 1):
        total += load(sums, center - distance * step) + load(sums, center + distance * step)
    return total


@inline
def _subtract(cells: Float32Array, index: int, mean: Vector) -> Vector:
    """Subtract `mean` from the 16 values at `index` in place, and return the absolute results."""
    difference = load(cells, index) - mean
    store(cells, index, difference)
    return abs(difference)
