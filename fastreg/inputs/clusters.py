"""The keys by which robust errors sum the scores: clusters in up to three ways, or times."""

import itertools
from typing import Any, NamedTuple

import numpy as np

from ..engine.rows.tiles import ALONE
from ..engine.runtime.jit import kernel
from ..engine.runtime.views import Integers
from .columns import Array, column, is_sequence, is_table, wrap
from .groups import code_rows, key_columns, sort_codes
from .levels import code

MOST_WAYS = 3


class Clusters(NamedTuple):
    """A column of `keys` (..., columns) for each way and each crossing of ways, which share `size` numbers.

    A row that lacks any of its clusters has -1 in the first column.
    """

    keys: Array
    size: int


def _code_way(values: Any, role: str, per_model: bool, threads: int | None = 1) -> tuple[Array, int]:
    """The codes of a column, or of the combinations of several, and their number."""
    values = wrap(values)
    if per_model and not isinstance(values, tuple) and not is_table(values):
        codes, levels = code(values, role, threads=threads)
        return codes, len(levels)
    columns, names = key_columns(values)
    if len({len(own) for own in columns}) > 1:
        raise ValueError(f"the columns of {role} differ in length")
    if len(columns) == 1:
        codes, levels = code(columns[0], role, threads=threads)
        return codes, len(levels)
    coded, codes, count = code_rows(columns, names, threads)
    for part in coded:
        codes = np.where(part.codes == len(part.levels), -1, codes)
    return codes, count


@kernel
def _number_cells(order: Integers, outer: Array, inner: Array, latest: Integers, count: int, cells: Array) -> int:
    """Number from `count` on the cells that hold several rows, and return the next number.

    `order` sorts the rows by `outer`. `latest` starts at -1, and keeps the last place of each `inner` key.
    """
    start = 0
    for at in range(len(order)):
        row = order[at]
        start = start if outer[row] == outer[order[start]] else at
        cells[row], key = ALONE, inner[row]
        if outer[row] >= 0 and key >= 0:
            if latest[key] >= start:
                other = order[latest[key]]
                if cells[other] == ALONE:
                    cells[other] = count
                    count += 1
                cells[row] = cells[other]
            latest[key] = at
    return count


def _cross(ways: list[tuple[Array, int]]) -> Clusters:
    """The keys of several ways and their crossings. Most of a panel's cells have one row, which is `ALONE`."""
    keys, count = np.empty((2 ** len(ways) - 1, ways[0][0].size), np.int32 if ways[0][0].size < 2**28 else np.int64), 0
    incomplete = [np.flatnonzero(codes < 0) for codes, _ in ways]
    for own, (codes, size), missing in zip(keys, ways, incomplete, strict=False):
        np.add(codes.ravel(), count, out=own, casting="unsafe")
        own[missing] = -1
        count += size
    pairs = [*itertools.combinations(range(len(ways)), 2), (3, 2)]  # The last is the first pair with the third way.
    for own, (outer, inner) in zip(keys[len(ways) :], pairs, strict=False):
        order = sort_codes(keys[outer], count - ALONE, ALONE)[0]
        count = _number_cells(order, keys[outer], keys[inner], np.full(count, -1), count, own)
    keys[0, np.concatenate(incomplete)] = -1
    return Clusters(np.moveaxis(keys.reshape(len(keys), *ways[0][0].shape), 0, -1), max(count, 1))


def crossed_names(cluster: Any) -> list[Any] | None:
    """The names in a list such as ``["firm", ("state", "year")]``, each once; or None for any other argument."""
    if not isinstance(cluster, list | tuple) or len(cluster) > 8 or not any(isinstance(way, tuple) for way in cluster):
        return None
    names = [name for way in cluster for name in (way if isinstance(way, tuple) else [way])]
    return list(dict.fromkeys(names)) if all(isinstance(name, str | int) for name in names) else None


def cross_columns(table: Any, cluster: Any) -> list[Any]:
    """Such a list, with a table's columns in place of their names."""
    return [
        tuple(column(table, name) for name in way) if isinstance(way, tuple) else column(table, way) for way in cluster
    ]


def _ways_of(cluster: Any, per_model: bool) -> list[Any]:
    """A table or a list of columns has a way for each. Among stacked models, a matrix holds each model's keys."""
    if is_table(cluster):
        return list(cluster.iter_columns())
    if isinstance(cluster, np.ndarray):
        return list(cluster.T) if cluster.ndim == 2 and not per_model else [cluster]
    if not isinstance(cluster, list | tuple) or not cluster:
        return [cluster]
    head = cluster[0]
    if isinstance(head, tuple):  # Columns to cross, or else one row's key.
        return list(cluster) if head and is_sequence(head[0]) else [cluster]
    return list(cluster) if is_sequence(head) and not (per_model and isinstance(head, list)) else [cluster]


def code_clusters(cluster: Any, per_model: bool, threads: int | None) -> Clusters:
    """Code ``cluster=``. With `per_model`, each of a batch's models may have its own keys."""
    ways = _ways_of(cluster, per_model)
    if not 1 <= len(ways) <= MOST_WAYS:
        raise ValueError(
            f"cluster= takes 1 to {MOST_WAYS} ways, not {len(ways)}: a tuple inside the list crosses columns"
        )
    columns = [_code_way(values, "cluster", per_model, threads) for values in ways]
    if len(ways) == 1:
        return Clusters(columns[0][0][..., None], max(columns[0][1], 1))
    if len({codes.shape for codes, _ in columns}) > 1:
        raise ValueError(f"the ways of cluster= differ in shape: {[codes.shape for codes, _ in columns]}")
    return _cross(columns)


def is_unclustered(cluster: Any, per_model: bool) -> Array:
    """Which rows lack one of their clusters, or their time."""
    return np.asarray(np.any([_code_way(way, "cluster", per_model)[0] < 0 for way in _ways_of(cluster, per_model)], 0))


def code_times(time: Any, per_model: bool, threads: int | None) -> Clusters:
    """Code ``time=`` in rising order. Several columns, such as a year and a quarter, are one time."""
    codes, count = _code_way(time, "time", per_model, threads)
    return Clusters(codes[..., None], max(count, 1))
