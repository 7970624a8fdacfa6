"""Building blocks for other libraries, callable from Python and from Numba's ``@njit`` and ``prange`` code.

`X` is the whole design, so it holds any column of ones, and for the logistic functions `y` lies in [0, 1]. Rows
with a NaN or a weight of 0 are left out. From Python, wrong shapes raise and large inputs use several threads. In
compiled code each call stays on its thread, and wrong shapes give NaN and `BAD_VALUE`.
"""

from ..engine.status import ABSENT_CLASS, ALIASED, BAD_VALUE, NOT_CONVERGED, OK, ONE_CLASS, SEPARATED, TOO_FEW_ROWS
from . import compiled  # noqa: F401  Registers the versions for Numba.
from .interpreted import Estimate, cholesky_ols, irls, log_loss, log_loss_gradient, log_loss_hessian, sigmoid

__all__ = [
    "ABSENT_CLASS",
    "ALIASED",
    "BAD_VALUE",
    "NOT_CONVERGED",
    "OK",
    "ONE_CLASS",
    "SEPARATED",
    "TOO_FEW_ROWS",
    "Estimate",
    "cholesky_ols",
    "irls",
    "log_loss",
    "log_loss_gradient",
    "log_loss_hessian",
    "sigmoid",
]
