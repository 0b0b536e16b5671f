"""`SVMSearchCV` and `SVMRandomizedSearchCV`, faster replacements for scikit-learn's searches."""

from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.model_selection import (
    GridSearchCV,
    ParameterGrid,
    ParameterSampler,
    RandomizedSearchCV,
)
from sklearn.utils import check_random_state

from facefront.runs.pickles import PortablePickle
from facefront.svm.search_cv.search import FastSearchMixin, UnsupportedSearch


class SVMSearchCV(FastSearchMixin, PortablePickle, GridSearchCV):  # type: ignore[misc]
    """`GridSearchCV` for an `SVC`, an `SVR` or a pipeline that ends in one, many times as fast.

    Earlier steps are fitted inside each fold, once for each of their own settings. The SVMs of a
    fold share their distances, and each starts from the solution for the C before it. What this
    cannot speed up, it hands to scikit-learn, with a warning.

    Parameters
    ----------
    estimator : SVC, SVR, CalibratedClassifierCV of an SVC, or Pipeline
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

    @contextmanager
    def _open_grid(self) -> Iterator[list[dict[str, Any]] | None]:
        """Yield each candidate's parameters, or None to search for C and gamma."""
        yield None if self.param_grid is None else list(ParameterGrid(self.param_grid))


class SVMRandomizedSearchCV(FastSearchMixin, PortablePickle, RandomizedSearchCV):  # type: ignore[misc]
    """`RandomizedSearchCV` for an `SVC`, an `SVR` or a pipeline that ends in one, but faster.

    It draws the same candidates for the same `random_state`, and evaluates them as `SVMSearchCV`
    does.

    Parameters
    ----------
    estimator : SVC, SVR, CalibratedClassifierCV of an SVC, or Pipeline
    param_distributions, n_iter, random_state
        As in `RandomizedSearchCV`.
    scoring, n_jobs, refit, cv, verbose, pre_dispatch, error_score, return_train_score
        As in `SVMSearchCV`.

    Attributes
    ----------
    cv_results_, best_params_, best_score_, best_index_, best_estimator_
        As in `SVMSearchCV`, and so are the others.

    Examples
    --------
    >>> from scipy.stats import loguniform
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.svm import SVC
    >>> from facefront import SVMRandomizedSearchCV
    >>> ranges = {"C": loguniform(0.1, 1000), "gamma": loguniform(0.001, 1)}
    >>> search = SVMRandomizedSearchCV(SVC(), ranges, n_iter=20, random_state=0)
    >>> search.fit(*load_iris(return_X_y=True)).best_score_ > 0.97
    True
    """

    @contextmanager
    def _open_grid(self) -> Iterator[list[dict[str, Any]]]:
        """Yield each candidate's parameters. If the search is handed over, undo drawing them."""
        if not isinstance(self.n_iter, Integral) or int(self.n_iter) < 1:
            raise UnsupportedSearch(f"n_iter={self.n_iter!r}")
        rng = check_random_state(self.random_state)
        state = rng.get_state()
        try:
            yield list(ParameterSampler(self.param_distributions, self.n_iter, random_state=rng))
        except UnsupportedSearch:
            rng.set_state(state)
            raise
