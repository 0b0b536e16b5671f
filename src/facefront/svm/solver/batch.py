"""A batch of dual problems that share a kernel and are solved side by side, such as CV folds."""

from typing import NamedTuple

import numpy as np

from facefront.base.arrays import Float32Array, Float64Array, Int32Array, Int64Array, UInt8Array
from facefront.compute.jit import inline, inline_without_refcounts, kernel
from facefront.compute.simd import (
    LANES,
    Vector,
    bits,
    convert,
    fma,
    lane_min,
    lane_sum,
    load,
    select,
    splat,
    store,
)
from facefront.svm.solver.smo import (
    BLOCKED,
    empty_working_set,
    reduce_argmax,
    run_smo,
    update_argmax,
)

# The bits of a coefficient's status.
CAN_RISE = 1
CAN_FALL = 2
POSITIVE = 4
NEGATIVE = 8
_FREE = CAN_RISE | CAN_FALL

_LOWEST_RANKED_BIT = 20  # violations are ranked by a float32's exponent and three more bits


class DualBatch(NamedTuple):
    """The state of several dual problems on one kernel. 2D arrays are (problems, points).

    A point that a problem leaves out has weight zero there. Its gradient is still updated, and so
    gives its decision value.
    """

    targets: Float32Array  # two classes as 1 and -1, or a regression's values
    regression: bool
    epsilon: float
    weights: Float32Array
    C: float
    coefficients: Float64Array  # at most C * weight in size; a classifier's have the target's sign
    gradients: Float64Array
    status: UInt8Array  # which way each coefficient can move, and its sign
    tops: Float64Array  # each problem's highest gradient that can rise...
    bottoms: Float64Array  # ...and lowest that can fall: it is solved when the two meet
    steps: Int64Array  # of SMO, taken by each problem


@inline_without_refcounts
def _bounds(batch: DualBatch, problem: int, column: int) -> tuple[float, float]:
    """Return the bounds of y * alpha for training point `column` of SVM number `problem`."""
    limit, target = batch.C * batch.weights[problem, column], batch.targets[column]
    lower = -limit if batch.regression or target < 0 else 0.0
    return lower, limit if batch.regression or target > 0 else 0.0


@inline_without_refcounts
def set_coefficient(batch: DualBatch, problem: int, column: int, value: float) -> None:
    """Set the dual coefficient of training point `column` in SVM number `problem`.

    A value within rounding error of a bound is snapped to the bound. The coefficient's status bits,
    which say which way it can change, are updated.
    """
    lower, upper = _bounds(batch, problem, column)
    if abs(value) >= max(upper, -lower) * (1 - 1e-12):
        value = upper if value > 0 else lower
    batch.coefficients[problem, column] = value
    freedom = CAN_RISE * (value < upper) + CAN_FALL * (value > lower)
    batch.status[problem, column] = freedom + POSITIVE * (value > 0) + NEGATIVE * (value < 0)


@kernel
def optimize_columns(
    batch: DualBatch,
    problem: int,
    columns: Int32Array,
    values: Float32Array,
    tolerance: float,
    max_steps: int,
) -> Float64Array:
    """Run SMO on some training points of one SVM, and return each dual coefficient's change.

    `problem` is the SVM's row in `batch`, and `columns` are the points' indices.

    `values` is the kernel matrix of those points. SMO stops when no pair violates optimality by
    `tolerance`, or after `max_steps`. The caller updates the gradients.
    """
    block = empty_working_set(values, batch.epsilon)
    middle = (batch.tops[problem] + batch.bottoms[problem]) / 2  # float32 is finest near zero
    for row, column in enumerate(columns):
        block.lower[row], block.upper[row] = _bounds(batch, problem, column)
        block.coefficients[row] = batch.coefficients[problem, column]
        block.gradient[row] = batch.gradients[problem, column] - middle
    # A round counts even if it takes no step, so that the limit always comes.
    batch.steps[problem] += 16 + run_smo(block, tolerance, max_steps)
    moves = np.empty(len(columns))
    for row, column in enumerate(columns):
        moves[row] = block.coefficients[row] - batch.coefficients[problem, column]
        set_coefficient(batch, problem, column, block.coefficients[row])
    return moves


@inline
def _problem_min_C(batch: DualBatch, problem: int) -> float:
    """Return the smallest C whose bounds hold all dual coefficients of SVM number `problem`."""
    required_C = 0.0
    for column, weight in enumerate(batch.weights[problem]):
        if abs(batch.coefficients[problem, column]) > required_C * weight:
            required_C = abs(batch.coefficients[problem, column]) / weight
    return required_C


@kernel
def min_C(batch: DualBatch) -> float:
    """Return the smallest C whose bounds hold the dual coefficients of every SVM in `batch`."""
    required_C = 0.0
    for problem in range(len(batch.weights)):
        required_C = max(required_C, _problem_min_C(batch, problem))
    return required_C


@kernel
def warm_start(batch: DualBatch, previous: DualBatch) -> None:
    """Start the SVMs in `batch` from the best feasible multiple of their solutions at another C.

    Those solutions are in `previous`.

    If the coefficients of `previous` are all zero, this is a cold start.
    """
    for problem in range(len(batch.weights)):
        coefficients, gradients = previous.coefficients[problem], previous.gradients[problem]
        linear = quadratic = 0.0
        for column, target in enumerate(batch.targets):
            linear += coefficients[column] * target - batch.epsilon * abs(coefficients[column])
            quadratic += coefficients[column] * (target - gradients[column])
        required_C, scale = _problem_min_C(previous, problem), 0.0
        if quadratic > 0 and linear > 0:
            bounded = required_C > previous.C * (1 - 1e-9)
            scale = min(linear / quadratic if bounded else 1.0, batch.C / required_C)
        for column, target in enumerate(batch.targets):
            batch.gradients[problem, column] = target - scale * (target - gradients[column])
            set_coefficient(batch, problem, column, scale * coefficients[column])


@kernel
def free_columns(batch: DualBatch, problem: int) -> Int32Array:
    """Return the indices of the free support vectors (0 < alpha < C) of SVM number `problem`."""
    columns, count = np.empty(len(batch.targets) + 1, np.int32), 0
    for column, status in enumerate(batch.status[problem]):
        columns[count] = column
        count += _is_free(status)
    return columns[:count]


@inline
def _is_free(status: int) -> bool:
    """Return whether the status bits describe a nonzero coefficient that is inside its bounds."""
    return (status & _FREE == _FREE) & (status != _FREE)


@kernel
def compute_intercepts(batch: DualBatch) -> Float64Array:
    """Return each fitted SVM's intercept: the mean gradient of its free support vectors."""
    result = np.zeros(len(batch.weights))
    for problem in range(len(result)):
        total, count = 0.0, 0
        for column, status in enumerate(batch.status[problem]):
            if _is_free(status):
                cost = batch.epsilon if status & POSITIVE else -batch.epsilon
                total += batch.gradients[problem, column] - cost
                count += 1
        if count == 0:  # the middle of the gap; with one class only, its one edge
            for edge in (batch.tops[problem], batch.bottoms[problem]):
                if abs(edge) < BLOCKED:
                    total += edge
                    count += 1
        result[problem] = total / max(count, 1)
    return result


@inline_without_refcounts
def _load_movable_gradients(batch: DualBatch, offset: int) -> tuple[Vector, Vector]:
    """Load the gradients of 16 dual coefficients twice: for those that can rise, and can fall.

    Epsilon's cost is included. A coefficient that cannot move that way gets -BLOCKED or BLOCKED.
    """
    gradient = convert(load(batch.gradients, offset), np.float32)
    status = load(batch.status, offset)
    above, below = gradient + batch.epsilon, gradient - batch.epsilon
    return (
        select((status & CAN_RISE) != 0, select((status & NEGATIVE) != 0, above, below), -BLOCKED),
        select((status & CAN_FALL) != 0, select((status & POSITIVE) != 0, below, above), BLOCKED),
    )


@kernel
def find_worst_pair(batch: DualBatch, problem: int) -> tuple[int, int]:
    """Return the two training points of SVM number `problem` that violate optimality most.

    Their gradients are stored in `batch.tops` and `batch.bottoms`.
    """
    width = batch.gradients.shape[1]
    high, high_offsets = splat(-BLOCKED), splat(np.int32(0))
    low, low_offsets = high, high_offsets
    for offset in range(0, width, LANES):
        rising, falling = _load_movable_gradients(batch, problem * width + offset)
        high, high_offsets = update_argmax(high, high_offsets, rising, offset)
        low, low_offsets = update_argmax(low, low_offsets, -falling, offset)
    batch.tops[problem], top_column = reduce_argmax(high, high_offsets)
    batch.bottoms[problem] = lane_min(-low)
    return top_column, reduce_argmax(low, low_offsets)[1]


@inline
def _add_violations(batch: DualBatch, problem: int, violations: Float32Array) -> None:
    """Add the squared optimality violations of SVM number `problem` to (2, points) `violations`.

    A violation is how far a gradient lies on the wrong side of the intercept. The first row is for
    coefficients that should rise, and the second for those that should fall.
    """
    width = batch.gradients.shape[1]
    middle = (batch.tops[problem] + batch.bottoms[problem]) / 2
    for offset in range(0, width, LANES):
        rising, falling = _load_movable_gradients(batch, problem * width + offset)
        up, down = max(rising - middle, 0.0), max(middle - falling, 0.0)
        store(violations, offset, fma(up, up, load(violations, offset)))
        store(violations, width + offset, fma(down, down, load(violations, width + offset)))


@inline
def _count_at_least(patterns: Int32Array, min_value: int) -> int:
    """Count the elements of `patterns` that are at least `min_value`."""
    counts = splat(np.int32(0))
    for offset in range(0, len(patterns), LANES):
        counts = select(load(patterns, offset) >= min_value, counts + 1, counts)
    return int(lane_sum(counts))


@kernel
def _select_largest(violations: Float32Array, count: int, selected: UInt8Array) -> None:
    """Set `selected` for the `count` unselected columns with the largest positive violations.

    Violations within an eighth of each other count as equal. `violations` is overwritten.
    """
    patterns = violations.view(np.int32)  # positive floats are in the order of their bits
    for offset in range(0, len(patterns), LANES):
        unselected = load(selected, offset) == 0
        store(patterns, offset, select(unselected, load(patterns, offset), np.int32(0)))
    low = 0
    for bit in range(30, _LOWEST_RANKED_BIT - 1, -1):
        if _count_at_least(patterns, low | 1 << bit) > count:
            low |= 1 << bit
    high = low + (1 << _LOWEST_RANKED_BIT)
    count -= _count_at_least(patterns, high)  # places left for those in between, first come
    for offset in range(0, len(patterns), LANES):
        vector = load(patterns, offset)
        store(selected, offset, select(vector >= high, np.uint8(1), load(selected, offset)))
        if count > 0 and bits((vector >= max(low, 1)) & (vector < high)):
            for column in range(offset, offset + LANES):
                if count > 0 and max(low, 1) <= patterns[column] < high:
                    selected[column] = 1
                    count -= 1


@kernel
def select_working_set(
    batch: DualBatch, problems: Int32Array, tolerance: float, size: int
) -> tuple[Int32Array, Int32Array]:
    """Choose the training points on which SMO should work next, for several SVMs at once.

    `problems` are the SVMs' rows in `batch`. Returns those that have not converged to `tolerance`,
    and the indices of up to `size` points that violate their optimality most.
    """
    width = batch.gradients.shape[1]
    violations = np.zeros((2, width), np.float32)  # to rise and to fall, summed over the problems
    unsolved = np.empty_like(problems)
    count = 0
    selected = np.zeros(width, np.uint8)
    for problem in problems:
        top_column, bottom_column = find_worst_pair(batch, problem)
        if batch.tops[problem] - batch.bottoms[problem] >= tolerance:
            _add_violations(batch, problem, violations)
            selected[top_column] = selected[bottom_column] = 1  # so that every problem advances
            unsolved[count] = problem
            count += 1
    for direction in range(2):
        _select_largest(violations[direction], size // 2 - count, selected)
    columns = np.empty(width + 1, np.int32)
    n_columns = 0
    for column in range(width):
        columns[n_columns] = column
        n_columns += selected[column]
    return unsolved[:count], columns[:n_columns]


@kernel
def active_columns(batch: DualBatch, problem: int) -> Int32Array:
    """Return the training points of SVM number `problem` that LIBSVM's shrinking would keep.

    Those are the points that belong to some pair that violates optimality.
    """
    width = batch.gradients.shape[1]
    columns = np.empty(width + 1, np.int32)
    n_columns = 0
    for offset in range(0, width, LANES):
        rising, falling = _load_movable_gradients(batch, problem * width + offset)
        active = bits((rising >= batch.bottoms[problem]) | (falling <= batch.tops[problem]))
        for lane in range(LANES):
            columns[n_columns] = offset + lane
            n_columns += active >> lane & 1
    return columns[:n_columns]
