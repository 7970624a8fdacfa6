"""The narrow solver on a copy of some of a wide model's columns."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ....engine.fitting.records import N_ITER
from ....engine.runtime.views import Floats, Integers, array_address
from ....inputs.blocks import Block
from ....inputs.design import Design
from ....inputs.problem import Problem
from ...batch import NO_START, Request
from ..narrow import Narrow
from ..row_terms import RowTerms
from .matrix import Matrix
from .newton import Point

_ALPHAS_AT_ONCE = 8


def narrow_on(
    responses: Problem, block: Block, table: Floats, request: Request, threads: int | None, start: Floats = NO_START
) -> Narrow:
    """The solver of the result of `responses_of`, with these predictors and their `Problem.per_column`."""
    table = np.ascontiguousarray(table)
    problem = replace(responses, design=Design(block.width, request.intercept), predictors=[block], per_column=table)
    return Narrow(
        problem, request._replace(columns=problem.columns, per_column=array_address(table)), threads, 0, start
    )


class Reached(NamedTuple):
    """Where a working set's solver ended."""

    point: Point
    steps: int
    flags: int


class WorkingSet:
    """Some rising `columns` of a matrix, starting from the coefficients (K, 1 + p) of all of them.

    `table` (3, 1 + p) has the penalty weights and the bounds.
    """

    def __init__(
        self, matrix: Matrix, columns: Integers, row_terms: RowTerms, table: Floats, request: Request, coef: Floats
    ) -> None:
        block, self.places = matrix.columns(columns), np.append(0, 1 + columns)
        self.solved, self.shape, self.row_terms = self.places[1 - request.intercept :], coef.shape, row_terms
        table, start = table[:, self.solved], coef[:, self.solved].ravel()
        self.solver = narrow_on(row_terms.responses, block, table, request, matrix.threads, start)
        self.matrix = Matrix.of([block], 0, np.arange(len(matrix.index)), matrix.threads)
        self.whole, self.foreseen = matrix, _ALPHAS_AT_ONCE if matrix.dense else 1
        self.ahead: list[tuple[Reached, Floats]] = []

    def _reach(self, alpha: float) -> Reached:
        record, coef = self.solver.fit([alpha]), np.zeros(self.shape)
        coef[:, self.solved] = record[self.solver.layout.coef].reshape(len(coef), -1)
        eta = self.matrix.times(coef.take(self.places, axis=1))
        return Reached(Point(coef, eta, self.row_terms.at(eta)), max(int(record[N_ITER]), 1), int(self.solver.m.status))

    def _foresee(self, first: float, last: float, thresholds: Floats) -> None:
        """Fits beyond the alpha that wants another column are wasted, so extrapolate to it."""
        before, now = (np.abs(self.ahead[0][1]) / thresholds, np.abs(self.ahead[-1][1]) / thresholds * first / last)
        trend = (now - before) / (len(self.ahead) - 1)
        trend[:, self.places] = 0.0
        steps = np.where(trend > 0, (1.0 - now) / trend, np.inf).min()
        self.foreseen = int(np.clip(steps + 1, 2, _ALPHAS_AT_ONCE))

    def fit(self, alphas: Floats, thresholds: Floats, most: int) -> tuple[Reached, Floats]:
        """The optimum at the first alpha, in at most `most` steps, and the gradient of all the columns there.

        The other alphas must be those of the next calls. A few are fitted now, to share one reading of X.
        `thresholds` (1 + p,) are the lasso's at the first.
        """
        if not self.ahead:
            self.solver.m.max_iter = most
            fits = [self._reach(alpha) for alpha in alphas[: self.foreseen]]
            gradients = self.whole.sums(np.concatenate([fit.point.terms.score for fit in fits]))
            self.ahead = list(zip(fits, gradients.reshape(len(fits), *self.shape), strict=True))
            if len(fits) > 1:
                self._foresee(alphas[0], alphas[len(fits) - 1], thresholds)
        return self.ahead.pop(0)
