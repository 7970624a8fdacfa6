"""All that touches Numba's internals: decorators, the disk cache, and the types that kernels use."""
