"""The three summaries that describe features, stored and merged together."""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

from spanwise.stats.summaries import Moments, Quantiles, TopValues

type Summary = Moments | Quantiles | TopValues


@dataclass(frozen=True)
class SummarySet:
    """Numeric and string series, by key. List lengths are ordinary numeric series."""

    moments: Moments
    quantiles: Quantiles
    strings: TopValues

    @classmethod
    @functools.lru_cache(16)
    def create_empty(cls, epsilon: float, exact_limit: int) -> Self:
        quantiles = Quantiles.without_keys(epsilon, exact_limit)
        return cls(Moments.without_keys(), quantiles, TopValues.without_keys(exact_limit, {}))

    @classmethod
    def merge(cls, parts: Sequence[Self]) -> Self:
        return parts[0].merge_with(summary for part in parts[1:] for summary in part._summaries)

    def merge_with(self, summaries: Iterable[Summary]) -> Self:
        parts_by_class: dict[Any, list[Any]] = {type(s): [s] for s in self._summaries}
        for summary in summaries:
            parts_by_class[type(summary)].append(summary)
        return type(self)(*(parts[0].merge(parts) for parts in parts_by_class.values()))

    @property
    def size(self) -> int:
        return sum(summary.size for summary in self._summaries)

    def to_plain(self) -> list[Any]:
        stored = [summary.to_plain() if summary.keys else None for summary in self._summaries]
        return [self.quantiles.epsilon, self.quantiles.exact_limit, *stored]

    @classmethod
    def from_plain(cls, plain: Sequence[Any]) -> Self:
        epsilon, exact_limit, *stored = plain
        pairs = zip(cls.create_empty(epsilon, exact_limit)._summaries, stored, strict=True)
        summaries: list[Any] = [empty.from_plain(item) if item else empty for empty, item in pairs]
        return cls(*summaries)

    @property
    def _summaries(self) -> tuple[Summary, ...]:
        return self.moments, self.quantiles, self.strings
