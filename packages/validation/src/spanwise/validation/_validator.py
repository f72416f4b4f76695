"""Validation of statistics against a schema, a baseline and user-defined checks."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from statistics import median
from typing import Any

import numpy as np
from tensorflow_metadata.proto.v0.anomalies_pb2 import Anomalies
from tensorflow_metadata.proto.v0.schema_pb2 import Schema
from tensorflow_metadata.proto.v0.statistics_pb2 import (
    DatasetFeatureStatistics,
    DatasetFeatureStatisticsList,
)

from spanwise.core import ConfigError
from spanwise.stats import ALL_EXAMPLES, format_path
from spanwise.validation._checks.conformance import check_conformance
from spanwise.validation._drift.comparators import check_comparators, check_row_count_ratio
from spanwise.validation._drift.detector import detect_drift
from spanwise.validation._drift.history import History
from spanwise.validation._finding import Finding, make_unevaluated_finding
from spanwise.validation._inference.inference import SchemaBuilder, add_named_features
from spanwise.validation._options import ValidationOptions, get_function_name
from spanwise.validation._paths import parse_path
from spanwise.validation._result import FeatureDrift, Validation
from spanwise.validation._schema.accessors import copy_schema, get_active_features
from spanwise.validation._schema.constraints import (
    apply_severities,
    build_effective_schema,
    check_environment,
)
from spanwise.validation._statistics.dataset_view import DatasetView, Statistics

_ABSENCE_KINDS = {"SCHEMA_MISSING_COLUMN", "FEATURE_TYPE_NOT_PRESENT", "ALL_VALUES_LOST"}
# A drift finding is redundant if its feature has a schema finding of one of these kinds.
_SUPERSEDING_KINDS = {
    "ALL_VALUES_LOST": _ABSENCE_KINDS,
    "MISSING_RATE_DRIFT": {*_ABSENCE_KINDS, "FEATURE_TYPE_LOW_FRACTION_PRESENT"},
    "NAN_RATE_DRIFT": {"ALL_VALUES_LOST", "FLOAT_TYPE_HAS_NAN"},
    "INFINITY_RATE_DRIFT": {"FLOAT_TYPE_HAS_INF"},
    "INVALID_TEXT_DRIFT": {"ENUM_TYPE_INVALID_UTF8"},
    "NEW_CATEGORIES": {"ENUM_TYPE_UNEXPECTED_STRING_VALUES"},
    "LIST_LENGTH_DRIFT": {"FEATURE_TYPE_LOW_NUMBER_VALUES", "FEATURE_TYPE_HIGH_NUMBER_VALUES"},
}
_NO_ROWS = Finding(
    kind="NO_DATA_IN_SPAN", constraint="rows", limit=1, observed=0, message="The data has no rows."
)


def validate(
    statistics: Statistics,
    schema: Schema | None = None,
    previous_statistics: Statistics | None = None,
    *,
    options: ValidationOptions | None = None,
    serving_statistics: Statistics | None = None,
    previous_version_statistics: Statistics | None = None,
    span: str | None = None,
    previous_span_rows: Sequence[int] = (),
    previous_drift: Iterable[FeatureDrift | Mapping[str, Any]] = (),
    strict: bool = False,
) -> Validation:
    """Validate `statistics`, and return all findings in order of importance.

    Args:
        statistics: Statistics from Spanwise or TFDV.
        schema: If None, it is inferred from `previous_statistics`, or else from `statistics`.
        previous_statistics: The baseline. It enables the default drift checks.
        options: Constraints, environment, custom checks, thresholds and severities.
        serving_statistics: The control for the schema's skew comparators.
        previous_version_statistics: The control for the schema's `num_examples_version_comparator`.
        span: The name of the span that `statistics` describe. It is set on each finding.
        previous_span_rows: The row counts of the baseline's spans, or of previous runs. They
            replace the baseline's total in the row count checks.
        previous_drift: The `drift` entries of previous validations, or their JSON. They raise the
            threshold of a feature that varies between spans.
        strict: Compare as TFDV does: run no default drift check, and report a comparator's
            exceeded threshold as an error even if the distance is within sampling noise.

    Raises:
        ConfigError: If `options` name an unknown feature or environment, or a custom check returns
            an unsupported value.
    """
    options, dataset = options or ValidationOptions(), DatasetView(statistics)
    previous, serving, version = (
        None if control is None else DatasetView(control)
        for control in (previous_statistics, serving_statistics, previous_version_statistics)
    )
    baseline = previous if previous and previous.row_count else None
    has_baseline = schema is not None or baseline is not None
    schema = SchemaBuilder(baseline or dataset).build() if schema is None else copy_schema(schema)
    spans = () if span is None else (span,)
    if not dataset.row_count:
        check_environment(schema, options)
        findings = apply_severities([dataclasses.replace(_NO_ROWS, span=span)], options)
        return Validation(findings, schema, has_baseline, spans)
    add_named_features(schema, dataset, options.constraints)  # A constraint declares its feature.
    schema = build_effective_schema(schema, options)

    features = get_active_features(schema, options.environment)
    findings, comparisons = check_comparators(
        dataset, features, strict, drift=previous, skew=serving
    )
    findings += check_conformance(dataset, schema, options.environment)
    previous_count: float | None = previous.row_count if previous else None
    previous_count = median(previous_span_rows) if previous_span_rows else previous_count
    findings += check_row_count_ratio(dataset, schema, "drift", previous_count)
    version_count = version.row_count if version else None
    findings += check_row_count_ratio(dataset, schema, "version", version_count)
    for check in options.checks:
        findings += _run_custom_check(check, dataset, previous)
    findings = apply_severities(findings, options, schema)

    drift: list[FeatureDrift] = []
    if options.drift.enabled and not strict:
        history = History(previous_span_rows, previous_drift)
        drift_findings, drift = detect_drift(dataset, baseline, schema, options, history)
        reported = {(finding.feature, finding.kind) for finding in findings}
        for finding in apply_severities(drift_findings, options, schema):
            kinds = _SUPERSEDING_KINDS.get(finding.kind, ())
            if reported.isdisjoint((finding.feature, kind) for kind in kinds):
                findings.append(finding)
    if span is not None:
        findings = [dataclasses.replace(finding, span=span) for finding in findings]
        drift = [dataclasses.replace(record, span=span) for record in drift]
    return Validation(findings, schema, has_baseline, spans, drift, comparisons)


def validate_statistics(
    statistics: Statistics,
    schema: Schema,
    environment: str | None = None,
    previous_statistics: Statistics | None = None,
    serving_statistics: Statistics | None = None,
    custom_validation_config: None = None,
    *,
    options: ValidationOptions | None = None,
    strict: bool = False,
) -> Anomalies:
    """Call `validate` with TFDV's arguments, and return its findings as an `Anomalies` proto.

    Raises:
        ConfigError: As `validate` does, or if `custom_validation_config` is not None.
    """
    if custom_validation_config is not None:
        raise ConfigError(
            "custom_validation_config (SQL conditions) is not supported; "
            "pass Python functions as options=ValidationOptions(checks=[...])"
        )
    if environment is not None:
        options = dataclasses.replace(options or ValidationOptions(), environment=environment)
    schema = copy_schema(schema)  # Rejects None, which `validate` would replace by inference.
    return validate(
        statistics,
        schema,
        previous_statistics,
        options=options,
        serving_statistics=serving_statistics,
        strict=strict,
    ).to_anomalies()


def validate_corresponding_slices(
    statistics: DatasetFeatureStatisticsList,
    schema: Schema,
    environment: str | None = None,
    previous_statistics: DatasetFeatureStatisticsList | None = None,
    serving_statistics: DatasetFeatureStatisticsList | None = None,
) -> Anomalies:
    """Validate each slice against `schema`, and against the control slices of the same name.

    It compares as `validate(strict=True)` does. Anomalies are keyed `slice(NAME)::FEATURE`, as in
    TFDV. A slice that only a control has lacks all its required features, and a comparator skips a
    slice that its control lacks. `dataset_constraints` apply only to the slice of all rows.

    Raises:
        ConfigError: If `schema` has no such `environment`.
        DataError: If any of the statistics have several slices, but none of all rows.
    """
    options, schema = ValidationOptions(environment=environment), copy_schema(schema)
    inputs = statistics, previous_statistics, serving_statistics
    current, previous, serving = ({} if s is None else _get_slices(s) for s in inputs)
    findings, comparisons = [], []
    slice_schema = copy_schema(schema)
    slice_schema.ClearField("dataset_constraints")
    for name in {**current, **previous, **serving}:
        is_overall = name == ALL_EXAMPLES
        if not is_overall and not (name in current and current[name].num_examples):
            absent = DatasetView(DatasetFeatureStatistics())
            result = Validation(list(check_conformance(absent, slice_schema, environment)))
        else:
            result = validate(
                current[name],
                schema if is_overall else slice_schema,
                previous.get(name),
                serving_statistics=serving.get(name),
                options=options,
                strict=True,
            )
        new_roles = tuple(
            f"{role}_comparator."
            for role, control in (("drift", previous), ("skew", serving))
            if control and name not in control
        )
        for finding in result.findings:
            if finding.feature is None:
                findings.append(finding)
            elif not finding.constraint.startswith(new_roles):
                first, *rest = parse_path(finding.feature)
                feature = format_path([f"slice({name})::{first}", *rest])
                findings.append(dataclasses.replace(finding, feature=feature))
        for info in result.comparisons:
            info.path.step[0] = f"slice({name})::{info.path.step[0]}"
            comparisons.append(info)
    return Validation(findings, schema, comparisons=comparisons).to_anomalies()


def _get_slices(statistics: DatasetFeatureStatisticsList) -> dict[str, DatasetFeatureStatistics]:
    """Return the slices by name. That of all rows is first, as `ALL_EXAMPLES`."""
    overall = DatasetView(statistics).proto
    slices = {entry.name: entry for entry in statistics.datasets if entry.name != overall.name}
    return {ALL_EXAMPLES: overall, **slices}


def _run_custom_check(
    check: Callable[..., Any], dataset: DatasetView, previous: DatasetView | None
) -> Iterator[Finding]:
    name = get_function_name(check)
    try:
        returned = check(dataset.proto, previous and previous.proto)
        is_collection = isinstance(returned, Iterable) and not isinstance(returned, str)
        results = list(returned) if is_collection else [returned]
    except Exception as error:
        reason = f"it raised {error!r}"
        yield make_unevaluated_finding(None, "CUSTOM_VALIDATION", name, reason, severity="error")
        return
    for result in results:
        if isinstance(result, Finding):
            yield dataclasses.replace(result, constraint=result.constraint or name)
        elif isinstance(result, str):
            yield Finding(constraint=name, message=result)
        elif result is not None and not isinstance(result, bool | np.bool_):
            raise ConfigError(
                f"check {name!r} returned {result!r}; return a boolean, a message or a Finding"
            )
        elif result is not None and not result:
            yield Finding(constraint=name, message=f"The check {name} failed.")
