"""A SIMD vector of sixteen floats, which numba treats as one number.

LLVM maps each operation to the widest vector instructions of the machine (AVX-512, AVX2 or NEON). Numba's own
vectoriser cannot do this for the kernels here, whose inner loops are a few pixels long. The arithmetic and
comparison operators work on vectors, and broadcast a plain number. Nothing checks bounds.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from flex4d.runtime.kernels import inline, kernel

WIDTH = 16
BLOCK = 4
"""The side of a square of pixels that fills a vector."""
_INT = ir.IntType(32)
_MASK_INT = ir.IntType(WIDTH)
_FLOATS, _INTS, _BITS = (ir.VectorType(element, WIDTH) for element in (ir.FloatType(), _INT, ir.IntType(1)))


class _SimdType(types.Type):
    def __init__(self, name: str) -> None:
        super().__init__(name)


_VECTOR = _SimdType("simd_vector")
_MASK = _SimdType("simd_mask")
register_model(_SimdType)(
    lambda manager, kind: models.PrimitiveModel(manager, kind, _FLOATS if kind == _VECTOR else _BITS)
)


def _operation(result: Any, emit: Callable[..., Any], *kinds: Any) -> tuple[Any, Callable[..., Any]]:
    """The signature and code of `emit(builder, *vectors)`, with plain numbers broadcast."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vectors = []
        for value, kind in zip(values, signature.args, strict=True):
            if not isinstance(kind, _SimdType):
                first = builder.insert_element(
                    _FLOATS(None), context.cast(builder, value, kind, types.float32), _INT(0)
                )
                value = builder.shuffle_vector(first, first, _INTS(None))
            vectors.append(value)
        return emit(builder, *vectors)

    return result(*kinds), generate


def _unary(emit: Callable[..., Any], result: Any = _VECTOR) -> Any:
    return intrinsic(lambda typing, a: _operation(result, emit, a))


def _binary(emit: Callable[..., Any], result: Any = _VECTOR) -> Any:
    return intrinsic(lambda typing, a, b: _operation(result, emit, a, b))


def _call(builder: Any, name: str, result: Any, *values: Any, **options: Any) -> Any:
    declared = ir.FunctionType(result, [value.type for value in values])
    return builder.call(
        cgutils.get_or_insert_function(builder.module, declared, f"llvm.{name}.v16f32"), values, **options
    )


def _operator(symbol: Any, emit: Callable[..., Any], result: Any = _VECTOR) -> None:
    operation = _binary(emit, result)
    overload(symbol, jit_options={"forceinline": True})(
        lambda a, b: (lambda a, b: operation(a, b)) if isinstance(a, _SimdType) or isinstance(b, _SimdType) else None
    )


for _name, _instruction in (("add", "fadd"), ("sub", "fsub"), ("mul", "fmul"), ("truediv", "fdiv")):
    for _symbol in (getattr(operator, _name), getattr(operator, f"i{_name}")):
        _operator(_symbol, lambda builder, a, b, how=_instruction: getattr(builder, how)(a, b, flags=("contract",)))
for _symbol, _sign in ((operator.lt, "<"), (operator.le, "<="), (operator.gt, ">"), (operator.ge, ">=")):
    _operator(_symbol, lambda builder, a, b, sign=_sign: builder.fcmp_ordered(sign, a, b), _MASK)
_operator(operator.and_, lambda builder, a, b: builder.and_(a, b), _MASK)

broadcast = _unary(lambda builder, a: a)
sqrt = _unary(lambda builder, a: _call(builder, "sqrt", _FLOATS, a))
floor = _unary(lambda builder, a: _call(builder, "floor", _FLOATS, a))
absolute = _unary(lambda builder, a: _call(builder, "fabs", _FLOATS, a))
minimum = _binary(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
maximum = _binary(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
where = intrinsic(lambda typing, mask, a, b: _operation(_VECTOR, lambda builder, *v: builder.select(*v), mask, a, b))
total = _unary(
    lambda builder, a: _call(
        builder, "vector.reduce.fadd", ir.FloatType(), ir.FloatType()(-0.0), a, fastmath=("reassoc",)
    ),
    types.float32,
)
any_true = _unary(
    lambda builder, a: builder.icmp_unsigned("!=", builder.bitcast(a, _MASK_INT), _MASK_INT(0)), types.boolean
)
# A float's bits read as an integer: the exponent field gives logarithms and powers of two.
_bits_of = _unary(lambda builder, a: builder.sitofp(builder.bitcast(a, _INTS), _FLOATS))
_add_to_exponent = _binary(
    lambda builder, a, b: builder.bitcast(
        builder.add(builder.bitcast(a, _INTS), builder.shl(builder.bitcast(b, _INTS), _INTS([23] * WIDTH))), _FLOATS
    )
)
_ROUNDER = 1.5 * 2**23  # a sum with this has the nearest whole number in its lowest bits


@inline
def exp2_integer(x: Any) -> Any:
    """2 to the power of a whole number, exactly."""
    return _add_to_exponent(1, x + _ROUNDER)


@inline
def exp2(x: Any) -> Any:
    """2 to the power x, for x below 127, to 4 parts in a million."""
    x = maximum(x, -60)  # keeps products of the result clear of denormal numbers, which are slow
    rounded = x + _ROUNDER
    f = x - (rounded - _ROUNDER)
    return _add_to_exponent(
        0.99999926 + f * (0.69312181 + f * (0.24024745 + f * (0.055917860 + f * 0.0095701019))), rounded
    )


@inline
def exp(x: Any) -> Any:
    return exp2(x * 1.4426950409)


@inline
def log2_at_least(x: Any) -> Any:
    """An upper bound on the base-2 logarithm, within 0.09."""
    return _bits_of(x) * (1 / 8388608) - 126.91


def _unzip(builder: Any, a: Any, b: Any) -> list[Any]:
    """The even lanes of two vectors, and their odd lanes."""
    return [builder.shuffle_vector(a, b, _INTS(list(range(first, 2 * WIDTH, 2)))) for first in (0, 1)]


@intrinsic
def add_product(typing: Any, sums: Any, a: Any, b: Any) -> Any:
    """`sums + a * b`, for sums of which only the total counts.

    Without AVX-512 they are kept in half of the lanes, so that twice as many stay in registers.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        width = WIDTH if "+avx512f" in context.codegen().magic_tuple()[2] else WIDTH // 2

        def lanes(vector: Any, first: int, count: int) -> Any:
            order = ir.VectorType(_INT, count)(list(range(first, first + count)))
            return builder.shuffle_vector(vector, vector.type(None), order)

        result = lanes(values[0], 0, width)
        for first in range(0, WIDTH, width):
            product = builder.fmul(*(lanes(value, first, width) for value in values[1:]), flags=("contract",))
            result = builder.fadd(result, product, flags=("contract",))
        return lanes(result, 0, WIDTH)

    return _VECTOR(_VECTOR, _VECTOR, _VECTOR), generate


@intrinsic
def totals(typing: Any, vectors: Any) -> Any:
    """The sum of each of up to 16 vectors, one to a lane. The other lanes are 0."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        sums = cgutils.unpack_tuple(builder, values[0])
        for _ in range(4):
            sums += [_FLOATS(None)] * (len(sums) % 2)
            sums = [builder.fadd(*_unzip(builder, a, b)) for a, b in zip(sums[::2], sums[1::2], strict=True)]
        return sums[0]

    return _VECTOR(vectors), generate


def _address(context: Any, builder: Any, signature: Any, values: Any, place: int = 0) -> Any:
    """Of the element whose array and flat index are the arguments at `place`."""
    data = context.make_array(signature.args[place])(context, builder, values[place]).data
    return builder.gep(data, [context.cast(builder, values[place + 1], signature.args[place + 1], types.intp)])


def _rows(builder: Any, first: Any, stride: Any, count: int, width: int) -> Sequence[Any]:
    """Pointers to vectors that start `stride` elements apart."""
    kind = ir.VectorType(first.type.pointee, width).as_pointer()
    return [builder.bitcast(builder.gep(first, [builder.mul(stride, stride.type(row))]), kind) for row in range(count)]


def _holds(array: Any, *kinds: Any) -> bool:
    return isinstance(array, types.Array) and array.dtype in kinds and array.layout == "C"


@intrinsic
def load(typing: Any, array: Any, index: Any) -> Any:
    """The vector that starts at a flat index."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(
            builder.bitcast(_address(context, builder, signature, values), _FLOATS.as_pointer()), align=4
        )

    return (_VECTOR(array, index), generate) if _holds(array, types.float32) else None


@intrinsic
def store(typing: Any, array: Any, index: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        place = builder.bitcast(_address(context, builder, signature, values), _FLOATS.as_pointer())
        builder.store(values[2], place, align=4)

    return (types.void(array, index, _VECTOR), generate) if _holds(array, types.float32) else None


@intrinsic
def load_block(typing: Any, array: Any, index: Any, stride: Any) -> Any:
    """A block of floats or bytes, from the flat index of its first pixel and the distance between rows."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        rows = _rows(builder, _address(context, builder, signature, values), values[2], BLOCK, BLOCK)
        parts = [builder.load(row, align=1) for row in rows]
        while len(parts) > 1:
            order = ir.VectorType(_INT, 2 * parts[0].type.count)(list(range(2 * parts[0].type.count)))
            parts = [builder.shuffle_vector(a, b, order) for a, b in zip(parts[::2], parts[1::2], strict=True)]
        return builder.uitofp(parts[0], _FLOATS) if array.dtype == types.uint8 else parts[0]

    return (_VECTOR(array, index, types.intp), generate) if _holds(array, types.float32, types.uint8) else None


@intrinsic
def store_block(typing: Any, array: Any, index: Any, stride: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        for y, row in enumerate(_rows(builder, _address(context, builder, signature, values), values[2], BLOCK, BLOCK)):
            order = ir.VectorType(_INT, BLOCK)(list(range(BLOCK * y, BLOCK * (y + 1))))
            builder.store(builder.shuffle_vector(values[3], values[3], order), row, align=4)

    return (types.void(array, index, types.intp, _VECTOR), generate) if _holds(array, types.float32) else None


@intrinsic
def transpose(typing: Any, source: Any, start: Any, target: Any, place: Any) -> Any:
    """Copy 16 × 16 floats from one flat index to another, which may be the same, with rows and columns swapped."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        read, written = (
            _rows(builder, _address(context, builder, signature, values, at), _INT(WIDTH), WIDTH, WIDTH)
            for at in (0, 2)
        )
        rows = [builder.load(row, align=4) for row in read]
        for _ in range(4):
            evens, odds = zip(*(_unzip(builder, a, b) for a, b in zip(rows[::2], rows[1::2], strict=True)), strict=True)
            rows = [*evens, *odds]
        for row, pointer in zip(rows, written, strict=True):
            builder.store(row, pointer, align=4)

    is_floats = _holds(source, types.float32) and _holds(target, types.float32)
    return (types.void(source, start, target, place), generate) if is_floats else None


@intrinsic
def prefetch(typing: Any, array: Any, index: Any) -> Any:
    """Start bringing the element at a flat index into the cache."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = builder.bitcast(_address(context, builder, signature, values), cgutils.voidptr_t)
        declared = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INT, _INT, _INT])
        function = cgutils.get_or_insert_function(builder.module, declared, "llvm.prefetch.p0")
        builder.call(function, [address, _INT(0), _INT(3), _INT(1)])

    return types.void(array, index), generate


@intrinsic
def lowest_bit(typing: Any, bits: Any) -> Any:
    """The place of the lowest bit that is set. One must be."""
    return types.uint64(types.int64), lambda _, builder, __, values: builder.cttz(values[0], cgutils.true_bit)


@intrinsic
def count_bits(typing: Any, bits: Any) -> Any:
    return types.int64(types.int64), lambda _, builder, __, values: builder.ctpop(values[0])


@intrinsic
def fetch_add(typing: Any, counter: Any, index: Any) -> Any:
    """Add 1 to an int64 that threads share, and return what it was: the number of a job that no other thread gets."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.atomic_rmw("add", _address(context, builder, signature, values), ir.IntType(64)(1), "monotonic")

    return (types.int64(counter, index), generate) if _holds(counter, types.int64) else None


@kernel
def aligned(count: int) -> np.ndarray:
    """Unset floats, placed so that no vector straddles two cache lines."""
    memory = np.empty(count + WIDTH, np.float32)
    start = (-np.int64(memory.ctypes.data) // 4) % WIDTH
    return memory[start : start + count]


@kernel
def thread_range(count: int, thread: int, threads: int) -> tuple[int, int]:
    """One thread's range of rows. Ranges meet at multiples of the width."""
    size = -(-count // (threads * WIDTH)) * WIDTH
    start = min(types.int64(thread) * size, count)
    return start, min(start + size, count)
