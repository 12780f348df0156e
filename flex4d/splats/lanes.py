"""Sixteen floats that numba treats as one number.

LLVM maps each operation to the widest vector instructions of the machine (AVX-512, AVX2 or NEON). Numba's own
vectoriser cannot do this for the kernels here, whose inner loops are a few pixels long. The arithmetic and
comparison operators work on lanes, and broadcast a plain number. Nothing checks bounds.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

WIDTH = 16
_INT = ir.IntType(32)
_FLOATS, _INTS, _BITS = (ir.VectorType(element, WIDTH) for element in (ir.FloatType(), _INT, ir.IntType(1)))


class _Vector(types.Type):
    def __init__(self, name: str) -> None:
        super().__init__(name)


_LANES, _MASK = _Vector("lanes"), _Vector("lane_mask")
register_model(_Vector)(
    lambda manager, kind: models.PrimitiveModel(manager, kind, _FLOATS if kind == _LANES else _BITS)
)

kernel = njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract", "arcp", "afn"})
parallel_kernel = njit(cache=True, nogil=True, error_model="numpy", parallel=True)
inline = njit(forceinline=True, error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True)


def _operation(result: Any, emit: Callable[..., Any], *kinds: Any) -> tuple[Any, Callable[..., Any]]:
    """The signature and code of `emit(builder, *vectors)`, with plain numbers broadcast."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vectors = []
        for value, kind in zip(values, signature.args, strict=True):
            if not isinstance(kind, _Vector):
                first = builder.insert_element(
                    _FLOATS(None), context.cast(builder, value, kind, types.float32), _INT(0)
                )
                value = builder.shuffle_vector(first, first, _INTS(None))
            vectors.append(value)
        return emit(builder, *vectors)

    return result(*kinds), generate


def _unary(emit: Callable[..., Any], result: Any = _LANES) -> Any:
    return intrinsic(lambda typing, a: _operation(result, emit, a))


def _binary(emit: Callable[..., Any], result: Any = _LANES) -> Any:
    return intrinsic(lambda typing, a, b: _operation(result, emit, a, b))


def _call(builder: Any, name: str, result: Any, *values: Any, **options: Any) -> Any:
    declared = ir.FunctionType(result, [value.type for value in values])
    return builder.call(
        cgutils.get_or_insert_function(builder.module, declared, f"llvm.{name}.v16f32"), values, **options
    )


def _operator(symbol: Any, emit: Callable[..., Any], result: Any = _LANES) -> None:
    operation = _binary(emit, result)
    overload(symbol, jit_options={"forceinline": True})(
        lambda a, b: (lambda a, b: operation(a, b)) if isinstance(a, _Vector) or isinstance(b, _Vector) else None
    )


for _name, _instruction in (("add", "fadd"), ("sub", "fsub"), ("mul", "fmul"), ("truediv", "fdiv")):
    for _symbol in (getattr(operator, _name), getattr(operator, f"i{_name}")):
        _operator(_symbol, lambda ir_, a, b, how=_instruction: getattr(ir_, how)(a, b, flags=("contract",)))
for _symbol, _sign in ((operator.lt, "<"), (operator.le, "<="), (operator.gt, ">"), (operator.ge, ">=")):
    _operator(_symbol, lambda ir_, a, b, sign=_sign: ir_.fcmp_ordered(sign, a, b), _MASK)
_operator(operator.and_, lambda ir_, a, b: ir_.and_(a, b), _MASK)

spread = _unary(lambda builder, a: a)
sqrt = _unary(lambda builder, a: _call(builder, "sqrt", _FLOATS, a))
floor = _unary(lambda builder, a: _call(builder, "floor", _FLOATS, a))
absolute = _unary(lambda builder, a: _call(builder, "fabs", _FLOATS, a))
minimum = _binary(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
maximum = _binary(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
where = intrinsic(lambda typing, mask, a, b: _operation(_LANES, lambda builder, *v: builder.select(*v), mask, a, b))
total = _unary(
    lambda builder, a: _call(
        builder, "vector.reduce.fadd", ir.FloatType(), ir.FloatType()(-0.0), a, fastmath=("reassoc",)
    ),
    types.float32,
)
# A float's bits read as an integer, and back: the exponent field gives logarithms and powers of two.
_bits_of = _unary(lambda builder, a: builder.sitofp(builder.bitcast(a, _INTS), _FLOATS))
_from_bits = _unary(lambda builder, a: builder.bitcast(builder.fptosi(a, _INTS), _FLOATS))


@inline
def exp2(x: Any) -> Any:
    """2 to the power x, for x below 127, to 4 parts in a million."""
    x = maximum(x, -60)  # keeps products of the result clear of denormal numbers, which are slow
    whole = floor(x)
    f = x - whole
    series = 1.0000026 + f * (0.69300383 + f * (0.24144275 + f * (0.052011464 + f * 0.013534168)))
    return series * _from_bits((whole + 127) * 8388608)


@inline
def exp(x: Any) -> Any:
    return exp2(x * 1.4426950409)


@inline
def log2_at_least(x: Any) -> Any:
    """An upper bound on the base-2 logarithm, within 0.09."""
    return _bits_of(x) * (1 / 8388608) - 126.91


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, values[0]).data
    index = context.cast(builder, values[1], signature.args[1], types.intp)
    return builder.bitcast(builder.gep(data, [index]), _FLOATS.as_pointer())


def _is_floats(array: Any) -> bool:
    return isinstance(array, types.Array) and array.dtype == types.float32 and array.layout == "C"


@intrinsic
def load(typing: Any, array: Any, index: Any) -> Any:
    """The lanes that start at a flat index."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, signature, values), align=4)

    return (_LANES(array, index), generate) if _is_floats(array) else None


@intrinsic
def store(typing: Any, array: Any, index: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _address(context, builder, signature, values), align=4)

    return (types.void(array, index, _LANES), generate) if _is_floats(array) else None


@intrinsic
def prefetch(typing: Any, array: Any, index: Any) -> Any:
    """Start bringing the lanes at a flat index into the cache."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        first = builder.bitcast(_address(context, builder, signature, values), cgutils.voidptr_t)
        declared = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INT, _INT, _INT])
        function = cgutils.get_or_insert_function(builder.module, declared, "llvm.prefetch.p0")
        for address in (first, builder.gep(first, [_INT(4 * WIDTH - 1)])):
            builder.call(function, [address, _INT(0), _INT(3), _INT(1)])

    return (types.void(array, index), generate) if _is_floats(array) else None


def _column(context: Any, builder: Any, signature: Any, values: Any) -> list[Any]:
    """Pointers to one column of 16 rows. Rows past the end stand for the last one."""
    array = context.make_array(signature.args[0])(context, builder, values[0])
    rows, columns = cgutils.unpack_tuple(builder, array.shape)
    last, start = builder.sub(rows, rows.type(1)), builder.gep(array.data, [values[2]])
    indices = [builder.add(values[1], rows.type(lane)) for lane in range(WIDTH)]
    clamped = [builder.select(builder.icmp_signed("<", index, last), index, last) for index in indices]
    return [builder.gep(start, [builder.mul(index, columns)]) for index in clamped]


@intrinsic
def load_column(typing: Any, array: Any, row: Any, column: Any) -> Any:
    """array[row : row + 16, column]."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        lanes = _FLOATS(None)
        for lane, pointer in enumerate(_column(context, builder, signature, values)):
            lanes = builder.insert_element(lanes, builder.load(pointer), _INT(lane))
        return lanes

    return (_LANES(array, types.intp, types.intp), generate) if _is_floats(array) else None


@intrinsic
def store_column(typing: Any, array: Any, row: Any, column: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        for lane, pointer in reversed(list(enumerate(_column(context, builder, signature, values)))):
            builder.store(builder.extract_element(values[3], _INT(lane)), pointer)

    return (types.void(array, types.intp, types.intp, _LANES), generate) if _is_floats(array) else None


@kernel
def share(count: int, thread: int, threads: int) -> tuple[int, int]:
    """One thread's range of rows. Ranges meet at multiples of the width."""
    size = -(-count // (threads * WIDTH)) * WIDTH
    start = min(types.int64(thread) * size, count)
    return start, min(start + size, count)
