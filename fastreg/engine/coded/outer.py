"""A stand-in for a family, whose "Hessian" is the sum of the outer products of the scores in ``rows.fitted``."""

from ..rows.state import Model, Rows, Sums
from ..rows.tiles import FREQUENCY
from ..runtime.jit import inline, module_type
from ..runtime.simd import LANES
from ..runtime.views import Floats, load, store

_numba_type_ = module_type(__name__)


@inline
def curvature(rows: Rows, m: Model, tile: Floats, n: int, a: int, b: int) -> bool:
    """Each of a row's f copies has 1 / f of its score."""
    for i in range(0, n, LANES):
        product = load(rows.fitted, (a, i)) * load(rows.fitted, (b, i))
        store(rows.curvature, i, product / load(tile, (m.columns + FREQUENCY, i)) if m.repeated else product)
    return True


@inline
def by_shape(rows: Rows, m: Model, sums: Sums, tile: Floats, n: int) -> None:
    pass
