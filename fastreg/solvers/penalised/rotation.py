"""A ridge with few rows, as a narrow one.

Its slopes lie in the span of the rows, and a rotation does not change its penalty. With X X' = L L', the rows of
Q = L^-1 X are an orthonormal basis of that span. So the ridge on the columns X Q' = L has the same fit, and its
slopes times Q are those of X.
"""

from dataclasses import replace

import numpy as np

from ...core.blas import serial_blas
from ...core.options import Options
from ...core.solution import Solution, has_status
from ...engine import status
from ...engine.fitting.cholesky import factor
from ...engine.fitting.records import RANK, join
from ...engine.fitting.settings import make_room_to_factor
from ...engine.rows.state import Model, Settings, Sums
from ...inputs.blocks import Block
from ...inputs.design import Design
from ...inputs.problem import Problem
from ..batch import Solver
from .wide import is_wide_ridge, solve_wide
from .wide.matrix import Matrix, is_mostly_zeros

_TRUSTED = 1e3
"""The amplification up to which Q is orthonormal to about 13 digits."""

_SLIGHTEST = 1e-6
"""Beside the rows' squared lengths, a smaller ridge leaves residuals so small that Q's errors show in them."""


def can_rotate(problem: Problem) -> bool:
    """Whether a wide problem's models share rows that are few enough to repay factoring."""
    most = min(problem.columns / 1.5, 2048 if problem.family.linear and problem.count > 1 else 400)
    if not 2 < problem.length < most:
        return False
    shared = problem.layout in ("single", "responses") and problem.starts is None and problem.start is None
    return shared and is_wide_ridge(problem) and not (problem.family.several or is_mostly_zeros(problem.predictors))


@np.errstate(all="ignore")
@serial_blas()
def solve_rotated(problem: Problem, options: Options, solve: Solver) -> Solution:
    """`solve` the narrow problem and turn its solution back, unless that might not be accurate."""
    first = int(problem.design.intercept)
    matrix = Matrix.of(problem.predictors, 0, np.arange(problem.length), options.threads)
    matrix.shift[:], matrix.index = first * matrix.values[0], matrix.index[first:]  # The first row becomes zeros.
    size, settings = len(matrix.index), Settings.blank()
    make_room_to_factor(settings, size + 4)
    m, products = Model.new(settings), Sums.new(settings).hessian
    products[:size, :size] = matrix.row_products(np.ones(matrix.width))
    factor(m, products, size, np.inf)
    if not (m.amplification <= _TRUSTED and options.alpha * size**2 >= _SLIGHTEST * products.trace()):
        return solve_wide(problem, options)
    scales, columns = np.sqrt(m.precision[:size]), np.zeros((problem.length, size))
    columns[first:] = np.triu(m.upper[:size, :size]).T * scales
    narrow = solve(replace(problem, design=Design(size, bool(first)), predictors=[Block(columns[None])]), options)
    layout, records = narrow.layout, narrow.records
    head, coef, totals = records[:, layout.head], records[:, layout.coef], records[:, layout.totals]
    if has_status(head, status.SEPARATED).any():
        return solve_wide(problem, options)

    slopes = matrix.combine_rows((coef[:, first:] * scales) @ m.inverse[:size, :size])
    head[:, RANK] += np.count_nonzero(slopes, axis=1) - np.count_nonzero(coef[:, first:], axis=1)
    coef = np.hstack([coef[:, :first] - slopes @ matrix.shift[:, None], slopes])
    return Solution(*join(problem.columns, head, coef=coef, stderr=np.nan * coef, totals=totals))
