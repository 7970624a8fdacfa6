"""Whether two answers agree, and which part of an answer is compared."""

import numpy as np

from .data import Data


def sample(answer: object, size: int = 200) -> np.ndarray:
    """A seeded sample of an answer, small enough to store. The whole must be finite."""
    values = np.asarray(answer, float).ravel()
    if not np.isfinite(values).all():
        raise ArithmeticError(f"{np.sum(~np.isfinite(values))} of {values.size} values are not finite")
    return values if values.size <= size else values[np.random.default_rng(0).choice(values.size, size)]


def distance(ours: list[float], theirs: list[float]) -> float:
    """The largest difference, relative to the largest value."""
    if len(ours) != len(theirs):
        return np.inf
    return float(np.abs(np.subtract(ours, theirs)).max() / np.abs(theirs).max())


def path_objective(data: Data, family: str, coef: np.ndarray, limit: float) -> np.ndarray:
    """The lasso objective at each alpha, provided that optimality violations are under limit * alpha."""
    alphas, slopes = data.options["alphas"], coef[:, 1:]
    eta = coef[:, :1] + slopes @ data.X.T
    if family == "ols":
        mean, loss = eta, (eta - data.y) ** 2 / 2
    else:
        mean, loss = 1 / (1 + np.exp(-eta)), np.logaddexp(0, eta) - data.y * eta
    pull = (data.y - mean) @ data.X / len(data.y) / alphas[:, None]
    violation = np.where(slopes == 0, np.abs(pull) - 1, np.abs(pull - np.sign(slopes))).max()
    if not violation < limit:
        raise ArithmeticError(f"optimality is violated by {violation:.1e} of alpha")
    return loss.mean(axis=1) + alphas * np.abs(slopes).sum(axis=1)


def everything(data: Data, answer: np.ndarray) -> np.ndarray:
    return answer


def first_models(data: Data, coef: np.ndarray) -> np.ndarray:
    return coef[:1000]


def unspoilt_models(data: Data, coef: np.ndarray) -> np.ndarray:
    return np.delete(coef, np.s_[::10], axis=0)


def full_windows(data: Data, coef: np.ndarray) -> np.ndarray:
    """No case's window is longer than a fifth of its rows."""
    return coef[len(coef) // 5 :]


def overlapping_groups(data: Data, coef: np.ndarray) -> np.ndarray:
    """Of equal groups with one predictor, those whose classes overlap well enough for any peer."""
    x, y = data.X.reshape(len(coef), -1), data.y.reshape(len(coef), -1)
    inversions = (x[:, :, None] < x[:, None]) & (y[:, :, None] > y[:, None])
    counts = inversions.sum(axis=(1, 2)), (y[:, :, None] > y[:, None]).sum(axis=(1, 2))
    return coef[(counts[0] > 2) & (counts[1] - counts[0] > 2)]


def spread(data: Data, draws: np.ndarray) -> np.ndarray:
    return draws.std(axis=0)
