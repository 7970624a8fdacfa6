"""Formulas: against R, against formulaic's own matrices, and on data as people hold it."""

import functools
import pickle
from datetime import date

import formulaic
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import assert_estimates, assert_identical, peak_memory, r_case, r_names

import fastreg as fr
from fastreg import reference
from fastreg.inputs.formula import terms

PER_MODEL = {"nobs", "n_dropped", "df_resid", "loglik", "deviance", "null_deviance", "aic", "bic", "sigma"}
PER_MODEL |= {"r2", "adj_r2", "fstat", "f_pvalue", "thresholds", "thresholds_stderr"}
LIBRARIES = {"pandas": lambda frame: frame, "polars": pl.from_pandas, "pyarrow": pa.Table.from_pandas}


@pytest.fixture(params=LIBRARIES)
def convert(request):
    return LIBRARIES[request.param]


@pytest.fixture
def frame(rng):
    n = 240
    frame = pd.DataFrame(
        {
            "x": rng.uniform(1, 5, n),
            "z": rng.normal(size=n),
            "k": rng.integers(1, 4, n),
            "a": rng.choice(["south", "north", "east"], n),
            "b": rng.choice(["v", "u"], n),
            "flag": rng.random(n) < 0.5,
            "unit price": rng.uniform(1, 2, n),
        }
    )
    return frame.assign(y=3 + frame.x + (frame.a == "north") + rng.uniform(-1, 1, n))


def design_matrix(fit, table, strict=True):
    return np.hstack([block.dense() for block in fit._spec.design.encode(table, strict)])


def doubled(values):
    return 2 * values


@pytest.mark.filterwarnings("ignore::fastreg.FitWarning")
@pytest.mark.parametrize("name", r_names("ols", "logit", "poisson", "firth", "multinomial", "ordinal", "enet"))
def test_r_results(name, convert):
    case = r_case(name)
    r, table = case.r, convert(case.frame)
    options = {option: r[option] for option in ("weights", "offset", "alpha", "l1_ratio") if r.get(option)}
    options |= {"firth": True} if r["kind"] == "firth" else {}
    family = {"firth": "logit", "enet_gaussian": "ols", "enet_binomial": "logit"}.get(r["kind"], r["kind"])
    model = functools.partial(getattr(fr, family), r["formula"], data=table, **options)
    fit = model()
    assert sorted(fit.terms) == sorted(r["terms"])
    order = [fit.terms.index(term) for term in r["terms"]]
    for field in ("coef",) if "alpha" in options else ("coef", "stderr", "statistic", "pvalue"):
        values = getattr(fit, field)[family == "multinomial" :][..., order]
        assert_allclose(values, np.array(r[field], float), rtol=max(r["rtol"], 1e-6), err_msg=field)
    for field in r.keys() & PER_MODEL:
        assert_allclose(getattr(fit, field), r[field], rtol=1e-6, err_msg=field)
    robust = {f"hc{k}_stderr": {"cov": f"HC{k}"} for k in range(4)} | {"cluster_stderr": {"cluster": r.get("cluster")}}
    for field in r.keys() & robust.keys():
        assert_allclose(model(**robust[field]).stderr[order], np.array(r[field], float), 1e-6, err_msg=field)
    if "classes" in r:
        assert fit.classes.tolist() == r["classes"]
    if "auc" in r:
        assert_allclose(fit.evaluate(table).auc, r["auc"], rtol=1e-12)
    assert_allclose(fit.predict(table)[r["predict_rows"]], r["predict"], rtol=1e-6)


@pytest.mark.parametrize(
    "right",
    [
        "x + a + C(k) + flag",
        "a * b * x",
        "a:b",
        "a:b - 1",
        "0 + a + b",
        "x:a + b",
        "a / x",
        "(x + z + b)**2",
        "center(x) + scale(z) + standardize(`unit price`)",
        "poly(x, 3):b + poly(z, 2, raw=True)",
        "bs(x, df=5) + cr(z, df=4, constraints='center')",
        "bs(x, df=5, include_intercept=True)",
        "np.log(x) + I(z**2) + {x * z} + I(z > 0) + I(a == 'east')",
        "`unit price` + log(`unit price`):a + Q('z')",
        "C(a, contr.treatment('north')) * C(k, Treatment(reference=2))",
        "C(a, contr.sum) * x + C(k, contr.poly) + C(b, contr.helmert)",
        "C(a, contr.SAS) + C(k, levels=[3, 1, 2]) + C(z > 0)",
        "C(k // 2) + doubled(x)",
    ],
)
def test_columns_and_names_are_formulaics(right, frame, convert):
    expected = formulaic.model_matrix(right, frame, context={"doubled": doubled})
    fit = fr.ols(f"y ~ {right}", data=convert(frame))
    assert fit.terms == list(expected.columns)
    matrix = expected.to_numpy(float)
    assert_allclose(fit.coef, np.linalg.lstsq(matrix, frame.y)[0], rtol=1e-7)
    # A few rows, their columns reordered, in another library, after a pickle: nothing is learned again.
    few = pl.from_pandas(frame.iloc[5:8, ::-1])
    rebuilt = design_matrix(pickle.loads(pickle.dumps(fit)), few)
    assert_allclose(rebuilt, matrix[5:8, "Intercept" in fit.terms :], atol=1e-12)


def test_intercept(frame):
    assert fr.ols("y ~ a", data=frame, intercept=False).terms == ["a[east]", "a[north]", "a[south]"]
    mean = fr.ols("y ~ 1", data=frame)
    assert_allclose(mean.predict(frame[:3]), [frame.y.mean()] * 3)
    with pytest.raises(ValueError, match="no terms"):
        fr.ols("y ~ 0", data=frame)
    with pytest.raises(ValueError, match="thresholds"):
        fr.ordinal("k ~ x - 1", data=frame)


def test_a_dot_leaves_out_columns_with_another_role(frame, convert):
    table = convert(frame[["y", "x", "unit price", "b", "k", "z"]])
    fits = fr.ols("log(y) ~ . - z", data=table, by="b", weights="k")
    assert fits.terms == ["Intercept", "x", "unit price"]


@pytest.mark.parametrize(
    "right", ["x + a", "center(x) * a", "poly(x, 2) + C(a, Sum)", "bs(x, df=4):a", "I(x > 3) + I(a == 'east')"]
)
def test_missing_rows_are_dropped_and_counted(right, frame, convert):
    holed = frame.assign(x=frame.x.mask(frame.index < 4), a=frame.a.mask(frame.index < 4))
    holed.loc[0, "a"] = "east"
    fit, clean = fr.ols(f"y ~ {right}", data=convert(holed)), fr.ols(f"y ~ {right}", data=frame[4:])
    assert (fit.nobs, fit.n_dropped) == (236, 4)
    assert_estimates(fit, clean)
    assert_array_equal(np.isnan(fit.predict(convert(holed))), frame.index < 4)
    assert np.isnan(fit.predict(convert(holed[:1]))).all()
    with pytest.raises(ValueError, match="missing value in row 0"):
        fr.ols(f"y ~ {right}", data=convert(holed), missing="raise")


def test_rows_without_any_label_predict_nan(frame, convert):
    fit, blank = fr.ols("y ~ x + a", data=frame), frame.assign(a=frame.a.astype("string").where(frame.x < 0))
    assert np.isnan(fit.predict(convert(blank))).all()
    assert fit.predict(convert(blank[:0])).shape == (0,)


def test_a_null_level_is_not_the_baseline(frame, convert):
    holed = convert(frame.assign(a=frame.a.mask(frame.index < 7)))
    for right in ("a", "a:b", "a:x", "C(a, Sum)", "0 + a"):
        assert fr.ols(f"y ~ {right}", data=holed).n_dropped == 7


def test_an_expression_may_handle_missing_values_itself(frame, convert):
    holed = frame.assign(x=frame.x.mask(frame.index < 9))
    fit = fr.ols("y ~ I(x.fillna(0)) + I(x.isna())", data=convert(holed))
    assert_estimates(fit, fr.ols(np.column_stack([holed.x.fillna(0), holed.x.isna()]), frame.y.to_numpy()))


@pytest.mark.parametrize("right", ["center(x)", "scale(log(x))", "poly(x, 2)", "x:a"])
def test_an_infinity_harms_only_its_group(right, frame):
    frame.loc[0, "x"] = np.inf
    with pytest.warns(fr.FitWarning):
        fits = fr.ols(f"y ~ {right}", data=frame, by="b")
    assert_array_equal(fits.status, np.where(fits.keys == frame.b[0], fr.Status.BAD_VALUE, 0))


def test_summaries_are_those_of_the_training_rows(frame):
    fit = fr.ols("y ~ I((x - x.mean()) / np.std(x))", data=frame)
    assert_allclose(design_matrix(fit, frame[:2])[:, 0], ((frame.x - frame.x.mean()) / np.std(frame.x))[:2])


def test_arithmetic_is_float64(frame):
    small = frame.assign(k=(frame.k * 40).astype("int8"), other=frame.z > 0)
    fit = fr.ols("y ~ I(k**2) + I(flag + other)", data=small)
    assert_array_equal(design_matrix(fit, small).T, [(frame.k * 40) ** 2, 1 * small.flag + small.other])


def test_the_callers_variables_are_captured(frame):
    knots, C = [2.0, 3.0], 10
    fit = fr.ols("y ~ bs(x, knots=knots) + C(k) + I(z / C) + pd.cut(z, [-9, 0, 9])", data=frame)
    before = design_matrix(fit, frame)
    assert_allclose(before[:, -2], frame.z / C)
    knots.append(4.0)
    assert_array_equal(design_matrix(pickle.loads(pickle.dumps(fit)), frame), before)


def test_rows_beyond_a_spline_predict_nan(frame):
    fit = fr.ols("y ~ bs(x, df=4)", data=frame)
    assert_array_equal(np.isnan(fit.predict(pd.DataFrame({"x": [3.0, 50.0]}))), [False, True])


def test_level_order(frame):
    order = ["south", "east", "north"]
    declared = [
        frame.assign(a=pd.Categorical(frame.a, ["unused", *order])),
        pl.from_pandas(frame).cast({"a": pl.Enum(order)}),
        pa.Table.from_pandas(frame.assign(a=pd.Categorical(frame.a, order, ordered=True))),
    ]
    for name in ("a", "C(a)"):
        for table in declared:
            assert fr.ols(f"y ~ {name}", data=table).terms[1:] == [f"{name}[T.east]", f"{name}[T.north]"]
        unordered = pl.from_pandas(frame).cast({"a": pl.Categorical})
        assert fr.ols(f"y ~ {name}", data=unordered).terms[1:] == [f"{name}[T.north]", f"{name}[T.south]"]


def test_dates(frame):
    days = [date(2024, 1 + row % 3, 1) for row in range(len(frame))]
    for table in (frame.assign(day=pd.to_datetime(days)), pl.from_pandas(frame).with_columns(day=pl.Series(days))):
        by_month, by_day = (fr.ols(f"y ~ C({code})", data=table) for code in ("day.dt.month", "day"))
        assert by_month.terms[1] == "C(day.dt.month)[T.2]"
        assert_identical(by_month, by_day)
        with pytest.raises(TypeError, match="dates"):
            fr.ols("y ~ day", data=table)


def test_responses(frame, convert):
    frame.loc[0, "y"] = np.nan
    table, x = convert(frame), frame.x.to_numpy()
    logged = fr.ols("log(y) ~ x", data=table)
    assert_estimates(logged, fr.ols(x, np.log(frame.y.to_numpy())))
    assert_allclose(logged._spec.design.formula.response(table).to_numpy(), np.log(frame.y))
    above = fr.logit("I(y > 6) ~ x", data=table)
    assert_estimates(above, fr.logit(x[1:], frame.y.to_numpy()[1:] > 6))
    assert above.n_dropped == 1
    several = fr.ols("z + log(y) ~ x", data=table)
    assert list(several.keys) == ["z", "log(y)"]
    assert_estimates(several[1], logged)
    ordered = fr.ordinal("C(a, levels=['south', 'east', 'north']) ~ x", data=table)
    assert list(ordered.classes) == ["south", "east", "north"]


def test_an_odd_pandas_index_is_no_obstacle(frame):
    odd = frame.set_axis(np.arange(len(frame))[::-1] // 2)
    formula = "log(y) ~ center(x) + I(scale(z) * x) + a"
    assert_identical(fr.ols(formula, data=odd, weights="k"), fr.ols(formula, data=frame, weights="k"))


def test_nullable_and_chunked_columns(frame):
    holed = frame.assign(k=frame.k.mask(frame.index == 3), flag=frame.flag.astype("boolean").mask(frame.index == 5))
    formula = "y ~ `unit price` + log(k) + flag + I(flag & (x > 2)) + a"
    expected = fr.ols(formula, data=frame.drop([3, 5]))
    polars = pl.from_pandas(holed)
    chunked = pl.concat([polars[:100], polars[100:]], rechunk=False)
    for table in (holed.convert_dtypes(), holed.convert_dtypes(dtype_backend="pyarrow"), chunked):
        fit = fr.ols(formula, data=table)
        assert (fit.terms, fit.n_dropped) == (expected.terms, 2)
        assert_estimates(fit, expected)


def test_unseen_levels(frame, convert):
    new = convert(frame[:2].assign(a=["west", "east"]))
    with pytest.raises(ValueError, match="'a' has the level 'west'"):
        fr.ols("y ~ x * C(a)", data=frame).predict(new)
    assert_array_equal(np.isnan(fr.ols("y ~ x * C(a)", data=frame, by="b").predict(new)), [True, False])


def test_a_group_without_the_baseline_cannot_predict_it(frame, convert):
    kept = frame[~((frame.b == "u") & (frame.k == 1))]
    fits = fr.ols("y ~ x + C(k)", data=convert(kept), by="b")
    assert fits.ok.all()
    assert_array_equal(np.isnan(fits.predict(convert(frame))), ~frame.index.isin(kept.index))


def test_numbers_as_text_need_c(frame, convert):
    table = convert(frame.assign(size=frame.k.map({1: "1,5", 2: "2,5", 3: "3,5"})))
    with pytest.raises(ValueError, match="'size' is text that looks like numbers"):
        fr.ols("y ~ size", data=table)
    assert_identical(fr.ols("y ~ C(size)", data=table), fr.ols("y ~ C(k)", data=table))


@pytest.mark.parametrize(
    ("right", "message"),
    [("id", "'id' has 100,000 levels"), ("C(y)", "'y' has 100,000 levels"), ("C(p):C(q):y", "has 90,300 columns")],
)
def test_huge_designs_are_refused_before_they_are_built(right, message):
    rows = np.arange(100_000)
    table = pd.DataFrame({"y": rows * 0.5, "id": [f"u{row}" for row in rows], "p": rows % 300, "q": rows % 301})

    def refused():
        with pytest.raises(ValueError, match=message):
            fr.ols(f"y ~ {right}", data=table)

    assert peak_memory(refused) < 50e6


def test_sparse_slopes_equal_dense_ones(frame, monkeypatch):
    frame.loc[0, "x"], frame.loc[1, "a"] = np.nan, None
    dense = fr.ols("y ~ a * x + z:a:C(k)", data=frame, by="b")
    expected = dense.predict(frame)
    monkeypatch.setattr(terms, "_MOST_DENSE_LEVELS", 1)
    sparse = fr.ols("y ~ a * x + z:a:C(k)", data=frame, by="b")
    assert_estimates(sparse, dense)
    assert_allclose(sparse.predict(frame), expected)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ price", "no column 'price'"),
        ("y ~ log(price)", "no column 'price'"),
        ("~ x", "no response"),
        ("y ~ x +* z", "cannot read"),
        ("y ~ log(x", "cannot read"),
        ("y ~ x | a | b", "one"),
        ("y ~ x + offset(z)", "offset="),
        ("y ~ lag(x)", "make it a column"),
        ("y ~ np.cumsum(x)", "depends on the other rows"),
        ("y ~ pd.qcut(x, 3)", "depends on the other rows"),
        ("y ~ I(x^2)", r"written \*\*"),
        ("y ~ I(x.mean())", "one value for each"),
        ("y ~ poly(x, 1000000)", "the limit is"),
        ("y ~ C(a, Treatment('west'))", "baseline 'west'"),
        ("y ~ C(a, levels=['east', 'north'])", "'south', which levels="),
    ],
)
def test_mistakes_are_named(formula, message, frame):
    with pytest.raises(ValueError, match=message):
        fr.ols(formula, data=frame)


@pytest.mark.parametrize("read", [pd.read_csv, pl.read_csv])
def test_uncleaned_titanic(read, test_data):
    fit = fr.logit("Survived ~ C(Pclass) + Sex + center(Age) + Embarked", data=read(test_data / "titanic.csv"))
    raw = pd.read_csv(test_data / "titanic.csv")
    raw["Age"] -= raw.Age.mean()
    y, X = formulaic.model_matrix("Survived ~ C(Pclass) + Sex + Age + Embarked", raw.dropna(subset=["Age", "Embarked"]))
    assert (fit.nobs, fit.n_dropped) == (712, 179)
    assert_allclose(fit.coef, reference.irls(X.to_numpy(float), y.to_numpy(float)[:, 0]).coef, rtol=1e-7)


@pytest.mark.parametrize("power", ["x**2", "x ^ 2", "log(x)**3", "`unit price`**2"])
def test_a_bare_power_is_refused_and_not_left_out(power, frame):
    with pytest.raises(ValueError, match="for a power write I"):
        fr.ols(f"y ~ z + {power}", data=frame)
    assert fr.ols("y ~ .**2", data=frame[["x", "y", "z"]]).terms == ["Intercept", "x", "z", "x:z"]
