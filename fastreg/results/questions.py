"""The questions that follow a fit: of one term, of combinations, of the mean response, and across a batch."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from ..core.options import check_choice
from ..engine.runtime.views import Floats
from . import tables, tails
from .contrast import contrast
from .effect_notes import refuse_absorbed
from .effects import read_with_effects
from .fields import Fields
from .margins import margins
from .observed import read_response
from .predict import predict_cells
from .profile import profile
from .shrink import shrink
from .term_tests import term_tests


class Term(NamedTuple):
    """One term's estimate and inference. A batch has an axis of models, and `multinomial` one of classes."""

    coef: Any
    stderr: Any
    statistic: Any
    pvalue: Any
    lower: Any
    upper: Any


class Questions(Fields):
    """The part of `Fit` that draws conclusions from its estimates. Everything follows the fit's ``cov``."""

    def term(self, name: str, level: float = 0.95) -> Term:
        """One term's ``coef``, ``stderr``, ``statistic``, ``pvalue``, ``lower`` and ``upper``, as attributes.

        Parameters
        ----------
        name : str
            One of `terms`, or a threshold as `tidy` names it.
        level : float
            The coverage of ``lower`` and ``upper``.
        """
        numbers = tables.inference(self._estimates, tables.places_of(self._estimates, name), level)
        which = slice(None) if self._spec.family.nominal else 0
        return Term(**{field: self._present(values[:, which]) for field, values in numbers.items()})

    def term_tests(self) -> Any:
        """A table with a joint Wald test of each variable's terms: F if the fit has t tests, or else chi-squared.

        The tests are of Type II: a variable is tested after all that do not contain it, so no coding or origin
        changes them.
        """
        return term_tests(self._estimates)

    def contrast(self, *hypotheses: Any, joint: bool = False, level: float = 0.95) -> Any:
        """Estimate and test linear combinations of the coefficients.

        Parameters
        ----------
        *hypotheses : str or matrix
            Such as ``"a - b"`` or ``"2 * c = 1"``, in the names of `terms`; or rows with a multiple of each term.
        joint : bool, default False
            Test that all of them hold at once.
        level : float
            The coverage of ``lower`` and ``upper``.

        Returns
        -------
        table
            A row for each model and hypothesis, whose ``coef`` is its left side less its right, or NaN if that
            cannot be estimated. A joint test has a row of ``df``, ``statistic`` and ``pvalue`` for each model.
        """
        check_choice("joint", joint, (False, True))
        return contrast(self._estimates, hypotheses, joint, level)

    def margins(
        self,
        data: Any,
        variables: str | Sequence[str] | None = None,
        kind: Literal["difference", "ratio"] = "difference",
        at: Mapping[str, Any] | None = None,
        *,
        level: float = 0.95,
        weights: Any = None,
        frequencies: Any = None,
        offset: Any = None,
        by: Any = None,
        absorb: Any = None,
    ) -> Any:
        """Average effects on the mean response or on each class's probability, with delta-method errors.

        Parameters
        ----------
        data : table, array or sparse matrix
            The rows to average over, as for `predict`. Those without a prediction are left out.
        variables : str or list of str, optional
            Columns of the data, whose effects pass through every interaction and transform. By default, all.
        kind : {"difference", "ratio"}, default "difference"
            The slope of a number, and each level's average less the baseline's. A "ratio" divides the averages,
            and is tested against 1. That of a number is for one more unit, or for 1 against 0 if it has only those.
        at : mapping, optional
            Values that every row takes first. A list of values gives rows for each, and a column that says which.
        level : float
            The coverage of ``lower`` and ``upper``.
        weights, frequencies, offset, by, absorb : array or column name, optional
            By default, the columns of `data` that the fit named. The first two weight the averages.

        Returns
        -------
        table
            A row for each model, ``variable``, ``level`` and class. What cannot be estimated is NaN.
        """
        check_choice("kind", kind, ("difference", "ratio"))
        tails.check_level(level)
        given = {"weights": weights, "frequencies": frequencies, "offset": offset, "by": by, "absorb": absorb}
        return margins(self._estimates, data, variables, kind == "ratio", at, level, **given)

    def profile(
        self,
        data: Any,
        y: Any = None,
        level: float = 0.95,
        *,
        weights: Any = None,
        frequencies: Any = None,
        offset: Any = None,
        by: Any = None,
    ) -> Floats:
        """Profile-likelihood intervals, which hold their coverage better than Wald's where events are few.

        Parameters
        ----------
        data, y, weights, frequencies, offset, by
            The rows that were fitted, as for `evaluate`.
        level : float
            The coverage.

        Returns
        -------
        numpy.ndarray
            The shape of `conf_int`. A Firth fit profiles its penalised likelihood, and a separated term has one
            infinite end.
        """
        refuse_absorbed(self._estimates, "profile", "the effects as coefficients")
        if isinstance(y, float):  # No response is a bare number, so this is profile(data, 0.9).
            y, level = None, y
        given = {"y": y, "weights": weights, "frequencies": frequencies, "offset": offset, "by": by}
        return self._present(self._by_term(profile(self._estimates, data, level, **given)))

    def residuals(self, data: Any, y: Any = None, *, offset: Any = None, by: Any = None, absorb: Any = None) -> Floats:
        """The response less its prediction, for any rows, given as for `evaluate`.

        Returns
        -------
        numpy.ndarray
            The shape of `predict`. With several classes, each one's indicator less its probability.
        """
        e = self._estimates
        rows = read_with_effects(e, data, offset, by, absorb, y)
        response, predicted = read_response(rows, y), predict_cells(e, rows)
        if e.several:
            response = (response[..., None] == np.arange(predicted.shape[-1])) + 0 * response[..., None]
        return rows.present(np.subtract(response, predicted, out=predicted))

    def shrink(self, term: str) -> Self:
        """Let the models of a batch borrow strength from each other for one term.

        Parameters
        ----------
        term : str
            The term whose true values are taken to be normal across the models, with a mean and variance by REML.

        Returns
        -------
        Fit
            A batch in which that term is its empirical-Bayes posterior, with `prior_mean` and `prior_sd`. The other
            terms move by their covariance with it. A model without an estimate of the term stays as it was, and so
            do the measures of fit, such as `deviance`.
        """
        refuse_absorbed(self._estimates, "shrink", "the covariance of the effects with the term")
        return type(self)(*shrink(self._estimates, term))

    def _prior(self, name: str) -> float:
        if not self._spec.shrunk:
            raise AttributeError(f"only the result of shrink has a {name}")
        return float(getattr(self._spec, name))

    @property
    def prior_mean(self) -> float:
        """The mean of the prior of the term that `shrink` was last given."""
        return self._prior("prior_mean")

    @property
    def prior_sd(self) -> float:
        """The standard deviation of that prior: how much the models truly differ."""
        return self._prior("prior_sd")
