"""Penalised least squares of many responses on one design, whose Gram matrix is formed once."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ...core.blas import serial_blas
from ...core.options import Options
from ...core.progress import Progress
from ...core.solution import Solution
from ...core.threads import even_borders, row_work, run_chunks
from ...engine.fitting.cholesky import LARGEST, SMALLEST, TRUSTED, factor
from ...engine.fitting.records import DEVIANCE, FINGERPRINT, N_ITER, NULL_DEVIANCE, RANK
from ...engine.penalised.active_set import ROUNDING
from ...engine.penalised.penalty import set_penalty, write_record
from ...engine.penalised.proximal import first_step
from ...engine.penalised.start import take_gram
from ...engine.penalised.state import ActiveSet
from ...engine.rows.state import TILE
from ...engine.runtime.views import Floats
from ...inputs.blocks import Block, place
from ...inputs.problem import Problem
from ..shared_design import zero_column
from .narrow import Narrow, penalised_request, solve_narrow

_CELLS_AT_ONCE, _BAND = 1 << 17, 128

_REFINABLE = 1e9
"""The amplification up to which one step of refinement leaves only rounding errors."""


type _ChunkFitter = Callable[[Block, Floats], None]
"""Fills in the records of some responses (1, n, k). A NaN deviance leaves one to be fitted alone."""


def shares_gram(problem: Problem) -> bool:
    """Whether `solve_ridges` suits a problem."""
    plain = problem.layout == "responses" and problem.family.linear and problem.offset is None
    shared = problem.weights is None or len(problem.weights.values) == 1
    return plain and shared and problem.starts is None and problem.count > 1 and 0 < problem.columns <= 2048


def lassos_share_gram(problem: Problem) -> bool:
    """Whether `solve_lassos` suits a problem: a Gram matrix must cost more than the Python around each response."""
    return shares_gram(problem) and problem.columns < problem.length > 5e6 / row_work(problem.columns)


def _sums(problem: Problem, m: ActiveSet, responses: Block, coef: Floats | None) -> tuple[Floats, ...]:
    """For the residuals r of responses (1, n, k): X'Wr (q, k), r'Wr, the responses' shifts and their fingerprints.

    X and the responses are shifted by their first usable row, as the engine would pack them.
    """
    q, first, k = problem.columns, int(m.intercept), responses.width
    gradient, (squares, shift, fingerprints) = np.zeros((q, k)), np.zeros((3, k))
    step, is_shifted = max(TILE // 2, _CELLS_AT_ONCE // max(q, k)), not first
    room, has_gaps = np.empty((min(step, problem.length), q)), m.used < problem.length
    for start in range(0, problem.length, step):
        rows = slice(start, start + step)
        Y = responses.dense(0, rows)
        X = room[: len(Y)]
        for at, block in place(problem.predictors, first):
            np.subtract(block.dense(0, rows, copy=False), m.shift[at : at + block.width], X[:, at : at + block.width])
        X[:, :first] = 1.0
        weights = problem.weights.dense(0, rows)[:, 0] if problem.weights else np.ones(len(Y))
        if has_gaps:
            unusable = ~(weights > 0) | np.isnan(X @ np.zeros(q))
            X[unusable] = Y[unusable] = weights[unusable] = 0.0
        if not is_shifted and weights.any():
            shift, is_shifted = Y[np.argmax(weights > 0)].copy(), True
        positions = weights * np.arange(start + 1, start + 1 + len(Y))
        fingerprints += positions @ Y + np.pi * positions.sum()
        Y -= shift if coef is None else shift + X @ coef
        weighted = Y * weights[:, None] if problem.weights or has_gaps else Y
        gradient += X.T @ weighted
        squares += np.einsum("ij,ij->j", weighted, Y)
    return gradient, squares, shift, fingerprints


def _apply_inverse(m: ActiveSet, vectors: Floats) -> Floats:
    """T' D^-1 T vectors. T is lower triangular, and bands of its rows skip most of the zeros."""
    inverse, precision, solved = m.inverse, m.precision, np.zeros_like(vectors)
    for top in range(0, len(vectors), _BAND):
        stop = min(top + _BAND, len(vectors))
        band = inverse[top:stop, :stop]
        solved[:stop] += band.T @ (precision[top:stop, None] * (band @ vectors[:stop]))
    return solved


def _ridges(problem: Problem, shared: Narrow) -> _ChunkFitter | None:
    """Solve the normal equations by one factorisation, and refine where they lose digits."""
    m, q, template = shared.m, problem.columns, np.empty(shared.layout.record_length)
    set_penalty(m)
    write_record(m, template)
    ridge, norms = m.ridge[:q], m.norms[:q]
    np.fill_diagonal(m.hessian[:q, :q], norms**2 + ridge + (norms == 0))
    factor(m, m.hessian, q, np.inf)
    amplification = m.amplification
    if not amplification <= _REFINABLE:
        return None
    # The root of a response's squares, times this, is the error of its gradient as a share of the penalty.
    noise = ROUNDING * np.sqrt(amplification) * np.max(norms * m.scales[:q] / np.where(ridge, ridge, np.inf))

    def fit(responses: Block, own: Floats) -> None:
        own[:] = template
        gradient, squares, shift, own[:, FINGERPRINT] = _sums(problem, m, responses, None)
        own[:, NULL_DEVIANCE] = squares - m.intercept * gradient[0] * (gradient[0] / m.weight)
        coef = _apply_inverse(m, gradient)
        deviance, own[:, N_ITER] = squares - ((gradient + ridge[:, None] * coef) * coef).sum(axis=0), 1
        rough = (deviance * TRUSTED < squares) | (noise * np.sqrt(squares) > 10 * m.tol)
        if amplification > TRUSTED or rough.any():
            gradient, deviance, *_ = _sums(problem, m, responses, coef)
            step = _apply_inverse(m, gradient - ridge[:, None] * coef)
            coef, deviance, own[:, N_ITER] = coef + step, deviance - 2 * (gradient * step).sum(axis=0), 2
        own[:, RANK] = m.intercept + np.count_nonzero(coef[m.intercept :], axis=0)
        coef[0] += shift - m.shift[:q] @ coef
        own[:, shared.layout.coef] = coef.T
        own[:, DEVIANCE] = np.where((squares > SMALLEST) & (squares < LARGEST), deviance.clip(0), np.nan)

    return fit


def _lassos(problem: Problem, shared: Narrow) -> _ChunkFitter:
    """Give each response the active-set solver's first step, which for least squares is nearly always the last."""
    q, gram = problem.columns, shared.sums.hessian

    def fit(responses: Block, own: Floats) -> None:
        m, sums = shared.m.changed(), shared.sums.changed()
        gradients, *others = _sums(problem, m, responses, None)
        hessian, coef, shift = sums.hessian, m.coef, m.shift
        for record, gradient, squares, origin, fingerprint in zip(own, gradients.T, *others, strict=True):
            hessian[:], coef[:], shift[q], m.fingerprint, m.status = gram, 0.0, origin, fingerprint, 0
            hessian[:q, q], hessian[q, q] = gradient, squares
            take_gram(m, sums)
            if not m.status and first_step(m, sums):
                write_record(m, record)
            else:
                record[DEVIANCE] = np.nan

    return fit


@serial_blas()
def _solve(
    prepare: Callable[[Problem, Narrow], _ChunkFitter | None],
    problem: Problem,
    options: Options,
    *,
    own_work: float,
    least: int,
) -> Solution:
    """Fit chunks of at least `least` responses, each of which takes `own_work` besides its sums."""
    common = replace(problem, response=zero_column(problem))
    shared = Narrow(common, penalised_request(problem, options), options.threads)
    if shared.m.status or not (fit := prepare(problem, shared)):
        return solve_narrow(problem, options)
    records = np.empty((problem.count, shared.layout.record_length))

    @np.errstate(all="ignore")
    def fit_chunk(first: int, last: int) -> None:
        fit(problem.response._replace(values=problem.response.values[first:last].T), records[first:last])

    with Progress(options.progress, problem.count, "models") as progress:
        work = 2.0 * problem.length * (problem.columns + 20) + own_work
        run_chunks(fit_chunk, even_borders(problem.count, work, least), options.threads, progress)
    if len(left := np.flatnonzero(np.isnan(records[:, DEVIANCE]))):
        response = problem.response._replace(values=problem.response.values[left])
        records[left] = solve_narrow(replace(problem, count=len(left), response=response), options).records
    return Solution(shared.layout, records)


def solve_ridges(problem: Problem, options: Options) -> Solution:
    """Ridges of many responses. Those with gaps are fitted alone."""
    return _solve(_ridges, problem, options, own_work=0, least=100)


def solve_lassos(problem: Problem, options: Options) -> Solution:
    """Lassos or elastic nets of many responses. Those with gaps, or that need a second step, are fitted alone."""
    return _solve(_lassos, problem, options, own_work=100 * problem.columns**2, least=16)
