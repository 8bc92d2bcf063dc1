"""Vectors and raw pointers for Numba, so that a kernel is ordinary Python arithmetic on `LANES` values at a time.

Each primitive is a few lines that emit LLVM instructions. Nothing here allows LLVM to reorder floating-point
arithmetic, so a row's result never depends on which rows or threads run beside it.
"""

import operator
from collections.abc import Callable
from typing import Any, cast

from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, models, register_model

from diji.engines.cpu.kernels.target import LANES, TARGET

# What Numba infers in a kernel, and what llvmlite passes to a primitive.
type Vector = Any
type Pointer = Any
type Value = Any
type Builder = Any

I1, I8, I16, I32, I64, F32 = *(ir.IntType(bits) for bits in (1, 8, 16, 32, 64)), ir.FloatType()
BYTES, SHORTS = ir.VectorType(I8, 4 * LANES), ir.VectorType(I16, 2 * LANES)


def kernel[**Arguments, Returned](function: Callable[Arguments, Returned]) -> Callable[Arguments, Returned]:
    """Compile a function that only other kernels call. Leaving out the Python wrappers shortens the first run."""
    compiled = njit(error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True, _nrt=False)(function)
    return cast(Callable[Arguments, Returned], compiled)


def inlined[**Arguments, Returned](function: Callable[Arguments, Returned]) -> Callable[Arguments, Returned]:
    """For a kernel that is called from one place. Numba optimises all of its callees again at each level of calls."""
    return cast(Callable[Arguments, Returned], njit(inline="always")(function))


class VectorType(types.Type):  # type: ignore[misc]
    def __init__(self, scalar: Any, element: Any) -> None:
        self.scalar, self.llvm = scalar, ir.VectorType(element, LANES)
        super().__init__(f"Vector({scalar})")


register_model(VectorType)(lambda manager, kind: models.PrimitiveModel(manager, kind, kind.llvm))
FLOATS, INTS, MASK = VectorType(types.float32, F32), VectorType(types.int32, I32), VectorType(types.boolean, I1)


def _define(function: Any, signature_of: Callable[..., Any], emit: Callable[..., Value], *patterns: Any) -> None:
    class Template(AbstractTemplate):  # type: ignore[misc]
        key = function

        def generic(self, arguments: Any, _keywords: Any) -> Any:
            return signature_of(*map(types.unliteral, arguments))

    def lower(context: Any, builder: Builder, _signature: Any, values: Any) -> Value:
        result = emit(builder, *values)
        return context.get_dummy_value() if result is None else result

    infer_global(function, types.Function(Template))
    for pattern in patterns or [(types.VarArg(types.Any),)]:
        lower_builtin(function, *pattern)(lower)


def primitive(result: Any, *wanted: Any) -> Callable[[Callable[..., Value]], Callable[..., Any]]:
    """Make `emit(builder, *arguments)` callable in kernels, without the builder.

    `result` is a Numba type, or a function from the arguments' types to one. Arguments are converted to the
    `wanted` types; None, or no entry, takes an argument as it is.
    """

    def signature_of(*given: Any) -> Any:
        taken = [(wanted[i] if i < len(wanted) else None) or kind for i, kind in enumerate(given)]
        return (result if isinstance(result, types.Type) else result(*given))(*taken)

    def define(emit: Callable[..., Value]) -> Callable[..., Any]:
        _define(emit, signature_of, emit)
        return emit

    return define


def _first(kind: Any, *_others: Any) -> Any:
    return kind


def call(b: Builder, name: str, result: Any, *arguments: Value) -> Value:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return b.call(cgutils.get_or_insert_function(b.module, kind, name), arguments)


def shuffled(b: Builder, vector: Value, order: list[int]) -> Value:
    return b.shuffle_vector(vector, vector, ir.VectorType(I32, len(order))(order))


def broadcast(b: Builder, value: Value) -> Value:
    if isinstance(value.type, ir.VectorType):
        return value
    return shuffled(b, b.insert_element(ir.VectorType(value.type, LANES)(None), value, I32(0)), [0] * LANES)


def read_at(b: Builder, address: Value, offset: int, kind: Any) -> Value:
    return b.load(b.inttoptr(b.add(address, I64(offset)), kind.as_pointer()), align=1)


def write_at(b: Builder, address: Value, offset: int, value: Value) -> None:
    b.store(value, b.inttoptr(b.add(address, I64(offset)), value.type.as_pointer()), align=1)


# Operators. One side may be a plain number.


def _operator(functions: tuple[Any, ...], on_floats: Any, on_ints: Any, result: Any = None) -> None:
    def signature_of(*given: Any) -> Any:
        vector = next((kind for kind in given if isinstance(kind, VectorType)), None)
        if vector is None:
            return None
        return (result or vector)(*(kind if kind == vector else vector.scalar for kind in given))

    def emit(b: Builder, left: Value, right: Value) -> Value:
        left, right = broadcast(b, left), broadcast(b, right)
        return (on_floats if left.type.element == F32 else on_ints)(b, left, right)

    for function in functions:
        patterns = [(VectorType, VectorType), (VectorType, types.Number), (types.Number, VectorType)]
        _define(function, signature_of, emit, *patterns)


_operator((operator.add, operator.iadd), ir.IRBuilder.fadd, ir.IRBuilder.add)
_operator((operator.sub, operator.isub), ir.IRBuilder.fsub, ir.IRBuilder.sub)
_operator((operator.mul, operator.imul), ir.IRBuilder.fmul, ir.IRBuilder.mul)
_operator((operator.truediv,), ir.IRBuilder.fdiv, None)
_operator((operator.and_,), None, ir.IRBuilder.and_)
_operator((operator.xor,), None, ir.IRBuilder.xor)
_operator((operator.lshift,), None, ir.IRBuilder.shl)
_operator((operator.rshift,), None, ir.IRBuilder.lshr)  # zeros come in from the left


def _compare(b: Builder, symbol: str, left: Value, right: Value) -> Value:
    return (b.fcmp_ordered if left.type.element == F32 else b.icmp_signed)(symbol, left, right)


def _comparison(function: Any, symbol: str) -> None:
    def emit(b: Builder, left: Value, right: Value) -> Value:
        return _compare(b, symbol, left, right)

    _operator((function,), emit, emit, MASK)


_comparison(operator.gt, ">")
_comparison(operator.lt, "<")


# Memory. Addresses count bytes; indexes count the pointer's elements.


def _pointer_to(scalar: Any, element: Any) -> Callable[..., Pointer]:
    return primitive(types.CPointer(scalar), types.int64)(lambda b, address: b.inttoptr(address, element.as_pointer()))


floats, ints, longs = _pointer_to(types.float32, F32), _pointer_to(types.int32, I32), _pointer_to(types.int64, I64)

shorts = _pointer_to(types.int16, I16)


def _vector_at(b: Builder, pointer: Value, index: Value) -> Value:
    return b.bitcast(b.gep(pointer, [index]), ir.VectorType(pointer.type.pointee, LANES).as_pointer())


@primitive(lambda pointer, _: FLOATS if pointer.dtype == types.float32 else INTS, None, types.int64)
def load(b: Builder, pointer: Value, index: Value) -> Value:
    return b.load(_vector_at(b, pointer, index), align=1)


@primitive(types.void, None, types.int64)
def store(b: Builder, pointer: Value, index: Value, vector: Value) -> None:
    b.store(vector, _vector_at(b, pointer, index), align=1)


@primitive(FLOATS)
def gather(b: Builder, pointer: Value, indexes: Value) -> Value:
    result = FLOATS.llvm(None)
    for lane in map(I32, range(LANES)):
        result = b.insert_element(result, b.load(b.gep(pointer, [b.extract_element(indexes, lane)])), lane)
    return result


def _narrowing_store(element: Any) -> Callable[..., None]:
    kind = ir.VectorType(element, LANES)
    return primitive(types.void, types.int64)(lambda b, address, vector: write_at(b, address, 0, b.trunc(vector, kind)))


store_low_bytes, store_low_shorts = _narrowing_store(I8), _narrowing_store(I16)


@primitive(INTS, types.int64)
def load_shorts(b: Builder, address: Value) -> Value:
    return b.zext(read_at(b, address, 0, ir.VectorType(I16, LANES)), INTS.llvm)


def emit_prefetch(b: Builder, address: Value, locality: int) -> None:
    call(b, "llvm.prefetch.p0", ir.VoidType(), b.inttoptr(address, I8.as_pointer()), I32(0), I32(locality), I32(1))


prefetch = primitive(types.void, types.int64)(lambda b, address: emit_prefetch(b, address, 2))


# Arithmetic.

splat = primitive(FLOATS, types.float32)(lambda b, value: broadcast(b, value))
splat_int = primitive(INTS, types.int32)(lambda b, value: broadcast(b, value))
lane_numbers = primitive(INTS)(lambda b: INTS.llvm(list(range(LANES))))
as_ints = primitive(INTS)(lambda b, vector: b.bitcast(vector, INTS.llvm))
as_floats = primitive(FLOATS)(lambda b, vector: b.bitcast(vector, FLOATS.llvm))
to_floats = primitive(FLOATS)(lambda b, vector: b.sitofp(vector, FLOATS.llvm))
where = primitive(lambda _mask, kind, _other: kind)(lambda b, mask, yes, no: b.select(mask, yes, no))
lowest_bit = primitive(types.int64, types.int64)(lambda b, bits: b.cttz(bits, I1(1)))


@primitive(types.int64)
def mask_bits(b: Builder, mask: Value) -> Value:
    """Bit i is lane i."""
    return b.zext(b.bitcast(mask, ir.IntType(LANES)), I64)


def emit_fma(b: Builder, left: Value, right: Value, addend: Value) -> Value:
    return call(b, f"llvm.fmuladd.v{LANES}f32", FLOATS.llvm, left, right, addend)


def emit_halves(b: Builder, vector: Value, whole: ir.VectorType) -> tuple[Value, Value]:
    """The signed low and high half of each element."""
    vector, shift = b.bitcast(vector, whole), whole([whole.element.width // 2] * whole.count)
    return b.ashr(b.shl(vector, shift), shift), b.ashr(vector, shift)


def emit_pair_products(b: Builder, left: Value, right: Value) -> Value:
    """In each lane, the dot product of two int16 and two int16."""
    if not TARGET.features:
        return b.add(*map(b.mul, emit_halves(b, left, INTS.llvm), emit_halves(b, right, INTS.llvm), strict=True))
    return call(b, "llvm.x86.avx512.pmaddw.d.512" if LANES == 16 else "llvm.x86.avx2.pmadd.wd", INTS.llvm, left, right)


def emit_maximum(b: Builder, left: Value, right: Value) -> Value:
    return b.select(_compare(b, ">", left, right), left, right)


def _reduce(b: Builder, vector: Value, combine: Callable[[Builder, Value, Value], Value]) -> Value:
    while (half := vector.type.count // 2) >= 1:
        vector = combine(b, shuffled(b, vector, [*range(half)]), shuffled(b, vector, [*range(half, 2 * half)]))
    return b.extract_element(vector, I32(0))


fma = primitive(FLOATS)(lambda b, left, right, addend: emit_fma(b, left, right, addend))
absolute = primitive(FLOATS)(lambda b, vector: call(b, f"llvm.fabs.v{LANES}f32", FLOATS.llvm, vector))
maximum = primitive(_first)(lambda b, left, right: emit_maximum(b, left, right))
minimum = primitive(_first)(lambda b, left, right: b.select(_compare(b, "<", left, right), left, right))
largest = primitive(types.float32)(lambda b, vector: _reduce(b, vector, emit_maximum))


@primitive(lambda vector: vector.scalar)
def total(b: Builder, vector: Value) -> Value:
    return _reduce(b, vector, ir.IRBuilder.fadd if vector.type == FLOATS.llvm else ir.IRBuilder.add)


ROUNDER = 1.5 * 2**23
"""Adding this to a small float leaves the nearest integer in the sum's low bits."""


@kernel
def exp(x: Vector) -> Vector:
    """For x up to 88, within 4e-6 relative. Anything below -44 counts as that, which keeps products normal."""
    power = maximum(splat(-64.0), x * 1.4426950408889634)
    rounded = power + ROUNDER
    fraction = power - (rounded - ROUNDER)
    series = fma(fraction, splat(0.00957010), splat(0.05591786))
    series = fma(fraction, series, splat(0.24024745))
    series = fma(fraction, series, splat(0.69312181))
    series = fma(fraction, series, splat(0.99999926))
    return as_floats(as_ints(series) + (as_ints(rounded) << 23))


@kernel
def load_first(pointer: Pointer, index: int, count: int) -> Vector:
    """Zeros from lane `count` on. The memory behind those lanes must still be readable."""
    vector = load(pointer, index)
    return vector if count >= LANES else where(lane_numbers() < count, vector, splat(0.0))


@kernel
def store_first(pointer: Pointer, index: int, count: int, vector: Vector) -> None:
    if count >= LANES:
        store(pointer, index, vector)
    else:
        _store_masked(pointer, index, lane_numbers() < count, vector)


@primitive(types.void, None, types.int64)
def _store_masked(b: Builder, pointer: Value, index: Value, mask: Value, vector: Value) -> None:
    for lane in range(LANES):
        with b.if_then(b.extract_element(mask, I32(lane))):
            b.store(b.extract_element(vector, I32(lane)), b.gep(pointer, [b.add(index, I64(lane))]))
