"""Newton's step for the free coefficients, which SMO moves only in many small zigzags at a large C.

With the others fixed, the optimum solves a linear system. The step goes towards it until some
coefficient meets its bound, fixes that one too, and turns towards the new optimum. One Cholesky
factor L serves throughout: in its coordinates each fixed coefficient is a direction to project out.
"""

import numpy as np

from facefront.base.arrays import Float32Array, Float64Array, Int32Array
from facefront.compute.jit import inline, inline_without_refcounts, kernel
from facefront.compute.simd import LANES, fma, lane_sum, load, splat, store
from facefront.svm.solver.batch import Batch, set_coefficient

_RIDGE = 3e-7  # of the kernel's largest value: float32's rounding could make it indefinite


@kernel
def newton_step(batch: Batch, problem: int, free: Int32Array, values: Float32Array) -> Float64Array:
    """Move the coefficients `free`, and return how far. The caller updates the gradients."""
    count = len(free)
    factor = _cholesky(values, free)
    if len(factor) == 0:
        return np.zeros(count)
    width = factor.shape[1]
    fixed, work = np.zeros((count + 1, width)), np.zeros((2, width))  # work: L' step, and the step
    lower, upper, now = np.zeros(count), np.zeros(count), np.zeros(count)
    middle = (batch.tops[problem] + batch.bottoms[problem]) / 2
    for row, column in enumerate(free):
        now[row] = batch.coefficients[problem, column]
        limit = batch.C * batch.weights[problem, column]
        lower[row], upper[row] = (0.0, limit) if now[row] > 0 else (-limit, 0.0)
        cost = batch.epsilon if now[row] > 0 else -batch.epsilon
        work[0, row] = batch.gradients[problem, column] - middle - cost
        fixed[0, row] = 1  # the coefficients' sum is fixed from the start
    _solve_lower(factor, work, 0)

    for turn in range(count - 1):
        _solve_lower(factor, fixed, turn)
        for earlier in range(turn):
            _project_out(fixed, turn, fixed, earlier)
        length = np.sqrt(_dot(fixed, turn, fixed, turn, width))
        for row in range(count):
            fixed[turn, row] /= length
        _project_out(work, 0, fixed, turn)
        _solve_upper(factor, work)
        share, blocker = 1.0, -1
        for row in range(count):
            if lower[row] < upper[row] and work[1, row] != 0:
                room = (upper[row] if work[1, row] > 0 else lower[row]) - now[row]
                if room / work[1, row] < share:
                    share, blocker = room / work[1, row], row
        for row in range(count):
            now[row] = min(max(now[row] + share * work[1, row], lower[row]), upper[row])
            work[0, row] *= 1 - share
        if blocker < 0:
            break
        now[blocker] = upper[blocker] if work[1, blocker] > 0 else lower[blocker]
        lower[blocker] = upper[blocker] = now[blocker]
        fixed[turn + 1, blocker] = 1

    moves, drift, size = np.empty(count), 0.0, 0.0
    for row, column in enumerate(free):
        moves[row] = now[row] - batch.coefficients[problem, column]
        drift, size = drift + moves[row], size + abs(moves[row])
    if not abs(drift) <= 1e-9 * size:  # rounding has spoilt it, and SMO does without
        return np.zeros(count)
    for row, column in enumerate(free):
        set_coefficient(batch, problem, column, now[row])
    return moves


@inline
def _cholesky(values: Float32Array, free: Int32Array) -> Float64Array:
    """Of the kernel among `free`, as if the first were the origin. Empty if that fails.

    Moves that sum to zero see no difference between this and the shifted kernel.
    """
    count, first = len(free), free[0]
    span = 0.0
    for column in free:
        span = max(span, -values[first, column])
    factor = np.zeros((count, -(-count // LANES) * LANES))
    for row in range(count):
        offset = span - values[first, free[row]]
        for column in range(row + 1):
            entry = offset + values[free[row], free[column]] - values[first, free[column]]
            entry -= _dot(factor, row, factor, column, column)
            if column < row:
                factor[row, column] = entry / factor[column, column]
            elif entry + _RIDGE * span * np.sqrt(count) > 0:
                factor[row, row] = np.sqrt(entry + _RIDGE * span * np.sqrt(count))
            else:
                return np.zeros((0, 0))
    return factor


@inline_without_refcounts
def _dot(
    left: Float64Array, left_row: int, right: Float64Array, right_row: int, count: int
) -> float:
    """Of two rows, over the whole vectors that hold their first `count` elements."""
    width, total = left.shape[1], splat(0.0)
    for at in range(0, count, LANES):
        total = fma(load(left, left_row * width + at), load(right, right_row * width + at), total)
    return float(lane_sum(total))


@inline_without_refcounts
def _add(
    sums: Float64Array, row: int, terms: Float64Array, term: int, times: float, count: int
) -> None:
    width = sums.shape[1]
    for at in range(0, count, LANES):
        total = fma(load(terms, term * width + at), times, load(sums, row * width + at))
        store(sums, row * width + at, total)


@inline_without_refcounts
def _project_out(vectors: Float64Array, row: int, units: Float64Array, unit: int) -> None:
    width = vectors.shape[1]
    _add(vectors, row, units, unit, -_dot(vectors, row, units, unit, width), width)


@inline_without_refcounts
def _solve_lower(factor: Float64Array, vectors: Float64Array, which: int) -> None:
    """Multiply a row of `vectors` by the inverse of L, in place."""
    begun = False
    for row in range(len(factor)):
        value, vectors[which, row] = vectors[which, row], 0.0
        begun |= value != 0
        if begun:
            vectors[which, row] = (value - _dot(factor, row, vectors, which, row)) / factor[
                row, row
            ]


@inline_without_refcounts
def _solve_upper(factor: Float64Array, work: Float64Array) -> None:
    """Set `work[1]` to the inverse of L' times `work[0]`."""
    for row in range(len(factor)):
        work[1, row] = work[0, row]
    for row in range(len(factor) - 1, -1, -1):
        value = work[1, row] / factor[row, row]
        _add(work, 1, factor, row, -value, row)
        work[1, row] = value
