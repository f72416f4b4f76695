"""Writing of framed records to a stream or file, with optional compression."""

from collections.abc import Iterable, Iterator
from typing import Any, Literal, Self

import pyarrow as pa

from spanwise import core
from spanwise.core.options import check_choice
from spanwise.tfrecord_io._errors import RowError
from spanwise.tfrecord_io._records.compression import HEADERS, Compression, Trailer, deflate
from spanwise.tfrecord_io._records.record_array import frame_records, joined_bytes

_BLOCK_BYTES = 1 << 20
_BATCH_BYTES = 4 << 20
_SUFFIXES: dict[str, Compression] = {"gz": "gzip", "gzip": "gzip", "zz": "zlib", "zlib": "zlib"}
_UNSUPPORTED_SUFFIXES = ("bz2", "lz4", "snappy", "xz", "zip", "zst", "zstd")


class RecordWriter:
    """Writes records to an open binary `stream`, which it does not close.

    The compressed bytes depend only on the records, not on how they are grouped into calls.
    """

    def __init__(self, stream: Any, compression: Compression = "none") -> None:
        check_choice("compression", compression, ("none", "gzip", "zlib"))
        self._stream = stream
        self.is_compressed = compression != "none"
        self._trailer = Trailer(compression) if self.is_compressed else None
        self._pending = bytearray()
        self.record_count = 0
        if self._trailer:
            stream.write(HEADERS[compression])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        if error_type is None:
            self.close()

    def write(self, records: Any) -> None:
        """Write an Arrow binary array or a sequence of bytes."""
        try:
            self.write_framed(frame_records(records))
        except RowError as error:
            raise error.add_row_offset(self.record_count) from None

    def write_framed(self, frames: pa.Array) -> None:
        """Write records that are already framed, as `frame_records` returns them."""
        content = joined_bytes(frames)
        self.record_count += len(frames)
        if self._trailer is None:
            self._stream.write(content)
            return
        self._trailer.add(content)
        self._pending += memoryview(content)
        if len(self._pending) >= 4 * _BLOCK_BYTES * core.get_thread_limit():
            self._compress_pending(len(self._pending) - len(self._pending) % _BLOCK_BYTES)

    def close(self) -> None:
        """Write the end of the compressed stream, if any."""
        if self._trailer:
            self._compress_pending(len(self._pending))
            self._stream.write(self._trailer.to_bytes())
            self._trailer = None

    def _compress_pending(self, size: int) -> None:
        ready, self._pending = memoryview(self._pending)[:size], self._pending[size:]
        blocks = [ready[start : start + _BLOCK_BYTES] for start in range(0, size, _BLOCK_BYTES)]
        for block in core.parallel_map(deflate, blocks):
            self._stream.write(block)


def resolve_compression(compression: str, location: core.Location) -> Any:
    check_choice("compression", compression, ("infer", "none", "gzip", "zlib"))
    if compression != "infer":
        return compression
    suffix = location.name.lower().rpartition(".")[2]
    if suffix in _UNSUPPORTED_SUFFIXES:
        raise core.ConfigError(f"{location}: TFRecord does not support .{suffix}; use .gz instead")
    return _SUFFIXES.get(suffix, "none")


def write_records(
    records: Iterable[bytes] | pa.Array | pa.ChunkedArray,
    path: core.PathLike,
    *,
    compression: Compression | Literal["infer"] = "infer",
    filesystem: Any = None,
) -> int:
    """Atomically write `records` of any payload to `path`, and return the record count.

    Raises:
        ConfigError: If `compression`, or the suffix of `path`, names an unsupported codec.
    """
    location = core.resolve_location(path, filesystem)
    codec = resolve_compression(compression, location)
    with location.create() as stream, RecordWriter(stream, codec) as writer:
        for batch in _iter_batches(records):
            writer.write(batch)
    return writer.record_count


def _iter_batches(records: Any) -> Iterator[Any]:
    if isinstance(records, pa.Array | pa.ChunkedArray):
        for chunk in getattr(records, "chunks", [records]):
            step = max(1, len(chunk) * _BATCH_BYTES // max(chunk.nbytes, 1))
            yield from (chunk.slice(start, step) for start in range(0, len(chunk), step))
        return
    batch, size = [], 0
    for record in records:
        batch.append(record if isinstance(record, bytes) else bytes(memoryview(record)))
        size += len(record) + 64
        if size >= _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    yield batch
