"""`NestedDESVC` and `NestedDESVR`: RBF support vector machines that tune themselves."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from scipy.stats import rankdata
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, is_regressor
from sklearn.exceptions import NotFittedError
from sklearn.metrics import get_scorer
from sklearn.utils.validation import validate_data

from facefront.base.arrays import Array, Float64Array, Int64Array
from facefront.base.checks import check_features
from facefront.runs.pickles import PortablePickle
from facefront.svm.folds import check_targets
from facefront.svm.model import FittedSVM
from facefront.svm.one_vs_one import class_probabilities, class_scores, vote
from facefront.svm.points import Features
from facefront.svm.settings import DEFAULT_C_RANGE, SVMParameters, SVMSettings
from facefront.svm.trials import SearchState
from facefront.svm.tuning import OnInterrupt, OnStep, tune

# `check_features` looks for NaN and infinity instead, and says where they are.
_FORMATS = {"accept_sparse": "csr", "dtype": (np.float64, np.float32), "ensure_all_finite": False}


class NestedDE(PortablePickle, SVMParameters, BaseEstimator):  # type: ignore[misc]
    """The base class of `NestedDESVC` and `NestedDESVR`: fitting, and the search's results."""

    _fitted: FittedSVM

    def fit(self, X: Any, y: Any, groups: Any = None, sample_weight: Any = None) -> Self:
        """Search for C and gamma by cross-validation, then fit the best pair on all the rows.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
        y : array-like of shape (n_samples,)
        groups : array-like of shape (n_samples,), optional
            Rows of one group are kept in the same fold.
        sample_weight : array-like of shape (n_samples,), optional
            Multiplies each row's C.
        """
        return self._fit(X, y, groups=groups, sample_weight=sample_weight)

    def _fit(
        self,
        X: Any,
        y: Any,
        *,
        groups: Any = None,
        sample_weight: Any = None,
        origin: Any = None,
        resume: SearchState | None = None,
        on_step: OnStep = None,
        on_interrupt: OnInterrupt = None,
    ) -> Self:
        """Fit as `fit` does, with augmented rows and checkpoints.

        Parameters
        ----------
        origin : array-like of shape (n_samples,), optional
            For each row, the index of the row that it is an augmented copy of, or its own.
        resume : SearchState, optional
            A checkpoint to continue from.
        on_step : callable, optional
            Called with the search's state each time that a gamma is finished.
        on_interrupt : callable, optional
            Called at Ctrl-C, which then only ends the search: the best pair so far is still fitted.
        """
        settings = SVMSettings(**self.get_params(deep=False))
        X, y = validate_data(self, X, y, **_FORMATS)
        check_features(X, getattr(self, "feature_names_in_", None))
        targets = check_targets(y, is_regressor(self), groups, sample_weight, origin)
        self._fitted = tune(X, targets, settings, resume, on_step, on_interrupt)
        return self

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the score that `scoring` names on these rows: by default accuracy, or R²."""
        default = "r2" if is_regressor(self) else "accuracy"
        scorer = get_scorer(default if self.scoring is None else self.scoring)
        plain = copy(self)
        plain.scoring = None  # a scorer may call `score` in its turn
        weights = {} if sample_weight is None else {"sample_weight": sample_weight}
        return float(scorer(plain, X, y, **weights))

    def _predict(self, X: Any, convert: Callable[[Float64Array, int], Array]) -> Array:
        """Validate `X`, and return `convert(pairwise decision values, number of classes)`."""
        machine = self._model.machine
        X = validate_data(self, X, reset=False, **_FORMATS)
        check_features(X, getattr(self, "feature_names_in_", None))
        return machine.predict(X, convert, self.n_jobs)

    @property
    def _model(self) -> FittedSVM:
        """The fitted state. Raises `NotFittedError` before `fit`."""
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"this {type(self).__name__} is not fitted yet: call fit first")
        return self._fitted

    @property
    def best_index_(self) -> int:
        """The row of `cv_results_` that has the chosen C and gamma."""
        return self._model.search.best_index

    @property
    def best_score_(self) -> float:
        """The mean cross-validated score of the chosen C and gamma."""
        return self._model.search.best_score

    @property
    def best_params_(self) -> dict[str, float]:
        """The best `C` and `gamma`."""
        C, gamma = self._model.search.best_pair
        return {"C": C, "gamma": gamma}

    @property
    def n_splits_(self) -> int:
        """The number of cross-validation folds that were scored."""
        return int(self._model.search.trials.fold_scores.shape[1])

    @property
    def cv_results_(self) -> dict[str, Any]:
        """Each (C, gamma) tried and its scores, as columns in the layout of `GridSearchCV`."""
        search = self._model.search
        trials = search.trials
        # The chosen pair ranks first, and then pairs on more rows come before those on fewer.
        passed_over = search.plateau & (np.arange(len(trials)) != search.best_index)
        keys = np.column_stack([passed_over, -trials.sizes, -trials.scores.round(12)])
        places = np.unique(keys, axis=0, return_inverse=True)[1].ravel()
        pairs = zip(trials.C.tolist(), trials.gamma.tolist(), strict=True)
        return {
            "params": [{"C": C, "gamma": gamma} for C, gamma in pairs],
            "param_C": trials.C,
            "param_gamma": trials.gamma,
            **{f"split{fold}_test_score": row for fold, row in enumerate(trials.fold_scores.T)},
            "mean_test_score": trials.scores,
            "std_test_score": np.ma.masked_invalid(trials.fold_scores).std(axis=1).filled(np.nan),
            "rank_test_score": rankdata(places, "min").astype(np.int32),
            "converged": trials.converged,
            "dropped": trials.dropped,
            "subsample": trials.subsample,
            "elapsed_time": trials.times,
        }

    @property
    def metric_(self) -> Float64Array | None:
        """The learned factor for each feature, or matrix; None if the plain distance is used."""
        return self._model.machine.metric

    @property
    def feature_importances_(self) -> Float64Array:
        """Each feature's share in how the decision values vary. Needs `learn_metric`."""
        if self._model.importances is None:
            raise AttributeError("feature_importances_ needs `learn_metric=True`")
        return self._model.importances

    @property
    def support_(self) -> Int64Array:
        """The indices of the support vectors among the training rows."""
        return self._model.machine.support

    @property
    def support_vectors_(self) -> Features:
        """The support vectors, of shape (vectors, features)."""
        vectors = self._model.machine.vectors
        return vectors.matrix if vectors.centre is None else vectors.matrix + vectors.centre

    @property
    def dual_coef_(self) -> Float64Array:
        """The support vectors' coefficients, of shape (classes - 1, vectors), as in `SVC`."""
        return self._sign * self._model.machine.coefficients

    @property
    def intercept_(self) -> Float64Array:
        """The constant in the decision function of each pair of classes."""
        return self._sign * self._model.machine.intercepts

    @property
    def _sign(self) -> float:
        """-1 for a binary classifier, where scikit-learn negates LIBSVM's values; else 1."""
        machine = self._model.machine
        return -1.0 if machine.classes == 2 and not machine.regression else 1.0

    def __sklearn_is_fitted__(self) -> bool:
        """Return whether `fit` has succeeded."""
        return hasattr(self, "_fitted")

    def __sklearn_tags__(self) -> Any:
        """Return scikit-learn's tags, which say that sparse input is accepted."""
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


@dataclass(kw_only=True, eq=False, repr=False)
class NestedDESVC(ClassifierMixin, NestedDE):  # type: ignore[misc]
    """An RBF support vector classifier that finds its own C and gamma, then fits all the data.

    Like `SVC`, it does not scale the features. Steps before it in a pipeline see the rows of every
    fold, so one that looks at y, such as `SelectKBest`, inflates `best_score_`. `SVMSearchCV` fits
    such steps inside each fold.

    Parameters
    ----------
    method : "nested", "de" or "grid"
        "nested" tries values of C under each gamma: in a race that ends in the middle of the best
        plateau or, given `max_evaluations`, by nested differential evolution. From 3,000 rows, the
        race runs mostly on subsamples. "de" evolves both at once.
    cv : int, splitter or iterable of (train, test)
        An integer means stratified folds, unshuffled, that keep each of `groups` whole. The race
        scores only as many folds as hold out 3,000 rows, and at least 3.
    scoring : str, scorer or None
        Any one scikit-learn classification scorer; None is accuracy. Scores are unweighted.
    C_range, gamma_range : (low, high)
        Searched in logarithms; equal ends fix the value. By default gamma runs from 1/64 over the
        median squared distance to between 16 and 1,024 over it, by how close neighbors are.
    grid_size : (int, int)
        How many values of C and of gamma the grid has, the ranges' ends included.
    max_evaluations : int or None
        How many pairs to cross-validate, each on every fold and all rows. With None, "nested"
        races, "de" tries 240 and "grid" all.
    max_time : float or None
        Seconds for the search and the refit. The race may need fewer. If it has not come to all the
        rows by then, the model is that of its largest subsample, with a warning. The first pair and
        the refit always finish; if they overrun, it warns.
    target_score : float or None
        Stop as soon as a pair scores this well.
    class_weight : dict, "balanced" or None
        Multiplies C for each class, as in `SVC`.
    learn_metric : bool
        Also learn how much each feature, or direction, counts in the kernel's distance. It takes
        about ten times as long. Each fold learns its own metric, so `best_score_` stays honest.
    model_size : float
        Below 1, replace the support vectors by this fraction as many, placed to give nearly the
        same decisions. The model is smaller and faster. `best_score_` is that of the full model.
    tol : float
        The solver's stopping tolerance, as in `SVC`.
    memory_gb : float or None
        The budget for distances, a copy of the features and the solutions; by default 90% of what
        is free. Distances are computed on demand if the features are few or they do not fit.
    n_jobs : int or None
        Threads; None and -1 mean all cores. On a cluster, how many a worker may use within its
        tasks. The result does not depend on it.
    random_state : int, RandomState or None
        Seeds the search.
    scheduler : str, distributed.Client or None
        Search on this Dask cluster, with the same result.

    Attributes
    ----------
    best_params_, best_score_, best_index_, cv_results_, n_splits_
        As in `GridSearchCV`, but the race chooses the middle of the pairs that tie within noise.
        `best_score_` is that pair's mean over the `n_splits_` folds, each fitted on all its rows.
        The same folds chose the pair, so it is slightly optimistic. Where `cv_results_["dropped"]`,
        a pair's later folds are NaN and its mean is an estimate. Where `cv_results_["subsample"]`
        is not 0, the pair was fitted on only that many rows.
    classes_, support_, support_vectors_, n_support_, dual_coef_, intercept_
        As in `SVC`. Under a metric, the support vectors are mapped by it.
    metric_ : array or None
        The kernel sees `X * metric_` if it has one dimension, and `X @ metric_` if two. None if no
        metric was asked for, or none beat the plain distance.
    feature_importances_ : array
        With `learn_metric`, each feature's share in how the decision values vary. They sum to 1.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from facefront import NestedDESVC
    >>> X, y = load_iris(return_X_y=True)
    >>> model = NestedDESVC(random_state=0).fit(X, y)
    >>> sorted(model.best_params_), model.best_score_ > 0.95
    (['C', 'gamma'], True)
    >>> model.predict(X[[0, 60, 120]])
    array([0, 1, 2])
    """

    C_range: tuple[float, float] | None = DEFAULT_C_RANGE
    class_weight: Any = None
    _fitted: FittedSVM = field(init=False)

    score = NestedDE.score  # and not the mixin's

    def predict(self, X: Any) -> Array:
        """Return for each row of `X` the class that wins the most one-vs-one votes."""
        return np.asarray(self.classes_[self._predict(X, vote)])

    def decision_function(self, X: Any) -> Float64Array:
        """Return the margin in favor of the second class, or with more classes a score for each."""
        return self._predict(X, class_scores)

    def predict_proba(self, X: Any) -> Float64Array:
        """Return class probabilities, of shape (n_samples, n_classes).

        They come from sigmoids fitted to the best pair's out-of-fold decision values, and follow
        the classes' true frequencies. So near the boundary, and more so under `class_weight`, the
        likeliest class can differ from the one that `predict` gives.
        """
        sigmoids = self._model.machine.sigmoids
        return self._predict(X, lambda values, count: class_probabilities(values, sigmoids, count))

    @property
    def classes_(self) -> Array:
        """The class labels, sorted."""
        return np.asarray(self._model.classes)

    @property
    def n_support_(self) -> Int64Array:
        """The number of support vectors of each class."""
        return np.diff(self._model.machine.class_starts)


@dataclass(kw_only=True, eq=False, repr=False)
class NestedDESVR(RegressorMixin, NestedDE):  # type: ignore[misc]
    """An RBF support vector regressor that finds its own C and gamma, then fits all the data.

    Like `SVR`, it does not scale the features. Its defaults follow the spread of y, so y needs no
    scaling. Parameters and attributes are those of `NestedDESVC`, but for these.

    Parameters
    ----------
    cv : int, splitter or iterable of (train, test)
        An integer means shuffled folds, the same on every call, or folds of whole `groups`.
    scoring : str, scorer or None
        Any one scikit-learn regression scorer; None is R².
    C_range : (low, high) or None
        By default from 1/8 to 1,024 standard deviations of y.
    epsilon : float or None
        Errors up to this size cost nothing, as in `SVR`. By default 0.1 standard deviations of y.
    tol : float
        The solver's stopping tolerance, in standard deviations of y.

    Attributes
    ----------
    epsilon_ : float
        The epsilon that was used. `SVR(**best_params_, epsilon=epsilon_)` is the same model.

    Examples
    --------
    >>> from sklearn.datasets import make_friedman1
    >>> from facefront import NestedDESVR
    >>> X, y = make_friedman1(300, 5, random_state=0)
    >>> model = NestedDESVR(random_state=0).fit(X[:200], y[:200])
    >>> model.score(X[200:], y[200:]) > 0.95
    True
    """

    epsilon: float | None = None
    _fitted: FittedSVM = field(init=False)

    score = NestedDE.score

    def predict(self, X: Any) -> Float64Array:
        """Return the predicted value of y for each row of `X`."""
        return self._predict(X, lambda values, _: values[:, 0])

    @property
    def epsilon_(self) -> float:
        """The epsilon that was used, in the units of y."""
        return self._model.epsilon
