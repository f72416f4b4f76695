"""Relaxation of a schema until it accepts a dataset's statistics."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

from tensorflow_metadata.proto.v0 import schema_pb2
from tensorflow_metadata.proto.v0.schema_pb2 import Feature, Schema

from spanwise.core.arrow.leaves import Path
from spanwise.core.arrow.tfmd_schema import is_inactive, iter_features
from spanwise.stats import BYTES_PLACEHOLDER, LARGE_PLACEHOLDER
from spanwise.validation._checks.conformance import check_conformance
from spanwise.validation._checks.semantic_domains import find_text_violations
from spanwise.validation._finding import Finding
from spanwise.validation._inference import inference
from spanwise.validation._inference.inference import SchemaBuilder
from spanwise.validation._paths import parse_path
from spanwise.validation._schema import accessors, tags
from spanwise.validation._statistics import dataset_view
from spanwise.validation._statistics.dataset_view import DatasetView, FeatureStats, KnownValues

_UNEXPECTED_STRINGS = "ENUM_TYPE_UNEXPECTED_STRING_VALUES"
_DEPRECATING_KINDS = {
    "ALL_VALUES_LOST",
    "FEATURE_MISSING_NAME",
    "FEATURE_TYPE_NOT_PRESENT",
    "SCHEMA_MISSING_COLUMN",
    "UNEXPECTED_DATA_TYPE",
}
_COMPOSITE_ITERATORS = {
    "sparse_feature": accessors.iter_sparse_features,
    "weighted_feature": accessors.iter_weighted_features,
}
_DOMAIN_FIELDS = {field.name for field in Feature.DESCRIPTOR.oneofs_by_name["domain_info"].fields}
# One change can expose another violation: setting a type enables the checks of its domain.
_MAX_ITERATIONS = 3
# Requiring exactly the presence observed in one span would reject half of the similar spans.
_PRESENCE_FACTOR = 0.8


def update_schema(
    schema: Schema,
    statistics: dataset_view.Statistics,
    infer_feature_shape: bool = False,
    max_string_domain_size: int = 100,
    *,
    environment: str | None = None,
    deprecate: bool = True,
    span_findings: Iterable[Finding] = (),
    strict: bool = False,
) -> Schema:
    """Return a copy of `schema`, relaxed until it accepts `statistics`.

    It adds features and values, widens bounds, lowers presence, and removes the violated
    constraints that cannot be widened.

    Args:
        infer_feature_shape: As in `infer_schema`, for added features.
        max_string_domain_size: As in `infer_schema`, for added features. A violated string domain
            is removed if the statistics list only some of a larger number of distinct values.
        environment: Features outside this environment do not change.
        deprecate: Deprecate the features that are missing or have another type, which disables all
            checks on them. If False, remove the missing ones and infer the others again.
        span_findings: Findings on single spans of the same data. Presence is lowered until similar
            spans pass too.
        strict: Infer added features as TFDV does. Also replace, rather than remove, a violated
            numeric `bool_domain` (by a range) and value counts of another nesting depth.
    """
    schema, dataset = accessors.copy_schema(schema), DatasetView(statistics)
    if not dataset.row_count:
        return schema
    builder = SchemaBuilder(dataset, infer_feature_shape, max_string_domain_size, strict)
    inactive_paths = {path for path, feature in iter_features(schema) if is_inactive(feature)}
    for _ in range(_MAX_ITERATIONS):
        builder.add_features(schema)
        findings = check_conformance(dataset, schema, environment)
        if not (violations := [finding for finding in findings if finding.status == "violated"]):
            break
        _relax_violations(schema, builder, violations)
    if not deprecate:
        _replace_deprecated(schema, inactive_paths, builder)
    _lower_presence(schema, span_findings)
    return schema


def _relax_violations(
    schema: Schema, builder: SchemaBuilder, violations: Sequence[Finding]
) -> None:
    features, shared_domains = dict(iter_features(schema)), accessors.get_shared_domains(schema)
    for finding in violations:
        if finding.feature is None:
            _relax_field(schema, finding.constraint, finding.observed)
        elif iter_composites := _COMPOSITE_ITERATORS.get(finding.constraint):
            for path, composite in iter_composites(schema):
                if path == parse_path(finding.feature):
                    composite.lifecycle_stage = schema_pb2.DEPRECATED
        elif (path := parse_path(finding.feature)) in features:
            domain = accessors.resolve_domain(features[path], shared_domains)
            is_inferred = tags.is_presence_inferred(features[path])
            _relax_feature(
                features[path], domain, finding, builder.dataset.features.get(path), builder
            )
            if is_inferred:
                tags.set_tag(features[path], "inferred_presence", tags.get_presence(features[path]))


def _lower_presence(schema: Schema, span_findings: Iterable[Finding]) -> None:
    """Accept a span's low presence, which the merged statistics of all spans do not show."""
    features = dict(iter_features(schema))
    for finding in span_findings:
        feature = features.get(parse_path(finding.feature)) if finding.feature else None
        if feature and finding.constraint == "presence":
            feature.ClearField("presence")
        elif feature and finding.constraint == "presence.min_fraction":
            observed = float(finding.observed or 0)
            # The finding may come from a constraint that is stricter than the schema.
            if observed < feature.presence.min_fraction:
                is_inferred = tags.is_presence_inferred(feature)
                feature.presence.min_fraction = round(_PRESENCE_FACTOR * observed, 3)
                if is_inferred:
                    tags.set_tag(feature, "inferred_presence", tags.get_presence(feature))


def _replace_deprecated(schema: Schema, preserved: set[Path], builder: SchemaBuilder) -> None:
    """Remove the inactive features not in `preserved`, and infer those that the data has again."""
    features = dict(iter_features(schema))
    removed = [path for path in features if is_inactive(features[path]) and path not in preserved]
    for path in reversed(removed):
        (features[path[:-1]].struct_domain if path[:-1] else schema).feature.remove(features[path])
    builder.add_features(schema)
    new_features = dict(iter_features(schema))
    for path in filter(new_features.__contains__, removed):
        new_features[path].in_environment.extend(features[path].in_environment)
        new_features[path].not_in_environment.extend(features[path].not_in_environment)


def _relax_feature(
    feature: Feature,
    domain: accessors.Domain,
    finding: Finding,
    view: FeatureStats | None,
    builder: SchemaBuilder,
) -> None:
    kind, (field, _, subfield) = finding.kind, finding.constraint.partition(".")
    if kind in _DEPRECATING_KINDS or (kind == "FEATURE_MISSING_TYPE" and not view):
        feature.lifecycle_stage = schema_pb2.DEPRECATED
    elif kind.startswith("DERIVED_FEATURE"):
        inference.mark_derived(feature, view)
    elif view and kind == "FEATURE_MISSING_TYPE":
        feature.type = schema_pb2.FeatureType.Value(view.schema_type)
    elif view and kind == "SEMANTIC_DOMAIN_UPDATE":
        inference.set_detected_domain(feature, view)
    elif view and kind.endswith("_NUMBER_VALUES"):
        levels = view.nesting_levels
        for bounds, level in zip(accessors.get_length_bounds(feature), levels, strict=False):
            if level.num_non_missing and bounds.HasField("min"):
                bounds.min = min(bounds.min, level.min_num_values)
            if bounds.HasField("max"):
                bounds.max = max(bounds.max, level.max_num_values)
    elif view and builder.strict and kind == "VALUE_NESTEDNESS_MISMATCH":
        feature.ClearField("shape_type")
        builder.set_length_bounds(feature, view)
    elif (
        view
        and builder.strict
        and field == "bool_domain"
        and view.min is not None
        and view.max is not None
    ):
        range_domain = (
            feature.int_domain if feature.type == schema_pb2.INT else feature.float_domain
        )
        range_domain.min, range_domain.max = min(view.min, 0), max(view.max, 1)
    elif field in ("unique", "values"):
        tags.set_tag(feature, "unique" if field == "unique" else "values", None)
    elif view and kind == _UNEXPECTED_STRINGS and _is_extensible(domain, view, builder):
        domain.value.extend(sorted(_get_unseen_values(domain, view)))
    elif view and field == "natural_language_domain" and subfield:
        for violation in find_text_violations(domain, view):
            _relax_field(violation.bounds, violation.field, violation.observed)
    elif field not in _DOMAIN_FIELDS:
        _relax_field(feature, finding.constraint, finding.observed)
    elif not subfield:
        feature.ClearField("domain_info")
        feature.ClearField("distribution_constraints")
    elif domain is not None:
        _relax_field(domain, subfield, finding.observed)
        is_bound = field == "float_domain" and subfield in ("min", "max")
        if is_bound and domain.HasField(subfield) and tags.has_exact_bounds(feature):
            tags.set_float_bound(feature, domain, subfield, float(finding.observed or 0))


def _get_unseen_values(domain: schema_pb2.StringDomain, view: FeatureStats) -> set[str]:
    return view.value_counts().keys() - {*domain.value, BYTES_PLACEHOLDER}


def _is_extensible(domain: accessors.Domain, view: FeatureStats, builder: SchemaBuilder) -> bool:
    """Return whether to add the listed values of `view` to `domain`, rather than remove it."""
    if domain is None or LARGE_PLACEHOLDER in (unseen := _get_unseen_values(domain, view)):
        return False
    is_small = (view.unique or 0) <= builder.max_domain_size
    return KnownValues.from_view(view).is_complete or (is_small and bool(unseen))


def _relax_field(proto: Any, field_path: str, observed: float | str | None) -> None:
    """Set the bound at the dotted `field_path` to the number `observed`, or clear the field."""
    field, _, subfield = field_path.partition(".")
    if subfield:
        _relax_field(getattr(proto, field), subfield, observed)
    elif field.startswith(("min", "max")) and isinstance(observed, int | float):
        round_outward = math.floor if field.startswith("min") else math.ceil
        is_integer = isinstance(getattr(proto, field), int)
        try:
            setattr(proto, field, round_outward(observed) if is_integer else observed)
        except ValueError:  # The value overflows the field's type.
            proto.ClearField(field)
    else:
        proto.ClearField(field)
