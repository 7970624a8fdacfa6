"""The origins of columns and offsets change nothing but the intercepts."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import GLM_FAMILIES, draw_response, make_data

import fastreg as fr

pytestmark = pytest.mark.filterwarnings("ignore::fastreg.FitWarning")


def fit(family, X, y, **options):
    if family in GLM_FAMILIES:
        return fr.glm(X, y, family=family, **GLM_FAMILIES[family], **options)
    return getattr(fr, family)(X, y, **options)


@pytest.mark.parametrize("origin", [-1000, 16, 1000])
@pytest.mark.parametrize("family", ["logit", "poisson", "ordinal", *GLM_FAMILIES])
def test_the_origin_of_an_offset(family, origin, rng):
    (X, y), offset = make_data(family, 150, 2, models=(3,)), rng.normal(size=150)
    near, far = fit(family, X, y, offset=offset), fit(family, X, y, offset=offset + origin)
    assert far.ok.all()
    for field in "null_deviance", "deviance", "stderr":
        assert_allclose(getattr(far, field), getattr(near, field), 1e-7, err_msg=field)


@pytest.mark.parametrize("family", ["logit", "poisson", "probit"])
def test_offsets_that_rule_out_their_rows(family):
    X, y = make_data(family)
    y[:20], offset = 0, np.where(np.arange(200) < 20, -1e4, 0.0)
    masked, rest = fit(family, X, y, offset=offset), fit(family, X[20:], y[20:])
    assert_allclose([*masked.coef, masked.null_deviance], [*rest.coef, rest.null_deviance], 1e-7)


@pytest.mark.parametrize("family", ["logit", "poisson", "multinomial", "ordinal"])
def test_separated_fits_with_a_column_of_milliseconds(family, rng):
    X = np.stack([np.round(2 * rng.normal(size=(40, 60))), *rng.normal(size=(2, 40, 60))], axis=-1)
    y = draw_response(rng, family, X[..., 1] / 2)
    X[..., 2], y[:, :4] = np.arange(60) < 4, 0
    Z = X + np.array([1.7e12, 0, 0])
    near, far = fit(family, X, y), fit(family, Z, y)
    assert (near.status == fr.Status.SEPARATED).all()
    assert_array_equal(far.status, near.status)
    assert_array_equal(np.isfinite(far.coef), np.isfinite(near.coef))
    assert_allclose(far.predict(Z), near.predict(X), 1e-3)
