"""Models whose likelihood has no finite maximum."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from support import assert_estimates, draw_response, exact_logit, make_data, separated_by_lp, with_intercept

import fastreg as fr
from fastreg import reference

pytestmark = pytest.mark.filterwarnings("ignore::fastreg.FitWarning")


def small_samples(family, design, count, n, p):
    """A stack that separates often. Grids and dummies have ties, which make separation quasi-complete."""
    rng = np.random.default_rng(n)
    shape = (count, n, p)
    X = {
        "normal": rng.normal(size=shape),
        "grid": rng.integers(-1, 2, shape) * 1.0,
        "dummies": (rng.random(shape) < 0.3) * 1.0,
    }[design]
    eta = np.einsum("bnp,bp->bn", X, rng.normal(0, 1.5, (count, p)))
    y = draw_response(rng, family, np.minimum(eta - 2, 3) if family == "poisson" else eta)
    varied = np.ptp(y, axis=1) > 0
    return X[varied], y[varied]


@pytest.mark.parametrize(
    ("design", "n", "p"), [("normal", 10, 2), ("normal", 20, 4), ("grid", 10, 1), ("grid", 14, 3), ("dummies", 24, 3)]
)
@pytest.mark.parametrize(
    ("family", "count"), [("logit", 1000), ("poisson", 300), ("multinomial", 300), ("ordinal", 300)]
)
def test_separation_is_flagged_exactly_when_a_linear_program_finds_it(family, count, design, n, p):
    X, y = small_samples(family, design, count, n, p)
    expected = separated_by_lp(family, X, y)
    assert 0 < expected.mean() < 1
    fits = getattr(fr, family)(X, y)
    assert_array_equal(fits.status & fr.Status.SEPARATED != 0, expected)
    assert not np.any(fits.status & fr.Status.NOT_CONVERGED)

    for i in np.flatnonzero(fits.ok)[:10]:
        assert_estimates(fits[i], getattr(reference, family)(X[i], y[i]))
    for i in np.flatnonzero(expected)[:60]:
        fit, predicted = fits[i], fits[i].predict(X[i])
        assert np.isnan(fit.stderr[np.isinf(fit.coef)]).all()
        if family == "ordinal":
            assert_allclose(predicted.sum(axis=1), 1)
        else:
            # The limit of the fitted means is the one that still solves the score equations.
            observed = np.eye(3)[y[i].astype(int)] if family == "multinomial" else y[i]
            assert np.isinf(fit.coef).any()
            assert_allclose(with_intercept(X[i]).T @ (observed - predicted), 0, atol=1e-6)


@pytest.mark.parametrize(("shift", "scale"), [(2020, 1), (1.7e9, 3600), (0, 2.0**-30)])
def test_shifts_and_scales_do_not_change_the_verdict(shift, scale):
    X, y = small_samples("logit", "grid", 300, 14, 3)
    fits = fr.logit(shift + scale * X, y)
    assert_array_equal(fits.status & fr.Status.SEPARATED != 0, separated_by_lp("logit", X, y))


def test_complete_separation_predicts_the_classes():
    with pytest.warns(fr.FitWarning, match=r"(?is)x0.*firth"):
        fit = fr.logit([1, 2, 3, 4, 5, 6], [1, 1, 1, 0, 0, 0])
    assert fit.status == fr.Status.SEPARATED
    assert_array_equal(fit.coef, [np.inf, -np.inf])
    assert np.isnan([fit.stderr, fit.pvalue]).all()
    assert_array_equal(fit.predict([-50, 3, 4, 50]), [1, 1, 0, 0])
    assert_allclose(fit.deviance, 0, atol=1e-8)


@pytest.mark.parametrize("n", [200, 100_000])
@pytest.mark.parametrize(
    ("family", "value", "limit"), [("logit", 1, np.inf), ("logit", 0, -np.inf), ("poisson", 0, -np.inf)]
)
def test_a_level_with_one_outcome_is_infinite_and_the_rest_fit_the_other_rows(family, value, limit, n):
    X, y = make_data(family, n, p=2)
    level = np.isin(np.arange(n), [5, 77, 140])
    y[level] = value
    rest = getattr(reference, family)(X[~level], y[~level])
    with pytest.warns(fr.FitWarning, match="x2"):
        fit = getattr(fr, family)(np.column_stack([X, level]), y)
    assert fit.status == fr.Status.SEPARATED
    assert_allclose(fit.coef, [*rest.coef, limit], rtol=1e-7)
    assert_allclose(fit.stderr, [*rest.stderr, np.nan], rtol=1e-7)
    assert_allclose(fit.deviance, rest.deviance, rtol=1e-8)

    as_baseline = getattr(fr, family)(np.column_stack([X, ~level]), y)
    assert_allclose(as_baseline.coef, [limit, *rest.coef[1:], -limit], rtol=1e-7)
    predicted = fit.predict(np.column_stack([X, level]))
    assert_array_equal(predicted[level], value)
    assert_allclose(as_baseline.predict(np.column_stack([X, ~level])), predicted, rtol=1e-7)


@pytest.mark.parametrize("gap", [1.0, 1e-3, 1e-6])
def test_steep_but_overlapping_classes_raise_no_alarm(gap):
    x = np.r_[-50:0, gap, 0, 2:52].astype(float)
    y = np.arange(102) > 50
    fit = fr.logit(x, y)
    assert fit.ok
    assert fit.predict(x).max() == 1
    assert_estimates(fit, exact_logit(with_intercept(x), y))


def test_only_rows_in_use_can_create_overlap():
    x, y = np.arange(6.0), np.array([0, 0, 0, 1, 1, 0.0])
    assert fr.logit(x, y).ok
    assert fr.logit(x, y, weights=[1, 1, 1, 1, 1, 1e-6]).ok
    assert fr.logit(x, y, weights=[1, 1, 1, 1, 1, 0]).status == fr.Status.SEPARATED


def test_a_proportion_is_a_row_of_both_classes():
    x, trials = np.arange(4.0), np.full(4, 10)
    assert fr.logit(x, [0, 0.2, 0.7, 1], weights=trials).ok
    fit = fr.logit(x, [0, 0.2, 1, 1], weights=trials)
    assert fit.status == fr.Status.SEPARATED
    assert_allclose(fit.predict(x), [0, 0.2, 1, 1])


@pytest.mark.parametrize("family", ["logit", "poisson", "multinomial", "ordinal"])
def test_heavy_tails_and_uneven_weights_get_the_right_verdict(family):
    rng = np.random.default_rng(0)
    X = rng.standard_cauchy((200, 12, 2))
    eta = np.einsum("bnp,bp->bn", X, rng.normal(0, 1.2, (200, 2)))
    y = draw_response(rng, family, np.minimum(eta - 2, 3) if family == "poisson" else eta)
    X, y = X[np.ptp(y, axis=1) > 0], y[np.ptp(y, axis=1) > 0]
    fits = getattr(fr, family)(X, y, weights=np.exp(1.5 * rng.normal(size=y.shape)))
    assert_array_equal(fits.status & fr.Status.SEPARATED != 0, separated_by_lp(family, X, y))
    assert not np.any(fits.status & fr.Status.NOT_CONVERGED)


@pytest.mark.parametrize("row", [0, 7])
@pytest.mark.parametrize("value", [1e12, -1e12, 1e15])
def test_a_far_outlier_is_not_separation_wherever_it_stands(row, value):
    X, y = make_data("logit", 40, p=2)
    X[row, 0] = value
    fit = fr.logit(X, y)
    assert fit.ok
    assert_estimates(fit, exact_logit(with_intercept(X), y))


def test_counts_that_are_all_zero_send_only_the_intercept_to_infinity():
    fit = fr.poisson(make_data("ols", 60)[0], np.zeros(60))
    assert_array_equal(fit.coef, [-np.inf, np.nan, np.nan, np.nan])


def test_a_loose_tolerance_does_not_hide_separation():
    X, _ = make_data("ols", 60)
    assert fr.logit(X, X[:, 0] > 0, tol=10).status == fr.Status.SEPARATED


@pytest.mark.parametrize("family", ["logit", "poisson"])
def test_finite_terms_of_separated_models_get_likelihood_ratios(family):
    X, y = small_samples(family, "grid", 500, 14, 3)
    fit = getattr(fr, family)
    full, reduced = fit(X, y, test="lr"), fit(X[..., :-1], y)
    tested = (full.status == fr.Status.SEPARATED) & np.isfinite(full.coef[:, -1])
    assert tested.any()
    expected = stats.chi2.sf(reduced.deviance - full.deviance, 1)
    assert_allclose(full.pvalue[tested, -1], expected[tested], atol=1e-5)


@pytest.mark.filterwarnings("ignore::fastreg.FitWarning")
def test_a_limit_never_rules_out_an_event_that_was_fitted():
    rng, levels = np.random.default_rng(0), np.eye(5)[np.arange(15) // 3, :4]
    X = np.concatenate([rng.normal(size=(4000, 15, 1)), np.broadcast_to(levels, (4000, 15, 4))], axis=2)
    y = rng.poisson(np.exp(0.6 * X[..., 0] - 1.5))
    assert (fr.poisson(X, y).predict(X)[y > 0] > 0).all()
