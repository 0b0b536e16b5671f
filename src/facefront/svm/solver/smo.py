"""Sequential minimal optimization (SMO): the step that both solvers repeat.

The variables are the signed coefficients y * alpha of the paper's equation 1, each between a lower
and an upper bound. The gradient is y - K @ coefficients, so a step raises a coefficient whose
gradient is high and lowers by as much one whose gradient is low. The pair is chosen by second-order
gain (Fan, Chen and Lin 2005).

In classification one of a coefficient's bounds is zero. In regression it may take either sign, and
its size costs `epsilon`: a step stops at zero, where that cost changes direction.
"""

from typing import NamedTuple

import numpy as np

from facefront.base.arrays import Float32Array, Float64Array
from facefront.compute.jit import inline, inline_without_refcounts, kernel
from facefront.compute.simd import (
    LANES,
    Vector,
    fma,
    lane_max,
    lane_min,
    lane_numbers,
    load,
    select,
    splat,
    store,
)

BLOCKED = np.float32(1e30)  # takes a variable that is at its bound out of a maximum or minimum
_MIN_CURVATURE = np.float32(1e-9)  # rows that coincide have none


class WorkingSet(NamedTuple):
    """The dual problem restricted to some rows. Padding past the last row has both bounds zero."""

    kernel: Float32Array
    coefficients: Float64Array
    lower: Float64Array
    upper: Float64Array
    gradient: Float32Array
    rise_cost: Float32Array  # of raising each coefficient: BLOCKED at its bound, else ±epsilon
    fall_cost: Float32Array  # of lowering it
    epsilon: float


@inline
def empty_working_set(values: Float32Array, epsilon: float) -> WorkingSet:
    """Allocate zeroed SMO state for the rows of the square SVM kernel matrix `values`."""
    size = len(values)
    doubles = np.zeros((3, size))
    memory = np.zeros(3 * size + LANES, np.float32)
    floats = memory[-np.intp(memory.ctypes.data) % 64 // 4 :]  # from the start of a cache line
    gradient, rise, fall = floats[:size], floats[size : 2 * size], floats[2 * size : 3 * size]
    return WorkingSet(values, doubles[0], doubles[1], doubles[2], gradient, rise, fall, epsilon)


@inline
def update_argmax(
    best: Vector, offsets: Vector, values: Vector, offset: int
) -> tuple[Vector, Vector]:
    """Update a running argmax in each SIMD lane with the vector `values`, loaded at `offset`.

    Returns each lane's maximum, and the offset of the vector that it came from.
    """
    return max(values, best), select(values > best, np.int32(offset), offsets)


@inline
def reduce_argmax(best: Vector, offsets: Vector) -> tuple[float, int]:
    """Reduce the lanes of a running argmax to the overall maximum and its first index."""
    value = lane_max(best)
    return value, lane_min(select(best == value, offsets + lane_numbers(), np.int32(2**31 - 1)))


@inline_without_refcounts
def _update_move_costs(block: WorkingSet, row: int) -> None:
    """Update the costs of raising and of lowering the dual coefficient of one `row`.

    A cost is plus or minus SVR's epsilon, or `BLOCKED` if the coefficient is at that bound.
    """
    coefficient, epsilon = block.coefficients[row], block.epsilon
    rising = epsilon if coefficient >= 0 else -epsilon
    falling = epsilon if coefficient <= 0 else -epsilon
    block.rise_cost[row] = rising if coefficient < block.upper[row] else BLOCKED
    block.fall_cost[row] = falling if coefficient > block.lower[row] else BLOCKED


@inline_without_refcounts
def _step_and_scan(block: WorkingSet, size: int, i: int, j: int, step: float) -> tuple[float, int]:
    """Update the gradient after an SMO step, and select the next coefficient to raise.

    The step raised dual coefficient `i` and lowered `j`, both by `step`.

    Returns the highest gradient among the coefficients that can rise, and its row.
    """
    stride = block.kernel.shape[1]
    best, offsets = splat(-BLOCKED), splat(np.int32(0))
    for offset in range(0, size, LANES):
        change = load(block.kernel, j * stride + offset) - load(block.kernel, i * stride + offset)
        gradient = fma(change, step, load(block.gradient, offset))
        store(block.gradient, offset, gradient)
        rising = gradient - load(block.rise_cost, offset)
        best, offsets = update_argmax(best, offsets, rising, offset)
    return reduce_argmax(best, offsets)


@inline_without_refcounts
def _find_partner(block: WorkingSet, size: int, i: int, top: float) -> tuple[float, int]:
    """Select the dual coefficient for SMO to lower while it raises `i`, of gradient `top`.

    Returns the largest optimality violation, and the row with the greatest second-order gain.
    """
    row = i * block.kernel.shape[1]
    max_gap = splat(np.float32(0))
    best, offsets = max_gap, splat(np.int32(0))
    for offset in range(0, size, LANES):
        # Rounded as `top` was, or a coefficient could seem to have a gap to itself.
        gap = max(top - (load(block.gradient, offset) + load(block.fall_cost, offset)), 0.0)
        gain = gap * gap / (_MIN_CURVATURE - load(block.kernel, row + offset))
        max_gap = max(gap, max_gap)
        best, offsets = update_argmax(best, offsets, gain, offset)
    return lane_max(max_gap), reduce_argmax(best, offsets)[1]


@kernel
def run_smo(block: WorkingSet, tolerance: float, max_steps: int) -> int:
    """Optimize the SVM dual coefficients in `block` by SMO, in place; return the step count.

    Sequential minimal optimization (SMO) stops when no pair violates optimality by `tolerance`, or
    after `max_steps`.
    """
    size = len(block.gradient)
    for row in range(size):
        _update_move_costs(block, row)
    coefficients = block.coefficients
    i, j, step = 0, 0, 0.0
    for iteration in range(max_steps):
        top, i = _step_and_scan(block, size, i, j, step)
        gap, j = _find_partner(block, size, i, top)
        if gap < tolerance:
            return iteration
        highest = block.upper[i] if coefficients[i] >= 0 else 0.0
        lowest = block.lower[j] if coefficients[j] <= 0 else 0.0
        room_up, room_down = highest - coefficients[i], coefficients[j] - lowest
        curvature = 2 * (_MIN_CURVATURE - block.kernel[i, j])
        step = min((top - (block.gradient[j] + block.fall_cost[j])) / curvature, room_up, room_down)
        coefficients[i] = highest if step == room_up else coefficients[i] + step
        coefficients[j] = lowest if step == room_down else coefficients[j] - step
        _update_move_costs(block, i)
        _update_move_costs(block, j)
    return max_steps
