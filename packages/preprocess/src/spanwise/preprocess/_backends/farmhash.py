"""FarmHash's Fingerprint64, which is the hash of TensorFlow's `to_hash_bucket_fast`."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy import uint64
from numpy.typing import NDArray

from spanwise.core.jit import inline, kernel
from spanwise.preprocess._backends.memory import allocate_array

_K0 = uint64(0xC3A5C85C97CB3127)
_K1 = uint64(0xB492B66FBE98F273)
_K2 = uint64(0x9AE16A3B2F90404F)
_SEED = uint64(81)


def hash_strings(strings: pa.Array) -> NDArray[np.uint64]:
    """Return the hash of each value of a large_binary array. That of a null is unspecified."""
    hashes = allocate_array(len(strings), "uint64")
    if len(strings):
        _, offsets, data = strings.buffers()
        bounds = np.frombuffer(offsets, np.int64, len(strings) + 1, strings.offset * 8)
        content = np.frombuffer(data or b"", np.uint8)
        bounds.flags.writeable = content.flags.writeable = False
        _hash_slices(content, bounds, hashes)
    return hashes


def hash_bytes(value: bytes) -> int:
    bounds, hashes = np.array([0, len(value)], np.int64), np.empty(1, np.uint64)
    bounds.flags.writeable = False
    _hash_slices(np.frombuffer(value, np.uint8), bounds, hashes)
    return int(hashes[0])


@inline
def _load_word(data: Any, start: int, size: int) -> Any:
    word = uint64(0)
    for index in range(size):
        word |= uint64(data[uint64(start + index)]) << uint64(8 * index)
    return word


@inline
def _rotate_right(word: Any, bits: int) -> Any:
    return (word >> uint64(bits)) | (word << uint64(64 - bits))


@inline
def _shift_mix(word: Any) -> Any:
    return word ^ (word >> uint64(47))


@inline
def _mix_pair(u: Any, v: Any, multiplier: Any) -> Any:
    return _shift_mix((v ^ _shift_mix((u ^ v) * multiplier)) * multiplier) * multiplier


@inline
def _mix_block(data: Any, start: int, a: Any, b: Any) -> tuple[Any, Any]:
    """The reference implementation's WeakHashLen32WithSeeds."""
    last = _load_word(data, start + 24, 8)
    a += _load_word(data, start, 8)
    b = _rotate_right(b + a + last, 21)
    total = a + _load_word(data, start + 8, 8) + _load_word(data, start + 16, 8)
    return total + last, b + _rotate_right(total, 44) + a


@inline
def _hash_up_to_64(data: Any, start: int, stop: int) -> Any:
    size = stop - start
    multiplier = _K2 + uint64(2 * size)
    if size == 0:
        return _K2
    if size < 4:
        y = uint64(data[start]) + (uint64(data[start + size // 2]) << uint64(8))
        z = uint64(size) + (uint64(data[stop - 1]) << uint64(2))
        return _shift_mix(y * _K2 ^ z * _K0) * _K2
    if size < 8:
        head = uint64(size) + (_load_word(data, start, 4) << uint64(3))
        return _mix_pair(head, _load_word(data, stop - 4, 4), multiplier)
    first, last = _load_word(data, start, 8), _load_word(data, stop - 8, 8)
    if size <= 16:
        a = first + _K2
        u = _rotate_right(last, 37) * multiplier + a
        return _mix_pair(u, (_rotate_right(a, 25) + last) * multiplier, multiplier)
    a = first * (_K1 if size <= 32 else _K2)
    b, c = _load_word(data, start + 8, 8), last * multiplier
    y = _rotate_right(a + b, 43) + _rotate_right(c, 30) + _load_word(data, stop - 16, 8) * _K2
    z = _mix_pair(y, a + _rotate_right(b + _K2, 18) + c, multiplier)
    if size <= 32:
        return z
    e, f = _load_word(data, start + 16, 8) * multiplier, _load_word(data, start + 24, 8)
    g = (y + _load_word(data, stop - 32, 8)) * multiplier
    h = (z + _load_word(data, stop - 24, 8)) * multiplier
    u = _rotate_right(e + f, 43) + _rotate_right(g, 30) + h
    return _mix_pair(u, e + _rotate_right(f + a, 18) + g, multiplier)


@inline
def _hash_over_64(data: Any, start: int, stop: int) -> Any:
    x = _SEED * _K2 + _load_word(data, start, 8)
    y = _SEED * _K1 + uint64(113)
    z = _shift_mix(y * _K2 + uint64(113)) * _K2
    v0 = v1 = w0 = w1 = uint64(0)
    multiplier, factor = _K1, uint64(1)
    for position in range(start, stop, 64):
        block = min(position, stop - 64)
        if position + 64 >= stop:
            # The final block overlaps its predecessor and uses other constants.
            multiplier, factor = _K1 + ((z & uint64(0xFF)) << uint64(1)), uint64(9)
            w0 += uint64((stop - start - 1) & 63)
            v0 += w0
            w0 += v0
        x = _rotate_right(x + y + v0 + _load_word(data, block + 8, 8), 37) * multiplier
        y = _rotate_right(y + v1 + _load_word(data, block + 48, 8), 42) * multiplier
        x ^= w1 * factor
        y += v0 * factor + _load_word(data, block + 40, 8)
        z = _rotate_right(z + w0, 33) * multiplier
        v0, v1 = _mix_block(data, block, v1 * multiplier, x + w0)
        w0, w1 = _mix_block(data, block + 32, z + w1, y + _load_word(data, block + 16, 8))
        x, z = z, x
    u = _mix_pair(v0, w0, multiplier) + _shift_mix(y) * _K0 + z
    return _mix_pair(u, _mix_pair(v1, w1, multiplier) + x, multiplier)


@kernel
def _hash_slices(data: Any, bounds: Any, hashes: Any) -> None:
    for index in range(len(hashes)):
        start, stop = bounds[index], bounds[index + 1]
        if stop - start <= 64:
            hashes[index] = _hash_up_to_64(data, start, stop)
        else:
            hashes[index] = _hash_over_64(data, start, stop)
