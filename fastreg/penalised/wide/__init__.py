"""Penalised models with too many columns for a Hessian. They need only products with X."""

from .matrix import is_sparse
from .model import Wide

__all__ = ["Wide", "is_sparse"]
