"""Mergeable summaries of single columns, for the data-quality notes."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spanwise.core.arrow.conversion import to_arrow, to_numpy
from spanwise.validation._audit.columns import Hashes, Numbers
from spanwise.validation._audit.plan import MAX_CATEGORIES

_NINES = [10.0**digits - offset for digits in range(2, 11) for offset in (1, 0.1, 0.01)]
_SENTINELS = frozenset(
    [-1.0, -9.0, *(sign * round(value, 2) for value in _NINES for sign in (1, -1))]
    + [limit for bits in (15, 31) for limit in (-(2.0**bits), 2.0**bits - 1)]
)


class ColumnDigests(NamedTuple):
    """For each column: a checksum of its values in row order, and its extreme value hashes."""

    checksums: Hashes
    min_hashes: Hashes
    max_hashes: Hashes

    @classmethod
    def merge(cls, parts: Sequence[ColumnDigests]) -> ColumnDigests:
        checksums, min_hashes, max_hashes = zip(*parts, strict=True)
        return cls(np.sum(checksums, 0), np.min(min_hashes, 0), np.max(max_hashes, 0))


class Extremes(NamedTuple):
    """The counts of conventional sentinels at the ends of a column, and the range of the rest."""

    low: float
    high: float
    sentinel_counts: dict[float, int]

    @classmethod
    def from_columns(cls, columns: Numbers) -> list[Extremes]:
        """Summarize each vector along the last axis of `columns`."""
        lows = np.fmin.reduce(columns, axis=1, initial=math.inf).tolist()
        highs = np.fmax.reduce(columns, axis=1, initial=-math.inf).tolist()
        return [
            cls(low, high, {}) if _SENTINELS.isdisjoint((low, high)) else cls._from_numbers(numbers)
            for numbers, low, high in zip(columns, lows, highs, strict=True)
        ]

    @classmethod
    def _from_numbers(cls, numbers: Numbers) -> Extremes:
        counts: dict[float, int] = {}
        while True:
            low = float(np.fmin.reduce(numbers, initial=math.inf))
            high = float(np.fmax.reduce(numbers, initial=-math.inf))
            if (sentinel := low if low in _SENTINELS else high) not in _SENTINELS:
                return cls(low, high, counts)
            others = numbers[numbers != sentinel]
            counts[sentinel], numbers = len(numbers) - len(others), others

    @classmethod
    def merge(cls, parts: Sequence[Extremes]) -> Extremes:
        lows, highs, all_counts = zip(*parts, strict=True)
        merged: dict[float, int] = {}
        for counts in all_counts:
            for sentinel, count in counts.items():
                merged[sentinel] = merged.get(sentinel, 0) + count
        return cls(min(lows), max(highs), merged)


class ValueCounts(NamedTuple):
    """The counts of the `MAX_CATEGORIES` first byte strings in sort order, and of all of them."""

    values: pa.Array
    counts: pa.Array
    total_count: int

    @classmethod
    def from_values(cls, values: pa.DictionaryArray) -> ValueCounts:
        counts = np.bincount(to_numpy(values.indices.drop_null()))
        dictionary = values.dictionary.cast(pa.large_binary())
        return cls._truncate(dictionary, to_arrow(counts), int(counts.sum()))

    @classmethod
    def merge(cls, parts: Sequence[ValueCounts]) -> ValueCounts:
        values, counts, total_counts = zip(*parts, strict=True)
        encoded = pa.concat_arrays(values).dictionary_encode()
        sums = np.bincount(to_numpy(encoded.indices), to_numpy(pa.concat_arrays(counts))).astype(
            np.int64
        )
        return cls._truncate(encoded.dictionary, to_arrow(sums), sum(total_counts))

    @classmethod
    def _truncate(cls, values: pa.Array, counts: pa.Array, total_count: int) -> ValueCounts:
        if len(values) <= MAX_CATEGORIES:
            return cls(values, counts, total_count)
        indices = pc.sort_indices(values)[:MAX_CATEGORIES]
        return cls(values.take(indices), counts.take(indices), total_count)

    def list_by_frequency(self) -> list[tuple[str, int]]:
        texts = (value.decode(errors="backslashreplace") for value in self.values.to_pylist())
        return sorted(zip(texts, self.counts.to_pylist(), strict=True), key=lambda pair: -pair[1])
