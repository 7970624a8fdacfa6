"""solver="gd": its steps, its convergence, and what it reports when there is none."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from optimality import assert_optimal, words
from support import assert_estimates, make_data, r_case, row_options

import fastreg as fr
from fastreg import reference

pytestmark = pytest.mark.parametrize("family", ["ols", "logit"])


def assert_falls(history):
    assert len(history) > 2 and (np.diff(history) <= 1e-12 * history[0]).all()


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("n", [200, 6000])
def test_the_default_rate_reaches_the_optimum_of_unscaled_data(family, n, intercept):
    X, y = make_data(family, n, 4)
    X *= [1e-4, 1, 50, 1e5]
    options = {"intercept": intercept, **row_options(n, "weights", "offset")}
    fit = getattr(fr, family)(X, y, solver="gd", **options)
    assert fit.ok and len(fit.loss_history) == fit.n_iter + 1
    assert_estimates(fit, getattr(reference, family)(X, y, **options))
    assert_falls(fit.loss_history)
    assert_allclose(fit.loss_history[-1], fit.deviance / 2 / options["weights"].sum())


def test_the_default_rate_copes_with_collinear_real_data(family):
    case = r_case({"ols": "enet_gaussian_uscrime", "logit": "enet_binomial_pima"}[family])
    fit = getattr(fr, family)(case.X, case.y, solver="gd")
    assert_estimates(fit, getattr(reference, family)(case.X, case.y))
    assert_falls(fit.loss_history)


def test_a_given_rate_takes_plain_steps_on_the_standardised_columns(family):
    X, y = make_data(family)
    with pytest.warns(fr.FitWarning, match="after 20 iterations"):
        fit = getattr(fr, family)(X, y, solver="gd", learning_rate=0.1, max_iter=20)
    Z = (X - X.mean(axis=0)) / X.std(axis=0)
    expected = reference.gradient_descent(Z, y, family, learning_rate=0.1, max_iter=20)
    assert_allclose(fit.loss_history, expected.loss_history)
    assert_allclose(fit.coef[1:] * X.std(axis=0), expected.coef[1:])
    assert np.isnan(fit.stderr).all()


@pytest.mark.parametrize("rate", [14, 1e3, 1e300])
def test_a_rate_that_is_too_large_is_reported_as_divergence(family, rate):
    with pytest.warns(fr.FitWarning, match="diverged"):
        fit = getattr(fr, family)(*make_data(family), solver="gd", learning_rate=rate)
    assert fit.status == fr.Status.NOT_CONVERGED and np.isnan(fit.stderr).all()


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_penalties(family, l1_ratio, standardize):
    X, y = make_data(family, 200, 6)
    X[:, 5] = X[:, 0]
    options = {"alpha": 0.05, "l1_ratio": l1_ratio, "standardize": standardize}
    fit = getattr(fr, family)(X, y, solver="gd", **options)
    assert_optimal(fit, X, y, **options)
    assert_falls(fit.loss_history)


def test_a_batch_equals_a_loop_and_keeps_the_flags_of_models_without_an_optimum(family):
    X, y = make_data(family, 80, models=(4,))
    X[1, :, 2], X[2, 0, 0], y[3] = X[1, :, 0], np.inf, X[3, :, 0] > np.median(X[3, :, 0])
    model = getattr(fr, family)
    with pytest.warns(fr.FitWarning):
        fits, usual = model(X, y, solver="gd"), model(X, y)
    assert_array_equal(fits.status, usual.status)
    assert_allclose(fits.coef, usual.coef, rtol=1e-6)
    first = model(X[0], y[0], solver="gd")
    assert_array_equal(fits.loss_history[0, : first.n_iter + 1], first.loss_history)
    assert_array_equal(np.isfinite(fits.loss_history).sum(axis=1), (fits.n_iter + 1) * [1, 1, 0, 1])


def test_the_default_steps_suffice_for_a_year_and_its_square(family, rng):
    year = rng.integers(2000, 2021, 100)
    X, y = np.column_stack([year, year**2]), make_data(family, 100)[1]
    assert_estimates(getattr(fr, family)(X, y, solver="gd"), getattr(fr, family)(X, y))


def test_a_ridge_of_sparse_columns(family):
    X, y = words(family, 200, 300)
    assert_optimal(getattr(fr, family)(X, y, solver="gd", alpha=0.05), X, y, alpha=0.05)
