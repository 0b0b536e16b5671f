"""Probabilities from decision values: a sigmoid for each pair of classes, and their coupling."""

from itertools import combinations

import numpy as np
from scipy.special import expit

from facefront.base.arrays import Array, Float64Array
from facefront.compute.threads import raise_if_cancelled

_NEWTON_STEPS = 100
_HALVINGS = 30
_LEAST_PROBABILITY = 1e-7  # keeps the coupling's equations regular


def fit_sigmoids(
    decisions: Float64Array, labels: Array, weights: Float64Array, classes: int
) -> Float64Array:
    """A slope and an offset for each pair, from the held-out rows of its two classes."""
    members = [np.flatnonzero((labels == label) & (weights > 0)) for label in range(classes)]
    sigmoids = []
    for pair, (first, second) in enumerate(combinations(members, 2)):
        raise_if_cancelled()
        rows = np.concatenate([first, second])
        # Platt's targets stop short of 0 and 1, so that separable classes get a finite slope.
        targets = np.repeat(
            [1 - 1 / (len(first) + 2), 1 / (len(second) + 2)], [len(first), len(second)]
        )
        sigmoids.append(_fit_sigmoid(decisions[rows, pair], targets, weights[rows]))
    return np.array(sigmoids)


def _fit_sigmoid(
    decisions: Float64Array, targets: Float64Array, weights: Float64Array
) -> Float64Array:
    """Logistic regression by Newton's method, halving any step that fails to lower the loss."""
    inputs = np.stack([decisions, np.ones_like(decisions)])
    shares = weights / weights.sum()

    def loss(sigmoid: Float64Array) -> float:
        logits = sigmoid @ inputs
        return float(shares @ (np.logaddexp(0, logits) - targets * logits))

    sigmoid = np.zeros(2)
    for _ in range(_NEWTON_STEPS):
        predicted = expit(sigmoid @ inputs)
        gradient = inputs @ (shares * (predicted - targets))
        hessian = (inputs * (shares * predicted * (1 - predicted))) @ inputs.T
        step = np.linalg.solve(hessian + 1e-12 * np.eye(2), gradient)
        if step @ gradient < 1e-12:
            break
        before = loss(sigmoid)
        for _ in range(_HALVINGS):
            if loss(sigmoid - step) < before:
                break
            step /= 2
        sigmoid = sigmoid - step
    return sigmoid


def probabilities(decisions: Float64Array, sigmoids: Float64Array, classes: int) -> Float64Array:
    """Those that best agree with the pairs' sigmoids (Wu, Lin and Weng's second method)."""
    wins = expit(decisions * sigmoids[:, 0] + sigmoids[:, 1])
    if classes == 2:
        return np.hstack([wins, 1 - wins])
    wins = np.clip(wins, _LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)
    first, second = np.triu_indices(classes, 1)
    beats = np.zeros((len(wins), classes, classes))
    beats[:, first, second], beats[:, second, first] = wins, 1 - wins
    # Least squares, bordered by the constraint that the probabilities sum to one.
    system = np.ones((len(wins), classes + 1, classes + 1))
    system[:, :-1, :-1] = -beats * beats.transpose(0, 2, 1)
    system[:, range(classes), range(classes)] = (beats**2).sum(axis=1)
    system[:, -1, -1] = 0
    solution = np.linalg.solve(system, np.eye(classes + 1)[-1])
    return np.asarray(np.clip(solution[:, :-1], 0, 1), np.float64)
