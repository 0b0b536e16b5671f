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
from facefront.compute.jit import inline, kernel
from facefront.compute.simd import LANES, aligned_zeros, empty_floats, load, store
from facefront.svm.solver.batch import (
    DualBatch,
    active_columns,
    compute_intercepts,
    find_worst_pair,
    free_columns,
    min_C,
    optimize_columns,
    warm_start,
)
from facefront.svm.solver.kernel_values import (
    LINEAR,
    add_scaled_row,
    fill_block,
    gather,
    padded,
    shifted_kernel,
)
from facefront.svm.solver.newton import newton_step
from facefront.svm.solver.problem import SVMProblem, SVMSolution, SVMSolver

_SHRINK_FRACTION = 0.7  # of the rows; with more active, copying their kernel would not pay
_MIN_STEPS = 100  # that a round allows, beside one for each row
_NEWTON_COST = 0.05  # of a Newton step, in rows visited by SMO, per cubed free coefficient
_MAX_FREE = 1000  # coefficients, in a Newton step
_WORK_PER_CALL = 2**28  # rows visited by steps: a tenth of a second, which keeps Ctrl-C quick
_MAX_WARM_STARTS = 12  # earlier solutions that are kept


class _PairLayout(NamedTuple):
    """The points and kernel of every pair of classes, concatenated and padded to whole vectors."""

    edges: Int64Array  # where each pair starts
    points: Int32Array
    targets: Float32Array
    opponents: Int32Array  # each column's row in the layout of `one_vs_one.py`; -1 for padding
    kernel_edges: Int64Array
    kernels: Float32Array
    regression: bool
    epsilon: float


class _PairBatches(NamedTuple):
    """The arrays of one `DualBatch` for each pair of classes, concatenated."""

    C: float
    weights: Float32Array
    coefficients: Float64Array
    gradients: Float64Array
    status: UInt8Array
    tops: Float64Array  # (pairs, folds), as are the next two
    bottoms: Float64Array
    steps: Int64Array


class _GatheredDistances(NamedTuple):
    """A problem's distances in the solver's order. Gathering takes longer than exponentials do."""

    source: "ref[Float32Array]"
    pairs: _PairLayout  # with the kernels of the gamma `LINEAR`
    held_out: dict[int, Float32Array]  # by fold: (points, held-out points)


# Shared by the solvers of every gamma.
_GATHERED: WeakKeyDictionary[SVMProblem, _GatheredDistances] = WeakKeyDictionary()


def kernel_bytes(problem: SVMProblem) -> int:
    """Return the bytes that a `DenseSolver` needs for the kernel matrices of all class pairs."""
    sizes = np.diff(problem.class_starts)
    first, second = np.triu_indices(len(sizes), 1)
    return int(4 * ((sizes[first] + sizes[second] + LANES) ** 2).sum())


def scratch_size(width: int) -> int:
    """Return how many floats of scratch `advance_batch` needs for an SVM of `width` points."""
    return padded(int(_SHRINK_FRACTION * width) + 1) ** 2


class DenseSolver(SVMSolver):
    """A solver that holds the whole kernel of each pair of classes in memory."""

    def __init__(self, problem: SVMProblem, distances: Float32Array, gamma: float) -> None:
        """Compute each class pair's kernel matrix for `gamma`, from all squared `distances`."""
        super().__init__(problem)
        self._distances, self._gamma = distances, gamma
        gathered = _GATHERED.get(problem)
        if gathered is None or gathered.source() is not distances:
            gathered = _GatheredDistances(ref(distances), _arrange_pairs(problem, distances), {})
            _GATHERED[problem] = gathered
        self._held_out_distances, linear = gathered.held_out, gathered.pairs.kernels
        self._pairs = gathered.pairs._replace(kernels=empty_floats(len(linear)))
        _make_kernel(linear, -2.0, gamma, self._pairs.kernels)
        self._max_width = int(np.diff(self._pairs.edges).max())
        self._scratch = empty_floats(scratch_size(self._max_width))
        self._held_out_kernels: dict[int, Float32Array] = {}
        self._solved: dict[range, list[_PairBatches]] = {}

    def _solve(self, C: float, folds: range) -> SVMSolution:
        """Fit the SVM of each of `folds` at this C, and evaluate it on the held-out points."""
        problem, pairs, batches = self._problem, self._pairs, self._start_batches(C, folds)
        max_steps = self._step_limit(self._max_width, C)
        self._raise_if_stopped()
        while not _advance(pairs, batches, self._scratch, problem.tolerance, max_steps):
            self._raise_if_stopped()
        converged = bool((batches.tops - batches.bottoms < problem.tolerance).all())
        if not converged:
            self._min_failed_C = min(self._min_failed_C, C)

        coefficients = np.zeros((len(folds), problem.classes - 1, len(problem.targets)))
        offsets = np.empty((len(folds), len(batches.tops)))
        required_C = _export_solutions(pairs, batches, coefficients, offsets)
        decisions = np.vstack(list(map(self._held_out_decisions, folds, coefficients, offsets)))
        steps = max(1, int(batches.steps.sum()))
        return SVMSolution(coefficients, offsets, decisions, converged, required_C, steps)

    def _start_batches(self, C: float, folds: range) -> _PairBatches:
        """Allocate a binary SVM per class pair and fold, warm-started from the nearest C solved."""
        pairs, solved = self._pairs, self._solved.setdefault(folds, [])
        if solved:
            weights = solved[0].weights
        else:
            weights = _arrange_weights(pairs, self._problem.weights[folds.start : folds.stop])
        shape = len(pairs.edges) - 1, len(folds)
        coefficients, gradients = aligned_zeros((2, len(weights)), np.float64)
        tops, bottoms = np.zeros((2, *shape))
        status, steps = np.empty(len(weights), np.uint8), np.zeros(shape, np.int64)
        batches = _PairBatches(C, weights, coefficients, gradients, status, tops, bottoms, steps)
        nearest = min(solved, key=lambda other: abs(log(other.C / C)), default=batches)
        _warm_start_pairs(pairs, batches, nearest)
        solved[:] = [*solved[-_MAX_WARM_STARTS:], batches]
        return batches

    def _held_out_decisions(
        self, fold: int, coefficients: Float64Array, offsets: Float64Array
    ) -> Float64Array:
        """Return one fold's decision values, of shape (held-out points, pairs of classes)."""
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
        sums = sum_kernel_rows(values, coefficients, self._problem.class_starts)
        return np.ascontiguousarray(sums.T[: len(held_out)] + offsets)


def _arrange_pairs(problem: SVMProblem, distances: Float32Array) -> _PairLayout:
    """Arrange the points by pair of classes, with each pair's distances as a linear kernel."""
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
    pairs = _PairLayout(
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
def _pair_kernel(pairs: _PairLayout, pair: int) -> Float32Array:
    """Return a square view of the SVM kernel matrix of one pair of classes."""
    width = pairs.edges[pair + 1] - pairs.edges[pair]
    start, stop = pairs.kernel_edges[pair], pairs.kernel_edges[pair + 1]
    return pairs.kernels[start:stop].reshape(width, width)


@kernel
def _pair_batch(pairs: _PairLayout, batches: _PairBatches, pair: int) -> DualBatch:
    """Return a view of the binary SVMs of one pair of classes, with a row for each fold."""
    folds, start, stop = batches.tops.shape[1], pairs.edges[pair], pairs.edges[pair + 1]
    span, shape = slice(folds * start, folds * stop), (folds, stop - start)
    return DualBatch(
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
def _fill_kernels(pairs: _PairLayout, distances: Float32Array) -> None:
    """Fill `pairs.kernels` with minus half the squared distances among each pair's points."""
    whole: Any = np.int64(1), np.int64(0)  # as literals, `fill_block` would compile twice
    for pair in range(len(pairs.edges) - 1):
        points = pairs.points[pairs.edges[pair] : pairs.edges[pair + 1]]
        fill_block(_pair_kernel(pairs, pair), distances, points, points, LINEAR, whole[0], whole[1])


@kernel
def _make_kernel(source: Float32Array, factor: float, gamma: float, out: Float32Array) -> None:
    """Write to `out` the `shifted_kernel` (RBF minus 1) of squared distances `factor * source`."""
    for offset in range(0, len(source), LANES):
        store(out, offset, shifted_kernel(load(source, offset) * factor, gamma))


@kernel
def _arrange_weights(pairs: _PairLayout, weights: Float32Array) -> Float32Array:
    """Rearrange `weights`, of shape (folds, points), into a flat array by pair, fold and column."""
    spread = np.empty(len(weights) * len(pairs.points), np.float32)
    index = 0
    for pair in range(len(pairs.edges) - 1):
        for fold in range(len(weights)):
            for column in range(pairs.edges[pair], pairs.edges[pair + 1]):
                spread[index] = weights[fold, pairs.points[column]] * (pairs.opponents[column] >= 0)
                index += 1
    return spread


@kernel
def _warm_start_pairs(pairs: _PairLayout, batches: _PairBatches, previous: _PairBatches) -> None:
    """Start the SVMs of every pair of classes from their solutions at another C, `previous`."""
    for pair in range(len(batches.tops)):
        warm_start(_pair_batch(pairs, batches, pair), _pair_batch(pairs, previous, pair))


@kernel
def _advance(
    pairs: _PairLayout,
    batches: _PairBatches,
    scratch: Float32Array,
    tolerance: float,
    max_steps: int,
) -> bool:
    """Run SMO on every class pair and fold for about 0.1 s; return whether all SVMs are done.

    An SVM is done when it has converged or has taken `max_steps`.
    """
    work = 0
    for pair in range(len(batches.tops)):
        batch, values = _pair_batch(pairs, batches, pair), _pair_kernel(pairs, pair)
        work += advance_batch(batch, values, scratch, tolerance, max_steps)
        if work > _WORK_PER_CALL:
            return False
    return True


@kernel
def advance_batch(
    batch: DualBatch, values: Float32Array, scratch: Float32Array, tolerance: float, max_steps: int
) -> int:
    """Continue fitting the SVMs in `batch` on their kernel matrix `values`, for about 0.1 s.

    Returns the work done, as SMO steps times rows, which is 0 if every SVM had converged or taken
    `max_steps`.
    """
    work, tops, bottoms = 0, batch.tops, batch.bottoms
    for fold in range(len(tops)):
        find_worst_pair(batch, fold)
        while tops[fold] - bottoms[fold] >= tolerance and batch.steps[fold] < max_steps:
            if work > _WORK_PER_CALL:
                return work
            work += _run_round(batch, fold, values, scratch, tolerance)
            find_worst_pair(batch, fold)
    return work


@inline
def _run_round(
    batch: DualBatch, fold: int, values: Float32Array, scratch: Float32Array, tolerance: float
) -> int:
    """Run one round of SMO on a fold's active rows, then a Newton step if SMO was slow.

    Returns the work done, as steps times rows.
    """
    steps_before = batch.steps[fold]
    columns, block = active_columns(batch, fold), values
    if steps_before == 0 or len(columns) > _SHRINK_FRACTION * len(values):
        columns = np.arange(len(values), dtype=np.int32)
    else:
        size = -(-len(columns) // LANES) * LANES
        block = scratch[: size * size].reshape(size, size)
        gather(values, columns, columns, block)
        block[:, len(columns) :] = 0
    # SMO gets about as long as Newton's step would take, and mostly needs less.
    n_free = min(len(free_columns(batch, fold)), _MAX_FREE)
    steps = _MIN_STEPS + len(block) + int(_NEWTON_COST * n_free**3 / len(block))
    moves = optimize_columns(batch, fold, columns, block, 0.9 * tolerance, steps)
    _update_gradients(batch, fold, values, columns, moves)
    if steps_before > 0 and batch.steps[fold] - steps_before > steps:
        free = free_columns(batch, fold)
        if 2 < len(free) <= _MAX_FREE:
            _update_gradients(batch, fold, values, free, newton_step(batch, fold, free, values))
            batch.steps[fold] += steps  # for the time that it took
    return int(batch.steps[fold] - steps_before) * len(block)


@inline
def _update_gradients(
    batch: DualBatch, fold: int, values: Float32Array, columns: Int32Array, moves: Float64Array
) -> None:
    """Update one fold's SVM gradients, after the dual coefficients of some points have changed.

    `columns` are those points, `moves` the changes, and `values` the whole kernel matrix.
    """
    for index, column in enumerate(columns):
        if moves[index] != 0:
            add_scaled_row(batch.gradients, fold, values, column, -moves[index], values.shape[1])


@kernel
def _export_solutions(
    pairs: _PairLayout, batches: _PairBatches, coefficients: Float64Array, offsets: Float64Array
) -> float:
    """Copy each fold's solution into `coefficients` and `offsets`, in LIBSVM's layout.

    Returns the smallest C whose bounds hold every coefficient.
    """
    required_C = 0.0
    for pair in range(len(batches.tops)):
        batch, start = _pair_batch(pairs, batches, pair), pairs.edges[pair]
        required_C = max(required_C, min_C(batch))
        for fold, intercept in enumerate(compute_intercepts(batch)):
            offsets[fold, pair] = intercept
            for column, value in enumerate(batch.coefficients[fold], start):
                if value != 0:
                    coefficients[fold, pairs.opponents[column], pairs.points[column]] = value
    return required_C


@kernel
def sum_kernel_rows(
    values: Float32Array, coefficients: Float64Array, starts: Int64Array
) -> Float64Array:
    """Return decision values without intercepts, of shape (pairs of classes, columns of `values`).

    `values` has a row of kernel values for each training point, and `starts` gives each class's
    first row.
    """
    classes = len(starts) - 1
    sums = np.zeros((classes * (classes - 1) // 2, values.shape[1]))
    pair = 0
    for first in range(classes):
        for second in range(first + 1, classes):
            for label, opponent in (first, second - 1), (second, first):
                for point in range(starts[label], starts[label + 1]):
                    factor = coefficients[opponent, point]
                    if factor != 0:
                        add_scaled_row(sums, pair, values, point, factor, values.shape[1])
            pair += 1
    return sums
