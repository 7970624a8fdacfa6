"""Arithmetic on vectors and matrices, which knows nothing of models."""
