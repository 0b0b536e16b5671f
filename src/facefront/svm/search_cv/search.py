"""The `fit` that both searches share: from a list of candidates to the fitted attributes."""

import time
import warnings
from collections import defaultdict
from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from functools import partial
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from sklearn import config_context, get_config
from sklearn.base import clone, is_classifier
from sklearn.metrics import check_scoring
from sklearn.model_selection import check_cv
from sklearn.svm import SVC, SVR
from sklearn.utils import indexable
from sklearn.utils.metadata_routing import process_routing

from facefront.base.errors import InputError
from facefront.compute.pool import open_pool
from facefront.compute.threads import effective_n_jobs, open_threads
from facefront.svm.cross_validation import CrossValidation
from facefront.svm.distances import default_memory_gb
from facefront.svm.folds import SVMTargets, check_targets
from facefront.svm.points import make_points, sample_rows
from facefront.svm.scoring import FoldScorer
from facefront.svm.search import SCALE_SAMPLE, SVMSearch, default_gamma_range, new_state
from facefront.svm.search_cv.calibration import Splits
from facefront.svm.search_cv.candidates import (
    GridCandidate,
    Steps,
    last_prefix,
    parse_grid,
)
from facefront.svm.search_cv.decisions import Budget, FeatureSpace
from facefront.svm.search_cv.fold import (
    INSPECTING_SCORER,
    FoldEvaluator,
    GridContext,
    UnusableFeatures,
    group_by,
)
from facefront.svm.search_cv.interrupts import fit_interruptibly
from facefront.svm.search_cv.messages import format_fit, warn_about_fits
from facefront.svm.search_cv.results import FitResult, tabulate_results, unpack_dict_scores
from facefront.svm.search_cv.scorers import is_function, needs_only_predictions
from facefront.svm.settings import SVMSettings
from facefront.svm.trials import SearchClock


class UnsupportedSearch(Exception):
    """Only scikit-learn can run this search. The message is the cause.

    It is raised before `cv` is read, since that may be a generator.
    """


class FastSearchMixin:
    """A mixin that replaces the `fit` of one of scikit-learn's searches with a faster one."""

    estimator: Any
    scoring: Any
    n_jobs: int | None
    refit: Any
    cv: Any
    verbose: int
    error_score: Any
    return_train_score: bool

    def _open_grid(self) -> AbstractContextManager[Any]:
        """Return a context that gives each candidate's parameters, or None if there is no grid."""
        raise NotImplementedError

    def fit(self, X: Any, y: Any = None, **params: Any) -> Self:
        """Score every candidate on every fold, then refit the best. `groups` goes to `cv`."""
        try:
            split_params = self._route(params)
            with self._open_grid() as grid:
                self._fit(X, y, grid, split_params)
        except UnsupportedSearch as cause:
            if getattr(self, "param_grid", True) is None:
                raise InputError(f"give a `param_grid`: there is no search for {cause}") from None
            message = f"the search is handed to scikit-learn, and is no faster, because of {cause}"
            warnings.warn(message, stacklevel=2)
            super().fit(X, y, **params)  # type: ignore[misc]
        return self

    def _route(self, params: dict[str, Any]) -> dict[str, Any]:
        """Return the fit parameters for `cv`, or raise `UnsupportedSearch` if others want any."""
        params = {name: value for name, value in params.items() if value is not None}
        if params and get_config()["enable_metadata_routing"]:
            routed = process_routing(self, "fit", **params)
            others, params = [*routed.estimator.fit, *routed.scorer.score], routed.splitter.split
        else:
            others = [name for name in params if name != "groups"]
        if others:
            raise UnsupportedSearch(f"the fit parameter {others[0]}")
        return params

    def _fit(
        self, X: Any, y: Any, grid: list[dict[str, Any]] | None, split_params: dict[str, Any]
    ) -> None:
        """Run the fast search and set the fitted attributes, or raise `UnsupportedSearch`."""
        X, y = indexable(X, y)
        candidates = parse_grid(self.estimator, [{}] if grid is None else grid)
        self._check_candidates(candidates)
        targets = _check_targets(y, candidates)
        cv = check_cv(self.cv, y, classifier=is_classifier(self.estimator))
        rows = np.arange(len(targets.y))
        splits = [(rows[train], rows[test]) for train, test in cv.split(X, y, **split_params)]
        if not splits or not all(len(train) and len(test) for train, test in splits):
            raise InputError("`cv` must give at least one split, each with rows on both sides")
        context = self._make_context(X, y, targets, len(splits), races=grid is None)
        if any(map(is_function, context.scorings.values())):
            needs_model = _scorer_needs_model(context, candidates[0], splits)
            context = replace(context, scorer_needs_model=needs_model)

        folds: list[FoldEvaluator] = []
        if grid is None:
            folds, grid = self._race(context, candidates[0], splits)
            candidates = parse_grid(self.estimator, grid)
        results = self._evaluate(context, grid, candidates, splits, folds)
        fits = [result for row in results for result in row]
        warn_about_fits(fits, self.error_score)
        names = list(context.scorings)
        if callable(self.scoring) and (returned := unpack_dict_scores(fits)):
            names, self.multimetric_ = returned, True
            self._check_refit(names)
        parts = ["test", "train"] if context.train_scores else ["test"]
        self.cv_results_ = tabulate_results(grid, results, names, parts, self.error_score)
        self.n_splits_ = len(splits)
        if self.refit or not self.multimetric_:
            self._select_best()
        if self.refit:
            self._refit(X, y, all(result.converged for result in results[self.best_index_]))

    def _check_candidates(self, candidates: Sequence[GridCandidate]) -> None:
        """Raise `UnsupportedSearch` if only scikit-learn can search these `candidates`."""
        if not candidates:
            raise UnsupportedSearch("an empty grid")
        svms = [candidate.svm for candidate in candidates]
        if not any(type(svm.last) in (SVC, SVR) for svm in svms):
            raise UnsupportedSearch(f"the estimator {type(svms[0].last).__name__}")
        if any(svm.settings.get("kernel") == "precomputed" for svm in svms):
            raise UnsupportedSearch("a precomputed kernel")
        if any("steps" in candidate.step_params for candidate in (*candidates, *svms)):
            raise UnsupportedSearch("a grid over whole lists of steps")
        parts = [self, self.estimator, *self.estimator.get_params().values()]
        parts += [value for c in candidates for value in (c.last, *c.step_params.values())]
        if any(hasattr(part, "_skl_callbacks") for part in parts):  # they have no public getter
            raise UnsupportedSearch("callbacks")

    def _make_context(
        self, X: Any, y: Any, targets: SVMTargets, folds: int, races: bool
    ) -> GridContext:
        """Validate the scoring, set `scorer_` and `multimetric_`, and return what fits share."""
        scoring = self.scoring
        self.multimetric_ = isinstance(scoring, list | tuple | set | dict)
        scorings = {"score": scoring}
        if self.multimetric_:
            check_scoring(self.estimator, scoring)  # for its messages
            scorings = scoring if isinstance(scoring, dict) else {name: name for name in scoring}
            self._check_refit(list(scorings))
        scorers = {name: check_scoring(self.estimator, s) for name, s in scorings.items()}
        self.scorer_ = scorers if self.multimetric_ else scorers["score"]
        if self.error_score != "raise" and not isinstance(self.error_score, Real):
            raise InputError(f'`error_score` must be "raise" or a number, not {self.error_score!r}')
        jobs = effective_n_jobs(self.n_jobs or 1)
        budget = Budget(jobs, default_memory_gb(), matrices=folds if races else min(jobs, folds))
        train_scores = bool(self.return_train_score)
        return GridContext(X, y, targets, scorings, train_scores, self.error_score, budget)

    def _check_refit(self, names: list[str]) -> None:
        """Raise `InputError` unless `refit` says how to choose by the scores with these `names`."""
        if not (self.refit is False or callable(self.refit) or self.refit in names):
            raise InputError(
                f"with several scores, `refit` must name one of {names}, or be a "
                f"function or False, not {self.refit!r}"
            )

    def _race(
        self, context: GridContext, candidate: GridCandidate, splits: Splits
    ) -> tuple[list[FoldEvaluator], list[dict[str, Any]]]:
        """Search for C and gamma without a grid, as `NestedDESVC` does.

        Returns the folds with their fitted preprocessing, and a sorted grid of the pairs that ran
        on every fold.
        """
        if candidate.calibrated or candidate.unsupported_reason:
            raise UnsupportedSearch(candidate.unsupported_reason or "CalibratedClassifierCV")
        if (kernel := candidate.settings["kernel"]) != "rbf":
            raise UnsupportedSearch(f"kernel={kernel!r}")
        if context.scorer_needs_model:
            raise UnsupportedSearch(INSPECTING_SCORER)
        steps = candidate.make_steps()
        evaluators = [FoldEvaluator(context, steps, *split) for split in splits]
        folds = [evaluator.preprocessed for evaluator in evaluators]
        rows_by_space: dict[FeatureSpace, list[Any]] = defaultdict(list)
        for fold, (_, test) in zip(folds, splits, strict=True):
            rows_by_space[fold.space].append((fold.train_rows, fold.scored_rows[: len(test)]))
        parts = [
            (
                space.build_problem(candidate.kernel_params, *zip(*rows, strict=True)),
                space.distances,
            )
            for space, rows in rows_by_space.items()
        ]
        named = self.multimetric_ and self.refit in context.scorings
        scoring = context.scorings[self.refit if named else next(iter(context.scorings))]
        if is_function(scoring):
            scoring = partial(_pick_score, scoring, self.refit)
        scorer = FoldScorer(scoring, context.targets, [test for _, test in splits], context.X)
        sample = folds[0].train_rows[sample_rows(len(folds[0].train_rows), SCALE_SAMPLE)]
        space = folds[0].space
        gammas = default_gamma_range(make_points(space.features, sample, space.center))
        settings, clock = SVMSettings(), SearchClock()
        state = new_state(settings, len(folds), gammas, 0, context.targets.scale, cache_rows=None)
        with open_pool(CrossValidation(parts, scorer, clock), jobs=context.budget.jobs) as pool:
            trials = SVMSearch(settings, state, pool, clock).run().trials
        pairs = set(map(tuple, np.column_stack([trials.C, trials.gamma])[~trials.dropped].tolist()))
        prefix = last_prefix(self.estimator)
        grid = [{f"{prefix}C": C, f"{prefix}gamma": gamma} for C, gamma in sorted(pairs)]
        return evaluators, grid

    def _evaluate(
        self,
        context: GridContext,
        grid: list[dict[str, Any]],
        candidates: list[GridCandidate],
        splits: Splits,
        folds: list[FoldEvaluator],
    ) -> list[list[FitResult]]:
        """Fit and score every candidate on every split, and return results[candidate][split].

        `folds` is empty, or holds the splits with their preprocessing already fitted.
        """
        if self.verbose > 0:
            fits = len(splits) * len(grid)
            print(
                f"Fitting {len(splits)} folds for each of {len(grid)} candidates, "
                f"totalling {fits} fits"
            )
        work = []
        for group in group_by(candidates, lambda candidate: candidate.steps_key):
            steps = group[0].make_steps()
            work += [(group, steps, split) for split in range(len(splits))]
        if not all(candidate.has_steps or candidate.svm.has_steps for candidate in candidates):
            with suppress(UnusableFeatures):  # each fold will meet the fault again
                _ = context.unprocessed_space  # built here, so that all threads get the same one
        config = get_config()  # each thread has its own

        def run(item: tuple[list[GridCandidate], Steps, int]) -> list[FitResult]:
            """Evaluate, on one split, a group of candidates that share their preprocessing."""
            group, steps, split = item
            with config_context(**config):
                try:
                    fold = folds[split] if folds else FoldEvaluator(context, steps, *splits[split])
                except Exception as error:
                    return [context.failed_result(error)] * len(group)
                return fold.evaluate(group)

        params = dict(zip(candidates, grid, strict=True))
        results: dict[GridCandidate, list[FitResult]] = {candidate: [] for candidate in candidates}
        with open_threads(context.budget.jobs) as threads:
            for (group, _, split), group_results in zip(work, threads.imap(run, work), strict=True):
                for candidate, result in zip(group, group_results, strict=True):
                    results[candidate].append(result)
                    if self.verbose > 1:
                        print(format_fit(params[candidate], f"{split + 1}/{len(splits)}", result))
        return list(results.values())

    def _select_best(self) -> None:
        """Set `best_index_`, `best_params_` and `best_score_`, choosing as `refit` says."""
        results = self.cv_results_
        if callable(self.refit):
            self.best_index_ = index = self.refit(results)
            if not isinstance(index, Integral) or index not in range(len(results["params"])):
                raise InputError(f"`refit` must return a candidate's index, not {index!r}")
        else:
            name = self.refit if self.multimetric_ else "score"
            self.best_index_ = int(results[f"rank_test_{name}"].argmin())
            self.best_score_ = float(results[f"mean_test_{name}"][self.best_index_])
        self.best_params_ = results["params"][self.best_index_]

    def _refit(self, X: Any, y: Any, converged: bool) -> None:
        """Fit `best_estimator_` on all rows, with fewer iterations unless its folds `converged`."""
        start = time.perf_counter()
        best = clone(self.estimator).set_params(**clone(self.best_params_, safe=False))
        fit_interruptibly(best, X, y, converged)
        self.best_estimator_, self.refit_time_ = best, time.perf_counter() - start
        if hasattr(best, "feature_names_in_"):
            self.feature_names_in_ = best.feature_names_in_


def _check_targets(y: Any, candidates: Sequence[GridCandidate]) -> SVMTargets:
    """Return the validated `y`, or raise `UnsupportedSearch` if our solvers cannot take it."""
    kinds = {type(candidate.svm.last) for candidate in candidates} & {SVC, SVR}
    values = np.asarray(y)
    if len(kinds) > 1 or values.ndim == 0 or values.shape[1:] not in ((), (1,)):
        raise UnsupportedSearch("a y that is not one column of labels, or of values")
    return check_targets(values.ravel(), regression=SVR in kinds)


def _scorer_needs_model(context: GridContext, candidate: GridCandidate, splits: Splits) -> bool:
    """Return whether a scoring function wants more than predictions, by trying it on a real fit."""
    try:
        fold = FoldEvaluator(context, candidate.make_steps(), *splits[0])
        model = fold.fit_with_sklearn(candidate)
    except Exception:
        return True
    functions = filter(is_function, context.scorings.values())
    return not all(needs_only_predictions(f, model, *fold.scorers["test"].data) for f in functions)


def _pick_score(scorer: Any, name: Any, model: Any, X: Any, y: Any) -> Any:
    """Call `scorer`. If it returns several scores, return the one called `name`, or the first."""
    scores = scorer(model, X, y)
    return scores.get(name, next(iter(scores.values()))) if isinstance(scores, dict) else scores
