"""Resampling rows and clusters."""

from itertools import combinations_with_replacement

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from support import SCALAR_FAMILIES, assert_identical, make_data, peak_memory, row_options

import fastreg as fr
from fastreg import reference


def match_draws(draws, possible):
    """For each draw, the number of the possible resample that has its coefficients."""
    distance = np.abs(draws.coef[:, None] - possible.coef).max(axis=2)
    assert distance.min(axis=1).max() < 1e-7
    return distance.argmin(axis=1)


@pytest.mark.filterwarnings("ignore::fastreg.FitWarning")
def test_each_draw_is_the_fit_of_resampled_rows(rng):
    x, y, w = rng.normal(size=5), rng.normal(size=5), rng.uniform(0.5, 2, 5)
    # Through two distinct rows the line is the same however often each is drawn.
    resamples = [np.array(rows) for rows in combinations_with_replacement(range(5), 5) if len(set(rows)) > 2]
    possible = reference.bootstrap(x, y, resamples, weights=w)
    draws = fr.bootstrap(x, y, weights=w, draws=300, seed=0).draws
    draws = draws[draws.ok & (draws.r2 < 1 - 1e-9)]
    assert len(draws) > 240
    assert_allclose(draws.stderr, possible.stderr[match_draws(draws, possible)], rtol=1e-7)


@pytest.mark.parametrize("family", SCALAR_FAMILIES)
def test_each_draw_is_the_fit_of_resampled_clusters(family, rng):
    (X, y), options = make_data(family, p=2), row_options(200, "weights", "offset")
    X[7, 0] = np.nan
    cluster = rng.choice(["a", "b", "c"], 200, p=[0.25, 0.3, 0.45])
    choices = list(combinations_with_replacement("abc", 3))
    resamples = [np.concatenate([np.flatnonzero(cluster == key) for key in keys]) for keys in choices]
    possible = reference.bootstrap(X, y, resamples, family, **options)
    draws = fr.bootstrap(X, y, family=family, cluster=cluster, draws=2700, seed=1, **options).draws
    # Of 27 equally likely sequences, 1 gives "aaa", 3 give "aab" and 6 give "abc".
    expected = np.array([{1: 100, 2: 300, 3: 600}[len(set(keys))] for keys in choices])
    counts = np.bincount(match_draws(draws, possible), minlength=10)
    assert np.all(np.abs(counts - expected) < 4 * np.sqrt(expected))


@pytest.mark.parametrize("family", SCALAR_FAMILIES)
def test_errors_and_intervals_are_the_spread_of_the_draws(family):
    X, y = make_data(family, n=1000, p=2)
    result, sandwich = fr.bootstrap(X, y, family=family, seed=2), getattr(reference, family)(X, y, cov="HC0")
    assert len(result.draws) == 1000
    assert_allclose(result.stderr, result.draws.coef.std(axis=0, ddof=1))
    assert_allclose(result.stderr, sandwich.stderr, rtol=0.1)
    standardised = (result.conf_int() - sandwich.coef[:, None]) / sandwich.stderr[:, None]
    assert_allclose(standardised, [[-1.96, 1.96]] * 3, atol=0.4)
    assert np.all(np.diff(result.conf_int(level=0.5)) < np.diff(result.conf_int()) / 2)


@pytest.mark.parametrize("options", [{}, row_options(500, "cluster")], ids=["rows", "clusters"])
@pytest.mark.parametrize("family", ["ols", "logit"])
def test_the_seed_alone_decides_the_draws(family, options):
    X, y = make_data(family, n=500)
    first, again, other = (
        fr.bootstrap(X, y, family=family, seed=seed, threads=threads, **options).draws
        for seed, threads in [(5, 1), (5, 3), (6, 1)]
    )
    assert_identical(first, again)
    assert np.isin(other.coef[:, 0], first.coef[:, 0]).mean() < 0.1


def test_failed_draws_are_counted_and_left_out_of_the_errors():
    X, y = make_data("logit", n=14, p=1)
    with pytest.warns(fr.FitWarning, match="SEPARATED"):
        result = fr.bootstrap(X, y, family="logit", draws=400, seed=0)
    assert len(result.draws) == 400
    assert 0 < result.draws.ok.sum() < 400
    assert_allclose(result.stderr, result.draws.coef[result.draws.ok].std(axis=0, ddof=1))


def test_draws_are_not_copies():
    X, y = make_data("ols", n=20_000, p=10)
    assert peak_memory(lambda: fr.bootstrap(X, y, draws=400, seed=0, threads=2)) < 400 * len(y)


def test_wrong_input_is_named():
    X, y = make_data("logit")
    with pytest.raises(ValueError, match="family"):
        fr.bootstrap(X, y)
    with pytest.raises(ValueError, match="draws"):
        fr.bootstrap(X, y, family="logit", draws=0)


def test_rows_without_a_cluster_are_in_neither_the_fit_nor_the_draws():
    X, y = make_data("ols", 60)
    result = fr.bootstrap(X, y, draws=5, cluster=np.r_[np.full(10, np.nan), np.arange(50) // 5])
    assert_allclose(result.coef, reference.ols(X[10:], y[10:]).coef)
    assert (result.fit.n_dropped, set(result.draws.nobs)) == (10, {50})


def test_one_cluster_is_refused():
    with pytest.raises(ValueError, match="two clusters"):
        fr.bootstrap(*make_data("ols", 60), cluster=np.zeros(60))


@pytest.mark.filterwarnings("ignore::fastreg.FitWarning")
def test_each_term_uses_the_draws_that_estimate_it(rng):
    """A draw without the baseline's one row gives the other levels, and the intercept, another meaning."""
    site = np.array(["a", "b", *"cd" * 99])
    table = pd.DataFrame({"x": rng.normal(size=200), "site": site, "y": rng.normal(size=200) + 50 * (site == "a")})
    result = fr.bootstrap("y ~ x + site", data=table, draws=600, seed=0)
    shares = dict(zip(result.terms, result.estimated.mean(axis=0), strict=True))
    assert shares.pop("x") == 1
    assert shares.pop("site[T.b]") == pytest.approx((1 - np.exp(-1)) ** 2, abs=0.06)
    assert_allclose(list(shares.values()), 1 - np.exp(-1), atol=0.06)
    assert result.stderr[result.terms.index("x")] == pytest.approx(
        result.draws.coef[:, result.terms.index("x")].std(ddof=1)
    )
    assert (result.stderr < 1).all() and (np.ptp(result.conf_int(), axis=1) < 4).all()


@pytest.mark.filterwarnings("ignore::fastreg.FitWarning")
def test_a_dependency_of_all_the_rows_costs_no_draws():
    X, y = make_data("ols", 60, 2)
    aliased, plain = (fr.bootstrap(Z, y, draws=50, seed=0) for Z in (np.c_[X, X.sum(axis=1)], X))
    assert_allclose(aliased.stderr, [*plain.stderr, np.nan])
    assert aliased.n_failed == 0
