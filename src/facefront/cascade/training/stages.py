"""Making one stage: evolve a front on a sample, train some of it in full, keep the cheapest."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from facefront.base.arrays import Float32Array, Float64Array
from facefront.cascade.model import Stage
from facefront.cascade.training.adam import Adam, annealed, logistic_slope
from facefront.cascade.training.objects import Trials
from facefront.cascade.training.task import Task
from facefront.network.evolution import evolve
from facefront.network.genome import Network
from facefront.network.passes import scores
from facefront.network.patterns import Patterns
from facefront.network.problem import EvolutionProblem, EvolutionSettings
from facefront.network.topologies import (
    ReceptiveField,
    dense_network,
    grid_fields,
    network_from_fields,
    reference_network,
)
from facefront.network.training import RpropSettings

UNIT_PRICE = 12  # a unit's tanh takes about as long as this many connections
_POPULATION = 12
_FINALISTS, _LEANEST = 4, 0.35  # finalists cost from this share of the hand design up to all of it
_SAMPLE = 8000  # windows of each class that evolution sees
_TIGHTENED_RECALL = 0.995
_BATCH, _RATE, _DECAY = 512, 1.2e-2, 0.02


class Plan(NamedTuple):
    design: Callable[[tuple[int, int], np.random.Generator], Network]
    units: int  # of a roomier network, whose prunings join the design as founders
    field: float  # the side of each of those units' fields, over the window's
    recall: float  # the share to keep of the held-out objects that reach the stage
    price_of_passing: float  # what later steps spend on a window, in connections for each pixel


def _sixteenths(window: tuple[int, int], rng: np.random.Generator) -> Network:
    return network_from_fields(grid_fields(window, 4), window, rng)


def _fully_connected(window: tuple[int, int], rng: np.random.Generator) -> Network:
    return dense_network(window[0] * window[1], 32, rng)


PLANS = (
    Plan(_sixteenths, units=10, field=0.7, recall=0.995, price_of_passing=15),
    Plan(reference_network, units=96, field=0.35, recall=0.995, price_of_passing=100),
    Plan(_fully_connected, units=256, field=0.3, recall=0.995, price_of_passing=700),
)


@dataclass(frozen=True)
class TrainedStage:
    stage: Stage
    pass_rate: float  # of the negatives that reach it
    recall: float  # of the held-out objects, after it and all before it

    @property
    def cost(self) -> int:
        return _cost(self.stage.network)


class Windows(NamedTuple):
    """Normalised windows, in an order that keeps each picture's together."""

    objects: Float32Array
    negatives: Float32Array

    def split(self, share: float) -> tuple["Windows", "Windows"]:
        halves = [np.split(rows, [round(share * len(rows))]) for rows in self]
        return Windows(halves[0][0], halves[1][0]), Windows(halves[0][1], halves[1][1])

    def sample(self, count: int, rng: np.random.Generator) -> Float32Array:
        """`count` objects, then as many negatives."""
        return np.vstack([rows[rng.integers(len(rows), size=count)] for rows in self])


def make_stage(
    task: Task, index: int, windows: Windows, trials: Trials, rng: np.random.Generator
) -> TrainedStage:
    """The candidate that keeps the plan's recall at the least cost, its own and later steps'."""
    plan = PLANS[index]
    learning, checking = windows.split(0.9)
    window = task.settings.window
    task.report(f"Training stage {index + 1}", 0, None, "")
    networks = [_learn(plan.design(window, rng), learning, rng)]
    if task.settings.generations:
        roomy = _scattered_fields(plan, window, rng)
        founders = [*networks, *_prunings(roomy, _cost(networks[0]), learning, rng)]
        finalists = _evolve(task, index, founders, learning, rng)
        task.report(f"Training stage {index + 1}'s front", 0, None, "")
        jobs = zip(finalists, rng.spawn(len(finalists)), strict=True)
        networks += task.pool.map(lambda _, job: _learn(job[0], learning, job[1]), jobs)

    def thresholds_and_pass_rates(
        network: Network, losses: Float64Array
    ) -> tuple[Float64Array, Float64Array]:
        thresholds = np.quantile(trials.best(scores(network, trials.windows)), losses)
        return thresholds, np.mean(
            scores(network, checking.negatives) >= thresholds[:, None], axis=1
        )

    def total_cost(network: Network) -> float:
        # A handful of objects sets the real threshold, so stricter ones steady the comparison.
        _, rates = thresholds_and_pass_rates(network, (1 - plan.recall) * np.array([1, 2, 3]))
        return float(_cost(network) + rates.mean() * plan.price_of_passing * network.inputs)

    best = min(networks, key=total_cost)
    (threshold,), (pass_rate,) = thresholds_and_pass_rates(best, np.array([1 - plan.recall]))
    stage = Stage(best, float(threshold))
    return TrainedStage(stage, float(pass_rate), trials.passing(stage).recall)


def tighten(made: TrainedStage, trials: Trials, negatives: Float32Array) -> TrainedStage:
    """Raise a stage's threshold, given the objects' windows and the negatives that it passes."""
    network = made.stage.network
    best = trials.best(scores(network, trials.windows))
    stage = Stage(network, float(np.quantile(best, 1 - _TIGHTENED_RECALL, method="lower")))
    still = np.count_nonzero(scores(network, negatives) >= stage.threshold) / max(1, len(negatives))
    return TrainedStage(stage, made.pass_rate * still, trials.passing(stage).recall)


def _cost(network: Network) -> int:
    return network.connections + UNIT_PRICE * network.hidden


def _evolve(
    task: Task, index: int, founders: list[Network], windows: Windows, rng: np.random.Generator
) -> list[Network]:
    """A few networks from along the front of scanning cost against error."""
    size = max(200, min(_SAMPLE, len(windows.objects) // 4))
    train, val = (
        Patterns(part.sample(count, rng), np.arange(2 * count) < count)
        for part, count in zip(windows.split(0.7), (size, size // 2), strict=True)
    )
    settings = EvolutionSettings(
        population=_POPULATION,
        generations=task.settings.generations,
        cost="connections",
        hidden_price=UNIT_PRICE,
        learning=RpropSettings(iterations=20),
    )
    state = evolve(
        [_as_tanh(network) for network in founders],
        EvolutionProblem(train, val, task.settings.window, settings),
        seed=int(rng.integers(2**32)),
        jobs=task.pool.workers,
        on_step=lambda state: task.report(
            f"Evolving stage {index + 1}", state.generation, settings.generations, ""
        ),
    )
    costs = np.log([member.cost for member in state.archive])
    aims = np.log(_cost(founders[0]) * np.geomspace(_LEANEST, 1, _FINALISTS))
    return [
        state.archive[k].network for k in np.unique(np.abs(costs - aims[:, None]).argmin(axis=1))
    ]


def _scattered_fields(plan: Plan, window: tuple[int, int], rng: np.random.Generator) -> Network:
    height, width = (round(side * plan.field) for side in window)
    corners = rng.integers([window[0] - height + 1, window[1] - width + 1], size=(plan.units, 2))
    fields = [ReceptiveField(top, left, height, width) for top, left in corners]
    return network_from_fields(fields, window, rng)


def _prunings(
    roomy: Network, most: int, windows: Windows, rng: np.random.Generator
) -> list[Network]:
    """Ever sparser networks, that cost `most` or less.

    Evolution deletes a connection or a row at a time, so alone it would take thousands of
    generations to find out which scattered pixels matter.
    """
    networks = [_learn(roomy, windows, rng, epochs=4)]
    while _cost(networks[-1]) > _LEANEST * most and networks[-1].connections > 12 * roomy.hidden:
        dense = networks[-1].to_dense()
        worth = np.abs(dense.weights[:-1] * dense.output_weights[:, None])
        least = np.quantile(worth[dense.mask[:-1]], 0.3)
        dense.mask[:-1] &= (worth > least) | (worth == worth.max(axis=1, keepdims=True))
        networks.append(_learn(dense.to_sparse(), windows, rng, epochs=1))
    return [network for network in networks if _cost(network) <= most]


def _as_tanh(network: Network) -> Network:
    """Halve log odds, since evolution's networks answer tanh(score)."""
    dense = network.to_dense()
    for output in (dense.output_weights, dense.weights[-1], dense.biases[-1:]):
        output /= 2
    return dense.to_sparse()


def _learn(
    network: Network, windows: Windows, rng: np.random.Generator, epochs: int = 8
) -> Network:
    """Minibatch Adam on the logistic loss, which suits a large set better than iRprop+ does."""
    dense = network.to_dense()
    optimiser = Adam([dense.weights, dense.biases, dense.output_weights], _DECAY)
    is_object = np.arange(_BATCH) < _BATCH // 2
    steps = epochs * 2 * len(windows.objects) // _BATCH + 200
    for step in range(steps):
        batch = windows.sample(_BATCH // 2, rng)
        sums = batch @ dense.weights.T + dense.biases
        activity = np.tanh(sums[:, :-1])
        slope = logistic_slope(activity @ dense.output_weights + sums[:, -1], is_object)
        errors = np.column_stack([np.outer(slope, dense.output_weights) * (1 - activity**2), slope])
        gradients = [errors.T @ batch * dense.mask, errors.sum(axis=0), slope @ activity]
        optimiser.step(gradients, annealed(_RATE, step / steps))
    return dense.to_sparse()
