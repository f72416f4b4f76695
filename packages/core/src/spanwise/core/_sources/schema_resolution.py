"""The loop that reads a source's partitions until `Source.settle` replaces none of them.

A plan is speculative: it may assume a column's type, or the offset of a record. A read reports
what it observed as `PartitionMetadata`. From the metadata of all partitions the source corrects
the plan, and only the partitions that it replaces are read again.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from spanwise.core._runners.base import Runner
from spanwise.core._sources.derived_partitions import SettledPartition
from spanwise.core._sources.metadata_cache import PartitionMetadataCache, ReadTask
from spanwise.core._sources.partition import Columns, Partition, PartitionMetadata, Settlement

type SettleMethod = Callable[
    [Sequence[Partition], Sequence[PartitionMetadata], Columns], Settlement
]
"""The bound `Source.settle`. Importing `Source` here would be a cycle."""
type Bundles = Sequence[Sequence[Partition]]
"""A bundle is a slice of consecutive partitions that one task reads."""
type BundleResult[Result] = tuple[Sequence[PartitionMetadata], Result]


class ResolvedPlan(NamedTuple):
    """The fields of a `SettledSource`."""

    partitions: Sequence[SettledPartition]
    schema: pa.Schema
    set_aside: Sequence[dict[str, Any]]


def resolve_schema[Result](
    settle: SettleMethod,
    partitions: Sequence[Partition],
    bundle_slices: Sequence[slice],
    columns: Columns,
    read_bundles: Callable[[Bundles], list[BundleResult[Result]]],
) -> tuple[ResolvedPlan, list[Result]]:
    """Read the bundle at each of `bundle_slices`, and again while `settle` replaces a member."""
    results = read_bundles([partitions[s] for s in bundle_slices])
    while True:
        metadata = [entry for entries, _ in results for entry in entries]
        settlement = settle(partitions, metadata, columns)
        pairs = zip(partitions, settlement.partitions, strict=True)
        is_replaced = [new is not old for old, new in pairs]
        stale_indices = [index for index, s in enumerate(bundle_slices) if any(is_replaced[s])]
        if not stale_indices:
            break
        partitions = list(settlement.partitions)
        new_results = read_bundles([partitions[bundle_slices[index]] for index in stale_indices])
        for index, result in zip(stale_indices, new_results, strict=True):
            results[index] = result
    if not all(entry.complete for entry in metadata):
        raise AssertionError(f"{settle!r} accepted a partition that was not read completely")
    settled, set_aside = [], []
    for partition, entry in zip(partitions, metadata, strict=True):
        inner = partition.inner if isinstance(partition, SettledPartition) else partition
        settled.append(SettledPartition(inner, settlement.schema, entry.rows, partition.span))
        set_aside += [{"file": str(partition.input_file), **row} for row in entry.set_aside]
    return ResolvedPlan(settled, settlement.schema, set_aside), [result for _, result in results]


def resolve_schema_with_cache[Result](
    settle: SettleMethod,
    partitions: Sequence[Partition],
    bundle_slices: Sequence[slice],
    metadata_cache: PartitionMetadataCache,
    runner: Runner,
    run_tasks: Callable[[list[ReadTask]], list[tuple[ReadTask, Result]]],
) -> tuple[ResolvedPlan, list[tuple[ReadTask, Result | None]]]:
    """Like `resolve_schema`, but skip the tasks whose metadata is known without a read.

    That metadata is either cached or static: part of the plan, like a Parquet footer's row count.
    `run_tasks` returns each task with its metadata, and a result. A skipped task's result is None.
    """

    def read_bundles(bundles: Bundles) -> list[BundleResult[tuple[ReadTask, Result | None]]]:
        tasks = metadata_cache.make_tasks(bundles, runner)
        uncached_tasks = [task for task in tasks if not task.metadata]
        new_results = iter(run_tasks(uncached_tasks) if uncached_tasks else ())
        results = [(task, None) if task.metadata else next(new_results) for task in tasks]
        return [(task.metadata, (task, result)) for task, result in results]

    return resolve_schema(settle, partitions, bundle_slices, metadata_cache.columns, read_bundles)
