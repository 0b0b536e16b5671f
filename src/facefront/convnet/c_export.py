"""Exporting a `ConvNet` to C: its constants and weights, around the `convnet_*.c` templates."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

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
from facefront.convnet.onnx_layers import quantize_filters
from facefront.convnet.pyramid import LEVEL_OVERLAP

_CHUNK = 16  # values that the C converts at a time


@dataclass(frozen=True)
class _Kernel:
    """A template that multiplies patches by filters, its C types, and the block that it computes.

    The template is unrolled for these sizes, so that a block's sums stay in vector registers.
    """

    template: str
    activation: str
    operand: str
    accumulator: str
    block_cells: int
    block_filters: int


_INT8_KERNEL = _Kernel("convnet_int8.c", "uint8_t", "int16_t", "int32_t", 1, 4)
_FLOAT_KERNEL = _Kernel("convnet_float.c", "float", "float", "float", 6, 8)


@dataclass(frozen=True)
class _PackedLayer:
    """A layer's numbers as the C reads them. Its output is ``(sums + biases) * scales``."""

    weights: Array  # (blocks of filters, values in a block)
    biases: Float32Array  # (channels,)
    scales: Float32Array  # (channels,)


def convnet_to_c(network: ConvNet, *, int8: bool = False) -> CProgram:
    """Generate C that scans the image pyramid once, and applies NMS.

    A network with activation ranges computes in int8, as `detect` does. Any other computes in
    floating point, and `int8` only stores its weights in a byte each.
    """
    if network.activation_ranges:
        kernel, weight_type = _INT8_KERNEL, "int8_t"
        packed = [_pack_int8_layer(network, index) for index in range(len(network.layers))]
    else:
        kernel, weight_type = _FLOAT_KERNEL, "int8_t" if int8 else "float"
        packed = [_pack_float_layer(layer, int8) for layer in network.layers]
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
        "MAX_SIZE": max(layer.size for layer in layers),
        "CHUNK": _CHUNK,
        "BLOCK_CELLS": kernel.block_cells,
        "BLOCK_FILTERS": kernel.block_filters,
    }
    strings = [c_string_array(f"facefront_{k}_names", texts) for k, texts in names.items() if texts]
    body = [c_defines(constants), *strings, _layers_to_c(layers, packed, kernel, weight_type)]
    templates = ["convnet_memory.c", "maths.c", "convnet_levels.c", kernel.template]
    templates += ["convnet_rows.c", "convnet_finder.c"]
    header = [c_defines(counts), read_template("convnet.h")]
    return CProgram(header, [*body, *map(read_template, templates)])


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


def _layers_to_c(
    layers: Sequence[Layer], packed: Sequence[_PackedLayer], kernel: _Kernel, weight_type: str
) -> str:
    """Return C that defines the types, each layer's weights, and the array `layers`.

    `kernel` describes the C routine that multiplies patches by filters, and its number types.
    """
    typedefs = (
        f"typedef {weight_type} weight;\n"
        f"typedef {kernel.activation} activation;\n"
        f"typedef {kernel.operand} operand; /* either of those, as it is multiplied */\n"
        f"typedef {kernel.accumulator} accumulator;\n"
    )
    pieces = [typedefs, read_template("convnet_layer.c")]
    rows, strides = _ring_buffer_rows(layers), output_strides(layers)
    entries: list[list[object]] = [[3, rows[IMAGE], 0, 0, 1, 1, 0, 0, 0, "{0}", 0, *["NULL"] * 3]]
    for index, (layer, numbers) in enumerate(zip(layers, packed, strict=True)):
        names = [f"{name}{index + 1}" for name in ("weights", "biases", "scales")]
        biases, scales = _pad_to(numbers.biases, _CHUNK), _pad_to(numbers.scales, _CHUNK)
        c_types = (weight_type, "float", "float")
        pieces += map(c_array, c_types, names, (numbers.weights.ravel(), biases, scales))
        sources = ", ".join(str(source + 1) for source in layer.sources)
        output = [layer.channels, rows[index], strides[index].bit_length() - 1]
        filters = [layer.weights.shape[1], layer.size, layer.stride, layer.padding]
        wiring = [int(layer.is_head), len(layer.sources), f"{{{sources}}}"]
        depth = numbers.weights.shape[1] // kernel.block_filters
        entries.append([*output, *filters, *wiring, depth, *names])
    return "\n".join([*pieces, c_struct_array("layer", "layers", entries)])


def _pack_int8_layer(network: ConvNet, index: int) -> _PackedLayer:
    """Quantize a layer to the same integers as `detect`, and lay it out for `convnet_int8.c`."""
    layer = network.layers[index]
    steps = dict(enumerate(maxima.astype(np.float32) / 255 for maxima in network.activation_ranges))
    steps[IMAGE] = np.ones(3, np.float32)
    input_steps = np.concatenate([steps[source] for source in layer.sources])
    quantized, scales = quantize_filters(layer.weights * input_steps[:, None, None])
    biases = layer.biases / scales
    if not layer.is_head:
        biases = np.rint(biases).clip(-(2**30), 2**30)
        scales /= steps[index]
    filters = _pad_to(_flatten_filters(quantized), _INT8_KERNEL.block_filters, _CHUNK)
    blocks = filters.reshape(-1, _INT8_KERNEL.block_filters * filters.shape[1])
    return _PackedLayer(blocks, biases, scales)


def _pack_float_layer(layer: Layer, int8: bool) -> _PackedLayer:
    """Lay a layer out for `convnet_float.c`. The scales are 1 unless its weights are `int8`."""
    filters = _flatten_filters(layer.weights.astype(np.float32))
    scales = np.ones(layer.channels, np.float32)
    if int8:
        scales = np.maximum(np.abs(filters).max(axis=1) / 127, np.float32(1e-9))
        filters = np.rint(filters / scales[:, None])
    size = _FLOAT_KERNEL.block_filters
    filters = _pad_to(filters, size, _CHUNK)
    blocks = filters.reshape(-1, size, filters.shape[1]).transpose(0, 2, 1)
    return _PackedLayer(blocks.reshape(len(blocks), -1), layer.biases / scales, scales)


def _flatten_filters(weights: Array) -> Array:
    """Reshape (outputs, inputs, rows, columns) weights to a matrix with one row for each filter.

    A row is ordered by the filter's column, then its row, then the input channel.
    """
    return weights.transpose(0, 3, 2, 1).reshape(len(weights), -1)


def _pad_to(values: Array, *multiples: int) -> Array:
    """Append zeros along each axis, up to a multiple of the number given for that axis."""
    return np.pad(values, [(0, -n % m) for n, m in zip(values.shape, multiples, strict=True)])
