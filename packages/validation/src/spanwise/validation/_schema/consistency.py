"""Errors within a schema, independent of any data."""

from collections.abc import Iterator

from tensorflow_metadata.proto.v0 import schema_pb2
from tensorflow_metadata.proto.v0.schema_pb2 import BYTES, FLOAT, INT, STRUCT, Feature

from spanwise.core.arrow.leaves import Path
from spanwise.stats import format_path
from spanwise.validation._finding import Finding
from spanwise.validation._schema import accessors

# Every other domain applies only to BYTES.
_TYPES_BY_DOMAIN = {
    "int_domain": (INT, BYTES),
    "float_domain": (FLOAT, BYTES),
    "bool_domain": (INT, FLOAT, BYTES),
    "struct_domain": (STRUCT,),
    "natural_language_domain": (INT, BYTES),
    "time_domain": (INT, BYTES),
    "time_of_day_domain": (INT, BYTES),
}


def is_domain_compatible(feature: Feature, domain: accessors.Domain) -> bool:
    field = accessors.get_domain_field(domain)
    return field is None or feature.type in _TYPES_BY_DOMAIN.get(field, (BYTES,))


def check_consistency(path: Path, feature: Feature, domain: accessors.Domain) -> Iterator[Finding]:
    for kind, constraint, reason in _find_errors(feature, domain):
        message = f"The schema is inconsistent: {reason}."
        yield Finding(feature=format_path(path), kind=kind, constraint=constraint, message=message)


def _find_errors(feature: Feature, domain: accessors.Domain) -> Iterator[tuple[str, str, str]]:
    """Yield the kind, constraint and reason of each error."""
    invalid, domain_field = "INVALID_SCHEMA_SPECIFICATION", accessors.get_domain_field(domain)
    if not feature.HasField("name"):
        yield "FEATURE_MISSING_NAME", "name", "a feature has no name"
    if feature.type == schema_pb2.TYPE_UNKNOWN:
        yield "FEATURE_MISSING_TYPE", "type", "the feature has no type"
    elif not is_domain_compatible(feature, domain):
        reason = f"a {domain_field} does not apply to type {accessors.get_type_name(feature)}"
        yield "DOMAIN_INVALID_FOR_TYPE", feature.WhichOneof("domain_info"), reason
    if feature.HasField("domain") and domain is None:
        yield "INVALID_DOMAIN_SPECIFICATION", "domain", f"there is no domain {feature.domain!r}"
    if not 0 <= feature.presence.min_fraction <= 1:
        yield invalid, "presence.min_fraction", "presence.min_fraction is not between 0 and 1"
    if any(dim.size <= 0 for dim in feature.shape.dim):
        yield invalid, "shape", "a fixed shape needs positive sizes"
    for bounds in accessors.get_length_bounds(feature):
        if bounds.min < 0 or (bounds.HasField("max") and bounds.max < bounds.min):
            yield invalid, feature.WhichOneof("shape_type"), "value_count needs 0 <= min <= max"
    if feature.HasField(field := "distribution_constraints"):
        if domain_field != "string_domain":
            yield invalid, field, "distribution_constraints need a string domain"
        elif not 0 <= feature.distribution_constraints.min_domain_mass <= 1:
            yield invalid, field, "min_domain_mass is not between 0 and 1"
    is_derived = feature.HasField("validation_derived_source")
    if is_derived and feature.lifecycle_stage != schema_pb2.VALIDATION_DERIVED:
        reason = "a derived feature's lifecycle_stage must be VALIDATION_DERIVED"
        yield "DERIVED_FEATURE_BAD_LIFECYCLE", "lifecycle_stage", reason
