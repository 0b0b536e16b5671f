"""A convolution for training, with a quicker gradient of its filters.

Without AVX-512, PyTorch takes twice as long for that gradient as for the convolution itself.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from facefront.base.arrays import Float32Array
from facefront.compute.jit import kernel
from facefront.compute.simd import LANES, MANY_REGISTERS, fma, load, store

_SPAN = 6  # inputs at a time: six vectors of sums leave AVX2 four registers
_BAND_CELLS = 128  # so many stay in the nearest cache


def convolve(inputs: Tensor, filters: Tensor, stride: int, padding: int) -> Tensor:
    """As PyTorch's `conv2d` without biases."""
    channels, depth, size, _ = filters.shape
    suits = size > 1 and channels >= LANES and size * depth % _SPAN == 0
    if suits and not MANY_REGISTERS and not torch.is_autocast_enabled("cpu"):
        return _Convolution.apply(inputs, filters, stride, padding)  # type: ignore[no-untyped-call, no-any-return]
    return functional.conv2d(inputs, filters, None, stride, padding)


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, filters: Tensor, stride: int, padding: int) -> Tensor:
        context.save_for_backward(inputs, filters)
        context.stride, context.padding = stride, padding
        return functional.conv2d(inputs, filters, None, stride, padding)

    @staticmethod
    def backward(context: Any, *of_outputs: Tensor) -> tuple[Tensor | None, Tensor, None, None]:
        (inputs, filters), stride, padding = context.saved_tensors, context.stride, context.padding
        of_inputs = None
        if context.needs_input_grad[0]:
            geometry = [stride] * 2, [padding] * 2, [1, 1], False, [0, 0], 1
            of_inputs, _, _ = torch.ops.aten.convolution_backward(
                of_outputs[0], inputs, filters, None, *geometry, [True, False, False]
            )
        pixels, errors = _channels_last(inputs), _channels_last(of_outputs[0])
        of_filters = filter_gradient(pixels, errors, filters.shape[2], stride, padding)
        return of_inputs, torch.from_numpy(of_filters).permute(0, 3, 1, 2), None, None


def _channels_last(values: Tensor) -> Float32Array:
    return values.detach().permute(0, 2, 3, 1).contiguous().numpy()


@kernel
def filter_gradient(
    inputs: Float32Array, errors: Float32Array, size: int, stride: int, padding: int
) -> Float32Array:
    """(channels, size, size, depth), from the inputs and the outputs' gradient, channels last."""
    count, height, width, depth = inputs.shape
    _, rows, columns, channels = errors.shape
    padded = np.zeros((height + 2 * padding, (width + 2 * padding) * depth), np.float32)
    sums = np.zeros((-(-channels // LANES), size, size * depth, LANES), np.float32)
    band = max(1, _BAND_CELLS // columns)
    for picture in range(count):
        for y in range(height):
            line, target = inputs[picture, y].reshape(-1), padded[y + padding, padding * depth :]
            for x in range(len(line)):
                target[x] = line[x]
        for top in range(0, rows, band):
            _add_band(padded[top * stride :], errors[picture, top : top + band], stride, sums)
    gradient = np.empty((channels, size * size * depth), np.float32)
    for block in range(len(sums)):
        first, flat = min(block * LANES, channels - LANES), sums[block].reshape(-1, LANES)
        for lane in range(LANES):
            for tap in range(len(flat)):
                gradient[first + lane, tap] = flat[tap, lane]
    return gradient.reshape(channels, size, size, depth)


@kernel
def _add_band(padded: Float32Array, errors: Float32Array, stride: int, sums: Float32Array) -> None:
    """Add some rows' part to `sums`. The last block of channels overlaps the one before it."""
    rows, columns, channels = errors.shape
    blocks, size, taps, _ = sums.shape
    step = np.uint64(stride * taps // size)
    for block in range(blocks):
        first = min(block * LANES, channels - LANES)
        for y in range(size):
            for tap in range(0, taps, _SPAN):
                at = ((block * size + y) * taps + tap) * LANES
                a, b, c = load(sums, at), load(sums, at + LANES), load(sums, at + 2 * LANES)
                d, e = load(sums, at + 3 * LANES), load(sums, at + 4 * LANES)
                f = load(sums, at + 5 * LANES)
                for row in range(rows):
                    line, x = np.uint64(row * stride + y), np.uint64(tap)
                    for column in range(columns):
                        error = load(errors, (row * columns + column) * channels + first)
                        a = fma(error, padded[line, x], a)
                        b = fma(error, padded[line, x + np.uint64(1)], b)
                        c = fma(error, padded[line, x + np.uint64(2)], c)
                        d = fma(error, padded[line, x + np.uint64(3)], d)
                        e = fma(error, padded[line, x + np.uint64(4)], e)
                        f = fma(error, padded[line, x + np.uint64(5)], f)
                        x += step
                for index, total in enumerate((a, b, c, d, e, f)):
                    store(sums, at + index * LANES, total)
