"""The state of an evolution between two generations, which is also its checkpoint.

Numbers in parentheses are the equations of Wiegand, Igel and Handmann (2004).
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Generic, Protocol, TypeVar

import numpy as np

from facefront.base.arrays import Float64Array, Int64Array
from facefront.base.errors import InputError

ADAPTATION_INTERVAL = 4  # generations between updates of the probabilities (tau)
_QUALITY_RATE = 0.3  # the weight of the latest cycle in a running quality (zeta)
_MIN_PROBABILITY = 0.025  # of any operator (p_min)


class HasObjectives(Protocol):
    """An individual: any record with a `cost` and an `error`, both to be minimized."""

    @property
    def cost(self) -> float:
        """The individual's size."""

    @property
    def error(self) -> float:
        """The individual's error rate or loss."""


IndividualT = TypeVar("IndividualT", bound=HasObjectives)


@dataclass(frozen=True, eq=False)
class OperatorAdaptation:
    """How likely each mutation operator is, adapted as in Igel and Kreutz (2003).

    All arrays have shape (n_operators,). `qualities` are running averages over past cycles.
    `benefits` (summed fitness gains) and `children` (counts) cover the current cycle.
    """

    probabilities: Float64Array
    qualities: Float64Array
    benefits: Float64Array
    children: Int64Array

    def __post_init__(self) -> None:
        """Raise `InputError` unless the statistics are valid and the probabilities sum to 1."""
        for array in (self.probabilities, self.qualities, self.benefits, self.children):
            if array.shape != (self.probabilities.size,):
                raise InputError("operator statistics must be vectors of one length")
            if not (np.isfinite(array) & (array >= 0)).all():
                raise InputError("operator statistics must be finite and not negative")
        if abs(self.probabilities.sum() - 1) > 1e-9:
            raise InputError("operator probabilities must add up to 1")

    @classmethod
    def start(cls, groups: Sequence[str]) -> "OperatorAdaptation":
        """Return initial probabilities of the mutation operators, given each one's group name.

        All groups are equally likely, and so are the operators within a group.
        """
        sizes = Counter(groups)
        probabilities = np.array([1 / len(sizes) / sizes[group] for group in groups])
        count = len(groups)
        return cls(probabilities, probabilities, np.zeros(count), np.zeros(count, np.int64))

    def credit(self, applied: Sequence[Int64Array], benefits: Float64Array) -> "OperatorAdaptation":
        """Return a copy in which each child's fitness gain is credited to its operators.

        `applied` has the operator indices of each child, and `benefits` its gain over its parent.
        A loss counts as 0, and an operator applied twice counts once.
        """
        took_part = np.zeros((len(applied), len(self.probabilities)), np.bool_)
        for child, operators in enumerate(applied):
            took_part[child, operators] = True
        return replace(
            self,
            benefits=self.benefits + (took_part * np.maximum(benefits, 0)[:, None]).sum(axis=0),
            children=self.children + took_part.sum(axis=0),
        )

    def end_cycle(self) -> "OperatorAdaptation":
        """Return a copy whose probabilities favor the mutations that gained most, counts reset."""
        count = len(self.probabilities)
        performance = self.benefits / np.maximum(self.children, 1)  # (5)
        total = performance.sum()
        shares = performance / total if total > 0 else np.full(count, 1 / count)
        qualities = _QUALITY_RATE * shares + (1 - _QUALITY_RATE) * self.qualities  # (8)
        free = 1 - count * _MIN_PROBABILITY
        probabilities = _MIN_PROBABILITY + free * qualities / qualities.sum()  # (9)
        benefits, children = np.zeros(count), np.zeros(count, np.int64)
        return OperatorAdaptation(probabilities, qualities, benefits, children)


@dataclass(frozen=True, eq=False)
class EvolutionHistory:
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
        """Raise `InputError` unless the tables are finite, 2-D and of matching shapes."""
        tables = (self.probabilities, self.iterations, self.archived)
        if not all(table.ndim == 2 and np.isfinite(table).all() for table in tables):
            raise InputError("an evolution's history must be tables of finite numbers")
        if len(self.probabilities) != len(self.iterations) or self.archived.shape[1] != 3:
            raise InputError("the tables of an evolution's history do not match")


@dataclass(frozen=True, eq=False)
class EvolutionState(Generic[IndividualT]):
    """Everything that an evolution needs to continue.

    `founders` are generation 0 and `parents` the current population. `archive` is the Pareto front
    of all parents so far, cheapest first. To load a checkpoint, name the type of individual, as in
    ``EvolutionState[PaperIndividual]``.
    """

    seed: int
    founders: tuple[IndividualT, ...]
    parents: tuple[IndividualT, ...]
    archive: tuple[IndividualT, ...]
    adaptation: OperatorAdaptation
    history: EvolutionHistory

    def __post_init__(self) -> None:
        """Raise `InputError` for a negative seed, an empty population or a mismatched history."""
        if self.seed < 0:
            raise InputError(f"the seed must be 0 or more, not {self.seed}")
        if not (self.founders and self.parents and self.archive):
            raise InputError("an evolution needs individuals")
        if self.history.probabilities.shape[1] != len(self.adaptation.probabilities):
            raise InputError("an evolution's history does not match its operators")

    @property
    def generation(self) -> int:
        """The number of completed generations."""
        return len(self.history.iterations)


def objective_matrix(individuals: Sequence[HasObjectives]) -> Float64Array:
    """Return the (cost, error) of each individual, with shape (n, 2)."""
    return np.array([(each.cost, each.error) for each in individuals], float).reshape(-1, 2)


def pareto_front(individuals: Sequence[IndividualT]) -> tuple[IndividualT, ...]:
    """Return the individuals that no other beats in both cost and error, cheapest first."""
    indices = non_dominated_indices(objective_matrix(individuals))
    return tuple(individuals[index] for index in indices)


def non_dominated_indices(points: Float64Array) -> list[int]:
    """Return the indices of the Pareto-optimal (cost, error) rows, cheapest first.

    Of equal rows, only the first is kept.
    """
    order = np.lexsort((points[:, 1], points[:, 0]))
    best_before = np.minimum.accumulate(np.append(np.inf, points[order[:-1], 1]))
    return [int(index) for index in order[points[order, 1] < best_before]]
