"""Ridge, lasso and elastic net, against R, the reference and the optimality conditions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import SCALAR_FAMILIES, assert_matches_r, make_data, r_case, row_options

import fastreg as fr
from fastreg import reference

FAMILIES = [*SCALAR_FAMILIES, "multinomial"]


@pytest.mark.parametrize(
    ("name", "family"), [("enet_gaussian_uscrime", "ols"), ("enet_binomial_pima", "logit")]
)
def test_elastic_net_matches_r(name, family):
    case = r_case(name)
    fit = getattr(fr, family)(case.X, case.y, alpha=case.r["alpha"], l1_ratio=case.r["l1_ratio"])
    assert_matches_r(fit.coef, case, "coef")
    assert fit.ok and fit.cov is None
    assert np.isnan([fit.stderr, fit.pvalue]).all()


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
@pytest.mark.parametrize("family", FAMILIES)
def test_fits_match_the_reference(family, l1_ratio, standardize, intercept):
    X, y = make_data(family, 150, 5)
    options = row_options(150, "weights", *["offset"] * (family != "multinomial"))
    options |= {"alpha": 0.04, "l1_ratio": l1_ratio, "standardize": standardize, "intercept": intercept}
    fit = getattr(fr, family)(X, y, **options)
    assert_allclose(fit.coef, reference.elastic_net(X, y, family, **options), rtol=1e-7, atol=1e-12)
