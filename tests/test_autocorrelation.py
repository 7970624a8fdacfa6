"""HAC errors for series and panels, and quasi-likelihood errors."""

import json

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import signal, special
from support import FAMILIES, R_DATA, SCALAR_FAMILIES, assert_estimates, draw_response, make_data, row_options

import fastreg as fr
from fastreg import reference

CALLS = json.loads((R_DATA / "calls.json").read_text())


@pytest.mark.parametrize("read", [pd.read_csv, pl.read_csv], ids=["pandas", "polars"])
@pytest.mark.parametrize("name", ["two_way_petersen", "hac_panel", "hac_series", "quasi_poisson"])
def test_matches_r(name, read, tmp_path):
    case = CALLS[name]
    fit = getattr(fr, case["family"])(case["formula"], data=read(R_DATA / case["data"]), **case["options"])
    fit.save(tmp_path / "fit.npz")
    loaded = fr.load(tmp_path / "fit.npz")
    assert str(loaded.summary()) == str(fit.summary())
    for field in case["expect"].keys() & {"coef", "stderr", "pvalue", "dispersion"}:
        assert_allclose(getattr(loaded, field), case["expect"][field], rtol=case["rtol"], err_msg=field)


@pytest.mark.parametrize("periods", [None, 40])
@pytest.mark.parametrize(
    ("family", "n", "lags"),
    [(family, 700, None) for family in SCALAR_FAMILIES] + [("ols", 70_001, 300), ("ols", 90, 0), ("ols", 90, 1000)],
)
def test_hac_equals_the_reference(family, n, lags, periods, rng):
    X, y = make_data(family, n, p=2)
    X[5, 0] = np.nan
    options = row_options(n, "weights") | {"cov": "HAC", "lags": lags}
    if periods:
        options["time"] = np.datetime64("2020-01-01") + 3 * rng.integers(0, periods, n)
    assert_estimates(getattr(fr, family)(X, y, **options), getattr(reference, family)(X, y, **options))


@pytest.mark.parametrize("family", FAMILIES)
def test_no_lags_is_clustering_by_time(family, rng):
    (X, y), time, fit = make_data(family), rng.integers(0, 30, 200), getattr(fr, family)
    assert_allclose(fit(X, y, cov="HAC", lags=0, time=time).pvalue, fit(X, y, cluster=time).pvalue)


@pytest.mark.parametrize("timed", [False, True])
def test_each_model_counts_its_own_periods(timed, rng):
    (X, y), by, time = make_data("ols", 3000), rng.integers(0, 30, 3000), rng.integers(0, 2000, 3000)
    fits = fr.ols(X, y, by=by, cov="HAC", time=time if timed else None)
    windows = fr.rolling(X, y, window=120, cov="HAC", time=time if timed else None)
    for fit, rows in [(fits[0], by == 0), (fits[29], by == 29), (windows[-1], slice(-120, None))]:
        expected = reference.ols(X[rows], y[rows], cov="HAC", time=time[rows] if timed else None)
        assert_allclose(fit.stderr, expected.stderr, rtol=1e-8)


@pytest.mark.parametrize("family", ["poisson", "logit"])
def test_quasi_equals_the_reference(family, rng):
    (X, y), w = make_data(family, models=(3,)), rng.integers(1, 9, 200)
    fits = getattr(fr, family)(X, y, weights=w, cov="quasi")
    for i in range(3):
        assert_estimates(fits[i], getattr(reference, family)(X[i], y[i], weights=w, cov="quasi"))


def serial(rng, *shape):
    """Series whose neighbours have a correlation of a half."""
    return signal.lfilter([1], [1, -0.5], rng.normal(size=shape))


def coverage(fits, slope):
    lower, upper = fits.conf_int()[:, 1].T
    return np.mean((lower < slope) & (slope < upper))


@pytest.mark.parametrize("family", SCALAR_FAMILIES)
def test_series_intervals_cover(family, rng):
    x, y = serial(rng, 1000, 1500)[..., None], draw_response(rng, family, 0.5 * serial(rng, 1000, 1500))
    assert 0.925 < coverage(getattr(fr, family)(x, y, cov="HAC", lags=12), 0) < 0.97


def test_panel_intervals_cover(rng):
    time = np.arange(1500) % 300
    x, y = (serial(rng, 1000, 300)[:, time] + rng.normal(size=(1000, 1500)) for _ in range(2))
    assert 0.915 < coverage(fr.ols(x[..., None], y, cov="HAC", time=time), 0) < 0.97
    assert coverage(fr.ols(x[..., None], y, cov="HC1"), 0) < 0.8


def test_quasi_intervals_cover(rng):
    x = rng.normal(size=(2000, 200))
    counts, p = rng.negative_binomial(np.exp(2 + x / 3) / 3, 0.25), special.expit(x / 3)
    shares = rng.binomial(20, rng.beta(6 * p, 6 * (1 - p))) / 20
    assert 0.93 < coverage(fr.poisson(x[..., None], counts, cov="quasi"), 1 / 3) < 0.97
    assert 0.93 < coverage(fr.logit(x[..., None], shares, weights=np.full(200, 20), cov="quasi"), 1 / 3) < 0.97


def test_what_does_not_apply_is_refused():
    (X, y), time = make_data("ols"), np.arange(200)
    for options, message in [
        ({"lags": 2}, "lags= needs"),
        ({"time": time, "cov": "HC1"}, "time= needs"),
        ({"cov": "HAC", "lags": -1}, "lags must"),
        ({"cov": "HAC", "cluster": time}, "cluster="),
        ({"cov": "HAC", "alpha": 1.0}, "cov="),
        ({"cov": "quasi"}, "counts and shares"),
    ]:
        with pytest.raises(ValueError, match=message):
            fr.ols(X, y, **options)
    with pytest.raises(ValueError, match="HAC"):
        fr.ols(da.from_array(X, 50), da.from_array(y, 50), cov="HAC")
