"""An evolution's whole state between two generations."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

import numpy as np

from facefront.base.arrays import Float64Array, Int64Array
from facefront.base.errors import InputError
from facefront.evolution.adaptation import Adaptation


class Evaluated(Protocol):
    """An individual: any record with the two objectives, which are both minimised."""

    @property
    def cost(self) -> float: ...

    @property
    def error(self) -> float: ...


Member = TypeVar("Member", bound=Evaluated)


@dataclass(frozen=True, eq=False)
class History:
    """What happened in each generation from 1 on.

    `probabilities` (generations, operators) are those the children were made with, and
    `iterations` (generations, children) how long they trained. `archived` has a row of
    (generation, cost, error) for every individual that entered the archive, from generation 0 on,
    so its rows up to any generation have that generation's hypervolume.
    """

    probabilities: Float64Array
    iterations: Int64Array
    archived: Float64Array

    def __post_init__(self) -> None:
        tables = (self.probabilities, self.iterations, self.archived)
        if not all(table.ndim == 2 and np.isfinite(table).all() for table in tables):
            raise InputError("an evolution's history must be tables of finite numbers")
        if len(self.probabilities) != len(self.iterations) or self.archived.shape[1] != 3:
            raise InputError("the tables of an evolution's history do not match")


@dataclass(frozen=True, eq=False)
class EvolutionState(Generic[Member]):
    """All that an evolution needs to go on, and so its checkpoint: read it as `EvolutionState[Individual]`.

    `founders` are generation 0. `archive` is the front of all parents so far, cheapest first.
    """

    seed: int
    founders: tuple[Member, ...]
    parents: tuple[Member, ...]
    archive: tuple[Member, ...]
    adaptation: Adaptation
    history: History

    def __post_init__(self) -> None:
        if self.seed < 0:
            raise InputError(f"the seed must be 0 or more, not {self.seed}")
        if not (self.founders and self.parents and self.archive):
            raise InputError("an evolution needs individuals")
        if self.history.probabilities.shape[1] != len(self.adaptation.probabilities):
            raise InputError("an evolution's history does not match its operators")

    @property
    def generation(self) -> int:
        return len(self.history.iterations)


def objectives(individuals: Sequence[Evaluated]) -> Float64Array:
    """A row of (cost, error) for each."""
    return np.array([(one.cost, one.error) for one in individuals], np.float64).reshape(-1, 2)


def pareto_front(individuals: Sequence[Member]) -> tuple[Member, ...]:
    return tuple(individuals[index] for index in non_dominated(objectives(individuals)))


def non_dominated(points: Float64Array) -> list[int]:
    """Which (cost, error) rows form the Pareto front, cheapest first; of equal rows, the first."""
    order = np.lexsort((points[:, 1], points[:, 0]))
    least_before = np.minimum.accumulate(np.append(np.inf, points[order[:-1], 1]))
    return [int(index) for index in order[points[order, 1] < least_before]]
