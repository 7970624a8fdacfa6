"""The estimators against scikit-learn's own checks, and its tightly converged results."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import linear_model
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator
from support import make_data, peak_memory, row_options

import fastreg as fr
from fastreg import sklearn as ours

TIGHT = {"tol": 1e-13, "max_iter": 100_000}
REGRESSORS = [
    ("LinearRegression", {}, {}),
    ("Ridge", {"alpha": 30.0}, {"solver": "svd"}),
    ("Lasso", {"alpha": 0.3}, TIGHT),
    ("ElasticNet", {"alpha": 0.3, "l1_ratio": 0.3}, TIGHT),
]
LAYOUTS = pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array], ids=["dense", "sparse"])


def assert_same(fitted, expected, tol=1e-7):
    for name in ("coef_", "intercept_"):
        assert np.shape(getattr(fitted, name)) == np.shape(getattr(expected, name)), name
        assert_allclose(getattr(fitted, name), getattr(expected, name), tol, tol, err_msg=name)


@pytest.mark.parametrize("name", ours.__all__)
def test_check_estimator(name):
    results = check_estimator(getattr(ours, name)(), on_fail=None, on_skip=None)
    assert not {each["check_name"]: each["exception"] for each in results if each["status"] == "failed"}
    assert sum(each["status"] == "passed" for each in results) > 50


@LAYOUTS
@pytest.mark.parametrize(("name", "settings", "tight"), REGRESSORS, ids=[case[0] for case in REGRESSORS])
def test_regressors(name, settings, tight, layout):
    X, y = make_data("ols", 200, 6)
    weights = row_options(200, "weights")["weights"]
    for target, intercept, w in [
        (y, True, None),
        (y, False, weights),
        (y[:, None], True, weights),
        (np.column_stack([y, y**2]), True, None),
    ]:
        fitted = getattr(ours, name)(fit_intercept=intercept, **settings).fit(layout(X), target, w)
        expected = getattr(linear_model, name)(fit_intercept=intercept, **settings, **tight).fit(X, target, w)
        assert_same(fitted, expected)
        assert_allclose(fitted.predict(layout(X)), expected.predict(X), 1e-6, 1e-6)
        assert set(vars(expected)) - set(vars(fitted)) <= {"rank_", "singular_"}
        assert np.all(np.abs(getattr(fitted, "dual_gap_", 0)) < 1e-6)


@LAYOUTS
@pytest.mark.parametrize("family", ["logit", "multinomial"])
@pytest.mark.parametrize(
    "settings",
    [
        {"alpha": 10.0},
        {"alpha": 0.0},
        {"alpha": 10.0, "fit_intercept": False, "class_weight": "balanced"},
        {"alpha": 10.0, "class_weight": {"a": 3.0}},
        {"alpha": 10.0, "l1_ratio": 0.5},
        {"C": 0.1},
        {"C": np.inf},
    ],
    ids=str,
)
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_logistic(family, settings, layout):
    X, codes = make_data(family, 200, 4)
    y, weights = np.array(list("abc"))[codes.astype(int)], row_options(200, "weights")["weights"] + 1
    solver = "saga" if "l1_ratio" in settings else "newton-cholesky"
    expected = linear_model.LogisticRegression(**settings, **TIGHT, solver=solver, random_state=0)
    fitted = ours.LogisticRegression(**settings).fit(layout(X), y, weights)
    assert_same(fitted, expected.fit(X, y, weights), 1e-6)
    assert_array_equal(fitted.predict(layout(X)), expected.predict(X))
    assert_array_equal(fitted.result_.classes, expected.classes_)


@LAYOUTS
@pytest.mark.parametrize("rows", [1, 4, 6, 7, 100])
def test_minimum_norm(rows, layout):
    X, y = make_data("ols", rows)
    X = np.column_stack([X, 2 * X[:, 0] - X[:, 1] + 1, np.full(rows, 3.0), X[:, 2]])
    fitted = ours.LinearRegression().fit(layout(X), y)
    slopes = np.linalg.pinv(X - X.mean(0), 1e-10) @ (y - y.mean())
    assert_allclose(fitted.coef_, slopes, atol=1e-9)
    assert_allclose(fitted.intercept_, y.mean() - X.mean(0) @ slopes, atol=1e-9)
    assert not fitted.result_.ok
    if layout is np.asarray:
        assert fitted.rank_ == min(rows - 1, 3)


@pytest.mark.parametrize("intercept", [True, False])
def test_singular_values(intercept):
    X, y = make_data("ols")
    for target in (y, np.zeros(len(y))):
        fitted = ours.LinearRegression(fit_intercept=intercept).fit(X, target)
        assert_allclose(fitted.singular_, np.linalg.svd(X - intercept * X.mean(0), compute_uv=False))


def test_too_many_coefficients_without_a_penalty():
    X, y = sparse.eye_array(10_002, 10_001, format="csr"), np.arange(10_002) % 2
    with pytest.raises(ValueError, match=r"10,002 coefficients.*use Ridge"):
        ours.LinearRegression().fit(X, y)
    with pytest.raises(ValueError, match="use an alpha above 0"):
        ours.LogisticRegression(alpha=0).fit(X, y)


@pytest.mark.parametrize("family", ["ols", "logit", "multinomial"])
def test_sparse_and_too_wide_for_a_hessian(family, rng):
    X = sparse.csr_array(rng.random((400, 1500)) < 0.02, dtype=float)
    y = X @ rng.normal(size=1500)
    if family == "ols":
        cases = [("Ridge", {}, {"solver": "svd"}), ("Lasso", {"alpha": 0.05}, TIGHT)]
    else:
        y = np.digitize(y, [0] if family == "logit" else [-2, 2])
        cases = [("LogisticRegression", {}, {"solver": "newton-cg", "tol": 1e-11})]
    for name, settings, tight in cases:
        expected = getattr(linear_model, name)(**settings, **tight).fit(X.toarray(), y)
        assert_same(getattr(ours, name)(**settings).fit(X, y), expected, 1e-6)


def test_an_alpha_for_each_target():
    X, y = make_data("ols")
    Y, alpha = np.column_stack([y, y**2]), np.array([0.0, 50.0])
    assert_same(ours.Ridge(alpha).fit(X, Y), linear_model.Ridge(alpha).fit(X, Y))


@LAYOUTS
def test_more_columns_than_rows(layout):
    X, y = make_data("ols", 30, 120)
    for name, settings, tight in REGRESSORS[1:]:
        expected = getattr(linear_model, name)(**settings, **tight).fit(X, y)
        assert_same(getattr(ours, name)(**settings).fit(layout(X), y), expected, 1e-6)


@pytest.mark.parametrize("family", ["logit", "multinomial"])
def test_unpenalised_logistic_is_finite(family):
    X, y = make_data(family)
    once = ours.LogisticRegression(alpha=0).fit(X, y)
    twice = ours.LogisticRegression(alpha=0).fit(np.hstack([X, X]), y)
    assert_allclose(twice.coef_, np.hstack([once.coef_, once.coef_]) / 2, atol=1e-8)
    with pytest.warns(ConvergenceWarning, match="separated"):
        separated = ours.LogisticRegression(alpha=0).fit(np.column_stack([X, y]), y)
    assert np.isfinite(separated.coef_).all()
    assert separated.result_.status == fr.Status.SEPARATED
    assert separated.predict_proba(np.column_stack([X, y]))[np.arange(len(y)), y.astype(int)].min() > 0.999


def test_a_class_without_weight_is_never_predicted():
    X, y = make_data("multinomial")
    fitted = ours.LogisticRegression(alpha=0).fit(X, y, y > 0)
    pair = ours.LogisticRegression(alpha=0).fit(X[y > 0], y[y > 0])
    assert_allclose(fitted.predict_proba(X), np.insert(pair.predict_proba(X), 0, 0, axis=1), atol=1e-8)


def test_pipeline_grid_search_and_clone():
    X, y = make_data("logit")
    grid = {"logisticregression__alpha": [100, 10, 0.1]}
    searches = [
        GridSearchCV(make_pipeline(StandardScaler(), clone(model)), grid, scoring="neg_log_loss").fit(X, y)
        for model in (ours.LogisticRegression(), linear_model.LogisticRegression(solver="newton-cg", tol=1e-10))
    ]
    assert_allclose(*(search.cv_results_["mean_test_score"] for search in searches), rtol=1e-7)


def test_result_has_names_and_inference():
    X, y = make_data("ols")
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    result = ours.LinearRegression().fit(frame, y).result_
    assert result.terms == ["Intercept", "a", "b", "c"]
    assert_allclose(result.stderr, fr.ols(frame, y).stderr)


@pytest.mark.parametrize("name", ["LinearRegression", "Ridge", "Lasso", "ElasticNet"])
@pytest.mark.parametrize("shape", [(200, 12), (8, 12)])
def test_positive(name, shape):
    X, y = make_data("ols", *shape)
    settings = {"positive": True} | ({} if name == "LinearRegression" else {"alpha": 0.02})
    fitted = getattr(ours, name)(**settings).fit(X, y)
    expected = getattr(linear_model, name)(**settings, **({} if name == "LinearRegression" else TIGHT)).fit(X, y)
    assert fitted.coef_.min() == 0 and abs(getattr(fitted, "dual_gap_", 0)) < 1e-9
    assert_allclose(fitted.predict(X), expected.predict(X), atol=1e-4)


@LAYOUTS
@pytest.mark.parametrize("factor", [1e-131, 1e-200])
def test_a_tiny_column(factor, layout):
    X, y = make_data("logit")
    tiny = layout(X * [factor, 1, 1])
    for model in (ours.LinearRegression(), ours.LogisticRegression(alpha=0)):
        assert_allclose(clone(model).fit(tiny, y).coef_ * [factor, 1, 1], model.fit(X, y).coef_, rtol=1e-7)
    for model in (ours.Ridge(), ours.Lasso(0.01), ours.LogisticRegression()):
        assert_allclose(clone(model).fit(tiny, y).coef_, model.fit(X * [0, 1, 1], y).coef_, atol=1e-9)


@pytest.mark.parametrize("name", ours.__all__)
def test_no_copy_of_X(name):
    X, y = make_data("logit", 50_000, 40)
    X = X.astype(np.float32)
    assert peak_memory(lambda: getattr(ours, name)().fit(X, y)) < X.nbytes / 2
