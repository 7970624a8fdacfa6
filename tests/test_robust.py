"""Heteroskedasticity-consistent and cluster-robust standard errors."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from support import FAMILIES, SCALAR_FAMILIES, assert_estimates, make_data, r_case, r_names, row_options

import fastreg as fr
from fastreg import reference

KINDS = ["HC0", "HC1", "HC2", "HC3"]


@pytest.mark.filterwarnings("ignore::fastreg.FitWarning")
@pytest.mark.parametrize("name", r_names("ols", "logit", "poisson"))
def test_sandwiches_match_r(name):
    case = r_case(name)
    variants = {f"{kind.lower()}_stderr": {"cov": kind} for kind in KINDS}
    if "cluster" in case.r:
        variants["cluster_stderr"] = {"cluster": case.frame[case.r["cluster"]].to_numpy()}
    for key, variant in variants.items():
        fit = getattr(fr, case.r["kind"])(case.X, case.y, **case.options, **variant)
        assert_allclose(fit.stderr, np.array(case.r[key], dtype=float), rtol=1e-8, err_msg=key)


@pytest.mark.parametrize("n", [90, 70_001])
@pytest.mark.parametrize(
    ("family", "kind"),
    [(family, kind) for family in FAMILIES for kind in ["cluster", *KINDS[: 4 if family in SCALAR_FAMILIES else 2]]],
)
def test_weighted_sandwiches_equal_the_reference(family, kind, n):
    X, y = make_data(family, n, p=2)
    X[5, 0] = np.nan
    options = row_options(n, "weights") | (row_options(n, "cluster") if kind == "cluster" else {"cov": kind})
    assert_estimates(getattr(fr, family)(X, y, **options), getattr(reference, family)(X, y, **options))


def test_hc3_answers_to_a_high_leverage_row():
    X, y = make_data("logit", n=25, p=1)
    X[0], y[0] = 12, 0
    plain, corrected = fr.logit(X, y, cov="HC0"), fr.logit(X, y, cov="HC3")
    assert corrected.stderr[1] > 1.5 * plain.stderr[1]
    assert_estimates(corrected, reference.logit(X, y, cov="HC3"))


@pytest.mark.parametrize(("family", "distribution"), [("ols", stats.t(11)), ("logit", stats.norm())])
def test_cluster_tests_have_a_degree_of_freedom_less_than_the_clusters(family, distribution):
    (X, y), options = make_data(family), row_options(200, "cluster")
    fit, expected = getattr(fr, family)(X, y, **options), getattr(reference, family)(X, y, **options)
    assert_allclose(fit.cov, expected.cov, rtol=1e-6)
    assert_allclose(fit.pvalue, 2 * distribution.sf(np.abs(expected.coef / expected.stderr)), rtol=1e-6)
    assert_allclose(fit.conf_int()[:, 1] - fit.coef, distribution.ppf(0.975) * expected.stderr)


@pytest.mark.parametrize("family", SCALAR_FAMILIES)
def test_each_group_counts_its_own_clusters(family, rng):
    X, y = make_data(family, n=450, p=1)
    keys = rng.integers(0, 3, 450)
    firms = np.array([f"firm {rng.integers(5 + 4 * key)}" for key in keys])
    frame = pd.DataFrame({"x": X[:, 0], "y": y, "key": keys, "firm": firms})
    clustered = getattr(fr, family)(["x"], "y", data=frame, by="key", cluster="firm")
    corrected = getattr(fr, family)(["x"], "y", data=frame, by="key", cov="HC3")
    for key in range(3):
        rows = keys == key
        assert_estimates(clustered[key], getattr(reference, family)(X[rows], y[rows], cluster=firms[rows]))
        assert_estimates(corrected[key], getattr(reference, family)(X[rows], y[rows], cov="HC3"))


@pytest.mark.parametrize("family", ["ols", "logit"])
def test_the_sandwich_survives_raw_years(family, rng):
    t, y = rng.integers(-3, 4, 200) * 1.0, make_data(family)[1]
    fit = getattr(fr, family)(np.column_stack([t + 2020, (t + 2020) ** 2]), y, cov="HC3")
    # The highest power's term is the same whether or not the years are centred.
    centred = getattr(reference, family)(np.column_stack([t, t**2]), y, cov="HC3")
    assert_allclose(fit.stderr[2], centred.stderr[2], rtol=1e-8)


def test_one_cluster_gives_no_standard_errors():
    X, y = make_data("ols")
    keys = np.arange(200) // 100
    fits = fr.ols(X, y, by=keys, cluster=np.where(keys, np.arange(200) % 10, 0))
    assert np.isnan(fits.stderr[0]).all()
    assert_estimates(fits[1], reference.ols(X[100:], y[100:], cluster=np.arange(100) % 10))


@pytest.mark.filterwarnings("ignore::fastreg.FitWarning")
def test_leverage_near_one_does_not_magnify_the_tolerance():
    X, y = make_data("poisson", 12, models=(500,))
    fits, tight = fr.poisson(X, y, cov="HC3"), fr.poisson(X, y, cov="HC3", tol=1e-14)
    assert_allclose(fits.stderr[fits.ok], tight.stderr[fits.ok], rtol=1e-8)
