"""The state that a training run checkpoints, and the clock that it runs against."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from facefront.base.progress import Progress
from facefront.convnet.model import ConvNet
from facefront.convnet.training.dataset import TrainingData
from facefront.convnet.training.validation import ConvNetIndividual
from facefront.detection.results import LearningCurvePoint
from facefront.evolution.state import EvolutionState


@dataclass(frozen=True, eq=False)
class TrainingSnapshot:
    """A network, and how much training it has had in this run."""

    network: ConvNet
    knows_classes: bool = field(default=False, metadata={"stored_as": "is_refining"})  # at start
    seconds: float = 0.0
    steps: int = 0
    pixels: int = 0


@dataclass(frozen=True, eq=False)
class ConvNetTrainState:
    """The checkpoint of a run. `scored_base_model` is None until the base model is trained."""

    base_model: TrainingSnapshot = field(metadata={"stored_as": "trunk"})
    seconds: float = 0.0  # including those before a resumption
    curve: tuple[LearningCurvePoint, ...] = ()
    scored_base_model: ConvNetIndividual | None = field(
        default=None, metadata={"stored_as": "rated_trunk"}
    )
    evolution: EvolutionState[ConvNetIndividual] | None = None

    @property
    def front(self) -> tuple[ConvNetIndividual, ...]:
        """The Pareto front of cost and accuracy, cheapest first; empty while training goes on."""
        if self.evolution is not None:
            return self.evolution.archive
        return () if self.scored_base_model is None else (self.scored_base_model,)


@dataclass(eq=False)
class TrainingSession:
    """The state, data and clock that a run's training and its architecture search share."""

    state: ConvNetTrainState
    data: TrainingData
    seed: int
    start_time: float  # by `time.monotonic`, moved back by the seconds before a resumption
    deadline: float  # seconds from `start_time`, for training and search together
    save_checkpoint: Callable[[ConvNetTrainState], None]
    progress: Progress
    validation_seconds: float = 0.0  # to validate the base model on one thread

    def __post_init__(self) -> None:
        """Seed the generator by the steps so far too, so that a resumed run sees new batches."""
        self.rng = np.random.default_rng([self.seed, self.state.base_model.steps])

    def elapsed(self) -> float:
        """Return the seconds that the run has used."""
        return time.monotonic() - self.start_time

    def update(self, **changes: Any) -> None:
        """Replace the named fields of the state, and save a checkpoint."""
        self.state = replace(self.state, seconds=self.elapsed(), **changes)
        self.save_checkpoint(self.state)

    def report_progress(self, stage: str) -> None:
        """Pass the time used and the best validation mAP50 to the progress callback."""
        scores = [scored.map50 for scored in self.state.front or self.state.curve[-1:]]
        note = f"mAP50 {max(scores):.3f}" if scores else ""
        self.progress(stage, min(self.elapsed(), self.deadline), self.deadline, note)
