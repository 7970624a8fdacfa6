"""The dense factorisation of a large matrix, on threads.

Nearly all its work is that of earlier rows on the next block, in which each column stands alone. So threads share
out the columns, and the bits are those of the serial factorisation.
"""

import functools
import itertools

import numpy as np

from ..core.threads import run_chunks, usable_threads
from ..engine.fitting.cholesky import DEPTH, eliminate_earlier, factor_block, factor_remainder
from ..engine.rows.state import Model
from ..engine.runtime.simd import LANES
from ..engine.runtime.views import Floats

_LEAST_SHARE = 40_000
"""The elements of earlier rows that are worth waking a thread for."""


def _eliminate(m: Model, matrix: Floats, size: int, top: int, first: int, last: int) -> None:
    eliminate_earlier(m, matrix, np.empty((len(m.multipliers), DEPTH)), size, top, first, last)


def factor_on_threads(m: Model, matrix: Floats, size: int, freeze_above: float, threads: int | None) -> None:
    """`fastreg.engine.fitting.cholesky.factor_remainder`."""
    count = min(threads or usable_threads(), size * size // (4 * _LEAST_SHARE))
    if count < 2:
        factor_remainder(m, matrix, size, freeze_above)
        return
    columns, m.amplification = np.arange(0, size, LANES), 0.0
    for top in range(0, size, len(m.multipliers)):
        work = LANES * np.cumsum(np.where(columns < top, top - columns, top))
        shares = np.linspace(0, work[-1], 1 + int(np.clip(work[-1] // _LEAST_SHARE, 1, count)))[1:-1]
        borders = [0, *columns[np.searchsorted(work, shares)].tolist(), size]
        borders = [border for border, _ in itertools.groupby(borders)]
        run_chunks(functools.partial(_eliminate, m, matrix, size, top), borders, count)
        factor_block(m, size, top, freeze_above)
