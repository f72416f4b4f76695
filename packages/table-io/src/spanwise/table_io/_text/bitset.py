"""Sets of byte offsets in a text, stored as one bit per byte.

A query over a whole block, such as whether any quote is misplaced, takes a few operations per
64 bytes, independent of the number of quotes or rows.
"""

from dataclasses import dataclass

import numpy as np

from spanwise.table_io._common.arrays import Vector

CHUNK_BYTES = 1 << 18
"""The amount of text that is processed at once, so that it stays in the CPU cache."""
_WORD = np.dtype("<u8")


@dataclass(frozen=True)
class Bitset:
    """A set of offsets from 0 to the length of the text, inclusive."""

    words: Vector

    @classmethod
    def from_matches(cls, data: Vector, characters: str | bytes) -> Bitset:
        """Return the offsets at which the bytes `data` equal any of `characters`."""
        first, *others = characters.encode() if isinstance(characters, str) else characters
        packed = np.zeros((len(data) // 64 + 1) * 8, np.uint8)
        for start in range(0, len(data), CHUNK_BYTES):
            chunk = data[start : start + CHUNK_BYTES]
            mask = chunk == first
            for character in others:
                mask |= chunk == character
            bits = np.packbits(mask, bitorder="little")
            packed[start // 8 : start // 8 + len(bits)] = bits
        return cls(packed.view(_WORD))

    @classmethod
    def from_offsets(cls, offsets: Vector, length: int) -> Bitset:
        mask = np.zeros(length + 1, np.uint8)
        mask[offsets] = 1
        return cls(cls.from_matches(mask, b"\1").words[: length // 64 + 1])

    def __bool__(self) -> bool:
        return bool(self.words.any())

    def __and__(self, other: Bitset) -> Bitset:
        return Bitset(self.words & other.words)

    def __or__(self, other: Bitset) -> Bitset:
        return Bitset(self.words | other.words)

    def __sub__(self, other: Bitset) -> Bitset:
        return Bitset(self.words & ~other.words)

    def shift_forward(self, include_zero: bool = False) -> Bitset:
        """Add 1 to each offset."""
        words = self.words << 1
        words[1:] |= self.words[:-1] >> 63
        words[0] |= include_zero
        return Bitset(words)

    def drop_end(self, length: int) -> Bitset:
        """Remove the offset `length`, which must be the length of the text."""
        words = self.words.copy()
        words[-1] &= (1 << length % 64) - 1
        return Bitset(words)

    def compute_prefix_xor(self) -> Bitset:
        """Return the half-open ranges from the first offset to the second, third to fourth, etc."""
        words = self.words.copy()
        for shift in (1, 2, 4, 8, 16, 32):
            words ^= words << shift
        # The top bit of each word is now the parity of that word.
        words[1:] ^= np.bitwise_xor.accumulate(words[:-1].view(np.int64) >> 63).view(_WORD)
        return Bitset(words)

    def to_offsets(self) -> Vector:
        packed = self.words.view(np.uint8)
        byte_indices = np.flatnonzero(packed != 0)
        bits = np.flatnonzero(np.unpackbits(packed[byte_indices], bitorder="little").view(bool))
        return np.asarray(byte_indices[bits >> 3] * 8 + (bits & 7))

    def contains(self, offsets: Vector) -> Vector:
        return np.asarray((self.words.view(np.uint8)[offsets >> 3] >> (offsets & 7)) & 1, bool)

    def count_at_most(self, limit: int) -> int:
        full_word_count = int(np.bitwise_count(self.words[: limit // 64]).sum())
        return full_word_count + self._mask_word(limit).bit_count()

    def count_less_than(self, limits: Vector) -> Vector:
        """Return the number of offsets below each of `limits`."""
        indices, bits = limits >> 6, (limits & 63).astype(_WORD)
        totals = np.cumsum(np.bitwise_count(self.words), dtype=np.int64)[indices]
        return np.asarray(totals - np.bitwise_count(self.words[indices] >> bits))

    def find_last(self, limit: int) -> int:
        """Return the highest offset that is at most `limit`, or 0 if there is none."""
        index, word = limit // 64, self._mask_word(limit)
        if not word:
            indices = np.flatnonzero(self.words[:index] != 0)
            if not len(indices):
                return 0
            index, word = int(indices[-1]), int(self.words[indices[-1]])
        return index * 64 + word.bit_length() - 1

    def find_first(self, start: int) -> int | None:
        """Return the lowest offset that is at least `start`, if any."""
        index = start // 64
        offsets = Bitset(self.words[index:]).to_offsets() + index * 64
        offsets = offsets[offsets >= start]
        return int(offsets[0]) if len(offsets) else None

    def _mask_word(self, limit: int) -> int:
        """Return the word that contains `limit`, without the higher offsets."""
        return int(self.words[limit // 64]) & ((2 << limit % 64) - 1)
