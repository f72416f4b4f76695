"""The shared scan, which computes the statistics of all rows, of each split and of each span."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from spanwise import core, split_builder, stats
from spanwise.core.warm_up import schedule_warm_up
from spanwise.pipeline._input.files import Input, load_schema_option
from spanwise.pipeline._input.small_files import compute_file_digests
from spanwise.pipeline._profile_result import ProfileResult, SerializedStatistics, SpanSummary
from spanwise.pipeline._run import Run, Step, StepResult
from spanwise.pipeline._splits.per_split import PerSplit
from spanwise.pipeline._splits.splitter import Splitter
from spanwise.pipeline._text import format_hint, redact_urls
from spanwise.pipeline.steps._gate import MAX_HISTORY_LENGTH
from spanwise.pipeline.steps._span_records import SpanRecordCache
from spanwise.pipeline.steps._span_summary import (
    SpanSummarizer,
    apply_file_digests,
    make_row_samplers,
)
from spanwise.pipeline.steps._warm_up import warm_up_statistics

_MAX_SUMMARIZED_FILES = 500


def stats_options(schema: str | None = None, **options: Any) -> stats.StatsOptions:
    """Return `StatsOptions(**options)` with the schema loaded from the file `schema`."""
    return stats.StatsOptions(schema=load_schema_option(schema), **options)


@dataclass(frozen=True)
class Profile(Step):
    """Computes the statistics, and every accumulator in `run.accumulators`, in one pass."""

    options: stats.StatsOptions

    provides = (StepResult.PROFILE,)

    def start(self, run: Run) -> None:
        schedule_warm_up(warm_up_statistics)

    def run(self, run: Run) -> None:
        plan = stats.StatisticsPlan(self.options)
        splitter = run.splitter if run.has_result(StepResult.SPLITTER) else None
        digests = compute_file_digests(run.input) if isinstance(run.input, Input) else {}
        digests_only = _has_too_many_files(run, digests)
        summarizer = SpanSummarizer.from_run(run, plan)
        scan = _scan_with_cached_rule(run, plan, splitter, None if digests_only else summarizer)
        source, states = scan.source, iter(scan.states)
        for name in plan.referenced_columns if source.num_rows else ():
            if name not in source.schema.names:
                hint = format_hint(name, source.schema.names)
                core.report_notice(f"The stats options name {name!r}, which the data lacks.{hint}")

        total_states = [next(states) for _ in plan.accumulators]
        row_samples = [sampler.result(next(states)) for sampler in summarizer.samplers]
        frequent_hashes = [h for c in _make_row_counters(splitter) for h in c.result(next(states))]
        by_split = {}
        if splitter and not splitter.expects_overrides:
            split_states = [next(states) for _ in plan.accumulators]
            by_split = _serialize_split_statistics(plan, splitter, split_states, source)
        # After the splits, so that it reuses the memory that their statistics have freed.
        statistics = plan.statistics(total_states, source.schema)
        run.results = {name: each.result(next(states)) for name, each in run.accumulators.items()}

        spans = _summarize_last_files(run, summarizer) if digests_only else scan.spans
        spans = {redact_urls(name): span for name, span in spans.items()}
        if digests:
            spans = apply_file_digests(run, spans, digests, digests_only=digests_only)
        if len(spans) > 1:
            new_count = sum(span.is_new for span in spans.values())
            run.facts["Spans" if run.has_named_spans else "Files"] = (
                f"{len(spans):,}, of which {new_count:,} new"
            )
        if splitter:
            self._assign_splits(run, splitter, spans, frequent_hashes)
            if splitter.state.has_overrides or not by_split:
                by_split = _scan_overridden_splits(run, plan, splitter)
        run.profile = ProfileResult(
            self.options, statistics, spans, SerializedStatistics(by_split), *row_samples
        )

    def _assign_splits(
        self, run: Run, splitter: Splitter, spans: Mapping[str, SpanSummary], frequent: list[int]
    ) -> None:
        if run.settled().num_rows:
            is_complete = self.options.feature_allowlist is None and not self.options.sample_rate
            splitter.assign(run.settled(), spans, frequent, has_complete_statistics=is_complete)
        run.findings += splitter.findings
        run.facts |= splitter.facts


def _has_too_many_files(run: Run, digests: Mapping[str, str]) -> bool:
    """Whether to detect changes by `digests` alone. Any baseline must have such digests too."""
    history = run.baseline.history
    is_comparable = bool(history.content_digests or not history.state_digests)
    is_many = len(digests) == len(run.listed_spans) > _MAX_SUMMARIZED_FILES
    return is_many and is_comparable and not run.is_source_replaced


def _summarize_last_files(run: Run, summarizer: SpanSummarizer) -> dict[str, SpanSummary]:
    """Summarize enough files for the report's chart and for the history of row counts."""
    source = replace(run.settled(), partitions=run.settled().partitions[-MAX_HISTORY_LENGTH:])
    accumulators = [*summarizer.plan.accumulators, *summarizer.samplers]
    return core.scan(source, accumulators, runner=run.runner, each_span=summarizer, label="").spans


def _scan_with_cached_rule(
    run: Run,
    plan: stats.StatisticsPlan,
    splitter: Splitter | None,
    summarizer: SpanSummarizer | None,
) -> core.Scan:
    """Scan with the split rule in the form that the first run's states were cached under.

    A rule that is pinned to all columns splits as the unpinned rule did. Only the scan shows
    whether the columns are still the same, so on the day that they change it runs twice.
    """
    columns = run.baseline.history.columns
    if splitter and columns and list(getattr(splitter.rule, "hashed_columns", ()) or ()) == columns:
        pinned_rule: Any = splitter.rule
        splitter.rule = replace(pinned_rule, hashed_columns=None)
        scan = _scan_source(run, plan, splitter, summarizer)
        if sorted(scan.source.schema.names) == columns:
            return scan
        del scan
        splitter.rule = pinned_rule
    return _scan_source(run, plan, splitter, summarizer)


def _scan_source(
    run: Run,
    plan: stats.StatisticsPlan,
    splitter: Splitter | None,
    summarizer: SpanSummarizer | None,
) -> core.Scan:
    by_span = [*plan.accumulators, *make_row_samplers(run), *_make_row_counters(splitter)]
    by_split = []
    if splitter and not splitter.expects_overrides:
        by_split = [PerSplit(splitter.rule, accumulator) for accumulator in plan.accumulators]

    records = (
        run.cache and summarizer and SpanRecordCache(run.cache, run.history.source, summarizer)
    )

    def scan_source(source: core.Source) -> core.Scan:
        scan = core.scan(
            # A settled source would pad every batch with all sparse columns.
            source.unpadded() if isinstance(source, core.SettledSource) else source,
            [*by_span, *by_split, *run.accumulators.values()],
            runner=run.runner,
            cache=run.cache,
            each_span=summarizer,
            span_states=len(by_span),
            look_up_spans=records.look_up_spans if records else None,
            label="Profiling",
        )
        if records:
            records.store_spans(scan.spans)
        return scan

    return run.read_source(scan_source, lambda scan: scan.source)


def _make_row_counters(splitter: Splitter | None) -> list[split_builder.FrequentRowCounter]:
    rule = splitter.whole_row_rule if splitter else None
    return [split_builder.FrequentRowCounter(rule.hashed_columns)] if rule else []


def _scan_overridden_splits(
    run: Run, plan: stats.StatisticsPlan, splitter: Splitter
) -> dict[str, bytes]:
    source, rule = splitter.apply(run.settled())
    by_split = [PerSplit(rule, accumulator) for accumulator in plan.accumulators]
    scan = core.scan(
        source.unpadded(), by_split, runner=run.runner, cache=run.cache, label="Profiling"
    )
    return _serialize_split_statistics(plan, splitter, scan.states, run.settled())


def _serialize_split_statistics(
    plan: stats.StatisticsPlan,
    splitter: Splitter,
    states: Sequence[Any],
    source: core.SettledSource,
) -> dict[str, bytes]:
    return {
        name: plan.statistics(split_states, source.schema).SerializeToString(deterministic=True)
        for name, *split_states in zip(splitter.rule.names, *states, strict=True)
    }
