"""Computation of the boundaries that divide ordered values into given fractions of the rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from spanwise.core import Accumulator, DataError, fingerprint

type Uint64Array = NDArray[np.uint64]
type _State = dict[str, Any]

MAX_STRATA = 10_000
_MAX_CELLS = 1 << 19
MAX_UINT64 = 2**64 - 1


@dataclass(frozen=True)
class Cells:
    """The distinct values of each stratum in ascending order, with the split index of each."""

    strata: Uint64Array
    values: Uint64Array
    split_indices: NDArray[np.int16]
    dropped_bits: int
    """The number of low bits that were cleared so that adjacent values share a cell."""


@dataclass(frozen=True)
class BoundaryAccumulator(Accumulator[_State, Cells]):
    """Counts rows by stratum and 64-bit value, and divides each stratum into `fractions`.

    Counts are exact up to `_MAX_CELLS` distinct values. Beyond that, adjacent values are merged by
    clearing low bits, so a boundary may be off by one cell. The state is independent of row order.
    """

    get_sort_keys: Callable[[pa.RecordBatch], tuple[Uint64Array, Uint64Array]]
    """Returns each row's stratum and value."""
    identity: tuple[object, ...]
    """The parameters that determine the results of `get_sort_keys`, for the cache key."""
    fractions: Sequence[float]
    input_columns: Sequence[str] | None

    @property
    def columns(self) -> Sequence[str] | None:
        return self.input_columns

    def fingerprint(self) -> str:
        return fingerprint("cuts", 1, self.identity)

    def create(self) -> _State:
        return {"dropped_bits": 0, "cells": np.zeros((3, 0), np.uint64)}

    def add(self, state: _State, batch: pa.RecordBatch) -> _State:
        cells = np.stack([*self.get_sort_keys(batch), np.ones(batch.num_rows, np.uint64)])
        return self.merge([state, {"dropped_bits": 0, "cells": cells}])

    def merge(self, states: Sequence[_State]) -> _State:
        dropped_bits = max(state["dropped_bits"] for state in states)
        cells = np.concatenate([state["cells"] for state in states], axis=1)
        cells = _merge_cells(cells[:, np.lexsort((cells[1], cells[0]))], dropped_bits)
        if np.count_nonzero(np.diff(cells[0])) >= MAX_STRATA:
            raise DataError(
                f"the column to stratify by has more than {MAX_STRATA:,} values; "
                "stratify by a coarser column, or split by hash"
            )
        if cells.shape[1] > _MAX_CELLS:
            # Adjacent values stay distinct while their highest differing bit is retained.
            same_stratum = cells[0, 1:] == cells[0, :-1]
            gaps = np.where(same_stratum, cells[1, 1:] ^ cells[1, :-1], np.uint64(MAX_UINT64))
            dropped_bits = int(np.partition(gaps, -_MAX_CELLS)[-_MAX_CELLS]).bit_length()
            cells = _merge_cells(cells, dropped_bits)
        return {"dropped_bits": dropped_bits, "cells": cells}

    def result(self, state: _State) -> Cells:
        """Assign each cell to the split that contains its middle row."""
        strata, values, counts = state["cells"]
        _, starts, stratum = np.unique(strata, return_index=True, return_inverse=True)
        offsets = np.cumsum(counts) - counts
        midpoints = offsets - offsets[starts][stratum] + counts / 2
        totals = np.add.reduceat(counts, starts)[stratum]
        split_indices = np.searchsorted(np.cumsum(self.fractions)[:-1], midpoints / totals)
        return Cells(strata, values, split_indices.astype(np.int16), state["dropped_bits"])


def _merge_cells(cells: Uint64Array, dropped_bits: int) -> Uint64Array:
    """Sum the counts of sorted (stratum, value, count) cells that differ only in `dropped_bits`."""
    strata, values = cells[0], cells[1] >> np.uint64(dropped_bits) << np.uint64(dropped_bits)
    is_first = np.ones(len(values), bool)
    is_first[1:] = (strata[1:] != strata[:-1]) | (values[1:] != values[:-1])
    starts = np.flatnonzero(is_first)
    return np.stack([strata[starts], values[starts], np.add.reduceat(cells[2], starts)])
