"""Least squares models that differ in one column: many responses, or the candidates of a scan.

The Gram matrix of the shared columns is formed and factored once. Each model adds only its own column's products
with them, which come from one matrix product for a whole panel of models.
"""

import math
from dataclasses import replace

import numpy as np

from .engine import lockstep, status
from .engine.cholesky import TRUSTED, factor
from .engine.families import gaussian
from .engine.jit import entry_point, inline, inner
from .engine.memory import keep_alive, prefetch
from .engine.model import reset
from .engine.passes import add_gram
from .engine.products import add_multiplied, clear, copy
from .engine.records import COEF, RANK, STATUS
from .engine.simd import LANES, any_lane, fma, splat, where
from .engine.source import ADDRESS, COLUMN_STRIDE, COUNT, ROW_STRIDE, WIDTH, gather, select
from .engine.state import TILE, Model, Sums, workspace
from .engine.structs import padded
from .engine.tiles import WEIGHT, pack, tile_numbers
from .engine.views import Floats, Integers, load, span, store
from .inputs.blocks import Block, source_table
from .inputs.problem import Problem
from .options import Options
from .parallel import LARGEST_CHUNK, Progress, even_borders, run_chunks, usable_threads
from .solution import Solution, assemble
from .solve import NO_START, plan_for, request_for, settings_for, solve, take_care
from .tall import ChunkedRows

_PANEL_ROWS = 32
_MOST_COLUMNS = 1_000
_LOST_WORDS = 1 << 22

_SHIFT, _SQUARES, _FINGERPRINT, _LOST_ROWS, _LOST_LOG_WEIGHT = range(
    5
)  # What is kept for each model of a panel.


@inner
def _lose_row(m: Model, tile: Floats, row: int, tallies: Floats, lost: Floats, model: int) -> None:
    """Note the shared sums of a row that one model lacks."""
    w = tile[m.columns + WEIGHT, row]
    if not tallies[_LOST_ROWS, model]:
        for i in range(m.columns + 1):
            for j in range(m.columns + 1):
                lost[model, i, j] = 0.0
    tallies[_LOST_ROWS, model] += 1.0
    tallies[_LOST_LOG_WEIGHT, model] += math.log(w) if m.weighted else 0.0
    for i in range(m.columns + 1):
        for j in range(i, m.columns + 1):
            lost[model, i, j] += w * tile[i, row] * tile[j, row]


@inline
def _screen_panel(
    m: Model,
    tile: Floats,
    top: int,
    position: int,
    panel: Floats,
    width: int,
    tallies: Floats,
    lost: Floats,
    ahead: tuple[int, int, int],
    own: int,
) -> None:
    """Shift a panel (rows, models) that starts at row `top` of the tile, zero what is missing and sum its squares."""
    weights, taken_off = tile[m.columns + WEIGHT], tile[own]  # In a shared response column: minus the offset.
    for c in range(0, width, LANES):
        if position == 0 and m.intercept:
            first = load(panel, (0, c))
            store(tallies, (_SHIFT, c), where(first * 0.0 == 0.0, first, 0.0))
        shift, squares, fingerprint = load(tallies, (_SHIFT, c)), load(tallies, (_SQUARES, c)), splat(0.0)
        for r in range(len(panel)):
            prefetch(ahead[0] + r * ahead[1] + (c + (r & 7)) * ahead[2])
            x, w = load(panel, (r, c)), weights[top + r]
            if not w:
                store(panel, (r, c), splat(0.0))
                continue
            value = x - shift + taken_off[top + r]
            if any_lane(x != x):
                for model in range(c, c + LANES):
                    if math.isnan(panel[r, model]):
                        _lose_row(m, tile, top + r, tallies, lost, model)
                value, x = where(x == x, value, 0.0), where(x == x, x, -math.pi)
            store(panel, (r, c), value)
            squares = fma(w * value, value, squares)
            fingerprint = fma(x + math.pi, w * (position + r + 1), fingerprint)
        store(tallies, (_SQUARES, c), squares)
        store(tallies, (_FINGERPRINT, c), load(tallies, (_FINGERPRINT, c)) + fingerprint)


@inner
def _solve_panel(
    m: Model,
    shared: Sums,
    sums: Sums,
    own: int,
    products: Floats,
    tallies: Floats,
    lost: Floats,
    records: Floats,
) -> None:
    """Solve a panel's models."""
    size, gram, shifts = m.columns + 1, m.lane_gram, m.lane_vectors[lockstep.SHIFT]
    for model in range(len(records)):
        missing = tallies[_LOST_ROWS, model]
        sums.used, sums.dropped, sums.bad = shared.used - missing, shared.dropped + missing, 0.0
        sums.saturated = shared.saturated - 0.5 * tallies[_LOST_LOG_WEIGHT, model]
        sums.fingerprint = tallies[_FINGERPRINT, model]
        lane = lockstep.take_lane(m, sums, records, model)
        if lane >= 0:
            stale = (
                missing > 0.0 or not m.lane_is_shared[lane]
            )  # Whether the lane's shared sums must be written.
            m.lane_is_shared[lane], m.lane_rows_kept = not missing, 0 if stale else m.lane_rows_kept
            for i in range(size if stale else 0):
                shifts[i, lane] = m.shift[i]
                for j in range(i, size):
                    gram[i, j, lane] = shared.hessian[i, j] - (lost[model, i, j] if missing else 0.0)
                if (
                    i != own and gram[i, i, lane] < 0.05 * shared.hessian[i, i]
                ):  # The subtraction lost digits.
                    shifts[i, lane] = math.inf
            for i in range(m.columns):
                other = i + (i >= own)
                gram[min(other, own), max(other, own), lane] = products[i, model]
            gram[own, own, lane], shifts[own, lane] = (
                tallies[_SQUARES, model],
                tallies[_SHIFT, model] + m.shift[own],
            )
            records[model, RANK] = m.parameters
        if m.lanes_taken == LANES or (model == len(records) - 1 and m.lanes_taken):
            lockstep.solve(m, records)
            m.lane_rows_kept = own


@entry_point
def fit_columns(
    common: Model,
    shared: Sums,
    settings: Integers,
    source: Integers,
    columns: Integers,
    own: int,
    first: int,
    records: Floats,
) -> None:
    """Fit the models from `first` on, whose column `own` of [X y] is a row of the one block in `columns`.

    `source` has zeros in that column, and `common` and `shared` are its model and Gram matrix.
    """
    memory, rows, m, sums = workspace(span(settings, 0, len(settings)))
    q, stride = m.columns, TILE + 8
    most = min(TILE, padded(len(records)), padded(_LOST_WORDS // ((q + 1) * (q + 1)) + 1))
    arrays = np.empty((_PANEL_ROWS + 5 + 2 * q, stride)), np.empty((most, q + 1, q + 1))
    panel, tallies = span(arrays[0], 0, _PANEL_ROWS), span(arrays[0], _PANEL_ROWS, 5)
    products, factors = span(arrays[0], _PANEL_ROWS + 5, q), span(arrays[0], _PANEL_ROWS + 5 + q, q)
    lost, block = span(arrays[1], 0, most), span(columns, WIDTH, WIDTH)
    address, down, across = block[ADDRESS], block[COLUMN_STRIDE], block[ROW_STRIDE]

    reset(m)
    copy(m.shift, common.shift, m.tile_rows)
    m.shifted, m.parameters = True, q
    for j in range(q):
        m.frozen[j] = common.frozen[j]
        m.parameters -= m.frozen[j]
    for left in range(0, len(records), most):
        width = min(most, len(records) - left)
        clear(tallies, len(tallies))
        clear(products, q)
        select(rows, np.int64(source.ctypes.data), 0)
        for number in tile_numbers(rows, m):
            rows.source = np.int64(source.ctypes.data)
            tile, _ = pack(rows, m, sums, number)
            rows.source, n = np.int64(columns.ctypes.data), min(TILE, rows.stop - number * TILE)
            for top in range(0, n, _PANEL_ROWS):
                position, part = number * TILE + top, span(panel, 0, min(_PANEL_ROWS, n - top))
                block[ADDRESS], block[COUNT] = address + position * down, len(part)
                gather(rows, part, first + left, width)
                ahead = address + (position + _PANEL_ROWS) * down + (first + left) * across, down, across
                _screen_panel(m, tile, top, position, part, width, tallies, lost, ahead, own)
                for i in range(q):
                    for r in range(0, len(part), LANES):
                        weights = load(tile, (q + WEIGHT, top + r))
                        store(factors, (i, r), load(tile, (i + (i >= own), top + r)) * weights)
                add_multiplied(products, factors, part, 0, width, False)
        _solve_panel(m, shared, sums, own, products, tallies, lost, span(records, left, width))
    keep_alive((memory, arrays))


def shares_design(problem: Problem, options: Options) -> bool:
    """Whether `solve_columns` suits a problem of many responses, or a scan."""
    plain = (
        options.cov == "classical"
        and options.missing != "mean"
        and not options.alpha
        and options.solver == "auto"
    )
    per_row = [block for block in (problem.weights, problem.offset) if block is not None]
    return (
        problem.family == "ols"
        and plain
        and problem.cluster is None
        and all(len(block.values) == 1 for block in per_row)
        and 0 < problem.columns <= min(_MOST_COLUMNS, problem.length - 1)
        and problem.count >= max(4, problem.columns // 16)
    )


def solve_columns(problem: Problem, options: Options) -> Solution:
    """Fit the models of a scan, whose last predictor varies, or those of many responses."""
    q, zeros = problem.columns, Block(np.broadcast_to(0.0, (1, problem.length, 1)))
    if problem.layout == "scan":
        own, varying, common = (
            q - 1,
            problem.predictors[-1],
            replace(problem, predictors=[*problem.predictors[:-1], zeros]),
        )
    else:
        own, varying, common = q, problem.response, replace(problem, response=zeros)
    request, source = request_for(problem, options), common.source()
    settings = settings_for(gaussian, request, TILE, careful=False)
    m, shared = Model.new(settings), Sums.new(settings)
    reset(m)
    add_gram(gaussian, ChunkedRows(settings, source, 0, 0, problem.length, options.threads), m, shared)
    dependencies = _dependencies(common, options, m, shared, own)
    if dependencies is None:
        return solve(problem, options)

    settings.lockstep_order = q + 1
    plan, whole = plan_for("ols", request, TILE), problem.source()
    records, parts = np.empty((problem.count, settings.record_length)), []
    transposed = varying._replace(values=varying.values.transpose(2, 0, 1))

    def fit_chunk(first: int, last: int) -> None:
        chunk = records[first:last]
        fit_columns(m, shared, settings.words, source, source_table([(0, transposed)], 0), own, first, chunk)
        if dependencies.any():
            solved, aliased = np.flatnonzero(chunk[:, STATUS] == status.OK), np.flatnonzero(m.frozen[:q])
            details = np.zeros((len(solved), 2 * q + q * q))
            details[:, :q], details[:, 2 * q :] = chunk[solved, COEF : COEF + q], dependencies.ravel()
            chunk[solved[:, None], np.concatenate([COEF + aliased, settings.stderr_at + aliased])] = np.nan
            chunk[solved, STATUS] = status.ALIASED
            parts.append((first + solved, details))
        parts.extend(take_care(plan, whole, first, chunk, NO_START))

    # Each chunk packs and factors the shared columns for itself, so it should have many models.
    work = problem.length * (q + 8) + 8 * q * q
    least = min(
        max(TILE, 4 * q),
        -(-problem.count // (options.threads or usable_threads())),
        int(4 * LARGEST_CHUNK / work),
    )
    with Progress(options.progress, problem.count, "models") as progress:
        run_chunks(fit_chunk, even_borders(problem.count, work, max(least, LANES)), options.threads, progress)
    return assemble(plan.layout, records, parts)


def _dependencies(common: Problem, options: Options, m: Model, shared: Sums, own: int) -> Floats | None:
    """Freeze the shared columns that are aliased and return their dependencies; or None if the rest are doubtful."""
    q = common.columns
    dependencies = np.zeros((q, q))
    if shared.bad or shared.used <= q:
        return None
    factor(m, shared.hessian, own, math.inf)
    if m.amplification > TRUSTED:
        solution = solve(replace(common, count=1), options)
        if len(solution.flagged):
            dependencies[:own] = solution.details[0, 2 * q :].reshape(q, q)[:own]
        m.frozen[:q] = dependencies.any(axis=1)
        factor(m, shared.hessian, own, math.inf)
    return dependencies if m.amplification <= TRUSTED else None
