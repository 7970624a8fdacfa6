"""One large model: the solver runs in Python, and each of its passes runs in chunks on threads."""

import itertools
import threading
from typing import Any

import numpy as np

from ..core.details import blank
from ..core.progress import Progress
from ..core.threads import even_borders, row_work, run_chunks
from ..engine import status
from ..engine.fitting.cholesky import TOLERABLE
from ..engine.fitting.passes import find_shift
from ..engine.rows.state import TILE, Model, Rows, Settings, Sums
from ..engine.runtime.jit import Likelihood, row_pass
from ..engine.runtime.views import Floats, Integers
from .coded.basis import NeedsDenseRows
from .coded.plan import Coding
from .coded.rows import structs_for, with_codes
from .factor import factor_on_threads
from .robust import revise_tall


def _borders(length: int, work_each: float, least_tiles: int) -> list[int]:
    """Cut rows into equal chunks of whole tiles."""
    chunks, tiles = len(even_borders(length, work_each, least_tiles * TILE)) - 1, -(-length // TILE)
    return [min(length, tiles * chunk // chunks * TILE) for chunk in range(chunks + 1)]


class ChunkedRows:
    """Positions `start` to `stop` of one model of a source table, in the role of the solvers' `rows`.

    With a `coding`, `with_codes` can make their passes cheaper.
    """

    def __init__(
        self,
        settings: Settings,
        source: Integers,
        model: int,
        start: int,
        stop: int,
        threads: int | None,
        coding: Coding | None = None,
    ) -> None:
        self.coding, (self.rows_kind, self.sums_kind, self.merge) = coding, structs_for(settings)
        self.settings, self.source, self.model, self.start, self.threads = settings, source, model, start, threads
        # A chunk has enough rows to outweigh the adding up of its sums.
        least_tiles = min(1 + int(settings.order) // 128, max((stop - start + TILE - 1) // (2 * TILE), 2))
        self.borders = _borders(stop - start, row_work(settings.size), least_tiles)
        self.idle_rows: list[Rows] = []
        self.idle_sums: list[Sums] = []
        self.progress: Progress | None = None
        self.passes = 0

    def narrowed(self, settings: Settings) -> ChunkedRows:
        """The same rows, for the coded passes that have these settings."""
        assert self.coding is not None
        length, source = self.borders[-1], self.coding.narrow(self.source)
        rows = ChunkedRows(settings, source, self.model, self.start, self.start + length, self.threads)
        numbers = settings.coded_columns * (settings.dense_columns + settings.paired_columns + 32)
        rows.borders = _borders(length, self.coding.work * settings.pairs, 1 + int(numbers) // 512)
        rows.progress = self.progress
        return rows

    def split(self, count: int) -> list[ChunkedRows]:
        """Up to so many runs of the chunks, for one thread each."""
        ends, runs = [self.borders[(len(self.borders) - 1) * run // count] for run in range(count + 1)], []
        for first, last in itertools.pairwise(sorted(set(ends))):
            runs.append(ChunkedRows(self.settings, self.source, self.model, self.start + first, self.start + last, 1))
        return runs

    def factor_hessian(self, m: Model, sums: Sums, size: int, freeze_above: float) -> None:
        """Factor on the threads that make the passes."""
        m.scratch[0], m.scratch[0, :size] = 0.0, sums.hessian.diagonal()[:size]
        factor_on_threads(m, sums.hessian, size, freeze_above, self.threads)

    def _apply(self, kernel: row_pass, family: Likelihood, m: Model, sums: Sums, first: int, last: int) -> None:
        try:
            rows = self.idle_rows.pop()
        except IndexError:
            rows = self.rows_kind.new(self.settings)
            rows.source, rows.model, rows.slots = self.source.ctypes.data, self.model, 0
        rows.start, rows.stop, rows.first_tile = self.start + first, self.start + last, first // TILE
        rows.stamps[0] = 0  # A pass counts the rows only of tiles that it packs itself.
        kernel.compiled(family, rows, m, sums)
        self.idle_rows.append(rows)

    def run(self, kernel: row_pass, family: Likelihood, m: Model, sums: Sums) -> None:
        """Make a pass. The chunks' sums are added in order, so the threads do not change a bit of the total."""
        if not m.shifted and (m.filled or not m.impute):
            self._apply(find_shift, family, m, sums, 0, self.borders[-1])
        finished: dict[int, tuple[int, Sums]] = {}
        merged, lock = 0, threading.Lock()

        def task(first: int, last: int) -> None:
            nonlocal merged
            try:
                part = self.idle_sums.pop() if first else sums
            except IndexError:
                part = self.sums_kind.new(self.settings)
            self._apply(kernel, family, m, part, first, last)
            with lock:
                finished[first] = last, part
                while merged in finished:
                    merged, part = finished.pop(merged)
                    if part is not sums:
                        self.merge(sums, part)
                        self.idle_sums.append(part)

        run_chunks(task, self.borders, 1 if m.tally else self.threads)  # Chunks add to a tally in turn.
        self.passes += 1
        if self.progress:
            self.progress.reach(self.passes)


def solve_tall(solver: Any, family: Likelihood, settings: Settings, rows: Any, start: Floats, record: Floats) -> Floats:
    """Fit one model with a fallback solver, through any `rows` that can ``run`` a pass, and return its details."""
    try:
        return _solve(solver, family, settings, with_codes(family, settings, rows), start, record)
    except NeedsDenseRows:
        return _solve(solver, family, settings, rows, start, record)


def _solve(solver: Any, family: Likelihood, settings: Settings, rows: Any, start: Floats, record: Floats) -> Floats:
    detail = blank(1, settings.size, settings.columns)[0]
    with np.errstate(all="ignore"):
        m = solver.State.new(settings)
        solver.solve(family, rows, m, Sums.new(settings), start, record, detail)
        if m.pivoted and not m.amplification <= TOLERABLE and not m.status & status.NO_ESTIMATE:
            raise NeedsDenseRows
        revise_tall(family, settings, rows, m, record)
    return detail
