"""The builder of a dataset from tables, generators and Beam."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa

from spanwise.core import (
    ConfigError,
    LocalRunner,
    PathLike,
    Runner,
    Source,
    as_source,
    conform_batch,
)
from spanwise.core.arrow.batches import make_empty_batch
from spanwise.core.sorting import SpillManager
from spanwise.split_builder._beam_splits import BeamSplits, PipelineProxy, is_beam_input
from spanwise.split_builder._examples.checkpoint import ShardGenerator, spool_shards
from spanwise.split_builder._examples.spool import Chunk, Spooler, unify_schemas
from spanwise.split_builder._features.base import Feature
from spanwise.split_builder._features.root import to_root_feature
from spanwise.split_builder._incremental import IncrementalBuild, write_incrementally
from spanwise.split_builder._layout.layout import Layout
from spanwise.split_builder._rules.base import SplitRule, check_split_name
from spanwise.split_builder._rules.hash import HashRule
from spanwise.split_builder._rules.overrides import spread_frequent_rows
from spanwise.split_builder._rules.source import SourceSplit
from spanwise.split_builder._shuffle.keyed_inputs import KeyOrder, make_keyed_inputs, select_order
from spanwise.split_builder._shuffle.table_inputs import (
    BatchTransform,
    make_table_inputs,
    resolve_schema,
)
from spanwise.split_builder._storage.directory import DatasetDirectory
from spanwise.split_builder._storage.formats import FORMATS
from spanwise.split_builder._storage.metadata import DatasetInfo, SplitInfo
from spanwise.split_builder._storage.options import DatasetOptions
from spanwise.split_builder._writer import DatasetWriter, SplitJob


@dataclass(frozen=True)
class SplitInfoFuture:
    """A submitted split."""

    result: Callable[[], SplitInfo]
    """Writes all splits that are ready, and returns the `SplitInfo` of this one."""


class SplitBuilder:
    """Builds one dataset at `path` from the submitted splits.

    Call `finish`, or use a `with` block, which publishes the dataset on success and sets `info`.

    Args:
        features: Declares some or all columns, as a dict or a `Sequence` of one. The others are
            inferred from the splits that were submitted before the first result is requested.
        options: The options as one object. Its fields are also accepted as keyword arguments.
        runner: Runs the shuffle and writes the shards.
        beam_runner, beam_options: The runner and options of the pipeline for Beam splits.
        layout, pinned, metadata_directory: As in `write_dataset`.
    """

    info: DatasetInfo | None = None

    def __init__(
        self,
        path: PathLike,
        *,
        features: Feature | Mapping[str, Any] | None = None,
        options: DatasetOptions | None = None,
        runner: Runner | None = None,
        beam_runner: Any = None,
        beam_options: Any = None,
        layout: Layout | None = None,
        pinned: Mapping[str, Any] | None = None,
        metadata_directory: PathLike | None = None,
        **overrides: Any,
    ) -> None:
        if unknown := overrides.keys() - DatasetOptions.__dataclass_fields__.keys():
            names = ", ".join(DatasetOptions.__dataclass_fields__)
            raise ConfigError(f"{min(unknown)} is not an option; the options are {names}")
        if overrides.get("incremental"):
            raise ConfigError("incremental is an option of the command and of pipeline.prepare")
        self.options = replace(options or DatasetOptions(), **overrides)
        FORMATS[self.options.file_format].import_library()
        self._declared = to_root_feature({} if features is None else features)
        self._runner = runner or LocalRunner()
        self._beam = BeamSplits(beam_runner, beam_options)
        self._names: list[str] = []
        self._ready_jobs: list[SplitJob] = []
        self._is_open = True
        with contextlib.ExitStack() as stack:
            self._directory = DatasetDirectory(path, metadata_directory)
            stack.callback(self._directory.close)
            scratch = stack.enter_context(self._runner.scratch())
            self._spill = SpillManager(scratch, self.options.memory_bytes, self._runner)
            self._resources = stack.pop_all()
        self._writer = DatasetWriter(
            self._directory, self._spill, self._runner, self.options, self._declared, layout, pinned
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, *error: object) -> None:
        if error_type is None:
            self.finish()
        self.close()

    def submit_split_generation(self, split_name: str, generator: Any) -> SplitInfoFuture:
        """Add a split from a table, a source, or `(key, example)` pairs, which may come from Beam.

        An iterable is consumed immediately. A Beam input is a `PTransform` or `PCollection`.
        """
        if _is_table(generator):
            return self.submit_table(generator, split_name)[split_name]
        with self._register_splits([split_name]):
            if is_beam_input(generator):
                index_file = self._directory.scratch / f"beam-{len(self._names)}"
                self._beam.add_split(split_name, generator, self._declared, index_file)
            elif _is_iterable(generator):
                self._add_iterable(split_name, generator)
            else:
                raise ConfigError(
                    f"split {split_name!r} must be a table, a source, an iterable of examples, "
                    f"a PTransform or a PCollection, not a {type(generator).__name__}"
                )
        return self._make_future(split_name)

    def submit_shard_based_generation(
        self,
        split_name: str,
        example_gen_per_shard: Sequence[ShardGenerator],
        *,
        resume: bool = False,
    ) -> SplitInfoFuture:
        """Add a split with one shard per function, which contains the examples that it yields.

        The functions run on the runner. With `resume`, a failed build keeps its finished shards for
        the next build. The caller must ensure that their input data has not changed.
        """
        with self._register_splits([split_name]):
            limit, generators = self.options.max_examples_per_split, list(example_gen_per_shard)
            if not all(map(callable, generators)):
                raise ConfigError("example_gen_per_shard must contain one function per shard")
            if self.options.shard_bytes or self.options.num_shards not in (None, len(generators)):
                raise ConfigError("each function makes one shard; omit num_shards and shard_bytes")
            directory = self._directory.checkpoints if resume else self._directory.scratch
            shards = spool_shards(
                split_name, generators, self._declared, limit, directory, self._runner, resume
            )
            job = self._make_keyed_job(split_name, list(itertools.chain(*shards)), "arrival")
            row_offsets = np.cumsum([0, *(entry.row_count for entry in job.keyed_inputs)])
            ends = row_offsets[np.cumsum([0, *map(len, shards)])].clip(0, limit)
            self._ready_jobs.append(replace(job, shard_lengths=np.diff(ends).tolist()))
        return self._make_future(split_name)

    def submit_table(
        self,
        data: Any,
        into: str | SplitRule,
        transform: BatchTransform | None = None,
        *,
        detect_frequent_rows: bool = False,
    ) -> dict[str, SplitInfoFuture]:
        """Add a table or source as the split named `into`, or as the splits of the rule `into`."""
        if isinstance(into, SourceSplit):
            data, into = into.apply(as_source(data).settled(runner=self._runner))
        elif isinstance(into, SplitRule) and _is_iterable(data):
            with self._close_on_error():
                data = self._spool_table(data)
        names, rule = (into.names, into) if isinstance(into, SplitRule) else ((into,), None)
        with self._register_splits(names):
            if not _is_table(data):
                raise ConfigError(f"expected a table or a source, not a {type(data).__name__}")
            source, schema = resolve_schema(data, self._runner)
            if rule is not None:
                rule.check(schema)
                schema = rule.drop_helper_columns(make_empty_batch(schema)).schema
                if detect_frequent_rows and isinstance(rule, HashRule):
                    source, rule = spread_frequent_rows(source, rule, self._runner)
                rule = rule.prepared(source, self._runner)
            inputs = make_table_inputs(source, names, rule, transform, self.options, self._runner)
            schema = transform.schema if transform else schema
            self._ready_jobs.append(SplitJob(names, inputs, schema))
        return {name: self._make_future(name) for name in names}

    def write_spans(
        self,
        data: Any,
        rule: SplitRule,
        transform: BatchTransform | None,
        incremental: IncrementalBuild,
    ) -> None:
        """Write the splits of `rule` as shards that belong to the spans of `data`."""
        with self._register_splits(rule.names):
            source = as_source(data).settled(runner=self._runner)
            write_incrementally(self._writer, source, rule, transform, incremental)

    @contextlib.contextmanager
    def maybe_beam_pipeline(self) -> Iterator[PipelineProxy]:
        """Open a block whose Beam splits, if any, share one pipeline that runs on exit."""
        with self._close_on_error(), self._beam.open_pipeline() as proxy:
            yield proxy

    @property
    def beam_pipeline(self) -> Any:
        """The pipeline of the enclosing `maybe_beam_pipeline()` block, created lazily."""
        return self._beam.get_pipeline()

    def finish(self) -> DatasetInfo:
        """Write the remaining splits and the metadata, and replace any previous dataset."""
        if self.info is None:
            with self._close_on_error():
                if not self._names:
                    raise ConfigError("a dataset needs at least one split")
                for name in self._names:
                    self._get_result(name)
                self.info = self._writer.publish(self._names)
            self.close()
        return self.info

    def close(self) -> None:
        """Release all resources, and discard everything that is not published."""
        self._is_open, self._ready_jobs = False, []
        self._resources.close()

    @contextlib.contextmanager
    def _close_on_error(self) -> Iterator[None]:
        """Close the builder on any error, so that an incomplete split is never published."""
        if not self._is_open:
            raise ConfigError("this builder has finished or failed; create a new one")
        try:
            yield
        except BaseException:
            self.close()
            raise

    @contextlib.contextmanager
    def _register_splits(self, names: Sequence[str]) -> Iterator[None]:
        with self._close_on_error():
            for name in names:
                check_split_name(name)
                # Some filesystems ignore case.
                if name.lower() in map(str.lower, self._names):
                    raise ConfigError(f"there is already a split named {name!r}")
                self._names.append(name)
            yield

    def _add_iterable(self, name: str, examples: Iterable[Any]) -> None:
        prefix = self._spill.directory / f"spool-{len(self._names)}"
        check_keys = functools.partial(select_order, name, self.options, True)
        spooler = Spooler(name, self._declared, prefix, self._spill, check_keys=check_keys)
        spooler.extend(itertools.islice(examples, self.options.max_examples_per_split))
        self._add_chunks(name, spooler.finish(), is_ordered=True)

    def _spool_table(self, examples: Iterable[Any]) -> Source:
        """Return `examples` as a source. A rule splits by values, so any keys are not used."""
        prefix = self._spill.directory / f"spool-{len(self._names)}"
        spooler = Spooler("all", self._declared, prefix, self._spill)
        spooler.extend(examples)
        chunks = spooler.finish()
        schema = unify_schemas(chunk.schema for chunk in chunks)

        def read_chunks() -> Iterator[pa.RecordBatch]:
            for chunk in chunks:
                yield conform_batch(chunk.load().batch, schema)
                chunk.release(self._spill)

        return as_source(pa.RecordBatchReader.from_batches(schema, read_chunks()))

    def _add_chunks(self, name: str, chunks: Sequence[Chunk], is_ordered: bool) -> None:
        key_types = {key_type for chunk in chunks for key_type in chunk.key_types}
        order = select_order(name, self.options, is_ordered, key_types)
        self._ready_jobs.append(self._make_keyed_job(name, chunks, order))

    def _make_keyed_job(self, name: str, chunks: Sequence[Chunk], order: KeyOrder) -> SplitJob:
        drop = self.options.ignore_duplicates
        inputs = make_keyed_inputs(name, chunks, order, drop, self._spill, self._runner)
        return SplitJob([name], inputs, unify_schemas(chunk.schema for chunk in chunks))

    def _make_future(self, name: str) -> SplitInfoFuture:
        return SplitInfoFuture(functools.partial(self._get_result, name))

    def _get_result(self, name: str) -> SplitInfo:
        if name in self._writer.splits:
            return self._writer.splits[name]
        with self._close_on_error():
            for beam_split, chunks in self._beam.pop_finished_splits():
                self._add_chunks(beam_split, chunks, is_ordered=False)
        if self._beam.is_pending(name):
            raise ConfigError(
                f"split {name!r} has no result until its Beam pipeline has run; "
                "call result() after the `maybe_beam_pipeline()` block"
            )
        with self._close_on_error():
            jobs, self._ready_jobs = self._ready_jobs, []
            self._writer.write(jobs)
        return self._writer.splits[name]


def _is_table(data: Any) -> bool:
    return isinstance(data, Source | Mapping) or hasattr(data, "__arrow_c_stream__")


def _is_iterable(data: Any) -> bool:
    return isinstance(data, Iterable) and not (isinstance(data, str | bytes) or _is_table(data))
