"""What coded passes keep beside the structs of the dense columns."""

from ..rows.state import Model, Rows, Sums
from ..runtime.structs import floats, integers
from ..runtime.views import Floats, Integers


class CodedRows(Rows):
    """Row i of a tile has the entries from ``i * depth`` to ``stops[i]``. That of a diagonal block is the last."""

    stops: Integers = integers("tile_length")
    ranks: Integers = integers("tile_entries")
    values: Floats = floats("tile_entries")
    by_row: Floats = floats("tile_length", "dense_columns")  # The dense columns, weighted and transposed.

    # Sums over the last few tiles. Equal weights round alike, so one long sum of them would lose four digits.
    recent_tiles: int
    recent_products: Floats = floats("pairs", "coded_columns", "dense_columns")
    recent_squares: Floats = floats("pairs", "coded_columns")


class CodedModel(Model):
    """The model of the dense columns, and what the coded ones add to it."""

    uses_codes: Integers = integers("predictors")
    effects: Floats = floats("predictors", "coded_columns")  # Their part of `coef`,
    pushes: Floats = floats("predictors", "coded_columns")  # of `direction`,
    loadings: Floats = floats("fallback_order", "coded_columns")  # and of `basis`,
    loaded: Integers = integers("tile_rows")  # in the rows where this is not 0.

    # For leverage: the parts of the inverse Hessian that `CodedSums` has of the Hessian. `inverse` has the dense part.
    inverse_with_dense: Floats = floats("coded_columns", "dense_columns")
    inverse_diagonal: Floats = floats("coded_columns")
    inverse_with_coded: Floats = floats("coded_columns", "paired_columns")


class CodedSums(Sums):
    """The sums of the coded columns, for each predictor or each pair of predictors that use them."""

    coded_extent: Floats = floats("coded_columns")
    coded_gradient: Floats = floats("predictors", "coded_columns")

    formed_pairs: int  # The pairs for which the last pass formed the Hessian's parts below.
    with_dense: Floats = floats("pairs", "coded_columns", "dense_columns")
    squares: Floats = floats("pairs", "coded_columns")
    with_coded: Floats = floats("pairs", "coded_columns", "paired_columns")  # Two ranks' sum is over both orders.
    with_constant: Floats = floats("predictors", "coded_columns")  # Against a predictor that is only an intercept.
