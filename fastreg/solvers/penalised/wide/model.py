"""One wide model: its rows, its optimality conditions, and the choice of how to approach them.

While a lasso keeps few columns, the narrow solver fits a working set of them, and one product with X shows
whether any other is wanted. Otherwise `Newton` takes the steps. Coefficients are arrays (K, 1 + p) for
the shifted columns; without an intercept, the first of each row stays 0.
"""

import numpy as np

from ....engine import status
from ....engine.fitting.records import COEF, DEVIANCE, N_ITER, RANK, STATUS
from ....engine.penalised.active_set import ROUNDING, SLACK
from ....engine.penalised.penalty import CONSTANT
from ....engine.penalised.proximal import VIOLATION
from ....engine.runtime.views import Floats
from ....inputs.blocks import Block
from ....inputs.problem import Problem
from ...batch import Request, layout_for
from ..row_terms import RowTerms, responses_of
from .matrix import Matrix
from .newton import Newton, Penalty, Point
from .preconditioners import Diagonal
from .working_set import WorkingSet, narrow_on

_LARGEST_WORKING_SET = 2048

_PATIENCE = 20
"""Steps without progress after which rounding errors are taken to bar the way."""


class Wide:
    """One of a problem's models, which goes from one alpha to the next."""

    @np.errstate(all="ignore")
    def __init__(self, problem: Problem, request: Request, threads: int | None, model: int = 0) -> None:
        self.request, self.threads, self.first = (request._replace(impute=False), threads, 1 - request.intercept)
        self.layout = layout_for(problem.family, request)
        rows = problem.rows_of(model)
        matrix, self.means = Matrix.of(problem.predictors, model, rows, threads), np.empty(0)
        if request.impute:
            known = responses_of(problem, model, rows, np.zeros(len(rows)))
            weights = known.weights.values if known.weights else 1.0
            matrix, self.means = matrix.imputed((~np.isnan(known.response.values) & (weights > 0)).ravel())
        self.matrix, self.responses = matrix, responses_of(problem, model, rows, matrix.faults())

        # The engine counts the rows and judges them, as those of a model whose only column is empty.
        null = narrow_on(self.responses, Block(np.zeros((1, len(rows), 1))), self.request, threads)
        self.m, self.null_record, self.predictors = null.m, null.fit_null(), int(null.m.predictors)
        self.estimable = not null.m.status & (status.NO_ESTIMATE | status.SEPARATED)
        self.null_coef = np.zeros((self.predictors, 1 + matrix.width))
        if request.intercept:
            self.null_coef[:, 0] = self.null_record[COEF : null.layout.stderr_at : 2]
        if self.estimable:
            self._survey()

    def _survey(self) -> None:
        """Leave out the unusable rows, and find what the penalty multiplies each coefficient by."""
        matrix, intercept = self.matrix, self.request.intercept
        self.row_terms = RowTerms(self.responses, self.request, self.m)
        eta = np.repeat(self.null_coef[:, :1], len(matrix.index), axis=1)
        terms = self.row_terms.at(eta)
        matrix.keep(terms.weights > 0)
        if matrix.dense and intercept:
            matrix.shift[:] = matrix.values[matrix.index[0]]
        means, squares = (sums[0] / self.m.weight for sums in matrix.moments(terms.weights[None]))
        variances = np.where(squares - means**2 > CONSTANT * squares, squares - means**2, 0.0)
        if not np.isfinite(squares).all():
            self.estimable, self.null_record[STATUS] = False, status.BAD_VALUE
        self.scale = np.sqrt(variances) if self.request.standardize else np.ones_like(variances)
        self.scale[0] = 0.0
        self.movable = np.tile((variances if intercept else squares) > 0, (self.predictors, 1))
        self.movable[:, 0] = intercept
        if self.predictors > 1:
            self.movable &= self.m.totals[: self.predictors, None] > 0
        self.norms, self.shifts = np.sqrt(squares * self.m.weight), np.abs(np.append(0.0, matrix.shift))
        self.units = 1.0 / (self.m.weight * np.where(self.scale > 0, self.scale, 1.0))
        self.newton = Newton(matrix, self.row_terms, self.norms**2, intercept)
        self.working: WorkingSet | None = None
        self._move_to(Point(self.null_coef, eta, terms))

    def _move_to(self, point: Point) -> None:
        self.point, self.gradient = point, self.matrix.sums(point.terms.score)

    def borrow(self, other: "Wide") -> None:
        """Reuse the products of the rows from a ridge of another response, if it has the same rows."""
        alike = self.estimable and other.estimable and not self.request.l1_ratio and not len(self.means)
        if alike and np.array_equal(self.point.terms.weights, other.point.terms.weights):
            self.newton.row_space = other.newton.row_space

    def start_from(self, start: Floats) -> None:
        """Go to coefficients in the layout of a record, unless they fit no better than none."""
        if not self.estimable:
            return
        coef = np.zeros_like(self.null_coef)
        coef[:, self.first :] = start.reshape(self.predictors, -1)
        coef *= self.movable
        coef[:, 0] += np.einsum("ij,j->i", coef[:, 1:], self.matrix.shift)
        eta = self.matrix.times(coef)
        if (terms := self.row_terms.at(eta)).loss < self.point.terms.loss:
            self._move_to(Point(coef, eta, terms))

    @np.errstate(all="ignore")
    def curvatures(self) -> Floats:
        """For each column that varies, the ridge that would halve its slope alone, before the first fit."""
        if not self.estimable:
            return np.empty(0)
        diagonal = Diagonal(self.matrix, self.point.terms.curvature, self.request.intercept).diagonal
        return (diagonal.mean(axis=0) * self.units / self.scale)[self.movable.any(axis=0) & (self.scale > 0)]

    def largest_alpha(self) -> float:
        """The least alpha at which a lasso has no slopes. It is known only before the first fit."""
        if not self.estimable:
            return 0.0
        return float((np.abs(self.gradient) * self.units)[self.movable & (self.scale > 0)].max(initial=0.0))

    def _net_pull(self, penalty: Penalty) -> Floats:
        """Minus the objective's shortest subgradient."""
        coef = self.point.coef
        pull = self.gradient - penalty.ridge * coef
        if self.request.l1_ratio:
            limit = penalty.lasso * (1 + SLACK)
            held = np.minimum(np.maximum(pull, -limit), limit)
            pull -= np.where(coef == 0, held, np.copysign(penalty.lasso, coef))
        return np.asarray(pull * self.movable)

    def _violation(self, pull: Floats, alpha: float, rounding: float = ROUNDING) -> float:
        """The largest violation of optimality beyond rounding errors, for the caller's columns, over alpha.

        Where all slopes are small so is a ridge's pull on them, which then takes the place of alpha.
        """
        sizes, l1_ratio = np.abs(self.point.coef), self.request.l1_ratio
        size = np.sqrt(2 * self.m.null_loss + self.m.weight * (not self.m.linear))
        noise = rounding * (size + np.einsum("j,ij->", self.norms, sizes)) * self.norms
        if self.row_terms.responses.family.binary:  # Its scores keep their digits as the classes part.
            noise *= np.sqrt(min(1.0, self.point.terms.loss / self.m.null_loss))
        excess = np.abs(pull) - noise
        excess += self.shifts * np.maximum(excess[:, :1], 0.0)
        strength = l1_ratio + (1.0 - l1_ratio) * min(1.0, 10.0 * (sizes * self.scale).max())
        return float((excess * self.units).max() / (alpha * (strength or 1.0)))

    def _wanted(self, penalty: Penalty) -> np.ndarray:
        """The coefficients to move: those in use, and some of those nearest to joining."""
        if not self.request.l1_ratio:
            return self.movable
        wanted = self.movable & ((self.point.coef != 0) | (penalty.lasso == 0))
        nearness = np.where(self.movable & ~wanted, np.abs(self.gradient) / penalty.lasso, 0.0).ravel()
        count = min(64 + int(np.count_nonzero(wanted)) // (5 if self.request.chained else 2), nearness.size)
        wanted.flat[np.argpartition(nearness, -count)[-count:]] = True
        return np.asarray(wanted & self.movable)

    def _working_set(self, wanted: np.ndarray) -> WorkingSet | None:
        """The narrow solver on the wanted columns, if that costs less than products with X would."""
        columns, n = np.flatnonzero(wanted[:, 1:].any(axis=0)), len(self.matrix.index)
        size = self.predictors * (1 + len(columns))
        budget = 500 * self.predictors * self.matrix.work + self.newton.spent + 1e8
        few_rows = self.request.l1_ratio < 1 and size > max(256, 1.5 * self.predictors * n)
        if size > _LARGEST_WORKING_SET or size * size * (n + 4 * size) > budget or few_rows:
            return None
        return WorkingSet(self.matrix, columns, self.row_terms, self.request, self.point.coef)

    def _is_complete(self, working: WorkingSet, penalty: Penalty) -> bool:
        """Whether no column outside the working set is wanted."""
        excess = np.abs(self.gradient) - penalty.lasso
        excess[:, working.places] = 0.0
        if excess.max() <= 0.0:
            return True
        pull = np.maximum(excess, 0.0) * self.movable
        return self._violation(pull, penalty.alpha) <= VIOLATION * self.request.tol

    def _descend(self, alphas: Floats) -> tuple[int, bool]:
        """Go to the optimum at the first alpha. Return the number of steps, and whether they converged."""
        request, steps, alpha = self.request, 0, float(alphas[0])
        strength = alpha * self.m.weight * self.scale
        penalty = Penalty(alpha, strength * request.l1_ratio, strength * (1 - request.l1_ratio) * self.scale)
        distance, best, stalls = np.inf, (np.inf, np.inf), 0
        while steps < request.max_iter:
            if self.working:
                reached, self.gradient = self.working.fit(alphas, penalty.lasso, request.max_iter - steps)
                self.point, steps = reached.point, steps + reached.steps
                if not reached.converged or self._is_complete(self.working, penalty):
                    return steps, reached.converged
            wanted, self.working = self._wanted(penalty), None  # The next set can reuse its memory.
            self.working = self._working_set(wanted)
            if self.working:
                continue
            # The bound on rounding errors is generous, so it counts only once a step has tried to beat it.
            pull, rounding = self._net_pull(penalty), ROUNDING if distance < request.tol else 0.01 * ROUNDING
            violation = self._violation(pull, alpha, rounding)
            distance = np.sqrt(self.newton.distance(self.point, penalty, pull) / (2.0 * self.m.null_loss))
            left, objective = (max(violation / VIOLATION, distance) / request.tol, penalty.objective(self.point))
            if violation <= 0 or left <= 1:
                return steps, True
            stalls = 0 if left < 0.9 * best[0] or objective < (1 - 1e-12) * best[1] else stalls + 1
            best = min(left, best[0]), min(objective, best[1])
            if stalls > _PATIENCE:
                break
            quadratic = self.m.linear and not request.l1_ratio
            share = max(1e-12 if quadratic else min(0.2, np.sqrt(distance)), 0.3 / left)
            if request.l1_ratio:
                wanted = wanted & ((self.point.coef != 0) | (pull != 0) | (penalty.lasso == 0))
            self._move_to(self.newton.step(self.point, penalty, pull, wanted, share))
            steps += 1
        return steps, False

    def _reported(self, coef: Floats) -> Floats:
        """The coefficients of the caller's columns, with the classes centred as by the narrow solver."""
        coef = coef.copy()
        coef[:, 0] -= np.einsum("ij,j->i", coef[:, 1:], self.matrix.shift)
        if self.predictors > 1:
            present, centred = (self.m.totals[: self.predictors] > 0, slice(1 if self.request.l1_ratio else None))
            coef[present, centred] -= coef[present, centred].mean(axis=0)
        return coef

    @np.errstate(all="ignore")
    def fit(self, alphas: Floats) -> Floats:
        """The record at the first of `alphas`. The others will be asked for next."""
        layout, record = self.layout, np.full(self.layout.record_length, np.nan)
        record[:COEF] = self.null_record[:COEF]
        record[layout.totals_at :] = self.m.totals[: self.m.classes]
        if int(record[STATUS]) & status.NO_ESTIMATE:
            record[RANK : DEVIANCE + 3] = np.nan
            return record
        if self.estimable:
            record[N_ITER], converged = self._descend(alphas)
            record[STATUS] = self.m.status & ~status.NOT_CONVERGED | (not converged) * status.NOT_CONVERGED
            record[DEVIANCE] = 2.0 * max(self.point.terms.loss - self.m.least_loss, 0.0)
        coef = self._reported(self.point.coef if self.estimable else self.null_coef)
        record[COEF : layout.stderr_at] = coef[:, self.first :].ravel()
        record[RANK] += np.count_nonzero(coef[:, 1:])
        record[layout.means_at : layout.totals_at] = self.means[self.first :]
        return record
