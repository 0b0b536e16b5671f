"""Generating floating-point C for evolved networks and for their window normalization."""

from collections.abc import Sequence

from facefront.base.arrays import Array
from facefront.codegen.c_source import c_array, c_defines, c_struct_array, read_template
from facefront.network.genome import Network
from facefront.vision.normalization import TIE_TOLERANCE, oval_mask, plane_basis


def window_normalizer_c(shape: tuple[int, int]) -> str:
    """Return C that defines `normalize_window` for gray windows of (height, width) `shape`.

    The surrounding source must define WINDOW_HEIGHT and WINDOW_WIDTH.
    """
    mask = oval_mask(*shape).ravel()
    _, spread_y, spread_x = plane_basis(*shape) ** 2 @ mask
    constants = {
        "OVAL_PIXELS": mask.sum(),
        "SLOPE_GAIN_X": 1 / spread_x if spread_x else 0,
        "SLOPE_GAIN_Y": 1 / spread_y if spread_y else 0,
        "TIE_TOLERANCE": TIE_TOLERANCE,
    }
    pieces = [c_defines(constants), c_array("uint8_t", "oval", mask), read_template("window.c")]
    return "\n".join(pieces)


def networks_c(networks: Sequence[Network], offsets: Array, template: str = "one_output.c") -> str:
    """Return C that defines the array `networks`, followed by the `template` that runs one.

    The generated code reads a network's input ``i`` from ``inputs[offsets[i]]``.
    """
    index_type = "uint16_t" if offsets.max() < 2**16 else "uint32_t"
    pieces = [f"typedef {index_type} input_index;\n", read_template("network.c")]
    entries = []
    for index, network in enumerate(networks):
        arrays: dict[str, tuple[str, Array]] = {
            f"starts{index}": ("uint32_t", network.starts),
            f"sources{index}": ("input_index", offsets[network.sources]),
            f"weights{index}": ("float", network.input_weights),
            f"biases{index}": ("float", network.biases),
            f"output_weights{index}": ("float", network.output_weights.ravel()),
        }
        pieces += [c_array(c_type, name, values) for name, (c_type, values) in arrays.items()]
        entries.append([network.hidden, *arrays])
    count, table = {"NETWORKS": len(networks)}, c_struct_array("network", "networks", entries)
    return "\n".join([*pieces, c_defines(count), table, read_template(template)])
