"""The numbers of a batch of models, as arrays with a leading axis of models."""

import functools
from collections.abc import Iterator

import numpy as np
lazy from scipy import special

from ..core import compact, details
from ..core.solution import Layout, Solution
from ..engine import status
from ..engine.fitting import records
from ..engine.runtime.views import Floats, Integers
from ..inputs.columns import Array
from ..inputs.design import Design
from ..inputs.groups import Keys
from . import tails
from .spec import Spec


class Estimates:
    """Views of a solution, and the statistics that follow from it. docs/results.md says where they are not R's.

    Arrays per coefficient are flat, (models, size): a multinomial model's classes follow one another, and an
    ordinal model's thresholds follow its slopes.
    """

    def __init__(self, spec: Spec, solution: Solution) -> None:
        self.spec, self.solution = spec, solution
        self.head = solution.records  # For the fields before the coefficients, which need no expanding.
        self.layout: Layout = compact.expanded_layout(solution) if solution.compact else solution.layout
        self.linear = spec.family.linear
        self.dispersed = spec.family.dispersed or spec.cov == "quasi"  # Tests are then t tests.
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

    @functools.cached_property
    def records(self) -> Floats:
        """The records in `layout`, with room for every column of the design."""
        return compact.expanded(self.solution, self.spec.family).records if self.solution.compact else self.head

    def parts(self) -> Iterator[tuple[Integers, Integers, Estimates]]:
        """Models of equal shape, the places (models, any) of their own coefficients, and their estimates of those."""
        if self.solution.compact is None:
            yield np.arange(self.count), np.tile(np.arange(self.layout.size), (self.count, 1)), self
            return
        crossing = self.solution.compact.crossing
        for models, levels, solution in self.solution.compact.parts:
            columns = crossing.own_columns(levels)
            places = compact.coefficient_places(self.spec.family, columns, crossing.columns, self.layout.size)
            yield models, places, self.of_own_columns(solution, columns.shape[1])

    def of_own_columns(self, solution: Solution, columns: int) -> Estimates:
        """The estimates of a part of a compact solution."""
        whole = self.spec.design
        design = Design(columns - whole.intercept, whole.intercept, absorbed=whole.absorbed)
        return Estimates(self.spec._replace(design=design, keys=None), solution)

    @functools.cached_property
    def dependencies(self) -> details.Dependencies:
        """Those of the aliased columns. Their owners count among ``solution.flagged``."""
        return details.dependencies_of(self.solution.details, self.layout.size, self.spec.design.columns)

    @property
    def finite(self) -> Floats:
        """(models, size): the coefficients without what diverges, and with 0 for aliased terms and absent levels."""
        finite = self.records[:, self.layout.coef]
        if self.solution.compact:
            finite = np.where(np.isnan(finite) & self.estimated[:, None], 0.0, finite)
        if len(self.solution.flagged):
            finite = finite.copy()
            finite[self.solution.flagged] = details.finite_of(self.solution.details, self.layout.size)
        return finite

    @property
    def direction(self) -> Floats:
        """(models, size): the separating direction, or zeros."""
        direction = np.zeros((self.count, self.layout.size))
        direction[self.solution.flagged] = details.direction_of(self.solution.details, self.layout.size)
        return direction

    def undetermined(self, gradients: Floats) -> Array:
        """(models, k): whether each of G'b, for G (models or 1, size, k), needs an aliased term or absent level."""
        return compact.undetermined(self.solution, self.spec.family, self.spec.design.columns, gradients)

    def _count(self, field: int) -> Integers:
        return self.head[:, field].astype(np.int64)

    @functools.cached_property
    def status(self) -> Integers:
        return self._count(records.STATUS) if self.solution.statuses is None else self.solution.statuses

    @property
    def estimated(self) -> np.ndarray:
        return self.status & status.NO_ESTIMATE == 0

    @property
    def unconverged(self) -> np.ndarray:
        return self.status & status.NOT_CONVERGED > 0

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
        return self.head[:, records.FIRTH] > 0

    @property
    def rank(self) -> Floats:
        return self.head[:, records.RANK]

    @property
    def constant(self) -> np.ndarray:
        """Whether each model's columns span a constant, with an intercept or otherwise."""
        return np.asarray(self.solution.extras.get("constant", np.full(self.count, self.spec.design.has_constant)) > 0)

    @property
    def df_resid(self) -> Floats:
        """Under a half-life, only as many rows count as the weights are worth."""
        own: Floats | None = self.solution.extras.get("df_resid")
        return self.head[:, records.NOBS] - self.rank if own is None else own

    @property
    def dispersion(self) -> Floats:
        """The factor of the variance function: Pearson's statistic over `df_resid`, or 1 where it is known."""
        if self.linear:
            return self.sigma**2
        return self.head[:, records.DISPERSION] if self.dispersed else np.ones(self.count)

    @property
    def shape(self) -> Floats:
        """The parameter of each model's variance function, for `Family.given`."""
        if not self.estimates_shape:
            return np.full(self.count, self.spec.shape)
        return np.where(self.estimated, self.head[:, records.SHAPE], np.nan)

    @property
    def estimates_shape(self) -> bool:
        return self.spec.family.shape is not None and not self.spec.shape

    @property
    def clusters(self) -> Floats:
        """The clusters of the way that has fewest, or the periods of HAC errors."""
        return self.head[:, records.CLUSTERS]

    @property
    def test_df(self) -> Floats | None:
        """The degrees of freedom of t tests, or None for z tests."""
        if not self.dispersed:
            return None
        df = self.clusters - 1 if self.spec.cov in ("cluster", "HAC") else self.df_resid
        return np.where(df > 0, df, np.nan)

    @property
    def totals(self) -> Floats:
        """(models, classes): the weight of each class."""
        return self.head[:, self.solution.layout.totals]

    @property
    def present(self) -> np.ndarray:
        """(models, classes): whether each class occurs in a model's rows."""
        return self.totals > 0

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

    def _per_coefficient(self, part: slice) -> Floats:
        values = self.records[:, part]
        return values if self.absent is None else np.where(self.absent, np.nan, values)

    @property
    def coef(self) -> Floats:
        return self._per_coefficient(self.layout.coef)

    @property
    def stderr(self) -> Floats:
        return self._per_coefficient(self.layout.stderr)

    @property
    def keeps_root(self) -> bool:
        """Whether there is a `root`, without the cost of forming it."""
        solution = self.solution.compact.parts[0].solution if self.solution.compact else self.solution
        return solution.take(np.arange(0)).roots() is not None

    @property
    def root(self) -> Floats | None:
        """(models, any, size): R with covariance R'R, in which terms without an estimate count as fixed.

        It has room for every column of the design. `root_times` and `parts` need only each model's own.
        """
        if not (self.solution.compact and self.keeps_root):
            return self.solution.roots()
        parts = list(self.parts())
        root = np.zeros((self.count, max(own.layout.size for *_, own in parts), self.layout.size))
        for models, places, own in parts:
            root[models[:, None, None], np.arange(own.layout.size)[:, None], places[:, None]] = own.root
        return root

    def root_times(self, gradients: Floats) -> Floats | None:
        """R G (models, any, k) for G (models or 1, size, k): a root of the covariance of k combinations G'b."""
        if not (self.solution.compact and self.keeps_root):
            return None if (root := self.root) is None else root @ gradients
        parts, gradients = list(self.parts()), np.broadcast_to(gradients, (self.count, *gradients.shape[-2:]))
        product = np.zeros((self.count, max(own.layout.size for *_, own in parts), gradients.shape[2]))
        for models, places, own in parts:
            product[models, : own.layout.size] = own.root_times(gradients[models[:, None], places])
        return product

    @property
    def imputes(self) -> bool:
        """Whether there are `means`."""
        return self.layout.width("means") > 0

    @property
    def means(self) -> Floats | None:
        """(models, columns): what stands in for a missing predictor, with ``missing="mean"``."""
        return self.records[:, self.layout.means] if self.imputes else None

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

    @property
    def test(self) -> tuple[Floats, Floats | None]:
        """The statistic and degrees of freedom behind the p-values."""
        df = None if self.test_df is None else self.test_df[:, None]
        if self.spec.test == "wald":
            return self.statistic, df
        if self.linear and df is not None:
            return np.sqrt(self.nobs[:, None] * np.log1p(self.statistic**2 / df)), None
        ratios = np.sqrt(self._per_coefficient(self.layout.ratios))
        # A scan tests by likelihood ratio only the models that fell back on Firth's penalty.
        return (np.where(self.firth[:, None], ratios, self.statistic) if self.spec.test == "firth" else ratios), None

    @property
    def pvalue(self) -> Floats:
        return tails.two_sided(*self.test)

    @property
    def log10_pvalue(self) -> Floats:
        return tails.log10_two_sided(*self.test)

    def conf_int(self, level: float) -> Floats:
        width = tails.critical_value(level, self.test_df)[..., None] * self.stderr
        return np.stack([self.coef - width, self.coef + width], axis=-1)

    @property
    def deviance(self) -> Floats:
        return self.head[:, records.DEVIANCE]

    @property
    def null_deviance(self) -> Floats:
        return self.head[:, records.NULL_DEVIANCE]

    @property
    def misfit(self) -> Floats:
        """What likelihood-ratio tests take differences of. Deviances under different shapes cannot be compared."""
        return -2 * self.loglik if self.estimates_shape else self.deviance

    def _loglik(self, deviance: Floats) -> Floats:
        n, constant = self.head[:, records.NOBS], self.head[:, records.SATURATED]
        if self.spec.halflife:  # Weights that are a choice give no likelihood.
            return np.full(self.count, np.nan)
        return self.spec.family.loglik(constant, deviance, n, self.totals)

    @property
    def loglik(self) -> Floats:
        return self._loglik(self.deviance)

    def _criterion(self, price: Floats | float) -> Floats:
        """Neither a penalised fit nor one of reweighted classes maximises the data's likelihood."""
        value = price * (self.rank + self.spec.family.dispersed + self.estimates_shape) - 2 * self.loglik
        return value * np.nan if self.spec.reweighted or self.spec.regularised else value

    @property
    def aic(self) -> Floats:
        return self._criterion(2.0)

    @property
    def bic(self) -> Floats:
        return self._criterion(np.log(self.head[:, records.NOBS]))

    @property
    def pseudo_r2(self) -> Floats:
        if self.spec.family.dispersed:  # A density's logarithm depends on the units, so McFadden's ratio would too.
            return self.r2
        return 1 - self.loglik / self._loglik(self.null_deviance)

    @property
    def r2(self) -> Floats:
        return 1 - self.deviance / self.null_deviance

    @property
    def sigma(self) -> Floats:
        if "sigma" in self.solution.extras:
            return np.asarray(self.solution.extras["sigma"])
        return np.sqrt(self.deviance / np.where(self.df_resid > 0, self.df_resid, np.nan))

    @property
    def adj_r2(self) -> Floats:
        rows = self.df_resid + self.rank if self.spec.halflife else self.nobs
        return 1 - (1 - self.r2) * (rows - self.constant) / np.where(self.df_resid > 0, self.df_resid, np.nan)

    @property
    def model_df(self) -> Floats:
        df = self.rank - self.constant
        return np.where((df > 0) & (not (self.spec.regularised or self.spec.halflife)), df, np.nan)

    @property
    def fstat(self) -> Floats:
        return np.maximum(self.null_deviance - self.deviance, 0) / self.model_df / self.sigma**2

    @property
    def f_pvalue(self) -> Floats:
        return np.asarray(special.fdtrc(self.model_df, self.df_resid, self.fstat))
