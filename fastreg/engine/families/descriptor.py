"""What the layers above the engine know of a family. They ask this, and never compare names."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from typing import Any, Literal, NamedTuple

import numpy as np

from ..runtime.jit import Likelihood
from ..runtime.views import Floats


class Link(NamedTuple):
    """How the mean follows from the linear predictor eta."""

    scale: str  # What eta is, in words.
    ratio: str | None  # What exp(coef) is, if it means anything.
    mean: Callable[[Floats], Floats]
    slope: Callable[[Floats], Floats]  # d mean / d eta
    second_slope: Callable[[Floats], Floats]


class Shape(NamedTuple):
    """A parameter of the variance function, which the option `name` sets strictly between `low` and `high`."""

    name: str
    low: float
    high: float
    estimable: bool = False  # Whether a call that leaves it out gets its maximum-likelihood estimate.


@np.errstate(over="ignore")
def _expit(eta: Floats) -> Floats:
    return 1 / (1 + np.exp(-eta))  # NumPy's exp is vectorised, and SciPy's expit is not.


def logistic_density(eta: Floats) -> Floats:
    """p (1 - p), with every digit however far eta goes."""
    tail = np.exp(-np.abs(eta))
    return tail / (1 + tail) ** 2


IDENTITY = Link("mean", None, np.asarray, np.ones_like, np.zeros_like)
LOG = Link("log of the mean", "rate ratio", np.exp, np.exp, np.exp)
LOGIT = Link("log-odds", "odds ratio", _expit, logistic_density, lambda eta: -logistic_density(eta) * np.tanh(eta / 2))


def _known_dispersion(constant: Floats, deviance: Floats, nobs: Floats, totals: Floats) -> Floats:
    return constant - deviance / 2


@dataclass(frozen=True, eq=False, repr=False)
class Family:
    """A kind of model. The module that has its row terms declares it as ``FAMILY``."""

    name: str
    title: str
    module: str
    link: Link
    response: Literal["numbers", "binary", "nominal", "ordered"]
    options: frozenset[str]  # Those that it takes, of the options that not every family does.
    totals: int = 0  # The sums that its survey keeps, unless there is one for each class.
    # For one linear predictor: the variance function at eta, and the deviance of y at eta and weight 1.
    # With a `shape` they also take its value, which `given` supplies.
    variance: Callable[..., Floats] = np.ones_like
    unit_deviance: Callable[..., Floats] | None = None
    shape: Shape | None = None
    dispersed: bool = False  # Whether the variance has a factor to estimate, which makes its tests t tests.
    # The log-likelihood, from what the survey left in `saturated`, the deviance, the rows and the totals.
    loglik: Callable[[Floats, Floats, Floats, Floats], Floats] = _known_dispersion

    def given(self, shape: Floats | float) -> Family:
        """The family with `variance` and `unit_deviance` at a shape, or at one for each element of eta."""
        if self.shape is None or self.unit_deviance is None:
            return self
        variance, unit_deviance = partial(self.variance, shape=shape), partial(self.unit_deviance, shape=shape)
        return replace(self, variance=variance, unit_deviance=unit_deviance)

    def information(self, eta: Floats) -> Floats:
        """The expected information on eta of a row of weight 1: IRLS's working weight. A certain row has 0."""
        slope, variance = self.link.slope(eta), self.variance(eta)
        with np.errstate(all="ignore"):
            return np.where(variance == 0, 0.0, slope * (slope / variance))

    @property
    def likelihood(self) -> Likelihood:
        """The module of row terms, which kernels take."""
        return import_module(self.module)

    @property
    def linear(self) -> bool:
        """Whether the fit is least squares."""
        return bool(self.likelihood.LINEAR)

    @property
    def range(self) -> tuple[float, float]:
        """The least and the greatest valid response."""
        largest = float(np.finfo(np.float64).max)
        return max(self.likelihood.Y_MIN, -largest), min(self.likelihood.Y_MAX, largest)

    @property
    def requirement(self) -> str:
        """The `range` in words, to follow "y must"."""
        if self.binary:
            return "have two classes or lie within [0, 1]"
        return "be positive" if self.range[0] > 0 else "not be negative"

    @property
    def has_classes(self) -> bool:
        return self.response != "numbers"

    @property
    def binary(self) -> bool:
        return self.response == "binary"

    @property
    def nominal(self) -> bool:
        """Whether each class has coefficients of its own."""
        return self.response == "nominal"

    @property
    def ordered(self) -> bool:
        """Whether the classes share their slopes, and thresholds take the place of the intercept."""
        return self.response == "ordered"

    @property
    def several(self) -> bool:
        """Whether a row has several linear predictors, and predictions an axis of classes."""
        return self.nominal or self.ordered

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return _declared_in, (self.module,)


def _declared_in(module: str) -> Family:
    family: Family = import_module(module).FAMILY
    return family
