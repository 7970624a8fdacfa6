"""The factors whose effects a model absorbs: from ``absorb=`` or a formula's ``|`` to a number for each row's level."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .columns import Array, as_array, column, is_series, is_table, wrap
from .levels import Coded, code, recode

_QUOTED = r"""`[^`]*`|"[^"]*"|'[^']*'"""
_MOST_FACTORS = 32
_NAME = re.compile(r"`([^`]+)`|([^\W\d][\w.]*|\d+)")


class Factor(NamedTuple):
    """One column, or several crossed, with the `levels` of each. A name is None for an array that has none."""

    names: tuple[Any, ...]
    levels: tuple[Array, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        """A level's number is its place in an array of this shape."""
        return tuple(max(len(levels), 1) for levels in self.levels)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def number(self, codes: Sequence[Array]) -> Array:
        """The number of each row's level from its columns' codes, or -1 where one of those is."""
        numbers = codes[0]
        for more, size in zip(codes[1:], self.shape[1:], strict=True):
            wide = numbers.astype(np.int32 if self.size < 2**31 else np.int64)
            numbers = np.where((numbers | more) < 0, -1, wide * size + more)
        return numbers


def factor_names(factors: Sequence[Factor]) -> list[str]:
    """Such as "origin:year", or "factor0" for arrays."""
    return [
        f"factor{number}" if None in factor.names else ":".join(map(str, factor.names))
        for number, factor in enumerate(factors)
    ]


def are_within(inner: Sequence[Factor], outer: Sequence[Factor]) -> bool:
    """Whether each of some factors crosses only columns of one of the others. Arrays are known by their levels."""

    def has(factor: Factor, name: Any, levels: Array) -> bool:
        return any(name == own and np.array_equal(levels, known) for own, known in zip(*factor, strict=True))

    return all(any(all(has(other, *part) for part in zip(*factor, strict=True)) for other in outer) for factor in inner)


def _split(text: str, separator: str) -> list[str]:
    """Cut a text where the separator is outside brackets and quotes."""
    depth, cuts = 0, [-1]
    for token in re.finditer(_QUOTED + "|.", text, re.DOTALL):
        depth += (token[0] in ("(", "[", "{")) - (token[0] in (")", "]", "}"))
        if token[0] == separator and not depth:
            cuts.append(token.start())
    return [text[start + 1 : stop].strip() for start, stop in zip(cuts, [*cuts[1:], None], strict=True)]


def _column_name(text: str, formula: str) -> str:
    found = _NAME.fullmatch(text[2:-1].strip() if text.startswith("C(") and text.endswith(")") else text)
    if not found:
        raise ValueError(
            f"after the |, the formula {formula!r} has {text!r}, which is not a column name: "
            "list columns with +, and cross them with :"
        )
    return found[1] or found[2]


def split_formula(X: Any, keywords: Mapping[str, Any]) -> tuple[Any, Mapping[str, Any]]:
    """A call's first argument and options, with the part of a formula after its ``|`` turned into ``absorb=``."""
    if not (isinstance(X, str) and "|" in X and "~" in X) or len(parts := _split(X, "|")) == 1:
        return X, keywords
    if len(parts) > 2 or "~" not in parts[0]:
        raise ValueError(f"the formula {X!r} may have one |, after its predictors, as in 'y ~ x | firm + year'")
    if keywords.get("absorb") is not None:
        raise TypeError("the formula names the effects to absorb after its |, so leave out absorb=")
    terms = [tuple(_column_name(name, X) for name in _split(term, ":")) for term in _split(parts[1], "+")]
    return parts[0], {**keywords, "absorb": list(dict.fromkeys(terms))}


def with_constant(X: Any) -> Any:
    """A formula with its intercept back, if it may have removed it. Anything else stays as it is."""
    return X + " + 1" if isinstance(X, str) and "~" in X and re.search(r"\b0\b|-\s*1\b", X) else X


def _is_column(value: Any, table: Any) -> bool:
    if isinstance(value, str | int | tuple):
        return table is not None
    return bool(np.ndim(value) == 1)


def _is_factor(value: Any, table: Any) -> bool:
    parts = value if isinstance(value, tuple) else (value,)
    return bool(parts) and all(_is_column(part, table) for part in parts)


def listed_factors(absorb: Any, table: Any) -> list[tuple[Any, ...]]:
    """The columns, or names of columns, that each factor crosses."""
    absorb = wrap(absorb)
    if is_table(absorb):
        return [(values,) for values in absorb.iter_columns()]
    if isinstance(absorb, np.ndarray) and absorb.ndim == 2:
        return [(values,) for values in absorb.T]
    if not isinstance(absorb, list | tuple):
        return [(absorb,)]
    if table is not None and len(absorb) > _MOST_FACTORS:
        return [(list(absorb),)]  # A label for each row.
    if all(_is_factor(value, table) for value in absorb):
        crosses = [absorb] if isinstance(absorb, tuple) else absorb
        return [value if isinstance(value, tuple) else (value,) for value in crosses]
    return [(list(absorb),)]


def factor_columns(absorb: Any, table: Any) -> list[list[Any]]:
    """The series or arrays of each factor."""
    labels = {} if table is None else {str(name): name for name in table.columns}

    def find(value: Any) -> Any:
        if not isinstance(value, str | int):
            return value if is_series(value := wrap(value)) else as_array(value, "absorb")
        if table is None:
            raise TypeError(f"absorb={value!r} is a column name, which needs data=")
        return column(table, labels.get(str(value), value))

    if not (factors := [[find(value) for value in cross] for cross in listed_factors(absorb, table)]):
        raise ValueError("absorb= lists no factors: leave it out")
    return factors


def _code_column(values: Any, length: int, threads: int | None = 1) -> Coded:
    if not is_series(values) and values.ndim != 1:
        raise ValueError(f"each factor of absorb= must hold one label a row, not have the shape {values.shape}")
    if len(values) != length:
        names = "; if it lists column names, pass data=" * (0 < len(values) < 10 and isinstance(values[:1].item(), str))
        raise ValueError(f"X has {length} rows, but a factor of absorb= has {len(values)}{names}")
    return code(values, "absorb", threads=threads)


def describe_factors(
    columns: list[list[Any]], length: int, threads: int | None
) -> tuple[tuple[Factor, ...], list[Array]]:
    """The factors of `factor_columns`, and the number of each row's level in each."""
    factors, numbers = [], []
    for cross in columns:
        coded = [_code_column(values, length, threads) for values in cross]
        names = tuple(None if (name := getattr(values, "name", "")) == "" else name for values in cross)
        factors.append(Factor(names, tuple(part.levels for part in coded)))
        if factors[-1].size >= 2**58:
            raise ValueError(f"{factor_names(factors)[-1]} crosses too many levels: join its columns into one first")
        numbers.append(factors[-1].number([part.codes for part in coded]))
    return tuple(factors), numbers


def encode_factors(factors: Sequence[Factor], columns: list[list[Any]], length: int) -> list[Array]:
    """The numbers of other rows' levels, which are -1 for a null or an unknown label."""
    if [len(cross) for cross in columns] != [len(factor.names) for factor in factors]:
        raise ValueError(f"absorb= must have the fit's factors in their order: {', '.join(factor_names(factors))}")
    return [
        factor.number(
            [recode(_code_column(own, length), known) for own, known in zip(cross, factor.levels, strict=True)]
        )
        for factor, cross in zip(factors, columns, strict=True)
    ]
