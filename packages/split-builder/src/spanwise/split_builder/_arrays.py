"""Helpers that flatten and rebuild nested Arrow arrays."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from spanwise import tfrecord_io
from spanwise.core.arrow.nested import get_list_lengths, lengths_to_offsets

type Int64Array = NDArray[np.int64]


def restore_type(array: pa.Array, data_type: pa.DataType) -> pa.Array:
    """Convert a decoded `array` to `data_type`. Its children must already have their types."""
    if array.type == data_type:
        return array
    if pa.types.is_null(data_type):
        return pa.nulls(len(array))
    if isinstance(data_type, pa.BaseExtensionType):
        return data_type.wrap_array(restore_type(array, data_type.storage_type))
    if isinstance(data_type, pa.MapType):
        (keys, items), mask = array.values.flatten(), get_null_mask(array)
        return pa.MapArray.from_arrays(array.offsets, keys, items, data_type, mask=mask)
    if isinstance(data_type, pa.ListViewType | pa.LargeListViewType):
        cls = pa.ListViewArray if pa.types.is_list_view(data_type) else pa.LargeListViewArray
        starts, sizes = get_list_offsets(array)[:-1], get_list_lengths(array)
        return cls.from_arrays(starts, sizes, array.flatten(), data_type, mask=get_null_mask(array))
    return tfrecord_io.from_wire(array, data_type)


def get_null_mask(array: pa.Array) -> pa.Array | None:
    return array.is_null() if array.null_count else None


def get_list_offsets(lists: pa.Array) -> Int64Array:
    """Return the offsets of `lists` into `lists.flatten()`."""
    return lengths_to_offsets(get_list_lengths(lists))


def make_lists(offsets: Int64Array, values: pa.Array, mask: pa.Array | None = None) -> pa.Array:
    return pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), values, mask=mask)


def merge_list_levels(lists: pa.Array) -> pa.Array:
    """Concatenate the inner lists of each row of a list of lists."""
    inner = lists.flatten()
    offsets = get_list_offsets(inner)[get_list_offsets(lists)]
    return make_lists(offsets, inner.flatten(), get_null_mask(lists))


def unwrap_single_values(lists: pa.Array) -> pa.Array:
    """Convert lists of at most one value to that value, or to null if empty."""
    values = lists.flatten()
    if len(values) == len(lists):
        return values
    offsets = get_list_offsets(lists)
    return values.take(pa.array(offsets[:-1], mask=offsets[1:] == offsets[:-1]))


def get_level_lengths(shapes: Int64Array, level: int) -> Int64Array:
    """Return the length of every list at `level` of tensors, given one row of `shapes` each."""
    return np.repeat(shapes[:, level], shapes[:, :level].prod(axis=1))
