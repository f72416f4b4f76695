"""Partitions, which yield a source's rows as Arrow batches, and the functions that read them."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import pyarrow as pa

from spanwise.core._errors import DataError
from spanwise.core._runners.context import check_cancelled
from spanwise.core._sources.batch_cache import active_batch_cache
from spanwise.core._sources.file_groups import plan_bundles
from spanwise.core.arrow.coalesce import coalesce_batches
from spanwise.core.fs.location import File

Columns = Sequence[str] | None
"""The names of the columns to read; None for all."""


@dataclass
class PartitionMetadata:
    """What a read of a partition observed. It is cached by content, so it never holds a path.

    Attributes:
        rows: The row count, which `read_counted` fills in.
        complete: False if the read stopped early because the plan was wrong. `Source.settle` must
            then replace the partition or raise.
        set_aside: The skipped rows, as JSON objects with a location, a `reason` and any raw `text`.
        details: Serializable input for `Source.settle`, such as observed types and offsets.
    """

    rows: int = 0
    complete: bool = True
    set_aside: list[dict[str, Any]] = field(default_factory=list)
    details: dict[str, Any] = field(default_factory=dict)


class Partition(ABC):
    """A part of a source that one task reads. It is immutable and picklable."""

    span: str = ""

    @abstractmethod
    def read(self, columns: Columns, metadata: PartitionMetadata, /) -> Iterator[pa.RecordBatch]:
        """Yield the rows in batches of bounded size, and fill in `metadata`.

        A column keeps one type throughout, but a batch may lack it or give it the `null` type.
        Requested columns that do not exist are omitted. Batch boundaries must not depend on
        `columns`, and a batch with no columns still has its row count.
        """

    @classmethod
    def read_together(
        cls, partitions: Sequence[Self], columns: Columns, metadata: Sequence[PartitionMetadata], /
    ) -> Iterator[pa.RecordBatch]:
        """Read `partitions` in order, counting each one's rows into its entry of `metadata`.

        Override it if small partitions are faster to read as one. A batch may then span several.
        """
        for partition, entry in zip(partitions, metadata, strict=True):
            yield from read_counted(partition, columns, entry)

    @property
    def input_file(self) -> File | None:
        """The file that the rows come from."""
        return None

    def get_identity(self) -> str | None:
        """Fingerprint all that determines the rows, except file content. None disables caching."""
        return None

    def get_static_metadata(self) -> PartitionMetadata | None:
        """Return the metadata if it is static: known without a read, as from a Parquet footer."""
        return None


@dataclass(frozen=True)
class Settlement:
    """The result of `Source.settle`.

    Attributes:
        partitions: For each partition that was read, the same object or a replacement to read.
        schema: The schema of the columns that were read. It is final if no partition is replaced.
    """

    partitions: Sequence[Partition]
    schema: pa.Schema


def read_counted(
    partition: Partition, columns: Columns, metadata: PartitionMetadata
) -> Iterator[pa.RecordBatch]:
    """Read `partition`, counting its rows into `metadata`."""
    for batch in partition.read(columns, metadata):
        check_cancelled()
        metadata.rows += batch.num_rows
        yield batch


def read_together(
    partitions: Sequence[Partition], columns: Columns, metadata: Sequence[PartitionMetadata]
) -> Iterator[pa.RecordBatch]:
    """Read `partitions` in order as coalesced batches, counting their rows into `metadata`."""
    batches = coalesce_batches(_read_by_class(partitions, columns, metadata))
    return (batch for batch in batches if batch is not None)


def read_bundle(
    partitions: Sequence[Partition], columns: Columns, metadata: Sequence[PartitionMetadata]
) -> Iterator[pa.RecordBatch | None]:
    """Read one task's partitions. If there are several, None marks a change of a column's type."""
    batches = _read_by_class(partitions, columns, metadata)
    if len(partitions) > 1:
        return coalesce_batches(batches)
    cache, (partition,), (entry,) = active_batch_cache.get(), partitions, metadata
    if cache and columns is None and (key := _get_batch_cache_key(partition)):
        # Which rows are skipped may depend on the columns that are read.
        return cache.record_batches(key, batches, lambda: entry.complete and not entry.set_aside)
    return batches


def read_again(
    partition: Partition, columns: Sequence[str], metadata: PartitionMetadata
) -> Iterator[pa.RecordBatch]:
    """Like `read_counted`, but cached batches have all columns, and add only rows to `metadata`."""
    cache = active_batch_cache.get()
    if not (batches := cache and cache.find_batches(_get_batch_cache_key(partition))):
        yield from read_counted(partition, columns, metadata)
        return
    for batch in batches:
        check_cancelled()
        metadata.rows += batch.num_rows
        yield batch
    if file := partition.input_file:
        file.check_unchanged()


def _get_batch_cache_key(partition: Partition) -> Hashable:
    """Return None for a partition with static metadata, whose format is fast to decode."""
    if (file := partition.input_file) is None or partition.get_static_metadata():
        return None
    identity = partition.get_identity()
    return identity and (identity, str(file), file.size, file.mtime_ns)


def _read_by_class(
    partitions: Sequence[Partition], columns: Columns, metadata: Sequence[PartitionMetadata]
) -> Iterator[pa.RecordBatch]:
    pairs = zip(partitions, metadata, strict=True)
    for cls, group in itertools.groupby(pairs, lambda pair: type(pair[0])):
        members, entries = zip(*group, strict=True)
        read = cls.read_together if len(members) > 1 else Partition.read_together
        yield from read(members, columns, entries)


def plan_bundle_slices(partitions: Sequence[Partition]) -> list[slice]:
    """Return the slice of `partitions` that each task reads."""
    return plan_bundles([p.span for p in partitions], [p.input_file for p in partitions])


def check_row_count(partition: Partition, expected_count: int, metadata: PartitionMetadata) -> None:
    """Raise unless a repeated read of `partition` produced `expected_count` rows."""
    if metadata.rows != expected_count or not metadata.complete:
        raise DataError(
            f"{partition.input_file or 'the source'} changed while it was being read: "
            f"a partition had {expected_count} rows, then {metadata.rows}"
        )
