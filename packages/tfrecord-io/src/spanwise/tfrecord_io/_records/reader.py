"""Reading of verified records from a stream, with recovery from damage."""

from collections.abc import Generator, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from spanwise.core import get_thread_limit, prefetch
from spanwise.tfrecord_io._errors import Damage, DamageError
from spanwise.tfrecord_io._options import ReadOptions
from spanwise.tfrecord_io._records.read_buffer import ReadBuffer
from spanwise.tfrecord_io._records.record_array import RecordArray
from spanwise.tfrecord_io._wire import (
    FOOTER_BYTES,
    HEADER_BYTES,
    Int64Array,
    allocate,
    starts_with_header,
)

_FRAME_BYTES = HEADER_BYTES + FOOTER_BYTES
_READ_AHEAD_BYTES = 64 << 10
_SEARCH_BYTES = 4 << 20
_UNBOUNDED = 1 << 62
_OTHER_FORMATS = {
    b"PAR1": "Parquet",
    b"ARROW1": "Arrow",
    b"Obj\x01": "Avro",
    b"PK\x03\x04": "a zip archive",
    b"\x28\xb5\x2f\xfd": "compressed with zstd",
    b"BZh": "compressed with bzip2",
    b"\xfd7zXZ": "compressed with xz",
    b"\x1f\x8b": "compressed twice",
    b"version http": "a Git LFS pointer",
    b"{": "JSON",
    b"[": "JSON",
}


@dataclass(frozen=True)
class FrameBatch:
    """Records of one file. Their buffer is valid only until the next batch is read."""

    records: RecordArray
    first_record: int
    origin: int
    """The file offset of `records.data`."""
    step: int = 1

    @property
    def offsets(self) -> Int64Array:
        """The file offset of each frame."""
        return self.records.starts + (self.origin - HEADER_BYTES)

    def locate(self, index: int) -> tuple[int, int]:
        """Return the index in the file, and the file offset, of the record at `index`."""
        return self.first_record + index * self.step, int(self.offsets[index])

    def select_shard(self, remainder: int, count: int) -> "FrameBatch":
        """Return the records whose index in the file is `remainder` modulo `count`."""
        skipped = (remainder - self.first_record) % count
        records = self.records[skipped::count]
        return FrameBatch(records, self.first_record + skipped, self.origin, count)


class FrameReader:
    """Yields the records that start in `[start, end)`, with both checksums verified."""

    def __init__(
        self,
        stream: Any,
        name: str,
        options: ReadOptions,
        *,
        size: int | None = None,
        start: int = 0,
        end: int | None = None,
    ) -> None:
        if start:
            stream.seek(start)
        self._buffer = ReadBuffer(stream, start, size)
        self._name, self._options = name, options
        self._end = _UNBOUNDED if end is None else end
        self.position = start
        """The offset of the next frame."""
        self.frame_count = 0
        """The number of frames read or skipped."""
        self.damage: list[Damage] = []
        self.compression = self._buffer.compression

    def seek_header(self) -> None:
        """Advance to the first valid header, which may be nested in a payload."""
        self.position = self._find_header(self.position, self._end)

    def iter_prefetched(self) -> Generator[FrameBatch]:
        """Iterate, reading and verifying the next batch on an idle core."""

        def should_prefetch() -> bool:
            end = min(self._end, self._buffer.size or _UNBOUNDED)
            if is_useful := self.position < end and get_thread_limit() > 1:
                self._buffer.pin()
            return is_useful

        return prefetch(self, should_prefetch)

    def __iter__(self) -> Iterator[FrameBatch]:
        from spanwise.tfrecord_io._kernels import framing

        buffer, options = self._buffer, self._options
        max_count = min(options.batch_rows, (buffer.size or _UNBOUNDED) // _FRAME_BYTES + 1)
        starts, ends = allocate(2 * max_count, np.int64).reshape(2, -1)
        required_size = HEADER_BYTES
        while self.position < self._end:
            stop = min(self.position + options.batch_bytes, self._end)
            # A large record gets its own batch, so that Arrow's 32-bit offsets do not overflow.
            if required_size > options.batch_bytes:
                stop = self.position + 1
            if buffer.end < self.position + max(required_size, (stop - self.position) // 2):
                # If the stream's size is unknown, allocate in proportion to the bytes received.
                size = required_size if buffer.size else min(required_size, 8 * buffer.filled)
                end = max(stop + _READ_AHEAD_BYTES, self.position + size)
                buffer.ensure_range(self.position, end)
            if self.position == buffer.size and not buffer.stream_error:
                return
            origin = buffer.origin
            offset, limit = self.position - origin, options.max_record_bytes
            status, count, offset = framing.scan_frames(
                buffer.data, offset, stop - origin, buffer.filled, limit, starts, ends
            )
            records = RecordArray(buffer.data, starts[:count].copy(), ends[:count].copy())
            frames = FrameBatch(records, self.frame_count, origin)
            self.position, self.frame_count = origin + offset, self.frame_count + count
            required_size = HEADER_BYTES
            if count:
                yield frames
            if status == framing.PARTIAL_PAYLOAD:
                required_size = self._read_length() + _FRAME_BYTES
            if status in (framing.PARTIAL_HEADER, framing.PARTIAL_PAYLOAD):
                if buffer.size is None or self.position + required_size <= buffer.size:
                    continue
                if self.position < buffer.size or buffer.stream_error:
                    self._handle_truncation(required_size)
                return
            if status == framing.BAD_PAYLOAD:
                self._skip_payload()
            elif status == framing.BAD_HEADER:
                self._skip_header()
            elif status == framing.TOO_LARGE:
                raise DamageError(self._make_damage(self._format_size_error()))

    def _read_length(self) -> int:
        offset = self.position - self._buffer.origin
        return int.from_bytes(self._buffer.data[offset : offset + 8].tobytes(), "little")

    def _format_size_error(self) -> str:
        return (
            f"the record claims {self._read_length():,} bytes, over the limit of "
            f"{self._options.max_record_bytes:,}; if that is right, raise max_record_bytes"
        )

    def _make_damage(self, reason: str) -> Damage:
        return Damage(self._name, self.frame_count, self.position, None, reason)

    def _check_skippable(self, reason: str) -> Damage:
        """Return the damage at the current position, or raise if it may not be skipped."""
        if self._options.on_damage == "error":
            raise DamageError(self._make_damage(f"{reason}; on_damage='skip' reads what is left"))
        if len(self.damage) >= self._options.max_damaged:
            raise DamageError(self._make_damage(format_damage_limit(reason, self._options)))
        return self._make_damage(reason)

    def _skip_damage(self, damage: Damage, end: int) -> None:
        self.damage.append(replace(damage, bytes=end - damage.offset))
        self.position = end

    def _handle_truncation(self, size: int) -> None:
        buffer = self._buffer
        assert buffer.size is not None
        remaining = buffer.size - self.position
        part = "record" if size > HEADER_BYTES else "header"
        reason = f"the file is cut short: it has {remaining:,} of this {part}'s {size:,} bytes"
        if part == "header" and self.position == 0 and not buffer.stream_error:
            raise DamageError(self._make_damage(f"{reason}, or it is not a TFRecord file"))
        damage = self._check_skippable(buffer.stream_error or reason)
        self.damage.append(damage if buffer.stream_error else replace(damage, bytes=remaining))
        self.position = buffer.size

    def _skip_payload(self) -> None:
        damage = self._check_skippable("the record's checksum does not match its content")
        self._skip_damage(damage, self.position + self._read_length() + _FRAME_BYTES)
        self.frame_count += 1

    def _skip_header(self) -> None:
        from spanwise.tfrecord_io._kernels.framing import find_header

        buffer, start = self._buffer, self.position
        format_damage = self._make_damage(_describe_format(bytes(buffer.data[:HEADER_BYTES])))
        if start == 0 and self._options.on_damage == "error":
            raise DamageError(format_damage)
        damage = self._check_skippable("the checksum of the record's length does not match")
        # If only the header is corrupt, the payload's checksum identifies the end of the record.
        length = self._read_length()
        buffer.ensure_range(start, start + _SEARCH_BYTES + (length if length < 64 << 20 else 0))
        offset = start - buffer.origin + HEADER_BYTES
        end = find_header(buffer.data, offset, buffer.filled, offset, buffer.end == buffer.size)
        if end >= 0:
            self._skip_damage(damage, buffer.origin + end)
            self.frame_count += 1
            return
        next_offset = self._find_header(start + 1, _UNBOUNDED)
        if start == 0 and next_offset == buffer.size:
            raise DamageError(format_damage)
        self._skip_damage(damage, next_offset)

    def _find_header(self, start: int, end: int) -> int:
        """Return the offset of the first valid header from `start`, or else `end` or the EOF."""
        from spanwise.tfrecord_io._kernels.framing import find_header

        buffer, step = self._buffer, _READ_AHEAD_BYTES
        while start < end:
            has_more = buffer.ensure_range(start, start + step)
            offset = find_header(buffer.data, start - buffer.origin, buffer.filled, -1, False)
            if offset >= 0:
                return buffer.origin + offset
            if not has_more:
                return buffer.end
            start, step = buffer.end - HEADER_BYTES + 1, _SEARCH_BYTES
        return end


def format_damage_limit(reason: str, options: ReadOptions) -> str:
    return f"{reason}, and there are more damaged regions than max_damaged={options.max_damaged}"


def _describe_format(head: bytes) -> str:
    name = next((name for magic, name in _OTHER_FORMATS.items() if head.startswith(magic)), None)
    if name is None and all(byte >= 32 or byte in b"\t\r\n" for byte in head):
        name = "text"
    if name:
        return f"this is not a TFRecord file; it seems to be {name}"
    return "this is not a TFRecord file, or its first header is damaged"


def starts_with_record(stream: Any) -> bool:
    """Return whether the decompressed bytes of `stream` start with a valid header."""
    buffer = ReadBuffer(stream)
    return buffer.ensure_range(0, HEADER_BYTES) and starts_with_header(buffer.data.tobytes())
