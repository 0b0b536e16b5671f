"""The search of Wiegand, Igel and Handmann (2004), and the baselines that it is compared with."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from operator import add
from typing import Any

import numpy as np
from numpy.random import Generator

from facefront.base.errors import InputError
from facefront.compute.pool import open_pool
from facefront.evolution.loop import (
    Evolution,
    OffspringPlan,
    Ranking,
    rank_by_nsga2,
    rank_by_tournament,
)
from facefront.evolution.state import EvolutionState, pareto_front
from facefront.network.genome import Network, network_cost
from facefront.network.options import NetworkSettings
from facefront.network.paper_mutation import paper_operators
from facefront.network.passes import SampleBlocks
from facefront.network.rprop import ErrorTotals, RpropIterate, iterate_rprop, train_rprop

# For the trained reference topology these terms come to about 30, 2.6 and 2.9, beside a mean
# squared error of 0.2: the paper's order of importance, with a factor of ten for each ">>".
_ERROR_PERCENT_WEIGHT = 5.0
_HIDDEN_WEIGHT = 0.05
_CONNECTION_WEIGHT = 0.001


@dataclass(frozen=True, eq=False)
class PaperIndividual:
    """A trained network with its cost, and its error rate and MSE on train and val together."""

    network: Network
    cost: float
    error: float
    mse: float = field(metadata={"stored_as": "mean_square"})

    def __post_init__(self) -> None:
        """Raise `InputError` if the cost, error rate or mean squared error is out of range."""
        if not (0 <= self.cost < math.inf and 0 <= self.error <= 1 and 0 <= self.mse <= 5):
            raise InputError("an individual's cost or error is out of range")


PaperState = EvolutionState[PaperIndividual]


@dataclass(frozen=True)
class PaperProblem:
    """The data and settings of a search. `shape` is the window's, or None for a table.

    `train` fits the weights, `val` stops training early, and the errors on both drive selection.
    Each hidden unit adds `hidden_price` to a network's cost.
    """

    train: SampleBlocks
    val: SampleBlocks
    shape: tuple[int, int] | None
    settings: NetworkSettings
    hidden_price: float = 0.0

    def train_network(self, network: Network) -> tuple[PaperIndividual, int]:
        """Train a network by iRprop+; return it with its cost and errors, and the step count."""
        iterations, decay = self.settings.iterations, self.settings.weight_decay or 0.0
        best, steps = train_rprop(network, self.train, self.val, iterations, decay)
        cost = float(network_cost(network, self.settings.cost) + self.hidden_price * network.hidden)
        trained = network.with_parameters(best.parameters.copy())
        errors = self.selection_errors(best)
        return PaperIndividual(trained, cost, errors.error_rate, errors.mse), steps

    def selection_errors(self, iterate: RpropIterate) -> ErrorTotals:
        """Return the errors that selection compares: the totals over train and val."""
        return ErrorTotals(*map(add, iterate.train, iterate.val))


def evolve_paper(
    starts: Sequence[Network],
    problem: PaperProblem,
    *,
    seed: int,
    jobs: int | None = None,
    scheduler: Any = None,
    resume: PaperState | None = None,
    on_step: Callable[[PaperState], None] = lambda _: None,
) -> PaperState:
    """Train the networks `starts`, evolve them by the paper's method, and return the last state.

    `problem` holds the data and settings. The state's `archive` is the Pareto front of cost against
    error.

    `on_step` is called with each generation's state, and the search can `resume` from any of them.
    The result depends on neither `jobs` nor resuming.
    """
    evolution = Evolution[PaperIndividual](
        paper_operators(problem.shape),
        problem.settings.population,
        rank=rank_by_nsga2 if problem.settings.selection == "nsga2" else _rank_by_scalar_fitness,
        workload=lambda individual: individual.network.connections,
    )
    with open_pool(problem, jobs=jobs, scheduler=scheduler) as pool:
        if resume is None:
            founders, _ = zip(*pool.map(PaperProblem.train_network, starts), strict=True)
            resume = evolution.start(founders, seed)
        return evolution.run(resume, problem.settings.generations, pool, _mutate_and_train, on_step)


def scalar_fitness(individual: PaperIndividual) -> float:
    """Return the paper's weighted sum of errors and sizes (equation 2). Lower is better."""
    return (
        _ERROR_PERCENT_WEIGHT * 100 * individual.error
        + individual.mse
        + _HIDDEN_WEIGHT * individual.network.hidden
        + _CONNECTION_WEIGHT * individual.network.connections
    )


def _rank_by_scalar_fitness(candidates: Sequence[PaperIndividual], rng: Generator) -> Ranking:
    """Rank candidates in a tournament on their `scalar_fitness`."""
    return rank_by_tournament(np.array(list(map(scalar_fitness, candidates))), rng)


def _mutate_and_train(
    problem: PaperProblem, plan: OffspringPlan[PaperIndividual]
) -> tuple[PaperIndividual, int]:
    """Mutate the parent network in `plan`, and train the child on the data in `problem`.

    Returns the child and its number of training steps.
    """
    child = plan.mutate(plan.parent.network.to_dense(), paper_operators(problem.shape))
    return problem.train_network(child.to_sparse())


def train_reference(problem: PaperProblem, start: Network, iterations: int) -> tuple[int, Network]:
    """Train without early stopping; return the fewest errors on `val` and the network with them."""
    decay = problem.settings.weight_decay or 0.0
    iterates = iterate_rprop(start, problem.train, problem.val, iterations, decay)
    best = min(iterates, key=lambda iterate: iterate.val.n_errors)
    return best.val.n_errors, start.with_parameters(best.parameters.copy())


def prune_units(problem: PaperProblem, start: Network) -> tuple[PaperIndividual, ...]:
    """Alternate training with deleting the unit of smallest output weight, until none is left.

    Returns the Pareto front of those ``start.hidden + 1`` trained networks.
    """
    path = [problem.train_network(start)[0]]
    while (network := path[-1].network).hidden > 0:
        weakest = int(np.argmin(np.abs(network.output_weights)))
        path.append(problem.train_network(network.to_dense().remove_unit(weakest).to_sparse())[0])
    return pareto_front(path)
