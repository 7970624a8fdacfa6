"""What became of a model."""

import enum

from ..engine import status


class Status(enum.IntFlag):
    """Why a model, or a part of it, has no estimate. Flags combine with ``|``.

    Attributes
    ----------
    OK
        Every coefficient is estimated.
    ALIASED
        A column depends on earlier ones. Its coefficient is NaN.
    SEPARATED
        The likelihood has no finite maximum. The coefficients that diverge are infinite.
    TOO_FEW_ROWS
        There are fewer usable rows than terms.
    ONE_CLASS
        The response has one class.
    ABSENT_CLASS
        Some of the batch's classes never occur in this model's rows.
    BAD_VALUE
        There is an infinity, a negative weight, or a response outside the family's range.
    NOT_CONVERGED
        The iterations ran out.
    """

    OK = status.OK
    ALIASED = status.ALIASED
    SEPARATED = status.SEPARATED
    TOO_FEW_ROWS = status.TOO_FEW_ROWS
    ONE_CLASS = status.ONE_CLASS
    ABSENT_CLASS = status.ABSENT_CLASS
    BAD_VALUE = status.BAD_VALUE
    NOT_CONVERGED = status.NOT_CONVERGED


class FitWarning(UserWarning):
    """A fit was returned, but some of its numbers have no estimate."""
