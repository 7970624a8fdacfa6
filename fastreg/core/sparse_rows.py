"""Runs of unequal length, and a matrix in compressed rows. SciPy's would have to be imported by every fit."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ..engine.runtime.views import Floats, Integers


def borders_of(lengths: Any) -> Integers:
    """Where consecutive runs of these lengths start, and where the last one stops."""
    borders = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, dtype=np.int64, out=borders[1:])
    return borders


def ranges(starts: Integers, lengths: Integers) -> Integers:
    """The runs of consecutive integers from each start, end to end."""
    borders = borders_of(lengths)
    return np.repeat(starts - borders[:-1], lengths) + np.arange(borders[-1])


def positions_by_label(labels: Any) -> list[Integers]:
    """The rising positions of each distinct label, in the labels' order. Without labels there is one empty list."""
    order = np.argsort(labels, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)


@dataclass(frozen=True)
class SparseRows:
    """Row i has the `values` at the `places`, from ``borders[i]`` to ``borders[i + 1]`` of each, and is otherwise 0."""

    borders: Integers
    places: Integers
    values: Floats

    @classmethod
    def of(cls, matrix: Floats) -> Self:
        """The entries of a matrix that are not 0."""
        rows, places = np.nonzero(matrix)
        return cls.from_entries(len(matrix), rows, places, matrix[rows, places])

    @classmethod
    def from_entries(cls, count: int, rows: Integers, places: Integers, values: Floats) -> Self:
        """`count` rows, from their entries. Those of one row keep their order."""
        order = np.argsort(rows, kind="stable")
        return cls(borders_of(np.bincount(rows, minlength=count)), places[order], values[order])

    def __len__(self) -> int:
        return len(self.borders) - 1

    def __getitem__(self, rows: Integers) -> SparseRows:
        starts = self.borders[rows]
        lengths = self.borders[rows + 1] - starts
        entries = ranges(starts, lengths)
        return SparseRows(borders_of(lengths), self.places[entries], self.values[entries])

    @property
    def rows(self) -> Integers:
        """The row of each entry."""
        return np.repeat(np.arange(len(self)), np.diff(self.borders))

    def dense(self, width: int, first: int = 0) -> Floats:
        """`width` columns from `first` on."""
        matrix, within = np.zeros((len(self), width)), (self.places >= first) & (self.places < first + width)
        matrix[self.rows[within], self.places[within] - first] = self.values[within]
        return matrix


def join_rows(parts: Sequence[Any]) -> Any:
    """Arrays, or `SparseRows`, one below another."""
    if not isinstance(parts[0], SparseRows):
        return np.concatenate(parts)
    return SparseRows(
        borders_of(np.concatenate([np.diff(part.borders) for part in parts])),
        np.concatenate([part.places for part in parts]),
        np.concatenate([part.values for part in parts]),
    )
