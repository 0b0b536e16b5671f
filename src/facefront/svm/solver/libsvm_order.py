"""SMO in LIBSVM's own order of steps, for fits whose result depends on that order.

A sigmoid kernel has many local optima, and where decision values are tiny, the stopping tolerance
decides them. Such fits take about one step for each support vector, so no kernel row is cached:
each is computed from the shared distances when a step needs it. The variables are those of
`smo.py`, but a regression has two for each row, as in LIBSVM.
"""

from typing import NamedTuple

import numpy as np

from facefront.base.arrays import Float32Array, Float64Array, Int32Array, Int64Array
from facefront.compute.jit import inline, inline_without_refcounts, kernel
from facefront.compute.simd import LANES, Vector, convert, fma, lane_max, load, select, splat, store
from facefront.svm.one_vs_one import decision_values
from facefront.svm.solver.smo import reduce_argmax, update_argmax

_MIN_CURVATURE = 1e-12  # LIBSVM's stand-in for one that is not positive
_RESIDUE = 1e-14  # of a bound: what rounding may leave between it and a coefficient
_SHRINKING_PERIOD = 1000  # steps, at most
_MAX_STEPS_PER_VARIABLE = 8  # beyond this, LIBSVM's cache of kernel rows is faster


class ExponentialKernel(NamedTuple):
    """An RBF or sigmoid kernel, by way of e = exp(offsets[i] + offsets[j] - gamma * distances).

    The RBF kernel is e, with offsets of zero. The sigmoid kernel is (e - 1) / (e + 1), where a
    point's offset is gamma times its squared length, plus coef0.
    """

    distances: Float32Array  # squared, among all points
    offsets: Float64Array
    gamma: float
    sigmoid: bool


class TrainingRows(NamedTuple):
    """The training rows of one fit, sorted by class and otherwise in the order that they came."""

    points: Int32Array  # indices into the distances
    class_starts: Int64Array
    weights: Float64Array  # multiples of C
    targets: Float64Array  # ones for classification
    regression: bool
    epsilon: float


class OrderedSolution(NamedTuple):
    """The result of one fit."""

    decisions: Float64Array  # (points, pairs of classes); empty if LIBSVM would be faster
    min_C: float  # the smallest C whose bounds hold every coefficient
    slack: float  # how far from ours LIBSVM's rounding may have put an intercept


class _Variables(NamedTuple):
    """The variables of one pair of classes. All but `points` are padded to whole SIMD vectors."""

    points: Int32Array
    offsets: Float64Array
    diagonal: Float64Array  # of the kernel
    limits: Float64Array  # a coefficient lies between zero and this, which may be negative
    coefficients: Float64Array
    gradient: Float64Array
    rise_cost: Float64Array  # infinite if the coefficient cannot rise, or was shrunk; else zero
    fall_cost: Float64Array
    row_i: Float64Array  # the kernel rows of the current step
    row_j: Float64Array
    inner_steps: Float64Array  # the first element counts the steps that stopped short of a bound


@kernel
def solve_in_libsvm_order(
    values: ExponentialKernel, rows: TrainingRows, C: float, tolerance: float, scored: Int32Array
) -> OrderedSolution:
    """Fit an SVM by LIBSVM's own sequence of SMO steps, and evaluate it on the `scored` points.

    `values` describes the RBF or sigmoid kernel.
    """
    starts, classes = rows.class_starts, len(rows.class_starts) - 1
    coefficients = np.zeros((classes - 1, len(rows.points)))
    intercepts = np.empty(classes * (classes - 1) // 2)
    pair, required_C, slack = 0, 0.0, 0.0
    for first in range(classes):
        for second in range(first + 1, classes):
            # Backwards, since LIBSVM selects the last of equal variables, and we the first.
            other = first if rows.regression else second
            negative = np.arange(starts[other + 1] - 1, starts[other] - 1, -1)
            positive = np.arange(starts[first + 1] - 1, starts[first] - 1, -1)
            members = np.concatenate((negative, positive))
            variables = _make_variables(values, rows, members, len(negative), C)
            if not _optimize(values, variables, tolerance):
                return OrderedSolution(np.empty((0, 0)), C, 0.0)
            slack = max(slack, _remove_residues(variables))
            intercepts[pair], pair = _intercept(variables), pair + 1
            for index, member in enumerate(members):
                opponent = first if index < len(negative) else second - 1
                coefficients[opponent, member] += variables.coefficients[index]
                if abs(variables.coefficients[index]) > required_C * rows.weights[member]:
                    required_C = abs(variables.coefficients[index]) / rows.weights[member]
    decisions = np.empty((len(scored), len(intercepts)))
    offsets, row = np.zeros(len(rows.points) + LANES), np.zeros((1, len(rows.points) + LANES))
    for index, point in enumerate(rows.points):
        offsets[index] = values.offsets[point]
    for index, point in enumerate(scored):
        _fill_row(row[0], values, point, rows.points, offsets, False)
        for pair, decision in enumerate(decision_values(row, coefficients, starts, intercepts)[0]):
            decisions[index, pair] = decision
    return OrderedSolution(decisions, required_C, slack)


@inline
def _make_variables(
    values: ExponentialKernel, rows: TrainingRows, members: Int64Array, negatives: int, C: float
) -> _Variables:
    """Set up the dual coefficients, all zero, of a binary SVM on the `members` of `rows`.

    The first `negatives` of them have a negative sign.
    """
    a = np.zeros((10, (len(members) // LANES + 1) * LANES))
    points = np.empty(len(members), np.int32)
    variables = _Variables(points, a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7], a[8], a[9])
    for index, member in enumerate(members):
        sign, target = -1.0 if index < negatives else 1.0, rows.targets[member]
        points[index] = rows.points[member]
        variables.offsets[index] = offset = values.offsets[points[index]]
        variables.diagonal[index] = np.tanh(offset) if values.sigmoid else 1.0
        variables.limits[index] = sign * C * rows.weights[member]
        variables.gradient[index] = target - sign * rows.epsilon if rows.regression else sign
    return variables


@inline
def _exp(x: Vector) -> Vector:
    """Return exp of float64 lanes, as the 1,024th power of a Taylor series."""
    x = min(max(x, -700.0), 40.0) * (1 / 1024)
    power = fma(fma(fma(fma(x, 1 / 24, 1 / 6), x, 0.5), x, 1.0), x, 1.0)
    for _ in range(10):
        power = power * power
    return power


@inline_without_refcounts
def _fill_row(
    out: Float64Array,
    values: ExponentialKernel,
    point: int,
    points: Int32Array,
    offsets: Float64Array,
    rounded: bool,
) -> None:
    """Write the SVM kernel between `point` and `points`, which have these `offsets`, to `out`.

    LIBSVM's values are `rounded` to float32 in training, but not in prediction.
    """
    distances, own = values.distances[point], values.offsets[point]
    for index in range(len(points)):
        out[index] = distances[np.uint32(points[index])]
    for start in range(0, len(points), LANES):
        value = _exp(fma(load(out, start), -values.gamma, load(offsets, start) + own))
        if values.sigmoid:
            value = (value - 1.0) / (value + 1.0)
        store(out, start, convert(convert(value, np.float32), np.float64) if rounded else value)


@inline_without_refcounts
def _activate(variables: _Variables, index: int) -> None:
    """Let SMO select one dual coefficient, in the directions that its bounds leave open."""
    coefficient, limit = variables.coefficients[index], variables.limits[index]
    variables.rise_cost[index] = 0.0 if coefficient < max(limit, 0.0) else np.inf
    variables.fall_cost[index] = 0.0 if coefficient > min(limit, 0.0) else np.inf


@inline_without_refcounts
def _activate_all(variables: _Variables) -> None:
    """Let SMO select any dual coefficient again, which undoes LIBSVM's shrinking heuristic."""
    for index in range(len(variables.gradient)):
        _activate(variables, index)


@inline_without_refcounts
def _gradient_range(variables: _Variables) -> tuple[float, float]:
    """Return the top gradient of coefficients that can rise, and the lowest of those that fall.

    Coefficients that shrinking has set aside are left out.
    """
    top, bottom = -np.inf, np.inf
    for index in range(len(variables.gradient)):
        top = max(top, variables.gradient[index] - variables.rise_cost[index])
        bottom = min(bottom, variables.gradient[index] + variables.fall_cost[index])
    return top, bottom


@inline
def _optimize(values: ExponentialKernel, variables: _Variables, tolerance: float) -> bool:
    """Run SMO with LIBSVM's schedule of shrinking, and return whether it converged in time."""
    count = len(variables.points)
    steps_left, period = _MAX_STEPS_PER_VARIABLE * count + 100, min(count, _SHRINKING_PERIOD)
    steps, reactivated, converged = 0, False, True
    while steps_left > 0:
        if converged:
            _activate_all(variables)
        top, bottom = _gradient_range(variables)
        if converged and top - bottom < tolerance:
            return True
        if not converged:
            if not reactivated and top - bottom <= 10 * tolerance:
                reactivated = True
                _activate_all(variables)
            for index, gradient in enumerate(variables.gradient):
                rises, falls = variables.rise_cost[index] == 0, variables.fall_cost[index] == 0
                if (gradient > top and not rises) or (gradient < bottom and not falls):
                    variables.rise_cost[index] = variables.fall_cost[index] = np.inf
        steps = 1 if converged and steps else period
        converged = _take_steps(values, variables, tolerance, steps)
        steps_left -= steps
    return False


@inline_without_refcounts
def _take_steps(
    values: ExponentialKernel, variables: _Variables, tolerance: float, steps: int
) -> bool:
    """Take up to `steps` SMO steps; return whether the unshrunk coefficients converged sooner."""
    points, offsets, diagonal, limits, coefficients, gradient = variables[:6]
    row_i, row_j, rise, fall = variables.row_i, variables.row_j, 0.0, 0.0
    for taken in range(steps + 1):
        best, places = splat(-np.inf), splat(np.int32(0))
        for start in range(0, len(gradient), LANES):
            slopes = load(gradient, start) - (load(row_i, start) * rise + load(row_j, start) * fall)
            store(gradient, start, slopes)
            rising = slopes - load(variables.rise_cost, start)
            best, places = update_argmax(best, places, rising, start)
        top, i = reduce_argmax(best, places)
        if taken == steps or top == -np.inf:
            break
        _fill_row(row_i, values, points[i], points, offsets, True)
        max_gap = splat(0.0)
        best, places = max_gap, splat(np.int32(0))
        for start in range(0, len(gradient), LANES):
            gap = max(top - load(gradient, start) - load(variables.fall_cost, start), 0.0)
            curvatures = load(diagonal, start) + diagonal[i] - load(row_i, start) * 2.0
            gain = gap * gap / select(curvatures > 0.0, curvatures, _MIN_CURVATURE)
            max_gap = max(gap, max_gap)
            best, places = update_argmax(best, places, gain, start)
        if lane_max(max_gap) < tolerance:
            break
        j = reduce_argmax(best, places)[1]
        _fill_row(row_j, values, points[j], points, offsets, True)
        curvature = diagonal[i] + diagonal[j] - 2.0 * row_i[j]
        step = (top - gradient[j]) / (curvature if curvature > 0 else _MIN_CURVATURE)
        highest, lowest = max(limits[i], 0.0), min(limits[j], 0.0)
        # Rounded as in LIBSVM: a residue of 1e-17 makes a variable free, and moves the intercept.
        total = coefficients[i] + coefficients[j]
        raised, lowered = coefficients[i] + step, coefficients[j] - step
        if total >= highest + lowest and raised > highest:
            raised, lowered = highest, total - highest
        elif total <= highest + lowest and lowered < lowest:
            raised, lowered = total - lowest, lowest
        else:
            variables.inner_steps[0] += 1
        rise, fall = raised - coefficients[i], lowered - coefficients[j]
        coefficients[i], coefficients[j] = raised, lowered
        _activate(variables, i)
        _activate(variables, j)
    return taken < steps


@inline_without_refcounts
def _remove_residues(variables: _Variables) -> float:
    """Snap dual coefficients within rounding of a bound to it; return the intercept's uncertainty.

    Without free coefficients the intercept is the middle of a gap, but a residue puts it at an
    edge. Only if every step ended at a bound are our residues sure to be LIBSVM's.
    """
    if variables.inner_steps[0] == 0:
        return 0.0
    for index in range(len(variables.points)):
        coefficient, limit = variables.coefficients[index], variables.limits[index]
        for bound in (0.0, limit):
            if abs(coefficient - bound) < _RESIDUE * abs(limit):
                variables.coefficients[index] = bound
        _activate(variables, index)
    top, bottom = _gradient_range(variables)
    return (bottom - top) / 2 if abs(bottom - top) < np.inf else 0.0


@inline_without_refcounts
def _intercept(variables: _Variables) -> float:
    """Return an SVM's intercept: the mean gradient of its free support vectors.

    Without any, it is the middle of the interval that optimality allows.
    """
    total, count = 0.0, 0
    for index in range(len(variables.points) - 1, -1, -1):
        if variables.rise_cost[index] == variables.fall_cost[index] == 0:
            total, count = total + variables.gradient[index], count + 1
    if count == 0:
        for edge in _gradient_range(variables):
            if abs(edge) < np.inf:  # a pair that lacks a class has only one
                total, count = total + edge, count + 1
    return total / max(count, 1)
