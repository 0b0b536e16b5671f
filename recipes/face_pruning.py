"""How each faster face network is cut out of the one before.

The cuts follow each layer's measured time in ONNX Runtime. Its int8 kernels are slowest on few
channels at a fine stride, so those layers go first, while the coarse ones cost little.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from facefront.convnet.training.operators import ConvNetGenome, drop_layer, prune


class Cuts(NamedTuple):
    """What to remove from a network. Layers are given by their index in it."""

    channels: dict[int, int]  # that a layer keeps
    dropped: tuple[int, ...] = ()
    narrows_stem: bool = False


def apply_cuts(network, cuts, loader):
    """Return `network` after `cuts`, with the layers that read them refitted on a batch."""
    genome = ConvNetGenome(network.layers, network.scaling, loader.next_batch().images)
    widths = [cuts.channels.get(index, layer.channels) for index, layer in enumerate(genome.layers)]
    genome = prune(genome, widths)
    for index in sorted(cuts.dropped, reverse=True):
        genome = drop_layer(genome, index)
    stem, *others = genome.layers
    return replace(network, layers=(narrow_stem(stem) if cuts.narrows_stem else stem, *others))


def narrow_stem(stem):
    """Return a first layer whose filters do not overlap. Outer weights join the nearest inner."""
    nearest = np.clip(np.arange(stem.size) - stem.padding, 0, stem.stride - 1)
    folding = np.eye(stem.stride, dtype=np.float32)[:, nearest]
    return replace(stem, weights=folding @ stem.weights @ folding.T)
