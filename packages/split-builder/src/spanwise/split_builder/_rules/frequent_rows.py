"""Detection of rows that repeat so often that hashing their values would skew a split."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from spanwise.core import Accumulator, fingerprint
from spanwise.split_builder._rules.boundaries import Uint64Array

type _State = tuple[int, int, Uint64Array, NDArray[np.int64]]
"""The row count, the sum of the row hashes, and the hashes and counts of the sketch."""

_SKETCH_SIZE = 4096
_MIN_ROW_FRACTION = 0.001
"""Groups of identical rows below this size bias a split's fraction by about 0.01 at most."""
_MIN_COPY_COUNT = 16
_MIN_FREQUENT_FRACTION = 0.1
"""Below these limits, identical rows count as accidental duplicates, which must share a split."""


@dataclass(frozen=True)
class FrequentRowCounter(Accumulator[_State, list[int]]):
    """Counts identical rows in a Misra-Gries sketch.

    The result lists the hashes of the rows that make up at least 0.1% of the data each. It is
    empty unless such rows, with at least 16 copies each, make up 10% of the data.
    """

    hashed_columns: Sequence[str] | None

    def fingerprint(self) -> str:
        return fingerprint("frequent rows", self.hashed_columns)

    def create(self) -> _State:
        return 0, 0, np.zeros(0, np.uint64), np.zeros(0, np.int64)

    def add(self, state: _State, batch: pa.RecordBatch) -> _State:
        from spanwise.core.hashing import hash_rows

        hashes = hash_rows(batch, self.hashed_columns)
        sketch = _truncate_sketch(*np.unique(hashes, return_counts=True))
        return self.merge([state, (len(hashes), int(hashes.sum()), *sketch)])

    def merge(self, states: Sequence[_State]) -> _State:
        row_counts, checksums, hash_arrays, count_arrays = zip(*states, strict=True)
        hashes, indices = np.unique(np.concatenate(hash_arrays), return_inverse=True)
        counts = np.bincount(indices, np.concatenate(count_arrays)).astype(np.int64)
        return sum(row_counts), sum(checksums) % 2**64, *_truncate_sketch(hashes, counts)

    def result(self, state: _State) -> list[int]:
        row_count, _, hashes, counts = state
        is_frequent = counts >= max(_MIN_ROW_FRACTION * row_count, 2)
        frequent_row_count = counts[is_frequent & (counts >= _MIN_COPY_COUNT)].sum()
        if frequent_row_count < _MIN_FREQUENT_FRACTION * row_count:
            return []
        return list(hashes[is_frequent].tolist())

    @staticmethod
    def get_checksum(state: _State) -> str:
        """Return a checksum of the rows' hashed values that does not depend on their order."""
        return f"{state[1]:016x}"


def _truncate_sketch(
    hashes: Uint64Array, counts: NDArray[np.int64]
) -> tuple[Uint64Array, NDArray[np.int64]]:
    if len(counts) <= _SKETCH_SIZE:
        return hashes, counts
    counts = counts - np.sort(counts)[-_SKETCH_SIZE - 1]
    return hashes[counts > 0], counts[counts > 0]
