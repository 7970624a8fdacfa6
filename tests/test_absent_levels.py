"""A model that lacks levels of the design is the model of its own rows alone, and costs no more."""

import tracemalloc

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import peak_memory

import fastreg as fr
from fastreg import reference

pytestmark = pytest.mark.filterwarnings("ignore::fastreg.FitWarning")

STORES = np.array([f"s{number}" for number in range(8)])


@pytest.fixture(scope="module")
def shops():
    """Twelve products, each sold in three to eight of the stores, and in two or three of the seasons."""
    rng, parts = np.random.default_rng(1), []
    for sku in range(12):
        stores, seasons = rng.permutation(STORES)[: min(3 + sku, 8 - sku % 3)], rng.permutation(3)[: 2 + sku % 2]
        parts.append(pd.DataFrame({"sku": sku, "store": rng.choice(stores, 400), "season": rng.choice(seasons, 400)}))
    table = pd.concat(parts).sample(frac=1, random_state=0).reset_index(drop=True)
    x, z, noise = rng.normal(size=(3, len(table)))
    table = table.assign(season=np.array(["a", "b", "c"])[table.season], x=x, z=z, y=0.3 * x + noise)
    grades = np.digitize(table.y, [-0.5, 0.5])
    return table.assign(event=1 * (table.y > 0), grade=grades, w=rng.uniform(0.5, 2, len(table)))


def assert_same_model(got, alone, rows=None):
    """Term by term, where the terms that the call alone lacks are its baselines and the absent levels."""
    at = [got.terms.index(term) for term in alone.terms]
    assert (got.status, got.nobs, got.n_dropped, got.df_resid) == (
        alone.status,
        alone.nobs,
        alone.n_dropped,
        alone.df_resid,
    )
    for field in ("coef", "stderr", "pvalue"):
        assert_allclose(getattr(got, field)[..., at], getattr(alone, field), rtol=1e-6, atol=1e-7)
    assert np.isnan(np.delete(got.pvalue, at, axis=-1)).all()
    assert not np.nan_to_num(np.delete(got.coef, at, axis=-1)).any()
    if rows is not None:
        assert_allclose(got.predict(rows), alone.predict(rows), rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize(
    "right",
    [
        "x + store",
        "0 + store + season + x",
        "store * x + season",
        "store * season",
        "store:season",
        "x:store + z",
        "poly(x, 2, raw=True):season + store",
        "store * C(z > 0, Sum)",
    ],
)
def test_each_group_is_a_call_on_its_rows(right, shops):
    fits = fr.ols(f"y ~ {right}", data=shops, by="sku")
    predicted, intervals, tests = fits.predict(shops), fits.predict_interval(shops), fits.term_tests()
    for sku, rows in shops.groupby("sku"):
        alone = fr.ols(f"y ~ {right}", data=rows)
        assert_same_model(fits.get(sku), alone, rows)
        assert_allclose(predicted[rows.index], alone.predict(rows), atol=1e-9)
        assert_allclose(intervals[rows.index], alone.predict_interval(rows), atol=1e-9)
        assert_allclose(tests[tests.sku == sku][["df", "statistic"]], alone.term_tests()[["df", "statistic"]], 1e-6)


@pytest.mark.parametrize(
    ("function", "y", "options"),
    [
        (fr.ols, "y", {"intercept": False, "weights": "w"}),
        (fr.ols, "y", {"alpha": 0.05, "penalty_weights": None}),
        (fr.ols, "y", {"cov": "HC1", "missing": "mean"}),
        (fr.logit, "event", {"test": "lr"}),
        (fr.multinomial, "grade", {}),
        (fr.multinomial, "grade", {"method": "ovr"}),
        (fr.ordinal, "grade", {"offset": "z"}),
    ],
)
def test_families_and_solvers(function, y, options, shops, tmp_path):
    shops = shops.assign(store=shops.store.where(shops.index % 17 > 0))
    function(["store", "x", "season"], y, data=pl.from_pandas(shops), by="sku", **options).save(tmp_path / "fits")
    fits = fr.load(tmp_path / "fits")
    for sku, rows in shops.groupby("sku"):
        alone = function(["store", "x", "season"], y, data=rows, **options)
        assert_same_model(fits.get(sku), alone, rows)
        assert_allclose(fits.predict(shops)[rows.index], alone.predict(rows), atol=1e-7)
        if alone.cov is not None:
            assert_allclose(fits.predict_interval(shops)[rows.index], alone.predict_interval(rows), atol=1e-7)


@pytest.mark.parametrize("missing", ["drop", "mean"])
@pytest.mark.parametrize("right", ["x + x:store", "store * poly(x, 2, raw=True)"])
def test_slopes_for_many_levels(right, missing, shops):
    store = (shops.store + "/" + shops.sku.astype(str)).where(shops.index % 23 > 0)
    table = shops.assign(store=store, x=shops.x.where(shops.index % 29 > 0))
    fits = fr.ols(f"y ~ {right}", data=table, by="sku", missing=missing)
    predicted, intervals = fits.predict(table), fits.predict_interval(table)
    for sku, rows in table.groupby("sku"):
        alone = fr.ols(f"y ~ {right}", data=rows, missing=missing)
        assert_same_model(fits.get(sku), alone, rows)
        assert_allclose(predicted[rows.index], alone.predict(rows), atol=1e-9)
        assert_allclose(intervals[rows.index], alone.predict_interval(rows), atol=1e-9)


def test_a_path_leaves_out_what_its_single_fits_do(shops):
    table = shops.assign(y=shops.y.where(shops.store != "s0"))
    got, right = (fr.path("y ~ x + store", data=rows, l1_ratio=0.5, alphas=4) for rows in (table, table.dropna()))
    assert_allclose(np.delete(got.coef, 2, axis=1), right.coef, atol=1e-8)
    best = fr.path("y ~ x + store", data=table, l1_ratio=0.5, alphas=4, cv=3).best
    assert_array_equal(np.isnan(best.predict(table)), table.y.isna())


def test_baseline_and_absent_levels(shops):
    rows = shops[shops.store.isin(["s2", "s3", "s6"])]
    fit = fr.ols("y ~ x * store", data=shops.assign(y=rows.y))
    X = np.c_[rows.x, rows.store == "s3", rows.store == "s6"]
    right, coef = reference.ols(np.c_[X, X[:, 1:] * X[:, :1]], rows.y.to_numpy()), dict(zip(fit.terms, fit.coef))  # noqa: B905
    assert fit.ok
    assert_allclose(fit.coef[np.isfinite(fit.stderr)], right.coef)
    assert coef["store[T.s2]"] == coef["x:store[T.s2]"] == 0
    assert np.isnan([coef["store[T.s1]"], coef["x:store[T.s7]"]]).all()
    assert_array_equal(np.isfinite(fit.predict(shops)), shops.index.isin(rows.index))
    assert_allclose(np.sqrt(np.diag(fit.cov)), fit.stderr)
    assert set(fit.tidy().status) == {"OK"}
    assert "absent baseline" in fit.summary()


def test_a_chosen_baseline_stays_where_it_is_met(shops):
    fits = fr.ols("y ~ C(store, Treatment('s4'))", data=shops, by="sku")
    for sku, rows in shops.groupby("sku"):
        means = rows.groupby("store").y.mean()
        assert fits.get(sku).coef[0] == pytest.approx(means.get("s4", means.iloc[0]))
        assert_allclose(fits.predict(rows), means[rows.store])


def test_levels_that_each_group_learns_for_itself(shops):
    formula, keys = "y ~ x:store:C(center(z) > 0)", shops.sku.to_numpy()
    assert_allclose(fr.ols(formula, data=shops, by=keys).coef, fr.ols(formula, data=shops, by="sku").coef)


def test_other_contrasts_stay_aliased(shops):
    fits = fr.ols("y ~ C(store, Sum)", data=shops, by="sku")
    assert_array_equal(fits.ok, shops.groupby("sku").store.nunique() == 8)


def test_one_level_or_none_in_a_group(shops):
    one = shops.store.where(shops.sku > 1, "s5").where((shops.index % 9 > 0) & (shops.sku != 1))
    fits = fr.ols("y ~ x + store", data=shops.assign(store=one), by="sku")
    assert_same_model(fits[0], fr.ols("y ~ x", data=shops.assign(y=shops.y.where(one.notna()))[shops.sku == 0]))
    assert fr.ols("y ~ x + x:store", data=shops.assign(store=one), by="sku").nobs[0] == fits.nobs[0]
    assert fits[1].status == fr.Status.TOO_FEW_ROWS
    assert np.isnan(fits[1].coef).all()
    assert_array_equal(np.isnan(fits.predict(shops.assign(store=one))), one.isna())
    assert np.isnan(fits[:0].predict(shops)).all()


def test_a_rare_level_whose_rows_weigh_nothing(shops):
    store = shops.store.where(~shops.index.isin([1001, 3001]), "rare").where(shops.index != 2003, "unique")
    table = shops.assign(store=store, w=1.0 * (store != "rare"))
    fit = fr.ols("y ~ x + store", data=table, weights="w")
    assert_same_model(fit, fr.ols("y ~ x + store", data=table[table.w > 0]))


def test_aliased_and_separated_groups(shops):
    table = shops.assign(event=shops.event * (shops.store != "s5"), twice=2 * shops.x)
    fits = fr.logit("event ~ store + x + twice", data=table, by="sku")
    for sku, rows in table.groupby("sku"):
        alone = fr.logit("event ~ store + x + twice", data=rows)
        assert_same_model(fits.get(sku), alone, rows)
        marked = (fit.tidy().query("status.str.contains('ALIASED')").term.tolist() for fit in (fits.get(sku), alone))
        assert next(marked) == next(marked) == ["x", "twice"]


@pytest.mark.parametrize("by", [None, "sku"])
def test_each_response_has_its_own_levels(by, shops):
    lost = {
        f"y{number}": shops.y.where(shops.store != store) + number for number, store in enumerate(["", *STORES] * 2)
    }
    table = shops.assign(**lost)
    fits = fr.ols(["x", "store"], list(lost), data=table, by=by)
    for number, name in enumerate(lost):
        alone = fr.ols(["x", "store"], name, data=table, by=by)
        assert_allclose(fits.coef[number :: len(lost)].squeeze(), alone.coef, atol=1e-9)
        assert_allclose(fits.predict_interval(table)[:, number], alone.predict_interval(table), atol=1e-9)
    assert fits.ok.all()


@pytest.mark.parametrize(("family", "y", "window"), [("ols", "y", 25), ("ols", "y", None), ("poisson", "grade", 60)])
def test_windows(family, y, window, shops):
    table = shops[:300].assign(store=np.sort(shops.store[:300]))
    table = pd.concat([table[::2], shops[300:350]], ignore_index=True)
    fits = fr.rolling(["x", "store"], y, data=table, window=window, family=family)
    for last in range(60, 200, 7):
        rows = table[max(0, last + 1 - (window or 999)) : last + 1]
        alone = getattr(fr, family)(["x", "store"], y, data=rows)
        assert_same_model(fits[last], alone)
        assert_allclose(fits.predict(table)[last], alone.predict(rows)[-1], rtol=1e-6)


def test_an_expanding_window_needs_rows_only_for_its_own_terms(shops):
    table = shops.sort_values("store")
    assert np.argmax(fr.rolling(["x", "store"], "y", data=table).ok) == 2


def test_draws_with_another_baseline_estimate_only_the_other_terms(shops):
    table = shops[:200].assign(store=np.where(np.arange(200) < 1, "a", shops.store[:200]))
    table.loc[0, "y"] = 50.0
    result = fr.bootstrap("y ~ x + store", data=table, draws=100, seed=0)
    assert result.draws.ok.all()
    assert result.estimated[:, 1].all()
    assert 40 < result.estimated[:, 0].sum() < 90
    assert (result.stderr < 2).all()


def test_a_candidate_whose_missing_entries_take_a_level(shops):
    rows = shops[:300]
    G = np.column_stack([rows.z.where(rows.store != store) for store in ["", *STORES]] * 2)
    scan = fr.scan(G, "y", covariates=["x", "store"], data=rows)
    assert scan.ok.all()
    for number, values in enumerate(G.T):
        alone = fr.ols(["x", "store", "g"], "y", data=rows.assign(g=values).dropna())
        assert_allclose([scan.coef[number], scan.stderr[number]], [alone.coef[-1], alone.stderr[-1]])


@pytest.mark.parametrize("by", [None, "sku"])
def test_dask(by, shops):
    table = shops.assign(y=shops.y.where(shops.store != "s0"))
    got, right = (fr.ols("y ~ x + store", data=data, by=by) for data in (dd.from_pandas(table, npartitions=3), table))
    assert np.all(got.ok)
    assert_allclose(got.coef, right.coef, atol=1e-10)
    assert_allclose(got.predict_interval(table), right.predict_interval(table), atol=1e-10)


@pytest.mark.parametrize("formula", ["y ~ x + store", "y ~ 0 + store + x", "y ~ x + season * store"])
def test_diagnosis_of_small_groups_with_levels_of_their_own(formula, shops):
    table = shops.assign(store=shops.store + "/" + shops.sku.astype(str)).groupby("sku").head(60).reset_index()
    found = fr.ols(formula, data=table, by="sku").diagnose(table)
    for sku, rows in table.groupby("sku"):
        alone = fr.ols(formula, data=rows).diagnose(rows)
        assert_allclose(found.leverage[rows.index], alone.leverage)
        assert_allclose(found.vif[sku][np.isfinite(found.vif[sku])], alone.vif[np.isfinite(alone.vif)])
        for name in ("reset", "breusch_pagan"):
            assert_allclose([part[sku] for part in getattr(found, name)], getattr(alone, name), rtol=1e-6)
        assert found.gvif["store"][sku] == pytest.approx(alone.gvif["store"])
        assert found.rows_per_predictor[sku] == alone.rows_per_predictor


@pytest.mark.parametrize("by", [None, "sku"])
def test_a_level_that_only_rows_alone_in_an_absorbed_level_have(by, shops):
    table = shops.assign(firm=shops.index % 10)
    table.loc[:5, ["store", "firm"]] = [["first", 10 + number] for number in range(6)]
    fit, right = (fr.ols("y ~ x + store | firm", data=rows, by=by) for rows in (table, table[6:]))
    assert np.all(fit.ok)
    assert np.sum(fit.n_dropped) == 6
    assert_allclose(np.delete(fit.coef, 1, axis=-1), right.coef, atol=1e-7)
    assert_allclose(fit.predict(table[6:]), right.predict(table[6:]), atol=1e-7)


def test_questions_about_some_terms(shops):
    fits, terms = fr.ols("y ~ x + store", data=shops, by="sku"), ["store[T.s2]", "x", "store[T.s1]"]
    every = fits.tidy().set_index(["sku", "term"])
    some = fits.tidy(terms=terms).set_index(["sku", "term"])
    pd.testing.assert_frame_equal(some, every.loc[some.index])
    found = fits.contrast("store[T.s2] - store[T.s1]")
    for sku, rows in shops.groupby("sku"):
        right = [np.nan] * 2
        if {"s1", "s2"} <= set(rows.store):
            term = fr.ols("y ~ x + C(store, Treatment('s1'))", data=rows).term("C(store, Treatment('s1'))[T.s2]")
            right = [term.coef, term.stderr]
        assert_allclose([found.coef[sku], found.stderr[sku]], right)


def test_threads_change_nothing(shops):
    one, two = (fr.ols("y ~ x + store + season", data=shops, by="sku", threads=threads) for threads in (1, 3))
    assert_array_equal(one.coef, two.coef)


def test_a_model_pays_for_its_own_levels(tmp_path):
    rng, sku = np.random.default_rng(0), np.arange(60_000) // 20
    table = pd.DataFrame(
        {"sku": sku, "store": pd.Categorical(sku + np.arange(60_000) % 4), "x": rng.normal(size=60_000)}
    )
    table["y"] = table.x + rng.normal(size=60_000)

    def job():
        fits = fr.ols("y ~ x + store", data=table, by="sku")
        fits.predict_interval(table), fits.tidy(terms="x"), fits.term_tests(), fits.shrink("x"), fits.contrast("x = 1")
        fits.save(tmp_path / "fits")
        return fr.load(tmp_path / "fits").ok

    assert job().all()
    tracemalloc.start()
    job()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30e6  # One number for each model and level would take 72 MB.
    assert (tmp_path / "fits").stat().st_size < 2e6


def test_levels_in_a_cycle_need_no_copy_of_the_rows(rng):
    table = pd.DataFrame(rng.normal(size=(210_000, 21)), columns=["y", *(f"x{j}" for j in range(20))])
    table["quarter"] = pd.Categorical(np.arange(len(table)) % 4)  # The rows that are glanced at are 100 apart.
    assert peak_memory(lambda: fr.ols(table.columns[1:], "y", data=table)) < 10e6
