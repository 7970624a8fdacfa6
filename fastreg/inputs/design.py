"""The design: which columns a model has, what they are called, and how new rows become the same columns."""

import functools
import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
lazy import narwhals as nw

from .absorbed import Factor
from .blocks import Block, checked_sparse, sparse_block
from .columns import Array, as_numbers, is_series, is_sparse, is_table, plain_numbers, positions_of, wrap
from .levels import Coded, code, declared_levels, is_text, locate, recode

MAX_COEFFICIENTS = 10_000
"""A model with inference needs several square matrices of this order."""

MAX_LEVELS = 50_000
"""A column with more is likelier to be an ID than a predictor."""

_NUMBER = re.compile(r"[-+$€£]?\s*(\d[\d.,' ]*|\.\d+)([eE][-+]?\d+)?\s*%?")
_PLACEHOLDERS = frozenset(["", "-", ".", "?", "na", "n/a", "nan", "null", "none", "missing"])


class Variable(NamedTuple):
    """A column or formula term as the user gave it, and the names of the design columns that it became."""

    name: str
    terms: tuple[str, ...]


@dataclass(frozen=True)
class Design:
    """How a call's predictors became `width` columns, after the intercept.

    `names` are a table's columns, or None for an array. `levels` holds those of each categorical column.
    A `formula` does the work in their place, through its own ``variables`` and ``encode``.
    The effects of any `absorbed` factors stand in for the intercept.
    """

    width: int
    intercept: bool
    names: tuple[Any, ...] | None = None
    levels: dict[Any, Array] = field(default_factory=dict)
    formula: Any = None
    absorbed: tuple[Factor, ...] = ()

    @property
    def columns(self) -> int:
        """The number of `terms`, without the cost of naming them."""
        return self.width + self.intercept

    @property
    def has_constant(self) -> bool:
        """Whether the model can fit a constant, by an intercept or by absorbed effects."""
        return self.intercept or bool(self.absorbed)

    def _keeps_baseline(self, name: Any) -> bool:
        """Without an intercept, the first categorical column needs an indicator for every level."""
        return not self.has_constant and name == next(iter(self.levels))

    @functools.cached_property
    def variables(self) -> tuple[Variable, ...]:
        """The variables, without the intercept."""
        if self.formula is not None:
            return tuple(self.formula.variables)
        variables = []
        for name in self.names or [f"x{number}" for number in range(self.width)]:
            if name not in self.levels:
                terms = [str(name)]
            elif self._keeps_baseline(name):
                terms = [f"{name}[{level}]" for level in self.levels[name]]
            else:
                terms = [f"{name}[T.{level}]" for level in self.levels[name][1:]]
            variables.append(Variable(str(name), tuple(terms)))
        return tuple(variables)

    @functools.cached_property
    def terms(self) -> tuple[str, ...]:
        """The name of each column, with the intercept."""
        return ("Intercept",) * self.intercept + tuple(term for _, terms in self.variables for term in terms)

    def indicators(self, name: Any, codes: Array) -> Block:
        """The block of a categorical column."""
        shift = self._keeps_baseline(name)
        return Block((codes + 1 if shift else codes)[None, :, None], len(self.levels[name]) + shift, shift - 1)

    def for_imputing(self, blocks: list[Block]) -> list[Block]:
        """Its blocks, with NaN in every cell that a mean must fill."""
        return blocks if self.formula is None else list(self.formula.for_imputing(blocks))

    def encode(self, X: Any, strict: bool) -> list[Block]:
        """New rows as blocks. A level never seen is an error if `strict`, and otherwise makes its row missing."""
        X = wrap(X)
        if self.formula is not None:
            return list(self.formula.encode(X, strict))
        if is_table(X) and self.names is not None:
            positions_of(X, self.names)
            return [self._encode_column(X.get_column(name), name, strict) for name in self.names]
        if self.levels and not (is_series(X) and len(self.names or ()) == 1):
            raise TypeError(f"the model has the categorical column {next(iter(self.levels))!r}, so X must be a table")
        if self.levels:
            return [self._encode_column(X, next(iter(self.levels)), strict)]
        if is_table(X):
            blocks = [_numeric_column(values, values.name) for values in X.iter_columns()]
        else:
            blocks = [_array_block(X)]
        if (width := sum(block.width for block in blocks)) != self.width:
            hint = "; give one row the shape (1, p)" if np.ndim(X) == 1 else ""
            raise ValueError(f"the model has {self.width} columns, but X has {width}{hint}")
        return blocks

    def _encode_column(self, values: Any, name: Any, strict: bool) -> Block:
        if name not in self.levels:
            return _numeric_column(values, name)
        return self.indicators(name, known_codes(code(values, f"column {name!r}"), self.levels[name], name, strict))


def known_codes(coded: Coded, levels: Array, name: Any, strict: bool) -> Array:
    """Codes in terms of a model's levels. Other labels are an error if `strict`, and otherwise -1."""
    unseen = coded.levels[locate(coded.levels, levels) < 0].tolist() if strict else []
    if unseen:
        known = ", ".join(map(repr, levels[:8].tolist())) + ", ..." * (len(levels) > 8)
        raise ValueError(
            f"column {name!r} has the level {unseen[0]!r}, which the model has never seen: it knows {known}"
        )
    return recode(coded, levels)


def code_predictor(values: Any, name: Any, threads: int | None, intended: bool = False) -> Coded:
    """Code a categorical column, unless it looks like a mistake. `intended` allows numbers written as text."""
    coded = code(values, f"column {name!r}", threads=threads, narrow=True)
    intended = intended or values.dtype == nw.Categorical or declared_levels(values) is not None
    if not intended and coded.levels.dtype.kind in "OU":
        texts = [str(level).strip() for level in coded.levels[:: 1 + len(coded.levels) // 1000]]
        texts = [text for text in texts if text.lower() not in _PLACEHOLDERS]
        numbers = [text for text in texts if _NUMBER.fullmatch(text)]
        if numbers and len(numbers) >= 0.9 * len(texts):
            raise ValueError(
                f"column {name!r} is text that looks like numbers, such as {numbers[0]!r}: convert it to numbers, "
                f"or, if they are categories, give it a categorical dtype or write C({name}) in a formula"
            )
    if len(coded.levels) > MAX_LEVELS:
        raise ValueError(
            f"column {name!r} has {len(coded.levels):,} levels, and the limit is {MAX_LEVELS:,}: "
            "absorb its effects with absorb= or after a | in the formula, or use it as by= or cluster="
        )
    if len(coded.levels) < 2:
        raise ValueError(f"column {name!r} has fewer than two levels, so it can explain nothing: leave it out")
    return coded


def _numeric_column(values: Any, name: Any) -> Block:
    return Block(as_numbers(values, f"column {name!r}")[None, :, None])


def _array_block(X: Any) -> Block:
    if type(X) is not np.ndarray and is_sparse(X):
        return sparse_block(checked_sparse(X))
    array = as_numbers(X, "X")
    if not 1 <= array.ndim <= 3:
        raise ValueError(f"X must have the shape (n,), (n, p) or (models, n, p), not {array.shape}")
    return Block(array[None] if array.ndim == 2 else array if array.ndim == 3 else array[None, :, None])


_array_design = functools.lru_cache(Design)


def describe(X: Any, intercept: bool, threads: int | None) -> tuple[Design, list[Block]]:
    """The design of an array, series or table that has been through `wrap`, and its columns as blocks."""
    if is_series(X) and (X.name or is_text(X)):
        X = X.alias(X.name or "x0").to_frame()
    if not is_table(X):
        block = _array_block(X)
        return _array_design(block.width, intercept), [block]
    return describe_columns(X, X.columns, intercept, threads)


def describe_columns(table: Any, names: Any, intercept: bool, threads: int | None) -> tuple[Design, list[Block]]:
    """Like `describe`, for some columns of a table."""
    native = table.to_native()
    columns: dict[Any, Any] = {
        name: table.get_column(name) if (plain := plain_numbers(native[name])) is None else plain for name in names
    }
    coded = {
        name: code_predictor(each, name, threads) for name, each in columns.items() if is_series(each) and is_text(each)
    }
    levels = {name: column.levels for name, column in coded.items()}
    width = len(columns) + sum(len(names) - 2 for names in levels.values()) + bool(levels and not intercept)
    design = Design(width, intercept, tuple(columns), levels)
    return design, [
        design.indicators(name, coded[name].codes) if name in coded else _numeric_column(values, name)
        for name, values in columns.items()
    ]
