"""Batches whose size and types do not depend on how the data arrived."""

import datetime
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from spanwise.core.arrow.conversion import to_arrow

__all__ = [
    "MAX_BATCH_ROWS",
    "compute_batch_row_count",
    "concat_batches",
    "decode_dictionary_fields",
    "filter_rows",
    "make_array_lossless",
    "make_empty_batch",
    "rebatch",
    "replace_view_types",
    "widen_dictionary_indices",
]

MAX_BATCH_ROWS = 65_536
_BATCH_BYTES = 32 << 20


def compute_batch_row_count(row_count: int, byte_count: int) -> int:
    """Return a power-of-two batch length for rows of mean size `byte_count / row_count`."""
    row_limit = _BATCH_BYTES * row_count // max(byte_count, 1)
    return min(MAX_BATCH_ROWS, 1 << max(row_limit.bit_length() - 1, 0))


def make_empty_batch(schema: pa.Schema) -> pa.RecordBatch:
    """Return a batch with no rows. Unlike `empty_table`, this supports tensor types."""
    return pa.RecordBatch.from_arrays([pa.nulls(0, t) for t in schema.types], schema=schema)


def rebatch(batches: Iterable[pa.RecordBatch], row_count: int) -> Iterator[pa.RecordBatch]:
    """Yield batches of `row_count` rows, then the remainder. Only concatenation copies data."""
    pending: list[pa.RecordBatch] = []
    capacity = row_count
    for batch in batches:
        while batch.num_rows >= capacity:
            yield concat_batches([*pending, batch.slice(0, capacity)])
            batch, pending, capacity = batch.slice(capacity), [], row_count
        if batch.num_rows:
            pending.append(batch)
            capacity -= batch.num_rows
    if pending:
        yield concat_batches(pending)


def concat_batches(batches: list[pa.RecordBatch]) -> pa.RecordBatch:
    """Concatenate `batches` of one schema, widening dictionary indices if they overflow."""
    if len(batches) == 1:
        return batches[0]
    try:
        return pa.concat_batches(batches)
    except pa.ArrowInvalid:
        schema = pa.schema(f.with_type(widen_dictionary_indices(f.type)) for f in batches[0].schema)
        return pa.concat_batches([batch.cast(schema) for batch in batches])


def widen_dictionary_indices(data_type: pa.DataType) -> pa.DataType:
    """Return a dictionary type with indices of at least 32 bits, or another type unchanged.

    pandas uses 8-bit indices for few categories, which can overflow when frames are concatenated.
    """
    if pa.types.is_dictionary(data_type) and data_type.index_type.bit_width < 32:
        return pa.dictionary(pa.int32(), data_type.value_type, data_type.ordered)
    return data_type


def replace_view_types(data_type: pa.DataType) -> pa.DataType:
    """Replace string and binary views, which few kernels support, with the large types."""
    if pa.types.is_string_view(data_type):
        return pa.large_string()
    if pa.types.is_binary_view(data_type):
        return pa.large_binary()
    if pa.types.is_dictionary(data_type):
        return pa.dictionary(
            data_type.index_type, replace_view_types(data_type.value_type), data_type.ordered
        )
    return _map_children(data_type, replace_view_types)


def decode_dictionary_fields(schema: pa.Schema) -> pa.Schema:
    """Replace dictionary types by their values, since an IPC file cannot replace a dictionary."""

    def decode(data_type: pa.DataType) -> pa.DataType:
        return _map_children(
            data_type.value_type if pa.types.is_dictionary(data_type) else data_type, decode
        )

    return pa.schema(field.with_type(decode(field.type)) for field in schema)


def _map_children(
    data_type: pa.DataType, convert: Callable[[pa.DataType], pa.DataType]
) -> pa.DataType:
    def convert_field(field: pa.Field) -> pa.Field:
        return field.with_type(convert(field.type))

    if pa.types.is_struct(data_type):
        return pa.struct(map(convert_field, data_type))
    if pa.types.is_map(data_type):
        return pa.map_(
            convert_field(data_type.key_field),
            convert_field(data_type.item_field),
            data_type.keys_sorted,
        )
    if pa.types.is_large_list(data_type):
        return pa.large_list(convert_field(data_type.value_field))
    if pa.types.is_list(data_type) or pa.types.is_fixed_size_list(data_type):
        return pa.list_(convert_field(data_type.value_field), getattr(data_type, "list_size", -1))
    return data_type


def filter_rows(batch: pa.RecordBatch, mask: NDArray[np.bool_]) -> pa.RecordBatch:
    """Like `batch.filter`, but also supports types such as run-end encodings."""
    try:
        return batch.filter(to_arrow(mask))
    except pa.ArrowNotImplementedError:
        runs = np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)
        return concat_batches([batch[start:stop] for start, stop in runs] or [batch[:0]])


def make_array_lossless(values: Any) -> pa.Array:
    """Like `pa.array`, but never truncates a string at a zero byte or a datetime to a date."""
    if isinstance(values, np.ndarray) and values.dtype.kind in "SU":
        # Arrow would end each of NumPy's fixed-width strings at its first zero byte.
        return pa.array(values.tolist(), pa.binary() if values.dtype.kind == "S" else pa.string())
    array = pa.array(values)
    if pa.types.is_date(array.type) and any(isinstance(v, datetime.datetime) for v in values):
        raise ValueError("a list cannot mix dates and datetimes, because the times would be lost")
    return array
