"""The interface of shuffle inputs: the rows that one task encodes, with their sort keys."""

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa

from spanwise.core.sorting import Keys, SpillManager
from spanwise.split_builder._rules.base import SplitIndices

_MIN_SLICE_BYTES = 2 << 20
_MAX_SLICE_BYTES = 5 << 20  # The records of a wide table are over four times as large.
_SLICE_BYTES_PER_COLUMN = 64 << 10
"""Amortizes the fixed cost of encoding a column."""


@dataclass(frozen=True)
class KeyedBatch:
    """A batch, with each row's sort key and its index in `ShuffleInput.splits`."""

    batch: pa.RecordBatch
    keys: Keys
    splits: SplitIndices | None
    describe_row: Callable[[int], str]
    """Identifies a row of `batch` in an error message."""

    def iter_slices(self) -> Iterator[KeyedBatch]:
        """Yield slices that are small enough for their records to stay in the CPU cache."""
        limit = max(_MIN_SLICE_BYTES, _SLICE_BYTES_PER_COLUMN * self.batch.num_columns)
        slice_count = max(self.batch.nbytes // min(limit, _MAX_SLICE_BYTES), 1)
        step = math.ceil(len(self.batch) / slice_count)
        for start in range(0, len(self.batch), step):
            rows = slice(start, start + step)
            splits = None if self.splits is None else self.splits[rows]
            describe_row = functools.partial(self._describe_row_at, start)
            yield KeyedBatch(self.batch[rows], self.keys[rows], splits, describe_row)

    def _describe_row_at(self, offset: int, row: int) -> str:
        return self.describe_row(offset + row)


class ShuffleInput(ABC):
    """The input of one encoding task. It is picklable, and every read yields the same rows."""

    splits: Sequence[str]
    is_cheap_to_read: bool = True
    """Whether reading a batch twice is inexpensive."""
    is_in_memory: bool = False
    """Whether the rows count against the memory budget until they are encoded."""

    @abstractmethod
    def read(self) -> Iterator[KeyedBatch]: ...

    def consume(self, spill: SpillManager) -> Iterable[KeyedBatch]:
        """Read for the last time, and release any memory that is reserved in `spill`."""
        return self.read()
