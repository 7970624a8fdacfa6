"""One record as entries of the design, in plain Python: making a table of it would take a hundred times as long.

Only what is ordinary is handled here. For anything else, such as a missing value, an unknown label or a date, some
exception is raised, and the caller then reads the record as a table, which gives the answer or a clear error.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from .columns import Array
from .design import Design
from .groups import Keys
from .own_levels import coded_factors
from .records import kind_of, kinds_among

Record = Mapping[Any, Any]
Entries = Sequence[tuple[int, float]]
"""(column, value) pairs."""


def number(value: Any) -> float:
    """A finite number as a float."""
    if kind_of(type(value)) not in ("numbers", "True or False") or not math.isfinite(value):
        raise ValueError(value)
    return float(value)


def known(position: int) -> int:
    """A position that a finder has found."""
    if position < 0:
        raise LookupError(position)
    return position


def finder(levels: Array) -> Callable[[Any], int]:
    """From a label to its position among `levels`, or -1."""
    kinds = kinds_among(levels[:100]) - {"dates", "durations"}
    positions = {label: position for position, label in enumerate(levels.tolist())}

    def find(label: Any) -> int:
        if kind_of(type(label)) not in kinds or label != label:
            raise TypeError(label)
        return positions.get(label, -1)

    return find


def key_finder(keys: Keys, names: Sequence[Any]) -> Callable[[Record], int]:
    """From a record that has its key under some `names` to the number of that key, or -1."""
    finders = list(zip(names, map(finder, keys.levels), strict=True))
    numbers = {codes: position for position, codes in enumerate(zip(*keys.codes.tolist(), strict=True))}
    return lambda record: numbers.get(tuple([find(record[name]) for name, find in finders]), -1)


def _indicators(count: int, baseline: int | None) -> Callable[[int], Entries]:
    if baseline is None:
        return [[(level, 1.0)] for level in range(count)].__getitem__
    return [[(level - (level > baseline), 1.0)] * (level != baseline) for level in range(count)].__getitem__


def _coding(factor: Any, reduced: bool) -> Callable[[Any], Entries]:
    """From a factor's value to the entries of its own columns."""
    if factor.levels is None:
        skipped = factor.baseline if reduced else len(factor.labels)
        return lambda values: list(enumerate(values[:skipped] + values[skipped + 1 :]))
    if reduced and factor.contrasts is not None:
        return lambda level: list(enumerate(factor.contrasts[level].tolist()))
    return _indicators(len(factor.labels), factor.baseline if reduced else None)


def _reader(read: Callable[[Record], list[Any]], levels: Array | None) -> Callable[[Record], Any]:
    if levels is None:
        return lambda record: [number(value) for value in read(record)]
    find = finder(levels)
    return lambda record: known(find(*read(record)))


def _field(name: Any) -> Callable[[Record], list[Any]]:
    return lambda record: [record[name]]


class RowEncoder:
    """Encodes records as a design does a table's rows."""

    def __init__(self, design: Design) -> None:
        self.intercept = self.columns = int(design.intercept)
        self.products: list[tuple[int, list[Any]]] = []  # The first column, and each factor's number, stride, coding.
        if (formula := design.formula) is None:
            names = design.names or ()
            self.readers = [_reader(_field(name), design.levels.get(name)) for name in names]
            self.coded = [names.index(name) for name in design.levels]
            for at, (name, (_, terms)) in enumerate(zip(names, design.variables, strict=True)):
                count = len(design.levels.get(name, ()))
                self._add(
                    [(at, len(terms), _indicators(count, 0 if count > len(terms) else None) if count else enumerate)]
                )
            return
        from .formula.one_row import evaluator
        from .formula.terms import labels_of

        self.readers, self.coded = [], coded_factors(formula)
        for factor in formula.factors:
            name = factor.expression.column
            self.readers.append(_reader(evaluator(factor.expression) if name is None else _field(name), factor.levels))
        for product in (product for term in formula.terms for product in term.products):
            parts = [(at, (formula.factors[at], reduced)) for at, reduced in product]
            self._add([(at, len(labels_of(*part)), _coding(*part)) for at, part in parts])

    def _add(self, factors: list[tuple[int, int, Any]]) -> None:
        """Add the product of some factors, given with their widths and codings."""
        first, stride, axes = self.columns, 1, []
        for at, width, coding in factors:
            axes.append((at, stride, coding))
            stride *= width
        self.products.append((first, axes))
        self.columns = first + stride

    def __call__(self, record: Record) -> tuple[Entries, list[int]]:
        """A record's entries, and its level of each categorical of the design's crossing."""
        values = [read(record) for read in self.readers]
        entries = [(0, 1.0)] * self.intercept
        for first, axes in self.products:
            own = [(first, 1.0)]
            for at, stride, coding in axes:
                own = [(column + stride * step, x * z) for step, z in coding(values[at]) for column, x in own]
            entries += own
        return entries, [values[at] for at in self.coded]
