"""Unpenalised fits of coded arrays, against R."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from support import assert_matches_r, r_case, r_names

import fastreg as fr

pytestmark = pytest.mark.filterwarnings("ignore::fastreg.FitWarning")

MODEL_FIELDS = {"nobs", "n_dropped", "df_resid", "loglik", "deviance", "null_deviance", "aic", "bic"}
MODEL_FIELDS |= {"r2", "adj_r2", "sigma", "fstat", "thresholds", "thresholds_stderr"}


@pytest.fixture(scope="module", params=r_names("ols", "logit", "poisson", "firth", "multinomial", "ordinal"))
def case(request):
    case = r_case(request.param)
    if case.r["kind"] == "firth":
        case.fit = fr.logit(case.X, case.y, firth=True)
    else:
        case.fit = getattr(fr, case.r["kind"])(case.X, case.y, **case.options)
    # R leaves out the baseline class.
    case.estimated = slice(1 if case.r["kind"] == "multinomial" else 0, None)
    return case


def assert_near(actual, case, key, scale):
    """Compare with R to the accuracy that default options promise: 1e-8 of `scale`."""
    assert_allclose(actual / scale, np.array(case.r[key], dtype=float) / scale, 0, 1e-8, err_msg=key)


def test_estimates(case):
    assert case.fit.status == (fr.Status.ALIASED if case.r.get("aliased") else fr.Status.OK)
    coef, stderr = np.array([case.r["coef"], case.r["stderr"]], dtype=float)
    scale = np.nan_to_num(np.maximum(np.abs(coef), stderr), nan=1)
    assert_near(case.fit.coef[case.estimated], case, "coef", scale)
    assert_near(case.fit.stderr[case.estimated], case, "stderr", scale)


def test_tests_and_intervals(case):
    coef, stderr, z, p = (np.array(case.r[key], float) for key in ("coef", "stderr", "statistic", "pvalue"))
    size = np.fmax(np.abs(z), 1)
    assert_near(case.fit.statistic[case.estimated], case, "statistic", size)
    assert_near(case.fit.pvalue[case.estimated], case, "pvalue", np.fmax(p * size**2, 1e-300))
    assert_allclose(case.fit.log10_pvalue[case.estimated][p > 0], np.log10(p[p > 0]), rtol=1e-7, atol=1e-8)

    quantile = stats.t.ppf(0.95, case.r["df_resid"]) if case.r["kind"] == "ols" else stats.norm.ppf(0.95)
    bounds = coef[..., None] + quantile * stderr[..., None] * [-1, 1]
    assert_allclose(case.fit.conf_int(level=0.9)[case.estimated], bounds, rtol=1e-6)


def test_model_statistics(case):
    for field in sorted(MODEL_FIELDS & case.r.keys()):
        assert_matches_r(getattr(case.fit, field), case, field)
    if "f_pvalue" in case.r:
        assert_allclose(case.fit.f_pvalue, case.r["f_pvalue"], rtol=1e-7)
    if "classes" in case.r:
        assert_array_equal(case.fit.classes, case.r["classes"])


def test_predictions(case):
    rows = case.r["predict_rows"]
    offset = {"offset": case.options["offset"][rows]} if "offset" in case.options else {}
    assert_allclose(case.fit.predict(case.X[rows], **offset), case.r["predict"], rtol=1e-7)
