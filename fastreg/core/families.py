"""The register of families."""

from ..engine.families import binomial, cumulative, gaussian, poisson, softmax
from ..engine.families.descriptor import Family

__all__ = ["FAMILIES", "LOGIT", "OLS", "Family"]

FAMILIES: dict[str, Family] = {
    module.FAMILY.name: module.FAMILY for module in (gaussian, binomial, poisson, softmax, cumulative)
}

OLS, LOGIT = gaussian.FAMILY, binomial.FAMILY
