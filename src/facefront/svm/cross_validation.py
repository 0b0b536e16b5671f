"""Cross-validation of C and gamma: the solver's decision values on held-out rows, scored."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from math import inf
from typing import Any, NamedTuple

import numpy as np

from facefront.base.arrays import Array, Float64Array, Int64Array
from facefront.svm.distances import Distances, WholeMatrix
from facefront.svm.folds import Targets
from facefront.svm.scoring import Scoring
from facefront.svm.solver.decomposition import DecompositionSolver
from facefront.svm.solver.dense import DenseSolver, kernel_bytes
from facefront.svm.solver.problem import Problem, Solution, Solver
from facefront.svm.trials import Clock

_DENSE_BYTES = 70 * 10**6  # for the kernels of one `DenseSolver`


def by_class(targets: Targets, rows: Int64Array) -> Int64Array:
    """`rows` in the solver's order: a class is a run, in which copies lie beside their original."""
    return rows[np.lexsort((targets.origin[rows], targets.labels[rows]))]


def pose(
    targets: Targets,
    order: Int64Array,
    weights: Array,
    held_out: Sequence[Int64Array],
    tolerance: float,
    epsilon: float,
) -> Problem:
    """The problem on the rows `order`. Each fold's `weights` and `held_out` are among all rows."""
    place = np.zeros(len(targets.y), np.int32)
    place[order] = np.arange(len(order))
    shared: dict[str, Any] = {
        "class_starts": np.searchsorted(targets.labels[order], np.arange(targets.class_count + 1)),
        "weights": np.ascontiguousarray(weights[:, order], np.float32),
        "held_out": [place[rows] for rows in held_out],
        "tolerance": float(tolerance),
    }
    if targets.classes is not None:
        return Problem(**shared, targets=np.ones(len(order), np.float32))
    # Standardised, the targets suit float32 and one tolerance.
    offset, scale = float(targets.y.mean()), targets.scale
    values = ((targets.y[order] - offset) / scale).astype(np.float32)
    return Problem(
        **shared,
        targets=values,
        regression=True,
        epsilon=epsilon / scale,
        offset=offset,
        scale=scale,
    )


@contextmanager
def open_solver(
    problem: Problem, distances: Distances, gamma: float, dense: bool = True
) -> Iterator[Solver]:
    """The faster solver for the problem's size, or without `dense` the one for large problems."""
    with distances.opened() as rows:
        if dense and isinstance(rows, WholeMatrix) and kernel_bytes(problem) <= _DENSE_BYTES:
            yield DenseSolver(problem, rows.matrix, gamma)
        else:
            yield DecompositionSolver(problem, rows, gamma)


class Outcome(NamedTuple):
    """Of one pair of C and gamma, on some folds."""

    scores: Float64Array
    converged: bool
    decisions: Float64Array
    effort: float  # steps of SMO for each coefficient


Validate = Callable[[float, range, float], Outcome]
"""Takes C, the folds, and the time on the search's clock at which to raise `TimeoutError`."""


@dataclass(frozen=True)
class CrossValidation:
    """What every task of a search shares.

    `parts` is one problem with all the folds, if they have the same features; else one for each.
    """

    parts: Sequence[tuple[Problem, Distances]]
    scoring: Scoring
    clock: Clock
    dense: bool = True

    @contextmanager
    def opened(self, gamma: float) -> Iterator[Validate]:
        """A function that scores values of C under `gamma`, each starting from the earlier ones."""
        with self._solving(gamma) as solve:

            def validate(C: float, folds: range, deadline: float) -> Outcome:
                solutions = solve(C, folds, deadline)
                decisions = np.concatenate([solution.decisions for solution in solutions])
                return Outcome(
                    self.scoring.fold_scores(decisions, folds),
                    all(solution.converged for solution in solutions),
                    decisions,
                    max(solution.steps / solution.coefficients.size for solution in solutions),
                )

            yield validate

    def solve(self, task: tuple[float, float, range]) -> list[Solution]:
        """The machines for a C, a gamma and some folds: a solution for each part concerned."""
        C, gamma, folds = task
        with self._solving(gamma) as solve:
            return solve(C, folds, inf)

    def release(self) -> None:
        """Free the distances."""
        for _, distances in self.parts:
            distances.release()

    @contextmanager
    def _solving(self, gamma: float) -> Iterator[Callable[[float, range, float], list[Solution]]]:
        solvers: dict[int, Solver] = {}

        def solve(C: float, folds: range, deadline: float) -> list[Solution]:
            shares = {0: folds} if len(self.parts) == 1 else dict.fromkeys(folds, range(1))
            solutions = []
            for part, share in shares.items():
                if part not in solvers:  # a race may never come to the later folds
                    solvers[part] = stack.enter_context(
                        open_solver(*self.parts[part], gamma, self.dense)
                    )
                solutions.append(solvers[part].solve(C, share, deadline - self.clock.now()))
            return solutions

        with ExitStack() as stack:
            yield solve
