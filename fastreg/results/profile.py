"""Profile-likelihood intervals, by refitting with one coefficient held in the offset."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..core.options import Options
from ..core.sparse_rows import ranges
from ..engine.runtime.views import Floats, Integers
from ..inputs.blocks import Block
from ..inputs.columns import Array
from ..inputs.design import Design
from ..inputs.problem import Problem
from ..solvers.batch import request_for, solve
from . import tails
from .column_sums import filled, placed
from .estimates import Estimates
from .new_rows import read_rows
from .observed import Observed, read_response, read_weights
from .predict import predict_cells

_MOST_STEPS = 60
_UNBOUNDED = 500.0
"""How far a linear predictor may move, without the likelihood falling enough, before an end counts as infinite."""


class Refits:
    """The rows of models that have equally many columns, model by model, with only the columns that they estimate."""

    def __init__(self, e: Estimates, X: Floats, y: Floats, weights: Floats | None, offset: Floats, sizes: Integers):
        self.e, self.X, self.y, self.weights, self.offset = e, X, y, weights, offset
        self.stops, self.models = np.cumsum(sizes), np.repeat(np.arange(e.count), sizes)
        self.starts, aliased = self.stops - sizes, np.zeros((e.count, X.shape[1]), bool)
        aliased[e.solution.flagged[e.dependencies.owners], e.dependencies.aliased] = True
        X[aliased[self.models]] = 0.0  # Or it would stand in for the column that is held.

    def predictor(self, coef: Floats) -> Floats:
        """x . coef for each row. An ordinal model's thresholds are left to the refit."""
        first = int(self.e.spec.family.ordered)
        return np.asarray(np.einsum("ij,ij->i", self.X[:, first:], coef[:, : self.X.shape[1] - first][self.models]))

    def _solve(self, columns: Integers, offset: Floats, chosen: Array, firth: bool) -> Estimates:
        """The `chosen` models on some columns. With Firth's penalty, the last gets its likelihood-ratio test."""
        spec = self.e.spec
        intercept = bool(spec.design.intercept and len(columns) and columns[0] == 0)
        X = self.X[:, columns[intercept:]] if len(columns) else 0 * self.X
        design, count = Design(X.shape[1], intercept), int(chosen.sum())
        blocks = [Block(X[None])], Block(self.y[None, :, None])
        problem = Problem(spec.family, design, *blocks, len(X), spec.classes, "groups", count)
        problem.offset = Block(offset[None, :, None])
        problem.weights = None if self.weights is None else Block(self.weights[None, :, None])
        problem.starts, problem.stops = self.starts[chosen], self.stops[chosen]
        options = Options(firth=firth, test="lr" if firth else "wald", progress=False)
        request = request_for(problem, options)
        request = request._replace(shape=spec.shape, keep_root=False, first_tested=design.columns - 1)
        return Estimates(spec._replace(design=design, keys=None), solve(problem, options, request))

    def excess(self, column: int, eta: Floats, chosen: Array) -> Floats:
        """Each `chosen` model's rise in scaled deviance, when the column's part in the predictor `eta` is held."""
        e, others, offset = self.e, np.delete(np.arange(self.X.shape[1]), column), self.offset + eta
        rise = np.full(e.count, np.nan)
        if (plain := chosen & ~e.firth).any():
            refit = self._solve(others, offset, plain, False)
            rise[plain] = np.where(refit.unconverged, np.nan, refit.misfit - e.misfit[plain])
        if (firth := chosen & e.firth).any():  # The penalty stays that of all the columns.
            refit = self._solve(np.append(others, column), offset, firth, True)
            rise[firth] = refit.records[:, refit.layout.ratios][:, -1]
        return np.asarray(np.maximum(rise, 0.0) / e.dispersion)

    def check(self) -> None:
        """Refuse rows that do not give the fit's deviance."""
        e = self.e
        for firth in (False, True):
            if (chosen := e.estimated & ~e.unconverged & (e.firth == firth)).any():
                refit = self._solve(np.arange(self.X.shape[1]), self.offset, chosen, firth)
                close = abs(refit.deviance - e.deviance[chosen]) <= 1e-6 * (1 + e.null_deviance[chosen])
                if not close.all():
                    raise ValueError(
                        "profile needs the rows, response, weights and offset that the model was fitted to"
                    )


def _crossing(rise: Callable[[Floats, Array], Floats], inside: Floats, active: Array, target: float) -> Floats:
    """For each `active` model, the u at which the increasing `rise` reaches `target`, by secants within a bracket.

    It is 0 at `inside`, which may be minus infinity.
    """
    low, high, found = inside, np.full(len(inside), np.inf), np.full(len(inside), np.nan)
    last, last_gap, u = inside, np.full(len(inside), -target), np.where(np.isfinite(inside), target, 0.0)
    for _ in range(_MOST_STEPS):
        if not active.any():
            break
        gap = rise(u, active) - target
        low, high = np.where(gap < 0, u, low), np.where(gap < 0, high, u)
        secant, reach = u - gap * (u - last) / (gap - last_gap), 2 * (1 + abs(u))
        trusted = (low <= secant) & (secant <= high) & (abs(secant - u) <= reach)
        done, unbounded = abs(gap) < 1e-6, np.isinf(high) & (u > _UNBOUNDED)
        found = np.select([active & done, active & unbounded], [np.where(trusted, secant, u), np.inf], found)
        active = active & ~(done | unbounded | np.isnan(gap))
        last, last_gap, u = u, gap, np.where(trusted, secant, np.clip((low + high) / 2, u - reach, u + reach))
    return found


def _ends(refits: Refits, term: int, critical: float) -> Floats:
    """(models, 2): the interval of one term.

    A step of u moves every coefficient along the path that Wald's approximation predicts, or along the separating
    direction, so that each refit starts near its optimum.
    """
    e = refits.e
    coef, separated, column = e.coef[:, term], np.isinf(e.coef[:, term]), term + e.spec.family.ordered
    root, centre = np.asarray(e.root), e.finite
    path = np.einsum("mi,mij->mj", root[:, :, term], root) / e.stderr[:, [term]]
    if separated.any():
        direction, spread = e.direction * np.sign(coef)[:, None], np.zeros(e.count)
        np.maximum.at(spread, refits.models, abs(refits.predictor(direction)))
        path = np.where(separated[:, None], direction / spread[:, None], path)
        # The finite part may lie anywhere along the direction, so the search starts where the term is 0.
        centre = centre - np.where(separated[:, None], path * (centre[:, term] / path[:, term])[:, None], 0.0)
    start, step = refits.predictor(centre), refits.predictor(np.nan_to_num(path))
    usable, ends = (separated | (e.stderr[:, term] > 0)) & ~e.unconverged, []
    for side in (-1.0, 1.0):

        def rise(u: Floats, chosen: Array, side: float = side) -> Floats:
            eta = start + side * np.where(chosen, u, 0.0)[refits.models] * step
            return np.sqrt(refits.excess(column, eta, chosen))

        diverging = usable & (coef == side * np.inf)
        u = _crossing(rise, np.where(separated, -np.inf, 0.0), usable & ~diverging, critical)
        ends.append(np.where(diverging, coef, centre[:, term] + side * u * path[:, term]))
    return np.column_stack(ends)


def _refuse(e: Estimates) -> None:
    spec, robust = e.spec, e.spec.cov not in ("classical", "quasi")
    obstacles = {
        "penalised fits, which have no intervals": spec.regularised,
        "shrunk fits, which do not maximise their own likelihood": bool(spec.shrunk),
        f"{spec.family} fits": spec.family.nominal,
        f"{spec.layout} fits": spec.layout in ("rolling", "draws"),
        "fits with robust errors (cov=, cluster= or class_weight=), which do not trust the likelihood": robust,
    }
    for kind, found in obstacles.items():
        if found:
            raise ValueError(f"profile does not apply to {kind}: conf_int() gives Wald's intervals")


@np.errstate(all="ignore")
def profile(e: Estimates, X: Any, level: float, **given: Any) -> Floats:
    """(models, size, 2), with NaN for thresholds. `given` has what else belongs to the rows."""
    _refuse(e)
    critical, ordered = float(tails.critical_value(level, None)), e.spec.family.ordered
    rows = read_rows(e, X, given["offset"], given["by"], *given.values())
    if e.linear:  # The likelihood is exactly quadratic.
        return e.conf_int(level)
    response = read_response(rows, given["y"])
    weights = read_weights(rows, given["weights"], given["frequencies"], required=True)
    seen = Observed(rows, e.count, predict_cells(e, rows, link=True), response, weights)
    columns, first = placed(rows.blocks), 1 - e.spec.design.intercept
    if e.means is not None:
        columns = dict(filled(columns, rows, np.pad(e.means, ((0, 0), (first, 0)))))
    cells = np.arange(response.size) if seen.cells is None else seen.cells
    ends = np.full((e.count, e.layout.size, 2), np.nan)
    for models, places, own in e.parts():
        sizes = seen.nobs[models]
        at = np.divmod(cells[ranges(seen.borders[models], sizes)], rows.length)
        design = np.hstack([np.ones((len(at[0]), 1 - first)), *(_dense(block, *at) for block in columns.values())])
        own_columns = np.pad(places[:, : own.spec.design.width] + 1, ((0, 0), (1, 0))) if ordered else places
        design = np.take_along_axis(design, np.repeat(own_columns, sizes, axis=0), axis=1)
        offset = np.zeros(len(design)) if rows.offset is None else rows.offset[at].astype(np.float64)
        refits = Refits(own, design, response[at], None if weights is None else weights[at], offset, sizes)
        refits.check()
        for term in range(design.shape[1] - ordered):
            ends[models, places[:, term]] = _ends(refits, term, critical)
    return ends


def _dense(block: Block, copies: Integers, rows: Integers) -> Floats:
    """(cells, width): a block's columns in some cells."""
    if isinstance(block.values, np.ndarray) and len(block.values) > 1:
        return np.asarray(block.values[copies, rows], np.float64)
    return block.dense(0, rows)
