"""Dask arrays and data frames. Dask schedules the work, and the engine does it."""
