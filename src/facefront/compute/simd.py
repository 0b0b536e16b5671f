"""Sixteen-lane vectors for kernels.

A `Vector` is one of LLVM's, which it lowers to whatever the CPU has: one AVX-512 register, two of
AVX2, four of SSE or NEON. Vectors take `+ - * / & | ~ << >>`, comparisons, `abs`, `min` and `max`,
and a scalar on either side stands for sixteen copies of itself. Bounds are checked only under
NUMBA_BOUNDSCHECK=1.
"""

import operator
from collections.abc import Callable
from math import prod
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.extending import models, overload, register_model
from numpy.typing import DTypeLike

from facefront.base.arrays import Array, Float32Array
from facefront.compute.jit import inline, intrinsic, kernel, targets_avx512

LANES = 16
MANY_REGISTERS = targets_avx512()  # they hold 32 vectors; AVX2's and NEON's hold 8
_CACHE_LINE = 64

Vector: TypeAlias = Any  # exists only inside kernels


class VectorType(types.Type):  # type: ignore[misc]
    """Numba's type for a vector of `dtype`; comparisons give vectors of booleans."""

    def __init__(self, dtype: Any) -> None:
        """Create Numba's type for a SIMD vector of 16 values of `dtype`."""
        self.dtype = dtype
        super().__init__(name=f"Vector({dtype})")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: VectorType) -> None:
        """Tell Numba to represent the type `vector` as an LLVM vector of 16 lanes."""
        lane = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(lane, LANES))


def aligned_zeros(shape: int | tuple[int, ...], dtype: DTypeLike = np.float32) -> Array:
    """Return zeros that start on a cache line, since a load across two lines costs double."""
    size = (shape if isinstance(shape, int) else prod(shape)) * np.dtype(dtype).itemsize
    memory = np.zeros(size + _CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % _CACHE_LINE
    return memory[start : start + size].view(dtype).reshape(shape)


@kernel
def empty_floats(size: int) -> Float32Array:
    """Allocate `size` uninitialized float32 values that start on a cache line, in Numba code."""
    memory = np.empty(size + LANES, np.float32)
    start = -np.int64(memory.ctypes.data // 4) % LANES
    return memory[start : start + size]


@kernel
def zero_floats(size: int) -> Float32Array:
    """Allocate `size` float32 zeros that start on a cache line, in Numba code."""
    memory = empty_floats(size)
    for index in range(size):
        memory[index] = 0
    return memory


def emit_lanes(builder: Any, first: Any, second: Any, lanes: list[int]) -> Any:
    """Generate an LLVM shuffle that picks `lanes` from two vectors, the second numbered from 16."""
    mask = ir.Constant(ir.VectorType(ir.IntType(32), len(lanes)), lanes)
    return builder.shuffle_vector(first, second, mask)


def emit_call(builder: Any, name: str, *operands: Any) -> Any:
    """Generate a call to the LLVM math intrinsic `name`, such as "sqrt", on float vectors."""
    vector = operands[0].type
    bits = 32 if vector.element == ir.FloatType() else 64
    signature = ir.FunctionType(vector, [vector] * len(operands))
    symbol = f"llvm.{name}.v{vector.count}f{bits}"
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, symbol), operands)


def emit_address(
    context: Any, builder: Any, array_type: Any, array: Any, index: Any, span: int = LANES
) -> Any:
    """Generate an LLVM pointer to the vector that starts `index` elements into an array.

    `span` is how many elements will be read or written from there. NUMBA_BOUNDSCHECK=1 checks it.
    """
    parts = context.make_array(array_type)(context, builder, array)
    if config.BOUNDSCHECK and span:
        end = builder.add(index, index.type(span))
        before = builder.icmp_signed("<", index, index.type(0))
        beyond = builder.icmp_signed(">", end, _extent(builder, parts))
        with builder.if_then(builder.or_(before, beyond), likely=False):
            message = f"a vector lies outside its array in {context.fndesc.qualname}"
            context.call_conv.return_user_exc(builder, IndexError, (message,))
    vector = context.get_value_type(VectorType(array_type.dtype))
    return builder.bitcast(builder.gep(parts.data, [index]), vector.as_pointer())


def _extent(builder: Any, array: Any) -> Any:
    """Generate LLVM code that counts the elements from an array's first to its last, with gaps."""
    one, size = array.itemsize.type(1), array.itemsize
    shape, strides = (cgutils.unpack_tuple(builder, part) for part in (array.shape, array.strides))
    for length, stride in zip(shape, strides, strict=True):
        size = builder.add(size, builder.mul(builder.sub(length, one), stride))
    return builder.sdiv(size, array.itemsize)


def _broadcast(context: Any, builder: Any, value: Any, source: Any, target: VectorType) -> Any:
    """Generate LLVM code that copies a scalar into every lane; a vector is returned unchanged."""
    if isinstance(source, VectorType):
        return value
    blank = ir.Constant(context.get_value_type(target), ir.Undefined)
    scalar = context.cast(builder, value, source, target.dtype)
    first = builder.insert_element(blank, scalar, ir.IntType(32)(0))
    return emit_lanes(builder, first, blank, [0] * LANES)


def _common_type(*operands: Any) -> VectorType | None:
    """Return the vector type among Numba argument types, or None unless there is just one."""
    vectors = {operand for operand in operands if isinstance(operand, VectorType)}
    return vectors.pop() if len(vectors) == 1 else None


def _lanewise(operands: tuple[Any, ...], emit: Callable[..., Any], result: Any = None) -> Any:
    """Return the Numba signature and code generator of an element-wise vector operation.

    `emit(builder, *vectors)` generates its LLVM instructions. Scalar operands are broadcast.
    """
    vector = _common_type(*operands)
    if vector is None:
        return None

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        """Broadcast the operands to vectors, and generate the operation's LLVM instructions."""
        pairs = zip(values, signature.args, strict=True)
        return emit(builder, *(_broadcast(context, builder, *pair, vector) for pair in pairs))

    return (result or vector)(*operands), generate


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """Load 16 consecutive elements as a vector, from `index` in the array's flat memory."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        """Generate the LLVM instruction that loads a vector from the array."""
        return builder.load(emit_address(context, builder, array, *values), align=1)

    return VectorType(array.dtype)(array, types.intp), generate


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """Store a vector's 16 lanes in an array, from `index` in its flat memory."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
        """Generate the LLVM instruction that stores the vector in the array."""
        builder.store(values[2], emit_address(context, builder, array, *values[:2]), align=1)

    return types.void(array, types.intp, VectorType(array.dtype)), generate


@intrinsic
def splat(_: Any, scalar: Any) -> Any:
    """Return a vector of 16 copies of a scalar, of its own type: `splat(np.float32(0))`."""
    vector = VectorType(scalar)

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        """Generate LLVM instructions that copy the scalar into every lane."""
        return _broadcast(context, builder, values[0], scalar, vector)

    return vector(scalar), generate


@intrinsic
def lane_numbers(_: Any) -> Any:
    """Return the int32 vector 0, 1, ..., 15."""
    numbers = ir.Constant(ir.VectorType(ir.IntType(32), LANES), list(range(LANES)))
    return VectorType(types.int32)(), lambda *_: numbers


@intrinsic
def convert(_: Any, vector: Any, dtype: Any) -> Any:
    """Cast each lane to `dtype`, such as `np.float32`; floats are truncated to integers."""
    source, target = vector.dtype, dtype.instance_type
    widens = target.bitwidth > source.bitwidth
    if isinstance(source, types.Float) and isinstance(target, types.Float):
        instruction = "fpext" if widens else "fptrunc"
    elif isinstance(source, types.Float):
        instruction = "fptosi" if target.signed else "fptoui"
    elif isinstance(target, types.Float):
        instruction = "sitofp" if source.signed else "uitofp"
    else:
        instruction = ("sext" if source.signed else "zext") if widens else "trunc"

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        """Generate the LLVM cast from the vector's dtype to the requested one."""
        result = context.get_value_type(signature.return_type)
        return getattr(builder, instruction)(values[0], result)

    return VectorType(target)(vector, dtype), generate


@intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """Compute `a * b + c` lane by lane, in one instruction where the CPU has it."""
    return _lanewise((a, b, c), lambda builder, *abc: emit_call(builder, "fmuladd", *abc))


@intrinsic
def sqrt(_: Any, vector: Any) -> Any:
    """Take the square root of each lane."""
    return _lanewise((vector,), lambda builder, x: emit_call(builder, "sqrt", x))


@intrinsic
def select(_: Any, mask: Any, chosen: Any, otherwise: Any) -> Any:
    """Pick lanes as `np.where` does; one of the two alternatives may be a scalar."""
    vector = _common_type(chosen, otherwise)
    if vector is None:
        return None

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        """Generate the LLVM instruction that picks each lane by the mask."""
        pairs = zip(values[1:], signature.args[1:], strict=True)
        return builder.select(values[0], *(_broadcast(context, builder, *p, vector) for p in pairs))

    return vector(mask, chosen, otherwise), generate


@intrinsic
def bits(_: Any, mask: Any) -> Any:
    """Pack a boolean vector into an integer, whose bit k is lane k."""

    def generate(_: Any, builder: Any, __: Any, values: Any) -> Any:
        """Generate LLVM instructions that reinterpret the 16 booleans as an integer."""
        return builder.zext(builder.bitcast(values[0], ir.IntType(LANES)), ir.IntType(64))

    return types.int64(mask), generate


def shuffler(lanes: list[int]) -> Callable[..., Any]:
    """Create a Numba function that picks these `lanes` of two vectors, the second from 16 on."""

    def shuffle(_: Any, first: Any, second: Any) -> Any:
        """Return the Numba signature and LLVM code generator of the shuffle of two vectors."""
        return _lanewise((first, second), lambda builder, a, b: emit_lanes(builder, a, b, lanes))

    return intrinsic(shuffle)


def _is_float(vector: Any) -> bool:
    """Tell whether an LLVM vector holds floats rather than integers."""
    return not isinstance(vector.type.element, ir.IntType)


def _arithmetic(for_floats: str, for_integers: str) -> Callable[..., Any]:
    """Return a function that generates the named float or integer LLVM operation on two vectors."""
    return lambda builder, a, b: getattr(builder, for_floats if _is_float(a) else for_integers)(
        a, b
    )


def _comparison(symbol: str) -> Callable[..., Any]:
    """Return a function that generates an LLVM comparison of two vectors by `symbol`, like "<"."""

    def emit(builder: Any, a: Any, b: Any) -> Any:
        """Generate the LLVM comparison of `a` and `b`, as floats or as signed integers."""
        return (builder.fcmp_ordered if _is_float(a) else builder.icmp_signed)(symbol, a, b)

    return emit


def _min_or_max(symbol: str) -> Callable[..., Any]:
    """Return a function that generates the LLVM minimum ("<") or maximum (">") of two vectors."""
    return lambda builder, a, b: builder.select(_comparison(symbol)(builder, a, b), a, b)


def _reduction(emit: Callable[..., Any]) -> Callable[..., Any]:
    """Create a Numba function that reduces a vector's lanes to a scalar, such as their sum.

    `emit(builder, a, b)` generates the LLVM instructions that combine two vectors.
    """

    def generate(_: Any, builder: Any, __: Any, values: Any) -> Any:
        """Generate LLVM instructions that combine all lanes into one scalar."""
        vector = values[0]
        while (half := vector.type.count // 2) > 0:
            low = emit_lanes(builder, vector, vector, list(range(half)))
            high = emit_lanes(builder, vector, vector, list(range(half, 2 * half)))
            vector = emit(builder, low, high)
        return builder.extract_element(vector, ir.IntType(32)(0))

    return intrinsic(lambda _, vector: (vector.dtype(vector), generate))


lane_sum = _reduction(_arithmetic("fadd", "add"))
lane_max = _reduction(_min_or_max(">"))
lane_min = _reduction(_min_or_max("<"))


def _define_binary(functions: list[Any], emit: Callable[..., Any], result: Any = None) -> None:
    """Overload Python's binary `functions`, such as `operator.add`, for SIMD vectors in Numba.

    `emit(builder, a, b)` generates the operation's LLVM instructions.
    """
    operation = intrinsic(lambda _, a, b: _lanewise((a, b), emit, result))
    for function in functions:
        overload(function)(lambda a, b: _common_type(a, b) and (lambda a, b: operation(a, b)))


def _define_unary(function: Any, emit: Callable[..., Any]) -> None:
    """Overload a unary Python function, such as `abs`, for SIMD vectors in Numba.

    `emit(builder, vector)` generates the operation's LLVM instructions.
    """
    operation = intrinsic(lambda _, a: _lanewise((a,), emit))
    overload(function)(lambda a: _common_type(a) and (lambda a: operation(a)))


_define_binary([operator.add, operator.iadd], _arithmetic("fadd", "add"))
_define_binary([operator.sub, operator.isub], _arithmetic("fsub", "sub"))
_define_binary([operator.mul, operator.imul], _arithmetic("fmul", "mul"))
_define_binary([operator.truediv], lambda builder, a, b: builder.fdiv(a, b))
_define_binary([operator.and_, operator.iand], lambda builder, a, b: builder.and_(a, b))
_define_binary([operator.or_, operator.ior], lambda builder, a, b: builder.or_(a, b))
_define_binary([operator.lshift], lambda builder, a, b: builder.shl(a, b))
_define_binary([operator.rshift], lambda builder, a, b: builder.ashr(a, b))
_define_binary([max], _min_or_max(">"))
_define_binary([min], _min_or_max("<"))
for _name, _symbol in {
    "lt": "<",
    "le": "<=",
    "eq": "==",
    "ne": "!=",
    "ge": ">=",
    "gt": ">",
}.items():
    _define_binary([getattr(operator, _name)], _comparison(_symbol), VectorType(types.boolean))
_define_unary(operator.neg, lambda builder, a: (builder.fneg if _is_float(a) else builder.neg)(a))
_define_unary(operator.invert, lambda builder, a: builder.not_(a))
_define_unary(abs, lambda builder, a: emit_call(builder, "fabs", a))


@intrinsic
def _as_float32(_: Any, integers: Any) -> Any:
    """Reinterpret the bits of an int32 vector as float32."""
    floats = ir.VectorType(ir.FloatType(), LANES)
    return _lanewise(
        (integers,), lambda builder, a: builder.bitcast(a, floats), VectorType(types.float32)
    )


@inline
def tanh(x: Vector) -> Vector:
    """Approximate tanh of each lane within 1e-4, by Lambert's continued fraction of degree 7."""
    x = min(max(x, -4.97), 4.97)
    square = x * x
    numerator = fma(fma(square + 378.0, square, 17325.0), square, 135135.0)
    denominator = fma(fma(fma(square, 28.0, 3150.0), square, 62370.0), square, 135135.0)
    return x * numerator / denominator


@inline
def exp(x: Vector) -> Vector:
    """Approximate exp of each float32 lane x <= 0 within 2e-7, avoiding slow subnormal results."""
    exponent = max(x, -80.0) * 1.4426950408889634
    integer = convert(exponent - 0.5, np.int32)
    rest = (exponent - convert(integer, np.float32)) * 0.6931471805599453
    series = fma(fma(fma(rest, 1 / 720, 1 / 120), rest, 1 / 24), rest, 1 / 6)
    series = fma(fma(fma(series, rest, 0.5), rest, 1.0), rest, 1.0)
    return series * _as_float32((integer + 127) << 23)
