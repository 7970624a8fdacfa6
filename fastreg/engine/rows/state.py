"""The engine's memory. A pass reads a `Model`, works in its own `Rows` and adds to its own `Sums`."""

from typing import Any

import numpy as np

from ..linalg.products import PANEL
from ..runtime.jit import allocating_inner
from ..runtime.structs import Struct, as_state, floats, integers, lay_out, state_layout, viewer
from ..runtime.views import Floats, Integers, address_of, span, view

TILE = 256
"""Rows packed at a time."""

FIRTH_NEVER, FIRTH_ALWAYS, FIRTH_FALLBACK = range(3)
RATIOS_NEVER, RATIOS_ALWAYS, RATIOS_IF_FIRTH = range(3)
CLASSICAL, HC0, HC1, HAC, HC2, HC3 = range(6)


class Settings(Struct):
    """What is the same for every model of a call. `fastreg.engine.fitting.settings` fills it in."""

    intercept: bool
    weighted: bool
    repeated: bool  # Rows have frequencies, by which their weights are already multiplied.
    has_offset: bool
    linear: bool  # Least squares: the offset and a shift are taken off the response as it is packed.
    impute: bool
    balanced: bool
    firth: int
    robust: int
    lags: int  # Negative leaves them to the number of periods.
    likelihood_ratios: int
    first_tested: int  # Earlier coefficients get no likelihood-ratio test.
    keep_root: bool
    chained: bool  # Each model starts from the estimate of the one before.
    min_rows: int
    max_iter: int
    tol: float
    y_min: float
    y_max: float
    shape: float  # The variance function's parameter, if it has one.
    dispersed: bool  # Whether Pearson's statistic estimates a factor of the variance.
    ends_scoring: bool  # Whether the last pass must be one of Fisher scoring.
    safe_reach: float  # A Newton step that moves no linear predictor this far shows that the loss has a minimum.
    alpha: float
    l1_ratio: float
    standardize: bool
    per_column: int  # The address of `Problem.per_column`, or 0.

    columns: int  # Of the design, with the intercept.
    classes: int
    predictors: int  # Linear predictors a row.
    size: int  # Coefficients in a record.
    ways: int  # Of clustering. Times count as one.
    clusters: int  # In all the ways and their crossings.

    # Array extents. Those of features that are not in use are 0.
    tile_length: int
    slots: int
    tile_rows: int
    order: int  # Of the largest matrix that is factored.
    block_rows: int  # That are factored at a time.
    fallback_order: int
    score_rows: int
    cluster_slots: int
    cluster_words: int
    lag_slots: int
    lane_order: int

    # The extents of `fastreg.engine.coded`.
    dense_columns: int
    coded_columns: int
    paired_columns: int
    pairs: int  # Of predictors.
    depth: int  # The most entries that a row has,
    tile_entries: int  # and a tile.

    # Where the parts of a record start.
    stderr_at: int
    root_at: int
    ratios_at: int
    means_at: int
    totals_at: int
    record_length: int

    # The address of an array to which a loop over models copies the state of each, or 0; and the length of its rows.
    kept_states: int
    state_words: int


class Rows(Settings):
    """One thread's view of one model's rows, and its scratch space."""

    source: int  # The address of a table that `fastreg.engine.rows.source` describes.
    model: int
    start: int
    stop: int
    first_tile: int  # Among the model's tiles, when this is one chunk of them.

    # Per slot: the design's columns, then the response, weight, offset and so on. A model that fits
    # in the slots is packed once.
    tiles: Floats = floats("slots", "tile_rows", "tile_length")
    stamps: Integers = integers("slots")
    index: Integers = integers("tile_length")
    indexed: int  # The rows that `index` counts from 0, unless it holds a selection.
    stream: Integers = integers(104)  # What `memory.read_ahead` fetches.

    eta: Floats = floats("predictors", "tile_length")
    score: Floats = floats("predictors", "tile_length")  # Minus the loss's derivative by each eta.
    curvature: Floats = floats("tile_length")
    private: Floats = floats(3, "tile_length")  # The family's.
    fitted: Floats = floats("predictors", "tile_length")
    push: Floats = floats("predictors", "tile_length")  # The change of eta along `Model.direction`.
    leverage: Floats = floats("tile_length")
    panel: Floats = floats(PANEL, "tile_length")
    scores: Floats = floats("score_rows", "tile_length")
    factors: Floats = floats("tile_length")  # What each row's product of scores is multiplied by.


class Packing(Settings):
    """How one model's rows become tiles."""

    version: int  # Changes whenever packed tiles go out of date.
    shifted: bool
    rebased: bool
    filled: bool
    reweighted: bool
    thinning: int  # Passes read one tile in this many.
    shift: Floats = floats("tile_rows")
    scale: Floats = floats("tile_rows")
    basis: Floats = floats("fallback_order", "fallback_order")  # Packed columns = basis (scale * given ones).
    aliased: Integers = integers("tile_rows")
    # Not 0 for a column that passes read as codes, which is never shifted or rebased. Neighbours with the same
    # number are indicators that exclude each other.
    coded: Integers = integers("tile_rows")
    pivoted: bool  # Whether coded columns were eliminated first, so that `basis` and `inverse` are not triangular.
    means: Floats = floats("tile_rows")
    class_weights: Floats = floats("classes")


class Model(Packing):
    """What every solver keeps of one model, and what passes read. A solver's ``State`` extends it.

    Parameters are in the working basis, that of the packed columns.
    """

    extent: Floats = floats("tile_rows")  # Of each packed column: its largest magnitude.
    status: int
    iterations: int
    used: float
    dropped: float
    weight: float
    fingerprint: float
    saturated: float  # The saturated model's log-likelihood.
    least_loss: float  # The saturated model's loss.
    loss: float
    start_loss: float  # The loss at the family's start, if there is an intercept and no offset.
    null_loss: float
    null_failed: bool  # Whether `null_loss` is only a bound, as its iterations did not converge.
    null_fitted: bool  # Whether iterations found `null_intercepts`, one for each predictor.
    null_intercepts: Floats = floats("predictors")
    mean_offset: float
    loss_scale: float  # The total weight, in the units of the loss.
    pearson: float  # Pearson's statistic at the estimate.
    dispersion: float
    totals: Floats = floats("classes")
    used_firth: bool

    # Predictor l is the sum of `width[l]` columns from `first_column[l]`, times the parameters from
    # `first_parameter[l]`. Its coefficients start at `slot[l]` in the record.
    parameters: int
    first_column: Integers = integers("predictors")
    width: Integers = integers("predictors")
    first_parameter: Integers = integers("predictors")
    slot: Integers = integers("predictors")
    frozen: Integers = integers("order")

    coef: Floats = floats("order")
    step: Floats = floats("order")
    gradient: Floats = floats("order")
    with_hessian: bool
    scoring: bool  # Whether the pass takes the expected information for the Hessian, and Pearson's statistic.
    confirming: bool  # Whether it does so at a point where Newton's method has converged.
    by_shape: bool  # Whether the pass differentiates by log `shape`, so that its gradient is a cross derivative.
    loss_only: bool  # Whether the parameters are of no interest.
    hessian_cost: float  # That of a step with a new Hessian, in steps without; 0 if it follows from the size.
    decrement: float
    reach: float  # A bound on how far the step moves any linear predictor.
    stalled: bool  # Whether the step was no shorter than the one before.

    # The Hessian's inverse is inverse' diag(precision) inverse.
    inverse: Floats = floats("order", "order")
    spans: Integers = integers(2, "order")  # If `pivoted`, the start and stop of what is not 0 in each of its rows.
    precision: Floats = floats("order")
    upper: Floats = floats("order", "order")
    multipliers: Floats = floats("block_rows", "order")
    amplification: float
    scratch: Floats = floats(4, "order")

    limited: bool  # Whether the model is the limit along `direction`.
    threshold: float
    direction: Floats = floats("fallback_order")

    constrained: bool
    constraint: Floats = floats("fallback_order")

    # For robust errors.
    with_penalty: bool  # Whether the scores include those of Firth's penalty.
    score_unit: float
    tally: int  # The address of a `Tally`, if scores are summed by cluster or time.
    clusters_met: float
    class_scores: Floats = floats("classes", "fallback_order")
    meat: Floats = floats("score_rows", "score_rows")


class Sums(Settings):
    """The totals of the last pass, and of no earlier one."""

    used: float
    dropped: float
    bad: float
    weight: float
    fingerprint: float
    drift: float  # What the fingerprint gains for each row that precedes these.
    saturated: float
    least_loss: float
    loss: float
    offset: float
    pearson: float
    shape_score: float
    shape_information: float
    released: float
    violated: float
    has_low: bool
    totals: Floats = floats("classes")
    extent: Floats = floats("tile_rows")  # The only maximum.
    counts: Floats = floats("tile_rows")
    gradient: Floats = floats("order")
    hessian: Floats = floats("order", "order")  # Its upper triangle.
    low: Floats = floats("fallback_order", "fallback_order")  # The low words of a double-double `hessian`.
    class_scores: Floats = floats("classes", "fallback_order")


as_settings, as_rows, as_sums = viewer(Settings), viewer(Rows), viewer(Sums)
_ROWS, _SUMS = Rows.layout, Sums.layout


@allocating_inner
def workspace(solver: Any, settings: Integers) -> tuple[Integers, Rows, Any, Sums]:
    """Allocate rows, a solver's state and sums. They last as long as the array that is returned first."""
    nothing, state = span(settings, 0, 0), state_layout(solver)
    layouts = view(_ROWS), view(state), view(_SUMS)
    sizes = (
        lay_out(layouts[0], settings, nothing),
        lay_out(layouts[1], settings, nothing),
        lay_out(layouts[2], settings, nothing),
    )
    memory = np.empty(sizes[0] + sizes[1] + sizes[2] + 8, np.int64)
    for i in range(len(memory)):
        memory[i] = 0
    at = (-address_of(memory) & 63) >> 3
    rows, model = span(memory, at, sizes[0]), span(memory, at + sizes[0], sizes[1])
    sums = span(memory, at + sizes[0] + sizes[1], sizes[2])
    lay_out(layouts[0], settings, rows)
    lay_out(layouts[1], settings, model)
    lay_out(layouts[2], settings, sums)
    return memory, as_rows(rows), as_state(solver, model), as_sums(sums)
