"""Parts that several families share."""

import math

from .. import status
from ..rows.state import Model, Rows, Sums
from ..rows.tiles import WEIGHT
from ..runtime.jit import inline, portable
from ..runtime.simd import LANES, splat, total, where
from ..runtime.views import Floats, load

CERTAIN = 1e4
"""A linear predictor that stands for infinity: its exponential under- or overflows."""

EXPONENTIAL_TAIL = 1.0, 6.0
"""`TAIL_STEP` and `TAIL_START` of a separated row whose loss falls like e^-eta."""

Constraint = tuple[int, float, int, float, bool]


@portable
def one_predictor(classes: int) -> int:
    return 1


@portable
def predictor_per_class(classes: int) -> int:
    return classes


@portable
def all_columns(predictor: int, q: int) -> tuple[int, int]:
    return 0, q


@inline
def always_free(m: Model, predictor: int) -> bool:
    return True


@inline
def curvature_from_terms(rows: Rows, m: Model, tile: Floats, n: int, a: int, b: int) -> bool:
    """With one predictor, `terms` has already left the curvature."""
    return True


@inline
def keep_first_step(m: Model) -> None:
    pass


@inline
def no_shape(rows: Rows, m: Model, sums: Sums, tile: Floats, n: int) -> None:
    pass


@inline
def never_separated(m: Model, y: float, number: int) -> Constraint:
    return 0, 1.0, 0, 0.0, False


@inline
def start_log_mean(m: Model, amount: float, exposure: float) -> float:
    """Start the intercept at log(amount / exposure), and return that. Far offsets may overflow both totals."""
    rate = math.log(amount / exposure)
    if not math.isfinite(rate):
        rate = (math.log(m.totals[1] / m.weight) if m.totals[1] > 0.0 else 0.0) - m.mean_offset
    if m.intercept:
        m.coef[0] = rate
    return rate


@inline
def survey_classes(rows: Rows, m: Model, sums: Sums, tile: Floats, n: int) -> None:
    """Total the weights of each class."""
    for label in range(m.classes):
        weight = splat(0.0)
        for i in range(0, n, LANES):
            weight += where(load(tile, (m.columns, i)) == label, load(tile, (m.columns + WEIGHT, i)), 0.0)
        sums.totals[label] += total(weight)


@inline
def start_classes(m: Model) -> int:
    """Set the starting loss to the entropy of the class totals, and return what absent classes mean."""
    present, m.start_loss = 0, 0.0
    for label in range(m.classes):
        if m.totals[label] > 0.0:
            present += 1
            m.start_loss -= m.totals[label] * math.log(m.totals[label] / m.weight)
    return status.ONE_CLASS if present < 2 else status.ABSENT_CLASS if present < m.classes else status.OK


@inline
def nearest_present(m: Model, label: int, step: int) -> int:
    """The next class above (step 1) or below (step -1) `label` that the model has, or -1."""
    label += step
    while 0 <= label < m.classes and not m.totals[label] > 0.0:
        label += step
    return label if label < m.classes else -1
