"""`evaluate`, against scikit-learn's metrics and R's."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics
from support import FAMILIES, GLM_FAMILIES, assert_matches_r, make_data, r_case, row_options

import fastreg as fr


def weight_options(weighted, n=200):
    return row_options(n, "weights") if weighted else {}


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("family", ["ols", "poisson"])
def test_errors_of_means(family, weighted):
    X, y = make_data(family, n=400)
    fit, options = getattr(fr, family)(X[200:], y[200:]), weight_options(weighted)
    scores, p, w = fit.evaluate(X[:200], y[:200], **options), fit.predict(X[:200]), options.get("weights")
    mse = metrics.mean_squared_error(y[:200], p, sample_weight=w)
    assert_allclose([scores.mse, scores.rmse**2, scores.sse / (w.sum() if weighted else 200)], mse)
    assert_allclose(scores.mae, metrics.mean_absolute_error(y[:200], p, sample_weight=w))
    assert_allclose(scores.r2, metrics.r2_score(y[:200], p, sample_weight=w))
    assert scores.nobs == (np.count_nonzero(w) if weighted else 200)
    assert not hasattr(scores, "auc")
    assert not hasattr(scores, "roc")


def test_r2_survives_a_large_mean():
    X, y = make_data("ols")
    fit = fr.ols(X, y + 1e9)
    assert_allclose(fit.evaluate(X, y + 1e9).r2, fit.r2, rtol=1e-6)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("family", ["logit", "ols"])
def test_metrics_of_two_classes(family, weighted):
    X, y = make_data("logit", p=2)
    X = X.round()  # So that scores tie.
    fit, options = getattr(fr, family)(X, y), weight_options(weighted)
    scores, p, w = fit.evaluate(X, y, threshold=0.6, **options), fit.predict(X), options.get("weights")
    for name in ["accuracy", "precision", "recall", "f1"]:
        assert_allclose(getattr(scores, name), getattr(metrics, f"{name}_score")(y, p >= 0.6, sample_weight=w))
    assert_allclose(scores.specificity, metrics.recall_score(y, p >= 0.6, pos_label=0, sample_weight=w))
    assert_array_equal(scores.confusion, metrics.confusion_matrix(y, p >= 0.6, sample_weight=w))
    assert_allclose(scores.log_loss, metrics.log_loss(y, p.clip(0, 1), sample_weight=w))
    assert_allclose(scores.brier, np.average((y - p) ** 2, weights=w))
    assert_allclose([scores.auc, (scores.gini + 1) / 2], metrics.roc_auc_score(y, p, sample_weight=w))
    assert_allclose(scores.roc, metrics.roc_curve(y, p, sample_weight=w, drop_intermediate=False))


@pytest.mark.parametrize("name", ["logit_article", "logit_birthwt"])
def test_auc_matches_r(name):
    case = r_case(name)
    assert_matches_r(fr.logit(case.r["formula"], data=case.frame).evaluate(case.frame).auc, case, "auc")


def test_proportions_score_as_their_trials(rng):
    x, trials = np.arange(8.0), rng.integers(3, 9, 8)
    wins = rng.binomial(trials, x / 9 + 0.1)
    fit = fr.logit(x, wins / trials, weights=trials)
    each = np.concatenate([np.arange(n) < k for n, k in zip(trials, wins, strict=True)])
    grouped, apart = fit.evaluate(x, wins / trials, weights=trials), fit.evaluate(np.repeat(x, trials), each)
    for name in ["log_loss", "brier", "auc", "confusion", "f1"]:
        assert_allclose(getattr(grouped, name), getattr(apart, name), err_msg=name)


@pytest.mark.parametrize("labels", [("no", "yes"), (-1, 1), (False, True), (0, 1)])
@pytest.mark.parametrize("positive", [0, 1])
def test_labels_follow_the_fit(labels, positive):
    X, y = make_data("logit")
    labelled, plain = np.array(labels)[y.astype(int)], 1.0 * (y == positive)
    scores = fr.logit(X, labelled, positive=labels[positive]).evaluate(X, labelled)
    expected = fr.logit(X, plain).evaluate(X, plain)
    assert_array_equal(scores.confusion, expected.confusion)
    assert_allclose(scores.log_loss, expected.log_loss)


@pytest.mark.parametrize(
    ("family", "options"), [("multinomial", {}), ("multinomial", {"method": "ovr"}), ("ordinal", {})]
)
def test_metrics_of_several_classes(family, options):
    X, y = make_data(family)
    fit = getattr(fr, family)(X, y, **options)
    scores, p = fit.evaluate(X, y), fit.predict(X)
    assert_allclose(scores.log_loss, metrics.log_loss(y, p))
    assert_allclose(scores.brier, np.sum((p - np.eye(3)[y.astype(int)]) ** 2) / 200)
    assert_array_equal(scores.confusion, metrics.confusion_matrix(y, p.argmax(axis=1)))
    assert_allclose(scores.recall, metrics.recall_score(y, p.argmax(axis=1), average=None))
    assert_allclose(scores.auc, metrics.roc_auc_score(y, p, multi_class="ovr", average=None))
    assert_allclose(scores.roc[2], metrics.roc_curve(y == 2, p[:, 2], drop_intermediate=False))
    assert "recall" in str(scores)


@pytest.mark.parametrize("family", ["logit", "multinomial", "ordinal"])
def test_a_confidently_wrong_row_costs_its_log_odds(family):
    x, y = make_data("logit", p=1)
    far = [(800 - (coef := fr.logit(x, y).coef)[0]) / coef[1]]
    assert_allclose(getattr(fr, family)(x, y).evaluate(far, [0]).log_loss, 800, rtol=1e-7)


@pytest.mark.filterwarnings("ignore::fastreg.FitWarning")
@given(st.sampled_from(FAMILIES), st.booleans(), st.integers(0, 1000))
def test_groups_equal_a_loop(family, weighted, seed):
    X, y = make_data(family, n=150, p=2, seed=seed)
    rng = np.random.default_rng(seed)
    fits = getattr(fr, family)(X, y, by=np.arange(150) % 4)
    keys, w = rng.choice([0, 1, 3, 9], 150), weight_options(weighted, 150).get("weights")
    X[rng.random(150) < 0.1, 0] = y[rng.random(150) < 0.1] = np.nan
    scores = fits.evaluate(X, y, by=keys, weights=w)
    assert scores.nobs[2] == 0
    for key in (0, 1, 3):
        own = keys == key
        alone = fits[key].evaluate(X[own], y[own], weights=w[own] if weighted else None)
        for name in [name for name in vars(alone) if not name.startswith("_")]:
            assert_allclose(getattr(scores, name)[key], getattr(alone, name), atol=1e-12, err_msg=name)
        if family == "logit":
            assert_allclose(scores.roc[key], alone.roc)


def test_stacks_and_responses_are_scored_model_by_model():
    X, y = make_data("ols", models=(4,))
    y[1, 5] = np.nan
    for fits, data in [(fr.ols(X, y), (X, y)), (fr.ols(X[0], y.T), (X[0], y.T))]:
        scores = fits.evaluate(*data)
        assert_allclose([scores.r2, scores.sse], [fits.r2, fits.deviance])
        assert_array_equal(scores.n_dropped, [0, 1, 0, 0])
        assert_allclose(fits.evaluate(*data, pooled=True).sse, fits.deviance.sum())


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame])
def test_one_frame_is_enough(library):
    X, y = make_data("ols", p=1)
    columns = {"x": X[:, 0], "u": np.exp(y), "v": y**2, "g": ["a", "b"] * 100}
    frame = library(columns | row_options(200, "weights", "offset"))
    groups = fr.ols("np.log(u) ~ x", data=frame, by="g", weights="weights", offset="offset")
    table = groups.evaluate(frame).table()
    assert isinstance(table, library)
    assert list(table["g"]) == ["a", "b"]
    assert_allclose(table["sse"], groups.deviance)
    for fits in [fr.ols(["x"], ["u", "v"], data=frame), fr.ols("u + v ~ x", data=frame)]:
        for part in [fits, fits[::-1], fits[1]]:
            assert_allclose(part.evaluate(frame).r2, part.r2)


def test_wrong_responses_are_named():
    X, y = make_data("logit")
    fit = fr.logit(X, y)
    for wrong, message in [(None, "pass y="), (y[:5], "shape"), (y + 1, "row")]:
        with pytest.raises(ValueError, match=message):
            fit.evaluate(X, wrong)
    with pytest.raises(ValueError, match="maybe"):
        fr.logit(X, np.where(y, "yes", "no")).evaluate(X[:2], ["yes", "maybe"])
    with pytest.raises(ValueError, match="threshold"):
        fit.evaluate(X, y, threshold=50)


def test_scores_that_differ_in_their_last_bits_are_ranked_exactly(rng):
    fit = fr.ols([0, 1, 2], [0, 1, 2], intercept=False)
    x = rng.choice([-1.0, 0.0, 1.0], 50_000) * (1 + rng.integers(0, 50, 50_000) * np.finfo(float).eps)
    y = rng.random(50_000) < 0.5
    scores = fit.evaluate(x, y)
    assert_allclose(scores.auc, metrics.roc_auc_score(y, fit.predict(x)), rtol=1e-13)
    assert_array_equal(scores.roc.thresholds[1:], np.unique(fit.predict(x))[::-1])


def test_many_unequal_groups_are_ranked_each_alone(rng):
    X, y = make_data("logit", n=60_000, p=1)
    keys = (400 * rng.random(len(y)) ** 3).astype(int)
    fits = fr.ols(X, y, by=keys)
    scores, p = fits.evaluate(X, y, by=keys), fits.predict(X, by=keys)
    for key in (0, 1, 57, 200, 399):
        own = y[keys == key], p[keys == key]
        assert_allclose(scores.auc[key], metrics.roc_auc_score(*own))
        assert_allclose(scores.roc[key], metrics.roc_curve(*own, drop_intermediate=False))


@pytest.mark.parametrize("family", ["logit", "multinomial"])
def test_auc_survives_probabilities_that_round_to_one(family):
    X, y = make_data("logit", p=1)
    fit = getattr(fr, family)(X, y)
    for shift in (-300, 300):
        assert_allclose(fit.evaluate(X + shift, y).auc, fit.evaluate(X, y).auc)


@pytest.mark.parametrize("family", ["ols", "logit", "poisson", *GLM_FAMILIES])
def test_mean_deviance_is_the_fits_own(family):
    (X, y), w = make_data(family, models=(2,)), row_options(200, "weights")["weights"]
    fits = fr.glm(X, y, family=family, weights=w, **GLM_FAMILIES.get(family, {}))
    scores = fits.evaluate(X, y, weights=w)
    assert_allclose(scores.mean_deviance, fits.deviance / w.sum())
    if hasattr(scores, "log_loss"):
        assert_allclose(scores.log_loss[0], metrics.log_loss(y[0], fits.predict(X)[0], sample_weight=w))


def test_gini_of_counts_compares_all_pairs():
    (X, y), w = make_data("poisson", models=(2,)), row_options(200, "weights")["weights"]
    fits = fr.poisson(X.round(), y)
    for found, mean, own in zip(fits.evaluate(X.round(), y, weights=w).gini, fits.predict(X.round()), y, strict=True):
        gaps = np.outer(w, w) * np.subtract.outer(own, own)
        assert_allclose(found, np.sum(gaps * np.sign(np.subtract.outer(mean, mean))) / np.sum(abs(gaps)))
    assert np.isnan(fits.evaluate(X, np.ones_like(y)).gini).all()
