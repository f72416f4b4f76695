"""The cache keys of read tasks, and the cached metadata of their partitions."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

from spanwise.core._accumulator import Cache
from spanwise.core._errors import DataError
from spanwise.core._runners.base import Runner
from spanwise.core._runners.local import MetadataRunner
from spanwise.core._serialization import deserialize_value, fingerprint, serialize_value
from spanwise.core._sources.partition import Columns, Partition, PartitionMetadata
from spanwise.core.caching import CODE_DIGEST
from spanwise.core.fs.location import File


@dataclass(frozen=True)
class ReadTask:
    """One partition or bundle, with the ID of its files' content at the start of the scan."""

    partitions: Sequence[Partition]
    content_id: str | None = None
    key: str | None = None
    """Identifies the content and how it is read. None disables caching."""
    metadata: Sequence[PartitionMetadata] = ()
    """One entry for each partition; empty while unknown."""

    @property
    def files(self) -> list[File]:
        return [file for partition in self.partitions if (file := partition.input_file)]

    @property
    def spans(self) -> list[str]:
        return list(dict.fromkeys(partition.span for partition in self.partitions))

    @property
    def depends_on_columns(self) -> bool:
        """Whether reading more columns may change the skipped rows or the batch boundaries."""
        return len(self.partitions) > 1 or any(entry.set_aside for entry in self.metadata)


class PartitionMetadataCache:
    """Loads and stores the metadata of partitions that are read with one set of `columns`."""

    def __init__(self, columns: Columns, cache: Cache | None) -> None:
        self.columns, self._cache = columns, cache
        self._entry_name = fingerprint("metadata", None if columns is None else list(columns))

    def make_tasks(self, bundles: Sequence[Sequence[Partition]], runner: Runner) -> list[ReadTask]:
        """Return a task for each bundle, with its key and any metadata known without a read."""
        groups = itertools.groupby(map(ReadTask, bundles), lambda task: list(map(id, task.files)))
        tasks_by_file = [list(tasks) for _, tasks in groups]
        if self._cache and all(tasks[0].files for tasks in tasks_by_file):
            return [
                *itertools.chain(*MetadataRunner(runner).map(self._look_up_tasks, tasks_by_file))
            ]
        return [*itertools.chain(*map(self._look_up_tasks, tasks_by_file))]

    def _look_up_tasks(self, tasks: Sequence[ReadTask]) -> list[ReadTask]:
        """Fill in the key and metadata of `tasks`, which all read the same files."""
        cache, files = self._cache, tasks[0].files
        get_content_id = functools.cache(lambda: cache.content_id(*files) if cache else None)
        results = []
        for task in tasks:
            identities = [p.get_identity() for p in task.partitions] if cache and files else [None]
            if all(identities) and (content_id := get_content_id()):
                key = fingerprint(CODE_DIGEST, content_id, identities)
                task = ReadTask(task.partitions, content_id, key)
            results.append(replace(task, metadata=self._load_metadata(task)))
        return results

    def _load_metadata(self, task: ReadTask) -> list[PartitionMetadata]:
        static_metadata = [entry for p in task.partitions if (entry := p.get_static_metadata())]
        if len(static_metadata) == len(task.partitions):
            return static_metadata
        if self._cache and task.key:
            for data in self._cache.load(_get_group(task.key), [self._entry_name]).values():
                return [PartitionMetadata(**fields) for fields in deserialize_value(data)]
        return []

    def check_content(self, task: ReadTask) -> None:
        """After a read, raise `DataError` unless the files still match `task.content_id`."""
        files = task.files
        if self._cache and task.key and self._cache.content_id(*files) != task.content_id:
            for file in files:
                file.check_unchanged()
            name = files[0] if len(files) == 1 else f"one of {files[0]} to {files[-1]}"
            raise DataError(
                f"{name} changed while it was being read; run again once it is complete"
            )

    def store_metadata(self, task: ReadTask, metadata: Sequence[PartitionMetadata]) -> ReadTask:
        """Cache `metadata` from a read that passed `check_content`, and add it to `task`."""
        if self._cache and task.key:
            data = serialize_value(list(map(vars, metadata)))
            self._cache.store(_get_group(task.key), {self._entry_name: data})
        return replace(task, metadata=metadata)

    def get_state_key(self, task: ReadTask) -> str | None:
        """Return the key of the task's states. It includes the columns only if they matter."""
        if task.key and task.depends_on_columns:
            return fingerprint(task.key, self._entry_name)
        return task.key


def fingerprint_partition(partition: Partition, cache: Cache | None) -> str | None:
    """Return a cache group for results that depend only on the rows of `partition`, or None."""
    file = partition.input_file
    if not (cache and file):
        return None
    keys = partition.get_identity(), cache.content_id(file)
    return fingerprint("partition", CODE_DIGEST, keys) if all(keys) else None


def _get_group(task_key: str) -> str:
    return fingerprint(task_key, "metadata")
