"""The searches for C and gamma: the default race, nested and joint differential evolution, a grid.

Each plans sweeps. A sweep tries values of C under one gamma, and is the task that a worker runs.
Step numbers are those of the paper by Liao et al.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from math import ceil, inf, log2

import numpy as np

from facefront.base.arrays import Float64Array
from facefront.base.errors import InputError
from facefront.compute.pool import Pool
from facefront.svm.cross_validation import CrossValidation
from facefront.svm.differential_evolution import DifferentialEvolution
from facefront.svm.plateau import standard_error
from facefront.svm.points import Points
from facefront.svm.settings import DEFAULT_C_RANGE, SVMSettings
from facefront.svm.sweeps import C_POPULATION, Sweep, from_unit_interval, run_sweep
from facefront.svm.trials import Range, SearchClock, SearchState, Trials

SCALE_SAMPLE = 500  # rows, for `default_gamma_range`

_GAMMA_POPULATION = 6  # of the outer DE
_C_GENERATIONS = 2  # of the inner DE
_JOINT_POPULATION = 20  # of the DE over both parameters
_MAX_C_RATIO = 4.0  # of one raced C to the one before
_MIN_GAIN = 0.5  # standard errors that a raced generation must bring for another to follow
_FIRST_PAIR = 0.25, 0.5  # of a race, in the unit square of C and gamma: a quick, fair guess
_C_STEP = log2(3)  # doublings between neighboring values of C; gamma's step is one doubling
_RIDGE_SLOPE = -0.5  # doublings of C for each of gamma: a smoother kernel wants a larger C
_GAMMA_DRIFT = 0.25  # doublings for each of the rows: more rows support a narrower kernel
_HEXAGON = (-1, 0), (0, 0), (1, 0), (-0.5, -1), (0.5, -1), (-0.5, 1), (0.5, 1)  # steps of C, gamma
_SAME_POSITION = 0.3  # doublings within which a pair counts as tried
_MAX_MOVES = 4  # of the neighborhood, on one number of rows
_SUBSAMPLE_TIME = 0.5  # of `max_time`


def new_state(
    settings: SVMSettings,
    folds: int,
    gamma_range: Range,
    seed: int,
    scale: float,
    cache_rows: int | None,
) -> SearchState:
    """Return the state of a search that has tried nothing yet.

    `scale` multiplies the default range of C. `cache_rows` is None if all distances are held.
    """
    Cs = scale * np.array(DEFAULT_C_RANGE) if settings.C_range is None else settings.C_range
    return SearchState(
        seed=seed,
        cache_rows=cache_rows,
        C_range=(float(Cs[0]), float(Cs[1])),
        gamma_range=(float(gamma_range[0]), float(gamma_range[1])),
        planned=settings.planned(settings.races),
        seconds=0.0,
        trials=Trials.empty(folds),
        sweep_ends=np.empty(0, np.int64),
        raced=settings.races,
        plateau=settings.races,
    )


def default_gamma_range(sample: Points) -> Range:
    """Return a range of gamma that suits the distances among a `sample` of the rows.

    It runs from 1/64 over the median squared distance to between 16 and 1,024 over it: higher where
    rows have close neighbors.
    """
    lengths = sample.norms[:, None] + sample.norms
    distances = lengths - 2 * sample.products(slice(None), sample, slice(None))
    distances[distances <= 1e-5 * lengths] = np.inf  # equal rows say nothing of the scale
    if np.isinf(distances).all():
        return 1.0, 1.0
    # Three digits, so that the way in which BLAS rounds moves no trial.
    typical = _round_significant(np.median(distances[np.isfinite(distances)]), 3)
    nearest = _round_significant(np.median(distances.min(axis=1)), 3)
    if typical < 1e-30:
        raise InputError("the rows differ too little for float32: scale the features up")
    return 2**-6 / typical, float(np.clip(4 / nearest, 2**4 / typical, 2**10 / typical))


class SVMSearch:
    """A resumable search for C and gamma.

    It always replays from the start, but takes finished sweeps from the state instead of running
    them. So it can be resumed, also with a larger budget than it began with.
    """

    def __init__(
        self,
        settings: SVMSettings,
        state: SearchState,
        pool: Pool[CrossValidation],
        clock: SearchClock,
        on_step: Callable[[SearchState], None] | None = None,
        baselines: Mapping[int, float] | None = None,
    ) -> None:
        """Prepare to continue `state` on `pool`, calling `on_step` with each new state.

        `baselines` has the score of guessing on each subsample of the data, by its number of rows.
        """
        self._baselines = baselines or {}
        self._settings, self._pool, self._clock, self._on_step = settings, pool, clock, on_step
        self._state = replace(state, planned=settings.planned(state.raced), cut_short=False)
        self._budget = self._state.planned or np.iinfo(np.int64).max
        self._target = inf if settings.target_score is None else settings.target_score
        self._rng = np.random.default_rng(state.seed)
        self._n_sweeps = 0  # planned so far
        self._seen = state.trials[:0]  # of those sweeps
        self._subsample = 0  # the number of rows that sweeps are now fitted on; 0 for all
        self._ended = False
        self._recorded: dict[tuple[int, float], deque[Trials]] = defaultdict(deque)
        for start, end in pairwise([0, *state.sweep_ends]):
            key = int(state.trials.subsample[start]), _to_key(state.trials.gamma[start])
            self._recorded[key].append(state.trials[start:end])

    @property
    def state(self) -> SearchState:
        """The search's state after the latest value of gamma was finished."""
        return self._state

    def run(self) -> SearchState:
        """Search until the budget, time or target score is reached, and return the state."""
        if self._state.raced:
            self._run_raced()
        else:
            methods = {"nested": self._run_nested, "de": self._run_joint, "grid": self._run_grid}
            methods[self._settings.method]()
        if self._state.plateau and self._reached_target():  # the middle might fall short of it
            return replace(self._state, plateau=False, best_decisions=None)
        return self._state

    def _run_nested(self) -> None:
        """Search gamma by differential evolution, and C likewise under each, on all folds."""
        outer = DifferentialEvolution(_GAMMA_POPULATION, 1, self._rng)
        # A small budget still covers the range of gamma.
        count = max(1, min(C_POPULATION * _C_GENERATIONS, self._budget // _GAMMA_POPULATION))
        while not self._ended:  # steps 1 to 4
            points = outer.ask()
            outer.tell(points, self._evaluate(points[:, 0], [()] * len(points), count))

    def _run_raced(self) -> None:
        """Try one likely (C, gamma), then find the region of the best scores.

        Differential evolution spends whatever is left of `max_evaluations`. Pairs that trail the
        best are dropped before their last fold.
        """
        C_range, gamma_range = self._state.C_range, self._state.gamma_range
        is_fixed = C_range[0] == C_range[1] and gamma_range[0] == gamma_range[1]
        self._subsample = next(iter(self._state.subsamples), 0)
        first_C = float(from_unit_interval(_FIRST_PAIR[0], C_range))
        self._evaluate(np.array(_FIRST_PAIR[1:]), [(first_C,)])
        if self._state.plateau:
            self._find_plateau()
        if not is_fixed and (self._settings.max_evaluations or not self._state.plateau):
            self._evolve_raced()

    def _find_plateau(self) -> None:
        """Scan C and gamma on the smallest subsample, then follow the best region on more rows."""
        informative = False
        for size in self._state.subsamples:
            self._subsample = size
            if not informative:
                self._cover_ranges()
            if not self._ended:
                self._explore_around(self._middle())
            if self._ended:
                break
            # Rows too few to beat guessing say nothing of where the best region is.
            trials = self._current()
            guessing = self._baselines.get(size, -inf) + trials.plateau.noise
            informative = trials.scores.max() > guessing
        self._subsample, hurried = 0, self._ended
        if self._state.subsamples:
            self._try([self._middle()])
        if self._state.settles_on_subsample or hurried or self._ended:
            return
        if not informative:
            self._cover_ranges()
        self._explore_around(self._middle())
        self._try([self._middle()])

    def _middle(self) -> Float64Array:
        """Return the middle of the latest plateau, as a position for the current number of rows."""
        trials, rows = self._seen[self._seen.on_most_rows], self._subsample or self._state.rows
        growth = rows / trials.subsample[0] if trials.subsample[0] else 1.0
        drift: Float64Array = np.array([0, _GAMMA_DRIFT * log2(growth)])
        return trials.plateau.middle + drift

    def _current(self) -> Trials:
        """Return the (C, gamma) pairs scored so far on the current subsample, with their scores."""
        return self._seen[np.flatnonzero(self._seen.subsample == self._subsample)]

    def _cover_ranges(self) -> None:
        """Try values of C over their whole range, under evenly spaced gammas."""
        (low, high), shape = self._state.gamma_range, self._settings.grid_shape
        count = _GAMMA_POPULATION if low < high else int(shape[0] > 1)
        points = (np.arange(count) + 0.5) / _GAMMA_POPULATION
        self._evaluate(points, [self._draw_C_values() for _ in points], leader=self._leader())

    def _explore_around(self, center: Float64Array) -> None:
        """Score `center`, a (log2 C, log2 gamma), and six neighbors; repeat around the best.

        The search moves on only while some pair beats the center by more than noise.
        """
        steps = [(C * _C_STEP + gamma * _RIDGE_SLOPE, gamma) for C, gamma in _HEXAGON]
        for _ in range(_MAX_MOVES):
            self._try(center + np.array(steps))
            if self._ended:
                return
            trials = self._current()
            nearest = np.linalg.norm(trials.positions - center, axis=1).round(6).argmin()
            if trials.plateau.weights[nearest] > 0:
                return
            center = trials.positions[trials.best_index]

    def _try(self, positions: Iterable[Float64Array]) -> None:
        """Score each (log2 C, log2 gamma), clipped to the ranges, unless near a scored one."""
        trials, wanted = self._current(), defaultdict(list)
        low, high = np.transpose([self._state.C_range, self._state.gamma_range])
        tried = trials.positions[~trials.dropped]
        for position in positions:
            # Three digits, so that the way in which a processor rounds moves no trial.
            pair = np.clip([_round_significant(2**x, 3) for x in position], low, high)
            if not (np.linalg.norm(tried - np.log2(pair), axis=1) < _SAME_POSITION).any():
                wanted[float(pair[1])].append(float(pair[0]))
                tried = np.vstack([tried, np.log2(pair)])
        # A lone pair is the plateau's middle, which can be chosen only if it runs every fold.
        leader = self._leader() if sum(map(len, wanted.values())) > 1 else None
        self._run_sweeps([(gamma, tuple(Cs)) for gamma, Cs in wanted.items()], leader=leader)

    def _leader(self) -> Float64Array | None:
        """Return the best (C, gamma)'s fold scores, against which others are dropped early.

        Returns None on a subsample, where one fit scores all folds.
        """
        return None if self._subsample else self._seen.fold_scores[self._seen.best_index]

    def _evolve_raced(self) -> None:
        """Evolve gamma until the budget or the gains run out, dropping poor values of C early."""
        outer = DifferentialEvolution(_GAMMA_POPULATION, 1, self._rng)
        has_budget = self._settings.max_time or self._settings.max_evaluations
        previous_score = -inf  # so that there are at least two generations
        while not self._ended:
            points = outer.ask()
            Cs = [self._draw_C_values() for _ in points]
            outer.tell(points, self._evaluate(points[:, 0], Cs, leader=self._leader()))
            best = self._seen.best_index
            noise = _MIN_GAIN * standard_error(self._seen.fold_scores[best])
            if not has_budget and not self._seen.scores[best] > previous_score + noise:
                return
            previous_score = self._seen.scores[best]

    def _draw_C_values(self) -> tuple[float, ...]:
        """Return ascending values of C that span its range, the inner ones shifted at random."""
        low, high = self._state.C_range
        steps = ceil(np.log(high / low) / np.log(_MAX_C_RATIO))
        inner = (np.arange(1, steps) + self._rng.uniform(-0.5, 0.5)) / max(steps, 1)
        return tuple(sorted({low, *from_unit_interval(inner, (low, high)).tolist(), high}))

    def _run_joint(self) -> None:
        """Evolve C and gamma together, in one population."""
        both = DifferentialEvolution(min(_JOINT_POPULATION, self._budget), 2, self._rng)
        while not self._ended:
            points = both.ask()
            Cs = [(C,) for C in from_unit_interval(points[:, 0], self._state.C_range)]
            both.tell(points, self._evaluate(points[:, 1], Cs))

    def _run_grid(self) -> None:
        """Score every pair of a logarithmic grid that has not been scored yet."""
        sizes, state = self._settings.grid_shape, self._state
        Cs, gammas = _log_spaced(state.C_range, sizes[0]), _log_spaced(state.gamma_range, sizes[1])
        # A sweep that an earlier budget cut short has its remaining values still to try.
        done = {
            key: sum(map(len, self._recorded.pop((0, key), [])))
            for key in set(map(_to_key, gammas))
        }
        remaining = {gamma: tuple(Cs[done[_to_key(gamma)] :]) for gamma in gammas}
        self._run_sweeps([(gamma, values) for gamma, values in remaining.items() if values])

    def _evaluate(
        self,
        points: Float64Array,
        Cs: Sequence[tuple[float, ...]],
        count: int = 0,
        leader: Float64Array | None = None,
    ) -> Float64Array:
        """Try values of C under each gamma in `points`, and return each gamma's best score.

        The gammas are coded from 0 to 1. A *sweep* is the work under one gamma.

        `Cs` holds each sweep's values of C. Where it is empty, an inner DE tries `count` values.
        With `leader`, the best pair's fold scores, the values are raced. A sweep that did not run
        scores minus infinity. This is step 2.3.
        """
        gammas = from_unit_interval(points, self._state.gamma_range).tolist()
        finished = self._run_sweeps(list(zip(gammas, Cs, strict=True)), count, leader)
        scores = np.full(len(gammas), -inf)
        for index, trials in finished.items():
            scores[index] = trials.scores.max()
        return scores

    def _run_sweeps(
        self,
        wanted: Sequence[tuple[float, tuple[float, ...]]],
        count: int = 0,
        leader: Float64Array | None = None,
    ) -> dict[int, Trials]:
        """Cross-validate each (gamma, values of C) in `wanted`, as far as the budget allows.

        Each is called a *sweep*. One that a resumed search has already run is replayed.

        Returns the trials of each sweep by its index in `wanted`. `count` and `leader` are as in
        `_evaluate`.
        """
        finished: dict[int, Trials] = {}
        planned: dict[int, Sweep] = {}
        state = self._state
        remaining = 0 if self._reached_target() else self._budget - state.evaluations
        deadline = self._deadline()
        for index, (gamma, Cs) in enumerate(wanted):
            self._n_sweeps += 1
            if recorded := self._recorded[self._subsample, _to_key(gamma)]:
                finished[index] = recorded.popleft()
            elif remaining > 0:
                planned[index] = Sweep(
                    gamma=gamma,
                    count=min(count or len(Cs), remaining),
                    C=Cs[:remaining],
                    C_range=state.C_range,
                    folds=state.trials.fold_scores.shape[1],
                    seed=(state.seed, self._n_sweeps),
                    deadline=deadline,
                    target_score=inf if self._subsample else self._target,
                    required=not planned and state.evaluations == 0,
                    leader=leader,
                    subsample=self._subsample,
                )
                remaining -= planned[index].count
        results = self._pool.imap(run_sweep, planned.values())
        late = False
        for index, result in zip(planned, results, strict=True):
            if result is None:
                late = True
                continue
            finished[index] = result[0]
            self._record(*result)
            if self._reached_target():  # step 3
                break
        if self._state.plateau and planned and (late or self._clock.now() >= deadline):
            self._state = replace(self._state, cut_short=True)
        self._ended = late or self._reached_target() or self._state.evaluations >= self._budget
        for index in sorted(finished):
            self._seen += finished[index]
        return dict(sorted(finished.items()))

    def _deadline(self) -> float:
        """Return the seconds on the search's clock at which fits must end, to leave time after."""
        max_time, trials = self._settings.max_time, self._state.trials
        if max_time is None or self._subsample:
            return _SUBSAMPLE_TIME * (max_time or inf)
        if self._state.settles_on_subsample and trials.subsample.all():
            return max_time  # the refit runs beside the folds
        # The refit takes about half as long as a trial on all rows.
        durations = np.diff(trials.times, prepend=0)[trials.subsample == 0]
        reserve = durations[0] / 2 if len(durations) else (max_time - self._clock.now()) / 3
        return float(max_time - max(reserve, 0))

    def _reached_target(self) -> bool:
        """Return whether any trial on all rows has reached `target_score`."""
        trials = self._state.trials
        return bool((trials.scores[trials.subsample == 0] >= self._target).any())

    def _record(self, trials: Trials, decisions: Float64Array | None) -> None:
        """Add one gamma's `trials` to the state, keeping `decisions` if their best is chosen."""
        before = self._state
        state = replace(
            before,
            trials=before.trials + trials,
            sweep_ends=np.append(before.sweep_ends, before.evaluations + len(trials)),
            seconds=self._clock.now(),
        )
        if not state.raced or self._subsample:
            decisions = None
        elif state.best_index != before.evaluations + trials.best_index:
            unchanged = before.evaluations and state.best_index == before.best_index
            decisions = before.best_decisions if unchanged else None
        self._state = replace(state, best_decisions=decisions)
        if self._on_step is not None:
            self._on_step(self._state)


def _log_spaced(bounds: Range, size: int) -> list[float]:
    """Return `size` values spaced logarithmically over `bounds`, with 9.999... rounded to 10."""
    values = from_unit_interval(np.linspace(0, 1, size), bounds).tolist()
    return [_to_key(x) if abs(_to_key(x) / x - 1) < 1e-14 else x for x in values]


def _to_key(value: float) -> float:
    """Round `value` so that it can be a dict key, whichever processor computed it."""
    return _round_significant(value, 10)


def _round_significant(value: float | np.floating, digits: int) -> float:
    """Round `value` to this many significant `digits`."""
    return float(f"{value:.{digits}g}")
