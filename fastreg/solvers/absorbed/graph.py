"""Every model's rows end to end, with a number for each of its levels, and the sharing of work on them."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from ...core.sparse_rows import borders_of, ranges
from ...core.threads import borders_by_work, row_work, run_chunks
from ...engine.absorbed.graph import number_levels
from ...engine.rows.lookups import FIRST_LEVEL, LEFT_OUT, LOOKUP, SPARE_CODES
from ...engine.rows.source import BLOCKS
from ...engine.rows.tiles import OFFSET
from ...engine.runtime.simd import EIGHT
from ...engine.runtime.views import Floats, Integers, array_address
from ...inputs.blocks import Block
from ...inputs.columns import Array
from ...inputs.levels import code
from ...inputs.problem import Problem

_PART = 1 << 15
"""The rows or cells that are worth a thread."""


@dataclass(slots=True)
class Projected(Problem):
    """A problem whose rows lose their effects as they are packed. `arrays` are what the `lookups` point to."""

    lookups: tuple[int, ...] = ()
    arrays: tuple[Any, ...] = ()

    def source(self) -> Integers:
        source = np.append(Problem.source(self), np.array(self.lookups, np.int64))
        source[BLOCKS] += len(self.arrays[0])
        return source


class Graph:
    """The `origins`, `codes` and `borders` of `fastreg.engine.absorbed`.

    Its factor k is the problem's factor ``ranking[k]``, and ``numbers[k]`` has the problem's number of each level.
    """

    def __init__(self, problem: Problem, threads: int | None) -> None:
        self.problem, self.threads, self.count = problem, threads, problem.count
        starts, stops = problem.starts, problem.stops
        if starts is None or stops is None:
            starts, stops = np.zeros(self.count, np.int64), np.full(self.count, problem.length)
        self.starts, self.sizes = starts, stops - starts
        self.origins = borders_of(self.sizes)
        self.positions, self.bases = int(self.origins[-1]), self.origins[:-1] - starts
        if self.positions * len(problem.factors) >= 2**31:
            raise ValueError(f"absorb= takes up to 2**31 rows times factors in all, not {self.positions:,} rows")
        self.chunks = (
            borders_by_work((self.sizes + 40.0) * row_work(problem.columns)) if self.count > 1 else [0, self.count]
        )
        is_whole = self.count == 1 and problem.order is None and self.positions == problem.length
        self.rows = None if is_whole else problem.rows_at(ranges(starts, self.sizes))
        self._number([self._own_levels(self.by_position(block)) for block in problem.factors])
        self.structure = self.origins, self.borders, self.codes

    def by_position(self, block: Block, column: int = 0) -> Array:
        """A column's value at each position."""
        values = block.values[..., column]
        if self.rows is None:
            return np.ascontiguousarray(values[0])
        return values[0].take(self.rows) if len(values) == 1 else values[self.each_position(), self.rows]

    def each_position(self) -> Integers:
        """The model of each position."""
        return np.repeat(np.arange(self.count), self.sizes)

    def _own_levels(self, labels: Array) -> tuple[Array, Integers, Integers]:
        """Codes from 0 for each model's levels in turn, or -1; where each model's start; and their labels."""
        size, known = int(labels.max(initial=0)) + 1, None
        if self.count == 1 and size <= self.positions // 2:
            return labels, np.array([0, size]), np.arange(size)
        if size > 8 * self.positions:
            codes, known = code(labels, "absorb")
            labels, size = np.where(labels < 0, -1, codes), len(known)
        codes, met = np.empty((2, self.positions), np.int32)
        borders = np.empty(self.count + 1, np.int64)
        number_levels(labels.astype(np.int32, copy=False), self.origins, np.zeros(size, np.int32), codes, met, borders)
        order = np.argsort(np.repeat(np.arange(self.count) * size, np.diff(borders)) + met[: borders[-1]])
        sorted_code = np.full(len(order) + 1, -1, np.int32)
        sorted_code[order + 1] = np.arange(len(order))
        return sorted_code.take(codes), borders, met[order].astype(np.int64) if known is None else known[met[order]]

    def _number(self, factors: list[tuple[Array, Integers, Integers]]) -> None:
        self.ranking = sorted(range(len(factors)), key=lambda k: -len(factors[k][2]))
        self.has_nulls = False
        self.numbers = [factors[k][2] for k in self.ranking]
        self.codes = np.empty((len(factors), self.positions + SPARE_CODES), np.int32)
        self.codes[:, self.positions :] = LEFT_OUT
        self.borders, self.levels = np.empty((len(factors), self.count + 1), np.int64), FIRST_LEVEL
        for k in [*range(1, len(factors)), 0]:
            codes, borders, _ = factors[self.ranking[k]]
            own = np.add(codes, self.levels, out=self.codes[k, : self.positions], casting="unsafe")
            if codes.min(initial=0) < 0:
                own[codes < 0], self.has_nulls = LEFT_OUT, True
            self.borders[k], self.levels = borders + self.levels, self.levels + int(borders[-1])

    def span(self, k: int) -> slice:
        """All models' levels of a factor."""
        return slice(int(self.borders[k, 0]), int(self.borders[k, -1]))

    def each_level(self, values: Array, k: int) -> Array:
        """From a value a model to what broadcasts against the levels of a factor."""
        return values if self.count == 1 else np.repeat(values, np.diff(self.borders[k]), axis=0)

    def total(self, values: Array, k: int) -> Array:
        """Each model's sum of a value for each level of a factor."""
        starts, stops = self.borders[k, :-1] - self.borders[k, 0], self.borders[k, 1:] - self.borders[k, 0]
        return np.where(stops > starts, np.add.reduceat(np.append(values, 0), starts), 0)

    def parts_for(self, items: int, levels: int) -> int:
        """Into how many parts a lone model's items are cut, each with sums of its own for so many levels."""
        most = min(items // _PART, max(2, items // (4 * levels)), 16) if self.count == 1 else 1
        return 1 << max(most, 1).bit_length() - 1

    def each(self, kernel: Callable[..., None], *arguments: Any) -> None:
        """Run a kernel on all the models."""
        run_chunks(lambda first, last: kernel(*arguments, first, last), self.chunks, self.threads)

    def each_factor(self, task: Callable[[int], None]) -> None:
        """Run ``task(k)`` for each factor."""
        threads = self.threads if self.positions > _PART else 1
        run_chunks(lambda k, _: task(k), list(range(len(self.borders) + 1)), threads)

    def each_part(self, task: Callable[[int, int, int], None], parts: int) -> None:
        """Run ``task(first, last, part)`` on all the parts of all the models."""
        if parts == 1:
            run_chunks(lambda first, last: task(first, last, 0), self.chunks, self.threads)
        else:
            run_chunks(lambda part, _: task(0, 1, part), list(range(parts + 1)), self.threads)

    def without_dropped(self, problem: Problem, codes: Array) -> Projected:
        """A problem on these rows in which all that have no level are missing, and no other is changed."""
        marks = np.zeros(self.levels + EIGHT)
        marks[:FIRST_LEVEL] = np.nan
        return self.project(problem, [(codes[0], marks[:, None])], width=0)

    def project(
        self, problem: Problem, tables: list[tuple[Array, Floats]], kept: Floats | None = None, width: int | None = None
    ) -> Projected:
        """A problem on these rows less the effects in (codes, table) pairs, and 0 in columns that are not `kept`."""
        lookups: list[int] = []
        width = problem.design.width if width is None else width
        for k, (codes, table) in enumerate(tables):
            factors = array_address(kept) if kept is not None and k == len(tables) - 1 else 0
            lookups += (array_address(codes), array_address(self.bases), array_address(table), table.strides[0], LOOKUP)
            lookups += (width, problem.columns + OFFSET, factors, k == 0 and problem.offset is None)
        given: dict[str, Any] = {field.name: getattr(problem, field.name) for field in fields(Problem)}
        given["offset"] = problem.offset or Block(np.empty((1, problem.length, 0)))
        return Projected(**given, lookups=tuple(lookups), arrays=(tables, kept, self.bases))
