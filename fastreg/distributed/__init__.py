"""Dask arrays and data frames. Dask schedules the work, and the engine does it."""

from .fit import fit_collection
from .predict import predict_collection

__all__ = ["fit_collection", "predict_collection"]
