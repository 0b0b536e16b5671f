"""Comparing Pareto fronts (the paper's section 3.1). A front is rows of objectives to minimise."""

from collections.abc import Sequence
from dataclasses import dataclass

import moocore
import numpy as np
from scipy.stats import ranksums

from facefront.base.arrays import Array, Float64Array
from facefront.evolution.state import History

_MARGIN = 0.1  # of the range; on the box's edge, a front's extreme points would count for nothing
_ROUNDING = 1e-12


@dataclass(frozen=True, eq=False)
class ObjectiveBounds:
    """The part of objective space in which fronts are compared."""

    lower: Float64Array
    upper: Float64Array

    @classmethod
    def around(cls, fronts: Sequence[Float64Array]) -> "ObjectiveBounds":
        """From the best values of all fronts to strictly beyond the worst."""
        points = np.concatenate(fronts)
        lower, worst = points.min(axis=0), points.max(axis=0)
        return cls(lower, worst + _MARGIN * np.where(worst > lower, worst - lower, 1))

    def hypervolume(self, front: Float64Array) -> float:
        """The share of the box that the front weakly dominates."""
        scaled = (front - self.lower) / (self.upper - self.lower)
        return float(moocore.hypervolume(scaled, ref=np.ones(len(self.lower))))

    def coverage_difference(self, front: Float64Array, other: Float64Array) -> float:
        """The share of the box that `front` weakly dominates and `other` does not."""
        difference = self.hypervolume(np.concatenate([front, other])) - self.hypervolume(other)
        return difference if difference > _ROUNDING else 0.0


@dataclass(frozen=True)
class Spread:
    """A median, and the median absolute deviation from it."""

    median: float
    mad: float

    @classmethod
    def of(cls, values: Array | Sequence[float]) -> "Spread":
        median = np.median(values)
        return cls(float(median), float(np.median(np.abs(np.subtract(values, median)))))


@dataclass(frozen=True)
class Standing:
    """How the trials of one method fare against all trials of another."""

    coverage_difference: Spread
    delta: Spread
    better: Spread  # for each trial, the share of the other's trials that it is better than
    incomparable: Spread
    p_value: float  # Wilcoxon's rank-sum test on the hypervolumes, two-sided


def standing(
    fronts: Sequence[Float64Array], others: Sequence[Float64Array], box: ObjectiveBounds
) -> Standing:
    ahead = np.array([[box.coverage_difference(a, b) for b in others] for a in fronts])
    behind = np.array([[box.coverage_difference(b, a) for b in others] for a in fronts])
    volumes = [box.hypervolume(front) for front in fronts]
    return Standing(
        coverage_difference=Spread.of(ahead),
        delta=Spread.of(ahead - behind),
        better=Spread.of(((ahead > 0) & (behind == 0)).mean(axis=1)),  # (14), (16)
        incomparable=Spread.of(((ahead > 0) & (behind > 0)).mean(axis=1)),  # (15), (17)
        p_value=float(ranksums(volumes, [box.hypervolume(other) for other in others]).pvalue),
    )


def hypervolume_history(history: History, box: ObjectiveBounds) -> list[float]:
    """The archive's hypervolume after each generation from 0 on."""
    entered, points = history.archived[:, 0], history.archived[:, 1:]
    return [box.hypervolume(points[entered <= g]) for g in range(len(history.iterations) + 1)]
