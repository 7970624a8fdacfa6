"""The plain NumPy models and the tests' oracles, against R and against their definitions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, special, stats
from support import (
    SCALAR_FAMILIES,
    assert_estimates,
    assert_matches_r,
    exact_logit,
    exact_ols,
    make_data,
    r_case,
    r_names,
    separated_by_lp,
    with_intercept,
)

from fastreg import reference

MODEL_FIELDS = ["nobs", "df_resid", "loglik", "deviance", "null_deviance", "aic", "bic", "r2", "sigma"]


@pytest.mark.parametrize("name", r_names("ols", "logit", "poisson", "firth", "multinomial", "ordinal"))
def test_models_match_r(name):
    case = r_case(name)
    kind, y = case.r["kind"], case.y
    if kind in ("multinomial", "ordinal"):
        y = np.unique(y, return_inverse=True)[1]
    if kind == "firth":
        model = reference.logit(case.X, y, firth=True)
    else:
        model = getattr(reference, kind)(case.X, y, **case.options)
    assert model.converged
    estimated = slice(1 if kind == "multinomial" else 0, None)
    assert_matches_r(model.coef[estimated], case, "coef")
    assert_matches_r(model.stderr[estimated], case, "stderr")
    for field in case.r.keys() & {*MODEL_FIELDS, "thresholds", "thresholds_stderr"}:
        assert_matches_r(getattr(model, field), case, field)


@pytest.mark.parametrize("name", r_names("ols", "logit", "poisson"))
def test_sandwiches_match_r(name):
    case = r_case(name)
    fit = getattr(reference, case.r["kind"])
    for cov in ["HC0", "HC1", "HC2", "HC3"]:
        assert_matches_r(fit(case.X, case.y, cov=cov, **case.options).stderr, case, f"{cov.lower()}_stderr")
    if "cluster" in case.r:
        cluster = case.frame[case.r["cluster"]].to_numpy()
        assert_matches_r(fit(case.X, case.y, cluster=cluster, **case.options).stderr, case, "cluster_stderr")


@pytest.mark.parametrize(("name", "family"), [("enet_gaussian_uscrime", "ols"), ("enet_binomial_pima", "logit")])
def test_elastic_net_and_path_match_r(name, family):
    case = r_case(name)
    alpha = case.r["alpha"]
    path = reference.path(case.X, case.y, family, alphas=[alpha, 1e6 * alpha], l1_ratio=case.r["l1_ratio"])
    assert_array_equal(path.coef[0, 1:], 0)
    assert_matches_r(path.coef[1], case, "coef")


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("family", [*SCALAR_FAMILIES, "multinomial"])
def test_elastic_net_meets_the_optimality_conditions(family, standardize, rng):
    X, y = make_data(family, p=5)
    w = rng.uniform(0.5, 2, len(y))
    coef = reference.elastic_net(X, y, family, alpha=0.1, l1_ratio=0.7, weights=w, standardize=standardize)
    coef = np.atleast_2d(coef).T
    eta = with_intercept(X) @ coef
    if family == "multinomial":
        residuals = special.softmax(eta, axis=1) - np.eye(3)[y.astype(int)]
    else:
        residuals = {"ols": np.positive, "logit": special.expit, "poisson": np.exp}[family](eta) - y[:, None]
    scale = np.sqrt(np.diag(np.cov(X.T, aweights=w, ddof=0)))[:, None] if standardize else 1
    slopes = coef[1:] * scale
    pull = -(X.T * w / w.sum()) @ residuals / scale - 0.03 * slopes
    assert_allclose(w @ residuals, 0, atol=1e-9)
    assert_allclose(pull[slopes != 0], 0.07 * np.sign(slopes[slopes != 0]), rtol=1e-9)
    assert np.all(np.abs(pull[slopes == 0]) <= 0.07)


@pytest.mark.parametrize("family", ["ols", "logit"])
def test_gradient_descent_falls_to_the_optimum(family):
    X, y = make_data(family, p=2)
    descent = reference.gradient_descent(X, y, family, max_iter=3000)
    assert_allclose(descent.coef, getattr(reference, family)(X, y).coef, rtol=1e-8)
    assert np.all(np.diff(descent.loss_history) < 1e-15)


def test_solvers_match_exact_arithmetic(rng):
    X, y = make_data("logit", n=40)
    X, w = with_intercept(X), rng.uniform(0.5, 2, 40)
    assert_estimates(reference.cholesky_ols(X, y, weights=w), exact_ols(X, y, w), 1e-12)
    assert_estimates(reference.irls(X, y, weights=w), exact_logit(X, y, w), 1e-12)


def test_log_loss_derivatives_equal_finite_differences(rng):
    X, y = make_data("logit")
    beta, options = rng.normal(size=3), {"weights": rng.uniform(0, 2, 200), "offset": rng.normal(size=200)}
    for function, derivative in [
        (reference.log_loss, reference.log_loss_gradient),
        (reference.log_loss_gradient, reference.log_loss_hessian),
    ]:
        changes = [function(X, y, beta + h, **options) - function(X, y, beta - h, **options) for h in 1e-5 * np.eye(3)]
        assert_allclose(derivative(X, y, beta, **options), np.array(changes) / 2e-5, rtol=1e-7)


def test_likelihood_ratio_of_a_two_by_two_table_is_the_g_test():
    table = np.array([[12, 5], [4, 9]])
    pvalues = reference.lr_pvalues(np.array([0, 0, 1, 1]), np.array([0, 1, 0, 1]), weights=table.ravel())
    assert_allclose(pvalues[1], stats.chi2_contingency(table, correction=False, lambda_=0).pvalue)


def test_penalised_likelihood_ratio_equals_a_direct_search():
    case = r_case("firth_endometrial")
    X = with_intercept(case.X)

    def loss(free, zero_at=()):
        eta = X @ np.insert(free, np.array(zero_at, dtype=int), 0)
        information = X.T * special.expit(eta) * special.expit(-eta) @ X
        return np.sum(np.logaddexp(0, eta) - case.y * eta) - np.linalg.slogdet(information)[1] / 2

    assert_matches_r(-loss(case.r["coef"]), case, "penalized_loglik")
    restricted = [optimize.minimize(loss, np.zeros(3), ([j],), "BFGS", "3-point", tol=1e-8).fun for j in range(4)]
    expected = stats.chi2.sf(2 * (np.array(restricted) + case.r["penalized_loglik"]), 1)
    assert_allclose(reference.lr_pvalues(case.X, case.y, firth=True), expected, rtol=1e-7)


@pytest.mark.parametrize("options", [{"cov": "HC1"}, {"cluster": np.arange(200) // 7}])
def test_sandwiches_of_two_classes_are_the_logistic_ones(options):
    X, y = make_data("logit")
    stderr = reference.logit(X, y, **options).stderr
    assert_allclose(reference.multinomial(X, y, **options).stderr[1], stderr)
    assert_allclose(reference.ordinal(X, y, **options).stderr, stderr[1:])


@pytest.mark.parametrize(
    ("options", "means"),
    [
        ({"window": 2}, [np.nan, 1.5, 3, 6, 12]),
        ({"window": 2, "lag": 1}, [np.nan, np.nan, 1.5, 3, 6]),
        ({"window": None, "by": np.array([0, 1, 0, 1, 0])}, [np.nan, np.nan, 2.5, 5, 7]),
        ({"window": np.timedelta64(2, "D"), "on": np.array([3, 1, 1, 2, 9], "M8[D]")}, [4.5, 3, 3, 14 / 3, np.nan]),
    ],
)
def test_rolling_intercepts_are_window_means(options, means):
    assert_allclose(reference.rolling(np.empty((5, 0)), 2.0 ** np.arange(5), **options).coef[:, 0], means)


def test_responses_scan_and_bootstrap_equal_simple_regressions(rng):
    G, y = rng.integers(-1, 3, (30, 2)), rng.normal(size=30)
    seen = G[:, 1] != -1
    expected = stats.linregress(G[seen, 1], y[seen])
    scan = reference.scan(G, y, missing_value=-1)
    responses = reference.responses(G[:, 1], np.column_stack([y, np.where(seen, y, np.nan)]))
    bootstrap = reference.bootstrap(G[:, 1], y, [np.flatnonzero(seen)])
    assert_allclose([scan.coef[1], responses.coef[1, 1], bootstrap.coef[0, 1]], expected.slope)
    assert_allclose([scan.stderr[1], responses.stderr[1, 1], bootstrap.stderr[0, 1]], expected.stderr)


@pytest.mark.parametrize(
    ("family", "ys", "expected"),
    [
        ("logit", [[0, 0, 0, 1, 1, 1], [0, 0, 1, 1, 1, 1], [0, 1, 0, 1, 0, 1]], [True, True, False]),
        ("poisson", [[0, 0, 0, 0, 2, 1], [0, 0, 3, 1, 0, 0], [1, 0, 0, 0, 0, 2]], [True, False, False]),
        ("multinomial", [[0, 1, 0, 1, 2, 2], [0, 1, 1, 2, 2, 1], [0, 2, 1, 1, 0, 2]], [True, True, False]),
        ("ordinal", [[0, 0, 1, 1, 2, 2], [0, 1, 1, 2, 2, 2], [0, 1, 0, 1, 2, 2]], [True, True, False]),
    ],
)
def test_linear_program_finds_separation(family, ys, expected):
    Xs = np.tile([0.0, 0, 1, 1, 2, 2], (3, 1))[..., None]
    assert_array_equal(separated_by_lp(family, Xs, np.array(ys)), expected)
