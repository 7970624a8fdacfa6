"""The decorators that turn functions into kernels."""

import functools
import os
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numba
from numba import types
from numba.extending import NativeValue, models, register_model, typeof_impl, unbox

from . import plain
from .sources import declared_structs

_IS_TESTED = numba.version_info.short == (0, 68)

_compiler: Any = plain
if _IS_TESTED and not os.environ.get("FASTREG_PLAIN_JIT"):
    from . import fragments

    _compiler = fragments

Function = Callable[..., Any]

Kernel = Any
"""A compiled function."""

Likelihood = Any
"""A module of `fastreg.engine.families`."""

# Without fastmath every operation rounds as written, which NaN tests and double-double sums rely on.
_OPTIONS = {"nopython": True, "fastmath": False, "error_model": "numpy", "no_cfunc_wrapper": True}


def inner(function: Function) -> Kernel:
    """Compile a function for other kernels alone. It may not allocate, and so needs no reference counting."""
    return _compiler.callee(function, _nrt=False, **_OPTIONS)


def inline(function: Function) -> Kernel:
    """Like `inner`, for a function that is merged into its callers."""
    return _compiler.callee(function, _nrt=False, forceinline=True, **_OPTIONS)


def allocating_inner(function: Function) -> Kernel:
    """Like `inner`, for a function that creates arrays."""
    return _compiler.callee(function, _nrt=True, **_OPTIONS)


class portable:
    """Control flow that is compiled when a kernel calls it, and interpreted when Python does.

    This lets one solver drive both a model in cache and one that is spread over threads or machines.
    """

    allocates = False

    def __init__(self, function: Function) -> None:
        self.function, self.fragment = function, (allocating_inner if self.allocates else inner)(function)
        self.__module__, self.name = function.__module__, function.__name__

    def __call__(self, *args: Any) -> Any:
        return self.function(*args)

    def __reduce__(self) -> str:
        return self.name


typeof_impl.register(portable)(lambda value, c: _compiler.type_of(value.fragment))


class kernel(portable):
    """Like `inner`, for a function that Python calls too."""

    @functools.cached_property
    def _entry(self) -> tuple[Kernel, Any]:
        entry = _compiler.entry(self.function, nogil=True, _nrt=self.allocates, **_OPTIONS)
        return entry, list(declared_structs(self.function).items())

    def compiled(self, *args: Any) -> Any:
        """Run the compiled code."""
        entry, declared = self._entry
        if not declared:
            return entry(*args)
        values = list(args)
        for at, kind in declared:
            if type(values[at]) is not kind:
                values[at] = values[at].seen_as(kind)
        return entry(*values)

    __call__ = compiled


class allocating_kernel(kernel):
    """A kernel that creates arrays."""

    allocates = True


class row_pass(kernel):
    """A kernel ``(family, rows, m, sums)`` that reads a model's rows and leaves its totals in `sums`.

    Called from Python, `rows` is an object whose ``run`` applies the compiled kernel to each chunk and adds up.
    """

    def __call__(self, *args: Any) -> None:
        family, rows, m, sums = args
        rows.run(self, family, m, sums)


class replaceable(portable):
    """A step that, called from Python, its argument `rows` takes over if that has a method of the same name."""

    def __call__(self, *args: Any) -> Any:
        at = self.function.__code__.co_varnames.index("rows")
        method = getattr(args[at], self.name, None)
        return self.function(*args) if method is None else method(*args[:at], *args[at + 1 :])


class _ModuleType(types.Module):
    """A module as a kernel's argument. Unlike a kernel or a closure, it does not defeat the cache."""

    def __init__(self, module: ModuleType) -> None:
        super().__init__(module)
        self.name = module.__name__  # Not its path, which is no part of the compiled code.


register_model(_ModuleType)(models.OpaqueModel)
unbox(_ModuleType)(lambda typ, obj, c: NativeValue(c.context.get_dummy_value()))


def module_type(name: str) -> types.Type:
    """The ``_numba_type_`` that lets a family or a solver be passed to kernels, which compile once for each."""
    return _ModuleType(sys.modules[name])
