"""Chart data for one feature in several datasets, on a common axis."""

import itertools
from collections.abc import Sequence
from functools import cached_property
from typing import TypedDict

import numpy as np

from spanwise.report._bins import Ticks, compute_bins
from spanwise.report._text import format_data_value
from spanwise.stats import BYTES_PLACEHOLDER, LARGE_PLACEHOLDER, FeatureView, QuantileGrid

_MAX_BARS = 15
_NEW_VALUE_BONUS = 0.1
_MIN_FINE_GRID_SIZE = 32  # TFDV's deciles are too coarse to show a gap.
_PLACEHOLDER_LABELS = {BYTES_PLACEHOLDER: "(not UTF-8)", LARGE_PLACEHOLDER: "(long values)"}


class Chart(TypedDict):
    """The JSON of a histogram or, if `ticks` is None, of a bar chart of top values."""

    labels: list[str]
    shares: Sequence[Sequence[float | None] | None]
    """By dataset, the fraction of its values for each label. None means unknown."""
    estimated: bool
    ticks: Ticks | None


class Distribution:
    """The values of one feature in one dataset, decoded once for all charts."""

    def __init__(self, feature: FeatureView) -> None:
        self.feature = feature
        self.grid: QuantileGrid | None = feature.grid()
        self.value_count = max(feature.num_values, 1)

    @cached_property
    def top_fractions(self) -> dict[str, float]:
        counts, stats = self.feature.value_counts(), self.feature.proto.string_stats
        # Many values share a placeholder label, including values beyond the last bucket.
        if stats.invalid_utf8_count:
            counts[BYTES_PLACEHOLDER] = stats.invalid_utf8_count
        return {label: count / self.value_count for label, count in counts.items()}

    def get_fraction(self, label: str) -> float | None:
        stats = self.feature.proto.string_stats
        is_complete = len(stats.rank_histogram.buckets) == stats.unique
        is_counted = label == BYTES_PLACEHOLDER and stats.invalid_utf8_count
        if label in _PLACEHOLDER_LABELS and not (is_complete or is_counted):
            return None
        fraction = self.top_fractions.get(label, 0.0 if is_complete else None)
        return None if fraction is None else float(f"{fraction:.5g}")


def build_chart(
    distributions: Sequence[Distribution | None], *, by_difference: bool = False
) -> Chart | None:
    """Return a histogram or top values, by the type of the last distribution that has values.

    With `by_difference`, the values whose fraction changed most from the first come first.
    """
    for last in filter(None, reversed(distributions)):
        if last.grid is not None:
            return _build_histogram(last.feature, [d.grid if d else None for d in distributions])
        if last.top_fractions:
            present = [d if d and d.top_fractions else None for d in distributions]
            return _build_top_values(present, by_difference)
    return None


def _build_top_values(distributions: Sequence[Distribution | None], by_difference: bool) -> Chart:
    # Ranking by the maximum over datasets includes a value that only one of them has. Subtracting
    # two standard errors keeps random repeats in a small dataset from ranking first.
    scores: dict[str, float] = {}
    for distribution in filter(None, distributions):
        for label, fraction in distribution.top_fractions.items():
            lower_bound = fraction - 2 * (fraction / distribution.value_count) ** 0.5
            scores[label] = max(lower_bound, scores.get(label, lower_bound))
    first, last = distributions[0], distributions[-1]
    if by_difference and first and last and first is not last:
        scores = {label: _score_change(label, first, last) for label in scores}
    labels = sorted(scores, key=lambda label: -scores[label])[:_MAX_BARS]
    return Chart(
        labels=[_PLACEHOLDER_LABELS.get(label) or format_data_value(label) for label in labels],
        shares=[list(map(d.get_fraction, labels)) if d else None for d in distributions],
        estimated=any(d.feature.count_error for d in distributions if d),
        ticks=None,
    )


def _score_change(label: str, first: Distribution, last: Distribution) -> float:
    """Rank a value that `first` certainly lacks high, since findings are often about those."""
    before, after = first.get_fraction(label), last.top_fractions.get(label, 0.0)
    is_new = before == 0 and after * last.value_count >= 1
    return abs(after - (before or 0.0)) + _NEW_VALUE_BONUS * is_new


def _build_histogram(feature: FeatureView, grids: Sequence[QuantileGrid | None]) -> Chart:
    present_grids = [grid for grid in grids if grid is not None]
    bins = compute_bins(feature, present_grids)
    return Chart(
        labels=bins.labels,
        shares=[None if g is None else _compute_fractions(g, bins.boundaries) for g in grids],
        estimated=not all(grid.complete for grid in present_grids),
        ticks=bins.ticks,
    )


def _compute_fractions(grid: QuantileGrid, boundaries: list[float]) -> list[float]:
    """Return the fraction of values in each bin. A bin includes its lower boundary."""
    counts = grid.counts
    ranks = np.zeros(len(boundaries) + 2)
    if not grid.complete and len(counts) > 1:
        # Up to the median count, an interval's values are taken as uniformly distributed. The
        # excess is one repeated value at the end of the interval.
        uniform_counts = np.minimum(counts, np.sort(counts[1:])[(len(counts) - 2) // 2])
        uniform_counts[0] = 0
        points = _skip_empty_bins(grid, boundaries)
        ranks[1:-1] = np.interp(points, grid.values, uniform_counts.cumsum())
        counts = counts - uniform_counts
    ranks[1:-1] += np.concatenate([[0], counts.cumsum()])[grid.values.searchsorted(boundaries)]
    ranks[-1] = grid.total
    fractions: list[float] = abs((ranks[1:] - ranks[:-1]) / ranks[-1]).round(7).tolist()
    return fractions


def _skip_empty_bins(grid: QuantileGrid, boundaries: list[float]) -> list[float]:
    """Move boundaries so that a bin without any of the grid's values gets no interpolated rows.

    The rows between two grid values go to the bins of those values, in proportion to their overlap.
    """
    if len(grid.values) < _MIN_FINE_GRID_SIZE:
        return boundaries
    points: list[float] = []
    indices = grid.values.searchsorted(boundaries).tolist()
    for index, group in itertools.groupby(indices):
        inner = boundaries[len(points) : len(points) + len(list(group))]
        if 0 < index < len(grid.values) and len(inner) > 1:
            low, high = grid.values[index - 1 : index + 1].tolist()
            fraction = (inner[0] - low) / (inner[0] - low + high - inner[-1])
            inner = [low * (1 - fraction) + high * fraction] * len(inner)
        points += inner
    return points
