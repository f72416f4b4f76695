"""Keeps the batches of a source's first pass, so that later passes do not parse its files again."""

import contextlib
import itertools
import shutil
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from spanwise.core._runners.base import Runner
from spanwise.core.arrow.memo import get_batch_memo
from spanwise.core.fs.location import Location

_MEMORY_BYTES = 64 << 20
_SPILL_BYTES = 2 << 30
"""More would no longer stay in the page cache, and a disk is not much faster than the parser."""
_COLUMN_OVERHEAD_BYTES = 512

active_batch_cache: ContextVar["BatchCache | None"] = ContextVar("batch_cache", default=None)


@dataclass(frozen=True)
class _SpilledBatch:
    """A file of two IPC streams: a batch, and its memo."""

    file: Location

    def save(self, batch: pa.RecordBatch) -> None:
        with self.file.create() as stream:
            for part in (batch, pa.record_batch(get_batch_memo(batch))):
                with pa.ipc.new_stream(stream, part.schema) as writer:
                    writer.write_batch(part)

    def load(self) -> pa.RecordBatch:
        with self.file.open() as stream:
            content = pa.BufferReader(stream.read_buffer())
        (batch,), (memo,) = (list(pa.ipc.open_stream(content)) for _ in range(2))
        get_batch_memo(batch).update(
            zip(memo.schema.names, map(np.asarray, memo.columns), strict=True)
        )
        return batch


class BatchCache:
    """Holds batches in memory, and then in scratch files, each up to a budget. Thread-safe."""

    def __init__(self, create_directory: Callable[[], Location]) -> None:
        self._create_directory, self._lock = create_directory, threading.Lock()
        self._directory: Location | None = None
        self._memory_bytes, self._spill_bytes = _MEMORY_BYTES, _SPILL_BYTES
        self._file_indices = itertools.count()
        self._entries: dict[Hashable, list[pa.RecordBatch | _SpilledBatch]] = {}

    def record_batches(
        self, key: Hashable, batches: Iterable[pa.RecordBatch], is_reusable: Callable[[], bool]
    ) -> Iterator[pa.RecordBatch]:
        """Yield `batches`, and keep them under `key` if all fit and then `is_reusable()`."""
        stored, has_capacity = [], key not in self._entries
        for batch in batches:
            yield batch  # First, so that the consumer fills in its memo.
            if has_capacity := has_capacity and (entry := self._store_batch(batch)) is not None:
                stored.append(entry)
        if has_capacity and is_reusable():
            self._entries[key] = stored

    def find_batches(self, key: Hashable) -> Iterator[pa.RecordBatch] | None:
        """Return the batches that were recorded under `key`, if any."""
        if (stored := self._entries.get(key)) is None:
            return None
        return (entry.load() if isinstance(entry, _SpilledBatch) else entry for entry in stored)

    def _store_batch(self, batch: pa.RecordBatch) -> pa.RecordBatch | _SpilledBatch | None:
        size = batch.get_total_buffer_size() + _COLUMN_OVERHEAD_BYTES * batch.num_columns
        size += sum(array.nbytes for array in get_batch_memo(batch).values())
        with self._lock:
            if size <= self._memory_bytes:
                self._memory_bytes -= size
                return batch
            if self._directory is None and size <= self._spill_bytes:
                self._directory = self._create_directory()
                self._spill_bytes = min(self._spill_bytes, _get_spare_bytes(self._directory))
            if self._directory is None or size > self._spill_bytes:
                return None
            self._spill_bytes -= size
            spilled = _SpilledBatch(self._directory / f"batch-{next(self._file_indices)}")
        spilled.save(batch)
        return spilled


def _get_spare_bytes(directory: Location) -> int:
    """The shuffle needs most of the disk, and remote storage is slower than the parser."""
    return shutil.disk_usage(directory.path).free // 4 if directory.is_local else 0


@contextlib.contextmanager
def cache_batches(runner: Runner) -> Iterator[None]:
    """Within the block, a settled source reuses the batches that were read to settle it.

    It has no effect unless the tasks of `runner` run in this process. An enclosing
    block's cache stays in use.
    """
    with contextlib.ExitStack() as stack:
        if runner.shares_memory and not active_batch_cache.get():
            cache = BatchCache(lambda: stack.enter_context(runner.scratch()))
            stack.callback(active_batch_cache.reset, active_batch_cache.set(cache))
        yield
