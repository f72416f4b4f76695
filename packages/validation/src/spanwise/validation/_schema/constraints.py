"""Application of the user's constraints to a schema, and of their severities to findings."""

import dataclasses
import math
from collections.abc import Iterable, Mapping, MutableSequence
from typing import Any

from tensorflow_metadata.proto.v0.schema_pb2 import BYTES, FLOAT, INT, STRUCT, Feature, Schema

from spanwise.core import ConfigError
from spanwise.core.arrow.leaves import Path
from spanwise.core.arrow.tfmd_schema import iter_features
from spanwise.core.options import format_suggestion
from spanwise.stats import format_path
from spanwise.validation import _options
from spanwise.validation._finding import Finding
from spanwise.validation._options import Constraint, ValidationOptions, parse_constraints
from spanwise.validation._paths import find_path
from spanwise.validation._schema import accessors, tags
from spanwise.validation._schema.consistency import is_domain_compatible
from spanwise.validation._schema.row_rules import RowRule


def apply_constraints(schema: Schema, constraints: Mapping[str, Any]) -> Schema:
    """Return a copy of `schema` with `constraints` applied.

    Args:
        constraints: A `Constraint`, or a dict of its fields, for each column name or dotted path.

    Raises:
        ConfigError: If a feature does not exist, or a constraint does not apply to its type.
    """
    schema = accessors.copy_schema(schema)
    features = dict(iter_features(schema))
    for path, constraint in resolve_constraints(schema, parse_constraints(constraints)).items():
        try:
            _apply_constraint(schema, features[path], constraint)
        except ValueError as error:  # A ConfigError, or a bound that overflows its proto field.
            raise ConfigError(f"constraints.{format_path(path)}: {error}") from error
    return schema


def build_effective_schema(schema: Schema, options: ValidationOptions) -> Schema:
    """Apply `options.constraints` to a copy of `schema`, and check `options.environment`."""
    effective_schema = apply_constraints(schema, options.constraints)
    check_environment(schema, options)
    if options.environment is not None:
        _extend_unique(effective_schema.default_environment, [options.environment])
    return effective_schema


def check_environment(schema: Schema, options: ValidationOptions) -> None:
    """Raise `ConfigError` if neither `schema` nor a constraint allows `options.environment`."""
    environment, names = options.environment, list(schema.default_environment)
    for constraint in options.constraints.values():
        _extend_unique(names, constraint.not_in_environment or ())
    # Constraints name only the environments that exclude a feature, so accept any other.
    accepts_any = names and environment and not schema.default_environment
    if environment is not None and environment not in names and not accepts_any:
        raise ConfigError(
            f"the schema has no environment {environment!r}; "
            f"its default_environment lists {', '.join(names) or 'none'}"
        )


def apply_severities[Item: (Finding, RowRule)](
    items: Iterable[Item], options: ValidationOptions, schema: Schema | None = None
) -> list[Item]:
    """Override each item's severity as `options` specify, and drop the ignored items.

    A feature's severity takes precedence over a kind's. Without `schema`, only the latter applies.
    """
    overrides = {name: entry for name, entry in options.constraints.items() if entry.severity}
    resolved = {} if schema is None else resolve_constraints(schema, overrides)
    by_feature = {format_path(path): constraint.severity for path, constraint in resolved.items()}
    result = []
    for item in items:
        severity: Any = by_feature.get(item.feature or "") or options.severities.get(item.kind)
        if severity != "ignore":
            result.append(dataclasses.replace(item, severity=severity) if severity else item)
    return result


def resolve_constraints(
    schema: Schema, constraints: Mapping[str, Constraint]
) -> dict[Path, Constraint]:
    """Key `constraints` by the paths of their features in `schema`."""
    features = dict(iter_features(schema)) if constraints else {}
    resolved = {}
    for name, constraint in constraints.items():
        if (path := find_path(name, features)) is None:
            hint = format_suggestion(name, map(format_path, features))
            raise ConfigError(f"constraints: there is no feature {name!r}{hint}")
        resolved[path] = constraint
    return resolved


def _apply_constraint(schema: Schema, feature: Feature, constraint: Constraint) -> None:
    has_range = _has_any(constraint, "min", "max", "allow_nan", "allow_inf")
    if feature.type == STRUCT and (has_range or _has_any(constraint, "type", "values", "unique")):
        raise ConfigError("the feature is a struct; constrain one of its fields")
    type_name = constraint.type
    if type_name is None and tags.is_type_unknown(feature) and (has_range or constraint.values):
        has_strings = any(isinstance(value, str) for value in constraint.values or ())
        type_name = "string" if has_strings else "float"
    if type_name is not None:
        feature.type = _options.FEATURE_TYPES[type_name]
        tags.set_tag(feature, "inferred_type", None)
        tags.set_tag(feature, "accepts_integers", feature.type == FLOAT or None)
        if not is_domain_compatible(feature, _get_domain(schema, feature)):
            _clear_domain(feature)
    if has_range:
        _set_range(schema, feature, constraint)
    if _has_any(constraint, "values", "min_domain_mass"):
        if has_range and feature.type == BYTES:
            raise ConfigError("text can have allowed values or a numeric range, but not both")
        _set_allowed_values(schema, feature, constraint)
    _set_lengths(feature, constraint)
    if constraint.presence is not None:
        feature.presence.min_fraction = float(constraint.presence)
        feature.presence.min_count = int(constraint.presence > 0)
        tags.set_tag(feature, "inferred_presence", None)
    if constraint.unique is not None:
        tags.set_tag(feature, "unique", constraint.unique or None)
    if constraint.max_distinct is not None:
        feature.unique_constraints.max = constraint.max_distinct
    if constraint.min_distinct is not None:
        feature.unique_constraints.min = constraint.min_distinct
        if not feature.unique_constraints.HasField("max"):
            feature.unique_constraints.max = 2**63 - 1  # TFDV reads an unset maximum as 0.
    for environments in (feature.not_in_environment, schema.default_environment):
        _extend_unique(environments, constraint.not_in_environment or ())


def _has_any(constraint: Constraint, *fields: str) -> bool:
    return any(getattr(constraint, field) is not None for field in fields)


def _extend_unique(names: MutableSequence[str], new_names: Iterable[str]) -> None:
    names.extend(name for name in new_names if name not in names)


def _get_domain(schema: Schema, feature: Feature) -> accessors.Domain:
    return accessors.resolve_domain(feature, accessors.get_shared_domains(schema))


def _clear_domain(feature: Feature) -> None:
    feature.ClearField("domain_info")
    feature.ClearField("distribution_constraints")
    tags.set_tag(feature, "inferred_domain_mass", None)


def _set_range(schema: Schema, feature: Feature, constraint: Constraint) -> None:
    field = "int_domain" if feature.type == INT else "float_domain"
    previous_domain = _get_domain(schema, feature)
    if not feature.HasField(field):
        _clear_domain(feature)
        getattr(feature, field).SetInParent()
        if accessors.get_domain_field(previous_domain) == field:
            getattr(feature, field).CopyFrom(previous_domain)
    domain = getattr(feature, field)
    for name, round_inward in (("min", math.ceil), ("max", math.floor)):
        if (bound := getattr(constraint, name)) is not None:
            if feature.type == INT:
                setattr(domain, name, round_inward(bound))
            else:
                tags.set_float_bound(feature, domain, name, bound)
            tags.set_tag(feature, "inferred_range", None)
    for name in ("nan", "inf") if feature.type != INT else ():
        if (is_allowed := getattr(constraint, f"allow_{name}")) is not None:
            setattr(domain, f"disallow_{name}", not is_allowed)


def _set_allowed_values(schema: Schema, feature: Feature, constraint: Constraint) -> None:
    values, mass = constraint.values, constraint.min_domain_mass
    if values is not None and not values:
        raise ConfigError("values is empty, so no value would be allowed")
    if feature.type != BYTES:
        if not all(isinstance(value, int | float) for value in values or ()):
            raise ConfigError("the feature is numeric, so values must be numbers")
        if values is not None:
            numbers = [int(value) if isinstance(value, bool) else value for value in values]
            tags.set_tag(feature, "values", numbers)
        elif not tags.get_tag(feature, "values"):
            raise ConfigError("min_domain_mass requires values")
        tags.set_tag(feature, "min_domain_mass", mass)
        return
    if values is not None:
        if invalid := [value for value in values if type(value) not in (str, int)]:
            raise ConfigError(f"the feature is text, but {invalid[0]!r} is not; put it in quotes")
        _clear_domain(feature)
        feature.string_domain.value.extend(dict.fromkeys(map(str, values)))
    elif accessors.get_domain_field(_get_domain(schema, feature)) != "string_domain":
        raise ConfigError("min_domain_mass requires values")
    tags.set_tag(feature, "inferred_domain_mass", None)
    if mass is not None:
        feature.distribution_constraints.min_domain_mass = mass


def _set_lengths(feature: Feature, constraint: Constraint) -> None:
    """Bound the length of the outermost lists."""
    # A fixed shape implies presence in every row, so an optional feature gets bounds instead.
    is_optional = constraint.presence is not None and constraint.presence < 1
    if feature.HasField("shape") and is_optional and len(feature.shape.dim) <= 1:
        size = math.prod(dim.size for dim in feature.shape.dim)
        feature.value_count.min = feature.value_count.max = size
    elif is_optional:
        feature.ClearField("shape")
    if not _has_any(constraint, "min_length", "max_length"):
        return
    levels = feature.value_counts.value_count
    bounds = levels[0] if levels else feature.value_count
    if tags.get_tag(feature, "inferred_lengths"):
        bounds.Clear()
        tags.set_tag(feature, "inferred_lengths", None)
    for name in ("min", "max"):
        if (length := getattr(constraint, f"{name}_length")) is not None:
            setattr(bounds, name, length)
