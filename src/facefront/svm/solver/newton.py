"""Newton's step for the free coefficients, which SMO moves only in many small zigzags at a large C.

With the others fixed, the optimum solves a linear system. The step goes toward it until some
coefficient meets its bound, fixes that one too, and turns toward the new optimum. One Cholesky
factor L serves throughout: in its coordinates each fixed coefficient is a direction to project out.
"""

import numpy as np

from facefront.base.arrays import Float32Array, Float64Array, Int32Array
from facefront.compute.jit import inline, inline_without_refcounts, kernel
from facefront.compute.simd import LANES, fma, lane_sum, load, splat
from facefront.svm.solver.batch import DualBatch, set_coefficient
from facefront.svm.solver.kernel_values import add_scaled_row

_RIDGE = 3e-7  # of the kernel's largest value: float32's rounding could make it indefinite


@kernel
def newton_step(
    batch: DualBatch, problem: int, free: Int32Array, values: Float32Array
) -> Float64Array:
    """Take a Newton step on one SVM's dual coefficients, and return the change in each.

    `problem` is the SVM's row in `batch`. Only the training points `free` change: those whose
    coefficients are strictly inside their bounds.

    `values` is the whole SVM kernel matrix. The changes are all zero if the step fails numerically.
    The caller updates the gradients.
    """
    count = len(free)
    factor = _cholesky(values, free)
    if len(factor) == 0:
        return np.zeros(count)
    width = factor.shape[1]
    fixed, work = np.zeros((count + 1, width)), np.zeros((2, width))  # work: L' step, and the step
    lower, upper, current = np.zeros(count), np.zeros(count), np.zeros(count)
    middle = (batch.tops[problem] + batch.bottoms[problem]) / 2
    for row, column in enumerate(free):
        current[row] = batch.coefficients[problem, column]
        limit = batch.C * batch.weights[problem, column]
        lower[row], upper[row] = (0.0, limit) if current[row] > 0 else (-limit, 0.0)
        cost = batch.epsilon if current[row] > 0 else -batch.epsilon
        work[0, row] = batch.gradients[problem, column] - middle - cost
        fixed[0, row] = 1  # the coefficients' sum is fixed from the start
    _solve_lower(factor, work, 0)

    for iteration in range(count - 1):
        _solve_lower(factor, fixed, iteration)
        for earlier in range(iteration):
            _project_out(fixed, iteration, fixed, earlier)
        length = np.sqrt(_dot(fixed, iteration, fixed, iteration, width))
        for row in range(count):
            fixed[iteration, row] /= length
        _project_out(work, 0, fixed, iteration)
        _solve_upper(factor, work)
        step_size, blocker = 1.0, -1
        for row in range(count):
            if lower[row] < upper[row] and work[1, row] != 0:
                room = (upper[row] if work[1, row] > 0 else lower[row]) - current[row]
                if room / work[1, row] < step_size:
                    step_size, blocker = room / work[1, row], row
        for row in range(count):
            current[row] = min(max(current[row] + step_size * work[1, row], lower[row]), upper[row])
            work[0, row] *= 1 - step_size
        if blocker < 0:
            break
        current[blocker] = upper[blocker] if work[1, blocker] > 0 else lower[blocker]
        lower[blocker] = upper[blocker] = current[blocker]
        fixed[iteration + 1, blocker] = 1

    moves, drift, size = np.empty(count), 0.0, 0.0
    for row, column in enumerate(free):
        moves[row] = current[row] - batch.coefficients[problem, column]
        drift, size = drift + moves[row], size + abs(moves[row])
    if not abs(drift) <= 1e-9 * size:  # rounding changed the sum: leave it to SMO
        return np.zeros(count)
    for row, column in enumerate(free):
        set_coefficient(batch, problem, column, current[row])
    return moves


@inline
def _cholesky(values: Float32Array, free: Int32Array) -> Float64Array:
    """Return the Cholesky factor of the kernel matrix `values[free][:, free]`, or an empty array.

    The result is empty if the factorization fails. The matrix is first centered on the first free
    point, which makes it positive definite and changes nothing for coefficient changes that sum to
    zero. Rows are padded to whole SIMD vectors.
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
    """Return the dot product of two rows, over `count` elements rounded up to whole vectors."""
    width, total = left.shape[1], splat(0.0)
    for start in range(0, count, LANES):
        values = load(left, left_row * width + start)
        total = fma(values, load(right, right_row * width + start), total)
    return float(lane_sum(total))


@inline_without_refcounts
def _project_out(vectors: Float64Array, row: int, units: Float64Array, unit: int) -> None:
    """Subtract from `vectors[row]` its component along the unit vector `units[unit]`."""
    width = vectors.shape[1]
    add_scaled_row(vectors, row, units, unit, -_dot(vectors, row, units, unit, width), width)


@inline_without_refcounts
def _solve_lower(factor: Float64Array, vectors: Float64Array, index: int) -> None:
    """Solve `factor @ x = vectors[index]` by forward substitution, and store x in that row."""
    past_zeros = False
    for row in range(len(factor)):
        value, vectors[index, row] = vectors[index, row], 0.0
        past_zeros |= value != 0
        if past_zeros:
            remainder = value - _dot(factor, row, vectors, index, row)
            vectors[index, row] = remainder / factor[row, row]


@inline_without_refcounts
def _solve_upper(factor: Float64Array, work: Float64Array) -> None:
    """Solve `factor.T @ x = work[0]` by back substitution, and store x in `work[1]`."""
    for row in range(len(factor)):
        work[1, row] = work[0, row]
    for row in range(len(factor) - 1, -1, -1):
        value = work[1, row] / factor[row, row]
        add_scaled_row(work, 1, factor, row, -value, row)
        work[1, row] = value
