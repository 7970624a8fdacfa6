"""Whatever the family, batch shape, options, container and columns: a batch equals a loop, units, origins and the
order of rows change nothing, and a saved fit equals the original.

FASTREG_CASES=5000 draws more cases, and FASTREG_CASES=100:200 those of some seeds.
"""

import os
from types import SimpleNamespace

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

import fastreg as fr

pytestmark = pytest.mark.filterwarnings("ignore::fastreg.FitWarning")

_ONCE_WRONG = [361, 1033, 1892, 2023]
SEEDS = sorted({*range(*map(int, os.environ.get("FASTREG_CASES", "80").split(":"))), *_ONCE_WRONG})

BINARY, SEVERAL = ["logit", "probit", "cloglog"], ["multinomial", "ordinal"]
FAMILIES = (
    ["ols"] * 4 + ["logit", "poisson"] * 2 + ["probit", "cloglog", "gamma", "tweedie", "negative_binomial", *SEVERAL]
)
CONTAINERS = [lambda table: table, pl.from_pandas, lambda table: pa.Table.from_pandas(table, preserve_index=False)]
ERRORS = [
    *[{}] * 4,
    {"cov": "HC1"},
    {"cov": "HC3"},
    {"cov": "quasi"},
    {"cov": "HAC", "lags": 2, "time": "day"},
    {"cluster": "site"},
    {"cluster": ["site", "shift"]},
    {"test": "lr"},
    {"firth": True},
    {"alpha": 0.02, "standardize": True},
    {"alpha": 0.01, "l1_ratio": 0.5, "standardize": True},
    {"alpha": 0.02, "standardize": True, "penalty_weights": {"x": 0}, "bounds": {"x": (0, None)}},
    {"absorb": "shift"},
    {"absorb": ["shift", "site"], "cluster": "site"},
]
EXTRAS = {"weights": "w", "offset": "o", "frequencies": "f", "missing": "mean", "class_weight": "balanced"}
ROWS, WINDOW = 150, 90
NO_ESTIMATE = fr.Status.TOO_FEW_ROWS | fr.Status.ONE_CLASS | fr.Status.BAD_VALUE


def draw_response(rng, family, eta):
    if family in BINARY:
        return 1.0 * (rng.random(len(eta)) < expit(eta))
    if family in SEVERAL:
        return 1.0 * np.digitize(eta + rng.logistic(size=len(eta)), [-0.5, 0.8])
    amount = rng.gamma(2, np.exp(eta) / 2)
    return {"ols": eta + rng.normal(size=len(eta)), "gamma": amount}.get(family, 1.0 * rng.poisson(2 * amount))


def draw(seed):
    rng = np.random.default_rng(seed)

    def pick(choices):
        return choices[rng.integers(len(choices))]

    family, n = pick(FAMILIES), 3 * ROWS
    group = np.arange(n) % 3
    table = pd.DataFrame(
        {
            "group": group,
            "day": np.arange(n) // 3,
            "x": rng.normal(size=n),
            "tied": np.round(rng.normal(size=n)),
            "rare": 1.0 * (rng.random(n) < 0.02),
            "kind": np.array(list("abcde"))[rng.integers(0, 3, n) + group],  # Each group lacks two levels.
            "site": rng.integers(0, 15, n),
            "shift": rng.integers(0, 6, n),
            "w": rng.uniform(0.5, 2, n) * (rng.random(n) > 0.03),
            "f": rng.integers(0, 4, n),
            "o": rng.normal(0, 0.2, n),
        }
    )
    for name in ("y", "z"):
        table[name] = draw_response(rng, family, 0.5 * table.x.to_numpy() - 0.2 * table.tied.to_numpy())
    for name in ("x", "y", "z", "kind"):
        table[name] = table[name].where(rng.random(n) > pick([0, 0, 0.03]))
    options = pick(ERRORS) | {name: value for name, value in EXTRAS.items() if rng.random() < 0.15}
    options |= {"tweedie": {"power": 1.4}, "negative_binomial": pick([{}, {"theta": 2.0}])}.get(family, {})
    terms = ["x", *(name for name in ("tied", "rare", "kind") if rng.random() < 0.5)]
    shape = pick(["groups", "groups", "responses", "both", *["rolling"] * 2 * (family not in SEVERAL)])
    formula = rng.random() < 0.5
    if formula and rng.random() < 0.3 and "alpha" not in options:
        terms.append(f"x:{pick(['kind', 'tied'])}")
        terms = list(dict.fromkeys([*terms[:-1], terms[-1][2:], terms[-1]]))
    return SimpleNamespace(
        family=family, table=table, options=options, terms=terms, shape=shape, formula=formula, hold=pick(CONTAINERS)
    )


def fit(case, table, responses, function=None, **more):
    call = {"family": case.family} if case.family not in SEVERAL else {}
    function = function or (fr.glm if call else getattr(fr, case.family))
    if case.formula:
        arguments = [f"{' + '.join(responses)} ~ {' + '.join(case.terms)}"]
    else:
        arguments = [case.terms, responses if len(responses) > 1 else responses[0]]
    return function(*arguments, data=case.hold(table), **call, **case.options, **more)


def fit_batch(case, table):
    if case.shape == "rolling":
        return fit(case, table, ["y"], fr.rolling, window=WINDOW, min_rows=30, by="group", on="day")
    by = {} if case.shape == "responses" else {"by": "group"}
    return fit(case, table, ["y"] if case.shape == "groups" else ["y", "z"], **by)


def members(case, fits):
    """Some models of a batch, each with its rows and response."""
    table = case.table
    if case.shape == "responses":
        return [(fits.get(name), table, name) for name in "yz"]
    if case.shape == "both":
        return [(fits.get((key, name)), table[table.group == key], name) for key, name in [(0, "z"), (2, "y")]]
    groups = [table[table.group == key] for key in range(3)]
    if case.shape == "groups":
        return [(fits.get(key), rows, "y") for key, rows in enumerate(groups)]
    return [
        (fits[rows.index[end - 1]], rows[:end][-WINDOW:], "y") for rows, end in zip(groups, (70, 120, 150), strict=True)
    ]


def assert_same_model(member, alone):
    assert (member.status, member.nobs, member.n_dropped) == (alone.status, alone.nobs, alone.n_dropped)
    assert_allclose(member.deviance, alone.deviance, rtol=1e-6)
    assert_array_equal(member.df_resid, alone.df_resid)
    if alone.status & fr.Status.SEPARATED:  # Its direction is not unique, nor with it which terms are finite.
        return
    places = [member.terms.index(term) for term in alone.terms]
    for field in ("coef", "stderr", "pvalue"):
        assert_allclose(getattr(member, field)[..., places], getattr(alone, field), 1e-5, 1e-6, err_msg=field)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_drawn_call(seed, tmp_path):
    case = draw(seed)
    try:
        fits = fit_batch(case, case.table)
    except ValueError as error:
        assert any(name in str(error) for name in case.options), "a refusal must name an option"
        return

    for member, rows, response in members(case, fits):
        if member.status & NO_ESTIMATE:
            with pytest.raises(ValueError):
                fit(case, rows, [response])
        else:
            assert_same_model(member, fit(case, rows, [response]))

    predicted = fits.predict(case.hold(case.table))
    fits.save(tmp_path / "fits")
    loaded = fr.load(tmp_path / "fits")
    assert_array_equal(loaded.predict(case.hold(case.table)), predicted)
    assert loaded.summary() == fits.summary()
    for field in ("coef", "stderr", "pvalue", "status"):
        assert_array_equal(getattr(loaded, field), getattr(fits, field))

    interacts = any(":" in term for term in case.terms)
    moved = case.table.assign(
        x=case.table.x * 1e-4 + (0 if interacts else 3), tied=case.table.tied * 60 + 1.7e9 * (not interacts)
    )
    moved = moved.sample(frac=1, random_state=seed)
    others = fit_batch(case, moved)
    order = np.argsort(moved.index) if case.shape == "rolling" else slice(None)
    assert_array_equal(others.status[order], fits.status)
    assert_allclose(others.deviance[order], fits.deviance, rtol=1e-6)
    sound = fits.status & fr.Status.SEPARATED == 0
    slope = fits.terms.index("x")
    assert_allclose(others.pvalue[order][sound, ..., slope], fits.pvalue[sound, ..., slope], 1e-4, 1e-7)
    if sound.all():
        assert_allclose(others.predict(case.hold(moved))[np.argsort(moved.index)], predicted, 1e-5, 1e-6)
