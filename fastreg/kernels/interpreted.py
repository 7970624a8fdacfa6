"""The public kernels as Python calls them."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..api.small import prepare_small, solve_small
from ..core.families import LOGIT, OLS, Family
from ..core.options import Options, parse
from ..core.threads import even_borders, run_chunks
from ..engine.families import binomial
from ..engine.fitting import derivatives
from ..engine.fitting.batch import fit_models
from ..engine.fitting.records import COEF, DEVIANCE, N_ITER, STATUS
from ..engine.fitting.settings import DEFAULT_MAX_ITER, DEFAULT_TOL
from ..engine.linalg.elementary import logistic
from ..engine.rows.state import TILE
from ..engine.runtime.jit import kernel
from ..engine.runtime.memory import read_float, read_run
from ..engine.runtime.simd import LANES, largest, splat
from ..engine.runtime.views import Floats, array_address, store
from ..inputs.build import build
from ..inputs.columns import as_numbers, wrap
from ..inputs.problem import Problem
from ..solvers.batch import plan_for, request_for, solve
from ..solvers.tall import ChunkedRows, solve_tall


class Estimate(NamedTuple):
    """One fitted model. `status` is `OK`, or some of this module's other flags joined by ``|``."""

    coef: Floats
    stderr: Floats
    status: int
    n_iter: int
    deviance: float


@kernel
def write_sigmoid(address: int, out: Floats) -> None:
    """out = 1 / (1 + e^-z), for the contiguous float64 z at `address`."""
    whole = len(out) & -LANES
    for i in range(0, whole, LANES):
        store(out, i, logistic(read_run(0, (address + 8 * i,)))[0])
    for i in range(whole, len(out)):
        out[i] = largest(logistic(splat(read_float(address, i)))[0])


def sigmoid(z: ArrayLike) -> Any:
    """Compute 1 / (1 + exp(-z)) without overflow, to within two units in the last place.

    Parameters
    ----------
    z : number or array of any shape

    Returns
    -------
    float or numpy.ndarray
        Of the shape of `z`, in float64.
    """
    values = np.asarray(as_numbers(wrap(z), "z"), np.float64)
    if not (values.flags.c_contiguous or values.flags.f_contiguous):
        values = values.copy()
    result = np.empty_like(values)
    address, flat = array_address(values), result.ravel("K")
    if flat.size < 1 << 18:
        write_sigmoid(address, flat)
    else:
        run_chunks(lambda a, b: write_sigmoid(address + 8 * a, flat[a:b]), even_borders(flat.size, 30), None)
    return result[()]


def _problem(family: Family, X: Any, y: Any, keywords: dict[str, Any]) -> tuple[Problem, Options]:
    options = parse(family, keywords)
    problem = build(OLS, X, y, options)  # The response is taken as it is, never as labels.
    if problem.layout != "single":
        raise ValueError(f"X must have the shape (n, q) and y (n,), not {np.shape(X)} and {np.shape(y)}")
    problem.family = family
    return problem, options


def _coefficients(values: Any, name: str, q: int) -> Floats:
    coef = np.array(as_numbers(wrap(values), name), np.float64)
    if coef.shape != (q,):
        raise ValueError(f"X has {q} columns, but {name} has the shape {coef.shape}")
    return coef


def _evaluate(X: Any, y: Any, beta: Any, weights: Any, offset: Any, hessian: bool) -> tuple[Floats, int]:
    keywords = {"intercept": False, "weights": weights, "offset": offset}
    if small := prepare_small(LOGIT, X, y, keywords):
        _, plan, source = small
    else:
        problem, options = _problem(LOGIT, X, y, keywords)
        plan, source = plan_for(LOGIT, request_for(problem, options), TILE), problem.source()
    q, settings = plan.layout.size, plan.quick_settings
    start, record = _coefficients(beta, "beta", q), np.empty((1, 1 + q + hessian * q * q))
    if small:
        fit_models(derivatives, binomial, settings.words, source, 0, start, record, record[:0])
    else:
        rows = ChunkedRows(settings, source, 0, 0, problem.length, None)
        solve_tall(derivatives, binomial, settings, rows, start, record[0])
    return record[0], q


def _estimate(family: Family, X: Any, y: Any, start: Any, keywords: dict[str, Any]) -> Estimate:
    if start is None and (small := prepare_small(family, X, y, keywords)):
        return read_estimate(solve_small(*small[1:])[0], small[1].layout.size)
    problem, options = _problem(family, X, y, keywords)
    problem.start = None if start is None else _coefficients(start, "start", problem.columns)
    return read_estimate(solve(problem, options).records[0], problem.columns)


def log_loss(X: Any, y: Any, beta: ArrayLike, weights: Any = None, offset: Any = None) -> float:
    """Compute the weighted mean of ``-y log(p) - (1 - y) log(1 - p)``, where ``p = sigmoid(X beta + offset)``.

    Parameters
    ----------
    X : array (n, q)
    y : array (n,)
    beta : array (q,)
    weights, offset : array (n,), optional

    Returns
    -------
    float
        NaN if there is an infinity, a negative weight, or a `y` outside [0, 1].
    """
    return float(_evaluate(X, y, beta, weights, offset, hessian=False)[0][0])


def log_loss_gradient(X: Any, y: Any, beta: ArrayLike, weights: Any = None, offset: Any = None) -> Floats:
    """Compute the gradient of `log_loss` by `beta`, ``X' w (p - y) / sum(w)``.

    Parameters
    ----------
    X, y, beta, weights, offset
        As for `log_loss`.

    Returns
    -------
    numpy.ndarray (q,)
    """
    return _evaluate(X, y, beta, weights, offset, hessian=False)[0][1:]


def log_loss_hessian(X: Any, y: Any, beta: ArrayLike, weights: Any = None, offset: Any = None) -> Floats:
    """Compute the Hessian of `log_loss` by `beta`, ``X' diag(w p (1 - p)) X / sum(w)``.

    Parameters
    ----------
    X, y, beta, weights, offset
        As for `log_loss`.

    Returns
    -------
    numpy.ndarray (q, q)
    """
    record, q = _evaluate(X, y, beta, weights, offset, hessian=True)
    return record[1 + q :].reshape(q, q)


def read_estimate(record: Floats, q: int) -> Estimate:
    """The estimate in a model's record."""
    coef, stderr = record[COEF : COEF + q], record[COEF + q : COEF + 2 * q]
    return Estimate(coef, stderr, int(record[STATUS]), int(record[N_ITER]), float(record[DEVIANCE]))


def cholesky_ols(X: Any, y: Any, weights: Any = None, offset: Any = None) -> Estimate:
    """Solve least squares by Cholesky, in double-double arithmetic where float64 would lose digits.

    Parameters
    ----------
    X : array (n, q)
    y : array (n,)
    weights, offset : array (n,), optional

    Returns
    -------
    Estimate
    """
    return _estimate(OLS, X, y, None, {"intercept": False, "weights": weights, "offset": offset})


def irls(
    X: Any,
    y: Any,
    weights: Any = None,
    offset: Any = None,
    start: ArrayLike | None = None,
    max_iter: int = DEFAULT_MAX_ITER,
    tol: float = DEFAULT_TOL,
) -> Estimate:
    """Minimise `log_loss` by iteratively reweighted least squares with step control.

    Parameters
    ----------
    X : array (n, q)
    y : array (n,)
    weights, offset : array (n,), optional
    start : array (q,), optional
        The first coefficients. A start that is worse than zeros is set aside.
    max_iter : int, default 100
    tol : float, default 1e-8
        The results end within ``tol * max(abs(coef), stderr)`` of the optimum's.

    Returns
    -------
    Estimate
    """
    keywords = {"intercept": False, "weights": weights, "offset": offset, "max_iter": max_iter, "tol": tol}
    return _estimate(LOGIT, X, y, start, keywords)
