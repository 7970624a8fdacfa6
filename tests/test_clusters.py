"""Clusters in several ways, and robust variances that are zero but for rounding."""

import tracemalloc

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from support import FAMILIES, SCALAR_FAMILIES, assert_estimates, draw_response, make_data

import fastreg as fr
from fastreg import reference

pytestmark = pytest.mark.filterwarnings("ignore::fastreg.FitWarning")


@pytest.fixture
def table(rng):
    columns = {"x": rng.normal(size=600), "z": rng.uniform(1, 3, 600), "y": rng.normal(size=600)}
    keys = {name: rng.integers(0, size, 600) for name, size in (("firm", 40), ("year", 8), ("state", 5), ("g", 3))}
    return pd.DataFrame(columns | keys)


@pytest.mark.parametrize(
    ("family", "n", "sizes"),
    [(family, 300, (30, 9)) for family in FAMILIES]
    + [("ols", 300, (3, 4)), ("ols", 300, (200, 150, 7)), ("poisson", 300, (9, 4, 6)), ("ols", 70_001, (900, 60))],
)
def test_ways_equal_the_reference(family, n, sizes, rng):
    (X, y), keys = make_data(family, n, p=2), rng.integers(0, sizes, (n, len(sizes)))
    X[5, 0] = np.nan
    fit, expected = getattr(fr, family)(X, y, cluster=list(keys.T)), getattr(reference, family)(X, y, cluster=keys)
    assert_estimates(fit, expected)


def test_threads_change_no_bit(rng):
    (X, y), keys = make_data("ols", 200_000), rng.integers(0, 500, (200_000, 2))
    assert_array_equal(*(fr.ols(X, y, cluster=keys, threads=threads).cov for threads in (1, 3)))


@pytest.mark.parametrize(("family", "sizes"), [("ols", (700,)), ("logit", (700,)), ("ols", (30, 20))])
def test_clusters_that_span_the_runs_of_a_tall_model(family, sizes, rng):
    (X, y), keys = make_data(family, 250_000), rng.integers(0, sizes, (250_000, len(sizes)))
    keys[-3:, 0] = 1000  # Only the last run meets this one.
    one, three = (getattr(fr, family)(X, y, cluster=list(keys.T), threads=threads) for threads in (1, 3))
    assert_estimates(three, getattr(reference, family)(X, y, cluster=keys if len(sizes) > 1 else keys[:, 0]))
    assert_array_equal(one.cov, three.cov)


@pytest.mark.parametrize("convert", [lambda frame: frame, pl.from_pandas], ids=["pandas", "polars"])
def test_a_tuple_crosses_columns(table, convert):
    table = table.assign(cell=table.state * 8 + table.year)
    for crossed, plain in [([("state", "year")], "cell"), (["firm", ("state", "year")], ["firm", "cell"])]:
        expected = fr.ols("y ~ x", data=table, cluster=plain).stderr
        assert_allclose(fr.ols("y ~ x", data=convert(table), cluster=crossed).stderr, expected)
    assert_allclose(fr.ols(table.x, table.y, cluster=[table.firm, (table.state, table.year)]).stderr, expected)


def test_tests_count_the_way_with_fewest_clusters(table, tmp_path):
    fr.ols("y ~ x", data=table, cluster=["firm", "year"]).save(tmp_path / "fit.npz")
    fit = fr.load(tmp_path / "fit.npz")
    assert_allclose(fit.pvalue, 2 * stats.t(7).sf(abs(fit.statistic)))
    assert "2 ways, from 8 clusters" in str(fit.summary())
    assert "too few clusters" in str(fit.summary())
    assert "too few" not in str(fr.ols("y ~ x", data=table, cluster="firm").summary())


def test_negative_eigenvalues_go_whatever_the_coding(table):
    options = {"data": table, "cluster": ["state", "year"]}
    fit, other = (fr.ols(f"y ~ {x} + z + C(year)", **options) for x in ("x", "I(1e6 * x + 5e7 + 1e6 * z)"))
    assert np.linalg.eigvalsh(fit.cov).min() > -1e-15
    assert_allclose(np.delete(other.stderr, [0, 2]) * ([1e6] + [1] * 7), np.delete(fit.stderr, [0, 2]), rtol=1e-6)


@pytest.mark.parametrize("cluster", ["own", ["own", "year"], [("own", "state"), "year"]], ids=str)
def test_groups_equal_a_loop(table, cluster):
    table = table.assign(g=table.firm // 2, own=table.firm * 7 + table.g, year=table.year.where(table.index > 2))
    fits = fr.ols("y ~ x", data=table, by="g", cluster=cluster)
    alone = [fr.ols("y ~ x", data=rows, cluster=cluster) for _, rows in table.groupby("g")]
    assert_allclose(fits.pvalue, [fit.pvalue for fit in alone], rtol=1e-8)
    lazy = fr.ols("y ~ x", data=dd.from_pandas(table, npartitions=3), by="g", cluster=cluster)
    assert_allclose(lazy.stderr, fits.stderr, rtol=1e-8)


def test_stacks_responses_and_windows_equal_a_loop(rng):
    (X, y), own, shared = make_data("ols", 80, models=(3,)), rng.integers(0, 9, (2, 3, 80)), rng.integers(0, 9, (2, 80))
    stack, responses = fr.ols(X, y, cluster=list(own)), fr.ols(X[0], y.T, cluster=list(shared))
    for i in range(3):
        assert_estimates(stack[i], reference.ols(X[i], y[i], cluster=own[:, i].T))
        assert_estimates(responses[i], reference.ols(X[0], y[i], cluster=shared.T))
    windows = fr.rolling(X[0], y[0], window=50, cluster=list(shared))
    assert_allclose(windows.stderr[-1], reference.ols(X[0, 30:], y[0, 30:], cluster=shared.T[30:]).stderr)


def test_a_model_pays_only_for_its_own_clusters(rng):
    X, y, rows = rng.normal(size=(100_000, 15)), rng.normal(size=100_000), np.arange(100_000)
    peaks = []
    for cluster in (rows % 500, rows % 500, rows):
        tracemalloc.start()
        fr.ols(X, y, by=rows // 500, cluster=cluster, threads=1)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < peaks[1] + X.nbytes


def test_what_is_not_built_is_refused(table):
    with pytest.raises(ValueError, match="1 to 3 ways"):
        fr.ols("y ~ x", data=table, cluster=["firm", "year", "state", "g"])
    with pytest.raises(ValueError, match="multiway"):
        fr.bootstrap("y ~ x", data=table, cluster=["firm", "year"])


@pytest.mark.parametrize("family", SCALAR_FAMILIES)
def test_two_way_intervals_cover(family, rng):
    firm, year = np.indices((40, 40)).reshape(2, -1)
    x, shock = (rng.normal(size=(600, 40))[:, firm] + rng.normal(size=(600, 40))[:, year] for _ in range(2))
    y = draw_response(rng, family, 0.4 * shock)
    fits = getattr(fr, family)((x + rng.normal(size=x.shape))[..., None], y, cluster=[firm, year])
    assert 0.915 < np.mean(fits.pvalue[:, 1] > 0.05) < 0.975


@pytest.mark.parametrize(
    ("family", "options"),
    [(family, {}) for family in [*SCALAR_FAMILIES, "multinomial"]]
    + [("logit", {"firth": True}), ("poisson", {"tol": 1e-2}), ("ols", {"intercept": False})],
)
@pytest.mark.parametrize("n", [300, 90_000])
def test_indicators_of_the_clusters_have_no_errors(family, options, n):
    arm, y = np.arange(n) % 2, make_data(family, n)[1]
    fit = getattr(fr, family)(arm, y, cluster=arm, **options)
    assert np.isnan(fit.pvalue).all()
    assert "zero but for rounding" in str(fit.summary())


@pytest.mark.parametrize("cov", ["HC0", "HC1", "HC3", "HAC"])
@pytest.mark.parametrize("family", ["ols", "poisson"])
def test_only_the_cell_of_one_row_loses_its_error(family, cov, rng):
    cell, y = np.append(0, rng.integers(1, 3, 499)), 1.0 + rng.poisson(3, 500)
    fit = getattr(fr, family)(np.eye(3)[cell], y, intercept=False, cov=cov)
    assert_array_equal(np.isnan(fit.stderr), [True, False, False])
    assert np.isnan(getattr(fr, family)(np.eye(3)[cell, 1:], y, cov=cov).stderr[0])


@pytest.mark.parametrize("family", ["ols", "poisson"])
def test_an_exact_fit_has_no_robust_errors(family, rng):
    X = rng.normal(size=(40, 300, 2))
    for eta in (np.full((40, 300), 0.3), 0.3 + X[..., 0] / 3):
        assert np.isnan(getattr(fr, family)(X, eta if family == "ols" else np.exp(eta), cov="HC1").stderr).all()


def test_a_small_but_real_variance_stays(rng):
    cell = np.arange(400) % 2
    X, y = np.eye(2)[cell], rng.normal(size=400) * np.where(cell, 1, 1e-8)
    assert_estimates(fr.ols(X, y, intercept=False, cov="HC1"), reference.ols(X, y, intercept=False, cov="HC1"))


@pytest.mark.parametrize("options", [{"cov": "HC3"}, {"cov": "HAC"}, {"cluster": np.arange(400).reshape(-1, 2) % 23}])
@pytest.mark.parametrize(("x", "y", "w"), [(1e-80, 1e-80, 1), (1e80, 1e80, 1), (1, 1, 1e-160), (1e-50, 1e40, 1e100)])
def test_extreme_scales_change_nothing(options, x, y, w):
    X, response = make_data("ols")
    scaled = fr.ols(X * x, response * y, weights=np.full(200, w), **options)
    assert_allclose(scaled.statistic, fr.ols(X, response, **options).statistic, rtol=1e-8)
