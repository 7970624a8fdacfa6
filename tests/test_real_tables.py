"""Formulas and containers mean here what they mean to their own libraries."""

import decimal
import threading

import dask.array as da
import dask.dataframe as dd
import formulaic
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import fastreg as fr

pytestmark = pytest.mark.filterwarnings("ignore::fastreg.FitWarning")


@pytest.fixture
def table(rng):
    """Rows out of the order of their index, in three shops of unlike prices."""
    shop = rng.integers(0, 3, 240)
    frame = pd.DataFrame({"shop": shop, "price": rng.uniform(1, 3, 240) * (1 + shop), "x": rng.normal(size=240)})
    frame["size"] = pd.Categorical.from_codes(rng.integers(0, 3, 240), ["small", "medium", "large"], ordered=True)
    frame["wait"] = pd.to_timedelta(rng.integers(1, 99, 240) + 40 * shop, "h")
    frame["y"] = frame.x * frame.price + rng.normal(size=240)
    return frame.sample(frac=1, random_state=1)


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ I(size > 'small') + x",
        "y ~ I(x / stock)",
        "y ~ center(price) + log(price)",
        "y ~ C(shop, trend):x",
        "y ~ 0 + C(shop, trend) + size",
    ],
)
def test_formulas_agree_with_formulaic(formula, table):
    stock, trend = table.shop + 2.0, np.array([[-1.0], [0.0], [2.0]])

    def center(values):
        return (values - 1) ** 2

    y, X = formulaic.model_matrix(formula, table, context={"stock": stock, "trend": trend, "center": center})
    assert_allclose(fr.ols(formula, data=table).coef, np.linalg.lstsq(np.array(X, float), np.ravel(y))[0])


def test_new_rows_keep_the_order_of_categories(table, tmp_path):
    fit = fr.ols("y ~ I(size > 'small')", data=table)
    fit.save(tmp_path / "fit")
    assert_allclose(fr.load(tmp_path / "fit").predict(table.astype({"size": str})), fit.predict(table))


BY_GROUP = [
    "y ~ x * center(price)",
    "y ~ x * scale(price)",
    "center(y) ~ standardize(price):x",
    "y ~ I(price / price.mean()) + I(x > x.quantile(0.8))",
    "y ~ x:I((price - np.median(price)) / np.std(price))",
    "y ~ I(wait / wait.max())",
]


@pytest.mark.parametrize("formula", BY_GROUP)
@pytest.mark.parametrize("named", [True, False])
def test_groups_learn_from_their_own_rows(formula, named, table, tmp_path):
    table.loc[[3, 4], "price"] = np.nan
    keys = {} if named else {"by": table.shop.to_numpy()}
    fr.ols(formula, data=pl.from_pandas(table.drop(columns="size")), **{"by": "shop"} | keys).save(tmp_path / "fit")
    fits = fr.load(tmp_path / "fit")
    predicted = fits.predict(table, **keys)
    for shop, rows in table.groupby("shop"):
        alone = fr.ols(formula, data=rows)
        assert_allclose(fits.get(shop).coef, alone.coef, atol=1e-12)
        assert_allclose(predicted[table.shop == shop], alone.predict(rows))
        assert_allclose(fits.get(shop).predict(table.drop(columns="shop")[:5]), alone.predict(table[:5]))


def test_groups_share_a_basis(table):
    formula = "y ~ poly(price, 2) + bs(x, knots=[x.median()], degree=1)"
    columns = formulaic.model_matrix(formula, table).rhs.to_numpy()[:, 1:]
    expected = fr.ols(columns, table.y.to_numpy(), by=table.shop.to_numpy())
    assert_allclose(fr.ols(formula, data=table, by="shop").coef, expected.coef)


def test_summaries_skip_gaps_and_steps_end_at_their_range(table):
    gappy = table.assign(price=table.price.where(table.x < 1))
    filled = table.assign(price=gappy.price.fillna(gappy.price.quantile(0.3)))
    fit = fr.ols("y ~ price.fillna(np.quantile(price, 0.3))", data=gappy)
    assert_allclose(fit.coef, fr.ols("y ~ price", data=filled).coef)
    steps = fr.ols("y ~ bs(x, df=2, degree=0)", data=table).predict(pd.DataFrame({"x": [-40.0, 0.0, 40.0]}))
    assert_array_equal(np.isnan(steps), [True, False, True])


def test_a_rare_dependence_on_other_rows_is_refused(table):
    table["id"] = np.r_[np.zeros(3), np.arange(3, 240)]
    with pytest.raises(ValueError, match="depends on the other rows"):
        fr.ols("y ~ I(id.map(id.value_counts()) > 2)", data=table)


@pytest.mark.parametrize("right", [" * ".join(f"c{j}" for j in range(30)), "(.)**9"])
def test_a_formula_of_too_many_terms(right):
    wide = pd.DataFrame(np.eye(31), columns=["y", *(f"c{j}" for j in range(30))])
    with pytest.raises(ValueError, match="50,000 terms"):
        fr.ols(f"y ~ {right}", data=wide)


def test_names_of_any_type_in_any_container(table):
    expected = fr.ols(["price", "x"], "y", data=table, by=["shop", "size"]).coef
    numbered = table.set_axis(range(6), axis=1)
    for fits in (
        fr.ols(table.columns[1:3], "y", data=table, by=table.columns[[0, 3]]),
        fr.ols(np.array(["price", "x"]), "y", data=table, by=("shop", "size")),
        fr.ols([1, 2], np.int64(5), data=numbered, by=[0, 3]),
        fr.ols([1, 2], 5, data=dd.from_pandas(numbered, 2, sort=False), by=[0, 3]),
    ):
        assert_allclose(fits.coef, expected)


def test_every_series_of_keys_must_have_the_index(table):
    with pytest.raises(ValueError, match="indexes"):
        fr.ols(table.x, table.y, by=[table["size"], table.shop.sort_index()])
    lazy = dd.from_pandas(table, 2, sort=False)
    with pytest.raises(ValueError, match="indexes"):
        fr.ols(lazy[["x"]], table.y.sort_index(), by=lazy.shop)


def test_ordered_classes_in_tables_and_arrow(table):
    expected = fr.ordinal(table.x, table["size"])
    arrow = pd.Series(pd.arrays.ArrowExtensionArray(pa.array(table["size"])), table.index)
    for y in (table[["size"]], arrow):
        assert fr.ordinal(table.x, y).classes.tolist() == ["small", "medium", "large"]
        assert_allclose(fr.ordinal(table.x, y).coef.ravel(), expected.coef)


@pytest.mark.parametrize("labels", [(1, 2, 7), (-1, 1, 0), ("no", "yes", "yse")])
def test_a_stray_label_spoils_only_its_model(labels, table):
    codes = np.array(table.y > 0, int)
    codes[np.argmax(table.shop == 1)] = 2
    fits = fr.logit(table.x, np.array(labels)[codes], by=table.shop)
    assert_array_equal(fits.status, [0, fr.Status.BAD_VALUE, 0])
    assert_allclose(fits.coef[::2], fr.logit(table.x, table.y > 0, by=table.shop).coef[::2])


def test_keys_keep_every_digit(table):
    x, y, keys = table.x.to_numpy(), table.y.to_numpy(), 2**61 + table.shop.to_numpy()
    expected = fr.ols(x, y, by=keys)
    for same in (
        pl.Series([decimal.Decimal(int(key)) for key in keys], dtype=pl.Decimal(38, 4)),
        pl.Series([int(key) << 30 for key in keys], dtype=pl.Int128),
        pa.table(pl.DataFrame({"key": keys.astype(str)})),
    ):
        assert_allclose(fr.ols(x, y, by=same).coef, expected.coef)
    assert len(fr.ols(x, y, by=np.ma.array(keys, mask=x > 1))) == 4
    assert_array_equal(expected.predict(x, by=keys.astype(np.uint64)), expected.predict(x, by=keys))
    waits = pd.Series(pd.to_timedelta(table.shop.to_numpy(), "ns"))
    assert_array_equal(fr.ols(x, y, by=waits).get(pd.Timedelta(1)).coef, expected.coef[1])


def test_sparse_matrices_mean_their_dense_form(rng):
    X = sparse.csr_array((np.ones(400, bool), rng.integers(0, 5, 400), np.arange(101) * 4), (100, 5))
    y = rng.normal(size=100)
    assert_allclose(fr.ols(X, y).coef, fr.ols(X.toarray(), y).coef)
    broken = sparse.csc_array(X, dtype=float)
    broken.indices[-1] = 100
    for call in (fr.ols, fr.scan):
        with pytest.raises(ValueError, match="malformed"):
            call(broken, y)


def test_dask_as_in_memory(table, tmp_path):
    table = table.assign(day=pd.to_datetime(table.shop, unit="D")).sort_values("size")
    for number, unit in enumerate(["ms", "ns", "us"]):
        table[["x", "y", "day"]].astype({"day": f"M8[{unit}]"}).to_parquet(tmp_path / f"{number}.parquet")
    fits = fr.ols(["x"], "y", data=dd.read_parquet(tmp_path), by="day")
    assert_array_equal(fits.nobs, 3 * np.bincount(table.shop))
    unknown = dd.from_pandas(table.astype({"size": str}), 4, sort=False).astype({"size": "category"})
    assert fr.ols("y ~ size", data=unknown).terms == fr.ols("y ~ size", data=unknown.compute()).terms
    x, y = table.x.to_numpy(), np.ma.masked_greater(table.y.to_numpy(), 2)
    by_shop = fr.ols(da.from_array(x, 100), da.from_array(y, 100), by=table.shop.to_numpy())
    assert_allclose(by_shop.coef, fr.ols(x, y, by=table.shop.to_numpy()).coef)


def test_an_array_with_dasks_methods_but_no_chunks(table):
    class Labelled(np.ndarray):
        """Like an xarray in memory."""

        chunks = None

        def __dask_graph__(self):
            return None

    x, y = table.x.to_numpy(), table.y.to_numpy()
    assert_array_equal(fr.ols(x.view(Labelled), y).coef, fr.ols(x, y).coef)


def test_a_lazy_frame_is_collected_once_and_in_part(table):
    eager, reads, lock = pl.from_pandas(table[["shop", "price", "x", "y"]]).with_row_index("day"), [], threading.Lock()

    def counted(name):
        def read(values):
            with lock:
                reads.append(name)
            return values

        return pl.col("x").map_batches(read, pl.Float64).alias(name)

    lazy = eager.lazy().with_columns(counted("used"), counted("use"))
    eager = eager.with_columns(used="x")
    for call in (
        lambda data: fr.ols("y ~ used + log(price)", data=data, by="shop").coef,
        lambda data: fr.rolling(["used"], "y", data=data, on="day", window=20).coef,
        lambda data: fr.scan(["used"], "y", covariates=["price"], data=data).coef,
        lambda data: fr.ols(["used"], "y", data=eager, by="shop").evaluate(data).mse,
    ):
        reads.clear()
        assert_array_equal(call(lazy), call(eager))
        assert reads == ["used"]
