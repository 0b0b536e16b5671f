"""Writing an ONNX graph as expressions."""

from collections.abc import Mapping, Sequence
from itertools import count
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from onnx import NodeProto, TensorProto, helper, numpy_helper
from scipy import sparse

from facefront.base.limits import check_limit

INPUT = "X"

# Those of ONNX 1.12, which runtimes since 2022 read.
_OPSETS, _IR_VERSION = {"": 17, "ai.onnx.ml": 3}, 8
_LARGEST_FILE = 2_000_000_000  # bytes; Protocol Buffers hold at most 2 GiB

Shape = Sequence[int]  # without the first axis, which counts the rows


class Output(NamedTuple):
    value: str
    dtype: DTypeLike = np.float32
    shape: Shape = ()


class Graph:
    """Nodes in the order of their making. A value is a name, and any other operand a constant."""

    def __init__(self) -> None:
        self._nodes: list[NodeProto] = []
        self._constants: list[TensorProto] = []
        self._inputs: list[Any] = []
        self._numbers = count()
        self._bytes = 0

    def input(self, name: str, dtype: DTypeLike, shape: Shape) -> str:
        """Declare an input, and return it as a value."""
        self._inputs.append(_declared(name, dtype, shape))
        return name

    def __call__(self, operator: str, *operands: ArrayLike, **attributes: Any) -> str:
        """Apply an operator, and return its first result. Constant floats become float32."""
        inputs = [x if isinstance(x, str) else self._plain_constant(x) for x in operands]
        outputs = [f"{operator}{next(self._numbers)}" for _ in range(1 + (operator == "TopK"))]
        self._nodes.append(helper.make_node(operator, inputs, outputs, **attributes))
        return outputs[0]

    def constant(self, values: Any, dtype: DTypeLike) -> str:
        """A constant, from an array that may be sparse."""
        self._bytes += prod(np.shape(values)) * np.dtype(dtype).itemsize
        check_limit(self._bytes, _LARGEST_FILE, "bytes", "the ONNX graph", "export to libsvm")
        name = f"constant{next(self._numbers)}"
        array = np.asarray(values.toarray() if sparse.issparse(values) else values, dtype)
        self._constants.append(numpy_helper.from_array(array, name))
        return name

    def cast(self, value: str, dtype: DTypeLike) -> str:
        return self("Cast", value, to=_element_type(dtype))

    def serialise(self, outputs: Mapping[str, Output], description: str) -> bytes:
        """The model file."""
        domains = sorted({node.domain for node in self._nodes})
        named = [helper.make_node("Identity", [x], [name]) for name, (x, _, _) in outputs.items()]
        graph = helper.make_graph(
            self._nodes + named,
            "facefront",
            self._inputs,
            [_declared(name, dtype, shape) for name, (_, dtype, shape) in outputs.items()],
            self._constants,
        )
        model = helper.make_model(
            graph,
            ir_version=_IR_VERSION,
            opset_imports=[helper.make_opsetid(domain, _OPSETS[domain]) for domain in domains],
            producer_name="facefront",
            doc_string=description,
        )
        return bytes(model.SerializeToString())

    def _plain_constant(self, values: ArrayLike) -> str:
        return self.constant(
            values, np.float32 if np.asarray(values).dtype.kind == "f" else np.int64
        )


def _declared(name: str, dtype: DTypeLike, shape: Shape) -> Any:
    return helper.make_tensor_value_info(name, _element_type(dtype), ["n", *shape])


def _element_type(dtype: DTypeLike) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
