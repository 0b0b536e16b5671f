"""How well predicted labels, classes or numbers, match the true ones."""

import warnings
from typing import Any

import numpy as np

from facefront.base.arrays import Array
from facefront.base.errors import InputError
from facefront.base.names import format_names
from facefront.data.cells import natural_order
from facefront.data.dataset import Dataset


def true_labels(dataset: Dataset, classes: Array | None) -> Array:
    """The data's labels, spelled as a model's `classes`; with none, as numbers for regression."""
    if classes is None:
        return dataset.targets()
    truth = dataset.labels(classes)
    given, known = np.unique(truth.astype(str)).tolist(), classes.astype(str).tolist()
    unknown = sorted(set(given) - set(known))
    if unknown == given:
        raise InputError(
            f"no label of {dataset.source} is one of the model's classes: it has {format_names(given)}, "
            f"and the model has {format_names(known)}. Spell them alike, or name another column with "
            "`label`"
        )
    if unknown:
        warnings.warn(
            f"{dataset.source} has classes that were not trained on, whose rows count as wrong: "
            f"{format_names(unknown)}",
            stacklevel=2,
        )
    return truth


def compute_metrics(truth: Array, predicted: Array, classes: Array | None) -> dict[str, Any]:
    """Accuracies, each class's precision and recall, and the confusion; or a regression's errors.

    The confusion has a row for each true class and a column for each predicted one, in the order
    of "classes". An undefined figure is None.
    """
    if classes is None:
        return _errors(truth, predicted)
    truth, predicted = truth.astype(str), predicted.astype(str)
    names = list(dict.fromkeys([*classes.astype(str).tolist(), *np.unique(truth).tolist()]))
    names.sort(key=natural_order)
    number = {name: index for index, name in enumerate(names)}
    confusion = np.zeros((len(names), len(names)), np.int64)
    np.add.at(confusion, ([number[n] for n in truth], [number[n] for n in predicted]), 1)
    counts = zip(names, confusion.diagonal(), confusion.sum(0), confusion.sum(1), strict=True)
    return {
        **_accuracies(truth, predicted),
        "classes": {
            name: {
                "rows": int(rows),
                "precision": _share(hits, calls),
                "recall": _share(hits, rows),
            }
            for name, hits, calls, rows in counts
        },
        "confusion": confusion.tolist(),
    }


def compute_subgroup_metrics(
    subgroups: Array, truth: Array, predicted: Array, classes: Array | None
) -> dict[str, dict[str, Any]]:
    """The accuracies, or a regression's errors, within each subgroup, in natural order."""
    figures = _errors if classes is None else _accuracies
    names, numbers = np.unique(subgroups.astype(str), return_inverse=True)
    return {
        name: figures(truth[numbers == number], predicted[numbers == number])
        for number, name in sorted(enumerate(names.tolist()), key=lambda n: natural_order(n[1]))
    }


def _accuracies(truth: Array, predicted: Array) -> dict[str, Any]:
    right = truth.astype(str) == predicted.astype(str)
    recalls = [right[truth == name].mean() for name in np.unique(truth)]
    return {
        "rows": len(truth),
        "accuracy": float(right.mean()),
        "balanced_accuracy": float(np.mean(recalls)),
    }


def _errors(truth: Array, predicted: Array) -> dict[str, Any]:
    squared = float(np.mean((predicted - truth) ** 2))
    return {
        "rows": len(truth),
        "r2": 1 - squared / float(truth.var()) if np.ptp(truth) else None,
        "root_mean_squared_error": squared**0.5,
        "mean_absolute_error": float(np.abs(predicted - truth).mean()),
    }


def _share(part: int, whole: int) -> float | None:
    return float(part / whole) if whole else None
