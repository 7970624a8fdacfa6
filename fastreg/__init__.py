"""Linear and logistic regression on Numba kernels, for one model or a million."""

from .models import logit, multinomial, ols, ordinal, poisson
from .results.fit import Fit
from .status import FitWarning, Status

__version__ = "0.1.0"

__all__ = ["Fit", "FitWarning", "Status", "logit", "multinomial", "ols", "ordinal", "poisson"]
