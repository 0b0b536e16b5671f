"""Networks in floating-point C, and the preprocessing of their windows."""

from collections.abc import Sequence

from facefront.base.arrays import Array
from facefront.codegen.c_source import array, defines, part, structs
from facefront.network.genome import Network
from facefront.vision.normalization import TIE, oval_mask, plane_basis


def window_normalizing(shape: tuple[int, int]) -> str:
    """`normalize_window`, for a source that defines WINDOW_HEIGHT and WINDOW_WIDTH."""
    inside = oval_mask(*shape).ravel()
    _, spread_y, spread_x = plane_basis(*shape) ** 2 @ inside
    constants = {
        "OVAL_PIXELS": inside.sum(),
        "SLOPE_GAIN_X": 1 / spread_x if spread_x else 0,
        "SLOPE_GAIN_Y": 1 / spread_y if spread_y else 0,
        "TIE": TIE,
    }
    return "\n".join([defines(constants), array("uint8_t", "oval", inside), part("window.c")])


def network_arrays(networks: Sequence[Network], places: Array, run: str = "one_output.c") -> str:
    """The array `networks`, and the part that will `run` one. Input i lies at `places[i]`."""
    index_type = "uint16_t" if places.max() < 2**16 else "uint32_t"
    pieces = [f"typedef {index_type} input_index;\n", part("network.c")]
    entries = []
    for number, network in enumerate(networks):
        tables: dict[str, tuple[str, Array]] = {
            f"starts{number}": ("uint32_t", network.starts),
            f"sources{number}": ("input_index", places[network.sources]),
            f"weights{number}": ("float", network.input_weights),
            f"biases{number}": ("float", network.biases),
            f"output_weights{number}": ("float", network.output_weights.ravel()),
        }
        pieces += [array(c_type, name, values) for name, (c_type, values) in tables.items()]
        entries.append([network.hidden, *tables])
    pieces += [defines({"NETWORKS": len(networks)}), structs("network", "networks", entries)]
    return "\n".join([*pieces, part(run)])
