"""scikit-learn's linear estimators, fitted by fastreg.

Each class extends its namesake and replaces only ``fit``, so the parameters, defaults and other methods are
those of the installed scikit-learn.
"""

import warnings
from dataclasses import replace
from typing import Any, Self

import numpy as np

from .core.extras import require
from .core.families import FAMILIES, LOGIT, OLS, Family
from .core.options import Options, parse
from .core.solution import Layout, Solution
from .core.status import Status
from .engine.fitting import records
from .engine.runtime.views import Floats
from .inputs.build import build
from .inputs.columns import is_sparse
from .inputs.design import MAX_COEFFICIENTS
from .inputs.levels import code
from .inputs.problem import Problem
from .results.fields import estimates_of
from .results.fit import Fit
from .results.spec import spec_for
from .solvers.batch import Solver
from .solvers.penalised.narrow import Narrow, penalised_request
from .solvers.planner import choose, solve_problem

require("sklearn", "sklearn")

from scipy import linalg, optimize, sparse  # noqa: E402
from scipy.sparse.linalg import LinearOperator, lsmr  # noqa: E402
from sklearn import linear_model  # noqa: E402
from sklearn.exceptions import ConvergenceWarning  # noqa: E402
from sklearn.utils.class_weight import compute_class_weight  # noqa: E402
from sklearn.utils.multiclass import check_classification_targets  # noqa: E402
from sklearn.utils.validation import assert_all_finite, check_array, validate_data  # noqa: E402

__all__ = ["ElasticNet", "Lasso", "LinearRegression", "LogisticRegression", "Ridge"]


_ROWS_AT_ONCE = 1 << 13

_SLIGHT_RIDGE = 1e-10
"""On standardised columns, it makes the estimate of separated classes finite and moves little else."""

_LSMR_GAVE_UP = (3, 6, 7)
"""Its reasons for stopping short: the condition number, or the steps."""

_NEVER = -750.0
"""A score whose exponential is 0."""


def _validate(estimator: Any, X: Any, y: Any, weights: Any, **checks: bool) -> tuple[Any, Any, Floats | None]:
    """scikit-learn's checks, less its pass over X: the fit itself notices what is not finite."""
    estimator._validate_params()
    X, y = validate_data(estimator, X, y, accept_sparse="csr", ensure_all_finite=False, **checks)
    y = y.toarray() if is_sparse(y) else y
    if weights is None:
        return X, y, None
    weights = np.full(len(y), weights) if np.isscalar(weights) else weights
    weights = check_array(weights, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
    if weights.shape != (len(y),):
        raise ValueError(f"sample_weight must have the shape {(len(y),)}, not {weights.shape}")
    if weights.min() < 0 or not weights.any():
        raise ValueError("sample_weight must not be negative, and must have a weight that is not zero")
    return X, y, weights


def _too_few_rows(models: int, size: int, rows: int) -> Solution:
    """What the engine would find, after making room for matrices of a wide model's order."""
    layout = Layout.of(size, coef=size, stderr=size)
    table = np.full((models, layout.record_length), np.nan)
    table[:, [records.STATUS, records.N_ITER, records.NOBS, records.N_DROPPED]] = (Status.TOO_FEW_ROWS, 0, rows, 0)
    return Solution(layout, table)


def _fit(
    estimator: Any, family: Family, X: Any, y: Any, labels: Any = None, solve: Solver = solve_problem, **keywords: Any
) -> tuple[Fit, Floats]:
    """The fit, without fastreg's warnings, and its `_shortest` coefficients. `y` holds codes of the `labels`."""
    max_iter = getattr(estimator, "max_iter", None) or None
    if getattr(estimator, "positive", False):
        keywords["bounds"] = (0, None)
    options = parse(family, {"intercept": bool(estimator.fit_intercept), "max_iter": max_iter, **keywords})
    problem = build(family, X, y, options)
    size = problem.columns * (len(labels) if family.nominal else 1)
    if problem.length < problem.columns and not options.alpha:
        assert_all_finite(X, input_name="X")
        solution = _too_few_rows(problem.count, size, problem.length)
    elif size > MAX_COEFFICIENTS and not options.alpha:
        remedy = "Ridge" if family.linear else "an alpha above 0"
        raise ValueError(
            f"the model has {size:,} coefficients, and the limit without a penalty is {MAX_COEFFICIENTS:,}: "
            f"use {remedy}"
        )
    else:
        solution = solve(problem, options)
    names = getattr(estimator, "feature_names_in_", None)
    design = replace(problem.design, names=None if names is None else tuple(names))
    fit = Fit(spec_for(problem, options)._replace(design=design, classes=labels), solution)
    if fit._estimates.n_dropped.any() or _has(fit, Status.BAD_VALUE):
        assert_all_finite(X, input_name="X")
        if (options.alpha and not options.standardize) or ((factors := _factors(X)) == 1).all():
            raise ValueError("a column, y or sample_weight lies beyond 1e-125 to 1e125 in magnitude: rescale it")
        fit, coef = _fit(estimator, family, X @ sparse.diags_array(factors), y, labels, solve, **keywords)
        return fit, coef * np.append([1.0] * options.intercept, factors)
    if _has(fit, Status.NOT_CONVERGED):
        _warn("the fit did not converge: raise max_iter")
    return fit, _shortest(fit)


def _factors(X: Any) -> Floats:
    """Powers of two that bring columns of extreme magnitude near 1, and 1 for the others."""
    largest = abs(X).max(axis=0)
    exponents = np.frexp(np.ravel(largest.toarray() if is_sparse(X) else largest).astype(np.float64))[1]
    return np.ldexp(1.0, -exponents.clip(-1000) * (np.abs(exponents) > 300))


def _warn(message: str) -> None:
    warnings.warn(message, ConvergenceWarning, stacklevel=4)


def _has(fit: Fit, flags: Status) -> bool:
    return bool((fit._estimates.status & int(flags)).any())


def _shortest(fit: Fit) -> Floats:
    """(targets or classes, terms): of coefficients that fit equally well, those of the shortest slopes."""
    e = estimates_of(fit)
    q, first = e.spec.design.columns, int(e.spec.design.intercept)
    if not len(e.solution.flagged):
        return e.coef.reshape(-1, q).copy()
    coef, finite, (owners, vectors) = e.coef.copy(), e.finite, e.dependencies.vectors()
    for number, model in enumerate(e.solution.flagged):
        null, own = vectors[np.flatnonzero(owners == number)].dense(q), finite[model].reshape(-1, q)
        null = null / np.abs(null[:, first:]).max(axis=1, keepdims=True)
        moves = np.linalg.lstsq(null[:, first:].T, own[:, first:].T)[0]
        coef[model] = (own - moves.T @ null).ravel()
    return coef.reshape(-1, q)


def _split(estimator: Any, coef: Floats) -> tuple[Floats, Floats]:
    """The slopes and the intercepts."""
    return (coef[:, 1:].copy(), coef[:, 0].copy()) if estimator.fit_intercept else (coef, np.zeros(len(coef)))


def _centring(estimator: Any, weights: Floats | None, *arrays: Any) -> tuple[Floats, ...]:
    """The roots of the weights, and what the intercept takes off each array's columns."""
    weights = np.ones(arrays[0].shape[0]) if weights is None else weights
    shares = weights / weights.sum() * bool(estimator.fit_intercept)
    return np.sqrt(weights), *(values.T @ shares for values in arrays)


def _underdetermined(estimator: Any, X: Any, Y: Floats, weights: Floats | None) -> tuple[Floats, Floats]:
    """The shortest slopes and their intercepts, where rows are too few for the engine's factorisation."""
    roots, x_mean, y_mean = _centring(estimator, weights, X, Y)
    targets = (Y - y_mean) * roots[:, None]
    if getattr(estimator, "positive", False):
        centred = _centre(X.toarray() if is_sparse(X) else X, roots, x_mean, estimator.fit_intercept)
        slopes = np.array([optimize.nnls(centred, y)[0] for y in targets.T])
    elif is_sparse(X):
        centred = LinearOperator(
            X.shape, lambda b: roots * (X @ b - x_mean @ b), lambda r: X.T @ (roots * r) - x_mean * (roots @ r)
        )
        solved = [lsmr(centred, y, 0, 1e-14, 1e-14, 1e14, 100 * len(y)) for y in targets.T]
        slopes = np.array([solution for solution, *_ in solved])
        if any(reason in _LSMR_GAVE_UP for _, reason, *_ in solved):
            _warn("the sparse minimum-norm solution did not converge: scale the columns, or use Ridge")
    else:
        slopes = np.linalg.lstsq(_centre(X, roots, x_mean, estimator.fit_intercept), targets)[0].T
    return slopes, y_mean - slopes @ x_mean


def _centre(X: Any, roots: Floats, mean: Floats, again: bool) -> Floats:
    """Weighted, centred columns. Centring `again` removes rounding errors that would add a rank."""
    centred = X - mean
    return (centred - again * np.average(centred, axis=0, weights=roots**2)) * roots[:, None]


def _least_squares(estimator: Any, X: Any, y: Any, weights: Floats | None, **penalty: Any) -> tuple[Any, ...]:
    """The fit, and its slopes and intercepts with an axis of targets."""
    fit, coef = _fit(estimator, OLS, X, y, weights=weights, **penalty)
    if _has(fit, Status.TOO_FEW_ROWS):
        return fit, *_underdetermined(estimator, X, y.reshape(len(y), -1), weights)
    return fit, *_split(estimator, coef)


def _keep(estimator: Any, y: Any, slopes: Floats, intercepts: Floats, flat: bool) -> None:
    estimator.coef_ = slopes[0] if flat else slopes
    estimator.intercept_ = 0.0 if not estimator.fit_intercept else intercepts if y.ndim == 2 else intercepts[0]


class LinearRegression(linear_model.LinearRegression):
    """Least squares. Parameters and attributes are scikit-learn's, and ``result_`` is the `fastreg.Fit`."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit `y` of shape (n,) or (n, targets) to a dense or sparse `X`."""
        X, y, weights = _validate(self, X, y, sample_weight, multi_output=True, y_numeric=True)
        self.result_, slopes, intercepts = _least_squares(self, X, y, weights)
        _keep(self, y, slopes, intercepts, flat=y.ndim == 1)
        if not (is_sparse(X) or self.positive):
            self._measure_rank(X, weights)
        return self

    def _measure_rank(self, X: Any, weights: Floats | None) -> None:
        """The covariance has the singular values of the centred X, unless the fit is exact, rescaled or lacks rank."""
        estimates, first = estimates_of(self.result_), int(self.fit_intercept)
        as_given, root = np.array_equal(estimates.coef[0, first:], np.atleast_2d(self.coef_)[0]), estimates.root
        if as_given and root is not None and not estimates.status[0] and estimates.sigma[0] > 0:
            self.singular_ = estimates.sigma[0] / linalg.svdvals(root[0, :, first:])[::-1]
        else:
            roots, mean = _centring(self, weights, X)
            self.singular_ = linalg.svdvals(_centre(X, roots, mean, self.fit_intercept))
        least = self.singular_[0] * max(X.shape) * np.finfo(float).eps
        rank = estimates.rank[0] - first
        self.rank_ = int(np.sum(self.singular_ > least) if np.isnan(rank) else rank)


class Ridge(linear_model.Ridge):
    """Least squares plus ``alpha * sum(b**2)``, as in scikit-learn. ``result_`` is the `fastreg.Fit`.

    With an `alpha` for each target, ``result_`` is a list of fits.
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit `y` of shape (n,) or (n, targets) to a dense or sparse `X`."""
        X, y, weights = _validate(self, X, y, sample_weight, multi_output=True, y_numeric=True)
        alphas = np.ravel(self.alpha).astype(np.float64) / (len(y) if weights is None else weights.sum())
        targets = [y] if len(alphas) == 1 else y.reshape(len(y), -1).T
        if len(targets) != len(alphas):
            raise ValueError(f"alpha has {len(alphas)} values, but y has {len(targets)} targets")
        parts = (_least_squares(self, X, own, weights, alpha=a) for own, a in zip(targets, alphas, strict=True))
        fits, slopes, intercepts = zip(*parts, strict=True)
        self.result_ = fits[0] if len(fits) == 1 else list(fits)
        _keep(self, y, np.vstack(slopes), np.hstack(intercepts), flat=y.size == len(y))
        self.n_iter_, self.solver_ = np.hstack([fit.n_iter for fit in fits]), "cholesky"
        return self


def _gradients(X: Any, Y: Any, weights: Floats | None, slopes: Floats, intercepts: Floats) -> Floats:
    """(targets, columns): X' W residuals. In pieces, X is read from memory once and never cast whole."""
    gradients, step = np.zeros(slopes.shape), len(Y) if is_sparse(X) else _ROWS_AT_ONCE
    for start in range(0, len(Y), step):
        rows = slice(start, start + step)
        residuals = Y[rows] - (piece := X[rows]) @ slopes.T - intercepts
        gradients += (residuals if weights is None else residuals * weights[rows, None]).T @ piece
    return gradients


class _ElasticNetFit:
    alpha: float
    l1_ratio: float
    positive: bool

    def fit(self, X: Any, y: Any, sample_weight: Any = None, check_input: bool = True) -> Self:
        """Fit `y` of shape (n,) or (n, targets) to a dense or sparse `X`."""
        X, y, weights = _validate(self, X, y, sample_weight, multi_output=True, y_numeric=True)
        gradients = None

        def solve(problem: Problem, options: Options) -> Solution:
            """A solver that forms the Gram matrix ends with the gradients, which saves the second pass over X."""
            nonlocal gradients
            if problem.count > 1 or choose(problem, options).stepper is not Narrow:
                return solve_problem(problem, options)
            model = Narrow(problem, penalised_request(problem, options), None)
            record = model.fit([options.alpha])
            gradients = model.m.gradient[None, problem.design.intercept : problem.columns].copy()
            return Solution(model.layout, record[None])

        penalty = {"alpha": self.alpha, "l1_ratio": self.l1_ratio}
        fit, slopes, intercepts = _least_squares(self, X, y, weights, solve=solve, **penalty)
        if gradients is None:
            gradients = _gradients(X, y.reshape(len(y), -1), weights, slopes, intercepts)
        total, flat = len(y) if weights is None else weights.sum(), len(slopes) == 1
        gaps = self._dual_gaps(slopes, gradients / total, np.nan_to_num(fit.deviance) / total)
        _keep(self, y, slopes, intercepts, flat)
        self.result_: Fit = fit
        steps = np.ravel(fit.n_iter).tolist()
        self.n_iter_, self.dual_gap_ = (steps[0], gaps[0]) if flat else (steps, gaps)
        return self

    def _dual_gaps(self, slopes: Floats, gradients: Floats, mean_square: Any) -> Any:
        """For each target, the objective less its dual at the residuals, scaled to be feasible."""
        l1, l2 = self.alpha * self.l1_ratio, self.alpha * (1 - self.l1_ratio)
        gradients, squares = gradients - l2 * slopes, mean_square + l2 * (slopes**2).sum(axis=1)
        if self.positive:
            gradients = np.where(slopes > 0, gradients, gradients.clip(0))
        if not l1:
            return (gradients**2).sum(axis=1) / (2 * l2 or 1.0)
        scale = l1 / np.maximum(np.abs(gradients).max(axis=1), l1)
        slack = (l1 * np.abs(slopes) - scale[:, None] * slopes * gradients).sum(axis=1)
        return (1 - scale) ** 2 * squares / 2 + slack


class ElasticNet(_ElasticNetFit, linear_model.ElasticNet):
    """Least squares with both penalties, as in scikit-learn. ``result_`` is the `fastreg.Fit`."""


class Lasso(_ElasticNetFit, linear_model.Lasso):
    """Half the mean squared error plus ``alpha * sum(abs(b))``. ``result_`` is the `fastreg.Fit`."""


class LogisticRegression(linear_model.LogisticRegression):
    """Binary or multinomial logistic regression, as in scikit-learn. ``result_`` is the `fastreg.Fit`."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the labels `y` of shape (n,) to a dense or sparse `X`."""
        X, y, weights = _validate(self, X, y, sample_weight)
        codes, classes = code(y, "y")
        # The distinct labels decide the target's type. Once each, they would be taken for a continuous one.
        check_classification_targets(np.repeat(classes.astype(y.dtype), 3))
        if codes.min() < 0:
            raise ValueError("y has a missing label")
        totals = np.bincount(codes, weights)
        class_weight = self.class_weight
        if isinstance(class_weight, dict):
            factors = compute_class_weight(class_weight, classes=classes, y=classes)
            class_weight, totals = dict(enumerate(factors)), totals * factors
        if np.count_nonzero(totals) < 2:
            raise ValueError(f"the data has only one class, {classes[totals.argmax()]}, and 2 classes are needed")
        family = LOGIT if len(classes) == 2 else FAMILIES["multinomial"]
        given = {"weights": weights, "class_weight": class_weight}
        fit, coef = _fit(self, family, X, codes, classes, **given, **self._penalty(float(totals.sum())))
        self.result_ = fit
        if _has(fit, Status.SEPARATED | Status.TOO_FEW_ROWS):
            message = "the classes are separated or the rows too few, so coef_ is that of a slight ridge: raise alpha"
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
            ridge: dict[str, Any] = {"alpha": _SLIGHT_RIDGE, "standardize": True, "max_iter": None}
            fit, coef = _fit(self, family, X, codes, classes, **given, **ridge)
        self.classes_, self.n_iter_ = classes, np.array([fit.n_iter], np.int32)
        self.solver_ = "newton-cholesky"
        self.coef_, self.intercept_ = _split(self, coef)
        if family.nominal:
            self._centre_classes(totals > 0, penalised=bool(estimates_of(fit).spec.alpha))
        return self

    def _penalty(self, total_weight: float) -> dict[str, Any]:
        """fastreg's options for `alpha`, or for the deprecated `C`."""
        strength, inverse = self.alpha, getattr(self, "C", "deprecated")
        if inverse != "deprecated":
            if strength != 1.0:
                raise ValueError("alpha and C both give the strength of the penalty: set only one")
            strength = 1 / float(inverse)
        return {"alpha": strength / total_weight, "l1_ratio": self.l1_ratio or 0.0}

    def _centre_classes(self, present: np.ndarray, penalised: bool) -> None:
        """Make what only contrasts determine sum to 0. A class with no weight is never predicted."""
        self.intercept_ = np.where(present, self.intercept_ - self.intercept_[present].mean(), _NEVER)
        level = 0.0 if penalised else self.coef_[present].mean(axis=0)
        self.coef_ = np.where(present[:, None], self.coef_ - level, 0.0)
