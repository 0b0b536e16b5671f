"""Running the verifier: cropping boxes from a pyramid, and its convolutions, forward and backward.

Activations are laid out as [crop][y][x][channel]. A convolution is a matrix product whose im2col
matrix is never built: its element (row, tap) is `source[corners[row] + taps[tap]]`. With corners
and taps swapped, the same product gives the gradient of the weights.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types

from facefront.base.arrays import Float32Array, Float64Array, Int64Array, UInt8Array
from facefront.cascade.model import VERIFIER_CONTEXT, Verifier
from facefront.cascade.pyramid import SCALE_STEP, Pyramid
from facefront.compute import simd
from facefront.compute.jit import inline, inline_without_refcounts, intrinsic, kernel
from facefront.compute.simd import LANES, Vector, convert, fma, load, select, splat, store
from facefront.compute.threads import ThreadGroup
from facefront.detection.boxes import box_centers, boxes_from_centers, set_aspect_ratio

STD_FLOOR = 2.0  # gray levels; added to a crop's standard deviation before dividing by it
MAX_BOX_DELTA = 0.5  # the limit of each of the four box regression outputs
BATCH_SIZE = 32  # crops in a training batch, so that their activations stay in cache
_INFERENCE_BATCH_SIZE = 6  # crops, which leaves room in the cache for the weights
_BLOCK_ROWS = 6  # rows of a matrix product that `_multiply_block` computes at once
_MIN_CROPS_PER_TASK = 12  # fewer are not worth a thread
_MAX_CROPS_PER_TASK = 96  # more would not fit the cache


class CompiledLayer(NamedTuple):
    """A convolution as a matrix product, with the indices that gather its input."""

    corners: Int64Array  # (crop, output pixel): where each filter position starts in the input
    taps: Int64Array  # the offset of each of a filter's inputs from its corner
    weights: Float32Array  # (tap, channel)
    bias: Float32Array


class CompiledVerifier:
    """A verifier that is ready to run on boxes of a (height, width) window's shape."""

    def __init__(self, verifier: Verifier, window: tuple[int, int]) -> None:
        """Prepare the convnet `verifier` to score boxes shaped as the (height, width) `window`."""
        self._crop_shape, self._window = (verifier.height, verifier.width), window
        self._layers = compile_layers(verifier)

    def predict(
        self, pyramid: Pyramid, boxes: Float64Array, threads: ThreadGroup, flip: bool = False
    ) -> tuple[Float64Array, Float64Array]:
        """Return the logit of an object in each of the (n, 4) xywh boxes, and refined boxes.

        With `flip`, the outputs are averaged with those for the mirrored crops.
        """
        if len(boxes) == 0:
            return np.empty(0), boxes

        def predict_batch(batch: Float64Array) -> Float32Array:
            """Return the logit and the four regression outputs for each box of a batch."""
            crops = crop_boxes(pyramid, batch, self._crop_shape)
            outputs = _infer(self._layers, crops)[:, :5]
            if flip:
                mirrored = _infer(self._layers, crops[:, :, ::-1].copy())[:, :5]
                mirrored[:, 1] *= -1
                outputs = (outputs + mirrored) / 2
            return outputs

        boxes = set_aspect_ratio(boxes, self._window)
        n_tasks = threads.size * math.ceil(len(boxes) / (threads.size * _MAX_CROPS_PER_TASK))
        batches = np.array_split(boxes, min(n_tasks, math.ceil(len(boxes) / _MIN_CROPS_PER_TASK)))
        outputs = np.concatenate(threads.map(predict_batch, batches), dtype=np.float64)
        deltas = outputs[:, 1:].clip(-MAX_BOX_DELTA, MAX_BOX_DELTA)
        centers = box_centers(boxes) + deltas[:, :2] * boxes[:, 2:]
        return outputs[:, 0], boxes_from_centers(centers, boxes[:, 2:] * np.exp(deltas[:, 2:]))


def select_levels(pyramid: Pyramid, boxes: Float64Array, shape: tuple[int, int]) -> Int64Array:
    """Return each xywh box's coarsest pyramid level that fills a crop without upscaling.

    `shape` is the crop's (height, width) in pixels.
    """
    scales = VERIFIER_CONTEXT * np.sqrt(boxes[:, 2] * boxes[:, 3] / (shape[0] * shape[1]))
    levels: Int64Array = (np.log(scales) / np.log(SCALE_STEP)).astype(np.int64)
    return np.minimum(np.maximum(levels, 0), len(pyramid.layout) - 1)


def crop_boxes(pyramid: Pyramid, boxes: Float64Array, shape: tuple[int, int]) -> Float32Array:
    """Crop each xywh box with a margin, resize to (height, width) `shape`, and standardize."""
    levels = select_levels(pyramid, boxes, shape)
    x, y, width, height = boxes.T / SCALE_STEP**levels
    transforms = np.zeros((len(boxes), 6))
    transforms[:, 0], transforms[:, 1] = x + width / 2, y + height / 2
    transforms[:, 2], transforms[:, 5] = width * VERIFIER_CONTEXT, height * VERIFIER_CONTEXT
    crops = warp_affine(pyramid.pixels, pyramid.layout[levels], transforms, *shape)
    standardize_crops(crops)
    return crops


@kernel
def warp_affine(
    pixels: UInt8Array, layout: Int64Array, transforms: Float64Array, height: int, width: int
) -> Float32Array:
    """Sample one (height, width) crop bilinearly from each of n images, repeating their edges.

    Parameters
    ----------
    pixels : ndarray of shape (size,)
        The images. The pixel after each one's last column and row must be readable.
    layout : ndarray of shape (n, 4)
        The index of each image's first pixel, and its row pitch, width and height.
    transforms : ndarray of shape (n, 6)
        Three (x, y) pairs for each crop: its center, and the vectors of its top and left sides.
    """
    crops = np.empty(len(transforms) * height * width + LANES, np.float32)
    lanes = convert(simd.lane_numbers(), np.float32)
    for crop in range(len(transforms)):
        origin, pitch, columns, rows = layout[crop]
        center_x, center_y, top_x, top_y, left_x, left_y = transforms[crop]
        for row in range(height):
            down, target = (row + 0.5) / height - 0.5, (crop * height + row) * width
            for first in range(0, width, LANES):  # the next row overwrites any surplus
                across = (lanes + (first + 0.5)) * (1 / width) - 0.5
                x = min(max(fma(across, top_x, center_x - 0.5 + down * left_x), 0), columns - 1)
                y = min(max(fma(across, top_y, center_y - 0.5 + down * left_y), 0), rows - 1)
                left, top = convert(x, np.int32), convert(y, np.int32)
                dx, dy = x - convert(left, np.float32), y - convert(top, np.float32)
                upper = _interpolate(_gather_pairs(pixels, origin, top * pitch + left), dx)
                lower = _interpolate(_gather_pairs(pixels, origin + pitch, top * pitch + left), dx)
                store(crops, target + first, fma(lower - upper, dy, upper))
    return crops[:-LANES].reshape(len(transforms), height, width)


@kernel
def standardize_crops(crops: Float32Array) -> None:
    """Subtract each crop's mean and divide by its standard deviation plus a floor, in place."""
    for crop in range(len(crops)):
        pixels = crops[crop].reshape(-1)
        mean = np.float32(_sum_deviations(pixels, np.float32(0))[0] / len(pixels))
        std = np.sqrt(_sum_deviations(pixels, mean)[1] / len(pixels))
        gain = np.float32(1 / (std + STD_FLOOR))
        for index in range(len(pixels)):
            pixels[index] = (pixels[index] - mean) * gain


@inline
def _sum_deviations(values: Float32Array, center: np.float32) -> tuple[float, float]:
    """Return the sum of `values - center`, and the sum of its squares."""
    totals = squares = splat(np.float32(0))
    vectorized = len(values) - len(values) % LANES
    for index in range(0, vectorized, LANES):
        deviation = load(values, index) - center
        totals, squares = totals + deviation, fma(deviation, deviation, squares)
    total, square = simd.lane_sum(totals), simd.lane_sum(squares)
    for value in values[vectorized:]:
        total, square = total + (value - center), square + (value - center) ** 2
    return total, square


@inline
def _interpolate(pairs: Vector, fraction: Vector) -> Vector:
    """Interpolate linearly between the two pixels packed in the low and high byte of each lane."""
    first, second = convert(pairs & 255, np.float32), convert(pairs >> 8, np.float32)
    return fma(second - first, fraction, first)


@intrinsic
def _gather_pairs(_: Any, pixels: Any, origin: Any, offsets: Any) -> Any:
    """Load, for each of 16 offsets from `origin`, that pixel plus 256 times the next one."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        """Generate LLVM instructions for sixteen unaligned 16-bit loads into one vector."""
        pairs = ir.Constant(ir.VectorType(ir.IntType(16), LANES), ir.Undefined)
        for lane in map(ir.IntType(32), range(LANES)):
            offset = builder.sext(builder.extract_element(values[2], lane), values[1].type)
            index = builder.add(values[1], offset)
            address = simd.emit_address(context, builder, pixels, values[0], index, 2)
            pair = builder.load(builder.bitcast(address, ir.IntType(16).as_pointer()), align=1)
            pairs = builder.insert_element(pairs, pair, lane)
        return builder.zext(pairs, values[2].type)

    return offsets(pixels, types.intp, offsets), generate


def compile_layers(verifier: Verifier) -> tuple[CompiledLayer, ...]:
    """Convert a convnet's layers to float32 matrices, with the indices that gather their inputs."""
    layers, shape = [], (verifier.height, verifier.width)
    for layer in verifier.layers:
        height, width, channels, filters = layer.weights.shape
        inputs = np.arange(BATCH_SIZE * math.prod(shape) * channels).reshape(-1, *shape, channels)
        shape = layer.output_shape(*shape)
        corners = inputs[:, :: layer.stride, :: layer.stride, 0][:, : shape[0], : shape[1]]
        taps = inputs[0, :height, :width].flatten()
        weights = simd.aligned_zeros((len(taps), filters))
        weights[:] = layer.weights.reshape(weights.shape)
        bias = layer.bias.astype(np.float32)
        layers.append(CompiledLayer(corners.copy().reshape(BATCH_SIZE, -1), taps, weights, bias))
    return tuple(layers)


def forward(layers: Sequence[CompiledLayer], crops: Float32Array) -> list[Float32Array]:
    """Run up to `BATCH_SIZE` crops through the layers, and keep all activations for `backward`.

    Returns the input and then each layer's output, each of shape (pixels of all crops, channels).
    """
    activations = [crops.reshape(-1, 1)]
    for layer in layers:
        floor = -np.inf if layer is layers[-1] else 0.0
        batch_layer = layer._replace(corners=layer.corners[: len(crops)].ravel())
        activations.append(_convolve(activations[-1], batch_layer, floor))
    return activations


def backward(
    layers: Sequence[CompiledLayer], activations: list[Float32Array], grad_output: Float32Array
) -> list[Float32Array]:
    """Backpropagate the gradient of the outputs; return those of each layer's weights and bias."""
    gradients: list[Float32Array] = []
    n_crops, grad = len(grad_output), grad_output
    for layer, source in zip(layers[::-1], activations[-2::-1], strict=True):
        corners = layer.corners[:n_crops].ravel()
        transposed = CompiledLayer(layer.taps, corners, grad, np.zeros_like(layer.bias))
        grad_bias = np.ones(len(grad), np.float32) @ grad
        gradients[:0] = _convolve(source, transposed, -np.inf), grad_bias
        if layer is not layers[0]:
            grad = _scatter_gradient(grad @ layer.weights.T, corners, layer.taps, source)
    return gradients


@kernel
def _infer(layers: tuple[CompiledLayer, ...], crops: Float32Array) -> Float32Array:
    """Return the last layer's (n, channels) output for any number of crops, reusing two buffers."""
    size = 0
    for layer in layers:
        n_rows = _INFERENCE_BATCH_SIZE * layer.corners.shape[1] + _BLOCK_ROWS
        size = max(size, n_rows * len(layer.bias))
    buffers = simd.empty_floats(size), simd.empty_floats(size)
    outputs = np.empty((len(crops), len(layers[-1].bias)), np.float32)
    for first in range(0, len(crops), _INFERENCE_BATCH_SIZE):
        count = min(_INFERENCE_BATCH_SIZE, len(crops) - first)
        source = crops[first:].reshape(-1)
        for depth, (corners, taps, weights, bias) in enumerate(layers):
            floor = 0.0 if depth < len(layers) - 1 else -np.inf
            rows = corners[:count].reshape(-1)
            _multiply(source, CompiledLayer(rows, taps, weights, bias), floor, buffers[depth % 2])
            source = buffers[depth % 2]
        for index in range(0, count * outputs.shape[1], LANES):
            store(outputs, first * outputs.shape[1] + index, load(source, index))
    return outputs


@kernel
def _convolve(source: Float32Array, layer: CompiledLayer, floor: float) -> Float32Array:
    """Convolve the activations `source`, and return (positions, channels) clipped below at `floor`.

    `layer.corners` must be flat: the index in `source` at which each position's patch starts.
    """
    rows, channels = len(layer.corners), len(layer.bias)
    result = simd.empty_floats((rows + _BLOCK_ROWS) * channels)
    _multiply(source.reshape(-1), layer, floor, result)
    return result[: rows * channels].reshape(rows, channels)


@inline_without_refcounts
def _multiply(source: Float32Array, layer: CompiledLayer, floor: float, out: Float32Array) -> None:
    """Write `max(floor, bias + im2col(source) @ weights)` to `out`, which needs six spare rows."""
    channels = len(layer.bias)
    paired = channels - channels % (2 * LANES) if simd.MANY_REGISTERS else 0
    for row in range(0, len(layer.corners), _BLOCK_ROWS):
        for left in range(0, paired, 2 * LANES):
            _multiply_block(source, layer, floor, out, row, left, True)
        for left in range(paired, channels, LANES):
            _multiply_block(source, layer, floor, out, row, left, False)


@inline_without_refcounts
def _multiply_block(
    source: Float32Array,
    layer: CompiledLayer,
    floor: float,
    out: Float32Array,
    row: int,
    left: int,
    wide: bool,
) -> None:
    """Compute six rows of a matrix product from `row`, for 16 channels from `left` (32 if `wide`).

    The block stays in registers, so loads keep up with multiplications. Unless `wide`, the second
    vector is never stored, and the compiler drops its sums.
    """
    rows, taps, weights, bias = layer
    channels, last, right = len(bias), len(rows) - 1, left + LANES * wide
    in0, in1 = source[rows[row] :], source[rows[min(row + 1, last)] :]
    in2, in3 = source[rows[min(row + 2, last)] :], source[rows[min(row + 3, last)] :]
    in4, in5 = source[rows[min(row + 4, last)] :], source[rows[min(row + 5, last)] :]
    a0 = a1 = a2 = a3 = a4 = a5 = load(bias, left)
    b0 = b1 = b2 = b3 = b4 = b5 = load(bias, right)
    for tap in range(len(taps)):
        offset = np.uint64(taps[tap])
        a, b = load(weights, tap * channels + left), load(weights, tap * channels + right)
        a0, b0 = fma(a, in0[offset], a0), fma(b, in0[offset], b0)
        a1, b1 = fma(a, in1[offset], a1), fma(b, in1[offset], b1)
        a2, b2 = fma(a, in2[offset], a2), fma(b, in2[offset], b2)
        a3, b3 = fma(a, in3[offset], a3), fma(b, in3[offset], b3)
        a4, b4 = fma(a, in4[offset], a4), fma(b, in4[offset], b4)
        a5, b5 = fma(a, in5[offset], a5), fma(b, in5[offset], b5)
    for k, (a, b) in enumerate(((a0, b0), (a1, b1), (a2, b2), (a3, b3), (a4, b4), (a5, b5))):
        store(out, (row + k) * channels + left, max(a, floor))
        if wide:
            store(out, (row + k) * channels + right, max(b, floor))


@kernel
def _scatter_gradient(
    grad_taps: Float32Array, corners: Int64Array, taps: Int64Array, source: Float32Array
) -> Float32Array:
    """Sum the im2col matrix's gradient into that of the layer's input (col2im), through ReLU."""
    grad = simd.zero_floats(source.size)
    for row in range(len(corners)):
        for tap in range(0, len(taps), LANES):
            index = corners[row] + taps[tap]
            term = select(load(source, index) > 0, load(grad_taps, row * len(taps) + tap), 0)
            store(grad, index, load(grad, index) + term)
    return grad.reshape(source.shape)
