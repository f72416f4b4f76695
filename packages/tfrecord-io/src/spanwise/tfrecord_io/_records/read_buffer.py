"""A sliding buffer over a file's decompressed bytes."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from spanwise.core.arrow.buffers import as_read_only
from spanwise.tfrecord_io._records.compression import (
    Compression,
    StreamError,
    detect_compression,
    inflate,
)
from spanwise.tfrecord_io._wire import HEADER_BYTES, PADDING, allocate

_EMPTY_BUFFER = as_read_only(np.zeros(PADDING, np.uint8))


class ReadBuffer:
    """Holds the bytes from `origin` to `origin + filled` in `data`, which is reused."""

    def __init__(self, stream: Any, origin: int = 0, size: int | None = None) -> None:
        """`stream` must be positioned at `origin`. Compression is detected only at offset 0."""
        self._stream = stream
        self._pending = memoryview(stream.read(HEADER_BYTES))
        head = bytes(self._pending)
        self.compression: Compression = "none" if origin else detect_compression(head)
        self._chunks: Iterator[bytes] | None = None
        if self.compression != "none":
            self._chunks = inflate(stream, head, self.compression)
            self._pending = memoryview(b"")
        self.size = None if self._chunks else size
        """The end offset of the decompressed bytes, if known."""
        self.origin, self.filled = origin, 0
        self.stream_error: str | None = None
        """The error that ended a compressed stream."""
        self._buffer = self._spare = _EMPTY_BUFFER
        self._is_pinned = False
        self.data = _EMPTY_BUFFER

    @property
    def end(self) -> int:
        return self.origin + self.filled

    def pin(self) -> None:
        """Keep `data` unmodified until the next call, by continuing in a second buffer."""
        self._is_pinned = True

    def ensure_range(self, start: int, end: int) -> bool:
        """Load the bytes from `start` to `end`, and return False if the stream ends before `end`.

        `start` must not exceed `self.end`. Bytes before `start` may be discarded.
        """
        last = end if self.size is None else min(end, self.size)
        if last > self.end:
            retained = self._buffer[start - self.origin : self.filled]
            if self._is_pinned:
                self._buffer, self._spare, self._is_pinned = self._spare, self._buffer, False
            if last - start + PADDING > len(self._buffer):
                self._buffer = allocate(last - start + PADDING)
            self.data = as_read_only(self._buffer)
            self._buffer[: len(retained)] = retained
            self.origin, self.filled = start, len(retained)
            self._fill_buffer(last - start)
        return end <= self.end

    def _fill_buffer(self, target_size: int) -> None:
        view = self._buffer.data
        while self.filled < target_size:
            free_space = view[self.filled : target_size]
            if self._pending:
                count = min(len(free_space), len(self._pending))
                free_space[:count], self._pending = self._pending[:count], self._pending[count:]
            else:
                count = 0 if self._chunks else self._stream.readinto(free_space)
                if not count and not self._inflate_chunk():
                    self.size = self.end
                    return
            self.filled += count

    def _inflate_chunk(self) -> bool:
        try:
            self._pending = memoryview(next(filter(None, self._chunks or ()), b""))
        except StreamError as error:
            self.stream_error = str(error)
        return bool(self._pending)
