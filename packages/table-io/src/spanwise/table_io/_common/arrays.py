"""Operations on the Arrow arrays and batches that readers produce."""

from collections.abc import Collection
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from spanwise.core.arrow.conversion import to_arrow

type Vector = NDArray[Any]


def combine_chunks(column: pa.ChunkedArray) -> pa.Array:
    """Like `column.combine_chunks`, but without copying a single chunk."""
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def get_string_buffers(strings: pa.Array) -> tuple[Vector, Vector]:
    """Return the offsets and the bytes. There is at least one byte, so that `take` can clip."""
    _, offset_buffer, data = strings.buffers()
    offsets = np.frombuffer(offset_buffer, np.int32, len(strings) + 1, strings.offset * 4)
    return offsets, np.frombuffer(data or b"\0", np.uint8)


def set_nulls(strings: pa.Array, mask: pa.Array) -> pa.Array:
    """Return `strings` with nulls where `mask` is true, sharing the data buffer if possible."""
    if not mask.true_count:
        return strings
    if strings.offset:
        strings = pa.concat_arrays([strings])
    validity = pc.and_not(strings.is_valid(), mask).buffers()[1]
    return pa.Array.from_buffers(strings.type, len(strings), [validity, *strings.buffers()[1:]])


def match_fully(strings: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(strings, f"^(?:{pattern})$")


def drop_rows(batch: pa.RecordBatch, row_indices: Collection[int]) -> pa.RecordBatch:
    if not row_indices:
        return batch
    keep = np.ones(batch.num_rows, bool)
    keep[list(row_indices)] = False
    return batch.filter(to_arrow(keep)) if batch.num_columns else batch.slice(len(row_indices))
