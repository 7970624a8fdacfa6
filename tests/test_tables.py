"""Tables, joint tests, comparisons and summaries."""

import pickle
import re

import formulaic
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from support import FAMILIES, R_DATA, make_data, r_case

import fastreg as fr
from fastreg import reference

pytestmark = pytest.mark.filterwarnings("ignore::fastreg.FitWarning")


@pytest.fixture(scope="module")
def passengers():
    return pd.read_csv(R_DATA / "titanic_survival.csv")


def test_tidy_labels_classes_and_thresholds():
    X, y = make_data("multinomial", p=1)
    fit = fr.multinomial(X, np.array(list("abc"))[y.astype(int)])
    assert list(fit.tidy()["class"]) == list("aabbcc")
    assert_array_equal(fit.tidy()["coef"], fit.coef.ravel())
    fit = fr.ordinal(X, y.astype(int))
    assert list(fit.tidy()["term"]) == ["x0", "0|1", "1|2"]
    assert_array_equal(fit.tidy()["stderr"], [*fit.stderr, *fit.thresholds_stderr])


@pytest.mark.parametrize("family", FAMILIES)
def test_every_term_of_a_dependency_is_marked(family):
    X, y = make_data(family)
    fit = getattr(fr, family)(np.column_stack([X, X[:, 0] - X[:, 2]]), y)
    table = fit.tidy()
    assert set(table["term"][table["status"] == "ALIASED"]) == {"x0", "x2", "x3"}
    marked = [line for line in fit.summary().splitlines() if line.endswith("ALIASED")]
    assert {word for line in marked for word in line.split() if word[0] == "x"} == {"x0", "x2", "x3"}


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame, pa.table])
def test_keys_keep_clear_of_the_tables_own_columns(library):
    X, y = make_data("ols", p=1)
    frame = library({"x": X[:, 0], "y": y, "term": ["autumn", None] * 100})
    for by in ["term", np.array(["autumn", None] * 100)]:
        table = fr.ols(["x"], "y", data=frame, by=by).tidy()
        assert type(table) is type(frame)
        keys = np.asarray(table["term_key" if isinstance(by, str) else "key"])
        assert list(pd.isna(keys)) == [False, False, True, True]
        assert list(np.asarray(table["term"])) == ["Intercept", "x"] * 2


@pytest.mark.parametrize("family", FAMILIES)
def test_an_empty_batch_has_empty_results(family):
    X, y = make_data(family)
    fits = getattr(fr, family)(X, y, by=np.arange(200) % 2)[:0]
    assert len(fits.tidy()["coef"]) == len(fits.glance()["aic"]) == len(fits.term_tests()["df"]) == 0
    assert np.isnan(fits.predict(X, by=np.zeros(200))).all()
    assert "0 groups" in fits.summary()


def test_a_joint_f_test_equals_dropping_the_variable():
    frame = r_case("ols_mtcars").frame
    full, reduced = (fr.ols(formula, data=frame) for formula in ["mpg ~ wt + C(cyl)", "mpg ~ wt"])
    tests = full.term_tests().set_index("term")
    f = (reduced.deviance - full.deviance) / 2 / full.sigma**2
    expected = [2, f, stats.f.sf(f, 2, 28)]
    assert_allclose(tests.loc["C(cyl)"], expected)
    assert_allclose(tests.pvalue["wt"], full.pvalue[1])
    for pair in [(reduced, full), (full, reduced)]:
        assert_allclose(fr.compare(*pair).loc[1, ["df", "statistic", "pvalue"]], expected)


@pytest.mark.parametrize("cov", ["classical", "HC0"])
@pytest.mark.parametrize("family", FAMILIES[1:])
def test_joint_tests_are_quadratic_forms(family, cov):
    X, y = make_data(family, n=600, p=1)
    frame = pd.DataFrame({"x": X[:, 0], "kind": list("abc") * 200, "y": y, "g": [0, 1] * 300})
    fits = getattr(fr, family)(["x", "kind"], "y", data=frame[(frame.g == 0) | (frame.kind != "c")], by="g", cov=cov)
    tests = fits.term_tests().query("term == 'kind'")
    for fit, test in zip(fits, tests.itertuples(), strict=True):
        table = fit.tidy()
        own = np.flatnonzero(table.term.str.startswith("kind") & (table.stderr > 0))
        b = table.coef[own].to_numpy()
        statistic = b @ np.linalg.solve(fit.cov[np.ix_(own, own)], b)
        assert_allclose([test.df, test.statistic, test.pvalue], [len(b), statistic, stats.chi2.sf(statistic, len(b))])


def test_too_few_clusters_for_a_joint_test_give_nan():
    frame = pd.DataFrame({"kind": list("abcde") * 40, "y": make_data("ols")[1], "site": np.arange(200) % 3})
    assert np.isnan(fr.ols(["kind"], "y", data=frame, cluster="site").term_tests().pvalue[0])


@pytest.mark.parametrize("family", FAMILIES[1:])
def test_compare_gives_likelihood_ratio_tests(family):
    X, y = make_data(family, models=(2,))
    small, large = (getattr(fr, family)(X[..., :p], y) for p in (1, 3))
    table, df = fr.compare(small, large), 4 if family == "multinomial" else 2
    gain = [np.subtract(*(getattr(reference, family)(X[i, :, :p], y[i]).deviance for p in (1, 3))) for i in (0, 1)]
    assert_allclose(table["pvalue"][1::2], stats.chi2.sf(gain, df), rtol=1e-6)
    assert_array_equal(table["aic"], np.column_stack([small.aic, large.aic]).ravel())
    assert np.isnan(table["pvalue"][::2]).all()


@pytest.mark.parametrize("nested", [None, True])
def test_compare_tests_each_group_although_the_largest_fit_fails_in_most(nested, rng):
    X, y, by = rng.normal(size=(45, 3)), rng.normal(size=45), np.repeat(range(6), [30, 3, 3, 3, 3, 3])
    X[30:, 0], y[30:] = np.tile([0, 1, 2], 5), np.tile([0, 2, 1], 5)
    line, large = (fr.ols(X[:, :p], y, by=by) for p in (1, 3))
    sse = [reference.ols(X[:30, :p], y[:30]).deviance for p in (1, 3)]
    assert_allclose(fr.compare(line, large, nested=nested)["statistic"][1], (sse[0] - sse[1]) / 2 / (sse[1] / 26))
    table = fr.compare(fr.ols(X[:, :0], y, by=by), line, large, nested=nested)
    assert_allclose(table["pvalue"][4], stats.linregress(X[30:33, 0], y[30:33]).pvalue)


def test_only_nested_maximum_likelihood_fits_are_tested(passengers):
    def fit(terms, **options):
        return fr.logit(f"survived ~ {terms}", data=passengers.dropna(), **options)

    assert np.isnan(fr.compare(fit("age"), fit("sex + passengerClass")).pvalue[1])
    assert np.isnan(fr.compare(fit("age"), fit("age + sex", firth=True)).pvalue[1])
    assert np.isnan(fr.compare(fit("age"), fit("age + sex", alpha=0.1)).pvalue[1])
    by_name = fr.compare(fit("age"), fit("age + I(age**2)"))
    disguised = fit("I(age + 1) + I(age**2)")
    assert np.isnan(fr.compare(fit("age"), disguised).pvalue[1])
    assert_allclose(fr.compare(fit("age"), disguised, nested=True).pvalue, by_name.pvalue, rtol=1e-6)


@pytest.mark.parametrize(
    ("small", "large"),
    [
        ("x", "poly(x, 2)"),
        ("poly(x, 2) + a", "poly(x, 3) + C(a, contr.sum)"),
        ("center(x) * a", "a * bs(x, df=4)"),
        ("x", "cr(x, df=3, constraints='center')"),
        ("log(k) + x", "C(k) + x"),
        ("log(x)", "poly(x, 3)"),
        ("bs(x, df=4)", "bs(x, df=5)"),
        ("poly(x, 3)", "cr(x, df=5, constraints='center')"),
        ("x", "bs(x, df=4, degree=0)"),
        ("x:k", "poly(x, 3):k"),
        ("C(k)", "poly(k, 2) + x + a"),
    ],
)
def test_compare_tests_formulas_exactly_if_they_are_nested(small, large, rng):
    columns = {"x": rng.uniform(1, 5, 200), "k": rng.integers(1, 5, 200), "a": rng.choice(["p", "q"], 200)}
    frame = pd.DataFrame(columns | {"y": rng.normal(size=200)})
    inner, outer = (np.asarray(formulaic.model_matrix(terms, frame)) for terms in (small, large))
    nested = np.linalg.matrix_rank(np.hstack([outer, inner])) == outer.shape[1]
    table = fr.compare(*(fr.ols(f"y ~ {terms}", data=frame) for terms in (small, large)))
    assert np.isfinite(table.pvalue[1]) == nested


def test_compare_refuses_other_rows_responses_and_families(passengers):
    with pytest.raises(ValueError, match="rows differ"):
        fr.compare(*(fr.logit(f"survived ~ {terms}", data=passengers) for terms in ["sex", "sex + age"]))
    X, y = make_data("logit")
    gaps = [np.where(np.arange(200)[:, None] == row, np.nan, X) for row in np.flatnonzero(y)[:2]]
    for a, b, message in [
        (fr.logit(gaps[0], y), fr.logit(gaps[1], y), "rows"),
        (fr.logit(X, y), fr.logit(X, y[::-1]), "response"),
        (fr.logit(X, y), fr.logit(X, y, weights=1 + y), "weights"),
        (fr.logit(X, y), fr.ols(X, y), "family"),
        (fr.ols(X, y, by=X[:, 0] > 0), fr.ols(X, y, by=2 * (X[:, 0] > 0)), "keys"),
    ]:
        with pytest.raises(ValueError, match=message):
            fr.compare(a, b)


def test_compare_accepts_the_same_rows_in_other_chunks():
    X, y = make_data("ols", n=200_000, p=30)
    assert fr.compare(fr.ols(X[:, :1], y), fr.ols(X, y, cov="HC1"))["df"][1] == 29


def test_summary_shows_the_fit(passengers):
    fit = fr.logit("survived ~ age + sex", data=passengers, positive="no")
    page = fit.summary()
    assert "probability of no" in page
    assert "1,046 rows (263 dropped" in page
    row = next(line for line in page.splitlines() if line.startswith("sex"))
    shown = np.array(row.split()[1:], float)
    beside = [fit.odds_ratio[2], *fit.odds_ratio_int()[2]]
    assert_allclose(shown[[0, 1, 4, 5, 6]], [fit.coef[2], fit.stderr[2], *beside], rtol=1e-3)
    assert repr(page) == str(page)
    assert pickle.loads(pickle.dumps(page))._repr_html_() == page._repr_html_()


def test_users_text_stays_text():
    X, y = make_data("logit", p=1)
    name = "<b>x</b>\x1b[2J"
    frame = pd.DataFrame({name: X[:, 0], "<b>y": np.where(y, "<b>", "&"), "<b>g": ["<b>"] + ["a"] * 199})
    for by in [None, "<b>g"]:
        fit = fr.logit([name], "<b>y", data=frame, by=by)
        for page in [fit.summary(), fit.evaluate(frame), fit.diagnose(frame)]:
            assert "<b>" not in page._repr_html_()
            assert "&lt;b&gt;" in page._repr_html_()
            assert "\x1b" not in str(page)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_large_batch_fits_on_a_screen(family):
    X, y = make_data(family, n=40, p=1, models=(5000,))
    y[7] = np.nan
    fits = getattr(fr, family)(X, y)
    page = fits.summary()
    assert len(page.splitlines()) < 35
    assert f"{fits.ok.sum():,} OK" in page
    assert "1 TOO_FEW_ROWS" in page
    assert "TOO_FEW_ROWS" in fits[7].summary()


def test_a_few_models_stand_side_by_side(passengers):
    fits = fr.logit("survived ~ age", data=passengers, by="passengerClass")
    lines = fits.summary().splitlines()
    assert ["term", *fits.keys] in [line.split() for line in lines]
    shown = re.findall(r"[-\d.]+", next(line for line in lines if line.startswith("age")))
    assert_allclose(np.array(shown, float), np.column_stack([fits.coef[:, 1], fits.stderr[:, 1]]).ravel(), 1e-3)


def test_rounding_error_in_an_exact_fit_is_not_significant(rng):
    X = np.column_stack([rng.integers(0, 5000, (700, 2)), rng.random(700)])
    fit = fr.ols(X, X[:, 0] + X[:, 1])
    assert (fit.pvalue[1:3] < 1e-300).all()
    assert not (fit.pvalue[[0, 3]] < 0.001).any()
    assert "exact" in fit.summary()


def test_summary_points_out_overdispersion(rng):
    X, y = make_data("poisson")
    assert "overdispersed" not in fr.poisson(X, y).summary()
    assert "overdispersed" in fr.poisson(X, 9 * y).summary()
    assert "overdispersed" not in fr.poisson(X, 9 * y, cov="HC0").summary()


def test_a_key_in_place_of_a_position_points_to_get(passengers):
    fits = fr.logit("survived ~ age", data=passengers, by="passengerClass")
    for wrong in ["1st", ("1st", "male"), 3, -4, 1.0]:
        with pytest.raises((TypeError, IndexError), match=r"fits\.get"):
            fits[wrong]
