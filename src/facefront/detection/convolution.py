"""The judge's layers at work, forwards and backwards, on activations of [view][y][x][channel].

A convolution is a matrix product whose left factor is never built: its element (row, tap) is
`source[corners[row] + taps[tap]]`. With corners and taps swapped, it is the weights' gradient.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from facefront.compute.arrays import Floats, Longs
from facefront.compute.jit import kernel
from facefront.compute.simd import LANES, aligned_zeros, fma, load, select, store
from facefront.detection.cascade import Judge
from facefront.detection.contrast import aligned

BATCH = 32  # views at a time: their activations stay in cache


class Layer(NamedTuple):
    corners: Longs  # (view, output cell): where each filter position starts in the input
    taps: Longs
    weights: Floats  # (tap, channel)
    bias: Floats


def unroll(judge: Judge) -> list[Layer]:
    layers, shape = [], (judge.height, judge.width)
    for layer in judge.layers:
        height, width, channels, filters = layer.weights.shape
        inputs = np.arange(BATCH * shape[0] * shape[1] * channels).reshape(BATCH, *shape, channels)
        shape = layer.output_shape(*shape)
        corners = inputs[:, :: layer.stride, :: layer.stride, 0][:, : shape[0], : shape[1]]
        taps = inputs[0, :height, :width].flatten()
        weights = aligned_zeros((len(taps), filters))
        weights[:] = layer.weights.reshape(weights.shape)
        bias = layer.bias.astype(np.float32)
        layers.append(Layer(corners.copy().reshape(BATCH, -1), taps, weights, bias))
    return layers


def forward(layers: Sequence[Layer], views: Floats) -> list[Floats]:
    """The input and each layer's output, a row a cell, for at most `BATCH` views."""
    activations = [views.reshape(-1, 1)]
    for layer in layers:
        floor = -np.inf if layer is layers[-1] else 0.0
        corners = layer.corners[: len(views)].ravel()
        activations.append(
            _product(activations[-1], corners, layer.taps, layer.weights, layer.bias, floor)
        )
    return activations


def backward(layers: Sequence[Layer], activations: list[Floats], error: Floats) -> list[Floats]:
    """The gradients of each layer's weights and bias in turn, given the outputs' gradient."""
    gradients: list[Floats] = []
    views = len(error)
    for layer, source in zip(layers[::-1], activations[-2::-1], strict=True):
        corners, zeros = layer.corners[:views].ravel(), np.zeros_like(layer.bias)
        bias_gradient = np.ones(len(error), np.float32) @ error
        gradients[:0] = _product(source, layer.taps, corners, error, zeros, -np.inf), bias_gradient
        if layer is not layers[0]:
            error = _spread(error @ layer.weights.T, corners, layer.taps, source)
    return gradients


@kernel
def _product(
    source: Floats, rows: Longs, taps: Longs, weights: Floats, bias: Floats, floor: float
) -> Floats:
    """`max(floor, bias + gathered @ weights)`, eight rows by sixteen channels at a time."""
    channels, flat, last = weights.shape[1], source.reshape(-1), len(rows) - 1
    result = aligned((len(rows) + 7) * channels)
    for row in range(0, len(rows), 8):
        in0, in1 = flat[rows[row] :], flat[rows[min(row + 1, last)] :]
        in2, in3 = flat[rows[min(row + 2, last)] :], flat[rows[min(row + 3, last)] :]
        in4, in5 = flat[rows[min(row + 4, last)] :], flat[rows[min(row + 5, last)] :]
        in6, in7 = flat[rows[min(row + 6, last)] :], flat[rows[min(row + 7, last)] :]
        for channel in range(0, channels, LANES):
            s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = load(bias, channel)
            for tap in range(len(taps)):
                at, w = np.uint64(taps[tap]), load(weights, tap * channels + channel)
                s0, s1 = fma(w, in0[at], s0), fma(w, in1[at], s1)
                s2, s3 = fma(w, in2[at], s2), fma(w, in3[at], s3)
                s4, s5 = fma(w, in4[at], s4), fma(w, in5[at], s5)
                s6, s7 = fma(w, in6[at], s6), fma(w, in7[at], s7)
            for k, total in enumerate((s0, s1, s2, s3, s4, s5, s6, s7)):
                store(result, (row + k) * channels + channel, max(total, floor))
    return result[: len(rows) * channels].reshape(len(rows), channels)


@kernel
def _spread(tap_errors: Floats, corners: Longs, taps: Longs, source: Floats) -> Floats:
    """Add each tap's error to the input that it read, where ReLU let that input through."""
    error = aligned(source.size)
    for row in range(len(corners)):
        for tap in range(0, len(taps), LANES):
            at = corners[row] + taps[tap]
            share = select(load(source, at) > 0, load(tap_errors, row * len(taps) + tap), 0)
            store(error, at, load(error, at) + share)
    return error.reshape(source.shape)
