"""Many responses on one design."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from support import (
    FAMILIES,
    SCALAR_FAMILIES,
    assert_estimates,
    assert_identical,
    draw_response,
    exact_ols,
    make_data,
    row_options,
    with_intercept,
)

import fastreg as fr
from fastreg import reference


def responses(family, k, n=150):
    X, rng = make_data(family, n)[0], np.random.default_rng(1)
    return X, draw_response(rng, family, (X - X.mean(axis=0)) @ rng.normal(0, 0.15, (3, k)))


@pytest.mark.parametrize(("k", "order"), [(1, "C"), (37, "C"), (37, "F")])
@pytest.mark.parametrize("family", FAMILIES)
def test_each_response_equals_its_own_fit(family, k, order):
    X, Y = responses(family, k)
    fits = getattr(fr, family)(X, np.asarray(Y, order=order))
    assert len(fits) == k
    for j in range(k):
        expected = getattr(reference, family)(X, Y[:, j])
        assert_estimates(fits[j], expected)
        assert_allclose([fits.aic[j], fits.null_deviance[j]], [expected.aic, expected.null_deviance], 1e-9)


@pytest.mark.parametrize(
    "options", [{}, {"intercept": False}, {"cov": "HC3"}, row_options(150, "weights", "offset", "cluster")]
)
@pytest.mark.parametrize("family", SCALAR_FAMILIES)
def test_responses_lose_only_their_own_missing_rows(family, options, rng):
    X, Y = responses(family, 12)
    X[3, 1] = np.nan
    Y[:, ::2][rng.random((150, 6)) < 0.1] = np.nan
    fits, expected = getattr(fr, family)(X, Y, **options), reference.responses(X, Y, family, **options)
    assert_estimates(fits, expected)
    assert list(fits.nobs) == list(expected.nobs)


def test_a_bad_response_leaves_the_others_alone():
    X, Y = responses("ols", 6)
    X[:, 2] = np.arange(150) < 10
    clean = fr.ols(X, Y)
    Y[:, 0], Y[4, 2], Y[:10, 4] = np.nan, np.inf, np.nan
    with pytest.warns(fr.FitWarning):
        fits = fr.ols(X, Y)
    assert list(fits.status[::2]) == [fr.Status.TOO_FEW_ROWS, fr.Status.BAD_VALUE, fr.Status.ALIASED]
    assert_estimates(fits[4], reference.ols(X, Y[:, 4]))
    assert_identical(fits[1::2], clean[1::2])


def test_an_aliased_design_is_aliased_for_every_response():
    X, Y = responses("ols", 5)
    X[:, 1] = 1 - X[:, 0]
    with pytest.warns(fr.FitWarning):
        fits = fr.ols(X, Y)
    assert list(fits.status) == [fr.Status.ALIASED] * 5
    assert_estimates(fits, reference.responses(X, Y))


def test_large_means_and_near_perfect_fits_keep_their_errors():
    X, Y = responses("ols", 3, n=40)
    Y[:, 1] += 1e9
    Y[:, 2] = X @ [1, 2, 3] + 1e-7 * Y[:, 2]
    fits = fr.ols(X, Y)
    for j in range(3):
        exact = exact_ols(with_intercept(X), Y[:, j])
        assert_estimates(fits[j], exact)
        assert_allclose(fits.stderr[j], exact.stderr, rtol=1e-6)


def test_a_table_of_responses_gives_the_keys():
    X, Y = responses("ols", 2)
    fits = fr.ols(pd.DataFrame(X, columns=list("abc")), pd.DataFrame(Y, columns=["width", "height"]))
    assert list(fits.keys) == ["width", "height"]
    assert_estimates(fits.get("height"), reference.ols(X, Y[:, 1]))


def test_any_thread_count_gives_the_same_bits():
    X, Y = responses("ols", 5000, n=300)
    assert_identical(fr.ols(X, Y, threads=1), fr.ols(X, Y, threads=3))
