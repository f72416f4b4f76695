"""Kernels that locate and convert the cells of CSV text. Importing this loads Numba.

`data` has 8 bytes of padding, so a word can be loaded at any offset. A cell lies between two
delimiters, whose offsets are its entries in `previous_ends` and `ends`.
"""

import numpy as np

from spanwise.core.intrinsics import (
    count_trailing_zeros,
    load8,
    load64,
    load_uint64,
    prefetch_element,
    store64,
)
from spanwise.core.jit import inline, kernel
from spanwise.table_io._common.arrays import Vector

_CARRIAGE_RETURN, _MINUS, _POINT, _ZERO = b"\r-.0"
_PREFETCH_ROWS = 16
_MAX_INTEGER_DIGITS = 18
_MAX_FLOAT_DIGITS = 15
"""Such a mantissa is an exact float, so its division by a power of ten is correctly rounded."""
_POWERS_OF_TEN = np.array([10**exponent for exponent in range(_MAX_FLOAT_DIGITS + 1)])


@kernel
def find_cell_ends(delimiter_words: Vector, ends: Vector) -> None:
    """Fill `ends[column, row]` from a bitset of at least `ends.size` delimiters."""
    word_index, word = 0, delimiter_words[0]
    for row in range(ends.shape[1]):
        for column in range(ends.shape[0]):
            while word == 0:
                word_index += 1
                word = delimiter_words[word_index]
            ends[column, row] = 64 * word_index + count_trailing_zeros(word)
            word &= word - 1


@inline
def _get_content_range(data: Vector, start: int, end: int, quote: int) -> tuple[int, int]:
    """Exclude the CR of a CR LF terminator, and enclosing quotes."""
    if start < end:
        if load8(data, end - 1) == _CARRIAGE_RETURN:
            end -= 1
        if load8(data, start) == quote:
            return start + 1, end - 1
    return start, end


@inline
def _parse_digits(data: Vector, start: int, end: int) -> int:
    """Return the value of 1 to 18 decimal digits, or -1 if any byte is not a digit."""
    value, size = 0, ((end - start - 1) & 7) + 1
    while start < end:
        word = load_uint64(data, start) ^ np.uint64(0x3030303030303030)
        word <<= np.uint64(64 - 8 * size)
        if (word | (word + np.uint64(0x7676767676767676))) & np.uint64(0x8080808080808080):
            return -1
        # Each step combines adjacent groups of digits.
        word = (word * np.uint64(10 << 8 | 1)) >> np.uint64(8) & np.uint64(0x00FF00FF00FF00FF)
        word = (word * np.uint64(100 << 16 | 1)) >> np.uint64(16) & np.uint64(0x0000FFFF0000FFFF)
        word = (word * np.uint64(10_000 << 32 | 1)) >> np.uint64(32)
        value = value * 100_000_000 + int(np.int64(word))
        start, size = start + size, 8
    return value


@kernel
def parse_numbers(
    data: Vector,
    previous_ends: Vector,
    ends: Vector,
    quote: int,
    is_float: bool,
    integers: Vector,
    floats: Vector,
    is_valid: Vector,
    unparsed_rows: Vector,
) -> int:
    """Parse the cells of the form `-12`, or `-12.5` if `is_float`, that have no leading zero.

    List all other non-empty cells in `unparsed_rows`, and return their count.
    """
    unparsed_count = 0
    max_size = _MAX_FLOAT_DIGITS if is_float else _MAX_INTEGER_DIGITS
    for row in range(len(ends)):
        prefetch_element(data, previous_ends[min(row + _PREFETCH_ROWS, len(ends) - 1)])
        start, end = _get_content_range(data, previous_ends[row] + 1, ends[row] + 0, quote)
        integers[row], is_valid[row] = 0, False
        if start == end:
            continue
        is_negative = int(load8(data, start) == _MINUS)
        start, point, value = start + is_negative, end, -1
        if 0 < end - start <= max_size:
            if is_float:
                point = start + 1
                while point < end and load8(data, point) != _POINT:
                    point += 1
            if (load8(data, start) != _ZERO) | (point == start + 1):
                value = _parse_digits(data, start, point)
        scale = 1
        if point < end and value >= 0:
            scale, fraction = _POWERS_OF_TEN[end - point - 1], _parse_digits(data, point + 1, end)
            value = value * scale + fraction if fraction >= 0 and scale > 1 else -1
        if value < 0:
            unparsed_rows[unparsed_count] = row
            unparsed_count += 1
        elif is_float:
            floats[row], is_valid[row] = value / scale * (1 - 2 * is_negative), True
        else:
            integers[row], is_valid[row] = value * (1 - 2 * is_negative), True
    return unparsed_count


@kernel
def copy_strings(
    data: Vector,
    previous_ends: Vector,
    ends: Vector,
    quote: int,
    output: Vector,
    offsets: Vector,
    is_quoted: Vector,
) -> None:
    """Concatenate the unquoted cells in `output`, which needs 8 bytes of padding."""
    size = offsets[0] = 0
    for row in range(len(ends)):
        prefetch_element(data, previous_ends[min(row + _PREFETCH_ROWS, len(ends) - 1)])
        cell_start = previous_ends[row] + 1
        start, end = _get_content_range(data, cell_start, ends[row] + 0, quote)
        is_quoted[row] = start > cell_start
        pattern = (quote if start > cell_start else 0) * 0x0101010101010101
        while start < end:
            word, step = load64(data, start), min(end - start, 8)
            store64(output, size, word)
            # The lowest set bit marks the first quote, which is the first of a pair.
            matches = ((word ^ pattern) - 0x0101010101010101) & ~(word ^ pattern)
            matches &= ~0x7F7F7F7F7F7F7F7F
            if pattern and matches and count_trailing_zeros(matches) >> 3 < step:
                step = (count_trailing_zeros(matches) >> 3) + 1
                start += 1
            start, size = start + step, size + step
        offsets[row + 1] = size
