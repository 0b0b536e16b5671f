"""One-vs-one classification: pairwise decision values, and the votes and probabilities from them.

There is a decision value for each pair of classes, positive for the first of the two. Pairs are in
the order (0, 1), (0, 2), ... (1, 2), ... Coefficients are in LIBSVM's layout, of shape (classes -
1, vectors): a support vector has one for each other class.
"""

from collections.abc import Iterator
from itertools import combinations

import numpy as np
from scipy.special import expit

from facefront.base.arrays import Array, Float64Array, Int64Array
from facefront.compute.jit import inline, kernel
from facefront.compute.simd import LANES, convert, fma, lane_sum, load, splat
from facefront.compute.threads import raise_if_cancelled

_MAX_NEWTON_STEPS = 100  # in fitting a sigmoid
_MAX_HALVINGS = 30  # of one such step
_MIN_PROBABILITY = 1e-7  # keeps the equations of pairwise coupling regular


def count_pairs(classes: int) -> int:
    """Return the number of unordered pairs among this many classes."""
    return classes * (classes - 1) // 2


def iter_pairs(
    coefficients: Float64Array, starts: Int64Array
) -> Iterator[tuple[int, int, Int64Array, Float64Array]]:
    """Yield each pair's two class indices, its support vector indices and their coefficients.

    Class `c` owns the vectors from `starts[c]` to `starts[c + 1]`.
    """
    for first, second in combinations(range(len(starts) - 1), 2):
        own, other = (np.arange(starts[label], starts[label + 1]) for label in (first, second))
        values = np.concatenate([coefficients[second - 1, own], coefficients[first, other]])
        yield first, second, np.concatenate([own, other]), values


@inline
def _dot(values: Array, coefficients: Float64Array, start: int, stop: int) -> float:
    """Return the dot product of `values[start:stop]` and `coefficients[start:stop]` in float64."""
    whole = stop - (stop - start) % LANES
    lanes = splat(0.0)
    for index in range(start, whole, LANES):
        lanes = fma(convert(load(values, index), np.float64), load(coefficients, index), lanes)
    total: float = lane_sum(lanes)
    for index in range(whole, stop):
        total += values[index] * coefficients[index]
    return total


@kernel
def decision_values(
    values: Array, coefficients: Float64Array, starts: Int64Array, intercepts: Float64Array
) -> Float64Array:
    """Return the decision values, of shape (rows, pairs), from kernel `values` (equation 5).

    `values` is (rows, support vectors). Class `c` owns the columns from `starts[c]` to `starts[c +
    1]`.
    """
    classes = len(starts) - 1
    decisions = np.empty((len(values), len(intercepts)))
    for row in range(len(values)):
        pair = 0
        for first in range(classes):
            for second in range(first + 1, classes):
                decisions[row, pair] = (
                    intercepts[pair]
                    + _dot(values[row], coefficients[second - 1], starts[first], starts[first + 1])
                    + _dot(values[row], coefficients[first], starts[second], starts[second + 1])
                )
                pair += 1
    return decisions


@kernel
def _count_votes(decisions: Float64Array, classes: int) -> tuple[Int64Array, Float64Array]:
    """Return each class's votes and summed margins, (rows, classes), from pairwise decisions."""
    votes = np.zeros((len(decisions), classes), np.int64)
    margins = np.zeros((len(decisions), classes))
    for row in range(len(decisions)):
        pair = 0
        for first in range(classes):
            for second in range(first + 1, classes):
                decision = decisions[row, pair]
                votes[row, first if decision > 0 else second] += 1
                margins[row, first] += decision
                margins[row, second] -= decision
                pair += 1
    return votes, margins


def vote(decisions: Float64Array, classes: int) -> Array:
    """Return each row's class index with the most pairwise votes; the first in a tie."""
    return np.asarray(_count_votes(decisions, classes)[0].argmax(axis=1))


def class_scores(decisions: Float64Array, classes: int) -> Float64Array:
    """Convert pairwise decisions to what `SVC.decision_function` returns.

    That is the second class's margin for two classes. For more, it is each class's votes, with ties
    broken by its summed margins.
    """
    if classes == 2:
        return -decisions[:, 0]
    votes, margins = _count_votes(decisions, classes)
    return np.asarray(votes + margins / (3 * (np.abs(margins) + 1)))


def fit_sigmoids(
    decisions: Float64Array, labels: Array, weights: Float64Array, classes: int
) -> Float64Array:
    """Fit Platt's sigmoid for each pair of classes, to the held-out rows of those two classes.

    `decisions` is (rows, pairs). Returns (pairs, 2): each pair's slope and offset.
    """
    members = [np.flatnonzero((labels == label) & (weights > 0)) for label in range(classes)]
    sigmoids = []
    for pair, (first, second) in enumerate(combinations(members, 2)):
        raise_if_cancelled()
        rows = np.concatenate([first, second])
        # Platt's targets stop short of 0 and 1, so that separable classes get a finite slope.
        counts = len(first), len(second)
        targets = np.repeat([1 - 1 / (counts[0] + 2), 1 / (counts[1] + 2)], counts)
        sigmoids.append(_fit_sigmoid(decisions[rows, pair], targets, weights[rows]))
    return np.array(sigmoids)


def _fit_sigmoid(
    decisions: Float64Array, targets: Float64Array, weights: Float64Array
) -> Float64Array:
    """Return the slope and offset of a weighted logistic regression of `targets` on `decisions`.

    It uses Newton's method, and halves any step that fails to lower the loss.
    """
    inputs = np.stack([decisions, np.ones_like(decisions)])
    fractions = weights / weights.sum()

    def loss(sigmoid: Float64Array) -> float:
        """Return the weighted mean log loss of a slope and an offset."""
        logits = sigmoid @ inputs
        return float(fractions @ (np.logaddexp(0, logits) - targets * logits))

    sigmoid = np.zeros(2)
    for _ in range(_MAX_NEWTON_STEPS):
        predicted = expit(sigmoid @ inputs)
        gradient = inputs @ (fractions * (predicted - targets))
        hessian = (inputs * (fractions * predicted * (1 - predicted))) @ inputs.T
        step = np.linalg.solve(hessian + 1e-12 * np.eye(2), gradient)
        if step @ gradient < 1e-12:
            break
        previous_loss = loss(sigmoid)
        for _ in range(_MAX_HALVINGS):
            if loss(sigmoid - step) < previous_loss:
                break
            step /= 2
        sigmoid = sigmoid - step
    return sigmoid


def class_probabilities(
    decisions: Float64Array, sigmoids: Float64Array, classes: int
) -> Float64Array:
    """Convert pairwise `decisions` to class probabilities, of shape (rows, classes).

    Each pair's sigmoid gives a pairwise probability. These are coupled by the second method of Wu,
    Lin and Weng, as in LIBSVM.
    """
    wins = expit(decisions * sigmoids[:, 0] + sigmoids[:, 1])
    if classes == 2:
        return np.hstack([wins, 1 - wins])
    wins = np.clip(wins, _MIN_PROBABILITY, 1 - _MIN_PROBABILITY)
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
