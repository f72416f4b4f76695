"""The checksum that manifests record for a file, such as `xxh3-128:99aa06d3…`."""

import io
import shutil
from typing import Any

import pyarrow as pa
import xxhash

from spanwise.core.fs.location import Location

__all__ = ["ChecksumWriter", "compute_checksum", "compute_size_and_checksum"]

_PREFIX = "xxh3-128:"
_CHUNK_BYTES = 4 << 20


class ChecksumWriter(io.RawIOBase):
    """Forwards writes to `stream`, and tracks their total `size` and `checksum`."""

    def __init__(self, stream: Any) -> None:
        self._stream, self._hash, self.size = stream, xxhash.xxh3_128(), 0

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self._hash.update(data)
        self._stream.write(data)
        self.size += (size := memoryview(data).nbytes)
        return size

    def tell(self) -> int:
        return self.size

    @property
    def checksum(self) -> str:
        return _PREFIX + self._hash.hexdigest()


def compute_checksum(content: bytes) -> str:
    """Return the checksum of `content`."""
    return _PREFIX + xxhash.xxh3_128_hexdigest(content)


def compute_size_and_checksum(file: Location) -> tuple[int, str]:
    """Read `file` in chunks, and return its size in bytes and its checksum."""
    writer = ChecksumWriter(pa.MockOutputStream())
    with file.open() as stream:
        shutil.copyfileobj(stream, writer, _CHUNK_BYTES)
    return writer.size, writer.checksum
