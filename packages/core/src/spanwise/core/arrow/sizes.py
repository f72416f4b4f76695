"""The size of Arrow data after dictionaries, run-end encodings and views are decoded."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from spanwise.core.arrow.buffers import OFFSET_DTYPES, unpack_validity, view_values
from spanwise.core.arrow.schema_cache import cache_last_schema

__all__ = ["get_decoded_size", "get_decoding_growth", "get_row_sizes"]

_SHARING_TYPE_IDS = frozenset(
    data_type.id
    for data_type in (
        pa.dictionary(pa.int32(), pa.string()),
        pa.run_end_encoded(pa.int32(), pa.string()),
        pa.string_view(),
        pa.binary_view(),
        pa.list_view(pa.null()),
        pa.large_list_view(pa.null()),
    )
)


def get_decoded_size(batch: pa.RecordBatch) -> int:
    """Return `batch.nbytes`, but count a value that rows share once for each of those rows."""
    return int(batch.nbytes + get_decoding_growth(batch))


def get_decoding_growth(batch: pa.RecordBatch) -> int:
    """Return `get_decoded_size(batch) - batch.nbytes`, which may be negative."""
    columns = map(batch.column, _find_sharing_columns(batch.schema))
    return int(sum(get_row_sizes(array).sum() - array.nbytes for array in columns))


@cache_last_schema
def _find_sharing_columns(schema: pa.Schema) -> tuple[int, ...]:
    return tuple(index for index, data_type in enumerate(schema.types) if _shares_values(data_type))


def _shares_values(data_type: pa.DataType) -> bool:
    data_type = getattr(data_type, "storage_type", data_type)
    children = (data_type.field(index).type for index in range(data_type.num_fields))
    return data_type.id in _SHARING_TYPE_IDS or any(map(_shares_values, children))


def get_row_sizes(array: pa.Array) -> NDArray[np.int64]:
    """Return the approximate decoded size of each element of `array`, in bytes.

    Offsets and indices are clipped, so `array` need only pass `validate(full=False)`.
    """
    data_type, row_count = array.type, len(array)
    if not row_count:
        return np.zeros(0, np.int64)
    if isinstance(array, pa.ExtensionArray):
        return get_row_sizes(array.storage)
    if isinstance(array, pa.DictionaryArray):
        entry_sizes = np.append(get_row_sizes(array.dictionary), 0)
        indices = _view_integers(array.indices)
        return _zero_nulls(entry_sizes.take(indices, mode="clip"), array.indices)
    if isinstance(array, pa.RunEndEncodedArray):
        rows = array.offset + np.arange(row_count)
        run_indices = _view_integers(array.run_ends).searchsorted(rows, "right")
        return np.asarray(get_row_sizes(array.values).take(run_indices, mode="clip"))
    if isinstance(array, pa.StructArray):
        fields = map(array.field, range(data_type.num_fields))
        return sum(map(get_row_sizes, fields), np.zeros(row_count, np.int64))
    if hasattr(array, "values"):
        return _get_list_sizes(array)
    if dtype := OFFSET_DTYPES.get(data_type.id):
        offsets = np.frombuffer(array.buffers()[1], dtype, array.offset + row_count + 1)
        return np.diff(offsets[array.offset :]).astype(np.int64) + offsets.itemsize
    if data_type.id in _SHARING_TYPE_IDS:  # The first of a view's four int32 values is its length.
        views = np.frombuffer(array.buffers()[1], np.int32, 4 * (array.offset + row_count))
        return _zero_nulls(views[4 * array.offset :: 4].astype(np.int64), array)
    return np.full(row_count, array.nbytes // row_count)


def _get_list_sizes(lists: pa.Array) -> NDArray[np.int64]:
    if isinstance(lists, pa.FixedSizeListArray):
        offsets = (lists.offset + np.arange(len(lists) + 1)) * lists.type.list_size
    else:
        offsets = _view_integers(lists.offsets)
    starts = offsets[: len(lists)]
    stops = starts + _view_integers(lists.sizes) if hasattr(lists, "sizes") else offsets[1:]
    first = max(int(starts.min()), 0)
    item_sizes = get_row_sizes(lists.values[first : int(stops.max())])
    totals = np.concatenate([[0], np.cumsum(item_sizes)])
    sizes = totals.take(stops - first, mode="clip") - totals.take(starts - first, mode="clip")
    return np.asarray(sizes)


def _view_integers(array: pa.Array) -> NDArray[np.int64]:
    dtype = f"{'i' if pa.types.is_signed_integer(array.type) else 'u'}{array.type.byte_width}"
    return view_values(array, dtype).astype(np.int64)


def _zero_nulls(sizes: NDArray[np.int64], array: pa.Array) -> NDArray[np.int64]:
    validity = unpack_validity(array)
    return sizes if validity is None else sizes * validity
