"""On awkward data, every outcome is either right or flagged."""

from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from support import (
    FAMILIES,
    assert_estimates,
    assert_identical,
    draw_response,
    exact_logit,
    exact_ols,
    make_data,
    separated_by_lp,
    with_intercept,
)

import fastreg as fr

pytestmark = pytest.mark.filterwarnings("ignore::fastreg.FitWarning")

seeds = st.integers(0, 2**32 - 1)


@st.composite
def awkward_problems(draw, family):
    """`X` is the standard normal `Z`, shifted and scaled, perhaps with a last column that adds nothing."""
    rng = np.random.default_rng(draw(seeds))
    n, p = draw(st.sampled_from([30, 18, 12, 7, 4, 3, 2, 1])), draw(st.integers(1, 3))
    Z = rng.normal(size=(n, p))
    y = draw_response(rng, family, Z[:, 0] / 2)
    shifts = draw(st.lists(st.sampled_from([0, 1, -2e3, 1e6, 1e9]), min_size=p, max_size=p))
    X = (Z + shifts) * 10.0 ** np.array(draw(st.lists(st.integers(-12, 12), min_size=p, max_size=p)))
    if family == "ols":
        y = (y + draw(st.sampled_from([0, 100, 1e9]))) * 10.0 ** draw(st.integers(-12, 12))
    extra = draw(st.sampled_from([None, None, X[:, 0], -4 * X[:, -1], np.full(n, 0.3)]))
    X = X if extra is None else np.column_stack([X, extra])

    spread = draw(st.sampled_from([0, 1, 6 if family == "ols" else 2]))
    w = 10 ** (rng.uniform(-spread, spread, n) + draw(st.sampled_from([0, -12, 12])))
    spoilers = [(X, np.nan), (y, np.nan), (w, np.nan), (w, 0)] * 3 + [(X, np.inf), (w, -1)]
    for row, choice in enumerate(draw(st.lists(st.integers(0, len(spoilers) - 1), max_size=min(n, 2)))):
        array, value = spoilers[choice]
        array[row] = value
    return SimpleNamespace(Z=Z, X=X, y=y, w=w, mild=spread <= 1)


@pytest.mark.parametrize("family", ["ols", "logit"])
@given(data=st.data())
def test_every_outcome_is_right_or_flagged(family, data):
    problem = data.draw(awkward_problems(family))
    X, y, w, p = problem.X, problem.y, problem.w, problem.Z.shape[1]
    fit = getattr(fr, family)(X[None], y[None], weights=w[None])[0]
    rows = ~np.isnan(np.column_stack([X, y, w])).any(axis=1) & (w != 0)

    hopeless = (
        fr.Status.BAD_VALUE * bool(np.isinf(X).any() or (w < 0).any())
        | fr.Status.TOO_FEW_ROWS * bool(rows.sum() <= X.shape[1])
        | fr.Status.ONE_CLASS * (family == "logit" and len(set(y[rows])) < 2)
    )
    if hopeless:
        assert fit.status & hopeless
        assert np.isnan([fit.coef, fit.stderr]).all()
        return

    kept = ~np.isnan(fit.coef)
    assert not kept[p + 1 :].any()
    # Weights that span twelve decades can leave a shifted column with nothing of its own in float64.
    assert kept[: p + 1].all() or not problem.mild
    separated = family == "logit" and separated_by_lp("logit", [problem.Z[rows][:, kept[1 : p + 1]]], [y[rows]])[0]
    assert fit.status == fr.Status.ALIASED * (not kept.all()) | fr.Status.SEPARATED * bool(separated)
    if not separated:
        exact = {"ols": exact_ols, "logit": exact_logit}[family]
        estimates = SimpleNamespace(coef=fit.coef[kept], stderr=fit.stderr[kept])
        assert_estimates(estimates, exact(with_intercept(X)[rows][:, kept], y[rows], w[rows]))


@given(family=st.sampled_from(FAMILIES), seed=seeds, sizes=st.lists(st.integers(1, 40), min_size=1, max_size=20))
def test_a_model_does_not_depend_on_its_neighbours(family, seed, sizes):
    keys = np.repeat(np.arange(len(sizes) + 1), [100, *sizes])
    X, y = make_data(family, len(keys), p=2, seed=seed)
    rng = np.random.default_rng(seed)
    X[(rng.random(len(keys)) < 0.02) & (keys > 0)] = rng.choice([np.nan, np.inf, 1e200])
    # Group 0 is always there, so that both calls see every class.
    chosen = np.r_[True, rng.random(len(sizes)) < 0.5]
    rows = chosen[keys]
    fits = getattr(fr, family)(X, y, by=keys)
    assert_identical(fits[chosen], getattr(fr, family)(X[rows], y[rows], by=keys[rows]))


@given(family=st.sampled_from(FAMILIES), seed=seeds)
def test_whole_weights_are_repeated_rows_in_any_order(family, seed):
    X, y = make_data(family, n=150, seed=seed)
    rows = np.random.default_rng(seed).integers(0, 150, 400)
    weighted = getattr(fr, family)(X, y, weights=np.bincount(rows, minlength=150))
    repeated = getattr(fr, family)(X[rows], y[rows])
    assert_allclose(weighted.coef, repeated.coef, rtol=1e-7, atol=1e-8)
    assert_allclose(weighted.deviance, repeated.deviance, rtol=1e-9)
