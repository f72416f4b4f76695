"""Summarization of column groups: columns of one type, concatenated into one array.

The number of Python calls then depends on the data size, not on the number of columns or batches.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pyarrow as pa

from spanwise.core.arrow.buffers import OFFSET_DTYPES, unpack_validity
from spanwise.core.arrow.nested import is_list, lengths_to_offsets
from spanwise.stats._features import arrays
from spanwise.stats._features.paths import encode_key, make_lengths_key
from spanwise.stats._features.types import NUMERIC_KINDS, ValueKind, get_value_kind
from spanwise.stats._profiler.summary_set import Summary
from spanwise.stats._segments import Array, Series, get_segment_ids, get_sizes
from spanwise.stats.summaries import Moments, Quantiles, TopValues
from spanwise.stats.summaries._value_counts import count_values

_MAX_CHUNK_SIZE = 1 << 19


@dataclass(frozen=True)
class ColumnGroup:
    """The elements of features of one type, in one segment per key, with their rows' weights."""

    keys: Sequence[str]
    bounds: Array
    array: pa.Array
    weights: Array | None

    def iter_chunks(self) -> Iterator[Self]:
        """Split the group to limit the size of temporary arrays, as for a column of embeddings."""
        if len(self.array) <= _MAX_CHUNK_SIZE:
            yield self
            return
        size = math.ceil(len(self.array) / math.ceil(len(self.array) / _MAX_CHUNK_SIZE))
        for start in range(0, len(self.array), size):
            rows = slice(start, start + size)
            chunk, weights = self.array[rows], None if self.weights is None else self.weights[rows]
            yield type(self)(self.keys, (self.bounds - start).clip(0, len(chunk)), chunk, weights)

    def select_valid(self, validity: Array | None) -> Series:
        """Return a series of the indices of the non-null elements; None stands for all indices."""
        if validity is None:
            return Series(self.keys, self.bounds, None, self.weights)
        indices = validity.nonzero()[0]
        weights = None if self.weights is None else self.weights[indices]
        return Series(self.keys, indices.searchsorted(self.bounds), indices, weights)


@dataclass
class SummaryCollector:
    """Traverses column groups, and collects summaries of their list lengths and values."""

    categorical_keys: frozenset[str]
    epsilon: float
    exact_limit: int
    unweighted: list[Summary] = field(default_factory=list)
    weighted: list[Summary] = field(default_factory=list)
    _pending_lengths: list[Series] = field(default_factory=list)
    _pending_keys: set[str] = field(default_factory=set)

    def add_group(self, group: ColumnGroup) -> None:
        if len(group.keys) > 1 or not _is_string_dictionary(group.array):
            group = replace(group, array=arrays.normalize_layout(group.array))
        levels: list[tuple[ColumnGroup, arrays.ListParts]] = []
        while is_list(group.array.type):
            lists = arrays.decompose_lists(group.array)
            levels.append((group, lists))
            weights = group.weights
            weights = None if weights is None else weights.repeat(get_sizes(lists.offsets))
            bounds = lists.offsets[group.bounds].astype(np.int64)
            group = ColumnGroup(group.keys, bounds, arrays.normalize_layout(lists.items), weights)
        if levels:
            self._add_list_levels(levels)
        for chunk in group.iter_chunks():
            self._add_values(chunk, is_scalar=not levels)

    def add_collector(self, other: Self) -> None:
        self.unweighted += other.unweighted
        self.weighted += other.weighted
        for length_counts in other._pending_lengths:
            self._queue_lengths(length_counts)

    def flush_lengths(self) -> None:
        """Summarize the pending counts of list lengths, which are small, in one call."""
        if self._pending_lengths:
            keys, bounds, values, counts = zip(*self._pending_lengths, strict=True)
            series = Series(
                list(itertools.chain.from_iterable(keys)),
                lengths_to_offsets(np.concatenate(list(map(get_sizes, bounds)))),
                np.concatenate(values),
                np.concatenate(counts),
            )
            moments = Moments.of_series(series)
            quantiles = Quantiles.of_counts(series, moments.count, self.epsilon, self.exact_limit)
            self.unweighted += moments, quantiles
        self._pending_lengths, self._pending_keys = [], set()

    def _queue_lengths(self, length_counts: Series) -> None:
        if not self._pending_keys.isdisjoint(length_counts.keys):
            self.flush_lengths()  # The keys of a summary must be unique.
        self._pending_keys.update(length_counts.keys)
        self._pending_lengths.append(length_counts)

    def _add_values(self, group: ColumnGroup, *, is_scalar: bool) -> None:
        array, kind = group.array, get_value_kind(group.array.type)
        if kind == ValueKind.NULL:
            return
        if isinstance(array, pa.DictionaryArray) and group.weights is None:
            bounds = np.array([0, len(array) - array.null_count])
            self._add_unit_lengths(Series(group.keys, bounds, None))
            self.unweighted.append(TopValues.of_codes(group.keys[0], array, self.exact_limit))
            return
        valid = group.select_valid(unpack_validity(array))
        if is_scalar:
            self._add_unit_lengths(valid)
        if kind == ValueKind.STRUCT:
            for child, child_array in zip(array.type, array.flatten(), strict=True):
                keys = [f"{key},{encode_key(child.name)}" for key in group.keys]
                self.add_group(ColumnGroup(keys, group.bounds, child_array, group.weights))
        elif isinstance(array, pa.DictionaryArray):
            codes = _take_values(arrays.to_numbers(array.indices), valid.values)
            self._add_strings(array.dictionary, valid._replace(values=codes.astype(np.int64)))
        elif kind == ValueKind.TEXT:
            self._add_strings(array, valid)
        elif kind in NUMERIC_KINDS and group.keys[0] in self.categorical_keys:
            self._add_strings(arrays.format_numbers(array), valid)
        else:
            numbers = valid._replace(values=_take_values(arrays.to_numbers(array), valid.values))
            self.unweighted += self._summarize_numbers(numbers._replace(weights=None))
            if numbers.weights is not None:
                self.weighted += self._summarize_numbers(numbers)

    def _add_list_levels(self, levels: list[tuple[ColumnGroup, arrays.ListParts]]) -> None:
        outer_group, outer_lists = levels[0]
        if len(levels) > 1:
            for level, (group, lists) in enumerate(levels, 1):
                self._add_lengths(group, lists, level)
            offsets = outer_lists.offsets
            for _, lists in levels[1:]:
                offsets = lists.offsets[offsets]
            outer_lists = outer_lists._replace(offsets=offsets, is_singleton=False)
        self._add_lengths(outer_group, outer_lists, 0)

    def _add_lengths(self, group: ColumnGroup, lists: arrays.ListParts, level: int) -> None:
        if lists.is_singleton and group.weights is None:
            self._add_unit_lengths(Series(group.keys, lists.offsets[group.bounds], None), level)
            return
        _, bounds, indices, weights = group.select_valid(lists.validity)
        keys = [make_lengths_key(key, level) for key in group.keys]
        lengths = Series(keys, bounds, _take_values(get_sizes(lists.offsets), indices))
        self._queue_lengths(count_values(lengths))
        if weights is not None:
            self.weighted.append(Moments.of_series(lengths._replace(weights=weights)))

    def _add_unit_lengths(self, valid: Series, level: int = 0) -> None:
        """Record a length of 1 for every element of `valid`."""
        keys, size = [make_lengths_key(key, level) for key in valid.keys], len(valid.keys)
        counts = get_sizes(valid.bounds).astype(np.float64)
        ones = Series(keys, np.arange(size + 1), np.ones(size), counts)
        self._queue_lengths(ones)
        if valid.weights is not None:
            totals = np.bincount(get_segment_ids(valid.bounds), valid.weights, size)
            self.weighted.append(Moments.of_series(ones._replace(weights=totals.astype(float))))

    def _summarize_numbers(self, series: Series) -> tuple[Moments, Quantiles]:
        value_counts, sizes = count_values(series), get_sizes(series.bounds)
        moments = Moments.of_series(series, value_counts)
        return moments, Quantiles.of_counts(value_counts, sizes, self.epsilon, self.exact_limit)

    def _add_strings(self, array: pa.Array, valid: Series) -> None:
        limit, unweighted = self.exact_limit, valid._replace(weights=None)
        self.unweighted.append(TopValues.of_rows(array, unweighted, limit, printable=True))
        if valid.weights is not None:
            self.weighted.append(TopValues.of_rows(array, valid, limit, printable=True))


def _take_values(values: Array, indices: Array | None) -> Array:
    return values if indices is None else values.take(indices)


def _is_string_dictionary(array: pa.Array) -> bool:
    """Return whether `array` can be counted by its indices, without decoding the strings."""
    if not isinstance(array, pa.DictionaryArray):
        return False
    return array.type.value_type.id in OFFSET_DTYPES and not array.dictionary.null_count
