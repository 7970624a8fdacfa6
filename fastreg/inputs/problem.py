"""The data of one or many models, as the solvers and the engine read it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from ..core.families import Family
from ..engine.rows.tiles import CLUSTER, FREQUENCY, OFFSET, WEIGHT
from ..engine.runtime.views import Floats, Integers
from .blocks import Block, place, source_table
from .columns import Array
from .design import Design
from .groups import Keys
from .own_levels import Categoricals


@dataclass(slots=True)
class Problem:
    """The data of one or many models.

    `layout` is "single", "stack", "responses" or "groups", or what a function built on those makes it. Model b
    reads ``order[starts[b]:stops[b]]`` of the `length` rows; without those arrays, it reads them all in order.
    With "grouped responses" there is a model for each group and response, and model b has response b % k of the k.
    """

    family: Family
    design: Design
    predictors: list[Block]
    response: Block
    length: int
    classes: Array | None = None
    layout: str = "single"
    count: int = 1
    keys: Keys | None = None
    weights: Block | None = None
    offset: Block | None = None
    frequencies: Block | None = None  # `weights` are already multiplied by these.
    cluster: Block | None = None  # The keys of `Clusters`, or with ``cov="HAC"``, the times.
    clusters: int = 0
    cluster_role: str = "cluster"  # The option that gave them.
    factors: Sequence[Block] = ()  # The number of each row's level in each absorbed factor, or -1.
    order: Integers | None = None
    starts: Integers | None = None
    stops: Integers | None = None
    min_rows: int = 0
    min_rows_by_terms: bool = False  # Whether that is one more than the columns, however many a model has.
    clock: Block | None = None  # Each row's time, in whole ticks, if weights fall with age:
    halflife: float = 0.0  # by half over so many.
    start: Floats | None = None  # Starting coefficients for all the models.
    per_column: Floats | None = None  # (3, columns): penalty weights, lower bounds and upper bounds.
    categoricals: Categoricals | None = None  # Until the planner has found which levels each model meets.
    backend: str | None = None  # The frame library of the caller's predictors.
    names: Mapping[str, Any] | None = None  # The columns of `data` that "y", "by", "weights", ... named.

    @property
    def columns(self) -> int:
        """The number of the design's columns, with the intercept."""
        return self.design.columns

    def blocks(self) -> Iterator[tuple[str, Block]]:
        """Every block, with the name of its field."""
        for field in fields(self):
            value = getattr(self, field.name)
            yield from (
                (field.name, each) for each in (value if type(value) is list else [value]) if type(each) is Block
            )

    def map_blocks(self, change: Callable[[Block], Block]) -> Problem:
        """A copy in which every block is changed."""
        changed: dict[str, Any] = {}
        for name, block in self.blocks():
            changed[name] = (
                [*changed.get(name, []), change(block)] if type(getattr(self, name)) is list else change(block)
            )
        return replace(self, **changed)

    @property
    def ways(self) -> int:
        """The number of ways of clustering."""
        return 0 if self.cluster is None else self.cluster.width.bit_length()

    def source(self) -> Integers:
        """The engine's table of this data. It is valid for as long as the problem lives unchanged."""
        q = self.columns
        placed = [*place(self.predictors, self.design.intercept), (q, self.response)]
        for row, block in (
            (WEIGHT, self.weights),
            (OFFSET, self.offset),
            (FREQUENCY, self.frequencies),
            (CLUSTER, self.cluster),
        ):
            if block is not None:
                placed.append((q + row, block))
        return source_table(placed, self.length, self.order, self.starts, self.stops)

    def rows_at(self, positions: Integers) -> Integers:
        """The numbers of the rows at some positions of the `order`."""
        return positions if self.order is None else self.order[positions]

    def rows_of(self, model: int) -> Integers:
        """The numbers of the rows that a model reads."""
        if self.starts is None or self.stops is None:
            return np.arange(self.length) if self.order is None else self.order
        start, stop = self.starts[model], self.stops[model]
        return np.arange(start, stop) if self.order is None else self.order[start:stop]
