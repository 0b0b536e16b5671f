"""A metric that stretches the directions along which a machine's decisions change.

It is a power of the average outer product of the decision function's gradients, as in recursive
feature machines (Radhakrishnan, Beaglehole, Pandit and Belkin 2024).
"""

from collections.abc import Iterator

import numpy as np

from facefront.base.arrays import Array, Float64Array, Int64Array
from facefront.compute.threads import raise_if_cancelled
from facefront.svm.folds import Targets
from facefront.svm.model import SVMModel
from facefront.svm.one_vs_one import each_pair
from facefront.svm.points import Features, dense_rows, map_rows, sample_rows

_POWERS = {True: 0.5, False: 0.35}  # for a diagonal metric, and for a full one
_WIDEST_FULL = 512  # features; the rows seldom determine a larger matrix, and it is slow
_SAMPLE = 1000  # rows at which gradients are taken


def metric_shapes(features: int) -> tuple[bool, ...]:
    """For each shape of metric that is worth trying, whether it is diagonal."""
    return (True, False) if 1 < features <= _WIDEST_FULL else (True,)


def learn_metric(
    machine: SVMModel, features: Features, labels: Int64Array, weights: Array, diagonal: bool
) -> Float64Array:
    """A factor for each feature if `diagonal`, else a matrix, from the rows that have weight.

    It keeps the rows' total variance, so that a range of gamma keeps its meaning.
    """
    X, labels = _sample(features, labels, weights)
    if diagonal:
        metric = _mean_squares(machine, X, labels) ** _POWERS[diagonal]
    else:
        outer = sum(gradients.T @ gradients for gradients in _gradients(machine, X, labels))
        values, directions = np.linalg.eigh(outer)
        metric = directions * np.maximum(values, 0) ** _POWERS[diagonal] @ directions.T
    variance = map_rows(X, metric).var(axis=0).sum()
    if not variance > 0:  # a constant machine says nothing of any direction
        return np.ones(X.shape[1])
    return np.asarray(metric * np.sqrt(X.var(axis=0).sum() / variance))


def feature_importances(machine: SVMModel, features: Features, targets: Targets) -> Float64Array:
    """Each feature's mean squared gradient times its variance, as a share of the sum."""
    X, labels = _sample(features, targets.labels, targets.weights)
    effects = _mean_squares(machine, X, labels) * X.var(axis=0)
    return effects / effects.sum() if effects.any() else np.full(len(effects), 1 / len(effects))


def _sample(
    features: Features, labels: Int64Array, weights: Array
) -> tuple[Float64Array, Int64Array]:
    rows = np.flatnonzero(weights)
    rows = rows[sample_rows(len(rows), _SAMPLE)]
    return dense_rows(features, rows).astype(np.float64), labels[rows]


def _mean_squares(machine: SVMModel, X: Float64Array, labels: Int64Array) -> Float64Array:
    squares = [np.square(gradients).sum(axis=0) for gradients in _gradients(machine, X, labels)]
    return np.asarray(np.sum(squares, axis=0) / len(X))


def _gradients(machine: SVMModel, X: Float64Array, labels: Int64Array) -> Iterator[Float64Array]:
    """For each pair of classes, its decision's gradients at its own rows, but for a factor."""
    points = machine.place(X, np.arange(len(X)))
    values = machine.kernel_values(points)
    for first, second, columns, coefficients in each_pair(
        machine.coefficients, machine.class_starts
    ):
        raise_if_cancelled()
        rows = np.flatnonzero((labels == first) | (labels == second))
        pulls = (values[np.ix_(rows, columns)] + 1.0) * coefficients
        gradients = (
            pulls @ machine.vectors.matrix[columns]
            - pulls.sum(axis=1)[:, None] * points.matrix[rows]
        )
        yield gradients if machine.metric is None else map_rows(gradients, machine.metric.T)
