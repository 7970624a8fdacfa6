"""Structs of scalars and arrays that live in one buffer, and read alike from Python and from kernels.

A kernel receives a struct as a single pointer, where a tuple of arrays would be copied at every call. Arrays
are held as offsets, so a struct can also be copied.
"""

import math
from typing import Any, ClassVar, Self

import numpy as np
from numba.core import cgutils, types
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import (
    NativeValue,
    intrinsic,
    lower_getattr_generic,
    lower_setattr_generic,
    models,
    register_model,
    unbox,
)

from .jit import inline, kernel
from .simd import INT64, LANES
from .views import Floats, Integers, ViewType, array_address, make_view

_SCALARS = {int: np.int64, bool: np.int64, float: np.float64}


class _Field:
    """A scalar at word `at` of the header; or an array, whose offset and shape start there."""

    def __init__(self, dtype: Any, dimensions: tuple[str | int, ...] = ()) -> None:
        self.dtype, self.dimensions, self.at = dtype, dimensions, 0
        scalar = types.float64 if dtype is np.float64 else types.int64
        self.numba_type = ViewType(scalar, len(dimensions)) if dimensions else scalar

    def __get__(self, struct: Any, owner: Any) -> Any:
        words = struct.views[self.dtype]
        if not self.dimensions:
            return words[self.at]
        offset, *shape = struct.views[np.int64][self.at : self.at + 1 + len(self.dimensions)].tolist()
        return np.ndarray(shape, self.dtype, words, 8 * offset)

    def __set__(self, struct: Any, value: Any) -> None:
        struct.views[self.dtype][self.at] = value


def floats(*dimensions: str | int) -> Any:
    """Declare an array field. A dimension is a number or the name of a scalar field.

    The last dimension is rounded up, so that a vector can be loaded from any multiple of its length.
    """
    return _Field(np.float64, dimensions)


def integers(*dimensions: str | int) -> Any:
    """Declare an integer array field, as `floats` does."""
    return _Field(np.int64, dimensions)


@inline
def padded(count: int) -> int:
    """Round up to whole vectors."""
    return (count + LANES - 1) & -LANES


@kernel
def lay_out(layout: Integers, settings: Integers, words: Integers) -> int:
    """Return the words that a struct takes, and write its header unless `words` is empty.

    A row of `layout` is an array's place in the header, its rank, and per dimension a size or minus the place
    of the setting that holds the size. The last row gives the header's length.
    """
    end = padded(layout[len(layout) - 1, 0])
    if len(words):
        for at in range(len(settings)):
            words[at] = settings[at]
    for field in range(len(layout) - 1):
        at, rank, size = layout[field, 0], layout[field, 1], 1
        for axis in range(rank):
            extent = layout[field, 2 + axis]
            extent = extent if extent > 0 else settings[-extent]
            # An odd number of cache lines between rows keeps them from evicting each other.
            extent = (padded(extent) + LANES - 8) | 8 if axis == rank - 1 and extent else extent
            size *= extent
            if len(words):
                words[at], words[at + 1 + axis] = end, extent
        end += size
    return end


def aligned_zeros(size: int, first: int = 0) -> Integers:
    """Words of which number `first` starts a cache line, so that vectors do not straddle two."""
    memory = np.zeros(size + 7, np.int64)
    return memory[(-array_address(memory) // 8 - first) % 8 :][:size]


def aligned_floats(*shape: int, first: int = 0) -> Floats:
    """`aligned_zeros` as float64 of some shape."""
    return aligned_zeros(math.prod(shape), first).view(np.float64).reshape(shape)


class StructType(types.Type):
    def __init__(self, name: str, bases: tuple[str, ...]) -> None:
        super().__init__(name)
        self.bases = bases

    def seen_as(self, base: type[Struct]) -> StructType:
        """The twin of `Struct.seen_as`."""
        if base.__name__ not in self.bases:
            raise TypeError(f"a {self.name} is not a {base.__name__}")
        return base._numba_type_


_FIELDS: dict[str, dict[str, _Field]] = {}


class Struct:
    """Subclasses list their fields as annotations. Arrays take their sizes from the inherited fields."""

    fields: ClassVar[dict[str, _Field]] = {}
    layout: ClassVar[Integers]
    _numba_type_: ClassVar[StructType]

    def __init_subclass__(cls) -> None:
        cls.fields = _FIELDS[cls.__name__] = dict(cls.fields)
        length = sum(1 + len(field.dimensions) for field in cls.fields.values())
        for name, kind in cls.__annotations__.items():
            field = cls.fields[name] = cls.__dict__.get(name) or _Field(_SCALARS[kind])
            field.at, length = length, length + 1 + len(field.dimensions)
            setattr(cls, name, field)
        rows = []
        for field in cls.fields.values():
            if field.dimensions:
                sizes = [-cls.fields[size].at if isinstance(size, str) else size for size in field.dimensions]
                rows.append([field.at, len(sizes), *sizes, 0, 0][:5])
        cls.layout = np.array([*rows, [length, 0, 0, 0, 0]], np.int64)
        cls._numba_type_ = StructType(cls.__name__, tuple(base.__name__ for base in cls.__mro__))

    def __init__(self, words: Integers) -> None:
        self.words, self.address = words, array_address(words)
        self.views = {np.int64: words, np.float64: words.view(np.float64)}
        self._bases: dict[type, Struct] = {}

    def seen_as(self, base: type[Struct]) -> Struct:
        """The same memory, as a struct that this one extends."""
        if base not in self._bases:
            assert isinstance(self, base), (self, base)
            self._bases[base] = base(self.words)
        return self._bases[base]

    @classmethod
    def blank(cls) -> Self:
        """A header of zeros, for a struct that has no arrays."""
        return cls(np.zeros(cls.layout[-1, 0], np.int64))

    @classmethod
    def new(cls, settings: Struct) -> Self:
        """A struct of zeros whose inherited fields are those of `settings`."""
        words = aligned_zeros(lay_out(cls.layout, settings.words, settings.words[:0]))
        lay_out(cls.layout, settings.words, words)
        return cls(words)

    def changed(self, **scalars: Any) -> Self:
        """A copy with some other values."""
        copy = type(self)(aligned_zeros(len(self.words)))
        copy.words[:] = self.words
        for name, value in scalars.items():
            setattr(copy, name, value)
        return copy

    def _arrays(self) -> list[Integers]:
        """The words of each array, without the spare room, which depends on the processor."""
        extents = {name: field.dimensions[-1] for name, field in self.fields.items() if field.dimensions}
        return [
            getattr(self, name).view(np.int64)[..., : getattr(self, extent) if isinstance(extent, str) else extent]
            for name, extent in extents.items()
        ]

    def __reduce__(self) -> tuple[Any, ...]:
        """Any processor can read the pickle. It leaves out the zeros, which are most of a square matrix."""
        words = np.concatenate([self.words[:0], *(array.ravel() for array in self._arrays())])
        used = words != 0
        return _unpickle, (type(self), self.words[: self.layout[-1, 0]], np.packbits(used), words[used])


def _unpickle(kind: type[Struct], header: Integers, used: Any, values: Integers) -> Struct:
    struct = kind.new(Struct(np.array(header)))
    arrays, at = struct._arrays(), 0
    words = np.zeros(sum(array.size for array in arrays), np.int64)
    words[np.unpackbits(used, count=len(words)).view(bool)] = values
    for array in arrays:
        array[...], at = words[at : at + array.size].reshape(array.shape), at + array.size
    return struct


@intrinsic
def state_layout(typing: Any, solver: Any) -> Any:
    """The `layout` of a solver module's ``State``."""
    kind = types.Array(types.int64, 2, "C", readonly=True)
    return kind(solver), lambda c, builder, *_: c.make_constant_array(builder, kind, solver.pymod.State.layout)


@intrinsic
def as_state(typing: Any, solver: Any, words: Any) -> Any:
    """Like a `viewer`, for a solver module's ``State``."""
    return solver.pymod.State._numba_type_(solver, words), lambda c, b, _, values: b.extract_value(values[1], 0)


@intrinsic
def copy_struct(typing: Any, address: Any, struct: Any, count: Any) -> Any:
    """Copy a struct of `count` words to an address."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        cgutils.raw_memcpy(builder, builder.inttoptr(values[0], INT64.as_pointer()), values[1], values[2], 8)

    return types.none(types.int64, struct, types.int64), lower


def viewer(kind: type[Struct]) -> Any:
    """Make the kernel-side twin of ``kind(words)``. The caller keeps the view's memory alive."""

    def view(typing: Any, words: Any) -> Any:
        return kind._numba_type_(words), lambda c, builder, _, values: builder.extract_value(values[0], 0)

    return intrinsic(view)


@register_model(StructType)
class _StructModel(models.PrimitiveModel):
    def __init__(self, manager: Any, typ: Any) -> None:
        super().__init__(manager, typ, INT64.as_pointer())


@unbox(StructType)
def _unbox(typ: Any, obj: Any, c: Any) -> Any:
    address = c.pyapi.object_getattr_string(obj, "address")
    pointer = c.builder.bitcast(c.pyapi.long_as_voidptr(address), INT64.as_pointer())
    c.pyapi.decref(address)
    return NativeValue(pointer)


@infer_getattr
class _Attributes(AttributeTemplate):
    key = StructType

    def generic_resolve(self, typ: Any, name: str) -> Any:
        field = _FIELDS[typ.name].get(name)
        return field and field.numba_type


def _word(context: Any, builder: Any, struct: Any, at: Any, kind: Any = types.int64) -> Any:
    return builder.bitcast(builder.gep(struct, [at]), context.get_value_type(kind).as_pointer())


@lower_getattr_generic(StructType)
def _get(context: Any, builder: Any, typ: Any, struct: Any, name: str) -> Any:
    field = _FIELDS[typ.name][name]
    kind = field.numba_type
    if not field.dimensions:
        return builder.load(_word(context, builder, struct, INT64(field.at), kind))
    places = range(field.at, field.at + 1 + kind.ndim)
    offset, *shape = (builder.load(_word(context, builder, struct, INT64(at))) for at in places)
    return make_view(builder, _word(context, builder, struct, offset, kind.dtype), shape)


@lower_setattr_generic(StructType)
def _set(context: Any, builder: Any, signature: Any, values: Any, name: str) -> None:
    field = _FIELDS[signature.args[0].name][name]
    value = context.cast(builder, values[1], signature.args[1], field.numba_type)
    builder.store(value, _word(context, builder, values[0], INT64(field.at), field.numba_type))
