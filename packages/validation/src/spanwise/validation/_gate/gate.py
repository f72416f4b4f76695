"""The entry points: check one span against a history, or several spans against each other."""

import bisect
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
from tensorflow_metadata.proto.v0.schema_pb2 import Feature, Schema

from spanwise.stats import format_path
from spanwise.validation._finding import Finding, Severity
from spanwise.validation._gate import span_rules
from spanwise.validation._gate.bounds import compute_drift_limit
from spanwise.validation._gate.breaks import MIN_HISTORY_LENGTH, Break
from spanwise.validation._gate.comparison import SpanComparison
from spanwise.validation._gate.feature_rules import find_feature_breaks
from spanwise.validation._gate.metrics import Metric, SpanMetrics
from spanwise.validation._gate.review import (
    ABSENCE_KINDS,
    Reviewer,
    find_false_advances,
    is_learned,
)
from spanwise.validation._options import ValidationOptions
from spanwise.validation._result import Validation
from spanwise.validation._schema.accessors import get_active_features
from spanwise.validation._schema.constraints import apply_severities, resolve_constraints

_NEIGHBOR_COUNT = 14
_MIN_FIRST_RUN_ROW_COUNT = 20
_VALUE_LOSS_KINDS = {"CONSTANT_COLUMN", "ALL_VALUES_LOST", "MISSING_RATE_JUMP", "SENTINEL_VALUE"}
_MIN_ROW_COUNT_RATIO = 1.5


def check_span(
    result: Validation,
    span: SpanMetrics,
    history: Sequence[SpanMetrics],
    options: ValidationOptions | None = None,
) -> Validation:
    """Return `result` with the breaks of `span`, and without the drift that is ordinary for it.

    Args:
        result: What `validate` returned for the span.
        span: The span's metrics.
        history: The metrics of the earlier spans that had no error, oldest first.
        options: Those that `validate` was given.
    """
    options = options or ValidationOptions()
    history = [entry for entry in history if entry.row_count]
    if not history or not span.row_count or not options.drift.enabled:
        return result
    gate = _Gate(result.schema, options)
    with np.errstate(all="ignore"):
        comparison = SpanComparison(span, history)
        breaks = gate.find_breaks(comparison)
        findings = [*result.findings, *find_false_advances(result.drift, comparison)]
        findings = gate.merge_findings(comparison, findings, breaks)
    flagged = {finding.feature for finding in findings}
    drift = [
        replace(entry, status="drifted" if entry.feature in flagged else "stable")
        if entry.feature in flagged or entry.status == "drifted"
        else entry
        for entry in result.drift
    ]
    return replace(result, findings=findings, drift=drift)


def compare_spans(
    spans: Sequence[SpanMetrics], schema: Schema, options: ValidationOptions | None = None
) -> list[Finding]:
    """Return the breaks among `spans`, which have distinct names, are in order and have no history.

    A gross break is an error. Any other is a warning, since a long series has some unusual days.
    """
    options = options or ValidationOptions()
    spans = [span for span in spans if span.row_count]
    if len(spans) < 2 or not options.drift.enabled:
        return []
    gate, findings = _Gate(schema, options), []
    with np.errstate(all="ignore"):
        suspects = gate.find_suspects(spans)
        if 2 * len(suspects) > len(spans):  # The first span may be the broken one.
            suspects = min(suspects, gate.find_suspects(spans[::-1]), key=len)
        trusted = [index for index, span in enumerate(spans) if span not in suspects]
        for index, span in enumerate(spans):
            # The first spans had too little history, so they are compared with later ones too.
            if span not in suspects and not index < span_rules.MIN_ROW_COUNT_HISTORY < len(spans):
                continue
            neighbors = [spans[other] for other in _select_neighbors(trusted, index)]
            for entry in gate.find_breaks(SpanComparison(span, neighbors)) if neighbors else ():
                finding = entry.finding
                if finding.kind == "ALL_VALUES_LOST" and _is_added_later(finding, spans[:index]):
                    continue
                is_partial = index == 0 and finding.kind == "SPAN_TRUNCATED"
                # Among many tiny spans, some differ grossly by chance.
                is_small = max(span.row_count, neighbors[0].row_count) < _MIN_FIRST_RUN_ROW_COUNT
                is_error = entry.is_gross and not is_partial and not is_small
                severity: Severity = "error" if is_error else "warning"
                findings.append(replace(finding, span=span.name, severity=severity))
    return apply_severities(findings, options, schema)


def _select_neighbors(indices: Sequence[int], index: int) -> list[int]:
    """Return the sorted `indices` that are nearest to `index`, without `index` itself."""
    position = bisect.bisect(indices, index)
    nearby = indices[max(position - _NEIGHBOR_COUNT - 1, 0) : position + _NEIGHBOR_COUNT]
    others = sorted((other for other in nearby if other != index), key=lambda i: abs(i - index))
    return sorted(others[:_NEIGHBOR_COUNT])


def _is_added_later(finding: Finding, earlier_spans: Sequence[SpanMetrics]) -> bool:
    """Return whether none of `earlier_spans` has a value of the feature of `finding`."""
    return not any(
        span.values[span.features.index(finding.feature), Metric.COUNT]
        for span in reversed(earlier_spans)
        if finding.feature in span.features
    )


class _Gate:
    """The rules, with the features and severities of one schema and its options."""

    def __init__(self, schema: Schema, options: ValidationOptions) -> None:
        self._schema, self._options = schema, options
        constraints = resolve_constraints(schema, options.constraints)
        self._constraints = {format_path(path): entry for path, entry in constraints.items()}
        self._features: Mapping[str, Feature] = {
            format_path(path): feature
            for path, feature in get_active_features(schema, options.environment).items()
            if path not in constraints or constraints[path].drift is not False
        }
        # The user has stated how often these may be missing.
        self._optional = {n for n, entry in self._constraints.items() if entry.presence is not None}

    def find_breaks(self, comparison: SpanComparison) -> list[Break]:
        """Return one break of the whole span, which explains all others, or else its features'."""
        span, history = comparison.span, comparison.history
        candidates = [
            span_rules.check_repeated(span, history),
            span_rules.check_duplicates(span, history),
        ]
        if self._options.drift.row_count_ratio is None:
            row_counts = span_rules.RowCountComparison.fit(span, history)
            candidates.append(row_counts.check_truncated(len(history)))
        reported = (e for e in candidates if e and self._is_reported(e, len(history)))
        span_break = next(reported, None)
        if span_break and span_break.finding.kind != "DUPLICATE_ROWS":
            return [span_break]
        breaks = [
            entry
            for entry in find_feature_breaks(comparison, self._features, self._optional)
            if self._is_reported(
                entry, comparison.get_feature(entry.finding.feature or "").span_count
            )
        ]
        # Rows also become equal if the columns that distinguished them lose their values.
        is_explained = any(entry.finding.kind in _VALUE_LOSS_KINDS for entry in breaks)
        return [span_break] if span_break and not is_explained else breaks

    def find_suspects(self, spans: Sequence[SpanMetrics]) -> set[SpanMetrics]:
        """Return the spans that would have had a break in daily runs."""
        history, suspects = [spans[0]], set()
        for previous, span in itertools.pairwise(spans):
            breaks = self.find_breaks(SpanComparison(span, history[-_NEIGHBOR_COUNT:]))
            if breaks:
                suspects.add(span)
            # A lasting change that is not gross becomes the new level.
            is_lasting = previous in suspects
            if not breaks or (is_lasting and not any(entry.is_gross for entry in breaks)):
                history.append(span)
        return suspects

    def merge_findings(
        self, comparison: SpanComparison, findings: Sequence[Finding], breaks: Sequence[Break]
    ) -> list[Finding]:
        """Return one finding for each cause, from the validator's `findings` and the `breaks`."""
        span, history, drift = comparison.span, comparison.history, self._options.drift
        # A threshold that the user set for a feature holds regardless of the history.
        fixed = {n for n, entry in self._constraints.items() if entry.drift not in (None, True)}
        features = {name: entry for name, entry in self._features.items() if name not in fixed}
        limit = compute_drift_limit(drift.significance, len(features), len(history))
        # The schema's finding names an absent column. A break explains a change of inferred type.
        kinds = {entry.finding.feature: entry.finding.kind for entry in breaks}
        specific = [
            finding
            for finding in findings
            if finding.kind in ABSENCE_KINDS and kinds.get(finding.feature) == "ALL_VALUES_LOST"
        ]
        others = [finding for finding in findings if finding not in specific]
        kept = [*specific, *Reviewer(comparison, features, limit).review(others, breaks)]
        explained = {finding.feature for finding in specific}
        kept += [
            replace(entry.finding, span=span.name)
            for entry in breaks
            if entry.finding.feature not in explained
        ]
        has_span_break = any(entry.finding.feature is None for entry in breaks)
        if has_span_break or len(history) >= MIN_HISTORY_LENGTH:
            kept = [
                finding for finding in kept if finding.kind != "TOO_LITTLE_DATA" or finding.feature
            ]
        knows_row_counts = len(history) >= span_rules.MIN_ROW_COUNT_HISTORY
        if has_span_break or (knows_row_counts and drift.row_count_ratio is None):
            kept = [finding for finding in kept if finding.kind != "ROW_COUNT_DRIFT"]
            kept += () if has_span_break else _check_row_count(comparison, limit)
        return apply_severities(kept, self._options, self._schema)

    def _is_reported(self, entry: Break, history_length: int) -> bool:
        is_proven = entry.is_gross or history_length >= MIN_HISTORY_LENGTH
        return is_proven and bool(apply_severities([entry.finding], self._options, self._schema))


def _check_row_count(comparison: SpanComparison, limit: float) -> Iterator[Finding]:
    span = comparison.span
    counts = span_rules.RowCountComparison.fit(span, comparison.history)
    ratio = span.row_count / counts.typical
    if abs(counts.drift_score) >= limit and max(ratio, 1 / ratio) >= _MIN_ROW_COUNT_RATIO:
        yield Finding(
            kind="ROW_COUNT_DRIFT",
            severity="warning",
            constraint=f"drift.row_count.{'min' if ratio < 1 else 'max'}",
            limit=round(counts.typical),
            observed=span.row_count,
            rows_affected=abs(span.row_count - round(counts.typical)),
            span=span.name,
            message=f"The data has {counts.describe()}.",
        )


def drop_learned_findings(result: Validation) -> Validation:
    """Return `result` without the findings whose limits were inferred from earlier data."""
    features = {format_path(p): f for p, f in get_active_features(result.schema, None).items()}
    findings = [f for f in result.findings if not is_learned(f, features.get(f.feature or ""))]
    return replace(result, findings=findings)
