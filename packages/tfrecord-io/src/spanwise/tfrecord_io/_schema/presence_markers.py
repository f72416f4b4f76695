"""Marker features for non-null values that would otherwise produce no feature.

These are a struct whose fields are all null, and an empty list of Arrow's `null` type.
"""

import functools
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from spanwise.core.arrow.conform import VARIABLE_LISTS
from spanwise.core.arrow.leaves import Path
from spanwise.core.arrow.nested import decode_array, decode_type, flatten_struct
from spanwise.tfrecord_io._schema.feature_layout import (
    FeatureLayout,
    get_feature_name,
    get_item_type,
)
from spanwise.tfrecord_io._schema.flattener import FlatFeature
from spanwise.tfrecord_io._wire import SEQUENCE_COLUMN

PRESENCE_SUFFIX = "#present"


def list_marker_layouts(schema: pa.Schema) -> list[FeatureLayout]:
    """Return the marker features that the columns of `schema` may need."""
    return [
        FeatureLayout(get_feature_name(path) + PRESENCE_SUFFIX, path, "int64", pa.int64(), ())
        for name, data_type in zip(schema.names, schema.types, strict=True)
        if name != SEQUENCE_COLUMN
        for path in _find_marker_paths(data_type, (name,))
    ]


def compute_marker(batch: pa.RecordBatch, path: Path) -> FlatFeature:
    """Return a feature that is 1 in the rows where the value at `path` needs a marker."""
    array = decode_array(batch.column(path[0]))
    for name in path[1:]:
        array = decode_array(flatten_struct(array)[array.type.get_field_index(name)])
    children = flatten_struct(array) if pa.types.is_struct(array.type) else []
    null_masks = (decode_array(child).is_null() for child in children)
    is_marked = functools.reduce(pc.and_, null_masks, array.is_valid())
    return FlatFeature(path, pc.if_else(is_marked, 1, pa.scalar(None, pa.int64())))


def drop_markers(batch: pa.RecordBatch) -> pa.RecordBatch:
    markers = [name for name in batch.schema.names if name.endswith(PRESENCE_SUFFIX)]
    return batch.drop_columns(markers) if markers else batch


def _find_marker_paths(data_type: pa.DataType, path: Path) -> Iterator[Path]:
    data_type = decode_type(data_type)
    if isinstance(data_type, pa.StructType):
        yield path
        for field in data_type:
            yield from _find_marker_paths(field.type, (*path, field.name))
    elif isinstance(data_type, VARIABLE_LISTS) and pa.types.is_null(get_item_type(data_type)):
        yield path
