"""The judge's layers at work, forwards and backwards, on activations of [view][y][x][channel].

A convolution is a matrix product whose left factor is never built: its element (row, tap) is
`source[corners[row] + taps[tap]]`. With corners and taps swapped, it is the weights' gradient.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from facefront.compute.arrays import Floats, Longs
from facefront.compute.jit import borrowing, kernel
from facefront.compute.simd import LANES, MANY_REGISTERS, aligned_zeros, fma, load, select, store
from facefront.detection.cascade import Judge
from facefront.detection.contrast import aligned

BATCH = 32  # views at a time: their activations stay in cache
_ROWS = 6
_CHANNELS = 2 * LANES if MANY_REGISTERS else LANES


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
    """`max(floor, bias + gathered @ weights)`."""
    result = aligned((len(rows) + _ROWS) * len(bias))
    _multiply(source.reshape(-1), rows, taps, weights, bias, floor, result)
    return result[: len(rows) * len(bias)].reshape(len(rows), len(bias))


@borrowing
def _multiply(
    source: Floats,
    rows: Longs,
    taps: Longs,
    weights: Floats,
    bias: Floats,
    floor: float,
    result: Floats,
) -> None:
    """Six rows by two vectors at a time, so that loads keep up with multiplications.

    With few registers the second vector is never stored, and the compiler drops its sums.
    """
    channels, last = len(bias), len(rows) - 1
    for row in range(0, len(rows), _ROWS):
        in0, in1 = source[rows[row] :], source[rows[min(row + 1, last)] :]
        in2, in3 = source[rows[min(row + 2, last)] :], source[rows[min(row + 3, last)] :]
        in4, in5 = source[rows[min(row + 4, last)] :], source[rows[min(row + 5, last)] :]
        for left in range(0, channels, _CHANNELS):
            right = min(left + LANES, channels - LANES)  # an odd vector out is worked out twice
            a0 = a1 = a2 = a3 = a4 = a5 = load(bias, left)
            b0 = b1 = b2 = b3 = b4 = b5 = load(bias, right)
            for tap in range(len(taps)):
                at = np.uint64(taps[tap])
                a, b = load(weights, tap * channels + left), load(weights, tap * channels + right)
                a0, b0 = fma(a, in0[at], a0), fma(b, in0[at], b0)
                a1, b1 = fma(a, in1[at], a1), fma(b, in1[at], b1)
                a2, b2 = fma(a, in2[at], a2), fma(b, in2[at], b2)
                a3, b3 = fma(a, in3[at], a3), fma(b, in3[at], b3)
                a4, b4 = fma(a, in4[at], a4), fma(b, in4[at], b4)
                a5, b5 = fma(a, in5[at], a5), fma(b, in5[at], b5)
            for k, (a, b) in enumerate(
                ((a0, b0), (a1, b1), (a2, b2), (a3, b3), (a4, b4), (a5, b5))
            ):
                store(result, (row + k) * channels + left, max(a, floor))
                if MANY_REGISTERS:
                    store(result, (row + k) * channels + right, max(b, floor))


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
