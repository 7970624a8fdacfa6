"""The details of aliased and separated models, as sparse rows in the layout of `fastreg.engine.fitting.details`."""

from typing import NamedTuple

import numpy as np

from ..engine.fitting.details import dependency_at, direction_at
from ..engine.runtime.views import Floats, Integers
from .sparse_rows import SparseRows

NO_DETAILS = SparseRows.of(np.empty((0, 0)))

_SCRATCH_WORDS = 1 << 18


class Dependencies(NamedTuple):
    """Entries: in row `owners` of the details, the dependency of column `aliased` has `weights` on `columns`."""

    owners: Integers
    aliased: Integers
    columns: Integers
    weights: Floats

    def vectors(self) -> tuple[Integers, SparseRows]:
        """The owner of each dependency, and the dependency as a row."""
        firsts = np.flatnonzero(np.diff(self.owners, prepend=-1) | np.diff(self.aliased, prepend=-1))
        return self.owners[firsts], SparseRows(np.append(firsts, len(self.owners)), self.columns, self.weights)


def blank(count: int, size: int, columns: int) -> Floats:
    """Dense rows for a solver to fill in."""
    return np.zeros((count, dependency_at(size, columns, columns)))


def most_at_once(size: int, columns: int) -> int:
    """How many models' dense rows to hold at a time."""
    return int(1 + _SCRATCH_WORDS // dependency_at(size, columns, columns))


def finite_of(details: SparseRows, size: int) -> Floats:
    """(models, size): the coefficients, with 0 for the aliased ones and without what diverges."""
    return details.dense(size)


def direction_of(details: SparseRows, size: int) -> Floats:
    """(models, size): the separating direction, or zeros."""
    return details.dense(size, direction_at(size))


def dependencies_of(details: SparseRows, size: int, columns: int) -> Dependencies:
    """The entries of all dependencies, in rising order of owner, aliased column and column."""
    places = details.places - dependency_at(size, columns, 0)
    kept = places >= 0
    aliased, involved = np.divmod(places[kept], max(columns, 1))
    return Dependencies(details.rows[kept], aliased, involved, details.values[kept])


def compose(finite: Floats, direction: Floats, dependencies: Dependencies, columns: int) -> SparseRows:
    """The details that have these parts."""
    count, size = finite.shape
    head, (owners, aliased, involved, weights) = SparseRows.of(np.hstack([finite, direction])), dependencies
    places = np.append(head.places, dependency_at(size, columns, aliased) + involved)
    return SparseRows.from_entries(count, np.append(head.rows, owners), places, np.append(head.values, weights))


def relocate(details: SparseRows, places: Integers, size: int, terms: Integers, columns: int) -> SparseRows:
    """Details in a wider design, among whose coefficients and columns each model has its `places` and `terms`."""
    own_size, own = places.shape[1], dependencies_of(details, places.shape[1], terms.shape[1])
    moved, is_dependency = np.empty_like(details.places), details.places >= dependency_at(own_size, 0, 0)
    moved[is_dependency] = dependency_at(size, columns, terms[own.owners, own.aliased]) + terms[own.owners, own.columns]
    is_direction, at = np.divmod(details.places[~is_dependency], own_size)
    moved[~is_dependency] = is_direction * direction_at(size) + places[details.rows[~is_dependency], at]
    return SparseRows(details.borders, moved, details.values)
