"""Fold scores from held-out decision values, by any scikit-learn scorer.

The commonest scores are computed here, for all folds at once, since scikit-learn's own take longer
than a fit does.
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
from facefront.svm.folds import Targets
from facefront.svm.one_vs_one import class_scores, winners
from facefront.svm.probabilities import fit_sigmoids, probabilities


class Scoring:
    """One score, on the `held_out` rows of each fold. `X` is only for scorers that look at it."""

    def __init__(
        self,
        scoring: Any,
        targets: Targets,
        held_out: Sequence[Int64Array],
        X: Any,
        *,
        calibrated: bool = True,
    ) -> None:
        """Only if `calibrated` may the scorer ask for probabilities."""
        classes = targets.classes
        self._scoring = ("r2" if classes is None else "accuracy") if scoring is None else scoring
        self._targets, self._X, self._calibrated = targets, X, calibrated
        self._rows = np.concatenate(held_out)
        self._starts = np.cumsum([0, *map(len, held_out)])
        self._fold_of = np.repeat(np.arange(len(held_out)), np.diff(self._starts))
        self._name = self._scoring if isinstance(self._scoring, str) else ""
        self._of_counts = None if classes is None else _score_of_counts(self._name, classes)

    @property
    def counts_labels(self) -> bool:
        """Whether it is known to depend on the predicted labels alone."""
        return self._of_counts is not None

    def fold_scores(self, decisions: Float64Array, folds: range) -> Float64Array:
        """A score for each of `folds`; NaN where it is undefined, as for ROC on a single class."""
        first, last = self._starts[folds.start], self._starts[folds.stop]
        rows, targets, classes = self._rows[first:last], self._targets, self._targets.class_count
        if self._of_counts is not None:
            cells = (self._fold_of[first:last] - folds.start) * classes + targets.labels[rows]
            cells = cells * classes + winners(decisions, classes)
            counts = np.bincount(cells, minlength=len(folds) * classes**2)
            return self._of_counts(counts.reshape(-1, classes, classes))
        edges = self._starts[folds.start : folds.stop + 1] - first
        parts = [(rows[start:stop], decisions[start:stop]) for start, stop in pairwise(edges)]
        if targets.classes is None and self._name in _SCORES_OF_ERRORS:
            score = _SCORES_OF_ERRORS[self._name]
            return np.array([score(targets.y[r], d[:, 0] - targets.y[r]) for r, d in parts])
        if targets.classes is not None and classes == 2 and self._name == "roc_auc":
            return np.array([_area_under_roc(d[:, 0], targets.labels[r] == 0) for r, d in parts])
        sigmoids = cache(lambda: self._sigmoids(decisions, rows))
        with config_context(assume_finite=True, skip_parameter_validation=True):
            return np.array([self._ask_scorer(*part, sigmoids) for part in parts])

    def sigmoids(self, decisions: Float64Array) -> Float64Array:
        """Platt's sigmoids, from the decision values of all folds. Zeros for a regression."""
        if self._targets.classes is None:
            return np.zeros((1, 2))
        return self._sigmoids(decisions, self._rows)

    def baseline(self) -> float:
        """The score of guessing the commonest class, or the mean. It also tries the scorer."""
        targets = self._targets
        if targets.classes is None:
            guess = np.array([targets.y.mean()])
        else:
            _, second = np.triu_indices(len(targets.classes), 1)
            guess = np.where(second == np.bincount(targets.labels[self._rows]).argmax(), -1.0, 1.0)
        scores = self.fold_scores(
            np.tile(guess, (len(self._rows), 1)), range(len(self._starts) - 1)
        )
        if np.isnan(scores).all():
            raise InputError(
                f"the score {self._scoring} is undefined on every fold: "
                "use larger folds, or another score"
            )
        return float(np.nanmean(scores))

    def _sigmoids(self, decisions: Float64Array, rows: Int64Array) -> Float64Array:
        targets = self._targets
        return fit_sigmoids(
            decisions, targets.labels[rows], targets.weights[rows], targets.class_count
        )

    def _ask_scorer(
        self, rows: Int64Array, decisions: Float64Array, sigmoids: Callable[[], Float64Array]
    ) -> float:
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
    """Stands in for a fold's model before a scorer, by repeating its held-out decisions."""

    def __init__(
        self, X: Any, decisions: Float64Array, classes: Any = None, sigmoids: Any = None
    ) -> None:
        self.X, self.decisions, self.sigmoids = X, decisions, sigmoids
        self.classes_ = self.classes = classes

    def _decide(self, X: Any) -> Float64Array:
        if X is not self.X:
            raise InputError("a scorer may ask the model only about the X that it was given")
        return self.decisions


class _FoldRegressor(RegressorMixin, _FoldModel):  # type: ignore[misc]
    def predict(self, X: Any) -> Float64Array:
        return self._decide(X)[:, 0]


class _FoldClassifier(ClassifierMixin, _FoldModel):  # type: ignore[misc]
    def predict(self, X: Any) -> Array:
        return np.asarray(self.classes[winners(self._decide(X), len(self.classes))])

    def decision_function(self, X: Any) -> Float64Array:
        return class_scores(self._decide(X), len(self.classes))


class _CalibratedFoldClassifier(_FoldClassifier):
    def predict_proba(self, X: Any) -> Float64Array:
        return probabilities(self._decide(X), self.sigmoids(), len(self.classes))


def _r2(y: Float64Array, errors: Float64Array) -> float:
    if len(y) < 2:
        return np.nan
    return float(1 - np.mean(errors**2) / spread if (spread := y.var()) else not errors.any())


_SCORES_OF_ERRORS: dict[str, Callable[[Float64Array, Float64Array], float]] = {
    "r2": _r2,
    "neg_mean_squared_error": lambda _, errors: -float(np.mean(errors**2)),
    "neg_root_mean_squared_error": lambda _, errors: -np.sqrt(np.mean(errors**2)),
    "neg_mean_absolute_error": lambda _, errors: -float(np.mean(np.abs(errors))),
}

# Each takes the folds' confusion matrices, as counts by fold, true class and predicted class.
_ScoreOfCounts = Callable[[Array], Array]


def _ratio(top: Array, bottom: Array) -> Array:
    return np.divide(top, bottom, out=np.zeros(top.shape), where=bottom > 0)


def _margins(counts: Array) -> tuple[Array, Array, Array]:
    """By fold and class: the rows that are right, that belong to it, and that are given it."""
    return counts.diagonal(axis1=1, axis2=2), counts.sum(axis=2), counts.sum(axis=1)


def _accuracy(counts: Array) -> Array:
    return np.asarray(counts.trace(axis1=1, axis2=2) / counts.sum(axis=(1, 2)))


def _balanced_accuracy(counts: Array) -> Array:
    right, true, _ = _margins(counts)
    return np.asarray(np.average(_ratio(right, true), axis=1, weights=true > 0))


def _matthews(counts: Array) -> Array:
    right, true, given = (margin.astype(np.float64) for margin in _margins(counts))
    total = true.sum(axis=1)
    spreads = (total**2 - (true**2).sum(axis=1)) * (total**2 - (given**2).sum(axis=1))
    return _ratio(right.sum(axis=1) * total - (true * given).sum(axis=1), np.sqrt(spreads))


def _f_score(counts: Array, recall_share: float, average: str | int) -> Array:
    """Precision at a share of 0, F1 at 1/2, recall at 1; averaged, or of the class given."""
    right, true, given = _margins(counts)
    scores = _ratio(right, recall_share * true + (1 - recall_share) * given)
    if isinstance(average, int):
        return scores[:, average]
    weights = true if average == "weighted" else true + given > 0
    return np.asarray(np.average(scores, axis=1, weights=weights))


def _score_of_counts(name: str, classes: Array) -> _ScoreOfCounts | None:
    known: dict[str, _ScoreOfCounts] = {
        "accuracy": _accuracy,
        "balanced_accuracy": _balanced_accuracy,
        "matthews_corrcoef": _matthews,
    }
    names = classes.tolist()
    for score, share in {"precision": 0.0, "f1": 0.5, "recall": 1.0}.items():
        known[f"{score}_micro"] = _accuracy
        for average in ("macro", "weighted"):
            known[f"{score}_{average}"] = partial(_f_score, recall_share=share, average=average)
        if len(names) == 2 and 1 in names:
            known[score] = partial(_f_score, recall_share=share, average=names.index(1))
    return known.get(name)


def _area_under_roc(scores: Float64Array, positive: Array) -> float:
    """The chance that a positive row outscores a negative one; a tie counts half."""
    positives, negatives = scores[positive], np.sort(scores[~positive])
    if len(positives) == 0 or len(negatives) == 0:
        return np.nan
    beaten = np.searchsorted(negatives, positives) + np.searchsorted(negatives, positives, "right")
    return float(beaten.mean() / (2 * len(negatives)))
