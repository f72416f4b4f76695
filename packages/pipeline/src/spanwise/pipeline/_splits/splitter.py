"""The final split of each row: by the rule, except where published rows must keep theirs."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Literal

import pyarrow as pa

from spanwise import core, split_builder
from spanwise.core.formatting import format_list
from spanwise.core.fs.checksums import compute_checksum
from spanwise.pipeline._input.files import get_fixed_prefix
from spanwise.pipeline._output.baseline import Baseline, History
from spanwise.pipeline._profile_result import SpanSummary
from spanwise.pipeline._splits.comparison import PublishedRows, SplitComparison, get_span_ranges
from spanwise.pipeline._splits.state import SpanState, SplitState
from spanwise.pipeline._text import redact_urls
from spanwise.split_builder import HashRule, SplitRule
from spanwise.validation import Finding

_MAX_RARE_FRACTION = 0.02
"""A column that so few rows have may be absent only because those rows are."""

type _RowCounts = Mapping[str, int | None]


class Splitter:
    """Keeps published rows in their splits, and reports the held-out rows that it cannot keep.

    Args:
        rule: The configured rule.
        baseline: Has the previous rule, its pins and the published dataset.
        history: Receives this run's pins.
        has_named_spans: Whether the source's path has `{span}`.
        runner: Runs any further scans.

    Attributes:
        rule: The rule, pinned to the baseline and, after `prepare`, ready to assign rows.
        state: The overrides of the rule, once `assign` has been called.
        findings: Changes of the rule, and moves of held-out rows.
        facts: Lines for the summary, by label.
    """

    def __init__(
        self,
        rule: SplitRule,
        baseline: Baseline,
        history: History,
        has_named_spans: bool,
        runner: core.Runner,
    ) -> None:
        self._baseline, self._history, self._runner = baseline, history, runner
        self._has_named_spans = has_named_spans
        self.state = SplitState()
        self.findings: list[Finding] = []
        self.facts: dict[str, str] = {}
        self.rule = self._unprepared_rule = rule.pinned(baseline.history.pins.get("split"))
        self._previous = self._load_previous_state()
        history.pins["split_rule"] = description = rule.describe()
        self._previous_description = baseline.history.pins.get("split_rule", description)
        self._is_same_rule = self._previous_description == description
        if not self._is_same_rule:
            message = f"The split rule was {self._previous_description}, and is now {description}."
            self._add_finding("SPLIT_CHANGED", "warning", message)

    @property
    def whole_row_rule(self) -> HashRule | None:
        """The rule, if it hashes whole rows."""
        return (
            self.rule if isinstance(self.rule, HashRule) and self.rule.hashes_whole_rows else None
        )

    @property
    def expects_overrides(self) -> bool:
        """Whether the baseline shows that the rule alone will not give the rows' splits."""
        is_by_file = isinstance(self.rule, split_builder.SourceSplit)
        return is_by_file or (self._is_same_rule and self._previous.has_overrides)

    def prepare(self, source: core.Source, cache: core.Cache | None) -> None:
        """Let the rule read `source`, if it must."""
        self.rule = self._unprepared_rule.prepared(source, runner=self._runner, cache=cache)

    def assign(
        self,
        source: core.SettledSource,
        spans: Mapping[str, SpanSummary],
        frequent_hashes: list[int],
        *,
        has_complete_statistics: bool,
    ) -> None:
        """Decide the overrides for the scanned `source`, and check the published rows.

        Args:
            source: All rows.
            spans: The summary of each span.
            frequent_hashes: The result of `FrequentRowCounter`.
            has_complete_statistics: Whether `is_new` reflects every row and column of a span.
        """
        try:
            self.rule.check(source.schema)
        except core.ConfigError as error:
            if self._baseline.directory is None:
                raise
            raise core.ConfigError(f"{error}. {self._baseline.describe_origin()}") from error
        self.state = self._inherit_state(source, spans)
        if frequent_hashes and (rule := self.whole_row_rule) and rule.spreads_frequent_rows:
            self._add_frequent_rows(source, frequent_hashes)
        changed_spans = self._find_changed_spans(source, spans, has_complete_statistics)
        may_move = self._may_move_rows(changed_spans)
        if may_move and (message := self._compare_with_published(source, changed_spans)):
            self._add_finding("SPLIT_MOVED", "error", message)
        self._history.pins["split_state"] = self.state.to_json()

    def apply(self, source: core.SettledSource) -> tuple[core.SettledSource, SplitRule]:
        """Return a source and a rule that together give the final splits of `source`."""
        if isinstance(self.rule, split_builder.SourceSplit):
            return self.rule.apply(source)
        rule = self.whole_row_rule
        if rule is None or not self.state.has_overrides:
            return source, self.rule
        spans = get_span_ranges(source)
        overrides = {span: self.state.get_overrides(self._get_name(span)) for span in spans}
        return split_builder.apply_overrides(source, rule, overrides)

    def pin_rule(self, schema: pa.Schema, present_fractions: Mapping[str, float]) -> None:
        """Record the rule's pins, given the fraction of rows that has a value in each column."""
        pins = self._history.pins
        pins["split"] = self.rule.pins(schema)
        if self.whole_row_rule is None:
            return
        columns = pins["split"]["hashed_columns"]
        present = [name for name in columns if present_fractions.get(name)]
        pins["split_inputs"] = {name: {"share": present_fractions[name]} for name in present}
        previous = self._baseline.history.pins.get("split_inputs", {})
        kept = {name for name, entry in previous.items() if entry["share"] <= _MAX_RARE_FRACTION}
        kept.update(present)
        # A null adds nothing to a hash, so an empty column can be left out, and filled later.
        pins["split"]["hashed_columns"] = [name for name in columns if name in kept]

    def _add_finding(self, kind: str, severity: Literal["error", "warning"], message: str) -> None:
        constraint = "the baseline's split"
        self.findings.append(
            Finding(kind=kind, severity=severity, constraint=constraint, message=message)
        )

    def _get_name(self, span: str) -> str:
        return _make_relative(redact_urls(span), self._history.source)

    def _load_previous_state(self) -> SplitState:
        directory, history = self._baseline.directory, self._baseline.history
        if directory is None or "split_rule" not in history.pins:
            return SplitState()
        if "split_state" in history.pins:
            return SplitState.from_json(history.pins["split_state"], directory)
        names = (_make_relative(span, history.source) for span in history.state_digests)
        return SplitState({name: SpanState() for name in names})

    def _inherit_state(
        self, source: core.SettledSource, spans: Mapping[str, SpanSummary]
    ) -> SplitState:
        """Return today's spans with the baseline's overrides. New spans get all frequent rows."""
        previous = self._previous if self._is_same_rule else SplitState()
        types = [(field.name, str(field.type)) for field in source.schema]
        schema_checksum = compute_checksum(repr(types).encode())
        state = SplitState({}, list(previous.frequent_hashes), previous.id_column, schema_checksum)
        all_frequent = [(0, len(state.frequent_hashes))] if state.frequent_hashes else []
        for span, rows in get_span_ranges(source).items():
            name = self._get_name(span)
            state.spans[name] = replace(
                previous.spans.get(name) or SpanState(frequent_ranges=all_frequent),
                row_count=rows.stop - rows.start,
                checksum=spans[redact_urls(span)].row_checksum,
            )
        return state

    def _add_frequent_rows(self, source: core.SettledSource, frequent_hashes: list[int]) -> None:
        """Split newly frequent rows by position, except in the rows that were published."""
        state, rule = self.state, self._unprepared_rule
        assert isinstance(rule, HashRule)
        if new_hashes := sorted(set(frequent_hashes) - set(state.frequent_hashes)):
            state.frequent_hashes += new_hashes
            published = self._previous.spans if self._is_same_rule else {}
            for name, span in state.spans.items():
                published_count = published[name].row_count if name in published else 0
                start = (span.row_count or 0) if published_count is None else published_count
                kept_ranges = [pair for pair in span.frequent_ranges if pair[0] < start]
                span.frequent_ranges = [*kept_ranges, (start, len(state.frequent_hashes))]
            self.prepare(split_builder.exclude_frequent_rows(source, rule, frequent_hashes), None)
        self.facts["Repeated"] = (
            f"{len(frequent_hashes):,} distinct rows repeat very often, so new copies are split "
            "by position (split.identical_rows=together prevents that)"
        )

    def _find_changed_spans(
        self, source: core.SettledSource, spans: Mapping[str, SpanSummary], is_complete: bool
    ) -> _RowCounts:
        """Return the previous row count of each known span whose rows may have changed."""
        is_retyped = self._previous.schema_checksum not in (None, self.state.schema_checksum)
        changed_spans = {}
        for span in get_span_ranges(source):
            name = self._get_name(span)
            previous, current = self._previous.spans.get(name), self.state.spans[name]
            if previous is None:
                continue
            if previous.checksum and current.checksum:
                is_changed = previous.checksum != current.checksum
            else:
                is_changed = is_retyped or not is_complete or spans[redact_urls(span)].is_new
            if is_changed:
                changed_spans[span] = previous.row_count
        return changed_spans

    def _may_move_rows(self, changed_spans: _RowCounts) -> bool:
        """Whether any published row may now have another split. New spans hold new rows."""
        rule, previous_names = self._unprepared_rule, list(self._previous.spans)
        if not previous_names:
            return False
        if isinstance(rule, split_builder.TimeSplit) and not (self._is_same_rule and rule.starts):
            # The boundaries of a time split move forward by definition.
            return not self._previous_description.startswith(f"TimeSplit(column={rule.column!r},")
        if changed_spans or not self._is_same_rule:
            return True
        lost_names = [name for name in previous_names if name not in self.state.spans]
        is_same_feed = (
            self._has_named_spans and self._history.source == self._baseline.history.source
        )
        is_window = lost_names == previous_names[: len(lost_names)] and (
            is_same_feed or len(lost_names) < len(previous_names)
        )
        return not is_window

    def _compare_with_published(
        self, source: core.SettledSource, changed_spans: _RowCounts
    ) -> str | None:
        """Pin corrected rows by id, and describe any held-out rows that move nonetheless."""
        assert self._baseline.directory is not None
        try:
            published = PublishedRows.load(self._baseline.directory / "dataset")
        except core.DataError as error:
            return f"The published rows changed, and their splits cannot be checked: {error}."
        shared_columns = set(published.source.schema.names).intersection(source.schema.names)
        if not shared_columns or not published.source.num_rows:
            return None
        columns, id_candidates, rule = sorted(shared_columns), [], self.whole_row_rule
        if rule and self._is_same_rule:
            columns = sorted(shared_columns.intersection(rule.hashed_columns or columns))
            id_columns = {self.state.id_column} if self.state.id_column else shared_columns
            id_candidates = published.find_id_candidates(id_columns)
        comparison = SplitComparison(
            published, *self.apply(source), columns, id_candidates, self._runner
        )
        self._pin_ids(source, comparison)
        message = self._describe_moves(comparison, changed_spans)
        previous_columns = self._baseline.history.pins.get("split", {}).get("hashed_columns", ())
        lost_columns = [name for name in previous_columns if name not in source.schema.names]
        if message and rule and lost_columns:
            message += f" The split hashed {format_list(lost_columns, 8)}, which the data lacks."
        return message

    def _pin_ids(self, source: core.SettledSource, comparison: SplitComparison) -> None:
        positions, id_hashes, id_splits = comparison.pin_by_id()
        if not len(positions):
            return
        self.state.id_column = comparison.id_column
        for span, rows in get_span_ranges(source).items():
            pinned = slice(*positions.searchsorted([rows.start, rows.stop]))
            self.state.spans[self._get_name(span)].pin_ids(id_hashes[pinned], id_splits[pinned])
        self.facts["Corrected"] = (
            f"{len(positions):,} changed rows were kept in their splits by {comparison.id_column}"
        )

    def _describe_moves(self, comparison: SplitComparison, changed_spans: _RowCounts) -> str | None:
        if moved_count := comparison.count_moved_rows():
            return f"{moved_count:,} published held-out rows would move into training."
        if self.whole_row_rule and comparison.id_column is None:
            spans = comparison.find_edited_spans(changed_spans, is_redelivery=self._has_named_spans)
            if spans:
                return (
                    f"Published rows of {format_list(spans, 3, redact_urls)} changed, and no "
                    "column is a unique id, so held-out rows may move into training."
                )
        allow_edit = self.whole_row_rule is not None or not self._is_same_rule
        ignored_columns = [] if allow_edit else self.rule.required_columns
        if comparison.id_column is not None:
            ignored_columns = [comparison.id_column]
        if similar_count := comparison.count_similar_rows(ignored_columns, allow_edit=allow_edit):
            return (
                f"About {similar_count:,} published held-out rows would move into training with "
                f"other values in {format_list(ignored_columns, 8) or 'one column'}."
            )
        return None


def _make_relative(span: str, source: str) -> str:
    """Remove the source's directory, which may be renamed, from a span that is a file path."""
    return "" if span == source else span.removeprefix(f"{get_fixed_prefix(source)}/")
