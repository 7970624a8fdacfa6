"""Peers that are other programs: R's glmnet and ordinal, and PLINK 2."""

import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from .checks import path_objective
from .data import Data
from .jobs import Contender, Job, Measured

NO_PACKAGE = 3
R_SCRIPT = """
if (!suppressMessages(require({package}))) quit(status = {no_package})
read <- function(name) readBin(name, "double", file.size(name) / 8)
for (name in list.files()) assign(name, read(name))
{setup}
seconds <- min(replicate({repeats}, system.time(fit <<- {call})[["elapsed"]]))
writeBin(c(seconds, as.numeric({answer})), "out")
"""


def run_r(vectors: dict[str, Any], package: str, setup: str, call: str, answer: str, repeats: int = 1) -> Measured:
    """Give R some vectors by name. Only `call` is timed, by R itself."""
    script = R_SCRIPT.format(
        package=package, no_package=NO_PACKAGE, setup=setup, call=call, answer=answer, repeats=repeats
    )
    with TemporaryDirectory() as folder:
        for name, values in vectors.items():
            np.asarray(values, float).tofile(Path(folder, name))
        process = subprocess.run(["Rscript", "-"], input=script.encode(), cwd=folder, capture_output=True)
        if process.returncode == NO_PACKAGE:
            raise ModuleNotFoundError(f"No R package named {package!r}")
        process.check_returncode()
        out = np.fromfile(Path(folder, "out"))
    return Measured(out[0], out[1:])


def _run_r(data: Data, package: str, call: str, answer: str) -> Measured:
    vectors = {"X": data.X, "y": data.y, "alphas": data.options.get("alphas", [])}
    return run_r(vectors, package, "X <- matrix(X, length(y), byrow = TRUE)", call, answer)


def clm(data: Data) -> Job:
    return Job(lambda: _run_r(data, "ordinal", "clm(factor(y) ~ X)", "fit$beta"), once=True)


def glmnet(family: str, thresh: float) -> Contender:
    """`thresh` is the loosest power of ten that keeps optimality violations under 1e-3 of alpha."""
    name = {"ols": "gaussian", "logit": "binomial"}[family]
    call = f"glmnet(X, y, '{name}', lambda = alphas, standardize = FALSE, thresh = {thresh}, maxit = 1e8)"
    return lambda data: Job(
        lambda: _run_r(data, "glmnet", call, "as.matrix(coef(fit))"),
        lambda coef: path_objective(data, family, coef.reshape(-1, data.X.shape[1] + 1), 1e-3),
        once=True,
    )


def _write_plink_files(data: Data, folder: Path) -> None:
    n, m = data.X.shape
    # A .bed file has two bits a sample, variant by variant: 3, 2 and 0 mean 0, 1 and 2 counted alleles.
    codes = np.array([3, 2, 0], np.uint8)[data.X.T].reshape(m, n // 4, 4)
    packed = (codes << np.array([0, 2, 4, 6], np.uint8)).sum(axis=2, dtype=np.uint8)
    (folder / "in.bed").write_bytes(b"\x6c\x1b\x01" + packed.tobytes())
    (folder / "in.bim").write_text("".join(f"1 v{j} 0 {j + 1} A C\n" for j in range(m)))
    (folder / "in.fam").write_text("".join(f"{i + 1} {i + 1} 0 0 0 {y + 1:.0f}\n" for i, y in enumerate(data.y)))
    ids = np.arange(1, n + 1)
    np.savetxt(folder / "in.cov", np.column_stack([ids, ids, data.options["covariates"]]), "%.9g")


def plink(data: Data) -> Job:
    """The whole process, which computes in float32."""
    folder = TemporaryDirectory()  # removed with the job that refers to it
    _write_plink_files(data, Path(folder.name))
    command = "plink2 --bfile in --covar in.cov --glm hide-covar no-firth omit-ref cols=beta --memory 2000"
    return Job(
        lambda: subprocess.run(command.split(), cwd=folder.name, capture_output=True, check=True),
        lambda _: np.loadtxt(Path(folder.name, "plink2.PHENO1.glm.logistic"), usecols=-1),
    )
