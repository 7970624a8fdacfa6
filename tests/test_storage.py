"""Saved fits: round trips, and files that must be refused."""

import datetime as dt
import json
import os
import pickle
import sys
import uuid
from decimal import Decimal

import dateutil.tz
import narwhals as nw
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal, assert_equal
from scipy import sparse
from support import FAMILIES, make_data

import fastreg as fr

pytestmark = pytest.mark.filterwarnings("ignore::fastreg.FitWarning")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "fit.npz"


@pytest.fixture
def frame(rng):
    n = 90
    x = rng.uniform(1, 5, n)
    columns = {"x": x, "z": rng.normal(size=n), "a": rng.choice(["p", "q", "é"], n), "k": np.arange(n) % 3}
    return pd.DataFrame(columns | {"y": x + rng.uniform(size=n), "day": pd.date_range("2024-01-01", periods=n)})


def round_trip(fit, path):
    fit.save(path)
    loaded = fr.load(path)
    assert loaded._solution.layout == fit._solution.layout
    assert_equal(loaded._solution[1:3], fit._solution[1:3])
    assert_equal(vars(loaded._solution.details), vars(fit._solution.details))
    assert_equal(loaded.loss_history, fit.loss_history)
    assert_equal(loaded.classes, fit.classes)
    assert loaded.terms == fit.terms
    assert str(loaded.summary()) == str(fit.summary())
    return pickle.loads(pickle.dumps(loaded))


def rewrite(path, change):
    """Save the file again after `change` has edited its arrays."""
    arrays = dict(np.load(path))
    change(arrays)
    np.savez(path, **arrays)


def replace_in_header(path, old, new):
    def change(arrays):
        assert old.encode() in arrays["header"].item()
        arrays["header"] = np.array(arrays["header"].item().replace(old.encode(), new.encode()))

    rewrite(path, change)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("layout", ["single", "stack", "groups"])
def test_families_and_layouts(family, layout, path):
    X, y = make_data(family, models=(3,) * (layout == "stack"))
    X = np.concatenate([X, X[..., :1]], axis=-1)
    by = {"by": np.repeat(["too few", "separated", "many"], [1, 7, 192])} if layout == "groups" else {}
    fit = getattr(fr, family)(X, y, **by)
    assert_array_equal(round_trip(fit, path).predict(X, **by), fit.predict(X, **by))


CALLS = {
    "responses": lambda X, y: fr.ols(X, np.column_stack([y, 1 - y])),
    "robust": lambda X, y: fr.ols(X, y, cluster=np.arange(len(y)) % 9, weights=1 + y),
    "imputed": lambda X, y: fr.logit(np.where(X > 4, np.nan, X), y, missing="mean"),
    "firth": lambda X, y: fr.logit(X, y, firth=True, test="lr"),
    "separated": lambda X, y: fr.logit(X, X[:, 0] > X[:, 0].mean()),
    "reweighted": lambda X, y: fr.logit(X, np.where(y, "yes", "no"), class_weight="balanced", positive="no"),
    "one-vs-rest": lambda X, y: fr.multinomial(X, y + (X[:, 0] > 0), method="ovr"),
    "lasso": lambda X, y: fr.logit(X, y, alpha=0.05, l1_ratio=1),
    "sparse": lambda X, y: fr.ols(sparse.csr_array(X), y, intercept=False),
    "selection": lambda X, y: fr.ols(X, np.column_stack([y, 1 - y]))[::-1],
    "no models": lambda X, y: fr.ols(X, np.column_stack([y, 1 - y]))[:0],
    "descent": lambda X, y: fr.logit(X, y, solver="gd"),
    "rolling": lambda X, y: fr.rolling(X, y, window=30, family="ols"),
    "draws": lambda X, y: fr.bootstrap(X, y, family="logit", draws=5, seed=0).draws,
}


@pytest.mark.parametrize("name", CALLS)
def test_every_kind_of_fit(name, path):
    X, y = make_data("logit")
    fit = CALLS[name](X, y)
    loaded = round_trip(fit, path)
    assert_array_equal(loaded.predict(X), fit.predict(X))
    assert_equal(loaded.tidy(), fit.tidy())


@pytest.mark.parametrize("family", ["ols", "logit"])
@pytest.mark.parametrize("responses", [1, 2])
def test_scans(family, responses, path):
    X, y = make_data("logit", p=5)
    y = y if responses == 1 else np.column_stack([y, 1 - y])
    fit = fr.scan(np.column_stack([X[:, 2:], X[:, 0]]), y, covariates=X[:, :2], family=family)
    fit.save(path)
    assert_array_equal(fr.load(path).pvalue, fit.pvalue, strict=True)
    assert_equal(fr.load(path).tidy(), fit.tidy())


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ 1",
        "log(y) ~ poly(x, 3) * a + scale(z)",
        "y ~ bs(x, knots=knots) + cr(z, df=3, constraints='center') + C(a, contr.sum)",
        "y + z ~ 0 + C(k, Treatment(2)):center(x) + C(a, levels=['é', 'q', 'p'])",
        "y ~ I((x - x.mean()) / unit) + np.where(z > 0, z, 0)",
        "y ~ C(day.dt.month) + I((day - day.min()).dt.days)",
    ],
)
def test_formulas(formula, frame, path):
    knots, unit = np.array([2.0, 3.0]), 2.5  # noqa: F841
    fit = fr.ols(formula, data=frame)
    new = pl.from_pandas(frame[40:44])
    assert_array_equal(round_trip(fit, path).predict(new), fit.predict(new))


def test_columns_and_levels(frame, path):
    table = frame[["x", "a", "k"]].astype({"k": "category"}).rename(columns={"x": 7})
    fit = fr.ols(table, frame.y, intercept=False)
    assert_array_equal(round_trip(fit, path).predict(table[:5]), fit.predict(table[:5]))


MOMENTS = [dt.datetime(2024, 1, 1, 5), dt.datetime(2024, 7, 1), None]
KEYS = [
    pd.Series(["b", "a", None]),
    pd.Series([3, 1, 2], dtype="int8"),
    pd.Series([2**60 + 1, 2**60, None], dtype="Int64"),
    pd.Series([True, False, None], dtype="boolean"),
    pd.Series([0.5, 1.5, None]),
    pd.Series(["b", "a", None], dtype=pd.CategoricalDtype(["c", "b", "a"], ordered=True)),
    pd.Series([2, 1, None], dtype="int32[pyarrow]"),
    pd.Series(MOMENTS),
    pd.Series(MOMENTS).astype("category"),
    pd.Series(MOMENTS).dt.tz_localize("Europe/Paris"),
    pd.Series(MOMENTS).dt.to_period("M"),
    pd.Series([dt.date(2024, month, 1) for month in (3, 1, 2)]),
    pd.Series(pd.cut([1, 2, 3], 3)),
    pd.Series([Decimal("1.10"), Decimal("2"), None]),
    pd.Series([uuid.UUID(int=number) for number in range(3)]),
    pl.Series(["b", "a", None]),
    pl.Series(["b", "a", None], dtype=pl.Categorical),
    pl.Series(["b", "a", None], dtype=pl.Enum(["c", "b", "a"])),
    pl.Series([2, 1, None], dtype=pl.UInt16),
    pl.Series([0.5, 1.5, None], dtype=pl.Float32),
    pl.Series([Decimal("1.10"), Decimal("2.00"), None]),
    pl.Series(MOMENTS).dt.date(),
    pl.Series(MOMENTS).dt.time(),
    pl.Series(MOMENTS).dt.replace_time_zone("Europe/Paris"),
    pl.Series(MOMENTS) - MOMENTS[0],
    pa.array(["b", "a", None]),
    pa.array([2, 1, None], pa.int16()),
    pa.array(MOMENTS, pa.timestamp("s", "Europe/Paris")),
    pa.array([dt.date(2024, 1, 1), dt.date(2023, 1, 1), None]),
]


@pytest.mark.parametrize("keys", KEYS, ids=lambda keys: f"{type(keys).__module__[:6]}-{getattr(keys, 'dtype', '')}")
@pytest.mark.parametrize("by", ["key", ["k", "key"]], ids=["one", "two"])
def test_keys_keep_their_type(keys, by, frame, path):
    rows, numbers = np.arange(len(frame)) // 30, frame[["x", "y", "k"]]
    if isinstance(keys, pd.Series):
        table = numbers.assign(key=keys[rows].reset_index(drop=True))
    elif isinstance(keys, pl.Series):
        table = pl.from_pandas(numbers).with_columns(key=keys[rows])
    else:
        table = pa.Table.from_pandas(numbers).append_column("key", keys.take(rows))
    fits = fr.ols(["x"], "y", data=table, by=by)
    loaded = round_trip(fits, path)
    assert repr(loaded.keys) == repr(fits.keys)
    assert loaded.glance()["key"].equals(fits.glance()["key"])
    assert nw.from_native(loaded.glance()).schema == nw.from_native(fits.glance()).schema
    assert_array_equal(loaded.predict(table), fits.predict(table))


def doubled(values):
    return 2 * values


@pytest.mark.parametrize(
    "formula", ["y ~ doubled(x)", "doubled(y) ~ x", "y ~ np.i0(x)", "y ~ I(x.map(lambda v: v))", "y ~ pd.isna(x) + x"]
)
def test_save_refuses_other_code(formula, frame, path):
    fit = fr.ols(formula, data=frame)
    with pytest.raises(ValueError, match="fixed list of transforms"):
        fit.save(path)
    assert not list(path.parent.iterdir())


@pytest.mark.parametrize("function", ["print", "np.loadtxt", "np.log.reduce", "Q('x').apply", "(lambda x: x)"])
def test_load_refuses_other_code(function, frame, path):
    fr.ols("y ~ np.log(x)", data=frame).save(path)
    replace_in_header(path, "np.log(Q", f"{function}(Q")
    with pytest.raises(ValueError, match="fixed list of transforms"):
        fr.load(path)


def test_labels_of_other_types_are_refused(frame, path):
    keys = np.array([path / str(k) for k in frame.k])
    with pytest.raises(TypeError, match="cannot save"):
        fr.ols(frame.x.to_numpy(), frame.y.to_numpy(), by=keys).save(path)


def test_a_failed_save_leaves_the_old_file(frame, tmp_path, monkeypatch):
    path = tmp_path / "no suffix"
    fr.ols(["x"], "y", data=frame).save(str(path))

    def fail(descriptor):
        raise OSError("the disk is full")

    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match="disk is full"):
        fr.ols(["z"], "y", data=frame).save(path)
    assert list(tmp_path.iterdir()) == [path]
    assert fr.load(path).terms == ["Intercept", "x"]


def test_foreign_files(path):
    for content in (b"", b"a,b\n1,2\n", pickle.dumps({"coef": 1})):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="not a fit saved by fastreg"):
            fr.load(path)
    np.savez(path, coef=np.array([{}]))
    with pytest.raises(ValueError, match="not a fit saved by fastreg"):
        fr.load(path)
    with pytest.raises(FileNotFoundError):
        fr.load(path.with_name("absent.npz"))


def test_a_newer_file(frame, path):
    fr.ols(["x"], "y", data=frame).save(path)
    rewrite(path, lambda arrays: arrays.update(fastreg_format=np.array(3)))
    with pytest.raises(ValueError, match=r"newer format version 3.*upgrade"):
        fr.load(path)


def test_damage_is_refused_or_harmless(frame, path, rng):
    fits = fr.ols("y ~ x + a", data=frame, by="k")
    fits.save(path)
    whole, refused = path.read_bytes(), 0
    for at in rng.choice(len(whole), 300, replace=False):
        path.write_bytes(whole[:at])
        with pytest.raises(ValueError, match=r"damaged|not a fit"):
            fr.load(path)
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 1 << at % 8]) + whole[at + 1 :])
        try:
            assert_array_equal(fr.load(path)._solution.records, fits._solution.records)
        except ValueError as error:
            assert "fit.npz" in str(error)
            refused += 1
    assert refused > 200


def test_every_array_is_checked(frame, path):
    fits = fr.ols("y ~ x + I(2 * x) + C(k, Sum)", data=frame, by="a", missing="mean")
    fits.save(path)
    names = json.loads(np.load(path)["header"].item())["arrays"]
    assert {"root", "details.values", "means"} <= set(names)
    for name in names:
        for change in (dict.pop, lambda arrays, name: arrays.update({name: arrays[name][:-1]})):
            fits.save(path)
            rewrite(path, lambda arrays: change(arrays, name))  # noqa: B023
            with pytest.raises(ValueError, match="damaged"):
                fr.load(path)


@pytest.mark.parametrize(
    ("old", "new"), [('"ols"', '"probit"'), ('"width", 3', '"width", 4'), ('"groups"', '"single"'), ("{", "[")]
)
def test_an_inconsistent_header(old, new, frame, path):
    fr.ols("y ~ x + a", data=frame, by="k").save(path)
    replace_in_header(path, old, new)
    with pytest.raises(ValueError, match="damaged"):
        fr.load(path)


@pytest.mark.parametrize(
    "keys",
    [
        lambda k: pd.to_datetime(k, unit="D").tz_localize(dateutil.tz.tzutc()),
        lambda k: pd.to_datetime(k, unit="D").tz_localize(dateutil.tz.tzoffset(None, 3600)),
        lambda k: pd.arrays.ArrowExtensionArray(pa.array(k).dictionary_encode()),
        lambda k: pa.array(k / 2).dictionary_encode(),
        lambda k: pa.array(pd.to_datetime(k, unit="D").date).dictionary_encode(),
    ],
)
def test_keys_whose_dtype_has_no_name_still_find_their_models(keys, frame, path):
    columns = {"x": frame.x, "y": frame.y, "k": keys(frame.k.to_numpy())}
    table = pa.table(columns) if isinstance(columns["k"], pa.Array) else pd.DataFrame(columns)
    fits = fr.ols(["x"], "y", data=table, by="k")
    assert_array_equal(round_trip(fits, path).predict(table), fits.predict(table))


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such modes")
@pytest.mark.parametrize("mode", [0o600, 0o640, 0o666])
def test_a_file_that_is_replaced_keeps_its_mode(mode, frame, path):
    path.touch()
    path.chmod(mode)
    fr.ols(["x"], "y", data=frame).save(path)
    assert path.stat().st_mode & 0o777 == mode


def test_every_array_of_a_compact_batch_is_checked(frame, path):
    fits = fr.ols("y ~ x + I(2 * x) + a", data=frame[(frame.k > 0) | (frame.a != "p")], by="k")
    fits.save(path)
    names = [name for name in np.load(path) if name.startswith("own.")]
    assert {"own.root", "own.levels.0", "own.models", "own.details.places"} <= set(names)
    for name in names:
        changes = [dict.pop, lambda arrays, name: arrays.update({name: arrays[name][:-1]})]
        if np.load(path)[name].dtype.kind == "i":
            changes.append(lambda arrays, name: arrays.update({name: arrays[name] + 100}))
        for change in changes:
            rewrite(path, lambda arrays: change(arrays, name))  # noqa: B023
            with pytest.raises(ValueError, match="damaged"):
                fr.load(path)
            fits.save(path)


def test_flagged_models_keep_only_their_dependencies(rng, path):
    X = np.c_[rng.normal(size=(1200, 30)), np.zeros((1200, 30))]
    fits = fr.rolling(X, rng.normal(size=1200), window=200)
    fits.save(path)
    assert path.stat().st_size < 4e6  # Matrices of terms by terms would take 30 MB.
    assert_array_equal(fr.load(path).predict(X), fits.predict(X))
