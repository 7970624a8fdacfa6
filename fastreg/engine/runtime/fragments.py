"""Compiling through Numba's internals, several times as fast as through `plain`.

Numba optimises each function and generates its machine code together with everything it calls, so a chain of
six calls compiles its last link six times. Here an inline function is only translated to a fragment of LLVM's IR.
Any other is optimised once, with those fragments, and becomes one of the `units`.
"""

import functools
import gc
import pickle
from collections.abc import Callable, Iterable
from typing import Any

import numba
from llvmlite import binding
from numba.core import caching, cgutils, compiler, funcdesc, types
from numba.core.codegen import JITCodeLibrary
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys
from numba.extending import intrinsic

from . import cache, units
from .plain import compiling
from .sources import declared_structs, fingerprint

_IDLE_PASSES = {
    *("WithLifting", "InlineClosureLikes", "MakeFunctionToJitFunction", "RewriteDynamicRaises", "InlineInlinables"),
    *("FindLiterallyCalls", "LiteralUnroll", "LiteralPropagationSubPipelinePass", "InlineOverloads"),
    "NopythonRewrites",
}
"""Numba's passes for features that kernels do not use."""

_SHORT = 320
"""A function with fewer bytes of bytecode, about five lines, also stays a fragment, so that LLVM may inline it."""


def _callers_first(earlier: Iterable[Any], later: Iterable[Any]) -> list[Any]:
    """Join lists of callees. The linker takes only what is already referred to, so repeats keep their last place."""
    return list(dict.fromkeys([*earlier, *later][::-1]))[::-1]


class _Library(JITCodeLibrary):
    """A library that calls units by name."""

    def __init__(self, name: str) -> None:
        super().__init__(cpu_target.target_context.codegen(), name)
        self.needs: list[str] = []


class _Fragment(_Library):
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

    def optimised(self, function: str, name: str) -> Any:
        """A module that has only one of the functions, under a new name, with all that it needs but the units."""
        module = self._final_module
        for library in dict.fromkeys(self._linking_libraries):
            module.link_in(library._get_module_for_linking(), preserve=True)
        module.get_function(function).name = name
        for value in (*module.functions, *module.global_variables):
            if not value.is_declaration and value.name != name:
                value.linkage = "private"  # The loader would offer even an internal symbol to other code.
        self._optimize_final_module()
        return module


class _Pipeline(compiler.CompilerBase):
    def define_pipelines(self) -> list[Any]:
        if self.state.library is None:
            self.state.library = _Library(self.state.func_id.func_qualname)
            self.state.library.enable_object_caching()
        manager = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        manager.passes = [step for step in manager.passes if step[0].__name__ not in _IDLE_PASSES]
        return [manager]

    def compile_extra(self, function: Callable[..., Any]) -> Any:
        """Compile without the garbage collector, which would search the compiler's objects for a tenth of the time."""
        was_enabled = gc.isenabled()
        gc.disable()
        try:
            return super().compile_extra(function)
        finally:
            if was_enabled:
                gc.enable()


class _Cache(caching.NullCache):
    """Takes the place of Numba's cache of an entry point."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Unlike Numba's, this loads neither the whole compiler nor SciPy, which would double a warm start."""
        rtsys.initialize(context)
        stored = cache.read(fingerprint(self.function, signature) + "_entry")
        return compiler.CompileResult._rebuild(context, *stored[1]) if stored and units.load(stored[0]) else None

    def save_overload(self, signature: Any, result: Any) -> None:
        cache.write(fingerprint(self.function, signature) + "_entry", (result.library.needs, result._reduce()))


def entry(function: Callable[..., Any], **options: Any) -> Any:
    """A function for Python to call."""
    with compiling():
        compiled = numba.jit(function, pipeline_class=_Pipeline, **options)
    compiled._cache, compiled.compile = _Cache(function), compiling()(compiled.compile)
    return compiled


@functools.cache
def _embedded(name: str) -> _Fragment:
    """A unit as IR again."""
    library = _Fragment(name)
    library.add_llvm_module(binding.parse_bitcode(units.loaded[name].bitcode))
    return library


def callee(function: Callable[..., Any], **options: Any) -> Any:
    """A function for compiled code to call, with positional arguments."""
    declared = declared_structs(function)

    def translate(kinds: tuple[types.Type, ...]) -> Any:
        flags = compiler.Flags()
        cpu_target.options.parse_as_flags(flags, {**options, "no_cpython_wrapper": True})
        flags.no_compile = True
        contexts, library = (cpu_target.typing_context, cpu_target.target_context), _Fragment(function.__name__)
        return compiler.compile_extra(*contexts, function, kinds, None, flags, {}, library, _Pipeline)

    @functools.cache
    def prepare(kinds: tuple[types.Type, ...]) -> tuple[Any, list[Any], list[str]]:
        """The function's descriptor, and the libraries and the units that a call needs."""
        if options.get("forceinline") or len(function.__code__.co_code) < _SHORT:
            own = translate(kinds)
            return own.fndesc, [own.library, *own.library._linking_libraries], own.library.needs
        if not units.load([name := fingerprint(function, kinds)]):
            own = translate(kinds)
            module = own.library.optimised(own.fndesc.mangled_name, name)
            units.create(name, module, own.library.needs, pickle.dumps(own.signature.return_type))
        unit = units.loaded[name]
        return funcdesc.ExternalFunctionDescriptor(name, pickle.loads(unit.result), kinds), [], [name, *unit.needs]

    def call(typing: Any, *kinds: Any) -> Any:
        kinds = tuple(map(types.unliteral, kinds))  # Otherwise each constant would be a new signature.
        taken = tuple(kind.seen_as(declared[at]) if at in declared else kind for at, kind in enumerate(kinds))
        descriptor, libraries, needs = prepare(taken)

        def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            caller = context.active_code_library
            caller._linking_libraries = _callers_first(caller._linking_libraries, libraries)
            if isinstance(caller, _Library):
                caller.needs = _callers_first(caller.needs, needs)
            else:  # Users' code may be loaded from their own cache, in a process that has no units.
                caller._linking_libraries = _callers_first(caller._linking_libraries, map(_embedded, needs))
            arguments = cgutils.unpack_tuple(builder, values[0], len(kinds))
            return context.call_internal(builder, descriptor, descriptor.restype(*taken), arguments)

        return descriptor.restype(types.StarArgTuple.from_types(kinds)), lower

    call.__name__ = function.__name__
    return intrinsic(call)


type_of = cpu_target.typing_context.resolve_value_type
