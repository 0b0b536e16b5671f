"""The default search: dense networks are pruned, then evolved on the penalized cross-entropy.

Cross-validation settles one number, the weight decay. After that all rows fit weights, and
selection compares the penalized loss. That is smooth, whereas a thousand children would overfit a
count of errors.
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
from facefront.evolution.loop import Evolution, OffspringPlan, Operator, Ranking, rank_by_nsga2
from facefront.evolution.state import EvolutionState, pareto_front
from facefront.network import guided_mutation
from facefront.network.curvature import MAX_FAN_IN, CurvatureBatch
from facefront.network.genome import Network, network_cost
from facefront.network.lbfgs import train_lbfgs
from facefront.network.options import NetworkSettings
from facefront.network.passes import SampleBlocks, brier_scores, encode_targets, predict_scores
from facefront.network.topologies import fan_in_scaled_network, reference_fields

N_FOLDS = 5

_DECAYS = (70, 30, 12, 5, 2, 0.6, 0.12)  # the weight decays to try, times the number of rows
_MAX_VALIDATION_ROWS = 1500  # rows; no more folds are tried once this many have been predicted
# Pruning overfits more than the dense network that is validated, so the strongest decay is taken
# whose Brier score, summed over the rows, is this near the best: two sure mistakes.
_DECAY_TOLERANCE = 4.0
_FIRST_TRAINING_FACTOR = 4  # times a child's iterations, for a network with random weights
_PRUNED_FRACTION = 0.25  # of its cost, that a network loses between two trainings
_WEIGHT_PRICE = 0.05  # nats, of the loss summed over all rows: a weight that gains less is noise
_CURVATURE_BLOCKS = 32  # blocks of rows from which the curvature is estimated
_STEPS_PER_OCTAVE = 5  # of cost, on the final front


@dataclass(frozen=True, eq=False)
class GuidedIndividual:
    """A trained network. `error` is its penalized loss under the weight `decay`."""

    network: Network
    cost: float
    error: float
    decay: float

    def __post_init__(self) -> None:
        """Raise `InputError` unless the cost, loss and weight decay are finite and not negative."""
        if not all(0 <= value < math.inf for value in (self.cost, self.error, self.decay)):
            raise InputError("a candidate's cost, loss or weight decay is out of range")


GuidedState = EvolutionState[GuidedIndividual]


@dataclass(frozen=True, eq=False)
class GuidedProblem:
    """The data and settings of the default search.

    `samples` are in random order, and `folds` has each one's fold. `columns` has the table column
    of each input. `shape` is the window's, or None for a table.
    """

    samples: SampleBlocks
    folds: Int64Array
    columns: Int64Array
    shape: tuple[int, int] | None
    settings: NetworkSettings

    @property
    def smoothed_shape(self) -> tuple[int, int] | None:
        """The window's shape if training should smooth the weights, and otherwise None.

        Smoothing penalizes sparse units, so it is used only when the cost is hidden units.
        """
        return self.shape if self.settings.cost == "hidden" else None

    def cost(self, network: Network) -> float:
        """Return the network's size in the unit that this search minimizes."""
        return float(network_cost(network, self.settings.cost, self.columns))

    def curvature_batch(self, decay: float) -> CurvatureBatch:
        """Return the rows from which the loss's curvature is estimated, with this weight decay."""
        return self._curvature_batch._replace(decay=decay)

    def operators(self, decay: float) -> tuple[Operator[Network], ...]:
        """Return the mutation operators for networks trained with this weight decay."""
        columns = self.columns if self.settings.cost == "inputs" else None
        return guided_mutation.guided_operators(self.curvature_batch(decay), columns)

    def train(
        self, network: Network, decay: float, iterations: int
    ) -> tuple[GuidedIndividual, int]:
        """Train a network by L-BFGS; return it with its cost and loss, and the number of steps."""
        network, loss, taken = train_lbfgs(
            network, self.samples, decay, iterations, self.smoothed_shape
        )
        loss += _WEIGHT_PRICE * network.connections / self.samples.count
        return GuidedIndividual(network, self.cost(network), loss, decay), taken

    def starts(self, rng: Generator) -> list[Network]:
        """Build the untrained starting networks, from the widest to the linear one."""
        inputs, classes, widest = len(self.columns), self.samples.classes, self.settings.dense_start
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
        return [
            fan_in_scaled_network(mask, classes, rng, direct=len(mask) < classes) for mask in masks
        ]

    @cached_property
    def _curvature_batch(self) -> CurvatureBatch:
        """The first 4,096 rows and their targets, transposed once and cached."""
        rows = self.samples.rows(_CURVATURE_BLOCKS)
        targets = encode_targets(self.samples.labels[: len(rows)], self.samples.classes)
        return CurvatureBatch(np.ascontiguousarray(rows.T), np.ascontiguousarray(targets.T), 0.0)


def evolve_guided(
    problem: GuidedProblem,
    *,
    seed: int,
    jobs: int | None = None,
    scheduler: Any = None,
    resume: GuidedState | None = None,
    on_step: Callable[[GuidedState], None] = lambda _: None,
) -> GuidedState:
    """Evolve networks by the default method, and return the evolution's last state.

    `problem` holds the data and settings. The state's `archive` is the Pareto front of cost against
    loss.

    `on_step` is called with each generation's state, and the search can `resume` from any of them.
    The result depends on neither `jobs` nor resuming.
    """
    evolution = Evolution[GuidedIndividual](
        problem.operators(0),
        problem.settings.population,
        rank=_rank_on_log_scale,
        workload=lambda individual: individual.network.connections,
    )
    with open_pool(problem, jobs=jobs, scheduler=scheduler) as pool:
        if resume is None:
            # All founders are archived. A population of them, spread along the front, breeds.
            founders = _make_founders(problem, seed, pool)
            order = evolution.rank(founders, np.random.default_rng(seed)).order
            parents = tuple(founders[index] for index in sorted(order[: evolution.population]))
            resume = replace(evolution.start(founders, seed), parents=parents)
        return evolution.run(resume, problem.settings.generations, pool, _mutate_and_train, on_step)


def thin_front(front: Sequence[GuidedIndividual]) -> list[GuidedIndividual]:
    """Keep at most five networks per doubling of cost, from a Pareto front, cheapest first."""
    bins = {math.ceil(_STEPS_PER_OCTAVE * math.log2(each.cost or 0.5)): each for each in front}
    return list(bins.values())


def _make_founders(
    problem: GuidedProblem, seed: int, pool: Pool[GuidedProblem]
) -> list[GuidedIndividual]:
    """Build the first population, by training the starting networks and pruning them in steps.

    Returns the widest network, followed by a thinned Pareto front of all the steps.
    """
    rng, decay = np.random.default_rng(seed), problem.settings.weight_decay
    starts = problem.starts(rng)
    if decay is None:
        has_fields = problem.shape and not problem.smoothed_shape
        typical = starts[0] if has_fields or len(starts) == 1 else starts[1]
        decay = _cross_validated_decay(problem, typical, pool)
    tasks = zip(starts, rng.spawn(len(starts)), strict=True)
    paths = pool.map(partial(_pruning_path, decay=float(decay)), tasks)
    front = thin_front(pareto_front([step for path in paths for step in path]))
    return [paths[0][0], *(each for each in reversed(front) if each is not paths[0][0])]


def _cross_validated_decay(
    problem: GuidedProblem, start: Network, pool: Pool[GuidedProblem]
) -> float:
    """Return the strongest weight decay whose cross-validated Brier score is near the best."""
    count, folds = problem.samples.count, np.unique(problem.folds)
    if len(folds) == 1:
        return float(np.median(_DECAYS)) / count
    folds = folds[: math.ceil(N_FOLDS * _MAX_VALIDATION_ROWS / count)]
    trials = [(fold, decay / count) for decay in _DECAYS for fold in folds]
    losses = pool.map(partial(_validation_loss, start=start), trials)
    totals = np.reshape(losses, (len(_DECAYS), -1)).sum(axis=1)
    return _DECAYS[np.argmax(totals <= totals.min() + _DECAY_TOLERANCE)] / count


def _validation_loss(problem: GuidedProblem, trial: tuple[int, float], start: Network) -> float:
    """Train `start` for a (fold, weight decay) `trial`; return the fold's summed Brier score."""
    fold, decay = trial
    is_val, rows, labels = problem.folds == fold, problem.samples.rows(), problem.samples.labels
    others = SampleBlocks(rows[~is_val], labels[~is_val], problem.samples.classes)
    iterations = _FIRST_TRAINING_FACTOR * problem.settings.iterations
    trained = train_lbfgs(start, others, decay, iterations, problem.smoothed_shape).network
    return float(brier_scores(predict_scores(trained, rows[is_val]), labels[is_val]).sum())


def _pruning_path(
    problem: GuidedProblem, start: tuple[Network, Generator], decay: float
) -> list[GuidedIndividual]:
    """Alternate training with pruning a quarter of the cost; return each trained network."""
    (network, rng), batch = start, problem.curvature_batch(decay)
    cost, iterations = problem.settings.cost, problem.settings.iterations
    path = [problem.train(network, decay, _FIRST_TRAINING_FACTOR * iterations)[0]]
    if network.inputs > MAX_FAN_IN:
        path = [problem.train(_limit_fan_in(path[0].network), decay, iterations)[0]]
    while len((network := path[-1].network).sources) and (cost != "hidden" or network.hidden):
        count = math.ceil(_PRUNED_FRACTION * path[-1].cost)
        if cost == "inputs":
            network = guided_mutation.delete_inputs(batch, problem.columns, network, rng, count)
        elif cost == "hidden":
            network = guided_mutation.delete_node(batch, network, rng, count)
        else:
            count = math.ceil(_PRUNED_FRACTION * (network.connections - len(network.biases)))
            network = guided_mutation.delete_connections(batch, network, rng, count)
        path.append(problem.train(network, decay, iterations)[0])
    return path


def _limit_fan_in(network: Network) -> Network:
    """Return the network with only the `MAX_FAN_IN` largest weights of each unit."""
    matrix = network.matrix()
    matrix[(-np.abs(matrix)).argsort(axis=1).argsort(axis=1) >= MAX_FAN_IN] = 0
    return Network.from_matrix(matrix, network.biases, network.inputs)


def _mutate_and_train(
    problem: GuidedProblem, plan: OffspringPlan[GuidedIndividual]
) -> tuple[GuidedIndividual, int]:
    """Mutate the parent network in `plan`, and train the child on the data in `problem`.

    Returns the child and its number of training steps.
    """
    parent = plan.parent
    child = plan.mutate(parent.network, problem.operators(parent.decay))
    return problem.train(child, parent.decay, problem.settings.iterations)


class _LogObjectives(NamedTuple):
    """The logarithms of an individual's cost and loss."""

    cost: float
    error: float


def _rank_on_log_scale(candidates: Sequence[GuidedIndividual], rng: Generator) -> Ranking:
    """Rank by NSGA-II on log cost and log loss, so small networks get as many places as large."""
    points = [_LogObjectives(math.log1p(each.cost), math.log(each.error)) for each in candidates]
    return rank_by_nsga2(points, rng)
