"""The architecture search, which trades accuracy against multiply-adds.

Pruned copies of the trained base model form the first population. NSGA-II then evolves it in the
time that is left. Every child inherits its parent's weights, and is fine-tuned briefly.
"""

import math
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from facefront.compute.pool import Pool, open_pool
from facefront.compute.threads import shared_threads
from facefront.convnet.model import ConvNet
from facefront.convnet.training.dataset import TrainingData
from facefront.convnet.training.mosaic import MosaicLoader
from facefront.convnet.training.operators import OPERATORS, ConvNetGenome, prune, sample_genome
from facefront.convnet.training.trainer import (
    Trainer,
    TrainingSession,
    TrainingSnapshot,
    one_torch_thread,
)
from facefront.convnet.training.validation import ConvNetIndividual
from facefront.evolution.loop import Evolution, OffspringPlan

_MIN_POPULATION = 4
_MAX_POPULATION = 16
_KEEP_FRACTIONS = (0.75, 0.5, 0.35, 0.2)  # of the base model's channels, in the first population
_PRUNING_TIME_FRACTION = 0.55  # of the search
_MAX_PRUNED_SECONDS = 600.0  # of fine-tuning, for each pruned copy
_MAX_CHILD_SECONDS = 60.0  # and for each mutated child
_PRUNED_LEARNING_RATE = 0.012
_CHILD_LEARNING_RATE = 0.003
_SETUP_SECONDS = 0.5  # for each network


def search_architectures(session: TrainingSession, jobs: int | None, scheduler: Any) -> None:
    """Evolve networks from the trained base model until the deadline, updating `session.state`.

    The networks are fine-tuned on `jobs` threads, or on the Dask cluster `scheduler`.
    """
    data = session.data
    if scheduler is not None:  # the workers may not see the image files
        data = replace(data, cache=data.cache.frozen_copy())
    with open_pool(data, jobs=jobs, scheduler=scheduler) as pool:
        size = max(_MIN_POPULATION, min(pool.workers, _MAX_POPULATION))
        evolution: Evolution[ConvNetIndividual] = Evolution(OPERATORS, size)
        if session.state.evolution is None:
            _start_population(session, evolution, pool)
        max_seconds = min(_MAX_CHILD_SECONDS, max(1.0, (session.deadline - session.elapsed()) / 4))
        batch_seconds = max_seconds + session.validation_seconds + _SETUP_SECONDS
        while state := session.state.evolution:
            # A run that is resumed on other workers keeps its population size.
            evolution = replace(evolution, population=state.history.iterations.shape[1])
            batches = math.ceil((session.deadline - session.elapsed()) / batch_seconds)
            count = min(evolution.population, pool.workers * batches)
            seconds = min(max_seconds, _seconds_per_network(session, count, pool.workers))
            if seconds < max_seconds / 4:
                break
            plans = evolution.ask(state)[:count]
            children = _map(session, pool, partial(mutate_and_finetune, seconds=seconds), plans)
            session.update(evolution=evolution.tell(state, plans, children))


@one_torch_thread()
def prune_and_finetune(
    data: TrainingData, task: tuple[float, np.random.Generator], network: ConvNet, seconds: float
) -> ConvNetIndividual:
    """Remove the weakest channels of `network`, train it for `seconds`, and score it.

    `task` is the fraction of the channels to keep, and a random generator.
    """
    keep_fraction, rng = task
    genome = prune(sample_genome(network, data, rng), keep_fraction)
    return _finetune(data, network, genome, rng, _PRUNED_LEARNING_RATE, seconds)


@one_torch_thread()
def mutate_and_finetune(
    data: TrainingData, plan: OffspringPlan[ConvNetIndividual], seconds: float
) -> ConvNetIndividual:
    """Mutate the parent in `plan`, train the child for `seconds`, and score it."""
    parent = plan.parent.network
    genome = plan.mutate(sample_genome(parent, data, plan.rng), OPERATORS)
    return _finetune(data, parent, genome, plan.rng, _CHILD_LEARNING_RATE, seconds)


def _finetune(
    data: TrainingData,
    parent: ConvNet,
    genome: ConvNetGenome,
    rng: np.random.Generator,
    learning_rate: float,
    seconds: float,
) -> ConvNetIndividual:
    """Train `parent`'s child `genome` for `seconds` on one thread, and score it on validation."""
    until = time.monotonic() + seconds
    child = replace(parent, layers=genome.layers, scaling=genome.scaling)
    loader = MosaicLoader(data, child.scaling, rng, batch_scale=0.5)
    trainer = Trainer(TrainingSnapshot(child), [loader], shared_threads(1))
    return data.validation.evaluate(trainer.finetune(learning_rate, until), shared_threads(1))


def _start_population(
    session: TrainingSession, evolution: Evolution[ConvNetIndividual], pool: Pool[TrainingData]
) -> None:
    """Start the evolution from the base model and pruned copies of it, if there is time."""
    base_model, count = session.state.scored_base_model, len(_KEEP_FRACTIONS)
    assert base_model is not None
    if _seconds_per_network(session, count, pool.workers) <= 0:
        return
    seconds = _seconds_per_network(session, count, pool.workers, _PRUNING_TIME_FRACTION)
    function = partial(
        prune_and_finetune, network=base_model.network, seconds=min(_MAX_PRUNED_SECONDS, seconds)
    )
    tasks = list(zip(_KEEP_FRACTIONS, session.rng.spawn(count), strict=True))
    pruned = _map(session, pool, function, tasks)
    session.update(evolution=evolution.start([base_model, *pruned], session.seed))


def _map(
    session: TrainingSession,
    pool: Pool[TrainingData],
    function: Callable[[TrainingData, Any], ConvNetIndividual],
    tasks: list[Any],
) -> list[ConvNetIndividual]:
    """Return ``function(data, task)`` for each task, run on the pool while reporting progress."""
    individuals = []
    for individual in pool.imap(function, tasks):
        individuals.append(individual)
        session.report_progress("Pruning and evolving")
    return individuals


def _seconds_per_network(
    session: TrainingSession, count: int, workers: int, time_fraction: float = 1.0
) -> float:
    """Return how long each of `count` networks can train in `time_fraction` of the time left."""
    seconds = time_fraction * (session.deadline - session.elapsed())
    overhead = session.validation_seconds + _SETUP_SECONDS
    return seconds / max(1, math.ceil(count / workers)) - overhead
