"""Penalised least squares of many responses on one design, whose Gram matrix is formed once."""

from dataclasses import replace

import numpy as np

from ...core.options import Options
from ...core.solution import Solution
from ...core.threads import Progress, run_chunks
from ...engine import status
from ...engine.fitting.cholesky import LARGEST
from ...engine.fitting.records import STATUS
from ...engine.penalised import proximal
from ...engine.penalised.penalty import write_record
from ...engine.penalised.state import ActiveSet
from ...engine.rows.state import Model, Sums
from ...engine.runtime.jit import kernel
from ...engine.runtime.views import Floats, span
from ...inputs.blocks import Block
from ...inputs.problem import Problem
from ..batch import Request, solve
from ..tall import ChunkedRows
from .narrow import Narrow
from .wide.matrix import Matrix

_CELLS_AT_ONCE = 1 << 19

_MANY_COLUMNS = 100
"""From here on, keeping the factor saves more than it costs to make a response's passes from Python."""


def shares_gram(problem: Problem, request: Request) -> bool:
    """Whether `solve_responses` suits a problem."""
    shared = problem.weights is None or len(problem.weights.values) == 1
    plain = problem.family.linear and problem.offset is None and not request.impute
    enough = problem.count >= 4 + problem.columns // 100 and 0 < problem.columns <= 2048
    return problem.layout == "responses" and shared and plain and enough


@kernel
def _turn_to(m: ActiveSet, given: Floats) -> None:
    """`given` has a response's products with [X y], its shift and its fingerprint."""
    q = m.columns
    m.status, m.shift[q], m.fingerprint = status.OK, given[q + 1], given[q + 2]
    m.factored &= not m.l1_ratio
    proximal.take_response(m, given)


@kernel
def _fit_each(m: ActiveSet, sums: Sums, given: Floats, records: Floats) -> None:
    """Fit the response of each row of `given`, unless it needs the rows to be read again."""
    for number in range(len(records)):
        record = span(records, number, 1)[0]
        _turn_to(m, span(given, number, 1)[0])
        if m.status or not proximal.first_step(m, sums):
            record[STATUS] = status.NEEDS_CARE
        else:
            write_record(m, record)


def _products(problem: Problem, m: Model, responses: Block, threads: int | None) -> Floats:
    """What `_fit_each` is given, for responses (1, n, k). One that lacks a usable row's value gets NaN."""
    q, matrix = int(m.columns), Matrix.of([responses], 0, np.arange(problem.length), threads)
    totals, step, shifted = np.zeros((q + 2, 1 + matrix.width)), 1 + _CELLS_AT_ONCE // q, not m.intercept
    for first in range(0, problem.length, step):
        rows = np.arange(first, min(first + step, problem.length))
        columns = [np.ones((len(rows), m.intercept)), *(block.dense(0, rows) for block in problem.predictors)]
        table = np.hstack([*columns, rows[:, None] + 1.0]) - np.append(m.shift[:q], 0.0)
        weights = problem.weights.dense(0, rows)[:, 0] if problem.weights else np.ones(len(rows))
        usable = (weights > 0) & np.isfinite(table).all(axis=1)
        matrix.index, weights = rows[usable], weights[usable]
        if not shifted and len(weights):
            matrix.shift[:], shifted = matrix.values[matrix.index[0]], True
        totals[: q + 1] += matrix.sums(np.multiply(table[usable].T, weights, order="C"))
        totals[q + 1] += matrix.moments(weights[None])[1][0]
    fingerprints = totals[q, 1:] + (matrix.shift + np.pi) * totals[q, 0]
    return np.ascontiguousarray(np.vstack([totals[:q, 1:], totals[q + 1, 1:], matrix.shift, fingerprints]).T)


def solve_responses(problem: Problem, options: Options, request: Request) -> Solution:
    """Responses that have missing values are fitted alone."""
    zeros = Block(np.broadcast_to(0.0, (1, problem.length, 1)))
    shared, values = (Narrow(replace(problem, response=zeros), request, options.threads), problem.response.values)
    if shared.m.status:
        return solve(problem, options, request, solver=proximal)
    records = np.empty((problem.count, shared.layout.record_length))
    borders = [*range(0, problem.count, max(64, (1 << 15) // problem.columns & -64)), problem.count]
    settings, source, threads = shared.rows.settings, problem.source(), 1 if len(borders) > 2 else options.threads

    @np.errstate(all="ignore")
    def fit_chunk(first: int, last: int) -> None:
        m, responses = proximal.State(shared.m.words.copy()), problem.response._replace(values=values[first:last].T)
        given, sums = _products(problem, m, responses, threads), Sums.new(settings)
        _fit_each(m, sums, given, records[first:last])
        rough = (records[first:last, STATUS] == status.NEEDS_CARE) & (given[:, problem.columns] < LARGEST)
        for model in (first + np.flatnonzero(rough & (problem.columns >= _MANY_COLUMNS))).tolist():
            _turn_to(m, given[model - first])
            proximal.descend(shared.family, ChunkedRows(settings, source, model, 0, problem.length, threads), m, sums)
            write_record(m, records[model])

    with Progress(options.progress, problem.count, "models") as progress:
        run_chunks(fit_chunk, borders, options.threads, progress)
    if len(left := np.flatnonzero(records[:, STATUS] == status.NEEDS_CARE)):
        rest = replace(problem, count=len(left), response=problem.response._replace(values=values[left]))
        records[left] = solve(rest, options, request, solver=proximal).records
    return Solution(shared.layout, records)
