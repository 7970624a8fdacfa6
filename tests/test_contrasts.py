"""Terms, contrasts, adjusted p-values and residuals."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from support import FAMILIES, R_DATA, draw_response, make_data

import fastreg as fr

pytestmark = pytest.mark.filterwarnings("ignore::fastreg.FitWarning")

NUMBERS = ["coef", "stderr", "statistic", "pvalue", "lower", "upper"]


@pytest.fixture(scope="module")
def cars():
    return pd.read_csv(R_DATA / "mtcars.csv")


@pytest.mark.parametrize("family", FAMILIES)
def test_a_term_and_its_contrast_are_its_row_of_tidy(family):
    fits = getattr(fr, family)(*make_data(family, models=(3,)))
    table = pd.DataFrame(fits.tidy(0.9)).query("term == 'x1'")
    term, contrast = fits.term("x1", 0.9), fits.contrast("x1", level=0.9)
    assert term.coef.shape == fits.coef.shape[:-1]
    assert np.shape(fits[0].term("x1").upper) == fits.coef.shape[1:-1]
    for name in NUMBERS:
        assert_array_equal(getattr(term, name).ravel(), table[name])
        assert_array_equal(fits.tidy(0.9, terms="x1")[name], table[name])
        assert_allclose(contrast[name], table[name][table.coef != 0], rtol=1e-10)


@pytest.mark.parametrize("options", [{}, {"cov": "HC3"}, {"cluster": "carb"}])
@pytest.mark.parametrize("library", [pd.DataFrame, pl.from_pandas])
def test_a_contrast_is_a_coefficient_of_another_coding(cars, library, options):
    fit = fr.ols("mpg ~ C(cyl) + I(wt - 1)", data=library(cars), **options)
    other = fr.ols("mpg ~ C(cyl, Treatment(6)) + I(wt - 1)", data=cars, **options).term("C(cyl, Treatment(6))[T.8]")
    same = ["C(cyl)[T.8] - C(cyl)[T.6]", "C(cyl)[T.8]=C(cyl)[T.6]", "-(2 * C(cyl)[T.6] - C(cyl)[T.8]*2) / 2"]
    table = fit.contrast(*same, [0, -1, 1, 0])
    assert list(table.columns) == ["contrast", *NUMBERS]
    assert_allclose([table[name] for name in NUMBERS], np.repeat(other, 4).reshape(6, 4), rtol=1e-9)
    assert_allclose(fit.contrast("2 * I(wt - 1) = 1")["statistic"], (fit.coef[3] - 0.5) / fit.stderr[3])


def test_a_joint_contrast_is_the_f_test_of_the_restricted_model(cars):
    full, restricted = (fr.ols(f"mpg ~ {terms}", data=cars) for terms in ["wt + qsec + drat", "I(wt + qsec + drat)"])
    table = full.contrast("wt = qsec", "qsec = drat", "wt - drat", joint=True)
    assert_allclose(table, fr.compare(restricted, full, nested=True).loc[[1], ["df", "statistic", "pvalue"]])
    with pytest.raises(ValueError, match="contradict"):
        full.contrast("wt = 1", "wt = 2", joint=True)


def test_a_matrix_reaches_across_classes():
    fit, row = fr.multinomial(*make_data("multinomial", p=1)), np.array([0, 0, 0, 1, 0, -1.0])
    table = fit.contrast(row)
    assert_allclose([table["coef"][0], table["stderr"][0]], [fit.coef.ravel() @ row, np.sqrt(row @ fit.cov @ row)])
    assert_allclose(fit.contrast("x0", joint=True)["statistic"], fit.term_tests()["statistic"])


def test_only_what_can_be_estimated_is():
    X, y = make_data("logit")
    fit, plain = fr.logit(np.c_[X[:, :2], X[:, 0] + X[:, 1]], y), fr.logit(X[:, :2], y)
    table = fit.contrast("x0", "x2", "x0 - x1", "x0 + x2")
    assert_allclose(table["stderr"], [np.nan, np.nan, *plain.contrast("x0 - x1", "x0")["stderr"]])
    assert np.isnan([*table["coef"][:2], *fit.contrast("x0", "x0 - x1", joint=True)["pvalue"]]).all()
    separated = fr.logit(np.c_[X[:, 0], y * (X[:, 1] > 1)], y).contrast("x0", "x0 - x1")
    assert_array_equal(np.isnan(separated["coef"]), [False, True])


@pytest.mark.parametrize(
    "wrong", ["wt * qsec", "wt2", "wt +", "1 = 1", "wt = 1 = 2", "wt / 0", "wt qsec", "wt ** 2", "wt // 2", [1, 2]]
)
def test_what_is_no_linear_hypothesis_is_refused(cars, wrong):
    with pytest.raises(ValueError, match="hypothes"):
        fr.ols("mpg ~ wt + qsec", data=cars).contrast(wrong)


def test_a_combination_with_no_robust_variance_has_no_inference():
    X, y = make_data("ols", p=1)
    alone = np.arange(200) == 3
    X = np.c_[alone, X[:, 0] * ~alone]
    fit = fr.ols(X, y, cov="HC1")
    assert_array_equal(np.isnan(fit.contrast("Intercept + x0", "Intercept + x1")["stderr"]), [True, False])
    assert_array_equal(np.isnan(fit.predict_interval(X)[:, 0]), alone)


def test_fits_without_a_covariance_refuse_what_needs_it():
    fits = fr.rolling(*make_data("ols"), window=50)
    assert_allclose(fits.contrast("-2 * x0")["stderr"], 2 * fits.stderr[:, 1])
    with pytest.raises(ValueError, match="rolling"):
        fits.contrast("x0 - x1")


@pytest.mark.parametrize("family", ["ols", "logit"])
def test_contrasts_cover(family, rng):
    X = rng.normal(size=(3000, 150, 2))
    table = getattr(fr, family)(X, draw_response(rng, family, X @ [0.7, 0.2])).contrast("x0 - x1 = 0.5")
    assert np.mean((table["lower"] < 0) & (table["upper"] > 0)) == pytest.approx(0.95, abs=0.013)


def test_p_values_are_adjusted_across_the_models_that_have_one():
    X, y = make_data("ols", n=20, models=(60,))
    y[7] = np.nan
    fits = fr.ols(X, y)
    p = np.delete(fits.pvalue[:, 2], 7)
    holm = [max(min(1, np.sum(p >= other) * other) for other in p[p <= own]) for own in p]
    expected = {"BH": stats.false_discovery_control(p), "holm": holm, "bonferroni": np.minimum(59 * p, 1)}
    for method, right in expected.items():
        assert_allclose(fits.tidy(adjust=method)["adjusted_pvalue"][2::4], np.insert(right, 7, np.nan))
    scan = fr.scan(X[0], y[0])
    assert_allclose(scan.tidy(adjust="BH")["adjusted_pvalue"], stats.false_discovery_control(scan.pvalue))
    with pytest.raises(ValueError, match="adjust"):
        fits.tidy(adjust="fdr")


def test_tidy_takes_terms_and_variables(cars):
    fit = fr.ols("mpg ~ C(cyl) + wt", data=cars)
    assert list(fit.tidy(terms=["wt", "C(cyl)"]).term) == ["wt", *fit.terms[1:3]]
    for wrong, message in [("hp", "no term 'hp'"), ("C(cyl)", r"one of C\(cyl\)\[T.6")]:
        with pytest.raises(ValueError, match=message):
            fit.term(wrong)


def test_residuals_are_of_any_rows(cars):
    fits, other = fr.poisson("carb ~ wt", data=cars, by="am"), cars[::3].assign(wt=3.0)
    assert_allclose(fits.residuals(other), other.carb - fits.predict(other))
    fit = fr.multinomial("gear ~ qsec", data=cars)
    assert_allclose(fit.residuals(cars), pd.get_dummies(cars.gear) - fit.predict(cars))


def test_an_alpha_in_place_of_a_level_is_refused():
    X, y = make_data("ols")
    fit = fr.ols(X, y)
    calls = [fit.conf_int, fit.summary, fit.tidy, fr.bootstrap(X, y, draws=20).conf_int]
    calls += [lambda level: fit.predict_interval(X, level=level), lambda level: fit.profile(X, y, level)]
    calls += [lambda level: fit.margins(X, level=level), lambda level: fit.contrast("x0", joint=True, level=level)]
    for call in calls:
        with pytest.raises(ValueError, match=r"write 0\.95 in place of 0\.05"):
            call(0.05)
