"""The response as numbers: values, proportions, or codes of classes."""

from typing import Any, NamedTuple

import numpy as np
lazy import narwhals as nw

from ..core.families import Family
from ..core.options import Options
from ..engine.rows.source import NO_CODE
from .columns import Array, as_array, as_numbers, is_series, is_table
from .levels import Coded, code, declared_levels, is_ordered, is_text, locate, recode

MAX_CLASSES = 1_000


class Response(NamedTuple):
    """The response in the caller's shape, the code that marks a null in it, and the labels of its classes."""

    values: Array
    missing: int = NO_CODE
    classes: Array | None = None


def _shown(levels: Array) -> str:
    return ", ".join(map(repr, levels[:5].tolist())) + (", ..." if len(levels) > 5 else "")


def _labels(y: Any, name: str) -> Response:
    codes, classes = code(y, name, declared_order=is_ordered(y))
    return Response(codes, -1, classes)


def _extremes(values: Array) -> tuple[Any, Any]:
    """The lowest and highest finite values, or zeros if there are none."""
    ends = (np.fmin.reduce(values, None), np.fmax.reduce(values, None)) if values.size else (0, 0)
    return ends if np.isfinite(ends).all() else _extremes(values[np.isfinite(values)])


def _without_strays(labelled: Response) -> Response | None:
    """The two labels that nine rows in ten have. Any other becomes infinite, and so spoils only its own models."""
    codes, _, levels = labelled
    assert levels is not None
    counts = np.bincount(codes[codes >= 0], minlength=len(levels))
    pair = np.sort(np.argsort(-counts, kind="stable")[:2])
    if counts[pair].sum() < 0.9 * counts.sum():
        return None
    values = np.append(np.full(len(levels), np.inf), np.nan)
    values[pair] = 0.0, 1.0
    return Response(values[codes], classes=levels[pair])


def _binary(y: Any, name: str, positive: Any, batch: bool) -> Response:
    """Numbers within [0, 1] are proportions. Otherwise two values are labels, and more are left to be flagged."""
    values = None if is_series(y) and is_text(y) else as_array(y, name)
    if values is not None and values.dtype.kind in "biuf":
        values = as_numbers(values, name)
        if values.dtype.kind == "b":
            response = Response(values, classes=np.array([False, True]))
        else:
            low, high = _extremes(values.flat[:256])
            if not 0 <= low < high <= 1:  # Otherwise no further value could make these labels.
                low, high = _extremes(values)
            response = Response(values, classes=np.array([0, 1], values.dtype))
            if low < 0 or high > 1:
                upper, lower = values == high, values == low
                if (upper | lower | ~np.isfinite(values)).all():
                    codes = np.where(upper, np.int8(low < high), np.where(lower, np.int8(0), np.int8(-1)))
                    if (infinite := np.isinf(values)).any():  # These spoil only their own models.
                        codes = np.where(infinite, values, codes)
                    response = Response(codes, -1, np.array([low, high], values.dtype))
                elif batch and np.count_nonzero((values < 0) | (values > 1)) > 0.01 * values.size:
                    pair = _without_strays(_labels(values, name))
                    response = response if pair is None else pair
    else:
        response = _labels(y, name)
        labels = np.asarray(response.classes)
        if labels.dtype.kind in "biuf" and not (is_series(y) and is_text(y)):
            numbers = np.append(labels, np.nan)[response.values]
            kept = labels.dtype if labels.dtype.kind == "b" else None
            response = _binary(numbers, name, None, batch)
            response = response._replace(classes=np.asarray(response.classes, kept))
        elif len(labels) > 2:
            if not batch or (pair := _without_strays(response)) is None:
                raise ValueError(
                    f"{name} has {len(labels)} classes ({_shown(labels)}), and this model takes two: "
                    "use multinomial or ordinal"
                )
            response = pair
    assert response.classes is not None
    if positive is None:
        return response
    position = locate(np.array([positive]), response.classes)[0]
    if position < 0:
        raise ValueError(f"positive={positive!r} is not one of the classes of {name}: {_shown(response.classes)}")
    if position == len(response.classes) - 1:
        return response
    flipped = np.where(response.values == response.missing, np.nan, 1.0 - response.values)
    return Response(flipped, classes=response.classes[::-1])


def _classes(y: Any, name: str, family: Family, declared: Any) -> Response:
    response = _labels(y, name)
    levels = response.classes
    assert levels is not None
    if declared is not None:
        classes = as_array(list(declared), "classes")
        if classes.ndim != 1 or len(set(classes.tolist())) < len(classes):
            raise ValueError("classes must list each class once")
        if len(unlisted := levels[locate(levels, classes) < 0]):
            raise ValueError(f"{name} has the label {unlisted.tolist()[0]!r}, which classes= does not list")
        response, levels = Response(recode(Coded(response.values, levels), classes), -1, classes), classes
    elif family.ordered and levels.dtype.kind in "OUS" and not is_ordered(y):
        raise ValueError(
            f"the labels of {name} ({_shown(levels)}) have no order: list them from low to high in classes=, "
            "or make it an ordered categorical"
        )
    elif family.nominal and levels.dtype.kind == "f" and len(levels) > 20 and (levels % 1).any():
        raise ValueError(f"{name} looks continuous ({_shown(levels)}), and multinomial needs classes: use ols")
    if len(levels) > MAX_CLASSES:
        raise ValueError(
            f"{name} has {len(levels):,} distinct values, and the limit is {MAX_CLASSES:,} classes: "
            "if it is continuous, use ols"
        )
    if levels.dtype.kind == "f" and np.isinf(levels).any():  # The engine flags what is not a class's code.
        finite = np.isfinite(levels)
        values = np.append(np.where(finite, np.cumsum(finite) - 1, np.inf), np.nan)[response.values]
        return Response(values, classes=levels[finite])
    return response


def _ordered_columns(table: Any, name: str, family: Family, options: Options) -> Response:
    """Encode a table's columns end to end, which keeps the order that they declare."""
    if len({tuple(declared_levels(y).tolist()) if is_ordered(y) else None for y in table.iter_columns()}) > 1:  # type: ignore[union-attr]
        raise ValueError(f"the columns of {name} declare different orders of their classes: give them one dtype")
    joined = nw.concat([y.alias("y").to_frame() for y in table.iter_columns()]).get_column("y")
    response = encode_response(joined, name, family, options)
    return response._replace(values=response.values.reshape(len(table.columns), -1).T)


def encode_response(y: Any, name: str, family: Family, options: Options) -> Response:
    """Encode an array, series or table of responses that has been through `wrap`."""
    if is_table(y) and not y.columns:
        raise ValueError("y has no columns")
    if is_table(y) and family.has_classes and any(map(is_ordered, y.iter_columns())):
        return _ordered_columns(y, name, family, options)
    if is_table(y):
        columns = [as_array(values, name) for values in y.iter_columns()]
        y = np.array(columns, object if any(values.dtype == object for values in columns) else None).T
    if family.binary:
        return _binary(y, name, options.positive, options.by is not None or len(getattr(y, "shape", ())) > 1)
    if family.several:
        return _classes(y, name, family, options.classes)
    return Response(as_numbers(y, name))


def response_among(y: Any, name: str, family: Family, classes: Array | None) -> Response:
    """Encode some rows of a response whose `classes` came from all its rows. Other labels become infinite."""
    if classes is None:
        return Response(as_numbers(y, name))
    listed = classes.tolist()
    if family.binary and classes.dtype.kind in "biuf" and listed in ([0, 1], [1, 0]):
        values = as_numbers(y, name)
        return Response(values if listed[1] else 1.0 - values, classes=classes)
    codes, levels = code(y, name)
    positions = locate(levels, classes)
    return Response(np.append(np.where(positions < 0, np.inf, positions), np.nan)[codes], classes=classes)
