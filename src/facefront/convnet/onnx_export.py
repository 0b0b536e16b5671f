"""A convolutional detector as ONNX: from a picture of one size to a box for each cell.

It keeps to operators that OpenCV's `dnn` has too, which rules out non-maximum suppression.
"""

import json
import math
from collections.abc import Iterator
from functools import partial, reduce
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

from facefront.base.arrays import Float64Array, Int64Array
from facefront.base.errors import InputError
from facefront.base.limits import check_limit
from facefront.convnet.graph import Graph, add_layers
from facefront.convnet.model import BOX_CHANNELS, ConvNet, strides_of
from facefront.convnet.onnx_encoding import IR_VERSION, OPSET
from facefront.convnet.pyramid import Level, pyramid_levels
from facefront.convnet.scan import LARGEST_LOG_SIZE

INPUT = "picture"

_USUAL_SIZE = (640, 480)
_MOST_PIXELS = 8192 * 8192
_SHARPNESS = 1e3  # of the step that stands for a comparison of areas

Shape = tuple[int, int]  # height, width


class _Graph:
    """Nodes in the order of their making. An operand is a value's name, or a constant."""

    def __init__(self) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: dict[str, TensorProto] = {}

    def __call__(self, operator: str, *operands: Any, name: str = "", **attributes: Any) -> str:
        inputs = [x if isinstance(x, str) else self._constant(x) for x in operands]
        name = name or f"{operator}{len(self.nodes)}"
        self.nodes.append(
            helper.make_node(operator, inputs, [name], name, None, None, **attributes)
        )
        return name

    def channels(self, value: str, start: int, stop: int) -> str:
        return self("Slice", value, [start], [stop], [1])

    def rounded(self, value: str) -> str:
        return self("Floor", self("Add", value, 0.5))

    def _constant(self, values: Any) -> str:
        name, numbers = f"constant{len(self.constants)}", np.asarray(values)
        dtype = np.float32 if numbers.dtype.kind == "f" else np.int64
        self.constants[name] = numpy_helper.from_array(numbers.astype(dtype), name)
        return name


def convnet_onnx(network: ConvNet, size: tuple[int, int] | None = None) -> tuple[bytes, str]:
    """The model file for pictures of `size`, a width and height, and what it takes and gives."""
    side = network.scaling.input_size
    width, height = size or ((side, side) if side else _USUAL_SIZE)
    if min(width, height) < 1:
        raise InputError(f"`size` must be a width and a height of 1 or more, not {width}x{height}")
    levels = pyramid_levels(network.scaling, height, width, None, None)
    pixels = round(width * height * max(1, levels[0].scale) ** 2)
    check_limit(pixels, _MOST_PIXELS, "pixels", "the graph's picture", "give a smaller `size`")

    graph, parts, cells = _Graph(), [], 0
    finer = picture = INPUT, (height, width)
    for level in levels:
        shape = max(1, round(height * level.scale)), max(1, round(width * level.scale))
        scaled = _resized(graph, *finer, shape)
        finer = (scaled, shape) if level.scale <= 1 else picture
        for head, stride in _heads(graph, network, scaled, shape):
            grid = math.ceil(shape[0] / stride), math.ceil(shape[1] / stride)
            zoom = width / shape[1], height / shape[0]
            parts.append(_decoded(graph, network, head, grid, stride, zoom, level))
            cells += grid[0] * grid[1]

    widths = {"boxes": 4, "confidences": len(network.class_names)}
    if network.landmark_names:
        widths["landmarks"] = 2 * len(network.landmark_names)
    for name in widths:
        joined = graph("Concat", *(part[name] for part in parts), axis=2)
        graph("Transpose", joined, perm=[0, 2, 1], name=name)
    description = _description(network, width, height, cells)
    model = helper.make_model(
        helper.make_graph(
            graph.nodes,
            "facefront",
            [_declared(INPUT, 3, height, width)],
            [_declared(name, cells, count) for name, count in widths.items()],
            list(graph.constants.values()),
        ),
        ir_version=IR_VERSION,
        opset_imports=[helper.make_opsetid("", OPSET)],
        producer_name="facefront",
        doc_string=description,
    )
    helper.set_model_props(model, {k: json.dumps(v) for k, v in _metadata(network).items()})
    return bytes(model.SerializeToString()), description


def _resized(graph: _Graph, picture: str, finer: Shape, shape: Shape) -> str:
    """As `pyramid.resized`. The operator `Resize` would skip pixels when it shrinks."""
    factor = round(finer[1] / shape[1])
    missing = [factor * new - old for old, new in zip(finer, shape, strict=True)]
    if factor > 1 and max(map(abs, missing)) < factor:
        square, pads = [factor, factor], [0, 0, *(max(0, count) for count in missing)]
        means = graph("AveragePool", picture, kernel_shape=square, strides=square, pads=pads)
        return graph.rounded(means)
    for axis in (1, 0):
        if finer[axis] != shape[axis]:
            taps = [
                graph("Mul", graph("Gather", picture, pixels, axis=axis + 2), shares)
                for pixels, shares in _bilinear_taps(finer[axis], shape[axis], axis)
            ]
            picture = graph.rounded(reduce(partial(graph, "Add"), taps))
    return picture


def _bilinear_taps(old: int, new: int, axis: int) -> Iterator[tuple[Int64Array, Float64Array]]:
    """Pillow's filter along an axis: for each tap, the pixels that it reads and their shares."""
    reach, centres = max(1, old / new), (np.arange(new) + 0.5) * old / new
    pixels = np.floor(centres - reach + 0.5).astype(int) + np.arange(math.ceil(2 * reach))[:, None]
    heights = (1 - np.abs(pixels + 0.5 - centres) / reach).clip(0) * (pixels >= 0) * (pixels < old)
    shares = (heights / heights.sum(axis=0)).reshape(-1, 1, 1, *((1, new) if axis else (new, 1)))
    return zip(pixels.clip(0, old - 1), shares, strict=True)


def _heads(graph: _Graph, network: ConvNet, picture: str, shape: Shape) -> list[tuple[str, int]]:
    """Each head's output, with its stride."""
    if any(margins := [-side % network.coarsest_stride for side in shape]):
        picture = graph("Pad", picture, [0, 0, 0, 0, 0, 0, *margins])
    own = Graph(f"pass{len(graph.nodes)}_")
    heads = add_layers(own, network.layers, picture)
    graph.nodes += map(NodeProto.FromString, own.nodes)
    graph.constants |= {one.name: one for one in map(TensorProto.FromString, own.constants)}
    strides = strides_of(network.layers)
    return list(zip(heads, (strides[index] for index in network.heads), strict=True))


def _decoded(
    graph: _Graph,
    network: ConvNet,
    head: str,
    grid: Shape,
    stride: int,
    zoom: tuple[float, float],
    level: Level,
) -> dict[str, str]:
    """Each output's part for one head, as (1, values, cells). `zoom` gives the input's pixels."""
    own = graph("Slice", head, [0, 0], grid, [2, 3])
    values = graph("Reshape", own, [1, -1, grid[0] * grid[1]])
    step = stride * np.reshape(zoom, (1, 2, 1))
    cells = (np.indices(grid)[::-1].reshape(1, 2, -1) + 0.5) * step
    marks_start = BOX_CHANNELS + len(network.class_names)

    log_sizes = graph("Clip", graph.channels(values, 2, 4), -1e4, LARGEST_LOG_SIZE)
    sizes = graph("Mul", graph("Exp", log_sizes), step)
    centres = graph("Add", graph("Mul", graph.channels(values, 0, 2), step), cells)
    corners = graph("Add", centres, graph("Mul", sizes, [[[-0.5]]]))
    confidences = graph("Sigmoid", graph.channels(values, BOX_CHANNELS, marks_start))
    for limit, sign in ((level.smallest, 1), (level.largest, -1)):
        if 0 < limit < math.inf:  # another level answers for the sizes beyond it
            log_area = graph(
                "Add", graph.channels(log_sizes, 0, 1), graph.channels(log_sizes, 1, 2)
            )
            excess = graph("Add", log_area, [[[-2 * math.log(limit / stride)]]])
            within = graph("Clip", graph("Mul", excess, [[[sign * _SHARPNESS]]]), 0.0, 1.0)
            confidences = graph("Mul", confidences, within)
    outputs = {"boxes": graph("Concat", corners, sizes, axis=1), "confidences": confidences}
    if count := len(network.landmark_names):
        marks = graph.channels(values, marks_start, marks_start + 2 * count)
        steps, origins = (np.tile(one, (1, count, 1)) for one in (step, cells))
        outputs["landmarks"] = graph("Add", graph("Mul", marks, steps), origins)
    return outputs


def _declared(name: str, *shape: int) -> Any:
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, *shape])


def _metadata(network: ConvNet) -> dict[str, object]:
    return {
        "class_names": network.class_names,
        "landmark_names": network.landmark_names,
        "confidence": -math.expm1(-network.threshold),
        "nms_iou": network.nms_iou,
    }


def _description(network: ConvNet, width: int, height: int, cells: int) -> str:
    count = len(network.landmark_names)
    marks = f"; landmarks (1, {cells}, {2 * count}), as x and y of each" if count else ""
    return (
        f"The input {INPUT} is float32 of shape (1, 3, {height}, {width}): RGB, from 0 to 255.\n"
        f"The outputs are boxes (1, {cells}, 4), as x, y, width and height in its pixels; "
        f"confidences (1, {cells}, {len(network.class_names)}), for each class{marks}.\n"
        f"Keep confidences from {-math.expm1(-network.threshold):.3f}, then suppress the boxes of "
        f"a class that overlap a better one by an IoU over {network.nms_iou:g}."
    )
