"""A workload and its contenders."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np

from . import checks
from .data import Data
from .jobs import Contender


@dataclass(frozen=True)
class Case:
    """A workload. Its ratio is the fastest peer's time over fastreg's, so more is better.

    A `cost` is the inverse (or without peers, the amount itself), and `must` and `aim` are then
    ceilings. Peers whose names start with "fastreg" are other calls of fastreg.
    """

    name: str
    recipe: tuple[Any, ...]  # a function of `data`, then its arguments
    fastreg: Contender
    peers: dict[str, Contender] = field(default_factory=dict)
    must: float | None = None
    aim: float | None = None
    cost: bool = False
    unit: str = "s"
    tol: float = 1e-6  # for `checks.distance`; the peers' own tolerances set it
    compared: Callable[[Data, np.ndarray], np.ndarray] = checks.everything

    def data(self) -> Data:
        return _cook(self.recipe)


@lru_cache(maxsize=1)
def _cook(recipe: tuple[Any, ...]) -> Data:
    return recipe[0](*recipe[1:])
