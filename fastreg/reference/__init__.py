"""Every model again in plain NumPy: slow, short, and sharing no code with the compiled kernels.

Read it to see what fastreg computes, or use it to check a result. It takes numeric arrays, fits one model
at a time and expects a problem that has an answer: it does not check its input or look for separation.
"""

from .absorbed import absorbed
from .classes import multinomial, ordinal
from .kernels import cholesky_ols, irls, log_loss, log_loss_gradient, log_loss_hessian, sigmoid
from .many import bootstrap, responses, rolling, scan
from .models import glm, logit, lr_pvalues, ols, poisson
from .penalized import elastic_net, gradient_descent, path

__all__ = [
    "absorbed",
    "bootstrap",
    "cholesky_ols",
    "elastic_net",
    "glm",
    "gradient_descent",
    "irls",
    "log_loss",
    "log_loss_gradient",
    "log_loss_hessian",
    "logit",
    "lr_pvalues",
    "multinomial",
    "ols",
    "ordinal",
    "path",
    "poisson",
    "responses",
    "rolling",
    "scan",
    "sigmoid",
]
