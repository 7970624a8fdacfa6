"""Poisson, multinomial and ordinal models, and class weights."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special
from support import assert_estimates, make_data, row_options, with_intercept

import fastreg as fr
from fastreg import reference


@pytest.mark.parametrize(("n", "p", "K"), [(80, 1, 2), (300, 3, 3), (1500, 9, 7), (40_001, 2, 4)])
@pytest.mark.parametrize("family", ["multinomial", "ordinal"])
def test_models_of_classes_equal_the_reference(family, n, p, K):
    X, latent = make_data("ols", n, p)
    y = np.digitize(latent, np.quantile(latent, np.arange(1, K) / K))
    options = row_options(n, "weights", *["offset"] * (family == "ordinal"))
    fit, expected = getattr(fr, family)(X, y, **options), getattr(reference, family)(X, y, **options)
    assert_estimates(fit, expected)
    fields = ["nobs", "loglik", "deviance", "null_deviance", "aic", "bic"]
    for field in fields + ["thresholds", "thresholds_stderr"] * (family == "ordinal"):
        assert_allclose(getattr(fit, field), getattr(expected, field), rtol=1e-8, atol=1e-8, err_msg=field)


@pytest.mark.parametrize("level", [1e-6, 1e9])
def test_poisson_means_of_any_size(level):
    X, y = make_data("poisson")
    assert_allclose(fr.poisson(X, y * level).coef, reference.poisson(X, y).coef + np.log([level, 1, 1, 1]))


def test_softmax_probabilities_are_finite_for_extreme_rows():
    X, y = make_data("multinomial")
    fit = fr.multinomial(X, np.array(["a", "b", "c"])[y.astype(int)])
    rows = np.vstack([X[:5], 1e4 * X[:5]])
    expected = special.softmax(with_intercept(rows) @ fit.coef.T, axis=1)
    assert_allclose(fit.predict(rows), expected, rtol=1e-9, atol=1e-300)
    assert list(fit.classify(rows)) == ["abc"[k] for k in expected.argmax(axis=1)]


def test_one_vs_rest_is_a_logit_for_each_class():
    X, y = make_data("multinomial")
    fit = fr.multinomial(X, y, method="ovr")
    expected = reference.responses(X, y[:, None] == np.arange(3), "logit")
    assert_estimates(fit, expected)
    p = special.expit(with_intercept(X) @ expected.coef.T)
    assert_allclose(fit.predict(X), p / p.sum(axis=1, keepdims=True), rtol=1e-7)


@pytest.mark.parametrize("absent", [0, 1, 2])
@pytest.mark.parametrize("family", ["multinomial", "ordinal"])
def test_a_group_without_a_class_is_the_fit_of_the_others(family, absent):
    (X, y), keys = make_data(family, n=400), np.arange(400) % 2
    rows = (keys == 0) | (y != absent)
    with pytest.warns(fr.FitWarning, match="ABSENT_CLASS"):
        fits = getattr(fr, family)(X[rows], y[rows], by=keys[rows])
    assert list(fits.status) == [fr.Status.OK, fr.Status.ABSENT_CLASS]
    assert_array_equal(fits[1].classes, [0, 1, 2])

    present, own = np.delete(np.arange(3), absent), rows & (keys == 1)
    binary = reference.logit(X[own], y[own] == present[1])
    if family == "multinomial":
        expected = np.insert([np.zeros(4), binary.coef], absent, np.nan, axis=0)
    else:
        expected = binary.coef[1:]
    assert_allclose(fits.coef[1], expected, atol=1e-7)
    assert_allclose(fits.aic[1], binary.aic)
    p = special.expit(with_intercept(X) @ binary.coef)
    assert_allclose(fits[1].predict(X), np.insert([1 - p, p], absent, 0, axis=0).T, rtol=1e-6)


def test_ordinal_probabilities_are_steps_of_the_cumulative_curve():
    X, y = make_data("ordinal")
    expected = reference.ordinal(X, y)
    cumulative = special.expit(expected.thresholds - (X @ expected.coef)[:, None])
    assert_allclose(fr.ordinal(X, y).predict(X), np.diff(cumulative, prepend=0, append=1), rtol=1e-7)


def test_ordinal_text_needs_an_order():
    X, y = make_data("ordinal")
    order = ["low", "mid", "high"]
    labels = np.array(order)[y.astype(int)]
    with pytest.raises(ValueError, match="classes"):
        fr.ordinal(X, labels)
    with pytest.raises(ValueError, match="high"):
        fr.ordinal(X, labels, classes=order[:2])
    ordered = pd.Series(pd.Categorical(labels, order, ordered=True))
    for fit in fr.ordinal(X, labels, classes=order), fr.ordinal(X, ordered):
        assert list(fit.classes) == order
        assert_estimates(fit, reference.ordinal(X, y))


def balancing_weights(y):
    counts = np.bincount(y.astype(int))
    return (len(y) / len(counts) / counts)[y.astype(int)]


@pytest.mark.parametrize("family", ["logit", "multinomial", "ordinal"])
def test_balanced_classes_get_a_sandwich_centred_within_class(family):
    X, y = make_data(family, models=(2,))
    X[1, np.flatnonzero(y[1] == 1)[20:]] = np.nan
    fits = getattr(fr, family)(X, y, class_weight="balanced")
    assert np.isnan([fits.aic, fits.bic]).all()
    for i in range(2):
        rows = ~np.isnan(X[i, :, 0])
        options = {"weights": balancing_weights(y[i, rows]), "cov": "HC0", "strata": y[i, rows]}
        assert_estimates(fits[i], getattr(reference, family)(X[i, rows], y[i, rows], **options))


@pytest.mark.parametrize("family", ["logit", "multinomial"])
def test_a_mapping_of_class_weights_multiplies_the_row_weights(family):
    (X, y), w = make_data(family), row_options(200, "weights")["weights"]
    labels = np.array(["a", "fraud", "z"])[y.astype(int)]
    mapping = {label: 8.0 if label == "fraud" else 1.0 for label in set(labels.tolist())}
    fit = getattr(fr, family)(X, labels, weights=w, class_weight=mapping)
    assert_estimates(fit, getattr(reference, family)(X, y, weights=w * np.where(y == 1, 8, 1), cov="HC0"))
    assert "reweighted" in str(fit.summary())
    with pytest.raises(ValueError, match="fruad"):
        getattr(fr, family)(X, labels, class_weight={"fruad": 8})
