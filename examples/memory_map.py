"""Fit a file that is five times as large as the process's heap is allowed to be. Linux only.

It writes 2 GB to the temporary folder, and removes it at the end.
"""

import os
import resource
import tempfile

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # Each of its threads would reserve a buffer on the heap.

import numpy as np

import fastreg as fr

HEAP = 400_000_000
BLOCK, BLOCKS, COLUMNS = 100_000, 125, 20

# The limit covers everything that the process allocates, and not the pages of a file that it only reads.
resource.setrlimit(resource.RLIMIT_DATA, (HEAP, HEAP))

rng = np.random.default_rng(0)
slopes = np.linspace(-1, 1, COLUMNS)

with tempfile.TemporaryFile() as file:
    for _ in range(BLOCKS):
        X = rng.random((BLOCK, COLUMNS))
        passed = X @ slopes + rng.logistic(size=BLOCK) > 0
        np.column_stack([X, passed]).tofile(file)
    file.flush()
    rows = np.memmap(file, np.float64, "r", shape=(BLOCK * BLOCKS, COLUMNS + 1))
    print(f"The file has {rows.nbytes / 1e6:,.0f} MB, and the heap may have {HEAP / 1e6:,.0f} MB.")

    try:
        np.array(rows)
    except MemoryError:
        print("Loading it fails.")

    fit = fr.logit(rows[:, :-1], rows[:, -1], threads=2)
    worst = np.abs((fit.coef[1:] - slopes) / fit.stderr[1:]).max()
    print(f"Fitted {fit.nobs:,} rows in place. The slopes are within {worst:.1f} standard errors of the truth.")
