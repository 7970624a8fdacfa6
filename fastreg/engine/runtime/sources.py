"""What a kernel is compiled from."""

import functools
import hashlib
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numba
from llvmlite import binding

_COMPILER = Path(__file__).with_name("fragments.py")
_RELATIVE_IMPORT = re.compile(rb"^from (\.+)([\w.]*) import (\([^)]*|.*)", re.MULTILINE)


def _imported_by(source: Path, text: bytes) -> Iterator[Path]:
    for dots, module, names in _RELATIVE_IMPORT.findall(text):
        target = source.parents[len(dots) - 1].joinpath(*module.decode().split("."))
        if target.is_dir():
            yield from (target / f"{name}.py" for name in ["__init__", *re.findall(r"\w+", names.decode())])
        else:
            yield target.with_suffix(".py")


@functools.cache
def _read(source: Path) -> tuple[bytes, list[Path]]:
    """A file's hash, and the files that it imports."""
    text = source.read_bytes()
    return hashlib.sha256(text).digest(), [path for path in _imported_by(source, text) if path.is_file()]


@functools.cache
def _build() -> tuple[Any, ...]:
    """The compiler, and the processor that it compiles for."""
    config = numba.config
    processor = config.CPU_NAME or (binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten())
    target = binding.get_process_triple(), processor, config.CPU_FEATURES, config.ENABLE_AVX
    return numba.__version__, sys.version_info[:2], config.BOUNDSCHECK, target


def fingerprint(function: Any, signature: Any) -> str:
    """A kernel's name, with a hash of all that its code follows from.

    That includes the sources of the kernel, the compiler and the modules among its arguments, and all that they import.
    """
    modules = [kind.pymod.__file__ for kind in signature if isinstance(kind, numba.types.Module)]
    waiting, hashes = [Path(name) for name in (_COMPILER, function.__code__.co_filename, *modules)], {}
    while waiting:
        if (source := waiting.pop()) not in hashes:
            hashes[source], imported = _read(source)
            waiting += imported
    key = function.__module__, signature, _build(), sorted(hashes.values())
    return f"{function.__name__}_{hashlib.sha256(repr(key).encode()).hexdigest()[:24]}"


def declared_structs(function: Any) -> dict[int, Any]:
    """The struct class that a function's annotations give to each position.

    A solver's struct starts with the fields of those that it extends. So it is passed as the one declared, and a
    kernel that several solvers share compiles once.
    """
    kinds = map(function.__annotations__.get, function.__code__.co_varnames[: function.__code__.co_argcount])
    return {at: kind for at, kind in enumerate(kinds) if hasattr(kind, "_numba_type_")}
