"""A numeric distribution with error bounds, reconstructed from statistics."""

import dataclasses
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from tensorflow_metadata.proto.v0.statistics_pb2 import CommonStatistics, Histogram

from spanwise.validation._predicates.columns import Indices, to_numbers
from spanwise.validation._statistics.dataset_view import FeatureStats, Floats, KnownValues

_TFDV_RANK_ERROR = 0.01  # The default error bound of TFDV's quantile sketch.
_GRID_STEP = 1 / 200


@dataclass(frozen=True)
class Distribution:
    """Increasing points, where `counts[i]` is the count in `(values[i - 1], values[i]]`."""

    values: Floats
    counts: Floats
    max_interior_count: float = 0.0
    """The maximum count strictly between two adjacent points. If 0, every value is a point."""
    rank_error: float = 0.0
    """The maximum error of a cumulative count."""

    @classmethod
    def from_view(cls, view: FeatureStats, *, weighted: bool = False) -> Distribution | None:
        """Describe the finite values, or return None if the statistics are not numeric."""
        if not view.has_num_stats:
            is_numeric = view.schema_type in ("INT", "FLOAT")
            return cls._from_categories(view) if is_numeric else None
        if view.rank_error is None:
            return cls._from_quantiles(get_histogram(view, Histogram.QUANTILES, weighted))
        if (grid := view.grid(weighted=weighted)) is None or not grid.total:
            return None
        max_interior_count = 0 if grid.complete else _GRID_STEP * grid.total
        return cls(grid.values, grid.counts, max_interior_count, view.rank_error * grid.total)

    @classmethod
    def from_list_lengths(cls, common: CommonStatistics) -> Distribution | None:
        """Describe the number of values in each row that has the feature."""
        row_count, min_length = common.num_non_missing, common.min_num_values
        if row_count and min_length == common.max_num_values:
            return cls(np.array([min_length], np.float64), np.array([row_count], np.float64))
        return cls._from_quantiles(common.num_values_histogram)

    @classmethod
    def _from_categories(cls, view: FeatureStats) -> Distribution | None:
        known = KnownValues.from_view(view)
        values = to_numbers(known.values).to_numpy(zero_copy_only=False)
        order = np.argsort(values)[: np.count_nonzero(~np.isnan(values))]
        return cls(values[order], known.counts[order]) if known.is_complete and len(order) else None

    @classmethod
    def _from_quantiles(cls, histogram: Histogram) -> Distribution | None:
        """Read a QUANTILES histogram, the only quantile data in TFDV's statistics."""
        steps = [(bucket.low_value, 0) for bucket in histogram.buckets[:1]]
        steps += [(bucket.high_value, bucket.sample_count) for bucket in histogram.buckets]
        edges, counts = np.array([step for step in steps if np.isfinite(step[0])]).reshape(-1, 2).T
        if not counts.any():
            return None
        values, indices = np.unique(edges, return_inverse=True)
        bucket_size = counts.sum() / len(histogram.buckets)
        error = counts.sum() * _TFDV_RANK_ERROR
        # Early TFDV releases gave every bucket the same count, regardless of ties at its edge.
        if len(values) < len(edges) and np.ptp(counts[1:]) == 0:
            error += bucket_size / 2
        return cls(values, np.bincount(indices, counts).astype(np.float64), bucket_size, error)

    @cached_property
    def _cumulative_counts(self) -> Floats:
        return np.concatenate([[0], np.cumsum(self.counts)])

    @property
    def total(self) -> float:
        return float(self._cumulative_counts[-1])

    @property
    def min(self) -> float:
        return float(self.values[0])

    @property
    def max(self) -> float:
        return float(self.values[-1])

    @property
    def is_integral(self) -> bool:
        return bool((self.values == np.floor(self.values)).all())

    def get_quantile(self, fraction: float) -> float:
        index = np.searchsorted(self._cumulative_counts[1:], fraction * self.total)
        return float(self.values[index])

    def get_cdf_bounds(self, points: Floats) -> tuple[Floats, Floats]:
        """Return lower and upper bounds on the fraction of values at or below each point."""
        indices, interior_counts, _ = self._locate_points(points)
        counts, error = self._cumulative_counts[indices], self.rank_error
        return (counts - error) / self.total, (counts + interior_counts + error) / self.total

    def estimate_ranks(self, points: Floats) -> Floats:
        """Estimate the number of values at or below each point by linear interpolation."""
        indices, interior_counts, offsets = self._locate_points(points)
        return np.asarray(self._cumulative_counts[indices] + interior_counts * offsets)

    def _locate_points(self, points: Floats) -> tuple[Indices, Floats, Floats]:
        """Return each point's interval index, interior count and relative offset (0 to 1)."""
        indices = np.searchsorted(self.values, points, side="right")
        left, right = np.maximum(indices - 1, 0), np.minimum(indices, len(self.values) - 1)
        is_interior = (left < right) & (points > self.values[left])
        # Halve the values, because the difference of two very large ones overflows.
        start, end = self.values[left] / 2, self.values[right] / 2
        offsets = np.zeros(len(points))
        np.divide(points / 2 - start, end - start, out=offsets, where=is_interior & (end > start))
        interior_counts = np.minimum(self.counts[right], self.max_interior_count) * is_interior
        return indices, interior_counts, offsets

    def drop_zeros(self, zero_count: float) -> Distribution | None:
        """Return the distribution of the non-zero values, or None if there are none."""
        counts = self.counts.copy()
        index = min(int(np.searchsorted(self.values, 0)), len(counts) - 1)
        counts[index] = max(counts[index] - zero_count, 0)
        return dataclasses.replace(self, counts=counts) if counts.any() else None


def get_histogram(view: FeatureStats, histogram_type: int, weighted: bool) -> Histogram:
    """Return the numeric histogram of `histogram_type`, or an empty one."""
    stats = view.proto.num_stats.weighted_numeric_stats if weighted else view.proto.num_stats
    return next((entry for entry in stats.histograms if entry.type == histogram_type), Histogram())


def compute_ks_distance(old: Distribution, new: Distribution) -> float:
    """Return a lower bound on the Kolmogorov-Smirnov distance between two distributions."""
    points = np.concatenate([old.values, new.values])
    old_lower, old_upper = old.get_cdf_bounds(points)
    new_lower, new_upper = new.get_cdf_bounds(points)
    return min(float(max(np.max(old_lower - new_upper), np.max(new_lower - old_upper), 0)), 1.0)
