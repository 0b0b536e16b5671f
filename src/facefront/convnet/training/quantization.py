"""Post-training quantization: measuring the activation ranges with which a network runs in int8."""

from dataclasses import replace

import numpy as np
import torch

from facefront.convnet.model import ConvNet
from facefront.convnet.training.module import activations
from facefront.convnet.training.mosaic import MosaicLoader

_RANGE_HEADROOM = 1.5  # a clipped value costs far more accuracy than a coarser step
_MIN_RANGE_FRACTION = 0.02  # of the layer's widest range, for a channel that is rarely active


def calibrate_int8(network: ConvNet, loader: MosaicLoader, batches: int = 16) -> ConvNet:
    """Return `network` with the activation range of each channel, which makes it run in int8.

    A range is the channel's mean peak over so many training `batches`, with some headroom.
    """
    peaks: list[list[torch.Tensor]] = []
    for _ in range(batches):
        outputs = activations(network.layers, loader.next_batch().images)
        peaks.append([outputs[index].abs().amax((0, 2, 3)) for index in range(len(network.layers))])
    ranges = [_RANGE_HEADROOM * torch.stack(p).mean(0).numpy() for p in zip(*peaks, strict=True)]
    floors = [max(_MIN_RANGE_FRACTION * layer_ranges.max(), 1e-6) for layer_ranges in ranges]
    return replace(network, activation_ranges=tuple(map(np.maximum, ranges, floors)))
