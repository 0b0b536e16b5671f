"""The paper's evolution of networks: mutate, learn, select."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from facefront.compute.pool import Pool, open_pool
from facefront.evolution.loop import Evolution, OffspringPlan
from facefront.evolution.selection import Ranking, rank_by_nsga2, rank_by_tournament
from facefront.evolution.state import EvolutionState
from facefront.network.genome import Network
from facefront.network.mutation import operators_for
from facefront.network.problem import EvolutionProblem, Individual
from facefront.network.training import learn

NetworkState = EvolutionState[Individual]

# For the trained reference topology these give about 30, 2.6 and 2.9 beside a mean squared
# error of 0.2: the paper's order of importance, with a factor of ten for each ">>".
_ERROR_PERCENT_WEIGHT = 5.0
_HIDDEN_WEIGHT = 0.05
_CONNECTION_WEIGHT = 0.001


def evolve(
    starts: Sequence[Network],
    problem: EvolutionProblem,
    *,
    seed: int,
    jobs: int | None = None,
    scheduler: Any = None,
    resume: NetworkState | None = None,
    on_step: Callable[[NetworkState], None] | None = None,
) -> NetworkState:
    """Train the starting networks, which may be any number, and evolve them.

    The outcome is the last state's `archive`. It depends on neither the jobs nor the resumes.
    """
    with open_pool(problem, jobs=jobs, scheduler=scheduler) as pool:
        first = resume or first_generation(starts, problem, seed, pool)
        for state in generations(first, problem, pool):
            if on_step is not None:
                on_step(state)
    return state


def first_generation(
    starts: Sequence[Network], problem: EvolutionProblem, seed: int, pool: Pool[EvolutionProblem]
) -> NetworkState:
    return _evolution(problem).start(pool.map(EvolutionProblem.train_network, starts), seed)


def generations(
    state: NetworkState, problem: EvolutionProblem, pool: Pool[EvolutionProblem]
) -> Iterator[NetworkState]:
    """This state, and each later one up to the last generation."""
    evolution = _evolution(problem)
    yield state
    while state.generation < problem.settings.generations:
        births = evolution.ask(state)
        children, iterations = zip(*pool.map(_raise_child, births), strict=True)
        state = evolution.tell(state, births, children, iterations)
        yield state


def scalar_fitness(individual: Individual) -> float:
    return (  # (2)
        _ERROR_PERCENT_WEIGHT * 100 * individual.error
        + individual.mean_square
        + _HIDDEN_WEIGHT * individual.network.hidden
        + _CONNECTION_WEIGHT * individual.network.connections
    )


def _evolution(problem: EvolutionProblem) -> Evolution[Individual]:
    return Evolution(
        operators_for(problem.shape),
        problem.settings.population,
        rank=rank_by_nsga2 if problem.settings.selection == "nsga2" else _rank_by_fitness,
        workload=lambda one: one.network.connections,
    )


def _rank_by_fitness(candidates: Sequence[Individual], rng: np.random.Generator) -> Ranking:
    return rank_by_tournament(np.array([scalar_fitness(one) for one in candidates]), rng)


def _raise_child(
    problem: EvolutionProblem, birth: OffspringPlan[Individual]
) -> tuple[Individual, int]:
    child = birth.mutate(birth.parent.network.to_dense(), operators_for(problem.shape))
    trained = learn(child.to_sparse(), problem.train, problem.val, problem.settings.learning)
    return problem.judge(trained), trained.iterations
