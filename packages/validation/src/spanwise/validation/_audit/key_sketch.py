"""A bottom-k sketch that counts the rows of each pair of a key and a tag.

It keeps the smallest key hashes, so a key is either counted exactly or not at all, and the kept
keys are a uniform sample of the distinct keys.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
import pyarrow.compute as pc

from spanwise.core.arrow.conversion import to_arrow, to_numpy
from spanwise.validation._audit.columns import Hashes
from spanwise.validation._predicates.columns import Indices

_TAG_BITS = 16
_TAG_MASK = np.uint64((1 << _TAG_BITS) - 1)
KEY_RANGE = 1 << (64 - _TAG_BITS)


class KeySketch(NamedTuple):
    """Sorted `entries`, each a 48-bit key and a 16-bit tag, for all keys below `key_limit`."""

    entries: Hashes
    counts: Indices
    first_rows: Indices
    last_rows: Indices
    key_limit: int = KEY_RANGE

    @classmethod
    def from_rows(
        cls,
        hashes: Hashes,
        tags: npt.NDArray[Any],
        rows: Indices,
        capacity: int,
        key_limit: int = KEY_RANGE,
    ) -> KeySketch:
        """Count the `rows` that have `hashes` and `tags`, in at most `capacity` entries.

        `key_limit` is that of a sketch that the result will be merged with, which saves work.
        """
        entries = hashes & ~_TAG_MASK | tags.astype(np.uint64) & _TAG_MASK
        return _aggregate(
            cls(entries, np.ones(len(rows), np.int64), rows, rows), key_limit, capacity
        )

    @classmethod
    def merge(cls, parts: Sequence[KeySketch], offsets: Sequence[int], capacity: int) -> KeySketch:
        """Combine `parts`, whose row indices start from `offsets`."""
        shifted = (
            (part.entries, part.counts, part.first_rows + start, part.last_rows + start)
            for part, start in zip(parts, offsets, strict=True)
        )
        entries, counts, first_rows, last_rows = map(np.concatenate, zip(*shifted, strict=True))
        joined = cls(entries, counts, first_rows, last_rows)
        return _aggregate(joined, min(part.key_limit for part in parts), capacity)

    @property
    def is_exact(self) -> bool:
        return self.key_limit == KEY_RANGE

    @property
    def keys(self) -> Hashes:
        return self.entries >> np.uint64(_TAG_BITS)

    @property
    def tags(self) -> Indices:
        return (self.entries & _TAG_MASK).astype(np.int64)

    @property
    def is_first_tag(self) -> npt.NDArray[np.bool_]:
        """For each entry, whether it has the smallest tag of its key."""
        return _mark_run_starts(self.keys)

    @property
    def key_indices(self) -> Indices:
        """For each entry, the rank of its key among the distinct keys."""
        return np.cumsum(self.is_first_tag) - 1

    @property
    def key_counts(self) -> Indices:
        """The row count of each distinct key."""
        return np.bincount(self.key_indices, self.counts).astype(np.int64)

    def select(self, mask: npt.NDArray[np.bool_] | Indices) -> KeySketch:
        """Return the entries that a boolean `mask`, or an array of indices, selects."""
        arrays = self.entries[mask], self.counts[mask], self.first_rows[mask], self.last_rows[mask]
        return KeySketch(*arrays, self.key_limit)

    def extrapolate(self, count: int | np.integer) -> int:
        """Scale a `count` over the kept keys to all keys."""
        return round(int(count) * KEY_RANGE / max(self.key_limit, 1))

    def find_row_pairs(self, ranks: Indices, max_count: int) -> list[tuple[int, int]]:
        """Return the pairs of entry indices with equal keys, different tags and lowest `ranks`."""
        seconds = np.flatnonzero(~self.is_first_tag[1:] & self.is_first_tag[:-1]) + 1
        pair_ranks = np.maximum(ranks[seconds - 1], ranks[seconds])
        return [(i - 1, i) for i in seconds[np.argsort(pair_ranks)[:max_count]].tolist()]


def _mark_run_starts(values: Hashes) -> npt.NDArray[np.bool_]:
    is_start = np.ones(len(values), np.bool_)
    is_start[1:] = values[1:] != values[:-1]
    return is_start


def _aggregate(sketch: KeySketch, key_limit: int, capacity: int) -> KeySketch:
    """Combine the equal entries of an unsorted `sketch`."""

    def select_below(limit: int) -> KeySketch:
        if limit == KEY_RANGE:
            return sketch
        return sketch.select(np.flatnonzero(sketch.entries < np.uint64(limit << _TAG_BITS)))

    sketch = select_below(key_limit)
    distinct_entries = np.sort(sketch.entries)
    distinct_entries = distinct_entries[_mark_run_starts(distinct_entries)]
    if len(distinct_entries) > capacity:
        key_limit = int(distinct_entries[capacity]) >> _TAG_BITS
        sketch = select_below(key_limit)
        distinct_entries = distinct_entries[distinct_entries < np.uint64(key_limit << _TAG_BITS)]
    indices = to_numpy(pc.index_in(to_arrow(sketch.entries), to_arrow(distinct_entries)))
    indices, size = indices.astype(np.intp), len(distinct_entries)
    counts, last_rows = np.zeros(size, np.int64), np.zeros(size, np.int64)
    first_rows = np.full(size, np.iinfo(np.int64).max)
    np.add.at(counts, indices, sketch.counts)
    np.minimum.at(first_rows, indices, sketch.first_rows)
    np.maximum.at(last_rows, indices, sketch.last_rows)
    return KeySketch(distinct_entries, counts, first_rows, last_rows, key_limit)
