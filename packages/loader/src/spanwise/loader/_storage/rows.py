"""Rows in their stored form, between reading and decoding."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from spanwise.loader._indices import Indices, invert_permutation
from spanwise.tfrecord_io.blocks import RecordArray, gather_records

type StoredRows = RecordArray | pa.RecordBatch
"""Views of serialized records, or Arrow columns. Slicing either makes no copy."""


def merge_rows(parts: Sequence[StoredRows], destinations: Indices | None = None) -> StoredRows:
    """Concatenate `parts`, and move each row `i` to `destinations[i]` if that is given."""
    if isinstance(parts[0], RecordArray):
        row_count = sum(map(len, parts))
        return gather_records(parts, np.arange(row_count) if destinations is None else destinations)
    batch = pa.concat_batches(parts)
    return batch if destinations is None else batch.take(invert_permutation(destinations))
