"""Limits that keep the cached states of a scan smaller than the files that they summarize.

The exact state of wide data is about as large as its rows. A state past its limit is not stored,
and a later scan computes it again.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from spanwise.core._sources.metadata_cache import ReadTask
from spanwise.core._sources.partition import Partition

_MIN_LIMIT_BYTES = 32 << 20
_INPUT_FRACTION = 0.75
# The states of part of a span are only reused after an interruption or a change to that span.
_PARTIAL_FRACTION = 0.25


@dataclass(frozen=True)
class InputSize:
    """The bytes of the files that some states summarize, and whether they are part of one span."""

    byte_count: float = math.inf
    is_partial: bool = False

    def select_entries(self, sizes: Mapping[int, int], stored_bytes: int = 0) -> list[int]:
        """Return the keys of the smallest `sizes` that fit in the limit with `stored_bytes`."""
        remaining = max(_MIN_LIMIT_BYTES, _INPUT_FRACTION * self.byte_count)
        remaining *= _PARTIAL_FRACTION if self.is_partial else 1
        selected = []
        for index in sorted(sizes, key=sizes.__getitem__):
            if (remaining := remaining - sizes[index]) >= stored_bytes:
                selected.append(index)
        return sorted(selected)


class InputSizeEstimator:
    """Divides the size of each file evenly among its `partitions`."""

    def __init__(self, partitions: Sequence[Partition]) -> None:
        self._counts_by_file = Counter(file.path for p in partitions if (file := p.input_file))
        self._counts_by_span = Counter(partition.span for partition in partitions)

    def estimate_size(self, task: ReadTask) -> InputSize:
        byte_count = sum(file.size / max(self._counts_by_file[file.path], 1) for file in task.files)
        is_partial = len(task.partitions) < self._counts_by_span[task.partitions[0].span]
        return InputSize(byte_count, is_partial)
