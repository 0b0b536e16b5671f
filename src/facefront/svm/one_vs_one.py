"""One against one: a decision value for each pair of classes, positive for the first of the two.

Pairs are in the order (0, 1), (0, 2), ... (1, 2), ... and coefficients in LIBSVM's layout: a
support vector has one for each other class.
"""

from collections.abc import Iterator
from itertools import combinations

import numpy as np

from facefront.base.arrays import Array, Float64Array, Int64Array
from facefront.compute.jit import inline, kernel
from facefront.compute.simd import LANES, convert, fma, lane_sum, load, splat


def count_pairs(classes: int) -> int:
    return classes * (classes - 1) // 2


def each_pair(
    coefficients: Float64Array, starts: Int64Array
) -> Iterator[tuple[int, int, Int64Array, Float64Array]]:
    """Each pair's two classes, their vectors, and the coefficients that these have in the pair."""
    for first, second in combinations(range(len(starts) - 1), 2):
        own, other = (np.arange(starts[label], starts[label + 1]) for label in (first, second))
        values = np.concatenate([coefficients[second - 1, own], coefficients[first, other]])
        yield first, second, np.concatenate([own, other]), values


@inline
def _dot(values: Array, coefficients: Float64Array, start: int, stop: int) -> float:
    whole = stop - (stop - start) % LANES
    lanes = splat(0.0)
    for at in range(start, whole, LANES):
        lanes = fma(convert(load(values, at), np.float64), load(coefficients, at), lanes)
    total: float = lane_sum(lanes)
    for at in range(whole, stop):
        total += values[at] * coefficients[at]
    return total


@kernel
def decide(
    values: Array, coefficients: Float64Array, starts: Int64Array, intercepts: Float64Array
) -> Float64Array:
    """Equation 5, from rows of kernel `values`; class c has `starts[c]` to `starts[c + 1]`."""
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
def _tally(decisions: Float64Array, classes: int) -> tuple[Int64Array, Float64Array]:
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


def winners(decisions: Float64Array, classes: int) -> Array:
    """The class with the most votes; of equals, the first."""
    return np.asarray(_tally(decisions, classes)[0].argmax(axis=1))


def class_scores(decisions: Float64Array, classes: int) -> Float64Array:
    """What `SVC.decision_function` gives: votes, with the summed margins squeezed in between."""
    if classes == 2:
        return -decisions[:, 0]
    votes, margins = _tally(decisions, classes)
    return np.asarray(votes + margins / (3 * (np.abs(margins) + 1)))
