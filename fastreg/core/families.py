"""The register of families."""

from ..engine.families import (
    binomial,
    cloglog,
    cumulative,
    gamma,
    gaussian,
    negative_binomial,
    poisson,
    probit,
    softmax,
    tweedie,
)
from ..engine.families.descriptor import Family

__all__ = ["FAMILIES", "LOGIT", "OLS", "SINGLE_PREDICTOR", "Family"]

_MODULES = gaussian, binomial, poisson, probit, cloglog, gamma, tweedie, negative_binomial, softmax, cumulative

FAMILIES: dict[str, Family] = {module.FAMILY.name: module.FAMILY for module in _MODULES}

SINGLE_PREDICTOR = tuple(name for name, family in FAMILIES.items() if not family.several)
"""The names of the families that have one linear predictor."""

OLS, LOGIT = gaussian.FAMILY, binomial.FAMILY
