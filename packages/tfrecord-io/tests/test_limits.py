"""Under a memory limit, input past each stated limit is rejected, and large input is streamed."""

import gzip
import os
import subprocess
import sys

import numpy as np
import pytest

from spanwise.tfrecord_io import write_records

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="It reads /proc")

SCRIPT = """
import functools, mmap, re, resource, sys
import pyarrow as pa
from spanwise.core import DataError
from spanwise.tfrecord_io import *

deep = functools.reduce(lambda inner, _: pa.struct({"a": inner}), range(1200), pa.int64())
zeros = pa.py_buffer(mmap.mmap(-1, 1 << 31, mmap.MAP_PRIVATE, mmap.PROT_READ))
offsets = pa.array([0, 0, zeros.size]).buffers()[1]
oversized = pa.Array.from_buffers(pa.large_binary(), 2, [None, offsets, zeros])

read_table(write_table({"a": [1]}, "warm").path)
used = int(re.search(r"VmData:\\s*(\\d+)", open("/proc/self/status").read())[1]) << 10
resource.setrlimit(resource.RLIMIT_DATA, (used + (600 << 20),) * 2)
for call in sys.argv[1:]:
    try:
        print(eval(call))
    except DataError as error:
        print(error)
"""


def make_record_with_names(wire, count):
    """Return a record of `count` features with three-byte names and no values."""
    entries = np.tile(np.frombuffer(b"\x0a\x05\x0a\x03abc", np.uint8), (count, 1))
    entries[:, 4:] = np.arange(count)[:, None] >> [0, 7, 14] & 0x7F
    return wire.field(1, entries.tobytes())


def test_limits_under_a_memory_cap(wire, tmp_path):
    megabyte = gzip.compress(wire.frames([bytes(1008)]) * 1024)
    zeros = gzip.compress(bytes(1 << 20))
    files = {
        "long": wire.header((1 << 30) + 1),
        "long.gz": gzip.compress(wire.header((1 << 30) + 1)) + zeros * 1025,
        "truncated": wire.header(1 << 30) + b"little",
        "truncated.gz": gzip.compress(wire.header(1 << 30)) + zeros * 20,
        "zeros.gz": zeros * 4096,
        "large.gz": megabyte * 800,
        "damaged": wire.frames([b""]) + (wire.header(0) + b"oops") * 100_000,
    }
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    write_records([make_record_with_names(wire, (1 << 20) + 1)], tmp_path / "names")
    groups = b"\x3b" * 1_000_000 + b"\x3c" * 1_000_000
    write_records([wire.example({"a": 1}), groups, groups[:-1]], tmp_path / "groups")

    expected = {
        "read_table('long')": "over the limit of 1,073,741,824",
        "read_table('long.gz')": "over the limit of 1,073,741,824",
        "read_table('truncated')": "it has 18 of this record's 1,073,741,840 bytes",
        "read_table('truncated.gz')": "it has 20,971,532 of this record's 1,073,741,840 bytes",
        "read_table('zeros.gz')": "this is not a TFRecord file",
        "count_records('large.gz')": "819200",
        "read_table('damaged', on_damage='skip')": "more damaged regions than max_damaged=1000",
        "read_table('names')": "more than 1,048,576 feature names",
        "read_table('groups')": "record 2, offset 2000046: the record is not a tf.Example",
        "read_table('warm', pa.schema({'a': deep}))": "column 'a' nests past the limit of 60",
        "write_table({'a': pa.nulls(1, deep)}, 'out')": "nests past the limit of 60",
        "write_table({'a': oversized}, 'out')": "row 1: a record cannot be over 2 GiB",
    }
    result = subprocess.run(
        [sys.executable, "-c", SCRIPT, *expected],
        cwd=tmp_path,
        # Arrow's default pool reserves 1 GiB up front, which would bypass the limit.
        env=os.environ | {"ARROW_DEFAULT_MEMORY_POOL": "system"},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    for message, line in zip(expected.values(), result.stdout.splitlines(), strict=True):
        assert message in line
