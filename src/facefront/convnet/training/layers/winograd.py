"""3x3 convolution of stride 1 by Winograd's F(4x4, 3x3) (Lavin and Gray 2016).

A 4x4 tile of the output is A' [(G g G') * (B' d B)] A, for filter g and 6x6 input tile d. That
takes 36 products in place of 144. Summed over channels, each of the 36 is a matrix product.
"""

from typing import TypeAlias

import numpy as np

from facefront.base.arrays import Float32Array
from facefront.compute.jit import inline_without_refcounts, kernel
from facefront.compute.simd import LANES, Vector, empty_floats, fma, load, zero_floats
from facefront.convnet.training.layers.matmul import copy_rows, matmul, put

_G = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
FILTER_TRANSFORM = np.kron(_G, _G).astype(np.float32)  # from a filter's 9 taps to its 36 points
_POINTS = 36
_BLOCK_TILES = 36  # transformed at a time, so that they stay in the cache

# The first tile, the number of tiles, and the number in a row of the feature map.
_Block: TypeAlias = tuple[int, int, int]


@kernel
def convolve(inputs: Float32Array, filters: Float32Array, outputs: Float32Array) -> None:
    """Fill `outputs` with `inputs` convolved by transformed filters (36, inputs, outputs)."""
    count, height, width, channels = inputs.shape
    out_channels, weights = outputs.shape[3], filters.reshape(-1)
    across, tiles = (width + 3) // 4, (width + 3) // 4 * ((height + 3) // 4)
    line, length = (4 * across + 2) * channels, width * channels
    out_line, out_length = 4 * across * out_channels, width * out_channels
    padded, result = zero_floats((height + 5) * line), empty_floats((height + 3) * out_line)
    (points, plane), (products, out_plane) = _allocate(channels), _allocate(out_channels)
    scratch = empty_floats(_POINTS * LANES)
    for image in range(count):
        source = inputs[image].reshape(-1), 0, length
        copy_rows(source, (padded, line + channels, line), height, length)
        for first in range(0, tiles, _BLOCK_TILES):
            size = min(_BLOCK_TILES, tiles - first)
            block = first, size, across
            _transform_inputs(padded, line, points, plane, channels, block, scratch)
            for point in range(_POINTS):
                left = points, point * plane, channels
                right = weights, point * channels * out_channels, out_channels
                out = products, point * out_plane, out_channels
                matmul(left, False, right, out, False, (size, channels, out_channels))
            _restore_outputs(result, out_line, products, out_plane, out_channels, block, scratch)
        target = outputs[image].reshape(-1), 0, out_length
        copy_rows((result, 0, out_line), target, height, out_length)


@kernel
def backpropagate(
    inputs: Float32Array,
    transposed_filters: Float32Array,
    output_gradient: Float32Array,
    input_gradient: Float32Array,
    filter_gradient: Float32Array,
) -> None:
    """Fill `input_gradient`, and add to the transformed filters' gradient, for `convolve`.

    `transposed_filters` are the transformed filters with their last two axes swapped.
    """
    count, height, width, channels = inputs.shape
    out_channels = output_gradient.shape[3]
    weights, sums = transposed_filters.reshape(-1), filter_gradient.reshape(-1)
    across, tiles = (width + 3) // 4, (width + 3) // 4 * ((height + 3) // 4)
    line, length = (4 * across + 2) * channels, width * channels
    out_line, out_length = 4 * across * out_channels, width * out_channels
    padded, upstream = zero_floats((height + 5) * line), zero_floats((height + 3) * out_line)
    (points, plane), (products, out_plane) = _allocate(channels), _allocate(out_channels)
    scratch = empty_floats(_POINTS * LANES)
    for image in range(count):
        source = inputs[image].reshape(-1), 0, length
        copy_rows(source, (padded, line + channels, line), height, length)
        source = output_gradient[image].reshape(-1), 0, out_length
        copy_rows(source, (upstream, 0, out_line), height, out_length)
        downstream = zero_floats(len(padded))
        for first in range(0, tiles, _BLOCK_TILES):
            size = min(_BLOCK_TILES, tiles - first)
            block = first, size, across
            _transform_inputs(padded, line, points, plane, channels, block, scratch)
            _transform_gradient(
                upstream, out_line, products, out_plane, out_channels, block, scratch
            )
            for point in range(_POINTS):
                values = points, point * plane, channels
                gradient = products, point * out_plane, out_channels
                start = point * channels * out_channels
                point_sums, point_weights = (sums, start, out_channels), (weights, start, channels)
                matmul(values, True, gradient, point_sums, True, (channels, size, out_channels))
                matmul(
                    gradient, False, point_weights, values, False, (size, out_channels, channels)
                )
            _restore_gradient(downstream, line, points, plane, channels, block, scratch)
        target = input_gradient[image].reshape(-1), 0, length
        copy_rows((downstream, line + channels, line), target, height, length)


@kernel
def _allocate(channels: int) -> tuple[Float32Array, int]:
    """Allocate a (tiles, channels) matrix for each point, and return the step between them."""
    plane = _BLOCK_TILES * channels + LANES  # the gap keeps them out of the same cache sets
    return empty_floats(_POINTS * plane), plane


@kernel
def _transform_inputs(
    feature_map: Float32Array,
    line: int,
    points: Float32Array,
    plane: int,
    channels: int,
    block: _Block,
    scratch: Float32Array,
) -> None:
    """Write B' d B to `points` for each 6x6 tile d in a block of the padded input.

    `line` and `plane` are the steps between the rows of `feature_map` and between the 36 points.
    """
    for point in range(0, block[1] * channels, LANES):
        cell = _locate(point, line, channels, block)
        for index in range(6):
            _put_all(
                scratch,
                index * LANES,
                6 * LANES,
                _times_b_transposed(feature_map, cell + index * channels, line),
                False,
            )
        for index in range(6):
            _put_all(
                points,
                point + 6 * index * plane,
                plane,
                _times_b_transposed(scratch, 6 * index * LANES, LANES),
                False,
            )


@kernel
def _restore_outputs(
    feature_map: Float32Array,
    line: int,
    points: Float32Array,
    plane: int,
    channels: int,
    block: _Block,
    scratch: Float32Array,
) -> None:
    """Write A' m A to a 4x4 tile of the output for the points m of each tile in a block."""
    for point in range(0, block[1] * channels, LANES):
        cell = _locate(point, line, channels, block)
        for index in range(6):
            _put_all(
                scratch,
                index * LANES,
                6 * LANES,
                _times_a_transposed(points, point + index * plane, 6 * plane),
                False,
            )
        for index in range(4):
            _put_all(
                feature_map,
                cell + index * line,
                channels,
                _times_a_transposed(scratch, 6 * index * LANES, LANES),
                False,
            )


@kernel
def _transform_gradient(
    feature_map: Float32Array,
    line: int,
    points: Float32Array,
    plane: int,
    channels: int,
    block: _Block,
    scratch: Float32Array,
) -> None:
    """Write A e A' to `points` for each 4x4 tile e in a block of the output's gradient."""
    for point in range(0, block[1] * channels, LANES):
        cell = _locate(point, line, channels, block)
        for index in range(4):
            _put_all(
                scratch,
                index * LANES,
                6 * LANES,
                _times_a(feature_map, cell + index * channels, line),
                False,
            )
        for index in range(6):
            _put_all(
                points,
                point + 6 * index * plane,
                plane,
                _times_a(scratch, 6 * index * LANES, LANES),
                False,
            )


@kernel
def _restore_gradient(
    feature_map: Float32Array,
    line: int,
    points: Float32Array,
    plane: int,
    channels: int,
    block: _Block,
    scratch: Float32Array,
) -> None:
    """Add B m B' to a 6x6 tile of the input's gradient for the points m of each tile."""
    for point in range(0, block[1] * channels, LANES):
        cell = _locate(point, line, channels, block)
        for index in range(6):
            _put_all(
                scratch,
                index * LANES,
                6 * LANES,
                _times_b(points, point + index * plane, 6 * plane),
                False,
            )
        for index in range(6):
            _put_all(
                feature_map,
                cell + index * line,
                channels,
                _times_b(scratch, 6 * index * LANES, LANES),
                True,
            )


@inline_without_refcounts
def _locate(point: int, line: int, channels: int, block: _Block) -> int:
    """Turn an index in a block's (tiles, channels) matrix into that of the tile's corner."""
    tile, channel = divmod(point, channels)
    row, column = divmod(block[0] + tile, block[2])
    return 4 * (row * line + column * channels) + channel


@inline_without_refcounts
def _put_all(
    array: Float32Array, start: int, step: int, vectors: tuple[Vector, ...], accumulate: bool
) -> None:
    """Store a row or a column of a tile, or add it if `accumulate`."""
    for index in range(len(vectors)):
        put(array, start + index * step, vectors[index], accumulate)


@inline_without_refcounts
def _load_six(array: Float32Array, start: int, step: int) -> tuple[Vector, ...]:
    """Load a row or a column of a 6x6 tile."""
    a, b, c = load(array, start), load(array, start + step), load(array, start + 2 * step)
    start += 3 * step
    return a, b, c, load(array, start), load(array, start + step), load(array, start + 2 * step)


@inline_without_refcounts
def _times_b_transposed(array: Float32Array, start: int, step: int) -> tuple[Vector, ...]:
    """Multiply six vectors of the input by B'."""
    a, b, c, d, e, f = _load_six(array, start, step)
    even, odd, near, far = fma(c, -4.0, e), fma(b, -4.0, d), e - c, d - b
    first, last = fma(a, 4.0, fma(c, -5.0, e)), fma(b, 4.0, fma(d, -5.0, f))
    return first, even + odd, even - odd, fma(far, 2.0, near), fma(far, -2.0, near), last


@inline_without_refcounts
def _times_b(array: Float32Array, start: int, step: int) -> tuple[Vector, ...]:
    """Multiply six points of a gradient by B."""
    a, b, c, d, e, f = _load_six(array, start, step)
    even, odd, near, far = b + c, b - c, d + e, (d - e) * 2.0
    second, third = fma(f - odd, 4.0, -far), fma(a, -5.0, fma(even, -4.0, -near))
    return a * 4.0, second, third, fma(f, -5.0, odd + far), a + even + near, f


@inline_without_refcounts
def _times_a_transposed(array: Float32Array, start: int, step: int) -> tuple[Vector, ...]:
    """Multiply six points of the product by A', which gives four outputs."""
    a, b, c, d, e, f = _load_six(array, start, step)
    even, odd, near, far = b + c, b - c, d + e, d - e
    return a + even + near, fma(far, 2.0, odd), fma(near, 4.0, even), fma(far, 8.0, odd + f)


@inline_without_refcounts
def _times_a(array: Float32Array, start: int, step: int) -> tuple[Vector, ...]:
    """Multiply the gradient of four outputs by A, which gives six points."""
    a, b = load(array, start), load(array, start + step)
    c, d = load(array, start + 2 * step), load(array, start + 3 * step)
    even, odd, near, far = a + c, b + d, fma(c, 4.0, a), fma(d, 4.0, b)
    return a, even + odd, even - odd, fma(far, 2.0, near), fma(far, -2.0, near), d
