"""Traversal of TensorFlow Metadata (TFMD) schemas, and their conversion to Arrow schemas.

The protos are imported on use, since most jobs that import `core` do not need them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import pyarrow as pa

from spanwise.core._errors import ConfigError
from spanwise.core.arrow.leaves import Path, unnest_type
from spanwise.core.arrow.scalar_types import ScalarType, classify_type

if TYPE_CHECKING:
    from tensorflow_metadata.proto.v0 import schema_pb2

__all__ = ["is_inactive", "iter_features", "to_arrow_schema", "to_feature_type"]

_SEQUENCE_COLUMN = "##SEQUENCE##"
_INACTIVE_STAGES = ("PLANNED", "ALPHA", "DEPRECATED", "DEBUG_ONLY", "DISABLED")
_FEATURE_TYPE_NAMES = {
    ScalarType.BOOLEAN: "INT",
    ScalarType.INTEGER: "INT",
    ScalarType.TEMPORAL: "INT",
    ScalarType.INTERVAL: "INT",
    ScalarType.FLOAT: "FLOAT",
    ScalarType.DECIMAL: "FLOAT",
    ScalarType.STRING: "BYTES",
    ScalarType.BINARY: "BYTES",
    ScalarType.STRUCT: "STRUCT",
}


def iter_features(
    parent: schema_pb2.Schema | schema_pb2.StructDomain | None,
    prefix: Path = (),
    *,
    skip: Callable[[schema_pb2.Feature], bool] | None = None,
) -> Iterator[tuple[Path, schema_pb2.Feature]]:
    """Yield `(path, feature)` for every feature below `parent`, each struct before its children.

    Args:
        parent: A schema or struct domain. None has no features.
        prefix: The path of `parent`.
        skip: Selects features to omit, together with their descendants.
    """
    for feature in () if parent is None else parent.feature:
        if skip is None or not skip(feature):
            path = (*prefix, feature.name)
            yield path, feature
            if feature.HasField("struct_domain"):
                yield from iter_features(feature.struct_domain, path, skip=skip)


def is_inactive(
    feature: schema_pb2.Feature | schema_pb2.SparseFeature | schema_pb2.WeightedFeature,
) -> bool:
    """Return whether `feature` is deprecated, or at a lifecycle stage that TFX ignores."""
    from tensorflow_metadata.proto.v0 import schema_pb2

    stage = schema_pb2.LifecycleStage.Name(feature.lifecycle_stage)
    return stage in _INACTIVE_STAGES or getattr(feature, "deprecated", False)


def to_arrow_schema(schema: schema_pb2.Schema) -> pa.Schema:
    """Return a nullable field per feature: a scalar if its shape or value count is one, or a list.

    The children of TFX's `##SEQUENCE##` struct are lists of steps, each a list of values.

    Raises:
        ConfigError: If a dimension is 2**31 or more.
    """
    from tensorflow_metadata.proto.v0.schema_pb2 import BYTES, FLOAT, INT, STRUCT

    scalar_types = {INT: pa.int64(), FLOAT: pa.float32(), BYTES: pa.binary()}

    def get_value_type(parent: schema_pb2.Feature) -> pa.DataType:
        if parent.type != STRUCT:
            return scalar_types.get(parent.type, pa.null())
        fields = []
        for child in parent.struct_domain.feature:
            data_type = get_value_type(child)
            if parent.name != _SEQUENCE_COLUMN:
                data_type = _apply_shape(data_type, child)
            else:
                step_type = data_type if pa.types.is_null(data_type) else pa.list_(data_type)
                data_type = pa.list_(step_type)
            fields.append((child.name, data_type))
        return pa.struct(fields)

    def get_column_type(feature: schema_pb2.Feature) -> pa.DataType:
        value_type = get_value_type(feature)
        return value_type if feature.name == _SEQUENCE_COLUMN else _apply_shape(value_type, feature)

    return pa.schema((feature.name, get_column_type(feature)) for feature in schema.feature)


def _apply_shape(data_type: pa.DataType, feature: schema_pb2.Feature) -> pa.DataType:
    """Wrap `data_type` in the list levels that the shape or value counts of `feature` declare."""
    if feature.HasField("shape"):
        sizes = [dimension.size for dimension in feature.shape.dim]
        for size in reversed([] if sizes == [1] else sizes):
            if size >= 1 << 31:
                raise ConfigError(f"feature {feature.name!r} has a dimension of {size}, too large")
            data_type = pa.list_(data_type, size if size > 0 else -1)
        return data_type
    counts = feature.value_counts.value_count or [feature.value_count]
    if len(counts) == 1 and counts[0].min == counts[0].max == 1:
        return data_type
    is_struct_or_null = pa.types.is_struct(data_type) or pa.types.is_null(data_type)
    if is_struct_or_null and not feature.WhichOneof("shape_type"):
        return data_type
    for _ in counts:
        data_type = pa.list_(data_type)
    return data_type


def to_feature_type(data_type: pa.DataType) -> schema_pb2.FeatureType:
    """Return the TFMD feature type of the innermost values of `data_type`."""
    from tensorflow_metadata.proto.v0 import schema_pb2

    value_type, _ = unnest_type(data_type)
    name = _FEATURE_TYPE_NAMES.get(classify_type(value_type), "TYPE_UNKNOWN")
    return schema_pb2.FeatureType.Value(name)
