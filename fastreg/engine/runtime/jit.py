"""The decorators that turn functions into kernels.

Numba optimises each function and generates its machine code together with everything it calls, so a chain of
six calls compiles its last link six times. Here a function that a kernel calls is only translated to LLVM's
IR. It is optimised once, with the kernel that Python called, which is also the unit of the disk cache.
"""

import contextlib
import functools
import hashlib
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core import cgutils, compiler, types
from numba.core.caching import FunctionCache
from numba.core.codegen import JITCodeLibrary
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys
from numba.extending import NativeValue, intrinsic, models, register_model, typeof_impl, unbox

Function = Callable[..., Any]

Kernel = Any
"""A compiled function."""

Likelihood = Any
"""A module of `fastreg.engine.families`."""

_ENGINE = Path(__file__).parent

# Without fastmath every operation rounds as written, which NaN tests and double-double sums rely on.
_OPTIONS = {"nopython": True, "fastmath": False, "error_model": "numpy", "no_cfunc_wrapper": True}


@functools.cache
def _digest(folder: Path) -> str:
    """Hash the sources that a kernel in `folder` may call."""
    sources = set(_ENGINE.rglob("*.py"))
    if folder != _ENGINE.parent:
        sources.update(folder.glob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(sources))).hexdigest()[:12]


class _Cache(FunctionCache):
    """Numba's cache, less its loading of the whole compiler and of SciPy, which doubles a warm start."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        rtsys.initialize(context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)


def entry_point(function: Function, allocates: bool = True) -> Kernel:
    """Compile a function into an ordinary, cached Numba function."""
    # Numba's cache misses a change to a callee in another file, unless the change is in the name.
    function.__qualname__ += "_" + _digest(Path(function.__code__.co_filename).parent)
    compiled = numba.jit(function, nogil=True, _nrt=allocates, **_OPTIONS)
    with contextlib.suppress(RuntimeError):  # No folder is writable: each process compiles for itself.
        compiled._cache = _Cache(function)
    return compiled


class _Fragment(JITCodeLibrary):
    """A library that stays unlinked IR."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def add_ir_module(self, module: Any) -> None:
        for function in module.functions:
            if not function.is_declaration:  # Kernels vectorise by hand, so LLVM's attempts only add code.
                function.attributes.add("optsize")
        super().add_ir_module(module)

    def finalize(self) -> None:
        self._finalized = True


def _fragment(function: Function, **options: bool) -> Kernel:
    """Make `function` callable from kernels, with positional arguments."""

    @functools.cache
    def translate(kinds: tuple[types.Type, ...]) -> Any:
        flags = compiler.Flags()
        cpu_target.options.parse_as_flags(flags, {**_OPTIONS, **options, "no_cpython_wrapper": True})
        flags.no_compile = True
        typing, target = cpu_target.typing_context, cpu_target.target_context
        library = _Fragment(target.codegen(), function.__qualname__)
        return compiler.compile_extra(typing, target, function, kinds, None, flags, {}, library=library)

    def call(typing: Any, *kinds: Any) -> Any:
        kinds = tuple(map(types.unliteral, kinds))  # Otherwise each constant would be a new signature.
        result = translate(kinds)

        def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            # The linker takes only what is already referred to, so callees must follow all their callers.
            needed = dict.fromkeys([result.library, *result.library._linking_libraries])
            linked = context.active_code_library._linking_libraries
            linked[:] = [library for library in linked if library not in needed]
            context.add_linking_libs(needed)
            arguments = cgutils.unpack_tuple(builder, values[0], len(kinds))
            return context.call_internal(builder, result.fndesc, result.signature, arguments)

        return result.signature.return_type(types.StarArgTuple.from_types(kinds)), lower

    call.__name__ = function.__name__
    return intrinsic(call)


def inner(function: Function) -> Kernel:
    """Compile a function for other kernels alone. It may not allocate, and so needs no reference counting."""
    return _fragment(function, _nrt=False)


def inline(function: Function) -> Kernel:
    """Like `inner`, for a function that is merged into its callers."""
    return _fragment(function, _nrt=False, forceinline=True)


def allocating_inner(function: Function) -> Kernel:
    """Like `inner`, for a function that creates arrays."""
    return _fragment(function, _nrt=True)


class portable:
    """Control flow that is compiled when a kernel calls it, and interpreted when Python does.

    This lets one solver drive both a model in cache and one that is spread over threads or machines.
    """

    def __init__(self, function: Function) -> None:
        self.function, self.fragment = function, inner(function)
        self.__module__, self.name = function.__module__, function.__name__

    def __call__(self, *args: Any) -> Any:
        return self.function(*args)

    def __reduce__(self) -> str:
        return self.name


typeof_impl.register(portable)(lambda value, c: cpu_target.typing_context.resolve_value_type(value.fragment))


class kernel(portable):
    """Like `inner`, for a function that Python calls too."""

    @functools.cached_property
    def compiled(self) -> Kernel:
        return entry_point(self.function, allocates=False)

    def __call__(self, *args: Any) -> Any:
        return self.compiled(*args)


class row_pass(kernel):
    """A kernel ``(family, rows, m, sums)`` that reads a model's rows and leaves its totals in `sums`.

    Called from Python, `rows` is an object whose ``run`` applies the compiled kernel to each chunk and adds up.
    """

    def __call__(self, *args: Any) -> None:
        family, rows, m, sums = args
        rows.run(self, family, m, sums)


class _ModuleType(types.Module):
    """A module as a kernel's argument. Unlike a kernel or a closure, it does not defeat the cache."""


register_model(_ModuleType)(models.OpaqueModel)
unbox(_ModuleType)(lambda typ, obj, c: NativeValue(c.context.get_dummy_value()))


def module_type(name: str) -> types.Type:
    """The ``_numba_type_`` that lets a family or a solver be passed to kernels, which compile once for each."""
    return _ModuleType(sys.modules[name])
