"""What a summary says of its standard errors: their kind, and when not to trust them."""

from collections.abc import Iterator

import numpy as np

from ..engine.fitting.tally import lags_for
from .estimates import Estimates
from .notes import among, listed
from .tables import term_labels

FEW_CLUSTERS = 30
"""With fewer clusters or periods, intervals cover visibly less often than they claim."""


def kind_of_errors(e: Estimates) -> list[str]:
    """A line on any errors but the classical ones."""
    spec, count = e.spec, int(e.clusters[0]) if e.single else 0
    if spec.cov == "cluster":
        ways, least = (f" in {spec.ways} ways", " in the way that has fewest") if spec.ways > 1 else ("", "")
        return [f"Standard errors are cluster-robust{ways}" + (f", from {count:,} clusters{least}." if count else ".")]
    if spec.cov == "HAC":
        lags = lags_for(spec.lags, count)
        setting = f", with {lags:,} lag{'s' * (lags != 1)}" if count or spec.lags >= 0 else ""
        return [
            f"Standard errors allow for autocorrelation (HAC){setting}" + (f" in {count:,} periods." if count else ".")
        ]
    if spec.cov == "quasi":
        return ["Standard errors are quasi-likelihood's: they allow for the dispersion that the rows show."]
    return [] if spec.cov == "classical" else [f"Standard errors are robust ({spec.cov})."]


def _lost_errors(e: Estimates, unit: str) -> Iterator[str]:
    """A baseline level has no error for another reason, and has a coefficient of exactly 0 in a categorical's term."""
    lost = np.isnan(e.stderr) & np.isfinite(e.coef) & ~e.unconverged[:, None]
    if e.solution.compact is not None:
        lost &= e.coef != 0
    if lost.any():
        codes, levels = term_labels(e)["term"]
        names = listed(levels[np.unique(codes[lost.any(axis=0)])].tolist())
        yield (
            f"There is no standard error for {names}{among(e, lost.any(axis=1))}: the robust variance is zero but for "
            f"rounding, or rests on a single {unit}. The fit is exact there, so the residuals cannot show how much "
            "the estimate varies."
        )


def doubts_about_errors(e: Estimates) -> Iterator[str]:
    """Why robust errors are missing, or may be too small."""
    if e.spec.cov in ("classical", "quasi") or e.spec.regularised:
        return
    unit = {"cluster": "cluster", "HAC": "period"}.get(e.spec.cov, "row")
    yield from _lost_errors(e, unit)
    if unit != "row" and (few := e.estimated & (e.clusters < FEW_CLUSTERS)).any():
        count = f"{e.clusters[0]:,.0f}" if e.single else f"under {FEW_CLUSTERS}"
        yield f"There are too few {unit}s to trust{among(e, few)} ({count}): errors and p-values tend to be too small."
    if unit == "period" and (long := e.estimated & (4 * e.spec.lags > e.clusters)).any():
        yield f"The lags span over a quarter of the periods{among(e, long)}, which makes the errors too small."
