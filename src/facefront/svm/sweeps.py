"""The tasks of a search. A sweep tries values of C under one gamma, on whichever worker."""

import time
from dataclasses import dataclass

import numpy as np

from facefront.compute.arrays import Doubles
from facefront.svm.de import DifferentialEvolution
from facefront.svm.state import Range, Trials, mean_scores
from facefront.svm.validation import Path, Validation

C_POPULATION = 5


def from_unit(points: Doubles, bounds: Range) -> Doubles:
    """Searches run in logarithms: 0 and 1 are the ends of the range."""
    low, high = np.log2(bounds)
    return np.asarray(np.clip(np.exp2(low + points * (high - low)), *bounds), np.float64)


@dataclass(frozen=True)
class Stop:
    """When a sweep ends early. Times are by the wall clock, which machines share."""

    start: float
    deadline: float
    target_score: float


@dataclass(frozen=True)
class Sweep:
    gamma: float
    count: int  # of values of C
    C: tuple[float, ...]  # the values themselves; if there are none, the inner DE finds them
    C_range: Range
    seed: tuple[int, int]
    stop: Stop
    obligatory: bool  # tries one value even when late, so that every search has a result


class _Log:
    """Scores values of C, and remembers them."""

    def __init__(self, validation: Validation, path: Path, sweep: Sweep) -> None:
        self._scoring, self._path, self._sweep = validation.scoring, path, sweep
        self._entries: list[tuple[float, Doubles, bool, float]] = []
        self._unbounded: tuple[float, Doubles] | None = None
        self.ended = False

    def score(self, values: Doubles) -> Doubles:
        """Mean scores. Small values go first, since they are the seeds of larger ones."""
        scores = np.full(len(values), -np.inf)
        sweep, stop = self._sweep, self._sweep.stop
        for index in np.argsort(values):
            fold_scores, converged = self._validate(float(values[index]))
            scores[index], now = mean_scores(fold_scores), time.time()
            self._entries.append((values[index], fold_scores, converged, now - stop.start))
            self.ended = (
                len(self._entries) == sweep.count
                or scores[index] >= stop.target_score  # step 2.4
                or now >= stop.deadline
            )
            if self.ended:
                break
        return scores

    def _validate(self, C: float) -> tuple[Doubles, bool]:
        if self._unbounded is not None and self._unbounded[0] <= C:
            return self._unbounded[1], True
        solution = self._path.solve(C)
        fold_scores = self._scoring.fold_scores(solution.decisions)
        if solution.converged and solution.least_C < C * (1 - 1e-9):
            self._unbounded = solution.least_C, fold_scores
        return fold_scores, solution.converged

    def trials(self) -> Trials:
        C, fold_scores, converged, times = map(np.array, zip(*self._entries, strict=True))
        return Trials(C, np.full(len(C), self._sweep.gamma), fold_scores, converged, times)


def run_sweep(validation: Validation, sweep: Sweep) -> Trials | None:
    """The trials made; None if time ran out before the first."""
    with validation.distances.opened() as rows:
        if time.time() >= sweep.stop.deadline and not sweep.obligatory:
            return None
        log = _Log(validation, Path(validation, rows, sweep.gamma, refit=False), sweep)
        if sweep.C:
            log.score(np.array(sweep.C))
        else:
            generator = np.random.default_rng(sweep.seed)
            inner = DifferentialEvolution(min(C_POPULATION, sweep.count), 1, generator)
            while not log.ended:  # steps 2.1 to 2.5
                points = inner.ask()
                inner.tell(points, log.score(from_unit(points[:, 0], sweep.C_range)))
        return log.trials()
