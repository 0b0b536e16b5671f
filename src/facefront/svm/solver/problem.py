"""The interface of the SVM solvers: the problem, its solution and the base class."""

import time
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from math import inf

from facefront.base.arrays import Float32Array, Float64Array, Int32Array, Int64Array
from facefront.compute.threads import raise_if_cancelled


@dataclass(frozen=True, eq=False)
class SVMProblem:
    """The folds of one data set, whose points are sorted by class.

    Nothing is copied for a fold: it gives weight zero to the points that it leaves out. A
    regression is a single pair of classes, of which the second is empty. Points that no fold
    trains on may follow the others in the distances, and then appear only in `held_out`.
    """

    class_starts: Int64Array  # (classes + 1,): the first point of each class, then the end
    weights: Float32Array  # (folds, points): each point's multiple of C
    held_out: list[Int32Array]  # for each fold, the points whose decision values are wanted
    tolerance: float
    targets: Float32Array  # ones for classification; for regression (y - offset) / scale
    regression: bool = False
    epsilon: float = 0.0  # in the units of `targets`
    offset: float = 0.0
    scale: float = 1.0

    @property
    def classes(self) -> int:
        """The number of classes; 2 for a regression."""
        return len(self.class_starts) - 1


@dataclass(frozen=True)
class SVMSolution:
    """The fitted SVM of each of some folds, in the coefficient layout of `one_vs_one.py`.

    If `min_C` is below the C that was solved for, no coefficient is at its bound, and every
    larger C has the same solution.
    """

    coefficients: Float64Array  # (folds, classes - 1, points)
    intercepts: Float64Array  # (folds, pairs)
    decisions: Float64Array  # (held-out points, pairs), fold after fold
    converged: bool
    min_C: float  # the smallest C whose bounds hold every coefficient
    steps: int  # SMO steps taken; 0 if the solution of a smaller C was reused


class SVMSolver(ABC):
    """A solver for one kernel, which warm-starts each C from the nearest one solved so far."""

    def __init__(self, problem: SVMProblem) -> None:
        """Store the folds' labels and weights, `problem`, with no SVM fitted yet."""
        self._problem = problem
        self._unbounded: dict[range, SVMSolution] = {}
        self._deadline = inf
        self._min_failed_C = inf

    def solve(self, C: float, folds: range, seconds: float = inf) -> SVMSolution:
        """Fit the SVM of each of `folds` at this C, with results in the units of y.

        Raises `TimeoutError` after `seconds`.
        """
        cached = self._unbounded.get(folds)
        if cached is not None and cached.min_C <= C:
            return replace(cached, steps=0)
        self._deadline = time.monotonic() + seconds
        problem = self._problem
        solution = self._solve(C / problem.scale, folds)
        if problem.regression:
            solution = replace(
                solution,
                coefficients=solution.coefficients * problem.scale,
                intercepts=solution.intercepts * problem.scale + problem.offset,
                decisions=solution.decisions * problem.scale + problem.offset,
                min_C=solution.min_C * problem.scale,
            )
        if solution.converged and solution.min_C < C * (1 - 1e-9):
            self._unbounded[folds] = solution
        return solution

    @abstractmethod
    def _solve(self, C: float, folds: range) -> SVMSolution:
        """Fit the SVM of each of `folds`, with C and results in the units of the scaled targets."""

    def _step_limit(self, n_points: int, C: float) -> int:
        """Return how many SMO steps a fit to `n_points` may take before it counts as failed.

        The limit is lower if a smaller C, which is easier, has already failed.
        """
        return max(10**6, 2000 * n_points) // (20 if self._min_failed_C < C else 1)

    def _raise_if_stopped(self) -> None:
        """Raise if the task was cancelled or its deadline has passed."""
        raise_if_cancelled()
        if time.monotonic() >= self._deadline:
            raise TimeoutError
