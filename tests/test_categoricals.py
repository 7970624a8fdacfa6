"""Large models whose categorical and sparse columns stay codes."""

import tracemalloc
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, special

import fastreg as fr
from fastreg import reference
from fastreg.reference import models
from fastreg.reference.families import FAMILIES
from fastreg.solvers.tall import ChunkedRows

PREDICTORS = ["x", "big", "few", "z", "mid"]


@pytest.fixture
def table(rng):
    n = 6000
    big, mid, few = rng.integers(0, 70, n), rng.integers(0, 12, n), rng.integers(0, 3, n)
    x, z = rng.normal(size=n), 50 + rng.normal(size=n)
    eta = 0.3 * (rng.normal(size=70)[big] + rng.normal(size=12)[mid] + few + x)
    codes = {"big": pd.Categorical(big), "mid": pd.Categorical(mid), "few": pd.Categorical(few)}
    return pd.DataFrame(
        {"x": x, "z": z, "w": rng.uniform(0.5, 2, n), "shift": 0.1 * rng.normal(size=n)} | codes
    ).assign(
        ols=eta + rng.normal(size=n),
        logit=1 * (eta + rng.logistic(size=n) > 0),
        poisson=rng.poisson(np.exp(eta)),
        grade=np.digitize(eta + rng.logistic(size=n), [-0.5, 1.0]),
    )


@pytest.fixture
def routes(monkeypatch):
    """The passes that ran on codes, and those that ran on dense tiles of all the columns."""
    seen, run = {"coded": [], "dense": []}, ChunkedRows.run

    def watched(self, kernel, *arguments):
        seen["coded" if self.settings.coded_columns else "dense"].append(kernel.name)
        run(self, kernel, *arguments)

    monkeypatch.setattr(ChunkedRows, "run", watched)
    return seen


def indicators(table, names=PREDICTORS):
    """The design as an array, with NaN in the rows of a null."""
    parts = [
        pd.get_dummies(table[name], drop_first=True, dtype=float).mask(table[name].isna())
        if table[name].dtype == "category"
        else table[[name]]
        for name in names
    ]
    return np.hstack(parts)


def coded_fit(routes, function, *arguments, **options):
    """A fit that is known to have kept its codes in every pass."""
    routes["coded"].clear(), routes["dense"].clear()
    fit = quietly(function, *arguments, **options)
    assert routes["coded"] and not routes["dense"], routes
    return fit


def quietly(function, *arguments, **options):
    with warnings.catch_warnings(action="ignore", category=fr.FitWarning):
        return function(*arguments, **options)


def assert_same(fit, expected, rtol=1e-7):
    assert_allclose(fit.coef, expected.coef, rtol=rtol, atol=rtol * 1e-2)
    assert_allclose(np.nan_to_num(fit.stderr), np.nan_to_num(expected.stderr), rtol=rtol)
    assert_allclose(fit.deviance, expected.deviance, rtol=1e-9)


@pytest.mark.parametrize("family", ["ols", "logit", "poisson"])
class TestOnePredictor:
    def test_weights_offsets_and_nulls(self, table, routes, family):
        table.loc[::17, "big"], table.loc[::29, "x"], table.loc[::31, "w"] = None, np.nan, 0.0
        fit = coded_fit(routes, getattr(fr, family), PREDICTORS, family, data=table, weights="w", offset="shift")
        extras = {"weights": table.w.to_numpy(), "offset": table["shift"].to_numpy()}
        expected = models.fit(indicators(table), table[family].to_numpy(), family, **extras)
        assert_same(fit, expected)
        assert_allclose(fit.null_deviance, expected.null_deviance)
        assert fit.nobs == expected.nobs

    @pytest.mark.parametrize("intercept", [True, False])
    def test_sparse_matrices(self, table, routes, rng, family, intercept):
        X = np.c_[indicators(table), rng.normal(size=(len(table), 20)) * (rng.random((len(table), 20)) < 0.1)]
        X[5, 3] = np.nan
        fit = coded_fit(routes, getattr(fr, family), sparse.csr_array(X), table[family], intercept=intercept)
        assert_same(fit, models.fit(X, table[family].to_numpy(), family, intercept=intercept))

    @pytest.mark.parametrize(
        "names",
        [
            ["x", "region", "big", "z"],
            ["big", "x", "region"],
            ["size", "x", "big", "mid"],
            ["big", "size", "twin", "x", "region", "mid"],
        ],
    )
    def test_aliased_levels(self, table, routes, rng, family, names):
        table["region"] = pd.Categorical(table.big.cat.codes // 7)
        table["size"] = rng.normal(size=70)[table.big.cat.codes]
        table["twin"] = 3.0 * table.x + table["size"]
        fit = coded_fit(routes, getattr(fr, family), names, family, data=table, weights="w")
        X = indicators(table, names)
        expected = models.fit(X, table[family].to_numpy(), family, weights=table.w.to_numpy())
        assert fit.status == fr.Status.ALIASED
        assert_same(fit, expected)
        eta = expected.coef[0] + X @ np.nan_to_num(expected.coef[1:])
        assert_allclose(fit.predict(table), FAMILIES[family].mean(eta), atol=1e-8)

    def test_an_ill_conditioned_trend_and_a_rare_baseline(self, table, routes, rng, family):
        year = 2000.0 + rng.integers(0, 12, len(table))
        table = table.assign(year=year, square=year**2, cube=year**3)
        table.loc[table.big == 0, "w"] = 1e-4
        names = ["year", "big", "square", "cube", "mid"]
        fit = coded_fit(routes, getattr(fr, family), names, family, data=table, weights="w")
        assert_same(fit, getattr(fr, family)(indicators(table, names), table[family], weights=table.w))


@pytest.mark.parametrize("family", ["logit", "poisson"])
@pytest.mark.parametrize("levels", [[5], [0, 9]])
def test_levels_without_events(table, routes, family, levels):
    table.loc[table.big.isin(levels) | (table.mid == 3), family] = 0
    fit = coded_fit(routes, getattr(fr, family), PREDICTORS, family, data=table)
    assert fit.status == fr.Status.SEPARATED
    kept = table[~table.big.isin(levels) & (table.mid != 3)]
    expected = models.fit(indicators(kept), kept[family].to_numpy(), family)
    for name, column in (("x", 1), ("z", 73)):
        at = fit.terms.index(name)
        assert_allclose([fit.coef[at], fit.stderr[at]], [expected.coef[column], expected.stderr[column]], rtol=1e-7)
    assert fit.coef[fit.terms.index("mid[T.3]")] == -np.inf
    assert_array_equal(fit.predict(table) == 0, ~table.index.isin(kept.index))


@pytest.mark.parametrize("family", ["multinomial", "ordinal"])
def test_several_predictors(table, routes, family):
    fit = coded_fit(routes, getattr(fr, family), PREDICTORS, "grade", data=table, weights="w")
    expected = getattr(reference, family)(indicators(table), table.grade.to_numpy(), weights=table.w.to_numpy())
    assert_same(fit, expected)


ERRORS = [
    {"cov": "HC1"},
    {"cov": "HC3", "frequencies": "copies"},
    {"cluster": "firm"},
    {"cluster": "week"},
    {"cluster": ["firm", "week"]},
    {"cov": "HAC", "lags": 3},
    {"cov": "HAC", "time": "week"},
]


def dense_twin(function, table, response, names=PREDICTORS, **options):
    """The same fit from indicator columns, which the other tests compare with R and the reference."""
    columns = pd.DataFrame(indicators(table, names)).add_prefix("column")
    return quietly(function, list(columns), response, data=table.join(columns), **options)


@pytest.fixture
def keyed(table, rng):
    n = len(table)
    table.loc[::41, "x"] = np.nan
    return table.assign(firm=rng.integers(0, 2500, n), week=rng.integers(0, 30, n), copies=rng.integers(1, 4, n))


@pytest.mark.parametrize("options", ERRORS, ids=str)
@pytest.mark.parametrize("family", ["ols", "poisson"])
def test_robust_errors(keyed, routes, family, options):
    fit = coded_fit(routes, getattr(fr, family), PREDICTORS, family, data=keyed, **options)
    expected = dense_twin(getattr(fr, family), keyed, family, **options)
    assert_same(fit, expected)
    assert_allclose(fit.cov, expected.cov, atol=1e-9)
    assert_allclose(fit.pvalue, expected.pvalue, rtol=1e-5)


def test_robust_errors_equal_the_reference(table, routes):
    fit = coded_fit(routes, fr.ols, PREDICTORS, "ols", data=table, cov="HC2", weights="w")
    assert_same(fit, reference.ols(indicators(table), table.ols.to_numpy(), cov="HC2", weights=table.w.to_numpy()))


@pytest.mark.parametrize("options", [{"cov": "HC3"}, {"cluster": "big"}, {"cluster": "firm"}], ids=str)
def test_robust_errors_with_aliased_and_single_levels(keyed, routes, options):
    keyed = keyed[(keyed.big != 8) | (keyed.index == (keyed.big == 8).idxmax())].reset_index(drop=True)
    keyed["region"] = pd.Categorical(keyed.big.cat.codes // 7)
    names = ["region", *PREDICTORS]
    fit = coded_fit(routes, fr.ols, names, "ols", data=keyed, **options)
    assert_same(fit, dense_twin(fr.ols, keyed, "ols", names, **options))


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("multinomial", {"cov": "HC1"}),
        ("multinomial", {"cluster": "firm", "class_weight": "balanced"}),
        ("ordinal", {"cov": "HC0"}),
        ("ordinal", {"class_weight": "balanced"}),
    ],
)
def test_robust_errors_of_several_predictors(keyed, routes, family, options):
    fit = coded_fit(routes, getattr(fr, family), PREDICTORS, "grade", data=keyed, **options)
    assert_same(fit, dense_twin(getattr(fr, family), keyed, "grade", **options))


def test_firth(table, routes):
    table.loc[table.big == 5, "logit"] = 0
    fit = coded_fit(routes, fr.logit, PREDICTORS, "logit", data=table, firth=True, test="wald")
    assert_same(fit, reference.logit(indicators(table), table.logit.to_numpy(), firth=True), 1e-6)


def test_intervals_and_leverage(table):
    table["z"] += 1e6
    table.loc[::41, "mid"] = None
    fit, X = fr.ols(PREDICTORS, "ols", data=table), indicators(table)
    expected = fr.ols(X, table.ols)
    assert_allclose(fit.predict_interval(table), expected.predict_interval(X), atol=1e-8)
    assert_allclose(fit.predict_interval(table[:3]), expected.predict_interval(X[:3]), atol=1e-8)
    assert_allclose(fit.diagnose(table).leverage, expected.diagnose(X, table.ols).leverage, rtol=1e-7)


def test_intervals_of_classes(table):
    fit, rows = fr.multinomial(PREDICTORS, "grade", data=table), table[:400]
    X, coef = np.c_[np.ones(400), indicators(rows)], fit.coef.ravel()

    def log_odds(coef):
        return special.logit(special.softmax(X @ coef.reshape(3, -1).T, axis=1))

    slopes = np.array([log_odds(coef + step) - log_odds(coef - step) for step in 1e-6 * np.eye(len(coef))]) / 2e-6
    cov = np.nan_to_num(fit.cov).reshape(len(coef), -1)
    error = np.sqrt((np.tensordot(cov, slopes, 1) * slopes).sum(axis=0))
    upper = special.expit(log_odds(coef) + special.ndtri(0.975) * error)
    assert_allclose(fit.predict_interval(rows)[..., 1], upper, rtol=1e-5)


def test_ordinal_intervals_equal_those_of_the_cumulative_log_odds(table):
    """The lowest class is one logistic event, so its interval follows from x'b and the first threshold alone."""
    fit, rows = fr.ordinal(PREDICTORS, "grade", data=table), table[:400]
    X, cov = np.c_[-indicators(rows), np.ones(400)], fit.cov[:85, :85]
    margin = X @ np.append(fit.coef, fit.thresholds[0]) + special.ndtri(0.975) * np.sqrt((X @ cov * X).sum(axis=1))
    assert_allclose(fit.predict_interval(rows)[:, 0, 1], special.expit(margin), rtol=1e-8)


def test_several_responses(table, routes):
    long = pd.concat([table.assign(big=pd.Categorical(table.index % 400))] * 2, ignore_index=True)
    responses = pd.DataFrame(np.random.default_rng(1).normal(size=(len(long), 30))).add_prefix("y")
    fits = coded_fit(routes, fr.ols, long[PREDICTORS], responses)
    assert_same(fits[7], reference.ols(indicators(long), responses.y7.to_numpy()))


@pytest.mark.parametrize(
    ("formula", "options"),
    [("ols ~ big + mid + x:big", {"cov": "HC3"}), ("logit ~ x + big + region", {}), ("ols ~ x + big", {"alpha": 0.1})],
)
def test_dask(table, monkeypatch, formula, options):
    dd = pytest.importorskip("dask.dataframe")
    from fastreg.solvers.dask.rows import PartitionedRows

    table["region"] = pd.Categorical(table.big.cat.codes // 7)
    function, coded, run = getattr(fr, formula.split()[0]), [], PartitionedRows.run
    monkeypatch.setattr(PartitionedRows, "run", lambda *a: (coded.append(a[3].coded_columns), run(*a)))
    fit = quietly(function, formula, data=dd.from_pandas(table, 3), **options)
    assert all(coded)
    assert_same(fit, quietly(function, formula, data=table, **options))


def test_penalties_meet_their_optimality_conditions(table, routes):
    fit = coded_fit(routes, fr.poisson, PREDICTORS, "poisson", data=table, alpha=2e-3, l1_ratio=1, standardize=False)
    gradient = indicators(table).T @ (table.poisson - fit.predict(table)) / len(table)
    free = fit.coef[1:] != 0
    assert_allclose(gradient[free], 2e-3 * np.sign(fit.coef[1:][free]), atol=1e-8)
    assert 0 < free.mean() < 1 and abs(gradient).max() < 2e-3 + 1e-8


def test_memory_is_not_rows_times_levels(rng):
    n = 200_000
    table = pd.DataFrame({"k": pd.Categorical(rng.integers(0, 200, n)), "x": rng.normal(size=n)})
    table = table.assign(y=rng.normal(size=n), firm=np.arange(n) // 2)

    def work(table):
        fr.ols("y ~ k * x", data=table, cluster="firm").predict_interval(table)

    work(table[:5000])
    tracemalloc.start()
    work(table)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 100 * n  # A quarter of the 400 columns.


def test_a_large_dense_factor_ignores_the_threads(rng):
    X, y = rng.normal(size=(1500, 700)), rng.normal(size=1500)
    one, two = (fr.ols(X, y, threads=threads) for threads in (1, 3))
    assert_array_equal(one.stderr, two.stderr)
    assert_allclose(two.coef, np.linalg.lstsq(np.c_[np.ones(1500), X], y)[0], atol=1e-10)


def test_rows_that_break_a_dependency_have_no_prediction(table):
    table["region"] = pd.Categorical(table.big.cat.codes // 7)
    fit = quietly(fr.ols, ["big", "region"], "ols", data=table)
    moved = table.assign(region=np.roll(table.region, 1))
    assert_array_equal(np.isnan(fit.predict(moved)), moved.region != table.region)


@pytest.mark.parametrize("missing", ["drop", "mean"])
@pytest.mark.parametrize(
    "terms", ["big + x:big", "big * z + mid:few", "mid + poly(z, 2):big + x", "C(big, contr.sum) + x", "0 + few:mid:x"]
)
def test_formulas_equal_their_dense_columns(keyed, monkeypatch, terms, missing):
    keyed.loc[::53, "big"] = None
    fit = fr.ols("ols ~ " + terms, data=keyed, missing=missing)
    predictions = fit.predict(keyed)
    monkeypatch.setattr("fastreg.inputs.formula.terms._MOST_DENSE_LEVELS", 10**6)
    monkeypatch.setattr("fastreg.solvers.coded.plan._LEAST_GAIN", np.inf)
    expected = fr.ols("ols ~ " + terms, data=keyed, missing=missing)
    assert_same(fit, expected)
    assert_allclose(predictions, expected.predict(keyed), atol=1e-8)


def test_too_many_levels_point_to_absorbed_effects(rng):
    table = pd.DataFrame({"id": pd.Categorical(np.arange(24_000) // 2), "y": rng.normal(size=24_000)})
    with pytest.raises(ValueError, match=r"'id' has more than 10,000 levels.*absorb="):
        fr.ols(["id"], "y", data=table)
    assert fr.ols(["id"], "y", data=table, alpha=1e-3).ok


def test_threads_change_no_bit(table):
    long = pd.concat([table] * 20, ignore_index=True)
    one, two = (fr.logit(PREDICTORS, "logit", data=long, threads=threads) for threads in (1, 2))
    assert_array_equal(one.coef, two.coef)
    assert_array_equal(one.stderr, two.stderr)


def test_theta_where_a_sample_of_the_rows_has_a_level_without_events():
    rng, n = np.random.default_rng(0), 20_000
    level = (40 * rng.random(n)).astype(int)
    table = pd.DataFrame({"x": rng.normal(size=n), "level": pd.Categorical(level)})
    y = rng.poisson(rng.gamma(2, 0.5, n) * np.exp(0.3 * table.x - 4 * (level == 39)))
    fit = fr.glm(table, y, family="negative_binomial")
    expected = reference.glm(indicators(table, ["x", "level"]), y, family="negative_binomial")
    assert_allclose([fit.theta, *fit.coef], [expected.theta, *expected.coef], rtol=1e-6, atol=1e-8)
