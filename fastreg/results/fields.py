"""The numbers that a fit offers, in the shapes that callers expect."""

import functools
from typing import Any

import numpy as np

from ..core.solution import Solution
from ..core.status import Status
from ..engine.runtime.views import Floats
from ..inputs.columns import Array, read_only
from .effect_notes import within_r2
from .estimates import Estimates
from .spec import Spec


def estimates_of(fit: Fields) -> Estimates:
    """All that the layers above may ask of a fit beyond its public names: its spec, and its numbers by model."""
    return fit._estimates


def read_ahead(fit: Fields) -> None:
    """Fill in what nearly every caller reads of one sound model with one predictor, at less than the usual cost."""
    layout, record = fit._solution.layout, fit._solution.records[0]
    fit.__dict__.update(coef=record[layout.coef], stderr=record[layout.stderr], status=Status.OK)


class Field:
    """A number for each model. `linear` says whether it is only for least squares, or only for the rest."""

    def __init__(self, doc: str, linear: bool | None = None) -> None:
        self.__doc__, self.linear = doc, linear

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def _arrange(self, fit: Any, values: Floats) -> Any:
        return values

    def __get__(self, fit: Any, owner: type) -> Any:
        if fit is None:
            return self
        if self.linear not in (None, fit._spec.family.linear):
            raise AttributeError(f"{fit.family} fits have no {self.name}")
        with np.errstate(all="ignore"):
            values = getattr(fit._estimates, self.name)
        value = fit.__dict__[self.name] = fit._present(self._arrange(fit, values))
        return value


class TermField(Field):
    """An array with a number for each coefficient."""

    def _arrange(self, fit: Any, values: Floats) -> Any:
        return fit._by_term(values)

    def __get__(self, fit: Any, owner: type) -> Floats:
        return super().__get__(fit, owner)


class ShapeField(Field):
    """The parameter of the variance function, under the name that its family gives it."""

    def __get__(self, fit: Any, owner: type) -> Any:
        if fit is None:
            return self
        if (shape := fit._spec.family.shape) is None or shape.name != self.name:
            raise AttributeError(f"{fit.family} fits have no {self.name}")
        return fit._present(fit._estimates.shape)


class Fields:
    """The part of `Fit` that only reads its estimates. Each field is read when first used, and then kept."""

    _spec: Spec
    _solution: Solution

    coef = TermField("The coefficients, in the order of `terms`; for `multinomial`, a row for each class.")
    stderr = TermField("The standard errors.")
    statistic = TermField("coef / stderr: t where `dispersion` is estimated, and otherwise z.")
    pvalue = TermField("Two-sided p-values of the hypotheses that each coefficient is 0.")
    log10_pvalue = TermField("log10 of `pvalue`, which stays finite where that underflows.")
    n_iter = Field("The number of iterations.")
    nobs = Field("The number of rows used.")
    n_dropped = Field("The number of rows dropped for a missing value, or with absorbed effects for saying nothing.")
    df_resid = Field("`nobs` less the number of estimated coefficients.")
    loglik = Field("The log-likelihood.")
    deviance = Field("The deviance; for `ols`, the weighted residual sum of squares.")
    null_deviance = Field("The deviance with only the intercept and the offset.")
    aic = Field("Akaike's information criterion.")
    bic = Field("The Bayesian information criterion.")
    r2 = Field("R squared; about zero if the columns span no constant.", linear=True)
    adj_r2 = Field("R squared, adjusted for the number of terms.", linear=True)
    sigma = Field("The residual standard deviation.", linear=True)
    fstat = Field("The classical F statistic of all terms but the intercept.", linear=True)
    f_pvalue = Field("The p-value of `fstat`.", linear=True)
    pseudo_r2 = Field("McFadden's pseudo R squared; for amounts, the share of deviance explained.", linear=False)
    dispersion = Field("The variance's factor: Pearson's statistic over `df_resid`, or 1 where the family fixes it.")
    theta = ShapeField("A negative binomial's theta, given or estimated: the variance is mean + mean**2 / theta.")
    power = ShapeField("A Tweedie model's power: the variance is proportional to mean**power.")
    firth = Field("Whether Firth's penalty was used.", linear=False)

    def __init__(self, spec: Spec, solution: Solution) -> None:
        self.__dict__.update(_spec=spec, _solution=solution)

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError("a Fit is immutable")

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._spec, self._solution)

    @functools.cached_property
    def _estimates(self) -> Estimates:
        return Estimates(self._spec, self._solution)

    @property
    def _single(self) -> bool:
        return self._spec.layout == "single"

    def _by_term(self, values: Floats) -> Floats:
        """From (models, size, ...) to the shape of `coef`."""
        q = self._spec.design.columns - self._spec.family.ordered
        if self._spec.family.nominal:
            return values.reshape(len(values), values.shape[1] // q, q, *values.shape[2:])
        return values[:, :q]

    def _present(self, values: Array) -> Any:
        """Drop a single fit's axis of models, and protect the rest from writing."""
        if self._single and values.ndim == 1:
            return values.item()
        return read_only(values[0] if self._single else values)

    @property
    def family(self) -> str:
        """The name of this kind of model."""
        return self._spec.family.name

    @property
    def terms(self) -> list[str]:
        """The names of the coefficients."""
        return list(self._spec.design.terms[self._spec.family.ordered :])

    @property
    def classes(self) -> Any:
        """The class labels; of two, the last is the one modelled. None for a response of numbers."""
        return None if self._spec.classes is None else self._spec.classes.copy()

    @functools.cached_property
    def status(self) -> Any:
        """A `Status`; in a batch, an integer array of them."""
        flags = self._present(self._estimates.status)
        return Status(flags) if self._single else flags

    @property
    def ok(self) -> Any:
        """Whether `status` is ``Status.OK``."""
        return self._present(self._estimates.status == Status.OK)

    @property
    def cov(self) -> Any:
        """The covariance of the coefficients, flattened, then any thresholds; or None if it is not kept."""
        cov = self._estimates.cov
        return None if cov is None else self._present(cov)

    @property
    def within_r2(self) -> Any:
        """R squared of what the absorbed effects leave, for `ols`."""
        if not (found := within_r2(self._estimates)):
            raise AttributeError("only ols fits with absorbed effects have a within_r2")
        return self._present(found["within_r2"])

    def _thresholds(self, values: Floats) -> Any:
        if not self._spec.family.ordered:
            raise AttributeError(f"{self.family} fits have no thresholds")
        return self._present(values[:, len(self.terms) :])

    @property
    def thresholds(self) -> Floats:
        """An ordinal model's thresholds: logit P(y <= class j) = thresholds[j] - x'b."""
        return self._thresholds(self._estimates.coef)

    @property
    def thresholds_stderr(self) -> Floats:
        """The standard errors of `thresholds`."""
        return self._thresholds(self._estimates.stderr)

    @property
    def loss_history(self) -> Any:
        """The objective at each step of ``solver="gd"``, padded with NaN in a batch; otherwise None."""
        history = self._solution.loss_history
        return None if history is None else self._present(history)

    def conf_int(self, level: float = 0.95) -> Floats:
        """Wald confidence intervals of the coefficients.

        Parameters
        ----------
        level : float
            The coverage.

        Returns
        -------
        numpy.ndarray
            The shape of `coef`, with the lower and upper ends as a last axis.
        """
        return self._present(self._by_term(self._estimates.conf_int(level)))

    def _exponentiate(self, values: Floats) -> Any:
        if self._spec.family.link.ratio is None:
            raise AttributeError(f"{self.family} fits have no odds ratios")
        with np.errstate(over="ignore"):
            return np.exp(values)

    @property
    def odds_ratio(self) -> Floats:
        """exp(coef): what a unit of each term multiplies the odds by, or under a log link the mean."""
        return self._exponentiate(self.coef)

    def odds_ratio_int(self, level: float = 0.95) -> Floats:
        """Confidence intervals of `odds_ratio`, shaped like those of `conf_int`."""
        return self._exponentiate(self.conf_int(level))
