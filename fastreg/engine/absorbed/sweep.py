"""The passes over the rows, and over the levels, that make a step of IRLS with absorbed effects."""

from typing import Any

from ..fitting.model import arrange, reset
from ..fitting.passes import row_terms
from ..linalg.elementary import log
from ..linalg.products import add_dots, add_products, clear, dot, fill, transpose
from ..rows.source import select
from ..rows.state import TILE, Model, Rows, Sums
from ..rows.tiles import OFFSET, WEIGHT, pack, tile_numbers
from ..runtime.jit import Likelihood, inline, inner, kernel
from ..runtime.memory import prefetch
from ..runtime.simd import EIGHT, LANES, fma, larger, largest, splat, total
from ..runtime.views import Floats, Integers, address_of, load, load_eight, span, store, view
from .common import clear_levels, share
from .graph import BETWEEN, HIGHEST, LOWEST, UNUSABLE, Codes

SKIP, START, NEWTON, PROJECT = range(4)
"""What a sweep does for a model. `START` expands the loss about a guess from the response, as R's glm does.
`START` and `PROJECT` weight by the expected information."""

Workspace = tuple[Rows, Model, Sums]


@inline
def _begin(family: Likelihood, rows: Rows, m: Model, source: Integers, model: int, part: int, parts: int) -> int:
    """Point `rows` at a part of a model, and return how many of its rows come before."""
    select(rows, address_of(source), model)
    whole = rows.start
    rows.start, rows.stop = share(rows.start, rows.stop, part, parts)
    reset(m)
    arrange(family, m, m.columns)
    return rows.start - whole


@kernel
def classify(
    family: Likelihood,
    workspace: Workspace,
    source: Integers,
    origins: Integers,
    kinds: Codes,
    totals: Floats,
    first: int,
    last: int,
    part: int,
) -> None:
    """Find each position's kind, and add the weights and weighted responses to `totals` (parts, models, 2)."""
    (rows, m, sums), q, kinds_ = workspace, workspace[1].columns, view(kinds)
    for model in range(first, last):
        at, sums.weight = origins[model] + _begin(family, rows, m, source, model, part, len(totals)), 0.0
        for number in tile_numbers(rows, m):
            tile, n = pack(rows, m, sums, number)
            totals[part, model, 1] += dot(tile[q], tile[q + WEIGHT], n)
            for i in range(min(n, rows.stop - rows.start - number * TILE)):
                _, sign, _, _, strict = family.constraint(m, tile[q, i], 0)
                kind = (HIGHEST if sign > 0.0 else LOWEST) if strict else BETWEEN
                kinds_[at + number * TILE + i] = kind if tile[q + WEIGHT, i] > 0.0 else UNUSABLE
        totals[part, model, 0] = sums.weight


@inline
def _start_terms(family: Likelihood, rows: Rows, m: Model, tile: Floats, n: int, typical: float) -> None:
    """The score of the loss's quadratic about a guess: 0 for shares, and otherwise log((y + typical) / 2)."""
    q = m.columns
    for i in range(0, n, LANES):
        store(rows.eta, (0, i), log(0.5 * (load(tile, (q, i)) + typical)) if m.y_max > 1.0 else splat(0.0))
    family.terms(rows, m, tile, n)
    for i in range(0, n, LANES):
        gap = load(rows.eta, (0, i)) - load(tile, (q + OFFSET, i))
        store(rows.score, (0, i), fma(load(rows.curvature, i), gap, load(rows.score, (0, i))))


@inner
def _add_to_levels(by_column: Floats, by_row: Floats, codes: Codes, at: int, n: int, out: Floats) -> None:
    """out[level] += a column of `by_column` (width, n), for each row and each of its levels."""
    width = len(by_column)
    transpose(by_row, by_column, None, n)
    for k in range(len(codes)):
        own = codes[k]
        for j in range(0, width, EIGHT):
            for i in range(n):
                prefetch(address_of(out) + 8 * (own[at + i + 16] * width + j))
                store(out, (own[at + i], j), load_eight(out, (own[at + i], j)) + load_eight(by_row, (i, j)))


@inline
def _weigh_columns(rows: Rows, sums: Sums, tile: Floats, n: int, out: Floats) -> None:
    """out = what `sums` of levels add up, by column. Also widen the columns' extents."""
    q = rows.columns
    for j in range(q):
        extent = splat(sums.extent[j])
        for i in range(0, n, LANES):
            x = load(tile, (j, i))
            extent = larger(abs(x), extent)
            store(out, (j, i), x * load(rows.curvature, i))
        sums.extent[j] = largest(extent)
    for i in range(0, n, LANES):
        store(out, (q, i), load(rows.score, (0, i)))
        store(out, (q + 1, i), load(rows.curvature, i))


@inline
def _keep(out: Floats, at: int, values: Floats, count: int) -> None:
    for i in range(0, count & -LANES, LANES):
        store(out, at + i, load(values, i))
    for i in range(count & -LANES, count):
        out[at + i] = values[i]


@kernel
def sweep(
    family: Likelihood,
    workspace: Workspace,
    scratch: tuple[Floats, Floats],
    source: Integers,
    structure: tuple[Integers, Integers, Codes],
    models: tuple[Any, Floats, Floats, Floats],
    by_position: tuple[Floats, Floats],
    level_sums: Floats,
    totals: Floats,
    first: int,
    last: int,
    part: int,
) -> None:
    """Sum the rows at the present estimate, less the effects found so far.

    `structure` is the origins, borders and codes, and `models` each one's task, coefficients, shape and typical
    response. `by_position` gets the working weights and the linear predictors, in each array that is not empty.
    `level_sums` is (parts, levels, width). `totals` (parts, models, q + 2, q + 1) gets the upper triangle of
    [[X'WX, X'score], [., 2 loss]], then the columns' extents and the sum of W.
    The scratch is (width, TILE), whose rows from q + 2 on are 0, and (TILE, width).
    """
    (rows, m, sums), (origins, borders, codes), (tasks, coefs, shapes, typical) = workspace, structure, models
    q, out, by_column, by_row = m.columns, view(level_sums)[part], view(scratch[0]), view(scratch[1])
    for model in range(first, last):
        if tasks[model] == SKIP:
            continue
        at = origins[model] + _begin(family, rows, m, source, model, part, len(totals))
        m.shape, m.scoring, loss, weight = shapes[model], tasks[model] != NEWTON, 0.0, 0.0
        for j in range(q):
            m.coef[j] = coefs[model, j]
        for k in range(len(borders)):
            clear_levels(out, borders[k, model], borders[k, model + 1])
        clear(sums.hessian, q)
        fill(sums.gradient, q, 0.0)
        fill(sums.extent, q, 0.0)
        for number in tile_numbers(rows, m):
            tile, n = pack(rows, m, sums, number)
            count, columns = min(n, rows.stop - rows.start - number * TILE), span(tile, 0, q)
            if tasks[model] == START and not family.LINEAR:
                _start_terms(family, rows, m, tile, n, typical[model])
            else:
                loss += row_terms(family, rows, m, tile, n)
            _weigh_columns(rows, sums, tile, n, by_column)
            add_dots(sums.gradient, 0, columns, rows.score[0], n)
            unweighted = span(rows.curvature, 0, 0)
            add_products(
                sums.hessian, (0, 0), span(by_column, 0, q), columns, n, True, unweighted, rows.panel, rows.stream
            )
            _add_to_levels(by_column, by_row, view(codes), at, count, out)
            weight += _total(rows.curvature, n)
            if len(by_position[0]):
                _keep(view(by_position[0]), at, rows.curvature, count)
            if len(by_position[1]):
                _keep(view(by_position[1]), at, rows.eta[0], count)
            at += count
        own = view(totals)[part][model]
        for i in range(q):
            for j in range(i, q):
                own[i, j] = sums.hessian[i, j]
            own[i, q], own[q + 1, i] = sums.gradient[i], sums.extent[i]
        own[q, q], own[q + 1, q] = 2.0 * loss, weight


@inline
def _total(values: Floats, n: int) -> float:
    sums = splat(0.0)
    for i in range(0, n, LANES):
        sums += load(values, i)
    return total(sums)
