"""Profile-likelihood intervals."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats
from support import GLM_FAMILIES, R_DATA, draw_response, make_data, row_options

import fastreg as fr
from fastreg import reference

pytestmark = pytest.mark.filterwarnings("ignore::fastreg.FitWarning")

CALLS = json.loads((R_DATA / "calls.json").read_text())


@pytest.mark.parametrize("read", [pd.read_csv, pl.read_csv])
@pytest.mark.parametrize("name", ["profile", "profile_firth"])
def test_intervals_match_r(name, read):
    case = CALLS[name]
    data, right = read(R_DATA / case["data"]), case["expect"]
    fit = fr.logit(case["formula"], data=data, **case["options"])
    assert_allclose(fit.profile(data).T, [right["lower"], right["upper"]], rtol=case["rtol"])


@pytest.mark.parametrize("family", ["logit", "poisson", "ordinal"])
def test_the_deviance_rises_by_the_critical_value_at_each_end(family):
    (X, y), given = make_data(family, n=60), row_options(60, "weights", "offset")
    fit = getattr(fr, family)(X, y, **given)
    for end in fit.profile(X, y, 0.9, **given)[-1]:
        held = getattr(reference, family)(X[:, :-1], y, **given | {"offset": given["offset"] + end * X[:, -1]})
        assert_allclose(held.deviance - fit.deviance, stats.chi2.ppf(0.9, 1), rtol=1e-6)


@pytest.mark.parametrize(
    ("family", "options"), [*GLM_FAMILIES.items(), ("negative_binomial", {"theta": 2}), ("poisson", {"cov": "quasi"})]
)
def test_profiles_and_comparisons_allow_for_dispersion_and_theta(family, options):
    X, y = make_data(family, p=2)
    fit = fr.glm(X, y, family=family, **options)

    def rise(end):
        held = fr.glm(X[:, 0], y, family=family, offset=end * X[:, 1], **options)
        if family == "negative_binomial":
            return 2 * (fit.loglik - held.loglik)
        return (held.deviance - fit.deviance) / fit.dispersion

    assert_allclose([rise(end) for end in fit.profile(X, y)[2]], stats.chi2.ppf(0.95, 1), rtol=1e-6)
    table = fr.compare(fr.glm(X[:, 0], y, family=family, **options), fit)
    law = stats.chi2(1) if fit.dispersion == 1 else stats.f(1, fit.df_resid)
    assert_allclose([table["statistic"][1], table["pvalue"][1]], [rise(0), law.sf(rise(0))], rtol=1e-6)


def test_a_separated_term_has_one_end(rng):
    x, exposed = rng.normal(size=80), np.arange(80) < 6
    y = draw_response(rng, "logit", x) * ~exposed
    fit = fr.logit(np.c_[x + 2000, exposed], y)
    ends = fit.profile(np.c_[x + 2000, exposed], y)
    assert ends[2, 0] == -np.inf
    assert_allclose(reference.logit(x[:, None], y, offset=ends[2, 1] * exposed).deviance - fit.deviance, 3.841459, 1e-6)
    assert_allclose(ends[:2], fr.logit(x[6:] + 2000, y[6:]).profile(x[6:] + 2000, y[6:]), rtol=1e-6)
    ends = fr.logit(x, x > 0.1).profile(x, x > 0.1)
    assert ends[1, 1] == np.inf
    assert_allclose(reference.logit(np.empty((80, 0)), x > 0.1, offset=ends[1, 0] * x).deviance, 3.841459, 1e-6)


def test_a_batch_equals_a_loop(rng):
    d = pd.DataFrame({"x": rng.normal(size=300), "k": rng.choice(list("abc"), 300), "g": np.arange(300) % 4})
    d = d.assign(y=draw_response(rng, "logit", d.x.to_numpy()) * (d.g < 3), z=np.where(d.g == 2, d.x, d.x**2))
    d = d[(d.g != 1) | (d.k != "a")]
    ends = (fits := fr.logit("y ~ x + z + k", data=d, by="g")).profile(d)
    assert_array_equal(np.isnan(ends), np.isnan(fits.conf_int()))
    for key, formula in enumerate(["y ~ x + z + k", "y ~ x + z + k", "y ~ x + k"]):
        alone = fr.logit(formula, data=d[d.g == key])
        assert_allclose(ends[key, [fits.terms.index(term) for term in alone.terms]], alone.profile(d[d.g == key]), 1e-6)


def test_profile_intervals_cover(rng):
    X = rng.normal(size=(2000, 60, 1))
    y = rng.random((2000, 60)) < special.expit(X[..., 0] - 1)
    ends = fr.logit(X, y).profile(X, y)[:, 1]
    assert np.mean((ends[:, 0] < 1) & (ends[:, 1] > 1)) == pytest.approx(0.95, abs=0.017)


def test_what_has_no_profile_is_refused():
    X, y = make_data("logit")
    assert_array_equal(fr.ols(X, y).profile(X, y), fr.ols(X, y).conf_int())
    for fit, cause in [(fr.logit(X, y, cov="HC1"), "robust"), (fr.multinomial(X, y), "multinomial")]:
        with pytest.raises(ValueError, match=cause):
            fit.profile(X, y)
    with pytest.raises(ValueError, match="fitted to"):
        fr.logit(X, y).profile(X[1:], y[1:])
