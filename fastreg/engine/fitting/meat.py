"""The middle of the sandwich: M, the sum of the outer products of the scores of rows, clusters or windows of time.

It is formed from the state that any solver leaves at its estimate, so no solver compiles any of it.
"""

import math

from ..linalg.products import add_dots, add_products, clear, copy, fill
from ..rows.source import select
from ..rows.state import HC2, HC3, Model, Rows, Sums
from ..rows.tiles import FREQUENCY, WEIGHT, begin_pass, pack, tile_numbers
from ..runtime.jit import Likelihood, inline, inner, kernel, replaceable, row_pass
from ..runtime.simd import LANES, any_lane, splat, sqrt, where
from ..runtime.structs import viewer
from ..runtime.views import Floats, Integers, address_of, load, span, store, view
from .firth import find_leverage
from .passes import row_terms
from .tally import add_to_tally, close_tally, open_tally

as_model = viewer(Model)


@inline
def _discount_leverage(rows: Rows, m: Model, tile: Floats, n: int) -> None:
    """Divide the scores by sqrt(1 - h) or 1 - h. Rows with h = 1 get a share in `rows.factors` instead."""
    for i in range(0, n, LANES):
        copies = load(tile, (m.columns + FREQUENCY, i)) if m.repeated else splat(1.0)
        rest = 1.0 - load(rows.leverage, i) / copies
        score = load(rows.score, (0, i)) / (rest if m.robust == HC3 else sqrt(rest))
        store(rows.score, (0, i), where(rest > 1e-9, score, 0.0))
        store(rows.factors, i, where(rest <= 1e-9, load(rows.curvature, i), 0.0))
        if any_lane(rest <= 1e-9):
            for r in range(i, i + LANES):
                rows.factors[r] *= math.log(r + 2.5)  # Unequal, so none cancel.


@inline
def adjust_scores(rows: Rows, m: Model, tile: Floats, n: int) -> None:
    """Put `rows.score` in units of `m.score_unit`, after any use of `rows.leverage`."""
    if m.with_penalty:
        for i in range(n):
            rows.score[0, i] += rows.leverage[i] * (0.5 - rows.fitted[0, i])
    if m.robust >= HC2:
        _discount_leverage(rows, m, tile, n)
    scale = 1.0 / m.score_unit
    for predictor in range(m.predictors):
        for i in range(0, n, LANES):
            store(rows.score, (predictor, i), load(rows.score, (predictor, i)) * scale)


@inner
def _form_scores(family: Likelihood, rows: Rows, m: Model, sums: Sums, tile: Floats, n: int) -> None:
    """scores (parameters, n) = each row's part of the gradient, in units of `m.score_unit`."""
    row_terms(family, rows, m, tile, n)
    if m.robust >= HC2 or m.with_penalty:
        find_leverage(rows, m, tile, n)
    adjust_scores(rows, m, tile, n)
    for predictor in range(m.predictors):
        first, score = m.first_parameter[predictor], rows.score[predictor]
        columns = span(tile, m.first_column[predictor], m.width[predictor])
        add_dots(sums.gradient, first, columns, score if m.robust < HC2 else rows.factors, n)
        for j in range(len(columns)):
            own, column = rows.scores[first + j], columns[j]
            for i in range(0, n, LANES):
                store(own, i, load(column, i) * load(score, i))


@row_pass
def add_class_scores(family: Likelihood, rows: Rows, m: Model, sums: Sums) -> None:
    """class_scores = each class's score per unit of weight."""
    begin_pass(sums)
    clear(sums.class_scores, m.classes)
    for number in tile_numbers(rows, m):
        tile, n = pack(rows, m, sums, number)
        _form_scores(family, rows, m, sums, tile, n)
        for i in range(n):
            if tile[m.columns + WEIGHT, i]:
                label = int(tile[m.columns, i])
                for j in range(m.parameters):
                    sums.class_scores[label, j] += rows.scores[j, i] / m.totals[label]


@row_pass
def add_meat(family: Likelihood, rows: Rows, m: Model, sums: Sums) -> None:
    """hessian = M, less what stays in the model's tally, to which chunks must add in turn.

    gradient = the sum of the scores; or for HC2 and HC3, a combination of the rows of leverage 1.
    """
    scores, factors = span(rows.scores, 0, m.parameters), rows.factors
    begin_pass(sums)
    clear(sums.hessian, m.parameters)
    fill(sums.gradient, m.order, 0.0)
    for number in tile_numbers(rows, m):
        tile, n = pack(rows, m, sums, number)
        _form_scores(family, rows, m, sums, tile, n)
        if m.balanced:  # The design fixes each class's weight, so its mean is no noise.
            for j in range(m.parameters):
                for i in range(n):
                    scores[j, i] -= tile[m.columns + WEIGHT, i] * m.class_scores[int(tile[m.columns, i]), j]
        if m.tally:
            if not add_to_tally(rows, m, sums, tile, n):
                continue
        elif m.repeated:  # Each of f copies has 1 / f of the row's score.
            for i in range(0, n, LANES):
                store(factors, i, 1.0 / load(tile, (m.columns + FREQUENCY, i)))
        weights = span(factors, 0, n if m.tally or m.repeated else 0)
        add_products(sums.hessian, (0, 0), scores, scores, n, True, weights, rows.panel, rows.stream)


@kernel
def choose_unit(m: Model) -> None:
    """In units of a typical residual, M is of the Hessian's magnitude, and so stays within float64's range.

    An exact fit has no such unit: its scores are rounding errors.
    """
    excess = m.loss - m.least_loss
    is_exact = not excess > 0.0 or (m.linear and not excess > 1e-28 * m.null_loss > 0.0)
    m.score_unit = math.nan if is_exact else math.sqrt(2.0 * excess / m.used)


@kernel
def _keep_class_scores(m: Model, sums: Sums) -> None:
    for label in range(m.classes):
        copy(m.class_scores[label], sums.class_scores[label], m.order)


@kernel
def _keep_meat(m: Model, sums: Sums) -> None:
    copy(m.gradient, sums.gradient, m.order)
    for i in range(m.parameters):
        copy(m.meat[i], sums.hessian[i], m.parameters)


@replaceable
def form_meat(family: Likelihood, rows: Rows, m: Model, sums: Sums) -> None:
    """Leave the upper triangle of M in `m.meat`, and `add_meat`'s gradient in `m.gradient`."""
    choose_unit(m)
    if m.balanced:
        add_class_scores(family, rows, m, sums)
        _keep_class_scores(m, sums)
    if m.tally:
        open_tally(m)
    add_meat(family, rows, m, sums)
    if m.tally:
        close_tally(m, sums)
    _keep_meat(m, sums)


@kernel
def form_meats(
    family: Likelihood, rows: Rows, sums: Sums, source: Integers, models: Integers, states: Integers
) -> None:
    """`form_meat` for some models of a source table, whose states are the rows of `states`."""
    words = view(states)
    for number in range(len(models)):
        select(rows, address_of(source), models[number])
        rows.stamps[0] = 0
        form_meat(family, rows, as_model(words[number]), sums)
