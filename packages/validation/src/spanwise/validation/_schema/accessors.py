"""Traversal of a Schema, and access to its features, domains and bounds."""

from collections.abc import Iterator
from itertools import filterfalse
from typing import Any, NamedTuple

from tensorflow_metadata.proto.v0 import schema_pb2
from tensorflow_metadata.proto.v0.schema_pb2 import Feature, Schema

from spanwise.core import ConfigError
from spanwise.core.arrow.leaves import Path
from spanwise.core.arrow.tfmd_schema import is_inactive, iter_features
from spanwise.core.options import format_suggestion
from spanwise.stats import format_path

type Domain = Any
"""A message in the `domain_info` oneof of a Feature, such as an IntDomain, or None."""

_FIELD_BY_DOMAIN_TYPE = {
    field.message_type.name: field.name
    for field in Feature.DESCRIPTOR.oneofs_by_name["domain_info"].fields
    if field.message_type
}


def get_active_features(schema: Schema, environment: str | None) -> dict[Path, Feature]:
    """Return the features that, with all their ancestors, are active and in `environment`."""

    def is_excluded(feature: Feature) -> bool:
        if environment is None or environment in feature.in_environment:
            return is_inactive(feature)
        is_default = environment in schema.default_environment
        return is_inactive(feature) or not is_default or environment in feature.not_in_environment

    return dict(iter_features(schema, skip=is_excluded))


def iter_sparse_features(schema: Schema) -> Iterator[tuple[Path, schema_pb2.SparseFeature]]:
    """Yield the active sparse features at any depth."""
    structs = [(path, feature.struct_domain) for path, feature in iter_features(schema)]
    for parent, container in [((), schema), *structs]:
        for sparse in filterfalse(is_inactive, container.sparse_feature):
            yield (*parent, sparse.name), sparse


def iter_weighted_features(schema: Schema) -> Iterator[tuple[Path, schema_pb2.WeightedFeature]]:
    """Yield the active weighted features."""
    for weighted in filterfalse(is_inactive, schema.weighted_feature):
        yield (weighted.name,), weighted


def is_required(feature: Feature) -> bool:
    return bool(feature.presence.min_count > 0 or feature.presence.min_fraction > 0)


def get_length_bounds(feature: Feature) -> list[schema_pb2.ValueCount]:
    """Return the bounds on list lengths, outermost level first."""
    if feature.HasField("value_count"):
        return [feature.value_count]
    return list(feature.value_counts.value_count)


def get_optional_field(proto: Any, name: str) -> Any:
    """Return the value of the field `name`, or None if it is not set."""
    return getattr(proto, name) if proto.HasField(name) else None


class Bound(NamedTuple):
    """An inclusive minimum or maximum in a schema."""

    field: str
    limit: float
    side: str
    """`LOW` or `HIGH`, as in the names of anomaly types."""
    qualifier: str
    """`at least` or `at most`, for messages."""

    def get_excess(self, value: float) -> float:
        """Return how far `value` is outside the bound. It is negative within the bound."""
        return self.limit - value if self.side == "LOW" else value - self.limit


def get_bounds(proto: Any, suffix: str = "") -> Iterator[Bound]:
    """Yield those of the fields `min{suffix}` and `max{suffix}` that are set in `proto`."""
    for prefix, side, qualifier in (("min", "LOW", "at least"), ("max", "HIGH", "at most")):
        if proto.HasField(field := prefix + suffix):
            yield Bound(field, getattr(proto, field), side, qualifier)


def get_type_name(feature: Feature) -> str:
    return str(schema_pb2.FeatureType.Name(feature.type))


def get_shared_domains(schema: Schema) -> dict[str, Domain]:
    """Return the top-level domains by name."""
    domains = (*schema.int_domain, *schema.float_domain, *schema.string_domain)
    return {domain.name: domain for domain in domains}


def resolve_domain(feature: Feature, shared_domains: dict[str, Domain]) -> Domain:
    """Return the inline domain of `feature`, the shared domain that it names, or None."""
    field = feature.WhichOneof("domain_info")
    if field == "domain":
        return shared_domains.get(feature.domain)
    return field and getattr(feature, field)


def get_domain_field(domain: Domain) -> str | None:
    """Return the name of the Feature field for the type of `domain`, such as `int_domain`."""
    return _FIELD_BY_DOMAIN_TYPE.get(type(domain).__name__)


def copy_schema(schema: Schema) -> Schema:
    if not isinstance(schema, Schema):
        raise TypeError(f"expected a Schema, not a {type(schema).__name__}; see load_schema")
    copy = Schema()
    copy.CopyFrom(schema)
    return copy


def get_feature(schema: Schema, feature_path: Any) -> Feature:
    """Return a feature of `schema` by reference, so that editing it edits the schema.

    Args:
        feature_path: A column name, a sequence of steps, or TFDV's `FeaturePath`.

    Raises:
        ConfigError: If there is no such feature.
    """
    steps = feature_path.steps() if hasattr(feature_path, "steps") else feature_path
    path = (steps,) if isinstance(steps, str) else tuple(steps)
    features = dict(iter_features(schema))
    if path not in features:
        name = format_path(path)
        hint = format_suggestion(name, map(format_path, features))
        raise ConfigError(f"the schema has no feature {name!r}{hint}")
    return features[path]


def get_domain(schema: Schema, feature_path: Any) -> Domain:
    """Return the domain of `get_feature(schema, feature_path)` by reference.

    Raises:
        ConfigError: If there is no such feature, or it has no domain.
    """
    feature = get_feature(schema, feature_path)
    domain = resolve_domain(feature, get_shared_domains(schema))
    if domain is None:
        raise ConfigError(f"feature {feature.name!r} has no domain")
    return domain


def set_domain(schema: Schema, feature_path: Any, domain: Domain | str) -> None:
    """Set a feature's domain to a domain proto, or to the name of a top-level domain.

    Raises:
        ConfigError: If there is no such feature or top-level domain.
        TypeError: If `domain` is neither a domain proto nor a string.
    """
    feature = get_feature(schema, feature_path)
    if isinstance(domain, str):
        if domain not in get_shared_domains(schema):
            raise ConfigError(f"the schema has no top-level domain {domain!r}")
        feature.domain = domain
    elif field := get_domain_field(domain):
        getattr(feature, field).CopyFrom(domain)
    else:
        raise TypeError(f"expected a domain or its name, not a {type(domain).__name__}")
