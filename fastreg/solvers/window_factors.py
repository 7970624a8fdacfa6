"""What follows from the exact triangular factors of windows: fits with any penalty, and errors under a decay."""

from dataclasses import replace

import numpy as np

from ..core.options import Options
from ..engine import status
from ..engine.fitting.exact_cholesky import ALIAS_TOLERANCE
from ..engine.fitting.lane_windows import TOTAL_DECAY, TOTAL_SQUARE, TRACE
from ..engine.fitting.records import (
    CLUSTERS,
    DEVIANCE,
    FINGERPRINT,
    FIRTH,
    N_DROPPED,
    N_ITER,
    NOBS,
    NULL_DEVIANCE,
    SATURATED,
    STATUS,
)
from ..engine.runtime.views import Floats, Integers
from ..inputs.blocks import Block
from ..inputs.design import Design
from ..inputs.problem import Problem
from .batch import layout_of
from .penalised.narrow import solve_narrow
from .slide import Slide


def _moments(factors: Floats, weight: Floats) -> tuple[Floats, Floats]:
    """From the factors of [1 X y], its means and some rows of mean zero that have its covariance."""
    means, spread = factors[:, 0, 1:] / factors[:, :1, 0], factors[:, 1:, 1:]
    squares = np.einsum("bij,bij->bj", spread, spread)
    is_constant = squares <= (ALIAS_TOLERANCE * factors[:, 0, 1:]) ** 2
    spread = spread * (np.sqrt(spread.shape[1] / weight)[:, None] * ~is_constant)[:, None]
    return means, np.concatenate([spread, -spread], axis=1)


@np.errstate(all="ignore")
def fit_penalised(problem: Problem, options: Options, factors: Floats, totals: dict[str, Floats]) -> Floats:
    """The records of some windows.

    A penalised fit depends on its rows only through their mean and covariance. So a few rows that have the same
    stand in for each window, and the usual solver fits those.
    """
    (means, rows), intercept = _moments(factors, totals["weight"]), problem.design.intercept
    rows = rows if intercept else rows + means[:, None]
    design = Design(problem.design.width, intercept)
    stack = Problem(problem.family, design, [Block(rows[..., :-1])], Block(rows[..., -1:]), rows.shape[1])
    stack = replace(stack, layout="stack", count=len(rows), per_column=problem.per_column)
    layout, records = solve_narrow(stack, options._replace(threads=1, progress=False))[:2]
    if intercept:
        coef = records[:, layout.coef]
        coef[:, 0] += means[:, -1] - np.einsum("bj,bj->b", means[:, :-1], coef[:, 1:])
    records[:, [DEVIANCE, NULL_DEVIANCE]] *= totals["weight"][:, None] / stack.length
    records[:, SATURATED] += totals["saturated"]

    flags = np.where(totals["bad"], status.BAD_VALUE, status.TOO_FEW_ROWS * (totals["used"] < max(problem.min_rows, 1)))
    failed = np.flatnonzero(flags)
    records[failed] = np.nan
    records[failed, STATUS], records[failed, N_ITER] = flags[failed], 0
    records[failed, FIRTH] = records[failed, CLUSTERS] = 0
    records[:, NOBS], records[:, N_DROPPED] = totals["used"], totals["dropped"]
    records[:, FINGERPRINT] = totals["fingerprint"]
    return records


@np.errstate(all="ignore")
def allow_for_decay(slide: Slide, models: Integers, records: Floats, decays: Floats) -> None:
    """Give some windows the errors and `decays` that `lane_windows` gives to the others.

    With A = R'R and B = S'S, tr(A^-1 B) is |S R^-1|^2, and S R^-1 R^-T is a root of A^-1 B A^-1.
    """
    q, stderr = slide.problem.columns, layout_of(slide.settings).stderr
    for (piece, plain), (_, squared) in zip(slide.pieces(models), slide.pieces(models, 2), strict=True):
        R, S = (slide.factor(len(piece), state)[0][:, :q, :q] for state in (plain, squared))
        is_kept = np.diagonal(R, axis1=1, axis2=2)[:, None] > 0
        inverse = np.linalg.inv(np.where(is_kept, R, np.eye(q))) * is_kept
        ratio = S @ inverse
        decays[piece, TRACE] = np.sum(ratio**2, axis=(1, 2))
        errors = np.linalg.norm(ratio @ inverse.swapaxes(1, 2), axis=1) * is_kept[:, 0] / is_kept[:, 0]
        records[piece, stderr] = errors * residual_scale(records[piece], decays[piece])[0][:, None]


@np.errstate(all="ignore")
def residual_scale(records: Floats, decays: Floats) -> tuple[Floats, Floats]:
    """Sigma and its degrees of freedom. Without a decay these formulas give the usual ones."""
    total = decays[:, TOTAL_DECAY]
    spare = total - decays[:, TRACE]
    spare = np.where(spare > 1e-12 * total, spare, 0 * spare)
    return np.sqrt(records[:, DEVIANCE] / spare) * (spare / spare), spare * total / decays[:, TOTAL_SQUARE]
