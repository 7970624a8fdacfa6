"""Average effects, against R and against differences of predictions."""

import json

import formulaic
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, special
from support import FAMILIES, GLM_FAMILIES, R_DATA, draw_response, make_data, peak_memory

import fastreg as fr

pytestmark = pytest.mark.filterwarnings("ignore::fastreg.FitWarning")

CALLS = json.loads((R_DATA / "calls.json").read_text())
INVERSE_LINKS = {"ols": np.asarray, "logit": special.expit, "poisson": np.exp}


def table_for(family, n=400, seed=0):
    rng = np.random.default_rng(seed)
    d = pd.DataFrame({"x": rng.normal(size=n), "z": rng.uniform(1, 3, n), "u": rng.normal(size=n)})
    d = d.assign(k=rng.choice(list("abc"), n), g=np.arange(n) % 2, w=rng.integers(1, 4, n))
    return d.assign(y=draw_response(rng, family, (0.3 + 0.4 * d.x + 0.3 * np.log(d.z) - 0.5 * (d.k == "b")).to_numpy()))


def numbers(table):
    return np.array([table["coef"], table["stderr"]])


def average(family, X, b, weights):
    """The mean response, or each class's probability, for a plain design and flat coefficients."""
    if family == "multinomial":
        means = special.softmax(X @ b.reshape(3, -1).T, axis=1)
    elif family == "ordinal":
        means = np.diff(special.expit(b[-2:] - (X[:, 1:] @ b[:-2])[:, None]), prepend=0, append=1)
    else:
        means = INVERSE_LINKS[family](X @ b)[:, None]
    return np.average(means, axis=0, weights=weights)


@pytest.mark.parametrize("read", [pd.read_csv, pl.read_csv])
@pytest.mark.parametrize("name", ["margins_slope", "margins_levels", "margins_ratio"])
def test_margins_match_r(name, read, tmp_path):
    case = CALLS[name]
    data, then = read(R_DATA / case["data"]), case["then"]
    fr.logit(case["formula"], data=data).save(tmp_path / "fit.npz")
    table = fr.load(tmp_path / "fit.npz").margins(data, then["variables"], then["kind"])
    assert type(table) is type(data)
    assert_allclose(numbers(table), numbers(case["expect"]), rtol=case["rtol"])
    assert_allclose(table["statistic"], (table["coef"] - (then["kind"] == "ratio")) / table["stderr"])


@pytest.mark.parametrize("kind", ["difference", "ratio"])
@pytest.mark.parametrize("family", FAMILIES)
def test_margins_are_differences_of_average_predictions(family, kind):
    d, terms = table_for(family), "u + x * k + np.log(z) + x:np.log(z) + I(x**2)"
    fit = getattr(fr, family)(f"y ~ {terms}", data=d, weights="w", cov="HC0")
    spec = formulaic.model_matrix(terms, d).model_spec
    names = ["Intercept", *fit.terms] if family == "ordinal" else fit.terms
    step = 1e-4 if kind == "difference" else 1
    pairs = {(name, None): ({name: d[name] + step}, {name: d[name] - step % 1}, 2 * step) for name in "uxz"}
    pairs |= {("k", level): ({"k": level}, {"k": "a"}, 1) for level in "bc"}
    b, cov, table = fit.tidy().coef.to_numpy(), np.nan_to_num(fit.cov), fit.margins(d, kind=kind)
    assert len(table) == len(pairs) * (3 if family in ("multinomial", "ordinal") else 1)
    for (name, level), (*changes, distance) in pairs.items():
        high, low = (spec.get_model_matrix(d.assign(**change))[names].to_numpy(float) for change in changes)

        def effect(b, high=high, low=low, distance=distance):
            own, base = average(family, high, b, d.w), average(family, low, b, d.w)
            return own / base if kind == "ratio" else (own - base) / distance

        gradient = np.array([effect(b + move) - effect(b - move) for move in 1e-4 * np.eye(len(b))]) / 2e-4
        found = table[(table.variable == name) & (table.level.isna() if level is None else table.level == level)]
        assert_allclose(numbers(found), [effect(b), np.sqrt(np.diag(gradient.T @ cov @ gradient))], rtol=1e-5)


@pytest.mark.parametrize("kind", ["difference", "ratio"])
@pytest.mark.parametrize("family", FAMILIES)
def test_a_batch_equals_a_loop_whatever_levels_it_lacks(family, kind):
    d = table_for(family, 900).assign(g=np.arange(900) % 3)
    d = d[((d.g != 1) | (d.k != "a")) & ((d.g != 2) | (d.k != "b"))].assign(x=d.x.where(d.index % 50 > 0))
    formula = "y ~ center(x) * k + z"
    table = getattr(fr, family)(formula, data=d, by="g").margins(d, kind=kind)
    assert list(table.columns[:3]) == ["g", "variable", "level"]
    for key, rows in d.groupby("g"):
        alone = getattr(fr, family)(formula, data=rows).margins(rows, kind=kind)
        assert_allclose(numbers(table[table.g == key].dropna(subset="stderr")), numbers(alone), rtol=1e-6)
    assert table.query("g == 2 and level == 'b'").coef.isna().all()


@pytest.mark.parametrize("kind", ["difference", "ratio"])
def test_every_kind_of_input_gives_the_same(kind):
    d = table_for("logit")
    X, y = d[["x", "z"]].to_numpy(), d.y.to_numpy()
    right = numbers(fr.logit("y ~ x + z", data=d).margins(d, kind=kind, at={"z": 2}))
    assert_allclose(
        numbers(fr.logit(["x", "z"], "y", data=d).margins(d.drop(columns="z"), kind=kind, at={"z": 2})), right
    )
    for same, response in [(X, y), (sparse.csr_array(X), y), (np.stack([X, X]), np.stack([y, y])), (X, np.c_[y, y])]:
        assert_allclose(numbers(fr.logit(same, response).margins(same, kind=kind, at={"x1": 2}))[:, -2:], right)
    coded = numbers(fr.logit("y ~ x + C(k, contr.sum)", data=d).margins(d, kind=kind))
    for intercept in (True, False):
        assert_allclose(
            numbers(fr.logit(["x", "k"], "y", data=d, intercept=intercept).margins(d, kind=kind)), coded, 1e-6
        )


@pytest.mark.parametrize("library", [pd.DataFrame, pl.from_pandas])
def test_at_fixes_variables(library):
    d = table_for("logit")
    fit = fr.logit("y ~ x * k + z", data=library(d))
    table = fit.margins(library(d), "x", at={"k": ["a", "c"], "z": 2})
    assert list(table["k"]) == ["a", "c"]
    assert_allclose(numbers(table).T, [numbers(fit.margins(d.assign(k=k, z=2), "x"))[:, 0] for k in "ac"])
    for wrong in [{"at": {"u": 1}}, {"at": {"k": "d"}}, {"at": {"z": None}}, {"variables": "u"}, {"kind": "odds"}]:
        with pytest.raises(ValueError, match=r"'u'|'d'|missing|odds"):
            fit.margins(library(d), **wrong)


def test_steps_and_booleans_have_levels():
    d = table_for("ols").assign(z=lambda d: d.z.round(), treated=lambda d: d.g == 1)
    fit = fr.ols("y ~ treated + x + I(z > 2) + C(w) + I((u > 0) * u)", data=d.assign(u=d.u.round() + 0.5))
    table = fit.margins(d.assign(u=1.0))
    assert list(table.variable) == ["treated", "x", "I(z > 2)", "w", "w", "u"]
    assert list(table.level.fillna("")) == ["True", "", "True", "2", "3", ""]
    assert_allclose(numbers(table), numbers(fit.tidy()[1:]))
    counts = fr.poisson("w ~ g + x", data=d)
    assert_allclose(counts.margins(d, kind="ratio").coef, counts.odds_ratio[1:])


@pytest.mark.parametrize("terms", ["bs(z, df=5)", "poly(z, 3)", "cr(z, df=4, constraints='center')"])
def test_slopes_of_bases_ignore_units_and_origins(terms):
    d = table_for("poisson")
    other = d.assign(z=1.7e9 + 3600 * d.z)
    a, b = (numbers(fr.poisson(f"y ~ {terms}", data=rows).margins(rows)) for rows in (d, other))
    assert_allclose(a, 3600 * b, rtol=1e-5, equal_nan=False)


def test_aliased_and_separated_effects_are_nan():
    d = table_for("logit")
    table = fr.logit("y ~ x + z + u + total", data=(rows := d.assign(total=d.x + d.z))).margins(rows)
    assert_array_equal(table.coef.isna(), [True, True, False, True])
    assert_allclose(numbers(table)[:, 2], numbers(fr.logit("y ~ x + z + u", data=d).margins(d))[:, 2])
    d = d.assign(y=d.y * (d.k != "b"))
    table, rest = fr.logit("y ~ x + k", data=d).margins(d), fr.logit("y ~ x + k", data=d[d.k != "b"])
    assert np.isnan(numbers(table)[:, 1]).all()
    assert_allclose(numbers(table)[:, 0], np.mean(d.k != "b") * numbers(rest.margins(d[d.k != "b"]))[:, 0], rtol=1e-6)
    assert_allclose(numbers(table)[:, 2], numbers(rest.margins(d.assign(k="a")))[:, 1], rtol=1e-6)


@pytest.mark.parametrize("family", ["multinomial", "ordinal"])
def test_an_absent_class_has_no_margin(family):
    d = table_for(family)
    for absent in (0, 1, 2):
        rows = d[(d.g == 0) | (d.y != absent)]
        table = getattr(fr, family)("y ~ x + k", data=rows, by="g").margins(rows).query("g == 1")
        alone = getattr(fr, family)("y ~ x + k", data=rows[rows.g == 1]).margins(rows[rows.g == 1])
        assert table.coef[table["class"] == absent].isna().all()
        assert_allclose(numbers(table[table["class"] != absent]), numbers(alone), rtol=1e-6)


def test_filled_means_and_penalties():
    X, y = make_data("logit")
    X[::7, 0] = np.nan
    whole = np.where(np.isnan(X), np.nanmean(X, axis=0), X)
    assert_allclose(
        numbers(fr.logit(X, y, missing="mean").margins(X)), numbers(fr.logit(whole, y).margins(whole)), 1e-6
    )
    ridge = fr.logit(whole, y, alpha=0.1)
    p = ridge.predict(whole)
    assert_allclose(numbers(ridge.margins(whole)), [np.mean(p * (1 - p)) * ridge.coef[1:], [np.nan] * 3])


@pytest.mark.parametrize("family", GLM_FAMILIES)
def test_every_link_has_margins(family):
    X, y = make_data(family)
    fit = fr.glm(X, y, family=family, **GLM_FAMILIES[family])
    inverse = {"probit": special.ndtr, "cloglog": lambda eta: -np.expm1(-np.exp(eta))}.get(family, np.exp)

    def slopes(b):
        eta = b[0] + X @ b[1:]
        return np.mean(inverse(eta + 1e-4) - inverse(eta - 1e-4)) / 2e-4 * b[1:]

    gradient = np.array([slopes(fit.coef + move) - slopes(fit.coef - move) for move in 1e-4 * np.eye(4)]) / 2e-4
    assert_allclose(
        numbers(fit.margins(X)), [slopes(fit.coef), np.sqrt(np.diag(gradient.T @ fit.cov @ gradient))], 1e-5
    )
    assert_allclose(fit.contrast("x0")["pvalue"], fit.pvalue[1])


def test_frequencies_repeat_rows():
    d = table_for("logit")
    fit, repeated = fr.logit("y ~ x * k", data=d, frequencies="w"), d.loc[d.index.repeat(d.w)]
    right = fr.logit("y ~ x * k", data=repeated)
    assert_allclose(numbers(fit.margins(d)), numbers(right.margins(repeated)), rtol=1e-6)
    assert_allclose(fit.profile(d), right.profile(repeated), rtol=1e-6)


def test_absorbed_effects_cancel_only_in_linear_differences():
    d = table_for("ols")
    fit, right = fr.ols("y ~ x * k | w", data=d), fr.ols("y ~ x * k + C(w)", data=d)
    assert_allclose(numbers(fit.margins(d)), numbers(right.margins(d, ["x", "k"])))
    with pytest.raises(ValueError, match="absorbed"):
        fit.margins(d, kind="ratio")


@pytest.mark.parametrize("terms", ["x + x:k", "x * C(k, Treatment('b')) + I((k == 'c') * z)", "0 + k + x"])
def test_groups_compare_levels_with_their_own_baselines(terms):
    d = table_for("poisson", 900).assign(g=np.arange(900) % 3)
    d = d[((d.g != 1) | (d.k != "a")) & ((d.g != 2) | (d.k != "b"))]
    table = fr.poisson(f"y ~ {terms}", data=d, by="g").margins(d, "k")
    for key, rows in d.groupby("g"):
        own = terms if key < 2 else terms.replace("'b'", "'a'")
        alone = fr.poisson(f"y ~ {own}", data=rows).margins(rows, "k")
        assert_allclose(numbers(table[table.g == key].dropna(subset="stderr")), numbers(alone), rtol=1e-6)


def test_an_empty_batch_has_no_margins():
    d = table_for("logit")
    assert fr.logit("y ~ x * k", data=d, by="g")[:0].margins(d).empty


def test_margins_cover(rng):
    X = np.stack([rng.normal(size=(2000, 300)), rng.random((2000, 300)) < 0.5], axis=-1)
    eta = X @ [0.8, 0.5]
    fits, p = fr.logit(X, draw_response(rng, "logit", eta)), special.expit(eta)
    risks = [special.expit(0.8 * X[..., 0] + shift).mean(axis=1) for shift in (0.5, 0)]
    truths = [("x0", "difference", 0.8 * np.mean(p * (1 - p), axis=1)), ("x1", "ratio", risks[0] / risks[1])]
    for name, kind, truth in truths:
        table = fits.margins(X, name, kind)
        assert np.mean((table["lower"] < truth) & (truth < table["upper"])) == pytest.approx(0.95, abs=0.017)


def test_many_levels_take_no_memory_for_each_row(rng):
    d = pd.DataFrame({"k": rng.integers(0, 200, 10_000), "x": rng.normal(size=10_000), "y": rng.poisson(2, 10_000)})
    fit = fr.poisson("y ~ C(k) + x", data=d)
    assert peak_memory(lambda: fit.margins(d)) < 10_000 * 200
