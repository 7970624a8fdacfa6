"""``penalty_weights=`` and ``bounds=``, as a table with a column for each term of the design."""

from collections.abc import Iterator
from numbers import Integral, Real
from typing import Any

import numpy as np

from ..engine.runtime.views import Floats
from .design import Design


def plain_table(design: Design) -> Floats:
    """(3, columns): each coefficient's penalty weight, lower bound and upper bound, where a call sets none."""
    table = np.repeat([[1.0], [-np.inf], [np.inf]], design.columns, axis=1)
    table[0, : design.intercept] = 0.0
    return table


def _by_name(design: Design, option: str, given: Any) -> Iterator[tuple[Any, slice, Any]]:
    """(name, columns, value) for each item of a mapping. Terms come last, so that they overrule their variable."""
    places = {term: slice(at, at + 1) for at, term in enumerate(design.terms)}
    variables, at = [], int(design.intercept)
    for name, terms in design.variables:
        variables.append(places.setdefault(name, slice(at, at + len(terms))))
        at += len(terms)
    found = []
    for name, value in given.items():
        place = places.get(str(name))
        if place is None and isinstance(name, Integral) and 0 <= int(name) < len(variables):
            place = variables[int(name)]
        if place is None:
            known = ", ".join(repr(name) for name, _ in design.variables[:8]) + ", ..." * (len(variables) > 8)
            raise ValueError(f"{option} names {name!r}, which is no variable or term of the model: it has {known}")
        found.append((name, place, value))
    yield from sorted(found, key=lambda item: item[1].start - item[1].stop)


def _for_slopes(design: Design, option: str, values: Floats) -> Floats:
    """A value for each column but the intercept, from those or from one for each variable."""
    if len(values) == design.width:
        return values
    if len(values) != len(design.variables):
        raise ValueError(f"the model has {design.width} columns without an intercept, but {option} has {len(values)}")
    return np.repeat(values, [len(terms) for _, terms in design.variables], axis=0)


def _weights(given: Any, ndim: int, wanted: str) -> Floats:
    values = np.asarray(given)
    if values.dtype.kind not in "biuf" or values.ndim != ndim or not ((values >= 0) & (values < np.inf)).all():
        raise ValueError(f"{wanted}, finite and at least 0, not {given!r}")
    return values.astype(np.float64)


def _is_pair(given: Any) -> bool:
    is_sequence = isinstance(given, tuple | list) or np.ndim(given) == 1
    return is_sequence and len(given) == 2 and all(end is None or isinstance(end, Real) for end in given)


def _pair(given: Any, name: str) -> tuple[float, float]:
    if not _is_pair(given):
        raise ValueError(f"{name} must be a pair (lower, upper) of numbers or None, not {given!r}")
    lower, upper = given
    lower, upper = -np.inf if lower is None else float(lower), np.inf if upper is None else float(upper)
    if not lower <= upper or lower == np.inf or upper == -np.inf:
        raise ValueError(f"{name} leave no value: the lower is {lower:g} and the upper {upper:g}")
    return lower, upper


def per_column_table(design: Design, penalty_weights: Any, bounds: Any) -> Floats:
    """`plain_table` with a call's weights and bounds."""
    table, first = plain_table(design), int(design.intercept)
    if hasattr(penalty_weights, "items"):
        for name, place, value in _by_name(design, "penalty_weights", penalty_weights):
            table[0, place] = _weights(value, 0, f"penalty_weights of {name!r} must be a number")
    elif penalty_weights is not None:
        values = _weights(penalty_weights, 1, "penalty_weights must be a mapping or a list of numbers")
        table[0, first:] = _for_slopes(design, "penalty_weights", values)

    if hasattr(bounds, "items"):
        for name, place, value in _by_name(design, "bounds", bounds):
            table[1, place], table[2, place] = _pair(value, f"bounds of {name!r}")
    elif bounds is not None and (_is_pair(bounds) or isinstance(bounds, str) or not np.iterable(bounds)):
        table[1, first:], table[2, first:] = _pair(bounds, "bounds")
    elif bounds is not None:
        pairs = np.reshape([_pair(pair, "each of bounds") for pair in bounds], (-1, 2))
        table[1:, first:] = _for_slopes(design, "bounds", pairs).T

    if first and (table[0, 0] or np.isfinite(table[1:, 0]).any()):
        raise ValueError(
            "the Intercept takes no penalty_weights or bounds: give X a column of ones, and pass intercept=False"
        )
    return table
