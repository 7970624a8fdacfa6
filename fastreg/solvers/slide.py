"""One thread's run through some windows of a least squares problem."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..core.details import most_at_once
from ..engine.fitting import exact_windows
from ..engine.fitting.fallback_state import Fallback
from ..engine.fitting.windows import TOTALS, Slider, Windows
from ..engine.rows.state import Rows, Settings, Sums
from ..engine.runtime.simd import HALF
from ..engine.runtime.structs import aligned_floats
from ..engine.runtime.views import Floats, Integers, array_address
from ..inputs.problem import Problem
from .decay import ticks_of

_CACHED_WORDS = 1 << 15


class Slide:
    """Starts the engine's `Slider` on windows of a problem. It shares nothing that changes between threads."""

    def __init__(self, problem: Problem, settings: Settings) -> None:
        assert problem.starts is not None and problem.stops is not None
        self.problem, self.settings, self.source = problem, settings, problem.source()
        self.starts, self.stops, self.rate, self.clock = problem.starts, problem.stops, 0.0, np.empty(0, np.int64)
        if problem.clock is not None:
            self.rate, self.clock = math.log(2) / problem.halflife, ticks_of(problem)

    def begin(self, models: Any, exact: bool) -> tuple[Slider, Rows, Sums, Windows]:
        """The leading arguments of the kernels, for some of the models in rising order."""
        starts, stops, settings = self.starts[models], self.stops[models], self.settings
        slider, rows = Slider.new(settings), Rows.new(settings)
        slider.version, slider.shifted, slider.gap_decay = 1, True, 1.0
        slider.rate, slider.squares = self.rate, bool(self.rate) and not exact
        rows.source, rows.stop = array_address(self.source), stops[-1]

        size = self.problem.columns + 1
        shape = (size + 1) * (2 if exact or self.rate else 1), max(TOTALS, -(-size // HALF) * HALF)
        slider.spacing = spacing = max(math.isqrt(len(starts)), _CACHED_WORDS // math.prod(shape))
        depth = 4 + min(spacing + len(starts) // spacing, len(starts), int((stops - starts).max()))
        stack = aligned_floats(depth, *shape)
        return slider, rows, Sums.new(settings), Windows(starts, stops, self.clock, stack, np.zeros(depth, np.int64))

    def pieces(self, models: Integers, power: int = 1) -> Iterator[tuple[Integers, tuple[Any, ...]]]:
        """Few enough models at a time that their matrices stay small, with the arguments of the exact kernels.

        The decay is raised to a `power`.
        """
        state, q = (*self.begin(models, exact=True), Fallback.new(self.settings)), self.problem.columns
        state[0].rate *= power
        step = most_at_once(q, q)
        for first in range(0, len(models), step):
            yield models[first : first + step], (*state, first)

    def factor(self, count: int, state: tuple[Any, ...]) -> tuple[Floats, dict[str, Floats]]:
        """For the windows of a piece, upper triangular R with R'R = [X y]' W [X y]; and their totals."""
        size, names = self.problem.columns + 1, exact_windows.TOTALS
        factors, totals = np.zeros((count, size, size)), np.empty((count, len(names)))
        exact_windows.factor_windows(*state, factors, totals)
        return factors, dict(zip(names, totals.T, strict=True))
