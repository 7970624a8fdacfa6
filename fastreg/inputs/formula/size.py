"""Refusing a formula that would expand into too many terms, before it is expanded."""

import math
from typing import Any

MAX_TERMS = 50_000

_MOST_PRODUCTS = 40 * MAX_TERMS
"""A power forms every product of its terms before it drops the repeats."""


def _bound(node: Any, counts: list[int], columns: int) -> int:
    """The most terms that an operator can give, from those of its operands."""
    symbol = node.operator.symbol
    if symbol == ".":
        return columns
    if symbol in (":", "in"):
        return math.prod(counts)
    if symbol == "*":
        return math.prod(count + 1 for count in counts) - 1
    if symbol in ("**", "^") and (power := getattr(node.args[1], "token", "")).isdigit():
        degree = min(int(power), 64)
        if counts[0] ** degree > _MOST_PRODUCTS:
            return _MOST_PRODUCTS
        return sum(math.comb(counts[0], size) for size in range(1, degree + 1))
    return sum(counts)


def check_size(tree: Any, columns: int) -> None:
    """Raise if formulaic's tree of a formula stands for too many terms. A dot stands for `columns` of them."""
    nodes = [tree]
    counts: dict[int, int] = {}
    for node in nodes:  # Not by recursion, as a sum is as deep as it is long.
        nodes += getattr(node, "args", ())
    for node in reversed(nodes):
        if hasattr(node, "operator"):
            counts[id(node)] = _bound(node, [counts.get(id(part), 1) for part in node.args], columns)
            if counts[id(node)] > max(MAX_TERMS, columns + len(nodes)):
                raise ValueError(
                    f"the formula expands into more than {MAX_TERMS:,} terms, which is the limit: "
                    "for interactions in pairs only, write (a + b + c)**2"
                )
