"""Rolling betas of 200 stocks, and the price of their risk by Fama and MacBeth's method with Newey-West errors."""

import numpy as np
import polars as pl

import fastreg as fr

# Ten years of weekdays, in which the market is expected to pay 0.06% a day.
rng = np.random.default_rng(0)
stocks, days = 200, 2500
dates = np.busday_offset("2015-01-01", np.arange(days))
market = rng.normal(0.06, 1.0, days)
true_beta = rng.uniform(0.4, 1.6, (stocks, 1)) + rng.normal(0, 0.004, (stocks, days)).cumsum(axis=1)
returns = pl.DataFrame(
    {
        "ticker": np.repeat([f"S{number:03}" for number in range(stocks)], days),
        "date": np.tile(dates, stocks),
        "market": np.tile(market, stocks),
        "excess": (true_beta * market + rng.normal(0, 1.2, (stocks, days))).ravel(),
    }
)

# First, each stock's beta as it was known the day before.
betas = fr.rolling("excess ~ market", data=returns, by="ticker", on="date", halflife=125, min_rows=250, lag=1)
latest = betas.get("S000").term("market")
print(f"S000's latest beta is {latest.coef:.2f} ({latest.lower:.2f} to {latest.upper:.2f}).")
print(f"Out of sample, the betas explain {betas.evaluate(returns, pooled=True).r2:.0%} of the returns' variance.")

# Second, each day's regression of the stocks' returns on those betas.
known = returns.with_columns(beta=betas.term("market").coef).filter(betas.ok)
daily = fr.ols("excess ~ beta", data=known, by="date")

# Last, the mean of the daily slopes, with errors that allow for their autocorrelation.
slopes = daily.tidy(terms="beta")
premium = fr.ols("coef ~ 1", data=slopes, cov="HAC", lags=10).term("Intercept")
print(
    f"A unit of beta earned {premium.coef:.3f}% a day over {len(daily):,} days (standard error {premium.stderr:.3f})."
)
print(f"The market itself paid {market[250:].mean():.3f}% a day then.")
