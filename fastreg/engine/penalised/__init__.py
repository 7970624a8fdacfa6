"""The kernels of ridge, lasso and elastic net."""
