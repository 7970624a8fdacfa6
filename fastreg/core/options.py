"""The options of the fitting functions: their types, defaults and checks."""

import math
from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any, Literal, NamedTuple, TypedDict

from ..engine.fitting.settings import DEFAULT_TOL
from .families import FAMILIES, Family
from .progress import COMPILE_NOTICE


class Keywords(TypedDict, total=False):
    """The keyword arguments that fitting functions share. `fastreg.ols` describes them."""

    data: Any
    by: Any
    absorb: Any
    intercept: bool
    weights: Any
    frequencies: Any
    offset: Any
    missing: Literal["drop", "raise", "mean"]
    cov: Literal["classical", "HC0", "HC1", "HC2", "HC3", "HAC", "quasi"]
    cluster: Any
    lags: int | None
    time: Any
    alpha: float
    l1_ratio: float
    standardize: bool
    penalty_weights: Any
    bounds: Any
    class_weight: Literal["balanced"] | Mapping[Any, float] | None
    power: float
    theta: float | None
    solver: Literal["auto", "gd"]
    learning_rate: float | None
    test: Literal["wald", "lr"]
    max_iter: int | None
    tol: float
    threads: int | None
    progress: bool | None


class Options(NamedTuple):
    """A call's options, with their defaults."""

    data: Any = None
    by: Any = None
    absorb: Any = None
    intercept: bool = True
    weights: Any = None
    frequencies: Any = None
    offset: Any = None
    missing: str = "drop"
    cov: str = "classical"
    cluster: Any = None
    lags: int | None = None
    time: Any = None
    alpha: float = 0.0
    l1_ratio: float = 0.0
    standardize: bool = False
    penalty_weights: Any = None
    bounds: Any = None
    class_weight: Any = None
    solver: str = "auto"
    learning_rate: float | None = None
    test: str = "wald"
    max_iter: int | None = None
    tol: float = DEFAULT_TOL
    threads: int | None = None
    progress: bool | None = None
    firth: bool | str = False
    positive: Any = None
    classes: Any = None
    method: str = "softmax"
    power: float | None = None
    theta: float | None = None

    @property
    def shape(self) -> float:
        """The parameter of the family's variance function, or 0 if none is given."""
        return float(self.power or self.theta or 0.0)

    @property
    def regularised(self) -> bool:
        """Whether a penalty or bounds hold the estimate back, which leaves it without standard errors."""
        return bool(self.alpha) or self.bounds is not None

    def in_use(self) -> frozenset[str]:
        """The options that a solver must act on: those that are not at their defaults."""
        if self is DEFAULTS:
            return frozenset()
        given = zip(self._fields, self, DEFAULTS, strict=True)
        changed = [name for name, value, default in given if value is not default and not _is_default(name, value)]
        return frozenset(name for name in changed if name != "missing" or self.missing == "mean")


DEFAULTS = Options()

COVARIANCES = ("classical", "HC0", "HC1", "HC2", "HC3", "HAC", "quasi")

PER_ROW = ("by", "weights", "frequencies", "offset", "cluster", "time")
"""The options that give a value for each row, or name columns that do."""

_CHOICES: dict[str, tuple[Any, ...]] = {
    "intercept": (True, False),
    "missing": ("drop", "raise", "mean"),
    "cov": COVARIANCES,
    "standardize": (True, False),
    "solver": ("auto", "gd"),
    "test": ("wald", "lr"),
    "progress": (None, True, False),
    "firth": (False, True, "fallback"),
    "method": ("softmax", "ovr"),
}

# Each number's type and range, and how to say so. None stands for a default.
_NUMBERS = {
    "alpha": (Real, 0, math.inf, "a finite number of at least 0"),
    "l1_ratio": (Real, 0, 1, "a number from 0 to 1"),
    "learning_rate": (Real, 1e-300, math.inf, "a positive number"),
    "lags": (Integral, 0, 2**62, "an integer of at least 0"),
    "max_iter": (Integral, 1, 2**62, "a positive integer"),
    "tol": (Real, 1e-300, math.inf, "a positive number"),
    "threads": (Integral, 1, 4096, "an integer from 1 to 4096"),
}

_NOT_FOR_ALL = frozenset(name for family in FAMILIES.values() for name in family.options)


def check_choice(name: str, value: Any, choices: tuple[Any, ...]) -> None:
    """Raise unless `value` is one of `choices`."""
    if getattr(value, "ndim", 0) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")


def check_count(name: str, value: Any, least: int = 1) -> None:
    """Raise unless `value` is an integer of at least `least`."""
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < least:
        raise ValueError(f"{name} must be an integer of at least {least}, not {value!r}")


def _is_default(name: str, value: Any) -> bool:
    default = getattr(DEFAULTS, name)
    return value is default or (default is not None and isinstance(value, str | Real) and value == default)


def parse(family: Family, keywords: Mapping[str, Any], caller: str = "", refused: tuple[str, ...] = ()) -> Options:
    """Check a call's keyword arguments. `refused` names those that make no sense for `caller`."""
    COMPILE_NOTICE.expect(keywords.get("progress"))
    if not keywords and family.shape is None:
        return DEFAULTS
    caller = caller or family.name
    for name, value in keywords.items():
        if name not in Options._fields:
            raise TypeError(f"{caller}() got an unexpected keyword argument {name!r}")
        if _is_default(name, value):
            continue
        if name in refused:
            raise ValueError(f"{caller}() does not take {name}=")
        if name in _NOT_FOR_ALL and name not in family.options:
            others = ", ".join(other.name for other in FAMILIES.values() if name in other.options)
            raise ValueError(f"{name}= does not apply to {family} models, only to {others}")
        if name in _CHOICES:
            check_choice(name, value, _CHOICES[name])
        elif name in _NUMBERS:
            kind, low, high, wanted = _NUMBERS[name]
            if not (isinstance(value, kind) and low <= value <= high and value != math.inf):  # type: ignore[operator]
                raise ValueError(f"{name} must be {wanted}, not {value!r}")
        if name in ("l1_ratio", "penalty_weights") and "alpha" not in keywords:
            raise ValueError(f"{name}= does nothing without alpha=, the strength of the penalty: pass that too")
    # NumPy's unsigned integers would wrap round in arithmetic.
    counts: dict[str, Any] = {name: int(keywords[name]) for name in ("max_iter", "threads") if keywords.get(name)}
    options = Options(**{**keywords, **counts})
    _check_shape(family, options)
    _check_combination(family, options)
    return options


def _check_shape(family: Family, options: Options) -> None:
    if family.shape is None:
        return
    name, low, high, estimable = family.shape
    value = getattr(options, name)
    wanted = f"a number strictly between {low:g} and {high:g}" if high < math.inf else "a positive, finite number"
    if value is None and not estimable:
        raise ValueError(f"{family} models need {name}=, {wanted}")
    if value is not None and (isinstance(value, bool) or not isinstance(value, Real) or not low < float(value) < high):
        raise ValueError(f"{name} must be {wanted}, not {value!r}")


def _check_combination(family: Family, options: Options) -> None:
    if not (options.class_weight is None or isinstance(options.class_weight, Mapping)):
        check_choice("class_weight", options.class_weight, ("balanced",))
    robust = options.cov != "classical" or options.cluster is not None
    held_back = "a penalised fit (alpha > 0)" if options.alpha else "a fit with bounds="
    absorbs = options.absorb is not None
    conflicts = (
        (absorbs and family.several, f"absorb= and a formula's | need one linear predictor, unlike {family} models"),
        (
            absorbs and options.cov in ("HC2", "HC3"),
            f"cov={options.cov!r} needs leverages, which absorb= does not give: use 'HC1' or cluster=",
        ),
        (options.bounds is not None and "alpha" not in family.options, f"bounds= does not apply to {family} models"),
        (options.bounds is not None and options.firth, "firth= does not combine with bounds="),
        (options.regularised and robust, f"{held_back} has no standard errors: drop cov= and cluster="),
        (options.regularised and options.test == "lr", f"{held_back} has no tests: drop test='lr'"),
        (options.alpha and options.firth, "firth= and alpha= are two penalties: choose one"),
        (options.solver == "gd" and options.firth, "solver='gd' does not fit firth= models"),
        (
            options.regularised and family.shape and not options.shape,
            f"{held_back} cannot estimate theta: pass theta=, such as that of the fit without it",
        ),
        (options.learning_rate and options.solver != "gd", "learning_rate= needs solver='gd'"),
        (
            options.test == "lr" and (robust or options.class_weight is not None),
            "test='lr' trusts the likelihood, which cov=, cluster= and class_weight= do not: use test='wald'",
        ),
        (
            options.cluster is not None and options.cov not in ("classical", "HC1"),
            f"cluster= has its own small-sample factor, so it does not combine with cov={options.cov!r}",
        ),
        (options.lags is not None and options.cov != "HAC", "lags= needs cov='HAC'"),
        (options.time is not None and options.cov != "HAC", "time= needs cov='HAC'"),
        (
            options.cov == "HAC" and options.frequencies is not None and options.time is None,
            "cov='HAC' takes each row for a period, which a row with frequencies= is not: pass time=",
        ),
        (
            options.cov == "quasi" and (family.dispersed or family.several),
            f"cov='quasi' is for counts and shares, whose dispersion is otherwise 1, and not for {family} models",
        ),
        (
            options.cov == "quasi" and options.class_weight is not None,
            "cov='quasi' does not allow for class_weight=: leave out cov=, for robust errors",
        ),
        (
            options.cov in ("HC2", "HC3") and family.several,
            f"cov={options.cov!r} needs one leverage a row, which {family} models lack: use 'HC0' or 'HC1'",
        ),
        (
            family.ordered and not options.intercept,
            "an ordinal model's thresholds are its intercepts, so intercept=False does not apply",
        ),
    )
    for clash, message in conflicts:
        if clash:
            raise ValueError(message)
