"""The rules that find a break in a numeric feature."""

import math
import re

import numpy as np

from spanwise.core.formatting import format_number, format_percent
from spanwise.validation._gate.breaks import BREAK_SCORE, Break, is_significant, make_break
from spanwise.validation._gate.comparison import FeatureComparison
from spanwise.validation._gate.metrics import Metric

_MIN_SCALE_FACTOR = 1.5
_GROSS_SCALE_FACTOR = 8
_MIN_NONZERO_COUNT = 2.5  # Three, after rounding errors.
_MIN_SENTINEL_RATE = 0.02
_MIN_SENTINEL_COUNT = 3
_MIN_MODE_INCREASE = 0.25
_NINES = re.compile(r"-?9{2,}(\.9+)?|-9")
# The limits of integer types; and 1900-01-01, 0001-01-01 and 9999-12-31 as Unix time.
_SENTINELS = {sign * 2**bits - (sign > 0) for bits in (15, 31, 63) for sign in (-1, 1)}
_SENTINELS |= {2**16 - 1, 2**32 - 1, 2**63, -2208988800, -62135596800, 253402214400, 99991231}
_MAX_CALENDAR_VALUE = 366
_MAX_CALENDAR_STEP = 31
_MAX_CALENDAR_DISTINCT = 7
_LAST_CYCLE_VALUES = (1, 6, 11, 23, 59)  # Of a flag, and of calendar fields that start at 0.
_MIN_UNIFORM_DEVIATION = 0.2  # Relative to the range. A uniform distribution has 0.29.


def check_sentinel(feature: FeatureComparison) -> Break | None:
    """Report a frequent value at either end of the range, where the history has had none."""
    values = feature.values
    low, high = feature.get_range(Metric.MIN)[0], feature.get_range(Metric.MAX)[1]
    for metric, rate_metric in ((Metric.MIN, Metric.MIN_RATE), (Metric.MAX, Metric.MAX_RATE)):
        value, rate = values[metric], values[rate_metric]
        count = round(rate * values[Metric.COUNT]) if rate >= _MIN_SENTINEL_RATE else 0
        distance = max(low - value, value - high)
        if count < _MIN_SENTINEL_COUNT or not distance > 0:
            continue
        is_conventional = value in _SENTINELS or bool(_NINES.fullmatch(f"{value:.15g}"))
        is_far = distance > high - low or (value < 0 <= low)
        is_gross = is_conventional and is_far and distance > 1
        if value in (0, -1):
            is_gross = is_far and rate >= _MIN_MODE_INCREASE and distance > _MAX_CALENDAR_STEP
        # Another value must be frequent far beyond chance, and must not have replaced all others.
        is_spike = feature.scores[rate_metric] >= BREAK_SCORE and (is_far or value in (0, -1))
        is_sentinel = is_gross or is_spike or (is_conventional and feature.scores[rate_metric] > 3)
        score = abs(feature.scores[metric])
        if is_sentinel and (is_significant(score, is_gross) or (is_gross and value < 0 <= low)):
            if rate == 1 and feature.get_typical(Metric.DISTINCT) == 1 and not is_gross:
                continue
            message = (
                f"{format_percent(rate)} of the values are {format_number(value)}, which looks "
                f"like a sentinel: earlier values ran from {format_number(low)} to "
                f"{format_number(high)}."
            )
            fields = {"limit": 0, "observed": rate, "share": rate, "rows_affected": count}
            return make_break(feature.name, "SENTINEL_VALUE", message, is_gross=is_gross, **fields)
    return None


def check_frequent_value(feature: FeatureComparison) -> Break | None:
    """Report a jump in the rate of one value inside the usual range, such as a default of 0."""
    if feature.is_subset or (_is_calendar_field(feature) and _may_restart_at_zero(feature)):
        return None
    is_span_level = feature.get_typical(Metric.DISTINCT) == 1 and not feature.get_typical(
        Metric.GCD
    )
    if is_span_level and abs(feature.scores[Metric.MIDDLE]) < BREAK_SCORE:
        return None
    for metric, value in ((Metric.ZERO_RATE, 0), (Metric.MODE_RATE, feature.values[Metric.MODE])):
        is_large = feature.get_excess(metric) >= _MIN_MODE_INCREASE
        is_default = value in (0, -1) or _NINES.fullmatch(f"{value:.15g}")
        if is_default and is_large and feature.scores[metric] >= BREAK_SCORE:
            rate, typical = feature.values[metric], feature.get_typical(metric)
            message = (
                f"{format_percent(rate)} of the values are {format_number(value)}, which looks "
                f"like a sentinel: usually at most {format_percent(typical)} are."
            )
            fields = {"limit": typical, "observed": rate, "share": abs(rate - typical)}
            return make_break(feature.name, "SENTINEL_VALUE", message, is_gross=False, **fields)
    return None


def check_scale(feature: FeatureComparison) -> Break | None:
    """Report values that were all multiplied by a factor, as by a change of unit."""
    values, excess = feature.values, feature.get_excess(Metric.MAGNITUDE)
    nonzero_count = (1 - values[Metric.ZERO_RATE]) * values[Metric.COUNT]
    divisor_ratio = values[Metric.GCD] / max(feature.get_range(Metric.GCD)[1], 1)
    # Multiplied integers have a common divisor, which proves the factor from very few values.
    is_multiple = divisor_ratio >= _GROSS_SCALE_FACTOR and feature.get_range(Metric.GCD)[0] > 0
    is_multiple = is_multiple and (values[Metric.DISTINCT] > 2 or divisor_ratio % 100 == 0)
    past_counts = (1 - feature.past[:, Metric.ZERO_RATE]) * feature.past[:, Metric.COUNT]
    if 2 * np.count_nonzero(past_counts >= _MIN_NONZERO_COUNT) <= feature.span_count:
        return None  # The usual magnitude is unknown.
    log_factor = values[Metric.MAGNITUDE] - feature.get_typical(Metric.MAGNITUDE)
    if is_multiple and not log_factor < math.log(_GROSS_SCALE_FACTOR) and values[Metric.MAX] > 31:
        is_gross, factor = True, divisor_ratio
    elif abs(excess) >= math.log(_MIN_SCALE_FACTOR) and nonzero_count >= _MIN_NONZERO_COUNT:
        is_gross = abs(excess) >= math.log(_GROSS_SCALE_FACTOR)
        score = abs(feature.scores[Metric.MAGNITUDE])
        if not is_significant(score, is_gross) or not _has_scaled_spread(feature, log_factor):
            return None
        if _is_calendar_field(feature) or _is_counter(feature):
            return None
        is_gross = is_gross and (values[Metric.ZERO_RATE] < 0.5 or abs(excess) > math.log(50))
        if not is_gross and score < BREAK_SCORE:
            return None
        factor = math.exp(min(max(log_factor, -700), 700))
    else:
        return None
    rounded = format_number(_round_factor(max(factor, 1 / factor)))
    relation = f"{rounded} times" if factor > 1 else f"1/{rounded} of"
    message = (
        f"The values are about {relation} the usual, as after a change of unit: they run from "
        f"{_format_range(values[Metric.MIN], values[Metric.MAX])}, and usually from "
        f"{_format_range(feature.get_typical(Metric.MIN), feature.get_typical(Metric.MAX))}."
    )
    fields = {"limit": 1, "observed": factor, "share": 1.0}
    return make_break(feature.name, "SCALE_CHANGED", message, is_gross=is_gross, **fields)


def check_offset(feature: FeatureComparison) -> Break | None:
    """Report values that left the whole earlier range, as by a change of sign or of zero point."""
    values = feature.values
    low, high = feature.get_range(Metric.MIN)[0], feature.get_range(Metric.MAX)[1]
    is_disjoint = values[Metric.LOW] > high or values[Metric.HIGH] < low
    if not is_disjoint or abs(feature.scores[Metric.MIDDLE]) < 2 * BREAK_SCORE:
        return None
    middles = feature.get_history(Metric.MIDDLE)
    is_advancing = (middles[1:] >= middles[:-1]).all()
    if is_advancing or _is_calendar_field(feature) or _is_counter(feature):
        return None
    message = (
        f"The values left their usual range, as after a change of unit or sign: they run from "
        f"{_format_range(values[Metric.MIN], values[Metric.MAX])}, and earlier ones from "
        f"{_format_range(low, high)}."
    )
    fields = {"limit": _format_range(low, high), "observed": values[Metric.MIDDLE], "share": 1.0}
    return make_break(feature.name, "SCALE_CHANGED", message, is_gross=False, **fields)


def _has_scaled_spread(feature: FeatureComparison, log_factor: float) -> bool:
    """Return whether the spread followed the magnitude. That of a running total does not."""
    current, typical = feature.values[Metric.DEVIATION], feature.get_typical(Metric.DEVIATION)
    if min(feature.values[Metric.DISTINCT], feature.get_typical(Metric.DISTINCT)) <= 1:
        return abs(log_factor) >= math.log(_GROSS_SCALE_FACTOR)
    return bool(not current * typical > 0 or math.log(current / typical) / log_factor >= 0.5)


def _is_calendar_field(feature: FeatureComparison) -> bool:
    """Return whether a span has a few or consecutive small integers, as a day or month has."""
    values, distinct = feature.values, feature.get_typical(Metric.DISTINCT)
    low, high = feature.get_range(Metric.MIN)[0], feature.get_range(Metric.MAX)[1]
    width = feature.get_typical(Metric.MAX) - feature.get_typical(Metric.MIN) + 1
    return bool(
        feature.get_range(Metric.GCD)[0] > 0
        and (values[Metric.GCD] == 1 or (values[Metric.GCD] and values[Metric.DISTINCT] <= 2))
        and (distinct <= _MAX_CALENDAR_DISTINCT or width <= min(distinct + 2, _MAX_CALENDAR_STEP))
        and min(low, values[Metric.MIN]) >= 0
        and high <= _MAX_CALENDAR_VALUE
        and values[Metric.MAX] <= high + _MAX_CALENDAR_STEP
    )


def _may_restart_at_zero(feature: FeatureComparison) -> bool:
    is_span_level = feature.get_typical(Metric.DISTINCT) == 1
    return is_span_level and feature.get_range(Metric.MAX)[1] in _LAST_CYCLE_VALUES


def _is_counter(feature: FeatureComparison) -> bool:
    """Return whether evenly spread integers continue above their last range, or restart."""
    values, previous = feature.values, feature.past[-1]
    width = previous[Metric.MAX] - previous[Metric.MIN]
    is_uniform = width > 0 and previous[Metric.DEVIATION] >= _MIN_UNIFORM_DEVIATION * width
    is_diverse = previous[Metric.DISTINCT] >= max(previous[Metric.COUNT] / 10, 10)
    if not (is_uniform and is_diverse and values[Metric.GCD] == previous[Metric.GCD] > 0):
        return False
    is_dense = values[Metric.MAX] - values[Metric.MIN] < 2 * values[Metric.DISTINCT]
    # A Unix time in a finer unit is also above its last range.
    is_narrow = width < 1e-3 * previous[Metric.MIN] and previous[Metric.MIN] > 1e8
    return bool(is_dense or (values[Metric.MIN] >= previous[Metric.MAX] and not is_narrow))


def _round_factor(factor: float) -> float:
    power = 10.0 ** round(math.log10(factor))
    return power if power > 1 and 0.75 < factor / power < 1.33 else float(f"{factor:.2g}")


def _format_range(low: float, high: float) -> str:
    return f"{format_number(low)} to {format_number(high)}"
