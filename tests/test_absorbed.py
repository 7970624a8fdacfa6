"""Absorbed effects give the estimates of the model with an indicator for every level."""

import json
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from panels import SHAPES, draw_panel, panel_table
from scipy import sparse
from scipy.sparse.linalg import spsolve
from support import R_DATA, assert_estimates, assert_identical, peak_memory

import fastreg as fr
from fastreg import reference
from fastreg.core.families import SINGLE_PREDICTOR
from fastreg.reference.absorbed import indicators, informative_rows
from fastreg.solvers.absorbed import projection

CALLS = {name: case for name, case in json.loads((R_DATA / "calls.json").read_text()).items() if "absorb" in name}


def assert_same_model(fit, expected):
    assert_estimates(fit, expected)
    assert (fit.nobs, fit.df_resid) == (expected.nobs, expected.df_resid)
    for name in ("deviance", "null_deviance", "loglik"):
        assert_allclose(getattr(fit, name), getattr(expected, name), rtol=1e-8, err_msg=name)


def with_indicators(family, X, y, factors, **options):
    """The ordinary fit of the rows that absorbing keeps, with the indicators that are not redundant first."""
    kept = informative_rows(y, factors, family, np.ones(len(y), bool))
    D = indicators(factors, kept)
    D = D[:, reference.rows.independent_columns(D)][:, 1:]
    options = {name: value[kept] if isinstance(value, np.ndarray) else value for name, value in options.items()}
    with warnings.catch_warnings(action="ignore"):
        return fr.glm(design := np.column_stack([D, X[kept]]), y[kept], family=family, **options), design, kept


@pytest.mark.parametrize("name", CALLS)
def test_matches_fixest(name):
    case = CALLS[name]
    data, expected = pd.read_csv(R_DATA / case["data"]), dict(case["expect"])
    fit = fr.glm(case["formula"], data=data, family=case["family"], **case["options"])
    assert fit.ok and fit.terms == expected.pop("terms")
    assert_allclose(fit.predict(data)[expected.pop("predict_rows")], expected.pop("predict"), rtol=case["rtol"])
    for field, value in expected.items():
        assert_allclose(getattr(fit, field), value, rtol=case["rtol"], err_msg=field)


@pytest.mark.parametrize("kind", ["one", "two", "three", "nested", "disconnected"])
@pytest.mark.parametrize("family", ["ols", "logit", "poisson"])
def test_equals_the_indicator_model(family, kind):
    X, y, factors = draw_panel(family, kind)
    rng = np.random.default_rng(1)
    X[rng.random(X.shape) < 0.01] = np.nan
    weights, offset = rng.integers(0, 9, len(y)) / 4, rng.normal(0, 0.3, len(y))
    for options in ({}, {"weights": weights, "offset": offset, "cov": "HC1"}, {"cluster": factors[0] // 2}):
        fit = fr.glm(X, y, family=family, absorb=factors, **options)
        assert fit.ok and fit.nobs + fit.n_dropped == np.count_nonzero(options.get("weights", y == y))
        assert_same_model(fit, reference.absorbed(X, y, factors, family, **options))


@pytest.mark.parametrize("family", sorted(set(SINGLE_PREDICTOR) - {"ols", "logit", "poisson"}))
def test_other_families(family):
    X, y, factors = draw_panel(family)
    fit = fr.glm(X, y, family=family, absorb=factors, **SHAPES.get(family, {}))
    assert fit.ok
    assert_same_model(fit, reference.absorbed(X, y, factors, family, **SHAPES.get(family, {})))


def test_theta_is_estimated_with_the_effects():
    X, y, factors = draw_panel("negative_binomial", n=600)
    fit = fr.glm(X, y, family="negative_binomial", absorb=factors)
    expected = reference.absorbed(X, y, factors, "negative_binomial")
    assert_estimates(fit, expected, 1e-7)
    assert_allclose([fit.loglik, fit.null_deviance], [expected.loglik, expected.null_deviance], rtol=1e-7)
    fits = fr.glm(X, np.column_stack([y, y > 2]), family="negative_binomial", absorb=factors)
    assert_allclose([fits.theta[0], fits.null_deviance[0]], [fit.theta, fit.null_deviance], rtol=1e-7)
    assert fits.theta[1] == np.inf


@pytest.mark.parametrize("options", [{"cov": "HC0"}, {"cov": "quasi"}, {"cov": "HAC", "lags": 3}, {"cluster": "two"}])
def test_every_kind_of_error(options):
    X, y, factors = draw_panel("poisson")
    if "cluster" in options:
        options = {"cluster": np.random.default_rng(2).integers(0, 25, (len(y), 2))}
    fit, (full, _, _) = (
        fr.poisson(X, y, absorb=factors, **options),
        with_indicators("poisson", X, y, factors, **options),
    )
    if "cluster" in options:  # The indicators' own variances are negative here, so that fit mends its matrix.
        errors = [with_indicators("poisson", X, y, factors, cluster=keys)[0] for keys in options["cluster"].T]
        errors.append(with_indicators("poisson", X, y, factors, cluster=options["cluster"] @ [25, 1])[0])
        cells = len(np.unique((options["cluster"] @ [25, 1])[informative_rows(y, factors, "poisson", y == y)]))
        variances = errors[0].stderr ** 2 + errors[1].stderr ** 2 - errors[2].stderr ** 2 * (1 - 1 / cells) * 25 / 24
        assert_allclose(fit.stderr**2, variances[-3:], rtol=1e-7)
    else:
        assert_allclose([fit.stderr, fit.pvalue], [full.stderr[-3:], full.pvalue[-3:]], rtol=1e-6)


def test_frequencies_repeat_rows():
    X, y, factors = draw_panel("poisson")
    factors[1][:6], times = np.arange(100, 106), np.arange(len(y)) % 4
    fit = fr.poisson(X, y, absorb=factors, frequencies=times, cov="HC1")
    expected = fr.poisson(X.repeat(times, 0), y.repeat(times), absorb=[f.repeat(times) for f in factors], cov="HC1")
    assert_same_model(fit, expected)
    assert fit.n_dropped == expected.n_dropped > 0


def test_dropping_goes_on_until_every_level_says_something():
    X, y, (a, b) = draw_panel("ols")
    tail = np.random.default_rng(0).permutation(100_000)  # Each row of this chain is alone once the next has gone.
    X, y = np.vstack([X, np.ones((len(tail), 3))]), np.append(y, tail)
    fit = fr.ols(
        X, y, absorb=[np.append(a, 100 + (tail + 1) // 2), np.append(b, np.where(tail, 100 + tail // 2, b[0]))]
    )
    assert_same_model(fit, reference.absorbed(X[: len(a)], y[: len(a)], [a, b]))
    assert f"{fit.n_dropped:,} alone in a level" in str(fit.summary())


@pytest.mark.parametrize("family", ["ols", "poisson"])
def test_what_the_effects_explain_is_aliased(family):
    X, y, (a, b) = draw_panel(family)
    wide = np.column_stack([np.sin(b) + 1e6, X[:, 0], np.sqrt(a) - np.cos(b) + 2 * X[:, 0], X[:, 1:], np.zeros(len(y))])
    with pytest.warns(fr.FitWarning, match=r"absorbed effects explain x0, x2 \(with x1\), x5"):
        fit = fr.glm(wide, y, family=family, absorb=[a, b], cov="HC1")
    expected = fr.glm(X, y, family=family, absorb=[a, b], cov="HC1")
    assert fit.status == fr.Status.ALIASED and fit.df_resid == expected.df_resid
    assert np.isnan([fit.coef[[0, 2, 5]], fit.stderr[[0, 2, 5]]]).all()
    assert_allclose([fit.coef[[1, 3, 4]], fit.stderr[[1, 3, 4]]], [expected.coef, expected.stderr], rtol=1e-8)
    assert_allclose(fit.predict(wide, absorb=[a, b]), expected.predict(X, absorb=[a, b]), rtol=1e-7, atol=1e-9)
    for column in (2, 5):
        assert np.isnan(fit.predict(wide + np.eye(6)[column], absorb=[a, b])).all()


@pytest.mark.parametrize("family", ["ols", "logit"])
def test_units_and_origins_change_nothing(family):
    X, y, factors = draw_panel(family, "three")
    X, units = np.round(X * 64) / 64, np.array([2.0**-70, 1, 2.0**60])
    fit, moved = (
        fr.glm(each, y, family=family, absorb=factors) for each in (X, (X + np.array([0, 2**40, 2**20])) * units)
    )
    assert moved.ok
    assert_allclose([moved.coef * units, moved.stderr * units], [fit.coef, fit.stderr], rtol=1e-8)


@pytest.mark.parametrize("family", ["logit", "poisson"])
@pytest.mark.parametrize("with_effects", [False, True])
def test_separation_by_a_predictor(family, with_effects):
    X, y, (a, b) = draw_panel(family)
    X[:, 1] = (y == 0) * (np.arange(len(y)) % 15 == 0) + with_effects * np.cos(b)
    with pytest.warns(fr.FitWarning, match="SEPARATED: some rows are predicted perfectly by x1"):
        fit = fr.glm(X, y, family=family, absorb=[a, b])
    full, design, kept = with_indicators(family, X, y, [a, b])
    assert fit.status == full.status == fr.Status.SEPARATED and fit.coef[1] == -np.inf
    assert_allclose([fit.coef, fit.stderr], [full.coef[-3:], full.stderr[-3:]], rtol=1e-7)
    assert (fit.nobs, fit.df_resid) == (full.nobs, full.df_resid) and fit.deviance == pytest.approx(full.deviance)
    for kind in ("response", "link"):
        assert_allclose(fit.predict(X, absorb=[a, b], kind=kind)[kept], full.predict(design, kind=kind), atol=1e-6)


def test_separation_by_the_effects_alone():
    X, y, (a, b) = draw_panel("poisson", "disconnected")
    links = np.flatnonzero(a % 3 == 0)[:2]  # Only zeros join two of the sets, so these can part for ever.
    y[links], b[links] = 0, b[a % 3 == 1][0]
    with pytest.warns(fr.FitWarning, match="SEPARATED.*absorbed effects"):
        fit = fr.poisson(X, y, absorb=[a, b])
    rest = np.delete(np.arange(len(y)), links)
    assert_estimates(fit, reference.absorbed(X[rest], y[rest], [a[rest], b[rest]], "poisson"))
    assert_array_equal(fit.predict(X, absorb=[a, b])[links], 0)


def test_separation_is_found_among_very_unequal_weights():
    X, y, (a, b) = draw_panel("poisson", "disconnected")
    links = np.flatnonzero(a % 3 == 0)[:2]
    y[links], b[links] = 0, b[a % 3 == 1][0]
    with pytest.warns(fr.FitWarning, match="SEPARATED"):
        fr.poisson(X, 100 * y, absorb=[a, b], weights=np.exp(3 * np.random.default_rng(0).normal(size=len(y))))


def chain(levels):
    """Each level of one factor joins two neighbouring levels of another, and a third factor is unrelated."""
    rows = np.arange(6 * levels)
    return [rows // 6, rows // 6 + rows % 2, np.random.default_rng(0).integers(0, 5, len(rows))]


def test_a_chain_of_levels_converges(monkeypatch):
    monkeypatch.setattr(projection, "MAX_STEPS", 80)
    X, y, factors = draw_panel("ols", chain(3_000))
    X[:, 0] += np.sin(factors[1] / 300)
    D = sparse.hstack([sparse.eye(f.max() + 1, format="csr")[f][:, k > 0 :] for k, f in enumerate(factors)], "csc")
    within = np.column_stack([X, y])
    for _ in range(2):
        within -= D @ spsolve(D.T @ D, D.T @ within)
    slopes = np.linalg.lstsq(within[:, :3], within[:, 3])[0]
    fit = fr.ols(X, y, absorb=factors)
    assert fit.ok
    assert_allclose(fit.coef, slopes, rtol=1e-9)
    assert_allclose(fit.residuals(X, y, absorb=factors), within @ np.append(-slopes, 1), atol=1e-7)


def test_a_projection_that_does_not_finish_is_flagged(monkeypatch):
    monkeypatch.setattr(projection, "MAX_STEPS", 3)
    X, y, factors = draw_panel("poisson", chain(300))
    for function in (fr.ols, fr.poisson):
        with pytest.warns(fr.FitWarning, match="NOT_CONVERGED"):
            assert np.isnan(function(X, y, absorb=factors).stderr).all()


def test_counts_of_very_unequal_sizes():
    X, _, factors = draw_panel("poisson")
    y = np.random.default_rng(0).poisson(np.exp(8 * np.sin(factors[1]) + 4 + 0.3 * X[:, 0])).astype(float)
    assert_estimates(fr.poisson(X, y, absorb=factors), reference.absorbed(X, y, factors, "poisson"))


@pytest.mark.parametrize("family", ["ols", "logit", "poisson"])
def test_a_batch_equals_a_loop(family):
    table = panel_table(family, "three", 1_500).assign(g=np.random.default_rng(0).integers(0, 6, 1_500))
    table.loc[table.g == 1, "x1"] = table.b * 0.5
    table.loc[table.g == 2, "x2"] = np.inf
    table.loc[table.g == 3, "b"] = np.arange(1_500)[table.g == 3]
    formula, options = "y ~ x0 + x1 + x2 | a + b + c", {"family": family, "cluster": "a"}
    with warnings.catch_warnings(action="ignore", category=fr.FitWarning):
        fits = fr.glm(formula, data=table, by="g", **options)
        assert fits.status[2:4].tolist() == [fr.Status.BAD_VALUE, fr.Status.TOO_FEW_ROWS]
        for key in (0, 1, 4, 5):
            fit = fr.glm(formula, data=(own := table[table.g == key]), **options)
            assert (fits.status[key], fits.df_resid[key], fits.n_dropped[key]) == (
                fit.status,
                fit.df_resid,
                fit.n_dropped,
            )
            assert_allclose([fits.coef[key], fits.stderr[key]], [fit.coef, fit.stderr], rtol=1e-7)
            assert_allclose(fits.predict(own), fit.predict(own), rtol=1e-6, atol=1e-9)


def test_responses_and_stacks_drop_their_own_rows(monkeypatch):
    X, y, factors = draw_panel("poisson")
    Y = np.column_stack([y, np.where(factors[0] == 2, np.nan, y[::-1])])
    batches = [fr.poisson(X, Y, absorb=factors), fr.poisson(np.stack([X, X]), Y.T, absorb=factors)]
    monkeypatch.setattr("fastreg.solvers.absorbed._MOST_POSITIONS", 0)
    batches += [fr.poisson(X, Y, absorb=factors), fr.poisson(X, Y, absorb=factors, by=np.zeros(len(y)))]
    for fits in batches:
        for fit, own in zip(fits, Y.T, strict=True):
            assert_same_model(fit, reference.absorbed(X, own, factors, "poisson"))
    assert_allclose(batches[0].predict(X, absorb=factors), batches[1].predict(X, absorb=factors).T)


def test_a_large_fit_ignores_threads_and_row_order_and_needs_little_memory():
    rng, n = np.random.default_rng(0), 200_000
    X, y, factors = draw_panel("poisson", [np.arange(n) // 10, rng.integers(0, 900, n), np.arange(n) % 10])
    fit = fr.poisson(X, y, absorb=factors, threads=1)
    assert_identical(fit, fr.poisson(X, y, absorb=factors, threads=3))
    order = rng.permutation(n)
    assert_estimates(fr.poisson(X[order], y[order], absorb=[f[order] for f in factors]), fit)
    scores = np.nan_to_num(fit.residuals(X, y, absorb=factors))
    assert max(abs(np.bincount(f, scores)).max() for f in factors) < 1e-6 and abs(scores @ X).max() < 1e-5
    assert peak_memory(lambda: fr.poisson(X, y, absorb=factors)) < 20 * 8 * n
