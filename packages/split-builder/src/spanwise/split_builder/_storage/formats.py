"""The file formats of shards. All but `columnar` store tf.Examples in a form that TFDS reads."""

import itertools
import os
import shutil
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spanwise import tfrecord_io
from spanwise.core import DataError, Location, import_extra
from spanwise.core.arrow.batches import concat_batches

FRAMING_BYTES = 16
"""The length and checksums that TFRecord adds to each record."""
_GROUP_BYTES = 8 << 20
_COLUMNAR_GROUP_BYTES = 3 << 20
"""A loader shuffles row groups, so they are small."""
_GROUP_BYTES_PER_COLUMN = 16 << 10
"""Amortizes the footer's entry for each column of each row group."""
_COPY_BYTES = 4 << 20


class ShardFormat(ABC):
    """The writer and reader of one file format. `FORMATS` registers it by name."""

    compressions: tuple[str, ...]
    uses_framed_records = False
    is_columnar = False

    def import_library(self) -> None:  # noqa: B027 (most formats need no extra)
        """Raise `MissingExtraError` if the format's library is not installed."""

    @abstractmethod
    def write(self, stream: Any, chunks: Iterable[pa.Array], compression: str | None) -> None:
        """Write the records in `chunks`. The bytes must not depend on the chunk boundaries."""

    @abstractmethod
    def read(self, file: Location, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        """Yield the examples of `file`, decoded with `schema`."""


class _TFRecord(ShardFormat):
    compressions = ("gzip", "zlib")
    uses_framed_records = True

    def write(self, stream: Any, chunks: Iterable[pa.Array], compression: Any) -> None:
        with tfrecord_io.RecordWriter(stream, compression or "none") as writer:
            for records in chunks:
                writer.write_framed(records)

    def read(self, file: Location, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        return tfrecord_io.iter_batches(file, schema)


class _Parquet(ShardFormat):
    compressions = ("gzip", "snappy", "zstd")
    _SCHEMA = pa.schema([("data", pa.binary())])

    def write(self, stream: Any, chunks: Iterable[pa.Array], compression: str | None) -> None:
        import pyarrow.parquet as pq

        options = {"compression": compression, "use_dictionary": False, "write_statistics": False}
        with pq.ParquetWriter(stream, self._SCHEMA, write_page_checksum=True, **options) as writer:
            for parts in _iter_row_groups(chunks, pc.binary_length, _GROUP_BYTES):
                records = pa.concat_arrays(parts)
                writer.write_table(pa.table([records.cast(pa.binary())], self._SCHEMA))

    def read(self, file: Location, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        import pyarrow.parquet as pq

        with file.open() as stream:
            reader = pq.ParquetFile(stream, page_checksum_verification=True)
            for group in range(reader.num_row_groups):
                for records in reader.read_row_group(group).column("data").chunks:
                    yield from tfrecord_io.decode_examples(records, schema).to_batches()


class _Columnar(ShardFormat):
    """Its chunks are the results of `ColumnCodec.encode`."""

    compressions = _Parquet.compressions
    is_columnar = True

    def write(self, stream: Any, chunks: Iterable[Any], compression: str | None) -> None:
        import pyarrow.parquet as pq

        chunks = iter(chunks)
        first = next(chunks)
        indices = range(first.num_columns - 1)
        schema = first.select(indices).schema
        limit = max(_COLUMNAR_GROUP_BYTES, _GROUP_BYTES_PER_COLUMN * len(schema))
        groups = _iter_row_groups(itertools.chain([first], chunks), lambda b: b.column(""), limit)
        options = {"compression": compression, "write_page_checksum": True}
        with pq.ParquetWriter(stream, schema, **options) as writer:
            for parts in groups:
                writer.write_batch(concat_batches([part.select(indices) for part in parts]))

    def read(self, file: Location, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        import pyarrow.parquet as pq

        with file.open() as stream:
            reader = pq.ParquetFile(stream, page_checksum_verification=True)
            # A name is also a path, so `a.b` would select the field of a struct `a` too.
            names = set(schema.names)
            leaves = [i for i, path in enumerate(reader.reader.column_paths) if path[0] in names]
            for group in range(reader.num_row_groups):
                table = reader.reader.read_row_group(group, leaves, use_threads=False)
                yield from table.select(schema.names).to_batches()


class _ArrayRecord(ShardFormat):
    """The ArrayRecord library accepts only local paths, and writes one record at a time."""

    compressions = ("brotli", "snappy", "zstd")

    def import_library(self) -> Any:
        module = "array_record.python.array_record_module"
        return import_extra(module, extra="array-record", feature="The ArrayRecord format")

    def write(self, stream: Any, chunks: Iterable[pa.Array], compression: str | None) -> None:
        with tempfile.TemporaryDirectory(prefix="spanwise-") as directory:
            path = Path(directory, "shard")
            options = f"group_size:1,{compression or 'uncompressed'}"
            writer = self.import_library().ArrayRecordWriter(str(path), options)
            try:
                for records in chunks:
                    for record in records.to_pylist():
                        writer.write(record)
            finally:
                writer.close()
            with path.open("rb") as written:
                shutil.copyfileobj(written, stream, _COPY_BYTES)

    def read(self, file: Location, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        with tempfile.TemporaryDirectory(prefix="spanwise-") as directory:
            path = file.path
            if not (file.is_local and os.path.exists(path)):
                path = str(Path(directory, "shard"))
                with file.open() as stream, open(path, "wb") as copy:
                    shutil.copyfileobj(stream, copy, _COPY_BYTES)
            reader = self.import_library().ArrayRecordReader(path)
            try:
                record_count = reader.num_records()
                step = max(_GROUP_BYTES * record_count // max(file.get_info().size, 1), 1)
                for start in range(0, record_count, step):
                    records = reader.read(start, min(start + step, record_count))
                    yield from tfrecord_io.decode_examples(records, schema).to_batches()
                reader.close()
            except RuntimeError as error:
                raise DataError(f"not a valid ArrayRecord file: {error}") from error


FORMATS: dict[str, ShardFormat] = {
    "tfrecord": _TFRecord(),
    "array_record": _ArrayRecord(),
    "parquet": _Parquet(),
    "columnar": _Columnar(),
}


def _iter_row_groups(
    chunks: Iterable[Any], get_sizes: Callable[[Any], pa.Array], group_bytes: int
) -> Iterator[list[Any]]:
    """Yield the parts of row groups whose boundaries depend only on the rows, not on `chunks`."""
    pending: list[Any] = []
    total = 0
    for records in filter(len, chunks):
        ends = np.cumsum(np.asarray(get_sizes(records))) + total
        start = 0
        for row in np.flatnonzero(np.diff(ends // group_bytes, prepend=total // group_bytes)):
            yield [*pending, records[start : row + 1]]
            pending, start = [], int(row) + 1
        if start < len(records):
            pending.append(records[start:])
        total = ends[-1]
    if pending:
        yield pending
