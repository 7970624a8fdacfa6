"""Compiling through ``numba.jit`` alone, for releases of Numba whose internals have not been tested."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from types import FunctionType
from typing import Any

import numba

from .sources import fingerprint

_DISABLED, _SWITCH = numba.config.DISABLE_JIT, threading.RLock()


@contextlib.contextmanager
def compiling() -> Iterator[None]:
    """Override ``NUMBA_DISABLE_JIT``. Kernels have no interpreted form, and it is set for the sake of other code."""
    with _SWITCH if _DISABLED else contextlib.nullcontext():
        before, numba.config.DISABLE_JIT = numba.config.DISABLE_JIT, False
        try:
            yield
        finally:
            numba.config.DISABLE_JIT = before


def callee(function: Callable[..., Any], **options: Any) -> Any:
    """A function for kernels to call."""
    with compiling():
        return numba.jit(function, no_cpython_wrapper=True, **options)


class entry:
    """A function for Python to call.

    Each signature is a function of its own, named by its `fingerprint`. That keeps Numba's cache from serving old
    code, or the code of another signature.
    """

    def __init__(self, function: Any, **options: Any) -> None:
        self.function, self.options = function, options
        self.compiled: dict[tuple[Any, ...], Any] = {}

    def _compile(self, signature: tuple[Any, ...]) -> Any:
        copy = FunctionType(self.function.__code__, self.function.__globals__)
        copy.__qualname__ = fingerprint(self.function, signature)
        with compiling():
            compiled = numba.jit(copy, **self.options)
            with contextlib.suppress(RuntimeError):  # No folder is writable: each process compiles for itself.
                compiled.enable_caching()
            compiled.compile(signature)
        return compiled

    def __call__(self, *args: Any) -> Any:
        signature = tuple(getattr(value, "_numba_type_", None) or numba.typeof(value) for value in args)
        if signature not in self.compiled:
            self.compiled[signature] = self._compile(signature)
        return self.compiled[signature](*args)


type_of = numba.typeof
