"""The figures: the numbers that they draw, and that they render."""

import io

import matplotlib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats
from sklearn import calibration, metrics
from support import FAMILIES, R_DATA, make_data, r_case, with_intercept

import fastreg as fr
from fastreg import plot, reference

matplotlib.use("agg")
pytestmark = pytest.mark.filterwarnings("ignore::fastreg.FitWarning", "error::UserWarning:matplotlib")


@pytest.fixture(autouse=True)
def every_figure_renders():
    yield
    try:
        for number in pyplot.get_fignums():
            pyplot.figure(number).savefig(io.BytesIO(), format="raw", dpi=30)
    finally:
        pyplot.close("all")


@pytest.fixture(params=[pd.read_csv, pl.read_csv], ids=["pandas", "polars"])
def passengers(request):
    return request.param(R_DATA / "titanic_survival.csv")


def labels(texts):
    return [text.get_text().strip() for text in texts]


def test_a_line_and_its_band():
    X, y = make_data("ols", p=1)
    ax, line = plot.fit(fr.ols(X, y), X, y, band="prediction", level=0.9), stats.linregress(X[:, 0], y)
    assert_array_equal(ax.lines[0].get_xydata(), np.column_stack([X, y]))
    x, height = ax.lines[1].get_data()
    assert_allclose(height, line.intercept + line.slope * x)
    assert (x[0], x[-1]) == (X.min(), X.max())
    x, edge = ax.collections[0].get_paths()[0].vertices.T
    error = line.stderr * np.sqrt(X.var() * 201 + (x - X.mean()) ** 2)
    assert_allclose(abs(edge - line.intercept - line.slope * x), stats.t.ppf(0.95, 198) * error)


def test_other_predictors_are_held_where_the_title_says(passengers):
    fit = fr.logit("survived ~ sex + age + passengerClass", data=passengers)
    b = dict(zip(fit.terms, fit.coef, strict=True))
    for at, shift in [(None, b["sex[T.male]"]), ({"sex": "female"}, 0)]:
        ax = plot.fit(fit, passengers, at=at)
        age, p = ax.lines[1].get_data()
        assert_allclose(special.logit(p), b["Intercept"] + shift + b["age"] * age + b["passengerClass[T.3rd]"])
        assert ax.get_title().endswith(f"at sex = {'female' if at else 'male'}, passengerClass = 3rd")
    assert (ax.get_xlabel(), ax.get_ylabel(), len(ax.lines[0].get_xdata())) == ("age", "P(survived = yes)", 1046)


def test_a_categorical_gets_a_point_for_each_level(passengers):
    ax = plot.fit(fr.logit(["sex"], "survived", data=passengers), passengers)
    assert labels(ax.get_xticklabels()) == ["female", "male"]
    assert_allclose(ax.lines[1].get_ydata(), [339 / 466, 161 / 843])


@pytest.mark.parametrize("terms", ["I((day - day.min()).dt.days)", "C(day.dt.month)", "C(k % 3)"])
@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame])
def test_dates_and_derived_categories_are_drawn_at_their_own_values(terms, library, rng):
    days = np.arange("2024-01-01", "2024-05-01", dtype="M8[D]").astype("M8[us]")
    frame = library({"day": days, "k": np.arange(len(days)), "y": rng.normal(size=len(days))})
    fit = fr.ols(f"y ~ {terms}", data=frame)
    x, height = plot.fit(fit, frame).lines[1].get_data()
    assert_array_equal(x, frame["k" if "k" in terms else "day"].to_numpy())
    assert_allclose(height, fit.predict(frame))


@pytest.mark.parametrize(("family", "options"), [*((name, {}) for name in FAMILIES), ("logit", {"alpha": 0.01})])
def test_every_family_has_curves(family, options):
    X, y = make_data(family)
    fit = getattr(fr, family)(X, y, **options)
    curves = plot.fit(fit, X, y, x=1, at={"x2": 0.5}).lines[-3 if family in FAMILIES[3:] else -1 :]
    rows = np.column_stack(np.broadcast_arrays(np.median(X[:, 0]), curves[0].get_xdata(), 0.5))
    assert_allclose(np.squeeze([curve.get_ydata() for curve in curves]).T, fit.predict(rows))


def test_residuals_and_influence_are_rs():
    case = r_case("ols_airquality_missing")
    r, frame = case.r, case.frame
    fit = fr.ols(r["formula"], data=frame)
    used = np.flatnonzero(np.isfinite(case.X.sum(axis=1) + case.y))
    fitted = with_intercept(case.X[used]) @ r["coef"]
    drawn = plot.residuals(fit, frame).lines[1].get_data()
    assert_allclose(drawn, [fitted, case.y[used] - fitted], atol=1e-9)
    quantiles, values = plot.qq(fit, frame).lines[0].get_data()
    assert_allclose(values, np.sort(r["resid_standardized"]), atol=1e-9)
    assert_allclose(stats.norm.cdf(quantiles), (np.arange(len(used)) + 0.5) / len(used))
    ax = plot.influence(fit, frame)
    assert_allclose(ax.collections[0].get_offsets().T, [r["leverage"], r["resid_studentized"]], atol=1e-9)
    assert labels(ax.texts)[0] == f"row {used[np.argmax(r['cooks_distance'])]}"


def test_rows_that_coincide_share_a_label():
    X, y = make_data("ols", p=1)
    X[:2], y[:2] = 30, 0
    assert sorted(labels(plot.influence(fr.ols(X, y), X, y).texts)[0][5:].split(", ")) == ["0", "1"]


@pytest.mark.parametrize("draw", [plot.residuals, plot.qq, plot.influence, plot.fit])
def test_exact_and_separated_fits_are_drawn(draw):
    x = np.arange(20.0)
    for fit, y in [(fr.ols(x, 2 * x), 2 * x), (fr.logit(x, x > 9), x > 9)]:
        ax = pyplot.subplots()[1]
        assert draw(fit, x, y, ax=ax) is ax


def test_roc_and_calibration_are_scikit_learns():
    X, y = make_data("logit")
    fit = fr.logit(X, y)
    p, ax = fit.predict(X), plot.roc(fit, X, y, label="logit")
    assert_allclose(ax.lines[1].get_data(), metrics.roc_curve(y, p, drop_intermediate=False)[:2])
    plot.roc(fr.ols(X, y), X, y, ax=ax)
    assert labels(ax.get_legend().texts)[0] == f"logit: AUC {metrics.roc_auc_score(y, p):.3f}"
    assert len(ax.get_legend().texts) == 2
    expected = calibration.calibration_curve(y, p, n_bins=8, strategy="quantile")[::-1]
    assert_allclose(plot.calibration(fit, X, y, bins=8).lines[1].get_data(), expected)


@pytest.mark.parametrize("draw", [plot.roc, plot.calibration])
def test_each_class_gets_a_curve(draw):
    X, y = make_data("multinomial")
    y = np.array(["a", "b", "c"])[y.astype(int)]
    assert [text[0] for text in labels(draw(fr.multinomial(X, y), X, y).get_legend().texts)] == ["a", "b", "c"]


def test_a_group_without_an_estimate_has_no_roc_curve():
    X, y = make_data("logit")
    keys = np.repeat([1, 2, 3], [99, 2, 99])
    ax = plot.roc(fr.logit(X, y, by=keys), X, y, by=keys)
    assert [text[0] for text in labels(ax.get_legend().texts)] == ["1", "3"]


@pytest.mark.parametrize("scale", [np.asarray, np.exp])
def test_coefficients_and_their_intervals(scale):
    X, y = make_data("logit")
    ax, expected = plot.coef(fr.logit(X, y), exponentiate=scale is np.exp), reference.logit(X, y)
    assert labels(ax.get_yticklabels()) == ["x0", "x1", "x2"]
    assert_allclose(ax.lines[0].get_xdata(), scale(expected.coef[1:]), 1e-6)
    ends = expected.coef[1:, None] + expected.stderr[1:, None] * stats.norm.ppf([0.025, 0.975])
    assert_allclose(np.array(ax.collections[0].get_segments())[..., 0], scale(ends), 1e-6)


@pytest.mark.parametrize("exponentiate", [False, True])
def test_what_has_no_estimate_gets_a_word_and_no_point(exponentiate):
    X, y = make_data("logit", p=1)
    fit = fr.logit(np.column_stack([X, X, (y == 0) & (np.arange(200) < 20)]), y)
    ax = plot.coef(fit, exponentiate=exponentiate)
    assert labels(ax.texts) == ["no estimate", "separated: coefficient -inf"]
    assert len(ax.lines[0].get_xdata()) == 1


def test_terms_are_chosen_by_name_or_by_variable(passengers):
    fit = fr.multinomial("passengerClass ~ age + sex", data=passengers)
    assert labels(plot.coef(fit, "sex").get_yticklabels()) == ["2nd: sex[T.male]", "3rd: sex[T.male]"]


def test_batches_of_every_size():
    X, y = make_data("ols", n=30, models=(100,))
    fits = fr.ols(X, y)
    few = plot.coef(fits[:3])
    assert_array_equal([line.get_xdata() for line in few.lines[:3]], fits.coef[:3, 1:])
    assert labels(few.get_legend().texts) == ["0", "1", "2"]
    assert_array_equal(plot.coef(fits[:20], "x1").lines[0].get_xdata(), fits.coef[:20, 2])
    assert_array_equal(plot.coef(fits, "x1").lines[0].get_ydata(), np.sort(fits.coef[:, 2]))
    assert_allclose(plot.coef(fits).lines[1].get_xdata(), np.quantile(fits.coef[:, 1], [0.05, 0.5, 0.95]))
    scan = fr.scan(X[0], y[0])
    assert_array_equal(plot.coef(scan).lines[0].get_xdata(), scan.coef)


def test_coefficients_over_time(rng):
    X, y = make_data("ols")
    days = np.datetime64("2024-01-01") + rng.permutation(200)
    fits = fr.rolling(X, y, window=50, on=days)
    times, values = plot.coef(fits, on=days).lines[2].get_data()
    assert_array_equal(times, np.sort(days))
    assert_array_equal(values, fits.coef[np.argsort(days), 3])


def test_a_panel_has_a_line_for_each_of_few_groups_and_the_median_of_many(rng):
    stock, day = np.arange(1800) // 60, np.datetime64("2024-01-01") + np.arange(1800) % 60
    x, y = rng.normal(size=(2, 1800))
    fits = fr.rolling(x, y, window=20, by=stock, on=day)
    ax = plot.coef(fits[stock < 3])
    assert labels(ax.get_legend().texts) == ["0", "1", "2"]
    assert_array_equal(ax.lines[1].get_ydata(), fits.coef[stock == 1, 1])
    median, _ = plot.coef(fits).lines
    assert_array_equal(median.get_xdata(), day[:60])
    assert_allclose(median.get_ydata(), np.median(fits.coef[:, 1].reshape(30, 60), axis=0))


def test_a_path_and_its_cross_validation():
    X, y = make_data("ols", p=14)
    path = fr.path(X, y, cv=4, seed=0, alphas=20)
    ax, largest = plot.path(path), np.abs(path.coef[:, 1:]).max(axis=0).argmax()
    assert labels(ax.get_legend().texts)[::10] == [f"x{largest}", "best"]
    assert_array_equal(ax.lines[0].get_data(), [path.alphas, path.coef[:, 1 + largest]])
    loss, best, _ = plot.path(path, kind="cv").lines
    assert_array_equal(loss.get_ydata(), path.cv_loss)
    assert best.get_xdata()[0] == path.alphas[path.cv_loss.argmin()]


@pytest.mark.parametrize("rate", [None, 1e30])
def test_the_loss_of_a_descent_even_if_it_diverges(rate):
    fit = fr.ols(*make_data("ols"), solver="gd", learning_rate=rate)
    drawn = plot.loss(fit).lines[0].get_ydata()
    assert_array_equal(drawn[:2], fit.loss_history[:2])


def test_names_stay_text():
    X, y = make_data("logit", p=2)
    names = [r"$\nosuch$", "_hidden", r"$\frac$ g", r"$\bad$ y"]
    frame = pd.DataFrame(dict(zip(names, [*X.T, np.tile(names[:2], 100), y], strict=True)))
    fit, fits = (fr.logit(names[:2], names[3], data=frame, by=by) for by in (None, names[2]))
    plot.fit(fit, frame, x="_hidden", label=names[0])
    plot.coef(fits, names[0])
    plot.roc(fits, frame)
    assert labels(plot.coef(fits).get_legend().texts) == names[:2]
    assert sorted(labels(plot.path(fr.path(frame[names[:2]], X @ [1, 1])).get_legend().texts)) == names[:2]


def test_mistakes_are_named():
    X, y = make_data("ols")
    fit, fits = fr.ols(X, y), fr.ols(X, y, by=y > 0)
    for call, message in [
        (lambda: plot.fit(fits, X, y), "one model"),
        (lambda: plot.qq(X, y), "takes a Fit"),
        (lambda: plot.fit(fit, X, y, x="z"), "x0, x1, x2"),
        (lambda: plot.fit(fit, X, y, x=0, at={0: 1}), "fixed"),
        (lambda: plot.coef(fit, "z"), "no term 'z'"),
        (lambda: plot.coef(fit, exponentiate=True), "ols"),
        (lambda: plot.coef(fits, on=y), "each of the 2 models"),
        (lambda: plot.roc(fit, X, y), "classes"),
        (lambda: plot.calibration(fit, X, y), "classes"),
        (lambda: plot.loss(fit), "solver='gd'"),
        (lambda: plot.path(fit), "fastreg.path"),
        (lambda: plot.path(fr.path(X, y, alphas=3), kind="cv"), "cv="),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            call()
    assert not pyplot.get_fignums()


@pytest.mark.parametrize("family", ["logit", "poisson"])
def test_calibration_fits_its_axes_and_shows_each_bins_uncertainty(family, rng):
    x = rng.normal(size=20_000)
    y = rng.poisson(np.exp(x / 3 - 4)).clip(max=1 if family == "logit" else 99)
    ax = plot.calibration(getattr(fr, family)(x, y), x, y)
    (predicted, observed), ends = ax.lines[1].get_data(), np.array(ax.collections[0].get_segments())[:, :, 1]
    assert ax.get_xlim() == ax.get_ylim()
    assert ends.max() < ax.get_ylim()[1] < 0.06
    assert np.mean((ends[:, 0] < predicted) & (predicted < ends[:, 1])) >= 0.8
    wilson = stats.binomtest(round(2000 * observed[-1]), 2000).proportion_ci(method="wilson")
    assert_allclose(ends[-1], wilson, rtol=1e-4 if family == "logit" else 0.05)


def test_figures_count_every_copy_of_a_row(rng):
    X, y = make_data("logit")
    copies = rng.integers(0, 4, len(y))
    model, expanded = fr.ols(X, y, frequencies=copies), (X.repeat(copies, axis=0), y.repeat(copies))
    for draw, line in [(plot.residuals, 2), (plot.influence, 1), (plot.roc, 1)]:
        found, expected = draw(model, X, y, frequencies=copies), draw(fr.ols(*expanded), *expanded)
        assert_allclose(found.lines[line].get_xydata(), expected.lines[line].get_xydata(), atol=1e-12)
    ranks = np.unique(stats.rankdata(model.diagnose(X, y, frequencies=copies).resid_standardized.repeat(copies)))
    quantiles = plot.qq(model, X, y, frequencies=copies).lines[0].get_xdata()
    assert_allclose(quantiles, stats.norm.ppf((ranks - 0.5) / copies.sum()))
    table = pl.DataFrame({"x": X[:, 0], "y": y, "n": copies})
    model = fr.ols("y ~ x", data=table)
    found, expected = (plot.calibration(model, rows, frequencies="n") for rows in (table.lazy(), table))
    assert_array_equal(found.lines[1].get_xydata(), expected.lines[1].get_xydata())


def test_figures_take_absorbed_levels_and_clusters_as_arrays():
    X, y = make_data("logit")
    levels = np.arange(len(y)) % 4
    model = fr.ols(X, y, absorb=levels)
    predicted = model.predict(X, absorb=levels)
    area = metrics.auc(*plot.roc(model, X, y, absorb=levels).lines[1].get_data())
    assert_allclose(area, metrics.roc_auc_score(y, predicted))
    assert_allclose(plot.calibration(model, X, y, absorb=levels, bins=1).lines[1].get_xydata(), y.mean())
    clusters = np.where(levels, levels, np.nan)
    ax = plot.qq(fr.ols(X, y, cluster=clusters), X, y, cluster=clusters)
    assert len(ax.lines[0].get_xdata()) == np.count_nonzero(levels)


def test_a_row_whose_level_was_imputed_is_not_drawn_at_another():
    table = pd.DataFrame({"c": ["a", "b", None, "a", "b", None], "y": [1.0, 2, 3, 4, 5, 6]})
    ax = plot.fit(fr.ols(table[["c"]], table.y, missing="mean"), table)
    assert_array_equal(ax.lines[0].get_xydata().round(), [[0, 1], [1, 2], [0, 4], [1, 5]])
