"""A search's whole state: its trials. A trial is one pair of C and gamma, cross-validated.

The populations of the differential evolution follow from the seed and the trials.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from facefront.base.arrays import Array, BoolArray, Float64Array, Int64Array
from facefront.base.errors import InputError
from facefront.compute.threads import search_time
from facefront.svm.distances import MIN_CACHE_ROWS
from facefront.svm.plateau import Plateau, find_plateau
from facefront.svm.subsamples import DECISIVE_ROWS

Range = tuple[float, float]

_EDGE = 0.02  # of a range's width in logarithms


class SearchClock:
    """The seconds since a search began, which read the same on every worker."""

    def __init__(self, seconds: float = 0.0) -> None:
        """Start the clock, with `seconds` already spent."""
        self._start = search_time() - seconds

    def now(self) -> float:
        """Return the seconds since the search began."""
        return max(0.0, search_time() - self._start)


def mean_scores(fold_scores: Float64Array) -> Float64Array:
    """Average scores over the last axis, ignoring NaN. The mean of no scores is minus infinity."""
    means = np.asarray(fold_scores.sum(axis=-1) / max(fold_scores.shape[-1], 1))
    if fold_scores.size and not np.isnan(means).any():  # the usual case, many times as fast
        return means
    defined = np.count_nonzero(~np.isnan(fold_scores), axis=-1)
    return np.where(defined, np.nansum(fold_scores, axis=-1) / np.maximum(defined, 1), -np.inf)


@dataclass(frozen=True, eq=False)
class Trials:
    """A table of pairs of C and gamma with their cross-validation results, one to a row."""

    C: Float64Array
    gamma: Float64Array
    fold_scores: Float64Array  # (trials, folds); NaN for a fold that was not run
    converged: BoolArray
    times: Float64Array  # seconds into the search at which each was done
    # Of the mean score, for a trial that a race dropped before its last fold; else NaN.
    estimates: Float64Array | None = None
    subsamples: Int64Array | None = None  # the number of rows that each was fitted on; 0 for all

    def __post_init__(self) -> None:
        """Raise `InputError` if the columns differ in length, or a C or gamma is not positive."""
        columns = self.C, self.gamma, self.converged, self.times, self._estimates, self.subsample
        if self.fold_scores.ndim != 2 or {c.shape for c in columns} != {self.fold_scores.shape[:1]}:
            raise InputError("the trials' columns differ in length")
        if not all(np.isfinite(c).all() and (c > 0).all() for c in (self.C, self.gamma)):
            raise InputError("a trial's C or gamma is not a positive number")

    @staticmethod
    def empty(folds: int) -> "Trials":
        """Return a table of no trials, for a search with this many `folds`."""
        empty = np.empty(0)
        return Trials(empty, empty, np.empty((0, folds)), np.empty(0, bool), empty)

    def __len__(self) -> int:
        """Return the number of trials."""
        return len(self.C)

    def __add__(self, other: "Trials") -> "Trials":
        """Return these trials followed by those of `other`."""
        return Trials(*map(np.concatenate, zip(self._columns, other._columns, strict=True)))

    def __getitem__(self, rows: slice | Int64Array) -> "Trials":
        """Return some of the trials."""
        return Trials(*(column[rows] for column in self._columns))

    @property
    def _columns(self) -> tuple[Array, ...]:
        """Every field, in the constructor's order."""
        optional = self._estimates, self.subsample
        return self.C, self.gamma, self.fold_scores, self.converged, self.times, *optional

    @property
    def subsample(self) -> Int64Array:
        """The number of rows that each trial was fitted on; 0 stands for all rows."""
        return np.zeros(self.C.shape, np.int64) if self.subsamples is None else self.subsamples

    @property
    def sizes(self) -> Float64Array:
        """The number of rows that each trial was fitted on; infinity stands for all rows."""
        return np.where(self.subsample, self.subsample, np.inf)

    @property
    def on_most_rows(self) -> Int64Array:
        """The indices of the trials on the most rows. Only their scores can be compared."""
        return np.flatnonzero(self.sizes == self.sizes.max())

    @property
    def positions(self) -> Float64Array:
        """Each trial's (log2 C, log2 gamma)."""
        return np.log2(np.column_stack([self.C, self.gamma]))

    @cached_property
    def plateau(self) -> Plateau:
        """The region of trials that tie with the best within noise. All must share their rows."""
        return find_plateau(self.positions, self.scores, self.fold_scores, self.dropped)

    @property
    def _estimates(self) -> Float64Array:
        """The estimated mean score of each trial that was stopped early; NaN if none is stored."""
        return np.full(self.C.shape, np.nan) if self.estimates is None else self.estimates

    @property
    def dropped(self) -> BoolArray:
        """A mask of the trials that were stopped before their last fold, for trailing the best."""
        return ~np.isnan(self._estimates)

    @cached_property
    def scores(self) -> Float64Array:
        """Each trial's mean score over the folds, or its estimate if it was dropped."""
        return np.where(self.dropped, self._estimates, mean_scores(self.fold_scores))

    @property
    def tied_for_best(self) -> Int64Array:
        """The indices of the completed trials on the most rows that share the best mean score."""
        indices = self.on_most_rows
        scores = np.where(self.dropped, -np.inf, self.scores)[indices]
        return np.compress(scores >= scores.max() - 1e-12, indices)  # sums round by their order

    @property
    def best_index(self) -> int:
        """The index of the best trial. Ties go to the smallest C, then the smallest gamma."""
        tied = self.tied_for_best
        return int(tied[np.lexsort((self.gamma[tied], self.C[tied]))[0]])


@dataclass(frozen=True, eq=False)
class SearchState:
    """Everything that a search for C and gamma has done. This is what a checkpoint stores."""

    seed: int
    cache_rows: int | None  # None: the whole matrix of distances is held
    C_range: Range
    gamma_range: Range
    planned: int | None  # how many pairs the budget allows; None if their number has no limit
    seconds: float  # spent so far
    trials: Trials
    sweep_ends: Int64Array  # a sweep is one task: the trials of one gamma
    raced: bool = False  # whether poor pairs are dropped after a few folds
    best_decisions: Float64Array | None = None  # a race's best held-out values, for the sigmoids
    plateau: bool = False  # whether the race seeks the plateau's middle; else it evolves gamma
    rows: int = 0  # in the data, if known
    subsamples: tuple[int, ...] = ()  # the numbers of rows to search on, before all of them
    on_demand: bool = False  # whether distances among all rows are computed, and never stored
    cut_short: bool = False  # whether `max_time` ended a search for the plateau

    def __post_init__(self) -> None:
        """Raise `InputError` if the fields contradict each other, as in a damaged checkpoint."""
        if not all(0 < low <= high < np.inf for low, high in (self.C_range, self.gamma_range)):
            raise InputError("the search's ranges are not positive and in order")
        if self.seed < 0 or not 0 <= self.seconds < np.inf:
            raise InputError("the search's seed or time is negative")
        if self.cache_rows is not None and self.cache_rows < MIN_CACHE_ROWS:
            raise InputError("the search's cache is too small")
        sizes = np.diff(self.sweep_ends, prepend=0)
        if sizes.ndim != 1 or (sizes < 1).any() or sizes.sum() != len(self.trials):
            raise InputError("the search's sweeps do not divide its trials")

    @property
    def storage(self) -> str:
        """How the distances are held: "matrix" for all of them, or "rows" if computed on demand."""
        return "matrix" if self.cache_rows is None and not self.on_demand else "rows"

    @property
    def evaluations(self) -> int:
        """The number of pairs of C and gamma tried so far."""
        return len(self.trials)

    @property
    def best_score(self) -> float:
        """The chosen trial's mean cross-validated score."""
        return float(self.trials.scores[self.best_index])

    @cached_property
    def best_index(self) -> int:
        """The index of the chosen trial: the middle of those tied for best, or else the best."""
        if not self.plateau:
            return self.trials.best_index
        indices = self.trials.on_most_rows
        return int(indices[self.trials[indices].plateau.index])

    @property
    def settles_on_subsample(self) -> bool:
        """Whether the last subsample is large enough to choose the pair."""
        return max(self.subsamples, default=0) >= DECISIVE_ROWS

    @property
    def best_subsample(self) -> int:
        """The number of rows that the chosen trial was fitted on; 0 for all."""
        return int(self.trials.subsample[self.best_index])

    @property
    def best_pair(self) -> tuple[float, float]:
        """The C and gamma of the chosen trial."""
        return float(self.trials.C[self.best_index]), float(self.trials.gamma[self.best_index])

    @property
    def edges(self) -> tuple[str, ...]:
        """The ends of the ranges at which all the best trials lie, such as "the top of C_range"."""
        trials, edges = self.trials, []
        if len(trials.on_most_rows) == 1 < len(trials):  # the last subsample chose it
            trials = trials[np.flatnonzero(trials.sizes < trials.sizes.max())]
        trials = trials[trials.on_most_rows]
        tied = trials.plateau.members if self.plateau else trials.tied_for_best
        for name, values, (low, high) in (
            ("C_range", trials.C[tied], self.C_range),
            ("gamma_range", trials.gamma[tied], self.gamma_range),
        ):
            margin = (high / low) ** _EDGE
            if low < high and values.max() < low * margin:
                edges.append(f"the bottom of {name}")
            if low < high and values.min() > high / margin:
                edges.append(f"the top of {name}")
        return tuple(edges)
