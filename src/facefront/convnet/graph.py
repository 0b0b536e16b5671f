"""A network's layers as ONNX operators, and as the model that ONNX Runtime runs for `detect`."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from facefront.convnet import onnx_encoding as encode
from facefront.convnet.model import PICTURE, Layer, strides_of


class Graph:
    """Encoded nodes and constants. Graphs with different `prefix`es can share their constants."""

    def __init__(self, prefix: str = "") -> None:
        self._prefix = prefix
        self.nodes: list[bytes] = []
        self.constants: list[bytes] = []

    def add(self, operator: str, *operands: ArrayLike, **attributes: encode.Attribute) -> str:
        """Add a node, and name its output. An operand is a value's name, or a constant."""
        inputs = [one if isinstance(one, str) else self._constant(one) for one in operands]
        output = f"{self._prefix}{operator.lower()}{len(self.nodes)}"
        self.nodes.append(encode.node(operator, inputs, output, **attributes))
        return output

    def model(self, heads: Sequence[str]) -> bytes:
        """From "picture", bytes of (1, 1, height, 3 * width), to floats with the channels first."""
        return encode.model(
            self.nodes,
            self.constants,
            [encode.value_info("picture", encode.UINT8, [1, 1, "rows", "bytes"])],
            [
                encode.value_info(one, encode.FLOAT, [1, "channels", f"{one}_rows", f"{one}_cells"])
                for one in heads
            ],
        )

    def _constant(self, values: ArrayLike) -> str:
        name = f"layers{len(self.constants)}"
        self.constants.append(encode.tensor(name, values))
        return name


def add_layers(
    graph: Graph, layers: Sequence[Layer], picture: str, *, interleaved: bool = False
) -> list[str]:
    """Add a forward pass in single precision, and name the output of each head.

    `picture` names floats of shape (n, 3, height, width), or (n, 1, height, 3 * width) if they are
    `interleaved` as in memory.
    """
    outputs, strides = {PICTURE: picture}, strides_of(layers)
    for index, layer in enumerate(layers):
        first, *others = layer.sources
        read = outputs[first]
        if others:
            parts = [
                _enlarged(graph, outputs[one], strides[one] // strides[first]) for one in others
            ]
            read = graph.add("Concat", read, *parts, axis=1)
        weights, across = layer.weights, 1
        if interleaved and first == PICTURE:
            # Filters three times as wide spare the picture a transposition.
            weights = weights.transpose(0, 2, 3, 1).reshape(layer.channels, 1, layer.size, -1)
            across = 3
        output = graph.add(
            "Conv",
            read,
            weights,
            layer.biases,
            kernel_shape=weights.shape[2:],
            strides=[layer.stride, layer.stride * across],
            pads=[layer.padding, layer.padding * across] * 2,
        )
        outputs[index] = output if layer.is_head else graph.add("Relu", output)
    return [outputs[index] for index, layer in enumerate(layers) if layer.is_head]


def runtime_model(layers: Sequence[Layer]) -> bytes:
    """The network in single precision. See `Graph.model`."""
    graph = Graph()
    floats = graph.add("Cast", "picture", to=encode.FLOAT)
    return graph.model(add_layers(graph, layers, floats, interleaved=True))


def _enlarged(graph: Graph, value: str, factor: int) -> str:
    if factor == 1:
        return value
    return graph.add(
        "Resize",
        value,
        "",
        np.array([1, 1, factor, factor], np.float32),
        mode="nearest",
        nearest_mode="floor",
        coordinate_transformation_mode="asymmetric",
    )
