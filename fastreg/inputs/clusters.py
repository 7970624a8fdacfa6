"""The keys by which robust errors sum the scores: clusters in up to three ways, or times."""

import itertools
from typing import Any, NamedTuple

import numpy as np

from ..engine.rows.tiles import ALONE
from .columns import Array, column, is_table, wrap
from .groups import code_rows, key_columns
from .levels import code

MOST_WAYS = 3


class Clusters(NamedTuple):
    """A column of `keys` (..., columns) for each way and each crossing of ways, which share `count` numbers.

    A row that lacks any of its clusters has -1 in the first column.
    """

    keys: Array
    count: int


def _code_way(values: Any, role: str, per_model: bool) -> tuple[Array, int]:
    """The codes of a column, or of the combinations of several, and their number."""
    values = wrap(values)
    if per_model and not isinstance(values, tuple) and not is_table(values):
        codes, levels = code(values, role)
        return codes, len(levels)
    columns, names = key_columns(values)
    if len({len(own) for own in columns}) > 1:
        raise ValueError(f"the columns of {role} differ in length")
    if len(columns) == 1:
        codes, levels = code(columns[0], role)
        return codes, len(levels)
    coded, codes, count = code_rows(columns, names)
    for part in coded:
        codes = np.where(part.codes == len(part.levels), -1, codes)
    return codes, count


def _cross(first: tuple[Array, int], second: tuple[Array, int]) -> tuple[Array, int]:
    """Codes for the cells that hold several rows, and their number. Other rows, most in a panel, are `ALONE`."""
    cells, size = first[0].astype(np.int64) * second[1] + second[0], first[1] * second[1]
    cells[(first[0] < 0) | (second[0] < 0)] = size
    if size <= 4 * cells.size:
        shared = np.bincount(cells.ravel(), minlength=size + 1) > 1
        shared[size] = False
        numbers = np.full(size + 1, ALONE, np.int32)
        numbers[shared] = np.arange(count := np.count_nonzero(shared))
        return numbers.take(cells), int(count)
    ranked = np.sort(cells, axis=None)
    repeated = np.unique(ranked[1:][(ranked[1:] == ranked[:-1]) & (ranked[1:] < size)])
    places = np.searchsorted(repeated, cells)
    return np.where(np.append(repeated, -1)[places] == cells, places, ALONE), len(repeated)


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


def _is_column(value: Any) -> bool:
    return hasattr(value, "__len__") and not isinstance(value, str | bytes)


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
        return list(cluster) if head and _is_column(head[0]) else [cluster]
    return list(cluster) if _is_column(head) and not (per_model and isinstance(head, list)) else [cluster]


def code_clusters(cluster: Any, per_model: bool) -> Clusters:
    """Code ``cluster=``. With `per_model`, each of a batch's models may have its own keys."""
    ways = _ways_of(cluster, per_model)
    if not 1 <= len(ways) <= MOST_WAYS:
        raise ValueError(
            f"cluster= takes 1 to {MOST_WAYS} ways, not {len(ways)}: a tuple inside the list crosses columns"
        )
    columns = [_code_way(values, "cluster", per_model) for values in ways]
    if len(ways) == 1:
        return Clusters(columns[0][0][..., None], max(columns[0][1], 1))
    if len({codes.shape for codes, _ in columns}) > 1:
        raise ValueError(f"the ways of cluster= differ in shape: {[codes.shape for codes, _ in columns]}")
    columns += [_cross(*pair) for pair in itertools.combinations(columns, 2)]
    if len(ways) == MOST_WAYS:
        columns.append(_cross(columns[3], columns[2]))
    count = sum(size for _, size in columns)
    keys, first = np.empty((len(columns), *columns[0][0].shape), np.int32 if count < 2**31 else np.int64), 0
    for own, (codes, size) in zip(keys, columns, strict=True):
        own[...] = codes + first * (codes >= 0)
        first += size
    keys[0][(keys[: len(ways)] < 0).any(axis=0)] = -1
    return Clusters(np.moveaxis(keys, 0, -1), max(count, 1))


def is_unclustered(cluster: Any, per_model: bool) -> Array:
    """Which rows lack one of their clusters, or their time."""
    return np.asarray(np.any([_code_way(way, "cluster", per_model)[0] < 0 for way in _ways_of(cluster, per_model)], 0))


def code_times(time: Any, per_model: bool) -> Clusters:
    """Code ``time=`` in rising order. Several columns, such as a year and a quarter, are one time."""
    codes, count = _code_way(time, "time", per_model)
    return Clusters(codes[..., None], max(count, 1))
