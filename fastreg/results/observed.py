"""Rows with their responses, arranged model by model."""

import functools
from typing import Any

import numpy as np

from ..core.sparse_rows import borders_of
from ..engine.runtime.views import Floats, Integers
from ..inputs.blocks import Block
from ..inputs.columns import Array, as_array, as_numbers, is_series, is_table
from ..inputs.frequencies import check_frequencies, is_invalid, total_weights
from ..inputs.groups import sort_codes
from ..inputs.levels import code, is_text, locate, recode
from .new_rows import NewRows
from .notes import listed


def _encode(rows: NewRows, y: Any) -> Array:
    """Numbers, shares of the modelled class, or codes of classes. A batch treats what is wrong as missing."""
    family, classes, strict = rows.spec.family, rows.spec.classes, rows.spec.layout == "single"
    is_share = family.binary and classes is not None and set(classes.tolist()) == {0, 1}
    if classes is not None and (not is_share or (is_series(y) and is_text(y))):
        coded = code(y, "y")
        if strict and (unseen := coded.levels[locate(coded.levels, classes) < 0].tolist()):
            raise ValueError(f"y has the label {unseen[0]!r}, but the classes are {listed(list(map(str, classes)))}")
        codes = recode(coded, classes)
        return np.where(codes < 0, np.nan, codes)
    values = np.asarray(as_numbers(y, "y"), np.float64)
    low, high = family.range
    if np.fmin.reduce(values, None, initial=high) < low or np.fmax.reduce(values, None, initial=low) > high:
        wrong = (values < low) | (values > high)
        if strict:
            raise ValueError(f"y is {values[wrong][0]:g} in row {np.argmax(wrong)}, which {family} does not allow")
        values = np.where(wrong, np.nan, values)
    return 1 - values if classes is not None and classes[-1] == 0 else values


def read_response(rows: NewRows, y: Any) -> Floats:
    """The response as cells. It defaults to the column, or the formula's left side, that the fit named."""
    spec = rows.spec
    if y is None and spec.design.formula is not None:
        y = spec.design.formula.response(rows.X)
        y = y.get_column(spec.names["y"]) if is_table(y) and spec.layout == "single" else y
    else:
        y = rows.argument("y", y, required=True)
    if is_table(y):
        names = rows.response_names.tolist() if spec.keys and rows.response_names is not None else y.columns
        names = names if set(names) <= set(y.columns) else y.columns
        return rows.cells(np.array([_encode(rows, y.get_column(name)) for name in names]).T, "y")
    if not is_series(y) and not (y := as_array(y, "y")).ndim:
        raise ValueError("y must hold a response for each row")
    return rows.cells(_encode(rows, y), "y")


def read_frequencies(rows: NewRows, frequencies: Any, required: bool = False) -> Floats | None:
    """The frequencies as cells. They default to the column that the fit named; a batch drops rows with wrong ones."""
    if (cells := rows.numbers("frequencies", frequencies, required)) is None:
        return None
    if rows.spec.layout == "single":
        check_frequencies(cells[0])
    return np.where(is_invalid(cells), np.nan, cells)


def read_weights(rows: NewRows, weights: Any, frequencies: Any, required: bool = False) -> Array | None:
    """The weight of all a row's copies together, as cells. `required` is for the weights of a weighted fit."""
    weights = rows.weights(weights, required and rows.spec.weighted)
    copies = read_frequencies(rows, frequencies, rows.spec.repeated)
    return weights if copies is None else copies if weights is None else copies * weights


class Observed:
    """The cells that have a prediction, a response and a weight. Model b's lie from ``borders[b]`` on.

    If `pooled`, they count as those of one model. `sizes` counts each model's cells, and `nobs` their `frequencies`.
    """

    def __init__(
        self,
        rows: NewRows,
        count: int,
        predicted: Floats,
        y: Floats,
        weights: Array | None,
        pooled: bool = False,
        frequencies: Array | None = None,
    ) -> None:
        self.shape, self.count = y.shape, 1 if pooled else count
        self.cells: Integers | None = None
        predicted = predicted[..., 0] if predicted.ndim == 3 else predicted
        if frequencies is not None:
            weights = total_weights(Block(frequencies), None if weights is None else Block(weights)).values
        if rows.models is None and weights is None and y.size and not np.isnan([y.min(), predicted.min()]).any():
            self.sizes, self.n_dropped = (np.full(self.count, y.size // self.count), np.zeros(self.count, np.int64))
        else:
            self._select(None if pooled else rows.models, ~(np.isnan(y) | np.isnan(predicted)), weights, frequencies)
        self.borders = borders_of(self.sizes)
        self.frequencies, self.nobs = None if frequencies is None else self.take(frequencies), self.sizes
        if self.frequencies is not None:
            self.nobs = np.nan_to_num(self.total(self.frequencies)).astype(np.int64)

    def _select(self, models: Integers | None, known: Array, weights: Array | None, frequencies: Array | None) -> None:
        count = self.count
        if weights is not None:
            used, dropped = known & (weights > 0), (~known | np.isnan(weights)) & (weights != 0)
        else:
            used, dropped = known, ~known
        if models is None:
            sizes, self.n_dropped = (
                np.array([np.count_nonzero(mask)]) if self.count == 1 else mask.sum(axis=1) for mask in (used, dropped)
            )
            self.cells = None if sizes.sum() == used.size else np.flatnonzero(used)
        else:
            order, starts, stops = sort_codes(np.where(used.ravel(), models, count), count + 1)
            self.cells, sizes = order[: starts[count]], (stops - starts)[:count]
            self.n_dropped = np.bincount(models[dropped.ravel()] + 1, minlength=count + 1)[1:]
        self.sizes = sizes
        if frequencies is not None:
            owners = np.arange(dropped.size) // self.shape[1] % count if models is None else models
            copies = np.where(dropped, np.fmax(frequencies, 1), 0).ravel()
            self.n_dropped = np.bincount(owners + 1, copies, count + 1)[1:].astype(np.int64)

    def take(self, cells: Array) -> Floats:
        """From (copies, length, ...) to the observed cells, model by model."""
        flat = cells.reshape(self.shape[0] * self.shape[1], *cells.shape[2:])
        return np.ascontiguousarray(flat if self.cells is None else flat[self.cells], np.float64)

    def scatter(self, values: Floats) -> Floats:
        """Undo `take`, with NaN in the other cells."""
        if self.cells is None:
            return values.reshape(*self.shape, *values.shape[1:])
        flat = np.full((self.shape[0] * self.shape[1], *values.shape[1:]), np.nan)
        flat[self.cells] = values
        return flat.reshape(*self.shape, *values.shape[1:])

    @functools.cached_property
    def models(self) -> Integers:
        """The model of each observed cell."""
        return np.repeat(np.arange(self.count), self.sizes)

    def each(self, values: Array) -> Floats:
        """From a value a model to what broadcasts against the observed cells."""
        return values if self.count == 1 else values[self.models]

    def sum(self, values: Array) -> Floats:
        """Each model's sum over every copy of its cells."""
        return self.total(values if self.frequencies is None else values * self.frequencies)

    def total(self, values: Array, join: np.ufunc = np.add) -> Floats:
        """Each model's sum, or other reduction, of its cells' values. NaN for a model that has none."""
        totals, filled = np.full((self.count, *values.shape[1:]), np.nan), self.sizes > 0
        totals[filled] = join.reduceat(values, self.borders[:-1][filled], dtype=np.float64)
        return totals
