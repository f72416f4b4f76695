"""Split assignments that a hash of the row's values cannot give.

A `SplitRule` sees only a batch. Overrides also depend on the row's span and position, so they are
applied while reading, and the resulting split index is passed in an extra column.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from spanwise import core
from spanwise.core.arrow.batches import filter_rows
from spanwise.split_builder._rules.base import SplitIndices, SplitRule
from spanwise.split_builder._rules.boundaries import Uint64Array
from spanwise.split_builder._rules.frequent_rows import FrequentRowCounter
from spanwise.split_builder._rules.hash import HashRule

_SPLIT_COLUMN = "__spanwise_split__"
SPLIT_FIELD = pa.field(_SPLIT_COLUMN, pa.int16())
_MAX_PROBED_PARTITIONS = 256


@dataclass(frozen=True)
class SpanOverrides:
    """The rows of one span that do not take the split of their hash.

    Attributes:
        salt: Distinguishes the row positions of this span from those of other spans.
        frequent_rows: Pairs of a first row position and row hashes. From that position on, rows
            with those hashes are split by a hash of their position.
        id_column: The column whose values identify rows.
        id_hashes: The sorted hashes of the ids whose split is pinned.
        id_splits: The split index of each of `id_hashes`.
    """

    salt: str = ""
    frequent_rows: Sequence[tuple[int, Sequence[int]]] = ()
    id_column: str | None = None
    id_hashes: Uint64Array = field(default_factory=lambda: np.zeros(0, np.uint64))
    id_splits: NDArray[np.int16] = field(default_factory=lambda: np.zeros(0, np.int16))

    def assign(self, rule: HashRule, batch: pa.RecordBatch, first_row: int) -> SplitIndices:
        """Return the split indices of `batch`, which starts at `first_row` of the span."""
        from spanwise.core.hashing import hash_row_indices, hash_rows, hash_values

        splits = rule.assign(batch)
        if self.frequent_rows:
            hashes = hash_rows(batch, rule.hashed_columns)
            is_frequent = np.zeros(len(batch), bool)
            for start, frequent_hashes in self.frequent_rows:
                rows = slice(max(start - first_row, 0), None)
                is_frequent[rows] |= np.isin(hashes[rows], np.array(frequent_hashes, np.uint64))
            seed = int(core.fingerprint(rule.seed, self.salt)[:15], 16)
            by_position = rule.assign_hashes(hash_row_indices(first_row, len(batch), seed=seed))
            splits = np.where(is_frequent, by_position, splits)
        if len(self.id_hashes) and self.id_column in batch.schema.names:
            ids = hash_values(batch.column(self.id_column))
            indices = self.id_hashes.searchsorted(ids).clip(max=len(self.id_hashes) - 1)
            splits = np.where(self.id_hashes[indices] == ids, self.id_splits[indices], splits)
        return splits


@dataclass(frozen=True)
class PrecomputedSplit(SplitRule):
    """Reads the column that `apply_overrides` appends."""

    split_names: tuple[str, ...]

    @property
    def names(self) -> tuple[str, ...]:
        return self.split_names

    @property
    def required_columns(self) -> Sequence[str]:
        return [_SPLIT_COLUMN]

    def assign(self, batch: pa.RecordBatch) -> SplitIndices:
        return np.asarray(batch.column(_SPLIT_COLUMN))

    def drop_helper_columns(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        return batch.drop_columns(_SPLIT_COLUMN)


@dataclass(frozen=True)
class _AssignedPartition(core.Partition):
    inner: core.SettledPartition
    rule: HashRule
    overrides: SpanOverrides
    first_row: int

    def read(
        self, columns: core.Columns, metadata: core.PartitionMetadata
    ) -> Iterator[pa.RecordBatch]:
        position = self.first_row
        for batch in self.inner.batches():
            splits = self.overrides.assign(self.rule, batch, position)
            position += len(batch)
            yield batch.append_column(_SPLIT_COLUMN, pa.array(splits))

    @property
    def input_file(self) -> core.File | None:
        return self.inner.input_file

    def get_identity(self) -> str | None:
        inner = self.inner.get_identity() if self.rule.is_built_in else None
        return inner and core.fingerprint(inner, self.rule, self.overrides, self.first_row)


def apply_overrides(
    source: core.SettledSource, rule: HashRule, overrides: Mapping[str, SpanOverrides]
) -> tuple[core.SettledSource, SplitRule]:
    """Combine a prepared `rule` with the `overrides` of each span of `source`.

    Returns:
        The rows with an extra column of split indices, and a rule that reads that column. The
        rule's `drop_helper_columns` removes it.
    """
    schema = source.schema.append(SPLIT_FIELD)
    partitions, positions = [], Counter[str]()
    for partition in source.partitions:
        span = partition.span
        assigned = _AssignedPartition(partition, rule, overrides[span], positions[span])
        partitions.append(replace(partition, inner=assigned, schema=schema))
        positions[span] += partition.num_rows
    return replace(source, partitions=partitions, schema=schema), PrecomputedSplit(rule.names)


def exclude_frequent_rows(
    source: core.SettledSource, rule: HashRule, frequent_hashes: Sequence[int]
) -> core.Source:
    """Return the rows that are split by their values, for `rule.prepared`."""
    return source.map_batches(_FrequentRowFilter(rule.hashed_columns, frequent_hashes))


@dataclass(frozen=True)
class _FrequentRowFilter:
    hashed_columns: Sequence[str] | None
    frequent_hashes: Sequence[int]

    def __call__(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        from spanwise.core.hashing import hash_rows

        hashes = hash_rows(batch, self.hashed_columns)
        return filter_rows(batch, ~np.isin(hashes, np.array(self.frequent_hashes, np.uint64)))


def spread_frequent_rows(
    data: core.Source, rule: HashRule, runner: core.Runner
) -> tuple[core.Source, SplitRule]:
    """Return `apply_overrides` for the frequent rows of `data`, or the arguments if it has none.

    All rows are counted only if the first ones have frequent rows.
    """
    if not rule.spreads_frequent_rows:
        return data, rule
    counter = FrequentRowCounter(rule.hashed_columns)
    partitions = data.plan(runner, None)[:_MAX_PROBED_PARTITIONS]
    batches = core.read_together(partitions, None, [core.PartitionMetadata() for _ in partitions])
    if not any(counter.result(counter.add(counter.create(), b)) for b in islice(batches, 1)):
        return data, rule
    source = data.settled(runner=runner)
    (frequent_hashes,) = core.scan(source, [counter], runner=runner).results()
    if not frequent_hashes:
        return data, rule
    rule = rule.prepared(exclude_frequent_rows(source, rule, frequent_hashes), runner)
    overrides = {
        partition.span: SpanOverrides(partition.span.rpartition("/")[2], [(0, frequent_hashes)])
        for partition in source.partitions
    }
    return apply_overrides(source, rule, overrides)
