"""Exporting a `ConvNet` to ONNX: from an image of one fixed size to a box for each cell.

The graph keeps to operators that OpenCV's `dnn` has too, which rules out non-maximum suppression.
"""

import math
from collections.abc import Iterator
from functools import partial, reduce
from typing import TypeAlias

import numpy as np

from facefront.base.arrays import Float64Array, Int64Array
from facefront.base.errors import InputError
from facefront.base.limits import check_limit
from facefront.codegen.onnx_graph import OnnxGraph
from facefront.convnet.model import BOX_CHANNELS, MAX_LOG_SIZE, ConvNet, output_strides
from facefront.convnet.onnx_layers import add_float_layers
from facefront.convnet.pyramid import PyramidLevel, pooling_factor, pyramid_levels, scaled_shape

_DEFAULT_SIZE = (640, 480)  # width and height, in pixels
_MAX_PIXELS = 8192 * 8192
_STEP_SLOPE = 1e3  # of the clipped ramp that stands in for a comparison of log areas

_Shape: TypeAlias = tuple[int, int]  # height, width


def convnet_to_onnx(network: ConvNet, size: tuple[int, int] | None = None) -> tuple[bytes, str]:
    """Return an ONNX file for images of (width, height) `size`, and a note on how to use it.

    The graph holds the image pyramid, the network in float32, and the decoding of boxes.
    """
    side = network.scaling.input_size
    width, height = size or ((side, side) if side else _DEFAULT_SIZE)
    if min(width, height) < 1:
        raise InputError(f"`size` must be a width and a height of 1 or more, not {width}x{height}")
    levels = pyramid_levels(network.scaling, height, width)
    pixels = round(width * height * max(1, levels[0].scale) ** 2)
    check_limit(pixels, _MAX_PIXELS, "pixels", "the graph's image", "give a smaller `size`")

    op, strides, decoded, cells = OnnxGraph(), output_strides(network.layers), [], 0
    source = original = op.add_input("picture", [1, 3, height, width]), (height, width)
    for level in levels:
        shape = scaled_shape(height, width, level.scale)
        image = _add_resize(op, *source, shape)
        source = (image, shape) if level.scale <= 1 else original
        if any(padding := [-length % network.coarsest_stride for length in shape]):
            image = op("Pad", image, [0, 0, 0, 0, 0, 0, *padding])
        heads = add_float_layers(op, network.layers, image)
        for head, stride in zip(heads, (strides[index] for index in network.heads), strict=True):
            grid = math.ceil(shape[0] / stride), math.ceil(shape[1] / stride)
            to_input = width / shape[1], height / shape[0]
            decoded.append(_add_decoding(op, network, head, grid, stride, to_input, level))
            cells += grid[0] * grid[1]

    classes, coordinates = len(network.class_names), 2 * len(network.landmark_names)
    for name, channels in {"boxes": 4, "confidences": classes, "landmarks": coordinates}.items():
        if channels:
            joined = op("Concat", *(outputs[name] for outputs in decoded), axis=2)
            op.add_output(name, op("Transpose", joined, perm=[0, 2, 1]), [1, cells, channels])
    confidence = -math.expm1(-network.threshold)
    landmarks = f"; landmarks (1, {cells}, {coordinates}), as x and y of each"
    description = (
        f"The input picture is float32 of shape (1, 3, {height}, {width}): RGB, from 0 to 255.\n"
        f"The outputs are boxes (1, {cells}, 4), as x, y, width and height in its pixels; "
        f"confidences (1, {cells}, {classes}), for each class{landmarks if coordinates else ''}.\n"
        f"Keep confidences from {confidence:.3f}, then suppress the boxes of a class that overlap "
        f"a better one by an IoU over {network.nms_iou:g}."
    )
    names = {"class_names": network.class_names, "landmark_names": network.landmark_names}
    contents = op.serialize(description, **names, confidence=confidence, nms_iou=network.nms_iou)
    return contents, description


def _add_resize(op: OnnxGraph, image: str, old: _Shape, new: _Shape) -> str:
    """Append the equivalent of `resize_image` from shape `old` to `new`, and return its output.

    The operator `Resize` has no antialiasing, so it would skip pixels when it shrinks.
    """
    if factor := pooling_factor(old, *new):
        pads = [0, 0, *(max(0, factor * new[axis] - old[axis]) for axis in (0, 1))]
        means = op("AveragePool", image, kernel_shape=[factor] * 2, strides=[factor] * 2, pads=pads)
        return op("Floor", op("Add", means, 0.5))
    for axis in (1, 0):
        if old[axis] != new[axis]:
            terms = [
                op("Mul", op("Gather", image, indices, axis=axis + 2), weights)
                for indices, weights in _bilinear_taps(old[axis], new[axis], axis)
            ]
            image = op("Floor", op("Add", reduce(partial(op, "Add"), terms), 0.5))
    return image


def _bilinear_taps(old: int, new: int, axis: int) -> Iterator[tuple[Int64Array, Float64Array]]:
    """Yield the source indices and weights of each tap of Pillow's bilinear filter.

    The filter resizes `axis` (0 for height, 1 for width) from `old` to `new` pixels. The weights
    broadcast against an NCHW image.
    """
    support, centers = max(1, old / new), (np.arange(new) + 0.5) * old / new
    first = np.floor(centers - support + 0.5).astype(int)
    indices = first + np.arange(math.ceil(2 * support))[:, None]
    weights = (1 - np.abs(indices + 0.5 - centers) / support).clip(0)
    weights *= (indices >= 0) & (indices < old)
    weights = (weights / weights.sum(axis=0)).reshape(-1, 1, 1, *((1, new) if axis else (new, 1)))
    return zip(indices.clip(0, old - 1), weights, strict=True)


def _add_decoding(
    op: OnnxGraph,
    network: ConvNet,
    head: str,
    grid: _Shape,
    stride: int,
    to_input: tuple[float, float],
    level: PyramidLevel,
) -> dict[str, str]:
    """Append the decoding of one head, and return its "boxes", "confidences" and "landmarks".

    Each has shape (1, channels, cells). `grid` is the head's rows and columns without padding, and
    `to_input` holds the (x, y) factors from the level's pixels to the input's.
    """
    raw = op("Reshape", op("Slice", head, [0, 0], grid, [2, 3]), [1, -1, grid[0] * grid[1]])
    cell_size = stride * np.reshape(to_input, (1, 2, 1))
    cell_centers = (np.indices(grid)[::-1].reshape(1, 2, -1) + 0.5) * cell_size
    classes_end = BOX_CHANNELS + len(network.class_names)

    log_sizes = op("Clip", op.slice(raw, 2, 4), -1e4, MAX_LOG_SIZE)
    sizes = op("Mul", op("Exp", log_sizes), cell_size)
    centers = op("Add", op("Mul", op.slice(raw, 0, 2), cell_size), cell_centers)
    corners = op("Add", centers, op("Mul", sizes, [[[-0.5]]]))
    confidences = op("Sigmoid", op.slice(raw, BOX_CHANNELS, classes_end))
    for limit, sign in ((level.min_size, 1), (level.max_size, -1)):
        if 0 < limit < math.inf:  # sizes beyond it belong to another level
            log_area = op("Add", op.slice(log_sizes, 0, 1), op.slice(log_sizes, 1, 2))
            excess = op("Add", log_area, [[[-2 * math.log(limit / stride)]]])
            is_within = op("Clip", op("Mul", excess, [[[sign * _STEP_SLOPE]]]), 0.0, 1.0)
            confidences = op("Mul", confidences, is_within)
    outputs = {"boxes": op("Concat", corners, sizes, axis=1), "confidences": confidences}
    if count := len(network.landmark_names):
        offsets = op.slice(raw, classes_end, classes_end + 2 * count)
        offsets = op("Mul", offsets, np.tile(cell_size, (1, count, 1)))
        outputs["landmarks"] = op("Add", offsets, np.tile(cell_centers, (1, count, 1)))
    return outputs
