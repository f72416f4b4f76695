"""Readers of Parquet files."""

import contextlib
import functools
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from spanwise.core import DataError, File, StorageError, conform_batch, select_fields
from spanwise.core.arrow.batches import decode_dictionary_fields, rebatch, replace_view_types
from spanwise.loader._indices import Indices
from spanwise.loader._storage.cache import CachedFile
from spanwise.loader._storage.records import ShardReader, TFRecordReader, write_records

_MAX_BLOCKS_PER_ROW_GROUP = 16
"""A larger row group would mix poorly as one block, so its file is copied in smaller blocks."""
_SAMPLE_ROWS = 256
_READ_BUFFER_BYTES = 1 << 20
_BLOCKS_PER_READ = 16


@dataclass(frozen=True)
class ParquetSummary:
    """The properties of a Parquet file that are cached."""

    schema: pa.Schema
    """Without dictionary and view types, which cannot be concatenated or taken in general."""
    row_counts: Indices
    row_group_sizes: Indices
    """Estimates of the decoded sizes, in bytes."""
    nullable_columns: frozenset[str]
    """The columns that hold nulls, or whose statistics do not rule that out."""


class RowGroupReader(ShardReader):
    """Reads a Parquet file in place. Each row group is a block."""

    def __init__(self, source: CachedFile, summary: ParquetSummary, schema: pa.Schema) -> None:
        self._source, self._schema = source, schema
        self.row_offsets = np.append(0, np.cumsum(summary.row_counts))
        self.block_sizes = summary.row_group_sizes

    def read_rows(self, rows: Indices) -> pa.RecordBatch:
        blocks, indices = self.locate_rows(rows)
        with _open_parquet(self._source.file) as reader:
            table = reader.read_row_groups(blocks.tolist(), self._schema.names, use_threads=False)
        return _take_rows(table.to_batches(), self._schema, indices)


class ArrowBlockReader(ShardReader):
    """Reads the copy of a Parquet file: a TFRecord file with an Arrow IPC message per block."""

    def __init__(
        self, source: CachedFile, summary: ParquetSummary, schema: pa.Schema, block_bytes: int
    ) -> None:
        row_count = int(summary.row_counts.sum())
        block_rows = max(block_bytes * row_count // int(summary.row_group_sizes.sum()), 1)
        write_copy = functools.partial(_write_arrow_blocks, summary.schema, block_rows)
        copy = replace(source, write_copy=write_copy, copy_format=f"arrow/{block_rows}")
        self._messages = TFRecordReader(copy, block_bytes=1)
        self._stored_schema, self._schema = summary.schema, schema
        self.row_offsets = np.append(np.arange(0, row_count, block_rows), row_count)
        self.block_sizes = self._messages.block_sizes

    def read_rows(self, rows: Indices) -> pa.RecordBatch:
        blocks, indices = self.locate_rows(rows)
        batches = [
            pa.ipc.read_record_batch(message.as_buffer(), self._stored_schema)
            for message in self._messages.read_rows(blocks).to_array()
        ]
        return _take_rows(batches, self._schema, indices)


def open_parquet(
    source: CachedFile, summary: ParquetSummary, schema: pa.Schema, block_bytes: int
) -> ShardReader:
    """Return a reader whose batches have `schema`."""
    if summary.row_group_sizes.max(initial=0) <= _MAX_BLOCKS_PER_ROW_GROUP * block_bytes:
        return RowGroupReader(source, summary, schema)
    return ArrowBlockReader(source, summary, schema, block_bytes)


def open_parquet_records(source: CachedFile, block_bytes: int) -> ShardReader:
    """Return a reader of a shard whose `data` column holds serialized Examples."""
    copy = replace(source, write_copy=_write_example_records, copy_format="tfrecord")
    return TFRecordReader(copy, block_bytes)


def summarize_parquet(source: CachedFile) -> ParquetSummary:
    schema, row_counts, sizes, nullable_columns = source.get_value(
        "parquet", functools.partial(_read_summary, source.file)
    )
    arrow_schema = pa.ipc.read_schema(pa.py_buffer(schema))
    return ParquetSummary(arrow_schema, row_counts, sizes, frozenset(nullable_columns))


def _read_summary(file: File) -> list[object]:
    with _open_parquet(file) as reader:
        fields = decode_dictionary_fields(reader.schema_arrow)
        schema = pa.schema((field.name, replace_view_types(field.type)) for field in fields)
        groups = list(map(reader.metadata.row_group, range(reader.num_row_groups)))
        sample = next(reader.iter_batches(_SAMPLE_ROWS), None)
        column_names = [path[0] for path in reader.reader.column_paths]
    row_counts = np.array([group.num_rows for group in groups], np.int64)
    # The footer has encoded sizes, which can be a small fraction of the decoded ones.
    encoded_sizes = np.array([group.total_byte_size for group in groups], np.int64)
    row_bytes = conform_batch(sample, schema).nbytes // len(sample) if sample else 0
    nullable_columns = {
        name
        for group in groups
        for index, name in enumerate(column_names)
        if group.num_rows and _may_hold_nulls(group.column(index).statistics)
    }
    sizes = np.maximum(encoded_sizes, row_counts * row_bytes) * (row_counts > 0)
    return [schema.serialize().to_pybytes(), row_counts, sizes, sorted(nullable_columns)]


def _may_hold_nulls(statistics: pq.Statistics | None) -> bool:
    return statistics is None or not statistics.has_null_count or statistics.null_count > 0


@contextlib.contextmanager
def _open_parquet(file: File) -> Iterator[pq.ParquetFile]:
    try:
        with file.open() as stream:
            yield pq.ParquetFile(
                stream,
                buffer_size=_READ_BUFFER_BYTES,
                pre_buffer=False,
                page_checksum_verification=True,
            )
    except StorageError:
        raise
    except (pa.ArrowInvalid, OSError) as error:
        if getattr(error, "errno", None):  # An operating system error, such as a full disk.
            raise
        raise DataError(f"{file} is not valid Parquet: {error}") from error
    finally:
        file.check_unchanged()


def _take_rows(
    batches: list[pa.RecordBatch], schema: pa.Schema, indices: Indices
) -> pa.RecordBatch:
    present_names = select_fields(batches[0].schema, schema.names).names
    selected = pa.concat_batches([batch.select(present_names) for batch in batches])
    return conform_batch(selected, schema).take(indices)


def _write_arrow_blocks(
    schema: pa.Schema, block_rows: int, file: File, stream: pa.NativeFile
) -> None:
    with _open_parquet(file) as reader:
        batches = reader.iter_batches(block_rows * _BLOCKS_PER_READ)
        blocks = rebatch((conform_batch(batch, schema) for batch in batches), block_rows)
        write_records(([block.serialize().to_pybytes()] for block in blocks), stream)


def _write_example_records(file: File, stream: pa.NativeFile) -> None:
    with _open_parquet(file) as reader:
        tables = (reader.read_row_group(index) for index in range(reader.num_row_groups))
        write_records((table.column("data") for table in tables), stream)
