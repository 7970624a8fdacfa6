"""Finding the models of a rolling fit, whose keys are those of ``by`` and then a time: ``on``, or the row's number."""

from typing import Any

import numpy as np

from ..engine.runtime.views import Integers
from ..inputs.columns import Array, is_null, is_table
from ..inputs.groups import Keys
from ..inputs.levels import code, locate
from ..inputs.timeline import instants
from .estimates import Estimates
from .spec import Spec


class WindowIndex:
    """The models in order of group and time. A place in that order is group * (distinct times) + rank of time."""

    def __init__(self, keys: Keys) -> None:
        self.names, self.times = keys.names, instants(keys.levels[-1])
        self.groups: Keys | None = None
        self.group_of = np.zeros(keys.codes.shape[1], np.int64)
        if len(keys.names) > 1:
            self.groups, self.group_of = keys.leading()
        self.places = self.group_of * len(self.times) + keys.codes[-1]
        self.order = np.argsort(self.places, kind="stable")
        self.sorted_places = self.places[self.order]
        # An ordered categorical has times that cannot be compared with new ones.
        self.comparable = bool((self.times[1:] > self.times[:-1]).all())

    def _ranks(self, values: Any) -> tuple[Integers, Array]:
        """The rank of the latest fitted time that is not after each value, or -1; and whether the two are equal."""
        codes, labels = code(values, self.names[-1])
        labels, times = instants(labels), self.times
        try:
            if times.dtype.kind == "M" and labels.dtype.kind in "OU":
                labels = labels.astype("M8[us]")
            if len(labels) and (labels.dtype.kind in "mM") != (times.dtype.kind in "mM"):
                raise TypeError(f"they are {labels.dtype}")
            exact = locate(labels, times)
            ranks = np.searchsorted(times, labels, "right") - 1 if self.comparable and len(labels) else exact
        except (TypeError, ValueError) as error:
            raise TypeError(f"the values of {self.names[-1]!r} must be of the type that was fitted: {error}") from error
        return np.append(ranks, -1)[codes], np.append(exact >= 0, False)[codes]

    def _latest(self, groups: Integers, ranks: Integers) -> Integers:
        """Each group's last model up to a rank, or -1."""
        if not len(self.order):
            return np.full(len(groups), -1)
        at = np.searchsorted(self.sorted_places, groups * len(self.times) + ranks, "right") - 1
        models = self.order[at]
        return np.where((at >= 0) & (ranks >= 0) & (self.group_of[models] == groups), models, -1)

    def find(self, columns: list[Any], tied: bool) -> Integers:
        """The model of each row of key columns, or -1. With `tied`, models that share their keys differ."""
        ranks, exact = self._ranks(columns[-1])
        groups = np.zeros(len(ranks), np.int64) if self.groups is None else self.groups.find(columns[:-1])
        places = groups * len(self.times) + ranks
        if exact.all() and np.array_equal(places, self.places):
            return np.arange(len(places))
        ordered = self.sorted_places
        if tied and np.isin(places[exact], ordered[1:][ordered[1:] == ordered[:-1]]).any():
            raise ValueError(
                f"rows that are tied in {self.names[-1]!r} have different models, so X must hold the fitted rows in "
                "their order. Tied rows share a model under a lag, or a window of time"
            )
        return self._latest(groups, ranks)

    def index(self, key: Any) -> int:
        """A group's latest model; or if the key ends in a time, its latest by then."""
        parts = key if isinstance(key, tuple) and len(self.names) > 1 else (key,)
        ranks = np.array([len(self.times) - 1])
        if len(parts) == len(self.names):
            parts, ranks = parts[:-1], self._ranks(np.array([None if is_null(parts[-1]) else parts[-1]]))[0]
        group = 0 if self.groups is None else self.groups.index(parts if len(parts) > 1 else parts[0])
        if (model := int(self._latest(np.array([group]), ranks)[0])) < 0:
            raise KeyError(key)
        return model


def index_of(keys: Keys) -> WindowIndex:
    """The index of some keys, which they keep so that the next look-up need not sort them."""
    if "windows" not in vars(keys):
        vars(keys)["windows"] = WindowIndex(keys)
    index: WindowIndex = vars(keys)["windows"]
    return index


def _has_columns(X: Any, spec: Spec, role: str) -> list[Any]:
    """The columns of `X` that the fit named as ``role=``, if it has them all."""
    named = spec.names.get(role, [])
    names = list(named) if isinstance(named, list | tuple) else [named]
    return [X.get_column(name) for name in names] if is_table(X) and set(names) <= set(X.columns) else []


def route_windows(e: Estimates, X: Any, length: int) -> Integers:
    """The model of each row of `X`: by its keys if it has them, and otherwise by its place."""
    spec, count = e.spec, e.count
    keys, by, on = spec.keys, _has_columns(X, spec, "by"), _has_columns(X, spec, "on")
    if keys is not None and on and len(by) + 1 == len(keys.names):
        return index_of(keys).find([*by, *on], spec.tied)
    if spec.row_models is not None and length == len(spec.row_models):
        models = np.where(spec.row_models < count, spec.row_models, -1).astype(np.int64)  # A file may hold anything.
    elif length == count:
        models = np.arange(count)
    elif spec.row_models is None and keys and keys.names == ("model",) and keys.column(0).max(initial=-1) < length:
        models = keys.find([np.arange(length)])  # Files of format 1 hold a selection of windows so.
    else:
        rows = count if spec.row_models is None else len(spec.row_models)
        raise ValueError(
            f"a rolling fit applies model i to row i, so X needs {rows} rows, not {length}. Other rows can find "
            "their models only if by= and on= named columns, and X has them"
        )
    if keys and by and count:
        groups, group_of = keys.leading()
        if (wrong := (groups.find(by) != group_of[models]) & (models >= 0)).any():
            raise ValueError(
                f"row {np.argmax(wrong)} is not of the group that it was fitted in: keep the rows in order"
            )
    return models


def select_windows(spec: Spec, count: int, models: Integers) -> Spec:
    """The spec of some of a rolling fit's models, which still know their own rows."""
    kept = np.full(count + 1, -1)
    kept[models] = np.arange(len(models))
    return spec._replace(row_models=kept[:-1] if spec.row_models is None else kept[spec.row_models])
