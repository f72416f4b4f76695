"""Conversion of `tf.io` feature specs to TFMD schemas, with tf.Transform's conventions."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import tensorflow as tf
from tensorflow_metadata.proto.v0 import schema_pb2

from spanwise.core import ConfigError
from spanwise.transform._specs.feature import UNKNOWN_SIZE, Feature, from_feature_spec

FEATURE_TYPES = {"int64": schema_pb2.INT, "float32": schema_pb2.FLOAT, "string": schema_pb2.BYTES}
DEFAULT_GROUP = ""
"""The key of the tensor representations that tf.Transform reads."""

_DEFAULT_VALUE_FIELDS = {"int64": "int_value", "float32": "float_value", "string": "bytes_value"}
_DOMAIN_FIELDS = {
    schema_pb2.IntDomain: "int_domain",
    schema_pb2.FloatDomain: "float_domain",
    schema_pb2.StringDomain: "string_domain",
    schema_pb2.BoolDomain: "bool_domain",
}
_IO_FEATURES = tf.io.FixedLenFeature, tf.io.VarLenFeature, tf.io.SparseFeature, tf.io.RaggedFeature

type Domains = Mapping[str, Any]
"""A TFMD domain, such as an `IntDomain`, by feature name."""


@dataclass(frozen=True)
class DatasetMetadata:
    """The schema of a dataset, as in tf.Transform. `analyze` accepts it as `schema`."""

    schema: schema_pb2.Schema

    @classmethod
    def from_feature_spec(
        cls, feature_spec: Mapping[str, Any], domains: Domains | None = None
    ) -> Self:
        """Return the metadata of `schema_from_feature_spec(feature_spec, domains)`."""
        return cls(schema_from_feature_spec(feature_spec, domains))


def schema_from_feature_spec(
    feature_spec: Mapping[str, Any], domains: Domains | None = None
) -> schema_pb2.Schema:
    """Return the schema of the tf.Examples that the `tf.io` features of `feature_spec` parse.

    Raises:
        TypeError: If a feature is not a FixedLen, VarLen, Sparse or RaggedFeature.
        ConfigError: If a schema cannot express a feature's dtype, domain or `default_value`.
    """
    for name, io_feature in feature_spec.items():
        if not isinstance(io_feature, _IO_FEATURES):
            expected = ", ".join(feature_class.__name__ for feature_class in _IO_FEATURES)
            raise TypeError(f"{name!r} is a {type(io_feature).__name__}, not one of {expected}")
    for name, feature in from_feature_spec(feature_spec).items():
        if feature.dtype not in FEATURE_TYPES:
            raise ConfigError(f"{name!r} has dtype {feature.dtype}, not {list(FEATURE_TYPES)}")
        if feature.default is not None and not _has_uniform_default(feature):
            raise ConfigError(
                f"the items of the default_value of {name!r} differ, but a schema stores only one; "
                "pass the feature spec itself to `analyze`"
            )
    return build_schema(feature_spec, domains or {})


def build_schema(feature_spec: Mapping[str, Any], domains: Domains) -> schema_pb2.Schema:
    """Like `schema_from_feature_spec`, for valid features. A nonuniform default is omitted."""
    schema = schema_pb2.Schema()
    columns: dict[str, schema_pb2.Feature] = {}

    def get_or_add_column(key: str, dtype: str = "int64") -> schema_pb2.Feature:
        if key not in columns:
            columns[key] = schema.feature.add(name=key, type=FEATURE_TYPES[dtype])
        return columns[key]

    def add_representation(name: str) -> schema_pb2.TensorRepresentation:
        return schema.tensor_representation_group[DEFAULT_GROUP].tensor_representation[name]

    for name, feature in sorted(from_feature_spec(feature_spec).items()):
        value_key, *partition_keys = feature.columns
        if feature.kind == "sparse":
            is_sorted = feature_spec[name].already_sorted or None
            sparse = schema.sparse_feature.add(name=name, is_sorted=is_sorted)
            sparse.value_feature.name = value_key
            for key, size in zip(partition_keys, feature.shape, strict=True):
                sparse.index_feature.add(name=key)
                column = get_or_add_column(key)
                if size != UNKNOWN_SIZE:
                    column.int_domain.CopyFrom(schema_pb2.IntDomain(min=0, max=size - 1))
        values = get_or_add_column(value_key, feature.dtype)
        if (domain := domains.get(name)) is not None:
            if type(domain) not in _DOMAIN_FIELDS:
                raise ConfigError(f"the domain of {name!r} must be a TFMD domain, not {domain!r}")
            getattr(values, _DOMAIN_FIELDS[type(domain)]).CopyFrom(domain)
        if feature.kind == "dense" and _has_uniform_default(feature):
            _set_dense_representation(add_representation(name).dense_tensor, feature)
        elif feature.kind == "dense":
            values.shape.CopyFrom(_make_fixed_shape(feature))
            values.presence.min_fraction = 1.0
        elif feature.kind == "ragged":
            ragged = add_representation(name).ragged_tensor
            ragged.feature_path.step.append(value_key)
            if feature.splits_dtype == "int32":
                ragged.row_partition_dtype = schema_pb2.TensorRepresentation.INT32
            for key in partition_keys:
                ragged.partition.add(row_length=get_or_add_column(key).name)
            for size in feature.shape:
                ragged.partition.add(uniform_row_length=size)
    return schema


def _has_uniform_default(feature: Feature) -> bool:
    # Unlike the values, their representations are equal for NaN.
    return len(set(map(repr, feature.default or ()))) == 1


def _set_dense_representation(
    dense: schema_pb2.TensorRepresentation.DenseTensor, feature: Feature
) -> None:
    assert feature.default_values is not None
    dense.column_name = feature.path[0]
    dense.shape.CopyFrom(_make_fixed_shape(feature))
    setattr(dense.default_value, _DEFAULT_VALUE_FIELDS[feature.dtype], feature.default_values[0])


def _make_fixed_shape(feature: Feature) -> schema_pb2.FixedShape:
    dimensions = [schema_pb2.FixedShape.Dim(size=size) for size in feature.shape]
    return schema_pb2.FixedShape(dim=dimensions)
