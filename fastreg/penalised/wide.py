"""One penalised model with too many columns for a Hessian.

While a lasso keeps few columns, the narrow solver fits a working set of them, and one product with X shows
whether any other is wanted. Otherwise Newton steps come from conjugate gradients, and keep each slope's sign.
Coefficients are arrays (K, 1 + p) for the shifted columns; without an intercept, the first of each row stays 0.
"""

import numpy as np

from ..engine import status
from ..engine.records import COEF, DEVIANCE, N_ITER, RANK, STATUS
from ..engine.state import TILE
from ..engine.views import Floats
from ..inputs.blocks import Block
from ..inputs.problem import Problem
from ..solve import FAMILIES, Request, layout_of, settings_for
from . import conjugate
from .active_set import ROUNDING, SLACK
from .conjugate import Preconditioner, inner_product
from .matrix import Matrix
from .narrow import Narrow
from .penalty import CONSTANT
from .proximal import VIOLATION
from .row_terms import RowTerms, responses_of, with_columns

_LARGEST_WORKING_SET = 2048


class Wide:
    """One of a problem's models, which goes from one alpha to the next."""

    def __init__(self, problem: Problem, request: Request, threads: int | None, model: int = 0) -> None:
        self.request, self.threads, self.first = request._replace(impute=False), threads, 1 - request.intercept
        self.layout = layout_of(settings_for(FAMILIES[problem.family], request, TILE, careful=False))
        rows = problem.rows_of(model)
        matrix, self.means = Matrix.of(problem.predictors, model, rows, threads), np.empty(0)
        if request.impute:
            known = responses_of(problem, model, rows, np.zeros(len(rows)))
            weights = known.weights.values if known.weights else 1.0
            matrix, self.means = matrix.imputed((~np.isnan(known.response.values) & (weights > 0)).ravel())
        self.matrix, self.responses = matrix, responses_of(problem, model, rows, matrix.faults())

        # The engine counts the rows and judges them, as those of a model whose only column is empty.
        null = self._narrow(Block(np.zeros((1, len(rows), 1))), np.empty(0))
        self.m, self.null_record = null.m, null.fit_null()
        self.estimable = not null.m.status & (status.NO_ESTIMATE | status.SEPARATED)
        self.coef = np.zeros((null.m.predictors, 1 + matrix.width))
        self.coef[:, : request.intercept] = self._coefficients(self.null_record, 1)[:, : request.intercept]
        if self.estimable:
            self.row_terms = RowTerms(self.responses, self.request, null.m)
            self._survey()

    def _narrow(self, block: Block, start: Floats) -> Narrow:
        problem = with_columns(self.responses, block, self.request.intercept)
        return Narrow(problem, self.request._replace(columns=problem.columns), self.threads, start)

    def _coefficients(self, record: Floats, width: int) -> Floats:
        shape = len(self.coef), width + 1 - self.first
        return record[COEF : COEF + shape[0] * shape[1]].reshape(shape)

    def _survey(self) -> None:
        """Leave out the rows that cannot be used, and find what the penalty multiplies each coefficient by."""
        matrix, intercept = self.matrix, self.request.intercept
        self.terms = self.row_terms.at(np.repeat(self.coef[:, :1], len(matrix.index), axis=1))
        weights = self.terms.weights
        if matrix.dense and intercept:
            matrix.shift[:] = matrix.values[matrix.index[np.argmax(weights > 0)]]
        matrix.index[weights == 0] = -1
        means, squares = (sums[0] / self.m.weight for sums in matrix.moments(weights[None]))
        variances = np.where(squares - means**2 > CONSTANT * squares, squares - means**2, 0.0)
        if not np.isfinite(squares).all():
            self.estimable, self.null_record[STATUS] = False, status.BAD_VALUE
        self.scale = np.sqrt(variances) if self.request.standardize else np.ones_like(variances)
        self.scale[0] = 0.0
        self.movable = np.tile((variances if intercept else squares) > 0, (len(self.coef), 1))
        self.movable[:, 0] = intercept
        if len(self.coef) > 1:
            self.movable &= self.m.totals[: len(self.coef), None] > 0
        self.norms, self.gradient = np.sqrt(squares * self.m.weight), matrix.sums(self.terms.score)
        self.working: tuple[np.ndarray, Narrow, Matrix] | None = None
        self.spent, self.damping = 0.0, 0.0

    def largest_alpha(self) -> float:
        """The least alpha at which a lasso has no slopes. It is known only before the first fit."""
        if not self.estimable:
            return 0.0
        ratios = (np.abs(self.gradient) / self.scale)[self.movable & (self.scale > 0)]
        return float(ratios.max(initial=0.0) / self.m.weight)

    def _net_pull(self) -> Floats:
        """Minus the objective's shortest subgradient."""
        pull = self.gradient - self.ridge * self.coef
        if self.request.l1_ratio:
            held = np.clip(pull, -self.lasso * (1 + SLACK), self.lasso * (1 + SLACK))
            pull -= np.where(self.coef == 0, held, np.copysign(self.lasso, self.coef))
        return np.asarray(pull * self.movable)

    def _wanted(self, pull: Floats) -> np.ndarray:
        """The coefficients to move: those in use, and as many again of those nearest to joining."""
        wanted = self.movable & ((self.coef != 0) | (self.lasso == 0))
        nearness = np.where(self.movable & ~wanted, np.abs(self.gradient) / self.lasso, 0.0).ravel()
        count = min(32 + np.count_nonzero(wanted) // 2, nearness.size)
        wanted.flat[np.argpartition(nearness, -count)[-count:]] = True
        return np.asarray(wanted & self.movable)

    def _choose_working_set(self, wanted: np.ndarray) -> None:
        """Set up the narrow solver on the wanted columns, if that costs less than products with X would."""
        columns, self.working = np.flatnonzero(wanted[:, 1:].any(axis=0)), None
        size = len(self.coef) * (1 + len(columns))
        work = size * size * (len(self.matrix.index) + 4 * size)
        if size <= _LARGEST_WORKING_SET and work <= 500 * len(self.coef) * self.matrix.work + self.spent:
            block, kept = self.matrix.columns(columns), np.append(0, 1 + columns)
            part = Matrix.of([block], 0, np.arange(len(self.matrix.index)), self.threads)
            self.working = kept, self._narrow(block, self.coef[:, kept[self.first :]].ravel()), part

    def _fit_working_set(self, alpha: float) -> tuple[int, bool]:
        """Return the number of steps, and whether they converged."""
        assert self.working is not None
        kept, narrow, part = self.working
        record = narrow.fit(alpha)
        self.coef[:, kept[self.first :]] = self._coefficients(record, part.width)
        self.terms = self.row_terms.at(part.times(np.ascontiguousarray(self.coef[:, kept])))
        return int(record[N_ITER]), not narrow.m.status & status.NOT_CONVERGED

    def _objective(self, loss: float, coef: Floats) -> float:
        return loss + inner_product(self.lasso * np.sign(coef) + 0.5 * self.ridge * coef, coef)

    def _newton_step(self, guide: Preconditioner, pull: Floats, free: np.ndarray, share: float) -> None:
        """Slopes that the step would carry across zero stop there. It is halved until the objective falls."""
        ridge = self.ridge + self.damping * guide.diagonal * (self.lasso > 0)
        step, products = conjugate.solve(self.matrix, self.terms.curvature, ridge, guide, free, pull * free, share)
        self.spent += products * len(self.coef) * self.matrix.work
        signs = np.sign(np.where(self.coef == 0, pull, self.coef)) * (self.lasso > 0)
        objective = self._objective(self.terms.loss, self.coef)
        for halvings in range(60):
            coef = self.coef + step * 0.5**halvings
            crossed = np.where(coef * signs < 0, coef, 0.0)
            coef -= crossed
            coef[:, 0] += np.einsum("ij,ij->i", guide.centres, crossed)
            terms = self.row_terms.at(self.matrix.times(coef))
            if self._objective(terms.loss, coef) <= objective + 1e-13 * self.m.null_loss:
                self.coef, self.terms = coef, terms
                break
        self.damping = max(4.0 * self.damping, 1e-4) if halvings else self.damping / 4.0
        if DEBUG: print(np.count_nonzero(self.coef), free.sum(), products, halvings, np.count_nonzero(crossed), self.damping, share, objective)

    def _violation(self, pull: Floats, alpha: float) -> float:
        """The largest violation of optimality, beyond rounding errors, for the caller's columns."""
        size = np.sqrt(2 * self.m.null_loss + self.m.weight * (not self.m.linear))
        noise = ROUNDING * (size + inner_product(self.norms[None], np.abs(self.coef).sum(axis=0)[None]))
        shift = np.abs(np.append(0.0, self.matrix.shift))
        excess = np.abs(pull) - noise * self.norms + shift * np.maximum(np.abs(pull[:, :1]) - noise * self.norms[0], 0)
        return float((excess / np.where(self.scale > 0, self.scale, 1.0)).max() / (alpha * self.m.weight))

    def _descend(self, alpha: float) -> tuple[int, bool]:
        """Go to the optimum at `alpha`. Return the number of steps, and whether they converged."""
        request, steps, guide, guided_at = self.request, 0, None, np.inf
        self.lasso = alpha * self.m.weight * request.l1_ratio * self.scale
        self.ridge = alpha * self.m.weight * (1.0 - request.l1_ratio) * self.scale**2
        for _ in range(request.max_iter):
            if self.working is not None:
                taken, converged = self._fit_working_set(alpha)
                steps, self.gradient = steps + taken, self.matrix.sums(self.terms.score)
            pull = self._net_pull()
            if self.working is not None:
                pull[:, self.working[0]] = 0.0
                if not converged or self._violation(pull, alpha) <= VIOLATION * request.tol:
                    return steps, converged
            wanted = self._wanted(pull) if request.l1_ratio else self.movable
            self._choose_working_set(wanted)
            if self.working is not None:
                continue
            if guide is None or self.terms.loss < 0.98 * guided_at:
                guide, guided_at = Preconditioner(self.matrix, self.terms.curvature, request.intercept), self.terms.loss
            pull = self._net_pull()
            distance = inner_product(pull, guide.apply(self.movable / (guide.diagonal + self.ridge), pull))
            distance = np.sqrt(distance / (2.0 * self.m.null_loss))
            violation = self._violation(pull, alpha)
            left = max(violation / VIOLATION, distance) / request.tol
            if violation <= 0 or left <= 1:
                return steps, True
            share = max(min(0.2, np.sqrt(distance)), 0.3 / left)
            self._newton_step(guide, pull, wanted & ((self.coef != 0) | (pull != 0) | (self.lasso == 0)), share)
            steps, self.gradient = steps + 1, self.matrix.sums(self.terms.score)
        return steps, False

    @np.errstate(all="ignore")
    def fit(self, alpha: float) -> Floats:
        """The record at `alpha`."""
        layout, record = self.layout, np.full(self.layout.record_length, np.nan)
        record[:COEF] = self.null_record[:COEF]
        record[layout.totals_at :] = self.m.totals[: self.m.classes]
        if int(record[STATUS]) & status.NO_ESTIMATE:
            record[RANK : DEVIANCE + 3] = np.nan
            return record
        if self.estimable:
            record[N_ITER], converged = self._descend(alpha)
            record[STATUS] = self.m.status & ~status.NOT_CONVERGED | (not converged) * status.NOT_CONVERGED
            record[DEVIANCE] = 2.0 * max(self.terms.loss - self.m.least_loss, 0.0)
        coef = self.coef.copy()
        coef[:, 0] -= np.einsum("ij,j->i", coef[:, 1:], self.matrix.shift)
        present = self.m.totals[: len(coef)] > 0 if len(coef) > 1 else np.array([True])
        if len(coef) > 1:
            centred = slice(1 if self.request.l1_ratio else None)
            coef[present, centred] -= coef[present, centred].mean(axis=0)
        record[COEF : layout.stderr_at] = coef[:, self.first :].ravel()
        record[RANK] = np.count_nonzero(coef[:, 1:]) + present.sum() * self.request.intercept
        record[layout.means_at : layout.totals_at] = self.means[self.first :]
        return record
DEBUG = False
