"""Group-by over the segments of an array, and over dictionary codes.

Indices in hot loops are unsigned, which removes Numba's check for negative indices.
"""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numba.cpython.unsafe.numbers import trailing_zeros

from spanwise.core.intrinsics import prefetch_element
from spanwise.core.jit import inline
from spanwise.stats._kernels import signatures as sig
from spanwise.stats._kernels.strings import GOLDEN_RATIO
from spanwise.stats._segments import NO_WEIGHTS, Array, allocate_array, cast_array, get_sizes

_ONE, _BYTE_BITS, _PREFETCH_DISTANCE = map(np.uint64, (1, 8, 12))


class Groups(NamedTuple):
    """The distinct values of each segment, in order of first appearance."""

    bounds: Array
    values: Array
    first_indices: Array
    counts: Array
    sums: Array


def group_values(
    bounds: Array, values: Array, repeats: Array | None = None, weights: Array | None = None
) -> Groups:
    """Group equal 64-bit values per segment. Sum `repeats` (default 1) and any `weights`."""
    size = len(values)
    first_indices, distinct = allocate_array(size, np.int64), allocate_array(size, values.dtype)
    counts = allocate_array(size, np.float64)
    sums = allocate_array(0 if weights is None else size, np.float64)
    table = allocate_array(2 << int(get_sizes(bounds).max(initial=0)).bit_length(), np.uint32)
    table[:], group_bounds = 0, np.empty_like(bounds)
    repeats, weights = (NO_WEIGHTS if array is None else array for array in (repeats, weights))
    outputs = distinct.view(np.uint64), first_indices, counts, sums, group_bounds
    _group_words(bounds, values.view(np.uint64), repeats, weights, table, *outputs)
    used = slice(group_bounds[-1])
    return Groups(group_bounds, distinct[used], first_indices[used], counts[used], sums[used])


def count_dictionary_codes(array: pa.DictionaryArray) -> tuple[Array, Array]:
    """Return the dictionary indices that occur, in order of first appearance, and their counts."""
    indices, size = array.indices, len(array.dictionary)
    if indices.type.bit_width != 32:
        indices = indices.cast(pa.uint32())
    validity, data = indices.buffers()
    codes = np.frombuffer(data or b"", np.uint32, len(indices), indices.offset * 4)
    bitmap = np.frombuffer(validity if indices.null_count else b"", np.uint8)
    counts = allocate_array(size + 1, np.uint32)
    counts[:] = 0
    distinct = allocate_array(min(size, len(codes)) + 1, np.int64)
    distinct = distinct[: _count_codes(codes, bitmap, indices.offset, counts, distinct)]
    return distinct, cast_array(counts.take(distinct), np.float64)


@inline
def _get_slot(word: Any, shift: Any) -> Any:
    return (word ^ word >> np.uint64(32)) * GOLDEN_RATIO >> shift


@sig.typed_kernel
def _group_words(
    bounds: sig.Ints,
    words: sig.Words,
    repeats: sig.Floats,
    weights: sig.Floats,
    table: sig.Uint32sOut,
    distinct: sig.WordsOut,
    first_indices: sig.IntsOut,
    counts: sig.FloatsOut,
    sums: sig.FloatsOut,
    group_bounds: sig.IntsOut,
) -> None:
    """Fill the fields of `Groups`, using `table`: a zeroed hash table of power-of-two size.

    A slot holds a group index plus one. Groups of previous segments count as empty slots, so the
    table is never cleared.
    """
    mask = np.uint64(len(table) - 1)
    shift = np.uint64(64) - np.uint64(trailing_zeros(len(table)))
    size = np.uint64(0)
    group_bounds[0] = 0
    for segment in range(len(bounds) - 1):
        previous_size = size
        for index in range(np.uint64(bounds[segment]), np.uint64(bounds[segment + 1])):
            if index + _PREFETCH_DISTANCE < np.uint64(len(words)):
                prefetch_element(table, _get_slot(words[index + _PREFETCH_DISTANCE], shift))
            word, count = words[index], repeats[index] if len(repeats) else 1.0
            slot = _get_slot(word, shift)
            while True:
                entry = np.uint64(table[slot])
                if entry <= previous_size:
                    distinct[size], first_indices[size], counts[size] = word, index, count
                    if len(weights):
                        sums[size] = weights[index]
                    table[slot] = size = size + _ONE
                    break
                if distinct[entry - _ONE] == word:
                    counts[entry - _ONE] += count
                    if len(weights):
                        sums[entry - _ONE] += weights[index]
                    break
                slot = (slot + _ONE) & mask
        group_bounds[segment + 1] = size


@sig.typed_kernel
def _count_codes(
    codes: sig.Uint32s,
    validity: sig.Bytes,
    bit_offset: sig.Int,
    counts: sig.Uint32sOut,
    distinct: sig.IntsOut,
) -> int:
    """Count the non-null codes into the zeroed `counts`, and return the number of distinct ones.

    `counts` and `distinct` have one extra element, for nulls and out-of-range codes.
    """
    size, sentinel = np.uint64(0), np.uint64(len(counts) - 1)
    counts[sentinel] = 1
    for index in range(np.uint64(len(codes))):
        # Branchless, because neither nulls nor new codes are predictable.
        code, bit = np.uint64(codes[index]), index + np.uint64(bit_offset)
        if len(validity):
            code |= np.uint64(validity[bit // _BYTE_BITS] >> bit % _BYTE_BITS & _ONE) - _ONE
        code = code if code < sentinel else sentinel
        distinct[size] = code
        size += np.uint64(counts[code] == 0)
        counts[code] += 1
    return int(size)
