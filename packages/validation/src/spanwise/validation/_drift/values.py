"""The default comparison of a feature's value distribution with the baseline's."""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from spanwise.core.formatting import format_number, format_percent
from spanwise.validation._finding import Finding
from spanwise.validation._formatting import format_value, format_values
from spanwise.validation._predicates.predicates import NotInSet, OutOfRange
from spanwise.validation._statistics import monotonic_features
from spanwise.validation._statistics.dataset_view import DatasetView, FeatureStats, Floats
from spanwise.validation._statistics.distribution import Distribution, compute_ks_distance
from spanwise.validation._statistics.significance import MIN_SAMPLE_SIZE, DriftCriteria, SampleSizes

_KIND = "DISTRIBUTION_DRIFT"
_MIN_VALUE_COUNT = 5
_MIN_ZERO_FRACTION = 0.2  # From this fraction on, the non-zero values are also compared separately.
_MAX_INTEGER_CATEGORIES = 32
_OUTLIER_FACTOR = 1000
_QUANTILE_NAMES = {0.5: "median", 0.75: "upper quartile", 0.25: "lower quartile"}
_QUANTILE_NAMES |= {0.9: "90th percentile", 0.1: "10th percentile"}


@dataclass(frozen=True)
class FeaturePair:
    """The statistics of one feature in the baseline (`old`) and in the current data (`new`)."""

    old: FeatureStats
    new: FeatureStats
    baseline: DatasetView
    dataset: DatasetView
    criteria: DriftCriteria
    baseline_span_count: int

    def get_sample_sizes(
        self, old_count: float | None = None, new_count: float | None = None
    ) -> SampleSizes:
        """Return the sample sizes for these value counts (default: all values)."""
        old_size = self.baseline.get_sample_size(self.old, old_count)
        return old_size, self.dataset.get_sample_size(self.new, new_count)

    def make_warning(
        self, kind: str, constraint: str, message: str, fraction: float, **fields: Any
    ) -> Finding:
        row_count = self.dataset.get_sample_size(self.new, math.inf)
        fields.setdefault("limit", self.criteria.min_distance)
        fields.setdefault("rows_affected", round(fraction * row_count))
        return Finding(
            feature=self.new.name,
            kind=kind,
            severity="warning",
            constraint=f"drift.{constraint}",
            message=message,
            share=fraction,
            **fields,
        )


class ValueComparison(NamedTuple):
    distance: float | None = None
    """None if a sample was too small to compare."""
    finding: Finding | None = None
    """The one finding that best explains the change."""
    moves_forward: bool = False


def compare_values(pair: FeaturePair) -> ValueComparison:
    if min(pair.old.total_values, pair.new.total_values) < _MIN_VALUE_COUNT:
        return ValueComparison()
    if all(view.proto.HasField("string_stats") for view in (pair.old, pair.new)):
        return _compare_text(pair)
    old, new = Distribution.from_view(pair.old), Distribution.from_view(pair.new)
    return _compare_numbers(pair, old, new) if old and new else ValueComparison()


def align_counts(
    old: Mapping[Any, float], new: Mapping[Any, float]
) -> tuple[list[Any], Floats, Floats]:
    """Return the union of the labels, and the counts of `old` and `new` in that order."""
    labels = list({**old, **new})
    old_counts = np.array([old.get(label, 0.0) for label in labels])
    return labels, old_counts, np.array([new.get(label, 0.0) for label in labels])


def _compare_numbers(pair: FeaturePair, old: Distribution, new: Distribution) -> ValueComparison:
    sizes, distance = pair.get_sample_sizes(old.total, new.total), compute_ks_distance(old, new)
    finding: Finding | None
    if pair.criteria.is_ks_drift(distance, sizes):
        message = f"The distribution moved: {_describe_shift(pair.new, old, new)}."
        finding = pair.make_warning(_KIND, "distribution", message, distance, observed=distance)
    else:
        finding = (
            _check_range(pair, old, new, sizes)
            or _check_zeros(pair, old, new, sizes)
            or _check_integer_categories(pair, old, new, sizes)
        )
    span_count = pair.baseline_span_count
    if finding and monotonic_features.is_numeric_advance(pair.old, pair.new, old, new, span_count):
        return ValueComparison(distance, moves_forward=True)
    return ValueComparison(distance if finding or min(sizes) >= MIN_SAMPLE_SIZE else None, finding)


def _describe_shift(view: FeatureStats, old: Distribution, new: Distribution) -> str:
    """Describe the quantile whose rank changed the most. The median has twice the weight."""

    def score_quantile(fraction: float) -> float:
        points = np.array([old.get_quantile(fraction), new.get_quantile(fraction)])
        shift = max(float(np.ptp(side.estimate_ranks(points))) / side.total for side in (old, new))
        return shift * (2 if fraction == 0.5 else 1)

    fraction = max(_QUANTILE_NAMES, key=score_quantile)
    before, after = (_format_point(view, side.get_quantile(fraction)) for side in (old, new))
    return f"the {_QUANTILE_NAMES[fraction]} went from {before} to {after}"


def _format_point(view: FeatureStats, value: float) -> str:
    return str(view.to_python(value)) if view.is_temporal else format_number(value)


def _check_range(
    pair: FeaturePair, old: Distribution, new: Distribution, sizes: SampleSizes
) -> Finding | None:
    """Report a significant fraction of values outside the baseline's range, or a far outlier."""
    (low, high), (old_size, new_size) = (old.min, old.max), sizes
    if low <= new.min and new.max <= high:
        return None
    below_count = new.counts[new.values < low].sum()
    above_count = new.total - new.get_cdf_bounds(np.array([high]))[1][0] * new.total
    fraction = min(max((below_count + max(above_count, 0)) / new.total, 0), 1)
    # A new value is as likely to be the minimum or maximum as each baseline value is.
    expected = min(2 / (old_size + 1), 1)
    if fraction <= expected or not pair.criteria.is_rate_drift(expected, fraction, sizes):
        high = max(abs(low), abs(high)) * _OUTLIER_FACTOR * max(new_size / old_size, 1)
        low = -high
        non_zero_count = old.total - pair.old.proto.num_stats.num_zeros
        if non_zero_count < MIN_SAMPLE_SIZE or (low <= new.min and new.max <= high):
            return None
        fraction = 1 / new.total
    old_range, new_range = (
        f"{_format_point(pair.new, side.min)} to {_format_point(pair.new, side.max)}"
        for side in (old, new)
    )
    return pair.make_warning(
        "OUT_OF_RANGE",
        "range",
        f"The values now run from {new_range}; in the baseline they ran from {old_range}.",
        fraction,
        limit=old_range,
        observed=new_range,
        rows_affected=max(round(fraction * new_size), 1),
        row_predicate=OutOfRange(pair.new.path, low, high),
    )


def _check_zeros(
    pair: FeaturePair, old: Distribution, new: Distribution, sizes: SampleSizes
) -> Finding | None:
    """Compare the zero fraction, then the non-zero values, whose shift many zeros would mask."""
    if not all(view.has_num_stats for view in (pair.old, pair.new)):
        return None
    old_zeros, new_zeros = (view.proto.num_stats.num_zeros for view in (pair.old, pair.new))
    old_fraction, new_fraction = min(old_zeros / old.total, 1), min(new_zeros / new.total, 1)
    if finding := _check_fraction(pair, 0, old_fraction, new_fraction, sizes):
        return finding
    old_rest, new_rest = old.drop_zeros(old_zeros), new.drop_zeros(new_zeros)
    if min(old_fraction, new_fraction) < _MIN_ZERO_FRACTION or not old_rest or not new_rest:
        return None
    distance = compute_ks_distance(old_rest, new_rest)
    sizes = pair.get_sample_sizes(old_rest.total, new_rest.total)
    if min(sizes) < 1 or not pair.criteria.is_ks_drift(distance, sizes):
        return None
    fraction = distance * (1 - new_fraction)
    message = f"The values other than 0 moved: {_describe_shift(pair.new, old_rest, new_rest)}."
    return pair.make_warning(_KIND, "distribution", message, fraction, observed=distance)


def _check_integer_categories(
    pair: FeaturePair, old: Distribution, new: Distribution, sizes: SampleSizes
) -> Finding | None:
    """Compare a few distinct integers as categories, since they may be unordered codes."""
    counts = []
    for side in (old, new):
        has_few_values = not side.max_interior_count and len(side.values) <= _MAX_INTEGER_CATEGORIES
        if not has_few_values or not side.is_integral:
            return None
        counts.append(dict(zip(side.values.tolist(), side.counts.tolist(), strict=True)))
    labels, before, after = align_counts(*counts)
    return _compare_categories(pair, labels, before / old.total, after / new.total, sizes)[1]


def _compare_text(pair: FeaturePair) -> ValueComparison:
    old, new, sizes = pair.old.value_counts(), pair.new.value_counts(), pair.get_sample_sizes()
    if not old or not new:
        return ValueComparison()
    labels, before, after = align_counts(old, new)
    before = np.minimum(before / pair.old.total_values, 1)
    after = np.minimum(after / pair.new.total_values, 1)
    # Within its error bounds, assume that each fraction is as close as possible to the other side.
    before = np.clip(after, before, _get_max_fractions(pair.old, before))
    after = np.clip(before, after, _get_max_fractions(pair.new, after))
    if is_open := monotonic_features.is_open_vocabulary(pair.old, old):
        # New values are expected, so only values that are frequent on either side are compared.
        is_frequent = np.maximum(before, after) >= pair.criteria.threshold
        labels = [labels[index] for index in np.flatnonzero(is_frequent)]
        before, after = before[is_frequent], after[is_frequent]
    distance, finding = _compare_categories(pair, labels, before, after, sizes)
    unseen = None if is_open else _check_new_categories(pair, old, new, sizes)
    if unseen and distance < (unseen.share or 0) + pair.criteria.threshold:
        finding = unseen
    if finding and monotonic_features.is_text_advance(pair.new, old, new, pair.baseline_span_count):
        return ValueComparison(distance, moves_forward=True)
    return ValueComparison(distance if finding or min(sizes) >= MIN_SAMPLE_SIZE else None, finding)


def _get_max_fractions(view: FeatureStats, fractions: Floats) -> Floats:
    """Return upper bounds on `fractions`, given that a rank histogram lists only the top values."""
    is_truncated = fractions.sum() < 1 - 1e-9
    max_unlisted = fractions[fractions > 0].min(initial=1) if is_truncated else 0
    return np.where(fractions > 0, fractions, max_unlisted) + view.count_error / view.total_values


def _check_new_categories(
    pair: FeaturePair, old: Mapping[str, float], new: Mapping[str, float], sizes: SampleSizes
) -> Finding | None:
    unseen = [label for label in new if label not in old]
    if not unseen or not pair.old.lists_all_values:
        return None
    fraction = min(sum(new[label] for label in unseen) / pair.new.total_values, 1)
    # The Good-Turing estimate: unseen values are as frequent as the values that occurred once.
    expected = sum(count == 1 for count in old.values()) / pair.old.total_values
    if fraction <= expected or not pair.criteria.is_rate_drift(expected, fraction, sizes):
        return None
    return pair.make_warning(
        "NEW_CATEGORIES",
        "new_categories",
        f"{format_percent(fraction)} of the values are new, "
        f"where about {format_percent(expected)} is to be expected: {format_values(unseen)}.",
        fraction,
        limit=expected,
        observed=fraction,
        row_predicate=NotInSet(pair.new.path, tuple(old)),
    )


def _compare_categories(
    pair: FeaturePair, labels: list[Any], old: Floats, new: Floats, sizes: SampleSizes
) -> tuple[float, Finding | None]:
    """Test all category fractions jointly, then the one with the largest effect size."""
    distance, is_drift = pair.criteria.compare_categories(old, new, sizes)
    if not labels:
        return distance, None
    if is_drift:
        index = int(np.argmax(np.abs(new - old)))
        change = _describe_change(labels[index], old[index], new[index])
        message = f"The shares of the values moved: {change}."
        finding = pair.make_warning(_KIND, "distribution", message, distance, observed=distance)
        return distance, finding
    index = int(np.argmax(np.abs(np.arcsin(np.sqrt(new)) - np.arcsin(np.sqrt(old)))))
    return distance, _check_fraction(pair, labels[index], old[index], new[index], sizes, len(old))


def _check_fraction(
    pair: FeaturePair, value: Any, old: float, new: float, sizes: SampleSizes, test_count: int = 1
) -> Finding | None:
    """Test the fraction of one `value`, with a Bonferroni correction for `test_count` values."""
    criteria = dataclasses.replace(pair.criteria, alpha=pair.criteria.alpha / test_count)
    # One value's fraction may change by as much as the distribution typically does.
    is_tolerated = criteria.tolerated_distance > max(criteria.threshold, change := abs(new - old))
    if is_tolerated or not criteria.is_rate_drift(old, new, sizes):
        return None
    message = f"The share of {_describe_change(value, old, new)}."
    return pair.make_warning(_KIND, "share", message, change, limit=old, observed=new)


def _describe_change(value: Any, old: float, new: float) -> str:
    return f"{format_value(value)} went from {format_percent(old)} to {format_percent(new)}"
