"""`diagnose`, against R and refits by hand."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from support import (
    FAMILIES,
    GLM_FAMILIES,
    SCALAR_FAMILIES,
    draw_response,
    make_data,
    r_case,
    r_names,
    row_options,
    with_intercept,
)

import fastreg as fr
from fastreg import reference
from fastreg.reference.families import family_of

pytestmark = pytest.mark.filterwarnings("ignore::fastreg.FitWarning")

BY_ROW = ["leverage", "cooks_distance", "resid_standardized", "resid_studentized"]


@pytest.mark.parametrize("convert", [lambda frame: frame, pl.from_pandas], ids=["pandas", "polars"])
@pytest.mark.parametrize("cov", ["classical", "HC1"])
@pytest.mark.parametrize("name", r_names("ols", "logit", "poisson"))
def test_matches_r(name, cov, convert):
    case = r_case(name)
    r, frame = case.r, convert(case.frame)
    fit = getattr(fr, r["kind"])(r["formula"], data=frame, weights=r["weights"], offset=r["offset"], cov=cov)
    found = fit.diagnose(frame)
    used = ~np.isnan(found.residuals)
    assert (len(used), used.sum()) == (len(frame), r["nobs"])
    for key in set(BY_ROW) & r.keys():
        assert_allclose(getattr(found, key)[used], r[key], 1e-7, 1e-8 * np.abs(r[key]).max(), err_msg=key)
    for key in {"durbin_watson", "pearson_chi2"} & r.keys():
        assert_allclose(getattr(found, key), r[key], rtol=1e-7, err_msg=key)
    for key, value in r.get("breusch_pagan", {}).items():
        assert_allclose(getattr(found.breusch_pagan, key), value, rtol=1e-8)
    if "vif" in r:
        order = [fit.terms.index(term) for term in r["terms"]]
        assert_allclose(found.vif[order], np.array(r["vif"], float), rtol=1e-7)
        for variable, value in r["gvif"].items():
            assert_allclose(found.gvif.get(variable) or found.gvif[f"C({variable})"], value, rtol=1e-7)


def test_normality_and_linearity_tests():
    X, y = make_data("ols")
    fit = fr.ols(X, y)
    found, fitted = fit.diagnose(X, y), fit.predict(X)
    assert_allclose(found.residuals, y - fitted)
    assert_allclose(found.jarque_bera[::2], tuple(stats.jarque_bera(y - fitted)))
    wider = np.linalg.lstsq(np.column_stack([with_intercept(X), fitted**2, fitted**3]), y)[1][0]
    f = (fit.deviance - wider) / 2 / (wider / 194)
    assert_allclose(found.reset, [f, 2, stats.f.sf(f, 2, 194)])


def test_a_logit_is_checked_by_the_score_test():
    X, y = make_data("logit")
    fit = fr.logit(X, y)
    found, eta, p = fit.diagnose(X, y), fit.predict(X, kind="link"), fit.predict(X)
    wider = np.column_stack([with_intercept(X), eta**2, eta**3])
    score = wider.T @ (y - p)
    assert_allclose(found.reset.statistic, score @ np.linalg.solve(wider.T * p * (1 - p) @ wider, score), 1e-6)
    assert_allclose(found.residuals, np.sign(y - p) * np.sqrt(-2 * np.log(np.where(y, p, 1 - p))))
    assert_allclose(found.class_balance, [1 - y.mean(), y.mean()])
    assert_allclose([found.rows_per_predictor, found.events_per_predictor], [200 / 3, min(y.sum(), 200 - y.sum()) / 3])


@pytest.mark.parametrize("family", FAMILIES)
def test_a_sound_model_has_no_findings(family):
    X, y = make_data(family, n=500, seed=1)
    found = getattr(fr, family)(X, y).diagnose(X, y)
    assert found.findings == []
    assert "None of these" in str(found)


def faults():
    rng = np.random.default_rng(2)
    x, z, noise = rng.uniform(0, 3, 400), *rng.normal(size=(2, 400))
    last = np.arange(400) == 399
    yield "linearity", "ols", x, x**3 + noise, "splines"
    yield "linearity", "logit", x, draw_response(rng, "logit", 2 * (x - 1) ** 2 - 2), "log-odds"
    yield "equal variance", "ols", x, x + x * noise, "HC3"
    yield "normal residuals", "ols", x, x + np.exp(noise), "transform"
    yield "independence", "ols", x, x + np.cumsum(noise), "HAC"
    yield ("no multicollinearity", "ols", np.column_stack([z, x, x + 0.01 * noise]), rng.normal(size=400), "x1, x2,")
    yield "no outliers", "ols", x, x + noise + 9 * last, "row 399"
    yield "no influential rows", "ols", x + 60 * last, x + noise, "row 399"
    yield "no overdispersion", "poisson", x, rng.poisson(np.exp(x + z)), "HC3"
    yield "no 0/1 response", "ols", x, z > 0, "logit"
    yield "class balance", "logit", x, z > 1.8, "threshold"
    yield "sample size", "logit", x[:16], z[:16] > 0, "10 events"
    yield "sample size", "ols", x[:4], z[:4], "5 rows"


@pytest.mark.parametrize(("assumption", "family", "X", "y", "advice"), list(faults()))
def test_a_broken_assumption_is_named_with_a_remedy(assumption, family, X, y, advice):
    found = getattr(fr, family)(X, y).diagnose(X, y)
    assert found.doubtful[assumption]
    assert any(line.lower().startswith(assumption.removeprefix("no ")) and advice in line for line in found.findings)
    assert "DOUBTFUL" in str(found)


@pytest.mark.parametrize("missing", ["drop", "mean"])
@pytest.mark.parametrize("layout", ["groups", "stack"])
@pytest.mark.parametrize("family", FAMILIES)
def test_a_batch_equals_a_loop(family, layout, missing):
    X, y = make_data(family, n=100, models=(4,))
    w = row_options(400, "weights")["weights"].reshape(4, 100)
    X[0, 3, 1] = y[2] = np.nan
    X[3, :, 2] = 5.0
    if layout == "stack":
        data, options = (X, y), {"weights": w}
    else:
        data, options = (
            (X.swapaxes(0, 1).reshape(400, 3), y.T.ravel()),
            {"weights": w.T.ravel(), "by": np.arange(400) % 4},
        )
    fits = getattr(fr, family)(*data, **options, missing=missing)
    found = fits.diagnose(*data, **options)
    assert "TOO_FEW_ROWS" in str(found)
    for i in (0, 1, 3):
        alone = fits[i].diagnose(X[i], y[i], weights=w[i])
        assert_allclose(np.nansum(alone.residuals**2 * (w[i] if family == "ols" else 1)), fits.deviance[i])
        for name in ["residuals", *BY_ROW]:
            values = getattr(found, name)
            assert_allclose(values[i] if layout == "stack" else values[i::4], getattr(alone, name), err_msg=name)
        for name in ["vif", "durbin_watson", "class_balance"]:
            assert_allclose(getattr(found, name)[i], getattr(alone, name), err_msg=name)
        for name in ["reset", "breusch_pagan", "jarque_bera"]:
            assert_allclose(np.array(getattr(found, name))[:, i], getattr(alone, name), err_msg=name)


def test_an_exact_fit_has_leverages_and_no_findings():
    x = np.arange(30.0)
    found = fr.ols(x, 0.1 + x / 3).diagnose(x, 0.1 + x / 3)
    assert_allclose(found.leverage, 1 / 30 + (x - x.mean()) ** 2 / np.sum((x - x.mean()) ** 2))
    assert np.isnan(found.cooks_distance).all()
    assert found.findings == []


def test_separated_rows_leave_the_others_their_influence():
    X, y = make_data("logit")
    level = (np.arange(200) < 30) & (y == 1)
    found = fr.logit(np.column_stack([X, level]), y).diagnose(np.column_stack([X, level]), y)
    rest = fr.logit(X[~level], y[~level]).diagnose(X[~level], y[~level])
    assert_allclose(found.leverage[~level], rest.leverage, rtol=1e-6)
    assert_array_equal(found.residuals[level], 0)
    assert "SEPARATED" in found.findings[0]


@pytest.mark.parametrize("class_weight", ["balanced", {0: 3.0}])
def test_class_weights_count_as_weights(class_weight):
    X, y = make_data("logit")
    w = np.where(y, 1, 3) if class_weight != "balanced" else np.where(y, 0.5 / y.mean(), 0.5 / (1 - y.mean()))
    found = fr.logit(X, y, class_weight=class_weight).diagnose(X, y)
    assert_allclose(found.cooks_distance, fr.logit(X, y, weights=w).diagnose(X, y, weights=w).cooks_distance, 1e-6)
    assert_allclose(found.class_balance[1], y.mean())


@pytest.mark.parametrize("family", SCALAR_FAMILIES)
def test_a_penalised_fit_has_residuals_and_no_leverage(family):
    X, y = make_data(family)
    fit = getattr(fr, family)(X, y, alpha=0.1)
    found = fit.diagnose(X, y)
    assert_allclose(np.sum(found.residuals**2), fit.deviance)
    assert np.isnan(found.leverage).all()


def test_other_rows_are_refused():
    X, y = make_data("ols")
    for data in [(X[:100], y[:100]), (X, y[::-1])]:
        with pytest.raises(ValueError, match="rows that were fitted"):
            fr.ols(X, y).diagnose(*data)


def test_overdispersion_does_not_make_every_row_an_outlier():
    X, y = make_data("poisson", n=500, seed=1)
    doubtful = fr.poisson(X, 400 * y).diagnose(X, 400 * y).doubtful
    assert [name for name, broken in doubtful.items() if broken] == ["no overdispersion"]


def test_a_rare_ordinal_class_leaves_the_sample_large_enough():
    X, y = make_data("ordinal")
    y[:2] = 3
    events = max(min(np.sum(y <= k), np.sum(y > k)) for k in range(3))
    assert_allclose(fr.ordinal(X, y).diagnose(X, y).events_per_predictor, events / 3)


@pytest.mark.parametrize("family", ["logit", "poisson"])
def test_rare_events_are_not_taken_for_dependence(family, rng):
    x = rng.normal(size=50_000)
    y = draw_response(rng, family, x / 2 - 3)
    assert not getattr(fr, family)(x, y).diagnose(x, y).doubtful["independence"]


@pytest.mark.parametrize("by", [None, np.arange(200) % 2])
@pytest.mark.parametrize("family", ["ols", "poisson"])
def test_leverage_keeps_the_means_that_the_fit_filled_in(family, by):
    (X, y), rows = make_data(family), np.arange(200)
    X[:50, 0] += 5
    X[::7, 0], options = np.nan, {"offset": np.where(rows < 50, np.nan, 0.1), "by": by}
    found = getattr(fr, family)(X, y, missing="mean", **options).diagnose(X, y, **options)
    assert_allclose(np.nansum(found.leverage), 4 if by is None else 8)


def test_rows_without_a_cluster_or_time_are_left_out():
    (X, y), keys = make_data("ols"), np.append(np.nan, np.arange(199) % 20)
    table = pl.DataFrame({"x": X[:, 0], "y": y, "a": np.arange(200) % 7, "b": keys})
    expected = np.append(np.nan, fr.ols(X[1:, 0], y[1:]).diagnose(X[1:, 0], y[1:]).leverage)
    for options in [{"cluster": ["a", "b"]}, {"cluster": [("a", "b")]}, {"cov": "HAC", "time": "b"}]:
        assert_allclose(fr.ols("y ~ x", data=table, **options).diagnose(table).leverage, expected)
    assert_allclose(fr.ols(X[:, 0], y, cluster=keys).diagnose(X[:, 0], y, cluster=keys).leverage, expected)


def test_responses_by_group_equal_a_loop():
    (X, y), by = make_data("ols", models=(3,)), np.arange(200) % 2
    found = fr.ols(X[0], y.T, by=by).diagnose(X[0], y.T, by=by)
    alone = fr.ols(X[0, 1::2], y[2, 1::2]).diagnose(X[0, 1::2], y[2, 1::2])
    assert_allclose(found.cooks_distance[1::2, 2], alone.cooks_distance)
    assert_allclose(found.reset.pvalue[-1], alone.reset.pvalue)


@pytest.mark.parametrize("family", GLM_FAMILIES)
def test_other_families_use_their_own_variance_and_link(family):
    X, y = make_data(family)
    fit = fr.glm(X, y, family=family, **GLM_FAMILIES[family])
    expected = reference.glm(X, y, family=family, **GLM_FAMILIES[family])
    model, design = family_of(family, GLM_FAMILIES[family].get("power"), expected.theta), with_intercept(X)
    found, eta = fit.diagnose(X, y), design @ expected.coef
    leverage = np.sum(np.linalg.qr(np.sqrt(model.information(eta))[:, None] * design).Q ** 2, axis=1)
    pearson = (y - model.mean(eta)) / np.sqrt(model.variance(eta))
    cook = (pearson / (1 - leverage)) ** 2 * leverage / (4 * expected.dispersion)
    assert_allclose([found.leverage, found.resid_pearson, found.cooks_distance], [leverage, pearson, cook], 1e-5, 1e-8)
    assert_allclose(np.sum(found.residuals**2), expected.deviance)
