"""The decision values that scikit-learn's SVM would give on one fold, from our own solvers."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.utils.extmath import row_norms

from facefront.base.arrays import Float32Array, Float64Array, Int32Array, Int64Array
from facefront.svm.cross_validation import build_problem, open_solver, sort_by_class
from facefront.svm.distances import (
    DistanceMatrix,
    LazyDistances,
    choose_cache_rows,
    prefers_on_demand,
)
from facefront.svm.folds import SVMTargets, row_weights
from facefront.svm.one_vs_one import iter_pairs, vote
from facefront.svm.points import (
    Features,
    PolynomialPoints,
    choose_center,
    dense_dtype,
    make_points,
)
from facefront.svm.search_cv.candidates import KernelParams
from facefront.svm.search_cv.interrupts import call_interruptibly
from facefront.svm.solver.kernel_values import LINEAR, gather
from facefront.svm.solver.libsvm_order import ExponentialKernel, TrainingRows, solve_in_libsvm_order
from facefront.svm.solver.path import (
    MIN_FREE_SHARE,
    PathKernel,
    PathSolution,
    Workspace,
    distances_shape,
    fold_distances,
    polynomial_kernel,
    solve_path,
)
from facefront.svm.solver.problem import SVMProblem

_MAX_KERNEL_VALUE = 1e30  # float32 must hold sums of them
_SENSITIVE_FRACTION = 0.01  # of the held-out rows, or of their pairs, that `tol` may affect
_MAX_REPEATED_ROWS = 8000  # beyond this, or half for a regression, no sensitive fit is repeated
_MAX_PAIR_ROWS = 4200  # of two classes, whose whole kernel is held: 70 MB
_MAX_FOLD_ROWS = 6400  # training and scored, whose distances are held in their own order: 160 MB
_MAX_QUICK_ROWS = 1500  # with more, a fit may take long enough to delay Ctrl-C
_MAX_RECOMPUTED_FEATURES = 32  # with more, copying a distance is faster than computing it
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
        self,
        features: Features,
        targets: SVMTargets,
        rows: Int64Array,
        budget: Budget,
        is_shared: bool,
    ) -> None:
        """Prepare the distances among `features`, whose rows stand for `rows` of `targets`.

        `is_shared` says that several folds will use them.
        """
        self.is_worth_sharing = is_shared and features.shape[1] > _MAX_RECOMPUTED_FEATURES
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
        self.distances = self._stored = LazyDistances(get_points, self._cache_rows, budget.jobs)
        if prefers_on_demand(len(rows), self.center):
            self.distances = LazyDistances(get_points, None, budget.jobs, on_demand=True)

    @property
    def fits_in_memory(self) -> bool:
        """Whether the budget allows a whole matrix of distances."""
        return self._cache_rows is None

    @cached_property
    def norms(self) -> Float64Array:
        """Each row's squared length."""
        return np.asarray(row_norms(self.features.astype(np.float64, copy=False), squared=True))

    @cached_property
    def _distance_errors(self) -> Float64Array:
        """The rounding error of each row's squared distances, which come from squared lengths.

        LIBSVM takes those in float64 about the origin. Many features get float32 about the center.
        """
        errors = np.finfo(np.float64).eps * self.norms
        if self.center is not None and dense_dtype(len(self.center)) == np.float32:
            centered = self.norms - 2 * (self.features @ self.center) + self.center @ self.center
            errors += _KERNEL_ROUNDING * np.abs(centered)
        return np.asarray(errors)

    @cached_property
    def point_of_row(self) -> Int32Array:
        """Each row's index among the solver's points."""
        return np.argsort(self.order).astype(np.int32)

    def distance_matrix(self) -> Float32Array | None:
        """Return all the squared distances among the points, or None if they are not held."""
        if not self.fits_in_memory:
            return None
        with self._stored.open() as rows:
            return rows.matrix if isinstance(rows, DistanceMatrix) else None

    def lazy_distances(self, params: KernelParams) -> LazyDistances:
        """Return the distances among all the points, from which a solver computes a kernel."""
        if params.kernel != "poly":
            return self.distances
        origin = None if self.center is None else np.zeros_like(self.center)
        uncentered = make_points(self.features, self.order, origin)
        points = PolynomialPoints(uncentered, float(params.gamma), params.coef0, params.degree)
        return LazyDistances(lambda: points, self._cache_rows, self._jobs)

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

    def kernel_errors(self, params: KernelParams) -> Float64Array:
        """Return how far rounding moves each row's kernel values, in LIBSVM or here.

        It is infinite where they overflow.
        """
        norms, gamma = self.norms, float(params.gamma)
        if params.kernel == "rbf":
            return _KERNEL_ROUNDING + gamma * self._distance_errors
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
        workspace: Workspace,
        ranked: bool,
        test_size: int | None = None,
    ) -> None:
        """Store the rows, which are indices into `space`.

        `ranked` says that a score may depend on more than the predicted labels. The first
        `test_size` scored rows, or else all, are held out.
        """
        labels = space.targets.labels[train_rows]
        self._space, self._workspace, self._ranked = space, workspace, ranked
        self._test_size, self._scored_rows = test_size, scored_rows
        self._train_rows = train_rows[np.argsort(labels, kind="stable")]  # as LIBSVM orders them
        self._rows = np.concatenate([self._train_rows, scored_rows])
        self._problems: dict[object, SVMProblem] = {}
        self._unbounded: Decisions | None = None  # in LIBSVM's order, for the current kernel
        max_pair = np.sort(np.bincount(labels))[-2:].sum()
        is_small = max_pair <= _MAX_PAIR_ROWS and len(self._rows) <= _MAX_FOLD_ROWS
        self._is_small = is_small and space.fits_in_memory

    def solve(
        self, params: KernelParams, C_values: Sequence[float]
    ) -> Iterator[Decisions | NeedsSklearn]:
        """Fit an SVM for each of the ascending `C_values`, and yield its decision values.

        A fit that only scikit-learn can do faithfully yields `NeedsSklearn` instead.
        """
        params = params._replace(gamma=self._resolve_gamma(params.gamma))
        self._unbounded = None
        if params.kernel == "sigmoid":
            yield from (self._solve_in_libsvm_order(params, C) for C in C_values)
            return
        targets, kernel_errors = self._space.targets, self._space.kernel_errors(params)
        if np.isinf(kernel_errors[0]):
            yield from [NeedsSklearn(_UNSCALED)] * len(C_values)
            return
        solve = self._solve_small if self._is_small else self._solve_large
        scale, regression = targets.scale, targets.classes is None
        can_repeat = len(self._train_rows) <= _MAX_REPEATED_ROWS // (1 + regression)
        solution = solve(params, C_values, kernel_errors)
        for C, values, converged, error, loose in zip(C_values, *solution, strict=True):
            if not converged:
                yield Decisions(values, converged=False)
            elif error > _MAX_ROUNDING_ERROR * scale:
                yield NeedsSklearn(_UNSCALED)
            elif can_repeat and (
                # Weights that balance but for rounding leave LIBSVM's intercept to that rounding.
                (loose and params.class_weight is not None)
                or self._is_tolerance_sensitive(values, params.tol, scale)
            ):
                yield self._solve_in_libsvm_order(params, C)
            else:
                yield Decisions(values)

    def _solve_small(
        self, params: KernelParams, C_values: Sequence[float], kernel_errors: Float64Array
    ) -> PathSolution:
        """Fit an SVM for each C, holding the kernel matrix of one pair of classes at a time."""
        kernel = PathKernel(self._distances, _solver_gamma(params))
        if params.kernel == "poly":
            settings = float(params.gamma), params.coef0, params.degree
            kernel = polynomial_kernel(self._distances, self._space.norms[self._rows], *settings)
        problem, errors = self._problem(params), kernel_errors[self._train_rows]
        return solve_path(
            problem, kernel, len(self._scored_rows), C_values, errors, self._workspace
        )

    def _solve_large(
        self, params: KernelParams, C_values: Sequence[float], kernel_errors: Float64Array
    ) -> PathSolution:
        """Fit an SVM for each C, holding the kernel matrix of only some rows at a time."""
        space, results = self._space, []
        problem = space.build_problem(params, [self._train_rows], [self._scored_rows])
        with open_solver(problem, space.lazy_distances(params), _solver_gamma(params)) as solver:
            for C in C_values:
                fit = solver.solve(C, range(1))
                errors = np.linalg.norm(fit.coefficients[0] * kernel_errors[space.order], axis=1)
                shares = np.abs(fit.coefficients[0]) / np.maximum(C * problem.weights, 1e-30)
                pairs = (pair[-1] for pair in iter_pairs(shares, problem.class_starts))
                loose = any(map(_has_only_bounded, pairs))
                results.append((fit.decisions, fit.converged, errors.max(), loose))
        return PathSolution(*map(np.array, zip(*results, strict=True)))

    @cached_property
    def _distances(self) -> Float32Array:
        """The squared distances among the training rows, and from them to the scored rows."""
        space, rows = self._space, self._rows
        shared = space.distance_matrix() if space.is_worth_sharing else None
        if shared is None:
            points = make_points(space.features, rows, space.center)
            return fold_distances(points, len(self._train_rows), self._workspace)
        distances = self._workspace.take("distances", *distances_shape(len(rows)))
        gather(shared, space.point_of_row[rows], space.point_of_row[rows], distances)
        return distances

    def _weights(self, params: KernelParams) -> Float64Array:
        """Return each row's multiple of C, for each time that it occurs in the training rows."""
        uses = np.bincount(self._train_rows, minlength=len(self._space.order))
        return self._space.weigh_rows(params.class_weight, self._train_rows) / np.maximum(uses, 1)

    def _problem(self, params: KernelParams) -> SVMProblem:
        """Return the solver's input: the training rows, with a point for each repeat of a row."""
        loss, rows = (params.class_weight, params.epsilon, params.tol), self._train_rows
        if loss not in self._problems:
            weights = self._weights(params)
            self._problems[loss] = build_problem(
                self._space.targets, rows, weights[None], [], params.tol, params.epsilon
            )
        return self._problems[loss]

    def _resolve_gamma(self, gamma: float | str) -> float:
        """Return `gamma` as a number, computing "scale" or "auto" as `SVC` does."""
        if gamma != "scale":
            return float(1 / self._space.features.shape[1] if gamma == "auto" else gamma)
        X = self._space.features[self._train_rows].astype(np.float64, copy=False)
        variance = X.multiply(X).mean() - X.mean() ** 2 if sparse.issparse(X) else X.var()
        return float(1 / (X.shape[1] * variance)) if variance else 1.0

    def _is_tolerance_sensitive(self, values: Float64Array, tolerance: float, scale: float) -> bool:
        """Return whether errors of `tolerance` in the decision `values` could move a score.

        `values` is (rows, pairs of classes), and `scale` the standard deviation of y.
        """
        values = values[: self._test_size]
        targets, count = self._space.targets, len(values)
        if targets.classes is None:
            # Predictions far outside y's range, as a polynomial makes of outliers, magnify errors.
            return bool(values.std() > 2 * scale or tolerance > _SENSITIVE_FRACTION * scale)
        if self._ranked:
            for column in np.sort(values, axis=0).T:
                close = np.searchsorted(column, column + tolerance) - np.arange(1, count + 1)
                if close.sum() > _SENSITIVE_FRACTION * count * (count - 1) / 2:
                    return True
        return self._could_change_labels(values, tolerance)

    def _could_change_labels(self, values: Float64Array, tolerance: float) -> bool:
        """Return whether errors of `tolerance` in the `values` could change many predictions."""
        values = values[: self._test_size]
        is_close, count = np.abs(values) < tolerance, len(values)
        if np.count_nonzero(is_close) <= _SENSITIVE_FRACTION * count:
            return False
        rows, classes = values[is_close.any(axis=1)], self._space.targets.class_count
        changed = vote(rows - tolerance, classes) != vote(rows + tolerance, classes)
        return bool(np.count_nonzero(changed) > _SENSITIVE_FRACTION * count)

    def _solve_in_libsvm_order(self, params: KernelParams, C: float) -> Decisions | NeedsSklearn:
        """Fit an SVM whose result depends on the order of LIBSVM's steps."""
        space, targets, gamma = self._space, self._space.targets, float(params.gamma)
        if params.kernel not in ("rbf", "sigmoid") or not params.shrinking:
            return NeedsSklearn()
        if self._unbounded:
            return self._unbounded
        distances = self._distances if self._is_small else space.distance_matrix()
        if distances is None:
            return NeedsSklearn()
        rows = self._rows if self._is_small else space.order  # of the distances
        points = np.arange(len(rows), dtype=np.int32)
        points = points if self._is_small else space.point_of_row[self._rows]
        problem, count = self._problem(params), len(self._train_rows)
        training = TrainingRows(
            points=points[:count],
            class_starts=problem.class_starts,
            weights=self._weights(params)[self._train_rows],
            targets=targets.y[self._train_rows] if problem.regression else np.ones(count),
            regression=problem.regression,
            epsilon=float(params.epsilon),
        )
        sigmoid = params.kernel == "sigmoid"
        offsets = gamma * space.norms[rows] + params.coef0 if sigmoid else np.zeros(len(rows))
        kernel = ExponentialKernel(distances, offsets, gamma, sigmoid)
        solve = partial(
            solve_in_libsvm_order, kernel, training, C, problem.tolerance, points[count:]
        )
        values, required_C, slack = (
            solve() if count <= _MAX_QUICK_ROWS else call_interruptibly(solve)
        )
        if len(values) == 0 or self._is_unreliable(values, slack, problem):
            return NeedsSklearn()
        if required_C < C / 2:  # so far from the bounds that a larger C takes the same steps
            self._unbounded = Decisions(values)
        return Decisions(values)

    def _is_unreliable(self, values: Float64Array, slack: float, problem: SVMProblem) -> bool:
        """Return whether rounding, or this `slack` in the intercepts, could move a score."""
        if problem.regression:
            spread = values.std() / problem.scale
            return bool(spread > _MAX_SPREAD or slack > _MAX_ROUNDING_ERROR * problem.scale)
        return slack > problem.tolerance and self._could_change_labels(values, slack)


def _has_only_bounded(shares: Float64Array) -> bool:
    """Return whether all coefficients, given as `shares` of their bounds, are at zero or at one."""
    return bool((shares > 0.5).any() and (np.minimum(shares, 1 - shares) < MIN_FREE_SHARE).all())


def _solver_gamma(params: KernelParams) -> float:
    """Return the gamma with which a solver turns distances into this kernel."""
    return float(params.gamma) if params.kernel == "rbf" else LINEAR
