"""Rows handed to a fit: encoded as its design was, and each matched with its models."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..engine.runtime.views import Floats, Integers
from ..inputs.blocks import Block
from ..inputs.build import look_up
from ..inputs.columns import Array, as_numbers, check_indexes, is_dask, is_table, wrap
from ..inputs.design import Design
from ..inputs.groups import Keys, key_columns, with_keys
from ..inputs.lazy import collect
from ..inputs.levels import code, recode
from ..inputs.records import is_records, table_of
from .estimates import Estimates
from .spec import Spec
from .windows import route_windows


@dataclass
class NewRows:
    """A cell is one row under one model, and arrays of cells have the shape (copies, length, ...).

    With `models` (copies * length,), each cell in turn goes to its own model, which is -1 if it has none. There is
    then one copy, or one for each response. Otherwise copy b goes to model b.
    """

    spec: Spec
    X: Any
    blocks: list[Block]
    length: int
    copies: int = 1
    models: Integers | None = None
    offset: Array | None = None

    def argument(self, role: str, value: Any, required: bool = False) -> Any:
        """The value of ``role=``, by default the column that the fit named. Names are those of X."""
        table = self.X if is_table(self.X) else None
        if value is None and table is not None and role in self.spec.names:
            names = self.spec.names[role]
            needed = set(names) if isinstance(names, list | tuple) else {names}
            # An unnamed response is called y, and a predictor may be too.
            clash = role == "y" and needed & set(self.spec.design.names or ())
            value = names if needed <= set(table.columns) and not clash else None
        if value is None and required:
            remedy = {"offset": ", or offset=0 to leave it out", "weights": ", or weights=1"}.get(role, "")
            named = self.spec.names.get(role, role)
            column = "" if named == role else f", or a table with the column {named!r}"
            raise ValueError(f"the fit needs {role} for these rows: pass {role}={column}{remedy}")
        if isinstance(value, int) and role in ("offset", "weights", "frequencies"):
            return float(value)
        if isinstance(value, str) and table is None:
            raise TypeError(f"{role}={value!r} is a column name, so X must be a table")
        arguments = {role: value}
        look_up(arguments, table)
        check_indexes(X=self.X, **arguments)
        return arguments[role]

    def cells(self, values: Array, name: str) -> Array:
        """A number, a value a row or a value a cell in the caller's shape, as a view (copies, length)."""
        shape = self.present(self.ones).shape
        if values.shape not in ((), (self.length,), shape):
            raise ValueError(f"X has {self.length} rows, so {name} must have the shape {shape}, not {values.shape}")
        return np.broadcast_to(values.T if self.response_names is not None else values, (self.copies, self.length))

    def numbers(self, role: str, value: Any, required: bool) -> Array | None:
        """The offset or weights, as cells."""
        value = self.argument(role, value, required)
        return None if value is None else self.cells(as_numbers(value, role), role)

    def weights(self, value: Any, required: bool = False) -> Array | None:
        """The weights as cells."""
        weights = self.numbers("weights", value, required)
        if weights is not None and (wrong := (weights < 0) | np.isinf(weights)).any():
            if self.spec.layout == "single":
                raise ValueError(f"weights must be finite and not negative, unlike row {np.argmax(wrong)}")
            return np.where(wrong, np.nan, weights)
        return weights

    @property
    def response_names(self) -> Array | None:
        """The label of each copy, if the copies are those of several responses."""
        keys, layout = self.spec.keys, self.spec.layout
        if layout == "grouped responses" and keys:
            return np.asarray(keys.levels[-1][np.unique(keys.codes[-1])])
        if layout == "responses":
            return keys.column(0) if keys else np.arange(self.copies)
        return None

    @property
    def ones(self) -> Floats:
        """Cells of weight 1."""
        return np.broadcast_to(1.0, (self.copies, self.length))

    def of_model(self, values: Array) -> Floats:
        """From a value a model to what broadcasts against cells, with NaN for rows that have no model."""
        if self.models is None:
            return values[:, None]
        models = self.models.reshape(self.copies, self.length)
        return np.concatenate([values, np.full((1, *values.shape[1:]), np.nan)])[models]

    def present(self, cells: Array) -> Array:
        """From cells to the shape that the caller expects."""
        if self.response_names is not None:
            return cells.swapaxes(0, 1)
        return cells if self.spec.layout in ("stack", "draws") else cells[0]


def _route_groups(rows: NewRows, keys: Keys, by: Any) -> Integers:
    if by is None and is_table(rows.X) and set(keys.names) <= set(rows.X.columns):
        by = list(keys.names)
    columns, names = key_columns(rows.argument("by", by, required=True))
    if sorted(names) == sorted(keys.names):
        columns = [columns[names.index(name)] for name in keys.names] if len(set(names)) > 1 else columns
    for values in columns:
        if len(values) != rows.length:
            raise ValueError(f"X has {rows.length} rows, but by has {len(values)}")
    return keys.find(columns)


def _route_responses(rows: NewRows, keys: Keys, by: Any) -> None:
    """Give the rows a copy for each response, and each cell the model of its group and response."""
    groups, group_of = keys.leading()
    responses, copy_of = np.unique(keys.codes[-1], return_inverse=True)
    models = np.full((len(responses), groups.codes.shape[1] + 1), -1)
    models[copy_of, group_of] = np.arange(len(group_of))
    rows.copies, rows.models = len(responses), models.take(_route_groups(rows, groups, by), axis=1).ravel()


def _levels_by_column(design: Design) -> dict[Any, Array]:
    """The levels of each column that is a categorical as it stands."""
    factors = design.formula.factors if design.formula else ()
    named = {each.expression.column: each.levels for each in factors if each.levels is not None}
    return {name: levels for name, levels in (design.levels | named).items() if name is not None}


def _has_new_level(design: Design, table: Any) -> Array:
    """The rows with a label that is neither null nor one of its column's levels."""
    levels, found = _levels_by_column(design), np.zeros(len(table), bool)
    for name, known in levels.items():
        coded = code(table.get_column(name) if is_table(table) else table, str(name))
        found |= (coded.codes >= 0) & (recode(coded, known) < 0)
    return found


def _named_columns(spec: Spec, *arguments: Any) -> Iterator[Any]:
    """What may name the columns that a fit reads."""
    formula = spec.design.formula
    yield from (expression.columns for expression in formula.expressions) if formula else ()
    yield from (spec.design.names, *spec.names.values(), spec.keys and spec.keys.names, *arguments)


def _table_of_records(spec: Spec, X: Any, *arguments: Any) -> Any:
    design = spec.design
    if design.names is None and design.formula is None:
        raise TypeError("the fit's columns have no names, so X must be an array, not a mapping")
    labels = _levels_by_column(design) | dict(zip(spec.keys.names, spec.keys.levels, strict=True) if spec.keys else ())
    for factor in design.absorbed:
        labels |= dict(zip(factor.names, factor.levels, strict=True))
    if spec.layout not in ("groups", "rolling") and spec.keys:  # The last key is no column of the data.
        del labels[spec.keys.names[-1]]
    read = [factor.expression.columns for factor in design.formula.factors] if design.formula else [design.names]
    return table_of(X, [read, spec.names.get("offset")], _named_columns(spec, *arguments), labels, spec.backend)


def in_memory(spec: Spec, X: Any, *arguments: Any) -> Any:
    """`wrap` of some rows. Lazy frames and records give only the columns that the fit or `arguments` name."""
    if is_records(X):
        return _table_of_records(spec, X, *arguments)
    return wrap(X if type(X) is np.ndarray else collect(X, _named_columns(spec, *arguments)))


def read_rows(e: Estimates, X: Any, offset: Any, by: Any, *others: Any) -> NewRows:
    """Check new rows for a fit. `others` are further arguments that may name its columns."""
    spec, count = e.spec, e.count
    if spec.layout == "scan":
        raise TypeError("a scan keeps only each candidate's coefficient, so it cannot be applied to rows")
    if is_dask(X):
        raise TypeError("of a fit's methods only predict takes a Dask collection: compute() it first")
    keyed = spec.design.formula.key_columns if spec.design.formula else ()
    if by is not None and not keyed and spec.layout not in ("groups", "grouped responses"):
        raise ValueError("by= routes rows to groups, and this fit has none")
    if offset is not None and spec.family.nominal:
        raise ValueError("offset= does not apply to multinomial models")
    X = in_memory(spec, X, offset, by, *others)
    if keyed and is_table(X) and (by is not None or not set(keyed) <= set(X.columns)):
        named = list(e.keys.names) if by is None and set(e.keys.names) <= set(X.columns) else by
        X = with_keys(X, NewRows(spec, X, [], len(X)).argument("by", named, required=True), keyed)[0]
    blocks = spec.design.encode(X, strict=spec.layout == "single")
    blocks = spec.design.for_imputing(blocks) if e.imputes else blocks
    rows = NewRows(spec, X, blocks, blocks[0].values.shape[-2] if blocks else len(X))
    if not is_table(X) and np.ndim(X) == 3 and (spec.layout != "stack" or len(X) != count):
        wanted = f"(n, p) or ({count}, n, p)" if spec.layout == "stack" else "(n, p)"
        raise ValueError(f"X must have the shape {wanted}, not {np.shape(X)}")
    if spec.layout == "groups":
        rows.models = _route_groups(rows, e.keys, by)
    elif spec.layout == "grouped responses":
        _route_responses(rows, e.keys, by)
    elif spec.layout == "rolling":
        rows.models = route_windows(e, X, rows.length)
    else:
        rows.copies = count
    rows.offset = rows.numbers("offset", offset, spec.has_offset)
    if e.imputes and not e.single and (spec.design.levels or spec.design.formula):
        # A batch encodes a new level as missing, and no mean may stand in for that.
        offsets = 0.0 * rows.ones if rows.offset is None else rows.offset
        rows.offset = np.where(_has_new_level(spec.design, X), np.nan, offsets)
    return rows
