"""A design's categoricals, and its blocks in the columns of models that meet only some of their levels."""

from typing import Any

from ..core.crossing import Axis, Crossing
from .design import Design


def _coded_factors(formula: Any) -> list[int]:
    """The numbers of a formula's factors whose columns are indicators of their levels."""
    used = {part for term in formula.terms for product in term.products for part in product}
    return [
        number
        for number, factor in enumerate(formula.factors)
        if factor.levels is not None
        and ((number, True) in used or (number, False) in used)
        and (factor.contrasts is None or (number, True) not in used)
    ]


def crossing_of(design: Design) -> Crossing:
    """How a design's columns follow from its categoricals. One under other contrasts counts as numbers."""
    if (formula := design.formula) is None:
        numbers, products = {name: number for number, name in enumerate(design.levels)}, []
        for name, (_, terms) in zip(design.names or (), design.variables if numbers else (), strict=False):
            reduced = name in numbers and len(terms) < len(design.levels[name])
            products.append((Axis(len(terms), numbers.get(name, -1), reduced),))
        counts = tuple(map(len, design.levels.values()))
        return Crossing(design.intercept, tuple(products), counts, (0,) * len(counts))
    coded = _coded_factors(formula)

    def axis(number: int, reduced: bool) -> Axis:
        factor = formula.factors[number]
        width = len(factor.reduced if reduced and factor.reduced is not None else factor.labels)
        return Axis(width, coded.index(number), reduced) if number in coded else Axis(width, -1 - number)

    crossed = tuple(tuple(axis(*part) for part in product) for term in formula.terms for product in term.products)
    factors = [formula.factors[number] for number in coded]
    counts, baselines = tuple(len(each.labels) for each in factors), tuple(each.baseline for each in factors)
    return Crossing(design.intercept, crossed, counts, baselines)
