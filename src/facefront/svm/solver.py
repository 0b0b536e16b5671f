"""Solves a batch by rounds: choose rows, optimise each problem on them, update all gradients."""

import numpy as np

from facefront.compute.arrays import Doubles, Floats, Ints, Longs
from facefront.compute.jit import kernel
from facefront.compute.pool import raise_if_cancelled
from facefront.compute.simd import LANES, aligned_zeros
from facefront.svm.batch import Batch, bounds, set_coefficient
from facefront.svm.distances import Rows, row_length
from facefront.svm.rbf import GROUP, TILE, exponentiate, gather, padded, subtract_rows
from facefront.svm.smo import Block, optimise
from facefront.svm.working_set import choose

SMALLEST_BLOCK = 256
LARGEST_BLOCK = 2048
GROWTH = 4
FRAC = 0.2
POWER = 4
GRP = 16
STATS = np.zeros(8)
from time import thread_time as T


class Solver:
    def __init__(self, rows: Rows, gamma: float, tolerance: float) -> None:
        self._rows, self._gamma, self._tolerance = rows, gamma, tolerance
        self._largest = size = min(LARGEST_BLOCK, rows.capacity)
        self._kernel = aligned_zeros(padded(size) * row_length(size))
        self._doubles = np.zeros((3, padded(size)))
        self._floats = aligned_zeros((3, padded(size)))
        self._luck = np.repeat(
            np.random.default_rng(0).random(2**14, np.float32) ** POWER + 1e-9, GRP
        )

    def solve(self, batch: Batch) -> bool:
        problems = np.arange(len(batch.weights), dtype=np.int32)
        iterations = np.zeros(len(problems), np.int64)
        width = len(batch.signs)
        limit = max(10**6, 1000 * width)
        moved = 0
        rng = np.random.default_rng(0)
        while iterations.max() < limit:
            raise_if_cancelled()
            t0 = T()
            size = min(max(SMALLEST_BLOCK, moved // GROWTH), self._largest)
            at = rng.integers(len(self._luck) - width) // 16 * 16
            problems, columns = choose(
                batch, problems, self._tolerance, max(size, 64), self._luck[at : at + width]
            )
            if len(problems) == 0:
                return True
            t1 = T()
            points = batch.chunks[columns // LANES] + columns % LANES
            distances, slots = self._rows.fetch(points)
            count = len(columns)
            block = self._kernel[: count * row_length(count)].reshape(count, -1)
            block[:, count:] = 0
            gather(distances, slots, points, block)
            exponentiate(block, self._gamma)
            t2 = T()
            steps = np.zeros((len(problems), count), np.float32)
            _improve(
                batch,
                problems,
                columns,
                Block(block, *self._doubles, *self._floats),
                self._tolerance,
                FRAC,
                steps,
                iterations,
            )
            steps, slots = _moved(steps, slots)
            t3 = T()
            moved += steps.shape[1]
            subtract_rows(
                batch.gradients,
                problems,
                steps,
                distances,
                slots,
                batch.chunks,
                self._gamma,
                0,
                len(batch.chunks),
            )
            STATS[:6] += t1 - t0, t2 - t1, t3 - t2, T() - t3, steps.shape[1], 1
            if not steps.size:
                return False
        return False


@kernel
def _improve(
    batch: Batch,
    problems: Ints,
    columns: Ints,
    block: Block,
    tolerance: float,
    frac: float,
    steps: Floats,
    iterations: Longs,
) -> None:
    count = len(columns)
    size = -(-count // LANES) * LANES
    for row in range(count, size):
        block.lower[row] = block.upper[row] = block.coefficients[row] = block.gradient[row] = 0
    for place, problem in enumerate(problems):
        top, bottom = batch.tops[problem], batch.bottoms[problem]
        for row, column in enumerate(columns):
            block.lower[row], block.upper[row] = bounds(batch, problem, column)
            block.coefficients[row] = batch.coefficients[problem, column]
            block.gradient[row] = batch.gradients[problem, column] - (top + bottom) / 2
        goal = max(0.5 * tolerance, frac * (top - bottom))
        iterations[problem] += optimise(block, size, goal, 20 * size)
        for row, column in enumerate(columns):
            steps[place, row] = block.coefficients[row] - batch.coefficients[problem, column]
            set_coefficient(batch, problem, column, block.coefficients[row])


@kernel
def _moved(steps: Floats, slots: Ints) -> tuple[Floats, Ints]:
    """The steps and slots of the rows that some problem moved, padded for `subtract_rows`."""
    rows = np.empty(len(slots), np.int32)
    count = 0
    for row in range(len(slots)):
        rows[count] = row
        for problem in range(len(steps)):
            if steps[problem, row] != 0:
                count += 1
                break
    size = -(-count // GROUP) * GROUP
    kept_steps = np.zeros((len(steps), size), np.float32)
    kept_slots = np.full(size + GROUP, slots[rows[max(count - 1, 0)]], np.int32)
    for place in range(count):
        kept_slots[place] = slots[rows[place]]
        for problem in range(len(steps)):
            kept_steps[problem, place] = steps[problem, rows[place]]
    return kept_steps, kept_slots
