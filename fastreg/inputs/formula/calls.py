"""The calls within an expression, and what they learn from the training rows."""

import copy
import functools
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ..columns import Array, column
from ..groups import Keys
from . import by_group
from .transforms import apply_stateful, is_stateful, without_gaps


class Calls:
    """Makes the calls of one evaluation. In training, those that learn from the rows leave that in the state."""

    def __init__(
        self,
        state: dict[Any, Any],
        table: Any,
        index: pd.Index,
        learn: bool,
        by: Sequence[Any],
        shared: Collection[int],
        keys: Keys | None,
    ) -> None:
        self.state, self.table, self.index, self.learn, self.by = state, table, index, learn, by
        self.shared = shared  # The calls that learn from all rows, even with groups.
        self.keys = keys  # Those in the state, if the caller has them at hand.

    @functools.cached_property
    def groups(self) -> Array:
        if self.learn:
            self.state[by_group.GROUPS] = by_group.learn_groups(self.table, self.by)
        if (keys := self.state.get(by_group.GROUPS)) is None:  # The state is that of one group.
            return np.zeros(len(self.table), np.int64)
        return (self.keys or by_group.keys_of(keys)).find([column(self.table, name) for name in keys["columns"]])

    def __call__(self, number: int, function: Any, /, *args: Any, **keywords: Any) -> Any:
        groups_learn = self.learn and len(self.by) and number not in self.shared
        if groups_learn and function in by_group.SCALINGS and np.ndim(args[0]) == 1:
            self.state[number] = {by_group.BY_GROUP: by_group.learn_scaling(function, args, keywords, self.groups)}
        if by_group.is_by_group(learned := self.state.get(number)):
            return self._of_groups(learned[by_group.BY_GROUP], args)  # type: ignore[index]
        if is_stateful(function):
            state = self.state.setdefault(number, {}) if self.learn else copy.deepcopy(self.state[number])
            result = apply_stateful(function, state, *args, **keywords)
            return pd.Series(result, self.index) if type(result) is np.ndarray and result.ndim == 1 else result
        if number in self.state:
            return learned
        result = without_gaps(function, *args, **keywords)
        if self.learn and pd.api.types.is_scalar(result):
            own = by_group.summarise(function, args, keywords, lambda: self.groups) if groups_learn else None
            self.state[number] = result if own is None else {by_group.BY_GROUP: own}
            return result if own is None else self._of_groups(own, args)
        return result

    def _of_groups(self, learned: Array, args: tuple[Any, ...]) -> pd.Series:
        if learned.ndim == 1:
            return by_group.spread(learned, self.groups, self.index)
        centre, scale = (by_group.spread(part, self.groups, self.index) for part in learned)
        return (np.asarray(args[0], np.float64) - centre) / scale
