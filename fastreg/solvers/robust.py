"""Robust standard errors, as a stage that follows a solver and replaces the classical ones in its records.

The stage works on copies of the solver's states, one in each row of an array. So it is compiled apart from the
solvers, once for each family, and only for calls that ask for it.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ..core.solution import has_estimate
from ..core.threads import run_chunks
from ..engine import status
from ..engine.fitting.batch import fit_models
from ..engine.fitting.meat import add_meat, form_meat, form_meats
from ..engine.fitting.passes import merge
from ..engine.fitting.records import NOBS, STATUS
from ..engine.fitting.sandwich import SPARE_ROWS, wrap_models
from ..engine.fitting.tally import Tally, lags_for, slots_needed, total_length
from ..engine.rows.state import HAC, Model, Rows, Settings, Sums
from ..engine.runtime.jit import Likelihood, row_pass
from ..engine.runtime.simd import LANES
from ..engine.runtime.structs import lay_out
from ..engine.runtime.views import Floats, Integers, array_address
from .wrap import wrap_large

_LARGE = 400
"""The size from which BLAS forms a sandwich sooner than the engine."""

_MOST_RUNS = 8

_STATE_WORDS = 1 << 18
"""The states that are kept at a time: enough to outweigh the Python around them, and few enough for the cache."""


def _scalars(states: Integers, name: str) -> Integers:
    """A view of an integer field of each state."""
    return states[:, Model.fields[name].at]


def _arrays(states: Integers, name: str) -> Floats:
    """A view of an array field of each state."""
    first = getattr(Model(states[0]), name)
    return np.lib.stride_tricks.as_strided(first, (len(states), *first.shape), (states.strides[0], *first.strides))


def _tally_for(settings: Settings, rows: float) -> Tally | None:
    """Room for the clusters and lags of models with up to so many rows, if the errors need any."""
    if not settings.ways and settings.robust != HAC:
        return None
    own = settings.changed(cluster_slots=slots_needed(settings, rows))
    own.cluster_words = own.cluster_slots * total_length(settings)
    if settings.robust == HAC:
        periods = min(rows, settings.clusters) if settings.ways else rows
        own.lag_slots = int(min(lags_for(int(settings.lags), periods) + 1, periods))
    return Tally.new(own)


def _clip_eigenvalues(states: Integers, size: int) -> None:
    """Inclusion and exclusion can leave M with negative eigenvalues: set them to zero.

    They are those of R M R', where H^-1 = R'R, so they depend on neither the columns' units nor their coding.
    """
    meats, beyond = _arrays(states, "meat")[:, :size, :size], np.arange(size) >= _scalars(states, "parameters")[:, None]
    precision = np.where(beyond, 0.0, _arrays(states, "precision")[:, :size])
    roots = _arrays(states, "inverse")[:, :size, :size] * np.sqrt(precision)[:, :, None]
    roots[~(precision > 0)] = 0.0
    whole = np.triu(meats) + np.triu(meats, 1).swapaxes(1, 2)
    whole[beyond[:, :, None] | beyond[:, None, :]] = 0.0
    whitened = roots @ whole @ roots.swapaxes(1, 2)
    values, vectors = np.linalg.eigh(np.where(np.isfinite(whitened).all(axis=(1, 2), keepdims=True), whitened, 0.0))
    # A nearly singular M is rebuilt too: rounding errors of either sign would ruin its factorisation.
    wrong = np.flatnonzero(values[:, 0] < 1e-10 * abs(values[:, -1]))
    regular = roots[wrong] + np.eye(size) * ~(precision[wrong, None] > 0)
    halves = np.linalg.solve(regular, vectors[wrong] * np.sqrt(values[wrong, None].clip(0)))
    meats[wrong] = halves @ halves.swapaxes(1, 2)


def wrap(states: Integers, records: Floats, places: Integers, threads: int | None) -> None:
    """Give ``records[places]`` robust errors, from states that have their meat."""
    m = Model(states[0])
    if m.ways > 1:
        _clip_eigenvalues(states, int(m.size))
    if m.pivoted or m.size >= _LARGE:
        for words, place in zip(states, places, strict=True):
            wrap_large(Model(words), records[place], threads)
    else:
        wrap_models(states, records, places, np.empty((m.size + SPARE_ROWS, m.size + LANES)))


def _revise(
    tally: Tally | None,
    states: Integers,
    records: Floats,
    places: Integers,
    form: Callable[[Integers], None],
    threads: int | None = 1,
) -> None:
    """Replace the errors of ``records[places]``. ``form(states)`` forms the meats."""
    _scalars(states, "tally")[:] = 0 if tally is None else tally.address
    if _scalars(states, "used_firth").any():
        # Firth's scores sum to zero only with the penalty's, so only those show which variances are zero.
        trial = states.copy()
        _scalars(trial, "with_penalty")[:] = _scalars(trial, "used_firth")
        form(trial)
        wrap(trial, records, places, threads)
    form(states)
    wrap(states, records, places, threads)


class _RunsOfClusters:
    """Rows in memory whose meat is formed on threads. Chunks must add to a tally in turn, so each run has its own."""

    def __init__(self, rows: Any, settings: Settings, tally: Tally) -> None:
        self.rows, self.settings, self.tally, self.threads = rows, settings, tally, rows.threads

    def run(self, kernel: row_pass, family: Likelihood, m: Model, sums: Sums) -> None:
        if kernel is not add_meat:
            return self.rows.run(kernel, family, m, sums)
        runs = self.rows.split(int(np.clip(m.used // (16 * self.tally.clusters), 2, _MOST_RUNS)))
        tallies, parts = [self.tally, *(self.tally.changed() for _ in runs[1:])], [sums]
        parts += [Sums.new(self.settings) for _ in runs[1:]]

        def add(run: int, _: int) -> None:
            runs[run].run(kernel, family, m.changed(tally=tallies[run].address), parts[run])

        run_chunks(add, list(range(len(runs) + 1)), self.threads)
        for tally, part in zip(tallies[1:], parts[1:], strict=True):
            merge(sums, part)
            np.add(self.tally.totals, tally.totals, self.tally.totals)
            np.bitwise_or(self.tally.labels, tally.labels, self.tally.labels)


def revise_tall(family: Likelihood, settings: Settings, rows: Any, m: Model, record: Floats) -> None:
    """Replace the errors of one model that has been fitted, through any `rows` that can ``run`` a pass."""
    if not settings.robust or not has_estimate(record):
        return
    sums = Sums.new(settings)
    if m.pivoted:  # Coded rows sum their scores as sparse matrices, so their tally needs no room for any.
        settings = settings.changed(size=0)
    tally = _tally_for(settings, m.used)
    if tally is not None and hasattr(rows, "split") and 0 < 4 * settings.clusters <= m.used:
        rows = _RunsOfClusters(rows, settings, tally)

    def form(states: Integers) -> None:
        form_meat(family, rows, type(m)(states[0]), sums)

    _revise(tally, m.words[None], record[None], np.zeros(1, np.int64), form, rows.threads)


def fit_with_errors(
    solver: Any,
    family: Likelihood,
    settings: Settings,
    source: Integers,
    first: int,
    start: Floats,
    records: Floats,
    details: Floats,
) -> int:
    """`fit_models`, followed by the robust errors that `settings` may ask for."""
    if not settings.robust:
        return int(fit_models(solver, family, settings.words, source, first, start, records, details))
    chosen = np.flatnonzero(records[:, STATUS] == status.NEEDS_FALLBACK) if len(details) else np.arange(len(records))
    length = lay_out(solver.State.layout, settings.words, settings.words[:0])
    step, pending = max(1, _STATE_WORDS // length), 0
    states, single = np.empty((min(step, len(chosen)), length), np.int64), settings.changed(slots=1)
    settings = settings.changed(kept_states=array_address(states), state_words=length)
    rows, sums = Rows.new(single), Sums.new(single)
    for at in range(0, len(chosen), step):
        places = chosen[at : at + step]
        low, high, own = int(places[0]), places[-1] + 1, details[at : at + step]
        pending += fit_models(solver, family, settings.words, source, first + low, start, records[low:high], own)
        fitted = has_estimate(records[low:high])[places - low]
        if fitted.any():
            kept = states[: len(places)] if fitted.all() else states[: len(places)][fitted]
            form = functools.partial(form_meats, family, rows, sums, source, first + places[fitted])
            _revise(_tally_for(settings, records[places[fitted], NOBS].max()), kept, records, places[fitted], form)
    return pending
