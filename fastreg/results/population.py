"""Averages over each model's rows, with their gradients in the coefficients.

The slope of a numeric variable is the average of J dx'b, where J = d mean / d predictors and dx is the derivative of
the design's columns. Its gradient is the average of J dx + (dJ) x. The average of the mean itself has
the gradient J x. Every step holds only a few numbers for each row.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..engine.runtime.views import Floats
from ..inputs.columns import Array
from .column_sums import Columns, column_sums, constant, filled, placed, products
from .elementwise import elementwise
from .estimates import Estimates
from .means import mean_of
from .new_rows import NewRows
from .predict import by_coefficient, by_predictor


class Average(NamedTuple):
    """An average for each model and class, or k of them."""

    value: Floats  # (models, k)
    gradient: Floats  # (models, size, k)
    columns: Floats  # (models, size, k): the mean of the columns that were changed, as `delta` takes it.


class Population:
    """The usable rows of each model, over which effects are averaged."""

    def __init__(self, e: Estimates, rows: NewRows, weights: Array | None, linear: bool) -> None:
        self.e, self.rows, self.mean = e, rows, mean_of(e, rows)
        self.linear = linear  # Then effects are linear in the coefficients, and need only the columns that change.
        self.alike = weights is None and not self.mean.missing.any()  # Then every row has the weight 1.
        weights = rows.ones if weights is None else weights
        self.weights = (
            weights if self.alike else np.where(self.mean.missing | np.isnan(weights), 0.0, weights.astype(float))
        )
        self.totals = column_sums({0: constant(rows)}, rows, e.count, self.weights)[:, :1]
        self.columns = self._filled(placed(rows.blocks))
        self.classes = len(e.classes) if e.several else 1
        self.slopes = by_predictor(e, e.finite, e.present, 0.0, True)
        self.slopes[..., 0] = 0.0

    def _filled(self, columns: Columns, share: float = 1.0) -> Columns:
        if (means := self.e.means) is None:
            return columns
        return filled(columns, self.rows, share * np.pad(means, ((0, 0), (1 - self.e.spec.design.intercept, 0))))

    def _means(self, columns: Columns, factors: Array | None = None) -> Floats:
        """(models, 1 + width): the averages of factor * x, or of x."""
        if factors is None:
            return column_sums(columns, self.rows, self.e.count, self.weights, self.totals) / self.totals
        if not self.alike:
            factors = elementwise(lambda w, f: np.where(w == 0, 0.0, w * f), self.weights, factors, work=40.0)
        return column_sums(columns, self.rows, self.e.count, np.ascontiguousarray(factors)) / self.totals

    def _mean(self, cells: Array) -> Floats:
        return self._means({0: constant(self.rows)}, cells)[:, 0]

    def _gradient(self, columns: Columns, factors: Floats) -> Floats:
        """(models, size): the average of J x, for `factors` J (copies, length, predictors)."""
        means = np.zeros_like(self.slopes)
        for k in range(factors.shape[-1]):
            if not self.e.spec.family.ordered or factors[..., k].any():  # A class has only two thresholds.
                means[:, k] = self._means(columns, factors[..., k])
        return by_coefficient(self.e, means)

    def _column_means(self, parts: list[Columns]) -> Floats:
        """(models, size, 1): the average of some columns, in every predictor."""
        means = sum((self._means(part) for part in parts), np.zeros_like(self.slopes[:, 0]))
        return by_coefficient(self.e, np.broadcast_to(means[:, None], self.slopes.shape))[..., None]

    def _collect(self, each_class: list[tuple[Floats, Floats]], parts: list[Columns]) -> Average:
        value, gradient = (np.stack(arrays, axis=-1) for arrays in zip(*each_class, strict=True))
        if self.e.several:
            value[~self.e.present] = np.nan
        columns = self._column_means(parts) if len(self.e.solution.flagged) else gradient
        return Average(value, gradient, np.broadcast_to(columns, gradient.shape))

    def _linear(self, parts: list[Columns]) -> Average:
        columns = self._column_means(parts)
        return Average(np.einsum("mj,mjk->mk", self.e.finite, columns), columns, columns)

    def response(self, changed: Columns) -> tuple[Average, Array]:
        """The average response with some columns changed, and whether each model can predict any such row."""
        changed = self._filled(changed)
        if self.linear:
            return self._linear([changed]), np.ones(self.e.count, bool)
        columns = {**self.columns, **changed}
        mean = mean_of(self.e, replace(self.rows, blocks=list(columns.values())))
        columns[0] = constant(self.rows)
        each = [(self._mean(mean.values[..., c]), self._gradient(columns, mean.slopes(c))) for c in range(self.classes)]
        loses_rows = (mean.missing & ~self.mean.missing).any()
        known = self._mean(1.0 * ~mean.missing) if loses_rows else self.totals[:, 0]
        return self._collect(each, [changed]), known > 0

    def slope(self, derivatives: list[Columns]) -> Average:
        """The average slope along the sum of `derivatives`."""
        derivatives = [self._filled(part, 0.0) for part in derivatives]
        if self.linear:
            return self._linear(derivatives)
        rows, columns, each = self.rows, {0: constant(self.rows), **self.columns}, []
        moves = [sum(products(part, rows, own) for part in derivatives) for own in self.slopes.swapaxes(0, 1)]
        move = np.stack(np.broadcast_arrays(rows.ones, *moves)[1:], axis=-1)
        changes = self.mean.changes(move)
        for c in range(self.classes):
            slopes, gradient = self.mean.slopes(c), self._gradient(columns, self.mean.second_slopes(c, move))
            gradient += sum(self._gradient(part, slopes) for part in derivatives)
            each.append((self._mean(changes[..., c]), gradient))
        return self._collect(each, derivatives)

    def plain_slopes(self, places: list[int]) -> Average:
        """The slopes of columns that are variables themselves. With one predictor, they all share two averages."""
        e, mean, at = self.e, self.mean, np.array(places) - 1 + self.e.spec.design.intercept
        units, coef = (np.arange(e.layout.size)[:, None] == at)[None] * 1.0, e.finite[:, at]
        if self.linear:
            return Average(np.where(self.totals > 0, coef, np.nan), units, units)
        first = self._mean(mean.slopes(0)[..., 0])[:, None]
        second = self._gradient({0: constant(self.rows), **self.columns}, mean.second_slopes(0, None))
        gradient = second[:, :, None] * coef[:, None]
        gradient[:, at, np.arange(len(at))] += first
        return Average(first * coef, gradient, units)
