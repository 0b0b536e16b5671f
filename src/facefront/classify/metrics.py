"""Metrics of predicted classes or numbers against the true ones."""

import warnings
from dataclasses import replace

import numpy as np

from facefront.base.arrays import Array
from facefront.base.errors import InputError
from facefront.base.names import format_names
from facefront.classify.results import (
    ClassificationMetrics,
    ClassMetrics,
    Metrics,
    RegressionMetrics,
)
from facefront.data.cells import natural_sort_key
from facefront.data.dataset import Dataset


def true_labels(dataset: Dataset, classes: Array | None) -> Array:
    """Return each row's label, spelled as in a model's `classes`, or as a float if that is None.

    Labels that the model does not know give a warning, or an `InputError` if all are unknown.
    """
    if classes is None:
        return dataset.targets()
    y_true = dataset.labels(classes)
    present, known = np.unique(y_true.astype(str)).tolist(), classes.astype(str).tolist()
    unknown = sorted(set(present) - set(known))
    if unknown == present:
        raise InputError(
            f"no label of {dataset.source} is one of the model's classes: it has "
            f"{format_names(present)}, and the model has {format_names(known)}. Spell them alike, "
            "or name another column with `label`"
        )
    if unknown:
        warnings.warn(
            f"{dataset.source} has classes that were not trained on, whose rows count as wrong: "
            f"{format_names(unknown)}",
            stacklevel=2,
        )
    return y_true


def compute_metrics(y_true: Array, y_pred: Array, classes: Array | None) -> Metrics:
    """Compute the accuracies, each class's precision and recall, and the confusion matrix.

    `classes` are the model's. If it is None, the errors of a regression are computed instead.
    """
    if classes is None:
        return _regression_errors(y_true, y_pred)
    y_true, y_pred = y_true.astype(str), y_pred.astype(str)
    names = list(dict.fromkeys([*classes.astype(str).tolist(), *np.unique(y_true).tolist()]))
    names.sort(key=natural_sort_key)
    index_of = {name: index for index, name in enumerate(names)}
    confusion = np.zeros((len(names), len(names)), np.int64)
    np.add.at(confusion, ([index_of[y] for y in y_true], [index_of[y] for y in y_pred]), 1)
    counts = np.column_stack([confusion.diagonal(), confusion.sum(axis=0), confusion.sum(axis=1)])
    by_class = {
        name: ClassMetrics(rows, hits / calls if calls else None, hits / rows if rows else None)
        for name, (hits, calls, rows) in zip(names, counts.tolist(), strict=True)
    }
    return replace(_accuracies(y_true, y_pred), classes=by_class, confusion=confusion.tolist())


def compute_subgroup_metrics(
    subgroups: Array, y_true: Array, y_pred: Array, classes: Array | None
) -> dict[str, Metrics]:
    """Compute the accuracies, or a regression's errors, for each distinct value of `subgroups`.

    The values are sorted as numbers are: "3-9" comes before "10-19".
    """
    compute = _regression_errors if classes is None else _accuracies
    names, codes = np.unique(subgroups, return_inverse=True)
    return {
        name: compute(y_true[codes == code], y_pred[codes == code])
        for code, name in sorted(
            enumerate(names.tolist()), key=lambda pair: natural_sort_key(pair[1])
        )
    }


def _accuracies(y_true: Array, y_pred: Array) -> ClassificationMetrics:
    """Compute the accuracy and the balanced accuracy, comparing labels as text."""
    correct = y_true.astype(str) == y_pred.astype(str)
    recalls = [correct[y_true == label].mean() for label in np.unique(y_true)]
    return ClassificationMetrics(len(y_true), float(correct.mean()), float(np.mean(recalls)))


def _regression_errors(y_true: Array, y_pred: Array) -> RegressionMetrics:
    """Compute R², the root mean squared error and the mean absolute error."""
    errors = y_pred.astype(float) - y_true
    mse = float(np.mean(errors**2))
    r2 = 1 - mse / float(y_true.var()) if np.ptp(y_true) else None
    return RegressionMetrics(len(y_true), r2, mse**0.5, float(np.abs(errors).mean()))
