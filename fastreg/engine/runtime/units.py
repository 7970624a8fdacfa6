"""Machine code of single functions, which call each other by name. So a new kernel compiles only what is new in it."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from llvmlite import binding
from numba.core.registry import cpu_target

from . import cache


class Unit(NamedTuple):
    """One function for one signature."""

    needs: tuple[str, ...]  # The units that it calls, directly or not. Each comes after all its callers.
    machine_code: bytes
    bitcode: bytes
    result: bytes  # Its pickled type, which only the compiler reads.


loaded: dict[str, Unit] = {}


def _load(name: str, unit: Unit) -> None:
    if name not in loaded:
        cpu_target.target_context.codegen()._engine._ee.add_object_file(
            binding.ObjectFileRef.from_data(unit.machine_code)
        )
        loaded[name] = unit


def load(names: Iterable[str]) -> bool:
    """Load some units and all that they need; or none, if the cache lacks one. A dangling call would abort Python."""
    waiting, found = list(names), {}
    while waiting:
        if (name := waiting.pop()) not in loaded and name not in found:
            found[name] = cache.read(name)
            if found[name] is None:
                return False
            waiting += found[name].needs
    for name, unit in found.items():
        _load(name, unit)
    return True


def create(name: str, module: Any, needs: Iterable[str], result: bytes) -> None:
    """Load and store the unit of an optimised module."""
    machine_code = cpu_target.target_context.codegen()._tm.emit_object(module)
    unit = Unit(tuple(needs), machine_code, module.as_bitcode(), result)
    _load(name, unit)
    cache.write(name, unit)
