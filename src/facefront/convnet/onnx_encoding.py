"""The few messages of an ONNX model that a forward pass needs, as protocol buffers' bytes.

Importing `onnx` takes longer than all the rest of a first `detect`. The field numbers are those of
onnx.proto.
"""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

OPSET, IR_VERSION = 13, 7
FLOAT, UINT8 = 1, 2  # types of a tensor's elements
RUNTIME_DOMAIN = "com.microsoft"  # of the operators that only ONNX Runtime has

_ELEMENTS = {"float32": FLOAT, "uint8": UINT8, "int8": 3, "int32": 6, "int64": 7}

_Value: TypeAlias = int | str | bytes
Attribute: TypeAlias = int | str | Sequence[int]


def node(operator: str, inputs: Sequence[str], output: str, **attributes: Attribute) -> bytes:
    """A NodeProto, named after its output. The operator may follow a domain and a dot."""
    domain, _, name = operator.rpartition(".")
    encoded = [_attribute(*pair) for pair in attributes.items()]
    return _message({1: inputs, 2: [output], 3: [output], 4: [name], 5: encoded, 7: [domain]})


def tensor(name: str, values: ArrayLike) -> bytes:
    """A TensorProto. Integers keep their type, and floats get single precision."""
    array = np.asarray(values)
    array = array.astype(np.float32) if array.dtype.kind == "f" else array
    element = _ELEMENTS[array.dtype.name]
    return _message({1: array.shape, 2: [element], 8: [name], 9: [array.tobytes()]})


def value_info(name: str, element: int, shape: Sequence[int | str]) -> bytes:
    """A ValueInfoProto. A side that varies is given as a name."""
    sides = [_message({2 if isinstance(side, str) else 1: [side]}) for side in shape]
    kind = _message({1: [element], 2: [_message({1: sides})]})
    return _message({1: [name], 2: [_message({1: [kind]})]})


def model(
    nodes: Sequence[bytes],
    tensors: Sequence[bytes],
    inputs: Sequence[bytes],
    outputs: Sequence[bytes],
) -> bytes:
    """A ModelProto. `inputs` and `outputs` are from `value_info`."""
    graph = _message({1: nodes, 2: ["convnet"], 5: tensors, 11: inputs, 12: outputs})
    opsets = [_message({1: [""], 2: [OPSET]}), _message({1: [RUNTIME_DOMAIN], 2: [1]})]
    return _message({1: [IR_VERSION], 7: [graph], 8: opsets})


def _attribute(name: str, value: Attribute) -> bytes:
    if isinstance(value, int):
        return _message({1: [name], 3: [value], 20: [2]})
    if isinstance(value, str):
        return _message({1: [name], 4: [value], 20: [3]})
    return _message({1: [name], 8: value, 20: [7]})


def _message(fields: dict[int, Sequence[_Value]]) -> bytes:
    return b"".join(_field(number, value) for number, values in fields.items() for value in values)


def _field(number: int, value: _Value) -> bytes:
    if not isinstance(value, str | bytes):
        return _varint(number << 3) + _varint(int(value))
    data = value.encode() if isinstance(value, str) else value
    return _varint(number << 3 | 2) + _varint(len(data)) + data


def _varint(value: int) -> bytes:
    """Seven bits a byte, the lowest first. The eighth says that more follow."""
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _varint(value >> 7)
