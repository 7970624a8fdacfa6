"""What the tests share: R's results, generated data, and oracles that owe nothing to fastreg."""

import json
import os
import tracemalloc
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import mpmath
import numpy as np
import pandas as pd
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, sparse, special

R_DATA = Path(__file__).parent / "data" / "r"
SCALAR_FAMILIES = ["ols", "logit", "poisson"]
FAMILIES = [*SCALAR_FAMILIES, "multinomial", "ordinal"]
# The families that only `glm` fits, and the options that each needs.
GLM_FAMILIES = {"probit": {}, "cloglog": {}, "gamma": {}, "tweedie": {"power": 1.4}, "negative_binomial": {}}


def r_names(*kinds):
    """The names of R's results for the given kinds of model."""
    return [path.stem for path in sorted(R_DATA.glob("*.json")) if path.stem.startswith(kinds)]


def r_case(name):
    """R's result `r`, its data `frame`, and as arrays the coded `X`, `y` and `options` (weights, offset)."""
    r = json.loads((R_DATA / f"{name}.json").read_text())
    frame = pd.read_csv(R_DATA / r["data"], keep_default_na=False, na_values="")
    columns = {column: frame[column] for column in r["numeric"]}
    for column in r["categorical"]:
        for level in sorted(frame[column].unique())[1:]:
            columns[f"C({column})[T.{level}]"] = frame[column] == level
    X = np.column_stack([columns[term].to_numpy(float) for term in r["terms"] if term != "Intercept"])
    options = {option: frame[r[option]].to_numpy(float) for option in ("weights", "offset") if r[option]}
    return SimpleNamespace(r=r, frame=frame, X=X, y=frame[r["response"]].to_numpy(), options=options)


def assert_matches_r(actual, case, key):
    """Compare with one of R's values, to the tolerance stored with it. R's nulls are NaN."""
    assert_allclose(actual, np.array(case.r[key], dtype=float), rtol=case.r["rtol"], err_msg=key)


def draw_response(rng, family, eta):
    """Draw a response for a linear predictor of any shape. Classes are 0, 1 and 2."""
    if family == "ols":
        return eta + rng.normal(size=eta.shape)
    if family == "logit":
        return (rng.random(eta.shape) < special.expit(eta)).astype(float)
    if family == "poisson":
        return rng.poisson(np.exp(eta)).astype(float)
    if family == "probit":
        return (eta + rng.normal(size=eta.shape) > 0).astype(float)
    if family == "cloglog":
        return (rng.poisson(np.exp(eta - 0.6)) > 0).astype(float)
    if family == "gamma":
        return rng.gamma(2.0, np.exp(eta) / 2)
    if family == "tweedie":
        return rng.gamma(1.5 * rng.poisson(np.exp(0.6 * eta)), np.exp(0.4 * eta) / 1.5)
    if family == "negative_binomial":
        return rng.poisson(rng.gamma(1.5, np.exp(eta + 1) / 1.5)).astype(float)
    if family == "ordinal":
        return np.digitize(eta + rng.logistic(size=eta.shape), [-0.5, 1.0]).astype(float)
    utilities = eta[..., None] * [0, 1, -0.5] + rng.gumbel(size=(*eta.shape, 3))
    return utilities.argmax(axis=-1).astype(float)


def make_data(family, n=200, p=3, *, models=(), seed=0):
    """Correlated columns with unequal scales and means, and a response. `models=(B,)` gives a stack."""
    rng = np.random.default_rng(seed)
    Z = rng.normal(size=(*models, n, p)) + 0.7 * rng.normal(size=(*models, n, 1))
    eta = 0.3 + Z @ (0.6 * (-1.0) ** np.arange(p) / np.sqrt(p))
    return Z * rng.uniform(0.5, 3, p) + rng.uniform(-2, 2, p), draw_response(rng, family, eta)


def with_intercept(X):
    return np.column_stack([np.ones(len(X)), X])


def assert_estimates(fit, expected, tol=1e-8):
    """Coefficients and errors are within tol * max(|coef|, stderr) of those expected, NaN for NaN."""
    scale = np.fmax(np.abs(expected.coef), expected.stderr)
    scale = np.where(scale > 0, scale, 1.0)
    assert_allclose(fit.coef / scale, expected.coef / scale, rtol=0, atol=tol, err_msg="coef")
    # A softmax baseline is fixed at zero, so its standard errors say nothing.
    free = ~((expected.coef == 0) & np.isnan(expected.stderr))
    assert_allclose((fit.stderr / scale)[free], (expected.stderr / scale)[free], 0, tol, err_msg="stderr")


def assert_identical(fit, other):
    """The estimates agree to the last bit."""
    for field in ("coef", "stderr", "status", "nobs"):
        assert_array_equal(getattr(fit, field), getattr(other, field), err_msg=field)


def digits(actual, expected):
    """Correct digits of the worst entry: of its relative error, or the absolute one where 0 is expected."""
    expected = np.asarray(expected, dtype=float)
    error = np.max(np.abs(actual - expected) / np.where(expected == 0, 1, np.abs(expected)))
    return -np.log10(np.maximum(error, 1e-17))


def _exact(values):
    return np.vectorize(mpmath.mpf, otypes=[object])(np.asarray(values, dtype=float))


def _exact_inverse(X, weights):
    gram = X.T @ (weights[:, None] * X)
    scale = np.array([1 / mpmath.sqrt(value) for value in np.diag(gram)])
    scale = np.outer(scale, scale)
    return np.array((mpmath.matrix((gram * scale).tolist()) ** -1).tolist()) * scale


def _rounded(coef, cov, **others):
    stderr = np.array([float(mpmath.sqrt(variance)) for variance in np.diag(cov)])
    return SimpleNamespace(coef=coef.astype(float), stderr=stderr, **others)


@mpmath.workdps(120)
def exact_ols(X, y, weights=None):
    """Least squares on the whole design `X` in 120 digits. `r2` is about the weighted mean."""
    X, y, w = _exact(X), _exact(y), _exact(np.ones(len(y)) if weights is None else weights)
    inverse = _exact_inverse(X, w)
    coef = inverse @ (X.T @ (w * y))
    sse, sst = w @ (y - X @ coef) ** 2, w @ (y - (w @ y) / w.sum()) ** 2
    variance = sse / (len(y) - len(coef)) if len(y) > len(coef) else mpmath.nan
    return _rounded(coef, inverse * variance, r2=float(1 - sse / sst) if sst else np.nan)


@mpmath.workdps(120)
def exact_logit(X, y, weights=None):
    """Logistic regression on the whole design `X` by damped Newton steps in 120 digits."""
    X, y, w = _exact(X), _exact(y), _exact(np.ones(len(y)) if weights is None else weights)
    exp, log = np.frompyfunc(mpmath.exp, 1, 1), np.frompyfunc(mpmath.log, 1, 1)

    def loss(coef):
        eta = X @ coef
        return w @ (log(1 + exp(eta)) - y * eta)

    coef = _exact(np.zeros(X.shape[1]))
    for _ in range(200):
        p = 1 / (1 + exp(-(X @ coef)))
        cov = _exact_inverse(X, w * p * (1 - p))
        step = cov @ (X.T @ (w * (y - p)))
        reach = np.abs(X @ step).max()
        if reach < 1e-18:
            return _rounded(coef + step, cov)
        while reach > 0.5 and loss(coef + step) > loss(coef):
            step, reach = step / 2, reach / 2
        coef = coef + step
    raise AssertionError("the likelihood has no finite maximum")


def _margins(family, X, y):
    """A matrix A such that no row's likelihood falls along a direction d exactly when A d >= 0."""
    D = with_intercept(X)
    if family in ("logit", "probit", "cloglog"):
        return np.vstack([D[y > 0], -D[y < 1]])
    if family in ("poisson", "tweedie", "negative_binomial"):
        return np.vstack([D[y > 0], -D])
    classes, y = np.unique(y, return_inverse=True)
    unit = np.eye(len(classes))
    if family == "multinomial":
        contrasts = unit[y][:, None, :] - unit
        return np.einsum("ikc,ij->ikcj", contrasts, D).reshape(len(y) * len(classes), -1)
    upper, lower = np.hstack([unit[y, :-1], -X]), np.hstack([unit[y, 1:], -X])
    return np.vstack([upper[y < len(classes) - 1], -lower[y > 0]])


def separated_by_lp(family, Xs, ys):
    """For each model of a stack (with an intercept), whether the likelihood has no finite maximum.

    By Stiemke's lemma, no d has A d >= 0 and A d != 0 exactly when some u > 0 has A'u = 0. The program
    writes u = 1 - s + v with s in [0, 1] and v >= 0 and minimises sum(s); each s ends at 0 or 1.
    """
    separated = []
    for start in range(0, len(ys), 100):
        chunk = slice(start, start + 100)
        blocks = [_margins(family, X, y) for X, y in zip(Xs[chunk], ys[chunk], strict=True)]
        At = sparse.block_diag([sparse.csr_array(block) for block in blocks]).T
        m = At.shape[1]
        result = optimize.linprog(
            np.repeat([1, 0], m),
            A_eq=sparse.hstack([At, -At]),
            b_eq=At @ np.ones(m),
            bounds=np.repeat([[0, 1], [0, np.inf]], m, axis=0),
        )
        assert result.success, result.message
        borders = np.cumsum([len(block) for block in blocks])[:-1]
        separated += [s.sum() > 0.5 for s in np.split(result.x[:m], borders)]
    return np.array(separated)


def row_options(n, *names, seed=1):
    """Values for the named per-row options: "weights" (some of them zero), "offset" and "cluster"."""
    rng = np.random.default_rng(seed)
    values = {
        "weights": rng.integers(1, 5, n) * (rng.random(n) > 0.05) * 1.0,
        "offset": rng.normal(0, 0.3, n),
        "cluster": rng.integers(0, 12, n),
    }
    return {name: values[name] for name in names}


# With more threads, the peak depends on how many chunks happen to wait for an earlier one.
@mock.patch.dict(os.environ, OMP_NUM_THREADS="1")
def peak_memory(call):
    """The most bytes that `call` holds at once, on a second run so that compiling does not count."""
    call()
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
