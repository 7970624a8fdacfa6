"""Tables of a fit, in the caller's frame library."""

from collections.abc import Mapping
from typing import Any

import numpy as np
lazy import narwhals as nw

from ..core.compact import expanded
from ..core.options import check_choice
from ..core.status import Status
from ..engine.runtime.views import Floats, Integers
from ..inputs.columns import Array
from ..inputs.levels import Coded
from . import tails
from .adjust import ADJUSTMENTS, adjusted
from .effect_notes import within_r2
from .estimates import Estimates
from .notes import listed

_STATUS_NAMES = np.array([Status(flags).name for flags in range(2 * max(Status))], object)


def _series(name: str, values: Array | Coded, backend: Any) -> Any:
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


def term_status(e: Estimates, places: Integers | slice = slice(None)) -> Integers:
    """(models, any): each model's status for some coefficients, with ALIASED left only on the terms of a dependency."""
    q, at = e.spec.design.columns, np.arange(e.layout.size)[places]
    flags = np.repeat(e.status[:, None] & ~int(Status.ALIASED), len(at), axis=1)
    if len(e.solution.flagged):
        involved = np.zeros((len(e.solution.flagged), q), bool)
        involved[e.dependencies.owners, e.dependencies.columns] = True
        # An ordinal model's thresholds play the part of the intercept.
        columns = np.where(at < q - 1, at + 1, 0) if e.spec.family.ordered else at % q
        flags[e.solution.flagged] |= involved[:, columns] * int(Status.ALIASED)
    return flags


def model_table(e: Estimates, labels: Mapping[str, Coded], numbers: Mapping[str, Any]) -> Any:
    """A row for each model and each of k `labels`, with `numbers` (models, k), which may be `Coded`."""
    each = next(iter(numbers.values())).shape[1]
    columns: dict[str, Any] = {name: Coded(np.tile(codes, e.count), levels) for name, (codes, levels) in labels.items()}
    for name, values in numbers.items():
        columns[name] = Coded(values.codes.ravel(), values.levels) if isinstance(values, Coded) else values.ravel()
    return build_table(e, np.repeat(np.arange(e.count), each), columns)


def places_of(e: Estimates, name: Any, variables: bool = False) -> Integers:
    """The places of a term's coefficient in each class, or else, if `variables` count, of all of a variable's."""
    codes, terms = term_labels(e)["term"]
    if len(places := np.flatnonzero((terms == str(name))[codes])):
        return places
    if (own := coefficients_of_variables(e).get(str(name))) is None:
        raise ValueError(f"the model has no term {name!r}: its terms are {listed(terms)}")
    if not variables:
        raise ValueError(f"{name!r} is a variable, not a term: name one of {listed(terms[np.unique(codes[own])])}")
    return own


@np.errstate(all="ignore")
def inference(e: Estimates, places: Integers | slice, level: float) -> dict[str, Floats]:
    """(models, any): some coefficients, with their errors, tests and intervals."""
    if e.solution.compact and e.absent is None and not isinstance(places, slice):
        e, places = Estimates(e.spec, expanded(e.solution, e.spec.family, places)), slice(None)
    coef, stderr, (statistic, df) = e.coef[:, places], e.stderr[:, places], e.test
    width = tails.critical_value(level, e.test_df)[..., None] * stderr
    numbers = {"coef": coef, "stderr": stderr, "statistic": e.statistic[:, places]}
    return numbers | {"pvalue": tails.two_sided(statistic[:, places], df), "lower": coef - width, "upper": coef + width}


def check_exponentiate(e: Estimates, exponentiate: bool) -> None:
    """Raise if ratios are asked of a family whose coefficients give none."""
    if exponentiate and not e.spec.family.link.ratio:
        raise ValueError(f"exponentiate=True gives odds or rate ratios, which {e.spec.family} fits do not have")


@np.errstate(all="ignore")
def tidy(e: Estimates, level: float, exponentiate: bool, terms: Any = None, adjust: str | None = None) -> Any:
    """A row for each model and coefficient."""
    check_choice("adjust", adjust, (None, *ADJUSTMENTS))
    check_exponentiate(e, exponentiate)
    places: Any = slice(None)
    if terms is not None:
        names = terms if np.ndim(terms) else [terms]
        places = np.array(list(dict.fromkeys(at for name in names for at in places_of(e, name, True))), np.int64)
    numbers: dict[str, Any] = inference(e, places, level)
    if exponentiate:
        numbers |= {name: np.exp(numbers[name]) for name in ("coef", "lower", "upper")}
    numbers["status"] = Coded(term_status(e, places), _STATUS_NAMES)
    if adjust:
        numbers["adjusted_pvalue"] = adjusted(numbers["pvalue"], adjust)
    labels = {name: Coded(codes[places], levels) for name, (codes, levels) in term_labels(e).items()}
    return model_table(e, labels, numbers)


@np.errstate(all="ignore")
def glance(e: Estimates) -> Any:
    """A row for each model."""
    names = ["n_iter", "nobs", "n_dropped", "df_resid", "loglik", "deviance", "null_deviance", "aic", "bic"]
    names += ["r2", "adj_r2", "sigma", "fstat", "f_pvalue"] if e.linear else ["pseudo_r2", "firth"]
    columns = {"status": Coded(e.status, _STATUS_NAMES), "ok": e.status == 0}
    return build_table(
        e, np.arange(e.count), columns | {name: getattr(e, name) for name in names} | within_r2(e) | nuisances(e)
    )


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
