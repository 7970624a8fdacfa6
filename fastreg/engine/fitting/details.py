"""The layout of a model's details: what there is to know of an aliased or separated model beyond its record.

A row of details holds the finite part of the coefficients (size), a separating direction (size), and for each
column j its dependency (columns): the combination of columns up to j that is zero, or zeros if j is not aliased.
A solver fills in such a row, and `fastreg.core.details` keeps what is not zero.
"""

from ..runtime.jit import portable


@portable
def direction_at(size: int) -> int:
    """Where the direction starts. The finite coefficients start at 0."""
    return size


@portable
def dependency_at(size: int, columns: int, column: int) -> int:
    """Where a column's dependency starts."""
    return 2 * size + column * columns
