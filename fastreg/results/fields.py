"""The attributes of a `Fit`, which are read from its `Estimates` when first used, and then kept."""

from typing import Any

import numpy as np

from ..engine.views import Floats


class Field:
    """A number for each model. `only` is "ols" or "others" if it is not defined for every family."""

    def __init__(self, doc: str, only: str = "") -> None:
        self.__doc__, self.only = doc, only

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def _arrange(self, fit: Any, values: Floats) -> Any:
        return values

    def __get__(self, fit: Any, owner: type) -> Any:
        if fit is None:
            return self
        if self.only and (self.only == "ols") != (fit.family == "ols"):
            raise AttributeError(f"{fit.family} fits have no {self.name}")
        with np.errstate(all="ignore"):
            values = getattr(fit._estimates, self.name)
        value = fit.__dict__[self.name] = fit._present(self._arrange(fit, values))
        return value


class TermField(Field):
    """An array with a number for each coefficient."""

    def _arrange(self, fit: Any, values: Floats) -> Any:
        return fit._by_term(values)

    def __get__(self, fit: Any, owner: type) -> Floats:
        return super().__get__(fit, owner)
