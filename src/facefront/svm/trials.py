"""A search's whole state: its trials. A trial is one pair of C and gamma, cross-validated.

The populations of the differential evolution follow from the seed and the trials.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from facefront.base.arrays import BoolArray, Float64Array, Int64Array
from facefront.base.errors import InputError
from facefront.compute.threads import search_time
from facefront.svm.distances import FEWEST_CACHE_ROWS

Range = tuple[float, float]

_EDGE = 0.02  # of a range's width in logarithms


class Clock:
    """Seconds into a search, alike on every worker."""

    def __init__(self, seconds: float = 0.0) -> None:
        self._start = search_time() - seconds

    def now(self) -> float:
        return max(0.0, search_time() - self._start)


def mean_scores(fold_scores: Float64Array) -> Float64Array:
    """Over the folds on which the score is defined; minus infinity where there is none."""
    means = np.asarray(fold_scores.sum(axis=-1) / max(fold_scores.shape[-1], 1))
    if fold_scores.size and not np.isnan(means).any():  # the usual case, many times as fast
        return means
    defined = np.count_nonzero(~np.isnan(fold_scores), axis=-1)
    return np.where(defined, np.nansum(fold_scores, axis=-1) / np.maximum(defined, 1), -np.inf)


@dataclass(frozen=True, eq=False)
class Trials:
    """Pairs of C and gamma with their outcome, one to a row."""

    C: Float64Array
    gamma: Float64Array
    fold_scores: Float64Array
    converged: BoolArray
    times: Float64Array  # seconds into the search at which each was done
    # Of the mean score, for a trial that a race dropped before its last fold; else NaN.
    estimates: Float64Array | None = None

    def __post_init__(self) -> None:
        columns = self.C, self.gamma, self.converged, self.times, self._estimates
        if self.fold_scores.ndim != 2 or {c.shape for c in columns} != {self.fold_scores.shape[:1]}:
            raise InputError("the trials' columns differ in length")
        if not all(np.isfinite(c).all() and (c > 0).all() for c in (self.C, self.gamma)):
            raise InputError("a trial's C or gamma is not a positive number")

    @staticmethod
    def none(folds: int) -> "Trials":
        empty = np.empty(0)
        return Trials(empty, empty, np.empty((0, folds)), np.empty(0, bool), empty)

    def __len__(self) -> int:
        return len(self.C)

    def __add__(self, other: "Trials") -> "Trials":
        return Trials(
            np.concatenate([self.C, other.C]),
            np.concatenate([self.gamma, other.gamma]),
            np.concatenate([self.fold_scores, other.fold_scores]),
            np.concatenate([self.converged, other.converged]),
            np.concatenate([self.times, other.times]),
            np.concatenate([self._estimates, other._estimates]),
        )

    def __getitem__(self, rows: slice) -> "Trials":
        return Trials(
            self.C[rows],
            self.gamma[rows],
            self.fold_scores[rows],
            self.converged[rows],
            self.times[rows],
            self._estimates[rows],
        )

    @property
    def _estimates(self) -> Float64Array:
        return np.full(self.C.shape, np.nan) if self.estimates is None else self.estimates

    @property
    def dropped(self) -> BoolArray:
        return ~np.isnan(self._estimates)

    @cached_property
    def scores(self) -> Float64Array:
        """The mean over the folds, or a dropped trial's estimate, which is never the best."""
        return np.where(self.dropped, self._estimates, mean_scores(self.fold_scores))

    @property
    def tied_for_best(self) -> Int64Array:
        scores = np.where(self.dropped, -np.inf, self.scores)
        return np.flatnonzero(scores >= scores.max() - 1e-12)  # sums round by their order

    @property
    def best_index(self) -> int:
        """Of equal scores the least C wins, then the least gamma: the smoothest machine."""
        tied = self.tied_for_best
        return int(tied[np.lexsort((self.gamma[tied], self.C[tied]))[0]])


@dataclass(frozen=True, eq=False)
class SearchState:
    seed: int
    cache_rows: int | None  # None: the whole matrix of distances is held
    C_range: Range
    gamma_range: Range
    planned: int | None  # how many pairs the budget allows; None if their number has no limit
    seconds: float
    trials: Trials
    sweep_ends: Int64Array  # a sweep is one task: the trials of one gamma
    raced: bool = False
    best_decisions: Float64Array | None = None  # a race's best held-out values, for the sigmoids

    def __post_init__(self) -> None:
        if not all(0 < low <= high < np.inf for low, high in (self.C_range, self.gamma_range)):
            raise InputError("the search's ranges are not positive and in order")
        if self.seed < 0 or not 0 <= self.seconds < np.inf:
            raise InputError("the search's seed or time is negative")
        if self.cache_rows is not None and self.cache_rows < FEWEST_CACHE_ROWS:
            raise InputError("the search's cache is too small")
        sizes = np.diff(self.sweep_ends, prepend=0)
        if sizes.ndim != 1 or (sizes < 1).any() or sizes.sum() != len(self.trials):
            raise InputError("the search's sweeps do not divide its trials")

    @property
    def storage(self) -> str:
        return "matrix" if self.cache_rows is None else "rows"

    @property
    def evaluations(self) -> int:
        return len(self.trials)

    @property
    def best_score(self) -> float:
        return float(self.trials.scores[self.best_index])

    @property
    def best_index(self) -> int:
        return self.trials.best_index

    @property
    def best_pair(self) -> tuple[float, float]:
        return float(self.trials.C[self.best_index]), float(self.trials.gamma[self.best_index])

    @property
    def edges(self) -> tuple[str, ...]:
        """The ends of the ranges at which all of the best pairs lie."""
        tied, found = self.trials.tied_for_best, []
        for name, values, (low, high) in (
            ("C_range", self.trials.C[tied], self.C_range),
            ("gamma_range", self.trials.gamma[tied], self.gamma_range),
        ):
            margin = (high / low) ** _EDGE
            if low < high and values.max() < low * margin:
                found.append(f"the bottom of {name}")
            if low < high and values.min() > high / margin:
                found.append(f"the top of {name}")
        return tuple(found)
