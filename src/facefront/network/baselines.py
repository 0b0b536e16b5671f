"""What evolution is measured against: the long-trained reference, and magnitude pruning."""

from typing import NamedTuple

import numpy as np

from facefront.evolution.state import pareto_front
from facefront.network.genome import Network
from facefront.network.patterns import Patterns
from facefront.network.problem import EvolutionProblem, Individual
from facefront.network.training import RpropSettings, descend


class LongTraining(NamedTuple):
    """Training that never stops early, and is watched on other patterns all the way."""

    train: Patterns
    watched: Patterns
    learning: RpropSettings


def train_long(training: LongTraining, start: Network) -> tuple[int, Network]:
    """The fewest mistakes that any iteration made on the watched patterns, and its network."""
    iterates = descend(start, training.train, training.watched, training.learning)
    best = min(iterates, key=lambda iterate: iterate.watched.mistakes)
    return best.watched.mistakes, start.with_parameters(best.parameters.copy())


def prune(problem: EvolutionProblem, start: Network) -> tuple[Individual, ...]:
    """Train, delete the unit with the smallest output weight, and so on until none is left.

    Gives the front of those `start.hidden + 1` trainings, each like that of an evolved child.
    """
    steps = [problem.train_network(start)]
    while (network := steps[-1].network).hidden > 0:
        weakest = int(np.argmin(np.abs(network.output_weights)))
        steps.append(problem.train_network(network.to_dense().without_unit(weakest).to_sparse()))
    return pareto_front(steps)
