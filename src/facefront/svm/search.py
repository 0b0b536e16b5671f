"""The searches: nested DE, raced or in full, and its baselines, joint DE and a grid.

Each plans sweeps. A sweep tries values of C under one gamma, and is the task that a worker runs.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import pairwise
from math import ceil, inf

import numpy as np

from facefront.base.arrays import Float64Array
from facefront.base.errors import InputError
from facefront.compute.pool import Pool
from facefront.svm.cross_validation import CrossValidation, Outcome, Validate
from facefront.svm.differential_evolution import DifferentialEvolution
from facefront.svm.points import Points
from facefront.svm.racing import Candidate, race, standard_error
from facefront.svm.settings import DEFAULT_C_RANGE, Settings
from facefront.svm.trials import Clock, Range, SearchState, Trials, mean_scores

SCALE_SAMPLE = 500  # rows, for `default_gamma_range`

_GAMMA_POPULATION = 6
_C_POPULATION, _C_GENERATIONS = 5, 2
_JOINT_POPULATION = 20
_LADDER_STEP = 4.0  # the ratio of one raced C to the next, at most
_LEAST_GAIN = 0.5  # standard errors that a raced generation must bring for another to follow
_FIRST_PAIR = 0.25, 0.5  # of a race, in the unit square of C and gamma: a quick, fair guess


def new_state(
    settings: Settings,
    folds: int,
    gamma_range: Range,
    *,
    seed: int,
    scale: float,
    cache_rows: int | None,
) -> SearchState:
    """A search that has tried nothing. `scale` is the unit of the default range of C."""
    Cs = scale * np.array(DEFAULT_C_RANGE) if settings.C_range is None else settings.C_range
    return SearchState(
        seed=seed,
        cache_rows=cache_rows,
        C_range=(float(Cs[0]), float(Cs[1])),
        gamma_range=(float(gamma_range[0]), float(gamma_range[1])),
        planned=settings.planned(settings.races),
        seconds=0.0,
        trials=Trials.none(folds),
        sweep_ends=np.empty(0, np.int64),
        raced=settings.races,
    )


def default_gamma_range(sample: Points) -> Range:
    """Around 1 / the median squared distance, and up to where near neighbours lose touch."""
    lengths = sample.norms[:, None] + sample.norms
    distances = lengths - 2 * sample.products(slice(None), sample, slice(None))
    distances[distances <= 1e-5 * lengths] = np.inf  # equal rows say nothing of the scale
    if np.isinf(distances).all():
        return 1.0, 1.0
    # Three digits, so that the way in which BLAS rounds moves no trial.
    typical = _round(np.median(distances[np.isfinite(distances)]), 3)
    nearest = _round(np.median(distances.min(axis=1)), 3)
    if typical < 1e-30:
        raise InputError("the rows differ too little for float32: scale the features up")
    return 2**-6 / typical, float(np.clip(4 / nearest, 2**4 / typical, 2**10 / typical))


@dataclass(frozen=True)
class Sweep:
    """Values of C to try under one gamma."""

    gamma: float
    count: int  # of values of C
    C: tuple[float, ...]  # the values themselves; if there are none, the inner DE finds them
    C_range: Range
    folds: int
    seed: tuple[int, int]
    deadline: float  # on the search's clock
    target_score: float
    obligatory: bool  # finishes one value even when late, so that every search has a result
    leader: Float64Array | None  # the fold scores to race against


class Search:
    """Runs from the start every time, but takes the sweeps that `state` has from there.

    So a search can be resumed, also with a larger budget than it began with.
    """

    def __init__(
        self,
        settings: Settings,
        state: SearchState,
        pool: Pool[CrossValidation],
        clock: Clock,
        on_step: Callable[[SearchState], None] | None = None,
    ) -> None:
        self._settings, self._pool, self._clock, self._on_step = settings, pool, clock, on_step
        self._state = replace(state, planned=settings.planned(state.raced))
        self._budget = self._state.planned or np.iinfo(np.int64).max
        self._target = inf if settings.target_score is None else settings.target_score
        self._generator = np.random.default_rng(state.seed)
        self._sweeps = 0  # planned so far
        self._seen = state.trials[:0]  # of those sweeps
        self._ended = False
        self._recorded: dict[float, deque[Trials]] = defaultdict(deque)
        for start, end in pairwise([0, *state.sweep_ends]):
            self._recorded[_key(state.trials.gamma[start])].append(state.trials[start:end])

    def run(self) -> SearchState:
        nested = self._raced if self._state.raced else self._nested
        {"nested": nested, "de": self._joint, "grid": self._grid}[self._settings.method]()
        return self._state

    def _nested(self) -> None:
        outer = DifferentialEvolution(_GAMMA_POPULATION, 1, self._generator)
        # A small budget still covers the range of gamma.
        count = max(1, min(_C_POPULATION * _C_GENERATIONS, self._budget // _GAMMA_POPULATION))
        while not self._ended:  # steps 1 to 4
            points = outer.ask()
            outer.tell(points, self._evaluate(points[:, 0], [()] * len(points), count))

    def _raced(self) -> None:
        C_range, gamma_range = self._state.C_range, self._state.gamma_range
        self._evaluate(np.array(_FIRST_PAIR[1:]), [(float(_from_unit(_FIRST_PAIR[0], C_range)),)])
        if C_range[0] == C_range[1] and gamma_range[0] == gamma_range[1]:
            return
        outer = DifferentialEvolution(_GAMMA_POPULATION, 1, self._generator)
        has_budget = self._settings.max_time or self._settings.max_evaluations
        before = -inf  # so that there are at least two generations
        while not self._ended:
            points = outer.ask()
            ladders = [self._ladder() for _ in points]
            leader = self._seen.fold_scores[self._seen.best_index]
            outer.tell(points, self._evaluate(points[:, 0], ladders, leader=leader))
            best = self._seen.best_index
            noise = _LEAST_GAIN * standard_error(self._seen.fold_scores[best])
            if not has_budget and not self._seen.scores[best] > before + noise:
                return
            before = self._seen.scores[best]

    def _ladder(self) -> tuple[float, ...]:
        """Values of C from one end of the range to the other; those between shift at random."""
        low, high = self._state.C_range
        steps = ceil(np.log(high / low) / np.log(_LADDER_STEP))
        inner = (np.arange(1, steps) + self._generator.uniform(-0.5, 0.5)) / max(steps, 1)
        return tuple(sorted({low, *_from_unit(inner, (low, high)).tolist(), high}))

    def _joint(self) -> None:
        both = DifferentialEvolution(min(_JOINT_POPULATION, self._budget), 2, self._generator)
        while not self._ended:
            points = both.ask()
            Cs = [(C,) for C in _from_unit(points[:, 0], self._state.C_range)]
            both.tell(points, self._evaluate(points[:, 1], Cs))

    def _grid(self) -> None:
        sizes, state = self._settings.grid_shape, self._state
        Cs, gammas = _spaced(state.C_range, sizes[0]), _spaced(state.gamma_range, sizes[1])
        # A sweep that an earlier budget cut short has its remaining values still to try.
        done = {_key(gamma): sum(map(len, self._recorded.pop(_key(gamma), []))) for gamma in gammas}
        left = {gamma: tuple(Cs[done[_key(gamma)] :]) for gamma in gammas}
        self._run([(gamma, values) for gamma, values in left.items() if values])

    def _evaluate(
        self,
        points: Float64Array,
        Cs: Sequence[tuple[float, ...]],
        count: int = 0,
        leader: Float64Array | None = None,
    ) -> Float64Array:
        """The best score (step 2.3) under the gamma at each of `points`, which are from 0 to 1."""
        gammas = _from_unit(points, self._state.gamma_range).tolist()
        found = self._run(list(zip(gammas, Cs, strict=True)), count, leader)
        for trials in found.values():
            self._seen += trials
        return np.array([found[i].scores.max() if i in found else -inf for i in range(len(gammas))])

    def _run(
        self,
        wanted: Sequence[tuple[float, tuple[float, ...]]],
        count: int = 0,
        leader: Float64Array | None = None,
    ) -> dict[int, Trials]:
        """The trials of each sweep that is recorded or that the budget allows, by its place."""
        found: dict[int, Trials] = {}
        planned: dict[int, Sweep] = {}
        left = 0 if self._good_enough() else self._budget - self._state.evaluations
        for place, (gamma, Cs) in enumerate(wanted):
            self._sweeps += 1
            if recorded := self._recorded[_key(gamma)]:
                found[place] = recorded.popleft()
            elif left > 0:
                first = not planned and self._state.evaluations == 0
                planned[place] = self._plan(
                    gamma, Cs[:left], min(count or len(Cs), left), leader, first
                )
                left -= planned[place].count
        results = self._pool.imap(_run_sweep, planned.values())
        late = False
        for place, result in zip(planned, results, strict=True):
            if result is None:
                late = True
                continue
            found[place] = result[0]
            self._record(*result)
            if self._good_enough():  # step 3
                break
        self._ended = late or self._good_enough() or self._state.evaluations >= self._budget
        return dict(sorted(found.items()))

    def _plan(
        self,
        gamma: float,
        Cs: tuple[float, ...],
        count: int,
        leader: Float64Array | None,
        first: bool,
    ) -> Sweep:
        state = self._state
        # The refit must be over in time too. It takes about half as long as the first trial did.
        reserve = state.trials.times[0] / 2 if state.evaluations else 0.0
        return Sweep(
            gamma=gamma,
            count=count,
            C=Cs,
            C_range=state.C_range,
            folds=state.trials.fold_scores.shape[1],
            seed=(state.seed, self._sweeps),
            deadline=(self._settings.max_time or inf) - reserve,
            target_score=self._target,
            obligatory=first,
            leader=leader,
        )

    def _good_enough(self) -> bool:
        return bool((self._state.trials.scores >= self._target).any())

    def _record(self, trials: Trials, decisions: Float64Array | None) -> None:
        state = self._state
        trials = state.trials + trials
        improved = state.raced and trials.best_index >= state.evaluations
        self._state = replace(
            state,
            trials=trials,
            sweep_ends=np.append(state.sweep_ends, len(trials)),
            seconds=self._clock.now(),
            best_decisions=decisions if improved else state.best_decisions,
        )
        if self._on_step is not None:
            self._on_step(self._state)


def _run_sweep(
    validation: CrossValidation, sweep: Sweep
) -> tuple[Trials, Float64Array | None] | None:
    if validation.clock.now() >= sweep.deadline and not sweep.obligatory:
        return None
    with validation.opened(sweep.gamma) as validate:
        return try_values(sweep, validate, validation.clock)


def try_values(
    sweep: Sweep, validate: Validate, clock: Clock
) -> tuple[Trials, Float64Array | None] | None:
    """A sweep's trials, and the held-out decisions of the best. None if time allowed no trial."""
    timed: list[tuple[Candidate, float]] = []
    if sweep.leader is None:
        with suppress(TimeoutError):
            timed.extend((candidate, clock.now()) for candidate in _evolve_C(sweep, validate))
    else:
        raced = race(validate, np.array(sweep.C), sweep.leader, sweep.deadline)
        timed = [(candidate, clock.now()) for candidate in raced]
    if not timed:
        return None
    candidates, times = zip(*timed, strict=True)
    fold_scores = np.full((len(candidates), sweep.folds), np.nan)
    for row, candidate in zip(fold_scores, candidates, strict=True):
        row[: len(candidate.scores)] = candidate.scores
    trials = Trials(
        C=np.array([candidate.C for candidate in candidates]),
        gamma=np.full(len(candidates), sweep.gamma),
        fold_scores=fold_scores,
        converged=np.array([all(o.converged for o in c.outcomes) for c in candidates]),
        times=np.array(times),
        estimates=np.array([candidate.estimate for candidate in candidates]),
    )
    best: list[Outcome] = candidates[trials.best_index].outcomes
    return trials, np.concatenate([outcome.decisions for outcome in best])


def _evolve_C(sweep: Sweep, validate: Validate) -> Iterator[Candidate]:
    """Steps 2.1 to 2.5: the inner DE, or else the sweep's own values, each on every fold."""
    generator = np.random.default_rng(sweep.seed)
    inner = DifferentialEvolution(min(_C_POPULATION, sweep.count), 1, generator)
    tried = 0
    while True:
        points = inner.ask()
        values = np.array(sweep.C) if sweep.C else _from_unit(points[:, 0], sweep.C_range)
        scores = np.empty(len(values))
        for index in np.argsort(values):  # small values first: they are the seeds of larger ones
            C, deadline = (
                float(values[index]),
                inf if sweep.obligatory and not tried else sweep.deadline,
            )
            outcome = validate(C, range(sweep.folds), deadline)
            yield Candidate(C, [outcome])
            scores[index], tried = mean_scores(outcome.scores), tried + 1
            if tried == sweep.count or scores[index] >= sweep.target_score:
                return
        inner.tell(points, scores)


def _from_unit(points: Float64Array | float, bounds: Range) -> Float64Array:
    """Searches run in logarithms: 0 and 1 are the ends of the range."""
    low, high = np.log2(bounds)
    return np.asarray(np.clip(np.exp2(low + points * (high - low)), *bounds), np.float64)


def _spaced(bounds: Range, size: int) -> list[float]:
    """A grid's values. One that is a short decimal but for rounding, as 10 is, becomes that."""
    values = _from_unit(np.linspace(0, 1, size), bounds).tolist()
    return [_key(value) if abs(_key(value) / value - 1) < 1e-14 else value for value in values]


def _key(value: float) -> float:
    """The same for the same value, however the processor rounded it."""
    return _round(value, 10)


def _round(value: float | np.floating, digits: int) -> float:
    return float(f"{value:.{digits}g}")
