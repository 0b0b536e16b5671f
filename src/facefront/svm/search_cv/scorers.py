"""Scoring a fit from its stored predictions, where a scorer cannot tell them from the model."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import get_scorer
from sklearn.utils import _safe_indexing

from facefront.base.arrays import Array, Float64Array, Int64Array
from facefront.svm.folds import SVMTargets
from facefront.svm.one_vs_one import class_scores, vote
from facefront.svm.scoring import FoldScorer

_PREDICTING_METHODS = ("predict", "predict_proba", "decision_function", "score")
_SKLEARN_SCORER = type(get_scorer("accuracy"))


class ModelInspected(BaseException):
    """A scorer wants more of a model than its predictions. Its own `except` must not catch this."""


class _StoredModel(BaseEstimator):  # type: ignore[misc]
    """A stand-in for a fitted model, which knows only what that says of one `X`."""

    def __init__(self, X: Any, values: Float64Array, classes: Any = None) -> None:
        """Store the rows `X`, and their decision `values` or probabilities."""
        self.X, self.values = X, values
        self.classes_ = self.classes = classes

    def _stored_values(self, X: Any) -> Float64Array:
        """Return a copy of the stored values. Raises `ModelInspected` for any other `X`."""
        if X is not self.X:
            raise ModelInspected
        return self.values.copy()


class _StoredSVR(RegressorMixin, _StoredModel):  # type: ignore[misc]
    """A stand-in for an `SVR`."""

    def predict(self, X: Any) -> Float64Array:
        """Return the rows' predicted values."""
        return self._stored_values(X)[:, 0]


class _StoredSVC(ClassifierMixin, _StoredModel):  # type: ignore[misc]
    """A stand-in for an `SVC`."""

    def predict(self, X: Any) -> Array:
        """Return the rows' predicted labels."""
        return np.asarray(self.classes[vote(self._stored_values(X), len(self.classes))])

    def decision_function(self, X: Any) -> Float64Array:
        """Return the rows' one-vs-rest scores."""
        return class_scores(self._stored_values(X), len(self.classes))


class _StoredCalibrated(ClassifierMixin, _StoredModel):  # type: ignore[misc]
    """A stand-in for a `CalibratedClassifierCV`."""

    def predict(self, X: Any) -> Array:
        """Return the rows' most probable labels."""
        return np.asarray(self.classes[self._stored_values(X).argmax(axis=1)])

    def predict_proba(self, X: Any) -> Float64Array:
        """Return the rows' probabilities, of shape (rows, classes)."""
        return self._stored_values(X)


class _PredictionsOnly:
    """A view of a model that raises `ModelInspected` at anything but predicting, or `classes_`."""

    def __init__(self, model: Any) -> None:
        """Store the `model`."""
        self.model = model

    def __getattribute__(self, name: str) -> Any:
        """Return one of the model's predicting methods, or its classes."""
        model = object.__getattribute__(self, "model")
        if name in (*_PREDICTING_METHODS, "classes_") and getattr(model, name, None) is not None:
            return getattr(model, name)
        raise ModelInspected


def is_function(scoring: Any) -> bool:
    """Return whether `scoring` is the user's own callable, and not a name or from `make_scorer`."""
    return callable(scoring) and not isinstance(scoring, _SKLEARN_SCORER)


def needs_only_predictions(scorer: Callable[..., Any], model: Any, X: Any, y: Any) -> bool:
    """Return whether a scoring function gives the same for a fitted `model` as for its outputs."""
    try:
        return bool(scorer(_PredictionsOnly(model), X, y) == scorer(model, X, y))
    except (Exception, ModelInspected):
        return False


class RowScorer:
    """Computes all of a search's scores on some rows, from what a fit says of them."""

    def __init__(
        self, scorings: dict[str, Any], targets: SVMTargets, X: Any, y: Any, rows: Int64Array
    ) -> None:
        """Prepare to score `rows` of `X` and `y`, by each of the named `scorings`."""
        self._scorings, self._classes = scorings, targets.classes
        self._X, self._y, self.rows, self._labels = X, y, rows, targets.labels[rows]
        self._builtin = {
            name: FoldScorer(scoring, targets, [rows], X, calibrated=False)
            for name, scoring in scorings.items()
            if not callable(scoring)
        }

    @cached_property
    def data(self) -> tuple[Any, Any]:
        """The rows of `X` and of `y`."""
        return _safe_indexing(self._X, self.rows), _safe_indexing(self._y, self.rows)

    @property
    def uses_labels_only(self) -> bool:
        """Whether every score is known to depend only on the predicted labels."""
        known = [scorer.uses_labels_only for scorer in self._builtin.values()]
        return sum(known) == len(self._scorings)

    def score(self, values: Float64Array, calibrated: bool) -> dict[str, Any]:
        """Return each score by name, from pairwise decision `values` or `calibrated` probabilities.

        Raises whatever a scorer raises, or `ModelInspected`.
        """
        scores = {}
        for name, scoring in self._scorings.items():
            builtin = self._builtin.get(name)
            if scoring in (None, "accuracy") and self._classes is not None:  # the usual, quickly
                predicted = values.argmax(1) if calibrated else vote(values, len(self._classes))
                scores[name] = np.count_nonzero(predicted == self._labels) / len(values)
            elif builtin and not calibrated:
                scores[name] = builtin.fold_scores(values, range(1))[0]
            elif builtin and builtin.uses_labels_only:
                first, second = np.triu_indices(values.shape[1], 1)
                wins = np.ascontiguousarray(values[:, first] >= values[:, second], np.float64)
                scores[name] = builtin.fold_scores(wins, range(1))[0]
            else:
                stored = _StoredSVR if self._classes is None else _StoredSVC
                model: Any = (_StoredCalibrated if calibrated else stored)(
                    self.data[0], values, self._classes
                )
                model = _PredictionsOnly(model) if is_function(scoring) else model
                scores[name] = get_scorer(scoring)(model, *self.data)
        return scores
