"""Importing optional dependencies."""

import importlib
from typing import Any


def require(module: str, extra: str) -> Any:
    """Import a module that one of the package's extras provides, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"this needs {module.partition('.')[0]}, which comes with fastreg's {extra!r} extra: "
            f'run pip install ".[{extra}]" in a clone of fastreg'
        ) from error
