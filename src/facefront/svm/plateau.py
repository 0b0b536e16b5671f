"""The plateau: the pairs of C and gamma that tie with the best one within noise.

Which of them scores highest is chance, and it often lies next to a cliff. The middle is safer.
A *position* is (log2 C, log2 gamma).
"""

from dataclasses import dataclass

import numpy as np

from facefront.base.arrays import BoolArray, Float64Array

_RIVALS = 5  # the runners-up, whose differences from the best measure the noise
_REACH = 2.0  # the deficit, in units of noise, at which a pair no longer pulls on the middle
_ROUNDING = 1e-12  # sums round by their order


@dataclass(frozen=True)
class Plateau:
    """The best region among pairs that were scored on the same rows."""

    noise: float  # the standard error of the difference between two good pairs' mean scores
    members: BoolArray  # the pairs within `noise` of the best
    weights: Float64Array  # of each pair in the middle; 0 for one that is clearly worse
    middle: Float64Array  # a position
    index: int  # of the member nearest the middle, among those that ran every fold


def find_plateau(
    positions: Float64Array, scores: Float64Array, fold_scores: Float64Array, dropped: BoolArray
) -> Plateau:
    """Find the (C, gamma) pairs that tie with the best within noise, and the middle of them.

    Parameters
    ----------
    positions : array of shape (pairs, 2)
    scores : array of shape (pairs,)
        Mean scores, which are estimates for the `dropped` pairs.
    fold_scores : array of shape (pairs, folds)
    dropped : array of shape (pairs,)
        The pairs that did not run every fold. They shape the plateau, but cannot be chosen.
    """
    completed = np.flatnonzero(~dropped)
    best, *rivals = completed[np.argsort(-scores[completed], kind="stable")[: _RIVALS + 1]]
    errors = [standard_error(fold_scores[rival] - fold_scores[best]) for rival in rivals]
    noise = float(np.median(errors or [0.0])) + _ROUNDING
    # Where no pair has a score, all are minus infinity, and all tie.
    deficits = np.subtract(scores[best], scores, np.zeros(len(scores)), where=scores < scores[best])
    members = deficits <= noise
    weights = np.maximum(_REACH - deficits / noise, 0)
    middle = np.average(positions, axis=0, weights=weights)
    distances = np.where(members & ~dropped, np.linalg.norm(positions - middle, axis=1), np.inf)
    return Plateau(noise, members, weights, middle, int(distances.round(6).argmin()))


def standard_error(fold_scores: Float64Array) -> float:
    """Return the standard error of the mean of the finite `fold_scores`; 0 for fewer than two."""
    defined = fold_scores[np.isfinite(fold_scores)]
    return float(defined.std(ddof=1) / np.sqrt(len(defined))) if len(defined) > 1 else 0.0
