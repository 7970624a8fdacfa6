"""The compiled sums behind `evaluate`. Model b's cells lie from ``borders[b]`` to ``borders[b + 1]``."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..core.threads import borders_by_work, run_chunks
from ..engine.runtime.jit import inline, kernel
from ..engine.runtime.simd import LANES, splat, total
from ..engine.runtime.views import Floats, Integers, load, span, view
from ..inputs.columns import read_only
from ..inputs.groups import sort_codes
from .observed import Observed

_MANY_SCORES = 1 << 15


def _for_kernel(*arrays: Floats | None) -> list[Any]:
    """Contiguous, read-only arrays. None becomes an empty one."""
    return [read_only(np.empty(0) if array is None else np.ascontiguousarray(array)) for array in arrays]


@inline
def _with_errors(sums: Any, fitted: Any, y: Any, w: Any, origin: float) -> Any:
    """Add a cell, or a vector of cells, to the sums of w, w e^2, w |e|, w d, w d^2 and |y (1 - y)|.

    e is the error, and d is y - `origin`.
    """
    error, shifted = abs(y - fitted), y - origin
    return (
        sums[0] + w,
        sums[1] + w * error * error,
        sums[2] + w * error,
        sums[3] + w * shifted,
        sums[4] + w * shifted * shifted,
        sums[5] + abs(y * (1.0 - y)),
    )


@kernel
def _add_errors(borders: Integers, fitted: Floats, y: Floats, weights: Floats, out: Floats) -> None:
    """out (5, models) = the sums of w, w e^2, w |e|, w (y - mean)^2 and |y (1 - y)|."""
    means, values, ws = span(fitted, 0, len(y)), view(y), view(weights)
    for model in range(len(borders) - 1):
        start, stop, zero = borders[model], borders[model + 1], splat(0.0)
        origin, rest = values[start] if start < stop else 0.0, stop - (stop - start) % LANES
        v = zero, zero, zero, zero, zero, zero
        for i in range(start, rest, LANES):
            v = _with_errors(v, load(means, i), load(values, i), load(ws, i) if len(ws) else splat(1.0), origin)
        sums = total(v[0]), total(v[1]), total(v[2]), total(v[3]), total(v[4]), total(v[5])
        for i in range(rest, stop):
            sums = _with_errors(sums, means[i], values[i], ws[i] if len(ws) else 1.0, origin)
        out[0, model], out[1, model], out[2, model] = sums[0], sums[1], sums[2]
        out[3, model], out[4, model] = sums[4] - sums[3] * sums[3] / sums[0], sums[5]


def error_sums(observed: Observed, fitted: Floats, y: Floats, weights: Floats | None) -> Floats:
    """The rows that `_add_errors` describes."""
    out = np.empty((5, observed.count))
    _add_errors(observed.borders, *_for_kernel(fitted, y, weights), out)
    return out


@kernel
def _sweep(
    borders: Integers, score: Floats, y: Floats, weights: Floats, threshold: float, curve: Floats, out: Floats
) -> None:
    """Lower a cut through each model's scores, which are in rising order. `y` is each cell's positive share.

    out (models, 6) = true negatives, false positives, false negatives and true positives at `threshold`,
    the area under the ROC curve, and the number of its points. Those of model b are the rows of `curve`
    (cells + models, 3) from ``borders[b] + b`` on: the false and the true positive rate, and the cut.
    """
    for model in range(len(borders) - 1):
        start, stop = borders[model], borders[model + 1]
        points, at = span(curve, start + model, stop - start + 1), 0
        positives = negatives = hits = alarms = area = 0.0
        points[0, 0], points[0, 1], points[0, 2] = 0.0, 0.0, math.inf
        for i in range(stop - 1, start - 1, -1):
            w = weights[i] if len(weights) else 1.0
            positives, negatives = positives + w * y[i], negatives + w * (1.0 - y[i])
            if score[i] >= threshold:
                hits, alarms = positives, negatives
            if i == start or score[i - 1] != score[i]:
                area += (negatives - points[at, 0]) * (positives + points[at, 1]) / 2.0
                at += 1
                points[at, 0], points[at, 1], points[at, 2] = negatives, positives, score[i]
        for point in range(at + 1):
            points[point, 0], points[point, 1] = points[point, 0] / negatives, points[point, 1] / positives
        out[model, 0], out[model, 1], out[model, 2] = negatives - alarms, alarms, positives - hits
        out[model, 3], out[model, 4], out[model, 5] = hits, area / (positives * negatives), at + 1


class Roc(NamedTuple):
    """An ROC curve: the false and true positive rates of calling positive what reaches each threshold."""

    fpr: Floats
    tpr: Floats
    thresholds: Floats


class Sweep(NamedTuple):
    """Each model's confusion matrix and AUC, and where its ROC curve lies among `points`."""

    confusion: Floats
    auc: Floats
    points: Floats
    starts: Integers
    lengths: Integers
    probability: Callable[[Floats], Floats]  # Of a score.

    def curves(self) -> list[Roc]:
        """Each model's ROC curve."""
        own = (self.points[at : at + n].T for at, n in zip(self.starts, self.lengths, strict=True))
        return [Roc(fpr, tpr, np.append(np.inf, self.probability(cuts[1:]))) for fpr, tpr, cuts in own]


def _rank(score: Floats) -> Integers:
    """The order of the scores. For many, a sort of their leading bits, with each one's place after, does nearly all."""
    if len(score) < _MANY_SCORES:
        return np.argsort(score)
    bits, places = score.view(np.int64), (1 << len(score).bit_length()) - 1
    keys = bits >> 63 & 2**63 - 1
    keys ^= bits  # So that negative numbers are in order too.
    keys &= ~places
    keys |= np.arange(len(score))
    keys.sort()
    order = keys & places
    return order.take(np.argsort(score.take(order), kind="stable"))


def sweep(
    observed: Observed,
    score: Floats,
    y: Floats,
    weights: Floats | None,
    threshold: float = 0.0,
    probability: Callable[[Floats], Floats] = np.asarray,
) -> Sweep:
    """Rank each model's cells by their scores: linear predictors, which unlike probabilities never round to ties."""
    borders, count = observed.borders, observed.count
    points, out = np.empty((len(score) + count, 3)), np.empty((count, 6))

    def task(first: int, last: int) -> None:
        start, stop = borders[first], borders[last]
        order = _rank(score[start:stop])
        if last - first > 1:
            models = np.repeat(np.arange(last - first), observed.sizes[first:last])
            order = order[sort_codes(models[order], last - first)[0]]
        ranked = _for_kernel(*(None if each is None else each[start:stop].take(order) for each in (score, y, weights)))
        own = points[start + first : stop + last]
        _sweep(borders[first : last + 1] - start, *ranked, float(threshold), own, out[first:last])

    if count:
        run_chunks(task, borders_by_work(600.0 * (observed.sizes + 1)), None)
    starts = borders[:-1] + np.arange(count)
    return Sweep(out[:, :4].reshape(-1, 2, 2), out[:, 4], points, starts, out[:, 5].astype(np.int64), probability)


def gini(observed: Observed, score: Floats, y: Floats, weights: Floats | None) -> Floats:
    """How far ranking amounts by `score` bends their Lorenz curve, as a share of what ranking by `y` itself does.

    For shares, each bend is proportional to 2 AUC - 1. Amounts become shares of twice the largest.
    """
    largest = observed.total(y, np.fmax)
    shares = y / observed.each(2 * largest)
    found, best = (2 * sweep(observed, each, shares, weights).auc - 1 for each in (score, y))
    return np.where(largest > observed.total(y, np.fmin), found / best, np.nan)
