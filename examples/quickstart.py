"""Fit one model to real data, and then 50,000 models in one call."""

import time
from pathlib import Path

import numpy as np
import pandas as pd

import fastreg as fr

passengers = pd.read_csv(Path(__file__).parents[1] / "tests/data/r/titanic_survival.csv")
print("The first run compiles the kernels, which takes some seconds.\n")
print(fr.logit("survived ~ age + sex + passengerClass", data=passengers).summary())

rng = np.random.default_rng(0)
stores, weeks = 50_000, 100
store = np.repeat(np.arange(stores), weeks)
price, promo = rng.uniform(1, 3, len(store)), rng.random(len(store)) < 0.3
units = 50 - rng.normal(8, 2, stores)[store] * price + 6 * promo + rng.normal(0, 4, len(store))
sales = pd.DataFrame({"store": store, "price": price, "promo": promo, "units": units})

fr.ols(["price", "promo"], "units", data=sales, by="store")  # Compiles, so that the next call shows the speed.
start = time.perf_counter()
fits = fr.ols(["price", "promo"], "units", data=sales, by="store")
seconds = time.perf_counter() - start
print(f"\n{fits.summary()}\n")
print(f"{len(fits):,} models of {len(sales):,} rows took {1000 * seconds:.0f} ms.")
