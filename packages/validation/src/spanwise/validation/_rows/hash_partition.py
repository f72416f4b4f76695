"""Hash partitioning through temporary files, which groups equal keys in bounded memory."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from spanwise.core import Location, Runner, SettledPartition, SettledSource
from spanwise.core.arrow.batches import decode_dictionary_fields
from spanwise.core.arrow.nested import lengths_to_offsets

type KeyFunction = Callable[[pa.RecordBatch, int], pa.RecordBatch]
"""Maps a batch and its row offset to a batch whose first column is the key."""


_BUCKET_BYTES = 48 << 20


class PartitionTask(NamedTuple):
    """A partition, the index of its first row in the source, and its temporary output file."""

    partition: SettledPartition
    row_offset: int
    file: Location

    def iter_batches(self) -> Iterator[tuple[pa.RecordBatch, int]]:
        """Yield each batch with the index of its first row in the source."""
        row_offset = self.row_offset
        for batch in self.partition.batches():
            yield batch, row_offset
            row_offset += batch.num_rows

    @classmethod
    def plan_all(cls, source: SettledSource, directory: Location) -> list[PartitionTask]:
        offsets = lengths_to_offsets([partition.num_rows for partition in source.partitions])
        files = (directory / f"{index}.arrow" for index in itertools.count())
        return list(map(cls, source.partitions, offsets.tolist(), files, strict=False))


class Buckets(NamedTuple):
    """Keyed rows in Arrow files. Batch `i` of a file belongs to bucket `i % bucket_count`."""

    files: Sequence[Location]
    bucket_count: int

    def read_bucket(self, bucket_index: int) -> pa.Table | None:
        """Return the bucket's rows in source order, or None if the source had no batches."""
        groups = (read_batches(file, bucket_index, self.bucket_count) for file in self.files)
        batches = list(itertools.chain.from_iterable(groups))
        return pa.Table.from_batches(batches) if batches else None


def estimate_bucket_count(source: SettledSource, key_function: KeyFunction) -> int:
    """Estimate from the first batch how many buckets are needed for each to fit in memory."""
    first = next((batch for batch in source.batches() if batch.num_rows), None)
    if first is None:
        return 1
    total_bytes = key_function(first, 0).nbytes * source.num_rows / first.num_rows
    return max(1, math.ceil(total_bytes / _BUCKET_BYTES))


def hash_partition(
    source: SettledSource,
    key_function: KeyFunction,
    count: int,
    directory: Location,
    runner: Runner,
) -> Buckets:
    """Distribute the rows over `count` buckets. A key has the same bucket in every source."""
    tasks = PartitionTask.plan_all(source, directory)
    is_written = runner.map(partial(_write_buckets, key_function, count), tasks, "Grouping")
    return Buckets([task.file for task in itertools.compress(tasks, is_written)], count)


def _write_buckets(key_function: KeyFunction, count: int, task: PartitionTask) -> bool:
    groups = (_split_batch(key_function(*entry), count) for entry in task.iter_batches())
    return write_batches(task.file, itertools.chain.from_iterable(groups))


def _split_batch(batch: pa.RecordBatch, bucket_count: int) -> list[pa.RecordBatch]:
    if bucket_count == 1:
        return [batch]
    from spanwise.core.hashing import hash_values  # Importing it loads Numba.

    bucket_indices = hash_values(batch.column(0)) % np.uint64(bucket_count)
    bucket_indices = bucket_indices.astype(np.min_scalar_type(bucket_count))
    batch = batch.take(np.argsort(bucket_indices, kind="stable"))
    offsets = lengths_to_offsets(np.bincount(bucket_indices, minlength=bucket_count)).tolist()
    return [batch[start:end] for start, end in itertools.pairwise(offsets)]


def write_batches(file: Location, batches: Iterator[pa.RecordBatch]) -> bool:
    """Write an Arrow file and return True, or return False if `batches` is empty."""
    if (first := next(batches, None)) is None:
        return False
    schema = decode_dictionary_fields(first.schema)
    with file.create() as stream, pa.ipc.new_file(stream, schema) as writer:
        for batch in itertools.chain([first], batches):
            writer.write_batch(batch if batch.schema == schema else batch.cast(schema))
    return True


def read_batches(file: Location, start: int = 0, step: int = 1) -> Iterator[pa.RecordBatch]:
    with file.open() as stream:
        reader = pa.ipc.open_file(stream)
        yield from map(reader.get_batch, range(start, reader.num_record_batches, step))
