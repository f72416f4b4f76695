"""The arithmetic of the row hash. Changing any of it moves rows between splits."""

import numpy as np
from numpy.typing import NDArray

from spanwise.core.intrinsics import load_uint64
from spanwise.core.jit import inline, kernel

Hashes = NDArray[np.uint64]

MISSING = np.uint64(0)
_GOLDEN_GAMMA = np.uint64(0x9E3779B97F4A7C15)
_FRACTION_SALT = np.uint64(0x6A09E667F3BCC908)
_BYTES_SALT = np.uint64(0xBB67AE8584CAA73B)
_WORD_BYTES = np.uint64(8)

_DIGIT, _LITERAL = 1, 2
_BYTE_CLASSES = np.zeros(256, np.int64)
_BYTE_CLASSES[list(b"+-.:eETZ \t")] = _LITERAL
_BYTE_CLASSES[list(b"0123456789")] = _LITERAL | _DIGIT
_MAX_INTEGER_LENGTH = 18
_MAX_LITERAL_LENGTH = 64
TOKEN_SLOT_COUNT = 1 << 13


@inline
def _mix_word(word: np.uint64) -> np.uint64:
    """SplitMix64's output function, a bijection."""
    word += _GOLDEN_GAMMA
    word = (word ^ (word >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    word = (word ^ (word >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return word ^ (word >> np.uint64(31))


@inline
def _load_word(data: NDArray[np.uint8], start: np.uint64, size: np.uint64) -> np.uint64:
    """Return the `size` bytes at `start`, at most 8, as a little-endian word."""
    if size and start + _WORD_BYTES <= np.uint64(len(data)):
        unused_bits = np.uint64(8) * (_WORD_BYTES - size)
        return np.uint64(load_uint64(data, start) << unused_bits >> unused_bits)
    word = np.uint64(0)
    for index in range(size):
        word |= np.uint64(data[start + index]) << (np.uint64(8) * index)
    return word


@inline
def _classify_bytes(data: NDArray[np.uint8], start: np.uint64, end: np.uint64) -> int:
    """Return the `_BYTE_CLASSES` that all bytes share, or 0 if no literal has their length."""
    if not 0 < end - start <= _MAX_LITERAL_LENGTH:
        return 0
    classes = _LITERAL | _DIGIT
    while classes and start < end:
        classes &= _BYTE_CLASSES[data[start]]
        start += np.uint64(1)
    return classes


@kernel
def mix_words(words: Hashes, salt: np.uint64, hashes: Hashes) -> None:
    for row in range(len(words)):
        hashes[row] = _mix_word(words[row] ^ salt)


@kernel
def hash_floats(values: NDArray[np.float64], bits: Hashes, hashes: Hashes) -> None:
    """An integral value hashes as the equal integer, and NaN as missing."""
    for row in range(len(values)):
        value = values[row]
        if value != value:
            hashes[row] = MISSING
        elif -(2.0**63) <= value < 2.0**63 and np.int64(value) == value:
            hashes[row] = _mix_word(np.uint64(np.int64(value)))
        else:
            hashes[row] = _mix_word(bits[row] ^ _FRACTION_SALT)


@kernel
def hash_bytes(
    data: NDArray[np.uint8],
    offsets: Hashes,
    seed: np.uint64,
    tokens: Hashes,
    token_shift: np.uint64,
    parses_digits: bool,
    hashes: Hashes,
    may_be_literal: NDArray[np.bool_],
) -> None:
    """Hash each value, and flag the values that could be numbers or times.

    If `parses_digits`, a string of digits hashes as its integer, and is not flagged.
    `tokens` is a hash table of `TOKEN_SLOT_COUNT` pairs: a hash, and the hash that replaces it.
    """
    for row in range(len(hashes)):
        start, end = offsets[row], offsets[row + 1]
        state, position = (end - start) ^ _BYTES_SALT ^ seed, start
        while end - position > _WORD_BYTES:
            state = _mix_word(state) ^ load_uint64(data, position)
            position += _WORD_BYTES
        state = _mix_word(_mix_word(state) ^ _load_word(data, position, end - position))
        slot = (state >> token_shift) % np.uint64(TOKEN_SLOT_COUNT)
        classes = _classify_bytes(data, start, end)
        if tokens[slot, 0] == state:
            state, classes = tokens[slot, 1], 0
        elif parses_digits and classes & _DIGIT and end - start <= _MAX_INTEGER_LENGTH:
            value = np.uint64(0)
            for index in range(start, end):
                value = value * np.uint64(10) + np.uint64(data[index] - ord("0"))
            state, classes = _mix_word(value), 0
        hashes[row], may_be_literal[row] = state, classes != 0


@kernel
def hash_lists(items: Hashes, offsets: Hashes, hashes: Hashes) -> None:
    """An empty list is missing, and a list of one item hashes as that item."""
    for row in range(len(hashes)):
        start, end = offsets[row], offsets[row + 1]
        state = MISSING
        for index in range(start, end):
            state = (state ^ (state >> np.uint64(32))) * _GOLDEN_GAMMA + items[index]
        hashes[row] = _mix_word(state + end - start) if end - start > 1 else state


@kernel
def add_fields(hashes: Hashes, salts: Hashes, sums: Hashes) -> None:
    """Add the concatenated fields' `hashes` to `sums`, commutatively, skipping missing values."""
    for field in range(len(salts)):
        salt, start = salts[field], np.uint64(field * len(sums))
        for row in range(np.uint64(len(sums))):
            word = hashes[start + row]
            sums[row] += _mix_word(word ^ salt) * np.uint64(word != MISSING)
