"""From a formula's text and a table to a design."""

import ast
import functools
import itertools
import math
import sys
from collections import ChainMap
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import formulaic
import pandas as pd
from formulaic.errors import FormulaicError
from formulaic.parser import DefaultFormulaParser
from formulaic.parser.algos import tokenize

from ..blocks import Block
from ..design import MAX_LEVELS, Design
from .expression import Expression, column_node, parse
from .factors import Factor, categorical_options, code_as_listed, describe_factor, learn, split_categorical
from .size import check_size
from .terms import Formula, Product, Response, Term, join_responses, labels_of


def _caller_scope() -> Mapping[str, Any]:
    """The variables of the first frame outside this package."""
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("fastreg."):
        frame = frame.f_back
    return ChainMap(dict(frame.f_locals), frame.f_globals)


@functools.lru_cache(maxsize=256)
def _sides(text: str, available: tuple[str, ...]) -> tuple[list[Any], list[Any]]:
    """formulaic's terms of the left and the right side. `available` is what a dot stands for."""
    context = {"__formulaic_variables_available__": available}
    try:
        check_size(DefaultFormulaParser().get_ast(text, context=context), len(available))
        parsed: Any = formulaic.Formula(text, _parser=DefaultFormulaParser(), _context=context)
    except (FormulaicError, SyntaxError) as error:
        reason = str(error).partition("\n")[0]
        raise ValueError(f"cannot read the formula {text!r}: {reason}") from error
    if not hasattr(parsed, "lhs") or not len(parsed.lhs):
        raise ValueError(f"the formula {text!r} has no response: write it before the ~")
    if not all(isinstance(side, formulaic.SimpleFormula) for side in (parsed.lhs, parsed.rhs)):
        raise ValueError(f"the formula {text!r} has parts divided by |: for one model a group, pass by=")
    for before, token in itertools.pairwise(tokenize(text)):
        # The grammar crosses a factor with itself, which would silently leave the power out.
        if token.token in ("**", "^") and before.token not in (")", "."):
            raise ValueError(
                f"in a formula, {before}{token}2 means just {before}: "
                f"for a power write I({before}**2) or poly({before}, 2)"
            )
    return list(parsed.lhs), list(parsed.rhs)


def _labels(table: Any) -> dict[str, Any]:
    """Each column's label, which pandas allows to be a number, by the way that a formula spells it."""
    return {str(name): name for name in table.columns}


def _tree(factor: Any, labels: Mapping[str, Any]) -> ast.expr:
    if factor.eval_method.value == "literal":
        raise ValueError(f"the formula has the constant {factor.expr} as a factor: put arithmetic inside I()")
    if factor.eval_method.value == "python":
        return parse(factor.expr)
    return column_node(labels.get(factor.expr, factor.expr))


def _describe_response(term: Any, table: Any, scope: Mapping[str, Any], by: Sequence[Any]) -> tuple[Response, Any]:
    if len(term.factors) > 1:
        raise ValueError(f"the response {term} is an interaction: put arithmetic inside I()")
    name = term.factors[0].expr
    tree, call = split_categorical(_tree(term.factors[0], _labels(table)))
    expression = Expression.resolve(tree, table, scope)
    value = learn(expression, table, name, by)
    listed = None if call is None else categorical_options(call, table, scope, name).get("levels")
    return Response(name, expression, None if listed is None else code_as_listed(value, listed, name).levels), value


@functools.lru_cache(maxsize=256)
def _full_rank(
    terms: tuple[tuple[int, ...], ...], spans_intercept: tuple[bool, ...], intercept: bool
) -> list[tuple[Product, ...]]:
    """Each term's products, with no column redundant. formulaic works them out on stand-ins."""
    if not any(spans_intercept):
        return [(tuple((number, False) for number in term),) for term in terms]
    kinds = {True: pd.Categorical([0, 1]), False: [0.0, 1.0]}
    stand_ins = pd.DataFrame({f"f{number}": kinds[spans] for number, spans in enumerate(spans_intercept)})
    text = " + ".join([str(int(intercept)), *(":".join(f"f{number}" for number in term) for term in terms)])
    matrix: Any = formulaic.Formula(text).get_model_matrix(stand_ins, output="numpy")
    return [
        tuple(
            tuple((int(part.factor.expr[1:]), part.reduced) for part in product.factors)
            for product in term.scoped_terms
        )
        for term in matrix.model_spec.structure[intercept:]
    ]


def _width(term: Term, factors: list[Factor]) -> int:
    width = sum(
        math.prod(len(labels_of(factors[number], reduced)) for number, reduced in product) for product in term.products
    )
    if width > MAX_LEVELS:
        raise ValueError(
            f"the term {term.name} has {width:,} columns, and the limit is {MAX_LEVELS:,}: "
            "absorb it by writing it after a | (or in absorb=), merge levels, or use one of its factors as by="
        )
    return width


def _right_side(text: str, names: tuple[str, ...], responses: Any) -> tuple[list[Any], bool]:
    """The terms other than the intercept, and whether there is that too."""
    used = {str(name) for response in responses for name in response.expression.columns}
    right = _sides(text, tuple(name for name in names if name not in used) if "." in text else names)[1]
    written = [term for term in right if term.degree or str(term) != "1"]
    return written, len(written) < len(right)


class Written(NamedTuple):
    """A factor that has not been evaluated. `categorical` says whether it is inside ``C()``."""

    name: str
    expression: Expression
    categorical: bool


def outline(text: str, table: Any, reserved: Collection[Any]) -> tuple[list[Written], list[Written]]:
    """The factors of the left and the right side, for which the table needs no rows."""
    scope, names = _caller_scope(), tuple(str(name) for name in table.columns if name not in reserved)

    def factors(terms: list[Any]) -> list[Written]:
        labels = _labels(table)
        trees = {part.expr: split_categorical(_tree(part, labels)) for term in terms for part in term.factors}
        return [
            Written(name, Expression.resolve(tree, table, scope), call is not None)
            for name, (tree, call) in trees.items()
        ]

    responses = factors(_sides(text, names)[0])
    return responses, factors(_right_side(text, names, responses)[0])


def describe_formula(
    text: str, table: Any, intercept: bool, reserved: Collection[Any], by: Sequence[Any], threads: int | None
) -> tuple[Design, list[Block], Any]:
    """The design of a formula on a narwhals table, its columns as blocks, and the response.

    Every row stays in place, with NaN where a value is missing. A dot in the formula stands for the
    columns that are neither `reserved` nor part of the response. `by` names the key columns of any groups.
    """
    scope, names = _caller_scope(), tuple(str(name) for name in table.columns if name not in reserved)
    responses, y = zip(*(_describe_response(term, table, scope, by) for term in _sides(text, names)[0]), strict=True)
    written, has_one = _right_side(text, names, responses)
    intercept = intercept and has_one

    distinct = list(dict.fromkeys(factor for term in written for factor in term.factors))
    labels = _labels(table)
    described = [describe_factor(factor.expr, _tree(factor, labels), table, scope, by, threads) for factor in distinct]
    factors = [factor for factor, _ in described]
    numbers = {factor: number for number, factor in enumerate(distinct)}
    products = _full_rank(
        tuple(tuple(numbers[factor] for factor in term.factors) for term in written),
        tuple(factor.reduced is not None for factor in factors),
        intercept,
    )

    def coded(product: Product) -> Product:
        return tuple((number, reduced or factors[number].own_contrasts) for number, reduced in product)

    terms = tuple(
        Term(":".join(factor.expr for factor in term.factors), tuple(map(coded, own)))
        for term, own in zip(written, products, strict=True)
        if own
    )
    formula = Formula(responses, tuple(factors), terms)
    design = Design(sum(_width(term, factors) for term in terms), intercept, formula=formula)
    blocks = formula.blocks([values for _, values in described], len(table))
    return design, blocks, join_responses(responses, list(y))
