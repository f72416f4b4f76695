"""Access to Arrow arrays of any type as flat NumPy arrays, without a copy where possible."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from spanwise.core import DataError
from spanwise.core.arrow.buffers import OFFSET_DTYPES, unpack_validity, view_values
from spanwise.core.arrow.leaves import Path, RowValues, flatten_values, normalize_views, take_path
from spanwise.core.arrow.scalar_types import ScalarType, classify_type
from spanwise.stats._features.paths import format_path
from spanwise.stats._features.types import NUMERIC_KINDS, get_value_kind
from spanwise.stats._segments import Array, concat_ranges, get_sizes, validate_weights

# Arrow cannot take rows from, or hash, these layouts.
_UNSUPPORTED_LAYOUTS = (
    pa.types.is_run_end_encoded,
    pa.types.is_union,
    pa.types.is_interval,
    pa.types.is_string_view,
    pa.types.is_binary_view,
)


class ListParts(NamedTuple):
    """A decomposed list array. A null list is empty, and `items` has no unreferenced values."""

    offsets: Array
    items: pa.Array
    validity: Array | None
    is_singleton: bool  # Whether every non-null list has exactly one item.


def normalize_layout(array: pa.Array) -> pa.Array:
    """Decode `array`, and replace the unsupported layouts at any depth."""
    array = normalize_views(array)
    data_type = array.type
    if pa.types.is_union(data_type) or pa.types.is_interval(data_type):
        return pa.array([v if v is None else str(v) for v in array.to_pylist()], pa.large_string())
    if not (data_type.num_fields and _has_unsupported_layout(data_type)):
        return array
    if pa.types.is_struct(data_type):
        fields = [normalize_layout(array.field(index)) for index in range(data_type.num_fields)]
        return pa.StructArray.from_arrays(fields, data_type.names, mask=array.is_null())
    offsets, items, *_ = decompose_lists(array)
    return pa.LargeListArray.from_arrays(offsets, normalize_layout(items), mask=array.is_null())


def _has_unsupported_layout(data_type: pa.DataType) -> bool:
    data_type = getattr(data_type, "storage_type", data_type)
    if any(is_layout(data_type) for is_layout in _UNSUPPORTED_LAYOUTS):
        return True
    return any(
        _has_unsupported_layout(data_type.field(i).type) for i in range(data_type.num_fields)
    )


def normalize_batch(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Apply `normalize_layout` to the columns from which Arrow cannot take rows."""
    for index, field in enumerate(batch.schema):
        if _has_unsupported_layout(field.type):
            batch = batch.set_column(index, field.name, normalize_layout(batch.column(index)))
    return batch


def decompose_lists(array: pa.Array) -> ListParts:
    """Decompose a list array of any layout."""
    validity = unpack_validity(array)
    if isinstance(array, pa.ListViewArray | pa.LargeListViewArray):
        starts, lengths = array.offsets.to_numpy(), array.sizes.to_numpy()
    else:
        if isinstance(array, pa.FixedSizeListArray):
            offsets = np.arange(array.offset, array.offset + len(array) + 1) * array.type.list_size
        else:
            offsets = array.offsets.to_numpy() if len(array) else np.zeros(1, np.int64)
        first, last = int(offsets[0]), int(offsets[-1])
        has_items = offsets[1:] != offsets[:-1]
        if validity is None or not (has_items > validity).any():
            valid_count = len(array) - array.null_count
            is_singleton = last - first == valid_count == np.count_nonzero(has_items)
            offsets = offsets - first if first else offsets
            return ListParts(offsets, array.values[first:last], validity, is_singleton)
        starts, lengths = offsets[:-1], get_sizes(offsets)
    indices, offsets = concat_ranges(starts, lengths if validity is None else lengths * validity)
    return ListParts(offsets, normalize_layout(array.values).take(indices), validity, False)


def to_numbers(array: pa.Array) -> Array:
    """Return numbers, booleans as 0 and 1, or times in their own unit. Nulls are undefined."""
    data_type = array.type
    if pa.types.is_boolean(data_type):
        return to_numbers(array.cast(pa.int8()))
    if pa.types.is_decimal(data_type):
        # Arrow's direct cast can miss the nearest double, so that 0.1 would not equal 0.1.
        return to_numbers(array.cast(pa.string()).cast(pa.float64()))
    integer_code = "u" if pa.types.is_unsigned_integer(data_type) else "i"
    type_code = "f" if pa.types.is_floating(data_type) else integer_code
    return view_values(array, f"{type_code}{data_type.byte_width}")


def get_string_buffers(strings: pa.Array) -> tuple[Array, Array]:
    """Return the data and offset buffers of `strings`, cast to string or binary if necessary."""
    if strings.type.id not in OFFSET_DTYPES:
        is_binary = classify_type(strings.type) == ScalarType.BINARY
        strings = strings.cast(pa.large_binary() if is_binary else pa.large_string())
    if not len(strings):
        return np.empty(0, np.uint8), np.zeros(1, np.int64)
    _, offsets, data = strings.buffers()
    dtype, count = OFFSET_DTYPES[strings.type.id], strings.offset + len(strings) + 1
    offsets = np.frombuffer(offsets, dtype, count)[strings.offset :]
    return np.frombuffer(data or b"", np.uint8), offsets


def normalize_zeros(array: pa.Array) -> pa.Array:
    """Replace -0.0 by 0.0, which Arrow would hash and format as different values."""
    if not pa.types.is_floating(array.type):
        return array
    validity = unpack_validity(array)
    with np.errstate(invalid="ignore"):
        return pa.array(to_numbers(array) + 0, mask=None if validity is None else ~validity)


def format_numbers(array: pa.Array) -> pa.Array:
    """Return the labels of categorical numbers. Nulls give undefined labels."""
    return normalize_zeros(pa.array(to_numbers(array))).cast(pa.large_string())


def bucketize_values(entries: RowValues, boundaries: Sequence[float]) -> tuple[Array, Array]:
    """Return the row and bucket index of each non-NaN value. A bucket includes its lower edge."""
    numbers = to_numbers(entries.values)
    # Compare in the values' precision, or the float32 0.7 would be below the boundary 0.7.
    with np.errstate(over="ignore"):
        edges = np.array(boundaries, numbers.dtype if numbers.dtype.kind == "f" else np.float64)
    is_number = numbers == numbers
    return entries.row_indices[is_number], edges.searchsorted(numbers[is_number], "right")


def get_entries(batch: pa.RecordBatch, path: Path) -> RowValues:
    """Return a feature's entries, which may be lists or null: one per row or per parent struct."""
    return take_path(batch, path, normalize_layout)


def get_values(batch: pa.RecordBatch, path: Path) -> RowValues:
    """Return a feature's non-null values, through any lists and structs."""
    return flatten_values(get_entries(batch, path), normalize_layout)


def get_row_weights(batch: pa.RecordBatch, path: Path) -> Array:
    """Return the weight of each row. Raises `DataError` unless each has one valid weight."""
    name = f"weight feature {format_path(path)!r}"
    values, rows = get_values(batch, path)
    sizes = np.bincount(rows, minlength=batch.num_rows)
    if (sizes != 1).any():
        count = sizes[sizes != 1][0] or "none"
        raise DataError(f"{name}: every row needs exactly one weight, but a row has {count}")
    if not batch.num_rows:
        return np.empty(0)
    if get_value_kind(values.type) not in NUMERIC_KINDS:
        raise DataError(f"{name}: weights must be numbers, not {values.type}")
    return validate_weights(to_numbers(values), batch.num_rows, name)
