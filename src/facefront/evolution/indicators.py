"""Indicators that compare Pareto fronts (Wiegand, Igel and Handmann 2004, section 3.1).

A front is an array of shape (n_points, n_objectives), and all objectives are minimized.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import moocore
import numpy as np
from scipy.stats import ranksums

from facefront.base.arrays import Array, Float64Array
from facefront.evolution.state import EvolutionHistory

_MARGIN = 0.1  # of the range; on the box's edge, a front's extreme points would count for nothing
_ROUNDING = 1e-12


@dataclass(frozen=True, eq=False)
class ObjectiveBounds:
    """The box in objective space within which fronts are compared."""

    lower: Float64Array
    upper: Float64Array

    @classmethod
    def around(cls, fronts: Sequence[Float64Array]) -> "ObjectiveBounds":
        """Return the bounds from the best objectives of Pareto `fronts` to 10% past the worst."""
        points = np.concatenate(fronts)
        lower, worst = points.min(axis=0), points.max(axis=0)
        return cls(lower, worst + _MARGIN * np.where(worst > lower, worst - lower, 1))

    def hypervolume(self, front: Float64Array) -> float:
        """Return the fraction of the bounded objective space that a Pareto `front` dominates."""
        scaled = (front - self.lower) / (self.upper - self.lower)
        return float(moocore.hypervolume(scaled, ref=np.ones(len(self.lower))))

    def coverage_difference(self, front: Float64Array, other: Float64Array) -> float:
        """Return the fraction of the bounded space that `front` dominates and `other` does not.

        Both are Pareto fronts of shape (n_points, n_objectives).
        """
        difference = self.hypervolume(np.concatenate([front, other])) - self.hypervolume(other)
        return difference if difference > _ROUNDING else 0.0


@dataclass(frozen=True)
class MedianSpread:
    """A median, and the median absolute deviation from it."""

    median: float
    mad: float

    @classmethod
    def of(cls, values: Array | Sequence[float]) -> "MedianSpread":
        """Compute the median and the median absolute deviation of `values`."""
        median = np.median(values)
        return cls(float(median), float(np.median(np.abs(np.subtract(values, median)))))


@dataclass(frozen=True)
class MethodComparison:
    """How the fronts of one method's trials compare with those of another method."""

    coverage_difference: MedianSpread
    delta: MedianSpread
    better: MedianSpread  # for each trial, the share of the other's trials that it is better than
    incomparable: MedianSpread
    p_value: float  # Wilcoxon's rank-sum test on the hypervolumes, two-sided


def compare_methods(
    fronts: Sequence[Float64Array], others: Sequence[Float64Array], bounds: ObjectiveBounds
) -> MethodComparison:
    """Compare each Pareto front in `fronts` with each in `others`, and summarize the pairs."""
    ahead = np.array([[bounds.coverage_difference(a, b) for b in others] for a in fronts])
    behind = np.array([[bounds.coverage_difference(b, a) for b in others] for a in fronts])
    volumes = [bounds.hypervolume(front) for front in fronts]
    return MethodComparison(
        coverage_difference=MedianSpread.of(ahead),
        delta=MedianSpread.of(ahead - behind),
        better=MedianSpread.of(((ahead > 0) & (behind == 0)).mean(axis=1)),  # (14), (16)
        incomparable=MedianSpread.of(((ahead > 0) & (behind > 0)).mean(axis=1)),  # (15), (17)
        p_value=float(ranksums(volumes, [bounds.hypervolume(other) for other in others]).pvalue),
    )


def hypervolume_history(history: EvolutionHistory, bounds: ObjectiveBounds) -> list[float]:
    """Return the hypervolume of the Pareto front so far, after each generation from 0 on."""
    entered, points = history.archived[:, 0], history.archived[:, 1:]
    return [bounds.hypervolume(points[entered <= g]) for g in range(len(history.iterations) + 1)]
