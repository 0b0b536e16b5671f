"""Problems on one kernel that are solved side by side, such as a search's folds."""

from typing import NamedTuple

import numpy as np

from facefront.base.arrays import Float32Array, Float64Array, Int32Array, Int64Array, UInt8Array
from facefront.compute.jit import inline, inline_without_refcounts, kernel
from facefront.svm.solver.smo import BLOCKED, empty_block, optimise

CAN_RISE, CAN_FALL, POSITIVE, NEGATIVE = 1, 2, 4, 8
_FREE = CAN_RISE | CAN_FALL


class Batch(NamedTuple):
    """The arrays of two dimensions have a row for each problem, and a column for each point.

    A point that a problem leaves out has weight zero there. Its gradient is kept up all the same,
    and so gives its decision value.
    """

    targets: Float32Array  # two classes as 1 and -1, or a regression's values
    regression: bool
    epsilon: float
    weights: Float32Array
    C: float
    coefficients: (
        Float64Array  # at most C * weight in size; in classification, of the target's sign
    )
    gradients: Float64Array
    status: UInt8Array  # which way each coefficient can move, and its sign
    tops: Float64Array  # each problem's highest gradient that can rise...
    bottoms: Float64Array  # ...and lowest that can fall: it is solved when the two meet
    steps: Int64Array  # of SMO, taken by each problem


def step_limit(width: int, failed_before: bool) -> int:
    """When to give up on `width` points: sooner if a smaller C, which is easier, has failed."""
    return max(10**6, 2000 * width) // (20 if failed_before else 1)


@inline_without_refcounts
def _bounds(batch: Batch, problem: int, column: int) -> tuple[float, float]:
    limit, target = batch.C * batch.weights[problem, column], batch.targets[column]
    lower = -limit if batch.regression or target < 0 else 0.0
    return lower, limit if batch.regression or target > 0 else 0.0


@inline_without_refcounts
def set_coefficient(batch: Batch, problem: int, column: int, value: float) -> None:
    """Set a coefficient, on its bound if only rounding parts them."""
    lower, upper = _bounds(batch, problem, column)
    if abs(value) >= max(upper, -lower) * (1 - 1e-12):
        value = upper if value > 0 else lower
    batch.coefficients[problem, column] = value
    freedom = CAN_RISE * (value < upper) + CAN_FALL * (value > lower)
    batch.status[problem, column] = freedom + POSITIVE * (value > 0) + NEGATIVE * (value < 0)


@kernel
def improve(
    batch: Batch, problem: int, columns: Int32Array, values: Float32Array, goal: float, limit: int
) -> Float64Array:
    """Run SMO on `columns`, whose kernel is `values`. Returns how far each coefficient moved.

    It stops at a gap of `goal`, or after `limit` steps. The caller updates the gradients.
    """
    block = empty_block(values, batch.epsilon)
    middle = (batch.tops[problem] + batch.bottoms[problem]) / 2  # float32 is finest near zero
    for row, column in enumerate(columns):
        block.lower[row], block.upper[row] = _bounds(batch, problem, column)
        block.coefficients[row] = batch.coefficients[problem, column]
        block.gradient[row] = batch.gradients[problem, column] - middle
    # A round counts even if it takes no step, so that the limit always comes.
    batch.steps[problem] += 16 + optimise(block, goal, limit)
    moves = np.empty(len(columns))
    for row, column in enumerate(columns):
        moves[row] = block.coefficients[row] - batch.coefficients[problem, column]
        set_coefficient(batch, problem, column, block.coefficients[row])
    return moves


@inline
def _reach(batch: Batch, problem: int) -> float:
    reach = 0.0
    for column, weight in enumerate(batch.weights[problem]):
        if abs(batch.coefficients[problem, column]) > reach * weight:
            reach = abs(batch.coefficients[problem, column]) / weight
    return reach


@kernel
def least_C(batch: Batch) -> float:
    """The least C whose bounds hold all the coefficients."""
    least = 0.0
    for problem in range(len(batch.weights)):
        least = max(least, _reach(batch, problem))
    return least


@kernel
def start_from(batch: Batch, seed: Batch) -> None:
    """Start from the best multiple of `seed`, a solution for another C, or all zeros."""
    for problem in range(len(batch.weights)):
        coefficients, gradients = seed.coefficients[problem], seed.gradients[problem]
        linear = quadratic = 0.0
        for column, target in enumerate(batch.targets):
            linear += coefficients[column] * target - batch.epsilon * abs(coefficients[column])
            quadratic += coefficients[column] * (target - gradients[column])
        reach, scale = _reach(seed, problem), 0.0
        if quadratic > 0 and linear > 0:
            bounded = reach > seed.C * (1 - 1e-9)
            scale = min(linear / quadratic if bounded else 1.0, batch.C / reach)
        for column, target in enumerate(batch.targets):
            batch.gradients[problem, column] = target - scale * (target - gradients[column])
            set_coefficient(batch, problem, column, scale * coefficients[column])


@kernel
def free_columns(batch: Batch, problem: int) -> Int32Array:
    """Those whose coefficient is neither zero nor at a bound."""
    columns, found = np.empty(len(batch.targets) + 1, np.int32), 0
    for column, status in enumerate(batch.status[problem]):
        columns[found] = column
        found += _is_free(status)
    return columns[:found]


@inline
def _is_free(status: int) -> bool:
    return (status & _FREE == _FREE) & (status != _FREE)


@kernel
def intercepts(batch: Batch) -> Float64Array:
    """For each solved problem, the mean gradient of its free coefficients."""
    found = np.zeros(len(batch.weights))
    for problem in range(len(found)):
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
        found[problem] = total / max(count, 1)
    return found
