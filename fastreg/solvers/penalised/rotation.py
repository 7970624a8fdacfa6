"""A ridge with few rows, as a narrow one.

Its slopes lie in the span of the rows, and a rotation does not change its penalty. With X X' = L L', the rows of
Q = L^-1 X are an orthonormal basis of that span. So the ridge on the columns X Q' = L has the same fit, and its
slopes times Q are those of X.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ...core.blas import gram, inverse_cholesky, serial_blas
from ...core.options import Options
from ...core.solution import Solution
from ...engine import status
from ...engine.fitting.records import COEF, RANK, STATUS
from ...inputs.blocks import Block
from ...inputs.design import Design
from ...inputs.problem import Problem
from ..batch import layout_for
from .narrow import penalised_request
from .wide import is_sparse, is_wide_ridge, solve_wide

_TRUSTED = 1e3
"""The amplification up to which Q is orthonormal to about 13 digits."""

_SLIGHTEST = 1e-6
"""Beside the rows' squared lengths, a smaller ridge leaves residuals so small that Q's errors show in them."""

_MOST_CELLS = 1 << 25
"""Of the float64 copy of X."""


def can_rotate(problem: Problem) -> bool:
    """Whether a wide problem's models share rows that are few enough to repay factoring."""
    most = min(problem.columns / 1.5, 2048 if problem.family.linear and problem.count > 1 else 400)
    if not 2 < problem.length < most or problem.length * problem.columns > _MOST_CELLS * problem.count:
        return False
    shared = problem.layout in ("single", "responses") and problem.starts is None and problem.start is None
    return shared and is_wide_ridge(problem) and not (problem.family.several or is_sparse(problem.predictors))


@np.errstate(all="ignore")
@serial_blas()
def solve_rotated(problem: Problem, options: Options, solve: Callable[[Problem, Options], Solution]) -> Solution:
    """`solve` the narrow problem and turn its solution back, unless that might not be accurate."""
    first, blocks = int(problem.design.intercept), [block.dense() for block in problem.predictors]
    X = np.hstack(blocks) if len(blocks) > 1 else blocks[0]
    shift, X = first * X[0], X[first:]  # With an intercept, the first row becomes zeros.
    X -= shift
    products = gram(X.T, options.threads)
    factor, inverse, amplification = inverse_cholesky(products)
    if not (amplification <= _TRUSTED and options.alpha * len(X) >= _SLIGHTEST * products.diagonal().mean()):
        return solve_wide(problem, options)
    columns = np.vstack([np.zeros((first, len(X))), factor])
    narrow = solve(replace(problem, design=Design(len(X), bool(first)), predictors=[Block(columns[None])]), options)
    given, layout = narrow.records, layout_for(problem.family, penalised_request(problem, options))
    if (given[:, STATUS].astype(np.int64) & status.SEPARATED).any():
        return solve_wide(problem, options)

    slopes = given[:, COEF + first : narrow.layout.stderr_at] @ inverse @ X
    records = np.full((problem.count, layout.record_length), np.nan)
    records[:, : COEF + 1], records[:, layout.totals_at :] = given[:, : COEF + 1], given[:, narrow.layout.totals_at :]
    records[:, COEF] -= slopes @ shift
    records[:, COEF + first : layout.stderr_at] = slopes
    records[:, RANK] = np.where(np.isnan(given[:, RANK]), np.nan, first + np.count_nonzero(slopes, axis=1))
    return Solution(layout, records)
