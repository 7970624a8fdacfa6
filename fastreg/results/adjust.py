"""P-values adjusted for the number of models in which a term is tested."""

import numpy as np

from ..engine.runtime.views import Floats

ADJUSTMENTS = ("BH", "holm", "bonferroni")


def adjusted(pvalue: Floats, method: str) -> Floats:
    """Adjust each column of `pvalue` (models, terms). NaN is no test, so it does not count."""
    p = np.ascontiguousarray(pvalue.T)
    tests = np.count_nonzero(~np.isnan(p), axis=1, keepdims=True)
    if method == "bonferroni":
        return np.minimum(p * tests, 1.0).T
    order, ranks = np.argsort(p, axis=1), np.arange(1, p.shape[1] + 1)
    rising = np.take_along_axis(p, order, axis=1)  # NaN comes last.
    if method == "holm":
        rising = np.maximum.accumulate(rising * (tests - ranks + 1), axis=1)
    else:
        rising = np.fmin.accumulate((rising * tests / ranks)[:, ::-1], axis=1)[:, ::-1]
    result = np.empty_like(p)
    np.put_along_axis(result, order, np.minimum(rising, 1.0), axis=1)
    return result.T
