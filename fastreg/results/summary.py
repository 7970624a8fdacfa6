"""The printed summary of one model, or of a batch."""

import numpy as np
lazy from scipy import special

from ..core.status import Status
from ..engine.runtime.views import Floats, Integers
from ..inputs.columns import Array
from .effect_notes import describe_effects, doubts_about_effects, n_missing, within_r2
from .error_notes import doubts_about_errors, kind_of_errors
from .estimates import Estimates
from .notes import among, count_flags, explain, lacking_levels, listed
from .page import Grid, Page, compose, number, probability
from .tables import nuisances, term_labels, term_status
from .tails import check_level

_MOST_ROWS = 200
_MOST_SIDE_BY_SIDE = 6

_UNITS = {"groups": "groups", "responses": "responses", "rolling": "windows", "draws": "draws"}
_QUANTILES = ["5%", "25%", "median", "75%", "95%"]


def title(e: Estimates) -> str:
    """Such as "Linear regression of sales"."""
    response = e.spec.names.get("y", "y")
    return e.spec.family.title + (f" of {response}" if isinstance(response, str) and response != "y" else "")


def _setting(e: Estimates) -> list[str]:
    """What is modelled, and every choice that changes how the numbers are read."""
    spec, lines = e.spec, []
    labels = [] if spec.classes is None else [str(label) for label in spec.classes]
    if spec.family.binary and labels:
        lines.append(f"Models the probability of {labels[-1]}" + (f", against {labels[0]}." if labels[1:] else "."))
    elif spec.family.ordered:
        lines.append(f"Classes from low to high: {listed(labels)}. A positive coefficient favours higher ones.")
    elif spec.family.nominal:
        first = labels[np.argmax(e.present[0])] if e.single and labels else "the first class present"
        rival = "the rest" if spec.method == "ovr" else "the others" if spec.alpha else first
        lines.append(f"Models each class ({listed(labels)}) against {rival}.")
    if spec.family.shape and e.estimates_shape:
        lines.append(f"{spec.family.shape.name} is estimated by maximum likelihood. Errors and tests take it as known.")
        if limit := np.isinf(e.shape).sum():
            lines.append(f"It is infinite{among(e, limit)}: there is no overdispersion, and the fit is Poisson's.")
    lines += describe_effects(e)
    if spec.reweighted:
        lines.append("Classes are reweighted: probabilities are of the reweighted classes, not the data's own.")
    extras = [
        name + (f" ({spec.names[name]})" if name in spec.names else "")
        for name, used in (("weights", spec.weighted), ("frequencies", spec.repeated), ("offset", spec.has_offset))
        if used
    ]
    if extras:
        lines.append(f"With {' and '.join(extras)}.")
    if spec.halflife:
        lines.append(f"Weights fall by half over {spec.halflife}.")
    if e.means is not None:
        lines.append("Missing predictors are replaced by their means.")
    if spec.alpha:
        how = "Bounded and penalised" if spec.bounded else "Penalised"
        lines.append(f"{how}, with alpha {spec.alpha:.4g} and l1_ratio {spec.l1_ratio:g}: no standard errors.")
    elif spec.bounded:
        lines.append("The coefficients are bounded: no standard errors.")
    else:
        lines += kind_of_errors(e)
    if e.firth.any():
        lines.append(f"Firth's penalty is used{among(e, e.firth)}.")
    if spec.test == "lr":
        lines.append("P-values are of likelihood-ratio tests; intervals are Wald's. profile() gives ones that agree.")
    if spec.shrunk:
        prior = f"a prior of mean {number(spec.prior_mean)} and standard deviation {number(spec.prior_sd)}"
        lines.append(f"Shrunk: {listed(spec.shrunk)}, {'the last ' * (len(spec.shrunk) > 1)}towards {prior}.")
        lines.append("The measures of fit are from before shrinking.")
    return lines


def _cautions(e: Estimates) -> list[str]:
    """What makes the inference mislead although the status is OK."""
    if e.dispersed:
        found = (e.deviance == 0) & (e.df_resid > 0)
        note = "The fit is exact{}: is the response built from the predictors?"
    elif not e.spec.family.has_classes and e.spec.cov == "classical" and not e.spec.regularised:
        found = (e.deviance > 2 * e.df_resid) & (special.chdtrc(e.df_resid, e.deviance) < 0.001)
        note = "The counts look overdispersed{}, which makes these errors too small. Try cov='quasi' or cov='HC3'."
    else:
        return []
    return [note.format(among(e, found))] * bool(found.any())


def _shown(e: Estimates, size: Floats) -> tuple[Integers, list[str]]:
    """Which coefficients to list, given their typical `size`, and a note on those left out."""
    shown, notes = np.arange(e.layout.size), lacking_levels(e)
    if e.spec.family.nominal and e.spec.method == "softmax" and not e.spec.alpha:
        baseline = np.argmax(e.present.any(axis=0))
        shown = shown[shown // e.spec.design.columns != baseline]
    if e.spec.alpha and e.single:
        notes.append(f"{np.count_nonzero(size):,} of {len(size):,} coefficients are not zero.")
    if len(shown) > _MOST_ROWS:
        which = "largest" if e.spec.alpha else "first"
        notes.append(f"Only the {which} {_MOST_ROWS // 4} of {len(shown):,} are listed: tidy() has them all.")
        shown = (np.argsort(-size, kind="stable") if e.spec.alpha else shown)[: _MOST_ROWS // 4]
    return shown, notes


def _term_grid(e: Estimates, shown: Integers, columns: list[list[str]], marks: list[str]) -> Grid:
    """Each term's names, its cells of `columns`, which start with their headings, and its mark."""
    names = [[name, *map(str, levels[codes[shown]])] for name, (codes, levels) in term_labels(e).items()]
    table = names + columns + [["", *marks]] * any(marks)
    return Grid(list(zip(*table, strict=True)), (*range(len(names)), len(names) + len(columns)))


def _measures(e: Estimates) -> dict[str, Floats]:
    if e.linear:
        own = {"R²": e.r2, "adjusted R²": e.adj_r2, "sigma": e.sigma}
        own |= {"within R²": within["within_r2"]} if (within := within_r2(e)) else {}
    else:
        own = {"pseudo R²": e.pseudo_r2, "deviance": e.deviance, "null deviance": e.null_deviance}
    return own | {"log-likelihood": e.loglik, "AIC": e.aic, "BIC": e.bic} | nuisances(e)


def _one_model(e: Estimates, level: float) -> Page:
    coef, flags = e.coef[0], term_status(e)[0]
    shown, notes = _shown(e, abs(coef))
    numbers, ratio = {"coef": coef}, e.spec.family.link.ratio
    if not e.spec.regularised:
        numbers |= {"stderr": e.stderr[0], "z" if e.test_df is None else "t": e.statistic[0], "p": e.pvalue[0]}
    plain = len(numbers)
    if ratio:
        numbers[ratio] = np.exp(coef)
    if not e.spec.regularised:  # The interval is on the scale of the ratio that it stands beside.
        lower, upper = (np.exp if ratio else np.asarray)(e.conf_int(level)[0].T)
        numbers |= {f"{50 - 50 * level:g}%": lower, f"{50 + 50 * level:g}%": upper}
    formats = {"p": probability, "t": "{:.2f}".format, "z": "{:.2f}".format}
    columns = [
        [name, *("NaN" if np.isnan(value) else formats.get(name, number)(value) for value in values[shown])]
        for name, values in numbers.items()
    ]
    if e.spec.family.ordered:  # A threshold is not an effect.
        for column in columns[plain:]:
            column[1:] = np.where(shown < e.spec.design.width, column[1:], "").tolist()
    marks = np.select([np.isinf(coef), flags & Status.ALIASED > 0], ["SEPARATED", "ALIASED"], "")

    dropped = f" ({missing:,} dropped for missing values)" if (missing := n_missing(e)[0]) else ""
    measures = [f"{name} {number(value[0], 5)}" for name, value in _measures(e).items() if np.isfinite(value[0])]
    quality = [", ".join(part) for part in (measures[:3], measures[3:]) if part]
    if e.linear and np.isfinite(e.fstat[0]) and e.spec.cov == "classical":
        df = f"{e.model_df[0]:,.0f} and {e.df_resid[0]:,.0f} degrees of freedom"
        quality.append(f"F {number(e.fstat[0])} on {df}, p {probability(e.f_pvalue[0])}")
    heading = f"{title(e)}: {e.nobs[0]:,} rows{dropped}"
    return compose(
        heading,
        _setting(e),
        _term_grid(e, shown, columns, marks[shown].tolist()),
        notes,
        quality,
        [*explain(e), *_cautions(e), *doubts_about_effects(e), *doubts_about_errors(e)],
    )


def _across(e: Estimates, values: Floats) -> tuple[list[str], Floats]:
    """Headings and rows for `values` (models, any): each of a few models, or quantiles of many."""
    if 0 < e.count <= _MOST_SIDE_BY_SIDE:
        return list(map(str, e.keys.labels())), values
    finite = np.isfinite(values)
    ranked = np.sort(np.vstack([np.where(finite, values, np.nan), np.full(values.shape[1], np.nan)]), axis=0)
    ranks = np.rint(np.outer([0.05, 0.25, 0.5, 0.75, 0.95], finite.sum(axis=0) - 1)).astype(np.intp)
    return _QUANTILES, np.take_along_axis(ranked, ranks, axis=0)


def spread_grid(e: Estimates, measures: dict[str, Array]) -> Grid:
    """How each of some values a model is distributed across a batch."""
    headings, table = _across(e, np.column_stack(list(measures.values())))
    rows = [
        [name, *(f"{value:,.0f}" if values.dtype.kind == "i" else number(value) for value in row)]
        for (name, values), row in zip(measures.items(), table.T, strict=True)
        if np.isfinite(row).any()
    ]
    return Grid([["across models" if headings is _QUANTILES else ", ".join(e.keys.names), *headings], *rows])


def _side_by_side(e: Estimates, shown: Integers) -> tuple[list[list[str]], str]:
    """A column for each of a few models, and what it holds."""
    columns = [
        [key, *(number(b) + f" ({number(error)})" * bool(error >= 0) for b, error in zip(coef, stderr, strict=True))]
        for key, coef, stderr in zip(*_across(e, e.coef[:, shown]), e.stderr[:, shown], strict=True)
    ]
    return columns, "each model's coefficients" + ", with standard errors in brackets" * (not e.spec.regularised)


def _distribution(e: Estimates, shown: Integers, level: float) -> tuple[list[list[str]], str]:
    """Columns that describe many models, and what they hold."""
    coef = e.coef[:, shown]
    columns = [["models", *(f"{count:,}" for count in np.isfinite(coef).sum(axis=0))]]
    columns += [[name, *map(number, row)] for name, row in zip(*_across(e, coef), strict=True)]
    if not e.spec.regularised:
        p = e.pvalue[:, shown]
        shares = (p < 1 - level).sum(axis=0) / np.isfinite(p).sum(axis=0)
        columns.append([f"p < {1 - level:.3g}", *("NaN" if np.isnan(share) else f"{share:.0%}" for share in shares)])
    return columns, "quantiles of the finite coefficients"


def _batch(e: Estimates, level: float) -> Page:
    coef = e.coef
    shown, notes = _shown(e, np.nansum(abs(coef), axis=0))
    few = 0 < e.count <= _MOST_SIDE_BY_SIDE
    columns, content = _side_by_side(e, shown) if few else _distribution(e, shown, level)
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
    by = f" by {', '.join(e.keys.names)}" if e.spec.layout in ("groups", "grouped responses") else ""
    heading = f"{title(e)}: {e.count:,} {_UNITS.get(e.spec.layout, 'models')}{by}"
    notes.append(f"The table gives {content}. tidy() has the rest.")
    measures = spread_grid(e, {"rows": e.nobs} | ({"dropped": e.n_dropped} if e.n_dropped.any() else {}) | _measures(e))
    return compose(
        heading,
        _setting(e) + state,
        _term_grid(e, shown, columns, marks),
        notes,
        measures,
        [*_cautions(e), *doubts_about_effects(e), *doubts_about_errors(e)],
    )


@np.errstate(all="ignore")
def summarise(e: Estimates, level: float) -> Page:
    """A table of one model's terms, or of their distribution across a batch."""
    check_level(level)
    return _one_model(e, level) if e.single else _batch(e, level)
