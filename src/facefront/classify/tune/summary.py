"""The summary of a `tune` run: its scores, where the model errs, and which columns matter."""

import warnings
from contextlib import suppress
from functools import cache
from math import ceil
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import binomtest
from sklearn import metrics
from sklearn.base import BaseEstimator
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.utils import get_tags
from threadpoolctl import threadpool_limits

from facefront.base.arrays import Array, BoolArray, Float64Array, Int64Array
from facefront.classify.classifier import InputSchema
from facefront.classify.metrics import compute_metrics, compute_subgroup_metrics
from facefront.classify.results import (
    ClassificationHoldout,
    ColumnImportances,
    RegressionHoldout,
    TuneResult,
    TuneSearch,
    TuneTrainingData,
)
from facefront.data.dataset import Dataset

_BOOTSTRAP_RESAMPLES = 400
_MIN_BOOTSTRAP_GROUPS = 10  # with fewer, rows are resampled instead
_MAX_CLASSES_WITH_CURVES = 20
_MAX_CURVE_POINTS = 200
_PROBABILITY_THRESHOLDS = (0.1, 0.25, 0.5, 0.75, 0.9)
_MAX_WORST_ROWS = 20
_MAX_SCATTER_POINTS = 1000  # in the chart of a regression
_MAX_SUBGROUPS = 20  # distinct values in a column
_MAX_SUBGROUP_FEATURES = 8  # categorical features by which errors are broken down
_PERMUTATION_BUDGET = 2e10  # multiply-adds, or about a second
_KERNEL_COST = 30  # multiply-adds for one kernel value, besides its distance
_MIN_PERMUTED_ROWS = 100
_MAX_PERMUTED_ROWS = 2000
_MAX_BOOSTING_WIDTH = 3000  # features times trees in a round; beyond it, boosting takes too long


class LabeledFeatures(NamedTuple):
    """Rows of data, with the features that the SVM takes and their labels."""

    dataset: Dataset
    X: Array  # any augmented copies follow the rows' own features
    y: Array


class CachedPredictions(BaseEstimator):  # type: ignore[misc]
    """A stand-in for `model` that takes row indices into `X`, and predicts `X` only once.

    It lets a scikit-learn scorer run on hundreds of resamples at little cost.
    """

    def __init__(self, model: Any, X: Array) -> None:
        """Store the fitted `model` and the rows `X`. Nothing is predicted until it is needed."""
        self.model, self.X = model, X
        self.classes_: Any = getattr(model, "classes_", None)
        self._output = cache(lambda method: np.asarray(getattr(model, method)(X)))

    def predict(self, rows: Int64Array | slice = slice(None)) -> Array:
        """Return the model's predictions for ``X[rows]``."""
        return self._output("predict")[rows]

    def predict_proba(self, rows: Int64Array | slice = slice(None)) -> Array:
        """Return the model's class probabilities for ``X[rows]``."""
        return self._output("predict_proba")[rows]

    def decision_function(self, rows: Int64Array | slice = slice(None)) -> Array:
        """Return the model's decision values for ``X[rows]``."""
        return self._output("decision_function")[rows]

    def __sklearn_tags__(self) -> Any:
        """Return the model's tags, which tell a scorer whether it is a classifier."""
        return get_tags(self.model)


def summarize(
    svm: Any, scorer: Any, inputs: InputSchema, train: LabeledFeatures, test: LabeledFeatures | None
) -> TuneResult:
    """Collect a fitted SVM's search results, test results and column importances.

    `scorer` is the scikit-learn scorer that the search maximized, or its name.
    """
    state, rows = svm._fitted.search, len(train.y)
    holdout = None if test is None else _evaluate_test_rows(svm, scorer, test, inputs.positive)
    test_score = None if holdout is None else holdout.score
    permuted = train if test is None or test_score is None else test
    columns = _rank_columns(svm, scorer, inputs, permuted)
    importance = ColumnImportances("test" if permuted is test else "training", columns)
    trials = state.trials
    columns_of_trials = trials.C, trials.gamma, trials.scores, trials.times, trials.subsample
    boosting_score = None
    if test is not None and test_score is not None and inputs.encoding is not None:
        boosting_score = _score_boosting(svm, scorer, train, test)
    return TuneResult(
        **svm.best_params_,
        scoring=svm.scoring,
        cv_score=svm.best_score_,
        test_score=test_score,
        baseline_score=svm._fitted.baseline_score,
        boosting_score=boosting_score,
        evaluations=state.evaluations,
        training=TuneTrainingData(str(train.dataset.source), rows, len(train.X) - rows),
        features=svm.n_features_in_,
        classes=getattr(svm, "classes_", None),
        support_vectors=len(svm.support_),
        test=holdout,
        importance=importance if columns else None,
        search=TuneSearch(
            state.C_range,
            state.gamma_range,
            state.edges,
            state.storage,
            state.seconds,
            [
                {"C": C, "gamma": gamma, "score": score, "seconds": seconds}
                | ({"rows": size} if size else {})
                for C, gamma, score, seconds, size in zip(*columns_of_trials, strict=True)
            ],
            folds=svm.n_splits_,
            fitted_rows=state.best_subsample or len(train.X),
            cut_short=state.cut_short,
        ),
    )


def _score_boosting(
    svm: Any, scorer: Any, train: LabeledFeatures, test: LabeledFeatures
) -> float | None:
    """Return the test score of untuned boosted trees, or None if they are too slow or fail."""
    classes = len(getattr(svm, "classes_", ()))
    if train.X.shape[1] * (classes if classes > 2 else 1) > _MAX_BOOSTING_WIDTH:
        return None
    trees = (
        HistGradientBoostingClassifier(class_weight=svm.class_weight)
        if classes
        else HistGradientBoostingRegressor()
    )
    trees.set_params(random_state=svm.random_state)
    # OpenMP's threads slow to a crawl on a busy machine. A class of one row raises `ValueError`.
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"), suppress(ValueError):
        return float(metrics.get_scorer(scorer)(trees.fit(train.X, train.y), test.X, test.y))
    return None


def _evaluate_test_rows(
    svm: Any, scorer: Any, test: LabeledFeatures, positive: str | None
) -> ClassificationHoldout | RegressionHoldout:
    """Compute the metrics of `evaluate`, the score with its interval, and where the model errs."""
    dataset, X, y_true = test
    predictions = CachedPredictions(svm, X)
    y_pred, classes = predictions.predict(), predictions.classes_
    values: dict[str, Any] = {**compute_metrics(y_true, y_pred, classes)}
    try:
        score = metrics.get_scorer(scorer)(predictions, np.arange(len(y_true)), y_true)
        groups = dataset.columns.get(dataset.roles.group or "")
        interval = _confidence_interval(predictions, y_true, scorer, groups, svm.random_state)
        values |= {"score": float(score), "interval": interval}
    except ValueError as error:  # such as a class that the model lacks; the search is not lost
        warnings.warn(f"the test rows cannot be given this score: {error}", stacklevel=2)
        values |= {"score": None, "interval": None}
    values["worst"] = _worst_rows(predictions, y_true, dataset)
    values["subgroups"] = {
        name: compute_subgroup_metrics(cells, y_true, y_pred, classes)
        for name, cells in _subgroup_columns(dataset).items()
    }
    if classes is not None:
        return ClassificationHoldout(**values, curves=_class_curves(predictions, y_true, positive))
    step = ceil(len(y_true) / _MAX_SCATTER_POINTS)
    sample = {"true": y_true[::step].tolist(), "predicted": y_pred[::step].tolist()}
    return RegressionHoldout(**values, sample=sample)


def _confidence_interval(
    predictions: CachedPredictions, y_true: Array, scorer: Any, groups: Array | None, seed: int
) -> list[float] | None:
    """Return [low, high], a 95% interval for the score, or None if it is mostly undefined.

    It is Wilson's for the accuracy of independent rows, and otherwise a bootstrap's. That draws
    whole `groups`, whose rows tend to be right or wrong together.
    """
    if groups is not None and len(set(groups)) < _MIN_BOOTSTRAP_GROUPS:
        groups = None
    correct, is_accuracy = predictions.predict() == y_true, scorer == "accuracy"
    if is_accuracy and groups is None:
        return list(binomtest(int(correct.sum()), len(correct)).proportion_ci(method="wilson"))
    all_rows = np.arange(len(y_true))
    group_of = all_rows if groups is None else np.unique(groups, return_inverse=True)[1]
    count, rng = group_of.max() + 1, np.random.default_rng(seed)
    score, scores = metrics.get_scorer(scorer), np.full(_BOOTSTRAP_RESAMPLES, np.nan)
    for index in range(_BOOTSTRAP_RESAMPLES):
        draws = np.bincount(rng.integers(count, size=count), minlength=count)
        rows = np.repeat(all_rows, draws[group_of])
        # A resample may lack a class, and so a score.
        with warnings.catch_warnings(action="ignore"), suppress(ValueError):
            scores[index] = (
                correct[rows].mean() if is_accuracy else score(predictions, rows, y_true[rows])
            )
    finite = scores[np.isfinite(scores)]
    return np.quantile(finite, (0.025, 0.975)).tolist() if 2 * len(finite) > len(scores) else None


def _class_curves(
    predictions: CachedPredictions, y_true: Array, positive: str | None
) -> dict[str, dict[str, Any]]:
    """Compute the ROC and precision-recall curves of each class against the rest, by class name.

    Of two classes only `positive` gets them, or else the rarer one. Of very many, none does.
    """
    names = predictions.classes_.astype(str).tolist()
    if len(names) > _MAX_CLASSES_WITH_CURVES:
        return {}
    one_hot, probabilities = y_true.astype(str)[:, None] == names, predictions.predict_proba()
    indices = list(range(len(names)))
    if len(names) == 2:
        indices = [names.index(positive) if positive else int(one_hot[:, 1].mean() <= 0.5)]
    return {
        names[index]: _binary_curves(one_hot[:, index], probabilities[:, index])
        for index in indices
        if 0 < one_hot[:, index].sum() < len(y_true)
    }


def _binary_curves(is_positive: BoolArray, probabilities: Float64Array) -> dict[str, Any]:
    """Compute one class's ROC and precision-recall curves, their areas, and rates by threshold."""
    false_rate, true_rate = _subsample_curve(*metrics.roc_curve(is_positive, probabilities)[:2])
    curve = metrics.precision_recall_curve(is_positive, probabilities)
    precision, recall = _subsample_curve(*curve[:2])
    accepted_at = {threshold: probabilities >= threshold for threshold in _PROBABILITY_THRESHOLDS}
    return {
        "roc_auc": metrics.roc_auc_score(is_positive, probabilities),
        "average_precision": metrics.average_precision_score(is_positive, probabilities),
        "roc": {"false_positive_rate": false_rate, "recall": true_rate},
        "precision_recall": {"recall": recall, "precision": precision},
        "thresholds": [
            {
                "probability": threshold,
                "recall": accepted[is_positive].mean(),
                "precision": is_positive[accepted].mean() if accepted.any() else None,
                "false_positive_rate": accepted[~is_positive].mean(),
            }
            for threshold, accepted in accepted_at.items()
        ],
    }


def _subsample_curve(x: Float64Array, y: Float64Array) -> tuple[list[float], list[float]]:
    """Keep at most 200 evenly spaced points of a curve, rounded to four decimals."""
    kept = np.unique(np.linspace(0, len(x) - 1, _MAX_CURVE_POINTS).round().astype(int))
    return x[kept].round(4).tolist(), y[kept].round(4).tolist()


def _worst_rows(
    predictions: CachedPredictions, y_true: Array, dataset: Dataset
) -> list[dict[str, Any]]:
    """List the mistakes with the lowest probability of the true class, or the largest errors.

    Each has its `true` and `predicted` label, and its row, line, file and id where known.
    """
    y_pred = predictions.predict()
    columns = {"row": dataset.row_numbers, "line": dataset.lines, "file": dataset.names}
    columns |= {"id": dataset.ids, "true": y_true, "predicted": y_pred}
    if predictions.classes_ is None:
        order = np.argsort(-np.abs(y_pred - y_true), kind="stable")
    else:
        one_hot = y_true.astype(str)[:, None] == predictions.classes_.astype(str)
        probability = columns["probability"] = (predictions.predict_proba() * one_hot).sum(axis=1)
        order = np.argsort(probability, kind="stable")
        order = order[(y_pred.astype(str) != y_true.astype(str))[order]]
    return [
        {name: cells[row] for name, cells in columns.items() if cells is not None}
        for row in order[:_MAX_WORST_ROWS]
    ]


def _subgroup_columns(dataset: Dataset) -> dict[str, Array]:
    """Select the columns by which to break errors down: those with 2 to 20 distinct values.

    Columns that are not features come first, and then the first few categorical features.
    """
    excluded = {dataset.roles.label, dataset.roles.id, "file", "split"}
    categorical = [dataset.feature_names[index] for index in dataset.categories]
    names = [*dataset.columns, *categorical[:_MAX_SUBGROUP_FEATURES]]
    columns = {name: dataset.column(name) for name in names if name not in excluded}
    return {name: cells for name, cells in columns.items() if 1 < len(set(cells)) <= _MAX_SUBGROUPS}


def _rank_columns(
    svm: Any, scorer: Any, inputs: InputSchema, data: LabeledFeatures
) -> list[dict[str, Any]]:
    """List a table's columns with their importances, the most important first.

    `score_drop` is the permutation importance, if that is affordable. `metric_share` is the
    column's share of a learned metric. The list is empty if there is neither, or for images.
    """
    if inputs.encoding is None:
        return []
    names, sources = inputs.feature_names, inputs.encoding.sources
    measures: dict[str, Array] = {}
    cost_per_row = len(names) * max(len(svm.support_), 1) * (len(sources) + _KERNEL_COST)
    size = min(int(_PERMUTATION_BUDGET / cost_per_row), _MAX_PERMUTED_ROWS)
    if size >= _MIN_PERMUTED_ROWS:
        measures["score_drop"] = _permutation_importance(svm, scorer, data, sources, size)
    if hasattr(svm, "feature_importances_"):
        measures["metric_share"] = np.bincount(sources, svm.feature_importances_, len(names))
    if not measures:
        return []
    order = np.argsort(-next(iter(measures.values())), kind="stable")
    return [
        {"name": names[i]} | {key: values[i] for key, values in measures.items()} for i in order
    ]


def _permutation_importance(
    svm: Any, scorer: Any, data: LabeledFeatures, sources: Int64Array, size: int
) -> Float64Array:
    """Measure how far the score falls when each column of a table is shuffled among the rows.

    `sources` gives each feature's column, so that the one-hot features of a column move together.
    About `size` rows are scored; a smaller table is repeated, with other shuffles.
    """
    rng, score = np.random.default_rng(svm.random_state), metrics.get_scorer(scorer)
    rows = np.resize(rng.permutation(len(data.y)), min(size, 10 * len(data.y)))
    X, y, shuffled = data.X[rows], data.y[rows], data.X[rng.permutation(rows)]
    drops = np.full(sources.max() + 1, np.nan)
    # The sample may lack a class, and so a score.
    with warnings.catch_warnings(action="ignore"), suppress(ValueError):
        baseline = score(svm, X, y)
        for column in range(len(drops)):
            drops[column] = baseline - score(svm, np.where(sources == column, shuffled, X), y)
    return drops
