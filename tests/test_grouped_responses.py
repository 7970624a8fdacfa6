"""Many responses with by=: each model is that of a call on its own group and response."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastreg as fr
from fastreg import reference

pytestmark = pytest.mark.filterwarnings("ignore::fastreg.FitWarning")

METRICS = ["visits", "clicks", "spend", "orders", "minutes"]


def experiments(family="ols", n=700, k=5, shuffled=True):
    rng = np.random.default_rng(0)
    X, by = rng.normal(size=(n, 2)), rng.integers(0, 3, n)
    eta = 0.5 * X @ rng.normal(size=(2, k))
    Y = {"ols": eta + rng.normal(size=(n, k)), "poisson": rng.poisson(np.exp(eta))}.get(family)
    Y = 1.0 * (eta + rng.logistic(size=(n, k)) > 0 if Y is None else Y)
    Y[rng.random((n, k)) < 0.1 * (np.arange(k) % 2)] = X[5, 0] = np.nan
    return X, Y, by if shuffled else np.sort(by)


def as_table(library, X, Y, by):
    return library(
        {"test": np.array(list("cab"))[by], "x": X[:, 0], "z": X[:, 1], **dict(zip(METRICS, Y.T, strict=True))}
    )


def assert_equals_a_loop(fit, X, Y, by, **options):
    fits, k = fit(X, Y, by=by, **options), Y.shape[1]
    for j in range(k):
        own = {name: value[:, j] if np.ndim(value) == 2 else value for name, value in options.items()}
        alone, among = fit(X, Y[:, j], by=by, **own), fits[j::k]
        for field in ("status", "nobs", "n_dropped", "coef", "stderr", "pvalue", "deviance", "null_deviance", "loglik"):
            assert_allclose(getattr(among, field), getattr(alone, field), rtol=1e-8, atol=1e-12, err_msg=field)
        if alone.cov is not None:
            assert_allclose(among.cov, alone.cov, rtol=1e-7, atol=1e-12)
    return fits


@pytest.mark.parametrize("layout", ["C", "F"])
@pytest.mark.parametrize(("k", "shuffled"), [(1, True), (5, False), (37, True), (37, False), (300, False)])
def test_each_metric_drops_its_own_rows(k, shuffled, layout):
    X, Y, by = experiments(k=k, shuffled=shuffled)
    fits = fr.ols(X, np.asarray(Y, order=layout), by=by)
    expected = [reference.responses(X[by == group], Y[by == group]) for group in range(3)]
    for field in ("coef", "stderr", "nobs"):
        assert_allclose(getattr(fits, field), np.concatenate([getattr(own, field) for own in expected]), rtol=1e-9)
    assert fits.keys[-1] == (2, k - 1)


@pytest.mark.parametrize(
    "options",
    [
        {"weights": np.arange(700) % 4, "offset": np.linspace(0, 1, 700)},
        {"weights": 1 + np.arange(3500).reshape(700, 5) % 3},
        {"intercept": False},
        {"cov": "HC1"},
        {"cluster": np.arange(700) % 40},
        {"missing": "mean"},
        {"alpha": 0.1, "l1_ratio": 0.5},
    ],
    ids=" ".join,
)
def test_options_equal_a_loop(options):
    assert_equals_a_loop(fr.ols, *experiments(), **options)


@pytest.mark.parametrize("family", ["logit", "poisson"])
def test_families_equal_a_loop(family):
    assert_equals_a_loop(getattr(fr, family), *experiments(family))


def test_a_bad_group_or_metric_spoils_no_other():
    X, Y, by = experiments()
    by[:2], by[100:200] = 7, 8
    X[by == 8, 1] = 3.0
    Y[by == 0, 2], Y[np.flatnonzero(by == 1)[20:], 0], Y[np.argmax(by == 2), 4] = np.nan, np.nan, np.inf
    Y[by == 2, 0] = 4.0
    fits = assert_equals_a_loop(fr.ols, X, Y, by)
    assert {*fits.status} == {fr.Status.OK, fr.Status.TOO_FEW_ROWS, fr.Status.ALIASED, fr.Status.BAD_VALUE}


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame])
def test_keys_tables_predictions_and_files(library, tmp_path):
    table = as_table(library, *experiments())
    fr.ols(" + ".join(METRICS) + " ~ x + z", data=table, by="test").save(tmp_path / "fits.npz")
    loop = [fr.ols(f"{metric} ~ x + z", data=table, by="test") for metric in METRICS]
    for fits in (fr.ols(["x", "z"], METRICS, data=table, by="test"), fr.load(tmp_path / "fits.npz")):
        tidy = fits.tidy()
        assert list(tidy.columns[:3]) == ["test", "response", "term"]
        assert list(tidy["response"])[:15:3] == METRICS
        assert_allclose(fits.get(("b", "spend")).coef, loop[2].get("b").coef)
        assert_allclose(fits.get(("b", "spend")).evaluate(table).mse, loop[2].get("b").evaluate(table).mse)
        assert_allclose(fits.predict(table), np.stack([own.predict(table) for own in loop], 1))
        assert_allclose(fits.predict_interval(table), np.stack([own.predict_interval(table) for own in loop], 1))
        assert_allclose(fits.evaluate(table).mse, np.stack([own.evaluate(table).mse for own in loop], 1).ravel())
        assert "15 models" in str(fits.summary())


def test_a_selection_predicts_only_what_it_has():
    X, Y, by = experiments()
    fits = fr.ols(X, Y, by=by)
    expected = (
        np.where([[True, True], [False, True], [False, False]], 0, np.nan)[by] + fits.predict(X, by=by)[:, [1, 3]]
    )
    assert_array_equal(fits[[8, 1, 3]].predict(X, by=by), expected)
    assert np.isnan(fits.predict(X, by=by + 10)).all()


def test_dask_refuses_by_name():
    frames = pytest.importorskip("dask.dataframe")
    table = frames.from_pandas(as_table(pd.DataFrame, *experiments()), npartitions=2)
    with pytest.raises(ValueError, match="several responses"):
        fr.ols(["x"], METRICS, data=table, by="test")
