"""In-memory arrays of records, and their framing."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from spanwise.core.arrow.buffers import as_read_only
from spanwise.core.arrow.nested import lengths_to_offsets
from spanwise.tfrecord_io._errors import RowError
from spanwise.tfrecord_io._wire import (
    FOOTER_BYTES,
    HEADER_BYTES,
    PADDING,
    ByteArray,
    Int64Array,
    allocate,
)


@dataclass(frozen=True)
class RecordArray:
    """Payloads at the given offsets of one read-only buffer."""

    data: ByteArray
    starts: Int64Array
    ends: Int64Array

    @classmethod
    def from_binary(cls, records: Any) -> "RecordArray":
        """View an Arrow binary array, or copy a sequence of bytes."""
        array = _to_binary_array(records)
        offsets = get_offsets(array).astype(np.int64)
        data = np.frombuffer(array.buffers()[2] or b"", np.uint8)
        return cls(as_read_only(data), offsets[:-1], offsets[1:])

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, selection: Any) -> "RecordArray":
        starts, ends = self.starts[selection], self.ends[selection]
        return RecordArray(self.data, np.ascontiguousarray(starts), np.ascontiguousarray(ends))

    def ensure_padding(self) -> "RecordArray":
        """Return these records in a buffer that ends in padding, copying only if necessary."""
        if self.ends.max(initial=0) + PADDING <= len(self.data):
            return self
        return RecordArray.from_binary(self.to_array())

    def split(self, max_rows: int, max_bytes: int) -> Iterator[tuple[int, "RecordArray"]]:
        """Split ordered records into batches, and yield each with the index of its first record."""
        first = 0
        while first < len(self):
            origin = int(self.starts[first])
            byte_limit_index = int(np.searchsorted(self.ends, origin + max_bytes, side="right"))
            last = max(first + 1, min(byte_limit_index, first + max_rows))
            starts, ends = self.starts[first:last] - origin, self.ends[first:last] - origin
            yield first, RecordArray(self.data[origin:], starts, ends)
            first = last

    def to_array(self, before: int = 0, after: int = 0) -> pa.LargeBinaryArray:
        """Copy the payloads, leaving `before` and `after` uninitialized bytes around each."""
        from spanwise.tfrecord_io._kernels.framing import copy_records

        offsets = lengths_to_offsets(self.ends - self.starts + (before + after))
        out = allocate(int(offsets[-1]) + PADDING)
        copy_records(self.data, self.starts, self.ends, out, offsets + before)
        return make_binary_array(out, offsets)


def make_binary_array(data: ByteArray, offsets: Int64Array) -> pa.LargeBinaryArray:
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, buffers, null_count=0)


def get_offsets(array: pa.Array) -> Any:
    """Return the offsets of a binary, string or list array, without copying."""
    is_large = array.type.id in _LARGE_TYPES
    if len(array) == 0:
        return np.zeros(1, np.int64)
    offsets = np.frombuffer(array.buffers()[1], np.int64 if is_large else np.int32)
    return offsets[array.offset : array.offset + len(array) + 1]


_LARGE_TYPES = {
    data_type.id for data_type in (pa.large_binary(), pa.large_string(), pa.large_list(pa.null()))
}


def _to_binary_array(records: pa.Array | pa.ChunkedArray | Iterable[bytes]) -> pa.Array:
    if isinstance(records, pa.ChunkedArray):
        records = records.cast(pa.large_binary()).combine_chunks()
    array = records if isinstance(records, pa.Array) else pa.array(records, pa.large_binary())
    if array.null_count:
        raise RowError(array.is_null().index(True).as_py(), None, "a record cannot be null")
    return array if array.type == pa.binary() else array.cast(pa.large_binary())


def frame_records(records: Any, order: Any = None) -> pa.LargeBinaryArray:
    """Return each record with its length and checksums, optionally permuted by indices `order`."""
    from spanwise.tfrecord_io._kernels.framing import write_frames

    array = RecordArray.from_binary(records)
    framed = (array if order is None else array[order]).to_array(HEADER_BYTES, FOOTER_BYTES)
    write_frames(np.frombuffer(framed.buffers()[2], np.uint8), get_offsets(framed))
    return framed


def joined_bytes(array: pa.Array) -> pa.Buffer:
    """Return a binary array's concatenated values without copying. Frames give a TFRecord file."""
    offsets = get_offsets(array)
    data = array.buffers()[2] or pa.py_buffer(b"")
    return data.slice(int(offsets[0]), int(offsets[-1] - offsets[0]))


def get_validity(array: pa.Array) -> NDArray[np.bool_]:
    """Return a mask that is true where `array` is not null."""
    return np.asarray(array.is_valid()) if array.null_count else np.ones(len(array), bool)
