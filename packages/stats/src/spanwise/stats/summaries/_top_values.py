"""The most frequent strings and the number of distinct strings, in bounded memory.

Values are identified by a 64-bit hash. Above the limit, the mergeable Misra-Gries summary of
Agarwal and others selects the values to retain. A value's Misra-Gries *counter* is its count minus
the decrements of pruning. Reported counts are not decremented, so frequent values stay exact.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spanwise.core.arrow.conversion import to_arrow, to_numpy
from spanwise.core.arrow.nested import lengths_to_offsets
from spanwise.stats import _segments as segments
from spanwise.stats._constants import BYTES_PLACEHOLDER, LARGE_PLACEHOLDER, MAX_LABEL_BYTES
from spanwise.stats._features.arrays import get_string_buffers
from spanwise.stats._kernels import strings as string_kernels
from spanwise.stats._kernels.grouping import Groups, count_dictionary_codes, group_values
from spanwise.stats._segments import Array, Series, get_segment, get_segment_ids, get_sizes
from spanwise.stats._state_checks import is_count
from spanwise.stats.summaries import _hyperloglog as hyperloglog
from spanwise.stats.summaries._keyed import KeyedSummary, make_aggregate_property, pack_counts

# Columns of `aggregates`.
_COUNT, _BYTES, _MIN_LENGTH, _MAX_LENGTH, _INVALID, _TOTAL, _ERROR = range(7)
_NO_INDICES = np.empty(0, np.int64)
# Above this mean length and this total size, `hash_prefixes` saves more than its sort costs.
_INTERLEAVE_MEAN_BYTES, _INTERLEAVE_TOTAL_BYTES = 512, 1 << 20


@dataclass(frozen=True, eq=False)
class TopValues(KeyedSummary):
    """The frequency of each string of each series.

    It is exact up to `exact_limit` distinct values. Above that, a count is too low by at most
    `2 / exact_limit` of the total, and the number of distinct values is within 1%.

    >>> labels, counts = TopValues.of(["a", "b", "b", "c"]).top(2)
    >>> labels.to_pylist(), counts
    ([b'b', b'c'], array([2., 1.]))
    """

    exact_limit: int
    registers: dict[Any, Array]  # The HyperLogLog sketch of each key that has been pruned.

    EMPTY_AGGREGATES = np.array([0, 0, np.inf, 0, 0, 0, 0])
    # Hash, count, Misra-Gries counter, label.
    ENTRY_TYPES = (np.uint64, np.float64, np.float64, pa.large_binary())
    STORED_NAMES = (*KeyedSummary.STORED_NAMES, "exact_limit", "registers")

    total = make_aggregate_property(_TOTAL, "The count or weight of the values.")
    count_error = make_aggregate_property(_ERROR, "The maximum undercount. 0 means exact.")
    num_values = make_aggregate_property(_COUNT, "The unweighted number of values.")
    num_bytes = make_aggregate_property(_BYTES, "The total byte length.")
    shortest = make_aggregate_property(_MIN_LENGTH, "The minimum length of a non-empty series.")
    longest = make_aggregate_property(_MAX_LENGTH, "The maximum byte length.")
    num_invalid_utf8 = make_aggregate_property(_INVALID, "The number of non-UTF-8 values.")

    @classmethod
    def of(
        cls, values: Any, weights: Any = None, keys: Any = None, *, exact_limit: int = 10_000
    ) -> Self:
        """Count non-null `values` as strings. `weights` and `keys` are as for `Moments.of`."""
        array = segments.to_arrow_array(values)
        names, bounds, array, weights = segments.make_series(array, weights, keys)
        rows = None
        if array.null_count:
            rows = np.flatnonzero(array.is_valid())
            bounds, weights = rows.searchsorted(bounds), None if weights is None else weights[rows]
        return cls.of_rows(array, Series(names, bounds, rows, weights), exact_limit)

    @classmethod
    def of_rows(
        cls, strings: pa.Array, series: Series, exact_limit: int, *, printable: bool = False
    ) -> Self:
        """Count the `strings` at the indices `series.values`, or all of them if that is None.

        With `printable`, a placeholder replaces the label of a long or non-UTF-8 value.
        """
        hashed = _hash_strings(strings, series.bounds, series.values)
        groups = group_values(series.bounds, hashed.hashes, weights=series.weights)
        aggregates, counts = hashed.aggregates, groups.counts
        aggregates[:, _COUNT] = aggregates[:, _TOTAL] = get_sizes(series.bounds)
        if series.weights is not None:
            counts = groups.sums
            key_ids = get_segment_ids(groups.bounds)
            aggregates[:, _TOTAL] = np.bincount(key_ids, counts, len(aggregates))
        return cls._from_groups(series.keys, hashed, groups, counts, exact_limit, printable)

    @classmethod
    def of_codes(cls, key: Any, array: pa.DictionaryArray, exact_limit: int) -> Self:
        """Like a printable `of_rows` of one series, but hash each dictionary entry only once."""
        rows, repeats = count_dictionary_codes(array)
        bounds = np.array([0, len(rows)])
        hashed = _hash_strings(array.dictionary, bounds, rows)
        groups = group_values(bounds, hashed.hashes, repeats)
        aggregates = hashed.aggregates[0]
        aggregates[_COUNT] = aggregates[_TOTAL] = repeats.sum()
        if aggregates[_TOTAL] > len(rows):
            aggregates[_BYTES] = np.einsum("i,i", repeats, get_sizes(hashed.offsets).take(rows))
        return cls._from_groups([key], hashed, groups, groups.counts, exact_limit, printable=True)

    @classmethod
    def _from_groups(
        cls,
        keys: Sequence[Any],
        hashed: "_HashedStrings",
        groups: Groups,
        counts: Array,
        exact_limit: int,
        printable: bool,
    ) -> Self:
        data, aggregates = hashed.data, hashed.aggregates
        is_invalid = np.zeros(len(counts), np.uint8)
        if not hashed.is_ascii:
            starts, stops = hashed.get_ranges(groups.first_indices)
            string_kernels.mark_invalid_utf8(data, starts, stops, is_invalid)
            key_ids = get_segment_ids(groups.bounds)
            aggregates[:, _INVALID] = np.bincount(key_ids, groups.counts * is_invalid, len(keys))
        columns = groups.values, counts, counts
        summary, kept = cls(keys, aggregates, groups.bounds, columns, exact_limit, {})._prune([])
        starts, stops = hashed.get_ranges(groups.first_indices[kept])
        if printable and (not hashed.is_ascii or summary.longest.max() > MAX_LABEL_BYTES):
            return summary._add_labels(_gather_printable(data, starts, stops, is_invalid[kept]))
        return summary._add_labels(_gather_strings(data, starts, stops))

    @property
    def is_exact(self) -> Array:
        """Whether each series has retained all its values."""
        return np.array([key not in self.registers for key in self.keys], bool)

    @property
    def unique(self) -> Array:
        """The number of distinct values."""
        unique = get_sizes(self.bounds)
        for index in np.flatnonzero(~self.is_exact).tolist():
            hashes = self.entry_columns[0][get_segment(self.bounds, index)]
            registers = hyperloglog.make_registers(hashes, [self.registers[self.keys[index]]])
            estimate = round(hyperloglog.estimate_cardinality(registers))
            unique[index] = min(max(estimate, self.exact_limit + 1), self.num_values[index])
        return unique

    def top(self, k: int, index: int = 0) -> tuple[pa.Array, Array]:
        """Return the top `k` values and counts of series `index`. Ties sort by descending bytes."""
        _, labels, counts = self.select([self.keys[index]]).ranked(k)
        return labels, counts

    def ranked(self, k: int, min_count: float = 0.0) -> tuple[Array, pa.Array, Array]:
        """Return segment bounds, then `top` for every key, omitting counts below `min_count`."""
        counts, labels = np.asarray(self.entry_columns[1]), self.entry_columns[3]
        thresholds = np.full(len(self.keys), float(min_count))
        for index in np.flatnonzero(get_sizes(self.bounds) > k).tolist():
            key_counts = counts[get_segment(self.bounds, index)]
            thresholds[index] = max(min_count, np.sort(key_counts)[-k] if k else np.inf)
        key_ids = get_segment_ids(self.bounds)
        rows = np.flatnonzero(counts >= thresholds[key_ids])
        candidates = {
            "key": to_arrow(key_ids[rows]),
            "count": to_arrow(counts[rows]),
            "label": labels.take(to_arrow(rows)),
        }
        sort_keys = [("key", "ascending"), ("count", "descending"), ("label", "descending")]
        order = to_numpy(pc.sort_indices(pa.record_batch(candidates), sort_keys))
        bounds = rows.searchsorted(self.bounds)
        top_indices, bounds = segments.concat_ranges(bounds[:-1], np.minimum(get_sizes(bounds), k))
        rows = rows[order[top_indices]]
        return bounds, labels.take(to_arrow(rows)), counts[rows]

    def _is_valid(self) -> bool:
        has_valid_counts = (np.abs(self.num_values) < 2**63).all()
        has_valid_sketches = all(map(hyperloglog.is_valid_sketch, self.registers.values()))
        return bool(has_valid_counts and has_valid_sketches and is_count(self.exact_limit))

    def _reduce_groups(self, row_bounds: Array, parts: Sequence[Self]) -> Self:
        hashes, counts, counters, labels = self.entry_columns
        aggregates = np.add.reduceat(self.aggregates, row_bounds[:-1])
        aggregates[:, _MIN_LENGTH] = np.minimum.reduceat(self.shortest, row_bounds[:-1])
        aggregates[:, _MAX_LENGTH] = np.maximum.reduceat(self.longest, row_bounds[:-1])
        groups = group_values(self.bounds, hashes, counts, counters)
        columns = groups.values, groups.counts, groups.sums
        summed = replace(self, aggregates=aggregates, bounds=groups.bounds, entry_columns=columns)
        merged, kept = summed._prune([part.registers for part in parts if part.registers])
        data, offsets = get_string_buffers(labels)
        starts, stops = _get_ranges(offsets, groups.first_indices[kept])
        return merged._add_labels(_gather_strings(data, starts, stops))

    def _prune(self, sketches: Sequence[dict[Any, Array]]) -> tuple[Self, Array | slice]:
        """Return this unlabelled summary within its limit, and the indices of retained entries."""
        hashes, _, counters = self.entry_columns
        sizes, decrements = get_sizes(self.bounds), np.zeros(len(self.keys))
        needs_sketch = is_over_limit = sizes > self.exact_limit
        if sketched_keys := set().union(*sketches):
            needs_sketch = is_over_limit | [key in sketched_keys for key in self.keys]
        is_kept, registers = np.ones(len(hashes), bool), {}
        for index in needs_sketch.nonzero()[0].tolist():
            key, segment = self.keys[index], get_segment(self.bounds, index)
            previous = [sketch[key] for sketch in sketches if key in sketch]
            registers[key] = hyperloglog.make_registers(hashes[segment], previous)
            if is_over_limit[index]:
                sizes[index] = size = (self.exact_limit + 1) // 2
                is_kept[segment], decrements[index] = _select_largest(counters[segment], size)
        kept = is_kept.nonzero()[0] if is_over_limit.any() else slice(None)
        hashes, counts, counters = (column[kept] for column in self.entry_columns)
        columns = hashes.copy(), *pack_counts(counts, counters - decrements.repeat(sizes))
        self.aggregates[:, _ERROR] += decrements
        bounds = lengths_to_offsets(sizes)
        return replace(self, bounds=bounds, entry_columns=columns, registers=registers), kept

    def _add_labels(self, labels: pa.Array) -> Self:
        return replace(self, entry_columns=(*self.entry_columns, labels))

    @classmethod
    def _concat_disjoint(cls, parts: Sequence[Self]) -> Self:
        registers = {key: sketch for part in parts for key, sketch in part.registers.items()}
        return replace(super()._concat_disjoint(parts), registers=registers)


class _HashedStrings(NamedTuple):
    """The hashes of the strings at `rows`, and `aggregates` with the length columns filled."""

    data: Array
    offsets: Array
    rows: Array | None
    hashes: Array
    aggregates: Array
    is_ascii: bool

    def get_ranges(self, indices: Array) -> tuple[Array, Array]:
        return _get_ranges(self.offsets, indices if self.rows is None else self.rows[indices])


def _hash_strings(strings: pa.Array, bounds: Array, rows: Array | None) -> _HashedStrings:
    data, offsets = get_string_buffers(strings)
    hashes = segments.allocate_array(bounds[-1], np.uint64)
    is_ascii, prefix_sizes = True, _NO_INDICES
    total_bytes = offsets[-1] - offsets[0]
    if total_bytes > max(_INTERLEAVE_TOTAL_BYTES, _INTERLEAVE_MEAN_BYTES * len(offsets)):
        starts, stops = _get_ranges(offsets, np.arange(len(hashes)) if rows is None else rows)
        sizes, prefix_sizes = (stops - starts).view(np.uint64), np.zeros(len(hashes), np.int64)
        ranges = starts.view(np.uint64), sizes, sizes.argsort()
        is_ascii = string_kernels.hash_prefixes(data, *ranges, hashes, prefix_sizes)
    lengths, aggregates = (np.zeros((len(bounds) - 1, width)) for width in (3, _ERROR + 1))
    layout = offsets.view(np.uint8), offsets.itemsize == 8, _NO_INDICES if rows is None else rows
    is_ascii &= string_kernels.hash_strings(data, *layout, bounds, prefix_sizes, hashes, lengths)
    aggregates[:, _BYTES : _MAX_LENGTH + 1] = lengths
    return _HashedStrings(data, offsets, rows, hashes, aggregates, is_ascii)


def _get_ranges(offsets: Array, rows: Array) -> tuple[Array, Array]:
    """Return the start and stop byte offsets of the strings at `rows`."""
    return np.asarray(offsets[rows], np.int64), np.asarray(offsets[1:][rows], np.int64)


def _gather_strings(data: Array, starts: Array, stops: Array) -> pa.Array:
    """Copy byte ranges to a new array. For short strings this is faster than Arrow's `take`."""
    offsets = lengths_to_offsets(stops - starts)
    padded = np.zeros(offsets[-1] + 8, np.uint8)
    string_kernels.copy_strings(data, starts, offsets, padded)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(padded[:-8])]
    return pa.Array.from_buffers(pa.large_binary(), len(starts), buffers)


def _gather_printable(data: Array, starts: Array, stops: Array, is_invalid: Array) -> pa.Array:
    mask = is_invalid.view(bool) | (stops - starts > MAX_LABEL_BYTES)
    labels = _gather_strings(data, starts, np.where(mask, starts, stops))
    placeholders = pa.array([LARGE_PLACEHOLDER, BYTES_PLACEHOLDER], pa.large_binary())
    return pc.if_else(mask, placeholders.take(is_invalid), labels) if mask.any() else labels


def _select_largest(counters: Array, size: int) -> tuple[Array, float]:
    """Return a mask of the `size` largest counters (first on ties), and the next largest value."""
    threshold = np.sort(counters)[-size - 1]  # Faster than `np.partition` with many ties.
    mask = counters > threshold
    mask[(counters == threshold).nonzero()[0][: size - np.count_nonzero(mask)]] = True
    return mask, float(threshold)
