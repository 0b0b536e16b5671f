"""Fitting and scoring a search's candidates on one fold, under one setting of the earlier steps."""

import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import clone
from sklearn.metrics import check_scoring
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing, check_array

from facefront.base.arrays import Int64Array
from facefront.base.checks import check_features
from facefront.base.errors import InputError
from facefront.svm.folds import SVMTargets
from facefront.svm.points import Features
from facefront.svm.search_cv.calibration import calibrated_probabilities, calibration_splits
from facefront.svm.search_cv.candidates import GridCandidate, Steps, value_key
from facefront.svm.search_cv.decisions import (
    Budget,
    Decisions,
    FeatureSpace,
    FoldSolver,
    NeedsSklearn,
)
from facefront.svm.search_cv.interrupts import fit_interruptibly
from facefront.svm.search_cv.results import FitResult
from facefront.svm.search_cv.scorers import ModelInspected, RowScorer
from facefront.svm.solver.path import Workspace

INSPECTING_SCORER = "a scorer that wants more of the model than its predictions"

_Outcomes = Iterator[tuple[GridCandidate, Decisions | NeedsSklearn]]


class UnusableFeatures(InputError):
    """Our solvers cannot take the features. If the fault is real, scikit-learn meets it too."""


@dataclass(frozen=True)
class GridContext:
    """The data and settings that all the fits of one search share."""

    X: Any
    y: Any
    targets: SVMTargets
    scorings: dict[str, Any]  # by the name in `cv_results_`
    train_scores: bool
    error_score: Any
    budget: Budget
    scorer_needs_model: bool = False
    workspace: Workspace = field(default_factory=Workspace)

    @cached_property
    def unprocessed_space(self) -> FeatureSpace:
        """`X` as it is, whose distances all the folds share if there is no preprocessing."""
        rows = np.arange(len(self.targets.y))
        return FeatureSpace(
            _stack_features([self.X]), self.targets, rows, self.budget, is_shared=True
        )

    def failed_result(self, error: Exception) -> FitResult:
        """Return the result of a fit that raised `error`, or raise it if `error_score` says so."""
        if self.error_score == "raise":
            raise error
        return FitResult(error=error)


def _stack_features(blocks: Iterable[Any]) -> Features:
    """Stack `blocks` of rows into a float array or a CSR matrix, or raise `UnusableFeatures`."""
    try:
        arrays = [_as_floats(block) for block in blocks]
        stack = sparse.vstack if sparse.issparse(arrays[0]) else np.vstack
        features = arrays[0] if len(arrays) == 1 else stack(arrays)
        check_features(features, None)
    except Exception as error:  # the user's own steps compute the blocks
        raise UnusableFeatures(f"{error!r:.120}") from error
    return features


def _as_floats(X: Any) -> Features:
    """Return `X` as a two-dimensional float array or a CSR matrix."""
    if type(X) is np.ndarray and X.dtype == np.float64 and X.ndim == 2 and X.size:
        return X  # `check_array` takes as long as a fit
    return check_array(X, accept_sparse="csr", dtype=(np.float64, np.float32))


class PreprocessedFold:
    """Preprocessing steps fitted to some training rows, and the features that they give."""

    def __init__(
        self, context: GridContext, steps: Steps, train: Int64Array, scored: Sequence[Int64Array]
    ) -> None:
        """Fit copies of `steps` to the `train` rows. `scored` lists the sets of rows to predict."""
        self._context, self._train, self._scored = context, train, scored
        self.steps = [(name, clone(step, safe=False)) for name, step in steps]
        self._transformers = [step for _, step in self.steps if step not in (None, "passthrough")]
        # Both are indices into `space`.
        self.train_rows, self.scored_rows = train, np.concatenate(scored)
        if self._transformers:
            X, y = _safe_indexing(context.X, train), _safe_indexing(context.y, train)
            for step in self._transformers:
                has_both = hasattr(step, "fit_transform")
                X = step.fit_transform(X, y) if has_both else step.fit(X, y).transform(X)
            self._X_train = X
            self.train_rows = np.arange(len(train))
            self.scored_rows = len(train) + np.arange(len(self.scored_rows))

    @property
    def training_data(self) -> tuple[Any, Any]:
        """The `X` and `y` that the last step is fitted to."""
        context = self._context
        X = self._X_train if self._transformers else _safe_indexing(context.X, self._train)
        return X, _safe_indexing(context.y, self._train)

    @cached_property
    def space(self) -> FeatureSpace:
        """The training rows, followed by the rows to be scored. May raise `UnusableFeatures`."""
        context = self._context
        if not self._transformers:
            return context.unprocessed_space
        rows = np.concatenate([self._train, *self._scored])
        features = _stack_features(self._blocks())
        return FeatureSpace(features, context.targets, rows, context.budget, is_shared=False)

    def _blocks(self) -> Iterator[Any]:
        """Yield the features of the training rows, and of each set of scored rows."""
        yield self._X_train
        # Training rows are transformed anew to be scored: some steps treat them apart in fitting.
        for rows in filter(len, self._scored):
            X = _safe_indexing(self._context.X, rows)
            for step in self._transformers:
                X = step.transform(X)
            yield X


class FoldEvaluator:
    """One train/test split with fitted preprocessing, on which candidates are evaluated."""

    def __init__(
        self, context: GridContext, steps: Steps, train: Int64Array, test: Int64Array
    ) -> None:
        """Fit a copy of the preprocessing `steps`, if there are any, to the `train` rows."""
        start = time.perf_counter()
        self._context, self._train, self.test_size = context, train, len(test)
        parts = {"test": test} | ({"train": train} if context.train_scores else {})
        self._scored = list(parts.values())
        self.scorers = {
            part: RowScorer(context.scorings, context.targets, context.X, context.y, rows)
            for part, rows in parts.items()
        }
        self._uses_labels_only = self.scorers["test"].uses_labels_only
        self.preprocessed = PreprocessedFold(context, steps, train, self._scored)
        self._seconds = time.perf_counter() - start

    def evaluate(self, candidates: Sequence[GridCandidate]) -> list[FitResult]:
        """Fit and score each of `candidates`, with our solvers or else with scikit-learn."""
        results, start = {}, time.perf_counter()
        for candidate, outcome in self._fit_all(candidates):
            fit_time = time.perf_counter() - start + self._seconds / len(candidates)
            if isinstance(outcome, NeedsSklearn):
                results[candidate] = self._fall_back_to_sklearn(candidate, outcome.reason)
            else:
                results[candidate] = self._score(candidate, outcome)
            results[candidate].fit_time += fit_time
            start = time.perf_counter()
        return [results[candidate] for candidate in candidates]

    def fit_with_sklearn(self, candidate: GridCandidate) -> Any:
        """Return a candidate's whole model, with its last step fitted by scikit-learn."""
        model = candidate.make_last()
        fit_interruptibly(model, *self.preprocessed.training_data)
        if type(candidate.estimator) is not Pipeline:
            return model
        params = candidate.estimator.get_params(deep=False)
        steps = [*self.preprocessed.steps, (params["steps"][-1][0], model)]
        return Pipeline(**params | {"steps": steps})

    def _fit_all(self, candidates: Sequence[GridCandidate]) -> _Outcomes:
        """Yield each candidate with its decision values, or its probabilities if it calibrates."""
        supported = []
        for candidate in candidates:
            if reason := candidate.unsupported_reason or self._unsupported_reason(candidate):
                yield candidate, NeedsSklearn(reason)
            else:
                supported.append(candidate)
        fold = self.preprocessed
        for group in group_by(supported, _calibration_key):
            try:
                if group[0].calibrated:
                    yield from self._fit_calibrated(group)
                else:
                    rows, ranked = (fold.train_rows, fold.scored_rows), not self._uses_labels_only
                    solver = FoldSolver(
                        fold.space, *rows, self._context.workspace, ranked, self.test_size
                    )
                    yield from _solve_all(solver, group)
            except UnusableFeatures as cause:
                yield from ((candidate, NeedsSklearn(str(cause))) for candidate in group)

    def _unsupported_reason(self, candidate: GridCandidate) -> str | None:
        """Return why a candidate cannot be scored from decision values on this fold, or None."""
        context, settings = self._context, candidate.settings
        classes, weights = context.targets.classes, candidate.kernel_params.class_weight
        if context.scorer_needs_model:
            return INSPECTING_SCORER
        if classes is None:
            return None
        if isinstance(weights, tuple) and not dict(weights).keys() <= set(classes.tolist()):
            return "a class weight for a label that y lacks"
        if self._class_count < (2 if self._uses_labels_only else len(classes)):
            return "a class that a fold's training rows lack"
        if self._uses_labels_only:
            return None
        if settings.get("decision_function_shape") == "ovo" and len(classes) > 2:
            return "decision_function_shape='ovo'"
        if settings.get("probability") is True and any(map(callable, context.scorings.values())):
            return "probability=True"
        return None

    @cached_property
    def _class_count(self) -> int:
        """The number of classes among the training rows."""
        return int(np.count_nonzero(np.bincount(self._context.targets.labels[self._train])))

    def _fit_calibrated(self, candidates: Sequence[GridCandidate]) -> _Outcomes:
        """Yield the probabilities of calibrated SVMs that share their inner folds and steps."""
        settings, targets = candidates[0].settings, self._context.targets
        labels, classes = targets.labels[self._train], targets.class_count
        ensemble = bool(settings["ensemble"])
        splits = calibration_splits(settings["cv"], ensemble, labels, classes)
        if splits is None:
            raise UnusableFeatures("calibration folds that are unusual, or lack a class")
        steps = candidates[0].svm.make_steps()
        fits: dict[GridCandidate, list[Decisions | NeedsSklearn]] = defaultdict(list)
        for train, test in splits:
            solver = self._inner_solver(steps, train, test, predicts=ensemble or len(test) == 0)
            for candidate, outcome in _solve_all(solver, candidates):
                fits[candidate].append(outcome)
        held_out = [labels[test] for _, test in splits]
        for candidate, outcomes in fits.items():
            solved = [outcome for outcome in outcomes if isinstance(outcome, Decisions)]
            if len(solved) < len(outcomes):
                yield candidate, next(o for o in outcomes if isinstance(o, NeedsSklearn))
                continue
            method, values = candidate.settings["method"], [fit.values for fit in solved]
            probabilities = calibrated_probabilities(method, ensemble, values, held_out, classes)
            yield candidate, Decisions(probabilities, all(fit.converged for fit in solved))

    def _inner_solver(
        self, steps: Steps, train: Int64Array, test: Int64Array, predicts: bool
    ) -> FoldSolver:
        """Return the solver of one calibration fold, whose rows index this fold's training rows.

        It scores its `test` rows and then, if it `predicts`, the rows that this fold scores.
        """
        workspace = self._context.workspace
        if steps:
            scored = [self._train[test], *(self._scored if predicts else [])]
            try:
                fold = PreprocessedFold(self._context, steps, self._train[train], scored)
            except Exception as error:
                raise UnusableFeatures(f"{error!r:.120}") from error
            return FoldSolver(fold.space, fold.train_rows, fold.scored_rows, workspace, ranked=True)
        fold = self.preprocessed
        rows = np.concatenate([fold.train_rows[test], *([fold.scored_rows] if predicts else [])])
        return FoldSolver(fold.space, fold.train_rows[train], rows, workspace, ranked=True)

    def _score(self, candidate: GridCandidate, decisions: Decisions) -> FitResult:
        """Score a candidate from its `decisions`. If a scorer fails, it gets the real model."""
        start, values = time.perf_counter(), decisions.values
        parts = {"test": values[: self.test_size], "train": values[self.test_size :]}
        try:
            scores = {
                part: scorer.score(parts[part], calibrated=candidate.calibrated is not None)
                for part, scorer in self.scorers.items()
            }
        except (Exception, ModelInspected):
            result = self._fall_back_to_sklearn(candidate, None)
            result.fallback_reason = None if result.scoring_errors else INSPECTING_SCORER
            return result
        return FitResult(scores, 0.0, time.perf_counter() - start, decisions.converged)

    def _fall_back_to_sklearn(self, candidate: GridCandidate, reason: str | None) -> FitResult:
        """Fit and score one candidate with scikit-learn. A `reason` is reported in a warning."""
        context, start = self._context, time.perf_counter()
        try:
            model = self.fit_with_sklearn(candidate)
        except Exception as error:
            return context.failed_result(error)
        result = FitResult(fit_time=time.perf_counter() - start, fallback_reason=reason)
        for part, scorer in self.scorers.items():
            result.scores[part] = {}
            for name, scoring in context.scorings.items():
                try:
                    result.scores[part][name] = check_scoring(model, scoring)(model, *scorer.data)
                except Exception as error:
                    if context.error_score == "raise":
                        raise
                    result.scoring_errors.append(error)
        result.score_time = time.perf_counter() - start - result.fit_time
        return result


def group_by(
    candidates: Iterable[GridCandidate], key: Callable[[GridCandidate], Hashable]
) -> list[list[GridCandidate]]:
    """Return the groups of `candidates` that have an equal `key`, in order of first appearance."""
    groups = defaultdict(list)
    for candidate in candidates:
        groups[key(candidate)].append(candidate)
    return list(groups.values())


def _calibration_key(candidate: GridCandidate) -> Hashable:
    """Return a key that is equal for candidates with the same inner folds and steps, or none."""
    settings, inner = candidate.settings, candidate.calibrated
    return inner and (value_key(settings["cv"]), bool(settings["ensemble"]), inner.steps_key)


def _solve_all(solver: FoldSolver, candidates: Sequence[GridCandidate]) -> _Outcomes:
    """Yield each candidate with its result. Those that differ only in C share their work."""
    for group in group_by(candidates, lambda candidate: candidate.kernel_params):
        group.sort(key=lambda candidate: candidate.svm.settings["C"])
        C_values = [float(candidate.svm.settings["C"]) for candidate in group]
        yield from zip(group, solver.solve(group[0].kernel_params, C_values), strict=True)
