"""`SVMSearchCV`, the faster replacement for `GridSearchCV` over an SVM."""

import time
import warnings
from collections import defaultdict
from collections.abc import Hashable, Sequence
from contextlib import suppress
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from sklearn import config_context, get_config
from sklearn.base import clone, is_classifier
from sklearn.metrics import check_scoring
from sklearn.model_selection import GridSearchCV, ParameterGrid, check_cv
from sklearn.svm import SVC, SVR
from sklearn.utils import indexable

from facefront.base.arrays import Int64Array
from facefront.base.errors import InputError
from facefront.compute.pool import open_pool
from facefront.compute.threads import effective_n_jobs, open_threads
from facefront.runs.pickles import PortablePickle
from facefront.svm.cross_validation import CrossValidation
from facefront.svm.distances import default_memory_gb
from facefront.svm.folds import SVMTargets, check_targets
from facefront.svm.points import make_points, sample_rows
from facefront.svm.scoring import FoldScorer
from facefront.svm.search import SCALE_SAMPLE, SVMSearch, default_gamma_range, new_state
from facefront.svm.search_cv.candidates import GridCandidate, last_prefix, parse_grid
from facefront.svm.search_cv.fold import (
    LIBSVM_MAX_ITER,
    FeatureSpace,
    FitResult,
    FoldEvaluator,
    GridContext,
    failed_result,
    fit_interruptibly,
)
from facefront.svm.search_cv.messages import format_fit, warn_about_fits
from facefront.svm.settings import SVMSettings
from facefront.svm.trials import SearchClock

_Splits = Sequence[tuple[Int64Array, Int64Array]]


class _UnsupportedSearch(Exception):
    """Only `GridSearchCV` can run this search. The message is the cause."""


class SVMSearchCV(PortablePickle, GridSearchCV):  # type: ignore[misc]
    """`GridSearchCV` for an `SVC`, an `SVR` or a pipeline that ends in one, many times as fast.

    Earlier steps are fitted inside each fold, once for each of their own settings. The SVMs of a
    fold share their distances, and each starts from the solution for the C before it. What this
    cannot speed up, it hands to scikit-learn, with a warning.

    Parameters
    ----------
    estimator : SVC, SVR or Pipeline
    param_grid : dict, list of dicts or None
        As in `GridSearchCV`. None searches for an RBF kernel's C and gamma, as `NestedDESVC` does;
        the results then list the pairs that ran every fold.
    scoring, refit, cv, verbose, error_score, return_train_score
        As in `GridSearchCV`.
    n_jobs : int or None
        Threads. As in `GridSearchCV`, None means one and -1 all cores.
    pre_dispatch
        Matters only if the whole search is handed to `GridSearchCV`.

    Attributes
    ----------
    cv_results_, best_params_, best_score_, best_index_, scorer_, n_splits_, refit_time_
        As in `GridSearchCV`, in its order. Scores can differ by rows that lie on the boundary.
    best_estimator_
        scikit-learn's own estimator, fitted by scikit-learn.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from sklearn.pipeline import make_pipeline
    >>> from sklearn.preprocessing import StandardScaler
    >>> from sklearn.svm import SVC
    >>> from facefront import SVMSearchCV
    >>> X, y = load_wine(return_X_y=True)
    >>> grid = {"svc__C": [0.01, 1], "svc__gamma": ["scale", 10]}
    >>> search = SVMSearchCV(make_pipeline(StandardScaler(), SVC()), grid).fit(X, y)
    >>> search.best_params_, round(search.best_score_, 2)
    ({'svc__C': 1, 'svc__gamma': 'scale'}, 0.98)
    """

    def __init__(
        self,
        estimator: Any,
        param_grid: Any = None,
        *,
        scoring: Any = None,
        n_jobs: int | None = None,
        refit: Any = True,
        cv: Any = None,
        verbose: int = 0,
        pre_dispatch: Any = "2*n_jobs",
        error_score: Any = np.nan,
        return_train_score: bool = False,
    ) -> None:
        """Store the parameters as `GridSearchCV` does, but with `param_grid` optional."""
        super().__init__(
            estimator,
            param_grid,
            scoring=scoring,
            n_jobs=n_jobs,
            refit=refit,
            cv=cv,
            verbose=verbose,
            pre_dispatch=pre_dispatch,
            error_score=error_score,
            return_train_score=return_train_score,
        )

    def fit(self, X: Any, y: Any = None, **params: Any) -> Self:
        """Score every candidate on every fold, then refit the best. `groups` goes to `cv`."""
        try:
            self._fit(*indexable(X, y), **params)
        except _UnsupportedSearch as cause:
            if self.param_grid is None:
                raise InputError(f"give a `param_grid`: there is no search for {cause}") from None
            message = f"the search is handed to GridSearchCV, and is no faster, because of {cause}"
            warnings.warn(message, stacklevel=2)
            super().fit(X, y, **params)
        return self

    def _fit(self, X: Any, y: Any, /, groups: Any = None, **params: Any) -> None:
        """Run the fast search and set the fitted attributes, or raise `_UnsupportedSearch`."""
        if given := [name for name, value in params.items() if value is not None]:
            raise _UnsupportedSearch(f"the fit parameter {given[0]}")
        grid = [{}] if self.param_grid is None else list(ParameterGrid(self.param_grid))
        candidates = parse_grid(self.estimator, grid, self.scoring)
        targets = self._check_targets(y, candidates)
        cv = check_cv(self.cv, y, classifier=is_classifier(self.estimator))
        rows = np.arange(len(targets.y))
        splits = [(rows[train], rows[test]) for train, test in cv.split(X, y, groups)]
        if not splits or not all(len(train) and len(test) for train, test in splits):
            raise InputError("`cv` must give at least one split, each with rows on both sides")
        context = self._make_context(X, y, targets, len(splits))

        folds: list[FoldEvaluator] = []
        if self.param_grid is None:
            folds, grid = self._race(context, candidates[0], splits)
            candidates = parse_grid(self.estimator, grid, self.scoring)
        results = self._evaluate(context, grid, candidates, splits, folds)
        fits = [result for row in results for result in row]
        warn_about_fits(context, fits)
        self.n_splits_ = len(splits)
        self.cv_results_ = self._format_results(grid, len(splits), [fit.to_dict() for fit in fits])
        scorers = {name: check_scoring(self.estimator, s) for name, s in context.scorings.items()}
        self.scorer_ = scorers if self.multimetric_ else scorers["score"]
        if self.refit or not self.multimetric_:
            self._select_best()
        if self.refit:
            self._refit(X, y, all(result.converged for result in results[self.best_index_]))

    def _check_targets(self, y: Any, candidates: Sequence[GridCandidate]) -> SVMTargets:
        """Return the validated `y`, or raise `_UnsupportedSearch` if only `GridSearchCV` fits."""
        if not candidates:
            raise _UnsupportedSearch("an empty grid")
        if not any(type(candidate.last) in (SVC, SVR) for candidate in candidates):
            raise _UnsupportedSearch(f"the estimator {type(candidates[0].last).__name__}")
        if any(candidate.settings.get("kernel") == "precomputed" for candidate in candidates):
            raise _UnsupportedSearch("a precomputed kernel")
        if any("steps" in candidate.step_params for candidate in candidates):
            raise _UnsupportedSearch("a grid over whole lists of steps")
        kinds = {type(candidate.last) for candidate in candidates} & {SVC, SVR}
        values = np.asarray(y)
        if len(kinds) > 1 or values.ndim == 0 or values.shape[1:] not in ((), (1,)):
            raise _UnsupportedSearch("a y that is not one column of labels, or of values")
        return check_targets(values.ravel(), regression=SVR in kinds)

    def _make_context(self, X: Any, y: Any, targets: SVMTargets, folds: int) -> GridContext:
        """Validate the scoring parameters, set `multimetric_`, and return what all fits share."""
        scoring = self.scoring
        self.multimetric_ = isinstance(scoring, list | tuple | set | dict)
        check_scoring(SVC(), scoring)  # for its messages
        scorings = {"score": scoring}
        if self.multimetric_:
            scorings = scoring if isinstance(scoring, dict) else {name: name for name in scoring}
            if not (self.refit is False or callable(self.refit) or self.refit in scorings):
                raise InputError(
                    f"with several scores, `refit` must name one of {list(scorings)}, or be a "
                    f"function or False, not {self.refit!r}"
                )
        if self.error_score != "raise" and not isinstance(self.error_score, Real):
            raise InputError(f'`error_score` must be "raise" or a number, not {self.error_score!r}')
        jobs = effective_n_jobs(self.n_jobs or 1)
        return GridContext(
            X=X,
            y=y,
            targets=targets,
            scorings=scorings,
            train_scores=bool(self.return_train_score),
            error_score=self.error_score,
            last_name=last_prefix(self.estimator).removesuffix("__"),
            jobs=jobs,
            matrices=folds if self.param_grid is None else min(jobs, folds),
            memory_gb=default_memory_gb(),
        )

    def _race(
        self, context: GridContext, candidate: GridCandidate, splits: _Splits
    ) -> tuple[list[FoldEvaluator], list[dict[str, Any]]]:
        """Search for C and gamma without a grid, as `NestedDESVC` does.

        Returns the folds with their fitted preprocessing, and a sorted grid of the pairs that ran
        on every fold.
        """
        kernel = candidate.settings["kernel"]
        if candidate.unsupported_reason or kernel != "rbf":
            raise _UnsupportedSearch(candidate.unsupported_reason or f"kernel={kernel!r}")
        steps = candidate.make_steps(self.estimator)
        folds = [FoldEvaluator(context, steps, *split) for split in splits]
        folds_by_space: dict[FeatureSpace, list[FoldEvaluator]] = defaultdict(list)
        for fold in folds:
            folds_by_space[fold.space].append(fold)
        parts = []
        for space, space_folds in folds_by_space.items():
            test_rows = [fold.scored_rows[: fold.test_size] for fold in space_folds]
            train_rows = [fold.train_rows for fold in space_folds]
            problem = space.build_problem(candidate.kernel_params, train_rows, test_rows)
            parts.append((problem, space.distances))
        named = self.multimetric_ and self.refit in context.scorings
        name = self.refit if named else next(iter(context.scorings))
        held_out = [test for _, test in splits]
        scoring = FoldScorer(context.scorings[name], context.targets, held_out, context.X)
        sample = folds[0].train_rows[sample_rows(len(folds[0].train_rows), SCALE_SAMPLE)]
        space = folds[0].space
        gammas = default_gamma_range(make_points(space.features, sample, space.center))
        settings, clock = SVMSettings(), SearchClock()
        state = new_state(settings, len(folds), gammas, 0, context.targets.scale, cache_rows=None)
        with open_pool(CrossValidation(parts, scoring, clock), jobs=context.jobs) as pool:
            trials = SVMSearch(settings, state, pool, clock).run().trials
        pairs = set(map(tuple, np.column_stack([trials.C, trials.gamma])[~trials.dropped].tolist()))
        prefix = last_prefix(self.estimator)
        return folds, [{f"{prefix}C": C, f"{prefix}gamma": gamma} for C, gamma in sorted(pairs)]

    def _evaluate(
        self,
        context: GridContext,
        grid: list[dict[str, Any]],
        candidates: list[GridCandidate],
        splits: _Splits,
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
        groups: dict[Hashable, list[int]] = defaultdict(list)
        for index, candidate in enumerate(candidates):
            groups[candidate.steps_key].append(index)
        work = []
        for group in groups.values():
            steps = candidates[group[0]].make_steps(self.estimator)
            if steps is None:  # built here, so that every thread gets the same one
                with suppress(ValueError, TypeError):  # each fold will meet the fault again
                    _ = context.unprocessed_space
            work += [(group, steps, split) for split in range(len(splits))]
        config = get_config()  # each thread has its own

        def run(item: tuple[list[int], Any, int]) -> list[FitResult]:
            """Evaluate, on one split, a group of candidates that share their preprocessing."""
            group, steps, split = item
            with config_context(**config):
                try:
                    fold = folds[split] if folds else FoldEvaluator(context, steps, *splits[split])
                except Exception as error:
                    return [failed_result(context, error)] * len(group)
                return fold.evaluate([candidates[index] for index in group])

        results: list[list[FitResult]] = [[] for _ in grid]
        with open_threads(context.jobs) as threads:
            for (group, _, split), group_results in zip(work, threads.imap(run, work), strict=True):
                for index, result in zip(group, group_results, strict=True):
                    if any(isinstance(score, dict) for score in result.scores["test"].values()):
                        raise _UnsupportedSearch("a scorer that returns several scores")
                    results[index].append(result)
                    if self.verbose > 1:
                        print(format_fit(grid[index], f"{split + 1}/{len(splits)}", result))
        return results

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
        # If the folds did not converge, neither will this.
        fit_interruptibly(best, X, y, LIBSVM_MAX_ITER if converged else LIBSVM_MAX_ITER // 10)
        self.best_estimator_, self.refit_time_ = best, time.perf_counter() - start
        if hasattr(best, "feature_names_in_"):
            self.feature_names_in_ = best.feature_names_in_
