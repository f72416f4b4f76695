"""Decoding of many small files as one stream, because batch setup dominates their cost.

On any error the caller reads the files individually, so that the error names the right file.
"""

import bisect
import io
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from spanwise.core.arrow.nested import lengths_to_offsets
from spanwise.tfrecord_io._decoder.batch_decoder import BatchDecoder, DecodePlan
from spanwise.tfrecord_io._decoder.type_inference import Observation
from spanwise.tfrecord_io._errors import DamageError, RowError
from spanwise.tfrecord_io._records.compression import StreamError, detect_compression, inflate
from spanwise.tfrecord_io._records.reader import FrameReader
from spanwise.tfrecord_io._wire import HEADER_BYTES

_MAX_BYTES = 64 << 20
"""The limit on the decompressed size and on the decoded size. Both stay in memory."""


@dataclass(frozen=True)
class Bundle:
    batches: list[pa.RecordBatch]
    sizes: list[int]
    """The decompressed size of each file."""
    record_counts: list[int]
    observations: list[list[Observation]]
    """Per file. Each feature is listed only under the first file in which it has a kind."""


def decode_bundle(contents: Sequence[bytes], plan: DecodePlan) -> Bundle | None:
    """Decode the `contents` of several files, or return None if they must be read individually."""
    try:
        decompressed = _decompress_files(contents)
        return None if decompressed is None else _decode_files(decompressed, plan)
    except (StreamError, DamageError, RowError):
        return None


def _decompress_files(contents: Sequence[bytes]) -> list[bytes] | None:
    decompressed, remaining_bytes = [], _MAX_BYTES
    for content in contents:
        compression, chunks = detect_compression(content[:HEADER_BYTES]), []
        if compression == "none":
            decompressed.append(content)
            continue
        for chunk in inflate(io.BytesIO(), content, compression):
            chunks.append(chunk)
            if (remaining_bytes := remaining_bytes - len(chunk)) < 0:
                return None
        decompressed.append(b"".join(chunks))
    return decompressed


def _decode_files(contents: list[bytes], plan: DecodePlan) -> Bundle | None:
    sizes = list(map(len, contents))
    bounds, options = lengths_to_offsets(sizes), replace(plan.options, on_damage="error")
    reader = FrameReader(io.BytesIO(b"".join(contents)), "", options, size=sum(sizes))
    if reader.compression != "none":
        return None
    decoder, batches, starts, remaining_bytes = BatchDecoder(plan), [], [], _MAX_BYTES
    for frames in reader:
        starts.append(frames.offsets)
        for batch in decoder.decode(frames.records):
            batches.append(batch)
            if (remaining_bytes := remaining_bytes - batch.get_total_buffer_size()) < 0:
                return None
    offsets = np.concatenate([*starts, bounds[-1:]])
    first_records = offsets.searchsorted(bounds)
    # A record must not continue from a truncated file into the next file.
    is_truncated = (offsets[first_records] != bounds).any()
    if is_truncated or not decoder.types_are_stable or decoder.detect_other_payload():
        return None
    first_rows = first_records[:-1].tolist()
    observations: list[list[Observation]] = [[] for _ in contents]
    for feature in decoder.get_observations() if plan.schema is None else ():
        index = bisect.bisect_right(first_rows, feature.kind_row) - 1
        observations[index].append(feature._replace(kind_row=feature.kind_row - first_rows[index]))
    return Bundle(batches, sizes, np.diff(first_records).tolist(), observations)
