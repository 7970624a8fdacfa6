"""Penalised models with too many columns for a Hessian. They need only products with X."""

from .matrix import is_sparse
from .model import Wide
from .rotation import can_rotate, solve_rotated

__all__ = ["Wide", "can_rotate", "is_sparse", "solve_rotated"]
