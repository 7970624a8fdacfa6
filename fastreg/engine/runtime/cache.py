"""Compiled code on disk.

Numba's own cache misses a change to a callee in another file, and numbers a function's files without a lock, so
processes that compile at once can leave one signature with another's code. Here a file is named by a hash of all
that its code depends on, is written whole or not at all, and is checked before it is believed.
"""

import contextlib
import hashlib
import os
import pickle
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys

from .sources import fingerprint

_PACKAGE = Path(__file__).parents[2]
_CHECK_BYTES = hashlib.sha256().digest_size


class _Files:
    """Takes the place of Numba's index and its numbered files."""

    def __init__(self, function: Any, folder: Path) -> None:
        self.function, self.folder = function, folder

    def _path(self, key: tuple[Any, ...]) -> Path:
        signature, processor = key[:2]
        digest = hashlib.sha256(f"{fingerprint(self.function, signature)} {processor}".encode()).hexdigest()
        return self.folder / f"{self.function.__name__}-{digest[:24]}.nbc"

    def load(self, key: tuple[Any, ...]) -> Any:
        path = self._path(key)
        with contextlib.suppress(OSError):
            stored = path.read_bytes()
            check, content = stored[:_CHECK_BYTES], stored[_CHECK_BYTES:]
            if check == hashlib.sha256(path.name.encode() + content).digest():
                return pickle.loads(content)
        return None

    def save(self, key: tuple[Any, ...], data: Any) -> None:
        path, content = self._path(key), numba.core.serialize.dumps(data)
        draft = path.with_suffix(f".{os.urandom(8).hex()}.tmp")
        with contextlib.suppress(OSError):  # A full or read-only disk only costs the next process a compilation.
            self.folder.mkdir(parents=True, exist_ok=True)
            draft.write_bytes(hashlib.sha256(path.name.encode() + content).digest() + content)
            draft.replace(path)


class Cache(FunctionCache):
    """Numba's cache of one function, with safe files."""

    def __init__(self, function: Any) -> None:
        super().__init__(function)
        # Files are named by their content, so every copy of the package can share a chosen folder.
        chosen = numba.config.CACHE_DIR
        self._cache_file = _Files(function, Path(chosen, _PACKAGE.name) if chosen else Path(self.cache_path))

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Unlike Numba's, this loads neither the whole compiler nor SciPy, which would double a warm start."""
        rtsys.initialize(context)
        return self._load_overload(signature, context)
