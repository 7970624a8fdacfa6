"""One model's options, statistics and predictions."""

import pickle

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special
from support import SCALAR_FAMILIES, assert_estimates, assert_identical, make_data, row_options, with_intercept

import fastreg as fr
from fastreg import reference


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("options", [(), ("weights",), ("offset",), ("weights", "offset")])
@pytest.mark.parametrize("family", SCALAR_FAMILIES)
def test_fit_equals_the_reference(family, options, intercept):
    X, y = make_data(family, n=300)
    options = {"intercept": intercept, **row_options(300, *options)}
    fit, expected = getattr(fr, family)(X, y, **options), getattr(reference, family)(X, y, **options)
    assert_estimates(fit, expected)
    assert_allclose(fit.cov, expected.cov, rtol=1e-6)
    fields = ["nobs", "df_resid", "loglik", "deviance", "null_deviance", "aic", "bic"]
    for field in fields + ["r2", "sigma"] * (family == "ols"):
        assert_allclose(getattr(fit, field), getattr(expected, field), rtol=1e-8, err_msg=field)


@pytest.mark.parametrize(("n", "p"), [(40, 1), (256, 2), (513, 7), (1500, 33), (1200, 130), (70_001, 5)])
@pytest.mark.parametrize("family", SCALAR_FAMILIES)
def test_any_shape_equals_the_reference(family, n, p):
    X, y = make_data(family, n, p)
    assert_estimates(getattr(fr, family)(X, y), getattr(reference, family)(X, y))


def test_r2_is_about_the_weighted_mean(rng):
    x, w = rng.normal(size=200), 10 ** rng.uniform(-3, 3, 200)
    y = 100 + 0.05 * x + rng.normal(size=200)
    cov = np.cov(x, y, aweights=w)
    assert_allclose(fr.ols(x, y, weights=w).r2, cov[0, 1] ** 2 / (cov[0, 0] * cov[1, 1]), rtol=1e-9)


@pytest.mark.parametrize("factor", [1e-9, 1e9])
@pytest.mark.parametrize("family", SCALAR_FAMILIES)
def test_the_scale_of_the_weights_does_not_move_the_estimate(family, factor):
    (X, y), w = make_data(family), row_options(200, "weights")["weights"]
    fit, scaled = (getattr(fr, family)(X, y, weights=weights) for weights in (w, w * factor))
    assert_allclose(scaled.coef, fit.coef, rtol=1e-7)
    if family == "ols":
        assert_allclose([*scaled.stderr, scaled.r2], [*fit.stderr, fit.r2], rtol=1e-10)
    else:
        assert_allclose(scaled.stderr, fit.stderr / np.sqrt(factor), rtol=1e-7)


@pytest.mark.parametrize(("z", "pvalue", "log10"), [(10, 1.5239706e-23, -22.81702), (50, 0, -544.6653)])
def test_tiny_pvalues_keep_their_digits(z, pvalue, log10):
    # 200 rows of each class give the constant a standard error of 0.1, and the offset sets its value.
    fit = fr.logit(np.ones(400), np.arange(400) % 2, intercept=False, offset=np.full(400, -z / 10))
    assert_allclose(fit.statistic, [z], rtol=1e-7)
    assert_allclose(fit.pvalue, [pvalue], rtol=1e-5)
    assert_allclose(fit.log10_pvalue, [log10], atol=1e-4)


@pytest.mark.parametrize(("n", "noise"), [(30, 1e-13), (500, 1e-3), (20_000, 1.0)])
def test_log10_pvalue_of_a_t_test_is_finite_past_underflow(n, noise, rng):
    x = rng.normal(size=n)
    fit = fr.ols(x, x + noise * rng.normal(size=n))
    df = mpmath.mpf(n - 2)
    tail = mpmath.betainc(df / 2, 0.5, 0, df / (df + fit.statistic[1] ** 2), regularized=True)
    assert_allclose(fit.log10_pvalue[1], float(mpmath.log10(tail)), rtol=1e-8)


def test_odds_ratios_and_pseudo_r2():
    X, y = make_data("logit")
    fit, expected = fr.logit(X, y), reference.logit(X, y)
    assert_allclose(fit.odds_ratio, np.exp(expected.coef))
    assert_allclose(fit.odds_ratio_int(), np.exp(fit.conf_int()))
    assert_allclose(fit.tidy(exponentiate=True)["coef"], np.exp(expected.coef))
    assert_allclose(fit.pseudo_r2, 1 - expected.deviance / expected.null_deviance)


@pytest.mark.parametrize(("family", "mean"), [("ols", np.positive), ("logit", special.expit), ("poisson", np.exp)])
def test_predictions_apply_the_link_and_offset(family, mean, rng):
    fit = getattr(fr, family)(*make_data(family), **row_options(200, "offset"))
    X, offset = rng.normal(size=(6, 3)), rng.normal(size=6)
    X[2, 1] = np.nan
    eta = with_intercept(X) @ fit.coef + offset
    assert_allclose(fit.predict(X, offset=offset, kind="link"), eta, rtol=1e-12)
    assert_allclose(fit.predict(X, offset=offset), mean(eta), rtol=1e-12)


def test_classify_is_positive_at_the_threshold_and_masks_missing_rows():
    X, y = make_data("logit")
    fit = fr.logit(X, y)
    X[1, 0] = np.nan
    p = fit.predict(X)
    classes = fit.classify(X, threshold=p[0])
    assert_array_equal(np.ma.getmaskarray(classes), np.isnan(p))
    assert_array_equal(classes.compressed(), np.delete(p, 1) >= p[0])


def test_a_fit_is_immutable_and_holds_no_rows():
    fit = fr.ols(*make_data("ols", n=50_000))
    with pytest.raises(AttributeError):
        fit.coef = np.zeros(4)
    with pytest.raises(ValueError, match="read-only"):
        fit.coef[0] = 0
    assert len(pickle.dumps(fit)) < 20_000
    assert_identical(pickle.loads(pickle.dumps(fit)), fit)
