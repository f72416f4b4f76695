"""The writer of a dataset: encodes splits into runs, merges them, and writes the shards."""

import functools
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import pyarrow as pa

from spanwise.core import DataError, Runner, fingerprint, report_notice
from spanwise.core.sorting import (
    DuplicateKeyError,
    Run,
    SortedRecords,
    SpillManager,
    merge_sorted_runs,
)
from spanwise.split_builder._examples.spool import unify_schemas
from spanwise.split_builder._features.base import Feature
from spanwise.split_builder._features.tfds_json import to_json
from spanwise.split_builder._layout.columnar import plan_columnar_layout
from spanwise.split_builder._layout.layout import Layout
from spanwise.split_builder._layout.observer import LayoutObserver, Observations
from spanwise.split_builder._layout.planner import plan_layout
from spanwise.split_builder._shuffle.encoder import (
    EncodeResult,
    InputEncoder,
    infer_layout_and_encode,
)
from spanwise.split_builder._shuffle.inputs import ShuffleInput
from spanwise.split_builder._shuffle.keyed_inputs import KeyedInput, make_duplicate_error
from spanwise.split_builder._storage.directory import DatasetDirectory
from spanwise.split_builder._storage.formats import FORMATS, FRAMING_BYTES
from spanwise.split_builder._storage.metadata import (
    DatasetInfo,
    FileInfo,
    SplitInfo,
    serialize_metadata,
)
from spanwise.split_builder._storage.options import DatasetOptions
from spanwise.split_builder._storage.shard_writer import ShardSet, ShardWriter
from spanwise.split_builder._storage.shards import check_row_count

type _Output = tuple[int, str]
"""The index of a job, and one of its splits."""


@dataclass(frozen=True)
class SplitJob:
    """The inputs of one split, or of all splits of a rule."""

    splits: Sequence[str]
    inputs: Sequence[ShuffleInput]
    schema: pa.Schema
    shard_lengths: Sequence[int] | None = None
    """Overrides the lengths that the options give."""
    reuse_key: str | None = None
    """Identifies the rows in an incremental build, whose jobs all have the same splits."""
    stored_sets: Mapping[str, ShardSet] = field(default_factory=dict)
    """By split, the shards of a previous dataset that take the place of `inputs`."""

    @property
    def keyed_inputs(self) -> list[KeyedInput]:
        return [entry for entry in self.inputs if isinstance(entry, KeyedInput)]


@dataclass
class DatasetWriter:
    """Writes jobs to `directory`, and publishes them as a dataset."""

    directory: DatasetDirectory
    spill: SpillManager
    runner: Runner
    options: DatasetOptions
    declared: Mapping[str, Feature]
    layout: Layout | None
    pinned: Mapping[str, Any] | None

    def __post_init__(self) -> None:
        self.splits: dict[str, SplitInfo] = {}
        self._framed = FORMATS[self.options.file_format].uses_framed_records
        self._is_columnar = FORMATS[self.options.file_format].is_columnar
        self._shards: list[FileInfo] = []
        self._rows_read = self._rows_reused = 0
        self._reuse_index: dict[str, dict[str, list[Any]]] = {}

    def write(self, jobs: Sequence[SplitJob], series_key: str | None = None) -> None:
        """Write the shards of `jobs`. The first call freezes the features.

        An incremental build passes a `series_key`, which no previous build has used.
        """
        inputs = [entry for job in jobs for entry in job.inputs]
        schemas = [schema for schema, _ in itertools.groupby(job.schema for job in jobs)]
        self.layout, results = self._encode_inputs(inputs, schemas)
        runs: dict[_Output, list[Run]] = {
            (i, s): [] for i, job in enumerate(jobs) for s in job.splits
        }
        job_indices = [index for index, job in enumerate(jobs) for _ in job.inputs]
        for index, entry, result in zip(job_indices, inputs, results, strict=True):
            for name, split_runs in zip(entry.splits, result.runs or (), strict=True):
                runs[index, name] += split_runs
        rows_read = sum(result.row_count for result in results)
        if rows_read and not len(self.layout.schema):
            raise DataError("the examples have no features, and TFDS cannot load such a dataset")
        sorted_count = sum(run.num_rows for run in itertools.chain(*runs.values()))
        check_row_count("sorted", sorted_count, rows_read)
        records = self._merge_runs(jobs, runs)
        if not self.options.ignore_duplicates:
            check_row_count("merged", sum(map(len, records.values())), rows_read)

        sets_by_split: dict[str, list[ShardSet]] = {}
        for (index, name), ordered in records.items():
            shard_set = jobs[index].stored_sets.get(name) or self._cut_shards(ordered, jobs[index])
            sets_by_split.setdefault(name, []).append(shard_set)
        key = self._compute_content_key(jobs, self.layout, results, series_key)
        shard_writer = ShardWriter(
            self.directory, self.options, self.layout.codec, self.runner, key, bool(series_key)
        )
        splits, files = shard_writer.write_splits(sets_by_split)
        self.splits |= splits
        self._shards += files
        self._rows_read += rows_read
        if series_key:
            self._record_reusable_shards(jobs, sets_by_split)

    def publish(self, split_names: Sequence[str]) -> DatasetInfo:
        """Write the metadata, listing `split_names` in order, and replace any previous dataset."""
        assert self.layout is not None
        splits = {name: self.splits[name] for name in split_names}
        shards = sorted(self._shards, key=lambda shard: shard.name)
        in_place = self.directory.in_place
        metadata = serialize_metadata(self.options, self.layout, splits.values(), shards, in_place)
        self.directory.publish(shards, metadata)
        files = (*shards, *itertools.starmap(FileInfo.from_content, metadata.items()))
        index = (
            {"layout": self.layout.fingerprint_encoding(), "groups": self._reuse_index}
            if self._reuse_index
            else {}
        )
        info = DatasetInfo(
            splits,
            files,
            self.layout,
            self._rows_read + self._rows_reused,
            self._rows_reused,
            index,
        )
        for name in () if self._is_columnar else info.empty_splits:
            report_notice(f"Split {name!r} is empty, so TFDS will not list it.")
        return info

    def _encode_inputs(
        self, inputs: Sequence[ShuffleInput], schemas: Sequence[pa.Schema]
    ) -> tuple[Layout, list[EncodeResult]]:
        """Return the layout of all splits so far, and the encoded `inputs`."""
        prefix, in_place = f"examples-{len(self.splits)}", self.directory.in_place
        make_encoder = functools.partial(InputEncoder, self.spill, prefix, self._framed, in_place)
        if self._is_columnar:
            columnar_layout = self._plan_columns(schemas)
            return columnar_layout, make_encoder(columnar_layout).encode(inputs, self.runner)
        inferred = ([f for f in s if f.name not in self.declared] for s in schemas)
        schema, float64 = unify_schemas(map(pa.schema, inferred)), self.options.float64
        plan = functools.partial(plan_layout, schema, float64=float64, declared=self.declared)
        if (layout := self.layout) is None:
            plan = functools.partial(plan, pinned=self.pinned)
            if len(schema):
                return infer_layout_and_encode(inputs, schema, plan, make_encoder, self.runner)
            layout = plan(LayoutObserver().result(LayoutObserver().create()))
        if new_names := set(schema.names) - set(layout.schema.names):
            raise _make_frozen_error(f"{min(new_names)!r} is new")
        if not self.splits or not len(schema):
            return layout, make_encoder(layout).encode(inputs, self.runner)
        pinned, residual_keys = layout.to_json(), layout.residual_keys

        def plan_next(observations: Observations) -> Layout:
            return replace(plan(observations, pinned=pinned), residual_keys=residual_keys)

        new, results = infer_layout_and_encode(inputs, schema, plan_next, make_encoder, self.runner)
        if new.misfits:
            raise _make_frozen_error(new.misfits[0].message)
        if inexact_keys := set(new.rounded) - residual_keys:
            raise _make_frozen_error(f"{min(inexact_keys)!r} was float32, and now needs float64")
        schema = unify_schemas([layout.schema, new.schema])
        rounded = tuple(dict.fromkeys(layout.rounded + new.rounded))
        has_nulls = layout.has_nested_nulls or new.has_nested_nulls
        return replace(layout, schema=schema, rounded=rounded, has_nested_nulls=has_nulls), results

    def _plan_columns(self, schemas: Sequence[pa.Schema]) -> Layout:
        known = [self.layout.schema] if self.layout else []
        inferred = ([f for f in s if f.name not in self.declared] for s in (*known, *schemas))
        layout = plan_columnar_layout(unify_schemas(map(pa.schema, inferred)), self.declared)
        for column in layout.schema if self.splits else ():
            if column not in known[0]:
                raise _make_frozen_error(f"{column.name!r} now has the type {column.type}")
        return layout

    def _merge_runs(
        self, jobs: Sequence[SplitJob], runs: Mapping[_Output, list[Run]]
    ) -> dict[_Output, SortedRecords]:
        is_keyed = any(job.keyed_inputs for job in jobs)
        policy: Any = (
            ("drop" if self.options.ignore_duplicates else "raise") if is_keyed else "keep"
        )
        try:
            merged = merge_sorted_runs(list(runs.values()), self.spill, self.runner, policy)
        except DuplicateKeyError as error:
            job_index, _ = list(runs)[error.group]
            raise make_duplicate_error(
                jobs[job_index].keyed_inputs, error.key, self.runner
            ) from None
        return dict(zip(runs, merged, strict=True))

    def _compute_content_key(
        self,
        jobs: Sequence[SplitJob],
        layout: Layout,
        results: Sequence[EncodeResult],
        series_key: str | None,
    ) -> str:
        """Identify the shards before they are written. The rows count only on an object store."""
        features, lengths = to_json(layout.codec.features), [job.shard_lengths for job in jobs]
        digest = sum(result.digest for result in results) % 2**64
        options = self.options.fingerprint()
        return fingerprint(options, features, layout.schema, lengths, digest, series_key)

    def _cut_shards(self, records: SortedRecords, job: SplitJob) -> ShardSet:
        """Apply `max_examples_per_split`, and divide `records` into shards."""
        max_examples, lengths = self.options.max_examples_per_split, job.shard_lengths
        if max_examples is not None and max_examples < len(records):
            (records,) = records.split_by_lengths([max_examples])
        num_bytes = records.compute_size() - self._framed * FRAMING_BYTES * len(records)
        if lengths is None or not len(records):
            lengths = self.options.compute_shard_lengths(len(records), num_bytes)
        return ShardSet(records.split_by_lengths(lengths), num_bytes)

    def _record_reusable_shards(
        self, jobs: Sequence[SplitJob], sets_by_split: Mapping[str, Sequence[ShardSet]]
    ) -> None:
        for name, sets in sets_by_split.items():
            split = self.splits[name]
            file_names = iter(split.get_shard_names(self.options.name, self.options.file_format))
            for job, shard_set in zip(jobs, sets, strict=True):
                entry = [shard_set.num_bytes, *itertools.islice(file_names, len(shard_set.shards))]
                if job.reuse_key:
                    self._reuse_index.setdefault(job.reuse_key, {})[name] = entry
                if job.stored_sets:
                    self._rows_reused += sum(map(len, shard_set.shards))


def _make_frozen_error(problem: str) -> DataError:
    return DataError(
        f"the features were frozen when the first split was written, but {problem}; "
        "declare them, or submit every split before calling result()"
    )
