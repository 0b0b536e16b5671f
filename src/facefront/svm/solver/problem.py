"""What a solver is given and what it returns."""

import time
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from math import inf

from facefront.base.arrays import Float32Array, Float64Array, Int32Array, Int64Array
from facefront.compute.threads import raise_if_cancelled


@dataclass(frozen=True, eq=False)
class Problem:
    """The folds of one data set, whose points are sorted by class.

    Nothing is copied for a fold: it gives weight zero to the points that it leaves out. A
    regression is a single pair of classes, of which the second is empty.
    """

    class_starts: Int64Array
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
        return len(self.class_starts) - 1


@dataclass(frozen=True)
class Solution:
    """A machine for each of some folds, over all the points, in the layout of `one_vs_one.py`."""

    coefficients: Float64Array  # (folds, classes - 1, points)
    intercepts: Float64Array  # (folds, pairs)
    decisions: Float64Array  # (held-out points, pairs), fold after fold
    converged: bool
    least_C: float  # if below the C solved for, no bound binds: every C above has this solution
    steps: int  # of SMO; 0 if it is the solution of a smaller C


class Solver(ABC):
    """Solves one kernel for one C after another, each from the nearest solution so far."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._unbounded: dict[range, Solution] = {}
        self._deadline = inf

    def solve(self, C: float, folds: range, seconds: float = inf) -> Solution:
        """The machines of `folds`, in the units of y. Raises `TimeoutError` after `seconds`."""
        known = self._unbounded.get(folds)
        if known is not None and known.least_C <= C:
            return replace(known, steps=0)
        self._deadline = time.monotonic() + seconds
        problem = self._problem
        solution = self._solve(C / problem.scale, folds)
        if problem.regression:
            solution = replace(
                solution,
                coefficients=solution.coefficients * problem.scale,
                intercepts=solution.intercepts * problem.scale + problem.offset,
                decisions=solution.decisions * problem.scale + problem.offset,
                least_C=solution.least_C * problem.scale,
            )
        if solution.converged and solution.least_C < C * (1 - 1e-9):
            self._unbounded[folds] = solution
        return solution

    @abstractmethod
    def _solve(self, C: float, folds: range) -> Solution:
        """`solve`, in the units of the problem's targets."""

    def _raise_if_stopped(self) -> None:
        raise_if_cancelled()
        if time.monotonic() >= self._deadline:
            raise TimeoutError
