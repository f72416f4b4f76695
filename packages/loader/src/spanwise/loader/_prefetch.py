"""One pass over an epoch, on two thread pools: one reads windows, the other builds batches.

A window is a set of blocks whose rows are shuffled together; see `_order/shuffle.py`.
"""

import collections
import itertools
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import Any

import numpy as np

from spanwise.loader._batches.builder import BatchBuilder
from spanwise.loader._indices import Indices, group_indices, sort_by_group
from spanwise.loader._order.schedule import Schedule
from spanwise.loader._order.shuffle import EpochOrder, WindowRows
from spanwise.loader._storage.dataset import Dataset
from spanwise.loader._storage.rows import StoredRows, merge_rows

_READ_TASK_BYTES = 8 << 20
_BUILD_TASK_BYTES = 16 << 20
_MAX_STEPS_PER_TASK = 256
_REMOTE_READ_THREADS = 16


class _Window:
    """The rows that this worker requires of one window, as the results of several read tasks.

    Each task returns its rows in epoch order. A range of the window is therefore a merge of one
    slice of each result, and the window is never copied as a whole.
    """

    def __init__(self, dataset: Dataset, window_rows: WindowRows, executor: Executor) -> None:
        self._task_ids = window_rows.byte_offsets // _READ_TASK_BYTES
        self._results = {
            task_id: executor.submit(dataset.read_rows, window_rows.rows[indices])
            for task_id, indices in group_indices(self._task_ids).items()
        }
        self._task_offsets = np.zeros(max(self._results) + 1, np.int64)

    def __len__(self) -> int:
        return len(self._task_ids)

    def pop_rows(self, row_count: int) -> Callable[[], StoredRows]:
        """Remove the next `row_count` rows, and return a function that waits for them."""
        task_ids, self._task_ids = np.split(self._task_ids, [row_count])
        starts = self._task_offsets
        stops = self._task_offsets = starts + np.bincount(task_ids, minlength=len(starts))
        return lambda: self._merge_results(task_ids, starts, stops)

    def _merge_results(self, task_ids: Indices, starts: Indices, stops: Indices) -> StoredRows:
        slices = [
            self._results[task_id].result()[starts[task_id] : stops[task_id]]
            for task_id in np.flatnonzero(stops > starts).tolist()
        ]
        return slices[0] if len(slices) == 1 else merge_rows(slices, sort_by_group(task_ids))


def iter_epoch(
    dataset: Dataset,
    order: EpochOrder,
    schedule: Schedule,
    builder: BatchBuilder,
    thread_count: int,
) -> Generator[Any]:
    """Yield the batches of `schedule`. Closing the generator stops its threads."""
    read_thread_count = thread_count if dataset.metadata.is_local else _REMOTE_READ_THREADS
    read_pool = ThreadPoolExecutor(read_thread_count, "spanwise-loader-read")
    build_pool = ThreadPoolExecutor(thread_count, "spanwise-loader-build")

    def start_windows() -> Iterator[_Window]:
        for index, bounds in enumerate(itertools.pairwise(order.window_offsets.tolist())):
            if len(positions := schedule.select_positions(*bounds)):
                yield _Window(dataset, order.get_window_rows(index, positions), read_pool)

    def build_batches(parts: list[Callable[[], StoredRows]], sizes: list[int]) -> list[Any]:
        # An empty batch gets its keys and dtypes from an arbitrary row.
        stored = [get_rows() for get_rows in parts] or [dataset.read_rows(np.zeros(1, np.int64))]
        rows = stored[0] if len(stored) == 1 else merge_rows(stored)
        return builder.build_batches(rows, sizes)

    def start_builds() -> Iterator[Future[list[Any]]]:
        windows = _prefetch_items(start_windows(), 1)
        window = None
        batch_bytes = builder.estimate_row_bytes() * schedule.batch_size
        steps_per_task = min(max(_BUILD_TASK_BYTES // batch_bytes, 1), _MAX_STEPS_PER_TASK)
        for steps in itertools.batched(schedule.steps, steps_per_task, strict=False):
            sizes = list(map(schedule.get_batch_size, steps))
            parts, remaining_count = [], sum(sizes)
            while remaining_count:
                window = window or next(windows)
                row_count = min(remaining_count, len(window))
                parts.append(window.pop_rows(row_count))
                remaining_count -= row_count
            yield build_pool.submit(build_batches, parts, sizes)

    try:
        for future in _prefetch_items(start_builds(), thread_count + 1):
            yield from future.result()
    finally:
        # Waiting could deadlock: the garbage collector may close the generator on a pool's thread.
        for pool in (build_pool, read_pool):
            pool.shutdown(wait=False, cancel_futures=True)


def _prefetch_items[Item](items: Iterable[Item], prefetch_count: int) -> Iterator[Item]:
    """Yield `items`, requesting each one `prefetch_count` items before it is yielded."""
    pending: collections.deque[Item] = collections.deque()
    for item in items:
        pending.append(item)
        if len(pending) > prefetch_count:
            yield pending.popleft()
    while pending:
        yield pending.popleft()
