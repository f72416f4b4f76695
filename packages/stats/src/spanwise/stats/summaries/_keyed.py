"""A columnar layout that lets a summary hold thousands of series and merge them in a few calls."""

import functools
import itertools
import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar, Self, cast

import numpy as np
import pyarrow as pa

from spanwise.core import parallel_map
from spanwise.core.arrow.conversion import to_arrow
from spanwise.core.arrow.nested import lengths_to_offsets
from spanwise.core.packed_array import PackedArray
from spanwise.stats._segments import Array, allocate_array, concat_ranges, get_sizes, iter_segments
from spanwise.stats._state_checks import check_state, is_array, wrap_state_errors

type _Columns = tuple[Any, ...]

# Keys are merged in parallel chunks of about this many entries, which fit in a CPU cache.
_CHUNK_ENTRIES = 1 << 16
# From this mean segment size, slicing each segment is faster than gathering entries by index.
_MIN_SLICED_SIZE = 256
_MIN_PACKED_SIZE = 512


@dataclass(frozen=True, eq=False)
class KeyedSummary(ABC):
    """For each key, one row of `aggregates` and one segment of `entry_columns`.

    A float64 entry column may be a `PackedArray`, which slicing, `take` and `np.asarray` unpack.
    """

    keys: Sequence[Any]
    aggregates: Array
    bounds: Array
    entry_columns: _Columns

    EMPTY_AGGREGATES: ClassVar[Array]
    # The NumPy or Arrow type of each entry column.
    ENTRY_TYPES: ClassVar[tuple[Any, ...]] = ()
    # The name of each dataclass field in the serialized format, in order.
    STORED_NAMES: ClassVar[tuple[str, ...]] = ("keys", "figures", "bounds", "entry_columns")

    @classmethod
    def without_keys(cls, *parameters: Any) -> Self:
        """Return an empty summary. `parameters` are the fields that the subclass adds."""
        aggregates = np.empty((0, len(cls.EMPTY_AGGREGATES)))
        columns = tuple(
            pa.nulls(0, dtype) if isinstance(dtype, pa.DataType) else np.empty(0, dtype)
            for dtype in cls.ENTRY_TYPES
        )
        return cls([], aggregates, np.zeros(1, np.int64), columns, *parameters)

    @property
    def size(self) -> int:
        return len(self.keys) + int(self.bounds[-1])

    def to_plain(self) -> dict[str, Any]:
        """Return the summary as input for `spanwise.core.serialize_value`."""
        values = (getattr(self, field.name) for field in fields(self))
        stored = dict(zip(self.STORED_NAMES, values, strict=True))
        # One JSON string serializes much faster than thousands of strings.
        if set(map(type, self.keys)) <= {str}:
            stored["keys"] = json.dumps(self.keys)
        return stored

    @classmethod
    @wrap_state_errors()
    def from_plain(cls, plain: dict[str, Any]) -> Self:
        """Invert `to_plain`. Raises `DataError` if `plain` is corrupt."""
        check_state(plain.keys() == set(cls.STORED_NAMES), "field names")
        keys, aggregates, bounds, columns, *parameters = (plain[name] for name in cls.STORED_NAMES)
        keys = json.loads(keys) if isinstance(keys, str) else keys
        check_state(isinstance(keys, list | tuple) and len(set(keys)) == len(keys), "keys")
        width = len(cls.EMPTY_AGGREGATES)
        check_state(is_array(aggregates, np.float64, len(keys), width), "aggregates")
        check_state(is_array(bounds, np.int64, len(keys) + 1), "bounds")
        check_state(bounds[0] == 0 and (bounds[1:] >= bounds[:-1]).all(), "bounds")
        size = bounds[-1]
        check_state(len(columns) == len(cls.ENTRY_TYPES) and (columns or not size), "entries")
        for column, dtype in zip(columns, cls.ENTRY_TYPES, strict=True):
            if isinstance(dtype, pa.DataType):
                has_type = isinstance(column, pa.Array) and column.type == dtype
                check_state(has_type and len(column) == size and not column.null_count, "labels")
            elif isinstance(column, PackedArray):
                check_state(column.dtype == dtype and len(column) == size, "entries")
            else:
                check_state(is_array(column, dtype, size), "entries")
        summary = cls(keys, aggregates, bounds, columns, *parameters)
        check_state(summary._is_valid(), "values or parameters")
        return summary

    def _is_valid(self) -> bool:
        """Whether the invariants of the subclass hold, given arrays of valid shapes."""
        return True

    def select(self, keys: Sequence[Hashable]) -> Self:
        """Return the series of `keys` in that order, unpacked. An unknown key's is empty."""
        rows = np.fromiter(map(self._row_by_key.get, keys, itertools.repeat(-1)), np.int64)
        is_known = rows >= 0
        aggregates, sizes = np.tile(self.EMPTY_AGGREGATES, (len(rows), 1)), np.zeros_like(rows)
        rows = rows[is_known]
        aggregates[is_known] = self.aggregates[rows]
        sizes[is_known] = self.bounds[rows + 1] - self.bounds[rows]
        columns = _take_segments(self.entry_columns, self.bounds[rows], sizes[is_known])
        bounds = lengths_to_offsets(sizes)
        return replace(self, keys=keys, aggregates=aggregates, bounds=bounds, entry_columns=columns)

    @functools.cached_property
    def _row_by_key(self) -> dict[Hashable, int]:
        return dict(zip(self.keys, itertools.count()))

    @classmethod
    def merge(cls, parts: Sequence[Self]) -> Self:
        """Combine one or more summaries. Keys stay in order of first appearance."""
        parts = [part for part in parts if part.keys] or parts[:1]
        if len(parts) == 1:
            return parts[0]
        keys, key_ids = _factorize_keys([part.keys for part in parts])
        if len(keys) == len(key_ids):
            return cls._concat_disjoint(parts)
        order = key_ids.argsort(kind="stable")
        row_bounds = lengths_to_offsets(np.bincount(key_ids))
        aggregates = np.concatenate([part.aggregates for part in parts])[order]
        sizes = np.concatenate([get_sizes(part.bounds) for part in parts])
        entry_bounds = lengths_to_offsets(sizes[order])[row_bounds]
        get_entries = _make_entry_getter(parts, sizes)

        def merge_chunk(chunk: slice) -> Any:
            edges = slice(chunk.start, chunk.stop + 1)
            rows = slice(row_bounds[chunk.start], row_bounds[chunk.stop])
            grouped = replace(
                parts[0],
                keys=keys[chunk],
                aggregates=aggregates[rows],
                bounds=entry_bounds[edges] - entry_bounds[chunk.start],
                entry_columns=get_entries(order[rows]),
            )
            return grouped._reduce_groups(row_bounds[edges] - rows.start, parts)

        if entry_bounds[-1] <= _CHUNK_ENTRIES:
            return cast(Self, merge_chunk(slice(0, len(keys))))
        chunk_ids = entry_bounds[:-1] // _CHUNK_ENTRIES
        chunk_bounds = np.flatnonzero(np.diff(chunk_ids, prepend=-1, append=-1))
        return cls._concat_disjoint(parallel_map(merge_chunk, list(iter_segments(chunk_bounds))))

    @abstractmethod
    def _reduce_groups(self, row_bounds: Array, parts: Sequence[Self]) -> Self:
        """Finish a merge: each key has the entries and the `aggregates` rows of all `parts`."""

    @classmethod
    def _concat_disjoint(cls, parts: Sequence[Self]) -> Self:
        return replace(
            parts[0],
            keys=[key for part in parts for key in part.keys],
            aggregates=np.concatenate([part.aggregates for part in parts]),
            bounds=lengths_to_offsets(np.concatenate([get_sizes(part.bounds) for part in parts])),
            entry_columns=_concat_columns([part.entry_columns for part in parts]),
        )


def make_aggregate_property(column: int, docstring: str) -> Any:
    """Return a property that reads one column of `aggregates`."""
    return property(lambda self: self.aggregates[:, column], doc=docstring)


def pack_column(values: Array) -> Array | PackedArray:
    """Return a copy of float64 `values`. Counts and float32 data then take 1 to 4 bytes each."""
    return PackedArray.pack(values) if len(values) >= _MIN_PACKED_SIZE else values.copy()


def pack_counts(first: Array, second: Array) -> tuple[Array | PackedArray, ...]:
    """Pack two columns that are equal while a summary is exact, and then share their memory."""
    packed = pack_column(first)
    return packed, packed if np.array_equal(first, second) else pack_column(second)


def _factorize_keys(key_lists: list[Sequence[Any]]) -> tuple[Sequence[Any], Array]:
    """Return the distinct keys, and the index among them of every key of every list."""
    first = key_lists[0]
    if all(keys == first for keys in key_lists):
        return first, np.tile(np.arange(len(first)), len(key_lists))
    all_keys = list(itertools.chain.from_iterable(key_lists))
    id_by_key = dict(zip(dict.fromkeys(all_keys), itertools.count()))
    return list(id_by_key), np.fromiter(map(id_by_key.__getitem__, all_keys), np.int64)


def _make_entry_getter(parts: Sequence[KeyedSummary], sizes: Array) -> Callable[[Array], _Columns]:
    """Return a function from segment indices, counted across all `parts`, to their entries."""
    if not parts[0].entry_columns:
        return lambda rows: ()
    if sizes.sum() >= _MIN_SLICED_SIZE * len(sizes):
        segments = [(part.entry_columns, s) for part in parts for s in iter_segments(part.bounds)]
        return lambda rows: _concat_columns(
            [[c[segment] for c in columns] for columns, segment in map(segments.__getitem__, rows)]
        )
    columns = _concat_columns([_unpack_columns(part.entry_columns) for part in parts])
    starts = lengths_to_offsets(sizes)
    return lambda rows: _take_segments(columns, starts[rows], sizes[rows])


def _take_segments(columns: _Columns, starts: Array, sizes: Array) -> _Columns:
    if len(sizes) and sizes.sum() >= _MIN_SLICED_SIZE * len(sizes):
        segments = map(slice, starts.tolist(), (starts + sizes).tolist())
        return _concat_columns([[column[segment] for column in columns] for segment in segments])
    indices, _ = concat_ranges(starts, sizes)
    return tuple(c.take(to_arrow(indices) if isinstance(c, pa.Array) else indices) for c in columns)


def _unpack_columns(columns: _Columns) -> _Columns:
    return tuple(column[:] for column in columns)


def _concat_columns(column_sets: Sequence[Sequence[Any]]) -> _Columns:
    return tuple(map(_concat_chunks, zip(*column_sets, strict=True)))


def _concat_chunks(chunks: Sequence[Any]) -> Any:
    if isinstance(chunks[0], pa.Array):
        return pa.concat_arrays(chunks)
    if PackedArray in map(type, chunks):
        return PackedArray.concat(chunks)
    return np.concatenate(chunks, out=allocate_array(sum(map(len, chunks)), chunks[0].dtype))
