"""Reading every partition alike: the design and classes are chosen once, from rows that show them."""

import functools
from typing import Any, NamedTuple

import numpy as np
lazy from dask.dataframe.utils import make_meta, meta_nonempty

from ...core.families import Family
from ...core.options import PER_ROW, Options
from ...inputs.absorbed import listed_factors
from ...inputs.build import Coding, build
from ...inputs.clusters import crossed_names
from ...inputs.columns import Array, as_array, as_names, is_dask, wrap
from ...inputs.design import MAX_LEVELS
from ...inputs.levels import code, is_text
from ...inputs.problem import Problem
from ...inputs.response import MAX_CLASSES
from ..constant import Change
from ..one_vs_rest import against_rest
from ..own_levels import OwnLevels
from .partitions import Arguments, Partitions, as_rows, is_frame, join, length_of, take
lazy from .formulas import Outline

_PER_ROW = ("data", *PER_ROW)

_FACTOR = "absorb#"

_TRIAL_ROWS = 64


class Reader(NamedTuple):
    """A call without its rows. `X` and `y` are a formula, names, or None if partitions supply them."""

    family: Family
    X: Any
    y: Any
    options: Options
    formula: Any = None  # The `Outline` of X, until there is a `coding`.
    coding: Coding | None = None
    label: int | None = None  # The class that is fitted against the rest.
    own: OwnLevels | None = None  # If the one model lacks levels of the design.
    change: Change | None = None  # For a further model on the same rows.

    def problem(self, arguments: Arguments) -> Problem:
        """The problem of one partition."""
        options = self.options._replace(**{role: arguments[role] for role in _PER_ROW if role in arguments})
        if options.absorb is not None:
            absorb = [tuple(arguments.get(part, part) for part in cross) for cross in options.absorb]
            options = options._replace(absorb=absorb)
        problem = build(self.family, arguments.get("X", self.X), arguments.get("y", self.y), options, self.coding)
        problem = problem if self.change is None else self.change(problem)
        problem = problem if self.own is None else self.own.narrow(problem)
        return problem if self.label is None else against_rest(problem, self.label)

    def coded_like(self, problem: Problem) -> Reader:
        """A reader that gives every partition the design and classes of `problem`."""
        return self._replace(formula=None, coding=Coding(problem.design, problem.classes))


def names_in(value: Any) -> list[Any]:
    """One column name or several, as a list."""
    return list(value) if isinstance(value, list | tuple) else [value]


def _check_dimensions(arguments: Arguments) -> None:
    """Later checks see a sample or a partition, so their messages would not give the caller's shapes."""
    stack = arguments["X"].shape if "X" in arguments and arguments["X"].ndim > 2 else ()
    if len(stack) > 3:
        raise ValueError(f"X must have the shape (n,), (n, p) or (models, n, p), not {stack}")
    for role in sorted(arguments.keys() & {"y", "weights", "frequencies", "offset"}):
        values = arguments[role]
        if stack and not is_frame(values) and values.shape not in (stack[:2], stack[1:2]):
            shapes = f"{stack[1:2]} or {stack[:2]}"
            raise ValueError(f"X is a stack, so {role} must have the shape {shapes}, not {values.shape}")
        if not stack and role != "y" and values.ndim > 1:
            raise ValueError(f"{role} must have one dimension, not {values.ndim}")


def _separate_factors(absorb: Any, data: Any, arguments: Arguments) -> list[tuple[Any, ...]]:
    """Factors as tuples of names. A column that is not named joins the `arguments`, whose role then stands for it."""
    if is_dask(absorb) and absorb.ndim == 2:
        absorb = [absorb[name] for name in absorb.columns] if is_frame(absorb) else list(absorb.T)

    def name_of(column: Any) -> Any:
        if isinstance(column, str | int):
            return column
        arguments[role := f"{_FACTOR}{len(arguments)}"] = as_rows(column, "absorb")
        return role

    return [tuple(map(name_of, cross)) for cross in listed_factors(absorb, data)]


def separate_rows(family: Family, X: Any, y: Any, options: Options) -> tuple[Reader, Arguments]:
    """Split a call into what holds rows, and the rest."""
    data, arguments = options.data, {}
    named: dict[str, Any] = {}
    if data is not None and not (is_frame(data) and data.ndim == 2):
        raise TypeError(f"with Dask input, data must be a Dask or pandas data frame, not {type(data).__name__}")
    for role, value in {"X": X, "y": y, **{role: getattr(options, role) for role in _PER_ROW[1:]}}.items():
        names = value if isinstance(value, str) else None if data is None else as_names(value, data)
        names = value if role == "cluster" and data is not None and crossed_names(value) else names
        if value is None or names is not None or (role == "X" and data is not None and isinstance(value, list | tuple)):
            named[role] = value if names is None else names
            continue
        named[role], arguments[role] = None, as_rows(value, role)
    if options.absorb is not None:
        named["absorb"] = _separate_factors(options.absorb, data, arguments)
    _check_dimensions(arguments)
    formula = None
    if data is not None:
        used = {name for value in named.values() for name in crossed_names(value) or names_in(value)}
        used = {name for name in used if name not in arguments.keys() - set(data.columns)}
        if isinstance(X, str) and "~" in X:
            formula = Outline.of(X, placeholder(data), used | {getattr(v, "name", None) for v in arguments.values()})
            used = used - {X} | formula.columns
        # A wrong name keeps every column, for the error to list.
        if used <= {None, *data.columns}:
            data = data[[name for name in data.columns if name in used]]
        arguments = {"data": data} | arguments
    return Reader(family, named.pop("X"), named.pop("y"), options._replace(data=None, **named), formula), arguments


def _first_of_each(values: Any, limit: int) -> Array:
    """The rows at which labels first occur, stopping once they are too many."""
    codes = code(wrap(values), str(getattr(values, "name", "y"))).codes + 1
    firsts = np.zeros(codes.max(initial=0) + 1, np.int64)
    np.maximum.at(firsts, codes, np.arange(len(codes), 0, -1))
    return len(codes) - firsts[firsts > 0][: limit + 2]


def _showing_response(family: Family, y: Any) -> Array:
    """Rows that show every class; of numbers for `logit`, the extremes and any one between them."""
    if not family.binary or getattr(y.dtype, "kind", "O") not in "iuf":
        return _first_of_each(y, MAX_CLASSES)
    values = as_array(wrap(y), "y")
    low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    return np.array([mark.argmax() for mark in (values == low, values == high, (low < values) & (values < high))])


def _may_be_text(table: Any, names: Any) -> list[Any]:
    kinds = dict(table.dtypes)
    return [name for name in names if name in kinds and kinds[name].kind not in "biufmM"]


def _labelled(reader: Reader, role: str, values: Any) -> tuple[list[Any], list[Any]]:
    """The predictors and the responses in one argument whose labels must be known before fitting."""
    has_classes = reader.family.has_classes
    if role == "data" and reader.formula:
        return reader.formula.labelled(values, has_classes)  # type: ignore[no-any-return]
    if role == "data":
        named = has_classes and isinstance(reader.y, str | int) and reader.y in values.columns
        texts = _may_be_text(values, names_in(reader.X))
        return [values[name] for name in texts], [values[reader.y]] if named else []
    if role == "X" and is_frame(values):
        table = values if values.ndim == 2 else values.to_frame()
        return [table[name] for name in _may_be_text(table, table.columns)], []
    return [], [values] if role == "y" and has_classes else []


def _absorbed(reader: Reader, role: str, values: Any) -> list[Any]:
    """The columns of one argument that are absorbed, whose levels have no limit."""
    if role != "data":
        return [values] if role.startswith(_FACTOR) else []
    names = {str(name) for cross in reader.options.absorb or () for name in cross}
    return [values[name] for name in values.columns if str(name) in names]


def _witnesses(reader: Reader, number: int, arguments: Arguments) -> Arguments:
    """A few rows of each argument, in which all its levels and classes occur."""
    shown = {}
    for role, values in arguments.items():
        values = values if is_frame(values) else values.ravel()
        predictors, responses = _labelled(reader, role, values)
        rows = [_first_of_each(column, MAX_LEVELS) for column in predictors]
        rows += [_first_of_each(column, len(column)) for column in _absorbed(reader, role, values)]
        rows += [_showing_response(reader.family, y) for y in responses]
        shown[role] = take(values, np.unique(np.concatenate([[0], *rows])))
    return shown


def _merge_witnesses(reader: Reader, parts: list[Arguments]) -> Arguments:
    return _witnesses(reader, 0, {role: join(*(part[role] for part in parts)) for role in parts[0]})


def _check_counts(reader: Reader, shown: Arguments) -> None:
    """Refuse what has too many labels. The survey stopped counting them, so it has no number to give."""
    for role, values in shown.items():
        predictors, responses = _labelled(reader, role, values)
        for column in predictors:
            if column.nunique() > MAX_LEVELS and is_text(wrap(column)):
                raise ValueError(
                    f"column {column.name!r} has more than {MAX_LEVELS:,} levels, which is the limit: "
                    "leave it out if it is an ID, use it as by=, or with by= absorb its effects"
                )
        for y in responses:
            if len(code(wrap(y), "y").levels) > MAX_CLASSES:
                raise ValueError(
                    f"the response has more than {MAX_CLASSES:,} distinct values, the limit of classes: "
                    "if it is continuous, use ols"
                )


def placeholder(values: Any) -> Any:
    """Made-up rows with the type and columns of an argument."""
    if not is_dask(values) and length_of(values):
        return take(values, slice(_TRIAL_ROWS))
    if not is_frame(values):
        return np.ones((1, *values.shape[1:]), values.dtype)
    return meta_nonempty(make_meta(values))


def _head(number: int, arguments: Arguments) -> Any:
    table = arguments["data"]
    return table.iloc[:_TRIAL_ROWS] if len(table) > 3 else None


def try_formula(reader: Reader, arguments: Arguments, partitions: Partitions) -> tuple[Reader, Arguments]:
    """Find out what a formula's expressions give. Real rows that it was tried on replace the data."""
    if not reader.formula:
        return reader, arguments
    head = partitions.first(_head) if reader.formula.computes else None
    head = placeholder(arguments["data"]) if head is None else head
    return reader._replace(formula=reader.formula.tried_on(head)), arguments | {"data": head}


def survey(reader: Reader, arguments: Arguments, partitions: Partitions) -> Arguments:
    """A few rows of each argument that give the design and classes of all. Only what has labels is read."""
    sample = {role: placeholder(values) for role, values in arguments.items()}
    roles = [
        role
        for role, values in sample.items()
        if any(_labelled(reader, role, values)) or _absorbed(reader, role, values)
    ]
    if roles:
        job, combine = functools.partial(_witnesses, reader), functools.partial(_merge_witnesses, reader)
        shown = partitions.reduce(job, combine, roles=roles) or {}
        _check_counts(reader, shown)
        sample |= shown
    return sample


def equalise(sample: Arguments) -> Arguments:
    """Repeat the rows of each argument up to the length of the longest."""
    rows = np.arange(max(map(length_of, sample.values())))
    longer = {role: take(values, rows % length_of(values)) for role, values in sample.items()}
    return {role: part.reset_index(drop=True) if is_frame(part) else part for role, part in longer.items()}
