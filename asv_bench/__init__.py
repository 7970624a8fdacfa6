"""Benchmarks: `compare` sets fastreg against its peers, and `benchmarks` is the asv suite."""

import os

# A pinned core type slows the peers' BLAS, which reads these when NumPy is first imported.
os.environ.pop("OPENBLAS_CORETYPE", None)
os.environ.pop("OPENBLAS_L2_SIZE", None)
