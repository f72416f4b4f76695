"""A seekable stream over a remote file that resumes after transient errors."""

import contextlib
import io
import os
from collections.abc import Callable

import pyarrow as pa

from spanwise.core._errors import DataError
from spanwise.core.fs.retry import call_with_retries

_VERSION_KEYS = ("ETag", "VersionId", "generation")


def get_object_version(stream: pa.NativeFile) -> bytes | None:
    """Return the ETag (S3) or generation (GCS) of an open object, or None if it has neither."""
    metadata = stream.metadata()
    return next((metadata[key] for key in _VERSION_KEYS if metadata.get(key)), None)


class PositionedStream(io.RawIOBase):
    """A seekable stream of `_size` bytes. A subclass reads them with `_read_at_position`."""

    _position = _size = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + (0, self._position, self._size)[whence]
        if position < 0:
            raise pa.ArrowInvalid(f"seek position must not be negative, but is {position}")
        self._position = position
        return position

    def read(self, size: int | None = -1) -> bytes:
        return bytes(self.read_buffer(size))

    def read_buffer(self, size: int | None = -1) -> pa.Buffer:
        """Like `read`, without a copy. `pa.PythonFile` calls this method if it exists."""
        remaining = self._size - self._position
        size = remaining if size is None or size < 0 else min(size, remaining)
        if size <= 0:
            return pa.py_buffer(b"")
        buffer = self._read_at_position(size)
        self._position += buffer.size
        return buffer

    def _read_at_position(self, size: int) -> pa.Buffer:
        raise NotImplementedError


class RemoteStream(PositionedStream):
    """Reads the file that `open_stream` opens, and reopens it after a failed request.

    I/O failures are raised as `StorageError`. Arrow propagates the exceptions of a `pa.PythonFile`
    unchanged, so callers can distinguish them from the `OSError` that it raises for corrupt data.
    """

    def __init__(self, open_stream: Callable[[], pa.NativeFile], url: str) -> None:
        self._open_stream, self._url = open_stream, url
        self._stream: pa.NativeFile | None = None
        self._stream_position = 0
        self._identity: tuple[int, bytes | None] | None = None
        self._send_request(self._ensure_open)

    def _read_at_position(self, size: int) -> pa.Buffer:
        buffer = self._send_request(lambda: self._read_exactly(size))
        self._stream_position = self._position + size
        return buffer

    def close(self) -> None:
        self._discard_stream()
        super().close()

    def _send_request[Result](self, request: Callable[[], Result]) -> Result:
        def attempt_request() -> Result:
            try:
                return request()
            except Exception:
                self._discard_stream()
                raise

        try:
            return call_with_retries(attempt_request, self._url, "read")
        except FileNotFoundError as error:
            raise DataError(f"{self._url}: no such file") from error

    def _ensure_open(self) -> pa.NativeFile:
        if self._stream is None:
            self._stream, self._stream_position = self._open_stream(), 0
            identity = self._stream.size(), get_object_version(self._stream)
            if self._identity not in (None, identity):
                raise DataError(
                    f"{self._url} changed while it was being read; run again once it is complete"
                )
            self._identity, self._size = identity, identity[0]
        return self._stream

    def _read_exactly(self, size: int) -> pa.Buffer:
        stream = self._ensure_open()
        if self._stream_position != self._position:  # On GCS each seek starts a new download.
            stream.seek(self._position)
        buffer = stream.read_buffer(size)
        if buffer.size != size:
            raise ConnectionError(
                f"expected {size} bytes at offset {self._position}, but received {buffer.size}"
            )
        return buffer

    def _discard_stream(self) -> None:
        stream, self._stream = self._stream, None
        if stream is not None:
            with contextlib.suppress(Exception):  # Closing an input stream cannot lose data.
                stream.close()
