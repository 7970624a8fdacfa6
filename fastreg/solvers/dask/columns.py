"""``scan``: each partition holds whole candidate columns, and fits them as in memory."""

import functools
from collections.abc import Callable
from typing import Any

import dask
import numpy as np

from ...inputs.columns import is_dask
from .partitions import Arguments, Partitions, as_rows, is_frame


def check_candidates(G: Any) -> Any:
    """`G` as a Dask array (rows, candidates) whose columns can be read a few at a time."""
    if is_frame(G := as_rows(G, "G")):
        raise TypeError(
            "scan() does not take a Dask data frame, whose partitions are rows: "
            "pass G as a Dask array chunked by column"
        )
    if np.isnan(G.shape).any():
        raise ValueError("the shape of a Dask G must be known: call compute_chunk_sizes()")
    if G.ndim not in (1, 2):
        raise ValueError(f"G must have the shape (rows, candidates), not {G.shape}")
    G = G if G.ndim == 2 else G[:, None]
    large = G.nbytes > dask.utils.parse_bytes(dask.config.get("array.chunk-size"))
    if large and G.numblocks[1] == 1 < min(G.numblocks[0], G.shape[1]):
        raise ValueError(
            "G is chunked only by row, so scan() would load all of it to read one column: "
            "store it chunked by column, or pass G.rechunk({0: -1, 1: 'auto'})"
        )
    return G


def load_shared(values: Any) -> Any:
    """An argument that every candidate's model reads whole, so that each worker must hold it anyway."""
    return values.compute() if is_dask(values) else values


def _on_columns(job: Callable[[Any], Any], number: int, arguments: Arguments) -> Any:
    return job(arguments["G"].T)


def map_columns(job: Callable[[Any], Any], G: Any, threads: int | None) -> list[Any]:
    """The results of `job` on each piece (rows, some candidates) of `G`, in order."""
    results = Partitions({"G": G.T}, threads).map(functools.partial(_on_columns, job))
    return [result for result in results if result is not None] or [job(np.empty(G.shape, G.dtype))]
