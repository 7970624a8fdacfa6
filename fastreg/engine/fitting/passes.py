"""The passes over a model's rows that every fit makes."""

from ..families.common import CERTAIN
from ..linalg.double_double import two_sum
from ..linalg.products import add_dots, add_multiple, add_products, clear, combine, dot, fill
from ..rows.state import Model, Rows, Sums
from ..rows.tiles import OFFSET, WEIGHT, begin_pass, pack, tile_numbers
from ..runtime.jit import Likelihood, inline, inner, kernel, row_pass
from ..runtime.simd import LANES, larger, largest, splat, total, where
from ..runtime.views import Floats, load, span, store


@inline
def predict(m: Model, tile: Floats, n: int, coef: Floats, out: Floats) -> None:
    """out (predictors, n) = the linear predictors at `coef`, without the offset."""
    for predictor in range(m.predictors):
        columns = span(tile, m.first_column[predictor], m.width[predictor])
        combine(out[predictor], coef, m.first_parameter[predictor], columns, n)


@inner
def _release(family: Likelihood, rows: Rows, m: Model, tile: Floats, n: int) -> None:
    """Go to the limit along `m.direction`: make every margin that `rows.push` raises certain."""
    for i in range(n):
        for number in range(m.predictors):
            a, sign_a, b, sign_b, strict = family.constraint(m, tile[m.columns, i], number)
            if strict and sign_a * rows.push[a, i] + sign_b * rows.push[b, i] > m.threshold:
                rows.eta[a, i] = sign_a * (CERTAIN - sign_b * rows.eta[b, i])


@inline
def evaluate(family: Likelihood, rows: Rows, m: Model, tile: Floats, n: int) -> float:
    """Evaluate the family at `rows.eta`, which lacks the offset, and return the loss. A limit needs `rows.push`."""
    if m.has_offset and not m.linear:
        add_multiple(rows.eta[0], 1.0, tile[m.columns + OFFSET], n)
    if m.limited:
        _release(family, rows, m, tile, n)
    return family.terms(rows, m, tile, n)


@inline
def row_terms(family: Likelihood, rows: Rows, m: Model, tile: Floats, n: int) -> float:
    """Evaluate the family on a tile at `m.coef`, and return the loss."""
    predict(m, tile, n, m.coef, rows.eta)
    if m.limited:
        predict(m, tile, n, m.direction, rows.push)
    return evaluate(family, rows, m, tile, n)


@row_pass
def find_shift(family: Likelihood, rows: Rows, m: Model, sums: Sums) -> None:
    """Pack until the model has its shift. Chunks that run side by side need this done first."""
    for number in tile_numbers(rows, m):
        if not m.shifted:
            pack(rows, m, sums, number)


@inline
def survey_tile(family: Likelihood, rows: Rows, m: Model, sums: Sums, tile: Floats, n: int) -> None:
    """One tile's part of `survey`."""
    family.survey(rows, m, sums, tile, n)
    if m.has_offset:
        sums.offset += dot(tile[m.columns + OFFSET], tile[m.columns + WEIGHT], n)
    for j in range(m.columns + 1):
        extent = splat(sums.extent[j])
        for i in range(0, n, LANES):
            extent = larger(abs(load(tile, (j, i))), extent)
        sums.extent[j] = largest(extent)


@row_pass
def survey(family: Likelihood, rows: Rows, m: Model, sums: Sums) -> None:
    """Count the rows, total the response and find each column's extent."""
    begin_pass(sums)
    fill(sums.totals, m.classes, 0.0)
    fill(sums.extent, m.tile_rows, 0.0)
    for number in tile_numbers(rows, m):
        tile, n = pack(rows, m, sums, number)
        survey_tile(family, rows, m, sums, tile, n)


@row_pass
def add_gram(family: Likelihood, rows: Rows, m: Model, sums: Sums) -> None:
    """hessian = [X y]' W [X y], along with the row counts."""
    begin_pass(sums)
    clear(sums.hessian, m.columns + 1)
    for number in tile_numbers(rows, m):
        tile, n = pack(rows, m, sums, number)
        family.survey(rows, m, sums, tile, n)
        columns, weights = span(tile, 0, m.columns + 1), span(tile[m.columns + WEIGHT], 0, n * m.weighted)
        add_products(sums.hessian, (0, 0), columns, columns, n, True, weights, rows.panel, rows.stream)


@inline
def add_nuisance_terms(family: Likelihood, rows: Rows, m: Model, sums: Sums, tile: Floats, n: int) -> None:
    """After the row terms and before the gradient: what the pass is asked for about the dispersion or the shape.

    Pearson's statistic sums w (y - mean)^2 / variance, which is score^2 / expected curvature under any link.
    """
    if m.by_shape:
        family.by_shape(rows, m, sums, tile, n)
    elif m.scoring:
        squares = splat(0.0)
        for i in range(0, n, LANES):
            score, curvature = load(rows.score, (0, i)), load(rows.curvature, i)
            squares += where(curvature > 0.0, score * (score / curvature), 0.0)
        sums.pearson += total(squares)


@inline
def add_tile_derivatives(family: Likelihood, rows: Rows, m: Model, sums: Sums, tile: Floats, n: int) -> None:
    """One tile's part of `add_derivatives`, from its row terms. Only half of each square block is formed."""
    add_nuisance_terms(family, rows, m, sums, tile, n)
    for a in range(m.predictors):
        left = span(tile, m.first_column[a], m.width[a])
        add_dots(sums.gradient, m.first_parameter[a], left, rows.score[a], n)
        if m.with_hessian and len(left):
            for b in range(a, m.predictors):
                if m.width[b] and family.curvature(rows, m, tile, n, a, b):
                    corner, square = (m.first_parameter[a], m.first_parameter[b]), m.width[a] == m.width[b]
                    right = span(tile, m.first_column[b], m.width[b])
                    add_products(sums.hessian, corner, left, right, n, square, rows.curvature, rows.panel, rows.stream)


@inline
def mirror_blocks(m: Model, sums: Sums) -> None:
    """Complete the square blocks between two predictors, which are symmetric."""
    for a in range(m.predictors):
        for b in range(a + 1, m.predictors):
            if m.width[a] == m.width[b]:
                top, left = m.first_parameter[a], m.first_parameter[b]
                for i in range(m.width[a]):
                    for j in range(i):
                        sums.hessian[top + i, left + j] = sums.hessian[top + j, left + i]


@row_pass
def add_derivatives(family: Likelihood, rows: Rows, m: Model, sums: Sums) -> None:
    """The loss at `m.coef`, minus its gradient and, if `m.with_hessian`, its Hessian.

    The Hessian's block for predictors a and b is X_a' diag(curvature_ab) X_b.
    """
    begin_pass(sums)
    fill(sums.gradient, m.order, 0.0)
    clear(sums.hessian, m.parameters * m.with_hessian)
    for number in tile_numbers(rows, m):
        tile, n = pack(rows, m, sums, number)
        sums.loss += row_terms(family, rows, m, tile, n)
        add_tile_derivatives(family, rows, m, sums, tile, n)
    if m.with_hessian:
        mirror_blocks(m, sums)


@kernel
def merge(sums: Sums, part: Sums) -> None:
    """Add one chunk's sums to those of the chunks before it."""
    sums.used += part.used
    sums.dropped += part.dropped
    sums.bad += part.bad
    sums.weight += part.weight
    sums.fingerprint += part.fingerprint
    sums.drift += part.drift
    sums.saturated += part.saturated
    sums.least_loss += part.least_loss
    sums.loss += part.loss
    sums.offset += part.offset
    sums.pearson += part.pearson
    sums.shape_score += part.shape_score
    sums.shape_information += part.shape_information
    sums.released += part.released
    sums.violated += part.violated
    sums.has_low = part.has_low
    add_multiple(sums.totals, 1.0, part.totals, sums.classes)
    add_multiple(sums.counts, 1.0, part.counts, sums.tile_rows)
    add_multiple(sums.gradient, 1.0, part.gradient, sums.order)
    for j in range(0, sums.tile_rows, LANES):
        store(sums.extent, j, larger(load(part.extent, j), load(sums.extent, j)))
    for label in range(sums.classes):
        add_multiple(sums.class_scores[label], 1.0, part.class_scores[label], sums.fallback_order)
    for i in range(sums.order):
        for j in range(i & -LANES, sums.order, LANES):
            high, error = two_sum(load(sums.hessian, (i, j)), load(part.hessian, (i, j)))
            store(sums.hessian, (i, j), high)
            if part.has_low:
                store(sums.low, (i, j), error + (load(sums.low, (i, j)) + load(part.low, (i, j))))
