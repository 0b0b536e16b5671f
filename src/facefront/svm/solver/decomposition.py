"""The solver for large problems. A round chooses rows, runs SMO on them, and updates all gradients.

The problems share the rows, and so the cost of fetching them. Small blocks of the worst violators
settle a well-conditioned kernel soonest. On an ill-conditioned one they undo each other's work;
once that shows, the solver sweeps over all the violators in large blocks of near neighbors. A pair
of classes that is no larger than one block is solved whole, as `dense.py` solves it.

Few features give a smooth kernel, whose worst violators are so alike that one step settles many.
There each block also holds every free coefficient, for as long as those fit.
"""

from collections import deque
from functools import partial
from itertools import combinations
from math import log
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from facefront.base.arrays import Float32Array, Float64Array, Int32Array
from facefront.compute.jit import kernel
from facefront.compute.simd import LANES, aligned_zeros, empty_floats
from facefront.compute.threads import raise_if_cancelled
from facefront.svm.distances import DistanceRows, OnDemandDistances, row_length
from facefront.svm.solver.batch import (
    DualBatch,
    compute_intercepts,
    free_columns,
    min_C,
    optimize_columns,
    select_working_set,
    warm_start,
)
from facefront.svm.solver.dense import advance_batch, scratch_size, sum_kernel_rows
from facefront.svm.solver.kernel_values import (
    ROW_GROUP,
    exponentiate,
    gather,
    padded,
)
from facefront.svm.solver.problem import SVMProblem, SVMSolution, SVMSolver

_MAX_PROBLEMS = 16  # in a batch; beyond this a shared row of the kernel saves no more time
_MAX_KEPT_COEFFICIENTS = 2**22  # of earlier solutions, for warm starts, at 17 bytes each
_DECISION_ROWS = 256  # held-out rows evaluated at once
_SMALL_BLOCK = 512  # rows
_LARGE_BLOCK = 2048  # rows; its kernel takes 17 MB a thread
_MAX_FREE = 3072  # coefficients that a block holds beside its violators; then it takes 52 MB
_CLUSTER = 256  # rows, on average
_PATIENCE = 2  # moves for each row, after which small blocks have failed
_LOOSE_GAP = 0.3  # of the whole problem's violation, at which SMO leaves a small block
_FREE_GAP = 0.05  # the same, for a block with all the free coefficients
_TIGHT_GAP = 0.02  # the same, for a large block
_MAX_STEPS_PER_ROW = 20  # in one round, which keeps Ctrl-C quick
_MIN_THREADED_VALUES = 2**21  # kernel values in a round, from which threads pay


class _ClassPair:
    """The columns of one pair of classes: every SIMD vector of points that overlaps either.

    Points of other classes in those vectors get weight zero.
    """

    def __init__(self, first: int, second: int, problem: SVMProblem) -> None:
        """Select the targets and fold weights of the classes `first` and `second`."""
        starts = problem.class_starts
        self.opponents = second - 1, first
        self.points = [slice(starts[label], starts[label + 1]) for label in (first, second)]
        touched = [np.arange(p.start // LANES, (p.stop - 1) // LANES + 1) for p in self.points]
        # For each vector of columns, its first column in the distance matrix.
        vectors = np.union1d(*touched)
        self.chunks = LANES * (vectors if len(vectors) else np.zeros(1)).astype(np.int32)
        self.all_points = points = (self.chunks[:, None] + np.arange(LANES, dtype=np.int32)).ravel()
        self.columns = [slice(*np.searchsorted(points, [p.start, p.stop])) for p in self.points]
        self.targets = np.zeros(len(points), np.float32)
        self.weights = np.zeros((len(problem.weights), len(points)), np.float32)
        for sign, columns, members in zip((1, -1), self.columns, self.points, strict=True):
            self.targets[columns] = sign * problem.targets[members]
            self.weights[:, columns] = problem.weights[:, members]


# Shared by the solvers of every gamma.
_CLASS_PAIRS: WeakKeyDictionary[SVMProblem, list[_ClassPair]] = WeakKeyDictionary()


class DecompositionSolver(SVMSolver):
    """A solver that holds only the kernel of one working set at a time."""

    def __init__(
        self, problem: SVMProblem, rows: DistanceRows, gamma: float, dense: bool = True
    ) -> None:
        """Prepare to fit the SVMs of `problem` for `gamma`, with squared distances from `rows`.

        `dense` allows a small pair of classes to be solved whole.
        """
        super().__init__(problem)
        self._rows, self._gamma, self._dense = rows, gamma, dense
        if problem not in _CLASS_PAIRS:
            class_pairs = combinations(range(problem.classes), 2)
            _CLASS_PAIRS[problem] = [_ClassPair(*classes, problem) for classes in class_pairs]
        self._pairs = _CLASS_PAIRS[problem]
        self._max_kept = _MAX_KEPT_COEFFICIENTS // sum(pair.weights.size for pair in self._pairs)
        self._solved: dict[tuple[_ClassPair, range], deque[DualBatch]] = {}
        self._max_block = min(_LARGE_BLOCK, rows.capacity)
        self._scratch = aligned_zeros(0)
        self._shrunk_kernel = empty_floats(scratch_size(self._max_block))
        self._ill_conditioned = False

    def _solve(self, C: float, folds: range) -> SVMSolution:
        """Fit the SVM of each of `folds` at this C, and evaluate it on the held-out points."""
        problem = self._problem
        coefficients = np.zeros((len(folds), problem.classes - 1, len(problem.targets)))
        offsets = np.zeros((len(folds), len(self._pairs)))
        decisions = [np.empty((len(problem.held_out[fold]), len(self._pairs))) for fold in folds]
        converged, required_C, steps = True, 0.0, 1
        # If every held-out point is a column, its gradient gives its decision value.
        last_held_out = max(problem.held_out[fold].max(initial=0) for fold in folds)
        from_gradients = problem.classes == 2 and last_held_out < len(problem.targets)
        for index, pair in enumerate(self._pairs):
            for start in range(0, len(folds), _MAX_PROBLEMS):
                part = slice(start, start + _MAX_PROBLEMS)
                batch = self._start_batch(pair, folds[part], C)
                converged &= self._optimize(batch, pair)
                required_C, steps = max(required_C, min_C(batch)), steps + int(batch.steps.sum())
                offsets[part, index] = compute_intercepts(batch)
                sides = zip(pair.opponents, pair.points, pair.columns, strict=True)
                for side, points, columns in sides:
                    coefficients[part, side, points] = batch.coefficients[:, columns]
                if from_gradients:
                    for position, gradients in enumerate(batch.gradients, start):
                        held_out = problem.held_out[folds[position]]
                        sums = pair.targets[held_out] - gradients[held_out]
                        decisions[position][:, 0] = sums + offsets[position]
        if not from_gradients:
            for i, fold in enumerate(folds):
                self._held_out_decisions(fold, coefficients[i], offsets[i], decisions[i])
        stacked = np.concatenate(decisions)
        return SVMSolution(coefficients, offsets, stacked, converged, required_C, steps)

    def _start_batch(self, pair: _ClassPair, folds: range, C: float) -> DualBatch:
        """Allocate one binary SVM per fold for a `pair` of classes, warm-started from a near C."""
        weights = pair.weights[folds.start : folds.stop]
        coefficients, gradients = aligned_zeros((2, *weights.shape), np.float64)
        tops, bottoms = np.zeros((2, len(folds)))
        status, steps = np.empty(weights.shape, np.uint8), np.zeros(len(folds), np.int64)
        loss = self._problem.regression, self._problem.epsilon
        batch = DualBatch(
            pair.targets, *loss, weights, C, coefficients, gradients, status, tops, bottoms, steps
        )
        solved = self._solved.setdefault((pair, folds), deque(maxlen=self._max_kept))
        warm_start(batch, min(solved, key=lambda other: abs(log(other.C / C)), default=batch))
        solved.append(batch)
        return batch

    def _held_out_decisions(
        self, fold: int, coefficients: Float64Array, offsets: Float64Array, out: Float64Array
    ) -> None:
        """Write one fold's decision values to `out`, of shape (held-out points, pairs)."""
        support = np.flatnonzero(coefficients.any(axis=0)).astype(np.int32)
        coefficients = coefficients.take(support, axis=1)
        starts = np.searchsorted(support, self._problem.class_starts)
        held_out, stride = self._problem.held_out[fold], min(_DECISION_ROWS, self._rows.capacity)
        for top in range(0, len(out), stride):
            raise_if_cancelled()
            part = held_out[top : top + stride]
            values = self._rows.between(support, part)
            exponentiate(values, self._gamma)
            sums = sum_kernel_rows(values, coefficients, starts)
            out[top : top + stride] = sums.T[: len(part)] + offsets

    def _optimize(self, batch: DualBatch, pair: _ClassPair) -> bool:
        """Fit the SVMs in `batch` in place; return whether all converged within the step limit."""
        width, tolerance = len(batch.targets), self._problem.tolerance
        max_steps = self._step_limit(width, batch.C)
        if self._dense and width <= self._max_block:
            self._raise_if_stopped()
            values = self._kernel_buffer(width).ravel()[: width**2].reshape(width, width)
            points = np.minimum(pair.all_points, len(self._problem.targets) - 1)
            self._rows.fill_kernel(values, points, self._gamma, 1)
            while advance_batch(batch, values, self._shrunk_kernel, tolerance, max_steps):
                self._raise_if_stopped()
        else:
            self._optimize_in_blocks(batch, pair.chunks, max_steps)
        converged = bool((batch.tops - batch.bottoms < tolerance).all())
        if not converged:
            self._min_failed_C = min(self._min_failed_C, batch.C)
        return converged

    def _optimize_in_blocks(self, batch: DualBatch, chunks: Int32Array, max_steps: int) -> None:
        """Run SMO on subsets of the points until the SVMs in `batch` converge or hit `max_steps`.

        `chunks` has the index in the distance matrix at which each run of 16 points starts.
        """
        problems = np.arange(len(batch.weights), dtype=np.int32)
        width, tolerance = len(batch.targets), self._problem.tolerance
        visited, moves = np.zeros(width, bool), 0
        small = min(_SMALL_BLOCK, self._max_block)
        while True:
            free = self._find_free(batch, problems)
            size = 2 * width + small if self._ill_conditioned and free is None else small
            problems, columns = select_working_set(batch, problems, tolerance, size)
            if len(problems) == 0 or batch.steps.max() >= max_steps:
                return
            if free is not None:
                self._run_round(batch, chunks, problems, np.union1d(columns, free), _FREE_GAP)
            elif not self._ill_conditioned:
                moves += self._run_round(batch, chunks, problems, columns, _LOOSE_GAP)
                visited[columns] = True
                self._ill_conditioned = moves > _PATIENCE * int(np.count_nonzero(visited))
            elif len(columns) <= self._max_block:
                self._run_round(batch, chunks, problems, columns, _TIGHT_GAP)
            else:
                # The worst pairs go first: the clusters might part them, and make no progress.
                _, worst = select_working_set(batch, problems, tolerance, 2 * len(problems))
                rng = np.random.default_rng(batch.steps)
                for block in [worst, *self._cluster(chunks, columns, rng)]:
                    self._run_round(batch, chunks, problems, block, _TIGHT_GAP)

    def _find_free(self, batch: DualBatch, problems: Int32Array) -> Int32Array | None:
        """Return the points that are free support vectors in any of the SVMs `problems`.

        Returns None if working sets should not hold them all: if they are too many, or if the
        distances are stored rather than computed on demand.
        """
        if not isinstance(self._rows, OnDemandDistances):
            return None
        free = np.unique(np.concatenate([free_columns(batch, p) for p in problems.tolist()]))
        return free if len(free) <= _MAX_FREE else None

    def _cluster(
        self, chunks: Int32Array, columns: Int32Array, rng: np.random.Generator
    ) -> list[Int32Array]:
        """Split the training points `columns` into sets of near neighbors, around random pivots."""
        points = _columns_to_points(chunks, columns)
        count = min(len(points) // _CLUSTER + 2, _CLUSTER, self._max_block)
        distances = np.empty((count, len(points)), np.float32)
        gather(*self._rows.fetch(rng.choice(points, count, replace=False)), points, distances)
        distances -= distances.mean(axis=1, keepdims=True)  # or central pivots would take all
        clustered = columns[np.argsort(distances.argmin(axis=0), kind="stable")]
        # Larger blocks need fewer sweeps but slower steps; that pays when the rows are long.
        size = min(max(LANES * len(chunks) // 12, _LARGE_BLOCK // 2), self._max_block)
        return [np.sort(block) for block in np.array_split(clustered, -(-len(columns) // size))]

    def _run_round(
        self,
        batch: DualBatch,
        chunks: Int32Array,
        problems: Int32Array,
        columns: Int32Array,
        gap_fraction: float,
    ) -> int:
        """Run SMO on the points `columns` for the SVMs `problems`, and update all their gradients.

        SMO stops at `gap_fraction` of an SVM's current optimality violation. Returns the number of
        points whose coefficients changed, rounded up to a multiple of `ROW_GROUP`.
        """
        self._raise_if_stopped()
        threads, gamma = self._rows.threads, self._gamma
        points = _columns_to_points(chunks, columns)
        values = self._kernel_buffer(len(points))
        moves = np.zeros((len(problems), len(points)), np.float32)
        parts = threads.share if len(points) * len(batch.targets) > _MIN_THREADED_VALUES else 1
        min_gap = self._problem.tolerance / 2

        self._rows.fill_kernel(values, points, gamma, parts)
        optimize = partial(_optimize_problems, batch, problems, columns, values)
        threads.divide(parts, optimize, gap_fraction, min_gap, moves)
        moves, moved = _drop_unmoved(moves, points)
        self._rows.subtract_kernel_rows(
            batch.gradients, problems, moves, moved, chunks, gamma, parts
        )
        return len(moved)

    def _kernel_buffer(self, n_points: int) -> Float32Array:
        """Return a scratch array for the SVM kernel matrix of `n_points`.

        The memory is reused, since fresh memory is slow to touch.
        """
        size = padded(n_points) * row_length(n_points)
        if len(self._scratch) < size:
            self._scratch = aligned_zeros(size)
        return self._scratch[:size].reshape(padded(n_points), -1)


def _columns_to_points(chunks: Int32Array, columns: Int32Array) -> Int32Array:
    """Convert indices among the points of a pair of classes to indices in the distance matrix.

    `chunks` has the index in the distance matrix at which each run of 16 points starts.
    """
    return chunks[columns // LANES] + columns % LANES


@kernel
def _optimize_problems(
    batch: DualBatch,
    problems: Int32Array,
    columns: Int32Array,
    values: Float32Array,
    gap_fraction: float,
    min_gap: float,
    moves: Float32Array,
    parts: int,
    part: int,
) -> None:
    """Run SMO on the training points `columns`, for one thread's `part` of the SVMs `problems`.

    `moves`, of shape (SVMs, points), receives the change in each dual coefficient.

    `values` is the points' kernel matrix. SMO stops at `gap_fraction` of an SVM's current
    optimality violation, or at `min_gap` if that is larger.
    """
    for position in range(part, len(problems), parts):
        problem: Any = np.int64(problems[position])  # as int32, the callee would compile twice
        tolerance = max(min_gap, gap_fraction * (batch.tops[problem] - batch.bottoms[problem]))
        max_steps = _MAX_STEPS_PER_ROW * len(values)
        moved = optimize_columns(batch, problem, columns, values, tolerance, max_steps)
        for row in range(len(columns)):
            moves[position, row] = moved[row]


@kernel
def _drop_unmoved(moves: Float32Array, points: Int32Array) -> tuple[Float32Array, Int32Array]:
    """Drop the `points` whose dual coefficient changed in no SVM; return the remaining changes.

    `moves` holds the changes as (SVMs, points). Returns `moves` and `points` without the unchanged
    ones, padded with zero changes to a multiple of `ROW_GROUP` points.
    """
    moved = np.zeros(len(points), np.bool_)
    count = 0
    for row in range(len(points)):
        for problem in range(len(moves)):
            moved[row] |= moves[problem, row] != 0
        count += moved[row]
    size = -(-count // ROW_GROUP) * ROW_GROUP
    kept_moves, kept_points = np.zeros((len(moves), size), np.float32), np.full(size, points[0])
    position = 0
    for row in range(len(points)):
        if moved[row]:
            kept_points[position] = points[row]
            for problem in range(len(moves)):
                kept_moves[problem, position] = moves[problem, row]
            position += 1
    return kept_moves, kept_points
