"""Writing and reading one shard."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass

import pyarrow as pa

from spanwise import core, tfrecord_io
from spanwise.core import Columns, DataError, File, Location, PartitionMetadata, StorageError
from spanwise.core.fs.checksums import ChecksumWriter
from spanwise.core.sorting import SortedRecords
from spanwise.split_builder._features.codec import Codec
from spanwise.split_builder._features.columns import ColumnCodec
from spanwise.split_builder._storage.formats import FORMATS
from spanwise.split_builder._storage.metadata import FileInfo
from spanwise.split_builder._storage.options import DatasetOptions


def write_shard(
    options: DatasetOptions, codec: Codec, task: tuple[Location, SortedRecords]
) -> FileInfo:
    """Write the records of `task` to its location, and verify their count."""
    file, examples = task
    written_count = 0

    def iter_records() -> Iterator[pa.Array]:
        nonlocal written_count
        if isinstance(codec, ColumnCodec) and not len(examples):  # The file needs a schema.
            yield ColumnCodec(codec.schema).encode(core.make_columnless_batch(0))
        for _, records in examples.iter_chunks():
            written_count += len(records)
            yield records

    with file.create() as stream:
        writer = ChecksumWriter(stream)
        FORMATS[options.file_format].write(writer, iter_records(), options.compression)
        check_row_count(f"written to {file}", written_count, len(examples))
    return FileInfo(file.name, writer.size, writer.checksum)


def check_row_count(stage: str, actual: int, expected: int) -> None:
    if actual != expected:
        raise DataError(f"{actual} of {expected} rows were {stage}; nothing is published")


@dataclass(frozen=True)
class ShardPartition(core.Partition):
    """The range `rows` of a shard that has `length` examples."""

    file: File
    file_format: str
    codec: Codec
    length: int
    rows: range
    codec_fingerprint: str = ""

    def read(self, columns: Columns, metadata: PartitionMetadata) -> Iterator[pa.RecordBatch]:
        codec = self.codec
        if columns is not None and list(columns) != codec.schema.names:
            codec = codec.select_columns(columns)
        position = 0
        try:
            for batch in FORMATS[self.file_format].read(self.file, codec.stored_schema):
                start, position = position, position + len(batch)
                selected = batch[max(self.rows.start - start, 0) : max(self.rows.stop - start, 0)]
                if len(selected):
                    yield codec.decode(selected)
                if self.rows.stop <= position and self.rows.stop < self.length:
                    return
        except tfrecord_io.DamageError, StorageError:
            raise
        except (ValueError, KeyError, OSError, zlib.error) as error:
            raise DataError(f"{self.file} is damaged or has other features: {error}") from error
        if position != self.length:
            raise DataError(
                f"{self.file} holds {position} examples, but the metadata says {self.length}"
            )

    @property
    def input_file(self) -> File:
        return self.file

    def get_identity(self) -> str:
        return core.fingerprint("shard", self.codec_fingerprint, self.rows.start, self.rows.stop)
