"""From a call's arguments to its `Problem`. The data is checked once, here."""

import itertools
from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from ..core.families import Family
from ..core.options import PER_ROW, Options
from ..engine.rows.source import NO_CODE
from .absorbed import describe_factors, encode_factors, factor_columns, with_constant
from .blocks import Block
from .clusters import code_clusters, code_times, cross_columns, crossed_names
from .columns import (
    Array,
    as_names,
    as_numbers,
    as_table,
    check_indexes,
    column,
    is_series,
    is_table,
    positions_of,
    wrap,
)
from .design import MAX_COEFFICIENTS, Design, describe, describe_columns
from .frequencies import check_frequencies, repeat_rows, total_weights
from .groups import Keys, group, key_columns, with_keys
from .lazy import collect
from .levels import locate
from .own_levels import categoricals_of
from .per_column import per_column_table
from .problem import Problem
from .response import Response, encode_response, response_among
lazy from .formula import describe_formula


class Coding(NamedTuple):
    """How a call's predictors and response become numbers."""

    design: Design
    classes: Array | None


def _positions(table: Any, names: Any) -> list[int]:
    if len(set(names)) < len(names):
        raise ValueError(f"a column is named twice in {names!r}")
    return positions_of(table, names)


def _select(table: Any, names: Any) -> Any:
    if not isinstance(names, list | tuple):
        return column(table, names)
    return table[:, _positions(table, names)]


def look_up(arguments: dict[str, Any], table: Any) -> dict[str, Any]:
    """Replace column names among the arguments by the columns of `table`, and return those names."""
    names = {}
    for role, value in arguments.items():
        if table is not None and (named := as_names(value, table)) is not None:
            names[role], arguments[role] = named, _select(table, named)
        elif isinstance(value, str):
            raise TypeError(f"{role}={value!r} is a column name, which needs data=")
        else:
            arguments[role] = wrap(value)
    return names


def _per_row(problem: Problem, values: Array, name: str, missing: int = NO_CODE) -> Block:
    """A value for each row, shared by the models or one for each."""
    n, count = problem.length, problem.count
    if values.shape == (n,):
        return Block(values[None, :, None], None, missing)
    shapes = {"stack": (count, n), "responses": (n, count)}
    if values.shape != shapes.get(problem.layout):
        other = f" or {shapes[problem.layout]}" if problem.layout in shapes else ""
        raise ValueError(f"X has {n} rows, so {name} must have the shape {(n,)}{other}, not {values.shape}")
    return Block((values if problem.layout == "stack" else values.T)[:, :, None], None, missing)


def _arrange(family: Family, design: Design, blocks: list[Block], response: Response, stacked: bool) -> Problem:
    """Tell from the shapes of the predictors and the response how many models there are."""
    y = response.values
    length = blocks[0].values.shape[-2] if blocks else len(y)
    problem = Problem(family, design, blocks, None, length, response.classes)  # type: ignore[arg-type]
    if stacked:
        problem.layout, problem.count = "stack", len(blocks[0].values)
    elif y.ndim == 2:
        problem.layout, problem.count = "responses", y.shape[1]
    problem.response = _per_row(problem, y, "y", response.missing)
    return problem


def _class_weights(problem: Problem, mapping: Mapping[Any, float]) -> Block:
    """The rows' weights times those of their classes. A class that is not mentioned has weight 1."""
    assert problem.classes is not None
    positions = locate(np.fromiter(mapping, object, len(mapping)), problem.classes)
    for (label, weight), position in zip(mapping.items(), positions, strict=True):
        if position < 0:
            raise ValueError(f"class_weight names {label!r}, which is not one of {problem.classes.tolist()}")
        if not (isinstance(weight, Real) and 0 <= float(weight) < np.inf):
            raise ValueError(f"class_weight of {label!r} must be finite and at least 0, not {weight!r}")
    weights = np.ones(len(problem.classes) + 1)
    weights[positions] = list(mapping.values())
    y = problem.response.values
    by_row = weights[np.where((y >= 0) & (y < len(problem.classes)), y, -1).astype(np.intp)]
    return Block(by_row if problem.weights is None else by_row * problem.weights.values)


def _add_clusters(problem: Problem, values: Any, role: str, threads: int | None) -> None:
    per_model = problem.layout in ("stack", "responses")
    keys, problem.clusters = (code_times if role == "time" else code_clusters)(values, per_model, threads)
    first = _per_row(problem, keys[..., 0], role, -1)
    shaped = keys[None] if keys.ndim == 2 else keys if problem.layout == "stack" else keys.swapaxes(0, 1)
    problem.cluster, problem.cluster_role = first._replace(values=shaped), role


def _add_frequencies(problem: Problem, values: Any, grouped: bool) -> None:
    frequencies = as_numbers(values, "frequencies")
    problem.frequencies = _per_row(problem, frequencies, "frequencies")
    if problem.layout == "single" and not grouped:
        check_frequencies(frequencies)
    problem.weights = total_weights(problem.frequencies, problem.weights)


def _add_factors(problem: Problem, columns: list[list[Any]], is_coded: bool, threads: int | None) -> None:
    if is_coded:
        numbers = encode_factors(problem.design.absorbed, columns, problem.length)
    else:
        factors, numbers = describe_factors(columns, problem.length, threads)
        problem.design = replace(problem.design, intercept=False, absorbed=factors)
    problem.factors = [_per_row(problem, own, "absorb", -1) for own in numbers]


def _add_groups(problem: Problem, by: Any, threads: int | None) -> None:
    if problem.layout == "stack":
        raise ValueError("by= takes one X (n, p), not a stack")
    columns, names = key_columns(by)
    for values in columns:
        if len(values) != problem.length:
            raise ValueError(f"X has {problem.length} rows, but by has {len(values)}")
    keys, problem.order, starts, stops = group(columns, names, threads)
    if problem.layout == "responses":
        groups, responses = np.indices((len(starts), problem.count)).reshape(2, -1)
        labels = problem.keys or Keys.of("response", np.arange(problem.count))
        keys, starts, stops = keys.take(groups).beside(labels.take(responses)), starts[groups], stops[groups]
    problem.layout = "groups" if problem.layout == "single" else "grouped responses"
    problem.keys, problem.starts, problem.stops, problem.count = keys, starts, stops, len(starts)


def _describe_predictors(
    X: Any, arguments: dict[str, Any], table: Any, intercept: bool, known: Design | None, by: Any, threads: int | None
) -> tuple[Design, list[Block]]:
    """The design of `X`, which may be a formula. A formula also supplies the response.

    `by` is what ``by=`` named, if it did.
    """
    if isinstance(X, str) and "~" in X:
        if table is None:
            raise TypeError("a formula needs data=")
        if arguments["y"] is not None:
            raise TypeError("the formula names the response, so leave out y")
        if known is not None:
            arguments["y"] = known.formula.response(table)
            return known, known.encode(table, strict=True)
        reserved = [
            name
            for value in arguments.values()
            for name in (value.columns if is_table(value) else [getattr(value, "name", None)])
        ]
        by = [] if by is None else by if isinstance(by, list) else [by]
        if "by" in arguments and not by and "(" in X:  # Only a call can learn from a group's rows.
            table, by = with_keys(table, arguments["by"])
        design, blocks, arguments["y"] = describe_formula(X, table, intercept, reserved + by, by, threads)
        if "frequencies" in arguments and any(each.stateful for each in design.formula.expressions):
            repeated = repeat_rows(table, arguments["frequencies"])
            design = describe_formula(X, repeated, intercept, reserved + by, by, threads)[0]
            blocks, arguments["y"] = design.encode(table, strict=False), design.formula.response(table)
        return design, blocks
    if arguments["y"] is None:
        raise TypeError("y is missing: pass it, or pass a formula such as 'y ~ x' with data=")
    if table is not None:
        if not isinstance(X, str | int | list | tuple):
            raise TypeError("with data=, X must be a formula or a list of column names")
        names = X if isinstance(X, list | tuple) else [X]
        _positions(table, names)
        if known is None:
            return describe_columns(table, names, intercept, threads)
        X = table
    elif isinstance(X, str) or (isinstance(X, list | tuple) and X and isinstance(X[0], str)):
        raise TypeError("X holds text; if these are column names, pass the table as data=")
    return describe(X, intercept, threads) if known is None else (known, known.encode(X, strict=True))


def _check_levels(design: Design) -> None:
    """Name the categorical that alone has more coefficients than a model without a penalty may."""
    if design.width >= MAX_COEFFICIENTS and (design.levels or design.formula):
        name, terms = max(design.variables, key=lambda variable: len(variable.terms))
        if len(terms) >= MAX_COEFFICIENTS:
            raise ValueError(
                f"{name!r} has more than {MAX_COEFFICIENTS:,} levels, which is the limit without a penalty: absorb its "
                "effects with absorb= or after a | in the formula, set alpha=, or use it as by= or cluster="
            )


def build(family: Family, X: Any, y: Any, options: Options, coding: Coding | None = None) -> Problem:
    """Check a call's data and arrange it. With `coding`, the data is a part of what that was chosen from."""
    table = None if options.data is None else as_table(collect(options.data, (X, y, *options)))
    X = wrap(X) if table is None or (named := as_names(X, table)) is None else named
    given = {role: getattr(options, role) for role in PER_ROW}
    crossed = None if table is None else crossed_names(options.cluster)
    given["cluster"] = crossed or options.cluster
    arguments = {"y": y} | {role: value for role, value in given.items() if value is not None}
    names = look_up(arguments, table)
    factors = [] if options.absorb is None else factor_columns(options.absorb, table)
    arguments |= {f"absorb[{k}]": values for k, values in enumerate(itertools.chain(*factors))}
    # Absorbed effects hold a constant, so categoricals are coded as they are beside an intercept.
    X = with_constant(X) if factors else X
    design, blocks = _describe_predictors(
        X,
        arguments,
        table,
        bool(options.intercept or factors),
        coding and coding.design,
        names.get("by"),
        options.threads,
    )
    blocks = design.for_imputing(blocks) if options.missing == "mean" else blocks
    if not options.alpha and "by" not in arguments:
        _check_levels(design)
    if family.ordered and not design.intercept:
        raise ValueError("an ordinal model's thresholds are its intercepts, so its formula cannot remove them")
    check_indexes(data=table, X=X, **arguments)

    y = arguments["y"]
    label = "y" if getattr(y, "name", None) in (None, "") else y.name
    name = "y" if label == "y" else f"the response {label!r}"
    response = response_among(y, name, family, coding.classes) if coding else encode_response(y, name, family, options)
    stacked = design.names is None and design.formula is None and np.ndim(X) == 3
    problem = _arrange(family, design, blocks, response, stacked)
    frame = next((value for value in (table, X) if is_table(value) or is_series(value)), None)
    problem.backend, problem.names = (frame if frame is None else frame.implementation.value, {"y": label} | names)
    if factors:
        _add_factors(problem, factors, coding is not None, options.threads)
    if design.formula and not set(design.formula.key_columns) <= set(table.columns):  # type: ignore[union-attr]
        table = with_keys(table, arguments["by"], design.formula.key_columns)[0]
    problem.categoricals = categoricals_of(problem.design, blocks, table)
    if is_table(y):
        problem.keys = Keys.of("response", np.array(y.columns, object))
    for role in ("weights", "offset"):
        if role in arguments:
            setattr(problem, role, _per_row(problem, as_numbers(arguments[role], role), role))
    if options.class_weight is not None:
        values = response.values
        if family.binary and ((values > 0) & (values < 1)).any():
            raise ValueError("class_weight needs a response of two classes, not proportions")
        if isinstance(options.class_weight, Mapping):
            problem.weights = _class_weights(problem, options.class_weight)
    if options.penalty_weights is not None or options.bounds is not None:
        problem.per_column = per_column_table(design, options.penalty_weights, options.bounds)
    if "frequencies" in arguments:
        _add_frequencies(problem, arguments["frequencies"], "by" in arguments)
    for role in arguments.keys() & {"cluster", "time"}:
        keys = cross_columns(table, options.cluster) if crossed else arguments[role]
        _add_clusters(problem, keys, role, options.threads)
    if "by" in arguments:
        _add_groups(problem, arguments["by"], options.threads)
    return problem
