"""Linear and logistic regression on Numba kernels, for one model or a million."""

from importlib import import_module
from types import ModuleType

from . import kernels
from .models import logit, multinomial, ols, ordinal, poisson
from .path import Path, path
from .related.bootstrap import Bootstrap, bootstrap
from .related.rolling import rolling
from .related.scan import Scan, scan
from .results.compare import compare
from .results.fit import Fit
from .status import FitWarning, Status
from .storage import load
from .warmup import warmup

__version__ = "0.1.0"

__all__ = [
    "Bootstrap",
    "Fit",
    "FitWarning",
    "Path",
    "Scan",
    "Status",
    "bootstrap",
    "compare",
    "kernels",
    "load",
    "logit",
    "multinomial",
    "ols",
    "ordinal",
    "path",
    "poisson",
    "rolling",
    "scan",
    "warmup",
]


def __getattr__(name: str) -> ModuleType:
    """Import ``fr.plot`` and the like on first use, as they are slow to load or need an extra."""
    if name not in ("plot", "reference", "sklearn"):
        raise AttributeError(f"module 'fastreg' has no attribute {name!r}")
    return import_module(f"{__name__}.{name}")
