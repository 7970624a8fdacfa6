"""How absorbed effects are asked for, and what a fit with them answers or refuses."""

import pickle

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from panels import draw_panel, panel_table
from support import assert_estimates, assert_identical

import fastreg as fr
from fastreg import plot
from fastreg.inputs.design import MAX_LEVELS

FORMULA = "y ~ x0 + x1 | a + b"


@pytest.fixture(scope="module")
def table():
    return panel_table("ols", "three")


def test_every_way_to_name_the_factors(table):
    X, y, (a, b, c) = table[["x0", "x1"]], table.y, (table[name] for name in "abc")
    expected = fr.ols(X.to_numpy(), y.to_numpy(), absorb=[(a + c.astype(str)).to_numpy(), b.to_numpy()])
    renamed = table.rename(columns={"b": "my | b"})
    for fit in (
        fr.ols("y ~ x0 + x1 | a:c + b", data=table),
        fr.ols("y ~ 0 + x0 + x1 | C(b) + c : a", data=pl.from_pandas(table).lazy()),
        fr.ols("y ~ . | a:c + `my | b`", data=renamed.drop(columns=["x2", "g"])),
        fr.ols("y ~ x0 + x1", data=table, absorb=[("a", "c"), "b"], intercept=False),
        fr.ols(["x0", "x1"], "y", data=table, absorb=[("a", c), b.tolist()]),
        fr.ols(X, y, absorb=[(a, c), b]),
    ):
        assert fit.terms == ["x0", "x1"] and fit.df_resid == expected.df_resid
        assert_estimates(fit, expected)
    for absorb in (a, a.tolist(), table[["a"]], (a, a)):
        assert_estimates(fr.ols(X, y, absorb=absorb), fr.ols("y ~ x0 + x1 | a", data=table))
    assert fr.ols("y ~ I((x0 > 0) | (x1 > 0))", data=table).terms[0] == "Intercept"


def test_effects_and_measures_are_those_of_the_indicators(table):
    fit, full = fr.ols(FORMULA, data=table), fr.ols("y ~ 0 + C(a) + C(b) + x0 + x1", data=table)
    effects = fit.effects
    assert list(effects) == ["factor", "level", "effect"] and fit.nobs == len(table)
    assert effects.level.tolist() == sorted(set(table.a)) + list(map(str, sorted(set(table.b))))
    assert_allclose(effects.effect, np.insert(full.coef[:-2], table.a.nunique(), 0), atol=1e-9)
    for name in ("r2", "adj_r2", "sigma", "fstat", "aic", "bic"):
        assert getattr(fit, name) == pytest.approx(getattr(full, name))
    alone = fr.ols("y ~ 1 | a + b", data=table)
    assert alone.terms == [] and "Absorbs a" in str(alone.summary()) and not len(alone.tidy())
    assert alone.deviance == pytest.approx((alone.residuals(table) ** 2).sum())
    assert fit.within_r2 == pytest.approx(1 - fit.deviance / alone.deviance) == fit.glance().within_r2[0]
    assert fit.evaluate(table).r2 == pytest.approx(fit.r2)
    assert_allclose(fit.contrast("x0 - x1").stderr, full.contrast("x0 - x1").stderr)
    assert_allclose(fit.term_tests().pvalue, fit.pvalue)
    assert fr.compare(alone, fit).statistic[1] == pytest.approx(full.contrast("x0", "x1", joint=True).statistic[0])
    assert np.isnan(fr.compare(fr.ols("y ~ x0 | c", data=table), fit).pvalue[1])


def test_categorical_predictors_keep_their_baselines(table):
    table = table[(table.g != 1) | (table.c != 0)]
    fits = fr.ols("y ~ x0 + C(c) | a", data=table, by="g")
    assert fits.ok.all()
    for key, own in table.groupby("g"):
        full = fr.ols("y ~ x0 + C(c) + C(a)", data=own)
        assert fits.term("x0").stderr[key] == pytest.approx(full.term("x0").stderr)
        alone = ~own.a.duplicated(keep=False)
        assert_allclose(fits.predict(own), np.where(alone, np.nan, full.predict(own)), atol=1e-9)
    assert fr.ols(table[["x0", "a"]], table.y, absorb=table.c).terms[1] == "a[T.level 01]"


def test_unseen_and_unconnected_levels_predict_nan():
    X, y, (a, b) = draw_panel("ols", "disconnected")
    fit = fr.ols(X, y, absorb=[a, b])
    new_a, new_b = (each.ravel() for each in np.meshgrid(np.arange(-1, 31), np.arange(28)))
    rows, new = np.flatnonzero(~np.isnan(fit.predict(X, absorb=[a, b]))), np.ones((len(new_a), 3))
    known = np.isin(new_a, a[rows]) & np.isin(new_b, b[rows]) & (new_a % 3 == new_b // 9)
    assert_array_equal(~np.isnan(fit.predict(new, absorb=[new_a, new_b])), known)
    with pytest.raises(ValueError, match="pass absorb="):
        fit.predict(X)
    with pytest.raises(ValueError, match="the fit's factors in their order"):
        fit.predict(X, absorb=a)


def test_missing_levels_and_dropped_rows_are_counted_apart():
    table = panel_table("logit")
    table.loc[table.b == 5, "y"], table.loc[:1, "b"] = 1.0, [-1, -2]
    whole = fr.logit(FORMULA, data=table, missing="raise")
    text = str(whole.summary())
    assert "alone in a level" in text and "all the same" in text and "biased" in text and "missing" not in text
    table.loc[np.flatnonzero(~np.isnan(whole.predict(table)))[:3], "a"] = None
    assert "(3 dropped for missing values)" in str(fr.logit(FORMULA, data=table).summary())
    with pytest.raises(ValueError, match="absorbed factor 'a' has a missing value"):
        fr.logit(FORMULA, data=table, missing="raise")
    with pytest.raises(ValueError, match="too few rows: 0 are usable \\(360 alone in a level\\)"):
        fr.logit("y ~ x0 | x1", data=table)
    assert "biased" not in str(fr.logit("y ~ x0 | g", data=table).summary())


def test_a_batch_is_saved_sliced_and_served(table, tmp_path):
    table = table.assign(z=table.y**2)
    fits = fr.ols("y + z ~ x0 + x1 | a + b:c", data=table, by="g")
    fits.save(tmp_path / "fits.npz")
    for copy in (fr.load(tmp_path / "fits.npz"), pickle.loads(pickle.dumps(fits))):
        assert_identical(copy, fits)
        assert_array_equal([copy.predict(table)], [fits.predict(table)])
        assert copy.effects.equals(fits.effects) and str(copy.summary()) == str(fits.summary())
    assert list(fits.effects) == ["g", "response", "factor", "level", "effect"]
    one, own = fits.get((1, "z")), table[table.g == 1]
    assert_allclose(one.effects.effect, fr.ols("z ~ x0 + x1 | a + b:c", data=own).effects.effect, atol=1e-7)
    assert_array_equal(one.predict(own), fits.predict(own)[:, 1])
    assert_array_equal(one.predict(own.iloc[3].to_dict()), one.predict(own)[3:4])


def test_dask_fits_each_group(table):
    lazy, expected = dd.from_pandas(table, 4), fr.ols("y ~ x0 + x1 | a:c + b", data=table, by="g")
    fits = fr.ols("y ~ x0 + x1 | a:c + b", data=lazy, by="g")
    assert_allclose([fits.coef, fits.stderr], [expected.coef, expected.stderr], rtol=1e-9)
    assert_allclose(fits.predict(lazy).compute(), expected.predict(table), atol=1e-8)
    assert fits.effects.level.tolist() == expected.effects.level.tolist()
    X, y, g, b = (da.from_array(table[names].to_numpy(), 100) for names in (["x0", "x1"], "y", "g", "b"))
    assert_allclose(fr.ols(X, y, by=g, absorb=[b]).coef, fr.ols("y ~ x0 + x1 | b", data=table, by="g").coef)
    with pytest.raises(ValueError, match=r"absorb=.*need by= on Dask"):
        fr.ols(FORMULA, data=lazy)


REFUSED = {"alpha": 0.1, "bounds": (0, 1), "solver": "gd", "firth": True, "test": "lr", "cov": "HC3", "missing": "mean"}


@pytest.mark.parametrize("name", [*REFUSED, "class_weight"])
def test_options_that_are_refused(name):
    with pytest.raises(ValueError, match=f"{name}=.*absorb=|absorb=.*{name}="):
        fr.logit(FORMULA, data=panel_table("logit"), **{name: REFUSED.get(name, "balanced")})


def test_functions_and_methods_that_are_refused(table):
    fits = fr.ols(FORMULA, data=table, by="g")
    for call in (
        lambda: fr.rolling(FORMULA, data=table, window=50),
        lambda: fr.bootstrap(FORMULA, data=table),
        lambda: fr.path(FORMULA, data=table),
        lambda: fr.scan(table[["x0"]], table.y, absorb=table.a),
        lambda: fr.multinomial("c ~ x0 | a", data=table),
        lambda: fr.poisson(FORMULA, data=(counts := panel_table("poisson"))).margins(counts),
        lambda: fits.shrink("x0"),
        lambda: plot.fit(fits[0], table),
        *(lambda name=name: getattr(fits, name)(table) for name in ("diagnose", "profile", "predict_interval")),
    ):
        with pytest.raises(ValueError, match="absorb="):
            call()


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ x0 | a | b", {}, "may have one"),
        ("y ~ x0 | a * b", {}, "not a column name"),
        ("y ~ x0 |", {}, "not a column name"),
        ("y ~ x0 | nowhere", {}, "nowhere"),
        ("y ~ x0 | a", {"absorb": "b"}, "leave out absorb="),
        ("y ~ x0", {"absorb": []}, "lists no factors"),
        ("y ~ x0", {"absorb": [np.arange(5)]}, "360 rows, but a factor of absorb= has 5"),
    ],
)
def test_mistakes_are_named(table, formula, options, message):
    with pytest.raises((ValueError, TypeError, KeyError), match=message):
        fr.ols(formula, data=table, **options)


def test_too_many_levels_point_to_absorbing():
    table = pd.DataFrame({"y": np.arange(MAX_LEVELS + 2.0), "id": [f"n{number}" for number in range(MAX_LEVELS + 2)]})
    for X in ("y ~ id", "y ~ C(id)"):
        with pytest.raises(ValueError, match="absorb="):
            fr.ols(X, data=table)
