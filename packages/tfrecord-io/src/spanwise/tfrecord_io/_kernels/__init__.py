"""Numba kernels. Callers import them on first use, because loading Numba is slow."""
