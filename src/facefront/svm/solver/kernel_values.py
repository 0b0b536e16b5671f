"""Kernel values from squared distances.

An SVM's coefficients sum to zero, so no decision changes if K(x, z) gives up half of K(x, x) and
half of K(z, z). Every value here is so shifted. The RBF kernel becomes K - 1, which under a small
gamma keeps the digits that float32 would spend on the leading 1. Any other kernel becomes minus
half the squared distance in its feature space, which is what the gamma `LINEAR` gives.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from facefront.base.arrays import Array, Float32Array, Float64Array, Int32Array
from facefront.compute.jit import inline, inline_without_refcounts, intrinsic, kernel
from facefront.compute.simd import (
    LANES,
    Vector,
    VectorType,
    convert,
    emit_address,
    fma,
    load,
    shuffler,
    store,
)

LINEAR = 0.0  # in place of gamma: use the distances as they are, with no exponential
ROW_GROUP = 16  # rows that `subtract_rows` holds in registers at once
_TILE = 512  # vectors of columns whose gradients stay in cache while the rows stream by

_READ_AHEAD = 8 * LANES  # elements
_LOG2_E = 1.4426950408889634
_ROUNDER = 1.5 * 2**23 + 127  # adding it leaves a float32 exponent in the lowest bits
_HALF = LANES // 2
_zip_low = shuffler([lane + side for lane in range(_HALF) for side in (0, LANES)])
_zip_high = shuffler([lane + side for lane in range(_HALF, LANES) for side in (0, LANES)])


def padded(count: int) -> int:
    """Round `count` up to a whole number of SIMD vectors."""
    return -(-count // LANES) * LANES


@intrinsic
def _power_of_two(_: Any, rounded: Any) -> Any:
    """Compute 2 ** n in each lane, from float32 lanes that hold the integer n plus `_ROUNDER`."""

    def generate(_: Any, builder: Any, __: Any, values: Any) -> Any:
        """Generate LLVM code that shifts the lowest bits into a float32's exponent."""
        integers = ir.VectorType(ir.IntType(32), LANES)
        shifted = builder.shl(builder.bitcast(values[0], integers), ir.Constant(integers, 23))
        return builder.bitcast(shifted, values[0].type)

    return VectorType(types.float32)(rounded), generate


@intrinsic
def _prefetch(_: Any, array: Any, index: Any) -> Any:
    """Ask the processor to load the element at a flat `index` of `array` into its L2 cache."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
        """Generate the call of LLVM's prefetch intrinsic."""
        start = emit_address(context, builder, array, values[0], values[1], span=0)  # anywhere
        address = builder.bitcast(start, cgutils.voidptr_t)
        flag = ir.IntType(32)
        signature = ir.FunctionType(ir.VoidType(), [address.type, flag, flag, flag])
        function = cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0")
        builder.call(function, [address, flag(0), flag(2), flag(1)])  # data, to read, into L2

    return types.void(array, types.intp), generate


@inline
def shifted_kernel(distances: Vector, gamma: float) -> Vector:
    """Return exp(-gamma * distances) - 1 for a vector of squared distances.

    If gamma is `LINEAR`, return -distances / 2.
    """
    doublings = max(distances * (-gamma * _LOG2_E), -40.0)  # equation 4
    rounded = doublings + _ROUNDER
    rest = doublings - (rounded - _ROUNDER)
    # A Chebyshev fit to (2**rest - 1) / rest on [-1/2, 1/2].
    series = fma(fma(rest, 1.54531629e-4, 1.33908634e-3), rest, 9.61808256e-3)
    series = fma(fma(fma(series, rest, 5.55035711e-2), rest, 2.40226508e-1), rest, 6.93147188e-1)
    power = _power_of_two(rounded)
    return fma(series, rest * power, fma(distances, -0.5 * (gamma == LINEAR), power - 1.0))


@kernel
def exponentiate(distances: Float32Array, gamma: float) -> None:
    """Replace squared distances by the RBF kernel minus 1, in place, as `shifted_kernel` does.

    The array's size must be a multiple of `LANES`.
    """
    for start in range(0, distances.size, LANES):
        store(distances, start, shifted_kernel(load(distances, start), gamma))


@kernel
def gather(
    distances: Float32Array, slots: Int32Array, columns: Int32Array, out: Float32Array
) -> None:
    """Copy `distances[np.ix_(slots, columns)]` into the top left of `out`."""
    for row, slot in enumerate(slots):
        source, target = distances[slot], out[row]
        for index in range(len(columns)):
            target[index] = source[np.uint32(columns[index])]


@inline_without_refcounts
def add_scaled_row(
    sums: Float64Array, row: int, terms: Array, term: int, factor: float, count: int
) -> None:
    """Add `factor * terms[term]` to `sums[row]`, over the vectors that hold `count` elements.

    The two matrices must have the same number of columns.
    """
    width = sums.shape[1]
    for start in range(0, count, LANES):
        values = convert(load(terms, term * width + start), np.float64)
        store(sums, row * width + start, fma(values, factor, load(sums, row * width + start)))


@kernel
def mirror(matrix: Float32Array, top: int, bottom: int, left: int, right: int) -> None:
    """Copy the transpose of `matrix[top:bottom, left:right]` to the other side of the diagonal.

    It works in whole squares of `LANES` rows and columns.
    """
    stride = matrix.shape[1]
    scratch = np.empty((LANES, LANES), np.float32), np.empty((LANES, LANES), np.float32)
    for row in range(top, bottom, LANES):
        for column in range(left, right, LANES):
            # Interleaving a square's two halves four times transposes it.
            _interleave(matrix, row * stride + column, scratch[0], 0)
            _interleave(scratch[0], 0, scratch[1], 0)
            _interleave(scratch[1], 0, scratch[0], 0)
            _interleave(scratch[0], 0, matrix, column * stride + row)


@inline
def _interleave(
    source: Float32Array, source_offset: int, target: Float32Array, target_offset: int
) -> None:
    """Copy a `LANES` x `LANES` square, interleaving the elements of its upper and lower halves.

    The offsets are the flat indices of the squares' top left corners.
    """
    for row in range(_HALF):
        upper = load(source, source_offset + row * source.shape[1])
        lower = load(source, source_offset + (row + _HALF) * source.shape[1])
        store(target, target_offset + 2 * row * target.shape[1], _zip_low(upper, lower))
        store(target, target_offset + (2 * row + 1) * target.shape[1], _zip_high(upper, lower))


@kernel
def fill_block(
    block: Float32Array,
    distances: Float32Array,
    slots: Int32Array,
    points: Int32Array,
    gamma: float,
    parts: int,
    part: int,
) -> None:
    """Fill `block` with the SVM kernel matrix of `points`, as `shifted_kernel` computes it.

    Row `slots[i]` of `distances` has the squared distances from `points[i]`.

    Each call does one `part` of `parts`, so that threads can share the work. Every value read costs
    a cache miss, so only the lower triangle is read, and then mirrored.
    """
    count, stride = len(points), block.shape[1]
    for top in range(part * LANES, count, parts * LANES):
        bottom = min(top + LANES, count)
        for row in range(top, bottom):
            source, target = distances[slots[row]], block[row]
            ahead = slots[min(row + 1, count - 1)] * distances.shape[1]
            for index in range(bottom):
                point = np.uint32(points[index])
                _prefetch(distances, ahead + point)
                target[index] = source[point]
            target[bottom : top + LANES] = 0
            for start in range(row * stride, row * stride + top + LANES, LANES):
                store(block, start, shifted_kernel(load(block, start), gamma))
        mirror(block, top, bottom, 0, top)


@inline
def _load_kernel(
    distances: Float32Array, slots: Int32Array, row: int, column: int, gamma: float
) -> Vector:
    """Return the RBF kernel minus 1 for the 16 squared `distances[slots[row], column:]`."""
    start = slots[np.uintp(row)] * distances.shape[1] + column
    _prefetch(distances, start + _READ_AHEAD)
    return shifted_kernel(load(distances, start), gamma)


@inline
def _load_four_rows(
    distances: Float32Array, slots: Int32Array, row: int, column: int, gamma: float
) -> Vector:
    """Return the RBF kernel minus 1 at 16 columns, for the four rows `slots[row : row + 4]`."""
    return (
        _load_kernel(distances, slots, row, column, gamma),
        _load_kernel(distances, slots, row + 1, column, gamma),
        _load_kernel(distances, slots, row + 2, column, gamma),
        _load_kernel(distances, slots, row + 3, column, gamma),
    )


@inline
def dot_four(kernels: Vector, moves: Float32Array, problem: int, row: int) -> Vector:
    """Return the sum of four SIMD vectors, weighted by `moves[problem, row : row + 4]`.

    The vectors hold SVM kernel values, and the weights are changes in dual coefficients.
    """
    total = kernels[0] * moves[np.uintp(problem), np.uintp(row)]
    for offset in range(1, 4):
        total = fma(kernels[offset], moves[np.uintp(problem), np.uintp(row + offset)], total)
    return total


@kernel
def subtract_rows(
    gradients: Float64Array,
    problems: Int32Array,
    moves: Float32Array,
    distances: Float32Array,
    slots: Int32Array,
    chunks: Int32Array,
    gamma: float,
    parts: int,
    part: int,
) -> None:
    """Update SVM gradients after dual coefficients change: `gradients[problems] -= moves @ K`.

    `problems` are the SVMs' rows in `gradients`, and `moves` holds the changes as (SVMs, changed
    points). K is the `shifted_kernel` of `distances[slots]`, a row for each changed point.

    The solver spends most of its time here. A row is read from memory once, for all the SVMs. The
    length of `slots` is a multiple of `ROW_GROUP`. `chunks` gives each vector of gradient columns
    its first column in `distances`. Each call does one `part` of `parts` of the columns.
    """
    width = gradients.shape[1]
    start, stop = len(chunks) * part // parts, len(chunks) * (part + 1) // parts
    for tile in range(start, stop, _TILE):
        for row in range(0, len(slots), ROW_GROUP):
            for chunk in range(tile, min(tile + _TILE, stop)):
                column = chunks[chunk]
                a = _load_four_rows(distances, slots, row, column, gamma)
                b = _load_four_rows(distances, slots, row + 4, column, gamma)
                c = _load_four_rows(distances, slots, row + 8, column, gamma)
                d = _load_four_rows(distances, slots, row + 12, column, gamma)
                for p in range(len(problems)):
                    change = dot_four(a, moves, p, row) + dot_four(b, moves, p, row + 4)
                    change += dot_four(c, moves, p, row + 8) + dot_four(d, moves, p, row + 12)
                    start = problems[p] * width + chunk * LANES
                    store(gradients, start, load(gradients, start) - convert(change, np.float64))
