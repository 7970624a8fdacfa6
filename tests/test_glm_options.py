"""The families of `glm` together with the package's other options, and through the methods of a fit."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from support import GLM_FAMILIES, assert_estimates, draw_response, make_data, with_intercept

import fastreg as fr
from fastreg import reference
from fastreg.reference.families import family_of

# One of each kind: another link, a dispersion, and an estimated shape.
each_kind = pytest.mark.parametrize("family", ["cloglog", "tweedie", "negative_binomial"])


def named(family):
    return {"family": family, **GLM_FAMILIES[family]}


def with_levels(family, n, levels, rng):
    """A table of `x`, a categorical `k` and `y`, and the design with indicators."""
    x, k = rng.normal(size=n), np.arange(n) % levels
    y = draw_response(rng, family, 0.5 * x + rng.normal(0, 0.3, levels)[k])
    return pd.DataFrame({"x": x, "k": pd.Categorical(k), "y": y}), np.c_[x, np.eye(levels)[k, 1:]]


@pytest.mark.parametrize("family", ["tweedie"])
def test_absorbed_effects_equal_indicators(family, rng):
    table, X = with_levels(family, 400, 8, rng)
    for cov in "classical", "HC1":
        fit = fr.glm("y ~ x | k", data=table, cov=cov, **named(family))
        expected = fr.glm(X, table.y.to_numpy(), cov=cov, **named(family))
        assert_allclose([fit.coef[0], fit.stderr[0]], [expected.coef[1], expected.stderr[1]], 1e-7)
        for field in "deviance", "null_deviance", "dispersion", "aic":
            assert_allclose(getattr(fit, field), getattr(expected, field), 1e-7, err_msg=field)
        assert_allclose(fit.predict(table), expected.predict(X), 1e-6)


@pytest.mark.parametrize("family", ["negative_binomial"])
def test_a_large_models_codes_equal_indicators(family, rng):
    table, X = with_levels(family, 8000, 80, rng)
    fit, expected = fr.glm(["x", "k"], "y", data=table, **named(family)), fr.glm(X, table.y, **named(family))
    assert_estimates(fit, expected)
    assert_allclose([fit.dispersion, fit.aic], [expected.dispersion, expected.aic], 1e-7)


@each_kind
def test_frequencies_repeat_rows(family):
    (X, y), counts = make_data(family), np.arange(200) % 4
    fit = fr.glm(X, y, frequencies=counts, **named(family))
    expected = fr.glm(X.repeat(counts, axis=0), y.repeat(counts), **named(family))
    assert_estimates(fit, expected)
    assert_allclose([fit.dispersion, fit.aic], [expected.dispersion, expected.aic], 1e-7)


@pytest.mark.parametrize(("family", "n", "p"), [("tweedie", 200, 3), ("tweedie", 60, 300)])
def test_penalised_fits_and_paths_meet_the_optimality_conditions(family, n, p):
    (X, y), options = make_data(family, n, p), named(family)
    plain = family_of(**options)
    path = fr.path(X, y, alphas=[0.3, 0.05], l1_ratio=0.5, **options)
    for coef in path.coef[1], fr.glm(X, y, alpha=0.05, l1_ratio=0.5, **options).coef:
        gradient = with_intercept(X).T @ plain.derivatives(with_intercept(X) @ coef, y)[0] / n
        slopes = -gradient[1:] - 0.025 * coef[1:]
        assert_allclose(gradient[0], 0, atol=1e-7)
        assert_allclose(slopes, np.where(coef[1:], 0.025 * np.sign(coef[1:]), slopes.clip(-0.025, 0.025)), atol=1e-7)


@each_kind
def test_methods_use_the_familys_link_and_variance(family):
    X, y = make_data(family)
    fit, expected = fr.glm(X, y, **named(family)), reference.glm(X, y, **named(family))
    plain, eta = family_of(**named(family), theta=expected.theta), with_intercept(X) @ expected.coef
    leverage = np.sum(np.linalg.qr(np.sqrt(plain.information(eta))[:, None] * with_intercept(X)).Q ** 2, axis=1)
    found = fit.diagnose(X, y)
    assert_allclose(found.leverage, leverage, 1e-6)
    assert_allclose(found.resid_pearson, (y - plain.mean(eta)) / np.sqrt(plain.variance(eta)), atol=1e-6)
    assert_allclose(fit.evaluate(X, y).mean_deviance, expected.deviance / 200, 1e-7)
    slope = np.mean(plain.mean(eta + 1e-5) - plain.mean(eta - 1e-5)) / 2e-5
    assert_allclose(fit.margins(X)["coef"], slope * expected.coef[1:], 1e-6)
