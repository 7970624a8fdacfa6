"""Figures of a sequence of fits: along a path of penalties, and down a gradient."""

from typing import Literal

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes

from ..api.path import Path
from ..core.options import check_choice
from ..results.fields import estimates_of
from ..results.fit import Fit
from .canvas import GUIDE, MOST_IN_LEGEND, check_fit, entry, key_title, labelled, legend
from .coefficients import flat_terms


def path(result: Path, *, kind: Literal["coef", "cv"] = "coef", ax: Axes | None = None) -> Axes:
    """Draw each slope, or the cross-validated loss, as the penalty falls.

    Parameters
    ----------
    result : Path
        What `fastreg.path` returned. If it was cross-validated, lines mark `best` and `best_1se`.
    kind : {"coef", "cv"}, default "coef"
        The slopes, of which the ten that grow largest are named; or the loss with its standard error.
    ax : matplotlib.axes.Axes, optional
        Where to draw. The default is a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    if not isinstance(result, Path):
        raise TypeError(f"plot.path takes the result of fastreg.path, not {type(result).__name__}")
    check_choice("kind", kind, ("coef", "cv"))
    if kind == "cv" and result.cv_loss is None:
        raise ValueError("the path was not cross-validated: pass cv= to fastreg.path")
    ax = labelled(ax, "Penalty path", "alpha", "Coefficient" if kind == "coef" else "Cross-validated loss")
    if kind == "cv":
        [line] = ax.plot(result.alphas, result.cv_loss)
        ends = result.cv_loss - result.cv_stderr, result.cv_loss + result.cv_stderr
        ax.fill_between(result.alphas, *ends, color=line.get_color(), alpha=0.2, linewidth=0)
    else:
        skipped = int(estimates_of(result[0]).spec.design.intercept)
        flat = flat_terms(result.terms[skipped:], result[0].classes if result.coef.ndim == 3 else None)
        slopes = result.coef[..., skipped:].reshape(len(result.alphas), -1)
        order = np.argsort(-np.abs(slopes).max(axis=0), kind="stable")
        order = order[slopes.any(axis=0)[order]]
        for j in order[:MOST_IN_LEGEND]:
            ax.plot(result.alphas, slopes[:, j], label=entry(flat[j][1]))
        ax.plot(result.alphas, slopes[:, order[MOST_IN_LEGEND:]], color="0.75", linewidth=0.7, zorder=1)
        ax.axhline(0, **GUIDE)
    for name, style in (("best", "--"), ("best_1se", ":")) if result.cv_loss is not None else ():
        ax.axvline(getattr(result, f"{name}_alpha"), color="black", linewidth=1, linestyle=style, label=name)
    ax.set_xscale("log")
    ax.xaxis.set_inverted(True)
    legend(ax)
    return ax


def loss(model: Fit, *, label: str | None = None, ax: Axes | None = None) -> Axes:
    """Draw the loss at each step of gradient descent.

    Parameters
    ----------
    model : Fit
        One model or a batch, fitted with ``solver="gd"``.
    label : str, optional
        A single model's entry in a legend.
    ax : matplotlib.axes.Axes, optional
        Where to draw. The default is a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    check_fit(model, "loss")
    if model.loss_history is None:
        raise ValueError("only a fit made with solver='gd' has a loss history")
    history = np.atleast_2d(model.loss_history)
    history = np.where(history < 1e300, history, np.nan)  # Beyond this, Matplotlib's own arithmetic overflows.
    ax = labelled(ax, "Gradient descent", "Step", "Loss")
    if len(history) > MOST_IN_LEGEND:
        ax.plot(history.T, color="C0", alpha=0.25)
    else:
        for name, losses in zip([label] if estimates_of(model).single else model.keys, history, strict=True):
            ax.plot(losses, label=None if name is None else entry(name))
    positive = history[history > 0]
    if len(positive) and not (history < 0).any() and positive.max() > 100 * positive.min():
        ax.set_yscale("log")
    ax.xaxis.set_major_locator(ticker.MaxNLocator(integer=True))
    legend(ax, "upper right", key_title(model))
    return ax
