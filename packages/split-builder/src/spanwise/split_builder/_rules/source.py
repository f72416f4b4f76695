"""The rule that keeps the splits that the files already have."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa

from spanwise import core
from spanwise.core import Cache, ConfigError, Runner
from spanwise.split_builder._rules.base import SplitIndices, SplitRule, format_rule
from spanwise.split_builder._rules.overrides import SPLIT_FIELD, PrecomputedSplit


@dataclass(frozen=True)
class SourceSplit(SplitRule):
    """Gives each row the split that its file's path names, as in `train-00000.parquet`.

    The recognized names are those in `core.SPLIT_NAMES`. A file without one is an error.
    """

    split_names: tuple[str, ...] = field(default=(), repr=False)
    """Set by `prepared`."""

    @property
    def names(self) -> tuple[str, ...]:
        return self.split_names

    @property
    def required_columns(self) -> Sequence[str]:
        return []

    def describe(self) -> str:
        return format_rule("SourceSplit")

    def prepared(self, data: Any, runner: Runner | None = None, cache: Cache | None = None) -> Self:
        names = _find_names(core.as_source(data).plan(runner or core.LocalRunner(), cache))
        return replace(self, split_names=tuple(n for n in core.SPLIT_NAMES if n in names))

    def assign(self, batch: pa.RecordBatch) -> SplitIndices:
        raise ConfigError("a batch does not show its file; use the results of SourceSplit.apply")

    def apply(self, source: core.SettledSource) -> tuple[core.SettledSource, SplitRule]:
        """Return `source` with a column of split indices, and the rule that reads that column."""
        rule = self if self.split_names else self.prepared(source)
        schema, partitions = source.schema.append(SPLIT_FIELD), []
        for partition, name in zip(source.partitions, _find_names(source.partitions), strict=True):
            inner = _ConstantSplitPartition(partition, rule.names.index(name))
            partitions.append(replace(partition, inner=inner, schema=schema))
        return replace(source, partitions=partitions, schema=schema), PrecomputedSplit(rule.names)


def _find_names(partitions: Sequence[core.Partition]) -> list[str]:
    files = [partition.input_file for partition in partitions]
    names = core.find_split_names([file.path if file else "" for file in files])
    if None in names:
        raise ConfigError(
            f"split=source needs one of {', '.join(core.SPLIT_NAMES)} in the path of each file, "
            f"but {files[names.index(None)] or 'the table'} has none"
        )
    return list(map(str, names))


@dataclass(frozen=True)
class _ConstantSplitPartition(core.Partition):
    inner: core.SettledPartition
    split_index: int

    def read(
        self, columns: core.Columns, metadata: core.PartitionMetadata
    ) -> Iterator[pa.RecordBatch]:
        for batch in self.inner.batches(columns):
            indices = pa.array(np.full(len(batch), self.split_index, np.int16))
            yield batch.append_column(SPLIT_FIELD, indices)

    @property
    def input_file(self) -> core.File | None:
        return self.inner.input_file

    def get_identity(self) -> str | None:
        inner = self.inner.get_identity()
        return inner and core.fingerprint("source split", inner, self.split_index)
