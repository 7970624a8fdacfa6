"""Factors: the columns and expressions that a formula's terms multiply together."""

import ast
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulaic.transforms.contrasts import Contrasts, CustomContrasts, TreatmentContrasts
from formulaic.utils.cast import as_columns

from ..columns import Array, as_array, as_numbers, column, is_series, wrap
from ..design import MAX_LEVELS, code_predictor, known_codes
from ..levels import Coded, code, is_text, locate, recode
from .expression import Expression, parse


class Factor(NamedTuple):
    """A factor, and the names of its columns: all of them, and the `reduced` set used beside an intercept.

    The reduced set leaves out column `baseline`, or is ``contrasts[codes]``. Only a categorical has `levels`.
    """

    name: str
    expression: Expression
    labels: tuple[str, ...]
    reduced: tuple[str, ...] | None = None
    baseline: int = 0
    levels: Array | None = None
    contrasts: Array | None = None
    own_contrasts: bool = False  # The caller's matrix, which is used even where there is no intercept to spare.

    def values(self, table: Any, strict: bool) -> Array:
        """New rows as codes (rows,) with -1 for a null, or as numbers (rows, columns)."""
        value = evaluate(self.expression, table, self.name)
        name = self.name if self.expression.column is None else self.expression.column
        if self.levels is not None:
            return known_codes(code(value, f"column {name!r}"), self.levels, name, strict)
        numbers = _numbers(value, name)
        if numbers.shape[1] != len(self.labels):
            raise ValueError(f"{name} gives {numbers.shape[1]} columns, but the model has {len(self.labels)}")
        return numbers

    def spans(self, other: Factor) -> bool:
        """Whether this factor's columns and a constant are sure to include those of `other`."""
        mine, theirs = self.expression, other.expression
        if self.levels is not None and (self.contrasts is None or self.contrasts.shape[1] + 1 >= len(self.levels)):
            return theirs.columns == (mine.column,) or _same(mine, theirs)
        if self.levels is not None or other.levels is not None:
            return False
        (column, degree), (other_column, other_degree) = _polynomial(self), _polynomial(other, exactly=True)
        return _same(mine, theirs) or (column is not None and column == other_column and degree >= other_degree)


def _same(a: Expression, b: Expression) -> bool:
    return a.source == b.source and repr(a.context) == repr(b.context)


def _polynomial(factor: Factor, exactly: bool = False) -> tuple[Any, int]:
    """The column, if any, whose polynomials up to some degree a numeric factor includes, or `exactly` is."""
    match parse(factor.expression.source):
        case ast.Call(ast.Name("Q"), [ast.Constant(name)]):
            return name, 1
        case ast.Call(ast.Name(function), [ast.Call(ast.Name("Q"), [ast.Constant(name)]), *_]):
            if function in ("center", "scale", "standardize", "poly"):
                return name, len(factor.labels)
            if function in ("bs", "cr", "cs") and not exactly and "degree=0" not in factor.expression.source:
                return name, 1
    return None, 0


class Basis(NamedTuple):
    """The value of an expression with several columns. `redundant` is one that an intercept makes so."""

    numbers: Array
    labels: tuple[str, ...]
    redundant: int | None


def _basis(value: Any, name: str, missing: Array) -> Basis:
    columns = as_columns(value)
    metadata = getattr(value, "__formulaic_metadata__", None)
    numbers = np.array([np.asarray(part) for part in columns.values()], np.float64).T
    numbers[missing] = np.nan
    redundant = list(columns).index(metadata.drop_field) if metadata and metadata.spans_intercept else None
    return Basis(numbers, tuple(f"{name}[{field}]" for field in columns), redundant)


def evaluate(expression: Expression, table: Any, name: str, learn: bool = False, by: Sequence[Any] = ()) -> Any:
    """An expression's value as a narwhals series or a `Basis`, with a row for each of the table's."""
    if expression.column is not None:
        return column(table, expression.column)
    value, missing = expression.evaluate(table, name, learn, by)
    first = next(iter(value.values()), None) if isinstance(value, dict) else value
    if np.ndim(first) not in (1, 2) or len(first) != len(table):  # type: ignore[arg-type]
        raise ValueError(f"{name} in the formula must give one value for each of the {len(table):,} rows")
    if isinstance(value, dict) or np.ndim(value) == 2:
        return _basis(value, name, missing)
    series = pd.Series(getattr(value, "__wrapped__", value), name=name, copy=False).reset_index(drop=True)
    if missing.any():
        series = (series.convert_dtypes() if series.dtype.kind in "biu" else series).mask(missing)
    series.attrs["unlabelled"] = True
    return wrap(series)


def _numbers(value: Any, name: Any) -> Array:
    return value.numbers if isinstance(value, Basis) else as_numbers(value, f"column {name!r}")[:, None]


def _agree(whole: Any, part: Any, rows: Array, name: str) -> bool:
    if is_series(whole) and (is_text(whole) or not whole.dtype.is_numeric()):
        first, second = code(whole[rows], name), code(part, name)
        return np.array_equal(first.codes, recode(second, first.levels))
    expected, found = _numbers(whole, name)[rows], _numbers(part, name)
    return expected.shape == found.shape and np.allclose(found, expected, 1e-9, 0, equal_nan=True)


def learn(expression: Expression, table: Any, name: str, by: Sequence[Any] = ()) -> Any:
    """Evaluate an expression on the training rows, and check that it would treat other rows alike."""
    if not expression.columns:
        raise ValueError(f"{name} in the formula uses no column of the data")
    value = evaluate(expression, table, name, True, by)
    if expression.column is None and (expression.unlisted or "isin(" in expression.source) and len(table) > 2:
        # A few rows show a dependence that is common. The halves leave out no row, and so show one that is rare.
        every = np.arange(len(table))
        samples = np.linspace(1, len(table) - 1, min(16, len(table) // 2)).astype(np.int64), every[::2], every[1::2]
        try:
            agrees = all(_agree(value, evaluate(expression, table[rows], name), rows, name) for rows in samples)
        except ValueError:
            agrees = False
        if not agrees:
            raise ValueError(
                f"{name} in the formula gives a row a value that depends on the other rows, so predictions "
                "would be wrong: make it a column first, or use center(), scale(), poly() or bs()"
            )
    return value


def split_categorical(tree: ast.expr) -> tuple[ast.expr, ast.Call | None]:
    """From ``C(x, ...)`` to x and ``dict(...)`` of its other arguments. Other trees come with None."""
    match tree:
        case ast.Call(ast.Name("C"), [inner, *others], keywords):
            named = [ast.keyword("contrasts", other) for other in others]
            return inner, ast.Call(ast.Name("dict", ast.Load()), [], named + keywords)
    return tree, None


def categorical_options(call: ast.Call, table: Any, scope: Mapping[str, Any], name: str) -> dict[str, Any]:
    """The values of the arguments of ``C()``."""
    if unknown := {keyword.arg for keyword in call.keywords} - {"contrasts", "levels"}:
        raise ValueError(f"C() takes contrasts and levels, but {name} has {unknown.pop()}=")
    scope = {**scope, "dict": dict}
    return dict(Expression.resolve(call, table, scope).evaluate(table, name)[0])


def code_as_listed(value: Any, listed: Any, name: Any) -> Coded:
    """Code a column by the ``levels=`` of ``C()``."""
    levels, coded = as_array(list(listed), "levels"), code(value, f"column {name!r}")
    if levels.ndim != 1 or len(set(levels.tolist())) < len(levels) or not 2 <= len(levels) <= MAX_LEVELS:
        raise ValueError(f"the levels= of {name!r} must list 2 to {MAX_LEVELS:,} levels, each once")
    if len(unlisted := coded.levels[locate(coded.levels, levels) < 0]):
        raise ValueError(f"column {name!r} has the level {unlisted.tolist()[0]!r}, which levels= does not list")
    return Coded(recode(coded, levels), levels)


def _categorical(name: str, expression: Expression, levels: Array, contrasts: Any) -> Factor:
    contrasts = TreatmentContrasts if contrasts is None else contrasts
    contrasts = contrasts() if isinstance(contrasts, type) else contrasts
    contrasts = contrasts if isinstance(contrasts, Contrasts) else CustomContrasts(contrasts)
    shown = list(pd.Index(levels))
    base = getattr(contrasts, "base", None)
    if isinstance(base, str | int | float) and base not in shown:
        raise ValueError(f"the baseline {base!r} of {name} is not one of its levels {shown[:20]}")
    fields = list(contrasts.get_coding_column_names(shown, reduced_rank=True))
    pattern = contrasts.get_factor_format(shown, reduced_rank=True)
    labels = tuple(f"{name}[{level}]" for level in shown)
    reduced = tuple(pattern.format(name=name, field=field) for field in fields)
    if isinstance(contrasts, TreatmentContrasts):
        return Factor(name, expression, labels, reduced, shown.index(*set(shown) - set(fields)), levels)
    matrix = np.array(contrasts.get_coding_matrix(shown, reduced_rank=True), np.float64)
    return Factor(name, expression, labels, reduced, 0, levels, matrix, isinstance(contrasts, CustomContrasts))


def describe_factor(
    name: str, tree: ast.expr, table: Any, scope: Mapping[str, Any], by: Sequence[Any], threads: int | None
) -> tuple[Factor, Array]:
    """A factor, and its values in the training rows."""
    tree, call = split_categorical(tree)
    expression = Expression.resolve(tree, table, scope)
    value = learn(expression, table, name, by)
    source = name if expression.column is None else expression.column
    if isinstance(value, Basis):
        if call is not None:
            raise ValueError(f"C() takes one column, but {name} gives it {len(value.labels)}")
        at = value.redundant
        reduced = None if at is None else value.labels[:at] + value.labels[at + 1 :]
        return Factor(name, expression, value.labels, reduced, at or 0), value.numbers
    if call is None and not is_text(value):
        return Factor(name, expression, (name,)), _numbers(value, source)
    options = {} if call is None else categorical_options(call, table, scope, name)
    if options.get("levels") is not None:
        codes, levels = code_as_listed(value, options["levels"], source)
    else:
        codes, levels = code_predictor(value, source, threads, intended=call is not None)
    from_integers = all(column(table, name).dtype.is_integer() for name in expression.columns)
    if from_integers and levels.dtype.kind == "f" and (np.abs(levels) < 2**53).all() and not (levels % 1).any():
        levels = levels.astype(np.int64)
    return _categorical(name, expression, levels, options.get("contrasts")), codes
