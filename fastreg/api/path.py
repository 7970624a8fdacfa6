"""Fits along a falling sequence of penalties, and the choice among them by cross-validation."""

import functools
import operator
from collections.abc import Iterator
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, Literal, Unpack

import numpy as np

from ..core.families import FAMILIES
from ..core.options import Keywords, check_count
from ..core.progress import Progress
from ..core.solution import Solution
from ..core.threads import run_chunks, usable_threads
from ..engine import status
from ..engine.fitting.records import STATUS
from ..engine.runtime.views import Floats
from ..inputs.columns import as_numbers
from ..inputs.problem import Problem
from ..results.estimates import Estimates
from ..results.fit import Fit
from ..results.report import report, warn
from ..results.spec import Spec, spec_for
from ..solvers.own_levels import OwnLevels
from ..solvers.penalised.narrow import Narrow, penalised_request
from ..solvers.penalised.wide import Wide
from ..solvers.planner import choose, required
from .family_argument import FamilyName, prepare
from .folds import held_out_loss, splits_of

MAX_ALPHAS = 10_000

_ALPHAS_AT_ONCE = 5

_REFUSED = ("by", "cov", "cluster", "test", "solver", "learning_rate", "firth")
_FAMILIES = tuple(name for name, family in FAMILIES.items() if "alpha" in family.options)


@dataclass(frozen=True, eq=False, repr=False)
class Path:
    """The fits at a falling sequence of penalties. ``path[i]`` is the `Fit` at ``alphas[i]``.

    Attributes
    ----------
    alphas : numpy.ndarray
        The penalties, from largest to smallest.
    cv_loss : numpy.ndarray or None
        The mean loss of the held-out rows at each alpha; for `ols`, half their mean squared error.
    cv_stderr : numpy.ndarray or None
        Its standard error, from the spread of the folds. It is NaN for a single split.
    """

    alphas: Floats
    _spec: Spec
    _solution: Solution
    cv_loss: Any = None
    cv_stderr: Any = None

    def __post_init__(self) -> None:
        for values in (self.alphas, self.cv_loss, self.cv_stderr):
            if values is not None:
                values.flags.writeable = False

    @property
    def _fits(self) -> Fit:
        return Fit(self._spec._replace(layout="responses"), self._solution)

    @property
    def coef(self) -> Any:
        """The coefficients (alphas, terms); for `multinomial`, (alphas, classes, terms)."""
        return self._fits.coef

    @property
    def terms(self) -> list[str]:
        """The names of the coefficients."""
        return self._fits.terms

    @property
    def status(self) -> Any:
        """The `Status` at each alpha, as an integer array."""
        return self._fits.status

    def _within(self, errors: float) -> int:
        """The first alpha whose loss is within so many standard errors of the least."""
        if self.cv_loss is None:
            raise AttributeError("the path was not cross-validated: pass cv= to choose an alpha")
        least = int(np.argmin(self.cv_loss))
        if not errors:
            return least
        if np.isnan(self.cv_stderr[least]):
            raise AttributeError("one fold gives no standard error: use best, or give cv= more folds")
        return int(np.argmax(self.cv_loss <= self.cv_loss[least] + errors * self.cv_stderr[least]))

    @property
    def best(self) -> Fit:
        """The fit of all rows at `best_alpha`."""
        return self[self._within(0.0)]

    @property
    def best_1se(self) -> Fit:
        """The fit of all rows at `best_1se_alpha`."""
        return self[self._within(1.0)]

    @property
    def best_alpha(self) -> float:
        """The alpha with the least `cv_loss`."""
        return float(self.alphas[self._within(0.0)])

    @property
    def best_1se_alpha(self) -> float:
        """The largest alpha whose `cv_loss` is within one standard error of the least."""
        return float(self.alphas[self._within(1.0)])

    def __len__(self) -> int:
        return len(self.alphas)

    def __getitem__(self, number: int) -> Fit:
        number = range(len(self))[operator.index(number)]
        spec = self._spec._replace(alpha=float(self.alphas[number]))
        return Fit(spec, self._solution.take(np.array([number])))

    def __iter__(self) -> Iterator[Fit]:
        return (self[number] for number in range(len(self)))

    def __repr__(self) -> str:
        best = "" if self.cv_loss is None else f", best {self.best_alpha:.3g}"
        span = f"from {self.alphas[0]:.3g} to {self.alphas[-1]:.3g}"
        return f"<Path {self._spec.family}: {len(self)} alphas {span}{best}>"


def _given_alphas(alphas: Any) -> Floats:
    values = np.array(as_numbers(alphas, "alphas"), np.float64)
    if values.ndim != 1 or not len(values) or not ((values > 0) & (values < np.inf)).all():
        raise ValueError("alphas must be a count, or a list of positive and finite numbers")
    return -np.sort(-values)


def _default_alphas(model: Narrow | Wide, count: int, l1_ratio: float, columns: int) -> Floats:
    """From the least alpha that zeroes every penalised slope. A ridge has none, so its range follows the curvatures."""
    flags = int(model.fit_null()[STATUS])
    if flags & status.NOT_CONVERGED:
        warn("NOT_CONVERGED: the fit of the unpenalised terms, which sets the largest alpha. Raise max_iter.")
    lassos, ridges = model.thresholds() if model.m.solvable and not flags & status.NO_ESTIMATE else np.empty((2, 0))
    if not l1_ratio and len(ridges):
        return np.geomspace(100.0 * ridges.sum(), 1e-3 * ridges.min(), count)
    largest, ratio = lassos.max(initial=0.0) or 1.0, 1e-3 if model.m.used >= columns else 1e-2
    return np.geomspace(largest / max(l1_ratio, 1e-100), largest / max(l1_ratio, 0.1) * ratio, count)


def _walk(models: list[Any], alphas: Floats, progress: Progress, done: int) -> list[Solution]:
    """Take each model along the path, on a thread of its own. They meet now and then, so that Ctrl-C can stop them."""
    records = np.empty((len(models), len(alphas), models[0].layout.record_length))

    def advance(steps: range, number: int, _: int) -> None:
        for at in steps:
            records[number, at] = models[number].fit(alphas[at:])

    for first in range(0, len(alphas), _ALPHAS_AT_ONCE):
        steps = range(first, min(first + _ALPHAS_AT_ONCE, len(alphas)))
        run_chunks(functools.partial(advance, steps), list(range(len(models) + 1)), len(models))
        progress.reach(done + steps.stop * len(models))
    return [Solution(models[0].layout, own) for own in records]


def _check_fold(problem: Problem, whole: Estimates, fold: Estimates) -> None:
    """Raise unless the training rows of a fold can say something about every held-out row."""
    if problem.classes is not None and fold.nobs[0] and (lost := whole.present[0] & ~fold.present[0]).any():
        raise ValueError(
            f"the class {problem.classes[lost].tolist()[0]!r} is too rare to cross-validate: one fold "
            "holds out all of its usable rows. Merge it with another class, or drop it"
        )
    if fold.status[0] & status.NO_ESTIMATE or np.isinf(fold.coef[0]).any():
        lack = "usable rows" if fold.status[0] & status.NO_ESTIMATE else "counts above zero"
        raise ValueError(f"a fold of cv leaves no {lack} to fit")


def path(
    X: Any,
    y: Any = None,
    *,
    family: FamilyName | Literal["multinomial"] | None = None,
    alphas: Any = 100,
    cv: Any = None,
    seed: Any = 0,
    **options: Unpack[Keywords],
) -> Path:
    """Fit a lasso, elastic net or ridge at each of a falling sequence of penalties.

    Parameters
    ----------
    X, y
        The data of one model, as for `ols`.
    family : str, optional
        Any that `glm` takes, or "multinomial". The default is "ols", but a response of two values must name it.
    alphas : int or sequence, default 100
        The penalties, or how many to space evenly in the logarithm: from the least that zeroes every penalised
        slope down to 1e-3 of it, or 1e-2 with more terms than rows. A ridge's range follows the variances.
    cv : int, splitter or iterable, optional
        A number of folds, which are shuffled and, for classes, stratified; a scikit-learn splitter; or
        (train, test) pairs of row numbers.
    seed : int, Generator or None, default 0
        Seeds the shuffling of the folds.
    **options
        ``l1_ratio``, whose default here is 1, and the other options of a penalised fit except ``by`` and ``solver``.

    Returns
    -------
    Path
        Its ``alphas`` and ``coef``, and with `cv` its ``cv_loss``, ``best`` and ``best_1se``.

    Raises
    ------
    ValueError
        As a single fit does, and if a fold holds out a whole class.
    """
    if options.get("alpha"):
        raise ValueError("path() does not take alpha=: pass alphas=")
    problem, chosen = prepare("path", family, X, y, {"l1_ratio": 1.0, **options, "alpha": 1.0}, _REFUSED, _FAMILIES)
    if problem.layout != "single":
        raise ValueError("path() takes one X (n, p) and one y (n,), not a stack or several responses")
    given = None if isinstance(alphas, Integral) else _given_alphas(alphas)
    if given is None:
        check_count("alphas", alphas)
    count = int(alphas) if given is None else len(given)  # NumPy's small integers would overflow.
    if count > MAX_ALPHAS:
        raise ValueError(f"a path has at most {MAX_ALPHAS:,} alphas, not {count:,}")
    splits = [] if cv is None else splits_of(problem, cv, seed)
    spec, original, own = spec_for(problem, chosen), problem, OwnLevels.of(problem, chosen)
    problem = own.narrow(problem) if own else problem
    request, own_spec = penalised_request(problem, chosen)._replace(chained=True), spec._replace(design=problem.design)
    route = choose(replace(problem, layout="path"), chosen)
    kind = required(route, route.stepper, "in path()")
    model = kind(problem, request, chosen.threads)
    penalties = _default_alphas(model, count, chosen.l1_ratio, problem.columns) if given is None else given
    # Threads take a fold each, which saves them meeting after every pass. A wide fold may need its own copy of X.
    threads = chosen.threads or usable_threads()
    at_once = threads if kind is Narrow else 1
    totals, weights, unfinished = np.zeros((len(splits), count)), np.zeros(len(splits)), 0

    with Progress(chosen.progress, count * (1 + len(splits)), "fits") as progress:
        whole = Estimates(own_spec, *_walk([model], penalties, progress, 0))
        result = Path(penalties, spec, own.widen(problem.family, whole.solution) if own else whole.solution)
        report(result[int(np.argmax(whole.status))], original, chosen.missing)
        for first in range(0, len(splits), at_once):
            some = splits[first : first + at_once]
            models = [kind(replace(problem, order=train), request, threads // len(some)) for train, _ in some]
            for number, solution in enumerate(_walk(models, penalties, progress, count * (1 + first)), first):
                _check_fold(problem, whole, fold := Estimates(own_spec, solution))
                unfinished += int(np.count_nonzero(fold.unconverged))
                totals[number], weights[number] = held_out_loss(
                    problem, request, model.m, fold, splits[number][1], threads
                )
    if not splits:
        return result
    if unfinished:
        warn(f"NOT_CONVERGED: {unfinished} fits of the folds ran out of iterations. Raise max_iter.")
    return replace(result, **_average(totals[weights > 0], weights[weights > 0]))


def _average(totals: Floats, weights: Floats) -> dict[str, Any]:
    """The mean loss from the folds' totals (folds, alphas) and weights, and its standard error."""
    if not len(weights):
        raise ValueError("no fold of cv holds out a usable row")
    mean = totals.sum(axis=0) / weights.sum()
    with np.errstate(all="ignore"):
        variance = np.average((totals / weights[:, None] - mean) ** 2, axis=0, weights=weights)
        return {"cv_loss": mean, "cv_stderr": np.sqrt(variance / (len(weights) - 1 or np.nan))}
