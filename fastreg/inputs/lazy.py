"""Lazy frames, of which only the columns in use are collected."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
lazy import narwhals as nw

from .columns import FRAME_LIBRARIES, library_of

_DOT = re.compile(r"""(?<![\w)\]`'"])\.(?!\w)""")


def _words(value: Any) -> Iterator[str]:
    """The text in an argument: names, formulas and choices."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.dtype.kind in "OU"):
        for part in value:
            yield from _words(part)


def collect(frame: Any, arguments: Iterable[Any]) -> Any:
    """The columns of a lazy frame that some arguments name or have in a formula. Anything else stays as it is."""
    library = library_of(frame)
    # Asking narwhals about the usual eager frames would take a good part of a small fit.
    if library not in FRAME_LIBRARIES or library in ("pandas", "pyarrow") or hasattr(type(frame), "get_column"):
        return frame
    if not isinstance(lazy := nw.from_native(frame, pass_through=True), nw.LazyFrame):
        return frame
    words = set(_words(list(arguments)))
    formula = " ".join(word for word in words if "~" in word)
    names = lazy.collect_schema().names()
    if not _DOT.search(formula):
        in_formula = [
            name for name in names if name in formula and re.search(rf"(?<!\w){re.escape(name)}(?!\w)", formula)
        ]
        names = [name for name in names if name in words or name in in_formula] or names
    return lazy.select(names).collect().to_native()
