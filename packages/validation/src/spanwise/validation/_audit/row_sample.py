"""A mergeable sample of rows, with each value reduced to one number."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from spanwise.core.arrow.conversion import to_arrow, to_numpy
from spanwise.validation._audit.columns import Hashes, Numbers
from spanwise.validation._audit.plan import MAX_COLUMNS
from spanwise.validation._predicates.columns import Indices

MAX_CLASSES = 20
"""A numeric label with more distinct values is continuous."""

_MAX_ROWS = 8192
_MAX_CELLS = 1 << 20
_CLASS_CAPACITY_DIVISOR = 32


class RowSample(NamedTuple):
    """The rows with the smallest `priorities`, overall and in each of `MAX_CLASSES` classes.

    Attributes:
        priorities: Pseudorandom and ascending, so the first `capacity` rows are a uniform sample.
        rows: Each row's index in the source.
        labels: The hash of each row's label, or 0.
        groups: Equal for rows that the split keeps together.
        values: By row and column: the number, or else a hash of the value. NaN is missing.
    """

    priorities: Hashes
    rows: Indices
    labels: Hashes
    groups: Hashes
    values: Numbers

    @classmethod
    def merge(cls, parts: Sequence[RowSample], offsets: Sequence[int]) -> RowSample:
        """Combine `parts`, whose row indices start from `offsets`."""
        shifted = [p._replace(rows=p.rows + start) for p, start in zip(parts, offsets, strict=True)]
        joined = cls(*map(np.concatenate, zip(*shifted, strict=True)))
        return joined.select(select_rows(joined.priorities, joined.labels, joined.values.shape[1]))

    @property
    def capacity(self) -> int:
        return get_capacity(self.values.shape[1])

    def select(self, indices: Indices) -> RowSample:
        return RowSample._make(array[indices] for array in self)


def get_capacity(column_count: int) -> int:
    """Return the number of rows in the uniform part of a sample."""
    return min(_MAX_ROWS, _MAX_CELLS // min(max(column_count, 1), MAX_COLUMNS))


def select_rows(priorities: Hashes, labels: Hashes, column_count: int) -> Indices:
    """Return the indices of the rows to keep, by ascending priority."""
    capacity = get_capacity(column_count)
    is_kept = priorities <= _find_cutoff(priorities, capacity)
    if not is_kept.all():
        # A uniform sample would hold too few rows of a rare class to evaluate a prediction.
        classes = np.sort(to_numpy(to_arrow(labels[labels != 0]).unique()))
        for label in classes[:MAX_CLASSES]:
            is_member = labels == label
            cutoff = _find_cutoff(priorities[is_member], capacity // _CLASS_CAPACITY_DIVISOR)
            is_kept |= is_member & (priorities <= cutoff)
    indices = np.flatnonzero(is_kept)
    order = np.argsort(priorities[indices], kind="stable")
    return indices[order[: 2 * capacity]]  # Identical partitions have equal priorities.


def _find_cutoff(priorities: Hashes, count: int) -> np.uint64:
    if len(priorities) <= count:
        return np.uint64(2**64 - 1)
    return np.uint64(np.partition(priorities, count - 1)[count - 1])
