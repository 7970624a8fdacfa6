"""Many responses, or the candidates of a linear scan: the shared columns are summed and factored once."""

import functools
import math
from dataclasses import replace
from typing import Any

import numpy as np

from ..core.details import Dependencies, compose, dependencies_of
from ..core.options import Options
from ..core.progress import Progress
from ..core.solution import NO_MODELS, SharedRoot, Solution, assemble
from ..core.sparse_rows import SparseRows
from ..core.threads import LARGEST_CHUNK, borders_by_work, even_borders, row_work, run_chunks, usable_threads
from ..engine import status
from ..engine.families import gaussian
from ..engine.fitting.cholesky import TRUSTED, factor
from ..engine.fitting.genotypes import MOST_SUMS, Genotypes
from ..engine.fitting.lane_least_squares import LaneModels
from ..engine.fitting.model import reset
from ..engine.fitting.panel_gaps import LOST_GRAM
from ..engine.fitting.panel_state import HEIGHT, Panel
from ..engine.fitting.passes import add_gram
from ..engine.fitting.records import NOBS, STATUS, Layout
from ..engine.fitting.settings import slots_for
from ..engine.fitting.shared_columns import fit_columns, fit_groups
from ..engine.rows.source import NO_CODE
from ..engine.rows.state import TILE, Model, Rows, Settings, Sums
from ..engine.runtime.simd import HALF, LANES
from ..engine.runtime.views import Floats, Integers, array_address
from ..inputs.blocks import Block
from ..inputs.columns import CODES
from ..inputs.problem import Problem
from .batch import (
    NO_START,
    Request,
    Solver,
    layout_of,
    plan_for,
    refit_doubtful,
    request_for,
    rounded_length,
    settings_for,
    solve,
)
from .coded.plan import plan_coding
from .grouped_responses import has_grouped_responses, solve_some
from .tall import ChunkedRows

_MOST_COLUMNS = 1_000
_CHUNK_WORDS = 1 << 22


def _has_one_design(problem: Problem) -> bool:
    per_row = [block for block in (problem.weights, problem.offset) if block is not None]
    is_shared = all(len(block.values) == 1 for block in per_row)
    return problem.family.linear and is_shared and 0 < problem.columns <= min(_MOST_COLUMNS, problem.length - 1)


def _is_coded(problem: Problem) -> bool:
    """Whether a pass on codes for each response costs less than sharing dense columns, and their roots fit."""
    if problem.layout != "responses" or problem.count * problem.columns**2 > 1 << 28:
        return False
    shared = row_work(problem.columns) / problem.count + 2 * problem.columns
    coding = plan_coding(problem.predictors, problem.design.intercept) if shared * problem.length > 1e7 else None
    return coding is not None and 3 * coding.work < shared


def shares_design(problem: Problem) -> bool:
    """Whether `solve_columns` suits a problem."""
    enough = problem.count >= max(4, problem.columns // 16)
    return problem.layout in ("responses", "scan") and enough and _has_one_design(problem) and not _is_coded(problem)


def groups_share_designs(problem: Problem) -> bool:
    """Whether `solve_groups` suits a problem."""
    enough = problem.count > 0 and len(problem.response.values) >= max(3, problem.columns // 16)
    return has_grouped_responses(problem) and enough and _has_one_design(problem)


def _has_genotypes(problem: Problem) -> bool:
    """Whether a scan has enough candidates for tables, whose adjacent bytes seem to be nearly all 0, 1 or 2."""
    if problem.layout != "scan" or problem.count < TILE // 2 or problem.columns >= MOST_SUMS:
        return False
    if HALF > 4:  # AVX-512 multiplies fast enough.
        return False
    values, _, missing = problem.predictors[-1]
    sample = values[:: 1 + problem.count // 64, :: 1 + problem.length // 64]
    is_bytes = values.itemsize == values.strides[0] == 1
    return is_bytes and missing not in (0, 1, 2) and (sample.view(np.uint8) > 2).mean() < 0.05


def zero_column(problem: Problem) -> Block:
    """What stands in for the column that varies among the models, while the shared ones are summed."""
    return Block(np.broadcast_to(0.0, (1, problem.length, 1)))


def _workspace(settings: Settings, source: Integers, own: int, varying: Block) -> tuple[Any, ...]:
    """The leading arguments of the kernels, for models whose column `own` is `varying`."""
    panel, rows, values, size = Panel.new(settings), Rows.new(settings), varying.values, int(settings.columns) + 1
    panel.own, panel.origin, panel.dtype = own, array_address(values), CODES[values.dtype]
    panel.across, panel.down = values.strides[:2]
    panel.missing, rows.source = math.nan if varying.missing == NO_CODE else varying.missing, array_address(source)
    width = min(TILE, len(values) + LANES, _CHUNK_WORDS // size**2 + LANES) // LANES * LANES
    lost = np.zeros((HEIGHT + width, LOST_GRAM + size * (size + 1) // 2 + LANES))
    return panel, rows, LaneModels.new(settings), Sums.new(settings), lost


@functools.lru_cache(maxsize=16)
def _settings(request: Request, length: int) -> Settings:
    settings = settings_for(gaussian, request, TILE)
    settings.slots = slots_for(length, request.columns + 5)
    return settings


def _borders(problem: Problem, record_length: int, threads: int) -> list[int]:
    """Each chunk packs and factors the shared columns for itself, so it should have many models."""
    q, count = problem.columns, problem.count
    work = problem.length * (q + 8) + 8 * q * q
    least = min(max(TILE, 4 * q, count // (2 * threads)), -(-count // threads))
    least = max(1, min(least, int(4 * LARGEST_CHUNK / work), _CHUNK_WORDS // record_length))
    return even_borders(count, work, -(-least // LANES) * LANES)


def solve_columns(problem: Problem, options: Options) -> Solution:
    """Fit the models of a scan, whose last predictor varies, or those of many responses."""
    q, zeros = problem.columns, zero_column(problem)
    if problem.layout == "scan":
        own, varying = q - 1, problem.predictors[-1]
        common = replace(problem, predictors=[*problem.predictors[:-1], zeros])
    else:
        own, varying, common = q, problem.response, replace(problem, response=zeros)
    request, source = request_for(problem, options), common.source()
    plan, whole = plan_for(problem.family, request, TILE), problem.source()
    m, shared = Model.new(plan.quick_settings), Sums.new(plan.quick_settings)
    reset(m)
    add_gram(gaussian, ChunkedRows(plan.quick_settings, source, 0, 0, problem.length, options.threads), m, shared)
    dependencies = _dependencies(common, options, m, shared, own)
    if dependencies is None:
        return solve(problem, options)

    with_roots, bare = (_settings(each, problem.length) for each in (request, request._replace(keep_root=False)))
    layout, has_genotypes = layout_of(bare), _has_genotypes(problem)
    records, parts = np.empty((problem.count, layout.record_length)), []
    own_roots = {-1: (NO_MODELS, np.empty((0, q * q * request.keep_root)))}

    def fit(settings: Settings, first: int, chunk: Floats) -> Integers:
        """Fill in records, and return the models that need a root of their own."""
        panel, *others = _workspace(settings, source, own, varying)
        tables = Genotypes.new(settings) if has_genotypes else None
        panel.genotypes = tables.address if tables else 0
        fit_columns(panel, *others, first, chunk, m, shared)
        return np.flatnonzero(chunk[:, STATUS] + (shared.used - chunk[:, NOBS]))

    def fit_chunk(first: int, last: int) -> None:
        # Room for roots slows the writing of records, so it is made only once some model has needed it.
        if len(own_roots) == 1 and not dependencies.any() and not len(fit(bare, first, records[first:last])):
            return
        chunk = np.empty((last - first, with_roots.record_length))
        apart = fit(with_roots, first, chunk)
        if dependencies.any():
            parts.append(_mark_aliased(chunk, first, dependencies, layout))
        parts.extend(refit_doubtful(plan, whole, first, chunk, NO_START))
        records[first:last] = chunk[:, : layout.record_length]
        own_roots[first] = first + apart, chunk[apart, layout.record_length :]

    threads = options.threads or usable_threads()
    with Progress(options.progress, problem.count, "models") as progress:
        run_chunks(fit_chunk, _borders(problem, int(with_roots.record_length), threads), threads, progress)
    solution = assemble(layout, records, parts)
    if not request.keep_root:
        return solution
    models, roots = map(np.concatenate, zip(*(own_roots[first] for first in sorted(own_roots)), strict=True))
    return solution._replace(shared=SharedRoot(_unit_root(m), models, roots.reshape(-1, q, q)))


def solve_groups(problem: Problem, options: Options, solve_any: Solver) -> Solution:
    """Fit many responses in each group. `solve_any` takes the models that float64 cannot be trusted with."""
    assert problem.starts is not None and problem.stops is not None
    k, q, sizes = len(problem.response.values), problem.columns, problem.stops - problem.starts
    common = replace(problem, response=zero_column(problem))
    settings, source = _settings(request_for(problem, options), rounded_length(int(sizes.max()))), common.source()
    records = np.empty((problem.count, int(settings.record_length)))

    def fit_chunk(first: int, last: int) -> None:
        workspace = _workspace(settings, source, q, problem.response)
        fit_groups(*workspace, first, records[first:last], gaussian, Sums.new(settings), k)

    cuts = np.array(borders_by_work((sizes + 8.0 * q) * (q + 8))[:-1])
    borders = sorted({*(cuts - cuts % k % TILE).tolist(), problem.count})  # At the start of a group or a panel.
    with Progress(options.progress, problem.count, "models") as progress:
        run_chunks(fit_chunk, borders, options.threads, progress)
    doubtful, parts = np.flatnonzero(records[:, STATUS] == status.NEEDS_FALLBACK), []
    if len(doubtful):
        redone = solve_some(problem, options, solve_any, doubtful)
        records[doubtful], parts = redone.records, [(doubtful[redone.flagged], redone.details)]
    return assemble(layout_of(settings), records, parts)


def _unit_root(m: Model) -> Floats:
    """A root of the inverse of the factored Gram matrix, for the columns as given."""
    q = m.columns
    root: Floats = np.tril(m.inverse[:q, :q]) * np.sqrt(m.precision[:q, None])
    root[:, 0] -= root @ m.shift[:q]
    return root


def _mark_aliased(chunk: Floats, first: int, dependencies: Floats, layout: Layout) -> tuple[Integers, SparseRows]:
    """Flag the solved models of a chunk for the shared columns that are aliased, and return their details."""
    q = len(dependencies)
    solved, aliased = np.flatnonzero(chunk[:, STATUS] == status.OK), np.flatnonzero(dependencies.any(axis=1))
    finite, entries = chunk[solved, layout.coef], np.nonzero(dependencies)
    owners, columns = np.arange(len(solved)).repeat(len(entries[0])), np.tile(entries, len(solved))
    shared = Dependencies(owners, columns[0], columns[1], np.tile(dependencies[entries], len(solved)))
    details = compose(finite, np.zeros_like(finite), shared, q)
    chunk[:, layout.coef][solved[:, None], aliased] = chunk[:, layout.stderr][solved[:, None], aliased] = np.nan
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
        _, aliased, columns, weights = dependencies_of(solution.details, q, q)
        dependencies[aliased, columns], dependencies[own:] = weights, 0.0
        m.frozen[:q] = dependencies.any(axis=1)
        factor(m, shared.hessian, own, math.inf)
    return dependencies if m.amplification <= TRUSTED else None
