"""Predictions and their intervals."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, special, stats
from support import FAMILIES, make_data, peak_memory, r_case, r_names, row_options, with_intercept

import fastreg as fr

pytestmark = pytest.mark.filterwarnings("ignore::fastreg.FitWarning")


@pytest.mark.parametrize("convert", [lambda frame: frame, pl.from_pandas], ids=["pandas", "polars"])
@pytest.mark.parametrize("name", r_names("ols", "logit", "poisson"))
def test_intervals_match_r(name, convert):
    case = r_case(name)
    r, rows = case.r, convert(case.frame.iloc[case.r["predict_rows"]])
    fit = getattr(fr, r["kind"])(r["formula"], data=convert(case.frame), weights=r["weights"], offset=r["offset"])
    assert_allclose(fit.predict(rows), r["predict"], rtol=1e-7)
    for kind in ["confidence", "prediction"][: 1 + (r["kind"] == "ols")]:
        assert_allclose(fit.predict_interval(rows, kind), r[f"{kind}_interval"], rtol=1e-7)


@pytest.mark.parametrize("name", r_names("enet"))
def test_penalised_predictions_match_r(name):
    case = r_case(name)
    function = fr.ols if "gaussian" in name else fr.logit
    fit = function(case.X, case.y, alpha=case.r["alpha"], l1_ratio=case.r["l1_ratio"])
    assert_allclose(fit.predict(case.X[case.r["predict_rows"]]), case.r["predict"], rtol=1e-6)
    assert np.isnan(fit.predict_interval(case.X)).all()


@given(st.integers(0, 700), st.integers(1, 40), st.booleans(), st.sampled_from(["C", "F", "f4", "csr"]))
def test_any_shape_and_layout_equals_a_product(n, p, intercept, layout):
    fit = fr.ols(*make_data("ols", p=p), intercept=intercept)
    X = np.random.default_rng(n).integers(-2, 3, (n, p)) * 1.0
    X[n // 2 :: 50, p // 2] = np.nan
    given = {"C": X, "F": np.asfortranarray(X), "f4": X.astype("f4"), "csr": sparse.csr_array(X)}[layout]
    assert_allclose(fit.predict(given), (with_intercept(X) if intercept else X) @ fit.coef, atol=1e-12)


@pytest.mark.parametrize("family", FAMILIES)
def test_stacks_and_responses_equal_a_loop(family):
    X, y = make_data(family, models=(3,))
    stack, responses = getattr(fr, family)(X, y), getattr(fr, family)(X[0], y.T)
    for method in ["predict", "predict_interval"] + ["classify"] * (stack.classes is not None):
        for i in range(3):
            assert_array_equal(getattr(stack, method)(X)[i], getattr(stack[i], method)(X[i]))
            assert_array_equal(getattr(stack, method)(X[1])[i], getattr(stack[i], method)(X[1]))
            assert_array_equal(getattr(responses, method)(X[1])[:, i], getattr(responses[i], method)(X[1]))
    with pytest.raises(ValueError, match=r"\(3, n, p\)"):
        stack.predict(X[:2])


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_groups_route_their_intervals(convert, rng):
    X, y = make_data("ols")
    fits, keys, w = fr.ols(X, y, by=np.arange(200) % 7), rng.integers(0, 8, 200), rng.uniform(1, 2, 200)
    ends = fits.predict_interval(convert(X), "prediction", 0.8, by=keys, weights=w)
    assert np.isnan(ends[keys == 7]).all()
    for key in range(7):
        fit, D = fits[key], with_intercept(X[keys == key])
        error = np.sqrt(np.sum(D @ fit.cov * D, axis=1) + fit.sigma**2 / w[keys == key])
        assert_allclose(ends[keys == key].T, stats.t.interval(0.8, fit.df_resid, D @ fit.coef, error))


def test_threads_do_not_change_a_bit(rng):
    X, y = make_data("logit", n=300_000)
    keys = rng.integers(0, 5, len(y))
    fits = fr.logit(X, y, by=keys)
    predicted = fits.predict(X, by=keys, threads=3)
    assert_array_equal(predicted, fits.predict(X, by=keys, threads=1))
    assert_allclose(predicted, special.expit(np.sum(with_intercept(X) * fits.coef[keys], axis=1)))


@pytest.mark.parametrize("family", ["multinomial", "ordinal"])
def test_class_intervals_follow_the_delta_method(family):
    X, y = make_data(family)
    fit, X = getattr(fr, family)(X, y), X[:5]

    def log_odds(b):
        if family == "multinomial":
            return special.logit(special.softmax(with_intercept(X) @ b.reshape(3, 4).T, axis=1))
        return special.logit(np.diff(special.expit(b[3:] - (X @ b[:3])[:, None]), prepend=0, append=1))

    b = np.append(fit.coef, fit.thresholds if family == "ordinal" else [])
    slopes = np.array([log_odds(b + h) - log_odds(b - h) for h in 1e-6 * np.eye(len(b))]) / 2e-6
    error = np.sqrt(np.einsum("aik,ab,bik->ik", slopes, np.nan_to_num(fit.cov), slopes))
    expected = special.expit(np.stack(stats.norm.interval(0.95, log_odds(b), error), axis=-1))
    assert_allclose(fit.predict_interval(X), expected, rtol=1e-6)


def test_intervals_keep_their_digits_on_timestamps():
    x, y = np.arange(200.0), make_data("ols")[1]
    assert_allclose(fr.ols(x + 1.7e9, y).predict_interval(x + 1.7e9), fr.ols(x, y).predict_interval(x), atol=1e-8)


@pytest.mark.parametrize("absent", [0, 1, 3])
def test_an_absent_ordinal_class_has_probability_zero(absent):
    X, y = make_data("ordinal")
    fit = fr.ordinal(X, y + (y >= absent), classes=range(4))
    assert_allclose(fit.predict(X), np.insert(fr.ordinal(X, y).predict(X), absent, 0, axis=1), rtol=1e-7)


def test_separated_one_vs_rest_gives_probabilities(rng):
    X = np.repeat([[0, 3.0], [3, 0], [-3, -3]], 10, axis=0) + rng.normal(0, 0.1, (30, 2))
    fit = fr.multinomial(X, np.repeat([0, 1, 2], 10), method="ovr")
    assert_array_equal(fit.predict(X), np.repeat(np.eye(3), 10, axis=0))
    assert_allclose(fit.predict(rng.normal(0, 3, (500, 2))).sum(axis=1), 1)


@pytest.mark.parametrize("terms", [(["x", "kind"], "y"), ("y ~ x + kind",)])
def test_a_mean_stands_in_for_a_null_but_not_for_a_new_level(terms):
    X, y = make_data("ols", n=120, p=1)
    frame = pd.DataFrame({"x": X[:, 0], "kind": list("abc") * 40, "y": y, "g": [0, 1] * 60})
    fits = fr.ols(*terms, data=frame, by="g", missing="mean")
    predicted = fits.predict(pd.DataFrame({"x": 0.0, "kind": [None, "z"], "g": 0}))
    assert_allclose(predicted, [fits.coef[0] @ [1, 0, 1 / 3, 1 / 3], np.nan])


def test_wide_sparse_rows_are_never_made_dense(rng):
    X = sparse.random_array((2000, 60_000), density=3e-4, rng=rng, format="csr")
    y = rng.random(2000) < 0.5
    fit = fr.logit(X, y, alpha=0.01)
    assert_allclose(fit.predict(X, kind="link"), fit.coef[0] + X @ fit.coef[1:])
    assert len(fit.summary().splitlines()) < 80
    assert peak_memory(lambda: (fit.evaluate(X, y), fit.diagnose(X, y), fit.summary(), fit.term_tests())) < 3e7


def test_what_the_fit_had_is_asked_for():
    X, y = make_data("ols")
    fit = fr.ols(X, y, **row_options(200, "offset", "weights"))
    assert_allclose(fit.predict(X, offset=0), with_intercept(X) @ fit.coef)
    with pytest.raises(ValueError, match="offset=0"):
        fit.predict(X)
    with pytest.raises(ValueError, match="weights=1"):
        fit.predict_interval(X, "prediction", offset=0)
    with pytest.raises(ValueError, match="by="):
        fr.ols(X, y, by=y > 0).predict(X)
    with pytest.raises(TypeError, match="no classes"):
        fit.classify(X, offset=0)


@pytest.mark.parametrize("dtype", ["f8", "f4", "i2"])
@pytest.mark.parametrize("p", [2, 4, 7])
def test_layout_and_the_order_of_keys_do_not_change_a_bit(p, dtype, rng):
    keys = np.sort(rng.integers(0, 61, 5003))
    X = rng.normal(0, 50, (5003, p + 1)).astype(dtype)[::-1, 1:]
    fits, order = fr.ols(X[keys < 60], X[keys < 60, 0] ** 2.0, by=keys[keys < 60]), rng.permutation(5003)
    predicted = fits.predict(X, by=keys)
    assert_array_equal(np.isnan(predicted), keys == 60)
    assert_array_equal(fits.predict(np.asfortranarray(X[order]), by=keys[order]), predicted[order])
