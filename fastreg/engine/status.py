"""Status flags as plain integers, which kernels can compare."""

OK = 0
ALIASED = 1
SEPARATED = 2
TOO_FEW_ROWS = 4
ONE_CLASS = 8
ABSENT_CLASS = 16
BAD_VALUE = 32
NOT_CONVERGED = 64

NO_ESTIMATE = TOO_FEW_ROWS | ONE_CLASS | BAD_VALUE

NEEDS_FALLBACK = 128
"""A quick solver's request that the fallback solver redo the model. Users never see it."""
