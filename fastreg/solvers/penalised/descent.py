"""``solver="gd"``: gradient descent for every model of a problem."""

import numpy as np

from ...core.options import Options
from ...core.solution import Solution
from ...core.threads import LARGEST_CHUNK, Progress, even_borders, run_chunks
from ...engine import status
from ...engine.fitting.batch import fit_models
from ...engine.fitting.records import COEF, DEVIANCE, N_ITER, STATUS
from ...engine.penalised import gradient
from ...engine.rows.state import TILE, Sums
from ...engine.runtime.views import Floats, Integers
from ...inputs.problem import Problem
from ..batch import NO_START, settings_for
from ..tall import ChunkedRows
from .narrow import penalised_request

_DEFAULT_STEPS, MOST_STEPS, MOST_COLUMNS = 10_000, 100_000_000, 2_000
_SPARE_WORK = 50 * LARGEST_CHUNK


def check_descent(problem: Problem, options: Options) -> None:
    """Refuse a call that is beyond the limits of gradient descent."""
    if problem.columns > MOST_COLUMNS:
        raise ValueError(
            f"solver='gd' takes at most {MOST_COLUMNS:,} terms, not {problem.columns:,}: leave out solver="
        )
    if (options.max_iter or 0) > MOST_STEPS:
        raise ValueError(f"solver='gd' keeps the loss of each step, so max_iter is at most {MOST_STEPS:,}")


def _default_steps(problem: Problem, options: Options) -> int:
    """Nearly collinear columns need very many steps, which one small model can afford."""
    if options.learning_rate or problem.count > 1:
        return _DEFAULT_STEPS
    return int(np.clip(_SPARE_WORK / _step_work(problem.length, problem.columns), _DEFAULT_STEPS, 10**6))


def _step_work(rows: int, size: int) -> float:
    return 20.0 * (rows + 100) * (size + 10)


def descend(problem: Problem, options: Options, exact: Solution) -> Solution:
    """Put the results of gradient descent in place of those of the usual solver.

    A small gradient says neither that the optimum is near nor that there is one. So `exact` supplies the
    status, the inference, and the test of convergence. Its flagged models only gain a history.
    """
    family, size = problem.family.likelihood, exact.layout.size
    steps = options.max_iter or _default_steps(problem, options)
    request = penalised_request(problem, options)._replace(max_iter=steps, learning_rate=options.learning_rate or 0.0)
    flags, errors = exact.records[:, STATUS].astype(np.int64), slice(COEF + size, COEF + 2 * size)
    records = exact.records[:, : errors.stop].copy()
    records[:, errors] = 0.5 * options.tol * np.fmax(np.abs(records[:, COEF : errors.start]), records[:, errors])
    pending = flags & status.NO_ESTIMATE == 0
    records[pending, STATUS] = status.NEEDS_CARE

    starts, stops, source = problem.starts, problem.stops, problem.source()
    if starts is None or stops is None:
        starts, stops = np.zeros(problem.count, np.int64), np.full(problem.count, problem.length)
    longest = int((stops - starts).max(initial=0))
    work = _step_work(longest, size) * steps
    is_long = work > _SPARE_WORK  # Then Python drives the passes, so that Ctrl-C can stop them.
    settings = settings_for(family, request, TILE if is_long else longest, careful=False)
    histories: list[tuple[Integers, Floats]] = []

    def fit_chunk(first: int, last: int) -> None:
        models = first + np.flatnonzero(pending[first:last])
        if not len(models):
            return
        history = np.empty((len(models), steps + 1))
        if is_long:
            rows = ChunkedRows(settings, source, first, int(starts[first]), int(stops[first]), options.threads)
            rows.progress = progress if problem.count == 1 else None
            m, sums = gradient.State.new(settings), Sums.new(settings)
            gradient.solve(family, rows, m, sums, NO_START, records[first], history[0])
        else:
            fit_models(gradient, family, settings.words, source, first, NO_START, records[first:last], history)
        taken = records[models, N_ITER, None]
        kept = np.arange(int(taken.max()) + 1)
        histories.append((models, np.where(kept <= taken, history[:, : len(kept)], np.nan)))

    count = problem.count
    with Progress(options.progress, *((count, "models") if count > 1 else (None, "passes"))) as progress:
        borders = list(range(count + 1)) if is_long else even_borders(count, work / 10)
        run_chunks(fit_chunk, borders, 1 if is_long else options.threads, progress if count > 1 else None)
    history = np.full((count, max((part.shape[1] for _, part in histories), default=0)), np.nan)
    for models, part in histories:
        history[models, : part.shape[1]] = part

    merged, sound, layout = exact.records, flags == status.OK, exact.layout
    merged[pending, N_ITER] = records[pending, N_ITER]
    for fields in (STATUS, DEVIANCE, slice(COEF, errors.start)):
        merged[sound, fields] = records[sound, fields]
    for fields in (errors, slice(layout.ratios_at, layout.means_at)):
        merged[sound & (records[:, STATUS] != status.OK), fields] = np.nan
    return exact._replace(loss_history=history)
