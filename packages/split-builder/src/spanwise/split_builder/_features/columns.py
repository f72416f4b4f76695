"""Conversion between record batches and the columns of a columnar dataset."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from spanwise.core import DataError, conform_batch, select_fields
from spanwise.core.arrow.nested import (
    decode_type,
    flatten_list,
    flatten_struct,
    is_list,
    lengths_to_offsets,
    normalize_array,
    normalize_type,
)
from spanwise.split_builder import _arrays
from spanwise.split_builder._arrays import Int64Array
from spanwise.split_builder._features.base import Feature
from spanwise.split_builder._features.root import to_root_feature

_OFFSET_BYTES = {pa.string(): 4, pa.binary(): 4, pa.large_string(): 8, pa.large_binary(): 8}
_VIEW_REPLACEMENTS = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}


class ColumnCodec:
    """Converts the columns of `schema` to and from the types that Parquet files store.

    Raises:
        DataError: If Parquet cannot represent a column.
    """

    def __init__(self, schema: pa.Schema, declared: Mapping[str, Feature] | None = None) -> None:
        self.schema, self.features = schema, to_root_feature(declared or {})
        self.stored_schema = pa.schema(
            (field.name, _get_stored_type(field.type, field.name)) for field in schema
        )

    def select_columns(self, columns: Sequence[str]) -> ColumnCodec:
        return ColumnCodec(select_fields(self.schema, columns))

    def encode(self, batch: pa.RecordBatch, framed: bool = False) -> pa.RecordBatch:
        """Return the stored columns, followed by each row's size. An absent column is null.

        Raises:
            FeatureValueError: If a value is invalid for its declared feature.
        """
        self.features.check_columns(batch)
        columns = dict(zip(batch.schema.names, batch.columns, strict=True))
        for name, feature in self.features.features.items():
            fields = feature.encode(columns.get(name, pa.nulls(len(batch))), name)
            columns[name] = feature.decode(fields, name, feature.arrow_type)
        arrays = [
            _convert_array(columns[field.name], field.type)
            if field.name in columns
            else pa.nulls(len(batch), field.type)
            for field in self.stored_schema
        ]
        sizes = pa.array(_sum_sizes(arrays, len(batch)))
        return pa.record_batch([*arrays, sizes], names=[*self.stored_schema.names, ""])

    def decode(self, stored: pa.RecordBatch) -> pa.RecordBatch:
        """Return the original types. Parquet may have changed units, such as seconds to ms."""
        if not len(self.schema) or stored.schema.equals(self.schema):
            return conform_batch(stored, self.schema)
        arrays = [_convert_array(stored.column(field.name), field.type) for field in self.schema]
        return pa.RecordBatch.from_arrays(arrays, schema=self.schema)


def compute_batch_digest(batch: pa.RecordBatch, *arrays: Any) -> int:
    """Return a hash of the exact values of an encoded `batch`, and of the NumPy `arrays`."""
    hasher = xxhash.xxh3_64()
    for array in arrays:
        hasher.update(array.tobytes())
    for column in batch.columns:
        for buffer in _iter_value_buffers(column):
            hasher.update(buffer)
    return hasher.intdigest()


def _get_stored_type(data_type: pa.DataType, column: str) -> pa.DataType:
    """Remove encodings, whose bytes depend on batch boundaries, and non-standard extensions."""
    if getattr(data_type, "extension_name", "") in ("arrow.uuid", "arrow.json"):
        return data_type
    data_type = decode_type(data_type)
    is_struct = pa.types.is_struct(data_type)
    if (
        pa.types.is_union(data_type)
        or pa.types.is_interval(data_type)
        or (is_struct and not data_type.num_fields)
    ):
        raise DataError(
            f"column {column!r} has type {data_type}, which Parquet cannot hold; exclude the "
            "column (in the command: source.columns or source.exclude)"
        )
    if is_struct:
        return pa.struct((f.name, _get_stored_type(f.type, column)) for f in data_type)
    if pa.types.is_map(data_type):
        key_and_item = (data_type.key_type, data_type.item_type)
        return pa.map_(*(_get_stored_type(child, column) for child in key_and_item))
    if is_list(data_type):
        item_type = _get_stored_type(data_type.value_type, column)
        if pa.types.is_large_list(data_type):
            return pa.large_list(item_type)
        return pa.list_(item_type, getattr(data_type, "list_size", -1))
    return _VIEW_REPLACEMENTS.get(data_type, data_type)


def _convert_array(array: pa.Array, data_type: pa.DataType) -> pa.Array:
    """Like `cast`, but also adds and removes encodings and extensions at any depth."""
    if array.type == data_type:
        return array
    if isinstance(data_type, pa.BaseExtensionType):
        return data_type.wrap_array(_convert_array(array, data_type.storage_type))
    if pa.types.is_dictionary(data_type):
        # Arrow cannot encode views.
        value_type = _VIEW_REPLACEMENTS.get(data_type.value_type, data_type.value_type)
        return _convert_array(array, value_type).dictionary_encode().cast(data_type)
    if pa.types.is_run_end_encoded(data_type):
        values = _convert_array(array, data_type.value_type)
        return pc.run_end_encode(values, run_end_type=data_type.run_end_type)
    array, mask = normalize_array(array), _arrays.get_null_mask(array)
    if pa.types.is_null(array.type):
        return pa.nulls(len(array), data_type)
    if pa.types.is_struct(data_type):
        children = list(
            map(_convert_array, flatten_struct(array), (f.type for f in data_type), strict=True)
        )
        return pa.StructArray.from_arrays(children, fields=list(data_type), mask=mask)
    if not is_list(list_type := normalize_type(data_type)):
        return array.cast(data_type)
    if pa.types.is_fixed_size_list(data_type) and pa.types.is_fixed_size_list(array.type):
        size = data_type.list_size
        items = array.values[array.offset * size : (array.offset + len(array)) * size]
        items = _convert_array(items, data_type.value_type)
        return pa.FixedSizeListArray.from_arrays(items, type=data_type, mask=mask)
    items = _convert_array(flatten_list(array), list_type.value_type)
    offsets = _arrays.get_list_offsets(array)
    if pa.types.is_large_list(data_type):
        return pa.LargeListArray.from_arrays(offsets, items, data_type, mask=mask)
    if pa.types.is_list(data_type):
        return pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), items, data_type, mask=mask)
    return _arrays.restore_type(_arrays.make_lists(offsets, items, mask), data_type)


def _sum_sizes(arrays: Sequence[pa.Array], row_count: int) -> Int64Array:
    """Return each row's decoded size. Unlike `nbytes`, it depends only on the row's values."""
    fixed_size, sizes = 0, np.zeros(row_count, np.int64)
    for array in map(normalize_array, arrays):
        if offset_bytes := _OFFSET_BYTES.get(array.type):
            fixed_size += offset_bytes
            sizes += np.asarray(pc.binary_length(array).fill_null(0))
        elif is_list(array.type):
            items, fixed_size = flatten_list(array), fixed_size + 4
            offsets = _arrays.get_list_offsets(array)
            if pa.types.is_primitive(items.type) and not pa.types.is_null(items.type):
                sizes += np.diff(offsets) * _get_byte_width(items.type)
            else:
                sizes += np.diff(lengths_to_offsets(_sum_sizes([items], len(items)))[offsets])
        elif pa.types.is_struct(array.type):
            sizes += _sum_sizes(flatten_struct(array), row_count)
        else:
            fixed_size += _get_byte_width(array.type)
    return sizes + fixed_size


def _get_byte_width(data_type: pa.DataType) -> int:
    return 1 if data_type in (pa.null(), pa.bool_()) else int(data_type.byte_width)


def _iter_value_buffers(array: pa.Array) -> Iterator[Any]:
    """Yield bytes that determine the values of `array`, without padding or masked values."""
    array = normalize_array(array)
    yield np.packbits(np.asarray(array.is_valid()))
    if pa.types.is_struct(array.type):
        for child in flatten_struct(array):
            yield from _iter_value_buffers(child)
    elif is_list(array.type):
        yield _arrays.get_list_offsets(array)
        yield from _iter_value_buffers(flatten_list(array))
    elif array.null_count < len(array):
        values = array.drop_null()
        if values.type == pa.bool_():
            yield np.packbits(np.asarray(values))
        elif width := _OFFSET_BYTES.get(values.type):
            offsets = np.frombuffer(values.buffers()[1], f"i{width}")
            offsets = offsets[values.offset : values.offset + len(values) + 1]
            yield np.diff(offsets)
            yield values.buffers()[2][offsets[0] : offsets[-1]]
        else:
            width = values.type.byte_width
            yield values.buffers()[1].slice(values.offset * width, len(values) * width)
