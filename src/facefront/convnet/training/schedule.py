"""How a run spends its minutes.

Samples are scarce on a CPU, so most of the time goes to one network, the trunk. Pruned copies of
it found a population, which NSGA-II then evolves for what time is left.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from facefront.base.progress import Progress
from facefront.compute.pool import Pool, open_pool
from facefront.compute.threads import ThreadGroup, effective_n_jobs, open_threads
from facefront.convnet.training.operators import OPERATORS
from facefront.convnet.training.trunk import Trunk, TrunkTraining
from facefront.convnet.training.validation import Member
from facefront.convnet.training.workshop import BATCH_PIXELS, Workshop
from facefront.evolution import state as evolving
from facefront.evolution.loop import Evolution

POPULATION = 4

_FOUNDERS = (0.75, 0.5, 0.35, 0.2)  # shares of the trunk's channels
_FOUNDERS_SHARE = 0.55  # of evolution's time
_LONGEST_FOUNDER, _LONGEST_CHILD = 600.0, 60.0  # seconds
_MOST_THREADS = 8  # for the trunk; more would only enlarge its batches
_LONG_RUN = 1800.0  # seconds; it has steps to spare, and larger batches are quicker a pixel
_SAVE_EVERY = 10.0  # seconds
_CURVE_POINTS, _WORK_PER_VALIDATION = 8, 30


@dataclass(frozen=True)
class Point:
    """The trunk's learning curve at one moment."""

    minutes: float
    steps: int
    loss: float
    map50: float


@dataclass(frozen=True, eq=False)
class State:
    """All that a run needs to go on. Times are seconds of the run's own, over all its sittings."""

    trunk: Trunk
    seconds: float = 0.0
    curve: tuple[Point, ...] = ()
    rated_trunk: Member | None = None  # once its training has ended
    evolution: evolving.EvolutionState[Member] | None = None

    @property
    def front(self) -> tuple[Member, ...]:
        """Cheapest first."""
        if self.evolution is not None:
            return self.evolution.archive
        return () if self.rated_trunk is None else (self.rated_trunk,)


class Schedule:
    """Moves `state` on, until `end` seconds by the `clock`. `on_step` is given each new state."""

    def __init__(
        self,
        state: State,
        workshop: Workshop,
        clock: Callable[[], float],
        end: float,
        seed: int,
        on_step: Callable[[State], None],
        progress: Progress,
    ) -> None:
        self.state, self._workshop, self._clock, self._end = state, workshop, clock, end
        self._seed, self._on_step, self._progress = seed, on_step, progress
        self._rng = np.random.default_rng([seed, state.trunk.steps])
        self._validation_seconds = 0.0  # on one thread

    def train_trunk(self, until: float, jobs: int | None) -> None:
        """Train until that time, with the rate falling to zero."""
        if self.state.rated_trunk is not None and self.state.seconds >= until - _SAVE_EVERY:
            return
        count, trunk = min(effective_n_jobs(jobs), _MOST_THREADS), self.state.trunk
        pixels = BATCH_PIXELS * (2 if until > _LONG_RUN else 1) // min(count, 4)
        *rngs, mining = self._rng.spawn(count + 1)
        supplies = [self._workshop.mosaics(trunk.network.scaling, rng, pixels) for rng in rngs]
        with open_threads(count) as threads:
            training = TrunkTraining(
                trunk, self._workshop, supplies, threads, self._clock, until, mining
            )
            interval, losses = training.length / _CURVE_POINTS, list[float]()
            next_validation = self._clock() + interval
            try:
                while self._clock() < until or not losses:
                    losses.append(training.step())
                    if next_validation <= (now := self._clock()) < until - interval / 2:
                        self._validate(training.trunk(), losses, threads, count)
                        pause = _WORK_PER_VALIDATION * (self._clock() - now)
                        next_validation, losses = now + max(interval, pause), []
                    elif now - self.state.seconds >= _SAVE_EVERY:
                        self._note(training.trunk())
                    self._report()
            except KeyboardInterrupt:
                self._note(training.trunk())
                raise
            self._update(rated_trunk=self._validate(training.trunk(), losses, threads, count))

    def _note(self, trunk: Trunk) -> None:
        self._update(trunk=trunk, rated_trunk=None, evolution=None)

    def _validate(
        self, trunk: Trunk, losses: list[float], threads: ThreadGroup, count: int
    ) -> Member:
        """Rate the trunk on `count` threads, and add a point to its curve."""
        self._note(trunk)
        before = self._clock()
        member = self._workshop.validation.rate(trunk.network, threads)
        self._validation_seconds = (self._clock() - before) * count
        point = Point(self._clock() / 60, trunk.steps, float(np.mean(losses)), member.map50)
        self._update(curve=(*self.state.curve, point))
        return member

    def evolve(self, jobs: int | None, scheduler: Any) -> None:
        """Found a population if there is none, and breed from it while there is time."""
        evolution: Evolution[Member] = Evolution(OPERATORS, POPULATION)
        workshop = self._workshop
        if scheduler is not None:  # workers may not see the files
            workshop = replace(workshop, cache=workshop.cache.frozen())
        with open_pool(workshop, jobs=jobs, scheduler=scheduler) as pool:
            evolution = replace(evolution, population=max(POPULATION, min(pool.workers, 16)))
            if self.state.evolution is None:
                self._found(evolution, pool)
            longest = min(_LONGEST_CHILD, max(1.0, (self._end - self._clock()) / 4))
            while state := self.state.evolution:
                evolution = replace(evolution, population=state.history.iterations.shape[1])
                turn = longest + self._overhead
                count = min(evolution.population, pool.workers * math.ceil(self._left / turn))
                seconds = min(longest, self._seconds_each(count, pool, 1.0))
                if seconds < longest / 4:
                    break
                births = evolution.ask(state)[:count]
                children = self._trained(
                    pool, partial(Workshop.raise_child, seconds=seconds), births
                )
                self._update(evolution=evolution.tell(state, births, children))

    def _found(self, evolution: Evolution[Member], pool: Pool[Workshop]) -> None:
        trunk = self.state.rated_trunk
        assert trunk is not None
        seconds = min(_LONGEST_FOUNDER, self._seconds_each(len(_FOUNDERS), pool, _FOUNDERS_SHARE))
        if self._seconds_each(len(_FOUNDERS), pool, 1.0) > 0:
            rngs = self._rng.spawn(len(_FOUNDERS))
            orders = [(trunk.network, *order) for order in zip(_FOUNDERS, rngs, strict=True)]
            founders = self._trained(pool, partial(Workshop.found, seconds=seconds), orders)
            self._update(evolution=evolution.start([trunk, *founders], self._seed))

    def _trained(
        self, pool: Pool[Workshop], task: Callable[[Workshop, Any], Member], orders: list[Any]
    ) -> list[Member]:
        members = []
        for member in pool.imap(task, orders):
            members.append(member)
            self._report()
        return members

    @property
    def _left(self) -> float:
        return self._end - self._clock()

    @property
    def _overhead(self) -> float:
        """The seconds that a network takes besides its training."""
        return self._validation_seconds + 0.5

    def _seconds_each(self, count: int, pool: Pool[Workshop], share: float) -> float:
        """How long each of `count` networks may train, in a `share` of the time left."""
        return share * self._left / max(1, math.ceil(count / pool.workers)) - self._overhead

    def _update(self, **changes: Any) -> None:
        self.state = replace(self.state, seconds=self._clock(), **changes)
        self._on_step(self.state)

    def _report(self) -> None:
        scores = [one.map50 for one in self.state.front or self.state.curve[-1:]]
        note = f"mAP50 {max(scores):.3f}" if scores else ""
        stage = "Training" if self.state.rated_trunk is None else "Pruning and evolving"
        self._progress(stage, min(self._clock(), self._end), self._end, note)
