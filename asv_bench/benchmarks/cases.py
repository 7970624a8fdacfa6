"""The one table of cases, read by `asv_bench.compare` and by the asv suite."""

from collections.abc import Iterator

from . import checks, ours, startup
from . import data as make
from . import library_peers as library
from . import numpy_peers as numpy
from . import program_peers as program
from .case import Case
from .data import dense
from .jobs import Contender, memory, new_process, on, once, size_of_x
from .ours import fit
from .path_cases import path_cases
from .table_cases import TABLES

OLS, LOGIT = fit("ols"), fit("logit")
NEWTON = library.sklearn("LogisticRegression", alpha=0, solver="newton-cholesky", tol=1e-6)
NORMAL, SOLVE, IRLS = {"NumPy": numpy.normal_equations}, {"NumPy": numpy.batched_solve}, {"NumPy": numpy.irls}
INTELEX = {"intelex": library.estimator("sklearnex.linear_model", "LinearRegression")}
POLARS_DS = {family: {"polars-ds": library.polars_ds_groups(family)} for family in ("ols", "logit")}

TALL = {family: (dense, family, 1_000_000, 20) for family in ("ols", "logit")}
STACK = {"ols": (dense, "ols", 50_000, 100, 5), "logit": (dense, "logit", 10_000, 200, 8)}
GROUPS = {"ols": (make.equal_groups, "ols", 50_000, 100, 5), "logit": (make.equal_groups, "logit", 10_000, 200, 8)}
SMALL = (dense, "logit", 100, 5)

# fmt: off
FITS = [
    Case("sigmoid 100k", (dense, "ols", 100_000, 1), ours.kernel("sigmoid"),
         {"NumPy": numpy.sigmoid}, 1.5, 7),
    Case("ols 100x5", (dense, "ols", 100, 5), OLS, NORMAL, 1.2, 3),
    Case("logit 100x5", SMALL, LOGIT, IRLS, 2, 14),
    Case("ols 1Mx20", TALL["ols"], OLS, INTELEX | NORMAL, 2.5, 4.5),
    Case("ols 100kx200", (dense, "ols", 100_000, 200), OLS, INTELEX | NORMAL, 2, 3.5),
    Case("ols 100kx200 against the limit", (dense, "ols", 100_000, 200), OLS,
         {"n p² operations of A @ A": numpy.arithmetic_limit}, 1.3, 1.1, cost=True),
    Case("logit 1Mx20", TALL["logit"], LOGIT, IRLS | {"scikit-learn": NEWTON}, 6, 15, tol=1e-4),
    Case("logit 100kx200", (dense, "logit", 100_000, 200), LOGIT,
         IRLS | {"scikit-learn": NEWTON}, 2.5, 5, tol=1e-4),
    Case("ols stack 50kx100x5", STACK["ols"], OLS, SOLVE, 3, 6),
    Case("logit stack 10kx200x8", STACK["logit"], LOGIT, IRLS, 7, 15),
    Case("ols by sorted 50kx100x5", GROUPS["ols"], ours.fit_frame("ols", "polars"), POLARS_DS["ols"], 15, 80),
    Case("ols by shuffled 50kx100x5", GROUPS["ols"], on(make.shuffled, ours.fit_frame("ols", "polars")),
         {"polars-ds": on(make.shuffled, library.polars_ds_groups("ols"))}, 10, 20),
    Case("logit by sorted 10kx200x8", GROUPS["logit"], ours.fit_frame("logit", "polars"),
         POLARS_DS["logit"], 10, 25, tol=1e-3),
    Case("ols 1000x10, 20k responses", (make.responses, 1000, 10, 20_000), OLS,
         {"NumPy": numpy.qr_once}, 1.2, 2),
    Case("rolling 1Mx5, window 250", (dense, "ols", 1_000_000, 5), fit("rolling", window=250),
         {"polars-ds": library.polars_ds_rolling(250)}, 6, 20, compared=checks.full_windows),
    Case("scan ols 5000x20k", (make.genotypes, "ols", 5000, 20_000, 10), fit("scan"),
         {"NumPy": numpy.project_and_multiply}, 4, 10),
    Case("scan logit 5000x6000", (make.genotypes, "logit", 5000, 6000, 10), fit("scan", family="logit"),
         {"PLINK 2": program.plink}, 4, 8, tol=1e-3),
    Case("firth 1000x5", (dense, "logit", 1000, 5), fit("logit", firth=True),
         {"firthmodels": library.estimator("firthmodels", "FirthLogisticRegression")}, 4, 10, tol=1e-4),
    Case("multinomial 100kx20", (dense, "multinomial", 100_000, 20), fit("multinomial"),
         {"scikit-learn": NEWTON}, 4, 26, tol=1e-4),
    Case("ordinal 100kx10", (dense, "ordinal", 100_000, 10), fit("ordinal"), {"R clm": program.clm}, 30, 220),
    Case("path ols 20kx200", (make.lasso, "ols", 20_000, 200), ours.path("ols"),
         {"scikit-learn": library.sklearn_lasso_path}, 4, 22),
    Case("path logit 20kx200", (make.lasso, "logit", 20_000, 200), ours.path("logit"),
         {"glum": library.glum_logistic_path}, 8, 25),
    Case("path ols 500x5000", (make.lasso, "ols", 500, 5000), ours.path("ols"),
         {"glmnet": program.glmnet("ols", 1e-11)}, 8, 50),
    Case("path logit 500x5000", (make.lasso, "logit", 500, 5000), ours.path("logit"),
         {"glmnet": program.glmnet("logit", 1e-10)}, 4, 20),
    Case("sparse ridge logit 100kx50k", (make.words, 100_000, 50_000), LOGIT,
         {"scikit-learn": once(library.sklearn("LogisticRegression", solver="newton-cg", tol=1e-5))},
         2, 18, tol=2e-3),
    *(Case(f"{family} 1Mx20", (dense, family, 10**6, 20), fit("glm", family=family, **options),
           {"scikit-learn": library.sklearn("TweedieRegressor", power=power, link="log", alpha=0, tol=1e-6,
                                            solver="newton-cholesky")}, 5, 10, tol=1e-4)
      for family, power, options in [("gamma", 2, {}), ("tweedie", 1.5, {"power": 1.5})]),
    Case("negative binomial 1Mx20", (dense, "negative_binomial", 10**6, 20), fit("glm", family="negative_binomial"),
         {"glum, given theta": library.estimator("glum", "GeneralizedLinearRegressor", alpha=0,
                                                 family="negative.binomial(0.5)")}, 3, 8, tol=1e-3),
    Case("probit 1Mx20", TALL["logit"], fit("glm", family="probit"),
         {"statsmodels": library.statsmodels_probit}, 12, 25),
    Case("ols by 500x4000x3, 100 responses", (make.experiments, 500, 4000, 3, 100), OLS,
         {"fastreg, a loop": ours.response_by_response}, 3, 8),
    Case("rolling ridge 1Mx5, window 250", (dense, "ols", 10**6, 5), fit("rolling", window=250, alpha=1e-9),
         {"polars-ds": library.polars_ds_rolling(250, l2_reg=250e-9)}, 8, 15, tol=1e-4, compared=checks.full_windows),
    *(Case(f"{name} ridge 1Mx5", (dense, "ols", 10**6, 5), fit("rolling", window=None, alpha=1e-9, **options),
           {"polars-ds": library.polars_ds_recursive}, 5, 10, tol=tol, compared=checks.full_windows)
      for name, options, tol in [("expanding", {}, 1e-4), ("exponentially weighted", {"halflife": 10**6}, 0.05)]),
    Case("ridge logit 20kx1000", (make.uncorrelated, 20_000, 1000), LOGIT,
         {"scikit-learn": library.sklearn("LogisticRegression", tol=1e-7, max_iter=1000)}, 1.2, 2, tol=1e-3),
    Case("scan ols 4000x25k", (make.genotypes, "ols", 4000, 25_000, 7), fit("scan"),
         {"NumPy": numpy.project_and_multiply}, 4, 10),
]

FEATURES = [
    Case("aliased tenth, ols stack", STACK["ols"], on(make.tenth_aliased, OLS),
         {"fastreg, clean": OLS}, 2, cost=True, compared=checks.unspoilt_models),
    Case("aliased tenth, logit stack", STACK["logit"], on(make.tenth_aliased, LOGIT),
         {"fastreg, clean": LOGIT}, 2, cost=True, compared=checks.unspoilt_models),
    Case("separated tenth, logit stack", STACK["logit"], on(make.tenth_separated, LOGIT),
         {"fastreg, clean": LOGIT}, 2, cost=True, compared=checks.unspoilt_models),
    *(Case(f"bootstrap {family} 2000x8", (dense, family, 2000, 8), ours.bootstrap(family),
           {"fastreg, stack": on(make.resampled, fit(family))}, 1, cost=True, tol=0.15,
           compared=checks.spread)
      for family in ("ols", "logit")),
    Case("million groups x3, time", (make.ragged_groups, "ols", 10**6, 3), OLS,
         {"NumPy": numpy.segment_sums}),
    Case("million groups x3, memory", (make.ragged_groups, "ols", 10**6, 3), memory(OLS),
         {"size of X": size_of_x}, cost=True, unit="MB"),
    Case("predict 1Mx20", TALL["ols"], ours.predict, {"NumPy": numpy.product}, 1),
    Case("HC3 against classical 1Mx20", TALL["ols"], fit("ols", cov="HC3"), {"fastreg, classical": OLS},
         4, cost=True),
    Case("HC3 1Mx20", TALL["ols"], ours.errors(cov="HC3"),
         {"statsmodels": library.statsmodels_errors("HC3")}, 5),
    Case("cluster errors 1Mx20", TALL["ols"], on(make.clustered, ours.errors()),
         {"statsmodels": on(make.clustered, library.statsmodels_errors("cluster"))}, 5),
    Case("HAC 1Mx20", TALL["ols"], ours.errors(cov="HAC", lags=10),
         {"statsmodels": library.statsmodels_errors("HAC", maxlags=10)}, 15, 40, tol=1e-4),
    Case("two-way cluster errors 1Mx20", TALL["ols"], on(make.clustered_twice, ours.errors()),
         {"statsmodels": on(make.clustered_twice, library.statsmodels_errors("cluster"))}, 15, 40, tol=1e-2),
    Case("margins logit 1Mx20", TALL["logit"], ours.margins, {"statsmodels": library.statsmodels_margins}, 10, 30),
    Case("predict one record, 20k groups", (make.equal_groups, "ols", 20_000, 20, 3), ours.serve, {}, 1.5e-4, 3e-5,
         cost=True),
    Case("diagnose 1Mx20", TALL["ols"], ours.diagnose, {"statsmodels": library.statsmodels_diagnostics}, 5),
    Case("formula 1Mx20", TALL["ols"], ours.fit_formula("pandas"),
         {"fastreg after formulaic": ours.formulaic_then_fit}, 1.2, cost=True),
    Case("evaluate ols 1Mx20", TALL["ols"], ours.evaluate("ols"),
         {"scikit-learn": library.sklearn_regression_metrics}, 5),
    Case("evaluate logit 1Mx20", TALL["logit"], ours.evaluate("logit"),
         {"scikit-learn": library.sklearn_class_metrics}, 5, tol=1e-5),
    *(Case(f"sklearn {name} 1Mx20", TALL[family], library.estimator("fastreg.sklearn", name, **settings),
           {"scikit-learn": library.sklearn(name, **settings, **fastest)}, 5, tol=1e-2)
      for name, family, settings, fastest in [
          ("LogisticRegression", "logit", {}, {"solver": "newton-cholesky"}),
          ("LinearRegression", "ols", {}, {}),
          ("Ridge", "ols", {}, {"solver": "cholesky"}),
          ("Lasso", "ols", {"alpha": 0.01}, {"precompute": True}),
          ("ElasticNet", "ols", {"alpha": 0.01}, {"precompute": True})]),
    *(Case(f"dask {family} 10Mx20", (dense, family, 10**7, 20), on(make.chunked, fit(family)),
           {"fastreg, in memory": fit(family)}, 1.5, cost=True) for family in ("ols", "logit")),
    Case("dask logit, 10x the rows", (dense, "logit", 10**7, 20), on(make.chunked, LOGIT),
         {"fastreg, a tenth": on(make.first_tenth, on(make.chunked, LOGIT))}, 12, cost=True, tol=0.1),
    Case("dask logit against dask-glm", (dense, "logit", 10**7, 20), on(make.chunked, LOGIT),
         {"dask-glm": on(make.chunked, library.dask_glm)}, 10, tol=1e-4),
]
# fmt: on


def _layouts(family: str) -> dict[str, Contender]:
    return {
        "Fortran": on(make.fortran, fit(family)),
        "float32": on(make.float32, fit(family)),
        "pandas": ours.fit_frame(family, "pandas"),
        "Polars": ours.fit_frame(family, "polars"),
        "weights": on(make.weighted, fit(family)),
        "1% missing": on(make.missing, fit(family)),
    }


def _costs() -> Iterator[Case]:
    sklearn = {"scikit-learn": new_process(startup.FIRST_SKLEARN_LOGIT)}
    yield Case("start-up, warm cache", SMALL, new_process(startup.FIRST_LOGIT), sklearn, 1.3, 2.5, tol=1e-2)
    yield Case("cold compile", SMALL, once(new_process(startup.COLD_COMPILE)), {}, 15, 5, cost=True)
    for family, tall in TALL.items():
        plain, layouts = fit(family), _layouts(family)
        for name, contender in layouts.items():
            tol = 1e-2 if name == "1% missing" else 1e-6
            peers = {"fastreg, C order": plain}
            yield Case(f"layout {family}, {name}", tall, contender, peers, 1.5, 1.1, cost=True, tol=tol)
        del layouts["Polars"]  # tracemalloc cannot see its allocator
        for name, contender in ({"C order": plain} | layouts).items():
            # A quarter of X is five values a row: room for bookkeeping, but not for a copy.
            peers = {"size of X": size_of_x}
            yield Case(f"memory {family}, {name}", tall, memory(contender), peers, 0.25, cost=True, unit="MB")
        # Both sizes must be too large for the CPU's cache, or the ratio measures that instead.
        tenth = {"fastreg, a tenth": on(make.first_tenth, plain)}
        yield Case(f"10x rows, {family}", (dense, family, 5_000_000, 20), plain, tenth, 12, cost=True, tol=0.1)
        stack = (dense, family, 100_000, 100, 5 if family == "ols" else 3)
        yield Case(f"10x models, {family}", stack, plain, tenth, 12, cost=True, compared=checks.first_models)
    for name, recipe in {"ols 100kx200": (dense, "ols", 100_000, 200), "logit stack": STACK["logit"]}.items():
        one = {"fastreg, one thread": fit(recipe[1], threads=1)}
        yield Case(f"two threads, {name}", recipe, fit(recipe[1], threads=2), one, 1.7, 1.95, tol=0)


def _sweep() -> Iterator[Case]:
    """A spread of shapes and interfaces. fastreg should lose on none."""
    shapes = [(10, 1), (1000, 2), (10_000, 7), (10**6, 1), (10**6, 2), (10**6, 7), (200_000, 33), (10_000, 1000)]
    for family, single, batched in [("ols", NORMAL, SOLVE), ("logit", IRLS, IRLS)]:
        plain, polars_ds = fit(family), library.polars_ds_groups(family)
        for n, p in shapes + ([(2 * 10**7, 2), (10_000, 2000)] if family == "ols" else []):
            yield Case(f"{family} {n}x{p}", (dense, family, n, p), plain, single, 1)
        for shape in [(20_000, 100, 1), (10, 1000, 2), (500, 1000, 33), (3, 100_000, 7)]:
            yield Case(f"{family} stack {'x'.join(map(str, shape))}", (dense, family, *shape), plain, batched, 1)
        for change in (make.fortran, make.strided, make.float32, make.int16):
            peers = {"NumPy": on(change, single["NumPy"])}
            yield Case(
                f"{family} 200000x7, {change.__name__}", (dense, family, 200_000, 7), on(change, plain), peers, 1
            )
        for frames in ("pandas", "polars"):
            yield Case(
                f"{family} 10000x7, {frames}",
                (dense, family, 10_000, 7),
                ours.fit_frame(family, frames),
                {"NumPy": numpy.from_frame(single["NumPy"], frames)},
                1,
            )

        tol, unequal = 1e-6 if family == "ols" else 1e-2, (make.unequal_groups, family, 5000, 3)
        peers = POLARS_DS[family] | ({"NumPy": numpy.segment_sums} if family == "ols" else {})
        tiny = (make.equal_groups, family, 50_000, 10, 1)
        compared = checks.everything if family == "ols" else checks.overlapping_groups
        yield Case(f"{family} by, 10-row groups", tiny, plain, peers, 1, tol=tol, compared=compared)
        yield Case(f"{family} by, unequal groups", unequal, plain, peers, 1, tol=tol)
        for frames in ("pandas", "polars"):
            contenders = ours.fit_frame(family, frames), polars_ds
            mine, theirs = (on(make.string_keys, on(make.shuffled, each)) for each in contenders)
            yield Case(f"{family} by, string keys, {frames}", unequal, mine, {"polars-ds": theirs}, 5, 10, tol=tol)

    poisson = {"NumPy": lambda data: numpy.irls(data, "poisson")}
    yield Case("poisson 200000x7", (dense, "poisson", 200_000, 7), fit("poisson"), poisson, 1)
    yield Case("logit stack in njit", (dense, "logit", 2000, 200, 7), ours.irls_in_njit, IRLS, 1)
    for p, k in [(1, 5000), (33, 5000), (7, 3)]:
        yield Case(f"ols 2000x{p}, {k} responses", (make.responses, 2000, p, k), OLS, {"NumPy": numpy.qr_once}, 1)
    for p, window in [(1, 20), (2, 10_000), (33, 500)]:
        recipe, peers = (dense, "ols", 50_000, p), {"polars-ds": library.polars_ds_rolling(window)}
        rolling = fit("rolling", window=window)
        yield Case(f"rolling 50000x{p}, window {window}", recipe, rolling, peers, 1, compared=checks.full_windows)
    for n, m, c in [(200, 100_000, 1), (100_000, 200, 33)]:
        peers = {"NumPy": numpy.project_and_multiply}
        yield Case(f"scan ols {n}x{m}, {c} covariates", (make.genotypes, "ols", n, m, c), fit("scan"), peers, 1)
    for frames in ("pandas", "polars"):
        peers = {"fastreg after formulaic": ours.formulaic_then_fit}
        yield Case(f"formula 10000x7, {frames}", (dense, "ols", 10_000, 7), ours.fit_formula(frames), peers, 1 / 1.2)
    for name, family, solver in [("Ridge", "ols", "cholesky"), ("LogisticRegression", "logit", "newton-cg")]:
        peers = {"scikit-learn": library.sklearn(name, tol=1e-6, solver=solver)}
        estimator = library.estimator("fastreg.sklearn", name)
        for n, p in [(1000, 7), (100, 1000), (5000, 1000)]:
            yield Case(f"sklearn {name} {n}x{p}", (dense, family, n, p), estimator, peers, 1, tol=1e-2)
    estimator, peers = library.estimator("fastreg.sklearn", "Ridge"), {"scikit-learn": library.sklearn("Ridge")}
    for n, p, k in [(200, 5000, 50), (1000, 500, 200)]:
        yield Case(f"sklearn Ridge {n}x{p}, {k} targets", (make.responses, n, p, k), estimator, peers, 1.2, 2)
    estimator = library.estimator("fastreg.sklearn", "Lasso", alpha=0.05)
    peers = {"scikit-learn": library.sklearn("Lasso", alpha=0.05, precompute=True, tol=1e-8, max_iter=100_000)}
    yield Case("sklearn Lasso 2000x300, 200 targets", (make.responses, 2000, 300, 200), estimator, peers, 1, tol=1e-3)


def _beside_reference() -> Iterator[Case]:
    """Every kernel and model on a small problem, against its plain version."""
    for name in ("sigmoid", "log_loss", "log_loss_gradient", "log_loss_hessian", "cholesky_ols", "irls"):
        for size, n, p in [("100x5", 100, 5), ("100kx20", 100_000, 20)]:
            peers = {ours.REFERENCE: ours.kernel(name, ours.REFERENCE)}
            yield Case(f"kernels.{name} {size}", (dense, "logit", n, p), ours.kernel(name), peers)
    for name, model, recipe, options in [
        *((f"{model} 500x5", model, (dense, model, 500, 5), {}) for model in MODELS),
        ("firth 500x5", "logit", (dense, "logit", 500, 5), {"firth": True}),
        ("rolling 500x5", "rolling", (dense, "ols", 500, 5), {"window": 50}),
        ("path 500x5", "path", (make.lasso, "ols", 500, 5), {}),
        ("scan 500x50", "scan", (make.genotypes, "ols", 500, 50, 3), {}),
    ]:
        contender = ours.path_coef("ols") if model == "path" else fit(model, **options)
        compared = checks.full_windows if model == "rolling" else checks.everything
        peers = {ours.REFERENCE: ours.reference(model, **options)}
        yield Case(name, recipe, contender, peers, compared=compared)


MODELS = ("ols", "logit", "poisson", "multinomial", "ordinal")
TABLE = {
    "fits": FITS,
    "tables": TABLES,
    "costs": list(_costs()),
    "features": FEATURES,
    "sweep": list(_sweep()),
    "reference": list(_beside_reference()),
}
CASES = {case.name: case for cases in TABLE.values() for case in cases}
TABLE["paths"] = list(path_cases(CASES))
