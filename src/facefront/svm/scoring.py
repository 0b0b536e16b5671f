"""Fold scores from held-out decision values, by any scikit-learn scorer.

The most common scores are computed here, for all folds at once, since scikit-learn's own take
longer than a fit does.
"""

from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import pairwise
from typing import Any

import numpy as np
from sklearn import config_context
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import get_scorer
from sklearn.utils import _safe_indexing

from facefront.base.arrays import Array, Float64Array, Int64Array
from facefront.base.errors import InputError
from facefront.svm.folds import SVMTargets
from facefront.svm.one_vs_one import class_probabilities, class_scores, fit_sigmoids, vote


class FoldScorer:
    """A scikit-learn scorer that takes decision values in place of a fitted model."""

    def __init__(
        self,
        scoring: Any,
        targets: SVMTargets,
        held_out: Sequence[Int64Array],
        X: Any,
        *,
        calibrated: bool = True,
    ) -> None:
        """Prepare to score the `held_out` rows of each fold.

        Parameters
        ----------
        scoring : str, callable or None
            None is accuracy for a classifier and R² for a regressor.
        X : array-like
            All the rows. Only a callable scorer is shown them.
        calibrated : bool
            Whether the scorer may call `predict_proba`.
        """
        classes = targets.classes
        self._scoring = ("r2" if classes is None else "accuracy") if scoring is None else scoring
        self._targets, self._X, self._calibrated = targets, X, calibrated
        self.n_folds, self._rows = len(held_out), np.concatenate(held_out)
        self._starts = np.cumsum([0, *map(len, held_out)])
        self._fold_of = np.repeat(np.arange(len(held_out)), np.diff(self._starts))
        self._name = self._scoring if isinstance(self._scoring, str) else ""
        self._confusion_metric = _find_confusion_metric(self._name, classes)

    @property
    def uses_labels_only(self) -> bool:
        """Whether the score is known to depend only on the predicted labels."""
        return self._confusion_metric is not None

    def fold_scores(self, decisions: Float64Array, folds: range) -> Float64Array:
        """Return a score for each of `folds`, from their held-out `decisions` (rows, pairs).

        A score is NaN where it is undefined, as for ROC on a single class.
        """
        first, last = self._starts[folds.start], self._starts[folds.stop]
        rows, targets, classes = self._rows[first:last], self._targets, self._targets.class_count
        if self._confusion_metric is not None:
            cells = (self._fold_of[first:last] - folds.start) * classes + targets.labels[rows]
            cells = cells * classes + vote(decisions, classes)
            counts = np.bincount(cells, minlength=len(folds) * classes**2)
            return self._confusion_metric(counts.reshape(-1, classes, classes))
        edges = self._starts[folds.start : folds.stop + 1] - first
        parts = [(rows[start:stop], decisions[start:stop]) for start, stop in pairwise(edges)]
        if targets.classes is None and self._name in _REGRESSION_METRICS:
            score = _REGRESSION_METRICS[self._name]
            return np.array([score(targets.y[r], d[:, 0] - targets.y[r]) for r, d in parts])
        if targets.classes is not None and classes == 2 and self._name == "roc_auc":
            return np.array([_roc_auc(d[:, 0], targets.labels[r] == 0) for r, d in parts])
        sigmoids = cache(lambda: self._fit_sigmoids(decisions, rows))
        with config_context(assume_finite=True, skip_parameter_validation=True):
            return np.array([self._call_scorer(*part, sigmoids) for part in parts])

    def sigmoids(self, decisions: Float64Array) -> Float64Array:
        """Fit Platt's sigmoids, of shape (pairs, 2), to the held-out decisions of all folds.

        Returns zeros for a regression.
        """
        if self._targets.classes is None:
            return np.zeros((1, 2))
        return self._fit_sigmoids(decisions, self._rows)

    def baseline(self) -> float:
        """Return the mean fold score of always predicting the most frequent class, or the mean.

        Raises `InputError` if the score is undefined on every fold.
        """
        targets = self._targets
        if targets.classes is None:
            guess = np.array([targets.y.mean()])
        else:
            _, second = np.triu_indices(len(targets.classes), 1)
            guess = np.where(second == np.bincount(targets.labels[self._rows]).argmax(), -1.0, 1.0)
        decisions = np.tile(guess, (len(self._rows), 1))
        scores = self.fold_scores(decisions, range(self.n_folds))
        if np.isnan(scores).all():
            raise InputError(
                f"the score {self._scoring} is undefined on every fold: "
                "use larger folds, or another score"
            )
        return float(np.nanmean(scores))

    def _fit_sigmoids(self, decisions: Float64Array, rows: Int64Array) -> Float64Array:
        """Fit Platt's sigmoids, of shape (pairs, 2), to the `decisions` of these `rows`."""
        labels, weights = self._targets.labels[rows], self._targets.weights[rows]
        return fit_sigmoids(decisions, labels, weights, self._targets.class_count)

    def _call_scorer(
        self, rows: Int64Array, decisions: Float64Array, sigmoids: Callable[[], Float64Array]
    ) -> float:
        """Score one fold by calling the scikit-learn scorer on a model that replays `decisions`."""
        X = rows[:, None] if self._name else _safe_indexing(self._X, rows)  # named ones never look
        classes, y = self._targets.classes, self._targets.y[rows]
        scorer = get_scorer(self._scoring)
        if classes is None:
            return float(scorer(_FoldRegressor(X, decisions), X, y))
        if not self._calibrated:
            return float(scorer(_FoldClassifier(X, decisions, classes), X, y))
        try:
            return float(scorer(_CalibratedFoldClassifier(X, decisions, classes, sigmoids), X, y))
        except ValueError as error:
            if isinstance(error, InputError) or len(np.unique(y)) == len(classes):
                raise
            return np.nan  # scores of probabilities need every class in the fold


class _FoldModel(BaseEstimator):  # type: ignore[misc]
    """A stand-in for a fold's model, which answers a scorer with stored decision values."""

    def __init__(
        self, X: Any, decisions: Float64Array, classes: Any = None, sigmoids: Any = None
    ) -> None:
        """Store the held-out `X`, its `decisions`, and a function that fits the `sigmoids`."""
        self.X, self.decisions, self.sigmoids = X, decisions, sigmoids
        self.classes_ = self.classes = classes

    def _stored_decisions(self, X: Any) -> Float64Array:
        """Return the stored decision values. Raises `InputError` for any but the held-out `X`."""
        if X is not self.X:
            raise InputError("a scorer may ask the model only about the X that it was given")
        return self.decisions


class _FoldRegressor(RegressorMixin, _FoldModel):  # type: ignore[misc]
    """A stand-in for a fold's regressor."""

    def predict(self, X: Any) -> Float64Array:
        """Return the predicted values of the held-out rows."""
        return self._stored_decisions(X)[:, 0]


class _FoldClassifier(ClassifierMixin, _FoldModel):  # type: ignore[misc]
    """A stand-in for a fold's classifier, without probabilities."""

    def predict(self, X: Any) -> Array:
        """Return the predicted labels of the held-out rows."""
        return np.asarray(self.classes[vote(self._stored_decisions(X), len(self.classes))])

    def decision_function(self, X: Any) -> Float64Array:
        """Return the held-out rows' scores, as `SVC.decision_function` does."""
        return class_scores(self._stored_decisions(X), len(self.classes))


class _CalibratedFoldClassifier(_FoldClassifier):
    """A stand-in for a fold's classifier, with probabilities."""

    def predict_proba(self, X: Any) -> Float64Array:
        """Return the held-out rows' probabilities, of shape (rows, classes)."""
        return class_probabilities(self._stored_decisions(X), self.sigmoids(), len(self.classes))


def _r2(y: Float64Array, errors: Float64Array) -> float:
    """Return R² from the true `y` and the prediction `errors`; NaN for fewer than two rows."""
    if len(y) < 2:
        return np.nan
    return float(1 - np.mean(errors**2) / spread if (spread := y.var()) else not errors.any())


_REGRESSION_METRICS: dict[str, Callable[[Float64Array, Float64Array], float]] = {
    "r2": _r2,
    "neg_mean_squared_error": lambda _, errors: -float(np.mean(errors**2)),
    "neg_root_mean_squared_error": lambda _, errors: -np.sqrt(np.mean(errors**2)),
    "neg_mean_absolute_error": lambda _, errors: -float(np.mean(np.abs(errors))),
}

# Each takes the folds' confusion matrices, as counts by fold, true class and predicted class.
_ConfusionMetric = Callable[[Array], Array]


def _safe_divide(numerator: Array, denominator: Array) -> Array:
    """Divide elementwise, giving 0 where the denominator is 0."""
    return np.divide(numerator, denominator, out=np.zeros(numerator.shape), where=denominator > 0)


def _class_counts(counts: Array) -> tuple[Array, Array, Array]:
    """Return the correct, true and predicted counts (folds, classes) of confusion matrices."""
    return counts.diagonal(axis1=1, axis2=2), counts.sum(axis=2), counts.sum(axis=1)


def _accuracy(counts: Array) -> Array:
    """Return each fold's accuracy, from confusion matrices of shape (folds, true, predicted)."""
    return np.asarray(counts.trace(axis1=1, axis2=2) / counts.sum(axis=(1, 2)))


def _balanced_accuracy(counts: Array) -> Array:
    """Return each fold's mean recall over the classes that it has, from confusion matrices."""
    correct, true, _ = _class_counts(counts)
    return np.asarray(np.average(_safe_divide(correct, true), axis=1, weights=true > 0))


def _matthews(counts: Array) -> Array:
    """Return each fold's Matthews correlation coefficient, from confusion matrices."""
    correct, true, predicted = (margin.astype(np.float64) for margin in _class_counts(counts))
    total = true.sum(axis=1)
    spreads = (total**2 - (true**2).sum(axis=1)) * (total**2 - (predicted**2).sum(axis=1))
    covariance = correct.sum(axis=1) * total - (true * predicted).sum(axis=1)
    return _safe_divide(covariance, np.sqrt(spreads))


def _f_score(counts: Array, recall_weight: float, average: str | int) -> Array:
    """Return each fold's precision, F1 or recall, for a `recall_weight` of 0, 0.5 or 1.

    `counts` holds confusion matrices. `average` is "macro", "weighted" or the index of one class.
    """
    correct, true, predicted = _class_counts(counts)
    scores = _safe_divide(correct, recall_weight * true + (1 - recall_weight) * predicted)
    if isinstance(average, int):
        return scores[:, average]
    weights = true if average == "weighted" else true + predicted > 0
    return np.asarray(np.average(scores, axis=1, weights=weights))


def _find_confusion_metric(name: str, classes: Array | None) -> _ConfusionMetric | None:
    """Return the function that computes the score `name` from confusion matrices, or None."""
    metrics: dict[str, _ConfusionMetric] = {
        "accuracy": _accuracy,
        "balanced_accuracy": _balanced_accuracy,
        "matthews_corrcoef": _matthews,
    }
    if classes is None:
        return None
    names = classes.tolist()
    for score, weight in {"precision": 0.0, "f1": 0.5, "recall": 1.0}.items():
        metrics[f"{score}_micro"] = _accuracy
        for average in ("macro", "weighted"):
            metrics[f"{score}_{average}"] = partial(_f_score, recall_weight=weight, average=average)
        if len(names) == 2 and 1 in names:
            metrics[score] = partial(_f_score, recall_weight=weight, average=names.index(1))
    return metrics.get(name)


def _roc_auc(scores: Float64Array, positive: Array) -> float:
    """Return ROC AUC from `scores` and a mask of `positive` rows; NaN if a class is missing."""
    positives, negatives = scores[positive], np.sort(scores[~positive])
    if len(positives) == 0 or len(negatives) == 0:
        return np.nan
    beaten = np.searchsorted(negatives, positives) + np.searchsorted(negatives, positives, "right")
    return float(beaten.mean() / (2 * len(negatives)))
