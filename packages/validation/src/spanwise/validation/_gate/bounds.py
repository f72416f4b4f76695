"""Scores that measure how far a value is from its own history, after trend and weekly cycle."""

import datetime
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from spanwise.validation._statistics.dataset_view import Floats

_WEEK = 7
_MIN_WEEKLY_PAIRS = 5
_MAX_WEEKLY_RATIO = 0.5  # Of the mean change over a week to the mean change between two spans.
_DEVIATION_PER_STEP = math.sqrt(math.pi) / 2  # For independent normal values.
_DATE = re.compile(r"(\d{4})\D?(\d\d)\D?(\d\d)")
_MIN_DEGREES_OF_FREEDOM = 5
# A score is measured from the nearest value, which is at least about this far from the mean.
_NEAREST_OFFSET = 0.5


@dataclass(frozen=True)
class Bounds:
    """The history of an array of metrics. The leading axis of `references` is the span.

    Attributes:
        references: The earlier values, and last their extrapolation. NaN where there is none.
        weekday_references: The same, but only of the same weekday where a metric has a cycle.
        scale: The standard deviation of ordinary movement, and at least that of sampling noise.
    """

    references: Floats
    weekday_references: Floats
    scale: Floats

    @classmethod
    def fit(cls, history: Floats, times: Floats, noise: Floats | float) -> Bounds:
        """Fit bounds to `history`. `times` has each span's time, and last that of the new span."""
        steps = np.diff(history, axis=0)
        step_size = compute_mean(np.abs(steps))
        elapsed = (times[-1] - times[-2]) / max(np.diff(times[:-1]).mean() if len(steps) else 1, 1)
        trend = history[-1] + compute_mean(steps) * elapsed
        references = weekday_references = np.concatenate([history, [trend]])
        later, earlier = np.nonzero(times[:-1, None] - times[:-1] == _WEEK)
        is_same_weekday = np.append((times[-1] - times[:-1]) % _WEEK == 0, False)
        if len(later) >= _MIN_WEEKLY_PAIRS and is_same_weekday.any():
            weekly_size = compute_mean(np.abs(history[later] - history[earlier]))
            has_cycle = weekly_size < _MAX_WEEKLY_RATIO * step_size
            step_size = np.where(has_cycle, weekly_size, step_size)
            is_other_day = ~is_same_weekday.reshape(-1, *[1] * (history.ndim - 1))
            weekday_references = np.where(has_cycle & is_other_day, np.nan, references)
        scale = np.maximum(np.nan_to_num(step_size) * _DEVIATION_PER_STEP, noise)
        return cls(references, weekday_references, scale)

    def score(self, values: Floats, *, by_weekday: bool = False) -> Floats:
        """Return the signed distance to the nearest reference in units of `scale`, or else 0."""
        references = self.weekday_references if by_weekday else self.references
        return np.nan_to_num(compute_excess(values, references) / self.scale)


def compute_excess(values: Floats, references: Floats) -> Floats:
    """Return each value minus its nearest reference, or NaN if it has none."""
    differences = values - references
    distances = np.abs(differences)
    distances[np.isnan(distances)] = np.inf
    return np.asarray(np.take_along_axis(differences, distances.argmin(0)[None], 0)[0])


def compute_mean(values: Floats) -> Floats:
    """Return the mean over the leading axis without NaN values, or NaN if there is no other."""
    is_known = ~np.isnan(values)
    return np.asarray(np.where(is_known, values, 0).sum(0) / is_known.sum(0))


def compute_drift_limit(significance: float, feature_count: int, span_count: int) -> float:
    """Return the score that any of `feature_count` features exceeds with chance `significance`.

    It is a quantile of Student's t, by the approximation of Gaver and Kafadar (1984).
    """
    z_score = NormalDist().inv_cdf(significance / (2 * max(feature_count, 1)))
    degrees = max(span_count - 1, _MIN_DEGREES_OF_FREEDOM)
    exponent = z_score**2 * (degrees - 1.5) / (degrees - 1) ** 2
    return max(math.sqrt(degrees * math.expm1(exponent)) - _NEAREST_OFFSET, 0)


def parse_times(names: Sequence[str | None]) -> Floats:
    """Return the day or number in each of `names` if all have one, or else their indices."""
    times = [_parse_time(name or "") for name in names]
    return np.array(range(len(names)) if None in times else times, np.float64)


def _parse_time(name: str) -> int | None:
    if match := _DATE.fullmatch(name.rpartition("=")[2]):
        try:
            return datetime.date(*map(int, match.groups())).toordinal()
        except ValueError:
            return None
    return int(name) if name.isdecimal() and len(name) <= 5 else None
