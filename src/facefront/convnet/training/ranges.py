"""How high each channel's activations go, which a network must know to run in bytes."""

from dataclasses import replace

import numpy as np
import torch

from facefront.convnet.model import ConvNet
from facefront.convnet.training.module import activations
from facefront.convnet.training.mosaic import Mosaics

_BATCHES = 16
_HEADROOM = 1.5  # a clipped value costs far more than a coarser step
_LEAST_SHARE = 0.02  # of its layer's highest range, for a channel that hardly ever fires


def with_ranges(network: ConvNet, supply: Mosaics) -> ConvNet:
    """The network, to run in bytes. A range follows its channel's usual peak in a batch."""
    peaks: list[list[torch.Tensor]] = []
    for _ in range(_BATCHES):
        outputs = activations(network.layers, supply.draw().pixels)
        peaks.append([outputs[at].abs().amax((0, 2, 3)) for at in range(len(network.layers))])
    means = [_HEADROOM * torch.stack(layer).mean(0).numpy() for layer in zip(*peaks, strict=True)]
    floors = [max(_LEAST_SHARE * tops.max(), 1e-6) for tops in means]
    return replace(network, ranges=tuple(map(np.maximum, means, floors)))
