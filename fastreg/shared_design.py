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
from .engine.memory import ITEM_SIZES, keep_alive, prefetch, read_run
from .engine.model import reset
from .engine.passes import add_gram
from .engine.products import add_multiplied, clear, copy
from .engine.records import COEF, NOBS, RANK, STATUS
from .engine.simd import LANES, any_lane, fma, splat, where
from .engine.source import (
    ADDRESS,
    COLUMN_STRIDE,
    COUNT,
    DTYPE,
    MISSING,
    NO_CODE,
    ROW_STRIDE,
    WIDTH,
    gather,
    select,
)
from .engine.state import TILE, Model, Settings, Sums, workspace
from .engine.structs import floats, integers, padded
from .engine.tiles import WEIGHT, pack, tile_numbers
from .engine.views import Floats, Integers, address_of, load, span, store
from .inputs.blocks import Block, source_table
from .inputs.problem import Problem
from .options import Options
from .parallel import LARGEST_CHUNK, Progress, even_borders, run_chunks, usable_threads
from .solution import SharedRoot, Solution, assemble
from .solve import NO_START, plan_for, request_for, settings_for, solve, take_care
from .tall import ChunkedRows

_PANEL_ROWS = 32
_MOST_COLUMNS = 1_000
_LOST_WORDS = _CHUNK_WORDS = 1 << 22

_SHIFT, _SQUARES, _FINGERPRINT, _LOST_ROWS, _LOST_LOG_WEIGHT = range(5)


class Panel(Settings):
    """Some rows of the varying columns of up to `TILE` models, and each model's sums so far."""

    # Where the rows are read from: the caller's array if the models are adjacent there, and otherwise `values`.
    origin: int
    down: int
    dtype: int
    missing: float

    values: Floats = floats(_PANEL_ROWS, TILE)
    absent: Floats = floats(_PANEL_ROWS, LANES)
    factors: Floats = floats("columns", _PANEL_ROWS)  # The shared columns times the weights.
    products: Floats = floats("columns", TILE)
    tallies: Floats = floats(5, TILE)
    ahead: int  # The address of the next rows.
    offsets: Integers = integers(2 * _PANEL_ROWS * TILE // LANES)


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


@inner
def _screen_strip(
    m: Model, tile: Floats, top: int, position: int, panel: Panel, height: int, c: int, lost: Floats, own: int
) -> None:
    """Shift the models from `c` on of a panel at row `top` of the tile, zero what is missing, and sum squares."""
    weights, taken_off = tile[m.columns + WEIGHT], tile[own]  # In a shared response column: minus the offset.
    values, tallies, dtype, code = panel.values, panel.tallies, panel.dtype, panel.missing
    address, down = panel.origin + c * ITEM_SIZES[dtype], panel.down
    ahead, offsets = panel.ahead, span(panel.offsets, 2 * _PANEL_ROWS * c // LANES, _PANEL_ROWS)
    if position == 0 and m.intercept:
        x = read_run(dtype, (address,))
        store(tallies, (_SHIFT, c), where((x * 0.0 == 0.0) & (x != code), x, 0.0))
    shift, squares, fingerprint = load(tallies, (_SHIFT, c)), load(tallies, (_SQUARES, c)), splat(0.0)
    gaps, place = 0, position + 1.0  # Bit r of `gaps` is set if some model lacks row r.
    for r in range(height):
        prefetch(ahead + offsets[r])
        x, w = read_run(dtype, (address + r * down,)), weights[top + r]
        absent, value = (x != x) | (x == code), x - shift + taken_off[top + r]
        if not w > 0.0:
            value = x = splat(0.0)
        elif any_lane(absent):
            gaps |= 1 << r
            store(panel.absent, (r, 0), where(absent, 1.0, 0.0))
            value, x = where(absent, 0.0, value), where(absent, -math.pi, x)
        store(values, (r, c), value)
        squares = fma(w * value, value, squares)
        fingerprint = fma(x + math.pi, w * place, fingerprint)
        place += 1.0
    store(tallies, (_SQUARES, c), squares)
    store(tallies, (_FINGERPRINT, c), load(tallies, (_FINGERPRINT, c)) + fingerprint)
    for r in range(height if gaps else 0):
        for lane in range(LANES if gaps >> r & 1 else 0):
            if panel.absent[r, lane]:
                _lose_row(m, tile, top + r, tallies, lost, c + lane)


@inline
def _plan_prefetching(panel: Panel, down: int, across: int, width: int) -> None:
    """Spread a panel's cache lines over its strips, in the order of its memory.

    Prefetches that come in bursts are dropped, so each row of a strip makes two: one as it is screened, and one
    as it is multiplied.
    """
    by_rows = abs(across) < abs(down)
    runs, between = (_PANEL_ROWS, down) if by_rows else (width, across)
    length = width * across if by_rows else _PANEL_ROWS * down
    slots = 2 * _PANEL_ROWS * padded(width) // LANES
    for slot in range(slots):
        place = slot * runs / slots
        panel.offsets[slot] = int(place) * between + int((place - int(place)) * length)


@inner
def _solve_panel(
    m: Model,
    shared: Sums,
    sums: Sums,
    own: int,
    panel: Panel,
    lost: Floats,
    records: Floats,
) -> None:
    """Solve a panel's models."""
    size, gram, shifts = m.columns + 1, m.lane_gram, m.lane_vectors[lockstep.SHIFT]
    products, tallies = panel.products, panel.tallies
    for model in range(len(records)):
        missing = tallies[_LOST_ROWS, model]
        sums.used, sums.dropped, sums.bad = shared.used - missing, shared.dropped + missing, 0.0
        sums.saturated = shared.saturated - 0.5 * tallies[_LOST_LOG_WEIGHT, model]
        sums.fingerprint = tallies[_FINGERPRINT, model]
        lane = lockstep.take_lane(m, sums, records, model)
        if lane >= 0:
            stale = missing > 0.0 or not m.lane_is_shared[lane]  # Its shared sums must be written.
            m.lane_is_shared[lane], m.lane_rows_kept = not missing, 0 if stale else m.lane_rows_kept
            for i in range(size if stale else 0):
                shifts[i, lane] = m.shift[i]
                for j in range(i, size):
                    gram[i, j, lane] = shared.hessian[i, j] - (lost[model, i, j] if missing else 0.0)
                if i != own and gram[i, i, lane] < 0.05 * shared.hessian[i, i]:
                    shifts[i, lane] = math.inf  # The subtraction lost digits: ask for the careful solver.
            for i in range(m.columns):
                other = i + (i >= own)
                gram[min(other, own), max(other, own), lane] = products[i, model]
            gram[own, own, lane], shifts[own, lane] = (
                tallies[_SQUARES, model],
                tallies[_SHIFT, model] + m.shift[own],
            )
            records[model, RANK] = m.parameters
        if m.lanes_taken == LANES or (model == len(records) - 1 and m.lanes_taken):
            m.keep_root = sums.keep_root and not m.lane_rows_kept  # Otherwise all have the shared root.
            lockstep.solve(m, records)
            m.lane_rows_kept = own


@entry_point
def fit_columns(
    common: Model,
    shared: Sums,
    panel: Panel,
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
    q, factors, products = m.columns, panel.factors, panel.products
    most = min(TILE, padded(len(records)), padded(_LOST_WORDS // ((q + 1) * (q + 1)) + 1))
    lost_memory = np.empty((most, q + 1, q + 1))
    lost, block = span(lost_memory, 0, most), span(columns, WIDTH, WIDTH)
    address, down, across = block[ADDRESS], block[COLUMN_STRIDE], block[ROW_STRIDE]
    panel.missing = math.nan if block[MISSING] == NO_CODE else block[MISSING]

    reset(m)
    copy(m.shift, common.shift, m.tile_rows)
    m.shifted, m.parameters = True, q
    for j in range(q):
        m.frozen[j] = common.frozen[j]
        m.parameters -= m.frozen[j]
    for left in range(0, len(records), most):
        width = min(most, len(records) - left)
        in_place = across == ITEM_SIZES[block[DTYPE]] and width == padded(width)
        panel.dtype, panel.down = (block[DTYPE], down) if in_place else (0, 8 * len(panel.values[0]))
        clear(panel.tallies, len(panel.tallies))
        clear(products, q)
        _plan_prefetching(panel, down, across, width)
        select(rows, address_of(source), 0)
        for number in tile_numbers(rows, m):
            rows.source = address_of(source)
            tile, _ = pack(rows, m, sums, number)
            rows.source, n = address_of(columns), min(TILE, rows.stop - number * TILE)
            for top in range(0, n, _PANEL_ROWS):
                position, part = number * TILE + top, span(panel.values, 0, min(_PANEL_ROWS, n - top))
                block[ADDRESS], block[COUNT] = address + position * down, len(part)
                corner = block[ADDRESS] + (first + left) * across
                panel.origin = corner if in_place else address_of(part)
                is_last = position + _PANEL_ROWS >= rows.stop
                panel.ahead = corner + (width * across - position * down if is_last else _PANEL_ROWS * down)
                if not in_place:
                    gather(rows, part, first + left, width)
                for i in range(q):
                    for r in range(0, len(part), LANES):
                        weights = load(tile, (q + WEIGHT, top + r))
                        store(factors, (i, r), load(tile, (i + (i >= own), top + r)) * weights)
                for c in range(0, width, LANES):
                    _screen_strip(m, tile, top, position, panel, len(part), c, lost, own)
                    offsets = span(panel.offsets, _PANEL_ROWS * (2 * c // LANES + 1), _PANEL_ROWS)
                    add_multiplied(products, factors, part, c, c + LANES, False, (panel.ahead, offsets))
        _solve_panel(m, shared, sums, own, panel, lost, span(records, left, width))
    keep_alive((memory, lost_memory))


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
    layout = plan_for("ols", request._replace(keep_root=False), TILE).layout
    records, parts, own_roots = np.empty((problem.count, layout.record_length)), [], {}
    transposed = varying._replace(values=varying.values.transpose(2, 0, 1))

    def fit_chunk(first: int, last: int) -> None:
        chunk, columns = np.empty((last - first, settings.record_length)), source_table([(0, transposed)], 0)
        fit_columns(m, shared, Panel.new(settings), settings.words, source, columns, own, first, chunk)
        apart = np.flatnonzero((chunk[:, STATUS] != status.OK) | (chunk[:, NOBS] != shared.used))
        if dependencies.any():
            parts.append(_mark_aliased(chunk, first, dependencies, layout.stderr_at))
        if len(apart):
            parts.extend(take_care(plan, whole, first, chunk, NO_START))
        records[first:last] = chunk[:, : layout.record_length]
        own_roots[first] = first + apart, chunk[apart, layout.record_length :]

    # Each chunk packs and factors the shared columns for itself, so it should have many models.
    work, threads = problem.length * (q + 8) + 8 * q * q, options.threads or usable_threads()
    least = min(max(TILE, 4 * q, problem.count // (8 * threads)), -(-problem.count // threads))
    least = min(least, int(4 * LARGEST_CHUNK / work), _CHUNK_WORDS // settings.record_length)
    with Progress(options.progress, problem.count, "models") as progress:
        run_chunks(
            fit_chunk,
            even_borders(problem.count, work, -(-max(least, 1) // LANES) * LANES),
            threads,
            progress,
        )
    solution = assemble(layout, records, parts)
    if not request.keep_root:
        return solution
    models, roots = map(np.concatenate, zip(*(own_roots[first] for first in sorted(own_roots)), strict=True))
    return solution._replace(shared=SharedRoot(_unit_root(m), models, roots.reshape(-1, q, q)))


def _unit_root(m: Model) -> Floats:
    """A root of the inverse of the factored Gram matrix, for the columns as given."""
    q = m.columns
    root: Floats = np.tril(m.inverse[:q, :q]) * np.sqrt(m.precision[:q, None])
    root[:, 0] -= root @ m.shift[:q]
    return root


def _mark_aliased(chunk: Floats, first: int, dependencies: Floats, stderr_at: int) -> tuple[Integers, Floats]:
    """Flag the solved models of a chunk for the shared columns that are aliased, and return their details."""
    q = len(dependencies)
    solved, aliased = np.flatnonzero(chunk[:, STATUS] == status.OK), np.flatnonzero(dependencies.any(axis=1))
    details = np.zeros((len(solved), 2 * q + q * q))
    details[:, :q], details[:, 2 * q :] = chunk[solved, COEF : COEF + q], dependencies.ravel()
    chunk[solved[:, None], np.concatenate([COEF + aliased, stderr_at + aliased])] = np.nan
    chunk[solved, STATUS] = status.ALIASED
    return first + solved, details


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
