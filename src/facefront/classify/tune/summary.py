"""What `tune` says of a run in summary.json: the search, the test, and which columns matter."""

import warnings
from typing import Any, NamedTuple

import numpy as np
from sklearn.metrics import get_scorer

from facefront.base.arrays import Array
from facefront.classify.classifier import Inputs
from facefront.classify.diagnostics import (
    Answers,
    class_curves,
    permutation_importance,
    score_interval,
    worst_rows,
)
from facefront.classify.metrics import compute_metrics, compute_subgroup_metrics
from facefront.data.dataset import Dataset
from facefront.svm.trials import SearchState

_MOST_SUBGROUPS = 20
_MOST_FEATURES_AS_SUBGROUPS = 8
_MOST_CURVES = 20
_MOST_POINTS = 1000  # in the chart of a regression
_SHUFFLING_BUDGET = 2e10  # multiply-adds, or about a second
_KERNEL_COST = 30  # of one kernel value besides its distance, in multiply-adds
_FEWEST_SHUFFLED_ROWS, _MOST_SHUFFLED_ROWS = 100, 2000


class Rows(NamedTuple):
    """Rows of data, with their features as the SVM takes them, and their labels."""

    dataset: Dataset
    X: Array  # any augmented copies follow the rows' own
    labels: Array


def summarise(
    svm: Any, scoring: Any, inputs: Inputs, training: Rows, testing: Rows | None
) -> dict[str, Any]:
    """The results of a run, the headline figures first. `scoring` is a scorer or its name."""
    search, rows = svm._fitted.search, len(training.labels)
    test = None if testing is None else _describe_test(svm, scoring, testing, inputs.positive)
    scored = testing if testing and test and test["score"] is not None else training
    importance = _describe_importance(svm, scoring, inputs, scored)
    return {
        **svm.best_params_,
        "scoring": svm.scoring,
        "cv_score": svm.best_score_,
        "test_score": test and test["score"],
        "baseline_score": svm._fitted.baseline_score,
        "evaluations": search.evaluations,
        "training": {
            "data": training.dataset.source,
            "rows": rows,
            "copies": len(training.X) - rows,
        },
        "features": svm.n_features_in_,
        "classes": getattr(svm, "classes_", None),
        "support_vectors": len(svm.support_),
        "test": test,
        "importance": importance
        and {"rows": "test" if scored is testing else "training"} | importance,
        "search": _describe_search(search),
    }


def _describe_search(search: SearchState) -> dict[str, Any]:
    """The ranges that were searched, and every pair tried in them with the time it was scored."""
    tried = search.trials
    trials = zip(tried.C, tried.gamma, tried.scores, tried.times, strict=True)
    return {
        "C_range": search.C_range,
        "gamma_range": search.gamma_range,
        "edges": search.edges,
        "storage": search.storage,
        "seconds": search.seconds,
        "trials": [dict(zip(("C", "gamma", "score", "seconds"), t, strict=True)) for t in trials],
    }


def _describe_test(svm: Any, scoring: Any, testing: Rows, positive: str | None) -> dict[str, Any]:
    """What `evaluate` would print, with the score, its interval, and where the model errs."""
    dataset, X, truth = testing
    answers = Answers(svm, X)
    predicted, classes = answers.predict(), getattr(svm, "classes_", None)
    result = compute_metrics(truth, predicted, classes)
    score: float | None
    try:
        score = float(get_scorer(scoring)(answers, np.arange(len(truth)), truth))
        groups = dataset.columns.get(dataset.roles.group or "")
        interval = score_interval(answers, truth, scoring, groups, svm.random_state)
    except ValueError as error:  # such as a class that the model lacks; the search is not lost
        warnings.warn(f"the test rows cannot be given this score: {error}", stacklevel=2)
        score = interval = None
    if classes is None:
        step = -(-len(truth) // _MOST_POINTS)
        result["sample"] = {"true": truth[::step], "predicted": predicted[::step]}
    else:
        few = len(classes) <= _MOST_CURVES
        result["curves"] = class_curves(answers, truth, positive) if few else {}
    return {
        "score": score,
        "interval": interval,
        **result,
        "subgroups": {
            name: compute_subgroup_metrics(cells, truth, predicted, classes)
            for name, cells in _subgroup_columns(dataset).items()
        },
        "worst": worst_rows(answers, truth, dataset),
    }


def _subgroup_columns(dataset: Dataset) -> dict[str, Array]:
    """The columns of a few values: those that are no features, then the first features of text."""
    taken = {dataset.roles.label, dataset.roles.id, "file", "split"}
    texts = [dataset.feature_names[index] for index in dataset.categories]
    names = [*dataset.columns, *texts[:_MOST_FEATURES_AS_SUBGROUPS]]
    columns = {name: dataset.column(name) for name in names if name not in taken}
    return {
        name: cells for name, cells in columns.items() if 1 < len(set(cells)) <= _MOST_SUBGROUPS
    }


def _describe_importance(
    svm: Any, scoring: Any, inputs: Inputs, rows: Rows
) -> dict[str, Any] | None:
    """Each column's worth, greatest first. None for pictures, or if no measure is affordable."""
    if inputs.encoding is None:
        return None
    names, sources = inputs.feature_names, inputs.encoding.sources
    figures: dict[str, Array] = {}
    cost_of_a_row = len(names) * max(len(svm.support_), 1) * (len(sources) + _KERNEL_COST)
    if (size := int(_SHUFFLING_BUDGET / cost_of_a_row)) >= _FEWEST_SHUFFLED_ROWS:
        generator, size = np.random.default_rng(svm.random_state), min(size, _MOST_SHUFFLED_ROWS)
        figures["score_drop"] = permutation_importance(
            svm, scoring, rows.X, rows.labels, sources, size, generator
        )
    if hasattr(svm, "feature_importances_"):
        figures["metric_share"] = np.bincount(sources, svm.feature_importances_, len(names))
    if not figures:
        return None
    order = np.argsort(-next(iter(figures.values())), kind="stable")
    columns = [{"name": names[i]} | {k: values[i] for k, values in figures.items()} for i in order]
    return {"columns": columns}
