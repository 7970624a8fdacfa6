"""What becomes of a design's columns when one variable of the data changes."""

import functools
import itertools
from typing import Any

import numpy as np
lazy import narwhals as nw
lazy from scipy import sparse

from ..engine.runtime.views import Floats, Integers
from ..inputs.blocks import Block, sparse_block
from ..inputs.columns import Array, as_numbers, column, is_series, is_sparse, is_table, wrap
from ..inputs.design import Design
from ..inputs.levels import code, is_text
from ..inputs.own_levels import coded_factors
from .column_sums import Columns, constant, placed, repeated
from .new_rows import NewRows
from .notes import listed
lazy from ..inputs.formula.factors import evaluate

_STEP = 6e-6
"""The relative step at which a central difference loses as much to rounding as to curvature."""

_FALSE_AND_TRUE = np.array([False, True])


def inputs_of(design: Design) -> dict[str, Any]:
    """The columns of the data that a design reads, by name. An array's are their positions."""
    if design.formula is not None:
        return {str(name): name for factor in design.formula.factors for name in factor.expression.columns}
    if design.names is None:
        return {f"x{number}": number for number in range(design.width)}
    return {str(name): name for name in design.names}


def check_names(names: Any, known: Any, role: str) -> list[str]:
    """One name or several as a list, all of which must be `known`."""
    names = [str(name) for name in (names if np.ndim(names) or isinstance(names, dict | set) else [names])]
    for name in names:
        if name not in known:
            raise ValueError(f"{role} names {name!r}, which the model does not have: it has {listed(list(known))}")
    return list(dict.fromkeys(names))


def _with_position(X: Any, position: int, values: Any) -> Any:
    """A copy of an array or sparse matrix with other values in one column."""
    if is_sparse(X):
        X, new = sparse.csc_array(X), np.broadcast_to(values, X.shape[0])[:, None]
        return sparse.hstack([X[:, :position], sparse.csc_array(new), X[:, position + 1 :]], format="csr")
    X = np.array(as_numbers(X, "X"), np.float64)
    (X if X.ndim > 1 else X[:, None])[..., position] = values
    return X


def with_column(design: Design, X: Any, name: str, values: Any) -> Any:
    """The rows `X` with one value, or one for each row, in a variable."""
    inputs, X = inputs_of(design), wrap(X)
    if is_series(X) and design.names is not None:
        X = X.alias(inputs[name]).to_frame()
    if not is_table(X):
        return _with_position(X, list(inputs).index(name), values)
    label = X.columns[inputs[name]] if design.names is None and design.formula is None else inputs[name]
    if np.ndim(values):
        return X.with_columns(
            nw.new_series(label, values.tolist() if values.dtype == object else values, backend=X.implementation)
        )
    value = values.item() if isinstance(values, np.generic) and values.dtype.kind not in "mM" else values
    return X.with_columns(nw.new_series(label, [value], backend=X.implementation)[np.zeros(len(X), np.int64)])


class Variations:
    """The variables of a design without a formula: each is one column, or a categorical's indicators."""

    def __init__(self, rows: NewRows) -> None:
        self.rows, self.design = rows, rows.spec.design
        self.inputs, self.columns = inputs_of(self.design), placed(rows.blocks)

    @functools.cached_property
    def _firsts(self) -> dict[str, int]:
        """The place of each of the design's own variables."""
        widths = itertools.accumulate((len(terms) for _, terms in self.design.variables), initial=1)
        return {name: first for (name, _), first in zip(self.design.variables, widths, strict=False)}

    @functools.cached_property
    def names(self) -> list[str]:
        """The variables that have a margin."""
        return list(self.inputs)

    def _is_boolean(self, name: str) -> bool:
        X, label = self.rows.X, self.inputs[name]
        return is_table(X) and label in X.columns and column(X, label).dtype == nw.Boolean

    def levels(self, name: str) -> Array | None:
        """A categorical variable's levels, with the baseline first."""
        return self.design.levels.get(self.inputs[name], _FALSE_AND_TRUE if self._is_boolean(name) else None)

    def plain_column(self, name: str) -> int | None:
        """The place of a numeric variable's column, if it is the variable itself and the only one that reads it."""
        return self._firsts[name]

    def _holder(self, name: str) -> tuple[int, int]:
        """The place of the block that holds a variable, and the variable's position in it."""
        first = max(first for first in self.columns if first <= self._firsts[name])
        return first, self._firsts[name] - first

    def numbers(self, name: str) -> Floats:
        """A numeric variable's values: (length,), or (copies, length) in a stack."""
        first, position = self._holder(name)
        values = self.columns[first].values
        if not isinstance(values, np.ndarray):
            return np.asarray(values[:, [position]].toarray()[:, 0])
        return np.asarray(values[0, :, position] if len(values) == 1 else values[..., position], np.float64)

    def with_numbers(self, name: str, values: Any) -> Columns:
        """The blocks that change when a numeric variable takes other values."""
        first, position = self._holder(name)
        changed = _with_position(self.columns[first].values, position, values)
        return {first: Block(changed) if isinstance(changed, np.ndarray) else sparse_block(changed)}

    def categorical_number(self, name: str) -> int | None:
        """A variable's place among the categoricals of the design's `Crossing`, if it is one."""
        return list(self.design.levels).index(self.inputs[name]) if self.inputs[name] in self.design.levels else None

    def with_level(self, name: str, numbers: Integers) -> Columns:
        """The blocks that change when the rows take some of `levels`: one for all, or one each."""
        if self.inputs[name] not in self.design.levels:
            return self.with_numbers(name, numbers)
        return {self._firsts[name]: repeated(self.design.indicators(self.inputs[name], numbers), self.rows)}

    def derivatives(self, name: str) -> list[Columns]:
        """Parts that add up to the columns' derivative in a numeric variable."""
        return [{self._firsts[name]: constant(self.rows)}]


class FormulaVariations(Variations):
    """The variables of a formula. Only the factors that read a variable are evaluated again.

    A step, such as ``C(date.dt.month)`` or ``I(age > 60)``, has no slope, so it is a variable of its own.
    """

    def __init__(self, rows: NewRows, observed: Any) -> None:
        super().__init__(rows)
        self.observed = observed  # The table before any variable was fixed, which gives the scale of each.
        self.formula, self.factors = self.design.formula, self.design.formula.factors
        self.products = dict(
            zip(self.columns, (own for term in self.formula.terms for own in term.products), strict=False)
        )
        self._values = functools.cache(lambda number: self._evaluate(number, rows.X))

    def _evaluate(self, number: int, table: Any) -> Array:
        return np.asarray(self.factors[number].values(table, False))

    def _readers(self, name: str) -> list[int]:
        return [n for n, factor in enumerate(self.factors) if self.inputs[name] in factor.expression.columns]

    def _is_step(self, number: int) -> bool:
        factor = self.factors[number]
        if factor.levels is not None or factor.expression.column is not None or len(factor.labels) > 1:
            return factor.levels is not None
        return bool(getattr(evaluate(factor.expression, self.rows.X[:1], factor.name), "dtype", None) == nw.Boolean)

    @functools.cached_property
    def _own_factors(self) -> dict[str, int]:
        """The categorical factor of each variable that has one."""
        own: dict[str, int] = {}
        for number in filter(self._is_step, range(len(self.factors))):
            factor = self.factors[number]
            own.setdefault(factor.name if factor.expression.column is None else str(factor.expression.column), number)
        labelled = {self.inputs[name] for name in self.inputs if name in own or self._is_boolean(name)}
        return {
            name: number
            for name, number in own.items()
            if name in self.inputs or not labelled.issuperset(self.factors[number].expression.columns)
        }

    @functools.cached_property
    def names(self) -> list[str]:
        names = []
        for number, factor in enumerate(self.factors):
            if factor.name in self._own_factors:
                names.append(factor.name)
            elif factor.expression.column is not None or not self._is_step(number):
                read = factor.expression.columns
                names += (str(name) for name in read if not column(self.rows.X, name).dtype.is_temporal())
        return list(dict.fromkeys(names))

    def levels(self, name: str) -> Array | None:
        if name in self._own_factors:
            factor = self.factors[self._own_factors[name]]
            return _FALSE_AND_TRUE if factor.levels is None else factor.levels[self._order(name)]
        if is_text(values := column(self.observed, self.inputs[name])):
            return code(values, name).levels
        return _FALSE_AND_TRUE if self._is_boolean(name) else None

    def _order(self, name: str) -> Array:
        factor = self.factors[self._own_factors[name]]
        return np.argsort(np.arange(len(factor.labels)) != factor.baseline, kind="stable")

    def plain_column(self, name: str) -> int | None:
        readers = self._readers(name)
        found = [first for first, product in self.products.items() if any(n in readers for n, _ in product)]
        alone = len(found) == 1 and len(self.products[found[0]]) == 1
        return found[0] if alone and self.factors[readers[0]].expression.column is not None else None

    def numbers(self, name: str) -> Floats:
        return self._numbers(self.rows.X, name)

    def _numbers(self, table: Any, name: str) -> Floats:
        return np.asarray(as_numbers(column(table, self.inputs[name]), f"for a margin, column {name!r}"), np.float64)

    def _blocks(self, changed: dict[int, Array]) -> Columns:
        """The blocks of the products that have a factor whose values are `changed`. One value stands for all rows'."""
        blocks = {}
        for first, product in self.products.items():
            if any(number in changed for number, _ in product):
                own = {number: changed[number] if number in changed else self._values(number) for number, _ in product}
                length = 1 if all(len(values) == 1 for values in own.values()) else self.rows.length
                own = {number: np.broadcast_to(values, (length, *values.shape[1:])) for number, values in own.items()}
                alone = self.formula._replace(terms=(self.formula.terms[0]._replace(products=(product,)),))
                block = alone.blocks(own, length)[0]
                blocks[first] = repeated(block, self.rows) if length == 1 else block
        return blocks

    def _reading(self, name: str, values: Any, readers: list[int]) -> dict[int, Array]:
        table = with_column(self.design, self.rows.X, name, values) if readers else None
        return {number: self._evaluate(number, table) for number in readers}

    def with_numbers(self, name: str, values: Any) -> Columns:
        return self._blocks(self._reading(name, values, self._readers(name)))

    def categorical_number(self, name: str) -> int | None:
        coded, own = coded_factors(self.formula), self._own_factors.get(name, -1)
        return coded.index(own) if own in coded else None

    def with_level(self, name: str, numbers: Integers) -> Columns:
        own, changed = self._own_factors.get(name), {}
        if own is not None:
            is_coded = self.factors[own].levels is not None
            changed[own] = self._order(name)[numbers].astype(np.int32) if is_coded else 1.0 * numbers[:, None]
        if name in self.inputs and (others := [reader for reader in self._readers(name) if reader != own]):
            labels = np.asarray(self.levels(name))[numbers]
            changed |= self._reading(name, labels[0] if len(labels) == 1 else labels, others)
        return self._blocks(changed)

    def derivatives(self, name: str) -> list[Columns]:
        """By the product rule, a part for each factor that reads the variable."""
        smooth = itertools.filterfalse(self._is_step, self._readers(name))
        return [self._blocks({number: self._factor_slopes(name, number)}) for number in smooth]

    def _factor_slopes(self, name: str, number: int) -> Floats:
        """(length, columns): central differences, or one-sided ones at a jump or the end of a transform's range."""
        if self.factors[number].expression.column is not None:
            return np.ones((1, 1))
        x, observed = self.numbers(name), self._numbers(self.observed, name)
        spread = observed[np.isfinite(observed)].std() if np.isfinite(observed).any() else 0.0
        # Steps shrink near 0, where logarithms and roots bend most.
        scale = np.clip(abs(x), 1e-3 * spread, spread) if spread > 1e-12 * np.nanmax(abs(x), initial=0) else abs(x)
        step = np.maximum(_STEP * np.where(scale > 0, scale, 1.0), 1e-14 * abs(x))
        left, right = (
            (self._reading(name, moved, [number])[number] - self._values(number)) / (moved - x)[:, None]
            for moved in (x - step, x + step)
        )
        gentler = np.where((abs(left) < abs(right)) | np.isnan(right), left, right)
        size = np.fmax.reduce(abs(self._values(number)), axis=0, initial=0.0) / np.maximum(spread, scale)[:, None]
        return np.where(abs(left - right) <= 1e3 * (abs(gentler) + np.nan_to_num(size)), (left + right) / 2, gentler)
