"""Exporting a `ConvNet` to C: its constants and weights, around the `convnet_*.c` templates."""

import math
from collections.abc import Sequence

import numpy as np

from facefront.base.arrays import Array, Float32Array
from facefront.codegen.c_source import (
    CProgram,
    c_array,
    c_defines,
    c_literal,
    c_string_array,
    c_struct_array,
    read_template,
)
from facefront.convnet.model import (
    BOX_CHANNELS,
    IMAGE,
    MAX_LOG_SIZE,
    ConvNet,
    Layer,
    output_strides,
)
from facefront.convnet.pyramid import LEVEL_OVERLAP

_BLOCK = 8  # filters whose sums are kept side by side, for the compiler to vectorize
_TEMPLATES = ("convnet_levels.c", "maths.c", "convnet_rows.c", "convnet_finder.c")


def convnet_to_c(network: ConvNet, *, int8: bool = False) -> CProgram:
    """Generate C that scans the image pyramid in floating point, and applies NMS.

    With `int8` the weights are quantized to a byte each; the arithmetic stays in floats.
    """
    scaling, layers, min_confidence = network.scaling, network.layers, network.min_confidence
    names = {"class": network.class_names, "landmark": network.landmark_names}
    counts = {
        "FACEFRONT_CLASSES": len(network.class_names),
        "FACEFRONT_LANDMARKS": len(network.landmark_names),
    }
    constants = {
        "DEFAULT_THRESHOLD": c_literal(np.float32(network.threshold)),
        "MIN_LOGIT": math.log(min_confidence / (1 - min_confidence)),
        "NMS_IOU": network.nms_iou,
        "INPUT_SIZE": scaling.input_size or 0,
        "ZOOM": float(scaling.zoom),
        "MAX_OBJECT_SIZE": float(scaling.max_size),
        "LEVELS": scaling.levels,
        "LEVEL_STEP": scaling.step,
        "LEVEL_OVERLAP": LEVEL_OVERLAP,
        "MAX_LOG_SIZE": MAX_LOG_SIZE,
        "BOX_CHANNELS": BOX_CHANNELS,
        "COARSEST_STRIDE": network.coarsest_stride,
        "LAYERS": len(layers) + 1,
        "MAX_CHANNELS": max(3, *(layer.channels for layer in layers)),
        "MAX_SOURCES": max(len(layer.sources) for layer in layers),
        "BLOCK": _BLOCK,
    }
    strings = [c_string_array(f"facefront_{k}_names", texts) for k, texts in names.items() if texts]
    body = [c_defines(constants), *strings, _layers_to_c(layers, int8)]
    header = [c_defines(counts), read_template("convnet.h")]
    return CProgram(header, [*body, *map(read_template, _TEMPLATES)])


def _ring_buffer_rows(layers: Sequence[Layer]) -> dict[int, int]:
    """Return how many output rows each layer, and `IMAGE`, must buffer in the C forward pass.

    The C computes a row when a later layer needs it. This simulates that order.
    """
    strides = dict(enumerate(output_strides(layers))) | {IMAGE: 1}
    computed, buffered = dict.fromkeys(strides, 0), dict.fromkeys(strides, 1)

    def compute_rows(index: int, last_row: int) -> None:
        """Advance a layer to `last_row`, and record how far back it reads in its sources."""
        while computed[index] <= last_row:
            computed[index] += 1
            if index == IMAGE:
                continue
            layer = layers[index]
            top = (computed[index] - 1) * layer.stride - layer.padding
            factors = {i: strides[i] // strides[layer.sources[0]] for i in layer.sources}
            for source, factor in factors.items():
                compute_rows(source, (top + layer.size - 1) // factor)
            for source, factor in factors.items():
                buffered[source] = max(buffered[source], computed[source] - max(top, 0) // factor)

    # Once no filter reaches above the image, the lags repeat with the coarsest stride.
    for y in range(max(strides.values()) * (2 + max(layer.size for layer in layers))):
        for index, layer in enumerate(layers):
            if layer.is_head and y % strides[index] == 0:
                compute_rows(index, y // strides[index])
                buffered[index] = max(buffered[index], computed[index] - y // strides[index])
    return buffered


def _layers_to_c(layers: Sequence[Layer], int8: bool) -> str:
    """Return C that defines each layer's weights, and the array `layers` that describes them."""
    c_type, rows = "int8_t" if int8 else "float", _ring_buffer_rows(layers)
    pieces = [f"typedef {c_type} weight;\n", read_template("convnet_layer.c")]
    entries: list[list[object]] = [[3, rows[IMAGE], 0, 0, 1, 1, 0, 0, 0, "{0}", *["NULL"] * 3]]
    for index, (layer, stride) in enumerate(zip(layers, output_strides(layers), strict=True)):
        names = [f"{name}{index + 1}" for name in ("weights", "scales", "biases")]
        values = (*_pack_weights(layer, int8), layer.biases)
        pieces += map(c_array, (c_type, "float", "float"), names, values)
        sources = ", ".join(str(source + 1) for source in layer.sources)
        output = [layer.channels, rows[index], stride.bit_length() - 1]
        filters = [layer.weights.shape[1], layer.size, layer.stride, layer.padding]
        wiring = [int(layer.is_head), len(layer.sources), f"{{{sources}}}"]
        entries.append([*output, *filters, *wiring, *names])
    return "\n".join([*pieces, c_struct_array("layer", "layers", entries)])


def _pack_weights(layer: Layer, int8: bool) -> tuple[Array, Float32Array]:
    """Flatten a layer's weights in the order that the C reads, and return each filter's scale too.

    The scales are 1 unless the weights are quantized to `int8`.
    """
    filters = layer.weights.astype(np.float32).transpose(0, 2, 3, 1).reshape(layer.channels, -1)
    scales = np.ones(layer.channels, np.float32)
    if int8:
        scales = np.maximum(np.abs(filters).max(axis=1) / 127, np.finfo(np.float32).tiny)
        filters = np.rint(filters / scales[:, None])
    padded = np.pad(filters, ((0, -layer.channels % _BLOCK), (0, 0)))
    return padded.reshape(-1, _BLOCK, filters.shape[1]).transpose(0, 2, 1).ravel(), scales
