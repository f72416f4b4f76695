"""The subset of protobuf's wire format that tf.Example uses."""

from typing import Any

import numpy as np

from spanwise.core.intrinsics import load8, load32, load64, store32, store64
from spanwise.core.jit import inline, subroutine
from spanwise.tfrecord_io._kernels.intrinsics import (
    BLOCK_BYTES,
    count_leading_zeros,
    count_ones,
    count_trailing_zeros,
    find_low_bytes,
    get_address,
    unlikely,
)
from spanwise.tfrecord_io._wire import ByteArray

NO_KIND, BYTES, FLOAT, INT64 = range(4)
"""The kinds of a Feature, by field number."""
FIELD_1, FIELD_2, FIELD_3 = 0x0A, 0x12, 0x1A
"""The tags of length-delimited fields."""
MALFORMED = -1

SHORT_ENTRY, SHORT_ENTRY_SIZES, SHORT_ENTRY_KIND = 0x00_0A_02_02_04_12, 0x01_00_01_00_01_00, 19
"""A short map entry is `0A size 0A key_size key 12 n+4 kind n+2 0A n` and n bytes of values.

The six bytes after its key are `SHORT_ENTRY + n * SHORT_ENTRY_SIZES + (kind << SHORT_ENTRY_KIND)`.
"""

BYTE_MASKS = np.array([(1 << 8 * count) - 1 for count in range(8)] + [-1])
"""Element n masks the first n bytes of a word."""

_VARINT, _FIXED64, _DELIMITED, _START_GROUP, _END_GROUP, _FIXED32 = range(6)
CONTINUATION_BITS = 0x8080808080808080 - (1 << 64)


@inline
def join_varint_bytes(word: int) -> int:
    """Decode up to eight bytes of a varint. The bytes after its end must be zero."""
    word = word & 0x007F007F007F007F | (word & 0x7F007F007F007F00) >> 1
    word = word & 0x00003FFF00003FFF | (word & 0x3FFF00003FFF0000) >> 2
    return word & 0x000000000FFFFFFF | (word & 0x0FFFFFFF00000000) >> 4


@inline
def decode_varint_tail(word: int) -> int:
    """Return the value bits of a varint's ninth byte and, if present, its tenth."""
    return (word & 0x7F) << 56 | (word >> 8 & word >> 7) << 63


@inline
def _decode_varint(data: ByteArray, offset: int) -> tuple[int, int]:
    """Return the value and size of a varint. The size exceeds 10 if it is malformed."""
    word = load64(data, offset)
    last_bits = ~word & CONTINUATION_BITS
    word = join_varint_bytes(word & (last_bits ^ (last_bits - 1)))
    if last_bits:
        return word, (count_trailing_zeros(last_bits) >> 3) + 1
    tail = load32(data, offset + 8)
    return word | decode_varint_tail(tail), 9 + (tail >> 7 & 1) * (1 + (tail >> 15 & 1))


@inline
def get_varint_size(value: int) -> Any:
    return (640 - 9 * count_leading_zeros(value | 1)) >> 6  # ceil(bit_length / 7)


@inline
def write_varint(out: ByteArray, offset: int, value: int) -> Any:
    """Write `value` and return its end offset. Up to 12 bytes from `offset` are overwritten."""
    size = get_varint_size(value)
    word = value & 0x0FFFFFFF | (value & 0x00FFFFFFF0000000) << 4
    word = word & 0x00003FFF00003FFF | (word & 0x0FFFC0000FFFC000) << 2
    word = word & 0x007F007F007F007F | (word & 0x3F803F803F803F80) << 1
    store64(out, offset, word | CONTINUATION_BITS & BYTE_MASKS[np.uint8(min(size - 1, 8))])
    store32(out, offset + 8, value >> 56 & 0xFF | 0x100)
    return offset + size


@inline
def find_varint_ends(data: ByteArray, start: int, end: int) -> Any:
    """Return a bitmask of the bytes that end a varint, in the block at `start` and before `end`."""
    ends = find_low_bytes(get_address(data, start, BLOCK_BYTES))
    return ends & ~(-2 << min(end - start, BLOCK_BYTES) - 1)


@subroutine
def count_values(data: ByteArray, kind: int, start: int, end: int) -> Any:
    """Return the value count of one field of a Feature's list, or MALFORMED."""
    size = end - start
    if kind == BYTES:
        return 1
    if kind == FLOAT:
        return MALFORMED if size & 3 else size >> 2
    if size and load8(data, end - 1) >= 0x80:
        return MALFORMED
    count = 0
    while start < end:
        count += count_ones(find_varint_ends(data, start, end))
        start += BLOCK_BYTES
    return count


@subroutine
def _read_any_field(data: ByteArray, offset: int, end: int) -> tuple[int, int, int]:
    depth = open_groups = 0
    while offset < end:
        tag, size = _decode_varint(data, offset)
        offset = start = offset + size
        wire_type = tag & 7
        if size > 5 or tag < 8 or tag >> 32 or wire_type > _FIXED32:
            break
        if wire_type == _VARINT or wire_type == _DELIMITED:  # noqa: SIM109
            value, size = _decode_varint(data, offset)
            offset += size
            if size > 10:
                break
            if wire_type == _DELIMITED:
                if value < 0 or value > end:
                    break
                start = offset
                offset += value
        elif wire_type == _FIXED32:
            offset += 4
        elif wire_type == _FIXED64:
            offset += 8
        else:
            # An end tag cancels the start tag that has the same field number and depth.
            step = 1 if wire_type == _START_GROUP else -1
            open_groups += step * (tag >> 3) * (2 * depth + step)
            depth += step
        if offset > end or depth < 0 or (depth == 0 and open_groups):
            break
        if depth == 0:
            return tag, start, offset
    return MALFORMED, end, end


@inline
def read_field(data: ByteArray, offset: int, end: int) -> tuple[int, int, int]:
    """Return a field's tag, or MALFORMED, and its content's start and end. Groups are skipped."""
    word = load32(data, offset)
    tag, is_long = word & 0xFF, word >> 15 & 1
    start = offset + 2 + is_long
    size = word >> 8 & 0x7F | (word >> 16 & 0xFF) * is_long << 7
    if unlikely(tag & 0xE7 != _DELIMITED or tag < 8 or size >= 0x4000 or start + size > end):
        return _read_any_field(data, offset, end)
    return tag, start, start + size
