"""The solver for large problems. A round chooses rows, runs SMO on them, and updates all gradients.

The problems share the rows, and so the cost of fetching them. Small blocks of the worst violators
settle a well-conditioned kernel soonest. On an ill-conditioned one they undo each other's work;
once that shows, the solver sweeps over all the violators in large blocks of near neighbours.
"""

from collections import deque
from functools import partial
from itertools import combinations
from math import log
from typing import Any

import numpy as np

from facefront.base.arrays import Float32Array, Float64Array, Int32Array
from facefront.compute.jit import kernel
from facefront.compute.simd import LANES, aligned_zeros
from facefront.compute.threads import raise_if_cancelled
from facefront.svm.distances import Rows, row_length
from facefront.svm.one_vs_one import decide
from facefront.svm.solver.batch import Batch, improve, intercepts, least_C, start_from, step_limit
from facefront.svm.solver.kernel_values import (
    GROUP,
    exponentiate,
    fill_block,
    gather,
    padded,
    subtract_rows,
)
from facefront.svm.solver.problem import Problem, Solution, Solver
from facefront.svm.solver.working_set import choose

_MOST_PROBLEMS = 16  # in a batch; beyond this a shared row of the kernel saves no more time
_SEED_COEFFICIENTS = 2**22  # that a solver keeps of earlier solutions, at 17 bytes each
_DECIDED_AT_ONCE = 64  # rows
_SMALL_BLOCK = 512
_LARGE_BLOCK = 2048  # its kernel takes 17 MB a thread
_CLUSTER = 256  # rows, on average
_PATIENCE = 2  # moves for each row, after which small blocks have failed
# A round shrinks the gap between its gradients to this share of the whole problem's.
_SHALLOW, _DEEP = 0.3, 0.02
_STEPS_A_ROW = 20  # at most, in one round: it keeps Ctrl-C quick
_WORTH_THREADS = 2**21  # kernel values in a round


class _Pair:
    """Two classes' columns: the vectors that touch either, with strangers' weights zero."""

    def __init__(self, first: int, second: int, problem: Problem) -> None:
        starts = problem.class_starts
        self.opponents = second - 1, first
        self.points = [slice(starts[label], starts[label + 1]) for label in (first, second)]
        touched = [np.arange(p.start // LANES, (p.stop - 1) // LANES + 1) for p in self.points]
        # For each vector of columns, its first column in the distance matrix.
        vectors = np.union1d(*touched)
        self.chunks: Int32Array = LANES * (vectors if len(vectors) else np.zeros(1)).astype(
            np.int32
        )
        points = (self.chunks[:, None] + np.arange(LANES)).ravel()
        self.columns = [slice(*np.searchsorted(points, [p.start, p.stop])) for p in self.points]
        self.targets = np.zeros(len(points), np.float32)
        self.weights = np.zeros((len(problem.weights), len(points)), np.float32)
        for sign, columns, members in zip((1, -1), self.columns, self.points, strict=True):
            self.targets[columns] = sign * problem.targets[members]
            self.weights[:, columns] = problem.weights[:, members]


class DecompositionSolver(Solver):
    """Holds no kernel but that of one block of rows."""

    def __init__(self, problem: Problem, rows: Rows, gamma: float) -> None:
        super().__init__(problem)
        self._rows, self._gamma = rows, gamma
        self._pairs = [_Pair(*pair, problem) for pair in combinations(range(problem.classes), 2)]
        self._kept = _SEED_COEFFICIENTS // sum(pair.weights.size for pair in self._pairs)
        self._seeds: dict[tuple[_Pair, range], deque[Batch]] = {}
        self._largest = min(_LARGE_BLOCK, rows.capacity)
        self._scratch = aligned_zeros(0)
        self._ill_conditioned = False
        self._least_failed_C = np.inf

    def _solve(self, C: float, folds: range) -> Solution:
        problem = self._problem
        coefficients = np.zeros((len(folds), problem.classes - 1, len(problem.targets)))
        offsets = np.zeros((len(folds), len(self._pairs)))
        decisions = [np.empty((len(problem.held_out[fold]), len(self._pairs))) for fold in folds]
        converged, least, steps = True, 0.0, 1
        for index, pair in enumerate(self._pairs):
            for start in range(0, len(folds), _MOST_PROBLEMS):
                part = slice(start, start + _MOST_PROBLEMS)
                batch = self._start(pair, folds[part], C)
                converged &= self._optimise(batch, pair.chunks)
                least, steps = max(least, least_C(batch)), steps + int(batch.steps.sum())
                offsets[part, index] = intercepts(batch)
                for side, points, columns in zip(
                    pair.opponents, pair.points, pair.columns, strict=True
                ):
                    coefficients[part, side, points] = batch.coefficients[:, columns]
                if problem.classes == 2:  # every point is a column: its gradient has its decision
                    for place, gradients in enumerate(batch.gradients, start):
                        held_out = problem.held_out[folds[place]]
                        decisions[place][:, 0] = (
                            pair.targets[held_out] - gradients[held_out] + offsets[place]
                        )
        if problem.classes > 2:
            for place, fold in enumerate(folds):
                self._decide(fold, coefficients[place], offsets[place], decisions[place])
        return Solution(coefficients, offsets, np.concatenate(decisions), converged, least, steps)

    def _start(self, pair: _Pair, folds: range, C: float) -> Batch:
        weights = pair.weights[folds.start : folds.stop]
        coefficients, gradients = aligned_zeros((2, *weights.shape), np.float64)
        tops, bottoms = np.zeros((2, len(folds)))
        status, steps = np.empty(weights.shape, np.uint8), np.zeros(len(folds), np.int64)
        loss = self._problem.regression, self._problem.epsilon
        batch = Batch(
            pair.targets, *loss, weights, C, coefficients, gradients, status, tops, bottoms, steps
        )
        seeds = self._seeds.setdefault((pair, folds), deque(maxlen=self._kept))
        start_from(batch, min(seeds, key=lambda seed: abs(log(seed.C / C)), default=batch))
        seeds.append(batch)
        return batch

    def _decide(
        self, fold: int, coefficients: Float64Array, offsets: Float64Array, out: Float64Array
    ) -> None:
        support = np.flatnonzero(coefficients.any(axis=0)).astype(np.int32)
        coefficients = coefficients.take(support, axis=1)
        starts = np.searchsorted(support, self._problem.class_starts)
        for top in range(0, len(out), _DECIDED_AT_ONCE):
            raise_if_cancelled()
            part = slice(top, top + _DECIDED_AT_ONCE)
            distances, slots = self._rows.fetch(self._problem.held_out[fold][part])
            values = np.zeros((len(slots), padded(len(support))), np.float32)
            gather(distances, slots, support, values)
            exponentiate(values, self._gamma)
            out[part] = decide(values, coefficients, starts, offsets)

    def _optimise(self, batch: Batch, chunks: Int32Array) -> bool:
        """Solve `batch` in place. False means that the limit on steps came first."""
        problems = np.arange(len(batch.weights), dtype=np.int32)
        width, tolerance = len(batch.targets), self._problem.tolerance
        visited, moves = np.zeros(width, bool), 0
        small = min(_SMALL_BLOCK, self._largest)
        limit = step_limit(width, self._least_failed_C < batch.C)
        while True:
            size = 2 * width + small if self._ill_conditioned else small
            problems, columns = choose(batch, problems, tolerance, size)
            if len(problems) == 0:
                return True
            if batch.steps.max() >= limit:
                self._least_failed_C = min(self._least_failed_C, batch.C)
                return False
            if not self._ill_conditioned:
                moves += self._round(batch, chunks, problems, columns, _SHALLOW)
                visited[columns] = True
                self._ill_conditioned = moves > _PATIENCE * int(np.count_nonzero(visited))
            elif len(columns) <= self._largest:
                self._round(batch, chunks, problems, columns, _DEEP)
            else:
                # The worst pairs go first: the clusters might part them, and make no progress.
                _, worst = choose(batch, problems, tolerance, 2 * len(problems))
                generator = np.random.default_rng(batch.steps)
                for block in [worst, *self._cluster(chunks, columns, generator)]:
                    self._round(batch, chunks, problems, block, _DEEP)

    def _cluster(
        self, chunks: Int32Array, columns: Int32Array, generator: np.random.Generator
    ) -> list[Int32Array]:
        """Blocks that keep together the rows nearest to each of some random pivots."""
        points = _points(chunks, columns)
        count = min(len(points) // _CLUSTER + 2, _CLUSTER, self._largest)
        distances = np.empty((count, len(points)), np.float32)
        gather(*self._rows.fetch(generator.choice(points, count, replace=False)), points, distances)
        distances -= distances.mean(axis=1, keepdims=True)  # or central pivots would take all
        clustered = columns[np.argsort(distances.argmin(axis=0), kind="stable")]
        # Larger blocks need fewer sweeps but slower steps; that pays when the rows are long.
        size = min(max(LANES * len(chunks) // 12, _LARGE_BLOCK // 2), self._largest)
        return [np.sort(block) for block in np.array_split(clustered, -(-len(columns) // size))]

    def _round(
        self,
        batch: Batch,
        chunks: Int32Array,
        problems: Int32Array,
        columns: Int32Array,
        depth: float,
    ) -> int:
        """Returns how many rows moved."""
        self._raise_if_stopped()
        points, threads, gamma = _points(chunks, columns), self._rows.threads, self._gamma
        distances, slots = self._rows.fetch(points)
        values = self._room_for(len(points))
        moves = np.zeros((len(problems), len(points)), np.float32)
        parts = threads.share if len(points) * len(batch.targets) > _WORTH_THREADS else 1
        least_gap = self._problem.tolerance / 2

        threads.divide(parts, fill_block, values, distances, slots, points, gamma)
        threads.divide(parts, _improve, batch, problems, columns, values, depth, least_gap, moves)
        moves, slots = _drop_unmoved(moves, slots)
        update = partial(subtract_rows, batch.gradients, problems, moves)
        threads.divide(parts, update, distances, slots, chunks, gamma)
        return len(slots)

    def _room_for(self, points: int) -> Float32Array:
        """An array for their kernel. It is kept, since fresh memory is slow to touch."""
        size = padded(points) * row_length(points)
        if len(self._scratch) < size:
            self._scratch = aligned_zeros(size)
        return self._scratch[:size].reshape(padded(points), -1)


def _points(chunks: Int32Array, columns: Int32Array) -> Int32Array:
    """The columns' rows in the distance matrix."""
    return chunks[columns // LANES] + columns % LANES


@kernel
def _improve(
    batch: Batch,
    problems: Int32Array,
    columns: Int32Array,
    values: Float32Array,
    depth: float,
    least_gap: float,
    moves: Float32Array,
    parts: int,
    part: int,
) -> None:
    """Run SMO on the columns for one part of the problems, and note each coefficient's move."""
    for place in range(part, len(problems), parts):
        problem: Any = np.int64(problems[place])  # as int32, `improve` would compile twice
        goal = max(least_gap, depth * (batch.tops[problem] - batch.bottoms[problem]))
        moved = improve(batch, problem, columns, values, goal, _STEPS_A_ROW * len(values))
        for row in range(len(columns)):
            moves[place, row] = moved[row]


@kernel
def _drop_unmoved(moves: Float32Array, slots: Int32Array) -> tuple[Float32Array, Int32Array]:
    """The moves and slots of the rows that some problem moved, padded to whole groups."""
    moved = np.zeros(len(slots), np.bool_)
    count = 0
    for row in range(len(slots)):
        for problem in range(len(moves)):
            moved[row] |= moves[problem, row] != 0
        count += moved[row]
    size = -(-count // GROUP) * GROUP
    kept_moves, kept_slots = np.zeros((len(moves), size), np.float32), np.zeros(size, np.int32)
    place = 0
    for row in range(len(slots)):
        if moved[row]:
            kept_slots[place] = slots[row]
            for problem in range(len(moves)):
                kept_moves[problem, place] = moves[problem, row]
            place += 1
    return kept_moves, kept_slots
