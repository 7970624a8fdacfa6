"""Figures of fits, drawn with Matplotlib. Each function takes ``ax=`` and returns the axes."""

from ..core.extras import require

require("matplotlib", "plot")

from .classes import calibration, roc  # noqa: E402
from .coefficients import coef  # noqa: E402
from .curve import fit  # noqa: E402
from .diagnostics import influence, qq, residuals  # noqa: E402
from .progress import loss, path  # noqa: E402

__all__ = ["calibration", "coef", "fit", "influence", "loss", "path", "qq", "residuals", "roc"]
