"""Settings that a Schema has no field for, stored in annotation tags, which other tools ignore.

A tag has the form `spanwise:NAME=JSON`. An `inferred_*` tag records what inference wrote. It
applies only while the feature still matches it, so an edited constraint counts as declared.
"""

import json
import math
from typing import Any, Literal

from tensorflow_metadata.proto.v0.schema_pb2 import BYTES, Feature, FloatDomain, Schema

from spanwise.core import ConfigError
from spanwise.validation._schema import accessors

# These names are stored in schema files, so they must not change.
type TagName = Literal[
    "accepts_integers",
    "inferred",
    "inferred_domain_mass",
    "inferred_lengths",
    "inferred_presence",
    "inferred_range",
    "inferred_type",
    "max",
    "min",
    "min_domain_mass",
    "unique",
    "values",
]

RARE_FRACTION = 0.02
"""Violating an inferred constraint in at most this fraction of rows is a warning, not an error."""

_encode_json = json.JSONEncoder(separators=(",", ":")).encode


def get_tag(proto: Feature | Schema, name: TagName) -> Any:
    """Return the value of a tag, or None if it is not set."""
    prefix = f"spanwise:{name}="
    for tag in proto.annotation.tag:
        if tag.startswith(prefix):
            try:
                return json.loads(tag.removeprefix(prefix))
            except ValueError as error:
                raise ConfigError(f"the value of schema tag {tag!r} is not valid JSON") from error
    return None


def set_tag(proto: Feature | Schema, name: TagName, value: Any) -> None:
    """Set a tag, or remove it if `value` is None."""
    prefix = f"spanwise:{name}="
    for tag in [tag for tag in proto.annotation.tag if tag.startswith(prefix)]:
        proto.annotation.tag.remove(tag)
    if value is not None:
        proto.annotation.tag.append(prefix + _encode_json(value))
        proto.annotation.tag.sort()  # Setting the same value again must give the same bytes.
    elif not proto.annotation.ByteSize():
        proto.ClearField("annotation")


def is_type_inferred(feature: Feature) -> bool:
    return bool(get_tag(feature, "inferred_type") == accessors.get_type_name(feature))


def is_type_unknown(feature: Feature) -> bool:
    """Return whether inference had no values, and wrote BYTES only because a type is required."""
    return bool(feature.type == BYTES and get_tag(feature, "inferred_type") == "unknown")


def get_fixed_lengths(feature: Feature) -> list[float | None]:
    """Return the only allowed length at each nesting level, or None where it may vary."""
    limits = (
        [bound.limit for bound in accessors.get_bounds(level)]
        for level in accessors.get_length_bounds(feature)
    )
    return [pair[0] if len(pair) == 2 and pair[0] == pair[1] else None for pair in limits]


def is_length_inferred(feature: Feature, depth: int) -> bool:
    lengths = get_fixed_lengths(feature)
    return lengths[depth] is not None and get_tag(feature, "inferred_lengths") == lengths


def set_float_bound(feature: Feature, domain: FloatDomain, name: str, bound: float) -> None:
    """Set `domain.min` or `domain.max`, which is float32, and keep the exact `bound` in a tag."""
    setattr(domain, name, bound)
    set_tag(feature, "min" if name == "min" else "max", bound if math.isfinite(bound) else None)


def has_exact_bounds(feature: Feature) -> bool:
    return get_tag(feature, "min") is not None or get_tag(feature, "max") is not None


def get_exact_bound(feature: Feature, bound: accessors.Bound) -> float | None:
    """Return the float64 value of the float32 `bound`, unless it is unknown or was edited since."""
    exact = get_tag(feature, "min" if bound.field == "min" else "max")
    return exact if exact is not None and FloatDomain(min=exact).min == bound.limit else None


def get_presence(feature: Feature) -> list[float]:
    return [feature.presence.min_count, feature.presence.min_fraction]


def is_presence_inferred(feature: Feature) -> bool:
    return bool(get_tag(feature, "inferred_presence") == get_presence(feature))


def is_domain_inferred(feature: Feature) -> bool:
    mass = feature.distribution_constraints.min_domain_mass
    return bool(get_tag(feature, "inferred_domain_mass") == mass)
