"""The printed summary of one model, or of a batch."""

import numpy as np

from ..engine import records
from ..engine.views import Floats, Integers
from ..inputs.columns import Array
from ..status import Status
from .estimates import Estimates
from .notes import count_flags, explain, listed
from .page import Grid, Page, compose, number, probability
from .tables import term_labels, term_status

_MOST_ROWS = 200

_TITLES = {
    "ols": "Linear regression",
    "logit": "Logistic regression",
    "poisson": "Poisson regression",
    "multinomial": "Multinomial regression",
    "ordinal": "Ordinal regression",
}
_UNITS = {"groups": "groups", "responses": "responses", "rolling": "windows", "draws": "draws"}
_QUANTILES = ["5%", "25%", "median", "75%", "95%"]


def title(e: Estimates) -> str:
    """Such as "Linear regression of sales"."""
    response = e.spec.names.get("y", "y")
    return _TITLES[e.spec.family] + (
        f" of {response}" if isinstance(response, str) and response != "y" else ""
    )


def _setting(e: Estimates) -> list[str]:
    """What is modelled, and every choice that changes how the numbers are read."""
    spec, lines = e.spec, []
    labels = [] if spec.classes is None else [str(label) for label in spec.classes]
    if spec.family == "logit" and labels:
        lines.append(
            f"Models the probability of {labels[-1]}" + (f", against {labels[0]}." if labels[1:] else ".")
        )
    elif spec.family == "ordinal":
        lines.append(
            f"Classes from low to high: {listed(labels)}. A positive coefficient favours higher ones."
        )
    elif spec.family == "multinomial":
        first = labels[np.argmax(e.present[0])] if e.single and labels else "the first class present"
        rival = "the rest" if spec.method == "ovr" else "the others" if spec.alpha else first
        lines.append(f"Models each class ({listed(labels)}) against {rival}.")
    if spec.reweighted:
        lines.append(
            "Classes are reweighted: probabilities are of the reweighted classes, not the data's own."
        )
    extras = [
        name + (f" ({spec.names[name]})" if name in spec.names else "")
        for name, used in (("weights", spec.weighted), ("offset", spec.has_offset))
        if used
    ]
    if extras:
        lines.append(f"With {' and '.join(extras)}.")
    if e.means is not None:
        lines.append("Missing predictors are replaced by their means.")
    if spec.alpha:
        lines.append(
            f"Penalised, with alpha {spec.alpha:.4g} and l1_ratio {spec.l1_ratio:g}: no standard errors."
        )
    elif spec.cov == "cluster":
        clusters = f", from {e.records[0, records.CLUSTERS]:,.0f} clusters" if e.single else ""
        lines.append(f"Standard errors are cluster-robust{clusters}.")
    elif spec.cov != "classical":
        lines.append(f"Standard errors are robust ({spec.cov}).")
    if e.firth.any():
        lines.append("Firth's penalty is used" + ("." if e.single else f" in {e.firth.sum():,} models."))
    if spec.test == "lr":
        lines.append("P-values are of likelihood-ratio tests; intervals are Wald's.")
    return lines


def _shown(e: Estimates, size: Floats) -> tuple[Integers, list[str]]:
    """Which coefficients to list, given their typical `size`, and a note on those left out."""
    shown, notes = np.arange(e.layout.size), []
    if e.spec.family == "multinomial" and e.spec.method == "softmax" and not e.spec.alpha:
        baseline = np.argmax(e.present.any(axis=0))
        shown = shown[shown // len(e.spec.design.terms) != baseline]
    if e.spec.alpha and e.single:
        notes.append(f"{np.count_nonzero(size):,} of {len(size):,} coefficients are not zero.")
    if len(shown) > _MOST_ROWS:
        which = "largest" if e.spec.alpha else "first"
        notes.append(f"Only the {which} {_MOST_ROWS // 4} of {len(shown):,} are listed: tidy() has them all.")
        shown = (np.argsort(-size, kind="stable") if e.spec.alpha else shown)[: _MOST_ROWS // 4]
    return shown, notes


def _term_grid(e: Estimates, shown: Integers, columns: dict[str, list[str]], marks: list[str]) -> Grid:
    names = {name: list(map(str, levels[codes[shown]])) for name, (codes, levels) in term_labels(e).items()}
    table = names | columns | ({"": marks} if any(marks) else {})
    text = (*range(len(names)), len(names) + len(columns))
    return Grid([list(table), *zip(*table.values(), strict=True)], text)


def _measures(e: Estimates) -> dict[str, Floats]:
    if e.linear:
        own = {"R²": e.r2, "adjusted R²": e.adj_r2, "sigma": e.sigma}
    else:
        own = {"pseudo R²": e.pseudo_r2, "deviance": e.deviance, "null deviance": e.null_deviance}
    return own | {"log-likelihood": e.loglik, "AIC": e.aic, "BIC": e.bic}


def _one_model(e: Estimates, level: float) -> Page:
    coef, flags = e.coef[0], term_status(e)[0]
    shown, notes = _shown(e, abs(coef))
    numbers = {"coef": coef}
    if not e.spec.alpha:
        lower, upper = e.conf_int(level)[0].T
        numbers |= {"stderr": e.stderr[0], "t" if e.linear else "z": e.statistic[0], "p": e.pvalue[0]}
        numbers |= {f"{50 - 50 * level:g}%": lower, f"{50 + 50 * level:g}%": upper}
    if not e.linear:
        numbers["rate ratio" if e.spec.family == "poisson" else "odds ratio"] = np.exp(coef)
    formats = {"p": probability, "t": "{:.2f}".format, "z": "{:.2f}".format}
    columns = {
        name: ["NaN" if np.isnan(value) else formats.get(name, number)(value) for value in values[shown]]
        for name, values in numbers.items()
    }
    marks = np.select([np.isinf(coef), flags & Status.ALIASED > 0], ["SEPARATED", "ALIASED"], "")[
        shown
    ].tolist()

    dropped = f" ({e.n_dropped[0]:,} dropped for missing values)" if e.n_dropped[0] else ""
    measures = [
        f"{name} {number(value[0], 5)}" for name, value in _measures(e).items() if np.isfinite(value[0])
    ]
    quality = [", ".join(part) for part in (measures[:3], measures[3:]) if part]
    if e.linear and np.isfinite(e.fstat[0]) and e.spec.cov == "classical":
        df = f"{e.model_df[0]:,.0f} and {e.df_resid[0]:,.0f} degrees of freedom"
        quality.append(f"F {number(e.fstat[0])} on {df}, p {probability(e.f_pvalue[0])}")
    heading = f"{title(e)}: {e.nobs[0]:,} rows{dropped}"
    return compose(heading, _setting(e), _term_grid(e, shown, columns, marks), notes, quality, explain(e))


def quantiles(values: Floats) -> Floats:
    """(5, columns): quantiles of each column's finite values, by nearest rank."""
    finite = np.isfinite(values)
    ranked = np.sort(np.vstack([np.where(finite, values, np.nan), np.full(values.shape[1], np.nan)]), axis=0)
    ranks = np.rint(np.outer([0.05, 0.25, 0.5, 0.75, 0.95], finite.sum(axis=0) - 1)).astype(np.intp)
    return np.take_along_axis(ranked, ranks, axis=0)


def spread_grid(measures: dict[str, Array]) -> Grid:
    """How each of some values a model is distributed across a batch."""
    table = quantiles(np.column_stack(list(measures.values()))).T
    rows = [
        [name, *(f"{value:,.0f}" if values.dtype.kind == "i" else number(value) for value in row)]
        for (name, values), row in zip(measures.items(), table, strict=True)
        if np.isfinite(row).any()
    ]
    return Grid([["across models", *_QUANTILES], *rows])


def _batch(e: Estimates, level: float) -> Page:
    coef = e.coef
    shown, notes = _shown(e, np.nansum(abs(coef), axis=0))
    columns = {"models": [f"{count:,}" for count in np.isfinite(coef[:, shown]).sum(axis=0)]}
    columns |= {
        name: list(map(number, row)) for name, row in zip(_QUANTILES, quantiles(coef[:, shown]), strict=True)
    }
    if not e.spec.alpha:
        p = e.pvalue[:, shown]
        shares = (p < 1 - level).sum(axis=0) / np.isfinite(p).sum(axis=0)
        columns[f"p < {1 - level:.3g}"] = ["NaN" if np.isnan(share) else f"{share:.0%}" for share in shares]
    aliased = np.count_nonzero(term_status(e)[:, shown] & Status.ALIASED, axis=0)
    marks = [
        ", ".join(f"{name} in {count:,}" for name, count in (("ALIASED", one), ("SEPARATED", other)) if count)
        for one, other in zip(aliased, np.isinf(coef[:, shown]).sum(axis=0), strict=True)
    ]
    failed = np.flatnonzero(e.status)
    state = [f"{e.count - len(failed):,} OK" + (f", {count_flags(e.status)}." if len(failed) else ".")]
    if len(failed):
        first = ", ".join(map(str, e.keys.take(failed[:5]).labels())) + (", ..." if len(failed) > 5 else ".")
        state.append(f"Not OK: {first} Select them with fits[~fits.ok].")
    by = f" by {', '.join(e.keys.names)}" if e.spec.layout == "groups" else ""
    heading = f"{title(e)}: {e.count:,} {_UNITS.get(e.spec.layout, 'models')}{by}"
    notes.append(
        "The table gives quantiles of the finite coefficients. tidy() and glance() list every model."
    )
    measures = spread_grid(
        {"rows": e.nobs} | ({"dropped": e.n_dropped} if e.n_dropped.any() else {}) | _measures(e)
    )
    return compose(heading, _setting(e) + state, _term_grid(e, shown, columns, marks), notes, measures)


@np.errstate(all="ignore")
def summarise(e: Estimates, level: float) -> Page:
    """A table of one model's terms, or of their distribution across a batch."""
    return _one_model(e, level) if e.single else _batch(e, level)
