"""The hash table that maps feature names to a decoder's columns."""

from typing import Any

from spanwise.core.intrinsics import load64
from spanwise.core.jit import inline, subroutine
from spanwise.tfrecord_io._kernels.intrinsics import copy_from, get_address, to_int64
from spanwise.tfrecord_io._kernels.protobuf import BYTE_MASKS
from spanwise.tfrecord_io._wire import PADDING, ByteArray, make_int64_struct

COLUMN = make_int64_struct(
    *("name_start", "name_size", "in_sequence"),
    "next",  # The index of the next column in the same bucket, plus 1.
    "is_selected",
    "slot",  # Its first slot in the cell table; 0 if the name has not occurred in this batch.
    "was_seen",
    "first_row",  # The row of its first occurrence, within that batch.
    "kind",
    "kind_row",  # The index of the first record that had a kind.
    "rejected_kinds",  # A bitmask.
    "is_list",  # Whether any cell so far had a value count other than 1.
    "was_scalar",  # Whether any batch so far returned it as a scalar column.
    # The remaining fields describe one batch. `cells` counts the rows or steps that have a kind.
    *("sequences", "steps", "cells", "values", "size"),
    "is_inline",  # Whether all its values are inline in the cell table.
)

BUCKETS = 1 << 16
HASH_MULTIPLIER = 0x61C8864680B583EB


@inline
def _load_word(data: ByteArray, start: int, size: int, offset: int) -> Any:
    return load64(data, start + offset) & BYTE_MASKS[min(size - offset, 8)]


@subroutine
def _hash_name(data: ByteArray, start: int, size: int) -> Any:
    digest = offset = 0
    while offset < size:
        digest = ((digest ^ digest >> 29) + _load_word(data, start, size, offset)) * HASH_MULTIPLIER
        offset += 8
    return digest >> 48 & BUCKETS - 1


@subroutine
def find_column(
    data: ByteArray,
    start: int,
    size: int,
    in_sequence: int,
    buckets: Any,
    columns: Any,
    text: ByteArray,
) -> Any:
    """Return the index of the column named `data[start : start + size]`, or -1."""
    index = to_int64(buckets[_hash_name(data, start, size)]) - 1
    while index >= 0:
        column, offset = columns[index], 0
        if column.name_size == size and column.in_sequence == in_sequence:
            while offset < size and _load_word(data, start, size, offset) == _load_word(
                text, column.name_start, size, offset
            ):
                offset += 8
            if offset >= size:
                break
        index = column.next - 1
    return index


@subroutine
def find_or_add_column(
    data: ByteArray,
    start: int,
    size: int,
    in_sequence: int,
    buckets: Any,
    columns: Any,
    text: ByteArray,
    state: Any,
) -> Any:
    """Return the index of the named column, adding it if it is new; -1 if the table is full."""
    index = find_column(data, start, size, in_sequence, buckets, columns, text)
    if index >= 0:
        return index
    index = state.name_count
    if index == len(columns) or state.text_size + size + PADDING > len(text):
        return -1
    column = columns[index]
    bucket = _hash_name(data, start, size)
    column.name_start = state.text_size
    column.name_size = size
    column.in_sequence = in_sequence
    column.first_row = state.row
    column.next = buckets[bucket]
    buckets[bucket] = index + 1
    copy_from(text, column.name_start, get_address(data, start, size), size)
    state.name_count += 1
    state.text_size += size
    return index
