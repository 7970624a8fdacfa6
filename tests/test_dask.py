"""Dask input on the default scheduler gives what the same rows give in memory."""

import collections
import itertools
import pickle

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from support import (
    FAMILIES,
    assert_estimates,
    assert_identical,
    digits,
    exact_ols,
    make_data,
    peak_memory,
    row_options,
    with_intercept,
)

import fastreg as fr
from fastreg.engine.fitting.records import FINGERPRINT
from fastreg.solvers.dask import rows

UNEVEN, OTHERWISE = (0, 1, 330, 0, 269, 0), (100, 0, 257, 243)


def chunked(values, chunks=UNEVEN):
    return da.from_array(values, (chunks, *[-1] * (values.ndim - 1)))


def partitioned(frame, lengths=UNEVEN):
    borders = np.cumsum([0, *lengths])
    pieces = [frame.iloc[start:stop] for start, stop in itertools.pairwise(borders)]
    return dd.from_map(lambda number: pieces[number], range(len(pieces)), meta=frame.iloc[:0])


def assert_same(fit, expected):
    assert fit.terms == expected.terms
    assert_array_equal(fit.classes, expected.classes)
    for field in ("status", "nobs", "n_dropped"):
        assert_array_equal(getattr(fit, field), getattr(expected, field), err_msg=field)
    for field in ("coef", "stderr", "deviance", "null_deviance", "aic"):
        assert_allclose(getattr(fit, field), getattr(expected, field), 1e-9, 1e-11, err_msg=field)


def table(family="ols", n=600):
    """Sorted by `city`, so that no partition sees every level."""
    X, y = make_data(family, n)
    rng = np.random.default_rng(3)
    frame = pd.DataFrame(X, columns=["a", "b", "c"]).assign(y=y, **row_options(n, "weights", "offset"))
    return frame.assign(city=np.sort(rng.choice(["Oslo", "Lima", "Bern"], n))[::-1], g=rng.integers(0, 7, n))


@pytest.mark.parametrize("family", FAMILIES)
def test_one_model_from_arrays_chunked_differently(family):
    X, y = make_data(family, 600)
    X[[0, 1, 400], 1] = y[17] = np.nan
    weights = row_options(600, "weights")["weights"]
    fit = getattr(fr, family)(chunked(X), chunked(y, OTHERWISE), weights=weights)
    expected = getattr(fr, family)(X, y, weights=weights)
    assert_same(fit, expected)
    # `compare` tells by this whether two fits have the same rows.
    assert_allclose(*(each._solution.records[:, FINGERPRINT] for each in (fit, expected)), rtol=1e-13)


@settings(max_examples=15)
@given(*[st.lists(st.integers(0, 40), max_size=5)] * 2)
def test_any_two_chunkings(x_cuts, y_cuts):
    X, y = make_data("ols", 40)
    x_chunks, y_chunks = (tuple(np.diff([0, *sorted(cuts), 40]).tolist()) for cuts in (x_cuts, y_cuts))
    assert_same(fr.ols(chunked(X, x_chunks), chunked(y, y_chunks)), fr.ols(X, y))


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("ols", {"cov": "HC3"}),
        ("ols", {"missing": "mean"}),
        ("ols", {"intercept": False}),
        ("ols", {"alpha": 0.1, "l1_ratio": 0.5, "standardize": True}),
        ("logit", {"cov": "HC2"}),
        ("logit", {"firth": True, "test": "lr"}),
        ("logit", {"class_weight": "balanced"}),
        ("logit", {"class_weight": {0: 3.0}, "positive": 0}),
        ("logit", {"alpha": 0.03, "l1_ratio": 1}),
        ("poisson", {"cov": "HC1", "offset": "offset"}),
        ("multinomial", {"method": "ovr"}),
        ("multinomial", {"alpha": 0.01, "classes": [2, 0, 1]}),
    ],
    ids=str,
)
def test_options_on_a_data_frame(family, options):
    frame, function = table(family), getattr(fr, family)
    frame.loc[[0, 350], "b"] = np.nan
    call = ["a", "city", "b"], "y"
    fit = function(*call, data=partitioned(frame), weights="weights", **options)
    assert_same(fit, function(*call, data=frame, weights="weights", **options))


@pytest.mark.parametrize("labels", [(-1, 1), (1.0, 2.0), (False, True), ("no", "yes")], ids=str)
def test_labels_when_each_partition_has_one_class(labels):
    frame = table("logit").sort_values("y", ignore_index=True)
    X, y = frame[["a", "b"]], frame.y.map(dict(enumerate(labels)))
    assert_same(fr.logit(partitioned(X), partitioned(y, OTHERWISE)), fr.logit(X, y))


def test_categories_declared_or_unknown():
    frame = table()
    unknown = partitioned(frame).astype({"city": "category"})
    assert_same(fr.ols(["city"], "y", data=unknown), fr.ols(["city"], "y", data=unknown.compute()))
    frame["city"] = pd.Categorical(frame.city, ["Oslo", "Rome", "Bern", "Lima"])
    fit = fr.ols(["city"], "y", data=partitioned(frame))
    assert fit.terms == ["Intercept", "city[T.Bern]", "city[T.Lima]"]


def halve(x):
    return x / 2


@pytest.mark.parametrize(
    ("family", "formula"),
    [
        ("ols", "y ~ ."),
        ("ols", "halve(y) ~ a * city + C(g // 2) + I(b / log(2)) + poly(c, 2, raw=True)"),
        ("ols", "y ~ 0 + C(city, contr.sum) + a"),
        ("logit", "I(y > 0) ~ a + I(city.str.upper())"),
        ("multinomial", "y ~ a + C(g)"),
    ],
)
def test_formulas(family, formula):
    frame, function = table(family), getattr(fr, family)
    fit = function(formula, data=partitioned(frame), weights="weights")
    expected = function(formula, data=frame, weights="weights")
    assert_same(fit, expected)
    assert_allclose(fit.predict(partitioned(frame)).compute(), expected.predict(frame))


@pytest.mark.parametrize("term", ["center(a)", "bs(a, df=4)", "poly(a, 2)", "I(a - a.mean())", "I(a.cumsum())"])
def test_transforms_of_all_rows_are_refused(term):
    with pytest.raises(ValueError, match=r"in the formula .*(stateful|other rows)"):
        fr.ols(f"y ~ b + {term}", data=partitioned(table()))


def test_other_kinds_of_chunks():
    X, y = make_data("ols", 600)
    expected = fr.ols(X, y)
    assert_same(fr.ols(da.from_array(X, (77, 2)), y), expected)
    assert_same(fr.ols(X, chunked(y)), expected)
    assert_same(fr.ols(chunked(X).map_blocks(sparse.csr_array), list(y)), expected)
    assert_same(fr.ols(chunked(X)[chunked(y) > 0], chunked(y)[chunked(y) > 0]), fr.ols(X[y > 0], y[y > 0]))
    assert_same(fr.ols(chunked(X[:, 0]), y), fr.ols(X[:, 0], y))


def test_parquet_files(tmp_path):
    frame = table("logit")
    dd.from_pandas(frame, npartitions=9).to_parquet(tmp_path)
    lazy = dd.read_parquet(tmp_path)
    expected = fr.logit(["a", "b", "c", "city"], "y", data=frame)
    assert_same(fr.logit(["a", "b", "c", "city"], "y", data=lazy), expected)
    assert_same(fr.logit(lazy[["a", "b", "c", "city"]], lazy.y), expected)


def test_columns_of_one_merge_keep_their_rows_together(rng):
    """A merge leaves the order of rows to chance, so it has to run once for X and y."""
    X, y = make_data("ols", 20_000)
    left = pd.DataFrame(X, columns=["a", "b", "c"]).assign(y=y, key=rng.integers(0, 500, len(y)))
    right = pd.DataFrame({"key": range(500), "d": rng.normal(size=500)})
    lazy = dd.from_pandas(left, 12).merge(dd.from_pandas(right, 8), on="key", broadcast=False)
    expected = fr.ols(["a", "d"], "y", data=left.merge(right, on="key"))
    assert_same(fr.ols(lazy[["a", "d"]], lazy.y), expected)
    assert_same(fr.ols(lazy[["a", "d"]], lazy.y.repartition(npartitions=3)), expected)


def test_double_double(rng):
    X = np.linspace(-9, -3, 600)[:, None] ** np.arange(1, 10)
    y = rng.normal(size=600)
    assert digits(fr.ols(chunked(X), y).coef, exact_ols(with_intercept(X), y).coef) > 11


def test_aliased_and_separated():
    X, y = make_data("logit", 600)
    X = np.column_stack([X, X[:, 0] - X[:, 1], y * (np.arange(600) % 9 == 0)])
    with pytest.warns(fr.FitWarning, match="ALIASED.*SEPARATED"):
        assert_same(fr.logit(chunked(X), y), fr.logit(X, y))


def counted(X, chunks, reads):
    def read(block, block_id=None):
        reads[block_id] += 1
        return block

    return chunked(X, chunks).map_blocks(read, meta=X[:0])


@pytest.mark.parametrize("family", ["ols", "logit"])
def test_one_pass_an_iteration(family):
    (X, y), reads = make_data(family, 600), collections.Counter()
    fit = getattr(fr, family)(counted(X, 100, reads), y)
    assert reads.pop((0, 0)) == reads[1, 0] + 1  # The first partition also gives the shift.
    assert set(reads.values()) == {fit.n_iter + (family == "logit")}


def test_columns_of_one_frame_are_read_in_one_pass():
    frame, reads = table(), collections.Counter()

    def read(number):
        reads[number] += 1
        return frame.iloc[100 * number :][:100]

    lazy = dd.from_map(read, range(6), meta=frame.iloc[:0])
    fr.ols(lazy[["a", "b"]], lazy.y, weights=2 * lazy.weights)
    assert reads == {0: 2, 1: 1, 2: 1, 3: 1, 4: 1, 5: 1}


@pytest.mark.parametrize("chunks", [20_000, 1000, 150])
def test_start_from_a_sample(chunks):
    X, y = make_data("logit", 20_000)
    assert_estimates(fr.logit(chunked(X, chunks), y), fr.logit(X, y), 1e-9)


def test_scheduler_changes_no_bit():
    X, y = make_data("logit", 600)
    with dask.config.set(scheduler="sync"):
        serial = fr.logit(chunked(X, 25), y)
    assert_identical(fr.logit(chunked(X, 25), y, threads=3), serial)


def test_memory_is_flat_in_the_rows():
    def peak(partitions):
        X = da.random.default_rng(0).normal(size=(20_000 * partitions, 10), chunks=(20_000, -1))
        with dask.config.set(scheduler="sync"):
            return peak_memory(lambda: fr.ols(X[:, 1:], X[:, 0]))

    assert peak(40) < 1.5 * peak(4)


def test_rows_that_are_made_afresh_for_each_pass():
    """Their memory is freed and used again in between, so no address may be kept."""
    X, y = make_data("logit", 6000)
    assert_same(fr.logit(chunked(X, 200) * 2, chunked(y, 200) + 0), fr.logit(X * 2, y))


def test_what_travels_is_small(monkeypatch):
    sizes, run_pass = [], rows._run_pass

    def measure(sources, kernel, family, m, *where):
        length, sums = run_pass(sources, kernel, family, m, *where)
        sizes.extend(len(pickle.dumps(struct)) for struct in (m, sums))
        return length, sums

    monkeypatch.setattr(rows, "_run_pass", measure)
    X, y = make_data("logit", 600, 20)
    fr.logit(chunked(X), y)
    assert 1000 < max(sizes) < 15_000


@pytest.mark.parametrize(
    ("row", "column", "value", "options", "message"),
    [
        (400, "b", np.inf, {}, "column 'b' is infinite in row 400"),
        (599, "y", 2, {}, "row 599 has 2"),
        (335, "a", np.nan, {"missing": "raise"}, "column 'a' has a missing value in row 335"),
        (335, "a", np.nan, {"missing": "raise", "by": "g"}, "column 'a' has a missing value in row 335"),
        (slice(None), "y", 1, {}, "only one class"),
        (slice(None), "a", np.nan, {}, "too few rows: 0 are usable"),
    ],
)
def test_errors_name_the_row_of_the_whole(row, column, value, options, message):
    frame = table("logit")
    frame.loc[row, column] = value
    with pytest.raises(ValueError, match=message):
        fr.logit(["a", "b"], "y", data=partitioned(frame), **options)


def test_wrong_input():
    frame = table()
    lazy = partitioned(frame)
    with pytest.raises(ValueError, match="X has 600 rows, but y has 599"):
        fr.ols(lazy[["a"]], frame.y.to_numpy()[1:])
    with pytest.raises(ValueError, match="no column 'z'; its columns are 'a', 'b'"):
        fr.ols(["z"], "y", data=lazy)
    with pytest.raises(ValueError, match="indexes of X and y differ"):
        fr.ols(lazy[["a"]], frame.y[::-1])
    with pytest.raises(ValueError, match="too few rows"):
        fr.ols(["a"], "y", data=lazy[lazy.a > 1e9])
    ids = dd.from_pandas(pd.DataFrame({"id": [f"n{i}" for i in range(12_000)], "y": range(12_000)}), 3)
    with pytest.raises(ValueError, match="'id' has more than 10,000 levels"):
        fr.ols(["id"], "y", data=ids)
    with pytest.raises(ValueError, match="more than 1,000 distinct values"):
        fr.multinomial(["y"], "y", data=ids)


@pytest.mark.parametrize(
    ("call", "name"),
    [
        (lambda X, y: fr.ols(X, y, cluster=y), "cluster="),
        (lambda X, y: fr.ols(X, y, solver="gd"), "solver="),
        (lambda X, y: fr.ols(X, X), "several responses"),
        (lambda X, y: fr.ols(X, y, weights=X), "weights must have one dimension"),
        (lambda X, y: fr.ols(X, y, weights=2), "weights must hold a value for each row"),
        (lambda X, y: fr.ols(X[None], y[:5]), r"y must have the shape \(600,\) or \(1, 600\), not \(5,\)"),
        (lambda X, y: fr.ols(dask.delayed(X), y), "not a Delayed"),
        (lambda X, y: fr.ols(pl.DataFrame({"a": range(600)}), y), "must be a pandas or Dask data frame"),
        (lambda X, y: fr.scan(np.ones((600, 2)), y), "scan"),
        (lambda X, y: fr.rolling(X, y, window=9), "rolling"),
        (lambda X, y: fr.rolling(["a"], "y", data=dd.from_dask_array(X, ["a", "y"]), window=9), "rolling"),
        (lambda X, y: fr.bootstrap(X, y), "bootstrap"),
        (lambda X, y: fr.path(X, y), "path"),
        (lambda X, y: fr.ols(*make_data("ols", 600, 2)).evaluate(X, y), "only predict"),
    ],
)
def test_refusals_read_nothing(call, name):
    (X, y), reads = make_data("ols", 600, 2), collections.Counter()
    with pytest.raises((TypeError, ValueError), match=name):
        call(counted(X, 100, reads), counted(y, 100, reads))
    assert not reads


@pytest.mark.filterwarnings("ignore::fastreg.FitWarning")
@pytest.mark.parametrize("by", ["g", "float", ["g", "kind"]], ids=str)
@pytest.mark.parametrize("family", ["ols", "logit"])
def test_groups_that_span_partitions(family, by):
    frame, function = table(family), getattr(fr, family)
    frame["float"] = frame.g.map({0: 0.0, 1: -0.0, 2: np.nan, 3: 2.5}).where(frame.g < 4, frame.g)
    frame["kind"] = pd.Categorical(np.where(frame.c > 0, "z", "a"), ["z", "a"])
    frame.loc[frame.g == 5, "a"] = 1.0
    options = {"by": by, "weights": "weights"}
    fits = function(["a", "city"], "y", data=partitioned(frame), **options)
    expected = function(["a", "city"], "y", data=frame, **options)
    assert_same(fits, expected)
    pd.testing.assert_frame_equal(fits.tidy(), expected.tidy())
    assert_allclose(fits.predict(partitioned(frame)).compute(), expected.predict(frame))
    assert_same(function("y ~ a + city", data=partitioned(frame), **options), expected)


def test_groups_from_arrays_with_clusters():
    X, y = make_data("ols", 600)
    keys, cluster = np.array(list("abcde"))[np.arange(600) % 5], np.arange(600) % 11
    fits = fr.ols(chunked(X), y, by=chunked(keys, OTHERWISE), cluster=cluster)
    assert_same(fits, fr.ols(X, y, by=keys, cluster=cluster))
    assert fits.keys.tolist() == list("abcde")


@pytest.mark.parametrize("family", ["ols", "multinomial"])
def test_stack(family):
    (X, y), function = make_data(family, 80, models=(9,)), getattr(fr, family)
    X[7, :, 1], y[:2] = 1.0, np.minimum(y[:2], 1)
    weights, lazy = row_options(80, "weights")["weights"], chunked(X, (2, 0, 7))
    with pytest.warns(fr.FitWarning, match="1 ALIASED"):
        fits, expected = function(lazy, chunked(y, 4), weights=weights), function(X, y, weights=weights)
        assert_same(function(da.from_array(X, (4, 30, 2)), chunked(y[5], 30)), function(X, y[5]))
    assert_same(fits, expected)
    assert_allclose(fits.predict(lazy).compute(), expected.predict(X))
    assert_allclose(fits.predict(chunked(X[0], 30)).compute(), expected.predict(X[0]))
    X[5, 3, 0] = np.nan
    with pytest.raises(ValueError, match="row 3 of model 5"):
        function(chunked(X, 2), y, missing="raise")


@pytest.mark.parametrize("chunks", [(-1, (3, 0, 1, 7)), (170, 4), (100, -1)], ids=str)
@pytest.mark.parametrize("family", ["ols", "logit"])
def test_scan(family, chunks, rng):
    (X, y), G = make_data(family, 600), rng.integers(-1, 3, (600, 11), np.int8)
    G[:, 4], y = 1, np.column_stack([y, y[::-1]])
    options = {"family": family, "missing_value": -1, "firth": family == "logit" and "fallback"}
    with pytest.warns(fr.FitWarning, match="2 ALIASED"):
        found = fr.scan(da.from_array(G, chunks), chunked(y), covariates=chunked(X), **options)
        expected = fr.scan(G, y, covariates=X, **options)
    for field in ("coef", "stderr", "log10_pvalue", "nobs", "status"):
        assert_allclose(getattr(found, field), getattr(expected, field), 1e-9, err_msg=field)


def test_scan_refuses_what_it_cannot_read_by_column():
    G, y = da.ones((100_000, 5000), chunks=(1000, -1)), np.arange(100_000)
    with pytest.raises(ValueError, match="G is chunked only by row"):
        fr.scan(G, y)
    with pytest.raises(TypeError, match="Dask data frame"):
        fr.scan(dd.from_dask_array(G[:, :3]), y)


@pytest.mark.parametrize("family", ["poisson", "multinomial"])
def test_predict_is_lazy(family):
    (X, y), reads = make_data(family, 600), collections.Counter()
    offset = row_options(600, "offset")["offset"] if family == "poisson" else None
    fit = getattr(fr, family)(X, y, offset=offset)
    lazy, expected = fit.predict(counted(X, UNEVEN, reads), offset=offset), fit.predict(X, offset=offset)
    assert not reads
    assert lazy.shape == expected.shape
    assert_array_equal(lazy.compute(), expected)
    with pytest.raises(ValueError, match="3 columns, but X has 2"):
        fit.predict(chunked(X[:, :2]), offset=offset)
