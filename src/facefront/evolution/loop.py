"""A multi-objective evolutionary loop for any genome: mutation plans, selection and archiving.

`Evolution.run` evolves for a number of generations. To stop on another rule, use ask and tell:

    evolution = Evolution(operators, population=6)
    state = evolution.start(founders, seed)
    while there_is_time():
        plans = evolution.ask(state)
        state = evolution.tell(state, plans, pool.map(mutate_and_train, plans))

Numbers in parentheses are the equations of Wiegand, Igel and Handmann (2004).
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import cycle
from operator import attrgetter
from typing import Any, Generic, NamedTuple, TypeVar

import moocore
import numpy as np

from facefront.base.arrays import Float64Array, Int64Array
from facefront.compute.pool import Pool
from facefront.evolution.state import (
    ADAPTATION_INTERVAL,
    EvolutionHistory,
    EvolutionState,
    HasObjectives,
    IndividualT,
    OperatorAdaptation,
    objective_matrix,
    pareto_front,
)

_OPPONENTS = 5  # of each candidate in a tournament

Genome = TypeVar("Genome")


class Ranking(NamedTuple):
    """Candidate indices from best to worst, and each candidate's fitness (lower is better)."""

    order: Int64Array
    fitness: Float64Array


def rank_by_tournament(fitness: Float64Array, rng: np.random.Generator) -> Ranking:
    """Rank candidates by their wins against five random opponents; lower `fitness` wins.

    This is the tournament of evolutionary programming. A draw counts as a win.
    """
    count = len(fitness)
    opponents = (np.arange(count)[:, None] + rng.integers(1, count, (count, _OPPONENTS))) % count
    wins = (fitness[:, None] <= fitness[opponents]).sum(axis=1)
    return Ranking(np.lexsort((rng.random(count), fitness, -wins)), fitness)


def rank_by_nsga2(candidates: Sequence[HasObjectives], rng: np.random.Generator) -> Ranking:
    """Rank candidates by Pareto rank, then by crowding distance, with duplicates last."""
    points = objective_matrix(candidates)
    ranks = pareto_ranks(points)
    shuffled = rng.permutation(len(points))
    is_copy = np.ones(len(points), np.bool_)
    is_copy[shuffled[np.unique(points[shuffled], axis=0, return_index=True)[1]]] = False
    distances = np.zeros(len(points))
    for rank in np.unique(ranks):
        front = (ranks == rank) & ~is_copy
        distances[front] = crowding_distances(points[front])
    order = np.lexsort((rng.random(len(points)), -distances, ranks, is_copy))  # (4)
    return Ranking(order, ranks.astype(np.float64))


def pareto_ranks(points: Float64Array) -> Int64Array:
    """Return each point's rank in non-dominated sorting, where 0 is the Pareto front."""
    ranks: Int64Array = moocore.pareto_rank(points).astype(np.int64)
    return ranks - int(ranks.min())  # moocore's first rank depends on its version


def crowding_distances(front: Float64Array) -> Float64Array:
    """Return NSGA-II's crowding distance for each point of an (n, n_objectives) front.

    It is the gap between a point's two neighbors as a fraction of the front's extent, summed over
    the objectives. The extreme points get infinity.
    """
    distances = np.zeros(len(front))
    for objective in front.T:
        order = np.argsort(objective, kind="stable")
        ascending = objective[order]
        if (extent := ascending[-1] - ascending[0]) > 0:
            distances[order[1:-1]] += (ascending[2:] - ascending[:-2]) / extent
        distances[order[[0, -1]]] = np.inf
    return distances


@dataclass(frozen=True)
class Operator(Generic[Genome]):
    """A mutation operator: ``apply(genome, rng)`` returns the mutated genome.

    Initially all groups are equally likely to be drawn, and so are the operators in a `group`.
    """

    name: str
    group: str
    apply: Callable[[Genome, np.random.Generator], Genome]


@dataclass(frozen=True, eq=False)
class OffspringPlan(Generic[IndividualT]):
    """How to make one child: its parent, the indices of its operators, and its own `rng`."""

    parent: IndividualT
    operators: Int64Array
    rng: np.random.Generator

    def mutate(self, genome: Genome, operators: Sequence[Operator[Genome]]) -> Genome:
        """Apply this plan's operators, looked up in `operators`, and return the new genome."""
        for index in self.operators:
            genome = operators[index].apply(genome, self.rng)
        return genome


@dataclass(frozen=True)
class Evolution(Generic[IndividualT]):
    """The settings of an evolution. Its methods take and return an `EvolutionState`.

    Each generation makes `population` children, and `rank` picks as many survivors from parents
    and children. Parents are sorted by descending `workload`, so that a generation ends on short
    tasks and no core waits long.
    """

    operators: Sequence[Operator[Any]]
    population: int
    rank: Callable[[Sequence[IndividualT], np.random.Generator], Ranking] = rank_by_nsga2
    workload: Callable[[IndividualT], float] = attrgetter("cost")

    def start(self, founders: Sequence[IndividualT], seed: int) -> EvolutionState[IndividualT]:
        """Return the state of generation 0, given any number of evaluated individuals."""
        archive = pareto_front(founders)
        history = EvolutionHistory(
            probabilities=np.empty((0, len(self.operators))),
            iterations=np.empty((0, self.population), np.int64),
            archived=_archive_rows(0, archive),
        )
        adaptation = OperatorAdaptation.start([operator.group for operator in self.operators])
        return EvolutionState(seed, tuple(founders), tuple(founders), archive, adaptation, history)

    def ask(self, state: EvolutionState[IndividualT]) -> list[OffspringPlan[IndividualT]]:
        """Choose a parent and mutations for each child of the next generation.

        Equal states give equal plans.
        """
        probabilities = state.adaptation.probabilities
        return [
            OffspringPlan(parent, draw_operators(probabilities, rng), rng)
            for parent, rng in zip(cycle(state.parents), self._spawn_rngs(state)[1:])
        ]

    def tell(
        self,
        state: EvolutionState[IndividualT],
        plans: Sequence[OffspringPlan[IndividualT]],
        children: Sequence[IndividualT],
        iterations: Sequence[int] = (),
    ) -> EvolutionState[IndividualT]:
        """Select survivors and return the next state, given the evaluated child of each plan.

        `plans` may be only some of those that `ask` returned, as when time ran out. `iterations`,
        how long each child trained, is only recorded in the history.
        """
        candidates = (*state.parents, *children)
        order, fitness = self.rank(candidates, self._spawn_rngs(state)[0])
        survivors = [candidates[index] for index in order[: self.population]]
        parents = tuple(sorted(survivors, key=self.workload, reverse=True))
        archive = pareto_front(state.archive + parents)  # (13)

        parent_indices = {id(parent): index for index, parent in enumerate(state.parents)}
        parent_of = [parent_indices[id(plan.parent)] for plan in plans]
        # (6), with its sign corrected; (7)
        benefits = fitness[parent_of] - fitness[len(state.parents) :]
        adaptation = state.adaptation.credit([plan.operators for plan in plans], benefits)
        if (state.generation + 1) % ADAPTATION_INTERVAL == 0:
            adaptation = adaptation.end_cycle()

        known = {id(individual) for individual in state.archive}
        entrants = [individual for individual in archive if id(individual) not in known]
        trained = [*iterations, *[0] * (self.population - len(iterations))]
        history = EvolutionHistory(
            np.vstack([state.history.probabilities, state.adaptation.probabilities]),
            np.vstack([state.history.iterations, trained]),
            np.vstack([state.history.archived, _archive_rows(state.generation + 1, entrants)]),
        )
        return EvolutionState(state.seed, state.founders, parents, archive, adaptation, history)

    def run(
        self,
        state: EvolutionState[IndividualT],
        generations: int,
        pool: Pool[Any],
        make_child: Callable[[Any, OffspringPlan[IndividualT]], tuple[IndividualT, int]],
        on_step: Callable[[EvolutionState[IndividualT]], None],
    ) -> EvolutionState[IndividualT]:
        """Evolve from `state` until `generations` are complete, and return the last state.

        ``make_child(context, plan)`` runs on `pool`, and returns an evaluated child and its number
        of training iterations. `on_step` is called with `state` and with each later one.
        """
        on_step(state)
        while state.generation < generations:
            plans = self.ask(state)
            children, iterations = zip(*pool.map(make_child, plans), strict=True)
            state = self.tell(state, plans, children, iterations)
            on_step(state)
        return state

    def _spawn_rngs(self, state: EvolutionState[IndividualT]) -> list[np.random.Generator]:
        """Return the next generation's generators: one for selection, then one per child."""
        seeds = np.random.SeedSequence(state.seed, spawn_key=[state.generation + 1])
        return [np.random.default_rng(seed) for seed in seeds.spawn(1 + self.population)]


def draw_operators(probabilities: Float64Array, rng: np.random.Generator) -> Int64Array:
    """Draw the indices of the 1 + Poisson(1) mutation operators that make one child."""
    return rng.choice(len(probabilities), size=1 + rng.poisson(1), p=probabilities)


def _archive_rows(generation: int, entrants: Sequence[IndividualT]) -> Float64Array:
    """Return a history row of (generation, cost, error) for each newcomer to the Pareto front."""
    return np.insert(objective_matrix(entrants), 0, generation, axis=1)
