"""A solver that only evaluates: its record is the mean loss at `start`, the gradient, and the Hessian if asked."""

import math

from ..rows.state import Model, Rows, Sums
from ..runtime.jit import Likelihood, kernel, module_type, portable
from ..runtime.views import Floats
from .model import arrange, reset
from .passes import add_derivatives

_numba_type_, State = module_type(__name__), Model


@kernel
def _begin(family: Likelihood, m: Model, start: Floats, hessian: bool) -> None:
    reset(m)
    arrange(family, m, m.columns)
    m.with_hessian = hessian
    for j in range(m.columns):
        m.coef[j] = start[j]


@kernel
def _write(m: Model, sums: Sums, record: Floats) -> None:
    q, scale = m.columns, math.nan if sums.bad else 1.0 / sums.weight
    record[0] = sums.loss * scale
    for i in range(q):
        record[1 + i] = -sums.gradient[i] * scale
        if m.with_hessian:
            for j in range(q):
                record[1 + q + i * q + j] = sums.hessian[min(i, j), max(i, j)] * scale


@portable
def solve(family: Likelihood, rows: Rows, m: Model, sums: Sums, start: Floats, record: Floats, detail: Floats) -> None:
    """A record that has room for the Hessian asks for it."""
    _begin(family, m, start, len(record) > 1 + m.columns)
    add_derivatives(family, rows, m, sums)
    _write(m, sums, record)
