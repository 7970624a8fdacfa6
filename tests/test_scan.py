"""One exact model for each candidate column."""

from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from support import (
    SCALAR_FAMILIES,
    assert_estimates,
    assert_identical,
    exact_ols,
    make_data,
    peak_memory,
    row_options,
    with_intercept,
)

import fastreg as fr
from fastreg import reference
from fastreg.engine.fitting.genotypes import Genotypes


def study(family, n=300, m=21):
    """Genotypes coded 0 to 2, a response and covariates. The first candidate has a real effect."""
    X, y = make_data(family, n)
    G = np.random.default_rng(1).binomial(2, 0.3, (n, m)).astype(np.int8)
    G[:, 0] = np.digitize(X[:, 0], np.quantile(X[:, 0], [0.5, 0.9]))
    return G, y, X[:, 1:]


@pytest.mark.parametrize(("dtype", "order"), [("i1", "C"), ("i1", "F"), ("f4", "C"), ("f8", "F")])
@pytest.mark.parametrize("family", SCALAR_FAMILIES)
def test_each_candidate_equals_its_own_fit(family, dtype, order):
    G, y, C = study(family)
    scan = fr.scan(G.astype(dtype, order=order), y, covariates=C, family=family)
    expected = reference.scan(G, y, C, family)
    assert_estimates(scan, expected)
    assert_array_equal(scan.status, np.zeros(21))
    statistic = expected.coef / expected.stderr
    pvalue = 2 * (stats.t(296) if family == "ols" else stats.norm).sf(np.abs(statistic))
    assert_allclose(scan.statistic, statistic, rtol=1e-7, atol=1e-8)
    assert_allclose(scan.pvalue, pvalue, rtol=1e-6)
    assert_allclose(scan.log10_pvalue, np.log10(pvalue), atol=1e-6)


@pytest.mark.parametrize(
    "options", [{}, {"intercept": False}, {"cov": "HC1"}, row_options(300, "weights", "offset")], ids=" ".join
)
@pytest.mark.parametrize("family", SCALAR_FAMILIES)
def test_options_without_covariates(family, options):
    G, y, _ = study(family, m=5)
    assert_estimates(fr.scan(G, y, family=family, **options), reference.scan(G, y, None, family, **options))


@pytest.mark.parametrize("code", [-9, 3, None])
@pytest.mark.parametrize("family", SCALAR_FAMILIES)
def test_each_candidate_drops_its_own_missing_rows(family, code, rng):
    G, y, C = study(family)
    G = np.where(rng.random(G.shape) < np.linspace(0, 0.6, 21), np.nan if code is None else code, G)
    y[3] = C[4, 1] = np.nan
    scan = fr.scan(G, y, covariates=C, family=family, missing_value=code)
    expected = reference.scan(G, y, C, family, missing_value=code)
    assert_estimates(scan, expected)
    assert_array_equal(scan.nobs, expected.nobs)


@pytest.mark.parametrize("dtype", ["i1", "u1", "?"])
@pytest.mark.parametrize("options", [{}, row_options(301, "weights", "offset"), {"intercept": False}])
@pytest.mark.filterwarnings("ignore::fastreg.FitWarning")
def test_genotypes_by_table_equal_floats(dtype, options, rng, monkeypatch):
    monkeypatch.setattr("fastreg.solvers.shared_design.HALF", 4)
    (G, y, covariates), code = study("ols", n=301, m=403), None if dtype == "?" else 9
    if code:
        G[rng.random(G.shape) < 0.01], G[:, 5], G[::7, 402] = code, rng.integers(-128, 128, 301), 3
    G[:, 1], G[:, 2], y[4], covariates[300, 0] = 0, 1, np.nan, np.nan
    G = G.astype(dtype)
    with mock.patch.object(Genotypes, "new", wraps=Genotypes.new) as tables:
        scan = fr.scan(G, y, covariates=covariates, missing_value=code, **options)
    assert tables.called
    expected = fr.scan(np.where(code == G, np.nan, G), y, covariates=covariates, **options)
    assert_allclose([scan.coef, scan.stderr], [expected.coef, expected.stderr], rtol=1e-9, atol=1e-13)
    assert_array_equal([scan.status, scan.nobs], [expected.status, expected.nobs])
    G[:, 5] = 1  # No candidate depends on its neighbours.
    assert_array_equal(fr.scan(G, y, covariates=covariates, missing_value=code, **options).coef[6:], scan.coef[6:])


@pytest.mark.parametrize("family", SCALAR_FAMILIES)
def test_several_responses(family, rng):
    G, y, C = study(family, m=6)
    Y = np.column_stack([y, rng.permutation(y), y[::-1]])
    Y[:30, 1] = np.nan
    scan = fr.scan(G, Y, covariates=C, family=family)
    for k in range(3):
        row = SimpleNamespace(coef=scan.coef[k], stderr=scan.stderr[k])
        assert_estimates(row, reference.scan(G, Y[:, k], C, family))


@pytest.mark.parametrize("family", SCALAR_FAMILIES)
def test_hopeless_candidates_are_flagged(family):
    G, y, C = study(family, m=6)
    G = G.astype(float)
    G[:, 1], G[:, 2], G[:, 3] = 2, C @ [1, -2], np.nan
    expected = reference.scan(G, y, C, family)
    G[7, 4], expected.coef[4], expected.stderr[4] = np.inf, np.nan, np.nan
    with pytest.warns(fr.FitWarning):
        scan = fr.scan(G, y, covariates=C, family=family)
    flags = ["OK", "ALIASED", "ALIASED", "TOO_FEW_ROWS", "BAD_VALUE", "OK"]
    assert list(scan.status) == [fr.Status[flag] for flag in flags]
    assert_estimates(scan, expected)


def test_candidates_close_to_a_covariate_or_the_response_keep_their_digits(rng):
    _, y, C = study("ols", n=60)
    G = np.column_stack([C[:, 0], y, np.full(60, 1e3)]) + 1e-6 * rng.normal(size=(60, 3))
    scan = fr.scan(G, y, covariates=C)
    for j in range(3):
        exact = exact_ols(with_intercept(np.column_stack([C, G[:, j]])), y)
        assert_allclose([scan.coef[j], scan.stderr[j]], [exact.coef[-1], exact.stderr[-1]], rtol=1e-7)


@pytest.mark.parametrize("firth", [False, True, "fallback"])
@pytest.mark.filterwarnings("ignore::fastreg.FitWarning")
def test_a_rare_variant_seen_only_in_cases(firth):
    G, y, C = study("logit", m=4)
    G[:, 2] = np.isin(np.arange(300), np.flatnonzero(y)[:3])
    scan = fr.scan(G, y, covariates=C, family="logit", firth=firth)
    for j in range(4):
        X = np.column_stack([C, G[:, j]])
        if j == 2 and not firth:
            assert (scan.status[j], scan.coef[j]) == (fr.Status.SEPARATED, np.inf)
            assert np.isnan(scan.pvalue[j])
            continue
        penalised = firth is True or j == 2
        model = reference.logit(X, y, firth=penalised)
        wald = 2 * stats.norm.sf(abs(model.coef[-1] / model.stderr[-1]))
        assert_allclose([scan.coef[j], scan.stderr[j]], [model.coef[-1], model.stderr[-1]], atol=1e-7)
        assert_allclose(scan.pvalue[j], reference.lr_pvalues(X, y, firth=True)[-1] if penalised else wald, 1e-6)


def test_the_test_can_be_chosen():
    G, y, C = study("logit", m=3)
    wald = fr.scan(G, y, covariates=C, family="logit", firth=True, test="wald")
    assert_allclose(wald.pvalue, 2 * stats.norm.sf(np.abs(wald.coef / wald.stderr)))
    expected = [reference.lr_pvalues(np.column_stack([C, g]), y)[-1] for g in G.T]
    assert_allclose(fr.scan(G, y, covariates=C, family="logit", test="lr").pvalue, expected, rtol=1e-6)


@pytest.mark.parametrize("family", ["ols", "logit"])
def test_a_memory_map_is_scanned_without_a_float_copy_on_any_thread_count(family, tmp_path):
    G, y, C = study(family, n=1000, m=4000)
    np.save(tmp_path / "G.npy", G)
    mapped = np.load(tmp_path / "G.npy", mmap_mode="r")
    options = {"covariates": C, "family": family}
    assert_identical(fr.scan(mapped, y, threads=3, **options), fr.scan(G, y, threads=1, **options))
    assert peak_memory(lambda: fr.scan(mapped, y, threads=2, **options)) < 3 * G.nbytes


def test_wrong_input_is_named():
    G, y, C = study("logit")
    with pytest.raises(ValueError, match="family"):
        fr.scan(G, y)
    with pytest.raises(ValueError, match="covariates"):
        fr.scan(G, y, covariates=C[:-1], family="logit")
    with pytest.raises((ValueError, TypeError), match="firth"):
        fr.scan(G, y, family="ols", firth=True)


@pytest.mark.parametrize("code", [-1, 300, "NA"])
def test_a_missing_code_that_the_dtype_cannot_hold_is_refused(code):
    X, y = make_data("ols", 30)
    with pytest.raises(ValueError, match="missing_value"):
        fr.scan((X > 0).astype(np.uint8), y, missing_value=code)
