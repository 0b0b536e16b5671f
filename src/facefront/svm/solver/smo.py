"""Sequential minimal optimisation (SMO): the step that both solvers repeat.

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
_LEAST_CURVATURE = np.float32(1e-9)  # rows that coincide have none


class Block(NamedTuple):
    """One problem, on the rows of a working set. Lanes past the last row have both bounds zero."""

    kernel: Float32Array
    coefficients: Float64Array
    lower: Float64Array
    upper: Float64Array
    gradient: Float32Array
    ceiling: (
        Float32Array  # the cost of raising the coefficient: BLOCKED at its bound, else ±epsilon
    )
    floor: Float32Array  # the cost of lowering it
    epsilon: float


@inline
def empty_block(values: Float32Array, epsilon: float) -> Block:
    size = len(values)
    doubles = np.zeros((3, size))
    memory = np.zeros(3 * size + LANES, np.float32)
    floats = memory[-np.intp(memory.ctypes.data) % 64 // 4 :]  # from the start of a cache line
    gradient, ceiling, floor = floats[:size], floats[size : 2 * size], floats[2 * size : 3 * size]
    return Block(values, doubles[0], doubles[1], doubles[2], gradient, ceiling, floor, epsilon)


@inline
def keep_greatest(best: Vector, where: Vector, values: Vector, at: int) -> tuple[Vector, Vector]:
    """One step of a lane-wise argmax: `where` is the offset of the vector that each best is in."""
    return max(values, best), select(values > best, np.int32(at), where)


@inline
def greatest(best: Vector, where: Vector) -> tuple[float, int]:
    """The end of that argmax: the value and its first position."""
    value = lane_max(best)
    return value, lane_min(select(best == value, where + lane_numbers(), np.int32(2**31 - 1)))


@inline_without_refcounts
def _mark_bounds(block: Block, row: int) -> None:
    coefficient, epsilon = block.coefficients[row], block.epsilon
    rising, falling = (
        (epsilon if coefficient >= 0 else -epsilon),
        (epsilon if coefficient <= 0 else -epsilon),
    )
    block.ceiling[row] = rising if coefficient < block.upper[row] else BLOCKED
    block.floor[row] = falling if coefficient > block.lower[row] else BLOCKED


@inline_without_refcounts
def _step_and_scan(block: Block, size: int, i: int, j: int, step: float) -> tuple[float, int]:
    """Apply a step to the gradient; find the highest gradient whose coefficient can rise."""
    stride = block.kernel.shape[1]
    best, where = splat(-BLOCKED), splat(np.int32(0))
    for at in range(0, size, LANES):
        change = load(block.kernel, j * stride + at) - load(block.kernel, i * stride + at)
        gradient = fma(change, step, load(block.gradient, at))
        store(block.gradient, at, gradient)
        best, where = keep_greatest(best, where, gradient - load(block.ceiling, at), at)
    return greatest(best, where)


@inline_without_refcounts
def _find_partner(block: Block, size: int, i: int, top: float) -> tuple[float, int]:
    """The widest gap below `top`, and the coefficient to lower for the greatest gain."""
    row = i * block.kernel.shape[1]
    widest = splat(np.float32(0))
    best, where = widest, splat(np.int32(0))
    for at in range(0, size, LANES):
        # Rounded as `top` was, or a coefficient could seem to have a gap to itself.
        gap = max(top - (load(block.gradient, at) + load(block.floor, at)), 0.0)
        gain = gap * gap / (_LEAST_CURVATURE - load(block.kernel, row + at))
        widest = max(gap, widest)
        best, where = keep_greatest(best, where, gain, at)
    return lane_max(widest), greatest(best, where)[1]


@kernel
def optimise(block: Block, tolerance: float, limit: int) -> int:
    """Step until no pair's gradients differ by `tolerance`, or `limit` times; return how often."""
    size = len(block.gradient)
    for row in range(size):
        _mark_bounds(block, row)
    coefficients = block.coefficients
    i, j, step = 0, 0, 0.0
    for iteration in range(limit):
        top, i = _step_and_scan(block, size, i, j, step)
        gap, j = _find_partner(block, size, i, top)
        if gap < tolerance:
            return iteration
        highest = block.upper[i] if coefficients[i] >= 0 else 0.0
        lowest = block.lower[j] if coefficients[j] <= 0 else 0.0
        room_up, room_down = highest - coefficients[i], coefficients[j] - lowest
        curvature = 2 * (_LEAST_CURVATURE - block.kernel[i, j])
        step = min((top - (block.gradient[j] + block.floor[j])) / curvature, room_up, room_down)
        coefficients[i] = highest if step == room_up else coefficients[i] + step
        coefficients[j] = lowest if step == room_down else coefficients[j] - step
        _mark_bounds(block, i)
        _mark_bounds(block, j)
    return limit
