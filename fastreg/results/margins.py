"""Average effects of variables on the mean response."""

import functools
import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ..core.solution import Compact
from ..engine.runtime.views import Integers
from ..inputs.columns import is_null
from ..inputs.levels import Coded
from .delta import Quantities, delta, quantity_table, require_covariance
from .effect_notes import refuse_absorbed
from .effects import read_with_effects
from .estimates import Estimates
from .new_rows import in_memory
from .observed import read_weights
from .population import Average, Population
from .variations import FormulaVariations, Variations, check_names, inputs_of, with_column


def _compared(e: Estimates, own: Average, base: Average, ratio: bool) -> Quantities:
    if ratio:
        value = own.value / base.value
        gradient = (own.gradient - value[:, None] * base.gradient) / base.value[:, None]
    else:
        value, gradient = own.value - base.value, own.gradient - base.gradient
    return delta(e, value, gradient, own.columns - base.columns)


def _shared_levels(people: Population, variations: Variations, name: str, ratio: bool) -> Iterator[Quantities]:
    """Each later level against the baseline. A model that lacks that has its first level present instead."""
    base, settled = people.response(variations.with_level(name, np.array([0])))
    for number in range(1, len(variations.levels(name))):  # type: ignore[arg-type]
        own, known = people.response(variations.with_level(name, np.array([number])))
        if not settled.all():
            base = Average(*(np.where(settled, old.T, new.T).T for old, new in zip(base, own, strict=True)))
            settled = settled | known
        yield _compared(people.e, own, base, ratio)


def _levels_met(compact: Compact, count: int, factor: int) -> Integers:
    """(models, most): the levels that each model meets, counted with the design's baseline first; and then -1."""
    met = np.full((count, max(part.levels[factor].shape[1] for part in compact.parts)), -1)
    baseline = compact.crossing.baselines[factor]
    for models, levels, _ in compact.parts:
        own = levels[factor]
        met[models, : own.shape[1]] = np.sort(np.where(own == baseline, 0, own + (own < baseline)), axis=1)
    return met


def _level_effects(people: Population, variations: Variations, name: str, ratio: bool) -> Iterator[Quantities]:
    """Like `_shared_levels`. Groups that meet few of the levels each take their next one in the same pass."""
    e, rows, factor = people.e, people.rows, variations.categorical_number(name)
    if e.solution.compact is None or factor is None or rows.models is None or rows.copies > 1 or not e.count:
        return _shared_levels(people, variations, name, ratio)
    found, base = np.full((2, e.solution.compact.crossing.counts[factor], e.count, people.classes), np.nan), None
    for numbers in _levels_met(e.solution.compact, e.count, factor).T:
        own = people.response(variations.with_level(name, numbers.clip(0)[rows.models]))[0]
        base, models = base or own, np.flatnonzero(numbers >= 0)
        found[:, numbers[models], models] = np.array(_compared(e, own, base, ratio)[:2])[:, models]
    return map(Quantities, *found[:, 1:], strict=True)


def _unit_ratio(people: Population, variations: Variations, name: str, is_fixed: bool) -> tuple[Any, Quantities]:
    """The ratio for one more unit of a number, or for 1 against 0 if it has no other values; and that level."""
    x = variations.numbers(name)
    is_indicator = not is_fixed and ((x == 0) | (x == 1) | np.isnan(x)).all()
    pair = (0 * x + 1, 0 * x) if is_indicator else (x + 1, x)
    own, base = (people.response(variations.with_numbers(name, values))[0] for values in pair)
    return "1" if is_indicator else None, _compared(people.e, own, base, True)


def _effects(
    people: Population, variations: Variations, names: list[str], ratio: bool, fixed: Mapping[str, Any]
) -> Iterator[tuple[str, Any, Quantities]]:
    """The variable, the level and the estimates (models, classes) of each effect."""
    e, levels = people.e, {name: variations.levels(name) for name in names}
    numeric = [] if ratio or e.several else [name for name in names if levels[name] is None]
    plain = {name: place for name in numeric if (place := variations.plain_column(name)) is not None}
    shared = delta(e, *people.plain_slopes(list(plain.values()))) if plain else None
    positions = {name: [position] for position, name in enumerate(plain)}
    for name, labels in levels.items():
        if shared is not None and name in plain:
            yield name, None, Quantities(shared.coef[:, positions[name]], shared.stderr[:, positions[name]])
        elif labels is not None:
            for label, found in zip(labels[1:], _level_effects(people, variations, name, ratio), strict=True):
                yield name, str(label), found
        elif ratio:
            yield name, *_unit_ratio(people, variations, name, name in fixed)
        else:
            yield name, None, delta(e, *people.slope(variations.derivatives(name)))


def _settings(e: Estimates, at: Any) -> tuple[list[dict[str, Any]], list[str]]:
    """Each combination of the values in `at`, and the variables for which it lists several."""
    if not isinstance(at, Mapping):
        raise TypeError(f"at must map variables to values, such as {{'age': 30}} or {{'age': [20, 60]}}, not {at!r}")
    names = check_names(list(at), inputs_of(e.spec.design), "at")
    choices = [list(values) if np.ndim(values) else [values] for values in at.values()]
    for name, values in zip(names, choices, strict=True):
        if not values or any(np.ndim(value) or is_null(value) for value in values):
            raise ValueError(f"at needs a value of {name!r}, or a list of them, and none may be missing")
    listed = [name for name, values in zip(names, at.values(), strict=True) if np.ndim(values)]
    return [dict(zip(names, values, strict=True)) for values in itertools.product(*choices)], listed


def _labelled(values: list[Any], classes: int) -> Coded:
    return Coded(np.repeat(np.arange(len(values)), classes), np.array(values))


@np.errstate(all="ignore")
def margins(e: Estimates, X: Any, variables: Any, ratio: bool, at: Any, level: float, **given: Any) -> Any:
    """A row for each model, setting of `at`, effect and class. `given` has what else belongs to the rows."""
    require_covariance(e, "margins")
    if ratio or not e.linear:  # In a linear model's differences the effects cancel.
        refuse_absorbed(e, "margins", "the errors of the effects")
    design, (settings, listed), labels, found = e.spec.design, _settings(e, {} if at is None else at), [], []
    X = in_memory(e.spec, X, [factor.names for factor in design.absorbed], *given.values())
    for setting in settings:
        fixed = functools.reduce(lambda table, pair: with_column(design, table, *pair), setting.items(), X)
        rows = read_with_effects(e, fixed, given["offset"], given["by"], given["absorb"])
        variations = Variations(rows) if design.formula is None else FormulaVariations(rows, X)
        names = variations.names if variables is None else check_names(variables, variations.names, "variables")
        if not names:
            raise ValueError("margins needs at least one variable, and there is none")
        people = Population(e, rows, read_weights(rows, given["weights"], given["frequencies"]), e.linear and not ratio)
        for name, label, own in _effects(people, variations, names, ratio, setting):
            labels.append((name, label, *(setting[name] for name in listed)))
            found.append(own[:2])
    name_of, level_of, *values = map(list, zip(*labels, strict=True))
    taken = {"variable", "level", "class", "coef", "stderr", "statistic", "pvalue", "lower", "upper"}
    table = {
        name + "_at" * (name in taken): _labelled(own, people.classes) for name, own in zip(listed, values, strict=True)
    }
    table["variable"], each_level = _labelled(name_of, people.classes), _labelled(level_of, people.classes)
    table["level"] = each_level._replace(levels=np.array([*level_of, ""], object))  # Text, even if all are null.
    if e.several:
        table["class"] = Coded(np.tile(np.arange(people.classes), len(labels)), e.classes)
    return quantity_table(e, table, Quantities(*map(np.hstack, zip(*found, strict=True))), level, null=float(ratio))
