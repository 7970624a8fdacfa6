"""One record as entries of the design, in plain Python: making a table of it would take a hundred times as long.

Only what is ordinary is handled here. For anything else, such as a missing value, an unknown label or a date, some
exception is raised, and the caller then reads the record as a table, which gives the answer or a clear error.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from .columns import Array
from .design import Design
from .finders import Record, finder, known, number
from .own_levels import coded_factors
lazy from .formula.one_row import evaluator
lazy from .formula.terms import labels_of

Entries = Sequence[tuple[int, float]]
"""(column, value) pairs."""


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


class _Plan(NamedTuple):
    readers: list[Callable[[Record], Any]]  # Each factor's level, or its numbers.
    coded: list[int]  # The factors that are the categoricals of the design's crossing.
    products: list[list[tuple[int, int, Any]]]  # For each of a product's factors: its number, width and coding.


def _plan_of_columns(design: Design) -> _Plan:
    names, products = design.names or (), []
    for at, (name, (_, terms)) in enumerate(zip(names, design.variables, strict=True)):
        count = len(design.levels.get(name, ()))
        coding = _indicators(count, 0 if count > len(terms) else None) if count else enumerate
        products.append([(at, len(terms), coding)])
    readers = [_reader(_field(name), design.levels.get(name)) for name in names]
    return _Plan(readers, [names.index(name) for name in design.levels], products)


def _plan_of_formula(formula: Any) -> _Plan:
    def read(expression: Any) -> Callable[[Record], list[Any]]:
        return evaluator(expression) if expression.column is None else _field(expression.column)

    factors = formula.factors
    products = [
        [(at, len(labels_of(factors[at], reduced)), _coding(factors[at], reduced)) for at, reduced in product]
        for term in formula.terms
        for product in term.products
    ]
    return _Plan([_reader(read(each.expression), each.levels) for each in factors], coded_factors(formula), products)


class RowEncoder:
    """Encodes records as a design does a table's rows."""

    def __init__(self, design: Design) -> None:
        plan = _plan_of_columns(design) if design.formula is None else _plan_of_formula(design.formula)
        self.readers, self.coded = plan.readers, plan.coded
        self.intercept, first = design.intercept, int(design.intercept)
        self.products = []  # The first column of each, and its factors with strides in place of widths.
        for product in plan.products:
            stride, axes = 1, []
            for at, width, coding in product:
                axes.append((at, stride, coding))
                stride *= width
            self.products.append((first, axes))
            first += stride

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
