"""Which terms and designs include which, judged by what their columns span and not by how they are coded."""

import itertools
import math
from typing import Any

from .design import Design


def _adds_up(factor: Any) -> bool:
    """Whether a factor's full set of columns adds up to 1, as indicators and some splines do."""
    return factor.reduced is not None and len(factor.reduced) + 1 >= len(factor.labels)


def constant_columns(design: Design) -> range:
    """The columns that add up to 1, in a design that codes every level of a categorical in place of an intercept."""
    first = 0
    if design.has_constant:
        return range(0)
    if design.formula is None:
        for name, (_, terms) in zip(design.names or (), design.variables if design.levels else (), strict=False):
            if name in design.levels:
                return range(first, first + len(terms))
            first += 1
        return range(0)
    for product in (product for term in design.formula.terms for product in term.products):
        factors = [(design.formula.factors[number], reduced) for number, reduced in product]
        width = math.prod(len(factor.reduced if reduced else factor.labels) for factor, reduced in factors)
        if all(_adds_up(factor) and not reduced for factor, reduced in factors):
            return range(first, first + width)
        first += width
    return range(0)


def _margins(term: frozenset[int], removable: Any) -> set[frozenset[int]]:
    """The term without any choice of the `removable` factors."""
    return {term - set(some) for size in range(len(removable) + 1) for some in itertools.combinations(removable, size)}


def _includes(outer: Any, term: frozenset[int], inner: Any, needed: frozenset[int]) -> bool:
    """Whether each `needed` factor of one formula lies in the span of its own factor of the other's `term`."""
    pairings = (zip(choice, needed, strict=True) for choice in itertools.permutations(term, len(needed)))
    return any(all(outer.factors[a].spans(inner.factors[b]) for a, b in pairs) for pairs in pairings)


def containers(design: Design) -> list[list[int]]:
    """For each variable, the numbers of the interactions that contain it."""
    if (formula := design.formula) is None:
        return [[] for _ in design.variables]
    terms = [term.factors for term in formula.terms]
    crossed = [(number, term) for number, term in enumerate(terms) if len(term) > 1]
    return [
        [
            number
            for number, term in crossed
            if len(term) > len(own) and (own < term or _includes(formula, term, formula, own))
        ]
        for own in terms
    ]


def _spans(outer: Any, inner: Any) -> bool:
    """Whether, with a constant, one formula is sure to include every model that another does."""
    own, names = {frozenset[int]()}, {term.name for term in outer.terms}
    for term in outer.terms:
        own |= _margins(term.factors, [number for number in term.factors if _adds_up(outer.factors[number])])
    # A spline spans a line only with a constant's help, so an interaction needs its margins too.
    whole = [term for term in own if _margins(term, term) <= own]
    return all(
        term.name in names or any(_includes(outer, mine, inner, term.factors) for mine in whole) for term in inner.terms
    )


def is_within(inner: Design, outer: Design, has_constant: bool, ones: Any = ()) -> bool:
    """Whether one design is sure to be a special case of another, which may span a constant.

    `ones` are the terms of the inner one that are constant.
    """
    if not has_constant:
        return set(inner.terms) <= set(outer.terms)
    if inner.formula is not None and outer.formula is not None:
        terms = tuple(term for term in inner.formula.terms if term.name not in ones)
        if _spans(outer.formula, inner.formula._replace(terms=terms)):
            return True
    known, names = {*outer.terms, *ones}, {name for name, _ in outer.variables if name in map(str, outer.levels)}
    return all(name in names or known.issuperset(terms) for name, terms in inner.variables)
