"""Rolling least squares, at a cost per window that does not depend on its length.

A departing row is never subtracted, since an outlier would leave its rounding errors behind. Instead the rows are
split at a border: a window's sums are those from its start to the border, which wait on a stack, plus those from
the border to its end, which grow row by row. When the stack runs out, the border moves to the current window's end.
"""

import math
from typing import Any

import numpy as np

from ..core.details import blank, most_at_once
from ..core.options import Options
from ..core.solution import Solution, assemble, worth_keeping
from ..core.threads import LARGEST_CHUNK, Progress, even_borders, run_chunks
from ..engine import status
from ..engine.families import gaussian
from ..engine.fitting import fallback_least_squares, lane_least_squares, least_squares
from ..engine.fitting.exact_cholesky import factor_exactly
from ..engine.fitting.fallback_least_squares import conclude
from ..engine.fitting.fallback_state import Fallback
from ..engine.fitting.model import reset, take_counts
from ..engine.fitting.rebase import adopt_basis, keep_origin, unshift
from ..engine.fitting.records import STATUS
from ..engine.linalg.double_double import add_product, two_sum
from ..engine.linalg.elementary import log
from ..engine.linalg.products import clear, fill
from ..engine.rows.state import TILE, Model, Rows, Sums, workspace
from ..engine.rows.tiles import BAD, CLUSTER, DROPPED, REASON, WEIGHT, pack
from ..engine.runtime.jit import Likelihood, entry_point, inline, inner
from ..engine.runtime.memory import keep_alive
from ..engine.runtime.simd import HALF, LANES, exact_fma, fma, splat, splat_half, where
from ..engine.runtime.structs import aligned_zeros
from ..engine.runtime.views import Floats, Integers, address_of, load, load_half, span, store
from ..inputs.problem import Problem
from .batch import layout_of, request_for, settings_for

# A set of sums is the Gram matrix of [X y], then a row of these counts, then the Gram matrix's low words if exact.
_USED, _DROPPED, _BAD, _LOG_WEIGHT, _FINGERPRINT, _WEIGHT = range(6)

_LOG_ROW = CLUSTER  # A row of the tile that is free for the logarithms of the weights.
_STACK_WORDS = 1 << 23
_MOST_COLUMNS = 500


@inline
def _transpose(m: Model, tile: Floats, n: int, lines: Floats) -> None:
    """Lay a packed tile out by rows, and take the logarithms of its weights."""
    for j in range(m.columns + 1):
        for at in range(n):
            lines[at, j] = tile[j, at]
    for at in range(0, n, LANES):
        w = load(tile, (m.columns + WEIGHT, at))
        store(tile, (m.columns + _LOG_ROW, at), log(where(w > 0.0, w, 1.0)) if m.weighted else splat(0.0))


@inline
def _add_row(
    m: Model, tile: Floats, lines: Floats, at: int, position: int, before: Floats, after: Floats, exact: Any
) -> None:
    """after = before + a packed row's sums. The first usable row since the border moved becomes the shift."""
    size, w, shift, line = m.columns + 1, tile[m.columns + WEIGHT, at], m.shift, lines[at]
    reason = 0.0 if w else tile[m.columns + REASON, at]
    after[size, _USED] = before[size, _USED] + (w > 0.0)
    after[size, _DROPPED] = before[size, _DROPPED] + (reason == DROPPED)
    after[size, _BAD] = before[size, _BAD] + (reason == BAD)
    after[size, _LOG_WEIGHT] = before[size, _LOG_WEIGHT] + tile[m.columns + _LOG_ROW, at]
    after[size, _FINGERPRINT] = before[size, _FINGERPRINT] + (line[size - 1] + math.pi) * w * (position + 1)
    after[size, _WEIGHT] = before[size, _WEIGHT] + w
    if exact is None and w and not m.shifted:
        m.shifted = True
        for j in range(1, size):
            shift[j] = line[j]
    for k in range(0, size, HALF):
        values = load_half(line, k) - load_half(shift, k)
        for i in range(min(k + HALF, size)):
            x, high = line[i] - shift[i], load_half(before, (i, k))
            if exact is None:
                store(after, (i, k), fma(w * x, values, high))
            else:
                weighted = splat_half(w * x), exact_fma(splat_half(w), x, -(w * x))
                high, low = add_product((high, load_half(before, (size + 1 + i, k))), weighted, values)
                high, low = two_sum(high, low)
                store(after, (i, k), high)
                store(after, (size + 1 + i, k), low)


@inline
def _join(m: Model, sums: Sums, early: Floats, late: Floats, exact: Any) -> None:
    """Leave the total of two sets of sums in `sums`."""
    size, gram = m.columns + 1, sums.hessian
    for k in range(0, size, HALF):
        for i in range(min(k + HALF, size)):
            if exact is None:
                store(gram, (i, k), load_half(early, (i, k)) + load_half(late, (i, k)))
            else:
                high, error = two_sum(load_half(early, (i, k)), load_half(late, (i, k)))
                error += load_half(early, (size + 1 + i, k)) + load_half(late, (size + 1 + i, k))
                high, low = two_sum(high, error)
                store(gram, (i, k), high)
                store(sums.low, (i, k), low)
    a, b = early[size], late[size]
    sums.used, sums.dropped, sums.bad = a[_USED] + b[_USED], a[_DROPPED] + b[_DROPPED], a[_BAD] + b[_BAD]
    sums.weight, sums.fingerprint = a[_WEIGHT] + b[_WEIGHT], a[_FINGERPRINT] + b[_FINGERPRINT]
    sums.saturated = 0.5 * (a[_LOG_WEIGHT] + b[_LOG_WEIGHT])


@inner
def _solve_exactly(family: Likelihood, rows: Rows, m: Fallback, sums: Sums, record: Floats, detail: Floats) -> None:
    reset(m)
    for j in range(m.columns + 1):
        sums.extent[j] = math.sqrt(sums.hessian[j, j] / sums.weight)
    take_counts(family, m, sums)
    keep_origin(m)
    unshift(m)
    fill(m.scale, m.tile_rows, 1.0)
    factor_exactly(m, sums, m.columns + 1)
    adopt_basis(m)
    conclude(family, rows, m, sums, True, record, detail)


@entry_point
def slide(
    solver: Any,
    family: Likelihood,
    settings: Integers,
    source: Integers,
    starts: Integers,
    stops: Integers,
    stack: Floats,
    records: Floats,
    in_lanes: Any,
    details: Any,
) -> int:
    """Fit windows whose starts and stops never fall, and count those that need care.

    `stack` (depth, rows, columns) is scratch for sets of sums. Given `details`, the sums are double-double.
    """
    memory, rows, m, sums = workspace(solver, span(settings, 0, len(settings)))
    reader_memory, _, reader, unused = workspace(least_squares, span(settings, 0, len(settings)))
    results, waiting = span(records, 0, len(records)), span(stack, 0, len(stack))
    count, late, height = len(starts), waiting[0], len(waiting[0])
    reset(reader)
    reader.shifted, rows.source, rows.stop = True, address_of(source), stops[count - 1]
    transposed = np.zeros((TILE, len(late[0])))
    tile, lines, packed = rows.tiles[0], span(transposed, 0, TILE), -1
    depth = end = pending = 0
    for window in range(count):
        if window and starts[window] > starts[window - 1]:
            depth -= 1
        # Each task adds rows to one set of sums: those of a new stack from its bottom up, then the late rows.
        last = window - 1
        if not depth:
            end, last, distinct = stops[window], window, 2
            while last + 1 < count and starts[last + 1] < end and distinct < len(waiting):
                last += 1
                distinct += starts[last] > starts[last - 1]
            m.shifted = not m.intercept
            clear(late, height)
        position = end
        for task in range(last, window - 2, -1):
            if task >= window:
                if task < last and starts[task] == starts[task + 1]:
                    continue
                depth += 1
                before, after = waiting[depth - 1], waiting[depth]
                first, stop, step, position = position - 1, starts[task] - 1, -1, starts[task]
                clear(after, height if first == stop else 0)  # Only the bottom one can be empty.
            else:
                before, after, first, stop, step = late, late, end, stops[window], 1
                end = stop
            for row in range(first, stop, step):
                if row // TILE != packed:
                    packed = row // TILE
                    _transpose(m, tile, pack(rows, reader, unused, packed)[1], lines)
                _add_row(m, tile, lines, row - packed * TILE, row, before, after, details)
                before = after

        _join(m, sums, waiting[depth], late, details)
        if in_lanes is not None:  # Numba drops a branch only for an argument that is None.
            lane_least_squares.enter(m, sums, m.shift, results, window)
            if m.lanes_taken == LANES or window == count - 1:
                pending += lane_least_squares.solve(m, results)
        if details is not None:
            _solve_exactly(family, rows, m, sums, results[window], span(details, window, 1)[0])
    keep_alive((memory, reader_memory, transposed))
    return pending


def can_slide(problem: Problem) -> bool:
    """Whether `solve_windows` suits a problem."""
    return problem.layout == "rolling" and problem.family.linear and 0 < problem.columns <= _MOST_COLUMNS


def solve_windows(problem: Problem, options: Options) -> Solution:
    """Fit a least squares problem whose models are windows that only move forward."""
    assert problem.starts is not None and problem.stops is not None
    starts, stops, size = problem.starts, problem.stops, problem.columns + 1
    request, source = request_for(problem, options), problem.source()
    settings = settings_for(gaussian, request, TILE, careful=True)
    records, parts = np.empty((problem.count, settings.record_length)), []
    statuses, longest = np.empty(problem.count, np.int64), int((stops - starts).max(initial=0))

    def run(starts: Integers, stops: Integers, records: Floats, details: Floats | None) -> int:
        shape = size + 1 if details is None else 2 * size + 1, -(-size // 8) * 8
        depth = max(3, min(longest + 2, len(starts) + 2, _STACK_WORDS // (shape[0] * shape[1])))
        stack = aligned_zeros(depth * shape[0] * shape[1]).view(np.float64).reshape(depth, *shape)
        solver = lane_least_squares if details is None else fallback_least_squares
        return int(
            slide(
                solver,
                gaussian,
                settings.words,
                source,
                starts,
                stops,
                stack,
                records,
                details is None or None,
                details,
            )
        )

    def fit_chunk(first: int, last: int) -> None:
        if run(starts[first:last], stops[first:last], records[first:last], None):
            doubted = first + np.flatnonzero(records[first:last, STATUS] == status.NEEDS_CARE)
            step = max(most_at_once(size - 1, size - 1), longest // 64)  # Each piece adds up a whole window.
            for piece in np.split(doubted, range(step, len(doubted), step)):
                redone, details = records[piece], blank(len(piece), size - 1, size - 1)
                run(starts[piece], stops[piece], redone, details)
                records[piece] = redone
                parts.append(worth_keeping(records, piece, details))
        statuses[first:last] = records[first:last, STATUS]

    # A chunk begins by adding up a whole window, which its other windows must outweigh.
    work = (size + 6) ** 3
    borders = even_borders(problem.count, work, max(1, min(longest // 8, int(4 * LARGEST_CHUNK / work))))
    with Progress(options.progress, problem.count, "windows") as progress:
        run_chunks(fit_chunk, borders if problem.count else [], options.threads, progress)
    return assemble(layout_of(settings), records, parts)._replace(statuses=statuses)
