"""Building blocks for a reader that chooses its own byte ranges of TFRecord files."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from spanwise.core.arrow.nested import lengths_to_offsets
from spanwise.tfrecord_io._readers.source import is_data as is_data_file
from spanwise.tfrecord_io._records.compression import detect_compression
from spanwise.tfrecord_io._records.record_array import RecordArray, make_binary_array
from spanwise.tfrecord_io._wire import (
    FOOTER_BYTES,
    HEADER_BYTES,
    MAX_RECORD_BYTES,
    PADDING,
    Int64Array,
)

__all__ = [
    "FRAME_BYTES",
    "HEADER_BYTES",
    "PADDING",
    "RecordArray",
    "convert_to_array",
    "detect_compression",
    "gather_records",
    "is_data_file",
    "parse_frames",
]

FRAME_BYTES = HEADER_BYTES + FOOTER_BYTES


def parse_frames(frames: pa.Buffer, max_count: int) -> RecordArray:
    """Return views of the payloads of up to `max_count` TFRecord frames, until a corrupt one.

    `frames` must end with `PADDING` extra bytes.
    """
    from spanwise.tfrecord_io._kernels.framing import scan_frames

    data = np.frombuffer(memoryview(frames).toreadonly(), np.uint8)
    size = len(data) - PADDING
    starts, ends = np.empty((2, max_count), np.int64)
    _, valid_count, _ = scan_frames(data, 0, size, size, MAX_RECORD_BYTES, starts, ends)
    return RecordArray(data, starts, ends)[:valid_count]


def gather_records(parts: Sequence[RecordArray], destinations: Int64Array) -> RecordArray:
    """Copy record `i` of the concatenation of `parts` to index `destinations[i]` of a buffer."""
    from spanwise.tfrecord_io._kernels.framing import copy_records

    lengths = np.empty_like(destinations)
    lengths[destinations] = np.concatenate([part.ends - part.starts for part in parts])
    offsets = lengths_to_offsets(lengths)
    output = np.frombuffer(pa.allocate_buffer(int(offsets[-1]) + PADDING), np.uint8)
    part_offsets = np.split(offsets[destinations], np.cumsum([len(part) for part in parts]))
    for part, output_offsets in zip(parts, part_offsets, strict=False):
        copy_records(part.data, part.starts, part.ends, output, output_offsets)
    return RecordArray.from_binary(make_binary_array(output, offsets))


def convert_to_array(records: RecordArray) -> pa.Array:
    """Return a binary array, without a copy if the records are adjacent in their buffer."""
    if not np.array_equal(records.starts[1:], records.ends[:-1]):
        return records.to_array()
    return make_binary_array(records.data, np.append(records.starts, records.ends[-1]))
