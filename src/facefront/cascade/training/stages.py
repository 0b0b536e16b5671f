"""Training one stage: evolve a Pareto front on a sample, retrain some of it, keep the cheapest."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from facefront.base.arrays import Array, Float32Array, Float64Array, Int64Array, UInt8Array
from facefront.base.errors import InputError
from facefront.cascade import pyramid as pyramids
from facefront.cascade.model import Stage, scale_output
from facefront.cascade.scan import extract_windows
from facefront.cascade.training.adam import Adam, logistic_gradient
from facefront.cascade.training.context import CascadeContext
from facefront.cascade.training.images import TrainingImage, resize_with_boxes
from facefront.detection.boxes import box_centers, pairwise_iou, set_aspect_ratio
from facefront.network import passes, topologies
from facefront.network.genome import Network
from facefront.network.options import NetworkSettings
from facefront.network.paper_search import PaperProblem, evolve_paper
from facefront.network.passes import SampleBlocks

_UNIT_COST = 12  # a unit's tanh takes about as long as this many connections
_TARGET_RECALL = 0.995  # the fraction that a stage keeps of the held-out objects that reach it
_EVOLUTION = NetworkSettings(paper=True, cost="connections", population=12, iterations=20)
_N_FINALISTS = 4  # networks from the front that are retrained on all windows
_MIN_RELATIVE_COST = 0.35  # finalists cost from this fraction of the hand design up to all of it
_MAX_EVOLUTION_SAMPLE = 8000  # windows of each class
_BATCH_SIZE = 512
_LEARNING_RATE = 1.2e-2
_WEIGHT_DECAY = 0.02
_MIN_WINDOW_IOU = 0.6  # with an object, from which the verifier can refine a window to it
_MAX_WINDOWS_PER_OBJECT = 40


class StageDesign(NamedTuple):
    """The starting points of one stage's evolution, and what its mistakes cost."""

    build: Callable[[tuple[int, int], Generator], Network]  # the hand-designed network
    n_units: int  # of an oversized network, whose pruned copies join the first population
    field_size: float  # the side of each of those units' receptive fields, over the window's
    pass_cost: float  # what later steps spend on a window, in connections for each of its pixels


def _grid_network(window: tuple[int, int], rng: Generator) -> Network:
    """Build a random network with one hidden unit for each cell of a 4x4 grid on the window."""
    return topologies.network_from_fields(topologies.grid_fields(window, 4), window, rng)


def _dense_network(window: tuple[int, int], rng: Generator) -> Network:
    """Build a random network of 32 hidden units that each see the whole window."""
    return topologies.dense_network(window[0] * window[1], 32, rng)


STAGE_DESIGNS = (
    StageDesign(_grid_network, n_units=10, field_size=0.7, pass_cost=15),
    StageDesign(topologies.reference_network, n_units=96, field_size=0.35, pass_cost=100),
    StageDesign(_dense_network, n_units=256, field_size=0.3, pass_cost=700),
)


@dataclass(frozen=True)
class TrainedStage:
    """A stage, and what it let through in training. Checkpoints store these fields."""

    stage: Stage
    pass_rate: float  # of the negatives that reach it
    recall: float  # of the held-out objects, after it and all stages before it


class WindowDataset(NamedTuple):
    """Normalized windows of both classes, in an order that keeps each image's together."""

    positives: Float32Array
    negatives: Float32Array

    def split(self, fraction: float) -> tuple["WindowDataset", "WindowDataset"]:
        """Return the first `fraction` of each class, and the rest."""
        positives, negatives = (np.split(rows, [round(fraction * len(rows))]) for rows in self)
        return WindowDataset(positives[0], negatives[0]), WindowDataset(positives[1], negatives[1])

    def sample(self, count: int, rng: Generator) -> Float32Array:
        """Draw `count` positives and then `count` negatives, as one array."""
        return np.vstack([rows[rng.integers(len(rows), size=count)] for rows in self])


class ValidationWindows(NamedTuple):
    """The windows of a real scan that lie on held-out objects. One is enough to find an object."""

    windows: Array  # contrast-normalized, of shape (n, pixels)
    object_ids: Int64Array  # which object each window lies on
    n_objects: int

    def best_scores(self, network: Network) -> Float64Array:
        """Return the network's highest score on each object that still has a window."""
        best: Float64Array = np.full(self.n_objects, -np.inf)
        np.maximum.at(best, self.object_ids, passes.predict_scores(network, self.windows))
        return best[np.isfinite(best)]

    def filter(self, stage: Stage) -> "ValidationWindows":
        """Keep only the windows that pass `stage`."""
        passed = passes.predict_scores(stage.network, self.windows) >= stage.threshold
        return ValidationWindows(self.windows[passed], self.object_ids[passed], self.n_objects)

    @property
    def recall(self) -> float:
        """The fraction of the objects that still have a window."""
        return len(np.unique(self.object_ids)) / self.n_objects


def sample_val_windows(context: CascadeContext, rng: Generator) -> ValidationWindows:
    """Collect the sliding windows that lie on a few thousand held-out objects.

    Each object is first resized to between one and two times the window's width.
    """
    images = [image for image in context.val_images if len(image.boxes)]
    repeats = context.scale_budget(2000, 4500) / sum(len(image.boxes) for image in images)

    def sample_image(image: TrainingImage, rng: Generator) -> list[Array]:
        """Return an array of windows for each object drawn from one image."""
        pixels, boxes = image.read(), set_aspect_ratio(image.boxes, context.window)
        indices = np.resize(rng.permutation(len(boxes)), int(np.ceil(repeats * len(boxes))))
        return [_windows_on_object(pixels, boxes[index], context.window, rng) for index in indices]

    by_image = context.map_with_rngs(sample_image, images, rng)
    by_object = [windows for objects in by_image for windows in objects if len(windows)]
    if not by_object:
        raise InputError("no window fits any held-out object: the boxes lie outside their images")
    object_ids = np.repeat(np.arange(len(by_object)), [len(windows) for windows in by_object])
    return ValidationWindows(np.concatenate(by_object), object_ids, len(by_object))


def _windows_on_object(
    image: UInt8Array, box: Float64Array, window: tuple[int, int], rng: Generator
) -> Array:
    """Resize an object's surroundings at random, and return the normalized windows that fit it.

    `box` is xywh, and `window` is (height, width). A window fits if it overlaps the box enough.
    """
    left, top = np.maximum(box[:2] - box[2:] * rng.uniform(0.5, 0.7, 2), 0).astype(int)
    right, bottom = np.ceil(box[:2] + 1.6 * box[2:]).astype(int)
    scales = np.full(2, window[1] * 2 ** rng.random() / box[2])
    crop, boxes = image[top:bottom, left:right], box[None] - (left, top, 0, 0)
    crop, boxes = resize_with_boxes(crop, boxes, scales)
    pyramid = pyramids.build_pyramid(crop, window)
    center, size = box_centers(boxes)[0], boxes[0, 2:]
    region = [*(center - size / 4), *(center + size / 4), size[0] * 0.8, size[0] * 1.25]
    tiles = pyramids.make_tiles(pyramid.layout, *window, np.array([region]))
    positions = pyramids.window_positions(tiles, np.arange(pyramids.count_windows(tiles)))
    ious = pairwise_iou(pyramids.window_boxes(positions, window), boxes)[:, 0]
    nearest = np.argsort(-ious)[:_MAX_WINDOWS_PER_OBJECT]
    positions = positions[nearest[ious[nearest] > _MIN_WINDOW_IOU]]
    return extract_windows(*pyramid.locate_windows(positions), *window)


def train_stage(
    context: CascadeContext,
    index: int,
    windows: WindowDataset,
    val_windows: ValidationWindows,
    rng: Generator,
) -> TrainedStage:
    """Train candidates for stage number `index`, and return the one that makes scans cheapest.

    Each candidate gets the threshold that keeps 99.5% of the objects in `val_windows`. Its cost is
    its own, plus what later steps spend on the negatives that it lets through.
    """
    design = STAGE_DESIGNS[index]
    train, val = windows.split(0.9)
    context.progress(f"Training stage {index + 1}", 0, None, "")
    networks = [_fit_network(design.build(context.window, rng), train, rng)]
    if context.settings.generations:
        oversized = _random_field_network(design, context.window, rng)
        pruned = _prune_gradually(oversized, network_cost(networks[0]), train, rng)
        finalists = _evolve_finalists(context, index, [*networks, *pruned], train, rng)
        context.progress(f"Training stage {index + 1}'s front", 0, None, "")
        networks += context.map_with_rngs(
            lambda network, rng: _fit_network(network, train, rng), finalists, rng
        )

    def total_cost(network: Network) -> float:
        """Estimate the work for one window in this stage and after it, in connections."""
        # A handful of objects sets the real threshold, so stricter ones steady the comparison.
        miss_rates = (1 - _TARGET_RECALL) * np.array([1, 2, 3])
        thresholds = np.quantile(val_windows.best_scores(network), miss_rates)
        pass_rate = np.mean(passes.predict_scores(network, val.negatives) >= thresholds[:, None])
        return float(network_cost(network) + pass_rate * design.pass_cost * network.inputs)

    best = min(networks, key=total_cost)
    threshold = np.quantile(val_windows.best_scores(best), 1 - _TARGET_RECALL)
    stage = Stage(best, float(threshold))
    pass_rate = float(np.mean(passes.predict_scores(best, val.negatives) >= threshold))
    return TrainedStage(stage, pass_rate, val_windows.filter(stage).recall)


def raise_threshold(
    trained: TrainedStage, val_windows: ValidationWindows, negatives: Float32Array
) -> TrainedStage:
    """Raise a stage's threshold until it loses another 0.5% of the held-out objects.

    `val_windows` and `negatives` are the windows that pass the stage now.
    """
    network = trained.stage.network
    threshold = np.quantile(val_windows.best_scores(network), 1 - _TARGET_RECALL, method="lower")
    stage = Stage(network, float(threshold))
    n_passing = np.count_nonzero(passes.predict_scores(network, negatives) >= stage.threshold)
    pass_rate = trained.pass_rate * (n_passing / max(1, len(negatives)))
    return TrainedStage(stage, pass_rate, val_windows.filter(stage).recall)


def network_cost(network: Network) -> int:
    """Return the work to score one window: the connections, plus 12 for each hidden unit."""
    return network.connections + _UNIT_COST * network.hidden


def _evolve_finalists(
    context: CascadeContext,
    index: int,
    initial: list[Network],
    windows: WindowDataset,
    rng: Generator,
) -> list[Network]:
    """Evolve a Pareto front of cost against error from `initial`, and pick a few networks."""
    size = max(200, min(_MAX_EVOLUTION_SAMPLE, len(windows.positives) // 4))
    train, val = (
        SampleBlocks(part.sample(count, rng), np.arange(2 * count) < count)
        for part, count in zip(windows.split(0.7), (size, size // 2), strict=True)
    )
    settings = replace(_EVOLUTION, generations=context.settings.generations)
    step = f"Evolving stage {index + 1}"
    archive = evolve_paper(
        [scale_output(network, 0.5) for network in initial],  # evolution takes tanh(logit / 2)
        PaperProblem(train, val, context.window, settings, hidden_price=_UNIT_COST),
        seed=int(rng.integers(2**32)),
        jobs=context.threads.size,
        on_step=lambda state: context.progress(step, state.generation, settings.generations, ""),
    ).archive
    costs = np.log([individual.cost for individual in archive])
    targets = np.log(network_cost(initial[0]) * np.geomspace(_MIN_RELATIVE_COST, 1, _N_FINALISTS))
    return [archive[k].network for k in np.unique(np.abs(costs - targets[:, None]).argmin(axis=1))]


def _random_field_network(design: StageDesign, window: tuple[int, int], rng: Generator) -> Network:
    """Build a network whose hidden units each see a randomly placed rectangle of the window."""
    height, width = (round(side * design.field_size) for side in window)
    n_places = [window[0] - height + 1, window[1] - width + 1]
    corners = rng.integers(n_places, size=(design.n_units, 2))
    fields = [topologies.ReceptiveField(top, left, height, width) for top, left in corners]
    return topologies.network_from_fields(fields, window, rng)


def _prune_gradually(
    network: Network, max_cost: int, windows: WindowDataset, rng: Generator
) -> list[Network]:
    """Alternate magnitude pruning and fine-tuning, and return the networks within `max_cost`.

    Evolution deletes a connection or a row at a time, so alone it would take thousands of
    generations to find out which scattered pixels matter.
    """
    min_cost, min_connections = _MIN_RELATIVE_COST * max_cost, 12 * network.hidden
    networks = [_fit_network(network, windows, rng, epochs=4)]
    while network_cost(networks[-1]) > min_cost and networks[-1].connections > min_connections:
        dense = networks[-1].to_dense()
        saliency = np.abs(dense.weights[:-1] * dense.output_weights[:, None])
        cutoff = np.quantile(saliency[dense.mask[:-1]], 0.3)
        dense.mask[:-1] &= (saliency > cutoff) | (saliency == saliency.max(axis=1, keepdims=True))
        networks.append(_fit_network(dense.to_sparse(), windows, rng, epochs=1))
    return [network for network in networks if network_cost(network) <= max_cost]


def _fit_network(
    network: Network, windows: WindowDataset, rng: Generator, epochs: int = 8
) -> Network:
    """Train a copy of a network with Adam on the logistic loss. On a large set it beats iRprop+."""
    dense = network.to_dense()
    optimizer = Adam([dense.weights, dense.biases, dense.output_weights], _WEIGHT_DECAY)
    is_object = np.arange(_BATCH_SIZE) < _BATCH_SIZE // 2
    n_steps = epochs * 2 * len(windows.positives) // _BATCH_SIZE + 200
    for step in range(n_steps):
        batch = windows.sample(_BATCH_SIZE // 2, rng)
        sums = batch @ dense.weights.T + dense.biases
        hidden = np.tanh(sums[:, :-1])
        grad = logistic_gradient(hidden @ dense.output_weights + sums[:, -1], is_object)
        grad_sums = np.column_stack([np.outer(grad, dense.output_weights) * (1 - hidden**2), grad])
        gradients = [grad_sums.T @ batch * dense.mask, grad_sums.sum(axis=0), grad @ hidden]
        optimizer.step(gradients, _LEARNING_RATE, step / n_steps)
    return dense.to_sparse()
