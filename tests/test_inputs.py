"""Data as people hold it gives the plain array's result, or an error that names the cause."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import assert_estimates, assert_identical, make_data, peak_memory

import fastreg as fr
from fastreg import reference
from fastreg.core.threads import run_chunks
from fastreg.inputs import interleave

NAMES = ["unit price", "größe", "a:b"]


def read_only(array):
    return np.broadcast_to(array, array.shape)


def unaligned(array):
    records = np.zeros(array.shape, dtype=[("pad", "u1"), ("value", "f8")])
    records["value"] = array
    return records["value"]


LAYOUTS = {
    "fortran": np.asfortranarray,
    "read-only": read_only,
    "strided": lambda array: np.repeat(array, 2, axis=-1)[..., ::2],
    "reversed": lambda array: np.flip(np.flip(array).copy()),
    "big-endian": lambda array: array.astype(">f8"),
    "unaligned": unaligned,
    "list": np.ndarray.tolist,
}


def chunked_polars(frame):
    whole = pl.from_pandas(frame)
    return pl.concat([whole[:70], whole[70:]], rechunk=False)


def chunked_arrow(frame):
    whole = pa.Table.from_pandas(frame, preserve_index=False)
    return pa.concat_tables([whole[:70], whole[70:]])


TABLES = {
    "pandas": lambda frame: frame,
    "nullable": lambda frame: frame.convert_dtypes(),
    "arrow-backed": lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
    "polars": chunked_polars,
    "polars integers": lambda frame: chunked_polars(frame.convert_dtypes()),
    "pyarrow": chunked_arrow,
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("family", ["ols", "logit"])
def test_any_layout_gives_the_same_fit_and_is_not_changed(family, layout, rng):
    X, y = make_data(family, n=300, models=(2,))
    w = rng.uniform(0.5, 2, y.shape)
    expected = getattr(reference, family)(X[1], y[1], weights=w[1])
    for models in [1, slice(None)]:
        held = [LAYOUTS[layout](array[models].copy()) for array in (X, y, w)]
        fit = getattr(fr, family)(held[0], held[1], weights=held[2])
        assert_estimates(fit if models == 1 else fit[1], expected)
        for array, original in zip(held, (X, y, w), strict=True):
            assert_array_equal(array, original[models])


@pytest.mark.parametrize("dtype", ["?", "i1", "u1", "i2", "u4", "i8", "u8", ">i4", "f2", "f4", "g"])
def test_any_dtype_is_computed_in_float64(dtype, rng):
    values = (rng.integers(0, 4, (300, 4)) * 42).astype(dtype)
    plain = values.astype(float)
    fit = fr.ols(values[:, :3], values[:, 3])
    assert_estimates(fit, reference.ols(plain[:, :3], plain[:, 3]), 1e-11)
    assert_allclose(fit.predict(values[:, :3]), fit.predict(plain[:, :3]), rtol=1e-13)


def test_a_vector_is_one_column():
    X, y = make_data("ols", p=1)
    fit = fr.ols(X[:, 0], y)
    assert list(fit.terms) == ["Intercept", "x0"]
    assert_estimates(fit, reference.ols(X, y))


@pytest.mark.parametrize("dtype", [float, int])
def test_masked_cells_are_missing(dtype, rng):
    values = np.ma.array(rng.integers(0, 50, (100, 4)), dtype=dtype, mask=rng.random((100, 4)) < 0.05)
    plain, before = values.astype(float).filled(np.nan), values.data.copy()
    fit = fr.ols(values[:, :3], values[:, 3])
    assert_estimates(fit, reference.ols(plain[:, :3], plain[:, 3]))
    assert fit.n_dropped == values.mask.any(axis=1).sum()
    assert_array_equal(values.data, before)


@pytest.mark.parametrize(("dtype", "order"), [("f8", "C"), ("f4", "F")])
@pytest.mark.parametrize("family", ["ols", "logit"])
def test_a_memory_map_is_fitted_without_a_copy(family, dtype, order, tmp_path):
    X, y = make_data(family, n=30_000, p=40)
    X = X.astype(dtype, order=order)
    np.save(tmp_path / "X.npy", X)
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    assert_estimates(getattr(fr, family)(mapped, y), getattr(reference, family)(X, y))
    assert peak_memory(lambda: getattr(fr, family)(mapped, y, threads=2)) < X.nbytes / 2


@pytest.mark.parametrize("table", TABLES)
def test_tables_give_the_plain_result_under_their_names(table, rng):
    X, y = make_data("ols")
    X[:, 1], w = X[:, 1].round(), rng.uniform(0.5, 2, 200)
    X[[3, 150], [0, 1]] = y[90] = np.nan
    frame = pd.DataFrame(X, columns=NAMES)
    data = TABLES[table](frame.assign(y=y, w=w, unused=np.nan))
    for fit in fr.ols(NAMES, "y", data=data, weights="w"), fr.ols(TABLES[table](frame), y, weights=w):
        assert list(fit.terms) == ["Intercept", *NAMES]
        assert fit.n_dropped == 3
        assert_estimates(fit, reference.ols(X, y, weights=w))


@pytest.mark.parametrize(
    ("library", "column", "levels"),
    [
        (pd.DataFrame, lambda values: values, ["high", "low", "mid"]),
        (pd.DataFrame, lambda values: pd.Categorical(values, ["mid", "low", "high"]), ["mid", "low", "high"]),
        (pl.DataFrame, lambda values: pl.Series(values, dtype=pl.Categorical), ["high", "low", "mid"]),
        (pl.DataFrame, lambda values: pl.Series(values, dtype=pl.Enum(["mid", "low", "high"])), ["mid", "low", "high"]),
    ],
)
def test_text_columns_get_treatment_coding(library, column, levels, rng):
    values, y = ["low", "mid", "high"] * 20, rng.normal(size=60)
    fit = fr.ols(["size"], "y", data=library({"size": column(values), "y": y}))
    assert_estimates(fit, reference.ols(np.array(values)[:, None] == levels[1:], y))
    assert list(fit.terms) == ["Intercept", *(f"size[T.{level}]" for level in levels[1:])]


@pytest.mark.parametrize("argument", ["y", "weights", "offset", "by"])
def test_pandas_indexes_must_agree(argument):
    X, y = make_data("ols")
    arguments = {"y": pd.Series(y), argument: pd.Series(np.arange(200) % 2 + 1.0)[::-1]}
    with pytest.raises(ValueError, match=r"(?i)index"):
        fr.ols(pd.DataFrame(X, columns=NAMES), **arguments)


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame])
def test_predict_matches_columns_by_name(library):
    X, y = make_data("ols", p=2)
    columns = {"a": X[:, 0], "b": X[:, 1], "colour": ["red", "blue"] * 100, "y": y}
    fit = fr.ols(["a", "b", "colour"], "y", data=library(columns))
    assert_array_equal(fit.predict(library(dict(reversed(columns.items())))), fit.predict(library(columns)))
    with pytest.raises(ValueError, match=r"(?s)colour.*green|green.*colour"):
        fit.predict(library({**columns, "colour": ["red", "green"] * 100}))
    with pytest.raises((ValueError, KeyError), match="colour"):
        fit.predict(library({"a": X[:, 0], "b": X[:, 1]}))


@pytest.mark.parametrize(
    "values", [["1,5", "2,25", "3,0", "4,75"] * 25_000, [f"id-{i}" for i in range(100_000)]], ids=["numbers", "ids"]
)
def test_text_that_is_not_a_category_is_refused(values, rng):
    frame = pd.DataFrame({"suspect": values, "y": rng.normal(size=len(values))})
    with pytest.raises(ValueError, match="suspect"):
        fr.ols(["suspect"], "y", data=frame)


def test_a_continuous_response_is_refused_as_classes():
    X, y = make_data("ols", n=50_000, p=1)
    with pytest.raises(ValueError, match="income"):
        fr.multinomial(["x"], "income", data=pd.DataFrame({"x": X[:, 0], "income": y}))


@pytest.mark.parametrize(
    ("change", "word"),
    [
        ({"y": np.zeros(199)}, "199"),
        ({"X": np.zeros((2, 2, 200, 3))}, "X"),
        ({"X": np.zeros((4, 200, 3)), "y": np.zeros((5, 200))}, "5"),
        ({"X": np.zeros((200, 3), dtype=complex)}, "complex"),
        ({"X": np.zeros((200, 3), dtype="M8[D]")}, "datetime"),
        ({"weights": np.ones(7)}, "weights"),
        ({"offset": np.ones(7)}, "offset"),
        ({"by": np.ones(7)}, "by"),
        ({"cluster": np.ones(7)}, "cluster"),
        ({"missing": "ignore"}, "missing"),
        ({"cov": "HC9"}, "cov"),
        ({"test": "score"}, "test"),
        ({"solver": "magic"}, "solver"),
        ({"firth": "sometimes"}, "firth"),
        ({"threads": 0}, "threads"),
        ({"max_iter": -1}, "max_iter"),
        ({"tol": -1.0}, "tol"),
        ({"wieghts": np.ones(200)}, "wieghts"),
    ],
)
def test_wrong_shapes_dtypes_and_options_are_named(change, word):
    X, y = make_data("logit")
    with pytest.raises((ValueError, TypeError), match=word):
        fr.logit(**{"X": X, "y": y, **change})


def test_unknown_columns_and_wrong_widths_are_named():
    X, y = make_data("ols")
    with pytest.raises((ValueError, KeyError), match="prize"):
        fr.ols(["prize"], "y", data=pd.DataFrame({"price": X[:, 0], "y": y}))
    with pytest.raises(ValueError, match="3"):
        fr.ols(X, y).predict(X[:, :2])


@pytest.mark.parametrize("family", ["ols", "poisson", "multinomial"])
def test_scattered_groups_of_a_frame_are_copied_without_changing_a_bit(family, rng, monkeypatch):
    n, fit = 20_000, getattr(fr, family)
    X, y = make_data(family, n, p=4)
    columns = {"a": X[:, 0], "b": X[:, 1].astype("f4"), "c": rng.integers(9, size=n, dtype="i2"), "d": X[:, 2]}
    table = pd.DataFrame(columns).assign(kind=rng.choice(list("pq"), n), y=y, w=rng.random(n), g=rng.permutation(n) % 9)
    table.loc[::7, "a"], copies = np.nan, []
    options = {"data": table, "by": "g", "weights": "w"}
    in_place = fit([*columns, "kind"], "y", **options)
    monkeypatch.setattr(interleave, "_LEAST_BYTES", 0)
    monkeypatch.setattr(interleave, "_CACHED_LINES", 1000)
    monkeypatch.setattr(interleave, "run_chunks", lambda *arguments: copies.append(run_chunks(*arguments)))
    assert_identical(fit([*columns, "kind"], "y", **options), in_place)
    assert len(copies) == 1


LONG_KEYS = {
    "pandas text": lambda labels: pd.Series(labels, dtype="string"),
    "pandas objects": lambda labels: pd.Series(labels, dtype=object),
    "Polars text": pl.Series,
    "Polars categories": lambda labels: pl.Series(labels, dtype=pl.Categorical),
    "Arrow text": pa.array,
}


@pytest.mark.parametrize("kind", LONG_KEYS)
def test_text_keys_that_are_numbered_in_pieces(kind, rng):
    (X, y), numbers = make_data("ols", 400_000, p=1), rng.integers(0, 40, 400_000)
    numbers[:140_000], numbers[-9::2] = 41, 40  # One piece has only nulls, and one alone has the last label.
    labels = np.array([*(f"store {number:02}" for number in range(41)), None], object)
    fits = fr.ols(X, y, by=LONG_KEYS[kind](labels[numbers].tolist()), threads=3)
    assert list(fits.keys) == list(labels)
    assert_identical(fits, fr.ols(X, y, by=numbers, threads=1))


@pytest.mark.parametrize("kind", LONG_KEYS)
def test_thousands_of_text_keys_are_in_pythons_order(kind, rng):
    letters = np.array([*"aAbZ 9_é€", "\uff21", "\U0001f600"])  # UTF-16 would put the last two the other way round.
    labels = [*sorted({"".join(rng.choice(letters, rng.integers(0, 7))) for _ in range(9000)}), None]
    numbers = rng.permutation(np.arange(len(labels)).repeat(3))
    x, y = rng.normal(size=(2, len(numbers)))
    fits = fr.ols(x, y, by=LONG_KEYS[kind]([labels[number] for number in numbers]))
    assert len(labels) > 4200 and list(fits.keys) == labels
    assert_identical(fits, fr.ols(x, y, by=numbers))


@pytest.mark.parametrize("library", [pd, pl])
@pytest.mark.parametrize("function", [fr.ols, fr.logit])
def test_a_small_frame_gives_all_that_the_general_route_does(library, function, rng):
    columns = {"a": rng.normal(size=90), "n": rng.integers(0, 9, 90), "y": rng.integers(0, 2, 90), "id": ["x"] * 90}
    columns["a"][3] = np.nan
    frame = library.DataFrame(columns)
    quick, general = (function(names, "y", data=frame, cov="HC1") for names in (["n", "a"], ("n", "a")))
    assert_identical(quick, general)
    assert quick.tidy().equals(general.tidy())
    assert str(quick.summary()) == str(general.summary())
    assert quick.evaluate(frame).mse == general.evaluate(frame).mse
    with pytest.raises(ValueError, match="named twice"):
        function(["a", "a"], "y", data=frame)


def test_categories_of_mixed_types_keep_their_declared_order(rng, tmp_path):
    x, y, codes = rng.normal(size=300), rng.normal(size=300), rng.integers(0, 3, 300)
    table = pd.DataFrame({"x": x, "y": y, "children": pd.Categorical.from_codes(codes, [1, 2, "3+"], ordered=True)})
    design = np.column_stack([x, codes == 1, codes == 2])
    coef = reference.ols(design, y).coef
    for fit in (fr.ols("y ~ x + children", data=table), fr.ols(["x", "children"], "y", data=table)):
        fit.save(tmp_path / "fit")
        assert_allclose(fr.load(tmp_path / "fit").predict(table), coef[0] + design @ coef[1:])
    groups = fr.ols("y ~ x", data=table, by="children")
    assert list(groups.keys) == [1, 2, "3+"]
    assert_allclose(groups.predict(table), fr.ols(x, y, by=codes).predict(x, by=codes))
    ranked = fr.ordinal("children ~ x", data=table)
    assert_allclose(ranked.thresholds, reference.ordinal(x, codes).thresholds)
    assert_allclose(ranked.evaluate(table).log_loss, -reference.ordinal(x, codes).loglik / 300)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x, empty: fr.ols(x, x, by=empty), "have no columns"),
        (lambda x, empty: fr.ols(x, x, cov="HAC", time=empty.to_numpy()), "have no columns"),
        (lambda x, empty: fr.ols(x, empty), "y has no columns"),
        (lambda x, empty: fr.scan(empty, x), "G has no columns"),
        (lambda x, empty: fr.ols(x, x, absorb=x[:0]), "a factor of absorb= has 0"),
    ],
)
def test_empty_arguments_are_refused_in_words(call, message):
    with pytest.raises(ValueError, match=message):
        call(np.arange(9.0), pd.DataFrame(index=range(9)))


def test_a_path_takes_a_count_of_a_small_dtype(rng):
    X, y = rng.normal(size=(40, 2)), rng.normal(size=40)
    assert_allclose(fr.path(X, y, alphas=np.uint8(200), cv=2).cv_loss, fr.path(X, y, alphas=200, cv=2).cv_loss)


def test_the_reference_cuts_times_to_its_windows(rng):
    x, y, options = rng.normal(size=40), rng.normal(size=40), {"cov": "HAC", "time": np.arange(40) // 2, "lags": 1}
    assert_allclose(reference.rolling(x, y, 20, **options).stderr, fr.rolling(x, y, window=20, **options).stderr)
