"""One tall model: the solver runs here, and each of its passes runs on every partition."""

import functools
import weakref
from typing import Any

import numpy as np

from ...core.progress import Progress
from ...engine.fitting.passes import find_shift
from ...engine.rows.source import LENGTH
from ...engine.rows.state import Model, Settings, Sums
from ...engine.runtime.jit import Likelihood, row_pass
from ...engine.runtime.structs import Struct
from ...engine.runtime.views import Floats, Integers
from ..coded.plan import Coding
from ..coded.rows import structs_for
from .partitions import Arguments, Partitions
from .reader import Reader


def _owner(values: Any) -> Any:
    """The object whose memory an array views."""
    return _owner(values.base) if isinstance(getattr(values, "base", None), np.ndarray) else values


class Sources:
    """The engine's source table of each partition.

    Arranging a data frame takes a good part of a pass, with the GIL held. So a table serves again if the
    memory that it points to is still there, as that of persisted data is. No rows are kept alive for this.
    """

    def __init__(self, reader: Reader, coding: Coding | None = None) -> None:
        self.reader, self.coding = reader, coding
        self.known: dict[int, tuple[Integers, list[weakref.ref[Any]]]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Sources, (self.reader, self.coding)  # Addresses mean nothing in another process.

    def find(self, number: int, arguments: Arguments) -> tuple[Integers, list[Any]]:
        """A partition's table, and the objects that must outlive its use."""
        if number in self.known:
            source, references = self.known[number]
            owners = [reference() for reference in references]
            if all(owner is not None for owner in owners):
                return source, owners
        problem = self.reader.problem(arguments)
        blocks = [*problem.predictors, problem.response, problem.weights, problem.frequencies, problem.offset]
        source = problem.source() if self.coding is None else self.coding.narrow(problem.source())
        owners = [_owner(block.values) for block in blocks if block is not None]
        self.known[number] = source, [weakref.ref(owner) for owner in owners]
        return source, owners


def _settings_of(struct: Struct) -> Settings:
    return Settings(struct.words[: Settings.layout[-1, 0]])


def _run_pass(
    sources: Sources, kernel: row_pass, family: Likelihood, m: Model, stride: int, number: int, arguments: Arguments
) -> tuple[int, Sums]:
    """A partition's length and sums. Partitions may be short, so each is sampled from another tile on."""
    (source, _owners), settings = sources.find(number, arguments), _settings_of(m)
    rows_kind, sums_kind, _ = structs_for(settings)
    rows, sums = rows_kind.new(settings), sums_kind.new(settings)
    rows.source, rows.stop = source.ctypes.data, source[LENGTH]
    rows.first_tile = number // stride % m.thinning
    kernel.compiled(family, rows, m, sums)
    return int(rows.stop), sums


def _add_up(parts: list[tuple[int, Sums]]) -> tuple[int, Sums]:
    """Add into new sums: a scheduler may use a task's inputs again."""
    _, kind, merge = structs_for(settings := _settings_of(parts[0][1]))
    total, length = kind.new(settings), 0
    for own_length, part in parts:
        merge(total, part)
        total.fingerprint += length * part.drift
        length += own_length
    return length, total


def _shift_of(sources: Sources, family: Likelihood, model: Model, number: int, arguments: Arguments) -> Floats | None:
    m = model.changed()
    _run_pass(sources, find_shift, family, m, 1, number, arguments)
    return m.shift.copy() if m.shifted else None


class PartitionedRows:
    """A model's rows in Dask partitions, in the role of the solvers' `rows`."""

    def __init__(
        self,
        partitions: Partitions,
        sources: Sources,
        progress: Progress,
        threads: int | None,
        coding: Coding | None = None,
    ) -> None:
        self.partitions, self.sources, self.progress, self.passes = partitions, sources, progress, 0
        self.threads, self.coding = threads, coding  # The threads are for the algebra between passes.

    def narrowed(self, settings: Settings) -> PartitionedRows:
        """The same rows, for coded passes."""
        return PartitionedRows(self.partitions, Sources(self.sources.reader, self.coding), self.progress, self.threads)

    def run(self, kernel: row_pass, family: Likelihood, m: Model, sums: Sums) -> None:
        """Make a pass. The tree of additions is fixed, so the scheduler changes no bit of the total."""
        if not m.shifted and (m.filled or not m.impute):
            shift = self.partitions.first(functools.partial(_shift_of, self.sources, family, m))
            if shift is not None:
                m.shift[:], m.shifted = shift, True
        # A partition costs as much to load for one tile as for all, so a sample leaves out whole partitions.
        count = self.partitions.count
        stride = min(int(m.thinning), 1 << max(count.bit_length() - 3, 0))
        sent = m.changed(thinning=m.thinning // stride)
        job = functools.partial(_run_pass, self.sources, kernel, family, sent, stride)
        total = self.partitions.reduce(job, _add_up, range(stride // 2, count, stride))
        sums.words[:] = (type(sums).new(_settings_of(m)) if total is None else total[1]).words
        self.passes += 1
        self.progress.reach(self.passes)
