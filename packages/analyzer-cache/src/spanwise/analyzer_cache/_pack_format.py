"""The pack file format: the has_checksums entries of one `store` call.

    "SPWC", format version (uint32), index size (uint64), index checksum (16 bytes)
    index: JSON, {"group": ..., "entries": {name: [offset, size, checksum]}}
    the entries' bytes

Integers are little-endian, checksums are XXH3-128, and offsets count from the end of the index.
"""

import json
import struct
from collections.abc import Collection, Mapping

import pyarrow as pa
import xxhash

from spanwise.core import read_view

_MAGIC = b"SPWC"
_VERSION = 1
_HEADER = struct.Struct("<4sIQ16s")
_HEAD_BYTES = 32 << 10  # One request covers a small pack, or the index of a large one.
_MIN_VIEW_BYTES = 256 << 10

Entries = dict[str, bytes | memoryview]
"""Entry data by name. Large entries are views, to avoid a copy."""


def encode_pack(group: str, entries: Mapping[str, bytes]) -> list[bytes]:
    """Encode `entries` as a list of buffers. Joining them would cost as much as writing them."""
    extents, offset = {}, 0
    for name, data in entries.items():
        extents[name] = (offset, len(data), xxhash.xxh3_128_hexdigest(data))
        offset += len(data)
    index = json.dumps({"group": group, "entries": extents}, separators=(",", ":")).encode()
    header = _HEADER.pack(_MAGIC, _VERSION, len(index), xxhash.xxh3_128_digest(index))
    return [header + index, *entries.values()]


def read_pack(file: pa.NativeFile, group: str, names: Collection[str] | None) -> Entries:
    """Read the entries in `names` (all if None), omitting truncated or corrupt ones."""
    file_size = file.size()
    head: bytes = file.read_at(min(_HEAD_BYTES, file_size), 0)

    def read_range(start: int, size: int) -> bytes | memoryview:
        if size == 0 or start + size <= len(head):
            return head[start : start + size]
        return read_view(file, start, size) if start + size <= file_size else b""

    if len(head) < _HEADER.size:
        return {}
    magic, version, index_size, checksum = _HEADER.unpack_from(head)
    index_json = bytes(read_range(_HEADER.size, index_size))
    if (magic, version, checksum) != (_MAGIC, _VERSION, xxhash.xxh3_128_digest(index_json)):
        return {}
    index = json.loads(index_json)
    if index["group"] != group:
        return {}
    extents = index["entries"]
    if names is not None:
        extents = {name: extent for name, extent in extents.items() if name in names}
    # Read all extents at once, since a request costs more than the bytes between them.
    body_start = min((offset for offset, _, _ in extents.values()), default=0)
    body_end = max((offset + size for offset, size, _ in extents.values()), default=0)
    body = read_range(_HEADER.size + index_size + body_start, body_end - body_start)
    entries: Entries = {}
    for name, (offset, size, digest) in extents.items():
        data = body[offset - body_start : offset - body_start + size]
        if xxhash.xxh3_128_hexdigest(data) == digest:
            entries[name] = bytes(data) if size < _MIN_VIEW_BYTES else data
    return entries
