"""Checks of image, natural language and derived features, which need optional statistics."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from tensorflow_metadata.proto.v0.statistics_pb2 import NaturalLanguageStatistics

from spanwise.core.formatting import format_number, format_percent
from spanwise.validation._checks.composite_features import SCHEMA_REQUIRED_REASON
from spanwise.validation._checks.structure import FeatureContext
from spanwise.validation._finding import Finding
from spanwise.validation._schema import tags
from spanwise.validation._schema.accessors import Domain, get_domain_field, get_optional_field
from spanwise.validation._statistics.dataset_view import FeatureStats

_TEXT_DOMAIN = "natural_language_domain"
_TOO_FEW, _TOO_MANY = ("SEQUENCE_VALUE_TOO_FEW_OCCURRENCES", "SEQUENCE_VALUE_TOO_MANY_OCCURRENCES")
# For each bound in a natural language domain: the kind of finding, and the statistic it limits.
_TEXT_BOUNDS = {
    "min_coverage": ("FEATURE_COVERAGE_TOO_LOW", "feature_coverage"),
    "min_avg_token_length": ("FEATURE_COVERAGE_TOO_SHORT_AVG_TOKEN_LENGTH", "avg_token_length"),
    "min_sequence_length": (_TOO_FEW, "min_sequence_length"),
    "max_sequence_length": (_TOO_MANY, "max_sequence_length"),
    "min_per_sequence": (_TOO_FEW, "per_sequence_min_frequency"),
    "max_per_sequence": (_TOO_MANY, "per_sequence_max_frequency"),
    "min_fraction_of_sequences": ("SEQUENCE_VALUE_TOO_SMALL_FRACTION", "fraction_of_sequences"),
    "max_fraction_of_sequences": ("SEQUENCE_VALUE_TOO_LARGE_FRACTION", "fraction_of_sequences"),
}


def check_semantic_domain(context: FeatureContext) -> Iterator[Finding]:
    feature, view, field = context.feature, context.view, get_domain_field(context.domain)
    if field == "image_domain" and view.total_values:
        yield from _check_image_formats(context)
    elif field == _TEXT_DOMAIN and view.total_values:
        yield from _check_natural_language(context)
    elif not feature.WhichOneof("domain_info") and "domain_info" in view.custom:
        detected = " ".join(view.custom["domain_info"].str.split())
        yield context.make_finding(
            "SEMANTIC_DOMAIN_UPDATE",
            "domain",
            f"The statistics detect a domain that the schema lacks: {detected}.",
            severity="warning" if tags.get_tag(feature, "inferred_type") else "error",
            observed=detected,
        )
    source = get_optional_field(view.proto, field := "validation_derived_source")
    if source is not None and source != feature.validation_derived_source:
        message = "The statistics derive this feature from another source than the schema does."
        yield context.make_finding("DERIVED_FEATURE_INVALID_SOURCE", field, message)


def _check_image_formats(context: FeatureContext) -> Iterator[Finding]:
    field = "minimum_supported_image_fraction"
    if (limit := get_optional_field(context.domain, field)) is None:
        return
    kind, constraint = "LOW_SUPPORTED_IMAGE_FRACTION", f"image_domain.{field}"
    if (formats := context.view.custom.get("image_format_histogram")) is None:
        reason = "the statistics count no image formats; set enable_semantic_domain_stats"
        yield context.make_unevaluated(kind, constraint, reason, limit=limit)
        return
    buckets = formats.rank_histogram.buckets
    total = sum(bucket.sample_count for bucket in buckets)
    unknown_count = sum(bucket.sample_count for bucket in buckets if bucket.label == "UNKNOWN")
    if total and np.float32(supported_fraction := 1 - unknown_count / total) < limit:
        yield context.make_finding(
            kind,
            constraint,
            f"{format_percent(supported_fraction)} of the values are images of a supported format; "
            f"at least {format_percent(limit)} is required.",
            limit=limit,
            observed=supported_fraction,
            rows_affected=round(unknown_count),
            share=1 - supported_fraction,
        )


class TextViolation(NamedTuple):
    """A violated bound of a natural language domain: the field `field` of the proto `bounds`."""

    bounds: Any
    field: str
    observed: float
    parent_field: str
    token: int | str | None


def find_text_violations(domain: Domain, view: FeatureStats) -> Iterator[TextViolation]:
    """Compare the bounds of a natural language `domain` with those statistics that `view` has."""
    if (stats := _unpack_text_statistics(view)) is None:
        return
    by_token = {_get_oneof_value(entry, "token"): entry for entry in stats.token_statistics}
    groups = [
        (name, getattr(domain, name), stats, None)
        for name in ("coverage", "sequence_length_constraints")
    ]
    for bounds in domain.token_constraints:
        if (token := _get_oneof_value(bounds, "value")) in by_token:
            groups.append(("token_constraints", bounds, by_token[token], token))
    for parent_field, bounds, group_stats, token in groups:
        for field, (_, statistic) in _TEXT_BOUNDS.items():
            if hasattr(bounds, field) and (limit := get_optional_field(bounds, field)) is not None:
                observed = getattr(group_stats, statistic)
                rounded = np.float32(observed) if isinstance(limit, float) else observed
                if not (rounded >= limit if field.startswith("min") else rounded <= limit):
                    yield TextViolation(bounds, field, observed, parent_field, token)


def _check_natural_language(context: FeatureContext) -> Iterator[Finding]:
    domain, kind = context.domain, "STATS_NOT_AVAILABLE"
    coverage, lengths = domain.coverage, domain.sequence_length_constraints
    if not (coverage.ByteSize() or lengths.ByteSize() or domain.token_constraints):
        return
    if (stats := _unpack_text_statistics(context.view)) is None:
        yield context.make_unevaluated(kind, _TEXT_DOMAIN, SCHEMA_REQUIRED_REASON, severity="error")
        return
    for bounds, field, observed, parent_field, token in find_text_violations(domain, context.view):
        limit, suffix = getattr(bounds, field), "" if token is None else f" of {token!r}"
        yield context.make_finding(
            _TEXT_BOUNDS[field][0],
            f"{_TEXT_DOMAIN}.{parent_field}.{field}",
            f"{field}{suffix} is {format_number(limit)}, "
            f"but the data has {format_number(observed)}.",
            limit=limit,
            observed=observed,
        )
    counted_tokens = {_get_oneof_value(entry, "token") for entry in stats.token_statistics}
    for bounds in domain.token_constraints:
        if (token := _get_oneof_value(bounds, "value")) not in counted_tokens:
            reason = f"the statistics do not count the token {token!r}"
            constraint = f"{_TEXT_DOMAIN}.token_constraints"
            yield context.make_unevaluated(kind, constraint, reason, severity="error")


def _unpack_text_statistics(view: FeatureStats) -> NaturalLanguageStatistics | None:
    stats, packed = NaturalLanguageStatistics(), view.custom.get("nl_statistics")
    return stats if packed is not None and packed.any.Unpack(stats) else None


def _get_oneof_value(proto: Any, oneof: str) -> Any:
    field = proto.WhichOneof(oneof)
    return field and getattr(proto, field)
