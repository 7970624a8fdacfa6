"""One penalised model whose Hessian can be formed, through any `rows` that can ``run`` a pass."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ...core.families import Family
from ...core.options import Options
from ...core.solution import Solution, assemble, worth_keeping
from ...core.threads import even_borders
from ...engine.fitting.passes import add_derivatives, add_gram
from ...engine.penalised import proximal
from ...engine.penalised.penalty import write_record
from ...engine.rows.state import TILE, Model, Rows, Settings, Sums
from ...engine.runtime.jit import Likelihood, row_pass
from ...engine.runtime.views import Floats, Integers
from ...inputs.problem import Problem
from ..batch import MAX_COEFFICIENTS, NO_START, Request, layout_of, request_for, settings_for
from ..tall import ChunkedRows, solve_tall

DEFAULT_STEPS = 1000
"""A wide lasso takes several steps for each enlargement of its working set."""

_CACHED_WORDS = 6 << 20

ENORMOUS = 1e200
"""An alpha at which a lasso has no slopes."""


def penalised_request(problem: Problem, options: Options) -> Request:
    """What the options of a penalised fit ask of the engine."""
    return request_for(problem, options)._replace(
        robust=0,
        max_iter=options.max_iter or DEFAULT_STEPS,
        keep_root=False,
        alpha=float(options.alpha),
        l1_ratio=float(options.l1_ratio),
        standardize=bool(options.standardize),
    )


def fit_rows(family: Family, request: Request, rows_for: Callable[[Settings], Any]) -> Solution:
    """Fit one model. ``rows_for(settings)`` gives an object like `tall.ChunkedRows`."""
    settings = settings_for(family.likelihood, request, TILE, careful=False)
    if settings.size > MAX_COEFFICIENTS:
        raise ValueError(f"the model has {settings.size:,} coefficients, and the limit is {MAX_COEFFICIENTS:,}")
    records = np.empty((1, settings.record_length))
    detail = solve_tall(proximal, family.likelihood, settings, rows_for(settings), NO_START, records[0])
    return assemble(layout_of(settings), records, [worth_keeping(records, np.array([0]), detail[None])])


class _RepeatedRows(ChunkedRows):
    """Rows that are read hundreds of times, mostly for a gradient alone.

    Those light passes are cut into fewer chunks, which along a path stay packed if they might fit the cache.
    """

    def __init__(self, settings: Settings, source: Integers, length: int, threads: int | None) -> None:
        super().__init__(settings, source, 0, 0, length, threads)
        work = 5.0 * (settings.columns + 20) * settings.predictors
        self.choices = even_borders(length, work, TILE), self.borders
        self.packed: dict[int, Rows] = {}
        self.stays_packed = length * settings.tile_rows <= _CACHED_WORDS and settings.chained

    def _apply(self, kernel: row_pass, family: Likelihood, m: Model, sums: Sums, first: int, last: int) -> None:
        if not self.stays_packed or kernel is not add_derivatives or m.with_hessian:
            return super()._apply(kernel, family, m, sums, first, last)
        if first not in self.packed:
            settings = Settings(self.settings.words.copy())
            settings.slots = -((first - last) // TILE)
            self.packed[first] = rows = Rows.new(settings)
            rows.source, rows.start, rows.stop = self.source.ctypes.data, first, last
            rows.first_tile = first // TILE
        kernel.compiled(family, self.packed[first], m, sums)

    def run(self, kernel: row_pass, family: Likelihood, m: Model, sums: Sums) -> None:
        is_heavy = kernel is add_gram or (kernel is add_derivatives and m.with_hessian)
        self.borders = self.choices[bool(is_heavy)]
        if kernel is add_derivatives and not is_heavy and len(self.borders) == 2:
            return self._apply(kernel, family, m, sums, *self.borders)
        super().run(kernel, family, m, sums)


class Narrow:
    """A problem's only model, which goes from one alpha to the next and keeps its Hessian and factor."""

    def __init__(self, problem: Problem, request: Request, threads: int | None, start: Floats = NO_START) -> None:
        self.problem, self.family = problem, problem.family.likelihood
        settings = settings_for(self.family, request, TILE, careful=False)
        self.layout, self.m, self.sums = layout_of(settings), proximal.State.new(settings), Sums.new(settings)
        self.rows = _RepeatedRows(settings, problem.source(), len(problem.rows_of(0)), threads)
        proximal.set_out(self.family, self.rows, self.m, self.sums, start)

    def fit(self, alpha: float) -> Floats:
        """The record at `alpha`."""
        self.m.alpha, record = alpha, np.empty(self.layout.record_length)
        proximal.descend(self.family, self.rows, self.m, self.sums)
        write_record(self.m, record)
        return record

    def fit_null(self) -> Floats:
        """The record of the model without slopes."""
        m = self.m
        l1_ratio, chained, m.l1_ratio, m.chained = m.l1_ratio, m.chained, 1.0, False
        record = self.fit(ENORMOUS)
        m.l1_ratio, m.chained, m.factored = l1_ratio, chained, False
        return record

    def curvatures(self) -> Floats:
        """For each column that varies, the ridge that would halve its slope alone, at the null model."""
        self.fit_null()
        m, q = self.m, self.m.columns
        hessian, scales = m.hessian[:q, :q], m.lasso[:q] / (ENORMOUS * m.weight)
        with np.errstate(all="ignore"):
            centred = hessian.diagonal() - m.intercept * hessian[:1].ravel() ** 2 / hessian[:1, :1].ravel()
            return np.asarray(centred / (m.weight * scales**2))[(scales > 0) & (centred > 0) & (m.norms[:q] > 0)]

    def largest_alpha(self) -> float:
        """The least alpha at which a lasso has no slopes."""
        self.fit_null()
        size = self.m.parameters
        pull, thresholds = np.abs(self.m.gradient[:size]), self.m.lasso[:size] / ENORMOUS
        return float(np.max(pull[thresholds > 0] / thresholds[thresholds > 0], initial=0.0))
