"""``frequencies=`` gives what a table of repeated rows gives."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import FAMILIES, SCALAR_FAMILIES, make_data, row_options

import fastreg as fr

pytestmark = pytest.mark.filterwarnings("ignore::fastreg.FitWarning")

FIELDS = ["coef", "stderr", "pvalue", "nobs", "n_dropped", "df_resid", "deviance", "null_deviance", "loglik", "bic"]


def tables(family, n=90):
    """A table with frequencies from 0 to 4 and some gaps, and that table written out."""
    (X, y), rng = make_data(family, n, p=2), np.random.default_rng(3)
    X[[4, 9], 0] = np.nan
    columns = {"a": X[:, 0], "b": X[:, 1], "y": y, "w": row_options(n, "weights")["weights"], "g": np.arange(n) % 2}
    short = pd.DataFrame(columns | {name: rng.integers(0, size, n) for name, size in (("f", 5), ("i", 12), ("t", 9))})
    return short, short.loc[short.index.repeat(short.f)].reset_index(drop=True)


def assert_same(found, expected, fields=FIELDS):
    for name in fields:
        assert_allclose(getattr(found, name), getattr(expected, name), 1e-7, 1e-12, err_msg=name)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(
    "options",
    [{}, {"weights": "w", "cov": "HC1"}, {"cluster": ["i", "t"]}, {"cov": "HAC", "time": "t"}, {"by": "g"}],
    ids=str,
)
def test_a_fit_is_that_of_the_repeated_rows(family, options):
    (short, long), fit = tables(family), getattr(fr, family)
    assert_same(fit("y ~ a + b", data=short, frequencies="f", **options), fit("y ~ a + b", data=long, **options))


@pytest.mark.parametrize(
    ("family", "formula", "options"),
    [
        ("ols", "y ~ a + b", {"cov": "HC3", "weights": "w"}),
        ("ols", "y ~ a + b", {"missing": "mean"}),
        ("ols", "y ~ center(a) + bs(b, df=5)", {}),
        ("ols", "y ~ a + b", {"alpha": 0.1, "standardize": True}),
        ("poisson", "y ~ a + b", {"cov": "quasi"}),
        ("logit", "y ~ a + b", {"firth": True, "cov": "HC2"}),
        ("logit", "y ~ a + b", {"class_weight": "balanced"}),
        ("logit", "I(i / 12) ~ a + b", {"weights": "t"}),
    ],
)
def test_with_other_options(family, formula, options):
    (short, long), fit = tables(family), getattr(fr, family)
    assert_same(
        fit(formula, data=pl.from_pandas(short), frequencies="f", **options), fit(formula, data=long, **options)
    )


def test_on_dask():
    short, long = tables("ols")
    found = fr.ols("y ~ a + b", data=dd.from_pandas(short, npartitions=3), frequencies="f", cov="HC1")
    assert_same(found, fr.ols("y ~ a + b", data=long, cov="HC1"))


@pytest.mark.parametrize("family", SCALAR_FAMILIES)
def test_huge_frequencies_cost_nothing(family):
    X, y = make_data(family)
    once, often = (getattr(fr, family)(X, y, frequencies=np.full(200, f), cov="HC0") for f in (1, 10**12))
    assert often.nobs == 200 * 10**12
    assert_allclose([often.coef, often.stderr * 1e6], [once.coef, once.stderr], rtol=1e-7)


@pytest.mark.parametrize("wrong", [0.5, -1, np.inf])
def test_a_frequency_that_is_no_count_spoils_only_its_model(wrong):
    (X, y), f = make_data("ols"), np.append(wrong, np.ones(199))
    with pytest.raises(ValueError, match="whole numbers"):
        fr.ols(X, y, frequencies=f)
    assert_array_equal(fr.ols(X, y, frequencies=f, by=np.arange(200) % 2).status, [fr.Status.BAD_VALUE, 0])


@pytest.mark.parametrize("cluster", [None, "i"])
def test_the_bootstrap_draws_among_the_copies(cluster):
    short, long = tables("ols")
    found = fr.bootstrap("y ~ a + b", data=short, frequencies="f", cluster=cluster, draws=1500, seed=0)
    expected = fr.bootstrap("y ~ a + b", data=long, cluster=cluster, draws=1500, seed=0)
    assert_allclose(found.draws.nobs.mean(), expected.draws.nobs.mean(), rtol=0.01)
    assert_allclose(found.stderr, expected.stderr, rtol=0.08)


@pytest.mark.parametrize("by", [None, "g"])
@pytest.mark.parametrize("family", [*SCALAR_FAMILIES, "multinomial"])
def test_scores_and_diagnostics_are_those_of_the_repeated_rows(family, by):
    short, long = tables(family)
    fit, whole = (
        getattr(fr, family)("y ~ a + b", data=rows, by=by, frequencies=f) for rows, f in ((short, "f"), (long, None))
    )
    found, expected = fit.evaluate(short), whole.evaluate(long)
    assert_same(found, expected, [name for name in vars(expected) if not name.startswith("_")])
    found, expected = fit.diagnose(short), whole.diagnose(long)
    assert_same(found, expected, ["vif", "reset", "breusch_pagan", "jarque_bera", "durbin_watson", "dispersion"])
    for name in ("leverage", "cooks_distance", "resid_studentized"):
        assert_allclose(np.repeat(getattr(found, name), short.f), getattr(expected, name), 1e-6, err_msg=name)


def test_what_has_no_meaning_for_copies_is_refused():
    (X, y), f = make_data("ols"), np.ones(200)
    with pytest.raises(ValueError, match="frequencies="):
        fr.rolling(X, y, window=20, frequencies=f)
    with pytest.raises(ValueError, match="time="):
        fr.ols(X, y, cov="HAC", frequencies=f)
