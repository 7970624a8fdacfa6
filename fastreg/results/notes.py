"""A model's status in plain words."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..core.status import Status
from .estimates import Estimates

_NO_ESTIMATE = {
    Status.TOO_FEW_ROWS: "there are fewer usable rows than terms",
    Status.ONE_CLASS: "the response has only one class",
    Status.BAD_VALUE: "there is an infinity, a negative weight or a response out of range",
}


def listed(names: Sequence[Any] | np.ndarray) -> str:
    """The first few names, and a count of the rest."""
    return ", ".join(map(str, names[:8])) + (f" and {len(names) - 8:,} more" if len(names) > 8 else "")


def among(e: Estimates, found: Any) -> str:
    """Such as " in 3 models", from a mask or a count; or nothing, for a single model."""
    count = int(np.sum(found))
    return "" if e.single else f" in {count:,} model{'s' * (count > 1)}"


def count_flags(flags: np.ndarray) -> str:
    """Such as "3 ALIASED, 1 SEPARATED"."""
    counts = ((np.count_nonzero(flags & flag), flag.name) for flag in Status)
    return ", ".join(f"{count:,} {name}" for count, name in counts if count)


def _aliasing(e: Estimates) -> list[str]:
    terms, notes = e.spec.design.terms, []
    vectors = e.dependencies.vectors()[1]
    found = [[terms[k] for k in columns] for columns in np.split(vectors.places, vectors.borders[1:])[:-1]]
    if e.spec.design.absorbed and found:
        named = [term + f" (with {listed(others)})" * bool(others) for *others, term in found]
        return [f"ALIASED: the absorbed effects explain {listed(named)}, which therefore cannot be estimated."]
    if empty := [names[0] for names in found if len(names) == 1]:
        state = "is all zeros, so its coefficient is" if len(empty) == 1 else "are all zeros, so their coefficients are"
        notes.append(f"ALIASED: {listed(empty)} {state} NaN. Drop or merge what never occurs.")
    found = [names for names in found if len(names) > 1]
    for *others, term in found[:5]:
        if others == ["Intercept"]:
            cause = "is constant, like the Intercept (if it is your own column of ones, pass intercept=False)"
        else:
            cause = f"is a linear combination of {listed(others)}"
        notes.append(f"ALIASED: {term} {cause}, so its coefficient is NaN. Drop it, or a term that it depends on.")
    if len(found) > 5:
        notes.append(f"Also aliased: {listed([names[-1] for names in found[5:]])}.")
    return notes


def _separation(e: Estimates) -> str:
    family = e.spec.family
    terms, infinite = e.spec.design.terms[family.ordered :], np.flatnonzero(np.isinf(e.coef[0]))
    own = infinite[infinite < len(terms)] if family.ordered else np.unique(infinite % len(terms))
    remedy = "Merge or drop those terms" + ", or use alpha=" * ("alpha" in family.options)
    remedy = "Use firth=True or alpha=" if "firth" in family.options else remedy
    if e.spec.regularised and not len(infinite):
        return (
            "SEPARATED: terms that no penalty or bound holds back predict some rows perfectly, so their coefficients "
            "grow without end, and are shown where the fit stopped. Penalise, bound or drop those terms."
        )
    if e.spec.regularised:
        return "SEPARATED: every count is zero, so the intercept, which has no penalty, is minus infinity."
    if e.spec.design.absorbed:
        named = f"{listed([terms[j] for j in own])}, whose coefficients are infinite, or " * bool(len(own))
        return f"SEPARATED: some rows are predicted perfectly by {named}a combination of the absorbed effects."
    named = listed([terms[j] for j in own]) or "the thresholds"
    return (
        f"SEPARATED: some rows are predicted perfectly by {named}, so those coefficients are infinite. "
        f"{remedy} for finite estimates."
    )


def explain(e: Estimates) -> list[str]:
    """A sentence or two on each flag of a single model: the terms and the remedy."""
    flags = Status(int(e.status[0]))
    if not e.estimated[0]:
        return [
            f"{flag.name}: {cause}, so nothing is estimated." for flag, cause in _NO_ESTIMATE.items() if flags & flag
        ]
    notes = _aliasing(e) if flags & Status.ALIASED else []
    if flags & Status.SEPARATED:
        notes.append(_separation(e))
    if flags & Status.ABSENT_CLASS:
        absent = listed([repr(label) for label in e.classes[~e.present[0]].tolist()])
        notes.append(f"ABSENT_CLASS: no usable row has the class {absent}, so its coefficients are NaN.")
    if flags & Status.NOT_CONVERGED:
        history = e.solution.loss_history
        if history is not None and not history[0, -1] <= history[0, 0]:
            notes.append("NOT_CONVERGED: gradient descent diverged. Lower learning_rate, or leave it out.")
        else:
            notes.append(f"NOT_CONVERGED after {e.n_iter[0]} iterations, so there is no inference. Raise max_iter.")
    return notes


def lacking_levels(e: Estimates) -> list[str]:
    """Why some terms are NaN or 0 although the status says nothing of it."""
    if (compact := e.solution.compact) is None:
        return []
    crossing, lacking, moved = compact.crossing, 0, 0
    for models, levels, _ in compact.parts:
        estimated = e.estimated[models]
        lacking += int(estimated.sum()) * (tuple(met.shape[1] for met in levels) != crossing.counts)
        moved += int(np.sum(estimated & (np.transpose(crossing.own_baselines(levels)) != crossing.baselines).any(1)))
    if e.single:
        notes = (
            "Levels without a usable row have no estimate.",
            "In place of an absent baseline, a level has the value 0.",
        )
    else:
        notes = (
            f"Levels are absent from {lacking:,} of the models, which have no estimate of them.",
            f"The baseline is absent from {moved:,}: their intercepts and levels are measured from their first level.",
        )
    return [note for note, count in zip(notes, (lacking, moved), strict=True) if count]
