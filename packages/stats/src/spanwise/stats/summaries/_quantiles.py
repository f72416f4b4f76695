"""A deterministic quantile summary whose error bound holds for any merge order.

As in Greenwald and Khanna's summary, each entry has a lower and an upper bound on its rank. Both
are stored as increments, so a merge is lossless: it adds the increments of equal values.
Compression then uses an error budget that grows with the logarithm of the count and never reaches
`epsilon`, so further compression is possible after any number of merges.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from spanwise.stats._kernels.merging import merge_sorted_runs
from spanwise.stats._kernels.signatures import Floats, FloatsOut, Ints, IntsOut, typed_kernel
from spanwise.stats._segments import Array, Series, cast_array, get_segment, get_sizes, make_series
from spanwise.stats._state_checks import is_count
from spanwise.stats.summaries._keyed import KeyedSummary, pack_column, pack_counts
from spanwise.stats.summaries._merge_buffer import LARGE_SUMMARY_SIZE
from spanwise.stats.summaries._value_counts import count_values

# Columns of `aggregates`. The gap is the maximum distance between the two rank bounds.
_VALUE_COUNT, _MAX_GAP = range(2)
# The error budget is half of its limit after this many doublings of `_BASE_COUNT` values.
_HALF_BUDGET_DOUBLINGS = 8
_BASE_COUNT = 4096


@dataclass(frozen=True, eq=False)
class Quantiles(KeyedSummary):
    """The distribution of the finite values of each series.

    It is exact up to `exact_limit` distinct values. Above that, the error of a rank is at most
    `epsilon` times the total, and smaller in the tails.

    >>> Quantiles.of([1, 2, 3, 4]).quantiles([0, 0.5, 1])
    array([[1., 3., 4.]])
    """

    epsilon: float
    exact_limit: int

    EMPTY_AGGREGATES = np.zeros(2)
    ENTRY_TYPES = (np.float64,) * 3  # Value, lower rank increment, upper rank increment.
    STORED_NAMES = (*KeyedSummary.STORED_NAMES, "epsilon", "exact_limit")

    @classmethod
    def of(
        cls,
        values: Any,
        weights: Any = None,
        keys: Any = None,
        *,
        epsilon: float = 0.001,
        exact_limit: int = 10_000,
    ) -> Self:
        """Summarize numbers. `values`, `weights`, `keys` and errors are as for `Moments.of`."""
        series = make_series(np.asarray(values), weights, keys)
        return cls.of_counts(count_values(series), get_sizes(series.bounds), epsilon, exact_limit)

    @classmethod
    def of_counts(cls, counts: Series, sizes: Array, epsilon: float, exact_limit: int) -> Self:
        """Summarize a result of `count_values`, overwriting it. `sizes` counts each segment."""
        keys, bounds, values, weights = counts
        assert weights is not None
        aggregates = np.zeros((len(keys), 2))
        aggregates[:, _VALUE_COUNT] = sizes
        columns = values, weights, cast_array(weights, np.float64)
        return cls(keys, aggregates, bounds, columns, epsilon, exact_limit)._compress_entries()

    @functools.cached_property
    def values(self) -> Array:
        """The retained values, in one sorted segment per key."""
        return np.asarray(self.entry_columns[0])

    @functools.cached_property
    def total(self) -> Array:
        """The count or weight of each series' finite values."""
        return self._get_weight_before(self.bounds[1:, None])[:, 0]

    @property
    def rank_error(self) -> Array:
        """The maximum error of a rank, as a fraction of the total. 0 means exact."""
        divisor = np.where(self.total > 0, self.total, 1)
        return np.asarray(self.aggregates[:, _MAX_GAP] / 2 / divisor)

    def entries(self, index: int = 0) -> tuple[Array, Array]:
        """Return the sorted values of series `index`, and the weight that each represents."""
        values, lower, upper = (c[get_segment(self.bounds, index)] for c in self.entry_columns)
        return values, (lower + upper) / 2

    def quantiles(self, fractions: Any) -> Array:
        """Return, per key and fraction, the first value whose CDF exceeds it; NaN if empty."""
        indices = self.locate(fractions)
        result = np.full(indices.shape, np.nan)
        result[indices >= 0] = self.values[indices[indices >= 0]]
        return result

    def count_below(self, points: Any, *, inclusive: bool = False) -> Array:
        """Return, per key, the weight below each of `points`: one vector, or one row per key."""
        points = np.asarray(points, np.float64)
        points = points if inclusive else np.nextafter(points, -np.inf)
        points = np.broadcast_to(points, (len(self.keys), points.shape[-1]))
        indices = _search_segments(self.bounds[:-1], self.bounds[1:], self.values, points)
        return self._get_weight_before(indices)

    def locate(self, fractions: Any, key_mask: Array | slice = slice(None)) -> Array:
        """Return the indices in `values` of the `quantiles` of keys in `key_mask`; -1 if empty."""
        starts, stops = self.bounds[:-1][key_mask], self.bounds[1:][key_mask]
        # The last factor compensates for rounding: 0.29 * 100 is slightly less than 29.
        ranks = self.total[key_mask, None] * np.asarray(fractions, np.float64) * (1 + 2.0**-50)
        indices = _search_segments(starts, stops, self.cumulative[1:], ranks)
        return np.where((starts < stops)[:, None], np.minimum(indices, stops[:, None] - 1), -1)

    def _get_weight_before(self, indices: Array) -> Array:
        """Return, per key, the weight of its entries before each of its row of `indices`."""
        return np.where(indices > self.bounds[:-1, None], self.cumulative[indices], 0.0)

    @functools.cached_property
    def cumulative(self) -> Array:
        """Element `i + 1` is the weight up to and including entry `i`: its bounds' midpoint."""
        lower, upper = map(np.asarray, self.entry_columns[1:])
        cumulative = np.append(0.0, (lower + upper) / 2)
        _cumsum_segments(self.bounds, cumulative[1:])
        return cumulative

    def _is_valid(self) -> bool:
        has_finite_counts = np.isfinite(self.aggregates[:, _VALUE_COUNT]).all()
        return bool(has_finite_counts and 0 <= self.epsilon <= 1 and is_count(self.exact_limit))

    def _reduce_groups(self, row_bounds: Array, parts: Sequence[Self]) -> Self:
        bounds, columns = merge_sorted_runs(self.bounds, self.entry_columns, len(parts))
        aggregates = np.add.reduceat(self.aggregates, row_bounds[:-1])
        merged = replace(self, aggregates=aggregates, bounds=bounds, entry_columns=columns)
        return merged._compress_entries(sum(part.size for part in parts) > LARGE_SUMMARY_SIZE)

    def _compress_entries(self, is_eager: bool = False) -> Self:
        """Return this summary within its size limit. Its own arrays are overwritten.

        With `is_eager`, a series that is already inexact is compressed at any size.
        """
        budgets = np.zeros(len(self.keys))
        limits = np.where(is_eager & (self.aggregates[:, _MAX_GAP] > 0), 0, float(self.exact_limit))
        for index in (get_sizes(self.bounds) > limits).nonzero()[0].tolist():
            if np.isfinite(self.values[get_segment(self.bounds, index)]).sum() > limits[index]:
                count = self.aggregates[index, _VALUE_COUNT]
                doublings = max(int(count // _BASE_COUNT).bit_length(), 1)
                # A rank is the midpoint of its bounds, so their gap may be twice the error.
                budgets[index] = 2 * self.epsilon * doublings / (doublings + _HALF_BUDGET_DOUBLINGS)
        bounds, max_gaps = np.empty_like(self.bounds), np.empty(len(self.keys))
        values, lower, upper = self.entry_columns
        _compress_segments(self.bounds, budgets, values, lower, upper, bounds, max_gaps)
        self.aggregates[:, _MAX_GAP] = max_gaps
        values, lower, upper = (column[: bounds[-1]] for column in self.entry_columns)
        columns = pack_column(values), *pack_counts(lower, upper)
        return replace(self, bounds=bounds, entry_columns=columns)


@typed_kernel
def _compress_segments(
    bounds: Ints,
    budgets: Floats,
    values: FloatsOut,
    lower: FloatsOut,
    upper: FloatsOut,
    new_bounds: IntsOut,
    max_gaps: FloatsOut,
) -> None:
    """Drop entries in place while the gap between the rank bounds stays within `budgets`.

    A dropped entry adds its `upper` increment to the previous entry and its `lower` increment to
    the next, so both remain bounds. A budget is a fraction of the total weight; it applies at the
    median and shrinks towards the tails. Non-finite and zero-weight entries are dropped too.
    """
    size = np.uint64(0)
    new_bounds[0] = 0
    for segment in range(len(bounds) - 1):
        start, stop = np.uint64(bounds[segment]), np.uint64(bounds[segment + 1])
        first, last, total = size, start, 0.0
        for index in range(start, stop):
            if values[index] - values[index] == 0.0 and lower[index] + upper[index] > 0.0:
                total += lower[index]
                last = np.uint64(index)
        factor = 4.0 * budgets[segment] * budgets[segment]
        rank = gap = carry = max_gap = previous_upper = 0.0
        for index in range(start, stop):
            value, low, high = values[index], lower[index], upper[index]
            if value - value != 0.0 or low + high == 0.0:
                continue
            rank += low
            new_gap = gap + high
            if new_gap * new_gap < factor * rank * (total - rank) and size > first and index < last:
                previous_upper += high
                upper[size - np.uint64(1)] = previous_upper
                carry += low
                gap = new_gap
            else:
                values[size], lower[size], upper[size] = value, low + carry, high
                size += np.uint64(1)
                gap += high - low - carry
                carry, previous_upper = 0.0, high
            max_gap = gap if gap > max_gap else max_gap
        new_bounds[segment + 1], max_gaps[segment] = size, max_gap


@typed_kernel
def _cumsum_segments(bounds: Ints, weights: FloatsOut) -> None:
    for segment in range(len(bounds) - 1):
        total = 0.0
        for index in range(np.uint64(bounds[segment]), np.uint64(bounds[segment + 1])):
            total += weights[index]
            weights[index] = total


def _search_segments(starts: Array, stops: Array, values: Array, points: Array) -> Array:
    """For each sorted range of `values` and its row of `points`, find the first greater value."""
    indices = np.empty(points.shape, np.int64)
    _bisect_right(starts, stops, values, np.ravel(points), indices.reshape(-1))
    return indices


@typed_kernel
def _bisect_right(starts: Ints, stops: Ints, values: Floats, points: Floats, out: IntsOut) -> None:
    for index in range(len(points)):
        segment = index // (len(points) // len(starts))
        low, high = starts[segment], stops[segment]
        while low < high:
            middle = (low + high) >> 1
            if values[middle] > points[index]:
                high = middle
            else:
                low = middle + 1
        out[index] = low
