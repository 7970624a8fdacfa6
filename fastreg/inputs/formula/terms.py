"""A fitted formula: products of factors, and the blocks of columns that they become."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..blocks import Block, sparse_block
from ..columns import Array, as_array, is_table, wrap
from ..design import Variable
from .by_group import of_one_group
from .expression import Expression
from .factors import Basis, Factor, evaluate

_MOST_DENSE_CELLS = 1 << 24
"""Past this size, a slope for each level is kept as a sparse matrix."""

Product = tuple[tuple[int, bool], ...]
"""The number of each factor in a product, and whether its reduced columns are used."""


class Term(NamedTuple):
    """A term as it was written. An interaction without its main effects takes several products."""

    name: str
    products: tuple[Product, ...]

    @property
    def factors(self) -> frozenset[int]:
        """The numbers of its factors."""
        return frozenset(number for product in self.products for number, _ in product)


class Response(NamedTuple):
    """A response as it was written. `levels` are those that ``C(y, levels=)`` put in order."""

    name: str
    expression: Expression
    levels: Array | None = None


def labels_of(factor: Factor, reduced: bool) -> tuple[str, ...]:
    """The names of a factor's columns."""
    return factor.reduced if reduced and factor.reduced is not None else factor.labels


def _positions(factor: Factor, reduced: bool) -> Array:
    """The column in which each level has its 1, or -1 for the baseline."""
    levels = np.arange(len(factor.labels), dtype=np.int32)
    return np.where(levels == factor.baseline, -1, levels - (levels > factor.baseline)) if reduced else levels


def _dense(factor: Factor, reduced: bool, values: Array) -> Array:
    """A factor's columns as (columns, rows)."""
    if factor.levels is None:
        return (np.delete(values, factor.baseline, axis=1) if reduced else values).T
    if reduced and factor.contrasts is not None:
        coding = factor.contrasts.T
    else:
        coding = _positions(factor, reduced) == np.arange(len(labels_of(factor, reduced)))[:, None]
    return np.column_stack([coding, np.full(len(coding), np.nan)]).take(values, axis=1)


def _cells(parts: Sequence[tuple[Factor, bool, Array]]) -> tuple[Array, int]:
    """For a product of indicators, each row's column from 1 on (0 for none, -1 for a null), and the width."""
    cells: Any = np.int32(1)
    in_baseline = missing = np.zeros(1, bool)
    width = 1
    for factor, reduced, codes in parts:
        position = _positions(factor, reduced)[codes]
        cells = cells + position * np.int32(width)
        in_baseline, missing = in_baseline | (position < 0), missing | (codes < 0)
        width *= len(labels_of(factor, reduced))
    return np.where(missing, np.int32(-1), cells * ~in_baseline), width


def _multiply(columns: list[Array]) -> Array:
    """Every product of one row from each array, with those of the first changing fastest."""
    product = columns[0]
    for more in columns[1:]:
        with np.errstate(all="ignore"):
            wider = np.multiply(more[:, None], product, dtype=np.float64)
            if not np.isfinite(wider.sum()):  # Infinity times 0 is a bad value, not a missing one.
                wider[np.isnan(wider) & ~np.isnan(more[:, None]) & ~np.isnan(product)] = np.inf
        product = wider.reshape(len(more) * len(product), wider.shape[2])
    return product


def _sparse_slopes(cells: Array, width: int, slopes: Array) -> Block:
    from scipy.sparse import csr_array

    data = _multiply([np.where(cells < 0, np.nan, cells > 0)[None], slopes])[0]
    return sparse_block(csr_array((data, np.maximum(cells - 1, 0), np.arange(len(data) + 1)), (len(data), width)))


def _block(parts: list[tuple[Factor, bool, Array]]) -> Block:
    indicators: list[tuple[Factor, bool, Array]] = []
    others: list[tuple[Factor, bool, Array]] = []
    for factor, reduced, values in parts:
        is_indicator = factor.levels is not None and not (reduced and factor.contrasts is not None)
        (indicators if is_indicator else others).append((factor, reduced, values))
    if not others:
        cells, width = _cells(indicators)
        return Block(cells[None, :, None], width + 1, -1)
    size = len(parts[0][2]) * math.prod(len(labels_of(*part[:2])) for part in parts)
    if indicators and size > _MOST_DENSE_CELLS and all(len(labels_of(*part[:2])) == 1 for part in others):
        return _sparse_slopes(*_cells(indicators), _multiply([_dense(*part) for part in others]))
    return Block(_multiply([_dense(*part) for part in parts]).T[None])


def join_responses(responses: Sequence[Response], values: list[Any]) -> Any:
    """The responses' values as a series, or as a table if there are several."""
    columns = []
    for (name, _, levels), value in zip(responses, values, strict=True):
        if isinstance(value, Basis):
            raise ValueError(f"the response {name} has several columns: write each as a term of its own")
        if levels is not None:
            value = wrap(pd.Categorical(as_array(value, name), levels, ordered=True))
        columns.append(value.alias(name))
    if len(columns) == 1:
        return columns[0]
    frame = pd.DataFrame({value.name: as_array(value, value.name) for value in columns}, copy=False)
    frame.attrs["unlabelled"] = True
    return wrap(frame)


class Formula(NamedTuple):
    """A formula, with the levels and the state of transforms that it took from the training rows."""

    responses: tuple[Response, ...]
    factors: tuple[Factor, ...]
    terms: tuple[Term, ...]

    @property
    def variables(self) -> list[Variable]:
        """Each term, and the names of its columns."""
        variables = []
        for name, products in self.terms:
            labels: list[str] = []
            for product in products:
                choices = [labels_of(self.factors[number], reduced) for number, reduced in reversed(product)]
                labels += (":".join(reversed(choice)) for choice in itertools.product(*choices))
            variables.append(Variable(name, tuple(labels)))
        return variables

    @property
    def expressions(self) -> list[Expression]:
        """Those of the responses and the factors."""
        return [part.expression for part in self.responses] + [part.expression for part in self.factors]

    @property
    def key_columns(self) -> tuple[Any, ...]:
        """The columns that hold the keys, if anything was learned by group."""
        return max((expression.key_columns for expression in self.expressions), key=len)

    def of_group(self, key: list[Any]) -> "Formula":
        """The formula of a call on one group's rows. `key` has its label in each column."""

        def own(part: Any) -> Any:
            return part._replace(expression=replace(part.expression, state=of_one_group(part.expression.state, key)))

        return Formula(tuple(map(own, self.responses)), tuple(map(own, self.factors)), self.terms)

    def blocks(self, values: Sequence[Array], rows: int) -> list[Block]:
        """The design's columns, from the values of each factor."""
        return [
            _block([(self.factors[number], reduced, values[number]) for number, reduced in product])
            for term in self.terms
            for product in term.products
        ] or [Block(np.empty((1, rows, 0)))]

    def encode(self, table: Any, strict: bool) -> list[Block]:
        """New rows as blocks. A level never seen is an error if `strict`, and otherwise a null."""
        table = _checked(table)
        return self.blocks([factor.values(table, strict) for factor in self.factors], len(table))

    def response(self, table: Any) -> Any:
        """The left side for a table's rows, as a narwhals series, or as a table if it has several terms."""
        table = _checked(table)
        values = [evaluate(response.expression, table, response.name) for response in self.responses]
        return join_responses(self.responses, values)


def _checked(table: Any) -> Any:
    if not is_table(table := wrap(table)):
        raise TypeError(f"the model has a formula, so its rows must be a table, not {type(table).__name__}")
    return table
