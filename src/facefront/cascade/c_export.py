"""The cascade, and a single network that scans pictures, as C."""

import numpy as np

from facefront.cascade import contrast, grid, pyramid, views
from facefront.cascade import finder as search
from facefront.cascade import single_network as single
from facefront.cascade.model import VERIFIER_CONTEXT, Cascade, SingleNetwork, Verifier
from facefront.codegen.c_source import Program, array, defines, literal, part, structs
from facefront.network.c_export import network_arrays, window_normalizing

_CONVOLUTION = """\
typedef struct {
    int height, width, channels, filters, stride, input_width, output_height, output_width;
    const float *weights, *bias;
} convolution;
"""


def cascade_source(cascade: Cascade) -> Program:
    """C that finds the boxes that `Finder` does, to within rounding."""
    constants = {
        "SYMMETRIC": int(cascade.symmetric),
        "RADIUS": contrast.RADIUS,
        "DEVIATION_FLOOR": contrast.DEVIATION_FLOOR,
        "VERIFIER_CONTEXT": VERIFIER_CONTEXT,
        "SPREAD_FLOOR": views.SPREAD_FLOOR,
        "SAME_CANDIDATE": search.SAME_CANDIDATE,
        "WORTH_A_SECOND_LOOK": search.WORTH_A_SECOND_LOOK,
        "LARGEST_CORRECTION": search.LARGEST_CORRECTION,
    }
    rows, columns = np.indices(cascade.window).reshape(2, -1)
    places_in_band = columns * (cascade.height + cascade.height % 2) + rows
    return Program(
        [part("finder.h")],
        [
            defines(_scan_constants(cascade) | constants),
            network_arrays([stage.network for stage in cascade.stages], places_in_band),
            array("float", "thresholds", [stage.threshold for stage in cascade.stages]),
            _verifier(cascade.verifier),
            *map(part, ["pyramid.c", "boxes.c", "maths.c", "cascade.c", "verifier.c", "finder.c"]),
        ],
    )


def single_source(detector: SingleNetwork) -> Program:
    """C that scores a window, and finds the boxes that `SingleNetworkFinder` does."""
    constants = {"LEAST_RANGE": single.LEAST_RANGE, "NEARBY": single.NEARBY}
    return Program(
        [part("finder.h"), part("window.h")],
        [
            defines(_scan_constants(detector) | constants),
            network_arrays([detector.network], np.arange(detector.network.inputs)),
            window_normalizing(detector.window),
            *map(part, ["window_score.c", "pyramid.c", "boxes.c", "single.c", "finder.c"]),
        ],
    )


def _scan_constants(detector: Cascade | SingleNetwork) -> dict[str, object]:
    return {
        "WINDOW_HEIGHT": detector.height,
        "WINDOW_WIDTH": detector.width,
        "DEFAULT_THRESHOLD": literal(np.float32(detector.threshold)),
        "SCALE_STEP": pyramid.SCALE_STEP,
        "OVERHANG": grid.OVERHANG,
        "SAME_OBJECT": search.SAME_OBJECT,
        "PART_OF_OBJECT": search.PART_OF_OBJECT,
    }


def _verifier(verifier: Verifier) -> str:
    pieces, entries = [_CONVOLUTION], []
    shape, largest = (verifier.height, verifier.width), verifier.height * verifier.width
    for number, layer in enumerate(verifier.layers):
        tables = {f"filters{number}": layer.weights.ravel(), f"filter_bias{number}": layer.bias}
        pieces += [array("float", name, values) for name, values in tables.items()]
        input_width, shape = shape[1], layer.output_shape(*shape)
        entries.append([*layer.weights.shape, layer.stride, input_width, *shape, *tables])
        largest = max(largest, shape[0] * shape[1] * len(layer.bias))
    constants = {
        "VIEW_HEIGHT": verifier.height,
        "VIEW_WIDTH": verifier.width,
        "LAYERS": len(verifier.layers),
        "LARGEST_LAYER": largest,
        "MERGE_FLOATS": 2 * largest,
    }
    return "\n".join([*pieces, structs("convolution", "layers", entries), defines(constants)])
