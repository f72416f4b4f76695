"""A consistent sample of row hashes, which shows duplicated rows within and between spans."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from spanwise.core import Accumulator, fingerprint

_SAMPLE_SIZE = 512

type _State = tuple[int, npt.NDArray[np.uint64], npt.NDArray[np.int64]]


class RowSample(NamedTuple):
    """The smallest distinct row hashes in increasing order, and the number of rows with each."""

    row_count: int
    hashes: npt.NDArray[np.uint64]
    counts: npt.NDArray[np.int64]


@dataclass(frozen=True)
class RowSampler(Accumulator[_State, RowSample]):
    """A bottom-k sketch. A row is sampled by its content, so all its copies are counted."""

    def fingerprint(self) -> str:
        return fingerprint("row sample", _SAMPLE_SIZE)

    def create(self) -> _State:
        return 0, np.zeros(0, np.uint64), np.zeros(0, np.int64)

    def add(self, state: _State, batch: pa.RecordBatch) -> _State:
        from spanwise.core.hashing import hash_rows

        fields = zip(batch.schema.names, batch.schema.types, strict=True)
        hashes = hash_rows(batch, [name for name, data_type in fields if _is_hashable(data_type)])
        if len(state[1]) == _SAMPLE_SIZE:
            hashes = hashes[hashes <= state[1][-1]]
        hashes, counts = np.unique(hashes, return_counts=True)
        return self.merge([state, (len(batch), hashes[:_SAMPLE_SIZE], counts[:_SAMPLE_SIZE])])

    def merge(self, states: Sequence[_State]) -> _State:
        row_counts, hash_arrays, count_arrays = zip(*states, strict=True)
        hashes, indices = np.unique(np.concatenate(hash_arrays), return_inverse=True)
        counts = np.bincount(indices, np.concatenate(count_arrays)).astype(np.int64)
        return sum(row_counts), hashes[:_SAMPLE_SIZE].copy(), counts[:_SAMPLE_SIZE].copy()

    def result(self, state: _State) -> RowSample:
        return RowSample(*state)


def _is_hashable(data_type: pa.DataType) -> bool:
    if pa.types.is_union(data_type) or pa.types.is_interval(data_type):
        return False
    return all(_is_hashable(data_type.field(index).type) for index in range(data_type.num_fields))
