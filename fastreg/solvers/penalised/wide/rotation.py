"""A ridge with few rows, as a narrow one.

Its slopes lie in the span of the rows, and a rotation does not change its penalty. With X X' factored as
T X X' T' = D, the rows of Q = D^-1/2 T X are an orthonormal basis of that span. So the ridge on the columns
X Q' has the same fit, and its slopes times Q are those of X.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ....core.solution import Layout, Solution
from ....engine import status
from ....engine.fitting.cholesky import factor
from ....engine.fitting.records import COEF, RANK, STATUS
from ....engine.runtime.views import Floats
from ....inputs.blocks import Block
from ....inputs.design import Design
from ....inputs.problem import Problem
from ...batch import Request
from .matrix import Matrix, is_sparse, roomy
from .preconditioners import factor_space

_TRUSTED = 1e3
"""The amplification up to which Q is orthonormal to about 13 digits."""

_SLIGHTEST = 1e-6
"""Beside the rows' squared lengths, a smaller ridge leaves residuals so small that Q's errors show in them."""

_MODELS_AT_ONCE = 16


def can_rotate(problem: Problem, request: Request) -> bool:
    """Whether a wide problem is a plain ridge whose models share rows that are few enough to repay factoring."""
    ridge = not (request.l1_ratio or request.standardize or request.impute) and not problem.family.nominal
    shared = problem.layout in ("single", "responses") and problem.starts is None and problem.start is None
    most = min(problem.columns / 1.5, 2048 if problem.family.linear and problem.count > 1 else 400)
    return ridge and shared and 2 < problem.length < most and not is_sparse(problem.predictors)


@np.errstate(all="ignore")
def solve_rotated(
    problem: Problem, alpha: float, layout: Layout, threads: int | None, solve: Callable[[Problem], Solution]
) -> Solution | None:
    """`solve` the narrow problem and turn its solution back. None if that might not be accurate."""
    first, count = int(problem.design.intercept), problem.count
    matrix = Matrix.of(problem.predictors, 0, np.arange(problem.length), threads)
    matrix.shift[:], matrix.index = first * matrix.values[0], matrix.index[first:]  # The first row becomes zeros.
    size = len(matrix.index)
    m, products = factor_space(size), roomy(size, size)
    products[:, :size] = matrix.row_products(np.ones(matrix.width))
    factor(m, products, size, np.inf)
    if not (m.amplification <= _TRUSTED and alpha * size >= _SLIGHTEST * products.diagonal().mean()):
        return None
    scales, columns = np.sqrt(m.precision[:size, None]), np.zeros((1, problem.length, size))
    columns[0, first:] = (np.triu(m.upper[:size, :size]) * scales).T
    narrow = solve(replace(problem, design=Design(size, bool(first)), predictors=[Block(columns)]))

    given = narrow.records
    if (given[:, STATUS].astype(np.int64) & status.SEPARATED).any():
        return None
    basis = Matrix(np.tril(m.inverse[:size, :size]) * scales, np.arange(size), threads)
    slopes = _combine_rows(matrix, _combine_rows(basis, given[:, COEF + first : narrow.layout.stderr_at]))
    records = np.full((count, layout.record_length), np.nan)
    records[:, : COEF + 1], records[:, layout.totals_at :] = given[:, : COEF + 1], given[:, narrow.layout.totals_at :]
    records[:, COEF] -= np.einsum("ij,j->i", slopes, matrix.shift)
    records[:, COEF + first : layout.stderr_at] = slopes
    records[:, RANK] = np.where(np.isnan(given[:, RANK]), np.nan, first + np.count_nonzero(slopes, axis=1))
    return Solution(layout, records)


def _combine_rows(matrix: Matrix, weights: Floats) -> Floats:
    """weights X, a few models at a time so that their sums stay in the cache."""
    parts = np.split(np.ascontiguousarray(weights), range(_MODELS_AT_ONCE, len(weights), _MODELS_AT_ONCE))
    return np.concatenate([matrix.sums(part)[:, 1:] for part in parts])
