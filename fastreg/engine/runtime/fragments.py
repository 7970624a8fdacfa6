"""Compiling through Numba's internals, several times as fast as through `plain`.

Numba optimises each function and generates its machine code together with everything it calls, so a chain of
six calls compiles its last link six times. Here a function that a kernel calls is only translated to LLVM's
IR. It is optimised once, with the kernel that Python called, which is also the unit of the disk cache.
"""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import numba
from numba.core import cgutils, compiler, types
from numba.core.codegen import JITCodeLibrary
from numba.core.registry import cpu_target
from numba.extending import intrinsic

from .cache import Cache
from .plain import compiling
from .sources import declared_structs


def entry(function: Callable[..., Any], **options: Any) -> Any:
    """A function for Python and kernels to call."""
    with compiling():
        compiled = numba.jit(function, **options)
    with contextlib.suppress(RuntimeError):  # No folder is writable: each process compiles for itself.
        compiled._cache = Cache(function)
    compiled.compile = compiling()(compiled.compile)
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


def callee(function: Callable[..., Any], **options: Any) -> Any:
    """A function for kernels to call, with positional arguments."""
    declared = declared_structs(function)

    @functools.cache
    def translate(kinds: tuple[types.Type, ...]) -> Any:
        flags = compiler.Flags()
        cpu_target.options.parse_as_flags(flags, {**options, "no_cpython_wrapper": True})
        flags.no_compile = True
        typing, target = cpu_target.typing_context, cpu_target.target_context
        library = _Fragment(target.codegen(), function.__qualname__)
        return compiler.compile_extra(typing, target, function, kinds, None, flags, {}, library=library)

    def call(typing: Any, *kinds: Any) -> Any:
        kinds = tuple(map(types.unliteral, kinds))  # Otherwise each constant would be a new signature.
        result = translate(tuple(k.seen_as(declared[at]) if at in declared else k for at, k in enumerate(kinds)))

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


type_of = cpu_target.typing_context.resolve_value_type
