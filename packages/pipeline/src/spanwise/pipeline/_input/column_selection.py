"""A source that exposes a subset of another source's columns."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import pyarrow as pa

from spanwise import core
from spanwise.core import Columns, ConfigError, Partition, PartitionMetadata, Settlement, Source
from spanwise.pipeline._text import format_hint


@dataclass(frozen=True)
class SelectedSource(Source):
    """The columns of `inner` that are in `include` (None for all) and not in `exclude`."""

    inner: Source
    include: Columns
    exclude: tuple[str, ...]

    def is_excluded(self, column: str) -> bool:
        return column in self.exclude or (self.include is not None and column not in self.include)

    def plan(self, runner: core.Runner, cache: core.Cache | None) -> Sequence[Partition]:
        return [self._wrap_partition(partition) for partition in self.inner.plan(runner, cache)]

    def settle(
        self, partitions: Sequence[Any], metadata: Sequence[PartitionMetadata], columns: Columns
    ) -> Settlement:
        inner = [partition.inner for partition in partitions]
        settlement = self.inner.settle(inner, metadata, _intersect_columns(columns, self.include))
        settled = [
            old if new is old.inner else self._wrap_partition(new)
            for old, new in zip(partitions, settlement.partitions, strict=True)
        ]
        names = settlement.schema.names
        is_final = all(new is old for old, new in zip(partitions, settled, strict=True))
        if columns is None and is_final:
            # A misspelt exclusion would publish the column that it was meant to exclude.
            option = "exclude" if self.include is None else "columns"
            for name in self.exclude if self.include is None else self.include:
                if name not in names:
                    hint = format_hint(name, names)
                    raise ConfigError(f"source.{option}: the data has no column {name!r}.{hint}")
        selected = [name for name in names if name not in self.exclude]
        return Settlement(settled, core.select_fields(settlement.schema, selected))

    def _wrap_partition(self, partition: Partition) -> Partition:
        return _SelectedPartition(partition, self.include, self.exclude, partition.span)


@dataclass(frozen=True)
class _SelectedPartition(Partition):
    inner: Partition
    include: Columns
    exclude: tuple[str, ...]
    span: str = ""

    def read(self, columns: Columns, metadata: PartitionMetadata) -> Iterator[pa.RecordBatch]:
        batches = self.inner.read(_intersect_columns(columns, self.include), metadata)
        return map(self._drop_excluded, batches)

    @classmethod
    def read_together(
        cls, partitions: Sequence[Self], columns: Columns, metadata: Sequence[PartitionMetadata]
    ) -> Iterator[pa.RecordBatch]:
        first, inner = partitions[0], [partition.inner for partition in partitions]
        batches = core.read_together(inner, _intersect_columns(columns, first.include), metadata)
        return map(first._drop_excluded, batches)

    def _drop_excluded(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        return batch.select([name for name in batch.schema.names if name not in self.exclude])

    @property
    def input_file(self) -> core.File | None:
        return self.inner.input_file

    def get_identity(self) -> str | None:
        inner = self.inner.get_identity()
        return inner and core.fingerprint("selected", inner, self.include, self.exclude)

    def get_static_metadata(self) -> PartitionMetadata | None:
        return self.inner.get_static_metadata()


def _intersect_columns(requested: Columns, include: Columns) -> Columns:
    if requested is None or include is None:
        return include if requested is None else requested
    return [name for name in requested if name in include]
