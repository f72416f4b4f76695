"""The rules on a span as a whole: repeated, duplicated and missing rows."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from spanwise.core.formatting import format_count, format_percent
from spanwise.validation._gate.bounds import Bounds, parse_times
from spanwise.validation._gate.breaks import Break, is_significant, make_break
from spanwise.validation._gate.comparison import stabilize_rate
from spanwise.validation._gate.metrics import SpanMetrics

_MIN_OVERLAP = 0.5
_MAX_TYPICAL_OVERLAP = 0.1
_MIN_OVERLAP_SAMPLE = 10
_MIN_DUPLICATE_INCREASE = 0.1
_GROSS_DUPLICATE_INCREASE = 0.5
_MAX_DUPLICATE_SAMPLE = 512
_MAX_TRUNCATED_RATIO = 0.65
_GROSS_TRUNCATED_RATIO = 1 / 8
_MIN_TRUNCATION_SCORE = 3.5
_SEVERE_TRUNCATED_RATIO = 1 / 3  # Of the usual count. Half of the minimum score then suffices.
_RECENT_SPAN_COUNT = 14
MIN_ROW_COUNT_HISTORY = 7
"""A shorter history may not have seen a weekend yet."""


def check_repeated(span: SpanMetrics, history: Sequence[SpanMetrics]) -> Break | None:
    """Report a span with the rows of an earlier one, unless such spans are usual."""
    others = [entry for entry in history if entry.name not in (None, span.name)]
    if span.name is None or not others:
        return None
    digests = [entry.digest for entry in others if entry.digest]
    copy = next((entry for entry in reversed(others) if entry.digest == span.digest), None)
    if span.digest and copy and len(set(digests)) == len(digests):
        message = f"The span has the same rows as {copy.name}."
        return make_break(
            None, "SPAN_REPEATED", message, is_gross=True, observed=copy.name, share=1
        )
    overlap, name = max((_estimate_overlap(span, entry), entry.name) for entry in others)
    typical = [_estimate_overlap(newer, older) for older, newer in itertools.pairwise(others)]
    if overlap < _MIN_OVERLAP or not typical or max(typical) > _MAX_TYPICAL_OVERLAP:
        return None
    message = f"About {overlap:.0%} of the span's rows are the same rows as in {name}."
    return make_break(None, "SPAN_REPEATED", message, is_gross=False, observed=name, share=overlap)


def _estimate_overlap(span: SpanMetrics, other: SpanMetrics) -> float:
    """Estimate the fraction of the distinct rows of `span` that `other` has too."""
    sample = [value for value in span.row_hashes if value <= max(other.row_hashes, default=-1)]
    if len(sample) < _MIN_OVERLAP_SAMPLE:
        return 0.0
    return len(set(sample).intersection(other.row_hashes)) / len(sample)


def check_duplicates(span: SpanMetrics, history: Sequence[SpanMetrics]) -> Break | None:
    history = [entry for entry in history if not math.isnan(entry.duplicate_rate)]
    rates, rate = np.array([entry.duplicate_rate for entry in history]), span.duplicate_rate
    if not history or not rate > rates.max():
        return None
    # Rows that are equal by chance become more frequent in proportion to the row count.
    growth = span.row_count / max(entry.row_count for entry in history)
    is_first = rates.max() == 0
    excess = rate - (rates.max() * growth if growth > 2.5 else rates.max())
    is_gross = excess >= (_MIN_DUPLICATE_INCREASE if is_first else _GROSS_DUPLICATE_INCREASE)
    is_gross = is_gross or (rate == 1 and excess >= _MIN_DUPLICATE_INCREASE and bool(span.digest))
    sample_size = len(span.row_hashes) if len(span.row_hashes) < 32 else span.row_count
    noise = 1 / math.sqrt(min(sample_size, _MAX_DUPLICATE_SAMPLE))
    bounds = Bounds.fit(stabilize_rate(rates), np.arange(len(rates) + 1.0), noise)
    score = float(bounds.score(stabilize_rate(np.array(rate))))
    is_large = excess >= _MIN_DUPLICATE_INCREASE / (5 if is_first else 1)
    if not is_large or not is_significant(score, is_gross, excess >= 2 * _MIN_DUPLICATE_INCREASE):
        return None
    typical = float(np.median(rates))
    message = (
        f"Rows are duplicated: about {format_percent(rate)} of the distinct rows occur more than "
        f"once, and usually {format_percent(typical)}."
    )
    fields = {"limit": typical, "observed": rate, "share": rate}
    return make_break(None, "DUPLICATE_ROWS", message, is_gross=bool(is_gross), **fields)


@dataclass(frozen=True)
class RowCountComparison:
    """A span's row count against its history.

    Attributes:
        typical: The median count, of the same weekday if there is a weekly cycle.
        min_ratio: The count divided by the lowest one in the history.
        score, drift_score: See `Bounds.score`; against all spans, and against the same weekday.
    """

    span: SpanMetrics
    typical: float
    min_ratio: float
    score: float
    drift_score: float

    @classmethod
    def fit(cls, span: SpanMetrics, history: Sequence[SpanMetrics]) -> RowCountComparison:
        history = history[-_RECENT_SPAN_COUNT:]
        counts = np.array([entry.row_count for entry in history], np.float64)
        min_count = counts.min()
        if span.is_increment:
            counts *= span.file_count / np.array([entry.file_count for entry in history])
        logs, current = np.log(counts), np.log(span.row_count)
        times = parse_times([*(entry.name for entry in history), span.name])
        # The noise of a Poisson count, unless the counts vary less than that.
        noise = min(1 / math.sqrt(np.median(counts)), max(logs.std(), 0.02) if logs[1:].size else 1)
        bounds = Bounds.fit(logs, times, noise)
        return cls(
            span,
            math.exp(np.nanmedian(bounds.weekday_references[:-1])),
            span.row_count / min(counts.min(), min_count),
            float(bounds.score(current)),
            float(bounds.score(current, by_weekday=True)),
        )

    def describe(self) -> str:
        rows = format_count(self.span.row_count, "row")
        return f"{rows}, where about {round(self.typical):,} is usual"

    def check_truncated(self, history_length: int) -> Break | None:
        is_gross = self.min_ratio <= _GROSS_TRUNCATED_RATIO and not self.span.is_increment
        is_large = self.min_ratio <= _MAX_TRUNCATED_RATIO
        is_severe = self.span.row_count <= _SEVERE_TRUNCATED_RATIO * self.typical
        is_break = is_large and -self.score >= _MIN_TRUNCATION_SCORE / (2 if is_severe else 1)
        if not is_break or not (is_gross or history_length >= MIN_ROW_COUNT_HISTORY):
            return None
        return make_break(
            None,
            "SPAN_TRUNCATED",
            f"The delivery looks truncated: it has {self.describe()}.",
            is_gross=is_gross,
            limit=round(self.typical),
            observed=self.span.row_count,
            rows_affected=round(self.typical) - self.span.row_count,
        )
