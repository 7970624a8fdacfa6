"""A user's script that calls the public interface passes ``mypy --strict``, and its mistakes do not."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import fastreg as fr

pytest.importorskip("mypy")

SCRIPT = """
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import fastreg as fr
from fastreg import kernels, plot, reference
from fastreg.sklearn import ElasticNet, Lasso, LinearRegression, LogisticRegression, Ridge

X = np.ones((9, 2))
y = np.ones(9)


def fit_all() -> list[fr.Fit]:
    return [
        fr.ols(X, y, weights=y, cov="HC3", missing="mean", threads=2),
        fr.logit("y ~ x", data={}, firth="fallback", by="g", class_weight="balanced"),
        fr.poisson(X, y, offset=y, alpha=0.1, l1_ratio=1),
        fr.multinomial(X, y, method="ovr"),
        fr.ordinal(X, y, classes=[1, 2]),
        fr.rolling(X, y, window=5, lag=1, family="logit"),
        fr.bootstrap(X, y, draws=9, seed=0).draws,
        fr.path(X, y, cv=3).best,
    ]


def slopes(fit: fr.Fit) -> NDArray[np.float64]:
    return fit.coef[1:]


def risks(fit: fr.Fit) -> NDArray[np.float64]:
    return fit.predict(X)


fit = fit_all()[0]
if fit.ok and not fit.status & fr.Status.SEPARATED:
    print(fit.summary(), fit.tidy(exponentiate=True), fit.glance(), fit.conf_int(0.9), fit.r2 + 1)
print(fit.classify(X), fit.predict_interval(X, kind="prediction"), fit[0].terms, [each.aic for each in fit])
print(fit.evaluate(X, y).auc, fit.diagnose(X, y).vif, fr.compare(fit, fit), fr.scan(X, y).pvalue)
fit.save(Path("fit.npz"))
print(fr.load("fit.npz").coef, plot.residuals(fit, X, y), fr.FitWarning, fr.__version__)
print(kernels.irls(X, y).status == kernels.OK, kernels.sigmoid(y), reference.cholesky_ols(X, y).coef)
for estimator in LinearRegression(), Ridge(alpha=2.0), Lasso(), ElasticNet(), LogisticRegression(C=3):
    print(estimator.fit(X, y).result_, estimator.coef_, estimator.predict(X))

fr.ols(X, y, cov="HC9")  # Wrong.
fr.logit(X, y, wieghts=y)  # Wrong.
print(fit.coeff)  # Wrong.
"""


def test_a_script_passes_strict_mypy(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    # On Python's path the package counts as installed, so mypy trusts it only for its py.typed.
    environment = os.environ | {"PYTHONPATH": str(Path(fr.__file__).parent.parent)}
    command = [sys.executable, "-m", "mypy", "--strict", "script.py"]
    output = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True).stdout
    wrong = [f"script.py:{at}" for at, line in enumerate(SCRIPT.splitlines(), 1) if line.endswith("# Wrong.")]
    assert re.findall(r"^(.*): error", output, re.MULTILINE) == wrong, output
