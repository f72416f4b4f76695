"""The third decoding pass: copies values from the cell table to Arrow buffers."""

from typing import Any

import numpy as np

from spanwise.core.intrinsics import (
    load8,
    load32,
    load64,
    prefetch_element,
    store8,
    store32,
    store64,
)
from spanwise.core.jit import inline, kernel, subroutine
from spanwise.tfrecord_io._kernels import protobuf as pb
from spanwise.tfrecord_io._kernels.cell_table import ABSENT, LONG, NEGATIVE, RUNS, get_presence
from spanwise.tfrecord_io._kernels.intrinsics import (
    BLOCK_BYTES,
    PREFETCH_BYTES,
    clear,
    copy_from,
    copy_nontemporal,
    count_trailing_zeros,
    get_address,
    select,
    to_int64,
    unlikely,
)
from spanwise.tfrecord_io._wire import ByteArray

_TILE_ROWS = 256


@inline
def _copy_string(out: ByteArray, target: int, data: ByteArray, start: int, size: int) -> None:
    if unlikely(size > 32):
        copy_nontemporal(out, target, get_address(data, start, size), size)
    else:
        copy_from(out, target, get_address(data, start, 32), 32)  # A fixed-size copy is inlined.


@inline
def _decode_varints(data: ByteArray, start: int, end: int, out: ByteArray, target: int) -> bool:
    """Decode packed varints. Finding a block's ends at once removes the serial dependency."""
    block = start
    while block < end:
        prefetch_element(data, block + PREFETCH_BYTES)
        ends = pb.find_varint_ends(data, block, end)
        while ends:
            stop = block + count_trailing_zeros(ends) + 1
            ends &= ends - 1
            size = stop - start
            value = pb.join_varint_bytes(
                load64(data, start) & pb.BYTE_MASKS[np.uint8(min(size, 8))]
            )
            if unlikely(size > 8):
                if size > 10:
                    return False
                value |= pb.decode_varint_tail(load32(data, start + 8))
            store64(out, target, value)
            start, target = stop, target + 8
        block += BLOCK_BYTES
    return True


@subroutine
def _append_runs(data: ByteArray, runs: Any, header: int, cursor: Any, out: ByteArray) -> bool:
    """Append the values of a Feature. Return False if a varint is longer than ten bytes."""
    kind = runs[header].kind
    for index in range(header + 1, header + 1 + runs[header].size):
        run = runs[index]
        start, size, first = to_int64(run.start), to_int64(run.size), cursor.values
        cursor.values += run.count
        if kind == pb.INT64:
            if not _decode_varints(data, start, start + size, out, cursor.data + 8 * first):
                return False
            continue
        target = cursor.data + (cursor.size if kind == pb.BYTES else 4 * first)
        _copy_string(out, target, data, start, size)
        if kind == pb.BYTES:
            cursor.size += size
            store32(out, cursor.value_offsets + 4 * cursor.values, cursor.size)
    return True


@inline
def _decode_integer(state: int, word: int) -> Any:
    """Return the integer stored inline in a cell's `word`, or 0 if `state` is ABSENT."""
    half_shift = (state & 15) << 2  # A single shift by 64 bits is undefined.
    sign = -to_int64(state == NEGATIVE)
    return pb.join_varint_bytes(word & (~(-1 << half_shift << half_shift) | sign)) | sign << 56


@subroutine
def _fill_inline_column(
    table: Any, column: Any, row_count: int, cursor: Any, out: ByteArray
) -> None:
    """The fast path of `_fill_rows`, for a column whose values are all inline."""
    states, words, _ = table
    kind, slot, target = column.kind, column.slot, cursor.data
    cell_offsets, value_offsets = cursor.cell_offsets + 4, cursor.value_offsets + 4
    is_list, count, data_size = cell_offsets < value_offsets, 0, 0
    for row in range(row_count * is_list):
        count += load8(states, slot + row) != ABSENT
        store32(out, cell_offsets + 4 * row, count)

    if is_list and count < row_count:
        # The next row overwrites the value of an absent row.
        for first in range(slot, slot + row_count, 8):
            for index in range(first, first + 8 * (load64(states, first) != 0)):
                state, word = load8(states, index), words[np.uint64(index)]
                store64(
                    out,
                    target + data_size,
                    _decode_integer(state, word) if kind == pb.INT64 else word,
                )
                if kind == pb.BYTES:
                    data_size += state & 15
                    store32(out, value_offsets, data_size)
                    value_offsets += 4 * (state != ABSENT)
                else:
                    data_size += (8 if kind == pb.INT64 else 4) * (state != ABSENT)
    elif kind == pb.BYTES:
        for row in range(row_count):
            store64(out, target + data_size, words[np.uint64(slot + row)])
            data_size += load8(states, slot + row) & 15
            store32(out, value_offsets + 4 * row, data_size)
    elif kind == pb.FLOAT:
        for row in range(row_count):
            is_present = -(load8(states, slot + row) >> 5)
            store32(out, target + 4 * row, words[np.uint64(slot + row)] & is_present)
    else:
        for row in range(row_count):
            value = _decode_integer(load8(states, slot + row), words[np.uint64(slot + row)])
            store64(out, target + 8 * row, value)


@subroutine
def _fill_rows(
    data: ByteArray, table: Any, column: Any, first: int, last: int, cursor: Any, out: ByteArray
) -> int:
    """Fill rows `first` to `last` of a feature. Return a row with an overlong varint, or -1."""
    states, words, runs = table
    kind, slot = column.kind, column.slot
    cell_offsets, value_offsets, target = cursor.cell_offsets, cursor.value_offsets, cursor.data
    is_list = cell_offsets < value_offsets
    for row in range(first, last):
        # Long values are scattered over records that are no longer in the CPU cache.
        word = words[np.uint64(slot + row)]
        start = select(load8(states, slot + row) & 15 == LONG, word & 0xFFFFFFFF, 0)
        prefetch_element(data, start)
        prefetch_element(data, start + 31)
    count, data_size = cursor.values, cursor.size
    for row in range(first, last):
        state, word = load8(states, slot + row), words[np.uint64(slot + row)]
        if unlikely(state == RUNS):
            cursor.values, cursor.size = count, data_size
            if not _append_runs(data, runs, word, cursor, out):
                return row
            count, data_size = cursor.values, cursor.size
        else:
            # Branchless, because nulls and long values are unpredictable. A null writes zeros or is
            # overwritten.
            is_long = state & 15 == LONG
            start = select(is_long, word & 0xFFFFFFFF, 0)
            if kind == pb.BYTES:
                size = select(is_long, word >> 32, state & 15)
                store64(out, target + data_size, word)
                # For an inline value, the next value overwrites this copy.
                _copy_string(out, target + data_size + select(is_long, 0, 8), data, start, size)
                data_size += size
                store32(out, value_offsets + 4 * count + 4, data_size)
            elif kind == pb.FLOAT:
                store32(out, target + 4 * count, word & -(state >> 5))
            else:
                value = pb.join_varint_bytes(load64(data, start)) | pb.decode_varint_tail(
                    load32(data, start + 8)
                )
                store64(
                    out, target + 8 * count, select(is_long, value, _decode_integer(state, word))
                )
            count += (state + 63 >> 6) | (not is_list)
        if is_list:
            store32(out, cell_offsets + 4 * row + 4, count)
    cursor.values, cursor.size = count, data_size
    return -1


@inline
def _start_column(
    states: ByteArray, column: Any, row_count: int, cursor: Any, out: ByteArray
) -> None:
    """Write the initial offsets and the validity bitmap of a column."""
    store32(out, cursor.sequence_offsets, 0)
    store32(out, cursor.cell_offsets, 0)
    store32(out, cursor.value_offsets, 0)
    valid, valid_end = cursor.cell_valid, cursor.cell_offsets
    if column.in_sequence:
        valid, valid_end = cursor.sequence_valid, cursor.sequence_offsets
    row = 0
    while valid < valid_end and row < row_count:
        present = get_presence(load64(states, column.slot + row)) if column.slot else 0
        store8(out, valid + (row >> 3), present * 0x0102040810204080 >> 56)  # Packs the bits.
        row += 8


@kernel
def fill_features(
    data: ByteArray, columns: Any, table: Any, row_count: int, cursors: Any, out: ByteArray
) -> int:
    """Fill the buffers of context features. Return a row with an overlong varint, or -1."""
    # Rows are tiled so that their records stay in the CPU cache across columns.
    for first in range(0, row_count, _TILE_ROWS):
        last = min(first + _TILE_ROWS, row_count)
        for cursor in cursors:
            column = columns[cursor.column_index]
            if column.kind == pb.NO_KIND or column.in_sequence:
                continue
            if first == 0:
                _start_column(table[0], column, row_count, cursor, out)
                if column.is_inline:
                    _fill_inline_column(table, column, row_count, cursor, out)
            if column.is_inline:
                continue
            bad_row = _fill_rows(data, table, column, first, last, cursor, out)
            if bad_row >= 0:
                return bad_row
    return -1


@kernel
def fill_feature_lists(
    data: ByteArray, columns: Any, table: Any, row_count: int, cursors: Any, out: ByteArray
) -> int:
    """Fill the buffers of feature lists. Return a row with an overlong varint, or -1."""
    states, words, runs = table
    for cursor in cursors:
        column = columns[cursor.column_index]
        if not column.in_sequence:
            continue
        _start_column(states, column, row_count, cursor, out)
        clear(out, cursor.cell_valid, cursor.cell_offsets - cursor.cell_valid)
        step = 0
        for row in range(row_count):
            index = end = 0
            if column.slot and load8(states, column.slot + row) == RUNS:
                index = words[column.slot + row] + 1
                end = index + runs[index - 1].size
            while index < end:
                if not _append_runs(data, runs, index, cursor, out):
                    return row
                if runs[index].kind != pb.NO_KIND and cursor.cell_valid < cursor.cell_offsets:
                    offset = cursor.cell_valid + (step >> 3)
                    store8(out, offset, load8(out, offset) | 1 << (step & 7))
                step += 1
                if column.kind != pb.NO_KIND:
                    store32(out, cursor.cell_offsets + 4 * step, cursor.values)
                index += 1 + runs[index].size
            store32(out, cursor.sequence_offsets + 4 * row + 4, step)
    return -1
