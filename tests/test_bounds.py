"""penalty_weights= and bounds=, against the optimality conditions, the reference and SciPy."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from optimality import PENALISED, assert_optimal, words
from scipy.optimize import lsq_linear
from support import make_data, row_options

import fastreg as fr
from fastreg import reference

inf = np.inf
WEIGHTS = [0, 2, 0.5, 1, 0, 1, 3]
BOUNDS = [(-inf, inf), (0, inf), (-inf, 0), (0.02, 0.1), (-0.05, 0.05), (-0.3, -0.3), (-inf, inf)]


def per_column(p):
    """Each kind of weight and bound, then columns of which some are bounded by zero."""
    rest = [[(-inf, inf), (0, inf), (-0.01, inf)][j % 3] for j in range(p - len(BOUNDS))]
    return {"penalty_weights": np.append(WEIGHTS, 1 + np.arange(len(rest)) % 2), "bounds": np.array(BOUNDS + rest)}


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(("alpha", "l1_ratio"), [(0, 0), (0.02, 0), (0.02, 0.5), (0.02, 1)])
@pytest.mark.parametrize("family", PENALISED)
def test_narrow_fits_are_optimal_and_match_the_reference(family, alpha, l1_ratio, intercept):
    X, y = make_data(family, 200, 7)
    options = {"alpha": alpha, "l1_ratio": l1_ratio, "intercept": intercept, "standardize": intercept}
    options |= per_column(7) | row_options(200, "weights")
    fit = getattr(fr, family)(X, y, **options)
    assert_optimal(fit, X, y, **options)
    if family != "multinomial":
        assert_allclose(fit.coef, reference.elastic_net(X, y, family, **options), rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize("l1_ratio", [0, 0.02, 1])
@pytest.mark.parametrize("family", PENALISED)
@pytest.mark.parametrize("kind", ["dense", "sparse"])
def test_wide_fits_are_optimal(kind, family, l1_ratio):
    X, y = make_data(family, 90, 700) if kind == "dense" else words(family, 1500, 2500)
    options = {"alpha": 0.01, "l1_ratio": l1_ratio, **per_column(X.shape[1])}
    assert_optimal(getattr(fr, family)(X, y, **options), X, y, **options)


def test_bounded_least_squares_matches_scipy_and_has_no_inference(tmp_path):
    X, y = make_data("ols", 100, 12)
    fr.ols(X, y, bounds=(0, 0.2)).save(tmp_path / "fit.npz")
    fit = fr.load(tmp_path / "fit.npz")
    expected = lsq_linear(np.c_[np.ones(100), X], y, ([-inf] + [0] * 12, [inf] + [0.2] * 12), "bvls", 1e-14).x
    assert_allclose(fit.coef, expected, atol=1e-10)
    assert (fit.coef[1:].min(), fit.coef[1:].max()) == (0, 0.2)
    assert np.isnan([*fit.stderr, *fit.pvalue, fit.aic]).all() and fit.cov is None
    assert "bounded" in str(fit.summary()) and len(fit.tidy()["coef"]) == 13


@pytest.mark.parametrize("alpha", [0, 0.03])
@pytest.mark.parametrize("family", ["ols", "logit"])
def test_every_batch_shape_equals_a_single_fit(family, alpha):
    X, y = make_data(family, 150, 7, models=(2,))
    model, options = getattr(fr, family), {"alpha": alpha, **per_column(7)}
    rows, labels = X.reshape(300, 7), y.ravel()
    for fit in (
        model(X, y, **options)[1],
        model(rows, labels, by=np.arange(300) // 150, **options)[1],
        model(X[1], y.T, **options)[1],
        model(da.from_array(X[1], (60, 7)), da.from_array(y[1], 60), **options),
        model(X[1], y[1], solver="gd", **options),
        fr.rolling(rows, labels, family=family, window=150, **options)[299],
    ):
        assert_allclose(fit.coef, model(X[1], y[1], **options).coef, atol=1e-7)
    draws = fr.bootstrap(X[1], y[1], family=family, draws=20, seed=0, **options).draws.coef[:, 1:]
    assert ((draws >= np.array(BOUNDS)[:, 0]) & (draws <= np.array(BOUNDS)[:, 1])).all()


def test_ridges_of_many_responses_leave_a_term_free(rng):
    X, Y = make_data("ols", 60, 7)[0], rng.normal(size=(60, 5))
    assert_optimal(fr.ols(X, Y, alpha=2, penalty_weights=WEIGHTS)[3], X, Y[:, 3], alpha=2, penalty_weights=WEIGHTS)


@pytest.mark.parametrize("shape", [(200, 7), (90, 700)])
@pytest.mark.parametrize("family", ["ols", "logit"])
def test_the_largest_alpha_allows_for_free_and_bounded_terms(family, shape):
    X, y = make_data(family, *shape)
    options = per_column(shape[1])
    path = fr.path(X, y, family=family, alphas=6, cv=3, **options)
    held, least = options["penalty_weights"] > 0, np.clip(0, *options["bounds"].T)
    assert_array_equal(path.coef[0, 1:][held], least[held])
    just_below = getattr(fr, family)(X, y, alpha=0.999 * path.alphas[0], l1_ratio=1, **options)
    assert (just_below.coef[1:] != least)[held].any()
    for alpha, fit in zip(path.alphas, path, strict=True):
        assert_optimal(fit, X, y, alpha=alpha, l1_ratio=1, **options)


@pytest.mark.parametrize("shape", [(200, 3), (90, 700)])
@pytest.mark.parametrize("family", ["logit", "poisson"])
def test_a_free_term_that_separates_is_flagged_unless_a_bound_stops_it(family, shape):
    X, y = make_data(family, *shape)
    X[:, 0] = (y == 0) & (np.arange(len(y)) < 30)
    model, options = getattr(fr, family), {"alpha": 0.05, "penalty_weights": {"x0": 0}}
    for bounds in (None, {"x0": (None, 1)}):
        with pytest.warns(fr.FitWarning, match="SEPARATED"):
            assert model(X, y, bounds=bounds, **options).coef[1] < -15
    assert model(X, y, bounds={"x0": (-3, None)}, **options).coef[1] == -3
    X[:, 0] = X[:, 1]
    assert model(X, y, alpha=0.05, penalty_weights={"x0": 0, "x1": 0}).ok


def test_names_are_those_of_variables_or_terms(rng):
    table = pd.DataFrame({"age": rng.normal(size=90), "region": list("abc") * 30, "y": rng.normal(size=90)})
    named = {"penalty_weights": {"region[T.c]": 2, "region": 0}, "bounds": {"age": (None, -0.5)}}
    listed = {"penalty_weights": [1, 0, 2], "bounds": [(None, -0.5), (None, None), (None, None)]}
    X = np.c_[table.age, table.region == "b", table.region == "c"]
    assert_allclose(
        fr.ols("y ~ age + region", data=table, alpha=1, **named).coef, fr.ols(X, table.y, alpha=1, **listed).coef
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"l1_ratio": 1}, "without alpha="),
        ({"penalty_weights": [0, 1, 1]}, "without alpha="),
        ({"alpha": 1, "penalty_weights": [0, 1]}, "3 columns"),
        ({"alpha": 1, "penalty_weights": [0, 1, -1]}, "at least 0"),
        ({"alpha": 1, "penalty_weights": {"age": 0}}, "'age', which is no variable"),
        ({"bounds": (1, 0)}, "leave no value"),
        ({"bounds": (np.nan, 0)}, "leave no value"),
        ({"bounds": {"x0": 0}}, "must be a pair"),
        ({"bounds": {"Intercept": (0, 1)}}, "Intercept takes no"),
        ({"bounds": (0, 1), "cov": "HC1"}, "no standard errors"),
    ],
)
def test_mistakes_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        fr.ols(*make_data("ols"), **options)
