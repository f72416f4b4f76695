"""The rules that find a break in a text feature."""

import math

from spanwise.core.formatting import format_percent
from spanwise.validation._formatting import format_value
from spanwise.validation._gate.breaks import BREAK_SCORE, Break, is_significant, make_break
from spanwise.validation._gate.comparison import FeatureComparison
from spanwise.validation._gate.metrics import Metric

_GROSS_CHANGE = 0.8
_MIN_CHANGE = 0.25
_MIN_FIRST_RATE = 0.02  # For a class of values that the history has never had.
_MIN_REPLACED_RATE = 0.5
_MIN_SIZE_FACTOR = 2
_MIN_GROSS_COUNT = 10
# The metric, what changed, and what the values that it counts have in common.
_FORMAT_METRICS = (
    (Metric.MISENCODED, "encoding", "are wrongly encoded"),
    (Metric.PADDED, "padding", "start or end with whitespace"),
    (Metric.UPPERCASE, "case", "have an upper-case letter"),
    (Metric.LOWERCASE, "case", "have a lower-case letter"),
    (Metric.NON_ASCII, "encoding", "have a non-ASCII character"),
    (Metric.DIGITS, "format", "have a digit"),
    (Metric.KNOWN_PATTERNS, "format", "have the usual pattern of words and separators"),
)


def check_placeholders(feature: FeatureComparison) -> Break | None:
    metric = Metric.PLACEHOLDERS
    rate, excess, typical = (
        feature.values[metric],
        feature.get_excess(metric),
        feature.get_typical(metric),
    )
    is_first = feature.get_range(metric)[1] == 0
    is_gross = excess >= _GROSS_CHANGE or (is_first and excess >= _MIN_CHANGE)
    is_large = excess >= (_MIN_CHANGE / 2 if is_first else _MIN_CHANGE)
    if not is_large or not is_significant(feature.scores[metric], is_gross):
        return None
    message = (
        f"{format_percent(rate)} of the values are a sentinel such as "
        f"{format_value(feature.get_label(metric))}; usually {format_percent(typical)} are."
    )
    fields = {"limit": typical, "observed": rate, "share": rate}
    return make_break(feature.name, "SENTINEL_VALUE", message, is_gross=is_gross, **fields)


def check_format(feature: FeatureComparison) -> Break | None:
    """Report a change of encoding, padding, case or pattern."""
    # Another category may be spelled differently. A respelled one is still a known value.
    replaced_rate = max(-feature.get_excess(Metric.KNOWN_VALUES), 0)
    is_label = feature.get_typical(Metric.DISTINCT) <= 2 and replaced_rate > 0
    for metric, subject, description in _FORMAT_METRICS:
        excess, score = feature.get_excess(metric), abs(feature.scores[metric])
        is_artifact = metric in (Metric.MISENCODED, Metric.PADDED)
        is_first = is_artifact and feature.get_range(metric)[1] == 0
        is_gross = abs(excess) >= (_MIN_CHANGE if is_first else _GROSS_CHANGE)
        is_gross = is_gross and not is_label and not feature.is_subset
        is_gross = is_gross and feature.get_typical(Metric.COUNT) >= _MIN_GROSS_COUNT
        if not abs(excess) >= (_MIN_FIRST_RATE if is_first else _MIN_CHANGE):
            continue
        is_explained = not is_artifact and abs(excess) < min(2 * replaced_rate, _GROSS_CHANGE)
        if is_explained or not is_significant(score, is_gross or is_first):
            continue
        rate, typical = feature.values[metric], feature.get_typical(metric)
        example = feature.get_label(metric if excess > 0 else Metric.MODE)
        suffix = "" if example is None else f" One is {format_value(example)}."
        message = (
            f"The {subject} of the text changed: {format_percent(rate)} of the values "
            f"{description}, and usually {format_percent(typical)}.{suffix}"
        )
        fields = {"limit": typical, "observed": rate, "share": abs(rate - typical)}
        return make_break(feature.name, "TEXT_FORMAT_CHANGED", message, is_gross=is_gross, **fields)
    return None


def check_vocabulary(feature: FeatureComparison) -> Break | None:
    metric = Metric.KNOWN_VALUES
    rate, typical = feature.values[metric], feature.get_typical(metric)
    is_large = -feature.get_excess(metric) >= _MIN_REPLACED_RATE and rate < typical / 4
    # A label of the span itself, such as its month, takes another value from time to time.
    is_label = feature.get_typical(Metric.DISTINCT) == 1
    if not is_large or is_label or feature.is_subset or -feature.scores[metric] < BREAK_SCORE:
        return None
    message = (
        f"The usual values were replaced: they are {format_percent(rate)} of the values, and "
        f"usually {format_percent(typical)}. The most frequent is now "
        f"{format_value(feature.get_label(Metric.MODE))}."
    )
    fields = {"limit": typical, "observed": rate, "share": typical - rate}
    return make_break(feature.name, "VALUES_REPLACED", message, is_gross=False, **fields)


def check_size(feature: FeatureComparison) -> Break | None:
    metric = Metric.VALUE_SIZE
    is_large = abs(feature.get_excess(metric)) >= math.log(_MIN_SIZE_FACTOR)
    is_label = feature.get_typical(Metric.DISTINCT) == 1
    if not is_large or is_label or abs(feature.scores[metric]) < BREAK_SCORE:
        return None
    size, typical = math.exp(feature.values[metric]), math.exp(feature.get_typical(metric))
    message = f"The format changed: a value has {size:,.1f} bytes, and usually {typical:,.1f}."
    fields = {"limit": typical, "observed": size, "share": 1.0}
    return make_break(feature.name, "TEXT_FORMAT_CHANGED", message, is_gross=False, **fields)
