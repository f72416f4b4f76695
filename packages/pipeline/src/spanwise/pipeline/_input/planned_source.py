"""A source whose partitions are already planned."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from spanwise import core


@dataclass(frozen=True)
class PlannedSource(core.Source):
    """`inner` with the result of its `plan`, which may have opened and sniffed every file."""

    inner: core.Source
    partitions: Sequence[core.Partition]

    def plan(self, runner: core.Runner, cache: core.Cache | None) -> Sequence[core.Partition]:
        return self.partitions

    def settle(
        self,
        partitions: Sequence[Any],
        metadata: Sequence[core.PartitionMetadata],
        columns: core.Columns,
    ) -> core.Settlement:
        return self.inner.settle(partitions, metadata, columns)
