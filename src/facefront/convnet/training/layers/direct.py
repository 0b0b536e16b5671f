"""Convolution of any size and stride, as a matrix product for each row of the filters.

With channels last, one row of a filter's window is contiguous. The windows along a row of the
output are therefore the overlapping rows of a matrix, and nothing has to be gathered.
"""

from facefront.base.arrays import Float32Array
from facefront.compute.jit import kernel
from facefront.compute.simd import zero_floats
from facefront.convnet.training.layers.matmul import copy_rows, matmul


@kernel
def convolve(
    inputs: Float32Array, filters: Float32Array, stride: int, padding: int, outputs: Float32Array
) -> None:
    """Fill `outputs` with `inputs` convolved by (size, size * input channels, outputs) filters."""
    count, height, width, channels = inputs.shape
    (size, window, _), (_, out_height, out_width, out_channels) = filters.shape, outputs.shape
    line = (width + 2 * padding) * channels
    padded, inner = zero_floats((height + 2 * padding) * line), padding * (line + channels)
    weights = filters.reshape(-1)
    for image in range(count):
        source, out = inputs[image].reshape(-1), outputs[image].reshape(-1)
        copy_rows((source, 0, width * channels), (padded, inner, line), height, width * channels)
        for y in range(out_height):
            for tap in range(size):
                windows = padded, (y * stride + tap) * line, stride * channels
                tap_weights = weights, tap * window * out_channels, out_channels
                row = out, y * out_width * out_channels, out_channels
                matmul(windows, False, tap_weights, row, tap > 0, (out_width, window, out_channels))


@kernel
def backpropagate(
    inputs: Float32Array,
    transposed_filters: Float32Array,
    stride: int,
    padding: int,
    output_gradient: Float32Array,
    input_gradient: Float32Array,
    filter_gradient: Float32Array,
) -> None:
    """Fill `input_gradient` unless it is empty, and add to `filter_gradient`, for `convolve`.

    `transposed_filters` are the filters with their last two axes swapped.
    """
    count, height, width, channels = inputs.shape
    size, window, _ = filter_gradient.shape
    _, out_height, out_width, out_channels = output_gradient.shape
    line, length = (width + 2 * padding) * channels, width * channels
    padded, inner = zero_floats((height + 2 * padding) * line), padding * (line + channels)
    weights, sums = transposed_filters.reshape(-1), filter_gradient.reshape(-1)
    for image in range(count):
        copy_rows((inputs[image].reshape(-1), 0, length), (padded, inner, line), height, length)
        upstream = output_gradient[image].reshape(-1)
        downstream = zero_floats(len(padded) if input_gradient.size else 0)
        for y in range(out_height):
            row = upstream, y * out_width * out_channels, out_channels
            for tap in range(size):
                start, step = (y * stride + tap) * line, stride * channels
                first_weight = tap * window * out_channels
                tap_sums, shape = (
                    (sums, first_weight, out_channels),
                    (window, out_width, out_channels),
                )
                matmul((padded, start, step), True, row, tap_sums, True, shape)
                if input_gradient.size:
                    tap_weights, shape = (
                        (weights, first_weight, window),
                        (out_width, out_channels, window),
                    )
                    matmul(row, False, tap_weights, (downstream, start, step), True, shape)
        if input_gradient.size:
            target = input_gradient[image].reshape(-1), 0, length
            copy_rows((downstream, inner, line), target, height, length)
