"""Reading the caller's arrays by address, so that one compiled engine serves every dtype and layout."""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from .jit import inline
from .simd import DOUBLE, INT32, INT64, LANES, LanesType, shuffle
from .views import Integers

DTYPES = tuple(np.dtype(name) for name in ("f8", "f4", "i8", "i4", "i2", "i1", "u8", "u4", "u2", "u1"))
"""What can be read in place. A dtype's code is its position here."""

ITEM_SIZES = np.array([dtype.itemsize for dtype in DTYPES])


def _reader(width: int, arrange: Callable[..., Any], result: Any) -> Any:
    """Make an intrinsic that reads `width` adjacent numbers at each of some addresses, as float64."""

    def read(typing: Any, code: Any, addresses: Any) -> Any:
        def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            places = cgutils.unpack_tuple(builder, values[1])
            converted = cgutils.alloca_once(builder, context.get_value_type(result))
            done, cases = builder.append_basic_block(), [builder.append_basic_block() for _ in DTYPES]
            switch = builder.switch(values[0], cases[0])
            for number, (dtype, case) in enumerate(zip(DTYPES, cases, strict=True)):
                switch.add_case(INT64(number), case)
                builder.position_at_end(case)
                floats = {"d": DOUBLE, "f": ir.FloatType()}
                stored = ir.VectorType(floats.get(dtype.char, ir.IntType(8 * dtype.itemsize)), width)
                convert = {"f": builder.fpext, "i": builder.sitofp, "u": builder.uitofp}[dtype.kind]
                raw = (builder.load(builder.inttoptr(at, stored.as_pointer()), align=1) for at in places)
                vectors = [convert(vector, ir.VectorType(DOUBLE, width)) for vector in raw]
                builder.store(arrange(builder, *vectors), converted)
                builder.branch(done)
            builder.position_at_end(done)
            return builder.load(converted)

        return result(types.int64, types.UniTuple(types.int64, len(addresses))), lower

    return intrinsic(read)


def _concatenate(builder: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    return shuffle(builder, shuffle(builder, a, b, [0, 1]), shuffle(builder, c, d, [0, 1]), range(4))


def _transpose(builder: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    columns = []
    for half in ([0, 1, 4, 5], [2, 3, 6, 7]):
        ac, bd = shuffle(builder, a, c, half), shuffle(builder, b, d, half)
        columns += [shuffle(builder, ac, bd, [0, 4, 2, 6]), shuffle(builder, ac, bd, [1, 5, 3, 7])]
    return cgutils.pack_array(builder, columns)


read_run = _reader(LANES, lambda builder, vector: vector, LanesType(LANES))
"""``(code, (address,))``: a vector of adjacent numbers."""

read_four = _reader(1, _concatenate, LanesType(4))
"""``(code, four addresses)``: the number at each."""

read_square = _reader(4, _transpose, types.UniTuple(LanesType(4), 4))
"""``(code, four addresses)``: the four columns of the 4 x 4 square whose rows start there."""


def _element_reader(kind: Any) -> Any:
    def read(typing: Any, address: Any, position: Any) -> Any:
        """An element of the array at `address`."""

        def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            array = builder.inttoptr(values[0], context.get_value_type(kind).as_pointer())
            return builder.load(builder.gep(array, [values[1]]))

        return kind(types.int64, types.int64), lower

    return intrinsic(read)


read_index, read_int32, read_float = map(_element_reader, (types.int64, types.int32, types.float64))
read_byte = _element_reader(types.uint8)


@intrinsic
def prefetch(typing: Any, address: Any) -> Any:
    """Start to bring the memory at `address` into the cache. Any address is safe."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, INT32, INT32, INT32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [builder.inttoptr(values[0], cgutils.voidptr_t), INT32(0), INT32(2), INT32(1)])

    return types.none(types.int64), lower


@inline
def read_ahead(stream: Integers, lines: int) -> None:
    """Prefetch the next cache lines of the addresses from ``stream[0]`` to ``stream[1]``.

    ``stream[2]`` further such pairs wait after it.
    A tile's arithmetic takes about as long as fetching the next tile. Loops call this at the rate that memory
    delivers, about a line in twelve cycles, so that the two overlap.
    """
    if stream[0] == stream[1] and stream[2]:
        stream[0], stream[1] = stream[2 * stream[2] + 1], stream[2 * stream[2] + 2]
        stream[2] -= 1
    at = stream[0]
    stream[0] = stop = min(at + 64 * lines, stream[1])
    while at < stop:
        prefetch(at)
        at += 64


@inline
def queue(stream: Integers, address: int, size: int) -> None:
    """Give `read_ahead` another `size` bytes to fetch, if it has room."""
    if 2 * stream[2] + 4 < len(stream):
        stream[2] += 1
        stream[2 * stream[2] + 1], stream[2 * stream[2] + 2] = address, address + size


@intrinsic
def keep_alive(typing: Any, value: Any) -> Any:
    """Delay the freeing of arrays that were used by address until here."""
    return types.none(value), lambda *_: None
