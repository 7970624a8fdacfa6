"""An expression's value for one record, on arrays of one element. `fastreg.inputs.one_row` says when it may raise."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..columns import Array
from ..finders import Record, key_finder, known, number
from .by_group import BY_GROUP, is_by_group
from .expression import Expression, as_number, compiled
from .transforms import NAMESPACE, apply_stateful, is_stateful


def _cell(value: Any) -> Array:
    if isinstance(value, str):
        return np.array([value], object)
    return np.array([value if isinstance(value, bool | np.bool_) else number(value)])


def evaluator(expression: Expression) -> Callable[[Record], list[Any]]:
    """From a record to the expression's value in each of its columns."""
    state, code = expression.state, compiled(expression.source)
    if expression.unlisted or any(f"order of {name}" in state for name in expression.columns):
        raise NotImplementedError("the caller's functions, and ordered categories, need series")
    names = expression.context | NAMESPACE | {"__number": as_number}
    group_of = expression.groups and key_finder(expression.groups, expression.key_columns)

    def evaluate(record: Record) -> list[Any]:
        def call(number: int, function: Any, /, *args: Any, **keywords: Any) -> Any:
            if number not in state:
                return function(*args, **keywords)
            if is_by_group(learned := state[number]):
                own = learned[BY_GROUP][..., known(group_of(record)) if group_of else 0]
                return (args[0] - own[0]) / own[1] if own.ndim else own
            return apply_stateful(function, dict(learned), *args, **keywords) if is_stateful(function) else learned

        value = eval(code, names, {"Q": lambda name: _cell(record[name]), "__call": call})
        if isinstance(value, dict):
            return [part.item() for part in value.values()]
        return list(np.asarray(value).ravel().tolist())

    return evaluate
