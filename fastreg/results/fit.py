"""The result of every fitting function."""

import functools
import os
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Literal, Protocol, TypedDict, Unpack, overload

import numpy as np

from ..core.options import check_choice, check_count
from ..engine.runtime.views import Floats
from ..inputs.columns import Array, is_dask
from ..inputs.groups import Keys
from ..inputs.records import is_records
from . import storage, tables
from .diagnose import diagnose
from .effect_notes import refuse_absorbed
from .effects import effects_table, read_with_effects
from .evaluate import Evaluation, evaluate
from .findings import Diagnosis
from .intervals import interval_cells
from .new_rows import NewRows
from .page import Page
from .predict import classify_cells, predict_cells
from .questions import Questions
from .serve import Server
from .summary import summarise
from .windows import index_of, select_windows
lazy from .predict_dask import predict_collection


class _Predicting(TypedDict, total=False):
    offset: Any
    by: Any
    absorb: Any
    kind: Literal["response", "link"]
    threads: int | None


class _Lazy(Protocol):
    def __dask_graph__(self) -> Any: ...


class Fit(Questions):
    """One fitted model, or a batch of them.

    A fit is immutable and holds no training rows. In a batch every field has a leading axis of models,
    ``len(fits)`` counts them, ``fits[i]`` is one of them, and slices and masks give a smaller batch.
    """

    def summary(self, level: float = 0.95) -> Page:
        """A report to print, with intervals of coverage `level`. In a notebook it shows as HTML."""
        return summarise(self._estimates, level)

    def tidy(
        self,
        level: float = 0.95,
        exponentiate: bool = False,
        *,
        terms: Any = None,
        adjust: Literal["BH", "holm", "bonferroni"] | None = None,
    ) -> Any:
        """A table with a row for each model and coefficient.

        Parameters
        ----------
        level : float
            The coverage of ``lower`` and ``upper``.
        exponentiate : bool
            Give ``coef``, ``lower`` and ``upper`` as odds or rate ratios.
        terms : str or list of str, optional
            The terms or variables to list. By default, all.
        adjust : {"BH", "holm", "bonferroni"}, optional
            Add ``adjusted_pvalue``, which allows for testing each term in all the models. "BH" controls the share
            of false discoveries, and the others the chance of any.

        Returns
        -------
        table of the library that the fit was given, or dict of arrays
            Its ``status`` is the model's, except that ALIASED marks only the terms of a dependency.
        """
        return tables.tidy(self._estimates, level, exponentiate, terms, adjust)

    def glance(self) -> Any:
        """A table with a row for each model: its key and its statistics."""
        return tables.glance(self._estimates)

    @property
    def effects(self) -> Any:
        """A table of the absorbed effects: ``factor``, ``level`` and ``effect``, after a batch's keys.

        The first factor holds the constant. In each other, the first level of each connected set has the effect 0.
        """
        if not self._spec.design.absorbed:
            raise AttributeError("only a fit with absorb=, or a | in its formula, has effects")
        return effects_table(self._estimates)

    def _rows(self, X: Any, offset: Any, by: Any, *others: Any, absorb: Any = None) -> NewRows:
        return read_with_effects(self._estimates, X, offset, by, absorb, *others)

    @functools.cached_property
    def _server(self) -> Server:
        return Server(self._estimates)

    @overload
    def predict(self, X: _Lazy, **options: Unpack[_Predicting]) -> Any: ...
    @overload
    def predict(self, X: object, **options: Unpack[_Predicting]) -> Floats: ...
    def predict(
        self,
        X: Any,
        *,
        offset: Any = None,
        by: Any = None,
        absorb: Any = None,
        kind: Literal["response", "link"] = "response",
        threads: int | None = None,
    ) -> Any:
        """Predict means or probabilities.

        Parameters
        ----------
        X : array, table, sparse matrix, Dask collection, mapping or list of mappings
            New rows. A table's columns are matched by name. So are those of a mapping, which holds one record's
            values or whole columns, and in which a key or level of the wrong type is an error.
        offset, by, absorb : array or column name, optional
            Needed if the fit had them, unless `X` has the columns that it named.
        kind : {"response", "link"}, default "response"
            "link" gives the linear predictor.
        threads : int, optional
            The default is every usable core.

        Returns
        -------
        numpy.ndarray
            ``(n,)``; ``(B, n)`` for a stack and ``(n, k)`` for k responses. Several classes add a last axis.
            NaN where a value is missing, the key has no model, or the model cannot estimate the row.
        """
        check_choice("kind", kind, ("response", "link"))
        if threads is not None:
            check_count("threads", threads)
        is_servable = by is None and absorb is None and is_records(X)
        if is_servable and (served := self._server.predict(X, offset, kind == "link")) is not None:
            return served
        if is_dask(X):
            return predict_collection(self, X, offset=offset, by=by, absorb=absorb, kind=kind)
        rows = self._rows(X, offset, by, absorb=absorb)
        return rows.present(predict_cells(self._estimates, rows, kind == "link", threads))

    def classify(
        self, X: Any, threshold: float = 0.5, *, offset: Any = None, by: Any = None, absorb: Any = None
    ) -> Array:
        """Predict labels, for arguments as in `predict`, as an array that is masked where that gives NaN.

        A model of two classes gives the modelled one where its probability is at least `threshold`.
        `multinomial` and `ordinal` give the most probable class.
        """
        rows = self._rows(X, offset, by, absorb=absorb)
        return rows.present(classify_cells(self._estimates, rows, threshold))

    def predict_interval(
        self,
        X: Any,
        kind: Literal["confidence", "prediction"] = "confidence",
        level: float = 0.95,
        *,
        weights: Any = None,
        offset: Any = None,
        by: Any = None,
    ) -> Floats:
        """Intervals round `predict`.

        Parameters
        ----------
        X, offset, by
            As for `predict`.
        kind : {"confidence", "prediction"}, default "confidence"
            Whether to cover the mean or probability, or (for `ols`) a new response.
        level : float
            The coverage.
        weights : array or column name, optional
            The new responses' weights, which prediction intervals of a weighted fit need.

        Returns
        -------
        numpy.ndarray
            The shape of `predict`, with the lower and upper ends as a last axis.
        """
        check_choice("kind", kind, ("confidence", "prediction"))
        refuse_absorbed(self._estimates, "predict_interval", "the errors of the effects")
        if kind == "prediction" and not self._spec.family.linear:
            raise ValueError(f"prediction intervals are for ols; {self.family} fits have kind='confidence'")
        rows = self._rows(X, offset, by, weights)
        precision = None
        if kind == "prediction":
            precision = rows.weights(weights, self._spec.weighted)
            precision = rows.ones if precision is None else precision
        return rows.present(interval_cells(self._estimates, rows, level, precision))

    def evaluate(
        self,
        X: Any,
        y: Any = None,
        threshold: float = 0.5,
        *,
        weights: Any = None,
        frequencies: Any = None,
        offset: Any = None,
        by: Any = None,
        absorb: Any = None,
        pooled: bool = False,
    ) -> Evaluation:
        """Score the predictions of some rows against their responses.

        Parameters
        ----------
        X, offset, by, absorb
            As for `predict`.
        y, weights, frequencies : array or column name, optional
            By default, the columns of `X` that the fit named.
        threshold : float
            The probability from which a row counts as positive.
        pooled : bool
            Score a batch's predictions together, as suits the forecasts of `rolling`.

        Returns
        -------
        Evaluation
            The metrics, as attributes.
        """
        rows = self._rows(X, offset, by, y, weights, frequencies, absorb=absorb)
        return evaluate(self._estimates, rows, y, weights, threshold, pooled, frequencies)

    def diagnose(
        self,
        X: Any,
        y: Any = None,
        *,
        weights: Any = None,
        frequencies: Any = None,
        offset: Any = None,
        by: Any = None,
        cluster: Any = None,
    ) -> Diagnosis:
        """Check the model's assumptions on the rows that it was fitted to, given as for `evaluate`.

        `cluster` gives the clusters or times again, where some are missing and the fit did not name their columns.

        Returns
        -------
        Diagnosis
            Residuals, influence and tests. Printing it says which assumptions look broken, and what to try.
        """
        refuse_absorbed(self._estimates, "diagnose", "the leverage of each row")
        rows = self._rows(X, offset, by, y, weights, frequencies, cluster)
        return diagnose(self._estimates, rows, y, weights, frequencies, cluster)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fit to an ``.npz`` file, which `fastreg.load` reads."""
        storage.save(self._spec, self._solution, path)

    @property
    def _keys(self) -> Keys:
        return self._estimates.keys

    @property
    def keys(self) -> Any:
        """The label of each model in a batch: its group's key, its response's name, or its number."""
        return None if self._single else self._keys.labels()

    def get(self, key: Any) -> Fit:
        """The model with this key, which is a tuple if the groups have several columns.

        Of a rolling fit, a group's key gives its latest model, and a key that ends in a time its latest by then.
        """
        if self._spec.layout == "rolling":
            return self[index_of(self._keys).index(key)]
        return self[self._keys.index(key)]

    def __len__(self) -> int:
        if self._single:
            raise TypeError("a single fit is not a batch of models")
        return len(self._solution.records)

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, which: Any) -> Fit:
        count = len(self)
        hint = "fits[...] takes positions, a slice or a mask; to look up a key, use fits.get(key)"
        if isinstance(which, int | np.integer):
            if not -count <= which < count:
                raise IndexError(f"there is no model {which} among {count:,}: {hint}")
            spec = self._spec._replace(layout="single", keys=None, row_models=None)
            if (formula := spec.design.formula) and formula.key_columns:
                own = self._keys.take(np.array([which]))
                formula = formula.of_group([own.column(number) for number in range(len(own.names))])
                spec = spec._replace(design=replace(spec.design, formula=formula))
            if self._spec.layout in ("responses", "grouped responses") and self._keys.names[-1] == "response":
                spec = spec._replace(names={**spec.names, "y": self._keys.levels[-1][self._keys.codes[-1, which]]})
            return Fit(spec, self._solution.take(np.array([which % count])))
        if not isinstance(which, slice) and (np.ndim(which) != 1 or isinstance(which, tuple)):
            raise TypeError(hint)
        models = np.arange(count)[which if isinstance(which, slice) or len(which) else slice(0)]
        spec = select_windows(self._spec, count, models) if self._spec.layout == "rolling" else self._spec
        return Fit(spec._replace(keys=self._keys.take(models)), self._solution.take(models))

    def __iter__(self) -> Iterator[Fit]:
        return (self[model] for model in range(len(self)))

    def __repr__(self) -> str:
        if self._single:
            return f"<Fit {self.family}: {len(self.terms)} terms, {self.nobs:,} rows, {self.status.name}>"
        return f"<Fit {self.family}: {len(self):,} models of {len(self.terms)} terms, {self.ok.sum():,} OK>"
