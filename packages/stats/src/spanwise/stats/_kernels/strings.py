"""Kernels that hash, validate and copy strings.

States store the hashes, so a change to the hash function needs a new `STATE_VERSION`.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from spanwise.core.intrinsics import define_intrinsic, load_uint64, store64
from spanwise.core.jit import inline
from spanwise.stats._kernels import signatures as sig

_ONE, _WORD_BYTES, _HALF_BITS = map(np.uint64, (1, 8, 32))
_HIGH_BITS = np.uint64(0x8080808080808080)
_LOW_BYTE_MASKS = np.array([(1 << 8 * size) - 1 for size in range(9)], np.uint64)
# Odd multipliers: the fractional bits of the golden ratio and of the square roots of 3 and 5.
GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)
_ROOT_3 = np.uint64(0xBB67AE8584CAA73B)
_ROOT_5 = np.uint64(0x3C6EF372FE94F82B)


def _emit_mix(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """Emit the XOR of the two halves of the 128-bit product of two words."""
    int64, int128 = ir.IntType(64), ir.IntType(128)
    product = builder.mul(*(builder.zext(argument, int128) for argument in arguments))
    return builder.trunc(builder.xor(product, builder.lshr(product, int128(64))), int64)


_mix_words = define_intrinsic(lambda a, b: types.uint64(types.uint64, types.uint64), _emit_mix)


@inline
def _load_tail(data: sig.Bytes, offset: np.uint64, size: np.uint64) -> Any:
    """Load up to eight bytes, zero-padded, without reading past the end of `data`."""
    if offset + _WORD_BYTES <= np.uint64(len(data)):
        return load_uint64(data, offset) & _LOW_BYTE_MASKS[size]
    word = np.uint64(0)
    for index in range(size):
        word |= np.uint64(data[offset + index]) << (index * _WORD_BYTES)
    return word


@inline
def _hash_word(data: sig.Bytes, offset: np.uint64, state: Any, seen_bits: Any) -> Any:
    word = load_uint64(data, offset)
    return _mix_words(state ^ word, _ROOT_3), seen_bits | word


@sig.typed_kernel
def hash_strings(
    data: sig.Bytes,
    offsets: sig.Bytes,
    has_large_offsets: sig.Bool,
    rows: sig.Ints,
    bounds: sig.Ints,
    prefix_sizes: sig.Ints,
    hashes: sig.WordsOut,
    lengths: sig.MatrixOut,
) -> bool:
    """Hash the strings at `rows`, or all if `rows` is empty. Return whether all are ASCII.

    `offsets` is Arrow's offset buffer. `prefix_sizes` is empty, or comes from `hash_prefixes`.
    `lengths` receives the total, minimum and maximum byte length of each segment.
    """
    seen_bits = np.uint64(0)
    for segment in range(len(bounds) - 1):
        total, shortest, longest = np.uint64(0), ~np.uint64(0), np.uint64(0)
        for index in range(np.uint64(bounds[segment]), np.uint64(bounds[segment + 1])):
            row = np.uint64(rows[index]) if len(rows) else index
            if has_large_offsets:
                offset = load_uint64(offsets, row * _WORD_BYTES)
                stop = load_uint64(offsets, row * _WORD_BYTES + _WORD_BYTES)
            else:
                offset_pair = load_uint64(offsets, row * np.uint64(4))
                offset, stop = offset_pair << _HALF_BITS >> _HALF_BITS, offset_pair >> _HALF_BITS
            size = stop - offset
            total += size
            shortest = size if size < shortest else shortest
            longest = size if size > longest else longest
            state = (size + _ONE) * GOLDEN_RATIO
            if len(prefix_sizes) and prefix_sizes[index]:
                state, offset = hashes[index], offset + np.uint64(prefix_sizes[index])
            while stop - offset > _WORD_BYTES:
                state, seen_bits = _hash_word(data, offset, state, seen_bits)
                offset += _WORD_BYTES
            word = _load_tail(data, offset, stop - offset)
            seen_bits |= word
            hashes[index] = _mix_words(_mix_words(state ^ word, _ROOT_3), _ROOT_5)
        lengths[segment, 0], lengths[segment, 1], lengths[segment, 2] = total, shortest, longest
    return not seen_bits & _HIGH_BITS


@sig.typed_kernel
def hash_prefixes(
    data: sig.Bytes,
    starts: sig.Words,
    sizes: sig.Words,
    size_order: sig.Ints,
    hashes: sig.WordsOut,
    prefix_sizes: sig.IntsOut,
) -> bool:
    """Hash prefixes of long strings for `hash_strings` to resume. Return whether they are ASCII.

    Each step of a hash depends on the previous one, so it interleaves four similar-sized strings.
    """
    seen_bits = np.uint64(0)
    for i in range(0, len(size_order) - 3, 4):
        a, b, c, d = size_order[i], size_order[i + 1], size_order[i + 2], size_order[i + 3]
        start_a, start_b, start_c, start_d = starts[a], starts[b], starts[c], starts[d]
        state_a, state_b = (sizes[a] + _ONE) * GOLDEN_RATIO, (sizes[b] + _ONE) * GOLDEN_RATIO
        state_c, state_d = (sizes[c] + _ONE) * GOLDEN_RATIO, (sizes[d] + _ONE) * GOLDEN_RATIO
        offset, shortest = np.uint64(0), sizes[a]
        while offset + _WORD_BYTES < shortest:
            state_a, seen_bits = _hash_word(data, start_a + offset, state_a, seen_bits)
            state_b, seen_bits = _hash_word(data, start_b + offset, state_b, seen_bits)
            state_c, seen_bits = _hash_word(data, start_c + offset, state_c, seen_bits)
            state_d, seen_bits = _hash_word(data, start_d + offset, state_d, seen_bits)
            offset += _WORD_BYTES
        hashes[a], hashes[b], hashes[c], hashes[d] = state_a, state_b, state_c, state_d
        prefix_sizes[a] = prefix_sizes[b] = prefix_sizes[c] = prefix_sizes[d] = offset
    return not seen_bits & _HIGH_BITS


@sig.typed_kernel
def mark_invalid_utf8(
    data: sig.Bytes, starts: sig.Ints, stops: sig.Ints, is_invalid: sig.BytesOut
) -> None:
    """Flag the strings that are not well-formed according to table 3-7 of the Unicode Standard."""
    for index in range(len(starts)):
        pending_bytes, low, high = 0, 0x80, 0xBF
        for offset in range(starts[index], stops[index]):
            byte = data[offset]
            if pending_bytes:
                if not low <= byte <= high:
                    break
                pending_bytes, low, high = pending_bytes - 1, 0x80, 0xBF
            elif byte >= 0x80:
                pending_bytes = 1 if byte < 0xE0 else 2 if byte < 0xF0 else 3
                if not 0xC2 <= byte <= 0xF4:
                    break
                low = 0xA0 if byte == 0xE0 else 0x90 if byte == 0xF0 else 0x80
                high = 0x9F if byte == 0xED else 0x8F if byte == 0xF4 else 0xBF
        is_invalid[index] = pending_bytes != 0


@sig.typed_kernel
def copy_strings(data: sig.Bytes, starts: sig.Ints, offsets: sig.Ints, out: sig.BytesOut) -> None:
    """Copy strings to `offsets` in `out`, a word at a time. `out` needs 8 bytes of padding."""
    for index in range(len(starts)):
        source, stop = np.uint64(starts[index]), np.uint64(offsets[index + 1])
        target = np.uint64(offsets[index])
        while target < stop:
            size = _WORD_BYTES if stop - target > _WORD_BYTES else stop - target
            store64(out, target, _load_tail(data, source, size))
            source, target = source + _WORD_BYTES, target + _WORD_BYTES
