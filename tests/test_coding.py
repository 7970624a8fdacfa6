"""Tests, statistics and comparisons do not depend on how one model is coded."""

import json

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from support import R_DATA, draw_response

import fastreg as fr

pytestmark = pytest.mark.filterwarnings("ignore::fastreg.FitWarning")


def table_for(family, n=400):
    rng = np.random.default_rng(0)
    d = pd.DataFrame({"x": rng.normal(size=n), "z": rng.uniform(1, 3, n), "a": rng.choice(list("pqr"), n), "one": 1.0})
    d = d.assign(b=rng.choice(list("uvw"), n), g=np.arange(n) % 2, w=rng.integers(1, 4, n))
    return d.assign(y=draw_response(rng, family, (0.5 + 0.4 * d.x - 0.5 * (d.a == "q")).to_numpy()))


def statistics_of(fit):
    return fit.term_tests()[["df", "statistic"]]


@pytest.mark.parametrize("read", [pd.read_csv, pl.read_csv])
def test_term_tests_match_r(read):
    case = json.loads((R_DATA / "calls.json").read_text())["term_tests_crossed"]
    table, right = fr.logit(case["formula"], data=read(R_DATA / case["data"])).term_tests(), case["expect"]
    assert list(table["term"]) == right["terms"]
    assert_allclose([table["df"], table["statistic"]], [right["df"], right["statistic"]], case["rtol"])


@pytest.mark.parametrize("cov", ["classical", "HC0"])
@pytest.mark.parametrize("family", ["ols", "logit", "multinomial", "ordinal"])
def test_term_tests_ignore_contrasts_origins_and_intercepts(family, cov):
    d = table_for(family)
    right = statistics_of(getattr(fr, family)("y ~ a * x * z", data=d, cov=cov))
    for terms in ["C(a, contr.sum) * I(x - 100) * center(z)", *["0 + a * x * z"] * (family != "ordinal")]:
        assert_allclose(statistics_of(getattr(fr, family)(f"y ~ {terms}", data=d, cov=cov)), right, rtol=1e-6)


@pytest.mark.parametrize("contrasts", ["contr.treatment", "contr.sum"])
def test_term_tests_compare_spans_where_cells_are_empty_or_nested(contrasts):
    d = table_for("ols").query("a != 'p' or b != 'u'").assign(site=lambda d: d.b + (d.w * (d.b != "w")).astype(str))
    fits = fr.ols(f"y ~ C(a, {contrasts}) * b + site", data=d.query("g == 0 or a != 'q'"), by="g")
    pairs = [("b + site", "a + b + site"), ("a + site", "a + b + site"), ("a * b", "a * b + site")]
    for fit, (_, rows) in zip(fits, d.query("g == 0 or a != 'q'").groupby("g"), strict=True):
        right = []
        for pair in [*pairs, ("a + b + site", "a * b + site")]:
            small, large = (fr.ols(f"y ~ {terms}", data=rows) for terms in pair)
            df = small.df_resid - large.df_resid
            right.append([df, (small.deviance - large.deviance) / df / fit.sigma**2 if df else np.nan])
        assert_allclose(statistics_of(fit), right, rtol=1e-8)


@pytest.mark.parametrize("by", [None, "g"])
@pytest.mark.parametrize("family", ["ols", "logit", "poisson", "multinomial"])
def test_statistics_ignore_how_the_constant_is_coded(family, by):
    d = table_for(family)
    d = d.assign(x=d.x.where(d.index % 9 > 0)).join(pd.get_dummies(d.a))
    options = {"data": d, "by": by, "weights": "w"} | ({} if family == "multinomial" else {"offset": d.z / 5})

    def fit(X, **more):
        return getattr(fr, family)(X, None if "~" in X else "y", **options, **more)

    def statistics(fit):
        return fit.glance().drop(columns=["n_iter", "status"]).to_numpy(float)

    plain, small = fit("y ~ x + a"), fit("y ~ x")
    others = [fit("y ~ 0 + x + a"), fit(["x", "a"], intercept=False), fit(["p", "x", "q", "r"], intercept=False)]
    for other in [*others, fit(["x", "one", "q", "r"], intercept=False)]:
        assert_allclose(statistics(other), statistics(plain), rtol=1e-7)
        for inner in (small, fit(["one", "x"], intercept=False)):
            assert_allclose(fr.compare(inner, other).pvalue, fr.compare(small, plain).pvalue, rtol=1e-6)
    assert not np.allclose(fit(["x", "q", "r"], intercept=False).null_deviance, plain.null_deviance)


@pytest.mark.parametrize("by", [None, "g"])
def test_dask_finds_the_constant_too(by):
    d = table_for("ols")
    d = d.assign(x=d.x.where(d.index % 9 > 0), part=1 + d.index // 100).join(pd.get_dummies(d.a))
    for names in (["x", "a"], ["one", "x"], ["p", "x", "q", "r"], ["part", "x"], ["x", "z"]):
        lazy, right = (fr.ols(names, "y", data=rows, by=by, intercept=False) for rows in (dd.from_pandas(d, 4), d))
        assert_allclose([lazy.r2, lazy.fstat], [right.r2, right.fstat])


def test_a_column_of_ones_in_an_array_is_saved_as_such(tmp_path):
    d = table_for("ols")
    fr.ols(d[["x", "one"]].to_numpy(), d.y.to_numpy(), intercept=False).save(tmp_path / "fit.npz")
    own, plain = fr.load(tmp_path / "fit.npz"), fr.ols(d.x, d.y)
    assert_allclose([own.r2, own.adj_r2, own.fstat], [plain.r2, plain.adj_r2, plain.fstat])


@pytest.mark.parametrize(
    ("small", "large"), [("0 + a + b", "0 + a:b"), ("a + x", "0 + a + a:x"), ("0 + a", "C(a, contr.sum) + x")]
)
def test_compare_knows_cell_means_and_nested_slopes(small, large):
    assert np.isfinite(
        fr.compare(*(fr.ols(f"y ~ {terms}", data=table_for("ols")) for terms in (small, large))).pvalue[1]
    )


def test_a_column_that_is_constant_within_each_group(rng):
    group, x = np.arange(120) % 3, rng.normal(size=120)
    y = 9 + x + rng.normal(size=120)
    fits = fr.ols(np.column_stack([group + 1.5, x]), y, by=group, intercept=False)
    assert_allclose(fits.r2, [np.corrcoef(x[group == key], y[group == key])[0, 1] ** 2 for key in range(3)])
