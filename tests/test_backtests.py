"""Rolling fits of panels: lags, steps and keys, none of which may let a model see the future."""

from datetime import timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import assert_estimates, make_data

import fastreg as fr
from fastreg import reference

pytestmark = pytest.mark.filterwarnings("ignore::fastreg.FitWarning")

DAY, START = np.timedelta64(1, "D"), np.datetime64("2024-01-01", "us")


def panel(library=pd.DataFrame):
    """Four stocks on every other day, in no order."""
    rng = np.random.default_rng(0)
    place, x = rng.permutation(200), rng.normal(size=200)
    stock, day = np.array(list("dacb"))[place % 4], START + place // 4 * 2 * DAY
    return library({"stock": stock, "day": day, "x": x, "y": place % 4 * x + rng.normal(size=200)})


@pytest.mark.parametrize("lag", [1, 3, 0 * DAY, 5 * DAY, np.timedelta64(36, "h")], ids=str)
@pytest.mark.parametrize("window", [None, 12, 9 * DAY], ids=str)
def test_lags_count_distinct_times_or_are_an_embargo(window, lag, rng):
    (X, y), on, by = make_data("ols", 120, 1), START + rng.integers(0, 40, 120) * DAY, rng.integers(0, 2, 120)
    options = {"window": window, "lag": lag, "on": on, "by": by, "min_rows": 4}
    fits, expected = fr.rolling(X, y, **options), reference.rolling(X, y, **options)
    assert_array_equal(fits.nobs, expected.nobs)
    assert_estimates(fits, expected)


@pytest.mark.parametrize("unit", ["D", "s", "ns"])
@pytest.mark.parametrize("window", [pd.offsets.Day(10), pd.Timedelta(10 * 86400 * 10**9 - 1), pd.offsets.Hour(217)])
def test_lengths_of_time_in_any_unit(window, unit):
    on = (START + np.arange(40) * DAY).astype(f"M8[{unit}]")
    on[-1] = "2250-01-01" if unit == "ns" else "9999-12-31"
    on[0] = "1700-01-01"
    assert_array_equal(fr.rolling(*make_data("ols", 40), on=on, window=window).nobs[[1, 2, -2, -1]], [1, 2, 10, 1])


def test_unsigned_counts():
    (X, y), counts = make_data("ols", 60), {"window": 20, "lag": 2, "step": 3, "min_rows": 10}
    unsigned = fr.rolling(X, y, **{name: np.uint64(count) for name, count in counts.items()})
    assert_array_equal(unsigned.coef, fr.rolling(X, y, **counts).coef)


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame])
def test_rows_find_their_models_by_key(library, tmp_path):
    table, order = panel(library), np.random.default_rng(1).permutation(200)[:70]
    fitted = fr.rolling("y ~ x", data=table, by="stock", on="day", window=10, lag=1)
    fitted.save(tmp_path / "fits.npz")
    expected = fitted.coef[:, 0] + fitted.coef[:, 1] * np.asarray(table["x"])
    for fits in (fitted, fr.load(tmp_path / "fits.npz")):
        some = {name: np.asarray(table[name])[order] for name in table.columns}
        assert_allclose(fits.predict(library(some)), expected[order])
        assert_allclose(fits.predict(library(some | {"day": some["day"] + DAY})), expected[order])
        assert_allclose(fits.evaluate(library(some), pooled=True).mse, np.nanmean((some["y"] - expected[order]) ** 2))
        assert np.isnan(fits.predict(library(some | {"day": some["day"] - 999 * DAY}))).all()
        assert np.isnan(fits.predict(library(some | {"stock": ["z"] * 70}))).all()
        future = library({"stock": ["c"], "day": np.array([START + 999 * DAY]), "x": [0.0]})
        assert_allclose(fits.predict(future), fits.get("c").coef[:1])
        for name in ("stock", "day"):
            assert_array_equal(fits.glance()[name], table[name])
        assert list(fits.tidy().columns[:3]) == ["stock", "day", "term"]


def test_get_gives_the_latest_model():
    table = panel()
    fits = fr.rolling("y ~ x", data=table, by="stock", on="day", window=10)
    own = table[table.stock == "a"].sort_values("day")
    assert_allclose(fits.get("a").coef, fr.ols("y ~ x", data=own[-10:]).coef)
    assert_allclose(fits.get(("a", "2024-02-01")).coef, fr.ols("y ~ x", data=own[6:16]).coef)
    for key in ("z", ("a", "2020-01-01")):
        with pytest.raises(KeyError):
            fits.get(key)


def test_rows_that_keys_cannot_place_are_checked():
    table = panel()
    for options, word in [({"on": "day"}, "tied"), ({"by": "stock"}, "group")]:
        fits = fr.rolling("y ~ x", data=table, window=10, **options)
        assert_allclose(fits.predict(table), fits.coef[:, 0] + fits.coef[:, 1] * table.x)
        with pytest.raises(ValueError, match=word):
            fits.predict(table[::-1])
    with pytest.raises(TypeError, match="day"):
        fr.rolling("y ~ x", data=table, window=10, on="day", lag=1).predict(table.assign(day=3))


def test_a_step_fits_some_windows_and_predicts_every_row(tmp_path):
    X, y = make_data("ols", 100, 1)
    every = fr.rolling(X, y, window=20, lag=1)
    fr.rolling(X, y, window=20, lag=1, step=7).save(tmp_path / "fits.npz")
    fits, coef = fr.load(tmp_path / "fits.npz"), every.coef[np.arange(100) // 7 * 7]
    assert_array_equal(fits.keys, np.arange(0, 100, 7))
    assert_allclose(fits.coef, every.coef[::7])
    assert_allclose(fits.predict(X), coef[:, 0] + coef[:, 1] * X[:, 0])
    assert_array_equal(every[50:].predict(X), np.where(np.arange(100) < 50, np.nan, every.predict(X)))


@pytest.mark.parametrize("by", [None, "stock"])
def test_a_step_counts_distinct_times(by):
    table, options = panel(), {"window": timedelta(days=20), "lag": 1}
    every = fr.rolling("y ~ x", data=table, by=by, on="day", **options)
    latest = table.assign(day=START + (table.day - START) // (10 * DAY) * 10 * DAY)
    for on in ("day", table.day.to_numpy()):
        fits = fr.rolling("y ~ x", data=table, by=by, on=on, step=5, **options)
        assert len(fits) == (40 if by else 10)
        assert_allclose(fits.predict(table), every.predict(latest))


@pytest.mark.parametrize(
    ("options", "word"),
    [
        ({"step": 0}, "step"),
        ({"lag": timedelta(days=-1)}, "lag"),
        ({"lag": timedelta(days=1), "on": None}, r"lag.*\bon\b"),
        ({"window": pd.offsets.MonthEnd()}, "vary in length"),
        ({"halflife": 0}, "halflife"),
        ({"halflife": "5D"}, "halflife"),
        ({"halflife": timedelta(0)}, "halflife"),
    ],
)
def test_wrong_options_are_named(options, word):
    with pytest.raises(ValueError, match=word):
        fr.rolling("y ~ x", data=panel(), **{"on": "day", **options})


@pytest.mark.parametrize("options", [{}, {"halflife": 300}, {"alpha": 0.01, "l1_ratio": 1}], ids=str)
def test_windows_of_more_starts_than_the_stack_holds(options, rng):
    (X, y), on = make_data("ols", 9000, 2), START + np.sort(rng.integers(0, 20_000, 9000)) * DAY
    y[rng.random(9000) < 0.1] = np.nan
    fits, halflife = fr.rolling(X, y, on=on, window=7000 * DAY, **options), options.get("halflife", np.inf)
    for i in range(100, 9000, 211):
        rows = np.flatnonzero((on > on[i] - 7000 * DAY) & (on <= on[i]))
        penalty = {name: value for name, value in options.items() if name != "halflife"}
        fresh = fr.ols(X[rows], y[rows], weights=0.5 ** ((i - rows) / halflife), **penalty)
        assert_allclose(fits.coef[i], fresh.coef, rtol=1e-9)
        assert fits.nobs[i] == fresh.nobs


def test_reordered_windows_keep_their_own_rows(rng):
    X, y = rng.normal(size=(40, 2)), rng.normal(size=40)
    fits = fr.rolling(X, y, window=10)
    own = fits.coef[:, 0] + (fits.coef[:, 1:] * X).sum(axis=1)
    assert_allclose(fits[::-1].predict(X), own)
