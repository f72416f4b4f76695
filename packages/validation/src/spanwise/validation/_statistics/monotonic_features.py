"""Detection of ids, timestamps and calendar fields, which change in every span without drifting.

The values decide. A name only breaks a tie, where the values fit both a calendar field or an id
and a fault: a feature with one value in each span takes a value that does not follow the last.
"""

import calendar
import re
from collections.abc import Collection

import pyarrow as pa

from spanwise.stats import FeatureView
from spanwise.validation._statistics.distribution import Distribution

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_ID_WORDS = {"id", "ids", "uuid", "guid", "key", "index", "idx", "seq", "serial", "offset"}
_RATE_WORDS = {"per", "last", "past", "since", "count", "num", "total"}
_CALENDAR_RANGES = {
    "year": (1900, 2200),
    "quarter": (1, 4),
    "month": (0, 12),
    "week": (0, 53),
    "day": (0, 366),
    "doy": (0, 366),
    "dayofyear": (0, 366),
    "dow": (0, 7),
    "dayofweek": (0, 7),
    "weekday": (0, 7),
    "weekend": (0, 1),
    "hour": (0, 24),
    "minute": (0, 59),
}
# The years 1990 to 2100 as Unix time in s, ms, us and ns, and as yyyymmdd.
_TIMESTAMP_RANGES = [*((6.3e8 * 1000**k, 4.1e9 * 1000**k) for k in range(4)), (19900101, 21000101)]
_PERIOD_RANGE = (190001, 220053)  # As yyyymm or yyyyww.
# The first and last values of quarters, weekdays, months, hours, days and weeks.
_CYCLES = {(0, 6), (0, 11), (0, 23), (0, 59), (1, 4), (1, 7), (1, 12), (1, 52), (1, 53)}
_CYCLES |= {(1, length) for length in (28, 29, 30, 31, 365, 366)}
_CALENDAR_NAMES = {
    name.lower()
    for members in (calendar.Month, calendar.Day)
    for full_name in members.__members__
    for name in (full_name, full_name[:3])
}
_DATE = re.compile(
    r"\d{4}[-/.]\d\d?\b|\d\d?[-/.]\d\d?[-/.]\d{2,4}|\d\d?[- /][A-Z][a-z]{2}[- /]\d\d"
)
_SERIAL = re.compile(r"(\D*\d){4}")  # At least four digits, as in dates, codes and generated ids.
_DIGITS = re.compile(r"\d+")
_LETTERS = re.compile(r"[A-Za-z]+")

# A larger increase indicates a sentinel value or a change of unit, not elapsed time.
_MAX_YEAR_INCREASE = 10
_MAX_TIMESTAMP_RATIO = 1.2  # About 10 years of Unix time.
# Limits on a counter's next range, as multiples of the range's width.
_MAX_WIDTH_RATIO = 10
_MAX_GAP_RATIO = 100
_WEEK = 7
_MIN_COUNTER_DISTINCT = 10
_HIGH_CARDINALITY = 100
_LONG_TEXT_BYTES = 50


def may_advance(view: FeatureView, distribution: Distribution) -> bool:
    """Return whether the feature's range in one span does not predict its range in the next."""
    is_constant = distribution.min == distribution.max
    return (
        _is_timestamp(view, distribution)
        or _is_counter(view, distribution)
        or (is_constant and (_has_id_name(view) or _is_calendar_part(view, distribution)))
    )


def is_numeric_advance(
    old_view: FeatureView, view: FeatureView, old: Distribution, new: Distribution, span_count: int
) -> bool:
    """Return whether time explains the change from `old` (`span_count` spans) to `new`."""
    has_increased = new.max >= old.max and new.get_quantile(0.5) >= old.get_quantile(0.5)
    # A backfill replaces one of the baseline's spans, or fills a gap between them.
    is_backfill = (
        span_count > 1 and old.min <= new.get_quantile(0.02) and new.get_quantile(0.98) <= old.max
    )
    old_count, new_count = (len(side.values) for side in (old, new))
    if _is_timestamp(old_view, old) and _is_timestamp(view, new):
        is_plausible = old.max <= 0 or new.max <= _MAX_TIMESTAMP_RATIO * old.max
        return is_backfill or (has_increased and is_plausible)
    if not old.is_integral or not new.is_integral:
        return False
    # Each span has its own few values, unlike a measurement that lost its variety.
    is_span_level = old_count <= (1 if new_count == 1 else 2 * new_count) * span_count
    if is_span_level and _is_next_period(old, new):
        return True
    is_named_part = all(_is_calendar_part(view, side) for side in (old, new))
    is_other_range = (new.min, new.max) != (old.min, old.max)
    if (
        is_span_level
        and is_named_part
        and is_other_range
        and new_count <= max(_WEEK, old_count // 2)
    ):
        return True
    if new_count == 1:
        return is_span_level and _has_id_name(view) and (is_backfill or new.min > old.max)
    old_width, new_width = old.max - old.min + 1, new.max - new.min + 1
    if new_width > _MAX_WIDTH_RATIO * old_width * max(new.total / old.total, 1):
        return False
    is_above = new.min >= old.max
    if not _is_counter(view, new):
        # Ids that are unevenly spread, such as those of the users who are active.
        is_diverse = _has_high_cardinality(view) and _has_high_cardinality(old_view)
        return is_diverse and _has_id_name(view) and has_increased and new.max > old.max
    if not _is_mostly_unique(old_view, old):
        # A counter whose values repeat, such as an invoice number with a row for each item.
        max_gap_ratio = _MAX_GAP_RATIO if _has_high_cardinality(view) else 1
        is_near = new.min - old.max <= max_gap_ratio * max(old_width, new_width)
        is_next = is_above and (is_near or _has_id_name(view))
        return is_next or (is_backfill and new_width * span_count <= 2 * old_width)
    # A dense range of integers is a counter, regardless of where it resumes.
    if is_backfill or (is_above and new_width <= 2 * new.total):
        return True
    is_adjacent = is_above and new.min - old.max <= _MAX_GAP_RATIO * max(old_width, new_width)
    return _is_counter(old_view, old) and (is_adjacent or new.min == old.min)


def _is_next_period(old: Distribution, new: Distribution) -> bool:
    """Return whether `new` continues the consecutive integers of `old`, or restarts their cycle."""
    if all(_PERIOD_RANGE[0] <= value <= _PERIOD_RANGE[1] for value in (old.max, new.min, new.max)):
        return old.max <= new.min and new.max - old.max <= 100
    is_consecutive = new.max - new.min + 1 == len(new.values)
    is_restart = (new.min, old.max) in _CYCLES and new.max < old.get_quantile(0.99)
    is_continuation = old.max > 0 and new.max > old.max and 0 <= new.min - old.max <= 1
    return is_consecutive and (is_continuation or is_restart)


def is_text_advance(
    view: FeatureView, old: Collection[str], new: Collection[str], span_count: int
) -> bool:
    """Return whether the `new` labels are later dates, or continue a series like `batch-0017`."""
    labels = [*old, *new]
    if _are_calendar_names(labels):
        return len(old) <= 2 * len(new) * span_count and len(new) <= 2
    if all(map(_DATE.match, labels)):
        return _is_date_advance(old, new, span_count)
    if not _are_numbered(view, labels):
        return False
    if len(new) == 1 and len(old) <= span_count:
        return True
    # Digit-only labels are usually codes, not a series, and a sentinel such as 99999 sorts last.
    is_series = _get_patterns(new) <= _get_patterns(old) and not any(map(str.isdigit, new))
    return is_series and _sort_naturally(new)[0] > _sort_naturally(old)[-1]


def is_open_vocabulary(view: FeatureView, labels: Collection[str]) -> bool:
    """Return whether every span is expected to have new values, as session ids and free text do."""
    is_long = view.proto.string_stats.avg_length > _LONG_TEXT_BYTES
    return _has_high_cardinality(view) and (is_long or _are_numbered(view, labels))


def is_time_dependent(view: FeatureView, labels: Collection[str]) -> bool:
    """Return whether the `labels` of one span do not predict those of the next."""
    return (
        all(map(_DATE.match, labels)) or _are_calendar_names(labels) or _are_numbered(view, labels)
    )


def _is_date_advance(old: Collection[str], new: Collection[str], span_count: int) -> bool:
    if not _get_patterns(new) <= _get_patterns(old):
        return False
    if not all(label[:4].isdigit() for label in (*old, *new)):
        return True  # The order of day and month is unknown, so the dates cannot be sorted.
    year_increase = int(max(new)[:4]) - int(max(old)[:4])
    earliest_allowed = _sort_naturally(old)[0 if span_count > 1 else -1]
    return year_increase <= _MAX_YEAR_INCREASE and _sort_naturally(new)[-1] >= earliest_allowed


def _get_patterns(labels: Collection[str]) -> set[str]:
    """Replace each run of digits by `0`, and each run of letters by `a`."""
    return {_LETTERS.sub("a", _DIGITS.sub("0", label)) for label in labels}


def _sort_naturally(labels: Collection[str]) -> list[str]:
    """Return the labels with zero-padded numbers, sorted."""
    return sorted(_DIGITS.sub(lambda digits: digits[0].zfill(20), label) for label in labels)


def _are_numbered(view: FeatureView, labels: Collection[str]) -> bool:
    return _are_serials(labels) or (_has_id_name(view) and all(map(_DIGITS.search, labels)))


def _are_serials(labels: Collection[str]) -> bool:
    return all(map(_SERIAL.match, labels))


def _split_name(view: FeatureView) -> set[str]:
    return {word.lower() for word in _WORD.findall(view.path[-1])}


def _has_id_name(view: FeatureView) -> bool:
    return bool(_split_name(view) & _ID_WORDS)


def _are_calendar_names(labels: Collection[str]) -> bool:
    return all(label.lower() in _CALENDAR_NAMES for label in labels)


def _has_high_cardinality(view: FeatureView) -> bool:
    return view.unique is None or view.unique > _HIGH_CARDINALITY


def _is_calendar_part(view: FeatureView, distribution: Distribution) -> bool:
    words = _split_name(view)
    if words & _RATE_WORDS or not distribution.is_integral:
        return False
    ranges = (_CALENDAR_RANGES[word] for word in words & _CALENDAR_RANGES.keys())
    return any(low <= distribution.min and distribution.max <= high for low, high in ranges)


def _is_timestamp(view: FeatureView, distribution: Distribution) -> bool:
    data_type = view.arrow_type
    if data_type is not None and (pa.types.is_timestamp(data_type) or pa.types.is_date(data_type)):
        return True
    earliest, latest = distribution.get_quantile(0.01), distribution.max
    return any(start <= earliest and latest <= end for start, end in _TIMESTAMP_RANGES)


def _is_mostly_unique(view: FeatureView, distribution: Distribution) -> bool:
    # Statistics omit the distinct count of numbers if it is very high.
    return view.unique is None or view.unique >= 0.9 * distribution.total


def _is_counter(view: FeatureView, distribution: Distribution) -> bool:
    """Return whether the values are many integers that are uniform over their range."""
    width = distribution.max - distribution.min
    if not distribution.is_integral or not width:
        return False
    is_unique = _is_mostly_unique(view, distribution) and width >= distribution.total / 2
    is_dense = (view.unique or 0) >= max(width / 2, _MIN_COUNTER_DISTINCT)
    tolerance = 0.1 + (distribution.max_interior_count + 1) / distribution.total
    return (is_unique or is_dense) and all(
        abs((distribution.get_quantile(fraction) - distribution.min) / width - fraction) < tolerance
        for fraction in (0.25, 0.5, 0.75)
    )
