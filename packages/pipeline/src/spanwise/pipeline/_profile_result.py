"""The results of the `Profile` step."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from tensorflow_metadata.proto.v0.statistics_pb2 import DatasetFeatureStatisticsList

from spanwise.stats import StatsOptions
from spanwise.validation import RowSample, SpanMetrics, Validation


@dataclass(frozen=True)
class SpanSummary:
    """What a worker returns to the driver about one span.

    Attributes:
        state_digest: See `History.state_digests`.
        content_digest: See `History.content_digests`.
        is_new: Whether the baseline lacks the span, or has it with other content.
        key_figures: For the report's chart. Empty for a span that is too old to be charted.
        validation: The result, if the span was validated separately.
        serialized_statistics: The span's statistics, if a later step needs them.
        row_checksum: Of the values that the split hashes, if it hashes whole rows.
        metrics: If the span was validated separately, or the baseline lacks a metric history.
        has_failed: Whether the baseline has the span with errors that were not accepted.
    """

    state_digest: str
    content_digest: str | None
    is_new: bool
    key_figures: dict[str, Any]
    validation: Validation | None = None
    serialized_statistics: bytes | None = None
    row_checksum: str | None = None
    metrics: SpanMetrics | None = None
    has_failed: bool = False

    @property
    def is_pending(self) -> bool:
        """Whether the span has yet to pass validation."""
        return self.is_new or self.has_failed

    @property
    def digest(self) -> str:
        return self.content_digest or self.state_digest

    def parse_statistics(self) -> DatasetFeatureStatisticsList | None:
        serialized = self.serialized_statistics
        return DatasetFeatureStatisticsList.FromString(serialized) if serialized else None


@dataclass(frozen=True)
class SerializedStatistics(Mapping[str, DatasetFeatureStatisticsList]):
    """Statistics by name, parsed on each access. As bytes they take a quarter of the memory."""

    serialized: Mapping[str, bytes]

    def __getitem__(self, name: str) -> DatasetFeatureStatisticsList:
        return DatasetFeatureStatisticsList.FromString(self.serialized[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self.serialized)

    def __len__(self) -> int:
        return len(self.serialized)


@dataclass(frozen=True)
class ProfileResult:
    """The statistics of all rows, of each span and of each split, and their options."""

    options: StatsOptions
    statistics: DatasetFeatureStatisticsList
    spans: Mapping[str, SpanSummary]
    split_statistics: SerializedStatistics
    row_sample: RowSample | None = None
    """Of all rows, if drift is checked."""

    @property
    def new_spans(self) -> list[str]:
        return [name for name, span in self.spans.items() if span.is_new]
