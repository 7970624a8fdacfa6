"""A family's row terms at linear predictors that were computed elsewhere."""

from dataclasses import fields
from typing import Any, NamedTuple

import numpy as np

from ...engine.fitting.model import reset
from ...engine.rows.source import select
from ...engine.rows.state import TILE, Model, Rows, Sums
from ...engine.rows.tiles import OFFSET, WEIGHT, pack, tile_numbers
from ...engine.runtime.jit import Likelihood, kernel
from ...engine.runtime.simd import LANES, splat, where
from ...engine.runtime.views import Floats, Integers, load, span, store, view
from ...inputs.blocks import Block
from ...inputs.design import Design
from ...inputs.problem import Problem
from ..batch import Request, settings_for


class Terms(NamedTuple):
    """The total loss, and each row's weight (n,), score (K, n) and curvature (K, n).

    The curvature of softmax is the weight times each probability. A row that cannot be used has zeros.
    """

    loss: float
    weights: Floats
    score: Floats
    curvature: Floats


@kernel
def _evaluate(
    family: Likelihood, rows: Rows, m: Model, sums: Sums, source: int, eta: Floats, losses: Floats, out: Terms
) -> None:
    """losses (fits,) += the loss at each fit's K columns of `eta` (n, fits K). `out` gets the last one's terms."""
    select(rows, source, 0)
    linear, weights = view(eta), span(out.weights, 0, len(eta))
    score, curvature = span(out.score, 0, m.predictors), span(out.curvature, 0, m.predictors)
    for number in tile_numbers(rows, m):
        tile, n = pack(rows, m, sums, number)
        first, count = number * TILE, min(n, rows.stop - number * TILE)
        for fit in range(len(losses)):
            for k in range(m.predictors):
                own, column = rows.eta[k], fit * m.predictors + k
                for i in range(count):
                    own[i] = linear[first + i, column]
                for i in range(0, n, LANES):
                    offset = splat(0.0) if m.linear else load(tile, (OFFSET, i))
                    store(own, i, where(load(tile, (WEIGHT, i)) != 0.0, load(own, i) + offset, 0.0))
            losses[fit] += family.terms(rows, m, tile, n)
        for k in range(m.predictors):
            for i in range(count):
                weight = weights[first + i] = tile[WEIGHT, i]
                score[k, first + i] = rows.score[k, i]
                curvature[k, first + i] = weight * rows.fitted[k, i] if m.predictors > 1 else rows.curvature[i]


def responses_of(problem: Problem, model: int, rows: Integers, faults: Floats) -> Problem:
    """Some rows of one model, without predictors. `faults` that are not 0 drop a row, or make it bad."""
    given = ((field.name, getattr(problem, field.name)) for field in fields(problem))
    blocks: dict[str, Any] = {
        name: Block(block.dense(model, rows)[None]) for name, block in given if isinstance(block, Block)
    }
    blocks["response"].values[0] += faults[:, None]
    return Problem(problem.family, Design(0, False), [], length=len(rows), classes=problem.classes, **blocks)


class RowTerms:
    """Evaluates the result of `responses_of`, with the classes and class weights of the model `like`."""

    def __init__(self, responses: Problem, request: Request, like: Model) -> None:
        self.responses, self.source, self.family = responses, responses.source(), responses.family.likelihood
        settings = settings_for(self.family, request._replace(columns=0, intercept=False), TILE)
        self.rows, self.m, self.sums = Rows.new(settings), Model.new(settings), Sums.new(settings)
        reset(self.m)
        self.m.totals[:], self.m.class_weights[:] = like.totals, like.class_weights
        self.m.reweighted = like.reweighted

    def at_each(self, eta: Floats) -> tuple[Floats, Terms]:
        """The loss of several fits, from their linear predictors side by side (n, fits K); and the last one's terms."""
        n, predictors = len(eta), int(self.m.predictors)
        losses, out = np.zeros(eta.shape[1] // predictors), Terms(0.0, np.empty(n), *np.empty((2, predictors, n)))
        _evaluate(self.family, self.rows, self.m, self.sums, self.source.ctypes.data, eta, losses, out)
        return losses, out._replace(loss=float(losses[-1]))

    def at(self, eta: Floats) -> Terms:
        """The terms at the linear predictors (K, n), to which the offset is added."""
        return self.at_each(np.ascontiguousarray(eta.T))[1]
