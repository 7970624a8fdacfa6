"""Records and mappings are read as the table of the same rows would be, whatever the number of models."""

import datetime as dt
import functools

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import peak_memory

import fastreg as fr

pytestmark = pytest.mark.filterwarnings("ignore::fastreg.FitWarning")


@pytest.fixture(scope="module")
def sales():
    rng, n = np.random.default_rng(0), 3000
    sku = rng.integers(0, 30, n)
    table = pd.DataFrame(
        {
            "sku": [f"p{number}" for number in sku],
            "code": 2**60 + sku,
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(sku, "D"),
            "store": np.array(list("abcdefgh"))[(sku + rng.integers(0, 4, n)) % 8],
            "size": rng.integers(1, 4, n),
            "promo": rng.random(n) < 0.4,
            "price": rng.uniform(1, 5, n),
            "exposure": rng.normal(size=n) / 10,
        }
    )
    return table.assign(units=rng.poisson(9 / table.price), sold=rng.random(n) < 0.5)


def new_rows(sales):
    """Some are of a store that their product lacks."""
    return sales[:40].assign(store=sales.store[40:80].to_numpy())


@pytest.mark.parametrize(
    "right",
    [
        "log(price) * store + promo",
        "0 + store:C(size) + I(price**2 + promo)",
        "C(store, Treatment('c')) + poly(price, 2) * C(size, Sum)",
        "center(price) + I(size / size.mean()) + C(price > 3) + I(store == 'a'):price",
        "store + bs(price, df=4, include_intercept=True)",
    ],
)
@pytest.mark.parametrize("by", [None, ["sku", "promo"]])
def test_a_record_is_a_row_of_a_table(right, by, sales, tmp_path):
    right = right.replace("promo", "sold") if by else right
    fr.ols(f"units ~ {right}", data=sales, by=by).save(tmp_path / "fit")
    fit, rows = fr.load(tmp_path / "fit"), new_rows(sales)
    records, right = rows.to_dict("records"), fit.predict(rows)
    assert_allclose(np.concatenate([fit.predict(record) for record in records]), right, atol=1e-9)
    assert_allclose(fit.predict(records * 2), np.tile(right, 2), atol=1e-9)
    assert_allclose(fit.predict(rows.to_dict("list")), right, atol=1e-9)
    assert fit._server.predict(records, None, False) is not None


def test_models_that_are_not_ok(sales):
    table = sales.assign(price=sales.price.where(sales.code % 3 > 0, 2.0), units=sales.units * (sales.store != "c"))
    table = table.assign(units=table.units.where(table.code % 7 > 0))
    fits = fr.poisson("units ~ price + store * promo", data=table, by="sku")
    assert np.bitwise_or.reduce(fits.status) == fr.Status.ALIASED | fr.Status.SEPARATED | fr.Status.TOO_FEW_ROWS
    rows = pd.concat([table[:60], sales[:60]])
    assert_allclose(np.concatenate([fits.predict(record) for record in rows.to_dict("records")]), fits.predict(rows))


@pytest.mark.parametrize("by", ["sku", "code", "day"])
def test_keys_offsets_and_links(by, sales):
    fit, rows = fr.poisson(["store", "price"], "units", data=pl.from_pandas(sales), by=by, offset="exposure"), sales[:3]
    records = rows.to_dict("records")
    for options in ({}, {"kind": "link"}, {"offset": 0}):
        assert_allclose(fit.predict(records, **options), fit.predict(rows, **options))
    assert_allclose(fit.predict([*records, records[0] | {by: None}]), [*fit.predict(rows), np.nan])
    assert_allclose(fit.predict(dict(rows.items())), fit.predict(rows))
    assert_allclose(fit.predict({name: pl.Series(values) for name, values in rows.items()}), fit.predict(rows))


def test_the_other_methods(sales):
    fit = fr.logit("sold ~ price + store", data=sales, by="sku")
    record, records = sales.iloc[0].to_dict(), sales.to_dict("records")
    assert_allclose(fit.predict_interval(record), fit.predict_interval(sales)[:1])
    assert_array_equal(fit.classify(record), fit.classify(sales)[:1])
    assert_allclose(fit.residuals(record), fit.residuals(sales)[:1])
    assert_allclose(fit.evaluate(records).auc, fit.evaluate(sales).auc)
    assert_allclose(fit.diagnose(records).leverage, fit.diagnose(sales).leverage)
    assert_allclose(fit.margins(records).coef, fit.margins(sales).coef)
    classes = fr.multinomial("size ~ price + store", data=sales, by="sku")
    assert_allclose(classes.predict(record), classes.predict(sales)[:1])


def test_values_stand_beside_columns(sales):
    fit, prices = fr.ols("units ~ price + store", data=sales, by="sku"), np.linspace(1, 5, 5)
    record = sales.iloc[0].to_dict() | {"notes": {"not": ["a", "column"]}}
    assert_allclose(fit.predict(record | {"price": prices}), fit.predict(sales.iloc[[0] * 5].assign(price=prices)))


@pytest.mark.parametrize("change", [{"sku": "new"}, {"store": "z"}, {"store": None}, {"price": None}, {"price": 0}])
def test_what_has_no_prediction(change, sales):
    fit = fr.ols("units ~ log(price) + store", data=sales, by="sku")
    assert_array_equal(fit.predict(sales.iloc[0].to_dict() | change), [np.nan])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"sku": 7}, "'sku' was fitted as text.*given as numbers: 7"),
        ({"size": "2"}, "'size' was fitted as numbers.*given as text: '2'"),
        ({"size": True}, "'size' was fitted as numbers"),
        ({"store": ["a", 1]}, "'store' was fitted as text"),
        ({"store": dt.date(2024, 1, 1)}, "given as dates"),
        ({"price": "2.5"}, "must hold numbers"),
        ({"price": [1, 2], "size": [1, 2, 3]}, "differ in length"),
        ({"price": [[1], [2]]}, "flat list"),
    ],
)
def test_wrong_values_are_refused(change, message, sales):
    fit = fr.ols("units ~ price + store + C(size)", data=sales, by="sku")
    with pytest.raises((TypeError, ValueError), match=message):
        fit.predict(sales.iloc[0].to_dict() | change)


def test_wrong_records_are_refused(sales):
    fit = fr.ols("units ~ price + store", data=sales)
    with pytest.raises(ValueError, match="no column 'price'"):
        fit.predict({"store": "a"})
    with pytest.raises(ValueError, match="record 1 has no 'price'"):
        fit.predict([{"store": "a", "price": 2}, {"store": "a"}])
    with pytest.raises(ValueError, match="never seen"):
        fit.predict({"store": "z", "price": 2})
    with pytest.raises(TypeError, match="no names"):
        fr.ols(sales.price.to_numpy(), sales.units.to_numpy()).predict({"price": 2})


def test_one_record_touches_one_model():
    rng, n = np.random.default_rng(0), 160_000
    table = pd.DataFrame({"sku": (np.arange(n) // 8).astype(str), "x": rng.normal(size=n), "y": rng.normal(size=n)})
    fits = fr.ols("y ~ center(x) + store", data=table.assign(store=rng.choice(list("abc"), n)), by="sku")
    record = {"sku": "12345", "x": 0.5, "store": "b"}
    for call in (fits.predict, fits.predict_interval, lambda record: fits.predict(pd.DataFrame([record]))):
        assert peak_memory(functools.partial(call, record)) < 8 * len(fits)


def test_records_need_no_pandas(sales, monkeypatch):
    table = pl.from_pandas(sales)
    fit = fr.ols(["price", "store"], "units", data=table, by="code")
    monkeypatch.setattr("fastreg.inputs.records.find_spec", lambda name: None)
    records = [*table[:60].to_dicts(), {"price": 2, "store": None, "code": None}]
    assert_allclose(fit.predict(records), [*fit.predict(table[:60]), np.nan])
