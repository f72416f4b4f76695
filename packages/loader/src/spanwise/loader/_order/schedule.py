"""The division of an epoch's positions among steps, ranks and workers."""

import functools
from dataclasses import dataclass

import numpy as np

from spanwise.loader._indices import Indices


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """The batches of one worker of one rank, from position `start` of an epoch.

    A step covers `batch_size * world_size` consecutive positions, which the ranks take in
    round-robin order. The workers of a rank take its steps in round-robin order.
    """

    row_count: int
    batch_size: int
    rank: int = 0
    world_size: int = 1
    drop_remainder: bool = False
    start: int = 0
    worker_index: int = 0
    worker_count: int = 1

    @functools.cached_property
    def _rows_per_step(self) -> int:
        return self.batch_size * self.world_size

    @functools.cached_property
    def _stop(self) -> int:
        remainder = (self.row_count - self.start) % self._rows_per_step
        return self.row_count - remainder if self.drop_remainder else self.row_count

    @functools.cached_property
    def step_count(self) -> int:
        """The number of steps, which is the same on every rank."""
        return -(-(self._stop - self.start) // self._rows_per_step)

    @property
    def steps(self) -> range:
        """The steps of this worker."""
        return range(self.worker_index, self.step_count, self.worker_count)

    def get_position(self, step: int) -> int:
        """Return the position in the epoch at which `step` starts."""
        position = min(self.start + step * self._rows_per_step, self._stop)
        has_fewer_rows_than_ranks = 0 < self._stop - position < self.world_size
        if has_fewer_rows_than_ranks and step > 0 and self.batch_size > 1:
            # Each rank defers one row to the last step, so that no rank gets an empty batch.
            return position - self.world_size
        return position

    def get_batch_size(self, step: int) -> int:
        positions = range(self.get_position(step), self.get_position(step + 1))
        return len(positions[self.rank :: self.world_size])

    def select_positions(self, start: int, stop: int) -> Indices:
        """Return this worker's positions in `range(start, stop)`."""
        start = max(start, self.start)
        start += (self.start + self.rank - start) % self.world_size
        positions = np.arange(start, min(stop, self._stop), self.world_size)
        if self.worker_count == 1:
            return positions
        last_step = self.step_count - 1
        steps = (positions - self.start) // self._rows_per_step
        steps[positions >= self.get_position(last_step)] = last_step
        selected: Indices = positions[steps % self.worker_count == self.worker_index]
        return selected
