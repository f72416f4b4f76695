"""File-based sources. A `FileFormat` splits and reads one file; `FileSource` does the rest."""

import copy
import functools
import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import pyarrow as pa

from spanwise.core._accumulator import Cache
from spanwise.core._runners.base import Runner
from spanwise.core._serialization import deserialize_value, fingerprint, serialize_value
from spanwise.core._sources.base import Source
from spanwise.core._sources.file_groups import is_small_file, plan_bundles
from spanwise.core._sources.file_listing import Paths, Span, list_spans
from spanwise.core._sources.partition import Columns, Partition, PartitionMetadata, Settlement
from spanwise.core.caching import CODE_DIGEST
from spanwise.core.fs.location import File

PartitionSpec = dict[str, Any]
"""Specifies which part of a file is read, and how. It is serializable and holds no path."""

_PLAN_ENTRY = fingerprint("plan")


class FileFormat(ABC):
    """Reads one file format. A subclass is a frozen dataclass, whose fields key the cache."""

    def is_data(self, file: File) -> bool:
        """Return whether a file from a directory or wildcard is data, based on its name."""
        return True

    @abstractmethod
    def plan(self, file: File) -> list[PartitionSpec]:
        """Split `file` into one or more partitions, based only on its content and suffixes."""

    def plan_together(self, files: Sequence[File]) -> list[list[PartitionSpec]]:
        """Plan many small files. An override may defer inspecting their content to `read`."""
        return [self.plan(file) for file in files]

    @abstractmethod
    def read(
        self, file: File, spec: PartitionSpec, columns: Columns, metadata: PartitionMetadata, /
    ) -> Iterator[pa.RecordBatch]:
        """See `Partition.read`."""

    def read_together(
        self,
        partitions: Sequence["FilePartition"],
        columns: Columns,
        metadata: Sequence[PartitionMetadata],
        /,
    ) -> Iterator[pa.RecordBatch]:
        """See `Partition.read_together`. All the files are small."""
        return Partition.read_together(partitions, columns, metadata)

    def get_static_metadata(self, spec: PartitionSpec, /) -> PartitionMetadata | None:
        """See `Partition.get_static_metadata`."""
        return None

    @abstractmethod
    def settle(
        self,
        partitions: Sequence["FilePartition"],
        metadata: Sequence[PartitionMetadata],
        columns: Columns,
        /,
    ) -> Settlement:
        """See `Source.settle`. `FilePartition.replace_spec` creates a replacement partition."""

    @functools.cached_property
    def _identity(self) -> str | None:
        if not type(self).__module__.startswith("spanwise."):
            return None  # A user's format is code, which can change without its options changing.
        try:
            return fingerprint(self)
        except TypeError:
            return None


@dataclass(frozen=True)
class FilePartition(Partition):
    """The part of `file` that `part` specifies."""

    format: FileFormat
    file: File
    part: PartitionSpec
    span: str = ""

    def replace_spec(self, **changes: Any) -> "FilePartition":
        """Return a copy whose `part` is updated with `changes`."""
        return replace(self, part=self.part | changes)

    def read(self, columns: Columns, metadata: PartitionMetadata) -> Iterator[pa.RecordBatch]:
        try:
            yield from self.format.read(self.file, self.part, columns, metadata)
        except Exception:
            # A file that is being rewritten appears corrupt, so report the modification instead.
            self.file.check_unchanged()
            raise
        self.file.check_unchanged()

    @classmethod
    def read_together(
        cls, partitions: Sequence[Self], columns: Columns, metadata: Sequence[PartitionMetadata]
    ) -> Iterator[pa.RecordBatch]:
        def get_format_id(pair: tuple[Self, PartitionMetadata]) -> int | None:
            return id(pair[0].format) if is_small_file(pair[0].file) else None

        pairs = zip(partitions, metadata, strict=True)
        for format_id, group in itertools.groupby(pairs, get_format_id):
            members, entries = zip(*group, strict=True)
            reader = members[0].format if format_id and len(members) > 1 else Partition
            yield from reader.read_together(members, columns, entries)

    @property
    def input_file(self) -> File:
        return self.file

    def get_identity(self) -> str | None:
        return self._identity

    @functools.cached_property
    def _identity(self) -> str | None:
        format_id = self.format._identity
        try:
            return format_id and fingerprint(format_id, _get_suffixes(self.file), self.part)
        except TypeError:
            return None

    def get_static_metadata(self) -> PartitionMetadata | None:
        return self.format.get_static_metadata(self.part)


class FileSource(Source):
    """Files of one format, listed again for each scan. See `list_spans` for the arguments."""

    _excluded_spans: frozenset[str] = frozenset()

    def __init__(
        self, path: Paths, format: FileFormat, *, filesystem: Any = None, window: int | None = None
    ) -> None:
        self.path, self.format, self.filesystem, self.window = path, format, filesystem, window

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.path!r})"

    def spans(self) -> list[Span]:
        """List the files that currently match the path."""
        is_data = self.format.is_data
        return list_spans(self.path, self.filesystem, window=self.window, is_data=is_data)

    def exclude_spans(self, names: Iterable[str]) -> Self:
        """Return a copy that never opens the files of the spans `names`."""
        source = copy.copy(self)
        source._excluded_spans = self._excluded_spans.union(names)
        return source

    def plan(self, runner: Runner, cache: Cache | None) -> Sequence[FilePartition]:
        spans = [span for span in self.spans() if span.name not in self._excluded_spans]
        names = [span.name for span in spans for _ in span.files]
        files = [file for span in spans for file in span.files]
        plan_files = functools.partial(_plan_files, self.format, cache)
        plans = runner.map(plan_files, [files[bundle] for bundle in plan_bundles(names, files)])
        return [
            FilePartition(self.format, file, spec, span)
            for span, file, specs in zip(names, files, itertools.chain(*plans), strict=True)
            for spec in specs
        ]

    def settle(
        self, partitions: Sequence[Any], metadata: Sequence[PartitionMetadata], columns: Columns
    ) -> Settlement:
        return self.format.settle(partitions, metadata, columns)


def _get_suffixes(file: File) -> list[str]:
    return [suffix for suffix in file.name.lower().split(".")[1:][-2:] if suffix.isalnum()]


def _plan_files(
    format: FileFormat, cache: Cache | None, files: list[File]
) -> list[list[PartitionSpec]]:
    """Return the partition specs of each file, from the cache if possible."""

    def compute_plans() -> list[list[PartitionSpec]]:
        return format.plan_together(files) if len(files) > 1 else [format.plan(files[0])]

    content_id = cache and format._identity and cache.content_id(*files)
    if not (cache and content_id):
        return compute_plans()
    group = fingerprint(CODE_DIGEST, content_id, format._identity, list(map(_get_suffixes, files)))
    if entries := cache.load(group, [_PLAN_ENTRY]):
        return list(deserialize_value(entries[_PLAN_ENTRY]))
    plans = compute_plans()
    for file in files:
        file.check_unchanged()
    if cache.content_id(*files) == content_id:
        cache.store(group, {_PLAN_ENTRY: serialize_value(plans)})
    return plans
