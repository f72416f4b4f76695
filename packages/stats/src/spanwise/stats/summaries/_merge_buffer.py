"""Amortized merging of a stream of summaries."""

from collections.abc import Sequence
from typing import Protocol, Self

LARGE_SUMMARY_SIZE = 1 << 22
"""The number of entries above which memory matters more than the work to reduce it."""
_MAX_PENDING = 16
_MIN_COMPACTION_SIZE = 1 << 18


class Mergeable(Protocol):
    @property
    def size(self) -> int:
        """The approximate number of entries."""

    @classmethod
    def merge(cls, parts: Sequence[Self]) -> Self:
        """Combine one or more summaries, which are in row order."""


def append_and_compact[Summary: Mergeable](
    summaries: Sequence[Summary], new: Summary
) -> list[Summary]:
    """Return `summaries` plus `new`, merged once the tail is larger than the head or too long."""
    head, *tail = (*summaries, new)
    tail_size = sum(summary.size for summary in tail)
    head_fraction = 0.25 if tail_size > LARGE_SUMMARY_SIZE else 1
    if tail_size > max(head.size * head_fraction, _MIN_COMPACTION_SIZE):
        return [new.merge([head, *tail])]
    return [head, new.merge(tail)] if len(tail) >= _MAX_PENDING else [head, *tail]
