"""A wrapper that runs an accumulator on a sample of the rows, and on each slice."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from spanwise.core import (
    Accumulator,
    DataError,
    deserialize_value,
    digest_value,
    fingerprint,
    serialize_value,
)
from spanwise.core.caching import accumulator_key
from spanwise.stats._buffer import (
    MAX_BUFFER_BYTES,
    STATE_VERSION,
    BufferedAccumulator,
    estimate_memory_bytes,
)
from spanwise.stats._constants import ALL_EXAMPLES
from spanwise.stats._features.arrays import normalize_batch
from spanwise.stats._segments import Array
from spanwise.stats._slicing.slicer import FeatureSlicer, SliceFunction, check_slice_count
from spanwise.stats._state_checks import check_state, is_count, wrap_state_errors

_SEED_ROW_COUNT = 16


@dataclass
class SlicedState:
    """The inner accumulator's state for `ALL_EXAMPLES`, then for each slice."""

    by_slice: dict[str, Any]
    row_count: int = 0  # Before sampling.
    is_deserialized: bool = False  # Whether any part was deserialized, and so may be corrupt.
    unsealed_bytes: int = 0  # The rows added to slices since the last `seal`.


@dataclass(frozen=True)
class SlicedAccumulator(Accumulator[SlicedState, dict[str, Any]]):
    """Its result maps each slice name to the result of `inner`."""

    inner: Accumulator[Any, Any]
    slicers: tuple[SliceFunction, ...]
    sample_rate: float | None
    sample_seed: int
    sample_columns: tuple[str, ...] | None  # Accumulators that share these sample the same rows.

    @property
    def columns(self) -> Sequence[str] | None:
        required = [self.inner.columns, *(getattr(s, "columns", None) for s in self.slicers)]
        if self.sample_rate is not None:
            required.append(self.sample_columns)
        if any(columns is None for columns in required):
            return None
        return list(dict.fromkeys(name for columns in required for name in columns or ()))

    def create(self) -> SlicedState:
        return SlicedState({ALL_EXAMPLES: self.inner.create()})

    def add(self, state: SlicedState, batch: pa.RecordBatch) -> SlicedState:
        row_offset, states = state.row_count, state.by_slice
        state.row_count += batch.num_rows
        if self.slicers or self.sample_rate is not None:
            batch = normalize_batch(batch)
        if self.sample_rate is not None:
            batch = batch.filter(self._draw_uniform(batch, row_offset) < self.sample_rate)
        states[ALL_EXAMPLES] = self.inner.add(states[ALL_EXAMPLES], batch)
        # Two slicers may yield the same slice, as `city` and `city: [Paris]` do.
        previous_names: set[str] = set()
        for slicer in self.slicers:
            names = set()
            for name, rows in slicer(batch):
                if not isinstance(name, str) or name == ALL_EXAMPLES:
                    raise DataError(
                        f"a slice name must be a string other than {ALL_EXAMPLES!r}, not {name!r}"
                    )
                if name in previous_names:
                    continue
                if name not in states:
                    check_slice_count(len(states))
                    states[name] = self.inner.create()
                states[name] = self.inner.add(states[name], rows)
                state.unsealed_bytes += estimate_memory_bytes(rows)
                names.add(name)
            if isinstance(slicer, FeatureSlicer):
                previous_names |= names
        return self.seal(state) if state.unsealed_bytes > 2 * MAX_BUFFER_BYTES else state

    def seal(self, state: SlicedState) -> SlicedState:
        sealed = {name: self.inner.seal(inner) for name, inner in state.by_slice.items()}
        return replace(state, by_slice=sealed, unsealed_bytes=0)

    def merge(self, states: Sequence[SlicedState]) -> SlicedState:
        parts_by_slice: dict[str, list[Any]] = {}
        for state in states:
            for name, inner in state.by_slice.items():
                parts_by_slice.setdefault(name, []).append(inner)
            check_slice_count(len(parts_by_slice) - 1)
        is_deserialized = any(state.is_deserialized for state in states)
        with self._wrap_errors(is_deserialized):
            merged = {name: self.inner.merge(parts) for name, parts in parts_by_slice.items()}
        return SlicedState(merged, sum(state.row_count for state in states), is_deserialized)

    def result(self, state: SlicedState) -> dict[str, Any]:
        with self._wrap_errors(state.is_deserialized):
            return {name: self.inner.result(inner) for name, inner in state.by_slice.items()}

    def serialize(self, state: SlicedState) -> bytes:
        with self._wrap_errors(state.is_deserialized):
            return serialize_value(self._to_plain(state))

    def compute_digest(self, state: SlicedState) -> str:
        with self._wrap_errors(state.is_deserialized):
            return digest_value(self._to_plain(state))

    def _to_plain(self, state: SlicedState) -> list[Any]:
        # Nested serialization would copy a large state twice, here and in `deserialize`.
        inner = self.inner
        encode = inner.to_plain if isinstance(inner, BufferedAccumulator) else inner.serialize
        stored = {name: encode(slice_state) for name, slice_state in state.by_slice.items()}
        return [state.row_count, stored]

    def deserialize(self, data: bytes) -> SlicedState:
        with wrap_state_errors():
            row_count, stored = deserialize_value(data)
            check_state(is_count(row_count), "row count")
            check_state(ALL_EXAMPLES in stored and set(map(type, stored.keys())) == {str}, "slices")
        check_slice_count(len(stored) - 1)
        inner = self.inner
        decode = inner.from_plain if isinstance(inner, BufferedAccumulator) else inner.deserialize
        by_slice = {name: decode(value) for name, value in stored.items()}
        return SlicedState(by_slice, row_count, is_deserialized=True)

    def fingerprint(self) -> str | None:
        inner_key = accumulator_key(self.inner)
        if inner_key is None or not all(isinstance(s, FeatureSlicer) for s in self.slicers):
            return None
        sampling = self.sample_rate and (self.sample_rate, self.sample_seed, self.sample_columns)
        return fingerprint(STATE_VERSION, inner_key, repr(self.slicers), sampling)

    def _wrap_errors(self, is_deserialized: bool) -> AbstractContextManager[None]:
        """The errors of a user-defined generator propagate unchanged."""
        return wrap_state_errors(is_deserialized and isinstance(self.inner, BufferedAccumulator))

    def _draw_uniform(self, batch: pa.RecordBatch, row_offset: int) -> Array:
        """Draw one number in [0, 1) per row, seeded by `row_offset` and the first rows' content.

        A hash of each row would keep or drop duplicate rows together, and a seed of only
        `row_offset` would select the same row indices in every file.
        """
        from spanwise.core.hashing import hash_rows  # Only sampling needs its kernels.

        hashes = hash_rows(batch[:_SEED_ROW_COUNT], self.sample_columns).tolist()
        seed: list[int] = [self.sample_seed, row_offset, *hashes]
        return np.asarray(np.random.default_rng(seed).random(batch.num_rows))
