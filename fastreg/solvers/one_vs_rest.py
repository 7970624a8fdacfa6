"""Several classes as one logistic model each, gathered into the records of a multinomial fit."""

from dataclasses import replace

import numpy as np

from ..core.details import compose, dependencies_of, direction_of, finite_of
from ..core.families import LOGIT
from ..core.options import Options
from ..core.solution import Solution, assemble
from ..engine import status
from ..engine.fitting.records import DEVIANCE, N_ITER, NULL_DEVIANCE, RANK, SATURATED, STATUS, join
from ..inputs.blocks import Block
from ..inputs.problem import Problem
from .batch import Solver


def against_rest(problem: Problem, label: int) -> Problem:
    """The logistic problem of one class."""
    codes = problem.response.values
    is_class = np.isfinite(codes) & (codes >= 0)
    response = Block(np.where(is_class, codes == label, codes), None, problem.response.missing)
    return replace(problem, family=LOGIT, response=response)


def labels_of(problem: Problem) -> range:
    """The classes that get a model."""
    assert problem.classes is not None
    return range(max(len(problem.classes), 2))


def solve_each_class(problem: Problem, options: Options, solve: Solver) -> Solution:
    """Fit each class against the rest."""
    return gather_classes(
        [solve(against_rest(problem, label), options._replace(method="softmax")) for label in labels_of(problem)]
    )


def gather_classes(fits: list[Solution]) -> Solution:
    """The deviances are the sums of the classes'. There is no covariance, since the fits are not joint."""
    q, count = fits[0].layout.size, len(fits)

    def part(place: slice) -> np.ndarray:
        return np.hstack([fit.records[:, place] for fit in fits])

    own, size = fits[0].layout, count * q
    flags = np.array([fit.records[:, STATUS] for fit in fits]).astype(np.int64)
    present = flags & status.ONE_CLASS == 0
    head = fits[0].records[:, own.head].copy()
    head[:, STATUS] = np.bitwise_or.reduce(flags & ~status.ONE_CLASS)
    head[:, STATUS] += np.where(present.sum(0) < 2, status.ONE_CLASS, ~present.all(0) * status.ABSENT_CLASS)
    head[:, N_ITER] = np.max([fit.records[:, N_ITER] for fit in fits], axis=0)
    for field in (RANK, DEVIANCE, NULL_DEVIANCE, SATURATED):
        head[:, field] = np.where(present, [fit.records[:, field] for fit in fits], 0).sum(0)
        head[present.sum(0) < 2, field] = np.nan
    coef, means = part(own.coef), np.fmax.reduce([fit.records[:, own.means] for fit in fits])
    parts = {"coef": coef, "stderr": part(own.stderr), "ratios": part(own.ratios), "means": means}
    layout, records = join(size, head, **parts, totals=part(own.totals)[:, 1::2])

    flagged = np.unique(np.concatenate([fit.flagged for fit in fits]))
    finite, direction = np.nan_to_num(coef[flagged]).reshape(-1, count, q), np.zeros((len(flagged), count, q))
    for label, fit in enumerate(fits):
        rows = np.searchsorted(flagged, fit.flagged)
        finite[rows, label], direction[rows, label] = finite_of(fit.details, q), direction_of(fit.details, q)
    # The classes share the design, so a model takes its dependencies from the first class that flags it.
    every = assemble(own, head, [(fit.flagged, fit.details) for fit in fits])
    dependencies = dependencies_of(every.details[np.searchsorted(every.flagged, flagged)], q, q)
    details = compose(finite.reshape(-1, size), direction.reshape(-1, size), dependencies, q)
    return Solution(layout, records, flagged, details)
