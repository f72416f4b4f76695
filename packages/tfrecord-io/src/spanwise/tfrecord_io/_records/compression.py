"""Detection, decompression and compression of gzip and zlib streams."""

from collections.abc import Iterator
from typing import Any, Literal

from isal import isal_zlib

from spanwise.tfrecord_io._wire import starts_with_header

type Compression = Literal["none", "gzip", "zlib"]

_WINDOW_BITS = {"gzip": 31, "zlib": 15}
_FIRST_INPUT_BYTES, _INPUT_BYTES = 4 << 10, 256 << 10
_OUTPUT_BYTES = 1 << 20
_TRAILER_BYTES = 8
_LEVEL = 2

# The gzip header has no timestamp or OS code, so the output is deterministic.
HEADERS = {"gzip": bytes.fromhex("1f8b08000000000000ff"), "zlib": bytes.fromhex("789c")}
_LAST_BLOCK = bytes.fromhex("0300")


class StreamError(Exception):
    """A compressed stream is truncated or corrupt."""


def detect_compression(head: bytes) -> Compression:
    """Detect compression from the first 12 bytes. A record length can equal a magic number."""
    magic = int.from_bytes(head[:2])
    is_gzip, is_zlib = magic == 0x1F8B, magic & 0x8F20 == 0x0800 and magic % 31 == 0
    if not (is_gzip or is_zlib) or starts_with_header(head):
        return "none"
    return "gzip" if is_gzip else "zlib"


def inflate(stream: Any, head: bytes, compression: Compression) -> Iterator[bytes]:
    """Yield decompressed chunks of bounded size, verifying the checksum of every member."""
    pending = memoryview(head)
    while pending:
        member, max_size = isal_zlib.decompressobj(_WINDOW_BITS[compression]), _FIRST_INPUT_BYTES
        while not member.eof:
            pending = pending or memoryview(stream.read(_INPUT_BYTES))
            # A failing call loses its output, so the possibly corrupt trailer is passed separately.
            size = len(pending) - _TRAILER_BYTES if len(pending) > _TRAILER_BYTES else len(pending)
            # Unconsumed input is copied and a member may be short, so start with a small input.
            size, max_size = min(size, max_size), min(4 * max_size, _INPUT_BYTES)
            try:
                chunk = member.decompress(pending[:size], _OUTPUT_BYTES)
            except isal_zlib.error as error:  # type: ignore[misc]  # Its stub is wrong.
                raise StreamError(f"the {compression} stream is corrupt ({error})") from error
            if not (chunk or pending or member.eof):
                raise StreamError(f"the {compression} stream is cut short")
            tail = member.unused_data if member.eof else member.unconsumed_tail
            # At the end of a member, `unused_data` may include input of a previous call.
            if len(tail) <= size:
                pending = pending[size - len(tail) :]
            else:
                pending = memoryview(tail + pending[size:])
            yield chunk
        # Zeros after a member are padding, as in gzip.
        while not (pending and pending[0]) and (
            remainder := bytes(pending) or stream.read(_INPUT_BYTES)
        ):
            pending = memoryview(remainder.lstrip(b"\0"))


def deflate(block: Any) -> bytes:
    """Compress `block` independently and byte-aligned, so that blocks can be concatenated."""
    compressor = isal_zlib.compressobj(_LEVEL, isal_zlib.DEFLATED, -15)
    return compressor.compress(block) + compressor.flush(isal_zlib.Z_SYNC_FLUSH)


class Trailer:
    """The final block and checksum of a stream of `deflate` blocks."""

    def __init__(self, compression: Compression) -> None:
        self._is_gzip = compression == "gzip"
        self._extend = isal_zlib.crc32 if self._is_gzip else isal_zlib.adler32
        self._checksum, self._size = self._extend(b""), 0

    def add(self, content: Any) -> None:
        self._checksum = self._extend(content, self._checksum)
        self._size += len(content)

    def to_bytes(self) -> bytes:
        if not self._is_gzip:
            return _LAST_BLOCK + self._checksum.to_bytes(4, "big")
        size = self._size & 0xFFFFFFFF
        return _LAST_BLOCK + (size << 32 | self._checksum).to_bytes(8, "little")
