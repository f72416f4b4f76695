"""Stable hashes of rows and values, which assign rows to splits. Importing this loads Numba."""

from spanwise.core.hashing.row_hash import (
    hash_keys,
    hash_row_indices,
    hash_rows,
    hash_strings,
    hash_values,
)

__all__ = ["hash_keys", "hash_row_indices", "hash_rows", "hash_strings", "hash_values"]
