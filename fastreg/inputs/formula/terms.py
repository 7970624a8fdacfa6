"""A fitted formula: products of factors, and the blocks of columns that they become."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
lazy from scipy.sparse import csr_array

from ..blocks import Block, sparse_block
from ..columns import Array, as_array, is_table, wrap
from ..design import Variable
from .by_group import of_one_group
from .expression import Expression
from .factors import Basis, Factor, evaluate

_MOST_DENSE_LEVELS = 12
"""With more levels, a slope for each, or contrasts that are mostly zeros, are kept as a sparse matrix."""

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
    cells: Any = None
    width = 1
    for factor, reduced, codes in parts:
        is_plain = reduced and factor.baseline == 0
        own = codes if is_plain else np.append(_positions(factor, reduced) + 1, np.int32(-1)).take(codes)
        if cells is not None:
            least = np.minimum(cells, own)
            own = np.where(least > 0, cells + (own - 1) * np.int32(width), least)
        cells, width = own, width * len(labels_of(factor, reduced))
    return cells, width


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


def _is_indicator(factor: Factor, reduced: bool) -> bool:
    return factor.levels is not None and not (reduced and factor.contrasts is not None)


def _elements(factor: Factor, reduced: bool, values: Array) -> tuple[Array, Array]:
    """The elements of a factor's columns that each row may have, and their columns, both as (elements, rows or 1)."""
    if not _is_indicator(factor, reduced):
        return (numbers := _dense(factor, reduced, values)), np.arange(len(numbers), dtype=np.int32)[:, None]
    positions = _positions(factor, reduced)
    elements, columns = np.append(positions >= 0, np.nan), np.append(positions.clip(0), np.int32(0))
    return elements.take(values)[None], columns.take(values)[None]


def _sparse_product(parts: list[tuple[Factor, bool, Array]]) -> Block:
    """A product that has indicators in it, with only the elements at each row's own levels."""
    elements, columns, width = [_elements(*part) for part in parts], np.zeros((1, 1), np.int32), 1
    for (factor, reduced, _), (_, own) in zip(parts, elements, strict=True):
        wider = own[:, None] * np.int32(width) + columns
        columns, width = wider.reshape(len(own) * len(columns), wider.shape[2]), width * len(labels_of(factor, reduced))
    data = _multiply([numbers for numbers, _ in elements])
    pointers = np.arange(0, data.size + 1, len(data))
    return sparse_block(csr_array((data.T.ravel(), columns.T.ravel(), pointers), (data.shape[1], width)))


def _sparse_contrasts(contrasts: Array, codes: Array) -> Block:
    null = np.where(np.arange(contrasts.shape[1]), 0.0, np.nan)
    return sparse_block(csr_array(np.vstack([contrasts, null]))[codes])


def _block(parts: list[tuple[Factor, bool, Array]]) -> Block:
    indicators = [part for part in parts if _is_indicator(*part[:2])]
    if len(indicators) == len(parts):
        cells, width = _cells(indicators)
        return Block(cells[None, :, None], width + 1, -1)
    if math.prod(len(labels_of(*part[:2])) for part in indicators) > _MOST_DENSE_LEVELS:
        return _sparse_product(parts)
    contrasts = parts[0][0].contrasts if len(parts) == 1 else None
    if (
        contrasts is not None
        and len(contrasts) > _MOST_DENSE_LEVELS
        and np.count_nonzero(contrasts) <= 2 * len(contrasts)
    ):
        return _sparse_contrasts(contrasts, parts[0][2])
    return Block(_multiply([_dense(*part) for part in parts]).T[None])


def _with_whole_nulls(block: Block) -> Block:
    """A sparse term marks a null in one column, which is enough to drop its row. Means must fill all of them."""
    matrix = block.values
    if isinstance(matrix, np.ndarray) or not (is_null := np.isnan(abs(matrix).sum(axis=1))).any():
        return block
    return sparse_block(matrix + csr_array(is_null[:, None]) @ csr_array(np.full((1, block.width), np.nan)))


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

    def of_group(self, key: list[Any]) -> Formula:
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

    def for_imputing(self, blocks: list[Block]) -> list[Block]:
        """Its blocks, with NaN in every cell that a mean must fill."""
        return [_with_whole_nulls(block) for block in blocks]

    def response(self, table: Any) -> Any:
        """The left side for a table's rows, as a narwhals series, or as a table if it has several terms."""
        table = _checked(table)
        values = [evaluate(response.expression, table, response.name) for response in self.responses]
        return join_responses(self.responses, values)


def _checked(table: Any) -> Any:
    if not is_table(table := wrap(table)):
        raise TypeError(f"the model has a formula, so its rows must be a table, not {type(table).__name__}")
    return table
