"""NumPy's and SciPy's functions of long arrays, on threads. Across a large batch they would outlast the fit."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..core.threads import even_borders, run_chunks
from ..engine.runtime.views import Floats

_PIECE = 1 << 15
"""So many elements keep a function's temporary arrays in the cache."""


def elementwise(function: Callable[..., Any], *arguments: Any, work: float) -> Floats:
    """``function(*arguments)``, which takes about `work` for each element, in the units of `even_borders`."""
    arrays = np.broadcast_arrays(*arguments)
    flat, out = [array.ravel() for array in arrays], np.empty(arrays[0].size)

    @np.errstate(all="ignore")
    def task(start: int, stop: int) -> None:
        for first in range(start, stop, _PIECE):
            piece = slice(first, min(first + _PIECE, stop))
            out[piece] = function(*(values[piece] for values in flat))

    run_chunks(task, even_borders(len(out), work), None)
    return out.reshape(arrays[0].shape)
