"""Serialization of Arrow buffers to Examples, row by row in one pass."""

from typing import Any

from spanwise.core.intrinsics import load64, store8, store32, store64
from spanwise.core.jit import inline, kernel, subroutine
from spanwise.tfrecord_io._kernels import protobuf as pb
from spanwise.tfrecord_io._kernels.intrinsics import (
    copy_from,
    deref8,
    deref32,
    deref64,
    get_address,
)
from spanwise.tfrecord_io._wire import ByteArray, Int64Array, make_int64_struct

COLUMN_BUFFERS = make_int64_struct(
    "kind",
    *("key", "key_size"),  # The range in `keys` of the key field, including its tag.
    # The remaining fields are addresses (0 if absent) and bit offsets.
    *("sequence_valid", "sequence_bit", "sequence_offsets"),
    *("cell_valid", "cell_bit", "cell_offsets"),  # No offsets if each cell is one value.
    *("value_offsets", "data", "data_end"),
)
"""The buffers of one feature in a batch. All offset buffers are int64."""


@inline
def _is_set(bitmap: int, index: int) -> Any:
    return bitmap == 0 or deref8(bitmap + (index >> 3)) >> (index & 7) & 1 != 0


@inline
def _get_field_size(size: int) -> Any:
    return 1 + pb.get_varint_size(size) + size


@subroutine
def _write_header(out: ByteArray, offset: int, tag: int, size: int) -> Any:
    store8(out, offset, tag)
    offset += 1
    while size >= 0x80:
        store8(out, offset, size | 0x80)
        size >>= 7
        offset += 1
    store8(out, offset, size)
    return offset + 1


@inline
def _write_key(out: ByteArray, offset: int, keys: ByteArray, column: Any) -> Any:
    size = column.key_size
    if size <= 24:
        store64(out, offset, load64(keys, column.key))
        store64(out, offset + 8, load64(keys, column.key + 8))
        store64(out, offset + 16, load64(keys, column.key + 16))
    else:
        copy_from(out, offset, get_address(keys, column.key, size), size)
    return offset + size


@inline
def _write_string(out: ByteArray, offset: int, column: Any, index: int, size: int) -> Any:
    source = column.data + deref64(column.value_offsets + 8 * index)
    if size <= 16 and source + 16 <= column.data_end:
        store64(out, offset, deref64(source))
        store64(out, offset + 8, deref64(source + 8))
    else:
        copy_from(out, offset, source, size)
    return offset + size


@inline
def _get_length(offsets: int, index: int) -> Any:
    return deref64(offsets + 8 * index + 8) - deref64(offsets + 8 * index)


@inline
def _get_value_range(column: Any, cell: int) -> tuple[int, int]:
    if column.cell_offsets == 0:
        return cell, cell + 1
    return deref64(column.cell_offsets + 8 * cell), deref64(column.cell_offsets + 8 * cell + 8)


@subroutine
def _measure_feature(columns: Any, index: int, cell: int) -> tuple[int, int, int]:
    """Return the encoded sizes of a cell's Feature, of its list message and of its values."""
    column = columns[index]
    if column.kind == pb.NO_KIND or not _is_set(column.cell_valid, column.cell_bit + cell):
        return 0, 0, 0
    first, last = _get_value_range(column, cell)
    size = 0
    if column.kind == pb.FLOAT:
        size = 4 * (last - first)
    elif column.kind == pb.INT64:
        for item in range(first, last):
            size += pb.get_varint_size(deref64(column.data + 8 * item))
    else:
        for item in range(first, last):
            size += _get_field_size(_get_length(column.value_offsets, item))
    list_size = size if column.kind == pb.BYTES or size == 0 else _get_field_size(size)
    return _get_field_size(list_size), list_size, size


@subroutine
def _write_entry(
    out: ByteArray, offset: int, keys: ByteArray, columns: Any, index: int, row: int
) -> Any:
    """Write a map entry of a key and a Feature or FeatureList, and return its end offset."""
    column = columns[index]
    first_cell, last_cell, tag = row, row + 1, pb.FIELD_2
    if column.sequence_offsets:
        first_cell = deref64(column.sequence_offsets + 8 * row)
        last_cell, tag = first_cell + _get_length(column.sequence_offsets, row), pb.FIELD_1
    total = feature_size = list_size = size = 0
    for cell in range(first_cell, last_cell):
        feature_size, list_size, size = _measure_feature(columns, index, cell)
        total += _get_field_size(feature_size)
    value_size = _get_field_size(total) if column.sequence_offsets else total
    offset = _write_header(out, offset, pb.FIELD_1, column.key_size + value_size)
    offset = _write_key(out, offset, keys, column)
    if column.sequence_offsets:
        offset = _write_header(out, offset, pb.FIELD_2, total)

    for cell in range(first_cell, last_cell):
        if last_cell - first_cell > 1:
            feature_size, list_size, size = _measure_feature(columns, index, cell)
        offset = _write_header(out, offset, tag, feature_size)
        if feature_size == 0:
            continue
        offset = _write_header(out, offset, column.kind << 3 | 2, list_size)
        first, last = _get_value_range(column, cell)
        if column.kind == pb.BYTES:
            for item in range(first, last):
                size = _get_length(column.value_offsets, item)
                offset = _write_header(out, offset, pb.FIELD_1, size)
                offset = _write_string(out, offset, column, item, size)
        elif size:
            offset = _write_header(out, offset, pb.FIELD_1, size)
            if column.kind == pb.FLOAT:
                copy_from(out, offset, column.data + 4 * first, size)
                offset += size
            else:
                values = column.data
                for item in range(first, last):
                    offset = pb.write_varint(out, offset, deref64(values + 8 * item))
    return offset


@inline
def _write_short_entry(out: ByteArray, offset: int, keys: ByteArray, column: Any, row: int) -> Any:
    """Write a single-value entry of under 128 bytes and return its end; for others return -1."""
    index, last = _get_value_range(column, row)
    kind = column.kind
    if last - index != 1 or kind == pb.NO_KIND:
        return -1
    value = 0
    if kind == pb.INT64:
        value = deref64(column.data + 8 * index)
        size = pb.get_varint_size(value)
    else:
        size = 4 if kind == pb.FLOAT else _get_length(column.value_offsets, index)
    entry_size = column.key_size + 6 + size
    if entry_size >= 0x80:
        return -1
    store32(out, offset, entry_size << 8 | pb.FIELD_1)
    offset = _write_key(out, offset + 2, keys, column)
    store64(
        out, offset, pb.SHORT_ENTRY + size * pb.SHORT_ENTRY_SIZES + (kind << pb.SHORT_ENTRY_KIND)
    )
    offset += 6
    if kind == pb.INT64:
        return pb.write_varint(out, offset, value)
    if kind == pb.FLOAT:
        store32(out, offset, deref32(column.data + 4 * index))
        return offset + 4
    return _write_string(out, offset, column, index, size)


@kernel
def encode_rows(
    keys: ByteArray,
    columns: Any,
    context_count: int,
    margins: tuple[int, int],
    out: ByteArray,
    offsets: Int64Array,
) -> None:
    """Write one record per row, with `margins` bytes before and after it, and fill `offsets`.

    The first `context_count` columns are features, and the remaining ones are feature lists.
    """
    offset = offsets[0] = 0
    reserved = 2
    for row in range(len(offsets) - 1):
        offset += margins[0]
        for section in range(2 if context_count < len(columns) else 1):
            # The map's size is not known yet, so reserve the size of the previous header.
            header = offset
            start = offset = header + reserved
            first, last = (context_count, len(columns)) if section else (0, context_count)
            for index in range(first, last):
                column = columns[index]
                if section:
                    if not _is_set(column.sequence_valid, column.sequence_bit + row):
                        continue
                    end = -1
                elif _is_set(column.cell_valid, column.cell_bit + row):
                    end = _write_short_entry(out, offset, keys, column, row)
                else:
                    continue
                offset = end if end >= 0 else _write_entry(out, offset, keys, columns, index, row)
            size = offset - start
            if reserved != 1 + pb.get_varint_size(size):
                reserved = 1 + pb.get_varint_size(size)
                copy_from(out, header + reserved, get_address(out, start, size), size)
            offset = _write_header(out, header, pb.FIELD_2 if section else pb.FIELD_1, size) + size
        offset += margins[1]
        offsets[row + 1] = offset
