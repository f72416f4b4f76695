"""Accumulators that match the rows of today's source to those of a published dataset."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import NDArray

from spanwise import core
from spanwise.core.arrow.batches import filter_rows
from spanwise.core.arrow.nested import is_list, normalize_array
from spanwise.split_builder import SplitRule

type Hashes = NDArray[np.uint64]

_SAMPLE_ROWS = 128


@dataclass(frozen=True)
class FieldHasher:
    """Hashes cells so that a row's hash over any set of columns is the sum of its cells' hashes.

    Attributes:
        columns: The columns to hash. A null cell or an absent column hashes to 0.
        rounded_columns: The columns to compare at float32 precision, which is all that the
            datasets of earlier releases kept.
    """

    columns: Sequence[str]
    rounded_columns: frozenset[str]

    def hash_fields(self, batch: pa.RecordBatch) -> Iterator[tuple[int, Hashes]]:
        """Yield the index in `columns` and the cell hashes of each column that `batch` has."""
        from spanwise.core.hashing import hash_values

        arrays = dict(zip(batch.schema.names, batch.columns, strict=True))
        for index, name in enumerate(self.columns):
            if (array := arrays.get(name)) is not None:
                if name in self.rounded_columns:
                    array = normalize_array(array)
                    array = array.cast(narrow_float_types(array.type))
                salt = np.uint64(xxhash.xxh3_64_intdigest(name.encode()) | 1)
                yield index, hash_values(array) * salt

    def hash_rows(self, batch: pa.RecordBatch) -> Hashes:
        """Return the content hash of each row."""
        zeros = np.zeros(len(batch), np.uint64)
        return sum((hashes for _, hashes in self.hash_fields(batch)), zeros)


def narrow_float_types(data_type: pa.DataType) -> pa.DataType:
    """Replace float64 by float32 in `data_type`, and in the lists and structs that it nests."""
    if pa.types.is_struct(data_type):
        return pa.struct(field.with_type(narrow_float_types(field.type)) for field in data_type)
    if is_list(data_type):
        value_type = narrow_float_types(data_type.value_type)
        return data_type if value_type == data_type.value_type else pa.large_list(value_type)
    return pa.float32() if pa.types.is_float64(data_type) else data_type


type _Arrays = dict[str, NDArray[Any]]


class _ArrayCollector(core.Accumulator[list[_Arrays], _Arrays]):
    """Concatenates, in row order, the named arrays that `compute_arrays` gives for each batch."""

    @abstractmethod
    def compute_arrays(self, batch: pa.RecordBatch) -> _Arrays: ...

    def create(self) -> list[_Arrays]:
        return []

    def add(self, state: list[_Arrays], batch: pa.RecordBatch) -> list[_Arrays]:
        return [*state, self.compute_arrays(batch)]

    def merge(self, states: Sequence[list[_Arrays]]) -> list[_Arrays]:
        return [arrays for state in states for arrays in state]

    def result(self, state: list[_Arrays]) -> _Arrays:
        return {name: np.concatenate([arrays[name] for arrays in state]) for name in state[0]}

    def collect(self, source: core.SettledSource, runner: core.Runner) -> _Arrays:
        """Scan `source`, which must have at least one row."""
        scan = core.scan(source.unpadded(), [self], runner=runner, label="Comparing splits")
        return self.result(scan.states[0])


@dataclass(frozen=True)
class RowCollector(_ArrayCollector):
    """Collects each row's `content` hash, `ids` hashes and `split`.

    For each batch, `column_sums` adds up each column's hashes, and `distinct_counts` counts the
    distinct values in a sample of its rows.
    """

    hasher: FieldHasher
    id_columns: Sequence[str]
    rule: SplitRule | None = None

    def compute_arrays(self, batch: pa.RecordBatch) -> _Arrays:
        from spanwise.core.hashing import hash_values

        content = np.zeros(len(batch), np.uint64)
        column_sums = np.zeros((1, len(self.hasher.columns)), np.uint64)
        distinct_counts = np.zeros(column_sums.shape, np.int16)
        for index, hashes in self.hasher.hash_fields(batch):
            content += hashes
            column_sums[0, index] = hashes.sum()
            distinct_counts[0, index] = len(set(hashes[:: len(batch) // _SAMPLE_ROWS + 1].tolist()))
        ids = np.zeros((len(batch), len(self.id_columns)), np.uint64)
        for index, name in enumerate(self.id_columns):
            if name in batch.schema.names:
                ids[:, index] = hash_values(batch.column(name))
        splits = {"split": self.rule.assign(batch)} if self.rule else {}
        by_column: _Arrays = {"column_sums": column_sums, "distinct_counts": distinct_counts}
        return {"content": content, "ids": ids, **splits, **by_column}


@dataclass(frozen=True)
class Projections:
    """Hashes rows over subsets of their columns, so that a corrected row still matches.

    Attributes:
        hasher: Hashes the cells.
        ignored_columns: Left out of every projection. The first leaves out nothing else.
        group_count: The other columns are dealt into this many groups, and each further
            projection leaves out one group.
    """

    hasher: FieldHasher
    ignored_columns: frozenset[str]
    group_count: int

    def select_and_hash(self, batch: pa.RecordBatch, sorted_contents: Hashes) -> Hashes:
        """Return each projection of the rows whose content hash is in `sorted_contents`."""
        batch = filter_rows(batch, contains(sorted_contents, self.hasher.hash_rows(batch)))
        total = np.zeros(len(batch), np.uint64)
        omitted = np.zeros((1 + self.group_count, len(batch)), np.uint64)
        for index, hashes in self.hasher.hash_fields(batch):
            if self.hasher.columns[index] not in self.ignored_columns:
                total += hashes
                if self.group_count:
                    omitted[1 + index % self.group_count] += hashes
        return total - omitted


@dataclass(frozen=True)
class ProjectionCollector(_ArrayCollector):
    """Collects the projections of the rows with the given content hashes, as `hashes`."""

    projections: Projections
    sorted_contents: Hashes

    def compute_arrays(self, batch: pa.RecordBatch) -> _Arrays:
        return {"hashes": self.projections.select_and_hash(batch, self.sorted_contents).T}


@dataclass(frozen=True)
class MatchCounter(core.Accumulator[NDArray[np.int64], NDArray[np.int64]]):
    """Counts, for each hash in `targets`, the selected rows that have it in the same projection.

    `targets` has one row for each projection.
    """

    projections: Projections
    sorted_contents: Hashes
    targets: Hashes

    def create(self) -> NDArray[np.int64]:
        return np.zeros(self.targets.shape, np.int64)

    def add(self, state: NDArray[np.int64], batch: pa.RecordBatch) -> NDArray[np.int64]:
        hashes = np.sort(self.projections.select_and_hash(batch, self.sorted_contents))
        counts = [
            row.searchsorted(targets, "right") - row.searchsorted(targets)
            for row, targets in zip(hashes, self.targets, strict=True)
        ]
        return state + np.array(counts, np.int64)

    def merge(self, states: Sequence[NDArray[np.int64]]) -> NDArray[np.int64]:
        return np.asarray(np.sum(states, axis=0))

    def result(self, state: NDArray[np.int64]) -> NDArray[np.int64]:
        return state


def contains(sorted_hashes: Hashes, hashes: Hashes) -> NDArray[np.bool_]:
    """Return whether each of `hashes` is in `sorted_hashes`."""
    if not len(sorted_hashes):
        return np.zeros(len(hashes), bool)
    return np.asarray(sorted_hashes.take(sorted_hashes.searchsorted(hashes), mode="clip") == hashes)
