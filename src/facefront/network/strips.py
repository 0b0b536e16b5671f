"""Strips: one float32 for each of many samples, held in vector registers as a tuple.

A strip fills eight registers: enough independent sums to keep two multiply-add units of latency
four busy, and few enough that none spills to memory.
"""

from functools import reduce
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core.cgutils import unpack_tuple

from facefront.compute.jit import intrinsic
from facefront.compute.simd import (
    LANES,
    MANY_REGISTERS,
    VectorType,
    emit_address,
    emit_call,
    emit_lanes,
)

_VECTORS = 8 if MANY_REGISTERS else 4
STRIP = _VECTORS * LANES
REGISTER = STRIP // 8  # lanes

Strip: TypeAlias = Any  # exists only inside kernels

_vector = VectorType(types.float32)
_strip = types.UniTuple(_vector, _VECTORS)


def _emit_addresses(
    context: Any, builder: Any, array_type: Any, array: Any, index: Any
) -> list[Any]:
    """Generate LLVM pointers to the vectors of `STRIP` floats from flat `index` of `array`."""
    first = emit_address(context, builder, array_type, array, index, STRIP)
    return [builder.gep(first, [ir.IntType(32)(k)]) for k in range(_VECTORS)]


def _zip_strips(builder: Any, first: Any, second: Any) -> list[tuple[Any, Any]]:
    """Unpack two LLVM tuples of SIMD vectors, and return their vectors in pairs."""
    return list(zip(unpack_tuple(builder, first), unpack_tuple(builder, second), strict=True))


@intrinsic
def load_strip(_: Any, array: Any, index: Any) -> Any:
    """Load `STRIP` consecutive floats as a tuple of SIMD vectors, from flat `index` of `array`."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        """Generate an LLVM load for each vector, and pack them in a tuple."""
        addresses = _emit_addresses(context, builder, array, *values)
        return context.make_tuple(
            builder, _strip, [builder.load(address, align=1) for address in addresses]
        )

    return _strip(array, types.intp), generate


@intrinsic
def store_strip(_: Any, array: Any, index: Any, strip: Any) -> Any:
    """Store a tuple of SIMD vectors, `STRIP` floats in all, from flat `index` of `array`."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
        """Generate an LLVM store for each vector of the tuple."""
        addresses = _emit_addresses(context, builder, array, *values[:2])
        for vector, address in zip(unpack_tuple(builder, values[2]), addresses, strict=True):
            builder.store(vector, address, align=1)

    return types.void(array, types.intp, _strip), generate


@intrinsic
def repeat_vector(_: Any, vector: Any) -> Any:
    """Return a strip (a tuple of SIMD vectors, `STRIP` floats in all) of copies of one vector."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        """Generate an LLVM tuple that repeats the vector."""
        return context.make_tuple(builder, _strip, [values[0]] * _VECTORS)

    return _strip(_vector), generate


@intrinsic
def add_scaled(_: Any, total: Any, factor: Any, strip: Any) -> Any:
    """Return ``total + factor * strip`` for two tuples of SIMD vectors and a vector `factor`."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        """Generate an LLVM multiply-add for each pair of vectors."""
        pairs = _zip_strips(builder, values[2], values[0])
        sums = [emit_call(builder, "fmuladd", values[1], *pair) for pair in pairs]
        return context.make_tuple(builder, _strip, sums)

    return _strip(_strip, _vector, _strip), generate


@intrinsic
def dot_lanes(_: Any, first: Any, second: Any) -> Any:
    """Return a SIMD vector whose lanes add up to the dot product of two tuples of vectors."""

    def generate(_: Any, builder: Any, __: Any, values: Any) -> Any:
        """Generate two independent chains of LLVM multiply-adds, and their sum."""
        pairs = _zip_strips(builder, *values)
        chains = [builder.fmul(*pair) for pair in pairs[:2]]  # two, to halve the latency
        for k, pair in enumerate(pairs[2:]):
            chains[k % 2] = emit_call(builder, "fmuladd", *pair, chains[k % 2])
        return builder.fadd(*chains)

    return _vector(_strip, _strip), generate


@intrinsic
def accumulate(_: Any, sums: Any, row: Any, vector: Any) -> Any:
    """Add a vector's lanes to ``sums[row]``, which is only `REGISTER` wide to stay in cache."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
        """Generate LLVM code that folds the vector to one register, and adds it to the row."""
        parts = [
            emit_lanes(builder, values[2], values[2], list(range(first, first + REGISTER)))
            for first in range(0, LANES, REGISTER)
        ]
        start = builder.mul(values[1], values[1].type(REGISTER))
        address = emit_address(context, builder, sums, values[0], start, REGISTER)
        address = builder.bitcast(address, parts[0].type.as_pointer())
        total = builder.fadd(builder.load(address, align=4), reduce(builder.fadd, parts))
        builder.store(total, address, align=4)

    return types.void(sums, types.intp, _vector), generate
