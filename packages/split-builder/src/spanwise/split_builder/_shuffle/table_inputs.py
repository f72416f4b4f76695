"""Shuffle inputs that read the partitions of a table or source."""

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from spanwise import core
from spanwise.core import DataError, Partition, Runner, SettledSource, Source
from spanwise.core.arrow.batches import filter_rows
from spanwise.core.sorting import make_keys
from spanwise.split_builder._arrays import Int64Array
from spanwise.split_builder._rules.base import SplitIndices, SplitRule
from spanwise.split_builder._shuffle.inputs import KeyedBatch, ShuffleInput
from spanwise.split_builder._storage.options import DatasetOptions

type BatchFunction = Callable[[pa.RecordBatch], pa.RecordBatch]

_TASK_ROWS = 1 << 15
_MAX_TASK_PARTITIONS = 256
_UNKNOWN_ROW_COUNT = 1 << 40
"""The range of positions reserved for a partition without a known row count."""


@dataclass(frozen=True)
class BatchTransform:
    """A `function` of batches that preserves their rows, and the `schema` of its results."""

    function: BatchFunction
    schema: pa.Schema
    functions_by_split: Mapping[str, BatchFunction]
    """Each replaces `function` for the rows of one split."""

    def __call__(
        self, batch: pa.RecordBatch, splits: SplitIndices, split_names: Sequence[str]
    ) -> pa.RecordBatch:
        result = self._apply_function(self.function, batch)
        for index, name in enumerate(split_names):
            if name in self.functions_by_split and (rows := splits == index).any():
                function = self.functions_by_split[name]
                replacement = self._apply_function(function, filter_rows(batch, rows))
                order = np.where(rows, len(batch) + rows.cumsum() - 1, np.arange(len(batch)))
                result = pa.concat_batches([result, replacement]).take(order)
        return result

    def _apply_function(self, function: BatchFunction, batch: pa.RecordBatch) -> pa.RecordBatch:
        result = function(batch)
        if len(result) != len(batch):
            raise DataError(f"the transform turned {len(batch)} rows into {len(result)}")
        return core.conform_batch(result, self.schema)


@dataclass(frozen=True)
class _TableInput(ShuffleInput):
    partitions: Sequence[Partition]
    first_row: int
    splits: Sequence[str]
    rule: SplitRule | None
    shuffle_seed: int | None
    transform: BatchTransform | None
    is_cheap_to_read: bool
    quotas: Sequence[int] | None = None
    """The maximum number of rows that each split takes from this input."""

    def read(self) -> Iterator[KeyedBatch]:
        from spanwise.core.hashing import hash_row_indices

        start, quotas = self.first_row, None if self.quotas is None else list(self.quotas)
        for batch in self._read_batches():
            positions = np.arange(start, start + len(batch))
            sort_values: Any = positions
            if self.shuffle_seed is not None:
                sort_values = hash_row_indices(start, len(batch), seed=self.shuffle_seed)
            start += len(batch)
            splits = self._assign_splits(batch)
            batch = self.rule.drop_helper_columns(batch) if self.rule else batch
            if quotas is not None:
                rows = _apply_quotas(splits, quotas)
                batch = filter_rows(batch, rows)
                positions, sort_values, splits = positions[rows], sort_values[rows], splits[rows]
            if len(batch):
                describe_row = functools.partial(self._describe_row, positions)
                batch = self.transform(batch, splits, self.splits) if self.transform else batch
                yield KeyedBatch(batch, make_keys(sort_values, 0), splits, describe_row)
            if quotas is not None and not any(quotas):
                return

    def count_rows(self) -> list[int]:
        """Return the row count of each split."""
        counts = np.zeros(len(self.splits), np.int64)
        metadata = [partition.get_static_metadata() for partition in self.partitions]
        if self.rule is None and all(metadata):
            return [sum(entry.rows for entry in metadata if entry)]
        for batch in self._read_batches():
            counts += np.bincount(self._assign_splits(batch), minlength=len(counts))
        return list(counts.tolist())

    def _read_batches(self) -> Iterator[pa.RecordBatch]:
        metadata = [core.PartitionMetadata() for _ in self.partitions]
        return core.read_together(self.partitions, None, metadata)

    def _describe_row(self, positions: Int64Array, row: int) -> str:
        stop = self.first_row
        for partition in self.partitions:
            stop += (row_count := _get_row_count(partition))
            if positions[row] < stop:
                break
        suffix = f" (in {partition.input_file})" if partition.input_file else ""
        return ("a row" if row_count == _UNKNOWN_ROW_COUNT else f"row {positions[row]}") + suffix

    def _assign_splits(self, batch: pa.RecordBatch) -> SplitIndices:
        return self.rule.assign(batch) if self.rule else np.zeros(len(batch), np.int16)


def resolve_schema(data: Any, runner: Runner) -> tuple[Source, pa.Schema]:
    """Return `data` as a source, and its final schema. A mapped source is not read for that."""
    source = core.as_source(data)
    schema = getattr(source, "schema", None)
    if isinstance(schema, pa.Schema) and hasattr(source, "partitions"):
        return source, schema
    settled = source.settled(runner=runner)
    return settled, settled.schema


def make_table_inputs(
    source: Source,
    splits: Sequence[str],
    rule: SplitRule | None,
    transform: BatchTransform | None,
    options: DatasetOptions,
    runner: Runner,
) -> list[ShuffleInput]:
    """Return the inputs of a `source` from `resolve_schema`. Small partitions share an input."""
    # User-defined rules and transforms may require every column to be present.
    if isinstance(source, SettledSource) and transform is None and (not rule or rule.is_built_in):
        source = source.unpadded()
    is_cheap = isinstance(source, SettledSource) and transform is None
    seed = options.seed if options.shuffles else None
    groups = _group_partitions(source.plan(runner, None))
    inputs = [_TableInput(*group, splits, rule, seed, transform, is_cheap) for group in groups]
    if options.max_examples_per_split is None:
        return list(inputs)
    capped: list[ShuffleInput] = []
    remaining = np.full(len(splits), options.max_examples_per_split)
    row_counts = runner.map(_TableInput.count_rows, inputs, "Counting")
    for table_input, counts in zip(inputs, row_counts, strict=True):
        if (quotas := np.minimum(remaining, counts)).any():
            capped.append(replace(table_input, quotas=quotas.tolist()))
            remaining -= quotas
    return capped


def _apply_quotas(splits: SplitIndices, quotas: list[int]) -> NDArray[np.bool_]:
    """Return a mask of the rows within their split's quota, and decrement `quotas`."""
    is_kept = np.zeros(len(splits), bool)
    for split, quota in enumerate(quotas):
        rows = np.flatnonzero(splits == split)[:quota]
        is_kept[rows] = True
        quotas[split] -= len(rows)
    return is_kept


def _group_partitions(partitions: Iterable[Partition]) -> Iterator[tuple[list[Partition], int]]:
    """Yield groups of consecutive `partitions`, each with the position of its first row."""
    group: list[Partition] = []
    start = stop = 0
    for partition in partitions:
        group.append(partition)
        stop += _get_row_count(partition)
        if stop - start >= _TASK_ROWS or len(group) >= _MAX_TASK_PARTITIONS:
            yield group, start
            start, group = stop, []
    if group:
        yield group, start


def _get_row_count(partition: Partition) -> int:
    metadata = partition.get_static_metadata()
    return metadata.rows if metadata else _UNKNOWN_ROW_COUNT
