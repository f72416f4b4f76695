import numba
import numpy as np
import pytest

from spanwise.core.intrinsics import load32, load64, load_uint64, prefetch_element, store64


@numba.njit(boundscheck=True)
def store_and_load(data, offset, word):
    prefetch_element(data, offset + np.uint64(1000))
    store64(data, offset, word)
    return load_uint64(data, offset), load64(data, offset), load32(data, offset)


def test_unaligned_words_are_little_endian_and_bounds_checked():
    data, word = np.zeros(11, np.uint8), 0xF102030485060708
    results = store_and_load(data, np.uint64(3), np.uint64(word))
    assert results == (word, word - 2**64, word % 2**32)
    assert data.tobytes() == bytes(3) + word.to_bytes(8, "little")
    with pytest.raises(IndexError):
        store_and_load(data, np.uint64(4), np.uint64(word))
