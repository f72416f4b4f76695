"""The first decoding pass: parses records into the cell table.

It handles all of protobuf's variations: any field order, unknown fields, packed and unpacked
values. A repeated key overwrites its slot, so the last entry wins.
"""

from typing import Any

from spanwise.core.jit import inline, kernel, subroutine
from spanwise.tfrecord_io._kernels import protobuf as pb
from spanwise.tfrecord_io._kernels.cell_table import ABSENT, RUNS
from spanwise.tfrecord_io._kernels.intrinsics import clear
from spanwise.tfrecord_io._kernels.name_table import find_or_add_column
from spanwise.tfrecord_io._kernels.prefix_cache import cache_prefix, parse_single_values
from spanwise.tfrecord_io._wire import ByteArray, Int64Array, make_int64_struct

PARSER_STATE = make_int64_struct("name_count", "text_size", "row", "next_slot", "unknown_fields")

IGNORE, NAMED_ONLY, ALL_NAMES = range(3)
RUNS_FULL, NAMES_FULL, CELLS_FULL = -2, -3, -4

_UNPACKED_INT64, _UNPACKED_FLOAT = 0x08, 0x0D


@subroutine
def _parse_feature(
    data: ByteArray, offset: int, end: int, runs: Any, header: int, run_count: int
) -> int:
    """Merge a Feature into the one at `runs[header]`. Return the new run count, or an error."""
    while offset < end:
        tag, inner, offset = pb.read_field(data, offset, end)
        if tag == pb.MALFORMED:
            return pb.MALFORMED
        if tag != pb.FIELD_1 and tag != pb.FIELD_2 and tag != pb.FIELD_3:
            continue
        kind = tag >> 3
        if kind != runs[header].kind:  # The kind is a oneof, so the last one wins.
            runs[header].kind = kind
            run_count = header + 1
        unpacked_tag = (
            _UNPACKED_INT64
            if kind == pb.INT64
            else _UNPACKED_FLOAT
            if kind == pb.FLOAT
            else pb.FIELD_1
        )
        while inner < offset:
            tag, start, inner = pb.read_field(data, inner, offset)
            if tag == pb.FIELD_1 or tag == unpacked_tag:
                count = pb.count_values(data, kind, start, inner)
                if count == pb.MALFORMED:
                    return pb.MALFORMED
                if run_count == len(runs):
                    return RUNS_FULL
                run = runs[run_count]
                run.start, run.size, run.count = start, inner - start, count
                run_count += 1
            elif tag == pb.MALFORMED:
                return pb.MALFORMED
    runs[header].size = run_count - header - 1
    return run_count


@inline
def _add_header(runs: Any, run_count: int) -> int:
    if run_count == len(runs):
        return RUNS_FULL
    runs[run_count].kind = pb.NO_KIND
    runs[run_count].size = 0
    return run_count + 1


@subroutine
def _parse_value(
    data: ByteArray, offset: int, end: int, in_sequence: int, runs: Any, run_count: int
) -> int:
    """Append the runs of a Feature or FeatureList. Return the new run count, or an error."""
    first = header = run_count
    run_count = _add_header(runs, run_count)
    while offset < end and run_count >= 0:
        tag, inner, offset = pb.read_field(data, offset, end)
        while tag == pb.FIELD_2 and inner < offset and run_count >= 0:
            start, stop, step_tag = inner, offset, pb.FIELD_1
            if in_sequence:
                step_tag, start, stop = pb.read_field(data, inner, offset)
                if step_tag == pb.MALFORMED:
                    return pb.MALFORMED
                if step_tag == pb.FIELD_1:
                    header, run_count = run_count, _add_header(runs, run_count)
            if step_tag == pb.FIELD_1 and run_count >= 0:
                run_count = _parse_feature(data, start, stop, runs, header, run_count)
            inner = stop
    if run_count >= 0:
        runs[first].size = run_count - first - 1
    return run_count


@subroutine
def _find_key(data: ByteArray, offset: int, end: int) -> tuple[int, int]:
    """Return the start and size of a map entry's key. The size may be MALFORMED."""
    key, size = offset, 0
    while offset < end:
        tag, start, offset = pb.read_field(data, offset, end)
        if tag == pb.FIELD_1:
            key, size = start, offset - start
        elif tag == pb.MALFORMED:
            return key, pb.MALFORMED
    return key, size


@kernel
def parse_records(
    data: ByteArray,
    starts: Int64Array,
    ends: Int64Array,
    modes: tuple[int, int],
    buckets: Any,
    columns: Any,
    text: ByteArray,
    prefixes: ByteArray,
    states: ByteArray,
    words: Int64Array,
    stride: int,
    runs: Any,
    parser_state: Any,
) -> int:
    """Fill the cell table, in which each name takes `stride` slots, a multiple of 8.

    `modes` specifies which new names are selected, for context features and for feature lists.
    Returns 0, or an error code that refers to the record `parser_state.row`.
    """
    state = parser_state[0]
    state.next_slot = 8
    run_count = 0
    for row in range(len(starts)):
        state.row = row
        offset, end = starts[row], ends[row]
        while offset < end:
            tag, next_entry, offset = pb.read_field(data, offset, end)
            if tag == pb.MALFORMED:
                return pb.MALFORMED
            in_sequence = 1 if tag == pb.FIELD_2 else 0
            if (tag != pb.FIELD_1 and tag != pb.FIELD_2) or modes[in_sequence] == IGNORE:
                state.unknown_fields += 1
                continue
            while True:
                if not in_sequence:
                    next_entry, bucket = parse_single_values(
                        data, next_entry, offset, row, prefixes, states, words
                    )
                    if bucket >= 0 and cache_prefix(
                        data, next_entry, bucket, prefixes, buckets, columns, text
                    ):
                        continue
                if next_entry > offset:
                    return pb.MALFORMED
                if next_entry == offset:
                    break
                entry_start = next_entry
                tag, entry, next_entry = pb.read_field(data, entry_start, offset)
                if tag != pb.FIELD_1:
                    if tag == pb.MALFORMED:
                        return pb.MALFORMED
                    state.unknown_fields += 1
                    continue
                key, size = _find_key(data, entry, next_entry)
                if size == pb.MALFORMED:
                    return pb.MALFORMED
                known_count = state.name_count
                index = find_or_add_column(
                    data, key, size, in_sequence, buckets, columns, text, state
                )
                if index < 0:
                    return NAMES_FULL

                column = columns[index]
                if index == known_count:
                    column.is_selected = modes[in_sequence] == ALL_NAMES
                if column.slot == 0:
                    if state.next_slot + stride > len(states):
                        return CELLS_FULL
                    column.slot, column.was_seen = state.next_slot, 1
                    state.next_slot += stride
                    clear(states, column.slot, stride * column.is_selected)
                    next_entry = entry_start  # Retry on the fast path, now that it has a slot.
                elif column.is_selected:
                    header = words[column.slot + row] = run_count
                    run_count = _parse_value(data, entry, next_entry, in_sequence, runs, run_count)
                    if run_count < 0:
                        return run_count
                    is_present = in_sequence or runs[header].kind != pb.NO_KIND
                    states[column.slot + row] = RUNS if is_present else ABSENT
    return 0
