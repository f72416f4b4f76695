"""Read-only views of one dataset's statistics proto."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa
from tensorflow_metadata.proto.v0 import statistics_pb2
from tensorflow_metadata.proto.v0.statistics_pb2 import DatasetFeatureStatistics

from spanwise.core.arrow.conversion import make_string_array
from spanwise.core.arrow.leaves import Path
from spanwise.stats import LARGE_PLACEHOLDER, FeatureView, get_slice_stats

type Floats = npt.NDArray[np.float64]
type Statistics = statistics_pb2.DatasetFeatureStatisticsList | DatasetFeatureStatistics

_MAX_SAFE_INTEGER = 2**53  # float64 rounds larger integers.
_SUM_TOLERANCE = 1e-8  # Less than the distance from 1 to the previous float32.
_NARROW_FLOATS = (pa.float16(), pa.float32())
_SCHEMA_TYPE_NAMES = {
    number: "BYTES" if name == "STRING" else name
    for name, number in statistics_pb2.FeatureNameStatistics.Type.items()
}


class FeatureStats(FeatureView):
    """A `FeatureView` with the derived statistics that validation uses."""

    @cached_property
    def total_values(self) -> int:
        """The number of values, including NaN and excluding the nulls inside lists."""
        return self.num_values - self.num_null_values

    @property
    def total_weight(self) -> float:
        """The sum of the weights of all values, estimated if the statistics omit it."""
        weighted, row_count = self.common.weighted_common_stats, self.common.num_non_missing
        mean_length = weighted.avg_num_values or self.num_values / max(row_count, 1)
        return float(weighted.tot_num_values or mean_length * weighted.num_non_missing)

    @property
    def schema_type(self) -> str:
        """The name of the schema type that matches the statistics."""
        is_struct = self.proto.HasField("struct_stats")  # An omitted type reads as INT.
        return "STRUCT" if is_struct else _SCHEMA_TYPE_NAMES[self.proto.type]

    @property
    def has_num_stats(self) -> bool:
        return bool(self.proto.HasField("num_stats"))

    @property
    def is_all_nan(self) -> bool:
        return bool(self.num_nan) and self.num_nan >= self.total_values

    @property
    def has_only_extremes(self) -> bool:
        """Whether the finite values are constant, or the mean proves that each is 0 or 1."""
        stats, count = self.proto.num_stats, self.num_finite
        if (self.min, self.max) == (0, 1):
            return bool(abs(stats.mean * count - (count - stats.num_zeros)) < _SUM_TOLERANCE)
        return self.min is not None and self.min == self.max

    @property
    def nesting_levels(self) -> list[Any]:
        """The presence and list length statistics of each level, outermost first."""
        return list(self.common.presence_and_valency_stats) or [self.common]

    def get_common_stats(self, weighted: bool) -> Any:
        return self.common.weighted_common_stats if weighted else self.common


class DatasetView:
    """The only dataset in `statistics` or, if they are sliced, the slice of all examples."""

    def __init__(self, statistics: Statistics) -> None:
        if isinstance(statistics, statistics_pb2.DatasetFeatureStatisticsList):
            is_empty = not statistics.datasets
            statistics = DatasetFeatureStatistics() if is_empty else get_slice_stats(statistics)
        elif not isinstance(statistics, DatasetFeatureStatistics):
            raise TypeError(
                f"expected a DatasetFeatureStatisticsList, not a {type(statistics).__name__}; "
                "compute one with stats.generate_statistics"
            )
        self.proto = statistics
        self.row_count: int = statistics.num_examples
        self.all_features = {view.path: view for view in map(FeatureStats, statistics.features)}
        """Includes sparse and weighted features, which have only custom statistics."""
        self.features = {
            path: view for path, view in self.all_features.items() if view.proto.WhichOneof("stats")
        }
        self.is_weighted = statistics.weighted_num_examples > 0 and all(
            view.common.HasField("weighted_common_stats") for view in self.features.values()
        )

    def get_presence(self, path: Path, *, weighted: bool = False) -> tuple[float, float]:
        """Return `(present, total)`, counted in rows or, for a struct field, in parent values."""
        view, parent = self.features.get(path), self.features.get(path[:-1])
        present = view.get_common_stats(weighted).num_non_missing if view else 0
        if parent:
            return present, parent.total_weight if weighted else parent.num_values
        if view and len(path) > 1:
            return present, present + view.get_common_stats(weighted).num_missing
        return present, self.proto.weighted_num_examples if weighted else self.row_count

    def get_missing_count(self, view: FeatureStats) -> int:
        """Return `num_missing`, which is derived from the other counts if it is omitted."""
        present, total = self.get_presence(view.path)
        return int(view.common.num_missing or max(total - present, 0))

    def get_sample_size(self, view: FeatureStats, value_count: float | None = None) -> float:
        """Count the independent observations (one per row) in all or `value_count` values."""
        value_count = view.total_values if value_count is None else value_count
        present_count = view.common.num_non_missing or value_count  # It may be omitted.
        return float(min(value_count, present_count, self.row_count))


@dataclass(frozen=True)
class KnownValues:
    """The values that statistics prove to occur, with the number of values that each represents."""

    values: pa.Array
    counts: Floats
    total: float
    is_complete: bool
    """Whether no other value occurs."""

    @classmethod
    def from_view(cls, view: FeatureStats, *, weighted: bool = False) -> KnownValues:
        if view.has_num_stats:
            return cls._from_numeric_view(view)
        weighted = weighted and view.proto.string_stats.HasField("weighted_string_stats")
        counts = dict(view.value_counts(weighted=weighted))
        oversized_count = counts.pop(LARGE_PLACEHOLDER, 0)
        total = view.total_weight if weighted else view.total_values
        listed_count = sum(counts.values())
        return cls(
            make_string_array(counts, pa.large_string()),
            np.fromiter(counts.values(), np.float64, len(counts)),
            max(total, listed_count),
            is_complete=not oversized_count and listed_count >= total * (1 - 1e-9),
        )

    @classmethod
    def _from_numeric_view(cls, view: FeatureStats) -> KnownValues:
        low, high, total = view.min, view.max, max(view.total_values, 1)
        if isinstance(low, int) and isinstance(high, int) and max(-low, high) > _MAX_SAFE_INTEGER:
            # The quantile grid is rounded, so only the extremes are exact.
            array = pa.array([low, high], pa.uint64() if high >= 2**63 else pa.int64())
            return cls(array, np.ones(2), total, low == high)
        grid = view.grid()
        values, counts = (grid.values, grid.counts) if grid else (np.empty(0), np.empty(0))
        # TFDV's quantiles give the minimum a count of 0, and can omit the maximum.
        extremes = np.array([value for value in (low, high) if value is not None], np.float64)
        extremes = np.setdiff1d(extremes, values[counts > 0])
        values = np.concatenate([values, extremes, [-np.inf, np.inf, np.nan]])
        non_finite_counts = [view.num_neg_inf, view.num_pos_inf, view.num_nan]
        counts = np.concatenate([counts, np.ones(len(extremes)), non_finite_counts])
        is_complete = not view.num_finite or bool(grid and grid.complete) or view.has_only_extremes
        # Bounds are compared in the precision of the values. TFDV's floats are float32.
        is_float32 = view.schema_type == "FLOAT" and view.arrow_type in (None, *_NARROW_FLOATS)
        array = pa.array(values[counts > 0]).cast(pa.float32() if is_float32 else pa.float64())
        return cls(array, counts[counts > 0], total, is_complete)
