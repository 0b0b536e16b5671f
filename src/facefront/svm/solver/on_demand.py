"""Kernel values computed from the features as they are needed, in place of stored distances.

With few features this is as fast as reading a distance from memory, and takes no memory. Distances
are sums of squared differences, which lose no digits in float32 as a matrix product would.

The columns' features are *packed* as (vectors, features, `LANES`), so that one load gives one
feature of `LANES` points.
"""

import numpy as np

from facefront.base.arrays import Float32Array, Float64Array, Int32Array
from facefront.compute.jit import inline_without_refcounts, kernel
from facefront.compute.simd import LANES, Vector, convert, empty_floats, fma, load, splat, store
from facefront.svm.solver.kernel_values import ROW_GROUP, dot_four, mirror, shifted_kernel

_ROWS = 4  # whose sums are held in registers at once


@kernel
def pack(features: Float32Array, points: Int32Array) -> Float32Array:
    """Rearrange `features[points]` as (vectors, features, 16), for SIMD over 16 points at once.

    The last point is repeated to fill the last vector.
    """
    vectors, width = -(-len(points) // LANES), features.shape[1]
    packed = empty_floats(vectors * width * LANES).reshape(vectors, width, LANES)
    for index in range(vectors * LANES):
        point = points[min(index, len(points) - 1)]
        for feature in range(width):
            packed[index // LANES, feature, index % LANES] = features[point, feature]
    return packed


@inline_without_refcounts
def _add_square(total: Vector, values: Vector, value: float) -> Vector:
    """Return `total + (values - value) ** 2`."""
    difference = values - value
    return fma(difference, difference, total)


@inline_without_refcounts
def _distances(rows: Float32Array, row: int, columns: Float32Array, vector: int) -> Vector:
    """Return the squared distances from four points, from `row` on, to 16 points of `columns`.

    Both arrays are laid out by `pack`, as (vectors, features, 16). `vector` indexes `columns`.
    """
    a = b = c = d = splat(np.float32(0))
    width, block, lane = columns.shape[1], np.uintp(row // LANES), np.uintp(row % LANES)
    for feature in range(width):
        values = load(columns, (vector * width + feature) * LANES)
        own = rows[block, np.uintp(feature), lane:]
        a, b = _add_square(a, values, own[0]), _add_square(b, values, own[1])
        c, d = _add_square(c, values, own[2]), _add_square(d, values, own[3])
    return a, b, c, d


@inline_without_refcounts
def _write_rows(
    out: Float32Array, rows: Float32Array, top: int, columns: Float32Array, vectors: int
) -> None:
    """Write to `out` the squared distances from the 16 points of `rows` that start at `top`.

    They are to the first 16 * `vectors` points of `columns`. Both arrays are laid out by `pack`.
    """
    stride = out.shape[1]
    for row in range(top, top + LANES, _ROWS):
        for vector in range(vectors):
            distances = _distances(rows, row, columns, vector)
            for offset in range(_ROWS):
                store(out, (row + offset) * stride + vector * LANES, distances[offset])


@kernel
def fill_distances(out: Float32Array, rows: Float32Array, columns: Float32Array) -> None:
    """Fill `out` with the squared distances between two sets of points, as `pack` lays them out."""
    for top in range(0, len(rows) * LANES, LANES):
        _write_rows(out, rows, top, columns, len(columns))


@kernel
def fill_computed_block(
    block: Float32Array, points: Float32Array, gamma: float, parts: int, part: int
) -> None:
    """Fill `block` with the RBF kernel matrix minus 1 of `points`, as `pack` lays them out.

    Each call does one `part` of `parts`, so that threads can share the work.
    """
    stride = block.shape[1]
    for top in range(part * LANES, len(points) * LANES, parts * LANES):
        _write_rows(block, points, top, points, top // LANES + 1)
        for row in range(top, top + LANES):
            for start in range(row * stride, row * stride + top + LANES, LANES):
                store(block, start, shifted_kernel(load(block, start), gamma))
        mirror(block, top, top + LANES, 0, top)


@kernel
def subtract_computed_rows(
    gradients: Float64Array,
    problems: Int32Array,
    moves: Float32Array,
    rows: Float32Array,
    columns: Float32Array,
    chunks: Int32Array,
    gamma: float,
    parts: int,
    part: int,
) -> None:
    """Update SVM gradients after dual coefficients change: `gradients[problems] -= moves @ K`.

    `moves` holds the changes as (SVMs, changed points). The shifted kernel matrix K is computed
    from the features of the changed points, `rows`, and of all points, `columns`, both laid out by
    `pack`. The other arguments are as in `subtract_rows`.
    """
    width = gradients.shape[1]
    changes = empty_floats(len(problems) * LANES)
    for chunk in range(len(chunks) * part // parts, len(chunks) * (part + 1) // parts):
        for group in range(0, moves.shape[1], ROW_GROUP):
            for p in range(len(problems)):
                store(changes, p * LANES, splat(np.float32(0)))
            for row in range(group, group + ROW_GROUP, _ROWS):
                a, b, c, d = _distances(rows, row, columns, chunks[chunk] // LANES)
                a, b = shifted_kernel(a, gamma), shifted_kernel(b, gamma)
                values = a, b, shifted_kernel(c, gamma), shifted_kernel(d, gamma)
                for p in range(len(problems)):
                    store(
                        changes,
                        p * LANES,
                        load(changes, p * LANES) + dot_four(values, moves, p, row),
                    )
            for p in range(len(problems)):  # longer sums would lose digits in float32
                start = problems[p] * width + chunk * LANES
                change = convert(load(changes, p * LANES), np.float64)
                store(gradients, start, load(gradients, start) - change)
