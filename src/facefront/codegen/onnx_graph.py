"""Building an ONNX graph and serializing it, without the `onnx` package.

Importing `onnx` takes longer than all the rest of a first `detect`, so the few protocol buffer
messages that a model needs are encoded here. The field numbers are those of onnx.proto.
"""

import json
import struct
from collections.abc import Mapping, Sequence
from math import prod
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from facefront.base.limits import check_limit

_IR_VERSION = 7
_OPSET_BY_DOMAIN = {"": 13, "ai.onnx.ml": 2, "com.microsoft": 1}
_MAX_FILE_BYTES = 2_000_000_000  # a protocol buffer holds at most 2 GiB
# NumPy's names for TensorProto.DataType, in its order from 1. "object" stands for strings.
_DATA_TYPES = (
    "float32 uint8 int8 uint16 int16 int32 int64 object bool float16 float64 uint32 uint64"
)

TensorShape: TypeAlias = Sequence[int | str]  # a string names a dimension that varies


class OnnxGraph:
    """An ONNX model under construction. Calling it appends a node: ``op("Add", x, 1.0)``.

    A tensor is referred to by its name, a string, which each method returns.
    """

    def __init__(self) -> None:
        """Start an empty graph, without nodes, inputs, outputs or constants."""
        self._nodes: list[bytes] = []
        self._inputs: list[bytes] = []
        self._outputs: list[bytes] = []
        self._constants: dict[bytes, str] = {}  # the name of each encoded TensorProto
        self._constant_bytes = 0
        self._domains = {""}

    def __call__(self, operator: str, *operands: ArrayLike, **attributes: Any) -> str:
        """Append a node, and return the name of its first output.

        An operand is a tensor's name, or values that become a `constant`. A domain may come
        before the operator, as in "ai.onnx.ml.LabelEncoder".
        """
        inputs = [x if isinstance(x, str) else self.constant(x) for x in operands]
        output = f"{operator.rpartition('.')[2]}{len(self._nodes)}"
        outputs = [output, f"{output}_indices"] if operator == "TopK" else [output]
        self._add_node(operator, inputs, outputs, attributes)
        return output

    def constant(self, values: Any, dtype: DTypeLike | None = None) -> str:
        """Store a dense or sparse array, and return its name. Equal constants are stored once.

        Without `dtype`, floats become float32, and integers wider than a byte become int64.
        """
        if dtype is None:
            own = np.asarray(values).dtype
            dtype = np.float32 if own.kind == "f" else own if own.itemsize == 1 else np.int64
        total = self._constant_bytes + prod(np.shape(values)) * np.dtype(dtype).itemsize
        check_limit(total, _MAX_FILE_BYTES, "bytes", "the ONNX graph", "export to libsvm")
        array = np.asarray(values.toarray() if hasattr(values, "toarray") else values, dtype)
        data = {6: array.ravel().tolist()} if array.dtype == object else {9: array.tobytes()}
        tensor = _encode({1: array.shape, 2: _data_type(dtype), **data})
        if tensor not in self._constants:
            self._constants[tensor], self._constant_bytes = f"constant{len(self._constants)}", total
        return self._constants[tensor]

    def cast(self, tensor: str, dtype: DTypeLike) -> str:
        """Append a Cast to a NumPy `dtype`, and return its output's name."""
        return self("Cast", tensor, to=_data_type(dtype))

    def slice(self, tensor: str, start: int, stop: int) -> str:
        """Append ``tensor[:, start:stop]``, and return its name."""
        return self("Slice", tensor, [start], [stop], [1])

    def add_input(self, name: str, shape: TensorShape, dtype: DTypeLike = np.float32) -> str:
        """Declare an input of the model, and return its name."""
        self._inputs.append(_encode_value_info(name, shape, dtype))
        return name

    def add_output(
        self, name: str, tensor: str, shape: TensorShape, dtype: DTypeLike = np.float32
    ) -> None:
        """Declare `tensor` as the model's next output, under `name`."""
        self._add_node("Identity", [tensor], [name], {})
        self._outputs.append(_encode_value_info(name, shape, dtype))

    def serialize(self, description: str = "", **metadata: object) -> bytes:
        """Return the contents of the .onnx file. Each value of `metadata` is stored as JSON."""
        tensors = [tensor + _encode({8: name}) for tensor, name in self._constants.items()]
        graph = {1: self._nodes, 2: "facefront", 5: tensors, 11: self._inputs, 12: self._outputs}
        opsets = [{1: domain, 2: _OPSET_BY_DOMAIN[domain]} for domain in sorted(self._domains)]
        entries = [{1: key, 2: json.dumps(value)} for key, value in metadata.items()]
        model = {1: _IR_VERSION, 2: "facefront", 6: description, 7: graph, 8: opsets, 14: entries}
        return _encode(model)

    def _add_node(
        self, operator: str, inputs: list[str], outputs: list[str], attributes: Mapping[str, Any]
    ) -> None:
        """Encode a NodeProto that is named after its first output, and append it."""
        domain, _, op_type = operator.rpartition(".")
        encoded = [_encode_attribute(name, value) for name, value in attributes.items()]
        node = {1: inputs, 2: outputs, 3: outputs[0], 4: op_type, 5: encoded, 7: domain}
        self._nodes.append(_encode(node))
        self._domains.add(domain)


def _data_type(dtype: DTypeLike) -> int:
    """Return ONNX's number for a NumPy dtype."""
    return _DATA_TYPES.split().index(np.dtype(dtype).name) + 1


def _encode_value_info(name: str, shape: TensorShape, dtype: DTypeLike) -> bytes:
    """Encode the ValueInfoProto that declares a tensor's name, shape and type."""
    dimensions = [{2 if isinstance(size, str) else 1: size} for size in shape]
    return _encode({1: name, 2: {1: {1: _data_type(dtype), 2: {1: dimensions}}}})


def _encode_attribute(name: str, value: Any) -> bytes:
    """Encode the AttributeProto of a float, an int, a string, or a list of ints or strings."""
    match value:
        case float():
            field, attribute_type = 2, 1
        case int():
            field, attribute_type = 3, 2
        case str():
            field, attribute_type = 4, 3
        case _:
            field, attribute_type = (9, 8) if isinstance(value[0], str) else (8, 7)
    return _encode({1: name, field: value, 20: attribute_type})


def _encode(message: Mapping[int, Any]) -> bytes:
    """Encode a protocol buffer message that is given as a dict of field numbers and values.

    A list or tuple is a repeated field, and a dict is a nested message.
    """
    chunks = []
    for number, values in message.items():
        for value in values if isinstance(values, list | tuple) else [values]:
            if isinstance(value, float):
                chunks += [_encode_varint(number << 3 | 5), struct.pack("<f", value)]
            elif isinstance(value, int | np.integer):
                chunks += [_encode_varint(number << 3), _encode_varint(int(value) % 2**64)]
            else:
                data = value.encode() if isinstance(value, str) else value
                data = _encode(data) if isinstance(data, dict) else data
                chunks += [_encode_varint(number << 3 | 2), _encode_varint(len(data)), data]
    return b"".join(chunks)


def _encode_varint(value: int) -> bytes:
    """Encode an unsigned integer at seven bits a byte, lowest first. The top bit means "more"."""
    if value < 128:
        return bytes([value])
    return bytes([value & 127 | 128]) + _encode_varint(value >> 7)
