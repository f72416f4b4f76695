"""Segmented arrays, which let one NumPy call process any number of series.

Segment `s` of an array is `array[bounds[s]:bounds[s + 1]]`.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike, NDArray

from spanwise.core import DataError
from spanwise.core.arrow.nested import lengths_to_offsets

type Array = NDArray[Any]

NO_WEIGHTS = np.empty(0)
_MIN_POOLED_SIZE = 1 << 13


class Series(NamedTuple):
    """Values in one segment per key, with optional weights, one per value."""

    keys: Sequence[Any]
    bounds: Array
    values: Any
    weights: Array | None = None


def get_sizes(bounds: Array) -> Array:
    return np.asarray(bounds[1:] - bounds[:-1])


def get_segment_ids(bounds: Array) -> Array:
    """Return the segment index of each element."""
    return np.arange(len(bounds) - 1).repeat(get_sizes(bounds))


def get_segment(bounds: Array, index: int) -> slice:
    return slice(bounds[index], bounds[index + 1])


def iter_segments(bounds: Array) -> Iterator[slice]:
    return itertools.starmap(slice, itertools.pairwise(bounds.tolist()))


def concat_ranges(starts: Array, sizes: Array) -> tuple[Array, Array]:
    """Return the concatenated index ranges, and their segment bounds."""
    bounds = lengths_to_offsets(sizes)
    return np.arange(bounds[-1]) + (starts - bounds[:-1]).repeat(sizes), bounds


def join_on_row(left_rows: Array, right_rows: Array, row_count: int) -> tuple[Array, Array]:
    """Return the left and right indices of an inner join. `right_rows` must be sorted."""
    right_bounds = lengths_to_offsets(np.bincount(right_rows, minlength=row_count))
    right, bounds = concat_ranges(right_bounds[left_rows], get_sizes(right_bounds)[left_rows])
    return get_segment_ids(bounds), right


def find_unique_pairs(left: Array, right: Array, right_limit: int) -> tuple[Array, Array]:
    """Return the sorted distinct pairs of integers, where `0 <= right < right_limit`."""
    packed = np.sort(left * right_limit + right)
    return np.divmod(packed[np.diff(packed, prepend=-1) > 0], max(right_limit, 1))


def deduplicate_per_row(rows: Array, codes: Array, code_count: int) -> tuple[Array, Array]:
    """Drop the codes that repeat within a row. `rows` must be sorted."""
    has_lists = (rows[1:] == rows[:-1]).any()
    return find_unique_pairs(rows, codes, code_count) if has_lists else (rows, codes)


def allocate_array(size: int, dtype: DTypeLike) -> Array:
    """Return an uninitialized array. Arrow's pool reuses large blocks, which avoids page faults."""
    if size < _MIN_POOLED_SIZE:
        return np.empty(size, dtype)
    return np.frombuffer(pa.allocate_buffer(size * np.dtype(dtype).itemsize), dtype)


def cast_array(values: Array, dtype: DTypeLike) -> Array:
    """Copy `values` into a result of `allocate_array`."""
    copy = allocate_array(len(values), dtype)
    copy[:] = values
    return copy


def validate_weights(weights: Any, row_count: int, name: str = "weights") -> Array:
    """Return `row_count` finite, non-negative weights as float64, or raise `DataError`."""
    array = np.ascontiguousarray(weights, np.float64)
    if array.shape != (row_count,):
        raise DataError(f"{name}: expected {row_count} values, one per row, got {array.shape}")
    if row_count and not 0 <= array.min() <= array.max() < np.inf:
        invalid = array[~(np.isfinite(array) & (array >= 0))][0]
        raise DataError(f"{name}: a weight must be finite and non-negative, got {invalid}")
    return array


def to_arrow_array(values: Any) -> pa.Array:
    """Convert a sequence, a NumPy array or a chunked array to one Arrow array."""
    if isinstance(values, pa.ChunkedArray):
        return values.combine_chunks()
    return values if isinstance(values, pa.Array) else pa.array(values)


def make_series(values: Any, weights: Any, keys: Any) -> Series:
    """Group `values` into one segment per distinct key, per matrix column, or per pair of both."""
    names: list[Any] = [0]
    bounds = np.array([0, len(values)])
    weights = None if weights is None else validate_weights(weights, len(values))
    if keys is not None:
        if len(keys) != len(values):
            raise DataError(f"keys: expected {len(values)} values, one per row, got {len(keys)}")
        encoded = to_arrow_array(keys).dictionary_encode(null_encoding="encode")
        names, codes = encoded.dictionary.to_pylist(), encoded.indices.to_numpy()
        order = codes.argsort(kind="stable")
        bounds = lengths_to_offsets(np.bincount(codes, minlength=len(names)))
        values = values.take(order) if isinstance(values, pa.Array) else values[order]
        weights = None if weights is None else weights[order]
    if isinstance(values, np.ndarray) and values.ndim == 2:
        columns = range(values.shape[1])
        names = list(columns) if keys is None else [(n, c) for c in columns for n in names]
        bounds = lengths_to_offsets(np.tile(get_sizes(bounds), len(columns)))
        weights = None if weights is None else np.tile(weights, len(columns))
        values = values.T.ravel()
    return Series(names, bounds, values, weights)
