"""Fixtures with a TFRecord writer and a protobuf encoder that are independent of the package."""

import ctypes
import mmap
import os
import random
import struct
import time
from types import SimpleNamespace

import pyarrow as pa
import pytest


def _compute_byte_crc(crc):
    for _ in range(8):
        crc = (crc >> 1) ^ (0x82F63B78 if crc & 1 else 0)
    return crc


_TABLE = [_compute_byte_crc(byte) for byte in range(256)]


def _compute_checksum(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc = _TABLE[(crc ^ byte) & 0xFF] ^ (crc >> 8)
    crc ^= 0xFFFFFFFF
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def _encode_header(length):
    return struct.pack("<Q", length) + _compute_checksum(struct.pack("<Q", length))


def _encode_frames(records):
    return b"".join(
        _encode_header(len(record)) + record + _compute_checksum(record) for record in records
    )


def _encode_varint(value, padding=0):
    value, groups = value % (1 << 64), []
    while value or not groups:
        value, group = divmod(value, 128)
        groups.append(group)
    groups += [0] * min(padding, 10 - len(groups))
    return bytes([*(group | 0x80 for group in groups[:-1]), groups[-1]])


def _encode_field(number, content, padding=0):
    return _encode_varint(number << 3 | 2) + _encode_varint(len(content), padding) + content


def _encode_feature(values):
    if values is None:
        return b""
    values = values if isinstance(values, list) else [values]
    if values and isinstance(values[0], bytes):
        return _encode_field(1, b"".join(_encode_field(1, value) for value in values))
    if values and isinstance(values[0], float):
        return _encode_field(2, _encode_field(1, struct.pack(f"<{len(values)}f", *values)))
    return _encode_field(
        3, _encode_field(1, b"".join(map(_encode_varint, values))) if values else b""
    )


def _encode_entry(name, value):
    return _encode_field(1, _encode_field(1, name.encode()) + _encode_field(2, value))


def _encode_example(features, lists=None):
    """Encode an Example. None is a feature without a kind, and [] is an empty int64 list."""
    record = _encode_field(
        1, b"".join(_encode_entry(name, _encode_feature(item)) for name, item in features.items())
    )
    for name, steps in (lists or {}).items():
        record += _encode_field(
            2,
            _encode_entry(
                name, b"".join(_encode_field(1, _encode_feature(step)) for step in steps)
            ),
        )
    return record


@pytest.fixture(scope="session")
def wire():
    return SimpleNamespace(
        header=_encode_header,
        frames=_encode_frames,
        varint=_encode_varint,
        field=_encode_field,
        example=_encode_example,
    )


@pytest.fixture
def write_file(tmp_path):
    """Return a function that writes a file of records, each given as bytes or a feature dict."""

    def write_records(records, name="data.tfrecord"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(
            _encode_frames(
                _encode_example(item) if isinstance(item, dict) else item for item in records
            )
        )
        return path

    return write_records


@pytest.fixture(scope="session")
def tf():
    return pytest.importorskip("tensorflow")


@pytest.fixture(scope="session")
def tfx_decode():
    """Return tfx-bsl's function that decodes records to a batch."""
    coder = pytest.importorskip("tfx_bsl.coders.sequence_example_coder")
    return coder.SequenceExamplesToRecordBatchDecoder("##SEQUENCE##").DecodeBatch


@pytest.fixture
def fuzz():
    """Return a function that calls `check(rng)` per seed, and returns the set of results.

    `SPANWISE_FUZZ_SECONDS` adds random seeds for that much CPU time. The output of a failure ends
    with its seed, which `SPANWISE_FUZZ_SEED` replays.
    """
    seconds = float(os.environ.get("SPANWISE_FUZZ_SECONDS", 0))
    first = int(os.environ.get("SPANWISE_FUZZ_SEED", random.getrandbits(40) if seconds else 0))

    def run(check, rounds):
        end, seed, results = time.process_time() + seconds, first, set()
        while seed < first + rounds or time.process_time() < end:
            print("seed", seed)
            results.add(check(random.Random(seed)))
            seed += 1
        return results

    return run


@pytest.fixture
def guarded_allocator(monkeypatch):
    """Replace Arrow's allocator by one whose buffers are adjacent to an unreadable page.

    This detects out-of-bounds access through raw addresses, which Numba does not check.
    """
    protect = ctypes.CDLL(None).mprotect
    protect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
    rng = random.Random(0)

    def allocate_buffer(size, alignment=8):
        data_size = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
        pages = mmap.mmap(-1, data_size + 2 * mmap.PAGESIZE)
        start = mmap.PAGESIZE + rng.choice([0, data_size - size, data_size - size]) & -alignment
        pages[start : start + min(size, 4096)] = rng.randbytes(min(size, 4096))
        for guard in (0, mmap.PAGESIZE + data_size):
            assert protect(pa.py_buffer(pages).address + guard, mmap.PAGESIZE, 0) == 0
        return pa.py_buffer(memoryview(pages)[start : start + size])

    monkeypatch.setattr(pa, "allocate_buffer", allocate_buffer)
    return allocate_buffer
