"""Logistic and Poisson scans, whose quick steps give each candidate its own fit, or leave it to the general solver."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import make_data, row_options

import fastreg as fr
from fastreg.solvers import candidates

pytestmark = pytest.mark.filterwarnings("ignore::fastreg.FitWarning")


def awkward_candidates(C, y, rng):
    """Common and rare variants, some with gaps, after those that the quick steps cannot fit."""
    G = rng.binomial(2, np.geomspace(0.004, 0.5, 41), (len(y), 41)).astype(float)
    G[:, 25:][rng.random((len(y), 16)) < 0.05] = np.nan
    G[:, 0], G[:, 1], G[:, 2], G[:, 3] = 1.0, C[:, 0], y == 0, y + 0.4 * rng.normal(size=len(y))
    G[:, 4] = np.where(C[:, 1] > 0, np.nan, G[:, 20])  # Leaves a covariate constant.
    G[:, 5], G[:, 6], G[:, 7], G[9, 8] = np.where(y > 0, np.nan, G[:, 21]), np.nan, 1e9 + G[:, 22], np.inf
    return G


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("logit", {}),
        ("logit", {"intercept": False}),
        ("logit", {"firth": "fallback", "test": "wald"}),
        ("poisson", row_options(600, "weights", "offset")),
    ],
)
def test_each_candidate_equals_its_own_fit(family, options, rng, monkeypatch):
    C, y = make_data(family, 600, 2)
    C[:, 1], C[17, 0] = C[:, 1] > 0, np.nan
    G, left = awkward_candidates(C, y, rng), []
    original = candidates.fit_candidates

    def counted(*arguments):
        original(*arguments)
        left.append(np.count_nonzero(arguments[-1][:, 0]))

    monkeypatch.setattr(candidates, "fit_candidates", counted)
    hits = fr.scan(G, y, covariates=C, family=family, **options)
    assert 5 < sum(left) < 15
    designs = np.concatenate([np.broadcast_to(C, (41, 600, 2)), G.T[:, :, None]], axis=2)
    fits = getattr(fr, family)(designs, y, **options)
    for field in ("status", "nobs", "n_dropped", "df_resid", "firth"):
        assert_array_equal(getattr(hits, field), getattr(fits, field), err_msg=field)
    assert_allclose([hits.coef, hits.stderr], [fits.coef[:, -1], fits.stderr[:, -1]], rtol=3e-8)


def test_layouts_and_threads_change_no_bit(rng):
    C, y = make_data("logit", 2000, 3)
    G = rng.integers(-1, 3, (2000, 300), np.int8).clip(-1 * (np.arange(300) % 3 == 0))
    first, second = (
        fr.scan(values, y, covariates=C, family="logit", missing_value=-1, threads=threads)
        for values, threads in [(G.astype(np.int8), 1), (np.asfortranarray(G, np.float32), 3)]
    )
    assert_array_equal([first.coef, first.stderr], [second.coef, second.stderr])
