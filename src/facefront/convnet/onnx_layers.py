"""A convnet's forward pass as ONNX nodes, in float32 or quantized to int8.

In int8, activations are uint8 with a scale for each channel. Those scales cost nothing at run
time, because they are folded into the weights of the layers that read the channel.
"""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from facefront.base.arrays import Array, Float32Array
from facefront.codegen.onnx_graph import OnnxGraph
from facefront.convnet.model import IMAGE, Layer, Weights, output_strides

# Without VNNI, x86 adds pairs of products in 16 bits, which a larger weight could overflow.
_MAX_INT8_WEIGHT = 64
_IDENTITY_QUANTIZATION = (np.float32(1), np.uint8(0))  # a tensor's scale and zero point


def build_runtime_model(layers: Sequence[Layer], activation_ranges: Sequence[Weights]) -> bytes:
    """Serialize the ONNX model that `detect` runs: in int8 given `activation_ranges`, else float.

    Its input "images" is uint8 of shape (n, height, 3 * width), the pixels as they lie in memory.
    Its output is float32 of shape (n, cells, channels), with the cells of each head in turn.
    """
    op = OnnxGraph()
    image = op.add_input("images", ["n", "height", "row_bytes"], np.uint8)
    if activation_ranges:
        heads = _add_int8_layers(op, layers, activation_ranges, image)
    else:
        image = op.cast(op("Unsqueeze", image, [1]), np.float32)
        heads = add_float_layers(op, layers, image, interleaved=True)
        heads = [op("Transpose", head, perm=[0, 2, 3, 1]) for head in heads]
    channels = next(layer.channels for layer in layers if layer.is_head)
    cells = op("Concat", *(op("Reshape", head, [0, -1, channels]) for head in heads), axis=1)
    op.add_output("cells", cells, ["n", "cells", channels])
    return op.serialize()


def add_float_layers(
    op: OnnxGraph, layers: Sequence[Layer], image: str, *, interleaved: bool = False
) -> list[str]:
    """Append a float32 forward pass to the graph, and return the name of each head's output.

    `image` names a tensor of shape (n, 3, height, width), or (n, 1, height, 3 * width) if its
    colors are `interleaved`.
    """
    outputs, strides = {IMAGE: image}, output_strides(layers)
    for index, layer in enumerate(layers):
        inputs = _concat_sources(op, layer, outputs, strides, _upsample_nchw, axis=1)
        weights, x_factor = layer.weights, 1
        if interleaved and index == 0:
            # Filters three times as wide spare the image a transposition.
            weights = weights.transpose(0, 2, 3, 1).reshape(layer.channels, 1, layer.size, -1)
            x_factor = 3
        steps, pads = ([size, size * x_factor] for size in (layer.stride, layer.padding))
        geometry = {"kernel_shape": weights.shape[2:], "strides": steps, "pads": pads * 2}
        output = op("Conv", inputs, weights, layer.biases, **geometry)
        outputs[index] = output if layer.is_head else op("Relu", output)
    return [outputs[index] for index, layer in enumerate(layers) if layer.is_head]


def _add_int8_layers(
    op: OnnxGraph, layers: Sequence[Layer], activation_ranges: Sequence[Weights], image: str
) -> list[str]:
    """Append a quantized forward pass, and return the name of each head's float32 NHWC output.

    Hidden activations are uint8 in NHWC layout, and are clipped to their `activation_ranges`.
    """
    scales = dict(enumerate(maxima.astype(np.float32) / 255 for maxima in activation_ranges))
    scales[IMAGE] = np.ones(3, np.float32)
    outputs, strides = {IMAGE: image}, output_strides(layers)
    for index, layer in enumerate(layers):
        input_scales = np.concatenate([scales[source] for source in layer.sources])
        filters, filter_scales = quantize_filters(layer.weights * input_scales[:, None, None])
        inputs = _concat_sources(op, layer, outputs, strides, _upsample_nhwc, axis=3)
        steps, pads = [layer.stride] * 2, [layer.padding] * 4
        if index == 0:
            inputs, filters = _fold_width_into_channels(op, image, layer, filters)
            steps[1], pads[1::2] = 1, (0, 0)
        if layer.is_head:  # its sums are not requantized, which would tie many scores
            operands = inputs, filters[:, :, 0, 0].T, np.float32(1), filter_scales, "", ""
            outputs[index] = op("com.microsoft.MatMulIntegerToFloat", *operands, layer.biases)
            continue
        outputs[index] = op(  # saturating to uint8 is also the ReLU
            "com.microsoft.QLinearConv",
            *(inputs, *_IDENTITY_QUANTIZATION),
            *(filters, filter_scales / scales[index], np.int8(0)),
            *_IDENTITY_QUANTIZATION,
            op.constant(np.rint(layer.biases / filter_scales).clip(-(2**30), 2**30), np.int32),
            channels_last=1,
            strides=steps,
            pads=pads,
        )
    return [outputs[index] for index, layer in enumerate(layers) if layer.is_head]


def quantize_filters(weights: Float32Array) -> tuple[Array, Float32Array]:
    """Quantize filters of shape (outputs, inputs, size, size) to int8, and return their scales.

    Neighboring cells are alike, so rounding errors over one input's taps would add up. The taps
    are therefore rounded so as to keep their sum, those with the largest remainders upwards.
    """
    taps = weights.reshape(*weights.shape[:2], -1)
    scales = np.maximum(np.abs(taps).max(axis=(1, 2)) / _MAX_INT8_WEIGHT, np.float32(1e-9))
    floors, remainders = np.divmod(taps / scales[:, None, None], 1)
    ranks = np.argsort(np.argsort(-remainders, kind="stable"), kind="stable")
    quantized = floors + (ranks < np.rint(remainders.sum(axis=2, keepdims=True)))
    return quantized.astype(np.int8).reshape(weights.shape), scales


def _fold_width_into_channels(
    op: OnnxGraph, image: str, stem: Layer, filters: Array
) -> tuple[str, Array]:
    """Reshape the image so that `stem.stride` pixels of a row form one cell's channels.

    Returns that tensor, and the `filters` rearranged to match. ONNX Runtime's fast kernels need a
    multiple of four channels, which three colors are not.
    """
    cells, channels = -(-stem.size // stem.stride), 3 * stem.stride
    before = 3 * stem.padding
    padded = op("Pad", image, [0, 0, before, 0, 0, (cells - 1) * channels - before])
    folded = op("Reshape", padded, [0, 0, -1, channels])
    wide = np.pad(filters, [(0, 0)] * 3 + [(0, cells * stem.stride - stem.size)])
    rows = wide.transpose(0, 2, 3, 1).reshape(stem.channels, stem.size, cells, channels)
    return folded, rows.transpose(0, 3, 1, 2)


def _concat_sources(
    op: OnnxGraph,
    layer: Layer,
    outputs: Mapping[int, str],
    strides: Sequence[int],
    upsample: Callable[[OnnxGraph, str, int], str],
    axis: int,
) -> str:
    """Return a layer's input: its sources' `outputs`, upsampled to the first and concatenated."""
    first, *others = layer.sources
    parts = [outputs[first]]
    for source in others:
        factor = strides[source] // strides[first]
        parts.append(upsample(op, outputs[source], factor) if factor > 1 else outputs[source])
    return op("Concat", *parts, axis=axis) if others else parts[0]


def _upsample_nchw(op: OnnxGraph, tensor: str, factor: int) -> str:
    """Append nearest-neighbor upsampling by a whole `factor`, for a channels-first tensor."""
    modes = {"nearest_mode": "floor", "coordinate_transformation_mode": "asymmetric"}
    return op("Resize", tensor, "", [1.0, 1.0, factor, factor], mode="nearest", **modes)


def _upsample_nhwc(op: OnnxGraph, tensor: str, factor: int) -> str:
    """Append nearest-neighbor upsampling by a whole `factor`, for a channels-last tensor."""
    # `Resize` would move a byte at a time.
    repeated = op("Expand", op("Unsqueeze", tensor, [2, 4]), [1, 1, factor, 1, factor, 1])
    return op("Reshape", repeated, op("Mul", op("Shape", tensor), [1, factor, factor, 1]))
