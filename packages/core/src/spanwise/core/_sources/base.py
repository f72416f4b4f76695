"""`Source`, which plans partitions, and `SettledSource`, whose schema and row counts are final."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import pyarrow as pa

from spanwise.core._accumulator import Cache
from spanwise.core._runners.base import Runner
from spanwise.core._runners.local import LocalRunner, MetadataRunner
from spanwise.core._sources.derived_partitions import MappedPartition, SettledPartition
from spanwise.core._sources.metadata_cache import PartitionMetadataCache, ReadTask
from spanwise.core._sources.partition import (
    Columns,
    Partition,
    PartitionMetadata,
    Settlement,
    plan_bundle_slices,
    read_bundle,
)
from spanwise.core._sources.schema_resolution import (
    BundleResult,
    Bundles,
    resolve_schema,
    resolve_schema_with_cache,
)
from spanwise.core.arrow.conform import check_columns, conform_batch, select_fields


class Source(ABC):
    """Rows that can be read in parallel, any number of times.

    The methods that read raise `ConfigError` if one of their `columns` does not exist.
    """

    @abstractmethod
    def plan(self, runner: Runner, cache: Cache | None) -> Sequence[Partition]:
        """Split the source into partitions, in row order, independently of the worker count."""

    @abstractmethod
    def settle(
        self,
        partitions: Sequence[Partition],
        metadata: Sequence[PartitionMetadata],
        columns: Columns,
        /,
    ) -> Settlement:
        """Replace the `partitions` that `metadata` shows to be misplanned, or raise `DataError`."""

    def encoded(self) -> "Source":
        """Return this source, allowed to yield dictionary-encoded strings where that is faster."""
        return self

    def settled(
        self, *, columns: Columns = None, runner: Runner | None = None, cache: Cache | None = None
    ) -> "SettledSource":
        """Resolve the schema and row counts, reading only the partitions for which it must."""
        if isinstance(self, SettledSource) and columns is None:
            return self
        runner = runner or LocalRunner()
        partitions = self.plan(MetadataRunner(runner), cache)
        is_static = all(partition.get_static_metadata() for partition in partitions)
        metadata_cache = PartitionMetadataCache(columns, None if is_static else cache)
        run_tasks = partial(runner.map, partial(_read_metadata, metadata_cache), label="Reading")
        bundle_slices = plan_bundle_slices(partitions)
        plan, _ = resolve_schema_with_cache(
            self.settle, partitions, bundle_slices, metadata_cache, runner, run_tasks
        )
        check_columns(plan.schema, columns)
        return SettledSource(*plan)

    def to_table(self, columns: Columns = None, *, runner: LocalRunner | None = None) -> pa.Table:
        """Read all rows into memory, in one pass unless the plan needs correction."""
        runner = runner or LocalRunner()
        partitions = self.plan(runner, None)
        read_bundles = partial(runner.map, partial(_read_batches, columns), label="Reading")
        bundle_slices = plan_bundle_slices(partitions)
        plan, results = resolve_schema(
            self.settle, partitions, bundle_slices, columns, read_bundles
        )
        check_columns(plan.schema, columns)
        batches = [conform_batch(batch, plan.schema) for result in results for batch in result]
        return pa.Table.from_batches(batches, plan.schema)

    def to_reader(self, columns: Columns = None) -> pa.RecordBatchReader:
        """Stream all rows in order, with one schema, in bounded memory."""
        source = self.settled(columns=columns)
        return pa.RecordBatchReader.from_batches(source.schema, source.batches())

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.to_reader().__arrow_c_stream__(requested_schema)


@dataclass(frozen=True)
class KnownSchemaSource(Source):
    """A source whose schema is final. Its row counts may be unknown, as after a filter."""

    partitions: Sequence[Partition]
    schema: pa.Schema

    def plan(self, runner: Runner, cache: Cache | None) -> Sequence[Partition]:
        return self.partitions

    def settle(
        self,
        partitions: Sequence[Partition],
        metadata: Sequence[PartitionMetadata],
        columns: Columns,
    ) -> Settlement:
        return Settlement(partitions, select_fields(self.schema, columns))


@dataclass(frozen=True, repr=False)
class SettledSource(KnownSchemaSource):
    """A fixed set of partitions with one schema and known row counts."""

    partitions: Sequence[SettledPartition]
    set_aside: Sequence[dict[str, Any]] = ()
    """The skipped rows: each entry of `PartitionMetadata.set_aside`, with its `file`."""

    def __repr__(self) -> str:
        return f"SettledSource({self.num_rows} rows, {len(self.schema)} columns)"

    @property
    def num_rows(self) -> int:
        return sum(partition.num_rows for partition in self.partitions)

    def batches(self, columns: Columns = None) -> Iterator[pa.RecordBatch]:
        """Yield all rows in order."""
        for bundle_slice in plan_bundle_slices(self.partitions):
            partitions = self.partitions[bundle_slice]
            batches = read_bundle(partitions, columns, [PartitionMetadata() for _ in partitions])
            yield from (batch for batch in batches if batch is not None)

    def unpadded(self) -> Self:
        """Return a source whose batches may omit all-null columns: faster for sparse data."""
        partitions = [replace(p, adds_null_columns=False) for p in self.partitions]
        return replace(self, partitions=partitions)

    def map_batches(
        self,
        function: Callable[[pa.RecordBatch], pa.RecordBatch],
        *,
        schema: pa.Schema | None = None,
        fingerprint: str | None = None,
    ) -> Source:
        """Return a source that applies `function` to each batch whenever it is read.

        Args:
            function: It may drop rows. If it never does, give it the attribute
                `keeps_rows = True`, which saves a pass to count them.
            schema: The schema of the results, if it differs from this source's.
            fingerprint: Identifies all that `function` does. Without it, scans are not cached.
        """
        keeps_rows = getattr(function, "keeps_rows", False)
        mapped = [
            MappedPartition(p, function, fingerprint, keeps_rows, p.span) for p in self.partitions
        ]
        return KnownSchemaSource(mapped, self.schema if schema is None else schema)


def map_until_settled[Result](
    source: Source,
    task: Callable[[Partition], tuple[PartitionMetadata, Result]],
    *,
    columns: Columns = None,
    runner: Runner,
    label: str = "Reading",
) -> tuple[SettledSource, list[Result]]:
    """Run `task` on each partition, and again on each that `source` then replaces.

    `task` reads with `read_counted`, and returns the metadata and its own result.
    """

    def read_bundles(bundles: Bundles) -> list[BundleResult[Result]]:
        results = runner.map(task, [partition for (partition,) in bundles], label)
        return [([metadata], result) for metadata, result in results]

    partitions = source.plan(MetadataRunner(runner), None)
    bundle_slices = [slice(index, index + 1) for index in range(len(partitions))]
    plan, results = resolve_schema(source.settle, partitions, bundle_slices, columns, read_bundles)
    return SettledSource(*plan), results


def _read_metadata(metadata_cache: PartitionMetadataCache, task: ReadTask) -> tuple[ReadTask, None]:
    metadata = [PartitionMetadata() for _ in task.partitions]
    for _ in read_bundle(task.partitions, metadata_cache.columns, metadata):
        pass
    metadata_cache.check_content(task)
    return metadata_cache.store_metadata(task, metadata), None


def _read_batches(
    columns: Columns, bundle: Sequence[Partition]
) -> BundleResult[list[pa.RecordBatch]]:
    metadata = [PartitionMetadata() for _ in bundle]
    return metadata, [b for b in read_bundle(bundle, columns, metadata) if b is not None]
