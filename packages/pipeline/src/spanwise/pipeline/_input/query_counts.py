"""The rows that `source.filter` drops and `source.join` does not match, and their drift."""

import math
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from spanwise import table_io
from spanwise.core.formatting import format_list
from spanwise.pipeline._text import redact_urls
from spanwise.validation import Finding

_MIN_FRACTION_CHANGE = 0.1
_MIN_STANDARD_ERRORS = 4


class _Rate(NamedTuple):
    key: str
    """Identifies the option. Baselines store it."""
    outcome: str
    counts: dict[str, int]
    """By span."""


class QueryReport:
    """The counts of a `QuerySource` that has been read."""

    def __init__(self, source: table_io.QuerySource) -> None:
        counts = {redact_urls(span): entry for span, entry in source.counts.items()}
        self._read_counts = {span: entry.read for span, entry in counts.items()}
        self._filter = _Rate(
            "filter",
            "are dropped by source.filter",
            {span: c.filtered for span, c in counts.items()},
        )
        self._joins = [
            _Rate(
                f"join {index}",
                f"have no match in {name}",
                {span: c.unmatched[index] for span, c in counts.items()},
            )
            for index, name in enumerate(source.lookup_names)
        ]
        self._has_filter = source.has_filter
        self._rates = [self._filter] * source.has_filter + self._joins
        self.read_count = sum(self._read_counts.values())
        self.filtered_count = sum(self._filter.counts.values())
        self.unmatched_counts = [sum(rate.counts.values()) for rate in self._joins]

    @property
    def facts(self) -> dict[str, str]:
        """The lines of the summary, by label."""
        rates = {"Filtered": [self._filter] * self._has_filter, "Unmatched": self._joins}
        return {
            label: "; ".join(map(self._format_rate, rates[label]))
            for label in rates
            if rates[label]
        }

    def _format_rate(self, rate: _Rate) -> str:
        return f"{sum(rate.counts.values()):,} of {self.read_count:,} rows {rate.outcome}"

    def to_json(self) -> dict[str, list[int]]:
        """Return the affected and the total row count of each option, for the baseline."""
        return {rate.key: [sum(rate.counts.values()), self.read_count] for rate in self._rates}

    def find_drift(
        self,
        previous: Mapping[str, list[int]],
        known_spans: Collection[str],
        *,
        has_named_spans: bool,
    ) -> Iterator[Finding]:
        """Compare each new delivery, or else all rows, with the `to_json` of the baseline."""
        spans = [span for span in self._read_counts if span not in known_spans]
        deliveries = [[span] for span in spans] if has_named_spans else [spans]
        for rate in self._rates:
            for delivery in deliveries if spans else [list(self._read_counts)]:
                count = sum(rate.counts[span] for span in delivery)
                total = sum(self._read_counts[span] for span in delivery)
                previous_count, previous_total = previous.get(rate.key, (0, 0))
                if _has_drifted(count, total, previous_count, previous_total):
                    fraction, previous_fraction = count / total, previous_count / previous_total
                    yield Finding(
                        kind="SOURCE_RATE_DRIFT",
                        severity="warning",
                        constraint=f"the baseline's rate for source.{rate.key}",
                        limit=previous_fraction,
                        observed=fraction,
                        rows_affected=count,
                        message=f"{fraction:.1%} of the rows of {format_list(delivery, 3)} "
                        f"{rate.outcome}, against {previous_fraction:.1%} in the baseline.",
                    )


def _has_drifted(count: int, total: int, previous_count: int, previous_total: int) -> bool:
    """Apply a two-proportion z-test, and require a change that is large enough to matter."""
    if not (total and previous_total):
        return False
    pooled = (count + previous_count) / (total + previous_total)
    standard_error = math.sqrt(pooled * (1 - pooled) * (1 / total + 1 / previous_total))
    change = abs(count / total - previous_count / previous_total)
    return change > max(_MIN_FRACTION_CHANGE, _MIN_STANDARD_ERRORS * standard_error)
