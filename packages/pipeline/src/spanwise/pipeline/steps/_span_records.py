"""What the summary of a span needs of its states, cached so that old states are not loaded."""

import json
from collections.abc import Mapping
from dataclasses import replace

from tensorflow_metadata.proto.v0.statistics_pb2 import DatasetFeatureStatisticsList

from spanwise import core, stats, validation
from spanwise.core.caching import CODE_DIGEST
from spanwise.pipeline._profile_result import SpanSummary
from spanwise.pipeline._text import redact_urls
from spanwise.pipeline.steps._span_summary import SpanRecord, SpanSummarizer

_INDEX_ENTRY = "index"


class SpanRecordCache:
    """One cache entry for all spans of a source, and one more for each failed span.

    Every run validates a failed span again, which requires its statistics and metrics.
    """

    def __init__(self, cache: core.Cache, source_name: str, summarizer: SpanSummarizer) -> None:
        self._cache, self._summarizer = cache, summarizer
        options_key = _fingerprint_options(summarizer.plan.options)
        self._group = options_key and core.fingerprint(
            "spans", CODE_DIGEST, source_name, options_key
        )
        self._keys: Mapping[str, str] = {}
        self._restored_spans: set[str] = set()

    def look_up_spans(self, keys: Mapping[str, str]) -> dict[str, SpanSummary]:
        """The argument of `core.scan`: return the summaries that need no states."""
        self._keys, summaries = keys, {}
        index = json.loads(self._load_entry(self._group, _INDEX_ENTRY) or b"{}")
        for span, key in keys.items():
            if key in index:
                name, record = redact_urls(span), SpanRecord(*index[key])
                if self._summarizer.requires_statistics(name, record.state_digest):
                    record = self._add_statistics(record, name, key)
                if self._summarizer.is_sufficient(name, record):
                    summaries[span] = self._summarizer.summarize_record(name, record)
        self._restored_spans = set(summaries)
        return summaries

    def store_spans(self, summaries: Mapping[str, SpanSummary]) -> None:
        """Cache the `summaries` of the scan that last called `look_up_spans`."""
        if not self._group or self._restored_spans >= self._keys.keys():
            return
        index = {}
        for span, key in self._keys.items():
            summary = summaries[span]
            index[key] = summary.state_digest, summary.row_checksum, summary.key_figures
            is_measured = summary.serialized_statistics and summary.metrics
            if summary.has_failed and is_measured and span not in self._restored_spans:
                assert summary.metrics is not None
                value = summary.serialized_statistics, summary.metrics.to_plain()
                self._cache.store(key, {self._group: core.serialize_value(value)})
        self._cache.store(self._group, {_INDEX_ENTRY: json.dumps(index).encode()})

    def _add_statistics(self, record: SpanRecord, name: str, key: str) -> SpanRecord:
        if not (self._group and (data := self._load_entry(key, self._group))):
            return record
        serialized_statistics, metric_fields = core.deserialize_value(data)
        metrics = replace(validation.SpanMetrics.from_plain(metric_fields), name=name)
        statistics = DatasetFeatureStatisticsList.FromString(serialized_statistics)
        return record._replace(statistics=statistics, metrics=metrics)

    def _load_entry(self, group: str | None, name: str) -> bytes:
        """Return the entry's data, which is empty if it is absent."""
        return bytes(self._cache.load(group, [name]).get(name, b"")) if group else b""


def _fingerprint_options(options: stats.StatsOptions) -> str | None:
    """Return None if `options` hold a user's function or object."""
    try:
        return core.fingerprint(options)
    except TypeError:
        return None
