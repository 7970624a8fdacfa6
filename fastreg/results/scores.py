"""The compiled sums behind `evaluate`. Model b's cells lie from ``borders[b]`` to ``borders[b + 1]``."""

import math
from typing import Any

import numpy as np

from ..engine.jit import inline, kernel
from ..engine.simd import LANES, splat, total
from ..engine.views import Floats, Integers, load, span
from ..inputs.groups import sort_codes
from .observed import Observed


def _read_only(*arrays: Floats | None) -> list[Any]:
    """Give kernels one signature, whoever owns the arrays. None becomes an empty array."""
    views = [np.empty(0) if array is None else np.ascontiguousarray(array).view() for array in arrays]
    for view in views:
        view.flags.writeable = False
    return views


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
    means, values, ws = span(fitted, 0, len(y)), span(y, 0, len(y)), span(weights, 0, len(weights))
    for model in range(len(borders) - 1):
        start, stop, zero = borders[model], borders[model + 1], splat(0.0)
        origin, rest = values[start] if start < stop else 0.0, stop - (stop - start) % LANES
        v = zero, zero, zero, zero, zero, zero
        for i in range(start, rest, LANES):
            v = _with_errors(
                v, load(means, i), load(values, i), load(ws, i) if len(ws) else splat(1.0), origin
            )
        sums = total(v[0]), total(v[1]), total(v[2]), total(v[3]), total(v[4]), total(v[5])
        for i in range(rest, stop):
            sums = _with_errors(sums, means[i], values[i], ws[i] if len(ws) else 1.0, origin)
        out[0, model], out[1, model], out[2, model] = sums[0], sums[1], sums[2]
        out[3, model], out[4, model] = sums[4] - sums[3] * sums[3] / sums[0], sums[5]


def error_sums(observed: Observed, fitted: Floats, y: Floats, weights: Floats | None) -> Floats:
    """The rows that `_add_errors` describes."""
    out = np.empty((5, observed.count))
    _add_errors(observed.borders, *_read_only(fitted, y, weights), out)
    return out


@kernel
def _sweep(
    borders: Integers, score: Floats, y: Floats, weights: Floats, threshold: float, curve: Floats, out: Floats
) -> None:
    """Lower a cut through each model's scores, which are in rising order. `y` is each cell's positive share.

    out (models, 6) = true negatives, false positives, false negatives and true positives at `threshold`,
    the area under the ROC curve, and where its points end in `curve` (3, any), which holds the false and
    true positive rates and the cuts.
    """
    at = 0
    for model in range(len(borders) - 1):
        start, first = borders[model], at
        positives = negatives = hits = alarms = area = 0.0
        curve[0, at], curve[1, at], curve[2, at] = 0.0, 0.0, math.inf
        for i in range(borders[model + 1] - 1, start - 1, -1):
            w = weights[i] if len(weights) else 1.0
            positives, negatives = positives + w * y[i], negatives + w * (1.0 - y[i])
            if score[i] >= threshold:
                hits, alarms = positives, negatives
            if i == start or score[i - 1] != score[i]:
                area += (negatives - curve[0, at]) * (positives + curve[1, at]) / 2.0
                at += 1
                curve[0, at], curve[1, at], curve[2, at] = negatives, positives, score[i]
        at += 1
        for point in range(first, at):
            curve[0, point], curve[1, point] = curve[0, point] / negatives, curve[1, point] / positives
        out[model, 0], out[model, 1], out[model, 2] = negatives - alarms, alarms, positives - hits
        out[model, 3], out[model, 4], out[model, 5] = hits, area / (positives * negatives), at


def sweep(
    observed: Observed, score: Floats, y: Floats, weights: Floats | None, threshold: float
) -> tuple[Floats, Floats, Floats, Integers]:
    """Each model's confusion matrix and AUC; then the ROC curves side by side, and where each ends."""
    order = np.argsort(score)
    if observed.count > 1:
        order = order[sort_codes(observed.models[order], observed.count)[0]]
    ranked = _read_only(score[order], y[order], None if weights is None else weights[order])
    curve, out = np.empty((3, len(score) + observed.count)), np.empty((observed.count, 6))
    _sweep(observed.borders, *ranked, float(threshold), curve, out)
    return out[:, :4].reshape(-1, 2, 2), out[:, 4], curve, out[:, 5].astype(np.int64)
