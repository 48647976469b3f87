"""Numba kernels that turn dynamics into first-passage probabilities. They see only arrays."""
