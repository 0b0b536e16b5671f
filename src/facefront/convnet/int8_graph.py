"""A network in whole numbers, for ONNX Runtime: a byte for each activation and each weight.

Each channel's 255 levels span its own range. That costs nothing, as the weights absorb the steps.
"""

from collections.abc import Sequence

import numpy as np

from facefront.base.arrays import Array, Float32Array
from facefront.convnet import onnx_encoding as encode
from facefront.convnet.graph import Graph
from facefront.convnet.model import PICTURE, Layer, Weights, strides_of

# Without VNNI, x86 adds pairs of products in 16 bits, which a larger weight could overflow.
_LARGEST_WEIGHT = 64
_UNSCALED = (np.float32(1), np.uint8(0))  # a tensor's scale and zero point


def int8_runtime_model(layers: Sequence[Layer], ranges: Sequence[Weights]) -> bytes:
    """As `runtime_model`. Activations above their `ranges` are clipped."""
    graph, strides = Graph(), strides_of(layers)
    steps = {index: tops.astype(np.float32) / 255 for index, tops in enumerate(ranges)}
    steps[PICTURE] = np.ones(3, np.float32)
    outputs: dict[int, str] = {}  # (1, rows, columns, channels)
    for index, layer in enumerate(layers):
        input_steps = np.concatenate([steps[source] for source in layer.sources])
        filters, scales = whole_filters(layer.weights * input_steps[:, None, None])
        stride, pads = [layer.stride] * 2, [layer.padding] * 4
        first, *others = layer.sources
        if first == PICTURE:
            read, filters = _in_blocks(graph, layer, filters)
            stride[1], pads[1::2] = 1, (0, 0)
        elif others:
            parts = [
                _enlarged(graph, outputs[one], strides[one] // strides[first]) for one in others
            ]
            read = graph.add("Concat", outputs[first], *parts, axis=3)
        else:
            read = outputs[first]
        if layer.is_head:
            outputs[index] = _head(graph, read, filters, scales, layer.biases)
            continue
        outputs[index] = graph.add(  # Clipping to a byte is also the ReLU.
            f"{encode.RUNTIME_DOMAIN}.QLinearConv",
            *(read, *_UNSCALED),
            *(filters, scales / steps[index], np.int8(0)),
            *_UNSCALED,
            np.rint(layer.biases / scales).clip(-(2**30), 2**30).astype(np.int32),
            channels_last=1,
            strides=stride,
            pads=pads,
        )
    return graph.model([outputs[index] for index, layer in enumerate(layers) if layer.is_head])


def whole_filters(weights: Float32Array) -> tuple[Array, Float32Array]:
    """Filters of int8, and the scale of each.

    Neighbouring cells are alike, so rounding errors over one input's taps would add up. The taps
    are therefore rounded to keep their sum, those with the largest remainders upwards.
    """
    taps = weights.reshape(*weights.shape[:2], -1)
    scales = np.maximum(np.abs(taps).max(axis=(1, 2)) / _LARGEST_WEIGHT, np.float32(1e-9))
    floors, remainders = np.divmod(taps / scales[:, None, None], 1)
    ranks = np.argsort(np.argsort(-remainders, kind="stable"), kind="stable")
    whole = floors + (ranks < np.rint(remainders.sum(axis=2, keepdims=True)))
    return whole.astype(np.int8).reshape(weights.shape), scales


def _in_blocks(graph: Graph, layer: Layer, filters: Array) -> tuple[str, Array]:
    """The picture with a stride's pixels as one cell's channels, and the filters for that.

    The fast kernels take channels in fours, which three colours are not.
    """
    blocks, depth = -(-layer.size // layer.stride), 3 * layer.stride
    before = 3 * layer.padding
    after = (blocks - 1) * depth - before
    padded = graph.add("Pad", "picture", [0, 0, 0, before, 0, 0, 0, after])
    cells = graph.add("Reshape", graph.add("Squeeze", padded, [0]), [0, 0, -1, depth])
    wide = np.pad(filters, [(0, 0)] * 3 + [(0, blocks * layer.stride - layer.size)])
    rows = wide.transpose(0, 2, 3, 1).reshape(layer.channels, layer.size, blocks, depth)
    return cells, rows.transpose(0, 3, 1, 2)


def _enlarged(graph: Graph, value: str, factor: int) -> str:
    """Each cell repeated, down and across. `Resize` would move a byte at a time."""
    spread = graph.add("Unsqueeze", value, [2, 4])
    repeated = graph.add("Expand", spread, [1, 1, factor, 1, factor, 1])
    shape = graph.add("Mul", graph.add("Shape", value), [1, factor, factor, 1])
    return graph.add("Reshape", repeated, shape)


def _head(graph: Graph, read: str, filters: Array, scales: Float32Array, biases: Weights) -> str:
    """Its sums are not rounded to bytes, which would tie many scores."""
    sums = graph.add("MatMulInteger", read, filters[:, :, 0, 0].T)
    planes = graph.add("Cast", graph.add("Transpose", sums, perm=[0, 3, 1, 2]), to=encode.FLOAT)
    return graph.add("Add", graph.add("Mul", planes, scales[:, None, None]), biases[:, None, None])
