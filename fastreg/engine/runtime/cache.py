"""Compiled code on disk.

Numba's own cache misses a change to a callee in another file, and numbers a function's files without a lock, so
processes that compile at once can leave one signature with another's code. Here a file is named by a hash of all
that its code depends on, is written whole or not at all, and is checked before it is believed.
"""

import contextlib
import functools
import hashlib
import os
import pickle
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache

_CHECK_BYTES = hashlib.sha256().digest_size


@functools.cache
def _folder() -> Path | None:
    """None if no folder is writable. Files are named by their content, so copies of the package share a chosen one."""
    with contextlib.suppress(RuntimeError):
        usual, chosen = FunctionCache(read).cache_path, numba.config.CACHE_DIR
        return Path(chosen, "fastreg") if chosen else Path(usual)
    return None


def read(name: str) -> Any:
    """What was written under a name, or None."""
    if folder := _folder():
        with contextlib.suppress(OSError):
            stored = (folder / f"{name}.nbc").read_bytes()
            check, content = stored[:_CHECK_BYTES], stored[_CHECK_BYTES:]
            if check == hashlib.sha256(name.encode() + content).digest():
                return pickle.loads(content)
    return None


def write(name: str, data: Any) -> None:
    """Keep data for other processes. A full or read-only disk only costs them a compilation."""
    if folder := _folder():
        content, draft = numba.core.serialize.dumps(data), folder / f"{name}.{os.urandom(8).hex()}.tmp"
        with contextlib.suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            draft.write_bytes(hashlib.sha256(name.encode() + content).digest() + content)
            draft.replace(folder / f"{name}.nbc")
