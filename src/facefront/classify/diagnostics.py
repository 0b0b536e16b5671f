"""What helps to judge a fitted model: an interval, curves, its worst rows, the columns' worth."""

import warnings
from contextlib import suppress
from typing import Any

import numpy as np
from scipy.stats import binomtest
from sklearn import metrics
from sklearn.base import BaseEstimator, is_regressor
from sklearn.utils import get_tags

from facefront.base.arrays import Array, BoolArray, Float64Array, Int64Array
from facefront.data.dataset import Dataset

_RESAMPLES = 400
_FEWEST_GROUPS = 10  # to resample them in place of rows
_CURVE_POINTS = 200
_THRESHOLDS = (0.1, 0.25, 0.5, 0.75, 0.9)
_WORST_ROWS = 20


class Answers(BaseEstimator):  # type: ignore[misc]
    """A model's answers for `X`, each computed once. A scorer can ask for them by row numbers."""

    def __init__(self, model: Any, X: Array) -> None:
        self.model, self.X = model, X
        self._known: dict[str, Array] = {}

    @property
    def classes_(self) -> Array:
        return np.asarray(self.model.classes_)

    def predict(self, rows: Int64Array | slice = slice(None)) -> Array:
        return self._answer("predict")[rows]

    def predict_proba(self, rows: Int64Array | slice = slice(None)) -> Array:
        return self._answer("predict_proba")[rows]

    def decision_function(self, rows: Int64Array | slice = slice(None)) -> Array:
        return self._answer("decision_function")[rows]

    def _answer(self, method: str) -> Array:
        if method not in self._known:
            self._known[method] = getattr(self.model, method)(self.X)
        return self._known[method]

    def __sklearn_tags__(self) -> Any:
        return get_tags(self.model)


def score_interval(
    answers: Answers, truth: Array, scoring: Any, groups: Array | None, seed: int
) -> list[float] | None:
    """A 95% interval: Wilson's for the accuracy of independent rows, else a bootstrap's.

    The bootstrap draws whole `groups`, whose rows tend to be right or wrong together.
    """
    if groups is not None and len(set(groups)) < _FEWEST_GROUPS:
        groups = None
    right = answers.predict() == truth
    if scoring == "accuracy" and groups is None:
        return list(binomtest(int(right.sum()), len(right)).proportion_ci(method="wilson"))
    everything = np.arange(len(truth))
    group_of = everything if groups is None else np.unique(groups, return_inverse=True)[1]
    count, generator = group_of.max() + 1, np.random.default_rng(seed)
    scorer, scores = metrics.get_scorer(scoring), np.full(_RESAMPLES, np.nan)
    for resample in range(_RESAMPLES):
        draws = np.bincount(generator.integers(count, size=count), minlength=count)
        rows = np.repeat(everything, draws[group_of])
        # A resample may lack a class, and so a score.
        with warnings.catch_warnings(action="ignore"), suppress(ValueError):
            is_plain = scoring == "accuracy"
            scores[resample] = (
                right[rows].mean() if is_plain else scorer(answers, rows, truth[rows])
            )
    scores = scores[np.isfinite(scores)]
    return np.quantile(scores, (0.025, 0.975)).tolist() if 2 * len(scores) > _RESAMPLES else None


def class_curves(answers: Answers, truth: Array, positive: str | None) -> dict[str, Any]:
    """The ROC and precision-recall curves of each class against the rest.

    Of two classes only `positive` has them, or else the rarer one.
    """
    names = answers.classes_.astype(str).tolist()
    members, chances = truth.astype(str)[:, None] == names, answers.predict_proba()
    wanted = range(len(names))
    if len(names) == 2:
        index = names.index(positive) if positive else int(members[:, 1].mean() <= 0.5)
        wanted = range(index, index + 1)
    return {
        names[index]: _curves(members[:, index], chances[:, index])
        for index in wanted
        if 0 < members[:, index].sum() < len(truth)
    }


def _curves(members: BoolArray, chances: Float64Array) -> dict[str, Any]:
    def thinned(*curve: Float64Array) -> list[list[float]]:
        kept = np.unique(np.linspace(0, len(curve[0]) - 1, _CURVE_POINTS).round().astype(int))
        return [axis[kept].round(4).tolist() for axis in curve]

    false_rate, true_rate = thinned(*metrics.roc_curve(members, chances)[:2])
    precision, recall = thinned(*metrics.precision_recall_curve(members, chances)[:2])
    called = {threshold: chances >= threshold for threshold in _THRESHOLDS}
    return {
        "roc_auc": metrics.roc_auc_score(members, chances),
        "average_precision": metrics.average_precision_score(members, chances),
        "roc": {"false_positive_rate": false_rate, "recall": true_rate},
        "precision_recall": {"recall": recall, "precision": precision},
        "thresholds": [
            {
                "probability": threshold,
                "recall": calls[members].mean(),
                "precision": members[calls].mean() if calls.any() else None,
                "false_positive_rate": calls[~members].mean(),
            }
            for threshold, calls in called.items()
        ],
    }


def worst_rows(answers: Answers, truth: Array, dataset: Dataset) -> list[dict[str, Any]]:
    """The mistakes with the least `probability` of the true class, or the largest errors."""
    predicted = answers.predict()
    columns = {"row": dataset.row_numbers, "line": dataset.lines, "file": dataset.names}
    columns |= {"id": dataset.ids, "true": truth, "predicted": predicted}
    if is_regressor(answers.model):
        order = np.argsort(-np.abs(predicted - truth), kind="stable")
    else:
        is_true = truth.astype(str)[:, None] == answers.classes_.astype(str)
        chances = columns["probability"] = (answers.predict_proba() * is_true).sum(axis=1)
        order = np.argsort(chances, kind="stable")
        order = order[(predicted.astype(str) != truth.astype(str))[order]]
    return [
        {name: cells[row] for name, cells in columns.items() if cells is not None}
        for row in order[:_WORST_ROWS]
    ]


def permutation_importance(
    model: Any,
    scoring: Any,
    X: Array,
    truth: Array,
    sources: Int64Array,
    size: int,
    generator: np.random.Generator,
) -> Float64Array:
    """How far the score falls when a column is shuffled among the rows, for each column.

    `sources` gives each feature's column, so that the indicators of one text move together. About
    `size` rows are scored; fewer rows are repeated, with other shuffles.
    """
    rows = np.resize(generator.permutation(len(truth)), min(size, 10 * len(truth)))
    sample, shuffled = X[rows], X[generator.permutation(rows)]
    scorer = metrics.get_scorer(scoring)
    scores = np.full(sources.max() + 2, np.nan)
    # A sample may lack a class, and so a score.
    with warnings.catch_warnings(action="ignore"), suppress(ValueError):
        for place, column in enumerate(range(-1, sources.max() + 1)):  # first with none shuffled
            scores[place] = scorer(
                model, np.where(sources == column, shuffled, sample), truth[rows]
            )
    return np.asarray(scores[0] - scores[1:])
