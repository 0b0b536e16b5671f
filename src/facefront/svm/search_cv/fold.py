"""Fitting and scoring a grid's candidates on one fold, under one setting of the earlier steps."""

import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import config_context, get_config
from sklearn.base import clone
from sklearn.metrics import check_scoring
from sklearn.pipeline import Pipeline
from sklearn.svm import SVC, SVR
from sklearn.utils import _safe_indexing, check_array

from facefront.base.arrays import Float64Array, Int64Array
from facefront.base.checks import check_features
from facefront.base.errors import InputError
from facefront.compute.threads import raise_if_cancelled
from facefront.svm.cross_validation import build_problem, open_solver, sort_by_class
from facefront.svm.distances import LazyDistances, choose_cache_rows
from facefront.svm.folds import SVMTargets, row_weights
from facefront.svm.one_vs_one import vote
from facefront.svm.points import Features, PolynomialPoints, choose_center, make_points
from facefront.svm.scoring import FoldScorer
from facefront.svm.search_cv.candidates import GridCandidate, KernelParams
from facefront.svm.solver.kernel_values import LINEAR
from facefront.svm.solver.problem import SVMProblem

_MAX_KERNEL_VALUE = 1e30  # float32 must hold sums of them
_SENSITIVE_FRACTION = 0.01  # of the held-out rows, or of their pairs, that `tol` may affect
_MAX_REPEATED_ROWS = 8000  # beyond this, or half for a regression, no fit is repeated in LIBSVM

LIBSVM_MAX_ITER = 10**7  # LIBSVM's own limit on iterations, which scikit-learn lifts


@dataclass(frozen=True)
class GridContext:
    """The data and settings that all the fits of one `SVMSearchCV.fit` share."""

    X: Any
    y: Any
    targets: SVMTargets
    scorings: dict[str, Any]  # by the name in `cv_results_`
    train_scores: bool
    error_score: Any
    last_name: str  # of the pipeline's last step
    jobs: int | None
    matrices: int  # of distances, that may be held at once
    memory_gb: float

    @cached_property
    def unprocessed_space(self) -> "FeatureSpace":
        """`X` as it is, whose distances all the folds share if there is no preprocessing."""
        return FeatureSpace(self, [self.X], np.arange(len(self.targets.y)))


@dataclass
class FitResult:
    """The result of one candidate on one fold. Scores are by "test" or "train", then by name."""

    scores: dict[str, dict[str, Any]] = field(default_factory=dict)
    fit_time: float = 0.0  # seconds
    score_time: float = 0.0  # seconds
    converged: bool = True
    fallback_reason: str | None = None  # why scikit-learn fitted it, if the user should be told
    error: Exception | None = None

    def to_dict(self) -> dict[str, Any]:
        """Return the times and scores in the form from which `GridSearchCV` builds its results."""
        scores = {f"{part}_scores": self.scores.get(part) for part in ("test", "train")}
        return {"fit_time": self.fit_time, "score_time": self.score_time, **scores}


class FeatureSpace:
    """Preprocessed rows as the SVM sees them, with their squared distances."""

    def __init__(self, context: GridContext, blocks: Sequence[Any], rows: Int64Array) -> None:
        """Stack the feature `blocks`, whose rows stand for `rows` of the search's data.

        Raises `ValueError` or `TypeError` if our solver cannot take the features.
        """
        blocks = [_as_floats(block) for block in blocks]
        stack = sparse.vstack if sparse.issparse(blocks[0]) else np.vstack
        self.features: Features = blocks[0] if len(blocks) == 1 else stack(blocks)
        check_features(self.features, None)
        whole, indices = context.targets, np.arange(len(rows))
        y, labels, weights = whole.y[rows], whole.labels[rows], whole.weights[rows]
        self.targets = replace(whole, y=y, labels=labels, weights=weights, origin=indices)
        self._order, self._jobs = sort_by_class(self.targets, indices), context.jobs
        self.center = choose_center(self.features)
        self._cache_rows = choose_cache_rows(
            self.features, self.center, whole.class_count, 1, context.memory_gb, context.matrices
        )
        get_points = partial(make_points, self.features, self._order, self.center)
        self.distances = LazyDistances(get_points, self._cache_rows, context.jobs)

    def build_problem(
        self, params: KernelParams, train_rows: Sequence[Int64Array], scored: Sequence[Int64Array]
    ) -> SVMProblem:
        """Build the solver's problem for some folds, from each one's training and scored rows."""
        by_label = params.class_weight
        by_label = dict(by_label) if isinstance(by_label, tuple) else by_label
        uses = [np.bincount(rows, minlength=len(self._order)) for rows in train_rows]
        weights = np.array([row_weights(self.targets, counts, by_label) for counts in uses])
        return build_problem(self.targets, self._order, weights, scored, params.tol, params.epsilon)

    def kernel_inputs(
        self, params: KernelParams, train_rows: Int64Array
    ) -> tuple[LazyDistances, float]:
        """Return the distances and the gamma from which the solver computes the kernel of `params`.

        A gamma of "scale" is computed on `train_rows`.
        """
        if params.kernel == "linear":
            return self.distances, LINEAR
        gamma = self._resolve_gamma(params.gamma, train_rows)
        if params.kernel == "rbf":
            return self.distances, gamma
        origin = None if self.center is None else np.zeros_like(self.center)
        uncentered = make_points(self.features, self._order, origin)
        points = PolynomialPoints(uncentered, gamma, params.coef0, params.degree)
        with np.errstate(over="ignore"):
            if not points.norms.max() < _MAX_KERNEL_VALUE:
                raise InputError("the polynomial kernel's values are too large: scale the features")
        return LazyDistances(lambda: points, self._cache_rows, self._jobs), LINEAR

    def _resolve_gamma(self, gamma: float | str, train_rows: Int64Array) -> float:
        """Return `gamma` as a number, computing "scale" or "auto" as `SVC` does on `train_rows`."""
        if gamma != "scale":
            return float(1 / self.features.shape[1] if gamma == "auto" else gamma)
        X = self.features[train_rows].astype(np.float64)
        variance = X.multiply(X).mean() - X.mean() ** 2 if sparse.issparse(X) else X.var()
        return float(1 / (X.shape[1] * variance)) if variance else 1.0


def _as_floats(X: Any) -> Features:
    """Return `X` as a two-dimensional float array or a CSR matrix."""
    if type(X) is np.ndarray and X.dtype == np.float64 and X.ndim == 2 and X.size:
        return X  # `check_array` takes as long as a fit
    return check_array(X, accept_sparse="csr", dtype=(np.float64, np.float32))


class FoldEvaluator:
    """One train/test split with fitted preprocessing, on which candidates are evaluated."""

    def __init__(
        self, context: GridContext, steps: Pipeline | None, train: Int64Array, test: Int64Array
    ) -> None:
        """Fit a copy of the preprocessing `steps`, if there are any, to the `train` rows."""
        start = time.perf_counter()
        self._context, self._steps = context, None if steps is None else clone(steps)
        self._rows = {"test": test} | ({"train": train} if context.train_scores else {})
        self._problems: dict[object, SVMProblem] = {}
        self.test_size = len(test)
        self._train, self._y_train = train, _safe_indexing(context.y, train)
        # Both are indices into `space`.
        self.train_rows, self.scored_rows = train, np.concatenate(list(self._rows.values()))
        if self._steps is not None:
            X_train = _safe_indexing(context.X, train)
            self._X_train = self._steps.fit_transform(X_train, self._y_train)
            self.train_rows = np.arange(len(train))
            self.scored_rows = len(train) + np.arange(len(self.scored_rows))
        self._seconds = time.perf_counter() - start

    @cached_property
    def space(self) -> FeatureSpace:
        """The preprocessed training rows, followed by the rows to be scored."""
        context = self._context
        if self._steps is None:
            return context.unprocessed_space
        # Training rows are transformed anew to be scored: some steps treat them apart in fitting.
        scored = [self._steps.transform(_safe_indexing(context.X, r)) for r in self._rows.values()]
        rows = np.concatenate([self._train, *self._rows.values()])
        return FeatureSpace(context, [self._X_train, *scored], rows)

    def evaluate(self, candidates: Sequence[GridCandidate]) -> list[FitResult]:
        """Fit and score each of `candidates`, with our solver or else with scikit-learn."""
        results: dict[GridCandidate, FitResult] = {}
        groups: dict[KernelParams, list[GridCandidate]] = defaultdict(list)
        for candidate in candidates:
            if reason := candidate.unsupported_reason or self._unsupported_reason:
                results[candidate] = self._fall_back_to_sklearn(candidate, reason)
            else:
                groups[candidate.kernel_params].append(candidate)
        for params, group in groups.items():
            group.sort(key=lambda candidate: candidate.settings["C"])  # each warm-starts the next
            try:
                results |= zip(group, self._solve(params, group), strict=True)
            except (ValueError, TypeError, AttributeError, LookupError) as error:
                # Odd features, or a scorer that wants more than decisions. If the fault is real,
                # scikit-learn meets it too, and it is reported as `GridSearchCV` would.
                for candidate in group:
                    results[candidate] = self._fall_back_to_sklearn(candidate, f"{error!r:.120}")
        for result in results.values():
            result.fit_time += self._seconds / len(results)
        return [results[candidate] for candidate in candidates]

    @cached_property
    def _scorers(self) -> dict[str, dict[str, FoldScorer]]:
        """The scorers, by "test" or "train" and then by name."""
        context = self._context
        return {
            part: {
                n: FoldScorer(s, context.targets, [rows], context.X, calibrated=False)
                for n, s in context.scorings.items()
            }
            for part, rows in self._rows.items()
        }

    @cached_property
    def _uses_labels_only(self) -> bool:
        """Whether every score depends only on the predicted labels."""
        return all(scoring.uses_labels_only for scoring in self._scorers["test"].values())

    @cached_property
    def _unsupported_reason(self) -> str | None:
        """Why our solver cannot score this fold, in words; None if it can."""
        targets = self._context.targets
        if targets.classes is None:
            return None
        present = len(np.unique(targets.labels[self._train]))
        fine = present == len(targets.classes) or (present > 1 and self._uses_labels_only)
        return None if fine else "a class that a fold's training rows lack"

    def _solve(
        self, params: KernelParams, candidates: Sequence[GridCandidate]
    ) -> Iterator[FitResult]:
        """Yield the results of `candidates`, which differ only in C, from one warm-started solver.

        A fit whose score depends on where the solver stopped is repeated by scikit-learn.
        """
        start = time.perf_counter()
        space, targets, train_rows = self.space, self._context.targets, self.train_rows
        loss = params.class_weight, params.epsilon, params.tol
        if loss not in self._problems:
            self._problems[loss] = space.build_problem(params, [train_rows], [self.scored_rows])
        can_repeat = len(train_rows) <= _MAX_REPEATED_ROWS // (2 if targets.classes is None else 1)
        ranked = not self._uses_labels_only
        with open_solver(self._problems[loss], *space.kernel_inputs(params, train_rows)) as solver:
            for candidate in candidates:
                solution = solver.solve(float(candidate.settings["C"]), range(1))
                test = solution.decisions[: self.test_size]
                check = solution.converged and can_repeat
                if check and is_tolerance_sensitive(test, targets, params.tol, ranked):
                    yield self._fall_back_to_sklearn(candidate, None)
                else:
                    solved = time.perf_counter()
                    parts = {"test": test, "train": solution.decisions[self.test_size :]}
                    scores = {part: self._score(part, parts[part]) for part in self._rows}
                    score_time = time.perf_counter() - solved
                    yield FitResult(scores, solved - start, score_time, solution.converged)
                start = time.perf_counter()

    def _score(self, part: str, decisions: Float64Array) -> dict[str, Any]:
        """Return each score by name, from the `decisions` on the "test" or "train" rows."""
        scorings = self._scorers[part].items()
        return {name: scoring.fold_scores(decisions, range(1))[0] for name, scoring in scorings}

    def _fall_back_to_sklearn(self, candidate: GridCandidate, reason: str | None) -> FitResult:
        """Fit and score one candidate with scikit-learn. A `reason` is reported in a warning."""
        context, start = self._context, time.perf_counter()
        result = FitResult(fallback_reason=reason)
        try:
            model = candidate.make_last()
            X = _safe_indexing(context.X, self._train) if self._steps is None else self._X_train
            fit_interruptibly(model, X, self._y_train, LIBSVM_MAX_ITER)
            result.fit_time = time.perf_counter() - start
            if self._steps is not None:
                model = Pipeline([*self._steps.steps, (context.last_name, model)])
            for part, rows in self._rows.items():
                data = _safe_indexing(context.X, rows), _safe_indexing(context.y, rows)
                result.scores[part] = {
                    n: check_scoring(model, s)(model, *data) for n, s in context.scorings.items()
                }
            result.score_time = time.perf_counter() - start - result.fit_time
        except Exception as error:
            return failed_result(context, error)
        return result


def failed_result(context: GridContext, error: Exception) -> FitResult:
    """Return the result of a fit that raised `error`, or raise it if `error_score` is "raise"."""
    if context.error_score == "raise":
        raise error
    scores = dict.fromkeys(context.scorings, context.error_score)
    return FitResult({"test": scores, "train": scores}, error=error)


def is_tolerance_sensitive(
    decisions: Float64Array, targets: SVMTargets, tolerance: float, ranked: bool
) -> bool:
    """Return whether errors of `tolerance` in held-out `decisions` could move a score noticeably.

    `decisions` is (rows, pairs of classes). `ranked` says that a score may depend on their order,
    as ROC AUC does, and not only on their signs.
    """
    if targets.classes is None:
        # Predictions far outside y's range, as a polynomial makes of outliers, magnify any error.
        too_wide = decisions.std() > 2 * targets.scale
        return bool(too_wide or tolerance > _SENSITIVE_FRACTION * targets.scale)
    count, classes = len(decisions), len(targets.classes)
    if ranked and classes == 2:
        ordered = np.sort(decisions[:, 0])
        close = np.searchsorted(ordered, ordered + tolerance) - np.arange(1, count + 1)
        if close.sum() > _SENSITIVE_FRACTION * count * (count - 1) / 2:
            return True
    rows = decisions[(np.abs(decisions) < tolerance).any(axis=1)]
    if len(rows) <= _SENSITIVE_FRACTION * count:
        return False
    changed = vote(rows - tolerance, classes) != vote(rows + tolerance, classes)
    return bool(changed.sum() > _SENSITIVE_FRACTION * count)


def fit_interruptibly(model: Any, X: Any, y: Any, max_iter: int) -> None:
    """Fit a scikit-learn model so that Ctrl-C works, and so that an SVM cannot run forever.

    LIBSVM ignores signals, so it runs in a daemon thread that an interrupt leaves behind. It warns
    and stops after `max_iter` iterations, or 100 for each row if that is more.
    """
    last = model[-1] if isinstance(model, Pipeline) else model
    if type(last) not in (SVC, SVR) or last.max_iter != -1:
        model.fit(X, y)
        return
    config = get_config()  # each thread has its own
    future: Future[Any] = Future()

    def fit() -> None:
        """Fit the model, and pass the result or the error to the waiting thread."""
        try:
            with config_context(**config):
                future.set_result(model.fit(X, y))
        except BaseException as error:
            future.set_exception(error)

    last.max_iter = max(max_iter, 100 * len(y))
    threading.Thread(target=fit, daemon=True).start()
    while not wait([future], timeout=0.1).done:
        raise_if_cancelled()
    future.result()
    last.max_iter = -1
