"""Counts, means, variances, minima and maxima."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from spanwise.stats._kernels.signatures import Floats, Ints, MatrixOut, typed_kernel
from spanwise.stats._segments import NO_WEIGHTS, Array, Series, get_segment_ids, make_series
from spanwise.stats.summaries._keyed import KeyedSummary, make_aggregate_property

# Columns of `aggregates`. A residual is the error of rounding an integer extreme to float64.
_COUNT, _SUM, _MEAN, _VARIANCE, _MIN, _MAX, _MIN_RESIDUAL, _MAX_RESIDUAL = range(8)
_ZEROS, _NAN, _NEG_INF, _POS_INF = range(8, 12)
# A series with a magnitude above the threshold is scaled down, so that squares do not overflow.
_SCALE_THRESHOLD, _DOWNSCALE = 1e140, 2.0**-560


class Moments(KeyedSummary):
    """Float64 moments of the finite values of each series. Each statistic has one element per key.

    With weights, every count is a sum of weights, and values of weight zero are ignored.

    >>> Moments.of([10**9 + i for i in range(10)]).variance
    array([8.25])
    """

    EMPTY_AGGREGATES = np.zeros(_POS_INF + 1)
    EMPTY_AGGREGATES[[_MIN, _MAX]] = np.inf, -np.inf

    count = make_aggregate_property(_COUNT, "The number of finite values.")
    sum = make_aggregate_property(_SUM, "The sum of the finite values.")
    mean = make_aggregate_property(_MEAN, "The mean, or 0 for an empty series.")
    min = make_aggregate_property(_MIN, "The minimum, or +inf for an empty series.")
    max = make_aggregate_property(_MAX, "The maximum, or -inf for an empty series.")
    num_zeros = make_aggregate_property(_ZEROS, "The number of zeros.")
    num_nan = make_aggregate_property(_NAN, "The number of NaNs.")
    num_neg_inf = make_aggregate_property(_NEG_INF, "The number of negative infinities.")
    num_pos_inf = make_aggregate_property(_POS_INF, "The number of positive infinities.")

    @classmethod
    def of(cls, values: Any, weights: Any = None, keys: Any = None) -> Self:
        """Summarize a vector as one series, or a matrix as one series per column.

        Args:
            values: The numbers.
            weights: One finite, non-negative weight per row.
            keys: One key per row. Each distinct key gets its own series.

        Raises:
            DataError: If `weights` or `keys` is invalid.
        """
        return cls.of_series(make_series(np.asarray(values), weights, keys))

    @classmethod
    def of_series(cls, series: Series, counts: Series | None = None) -> Self:
        """Summarize segmented values. Passing their `count_values` as `counts` is faster."""
        keys, bounds, values, weights = counts or series
        aggregates = np.zeros((len(keys), len(cls.EMPTY_AGGREGATES)))
        weights = NO_WEIGHTS if weights is None else weights
        _compute_moments(bounds, np.ascontiguousarray(values, np.float64), weights, aggregates)
        if series.values.dtype.kind in "iu":
            _store_residuals(series, aggregates)
        return cls(keys, aggregates, np.zeros_like(bounds), ())

    @property
    @np.errstate(over="ignore")
    def variance(self) -> Array:
        """The population variance, or 0 for an empty series."""
        scale = _get_scale(self.aggregates)
        return np.asarray(self.aggregates[:, _VARIANCE] / scale / scale)

    @property
    def std(self) -> Array:
        """The population standard deviation, which is finite even if the variance overflows."""
        return np.asarray(np.sqrt(self.aggregates[:, _VARIANCE]) / _get_scale(self.aggregates))

    def int_extremes(self, index: int = 0) -> tuple[int, int] | None:
        """Return the exact minimum and maximum of integer series `index`; None if it is empty."""
        row = self.aggregates[index]
        if not row[_COUNT]:
            return None
        return int(row[_MIN]) + int(row[_MIN_RESIDUAL]), int(row[_MAX]) + int(row[_MAX_RESIDUAL])

    @np.errstate(over="ignore", invalid="ignore")
    def _reduce_groups(self, row_bounds: Array, parts: Sequence[Self]) -> Self:
        rows, starts, key_ids = self.aggregates, row_bounds[:-1], get_segment_ids(row_bounds)
        merged = np.add.reduceat(rows, starts)
        extremes = (_MIN, _MIN_RESIDUAL, np.minimum), (_MAX, _MAX_RESIDUAL, np.maximum)
        for extreme, residual, ufunc in extremes:
            merged[:, extreme] = ufunc.reduceat(rows[:, extreme], starts)
            is_extreme = rows[:, extreme] == merged[key_ids, extreme]
            residuals = np.where(is_extreme, rows[:, residual], self.EMPTY_AGGREGATES[extreme])
            merged[:, residual] = ufunc.reduceat(residuals, starts)

        # The pairwise update of Chan, Golub and LeVeque, generalized to any number of parts.
        scale = _get_scale(merged)
        fractions = np.nan_to_num(rows[:, _COUNT] / merged[key_ids, _COUNT])
        means = rows[:, _MEAN] * scale[key_ids]
        mean = np.add.reduceat(fractions * means, starts)
        mean += np.add.reduceat(fractions * (means - mean[key_ids]), starts)
        rescale = scale[key_ids] / _get_scale(rows)
        mean_squares = rows[:, _VARIANCE] * rescale * rescale + (means - mean[key_ids]) ** 2
        merged[:, _MEAN] = mean / scale
        merged[:, _VARIANCE] = np.add.reduceat(fractions * mean_squares, starts)
        return replace(self, aggregates=merged)


def exceeds_float_precision(minima: Array, maxima: Array) -> Array:
    """Return which ranges include integers that float64 may not represent exactly."""
    return np.asarray(np.maximum(-minima, maxima) >= 2**53)


def _get_scale(aggregates: Array) -> Array:
    """Return the factor by which each row's values were multiplied before squaring."""
    is_scaled = (aggregates[:, _MAX] > _SCALE_THRESHOLD) | (aggregates[:, _MIN] < -_SCALE_THRESHOLD)
    return np.where(is_scaled, _DOWNSCALE, 1.0)


def _store_residuals(series: Series, aggregates: Array) -> None:
    for index in exceeds_float_precision(aggregates[:, _MIN], aggregates[:, _MAX]).nonzero()[0]:
        segment = slice(*series.bounds[index : index + 2])
        values = series.values[segment]
        if series.weights is not None:
            values = values[series.weights[segment] > 0]
        aggregates[index, _MIN_RESIDUAL] = int(values.min()) - int(aggregates[index, _MIN])
        aggregates[index, _MAX_RESIDUAL] = int(values.max()) - int(aggregates[index, _MAX])


@typed_kernel
def _compute_moments(bounds: Ints, values: Floats, weights: Floats, out: MatrixOut) -> None:
    """Fill each segment's row of the zeroed `out`. Empty `weights` mean a weight of 1.

    The variance takes a second pass: one pass cancels catastrophically if the mean is large.
    """
    for segment in range(len(bounds) - 1):
        start, stop = np.uint64(bounds[segment]), np.uint64(bounds[segment + 1])
        count = total = zeros = 0.0
        low, high = np.inf, -np.inf
        for index in range(start, stop):
            value, weight = values[index], weights[index] if len(weights) else 1.0
            if value - value != 0.0:  # NaN or infinite.
                out[segment, _POS_INF if value > 0 else _NEG_INF if value < 0 else _NAN] += weight
            elif weight > 0.0:
                count += weight
                total += weight * value
                zeros += weight if value == 0.0 else 0.0
                low = value if value < low else low
                high = value if value > high else high
        out[segment, _COUNT], out[segment, _SUM] = count, total
        out[segment, _MIN], out[segment, _MAX], out[segment, _ZEROS] = low, high, zeros
        if low == high:
            out[segment, _MEAN] = low
        elif low < high:
            scale = _DOWNSCALE if high > _SCALE_THRESHOLD or low < -_SCALE_THRESHOLD else 1.0
            pivot = (total / count if total - total == 0.0 else low / 2 + high / 2) * scale
            shift = squares = 0.0
            for index in range(start, stop):
                value, weight = values[index], weights[index] if len(weights) else 1.0
                if low <= value <= high:
                    deviation = value * scale - pivot
                    shift += weight * deviation
                    squares += weight * deviation * deviation
            shift /= count
            variance = squares / count - shift * shift
            out[segment, _MEAN] = (pivot + shift) / scale
            out[segment, _VARIANCE] = variance if variance > 0.0 else 0.0
