"""``by=``: a shuffle brings each group's rows to one partition, which then fits its groups as in memory."""

import functools
from collections import UserDict
from typing import Any

import numpy as np
import pandas as pd
from dask import dataframe

from ...core.solution import Solution, concatenate
from ...inputs.columns import as_array, check_indexes, is_sparse
from ...inputs.groups import Keys, group, key_columns
from ..planner import solve_problem
from .partitions import Arguments, Partitions, is_frame, join, length_of, take
from .reader import Reader, names_in

_PLACE, _HASH = "place", "hash"


class _Graph(UserDict[Any, Any]):
    """Tasks that Dask names without hashing the data that they hold."""

    def __dask_tokenize__(self) -> Any:
        return next(reversed(self.data))  # The last key has a name that no other graph has.


def _hashable(column: pd.Series) -> pd.Series:
    """What equal keys have in common, although partitions may give them in other dtypes, units or signs of zero."""
    if column.dtype.kind in "mM":
        return column.dt.as_unit("us")
    return column.astype(np.float64) + 0.0 if column.dtype.kind in "biuf" else column


def _flatten(keys: list[str], number: int, arguments: Arguments) -> pd.DataFrame:
    """All arguments as one table, with each row's place in the input and a hash of its `keys`."""
    check_indexes(**arguments)
    columns = {}
    for role, values in arguments.items():
        if is_sparse(values):
            raise ValueError(f"by= on Dask input does not take a sparse {role}: make its chunks dense")
        for position, (_, column) in enumerate(
            pd.DataFrame(values if is_frame(values) else as_array(values, role)).items()
        ):
            columns[f"{role} {position}"] = column.array
    length = length_of(next(iter(arguments.values())))
    table = pd.DataFrame(columns | {_PLACE: (number << 40) + np.arange(length)}, copy=False)
    if keys:
        table[_HASH] = pd.util.hash_pandas_object(
            pd.DataFrame({key: _hashable(table[key]) for key in keys}), index=False
        )
    return table


def _first_keys(keys: list[str], number: int, arguments: Arguments) -> pd.DataFrame:
    return _flatten([], number, {role: take(values, slice(1)) for role, values in arguments.items()})[keys]


def _columns_of(table: Any, role: str) -> list[str]:
    return [name for name in table.columns if name.startswith(f"{role} ")]


def _unflatten(table: pd.DataFrame, like: Arguments) -> Arguments:
    arguments = {}
    for role, model in like.items():
        values = table[_columns_of(table, role)]
        if not is_frame(model):
            arguments[role] = values.to_numpy().reshape(-1, *model.shape[1:])
        elif model.ndim == 2:
            arguments[role] = values.set_axis(model.columns, axis=1)
        else:
            arguments[role] = values.iloc[:, 0].rename(model.name)
    return arguments


def _fit_groups(
    reader: Reader, like: Arguments, keys: list[str], number: int, arguments: Arguments
) -> tuple[pd.DataFrame, Solution]:
    """The keys and the solution of one shuffled partition's groups."""
    table = arguments["table"].sort_values(_PLACE, ignore_index=True)
    problem = reader.problem(_unflatten(table, like))
    assert problem.starts is not None
    firsts = problem.rows_at(problem.starts)
    return table[keys].iloc[firsts], solve_problem(problem, reader.options)


def solve_groups(
    reader: Reader, partitions: Partitions, sample: Arguments, names: tuple[str, ...]
) -> tuple[Keys, Solution]:
    """Fit a model for each key. `names` are those of the key columns."""
    like = {role: values.iloc[:0] if is_frame(values) else values[:0] for role, values in sample.items()}
    if "by" in like:
        keys = _columns_of(_flatten([], 0, like), "by")
    else:
        keys = [f"data {like['data'].columns.get_loc(name)}" for name in names_in(reader.options.by)]
    meta = _flatten(keys, 0, like)
    graph, flat = partitions.delayed(functools.partial(_flatten, keys))
    table = dataframe.from_graph(_Graph(graph), meta, (None,) * (len(flat) + 1), flat, "fastreg-rows")
    shuffled = Partitions({"table": table.shuffle(_HASH, ignore_index=True)}, partitions.threads)
    job: Any = functools.partial(_fit_groups, reader, like, keys)
    parts = [part for part in shuffled.map(job) if part is not None] or [job(0, {"table": meta})]
    labels = join(*(labels for labels, _ in parts)).set_axis(names, axis=1).reset_index(drop=True)
    if categorical := {key: name for key, name in zip(keys, names, strict=True) if meta[key].dtype == "category"}:
        # The shuffle has mixed up the order of categories that each partition declares for itself.
        heads = [head for head in partitions.map(functools.partial(_first_keys, keys)) if head is not None]
        for key, name in categorical.items() if heads else ():
            labels[name] = labels[name].cat.set_categories(join(*heads)[key].cat.categories)
    found = group(key_columns(labels)[0], names)
    models = found.starts if found.order is None else found.order
    return found.keys, concatenate([solution for _, solution in parts]).take(models)
