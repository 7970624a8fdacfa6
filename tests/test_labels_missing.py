"""Class labels, and the three ways to treat missing values."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import FAMILIES, SCALAR_FAMILIES, assert_estimates, assert_identical, make_data, row_options

import fastreg as fr
from fastreg import reference

CONTAINERS = [np.array, list, pd.Series, pd.Categorical, pl.Series]


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("labels", [(0, 1), (-1, 1), (1, 2), (-3.5, 7.0), (False, True), ("no", "yes")])
def test_any_two_labels_give_the_same_fit(labels, container):
    X, y = make_data("logit")
    fit = fr.logit(X, container([labels[int(value)] for value in y]))
    assert_identical(fit, fr.logit(X, y))
    assert list(fit.classes) == list(labels)
    assert list(fit.classify(X)) == [labels[int(p >= 0.5)] for p in fit.predict(X)]


@pytest.mark.parametrize("labels", [("ill", "well"), (0, 1), (1, 2), (False, True)])
def test_positive_names_the_modelled_class(labels):
    X, y = make_data("logit")
    fit = fr.logit(X, np.array(labels)[y.astype(int)], positive=labels[0])
    assert_estimates(fit, reference.logit(X, 1 - y))
    assert list(fit.classify(X)) == [labels[int(p < 0.5)] for p in fit.predict(X)]


def test_an_ordered_categorical_keeps_its_order():
    X, y = make_data("logit")
    fit = fr.logit(X, pd.Series(pd.Categorical.from_codes(y.astype(int), ["low", "high"], ordered=True)))
    assert list(fit.classes) == ["low", "high"]
    assert "high" in str(fit.summary())
    assert_estimates(fit, reference.logit(X, y))


def test_labels_that_cannot_be_two_classes_are_refused():
    X, y = make_data("logit", n=90)
    with pytest.raises(ValueError, match="maybe"):
        fr.logit(X, np.where(y, "yes", "no"), positive="maybe")
    with pytest.raises(ValueError, match="multinomial"):
        fr.logit(X, ["a", "b", "c"] * 30)


def test_two_values_within_the_unit_interval_are_proportions():
    X, y = make_data("logit")
    assert_estimates(fr.logit(X, 0.2 + 0.5 * y), reference.logit(X, 0.2 + 0.5 * y))


def test_labels_are_chosen_once_for_a_batch():
    X, y = make_data("logit", models=(2,))
    y[1] = 0
    with pytest.warns(fr.FitWarning):
        fits = fr.logit(X, y + 1)
    assert list(fits.status) == [fr.Status.OK, fr.Status.ONE_CLASS]
    assert_estimates(fits[0], reference.logit(X[0], y[0]))


@pytest.mark.parametrize("container", [list, pd.Series, pd.Categorical, pl.Series])
@pytest.mark.parametrize("labels", [("no", "yes"), (False, True), (1, 2)])
def test_a_null_label_is_missing_and_not_a_class(labels, container):
    X, y = make_data("logit")
    fit = fr.logit(X, container([labels[int(value)] for value in y[:-3]] + [None] * 3))
    assert (fit.n_dropped, list(fit.classes)) == (3, list(labels))
    assert_estimates(fit, reference.logit(X[:-3], y[:-3]))


@pytest.mark.parametrize("family", FAMILIES)
def test_incomplete_rows_are_dropped_and_counted(family):
    X, y = make_data(family, n=700)
    w = np.ones(700)
    # The first 300 rows are all incomplete, which is more than a kernel takes at a time.
    X[:300, 1] = X[299:302, 2] = y[[301, 699]] = w[400] = np.nan
    fit = getattr(fr, family)(X, y, weights=w)
    assert (fit.nobs, fit.n_dropped) == (396, 304)
    assert_estimates(fit, getattr(reference, family)(X, y, weights=w))


@pytest.mark.parametrize("family", SCALAR_FAMILIES)
def test_cluster_weights_and_offset_lose_the_same_rows(family):
    X, y = make_data(family)
    options = row_options(200, "weights", "offset", "cluster")
    options["cluster"][:5] = 99  # This cluster goes entirely, so it must not be counted.
    X[:5, 0] = y[20] = options["weights"][30] = options["offset"][40] = np.nan
    rows = np.setdiff1d(np.arange(200), [0, 1, 2, 3, 4, 20, 30, 40])
    expected = getattr(reference, family)(X[rows], y[rows], **{k: v[rows] for k, v in options.items()})
    assert_estimates(getattr(fr, family)(X, y, **options), expected)


def test_a_zero_weight_removes_even_a_wild_row():
    X, y = make_data("ols")
    X[0], y[0] = 1e150, -1e150
    fit = fr.ols(X, y, weights=np.arange(200) > 0)
    assert fit.nobs == 199
    assert_estimates(fit, reference.ols(X[1:], y[1:]))


@pytest.mark.parametrize("column", ["age", "income"])
def test_raise_names_the_incomplete_column(column):
    frame = pd.DataFrame(make_data("ols")[0], columns=["height", "age", "income"])
    assert fr.ols(["height", "age"], "income", data=frame, missing="raise").nobs == 200
    frame.loc[17, column] = np.nan
    with pytest.raises(ValueError, match=column):
        fr.ols(["height", "age"], "income", data=frame, missing="raise")


@pytest.mark.parametrize("family", FAMILIES)
def test_mean_imputes_predictors_and_predict_reuses_the_means(family, rng):
    X, y = make_data(family)
    X[rng.random(X.shape) < 0.1] = np.nan
    filled = np.where(np.isnan(X), np.nanmean(X, axis=0), X)
    fit = getattr(fr, family)(X, y, missing="mean")
    assert (fit.nobs, fit.n_dropped) == (200, 0)
    assert_estimates(fit, getattr(reference, family)(filled, y))
    assert_allclose(fit.predict(X[:20]), fit.predict(filled[:20]), rtol=1e-10)


def test_mean_never_imputes_the_response():
    X, y = make_data("ols")
    y[:4] = np.nan
    assert_estimates(fr.ols(X, y, missing="mean"), reference.ols(X, y))


def test_each_group_imputes_its_own_means(rng):
    (X, y), keys = make_data("ols"), np.arange(200) % 2
    X += 10 * keys[:, None]
    X[rng.random(X.shape) < 0.1] = np.nan
    fits = fr.ols(X, y, by=keys, missing="mean")
    assert_array_equal(fits.nobs, 100)
    for key in range(2):
        filled = np.where(np.isnan(X[key::2]), np.nanmean(X[key::2], axis=0), X[key::2])
        assert_estimates(fits[key], reference.ols(filled, y[key::2]))
        assert_allclose(fits.predict(X, by=keys)[key::2], fits[key].predict(filled), rtol=1e-9)


def test_an_infinity_among_two_labels_spoils_only_its_own_model():
    X, y = make_data("logit", 60, models=(2,))
    labels = y + 1
    labels[1, 0] = np.inf
    with pytest.warns(fr.FitWarning, match="BAD_VALUE"):
        fits = fr.logit(X, labels)
    assert_array_equal(fits.status, [fr.Status.OK, fr.Status.BAD_VALUE])
    assert_estimates(fits[0], reference.logit(X[0], y[0]))
