"""The result of every fitting function."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..engine.views import Floats
from ..inputs.columns import Array
from ..inputs.groups import Keys
from ..solution import Solution
from ..status import Status
from .estimates import Estimates
from .spec import Spec


class _Field:
    """An attribute of `Fit` that is read from its `Estimates` when first used, and then kept."""

    def __init__(self, doc: str, per_term: bool = False, only: str = "") -> None:
        self.__doc__, self.per_term, self.only = doc, per_term, only

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, fit: Any, owner: type) -> Any:
        if fit is None:
            return self
        if self.only and (self.only == "ols") != (fit.family == "ols"):
            raise AttributeError(f"{fit.family} fits have no {self.name}")
        with np.errstate(all="ignore"):
            values = getattr(fit._estimates, self.name)
        value = fit.__dict__[self.name] = fit._present(fit._by_term(values) if self.per_term else values)
        return value


class Fit:
    """One fitted model, or a batch of them.

    A fit is immutable and holds no training rows. In a batch every field has a leading axis of models,
    ``len(fits)`` counts them, ``fits[i]`` is one of them, and slices and masks give a smaller batch.
    """

    _spec: Spec
    _solution: Solution

    coef = _Field("The coefficients, in the order of `terms`; for `multinomial`, a row for each class.", True)
    stderr = _Field("The standard errors.", True)
    statistic = _Field("coef / stderr: t for `ols`, and otherwise z.", True)
    pvalue = _Field("Two-sided p-values of the hypotheses that each coefficient is 0.", True)
    log10_pvalue = _Field("log10 of `pvalue`, which stays finite where that underflows.", True)
    n_iter = _Field("The number of iterations.")
    nobs = _Field("The number of rows used.")
    n_dropped = _Field("The number of rows dropped for a missing value.")
    df_resid = _Field("`nobs` less the number of estimated coefficients.")
    loglik = _Field("The log-likelihood.")
    deviance = _Field("The deviance; for `ols`, the weighted residual sum of squares.")
    null_deviance = _Field("The deviance with only the intercept and the offset.")
    aic = _Field("Akaike's information criterion.")
    bic = _Field("The Bayesian information criterion.")
    r2 = _Field("R squared; about zero if there is no intercept.", only="ols")
    adj_r2 = _Field("R squared, adjusted for the number of terms.", only="ols")
    sigma = _Field("The residual standard deviation.", only="ols")
    fstat = _Field("The classical F statistic of all terms but the intercept.", only="ols")
    f_pvalue = _Field("The p-value of `fstat`.", only="ols")
    pseudo_r2 = _Field("McFadden's pseudo R squared.", only="others")
    firth = _Field("Whether Firth's penalty was used.", only="others")

    def __init__(self, spec: Spec, solution: Solution) -> None:
        self.__dict__.update(_spec=spec, _solution=solution)

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError("a Fit is immutable")

    def __reduce__(self) -> tuple[Any, ...]:
        return Fit, (self._spec, self._solution)

    @property
    def _estimates(self) -> Estimates:
        return Estimates(self._spec, self._solution)

    @property
    def _single(self) -> bool:
        return self._spec.layout == "single"

    def _by_term(self, values: Floats) -> Floats:
        """From (models, size, ...) to the shape of `coef`."""
        q = len(self.terms)
        if self.family == "multinomial":
            return values.reshape(len(values), values.shape[1] // q, q, *values.shape[2:])
        return values[:, :q]

    def _present(self, values: Array) -> Any:
        """Drop a single fit's axis of models, and protect the rest from writing."""
        if self._single and values.ndim == 1:
            return values.item()
        shown = values[0] if self._single else values.view()
        shown.flags.writeable = False
        return shown

    @property
    def family(self) -> str:
        """The name of the function that fits this kind of model."""
        return self._spec.family

    @property
    def terms(self) -> list[str]:
        """The names of the coefficients."""
        return list(self._spec.design.terms[self.family == "ordinal" :])

    @property
    def classes(self) -> Any:
        """The class labels; for `logit`, the last is the one modelled. None for `ols` and `poisson`."""
        return None if self._spec.classes is None else self._spec.classes.copy()

    @property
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

    def _thresholds(self, values: Floats) -> Any:
        if self.family != "ordinal":
            raise AttributeError(f"{self.family} fits have no thresholds")
        return self._present(values[:, len(self.terms) :])

    @property
    def thresholds(self) -> Any:
        """An ordinal model's thresholds: logit P(y <= class j) = thresholds[j] - x'b."""
        return self._thresholds(self._estimates.coef)

    @property
    def thresholds_stderr(self) -> Any:
        """The standard errors of `thresholds`."""
        return self._thresholds(self._estimates.stderr)

    @property
    def loss_history(self) -> Any:
        """The objective at each step of ``solver="gd"``, padded with NaN in a batch; otherwise None."""
        history = self._solution.loss_history
        return None if history is None else self._present(history)

    def conf_int(self, level: float = 0.95) -> Any:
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
        if self.family == "ols":
            raise AttributeError("ols fits have no odds ratios")
        with np.errstate(over="ignore"):
            return np.exp(values)

    @property
    def odds_ratio(self) -> Any:
        """exp(coef): what a unit of each term multiplies the odds by, or for `poisson` the rate."""
        return self._exponentiate(self.coef)

    def odds_ratio_int(self, level: float = 0.95) -> Any:
        """Confidence intervals of `odds_ratio`, shaped like those of `conf_int`."""
        return self._exponentiate(self.conf_int(level))

    @property
    def _keys(self) -> Keys:
        return self._spec.keys or Keys.of("model", np.arange(len(self)))

    @property
    def keys(self) -> Any:
        """The label of each model in a batch: its group's key, its response's name, or its number."""
        return None if self._single else self._keys.labels()

    def get(self, key: Any) -> "Fit":
        """The model with this key, which is a tuple if the groups have several columns."""
        return self[self._keys.index(key)]

    def __len__(self) -> int:
        if self._single:
            raise TypeError("a single fit is not a batch of models")
        return len(self._solution.records)

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, which: Any) -> "Fit":
        count = len(self)
        if isinstance(which, int | np.integer):
            spec = self._spec._replace(layout="single", keys=None)
            return Fit(spec, self._solution.take(np.array([range(count)[which]])))
        models = np.arange(count)[which if isinstance(which, slice) or len(which) else slice(0)]
        return Fit(self._spec._replace(keys=self._keys.take(models)), self._solution.take(models))

    def __iter__(self) -> Iterator["Fit"]:
        return (self[model] for model in range(len(self)))

    def __repr__(self) -> str:
        if self._single:
            return f"<Fit {self.family}: {len(self.terms)} terms, {self.nobs:,} rows, {self.status.name}>"
        return f"<Fit {self.family}: {len(self):,} models of {len(self.terms)} terms, {self.ok.sum():,} OK>"
