"""Numba kernel signatures, and the kernels that hash and group values."""
