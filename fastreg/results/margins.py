"""Average effects of variables on the mean response.

The slope of a numeric variable is the average of J dx'b, where J = d mean / d predictors and dx is the derivative of
the design's columns. Its gradient is the average of J dx + (dJ) x. A level's effect compares two averages of the mean,
each with the gradient J x. Every step holds only a few numbers for each row.
"""

import functools
import itertools
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ..engine.runtime.views import Floats
from ..inputs.columns import Array, is_null
from ..inputs.levels import Coded
from .column_sums import Columns, column_sums, constant, filled, placed, products
from .delta import Quantities, delta, quantity_table, require_covariance
from .estimates import Estimates
from .means import mean_of
from .new_rows import NewRows, in_memory, read_rows
from .predict import by_coefficient, by_predictor
from .variations import FormulaVariations, Variations, check_names, inputs_of, with_column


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
        self.weights = 1.0 * ~self.mean.missing
        if weights is not None:
            self.weights = np.where(self.mean.missing | np.isnan(weights), 0.0, weights).astype(np.float64)
        self.usable = True if self.weights.all() else self.weights != 0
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
        weights = np.multiply(self.weights, factors, out=np.zeros_like(self.weights), where=self.usable)
        return column_sums(columns, self.rows, self.e.count, weights) / self.totals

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
        known = self._mean(1.0 * ~mean.missing) if np.isnan(each[0][0]).any() else self.totals[:, 0]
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
        second = self._gradient({0: constant(self.rows), **self.columns}, mean.second_slopes(0, 1.0))
        gradient = second[:, :, None] * coef[:, None]
        gradient[:, at, np.arange(len(at))] += first
        return Average(first * coef, gradient, units)


def _compared(e: Estimates, own: Average, base: Average, ratio: bool) -> Quantities:
    if ratio:
        value = own.value / base.value
        gradient = (own.gradient - value[:, None] * base.gradient) / base.value[:, None]
    else:
        value, gradient = own.value - base.value, own.gradient - base.gradient
    return delta(e, value, gradient, own.columns - base.columns)


def _level_effects(people: Population, variations: Variations, name: str, ratio: bool) -> Iterator[Quantities]:
    """Each later level against the baseline. A model that lacks that has its first level present instead."""
    base, settled = people.response(variations.with_level(name, 0))
    for number in range(1, len(variations.levels(name))):  # type: ignore[arg-type]
        own, known = people.response(variations.with_level(name, number))
        if not settled.all():
            base = Average(*(np.where(settled, old.T, new.T).T for old, new in zip(base, own, strict=True)))
            settled = settled | known
        yield _compared(people.e, own, base, ratio)


def _unit_ratio(people: Population, variations: Variations, name: str, is_fixed: bool) -> tuple[Any, Quantities]:
    """The ratio for one more unit of a number, or for 1 against 0 if it has no other values; and that level."""
    x = variations.numbers(name)
    is_indicator = not is_fixed and ((x == 0) | (x == 1) | np.isnan(x)).all()
    pair = (0 * x + 1, 0 * x) if is_indicator else (x + 1, x)
    own, base = (people.response(variations.with_numbers(name, values))[0] for values in pair)
    return "1" if is_indicator else None, _compared(people.e, own, base, True)


def _effects(
    people: Population, variations: Variations, names: list[str], ratio: bool, fixed: Mapping[str, Any]
) -> Iterator[tuple[str, Any, Quantities]]:
    """The variable, the level and the estimates (models, classes) of each effect."""
    e, levels = people.e, {name: variations.levels(name) for name in names}
    numeric = [] if ratio or e.several else [name for name in names if levels[name] is None]
    plain = {name: place for name in numeric if (place := variations.plain_column(name)) is not None}
    shared = delta(e, *people.plain_slopes(list(plain.values()))) if plain else None
    positions = {name: [position] for position, name in enumerate(plain)}
    for name, labels in levels.items():
        if shared is not None and name in plain:
            yield name, None, Quantities(shared.coef[:, positions[name]], shared.stderr[:, positions[name]])
        elif labels is not None:
            for label, found in zip(labels[1:], _level_effects(people, variations, name, ratio), strict=True):
                yield name, str(label), found
        elif ratio:
            yield name, *_unit_ratio(people, variations, name, name in fixed)
        else:
            yield name, None, delta(e, *people.slope(variations.derivatives(name)))


def _settings(e: Estimates, at: Any) -> tuple[list[dict[str, Any]], list[str]]:
    """Each combination of the values in `at`, and the variables for which it lists several."""
    if not isinstance(at, Mapping):
        raise TypeError(f"at must map variables to values, such as {{'age': 30}} or {{'age': [20, 60]}}, not {at!r}")
    names = check_names(list(at), inputs_of(e.spec.design), "at")
    choices = [list(values) if np.ndim(values) else [values] for values in at.values()]
    for name, values in zip(names, choices, strict=True):
        if not values or any(np.ndim(value) or is_null(value) for value in values):
            raise ValueError(f"at needs a value of {name!r}, or a list of them, and none may be missing")
    listed = [name for name, values in zip(names, at.values(), strict=True) if np.ndim(values)]
    return [dict(zip(names, values, strict=True)) for values in itertools.product(*choices)], listed


def _labelled(values: list[Any], classes: int) -> Coded:
    return Coded(np.repeat(np.arange(len(values)), classes), np.array(values))


@np.errstate(all="ignore")
def margins(e: Estimates, X: Any, variables: Any, ratio: bool, at: Any, level: float, **given: Any) -> Any:
    """A row for each model, setting of `at`, effect and class. `given` has what else belongs to the rows."""
    require_covariance(e, "margins")
    if e.spec.design.absorbed and (ratio or not e.linear):
        raise ValueError(
            "with absorbed effects, margins gives only differences of a linear model: the rest depend on the "
            "effects, whose errors are not kept. Fit the factors as categorical predictors"
        )
    design, (settings, listed), labels, found = e.spec.design, _settings(e, {} if at is None else at), [], []
    X = in_memory(e.spec, X, *given.values())
    for setting in settings:
        fixed = functools.reduce(lambda table, pair: with_column(design, table, *pair), setting.items(), X)
        rows = read_rows(e, fixed, given["offset"], given["by"])
        variations = Variations(rows) if design.formula is None else FormulaVariations(rows, X)
        names = variations.names if variables is None else check_names(variables, variations.names, "variables")
        if not names:
            raise ValueError("margins needs at least one variable, and there is none")
        people = Population(e, rows, rows.total_weights(given["weights"], given["frequencies"]), e.linear and not ratio)
        for name, label, own in _effects(people, variations, names, ratio, setting):
            labels.append((name, label, *(setting[name] for name in listed)))
            found.append(own[:2])
    name_of, level_of, *values = map(list, zip(*labels, strict=True))
    taken = {"variable", "level", "class", "coef", "stderr", "statistic", "pvalue", "lower", "upper"}
    table = {
        name + "_at" * (name in taken): _labelled(own, people.classes) for name, own in zip(listed, values, strict=True)
    }
    table["variable"], each_level = _labelled(name_of, people.classes), _labelled(level_of, people.classes)
    table["level"] = each_level._replace(levels=np.array([*level_of, ""], object))  # Text, even if all are null.
    if e.several:
        table["class"] = Coded(np.tile(np.arange(people.classes), len(labels)), e.classes)
    return quantity_table(e, table, Quantities(*map(np.hstack, zip(*found, strict=True))), level, null=float(ratio))
