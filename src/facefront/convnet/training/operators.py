"""Pruning and mutation of a convolutional detector. A child inherits its parent's weights.

Operators that add something keep the network's function exactly. Those that remove something refit
the layers that read it, by least squares on sample images, so that a child starts near its parent.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from torch import Tensor

from facefront.base.arrays import Float32Array, Float64Array, Int64Array
from facefront.convnet.model import ConvNet, Layer, Scaling
from facefront.convnet.training.architecture import CHANNEL_STEP, random_filters, round_channels
from facefront.convnet.training.dataset import TrainingData
from facefront.convnet.training.module import activations, layer_input
from facefront.convnet.training.mosaic import MosaicLoader
from facefront.evolution.loop import Operator

_MAX_FIT_SAMPLES = 8_000  # cells of a feature map, for a least-squares fit
_RIDGE = 1e-4  # relative to the inputs' mean variance
_ZOOM_STEP = 1.19
_MIN_INPUT_SIZE = 64  # pixels


@dataclass(frozen=True, eq=False)
class ConvNetGenome:
    """What the operators change, and a batch of training images on which they refit weights."""

    layers: tuple[Layer, ...]
    scaling: Scaling
    sample: Float32Array  # (n, side, side, 3)


def sample_genome(network: ConvNet, data: TrainingData, rng: np.random.Generator) -> ConvNetGenome:
    """Return a network's layers and scaling as a genome, with a fresh batch of training images."""
    sample = MosaicLoader(data, network.scaling, rng).next_batch().images
    return ConvNetGenome(network.layers, network.scaling, sample)


def prune(genome: ConvNetGenome, channels: Sequence[float]) -> ConvNetGenome:
    """Prune each hidden layer to about its number of `channels`, which has one for every layer."""
    outputs, layers = activations(genome.layers, genome.sample), genome.layers
    for index in _hidden_indices(layers):
        layers = _prune_layer(layers, index, round_channels(channels[index]), outputs[index])
    return replace(genome, layers=layers)


def remove_channels(genome: ConvNetGenome, rng: np.random.Generator) -> ConvNetGenome:
    """Prune about a quarter of the channels of a random hidden layer."""
    layers = genome.layers
    if not (choices := [i for i in _hidden_indices(layers) if layers[i].channels > CHANNEL_STEP]):
        return genome
    index = int(rng.choice(choices))
    count = layers[index].channels - _quarter_of_channels(layers[index])
    output = activations(layers[: index + 1], genome.sample)[index]
    return replace(genome, layers=_prune_layer(layers, index, count, output))


def add_channels(genome: ConvNetGenome, rng: np.random.Generator) -> ConvNetGenome:
    """Widen a random hidden layer by about a quarter, which changes no output."""
    index = int(rng.choice(_hidden_indices(genome.layers)))
    added = _quarter_of_channels(genome.layers[index])
    return replace(genome, layers=widen_layer(genome.layers, index, added, rng))


def widen_layer(
    layers: Sequence[Layer], index: int, added: int, rng: np.random.Generator
) -> tuple[Layer, ...]:
    """Give hidden layer `index` so many `added` random filters, which later layers ignore."""
    layer = layers[index]
    filter_norm = np.linalg.norm(layer.weights) / np.sqrt(layer.channels)
    filters = random_filters(rng, added, layer.weights.shape[1], layer.size) * filter_norm
    weights, biases = np.vstack([layer.weights, filters]), np.pad(layer.biases, (0, added))
    mixing = np.eye(layer.channels + added, layer.channels)
    widened = _remap_readers(layers, index, mixing, np.zeros(layer.channels))
    widened[index] = replace(layer, weights=weights, biases=biases)
    return tuple(widened)


def add_layer(genome: ConvNetGenome, rng: np.random.Generator) -> ConvNetGenome:
    """Insert a 3x3 identity layer after a random hidden layer, which changes no output."""
    index = int(rng.choice(_hidden_indices(genome.layers)))
    channels = genome.layers[index].channels
    identity = _pad_to_3x3(np.eye(channels, dtype=np.float32)[..., None, None])
    added = Layer((index,), identity, np.zeros(channels, np.float32))
    later = [
        replace(layer, sources=tuple(i + 1 if i >= index else i for i in layer.sources))
        for layer in genome.layers[index + 1 :]
    ]
    return replace(genome, layers=(*genome.layers[: index + 1], added, *later))


def remove_layer(genome: ConvNetGenome, rng: np.random.Generator) -> ConvNetGenome:
    """Remove a random hidden layer of stride 1."""
    layers, hidden = genome.layers, _hidden_indices(genome.layers)
    if not (choices := [i for i in hidden if layers[i].stride == len(layers[i].sources) == 1]):
        return genome
    return drop_layer(genome, int(rng.choice(choices)))


def drop_layer(genome: ConvNetGenome, index: int) -> ConvNetGenome:
    """Remove hidden layer `index`, of stride 1 and one source, and refit those that read it."""
    layers = genome.layers
    outputs, (source,) = activations(layers[: index + 1], genome.sample), layers[index].sources
    fit = _fit_ridge(_sample_cells(outputs[source]), _sample_cells(outputs[index]))
    new_indices = [*range(index), source, *range(index, len(layers))]
    later = [
        replace(layer, sources=tuple(new_indices[i] for i in layer.sources))
        for layer in _remap_readers(layers, index, *fit)[index + 1 :]
    ]
    return replace(genome, layers=(*layers[:index], *later))


def change_filter_size(genome: ConvNetGenome, rng: np.random.Generator) -> ConvNetGenome:
    """Switch a random layer's filters from 1x1 to 3x3 by padding, or back by least squares."""
    layers = list(genome.layers)
    if not (choices := [i for i in _hidden_indices(layers) if layers[i].stride == 1]):
        return genome
    index = int(rng.choice(choices))
    layer = layers[index]
    if layer.size == 1:
        layers[index] = replace(layer, weights=_pad_to_3x3(layer.weights.astype(np.float32)))
    else:
        # Run as a head, the layer gives its output before the ReLU.
        outputs = activations([*layers[:index], replace(layer, is_head=True)], genome.sample)
        inputs = _sample_cells(layer_input(layer, outputs))
        mixing, biases = _fit_ridge(inputs, _sample_cells(outputs[index]))
        layers[index] = replace(layer, weights=mixing.T[..., None, None], biases=biases)
    return replace(genome, layers=tuple(layers))


def resize_input(genome: ConvNetGenome, rng: np.random.Generator, factor: float) -> ConvNetGenome:
    """Multiply the network's input size by about `factor`, or its zoom if it has no fixed size."""
    scaling = genome.scaling
    if scaling.input_size is None:
        return replace(genome, scaling=replace(scaling, zoom=min(scaling.zoom * factor, 2)))
    steps = max(1, round(scaling.input_size * abs(factor - 1) / 32))
    size = max(_MIN_INPUT_SIZE, scaling.input_size + 32 * (steps if factor > 1 else -steps))
    return replace(genome, scaling=replace(scaling, input_size=size))


OPERATORS: tuple[Operator[ConvNetGenome], ...] = (
    Operator("add channels", "channels", add_channels),
    Operator("remove channels", "channels", remove_channels),
    Operator("add layer", "layers", add_layer),
    Operator("remove layer", "layers", remove_layer),
    Operator("change filter size", "layers", change_filter_size),
    Operator("enlarge input", "input", partial(resize_input, factor=_ZOOM_STEP)),
    Operator("shrink input", "input", partial(resize_input, factor=1 / _ZOOM_STEP)),
)


def _hidden_indices(layers: Sequence[Layer]) -> list[int]:
    """Return the indices of the layers that are not heads."""
    return [index for index, layer in enumerate(layers) if not layer.is_head]


def _quarter_of_channels(layer: Layer) -> int:
    """Return a quarter of a layer's channel count, as a positive multiple of `CHANNEL_STEP`."""
    return max(1, layer.channels // (4 * CHANNEL_STEP)) * CHANNEL_STEP


def _pad_to_3x3(weights: Float32Array) -> Float32Array:
    """Pad 1x1 filters with zeros to 3x3 filters that compute the same."""
    return np.pad(weights, ((0, 0), (0, 0), (1, 1), (1, 1)))


def _prune_layer(
    layers: tuple[Layer, ...], index: int, count: int, output: Tensor
) -> tuple[Layer, ...]:
    """Keep the `count` channels of layer `index` that best predict the rest.

    The layers that read them are refitted.

    `output` is that layer's output on sample images. A channel matters more the more it is read.
    """
    layer, cells = layers[index], _sample_cells(output)
    if count >= layer.channels:
        return layers
    parts = [
        w for other in layers for source, w in _split_weights(other, layers) if source == index
    ]
    importance = np.sqrt(sum(np.square(part, dtype=float).sum(axis=(0, 2, 3)) for part in parts))
    kept = _select_channels(np.cov(cells * importance, rowvar=False), count)
    pruned = _remap_readers(layers, index, *_fit_ridge(cells[:, kept], cells))
    pruned[index] = replace(layer, weights=layer.weights[kept], biases=layer.biases[kept])
    return tuple(pruned)


def _select_channels(covariance: Float64Array, count: int) -> Int64Array:
    """Greedily pick the `count` channels that explain the most variance, as sorted indices."""
    kept: list[int] = []
    epsilon = 1e-9 * covariance.trace() + 1e-30
    for _ in range(count):
        explained = np.square(covariance).sum(axis=0) / (covariance.diagonal().clip(0) + epsilon)
        explained[kept] = -1
        kept.append(best := int(explained.argmax()))
        column = covariance[:, best]
        covariance = covariance - np.outer(column, column) / (abs(column[best]) + epsilon)
    return np.sort(kept)


def _split_weights(layer: Layer, layers: Sequence[Layer]) -> list[tuple[int, Float32Array]]:
    """Split a layer's weights along the input channels, into (source, weights) for each source."""
    ends = np.cumsum([layers[source].channels for source in layer.sources[:-1]], dtype=int)
    parts = np.split(layer.weights.astype(np.float32), ends, axis=1)
    return list(zip(layer.sources, parts, strict=True))


def _remap_readers(
    layers: Sequence[Layer], index: int, mixing: Float64Array, offsets: Float64Array
) -> list[Layer]:
    """Return `layers`, with those that read layer `index` rewritten for its new channels.

    The old channels are taken to be ``new @ mixing + offsets``.
    """

    def remap(layer: Layer) -> Layer:
        """Fold `mixing` and `offsets` into the weights and biases of a layer that reads them."""
        parts, biases = [], layer.biases
        for source, part in _split_weights(layer, layers):
            parts.append(np.einsum("oiyx,ni->onyx", part, mixing) if source == index else part)
            biases = biases + (part.sum(axis=(2, 3)) @ offsets if source == index else 0)
        return replace(layer, weights=np.concatenate(parts, 1), biases=biases).astype(np.float32)

    return [remap(layer) if index in layer.sources else layer for layer in layers]


def _sample_cells(feature_map: Tensor) -> Float64Array:
    """Return evenly spaced cells of a (n, channels, height, width) tensor, as (cells, channels)."""
    cells = feature_map.permute(0, 2, 3, 1).flatten(0, 2).numpy()
    return cells[:: len(cells) // _MAX_FIT_SAMPLES + 1].astype(np.float64)


def _fit_ridge(inputs: Float64Array, targets: Float64Array) -> tuple[Float64Array, Float64Array]:
    """Fit ``targets = inputs @ matrix + offsets`` by ridge regression, and return both."""
    centered = inputs - inputs.mean(axis=0)
    gram = centered.T @ centered
    ridge = (_RIDGE * gram.diagonal().mean() + 1e-12) * np.eye(len(gram))
    matrix: Float64Array = np.linalg.solve(gram + ridge, centered.T @ targets).astype(np.float64)
    return matrix, targets.mean(axis=0) - inputs.mean(axis=0) @ matrix
