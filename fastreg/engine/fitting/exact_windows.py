"""Sliding windows in double-double arithmetic, for those that float64 cannot factor."""

import math

from ..linalg.products import fill
from ..rows.state import Rows, Sums
from ..runtime.jit import Likelihood, kernel
from ..runtime.views import Floats, span
from .cholesky import LARGEST
from .exact_cholesky import factor_exactly
from .fallback_least_squares import conclude
from .fallback_state import Fallback
from .model import reset, take_counts
from .rebase import adopt_basis, keep_origin, unshift
from .windows import Slider, Windows, advance

TOTALS = ("used", "dropped", "bad", "weight", "fingerprint", "saturated")


@kernel
def fit_exactly(
    s: Slider,
    rows: Rows,
    sums: Sums,
    windows: Windows,
    m: Fallback,
    first: int,
    family: Likelihood,
    records: Floats,
    details: Floats,
) -> None:
    """Write the least squares records and details of the next windows, which are those from `first` on."""
    for number in range(len(records)):
        advance(s, rows, sums, windows, first + number, True)
        reset(m)
        for j in range(m.columns + 1):
            sums.extent[j] = math.sqrt(sums.hessian[j, j] / sums.weight)
        take_counts(family, m, sums)
        keep_origin(m)
        unshift(m)
        fill(m.scale, m.tile_rows, 1.0)
        factor_exactly(m, sums, m.columns + 1)
        adopt_basis(m)
        conclude(family, rows, m, sums, True, span(records, number, 1)[0], span(details, number, 1)[0])


@kernel
def factor_windows(
    s: Slider, rows: Rows, sums: Sums, windows: Windows, m: Fallback, first: int, factors: Floats, totals: Floats
) -> None:
    """For the next windows, fill in `TOTALS`, and the upper triangle of R with R'R = [X y]' W [X y].

    `factors` (windows, columns + 1, columns + 1) starts as zeros, which the rows of aliased columns keep.
    """
    size, gram = m.columns + 1, sums.hessian
    for number in range(len(factors)):
        advance(s, rows, sums, windows, first + number, True)
        for j in range(size):
            sums.bad += not gram[j, j] < LARGEST
        own, root = span(totals, number, 1)[0], span(factors, number, 1)[0]
        own[0], own[1], own[2], own[3] = sums.used, sums.dropped, sums.bad, sums.weight
        own[4], own[5] = sums.fingerprint, sums.saturated
        reset(m)
        factor_exactly(m, sums, size)
        for i in range(size):
            if not sums.bad and not m.aliased[i] and gram[i, i] > 0.0:
                scale = 1.0 / math.sqrt(gram[i, i])
                for j in range(i, size):
                    root[i, j] = gram[i, j] * scale
