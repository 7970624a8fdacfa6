"""Price elasticities of 3,000 products with store effects: shrunk towards each other, saved, and served."""

import tempfile
from pathlib import Path

import numpy as np
import polars as pl

import fastreg as fr

# Each product sells in four of 200 stores, and some have only a few weeks of history.
rng = np.random.default_rng(0)
products, stores = 3000, 200
elasticity, popularity = rng.normal(-1.5, 0.3, products), rng.normal(0, 0.5, stores)
sku = np.repeat(np.arange(products), 4 * rng.integers(3, 30, products))
store = (7 * sku + np.arange(len(sku)) % 4) % stores
log_price = 1 + 0.3 * popularity[store] + rng.normal(0, 0.12, len(sku))  # Busy stores charge more.
log_units = 5 + popularity[store] + elasticity[sku] * log_price + rng.normal(0, 0.3, len(sku))
sales = pl.DataFrame({"sku": sku, "store": store, "price": np.exp(log_price), "units": np.exp(log_units)})

fits = fr.ols("log(units) ~ log(price) + C(store)", data=sales, by="sku")
shrunk = fits.shrink("log(price)")
print(f"{fits.ok.sum():,} of {len(fits):,} products are OK.")
print(f"Their elasticities average {shrunk.prior_mean:.2f}, and truly differ by {shrunk.prior_sd:.2f}.")

raw_error = np.std(fits.term("log(price)").coef - elasticity)
shrunk_error = np.std(shrunk.term("log(price)").coef - elasticity)
print(f"Shrinking cuts the typical error from {raw_error:.2f} to {shrunk_error:.2f}.")

with tempfile.TemporaryDirectory() as folder:
    shrunk.save(path := Path(folder, "elasticities.npz"))
    print(f"The saved models take {path.stat().st_size / 1e6:.1f} MB.")
    service = fr.load(path)

offers = [{"sku": 10, "store": 70, "price": 2.5}, {"sku": 10, "store": 70, "price": 3.0}]
cheap, dear = np.exp(service.predict(offers))
print(f"Product 10 in store 70 typically sells {cheap:.0f} units at 2.50, and {dear:.0f} at 3.00.")
