"""A call's Dask collections, cut at the same rows, and the running of one function on every partition."""

import functools
import itertools
import operator
import uuid
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

import dask
import numpy as np
lazy from dask.array.core import concatenate_lookup
lazy from dask.dataframe.dask_expr._expr import are_co_aligned
lazy from dask.dataframe.methods import concat

from ...inputs.columns import as_array, is_dask, is_sparse, is_table, library_of, wrap

Arguments = dict[str, Any]
"""One partition of each of a call's collections, by role: "data", "X", "y", "weights" and so on."""

_FAN_IN = 8


def is_frame(value: Any) -> bool:
    """Whether `value` is a pandas or Dask table or series."""
    return hasattr(type(value), "iloc") or (is_dask(value) and hasattr(type(value), "divisions"))


def take(values: Any, rows: Any) -> Any:
    """Some rows of a partition, by position."""
    return values.iloc[rows] if is_frame(values) else values[rows]


def length_of(values: Any) -> int:
    """The number of rows of a partition."""
    return int(values.shape[0])


def join(*pieces: Any) -> Any:
    """Partitions end to end. Categories that differ are joined as ``compute()`` joins them."""
    if len(pieces) == 1:
        return pieces[0]
    if not is_frame(pieces[0]):
        return concatenate_lookup.dispatch(type(pieces[0]))(pieces, axis=0)
    return concat([piece for piece in pieces if len(piece)] or list(pieces[:1]), uniform=True)


def _join_slices(slices: list[slice], *pieces: Any) -> Any:
    return join(*map(take, pieces, slices, strict=True))


def _apply(job: Callable[..., Any], number: int, *pieces: Any) -> Any:
    return job(number, pieces)


def _by_role(job: Callable[..., Any], roles: list[str], if_empty: bool, number: int, pieces: Any) -> Any:
    arguments = dict(zip(roles, pieces, strict=True))
    lengths = {role: length_of(piece) for role, piece in arguments.items()}
    if len(set(lengths.values())) > 1:
        raise ValueError(f"the arguments' rows do not match: partition {number} has the lengths {lengths}")
    return job(number, arguments) if if_empty or any(lengths.values()) else None


def _combine(combine: Callable[[list[Any]], Any], *results: Any) -> Any:
    present = [result for result in results if result is not None]
    return combine(present) if len(present) > 1 else present[0] if present else None


def _whole_rows(values: Any) -> Any:
    """A collection whose partitions differ only along the first axis."""
    if is_frame(values) or values.npartitions == values.numblocks[0]:
        return values
    first = None if np.isnan(values.shape[0]) else "auto"
    return values.rechunk((first, *[-1] * (values.ndim - 1)))


def _lower(collections: Mapping[str, Any]) -> tuple[dict[Any, Any], dict[str, list[Any]]]:
    """One graph, and the keys of each collection's partitions.

    Data frames are optimised together. Apart, each would get its own copy of a merge or shuffle that they
    share, and the copies would put the rows in different orders.
    """
    graph: dict[Any, Any] = {}
    keys: dict[str, list[Any]] = {}
    frames = {role: values for role, values in collections.items() if is_frame(values)}
    if frames:
        joint = dask.base.collections_to_expr(list(frames.values())).optimize()
        graph.update(joint.__dask_graph__())
        own = joint.__dask_keys__()
        keys.update(zip(frames, own if isinstance(own[0], list) else [own], strict=True))
    for role in collections.keys() - frames:
        graph.update(collections[role].__dask_graph__())
        keys[role] = list(dask.core.flatten(collections[role].__dask_keys__()))
    return graph, {role: keys[role] for role in collections}


def _are_cut_alike(collections: Collection[Any]) -> bool:
    """Whether collections are known to have the same borders, so that their rows need no counting."""
    if len(collections) == 1 or not all(map(is_frame, collections)):
        return len(collections) == 1
    return bool(are_co_aligned(*(values.expr for values in collections)))


class Partitions:
    """Collections whose rows go together by position, as one task graph.

    The first Dask collection sets the borders. The others, and arguments in memory, are cut to match.
    Functions take a partition's number and its `Arguments`, and are not called for an empty partition.
    """

    def __init__(self, arguments: Mapping[str, Any], threads: int | None = None) -> None:
        lazy = {role: _whole_rows(values) for role, values in arguments.items() if is_dask(values)}
        lead = next(iter(lazy))
        self.get = dask.base.get_scheduler(collections=[lazy[lead]])
        self.threads = threads
        self.graph, self.keys = _lower(lazy)
        self.count = len(self.keys[lead])
        self.lengths = (np.nan,) * self.count if is_frame(lazy[lead]) else lazy[lead].chunks[0]
        local = {role: values for role, values in arguments.items() if role not in lazy}
        merged = any(len(keys) != self.count for keys in self.keys.values())  # By Dask's optimiser.
        if local or merged or not _are_cut_alike(lazy.values()):
            self._align(lead, lazy, local)

    def _add(self, name: str, tasks: Iterable[Any], graph: dict[Any, Any]) -> list[Any]:
        name = f"fastreg-{name}-{uuid.uuid4().hex}"
        added = {(name, number): task for number, task in enumerate(tasks)}
        graph.update(added)
        return list(added)

    def _compute(self, graph: dict[Any, Any], keys: list[Any]) -> list[Any]:
        needed, _ = dask.optimization.cull(graph, keys)
        return list(self.get(needed, keys, **({"num_workers": self.threads} if self.threads else {})))

    def _lengths(self, lazy: Mapping[str, Any]) -> dict[str, Sequence[int]]:
        """The lengths of each collection's partitions. One pass finds all that are unknown."""
        lengths = {
            role: values.chunks[0]
            for role, values in lazy.items()
            if not (is_frame(values) or np.isnan(values.shape[0]))
        }
        graph = dict(self.graph)
        tasks = {
            role: self._add("length", [(length_of, key) for key in keys], graph)
            for role, keys in self.keys.items()
            if role not in lengths
        }
        found = iter(self._compute(graph, list(itertools.chain(*tasks.values()))) if tasks else ())
        return lengths | {role: tuple(itertools.islice(found, len(keys))) for role, keys in tasks.items()}

    def _align(self, lead: str, lazy: Mapping[str, Any], local: Mapping[str, Any]) -> None:
        lengths = self._lengths(lazy)
        spans = list(itertools.pairwise(np.cumsum([0, *lengths[lead]]).tolist()))
        self.lengths = tuple(lengths[lead])
        totals = {role: sum(own) for role, own in lengths.items()}
        for role, total in (totals | {role: length_of(values) for role, values in local.items()}).items():
            if total != totals[lead]:
                raise ValueError(f"{lead} has {totals[lead]} rows, but {role} has {total}")
        for role, values in local.items():
            self.keys[role] = self._add(role, [take(values, slice(*span)) for span in spans], self.graph)
        for role in lazy:
            if lengths[role] != lengths[lead]:
                borders = np.cumsum([0, *lengths[role]])
                tasks = [self._cut(self.keys[role], borders, *span) for span in spans]
                self.keys[role] = self._add(role, tasks, self.graph)

    @staticmethod
    def _cut(keys: list[Any], borders: np.ndarray, start: int, stop: int) -> tuple[Any, ...]:
        """The task that gathers rows `start` to `stop` from partitions with other borders."""
        first = min(int(np.searchsorted(borders, start, "right")), len(keys)) - 1
        last = max(int(np.searchsorted(borders, stop)), first + 1)
        slices = [slice(max(start - at, 0), stop - at) for at in borders[first:last].tolist()]
        return (functools.partial(_join_slices, slices), *keys[first:last])

    def _tasks(
        self,
        job: Callable[..., Any],
        numbers: Iterable[int] | None,
        roles: Iterable[str] | None,
        if_empty: bool = False,
    ) -> tuple[dict[Any, Any], list[Any]]:
        graph, roles = dict(self.graph), list(self.keys if roles is None else roles)
        # As a key of its own, what the job holds goes to each worker once.
        [shared] = self._add("job", [functools.partial(_by_role, job, roles, if_empty)], graph)
        numbers = range(self.count) if numbers is None else numbers
        tasks = [(_apply, shared, number, *(self.keys[role][number] for role in roles)) for number in numbers]
        return graph, self._add("partition", tasks, graph)

    def map(self, job: Callable[[int, Arguments], Any]) -> list[Any]:
        """The result of `job` on each partition, or None where that is empty."""
        return self._compute(*self._tasks(job, None, None))

    def delayed(self, job: Callable[[int, Arguments], Any]) -> tuple[dict[Any, Any], list[Any]]:
        """The graph and keys of `map`, not yet computed. Here `job` is called for empty partitions too."""
        return self._tasks(job, None, None, if_empty=True)

    def reduce(
        self,
        job: Callable[[int, Arguments], Any],
        combine: Callable[[list[Any]], Any],
        numbers: Iterable[int] | None = None,
        roles: Iterable[str] | None = None,
    ) -> Any:
        """Combine, in order and as a tree, the results that are not None. Only `roles` are read."""
        graph, keys = self._tasks(job, numbers, roles)
        while len(keys) > 1:
            tasks = [(_combine, combine, *keys[at : at + _FAN_IN]) for at in range(0, len(keys), _FAN_IN)]
            keys = self._add("combine", tasks, graph)
        return self._compute(graph, keys)[0] if keys else None

    def first(self, job: Callable[[int, Arguments], Any]) -> Any:
        """The first result that is not None. Other partitions are read only if the first has none."""
        found = self.reduce(job, operator.itemgetter(0), range(1))
        return self.reduce(job, operator.itemgetter(0), range(1, self.count)) if found is None else found


def as_rows(values: Any, role: str) -> Any:
    """An argument, lazy or in memory, as something that can be cut into partitions."""
    values = values.data if library_of(values) == "xarray" else values
    if is_frame(values):
        return values
    if is_sparse(values):
        return values.tocsr()
    if isinstance(values, list | tuple) and values and is_dask(values[0]):
        raise TypeError(f"{role} is a list of Dask collections: pass them as one data frame or array")
    if not is_dask(values):
        if is_table(values := wrap(values)):
            raise TypeError(f"beside a Dask collection, the table {role} must be a pandas or Dask data frame")
        values = as_array(values, role)
    elif not hasattr(type(values), "chunks"):
        raise TypeError(f"{role} must be a Dask array or data frame, not a {type(values).__name__}")
    if not values.ndim:
        raise ValueError(f"{role} must hold a value for each row, not {values!r:.80}")
    if np.isnan(values.shape[1:]).any():
        raise ValueError(f"the number of columns of {role} must be known: call compute_chunk_sizes()")
    return values
