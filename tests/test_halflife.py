"""Windows with a penalty or a half-life equal fresh fits, and their intervals keep their coverage."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import assert_identical, make_data, row_options

import fastreg as fr
from fastreg import reference
from fastreg.reference.many import window_rows
from fastreg.solvers import planner

pytestmark = pytest.mark.filterwarnings("ignore::fastreg.FitWarning")

DAY = np.timedelta64(1, "D")
DATES = np.datetime64("2024-01-01") + np.random.default_rng(3).integers(0, 90, 150) * DAY


def awkward(n=150):
    """An indicator that comes and goes, a column far from zero, an outlier and some gaps."""
    X, y = make_data("ols", n, 3)
    X[:, 1], X[:, 2] = np.arange(n) % 70 < 4, X[:, 2] + 1e4
    y[[0, 60, 61, n - 1]], y[30] = np.nan, 1e6
    return X, y + 5 * X[:, 1]


def fresh_fits(fit, X, y, window=None, halflife=None, on=None, by=None, lag=0, **options):
    """Every seventh row that has enough, with the fit of its window and the decay there."""
    for i in range(len(y) - 1, 0, -7):
        rows = window_rows(i, np.arange(len(y)) if on is None else on, window, lag, by)
        times = on[rows] if isinstance(halflife, np.timedelta64) else np.arange(len(rows))
        own = {name: value[rows] if np.ndim(value) else value for name, value in options.items()}
        usable = ~np.isnan(y[rows]) & (own.get("weights", 1) > 0)
        if usable.sum() >= 12:
            decay = 0.5 ** ((times[usable][-1] - times) / (halflife or np.inf)).clip(0)
            weights = own.pop("weights", 1.0) * decay
            yield i, rows[usable], decay[usable], fit(X[rows], y[rows], weights=weights, **own)


@pytest.fixture
def no_refits(monkeypatch):
    routes = [route for route in planner.ROUTES if route.name.endswith("windows")]
    choose = planner.choose

    def checked(problem, options):
        route = choose(problem, options)
        assert problem.layout != "rolling" or route in routes
        return route

    monkeypatch.setattr(planner, "choose", checked)


@pytest.mark.parametrize(
    "shape", [{"window": 40}, {"halflife": 9}, {"window": 50, "halflife": 20.5, "lag": 1}], ids=str
)
@pytest.mark.parametrize(
    "options",
    [
        {"alpha": 0.1},
        {"alpha": 1e-9, **row_options(150, "weights", "offset")},
        {"alpha": 0.1, "intercept": False},
        {"alpha": 0.1, "standardize": True},
        {"alpha": 0.1, "standardize": True, "intercept": False},
        {"alpha": 0.05, "l1_ratio": 1},
        {"alpha": 0.05, "l1_ratio": 0.5, "standardize": True, "by": np.arange(150) % 2},
    ],
    ids=" ".join,
)
def test_penalised_windows_equal_fresh_fits(shape, options, no_refits):
    X, y = awkward()
    fits = fr.rolling(X, y, min_rows=12, **shape, **options)
    assert_array_equal(fits.status[:12], fr.Status.TOO_FEW_ROWS)
    for i, _, _, fresh in fresh_fits(fr.ols, X, y, **shape, **options):
        assert_allclose(fits.coef[i], fresh.coef, rtol=1e-6, atol=1e-9)
        assert_array_equal(fits.coef[i] == 0, fresh.coef == 0)
        for field in ("status", "nobs", "n_dropped", "deviance", "r2", "stderr"):
            assert_allclose(getattr(fits, field)[i], getattr(fresh, field), rtol=1e-7, atol=1e-9, err_msg=field)


@pytest.mark.parametrize(
    "options",
    [
        {"halflife": 10},
        {"halflife": 4, "window": 30, "intercept": False},
        {"halflife": 25, **row_options(150, "weights", "offset")},
        {"halflife": 6 * DAY, "on": DATES, "by": np.arange(150) % 2, "lag": 2 * DAY},
        {"halflife": 6 * DAY, "on": DATES, "window": 20 * DAY},
    ],
    ids=" ".join,
)
@pytest.mark.parametrize("hard", [False, True], ids=["float64", "double-double"])
def test_errors_under_a_half_life(options, hard, no_refits):
    X, y = awkward()
    X[:, 0] = X[:, 2] + 1e-4 * X[:, 0] if hard else X[:, 0]
    fits = fr.rolling(X, y, min_rows=12, **options)
    for i, rows, decay, fresh in fresh_fits(fr.ols, X, y, **options):
        assert_allclose(fits.coef[i], fresh.coef, rtol=1e-8)
        assert (fits.status[i], fits.nobs[i], fits.n_dropped[i]) == (fresh.status, fresh.nobs, fresh.n_dropped)
        kept = np.isfinite(fresh.coef)
        Z = np.c_[np.ones(len(rows)), X[rows]][:, -len(kept) :][:, kept]
        Q, R = np.linalg.qr(Z * np.sqrt(decay * options.get("weights", np.ones(150))[rows])[:, None])
        sigma = np.sqrt(fresh.deviance / (decay @ (1 - np.sum(Q**2, axis=1))))
        assert_allclose(fits.sigma[i], sigma, rtol=1e-6)
        errors = sigma * np.linalg.norm(np.linalg.solve(R, Q.T * np.sqrt(decay)), axis=1)
        assert_allclose(fits.stderr[i, kept], errors, rtol=1e-6)
        assert np.isnan(fits.stderr[i, ~kept]).all()


@pytest.mark.parametrize(
    ("family", "halflife", "options"), [("ols", 8, {}), ("ols", 12, {"cov": "HC3"}), ("logit", 25, {})]
)
def test_intervals_keep_their_coverage(family, halflife, options, rng):
    n, groups = 8 * halflife, 3000
    X = np.c_[rng.normal(size=n * groups), np.arange(n * groups) % n / n]
    eta = 0.5 * X[:, 0]
    y = eta + 2 * rng.normal(size=len(X)) if family == "ols" else eta + rng.logistic(size=len(X)) > 0
    fits = fr.rolling(X, y, halflife=halflife, by=np.arange(len(X)) // n, step=n - 1, family=family, **options)[1::2]
    ends = fits.conf_int()
    assert_allclose(((ends[..., 0] < [0, 0.5, 0]) & (ends[..., 1] > [0, 0.5, 0])).mean(axis=0), 0.955, atol=0.02)
    if family == "ols":
        assert np.mean(fits.sigma**2) == pytest.approx(4, rel=0.03)


@pytest.mark.parametrize("family", ["logit", "poisson"])
def test_other_families_take_the_weights(family):
    X, y = make_data(family, 150, 1)
    y = np.where(np.arange(150) % 30 == 29, np.nan, y)
    options = {"halflife": 30 * DAY, "on": DATES, "window": 90}
    fits = fr.rolling(X, y, family=family, min_rows=12, **options)
    for i, _, _, fresh in fresh_fits(getattr(reference, family), X, y, cov="HC3", **options):
        assert_allclose([fits.coef[i], fits.stderr[i]], [fresh.coef, fresh.stderr], rtol=1e-6)


def test_rows_long_past_are_counted_and_harmless(tmp_path):
    X, y = make_data("ols", 9000, 2)
    X[5:, 1], y[3000:7000] = 0.0, np.nan
    fr.rolling(X, y, halflife=2).save(tmp_path / "fits.npz")
    fits = fr.load(tmp_path / "fits.npz")
    assert_array_equal(fits.nobs, np.cumsum(y == y))
    assert_array_equal(fits.n_dropped, np.cumsum(y != y))
    assert_array_equal(fits.status[600:], fr.Status.ALIASED)
    for i, last in [(6999, 3000), (8999, 9000)]:
        fresh = fr.ols(X[last - 200 : last, 0], y[last - 200 : last], weights=0.5 ** np.arange(99.5, -0.1, -0.5))
        assert_allclose(fits.coef[i, :2], fresh.coef, rtol=1e-9)
    assert 2 < fits[-1].df_resid < 6 and np.isnan([fits[-1].aic, fits[-1].fstat]).all()
    assert "2 rows" in str(fits[-1].summary())


@pytest.mark.parametrize("options", [{"halflife": 50}, {"alpha": 0.1}], ids=str)
def test_any_thread_count_gives_the_same_bits(options):
    X, y = make_data("ols", 100_000)
    assert_identical(*(fr.rolling(X, y, threads=count, **options) for count in (1, 3)))


@pytest.mark.parametrize("options", [{"firth": True}, {"test": "lr"}, {"missing": "mean"}], ids=str)
def test_what_trusts_the_weights_is_refused(options):
    with pytest.raises(ValueError, match=f"{next(iter(options))}=.*halflife"):
        fr.rolling(*make_data("logit"), family="logit", halflife=20, **options)


def test_a_slight_ridge_has_about_the_sigma_of_least_squares():
    X, y = make_data("ols", 2000, 2)
    y[::9] = np.nan
    plain, ridge = (fr.rolling(X, y, halflife=40, window=300, min_rows=200, alpha=alpha)[300:] for alpha in (0, 1e-9))
    assert_allclose([ridge.sigma, ridge.df_resid], [plain.sigma, plain.df_resid], rtol=0.01)
