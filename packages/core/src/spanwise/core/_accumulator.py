"""The `Accumulator` interface of every statistic and analyzer, and the `Cache` of their states."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import ClassVar, Protocol, cast

import pyarrow as pa

from spanwise.core._serialization import deserialize_value, serialize_value
from spanwise.core.fs.location import File


class Accumulator[State, Output](ABC):
    """Reduces record batches to a small state that can be merged and serialized.

    The accumulator itself is immutable, picklable and shared by threads. A batch may lack a column
    or hold it with Arrow's `null` type: both mean that it is null in all its rows.
    """

    fingerprint_includes_columns: ClassVar[bool] = False
    """True if only some of `columns` affect the state, and `fingerprint` includes their names."""

    @property
    def columns(self) -> Sequence[str] | None:
        """The columns that `add` reads; None for all."""
        return None

    @abstractmethod
    def create(self) -> State:
        """Return the state for zero rows."""

    @abstractmethod
    def add(self, state: State, batch: pa.RecordBatch) -> State:
        """Return `state` updated with `batch`. It may modify `state` in place."""

    def seal(self, state: State) -> State:
        """Return an equivalent state, after doing any work that `add` has deferred.

        A scan calls it on the worker after a task's last `add`, before the state is merged or
        serialized. Override it if `add` buffers batches. The result must still accept `add`.
        """
        return state

    @abstractmethod
    def merge(self, states: Sequence[State]) -> State:
        """Combine one or more `states`, which are in row order, without modifying them."""

    @abstractmethod
    def result(self, state: State) -> Output:
        """Compute the output from `state`, without modifying it."""

    def serialize(self, state: State) -> bytes:
        """Encode `state` without pickle. The default accepts what `serialize_value` does."""
        return serialize_value(state)

    def deserialize(self, data: bytes) -> State:
        """Decode a state, which must behave exactly like the one that was serialized."""
        return cast(State, deserialize_value(data))

    def fingerprint(self) -> str | None:
        """Identify the computation and each parameter that affects the state; None is not cached.

        Omit options that only `result` uses, so that changing them recomputes nothing.
        """
        return None


class Cache(Protocol):
    """Stores bytes between runs. It is picklable, is used from workers, and never fails a run."""

    def content_id(self, *files: File) -> str | None:
        """Return an ID for the current content of `files`, or None if no reliable one exists."""

    def load(self, group: str, names: Sequence[str]) -> Mapping[str, bytes | memoryview]:
        """Return the entries among `names` that exist and are intact. Large ones may be views."""

    def store(self, group: str, entries: Mapping[str, bytes]) -> None:
        """Add `entries` to `group`. Groups and entry names are fingerprints."""

    def record_scan(self, hits: int, misses: int) -> None:
        """Record, on the driver, a scan's hits and misses: one for each span and accumulator."""
