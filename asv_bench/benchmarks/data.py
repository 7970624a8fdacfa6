"""Seeded problems. Dense columns have correlation 1/3, unequal scales and non-zero means, and the
linear predictor has standard deviation 1.5."""

from typing import Any, NamedTuple

import numpy as np


class Data(NamedTuple):
    X: Any
    y: Any
    options: dict[str, Any]  # further arguments of the call, such as `by` or `alphas`


def _response(rng: np.random.Generator, family: str, eta: np.ndarray) -> np.ndarray:
    return _draw(rng, family, 1.5 * (eta - eta.mean()) / eta.std())


def _draw(rng: np.random.Generator, family: str, eta: np.ndarray) -> np.ndarray:
    if family == "ols":
        return eta + rng.standard_normal(eta.shape)
    if family == "poisson":
        return rng.poisson(np.exp(eta)).astype(float)
    if family in ("gamma", "tweedie", "negative_binomial"):
        amount = rng.gamma(2, np.exp(eta / 3) / 2)
        count = rng.poisson(amount).astype(float)
        return {"gamma": amount, "tweedie": rng.gamma(count + 1e-300), "negative_binomial": count}[family]
    if family == "multinomial":
        return np.argmax(eta + rng.gumbel(size=eta.shape), axis=-1)
    latent = eta + rng.logistic(size=eta.shape)
    return np.digitize(latent, [-2, -0.6, 0.6, 2]) if family == "ordinal" else (latent > 0).astype(float)


def dense(family: str, *shape: int, true_terms: int | None = None) -> Data:
    """One model for a shape (n, p), a stack for (B, n, p). Class families have five classes."""
    rng = np.random.default_rng(0)
    p = shape[-1]
    X = rng.standard_normal(shape)
    X += np.sqrt(0.5) * rng.standard_normal((*shape[:-1], 1))
    beta = rng.standard_normal((p, 5) if family == "multinomial" else p)
    beta[true_terms or p :] = 0
    y = _response(rng, family, X @ beta)
    X += rng.uniform(-2, 2, p)
    X *= rng.uniform(0.5, 3, p)
    return Data(X, y, {})


def grouped(family: str, sizes: np.ndarray, p: int) -> Data:
    """Groups of the given sizes, sorted by key. Independent standard columns suit polars-ds's L-BFGS best."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((sizes.sum(), p))
    y = _response(rng, family, X @ rng.standard_normal(p))
    return Data(X, y, {"by": np.repeat(np.arange(len(sizes)), sizes)})


def equal_groups(family: str, groups: int, n: int, p: int) -> Data:
    return grouped(family, np.full(groups, n), p)


def ragged_groups(family: str, groups: int, p: int) -> Data:
    return grouped(family, np.random.default_rng(1).integers(10, 201, groups), p)


def unequal_groups(family: str, groups: int, p: int) -> Data:
    """One group of 500,000 rows, and a long tail down to 100."""
    return grouped(family, 100 + 500_000 // np.arange(1, groups + 1) ** 2, p)


def responses(n: int, p: int, k: int) -> Data:
    rng = np.random.default_rng(1)
    X = dense("ols", n, p).X
    return Data(X, _response(rng, "ols", X @ rng.standard_normal((p, k))), {})


def experiments(groups: int, n: int, p: int, k: int) -> Data:
    """Groups with k responses each."""
    X, y, options = equal_groups("ols", groups, n, p)
    return Data(X, y[:, None] + np.random.default_rng(1).standard_normal((len(y), k)), options)


def uncorrelated(n: int, p: int) -> Data:
    """Two classes, on the columns that suit L-BFGS best, with the ridge penalty of scikit-learn's alpha=1."""
    X, y, _ = grouped("logit", np.array([n]), p)
    return Data(X, y, {"alpha": 1 / n})


def tariff(n: int, response: str) -> Data:
    """An insurer's table: six categoricals of 6 to 300 levels, and four numbers."""
    import pandas as pd

    rng, eta = np.random.default_rng(0), np.zeros(n)
    X = pd.DataFrame()
    for j, levels in enumerate([6, 11, 22, 40, 100, 300]):
        codes = rng.integers(levels, size=n)
        X[f"c{j}"], eta = pd.Categorical(codes), eta + rng.normal(0, 0.2, levels)[codes]
    X[["x0", "x1", "x2", "x3"]] = rng.standard_normal((n, 4))
    return Data(X, _draw(rng, response, eta + 0.2 * X["x0"].to_numpy() - (response == "poisson")), {})


def panel(n: int, response: str, factors: tuple[str, ...], local: bool = False) -> Data:
    """Ten years of workers, 23 to a firm. If `local`, they seldom move, and then only to a nearby firm."""
    import pandas as pd

    rng, workers = np.random.default_rng(0), n // 10
    firms = workers // 23
    firm = rng.integers(firms, size=(workers, 10))
    if local:
        firm[:, 1:] = rng.integers(-20, 21, (workers, 9)) * (rng.random((workers, 9)) < 0.05)
        firm = firm.cumsum(axis=1) % firms
    keys = {"worker": np.arange(n) // 10, "year": np.arange(n) % 10, "firm": firm.ravel()}
    effects = {name: rng.standard_normal(codes.max() + 1)[codes] for name, codes in keys.items()}
    X = rng.standard_normal((n, 5)) + (effects["worker"] + effects["firm"])[:, None] / 2
    eta = (X @ [0.5, -0.3, 0.2, 0.1, -0.4] + sum(effects.values())) * {"poisson": 0.4, "logit": 0.5}.get(response, 1)
    frame = pd.DataFrame(X, columns=[f"x{j}" for j in range(5)]).assign(**keys, y=_draw(rng, response, eta))
    return Data(frame, None, {"formula": f"y ~ x0 + x1 + x2 + x3 + x4 | {' + '.join(factors)}"})


def shuffled_table(data: Data) -> Data:
    return data._replace(X=data.X.sample(frac=1, random_state=0, ignore_index=True))


def genotypes(family: str, n: int, m: int, covariates: int) -> Data:
    """Allele counts of m common variants, as int8."""
    rng = np.random.default_rng(1)
    C, y, _ = dense(family, n, covariates)
    frequency = rng.integers(13, 128, m, dtype=np.uint8)
    first, second = (rng.integers(0, 256, (n, m), dtype=np.uint8) < frequency for _ in range(2))
    return Data(first.astype(np.int8) + second, y, {"covariates": C})


def lasso(family: str, n: int, p: int) -> Data:
    """Standardised columns, 20 true terms, and 100 alphas down to 1e-3 of the largest (1e-2 when wide)."""
    X, y, _ = dense(family, n, p, true_terms=20)
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    largest = np.abs((y - y.mean()) @ X).max() / n
    return Data(X, y, {"alphas": largest * np.geomspace(1, 1e-3 if n > p else 1e-2, 100)})


def words(n: int, p: int, draws: int = 60) -> Data:
    """Which Zipf-distributed words occur in each row, with the ridge penalty of scikit-learn's alpha=1."""
    from scipy.sparse import csr_matrix

    rng = np.random.default_rng(0)
    frequency = 1 / np.arange(1, p + 1)
    columns = rng.choice(p, n * draws, p=frequency / frequency.sum())
    X = csr_matrix((np.ones(n * draws), columns, np.arange(n + 1) * draws), shape=(n, p))
    X.sum_duplicates()
    X.data[:] = 1
    return Data(X, _response(rng, "logit", X @ rng.standard_normal(p)), {"alpha": 1 / n})


# The same problem in another form.


def columns(data: Data) -> list[str]:
    return [f"x{j}" for j in range(data.X.shape[1])]


def table(data: Data) -> dict[str, np.ndarray]:
    """The columns of a data frame: predictors, `y`, and `key` if there are groups."""
    keys = {"key": data.options["by"]} if "by" in data.options else {}
    return dict(zip(columns(data), np.ascontiguousarray(data.X.T), strict=True), y=data.y, **keys)


def shuffled(data: Data) -> Data:
    order = np.random.default_rng(2).permutation(len(data.y))
    return Data(data.X[order], data.y[order], {"by": data.options["by"][order]})


def string_keys(data: Data) -> Data:
    keys = data.options["by"]
    return data._replace(options={"by": np.array([f"store {k:07}" for k in range(keys.max() + 1)])[keys]})


def clustered(data: Data) -> Data:
    return data._replace(options={"cluster": np.arange(len(data.y)) // 100})


def clustered_twice(data: Data) -> Data:
    rows = np.arange(len(data.y))
    return data._replace(options={"cluster": np.column_stack([rows // 100, rows % 1000])})


def first_tenth(data: Data) -> Data:
    n = len(data.y) // 10
    return Data(data.X[:n], data.y[:n], {name: value[:n] for name, value in data.options.items()})


def resampled(data: Data, draws: int = 1000) -> Data:
    """The stack of copies that a bootstrap avoids making."""
    rows = np.random.default_rng(2).integers(len(data.y), size=(draws, len(data.y)))
    return Data(data.X[rows], data.y[rows], {})


def tenth_aliased(stack: Data) -> Data:
    X = stack.X.copy()
    X[::10, :, -1] = 2 * X[::10, :, 0]
    return stack._replace(X=X)


def tenth_separated(stack: Data) -> Data:
    y, x = stack.y.copy(), stack.X[::10, :, 0]
    y[::10] = x > x.mean(axis=1, keepdims=True)
    return stack._replace(y=y)


def fortran(data: Data) -> Data:
    return data._replace(X=np.asfortranarray(data.X))


def strided(data: Data) -> Data:
    return data._replace(X=np.repeat(data.X, 2, axis=-1)[..., ::2])


def float32(data: Data) -> Data:
    return data._replace(X=data.X.astype(np.float32))


def int16(data: Data) -> Data:
    return data._replace(X=(100 * data.X).astype(np.int16))


def float64(data: Data) -> Data:
    return data._replace(X=np.ascontiguousarray(data.X, float))


def weighted(data: Data) -> Data:
    """Equal weights cost as much as any others, and leave the answer checkable."""
    return data._replace(options={"weights": np.full(data.y.shape, 2.0)})


def missing(data: Data) -> Data:
    rng = np.random.default_rng(2)
    X, (n, p) = data.X.copy(), data.X.shape
    X[rng.choice(n, n // 100, replace=False), rng.integers(p, size=n // 100)] = np.nan
    return data._replace(X=X)


def chunked(data: Data) -> Data:
    """Persisted Dask arrays."""
    import dask.array as da

    X = da.from_array(data.X, chunks=(250_000, -1), name=False)
    return Data(X.persist(), da.from_array(data.y, chunks=250_000, name=False).persist(), {})
