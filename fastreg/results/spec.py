"""What a fit remembers of its call."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from ..core.families import Family
from ..core.options import Options
from ..inputs.columns import Array
from ..inputs.design import Design
from ..inputs.groups import Keys
from ..inputs.problem import Problem


class Spec(NamedTuple):
    """Everything about a fit but its numbers. It holds no rows of data.

    `layout` is "single", "stack", "responses", "groups", "grouped responses", "rolling", "scan" or "draws".
    `names` maps "y", "by", "on", "weights" and the like to the columns that they named.
    `cov` may be "cluster".
    """

    family: Family
    design: Design
    layout: str = "single"
    classes: Array | None = None
    keys: Keys | None = None
    backend: str | None = None
    names: Mapping[str, Any] = {}
    weighted: bool = False
    has_offset: bool = False
    cov: str = "classical"
    test: str = "wald"
    alpha: float = 0.0
    l1_ratio: float = 0.0
    reweighted: bool = False
    method: str = "softmax"
    halflife: str = ""  # Of a rolling fit, in words.
    tied: bool = False  # Whether some windows have the same keys, and yet differ.
    row_models: Array | None = None  # The window of each row that was fitted, or -1; unless row i has window i.
    bounded: bool = False
    shrunk: tuple[str, ...] = ()  # The terms that `Fit.shrink` replaced. The prior is that of the last.
    prior_mean: float = 0.0
    prior_sd: float = 0.0
    repeated: bool = False  # Whether the rows had frequencies.
    ways: int = 1  # Of clustering.
    lags: int = -1  # Of HAC errors. Negative leaves them to the number of periods.
    shape: float = 0.0  # The family's power or theta, if the call gave one.

    @property
    def regularised(self) -> bool:
        """Whether a penalty or bounds held the estimate back, which leaves it without standard errors."""
        return bool(self.alpha) or self.bounded


def spec_for(problem: Problem, options: Options) -> Spec:
    """The spec of a call."""
    reweighted = options.class_weight is not None
    cov = "HC0" if reweighted and options.cov == "classical" else options.cov
    return Spec(
        problem.family,
        problem.design,
        problem.layout,
        problem.classes,
        problem.keys,
        problem.backend,
        problem.names or {},
        options.weights is not None,
        problem.offset is not None,
        "cluster" if problem.clusters and cov != "HAC" else cov,
        options.test,
        options.alpha,
        options.l1_ratio,
        reweighted,
        options.method,
        shape=options.shape,
        repeated=problem.frequencies is not None,
        ways=max(problem.ways, 1),
        lags=-1 if options.lags is None else int(options.lags),
        bounded=options.bounds is not None,
    )
