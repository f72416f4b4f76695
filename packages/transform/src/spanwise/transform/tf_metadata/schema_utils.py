"""Conversion between TFMD schemas and `tf.io` feature specs."""

from dataclasses import replace
from typing import Any, NamedTuple

from tensorflow_metadata.proto.v0 import schema_pb2

from spanwise.core import ConfigError
from spanwise.core.arrow.tfmd_schema import is_inactive, iter_features
from spanwise.transform._specs.feature import Feature, to_io_feature
from spanwise.transform._specs.schema_builder import DEFAULT_GROUP, schema_from_feature_spec
from spanwise.transform._specs.tfmd_schema import from_schema

__all__ = ["SchemaAsFeatureSpecResult", "schema_as_feature_spec", "schema_from_feature_spec"]


class SchemaAsFeatureSpecResult(NamedTuple):
    """The `tf.io` feature and any TFMD domain of each feature, by name."""

    feature_spec: dict[str, Any]
    domains: dict[str, Any]


def schema_as_feature_spec(schema_proto: schema_pb2.Schema) -> SchemaAsFeatureSpecResult:
    """Return the `tf.io` features that parse the records of `schema_proto`, and their domains.

    A child of a struct, such as `##SEQUENCE##`, needs a tensor representation, and is then a
    sequence feature of a SequenceExample.

    Raises:
        ConfigError: If a feature has no type, has a shape but is optional, or is a sparse index
            whose `int_domain` lacks a `min` of 0 or a `max`.
    """
    columns = dict(iter_features(schema_proto, skip=is_inactive))
    for path, column in columns.items():
        if column.type == schema_pb2.TYPE_UNKNOWN:
            raise ConfigError(f"the schema must give {'/'.join(path)!r} a type")
    group = schema_proto.tensor_representation_group.get(DEFAULT_GROUP)
    representations = group.tensor_representation if group else {}
    sorted_names = {sparse.name for sparse in schema_proto.sparse_feature if sparse.is_sorted} | {
        name for name, entry in representations.items() if entry.sparse_tensor.already_sorted
    }
    string_domains = {domain.name: domain for domain in schema_proto.string_domain}
    result = SchemaAsFeatureSpecResult({}, {})
    for name, feature in from_schema(schema_proto).items():
        column = columns[feature.path]
        if name not in representations:
            _check_inferred_feature(feature, column, [columns[path] for path in feature.partitions])
        result.feature_spec[name] = _convert_feature(feature, name in sorted_names)
        if field := column.WhichOneof("domain_info"):
            value = getattr(column, field)
            if (domain := string_domains.get(value) if field == "domain" else value) is not None:
                result.domains[name] = domain
    return result


def _check_inferred_feature(
    feature: Feature, column: schema_pb2.Feature, index_columns: list[schema_pb2.Feature]
) -> None:
    if len(feature.path) > 1:
        raise ConfigError(f"{feature.name!r} is in a struct, so it needs a tensor representation")
    if feature.kind == "dense" and column.presence.min_fraction != 1:
        raise ConfigError(
            f"{feature.name!r} has a shape, but its presence.min_fraction is "
            f"{column.presence.min_fraction}, not 1; give an optional feature a value_count"
        )
    for index in index_columns:
        domain = index.int_domain
        is_valid = domain.HasField("min") and domain.min == 0 and domain.HasField("max")
        if index.HasField("int_domain") and not is_valid:
            raise ConfigError(
                f"the int_domain of {index.name!r}, an index of the sparse feature "
                f"{feature.name!r}, must have a min of 0 and a max"
            )


def _convert_feature(feature: Feature, is_sorted: bool) -> Any:
    if len(feature.path) > 1:
        # The sequence features of a SequenceExample have unqualified keys and one implicit level.
        partitions = tuple(path[-1:] for path in feature.partitions)
        feature = replace(feature, path=feature.path[-1:], partitions=partitions, depth=1)
    io_feature = to_io_feature(feature, is_sorted=is_sorted)
    if feature.default_values and feature.size == 1:
        return io_feature._replace(default_value=feature.default_values[0])
    return io_feature
