"""The decision values that scikit-learn's SVM would give on one fold, from our own solvers."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from facefront.base.arrays import Float32Array, Float64Array, Int32Array, Int64Array
from facefront.svm.cross_validation import build_problem, open_solver, sort_by_class
from facefront.svm.distances import DistanceMatrix, LazyDistances, choose_cache_rows
from facefront.svm.folds import SVMTargets, row_weights
from facefront.svm.one_vs_one import vote
from facefront.svm.points import (
    Features,
    Points,
    PolynomialPoints,
    choose_center,
    make_points,
)
from facefront.svm.search_cv.candidates import KernelParams
from facefront.svm.search_cv.interrupts import call_interruptibly
from facefront.svm.solver.kernel_values import LINEAR
from facefront.svm.solver.libsvm_order import ExponentialKernel, TrainingRows, solve_in_libsvm_order
from facefront.svm.solver.problem import SVMProblem

_MAX_KERNEL_VALUE = 1e30  # float32 must hold sums of them
_SENSITIVE_FRACTION = 0.01  # of the held-out rows, or of their pairs, that `tol` may affect
_MAX_REPEATED_ROWS = 8000  # beyond this, or half for a regression, no sensitive fit is repeated
_KERNEL_ROUNDING = 2e-8  # the typical relative error of a float32, in which LIBSVM trains
_MAX_ROUNDING_ERROR = 0.1  # of a decision value, in margins or in standard deviations of y
_MAX_SPREAD = 100  # of predictions, over that of y; beyond it our rounding shows in R²
_UNSCALED = "features so large that rounding decides the fit (scale them)"


class Budget(NamedTuple):
    """The threads and memory that the distances may use."""

    jobs: int | None
    memory_gb: float
    matrices: int  # that may be held at once


class Decisions(NamedTuple):
    """What one fitted SVM says of the scored rows."""

    values: Float64Array  # (rows, pairs of classes)
    converged: bool = True


class NeedsSklearn(NamedTuple):
    """Stands for a fit that only scikit-learn can do."""

    reason: str | None = None  # None if the user need not be told


class FeatureSpace:
    """Preprocessed rows as the SVM sees them, with their squared distances."""

    def __init__(
        self, features: Features, targets: SVMTargets, rows: Int64Array, budget: Budget
    ) -> None:
        """Prepare the distances among `features`, whose rows stand for `rows` of `targets`."""
        indices = np.arange(len(rows))
        y, labels, weights = targets.y[rows], targets.labels[rows], targets.weights[rows]
        self.features, self._jobs = features, budget.jobs
        self.targets = replace(targets, y=y, labels=labels, weights=weights, origin=indices)
        self.order = sort_by_class(self.targets, indices)  # the row of each of the solver's points
        self.center = choose_center(features)
        self._cache_rows = choose_cache_rows(
            features, self.center, targets.class_count, 1, budget.memory_gb, budget.matrices
        )
        get_points = partial(make_points, features, self.order, self.center)
        self.distances = LazyDistances(get_points, self._cache_rows, budget.jobs)

    @cached_property
    def uncentered(self) -> Points:
        """The solver's points, about the origin."""
        origin = None if self.center is None else np.zeros_like(self.center)
        return make_points(self.features, self.order, origin)

    def distance_matrix(self) -> Float32Array | None:
        """Return all the squared distances, or None if memory cannot hold them."""
        if self._cache_rows is not None:
            return None
        with self.distances.open() as rows:
            return rows.matrix if isinstance(rows, DistanceMatrix) else None

    @cached_property
    def point_of_row(self) -> Int32Array:
        """Each row's index among the solver's points."""
        return np.argsort(self.order).astype(np.int32)

    def weigh_rows(self, class_weight: Any, train_rows: Int64Array) -> Float64Array:
        """Return each row's multiple of C in a fit to `train_rows`, summed over its repeats."""
        by_label = dict(class_weight) if isinstance(class_weight, tuple) else class_weight
        uses = np.bincount(train_rows, minlength=len(self.order))
        return row_weights(self.targets, uses, by_label)

    def build_problem(
        self, params: KernelParams, train_rows: Sequence[Int64Array], scored: Sequence[Int64Array]
    ) -> SVMProblem:
        """Build the solver's problem for some folds, from each one's training and scored rows."""
        weights = np.array([self.weigh_rows(params.class_weight, rows) for rows in train_rows])
        return build_problem(self.targets, self.order, weights, scored, params.tol, params.epsilon)

    def kernel_inputs(self, params: KernelParams) -> tuple[LazyDistances, float]:
        """Return the distances and the gamma from which a solver computes a kernel."""
        if params.kernel != "poly":
            return self.distances, LINEAR if params.kernel == "linear" else float(params.gamma)
        points = PolynomialPoints(self.uncentered, float(params.gamma), params.coef0, params.degree)
        return LazyDistances(lambda: points, self._cache_rows, self._jobs), LINEAR

    def kernel_errors(self, params: KernelParams) -> Float64Array:
        """Return how far rounding moves each point's kernel values in LIBSVM.

        It is infinite where they overflow.
        """
        norms, gamma = self.uncentered.norms, float(params.gamma)
        if params.kernel == "rbf":  # LIBSVM subtracts squared lengths to get a distance
            return _KERNEL_ROUNDING + np.finfo(np.float64).eps * gamma * norms
        with np.errstate(over="ignore"):
            poly = params.kernel == "poly"
            own = (gamma * norms + params.coef0) ** params.degree if poly else norms
        if not own.max() < _MAX_KERNEL_VALUE:
            return np.full(len(own), np.inf)
        return np.asarray(_KERNEL_ROUNDING * np.sqrt(own * np.median(own)))


class FoldSolver:
    """Fits SVMs to some rows of a `FeatureSpace`, and evaluates them on others."""

    def __init__(
        self,
        space: FeatureSpace,
        train_rows: Int64Array,
        scored_rows: Int64Array,
        ranked: bool,
        test_size: int | None = None,
    ) -> None:
        """Store the rows, which are indices into `space`.

        `ranked` says that a score may depend on more than the predicted labels. The first
        `test_size` scored rows, or else all, are held out.
        """
        self.space, self.train_rows, self.scored_rows = space, train_rows, scored_rows
        self._ranked, self._test_size = ranked, test_size
        self._problems: dict[object, SVMProblem] = {}

    def solve(
        self, params: KernelParams, C_values: Sequence[float]
    ) -> Iterator[Decisions | NeedsSklearn]:
        """Yield the result for each of `C_values`. Each fit starts from the one before it."""
        space, targets = self.space, self.space.targets
        params = params._replace(gamma=self._resolve_gamma(params.gamma))
        has_own_order = params.kernel in ("rbf", "sigmoid") and params.shrinking
        distances = space.distance_matrix() if has_own_order else None
        if params.kernel == "sigmoid":
            yield from (self._solve_in_libsvm_order(distances, params, C) for C in C_values)
            return
        variances = space.kernel_errors(params) ** 2
        if np.isinf(variances[0]):
            yield from [NeedsSklearn(_UNSCALED)] * len(C_values)
            return
        loss = params.class_weight, params.epsilon, params.tol
        if loss not in self._problems:
            self._problems[loss] = space.build_problem(
                params, [self.train_rows], [self.scored_rows]
            )
        problem, scale = self._problems[loss], targets.scale
        can_repeat = len(self.train_rows) <= _MAX_REPEATED_ROWS // (1 + problem.regression)
        with open_solver(problem, *space.kernel_inputs(params)) as solver:
            for C in C_values:
                solution = solver.solve(C, range(1))
                values = solution.decisions
                rounding_error = (solution.coefficients[0] ** 2 @ variances).max() ** 0.5
                if not solution.converged:
                    yield Decisions(values, converged=False)
                elif rounding_error > _MAX_ROUNDING_ERROR * scale:
                    yield NeedsSklearn(_UNSCALED)
                elif can_repeat and self._is_tolerance_sensitive(values, params.tol, scale):
                    yield self._solve_in_libsvm_order(distances, params, C)
                else:
                    yield Decisions(values)

    def _resolve_gamma(self, gamma: float | str) -> float:
        """Return `gamma` as a number, computing "scale" or "auto" as `SVC` does."""
        if gamma != "scale":
            return float(1 / self.space.features.shape[1] if gamma == "auto" else gamma)
        X = self.space.features[self.train_rows].astype(np.float64, copy=False)
        variance = X.multiply(X).mean() - X.mean() ** 2 if sparse.issparse(X) else X.var()
        return float(1 / (X.shape[1] * variance)) if variance else 1.0

    def _is_tolerance_sensitive(self, values: Float64Array, tolerance: float, scale: float) -> bool:
        """Return whether errors of `tolerance` in the decision `values` could move a score.

        `values` is (rows, pairs of classes), and `scale` the standard deviation of y.
        """
        values = values[: self._test_size]
        targets, count = self.space.targets, len(values)
        if targets.classes is None:
            # Predictions far outside y's range, as a polynomial makes of outliers, magnify errors.
            return bool(values.std() > 2 * scale or tolerance > _SENSITIVE_FRACTION * scale)
        if self._ranked:
            for column in np.sort(values, axis=0).T:
                close = np.searchsorted(column, column + tolerance) - np.arange(1, count + 1)
                if close.sum() > _SENSITIVE_FRACTION * count * (count - 1) / 2:
                    return True
        is_close = np.abs(values) < tolerance
        if np.count_nonzero(is_close) <= _SENSITIVE_FRACTION * count:
            return False
        rows, classes = values[is_close.any(axis=1)], targets.class_count
        changed = vote(rows - tolerance, classes) != vote(rows + tolerance, classes)
        return bool(np.count_nonzero(changed) > _SENSITIVE_FRACTION * count)

    def _solve_in_libsvm_order(
        self, distances: Float32Array | None, params: KernelParams, C: float
    ) -> Decisions | NeedsSklearn:
        """Fit an SVM whose result depends on the order of LIBSVM's steps, given `distances`."""
        space, targets, gamma = self.space, self.space.targets, float(params.gamma)
        if distances is None:
            return NeedsSklearn()
        rows = self.train_rows[np.argsort(targets.labels[self.train_rows], kind="stable")]
        regression = targets.classes is None
        training = TrainingRows(
            points=space.point_of_row[rows],
            class_starts=np.searchsorted(targets.labels[rows], np.arange(targets.class_count + 1)),
            weights=space.weigh_rows(params.class_weight, rows)[rows] / np.bincount(rows)[rows],
            targets=targets.y[rows].astype(np.float64) if regression else np.ones(len(rows)),
            regression=regression,
            epsilon=float(params.epsilon),
        )
        sigmoid = params.kernel == "sigmoid"
        norms = space.uncentered.norms
        offsets = gamma * norms + params.coef0 if sigmoid else np.zeros(len(norms))
        values = call_interruptibly(
            solve_in_libsvm_order,
            ExponentialKernel(distances, offsets, gamma, sigmoid),
            training,
            C,
            float(params.tol),
            space.point_of_row[self.scored_rows],
        )
        if len(values) == 0 or (regression and values.std() > _MAX_SPREAD * targets.scale):
            return NeedsSklearn()
        return Decisions(values)
