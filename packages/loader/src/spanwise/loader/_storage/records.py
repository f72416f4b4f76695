"""Readers of files of serialized records."""

import functools
import os
import shutil
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spanwise import tfrecord_io
from spanwise.core import DataError, File, import_extra, resolve_location
from spanwise.core.arrow.nested import lengths_to_offsets
from spanwise.loader._indices import Indices, find_ranges
from spanwise.loader._storage.cache import CachedFile
from spanwise.loader._storage.rows import StoredRows
from spanwise.tfrecord_io.blocks import (
    FRAME_BYTES,
    HEADER_BYTES,
    PADDING,
    RecordArray,
    detect_compression,
    parse_frames,
)

_MAX_OPEN_FILES = 256
_SAMPLE_RECORDS = 64
_COPY_BYTES = 4 << 20


class ShardReader(ABC):
    """Random access to the rows of one file. It is picklable and thread-safe."""

    row_offsets: Indices
    """The first row of each block, followed by the row count."""
    block_sizes: Indices
    """The size of each block in memory, in bytes."""

    @abstractmethod
    def read_rows(self, rows: Indices) -> StoredRows:
        """Return `rows` in the given order, reading only the blocks that contain them."""

    def locate_rows(self, rows: Indices) -> tuple[Indices, Indices]:
        """Return the blocks that contain `rows`, and each row's index in their concatenation."""
        row_blocks = find_ranges(self.row_offsets, rows)
        is_required = np.bincount(row_blocks, minlength=len(self.block_sizes)) > 0
        skipped_rows = np.cumsum(np.diff(self.row_offsets) * ~is_required)
        return np.flatnonzero(is_required), rows - skipped_rows[row_blocks]


class TFRecordReader(ShardReader):
    """Reads an uncompressed TFRecord file, whose blocks are found by one cached scan."""

    def __init__(self, source: CachedFile, block_bytes: int) -> None:
        self._source = source
        index = source.get_value(f"index/{block_bytes}", lambda: self._scan_blocks(block_bytes))
        self.row_offsets, self._byte_offsets = index
        self.block_sizes = np.diff(self._byte_offsets)

    def _scan_blocks(self, block_bytes: int) -> list[Indices]:
        """Return row and byte offsets. A block ends at each multiple of `block_bytes`."""
        row_offsets, byte_offsets = [], []
        row_count, byte_count, previous_block = 0, 0, -1
        for records in tfrecord_io.iter_record_arrays(self._source.get_location()):
            lengths = np.asarray(pc.binary_length(records))
            offsets = byte_count + lengths_to_offsets(lengths + FRAME_BYTES)
            blocks = offsets[:-1] // block_bytes
            first_rows = np.flatnonzero(np.diff(blocks, prepend=previous_block))
            row_offsets.append(row_count + first_rows)
            byte_offsets.append(offsets[first_rows])
            row_count += len(records)
            byte_count, previous_block = int(offsets[-1]), int(blocks[-1])
        return [
            np.concatenate([*row_offsets, [row_count]]),
            np.concatenate([*byte_offsets, [byte_count]]),
        ]

    def read_rows(self, rows: Indices) -> RecordArray:
        blocks, indices = self.locate_rows(rows)
        frames = pa.allocate_buffer(int(self.block_sizes[blocks].sum()) + PADDING)
        view = memoryview(frames).cast("B")
        row_offsets = lengths_to_offsets(np.diff(self.row_offsets)[blocks])
        with self._source.open() as stream:
            for run in np.split(blocks, np.flatnonzero(np.diff(blocks) > 1) + 1):
                start, stop = self._byte_offsets[[run[0], run[-1] + 1]].tolist()
                stream.seek(start)
                if stream.readinto(view[: stop - start]) != stop - start:
                    raise self._make_corruption_error(f"the range of bytes {start} to {stop}")
                view = view[stop - start :]
        records = parse_frames(frames, int(row_offsets[-1]))
        if len(records) < row_offsets[-1]:
            block = find_ranges(row_offsets, np.array([len(records)]))[0]
            record = self.row_offsets[blocks[block]] + len(records) - row_offsets[block]
            raise self._make_corruption_error(f"record {record}")
        return records[indices]

    def _make_corruption_error(self, part: str) -> DataError:
        location = self._source.get_location()
        advice = f"; delete this cached copy of {self._source.file}"
        return DataError(
            f"{location}: {part} is corrupt or truncated{advice if self._source.write_copy else ''}"
        )


class ArrayRecordReader(ShardReader):
    """Reads a local ArrayRecord file through the index that the file contains."""

    def __init__(self, source: CachedFile, block_bytes: int) -> None:
        self._source = source
        row_count, row_bytes = source.get_value("array_record", self._measure_records)
        block_rows = max(block_bytes // row_bytes, 1)
        self.row_offsets = np.append(np.arange(0, row_count, block_rows), row_count)
        self.block_sizes = np.diff(self.row_offsets) * row_bytes

    def _measure_records(self) -> list[int]:
        """Return the record count, and an estimate of the mean uncompressed record size."""
        row_count = self._call_reader("num_records")
        sample = self.read_rows(np.linspace(0, row_count - 1, _SAMPLE_RECORDS).astype(np.int64))
        return [
            row_count,
            max(len(sample.data) // len(sample), self._source.file.size // row_count),
        ]

    def read_rows(self, rows: Indices) -> RecordArray:
        records = self._call_reader("read", rows.tolist())
        if self._source.write_copy is None:
            self._source.file.check_unchanged()
        return RecordArray.from_binary(records)

    def _call_reader(self, method: str, *arguments: Any) -> Any:
        path = resolve_location(self._source.get_location()).path
        try:
            reader = _open_array_record(path, self._source.checksum, os.getpid())
            return getattr(reader, method)(*arguments)
        except RuntimeError as error:
            raise DataError(f"{self._source.file} is not valid ArrayRecord: {error}") from error


@functools.lru_cache(_MAX_OPEN_FILES)
def _open_array_record(path: str, checksum: str, process_id: int) -> Any:
    """Opening parses the whole index, so a reader is reused for one content in one process."""
    module = import_extra(
        "array_record.python.array_record_module",
        extra="array-record",
        feature="The ArrayRecord format",
    )
    reader = module.ArrayRecordReader(path, "readahead_buffer_size:0,max_parallelism:0")
    if not reader.ok():
        reader.close()  # Raises the error of the constructor.
    return reader


def open_tfrecord(source: CachedFile, block_bytes: int) -> ShardReader:
    def read_compression() -> str:
        with source.open() as stream:
            return detect_compression(stream.read(HEADER_BYTES))

    if source.get_value("compression", read_compression) != "none":
        source = replace(source, write_copy=_write_decompressed, copy_format="tfrecord")
    return TFRecordReader(source, block_bytes)


def open_array_record(source: CachedFile, block_bytes: int) -> ShardReader:
    if not source.file.is_local:  # The library opens only local paths.
        source = replace(source, write_copy=_write_download, copy_format="original")
    return ArrayRecordReader(source, block_bytes)


def write_records(arrays: Iterator[pa.Array], stream: pa.NativeFile) -> None:
    with tfrecord_io.RecordWriter(stream) as writer:
        for records in arrays:
            writer.write(records)


def _write_decompressed(file: File, stream: pa.NativeFile) -> None:
    write_records(tfrecord_io.iter_record_arrays(file), stream)


def _write_download(file: File, stream: pa.NativeFile) -> None:
    with file.open() as content:
        shutil.copyfileobj(content, stream, _COPY_BYTES)
