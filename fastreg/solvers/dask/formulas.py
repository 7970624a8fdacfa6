"""Formulas on a Dask data frame, each partition of which is evaluated alone."""

from typing import Any, NamedTuple

from ...inputs.columns import wrap
from ...inputs.formula.describe import Written, outline
from ...inputs.formula.factors import Basis, evaluate, learn
from ...inputs.levels import is_text


class Outline(NamedTuple):
    """The expressions of a formula whose levels are not yet known."""

    responses: list[Written]
    factors: list[Written]

    @classmethod
    def of(cls, text: str, table: Any, reserved: set[Any]) -> Outline:
        """Parse a formula, given a pandas table with the right columns."""
        return cls(*outline(text, wrap(table), reserved))

    @property
    def columns(self) -> set[Any]:
        """The columns that the formula reads."""
        return {name for part in self.responses + self.factors for name in part.expression.columns}

    @property
    def computes(self) -> bool:
        """Whether it has more than plain columns, so that only real rows can show what it gives."""
        return any(part.expression.column is None for part in self.responses + self.factors)

    def tried_on(self, table: Any) -> Outline:
        """Refuse what needs all rows at once, and mark the factors that have levels."""
        tried = []
        for part in self.responses + self.factors:
            value = learn(part.expression, wrap(table), part.name)
            if part.expression.stateful:
                raise ValueError(
                    f"{part.name} in the formula is a stateful transform, which learns from all rows at once "
                    "and is not supported on Dask input: make it a column first"
                )
            has_levels = not isinstance(value, Basis) and (part.categorical or is_text(value))
            tried.append(part._replace(categorical=has_levels))
        return self._replace(factors=tried[len(self.responses) :])

    def labelled(self, table: Any, has_classes: bool) -> tuple[list[Any], list[Any]]:
        """The values of the categorical factors, and of the responses if they have classes."""

        def values(parts: list[Written]) -> list[Any]:
            found = (evaluate(part.expression, wrap(table), part.name) for part in parts)
            return [value.to_native() for value in found if not isinstance(value, Basis)]

        categorical = [part for part in self.factors if part.categorical]
        return values(categorical), values(self.responses if has_classes else [])
