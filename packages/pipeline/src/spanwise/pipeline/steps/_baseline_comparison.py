"""Validation against the baseline, of all rows and of each new span."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from tensorflow_metadata.proto.v0.schema_pb2 import Schema
from tensorflow_metadata.proto.v0.statistics_pb2 import DatasetFeatureStatisticsList

from spanwise import core, stats, validation
from spanwise.core.formatting import format_list
from spanwise.pipeline._input.files import Input
from spanwise.pipeline._output.baseline import Baseline, History
from spanwise.pipeline._run import Run
from spanwise.pipeline._text import redact_urls
from spanwise.pipeline.steps._duplicate_files import find_duplicate_files
from spanwise.pipeline.steps._gate import Gate, find_unresolved_findings, has_known_spans
from spanwise.validation import Finding, Validation, ValidationOptions

_MINIMUM_COUNT_KINDS = (
    "DATASET_LOW_NUM_EXAMPLES",
    "FEATURE_TYPE_LOW_NUMBER_PRESENT",
    "FEATURE_TYPE_LOW_UNIQUE",
)
"""Findings about minimum counts, which apply to all the data and not to some of its files."""
_MIN_KEPT_FRACTION = 0.75
_MIN_KEPT_FRACTION_OF_WINDOW = 0.5
"""The oldest spans may be removed without a finding while this fraction of the spans remains."""


@dataclass(frozen=True)
class SpanValidator:
    """Validates one span on a worker."""

    schema: Schema | None
    baseline: Baseline
    options: ValidationOptions

    @classmethod
    def from_run(cls, run: Run) -> SpanValidator | None:
        """Return None unless `run` validates its spans separately."""
        if run.checks and run.has_named_spans and len(run.listed_spans) != 1:
            return cls(run.schema, _drop_metrics(run.baseline), run.checks.options)
        return None

    def validate(self, name: str, statistics: DatasetFeatureStatisticsList) -> Validation:
        has_rules = self.schema is not None or self.options.constraints or self.options.checks
        if not has_rules and self.baseline.statistics is None and _count_rows(statistics):
            # It would only be validated against a schema that was inferred from itself.
            return Validation(has_baseline=False, spans=[name])
        result = validation.validate(
            statistics,
            self.schema,
            self.baseline.statistics,
            options=self.options,
            span=name,
            previous_span_rows=self.baseline.history.span_row_counts,
            previous_drift=self.baseline.history.drift_records,
        )
        # Only findings need the schema, and a copy for each of many wide spans takes memory.
        return result if result.findings else replace(result, schema=Schema())


def select_retained_spans(run: Run) -> Sequence[str]:
    """Return the spans whose statistics the functions of this module will need."""
    names = run.listed_spans
    if run.checks is None or len(names) < 2 or run.has_named_spans:
        return ()
    # A single new file, the typical case, then need not be read again.
    unknown = [name for name in names if name not in run.baseline.history.state_digests]
    return unknown if len(unknown) == 1 else ()


def validate_against_baseline(run: Run, options: ValidationOptions) -> Validation:
    """Return every finding of the schema, `options` and the baseline, with example rows."""
    baseline, source, profile = run.baseline, run.settled(), run.profile
    gate, pending = Gate(run, options), [n for n, s in profile.spans.items() if s.is_pending]
    # A window overlaps its baseline, so only its new spans are checked for drift.
    is_divided = len(profile.spans) > 1 if run.has_named_spans else has_known_spans(run)
    is_first_run = run.schema is None and baseline.statistics is None
    total = validation.validate(
        profile.statistics,
        run.next_schema if is_first_run else run.schema,
        baseline.statistics,
        options=replace(options, drift=validation.DriftOptions(enabled=False))
        if is_divided
        else options,
        previous_span_rows=_select_row_counts(baseline.history, source.num_rows),
        previous_drift=baseline.history.drift_records,
    )
    total = replace(total, has_baseline=total.has_baseline and not is_first_run)

    partial = []
    if is_divided and run.has_named_spans:
        if parts := list(gate.check_spans(total.schema)):
            joined = replace(Validation.join(parts), schema=total.schema)
            joined = _check_rows(run, joined, source, replace(options, row_checks=()))
            partial = [_drop_widened_types(joined)]
    elif is_divided and profile.new_spans:
        partial = [_validate_files(run, profile.new_spans, options, gate)]
    elif not is_divided and pending and profile.row_sample:
        name = pending[0] if isinstance(run.input, Input) and run.has_named_spans else None
        metrics = validation.compute_span_metrics(
            profile.statistics, name, profile.row_sample, file_count=len(pending)
        )
        total = gate.check_delivery(total, metrics)
        total = replace(total, findings=[replace(f, span=None) for f in total.findings])
    if (is_divided or not pending) and options.drift.enabled:
        total = validation.drop_learned_findings(total)  # The gate has judged each delivery.
    total = total.with_findings(_find_lost_spans(run), options)
    run.history.metrics = gate.get_history()

    # A finding of some spans replaces the same finding of all rows. The exception is that there
    # are no rows at all, which `accept` must not let through.
    reported = {
        _get_finding_key(finding)
        for part in partial
        for finding in part.findings
        if finding.status == "violated" and finding.kind != "NO_DATA_IN_SPAN"
    }
    total = _drop_findings(total, lambda finding: _get_finding_key(finding) in reported)
    # The user's row checks may have changed, so they also run on the old spans.
    spans = list(profile.spans) if run.has_named_spans and len(profile.spans) > 1 else []
    is_sampled = _count_rows(profile.statistics) < source.num_rows
    total = _check_rows(run, replace(total, spans=spans), source, options, sampled=is_sampled)
    total = _drop_findings(total, lambda f: not f.span and _get_finding_key(f) in reported)
    result = _add_duplicate_files(run, Validation.join([*partial, total]), options)
    return result.with_findings(find_unresolved_findings(run, result.findings, options), options)


def _drop_metrics(baseline: Baseline) -> Baseline:
    """Workers do not need the metric history, which would be copied to each."""
    return replace(baseline, history=replace(baseline.history, metrics=[]))


def _drop_widened_types(result: Validation) -> Validation:
    """Text in one span makes a column text in all, so blame only the spans with invalid rows."""
    kind = "UNEXPECTED_DATA_TYPE"
    located = {f.feature for f in result.findings if f.kind == kind and f.examples}
    return _drop_findings(
        result, lambda f: f.kind == kind and f.feature in located and not f.examples
    )


def _add_duplicate_files(run: Run, result: Validation, options: ValidationOptions) -> Validation:
    """Report the files that were delivered twice, in place of the duplicated rows that result."""
    copies = list(find_duplicate_files(run)) if options.drift.enabled else []
    if not copies:
        return result
    spans = {finding.span for finding in copies}
    is_one_delivery = not run.has_named_spans or len(run.profile.spans) == 1
    return _drop_findings(
        result,
        lambda f: (
            f.kind in ("DUPLICATE_ROWS", "ROW_COUNT_DRIFT") and (is_one_delivery or f.span in spans)
        ),
    ).with_findings(copies, options)


def _validate_files(
    run: Run, names: Sequence[str], options: ValidationOptions, gate: Gate
) -> Validation:
    """Validate new files as one delivery: one file may be empty, or hold one range of values."""
    source, selected, history = run.settled(), set(names), run.baseline.history
    partitions = [part for part in source.partitions if redact_urls(part.span) in selected]
    files = replace(source, partitions=partitions)
    statistics = run.profile.spans[names[0]].parse_statistics() if len(names) == 1 else None
    statistics = statistics or stats.generate_statistics(
        files, run.profile.options, runner=run.runner
    )
    result = validation.validate(
        statistics,
        run.schema,
        run.baseline.statistics,
        options=options,
        previous_span_rows=[count * len(names) for count in history.span_row_counts],
        previous_drift=history.drift_records,
    )
    result = _drop_findings(result, lambda finding: finding.kind in _MINIMUM_COUNT_KINDS)
    if options.drift.enabled:
        sampler = validation.RowSampler()
        (state,) = core.scan(files, [sampler], runner=run.runner, label="").states
        metrics = validation.compute_span_metrics(
            statistics, None, sampler.result(state), file_count=len(names), is_increment=True
        )
        result = gate.check_delivery(result, metrics)
    result = _check_rows(run, result, files, replace(options, row_checks=()))
    span = names[0] if len(names) == 1 else f"the {len(names):,} new files"
    return replace(
        result,
        findings=[replace(finding, span=span) for finding in result.findings],
        drift=[replace(feature, span=span) for feature in result.drift],
    )


def _find_lost_spans(run: Run) -> Iterator[Finding]:
    """Report spans that vanished while others stayed, unless a window explains it."""
    history, spans = run.baseline.history, run.profile.spans
    files = run.input if isinstance(run.input, Input) else None
    excluded = set(map(redact_urls, files.excluded_spans if files else ()))
    previous = [name for name in history.state_digests if name not in excluded]
    lost = [name for name in previous if name not in spans]
    is_selecting = files and (files.window or files.start_span is not None)
    min_fraction = (
        _MIN_KEPT_FRACTION if files and not is_selecting else _MIN_KEPT_FRACTION_OF_WINDOW
    )
    is_window = lost == previous[: len(lost)] and len(spans) >= min_fraction * len(previous)
    has_old_spans = len(run.profile.new_spans) < len(spans)
    if has_old_spans and not is_window and history.source == run.history.source:
        yield Finding(
            kind="SPANS_LOST",
            severity="warning",
            constraint="the baseline's spans",
            limit=len(previous),
            observed=len(spans),
            message=f"The data lacks {len(lost):,} of the baseline's {len(previous):,} spans: "
            f"{format_list(lost, 3)}.",
        )


def _check_rows(
    run: Run,
    result: Validation,
    rows: core.Source,
    options: ValidationOptions,
    sampled: bool = False,
) -> Validation:
    return validation.check_rows(
        result, rows, options, sampled=sampled, runner=run.runner, cache=run.cache
    )


def _count_rows(statistics: DatasetFeatureStatisticsList) -> int:
    return int(stats.get_slice_stats(statistics).num_examples)


def _get_finding_key(finding: Finding) -> tuple[str | None, str, str, str]:
    return finding.feature, finding.kind, finding.constraint, finding.severity


def _drop_findings(result: Validation, predicate: Callable[[Finding], bool]) -> Validation:
    return replace(result, findings=[f for f in result.findings if not predicate(f)])


def _select_row_counts(history: History, row_count: int) -> list[int]:
    """Return the history of spans or of whole runs, whichever `row_count` is closer to."""

    def compute_distance(counts: list[int]) -> float:
        return abs(math.log((counts[-1] + 1) / (row_count + 1))) if counts else math.inf

    return min(history.span_row_counts, history.run_row_counts, key=compute_distance)
