"""Partitioning and reading of Avro container files. fastavro decodes one record at a time."""

import contextlib
import io
import itertools
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from spanwise.core import File
from spanwise.core.arrow.batches import compute_batch_row_count
from spanwise.table_io._avro.schema import Conversion, convert_schema, disable_logical_types
from spanwise.table_io._common.column_types import check_column_count
from spanwise.table_io._common.errors import wrap_decode_errors
from spanwise.table_io._common.streams import ByteStream, is_seekable, open_bytes, read_fully
from spanwise.table_io._table.batch_size import MAX_BATCH_BYTES, rebatch_by_size
from spanwise.table_io._table.binary_format import BinaryFormat, split_range
from spanwise.table_io._table.partition import ReadContext, TableDetails, TableSpec

_PARTITION_BYTES = 8 << 20
_SYNC_MARKER_BYTES = 16
_SEARCH_BYTES = 256 << 10
_MAX_CHUNK_RECORDS = 512


@dataclass(frozen=True, kw_only=True)
class AvroSpec(TableSpec):
    byte_range: tuple[int, int]
    """The partition consists of the blocks that start in this range."""


@dataclass(frozen=True)
class AvroFormat(BinaryFormat[AvroSpec]):
    name = "avro"
    suffixes = ("avro",)
    spec_class = AvroSpec

    def plan_file(self, file: File) -> list[AvroSpec]:
        with open_bytes(file) as stream:
            count = file.size // _PARTITION_BYTES if is_seekable(stream) else 0
        return [
            AvroSpec(byte_range=(start, stop), line_offset=None if start else 0)
            for start, stop in split_range(file.size, count)
        ]

    def read_batches(
        self, context: ReadContext[AvroSpec, TableDetails]
    ) -> Iterator[pa.RecordBatch]:
        import fastavro

        file, byte_range = context.file, context.spec.byte_range
        with open_bytes(file) as stream:
            with _wrap_avro_errors(file):
                header = _rewrite_header(stream)
                if byte_range != (0, file.size):
                    stream = io.BytesIO(_extract_blocks(stream, header, *byte_range))
                container: Any = _PrefixedStream(header, stream)
                blocks = fastavro.block_reader(container)
            conversion = convert_schema(blocks.writer_schema, file)
            check_column_count(conversion.data_type.num_fields, file)
            schema = self.select_stored_fields(pa.schema(conversion.data_type), context)
            chunks = _decode_blocks(file, blocks, conversion)
            first = next(chunks)
            sized = ((c.select(schema.names), c.nbytes) for c in itertools.chain([first], chunks))
            batches = rebatch_by_size(sized, compute_batch_row_count(len(first), first.nbytes))
            yield from self.cast_batches(batches, schema, context)


class _PrefixedStream:
    """Reads `prefix` and then `stream`."""

    def __init__(self, prefix: bytes, stream: ByteStream) -> None:
        self._prefix, self._stream, self._position = io.BytesIO(prefix), stream, 0

    def read(self, size: int) -> bytes:
        data = self._prefix.read(size)
        data += read_fully(self._stream, size - len(data))
        self._position += len(data)
        return data

    def tell(self) -> int:
        return self._position


def _rewrite_header(stream: ByteStream) -> bytes:
    """Consume the header, and return it with the schema from `disable_logical_types`."""
    import fastavro

    header: Any = fastavro.schemaless_reader(stream, fastavro.read.HEADER_SCHEMA)
    schema = disable_logical_types(json.loads(header["meta"]["avro.schema"]))
    header["meta"]["avro.schema"] = json.dumps(schema).encode()
    fastavro.schemaless_writer(rewritten := io.BytesIO(), fastavro.read.HEADER_SCHEMA, header)
    return rewritten.getvalue()


def _extract_blocks(stream: pa.NativeFile, header: bytes, start: int, stop: int) -> bytes:
    """Return the blocks in a byte range. `stream` is positioned at the end of its header."""
    header_size = stream.tell()

    def find_next_block(offset: int) -> int:
        first_position = max(offset, header_size) - _SYNC_MARKER_BYTES
        for position in range(first_position, stream.size(), _SEARCH_BYTES):
            stream.seek(position)
            data = read_fully(stream, _SEARCH_BYTES + _SYNC_MARKER_BYTES)
            if (index := data.find(header[-_SYNC_MARKER_BYTES:])) >= 0:
                return position + index + _SYNC_MARKER_BYTES
        return int(stream.size())

    start, stop = find_next_block(start), find_next_block(stop)
    stream.seek(start)
    return read_fully(stream, stop - start)


def _wrap_avro_errors(file: File) -> contextlib.AbstractContextManager[None]:
    # fastavro raises nearly any exception type for corrupt data.
    return wrap_decode_errors(f"{file} is not Avro, is corrupt or is unsupported", (Exception,))


def _decode_blocks(
    file: File, blocks: Iterable[Any], conversion: Conversion
) -> Iterator[pa.RecordBatch]:
    """Yield at least one batch, each with at most `_MAX_CHUNK_RECORDS` rows and a bounded size."""
    data_type, adapt = conversion

    def make_batch(records: list[Any]) -> pa.RecordBatch:
        rows = list(map(adapt, records)) if adapt else records
        return pa.RecordBatch.from_struct_array(pa.array(rows, data_type))

    records, size = [], 0
    with _wrap_avro_errors(file):
        for block in blocks:
            record_bytes = len(block.bytes_.getvalue()) // max(block.num_records, 1)
            for record in block:
                records.append(record)
                size += record_bytes
                if len(records) == _MAX_CHUNK_RECORDS or size >= MAX_BATCH_BYTES // 2:
                    yield make_batch(records)
                    records, size = [], 0
        yield make_batch(records)
