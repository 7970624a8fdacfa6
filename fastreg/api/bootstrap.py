"""The bootstrap. A draw is a list of row numbers, which lasts only while it is fitted."""

import functools
from dataclasses import dataclass, replace
from typing import Any, Literal, Unpack

import numpy as np

from ..core.compact import measured_otherwise
from ..core.options import Keywords, check_count
from ..core.progress import Progress
from ..core.solution import concatenate
from ..core.sparse_rows import borders_of, ranges
from ..core.threads import LARGEST_CHUNK, even_borders, row_work, run_chunks, usable_threads
from ..engine.runtime.jit import inline, kernel
from ..engine.runtime.views import Floats, Integers
from ..inputs.blocks import Block
from ..inputs.frequencies import total_weights
from ..inputs.groups import sort_codes
from ..inputs.problem import Problem
from ..results.fields import estimates_of
from ..results.fit import Fit
from ..results.report import report
from ..results.spec import spec_for
from ..results.tails import check_level
from ..solvers.planner import solve_problem
from .family_argument import FamilyName, prepare

_ROWS_IN_CACHE = 1 << 15
"""Beyond this, reading a draw's rows in order repays the counting of them."""

_CHUNK_ROWS = 1 << 18
"""Row numbers to draw at a time: enough to outweigh the Python around a chunk."""


@inline
def _pick(seed: int, counter: int, units: int) -> int:
    """Number `counter` of a SplitMix64 stream, as a uniform integer below `units`."""
    z = np.uint64(seed + counter * -0x61C8864680B583EB)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return int(np.int64(z >> np.uint64(12)) * (units * 2.0**-52))


@kernel
def _draw(seed: int, first: int, units: int, picks: Integers, counts: Integers) -> None:
    """Fill `picks` with the units of the draws from `first` on. `counts` (units,), if given, is scratch to sort them.

    `picks` has two spare elements at its end.
    """
    for draw in range((len(picks) - 2) // units):
        at, counter = draw * units, (first + draw) * units
        if not len(counts):
            for i in range(units):
                picks[at + i] = _pick(seed, counter + i, units)
            continue
        for i in range(units):
            counts[_pick(seed, counter + i, units)] += 1
        for unit in range(units):
            picks[at] = picks[at + 1] = unit  # Most counts are at most 2, and this needs no branch for them.
            for i in range(2, counts[unit]):
                picks[at + i] = unit
            at += counts[unit]
            counts[unit] = 0


class _Resampler:
    """Makes the problems of draws, which depend only on the seed and their numbers."""

    def __init__(self, problem: Problem, seed: int) -> None:
        self.problem, self.seed, self.units = replace(problem, cluster=None, clusters=0), seed, problem.length
        self.members: tuple[Integers, Integers, Integers] | None = None
        if problem.cluster is not None:  # Rows without a cluster sort first, and are in no draw.
            codes = problem.cluster.values.ravel() + 1
            if problem.frequencies is not None:
                codes = codes * (problem.frequencies.values.ravel() > 0)
            order, starts, stops = sort_codes(codes, problem.clusters + 1)
            occupied = np.flatnonzero(stops[1:] > starts[1:]) + 1
            self.members, self.units = (order, starts[occupied], (stops - starts)[occupied]), len(occupied)

    def _draw_copies(self, first: int, last: int, copies: Floats) -> Problem:
        """Draws among all the rows' copies, as new frequencies."""
        assert self.problem.weights is not None
        copies, streams = np.nan_to_num(copies), (np.random.default_rng([self.seed, at]) for at in range(first, last))
        total, shares = int(copies.sum()), copies / copies.sum()
        drawn = Block(np.array([stream.multinomial(total, shares) for stream in streams])[:, :, None])
        each = Block(self.problem.weights.values / np.maximum(copies, 1)[:, None])
        return replace(
            self.problem, layout="draws", count=last - first, frequencies=drawn, weights=total_weights(drawn, each)
        )

    def draws(self, first: int, last: int) -> Problem:
        if self.members is None and self.problem.frequencies is not None:
            return self._draw_copies(first, last, self.problem.frequencies.dense()[:, 0])
        count, units = last - first, self.units
        picks = np.empty(count * units + 2, np.int64)
        _draw(self.seed, first, units, picks, np.zeros(units * (self.problem.length > _ROWS_IN_CACHE), np.int64))
        order, borders = picks[:-2], np.arange(count + 1) * units
        if self.members is not None:
            rows, starts, sizes = self.members
            lengths = sizes[order]
            order, borders = rows[ranges(starts[order], lengths)], borders_of(lengths)[borders]
        return replace(self.problem, layout="draws", count=count, order=order, starts=borders[:-1], stops=borders[1:])


@dataclass(frozen=True)
class Bootstrap:
    """The result of `bootstrap`.

    Attributes
    ----------
    fit : Fit
        The fit of the original rows.
    draws : Fit
        The batch of all draws, the failed ones included.
    """

    fit: Fit
    draws: Fit

    @property
    def _wanted(self) -> Any:
        """The terms that `fit` estimates. A baseline's 0 is no estimate."""
        _, places, _ = next(estimates_of(self.fit).parts())
        return np.isfinite(self.fit.coef) & np.isin(np.arange(len(self.terms)), places)

    @functools.cached_property
    def estimated(self) -> Any:
        """(draws, terms): which draws estimate each coefficient of `fit`. These enter `stderr` and `conf_int`."""
        own, e = estimates_of(self.fit), estimates_of(self.draws)
        known = np.isfinite(e.coef) & self._wanted & ~e.unconverged[:, None]
        # A term that takes part in a draw's own dependency has a number there, but one with another meaning.
        # So has one that the draw measures from another baseline.
        owners, aliased, columns, _ = e.dependencies
        is_new = ~np.isin(aliased, own.dependencies.aliased)
        known[e.solution.flagged[owners[is_new]], columns[is_new]] = False
        known &= ~measured_otherwise(e.solution, np.arange(e.layout.size), own.solution)
        return known

    @property
    def usable(self) -> Any:
        """Which draws estimate every coefficient that `fit` does."""
        return (self.estimated == self._wanted).all(axis=1) & self.estimated.any(axis=1)

    @property
    def n_failed(self) -> int:
        """The number of draws that are not `usable`."""
        return int(np.count_nonzero(~self.usable))

    @property
    def terms(self) -> list[str]:
        """The names of the coefficients."""
        return self.fit.terms

    @property
    def coef(self) -> Any:
        """The coefficients of the original rows."""
        return self.fit.coef

    def _samples(self) -> list[Floats]:
        """Each term's estimates, or NaN if they are too few to have a spread."""
        samples = (values[known] for values, known in zip(self.draws.coef.T, self.estimated.T, strict=True))
        return [values if len(values) > 1 else np.full(2, np.nan) for values in samples]

    @property
    def stderr(self) -> Floats:
        """The standard deviation of each coefficient over the draws that estimate it."""
        return np.array([values.std(ddof=1) for values in self._samples()])

    def conf_int(self, level: float = 0.95) -> Floats:
        """Percentile intervals (terms, 2) with the coverage `level`."""
        check_level(level)
        return np.array([np.quantile(values, [(1 - level) / 2, (1 + level) / 2]) for values in self._samples()])

    def __repr__(self) -> str:
        return f"<Bootstrap {self.fit.family}: {len(self.draws):,} draws, {self.n_failed:,} failed>"


def bootstrap(
    X: Any,
    y: Any = None,
    *,
    family: FamilyName | None = None,
    draws: int = 1000,
    seed: int | np.random.Generator | None = None,
    firth: bool | Literal["fallback"] = False,
    positive: Any = None,
    **options: Unpack[Keywords],
) -> Bootstrap:
    """Refit a model to rows, or clusters, that are drawn with replacement.

    Parameters
    ----------
    X, y
        One design and one response, as for `ols`.
    family : str, optional
        Any family of `glm`. The default is "ols", but a response of two values must name its family.
    draws : int, default 1000
        The number of resamples.
    seed : int or numpy.random.Generator, optional
        One seed gives the same draws with any number of threads.
    firth, positive
        As for `logit`.
    **options
        Those of `glm`, except ``by``, ``absorb`` and ``cov="HAC"``. With ``cluster`` in one way, whole clusters
        are drawn.

    Returns
    -------
    Bootstrap
        The draws, their spread and their intervals.
    """
    check_count("draws", draws)
    keywords = {**options, "firth": firth, "positive": positive}
    cluster = keywords.pop("cluster", None)
    problem, parsed = prepare("bootstrap", family, X, y, keywords, ("by",), cluster=cluster)
    if problem.layout != "single":
        raise ValueError("bootstrap() takes one X (n, p) and one y (n,)")
    if problem.ways > 1 or parsed.cov == "HAC":
        raise ValueError("bootstrap() draws rows, or clusters of one way: it takes no multiway cluster= or cov='HAC'")
    draws, parsed = int(draws), parsed._replace(cluster=None)  # Clusters are drawn, and are no part of a fit.
    whole = replace(problem, cluster=None, clusters=0)
    if problem.cluster is not None:
        if problem.clusters < 2:
            raise ValueError("bootstrap() needs at least two clusters to draw from")
        if (unclustered := problem.cluster.values < 0).any():  # No draw has these rows.
            whole.response = Block(np.where(unclustered, np.nan, problem.response.dense()))
    fit = Fit(spec_for(whole, parsed), solve_problem(whole, parsed))
    report(fit, problem, parsed.missing)

    resampler = _Resampler(
        replace(problem, start=np.array(fit.coef) if fit.ok else None), int(np.random.default_rng(seed).integers(2**63))
    )
    serial, parts = parsed._replace(threads=1, progress=False), {}

    def fit_chunk(first: int, last: int) -> None:
        parts[first] = solve_problem(resampler.draws(first, last), serial)

    work = (problem.length + 40) * row_work(problem.columns) * (0.5 if problem.family.linear else 4)
    threads = parsed.threads or usable_threads()
    least = max(1, min(draws // (4 * threads), _CHUNK_ROWS // problem.length, int(LARGEST_CHUNK / work)))
    with Progress(parsed.progress, draws, "draws") as progress:
        run_chunks(fit_chunk, even_borders(draws, work, least), threads, progress)
    spec = spec_for(resampler.problem, parsed)._replace(layout="draws")
    result = Bootstrap(fit, Fit(spec, concatenate([parts[first] for first in sorted(parts)])))
    report(result.draws, problem, "drop", result.usable)
    return result
