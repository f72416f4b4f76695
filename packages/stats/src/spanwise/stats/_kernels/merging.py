"""Merging of sorted runs, which is several times as fast as sorting their concatenation."""

from collections.abc import Sequence

import numpy as np

from spanwise.stats._kernels.signatures import Floats, FloatsOut, Ints, IntsOut, typed_kernel
from spanwise.stats._segments import Array, allocate_array

_ONE = np.uint64(1)


def merge_sorted_runs(
    bounds: Array, columns: Sequence[Array], max_run_count: int
) -> tuple[Array, tuple[Array, ...]]:
    """Return new bounds and columns, with each segment's values sorted and distinct.

    Args:
        columns: The float64 values, and two weights that are summed for equal values.
        max_run_count: The maximum number of strictly increasing runs in a segment; at least 2.
    """
    for _ in range((max_run_count - 1).bit_length()):
        values, lower, upper = columns
        merged = [allocate_array(bounds[-1], np.float64) for _ in columns]
        previous_bounds, bounds = bounds, np.empty_like(bounds)
        _merge_run_pairs(previous_bounds, values, lower, upper, bounds, *merged)
        columns = [column[: bounds[-1]] for column in merged]
    return bounds, tuple(columns)


@typed_kernel
def _merge_run_pairs(
    bounds: Ints,
    values: Floats,
    lower: Floats,
    upper: Floats,
    new_bounds: IntsOut,
    new_values: FloatsOut,
    new_lower: FloatsOut,
    new_upper: FloatsOut,
) -> None:
    """Halve the number of runs in each segment."""
    size = np.uint64(0)
    new_bounds[0] = 0
    for segment in range(len(bounds) - 1):
        left, stop = np.uint64(bounds[segment]), np.uint64(bounds[segment + 1])
        while left < stop:
            middle = left + _ONE
            while middle < stop and values[middle - _ONE] < values[middle]:
                middle += _ONE
            right, end = middle, middle + np.uint64(middle < stop)
            while end < stop and values[end - _ONE] < values[end]:
                end += _ONE
            while left < middle and right < end:
                # Branchless, because the side of the next value is not predictable.
                first, second = values[left], values[right]
                takes_left, takes_right = not second < first, not first < second
                new_values[size] = second if second < first else first
                new_lower[size] = lower[left] * takes_left + lower[right] * takes_right
                new_upper[size] = upper[left] * takes_left + upper[right] * takes_right
                left, right = left + np.uint64(takes_left), right + np.uint64(takes_right)
                size += _ONE
            for index in range(left if left < middle else right, middle if left < middle else end):
                new_values[size], new_lower[size] = values[index], lower[index]
                new_upper[size] = upper[index]
                size += _ONE
            left = end
        new_bounds[segment + 1] = size
