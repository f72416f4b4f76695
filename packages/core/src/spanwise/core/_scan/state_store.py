"""Storage for accumulator states between rounds of tasks, in bounded memory."""

import itertools
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from spanwise.core._accumulator import Accumulator
from spanwise.core._errors import DataError
from spanwise.core._serialization import as_deserializable
from spanwise.core.fs.location import Location, read_view

type AnyAccumulator = Accumulator[Any, Any]
type Indices = frozenset[int]
"""A set of accumulators, by their indices in the scan."""

MAX_STATE_SIZE = 6_000_000
"""The limit on the total `estimate_state_size` of the states that are in memory together."""
_MAX_VALUES_PER_COLUMN = 10_000


def estimate_state_size(row_count: int, column_count: int) -> int:
    """Estimate the number of values in the states. A summary keeps a bounded number per column."""
    return min(row_count, _MAX_VALUES_PER_COLUMN) * column_count


@dataclass
class States:
    """States by accumulator index: as objects, serialized, or both."""

    objects: dict[int, Any] = field(default_factory=dict)
    serialized: dict[int, bytes | memoryview] = field(default_factory=dict)
    estimated_size: int = 0

    def get_object(self, index: int, accumulator: AnyAccumulator) -> Any:
        if index not in self.objects:
            self.objects[index] = accumulator.deserialize(as_deserializable(self.serialized[index]))
        return self.objects[index]

    def pop_object(self, index: int, accumulator: AnyAccumulator) -> Any:
        self.get_object(index, accumulator)
        self.serialized.pop(index, None)
        return self.objects.pop(index)

    def get_bytes(self, index: int, accumulator: AnyAccumulator) -> bytes:
        if index not in self.serialized:
            self.serialized[index] = accumulator.serialize(self.objects[index])
        return as_deserializable(self.serialized[index])


@dataclass(frozen=True)
class StateHandle:
    """A task's states, in the driver's memory or in a scratch file."""

    indices: Indices = frozenset()
    storage: States | Location = field(default_factory=States)
    sizes: Sequence[int] = ()
    """The byte length of each state in the file, in index order."""

    def load_states(self) -> States:
        if isinstance(self.storage, States):
            return States(dict(self.storage.objects), dict(self.storage.serialized))
        with self.storage.open() as file:
            data = read_view(file, 0, sum(self.sizes))
        if len(data) != sum(self.sizes):
            raise DataError(f"the scratch file {self.storage} is truncated")
        bounds = itertools.pairwise([0, *itertools.accumulate(self.sizes)])
        views = (data[start:stop] for start, stop in bounds)
        return States(serialized=dict(zip(sorted(self.indices), views, strict=True)))


@dataclass(frozen=True)
class StateStore:
    """Decides where each task of a round puts its states.

    Attributes:
        scratch: The spill directory, or a function that creates it. None disables serialization.
        spill_threshold_bytes: Serialized states above this total size go to a file.
        max_object_size: States of up to this `estimated_size` are not serialized.
    """

    scratch: Location | Callable[[], Location] | None = None
    spill_threshold_bytes: int = 0
    max_object_size: int = -1

    def put_states(
        self, states: States, indices: Indices, accumulators: Sequence[AnyAccumulator]
    ) -> StateHandle:
        objects, serialized = states.objects, states.serialized
        if self.scratch is None or states.estimated_size <= self.max_object_size:
            objects = {i: objects[i] for i in indices if i in objects}
            serialized = {i: serialized[i] for i in indices if i not in objects}
            return StateHandle(indices, States(objects, serialized))
        # Serialize lazily, because each result is a second copy of its state.
        pending = (
            serialized[i] if i in serialized else accumulators[i].serialize(objects[i])
            for i in sorted(indices)
        )
        buffered: list[bytes | memoryview] = []
        buffered_bytes = 0
        for data in pending:
            buffered.append(data)
            buffered_bytes += len(data)
            del data
            if buffered_bytes > self.spill_threshold_bytes:
                return StateHandle(indices, *self._spill_states(buffered, pending))
        serialized = dict(zip(sorted(indices), map(bytes, buffered), strict=True))
        return StateHandle(indices, States(serialized=serialized))

    def _spill_states(
        self, buffered: list[bytes | memoryview], pending: Iterator[bytes | memoryview]
    ) -> tuple[Location, list[int]]:
        """Write to a uniquely named file, so that two attempts at one task cannot conflict."""
        assert self.scratch is not None
        file = (self.scratch() if callable(self.scratch) else self.scratch) / uuid.uuid4().hex
        with file.create() as stream:
            sizes = list(map(stream.write, buffered))
            buffered.clear()
            sizes += map(stream.write, pending)
        return file, sizes
