"""A convolutional detector as C."""

import math
import re
from collections.abc import Sequence

import numpy as np

from facefront.base.arrays import Array, Float32Array
from facefront.codegen.c_source import Program, array, defines, literal, part, structs
from facefront.convnet.model import BOX_CHANNELS, PICTURE, ConvNet, Layer, strides_of
from facefront.convnet.pyramid import LEVEL_OVERLAP
from facefront.convnet.scan import LARGEST_LOG_SIZE

_BLOCK = 8  # filters whose sums are kept side by side, for the compiler to vectorise
_LAYER = """\
typedef {weight} weight;

/* A convolution. The first entry of `layers` is none, and stands for the picture. */
typedef struct {{
    int channels, kept_rows;
    int shift; /* its cells are 1 << shift pixels apart */
    int inputs, size, stride, padding, is_head;
    int source_count, sources[{sources}]; /* coarser ones are enlarged to the first */
    const weight *weights; /* by block of filters, row, column, input, and filter of the block */
    const float *scales, *biases;
}} layer;
"""


def convnet_source(network: ConvNet, *, int8: bool = False) -> Program:
    """C that finds the boxes that `ConvNetFinder` does, to within rounding.

    With `int8` the weights take a byte each, and are rounded to that; the arithmetic stays float.
    """
    scaling, least = network.scaling, network.least_confidence
    counts = {
        "FACEFRONT_CLASSES": len(network.class_names),
        "FACEFRONT_LANDMARKS": len(network.landmark_names),
    }
    constants = {
        "DEFAULT_THRESHOLD": literal(np.float32(network.threshold)),
        "LEAST_LOG_ODDS": math.log(least / (1 - least)),
        "NMS_IOU": network.nms_iou,
        "INPUT_SIZE": scaling.input_size or 0,
        "ZOOM": float(scaling.zoom),
        "LARGEST_OBJECT": float(scaling.largest),
        "LEVELS": scaling.levels,
        "LEVEL_STEP": scaling.step,
        "LEVEL_OVERLAP": LEVEL_OVERLAP,
        "LARGEST_LOG_SIZE": LARGEST_LOG_SIZE,
        "BOX_CHANNELS": BOX_CHANNELS,
        "COARSEST_STRIDE": network.coarsest_stride,
        "LAYERS": len(network.layers) + 1,
        "MOST_CHANNELS": max(3, *(layer.channels for layer in network.layers)),
        "BLOCK": _BLOCK,
    }
    names = {"class": network.class_names, "landmark": network.landmark_names}
    return Program(
        [defines(counts), part("convnet.h")],
        [
            defines(constants),
            *(_strings(f"facefront_{kind}_names", texts) for kind, texts in names.items() if texts),
            _layer_table(network.layers, int8),
            *map(part, ["convnet_levels.c", "maths.c", "convnet_rows.c", "convnet_finder.c"]),
        ],
    )


def kept_rows(layers: Sequence[Layer]) -> dict[int, int]:
    """How many of its last rows each layer, and the picture, must keep as `make_rows` runs."""
    strides = dict(enumerate(strides_of(layers))) | {PICTURE: 1}
    made, kept = dict.fromkeys(strides, 0), dict.fromkeys(strides, 1)

    def make_rows(index: int, last: int) -> None:
        while made[index] <= last:
            made[index] += 1
            if index == PICTURE:
                continue
            layer = layers[index]
            top = (made[index] - 1) * layer.stride - layer.padding
            factors = {one: strides[one] // strides[layer.sources[0]] for one in layer.sources}
            for source, factor in factors.items():
                make_rows(source, (top + layer.size - 1) // factor)
            for source, factor in factors.items():
                kept[source] = max(kept[source], made[source] - max(top, 0) // factor)

    # Once no filter reaches above the picture, the lags repeat with the coarsest stride.
    height = max(strides.values()) * (2 + max(layer.size for layer in layers))
    for top in range(height):
        for index, layer in enumerate(layers):
            if layer.is_head and top % strides[index] == 0:
                make_rows(index, top // strides[index])
                kept[index] = max(kept[index], made[index] - top // strides[index])
    return kept


def _layer_table(layers: Sequence[Layer], int8: bool) -> str:
    weight, kept = "int8_t" if int8 else "float", kept_rows(layers)
    pieces = [_LAYER.format(weight=weight, sources=max(len(layer.sources) for layer in layers))]
    entries: list[list[object]] = [[3, kept[PICTURE], 0, 0, 1, 1, 0, 0, 0, "{0}", *["NULL"] * 3]]
    for index, (layer, stride) in enumerate(zip(layers, strides_of(layers), strict=True)):
        weights, scales = _stored(layer, int8)
        tables = [f"{name}{index + 1}" for name in ("weights", "scales", "biases")]
        pieces += map(array, (weight, "float", "float"), tables, (weights, scales, layer.biases))
        sources = ", ".join(str(source + 1) for source in layer.sources)
        output = [layer.channels, kept[index], stride.bit_length() - 1]
        filters = [layer.weights.shape[1], layer.size, layer.stride, layer.padding]
        wiring = [int(layer.is_head), len(layer.sources), f"{{{sources}}}"]
        entries.append([*output, *filters, *wiring, *tables])
    return "\n".join([*pieces, structs("layer", "layers", entries)])


def _stored(layer: Layer, int8: bool) -> tuple[Array, Float32Array]:
    """The weights in the order that C reads them, and what to multiply each filter's sum by."""
    filters = layer.weights.astype(np.float32).transpose(0, 2, 3, 1).reshape(layer.channels, -1)
    scales = np.ones(layer.channels, np.float32)
    if int8:
        scales = np.maximum(np.abs(filters).max(axis=1) / 127, np.finfo(np.float32).tiny)
        filters = np.rint(filters / scales[:, None])
    blocks = np.pad(filters, ((0, -layer.channels % _BLOCK), (0, 0)))
    return blocks.reshape(-1, _BLOCK, filters.shape[1]).transpose(0, 2, 1).ravel(), scales


def _strings(name: str, texts: Sequence[str]) -> str:
    """Users' texts as an array. What could end a string, or pass for a name of ours, is octal."""
    special = re.compile(rb"[^\w .,:;()+-]|(?<=facefront)_", re.IGNORECASE)
    encoded = (text.encode(errors="replace") for text in texts)
    escaped = (special.sub(lambda found: b"\\%03o" % found[0][0], text) for text in encoded)
    rows = "".join(f'    "{text.decode()}",\n' for text in escaped)
    return f"const char *const {name}[] = {{\n{rows}}};\n"
