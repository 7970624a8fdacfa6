"""Every window equals a fresh fit."""

from datetime import timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import (
    SCALAR_FAMILIES,
    assert_estimates,
    assert_identical,
    exact_ols,
    make_data,
    row_options,
    with_intercept,
)

import fastreg as fr
from fastreg import reference

WEEK = np.timedelta64(7, "D")


def days(n, span):
    """Unsorted dates with many ties."""
    return np.datetime64("2024-01-01", "us") + np.random.default_rng(2).integers(0, span, n).astype("m8[D]")


def assert_windows(X, y, **options):
    fits, expected = fr.rolling(X, y, **options), reference.rolling(X, y, **options)
    assert_estimates(fits, expected)
    fitted = ~np.isnan(expected.coef).all(axis=1)
    assert fitted.any()
    assert_array_equal(fits.nobs[fitted], expected.nobs[fitted])
    assert_array_equal(fits.status[~fitted], fr.Status.TOO_FEW_ROWS)
    return fits


@pytest.mark.filterwarnings("error::fastreg.FitWarning")
@pytest.mark.parametrize(
    "options",
    [
        {"window": 50},
        {"window": 50, "lag": 1},
        {"window": 50, "intercept": False},
        {"window": 50, "cov": "HC3"},
        {"window": 50, "min_rows": 40, **row_options(130, "weights", "offset")},
        {"window": 50, "on": np.random.default_rng(0).permutation(130)},
        {"window": 45, "by": np.arange(130) % 2, "lag": 1},
        {"window": None, "min_rows": 40},
        {"window": 5 * WEEK, "min_rows": 40, "on": days(130, 60)},
    ],
    ids=" ".join,
)
@pytest.mark.parametrize("family", SCALAR_FAMILIES)
def test_windows_equal_fresh_fits(family, options):
    assert_windows(*make_data(family, n=130, p=2), family=family, **options)


@pytest.mark.parametrize(
    ("n", "p", "options"),
    [
        (4, 1, {"window": 2}),
        (10, 1, {"window": 60, "min_rows": 5}),
        (30, 2, {"window": None}),
        (30, 2, {"window": None, "lag": 1}),
        (30, 2, {"window": 30}),
        (700, 9, {"window": 257, "min_rows": 12}),
        (90, 1, {"window": 6, "by": np.repeat([3, 1, 2, 0], [40, 2, 6, 42])}),
    ],
)
def test_short_and_long_windows(n, p, options):
    assert_windows(*make_data("ols", n, p), **options)


def test_a_missing_row_takes_up_a_slot():
    X, y = make_data("ols", n=20, p=1)
    y[8] = np.nan
    fits = assert_windows(X, y, window=5, min_rows=3)
    assert list(fits.nobs[7:14]) == [5, 4, 4, 4, 4, 4, 5]
    assert list(fits.n_dropped[7:14]) == [0, 1, 1, 1, 1, 1, 0]


def test_windows_have_the_statistics_of_a_fresh_fit():
    X, y = make_data("ols", n=60)
    window, fresh = fr.rolling(X, y, window=25)[40], fr.ols(X[16:41], y[16:41])
    for field in ["pvalue", "r2", "adj_r2", "sigma", "aic", "df_resid"]:
        assert_allclose(getattr(window, field), getattr(fresh, field), rtol=1e-8, err_msg=field)


@pytest.mark.parametrize("row", [0, 3, 19, 20, 39])
@pytest.mark.parametrize("column", [0, 1], ids=["x", "y"])
def test_an_outlier_leaves_no_trace(column, row, rng):
    x = rng.normal(size=100)
    table = np.column_stack([x, 2 + 3 * x])
    table[row, column] = 1e12
    fits = fr.rolling(table[:, 0], table[:, 1], window=20)
    clear = np.r_[19:row, row + 20 : 100]
    assert_allclose(fits.coef[clear], np.tile([2, 3], (len(clear), 1)), rtol=1e-12)


def test_trending_timestamps_keep_their_digits(rng):
    t = 1.7e9 + np.arange(50_000.0)
    y = 1e-3 * t + rng.normal(size=len(t))
    fits = fr.rolling(t, y, window=30)
    for i in [29, 30, 59, 60, 25_013, 49_999]:
        assert_estimates(fits[i], exact_ols(with_intercept(t[i - 29 : i + 1]), y[i - 29 : i + 1]))


def test_trouble_is_flagged_only_while_it_is_in_the_window():
    X, y = make_data("ols", n=80, p=2)
    X[20:35, 1] = 4.2
    expected = reference.rolling(X, y, window=10)
    X[50, 0] = np.inf
    with pytest.warns(fr.FitWarning):
        fits = fr.rolling(X, y, window=10)
    status = np.zeros(80, dtype=int)
    status[:9], status[29:35], status[50:60] = fr.Status.TOO_FEW_ROWS, fr.Status.ALIASED, fr.Status.BAD_VALUE
    assert_array_equal(fits.status, status)
    expected.coef[50:60] = expected.stderr[50:60] = np.nan
    assert_estimates(fits, expected)


@pytest.mark.filterwarnings("ignore::fastreg.FitWarning")
def test_a_separated_window_does_not_spoil_the_next():
    X, y = make_data("logit", n=300, p=1)
    fits = fr.rolling(X, y, window=8, family="logit")[7:]
    windows = np.arange(293)[:, None] + np.arange(8)
    fresh = fr.logit(X[windows], y[windows])
    assert np.any(fresh.status == fr.Status.SEPARATED)
    assert_array_equal(fits.status, fresh.status)
    assert_estimates(fits[fits.ok], fresh[fresh.ok], 2e-8)


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize("window", [WEEK, timedelta(days=7), pd.Timedelta("7D")])
def test_time_windows_follow_time_and_ties_share_a_model(window, library):
    (X, y), when, keys = make_data("ols", p=1), days(200, 40), np.array(["u", "v"] * 100)
    frame = library({"x": X[:, 0], "y": y, "when": when, "key": keys})
    fits = fr.rolling(["x"], "y", data=frame, window=window, on="when", by="key")
    assert_estimates(fits, reference.rolling(X, y, WEEK, on=when, by=keys))
    tied = (when == when.max()) & (keys == keys[when.argmax()])
    assert tied.sum() > 1
    assert np.ptp(fits.coef[tied], axis=0).max() == 0


def test_a_lagged_time_window_sees_nothing_of_its_own_time():
    (X, y), when = make_data("ols", p=1), days(200, 40)
    today = np.sort(when)[100]
    before, after = (fr.rolling(X, v, window=WEEK, on=when, lag=1) for v in (y, y + 50 * (when >= today)))
    assert before.ok[when == today].all()
    assert_allclose(after.coef[when <= today], before.coef[when <= today], rtol=1e-9)


@pytest.mark.parametrize("lag", [0, 1])
def test_predict_applies_each_model_to_its_own_row(lag):
    X, y = make_data("ols", n=50)
    coef = reference.rolling(X, y, window=12, lag=lag).coef
    assert_allclose(fr.rolling(X, y, window=12, lag=lag).predict(X), np.sum(with_intercept(X) * coef, axis=1))


@pytest.mark.parametrize(("family", "n"), [("ols", 200_000), ("logit", 5000)])
def test_any_thread_count_gives_the_same_bits(family, n):
    X, y = make_data(family, n)
    assert_identical(*(fr.rolling(X, y, window=150, family=family, threads=count) for count in (1, 3)))


@pytest.mark.parametrize(
    ("options", "word"),
    [
        ({"window": 0}, "window"),
        ({"window": 2.5}, "window"),
        ({"window": WEEK}, r"\bon\b"),
        ({"window": 10, "min_rows": 11}, "min_rows"),
        ({"window": 10, "lag": -1}, "lag"),
        ({"window": 10, "family": "ordinal"}, "family"),
        ({"window": 10, "firth": True}, "firth"),
    ],
)
def test_wrong_options_are_named(options, word):
    with pytest.raises((ValueError, TypeError), match=word):
        fr.rolling(*make_data("ols"), **options)


def test_a_two_valued_response_must_name_its_family():
    with pytest.raises(ValueError, match="family"):
        fr.rolling(*make_data("logit"), window=50)


@pytest.mark.parametrize("window", [timedelta(days=365_000), timedelta.max, np.timedelta64(10**6, "W")])
def test_a_window_longer_than_the_clock_can_count_holds_every_row(window):
    X, y = make_data("ols", 30)
    times = np.arange(30).astype("M8[D]").astype("M8[ns]")
    assert_array_equal(fr.rolling(X, y, on=times, window=window).nobs, np.arange(1, 31))


@pytest.mark.parametrize(("window", "cause"), [("10D", "timedelta"), (np.timedelta64(1, "M"), "vary in length")])
def test_windows_of_no_fixed_length_are_refused(window, cause):
    with pytest.raises(ValueError, match=cause):
        fr.rolling(*make_data("ols", 30), on=np.arange(30).astype("M8[D]"), window=window)
