"""The sorted distinct values of each segment of numbers, with their counts."""

import numpy as np

from spanwise.stats import _segments as segments
from spanwise.stats._kernels.grouping import group_values
from spanwise.stats._kernels.signatures import FloatsOut, Ints, IntsOut, typed_kernel
from spanwise.stats._segments import Array, Series

# Up to this mean segment size, one global sort is faster than a Python call per segment.
_MAX_LEXSORT_SIZE = 24
# From this mean segment size, a counting sort of each segment repays its Python calls.
_MIN_COUNTING_SIZE = 4096


def count_values(series: Series) -> Series:
    """Return each segment's sorted distinct values as float64, weighted by count or weight."""
    keys, bounds, values, weights = series
    if weights is not None:
        groups = group_values(bounds, np.add(values, 0.0, dtype=np.float64), weights)
        order = _argsort_segments(groups.bounds, groups.values)
        return Series(keys, groups.bounds, groups.values[order], groups.counts[order])
    if values.dtype.kind != "i" or len(values) <= _MIN_COUNTING_SIZE * len(keys):
        return Series(keys, *_count_by_sorting(bounds, values))
    distinct, counts = zip(
        *(_count_integers(values[s]) for s in segments.iter_segments(bounds)), strict=True
    )
    run_bounds = np.cumsum([0, *map(len, distinct)], dtype=np.int64)
    return Series(keys, run_bounds, np.concatenate(distinct), np.concatenate(counts))


def _count_integers(values: Array) -> tuple[Array, ...]:
    """Return the distinct values and their counts, by a counting sort if their range is narrow."""
    low, high = (int(values.min()), int(values.max())) if len(values) else (0, 0)
    if high - low >= len(values) or max(-low, high) >= 2**53:
        return _count_by_sorting(np.array([0, len(values)]), values)[1:]
    base = 0 if 0 <= low <= high < len(values) else low
    counts = np.bincount(np.subtract(values, base, dtype=np.int64) if base else values)
    (indices,) = counts.nonzero()
    return (indices + base).astype(np.float64), counts[indices].astype(np.float64)


def _count_by_sorting(bounds: Array, values: Array) -> tuple[Array, Array, Array]:
    values = _sort_segments(bounds, values)
    values = values if values.dtype == np.float64 else segments.cast_array(values, np.float64)
    counts, run_bounds = segments.allocate_array(len(values), np.float64), np.empty_like(bounds)
    _encode_runs(bounds, values, counts, run_bounds)
    return run_bounds, values[: run_bounds[-1]], counts[: run_bounds[-1]]


def _argsort_segments(bounds: Array, values: Array) -> Array:
    if len(values) <= _MAX_LEXSORT_SIZE * (len(bounds) - 1):
        return np.lexsort((values, segments.get_segment_ids(bounds)))
    return np.concatenate([values[s].argsort() + s.start for s in segments.iter_segments(bounds)])


def _sort_segments(bounds: Array, values: Array) -> Array:
    if len(values) <= _MAX_LEXSORT_SIZE * (len(bounds) - 1):
        return values[_argsort_segments(bounds, values)]
    # NumPy's SIMD sort processes twice as many 32-bit values per instruction.
    fits_int32 = values.dtype.kind in "biu" and -(2**31) <= values.min() <= values.max() < 2**31
    result = segments.cast_array(values, np.int32 if fits_int32 else values.dtype)
    for segment in segments.iter_segments(bounds):
        result[segment].sort()
    return result


@typed_kernel
def _encode_runs(bounds: Ints, values: FloatsOut, counts: FloatsOut, run_bounds: IntsOut) -> None:
    """Run-length encode each segment of `values` in place."""
    size = np.uint64(0)
    run_bounds[0] = 0
    for segment in range(len(bounds) - 1):
        previous, length = np.nan, np.int64(0)
        for index in range(np.uint64(bounds[segment]), np.uint64(bounds[segment + 1])):
            # Branchless, because the start of a run is not predictable.
            value = values[index] + 0.0  # Converts -0.0 to 0.0.
            is_new = np.uint64(value != previous)
            size += is_new
            length = (length & (np.int64(is_new) - 1)) + 1
            values[size - np.uint64(1)] = previous = value
            counts[size - np.uint64(1)] = length
        run_bounds[segment + 1] = size
