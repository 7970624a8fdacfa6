"""The rows that a fit was fitted to, with their residuals, and regressions on their design."""

import functools
from dataclasses import replace
from typing import Any

import numpy as np

from ..core.compact import gather
from ..core.families import OLS
from ..core.options import Options
from ..core.solution import Solution, concatenate
from ..engine.runtime.views import Floats
from ..inputs.blocks import Block
from ..inputs.clusters import is_unclustered
from ..inputs.design import Design
from ..inputs.frequencies import total_weights
from ..inputs.groups import sort_codes
from ..inputs.problem import Problem
from ..solvers.batch import solve
from ..solvers.grouped_responses import one_response
from .estimates import Estimates
from .new_rows import NewRows
from .observed import Observed
from .parts import Share, shares
from .predict import log_probabilities, predict_cells
from .spec import Spec


def _solve_cells(e: Estimates, rows: NewRows, cells: Problem, options: Options) -> Solution:
    """Solve a problem whose blocks hold `cells`, for each of a fit's models, with the fit's columns before its own."""
    design = Design(e.spec.design.width + len(cells.predictors), cells.design.intercept)
    problem = replace(
        cells, design=design, predictors=[*rows.blocks, *cells.predictors], length=rows.length, count=e.count
    )
    if rows.models is None:
        return solve(problem, options)
    order, starts, stops = sort_codes(rows.models, e.count + 1, -1)
    starts, stops, problem.order = starts[1:], stops[1:], order % max(rows.length, 1)
    copies = np.append(order, 0)[starts] // max(rows.length, 1) * (stops > starts)  # Each response has its own.
    by_copy, parts = [np.flatnonzero(copies == copy) for copy in range(rows.copies)], []
    for copy, own in enumerate(by_copy):
        groups = replace(one_response(problem, copy), count=len(own), starts=starts[own], stops=stops[own])
        parts.append(solve(groups, options))
    return concatenate(parts).take(np.argsort(np.concatenate(by_copy)))


class Sample:
    """A fit's own rows, model by model: `y`, `w`, the linear predictor `eta`, and their residuals.

    With frequencies, these are of one copy of each row, and `observed.sum` counts them all.
    """

    def __init__(
        self, e: Estimates, rows: NewRows, y: Floats, weights: Floats | None, frequencies: Floats | None, cluster: Any
    ) -> None:
        self.e, self.rows, self._frequencies = e, rows, frequencies
        predicted = log_probabilities(e, rows) if e.several else predict_cells(e, rows, link=True)
        for role in ("cluster", "time") if e.spec.cov in ("cluster", "HAC") else ():
            if (keys := rows.argument(role, cluster)) is not None:
                per_model = e.spec.layout == "stack" or rows.response_names is not None
                predicted[rows.cells(is_unclustered(keys, per_model), role)] = np.nan
        self._observe(predicted, y, weights)
        self.binary = not (self.y * (1 - self.y)).any()
        self.totals = self._class_totals()
        if e.spec.reweighted:  # A record's totals are those of the reweighted classes.
            factors = np.nan_to_num(rows.of_model(e.totals / self.totals))
            own = np.take_along_axis(factors, np.nan_to_num(y).astype(np.intp)[..., None], 2)[..., 0]
            self._observe(predicted, y, own if weights is None else own * weights)
        self.family = e.spec.family.given(self.observed.each(e.shape))
        self.fitted, self.variance, unit_deviance = self._family_terms()
        self.error = np.full_like(self.y, np.nan) if e.several else self.y - self.fitted
        self.deviance = np.sqrt(self.w * np.maximum(unit_deviance, 0))
        if not e.several:
            self.deviance = np.copysign(self.deviance, self.error)
        self.pearson = np.where(self.error == 0, 0.0, self.error * np.sqrt(self.w / self.variance))
        self.working = self.w if e.linear or e.several else self.w * self.family.information(self.eta)
        self.size = self.observed.sum(self.w * self.y**2 if e.linear else self.w + self.working)
        # 0, or NaN for an exact fit: its residuals are rounding errors, whose patterns mean nothing.
        squares = e.deviance if e.linear or e.several else self.observed.sum(self.pearson**2)
        self.if_noisy = np.where(squares > 1e-29 * self.size, 0.0, np.nan)

    def _observe(self, predicted: Floats, y: Floats, weights: Floats | None) -> None:
        self.observed = observed = Observed(
            self.rows, self.e.count, predicted, y, weights, frequencies=self._frequencies
        )
        self.y, self.eta, self._given = observed.take(y), observed.take(predicted), (y, weights)
        self.w = np.ones(len(self.y)) if weights is None else observed.take(weights)

    def _class_totals(self) -> Floats:
        """(models, classes): the weight of each class, or NaN if the response is not of classes."""
        e, y = self.e, self.y
        if e.spec.classes is None and not (e.linear and self.binary):
            return np.full((e.count, 2), np.nan)
        shares = [y == k for k in range(len(e.classes))] if e.several else [1 - y, y]
        return np.column_stack([self.observed.sum(self.w * share) for share in shares])

    def _family_terms(self) -> tuple[Floats, Floats | float, Floats]:
        """Each row's mean, variance function and deviance at weight 1."""
        y, eta, family = self.y, self.eta, self.family
        if family.unit_deviance is None:
            return np.exp(eta), 1.0, -2 * eta[np.arange(len(y)), y.astype(np.intp)]
        return family.link.mean(eta), family.variance(eta), family.unit_deviance(y, eta)

    def check(self) -> None:
        """Raise unless these are the rows of the fit, since influence means nothing for others."""
        e, observed = self.e, self.observed
        gap = abs(observed.sum(self.deviance**2) - e.deviance)
        comparable = ~e.unconverged & (e.spec.method != "ovr")
        differ = e.estimated & (
            (observed.nobs != e.nobs) | (comparable & (gap > 1e-4 * e.deviance + 1e-12 * self.size))
        )
        if differ.any():
            model = np.argmax(differ)
            where = "" if e.single else f" for the key {e.keys.labels()[model]}"
            sizes = f"{observed.nobs[model]:,} are usable{where}, and the fit used {e.nobs[model]:,}"
            cause = sizes if observed.nobs[model] != e.nobs[model] else f"these give another deviance{where}"
            hint = ", and if some lack a cluster or time, pass those as cluster=" * (e.spec.cov in ("cluster", "HAC"))
            raise ValueError(f"diagnose needs the rows that were fitted, but {cause}. For new rows use evaluate{hint}")

    def _block(self, values: Floats) -> Block:
        return Block(self.observed.scatter(values)[:, :, None])

    def _keep_means(self, problem: Problem) -> None:
        """Rows that the fit dropped, or that have no weight here, count for the means as they did in the fit."""
        y, weights = self._given
        counted = ~np.isnan(y) & (True if weights is None else weights > 0)
        working = np.ones(1) if problem.weights is None else problem.weights.values
        used = ~np.isnan(problem.response.values) & (working > 0)
        problem.response = Block(np.where(used, problem.response.values, 0.0))
        problem.weights = Block(np.where(used, working, counted[:, :, None]))
        problem.offset = Block(np.where(used, 0.0, np.nan))

    def regress(
        self, response: Floats, weights: Floats | None, *extra: Floats, intercept: bool = False, cov: str = "classical"
    ) -> Estimates:
        """Least squares of `response` on each model's own columns, then any `extra` ones."""
        e, rows = self.e, self.rows
        design = Design(e.spec.design.width + len(extra), e.spec.design.intercept or intercept)
        problem = Problem(OLS, design, list(map(self._block, extra)), self._block(response), rows.length)
        problem.weights = None if weights is None else self._block(weights)
        if e.imputes:
            self._keep_means(problem)
        if self._frequencies is not None:
            problem.frequencies = Block(self._frequencies[:, :, None])
            problem.weights = total_weights(problem.frequencies, problem.weights)
        options = Options(cov=cov, missing="mean" if e.imputes else "drop", progress=False)
        if e.solution.compact is None:
            return Estimates(Spec(OLS, design), _solve_cells(e, rows, problem, options))
        parts = []
        for share in self._shares:
            own = problem.map_blocks(lambda block, cells=share.cells: Block(block.values[cells]))  # type: ignore[misc]
            parts.append(share.part._replace(solution=_solve_cells(share.estimates, share.rows, own, options)))
        crossing = e.solution.compact.crossing.followed_by(len(extra))._replace(intercept=design.intercept)
        return Estimates(Spec(OLS, design), gather(OLS, crossing, parts))

    @functools.cached_property
    def _shares(self) -> list[Share]:
        return list(shares(self.e, self.rows))

    def predict(self, regression: Estimates) -> Floats:
        """The fitted values of what `regress` gave without extra columns."""
        return self.observed.take(predict_cells(regression, replace(self.rows, offset=None)))
