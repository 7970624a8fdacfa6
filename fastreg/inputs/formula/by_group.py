"""What an expression learns from each group's own rows, so that a batch equals a loop over its groups.

It is kept in the expression's state as plain values: the groups' keys under `GROUPS`, and for each call that learned
by group, ``{BY_GROUP: array}`` with a last axis of groups.
"""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ..columns import Array, column
from ..groups import Keys, group
from .transforms import NAMESPACE, without_gaps

GROUPS, BY_GROUP = "groups", "by group"

SCALINGS = tuple(NAMESPACE[name] for name in ("center", "scale", "standardize"))

_GROUPED_METHODS = frozenset(["mean", "median", "std", "var", "min", "max", "sum", "quantile"])


def learn_groups(table: Any, names: Sequence[Any]) -> dict[str, Any]:
    """The keys that some columns of a table hold."""
    keys = group([column(table, name) for name in names], tuple(map(str, names))).keys
    return {"columns": tuple(names), "levels": keys.levels, "codes": keys.codes}


def keys_of(groups: dict[str, Any]) -> Keys:
    """The keys that `learn_groups` found."""
    return Keys(tuple(map(str, groups["columns"])), groups["levels"], groups["codes"])


def of_one_group(state: dict[Any, Any], key: list[Any]) -> dict[Any, Any]:
    """The state that a call on the rows of one group would have. `key` has a label in each of its columns."""
    if GROUPS not in state:
        return state
    own = keys_of(state[GROUPS]).find(key[: len(state[GROUPS]["columns"])])
    return {
        name: {BY_GROUP: learned[BY_GROUP][..., own]} if is_by_group(learned) else learned
        for name, learned in state.items()
        if name != GROUPS
    }


def is_by_group(learned: Any) -> bool:
    """Whether an entry of a state has a value for each group."""
    return isinstance(learned, dict) and BY_GROUP in learned


def spread(values: Array, groups: Array, index: pd.Index) -> pd.Series:
    """From a value a group to a value a row, which is missing for an unknown group."""
    return pd.Series(pd.Series(values, copy=False).array.take(groups, allow_fill=True), index)


def summarise(
    function: Any, args: tuple[Any, ...], keywords: dict[str, Any], groups: Callable[[], Array]
) -> Array | None:
    """Each group's value of a call that turns a column into one number; or None if it is given no whole column."""
    owner, name = getattr(function, "__self__", None), getattr(function, "__name__", "")
    is_method = isinstance(owner, pd.Series)
    values, rest = (owner, args) if is_method else (next(iter(args), None), args[1:])
    if not isinstance(values, pd.Series) or len(values) != len(groups()):
        return None
    grouped, plain = values.groupby(groups()), name.removeprefix("nan")
    if plain in _GROUPED_METHODS and (is_method or function is getattr(np, name, None)):
        defaults = {"ddof": 0} if plain in ("std", "var") and not is_method else {}
        return np.asarray(getattr(grouped, plain)(*rest, **defaults | keywords))
    unbound = getattr(pd.Series, name) if is_method else function
    return np.asarray(grouped.agg(lambda own: without_gaps(unbound, own, *rest, **keywords)))


def learn_scaling(function: Any, args: tuple[Any, ...], keywords: dict[str, Any], groups: Array) -> Array:
    """(2, groups): what one of the `SCALINGS` subtracts, and what it then divides by."""
    given = inspect.signature(function).bind(*args, **keywords)
    given.apply_defaults()
    options, values = given.arguments, np.asarray(args[0], np.float64)
    centred, scaled = options.get("center", True), options.get("scale", options.get("rescale", False))
    finite = np.isfinite(values)
    count = np.bincount(groups, finite)
    centre = np.bincount(groups, np.where(finite, values, 0.0)) / count if centred is True else 0 * count + centred
    if scaled is not True:
        return np.stack([centre, 0 * count + (scaled or 1.0)])
    squares = np.bincount(groups, np.where(finite, values - centre[groups], 0.0) ** 2)
    return np.stack([centre, np.sqrt(squares / (count - options["ddof"]))])
