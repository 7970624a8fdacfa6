"""One wide model: its rows, its optimality conditions, and the choice of how to approach them.

While a lasso keeps few columns, the narrow solver fits a working set of them, and one product with X shows
whether any other is wanted. Otherwise `Newton` takes the steps. Coefficients are arrays (K, 1 + p) for
the shifted columns; without an intercept, the first of each row stays 0.
"""

import numpy as np

from ....engine import status
from ....engine.fitting.cholesky import LARGEST, SMALLEST
from ....engine.fitting.records import DEVIANCE, N_ITER, NULL_DEVIANCE, RANK, SATURATED, STATUS
from ....engine.penalised.active_set import ROUNDING
from ....engine.penalised.penalty import CONSTANT, OUTWEIGHS
from ....engine.penalised.proximal import VIOLATION
from ....engine.runtime.views import Floats
from ....inputs.blocks import Block
from ....inputs.design import Design
from ....inputs.per_column import plain_table
from ....inputs.problem import Problem
from ...batch import Request, layout_for
from ..narrow import NULL_TOL, outward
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
        self.request, self.first = request._replace(impute=False), 1 - request.intercept
        self.layout, rows = layout_for(problem.family, request), problem.rows_of(model)
        matrix, self.means = Matrix.of(problem.predictors, model, rows, threads, request.impute), np.empty(0)
        if request.impute:
            known = responses_of(problem, model, rows, np.zeros(len(rows)))
            weights = known.weights.values if known.weights else 1.0
            times = known.frequencies.values if known.frequencies else 1.0
            counted = np.where(~np.isnan(known.response.values) & (weights > 0), times, 0.0)
            matrix, self.means = matrix.imputed(counted.ravel())
        self.matrix, self.responses = matrix, responses_of(problem, model, rows, matrix.faults())
        self.table = plain_table(Design(matrix.width, True))

        # The engine counts the rows and judges them, as those of a model whose only column is empty.
        empty = Block(np.zeros((1, len(rows), 1)))
        null = narrow_on(self.responses, empty, self.table[:, self.first : 2], self.request, threads)
        self.m, self.null_record, self.predictors = null.m, null.fit_null(), int(null.m.predictors)
        self.estimable, self.separated = bool(null.m.solvable), 0
        self.null_coef = np.zeros((self.predictors, 1 + matrix.width))
        if request.intercept:
            self.null_coef[:, 0] = self.null_record[null.layout.coef][::2]
        if problem.per_column is not None:
            self.table[:, self.first :] = problem.per_column
        if self.estimable:
            self._survey()

    def _survey(self) -> None:
        """Leave out the unusable rows, find what the penalty multiplies each coefficient by, and fit the free terms."""
        matrix, request, weight = self.matrix, self.request, self.m.weight
        self.row_terms = RowTerms(self.responses, request, self.m)
        eta = np.repeat(self.null_coef[:, :1], len(matrix.index), axis=1)
        terms = self.row_terms.at(eta)
        matrix.keep(terms.weights > 0)
        moments = (matrix.centre if request.intercept else matrix.moments)(np.vstack([terms.weights, terms.score]))
        means, squares = (sums[0] / weight for sums in moments)
        variances = np.where(squares - means**2 > CONSTANT * squares, squares - means**2, 0.0)
        self.scale = np.sqrt(variances) if request.standardize else np.ones_like(variances)
        self.scale[0], self.strength = 0.0, weight * self.table[0] * self.scale
        outweighed = (request.alpha * self.strength > OUTWEIGHS) & (not request.standardize)
        tiny = (squares * weight <= SMALLEST) & ((squares > 0) | (means != 0)) & ~outweighed
        if tiny.any() or not (squares * weight < LARGEST).all():
            self.estimable, self.null_record[STATUS] = False, status.BAD_VALUE
            return
        self.movable = np.tile((variances if request.intercept else squares) > 0, (self.predictors, 1))
        self.movable[:, 0] = request.intercept
        if self.predictors > 1:
            self.movable &= self.m.totals[: self.predictors, None] > 0
        self.norms, self.shifts = np.sqrt(squares * weight), np.abs(np.append(0.0, matrix.shift))
        self.units = 1.0 / np.where(self.strength > 0, self.strength / self.table[0].clip(1), weight * self.scale)
        self.units[self.scale == 0] = 1.0 / weight
        self.newton = Newton(matrix, self.row_terms, self.norms**2, request.intercept)
        self.working: WorkingSet | None = None
        least = self.null_coef.clip(*self.table[1:]) * self.movable
        self.point, self.gradient = Point(self.null_coef, eta, terms), moments[0][1:]
        if least[:, 1:].any():
            self._move_to(self._point_at(least))
        if (self.movable & (self.table[0] == 0))[:, 1:].any():
            self._fit_free_terms()

    def _point_at(self, coef: Floats) -> Point:
        eta = self.matrix.times(coef)
        return Point(coef, eta, self.row_terms.at(eta))

    def _move_to(self, point: Point) -> None:
        self.point, self.gradient = point, self.matrix.sums(point.terms.score)

    def _fit_free_terms(self) -> None:
        """They alone decide whether the model is separated, and the largest alpha allows for them."""
        table, request, held = self.table, self.request, self.table[0] > 0
        self.table, self.request = table.copy(), request._replace(tol=NULL_TOL, chained=False)
        self.table[1:, held] = np.clip(0.0, *table[1:, held])
        self._descend(np.array([request.alpha]))  # If it does not converge, it is still a start.
        self.table, self.request, self.working = table, request, None

    def start_from(self, start: Floats) -> None:
        """Go to coefficients in the layout of a record, unless they fit no better than none."""
        if not self.estimable:
            return
        coef = np.zeros_like(self.null_coef)
        coef[:, self.first :] = start.reshape(self.predictors, -1)
        coef[:, 0] += np.einsum("ij,j->i", coef[:, 1:], self.matrix.shift)
        if (point := self._point_at(coef.clip(*self.table[1:]) * self.movable)).terms.loss < self.point.terms.loss:
            self._move_to(point)

    def fit_null(self) -> Floats:
        """As `Narrow.fit_null`, but only the head of the record: a new model is already there."""
        return self.null_record

    @np.errstate(all="ignore")
    def thresholds(self) -> tuple[Floats, Floats]:
        """As `Narrow.thresholds`."""
        penalised = self.movable & (self.strength > 0)
        gradient = outward(self.gradient, self.point.coef, *self.table[1:])
        curvatures = Diagonal(self.matrix, self.point.terms.curvature, self.request.intercept).diagonal.mean(axis=0)
        return (gradient / self.strength)[penalised], (curvatures / self.strength / self.scale)[penalised.any(axis=0)]

    def _violation(self, gradient: Floats, alpha: float, rounding: float = ROUNDING) -> float:
        """The largest violation of optimality beyond rounding errors, for the caller's columns, over alpha.

        Where all slopes are small so is a ridge's gradient, which then takes the place of alpha.
        """
        sizes, l1_ratio = np.abs(self.point.coef), self.request.l1_ratio
        size = np.sqrt(2 * self.m.null_loss + self.m.loss_scale * (not self.m.linear))
        noise = rounding * (size + np.einsum("j,ij->", self.norms, sizes)) * self.norms
        if self.row_terms.responses.family.binary:  # Its scores keep their digits as the classes part.
            noise *= np.sqrt(min(1.0, self.point.terms.loss / self.m.null_loss))
        excess = np.abs(gradient) - noise
        excess += self.shifts * np.maximum(excess[:, :1], 0.0)
        strength = l1_ratio + (1.0 - l1_ratio) * min(1.0, 10.0 * (sizes * self.scale).max())
        return float((excess * self.units).max() / (alpha * (strength or 1.0)))

    def _wanted(self, penalty: Penalty) -> np.ndarray:
        """The coefficients to move: those in use, and some of those nearest to joining."""
        if not penalty.cornered.any():
            return self.movable
        coef, gradient = self.point.coef, outward(self.gradient, self.point.coef, penalty.lower, penalty.upper)
        wanted = self.movable & ((coef != 0) | (penalty.lasso == 0) & (gradient > 0) | ~penalty.cornered)
        if self.request.l1_ratio:
            nearness = np.where(self.movable & ~wanted & (gradient > 0), gradient / penalty.lasso, 0.0).ravel()
            count = min(64 + int(np.count_nonzero(wanted)) // (5 if self.request.chained else 2), nearness.size)
            wanted.flat[np.argpartition(nearness, -count)[-count:]] = True
        return np.asarray(wanted & self.movable)

    def _working_set(self, wanted: np.ndarray, penalty: Penalty) -> WorkingSet | None:
        """The narrow solver on the wanted columns, if that costs less than products with X would.

        A plain ridge may need few products, so it turns to the Hessian only when they have cost as much.
        """
        columns, n = np.flatnonzero(wanted[:, 1:].any(axis=0)), len(self.matrix.index)
        size = self.predictors * (1 + len(columns))
        expected = 500 * self.predictors * self.matrix.work if penalty.cornered.any() else 0.0
        budget = expected + self.newton.spent * (2 if self.m.linear else 1) + 1e8
        few_rows = self.request.l1_ratio < 1 and size > max(256, 1.5 * self.predictors * n)
        if size > _LARGEST_WORKING_SET or size * size * (n + 4 * size) > budget or few_rows:
            return None
        return WorkingSet(self.matrix, columns, self.row_terms, self.table, self.request, self.point.coef)

    def _is_complete(self, working: WorkingSet, penalty: Penalty) -> bool:
        """Whether no column outside the working set is wanted."""
        excess = np.abs(self.gradient) - penalty.lasso
        excess[:, working.places] = 0.0
        if excess.max() <= 0.0:
            return True
        gradient = penalty.subgradient(self.point.coef, self.gradient) * (self.movable & (excess > 0))
        return self._violation(gradient, penalty.alpha) <= VIOLATION * self.request.tol

    def _descend(self, alphas: Floats) -> tuple[int, bool]:
        """Go to the optimum at the first alpha. Return the number of steps, and whether they converged."""
        request, steps, alpha = self.request, 0, float(alphas[0])
        lasso, ridge = alpha * request.l1_ratio * self.strength, alpha * (1 - request.l1_ratio) * self.strength
        _, lower, upper = self.table
        cornered = (lasso > 0) | (lower > -np.inf) | (upper < np.inf) if request.per_column else lasso > 0
        penalty = Penalty(alpha, lasso, ridge * self.scale, lower, upper, cornered)
        distance, best, stalls = np.inf, (np.inf, np.inf), 0
        while steps < request.max_iter:
            if self.working:
                reached, self.gradient = self.working.fit(alphas, penalty.lasso, request.max_iter - steps)
                self.point, steps = reached.point, steps + reached.steps
                self.separated |= reached.flags & status.SEPARATED
                failed = reached.flags & (status.NOT_CONVERGED | status.NO_ESTIMATE)
                if failed or self._is_complete(self.working, penalty):
                    return steps, not failed
            wanted, self.working = self._wanted(penalty), None  # The next set can reuse its memory.
            self.working = self._working_set(wanted, penalty)
            if self.working:
                continue
            # The bound on rounding errors is generous, so it counts only once a step has tried to beat it.
            gradient = penalty.subgradient(self.point.coef, self.gradient) * self.movable
            violation = self._violation(gradient, alpha, ROUNDING if distance < request.tol else 0.01 * ROUNDING)
            distance = np.sqrt(self.newton.distance(self.point, penalty, gradient) / (2.0 * self.m.null_loss))
            left, objective = max(violation / VIOLATION, distance) / request.tol, penalty.objective(self.point)
            if violation <= 0 or left <= 1:
                return steps, True
            stalls = 0 if left < 0.9 * best[0] or objective < (1 - 1e-12) * best[1] else stalls + 1
            best = min(left, best[0]), min(objective, best[1])
            if stalls > _PATIENCE:
                break
            quadratic = self.m.linear and not penalty.cornered.any()
            share = max(1e-12 if quadratic else min(0.2, np.sqrt(distance)), 0.3 / left)
            if penalty.cornered.any():
                wanted = wanted & (~penalty.at_corner(self.point.coef) | (gradient != 0))
            self._move_to(self.newton.step(self.point, penalty, gradient, wanted, share))
            steps += 1
        return steps, False

    def _reported(self, coef: Floats) -> Floats:
        """The coefficients of the caller's columns, with the classes centred as by the narrow solver."""
        weights, lower, upper = self.table
        coef = coef.clip(lower, upper) if self.request.per_column else coef.copy()  # What cannot move was left at zero.
        coef[:, 0] -= np.einsum("ij,j->i", coef[:, 1:], self.matrix.shift)
        if self.predictors > 1:
            centred = (self.request.l1_ratio * weights == 0) & np.isinf(lower) & np.isinf(upper)
            present = self.m.totals[: self.predictors] > 0
            coef[present] -= centred * coef[present].mean(axis=0)
        return coef

    @np.errstate(all="ignore")
    def fit(self, alphas: Floats) -> Floats:
        """The record at the first of `alphas`. The others will be asked for next."""
        layout, record = self.layout, np.full(self.layout.record_length, np.nan)
        record[layout.head] = self.null_record[layout.head]
        record[layout.totals] = self.m.totals[: self.m.classes]
        if int(record[STATUS]) & status.NO_ESTIMATE:
            record[[RANK, DEVIANCE, NULL_DEVIANCE, SATURATED]] = np.nan
            return record
        if self.estimable:
            record[N_ITER], converged = self._descend(alphas)
            record[STATUS] = self.m.lasting_status | self.separated | (not converged) * status.NOT_CONVERGED
            record[DEVIANCE] = 2.0 * max(self.point.terms.loss - self.m.least_loss, 0.0)
        coef = self._reported(self.point.coef if self.estimable else self.null_coef)
        record[layout.coef] = coef[:, self.first :].ravel()
        record[RANK] += np.count_nonzero(coef[:, 1:])
        record[layout.means] = self.means[self.first :]
        return record
