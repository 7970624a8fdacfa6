"""Scans: one model for each of many candidate columns."""

import functools
import os
from dataclasses import replace
from typing import Any, Literal, Unpack

import numpy as np

from ..core.options import PER_ROW, Keywords, Options
from ..core.solution import Solution, concatenate
from ..engine import status
from ..engine.fitting.records import STATUS, join
from ..engine.rows.source import NO_CODE
from ..inputs.blocks import Block, checked_sparse
from ..inputs.build import look_up
from ..inputs.columns import (
    Array,
    as_numbers,
    as_table,
    check_indexes,
    is_dask,
    is_null,
    is_series,
    is_sparse,
    is_table,
    wrap,
)
from ..inputs.design import Design
from ..inputs.groups import Keys
from ..inputs.lazy import collect
from ..inputs.problem import Problem
from ..results.fit import Fit
from ..results.report import report
from ..results.spec import spec_for
from ..solvers.grouped_responses import one_response
from ..solvers.planner import solve_problem
from .family_argument import FamilyName, prepare
lazy from ..solvers.dask.columns import check_candidates, load_shared, map_columns

_DENSE_CELLS = 1 << 23
"""How much of a table or sparse matrix of candidates is laid out as one array at a time."""


class Scan:
    """The result of `scan`.

    Each attribute describes the candidates, with the shape (candidates,), or (responses, candidates) if ``y``
    has columns. They mean what they do in a `Fit`.

    Attributes
    ----------
    coef, stderr, statistic, pvalue, log10_pvalue, status, ok, nobs, n_dropped, n_iter, df_resid, firth
    """

    _FIELDS = frozenset(
        "coef stderr statistic pvalue log10_pvalue status ok nobs n_dropped n_iter df_resid firth".split()  # noqa: SIM905
    )

    def __init__(self, fits: Fit, shape: tuple[int, ...]) -> None:
        self._fits, self._shape = fits, shape

    def __getattr__(self, name: str) -> Any:
        if name not in self._FIELDS:
            raise AttributeError(f"a scan has no {name}")
        return getattr(self._fits, name).reshape(self._shape)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self._FIELDS]

    def __len__(self) -> int:
        return self._shape[0]

    def conf_int(self, level: float = 0.95) -> Any:
        """Wald intervals of the candidates' coefficients, with the lower and upper ends as a last axis."""
        return self._fits.conf_int(level).reshape(*self._shape, 2)

    def tidy(self, level: float = 0.95, exponentiate: bool = False, *, terms: Any = None, adjust: Any = None) -> Any:
        """A table with a row for each response and candidate, like `Fit.tidy`. `adjust` counts all of the rows."""
        return self._fits.tidy(level, exponentiate, terms=terms, adjust=adjust)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the scan to a file that `fastreg.load` reads."""
        self._fits.save(path)

    def __repr__(self) -> str:
        return f"<Scan {self._fits.family}: {len(self._fits):,} models, {self._fits.ok.sum():,} OK>"


def fits_of(result: Fit | Scan) -> Fit:
    """A fit as it is, or a scan as a batch of one term."""
    return result._fits if isinstance(result, Scan) else result


def _last_term(solution: Solution) -> Solution:
    """Cut records down to their last coefficient."""
    if solution.compact:
        models, _, parts = zip(*solution.compact.parts, strict=True)
        return concatenate(list(map(_last_term, parts))).take(np.argsort(np.concatenate(models)))
    layout, records = solution.layout, solution.records
    last = {part: records[:, getattr(layout, part)][:, -1:] for part in ("coef", "stderr", "ratios")}
    return Solution(*join(1, records[:, layout.head], **last))


def _missing_code(missing_value: Any, dtype: Any) -> int:
    if is_null(missing_value):
        return NO_CODE
    limits = np.iinfo(dtype if dtype.kind in "iu" else np.int64)
    if isinstance(missing_value, str) or not float(missing_value).is_integer():
        raise ValueError(f"missing_value must be an integer code, not {missing_value!r}")
    if not limits.min <= (code := int(missing_value)) <= min(limits.max, 2**63 - 1):
        raise ValueError(f"missing_value={missing_value!r} cannot occur in a G of dtype {dtype}")
    return code


def _scan_array(base: Problem, options: Options, G: Array, missing_value: Any) -> Solution:
    """Fit one response on the covariates and each column of an array."""
    candidates = Block(G.T[:, :, None], None, _missing_code(missing_value, G.dtype))
    design = Design(base.design.width + 1, base.design.intercept)
    problem = replace(base, design=design, predictors=[*base.predictors, candidates], layout="scan", count=G.shape[1])
    problem.categoricals = base.categoricals and base.categoricals.followed_by(1)
    solution = solve_problem(problem, options)
    if options.missing == "raise":
        report(Fit(spec_for(problem, options), solution), problem, "raise", np.ones(problem.count, bool))
    return _last_term(solution)


def _pieces(G: Any) -> Any:
    """The candidates as arrays of some columns each."""
    if isinstance(G, np.ndarray):
        yield G
        return
    step = max(1, _DENSE_CELLS // max(G.shape[0], 1))
    for first in range(0, max(G.shape[1], 1), step):
        piece = G[:, first : first + step]
        if is_sparse(G):
            yield as_numbers(piece.toarray(order="F"), "G")
        else:
            yield np.array([as_numbers(values, f"column {values.name!r}") for values in piece.iter_columns()]).T


def _scan_each(bases: list[Problem], options: Options, missing_value: Any, G: Any) -> list[list[Solution]]:
    """For each piece of the candidates, a solution for each response. `G` may be a Dask array's raw chunk."""
    return [
        [_scan_array(base, options, piece, missing_value) for base in bases] for piece in _pieces(_candidates(G, None))
    ]


def _one_response(problem: Problem, number: int, options: Options) -> Problem:
    """The covariates' problem for one of the responses, with their fit as the start of the candidates'."""
    base = replace(one_response(problem, number), layout="single", count=1)
    if not base.family.linear and base.columns:
        solution = solve_problem(base, options._replace(test="wald", progress=False))
        if solution.records[0, STATUS] == status.OK and not solution.compact:
            base.start = np.append(solution.records[0, solution.layout.coef], 0.0)
    return base


def _candidates(G: Any, data: Any) -> Any:
    arguments = {"G": G}
    look_up(arguments, None if data is None else as_table(data))
    G = arguments["G"]
    if is_sparse(G):
        return checked_sparse(G).tocsc()
    if is_table(G) and not G.columns:
        raise ValueError("G has no columns")
    if is_series(G) or is_table(G):
        return G.to_frame() if is_series(G) else G
    G = as_numbers(G, "G")
    if G.ndim not in (1, 2):
        raise ValueError(f"G must have the shape (rows, candidates), not {G.shape}")
    return G if G.ndim == 2 else G[:, None]


def scan(
    G: Any,
    y: Any = None,
    *,
    covariates: Any = None,
    family: FamilyName | None = None,
    firth: bool | Literal["fallback"] = False,
    missing_value: int | None = None,
    positive: Any = None,
    **options: Unpack[Keywords],
) -> Scan:
    """Fit one exact model for each candidate column, together with the same covariates.

    Parameters
    ----------
    G : array, table, sparse matrix, Dask array or list of column names
        The candidates (n, m). An array of any dtype, or a memory map, is read in place. A Dask array is read
        a chunk of columns at a time, and the other arguments are then loaded whole.
    y : array, series or column name
        The response (n,), or several (n, k).
    covariates : array, table, list of column names or formula, optional
        The predictors that every model has.
    family : str, optional
        Any family of `glm`. The default is "ols", but a response of two values must name its family.
    firth, positive
        As for `logit`. Firth models get likelihood-ratio p-values unless ``test="wald"``.
    missing_value : int, optional
        The code that stands for a missing entry of `G`.
    **options
        Those of `glm`, except ``by``, ``absorb``, ``solver``, ``bounds`` and penalties.

    Returns
    -------
    Scan
        Each candidate's coefficient, inference and status.
    """
    data = options["data"] = collect(options.get("data"), (G, y, covariates, *options.values()))
    if is_dask(G):
        G, y, covariates = check_candidates(G), load_shared(y), load_shared(covariates)
        for role in options.keys() & {*PER_ROW} - {"by"}:
            options[role] = load_shared(options[role])  # type: ignore[literal-required]
    else:
        G = _candidates(G, data)
    if covariates is None:
        covariates = np.empty((G.shape[0], 0)) if data is None else []
    elif data is None and np.shape(covariates)[:1] != G.shape[:1]:
        raise ValueError(f"G has {G.shape[0]} rows, but covariates has the shape {np.shape(covariates)}")
    keywords = {**options, "firth": firth, "positive": positive}
    problem, parsed = prepare("scan", family, covariates, y, keywords, ("by", "alpha", "l1_ratio", "bounds", "solver"))
    if problem.layout == "stack" or problem.length != G.shape[0]:
        raise ValueError(f"G has {G.shape[0]} rows, so covariates must have the shape ({G.shape[0]}, p)")
    if not problem.count:
        raise ValueError("y has no columns")
    check_indexes(G=G, y=wrap(y), covariates=wrap(covariates), data=wrap(data))
    if firth and "test" not in options and spec_for(problem, parsed).cov == "classical":
        parsed = parsed._replace(test="lr" if firth is True else "firth")

    bases = [_one_response(problem, number, parsed) for number in range(problem.count)]
    if is_dask(G):
        job = functools.partial(_scan_each, bases, parsed._replace(threads=1, progress=False), missing_value)
        pieces = [piece for chunk in map_columns(job, G, parsed.threads) for piece in chunk]
    else:
        pieces = _scan_each(bases, parsed, missing_value, G)
    solution = concatenate([piece[number] for number in range(len(bases)) for piece in pieces])
    names = np.array(G.columns, object) if is_table(G) else np.arange(G.shape[1])
    keys, shape = Keys.of("candidate", names), (len(names),)
    if problem.layout == "responses":
        responses = np.arange(problem.count) if problem.keys is None else problem.keys.labels()
        shape = (problem.count, len(names))  # type: ignore[assignment]
        keys = Keys(("response", "candidate"), (responses, names), np.indices(shape).reshape(2, -1))
    backend = G.implementation.value if is_table(G) else problem.backend
    design = Design(1, False, ("candidate",))
    fits = Fit(spec_for(problem, parsed)._replace(layout="scan", design=design, keys=keys, backend=backend), solution)
    report(fits, problem, "drop")
    return Scan(fits, shape)
