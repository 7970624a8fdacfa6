"""Stacks and `by=` groups."""

from datetime import date

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import FAMILIES, SCALAR_FAMILIES, assert_estimates, assert_identical, make_data, row_options

import fastreg as fr
from fastreg import reference

LIBRARIES = [pd.DataFrame, pl.DataFrame]


@pytest.mark.parametrize("family", FAMILIES)
def test_a_stack_equals_a_loop(family, rng):
    X, y = make_data(family, n=120, models=(19,))
    X[rng.random(X.shape) < 0.01] = np.nan
    weights = rng.integers(0, 4, y.shape)
    fits = getattr(fr, family)(X, y, weights=weights)
    assert len(fits) == 19
    for i in range(19):
        expected = getattr(reference, family)(X[i], y[i], weights=weights[i])
        assert_estimates(fits[i], expected)
        assert_estimates(getattr(fr, family)(X[i], y[i], weights=weights[i]), expected)
        assert_allclose([fits.nobs[i], fits.aic[i]], [expected.nobs, expected.aic], rtol=1e-9)


@pytest.mark.parametrize("family", SCALAR_FAMILIES)
def test_a_stack_can_share_its_response_weights_and_offset(family):
    (X, y), options = make_data(family, n=80, models=(5,)), row_options(80, "weights", "offset")
    fits = getattr(fr, family)(X, y[0], **options)
    for i in range(5):
        assert_estimates(fits[i], getattr(reference, family)(X[i], y[0], **options))


@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize("family", FAMILIES)
def test_ragged_groups_equal_a_loop(family, shuffled, rng):
    keys = np.repeat([-7, 0, 3, 12, 10**12], [60, 257, 90, 3000, 256])
    keys = rng.permutation(keys) if shuffled else keys
    X, y = make_data(family, len(keys))
    options = row_options(len(keys), "weights", *["offset"] * (family != "multinomial"))
    fits = getattr(fr, family)(X, y, by=keys, **options)
    assert_array_equal(fits.keys, np.unique(keys))
    for key in np.unique(keys):
        own = {name: values[keys == key] for name, values in options.items()}
        assert_estimates(fits.get(key), getattr(reference, family)(X[keys == key], y[keys == key], **own))


@pytest.mark.parametrize("family", FAMILIES)
def test_bad_groups_are_flagged_and_leave_the_others_alone(family):
    X, y = make_data(family, n=60, p=2, models=(12,))
    X[1, :, 0] = 3.7
    X[3, :, 1] = 2 * X[3, :, 0]
    y[4] = np.nan
    X[9, 5, 1] = np.inf
    X, y, keys = X.reshape(-1, 2), y.ravel(), np.repeat(np.arange(12), 60)
    rows = (keys != 6) | (np.arange(len(keys)) % 60 < 2)
    with pytest.warns(fr.FitWarning) as caught:
        fits = getattr(fr, family)(X[rows], y[rows], by=keys[rows])
    assert len(caught) == 1

    bad = {1: "ALIASED", 3: "ALIASED", 4: "TOO_FEW_ROWS", 6: "TOO_FEW_ROWS", 9: "BAD_VALUE"}
    assert list(fits.status) == [fr.Status[bad.get(key, "OK")] for key in range(12)]
    assert all(name in str(caught[0].message) for name in bad.values())
    assert np.isnan(fits.coef[[4, 6, 9]]).all()
    good = ~np.isin(keys, list(bad))
    assert_identical(fits[fits.ok], getattr(fr, family)(X[good], y[good], by=keys[good]))


@pytest.mark.parametrize("shape", ["tall", "stack", "groups"])
@pytest.mark.parametrize("family", FAMILIES)
def test_any_thread_count_gives_the_same_bits(family, shape, rng):
    X, y = make_data(family, 150, 4, models=(700,)) if shape == "stack" else make_data(family, 150_001, 4)
    options = {"by": rng.integers(0, 500, len(y))} if shape == "groups" else {}
    first, *others = (getattr(fr, family)(X, y, threads=count, **options) for count in (1, 2, 5))
    for other in others:
        assert_identical(other, first)


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize(
    "labels", [["b", "é", "B"], [2.5, 1e9, -1.0], [2**62 + 1, 2**62 + 2, 2**62], [date(2024, m, 1) for m in (5, 9, 2)]]
)
def test_keys_are_sorted_and_keep_their_type(labels, library):
    X, y = make_data("ols", n=90, p=1)
    frame = library({"x": X[:, 0], "y": y, "key": labels * 30})
    fits = fr.ols(["x"], "y", data=frame, by="key")
    table = fits.glance()
    assert isinstance(table, library)
    assert table["key"].dtype == frame["key"].dtype
    assert list(table["key"]) == sorted(labels)
    for i, label in enumerate(labels):
        assert_estimates(fits.get(label), reference.ols(X[i::3], y[i::3]))


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("labels", [[None, "z", "a"], [None, 9.0, 1.0], [None, date(2024, 2, 2), date(2024, 1, 1)]])
def test_null_keys_form_the_last_group(labels, library):
    X, y = make_data("ols", n=90, p=1)
    fits = fr.ols(["x"], "y", data=library({"x": X[:, 0], "y": y, "key": labels * 30}), by="key")
    assert [pd.isna(key) for key in fits.glance()["key"]] == [False, False, True]
    for i in range(3):
        assert_estimates(fits[2 - i], reference.ols(X[i::3], y[i::3]))


@pytest.mark.parametrize("library", LIBRARIES)
def test_groups_of_two_columns(library):
    X, y = make_data("ols", n=90, p=1)
    frame = library({"x": X[:, 0], "y": y, "shop": ["b", "a", "b"] * 30, "year": [2021, 2021, 2020] * 30})
    fits = fr.ols(["x"], "y", data=frame, by=["shop", "year"])
    table = fits.glance()
    assert list(zip(table["shop"], table["year"], strict=True)) == [("a", 2021), ("b", 2020), ("b", 2021)]
    assert_estimates(fits.get(("b", 2020)), reference.ols(X[2::3], y[2::3]))
    assert_allclose(np.asarray(fits.predict(frame))[2::3], fr.ols(X[2::3], y[2::3]).predict(X[2::3]))


def test_indexing_picks_models():
    fits = fr.ols(*make_data("ols"), by=np.arange(200) % 5 * 10)
    for index in [slice(1, 4), slice(None, None, -2), np.array([True, False, False, True, False])]:
        assert_array_equal(fits[index].coef, fits.coef[index])
        assert_array_equal(fits[index].keys, np.arange(0, 50, 10)[index])
    assert_identical(fits[-1], fits.get(40))
    with pytest.raises(IndexError):
        fits[5]
    with pytest.raises(KeyError):
        fits.get(7)


@pytest.mark.parametrize("library", LIBRARIES)
def test_tables_hold_the_fields(library):
    X, y = make_data("ols", p=2)
    frame = library({"a": X[:, 0], "b": X[:, 1], "y": y, "key": ["v", "u"] * 100})
    fits = fr.ols(["a", "b"], "y", data=frame, by="key")
    tidy, glance = fits.tidy(), fits.glance()
    assert list(tidy["key"]) == list("uuuvvv")
    assert list(tidy["term"]) == ["Intercept", "a", "b"] * 2
    assert list(tidy["status"]) == ["OK"] * 6
    for field in ["coef", "stderr", "statistic", "pvalue"]:
        assert_array_equal(tidy[field], getattr(fits, field).ravel())
    assert_array_equal(np.column_stack([tidy["lower"], tidy["upper"]]), fits.conf_int().reshape(-1, 2))
    for field in ["nobs", "r2", "sigma", "aic"]:
        assert_array_equal(glance[field], getattr(fits, field))


@pytest.mark.parametrize("family", FAMILIES)
def test_new_rows_go_to_their_own_group(family, rng):
    fits = getattr(fr, family)(*make_data(family, n=300), by=np.array(["a", "b", "c"] * 100))
    X, keys = rng.normal(size=(5, 3)), np.array(["c", "a", "unknown", "c", "b"])
    predicted = fits.predict(X, by=keys)
    assert np.isnan(predicted[2]).all()
    for i in [0, 1, 3, 4]:
        assert_allclose(predicted[i], fits.get(keys[i]).predict(X)[i], rtol=1e-12)


@pytest.mark.parametrize("absent", ["Jan", "Mar"])
def test_a_group_cannot_predict_a_level_it_never_had(absent, rng):
    months = ["Jan", "Feb", "Mar"]
    frame = pd.DataFrame({"month": pd.Categorical(months * 20, months), "shop": [1, 2] * 30})
    frame["y"] = rng.normal(size=60)
    seen = frame[(frame.shop == 1) | (frame.month != absent)]
    fits = fr.ols(["month"], "y", data=seen, by="shop")
    assert fits.ok.all()
    means = frame.y.where(frame.index.isin(seen.index)).groupby([frame.shop, frame.month], observed=True)
    assert_allclose(fits.predict(frame), means.transform("mean"))
    assert np.isnan(np.asarray(fits.predict(frame.assign(month="Apr")))).all()


@pytest.mark.parametrize("repeat", [np.repeat, np.tile])
@pytest.mark.parametrize(
    ("keys", "hold"),
    [
        ([10, 9, -1], lambda keys: pa.array(keys).dictionary_encode()),
        ([10**17 + 2, 10**17 + 1, 10**17], lambda keys: pl.Series(keys).cast(pl.Decimal(38, 0))),
        ([2**64 - 1, 2**64 - 2, 1], list),
        ([2**64 - 1, 2**64 - 2, 1], lambda keys: pd.Categorical(pd.Series(keys, dtype=object))),
    ],
    ids=["dictionary", "decimal", "list", "categorical"],
)
def test_whole_number_keys_keep_their_order_and_every_digit(keys, hold, repeat):
    numbers = repeat(np.arange(3), 10)
    x, by = np.arange(30.0), hold([keys[number] for number in numbers])
    fits = fr.ols(x, x + numbers, by=by)
    assert fits.keys.tolist() == keys[::-1]
    assert_allclose([fits.get(key).coef[0] for key in keys], [0, 1, 2], atol=1e-12)
    assert_allclose(fits.predict(x, by=by), x + numbers, atol=1e-12)


def test_a_pandas_multi_index_gives_several_key_columns():
    X, y = make_data("ols", 40, p=1)
    index = pd.MultiIndex.from_arrays([np.arange(40) % 2, np.arange(40) // 20])
    assert fr.ols(pd.DataFrame(X, index), y, by=index).keys.tolist() == [(0, 0), (0, 1), (1, 0), (1, 1)]
