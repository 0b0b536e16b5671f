"""The searches for C and gamma: nested differential evolution (DE), joint DE and a grid.

Each plans sweeps. A sweep tries values of C under one gamma, and is the task that a worker runs.
Step numbers are those of the paper by Liao et al.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise
from math import ceil, inf

import numpy as np

from facefront.base.arrays import Float64Array
from facefront.base.errors import InputError
from facefront.compute.pool import Pool
from facefront.svm.cross_validation import CrossValidation
from facefront.svm.differential_evolution import DifferentialEvolution
from facefront.svm.points import Points
from facefront.svm.settings import DEFAULT_C_RANGE, SVMSettings
from facefront.svm.sweeps import C_POPULATION, Sweep, from_unit_interval, run_sweep, standard_error
from facefront.svm.trials import Range, SearchClock, SearchState, Trials

SCALE_SAMPLE = 500  # rows, for `default_gamma_range`

_GAMMA_POPULATION = 6  # of the outer DE
_C_GENERATIONS = 2  # of the inner DE
_JOINT_POPULATION = 20  # of the DE over both parameters
_MAX_C_RATIO = 4.0  # of one raced C to the one before
_MIN_GAIN = 0.5  # standard errors that a raced generation must bring for another to follow
_FIRST_PAIR = 0.25, 0.5  # of a race, in the unit square of C and gamma: a quick, fair guess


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
    ) -> None:
        """Prepare to continue `state` on `pool`, calling `on_step` with each new state."""
        self._settings, self._pool, self._clock, self._on_step = settings, pool, clock, on_step
        self._state = replace(state, planned=settings.planned(state.raced))
        self._budget = self._state.planned or np.iinfo(np.int64).max
        self._target = inf if settings.target_score is None else settings.target_score
        self._rng = np.random.default_rng(state.seed)
        self._n_sweeps = 0  # planned so far
        self._seen = state.trials[:0]  # of those sweeps
        self._ended = False
        self._recorded: dict[float, deque[Trials]] = defaultdict(deque)
        for start, end in pairwise([0, *state.sweep_ends]):
            self._recorded[_to_key(state.trials.gamma[start])].append(state.trials[start:end])

    def run(self) -> SearchState:
        """Search until the budget, time or target score is reached, and return the state."""
        nested = self._run_raced if self._state.raced else self._run_nested
        {"nested": nested, "de": self._run_joint, "grid": self._run_grid}[self._settings.method]()
        return self._state

    def _run_nested(self) -> None:
        """Evolve gamma, with an inner DE of C under each value, scoring every pair on all folds."""
        outer = DifferentialEvolution(_GAMMA_POPULATION, 1, self._rng)
        # A small budget still covers the range of gamma.
        count = max(1, min(C_POPULATION * _C_GENERATIONS, self._budget // _GAMMA_POPULATION))
        while not self._ended:  # steps 1 to 4
            points = outer.ask()
            outer.tell(points, self._evaluate(points[:, 0], [()] * len(points), count))

    def _run_raced(self) -> None:
        """Evolve gamma, racing values of C under each, until the gains are within noise."""
        C_range, gamma_range = self._state.C_range, self._state.gamma_range
        first_C = float(from_unit_interval(_FIRST_PAIR[0], C_range))
        self._evaluate(np.array(_FIRST_PAIR[1:]), [(first_C,)])
        if C_range[0] == C_range[1] and gamma_range[0] == gamma_range[1]:
            return
        outer = DifferentialEvolution(_GAMMA_POPULATION, 1, self._rng)
        has_budget = self._settings.max_time or self._settings.max_evaluations
        previous_score = -inf  # so that there are at least two generations
        while not self._ended:
            points = outer.ask()
            Cs = [self._draw_C_values() for _ in points]
            leader = self._seen.fold_scores[self._seen.best_index]
            outer.tell(points, self._evaluate(points[:, 0], Cs, leader=leader))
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
            key: sum(map(len, self._recorded.pop(key, []))) for key in set(map(_to_key, gammas))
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
        """Run a sweep for each gamma in `points`, coded from 0 to 1, and return their best scores.

        `Cs` holds each sweep's values of C. Where it is empty, an inner DE tries `count` values.
        With `leader`, the best pair's fold scores, the values are raced. A sweep that did not run
        scores minus infinity. This is step 2.3.
        """
        gammas = from_unit_interval(points, self._state.gamma_range).tolist()
        finished = self._run_sweeps(list(zip(gammas, Cs, strict=True)), count, leader)
        scores = np.full(len(gammas), -inf)
        for index, trials in finished.items():
            self._seen += trials
            scores[index] = trials.scores.max()
        return scores

    def _run_sweeps(
        self,
        wanted: Sequence[tuple[float, tuple[float, ...]]],
        count: int = 0,
        leader: Float64Array | None = None,
    ) -> dict[int, Trials]:
        """Run or replay a sweep for each (gamma, values of C) in `wanted`, as the budget allows.

        Returns the trials of each sweep by its index in `wanted`. `count` and `leader` are as in
        `_evaluate`.
        """
        finished: dict[int, Trials] = {}
        planned: dict[int, Sweep] = {}
        state = self._state
        remaining = 0 if self._reached_target() else self._budget - state.evaluations
        # The refit must be over in time too. It takes about half as long as the first trial did.
        reserve = state.trials.times[0] / 2 if state.evaluations else 0.0
        for index, (gamma, Cs) in enumerate(wanted):
            self._n_sweeps += 1
            if recorded := self._recorded[_to_key(gamma)]:
                finished[index] = recorded.popleft()
            elif remaining > 0:
                planned[index] = Sweep(
                    gamma=gamma,
                    count=min(count or len(Cs), remaining),
                    C=Cs[:remaining],
                    C_range=state.C_range,
                    folds=state.trials.fold_scores.shape[1],
                    seed=(state.seed, self._n_sweeps),
                    deadline=(self._settings.max_time or inf) - reserve,
                    target_score=self._target,
                    required=not planned and state.evaluations == 0,
                    leader=leader,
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
        self._ended = late or self._reached_target() or self._state.evaluations >= self._budget
        return dict(sorted(finished.items()))

    def _reached_target(self) -> bool:
        """Return whether any trial has reached `target_score`."""
        return bool((self._state.trials.scores >= self._target).any())

    def _record(self, trials: Trials, decisions: Float64Array | None) -> None:
        """Add a finished sweep's trials, and its `decisions` if it is the best, to the state."""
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
