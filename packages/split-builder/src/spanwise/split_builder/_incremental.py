"""Planning of an incremental build, in which shards belong to groups of spans.

A group's shards depend only on its own rows. Its key identifies those rows without reading them,
so the shards that the previous build stored under the same key are the ones that it would write.
"""

import itertools
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import pyarrow as pa
import xxhash

from spanwise import core
from spanwise.core import Cache, DataError, Runner, SettledPartition, SettledSource, fingerprint
from spanwise.core.arrow.batches import make_empty_batch
from spanwise.split_builder._layout.columnar import plan_columnar_layout
from spanwise.split_builder._layout.layout import Layout
from spanwise.split_builder._layout.observer import LayoutObserver, Observations
from spanwise.split_builder._layout.planner import plan_layout
from spanwise.split_builder._rules.base import SplitRule
from spanwise.split_builder._shuffle.table_inputs import BatchTransform, make_table_inputs
from spanwise.split_builder._storage.formats import FORMATS
from spanwise.split_builder._storage.metadata import INFO_FILE, read_metadata
from spanwise.split_builder._storage.shard_writer import ShardSet, StoredShard
from spanwise.split_builder._storage.shards import check_row_count
from spanwise.split_builder._writer import DatasetWriter, SplitJob

_GROUP_BYTES = 8 << 20
"""The mean size of a group of small spans. A larger span always ends its group."""
_BYTES_PER_VALUE = 8
_MAX_INDEX_COUNT = 50_000
"""TFDS widens all indices from 100,000 on, so a build before then starts new names."""


@dataclass(frozen=True, kw_only=True)
class IncrementalBuild:
    """What `write_dataset` needs to write only the spans that changed.

    Attributes:
        span_checksums: By span, an id of the content of its files. Other spans are always written.
        previous_directory: The previous dataset. On an object store it must be the build's path.
        previous_index: The `reuse_index` of the build that wrote it.
        span_prefix: A directory that span names may start with, which must not affect the output.
        transform_key: Identifies the transform. Without it, transformed rows are always written.
        cache: Stores the per-span states that the plan needs.
    """

    span_checksums: Mapping[str, str]
    previous_directory: core.Location
    previous_index: Mapping[str, Any] = field(default_factory=dict)
    span_prefix: str = ""
    transform_key: str | None = None
    cache: Cache | None = None


def write_incrementally(
    writer: DatasetWriter,
    source: SettledSource,
    rule: SplitRule,
    transform: BatchTransform | None,
    build: IncrementalBuild,
) -> None:
    """Write the splits of `rule` with `writer`, reusing the shards of unchanged groups."""
    runner, options = writer.runner, writer.options
    rule.check(source.schema)
    schema = rule.drop_helper_columns(make_empty_batch(source.schema)).schema
    schema, rule = transform.schema if transform else schema, rule.prepared(source, runner)
    rule_keys = rule.fingerprint_spans(source, runner, build.cache)
    is_reusable = transform is None or build.transform_key is not None
    if FORMATS[options.file_format].is_columnar:
        writer.layout = plan_columnar_layout(schema)
    elif writer.layout is None and is_reusable:
        observations = _observe_rows(source, rule, rule_keys, transform, build, runner)
        writer.layout = plan_layout(
            schema, observations, float64=options.float64, pinned=writer.pinned
        )
    stored = _find_stored_sets(build, writer.layout, writer.directory.in_place)
    common_key = fingerprint(options.fingerprint(), schema, build.transform_key)
    jobs = []
    for partitions in _group_spans(source, build.span_prefix, options.shard_bytes or _GROUP_BYTES):
        rows_key = _fingerprint_rows(partitions, rule_keys, build) if is_reusable else None
        key = rows_key and fingerprint(common_key, rows_key)
        job = SplitJob(rule.names, [], schema, reuse_key=key, stored_sets=stored.get(key or "", {}))
        if not job.stored_sets:
            group = replace(source, partitions=partitions)
            inputs = make_table_inputs(group, rule.names, rule, transform, options, runner)
            job = replace(job, inputs=inputs)
        jobs.append(job)
    previous = build.previous_directory / INFO_FILE
    writer.write(jobs, fingerprint(previous.read_bytes() if previous.exists() else None))
    written_count = sum(split.num_examples for split in writer.splits.values())
    check_row_count("written or reused", written_count, source.num_rows)


def _group_spans(
    source: SettledSource, span_prefix: str, group_bytes: int
) -> Iterator[list[SettledPartition]]:
    """Yield the partitions of consecutive spans.

    Whether a span ends its group depends only on its own name and size. So a new span changes only
    the last group, and a span that leaves the window only the first.
    """
    group: list[SettledPartition] = []
    for span, members in itertools.groupby(source.partitions, lambda partition: partition.span):
        partitions = list(members)
        group += partitions
        file_sizes = {file.path: file.size for p in partitions if (file := p.input_file)}
        value_count = sum(partition.num_rows for partition in partitions) * len(source.schema)
        size = max(sum(file_sizes.values()), value_count * _BYTES_PER_VALUE)
        is_below_prefix = span_prefix and span.startswith(span_prefix)
        name = span.removeprefix(span_prefix) if is_below_prefix else span.rpartition("/")[2]
        if xxhash.xxh3_64_intdigest(os.fsencode(name)) * group_bytes < size << 64:
            yield group
            group = []
    if group or not source.partitions:
        yield group


def _fingerprint_rows(
    partitions: Sequence[SettledPartition],
    rule_keys: Mapping[str, str | None],
    build: IncrementalBuild,
) -> str | None:
    """Identify the rows of `partitions` and their splits, or return None if that is unknown."""
    keys = [
        (p.get_identity(), p.input_file and build.span_checksums.get(p.span), rule_keys[p.span])
        for p in partitions
    ]
    names = [partition.span for partition in partitions]  # Equal spans need separate shards.
    return fingerprint(names, keys) if all(map(all, keys)) else None


def _observe_rows(
    source: SettledSource,
    rule: SplitRule,
    rule_keys: Mapping[str, str | None],
    transform: BatchTransform | None,
    build: IncrementalBuild,
    runner: Runner,
) -> Observations:
    """Observe the rows that are stored. The cache has the states of unchanged spans."""
    function = _StoredRowMapper(rule, transform)
    schema, partitions = function(make_empty_batch(source.schema)).schema, []
    for partition in source.partitions:
        rule_key = rule_keys[partition.span]
        key = rule_key and fingerprint("stored rows", rule_key, build.transform_key)
        mapped = replace(source, partitions=[partition]).map_batches(
            function, schema=schema, fingerprint=key
        )
        (inner,) = mapped.plan(runner, None)
        partitions.append(replace(partition, inner=inner, schema=schema))
    rows = SettledSource(partitions, schema)
    scan = core.scan(rows, [LayoutObserver()], runner=runner, cache=build.cache, label="Observing")
    observations: Observations = scan.results()[0]
    return observations


@dataclass(frozen=True)
class _StoredRowMapper:
    rule: SplitRule
    transform: BatchTransform | None

    def __call__(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        rows = self.rule.drop_helper_columns(batch)
        if self.transform is None:
            return rows
        if not len(batch):
            return make_empty_batch(self.transform.schema)
        return self.transform(rows, self.rule.assign(batch), self.rule.names)


def _find_stored_sets(
    build: IncrementalBuild, layout: Layout | None, in_place: bool
) -> dict[str, dict[str, ShardSet]]:
    """Return, by key and split, the shards of each previous group whose files are all present."""
    directory, index = build.previous_directory, build.previous_index
    if layout is None or index.get("layout") != layout.fingerprint_encoding():
        return {}
    try:
        metadata = read_metadata(directory)
    except DataError:
        return {}
    sizes, shards = {info.base_name: info.size for info in directory.list_children()}, {}
    for split in metadata.splits.values():
        if in_place and not 0 < split.index_count < _MAX_INDEX_COUNT:
            continue
        for position, name in enumerate(metadata.get_shard_names(split.name)):
            if (info := (metadata.files or {}).get(name)) and sizes.get(name) == info.size:
                shards[name] = StoredShard(directory / name, info, split, position)
    return {
        key: {
            split: ShardSet([shards[name] for name in names], num_bytes)
            for split, (num_bytes, *names) in entries.items()
        }
        for key, entries in index["groups"].items()
        if all(name in shards for _, *names in entries.values() for name in names)
    }
