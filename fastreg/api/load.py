"""Opening a saved fit."""

import os
from typing import Any

from ..results import storage
from ..results.fit import Fit
from .scan import Scan


def load(path: str | os.PathLike[str]) -> Fit | Any:
    """Read a fit that `Fit.save` wrote, in this release or an earlier one.

    Nothing is unpickled, and a formula may call only a fixed list of transforms.

    Parameters
    ----------
    path : str or path
        The file.

    Returns
    -------
    Fit
        A fit with the same numbers, keys and predictions as the one saved; or the `Scan` that was saved.

    Raises
    ------
    ValueError
        If the file is not a saved fit, is damaged, or is of a newer format.
    """
    spec, solution = storage.load(path)
    fit = Fit(spec, solution)
    return Scan(fit, tuple(map(len, spec.keys.levels))) if spec.keys and spec.layout == "scan" else fit
