"""200 experiments by 40 metrics in one call: effects adjusted for a covariate, with false discoveries controlled."""

import numpy as np
import polars as pl

import fastreg as fr

# One effect in twenty is real, and each metric is missing for a tenth of the users.
rng = np.random.default_rng(0)
experiments, users, metrics = 200, 1000, [f"metric{number:02}" for number in range(40)]
experiment = np.repeat(np.arange(experiments), users)
treated, activity = rng.integers(0, 2, len(experiment)), rng.normal(5 + experiment % 7, 1)
effects = 0.25 * (rng.random((experiments, len(metrics))) < 0.05)
values = effects[experiment] * treated[:, None] + activity[:, None] + rng.normal(size=(len(experiment), len(metrics)))
values[rng.random(values.shape) < 0.1] = np.nan
log = pl.DataFrame(values, metrics).with_columns(experiment=experiment, treated=treated, activity=activity)

# Activity before the experiment is centred within each, so that `treated` is the average effect.
outcomes = " + ".join(metrics)
plain = fr.ols(f"{outcomes} ~ treated", data=log, by="experiment", cov="HC1")
adjusted = fr.ols(f"{outcomes} ~ treated * center(activity)", data=log, by="experiment", cov="HC1")
narrowing = 1 - np.mean(adjusted.term("treated").stderr / plain.term("treated").stderr)
print(f"The covariate narrows the intervals of {len(adjusted):,} effects by {narrowing:.0%}.")

results = adjusted.tidy(terms="treated", adjust="BH").with_columns(real=effects.ravel() > 0)
naive, found = results.filter(pl.col("pvalue") < 0.05), results.filter(pl.col("adjusted_pvalue") < 0.05)
print(f"p < 0.05 picks {len(naive)} effects, of which {1 - naive['real'].mean():.0%} are false.")
print(f"Benjamini and Hochberg's method picks {len(found)}, of which {1 - found['real'].mean():.0%} are false.")
print(found.sort("adjusted_pvalue").select("experiment", "response", "coef", "lower", "upper").head(3))
