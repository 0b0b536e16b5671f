"""Mutations of a convolutional detector. A child inherits its parent's weights.

Those that add keep the function exactly. Those that remove refit what reads the removed part, by
least squares on a sample of pictures, so that a child starts near its parent.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from torch import Tensor

from facefront.base.arrays import Float32Array, Float64Array, Int64Array
from facefront.convnet.model import Layer, Scaling
from facefront.convnet.training.architecture import CHANNEL_STEP, random_filters
from facefront.convnet.training.module import activations, read_sources
from facefront.evolution.loop import Operator

_MOST_CELLS = 8_000  # of a layer, for a fit
_RIDGE = 1e-4
_ZOOM_STEP = 1.19
_LEAST_INPUT = 64


@dataclass(frozen=True, eq=False)
class Genome:
    """A network's layers and scaling, and canvases like those that it trains on."""

    layers: tuple[Layer, ...]
    scaling: Scaling
    sample: Float32Array


def narrowed(genome: Genome, share: float) -> Genome:
    """The genome with about `share` of the channels in every layer."""
    outputs, layers = activations(genome.layers, genome.sample), genome.layers
    for index in _hidden(layers):
        count = max(1, round(share * layers[index].channels / CHANNEL_STEP)) * CHANNEL_STEP
        layers = _with_channels(layers, index, count, outputs[index])
    return replace(genome, layers=layers)


def remove_channels(genome: Genome, rng: np.random.Generator) -> Genome:
    layers = genome.layers
    if not (choices := [i for i in _hidden(layers) if layers[i].channels > CHANNEL_STEP]):
        return genome
    index = int(rng.choice(choices))
    count = layers[index].channels - _some_channels(layers[index])
    output = activations(layers[: index + 1], genome.sample)[index]
    return replace(genome, layers=_with_channels(layers, index, count, output))


def add_channels(genome: Genome, rng: np.random.Generator) -> Genome:
    index = int(rng.choice(_hidden(genome.layers)))
    layer, added = genome.layers[index], _some_channels(genome.layers[index])
    length = np.linalg.norm(layer.weights) / np.sqrt(layer.channels)
    filters = random_filters(rng, added, layer.weights.shape[1], layer.size) * length
    weights, biases = np.vstack([layer.weights, filters]), np.pad(layer.biases, (0, added))
    unread = np.eye(layer.channels + added, layer.channels)
    layers = list(_reading_through(genome.layers, index, unread, np.zeros(layer.channels)))
    layers[index] = replace(layer, weights=weights, biases=biases)
    return replace(genome, layers=tuple(layers))


def add_layer(genome: Genome, rng: np.random.Generator) -> Genome:
    """After a ReLU, a layer that passes its input on changes nothing."""
    index = int(rng.choice(_hidden(genome.layers)))
    channels = genome.layers[index].channels
    identity = _padded(np.eye(channels, dtype=np.float32)[..., None, None])
    added = Layer((index,), identity, np.zeros(channels, np.float32))
    later = [
        replace(layer, sources=tuple(source + (source >= index) for source in layer.sources))
        for layer in genome.layers[index + 1 :]
    ]
    return replace(genome, layers=(*genome.layers[: index + 1], added, *later))


def remove_layer(genome: Genome, rng: np.random.Generator) -> Genome:
    layers = genome.layers
    choices = [i for i in _hidden(layers) if layers[i].stride == 1 and len(layers[i].sources) == 1]
    if not choices:
        return genome
    index = int(rng.choice(choices))
    outputs, (source,) = activations(layers[: index + 1], genome.sample), layers[index].sources
    fit = _least_squares(_cells(outputs[source]), _cells(outputs[index]))
    later = [
        replace(
            layer, sources=tuple(source if i == index else i - (i > index) for i in layer.sources)
        )
        for layer in _reading_through(layers, index, *fit)[index + 1 :]
    ]
    return replace(genome, layers=(*layers[:index], *later))


def change_filter_size(genome: Genome, rng: np.random.Generator) -> Genome:
    """A layer's filters go from 1x1 to 3x3, or back."""
    layers = list(genome.layers)
    if not (choices := [i for i in _hidden(layers) if layers[i].stride == 1]):
        return genome
    index = int(rng.choice(choices))
    layer = layers[index]
    if layer.size == 1:
        layers[index] = replace(layer, weights=_padded(layer.weights.astype(np.float32)))
    else:
        outputs = activations([*layers[:index], replace(layer, is_head=True)], genome.sample)
        mixing, biases = _least_squares(
            _cells(read_sources(layer, outputs)), _cells(outputs[index])
        )
        layers[index] = replace(layer, weights=mixing.T[..., None, None], biases=biases)
    return replace(genome, layers=tuple(layers))


def change_scale(genome: Genome, rng: np.random.Generator, factor: float) -> Genome:
    """Pictures reach the network larger or smaller."""
    scaling = genome.scaling
    if scaling.input_size is None:
        return replace(genome, scaling=replace(scaling, zoom=min(scaling.zoom * factor, 2)))
    steps = max(1, round(scaling.input_size * abs(factor - 1) / 32))
    size = max(_LEAST_INPUT, scaling.input_size + 32 * (steps if factor > 1 else -steps))
    return replace(genome, scaling=replace(scaling, input_size=size))


OPERATORS: tuple[Operator[Genome], ...] = (
    Operator("add channels", "channels", add_channels),
    Operator("remove channels", "channels", remove_channels),
    Operator("add layer", "layers", add_layer),
    Operator("remove layer", "layers", remove_layer),
    Operator("change filter size", "layers", change_filter_size),
    Operator("enlarge input", "input", partial(change_scale, factor=_ZOOM_STEP)),
    Operator("shrink input", "input", partial(change_scale, factor=1 / _ZOOM_STEP)),
)


def _hidden(layers: Sequence[Layer]) -> list[int]:
    return [index for index, layer in enumerate(layers) if not layer.is_head]


def _some_channels(layer: Layer) -> int:
    return max(1, layer.channels // (4 * CHANNEL_STEP)) * CHANNEL_STEP


def _padded(weights: Float32Array) -> Float32Array:
    return np.pad(weights, ((0, 0), (0, 0), (1, 1), (1, 1)))


def _with_channels(
    layers: tuple[Layer, ...], index: int, count: int, output: Tensor
) -> tuple[Layer, ...]:
    """Keep the `count` channels of a layer from which its readers' input is best rebuilt."""
    layer, cells = layers[index], _cells(output)
    if count >= layer.channels:
        return layers
    read = [part for one in layers for source, part in _by_source(one, layers) if source == index]
    influence = np.sqrt(sum(np.square(part, dtype=float).sum(axis=(0, 2, 3)) for part in read))
    kept = _most_telling(np.cov(cells * influence, rowvar=False), count)
    changed = list(_reading_through(layers, index, *_least_squares(cells[:, kept], cells)))
    changed[index] = replace(layer, weights=layer.weights[kept], biases=layer.biases[kept])
    return tuple(changed)


def _most_telling(covariance: Float64Array, count: int) -> Int64Array:
    """Pick, one by one, the variable that explains most of the variance that is left."""
    kept: list[int] = []
    tiny = 1e-9 * covariance.trace() + 1e-30
    for _ in range(count):
        explained = np.square(covariance).sum(axis=0) / (covariance.diagonal().clip(0) + tiny)
        explained[kept] = -1
        kept.append(best := int(explained.argmax()))
        column = covariance[:, best]
        covariance = covariance - np.outer(column, column) / (abs(column[best]) + tiny)
    return np.sort(kept)


def _by_source(layer: Layer, layers: Sequence[Layer]) -> list[tuple[int, Float32Array]]:
    """Each of a layer's sources, with the part of its weights that reads it."""
    ends = np.cumsum([layers[source].channels for source in layer.sources[:-1]], dtype=int)
    return list(
        zip(layer.sources, np.split(layer.weights.astype(np.float32), ends, 1), strict=True)
    )


def _reading_through(
    layers: Sequence[Layer], index: int, mixing: Float64Array, offsets: Float64Array
) -> tuple[Layer, ...]:
    """Refit the readers of a layer to new channels, where old = new @ `mixing` + `offsets`."""

    def refitted(layer: Layer) -> Layer:
        parts, biases = [], layer.biases
        for source, part in _by_source(layer, layers):
            parts.append(np.einsum("oiyx,ni->onyx", part, mixing) if source == index else part)
            biases = biases + (part.sum(axis=(2, 3)) @ offsets if source == index else 0)
        return replace(layer, weights=np.concatenate(parts, 1), biases=biases).astype(np.float32)

    return tuple(refitted(layer) if index in layer.sources else layer for layer in layers)


def _cells(output: Tensor) -> Float64Array:
    """(cells, channels), of some of the cells."""
    cells = output.permute(0, 2, 3, 1).flatten(0, 2).numpy()
    return cells[:: len(cells) // _MOST_CELLS + 1].astype(np.float64)


def _least_squares(
    inputs: Float64Array, targets: Float64Array
) -> tuple[Float64Array, Float64Array]:
    """The matrix and the offsets with which `inputs` come nearest to `targets`."""
    centred = inputs - inputs.mean(axis=0)
    gram = centred.T @ centred
    ridge = (_RIDGE * gram.diagonal().mean() + 1e-12) * np.eye(len(gram))
    mixing: Float64Array = np.linalg.solve(gram + ridge, centred.T @ targets).astype(np.float64)
    return mixing, targets.mean(axis=0) - inputs.mean(axis=0) @ mixing
