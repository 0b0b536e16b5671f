"""Generating C source for a cascade, and for a single network that scans images."""

import numpy as np

from facefront.cascade import inference, pyramid, scan, suppression
from facefront.cascade.model import VERIFIER_CONTEXT, Cascade, SingleNetwork, Verifier
from facefront.cascade.single_network import MIN_GRAY_RANGE, VOTING_RADIUS
from facefront.cascade.verifier import MAX_BOX_DELTA, STD_FLOOR
from facefront.codegen.c_source import (
    CProgram,
    c_array,
    c_defines,
    c_literal,
    c_struct_array,
    read_template,
)
from facefront.network.c_export import networks_c, window_normalizer_c

_CONVOLUTION_STRUCT = """\
typedef struct {
    int height, width, channels, filters, stride, input_width, output_height, output_width;
    const float *weights, *bias;
} convolution;
"""


def cascade_source(cascade: Cascade) -> CProgram:
    """Generate C that finds the same boxes as the cascade, to within rounding."""
    constants = {
        "SYMMETRIC": int(cascade.symmetric),
        "RADIUS": scan.RADIUS,
        "DEVIATION_FLOOR": scan.DEVIATION_FLOOR,
        "VERIFIER_CONTEXT": VERIFIER_CONTEXT,
        "STD_FLOOR": STD_FLOOR,
        "PROPOSAL_IOU": suppression.PROPOSAL_IOU,
        "MIN_RESCORE_LOGIT": inference.MIN_RESCORE_LOGIT,
        "MAX_BOX_DELTA": MAX_BOX_DELTA,
    }
    rows, columns = np.indices(cascade.window).reshape(2, -1)
    input_offsets = columns * (cascade.height + cascade.height % 2) + rows
    return CProgram(
        [read_template("finder.h")],
        [
            c_defines(_scan_constants(cascade) | constants),
            networks_c([stage.network for stage in cascade.stages], input_offsets),
            c_array("float", "thresholds", [stage.threshold for stage in cascade.stages]),
            _verifier_source(cascade.verifier),
            *map(
                read_template,
                ["pyramid.c", "boxes.c", "maths.c", "cascade.c", "verifier.c", "finder.c"],
            ),
        ],
    )


def single_source(model: SingleNetwork) -> CProgram:
    """Generate C that scores one window with the network, and C that scans an image with it."""
    constants = {"MIN_GRAY_RANGE": MIN_GRAY_RANGE, "VOTING_RADIUS": VOTING_RADIUS}
    return CProgram(
        [read_template("finder.h"), read_template("window.h")],
        [
            c_defines(_scan_constants(model) | constants),
            networks_c([model.network], np.arange(model.network.inputs)),
            window_normalizer_c(model.window),
            *map(read_template, ["window_score.c", "pyramid.c", "boxes.c", "single.c", "finder.c"]),
        ],
    )


def _scan_constants(model: Cascade | SingleNetwork) -> dict[str, object]:
    """Return the C macros that both a cascade and a single network define, by name."""
    return {
        "WINDOW_HEIGHT": model.height,
        "WINDOW_WIDTH": model.width,
        "DEFAULT_THRESHOLD": c_literal(np.float32(model.threshold)),
        "SCALE_STEP": pyramid.SCALE_STEP,
        "OVERHANG": pyramid.OVERHANG,
        "IOU_THRESHOLD": suppression.IOU_THRESHOLD,
        "IOS_THRESHOLD": suppression.IOS_THRESHOLD,
    }


def _verifier_source(verifier: Verifier) -> str:
    """Generate the C arrays and macros of the verifier, the convnet that ends a cascade."""
    pieces, entries = [_CONVOLUTION_STRUCT], []
    shape, max_size = (verifier.height, verifier.width), verifier.height * verifier.width
    for number, layer in enumerate(verifier.layers):
        tables = {f"filters{number}": layer.weights.ravel(), f"filter_bias{number}": layer.bias}
        pieces += [c_array("float", name, values) for name, values in tables.items()]
        input_width, shape = shape[1], layer.output_shape(*shape)
        entries.append([*layer.weights.shape, layer.stride, input_width, *shape, *tables])
        max_size = max(max_size, shape[0] * shape[1] * len(layer.bias))
    constants = {
        "CROP_HEIGHT": verifier.height,
        "CROP_WIDTH": verifier.width,
        "LAYERS": len(verifier.layers),
        "MAX_LAYER_SIZE": max_size,
        "MERGE_FLOATS": 2 * max_size,
    }
    return "\n".join(
        [*pieces, c_struct_array("convolution", "layers", entries), c_defines(constants)]
    )
