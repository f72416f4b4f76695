"""The scores of every metric of a span, computed for all features at once."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from spanwise.validation._gate.bounds import Bounds, compute_excess, compute_mean, parse_times
from spanwise.validation._gate.metrics import LOCATIONS, RATES, Frequencies, Metric, SpanMetrics
from spanwise.validation._statistics.dataset_view import Floats

_MAX_DENSE_MISSING = 0.1
_MIN_LOG_NOISE = 0.02
_BAND_NOISE = 1.5  # The standard error of a band's mean, relative to that of the overall mean.
_MAX_SUBSET_RATIO = 0.75


class SpanComparison:
    """A span and its history, aligned by feature.

    Attributes:
        values: The span's metrics, by feature and `Metric`.
        past: The same for each span of the history.
        scores: See `Bounds.score`.
        drift_scores: The absolute scores against the same weekday.
        is_subset: Whether every earlier delivery pooled more rows, and so was more diverse.
    """

    def __init__(self, span: SpanMetrics, history: Sequence[SpanMetrics]) -> None:
        self.span, self.history = span, history
        self.times = parse_times([*(entry.name for entry in history), span.name])
        self.features = list(dict.fromkeys([*span.features, *history[-1].features]))
        self.indices = {name: index for index, name in enumerate(self.features)}
        aligned = np.stack([self._align_features(entry) for entry in (*history, span)])
        self.past, self.values = aligned[:-1], aligned[-1]
        _mask_single_outage(self.past[:, :, Metric.MISSING])
        for name in span.frequent_values:
            self._measure_vocabulary(name, aligned[:, self.indices[name]])
        self.bounds = Bounds.fit(_stabilize(self.past), self.times, self._estimate_noise())
        self.scores = self.bounds.score(stabilized := _stabilize(self.values))
        self.drift_scores = np.abs(self.bounds.score(stabilized, by_weekday=True))
        self.is_subset = span.is_increment and all(
            span.row_count < _MAX_SUBSET_RATIO * entry.row_count for entry in history
        )

    def get_feature(self, name: str) -> FeatureComparison:
        index = self.indices[name]
        arrays = self.values[index], self.past[:, index], self.scores[index]
        return FeatureComparison(name, self.span, *arrays, self.is_subset)

    def score_as(self, name: str, other: str) -> Floats:
        """Return the scores of feature `name` against the history of feature `other`."""
        index, values = self.indices[other], self.values[self.indices[name]].copy()
        if name in self.span.frequent_values:
            tables = [entry.frequent_values.get(other) for entry in self.history]
            frequencies = self.span.frequent_values[name]
            values[Metric.KNOWN_VALUES] = _sum_known(tables, [frequencies])[0]
        excess = compute_excess(_stabilize(values), self.bounds.references[:, index])
        return np.asarray(np.nan_to_num(excess / self.bounds.scale[index]))

    def _align_features(self, span: SpanMetrics) -> Floats:
        if span.features == self.features:
            return span.values
        aligned = np.full((len(self.features) + 1, len(Metric)), np.nan)
        aligned[:, Metric.COUNT], aligned[:, Metric.MISSING] = 0, 1
        aligned[[self.indices.get(name, -1) for name in span.features]] = span.values
        return aligned[:-1]

    def _measure_vocabulary(self, name: str, metrics: Floats) -> None:
        """Fill in the metrics that relate each span's frequent values to the history's."""
        spans = (*self.history, self.span)
        values = [span.frequent_values.get(name) for span in spans]
        patterns = [span.frequent_patterns.get(name) for span in spans]
        metrics[:, Metric.KNOWN_VALUES] = _sum_known(values[:-1], values)
        metrics[:, Metric.KNOWN_PATTERNS] = _sum_known(patterns[:-1], patterns)
        metrics[:, Metric.MIX_DISTANCE] = _compute_mix_distances(values)

    def _estimate_noise(self) -> Floats:
        """Return the standard error of the difference between two samples of one population."""
        typical, current = compute_mean(self.past).T, self.values.T
        noise = np.full_like(typical, np.nan)
        variance = 1 / np.fmax(current[Metric.COUNT], 1) + 1 / np.fmax(
            typical[Metric.COUNT] * len(self.history), 1
        )
        noise[RATES] = error = np.sqrt(variance)
        past_row_count = sum(entry.row_count for entry in self.history)
        noise[Metric.MISSING] = np.sqrt(1 / max(self.span.row_count, 1) + 1 / past_row_count)
        # A constant may advance by 1 if it is an integer, or else by 1%.
        step = np.where(typical[Metric.GCD] > 0, 0.5, 0.005 * np.abs(typical[Metric.MIDDLE]))
        deviation = typical[Metric.DEVIATION]
        is_constant = deviation <= 1e-12 * np.abs(typical[Metric.MIDDLE])
        noise[LOCATIONS] = np.where(
            is_constant, np.fmax(step, 1e-9), _BAND_NOISE * deviation * error
        )
        nonzero_fraction = np.fmax(1 - np.fmax(typical, current)[Metric.ZERO_RATE], variance)
        log_error = typical[Metric.MAGNITUDE_DEVIATION] * error / np.sqrt(nonzero_fraction)
        noise[Metric.MAGNITUDE] = np.fmax(log_error, _MIN_LOG_NOISE)
        noise[Metric.VALUE_SIZE] = noise[Metric.LIST_LENGTH] = np.fmax(error / 2, _MIN_LOG_NOISE)
        return noise.T


@dataclass(frozen=True)
class FeatureComparison:
    """One feature of a `SpanComparison`. The arrays are indexed by `Metric`."""

    name: str
    span: SpanMetrics
    values: Floats
    past: Floats
    scores: Floats
    is_subset: bool

    @property
    def span_count(self) -> int:
        """The number of earlier spans in which the feature had values."""
        return int(np.count_nonzero(self.past[:, Metric.COUNT]))

    def get_history(self, metric: Metric) -> Floats:
        values = self.past[:, metric]
        return values[~np.isnan(values)]

    def get_typical(self, metric: Metric) -> float:
        """Return the median of the history, or NaN."""
        values = np.sort(self.get_history(metric))
        return float(values[len(values) // 2]) if len(values) else np.nan

    def get_range(self, metric: Metric) -> tuple[float, float]:
        values = self.past[:, metric]
        return float(np.fmin.reduce(values)), float(np.fmax.reduce(values))

    def get_excess(self, metric: Metric) -> float:
        """Return the value minus the nearest one in the history, or NaN."""
        return float(compute_excess(self.values[metric], self.past[:, metric]))

    def get_label(self, metric: Metric) -> str | None:
        return self.span.labels.get(self.name, {}).get(metric)


def _stabilize(metrics: Floats) -> Floats:
    """Apply the arcsine transform to rates, after which their noise is independent of the rate."""
    metrics = metrics.copy()
    metrics[..., RATES] = stabilize_rate(metrics[..., RATES])
    return metrics


def stabilize_rate(rates: Floats) -> Floats:
    return np.asarray(2 * np.arcsin(np.sqrt(np.clip(rates, 0, 1))))


def _mask_single_outage(missing_rates: Floats) -> None:
    """Forget that a dense feature was empty, if that was one period and it has ended."""
    is_empty = missing_rates == 1
    outage_counts = is_empty[0] + (is_empty[1:] > is_empty[:-1]).sum(0)
    is_dense = (is_empty | (missing_rates <= _MAX_DENSE_MISSING)).all(0)
    missing_rates[is_empty & is_dense & (outage_counts == 1) & ~is_empty[-1]] = np.nan


def _sum_known(
    history: Sequence[Frequencies | None], tables: Sequence[Frequencies | None]
) -> list[float]:
    """Return each table's total over the keys that at least half of the `history` has."""
    history = [table for table in history if table is not None]
    counts = Counter(key for table in history for key in table or ())
    known = {key for key, count in counts.items() if 2 * count >= len(history)}
    return [
        np.nan if table is None else sum(rate for key, rate in table.items() if key in known)
        for table in tables
    ]


def _compute_mix_distances(tables: Sequence[Frequencies | None]) -> Floats:
    """Return the total variation distance of each table from the mean of the other earlier ones."""
    indices = {key: i for i, key in enumerate(dict.fromkeys(k for t in tables for k in t or ()))}
    rates = np.zeros((len(tables), len(indices)))
    for row, table in zip(rates, tables, strict=True):
        row[[indices[key] for key in table or ()]] = list((table or {}).values())
    is_absent = np.array([table is None for table in tables])
    count = int(np.count_nonzero(~is_absent[:-1]))
    distances = np.abs(rates - rates[:-1].sum(0) / count).sum(1) / 2
    distances[:-1] *= count / max(count - 1, 1)
    return np.where(is_absent, np.nan, distances)
