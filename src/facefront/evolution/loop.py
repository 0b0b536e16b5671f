"""The evolutionary loop, as ask and tell. It knows nothing of what is evolved.

The caller trains and evaluates the children, on any pool, and decides when to stop:

    evolution = Evolution(operators, population=6)
    state = evolution.start(founders, seed)
    while there_is_time():
        births = evolution.ask(state)
        state = evolution.tell(state, births, pool.map(raise_child, births))

Numbers in brackets are the equations of Wiegand, Igel and Handmann (2004).
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, Generic, TypeVar

import numpy as np

from facefront.base.arrays import Float64Array, Int64Array
from facefront.evolution.adaptation import CYCLE, Adaptation
from facefront.evolution.selection import Ranking, rank_by_nsga2
from facefront.evolution.state import EvolutionState, History, Member, objectives, pareto_front

Genome = TypeVar("Genome")


@dataclass(frozen=True)
class Operator(Generic[Genome]):
    """A mutation: `apply(genome, rng)` gives the changed genome.

    At the start each `group` is as likely to be drawn, and each operator within its group.
    """

    name: str
    group: str
    apply: Callable[[Genome, np.random.Generator], Genome]


@dataclass(frozen=True, eq=False)
class OffspringPlan(Generic[Member]):
    """The order for one child: its parent, the indices of its operators, and its own `rng`."""

    parent: Member
    operators: Int64Array
    rng: np.random.Generator

    def mutate(self, genome: Genome, operators: Sequence[Operator[Genome]]) -> Genome:
        """The parent's `genome` after this child's operators, of the evolution's `operators`."""
        for index in self.operators:
            genome = operators[index].apply(genome, self.rng)
        return genome


@dataclass(frozen=True)
class Evolution(Generic[Member]):
    """The settings of an evolution. All that changes is in the `EvolutionState` that its methods pass on.

    Each generation makes `population` children, and as many of parents and children survive by
    `rank`. Children are asked for in falling order of their parents' `workload`, so that a
    generation ends on short tasks and no core waits long.
    """

    operators: Sequence[Operator[Any]]
    population: int
    rank: Callable[[Sequence[Member], np.random.Generator], Ranking] = rank_by_nsga2
    workload: Callable[[Member], float] = attrgetter("cost")

    def start(self, founders: Sequence[Member], seed: int) -> EvolutionState[Member]:
        """Generation 0, from any number of evaluated individuals."""
        archive = pareto_front(founders)
        history = History(
            probabilities=np.empty((0, len(self.operators))),
            iterations=np.empty((0, self.population), np.int64),
            archived=_archived(0, archive),
        )
        adaptation = Adaptation.start([operator.group for operator in self.operators])
        return EvolutionState(seed, tuple(founders), tuple(founders), archive, adaptation, history)

    def ask(self, state: EvolutionState[Member]) -> list[OffspringPlan[Member]]:
        """The next generation's births. One state always gives the same ones."""
        births = []
        for child, rng in enumerate(self._generators(state)[1:]):
            parent = state.parents[child % len(state.parents)]
            births.append(
                OffspringPlan(parent, draw_operators(state.adaptation.probabilities, rng), rng)
            )
        return births

    def tell(
        self,
        state: EvolutionState[Member],
        births: Sequence[OffspringPlan[Member]],
        children: Sequence[Member],
        iterations: Sequence[int] = (),
    ) -> EvolutionState[Member]:
        """The next state, given the evaluated child of each of `births`.

        These may be only some of the births asked for, as when time ran out. `iterations`, how
        long each child trained, is only noted in the history.
        """
        candidates = (*state.parents, *children)
        order, badness = self.rank(candidates, self._generators(state)[0])
        survivors = [candidates[index] for index in order[: self.population]]
        parents = tuple(sorted(survivors, key=self.workload, reverse=True))
        archive = pareto_front(state.archive + parents)  # (13)

        places = {id(parent): place for place, parent in enumerate(state.parents)}
        parent_of = [places[id(birth.parent)] for birth in births]
        benefits = badness[parent_of] - badness[len(state.parents) :]  # (6), its sign mended; (7)
        adaptation = state.adaptation.credited([birth.operators for birth in births], benefits)
        if (state.generation + 1) % CYCLE == 0:
            adaptation = adaptation.adapted()

        known = {id(one) for one in state.archive}
        entrants = [one for one in archive if id(one) not in known]
        trained = [*iterations, *[0] * (self.population - len(iterations))]
        history = History(
            np.vstack([state.history.probabilities, state.adaptation.probabilities]),
            np.vstack([state.history.iterations, trained]),
            np.vstack([state.history.archived, _archived(state.generation + 1, entrants)]),
        )
        return EvolutionState(state.seed, state.founders, parents, archive, adaptation, history)

    def _generators(self, state: EvolutionState[Member]) -> list[np.random.Generator]:
        """The next generation's: one for selection, then one for each child."""
        seeds = np.random.SeedSequence(state.seed, spawn_key=[state.generation + 1])
        return [np.random.default_rng(seed) for seed in seeds.spawn(1 + self.population)]


def draw_operators(probabilities: Float64Array, rng: np.random.Generator) -> Int64Array:
    """The indices of the 1 + Poisson(1) operators that make one child."""
    return rng.choice(len(probabilities), size=1 + rng.poisson(1), p=probabilities)


def _archived(generation: int, entrants: Sequence[Member]) -> Float64Array:
    return np.insert(objectives(entrants), 0, generation, axis=1)
