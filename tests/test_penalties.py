"""Ridge, lasso and elastic net, against R, the reference and the optimality conditions."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from optimality import PENALISED, assert_optimal, words
from scipy import sparse
from support import (
    SCALAR_FAMILIES,
    assert_estimates,
    assert_matches_r,
    draw_response,
    make_data,
    peak_memory,
    r_case,
    row_options,
)
from threadpoolctl import threadpool_limits

import fastreg as fr
from fastreg import reference
from fastreg.core.families import OLS
from fastreg.core.options import parse
from fastreg.inputs.build import build
from fastreg.solvers.planner import choose

# Rows and columns that reach the solver with a Hessian, and the one with only products.
SHAPES = {"narrow": (150, 5), "wide": (60, 2100)}


def all_row_options(family, n):
    return row_options(n, "weights", *["offset"] * (family != "multinomial"))


@pytest.mark.parametrize(("name", "family"), [("enet_gaussian_uscrime", "ols"), ("enet_binomial_pima", "logit")])
def test_elastic_net_matches_r(name, family):
    case = r_case(name)
    fit = getattr(fr, family)(case.X, case.y, alpha=case.r["alpha"], l1_ratio=case.r["l1_ratio"])
    assert_matches_r(fit.coef, case, "coef")
    assert_matches_r(fit.predict(case.X[:3]), case, "predict")
    assert fit.ok and fit.cov is None
    assert np.isnan([fit.stderr, fit.pvalue]).all()


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
@pytest.mark.parametrize("family", PENALISED)
def test_fits_match_the_reference(family, l1_ratio, standardize, intercept):
    X, y = make_data(family, 150, 5)
    options = all_row_options(family, 150)
    options |= {"alpha": 0.04, "l1_ratio": l1_ratio, "standardize": standardize, "intercept": intercept}
    fit = getattr(fr, family)(X, y, **options)
    assert_allclose(fit.coef, reference.elastic_net(X, y, family, **options), rtol=1e-7, atol=1e-12)


@pytest.mark.parametrize("family", ["logit", "poisson", "multinomial"])
def test_a_tall_fit_started_from_a_sample_is_optimal(family):
    X, y = make_data(family, 40_000, 4)
    X, y = X[np.argsort(y)], np.sort(y)
    options = all_row_options(family, len(y)) | {"alpha": 0.001, "l1_ratio": 0.5}
    assert_optimal(getattr(fr, family)(X, y, **options), X, y, **options)


@pytest.mark.parametrize(("standardize", "intercept"), [(False, True), (True, True), (True, False)])
@pytest.mark.parametrize("l1_ratio", [0, 0.01, 1])
@pytest.mark.parametrize("family", PENALISED)
@pytest.mark.parametrize("kind", ["dense", "sparse"])
def test_wide_fits_are_optimal(kind, family, l1_ratio, standardize, intercept):
    X, y = make_data(family, *SHAPES["wide"]) if kind == "dense" else words(family, 1500, 2500)
    options = all_row_options(family, len(y))
    options |= {"alpha": 0.004, "l1_ratio": l1_ratio, "standardize": standardize, "intercept": intercept}
    assert_optimal(getattr(fr, family)(X, y, **options), X, y, **options)


@given(
    family=st.sampled_from(PENALISED),
    shape=st.sampled_from([(12, 3), (12, 30), (200, 8), (30, 300)]),
    l1_ratio=st.sampled_from([0, 0.3, 1]),
    alpha=st.sampled_from([1e-4, 1e-2, 1]),
    standardize=st.booleans(),
    seed=st.integers(0, 1000),
)
def test_unscaled_collinear_and_constant_columns(family, shape, l1_ratio, alpha, standardize, seed):
    X, y = make_data(family, *shape, seed=seed)
    y[:3] = [0, 1, 2 if family == "multinomial" else 1]
    X = np.column_stack([X, X[:, 0], X[:, 1] - 2 * X[:, 2], np.full(len(y), 0.7)])
    X *= 10.0 ** np.random.default_rng(seed).integers(-3, 3, X.shape[1])
    options = {"alpha": alpha, "l1_ratio": l1_ratio, "standardize": standardize}
    fit = getattr(fr, family)(X, y, **options)
    assert_optimal(fit, X, y, **options)
    assert_array_equal(fit.coef[..., -1], 0)


@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
def test_an_enormous_alpha_leaves_the_log_odds(shape, rng):
    y = np.arange(shape[0]) % 10 < 7
    fit = fr.logit(rng.normal(size=shape), y, alpha=1e12, l1_ratio=1)
    assert_array_equal(fit.coef[1:], 0)
    assert_allclose(fit.coef[0], np.log(7 / 3), rtol=1e-12)
    assert_allclose(fit.deviance, fit.null_deviance)


def test_identical_columns_share_one_lasso_coefficient():
    X, y = make_data("ols")
    twice = fr.ols(X[:, [0, 1, 2, 0]], y, alpha=0.02, l1_ratio=1).coef
    assert twice[1] * twice[4] >= 0
    assert_allclose(twice[:4] + twice[4] * np.eye(4)[1], reference.elastic_net(X, y, alpha=0.02, l1_ratio=1))


def test_a_ridge_keeps_its_digits_on_timestamps_and_an_exact_fit(rng):
    X = np.column_stack([1.7e9 + rng.integers(0, 10**6, 200), rng.normal(size=200)])
    y, centred = X @ [1e-5, 2.0], X - X.mean(axis=0)
    slopes = np.linalg.solve(centred.T @ centred / 200 + 1e-6 * np.eye(2), centred.T @ (y - y.mean()) / 200)
    fit = fr.ols(X, y, alpha=1e-6)
    assert_allclose(fit.coef[1:], slopes, rtol=1e-9)
    assert_allclose(fit.deviance, np.sum((y - y.mean() - centred @ slopes) ** 2), rtol=1e-4)


def test_a_penalty_gives_separated_classes_a_finite_fit():
    X, y = np.arange(20.0)[:, None], np.arange(20) > 9
    for alpha in (1, 1e-8):
        assert_optimal(fr.logit(X, y, alpha=alpha), X, y, alpha=alpha)


@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
@pytest.mark.parametrize("family", PENALISED)
def test_a_batch_equals_a_loop_and_flags_only_its_bad_models(family, shape):
    X, y = make_data(family, *shape, models=(5,))
    X[1, 3, 2], X[2, 7, 1], y[3] = np.inf, np.nan, np.nan
    model, options = getattr(fr, family), {"alpha": 0.05, "l1_ratio": 0.5}
    order = np.arange(y.size).reshape(y.shape).T.ravel()
    with pytest.warns(fr.FitWarning, match="2 of 5"):
        stack = model(X, y, **options)
        groups = model(X.reshape(y.size, -1)[order], y.ravel()[order], by=order // shape[0], **options)
    for fits in (stack, groups):
        assert fits.status.tolist() == [0, fr.Status.BAD_VALUE, 0, fr.Status.TOO_FEW_ROWS, 0]
        assert fits.n_dropped[2] == 1 and np.isnan(fits.coef[[1, 3]]).all()
        assert_array_equal(fits.coef[4], model(X[4], y[4], **options).coef)
        assert_optimal(fits[2], np.delete(X[2], 7, 0), np.delete(y[2], 7), **options)
    responses = model(X[0], y[[0, 4]].T, **options)
    assert_optimal(responses[1], X[0], y[4], **options)


@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
@pytest.mark.parametrize("kind", [np.asarray, np.asfortranarray, sparse.csc_array])
def test_missing_values_are_dropped_imputed_or_refused(kind, shape):
    X, y = make_data("logit", *shape)
    X[[0, 5], 1], options = np.nan, {"alpha": 0.01, "l1_ratio": 0.2}
    known = ~np.isnan(X[:, 1])
    assert_optimal(fr.logit(kind(X), y, **options), X[known], y[known], **options)
    filled = np.where(np.isnan(X), np.nanmean(X, axis=0), X)
    fit = fr.logit(kind(X), y, missing="mean", **options)
    assert_optimal(fit, filled, y, **options)
    assert_allclose(fit.predict(kind(X)), fit.predict(filled))
    with pytest.raises(ValueError, match="'x1' has a missing value in row 0"):
        fr.logit(kind(X), y, missing="raise", **options)


@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
@pytest.mark.parametrize("family", ["logit", "multinomial"])
def test_class_weights_are_row_weights(family, shape):
    X, y = make_data(family, *shape)
    counts, options = np.bincount(y.astype(int)), {"alpha": 0.02, "l1_ratio": 0.7}
    for class_weight, weights in (("balanced", 1 / counts[y.astype(int)]), ({1: 3}, np.where(y == 1, 3, 1))):
        fit = getattr(fr, family)(X, y, class_weight=class_weight, **options)
        assert_optimal(fit, X, y, weights=weights, **options)


@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
def test_responses_that_lack_classes_or_counts(shape):
    X, y = make_data("multinomial", *shape)
    with pytest.warns(fr.FitWarning, match="ABSENT_CLASS"):
        fit = fr.multinomial(X, y, classes=[-1, 0, 1, 2], alpha=0.1)
    assert np.isnan(fit.coef[0]).all()
    assert_allclose(fit.coef[1:], fr.multinomial(X, y, alpha=0.1).coef, atol=1e-8)
    with pytest.raises(ValueError, match="only one class"):
        fr.logit(X, 0 * y, alpha=0.1)
    with pytest.warns(fr.FitWarning, match="SEPARATED"):
        fit = fr.poisson(X, 0 * y, alpha=0.1)
    assert fit.coef[0] == -np.inf and not fit.coef[1:].any() and not fit.predict(X).any()


@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
def test_running_out_of_iterations_is_flagged(shape):
    with pytest.warns(fr.FitWarning, match="NOT_CONVERGED"):
        fr.logit(*make_data("logit", *shape), alpha=1e-3, max_iter=2)


def test_one_vs_rest_penalises_each_class_alone():
    X, y = make_data("multinomial")
    expected = [reference.elastic_net(X, y == k, "logit", alpha=0.03, l1_ratio=1) for k in range(3)]
    assert_allclose(fr.multinomial(X, y, method="ovr", alpha=0.03, l1_ratio=1).coef, expected, rtol=1e-7)


@pytest.mark.parametrize("dtype", [np.float32, np.int8])
def test_a_wide_array_of_any_dtype_is_read_in_place(dtype, rng):
    X = rng.integers(0, 3, (2000, 2101)).astype(dtype)
    y = X[:, :5].sum(axis=1) + rng.normal(size=2000)
    assert_optimal(fr.ols(X, y, alpha=1.0), X, y, alpha=1.0)
    assert peak_memory(lambda: fr.ols(X, y, alpha=1.0)) < X.nbytes / 2


@pytest.mark.parametrize("l1_ratio", [0, 1])
@pytest.mark.parametrize("family", ["logit", "multinomial"])
def test_text_with_50_000_columns_needs_little_memory_and_ignores_the_threads(family, l1_ratio):
    X, y = words(family, 20_000, 50_000)
    model, options = getattr(fr, family), {"alpha": 1e-4, "l1_ratio": l1_ratio}
    fit = model(X, y, threads=1, **options)
    assert_optimal(fit, X, y, **options)
    assert_array_equal(model(X, y, threads=3, **options).coef, fit.coef)
    # With more threads, the sums that wait for a slower one vary with the machine's load.
    assert peak_memory(lambda: model(X, y, threads=1, **options)) < 60e6


def test_a_tall_fit_is_optimal_and_ignores_the_threads():
    X, y = make_data("logit", 80_000, 12)
    options = {"alpha": 1e-3, "l1_ratio": 0.5, "standardize": True}
    fit = fr.logit(X, y, threads=1, **options)
    assert_optimal(fit, X, y, **options)
    assert_array_equal(fr.logit(X, y, threads=3, **options).coef, fit.coef)


def test_repeated_sparse_entries_add_up():
    X, y = words("ols", 300, 400)
    halves = sparse.csr_array((X.data.repeat(2) / 2, X.indices.repeat(2), X.indptr * 2), X.shape)
    options = {"alpha": 0.1, "standardize": True}
    assert_optimal(fr.ols(halves, y, **options), X, y, **options)
    assert halves.nnz == 2 * X.nnz


def spectra(family):
    """100 rows of 600 smooth columns, which have about 30 dimensions above their noise."""
    rng = np.random.default_rng(0)
    peaks, amounts = (np.exp(-((np.linspace(0, 1, 600) - rng.random((30, 1))) ** 2) / 0.002), rng.random((100, 30)))
    eta = (amounts - 0.5) @ rng.normal(0, 0.6, 30)
    return amounts @ peaks + rng.normal(0, 1e-3, (100, 600)), draw_response(rng, family, eta)


@pytest.mark.parametrize("l1_ratio", [0, 0.02, 0.5, 1])
@pytest.mark.parametrize("family", PENALISED)
@pytest.mark.parametrize("kind", ["spectra", "unscaled", "rare words"])
def test_ill_conditioned_wide_fits_are_optimal(kind, family, l1_ratio, rng):
    options = {"alpha": 1e-4, "l1_ratio": l1_ratio, "standardize": kind == "rare words"}
    if kind == "unscaled":
        X, y = make_data(family, 50, 700)
        X *= 10.0 ** rng.integers(-3, 3, 700)
    else:
        X, y = spectra(family) if kind == "spectra" else words(family, 300, 900)
    assert_optimal(getattr(fr, family)(X, y, **options), X, y, **options)


@pytest.mark.parametrize("alpha", [1, 1e-6, 1e-12, 1e-30])
def test_a_wide_ridge_tends_to_the_shortest_exact_fit(alpha):
    X, y = make_data("ols", 40, 900)
    U, values, Vt = np.linalg.svd(X - X.mean(axis=0), full_matrices=False)
    slopes = (values / (values**2 + 40 * alpha) * (U.T @ y))[:-1] @ Vt[:-1]
    assert_allclose(fr.ols(X, y, alpha=alpha).coef[1:], slopes, rtol=0, atol=1e-8 * np.abs(slopes).max())


@pytest.mark.parametrize("family", ["logit", "multinomial"])
def test_a_slight_lasso_of_collinear_separable_rows_converges(family):
    X, y = spectra(family)
    assert_optimal(getattr(fr, family)(X, y, alpha=1e-6, l1_ratio=1), X, y, alpha=1e-6, l1_ratio=1)


@pytest.mark.parametrize("shape", [(1, 900), (30, 900), (30, 3)])
def test_columns_that_never_vary_leave_the_mean(shape):
    y = np.arange(shape[0]) + 2.0
    for X in (np.ones(shape), sparse.csr_array(shape)):
        assert_allclose(fr.ols(X, y, alpha=1).coef, [y.mean()] + [0] * shape[1])


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
@pytest.mark.parametrize("order", ["C", "F"])
def test_many_responses_equal_a_loop(order, l1_ratio, intercept, rng):
    X, weights = make_data("ols", 90, 20)[0], rng.uniform(0, 2, 90)
    Y = np.asarray(X @ rng.normal(size=(20, 70)) + rng.normal(50, 5, (90, 70)), order=order)
    X[0, 3], weights[1], Y[:2, 4], Y[7, 1], Y[8, 2], Y[:, 3] = np.nan, 0, np.nan, np.nan, np.inf, 2 * X[:, 0]
    options = {"alpha": 0.1, "l1_ratio": l1_ratio, "intercept": intercept, "weights": weights, "standardize": True}
    with pytest.warns(fr.FitWarning, match="1 of 70"):
        fits = fr.ols(X, Y, **options)
    for number in (0, 1, 3, 4, 69):
        alone = fr.ols(X, Y[:, number], **options)
        assert_allclose(fits[number]._solution.records[0, 2:], alone._solution.records[0, 2:], rtol=1e-8, atol=1e-12)


@pytest.mark.parametrize("shape", [(60, 4), (40, 600)])
@pytest.mark.parametrize("family", SCALAR_FAMILIES)
def test_windows_and_draws_are_optimal_from_their_warm_starts(family, shape):
    X, y = make_data(family, *shape)
    options = {"alpha": 0.05, "l1_ratio": 0.5}
    fits = fr.rolling(X, y, family=family, window=25, min_rows=15, **options)
    assert_array_equal(fits.ok, np.arange(len(y)) >= 14)
    cold = []
    for stop in range(15, len(y) + 1):
        rows = slice(max(stop - 25, 0), stop)
        assert_optimal(fits[stop - 1], X[rows], y[rows], **options)
        cold.append(getattr(fr, family)(X[rows], y[rows], **options).n_iter)
    assert family == "ols" or fits.n_iter[14:].sum() < sum(cold)

    # With two equal clusters, every draw has the whole sample's optimum, which is the start.
    twice, cluster = np.tile(np.arange(len(y)), 2), np.repeat([0, 1], len(y))
    boot = fr.bootstrap(X[twice], y[twice], family=family, draws=3, cluster=cluster, **options)
    assert_optimal(boot.draws[2], X, y, **options)
    assert boot.draws.n_iter.max() <= 2


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("family", ["ols", "logit", "poisson"])
def test_a_wide_ridge_is_optimal_whether_or_not_its_rows_are_independent(family, intercept):
    X, y = make_data(family, 40, 600)
    X[:, 7], y[3] = 2.0, np.nan
    options = {"alpha": 0.01, "intercept": intercept, **row_options(40, "weights", "offset")}
    known = options | {name: options[name][y == y] for name in ("weights", "offset")}
    for design in (X, X[np.arange(40) % 30]):
        fit = getattr(fr, family)(design, y, **options)
        assert_optimal(fit, design[y == y], y[y == y], **known)
        assert (fit.n_dropped, fit.coef[7 + intercept] == 0) == (1, intercept)


@pytest.mark.parametrize("seed", range(10))
def test_a_slight_ridge_on_wide_columns_of_unequal_scales_is_optimal(seed):
    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(69, 365)) * np.exp(rng.normal(size=365)), rng.poisson(2, 69)
    assert_optimal(fr.poisson(X, y, alpha=1e-6), X, y, alpha=1e-6)


@pytest.mark.parametrize("l1_ratio", [0, 0.5])
def test_responses_that_are_fitted_almost_exactly_are_optimal(l1_ratio, rng):
    X = make_data("ols", 300, 120)[0]
    Y = X @ rng.normal(size=(120, 8)) + rng.normal(size=(300, 8)) * [1e-6, 1, 0, 1, 1e-3, 1, 1, 0]
    for fit, y in zip(fr.ols(X, Y, alpha=1e-5, l1_ratio=l1_ratio), Y.T, strict=True):
        assert_optimal(fit, X, y, alpha=1e-5, l1_ratio=l1_ratio)


def test_wide_ridges_of_many_responses_are_optimal(rng):
    X, Y = make_data("ols", 40, 900)[0], rng.normal(size=(40, 4))
    Y[5, 2] = np.nan
    for fit, y in zip(fr.ols(X, Y, alpha=0.1), Y.T, strict=True):
        assert_optimal(fit, X[y == y], y[y == y], alpha=0.1)


def test_groups_of_sparse_rows_equal_a_loop():
    X, y = words("logit", 900, 800)
    keys = np.arange(900) % 3
    fits = fr.logit(X, y, by=keys, alpha=0.01, l1_ratio=0.3)
    assert_optimal(fits[1], X[keys == 1], y[keys == 1], alpha=0.01, l1_ratio=0.3)
    assert_allclose(fits.predict(X, by=keys)[keys == 1], fits[1].predict(X[keys == 1].toarray()))


@pytest.mark.parametrize("form", ["csr", "csc", "coo", "lil", "dok", "bsr"])
def test_every_sparse_format_gives_the_dense_result(form):
    X, y = words("logit", 300, 400)
    few, X = sparse.csr_matrix(X[:, :5]).asformat(form), X.astype(np.int16).asformat(form)
    assert_estimates(fr.logit(few, y), reference.logit(few.toarray(), y))
    fit = fr.logit(X, y, alpha=0.01)
    assert_optimal(fit, X.toarray(), y, alpha=0.01)
    assert_allclose(fit.predict(X), fit.predict(X.toarray()))


def test_the_results_and_errors_of_50_000_columns_need_little_memory(tmp_path):
    X, y = words("logit", 5000, 50_000)
    fit = fr.logit(X, y, alpha=1e-3)

    def use():
        fit.save(tmp_path / "fit.npz")
        assert_array_equal(fr.load(tmp_path / "fit.npz").predict(X), fit.predict(X))
        assert len(str(fit.summary())) < 10_000
        broken = X.copy()
        broken.data[X.indptr[4000]] = np.inf
        with pytest.raises(ValueError, match=f"'x{X.indices[X.indptr[4000]]}' is infinite in row 4000"):
            fr.logit(broken, y, alpha=1e-3)

    assert peak_memory(use) < 50e6


@pytest.mark.parametrize("missing", ["drop", "mean"])
def test_thousands_of_levels_stay_sparse(missing, rng):
    codes, x = rng.permutation(np.arange(9000) % 3000), rng.normal(size=9000)
    frame = pd.DataFrame({"x": x, "shop": pd.Categorical.from_codes(np.append(-1, codes[1:]), range(3000))})
    y, options = x + np.sin(codes), {"alpha": 1e-4, "l1_ratio": 0.5}
    X = sparse.hstack([x[:, None], sparse.eye_array(3000, format="csr")[codes][:, 1:]], "lil")
    X[0, 1:], rows = X[1:, 1:].mean(axis=0), slice(missing == "drop", None)
    assert_optimal(fr.ols(frame, y, missing=missing, **options), X.tocsr()[rows], y[rows], **options)
    assert peak_memory(lambda: fr.ols(frame, y, missing=missing, **options)) < 9000 * 3000 * 8 / 10


@pytest.mark.parametrize("l1_ratio", [0, 1])
@pytest.mark.parametrize("shape", [(100, 2), (45, 600)])
@pytest.mark.parametrize("family", ["ols", "poisson"])
def test_a_warm_start_forgets_a_column_that_left(family, shape, l1_ratio):
    X, y = make_data(family, *shape)
    X[:, 0], y[3], options = 100 * (np.arange(len(y)) == 3), 40, {"alpha": 0.02, "l1_ratio": l1_ratio}
    fits = fr.rolling(X, y, family=family, window=30, min_rows=30, **options)
    assert fits.coef[29, 1] and not fits.coef[33:, 1].any()
    assert_optimal(fits[len(y) - 1], X[-30:], y[-30:], **options)


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_the_origin_of_a_sparse_column_changes_no_slope(l1_ratio, rng):
    X, y = words("ols", 400, 900)
    seconds = np.round(60 * (y + rng.normal(size=400)))[:, None]
    near, far = (fr.ols(sparse.hstack([seconds + at, X]), y, alpha=0.02, l1_ratio=l1_ratio) for at in (0, 1.7e9))
    assert_allclose(far.coef[1:], near.coef[1:], atol=1e-7)


@pytest.mark.parametrize("l1_ratio", [0, 0.5])
@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
@pytest.mark.parametrize("family", ["ols", "logit"])
def test_extreme_scales_are_right_or_refused(family, shape, l1_ratio):
    X, y = make_data(family, *shape)
    model, options = getattr(fr, family), {"alpha": 0.05, "l1_ratio": l1_ratio, "standardize": True}
    expected = model(X, y, **options).coef
    for weight, unit in [(1e160, 1), (1e-160, 1), (1, 1e100), (1, 1e-100)]:
        fit = model(X * unit, y, weights=np.full(len(y), weight), **options)
        assert_allclose(fit.coef[1:] * unit, expected[1:], atol=1e-7)
    for weight, unit in [(1e300, 1), (1e-300, 1), (1, 1e170), (1, 1e-170)]:
        with pytest.raises(ValueError, match="rescale"):
            model(X * unit, y, weights=np.full(len(y), weight), **options)


@pytest.mark.parametrize("shape", [(150, 5), (60, 600)])
@pytest.mark.parametrize(
    ("family", "response", "options"),
    [
        ("probit", "logit", {}),
        ("cloglog", "logit", {}),
        ("gamma", "poisson", {}),
        ("tweedie", "poisson", {"power": 1.4}),
        ("negative_binomial", "poisson", {"theta": 2.0}),
    ],
)
def test_other_links_and_variances(family, response, options, shape):
    X, y = make_data(response, *shape)
    y, options = y + 0.5 * (family == "gamma"), options | all_row_options(family, len(y))
    assert_optimal(fr.glm(X, y, family=family, alpha=0.05, **options), X, y, alpha=0.05, **options)
    path = fr.path(X, y, family=family, alphas=4, cv=2, **options)
    assert_optimal(path[3], X, y, alpha=path.alphas[3], l1_ratio=1, **options)
    assert np.isfinite(path.cv_loss).all() and not path.coef[0, 1:].any()


@pytest.mark.parametrize(
    ("route", "shape", "responses", "options"),
    [
        ("penalised", (150, 5), (), {"alpha": 1}),
        ("bounded", (150, 5), (), {"bounds": (0, 1)}),
        ("gradient descent", (150, 5), (), {"solver": "gd"}),
        ("shared ridge", (90, 20), (70,), {"alpha": 1, "standardize": True}),
        ("penalised", (90, 20), (70,), {"alpha": 1, "l1_ratio": 1}),
        ("shared lasso", (900, 70), (9,), {"alpha": 1, "l1_ratio": 1}),
        ("rotated ridge", (40, 600), (), {"alpha": 1}),
        ("wide ridge", (40, 600), (), {"alpha": 1, "standardize": True}),
        ("wide ridge", (40, 600), (), {"alpha": 1, "bounds": (0, 1)}),
        ("wide lasso", (40, 600), (), {"alpha": 1, "l1_ratio": 0.5}),
    ],
)
def test_the_shapes_of_these_tests_reach_each_route(route, shape, responses, options):
    chosen = parse(OLS, options)
    assert choose(build(OLS, np.zeros(shape), np.zeros((shape[0], *responses)), chosen), chosen).name == route


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"l1_ratio": 0.4, "standardize": True},
        {"intercept": False},
        {"penalty_weights": np.arange(70) % 3},
        {"weights": np.arange(900) % 5},
    ],
)
@pytest.mark.filterwarnings("ignore::fastreg.FitWarning")
def test_lassos_that_share_a_gram_matrix_equal_a_loop(options, rng):
    X, options = rng.normal(size=(900, 70)) + rng.normal(size=(900, 1)), {"alpha": 0.05, "l1_ratio": 1} | options
    Y = X[:, :9] + rng.normal(size=(900, 9)) + 100
    X[3, 3], Y[7, 1], Y[8, 2], Y[:, 3], Y[:, 4] = np.nan, np.nan, np.inf, 5.0, 1e6 * X[:, 0]
    fits = fr.ols(X, Y, **options)
    assert fits.status[2] == fr.Status.BAD_VALUE
    for k in (0, 1, 3, 4, 5, 8):
        alone = fr.ols(X, Y[:, k], **options)
        assert_allclose(fits.coef[k], alone.coef, rtol=1e-7, atol=1e-8)
        for name in ("deviance", "null_deviance", "nobs", "df_resid"):
            assert_allclose(getattr(fits, name)[k], getattr(alone, name), rtol=1e-6)


@pytest.mark.parametrize("shape", [(1000, 300, 120), (200, 3000, 20)])
def test_ridges_of_many_responses_ignore_the_threads(shape, rng):
    X, Y = make_data("ols", *shape[:2])[0], rng.normal(size=shape[::2])
    with threadpool_limits(1):
        alone = fr.ols(X, Y, alpha=0.1, threads=1)
    assert_array_equal(fr.ols(X, Y, alpha=0.1, threads=3).coef, alone.coef)
    assert_optimal(alone[7], X, Y[:, 7], alpha=0.1)


@pytest.mark.parametrize("standardize", [False, True])
def test_coded_categoricals_give_the_path_of_their_indicators(standardize, rng):
    codes, x = rng.integers(0, [8, 90], (6000, 2)), rng.normal(size=6000)
    table = pd.DataFrame({"a": pd.Categorical(codes[:, 0]), "b": pd.Categorical(codes[:, 1]), "x": x})
    X, y = pd.get_dummies(table[["a", "b"]], drop_first=True).assign(x=x).to_numpy(float), rng.poisson(np.exp(x / 3))
    options = {"family": "poisson", "alphas": 7, "cv": 3, "standardize": standardize}
    coded, plain = fr.path(table, y, threads=1, **options), fr.path(X, y, **options)
    assert_allclose(coded.coef, plain.coef, atol=1e-7)
    assert_allclose(coded.cv_loss, plain.cv_loss)
    assert_array_equal(fr.path(table, y, threads=3, **options).cv_loss, coded.cv_loss)


def test_missing_levels_need_no_room_for_each_level(rng):
    table = pd.DataFrame({"k": pd.Categorical.from_codes(rng.integers(-500, 2000, 20_000).clip(-1), range(2000))})
    y = rng.normal(size=20_000)
    assert peak_memory(lambda: fr.ols(table, y, alpha=1e-3)) < 20e6


def test_a_wide_fit_imputes_and_counts_as_if_rows_were_repeated(rng):
    (X, y), times = make_data("ols", 40, 600), rng.integers(0, 4, 40)
    X[:6, 1], options = np.nan, {"alpha": 0.1, "missing": "mean", "standardize": True}
    fit, repeated = fr.ols(X, y, frequencies=times, **options), fr.ols(X.repeat(times, 0), y.repeat(times), **options)
    assert_allclose(fit.coef, repeated.coef, atol=1e-8)
    assert fit.nobs == repeated.nobs
