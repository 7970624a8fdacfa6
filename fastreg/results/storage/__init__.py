"""Saving and loading fits, in the format that docs/storage.md specifies."""

import json
import math
import os
import secrets
import shutil
import zipfile
import zlib
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from ...core.solution import Solution
from ...core.version import VERSION
from ...inputs.columns import Array
from ..spec import Spec
from .description import describe_spec, rebuild_spec
from .numbers import join_solution, split_solution
from .values import expect, pack, unpack

FORMAT_VERSION = 2

_MARKER = "fastreg_format"
_ZIP_START = b"PK\x03\x04"

# What zipfile and NumPy raise for broken bytes, and what reading a header of the wrong structure raises.
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError, MemoryError)
_INCONSISTENCY = (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, SyntaxError, RuntimeError)


def save(spec: Spec, solution: Solution, path: str | os.PathLike[str]) -> None:
    """Write a fit to exactly `path`. A reader sees the old file or the whole new one, never a part."""
    arrays, parts = split_solution(solution)
    fields = {name: pack(value, arrays) for name, value in describe_spec(spec).items()}
    header = {"written_by": VERSION, "arrays": list(arrays), "fit": fields, "parts": parts}
    arrays |= {_MARKER: np.array(FORMAT_VERSION), "header": np.array(json.dumps(header).encode())}
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot save to {os.fspath(path)!r}: its folder does not exist")
    if target.is_dir():
        raise IsADirectoryError(f"cannot save to {os.fspath(path)!r}: it is a folder")
    # Not tempfile: its files are readable only by their owner, whatever the umask.
    draft = target.with_name(f".fastreg-{secrets.token_hex(8)}.tmp")
    try:
        draft.touch(0o600 if target.exists() else 0o666, exist_ok=False)
        with draft.open("wb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            np.savez(file, **arrays)  # type: ignore[arg-type]
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _read_arrays(file: BinaryIO) -> dict[str, Array]:
    """The arrays of an archive, or none if the file is not one of ours."""
    if file.read(len(_ZIP_START)) != _ZIP_START:
        return {}
    file.seek(0)
    with np.load(file, allow_pickle=False) as archive:
        if _MARKER not in archive:
            return {}
        if broken := archive.zip.testzip():
            raise zipfile.BadZipFile(f"{broken} fails its checksum")
        return {name: archive[name] for name in archive}


def _rebuild(arrays: dict[str, Array]) -> tuple[Spec, Solution]:
    header: Any = json.loads(arrays["header"].item())
    if absent := set(header["arrays"]) - set(arrays):
        raise KeyError(min(absent))
    spec = rebuild_spec({name: unpack(value, arrays) for name, value in header["fit"].items()})
    solution = join_solution(arrays, header.get("parts", []), spec)
    if spec.layout == "scan":
        shape = [len(levels) for levels in spec.keys.levels] if spec.keys else []
        expect(math.prod(shape) == len(solution.records), "the candidates and the models differ in number")
    return spec, solution


def load(path: str | os.PathLike[str]) -> tuple[Spec, Solution]:
    """The spec and solution in a file. `fastreg.load` says what is refused."""
    name = repr(os.fspath(path))
    with open(path, "rb") as file:
        try:
            arrays = _read_arrays(file)
        except _DAMAGE as error:
            raise ValueError(f"{name} is damaged: {error}") from error
    version = arrays.get(_MARKER)
    if not isinstance(version, np.ndarray) or version.shape or version.dtype.kind not in "iu" or version < 1:
        raise ValueError(f"{name} is not a fit saved by fastreg")
    if version > FORMAT_VERSION:
        raise ValueError(
            f"{name} has the newer format version {version}, and this release reads up to version "
            f"{FORMAT_VERSION}: upgrade fastreg"
        )
    try:
        return _rebuild(arrays)
    except _INCONSISTENCY as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"{name} is damaged or has been altered: {reason}") from error
