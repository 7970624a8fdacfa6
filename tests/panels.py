"""Seeded designs with factors to absorb."""

import numpy as np
import pandas as pd
from support import draw_response

SHAPES = {"tweedie": {"power": 1.5}, "negative_binomial": {"theta": 2.0}}


def draw_factors(rng, kind, n):
    """Unbalanced factors whose levels are linked in some way."""
    first, second, third = (rng.random((3, n)) ** 2 * [[n // 12], [9], [4]]).astype(int)
    return {
        "one": [first],
        "two": [second, first],
        "three": [first, second, third],
        "nested": [first // 4, first, third],
        "disconnected": [first, second + 9 * (first % 3)],
    }[kind]


def draw_panel(family, kind="two", n=360, seed=0, p=3):
    """Predictors that are correlated with the effects, a response, and the factors."""
    rng = np.random.default_rng(seed)
    factors = draw_factors(rng, kind, n) if isinstance(kind, str) else kind
    effects = sum(0.4 * rng.normal(size=labels.max() + 1)[labels] for labels in factors)
    X = rng.normal(size=(len(effects), p)) + effects[:, None]
    return X, draw_response(rng, family, effects + X @ np.linspace(0.4, -0.3, p)), factors


def panel_table(family, kind="two", n=360, seed=0):
    """The same as a table: x0, x1, x2, y, the factors a (text), b and c, and a group g."""
    X, y, factors = draw_panel(family, kind, n, seed)
    table = pd.DataFrame(X, columns=["x0", "x1", "x2"]).assign(y=y, g=np.arange(n) % 3, **dict(zip("abc", factors)))  # noqa: B905
    return table.assign(a=table.a.map("level {:02}".format))
