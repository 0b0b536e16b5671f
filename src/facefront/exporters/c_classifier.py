"""Exporting an evolved network to a C classifier: in floats, or in int8 for a microcontroller."""

from typing import NamedTuple

import numpy as np

from facefront.base.arrays import Array, Int32Array
from facefront.base.errors import InputError
from facefront.codegen.c_source import CProgram, c_array, c_defines, read_template
from facefront.exporters.pipeline import FlatPipeline, NormalizeStep, ScaleStep
from facefront.network import int8 as fixed_point
from facefront.network.c_export import networks_c, window_normalizer_c
from facefront.network.genome import Network, int8_bytes
from facefront.network.int8 import Int8Network
from facefront.vision.normalization import oval_mask, plane_basis

_GRAY_STEPS = 16384  # fixed-point steps in a gray level, as in int8_image.c


class _InputCode(NamedTuple):
    """The part of a classifier's C that depends on its kind of input and its precision."""

    header: list[str]
    body: list[str]
    notes: list[str]


def classifier_to_c(
    pipeline: FlatPipeline, network: Network, prefix: str, *, int8: bool
) -> tuple[CProgram, str]:
    """Generate C for a pipeline that ends in `network`, and a note on how to call it.

    `prefix` is used only in the note. With `int8` the C uses only integer arithmetic.
    """
    scaling, input_count = pipeline.combined_scaling(), len(network.used_inputs)
    sizes = {"CLASSES": len(pipeline.classes), "OUTPUTS": network.outputs, "INPUTS": input_count}
    match pipeline.steps:
        case (NormalizeStep(shape),):
            sizes |= {"WIDTH": shape[1], "HEIGHT": shape[0]}
            code = (_int8_image_code if int8 else _float_image_code)(network, shape)
            takes = f"what {prefix}_inputs makes of gray pixels" if int8 else "gray pixels"
        case _ if scaling is None:
            raise InputError("C can hold only scalers before a network: export this one to onnx")
        case _ if int8:
            code = _int8_table_code(
                network, scaling, _feature_labels(pipeline, network.used_inputs)
            )
            takes = f"{input_count} integers, which the top of the file lists"
        case _:
            sizes["FEATURES"] = network.inputs
            code = _float_table_code(
                network, scaling, _feature_labels(pipeline, network.used_inputs)
            )
            takes = pipeline.input_description
    usage = [f"{prefix}_predict takes {takes}, and gives the index of a class."]
    if int8:
        sizes["SCORE_ONE"] = fixed_point.SUM_ONE
        usage.append(f"Its network takes {int8_bytes(network):,} bytes, beside the code.")
        if (rated := pipeline.rated) is not None and rated.int8_error is not None:
            usage.append(
                f"Its error on the extern split is {rated.int8_error['extern']:.2%} after "
                f"quantization, and {rated.error['extern']:.2%} before."
            )
    elif scaling is not None and network.outputs == 1:
        first, second = map(str, pipeline.classes)
        usage.append(f"{prefix}_score takes the same. Over 0 means {second!r}, else {first!r}.")
    defines = c_defines({f"FACEFRONT_{name}": size for name, size in sizes.items()})
    header = [read_template("classifier.h"), defines, *code.header]
    classes = [f"  {index}: {name}" for index, name in enumerate(pipeline.classes.tolist())]
    return CProgram(header, code.body, ["The classes:", *classes, "", *code.notes]), "\n".join(
        usage
    )


def _float_table_code(network: Network, scaling: ScaleStep, names: list[str]) -> _InputCode:
    """Generate C that standardizes the used features, called `names`, and runs a float network."""
    used = network.used_inputs
    body = [
        networks_c([network], np.searchsorted(used, np.arange(network.inputs)), "classifier.c"),
        _index_array("columns", used),
        c_array("double", "means", scaling.mean[used]),
        c_array("double", "scales", scaling.scale[used]),
        read_template("table.c"),
    ]
    notes = [f"  features[{index}]: {name}" for index, name in zip(used, names, strict=True)]
    return _InputCode([read_template("table.h")], body, ["It reads:", *notes])


def _float_image_code(network: Network, shape: tuple[int, int]) -> _InputCode:
    """Generate C that normalizes a gray window of (height, width) and runs a float network."""
    body = [
        c_defines({"WINDOW_HEIGHT": shape[0], "WINDOW_WIDTH": shape[1]}),
        networks_c([network], np.arange(network.inputs), "classifier.c"),
        window_normalizer_c(shape),
        read_template("image.c"),
    ]
    return _InputCode([read_template("image.h")], body, [])


def _int8_table_code(network: Network, scaling: ScaleStep, names: list[str]) -> _InputCode:
    """Generate C for an int8 network, with formulas that convert the features `names` to int16."""
    quantized = Int8Network.quantize(network, scaling.mean, scaling.scale)
    origins, factors = quantized.origins, quantized.factors
    lists: dict[str, Array] = {"COLUMNS": quantized.used, "ORIGINS": origins, "FACTORS": factors}
    header = [
        read_template("int8.h"),
        "/* Array initializers: each input's index among the features, and its origin and factor",
        " * in the formulas above. They take no memory unless they are used. */",
    ]
    for name, values in lists.items():
        header.append(f"#define FACEFRONT_{name} {{{', '.join(map(str, values.tolist())) or 0}}}")
    notes = ["The inputs, each rounded and clipped to between -32767 and 32767:"]
    for index, (name, origin, factor) in enumerate(zip(names, origins, factors, strict=True)):
        shift = f"{'+' if origin < 0 else '-'} {abs(origin):.17g}"
        notes.append(f"  inputs[{index}] = (value {shift}) * {factor:.17g} for {name}")
    return _InputCode([*header, ""], _int8_network_code(quantized), notes)


def _int8_image_code(network: Network, shape: tuple[int, int]) -> _InputCode:
    """Generate C for an int8 network, and for normalizing a (height, width) window in integers."""
    quantized = Int8Network.quantize(network, np.zeros(network.inputs), np.ones(network.inputs))
    oval, (rows, columns) = oval_mask(*shape), np.divmod(quantized.used, shape[1])
    spreads = (2 * plane_basis(*shape)[1:]) ** 2 @ oval.ravel()
    y_gain, x_gain = (round(_GRAY_STEPS * 2**32 / spread) if spread else 0 for spread in spreads)
    rank_gain = round(fixed_point.INPUT_ONE * 2**16 / oval.sum())
    body = [
        *_int8_network_code(quantized),
        c_defines({"GAIN_ACROSS": x_gain, "GAIN_DOWN": y_gain, "RANK_GAIN": f"{rank_gain}L"}),
        _index_array("margins", (shape[1] + 1 - oval.sum(axis=1)) // 2, signed=True),
        _index_array("pixel_x", columns, signed=True),
        _index_array("pixel_y", rows, signed=True),
        read_template("int8_image.c"),
    ]
    header = [read_template("int8.h"), read_template("int8_image.h")]
    return _InputCode(header, body, ["The inputs are the normalized pixels at pixel_x, pixel_y."])


def _int8_network_code(network: Int8Network) -> list[str]:
    """Return the pieces of C that hold a quantized network's weights and its forward pass."""
    constants = {
        "HIDDEN": network.hidden,
        "SUM_ONE": fixed_point.SUM_ONE,
        "BIAS_ONE": fixed_point.BIAS_ONE,
        "MAX_SUM": fixed_point.LARGEST_SHIFTED_SUM,
    }
    weights = network.matrix[network.possible]
    return [
        c_defines(constants),
        c_array("uint8_t", "connected", np.packbits(weights != 0, bitorder="little")),
        c_array("int8_t", "weights", weights[weights != 0]),
        c_array("uint8_t", "scales", network.scales),
        c_array("int16_t", "biases", network.biases),
        *([c_array("uint16_t", "tanh_table", fixed_point.TANH)] if network.hidden else []),
        read_template("int8.c"),
    ]


def _index_array(name: str, values: Array, *, signed: bool = False) -> str:
    """Define a C array of non-negative `values`, in the narrowest integer type that holds them."""
    bits = next(bits for bits in (8, 16, 32) if values.max(initial=0) < 2 ** (bits - signed))
    return c_array(f"{'' if signed else 'u'}int{bits}_t", name, values)


def _feature_labels(pipeline: FlatPipeline, features: Int32Array) -> list[str]:
    """Name the features at these indices, adding the value for a blank or that it is 1 or 0."""
    known = pipeline.feature_names
    names = [known[index] if known else f"feature {index}" for index in features]
    if pipeline.inputs is None or (encoding := pipeline.inputs.encoding) is None:
        return names
    fills = encoding.fills[encoding.numeric]
    return [
        f"{name} ({fills[index]:.12g} if blank)" if index < len(fills) else f"{name} (1 or 0)"
        for index, name in zip(features, names, strict=True)
    ]
