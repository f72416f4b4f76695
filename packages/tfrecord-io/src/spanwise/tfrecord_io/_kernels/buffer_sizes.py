"""The second decoding pass: counts the contents of each column and lays out its buffers."""

from typing import Any

import numpy as np

from spanwise.core.intrinsics import load8, load64
from spanwise.core.jit import inline, kernel, subroutine
from spanwise.tfrecord_io._kernels.cell_table import ABSENT, LONG, LOWEST_BITS, RUNS, get_presence
from spanwise.tfrecord_io._kernels.intrinsics import count_ones, to_int64
from spanwise.tfrecord_io._kernels.protobuf import BYTES, INT64, NO_KIND
from spanwise.tfrecord_io._wire import Int64Array, make_int64_struct

_BUFFERS = (
    *("sequence_valid", "sequence_offsets", "cell_valid", "cell_offsets"),
    *("value_offsets", "data"),
)
CURSOR = make_int64_struct("column_index", "type_code", *_BUFFERS, "values", "size")
"""The offsets of a column's consecutive buffers, and the count and size of the values written.

An absent buffer starts where the next one does. The last two buffers end in padding. `type_code` is
`kind << 2 | in_sequence << 1 | is_scalar`.
"""

MAX_NODES, MAX_BUFFERS = 3, 7
"""Per column, which has up to three nested arrays: steps, cells and values."""
_PADDING_BYTES = 40


@inline
def _try_set_kind(column: Any, kind: int, record: int) -> Any:
    """Set the kind of `column` if it is unset and `kind` is allowed. Return whether they match."""
    if column.kind == NO_KIND and not column.rejected_kinds >> kind & 1:
        column.kind, column.kind_row = kind, record
    return column.kind == kind


@subroutine
def _measure_slot(column: Any, state: int, word: int, runs: Any, record: int) -> Any:
    """Count the contents of one slot. Return NO_KIND, or the kind that conflicts."""
    if state != RUNS:
        column.cells += 1
        column.values += 1
        return NO_KIND if _try_set_kind(column, state >> 4, record) else state >> 4
    column.sequences += 1
    column.is_inline = 0
    index, end = word + column.in_sequence, word + 1 + runs[word].size
    while index < end:
        header, previous_count = runs[index], column.values
        for run in range(index + 1, index + 1 + header.size):
            column.values += runs[run].count
            column.size += runs[run].size
        index += 1 + header.size
        column.steps += 1
        if header.kind != NO_KIND:
            if not _try_set_kind(column, to_int64(header.kind), record):
                return to_int64(header.kind)
            column.cells += 1
            column.is_list |= column.values != previous_count + 1
    return NO_KIND


@inline
def _measure_column(column: Any, table: Any, row_count: int, first_row: int) -> tuple[int, int]:
    """Count the contents of a column. Return the row and kind of a conflict, or `(0, NO_KIND)`."""
    states, words, runs = table
    column.sequences = column.steps = column.cells = column.values = column.size = 0
    column.is_inline = 1
    slot, single_count, size, long_flags = column.slot, 0, 0, 0
    for row in range(0, row_count if slot else 0, 8):
        packed = load64(states, slot + row)
        present, sizes = get_presence(packed), packed & 15 * LOWEST_BITS
        size += sizes * LOWEST_BITS >> 56  # The sum of the eight sizes.
        long_flags |= sizes + (16 - LONG) * LOWEST_BITS
        if packed >> 4 & 7 * LOWEST_BITS == present * column.kind:
            single_count += count_ones(present)
            continue
        for index in range(row, row + 8):
            state = load8(states, slot + index)
            if state != ABSENT:
                bad_kind = _measure_slot(
                    column, state, words[slot + index], runs, first_row + index
                )
                if bad_kind != NO_KIND:
                    return index, bad_kind
    if long_flags & 16 * LOWEST_BITS:
        column.is_inline = 0
        for position in range(
            np.uint64(slot), np.uint64(slot + row_count * (column.kind == BYTES))
        ):
            size += (words[position] >> 32) - LONG if states[position] & 15 == LONG else 0
    column.cells += single_count
    column.values += single_count
    column.size += size
    return 0, NO_KIND


@kernel
def measure_columns(
    columns: Any, table: Any, row_count: int, first_row: int, cursors: Any
) -> tuple[int, int, int]:
    """Count the contents of the selected columns, and assign a cursor to each.

    `first_row` is the stream index of the batch's first record. Returns `(cursor count, 0,
    NO_KIND)`, or the cursor index, row and kind of a conflict.
    """
    count = 0
    for index in range(len(columns)):
        column = columns[index]
        # The struct of feature lists keeps all its fields from batch to batch.
        if column.is_selected and column.slot | column.in_sequence:
            cursors[count].column_index = index
            row, bad_kind = _measure_column(column, table, row_count, first_row)
            if bad_kind != NO_KIND:
                return count, row, bad_kind
            count += 1
    return count, 0, NO_KIND


@inline
def _append_pair(pairs: Int64Array, first: int, second: int) -> None:
    """Append a pair to `pairs`, whose first element is the pair count."""
    pairs[0] += 1
    pairs[2 * pairs[0] - 1], pairs[2 * pairs[0]] = first, second


@inline
def _add_buffer(buffers: Int64Array, offset: int, size: int) -> int:
    _append_pair(buffers, offset, size)
    return offset + size + 7 & -8


@inline
def _add_array(
    nodes: Int64Array, buffers: Int64Array, offset: int, length: int, present: int
) -> int:
    """Add an array's IPC node and its validity bitmap, which is empty if there are no nulls."""
    _append_pair(nodes, length, length - present)
    return _add_buffer(buffers, offset, (present < length) * (length + 7 >> 3))


@kernel
def assign_buffers(
    columns: Any, cursors: Any, row_count: int, unwrap: bool, nodes: Int64Array, buffers: Int64Array
) -> tuple[int, bool]:
    """Initialize `cursors`, and fill the IPC `nodes` and `buffers`, each a count and then pairs.

    Returns the total buffer size, and False if a column has changed from scalar to list.
    """
    offset = nodes[0] = buffers[0] = 0
    types_are_stable = True
    for cursor in cursors:
        column = columns[cursor.column_index]
        kind, cells = column.kind, row_count
        is_scalar = unwrap & (kind != NO_KIND) & (column.is_list | column.in_sequence == 0)
        column.was_scalar |= is_scalar
        types_are_stable &= column.was_scalar & column.is_list == 0
        cursor.type_code = kind << 2 | column.in_sequence << 1 | is_scalar
        cursor.values = cursor.size = 0

        cursor.sequence_valid = cursor.sequence_offsets = offset
        if column.in_sequence:
            cursor.sequence_offsets = _add_array(
                nodes, buffers, offset, row_count, column.sequences
            )
            offset = _add_buffer(buffers, cursor.sequence_offsets, 4 * row_count + 4)
            cells = column.steps
        cursor.cell_valid = cursor.cell_offsets = cursor.value_offsets = cursor.data = offset
        if kind == NO_KIND:
            _append_pair(nodes, cells, cells)
            offset += _PADDING_BYTES
            continue
        offset = cursor.cell_offsets = _add_array(nodes, buffers, offset, cells, column.cells)
        values = cells if is_scalar else column.values
        if not is_scalar:
            offset = _add_buffer(buffers, offset, 4 * cells + 4)
            offset = _add_array(nodes, buffers, offset, values, values)
        cursor.value_offsets, size = offset, values * (8 if kind == INT64 else 4)
        if kind == BYTES:
            offset, size = _add_buffer(buffers, offset, 4 * values + 4) + 8, column.size
        cursor.data = offset
        offset = _add_buffer(buffers, offset, size) + _PADDING_BYTES
    return offset, types_are_stable
