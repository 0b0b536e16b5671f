"""A classifier's network as C: in floating point, or in integers for a microcontroller."""

import numpy as np

from facefront.base.arrays import Array, Int32Array
from facefront.base.errors import InputError
from facefront.codegen.c_source import Program, array, defines, part
from facefront.exporters.chain import Exported, Normalising, Standardising
from facefront.network import int8
from facefront.network.c_export import network_arrays, window_normalizing
from facefront.network.costs import int8_bytes
from facefront.network.genome import Network
from facefront.vision.normalization import oval_mask, plane_basis

_FINE = 16384  # as in int8_picture.c


def classifier_source(model: Exported, name: str, *, in_int8: bool) -> tuple[Program, str]:
    """The C, and what to tell its user. `name` is the prefix that it will be written with."""
    network, scaling = model.predictor, model.scaling()
    assert isinstance(network, Network)
    match model.steps:
        case (Normalising(shape),):
            program = (_int8_picture if in_int8 else _float_picture)(model, network, shape)
            takes = "grey pixels" if not in_int8 else f"what {name}_inputs makes of grey pixels"
        case _ if scaling is None:
            raise InputError("C can hold only scalers before a network: export this one to onnx")
        case _ if in_int8:
            program = _int8_table(model, network, scaling)
            takes = f"{len(network.used_inputs)} integers, which the top of the file lists"
        case _:
            program, takes = _float_table(model, network, scaling), model.meaning
    lines = [f"{name}_predict takes {takes}, and gives the index of a class."]
    if in_int8:
        lines.append(f"Its network takes {int8_bytes(network):,} bytes, beside the code.")
        if (rated := model.rated) is not None and rated.int8_error is not None:
            lines.append(
                f"On extern it errs on {rated.int8_error['extern']:.2%} after quantising, and on "
                f"{rated.error['extern']:.2%} before."
            )
    elif scaling is not None and network.outputs == 1:
        first, second = map(str, model.classes)
        lines.append(f"{name}_score takes the same. Over 0 means {second!r}, else {first!r}.")
    return program, "\n".join(lines)


def _float_table(model: Exported, network: Network, scaling: Standardising) -> Program:
    used = network.used_inputs
    places = np.searchsorted(used, np.arange(network.inputs))
    return Program(
        [*_header(model, network, FEATURES=network.inputs, INPUTS=len(used)), part("table.h")],
        [
            network_arrays([network], places, run="classifier.c"),
            _indices("columns", used),
            array("double", "means", scaling.mean[used]),
            array("double", "scales", scaling.scale[used]),
            part("table.c"),
        ],
        [
            *_class_notes(model),
            "It reads:",
            *(
                f"  features[{k}]: {name}"
                for k, name in zip(used, _names(model, used), strict=True)
            ),
        ],
    )


def _float_picture(model: Exported, network: Network, shape: tuple[int, int]) -> Program:
    return Program(
        [*_header(model, network, WIDTH=shape[1], HEIGHT=shape[0]), part("picture.h")],
        [
            defines({"WINDOW_HEIGHT": shape[0], "WINDOW_WIDTH": shape[1]}),
            network_arrays([network], np.arange(network.inputs), run="classifier.c"),
            window_normalizing(shape),
            part("picture.c"),
        ],
        _class_notes(model),
    )


def _int8_table(model: Exported, network: Network, scaling: Standardising) -> Program:
    rounded = int8.Int8Network.of(network, scaling.mean, scaling.scale)
    lists: dict[str, Array] = {
        "COLUMNS": rounded.used,
        "ORIGINS": rounded.origins,
        "FACTORS": rounded.factors,
    }
    formulas = zip(_names(model, rounded.used), rounded.origins, rounded.factors, strict=True)
    return Program(
        [
            *_int8_header(model, network),
            "/* To initialise arrays with: each input's index among the features, and its origin",
            " * and factor in the formulas above. They take no memory unless they are used. */",
            *(
                f"#define FACEFRONT_{name} {{{', '.join(map(str, values.tolist())) or 0}}}"
                for name, values in lists.items()
            ),
            "",
        ],
        _int8_body(rounded),
        [
            *_class_notes(model),
            "The inputs, each rounded and held between -32767 and 32767:",
            *(
                f"  inputs[{k}] = (value {'-+'[int(origin < 0)]} {abs(origin):.17g})"
                f" * {factor:.17g} for {name}"
                for k, (name, origin, factor) in enumerate(formulas)
            ),
        ],
    )


def _int8_picture(model: Exported, network: Network, shape: tuple[int, int]) -> Program:
    rounded = int8.Int8Network.of(network, np.zeros(network.inputs), np.ones(network.inputs))
    oval, (rows, columns) = oval_mask(*shape), np.divmod(rounded.used, shape[1])
    spreads = (2 * plane_basis(*shape)[1:]) ** 2 @ oval.ravel()
    down, across = (round(_FINE * 2**32 / spread) if spread else 0 for spread in spreads)
    rank_gain = round(int8.INPUT_ONE * 2**16 / oval.sum())
    return Program(
        [*_int8_header(model, network, WIDTH=shape[1], HEIGHT=shape[0]), part("int8_picture.h")],
        [
            *_int8_body(rounded),
            defines({"GAIN_ACROSS": across, "GAIN_DOWN": down, "RANK_GAIN": f"{rank_gain}L"}),
            _indices("margins", (shape[1] + 1 - oval.sum(axis=1)) // 2, signed=True),
            _indices("pixel_x", columns, signed=True),
            _indices("pixel_y", rows, signed=True),
            part("int8_picture.c"),
        ],
        [*_class_notes(model), "The inputs are the pixels at pixel_x and pixel_y, normalised."],
    )


def _int8_header(model: Exported, network: Network, **sizes: int) -> list[str]:
    sizes |= {"INPUTS": len(network.used_inputs), "SCORE_ONE": int8.SUM_ONE}
    return [*_header(model, network, **sizes), part("int8.h")]


def _int8_body(rounded: int8.Int8Network) -> list[str]:
    constants = {
        "HIDDEN": rounded.hidden,
        "SUM_ONE": int8.SUM_ONE,
        "BIAS_ONE": int8.BIAS_ONE,
        "LARGEST_SUM": int8.LARGEST_SHIFTED_SUM,
    }
    entries = rounded.matrix[rounded.possible]
    return [
        defines(constants),
        array("uint8_t", "connected", np.packbits(entries != 0, bitorder="little")),
        array("int8_t", "weights", entries[entries != 0]),
        array("uint8_t", "scales", rounded.scales),
        array("int16_t", "biases", rounded.biases),
        *([array("uint16_t", "tanh_table", int8.TANH)] if rounded.hidden else []),
        part("int8.c"),
    ]


def _header(model: Exported, network: Network, **sizes: int) -> list[str]:
    sizes = {"CLASSES": len(model.classes), "OUTPUTS": network.outputs} | sizes
    return [part("classifier.h"), defines({f"FACEFRONT_{k}": size for k, size in sizes.items()})]


def _indices(name: str, values: Array, *, signed: bool = False) -> str:
    """An array of the narrowest type."""
    bits = next(bits for bits in (8, 16, 32) if values.max(initial=0) < 2 ** (bits - signed))
    return array(f"{'' if signed else 'u'}int{bits}_t", name, values)


def _class_notes(model: Exported) -> list[str]:
    return [
        "The classes:",
        *(f"  {k}: {name}" for k, name in enumerate(model.classes.tolist())),
        "",
    ]


def _names(model: Exported, used: Int32Array) -> list[str]:
    """What each of these features is, with what a table's encoding makes of text and blanks."""
    names = [model.feature_names[k] if model.feature_names else f"feature {k}" for k in used]
    if model.inputs is None or (encoding := model.inputs.encoding) is None:
        return names
    fills = encoding.fills[encoding.numeric]
    return [
        f"{name} ({fills[k]:.12g} if blank)" if k < len(fills) else f"{name} (1 or 0)"
        for k, name in zip(used, names, strict=True)
    ]
