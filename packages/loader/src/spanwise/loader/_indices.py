"""Operations on arrays of indices."""

import numpy as np
from numpy.typing import NDArray

type Indices = NDArray[np.int64]


def find_ranges(offsets: Indices, indices: Indices) -> Indices:
    """Return, for each index, the `i` for which `offsets[i] <= index < offsets[i + 1]`."""
    return np.searchsorted(offsets, indices, side="right") - 1


def invert_permutation(permutation: Indices) -> Indices:
    inverse = np.empty_like(permutation)
    inverse[permutation] = np.arange(len(permutation))
    return inverse


def sort_by_group(groups: Indices) -> Indices:
    """Return the stable sort order of `groups`, which are small non-negative integers."""
    # NumPy uses a radix sort for types of up to 16 bits.
    return np.argsort(groups.astype(np.min_scalar_type(groups.max(initial=0))), kind="stable")


def group_indices(groups: Indices) -> dict[int, Indices]:
    """Return the indices at which each value of `groups` occurs, both in ascending order."""
    counts = np.bincount(groups)
    values = np.flatnonzero(counts)
    parts = np.split(sort_by_group(groups), np.cumsum(counts[values]))
    return dict(zip(values.tolist(), parts[:-1], strict=True))
