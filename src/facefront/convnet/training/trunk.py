"""The long training of a run's first network, with its rate falling to zero by the clock."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from facefront.compute.threads import ThreadGroup
from facefront.convnet.model import ConvNet
from facefront.convnet.training.learning import Learner, decayed
from facefront.convnet.training.mining import Miner
from facefront.convnet.training.mosaic import Mosaics
from facefront.convnet.training.workshop import Workshop

_RATES = (0.003, 0.03)  # radians a step
_LAST_PART, _WHOLE_SHARE = 0.85, 0.5  # it ends on canvases more like real pictures
_MINING_POINT = 0.3  # of the time; a new network's earlier mistakes are all easy ones
_MINING_SHARE = 0.1  # of the time from then on
_FEW_EPOCHS = 8  # in a run; with more, every mistake is met anyway


@dataclass(frozen=True, eq=False)
class Trunk:
    """The network, and the training that it has had in this run."""

    network: ConvNet
    is_refining: bool = False  # it knew these classes before
    seconds: float = 0.0
    steps: int = 0
    pixels: int = 0


class TrunkTraining:
    """Trains on from `start`, on one of `supplies` for each thread, `until` that time."""

    def __init__(
        self,
        start: Trunk,
        workshop: Workshop,
        supplies: list[Mosaics],
        threads: ThreadGroup,
        clock: Callable[[], float],
        until: float,
        rng: np.random.Generator,
    ) -> None:
        self._start, self._epoch = start, workshop.epoch
        self._threads, self._clock = threads, clock
        self._learner = Learner(start.network.layers, supplies, threads, start.is_refining)
        self._learner.step(0.0)  # compiles the kernels, which should not count as training
        self._origin = clock() - start.seconds
        self._miner, self._next_scan = Miner(workshop.cache, workshop.augmentation, rng), 0.0
        for supply in supplies:
            supply.mistakes = self._miner.mistakes
        self.length = max(until - self._origin, 1e-3)

    def step(self) -> float:
        """Take one step, and give its loss."""
        done = min(1, (self._clock() - self._origin) / self.length)
        if self._clock() >= self._next_scan and self._gains_by_mining(done):
            self._mine()
        rate = decayed(self._peak_rate(done), done)
        return self._learner.step(rate, _WHOLE_SHARE * (done > _LAST_PART))

    def trunk(self) -> Trunk:
        """As it is now."""
        start, learner = self._start, self._learner
        return replace(
            start,
            network=replace(start.network, layers=learner.layers()),
            seconds=self._clock() - self._origin,
            steps=start.steps + learner.steps,
            pixels=start.pixels + learner.pixels,
        )

    def _peak_rate(self, done: float) -> float:
        """The best rate falls as the root of the run's steps. A high one erases what was known."""
        steps = (self._start.steps + self._learner.steps) / max(done, 1e-3)
        best = 0 if self._start.is_refining else 1.1 / math.sqrt(steps)
        return float(np.clip(best, *_RATES))

    def _gains_by_mining(self, done: float) -> bool:
        is_trained = self._start.is_refining or done > _MINING_POINT
        pixels = self._start.pixels + self._learner.pixels
        return is_trained and pixels < _FEW_EPOCHS * self._epoch * done

    def _mine(self) -> None:
        before = self._clock()
        self._miner.scan(self.trunk().network, self._threads)
        self._next_scan = before + (self._clock() - before) / _MINING_SHARE
