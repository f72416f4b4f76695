"""The accumulator that computes the standard statistics of every column."""

import functools
import itertools
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pyarrow as pa

from spanwise.core import DataError, parallel_map
from spanwise.core.arrow.leaves import Path
from spanwise.core.arrow.nested import MAX_NESTING, lengths_to_offsets
from spanwise.stats._buffer import BufferedAccumulator, BufferState
from spanwise.stats._features.arrays import get_row_weights
from spanwise.stats._features.paths import encode_key
from spanwise.stats._features.types import FeatureType, TypeNames, describe_columns, merge_types
from spanwise.stats._profiler.column_groups import ColumnGroup, SummaryCollector
from spanwise.stats._profiler.summary_set import SummarySet
from spanwise.stats._segments import Array
from spanwise.stats._state_checks import check_state, is_count

type _Chunks = list[tuple[int, pa.Array]]
"""The arrays of one column, each with the index of its batch."""

# A task of about this many values stays in a CPU cache during all passes over it.
_VALUES_PER_TASK = 100_000
_NULLS_PER_VALUE = 16  # This many nulls cost as much to process as one value.


@dataclass(frozen=True)
class Profile:
    """The summaries of all features of some rows."""

    options_json: str  # The options that affect the state.
    row_count: int
    weight_totals: dict[str, float]  # By the key of the weight feature.
    types: TypeNames  # In order of first appearance.
    unweighted: SummarySet
    weighted: SummarySet

    @property
    def size(self) -> int:
        return self.unweighted.size + self.weighted.size

    @classmethod
    def merge(cls, parts: Sequence[Self]) -> Self:
        types: TypeNames = {}
        for part in parts:
            if part.options_json != parts[0].options_json:
                raise DataError(
                    "cannot merge states that were computed with different options: "
                    f"{parts[0].options_json} and {part.options_json}"
                )
            merge_types(types, part.types)
        return cls(
            parts[0].options_json,
            sum(part.row_count for part in parts),
            {key: sum(part.weight_totals[key] for part in parts) for key in parts[0].weight_totals},
            types,
            SummarySet.merge([part.unweighted for part in parts]),
            SummarySet.merge([part.weighted for part in parts]),
        )

    def to_plain(self) -> list[Any]:
        header = [self.options_json, self.row_count, self.weight_totals, json.dumps(self.types)]
        return [*header, self.unweighted.to_plain(), self.weighted.to_plain()]

    @classmethod
    def from_plain(cls, plain: Sequence[Any]) -> Self:
        options_json, row_count, weight_totals, types_json, unweighted, weighted = plain
        types = json.loads(types_json)
        check_state(is_count(row_count), "row count")
        for name in set(types.values()):
            check_state(FeatureType.parse(name).depth <= MAX_NESTING, "feature types")
        summary_sets = map(SummarySet.from_plain, (unweighted, weighted))
        return cls(options_json, row_count, weight_totals, types, *summary_sets)


@dataclass
class _CompatibleColumns:
    """Columns that have the same type, weight feature and categorical children."""

    weight_path: Path | None
    is_encoded: bool
    chunks_by_key: dict[str, _Chunks] = field(default_factory=dict)

    def make_groups(self, weights_by_path: dict[Path, list[Array]]) -> Iterator[ColumnGroup]:
        """Yield one group, or several where concatenation would have to unify dictionaries."""
        weights = weights_by_path[self.weight_path] if self.weight_path else None
        if not self.is_encoded:
            yield _concat_chunks(self.chunks_by_key, weights)
            return
        for key, chunks in self.chunks_by_key.items():
            # A chunk without a dictionary is keyed by its batch index, so it is a run of its own.
            for _, run in itertools.groupby(chunks, lambda c: getattr(c[1], "dictionary", c[0])):
                yield _concat_chunks({key: list(run)}, weights)


@dataclass(frozen=True)
class Profiler(BufferedAccumulator[Profile, Profile]):
    """Computes a `Profile`. Its fields form the fingerprint, so all of them affect the state."""

    allowed_columns: tuple[str, ...] | None
    weight_path: Path | None
    weight_overrides: dict[str, Path]
    categorical_keys: frozenset[str]
    epsilon: float
    exact_limit: int

    SUMMARY_CLASS = Profile

    @property
    def columns(self) -> Sequence[str] | None:
        if self.allowed_columns is None:
            return None
        return list(dict.fromkeys([*self.allowed_columns, *(p[0] for p in self._weight_paths)]))

    def summarize_batches(self, batches: Sequence[pa.RecordBatch]) -> Profile:
        weights = {path: [get_row_weights(b, path) for b in batches] for path in self._weight_paths}
        types, column_sets = self._partition_columns(batches)

        def run_task(task: list[_CompatibleColumns]) -> SummaryCollector:
            collector = SummaryCollector(self.categorical_keys, self.epsilon, self.exact_limit)
            for columns in task:
                for group in columns.make_groups(weights):
                    collector.add_group(group)
            return collector

        tasks = list(_plan_tasks(column_sets))
        collector, *others = parallel_map(run_task, tasks) if tasks[1:] else [run_task(tasks[0])]
        for other in others:
            collector.add_collector(other)
        collector.flush_lengths()
        empty = SummarySet.create_empty(self.epsilon, self.exact_limit)
        return Profile(
            self._options_json,
            sum(batch.num_rows for batch in batches),
            {encode_key(*path): float(sum(w.sum() for w in weights[path])) for path in weights},
            types,
            empty.merge_with(collector.unweighted),
            empty.merge_with(collector.weighted),
        )

    def result(self, state: BufferState[Profile]) -> Profile:
        return self.summarize_state(state)

    @functools.cached_property
    def _options_json(self) -> str:
        """States store this text and merge only if it is equal, so its keys must not change."""
        options = {
            "allowed": self.allowed_columns,
            "weight": self.weight_path,
            "column_weights": self.weight_overrides,
            "categorical": sorted(self.categorical_keys),
            "epsilon": self.epsilon,
            "exact_limit": self.exact_limit,
        }
        return json.dumps(options, sort_keys=True)

    @property
    def _weight_paths(self) -> list[Path]:
        paths = [self.weight_path, *self.weight_overrides.values()]
        return [path for path in dict.fromkeys(paths) if path]

    def _partition_columns(
        self, batches: Sequence[pa.RecordBatch]
    ) -> tuple[TypeNames, list[_CompatibleColumns]]:
        """Return the feature types, and the columns partitioned into compatible sets."""
        types: TypeNames = {}
        column_sets: dict[object, _CompatibleColumns] = {}
        allowed = None if self.allowed_columns is None else set(self.allowed_columns)

        def get_chunk_lists(schema: pa.Schema) -> Iterator[_Chunks]:
            schema_types: TypeNames = {}
            for name, key, type_name, features in describe_columns(schema):
                if allowed is not None and name not in allowed:
                    yield []
                    continue
                categorical_suffixes: tuple[str, ...] = ()
                for suffix, feature_type in features:
                    schema_types[key + suffix] = feature_type
                    if key + suffix in self.categorical_keys:
                        categorical_suffixes += (suffix,)
                weight_path = self.weight_overrides.get(name, self.weight_path)
                if (signature := (type_name, weight_path, categorical_suffixes)) not in column_sets:
                    is_encoded = "dictionary<" in type_name or "run_end_encoded<" in type_name
                    column_sets[signature] = _CompatibleColumns(weight_path, is_encoded)
                yield column_sets[signature].chunks_by_key.setdefault(key, [])
            merge_types(types, schema_types)

        for index, batch in enumerate(batches):
            if not index or not batch.schema.equals(batches[index - 1].schema):
                chunk_lists = list(get_chunk_lists(batch.schema))
            for chunks, array in zip(chunk_lists, batch.columns, strict=True):
                chunks.append((index, array))
        return types, list(column_sets.values())


def _concat_chunks(chunks_by_key: dict[str, _Chunks], weights: list[Array] | None) -> ColumnGroup:
    batch_indices, arrays = zip(*itertools.chain(*chunks_by_key.values()), strict=True)
    chunk_bounds = lengths_to_offsets(list(map(len, chunks_by_key.values())))
    return ColumnGroup(
        list(chunks_by_key),
        lengths_to_offsets(list(map(len, arrays)))[chunk_bounds],
        arrays[0] if len(arrays) == 1 else pa.concat_arrays(arrays),
        None if weights is None else np.concatenate([weights[index] for index in batch_indices]),
    )


def _plan_tasks(column_sets: Sequence[_CompatibleColumns]) -> Iterator[list[_CompatibleColumns]]:
    """Split the columns into one or more tasks of about `_VALUES_PER_TASK` values."""
    task: list[_CompatibleColumns] = []
    size = 0
    for source in column_sets:
        task.append(_CompatibleColumns(source.weight_path, source.is_encoded))
        for key, chunks in source.chunks_by_key.items():
            if size >= _VALUES_PER_TASK:
                yield [columns for columns in task if columns.chunks_by_key]
                task, size = [_CompatibleColumns(source.weight_path, source.is_encoded)], 0
            task[-1].chunks_by_key[key] = chunks
            for _, array in chunks:
                null_count = array.null_count
                size += len(array) - null_count + null_count // _NULLS_PER_VALUE
    yield task
