"""The verifier's layers at work, forwards and backwards, on activations of [view][y][x][channel].

A convolution is a matrix product whose left factor is never built: its element (row, tap) is
`source[corners[row] + taps[tap]]`. With corners and taps swapped, it is the weights' gradient.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from facefront.base.arrays import Float32Array, Int64Array
from facefront.cascade.model import Verifier
from facefront.compute.jit import inline_without_refcounts, kernel
from facefront.compute.simd import (
    LANES,
    MANY_REGISTERS,
    aligned_zeros,
    empty_floats,
    fma,
    load,
    select,
    store,
    zero_floats,
)

BATCH = 32  # views at a time in training: their activations stay in cache
_FEW = 6  # views at a time in a scan, which leaves room in cache for the weights
_ROWS = 6


class Layer(NamedTuple):
    corners: Int64Array  # (view, output cell): where each filter position starts in the input
    taps: Int64Array
    weights: Float32Array  # (tap, channel)
    bias: Float32Array


def unroll(verifier: Verifier) -> tuple[Layer, ...]:
    layers, shape = [], (verifier.height, verifier.width)
    for layer in verifier.layers:
        height, width, channels, filters = layer.weights.shape
        inputs = np.arange(BATCH * shape[0] * shape[1] * channels).reshape(BATCH, *shape, channels)
        shape = layer.output_shape(*shape)
        corners = inputs[:, :: layer.stride, :: layer.stride, 0][:, : shape[0], : shape[1]]
        taps = inputs[0, :height, :width].flatten()
        weights = aligned_zeros((len(taps), filters))
        weights[:] = layer.weights.reshape(weights.shape)
        bias = layer.bias.astype(np.float32)
        layers.append(Layer(corners.copy().reshape(BATCH, -1), taps, weights, bias))
    return tuple(layers)


def forward(layers: Sequence[Layer], views: Float32Array) -> list[Float32Array]:
    """The input and each layer's output, a row a cell, for at most `BATCH` views."""
    activations = [views.reshape(-1, 1)]
    for layer in layers:
        floor = -np.inf if layer is layers[-1] else 0.0
        corners = layer.corners[: len(views)].ravel()
        activations.append(
            _product(activations[-1], corners, layer.taps, layer.weights, layer.bias, floor)
        )
    return activations


def backward(
    layers: Sequence[Layer], activations: list[Float32Array], error: Float32Array
) -> list[Float32Array]:
    """The gradients of each layer's weights and bias in turn, given the outputs' gradient."""
    gradients: list[Float32Array] = []
    views = len(error)
    for layer, source in zip(layers[::-1], activations[-2::-1], strict=True):
        corners, zeros = layer.corners[:views].ravel(), np.zeros_like(layer.bias)
        bias_gradient = np.ones(len(error), np.float32) @ error
        gradients[:0] = _product(source, layer.taps, corners, error, zeros, -np.inf), bias_gradient
        if layer is not layers[0]:
            error = _spread(error @ layer.weights.T, corners, layer.taps, source)
    return gradients


@kernel
def final_outputs(layers: tuple[Layer, ...], views: Float32Array) -> Float32Array:
    """`forward`'s last layer for any number of views, a few at a time in the same memory."""
    room = 0
    for layer in layers:
        room = max(room, (_FEW * layer.corners.shape[1] + _ROWS) * len(layer.bias))
    buffers = empty_floats(room), empty_floats(room)
    outputs = np.empty((len(views), len(layers[-1].bias)), np.float32)
    for first in range(0, len(views), _FEW):
        count = min(_FEW, len(views) - first)
        source = views[first:].reshape(-1)
        for depth, (corners, taps, weights, bias) in enumerate(layers):
            floor = 0.0 if depth < len(layers) - 1 else -np.inf
            rows = corners[:count].reshape(-1)
            _multiply(source, Layer(rows, taps, weights, bias), floor, buffers[depth % 2])
            source = buffers[depth % 2]
        for at in range(0, count * outputs.shape[1], LANES):
            store(outputs, first * outputs.shape[1] + at, load(source, at))
    return outputs


@kernel
def _product(
    source: Float32Array,
    rows: Int64Array,
    taps: Int64Array,
    weights: Float32Array,
    bias: Float32Array,
    floor: float,
) -> Float32Array:
    """`max(floor, bias + gathered @ weights)`."""
    result = empty_floats((len(rows) + _ROWS) * len(bias))
    _multiply(source.reshape(-1), Layer(rows, taps, weights, bias), floor, result)
    return result[: len(rows) * len(bias)].reshape(len(rows), len(bias))


@inline_without_refcounts
def _multiply(source: Float32Array, layer: Layer, floor: float, result: Float32Array) -> None:
    channels = len(layer.bias)
    paired = channels - channels % (2 * LANES) if MANY_REGISTERS else 0
    for row in range(0, len(layer.corners), _ROWS):
        for left in range(0, paired, 2 * LANES):
            _six_rows(source, layer, floor, result, row, left, True)
        for left in range(paired, channels, LANES):
            _six_rows(source, layer, floor, result, row, left, False)


@inline_without_refcounts
def _six_rows(
    source: Float32Array,
    layer: Layer,
    floor: float,
    result: Float32Array,
    row: int,
    left: int,
    pair: bool,
) -> None:
    """Six rows by two vectors, so that loads keep up with multiplications.

    Unless `pair`, the second vector is never stored, and the compiler drops its sums.
    """
    rows, taps, weights, bias = layer
    channels, last, right = len(bias), len(rows) - 1, left + LANES * pair
    in0, in1 = source[rows[row] :], source[rows[min(row + 1, last)] :]
    in2, in3 = source[rows[min(row + 2, last)] :], source[rows[min(row + 3, last)] :]
    in4, in5 = source[rows[min(row + 4, last)] :], source[rows[min(row + 5, last)] :]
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
    for k, (a, b) in enumerate(((a0, b0), (a1, b1), (a2, b2), (a3, b3), (a4, b4), (a5, b5))):
        store(result, (row + k) * channels + left, max(a, floor))
        if pair:
            store(result, (row + k) * channels + right, max(b, floor))


@kernel
def _spread(
    tap_errors: Float32Array, corners: Int64Array, taps: Int64Array, source: Float32Array
) -> Float32Array:
    """Add each tap's error to the input that it read, where ReLU let that input through."""
    error = zero_floats(source.size)
    for row in range(len(corners)):
        for tap in range(0, len(taps), LANES):
            at = corners[row] + taps[tap]
            share = select(load(source, at) > 0, load(tap_errors, row * len(taps) + tap), 0)
            store(error, at, load(error, at) + share)
    return error.reshape(source.shape)
