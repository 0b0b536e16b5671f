"""Generating C source for a cascade, and for a single network that scans images."""

import numpy as np

from facefront.cascade import inference, pyramid, scan, suppression
from facefront.cascade.model import VERIFIER_CONTEXT, Cascade, SingleNetwork, Verifier
from facefront.cascade.single_network import MIN_GRAY_RANGE, VOTING_RADIUS
from facefront.cascade.verifier import MAX_BOX_DELTA, STD_FLOOR
from facefront.codegen.c_source import Program, array, defines, literal, part, structs
from facefront.network.c_export import network_arrays, window_normalizing

_CONVOLUTION_STRUCT = """\
typedef struct {
    int height, width, channels, filters, stride, input_width, output_height, output_width;
    const float *weights, *bias;
} convolution;
"""


def cascade_source(cascade: Cascade) -> Program:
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
    return Program(
        [part("finder.h")],
        [
            defines(_scan_constants(cascade) | constants),
            network_arrays([stage.network for stage in cascade.stages], input_offsets),
            array("float", "thresholds", [stage.threshold for stage in cascade.stages]),
            _verifier_source(cascade.verifier),
            *map(part, ["pyramid.c", "boxes.c", "maths.c", "cascade.c", "verifier.c", "finder.c"]),
        ],
    )


def single_source(model: SingleNetwork) -> Program:
    """Generate C that scores one window with the network, and C that scans an image with it."""
    constants = {"MIN_GRAY_RANGE": MIN_GRAY_RANGE, "VOTING_RADIUS": VOTING_RADIUS}
    return Program(
        [part("finder.h"), part("window.h")],
        [
            defines(_scan_constants(model) | constants),
            network_arrays([model.network], np.arange(model.network.inputs)),
            window_normalizing(model.window),
            *map(part, ["window_score.c", "pyramid.c", "boxes.c", "single.c", "finder.c"]),
        ],
    )


def _scan_constants(model: Cascade | SingleNetwork) -> dict[str, object]:
    """Return the C macros that both kinds of model define, by name."""
    return {
        "WINDOW_HEIGHT": model.height,
        "WINDOW_WIDTH": model.width,
        "DEFAULT_THRESHOLD": literal(np.float32(model.threshold)),
        "SCALE_STEP": pyramid.SCALE_STEP,
        "OVERHANG": pyramid.OVERHANG,
        "IOU_THRESHOLD": suppression.IOU_THRESHOLD,
        "IOS_THRESHOLD": suppression.IOS_THRESHOLD,
    }


def _verifier_source(verifier: Verifier) -> str:
    """Generate the C arrays and macros that describe the verifier's layers."""
    pieces, entries = [_CONVOLUTION_STRUCT], []
    shape, max_size = (verifier.height, verifier.width), verifier.height * verifier.width
    for number, layer in enumerate(verifier.layers):
        tables = {f"filters{number}": layer.weights.ravel(), f"filter_bias{number}": layer.bias}
        pieces += [array("float", name, values) for name, values in tables.items()]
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
    return "\n".join([*pieces, structs("convolution", "layers", entries), defines(constants)])
