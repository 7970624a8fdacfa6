"""Type II Wald tests: each variable is tested after all that do not contain it.

With W(S) the statistic for leaving out the variables S, and R those that contain a variable, its own statistic is
W(R and the variable) - W(R). Each W compares two spans of columns, so no coding or origin changes it.
"""

from typing import Any

import numpy as np

from ..engine.runtime.views import Floats, Integers
from ..inputs import nesting
from ..inputs.columns import Array
from ..inputs.levels import Coded
from . import tails
from .delta import require_covariance
from .estimates import Estimates
from .tables import coefficients_of_variables, model_table
from .wald import is_free, whitened


def _left_out_columns(e: Estimates, constant: Array) -> tuple[Integers, Integers, Floats]:
    """Columns without a coefficient, as combinations (any, size) of the others; and the model and place of each.

    They are the aliased ones, and the `constant` that indicators of every level add up to, whose place is -1.
    """
    q, found = e.spec.design.columns, e.dependencies
    owners, vectors = found.vectors()
    models, places, combinations = e.solution.flagged[owners], found.aliased[vectors.borders[:-1]], vectors.dense(q)
    if e.spec.family.ordered:  # Leaving out a variable never leaves out the thresholds.
        return models, places - 1, np.pad(combinations[:, 1:], ((0, 0), (0, e.layout.size - q + 1)))
    if constant.any():
        models, places = np.append(models, np.arange(e.count)), np.append(places, np.full(e.count, -1))
        combinations = np.vstack([combinations, np.broadcast_to(constant[:q], (e.count, q))])
    classes = e.layout.size // q
    each_class = np.einsum("ij,kl->iklj", combinations, np.eye(classes)).reshape(-1, e.layout.size)
    return np.repeat(models, classes), np.repeat(places, classes), each_class


def _stand_ins(e: Estimates, tested: Array, left_out: tuple[Integers, Integers, Floats]) -> tuple[Integers, Floats]:
    """The models in which columns that stay can stand in for `tested` ones, and how (models, tested, any).

    They are in units of the coefficients' errors.
    """
    models, places, combinations = left_out
    scaled = np.nan_to_num(combinations / np.where(e.stderr > 0, e.stderr, np.nan)[models])
    scaled = (scaled / abs(scaled).max(axis=1, keepdims=True, initial=1e-300))[:, tested]
    kept = np.flatnonzero(~np.append(tested, False)[places] & (abs(scaled) > 1e-9).any(axis=1))
    kept = kept[np.argsort(models[kept], kind="stable")]
    owners, firsts, slots = np.unique(models[kept], return_index=True, return_inverse=True)
    numbers = np.arange(len(kept)) - firsts[slots]
    stacked = np.zeros((len(owners), scaled.shape[1], numbers.max(initial=-1) + 1))
    stacked[slots, :, numbers] = scaled[kept] / np.linalg.norm(scaled[kept], axis=1, keepdims=True)
    return owners, stacked


def _leaving_out(e: Estimates, tested: Array, left_out: tuple[Integers, Integers, Floats]) -> tuple[Floats, Integers]:
    """W, and its degrees of freedom, for the coefficients that `tested` (size,) marks."""
    coef, stderr = e.coef[:, tested], e.stderr[:, tested]
    if not tested.any():
        return np.zeros(e.count), np.zeros(e.count, np.int64)
    selection = 1.0 * (np.arange(len(tested))[:, None] == np.flatnonzero(tested))
    z, upper = whitened(coef, stderr, e.root_times(selection[None]) if coef.shape[1] > 1 else None)
    df, (models, stand_ins) = is_free(coef, stderr).sum(axis=1), _stand_ins(e, tested, left_out)
    if len(models):  # What they can take over is no evidence for the tested columns.
        basis, sizes, _ = np.linalg.svd(stand_ins, full_matrices=False)
        independent = (sizes > 1e-9)[:, None]
        basis = np.linalg.qr(np.linalg.solve(upper[models].swapaxes(1, 2), basis))[0] * independent
        z[models] -= np.einsum("mjk,mk->mj", basis, np.einsum("mjk,mj->mk", basis, z[models]))
        df[models] -= independent.sum(axis=(1, 2))
    return np.sum(z**2, axis=1), df


@np.errstate(all="ignore")
def term_tests(e: Estimates) -> Any:
    """A row for each model and variable: F where the fit has t tests, and otherwise chi-squared."""
    design, places = e.spec.design, coefficients_of_variables(e)
    containers = nesting.containers(design)
    variable_of, constant = np.full(e.layout.size, -1), np.zeros(e.layout.size)
    for number, (name, at) in enumerate(places.items()):
        variable_of[at] = number
        if len(at) > 1 or containers[number]:
            require_covariance(e, f"a joint test of {name!r}")
    constant[list(nesting.constant_columns(design))] = 1.0
    statistic, df = np.full((e.count, len(places)), np.nan), np.zeros((e.count, len(places)), np.int64)
    for models, own_places, own in () if e.spec.regularised or not e.count else e.parts():
        variables, left_out = variable_of[own_places[0]], _left_out_columns(own, constant[own_places[0]])
        for number, others in enumerate(containers):
            both, rest = (_leaving_out(own, np.isin(variables, some), left_out) for some in ([number, *others], others))
            statistic[models, number], df[models, number] = np.maximum(both[0] - rest[0], 0.0), both[1] - rest[1]
    labels = {"term": Coded(np.arange(len(places)), np.array(list(places), object))}
    return model_table(e, labels, tails.joint_test(statistic, df, e.test_df))
