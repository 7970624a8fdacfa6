"""The families' losses and derivatives, against mpmath far into the tails and against finite differences."""

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastreg.core.families import FAMILIES, SINGLE_PREDICTOR
from fastreg.engine.fitting.settings import derive
from fastreg.engine.rows.state import Model, Rows, Settings, Sums
from fastreg.engine.rows.tiles import RESPONSE, WEIGHT
from fastreg.engine.runtime.jit import Likelihood, kernel
from fastreg.engine.runtime.simd import LANES


@kernel
def _evaluate(family: Likelihood, rows: Rows, m: Model, sums: Sums) -> float:
    family.survey(rows, m, sums, rows.tiles[0], LANES)
    loss = family.terms(rows, m, rows.tiles[0], LANES)
    if m.by_shape:
        family.by_shape(rows, m, sums, rows.tiles[0], LANES)
    return loss


def one_row(name, shape, y, eta, **flags):
    """The half deviance, score and curvature of a row of weight 1, and the sums."""
    likelihood, settings = FAMILIES[name].likelihood, Settings.blank()
    settings.classes, settings.shape = 4, shape
    derive(likelihood, settings, 1, False)
    rows, m, sums = Rows.new(settings), Model.new(settings), Sums.new(settings)
    rows.tiles[0, RESPONSE, 0], rows.tiles[0, WEIGHT, 0], rows.eta[0, 0] = y, 1.0, eta
    for flag, value in flags.items():
        setattr(m, flag, value)
    loss = _evaluate(likelihood, rows, m, sums)
    return loss - sums.least_loss, rows.score[0, 0], rows.curvature[0], sums


def count_loglik(y, mean, theta):
    ways = mp.loggamma(y + theta) - mp.loggamma(theta) - mp.loggamma(y + 1)
    return ways - theta * mp.log1p(mean / theta) - (y * mp.log1p(theta / mean) if y else 0)


def half_deviance(name, shape, y, eta):
    mean = mp.exp(eta)
    if name == "probit":  # Each tail comes from erfc of a positive number.
        tail = mp.ncdf(-abs(eta))
        logs = [mp.log(tail), mp.log1p(-tail)][:: -1 if eta > 0 else 1]
    elif name == "cloglog":
        logs = [mp.log1p(-mp.exp(-mean)) if eta > 0 else mp.log(-mp.expm1(-mean)), -mean]
    elif name == "gamma":
        return y / mean - 1 - mp.log(y / mean)
    elif name == "tweedie":
        a, b = 1 - mp.mpf(shape), 2 - mp.mpf(shape)
        return y**b / (a * b) - y * mean**a / a + mean**b / b
    else:
        return count_loglik(y, y, mp.mpf(shape)) - count_loglik(y, mean, mp.mpf(shape))
    return sum(share * (mp.log(share) - log) for share, log in zip((y, 1 - y), logs, strict=True) if share)


CASES = [
    ("probit", 0, [0, 1, 0.3], [-1e4, -200, -36, -8, -1.5, -1e-3, 0.4, 3, 25]),
    ("cloglog", 0, [0, 1, 0.3], [-600, -40, -12, -1.2, -0.9, 0.2, 2, 6.4]),
    ("gamma", 0, [1e-80, 0.7, 1e9], [-200, -3, 0.1, 20, 200]),
    ("tweedie", 1.1, [0, 0.7, 1e9], [-200, -3, 0.1, 20, 200]),
    ("tweedie", 1.95, [0, 0.7, 1e9], [-200, -3, 0.1, 20, 200]),
    ("negative_binomial", 0.01, [0, 1, 2.5, 1e12], [-200, -3, 0.1, 27, 200]),
    ("negative_binomial", 1e9, [0, 1, 2.5, 1e12], [-200, -3, 0.1, 27, 200]),
]


@pytest.mark.parametrize(("name", "shape", "responses", "etas"), CASES)
@mp.workdps(200)
def test_terms_keep_their_digits_in_the_tails(name, shape, responses, etas):
    described = FAMILIES[name].given(shape)
    for y in responses:
        for eta in etas:
            loss, first, second = map(
                float, mp.diffs(lambda at, y=y: half_deviance(name, shape, mp.mpf(y), at), eta, 2)
            )
            assert_allclose(one_row(name, shape, y, eta)[:3], [loss, -first, second], 2e-12, err_msg=f"{y}, {eta}")
            assert_allclose(described.unit_deviance(np.array(y * 1.0), np.array(eta * 1.0)), 2 * loss, 2e-12)


@pytest.mark.parametrize(("name", "shape"), [case[:2] for case in CASES])
def test_scoring_takes_the_curvature_at_the_mean(name, shape):
    family = FAMILIES[name].given(shape)
    for eta in np.array([-3, -0.5, 0.3, 1.5]):
        expected = one_row(name, shape, 1.0, eta, scoring=True)[2]
        assert_allclose([one_row(name, shape, family.link.mean(eta), eta)[2], family.information(eta)], expected, 1e-12)


@pytest.mark.parametrize("name", SINGLE_PREDICTOR)
def test_descriptors_agree_with_finite_differences(name):
    family, eta, h = FAMILIES[name].given(1.5), np.linspace(-3, 2, 11), 1e-5
    link, y = family.link, np.full(11, 0.4)

    def slope_of(function):
        return (function(eta + h) - function(eta - h)) / (2 * h)

    assert_allclose(link.slope(eta), slope_of(link.mean), 1e-7)
    assert_allclose(link.second_slope(eta), slope_of(link.slope), 1e-7, 1e-9)
    score = (y - link.mean(eta)) * link.slope(eta) / family.variance(eta)
    assert_allclose(-2 * score, slope_of(lambda at: family.unit_deviance(y, at)), 1e-7)


@pytest.mark.parametrize("theta", [1e-3, 0.6, 7.9, 8.1, 300, 1e7])
@mp.workdps(60)
def test_derivatives_by_theta(theta):
    for y in map(mp.mpf, [0, 1, 3.5, 40, 1e6]):
        for eta in [-4, 1, 14]:

            def loglik(at, log_theta, y=y):
                return count_loglik(y, mp.exp(at), mp.exp(log_theta))

            score, second, cross = (mp.diff(loglik, (eta, mp.log(theta)), order) for order in [(0, 1), (0, 2), (1, 1)])
            _, got, _, sums = one_row("negative_binomial", theta, y, eta, by_shape=True)
            expected = np.array([score, -second, cross], float)
            assert_allclose([sums.shape_score, sums.shape_information, got], expected, 1e-9, err_msg=f"{y}, {eta}")
            assert_allclose(sums.saturated, float(count_loglik(y, y, mp.mpf(theta))), 1e-13, 1e-13)
