"""What a network costs."""

from typing import Literal, get_args

import numpy as np

from facefront.base.arrays import Int64Array
from facefront.network.genome import Network

Cost = Literal["hidden", "connections", "bytes", "inputs"]
COSTS: tuple[Cost, ...] = get_args(Cost)

_BYTES_A_UNIT = 3  # its bias, and the scale of its weights


def cost_of(network: Network, cost: Cost, columns: Int64Array | None = None) -> int:
    """Inputs that come from one of the `columns`, as a category's indicators do, count once."""
    match cost:
        case "hidden":
            return network.hidden
        case "connections":
            return network.connections
        case "bytes":
            return int8_bytes(network)
    return len(network.used_inputs if columns is None else np.unique(columns[network.sources]))


def int8_bytes(network: Network) -> int:
    """The size of the arrays of `int8.Int8Network`, which has a bit for each possible weight."""
    units = len(network.biases)
    bits = units * len(network.used_inputs) + network.outputs * network.hidden
    return network.connections - units + _BYTES_A_UNIT * units + -(-bits // 8)
