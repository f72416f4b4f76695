"""Conversion of TFMD schemas to feature specs, with tf.Transform's conventions."""

import itertools
from collections.abc import Mapping
from typing import Any

from tensorflow_metadata.proto.v0 import schema_pb2

from spanwise.core import ConfigError
from spanwise.core.arrow.leaves import Path
from spanwise.core.arrow.tfmd_schema import is_inactive, iter_features
from spanwise.transform._specs.feature import UNKNOWN_SIZE, Feature, from_feature_spec
from spanwise.transform._specs.schema_builder import DEFAULT_GROUP, FEATURE_TYPES, DatasetMetadata

_DTYPES = {feature_type: dtype for dtype, feature_type in FEATURE_TYPES.items()}


type InputSchema = schema_pb2.Schema | DatasetMetadata | Mapping[str, Any]
"""A TFMD Schema, its `DatasetMetadata`, or a dict of `tf.io` features or `input_spec`s."""


def parse_schema(schema: InputSchema) -> dict[str, Feature]:
    if isinstance(schema, schema_pb2.Schema):
        return from_schema(schema)
    if isinstance(schema, DatasetMetadata):
        return from_schema(schema.schema)
    if isinstance(schema, Mapping):
        return from_feature_spec(schema)
    raise ConfigError(
        f"schema must be a TFMD Schema or a dict of tf.io features, not {type(schema).__name__}"
    )


def from_schema(schema: schema_pb2.Schema) -> dict[str, Feature]:
    """Return the input specs of `schema`.

    Without a tensor representation, a feature is dense if it has a shape, and otherwise a list.
    """
    features = {
        path: feature
        for path, feature in iter_features(schema, skip=is_inactive)
        if feature.type != schema_pb2.STRUCT
    }
    inputs = {}
    for sparse in itertools.filterfalse(is_inactive, schema.sparse_feature):
        indices: tuple[Path, ...] = tuple((index.name,) for index in sparse.index_feature)
        shape = tuple(dim.size for dim in sparse.dense_shape.dim) or tuple(
            _get_index_size(_get_feature(features, path)) for path in indices
        )
        path: Path = (sparse.value_feature.name,)
        dtype = _get_dtype(_get_feature(features, path))
        inputs[sparse.name] = Feature(sparse.name, "sparse", dtype, path, shape, partitions=indices)
    if DEFAULT_GROUP in schema.tensor_representation_group:
        group = schema.tensor_representation_group[DEFAULT_GROUP].tensor_representation
        inputs |= {
            name: _convert_representation(name, group[name], features) for name in sorted(group)
        }
    used_paths = {path for spec in inputs.values() for path in (spec.path, *spec.partitions)}
    as_ragged = schema.represent_variable_length_as_ragged
    for path, feature in features.items():
        if path not in used_paths and feature.type in _DTYPES:
            inputs["/".join(path)] = _convert_feature(path, feature, as_ragged)
    return inputs


def _get_feature(features: Mapping[Path, schema_pb2.Feature], path: Path) -> schema_pb2.Feature:
    if path not in features:
        raise ConfigError(f"the schema refers to {'/'.join(path)!r}, but has no such feature")
    return features[path]


def _get_index_size(index_feature: schema_pb2.Feature) -> int:
    domain = index_feature.int_domain
    return int(domain.max) + 1 if domain.HasField("max") else UNKNOWN_SIZE


def _get_dtype(feature: schema_pb2.Feature) -> str:
    if feature.type not in _DTYPES:
        raise ConfigError(f"the schema must give {feature.name!r} the type INT, FLOAT or BYTES")
    return _DTYPES[feature.type]


def _convert_feature(path: Path, feature: schema_pb2.Feature, as_ragged: bool) -> Feature:
    name, dtype = "/".join(path), _get_dtype(feature)
    if feature.HasField("shape") and len(path) == 1:
        return Feature(name, "dense", dtype, path, tuple(dim.size for dim in feature.shape.dim))
    depth = max(len(feature.value_counts.value_count), 1)
    return Feature(name, "ragged" if as_ragged or depth > 1 else "list", dtype, path, depth=depth)


def _convert_representation(
    name: str,
    representation: schema_pb2.TensorRepresentation,
    features: Mapping[Path, schema_pb2.Feature],
) -> Feature:
    kind = representation.WhichOneof("kind")
    options = getattr(representation, kind)
    if kind == "ragged_tensor":
        path = tuple(options.feature_path.step)
    else:
        path = (options.value_column_name if kind == "sparse_tensor" else options.column_name,)
    feature = _get_feature(features, path)
    dtype = _get_dtype(feature)
    if kind == "varlen_sparse_tensor":
        return Feature(name, "list", dtype, path)
    if kind == "sparse_tensor":
        shape = tuple(dim.size for dim in options.dense_shape.dim)
        indices = tuple((column,) for column in options.index_column_names)
        return Feature(name, "sparse", dtype, path, shape, partitions=indices)
    if kind == "dense_tensor":
        spec = Feature(name, "dense", dtype, path, tuple(dim.size for dim in options.shape.dim))
        if not (field := options.default_value.WhichOneof("kind")):
            return spec
        default = getattr(options.default_value, field)
        default = default.decode("latin-1") if dtype == "string" else default
        return Feature(name, "dense", dtype, path, spec.shape, (default,) * spec.size)
    lengths = tuple((*path[:-1], part.row_length) for part in options.partition if part.row_length)
    shape = tuple(part.uniform_row_length for part in options.partition if not part.row_length)
    nesting = max(len(feature.value_counts.value_count), len(path))
    is_int32 = options.row_partition_dtype == schema_pb2.TensorRepresentation.INT32
    return Feature(
        name,
        "ragged",
        dtype,
        path,
        shape,
        partitions=lengths,
        depth=len(lengths) + 1 if lengths else nesting,
        splits_dtype="int32" if is_int32 else "int64",
    )
