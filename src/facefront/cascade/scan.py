"""Running the stages over every window of a pyramid, a strip of windows at a time.

Every stage reads a block in which the same pixel of a strip's windows is contiguous. For the first
stage these are a few rows of 16 neighbours, which share most of their block with the next rows; for
later stages they are the survivors, transposed into place.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numba import types

from facefront.base.arrays import Float32Array, Int64Array, UInt8Array
from facefront.cascade.contrast import cell_index, normalise, workspace
from facefront.cascade.grid import OVERHANG, STRIDE, TILE_ROWS
from facefront.cascade.model import Stage
from facefront.compute.jit import inline, inline_without_refcounts, intrinsic, kernel
from facefront.compute.simd import (
    LANES,
    bits,
    emit_address,
    emit_lanes,
    fma,
    load,
    splat,
    store,
    tanh,
    zero_floats,
)
from facefront.network.strips import (
    STRIP,
    Strip,
    add_scaled,
    load_strip,
    repeat_vector,
    store_strip,
)

_ROWS = STRIP // LANES  # of windows in a strip


class Program(NamedTuple):
    """Stages as flat arrays. As in a `Network`, a stage's last unit is its output."""

    cell_rows: int
    cell_columns: int
    block_height: int  # in vectors, of each of the first stage's columns
    first_unit: Int64Array  # of each stage, and one past the last
    thresholds: Float32Array
    first_connection: Int64Array  # of each unit, and one past the last
    biases: Float32Array
    outputs: Float32Array
    offsets: Int64Array  # of each connection's pixel, in the block
    weights: Float32Array


class _Work(NamedTuple):
    cells: Float32Array
    block: Float32Array
    outputs: Float32Array  # a strip of scores, and one for a hidden unit's sums
    survivors: Int64Array  # as offsets into `cells`
    scores: Float32Array


def compile_stages(stages: Sequence[Stage], window: tuple[int, int]) -> Program:
    rows, columns = (window[0] + 1) // 2, (window[1] + 1) // 2
    y, x = np.indices(window).reshape(2, -1)
    height = TILE_ROWS + rows | 1  # odd, so that the first stage's columns use all cache sets
    for_first = (((y % 2 * 2 + x % 2) * columns + x // 2) * height + y // 2) * LANES
    for_later = ((2 * y + x % 2) * columns + x // 2) * STRIP
    networks = [stage.network for stage in stages]
    offsets = [for_later[network.sources] for network in networks]
    offsets[0] = for_first[networks[0].sources]
    return Program(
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


@kernel
def scan(
    program: Program, pixels: UInt8Array, layout: Int64Array, tiles: Int64Array
) -> tuple[Int64Array, Float32Array]:
    """The positions of the windows that pass every stage, and the last stage's scores."""
    most_rows = most_columns = 0
    for tile in tiles:
        most_rows, most_columns = max(most_rows, tile[3]), max(most_columns, tile[4])
    cells, sums = workspace(most_rows + program.cell_rows, most_columns + program.cell_columns)
    size = max(program.cell_rows * STRIP, program.block_height * LANES)
    block = zero_floats(4 * program.cell_columns * size + LANES * STRIP)
    survivors = np.empty(most_rows * most_columns + LANES, np.int64)
    scores = np.empty(len(survivors), np.float32)
    work = _Work(cells, block, zero_floats(2 * STRIP), survivors, scores)
    found = []
    for tile in tiles:
        level, top, left, rows, columns = tile
        pitch = layout[level, 1]
        origin = layout[level, 0] + ((top - OVERHANG) * pitch + left - OVERHANG) * STRIDE
        cell_rows, cell_columns = rows - 1 + program.cell_rows, columns - 1 + program.cell_columns
        normalise(pixels, origin, pitch, cell_rows, cell_columns, cells, sums)
        count = _sweep(program, work, rows, columns)
        for stage in range(1, len(program.thresholds)):
            count = _sift(program, work, stage, count)
        for k in range(count):
            row, column = divmod(survivors[k], 4 * cells.shape[2])
            found.append((level, top + row, left + column, scores[k]))

    positions, last_scores = np.empty((len(found), 3), np.int64), np.empty(len(found), np.float32)
    for k in range(len(found)):
        positions[k, 0], positions[k, 1], positions[k, 2], last_scores[k] = found[k]
    return positions, last_scores


@inline_without_refcounts
def _sweep(program: Program, work: _Work, rows: int, columns: int) -> int:
    """Run the first stage on all of a tile's windows, and list those that pass."""
    cells, block, outputs, survivors, scores = work
    step, count = 4 * cells.shape[2], 0
    for column in range(0, columns, LANES):
        inside, copied = (1 << min(LANES, columns - column)) - 1, 0
        for row in range(0, rows, _ROWS):
            needed = min(row + _ROWS, rows) + program.cell_rows - 1
            _copy_shifted(program, cells, column, copied, needed, block)
            copied = needed
            _forward(program, 0, block, row * LANES, outputs)
            for down in range(min(_ROWS, rows - row)):
                passed = bits(load(outputs, down * LANES) >= program.thresholds[0]) & inside
                while passed:
                    lane = _lowest_bit(passed)
                    survivors[count] = (row + down) * step + column + lane
                    scores[count] = outputs[down * LANES + lane]
                    count += 1
                    passed &= passed - 1
    return count


@inline
def _copy_shifted(
    program: Program,
    cells: Float32Array,
    column: int,
    first_row: int,
    end_row: int,
    block: Float32Array,
) -> None:
    """Copy rows of cells once for each shift, so that connections load from whole cache lines."""
    pitch, shifts = cells.shape[2], program.cell_columns
    for row in range(first_row, end_row):
        source = cell_index(0, 0, pitch) + 4 * row * pitch + column
        for corner in range(4):
            for shift in range(shifts):
                target = ((corner * shifts + shift) * program.block_height + row) * LANES
                store(block, target, load(cells, source + corner * pitch + shift))


@inline_without_refcounts
def _sift(program: Program, work: _Work, stage: int, count: int) -> int:
    """Run a later stage on the first `count` survivors, and move those that pass to the front."""
    cells, block, outputs, survivors, scores = work
    pitch, columns, kept = cells.shape[2], program.cell_columns, 0
    corner = cell_index(0, 0, pitch)
    survivors[count : count + LANES] = 0
    for first in range(0, count, STRIP):
        size = min(STRIP, count - first)
        for lane in range(0, size, LANES):
            # A row's last square writes past its end, and the next row then overwrites that.
            for row in range(4 * program.cell_rows):
                for x in range(0, columns, LANES):
                    source, target = corner + row * pitch + x, (row * columns + x) * STRIP + lane
                    _transpose(cells, source, survivors, first + lane, block, target)
        _forward(program, stage, block, 0, outputs)
        for lane in range(size):
            survivors[kept], scores[kept] = survivors[first + lane], outputs[lane]
            kept += outputs[lane] >= program.thresholds[stage]
    return kept


@inline
def _forward(
    program: Program, stage: int, block: Float32Array, start: int, outputs: Float32Array
) -> None:
    """Leave a stage's scores in `outputs`."""
    output = program.first_unit[stage + 1] - 1
    store_strip(outputs, 0, _weighted_sum(program, output, block, start))
    for unit in range(program.first_unit[stage], output):
        store_strip(outputs, STRIP, _weighted_sum(program, unit, block, start))
        for at in range(0, STRIP, LANES):
            activity = tanh(load(outputs, STRIP + at))
            store(outputs, at, fma(activity, program.outputs[unit], load(outputs, at)))


@inline
def _weighted_sum(program: Program, unit: int, block: Float32Array, start: int) -> Strip:
    total = repeat_vector(splat(program.biases[unit]))
    for connection in range(program.first_connection[unit], program.first_connection[unit + 1]):
        index = np.uint64(connection)  # unsigned, or Numba checks for counting from the end
        pixel = load_strip(block, start + program.offsets[index])
        total = add_scaled(total, splat(program.weights[index]), pixel)
    return total


@intrinsic
def _lowest_bit(_: Any, number: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.cttz(values[0], context.get_constant(types.boolean, False))

    return number(number), generate


@intrinsic
def _transpose(
    _: Any, cells: Any, source: Any, survivors: Any, first: Any, block: Any, target: Any
) -> Any:
    """Turn 16 pixels of 16 windows, from `survivors[first]` on, into 16 rows of the block."""
    halves = [[k + half + side for k in range(8) for side in (0, LANES)] for half in (0, 8)]

    def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
        def address(array_type: Any, array: Any, index: Any, plus: Any) -> Any:
            return emit_address(context, builder, array_type, array, builder.add(index, plus))

        index = context.get_value_type(types.intp)
        starts = builder.gep(
            context.make_array(survivors)(context, builder, values[2]).data, [values[3]]
        )
        offsets = [builder.load(builder.gep(starts, [index(k)])) for k in range(LANES)]
        rows = [builder.load(address(cells, values[0], values[1], at), align=4) for at in offsets]
        for _round in range(4):  # four perfect shuffles make a transposition
            pairs = zip(rows[:8], rows[8:], strict=True)
            rows = [emit_lanes(builder, *pair, lanes) for pair in pairs for lanes in halves]
        for k, row in enumerate(rows):
            builder.store(row, address(block, values[4], values[5], index(k * STRIP)), align=4)

    return types.void(cells, types.intp, survivors, types.intp, block, types.intp), generate
