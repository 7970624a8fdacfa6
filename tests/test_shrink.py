"""Empirical-Bayes shrinkage across a batch."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import R_DATA, make_data, with_intercept

import fastreg as fr

pytestmark = pytest.mark.filterwarnings("ignore::fastreg.FitWarning")


@pytest.mark.parametrize("read", [pd.read_csv, pl.read_csv])
def test_shrinking_matches_r_and_is_saved(read, tmp_path):
    case = json.loads((R_DATA / "calls.json").read_text())["shrink"]
    data, right = read(R_DATA / case["data"]), case["expect"]
    shrunk = fr.ols(case["formula"], data=data, **case["options"]).shrink("unemp")
    shrunk.save(tmp_path / "fit.npz")
    loaded = fr.load(tmp_path / "fit.npz")
    assert_allclose([loaded.prior_mean, loaded[0].prior_sd], [right["prior_mean"], right["prior_sd"]], case["rtol"])
    assert_allclose(loaded.term("unemp")[:2], [right["coef"], right["stderr"]], case["rtol"])
    assert_array_equal(loaded.predict(data), shrunk.predict(data))
    assert_allclose(loaded.predict({"state": data["state"][0], "unemp": data["unemp"][0]}), shrunk.predict(data)[0])
    assert "Shrunk: unemp" in loaded.summary()
    with pytest.raises(TypeError, match="before shrink"):
        loaded.diagnose(data)


@pytest.mark.parametrize("shared", [False, True])
def test_the_other_terms_are_refitted_round_the_shrunk_one(shared):
    X, y = make_data("ols", n=12, models=(40,))
    fits = fr.ols(X[0], y.T) if shared else fr.ols(X, y, test="lr")
    shrunk = fits.shrink("x2")
    rest, own = with_intercept(X[0, :, :2]), shrunk[0]
    assert_allclose(own.coef[:3], np.linalg.lstsq(rest, y[0] - own.coef[3] * X[0, :, 2])[0])
    along = np.linalg.lstsq(rest, X[0, :, 2])[0]
    given = fits.sigma[0] ** 2 * np.linalg.inv(rest.T @ rest)
    assert_allclose(own.cov[:3, :3], given + np.outer(along, along) * own.stderr[3] ** 2)


def test_models_that_lack_levels_or_estimates(rng, tmp_path):
    d = pd.DataFrame({"g": np.arange(600) // 30, "k": rng.integers(0, 3, 600), "x": rng.normal(size=600)})
    d = d.assign(k=d.k + d.g % 3, x=d.x.where(d.g != 4, 1.0), z=np.where(d.g == 5, 0, rng.normal(size=600)))
    d = d.assign(y=d.x * rng.normal(1, 0.3, 20)[d.g] + rng.normal(size=600))
    fits = fr.ols("y ~ x + z + C(k)", data=d, by="g")
    fits.shrink("x").save(tmp_path / "fit.npz")
    shrunk = fr.load(tmp_path / "fit.npz")
    assert_array_equal(np.isnan(shrunk.coef), np.isnan(fits.coef))
    assert_array_equal(shrunk.coef[4], fits.coef[4])
    for key in (1, 5):
        rows, slope = d[d.g == key], shrunk.coef[key, 1]
        held = fr.ols("y ~ z + C(k)", data=rows, offset=slope * rows.x)
        assert slope != fits.coef[key, 1]
        assert_allclose(shrunk.predict(rows), held.predict(rows, offset=slope * rows.x))
    # An intercept that is measured at another level is another quantity.
    assert_array_equal(fits.shrink("Intercept").coef[:, 0] != fits.coef[:, 0], np.arange(20) % 3 == 0)


def test_equal_models_are_pooled():
    X, y = make_data("logit")
    fits = fr.logit(np.stack([X] * 4), np.stack([y] * 4))
    shrunk = fits.shrink("x0")
    assert shrunk.prior_sd == 0
    assert_allclose(shrunk.term("x0")[:2], [fits.coef[:, 1], fits.stderr[:, 1] / 2])


def test_shrunk_intervals_cover_and_err_less(rng):
    X, truth = rng.normal(size=(4000, 40, 1)), rng.normal(1, 0.2, 4000)
    fits = fr.ols(X, truth[:, None] * X[..., 0] + rng.normal(size=(4000, 40)))
    term = fits.shrink("x0").term("x0")
    assert np.mean((term.lower < truth) & (truth < term.upper)) == pytest.approx(0.95, abs=0.015)
    assert np.std(term.coef - truth) < 0.85 * np.std(fits.coef[:, 1] - truth)


def test_what_cannot_be_shrunk_is_refused():
    X, y = make_data("ols", models=(3,))
    fits = fr.ols(X, y)
    assert not hasattr(fits, "prior_mean")
    refused = [(fits[0], "batch"), (fits[:1], "two models"), (fits.shrink("x0"), "already")]
    for fit, cause in [*refused, (fr.ols(X, y, alpha=0.1), "penalised")]:
        with pytest.raises((TypeError, ValueError), match=cause):
            fit.shrink("x0")
