"""The probit, cloglog, gamma, Tweedie and negative binomial families."""

import json
import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from support import (
    GLM_FAMILIES,
    R_DATA,
    assert_estimates,
    assert_identical,
    draw_response,
    make_data,
    row_options,
    separated_by_lp,
    with_intercept,
)

import fastreg as fr
from fastreg import reference
from fastreg.reference.families import family_of

CALLS = {
    name: case
    for name, case in json.loads((R_DATA / "calls.json").read_text()).items()
    if case["family"] in GLM_FAMILIES and "then" not in case
}
MEASURES = ["nobs", "df_resid", "deviance", "null_deviance", "loglik", "aic", "bic", "dispersion"]

quiet = pytest.mark.filterwarnings("ignore::fastreg.FitWarning")


@pytest.fixture(params=GLM_FAMILIES)
def model(request):
    """The options that name a family."""
    return {"family": request.param, **GLM_FAMILIES[request.param]}


def assert_same_model(fit, expected):
    assert_estimates(fit, expected)
    for field in MEASURES + ["theta"] * hasattr(fit, "theta"):
        assert_allclose(getattr(fit, field), getattr(expected, field), rtol=3e-8, err_msg=field)


@pytest.mark.parametrize("name", CALLS)
def test_results_of_r(name):
    case, table = CALLS[name], pd.read_csv(R_DATA / CALLS[name]["data"])
    fit, expected = fr.glm(case["formula"], data=table, family=case["family"], **case["options"]), dict(case["expect"])
    assert fit.terms == expected.pop("terms")
    if "predict" in expected:
        assert_allclose(fit.predict(table)[expected.pop("predict_rows")], expected.pop("predict"), case["rtol"])
    for field, value in expected.items():
        assert_allclose(getattr(fit, field), value, case["rtol"], 1e-300, err_msg=field)


@pytest.mark.parametrize("family", ["ols", "logit", "poisson"])
def test_older_families_are_their_own_functions(family):
    X, y = make_data(family)
    fit = fr.glm(X, y, family=family)
    assert_identical(fit, getattr(fr, family)(X, y))
    assert_allclose(fit.dispersion, reference.glm(X, y, family=family).dispersion)


@pytest.mark.parametrize(("n", "p", "extra"), [(60, 1, {}), (700, 6, {"intercept": False}), (300, 3, {"cov": "HC3"})])
def test_fits_equal_the_reference(model, n, p, extra):
    (X, y), options = make_data(model["family"], n, p), row_options(n, "weights", "offset") | extra
    X[3, 0] = np.nan
    assert_same_model(fr.glm(X, y, **model, **options), reference.glm(X, y, **model, **options))


def test_a_tall_fit_on_threads_and_on_dask(model):
    X, y = make_data(model["family"], 700, 2)
    expected = reference.glm(X, y, **model, weights=np.full(700, 300.0))
    X, y = np.tile(X, (300, 1)), np.tile(y, 300)
    fit = fr.glm(X, y, **model, threads=2)
    assert_identical(fit, fr.glm(X, y, **model, threads=1))
    assert_allclose(fit.stderr**2 / fit.dispersion, expected.stderr**2 / expected.dispersion, 3e-8)
    assert_allclose([*fit.coef, fit.null_deviance], [*expected.coef, expected.null_deviance], 1e-8)
    assert_same_model(fr.glm(da.from_array(X, (50_000, 2)), da.from_array(y, 50_000), **model), fit)


@quiet
def test_a_batch_equals_a_loop_whatever_its_other_models(model, tmp_path):
    X, y = make_data(model["family"], 80, 3, models=(4,))
    X[1, :, 2], y[2, 5] = 2 * X[1, :, 0], -1.0
    fits, keys = fr.glm(X, y, **model), np.repeat(np.arange(4), 80)
    assert list(fits.status) == [fr.Status.OK, fr.Status.ALIASED, fr.Status.BAD_VALUE, fr.Status.OK]
    assert_identical(fits, fr.glm(X.reshape(-1, 3), y.ravel(), by=keys, **model))
    fits.save(tmp_path / "fits.npz")
    for copy in fr.load(tmp_path / "fits.npz"), pickle.loads(pickle.dumps(fits)):
        for i in 0, 1, 3:
            assert_same_model(copy[i], reference.glm(X[i], y[i], **model))
        assert_array_equal(copy.predict_interval(X), fits.predict_interval(X))
        assert str(copy.summary()) == str(fits.summary())


def test_windows_scans_and_draws(model):
    X, y = make_data(model["family"], 90, 2)
    windows, scan = fr.rolling(X, y, window=80, **model), fr.scan(X[:, 1:], y, covariates=X[:, :1], **model)
    assert_same_model(windows[-1], fr.glm(X[-80:], y[-80:], **model))
    fit = fr.glm(X, y, **model)
    assert_allclose([scan.coef[0], scan.pvalue[0]], [fit.coef[2], fit.pvalue[2]], 1e-6)
    draws = fr.bootstrap(X, y, draws=200, seed=0, **model)
    assert_allclose(draws.stderr, fr.glm(X, y, cov="HC1", **model).stderr, 0.3)


def test_intervals_and_tests_follow_the_link_and_the_dispersion(model):
    X, y = make_data(model["family"], 70, 2)
    fit, expected = fr.glm(X, y, **model), reference.glm(X, y, **model)
    family = family_of(model["family"], model.get("power"), expected.theta)
    law, D = stats.t(67) if family.dispersed else stats.norm(), with_intercept(X)
    assert_allclose(fit.pvalue, 2 * law.sf(abs(expected.coef / expected.stderr)), 1e-5)
    width = law.isf(0.025) * np.sqrt(np.sum(D @ expected.cov * D, axis=1))
    assert_allclose(fit.predict_interval(X), family.mean((D @ expected.coef)[:, None] + np.c_[-width, width]), 1e-6)
    ratios = stats.chi2.isf(reference.lr_pvalues(X, y, family), 1) / expected.dispersion
    assert_allclose(fr.glm(X, y, test="lr", **model).pvalue, stats.chi2.sf(ratios, 1), 1e-5)


@quiet
@pytest.mark.parametrize("tol", [1e-8, 0.5])
@pytest.mark.parametrize("family", ["probit", "cloglog", "tweedie", "negative_binomial"])
def test_separation_agrees_with_linear_programming(family, tol, rng):
    X = np.concatenate([rng.normal(size=(400, 14, 2)), rng.random((400, 14, 1)) < 0.3], axis=2)
    y = draw_response(rng, family, X @ [0.8, 0.0, -0.8] - (family in ("tweedie", "negative_binomial")))
    flags = fr.glm(X, y, family=family, tol=tol, **GLM_FAMILIES[family]).status
    usable = flags & fr.Status.ONE_CLASS == 0
    assert_array_equal(flags[usable] & fr.Status.SEPARATED > 0, separated_by_lp(family, X[usable], y[usable]))
    assert not (flags & fr.Status.NOT_CONVERGED).any()


@pytest.mark.parametrize("family", ["probit", "cloglog", "tweedie", "negative_binomial"])
def test_a_separated_level_leaves_the_fit_of_the_other_rows(family):
    (X, y), level, options = make_data(family, 120, 2), np.arange(120) < 9, {"family": family, **GLM_FAMILIES[family]}
    y[level] = family in ("probit", "cloglog")
    with pytest.warns(fr.FitWarning, match="SEPARATED"):
        fit = fr.glm(np.c_[X, level], y, **options)
    rest = reference.glm(X[9:], y[9:], **options)
    assert np.isinf(fit.coef[3])
    assert_allclose([*fit.coef[:3], fit.deviance], [*rest.coef, rest.deviance], 1e-7)
    assert_array_equal(fit.predict(np.c_[X, level])[:9], y[:9])


@pytest.mark.parametrize("unit", [1e-60, 1e60])
@pytest.mark.parametrize("family", ["gamma", "tweedie"])
def test_the_unit_of_amounts_changes_only_the_intercept(family, unit):
    (X, y), options = make_data(family), {"family": family, "test": "lr", **GLM_FAMILIES[family]}
    fit, scaled = fr.glm(X, y, **options), fr.glm(X, y * unit, **options)
    assert_allclose(scaled.coef - np.log([unit, 1, 1, 1]), fit.coef, 1e-8)
    for field in "stderr", "pseudo_r2":
        assert_allclose(getattr(scaled, field), getattr(fit, field), 1e-7)
    assert_allclose(scaled.pvalue[1:], fit.pvalue[1:], 1e-6)


@pytest.mark.parametrize("cov", ["classical", "HC1"])
@pytest.mark.parametrize("family", ["gamma", "tweedie"])
def test_rounding_errors_of_an_exact_fit_are_no_evidence(family, cov):
    fit = fr.glm(make_data(family)[0], np.full(200, 3.0), family=family, cov=cov, **GLM_FAMILIES[family])
    assert_allclose(fit.coef, np.log([3, 1, 1, 1]), atol=1e-14)
    assert fit.dispersion == 0 and np.isnan([*fit.pvalue, fit.pseudo_r2]).all() and "exact" in str(fit.summary())


class TestTheta:
    def test_without_overdispersion_the_fit_is_poissons(self, rng):
        x = rng.normal(size=300)
        y = rng.binomial(8, np.exp(0.2 * x - 1))
        fit, poisson = fr.glm(x, y, family="negative_binomial"), fr.poisson(x, y)
        assert fit.ok and fit.theta == np.inf and "Poisson" in str(fit.summary())
        assert_estimates(fit, poisson)
        assert_allclose([fit.loglik, fit.null_deviance], [poisson.loglik, poisson.null_deviance])

    def test_poisson_counts_get_the_best_theta(self):
        X, y = make_data("poisson", 40, 1, models=(12,))
        fits = fr.glm(X, y, family="negative_binomial")
        expected = [reference.glm(*rows, family="negative_binomial").theta for rows in zip(X, y, strict=True)]
        assert fits.ok.all() and 0 < np.isinf(expected).sum() < 12
        assert_allclose(fits.theta, expected, 1e-6)

    def test_a_huge_count_with_its_own_term_does_not_hide_overdispersion(self):
        X, y = make_data("negative_binomial", 60, 1)
        X, y[0] = np.c_[X, np.arange(60) == 0], 1e6
        assert_same_model(fr.glm(X, y, family="negative_binomial"), reference.glm(X, y, family="negative_binomial"))

    def test_a_given_theta_is_no_parameter(self):
        (X, y), options = make_data("negative_binomial"), {"family": "negative_binomial", "theta": 4}
        assert_same_model(fr.glm(X, y, **options), reference.glm(X, y, **options))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"family": "ordinal"}, "family must be one of"),
        ({"family": "tweedie"}, "need power="),
        ({"family": "tweedie", "power": 2}, "strictly between 1 and 2"),
        ({"family": "gamma", "power": 1.5}, "only to tweedie"),
        ({"family": "gamma"}, "must be positive for gamma, but row 0 has 0"),
        ({"family": "negative_binomial", "theta": 0}, "theta must be a positive"),
        ({"family": "negative_binomial", "alpha": 0.1}, "pass theta="),
        ({"family": "probit", "firth": True}, "only to logit"),
    ],
)
def test_wrong_calls_are_refused_by_name(options, message):
    with pytest.raises(ValueError, match=message):
        fr.glm([1.0, 2, 3, 4], np.array([0.0, 1, 0, 1]), **options)


@pytest.mark.parametrize("family", ["probit", "cloglog"])
def test_other_links_take_labels_and_shares_and_have_no_odds_ratios(family, rng):
    X, y = make_data(family)
    fit = fr.glm(X, np.where(y, "default", "paid"), family=family, positive="default")
    assert_estimates(fit, reference.glm(X, y, family=family))
    assert_array_equal(fit.classify(X) == "default", fit.predict(X) >= 0.5)
    shares = {"y": rng.binomial(7, fit.predict(X)) / 7, "weights": np.full(200, 7.0), "family": family}
    assert_same_model(fr.glm(X, **shares), reference.glm(X, **shares))
    assert not hasattr(fit, "odds_ratio") and "ratio" not in str(fit.summary())
    with pytest.raises(ValueError, match=family):
        fit.tidy(exponentiate=True)
