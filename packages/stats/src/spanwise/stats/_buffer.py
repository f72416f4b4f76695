"""A base accumulator that buffers small batches, and summarizes them together."""

import itertools
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import pyarrow as pa

from spanwise.core import (
    Accumulator,
    DataError,
    deserialize_value,
    fingerprint,
    release_memory,
    serialize_value,
)
from spanwise.core.arrow.buffers import OFFSET_DTYPES
from spanwise.stats._state_checks import check_state, is_count, wrap_state_errors
from spanwise.stats.summaries._merge_buffer import LARGE_SUMMARY_SIZE, Mergeable, append_and_compact

STATE_VERSION = 1
MAX_BUFFER_BYTES = 48 << 20
_COLUMN_OVERHEAD_BYTES = 400
_FLUSH_ROWS = 1 << 17
_FLUSH_VALUES = 6_000_000
_FLUSH_BYTES_PER_COLUMN = 4 << 20
# A summary of so little data is as large as the rows, and ten times as slow to compute and merge.
_MAX_RAW_BYTES = 64 << 10


@dataclass
class BufferState[Summary: Mergeable]:
    """The summaries of flushed batches, and the pending batches projected to `columns`."""

    columns: list[str] | None
    summaries: list[Summary] = field(default_factory=list)
    batches: list[pa.RecordBatch] = field(default_factory=list)
    row_count: int = 0
    byte_count: int = 0
    has_storable_batches: bool = True

    @property
    def is_raw(self) -> bool:
        """Whether it stays as rows, to be summarized with those of other small files or slices."""
        is_small = self.byte_count <= _MAX_RAW_BYTES and self.row_count < _FLUSH_ROWS
        return is_small and self.has_storable_batches and not self.summaries


class BufferedAccumulator[Summary: Mergeable, Output](Accumulator[BufferState[Summary], Output]):
    """Amortizes `summarize_batches` over batches of any size. Subclasses are frozen dataclasses."""

    SUMMARY_CLASS: ClassVar[Any]  # It is `Mergeable`, and has `to_plain` and `from_plain`.

    @abstractmethod
    def summarize_batches(self, batches: Sequence[pa.RecordBatch]) -> Summary:
        """Return the summary of zero or more batches."""

    def summarize_state(self, state: BufferState[Summary]) -> Summary:
        """Return the summary of all rows of `state`."""
        parts = state.summaries
        if state.batches or not parts:
            batches = _coalesce_batches(state.batches) if state.is_raw else state.batches
            parts = [*parts, self.summarize_batches(batches)]
        return parts[0] if len(parts) == 1 else parts[0].merge(parts)

    def create(self) -> BufferState[Summary]:
        return BufferState(None if self.columns is None else list(self.columns))

    def add(self, state: BufferState[Summary], batch: pa.RecordBatch) -> BufferState[Summary]:
        if state.columns is not None:
            names = set(state.columns)
            batch = batch.select([i for i, name in enumerate(batch.schema.names) if name in names])
        state.batches.append(batch)
        state.row_count += batch.num_rows
        state.byte_count += batch.nbytes
        state.has_storable_batches = state.is_raw and _is_storable(batch)
        overhead = _COLUMN_OVERHEAD_BYTES * batch.num_columns * len(state.batches)
        flush_bytes = min(MAX_BUFFER_BYTES, _FLUSH_BYTES_PER_COLUMN * max(batch.num_columns, 1))
        if state.row_count * batch.num_columns >= _FLUSH_VALUES:
            flush_bytes //= 2  # The exact summary of so many values is larger than their bytes.
        if state.row_count < _FLUSH_ROWS and state.byte_count + overhead < flush_bytes:
            return state
        summary = self.summarize_batches(state.batches)
        if summary.size > LARGE_SUMMARY_SIZE:
            release_memory()  # The pool delays the release of the previous merge's inputs.
        return BufferState(state.columns, append_and_compact(state.summaries, summary))

    def seal(self, state: BufferState[Summary]) -> BufferState[Summary]:
        if state.is_raw:
            return replace(state, batches=_coalesce_batches(state.batches))
        return BufferState(state.columns, [self.summarize_state(state)])

    def merge(self, states: Sequence[BufferState[Summary]]) -> BufferState[Summary]:
        columns = self.create().columns
        if any(state.columns != columns for state in states):
            raise DataError("cannot merge states that were computed with different options")
        parts: list[BufferState[Summary]] = []
        for is_raw, group in itertools.groupby(states, lambda state: state.is_raw):
            run = list(group)
            parts += [_concat_raw_states(run)] if is_raw else run
        if len(parts) == 1:
            return self.seal(parts[0])
        return self.seal(BufferState(columns, [self.summarize_state(part) for part in parts]))

    def to_plain(self, state: BufferState[Summary]) -> list[Any]:
        """Return `state` as input for `serialize_value`."""
        sealed: BufferState[Any] = self.seal(state)
        summaries = [summary.to_plain() for summary in sealed.summaries]
        return [STATE_VERSION, sealed.columns, summaries, sealed.batches, sealed.byte_count]

    @wrap_state_errors()
    def from_plain(self, plain: Sequence[Any]) -> BufferState[Summary]:
        if plain[0] != STATE_VERSION:
            raise DataError(f"the state has format version {plain[0]}; upgrade Spanwise to read it")
        _, columns, summaries, batches, byte_count = plain
        check_state(all(isinstance(b, pa.RecordBatch) and _is_storable(b) for b in batches), "rows")
        row_count = sum(map(len, batches))
        # Null columns take no bytes, so the size of the data does not limit `row_count`.
        check_state(row_count <= 16 * _MAX_RAW_BYTES and is_count(byte_count), "buffer size")
        summaries = list(map(self.SUMMARY_CLASS.from_plain, summaries))
        return BufferState(columns, summaries, batches, row_count, byte_count)

    def serialize(self, state: BufferState[Summary]) -> bytes:
        return serialize_value(self.to_plain(state))

    def deserialize(self, data: bytes) -> BufferState[Summary]:
        return self.from_plain(deserialize_value(data))

    def fingerprint(self) -> str | None:
        return fingerprint(STATE_VERSION, self)


def estimate_memory_bytes(batch: pa.RecordBatch) -> int:
    return int(batch.nbytes + _COLUMN_OVERHEAD_BYTES * batch.num_columns)


def _is_storable(batch: pa.RecordBatch) -> bool:
    """Return whether `batch` is unchanged by concatenation and a serialization round trip."""
    types = (t.value_type if isinstance(t, pa.ListType) else t for t in batch.schema.types)
    if not all(t.id in OFFSET_DTYPES or pa.types.is_primitive(t) or t == pa.null() for t in types):
        return False
    try:
        batch.validate(full=True)  # As deserialization does, which rejects invalid UTF-8.
    except pa.ArrowInvalid:
        return False
    return bool(batch.num_columns)


def _concat_raw_states(states: Sequence[BufferState[Any]]) -> BufferState[Any]:
    batches = _coalesce_batches([batch for state in states for batch in state.batches])
    row_count, byte_count = sum(s.row_count for s in states), sum(s.byte_count for s in states)
    return BufferState(states[0].columns, [], batches, row_count, byte_count)


def _coalesce_batches(batches: Sequence[pa.RecordBatch]) -> list[pa.RecordBatch]:
    """Concatenate each run of one schema, so that batch boundaries do not affect the result."""
    runs = [list(run) for _, run in itertools.groupby(batches, lambda batch: batch.schema)]
    return [run[0] if len(run) == 1 else pa.concat_batches(run) for run in runs]
