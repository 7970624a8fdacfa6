"""Penalised models whose Hessian can be formed, through any `rows` that can ``run`` a pass."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..engine.state import TILE, Settings
from ..inputs.problem import Problem
from ..options import Options
from ..solution import Solution, assemble, worth_keeping
from ..solve import FAMILIES, MAX_COEFFICIENTS, NO_START, Request, layout_of, request_for, settings_for
from ..tall import solve_tall
from . import proximal


def penalised_request(problem: Problem, options: Options) -> Request:
    """What the options of a penalised fit ask of the engine."""
    return request_for(problem, options)._replace(
        robust=0,
        keep_root=False,
        alpha=float(options.alpha),
        l1_ratio=float(options.l1_ratio),
        standardize=bool(options.standardize),
    )


def fit_rows(name: str, request: Request, rows_for: Callable[[Settings], Any]) -> Solution:
    """Fit one model of the family `name`. ``rows_for(settings)`` gives an object like `tall.ChunkedRows`."""
    settings = settings_for(FAMILIES[name], request, TILE, careful=False)
    if settings.size > MAX_COEFFICIENTS:
        raise ValueError(
            f"the model has {settings.size:,} coefficients, and the limit is {MAX_COEFFICIENTS:,}"
        )
    records = np.empty((1, settings.record_length))
    detail = solve_tall(proximal, FAMILIES[name], settings, rows_for(settings), NO_START, records[0])
    return assemble(layout_of(settings), records, [worth_keeping(records, np.array([0]), detail[None])])
