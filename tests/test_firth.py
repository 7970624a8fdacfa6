"""Firth's penalty and likelihood-ratio tests."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import assert_estimates, exact_ols, make_data, r_case, row_options, with_intercept

import fastreg as fr
from fastreg import reference
from fastreg.reference.rows import usable_rows
from fastreg.reference.solvers import firth_loss


@pytest.mark.parametrize("options", [(), ("weights", "offset")])
@pytest.mark.parametrize(("n", "p"), [(15, 1), (60, 4), (1000, 5), (600, 19), (40_000, 2)])
def test_firth_equals_the_reference(n, p, options):
    (X, y), options = make_data("logit", n, p), row_options(n, *options)
    fit, expected = fr.logit(X, y, firth=True, **options), reference.logit(X, y, firth=True, **options)
    assert fit.ok and fit.firth
    assert_estimates(fit, expected)
    assert_allclose(fit.loglik, expected.loglik, rtol=1e-8)


@pytest.mark.parametrize("counts", [[7, 3, 2, 9], [10, 4, 0, 6], [5, 0, 0, 5], [900, 100, 0, 1]])
def test_a_two_by_two_table_gains_a_half_in_each_cell(counts):
    fit = fr.logit(np.repeat([0, 0, 1, 1], counts), np.repeat([0, 1, 0, 1], counts), firth=True)
    a, b, c, d = np.array(counts) + 0.5
    assert_allclose(fit.coef, np.log([b / a, a * d / (b * c)]), rtol=1e-7)


def test_fallback_penalises_only_the_separated_models():
    X, y = make_data("logit", n=50, p=2, models=(9,))
    separated = np.arange(9) % 3 == 1
    y[separated] = X[separated, :, 0] > np.median(X[..., 0])
    fits = fr.logit(X, y, firth="fallback")
    assert fits.ok.all()
    assert_array_equal(fits.firth, separated)
    for i in range(9):
        assert_estimates(fits[i], reference.logit(X[i], y[i], firth=separated[i]))


def test_firth_drops_aliased_columns_and_missing_rows():
    X, y = make_data("logit", n=50)
    X[:, 1], y[7] = 3 * X[:, 0], np.nan
    with pytest.warns(fr.FitWarning, match="x1"):
        assert_estimates(fr.logit(X, y, firth=True), reference.logit(X, y, firth=True))


def test_firth_on_raw_years_is_the_centred_fit_rewritten(rng):
    t, y = rng.integers(-5, 6, 80) * 1.0, make_data("logit", n=80)[1]
    raw, centred = (np.column_stack([x, x**2]) for x in (t + 2015, t))
    eta = with_intercept(centred) @ reference.logit(centred, y, firth=True).coef
    fit = fr.logit(raw, y, firth=True)
    assert_allclose((fit.coef - exact_ols(with_intercept(raw), eta).coef) / fit.stderr, 0, atol=1e-7)


@pytest.mark.parametrize(("family", "firth"), [("logit", {}), ("logit", {"firth": True}), ("poisson", {})])
def test_likelihood_ratio_pvalues_equal_refits(family, firth):
    X, y = make_data(family, n=60, models=(3,))
    options = {**firth, **row_options(60, "weights", "offset")}
    expected = [reference.lr_pvalues(X[i], y[i], family, **options) for i in range(3)]
    fits = getattr(fr, family)(X, y, test="lr", **options)
    assert_allclose(fits.pvalue, expected, rtol=1e-6)
    assert_allclose(fits.log10_pvalue, np.log10(expected), atol=1e-6)
    assert_estimates(fits[0], getattr(reference, family)(X[0], y[0], **options))


@pytest.mark.parametrize("firth", [True, "fallback"])
def test_penalised_likelihood_ratio_under_separation(firth):
    case = r_case("firth_endometrial")
    fit = fr.logit(case.X, case.y, firth=firth, test="lr")
    assert_allclose(fit.pvalue, reference.lr_pvalues(case.X, case.y, firth=True), rtol=1e-6)


def test_a_far_outlier_does_not_trap_the_fit_in_a_false_minimum():
    rng = np.random.default_rng(0)
    x = np.append(rng.normal(size=200), 1e5)
    y = x + rng.logistic(size=201) > 0
    assert_estimates(fr.logit(x, y, firth=True), reference.logit(x[:-1], y[:-1], firth=True))


def test_separated_samples_get_the_highest_maximum_on_a_grid(rng):
    x = np.sort(rng.normal(size=(150, 10)))
    y = (np.arange(10) >= rng.integers(2, 9, (150, 1))) * 1.0
    fits = fr.logit(x[..., None], y, firth=True)
    slopes, centres = np.meshgrid(np.geomspace(0.3, 100, 40), np.linspace(-0.5, 1.5, 21))
    for own, labels, coef in zip(x, y, fits.coef, strict=True):
        border = np.argmax(labels)
        eta = slopes[..., None] * (own - own[border - 1] - centres[..., None] * (own[border] - own[border - 1]))
        w = 0.25 / np.cosh(eta / 2) ** 2
        spread = own - np.sum(w * own, -1, keepdims=True) / w.sum(-1, keepdims=True)
        losses = np.logaddexp(0, eta * (1 - 2 * labels)).sum(-1) - np.log(w.sum(-1) * (w * spread**2).sum(-1)) / 2
        assert firth_loss(usable_rows(own, labels, intercept=True), coef) <= losses.min() + 1e-9
