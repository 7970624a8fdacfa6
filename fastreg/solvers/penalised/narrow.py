"""Penalised and bounded models whose Hessian can be formed."""

from typing import Any

import numpy as np

from ...core.options import Options
from ...core.solution import Solution
from ...core.threads import even_borders, row_work
from ...engine.fitting.settings import DEFAULT_TOL
from ...engine.penalised import proximal
from ...engine.penalised.penalty import write_record
from ...engine.penalised.start import go_to, set_out, survey_model
from ...engine.rows.state import TILE, Model, Rows, Settings, Sums
from ...engine.runtime.jit import Likelihood, row_pass
from ...engine.runtime.views import Floats, array_address
from ...inputs.problem import Problem
from ..batch import NO_START, TALL_ALONE, Request, coding_of, layout_of, request_for, settings_for, solve, solve_rows
from ..coded.rows import with_codes
from ..tall import ChunkedRows

DEFAULT_STEPS = 1000
"""A wide lasso takes several steps for each enlargement of its working set."""

NULL_TOL = 1e-12
"""The model without penalised slopes sets the largest alpha, at which they must be exactly zero."""

_CACHED_WORDS = 6 << 20


def penalised_request(problem: Problem, options: Options) -> Request:
    """What the options of a penalised fit ask of the engine. It is valid for as long as the problem lives."""
    request, table = request_for(problem, options), problem.per_column
    return request._replace(
        robust=0,
        max_iter=options.max_iter or DEFAULT_STEPS,
        tol=request.tol if table is None else min(request.tol, DEFAULT_TOL),  # Separation shows only at the end.
        keep_root=False,
        alpha=float(options.alpha),
        l1_ratio=float(options.l1_ratio),
        standardize=bool(options.standardize),
        per_column=0 if table is None else array_address(table),
    )


def solve_narrow(problem: Problem, options: Options) -> Solution:
    """Fit every model of a problem in the engine's loop."""
    return solve(problem, options, penalised_request(problem, options), proximal)


def solve_narrow_rows(problem: Problem, options: Options, rows: Any) -> Solution:
    """Like `batch.solve_rows`."""
    return solve_rows(problem, options, rows, penalised_request(problem, options), proximal)


def outward(gradient: Floats, coef: Floats, lower: Floats, upper: Floats) -> Floats:
    """The size of a gradient, or 0 where a bound blocks it."""
    return np.asarray(np.maximum(gradient * (coef < upper), -gradient * (coef > lower)))


class _RepeatedRows(ChunkedRows):
    """Rows that are read hundreds of times, mostly for a gradient alone.

    Those light passes are cut into fewer chunks, which along a path stay packed if they might fit the cache.
    """

    def __init__(self, settings: Settings, *selection: Any) -> None:
        super().__init__(settings, *selection)
        length, work = self.borders[-1], 5.0 * (settings.columns + 20 + 8 * settings.depth) * settings.predictors
        self.light, self.heavy = even_borders(length, work, TILE), self.borders
        self.packed: dict[int, Rows] = {}
        self.stays_packed = length * settings.tile_rows <= _CACHED_WORDS and settings.chained

    def narrowed(self, settings: Settings) -> ChunkedRows:
        plain = super().narrowed(settings)
        rows = _RepeatedRows(settings, plain.source, self.model, self.start, self.start + self.heavy[-1], self.threads)
        rows.heavy = plain.borders
        return rows

    def _apply(self, kernel: row_pass, family: Likelihood, m: Model, sums: Sums, first: int, last: int) -> None:
        if not (self.stays_packed and _is_light(kernel, m)):
            return super()._apply(kernel, family, m, sums, first, last)
        if first not in self.packed:
            settings = self.settings.changed(slots=-((first - last) // TILE))
            self.packed[first] = rows = self.rows_kind.new(settings)
            rows.source, rows.start, rows.stop = self.source.ctypes.data, self.start + first, self.start + last
            rows.model, rows.first_tile = self.model, first // TILE
        kernel.compiled(family, self.packed[first], m, sums)

    def run(self, kernel: row_pass, family: Likelihood, m: Model, sums: Sums) -> None:
        is_light = _is_light(kernel, m)
        self.borders = self.light if is_light or kernel.name not in ("add_gram", "add_derivatives") else self.heavy
        if is_light and len(self.borders) == 2:
            return self._apply(kernel, family, m, sums, *self.borders)
        super().run(kernel, family, m, sums)


def _is_light(kernel: row_pass, m: Model) -> bool:
    return kernel.name == "add_derivatives" and not m.with_hessian


class Narrow:
    """One of a problem's models, which goes from one alpha to the next and keeps its Hessian and factor."""

    @np.errstate(all="ignore")
    def __init__(
        self, problem: Problem, request: Request, threads: int | None, model: int = 0, start: Floats = NO_START
    ) -> None:
        self.problem, self.family = problem, problem.family.likelihood
        settings = settings_for(self.family, request, TILE)
        self.layout, self.m, self.sums = layout_of(settings), proximal.State.new(settings), Sums.new(settings)
        first = 0 if problem.starts is None else int(problem.starts[model])
        length = len(problem.rows_of(model))
        coding = coding_of(problem, request) if length * row_work(settings.size) >= TALL_ALONE else None
        rows = _RepeatedRows(settings, problem.source(), model, first, first + length, threads, coding)
        self.rows = with_codes(self.family, settings, rows)
        survey_model(self.family, self.rows, self.m, self.sums)
        if self.m.solvable:
            if len(start):
                go_to(self.m, start)
            set_out(self.family, self.rows, self.m, self.sums, len(start) > 0)

    @np.errstate(all="ignore")
    def fit(self, alphas: Any) -> Floats:
        """The record at the first of `alphas`. The others will be asked for next."""
        self.m.alpha, record = alphas[0], np.empty(self.layout.record_length)
        proximal.descend(self.family, self.rows, self.m, self.sums)
        write_record(self.m, record)
        return record

    def fit_null(self) -> Floats:
        """Before any other fit: the record of the model whose penalised slopes stay as small as they may."""
        m, held = self.m, self.m.penalty_weights > 0
        kept = m.lower_bounds.copy(), m.upper_bounds.copy(), m.tol, m.chained
        m.lower_bounds[held] = m.upper_bounds[held] = m.coef[held]
        m.tol, m.chained = NULL_TOL, False
        record = self.fit([1.0])
        m.lower_bounds[:], m.upper_bounds[:], m.tol, m.chained = kept
        m.factored = False
        return record

    @np.errstate(all="ignore")
    def thresholds(self) -> tuple[Floats, Floats]:
        """For each penalised slope at `fit_null`: the lasso that holds it, and the ridge that would halve it alone."""
        m, q, size = self.m, self.m.columns, self.m.parameters
        strengths = m.weight * m.penalty_weights * m.scales
        gradient = outward(m.gradient, m.coef, m.lower_bounds, m.upper_bounds)
        curvatures = m.norms[:q] ** 2 - m.intercept * m.hessian[0, :q] * (m.hessian[0, :q] / m.norms[0] ** 2)
        penalised = (strengths > 0) & (m.norms > 0)
        ridges = curvatures / (strengths * m.scales)[:q]
        return (gradient / strengths)[:size][penalised[:size]], ridges[penalised[:q] & (curvatures > 0)]
