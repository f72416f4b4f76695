"""Base classes and helpers of the generators."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
from tensorflow_metadata.proto.v0 import statistics_pb2 as proto

from spanwise.core import ConfigError
from spanwise.core.arrow.leaves import Path
from spanwise.stats._buffer import BufferedAccumulator, BufferState
from spanwise.stats._features.paths import FeatureName, decode_keys, is_under, to_path
from spanwise.stats._features.types import FeatureType, ValueKind, describe_columns
from spanwise.stats._segments import Array
from spanwise.stats.summaries import Moments
from spanwise.stats.summaries._merge_buffer import Mergeable

# TFDV's thresholds for inferring a semantic domain.
_MIN_DOMAIN_VALUES = 100
_MIN_MATCH_FRACTION = 0.8


@dataclass(frozen=True, kw_only=True)
class FeatureGenerator[Summary: Mergeable](
    BufferedAccumulator[Summary, proto.DatasetFeatureStatistics]
):
    """A generator that processes every feature of some kinds."""

    features: Sequence[FeatureName] | None = None
    """The only features to process, with their descendants."""

    # The fields that are converted to tuples of paths.
    PATH_LIST_FIELDS: ClassVar[tuple[str, ...]] = ("features",)

    def __post_init__(self) -> None:
        for name in self.PATH_LIST_FIELDS:
            if isinstance(features := getattr(self, name), str):
                raise ConfigError(f"{name} must be a list, not {features!r}")
            if features is not None:
                object.__setattr__(self, name, tuple(map(to_path, features)))

    @property
    def columns(self) -> Sequence[str] | None:
        if self.features is None:
            return None
        return list(dict.fromkeys(to_path(f)[0] for f in (*self.features, *self._extra_inputs)))

    @property
    def _extra_inputs(self) -> list[FeatureName]:
        return []

    def _iter_features(
        self, batch: pa.RecordBatch, *kinds: ValueKind
    ) -> Iterator[tuple[Path, ValueKind]]:
        """Yield the path and kind of each requested feature whose kind is in `kinds`."""
        requested = set(map(to_path, self.features or ()))
        for _, key, _, features in describe_columns(batch.schema):
            for suffix, type_name in features:
                path, kind = decode_keys([key + suffix])[0], FeatureType.parse(type_name).kind
                if kind in kinds and (self.features is None or is_under(path, requested)):
                    yield path, kind


@dataclass(frozen=True)
class Metric:
    count: float
    sum: float
    min: float
    max: float


class MetricGenerator(BufferedAccumulator[Moments, proto.DatasetFeatureStatistics]):
    """A generator whose state is the count, sum and range of named per-feature metrics."""

    SUMMARY_CLASS: ClassVar[Any] = Moments

    @abstractmethod
    def compute_metrics(self, batch: pa.RecordBatch) -> Iterable[tuple[Path, str, Array]]:
        """Yield `(path, metric name, numbers or booleans)`. States store the metric names."""

    @abstractmethod
    def add_stats(self, feature: proto.FeatureNameStatistics, metrics: dict[str, Metric]) -> None:
        """Add the custom statistics that follow from `metrics` to `feature`."""

    def summarize_batches(self, batches: Sequence[pa.RecordBatch]) -> Moments:
        parts = [
            replace(Moments.of(values), keys=[(path, name)])
            for batch in batches
            for path, name, values in self.compute_metrics(batch)
        ]
        return Moments.merge([Moments.without_keys(), *parts])

    def result(self, state: BufferState[Moments]) -> proto.DatasetFeatureStatistics:
        moments = self.summarize_state(state)
        rows = np.column_stack([moments.count, moments.sum, moments.min, moments.max]).tolist()
        metrics_by_path: dict[Path, dict[str, Metric]] = {}
        for (path, name), row in zip(moments.keys, rows, strict=True):
            metrics_by_path.setdefault(path, {})[name] = Metric(*row)
        dataset = proto.DatasetFeatureStatistics()
        for path in sorted(metrics_by_path):
            feature = proto.FeatureNameStatistics(path={"step": path})
            self.add_stats(feature, metrics_by_path[path])
            if feature.custom_stats:
                dataset.features.append(feature)
        return dataset


def matches_domain(match_count: float, value_count: float) -> bool:
    return value_count >= _MIN_DOMAIN_VALUES and match_count >= _MIN_MATCH_FRACTION * value_count


def make_rank_histogram(counts: Mapping[str, float]) -> proto.RankHistogram:
    return proto.RankHistogram(buckets=[{"label": k, "sample_count": n} for k, n in counts.items()])


def group_by_path[Value](mappings: Iterable[Mapping[Path, Value]]) -> dict[Path, list[Value]]:
    """Return the values of each path across `mappings`, sorted by path."""
    groups: dict[Path, list[Value]] = {}
    for mapping in mappings:
        for path, value in mapping.items():
            groups.setdefault(path, []).append(value)
    return {path: groups[path] for path in sorted(groups)}


def decode_utf8(values: pa.Array) -> pa.Array | None:
    """Cast strings or bytes to strings, or return None if any value is not valid UTF-8."""
    try:
        return values.cast(pa.large_binary()).cast(pa.large_string())
    except pa.ArrowInvalid:
        return None
