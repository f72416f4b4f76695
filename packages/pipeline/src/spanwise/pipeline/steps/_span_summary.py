"""Summaries of spans: whether each is new, and its separate validation."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import xxhash
from tensorflow_metadata.proto.v0.statistics_pb2 import DatasetFeatureStatisticsList

from spanwise import report, split_builder, stats, validation
from spanwise.pipeline._profile_result import SpanSummary
from spanwise.pipeline._run import Run
from spanwise.pipeline._text import redact_urls
from spanwise.pipeline.steps._baseline_comparison import SpanValidator, select_retained_spans
from spanwise.pipeline.steps._gate import MAX_HISTORY_LENGTH


class SpanRecord(NamedTuple):
    """The results of a span's states that do not depend on the baseline. See `SpanSummary`."""

    state_digest: str
    row_checksum: str | None
    key_figures: dict[str, Any]
    statistics: DatasetFeatureStatisticsList | None = None
    metrics: validation.SpanMetrics | None = None


@dataclass(frozen=True)
class SpanSummarizer:
    """The `each_span` function of the shared scan. It runs on a worker.

    Attributes:
        plan: Turns states into statistics.
        state_digests, content_digests: The baseline's.
        validator: Validates each new span, if spans are validated separately.
        retained_spans: The spans whose statistics are returned to the driver.
        uncharted_spans: The spans that are too old for the report's chart.
        samplers: The `RowSampler`, if drift is checked.
        failed_spans: The known spans that are validated again.
        unmeasured_spans: The known spans whose metrics the baseline lacks.
    """

    plan: stats.StatisticsPlan
    state_digests: Mapping[str, str]
    content_digests: Mapping[str, str]
    validator: SpanValidator | None
    retained_spans: Collection[str]
    uncharted_spans: Collection[str]
    samplers: Sequence[validation.RowSampler]
    failed_spans: Collection[str]
    unmeasured_spans: Collection[str]

    @classmethod
    def from_run(cls, run: Run, plan: stats.StatisticsPlan) -> SpanSummarizer:
        history, samplers = run.baseline.history, make_row_samplers(run)
        is_unmeasured = samplers and not history.metrics
        return cls(
            plan,
            history.state_digests,
            history.content_digests,
            SpanValidator.from_run(run),
            select_retained_spans(run),
            frozenset(run.listed_spans[: -report.MOST_SPANS]),
            samplers,
            frozenset(history.failed_spans),
            frozenset([*history.state_digests][-MAX_HISTORY_LENGTH:] if is_unmeasured else ()),
        )

    def __call__(self, name: str, states: Sequence[Any]) -> SpanSummary:
        """Summarize a span from the states of `plan`, `samplers` and any `FrequentRowCounter`."""
        name, plan, remaining = redact_urls(name), self.plan, iter(states)
        states = [next(remaining) for _ in plan.accumulators]
        samples = [sampler.result(next(remaining)) for sampler in self.samplers]
        state_digest, statistics, metrics = plan.compute_digest(states), None, None
        if self.requires_statistics(name, state_digest):
            statistics = plan.statistics(states)
            if self.validator and samples:
                metrics = validation.compute_span_metrics(statistics, name, samples[0])
        row_checksum = next(map(split_builder.FrequentRowCounter.get_checksum, remaining), None)
        key_figures = {} if name in self.uncharted_spans else plan.key_figures(states)
        record = SpanRecord(state_digest, row_checksum, key_figures, statistics, metrics)
        return self.summarize_record(name, record)

    def requires_statistics(self, name: str, state_digest: str) -> bool:
        """Whether the span `name` is validated, measured or retained."""
        if self.state_digests.get(name) != state_digest:
            return bool(self.validator) or name in self.retained_spans
        return bool(self.validator) and (name in self.failed_spans or name in self.unmeasured_spans)

    def is_sufficient(self, name: str, record: SpanRecord) -> bool:
        """Whether `record` has all that `summarize_record` needs."""
        has_figures = bool(record.key_figures) or name in self.uncharted_spans
        is_measured = record.statistics or not self.requires_statistics(name, record.state_digest)
        return has_figures and bool(is_measured)

    def summarize_record(self, name: str, record: SpanRecord) -> SpanSummary:
        """Compare the span `name` with the baseline."""
        is_new = self.state_digests.get(name) != record.state_digest
        statistics, has_failed = record.statistics, name in self.failed_spans
        content_digest = None if is_new else self.content_digests.get(name)
        result = None
        if self.validator and statistics:
            content_digest = compute_content_digest(statistics)
            is_new = is_new and content_digest != self.content_digests.get(name)
            result = self.validator.validate(name, statistics) if is_new or has_failed else None
        is_returned = name in self.retained_spans or has_failed
        return SpanSummary(
            record.state_digest,
            content_digest,
            is_new,
            {} if name in self.uncharted_spans else record.key_figures,
            result,
            statistics.SerializeToString() if statistics and is_returned else None,
            record.row_checksum,
            record.metrics if result or name in self.unmeasured_spans else None,
            has_failed,
        )


def make_row_samplers(run: Run) -> list[validation.RowSampler]:
    return [validation.RowSampler()] if run.checks and run.checks.options.drift.enabled else []


def apply_file_digests(
    run: Run, spans: Mapping[str, SpanSummary], digests: Mapping[str, str], *, digests_only: bool
) -> dict[str, SpanSummary]:
    """Return a summary of every file, in which one with a known digest is not new.

    With `digests_only`, `spans` may lack files, and the digests also replace the state digests.
    """
    history, summaries = run.baseline.history, {}
    previous_digests = history.content_digests if digests_only else history.state_digests
    for name in dict.fromkeys(redact_urls(part.span) for part in run.settled().partitions):
        digest = digests.get(name, "")
        span = spans.get(name) or SpanSummary(
            "", None, True, {}, has_failed=name in history.failed_spans
        )
        is_unchanged = digest and digest == previous_digests.get(name)
        summaries[name] = replace(
            span,
            state_digest=digest if digests_only else span.state_digest,
            content_digest=digest,
            is_new=(digests_only or span.is_new) and not is_unchanged,
        )
    return summaries


def compute_content_digest(statistics: DatasetFeatureStatisticsList) -> str:
    """Digest a span without what other spans decide: null columns, and integer or float type."""
    dataset = stats.get_slice_stats(statistics)
    features = [
        (
            path,
            view.is_temporal,
            view.common.num_non_missing,
            view.common.tot_num_values,
            f"{view.proto.num_stats.mean:.12g} {view.proto.num_stats.std_dev:.12g}",
            view.proto.string_stats.SerializeToString(deterministic=True),
            view.proto.bytes_stats.avg_num_bytes,
        )
        for path, view in sorted(stats.feature_views(dataset).items())
        if view.common.num_non_missing
    ]
    return xxhash.xxh3_128_hexdigest(repr((dataset.num_examples, features)).encode())
