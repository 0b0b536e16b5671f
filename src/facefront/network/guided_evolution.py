"""The default search: pruned dense networks, evolved on the penalised cross-entropy.

Validation rows rotate to settle one number, the weight decay. All rows then fit weights, and
selection compares the penalised loss, which is smooth: a count of mistakes would be learned by
heart over a thousand children.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from facefront.base.arrays import Int64Array
from facefront.base.errors import InputError
from facefront.compute.pool import Pool, open_pool
from facefront.evolution.loop import Evolution, OffspringPlan, Operator
from facefront.evolution.selection import Ranking, rank_by_nsga2
from facefront.evolution.state import EvolutionState, pareto_front
from facefront.network import guided_mutation
from facefront.network.costs import cost_of
from facefront.network.curvature import MOST_FAN_IN, Sample
from facefront.network.genome import Network
from facefront.network.lbfgs import train
from facefront.network.passes import brier_scores, scores
from facefront.network.patterns import ClassPatterns, from_blocks, targets_of
from facefront.network.recipe import Recipe
from facefront.network.topologies import reference_fields, scaled_network

FOLDS = 5

_DECAYS = (70, 30, 12, 5, 2, 0.6, 0.12)  # over the number of rows
_ENOUGH_VALIDATION = 1500  # rows; no more folds are tried once this many have been predicted
# Pruning overfits more than the dense network that is validated, so the strongest decay is taken
# whose Brier score, summed over the rows, is this near the best: two sure mistakes.
_DECAY_TOLERANCE = 4.0
_LONG = 4  # times a child's iterations, for a network that starts from random weights
_PRUNED_SHARE = 0.25  # of its cost, that a network loses between two trainings
_WEIGHT_PRICE = 0.05  # nats, of the loss summed over all rows: a weight that gains less is noise
_SAMPLE_BLOCKS = 32  # of patterns, for the curvature
_STEPS_AN_OCTAVE = 5  # of cost, on the final front


@dataclass(frozen=True, eq=False)
class Candidate:
    """A trained network. `error` is its penalised loss under the weight `decay`."""

    network: Network
    cost: float
    error: float
    decay: float

    def __post_init__(self) -> None:
        if not all(0 <= value < math.inf for value in (self.cost, self.error, self.decay)):
            raise InputError("a candidate's cost, loss or weight decay is out of range")


GuidedState = EvolutionState[Candidate]


@dataclass(frozen=True, eq=False)
class GuidedProblem:
    """`patterns` are in random order, each in one of the `folds`.

    `columns` has the table's column for each input, and `shape` is the window's.
    """

    patterns: ClassPatterns
    folds: Int64Array
    columns: Int64Array
    shape: tuple[int, int] | None
    recipe: Recipe

    @property
    def smoothed_shape(self) -> tuple[int, int] | None:
        """The window's, where weights are free. Smoothing would punish a sparse unit's pixels."""
        return self.shape if self.recipe.cost == "hidden" else None

    def cost_of(self, network: Network) -> float:
        return float(cost_of(network, self.recipe.cost, self.columns))

    def sample(self, decay: float) -> Sample:
        return self._sample._replace(decay=decay)

    def operators(self, decay: float) -> tuple[Operator[Network], ...]:
        columns = self.columns if self.recipe.cost == "inputs" else None
        return guided_mutation.guided_operators(self.sample(decay), columns)

    def train(self, network: Network, decay: float, iterations: int) -> tuple[Candidate, int]:
        """The trained network, and the iterations that it took."""
        network, loss, taken = train(network, self.patterns, decay, iterations, self.smoothed_shape)
        loss += _WEIGHT_PRICE * network.connections / self.patterns.count
        return Candidate(network, self.cost_of(network), loss, decay), taken

    def starts(self, rng: Generator) -> list[Network]:
        """Untrained networks, from the widest to the linear one."""
        inputs, classes, widest = len(self.columns), self.patterns.classes, self.recipe.dense_start
        masks = []
        if widest is None and self.smoothed_shape is not None:
            widest = 24
        elif widest is None and self.shape is not None:
            masks = [np.array([field.mask(self.shape) for field in reference_fields(self.shape)])]
            widest = 8
        elif widest is None:
            widest = 32 if inputs <= 64 else 16
        widths = sorted({widest, widest // 2, widest // 4, widest // 8, 0}, reverse=True)
        masks += [np.ones((hidden, inputs), np.bool_) for hidden in widths]
        return [scaled_network(mask, classes, rng, direct=len(mask) < classes) for mask in masks]

    @cached_property
    def _sample(self) -> Sample:
        rows = from_blocks(self.patterns.blocks[:_SAMPLE_BLOCKS])[: self.patterns.count]
        targets = targets_of(self.patterns.labels[: len(rows)], self.patterns.classes)
        return Sample(np.ascontiguousarray(rows.T), np.ascontiguousarray(targets.T), 0.0)


def evolve_guided(
    problem: GuidedProblem,
    *,
    seed: int,
    jobs: int | None = None,
    scheduler: Any = None,
    resume: GuidedState | None = None,
    on_step: Callable[[GuidedState], None] = lambda _: None,
) -> GuidedState:
    """The last state, whose `archive` is the outcome. It depends on neither jobs nor resumes."""
    evolution = Evolution[Candidate](
        problem.operators(0),
        problem.recipe.population,
        rank=_rank_by_ratios,
        workload=lambda one: one.network.connections,
    )
    with open_pool(problem, jobs=jobs, scheduler=scheduler) as pool:
        state = resume or _first_generation(evolution, _founders(problem, seed, pool), seed)
        on_step(state)
        while state.generation < problem.recipe.generations:
            births = evolution.ask(state)
            children, iterations = zip(*pool.map(_raise_child, births), strict=True)
            state = evolution.tell(state, births, children, iterations)
            on_step(state)
    return state


def thinned(front: Sequence[Candidate]) -> list[Candidate]:
    """Of a front that rises in cost, the best within each step of a logarithmic scale."""
    steps = {math.ceil(_STEPS_AN_OCTAVE * math.log2(one.cost or 0.5)): one for one in front}
    return list(steps.values())


def _first_generation(
    evolution: Evolution[Candidate], founders: list[Candidate], seed: int
) -> GuidedState:
    """All founders are archived, and a population of them, spread along the front, breeds."""
    order = evolution.rank(founders, np.random.default_rng(seed)).order
    parents = tuple(founders[index] for index in sorted(order[: evolution.population]))
    return replace(evolution.start(founders, seed), parents=parents)


def _founders(problem: GuidedProblem, seed: int, pool: Pool[GuidedProblem]) -> list[Candidate]:
    """The trained widest start, and then the front of all starts' pruning paths."""
    rng, decay = np.random.default_rng(seed), problem.recipe.weight_decay
    starts = problem.starts(rng)
    if decay is None:
        has_fields = problem.shape and not problem.smoothed_shape
        typical = starts[0] if has_fields or len(starts) == 1 else starts[1]
        decay = _cross_validated_decay(problem, typical, pool)
    tasks = zip(starts, rng.spawn(len(starts)), strict=True)
    paths = pool.map(partial(_pruning_path, decay=float(decay)), tasks)
    front = thinned(pareto_front([one for path in paths for one in path]))
    return [paths[0][0], *(one for one in reversed(front) if one is not paths[0][0])]


def _cross_validated_decay(
    problem: GuidedProblem, start: Network, pool: Pool[GuidedProblem]
) -> float:
    count, folds = problem.patterns.count, np.unique(problem.folds)
    if len(folds) == 1:
        return float(np.median(_DECAYS)) / count
    folds = folds[: math.ceil(FOLDS * _ENOUGH_VALIDATION / count)]
    trials = [(fold, decay / count) for decay in _DECAYS for fold in folds]
    losses = pool.map(partial(_validation_loss, start=start), trials)
    totals = np.reshape(losses, (len(_DECAYS), -1)).sum(axis=1)
    return _DECAYS[np.argmax(totals <= totals.min() + _DECAY_TOLERANCE)] / count


def _validation_loss(problem: GuidedProblem, trial: tuple[int, float], start: Network) -> float:
    """The Brier score on a fold, after training on the others with a weight decay."""
    fold, decay = trial
    held, rows, labels = problem.folds == fold, problem.patterns.rows(), problem.patterns.labels
    others = ClassPatterns(rows[~held], labels[~held], problem.patterns.classes)
    iterations = _LONG * problem.recipe.iterations
    trained = train(start, others, decay, iterations, problem.smoothed_shape).network
    return float(brier_scores(scores(trained, rows[held]), labels[held]).sum())


def _pruning_path(
    problem: GuidedProblem, start: tuple[Network, Generator], decay: float
) -> list[Candidate]:
    """Train, delete a share of what the cost counts, and so on until nothing is left."""
    (network, rng), sample = start, problem.sample(decay)
    path = [problem.train(network, decay, _LONG * problem.recipe.iterations)[0]]
    if network.inputs > MOST_FAN_IN:
        path = [problem.train(_narrowed(path[0].network), decay, problem.recipe.iterations)[0]]
    while len((network := path[-1].network).sources):
        count = math.ceil(_PRUNED_SHARE * path[-1].cost)
        if problem.recipe.cost == "inputs":
            network = guided_mutation.delete_inputs(sample, problem.columns, network, rng, count)
        elif problem.recipe.cost == "hidden" and network.hidden:
            network = guided_mutation.delete_node(sample, network, rng, count)
        elif problem.recipe.cost == "hidden":
            break
        else:
            count = math.ceil(_PRUNED_SHARE * (network.connections - len(network.biases)))
            network = guided_mutation.delete_connections(sample, network, rng, count)
        path.append(problem.train(network, decay, problem.recipe.iterations)[0])
    return path


def _narrowed(network: Network) -> Network:
    """With only the largest `MOST_FAN_IN` weights of each unit."""
    matrix = network.matrix()
    matrix[(-np.abs(matrix)).argsort(axis=1).argsort(axis=1) >= MOST_FAN_IN] = 0
    return Network.from_matrix(matrix, network.biases, network.inputs)


def _raise_child(problem: GuidedProblem, birth: OffspringPlan[Candidate]) -> tuple[Candidate, int]:
    parent = birth.parent
    child = birth.mutate(parent.network, problem.operators(parent.decay))
    return problem.train(child, parent.decay, problem.recipe.iterations)


class _Logarithms(NamedTuple):
    cost: float
    error: float


def _rank_by_ratios(candidates: Sequence[Candidate], rng: Generator) -> Ranking:
    """NSGA-II on logarithms, so that 10 to 20 weights get as many members as 1,000 to 2,000."""
    logarithms = [_Logarithms(math.log1p(one.cost), math.log(one.error)) for one in candidates]
    return rank_by_nsga2(logarithms, rng)
