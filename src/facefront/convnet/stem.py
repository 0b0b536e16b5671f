"""A network's first layer at a finer stride, which enlarges the picture at no cost."""

import math
from dataclasses import replace

import numpy as np

from facefront.convnet.model import Layer


def restrided(stem: Layer, stride: int) -> Layer:
    """The layer that gives at `stride` what `stem` gives for the picture enlarged to match.

    Bilinear enlargement is linear, and repeats with the stride, so the filters can absorb it.
    """
    if stride == stem.stride:
        return stem
    places = (np.arange(stem.size) - stem.padding + 0.5) * stride / stem.stride - 0.5
    padding = max(math.ceil(-places[0]), math.ceil(places[-1]) - stride + 1, 0)
    shares = (1 - np.abs(places[:, None] - np.arange(-padding, stride + padding))).clip(0)
    weights = shares.T @ stem.weights @ shares
    return replace(stem, weights=weights.astype(np.float32), stride=stride)
