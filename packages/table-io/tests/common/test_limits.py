"""Each documented limit rejects much larger input within a fixed amount of memory."""

import gzip
import json
import os
import subprocess
import sys

import fastavro
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

ROW_SIZE_MESSAGE = "a row is longer than the limit of 64 MiB"
ROWS = b"a,b\n" + b"1,2\n" * 99_999

# The prefix of each file, the unit that repeats for 2 GiB, and the expected message.
OVERSIZED_FILES = {
    "header.csv": (b"", b"x", f"line 1: {ROW_SIZE_MESSAGE}"),
    "cell.csv": (ROWS + b"1,", b"x", f"line 100001: {ROW_SIZE_MESSAGE}"),
    "open-quote.csv": (ROWS + b'1,"', b"x\n", f"line 100001: {ROW_SIZE_MESSAGE}"),
    "inches.csv": (ROWS, b'125"', f"line 100001: {ROW_SIZE_MESSAGE}"),
    "string.json": (b'{"a":"', b"x", f"line 1: {ROW_SIZE_MESSAGE}"),
    "brackets.json": (b'[{"a":', b"[", f"line 1: {ROW_SIZE_MESSAGE}"),
    "skip.csv": (ROWS[:400], b"only one cell\n", "more than 100,000 rows cannot be read"),
    "skip-numbers.json": (b'{"a":1}\n', b"1\n", "more than 100,000 rows cannot be read"),
    "skip-malformed.json": (b'{"a":1}\n', b'{"a"}\n', "more than 100,000 rows cannot be read"),
}

READ_SCRIPT = """
import json, resource, sys
from spanwise import core, table_io

resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
messages = {}
for name in sys.argv[1:]:
    source = table_io.open_source(name, on_bad_rows="skip" if "skip" in name else "error")
    try:
        source.settled(runner=core.LocalRunner(2))
    except core.DataError as error:
        messages[name] = str(error)
print(json.dumps(messages))
"""


def write_oversized_files(directory):
    for name, (prefix, unit, message) in OVERSIZED_FILES.items():
        member = gzip.compress(unit * ((4 << 20) // len(unit)))
        (directory / f"{name}.gz").write_bytes(gzip.compress(prefix) + member * 512)
        yield f"{name}.gz", message


def write_wide_files(directory):
    cell_count = 2_000_000
    (directory / "wide.csv").write_text("a|" * cell_count + "\n")
    (directory / "titled.csv").write_text(
        "Title\n" + "a," * cell_count + "\n" + "1," * cell_count + "\n"
    )
    (directory / "keys.json").write_text("".join(f'{{"k{n}":1}}\n' for n in range(150_000)))
    schema = pa.schema([(f"c{n}", pa.int8()) for n in range(100_001)])
    pq.ParquetWriter(directory / "wide.parquet", schema, store_schema=False).close()
    pa.ipc.new_file(directory / "wide.arrow", schema).close()
    for name in ("wide.csv", "titled.csv", "keys.json", "wide.parquet", "wide.arrow"):
        yield name, "the limit of 100,000"


def write_nested_files(directory):
    (directory / "deep.json").write_bytes(b'{"a":' + b"[" * (30 << 20) + b"]" * (30 << 20) + b"}\n")
    data_type, avro = pa.int8(), "long"
    for _ in range(62):
        data_type, avro = pa.struct({"a": data_type}), {"type": "array", "items": avro}
    pq.ParquetWriter(
        directory / "deep.parquet", pa.schema({"a": data_type}), store_schema=False
    ).close()
    pa.ipc.new_file(directory / "deep.arrow", pa.schema({"a": data_type})).close()
    with (directory / "deep.avro").open("wb") as file:
        fastavro.writer(file, avro, [[]])
    for suffix in ("json", "parquet", "arrow", "avro"):
        yield f"deep.{suffix}", "past the limit of 60 levels"


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux counts mapped memory as data")
@pytest.mark.parametrize(
    "write_files", [write_oversized_files, write_wide_files, write_nested_files]
)
def test_limit_is_enforced_within_a_memory_cap(tmp_path, write_files):
    expected = dict(write_files(tmp_path))
    # Arrow's own allocator and OpenBLAS reserve memory that they do not use.
    environment = {"ARROW_DEFAULT_MEMORY_POOL": "system", "OPENBLAS_NUM_THREADS": "1"}
    command = [sys.executable, "-c", READ_SCRIPT, *expected]
    output = subprocess.check_output(command, cwd=tmp_path, env=os.environ | environment)
    messages = json.loads(output)
    for name, message in expected.items():
        assert name in messages[name]
        assert message in messages[name]
