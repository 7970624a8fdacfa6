"""Vectors of float64 as a Numba type, so that kernels say how they are vectorised.

`Lanes` values take the arithmetic and comparison operators, and mix with scalars. They fill two registers,
which hides the latency of dependent operations; kernels that need many accumulators use half-width ones.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import config
from numba.core import cgutils, types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

Lanes = Any
"""Annotation for a vector of float64 inside a kernel."""

HALF = 8 if config.CPU_NAME is None and binding.get_host_cpu_features().get("avx512f") else 4
LANES = 2 * HALF

EIGHT = 8
"""The float64 in a cache line. A table that is indexed at random has rows of a multiple of this."""

DOUBLE, INT32, INT64 = ir.DoubleType(), ir.IntType(32), ir.IntType(64)


class LanesType(types.Type):
    def __init__(self, width: int, mask: bool = False) -> None:
        self.width = width
        self.llvm = ir.VectorType(ir.IntType(1) if mask else DOUBLE, width)
        super().__init__(f"{'Mask' if mask else 'Lanes'}{width}")


register_model(LanesType)(lambda manager, typ: models.PrimitiveModel(manager, typ, typ.llvm))


def shuffle(builder: Any, a: Any, b: Any, picks: Any) -> Any:
    """Emit the vector of the chosen lanes of `a` followed by `b`."""
    picks = list(picks)
    return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(INT32, len(picks)), picks))


def _widest(*kinds: Any) -> Any:
    return next((kind for kind in kinds if isinstance(kind, LanesType)), None)


def _as_lanes(context: Any, builder: Any, kinds: Any, values: Any, width: int = 0) -> list[Any]:
    """Emit the values as vectors of one width, repeating the scalars among them."""
    width = width or _widest(*kinds).width
    vectors = []
    for kind, value in zip(kinds, values, strict=True):
        if not isinstance(kind, LanesType):
            scalar = context.cast(builder, value, kind, types.float64)
            first = builder.insert_element(LanesType(width).llvm(ir.Undefined), scalar, INT32(0))
            value = shuffle(builder, first, first, [0] * width)
        vectors.append(value)
    return vectors


def _llvm_call(builder: Any, name: str, *values: Any) -> Any:
    kind = values[0].type
    signature = ir.FunctionType(kind, [kind] * len(values))
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.v{kind.count}f64")
    return builder.call(function, values)


def _define(function: Any, arity: int, emit: Callable[..., Any], compares: bool = False) -> None:
    """Make `function` work lane by lane wherever one of its arguments is a vector."""

    def result(*kinds: Any) -> Any:
        widest = _widest(*kinds)
        return LanesType(widest.width, mask=True) if widest and compares else widest

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit(builder, *_as_lanes(context, builder, signature.args, values))

    type_callable(function)(lambda context: (lambda a: result(a)) if arity == 1 else lambda a, b: result(a, b))
    lower_builtin(function, *[LanesType] * arity)(lower)
    if arity == 2:
        lower_builtin(function, LanesType, types.Number)(lower)
        lower_builtin(function, types.Number, LanesType)(lower)


_BINARY = {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv", "and": "and_", "or": "or_"}
for _name, _instruction in _BINARY.items():
    _define(getattr(operator, f"__{_name}__"), 2, getattr(ir.IRBuilder, _instruction))
    _define(getattr(operator, f"__i{_name}__"), 2, getattr(ir.IRBuilder, _instruction))
for _name, _symbol in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "=="}.items():
    _define(getattr(operator, _name), 2, lambda b, x, y, s=_symbol: b.fcmp_ordered(s, x, y), compares=True)
_define(operator.ne, 2, lambda b, x, y: b.fcmp_unordered("!=", x, y), compares=True)
_define(operator.neg, 1, ir.IRBuilder.fneg)
_define(operator.invert, 1, lambda b, mask: b.xor(mask, mask.type([1] * mask.type.count)))
_define(abs, 1, lambda b, x: _llvm_call(b, "fabs", x))


def _lanewise(emit: Callable[..., Any], *kinds: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit(builder, *_as_lanes(context, builder, signature.args, values))

    return LanesType(_widest(*kinds).width)(*kinds), lower


@intrinsic
def fma(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c, in one instruction where the processor has one."""
    return _lanewise(lambda builder, *values: _llvm_call(builder, "fmuladd", *values), a, b, c)


@intrinsic
def exact_fma(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c, rounded once on every processor."""
    return _lanewise(lambda builder, *values: _llvm_call(builder, "fma", *values), a, b, c)


@intrinsic
def sqrt(typing: Any, x: Any) -> Any:
    return _lanewise(lambda builder, value: _llvm_call(builder, "sqrt", value), x)


@intrinsic
def where(typing: Any, mask: Any, a: Any, b: Any) -> Any:
    return _lanewise(ir.IRBuilder.select, mask, a, b)


@intrinsic
def larger(typing: Any, a: Any, b: Any) -> Any:
    """The maximum of each pair; `b` where either is NaN."""
    return _lanewise(lambda builder, x, y: builder.select(builder.fcmp_ordered(">", x, y), x, y), a, b)


@intrinsic(prefer_literal=True)
def shift_bits(typing: Any, x: Any, places: Any) -> Any:
    """Shift each lane's bit pattern to the left, or to the right for a negative constant."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        bits = builder.bitcast(values[0], ir.VectorType(INT64, x.width))
        move = builder.shl if places.literal_value > 0 else builder.lshr
        return builder.bitcast(move(bits, bits.type([abs(places.literal_value)] * x.width)), x.llvm)

    return x(x, places), lower


@intrinsic
def join_bits(typing: Any, a: Any, b: Any) -> Any:
    """The bitwise or of two vectors."""

    def emit(builder: Any, x: Any, y: Any) -> Any:
        bits = ir.VectorType(INT64, x.type.count)
        return builder.bitcast(builder.or_(builder.bitcast(x, bits), builder.bitcast(y, bits)), x.type)

    return _lanewise(emit, a, b)


@intrinsic
def any_lane(typing: Any, mask: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        bits = builder.bitcast(values[0], ir.IntType(mask.width))
        return builder.icmp_unsigned("!=", bits, bits.type(0))

    return types.boolean(mask), lower


def _repeater(width: int) -> Any:
    def repeat(typing: Any, value: Any) -> Any:
        return LanesType(width)(value), lambda c, b, signature, v: _as_lanes(c, b, signature.args, v, width)[0]

    return intrinsic(repeat)


splat, splat_half, splat_eight = map(_repeater, (LANES, HALF, EIGHT))


@intrinsic
def lane_numbers(typing: Any) -> Any:
    """The vector 0, 1, 2, ..."""
    return LanesType(LANES)(), lambda *_: LanesType(LANES).llvm([float(lane) for lane in range(LANES)])


def _fold(builder: Any, vector: Any, width: int, join: Callable[..., Any] = ir.IRBuilder.fadd) -> Any:
    """Emit the joining of a vector's two halves, until `width` lanes remain."""
    while (count := vector.type.count) > width:
        halves = (shuffle(builder, vector, vector, range(at, at + count // 2)) for at in (0, count // 2))
        vector = join(builder, *halves)
    return vector


def _reducer(join: Callable[..., Any]) -> Any:
    def reduce(typing: Any, x: Any) -> Any:
        return types.float64(x), lambda c, b, _, v: b.extract_element(_fold(b, v[0], 1, join), INT32(0))

    return intrinsic(reduce)


total = _reducer(ir.IRBuilder.fadd)
largest = _reducer(lambda builder, x, y: builder.select(builder.fcmp_ordered(">", x, y), x, y))


def totals_of_four(context: Any, builder: Any, vectors: list[Any], count: Any) -> Any:
    """Emit the totals of four vectors as one vector, with zeros from lane `count` on."""

    def pair(x: Any, y: Any, first: list[int], second: list[int]) -> Any:
        return builder.fadd(shuffle(builder, x, y, first), shuffle(builder, x, y, second))

    a, b, c, d = (_fold(builder, vector, 4) for vector in vectors)
    ab, cd = (pair(x, y, [0, 4, 2, 6], [1, 5, 3, 7]) for x, y in ((a, b), (c, d)))
    totals = pair(ab, cd, [0, 1, 4, 5], [2, 3, 6, 7])
    (limit,) = _as_lanes(context, builder, [types.int64], [count], 4)
    wanted = builder.fcmp_ordered("<", totals.type([0.0, 1.0, 2.0, 3.0]), limit)
    return builder.select(wanted, totals, totals.type(None))
