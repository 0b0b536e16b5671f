"""The solver for problems whose kernel is small enough to hold: up to a few thousand rows.

There a fit takes a fraction of a millisecond, so one compiled call serves every fold and pair of
classes. A round runs SMO on the rows that are still active, then renews the gradient in float64.
"""

from itertools import combinations
from math import log
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary, ref

import numpy as np

from facefront.base.arrays import Float32Array, Float64Array, Int32Array, Int64Array, UInt8Array
from facefront.compute.jit import inline, inline_without_refcounts, kernel
from facefront.compute.simd import LANES, aligned_zeros, convert, empty_floats, fma, load, store
from facefront.svm.solver.batch import (
    Batch,
    free_columns,
    improve,
    intercepts,
    least_C,
    start_from,
    step_limit,
)
from facefront.svm.solver.kernel_values import LINEAR, fill_block, gather, padded, shifted_kernel
from facefront.svm.solver.newton import newton_step
from facefront.svm.solver.problem import Problem, Solution, Solver
from facefront.svm.solver.working_set import shrink, worst_pair

_WORTH_SHRINKING = 0.7  # of the rows; a copy of the kernel among more would not pay
_LEAST_STEPS = 100  # that a round allows, beside one for each row
_NEWTON_COST = 0.05  # of its step, in rows visited by SMO, for each cubed free coefficient
_MOST_FREE = 1000  # coefficients, for Newton's step
_WORK_A_CALL = 2**28  # rows visited by steps: a tenth of a second, which keeps Ctrl-C quick
_SEEDS = 12


class _Pairs(NamedTuple):
    """Every pair of classes' points, end to end. Each pair's are padded to whole vectors."""

    edges: Int64Array  # where each pair starts
    points: Int32Array
    targets: Float32Array
    opponents: (
        Int32Array  # a column's row of coefficients, in the layout of `one_vs_one.py`; -1 pads
    )
    kernel_edges: Int64Array
    kernels: Float32Array
    regression: bool
    epsilon: float


class _Batches(NamedTuple):
    """The arrays of a `Batch` for each pair, end to end."""

    C: float
    weights: Float32Array
    coefficients: Float64Array
    gradients: Float64Array
    status: UInt8Array
    tops: Float64Array  # (pairs, folds), as are the next two
    bottoms: Float64Array
    steps: Int64Array


class _Gathered(NamedTuple):
    """A problem's distances in the solver's order. Gathering takes longer than exponentials do."""

    source: "ref[Float32Array]"
    pairs: _Pairs  # with the kernels of the gamma `LINEAR`
    held_out: dict[
        int, Float32Array
    ]  # by fold: a row for each point, a column for each held-out one


_GATHERED: WeakKeyDictionary[Problem, _Gathered] = WeakKeyDictionary()  # each serves every gamma


def kernel_bytes(problem: Problem) -> int:
    """The memory that a `DenseSolver` needs for the problem's kernels."""
    sizes = np.diff(problem.class_starts)
    first, second = np.triu_indices(len(sizes), 1)
    return int(4 * ((sizes[first] + sizes[second] + LANES) ** 2).sum())


class DenseSolver(Solver):
    """Holds the kernel of each pair of classes. `distances` is the whole matrix."""

    def __init__(self, problem: Problem, distances: Float32Array, gamma: float) -> None:
        super().__init__(problem)
        self._distances, self._gamma = distances, gamma
        gathered = _GATHERED.get(problem)
        if gathered is None or gathered.source() is not distances:
            gathered = _GATHERED[problem] = _Gathered(
                ref(distances), _lay_out(problem, distances), {}
            )
        self._held_out_distances, linear = gathered.held_out, gathered.pairs.kernels
        self._pairs = gathered.pairs._replace(kernels=empty_floats(len(linear)))
        _make_kernel(linear, -2.0, gamma, self._pairs.kernels)
        self._widest = int(np.diff(self._pairs.edges).max())
        self._scratch = empty_floats(padded(int(_WORTH_SHRINKING * self._widest) + 1) ** 2)
        self._held_out_kernels: dict[int, Float32Array] = {}
        self._seeds: dict[range, list[_Batches]] = {}
        self._least_failed_C = np.inf

    def _solve(self, C: float, folds: range) -> Solution:
        problem, pairs, batches = self._problem, self._pairs, self._start(C, folds)
        limit = step_limit(self._widest, self._least_failed_C < C)
        self._raise_if_stopped()
        while not _advance(pairs, batches, self._scratch, problem.tolerance, limit):
            self._raise_if_stopped()
        converged = bool((batches.tops - batches.bottoms < problem.tolerance).all())
        if not converged:
            self._least_failed_C = min(self._least_failed_C, C)

        coefficients = np.zeros((len(folds), problem.classes - 1, len(problem.targets)))
        offsets = np.empty((len(folds), len(batches.tops)))
        least = _collect(pairs, batches, coefficients, offsets)
        decisions = np.concatenate(list(map(self._decide, folds, coefficients, offsets)))
        steps = max(1, int(batches.steps.sum()))
        return Solution(coefficients, offsets, decisions, converged, least, steps)

    def _start(self, C: float, folds: range) -> _Batches:
        pairs, seeds = self._pairs, self._seeds.setdefault(folds, [])
        if seeds:
            weights = seeds[0].weights
        else:
            weights = _spread(pairs, self._problem.weights[folds.start : folds.stop])
        shape = len(pairs.edges) - 1, len(folds)
        coefficients, gradients = aligned_zeros((2, len(weights)), np.float64)
        tops, bottoms = np.zeros((2, *shape))
        status, steps = np.empty(len(weights), np.uint8), np.zeros(shape, np.int64)
        batches = _Batches(C, weights, coefficients, gradients, status, tops, bottoms, steps)
        _start_all(pairs, batches, min(seeds, key=lambda s: abs(log(s.C / C)), default=batches))
        seeds[:] = [*seeds[-_SEEDS:], batches]
        return batches

    def _decide(self, fold: int, coefficients: Float64Array, offsets: Float64Array) -> Float64Array:
        held_out, count = self._problem.held_out[fold], len(self._problem.targets)
        values = self._held_out_kernels.get(fold)
        if values is None:
            distances = self._held_out_distances.get(fold)
            if distances is None:
                distances = aligned_zeros((count, padded(len(held_out))))
                gather(self._distances, np.arange(count, dtype=np.int32), held_out, distances)
            values = empty_floats(distances.size).reshape(distances.shape)
            _make_kernel(distances.ravel(), 1.0, self._gamma, values.ravel())
            if (len(self._held_out_distances) + 1) * distances.shape[1] <= 2 * count:
                self._held_out_distances[fold] = distances
            if fold in self._held_out_distances:
                self._held_out_kernels[fold] = values
        sums = _weigh_rows(values, coefficients, self._problem.class_starts)
        return np.ascontiguousarray(sums.T[: len(held_out)] + offsets)


def _lay_out(problem: Problem, distances: Float32Array) -> _Pairs:
    used = np.flatnonzero(problem.weights.any(axis=0))
    members = np.split(used, np.searchsorted(used, problem.class_starts[1:-1]))
    first, second = np.array(list(combinations(range(problem.classes), 2))).T
    sizes = np.array([len(points) for points in members])
    counts = sizes[first] + sizes[second]
    widths = np.maximum(-(-counts // LANES), 1) * LANES
    runs = np.column_stack([sizes[first], sizes[second], widths - counts]).ravel()
    signs = np.repeat(np.tile(np.array([1, -1, 0], np.float32), len(first)), runs)
    opponents = np.repeat(np.column_stack([second - 1, first, np.full(len(first), -1)]), runs)
    points = np.zeros(len(signs), np.int32)
    points[signs != 0] = np.concatenate([members[c] for c in np.column_stack([first, second]).flat])
    kernel_edges = np.append(0, np.cumsum(widths**2))
    pairs = _Pairs(
        edges=np.append(0, np.cumsum(widths)),
        points=points,
        targets=signs * problem.targets[points],
        opponents=opponents.astype(np.int32),
        kernel_edges=kernel_edges,
        kernels=empty_floats(int(kernel_edges[-1])),
        regression=problem.regression,
        epsilon=problem.epsilon,
    )
    _fill_kernels(pairs, distances)
    return pairs


@inline
def _kernel(pairs: _Pairs, pair: int) -> Float32Array:
    width = pairs.edges[pair + 1] - pairs.edges[pair]
    return pairs.kernels[pairs.kernel_edges[pair] : pairs.kernel_edges[pair + 1]].reshape(
        width, width
    )


@kernel
def _batch(pairs: _Pairs, batches: _Batches, pair: int) -> Batch:
    folds, start, stop = batches.tops.shape[1], pairs.edges[pair], pairs.edges[pair + 1]
    span, shape = slice(folds * start, folds * stop), (folds, stop - start)
    return Batch(
        pairs.targets[start:stop],
        pairs.regression,
        pairs.epsilon,
        batches.weights[span.start : span.stop].reshape(shape),
        batches.C,
        batches.coefficients[span.start : span.stop].reshape(shape),
        batches.gradients[span.start : span.stop].reshape(shape),
        batches.status[span.start : span.stop].reshape(shape),
        batches.tops[pair],
        batches.bottoms[pair],
        batches.steps[pair],
    )


@kernel
def _fill_kernels(pairs: _Pairs, distances: Float32Array) -> None:
    whole: Any = np.int64(1), np.int64(0)  # as literals, `fill_block` would compile twice
    for pair in range(len(pairs.edges) - 1):
        points = pairs.points[pairs.edges[pair] : pairs.edges[pair + 1]]
        fill_block(_kernel(pairs, pair), distances, points, points, LINEAR, whole[0], whole[1])


@kernel
def _make_kernel(source: Float32Array, factor: float, gamma: float, out: Float32Array) -> None:
    """The kernel values of the distances `factor * source`."""
    for at in range(0, len(source), LANES):
        store(out, at, shifted_kernel(load(source, at) * factor, gamma))


@kernel
def _spread(pairs: _Pairs, weights: Float32Array) -> Float32Array:
    """The folds' weights, in the order of `_Batches`."""
    spread = np.empty(len(weights) * len(pairs.points), np.float32)
    at = 0
    for pair in range(len(pairs.edges) - 1):
        for fold in range(len(weights)):
            for column in range(pairs.edges[pair], pairs.edges[pair + 1]):
                spread[at] = weights[fold, pairs.points[column]] * (pairs.opponents[column] >= 0)
                at += 1
    return spread


@kernel
def _start_all(pairs: _Pairs, batches: _Batches, seeds: _Batches) -> None:
    for pair in range(len(batches.tops)):
        start_from(_batch(pairs, batches, pair), _batch(pairs, seeds, pair))


@kernel
def _advance(
    pairs: _Pairs, batches: _Batches, scratch: Float32Array, tolerance: float, limit: int
) -> bool:
    """Work for a while. True means that every problem is solved, or has taken `limit` steps."""
    work = 0
    for pair in range(len(batches.tops)):
        batch, values = _batch(pairs, batches, pair), _kernel(pairs, pair)
        for fold in range(len(batch.tops)):
            worst_pair(batch, fold)
            while batch.tops[fold] - batch.bottoms[fold] >= tolerance and batch.steps[fold] < limit:
                if work > _WORK_A_CALL:
                    return False
                work += _round(batch, fold, values, scratch, tolerance)
                worst_pair(batch, fold)
    return True


@inline
def _round(
    batch: Batch, fold: int, values: Float32Array, scratch: Float32Array, tolerance: float
) -> int:
    """Returns the work done."""
    before = batch.steps[fold]
    columns, block = shrink(batch, fold), values
    if before == 0 or len(columns) > _WORTH_SHRINKING * len(values):
        columns = np.arange(len(values), dtype=np.int32)
    else:
        size = -(-len(columns) // LANES) * LANES
        block = scratch[: size * size].reshape(size, size)
        gather(values, columns, columns, block)
        block[:, len(columns) :] = 0
    # SMO gets about as long as Newton's step would take, and mostly needs less.
    free = free_columns(batch, fold)
    steps = (
        _LEAST_STEPS + len(block) + int(_NEWTON_COST * min(len(free), _MOST_FREE) ** 3 / len(block))
    )
    _apply(
        batch, fold, values, columns, improve(batch, fold, columns, block, 0.9 * tolerance, steps)
    )
    if before > 0 and batch.steps[fold] - before > steps:
        free = free_columns(batch, fold)
        if 2 < len(free) <= _MOST_FREE:
            _apply(batch, fold, values, free, newton_step(batch, fold, free, values))
            batch.steps[fold] += steps  # for the time that it took
    return int(batch.steps[fold] - before) * len(block)


@inline
def _apply(
    batch: Batch, fold: int, values: Float32Array, columns: Int32Array, moves: Float64Array
) -> None:
    """Bring the gradients up to date with the `moves` of the coefficients `columns`."""
    for place, column in enumerate(columns):
        if moves[place] != 0:
            _add_row(batch.gradients, fold, values, column, -moves[place])


@inline_without_refcounts
def _add_row(
    sums: Float64Array, target: int, values: Float32Array, row: int, factor: float
) -> None:
    """`sums[target] += factor * values[row]`."""
    width = values.shape[1]
    for at in range(0, width, LANES):
        value = convert(load(values, row * width + at), np.float64)
        store(sums, target * width + at, fma(value, factor, load(sums, target * width + at)))


@kernel
def _collect(
    pairs: _Pairs, batches: _Batches, coefficients: Float64Array, offsets: Float64Array
) -> float:
    """Write each fold's machine, and return the least C that holds them all."""
    least = 0.0
    for pair in range(len(batches.tops)):
        batch, start = _batch(pairs, batches, pair), pairs.edges[pair]
        least = max(least, least_C(batch))
        for fold, intercept in enumerate(intercepts(batch)):
            offsets[fold, pair] = intercept
            for column, value in enumerate(batch.coefficients[fold], start):
                if value != 0:
                    coefficients[fold, pairs.opponents[column], pairs.points[column]] = value
    return least


@kernel
def _weigh_rows(
    values: Float32Array, coefficients: Float64Array, starts: Int64Array
) -> Float64Array:
    """For each pair, the sum of its support vectors' rows of `values` times their coefficients."""
    classes = len(starts) - 1
    sums = np.zeros((classes * (classes - 1) // 2, values.shape[1]))
    pair = 0
    for first in range(classes):
        for second in range(first + 1, classes):
            for label, opponent in (first, second - 1), (second, first):
                for point in range(starts[label], starts[label + 1]):
                    if coefficients[opponent, point] != 0:
                        _add_row(sums, pair, values, point, coefficients[opponent, point])
            pair += 1
    return sums
