"""SMO along LIBSVM's own path: from zero, with its choice of pairs, precision and shrinking.

The other solvers take any road to the optimum. That is not enough where the answer depends on the
road: under a kernel that is not positive definite, which has many local optima, and where the
decision values are so close together that the stopping tolerance decides them.
"""

from typing import NamedTuple

import numpy as np

from facefront.base.arrays import BoolArray, Float32Array, Float64Array, Int32Array, Int64Array
from facefront.compute.jit import inline, inline_without_refcounts, kernel
from facefront.compute.simd import LANES, convert, lane_max, load, select, splat, store
from facefront.svm.solver.kernel_values import gather
from facefront.svm.solver.smo import greatest, keep_greatest

_LEAST_CURVATURE = 1e-12
_ROUND = 1000  # steps between one shrinking and the next, at most
_WORTH_COPYING = 0.6  # of a block's rows, when no more are active


class Dual(NamedTuple):
    """The variables of every pair of classes, end to end. Of equal ones, the first is chosen."""

    edges: Int64Array  # where each pair starts
    points: Int32Array  # each variable's row of the kernel
    targets: Float64Array
    limits: Float64Array  # a variable lies between zero and this, which may be negative


class _Block(NamedTuple):
    """Some of a pair's variables, padded to whole vectors."""

    kernel: Float32Array
    diagonal: Float64Array
    limits: Float64Array
    coefficients: Float64Array
    gradient: Float64Array
    ceiling: Float64Array  # infinite where a coefficient cannot rise, else zero
    floor: Float64Array  # likewise where it cannot fall


@kernel
def retrace(
    dual: Dual,
    values: Float32Array,
    diagonal: Float64Array,
    tolerance: float,
    limit: int,
    stop: BoolArray,
) -> tuple[Float64Array, Float64Array, bool]:
    """The coefficients, each pair's intercept, and whether all converged within `limit` steps.

    `values` is the kernel, unshifted. Another thread can end the work by setting `stop[0]`.
    """
    coefficients, intercepts = np.zeros(len(dual.points)), np.zeros(len(dual.edges) - 1)
    converged = True
    for pair in range(len(intercepts)):
        start, end = dual.edges[pair], dual.edges[pair + 1]
        own = Dual(
            dual.edges, dual.points[start:end], dual.targets[start:end], dual.limits[start:end]
        )
        found, gradient = coefficients[start:end], own.targets.copy()
        converged &= _solve(own, values, diagonal, found, gradient, tolerance, limit, stop)
        intercepts[pair] = _intercept(own.limits, found, gradient)
    return coefficients, intercepts, converged


@inline
def _solve(
    pair: Dual,
    values: Float32Array,
    diagonal: Float64Array,
    coefficients: Float64Array,
    gradient: Float64Array,
    tolerance: float,
    limit: int,
    stop: BoolArray,
) -> bool:
    count = len(coefficients)
    active = np.ones(count, np.bool_)
    held, block = _hold(pair, values, diagonal, active)
    whole = held, block
    steps, reopened = min(count, _ROUND), False
    while count > 0:
        for row, variable in enumerate(held):
            block.coefficients[row], block.gradient[row] = (
                coefficients[variable],
                gradient[variable],
            )
            block.ceiling[row] = block.floor[row] = np.inf
            if active[variable]:
                _mark_bounds(block, row)
        taken = _take_steps(block, tolerance, steps)
        for row, variable in enumerate(held):
            coefficients[variable], gradient[variable] = (
                block.coefficients[row],
                block.gradient[row],
            )
        limit -= taken + 1
        settled, given_up = taken < steps, limit <= 0 or stop[0]
        if settled and _count(active) == count:
            break
        top, bottom = _extremes(pair.limits, coefficients, gradient, active)
        if settled or given_up or (not reopened and top - bottom <= 10 * tolerance):
            _reopen(pair, values, coefficients, gradient, active)
            held, block = whole
            reopened |= not settled
        if given_up:
            return False
        steps = 1 if settled else min(count, _ROUND)
        if not settled:
            for variable in range(count):
                rises, falls = _freedom(pair.limits[variable], coefficients[variable])
                slope = gradient[variable]
                if (not rises and slope > top) or (not falls and slope < bottom):
                    active[variable] = False
            if _count(active) < _WORTH_COPYING * len(held):
                held, block = _hold(pair, values, diagonal, active)
    return True


@inline
def _count(marks: BoolArray) -> int:
    total = 0
    for mark in marks:
        total += mark
    return total


@inline
def _freedom(limit: float, coefficient: float) -> tuple[bool, bool]:
    """Whether it can rise, and whether it can fall."""
    return coefficient < max(limit, 0.0), coefficient > min(limit, 0.0)


@inline_without_refcounts
def _mark_bounds(block: _Block, row: int) -> None:
    rises, falls = _freedom(block.limits[row], block.coefficients[row])
    block.ceiling[row], block.floor[row] = 0.0 if rises else np.inf, 0.0 if falls else np.inf


@kernel
def _hold(
    pair: Dual, values: Float32Array, diagonal: Float64Array, active: BoolArray
) -> tuple[Int32Array, _Block]:
    """The active variables, and a block for them."""
    count = _count(active)
    width = (count // LANES + 1) * LANES
    held, points = np.empty(count, np.int32), np.empty(count, np.int32)
    rows, copy = np.zeros((6, width)), np.zeros((count + 1, width), np.float32)
    block = _Block(copy, rows[0], rows[1], rows[2], rows[3], rows[4], rows[5])
    row = 0
    for variable, point in enumerate(pair.points):
        if active[variable]:
            held[row], points[row] = variable, point
            block.diagonal[row], block.limits[row] = diagonal[point], pair.limits[variable]
            row += 1
    for row in range(count, width):
        _mark_bounds(block, row)
    gather(values, points, points, copy)
    return held, block


@inline_without_refcounts
def _take_steps(block: _Block, tolerance: float, limit: int) -> int:
    """Step until no pair's gradients differ by `tolerance`, or `limit` times; return how often."""
    width, coefficients = len(block.gradient), block.coefficients
    i, j, rise, fall = 0, 0, 0.0, 0.0
    for taken in range(limit + 1):
        best, where = splat(-np.inf), splat(np.int32(0))
        for at in range(0, width, LANES):
            change = convert(load(block.kernel, i * width + at), np.float64) * rise
            change += convert(load(block.kernel, j * width + at), np.float64) * fall
            gradient = load(block.gradient, at) - change
            store(block.gradient, at, gradient)
            best, where = keep_greatest(best, where, gradient - load(block.ceiling, at), at)
        top, i = greatest(best, where)
        if taken == limit:
            break
        widest = splat(0.0)
        best, where = widest, splat(np.int32(0))
        for at in range(0, width, LANES):
            gap = max(top - load(block.gradient, at) - load(block.floor, at), 0.0)
            across = convert(load(block.kernel, i * width + at), np.float64)
            curvatures = block.diagonal[i] + load(block.diagonal, at) - 2.0 * across
            gain = gap * gap / select(curvatures > 0.0, curvatures, _LEAST_CURVATURE)
            widest = max(gap, widest)
            best, where = keep_greatest(best, where, gain, at)
        if lane_max(widest) < tolerance:
            return taken
        j = greatest(best, where)[1]
        curvature = block.diagonal[i] + block.diagonal[j] - 2.0 * block.kernel[i, j]
        highest, lowest = max(block.limits[i], 0.0), min(block.limits[j], 0.0)
        room_up, room_down = highest - coefficients[i], coefficients[j] - lowest
        step = (top - block.gradient[j]) / (curvature if curvature > 0 else _LEAST_CURVATURE)
        step = min(step, room_up, room_down)
        raised = highest if step == room_up else coefficients[i] + step
        lowered = lowest if step == room_down else coefficients[j] - step
        rise, fall = raised - coefficients[i], lowered - coefficients[j]
        coefficients[i], coefficients[j] = raised, lowered
        _mark_bounds(block, i)
        _mark_bounds(block, j)
    return limit


@inline
def _extremes(
    limits: Float64Array, coefficients: Float64Array, gradient: Float64Array, active: BoolArray
) -> tuple[float, float]:
    """Among the active: the highest gradient that can rise, and the lowest that can fall."""
    top, bottom = -np.inf, np.inf
    for variable, slope in enumerate(gradient):
        rises, falls = _freedom(limits[variable], coefficients[variable])
        top = max(top, slope) if rises and active[variable] else top
        bottom = min(bottom, slope) if falls and active[variable] else bottom
    return top, bottom


@inline
def _reopen(
    pair: Dual,
    values: Float32Array,
    coefficients: Float64Array,
    gradient: Float64Array,
    active: BoolArray,
) -> None:
    """Make every variable active, with its gradient up to date."""
    sums = np.zeros(values.shape[1])
    for variable, coefficient in enumerate(coefficients):
        if coefficient != 0:
            row = values[pair.points[variable]]
            for point in range(len(sums)):
                sums[point] += coefficient * row[point]
    for variable, point in enumerate(pair.points):
        if not active[variable]:
            gradient[variable], active[variable] = pair.targets[variable] - sums[point], True


@inline
def _intercept(limits: Float64Array, coefficients: Float64Array, gradient: Float64Array) -> float:
    """The mean gradient of the free coefficients; without any, the middle of the gap."""
    total, count = 0.0, 0
    for variable, slope in enumerate(gradient):
        if _freedom(limits[variable], coefficients[variable]) == (True, True):
            total, count = total + slope, count + 1
    if count == 0:
        for edge in _extremes(limits, coefficients, gradient, np.ones(len(limits), np.bool_)):
            if abs(edge) < np.inf:  # a pair that lacks a class has one edge
                total, count = total + edge, count + 1
    return total / max(count, 1)
