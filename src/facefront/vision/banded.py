"""Filtering sixteen images at once, one in each lane of a vector.

A *block* is a float32 array of (rows, columns, 16). Convolving along an axis, subsampling it,
reflecting at its ends and pooling are all products with a matrix that is zero outside a narrow
band, so one kernel does them all.
"""

import numpy as np

from facefront.base.arrays import Array, Float32Array, Int64Array
from facefront.base.errors import InputError
from facefront.compute.jit import kernel
from facefront.compute.simd import LANES, fma, load, splat, store

FEWEST_COLUMNS = 4


class Banded:
    """A matrix of at least two rows, kept as the band of each pair of neighbouring rows."""

    def __init__(self, matrix: Array) -> None:
        self.matrix = matrix
        self.rows, self.columns = matrix.shape
        firsts = np.minimum(np.arange(0, self.rows, 2), self.rows - 2)
        pairs = np.stack([matrix[firsts], matrix[firsts + 1]], axis=2)
        used = np.abs(pairs).sum(axis=2) > 0
        starts, ends = used.argmax(axis=1), self.columns - used[:, ::-1].argmax(axis=1)
        width = int((ends - starts).max())
        self._starts = np.minimum(starts, self.columns - width)
        band = self._starts[:, None] + np.arange(width)
        self._weights = np.take_along_axis(pairs, band[:, :, None], axis=1).astype(np.float32)

    def multiply(self, block: Float32Array, memory: Float32Array) -> Float32Array:
        """The transpose of `matrix @ block`, so that a second product filters the other axis.

        The result lies at the start of the flat array `memory`.
        """
        block = block.reshape(self.columns, -1, LANES)
        if block.shape[1] < FEWEST_COLUMNS:
            raise InputError(f"a block needs at least {FEWEST_COLUMNS} columns")
        product = block_in(memory, block.shape[1], self.rows)
        _multiply(self._starts, self._weights, block, product)
        return product


def block_in(memory: Float32Array, rows: int, columns: int) -> Float32Array:
    """A block at the start of a flat array. Reusing one keeps the work in the cache."""
    return memory[: rows * columns * LANES].reshape(rows, columns, LANES)


@kernel
def _multiply(
    starts: Int64Array, weights: Float32Array, block: Float32Array, product: Float32Array
) -> None:
    """Two rows by four columns at a time, whose eight sums stay in registers."""
    columns, rows = product.shape[:2]
    for strip in range(0, columns, FEWEST_COLUMNS):
        column = min(strip, columns - FEWEST_COLUMNS)
        for pair in range(len(starts)):
            a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = splat(np.float32(0))
            at = (starts[pair] * columns + column) * LANES
            for tap in range(weights.shape[1]):
                a, b = weights[pair, tap, 0], weights[pair, tap, 1]
                x0, x1 = load(block, at), load(block, at + LANES)
                x2, x3 = load(block, at + 2 * LANES), load(block, at + 3 * LANES)
                a0, a1, a2, a3 = fma(x0, a, a0), fma(x1, a, a1), fma(x2, a, a2), fma(x3, a, a3)
                b0, b1, b2, b3 = fma(x0, b, b0), fma(x1, b, b1), fma(x2, b, b2), fma(x3, b, b3)
                at += columns * LANES
            at = (column * rows + min(2 * pair, rows - 2)) * LANES
            for first, second in ((a0, b0), (a1, b1), (a2, b2), (a3, b3)):
                store(product, at, first)
                store(product, at + LANES, second)
                at += rows * LANES
