"""A solution as named arrays. Files hold these, as the layout of a record may change between releases."""

from collections.abc import Mapping

import numpy as np

from ...core.solution import Layout, Solution
from ...core.status import Status
from ...engine.fitting import records
from ...inputs.columns import Array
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
}
_PARTS = ("coef", "stderr", "root", "likelihood_ratio", "means", "class_totals")


def split_solution(solution: Solution, terms: int) -> dict[str, Array]:
    """The arrays that a file holds. Those that a fit lacks are left out."""
    layout, table, size = solution.layout, solution.records, solution.layout.size
    arrays: dict[str, Array] = {name: table[:, field].astype(dtype) for name, (field, dtype) in _PER_MODEL.items()}
    starts = (records.COEF, layout.stderr_at, layout.root_at, layout.ratios_at, layout.means_at, layout.totals_at)
    for name, start, stop in zip(_PARTS, starts, (*starts[1:], layout.record_length), strict=True):
        if stop > start:
            arrays[name] = table[:, start:stop]
    if (roots := solution.roots()) is not None:
        arrays["root"] = roots
    if len(solution.flagged):
        finite, direction, dependencies = np.split(solution.details, [size, 2 * size], axis=1)
        arrays |= {"flagged": solution.flagged, "finite_coef": finite, "direction": direction}
        arrays["dependencies"] = dependencies.reshape(-1, terms, terms)
    if solution.loss_history is not None:
        arrays["loss_history"] = solution.loss_history
    return arrays


def _checked(arrays: Mapping[str, Array], name: str, *shape: int, kinds: str = "f") -> Array:
    """An array of the expected shape, with all axes after the first made one."""
    array = arrays[name]
    expect(array.shape == shape, f"{name} has the shape {array.shape}, where {shape} is expected")
    expect(array.dtype.kind in kinds, f"{name} has the dtype {array.dtype}")
    return array.reshape(shape[0], int(np.prod(shape[1:])))


def join_solution(arrays: Mapping[str, Array], spec: Spec) -> Solution:
    """The solution that a file's arrays hold. Kernels check no bounds, so every shape is checked here."""
    count, q = len(arrays["status"]), spec.design.columns
    expect(count == 1 or spec.layout != "single", f"a single fit has {count} models")
    expect(spec.keys is None or spec.keys.codes.shape[1] == count, "the keys and the models differ in number")
    size, classes = q, arrays["class_totals"].shape[-1] if "class_totals" in arrays else 0
    if spec.family.several:
        classes = max(len(spec.classes), 2)  # type: ignore[arg-type]
        size = classes * q if spec.family.nominal else classes + q - 2
    shapes = ((size,), (size,), (size, size), (size,), (q,), (classes,))
    required = ("coef", "stderr", "class_totals" if classes else "")
    parts = [
        _checked(arrays, name, count, *shape) if name in arrays or name in required else np.empty((count, 0))
        for name, shape in zip(_PARTS, shapes, strict=True)
    ]
    head = np.zeros((count, records.COEF))
    for name, (field, dtype) in _PER_MODEL.items():
        head[:, field] = _checked(arrays, name, count, kinds=np.dtype(dtype).kind)[:, 0]
    flags = arrays["status"]
    expect(((flags >= 0) & (flags < 2 * max(Status))).all(), "status has an unknown flag")
    ends = records.COEF + np.cumsum([part.shape[1] for part in parts])
    layout, table = Layout(size, *ends.tolist()), np.ascontiguousarray(np.hstack([head, *parts]), np.float64)

    history = None
    if "loss_history" in arrays:
        history = _checked(arrays, "loss_history", count, arrays["loss_history"].shape[-1])
    if "flagged" not in arrays:
        return Solution(layout, table, loss_history=history)
    flagged = _checked(arrays, "flagged", len(arrays["flagged"]), kinds="i")[:, 0].astype(np.int64)
    expect((np.diff(flagged, prepend=-1, append=count) > 0).all(), "flagged is not a rising list of models")
    shapes_of = {"finite_coef": (size,), "direction": (size,), "dependencies": (q, q)}
    details = np.hstack([_checked(arrays, name, len(flagged), *shape) for name, shape in shapes_of.items()])
    return Solution(layout, table, flagged, np.ascontiguousarray(details, np.float64), history)
