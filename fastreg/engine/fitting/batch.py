"""The compiled loop over models."""

from typing import Any

from .. import status
from ..rows.source import select
from ..rows.state import workspace
from ..runtime.jit import Likelihood, allocating_kernel
from ..runtime.memory import keep_alive
from ..runtime.simd import LANES
from ..runtime.structs import copy_struct
from ..runtime.views import Floats, Integers, address_of, span, view
from . import lane_least_squares
from .model import reset
from .passes import add_gram
from .records import STATUS, coef_in


@allocating_kernel
def fit_models(
    solver: Any,
    family: Likelihood,
    settings: Integers,
    source: Integers,
    first: int,
    start: Floats,
    records: Floats,
    details: Floats,
) -> int:
    """Fit the models from number `first` on, one for each row of `records`, and count those that need the fallback.

    If `details` has rows, only the models that need the fallback are fitted, and each gets the next of those rows.
    `start` holds starting coefficients, or nothing.
    """
    memory, rows, m, sums = workspace(solver, view(settings))
    results, extras = view(records), view(details)
    fitted = pending = 0
    begin = view(start)
    for number in range(len(records)):
        record = results[number]
        if len(details) and record[STATUS] != status.NEEDS_FALLBACK:
            continue
        select(rows, address_of(source), first + number)
        detail = extras[fitted] if len(details) else span(record, 0, 0)
        solver.solve(family, rows, m, sums, begin, record, detail)
        if m.kept_states:
            copy_struct(m.kept_states + 8 * fitted * m.state_words, m, m.state_words)
        fitted += 1
        pending += record[STATUS] == status.NEEDS_FALLBACK
        if m.chained:
            begin = coef_in(m, record) if record[STATUS] == status.OK else span(record, 0, 0)
    keep_alive(memory)
    return pending


@allocating_kernel
def fit_in_lanes(family: Likelihood, settings: Integers, source: Integers, first: int, records: Floats) -> int:
    """Like `fit_models` with the quick least squares solver, for models of few columns."""
    memory, rows, m, sums = workspace(lane_least_squares, view(settings))
    results, pending = view(records), 0
    for number in range(len(records)):
        select(rows, address_of(source), first + number)
        reset(m)
        add_gram(family, rows, m, sums)
        lane_least_squares.enter(m, sums, m.shift, results, number)
        if m.lanes_taken == LANES or number == len(records) - 1:
            pending += lane_least_squares.solve(m, results)
    keep_alive(memory)
    return pending
