"""Scanning with one network, as the paper does: every window is normalised on its own."""

from typing import Any

import numpy as np

from facefront.base.arrays import Float64Array, Int64Array, UInt8Array
from facefront.base.errors import InputError
from facefront.base.names import format_names, match_name
from facefront.cascade.equalising import equalise
from facefront.cascade.finder import PART_OF_OBJECT, SAME_OBJECT
from facefront.cascade.grid import (
    EVERYWHERE,
    boxes_at,
    count_windows,
    origins_of,
    positions_in,
    tiles_over,
)
from facefront.cascade.model import SingleNetwork
from facefront.cascade.pyramid import build_pyramid
from facefront.cascade.suppression import suppress
from facefront.compute.jit import kernel
from facefront.compute.threads import ThreadGroup, shared_threads
from facefront.detection.detections import Detections
from facefront.network.genome import Network
from facefront.network.passes import scores

LEAST_RANGE = 16  # grey levels; equalising a flatter window would only blow up its noise
NEARBY = 0.16  # of its size: a window's neighbours are the next in place and in scale
_BATCH_PIXELS = 1 << 21


class SingleNetworkFinder:
    """Scans with one network. Threads may share it."""

    def __init__(self, single: SingleNetwork) -> None:
        self.network, self.window = single.network, single.window

    def find(
        self,
        picture: UInt8Array,
        areas: Float64Array = EVERYWHERE,
        threads: ThreadGroup | None = None,
    ) -> Detections:
        """Every candidate in the `areas`, as `Finder.find` gives them for a cascade."""
        pyramid = build_pyramid(picture, self.window)
        tiles = tiles_over(pyramid.layout, *self.window, areas)
        count, size = count_windows(tiles), _BATCH_PIXELS // self.network.inputs

        def vote(first: int) -> tuple[Float64Array, Float64Array]:
            positions = positions_in(tiles, np.arange(first, min(first + size, count)))
            kept, windows = _lively(pyramid.pixels, *origins_of(pyramid, positions), *self.window)
            answers = scores(self.network, equalise(windows)).astype(np.float64)
            return boxes_at(positions[kept[answers > 0]], self.window), answers[answers > 0]

        votes = (threads or shared_threads(1)).map(vote, range(0, max(count, 1), size))
        return merge(*(np.concatenate(column) for column in zip(*votes, strict=True)))


def negated(network: Network) -> Network:
    """The network that looks for the other class."""
    dense = network.to_dense()
    for output_part in (dense.weights[-1], dense.biases[-1:], dense.output_weights):
        output_part *= -1
    return dense.to_sparse()


def merge(boxes: Float64Array, answers: Float64Array) -> Detections:
    """One detection for each cluster of windows: their weighted mean, and their answers' sum.

    A lone window is mostly a mistake, while an object is seen at several places and scales.
    """
    by_top = np.argsort(boxes[:, 1], kind="stable")
    boxes, answers = boxes[by_top], answers[by_top]
    totals = _pool_votes(boxes, answers, boxes[:, 1].copy())
    means, sums = totals[:, :4] / totals[:, 4:], totals[:, 4]
    kept = suppress(means, sums, SAME_OBJECT, PART_OF_OBJECT)
    return Detections(means[kept], sums[kept])


@kernel
def _pool_votes(boxes: Float64Array, answers: Float64Array, tops: Float64Array) -> Float64Array:
    """Over each window's neighbours, the sums of box times answer, and of the answers."""
    totals = np.zeros((len(boxes), 5))
    for index, (x, y, width, height) in enumerate(boxes):
        first = np.searchsorted(tops, y - 2 * NEARBY * height)
        for other in range(first, np.searchsorted(tops, y + 2 * NEARBY * height)):
            growth = boxes[other, 2] / width - 1
            if (
                abs(boxes[other, 0] - x + growth * width / 2) <= NEARBY * width
                and abs(boxes[other, 1] - y + growth * height / 2) <= NEARBY * height
                and abs(growth) <= 2 * NEARBY
            ):
                for side in range(4):
                    totals[index, side] += boxes[other, side] * answers[other]
                totals[index, 4] += answers[other]
    return totals


@kernel
def _lively(
    pixels: UInt8Array, origins: Int64Array, pitches: Int64Array, height: int, width: int
) -> tuple[Int64Array, UInt8Array]:
    """Which of the windows that start at `origins` are not flat, and their pixels."""
    kept, count = np.empty(len(origins), np.int64), 0
    windows = np.empty((len(origins), height, width), np.uint8)
    for index in range(len(origins)):
        for y in range(height):
            row = pixels[origins[index] + y * pitches[index] :]
            for x in range(width):
                windows[count, y, x] = row[x]
        kept[count] = index
        count += windows[count].max() - windows[count].min() >= LEAST_RANGE
    return kept[:count], windows[:count]


def from_classifier(model: Any, positive: object) -> SingleNetwork:
    """Take the network of a two-class image classifier, so that it scores `positive` above 0."""
    from facefront.network.estimator import ParetoNetClassifier  # imports scikit-learn

    if hasattr(model, "inputs"):  # a `Classifier`, which this layer may not import
        model, positive = model.model, model.inputs.positive if positive is None else positive
    if not (isinstance(model, ParetoNetClassifier) and hasattr(model, "_fitted")):
        raise InputError(
            "only a detector, or a fitted network from `evolve`, can scan pictures; "
            f"this {type(model).__name__} is neither"
        )
    preprocessing, network = model._fitted.preprocessing, model._fitted.network
    if preprocessing.shape is None or not preprocessing.normalize:
        raise InputError("to scan pictures, a network must be fitted on images, preprocessed")
    if network.outputs > 1:
        raise InputError(f"to scan, a network needs two classes, not {network.outputs}")
    classes = [str(name) for name in model.classes_.tolist()]
    if positive is None or (sought := match_name(str(positive), classes)) is None:
        raise InputError(
            f"say which of the network's classes to find, {format_names(classes)}: give `positive`"
        )
    return SingleNetwork(
        *preprocessing.shape, network if sought == classes[1] else negated(network)
    )
