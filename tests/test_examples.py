"""The programs of the three batch jobs run, and find what their seeded data holds."""

import runpy
from pathlib import Path

import numpy as np
import pytest

pytestmark = pytest.mark.filterwarnings("error::fastreg.FitWarning")


def run(name):
    return runpy.run_path(str(Path(__file__).parents[1] / "examples" / f"{name}.py"))


def test_shrunk_elasticities_are_nearer_the_truth():
    found = run("elasticities")
    assert (found["shrunk"].prior_mean, found["shrunk"].prior_sd) == pytest.approx((-1.5, 0.3), abs=0.03)
    assert found["shrunk_error"] < 0.6 * found["raw_error"]
    assert found["dear"] / found["cheap"] == pytest.approx(1.2 ** found["shrunk"].get(10).term("log(price)").coef)


def test_the_price_of_beta_is_what_the_market_paid():
    found = run("betas")
    assert found["premium"].coef == pytest.approx(found["market"][250:].mean(), abs=0.015)
    assert found["premium"].stderr == pytest.approx(1 / np.sqrt(2250), rel=0.15)


def test_few_discoveries_are_false():
    found = run("experiments")
    assert found["naive"]["real"].mean() < 0.6 < 0.9 < found["found"]["real"].mean()
    assert found["narrowing"] == pytest.approx(1 - np.sqrt(0.5), abs=0.02)
