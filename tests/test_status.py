"""What a fit holds, raises and warns of when it has no estimate. Separation has its own file."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import FAMILIES, SCALAR_FAMILIES, assert_estimates, make_data

import fastreg as fr
from fastreg import reference


def dependent_columns(kind, rng):
    """Columns of which the last depends on the others and the intercept."""
    x, flag = rng.normal(size=200), rng.random(200) < 0.4
    start = 1.7e9 + rng.uniform(0, 3e7, 200)
    end = start + rng.uniform(1, 60, 200)
    columns = {
        "dummies": [flag, ~flag],
        "duration": [start, end, end - start],
        "rounded sum": [x, x**2, 0.1 * x + x**2 / 3],
        "constant": [x, np.full(200, 0.1)],
        "zero": [x, np.zeros(200)],
    }
    return np.column_stack(columns[kind]).astype(float)


@pytest.mark.parametrize("weights", [None, np.ones(200)], ids=["plain", "unit weights"])
@pytest.mark.parametrize("kind", ["dummies", "duration", "rounded sum", "constant", "zero"])
@pytest.mark.parametrize("family", SCALAR_FAMILIES)
def test_an_aliased_column_is_nan_and_the_rest_is_the_reduced_fit(family, kind, weights, rng):
    X, y = dependent_columns(kind, rng), make_data(family)[1]
    with pytest.warns(fr.FitWarning, match=f"x{X.shape[1] - 1}"):
        fit = getattr(fr, family)(X, y, weights=weights)
    reduced = getattr(fr, family)(X[:, :-1], y)
    assert (fit.status, fit.ok, reduced.ok) == (fr.Status.ALIASED, False, True)
    for field in ["coef", "stderr", "pvalue"]:
        assert_allclose(getattr(fit, field), [*getattr(reduced, field), np.nan], rtol=1e-6)
    assert_allclose([fit.df_resid, fit.aic], [reduced.df_resid, reduced.aic], rtol=1e-8)
    assert_allclose(fit.predict(X), reduced.predict(X[:, :-1]), rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("family", ["multinomial", "ordinal"])
def test_an_aliased_column_in_a_model_of_classes(family):
    X, y = make_data(family)
    with pytest.warns(fr.FitWarning, match="x3"):
        fit = getattr(fr, family)(np.column_stack([X, X[:, 0] - X[:, 2]]), y)
    assert fit.status == fr.Status.ALIASED
    assert np.isnan(np.atleast_2d(fit.coef)[-1, -1])
    assert_allclose(fit.coef[..., :-1], getattr(reference, family)(X, y).coef, atol=1e-8)


def test_the_warning_names_the_whole_dependency():
    X, y = make_data("ols")
    frame = pd.DataFrame(X, columns=["wages", "shoe_size", "rents"]).eval("earnings = wages + rents")
    with pytest.warns(fr.FitWarning) as caught:
        fr.ols(frame, y)
    assert [name in str(caught[0].message) for name in frame] == [True, False, True, True]


def test_a_column_of_ones_points_to_the_intercept_option():
    X, y = make_data("ols")
    X[:, 0] = 1
    with pytest.warns(fr.FitWarning, match="intercept=False"):
        assert_estimates(fr.ols(X, y), reference.ols(X, y))
    assert_estimates(fr.ols(X, y, intercept=False), reference.ols(X[:, 1:], y))


@pytest.mark.parametrize("family", FAMILIES)
def test_rows_that_break_a_dependency_predict_nan(family):
    X, y = make_data(family)
    X[:, 1] = 9.99
    with pytest.warns(fr.FitWarning):
        fit = getattr(fr, family)(X, y)
    expected = getattr(fr, family)(X[:, ::2], y).predict(X[:4, ::2])
    X[[1, 3], 1], expected[[1, 3]] = [10.0, 0.0], np.nan
    assert_allclose(fit.predict(X[:4]), expected, rtol=1e-7)


def test_as_many_rows_as_terms_is_an_exact_fit_without_inference():
    fit = fr.ols([1.0, 3.0], [5.0, 9.0])
    assert (fit.status, fit.df_resid) == (fr.Status.OK, 0)
    assert_allclose(fit.coef, [3, 2])
    assert np.isnan([fit.stderr, fit.pvalue, *fit.conf_int().T]).all()


@pytest.mark.parametrize(
    ("family", "argument", "where", "value", "flag", "word"),
    [
        *[(family, "y", np.s_[2:], np.nan, "TOO_FEW_ROWS", "rows") for family in FAMILIES],
        *[(family, "X", np.s_[17, 1], -np.inf, "BAD_VALUE", "x1|17") for family in FAMILIES],
        *[(family, "weights", 17, -1, "BAD_VALUE", "weight") for family in FAMILIES],
        *[(family, "y", np.s_[:], 1, "ONE_CLASS", "class") for family in ["logit", "multinomial", "ordinal"]],
        ("ols", "weights", np.s_[:], 0, "TOO_FEW_ROWS", "rows"),
        ("ols", "weights", 17, np.inf, "BAD_VALUE", "weight"),
        ("ols", "y", 17, np.inf, "BAD_VALUE", "17"),
        ("logit", "offset", 17, np.inf, "BAD_VALUE", "offset"),
        ("logit", "y", 17, 1.5, "BAD_VALUE", "17"),
        ("poisson", "y", 17, -1, "BAD_VALUE", "17"),
    ],
)
def test_a_hopeless_model_raises_alone_and_is_nan_in_a_batch(family, argument, where, value, flag, word):
    X, y = make_data(family, n=100, models=(3,))
    stack = {"weights": np.ones((3, 100)), argument: np.ones((3, 100)), "X": X, "y": y}
    stack[argument][1][where] = value
    with pytest.raises(ValueError, match=word):
        getattr(fr, family)(**{name: values[1] for name, values in stack.items()})
    with pytest.warns(fr.FitWarning, match=flag):
        fits = getattr(fr, family)(**stack)
    assert list(fits.status) == [0, fr.Status[flag], 0]
    assert list(fits.glance()["status"]) == ["OK", flag, "OK"]
    for field in ["coef", "stderr", "pvalue", "loglik", "aic"]:
        assert np.isnan(getattr(fits, field)[1]).all(), field
    assert np.isnan(fits[1].predict(X[0], offset=0 if argument == "offset" else None)).all()
    assert_estimates(fits[2], getattr(reference, family)(**{name: values[2] for name, values in stack.items()}))


def test_no_rows_at_all_is_too_few():
    with pytest.raises(ValueError, match="rows"):
        fr.ols(np.empty((0, 2)), np.empty(0))


@pytest.mark.parametrize("family", FAMILIES[1:])
def test_running_out_of_steps_gives_the_last_iterate_without_inference(family):
    X, y = make_data(family)
    with pytest.warns(fr.FitWarning, match="max_iter"):
        fit = getattr(fr, family)(X, y, max_iter=2)
    assert (fit.status, fit.n_iter) == (fr.Status.NOT_CONVERGED, 2)
    assert_allclose(fit.coef, getattr(reference, family)(X, y).coef, atol=0.5)
    assert_array_equal(np.atleast_2d(fit.stderr)[-1], np.nan)
    assert np.isnan(fit.pvalue).all()
