"""Files of format version 1 open whole in every release.

`CALLS` wrote the files in data/format_1. They must never be written again: a new format gets new files.
"""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import R_DATA

import fastreg as fr

pytestmark = pytest.mark.filterwarnings("ignore::fastreg.FitWarning")


@pytest.fixture(scope="module")
def passengers():
    frame = pd.read_csv(R_DATA / "titanic_survival.csv")
    position = np.arange(len(frame))
    # Groups of very unequal size, so that some are aliased, separated or too small.
    day = (pd.Timestamp("2024-01-01") + pd.to_timedelta(np.log2(position + 1) // 1, "D")).where(position % 7 < 6)
    day = day.as_unit("us")  # The default depends on the version of pandas.
    return frame.assign(day=day, w=1 + position % 3, shift=np.sin(position) / 4, site=position % 17)


CALLS = {
    "groups": lambda data: fr.logit("survived ~ poly(age, 2) + sex + passengerClass", data=data, by="day"),
    "single": lambda data: fr.ols(
        "log(age) ~ C(passengerClass, contr.sum) * sex + bs(site, df=4) + I(w - w.mean())",
        data=data,
        weights="w",
        offset="shift",
        cluster="site",
    ),
    "multinomial": lambda data: fr.multinomial(["age", "sex"], "passengerClass", data=data, missing="mean"),
    "ordinal": lambda data: fr.ordinal(["age", "sex"], "passengerClass", data=data, classes=["3rd", "2nd", "1st"]),
    "firth": lambda data: fr.logit(["age", "sex"], "survived", data=data, firth=True, test="lr", positive="no"),
    "lasso": lambda data: fr.poisson(["age", "sex", "shift"], "w", data=data, alpha=0.01, l1_ratio=1),
}


def assert_same_table(table, expected):
    table, expected = (each.drop(columns="n_iter", errors="ignore") for each in (table, expected))
    pd.testing.assert_frame_equal(table, expected, rtol=1e-5, atol=1e-9)


@pytest.mark.parametrize("name", [name for name in CALLS if name != "groups"])
def test_an_old_file_equals_a_fresh_fit(name, passengers):
    old, fresh = fr.load(R_DATA.parent / "format_1" / f"{name}.npz"), CALLS[name](passengers)
    assert_array_equal(old.classes, fresh.classes)
    assert_array_equal(old.keys, fresh.keys)
    assert old.summary().splitlines()[:4] == fresh.summary().splitlines()[:4]
    assert_same_table(old.glance(), fresh.glance())
    pair = old, fresh
    for table in ("tidy", "term_tests"):
        assert_same_table(*(getattr(fit, table)() for fit in pair))
    assert_allclose(*(fit.predict_interval(passengers) for fit in pair), rtol=1e-5)
    assert_allclose(old.predict(passengers), fresh.predict(passengers), rtol=1e-5, atol=1e-9)
    assert_same_table(old.evaluate(passengers).table(), fresh.evaluate(passengers).table())
    assert len(fr.compare(old, fresh)) == 2 * np.size(old.status)  # It still knows its rows.


def test_old_groups_predict_as_fresh_ones(passengers):
    """The file's models count the levels that they lack as aliased, so only what ignores the coding is the same."""
    old, fresh = fr.load(R_DATA.parent / "format_1" / "groups.npz"), CALLS["groups"](passengers)
    assert_array_equal(old.keys, fresh.keys)
    assert_same_table(*(fit.glance().drop(columns=["status", "ok"]) for fit in (old, fresh)))
    assert_allclose(old.predict(passengers), fresh.predict(passengers), rtol=1e-5, atol=1e-9)
    # Some probabilities are a half but for rounding.
    assert_same_table(*(fit.evaluate(passengers, threshold=0.47).table() for fit in (old, fresh)))
    assert len(fr.compare(old, fresh)) == 2 * len(old)
    assert_same_table(old[old.ok].tidy(), fresh[old.ok].tidy())
    # A separating direction is not unique, and with it which terms are infinite.
    finite = old.status & fr.Status.SEPARATED == 0
    assert_allclose(old[finite].predict_interval(passengers), fresh[finite].predict_interval(passengers), rtol=1e-5)
    others = passengers.assign(passengerClass=passengers.passengerClass[::-1].to_numpy())
    assert_allclose(old[finite].predict(others), fresh[finite].predict(others), rtol=1e-5)


def test_the_grouped_file_holds_models_of_every_kind():
    old = fr.load(R_DATA.parent / "format_1" / "groups.npz")
    flags = fr.Status(int(np.bitwise_or.reduce(old.status)))
    assert {"ALIASED", "SEPARATED", "TOO_FEW_ROWS"} <= set(flags.name.split("|"))
    assert old.ok.any()
    assert np.isnat(old.keys[-1])
