"""Ill-conditioned problems under default options, against NIST and exact arithmetic."""

import json
from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import assert_estimates, digits, draw_response, exact_logit, exact_ols, make_data, with_intercept

import fastreg as fr
from fastreg import reference

NIST = ["Norris", "Pontius", "NoInt1", "NoInt2", "Filip", "Longley", *(f"Wampler{i}" for i in range(1, 6))]


def powers(x, degree):
    return x[:, None] ** np.arange(1, degree + 1)


def fit_as(shape, function, X, y, **options):
    """Fit alone, or as the middle model of a batch whose others are well conditioned."""
    if shape == "single":
        return function(X, y, **options)
    rng = np.random.default_rng(0)
    if shape == "responses":
        return function(X, np.column_stack([rng.permutation(y), y, rng.permutation(y)]), **options)[1]
    Xs, ys = rng.normal(size=(3, *X.shape)), np.tile(y, (3, 1))
    Xs[1] = X
    if shape == "stack":
        return function(Xs, ys, **options)[1]
    return function(np.hstack(Xs).reshape(-1, X.shape[1]), ys.T.ravel(), by=np.arange(ys.size) % 3, **options)[1]


@pytest.mark.parametrize("shape", ["single", "stack", "groups", "responses"])
@pytest.mark.parametrize("name", NIST)
def test_nist_certified_values(name, shape, test_data):
    certified = json.loads((test_data / "nist" / "certified.json").read_text())[name]
    table = np.loadtxt(test_data / "nist" / f"{name}.csv", delimiter=",", skiprows=1)
    X, y = powers(table[:, 1], certified["degree"]) if certified["degree"] else table[:, 1:], table[:, 0]
    fit = fit_as(shape, fr.ols, X, y, intercept=certified["intercept"])
    assert fit.ok
    # Rounding Filip's data to float64 leaves 7.6 digits to any solver; the others keep more than 13.
    needed = 6.6 if name == "Filip" else 11
    assert digits(fit.coef, certified["coef"]) >= needed
    assert digits(fit.r2, certified["r2"]) >= min(needed, 10)
    if float(certified["residual_sd"]) == 0:
        assert max(*fit.stderr, fit.sigma) <= 1e-15 * np.abs(y).max()
    else:
        assert digits(np.r_[fit.stderr, fit.sigma], [*certified["stderr"], certified["residual_sd"]]) >= min(needed, 9)


@cache
def hard_problem(kind, family):
    """A design, a response, and the exact fit."""
    rng = np.random.default_rng(3)
    u = rng.uniform(-1, 1, 90)
    X = {
        "cubic to 700": powers(np.linspace(0, 700, 15), 3),
        "quintic": powers(np.arange(21.0), 5),
        "degree ten": powers(-6 + 3 * u, 10),
        "three years": powers(2019 + np.round(1.4 * u), 2),
        "cubic in years": powers(2005 + np.round(15 * u), 3),
        "timestamps": np.column_stack([1.7e9 + 60 * u, 1.7e18 + 1e12 * rng.normal(size=90)]),
        "near twins": np.column_stack([u, u + 1e-9 * rng.normal(size=90)]),
        "trending together": 1e5 + 1e4 * u[:, None] + rng.normal(size=(90, 6)),
    }[kind]
    y = draw_response(rng, family, (X[:, 0] - X[:, 0].mean()) / X[:, 0].std() / 2)
    return X, y, {"ols": exact_ols, "logit": exact_logit}[family](with_intercept(X), y)


DESIGNS = ["degree ten", "three years", "cubic in years", "timestamps", "near twins", "trending together"]


@pytest.mark.parametrize("shape", ["single", "stack", "groups", "responses"])
@pytest.mark.parametrize(
    ("kind", "family"),
    [("cubic to 700", "ols"), ("quintic", "ols"), *((kind, f) for kind in DESIGNS for f in ["ols", "logit"])],
)
def test_ill_conditioned_designs_equal_an_exact_solve(kind, family, shape):
    X, y, exact = hard_problem(kind, family)
    fit = fit_as(shape, getattr(fr, family), X, y)
    assert fit.ok
    assert_estimates(fit, exact)
    if family == "ols":
        assert_allclose(fit.r2, exact.r2, rtol=1e-8)


@pytest.mark.parametrize("noise", [1e-9, 1e-3, 1e3, 1e7])
def test_residuals_of_any_size_keep_the_digits(noise, rng):
    X = powers(np.arange(21.0), 5)
    y = 1 + X.sum(axis=1) + noise * rng.normal(size=21)
    fit, exact = fr.ols(X, y), exact_ols(with_intercept(X), y)
    assert digits(fit.coef, exact.coef) >= 11
    assert_estimates(fit, exact)


@pytest.mark.parametrize("noise", [1e-3, 1e-6, 1e-9])
def test_a_nearly_perfect_fit_keeps_its_standard_errors(noise, rng):
    X = rng.normal(size=(50, 2))
    y = 1 + X @ [2, 3] + noise * rng.normal(size=50)
    assert_allclose(fr.ols(X, y).stderr, exact_ols(with_intercept(X), y).stderr, rtol=1e-6)


@pytest.mark.parametrize("family", ["ols", "logit"])
def test_many_float32_rows_are_summed_in_float64(family):
    X, y = make_data(family, n=500_000, p=4)
    X = (X * [1, 1e2, 1e4, 1e6]).astype(np.float32)
    fit = getattr(fr, family)(X, y)
    assert_estimates(fit, optimum_near(fit, family, X, y))


def optimum_near(fit, family, X, y):
    """The reference fit. Starting from the answer under test only saves steps: the optimum is unique."""
    if family == "ols":
        return reference.cholesky_ols(with_intercept(X), y)
    return reference.irls(with_intercept(X), y, start=fit.coef)


def test_float32_years_and_their_squares(rng):
    year = rng.integers(0, 3, 500_000)
    y = year**2 + rng.normal(size=len(year))
    fit = fr.ols(powers(2018.0 + year, 2).astype(np.float32), y)
    # A parabola through three years passes through their three means.
    means = np.bincount(year, y) / np.bincount(year)
    assert digits(fit.coef, exact_ols(with_intercept(powers(2018.0 + np.arange(3), 2)), means).coef) >= 8


def test_many_correlated_columns_are_not_singular(rng):
    X = 0.1 * rng.normal(size=(1000, 200)) + rng.normal(size=(1000, 1))
    y = rng.normal(size=1000)
    assert np.linalg.det(np.corrcoef(X.T)) == 0
    assert_estimates(fr.ols(X, y), reference.ols(X, y))


@pytest.mark.parametrize("scales", [[1e-6, 1, 1e6], [1e-100, 1, 1e100]])
@pytest.mark.parametrize("family", ["ols", "logit", "poisson"])
def test_column_scales_change_neither_the_optimum_nor_the_steps(family, scales):
    X, y = make_data(family)
    plain, scaled = getattr(fr, family)(X, y), getattr(fr, family)(X * scales, y)
    assert (scaled.status, scaled.n_iter) == (fr.Status.OK, plain.n_iter)
    assert_allclose(np.array([scaled.coef, scaled.stderr]) * [1, *scales], [plain.coef, plain.stderr], 1e-8)


def test_a_million_rows_sorted_by_a_rare_label(rng):
    X, y = rng.normal(size=(1_000_000, 2)), np.arange(1_000_000) >= 999_950
    X[y] += [1.5, -1]
    fit = fr.logit(X, y)
    assert fit.ok
    assert_estimates(fit, optimum_near(fit, "logit", X, y))


def test_a_confidently_wrong_row_adds_its_linear_predictor_to_the_loss():
    X, y = make_data("logit")
    offset = np.where(np.arange(200) == y.argmin(), 800.0, 0.0)
    fit = fr.logit(X, y, offset=offset)
    expected = reference.irls(with_intercept(X), y, offset=offset, start=np.zeros(4))
    assert_estimates(fit, expected)
    assert_allclose(fit.loglik, -200 * reference.log_loss(with_intercept(X), y, expected.coef, offset=offset))


@pytest.mark.parametrize("offset", [100.0, -700.0])
def test_a_large_constant_offset_moves_only_the_intercept(offset):
    X, y = make_data("logit", 40)
    fit, expected = fr.logit(X, y, offset=np.full(40, offset)), exact_logit(with_intercept(X), y)
    expected.coef[0] -= offset
    assert_estimates(fit, expected)


def test_tiny_rates_get_exact_standard_errors():
    X, y = make_data("poisson", 40)
    assert_allclose(fr.poisson(X, y * 1e-30).stderr, fr.poisson(X, y).stderr * 1e15, rtol=1e-8)


def test_one_dominant_weight_does_not_end_the_iteration_early():
    X, y = make_data("logit", 40, p=2)
    weights = np.append(1e15, np.ones(39))
    assert_estimates(fr.logit(X, y, weights=weights), exact_logit(with_intercept(X), y, weights))
