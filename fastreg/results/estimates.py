"""The numbers of a batch of models, as arrays with a leading axis of models."""

import functools

import numpy as np

from ..core.solution import Solution
from ..engine import status
from ..engine.fitting import records
from ..engine.runtime.views import Floats, Integers
from ..inputs.columns import Array
from ..inputs.groups import Keys
from . import tails
from .spec import Spec


class Estimates:
    """Views of a solution, and the statistics that follow from it. Definitions are R's.

    Arrays per coefficient are flat, (models, size): a multinomial model's classes follow one another, and an
    ordinal model's thresholds follow its slopes.
    """

    def __init__(self, spec: Spec, solution: Solution) -> None:
        self.spec, self.solution = spec, solution
        self.records, self.layout = solution.records, solution.layout
        self.linear = spec.family.linear
        self.several = spec.family.several  # Predictions then have an axis of classes.
        self.single, self.count = spec.layout == "single", len(solution.records)

    @property
    def keys(self) -> Keys:
        return self.spec.keys or Keys.of("model", np.arange(self.count))

    @property
    def classes(self) -> Array:
        """A label for each class of the records, which have room for two even if the data had fewer."""
        labels = self.spec.classes
        assert labels is not None
        return labels if len(labels) > 1 else np.array([*labels, None, None][:2])

    @property
    def dependencies(self) -> Floats:
        """(flagged models, terms, terms): row j holds the dependency of term j, or zeros."""
        q = self.spec.design.columns
        return self.solution.details[:, 2 * self.layout.size :].reshape(len(self.solution.flagged), q, q)

    def _count(self, field: int) -> Integers:
        return self.records[:, field].astype(np.int64)

    @functools.cached_property
    def status(self) -> Integers:
        return self._count(records.STATUS) if self.solution.statuses is None else self.solution.statuses

    @property
    def estimated(self) -> np.ndarray:
        return self.status & status.NO_ESTIMATE == 0

    @property
    def n_iter(self) -> Integers:
        return self._count(records.N_ITER)

    @property
    def nobs(self) -> Integers:
        return self._count(records.NOBS)

    @property
    def n_dropped(self) -> Integers:
        return self._count(records.N_DROPPED)

    @property
    def firth(self) -> np.ndarray:
        return self.records[:, records.FIRTH] > 0

    @property
    def rank(self) -> Floats:
        return self.records[:, records.RANK]

    @property
    def df_resid(self) -> Floats:
        return self.records[:, records.NOBS] - self.rank

    @property
    def test_df(self) -> Floats | None:
        """The degrees of freedom of t tests, or None for z tests."""
        if not self.linear:
            return None
        df = self.records[:, records.CLUSTERS] - 1 if self.spec.cov == "cluster" else self.df_resid
        return np.where(df > 0, df, np.nan)

    @property
    def present(self) -> np.ndarray:
        """(models, classes): whether each class occurs in a model's rows."""
        return self.records[:, self.layout.totals_at :] > 0

    @functools.cached_property
    def absent(self) -> np.ndarray | None:
        """(models, size): the coefficients of classes that do not occur, if there are any."""
        if not (self.several and (self.status & status.ABSENT_CLASS).any()):
            return None
        present, q = self.present, self.spec.design.columns
        if self.spec.family.nominal:
            return np.repeat(~present, q, axis=1)
        later = np.logical_or.accumulate(present[:, ::-1], axis=1)[:, ::-1][:, 1:]
        return np.hstack([np.zeros((len(present), q - 1), bool), ~(present[:, :-1] & later)])

    def _per_coefficient(self, start: int) -> Floats:
        values = self.records[:, start : start + self.layout.size]
        return values if self.absent is None else np.where(self.absent, np.nan, values)

    @property
    def coef(self) -> Floats:
        return self._per_coefficient(records.COEF)

    @property
    def stderr(self) -> Floats:
        return self._per_coefficient(self.layout.stderr_at)

    @property
    def root(self) -> Floats | None:
        """(models, size, size): R with covariance R'R, in which terms without an estimate count as fixed."""
        return self.solution.roots()

    def root_times(self, gradients: Floats) -> Floats | None:
        """R G (models, any, k) for G (models or 1, size, k): a root of the covariance of k combinations G'b."""
        return None if (root := self.root) is None else root @ gradients

    @property
    def means(self) -> Floats | None:
        """(models, columns): what stands in for a missing predictor, with ``missing="mean"``."""
        layout = self.layout
        return self.records[:, layout.means_at : layout.totals_at] if layout.totals_at > layout.means_at else None

    @property
    def cov(self) -> Floats | None:
        if (root := self.root) is None:
            return None
        unknown = np.isnan(self.stderr)
        return np.where(unknown[:, :, None] | unknown[:, None, :], np.nan, root.swapaxes(1, 2) @ root)

    @property
    def statistic(self) -> Floats:
        coef, stderr = self.coef, self.stderr
        if self.linear and (exact := stderr == 0).any():  # Rounding error must not pass for a certain effect.
            negligible = abs(coef) < 1e-16 * np.fmax.reduce(abs(coef), axis=1, keepdims=True)
            stderr = np.where(exact & negligible, np.nan, stderr)
        return coef / stderr

    def _test(self) -> tuple[Floats, Floats | None]:
        """The statistic and degrees of freedom behind the p-values."""
        df = None if self.test_df is None else self.test_df[:, None]
        if self.spec.test == "wald":
            return self.statistic, df
        if df is not None:
            return np.sqrt(self.nobs[:, None] * np.log1p(self.statistic**2 / df)), None
        ratios = np.sqrt(self._per_coefficient(self.layout.ratios_at))
        # A scan tests by likelihood ratio only the models that fell back on Firth's penalty.
        return (np.where(self.firth[:, None], ratios, self.statistic) if self.spec.test == "firth" else ratios), None

    @property
    def pvalue(self) -> Floats:
        return tails.two_sided(*self._test())

    @property
    def log10_pvalue(self) -> Floats:
        return tails.log10_two_sided(*self._test())

    def conf_int(self, level: float) -> Floats:
        width = tails.critical_value(level, self.test_df)[..., None] * self.stderr
        return np.stack([self.coef - width, self.coef + width], axis=-1)

    @property
    def deviance(self) -> Floats:
        return self.records[:, records.DEVIANCE]

    @property
    def null_deviance(self) -> Floats:
        return self.records[:, records.NULL_DEVIANCE]

    def _loglik(self, deviance: Floats) -> Floats:
        n, constant = self.records[:, records.NOBS], self.records[:, records.SATURATED]
        return constant - (n * (np.log(2 * np.pi * deviance / n) + 1) if self.linear else deviance) / 2

    @property
    def loglik(self) -> Floats:
        return self._loglik(self.deviance)

    def _criterion(self, price: Floats | float) -> Floats:
        """Neither a penalised fit nor one of reweighted classes maximises the data's likelihood."""
        value = price * (self.rank + self.linear) - 2 * self.loglik
        return value * np.nan if self.spec.reweighted or self.spec.regularised else value

    @property
    def aic(self) -> Floats:
        return self._criterion(2.0)

    @property
    def bic(self) -> Floats:
        return self._criterion(np.log(self.records[:, records.NOBS]))

    @property
    def pseudo_r2(self) -> Floats:
        return 1 - self.loglik / self._loglik(self.null_deviance)

    @property
    def r2(self) -> Floats:
        return 1 - self.deviance / self.null_deviance

    @property
    def sigma(self) -> Floats:
        return np.sqrt(self.deviance / np.where(self.df_resid > 0, self.df_resid, np.nan))

    @property
    def adj_r2(self) -> Floats:
        return 1 - self.sigma**2 * (self.nobs - self.spec.design.intercept) / self.null_deviance

    @property
    def model_df(self) -> Floats:
        df = self.rank - self.spec.design.intercept
        return np.where((df > 0) & (not self.spec.regularised), df, np.nan)

    @property
    def fstat(self) -> Floats:
        return np.maximum(self.null_deviance - self.deviance, 0) / self.model_df / self.sigma**2

    @property
    def f_pvalue(self) -> Floats:
        from scipy import special

        return np.asarray(special.fdtrc(self.model_df, self.df_resid, self.fstat))
