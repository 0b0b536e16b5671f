"""Metric learning: stretch the directions along which an SVM's decision values change.

The metric is a power of the average outer product of the decision function's gradients, as in
recursive feature machines (Radhakrishnan, Beaglehole, Pandit and Belkin 2024).
"""

from collections.abc import Iterator

import numpy as np

from facefront.base.arrays import Array, Float64Array, Int64Array
from facefront.compute.threads import raise_if_cancelled
from facefront.svm.folds import SVMTargets
from facefront.svm.model import SVMModel
from facefront.svm.one_vs_one import iter_pairs
from facefront.svm.points import Features, apply_metric, dense_rows, sample_rows

_DIAGONAL_POWER = 0.5
_FULL_POWER = 0.35
_MAX_FULL_FEATURES = 512  # the rows seldom determine a larger matrix, and it is slow
_SAMPLE = 1000  # rows at which gradients are taken


def metric_shapes(n_features: int) -> tuple[bool, ...]:
    """Return the values of `diagonal` to try: True, then False if a full matrix is cheap enough."""
    return (True, False) if 1 < n_features <= _MAX_FULL_FEATURES else (True,)


def learn_metric(
    svm: SVMModel, features: Features, labels: Int64Array, weights: Array, diagonal: bool
) -> Float64Array:
    """Learn a linear map of the features from the gradients of `svm`, at rows of nonzero weight.

    Returns a factor for each feature if `diagonal`, else a square matrix. The map keeps the rows'
    total variance, so that a range of gamma keeps its meaning.
    """
    X, labels = _sample_rows(features, labels, weights)
    if diagonal:
        metric = _mean_squared_gradients(svm, X, labels) ** _DIAGONAL_POWER
    else:
        outer = sum(gradients.T @ gradients for gradients in _pair_gradients(svm, X, labels))
        values, directions = np.linalg.eigh(outer)
        metric = directions * np.maximum(values, 0) ** _FULL_POWER @ directions.T
    variance = apply_metric(X, metric).var(axis=0).sum()
    if not variance > 0:  # a constant model says nothing of any direction
        return np.ones(X.shape[1])
    return np.asarray(metric * np.sqrt(X.var(axis=0).sum() / variance))


def feature_importances(svm: SVMModel, features: Features, targets: SVMTargets) -> Float64Array:
    """Return each feature's mean squared gradient times its variance, normalized to sum to 1."""
    X, labels = _sample_rows(features, targets.labels, targets.weights)
    effects = _mean_squared_gradients(svm, X, labels) * X.var(axis=0)
    return effects / effects.sum() if effects.any() else np.full(len(effects), 1 / len(effects))


def _sample_rows(
    features: Features, labels: Int64Array, weights: Array
) -> tuple[Float64Array, Int64Array]:
    """Return the dense features and labels of up to 1,000 random rows of nonzero weight."""
    rows = np.flatnonzero(weights)
    rows = rows[sample_rows(len(rows), _SAMPLE)]
    return dense_rows(features, rows).astype(np.float64), labels[rows]


def _mean_squared_gradients(svm: SVMModel, X: Float64Array, labels: Int64Array) -> Float64Array:
    """Return each feature's mean squared gradient on `X`, summed over the pairs of classes."""
    squares = [np.square(gradients).sum(axis=0) for gradients in _pair_gradients(svm, X, labels)]
    return np.asarray(np.sum(squares, axis=0) / len(X))


def _pair_gradients(svm: SVMModel, X: Float64Array, labels: Int64Array) -> Iterator[Float64Array]:
    """Yield, for each pair of classes, its decision function's gradients at its own rows of `X`.

    Each array is (rows, features), and is correct up to a constant factor.
    """
    points = svm.to_points(X, np.arange(len(X)))
    values = svm.kernel_values(points)
    for first, second, columns, coefficients in iter_pairs(svm.coefficients, svm.class_starts):
        raise_if_cancelled()
        rows = np.flatnonzero((labels == first) | (labels == second))
        terms = (values[np.ix_(rows, columns)] + 1.0) * coefficients
        gradients = terms @ svm.vectors.matrix[columns]
        gradients -= terms.sum(axis=1)[:, None] * points.matrix[rows]
        yield gradients if svm.metric is None else apply_metric(gradients, svm.metric.T)
