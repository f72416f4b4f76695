"""Layout of all columns of a batch in one buffer, without Python code per column.

The buffer is an Arrow IPC message (`Message.fbs`), which Arrow loads without copying. With
thousands of features, creating each array in Python would cost more than decoding.
"""

import struct
from typing import Any

import numpy as np
import pyarrow as pa

from spanwise.tfrecord_io._kernels.buffer_sizes import MAX_BUFFERS, MAX_NODES, assign_buffers
from spanwise.tfrecord_io._wire import ByteArray, allocate

# The fixed-size part of the FlatBuffer, which precedes the node and buffer vectors.
_METADATA = struct.Struct(
    "<"
    "Ii"  # The continuation marker and the metadata size.
    "I"  # The offset of the Message.
    "6H"  # Its vtable: two sizes; then version, header_type, header, bodyLength.
    "iHBxI4xq"  # The Message.
    "5H6x"  # The RecordBatch's vtable: two sizes; then length, nodes, buffers.
    "iII4xq"  # The RecordBatch.
)
_VERSION_5, _RECORD_BATCH = 4, 3


class IpcBuilder:
    """Allocates the message for a batch. The kernels fill `body` at the offsets in `cursors`."""

    def __init__(self, columns: Any, cursors: Any, row_count: int, unwrap: bool) -> None:
        nodes = np.empty(1 + 2 * MAX_NODES * len(cursors), np.int64)
        buffers = np.empty(1 + 2 * MAX_BUFFERS * len(cursors), np.int64)
        body_size, self.types_are_stable = assign_buffers(
            columns, cursors, row_count, unwrap, nodes, buffers
        )
        metadata = _encode_metadata(row_count, nodes, buffers, body_size)
        self._message = allocate(len(metadata) + body_size)
        self._message.data[: len(metadata)] = metadata
        self.body: ByteArray = self._message[len(metadata) :]

    def to_batch(self, schema: pa.Schema) -> pa.RecordBatch:
        return pa.ipc.read_record_batch(pa.py_buffer(self._message), schema)


def _encode_vector(pairs: Any) -> bytes:
    """Encode a FlatBuffer vector of structs, given a count followed by pairs."""
    count = int(pairs[0])
    return struct.pack("<4xI", count) + bytes(pairs[1 : 1 + 2 * count])


def _encode_metadata(row_count: int, nodes: Any, buffers: Any, body_size: int) -> bytes:
    node_vector = _encode_vector(nodes)
    vectors = node_vector + _encode_vector(buffers)
    vectors += bytes(-(_METADATA.size + len(vectors)) % 64)
    header = _METADATA.pack(
        *(0xFFFFFFFF, _METADATA.size - 8 + len(vectors)),
        16,
        *(12, 24, 4, 6, 8, 16),
        *(12, _VERSION_5, _RECORD_BATCH, 32, body_size),
        *(10, 24, 16, 4, 8),
        *(16, 24, 20 + len(node_vector), row_count),
    )
    return header + vectors
