"""The decoder's fast path, for short map entries that hold a single value.

The bytes of such an entry before its value, its prefix, repeat across records. A prefix is parsed
once per batch and then matched in a hash table. The loop does not branch on names or kinds, because
protobuf's C++ writer orders them differently in each record.
"""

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
from spanwise.core.jit import inline, subroutine
from spanwise.tfrecord_io._kernels import protobuf as pb
from spanwise.tfrecord_io._kernels.cell_table import ABSENT, LONG, NEGATIVE
from spanwise.tfrecord_io._kernels.intrinsics import (
    BLOCK_BYTES,
    PREFETCH_BYTES,
    compare_blocks,
    copy_from,
    get_address,
    rotate_left,
    select,
    unlikely,
)
from spanwise.tfrecord_io._kernels.name_table import HASH_MULTIPLIER, find_column
from spanwise.tfrecord_io._wire import ByteArray, Int64Array

_SHORT_KEY_BYTES, _MAX_KEY_BYTES = 20, BLOCK_BYTES - 10
"""Three words cover a short key."""

# `prefixes` is one byte array, to save registers in the hot loop. It holds the buckets (offsets of
# prefixes), the total size of the prefixes, and the prefixes.
_BUCKETS = 1 << 14
_USED = 4 * _BUCKETS
_FIRST_PREFIX = _USED + BLOCK_BYTES
# A prefix consists of its entry's first block, a mask of the bits to compare, and these words.
_MASK = BLOCK_BYTES
_SIZE, _NEXT, _SLOT, _STATE, _LONG_SIZE = range(2 * BLOCK_BYTES, 2 * BLOCK_BYTES + 40, 8)
_STRIDE = 3 * BLOCK_BYTES
TABLE_BYTES = _FIRST_PREFIX + _STRIDE * 2 * _BUCKETS


def clear_prefixes(prefixes: ByteArray) -> None:
    """Empty the table. Slots change between batches, so each batch must call this."""
    prefixes[:_FIRST_PREFIX] = 0


@inline
def _get_byte_mask(count: int) -> Any:
    return pb.BYTE_MASKS[np.uint8(min(max(count, 0), 8))]


@subroutine
def cache_prefix(
    data: ByteArray,
    offset: int,
    bucket: int,
    prefixes: ByteArray,
    buckets: Any,
    columns: Any,
    text: ByteArray,
) -> Any:
    """Cache the prefix of the entry at `offset` if the fast path supports it; return whether so."""
    key_size = load8(data, offset + 3)
    size, header = load8(data, offset + 1) - key_size - 8, load64(data, offset + key_size + 4)
    kind = header >> pb.SHORT_ENTRY_KIND & 3
    expected = pb.SHORT_ENTRY + size * pb.SHORT_ENTRY_SIZES + (kind << pb.SHORT_ENTRY_KIND)
    prefix_size, state = key_size + 10, kind << 4 | min(size, LONG)
    varint_end = prefix_size + size if kind == pb.INT64 else 0
    if size == -4 and header & 0xFFFF == pb.FIELD_2:  # No kind, as TFX writes for a null.
        prefix_size, state, varint_end = key_size + 6, ABSENT, 0
    elif (
        size < 0
        or header & 0xFFFF_FFFF_FFFF != expected
        or kind == pb.NO_KIND
        or varint_end > min(prefix_size + 10, BLOCK_BYTES)
        or pb.count_values(data, kind, offset + prefix_size, offset + prefix_size + size) != 1
    ):
        return False

    index = find_column(data, offset + 4, key_size, 0, buckets, columns, text)
    prefix = _FIRST_PREFIX + load64(prefixes, _USED)
    if index < 0 or columns[index].slot == 0 or prefix == TABLE_BYTES:
        return False
    copy_from(prefixes, prefix, get_address(data, offset, BLOCK_BYTES), BLOCK_BYTES)
    for byte in range(0, BLOCK_BYTES, 8):
        # The mask includes the continuation bits, which prove that the value is a single varint.
        mask = _get_byte_mask(prefix_size - byte)
        mask |= _get_byte_mask(varint_end - byte) & pb.CONTINUATION_BITS
        store64(prefixes, prefix + _MASK + byte, mask)
    if varint_end == prefix_size + 10 and load32(data, offset + varint_end - 2) & 0xFFFF == 0x01FF:
        store8(prefixes, prefix + _MASK + varint_end - 2, 0xFF)
        store8(prefixes, prefix + _MASK + varint_end - 1, 0xFF)
        state = NEGATIVE
    store64(prefixes, prefix + _SIZE, prefix_size)
    store64(prefixes, prefix + _NEXT, load32(prefixes, bucket))
    store64(prefixes, prefix + _SLOT, columns[index].slot)
    store64(prefixes, prefix + _STATE, state)
    store64(prefixes, prefix + _LONG_SIZE, size << 32 if state & 15 == LONG else 0)
    store64(prefixes, _USED, prefix + _STRIDE - _FIRST_PREFIX)
    store32(prefixes, bucket, prefix)
    return True


@inline
def _mix_words(digest: int, data: ByteArray, first: int, last: int) -> Any:
    """Add the words at `first`, `last` and their midpoint to the high bits of `digest`."""
    middle = rotate_left(load64(data, first + last >> 1), 21)
    digest = digest + load64(data, first) + middle + rotate_left(load64(data, last), 42)
    return digest * HASH_MULTIPLIER


@subroutine
def parse_single_values(
    data: ByteArray,
    offset: int,
    end: int,
    row: int,
    prefixes: ByteArray,
    states: ByteArray,
    words: Int64Array,
) -> tuple[int, int]:
    """Store entries in the cell table until one has no cached prefix.

    Returns the offset of that entry, which exceeds `end` if the last entry overran it, and the
    entry's bucket if its prefix may be cacheable, or else -1.
    """
    while offset < end:
        prefetch_element(data, offset + PREFETCH_BYTES)
        stop, key_size = offset + 2 + load8(data, offset + 1), load8(data, offset + 3)
        last, digest = offset + max(key_size - 4, 0), 0
        if unlikely(key_size > _SHORT_KEY_BYTES):
            if key_size > _MAX_KEY_BYTES:
                break
            digest = _mix_words(0, data, offset + 8, last - 8) >> 32
            digest = _mix_words(digest, data, offset + 16, last - 16) >> 32
        bucket = _mix_words(digest, data, offset, last) >> 48 & 4 * _BUCKETS - 4
        entry, prefix = get_address(data, offset, BLOCK_BYTES), load32(prefixes, bucket)
        while True:
            if unlikely(prefix == 0):
                return offset, bucket if load32(data, offset) & 0xFF_80_FF == 0x0A_00_0A else -1
            cached = get_address(prefixes, prefix, _STRIDE)
            if not unlikely(not compare_blocks(entry, cached, cached + _MASK)):
                break
            prefix = load64(prefixes, prefix + _NEXT)
        start = offset + load64(prefixes, prefix + _SIZE)
        long_size = load64(prefixes, prefix + _LONG_SIZE)
        word = select(long_size != 0, long_size | start, load64(data, start))
        # An unselected column also has slots, because the store is cheaper than a branch.
        slot = load64(prefixes, prefix + _SLOT) + row
        store8(states, slot, load64(prefixes, prefix + _STATE))
        words[np.uint64(slot)] = word
        prefetch_element(words, slot + 8)  # The hardware prefetcher tracks too few streams.
        offset = stop
    return offset, -1
