"""The public class."""

import time
import warnings
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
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
from facefront.svm.cross_validation import CrossValidation
from facefront.svm.distances import default_memory_gb
from facefront.svm.folds import Targets, check_targets
from facefront.svm.points import sample_rows
from facefront.svm.scoring import Scoring
from facefront.svm.search import SCALE_SAMPLE, Search, default_gamma_range, new_state
from facefront.svm.search_cv.candidates import Candidate, last_prefix, take_apart
from facefront.svm.search_cv.fold import Fold, Result, Space, Task, failure
from facefront.svm.search_cv.interrupts import LIBSVM_STEPS, fit_interruptibly
from facefront.svm.search_cv.results import describe, tabulate, warn_of
from facefront.svm.settings import Settings
from facefront.svm.trials import Clock

_Splits = Sequence[tuple[Int64Array, Int64Array]]


class _Unsupported(Exception):
    """Only `GridSearchCV` can run this search. The message is the cause."""


class SVMSearchCV(GridSearchCV):  # type: ignore[misc]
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
        except _Unsupported as cause:
            if self.param_grid is None:
                raise InputError(f"give a `param_grid`: there is no search for {cause}") from None
            message = f"the search is handed to GridSearchCV, and is no faster, because of {cause}"
            warnings.warn(message, stacklevel=2)
            super().fit(X, y, **params)
        return self

    def _fit(self, X: Any, y: Any, /, groups: Any = None, **params: Any) -> None:
        if given := [name for name, value in params.items() if value is not None]:
            raise _Unsupported(f"the fit parameter {given[0]}")
        grid = [{}] if self.param_grid is None else list(ParameterGrid(self.param_grid))
        candidates = take_apart(self.estimator, grid, self.scoring)
        targets = self._targets(y, candidates)
        cv = check_cv(self.cv, y, classifier=is_classifier(self.estimator))
        rows = np.arange(len(targets.y))
        splits = [(rows[train], rows[test]) for train, test in cv.split(X, y, groups)]
        if not splits or not all(len(train) and len(test) for train, test in splits):
            raise InputError("`cv` must give at least one split, each with rows on both sides")
        task = self._task(X, y, targets, len(splits))

        folds: list[Fold] = []
        if self.param_grid is None:
            folds, grid = self._race(task, candidates[0], splits)
            candidates = take_apart(self.estimator, grid, self.scoring)
        results = self._evaluate(task, grid, candidates, splits, folds)
        warn_of(task, [result for row in results for result in row])
        self.cv_results_, self.n_splits_ = tabulate(task, grid, results), len(splits)
        scorers = {name: check_scoring(self.estimator, s) for name, s in task.scorings.items()}
        self.scorer_ = scorers if self.multimetric_ else scorers["score"]
        if self.refit or not self.multimetric_:
            self._choose()
        if self.refit:
            self._refit(X, y, all(result.converged for result in results[self.best_index_]))

    def _targets(self, y: Any, candidates: Sequence[Candidate]) -> Targets:
        if not any(type(candidate.last) in (SVC, SVR) for candidate in candidates):
            raise _Unsupported(
                f"the estimator {type(candidates[0].last).__name__}"
                if candidates
                else "an empty grid"
            )
        if any(candidate.settings.get("kernel") == "precomputed" for candidate in candidates):
            raise _Unsupported("a precomputed kernel")
        if any("steps" in candidate.step_params for candidate in candidates):
            raise _Unsupported("a grid over whole lists of steps")
        kinds = {type(candidate.last) for candidate in candidates} & {SVC, SVR}
        values = np.asarray(y)
        if len(kinds) > 1 or values.ndim == 0 or values.shape[1:] not in ((), (1,)):
            raise _Unsupported("a y that is not one column of labels, or of values")
        return check_targets(values.ravel(), regression=SVR in kinds)

    def _task(self, X: Any, y: Any, targets: Targets, folds: int) -> Task:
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
        return Task(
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

    def _fold_maker(
        self, task: Task, candidate: Candidate
    ) -> Callable[[Int64Array, Int64Array], Fold]:
        """It takes the rows to train and to test on."""
        steps, space = candidate.make_steps(self.estimator), None
        if steps is None:
            with suppress(ValueError, TypeError):  # each fold will meet the fault again
                space = Space(task, [task.X], np.arange(len(task.targets.y)))
        return lambda train, test: Fold(
            task, None if steps is None else clone(steps), train, test, space
        )

    def _race(
        self, task: Task, candidate: Candidate, splits: _Splits
    ) -> tuple[list[Fold], list[dict[str, Any]]]:
        """The nested search: its folds, and the pairs that ran them all, in a grid's order."""
        kernel = candidate.settings["kernel"]
        if obstacle := candidate.obstacle or (kernel != "rbf" and f"kernel={kernel!r}"):
            raise _Unsupported(obstacle)
        make_fold = self._fold_maker(task, candidate)
        folds = [make_fold(*split) for split in splits]
        on_space: dict[Space, list[Fold]] = defaultdict(list)
        for fold in folds:
            on_space[fold.space].append(fold)
        parts = []
        for space, own in on_space.items():
            tested = [fold.scored[: fold.test_size] for fold in own]
            parts.append(
                (space.pose(candidate.recipe, [f.trained for f in own], tested), space.distances)
            )
        name = (
            self.refit
            if self.multimetric_ and self.refit in task.scorings
            else next(iter(task.scorings))
        )
        scoring = Scoring(task.scorings[name], task.targets, [test for _, test in splits], task.X)
        sample = folds[0].trained[sample_rows(len(folds[0].trained), SCALE_SAMPLE)]
        gammas = default_gamma_range(folds[0].space.points(sample))
        settings, clock = Settings(), Clock()
        state = new_state(
            settings, len(folds), gammas, seed=0, scale=task.targets.scale, cache_rows=None
        )
        with open_pool(CrossValidation(parts, scoring, clock), jobs=task.jobs) as pool:
            trials = Search(settings, state, pool, clock).run().trials
        pairs = set(map(tuple, np.column_stack([trials.C, trials.gamma])[~trials.dropped].tolist()))
        prefix = last_prefix(self.estimator)
        return folds, [{f"{prefix}C": C, f"{prefix}gamma": gamma} for C, gamma in sorted(pairs)]

    def _evaluate(
        self,
        task: Task,
        grid: list[dict[str, Any]],
        candidates: list[Candidate],
        splits: _Splits,
        folds: list[Fold],
    ) -> list[list[Result]]:
        """A row for each candidate and a column for each split. `folds` may hold them, fitted."""
        if self.verbose > 0:
            fits = len(splits) * len(grid)
            print(
                f"Fitting {len(splits)} folds for each of {len(grid)} candidates, "
                f"totalling {fits} fits"
            )
        alike: dict[Hashable, list[int]] = defaultdict(list)
        for index, candidate in enumerate(candidates):
            alike[candidate.steps_key].append(index)
        makers = [(group, self._fold_maker(task, candidates[group[0]])) for group in alike.values()]
        work = [
            (group, make_fold, split) for group, make_fold in makers for split in range(len(splits))
        ]
        config = get_config()  # each thread has its own

        def run(item: tuple[list[int], Any, int]) -> list[Result]:
            group, make_fold, split = item
            with config_context(**config):
                try:
                    fold = folds[split] if folds else make_fold(*splits[split])
                except Exception as error:
                    return [failure(task, error)] * len(group)
                return fold.evaluate([candidates[index] for index in group])

        results: list[list[Result]] = [[] for _ in grid]
        with open_threads(task.jobs) as threads:
            for (group, _, split), found in zip(work, threads.imap(run, work), strict=True):
                for index, result in zip(group, found, strict=True):
                    if any(isinstance(score, dict) for score in result.scores["test"].values()):
                        raise _Unsupported("a scorer that returns several scores")
                    results[index].append(result)
                    if self.verbose > 1:
                        print(describe(grid[index], f"{split + 1}/{len(splits)}", result))
        return results

    def _choose(self) -> None:
        results = self.cv_results_
        if callable(self.refit):
            self.best_index_ = self.refit(results)
            if not isinstance(self.best_index_, Integral) or self.best_index_ not in range(
                len(results["params"])
            ):
                raise InputError(
                    f"`refit` must return a candidate's index, not {self.best_index_!r}"
                )
        else:
            name = self.refit if self.multimetric_ else "score"
            self.best_index_ = int(results[f"rank_test_{name}"].argmin())
            self.best_score_ = float(results[f"mean_test_{name}"][self.best_index_])
        self.best_params_ = results["params"][self.best_index_]

    def _refit(self, X: Any, y: Any, converged: bool) -> None:
        start = time.perf_counter()
        best = clone(self.estimator).set_params(**clone(self.best_params_, safe=False))
        # If the folds never settled, neither will this.
        fit_interruptibly(best, X, y, LIBSVM_STEPS if converged else LIBSVM_STEPS // 10)
        self.best_estimator_, self.refit_time_ = best, time.perf_counter() - start
        if hasattr(best, "feature_names_in_"):
            self.feature_names_in_ = best.feature_names_in_
