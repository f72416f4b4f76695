"""The base class of steps, and the state that the steps of one run share."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum, StrEnum
from typing import Any, ClassVar, TypedDict

import pyarrow as pa
from rich.console import RenderableType
from tensorflow_metadata.proto.v0 import schema_pb2
from tensorflow_metadata.proto.v0.statistics_pb2 import DatasetFeatureStatisticsList

from spanwise import core, split_builder, table_io
from spanwise.pipeline._checks import Checks
from spanwise.pipeline._input.files import Input, find_inner_source
from spanwise.pipeline._input.inheritance import get_expected_types, inherit_types
from spanwise.pipeline._input.planned_source import PlannedSource
from spanwise.pipeline._input.query_counts import QueryReport
from spanwise.pipeline._input.span_selection import SpanHasher
from spanwise.pipeline._output.baseline import Baseline, FailedSpan, History
from spanwise.pipeline._output.directory import Output
from spanwise.pipeline._profile_result import ProfileResult
from spanwise.pipeline._splits.splitter import Splitter
from spanwise.pipeline._text import redact_urls
from spanwise.report import Report
from spanwise.validation import Auditor, Finding, Note, Validation, next_schema


class ExitStatus(IntEnum):
    SUCCESS = 0
    ERROR = 1
    FAILED_VALIDATION = 3
    INTERRUPTED = 130


class StepResult(StrEnum):
    """A result that a step stores in the attribute of `Run` with this name."""

    SPLITTER = "splitter"
    PROFILE = "profile"
    LAYOUT = "layout"


class RowCounts(TypedDict, total=False):
    """The `rows` of `run.json`."""

    read: int
    set_aside: int
    filtered: int
    unmatched: list[int]
    quarantined: int
    duplicates: int
    written: int
    reused: int
    splits: dict[str, int]


@dataclass(frozen=True)
class SkippedSpans:
    """The spans that `validation.skip_failed_spans` left out, and why."""

    names: Sequence[str] = ()
    findings: Sequence[Finding] = ()
    failures: dict[str, FailedSpan] = field(default_factory=dict)


class Step(ABC):
    """One stage of a pipeline. Steps communicate through the `Run`.

    Attributes:
        requires: The results that preceding steps must provide. `Pipeline` checks this.
        provides: The results that this step stores in the run.
        requires_valid_data: Whether the step is skipped once the data has failed validation.
        uses_baseline: Whether the step makes the previous output the default baseline.
        rereads_source: Whether the step reads all rows again, so parsed batches are worth keeping.
    """

    requires: ClassVar[tuple[StepResult, ...]] = ()
    provides: ClassVar[tuple[StepResult, ...]] = ()
    requires_valid_data: ClassVar[bool] = False
    uses_baseline: ClassVar[bool] = False
    rereads_source: ClassVar[bool] = False

    def start(self, run: Run) -> None:  # noqa: B027
        """Register work for the shared scan. It is called on every step before any runs."""

    @abstractmethod
    def run(self, run: Run) -> None:
        """Execute the step."""


@dataclass
class Run:
    """The state of one run of a pipeline.

    Attributes:
        input: The `source` option: an `Input`, or the user's source or table.
        history: What the next run inherits if this run's data is accepted.
        accumulators: Steps add to these in `start`, and `Profile` scans them with the statistics.
        results: The result of each of `accumulators`, after `Profile`.
        checks: The options of the `Validate` step, if there is one.
        dataset_options: The options of the `WriteDataset` step, if there is one.
        user_schema: The schema from `validation.schema`, or the one that `accept` relaxed.
        findings: From the steps before `Validate`, which applies its severities to them.
        quarantine_findings: From `Quarantine`, with their severities already applied.
        auditor: From `PlanAudit`, until `Audit` has used it.
        notes: From `Audit`. They do not affect the verdict.
        skipped: The spans that failed in earlier attempts, which `input` excludes.
        restart: If a step sets it, the steps start again with these spans skipped.
        facts: The lines of the summary and the report, by label.
        remedies: The alternative actions after a failed validation, in the recommended order.
        metrics: Numbers that steps compute, by name. They are saved, and compared in a sweep.
        report: The page that `WriteReport` saved.
        version: The id of the output's content, once it is published.
        renderables: Further terminal output.
        set_aside: The unreadable rows that the source skipped on request.
        span_checksums: Of the files of each span that was read, which the saved config pins.
        is_source_replaced: Whether a step set `source`, so the same files may give other rows.
    """

    runner: core.Runner
    cache: core.Cache | None
    input: Any
    optional_output: Output | None
    baseline: Baseline
    history: History

    accumulators: dict[str, core.Accumulator[Any, Any]] = field(default_factory=dict)
    results: dict[str, Any] = field(default_factory=dict)
    checks: Checks | None = None
    user_schema: schema_pb2.Schema | None = None
    dataset_options: split_builder.DatasetOptions | None = None

    # Each is unset until a step provides that `StepResult`.
    splitter: Splitter = field(init=False, repr=False)
    profile: ProfileResult = field(init=False, repr=False)
    layout: split_builder.Layout = field(init=False, repr=False)

    findings: list[Finding] = field(default_factory=list)
    quarantine_findings: Sequence[Finding] = ()
    auditor: Auditor | None = None
    notes: list[Note] = field(default_factory=list)
    skipped: SkippedSpans = field(default_factory=SkippedSpans)
    restart: SkippedSpans | None = None
    validation: Validation | None = None
    fitted_values: list[dict[str, Any]] = field(default_factory=list)
    fitted_columns: list[dict[str, Any]] = field(default_factory=list)

    exit_status: ExitStatus = ExitStatus.SUCCESS
    rows: RowCounts = field(default_factory=RowCounts)
    timings: dict[str, float] = field(default_factory=dict)
    facts: dict[str, str] = field(default_factory=dict)
    remedies: list[str] = field(default_factory=list)
    metrics: dict[str, float] = field(default_factory=dict)
    report: Report | None = None
    version: str | None = None
    renderables: list[RenderableType] = field(default_factory=list)

    set_aside: Sequence[dict[str, Any]] = ()
    span_checksums: Mapping[str, str] = field(default_factory=dict)
    is_source_replaced: bool = False
    _source: core.Source | None = None
    _planned: PlannedSource | None = None

    def has_result(self, result: StepResult) -> bool:
        return hasattr(self, result)

    @property
    def output(self) -> Output:
        """Receives the files that steps write."""
        if self.optional_output is None:
            raise core.ConfigError("a step writes a file, but the pipeline has no output")
        return self.optional_output

    @property
    def statistics(self) -> DatasetFeatureStatisticsList | None:
        """The statistics of all rows, or None before `Profile`."""
        return self.profile.statistics if self.has_result(StepResult.PROFILE) else None

    @property
    def schema(self) -> schema_pb2.Schema | None:
        """The schema that the data must meet: the user's, or else the baseline's."""
        return self.baseline.schema if self.user_schema is None else self.user_schema

    @functools.cached_property
    def next_schema(self) -> schema_pb2.Schema:
        """The schema that the next run inherits if this data is accepted."""
        return next_schema(self.schema, self.profile.statistics)

    @property
    def listed_spans(self) -> list[str]:
        """The names of the spans, if they are known before any data is read."""
        spans = self.input.spans if isinstance(self.input, Input) else ()
        return [redact_urls(span.name) for span in spans]

    @property
    def has_named_spans(self) -> bool:
        """Whether each span is a separate delivery, and not one file of a delivery."""
        return not isinstance(self.input, Input) or self.input.has_named_spans

    @property
    def cache_counts(self) -> dict[str, int]:
        return {name: getattr(self.cache, name, 0) for name in ("hits", "misses")}

    @property
    def source(self) -> core.Source:
        """The rows that later steps read. A step may replace it."""
        if self._source is None:
            is_input = isinstance(self.input, Input)
            self._source = self._open_input(self.input) if is_input else core.as_source(self.input)
        return self._source

    @source.setter
    def source(self, source: core.Source) -> None:
        self._source, self.is_source_replaced = source, True

    def plan_source(self) -> Sequence[core.Partition]:
        """Return the partitions of `source`. The next `read_source` reuses them."""
        partitions = self.source.plan(core.MetadataRunner(self.runner), self.cache)
        if not isinstance(self.source, core.SettledSource):
            self._planned = PlannedSource(self.source, partitions)
        return partitions

    def settled(self) -> core.SettledSource:
        """Return the source with its schema and row counts known. It is read only if needed."""
        return self.read_source(
            lambda source: source.settled(runner=self.runner, cache=self.cache), lambda s: s
        )

    def read_source[Result](
        self,
        read: Callable[[core.Source], Result],
        get_settled: Callable[[Result], core.SettledSource],
    ) -> Result:
        """Return `read(source)`, which must read all columns.

        The first call fixes the column types and counts the rows. It calls `read` again if the
        schema requires wider types than were inferred.
        """
        planned, self._planned = self._planned, None
        result = read(planned if planned and planned.inner is self.source else self.source)
        if "read" not in self.rows:
            if isinstance(self.input, Input):
                inferred = get_settled(result).schema
                self.input.report_unused_types(inferred)
                self.input.report_unused_exclusions()
                if widened := self._inherit_types(self.input, inferred):
                    self._source = self._open_input(widened)
                    result = read(self._source)
            self._record_notations()
            self._record_row_counts(get_settled(result))
            self._record_query_counts(len(get_settled(result).schema))
            self._pin_spans(get_settled(result))
        self._source = get_settled(result)
        return result

    def _open_input(self, files: Input) -> core.Source:
        history = self.baseline.history
        return files.open(history.columns, history.pins.get("notations"))

    def _inherit_types(self, files: Input, inferred: pa.Schema) -> Input | None:
        statistics = self.baseline.statistics if self.user_schema is None else None
        expected = get_expected_types(self.schema, statistics)
        return inherit_types(files, self.source, inferred, expected, self.runner, self.cache)

    def _record_notations(self) -> None:
        tables = find_inner_source(self.source, table_io.TableFileSource)
        if tables and tables.notations:
            self.history.pins["notations"] = tables.default_notations | tables.notations

    def _record_query_counts(self, column_count: int) -> None:
        previous = self.history.pins.pop("query_counts", {})
        if not (query := find_inner_source(self.source, table_io.QuerySource)):
            return
        report, known_spans = QueryReport(query), self.baseline.history.state_digests
        self.rows["read"], self.rows["filtered"] = report.read_count, report.filtered_count
        self.rows["unmatched"] = report.unmatched_counts
        self.facts["Read"] = f"{report.read_count:,} rows, {column_count:,} columns"
        self.facts |= report.facts
        self.findings += report.find_drift(
            previous, known_spans, has_named_spans=self.has_named_spans
        )
        self.history.pins["query_counts"] = report.to_json()

    @functools.cached_property
    def span_hasher(self) -> SpanHasher:
        return SpanHasher(self.cache)

    def _pin_spans(self, source: core.SettledSource) -> None:
        if isinstance(self.input, Input) and (self.optional_output or self.input.span_pins):
            self.span_checksums = self.span_hasher.compute_checksums(
                source, self.input.lookup_files
            )
            if self.input.span_pins:
                self.input.span_pins.check_unchanged(self.span_checksums)

    def _record_row_counts(self, source: core.SettledSource) -> None:
        self.rows["read"] = source.num_rows
        self.facts["Read"] = f"{source.num_rows:,} rows, {len(source.schema):,} columns"
        if source.set_aside:
            self.rows["set_aside"] = len(source.set_aside)
            self.facts["Set aside"] = f"{len(source.set_aside):,} unreadable rows"
            self.set_aside = source.set_aside
