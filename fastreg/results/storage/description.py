"""A fit's spec as plain values: its settings, design and keys."""

from importlib.util import find_spec
from typing import Any

import numpy as np

from ...core.families import FAMILIES
from ...core.options import COVARIANCES
from ...inputs.absorbed import Factor
from ...inputs.design import Design
from ..spec import Spec
from .keys import describe_keys, rebuild_keys
from .values import expect
lazy from .formula import describe_formula, rebuild_formula

_CHOICES = {
    "family": tuple(FAMILIES),
    "layout": ("single", "stack", "responses", "groups", "grouped responses", "rolling", "scan", "draws"),
    "cov": (*COVARIANCES, "cluster"),
    "test": ("wald", "lr", "firth"),
    "method": ("softmax", "ovr"),
}
_FRAME_LIBRARIES = ("pandas", "polars", "pyarrow")


def _describe_design(design: Design) -> dict[str, Any]:
    return {
        "width": design.width,
        "intercept": design.intercept,
        "columns": design.names,
        "levels": design.levels,
        "formula": None if design.formula is None else describe_formula(design.formula),
        "absorbed": [list(factor) for factor in design.absorbed],
    }


def _rebuild_design(fields: dict[str, Any]) -> Design:
    columns, levels = fields["columns"], fields["levels"]
    formula = None if fields["formula"] is None else rebuild_formula(fields["formula"])
    expect(type(fields["width"]) is int and 0 <= fields["width"] < 2**31, "the design has no valid width")
    expect(all(name in columns and values.ndim == 1 for name, values in levels.items()), "levels lack a column")
    absorbed = tuple(Factor(*parts) for parts in fields.get("absorbed", ()))
    for names, own in absorbed:
        expect(len(names) == len(own) > 0 and all(each.ndim == 1 for each in own), "a factor lacks its levels")
    design = Design(fields["width"], bool(fields["intercept"]), columns, levels, formula, absorbed)
    if formula is not None or columns is not None:
        expect(len(design.terms) == design.columns, "the terms and the design's width differ")
    return design


def describe_spec(spec: Spec) -> dict[str, Any]:
    """Each field of a spec, as values that `pack` takes."""
    keys = None if spec.keys is None else describe_keys(spec.keys)
    return spec._asdict() | {"family": spec.family.name, "design": _describe_design(spec.design), "keys": keys}


def rebuild_spec(fields: dict[str, Any]) -> Spec:
    """The spec that `describe_spec` was given. A setting that an older file lacks takes its default."""
    for name, choices in _CHOICES.items():
        expect(fields[name] in choices, f"{name} is {fields[name]!r}")
    for name, value in fields.items():
        expect(name in Spec._fields, f"it has the unknown setting {name!r}")
        default = Spec._field_defaults.get(name)
        expect(not isinstance(default, int | float) or np.isfinite(value), f"{name} is {value!r}")
    family = FAMILIES[fields["family"]]
    has_classes = isinstance(fields["classes"], np.ndarray) and fields["classes"].ndim == 1
    expect(has_classes or not family.has_classes, "it lacks the classes")
    expect(fields["keys"] is not None or fields["layout"] not in ("groups", "grouped responses"), "it lacks the keys")
    # Where the frame library is not installed, tables are dicts of arrays.
    backend = fields["backend"] if fields["backend"] in _FRAME_LIBRARIES and find_spec(fields["backend"]) else None
    keys = None if fields["keys"] is None else rebuild_keys(fields["keys"], backend)
    design = _rebuild_design(fields["design"])
    rebuilt: dict[str, Any] = {
        "family": family,
        "design": design,
        "keys": keys,
        "backend": backend,
        "names": dict(fields["names"]),
    }
    return Spec(**fields | rebuilt)
