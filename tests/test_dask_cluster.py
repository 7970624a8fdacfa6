"""Dask input on a cluster of two worker processes."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal
from support import assert_estimates, assert_identical, make_data

import fastreg as fr
from fastreg.solvers.dask.rows import PartitionedRows


@pytest.fixture(scope="module")
def client():
    with (
        LocalCluster(n_workers=2, threads_per_worker=2, host="127.0.0.1", dashboard_address=None) as cluster,
        Client(cluster) as client,
    ):
        yield client


@pytest.mark.parametrize(("family", "options"), [("ols", {"cov": "HC3"}), ("logit", {}), ("ols", {"alpha": 0.1})])
def test_one_model(client, family, options):
    (X, y), function = make_data(family, 3000), getattr(fr, family)
    X[:400, 0] = np.nan
    expected = function(X, y, **options)
    lazy = da.from_array(X, (300, -1)).persist()
    fit = function(lazy, da.from_array(y, 700), **options)
    assert_allclose([fit.coef, fit.stderr], [expected.coef, expected.stderr], 1e-9)
    assert_array_equal(fit.predict(lazy).compute(), fit.predict(X))


@pytest.mark.parametrize("kind", ["str", "category"])
def test_groups_and_a_formula(client, kind, rng):
    X, y = make_data("ols", 3000, 2)
    labels = {"city": rng.choice(["Oslo", "Lima"], 3000), "g": np.sort(rng.choice(list("abcde"), 3000))}
    frame = pd.DataFrame(X, columns=["a", "b"]).assign(y=y, **labels)
    lazy = dd.from_pandas(frame, npartitions=7).astype(dict.fromkeys(labels, kind)).persist()
    formula, frame = "y ~ a * city + exp(b / 9)", lazy.compute()
    assert_estimates(fr.ols(formula, data=lazy), fr.ols(formula, data=frame), 1e-9)
    fits = fr.ols(formula, data=lazy, by="g")
    assert_identical(fits, fr.ols(formula, data=frame, by="g"))
    assert fits.keys.tolist() == list("abcde")


def test_stack(client):
    X, y = make_data("ols", 50, models=(20,))
    assert_identical(fr.ols(da.from_array(X, (3, -1, -1)), y), fr.ols(X, y))


def test_a_worker_stops_in_mid_fit(client, monkeypatch):
    """It is closed without handing over its partitions, so Dask has to make them again."""
    X, y = make_data("logit", 3000)
    lazy = da.map_blocks(
        lambda block_id: X[300 * block_id[0] :][:300], chunks=((300,) * 10, (3,)), meta=X[:0]
    ).persist()
    undisturbed, run, stopped = fr.logit(lazy, y), PartitionedRows.run, []

    def run_then_stop(rows, *arguments):
        run(rows, *arguments)
        if rows.passes == 3:
            address, held = max(client.has_what().items(), key=lambda item: len(item[1]))
            client.sync(client.cluster.scheduler.remove_worker, address, stimulus_id="test", close=True)
            stopped.extend(held)

    monkeypatch.setattr(PartitionedRows, "run", run_then_stop)
    fit = fr.logit(lazy, y)
    assert any(key[0] == lazy.name for key in stopped)
    assert fit.n_iter > 3
    assert_identical(fit, undisturbed)
    assert_estimates(fit, fr.logit(X, y), 1e-9)
