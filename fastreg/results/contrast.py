"""Linear hypotheses on the coefficients."""

import ast
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
lazy from scipy.linalg import qr

from ..engine.runtime.views import Floats
from ..inputs.columns import as_numbers, is_table, wrap
from ..inputs.levels import Coded
from . import tails
from .delta import Quantities, delta, quantity_table, require_covariance
from .estimates import Estimates
from .notes import listed
from .tables import model_table, term_labels
from .wald import wald

_OTHER_TOKEN = re.compile(r"(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?|==|[-+*/()=]")


def _as_python(text: str, names: Sequence[str]) -> str:
    """The hypothesis with ``b[j]`` for term j. Names may hold any character, so the longest that fits wins."""
    tokens, rest = [], text.strip()
    spellings = [(form, j) for j, name in enumerate(names) if name and name in text for form in (name, f"`{name}`")]
    while rest:
        fits = [(len(form), j) for form, j in spellings if re.match(re.escape(form) + r"(?!(?<=\w)\w)", rest)]
        length, term = max(fits, default=(0, 0))
        other = _OTHER_TOKEN.match(rest)
        if other and other.end() > length:
            length = other.end()
            tokens.append("==" if other[0] == "=" else other[0])
        elif length:
            tokens.append(f"b[{term}]")
        else:
            raise ValueError(f"the hypothesis {text!r} has no known term at {rest!r}: the terms are {listed(names)}")
        rest = rest[length:].lstrip()
    return " ".join(tokens)


def _linear_form(node: ast.expr, terms: int) -> Floats:
    """Each term's multiple in an expression, and then its constant."""
    match node:
        case ast.Constant(int(value) | float(value)):
            return np.append(np.zeros(terms), value)
        case ast.Subscript(slice=ast.Constant(int(term))):
            return np.eye(1, terms + 1, term)[0]
        case ast.UnaryOp(sign, operand):
            return _linear_form(operand, terms) * (-1 if isinstance(sign, ast.USub) else 1)
        case ast.BinOp(left, operation, right):
            a, b = _linear_form(left, terms), _linear_form(right, terms)
            if isinstance(operation, ast.Add | ast.Sub):
                return a + b if isinstance(operation, ast.Add) else a - b
            if isinstance(operation, ast.Mult) and not a[:-1].any():
                return np.asarray(a[-1] * b)
            if not b[:-1].any():
                return np.asarray(a * b[-1] if isinstance(operation, ast.Mult) else a / b[-1])
    raise SyntaxError


def _parse(text: str, names: Sequence[str]) -> Floats:
    """The `_linear_form` of a hypothesis's left side less its right."""
    try:
        match ast.parse(_as_python(text, names), mode="eval").body:
            case ast.Compare(left, [_], [right]):
                return _linear_form(left, len(names)) - _linear_form(right, len(names))
            case expression:
                return _linear_form(expression, len(names))
    except SyntaxError:
        raise ValueError(f"the hypothesis {text!r} must be linear in the terms, like 'a - b' or '2 * c = 1'") from None


def _written(row: Floats, names: Sequence[str]) -> str:
    """A row of a matrix as the text that would give it."""
    text = ""
    for j in np.flatnonzero(row).tolist():
        multiple = "" if abs(row[j]) == 1 else f"{abs(row[j]):g} * "
        text += f" {'+' if row[j] > 0 else '-'} {multiple}{names[j]}"
    return text.removeprefix(" +").strip()


def _read(hypothesis: Any, names: Sequence[str], spellings: dict[int, Sequence[str]]) -> list[tuple[str, Floats]]:
    """The label and linear form of each hypothesis in an argument. `spellings` name the columns of a matrix."""
    if isinstance(hypothesis, str):
        return [(hypothesis, _parse(hypothesis, names))]
    if isinstance(hypothesis, list | tuple) and any(isinstance(part, str) for part in hypothesis):
        return [pair for part in hypothesis for pair in _read(part, names, spellings)]
    if is_table(table := wrap(hypothesis)) and set(table.columns) == set(names):
        hypothesis = table[:, [table.columns.index(name) for name in names]].to_numpy()
    matrix = np.atleast_2d(as_numbers(hypothesis, "a matrix of hypotheses")).astype(np.float64)
    if matrix.ndim != 2 or matrix.shape[1] not in spellings:
        widths = " or ".join(map(str, spellings))
        raise ValueError(f"a matrix of hypotheses needs {widths} columns, one a term, but has the shape {matrix.shape}")
    return [(_written(row, spellings[len(row)]), np.append(row, 0.0)) for row in matrix]


def _hypotheses(e: Estimates, arguments: Sequence[Any]) -> tuple[dict[str, Coded], Floats]:
    """The labels of k hypotheses, and their linear forms (size + 1, k).

    One on the terms of a multinomial model stands for one in each class.
    """
    size, labels = e.layout.size, term_labels(e)
    names = labels["term"].levels.tolist()
    spellings: dict[int, Sequence[str]] = {len(names): names}
    if e.spec.family.nominal:
        spellings[size] = [f"{label}:{name}" for label in e.classes for name in names]
    elif e.spec.family.ordered:
        spellings[e.spec.design.width] = names
    read = [pair for argument in arguments for pair in _read(argument, names, spellings)]
    if not read:
        raise TypeError("contrast needs a hypothesis, such as 'a - b' or '2 * c = 1'")
    forms, rows, tested = [], [], np.arange(size // len(names))
    if e.spec.family.nominal and e.spec.method == "softmax" and not e.spec.alpha:
        tested = np.delete(tested, np.argmax(e.present.any(axis=0)))  # The baseline's coefficients are 0.
    for number, (text, form) in enumerate(read):
        if not (np.isfinite(form).all() and form[:-1].any()):
            raise ValueError(f"the hypothesis {text!r} must involve a term, and only finite numbers")
        width = len(form) - 1
        each_class = e.spec.family.nominal and width < size
        for label in tested if each_class else [0]:
            forms.append(np.r_[np.zeros(label * width), form[:-1], np.zeros(size - (label + 1) * width), form[-1]])
            rows.append((label if each_class else len(labels["class"].levels) if "class" in labels else 0, number))
    classes, numbers = np.array(rows).T
    named = {"contrast": Coded(numbers, np.array([text for text, _ in read], object))}
    if e.spec.family.nominal and (classes < len(e.classes)).any():
        named = {"class": Coded(classes, np.array([*e.classes.tolist(), None], object))} | named
    return named, np.array(forms).T


def _independent(forms: Floats) -> Any:
    """The positions of hypotheses that imply the rest."""

    def pivots(matrix: Floats) -> Any:
        upper, order = qr(matrix / np.linalg.norm(matrix, axis=0), mode="r", pivoting=True)
        return np.sort(order[: np.count_nonzero(abs(np.diagonal(upper)) > 1e-12)])

    scale = abs(forms).max(axis=1, keepdims=True)
    forms = forms / np.where(scale > 0, scale, 1.0)
    kept = pivots(forms[:-1])
    if len(pivots(forms)) > len(kept):
        raise ValueError("the hypotheses contradict each other, so they have no joint test")
    return kept


def _values(e: Estimates, multiples: Floats) -> Floats:
    """(models, k): the combinations (size, k) of each model's finite coefficients."""
    if e.solution.compact is None:
        return e.finite @ multiples
    values = np.empty((e.count, multiples.shape[1]))
    for models, places, own in e.parts():
        values[models] = np.einsum("mj,mjk->mk", own.finite, multiples[places])
    return values


def _joint_table(e: Estimates, found: Quantities) -> Any:
    statistic, df = wald(*found)
    statistic[np.isnan(found.coef).any(axis=1)] = np.nan
    return model_table(e, {}, tails.joint_test(statistic[:, None], df[:, None], e.test_df))


@np.errstate(all="ignore")
def contrast(e: Estimates, hypotheses: Sequence[Any], joint: bool, level: float) -> Any:
    """A row for each model and hypothesis, or one for each model if they are tested jointly."""
    tails.check_level(level)
    labels, forms = _hypotheses(e, hypotheses)
    if joint:
        forms = forms[:, _independent(forms)]
    multiples = forms[:-1]
    if np.max(np.count_nonzero(multiples, axis=None if joint else 0)) > 1:
        require_covariance(e, "a contrast of several terms")
    found = delta(e, _values(e, multiples) + forms[-1], multiples[None])
    return _joint_table(e, found) if joint else quantity_table(e, labels, found, level)
