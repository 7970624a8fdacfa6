"""A solution as named arrays. Files hold these, as the layout of a record may change between releases."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ...core import details
from ...core.compact import gather
from ...core.families import Family
from ...core.solution import Part, Solution
from ...core.sparse_rows import SparseRows
from ...core.status import Status
from ...engine.fitting import records
from ...inputs.columns import Array
from ...inputs.own_levels import crossing_of
from ..spec import Spec
from .values import expect

_PER_MODEL = {
    "status": (records.STATUS, np.int64),
    "n_iter": (records.N_ITER, np.int64),
    "nobs": (records.NOBS, np.int64),
    "n_dropped": (records.N_DROPPED, np.int64),
    "rank": (records.RANK, np.float64),
    "deviance": (records.DEVIANCE, np.float64),
    "null_deviance": (records.NULL_DEVIANCE, np.float64),
    "loglik_constant": (records.SATURATED, np.float64),
    "fingerprint": (records.FINGERPRINT, np.float64),
    "firth": (records.FIRTH, np.float64),
    "n_clusters": (records.CLUSTERS, np.float64),
    "dispersion": (records.DISPERSION, np.float64),
    "shape": (records.SHAPE, np.float64),
}
_SINCE_VERSION_2 = ("dispersion", "shape")
_PARTS = ("coef", "stderr", "root", "likelihood_ratio", "means", "class_totals")
_SPARSE = ("borders", "places", "values")
_EXTRA, _OWN = "extra.", "own."


def _split_sparse(name: str, rows: SparseRows) -> dict[str, Array]:
    return {f"{name}.{part}": getattr(rows, part) for part in _SPARSE}


def _from_triangles(lower: Array, size: int) -> Array:
    """Matrices from their lower triangles. That of a model without an estimate is NaN throughout."""
    matrices = np.repeat(0.0 * lower[:, :1], size * size, axis=1).reshape(len(lower), size, size)
    matrices[:, np.tri(size, dtype=bool)] = lower
    return matrices


def _split_records(solution: Solution) -> dict[str, Array]:
    layout, table = solution.layout, solution.records
    arrays: dict[str, Array] = {name: table[:, field].astype(dtype) for name, (field, dtype) in _PER_MODEL.items()}
    for name, part in zip(_PARTS, records.PARTS, strict=True):
        if layout.width(part):
            arrays[name] = table[:, getattr(layout, part)]
    if (roots := solution.roots()) is not None:
        lower = roots[:, np.tri(layout.size, dtype=bool)]
        arrays["root"] = lower if np.array_equal(_from_triangles(lower, layout.size), roots, equal_nan=True) else roots
    if len(solution.flagged) and not solution.compact:
        arrays |= {"flagged": solution.flagged} | _split_sparse("details", solution.details)
    return arrays


def split_solution(solution: Solution) -> tuple[dict[str, Array], list[dict[str, Any]]]:
    """The arrays that a file holds, without those that the fit lacks; and the shapes of each compact part's arrays."""
    arrays, parts = _split_records(solution), []
    for models, levels, own in solution.compact.parts if solution.compact else ():
        part = {name: values for name, values in _split_records(own).items() if name not in arrays}
        parts.append(part | {"models": models} | {f"levels.{number}": met for number, met in enumerate(levels)})
    for name in dict.fromkeys(name for part in parts for name in part):
        arrays[_OWN + name] = np.concatenate([part[name].ravel() for part in parts if name in part])
    if solution.loss_history is not None:
        arrays["loss_history"] = solution.loss_history
    for name, values in solution.extras.items():
        arrays |= _split_sparse(_EXTRA + name, values) if isinstance(values, SparseRows) else {_EXTRA + name: values}
    return arrays, [{name: values.shape for name, values in part.items()} for part in parts]


def _checked(arrays: Mapping[str, Array], name: str, *shape: int, kinds: str = "f") -> Array:
    """An array of the expected shape, with all axes after the first made one."""
    array = arrays[name]
    expect(array.shape == shape, f"{name} has the shape {array.shape}, where {shape} is expected")
    expect(array.dtype.kind in kinds, f"{name} has the dtype {array.dtype}")
    return array.reshape(shape[0], int(np.prod(shape[1:])))


def _join_sparse(arrays: Mapping[str, Array], name: str, count: int, width: int = 2**62) -> SparseRows:
    borders = _checked(arrays, f"{name}.borders", count + 1, kinds="i")[:, 0].astype(np.int64)
    expect(borders[0] == 0 and (np.diff(borders) >= 0).all(), f"the borders of {name} do not rise")
    places, values = _checked(arrays, f"{name}.places", borders[-1], kinds="i")[:, 0], arrays[f"{name}.values"]
    expect(((places >= 0) & (places < width)).all() and values.shape[:1] == places.shape, f"{name} is out of range")
    return SparseRows(borders, places.astype(np.int64), values)


def _join_details(arrays: Mapping[str, Array], count: int, size: int, q: int) -> SparseRows:
    if "dependencies" not in arrays:
        expect(
            arrays["details.values"].ndim == 1 and arrays["details.values"].dtype == float, "details are not numbers"
        )
        return _join_sparse(arrays, "details", count, details.blank(0, size, q).shape[1])
    # Version 1 kept them dense.
    finite, direction = (_checked(arrays, name, count, size) for name in ("finite_coef", "direction"))
    matrices = _checked(arrays, "dependencies", count, q, q).reshape(count, q, q)
    owners, aliased, columns = np.nonzero(matrices)
    return details.compose(
        finite, direction, details.Dependencies(owners, aliased, columns, matrices[matrices != 0]), q
    )


def _join_records(arrays: Mapping[str, Array], family: Family, labels: Any, q: int) -> Solution:
    count = len(arrays["status"])
    size, classes = q, arrays["class_totals"].shape[-1] if "class_totals" in arrays else 0
    if family.several:
        classes = max(len(labels), 2)
        size = classes * q if family.nominal else classes + q - 2
    if "root" in arrays and arrays["root"].ndim == 2:
        arrays = {**arrays, "root": _from_triangles(_checked(arrays, "root", count, size * (size + 1) // 2), size)}
    shapes = ((size,), (size,), (size, size), (size,), (q,), (classes,))
    required = ("coef", "stderr", "class_totals" if classes else "")
    parts = [
        _checked(arrays, name, count, *shape) if name in arrays or name in required else np.empty((count, 0))
        for name, shape in zip(_PARTS, shapes, strict=True)
    ]
    head = np.zeros((count, records.COEF))
    for name, (field, dtype) in _PER_MODEL.items():
        if name in arrays or name not in _SINCE_VERSION_2:
            head[:, field] = _checked(arrays, name, count, kinds=np.dtype(dtype).kind)[:, 0]
    flags = arrays["status"]
    expect(((flags >= 0) & (flags < 2 * max(Status))).all(), "status has an unknown flag")
    layout, table = records.join(size, head, **dict(zip(records.PARTS, parts, strict=True)))
    if "flagged" not in arrays:
        return Solution(layout, table)
    flagged = _checked(arrays, "flagged", len(arrays["flagged"]), kinds="i")[:, 0].astype(np.int64)
    expect((np.diff(flagged, prepend=-1, append=count) > 0).all(), "flagged is not a rising list of models")
    return Solution(layout, table, flagged, _join_details(arrays, len(flagged), size, q))


def _join_parts(arrays: Mapping[str, Array], shapes: list[dict[str, Any]], spec: Spec, extras: Any) -> Solution:
    crossing, parts, count = crossing_of(spec.design), [], len(arrays["status"])
    expect(crossing.counts, "it has parts, but no categorical")
    shared = {name: arrays[name] for name in (*_PER_MODEL, "class_totals") if name in arrays}
    expect(all(len(values) == count for values in shared.values()), "its arrays differ in their number of models")
    rest = {name.removeprefix(_OWN): values for name, values in arrays.items() if name.startswith(_OWN)}
    for listed in shapes:
        own = {}
        for name, shape in listed.items():
            own[name], rest[name] = rest[name][: math.prod(shape)].reshape(shape), rest[name][math.prod(shape) :]
        models, levels = own["models"], tuple(own[f"levels.{number}"] for number in range(len(crossing.counts)))
        for met, most in zip(levels, crossing.counts, strict=True):
            rising = len(met) == len(models) and (np.diff(met, prepend=-1, append=most) > 0).all()
            expect(rising and met.dtype.kind == "i" and met.shape[1], "a model's levels are not a rising list")
        own |= {name: values[models] for name, values in shared.items()}
        solution = _join_records(own, spec.family, spec.classes, crossing.own_columns(levels).shape[1])
        parts.append(Part(models, levels, solution._replace(extras={name: extras[name][models] for name in extras})))
    every = np.sort(np.concatenate([part.models for part in parts]))
    expect(np.array_equal(every, np.arange(count)), "its parts do not have each model once")
    return gather(spec.family, crossing, parts)


def join_solution(arrays: Mapping[str, Array], shapes: list[dict[str, Any]], spec: Spec) -> Solution:
    """The solution that `split_solution` was given. Kernels check no bounds, so every shape is checked here."""
    count, history, extras = len(arrays["status"]), None, {}
    expect(count == 1 or spec.layout != "single", f"a single fit has {count} models")
    expect(spec.keys is None or spec.keys.codes.shape[1] == count, "the keys and the models differ in number")
    if "loss_history" in arrays:
        history = _checked(arrays, "loss_history", count, arrays["loss_history"].shape[-1])
    for name in dict.fromkeys(name.split(".")[1] for name in arrays if name.startswith(_EXTRA)):
        extras[name] = arrays[_EXTRA + name] if _EXTRA + name in arrays else _join_sparse(arrays, _EXTRA + name, count)
        expect(len(extras[name]) == count, f"{name} and the models differ in number")
    if shapes:
        return _join_parts(arrays, shapes, spec, extras)._replace(loss_history=history)
    solution = _join_records(arrays, spec.family, spec.classes, spec.design.columns)
    return solution._replace(loss_history=history, extras=extras)
