"""Read access to a statistics proto that Spanwise or TFDV wrote."""

import functools
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray
from tensorflow_metadata.proto.v0 import statistics_pb2 as pb

from spanwise.core import DataError
from spanwise.core.arrow.conversion import to_arrow
from spanwise.core.arrow.leaves import Path
from spanwise.stats import _constants as names
from spanwise.stats._features.paths import FeatureName, format_path, to_path
from spanwise.stats._features.types import FeatureType, ValueKind

_INTEGER_PATTERN = re.compile("-?[0-9]{1,20}")
_QUANTILES = pb.Histogram.QUANTILES


def get_feature_path(feature: pb.FeatureNameStatistics) -> Path:
    """Return the path of `feature`. Early TFDV releases wrote a name instead."""
    return tuple(feature.path.step[:]) or (feature.name,)


def get_slice_stats(
    statistics: pb.DatasetFeatureStatisticsList, name: str | None = None
) -> pb.DatasetFeatureStatistics:
    """Return the slice `name`; by default the only dataset, or else that of all rows.

    Raises:
        DataError: If there is no such slice.
    """
    if name is None and len(statistics.datasets) == 1:
        return statistics.datasets[0]
    name = names.ALL_EXAMPLES if name is None else name
    for dataset in statistics.datasets:
        if dataset.name == name:
            return dataset
    slice_names = [dataset.name for dataset in statistics.datasets[:10]]
    raise DataError(f"the statistics have no slice named {name!r}; the first are {slice_names}")


def get_feature_stats(
    dataset: pb.DatasetFeatureStatistics, name: FeatureName
) -> pb.FeatureNameStatistics:
    """Return the feature `name`: a column name or a path. Raises `DataError` if it is absent."""
    path = to_path(name)
    for feature in dataset.features:
        if get_feature_path(feature) == path:
            return feature
    raise DataError(f"the statistics have no feature {format_path(path)!r}")


def feature_views(dataset: pb.DatasetFeatureStatistics) -> dict[Path, "FeatureView"]:
    """Return a view of each feature of `dataset`, by path, in order."""
    return {view.path: view for view in map(FeatureView, dataset.features)}


@dataclass(frozen=True, eq=False)
class QuantileGrid:
    """A distribution: increasing `values`, and the count in `(previous value, value]` for each."""

    values: NDArray[np.float64]
    counts: NDArray[np.float64]
    complete: bool  # Whether it lists every distinct value with its exact count.

    @property
    def total(self) -> float:
        return float(self.counts.sum())

    def cdf(self, points: ArrayLike) -> NDArray[np.float64]:
        """Return the CDF at the greatest of `values` that does not exceed each of `points`."""
        cumulative = np.append(0.0, self.counts.cumsum())
        fractions: NDArray[np.float64] = cumulative / cumulative[-1]
        return fractions[self.values.searchsorted(points, "right")]

    def quantile(self, fractions: ArrayLike) -> NDArray[np.float64]:
        """Return the first of `values` whose CDF exceeds each of `fractions`."""
        indices = self.counts.cumsum().searchsorted(np.multiply(fractions, self.total), "right")
        return self.values.take(indices, mode="clip")


class _CustomStatistics(Mapping[str, pb.CustomStatistic]):
    """Custom statistics by name. Views share the name index, which halves their memory use."""

    __slots__ = ("_feature", "_index_by_name")

    def __init__(self, feature: pb.FeatureNameStatistics) -> None:
        self._feature = feature
        self._index_by_name = _index_names(*[stat.name for stat in feature.custom_stats[:]])

    def __getitem__(self, name: str) -> pb.CustomStatistic:
        return self._feature.custom_stats[self._index_by_name[name]]

    def __contains__(self, name: object) -> bool:
        return name in self._index_by_name

    def __iter__(self) -> Iterator[str]:
        return iter(self._index_by_name)

    def __len__(self) -> int:
        return len(self._index_by_name)


@functools.lru_cache(256)
def _index_names(*names: str) -> dict[str, int]:
    return {name: index for index, name in enumerate(names)}


class FeatureView:
    """The statistics of one feature `proto`, with Spanwise's custom statistics decoded."""

    def __init__(self, proto: pb.FeatureNameStatistics) -> None:
        self.proto = proto
        self.path = get_feature_path(proto)

    def __repr__(self) -> str:
        return f"FeatureView({self.name!r})"

    @functools.cached_property
    def name(self) -> str:
        return format_path(self.path)

    @functools.cached_property
    def common(self) -> pb.CommonStatistics:
        return getattr(self.proto, self.proto.WhichOneof("stats") or "num_stats").common_stats

    @functools.cached_property
    def custom(self) -> Mapping[str, pb.CustomStatistic]:
        return _CustomStatistics(self.proto)

    @property
    def arrow_type(self) -> pa.DataType | None:
        """The type of the values inside any lists, or None if it was not recorded."""
        return None if self._type is None else self._type.arrow_type

    @property
    def is_list(self) -> bool | None:
        return None if self._type is None else self._type.depth > 0

    @property
    def is_temporal(self) -> bool:
        return self._type is not None and self._type.kind == ValueKind.TEMPORAL

    @property
    def is_text(self) -> bool:
        """Whether its values are all valid UTF-8. Their Arrow type may be string or binary."""
        if not self.proto.HasField("string_stats") or self.proto.type != self.proto.STRING:
            return False
        strings = self.proto.string_stats
        labels = (top.value for top in strings.top_values)
        return not strings.invalid_utf8_count and names.BYTES_PLACEHOLDER not in labels

    def to_python(self, number: float) -> Any:
        """Convert a statistic of a temporal feature to a date, time or duration in microseconds.

        `number` is returned unchanged for other features, or if it is out of Python's range.
        """
        if not self.is_temporal:
            return number
        data_type: Any = self.arrow_type
        try:
            ticks = round(number)
            if getattr(data_type, "unit", None) == "ns":
                name = str(data_type).replace("[ns", "[us")
                data_type, ticks = FeatureType(0, name).arrow_type, ticks // 1000
            storage = to_arrow(np.array([ticks], f"int{data_type.bit_width}"))
            if not (zone := getattr(data_type, "tz", None)):
                return storage.view(data_type)[0].as_py()
            # `as_py` would import pandas for a timestamp with a time zone.
            instant = storage.view(pa.timestamp(data_type.unit))[0].as_py().replace(tzinfo=UTC)
            return instant.astimezone(pa.lib.string_to_tzinfo(zone))
        except (OverflowError, ValueError):
            return number

    @functools.cached_property
    def num_nan(self) -> int:
        return max([int(h.num_nan) for h in self.proto.num_stats.histograms[:]], default=0)

    @property
    def num_pos_inf(self) -> int:
        return self._count_infinite(names.NUM_POS_INF, np.inf)

    @property
    def num_neg_inf(self) -> int:
        return self._count_infinite(names.NUM_NEG_INF, -np.inf)

    @property
    def num_null_values(self) -> int:
        """The number of nulls inside lists."""
        return int(self._get_number(names.NUM_NULL_VALUES))

    @property
    def num_values(self) -> int:
        """`tot_num_values` or, if the statistics omit it, an estimate from their other fields."""
        common = self.common
        if common.tot_num_values or self._type is not None:
            return int(common.tot_num_values)
        if total := round(_finite_or_zero(common.avg_num_values * common.num_non_missing)):
            return total
        counts = self.value_counts()
        buckets = self._get_buckets(pb.Histogram.STANDARD) or self._get_buckets(_QUANTILES)
        listed_count = sum(counts.values()) + sum(b.sample_count for b in buckets) + self.num_nan
        listed_count = round(_finite_or_zero(listed_count))
        is_complete = bool(buckets) or 0 < len(counts) == self.proto.string_stats.unique
        # A maximum length of 0 may be an omitted field, unless a histogram confirms it.
        if is_complete or (common.num_values_histogram.buckets and not common.max_num_values):
            return listed_count
        min_length = max(common.min_num_values, 1)
        min_total = common.num_non_missing * min_length + max(common.max_num_values - min_length, 0)
        return max(listed_count, int(min_total))

    @property
    def num_finite(self) -> int:
        if not self.proto.HasField("num_stats"):
            return 0
        other_count = self.num_nan + self.num_pos_inf + self.num_neg_inf + self.num_null_values
        return max(self.num_values - other_count, 0)

    @property
    def min(self) -> int | float | None:
        """The minimum finite value, exact for integers."""
        return self._get_extreme(names.MIN, self.proto.num_stats.min, 0)

    @property
    def max(self) -> int | float | None:
        """The maximum finite value, exact for integers."""
        return self._get_extreme(names.MAX, self.proto.num_stats.max, -1)

    @property
    def unique(self) -> int | None:
        """The number of distinct values. For numbers: of the finite ones, if that is exact."""
        if not self.proto.HasField("string_stats"):
            return int(self.proto.bytes_stats.unique or self._get_number(names.UNIQUE)) or None
        if self.proto.string_stats.unique or self._type is not None:
            return int(self.proto.string_stats.unique)
        counts = self.value_counts()  # The statistics omit `unique`.
        return len(counts) if sum(counts.values()) >= self.num_values else None

    @property
    def unique_error(self) -> float:
        """The maximum relative error of `unique`."""
        return self._get_number(names.UNIQUE_ERROR)

    @property
    def rank_error(self) -> float | None:
        """The maximum rank error of a quantile, as a fraction; None if it was not recorded."""
        return None if self._type is None else self._get_number(names.RANK_ERROR)

    @property
    def count_error(self) -> float:
        """The maximum undercount of a top value."""
        return self._get_number(names.COUNT_ERROR)

    @property
    def is_estimated(self) -> bool:
        return bool(self.unique_error or self.rank_error or self.count_error)

    @property
    def lists_all_values(self) -> bool:
        """Whether `value_counts` has every value, under its own label and with its exact count."""
        counts = self.value_counts()
        has_all_labels = self.proto.HasField("string_stats") and len(counts) == self.unique
        has_placeholder = names.BYTES_PLACEHOLDER in counts or names.LARGE_PLACEHOLDER in counts
        return has_all_labels and not has_placeholder and not self.is_estimated

    def value_counts(self, weighted: bool = False) -> dict[str, float]:
        """Return the rank histogram, most frequent first. Counts of one placeholder are summed.

        If statistics from another tool omit the rank histogram, return their top values.
        """
        strings = self.proto.string_stats
        strings = strings.weighted_string_stats if weighted else strings
        counts: dict[str, float] = {}
        for bucket in strings.rank_histogram.buckets:
            counts[bucket.label] = counts.get(bucket.label, 0.0) + bucket.sample_count
        if not counts and self._type is None:
            return {top.value: top.frequency for top in strings.top_values}
        return counts

    def grid(self, weighted: bool = False) -> QuantileGrid | None:
        """Return the quantile grid, or else TFDV's quantiles; None without finite values."""
        name = names.WEIGHTED_QUANTILE_GRID if weighted else names.QUANTILE_GRID
        if name in self.custom:
            histogram = self.custom[name].histogram
            buckets = histogram.buckets[:]  # Each iteration over the proto allocates new wrappers.
            values = np.array([bucket.high_value for bucket in buckets])
            counts = np.array([bucket.sample_count for bucket in buckets])
            return QuantileGrid(values, counts, histogram.name == names.COMPLETE_GRID)
        buckets = self._get_buckets(_QUANTILES, weighted)
        steps = [(b.low_value, 0.0) for b in buckets[:1]]
        steps += [(b.high_value, b.sample_count) for b in buckets]
        edges, counts = np.array([step for step in steps if np.isfinite(step[0])]).reshape(-1, 2).T
        values, indices = np.unique(edges, return_inverse=True)
        counts = np.bincount(indices, counts).astype(np.float64)
        return QuantileGrid(values, counts, False) if counts.any() else None

    @functools.cached_property
    def _type(self) -> FeatureType | None:
        statistic = self.custom.get(names.TYPE)
        return None if statistic is None else FeatureType.parse(statistic.str)

    def _get_number(self, name: str) -> float:
        return _finite_or_zero(self.custom[name].num) if name in self.custom else 0.0

    def _get_buckets(
        self, histogram_type: int, weighted: bool = False
    ) -> list[pb.Histogram.Bucket]:
        numbers = self.proto.num_stats
        histograms = (numbers.weighted_numeric_stats if weighted else numbers).histograms
        return [bucket for h in histograms if h.type == histogram_type for bucket in h.buckets]

    def _count_infinite(self, name: str, infinity: float) -> int:
        if self._type is not None:
            return int(self._get_number(name))
        buckets = self._get_buckets(pb.Histogram.STANDARD)
        counts = (b.sample_count for b in buckets if b.low_value == b.high_value == infinity)
        return round(_finite_or_zero(sum(counts)))

    def _get_extreme(self, name: str, value: float, edge_index: int) -> int | float | None:
        if name in self.custom:
            if not _INTEGER_PATTERN.fullmatch(text := self.custom[name].str):
                raise DataError(f"{name} of {self.name!r} is {text[:100]!r}, not an integer")
            return int(text)
        if not self.num_finite:
            return None
        stats = self.proto.num_stats
        is_omitted = not (stats.min or stats.max or stats.num_zeros == self.num_finite)
        if not np.isfinite(value) or (is_omitted and self._type is None):
            # TFDV's extremes include the infinities, but its equal-width buckets do not.
            buckets = self._get_buckets(pb.Histogram.STANDARD) or self._get_buckets(_QUANTILES)
            edges = (edge for bucket in buckets for edge in (bucket.low_value, bucket.high_value))
            if not (finite := [edge for edge in edges if np.isfinite(edge)]):
                return None
            value = finite[edge_index]
        return int(value) if self.proto.type == self.proto.INT else value


def _finite_or_zero(number: float) -> float:
    """A non-finite count is treated as absent, which means zero."""
    return number if math.isfinite(number) else 0.0
