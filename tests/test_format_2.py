"""Files of format version 2 open whole in every release, and predict as they did.

`CALLS` wrote the files in data/format_2, and ``predictions.npz`` holds what `predictions` then gave for each. They must
never be written again: a new format gets new files.
"""

import datetime as dt

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import R_DATA

import fastreg as fr

pytestmark = pytest.mark.filterwarnings("ignore::fastreg.FitWarning")

FOLDER = R_DATA.parent / "format_2"


def read_passengers():
    frame = pd.read_csv(R_DATA / "titanic_survival.csv")
    position = np.arange(len(frame))
    return frame.assign(
        # Groups of very unequal size, which lack classes, and of which some are separated or too small.
        cabin=np.log2(position + 1).astype(int),
        deck=position // 220,
        day=(pd.Timestamp("2024-01-01") + pd.to_timedelta(position // 3, "D")).as_unit("us"),
        site=position % 17,
        w=1 + position % 3,
        shift=np.sin(position) / 4,
        visits=position**2 % 11 * (position % 4),
    )


@pytest.fixture(scope="module")
def passengers():
    return read_passengers()


CALLS = {
    "levels": lambda data: fr.logit("survived ~ age + I(2 * age) + sex + passengerClass", data=data, by="cabin"),
    "ordinal": lambda data: fr.ordinal(["age", "passengerClass"], "w", data=data, by="deck", missing="mean"),
    "shrunk": lambda data: fr.ols("age ~ center(shift) * sex + passengerClass", data=data, by="deck", cov="HC1").shrink(
        "sex[T.male]"
    ),
    "absorbed": lambda data: fr.poisson(
        "visits ~ age + passengerClass | site + sex:w", data=data, by="deck", cluster="site"
    ),
    "multiway": lambda data: fr.ols("age ~ sex + shift", data=data, cluster=["site", "day"], frequencies="w"),
    "hac": lambda data: fr.ols(["sex", "shift"], "age", data=data, cov="HAC", lags=3, time="day"),
    "theta": lambda data: fr.glm("visits ~ age + sex", data=data, family="negative_binomial", offset="shift"),
    "tweedie": lambda data: fr.glm("visits ~ age + sex", data=data, family="tweedie", power=1.5),
    "bounded": lambda data: fr.ols(
        "age ~ sex + shift + w", data=data, alpha=0.1, penalty_weights={"sex": 0}, bounds={"shift": (0, None)}
    ),
    "responses": lambda data: fr.ols(["shift", "passengerClass"], ["age", "visits"], data=data, by="deck"),
    "rolling": lambda data: fr.rolling(
        "age ~ shift + passengerClass", data=data, by="sex", on="day", halflife=dt.timedelta(days=30), lag=1, step=25
    ),
}


def predictions(fit, passengers):
    """For rows that were fitted, and for the same rows in other classes."""
    rows = passengers[::13]
    return fit.predict(pd.concat([rows, rows.assign(passengerClass=rows.passengerClass.to_numpy()[::-1])]))


def assert_same_table(table, expected):
    table, expected = (each.drop(columns="n_iter", errors="ignore") for each in (table, expected))
    pd.testing.assert_frame_equal(table, expected, rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("name", CALLS)
def test_an_old_file_predicts_as_it_did(name, passengers):
    with np.load(FOLDER / "predictions.npz") as pinned:
        assert np.isfinite(pinned[name]).any()
        assert_allclose(predictions(fr.load(FOLDER / f"{name}.npz"), passengers), pinned[name], rtol=1e-10, atol=1e-12)


@pytest.mark.parametrize("name", CALLS)
def test_an_old_file_equals_a_fresh_fit(name, passengers):
    old, fresh = fr.load(FOLDER / f"{name}.npz"), CALLS[name](passengers)
    assert_array_equal(old.keys, fresh.keys)
    assert old.summary().splitlines()[:4] == fresh.summary().splitlines()[:4]
    assert_same_table(old.glance(), fresh.glance())
    for extra in ("theta", "prior_mean", "prior_sd"):
        assert getattr(old, extra, 0) == pytest.approx(getattr(fresh, extra, 0))
    if name == "levels":  # A separating direction is not unique, and with it which terms are infinite.
        old, fresh = (fit[fit.status & fr.Status.SEPARATED == 0] for fit in (old, fresh))
    if name == "absorbed":
        assert_same_table(old.effects, fresh.effects)
    assert_same_table(old.tidy(), fresh.tidy())
    if old.cov is not None:
        assert_allclose(old.cov, fresh.cov, rtol=1e-5, atol=1e-9)


def test_the_files_hold_arrays_of_every_kind():
    names = set()
    for name in CALLS:
        with np.load(FOLDER / f"{name}.npz") as arrays:
            assert arrays["fastreg_format"] == 2
            names |= set(arrays)
    assert {"root", "own.root", "own.means", "own.details.values", "extra.effects_1.places"} <= names
    flags = fr.Status(int(np.bitwise_or.reduce(fr.load(FOLDER / "levels.npz").status)))
    assert {"ALIASED", "SEPARATED", "TOO_FEW_ROWS"} <= set(flags.name.split("|"))
