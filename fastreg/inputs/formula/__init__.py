"""Formulas.

formulaic supplies the grammar, the transforms, the contrasts and the rule for full-rank interactions. The
columns are built here, so that rows stay in place, levels follow the package's rules, and plain columns are
not copied.
"""

from ...core.extras import require

require("formulaic", "formula")

from .describe import describe_formula  # noqa: E402
from .terms import Formula  # noqa: E402

__all__ = ["Formula", "describe_formula"]
