"""Peers in NumPy, as an expert would write them: coefficients only, and no checks."""

from importlib import import_module
from itertools import combinations_with_replacement

import numpy as np

from .data import Data, columns, table
from .jobs import Contender, Job


def design(X: np.ndarray) -> np.ndarray:
    return np.concatenate([np.ones((*X.shape[:-1], 1)), X], axis=-1)


def from_frame(contender: Contender, library: str) -> Contender:
    """A peer that starts from a data frame, as fastreg does, and so must take its arrays out."""

    def prepare(data: Data) -> Job:
        frame, names = import_module(library).DataFrame(table(data)), columns(data)
        return Job(lambda: contender(Data(frame[names].to_numpy(), frame["y"].to_numpy(), {})).run())

    return prepare


def sigmoid(data: Data) -> Job:
    def run() -> np.ndarray:
        out = np.negative(data.y)
        np.exp(out, out=out)
        out += 1
        return np.reciprocal(out, out=out)

    return Job(run)


def normal_equations(data: Data) -> Job:
    """Centres the Gram matrix, so a float64 X is never copied."""

    def run() -> np.ndarray:
        X, y, n = np.asarray(data.X, float), data.y, len(data.y)
        sums, y_mean = np.ones(n) @ X, y.sum() / n
        means = sums / n
        slopes = np.linalg.solve(X.T @ X - sums[:, None] * means, y @ X - y_mean * sums)
        return np.concatenate([[y_mean - means @ slopes], slopes])

    return Job(run)


def arithmetic_limit(data: Data) -> Job:
    """A square product with as many operations as X's Gram matrix needs. It has no answer to compare."""
    n, p = data.X.shape
    left, right, out = np.random.default_rng(0).standard_normal((3, *[round((n * p * p / 2) ** (1 / 3))] * 2))

    def run() -> None:
        np.matmul(left, right, out=out)

    return Job(run)


def batched_solve(data: Data) -> Job:
    def run() -> np.ndarray:
        A = design(data.X)
        return np.linalg.solve(A.mT @ A, A.mT @ data.y[..., None])[..., 0]

    return Job(run)


def irls(data: Data, family: str = "logit") -> Job:
    """One model or a stack. Stopping on the Newton decrement saves the last, idle step."""

    def run() -> np.ndarray:
        A, y = design(data.X), data.y[..., None]
        scaled = np.empty_like(A)
        beta = np.zeros((*A.shape[:-2], A.shape[-1], 1))
        if family == "poisson":
            beta[..., 0, :] = np.log(y.mean(axis=-2))
        for _ in range(50):
            mean = np.exp(A @ beta) if family == "poisson" else 1 / (1 + np.exp(A @ -beta))
            np.multiply(A, np.sqrt(mean if family == "poisson" else mean * (1 - mean)), out=scaled)
            gradient = A.mT @ (y - mean)
            step = np.linalg.solve(scaled.mT @ scaled, gradient)
            beta += step
            if (step.mT @ gradient).max() < 1e-8:
                break
        return beta[..., 0]

    return Job(run)


def segment_sums(data: Data) -> Job:
    """Least squares for sorted groups of any sizes."""

    def run() -> np.ndarray:
        keys, vectors = data.options["by"], [*data.X.T, data.y]
        starts = np.r_[0, np.flatnonzero(keys[1:] != keys[:-1]) + 1]
        gram = np.empty((len(starts), len(vectors) + 1, len(vectors) + 1))
        gram[:, 0, 0] = np.diff(starts, append=len(keys))
        product = np.empty(len(keys))
        for j, column in enumerate(vectors, 1):
            gram[:, 0, j] = gram[:, j, 0] = np.add.reduceat(column, starts)
        for (i, a), (j, b) in combinations_with_replacement(enumerate(vectors, 1), 2):
            gram[:, i, j] = gram[:, j, i] = np.add.reduceat(np.multiply(a, b, out=product), starts)
        return np.linalg.solve(gram[:, :-1, :-1], gram[:, :-1, -1:])[..., 0]

    return Job(run, once=len(data.y) > 10**7)


def qr_once(data: Data) -> Job:
    def run() -> np.ndarray:
        Q, R = np.linalg.qr(design(data.X))
        return (np.linalg.solve(R, Q.T) @ data.y).T

    return Job(run)


def project_and_multiply(data: Data) -> Job:
    """A linear scan by the Frisch-Waugh theorem, in blocks that stay in cache."""

    def run() -> np.ndarray:
        Q = np.linalg.qr(design(data.options["covariates"]))[0]
        basis = np.vstack([data.y - Q @ (data.y @ Q), Q.T])
        slopes = []
        for start in range(0, data.X.shape[1], 256):
            block = data.X[:, start : start + 256].astype(float)
            products = basis @ block
            slopes.append(products[0] / (np.einsum("ij,ij->j", block, block) - (products[1:] ** 2).sum(0)))
        return np.concatenate(slopes)

    return Job(run)


def product(data: Data) -> Job:
    """The bare `X @ b`; even the intercept is added off the clock."""
    coef = normal_equations(data).run()
    return Job(lambda: data.X @ coef[1:], lambda eta: eta + coef[0])
