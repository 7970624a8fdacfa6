"""A bare view of a C-ordered array, and the loading and storing of vectors.

A view is a pointer and a shape. It has no negative indices, strides or reference count, which makes kernels
smaller and about twice as quick to compile as with Numba's arrays. ``NUMBA_BOUNDSCHECK=1`` checks its indices.
"""

import ctypes
import operator
from typing import Any

import numpy as np
from numba.core import cgutils, types
from numba.core.typing.templates import AbstractTemplate, infer_global, signature
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable
from numpy.typing import NDArray

from .simd import EIGHT, HALF, INT64, LANES, LanesType, totals_of_four

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]


def array_address(array: NDArray[Any]) -> int:
    """``array.ctypes.data`` in a tenth of the time. NumPy's ABI puts it right after the object's header."""
    return ctypes.c_ssize_t.from_address(id(array) + object.__basicsize__).value


class ViewType(types.Type):
    def __init__(self, dtype: types.Type, ndim: int) -> None:
        self.dtype, self.ndim = dtype, ndim
        super().__init__(f"View({dtype}, {ndim})")


@register_model(ViewType)
class _ViewModel(models.StructModel):
    def __init__(self, manager: Any, typ: Any) -> None:
        extents = [(f"extent{axis}", types.int64) for axis in range(typ.ndim)]
        super().__init__(manager, typ, [("data", types.CPointer(typ.dtype)), *extents])


def make_view(builder: Any, data: Any, shape: list[Any]) -> Any:
    """Emit a view."""
    return cgutils.make_anonymous_struct(builder, [data, *shape])


def _parts(context: Any, builder: Any, kind: Any, value: Any) -> tuple[Any, list[Any]]:
    """Emit the pointer and shape of a view, or of a C-ordered array."""
    if isinstance(kind, ViewType):
        data, *shape = cgutils.unpack_tuple(builder, value, 1 + kind.ndim)
        return data, shape
    assert kind.layout == "C", kind
    array = context.make_array(kind)(context, builder, value)
    return array.data, cgutils.unpack_tuple(builder, array.shape)


def _locate(context: Any, builder: Any, kinds: Any, values: Any, count: Any = None) -> tuple[Any, list[Any]]:
    """Emit the address of ``values[0][values[1]]`` and the shape there. `count` items must lie in bounds."""
    data, shape = _parts(context, builder, kinds[0], values[0])
    index = cgutils.unpack_tuple(builder, values[1]) if isinstance(kinds[1], types.BaseTuple) else [values[1]]
    if context.enable_boundscheck:
        ends = [*(builder.add(at, INT64(1)) for at in index[:-1]), builder.add(index[-1], count or INT64(1))]
        for at, end, extent in zip(index, ends, shape, strict=False):
            for position in (at, end):
                cgutils.do_boundscheck(context, builder, position, builder.add(extent, INT64(1)))
    offset = index[0]
    for axis, extent in enumerate(shape[1:], 1):
        offset = builder.mul(offset, extent)
        offset = builder.add(offset, index[axis]) if axis < len(index) else offset
    return builder.gep(data, [offset], inbounds=True), shape[len(index) :]


def _index_type(index: Any) -> Any:
    return types.UniTuple(types.int64, len(index)) if isinstance(index, types.BaseTuple) else types.int64


@infer_global(operator.getitem)
@infer_global(operator.setitem)
class _Indexing(AbstractTemplate):
    def generic(self, args: Any, kws: Any) -> Any:
        view, index = args[0], _index_type(args[1])
        if not isinstance(view, ViewType):
            return None
        if len(args) == 3:
            return signature(types.none, view, index, view.dtype)
        rest = view.ndim - getattr(index, "count", 1)
        return signature(ViewType(view.dtype, rest) if rest else view.dtype, view, index)


@lower_builtin(operator.getitem, ViewType, types.Any)
def _get_item(context: Any, builder: Any, call: Any, values: Any) -> Any:
    pointer, shape = _locate(context, builder, call.args, values)
    return make_view(builder, pointer, shape) if shape else builder.load(pointer)


@lower_builtin(operator.setitem, ViewType, types.Any, types.Any)
def _set_item(context: Any, builder: Any, call: Any, values: Any) -> None:
    builder.store(values[2], _locate(context, builder, call.args, values)[0])


type_callable(len)(lambda context: lambda view: types.int64 if isinstance(view, ViewType) else None)
lower_builtin(len, ViewType)(lambda context, builder, call, values: builder.extract_value(values[0], 1))


@intrinsic
def span(typing: Any, array: Any, first: Any, count: Any) -> Any:
    """The view ``array[first : first + count]``."""

    def lower(context: Any, builder: Any, call: Any, values: Any) -> Any:
        pointer, shape = _locate(context, builder, call.args, values, values[2])
        return make_view(builder, pointer, [values[2], *shape])

    return ViewType(array.dtype, array.ndim)(array, types.int64, types.int64), lower


@intrinsic
def view(typing: Any, array: Any) -> Any:
    """The view of a whole array."""
    return ViewType(array.dtype, array.ndim)(array), lambda c, b, _, v: make_view(b, *_parts(c, b, array, v[0]))


@intrinsic
def address_of(typing: Any, array: Any) -> Any:
    """The address of the first element."""
    return types.int64(array), lambda c, b, _, values: b.ptrtoint(_parts(c, b, array, values[0])[0], INT64)


@intrinsic
def integers_at(typing: Any, address: Any, count: Any) -> Any:
    """The view of `count` int64 from an address on."""

    def lower(context: Any, builder: Any, call: Any, values: Any) -> Any:
        return make_view(builder, builder.inttoptr(values[0], INT64.as_pointer()), [values[1]])

    return ViewType(types.int64, 1)(types.int64, types.int64), lower


def _vector_pointer(context: Any, builder: Any, call: Any, values: Any, width: int) -> Any:
    pointer, rest = _locate(context, builder, call.args, values, INT64(width))
    assert call.args[0].dtype == types.float64 and not rest, call
    return builder.bitcast(pointer, LanesType(width).llvm.as_pointer())


def _loader(width: int) -> Any:
    def load(typing: Any, array: Any, index: Any) -> Any:
        """The elements from ``array[index]`` onward."""

        def lower(context: Any, builder: Any, call: Any, values: Any) -> Any:
            return builder.load(_vector_pointer(context, builder, call, values, width), align=8)

        return LanesType(width)(array, _index_type(index)), lower

    return intrinsic(load)


load, load_half, load_four, load_eight = map(_loader, (LANES, HALF, 4, EIGHT))


@intrinsic
def store(typing: Any, array: Any, index: Any, lanes: Any) -> Any:
    """Write the lanes from ``array[index]`` onward."""

    def lower(context: Any, builder: Any, call: Any, values: Any) -> None:
        builder.store(values[2], _vector_pointer(context, builder, call, values, lanes.width), align=8)

    return types.none(array, _index_type(index), lanes), lower


@intrinsic
def add_totals(typing: Any, array: Any, index: Any, count: Any, vectors: Any) -> Any:
    """Add the totals of the first `count` of four vectors to the elements from ``array[index]`` onward."""

    def lower(context: Any, builder: Any, call: Any, values: Any) -> None:
        pointer = _vector_pointer(context, builder, call, values, 4)
        totals = totals_of_four(context, builder, cgutils.unpack_tuple(builder, values[3]), values[2])
        builder.store(builder.fadd(builder.load(pointer, align=8), totals), pointer, align=8)

    return types.none(array, _index_type(index), types.int64, vectors), lower
