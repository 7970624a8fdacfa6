"""Paths of penalties, and cross-validation."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from optimality import PENALISED, assert_optimal, words
from scipy import special
from sklearn.linear_model import LassoCV
from sklearn.model_selection import KFold
from support import make_data, peak_memory, row_options

import fastreg as fr
from fastreg import reference


@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
@pytest.mark.parametrize("shape", [(300, 30), (50, 400), "sparse"])
@pytest.mark.parametrize("family", PENALISED)
def test_every_point_is_optimal_and_the_first_is_where_slopes_begin(family, shape, l1_ratio):
    X, y = words(family, 300, 600) if shape == "sparse" else make_data(family, *shape)
    options = row_options(len(y), "weights", *["offset"] * (family != "multinomial"))
    options |= {"l1_ratio": l1_ratio, "standardize": l1_ratio == 0.5}
    path = fr.path(X, y, family=family, alphas=25, **options)
    assert (np.diff(path.alphas) < 0).all() and len(path.coef) == 25
    for alpha, fit in zip(path.alphas, path, strict=True):
        assert_optimal(fit, X, y, alpha=alpha, **options)
    if l1_ratio:
        assert not path.coef[0, ..., 1:].any()
        assert getattr(fr, family)(X, y, alpha=0.9999 * path.alphas[0], **options).coef[..., 1:].any()
        assert_allclose(path.alphas[-1] / path.alphas[0], 1e-3 if len(y) > X.shape[1] else 1e-2)


@pytest.mark.parametrize("family", PENALISED)
def test_given_alphas_are_sorted_and_match_the_reference(family):
    X, y = make_data(family)
    path = fr.path(X, y, family=family, alphas=[0.01, 5, 0.1])
    expected = reference.path(X, y, family, alphas=[0.01, 5, 0.1])
    assert_array_equal(path.alphas, expected.alphas)
    assert_allclose(path.coef, expected.coef, rtol=1e-6, atol=1e-12)


def test_cross_validation_agrees_with_scikit_learn():
    X, y = make_data("ols", 100, 12)
    path = fr.path(X, y, alphas=30, cv=KFold(5))
    theirs = LassoCV(alphas=path.alphas, cv=KFold(5), tol=1e-13, max_iter=10**5).fit(X, y)
    losses = theirs.mse_path_ / 2
    assert_allclose(path.cv_loss, losses.mean(axis=1))
    assert_allclose(path.cv_stderr, losses.std(axis=1, ddof=1) / np.sqrt(5))
    assert path.best_alpha == theirs.alpha_
    assert_allclose(path.best.coef[1:], theirs.coef_, atol=1e-9)
    near = path.cv_loss <= path.cv_loss.min() + path.cv_stderr[path.cv_loss.argmin()]
    assert path.best_1se_alpha == path.alphas[near].max() > path.best_alpha
    assert_optimal(path.best_1se, X, y, alpha=path.best_1se_alpha, l1_ratio=1)
    assert_array_equal(pickle.loads(pickle.dumps(path)).best.coef, path.best.coef)


@pytest.mark.parametrize("missing", ["drop", "mean"])
@pytest.mark.parametrize("shape", [(90, 4), (60, 300)])
@pytest.mark.parametrize("family", ["logit", "poisson", "multinomial"])
def test_the_held_out_loss_is_that_of_separate_fits(family, shape, missing):
    X, y = make_data(family, *shape)
    X[[3, 40], 0] = np.nan
    per_row = row_options(len(y), "weights", *["offset"] * (family != "multinomial"))
    splits = list(KFold(3).split(X))
    path = fr.path(X, y, family=family, alphas=[0.1, 0.03], cv=splits, missing=missing, **per_row)
    losses = np.empty(len(y))
    for train, test in splits:
        options = {name: values[train] for name, values in per_row.items()}
        fit = getattr(fr, family)(X[train], y[train], alpha=0.03, l1_ratio=1, missing=missing, **options)
        p, t = fit.predict(X[test], **{k: v[test] for k, v in per_row.items() if k == "offset"}), y[test]
        if family == "poisson":
            losses[test] = special.kl_div(t, p)
        else:
            p = np.column_stack([1 - p, p]) if family == "logit" else p
            losses[test] = -np.log(p[np.arange(len(t)), t.astype(int)])
    known = ~np.isnan(losses)
    assert_allclose(path.cv_loss[1], np.average(losses[known], weights=per_row["weights"][known]), rtol=1e-6)


@pytest.mark.parametrize("family", ["logit", "multinomial"])
def test_folds_are_stratified_and_a_class_of_one_row_is_named(family, rng):
    X = rng.normal(size=(100, 3))
    y = np.repeat(["a", "a" if family == "logit" else "b", "rare"], [50, 48, 2])
    for seed in range(20):
        path = fr.path(X, y, family=family, alphas=3, cv=2, seed=seed)
        assert np.isfinite(path.cv_loss).all() and path.best.classes[-1] == "rare"
    with pytest.raises(ValueError, match="class 'rare' is too rare"):
        fr.path(X[:-1], y[:-1], family=family, alphas=3, cv=5)
    with pytest.raises(ValueError, match=r"class '.*' is too rare"):
        fr.path(X, y, family=family, alphas=3, cv=KFold(5))


def test_the_seed_decides_the_folds_and_the_threads_do_not():
    X, y = make_data("logit", 20_000, 20)
    first, again, other = (
        fr.path(X, y, family="logit", alphas=4, cv=3, seed=seed, threads=threads)
        for seed, threads in [(1, 1), (1, 3), (2, 1)]
    )
    assert_array_equal(first.cv_loss, again.cv_loss)
    assert (first.cv_loss != other.cv_loss).any()


def test_folds_are_not_copies():
    X, y = make_data("ols", 200_000, 60)
    assert peak_memory(lambda: fr.path(X, y, alphas=3, cv=3)) < X.nbytes / 2


def test_a_frame_with_a_categorical_column(rng):
    frame = pd.DataFrame({"x": rng.normal(size=90), "kind": rng.choice(list("abc"), 90)})
    frame["y"] = frame.x + 2 * (frame.kind == "c") + rng.normal(size=90)
    path = fr.path(["x", "kind"], "y", data=frame, cv=3)
    coded = np.column_stack([frame.x, frame.kind == "b", frame.kind == "c"])
    assert path.terms == ["Intercept", "x", "kind[T.b]", "kind[T.c]"]
    assert_allclose(path.best.predict(frame), fr.path(coded, frame.y, cv=3).best.predict(coded))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"alphas": 0}, "alphas must be"),
        ({"alphas": [1, 0]}, "positive"),
        ({"alphas": 10**9}, "at most"),
        ({"alpha": 0.1}, "does not take alpha="),
        ({"by": np.arange(200) % 2}, "does not take by="),
        ({"cv": 1}, "cv must be"),
        ({"cv": 201}, "as many usable rows"),
        ({"cv": [([0, 1], [200])] * 2}, "row numbers from 0 to 199"),
        ({"weights": -np.ones(200)}, "must not be negative"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        fr.path(*make_data("ols"), **options)


def test_two_classes_need_a_family_and_a_choice_needs_folds():
    X, y = make_data("logit")
    with pytest.raises(ValueError, match="family="):
        fr.path(X, y)
    with pytest.raises(AttributeError, match="pass cv="):
        fr.path(X, y, family="logit").best  # noqa: B018


@pytest.mark.parametrize("shape", [(100, 5), (40, 400)])
def test_a_ridge_path_spans_the_fits_whatever_the_units(shape):
    X, y = make_data("ols", *shape)
    path = fr.path(X, y, l1_ratio=0)
    assert_allclose(fr.path(10 * X, 1e6 * y, l1_ratio=0).alphas, 100 * path.alphas)
    assert path[0].r2 < 0.02
    assert_allclose(path[-1].r2, fr.ols(X, y, alpha=1e-9).r2, rtol=1e-4)


def test_one_split_chooses_an_alpha_but_has_no_standard_error():
    X, y = make_data("ols")
    path = fr.path(X, y, alphas=5, cv=[(np.arange(150), np.arange(150, 200))])
    fit = fr.ols(X[:150], y[:150], alpha=path.best_alpha, l1_ratio=1)
    assert_allclose(path.cv_loss.min(), np.mean((y - fit.predict(X))[150:] ** 2) / 2)
    with pytest.raises(AttributeError, match="more folds"):
        path.best_1se  # noqa: B018


@pytest.mark.parametrize("family", ["ols", "logit"])
def test_a_wide_path_that_outgrows_its_working_sets_is_optimal_and_ignores_the_threads(family):
    X, y = make_data(family, 300, 4000)
    path = fr.path(X, y, family=family, alphas=40, threads=1)
    for alpha, fit in zip(path.alphas, path, strict=True):
        assert_optimal(fit, X, y, alpha=alpha, l1_ratio=1)
    assert_array_equal(fr.path(X, y, family=family, alphas=40, threads=3).coef, path.coef)
