"""Scripts for the costs that only a new process shows."""

_DATA = """
import numpy as np
rng = np.random.default_rng(0)
X = rng.standard_normal((100, 5))
y = 1.0 * (X[:, 0] > rng.logistic(size=100))
"""

FIRST_LOGIT = f"""{_DATA}
import fastreg as fr
answer = fr.logit(X, y).coef[1:]
"""

FIRST_SKLEARN_LOGIT = f"""{_DATA}
from sklearn.linear_model import LogisticRegression
answer = LogisticRegression(alpha=0).fit(X, y).coef_[0]
"""

COLD_COMPILE = f"""{_DATA}
import os, tempfile
with tempfile.TemporaryDirectory() as os.environ["NUMBA_CACHE_DIR"]:
    import fastreg as fr
    answer = [*fr.ols(X, y).coef, *fr.logit(X, y).coef]
"""
