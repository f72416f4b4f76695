"""`deduplicate`, which removes every row that equals an earlier one."""

import math
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from spanwise import core
from spanwise.core.arrow.batches import filter_rows
from spanwise.core.options import format_suggestion
from spanwise.validation._audit.columns import Hashes
from spanwise.validation._audit.exact_hash import hash_exactly
from spanwise.validation._predicates.columns import Indices, to_compute_layout
from spanwise.validation._rows.hash_partition import (
    Buckets,
    hash_partition,
    read_batches,
    write_batches,
)

_BUCKET_ROWS = 1 << 21


@dataclass(frozen=True)
class Deduplication:
    """The result of `deduplicate`."""

    source: core.SettledSource
    """The first copy of each row, in the original order and spans."""
    num_removed: int


def deduplicate(
    data: Any,
    columns: Sequence[str] | None = None,
    *,
    runner: core.Runner | None = None,
    cache: core.Cache | None = None,
) -> Deduplication:
    """Keep the first of the rows that are equal, which is the one in the oldest span.

    Rows are grouped through the runner's scratch directory. The driver holds one bit for each row.

    Args:
        data: A source, or any value that `core.as_source` accepts.
        columns: The columns to compare, or None for all. A row that is null in all the named
            columns is kept, since nothing identifies it.

    Raises:
        ConfigError: If `columns` is empty, or `data` lacks one of them.
        DataError: If a compared column holds a union or an interval.
    """
    runner = runner or core.LocalRunner()
    source = core.as_source(data).settled(runner=runner, cache=cache)
    if columns is not None and (isinstance(columns, str) or not columns):
        raise core.ConfigError(f"deduplicate needs a list of column names, not {columns!r}")
    if not source.num_rows:
        return Deduplication(source, 0)
    for name in columns or ():
        if name not in source.schema.names:
            hint = format_suggestion(name, source.schema.names)
            raise core.ConfigError(f"deduplicate: the data has no column {name!r}{hint}")
    bitmap = _find_first_copies(source, columns, runner)
    partitions, start = [], 0
    for partition in source.partitions:
        end = start + partition.num_rows
        bits = np.unpackbits(bitmap[start // 8 : end // 8 + 1])[start % 8 :][: end - start]
        if (kept_count := int(np.count_nonzero(bits))) < partition.num_rows:
            inner = _FilteredPartition(partition, zlib.compress(np.packbits(bits).tobytes()))
            partition = replace(partition, inner=inner, num_rows=kept_count)
        partitions.append(partition)
        start = end
    result = replace(source, partitions=partitions)
    return Deduplication(result, source.num_rows - result.num_rows)


def _find_first_copies(
    source: core.SettledSource, columns: Sequence[str] | None, runner: core.Runner
) -> np.ndarray:
    """Return a big-endian bitmap in which the rows to keep are set."""
    if columns is not None:
        source = source.settled(columns=list(dict.fromkeys(columns)), runner=runner)
    bitmap = np.zeros(source.num_rows // 8 + 1, np.uint8)
    bucket_count = math.ceil(source.num_rows / _BUCKET_ROWS)
    with runner.scratch() as directory:
        compute_keys = partial(_compute_keys, columns is not None)
        buckets = hash_partition(source, compute_keys, bucket_count, directory, runner)
        search = partial(_write_first_rows, buckets, directory)
        for file in runner.map(search, range(bucket_count), "Finding duplicates"):
            for batch in read_batches(file):
                rows = np.asarray(batch["row"])
                np.bitwise_or.at(bitmap, rows >> 3, (128 >> (rows & 7)).astype(np.uint8))
    return bitmap


def _compute_keys(keeps_null_rows: bool, batch: pa.RecordBatch, row_offset: int) -> pa.RecordBatch:
    hashes = hash_exactly(batch.columns, len(batch))
    if keeps_null_rows:
        is_null = np.all([to_compute_layout(c).is_null() for c in batch.columns], axis=0)
        hashes[0] += (np.arange(len(batch)) + row_offset).astype(np.uint64) * is_null
    # Removing a batch's own copies first keeps a frequent row from overfilling its bucket.
    indices = _find_first_indices(*hashes)
    high, low = hashes[:, indices].view(np.int64)
    return pa.record_batch({"high": high.copy(), "low": low.copy(), "row": indices + row_offset})


def _write_first_rows(buckets: Buckets, directory: core.Location, index: int) -> core.Location:
    table = buckets.read_bucket(index)
    assert table is not None
    high, low, rows = (np.asarray(table[name]) for name in ("high", "low", "row"))
    file = directory / f"first-{index}.arrow"
    write_batches(file, iter([pa.record_batch({"row": rows[_find_first_indices(high, low)]})]))
    return file


def _find_first_indices(high: Hashes, low: Hashes) -> Indices:
    """Return the index of the first occurrence of each pair, in ascending order."""
    order = np.argsort(high)
    ties = np.flatnonzero(np.diff(high[order]) == 0)
    has_tie = np.zeros(len(high), np.bool_)
    has_tie[order[ties]] = has_tie[order[ties + 1]] = True
    # This sort is stable, so the first copy comes first. It is too slow for all the rows.
    rows = np.flatnonzero(has_tie)
    rows = rows[np.lexsort((low[rows], high[rows]))]
    is_first = np.ones(len(high), np.bool_)
    is_first[rows[1:]] = (np.diff(high[rows]) != 0) | (np.diff(low[rows]) != 0)
    return np.flatnonzero(is_first)


@dataclass(frozen=True)
class _FilteredPartition(core.Partition):
    """The rows of `inner` whose bit is set in `compressed_bitmap`."""

    inner: core.SettledPartition
    compressed_bitmap: bytes

    def read(
        self, columns: core.Columns, metadata: core.PartitionMetadata
    ) -> Iterator[pa.RecordBatch]:
        bitmap = np.frombuffer(zlib.decompress(self.compressed_bitmap), np.uint8)
        mask, start = np.unpackbits(bitmap, count=self.inner.num_rows).view(np.bool_), 0
        for batch in self.inner.batches(columns):
            if len(batch_mask := mask[start : start + len(batch)]) == len(batch):
                yield filter_rows(batch, batch_mask)  # Otherwise `inner` raises at its end.
            start += len(batch)

    @property
    def input_file(self) -> core.File | None:
        return self.inner.input_file

    def get_identity(self) -> str | None:
        inner = self.inner.get_identity()
        return inner and core.fingerprint("deduplicated", inner, self.compressed_bitmap)
