"""Linear and logistic regression on Numba kernels, for one model or a million."""

from importlib import import_module
from types import ModuleType

from . import kernels
from .api.bootstrap import Bootstrap, bootstrap
from .api.load import load
from .api.models import glm, logit, multinomial, ols, ordinal, poisson
from .api.path import Path, path
from .api.rolling import rolling
from .api.scan import Scan, scan
from .core.status import FitWarning, Status
from .core.version import VERSION
from .results.compare import compare
from .results.fit import Fit
from .warmup import warmup

__version__ = VERSION

__all__ = [
    "Bootstrap",
    "Fit",
    "FitWarning",
    "Path",
    "Scan",
    "Status",
    "bootstrap",
    "compare",
    "glm",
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
