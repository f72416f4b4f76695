"""A 128-bit hash of rows that tells all different values apart.

`core.hashing` equates values such as "007" and "7", or null and NaN, so it cannot decide which rows
to delete. Here only NaN equals NaN and 0.0 equals -0.0. The hash is not cryptographic, and is never
stored.
"""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from spanwise.core import DataError
from spanwise.core.arrow.nested import flatten_list, flatten_struct, get_list_lengths, is_list
from spanwise.core.arrow.scalar_types import ScalarType, classify_type
from spanwise.validation._audit.columns import Hashes
from spanwise.validation._predicates.columns import to_compute_layout, to_numbers

_LANE_SEEDS = np.array([[0x243F6A8885A308D3], [0x13198A2E03707344]], np.uint64)


def hash_exactly(arrays: Iterable[pa.Array], row_count: int) -> Hashes:
    """Hash each row of the columns `arrays`. The result has the shape (2, `row_count`).

    Raises:
        DataError: If a column holds a union or an interval.
    """
    hashes = np.repeat(_LANE_SEEDS, row_count, axis=1)
    for array in arrays:
        hashes = _mix_words(hashes + _hash_array(array))
    return hashes


def _hash_array(array: pa.Array) -> Hashes:
    array = to_compute_layout(array)
    if array.null_count == len(array):
        return np.zeros((2, len(array)), np.uint64)
    hashes = _hash_slots(array)
    return hashes * np.asarray(array.is_valid()) if array.null_count else hashes


def _hash_slots(array: pa.Array) -> Hashes:
    if is_list(array.type):
        lengths = get_list_lengths(array)
        ends = lengths.cumsum()
        positions = np.arange(ends[-1]) - np.repeat(ends - lengths, lengths)
        # The inner mix keeps an item from being interchangeable with its position.
        items = _mix_words(_mix_words(_hash_array(flatten_list(array))) + _hash_words(positions))
        sums = np.pad(items.cumsum(axis=1), ((0, 0), (1, 0)))
        return _mix_words(sums[:, ends] - sums[:, ends - lengths] + _hash_words(lengths))
    match classify_type(array.type):
        case ScalarType.STRUCT:
            return hash_exactly(flatten_struct(array), len(array))
        case ScalarType.STRING | ScalarType.BINARY:
            from spanwise.core.hashing import hash_strings  # Importing it loads Numba.

            return np.stack([hash_strings(array, int(seed)) for seed in _LANE_SEEDS.flat])
        case ScalarType.DECIMAL:
            return _hash_slots(array.cast(pa.large_string()))
        case ScalarType.FLOAT:
            floats = np.asarray(array.cast(pa.float64()).fill_null(0.0))
            return _hash_words(np.where(np.isnan(floats), np.nan, floats + 0.0).view(np.uint64))
        case ScalarType.INTEGER | ScalarType.BOOLEAN | ScalarType.TEMPORAL:
            return _hash_words(np.asarray(to_numbers(array).fill_null(0)))
    raise DataError(f"values of type {array.type} cannot be compared; leave out the column")


def _hash_words(words: np.ndarray) -> Hashes:
    return _mix_words(words.astype(np.uint64) + _LANE_SEEDS) + _LANE_SEEDS


def _mix_words(words: Hashes) -> Hashes:
    """Apply the finalizer of SplitMix64, a bijection, in place."""
    words ^= words >> np.uint64(30)
    words *= np.uint64(0xBF58476D1CE4E5B9)
    words ^= words >> np.uint64(27)
    words *= np.uint64(0x94D049BB133111EB)
    words ^= words >> np.uint64(31)
    return words
