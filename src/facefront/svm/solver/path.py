"""The solver for a grid: one fold at each of several values of C, in one compiled call.

A pair of classes goes through every C before the next pair begins, so that its kernel stays in the
processor's cache. The large arrays are reused, since fresh memory is slow to touch.
"""

import threading
from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from facefront.base.arrays import (
    BoolArray,
    Float32Array,
    Float64Array,
    Int64Array,
    UInt8Array,
)
from facefront.compute.jit import inline, inline_without_refcounts, kernel
from facefront.compute.simd import LANES, aligned_zeros, convert, fma, load, splat, store
from facefront.compute.threads import raise_if_cancelled
from facefront.svm.distances import row_length
from facefront.svm.one_vs_one import count_pairs
from facefront.svm.points import Points, write_distances
from facefront.svm.solver.batch import DualBatch, compute_intercepts, min_C, warm_start
from facefront.svm.solver.dense import advance_batch, scratch_size
from facefront.svm.solver.kernel_values import add_scaled_row, mirror, padded, shifted_kernel
from facefront.svm.solver.problem import SVMProblem

MIN_STEP_LIMIT = 10**6  # of SMO, after which a fit counts as failed
STEP_LIMIT_PER_POINT = 2000
WORK_PER_CALL = 2**28  # rows visited by steps: a tenth of a second, which keeps Ctrl-C quick
MIN_FREE_SHARE = 1e-3  # of its bound; a coefficient nearer to an end may be there but for rounding
_STRIP = 64  # rows of one matrix product


class Workspace(threading.local):
    """Large float32 arrays that are used again and again. Each thread sees its own."""

    def __init__(self) -> None:
        """Start with no memory."""
        self._arrays: dict[str, Float32Array] = {}

    def take(self, name: str, *shape: int) -> Float32Array:
        """Return an array of this `shape`, in the memory of the last one with this `name`."""
        size = prod(shape)
        if name not in self._arrays or len(self._arrays[name]) < size:
            self._arrays[name] = aligned_zeros(size + size // 16)  # folds differ a little in size
        return self._arrays[name][:size].reshape(shape)


class PathSolution(NamedTuple):
    """The result for each value of C, in the units of y."""

    decisions: Float64Array  # (values of C, scored points, pairs of classes)
    converged: BoolArray
    errors: Float64Array  # that the `kernel_errors` cause in a decision value
    loose: BoolArray  # whether some pair has no free coefficient to fix its intercept


class PathKernel(NamedTuple):
    """A kernel that is computed from squared distances: RBF, linear or polynomial.

    The polynomial kernel is (offsets[i] + offsets[j] - gamma / 2 * distances) ** degree.
    """

    distances: Float32Array  # as `fold_distances` gives them
    gamma: float  # or `LINEAR`
    degree: int = -1  # negative unless it is a polynomial
    offsets: Float64Array = np.zeros((2, 0))  # of each point, and half of its kernel with itself


def polynomial_kernel(
    distances: Float32Array, norms: Float64Array, gamma: float, coef0: float, degree: int
) -> PathKernel:
    """Describe the SVM kernel (gamma * x @ z + coef0) ** degree in terms of squared `distances`.

    `norms` has each point's squared length.
    """
    bases = np.append(gamma * norms + coef0, np.zeros(LANES))
    return PathKernel(distances, gamma, int(degree), np.stack([bases, bases**degree]) / 2)


class _Path(NamedTuple):
    """The inputs of `_advance`, and the arrays in which it works on one pair of classes."""

    class_starts: Int64Array
    problem_targets: Float32Array
    problem_weights: Float32Array
    regression: bool
    epsilon: float
    tolerance: float
    C_values: Float64Array
    kernel_errors: Float64Array
    scored_kernel: Float32Array  # (training points, scored points)
    pair_kernel: Float32Array
    scratch: Float32Array
    floats: Float32Array  # the pair's targets and weights
    doubles: Float64Array  # its coefficients and gradients, and the range of those
    status: UInt8Array
    steps: Int64Array
    progress: Int64Array  # the two classes, the pair, the index of C, and whether that has begun
    step_limits: Int64Array  # for each C


def distances_shape(count: int) -> tuple[int, int]:
    """Return the shape of the distances among `count` points, with room to load past the last."""
    return padded(count), row_length(count + LANES)


def fold_distances(points: Points, train_count: int, workspace: Workspace) -> Float32Array:
    """Return the squared distances between all `points` and the first `train_count` of them.

    The matrix is symmetric, but most of its block among the later points is undefined.
    """
    count = len(points)
    matrix = workspace.take("distances", *distances_shape(count))
    for top in range(0, count, _STRIP):
        raise_if_cancelled()
        bottom = min(top + _STRIP, count)
        rows, columns = (
            slice(top, bottom),
            slice(bottom if top < train_count else padded(train_count)),
        )
        products, norms = points.products(rows, points, columns), points.norms
        write_distances(products, norms[rows], norms[columns], matrix, np.arange(top, bottom), 0)
        mirror(matrix, top, bottom, 0, min(top, train_count))
    np.fill_diagonal(matrix, 0)
    return matrix


def solve_path(
    problem: SVMProblem,
    values: PathKernel,
    scored_count: int,
    C_values: Sequence[float],
    kernel_errors: Float64Array,
    workspace: Workspace,
) -> PathSolution:
    """Fit an SVM for each of the ascending `C_values`, and evaluate it on the scored points.

    Parameters
    ----------
    problem : SVMProblem
        One fold's training points, and no others.
    values : PathKernel
        The SVM kernel. Its points are the training points, and then `scored_count` others.
    kernel_errors : array of shape (training points,)
        The size of some independent errors in each point's kernel values.
    """
    count, paths = len(problem.targets), len(C_values)
    width = padded(int(np.sort(np.diff(problem.class_starts))[-2:].sum()))
    path = _Path(
        problem.class_starts,
        problem.targets,
        problem.weights[0],
        problem.regression,
        float(problem.epsilon),
        problem.tolerance,
        np.divide(C_values, problem.scale),
        kernel_errors,
        scored_kernel=workspace.take("scored kernel", count, padded(scored_count)),
        pair_kernel=workspace.take("pair kernel", width * width + LANES),
        scratch=workspace.take("scratch", scratch_size(width)),
        floats=workspace.take("floats", 2, width),
        doubles=aligned_zeros((3, width), np.float64),
        status=np.empty(width, np.uint8),
        steps=np.zeros(1, np.int64),
        progress=np.array([0, 1, 0, 0, 0]),
        step_limits=np.full(paths, max(MIN_STEP_LIMIT, STEP_LIMIT_PER_POINT * width)),
    )
    solution = PathSolution(
        decisions=np.empty((paths, scored_count, count_pairs(problem.classes))),
        converged=np.ones(paths, bool),
        errors=np.zeros(paths),
        loose=np.zeros(paths, bool),
    )
    _fill_scored_kernel(path.scored_kernel, values)
    while not _advance(path, values, solution, WORK_PER_CALL):
        raise_if_cancelled()
    if problem.regression:
        solution.decisions[:] = solution.decisions * problem.scale + problem.offset
        solution.errors[:] *= problem.scale
    return solution


@inline_without_refcounts
def _write_kernel(
    out: Float32Array, target: int, values: PathKernel, point: int, first: int, count: int
) -> None:
    """Write the SVM kernel values between `point` and `count` points from `first` on.

    Each is shifted, to K(x, z) - (K(x, x) + K(z, z)) / 2. They go to the flat index `target` of
    `out`, in whole SIMD vectors.
    """
    distances, gamma, degree, offsets = values
    source = point * distances.shape[1] + first
    if degree < 0:
        for start in range(0, count, LANES):
            store(out, target + start, shifted_kernel(load(distances, source + start), gamma))
        return
    for start in range(0, count, LANES):
        base = load(offsets, first + start) + offsets[0, point]
        base = fma(convert(load(distances, source + start), np.float64), -gamma / 2, base)
        power = splat(1.0)
        for _ in range(degree):
            power = power * base
        shift = load(offsets, offsets.shape[1] + first + start) + offsets[1, point]
        store(out, target + start, convert(min(power - shift, 0.0), np.float32))


@kernel
def _fill_scored_kernel(out: Float32Array, values: PathKernel) -> None:
    """Fill `out` with the SVM kernel matrix of training points by points to predict.

    In `values`, the points to predict follow the training points.
    """
    for point in range(len(out)):
        _write_kernel(out, point * out.shape[1], values, point, len(out), out.shape[1])


@inline
def _pair_batch(path: _Path, width: int, C: float) -> DualBatch:
    """Return a view of the binary SVM that is being fitted, over `width` padded points."""
    doubles: Any = path.doubles
    return DualBatch(
        path.floats[0, :width],
        path.regression,
        path.epsilon,
        path.floats[1, :width].reshape(1, width),
        C,
        doubles[0, :width].reshape(1, width),
        doubles[1, :width].reshape(1, width),
        path.status[:width].reshape(1, width),
        doubles[2, :1],
        doubles[2, 1:2],
        path.steps,
    )


@inline
def _load_pair(
    path: _Path, values: PathKernel, points: Int64Array, first: int, second: int, width: int
) -> None:
    """Set up the binary SVM of classes `first` and `second`, with all coefficients zero.

    The kernel matrix, targets and weights of their `points` are written to `path`.
    """
    starts = path.class_starts
    for column in range(width):
        path.floats[0, column] = path.floats[1, column] = path.doubles[0, column] = 0
    for row, point in enumerate(points):
        sign = 1 if point < starts[first + 1] else -1
        path.floats[0, row] = sign * path.problem_targets[point]
        path.floats[1, row] = path.problem_weights[point]
        target = row * width
        for label in (first, second):  # the last vector of each overlaps what is written next
            size = starts[label + 1] - starts[label]
            _write_kernel(path.pair_kernel, target, values, point, starts[label], size)
            target += size
        for padding in range(target, (row + 1) * width):
            path.pair_kernel[padding] = 0


@kernel
def _advance(path: _Path, values: PathKernel, solution: PathSolution, max_work: int) -> bool:
    """Continue fitting an SVM for each pair of classes and each C; return whether all are done.

    The call ends after about `max_work`, counted as SMO steps times rows. `path` keeps the progress
    for the next call, and `solution` receives the results.
    """
    progress, starts, work = path.progress, path.class_starts, 0
    converged = solution.converged
    while progress[2] < solution.decisions.shape[2]:
        first, second, pair = progress[0], progress[1], progress[2]
        own = np.arange(starts[first], starts[first + 1])
        points = np.concatenate((own, np.arange(starts[second], starts[second + 1])))
        width = max(-(-len(points) // LANES), 1) * LANES
        block = path.pair_kernel[: width * width].reshape(width, width)
        for index in range(progress[3], len(path.C_values)):
            batch, limit = _pair_batch(path, width, path.C_values[index]), path.step_limits[index]
            if not progress[4]:
                if index == 0:
                    _load_pair(path, values, points, first, second, width)
                warm_start(batch, _pair_batch(path, width, path.C_values[max(index - 1, 0)]))
                progress[3], progress[4], batch.steps[0] = index, 1, 0
            work += advance_batch(batch, block, path.scratch, path.tolerance, limit)
            is_solved = batch.tops[0] - batch.bottoms[0] < path.tolerance
            if work > max_work or not (is_solved or batch.steps[0] >= limit):
                return False
            if not is_solved:
                if converged.all():  # a larger C is harder still, so give up on it sooner
                    for later in range(index + 1, len(converged)):
                        path.step_limits[later] //= 20
                converged[index] = False
            progress[4] = 0
            is_unbounded = min_C(batch) < batch.C * (1 - 1e-9) and converged[index]
            last = len(converged) if is_unbounded else index + 1  # a larger C changes nothing
            _evaluate(path, batch, points, solution, pair, range(index, last))
            if is_unbounded:
                break
        wraps = second + 2 == len(starts)
        progress[0], progress[1] = (first + 1, first + 2) if wraps else (first, second + 1)
        progress[2], progress[3] = pair + 1, 0
    return True


@inline
def _evaluate(
    path: _Path,
    batch: DualBatch,
    points: Int64Array,
    solution: PathSolution,
    pair: int,
    indices: range,
) -> None:
    """Write a fitted binary SVM's decision values and rounding errors to `solution`.

    `pair` is the index of its pair of classes. `indices` are those of the values of C that have
    this solution.
    """
    sums, variance, has_free = np.zeros((1, path.scored_kernel.shape[1])), 0.0, False
    for column, point in enumerate(points):
        coefficient = batch.coefficients[0, column]
        if coefficient != 0:
            add_scaled_row(sums, 0, path.scored_kernel, point, coefficient, sums.shape[1])
            variance += (coefficient * path.kernel_errors[point]) ** 2
            share = abs(coefficient) / (batch.C * batch.weights[0, column])
            has_free |= MIN_FREE_SHARE < share < 1 - MIN_FREE_SHARE
    intercept = compute_intercepts(batch)[0]
    for index in indices:
        solution.errors[index] = max(solution.errors[index], np.sqrt(variance))
        solution.loose[index] |= not has_free and min_C(batch) > batch.C / 2
        for row in range(solution.decisions.shape[1]):
            solution.decisions[index, row, pair] = sums[0, row] + intercept
