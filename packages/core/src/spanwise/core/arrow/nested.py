"""Decoding of Arrow's encodings, and flattening of lists and structs."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from spanwise.core._errors import DataError
from spanwise.core.arrow.batches import replace_view_types

__all__ = [
    "MAX_NESTING",
    "check_nesting",
    "decode_array",
    "decode_type",
    "flatten_list",
    "flatten_struct",
    "get_list_lengths",
    "is_list",
    "lengths_to_offsets",
    "normalize_array",
    "normalize_type",
]

MAX_NESTING = 60

_LIST_TYPES = (
    pa.ListType,
    pa.LargeListType,
    pa.FixedSizeListType,
    pa.ListViewType,
    pa.LargeListViewType,
)
_STRING_TYPES = (pa.string(), pa.string_view())
_BINARY_TYPES = (pa.binary(), pa.binary_view())


def is_list(data_type: pa.DataType) -> bool:
    """Return whether `data_type` is a list type. A map is one only after `normalize_type`."""
    return isinstance(data_type, _LIST_TYPES)


def decode_type(data_type: pa.DataType) -> pa.DataType:
    """Return the value type of any dictionary, run-end encoding or extension."""
    if isinstance(data_type, pa.BaseExtensionType):
        return decode_type(data_type.storage_type)
    if isinstance(data_type, pa.DictionaryType | pa.RunEndEncodedType):
        return decode_type(data_type.value_type)
    return data_type


def check_nesting(data_type: pa.DataType, column: str) -> None:
    """Raise a `DataError`, prefixed by `column`, if `data_type` is too deep to recurse into."""
    level = [data_type]
    for _ in range(MAX_NESTING + 1):
        level = [t.field(i).type for t in map(decode_type, level) for i in range(t.num_fields)]
        if not level:
            return
    raise DataError(f"{column} nests past the limit of {MAX_NESTING} levels")


def decode_array(array: pa.Array) -> pa.Array:
    """Convert `array` to its `decode_type`. A dictionary gives large strings or binary."""
    if isinstance(array, pa.ExtensionArray):
        return decode_array(array.storage)
    if isinstance(array, pa.DictionaryArray):
        values = decode_array(array.dictionary)
        if values.type in _STRING_TYPES + _BINARY_TYPES:
            # Arrow cannot take from views, and repeats may add up to more than 2 GiB.
            is_string = values.type in _STRING_TYPES
            values = values.cast(pa.large_string() if is_string else pa.large_binary())
        return values.take(array.indices)
    if isinstance(array, pa.RunEndEncodedArray):
        import pyarrow.compute as pc

        return decode_array(pc.run_end_decode(array))
    return array


def normalize_type(data_type: pa.DataType) -> pa.DataType:
    """Return the `decode_type`, with a map as a list of structs."""
    data_type = decode_type(data_type)
    if isinstance(data_type, pa.MapType):
        return pa.list_(pa.struct([data_type.key_field, data_type.item_field]))
    return data_type


def normalize_array(array: pa.Array) -> pa.Array:
    """Return the `decode_array`, with a map as a list of structs."""
    array = decode_array(array)
    if not isinstance(array, pa.MapArray):
        return array
    # Arrow's `cast` and `view` both misplace run-end encoded items.
    data_type, buffers = normalize_type(array.type), array.buffers()[:2]
    return pa.Array.from_buffers(data_type, len(array), buffers, -1, array.offset, [array.values])


def flatten_struct(structs: pa.Array) -> list[pa.Array]:
    """Return each field of `structs`, null where the struct is null.

    Unions and run-end encodings have no validity bitmap, so `flatten` aborts or loses nulls.
    """
    field_types = (getattr(field.type, "storage_type", field.type) for field in structs.type)
    if not any(isinstance(t, pa.UnionType | pa.RunEndEncodedType) for t in field_types):
        return list(structs.flatten())
    rows = pa.array(np.arange(len(structs)), mask=np.asarray(structs.is_null()))
    fields = map(decode_array, map(structs.field, range(structs.type.num_fields)))
    return [field.cast(replace_view_types(field.type)).take(rows) for field in fields]


def flatten_list(lists: pa.Array) -> pa.Array:
    """Like `lists.flatten`, but also supports an empty result of an extension type."""
    try:
        return lists.flatten()
    except pa.ArrowNotImplementedError:
        if get_list_lengths(lists).any():
            raise
        return lists.values[:0]


def get_list_lengths(lists: pa.Array) -> NDArray[np.int64]:
    """Return the length of each list, with 0 for a null one."""
    lengths = lists.value_lengths().cast(pa.int64())
    return np.asarray(lengths.fill_null(0) if lengths.null_count else lengths)


def lengths_to_offsets(lengths: Any) -> NDArray[np.int64]:
    """Return the cumulative sum of `lengths`, starting with 0."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets
