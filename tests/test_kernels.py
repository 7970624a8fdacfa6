"""The six public kernels."""

import mpmath
import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import assert_estimates, make_data, row_options, with_intercept

from fastreg import kernels, reference
from fastreg.engine.runtime import units

LOSSES = ["log_loss", "log_loss_gradient", "log_loss_hessian"]
SHAPES = [(30, 1), (255, 2), (257, 6), (1000, 32), (70_001, 4)]
OPTIONS = [(), ("weights",), ("weights", "offset")]


def design(family, n=200, p=3):
    X, y = make_data(family, n, p)
    return with_intercept(X), y


def test_sigmoid_is_right_to_the_last_digits(rng):
    z = np.r_[np.linspace(-700, 700, 1401), rng.normal(0, 5, 1000), 1e-300, -1e-17]
    with mpmath.workdps(40):
        expected = [float(1 / (1 + mpmath.exp(-value))) for value in z]
    assert_allclose(kernels.sigmoid(z), expected, rtol=1e-15)


def test_sigmoid_saturates_and_keeps_nan():
    z = np.array([-np.inf, -1e308, -800, 0, 40, 800, 1e308, np.inf, np.nan])
    assert_array_equal(kernels.sigmoid(z), [0, 0, 0, 0.5, 1, 1, 1, 1, np.nan])


@pytest.mark.parametrize(
    "z", [0.3, -2, np.arange(-3, 3), np.arange(24.0).reshape(2, 3, 4).T, np.float32([1.5]), np.empty(0)]
)
def test_sigmoid_takes_any_shape_and_dtype(z):
    assert np.shape(kernels.sigmoid(z)) == np.shape(z)
    assert_allclose(kernels.sigmoid(z), reference.sigmoid(z), rtol=1e-15)


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize(("n", "p"), SHAPES)
def test_loss_and_derivatives_equal_the_reference(n, p, options, rng):
    X, _ = design("logit", n, p)
    arguments, options = (X, rng.random(n), rng.normal(0, 0.3, p + 1)), row_options(n, *options)
    for name in LOSSES:
        expected = getattr(reference, name)(*arguments, **options)
        assert_allclose(getattr(kernels, name)(*arguments, **options), expected, rtol=1e-11, atol=1e-13)


@pytest.mark.parametrize(("function", "derivative"), [LOSSES[:2], LOSSES[1:]])
def test_derivatives_equal_finite_differences(function, derivative, rng):
    function, derivative = getattr(kernels, function), getattr(kernels, derivative)
    (X, y), beta, options = design("logit"), rng.normal(size=4), row_options(200, "weights", "offset")
    values = np.array([[function(X, y, beta + h, **options) for h in (-e, e)] for e in 1e-5 * np.eye(4)])
    assert_allclose(derivative(X, y, beta, **options), (values[:, 1] - values[:, 0]) / 2e-5, atol=1e-8)


@pytest.mark.parametrize(("y", "eta"), [(0.0, 800.0), (1.0, -800.0)])
def test_a_confidently_wrong_row_costs_its_linear_predictor(y, eta):
    arguments = np.ones((1, 1)), np.array([y]), np.array([eta])
    assert kernels.log_loss(*arguments) == 800
    assert_array_equal(kernels.log_loss_gradient(*arguments), [np.sign(eta)])
    assert_allclose(kernels.log_loss_hessian(*arguments), [[0]], atol=1e-300)


@pytest.mark.parametrize(("y", "eta"), [(1.0, 50.0), (0.0, -50.0)])
def test_a_confidently_right_row_keeps_its_tiny_loss(y, eta):
    assert_allclose(kernels.log_loss(np.ones((1, 1)), np.array([y]), np.array([eta])), np.exp(-50), 1e-13)


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize(("n", "p"), SHAPES)
@pytest.mark.parametrize(("name", "family"), [("cholesky_ols", "ols"), ("irls", "logit")])
def test_solvers_equal_the_reference(name, family, n, p, options):
    (X, y), options = design(family, n, p), row_options(n, *options)
    solution = getattr(kernels, name)(X, y, **options)
    assert solution._fields[:3] == ("coef", "stderr", "status")
    assert solution.status == kernels.OK == 0
    assert_estimates(solution, getattr(reference, name)(X, y, **options))


@pytest.mark.parametrize("value", [0.0, 3.0, -30.0])
def test_irls_recovers_from_a_poor_start(value):
    (X, y), start = design("logit"), np.full(4, value)
    assert_estimates(kernels.irls(X, y, start=start), reference.irls(X, y))
    assert_array_equal(start, value)


def test_irls_needs_few_steps_only_from_a_good_start():
    X, y = design("logit")
    assert kernels.irls(X, y, max_iter=2).status == kernels.NOT_CONVERGED
    assert kernels.irls(X, y, max_iter=2, start=reference.irls(X, y).coef).status == kernels.OK


def test_solvers_report_trouble_as_a_status():
    X, y = design("logit")
    assert kernels.cholesky_ols(X[:, [0, 1, 1]], y).status == kernels.ALIASED
    assert kernels.cholesky_ols(X[:2], y[:2]).status == kernels.TOO_FEW_ROWS
    assert kernels.irls(X, (X[:, 1] > 0) * 1.0).status == kernels.SEPARATED
    assert kernels.irls(X, 3 * y).status == kernels.BAD_VALUE


def test_bad_shapes_raise_in_python():
    X, y = design("logit")
    with pytest.raises(ValueError):
        kernels.irls(X, y[:-1])
    with pytest.raises(ValueError):
        kernels.log_loss(X, y, np.zeros(3))


def test_kernels_run_in_compiled_code():
    @numba.njit
    def run(X, y, w):
        line, curve = kernels.cholesky_ols(X, y, weights=w), kernels.irls(X, y, weights=w)
        return line, curve, kernels.log_loss(X, y, curve.coef), kernels.sigmoid(curve.coef)

    (X, y), w = design("logit"), row_options(200, "weights")["weights"]
    line, curve, loss, probabilities = run(X, y, w)
    assert_estimates(line, reference.cholesky_ols(X, y, w))
    assert_estimates(curve, reference.irls(X, y, w))
    assert_allclose(loss, reference.log_loss(X, y, curve.coef))
    assert_allclose(probabilities, reference.sigmoid(curve.coef))

    assert sum(name.startswith("_logistic_") for name in units.loaded) <= 1, "no dtype or argument compiles it again"

    line, curve, loss, _ = run(X, y[:-1], w)
    assert line.status == curve.status == kernels.BAD_VALUE
    assert np.isnan([*line.coef, *curve.coef, loss]).all()
