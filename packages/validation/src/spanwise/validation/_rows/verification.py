"""`check_rows`, which reads the data for what statistics lack: exact counts and example rows."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

from spanwise.core import Cache, ConfigError, LocalRunner, Runner, SettledSource, as_source, scan
from spanwise.stats import format_path
from spanwise.validation._finding import CONTEXT_COLUMN_COUNT, Finding
from spanwise.validation._options import ValidationOptions
from spanwise.validation._paths import parse_path
from spanwise.validation._predicates.predicates import RowPredicate
from spanwise.validation._result import Validation
from spanwise.validation._rows.checker import RowChecker, derive_custom_rules
from spanwise.validation._rows.counter import ViolationCounter, ViolationCounts, check_counts
from spanwise.validation._rows.uniqueness import find_duplicates
from spanwise.validation._schema import accessors, tags
from spanwise.validation._schema.constraints import apply_severities
from spanwise.validation._schema.row_rules import RowRule

_DUPLICATES = "DUPLICATE_VALUES"

type _Span = str | None
"""The name of a span, or None for all the data."""


def check_rows(
    validation: Validation,
    data: Any,
    options: ValidationOptions | None = None,
    *,
    sampled: bool = False,
    runner: Runner | None = None,
    cache: Cache | None = None,
) -> Validation:
    """Return `validation`, completed from the `data` that its statistics describe.

    It adds example rows and exact counts to findings, evaluates the checks that statistics could
    not, and runs `options.row_checks`. It reads only the columns and spans that these need.

    Args:
        data: A source, or any value that `core.as_source` accepts.
        sampled: Whether the statistics describe only a sample. Every rule that a single row can
            violate is then checked on all rows.

    Raises:
        ConfigError: If `data` lacks a span of `validation`, or a row check raises or does not
            return one boolean per row.
    """
    options, runner = options or ValidationOptions(), runner or LocalRunner()
    if sampled and not any(finding.kind == "NO_DATA_IN_SPAN" for finding in validation.findings):
        validation = validation.with_findings(_make_pending_findings(validation, options))
    custom_rules = derive_custom_rules(options)
    custom_spans: Sequence[_Span] = (validation.spans or [None]) if custom_rules else []
    predicates = [finding.row_predicate for finding in validation.findings if finding.row_predicate]
    predicates += [rule.predicate for rule in custom_rules]
    if not predicates and all(finding.kind != _DUPLICATES for finding in validation.findings):
        return validation
    source = as_source(data).settled(runner=runner, cache=cache)
    if not source.num_rows:
        return validation
    context_columns = source.schema.names[:CONTEXT_COLUMN_COUNT]
    counter = ViolationCounter([*dict.fromkeys(predicates)], options.num_examples, context_columns)
    spans = [finding.span for finding in validation.findings if finding.row_predicate]
    counts_by_span = _count_violations(source, [*custom_spans, *spans], counter, runner, cache)

    findings, evaluated = [], []
    rules: dict[RowPredicate | None, RowRule] = {}
    for finding in validation.findings:
        counts = counts_by_span.get(finding.span, {}).get(finding.row_predicate)
        if finding.kind == _DUPLICATES and finding.feature is not None:
            rows, path = _select_spans(source, [finding.span]), parse_path(finding.feature)
            duplicates = find_duplicates(rows, path, options.num_examples, runner)
            evaluated += _set_span(duplicates, finding.span)
        elif counts and finding.status == "not_evaluated":
            rules = rules or {rule.predicate: rule for rule in RowChecker(validation.schema).rules}
            evaluated += _set_span(check_counts(rules[finding.row_predicate], counts), finding.span)
        elif counts and (count := counts["invalid_rows"]):
            exact: dict[str, Any] = {"rows_affected": count, "share": count / counts["rows"]}
            findings.append(dataclasses.replace(finding, examples=counts["examples"], **exact))
        else:
            findings.append(finding)
    findings += apply_severities(evaluated, options, validation.schema)
    for span in custom_spans:
        for rule in custom_rules:
            findings += _set_span(check_counts(rule, counts_by_span[span][rule.predicate]), span)
    return dataclasses.replace(validation, findings=findings)


def _set_span(finding: Finding | None, span: _Span) -> list[Finding]:
    return [dataclasses.replace(finding, span=span)] if finding else []


def _make_pending_findings(validation: Validation, options: ValidationOptions) -> Iterator[Finding]:
    """Yield an unevaluated finding for each rule that rows outside a sample may violate."""
    schema, environment = validation.schema, options.environment
    rules = RowChecker(schema, ValidationOptions(environment=environment)).strict_rules
    pending = [rule.make_finding(rule.reason) for rule in rules]
    for path, feature in accessors.get_active_features(schema, environment).items():
        if tags.get_tag(feature, "unique"):
            pending.append(Finding(feature=format_path(path), kind=_DUPLICATES, message="repeats"))
    reported = {(finding.feature, finding.kind) for finding in validation.findings}
    for finding in pending:
        kinds = finding.kind, "SCHEMA_MISSING_COLUMN"
        if reported.isdisjoint((finding.feature, kind) for kind in kinds):
            yield dataclasses.replace(finding, status="not_evaluated")


def _select_spans(source: SettledSource, spans: Sequence[_Span]) -> SettledSource:
    if None in (requested := set(spans)):
        return source
    if unknown := requested - {partition.span for partition in source.partitions}:
        raise ConfigError(f"the validation names span {unknown.pop()!r}, which the data lacks")
    partitions = [partition for partition in source.partitions if partition.span in requested]
    return dataclasses.replace(source, partitions=partitions)


def _count_violations(
    source: SettledSource,
    spans: Sequence[_Span],
    counter: ViolationCounter,
    runner: Runner,
    cache: Cache | None,
) -> dict[_Span, dict[RowPredicate | None, ViolationCounts]]:
    if not counter.predicates:
        return {}
    result = scan(
        _select_spans(source, spans),
        [counter],
        runner=runner,
        cache=cache,
        each_span=_get_span_state if any(span is not None for span in spans) else None,
        label="Checking rows",
    )
    states: list[tuple[_Span, Any]] = [(None, result.states[0]), *result.spans.items()]
    return {span: dict(zip(counter.predicates, state, strict=True)) for span, state in states}


def _get_span_state(span: str, states: Sequence[Any]) -> Any:
    return states[0]
