"""Batch normalization, a shortcut and ReLU, fused. Arrays have the shape (cells, channels)."""

import numpy as np

from facefront.base.arrays import Float32Array, Float64Array
from facefront.compute.jit import kernel
from facefront.compute.simd import LANES, convert, fma, load, select, splat, store

_BLOCK_CELLS = 64  # summed in float32 at a time


@kernel
def moments(values: Float32Array) -> Float64Array:
    """Return the mean of each channel and of its square, as two rows."""
    cells, channels = values.shape
    sums = np.zeros((2, channels))
    for first in range(0, cells, _BLOCK_CELLS):
        for channel in range(0, channels, LANES):
            total = squares = splat(np.float32(0))
            for cell in range(first, min(first + _BLOCK_CELLS, cells)):
                value = load(values, cell * channels + channel)
                total, squares = total + value, fma(value, value, squares)
            store(sums, channel, load(sums, channel) + convert(total, np.float64))
            index = channels + channel
            store(sums, index, load(sums, index) + convert(squares, np.float64))
    sums /= cells
    return sums


@kernel
def activate(
    values: Float32Array,
    gains: Float32Array,
    biases: Float32Array,
    shortcut: Float32Array,
    outputs: Float32Array,
) -> None:
    """Fill `outputs` with ``relu(values * gains + biases + shortcut)``; `shortcut` may be empty."""
    cells, channels = values.shape
    for cell in range(cells):
        for channel in range(0, channels, LANES):
            index = cell * channels + channel
            value = fma(load(values, index), load(gains, channel), load(biases, channel))
            if shortcut.size:
                value += load(shortcut, index)
            store(outputs, index, max(value, 0.0))


@kernel
def backpropagate(
    values: Float32Array,
    outputs: Float32Array,
    means: Float32Array,
    precisions: Float32Array,
    gains: Float32Array,
    output_gradient: Float32Array,
    value_gradient: Float32Array,
    shortcut_gradient: Float32Array,
) -> Float32Array:
    """Fill the gradients of `activate`'s values and shortcut, given that of its outputs.

    `means` and `precisions` (one over the standard deviation) are the batch's own, so the gradient
    flows through them too. Returns the gradients of the normalization's bias and weight, as rows.
    """
    cells, channels = values.shape
    sums = np.zeros((2, channels), np.float32)
    for first in range(0, cells, _BLOCK_CELLS):
        for channel in range(0, channels, LANES):
            total = products = splat(np.float32(0))
            mean = load(means, channel)
            for cell in range(first, min(first + _BLOCK_CELLS, cells)):
                index = cell * channels + channel
                gradient = select(load(outputs, index) > 0.0, load(output_gradient, index), 0.0)
                store(shortcut_gradient, index, gradient)
                total, products = (
                    total + gradient,
                    fma(gradient, load(values, index) - mean, products),
                )
            store(sums, channel, load(sums, channel) + total)
            index = channels + channel
            store(sums, index, fma(products, load(precisions, channel), load(sums, index)))
    for cell in range(cells):
        for channel in range(0, channels, LANES):
            index = cell * channels + channel
            normalized = (load(values, index) - load(means, channel)) * load(precisions, channel)
            through_batch = fma(normalized, load(sums, channels + channel), load(sums, channel))
            gradient = fma(through_batch, -1 / cells, load(shortcut_gradient, index))
            store(value_gradient, index, gradient * load(gains, channel))
    return sums
