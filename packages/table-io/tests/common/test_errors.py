"""Failures of storage or memory are never reported as corrupt data or as bad rows."""

import errno
import gzip
import io
import itertools
import lzma
import zipfile

import fastavro
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from fsspec.implementations.local import LocalFileSystem
from pyarrow import feather

from spanwise import table_io
from spanwise.core import LocalRunner, StorageError
from spanwise.core.fs import retry
from spanwise.table_io._common.errors import wrap_decode_errors

TABLE = pa.table({"id": range(3000), "name": [f"name {index}" for index in range(3000)]})
CSV = b"id,name\n" + b"".join(b"%d,name %d\n" % (index, index) for index in range(3000))
AVRO_FIELDS = [{"name": "id", "type": "long"}, {"name": "name", "type": "string"}]


def write_zip(file):
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("a.csv", CSV)


def write_ipc_stream(file):
    with pa.ipc.new_stream(file, TABLE.schema) as writer:
        writer.write_table(TABLE)


WRITERS = {
    "a.parquet": lambda file: pq.write_table(TABLE, file),
    "a.arrow": lambda file: feather.write_feather(TABLE, file),
    "a.arrows": write_ipc_stream,
    "a.avro": lambda file: fastavro.writer(
        file, {"type": "record", "name": "R", "fields": AVRO_FIELDS}, TABLE.to_pylist()
    ),
    "a.csv": lambda file: file.write(CSV),
    "a.csv.gz": lambda file: file.write(gzip.compress(CSV)),
    "a.csv.xz": lambda file: file.write(lzma.compress(CSV)),
    "a.csv.zst": lambda file: file.write(pa.compress(CSV, "zstd")),
    "a.csv.zip": write_zip,
    "a.json": lambda file: file.write(str(TABLE.to_pylist()).replace("'", '"').encode()),
}


class FailingFileSystem(LocalFileSystem):
    """Raises `error` from the read with the index `failing_read`."""

    protocol = "failing"
    cachable = False

    def __init__(self, error, failing_read):
        super().__init__()
        self.error, self.remaining_reads = error, failing_read

    def _open(self, path, *arguments, **options):
        filesystem = self

        class FailingFile(io.FileIO):
            def read(self, size=-1):
                filesystem.remaining_reads -= 1
                if filesystem.remaining_reads == -1:
                    raise filesystem.error
                return super().read(size)

        return FailingFile(path)


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize(
    ("error", "expected_type"),
    [(ConnectionResetError("reset"), StorageError), (MemoryError(), MemoryError)],
)
def test_failure_of_any_read_keeps_its_type(tmp_path, monkeypatch, name, error, expected_type):
    monkeypatch.setattr(retry, "MAX_ATTEMPTS", 1)
    with (tmp_path / name).open("wb") as file:
        WRITERS[name](file)
    for failing_read in itertools.count():
        filesystem = FailingFileSystem(error, failing_read)
        options = {"filesystem": filesystem, "on_bad_rows": "skip", "runner": LocalRunner(1)}
        try:
            table = table_io.read_table(str(tmp_path / name), **options)
        except expected_type:
            continue
        break
    assert failing_read > 2
    assert filesystem.remaining_reads == 0
    assert table == TABLE


@pytest.mark.parametrize(
    ("error", "expected_type"),
    [
        (OSError(errno.EIO, "Input/output error"), OSError),
        (pa.ArrowMemoryError("malloc of size 64 failed"), MemoryError),
        (OSError("Couldn't deserialize thrift: std::bad_alloc"), MemoryError),
    ],
)
def test_local_io_and_allocation_errors_are_not_data_errors(error, expected_type):
    with pytest.raises(expected_type), wrap_decode_errors("corrupt"):
        raise error
