"""Partitions that wrap another: one with the final schema, and one that maps its batches."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import pyarrow as pa

from spanwise.core._serialization import fingerprint
from spanwise.core._sources.partition import (
    Columns,
    Partition,
    PartitionMetadata,
    check_row_count,
    read_again,
    read_together,
)
from spanwise.core.arrow.conform import conform_batch, select_fields
from spanwise.core.fs.location import File


@dataclass(frozen=True)
class SettledPartition(Partition):
    """A partition with a known row count, whose batches all have the source's schema."""

    inner: Partition
    schema: pa.Schema
    num_rows: int
    span: str = ""
    adds_null_columns: bool = True
    """Whether a column of `schema` that a batch of `inner` lacks is added as nulls."""

    def read(self, columns: Columns, metadata: PartitionMetadata) -> Iterator[pa.RecordBatch]:
        schema, observed = select_fields(self.schema, columns), PartitionMetadata()
        for batch in read_again(self.inner, schema.names, observed):
            yield conform_batch(batch, schema, pad=self.adds_null_columns)
        check_row_count(self, self.num_rows, observed)

    @classmethod
    def read_together(
        cls, partitions: Sequence[Self], columns: Columns, metadata: Sequence[PartitionMetadata]
    ) -> Iterator[pa.RecordBatch]:
        first = partitions[0]
        if not all(partition.schema.equals(first.schema) for partition in partitions):
            yield from super().read_together(partitions, columns, metadata)
            return
        schema = select_fields(first.schema, columns)
        observed = [PartitionMetadata() for _ in partitions]
        for batch in read_together([p.inner for p in partitions], schema.names, observed):
            yield conform_batch(batch, schema, pad=first.adds_null_columns)
        for partition, observed_entry, entry in zip(partitions, observed, metadata, strict=True):
            check_row_count(partition, partition.num_rows, observed_entry)
            entry.rows += observed_entry.rows

    def batches(self, columns: Columns = None) -> Iterator[pa.RecordBatch]:
        """Yield the rows, and raise `DataError` if their count differs from `num_rows`."""
        return self.read(columns, PartitionMetadata())

    @property
    def input_file(self) -> File | None:
        return self.inner.input_file

    def get_identity(self) -> str | None:
        inner, schema = self.inner.get_identity(), self.schema.remove_metadata()
        return inner and fingerprint("settled", inner, schema, self.adds_null_columns)

    def get_static_metadata(self) -> PartitionMetadata:
        return PartitionMetadata(rows=self.num_rows)


@dataclass(frozen=True)
class MappedPartition(Partition):
    """The result of `function` on each batch of `inner`."""

    inner: SettledPartition
    function: Callable[[pa.RecordBatch], pa.RecordBatch]
    function_identity: str | None
    keeps_rows: bool
    """Whether `function` returns as many rows as it receives."""
    span: str = ""

    def read(self, columns: Columns, metadata: PartitionMetadata) -> Iterator[pa.RecordBatch]:
        return self._map_batches(self.inner.batches(), columns)

    @classmethod
    def read_together(
        cls, partitions: Sequence[Self], columns: Columns, metadata: Sequence[PartitionMetadata]
    ) -> Iterator[pa.RecordBatch]:
        first = partitions[0]
        # Each partition's output row count is known only if the function keeps all rows.
        if first.keeps_rows and all(p.function is first.function for p in partitions):
            batches = read_together([p.inner for p in partitions], None, metadata)
            return first._map_batches(batches, columns)
        return super().read_together(partitions, columns, metadata)

    def _map_batches(
        self, batches: Iterator[pa.RecordBatch], columns: Columns
    ) -> Iterator[pa.RecordBatch]:
        for batch in map(self.function, batches):
            if columns is not None:
                batch = batch.select(select_fields(batch.schema, columns).names)
            yield batch

    @property
    def input_file(self) -> File | None:
        return self.inner.input_file

    def get_identity(self) -> str | None:
        inner = self.function_identity and self.inner.get_identity()
        return inner and fingerprint("mapped", inner, self.function_identity)

    def get_static_metadata(self) -> PartitionMetadata | None:
        return self.inner.get_static_metadata() if self.keeps_rows else None
