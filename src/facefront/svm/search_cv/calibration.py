"""The probabilities that `CalibratedClassifierCV` would give, from an SVM's decision values."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import expit, log_softmax, softmax
from sklearn.isotonic import IsotonicRegression
from sklearn.model_selection import check_cv

from facefront.base.arrays import Float64Array, Int64Array
from facefront.svm.one_vs_one import class_scores, fit_sigmoids

_MAX_LOG_TEMPERATURE = 10.0  # in size, as in scikit-learn

Splits = Sequence[tuple[Int64Array, Int64Array]]
"""The training and the held-out rows of each fold."""


def calibration_splits(cv: Any, ensemble: bool, labels: Int64Array, classes: int) -> Splits | None:
    """Return the folds that `CalibratedClassifierCV` makes of training rows with these `labels`.

    Without `ensemble`, a last one trains on all rows. Returns None for folds that scikit-learn
    would refuse or treat specially.
    """
    rows = np.arange(len(labels))
    if cv is not None and not isinstance(cv, int) and not hasattr(cv, "n_splits"):
        return None
    try:
        splitter = check_cv(deepcopy(cv), labels, classifier=True)
        if np.bincount(labels, minlength=classes).min() < splitter.get_n_splits():
            return None
        splits = list(splitter.split(rows, labels))
    except ValueError:
        return None
    if any(len(np.unique(labels[train])) < classes for train, _ in splits):
        return None
    if ensemble:
        return splits
    is_partition = np.array_equal(np.sort(np.concatenate([test for _, test in splits])), rows)
    return [*splits, (rows, rows[:0])] if is_partition else None


def calibrated_probabilities(
    method: str,
    ensemble: bool,
    decisions: Sequence[Float64Array],
    labels: Sequence[Int64Array],
    classes: int,
) -> Float64Array:
    """Return the probabilities of the scored rows, of shape (rows, classes).

    Parameters
    ----------
    method, ensemble
        As in `CalibratedClassifierCV`.
    decisions : sequence of arrays of shape (rows, pairs of classes)
        For each of the `calibration_splits`: of its held-out rows, and then of the scored rows.
    labels : sequence of arrays
        For each split, the class indices of its held-out rows.
    """
    scores = [class_scores(values, classes).reshape(len(values), -1) for values in decisions]
    held_out = [part[: len(truth)] for part, truth in zip(scores, labels, strict=True)]
    if not ensemble:
        return _calibrate(method, np.vstack(held_out), np.concatenate(labels), scores[-1])
    members = [
        _calibrate(method, known, truth, part[len(truth) :])
        for known, truth, part in zip(held_out, labels, scores, strict=True)
    ]
    return np.asarray(np.mean(members, axis=0))


def _calibrate(
    method: str, known: Float64Array, labels: Int64Array, scores: Float64Array
) -> Float64Array:
    """Fit a calibrator to the `known` scores of rows with these `labels`, and apply it to `scores`.

    Scores have a column for each class, or only the second class's column if there are two.
    """
    binary = known.shape[1] == 1
    if method == "temperature":
        if binary:
            known, scores = np.hstack([-known, known]), np.hstack([-scores, scores])
        return np.asarray(softmax(scores * _fit_inverse_temperature(known, labels), axis=1))
    columns = []
    for column in range(known.shape[1]):
        is_member = labels == (1 if binary else column)
        if method == "isotonic":
            curve = IsotonicRegression(out_of_bounds="clip").fit(known[:, column], is_member)
            columns.append(curve.predict(scores[:, column]))
        else:
            ((slope, offset),) = fit_sigmoids(
                known[:, [column]], ~is_member, np.ones(len(known)), 2
            )
            columns.append(expit(slope * scores[:, column] + offset))
    if binary:
        return np.column_stack([1 - columns[0], columns[0]])
    shares = np.column_stack(columns)
    shares[~shares.any(axis=1)] = 1
    return np.asarray(shares / shares.sum(axis=1, keepdims=True))


def _fit_inverse_temperature(logits: Float64Array, labels: Int64Array) -> float:
    """Return the factor on `logits`, of shape (rows, classes), that minimizes their log loss."""

    def loss(log_factor: float) -> float:
        """Return the mean log loss under one factor."""
        log_probabilities = log_softmax(np.exp(log_factor) * logits, axis=1)
        return float(-log_probabilities[np.arange(len(labels)), labels].mean())

    bounds = -_MAX_LOG_TEMPERATURE, _MAX_LOG_TEMPERATURE
    return float(np.exp(minimize_scalar(loss, bounds=bounds).x))
