"""A fitted formula as plain values. Its code is checked against the list of transforms in both directions."""

from typing import Any

from ...inputs.formula.expression import Expression
from ...inputs.formula.terms import Factor, Formula, Response, Term
from .values import expect


def _allowed(expression: Expression) -> Expression:
    if (part := expression.unlisted) is not None:
        raise ValueError(
            f"a formula is code, so a saved one may use only a fixed list of transforms, and {part!r} is not "
            "on it: compute that term as a column of the data"
        )
    return expression


def _describe_expression(expression: Expression) -> dict[str, Any]:
    return {"code": _allowed(expression).source, "constants": expression.context, "state": expression.state}


def _rebuild_expression(fields: dict[str, Any]) -> Expression:
    return _allowed(Expression(fields["code"], dict(fields["constants"]), {}, dict(fields["state"])))


def describe_formula(formula: Formula) -> dict[str, Any]:
    """A formula as values that `pack` takes."""
    return {
        "responses": [
            {"name": name, "levels": levels} | _describe_expression(expression)
            for name, expression, levels in formula.responses
        ],
        "factors": [
            {name: value for name, value in factor._asdict().items() if name != "expression"}
            | _describe_expression(factor.expression)
            for factor in formula.factors
        ],
        "terms": [term._asdict() for term in formula.terms],
    }


def _rebuild_factor(fields: dict[str, Any]) -> Factor:
    labels, reduced, levels, contrasts = (fields[name] for name in ("labels", "reduced", "levels", "contrasts"))
    factor = Factor(fields["name"], _rebuild_expression(fields), labels, reduced, fields["baseline"], levels, contrasts)
    if contrasts is not None:
        is_coded = contrasts.shape == (len(labels), len(reduced)) and levels is not None
    else:
        is_coded = reduced is None or (len(reduced) == len(labels) - 1 and factor.baseline in range(len(labels)))
    has_levels = levels is None or levels.shape == (len(labels),)
    expect(is_coded and has_levels, f"the levels and the columns of {factor.name} differ")
    return factor


def rebuild_formula(fields: dict[str, Any]) -> Formula:
    """The formula that `describe_formula` was given."""
    factors = tuple(map(_rebuild_factor, fields["factors"]))
    terms = tuple(Term(term["name"], term["products"]) for term in fields["terms"])
    for name, products in terms:
        parts = [part for product in products for part in product]
        is_known = all(number in range(len(factors)) for number, _ in parts)
        expect(all(products) and is_known, f"the term {name} lacks a factor")
        expect(all(factors[number].reduced is not None for number, reduced in parts if reduced), f"{name} is miscoded")
    responses = (Response(part["name"], _rebuild_expression(part), part["levels"]) for part in fields["responses"])
    return Formula(tuple(responses), factors, terms)
