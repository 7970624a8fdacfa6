"""The verdicts of `diagnose` are rare on correct models, and the same however a model is coded."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special
from support import make_data

import fastreg as fr

pytestmark = pytest.mark.filterwarnings("ignore::fastreg.FitWarning")

OF_THE_DATA = {"sample size", "class balance", "no multicollinearity"}
"""These describe the rows, whether or not the model is correct."""


def draw(rng, kind, eta):
    """A correct model's response, and its options."""
    if kind == "shares":
        trials = rng.integers(1, 12, eta.shape)
        return rng.binomial(trials, special.expit(eta)) / trials, {"family": "logit", "weights": trials}
    responses = {
        "ols": lambda: eta + rng.normal(size=eta.shape),
        "logit": lambda: 1.0 * (rng.random(eta.shape) < special.expit(eta)),
        "poisson": lambda: rng.poisson(np.exp(eta)),
        "gamma": lambda: rng.gamma(0.7, np.exp(eta) / 0.7),
    }
    return responses[kind](), {"family": kind}


@pytest.mark.parametrize(("n", "design"), [(30, "normal"), (200, "skewed"), (120, "levels")])
@pytest.mark.parametrize(
    ("kind", "level"), [("ols", 0), ("logit", -3), ("poisson", -3), ("poisson", 1), ("shares", -3), ("gamma", 0)]
)
def test_correct_models_raise_few_alarms(kind, level, n, design, rng):
    X = rng.lognormal(size=(600, n, 2)).clip(max=30) / 4 if design == "skewed" else rng.normal(size=(600, n, 2))
    if design == "levels":  # Each level's four rows are adjacent.
        X = np.dstack([X, np.broadcast_to(np.eye(30)[np.arange(n) // 4, 1:], (600, n, 29))])
    y, options = draw(rng, kind, level + X[..., 0] / 2)
    doubtful = fr.glm(X, y, **options).diagnose(X, y, weights=options.get("weights")).doubtful
    assert {
        name: fired.mean() for name, fired in doubtful.items() if name not in OF_THE_DATA and fired.mean() > 0.035
    } == {}


@pytest.mark.parametrize(("level", "n"), [(-2, 5000), (2, 100)])
def test_overdispersion_is_found_and_its_remedy_named(level, n, rng):
    x = rng.normal(size=n)
    y = rng.poisson(rng.gamma(1, np.exp(level + x / 2)))
    assert "cov='quasi'" in str(fr.poisson(x, y).diagnose(x, y).findings)
    assert "errors allow for that" in str(fr.poisson(x, y, cov="quasi").diagnose(x, y).findings)


@pytest.mark.parametrize("family", ["ols", "poisson"])
def test_coding_changes_nothing(family):
    X, y = make_data(family)
    table = pd.DataFrame({"x": X[:, 0] + 5, "k": np.arange(200) % 4, "y": y})
    formulas = ["y ~ x + C(k)", "y ~ 0 + x + C(k)", "y ~ x + C(k, Sum)", "y ~ x + C(k) + I(2 * x)"]
    first, *others = (getattr(fr, family)(formula, data=table).diagnose(table) for formula in formulas)
    for found in others:
        for name in ["cooks_distance", "reset", "breusch_pagan", "rows_per_predictor"]:
            assert_allclose(getattr(found, name), getattr(first, name), rtol=1e-6, err_msg=name)
        assert_allclose([found.gvif[name] for name in list(found.gvif)[:2]], list(first.gvif.values()))
        assert found.doubtful == first.doubtful
