"""The product of small strided matrices, on which both kinds of convolution are built."""

from typing import TypeAlias

import numpy as np

from facefront.base.arrays import Float32Array
from facefront.compute.jit import inline_without_refcounts, kernel
from facefront.compute.simd import LANES, Vector, fma, load, splat, store

# A flat array, the index of the matrix's first element in it, and the step from row to row.
Matrix: TypeAlias = tuple[Float32Array, int, int]


@inline_without_refcounts
def matmul(
    left: Matrix,
    is_transposed: bool,
    right: Matrix,
    out: Matrix,
    accumulate: bool,
    shape: tuple[int, int, int],
) -> None:
    """Write ``left @ right`` to `out`, or add it to `out` if `accumulate`.

    `shape` is the product's rows, the length of its sums, and its columns, a multiple of `LANES`.
    Rows may overlap in memory. `is_transposed` multiplies by the transpose of `left`.
    """
    rows, depth, columns = shape
    (a, a_start, a_step), (b, b_start, b_step), (c, c_start, c_step) = left, right, out
    a_row, a_column = (1, a_step) if is_transposed else (a_step, 1)
    zero = splat(np.float32(0))
    for row in range(0, rows, 4):
        # Four rows share each load of `right`. Those past the end repeat the last one.
        count, first = min(4, rows - row), a_start + row * a_row
        a0, a1 = a[first:], a[first + min(1, count - 1) * a_row :]
        a2, a3 = a[first + min(2, count - 1) * a_row :], a[first + (count - 1) * a_row :]
        for column in range(0, columns, LANES):
            sum0 = sum1 = sum2 = sum3 = zero
            for index in range(depth):
                values = load(b, b_start + index * b_step + column)
                offset = np.uint64(index * a_column)  # unsigned, so Numba does not test its sign
                sum0, sum1 = fma(values, a0[offset], sum0), fma(values, a1[offset], sum1)
                sum2, sum3 = fma(values, a2[offset], sum2), fma(values, a3[offset], sum3)
            target = c_start + row * c_step + column
            put(c, target, sum0, accumulate)
            if count > 1:
                put(c, target + c_step, sum1, accumulate)
            if count > 2:
                put(c, target + 2 * c_step, sum2, accumulate)
            if count > 3:
                put(c, target + 3 * c_step, sum3, accumulate)


@inline_without_refcounts
def put(array: Float32Array, index: int, vector: Vector, accumulate: bool) -> None:
    """Store a vector at `index` in a flat array, or add it to what is there if `accumulate`."""
    store(array, index, load(array, index) + vector if accumulate else vector)


@kernel
def copy_rows(source: Matrix, target: Matrix, rows: int, length: int) -> None:
    """Copy `rows` rows of `length` values, as when padding a feature map or cropping it."""
    for row in range(rows):
        values = source[0][source[1] + row * source[2] :]
        out = target[0][target[1] + row * target[2] :]
        for index in range(length):
            out[index] = values[index]
