"""The architecture search, which trades accuracy against multiply-adds.

The trained base model is shrunk step by step, and those networks form the first population. NSGA-II
then evolves it in the time that is left. Every child inherits its parent's weights, and is
distilled from its parent, as in LEMONADE (Elsken, Metzen and Hutter 2019).
"""

import math
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from facefront.compute.pool import Pool, open_pool
from facefront.compute.threads import open_threads
from facefront.convnet.model import ConvNet
from facefront.convnet.training.dataset import TrainingData
from facefront.convnet.training.operators import OPERATORS, ConvNetGenome, prune, sample_genome
from facefront.convnet.training.session import TrainingSession, TrainingSnapshot
from facefront.convnet.training.trainer import Trainer, create_loaders, one_torch_thread
from facefront.convnet.training.validation import ConvNetIndividual
from facefront.evolution.loop import Evolution, OffspringPlan

_MIN_POPULATION = 4
_MAX_POPULATION = 16
# Of the base model's channels, in the first population. Each step about halves the cost, so each
# member is nearly sure of a place on the front. A smaller input would lose small objects.
_KEEP_FRACTIONS = (0.6, 0.42, 0.3)
_SHRINKING_TIME_FRACTION = 0.9  # of the search
_MAX_SHRUNK_SECONDS = 120.0  # of fine-tuning, for each step
_MAX_CHILD_SECONDS = 60.0  # and for each mutated child
_SHRUNK_LEARNING_RATE = 0.025
_CHILD_LEARNING_RATE = 0.003
_BATCH_SCALE = 0.5
_SETUP_SECONDS = 0.5  # for each network


def search_architectures(session: TrainingSession, jobs: int | None, scheduler: Any) -> None:
    """Evolve networks from the trained base model until the deadline, updating `session.state`.

    Networks are fine-tuned on `jobs` threads; mutated ones on the Dask `scheduler`, if given.
    """
    founders = [] if session.state.evolution else _shrink_step_by_step(session, jobs)
    data = session.data
    if scheduler is not None:  # the workers may not see the image files
        data = replace(data, cache=data.cache.frozen_copy())
    with open_pool(data, jobs=jobs, scheduler=scheduler) as pool:
        size = max(_MIN_POPULATION, min(pool.workers, _MAX_POPULATION))
        evolution: Evolution[ConvNetIndividual] = Evolution(OPERATORS, size)
        if founders:
            session.update(evolution=evolution.start(founders, session.seed))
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
def mutate_and_finetune(
    data: TrainingData, plan: OffspringPlan[ConvNetIndividual], seconds: float
) -> ConvNetIndividual:
    """Mutate the parent in `plan`, train the child for `seconds` on one thread, and score it."""
    parent = plan.parent.network
    genome = plan.mutate(sample_genome(parent, data, plan.rng), OPERATORS)
    return _distill(data, parent, genome, plan.rng, _CHILD_LEARNING_RATE, seconds, jobs=1)


def _shrink_step_by_step(session: TrainingSession, jobs: int | None) -> list[ConvNetIndividual]:
    """Return the base model and ever smaller networks, each pruned from the one before.

    Returns nothing if there is no time to train them.
    """
    base_model, data, count = session.state.scored_base_model, session.data, len(_KEEP_FRACTIONS)
    assert base_model is not None
    seconds = _seconds_per_network(session, count, 1, _SHRINKING_TIME_FRACTION)
    if seconds <= 0:
        return []
    seconds, individuals = min(seconds, _MAX_SHRUNK_SECONDS), [base_model]
    for keep_fraction in _KEEP_FRACTIONS:
        parent, rng = individuals[-1].network, session.rng
        channels = [keep_fraction * layer.channels for layer in base_model.network.layers]
        genome = prune(sample_genome(parent, data, rng), channels)
        individuals.append(
            _distill(data, parent, genome, rng, _SHRUNK_LEARNING_RATE, seconds, jobs)
        )
        session.report_progress("Pruning and evolving")
    return individuals


def _distill(
    data: TrainingData,
    parent: ConvNet,
    genome: ConvNetGenome,
    rng: np.random.Generator,
    learning_rate: float,
    seconds: float,
    jobs: int | None,
) -> ConvNetIndividual:
    """Train the child `genome` for `seconds` on the labels and `parent`'s outputs, and score it."""
    until = time.monotonic() + seconds
    child = replace(parent, layers=genome.layers, scaling=genome.scaling)
    loaders = create_loaders(data, child, rng, jobs, _BATCH_SCALE)
    with open_threads(len(loaders)) as threads:
        trainer = Trainer(TrainingSnapshot(child), loaders, threads, teacher=parent)
        return data.validation.evaluate(trainer.finetune(learning_rate, until), threads)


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
