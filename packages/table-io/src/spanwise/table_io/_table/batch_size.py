"""Bounds on the decoded size of a batch, which may be far larger than its stored size."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from spanwise.core.arrow.batches import concat_batches
from spanwise.core.arrow.sizes import get_decoded_size, get_row_sizes

MAX_BATCH_BYTES = 64 << 20
"""Twice the size that `compute_batch_row_count` targets, so that uniform rows never reach it."""

type SizedBatch = tuple[pa.RecordBatch, int]
"""A batch, and the decoded size that its rows have in all columns of the file."""


def split_by_size(batch: pa.RecordBatch, max_rows: int) -> Iterator[tuple[slice, int]]:
    """Yield row ranges of `batch` and their sizes. Only a single row may exceed the byte limit."""
    size = get_decoded_size(batch)
    if size <= MAX_BATCH_BYTES:
        yield slice(0, len(batch)), size
        return
    row_sizes = sum(map(get_row_sizes, batch.columns), np.zeros(len(batch), np.int64))
    offsets = np.concatenate([[0], np.cumsum(row_sizes)])
    start = 0
    while start < len(batch):
        stop = int(offsets.searchsorted(offsets[start] + MAX_BATCH_BYTES // 2, "right")) - 1
        if offsets[min(start + max_rows, len(batch))] - offsets[start] <= MAX_BATCH_BYTES:
            stop = start + max_rows
        stop = min(max(stop, start + 1), len(batch))
        yield slice(start, stop), int(offsets[stop] - offsets[start])
        start = stop


def rebatch_by_size(batches: Iterable[SizedBatch], max_rows: int) -> Iterator[pa.RecordBatch]:
    """Yield batches of `max_rows` rows, or of fewer where they would exceed `MAX_BATCH_BYTES`."""
    pending: list[pa.RecordBatch] = []
    pending_rows = pending_bytes = 0
    for batch, size in batches:
        row_bytes = size // max(len(batch), 1)
        while len(batch):
            head, batch = batch[: max_rows - pending_rows], batch[max_rows - pending_rows :]
            if pending and pending_bytes + row_bytes * len(head) > MAX_BATCH_BYTES:
                yield concat_batches(pending)
                pending, pending_rows, pending_bytes = [], 0, 0
            pending.append(head)
            pending_rows += len(head)
            pending_bytes += row_bytes * len(head)
            if pending_rows == max_rows:
                yield concat_batches(pending)
                pending, pending_rows, pending_bytes = [], 0, 0
    if pending:
        yield concat_batches(pending)
