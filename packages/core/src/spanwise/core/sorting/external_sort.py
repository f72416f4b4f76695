"""An external merge sort that runs as rounds of `Runner.map`.

Tasks write sorted runs with a `RunWriter`. `merge_sorted_runs` splits the key space into windows
that fit in memory, and counts their records. A task can then read any range of the sorted output.
The sort is stable, so the result does not depend on which runs were spilled.
"""

import itertools
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from spanwise.core._errors import DataError
from spanwise.core._runners.base import Runner
from spanwise.core._runners.local import LocalRunner, get_driver_runner
from spanwise.core.arrow.nested import lengths_to_offsets
from spanwise.core.fs.location import Location
from spanwise.core.sorting.runs import (
    KEY,
    Keys,
    Records,
    Run,
    RunSlice,
    argsort_keys,
    compute_run_bytes,
    find_range_starts,
    get_record_sizes,
    make_memory_run,
    make_views,
    take_views,
    write_run,
)

DuplicatePolicy = Literal["keep", "drop", "raise"]

_FAN_IN = 128
_RUN_BYTES = 32 << 20
_WINDOW_BYTES = 4 << 20
_BYTES_PER_READ = 512 << 10
_WINDOWS_PER_TASK = 16
_MAX_DRIVER_SLICES = 256
"""The driver itself reads the keys of this many run slices; more take a job."""


class DuplicateKeyError(DataError):
    """Two records of a `group` have the same `key`, given as 16 bytes."""

    def __init__(self, group: int, key: bytes) -> None:
        super().__init__(group, key)
        self.group, self.key = group, key


class SpillManager:
    """A memory budget, and the directory for the runs that exceed it.

    Half the budget holds finished runs, if tasks share the driver's memory. The other half
    determines the chunk size: each worker holds up to four chunks.
    """

    def __init__(self, directory: Location, memory_bytes: int, runner: Runner) -> None:
        self.directory = directory
        self.chunk_bytes = min(_RUN_BYTES, max(memory_bytes // (8 * runner.workers), 1 << 16))
        self._available_bytes = memory_bytes // 2 if runner.shares_memory else 0
        self._lock = threading.Lock()

    @property
    def block_bytes(self) -> int:
        """A size such that one block from each run of a window totals at most half a chunk."""
        return self.chunk_bytes // (2 * _FAN_IN)

    def reserve_memory(self, size: int) -> bool:
        """Reserve `size` bytes of the budget, and return whether they were available."""
        with self._lock:
            if size >= self._available_bytes:
                return False
            self._available_bytes -= size
            return True

    def discard_run(self, run: Run) -> None:
        """Free the memory or scratch space of `run`, which must not be read again."""
        self.release_memory(run.memory_bytes)
        run.delete()

    def release_memory(self, size: int) -> None:
        """Return `size` reserved bytes to the budget."""
        with self._lock:
            self._available_bytes += size

    def __getstate__(self) -> dict[str, Any]:
        return {"directory": self.directory, "chunk_bytes": self.chunk_bytes, "_available_bytes": 0}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, _lock=threading.Lock())


class RunWriter:
    """Collects one task's records into runs, separately for each of `group_count` groups.

    `name` must be unique to the task, and the same if the task runs again.
    """

    def __init__(self, spill: SpillManager, name: str, group_count: int = 1) -> None:
        self._spill, self._name = spill, name
        self._runs: list[list[Run]] = [[] for _ in range(group_count)]
        self._pending: list[tuple[Keys, Records, NDArray[Any]]] = []
        self._pending_bytes = 0

    def add(self, keys: Keys, records: Records, groups: NDArray[Any] | None = None) -> None:
        """Add `records`. `groups` gives each one's group index, which defaults to 0.

        Records are binary values, or else the rows of batches, which stay columnar. Batches have
        one schema, without dictionaries, whose last column is each row's size as int64.
        """
        if not len(keys):
            return
        groups = np.zeros(len(keys), np.int16) if groups is None else groups
        if isinstance(records, pa.Array):
            self._pending_bytes += records.get_total_buffer_size() + keys.nbytes
            records = make_views(records)
        else:
            self._pending_bytes += compute_run_bytes(records)
        self._pending.append((keys, records, groups))
        if self._pending_bytes >= self._spill.chunk_bytes:
            self._flush()

    def finish(self) -> list[list[Run]]:
        """Flush the pending records, and return each group's runs in the order of writing."""
        self._flush()
        return self._runs

    def _flush(self) -> None:
        if not self._pending:
            return
        key_parts, record_parts, group_parts = zip(*self._pending, strict=True)
        self._pending, self._pending_bytes = [], 0
        keys, groups = np.concatenate(key_parts), np.concatenate(group_parts)
        order = argsort_keys(keys)
        order = order[np.argsort(groups[order], kind="stable")]
        keys, views = keys.take(order), take_views(record_parts, order)
        del record_parts
        # The runs share their buffers, so either all stay in memory or none does.
        is_in_memory = self._spill.reserve_memory(compute_run_bytes(views))
        if is_in_memory and isinstance(views, pa.Array):
            views = make_views(views.cast(pa.large_binary()))  # Drops an encoder's spare capacity.
        bounds = lengths_to_offsets(np.bincount(groups)).tolist()
        for group, rows in enumerate(itertools.starmap(slice, itertools.pairwise(bounds))):
            if rows.start == rows.stop:
                continue
            runs, block_bytes = self._runs[group], self._spill.block_bytes
            if is_in_memory:
                runs.append(make_memory_run(keys[rows], views[rows], block_bytes))
            else:
                file = self._spill.directory / f"{self._name}-{group}-{len(runs)}"
                runs.append(write_run(file, [(keys[rows], views[rows])], block_bytes))


def _sort_records(
    parts: Sequence[tuple[Keys, pa.Array]], drop_duplicates: bool = False
) -> tuple[Keys, pa.Array]:
    keys = np.concatenate([keys for keys, _ in parts])
    order = argsort_keys(keys)
    if drop_duplicates:
        order = order[_mark_first_occurrences(keys.take(order))]
    return keys.take(order), take_views([records for _, records in parts], order)


@dataclass(frozen=True)
class _Window:
    """The records of one key range. `read` returns the sorted rows from `start` to `stop`."""

    slices: Sequence[RunSlice]
    drop_duplicates: bool = False
    start: int = 0
    stop: int = 0
    num_bytes: int = 0

    def read(self) -> tuple[Keys, pa.Array]:
        parts = [run_slice.read() for run_slice in self.slices]
        keys, views = _sort_records(parts, self.drop_duplicates)
        return keys[self.start : self.stop], views[self.start : self.stop]

    def read_contiguous(self) -> tuple[Keys, pa.Array]:
        keys, views = self.read()
        return keys, views if isinstance(views, pa.RecordBatch) else views.cast(pa.large_binary())


@dataclass(frozen=True)
class SortedRecords:
    """Records in key order. Its pickle is small, unless its runs are in memory."""

    windows: Sequence[_Window]

    def __len__(self) -> int:
        return sum(window.stop - window.start for window in self.windows)

    def compute_size(self) -> int:
        """Return the records' total size. This reads any window that has been split."""
        return sum(w.num_bytes or int(get_record_sizes(w.read()[1]).sum()) for w in self.windows)

    def split_by_lengths(self, lengths: Sequence[int]) -> list["SortedRecords"]:
        """Split into consecutive parts of `lengths`, dropping any remaining records."""
        remaining, parts = list(reversed(self.windows)), []
        for length in lengths:
            windows = []
            while length:
                window = remaining.pop()
                if (end := window.start + length) < window.stop:
                    remaining.append(replace(window, start=end, num_bytes=0))
                    window = replace(window, stop=end, num_bytes=0)
                windows.append(window)
                length -= window.stop - window.start
            parts.append(SortedRecords(windows))
        return parts

    def iter_chunks(self) -> Iterator[tuple[Keys, pa.Array]]:
        """Yield the keys and records of each window in order, reading ahead on idle cores."""
        return LocalRunner().stream(_Window.read_contiguous, self.windows)


def merge_sorted_runs(
    groups: Sequence[Sequence[Run]],
    spill: SpillManager,
    runner: Runner,
    duplicates: DuplicatePolicy = "keep",
) -> list[SortedRecords]:
    """Merge each group of runs into key order. `duplicates="drop"` keeps the first of equal keys.

    Raises:
        DuplicateKeyError: If `duplicates` is "raise" and a group has two equal keys.
    """
    groups = _limit_overlap(groups, spill, runner)
    tasks = [
        (group, ranges[start : start + _WINDOWS_PER_TASK])
        for group, ranges in enumerate(_plan_key_ranges(runs, spill) for runs in groups)
        for start in range(0, len(ranges), _WINDOWS_PER_TASK)
    ]
    slice_count = sum(len(key_range.slices) for _, ranges in tasks for key_range in ranges)
    if slice_count <= _MAX_DRIVER_SLICES:
        runner = get_driver_runner(runner)
    results = runner.map(partial(_resolve_windows, duplicates), [ranges for _, ranges in tasks])
    windows: list[list[_Window]] = [[] for _ in groups]
    for (group, _), result in zip(tasks, results, strict=True):
        if isinstance(result, bytes):
            raise DuplicateKeyError(group, result)
        windows[group] += result
    return [SortedRecords(result) for result in windows]


@dataclass(frozen=True)
class _KeyRange:
    """The range `low <= key < high`, where None is unbounded, and slices that cover it."""

    low: np.bytes_ | None
    high: np.bytes_ | None
    slices: Sequence[RunSlice]


def _plan_key_ranges(runs: Sequence[Run], spill: SpillManager) -> list[_KeyRange]:
    if not runs:
        return []
    fences = np.concatenate([run.fence_keys for run in runs])
    order = argsort_keys(fences)
    sizes = np.concatenate([run.block_sizes for run in runs])[order]
    overlap = _compute_overlap(runs)
    window_bytes = min(max(_WINDOW_BYTES, overlap * _BYTES_PER_READ), spill.chunk_bytes)
    window_starts = find_range_starts(sizes, window_bytes)[1:]
    bounds = np.unique(fences[order[window_starts]])
    slices: list[list[RunSlice]] = [[] for _ in range(len(bounds) + 1)]
    for run in runs:
        for range_index, run_slice in run.split_at_keys(bounds):
            slices[range_index].append(run_slice)
    boundaries = itertools.pairwise([None, *bounds, None])
    return [
        _KeyRange(*boundary, run_slices)
        for boundary, run_slices in zip(boundaries, slices, strict=True)
    ]


def _resolve_windows(
    duplicates: DuplicatePolicy, ranges: Sequence[_KeyRange]
) -> list[_Window] | bytes:
    """Find each range's exact rows from the keys, or return the first rejected duplicate key."""
    windows = []
    for key_range in ranges:
        selections = [
            run_slice.select_range(key_range.low, key_range.high) for run_slice in key_range.slices
        ]
        if not (selections := [result for result in selections if len(result[1])]):
            continue
        slices, key_parts, size_parts = zip(*selections, strict=True)
        sizes = np.concatenate(size_parts)
        if duplicates != "keep":
            keys = np.concatenate(key_parts)
            order = argsort_keys(keys)
            is_first = _mark_first_occurrences(keys.take(order))
            if duplicates == "raise" and not is_first.all():
                return keys[order[~is_first][:1]].tobytes()
            sizes = sizes[order[is_first]]
        windows.append(_Window(slices, duplicates == "drop", 0, len(sizes), int(sizes.sum())))
    return windows


def _limit_overlap(
    groups: Sequence[Sequence[Run]], spill: SpillManager, runner: Runner
) -> Sequence[Sequence[Run]]:
    """Merge runs until no window overlaps more than `_FAN_IN`, which would fragment its reads."""
    for level in itertools.count():
        overlapping = [
            group for group, runs in enumerate(groups) if _compute_overlap(runs) > _FAN_IN
        ]
        if not overlapping:
            break
        tasks = []
        for group in overlapping:
            runs = groups[group]
            # Many small merges keep every worker busy, and still reduce the run count enough.
            step = min(_FAN_IN, -(-len(runs) // (_FAN_IN // 2)))
            tasks += [
                (group, f"merged-{level}-{group}-{start}", runs[start : start + step])
                for start in range(0, len(runs), step)
            ]
        merged = runner.map(partial(_merge_runs, spill), tasks, "Merging")
        groups = [[] if group in overlapping else list(runs) for group, runs in enumerate(groups)]
        for (group, _, inputs), run in zip(tasks, merged, strict=True):
            groups[group].append(run)
            for input_run in inputs:
                spill.discard_run(input_run)
    return groups


def _merge_runs(spill: SpillManager, task: tuple[int, str, Sequence[Run]]) -> Run:
    _, name, runs = task
    windows = _resolve_windows("keep", _plan_key_ranges(runs, spill))
    assert not isinstance(windows, bytes)
    return write_run(spill.directory / name, map(_Window.read, windows), spill.block_bytes)


def _compute_overlap(runs: Sequence[Run]) -> int:
    """Return the maximum number of runs whose key ranges contain any one key."""
    first_keys = np.sort(np.array([run.fence_keys[0] for run in runs], KEY))
    last_keys = np.sort(np.array([run.last_key for run in runs], KEY))
    overlaps = np.arange(1, len(runs) + 1) - np.searchsorted(last_keys, first_keys)
    return int(overlaps.max(initial=0))


def _mark_first_occurrences(sorted_keys: Keys) -> NDArray[np.bool_]:
    return np.concatenate([[True], sorted_keys[1:] != sorted_keys[:-1]])
