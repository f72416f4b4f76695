"""Common date and timestamp formats, each rewritten to ISO 8601 for Arrow to parse."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from spanwise.core.arrow.conversion import make_string_array, make_string_scalar

TEMPORAL_TYPES = (
    pa.date32(),
    *(pa.timestamp(unit, zone) for zone in (None, "UTC") for unit in ("us", "ns")),
)
SAME_DAY_AND_MONTH = "|".join(rf"0?{n}[-/.]0?{n}[-/.].*" for n in range(1, 13))

_MONTHS = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
_MONTH_NAMES = [*_MONTHS, *(month[:3] for month in _MONTHS), "sept"]
_MONTH_NUMBERS = [f"{number:02}" for number in (*range(1, 13), *range(1, 13), 9)]
_HOURS = {f"{hour:02}": f"{hour:02}" for hour in range(24)} | {
    f"{hour:02}{meridiem}": f"{hour % 12 + offset:02}"
    for hour in range(1, 13)
    for meridiem, offset in (("am", 0), ("pm", 12))
}

_UP_TO_12 = "0?[1-9]|1[0-2]"
_YEAR, _MONTH, _DAY = r"(?P<year>[12]\d{3}|9999)", f"(?P<month>{_UP_TO_12})", r"(?P<day>\d\d?)"
_NAMED_MONTH = rf"(?P<month>(?i:{'|'.join(_MONTH_NAMES)}))\.?"
_TIME = (
    r"(?:(?:T|,? +)(?P<hour>\d\d?)(?P<rest>:\d\d(?::\d\d(?:\.\d+)?)?)"
    "(?:[ \u202f]?(?P<meridiem>[AaPp][Mm]))?"
    r" ?(?P<zone>Z|UTC|GMT|[-+]\d\d(?::?\d\d)?)?)?"
)


class DateFormat(NamedTuple):
    """The fields are those of `ValueParser`."""

    name: str
    pattern: str
    rewrite: Callable[[pa.Array], pa.Array] | None = None
    option: str | None = None
    option_value: str | None = None


def _make_format(name: str, date_pattern: str, *option: str) -> DateFormat:
    pattern = date_pattern + _TIME
    return DateFormat(name, pattern, functools.partial(_rewrite_to_iso, f"^{pattern}$"), *option)


def _rewrite_to_iso(pattern: str, strings: pa.Array) -> pa.Array:
    encoded = strings.dictionary_encode()
    get_group = pc.extract_regex(encoded.dictionary, pattern).field
    month = pc.ascii_lower(get_group("month"))
    month = pc.coalesce(_look_up(month, _MONTH_NAMES, _MONTH_NUMBERS), _pad_digits(month))
    iso = _join_strings("-", get_group("year"), month, _pad_digits(get_group("day")))
    has_time = pc.not_equal(get_group("hour"), make_string_scalar(""))
    if has_time.true_count:
        meridiem = pc.ascii_lower(get_group("meridiem"))
        hour = _join_strings("", _pad_digits(get_group("hour")), meridiem)
        # An invalid hour is left unchanged, so that the cast rejects it.
        hour = pc.coalesce(_look_up(hour, list(_HOURS), list(_HOURS.values())), hour)
        zone = pc.replace_substring_regex(get_group("zone"), "UTC|GMT", "Z")
        time = _join_strings("", hour, get_group("rest"), zone)
        iso = pc.if_else(has_time, _join_strings("T", iso, time), iso)
    return iso.take(encoded.indices)


def _look_up(strings: pa.Array, keys: list[str], values: list[str]) -> pa.Array:
    return make_string_array(values).take(pc.index_in(strings, make_string_array(keys)))


def _pad_digits(strings: pa.Array) -> pa.Array:
    return pc.ascii_lpad(strings, 2, "0")


def _join_strings(separator: str, *parts: pa.Array) -> pa.Array:
    return pc.binary_join_element_wise(*parts, make_string_scalar(separator))


def expand_two_digit_years(strings: pa.Array) -> pa.Array:
    """Expand the trailing two-digit year of each date to one from 1969 to 2068, as in POSIX."""
    for years, century in ((r"[0-5]\d|6[0-8]", "20"), (r"\d\d", "19")):
        pattern = rf"^(\d\d?[-/. ]\w+[-/. ])({years})( |$)"
        strings = pc.replace_substring_regex(strings, pattern, rf"\1{century}\2\3")
    return strings


def cast_strings(strings: pa.Array, data_type: pa.DataType) -> pa.Array:
    """Like `strings.cast`, but with support for times and a range check for nanoseconds."""
    if pa.types.is_time(data_type):
        timestamps = _join_strings("T", make_string_scalar("1970-01-01"), strings)
        return timestamps.cast(pa.timestamp(data_type.unit)).cast(data_type)
    if pa.types.is_timestamp(data_type) and data_type.unit == "ns":
        years = pc.min_max(pc.binary_slice(strings.cast(pa.binary()), 0, 4)).as_py()
        if years["min"] and not b"1677" < years["min"] <= years["max"] < b"2262":
            raise pa.ArrowInvalid("a year is out of the range of nanosecond timestamps")
    return strings.cast(data_type)


_NUMERIC_MONTH_AND_YEAR = f"[-/.]{_MONTH}[-/.]{_YEAR}"
DATE_FORMATS = (
    DateFormat("ISO", r"\d{4}-\d\d-\d\d(?:[T ]\d\d.*)?"),
    _make_format("year first", f"{_YEAR}[-/]{_MONTH}[-/]{_DAY}"),
    _make_format("day and name", rf"{_DAY}\.?[- /]{_NAMED_MONTH}[- /,] ?{_YEAR}"),
    _make_format("name and day", f"{_NAMED_MONTH}[- ]{_DAY}[- ,] ?{_YEAR}"),
    _make_format("ambiguous order", f"(?P<day>{_UP_TO_12}){_NUMERIC_MONTH_AND_YEAR}", "date_order"),
    _make_format("day first", _DAY + _NUMERIC_MONTH_AND_YEAR, "date_order", "day_first"),
    _make_format("month first", f"{_MONTH}[-/.]{_DAY}[-/.]{_YEAR}", "date_order", "month_first"),
)
