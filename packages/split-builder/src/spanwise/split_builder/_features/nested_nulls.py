"""Nulls inside lists, and structs without fields, neither of which tf.Example can hold.

A null item is stored as a default value, and its index in the row's items in an extra field that
TFDS ignores. A struct without fields is stored as a boolean.
"""

import math
from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa

from spanwise.core.arrow.batches import replace_view_types
from spanwise.core.arrow.nested import (
    flatten_list,
    flatten_struct,
    get_list_lengths,
    is_list,
    normalize_array,
    normalize_type,
)
from spanwise.split_builder import _arrays
from spanwise.split_builder._arrays import Int64Array
from spanwise.split_builder._features.base import FieldArrays, join_key


def is_empty_struct(data_type: pa.DataType) -> bool:
    return bool(pa.types.is_struct(data_type) and not data_type.num_fields)


def _get_index_name(key: str, depth: int) -> str:
    return f"{key}/null_indices_{depth}"


def _iter_nodes(
    data_type: pa.DataType, key: str, depth: int
) -> Iterator[tuple[pa.DataType, str, int]]:
    data_type = normalize_type(data_type)
    yield data_type, key, depth
    if is_list(data_type):
        yield from _iter_nodes(data_type.value_type, key, depth + 1)
    elif pa.types.is_struct(data_type):
        for field in data_type:
            yield from _iter_nodes(field.type, join_key(key, field.name), depth)


class NestedNullCodec:
    """Replaces and restores the nested nulls of the column `name`.

    Attributes:
        index_names: The names of the extra fields. Each is a list of integers, absent if empty.
    """

    def __init__(self, name: str, data_type: pa.DataType) -> None:
        self._name, self._data_type = name, data_type
        nodes = list(_iter_nodes(data_type, name, 0))
        self.index_names = [_get_index_name(key, depth) for _, key, depth in nodes if depth]
        self._has_empty_struct = any(is_empty_struct(node_type) for node_type, _, _ in nodes)

    def fill(
        self, array: pa.Array, leaf_types: Mapping[str, pa.DataType]
    ) -> tuple[pa.Array, FieldArrays]:
        """Return `array` without nested nulls, and the extra fields.

        `leaf_types` gives, by feature key, the type with which to fill a field of type null.
        """
        fields: FieldArrays = {}

        def fill_node(array: pa.Array, key: str, depth: int, row_offsets: Int64Array) -> pa.Array:
            array = normalize_array(array)
            mask = None if depth else _arrays.get_null_mask(array)
            if depth and array.null_count:
                fields[_get_index_name(key, depth)] = _encode_indices(array, row_offsets)
            if is_list(array.type):
                offsets = _arrays.get_list_offsets(array)
                items = fill_node(flatten_list(array), key, depth + 1, offsets[row_offsets])
                return _arrays.make_lists(offsets, items, mask)
            if is_empty_struct(array.type):
                return pa.array(
                    np.ones(len(array), bool), mask=None if mask is None else np.asarray(mask)
                )
            if pa.types.is_struct(array.type):
                pairs = zip(array.type.names, flatten_struct(array), strict=True)
                children = [fill_node(c, join_key(key, n), depth, row_offsets) for n, c in pairs]
                return pa.StructArray.from_arrays(children, array.type.names, mask=mask)
            if not (depth and array.null_count):
                return array
            leaf_type = leaf_types[key] if pa.types.is_null(array.type) else array.type
            return _fill_with_default(array.cast(replace_view_types(leaf_type)))

        if not (self._has_empty_struct or _may_have_nested_nulls(array, 0)):
            return array, fields
        return fill_node(array, self._name, 0, np.arange(len(array) + 1)), fields

    def get_filled_type(self, stored: FieldArrays) -> pa.DataType | None:
        """Return the type to decode before `restore`, or None if there is nothing to restore."""
        has_nulls = any(stored[n].null_count < len(stored[n]) for n in self.index_names)
        return _get_filled_type(self._data_type) if has_nulls or self._has_empty_struct else None

    def restore(self, array: pa.Array, stored: FieldArrays) -> pa.Array:
        """Invert `fill`."""

        def restore_node(
            array: pa.Array, data_type: pa.DataType, key: str, depth: int, row_offsets: Int64Array
        ) -> pa.Array:
            is_null = np.array(array.is_null())
            if depth:
                indices = stored[_get_index_name(key, depth)]
                row_starts = np.repeat(row_offsets[:-1], get_list_lengths(indices))
                is_null[row_starts + np.asarray(indices.flatten())] = True
            node_type, mask = normalize_type(data_type), pa.array(is_null)
            if is_list(node_type):
                offsets = _arrays.get_list_offsets(array)
                items = restore_node(
                    flatten_list(array), node_type.value_type, key, depth + 1, offsets[row_offsets]
                )
                array = _arrays.make_lists(offsets, items, mask)
            elif pa.types.is_struct(node_type):
                children = [
                    restore_node(
                        array.field(f.name), f.type, join_key(key, f.name), depth, row_offsets
                    )
                    for f in node_type
                ]
                validity = pa.array(~is_null).buffers()[1]
                array = pa.Array.from_buffers(node_type, len(array), [validity], children=children)
            elif is_null.any():
                array = array.take(pa.array(np.arange(len(array)), mask=is_null))
            return _arrays.restore_type(array, data_type)

        return restore_node(array, self._data_type, self._name, 0, np.arange(len(array) + 1))


def _may_have_nested_nulls(array: pa.Array, depth: int) -> bool:
    """Inspect the child arrays without flattening, so values outside a slice count too."""
    if depth and array.null_count:
        return True
    if isinstance(array, pa.DictionaryArray):
        return _may_have_nested_nulls(array.dictionary, depth)
    if (normalized := normalize_array(array)) is not array:
        return _may_have_nested_nulls(normalized, depth)
    if is_list(array.type):
        return _may_have_nested_nulls(array.values, depth + 1)
    children = map(array.field, range(array.type.num_fields)) if array.type.num_fields else ()
    return any(_may_have_nested_nulls(child, depth) for child in children)


def _encode_indices(array: pa.Array, row_offsets: Int64Array) -> pa.Array:
    indices = np.flatnonzero(np.asarray(array.is_null()))
    offsets = indices.searchsorted(row_offsets)
    counts = np.diff(offsets)
    relative_indices = pa.array(indices - np.repeat(row_offsets[:-1], counts))
    return _arrays.make_lists(offsets, relative_indices, pa.array(counts == 0))


def _fill_with_default(array: pa.Array) -> pa.Array:
    """Replace nulls by NaN, or else by the value whose bytes are all zero: 0, false or empty."""
    if array.type in (pa.float32(), pa.float64()):
        return array.fill_null(math.nan)
    zeros = pa.nulls(1, array.type).buffers()[1:]
    default = pa.Array.from_buffers(array.type, 1, [None, *zeros])
    rows = np.where(np.asarray(array.is_null()), len(array), np.arange(len(array)))
    return pa.concat_arrays([array, default]).take(rows)


def _get_filled_type(data_type: pa.DataType) -> pa.DataType:
    data_type = normalize_type(data_type)
    if is_list(data_type):
        return pa.list_(_get_filled_type(data_type.value_type))
    if is_empty_struct(data_type):
        return pa.bool_()
    if pa.types.is_struct(data_type):
        return pa.struct([(field.name, _get_filled_type(field.type)) for field in data_type])
    return replace_view_types(data_type)
