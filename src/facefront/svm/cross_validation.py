"""Cross-validation of C and gamma: the solver's decision values on held-out rows, scored."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from math import inf
from typing import NamedTuple

import numpy as np

from facefront.base.arrays import Array, Float64Array, Int64Array
from facefront.svm.distances import DistanceMatrix, LazyDistances
from facefront.svm.folds import SVMTargets
from facefront.svm.scoring import FoldScorer
from facefront.svm.solver.decomposition import DecompositionSolver
from facefront.svm.solver.dense import DenseSolver, kernel_bytes
from facefront.svm.solver.problem import SVMProblem, SVMSolution, SVMSolver
from facefront.svm.trials import SearchClock

_DENSE_BYTES = 70 * 10**6  # for the kernels of one `DenseSolver`


def sort_by_class(targets: SVMTargets, rows: Int64Array) -> Int64Array:
    """Return `rows` sorted by class, with augmented copies next to their original."""
    return rows[np.lexsort((targets.origin[rows], targets.labels[rows]))]


def build_problem(
    targets: SVMTargets,
    order: Int64Array,
    weights: Array,
    held_out: Sequence[Int64Array],
    tolerance: float,
    epsilon: float,
) -> SVMProblem:
    """Build the SVM solvers' input for some folds, standardizing y if it is a regression.

    Parameters
    ----------
    order : array of shape (rows,)
        The rows sorted by class, which is the order of the solver's points.
    weights : array of shape (folds, rows)
        Each row's multiple of C in each fold, in the original order.
    held_out : sequence of arrays
        For each fold, the rows whose decision values are wanted.
    epsilon : float
        The width of a regression's tube, in the units of y.
    """
    position = np.zeros(len(targets.y), np.int32)
    position[order] = np.arange(len(order))
    problem = SVMProblem(
        class_starts=np.searchsorted(targets.labels[order], np.arange(targets.class_count + 1)),
        weights=np.ascontiguousarray(weights[:, order], np.float32),
        held_out=[position[rows] for rows in held_out],
        tolerance=float(tolerance),
        targets=np.ones(len(order), np.float32),
    )
    if targets.classes is not None:
        return problem
    # Standardized targets suit float32 and a single tolerance.
    offset, scale = float(targets.y.mean()), targets.scale
    values = ((targets.y[order] - offset) / scale).astype(np.float32)
    return replace(
        problem,
        targets=values,
        regression=True,
        epsilon=epsilon / scale,
        offset=offset,
        scale=scale,
    )


@contextmanager
def open_solver(
    problem: SVMProblem, distances: LazyDistances, gamma: float, dense: bool = True
) -> Iterator[SVMSolver]:
    """Yield an SVM solver: a `DenseSolver` if `dense` and the kernel matrix is small enough.

    Otherwise it is the large-scale solver, which holds only part of that matrix.
    """
    with distances.open() as rows:
        if dense and isinstance(rows, DistanceMatrix) and kernel_bytes(problem) <= _DENSE_BYTES:
            yield DenseSolver(problem, rows.matrix, gamma)
        else:
            yield DecompositionSolver(problem, rows, gamma, dense)


class FoldResults(NamedTuple):
    """The result of cross-validating one pair of C and gamma on some folds."""

    scores: Float64Array  # one for each fold
    converged: bool
    decisions: Float64Array  # (held-out rows, pairs of classes)
    effort: float  # steps of SMO for each coefficient


Validate = Callable[[float, range, float], FoldResults]
"""Takes C, the folds, and the time on the search's clock at which to raise `TimeoutError`."""


@dataclass(frozen=True)
class CrossValidation:
    """The data and scorer with which every task of a search evaluates C and gamma.

    `parts` is one problem with all the folds if they have the same features, else one for each
    fold.
    """

    parts: Sequence[tuple[SVMProblem, LazyDistances]]
    scoring: FoldScorer
    clock: SearchClock
    dense: bool = True  # whether `DenseSolver` may be used
    subsamples: "Mapping[int, CrossValidation]" = field(default_factory=dict)  # by their rows
    shared_fit: bool = False  # whether a single fit is scored on all the folds, as in a subsample
    # Whether a pair that runs all folds at once is refitted beside them, on the same kernel values.
    refits: bool = False
    _refitted: dict[tuple[float, float], list[SVMSolution]] = field(default_factory=dict)

    def select(self, subsample: int) -> "CrossValidation":
        """Return the validation on `subsample` rows, or on all for 0, and release the others."""
        for rows, validation in self.subsamples.items():
            if rows != subsample:
                validation.release()
        return self.subsamples[subsample] if subsample else self

    @contextmanager
    def open(self, gamma: float) -> Iterator[Validate]:
        """Yield a function that cross-validates a C under `gamma`, with warm starts."""
        with self._open_solvers(gamma) as solve:

            def validate(C: float, folds: range, deadline: float) -> FoldResults:
                """Fit and score `folds` at this C. Raises `TimeoutError` at `deadline`."""
                every_fold = range(self.scoring.n_folds)
                if self.shared_fit:
                    folds, solutions = every_fold, solve(C, range(1), deadline)
                elif self.refits and folds == every_fold:
                    solutions = solve(C, range(len(folds) + 1), deadline)
                    self._refitted[C, gamma] = solutions
                else:
                    solutions = solve(C, folds, deadline)
                decisions = np.concatenate([solution.decisions for solution in solutions])
                return FoldResults(
                    self.scoring.fold_scores(decisions, folds),
                    all(solution.converged for solution in solutions),
                    decisions,
                    max(solution.steps / solution.coefficients.size for solution in solutions),
                )

            yield validate

    def solve(self, task: tuple[float, float, range, int]) -> list[SVMSolution]:
        """Fit the SVMs of a `task` of (C, gamma, folds, subsample), and return their solutions.

        There is one solution for all folds, or one per fold if each has a learned metric.
        """
        C, gamma, folds, subsample = task
        if not subsample and (C, gamma) in self._refitted:
            return self._refitted[C, gamma]
        with self.select(subsample)._open_solvers(gamma) as solve:
            return solve(C, folds, inf)

    def release(self) -> None:
        """Free the memory of the distances."""
        for _, distances in self.parts:
            distances.release()
        for validation in self.subsamples.values():
            validation.release()

    @contextmanager
    def _open_solvers(
        self, gamma: float
    ) -> Iterator[Callable[[float, range, float], list[SVMSolution]]]:
        """Yield a function that fits SVMs under `gamma`, creating each solver when first needed.

        All folds share one solver, unless each has a learned metric of its own.
        """
        solvers: dict[int, SVMSolver] = {}

        def solve(C: float, folds: range, deadline: float) -> list[SVMSolution]:
            """Fit `folds` at this C before `deadline`, and return the solution of each solver."""
            folds_by_part = {0: folds} if len(self.parts) == 1 else dict.fromkeys(folds, range(1))
            solutions = []
            for part, part_folds in folds_by_part.items():
                if part not in solvers:  # a race may never come to the later folds
                    solver = open_solver(*self.parts[part], gamma, self.dense)
                    solvers[part] = stack.enter_context(solver)
                solutions.append(solvers[part].solve(C, part_folds, deadline - self.clock.now()))
            return solutions

        with ExitStack() as stack:
            yield solve
