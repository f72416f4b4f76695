"""The global row order of an epoch.

A block is a range of rows that is read as a unit. Blocks are assigned to windows, each of which
fits in the shuffle buffer, and the rows of a window are permuted. A window's order is computed
without reading data and without the preceding windows, so an epoch can start at any position.
"""

from typing import NamedTuple

import numpy as np

from spanwise.core.arrow.nested import lengths_to_offsets
from spanwise.loader._indices import Indices

STREAM_COUNT = 64
"""A window interleaves this many streams, each of which shuffles its own blocks.

A rank takes every `world_size`-th row. If `world_size` divides this number, the rank's rows are
therefore in only `1 / world_size` of the blocks, although the order does not depend on it.
"""
_MIN_BLOCKS_PER_STREAM = 2
_INDEX_BYTES_PER_ROW = 32


class WindowRows(NamedTuple):
    """The rows of a window, in epoch order."""

    rows: Indices
    """Indices in the dataset."""
    byte_offsets: Indices
    """The total size of the window's blocks before the block of each row."""


class EpochOrder:
    """The order of all rows in one epoch.

    Args:
        row_offsets: The first row of each block, followed by the row count.
        block_sizes: The size of each block in memory, in bytes.
        buffer_bytes: The maximum size of a window, which one block may exceed.
        seed: None for the stored order.
        epoch: Together with `seed`, it determines the order.
    """

    def __init__(
        self,
        row_offsets: Indices,
        block_sizes: Indices,
        buffer_bytes: int,
        seed: int | None,
        epoch: int,
    ) -> None:
        self._row_offsets, self._seed, self._epoch = row_offsets, seed, epoch
        self._row_counts = np.diff(row_offsets)
        self._sizes = block_sizes + _INDEX_BYTES_PER_ROW * self._row_counts
        total_bytes = int(self._sizes.sum())
        window_count = max(-(-total_bytes // buffer_bytes), 1)
        self._blocks = np.arange(len(block_sizes))
        if seed is not None and window_count > 1:
            self._blocks = _permute_stratified(len(block_sizes), window_count, self._make_rng(0))
        limits = np.linspace(0, total_bytes, window_count + 1)
        byte_offsets = lengths_to_offsets(self._sizes[self._blocks])
        self._block_offsets = np.unique(np.searchsorted(byte_offsets, limits))
        positions = lengths_to_offsets(self._row_counts[self._blocks])
        self.window_offsets: Indices = positions[self._block_offsets]
        """The position in the epoch at which each window starts, followed by the row count."""

    def get_window_rows(self, window: int, positions: Indices) -> WindowRows:
        """Return the rows at `positions` of the epoch, all of which must be in `window`."""
        blocks = self._blocks[self._block_offsets[window] : self._block_offsets[window + 1]]
        row_counts = self._row_counts[blocks]
        offsets = lengths_to_offsets(row_counts)
        indices = positions - self.window_offsets[window]
        if self._seed is not None:
            has_streams = len(self.window_offsets) > 2 and (
                len(blocks) >= STREAM_COUNT * _MIN_BLOCKS_PER_STREAM
            )
            stream_count = STREAM_COUNT if has_streams else 1
            rng = self._make_rng(window + 1)
            indices = _permute_in_streams(int(offsets[-1]), stream_count, rng)[indices]
        block_indices = np.repeat(np.arange(len(blocks), dtype=np.int32), row_counts)[indices]
        return WindowRows(
            indices + (self._row_offsets[blocks] - offsets[:-1])[block_indices],
            lengths_to_offsets(self._sizes[blocks])[block_indices],
        )

    def _make_rng(self, key: int) -> np.random.RandomState:
        # Unlike Generator, RandomState guarantees the same output in every NumPy release.
        sequence = np.random.SeedSequence(self._seed, spawn_key=(self._epoch, key))
        return np.random.RandomState(np.random.PCG64(sequence))


def _permute_stratified(block_count: int, window_count: int, rng: np.random.RandomState) -> Indices:
    """Order blocks so that each window gets one of every `window_count` consecutive blocks.

    Every window then covers the whole dataset evenly, even if the dataset is sorted.
    """
    stratum_count = -(-block_count // window_count)
    windows = rng.random_sample((stratum_count, window_count)).argsort(axis=1, kind="stable")
    return np.lexsort((rng.permutation(block_count), windows.ravel()[:block_count]))


def _permute_in_streams(row_count: int, stream_count: int, rng: np.random.RandomState) -> Indices:
    """Cut `range(row_count)` into consecutive streams, shuffle each, and interleave them."""
    permutation = np.empty(row_count, np.int64)
    start = 0
    for stream in range(stream_count):
        length = len(range(stream, row_count, stream_count))
        permutation[stream::stream_count] = start + rng.permutation(length)
        start += length
    return permutation
