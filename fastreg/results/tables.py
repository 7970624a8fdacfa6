"""Tables of a fit, in the caller's frame library."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..core.status import Status
from ..engine.runtime.views import Floats, Integers
from ..inputs.columns import Array
from ..inputs.levels import Coded
from .estimates import Estimates
from .wald import wald

_STATUS_NAMES = np.array([Status(flags).name for flags in range(2 * max(Status))], object)


def _series(name: str, values: Array | Coded, backend: Any) -> Any:
    import narwhals as nw

    if not isinstance(values, Coded):
        return nw.new_series(name, values.tolist() if values.dtype.kind in "OU" else values, backend=backend)
    return _series(name, values.levels, backend)[values.codes]


def build_table(e: Estimates, models: Integers | None, columns: Mapping[str, Array | Coded]) -> Any:
    """The keys of `models`, then `columns`. Repeated labels come as `Coded`, so each is converted once."""
    backend, keys = e.spec.backend, e.keys
    table: dict[str, Any] = {}
    for number, name in enumerate(() if e.single or models is None else keys.names):
        assert models is not None
        while name in columns or name in table:
            name += "_key"
        if keys.series and keys.series[number].implementation.value == backend:
            table[name] = keys.series[number][models]
        else:
            table[name] = Coded(models, keys.column(number))
    table |= columns
    if backend is None:
        return {name: v.levels[v.codes] if isinstance(v, Coded) else np.array(v) for name, v in table.items()}
    import narwhals as nw

    for name, values in table.items():
        series = values if isinstance(values, nw.Series) else _series(name, values, backend)
        table[name] = nw.maybe_reset_index(series)
    return nw.from_dict(table).to_native()


def term_labels(e: Estimates) -> dict[str, Coded]:
    """The class, for `multinomial`, and the term of each coefficient. A threshold is named low|high."""
    terms, position = list(e.spec.design.terms), np.arange(e.layout.size)
    if e.spec.family.nominal:
        classes = Coded(position // len(terms), e.classes)
        return {"class": classes, "term": Coded(position % len(terms), np.array(terms, object))}
    if e.spec.family.ordered:
        terms = terms[1:] + [f"{low}|{high}" for low, high in zip(e.classes, e.classes[1:], strict=False)]
    return {"term": Coded(position, np.array(terms, object))}


def term_status(e: Estimates) -> Integers:
    """(models, size): each model's status, with ALIASED left only on the terms of a dependency."""
    flags = np.repeat(e.status[:, None] & ~int(Status.ALIASED), e.layout.size, axis=1)
    if len(e.solution.flagged):
        involved = np.zeros((len(e.solution.flagged), e.spec.design.columns), bool)
        involved[e.dependencies.owners, e.dependencies.columns] = True
        if e.spec.family.ordered:  # The thresholds play the part of the intercept.
            involved = involved[:, [*range(1, involved.shape[1]), *[0] * (len(e.classes) - 1)]]
        flags[e.solution.flagged] |= np.tile(involved, e.layout.size // involved.shape[1]) * int(Status.ALIASED)
    return flags


def _repeated(labels: Coded, count: int) -> Coded:
    return Coded(np.tile(labels.codes, count), labels.levels)


@np.errstate(all="ignore")
def tidy(e: Estimates, level: float, exponentiate: bool) -> Any:
    """A row for each model and coefficient."""
    if exponentiate and e.spec.family.link.ratio is None:
        raise ValueError(f"exponentiate=True gives odds or rate ratios, which {e.spec.family} fits do not have")
    scale = np.exp if exponentiate else np.asarray
    ends = scale(e.conf_int(level))
    numbers = {"coef": scale(e.coef), "stderr": e.stderr, "statistic": e.statistic, "pvalue": e.pvalue}
    numbers |= {"lower": ends[..., 0], "upper": ends[..., 1]}
    columns: dict[str, Any] = {name: _repeated(labels, e.count) for name, labels in term_labels(e).items()}
    columns |= {name: values.ravel() for name, values in numbers.items()}
    columns["status"] = Coded(term_status(e).ravel(), _STATUS_NAMES)
    return build_table(e, np.repeat(np.arange(e.count), e.layout.size), columns)


@np.errstate(all="ignore")
def glance(e: Estimates) -> Any:
    """A row for each model."""
    names = ["n_iter", "nobs", "n_dropped", "df_resid", "loglik", "deviance", "null_deviance", "aic", "bic"]
    names += ["r2", "adj_r2", "sigma", "fstat", "f_pvalue"] if e.linear else ["pseudo_r2", "firth"]
    columns = {"status": Coded(e.status, _STATUS_NAMES), "ok": e.status == 0}
    return build_table(e, np.arange(e.count), columns | {name: getattr(e, name) for name in names} | nuisances(e))


def nuisances(e: Estimates) -> dict[str, Floats]:
    """The parameters of the variance, for a family whose `sigma` does not tell them."""
    found = {} if e.spec.family.shape is None else {e.spec.family.shape.name: e.shape}
    return found | ({"dispersion": e.dispersion} if e.dispersed and not e.linear else {})


def coefficients_of_variables(e: Estimates) -> dict[str, Integers]:
    """The places among a model's coefficients of each variable's terms, in every class."""
    design, places = e.spec.design, {}
    at = int(design.intercept and not e.spec.family.ordered)
    starts = np.arange(0, e.layout.size if e.spec.family.nominal else 1, design.columns)
    for name, terms in design.variables:
        places[name] = np.add.outer(starts, np.arange(at, at + len(terms))).ravel()
        at += len(terms)
    return places


@np.errstate(all="ignore")
def term_tests(e: Estimates) -> Any:
    """A row for each model and variable: F for `ols`, and otherwise chi-squared."""
    from scipy import special

    places, coef, stderr, root = coefficients_of_variables(e), e.coef, e.stderr, e.root
    statistic, df = np.full((e.count, len(places)), np.nan), np.zeros((e.count, len(places)), np.int64)
    for number, (name, own) in enumerate(() if e.spec.regularised else places.items()):
        if root is None and len(own) > 1:
            raise ValueError(f"a joint test of {name!r} needs the covariance, which this fit does not keep")
        part = None if root is None else root[:, :, own]
        statistic[:, number], df[:, number] = wald(coef[:, own], stderr[:, own], part)
    if e.test_df is None:
        pvalue = special.chdtrc(df, statistic)
    else:
        statistic /= df
        pvalue = special.fdtrc(df, e.test_df[:, None], statistic)
    labels = _repeated(Coded(np.arange(len(places)), np.array(list(places), object)), e.count)
    columns = {"term": labels, "df": df.ravel(), "statistic": statistic.ravel(), "pvalue": pvalue.ravel()}
    return build_table(e, np.repeat(np.arange(e.count), len(places)), columns)
