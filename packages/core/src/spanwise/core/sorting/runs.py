"""Sorted runs of keyed records, in memory or in scratch files.

The driver holds only a run's fence keys: the first key of each block of rows. Records are sorted
as Arrow binary views, so their bytes are not copied. They may instead be the rows of a record
batch whose last column has the size of each row; those stay columnar.
"""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from spanwise.core._errors import DataError
from spanwise.core.arrow.batches import concat_batches
from spanwise.core.arrow.conversion import to_arrow, to_numpy
from spanwise.core.arrow.nested import lengths_to_offsets
from spanwise.core.fs.location import Location

KEY = np.dtype("S16")
"""A 128-bit key, big-endian, so that its byte order equals its numeric order."""

Keys = NDArray[np.bytes_]
Offsets = NDArray[np.int64]
type Records = pa.Array | pa.RecordBatch | pa.Table

_ENTRY = np.dtype([("key", KEY), ("offset", "<i8")])
_VIEW = np.dtype("V16")
_MAX_VIEW_BUFFER_BYTES = 1 << 30
"""The offset in an Arrow binary view has 31 bits."""
_WRITE_CHUNK_BYTES = 1 << 20
_MESSAGE_BYTES_PER_COLUMN = 512
"""Amortizes the metadata that an IPC message has for each column."""


def make_keys(high: Any, low: Any) -> Keys:
    """Build keys from their unsigned 64-bit halves, one of which may be a scalar."""
    halves = np.empty((np.broadcast(high, low).size, 2), ">u8")
    halves[:, 0], halves[:, 1] = high, low
    return halves.view(KEY).reshape(-1)


def argsort_keys(keys: Keys) -> NDArray[np.intp]:
    """Argsort stably. The high halves of hashes are usually distinct, and sort much faster."""
    high, low = np.ascontiguousarray(keys).view(">u8").reshape(-1, 2).T
    high = high.astype(np.uint64)
    # Sorting values is four times as fast as an argsort, so the low bits carry the indices.
    index_mask = np.uint64((1 << len(keys).bit_length()) - 1)
    packed = high & ~index_mask | np.arange(len(keys), dtype=np.uint64)
    packed.sort()
    order: NDArray[np.intp] = (packed & index_mask).view(np.intp)
    is_tied = (packed[1:] ^ packed[:-1]) <= index_mask
    if is_tied.any():
        ranks = np.flatnonzero(np.append(is_tied, False) | np.append(False, is_tied))
        rows = order[ranks]
        order[ranks] = rows[np.lexsort((low[rows], high[rows]))]
    return order


def make_views(records: pa.Array) -> pa.Array:
    """Return binary `records` as views. They are copied only if their buffer is too large."""
    records = records.cast(pa.large_binary())
    if records.get_total_buffer_size() <= _MAX_VIEW_BUFFER_BYTES:
        return records.cast(pa.binary_view())
    ranges = split_by_size(to_numpy(pc.binary_length(records)), _MAX_VIEW_BUFFER_BYTES)
    copies = (pa.concat_arrays([records[start:stop]]) for start, stop in ranges)
    return pa.concat_arrays([part.cast(pa.binary_view()) for part in copies])


def take_views(parts: Sequence[Records], order: NDArray[np.intp]) -> Records:
    """Return the records at the indices `order` in `parts`. Arrow's `take` would copy them."""
    if not isinstance(parts[0], pa.Array):
        # A table concatenates each column just before it is permuted, so it is in the CPU cache.
        tables = [p if isinstance(p, pa.Table) else pa.Table.from_batches([p]) for p in parts]
        table = pc.take(pa.concat_tables(tables), to_arrow(order), boundscheck=False)
        return concat_batches(table.to_batches())
    combined = pa.concat_arrays([part.cast(pa.binary_view()) for part in parts])
    _, views, *data = combined.buffers()
    taken = np.frombuffer(views, _VIEW, len(combined)).take(order)
    return pa.Array.from_buffers(combined.type, len(order), [None, pa.py_buffer(taken), *data])


def get_record_sizes(views: Records) -> Offsets:
    """Return each record's size, which is the first of the four integers of its view."""
    if isinstance(views, pa.RecordBatch):
        return to_numpy(views.column(views.num_columns - 1))
    integers = np.frombuffer(views.buffers()[1], np.int32, 4 * len(views), 16 * views.offset)
    return integers[::4].astype(np.int64)


def split_by_size(sizes: Offsets, target_bytes: int) -> Iterator[tuple[int, int]]:
    """Split records into index ranges. One exceeds `target_bytes` by at most its last record."""
    return itertools.pairwise([*find_range_starts(sizes, target_bytes).tolist(), len(sizes)])


def find_range_starts(sizes: Offsets, target_bytes: int) -> Offsets:
    """Return the index of the first record in each range of `split_by_size`."""
    return np.flatnonzero(np.diff(lengths_to_offsets(sizes)[:-1] // target_bytes, prepend=-1))


def compute_run_bytes(views: pa.Array) -> int:
    """Return the memory that the records `views` occupy as a run."""
    return int(get_record_sizes(views).sum()) + len(views) * _ENTRY.itemsize


@dataclass(frozen=True)
class _MemoryStorage:
    keys: Keys
    views: pa.Array

    def read_index(self, start: int, stop: int) -> tuple[Keys, Offsets]:
        return self.keys[start:stop], lengths_to_offsets(get_record_sizes(self.views[start:stop]))

    def read(self, start: int, stop: int) -> tuple[Keys, pa.Array]:
        return self.keys[start:stop], self.views[start:stop]


@dataclass(frozen=True)
class _FileStorage:
    """A file of keys and offsets, which ends with a final offset, and a file of records."""

    entries: Location
    data: Location

    def read_index(self, start: int, stop: int) -> tuple[Keys, Offsets]:
        size = _ENTRY.itemsize
        entries = np.frombuffer(_read_range(self.entries, start * size, (stop + 1) * size), _ENTRY)
        return entries["key"][:-1], entries["offset"]

    def read(self, start: int, stop: int) -> tuple[Keys, pa.Array]:
        keys, offsets = self.read_index(start, stop)
        data = _read_range(self.data, *offsets[[0, -1]])
        buffers = [None, pa.py_buffer(offsets - offsets[0]), data]
        return keys, pa.Array.from_buffers(pa.large_binary(), len(keys), buffers)

    def delete(self) -> None:
        self.entries.delete()
        self.data.delete()


@dataclass(frozen=True)
class _BatchFileStorage(_FileStorage):
    """`data` holds Arrow IPC messages. `messages` has their first rows and byte offsets."""

    messages: Location
    schema: pa.Schema

    def read(self, start: int, stop: int) -> tuple[Keys, pa.Table]:
        rows, offsets = np.frombuffer(self.messages.read_bytes(), np.int64).reshape(2, -1)
        first, end = rows.searchsorted(start, "right") - 1, rows.searchsorted(stop)
        messages = pa.MessageReader.open_stream(_read_range(self.data, *offsets[[first, end]]))
        batches = [pa.ipc.read_record_batch(message, self.schema) for message in messages]
        table = pa.Table.from_batches(batches)[start - rows[first] : stop - rows[first]]
        return self.read_index(start, stop)[0], table

    def delete(self) -> None:
        super().delete()
        self.messages.delete()


@dataclass(frozen=True)
class RunSlice:
    """Consecutive rows of a run. No file stays open between reads."""

    storage: _MemoryStorage | _FileStorage
    start: int
    stop: int

    def select_range(self, low: Any, high: Any) -> tuple["RunSlice", Keys, Offsets]:
        """Return the rows with `low <= key < high`, their keys, and their records' sizes."""
        keys, offsets = self.storage.read_index(self.start, self.stop)
        first = 0 if low is None else int(np.searchsorted(keys, low))
        end = len(keys) if high is None else int(np.searchsorted(keys, high))
        selected = RunSlice(self.storage, self.start + first, self.start + end)
        return selected, keys[first:end], np.diff(offsets[first : end + 1])

    def read(self) -> tuple[Keys, pa.Array]:
        return self.storage.read(self.start, self.stop)


@dataclass(frozen=True)
class Run:
    """At least one record, in key order."""

    storage: _MemoryStorage | _FileStorage
    num_rows: int
    last_key: bytes
    fence_keys: Keys
    fence_rows: Offsets
    block_sizes: Offsets
    """The size of each block in bytes."""

    @property
    def memory_bytes(self) -> int:
        return (
            compute_run_bytes(self.storage.views) if isinstance(self.storage, _MemoryStorage) else 0
        )

    def split_at_keys(self, bounds: Keys) -> Iterator[tuple[int, RunSlice]]:
        """Split the key space at `bounds`, and yield each overlapped range's index and blocks."""
        ends = np.array([self.fence_keys[0], self.last_key], KEY)
        first, last = np.searchsorted(bounds, ends, side="right")
        blocks = np.searchsorted(self.fence_keys, bounds[first:last])
        starts = [0, *self.fence_rows[blocks - 1].tolist()]
        stops = [*np.append(self.fence_rows, self.num_rows)[blocks].tolist(), self.num_rows]
        for range_index, (start, stop) in enumerate(zip(starts, stops, strict=True), first):
            yield range_index, RunSlice(self.storage, start, stop)

    def delete(self) -> None:
        """Free the scratch space."""
        if isinstance(self.storage, _FileStorage):
            self.storage.delete()


def make_memory_run(keys: Keys, views: pa.Array, block_bytes: int) -> Run:
    """Create an in-memory run from sorted records."""
    fences = _compute_fences(keys, get_record_sizes(views), block_bytes)
    return Run(_MemoryStorage(keys, views), len(keys), bytes(keys[-1]), *fences)


def write_run(prefix: Location, chunks: Iterable[tuple[Keys, pa.Array]], block_bytes: int) -> Run:
    """Write sorted `chunks` to files whose paths start with `prefix`."""
    storage = _FileStorage(
        prefix.with_path(f"{prefix.path}.keys"), prefix.with_path(f"{prefix.path}.data")
    )
    fences, row_count, byte_count = [], 0, 0
    message_starts: list[tuple[int, int]] = []
    with storage.entries.create() as entries_file, storage.data.create() as data_file:
        for keys, views in chunks:
            sizes = get_record_sizes(views)
            offsets = lengths_to_offsets(sizes)
            entries = np.empty(len(keys), _ENTRY)
            entries["key"], entries["offset"] = keys, offsets[:-1] + byte_count
            entries_file.write(entries.view(np.uint8))
            if isinstance(views, pa.RecordBatch):
                limit = max(block_bytes, _MESSAGE_BYTES_PER_COLUMN * views.num_columns)
                for start, stop in split_by_size(sizes, limit):
                    message_starts.append((row_count + start, data_file.tell()))
                    data_file.write(views[start:stop].serialize())
            else:
                for start, stop in split_by_size(sizes, _WRITE_CHUNK_BYTES):
                    records = views[start:stop].cast(pa.large_binary())
                    data_file.write(records.buffers()[2][: records.total_values_length])
            fence_keys, fence_rows, block_sizes = _compute_fences(keys, sizes, block_bytes)
            fences.append((fence_keys, fence_rows + row_count, block_sizes))
            row_count, byte_count = row_count + len(keys), byte_count + offsets[-1]
        entries_file.write(np.array([(b"", byte_count)], _ENTRY).view(np.uint8))
        if message_starts:
            messages = prefix.with_path(f"{prefix.path}.messages")
            message_starts.append((row_count, data_file.tell()))
            messages.write_bytes(np.array(message_starts, np.int64).T.tobytes())
            storage = _BatchFileStorage(storage.entries, storage.data, messages, views.schema)
    return Run(storage, row_count, bytes(keys[-1]), *map(np.concatenate, zip(*fences, strict=True)))


def _compute_fences(keys: Keys, sizes: Offsets, block_bytes: int) -> tuple[Keys, Offsets, Offsets]:
    entry_sizes = sizes + _ENTRY.itemsize
    rows = find_range_starts(entry_sizes, block_bytes)
    return keys[rows], rows, np.add.reduceat(entry_sizes, rows)


def _read_range(file: Location, start: int, stop: int) -> pa.Buffer:
    with file.open() as stream:
        stream.seek(start)
        data = stream.read_buffer(stop - start)
    if data.size != stop - start:
        raise DataError(f"{file}: this scratch file was truncated while in use")
    return data
