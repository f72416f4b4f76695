"""The order of span names: chronological if they contain dates, and otherwise natural."""

import functools
import itertools
import os
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any, NamedTuple

_NUMBER = re.compile(r"([0-9]+)")
_MONTH_NAMES = (
    "jan(?:uary)?",
    "feb(?:ruary)?",
    "mar(?:ch)?",
    "apr(?:il)?",
    "may",
    "june?",
    "july?",
    "aug(?:ust)?",
    "sep(?:t|tember)?",
    "oct(?:ober)?",
    "nov(?:ember)?",
    "dec(?:ember)?",
)
_MONTH_NUMBERS = {name[:3]: number for number, name in enumerate(_MONTH_NAMES, 1)}
_PLACEHOLDERS = {
    "YYYY": r"((?:19|20)\d\d)",
    "NN": r"(\d\d)",
    "DAY": r"(\d\d?)(?:st|nd|rd|th)?",
    "NUM": r"(\d\d?)",
    "MONTH": rf"(?<![a-z])({'|'.join(_MONTH_NAMES)})(?![a-z])",
    "SEP": r"[-_./ ](?:[a-z]+=)?",  # With the key of a Hive partition, as in `/day=`.
    "SAME": r"-\d+-|_\d+_|\.\d+\.| \d+ |/(?:[a-z]+=)?\d+/",  # Two equal separators.
    "GAP": r"[-_./, ]*(?:[a-z]+=)?",
}
_DATE_FIELD = re.compile(rf"([a-z]+=)?(\d{{1,4}}|{_PLACEHOLDERS['MONTH']})", re.IGNORECASE)
_DATE_HINT = re.compile(
    rf"(?<!\d)(19|20)\d\d(?!\d)|\d{{6}}|\d[-_./ ]\d+[-_./ ]\d|{'|'.join(_MONTH_NUMBERS)}",
    re.IGNORECASE,
)
"""Matches wherever one of `_FORMATS` does, and is much faster than trying them all."""
_ISO_DATE = re.compile(r"(\D*)\d{4}-\d\d-\d\d")
_WEEKDAY_SUFFIX = re.compile(
    r"(?<![a-z])(mon|tues?|wed(nes)?|thu(rs?)?|fri|sat(ur)?|sun)(day)?[-_., ]*$", re.IGNORECASE
)
_TWELVE_HOUR_TIME = re.compile(
    r"(?<!\d)(1[0-2]|0?[1-9])((?:[-_.:]?[0-5]\d){0,2})[-_ ]?([ap])m(?![a-z])", re.IGNORECASE
)
_FIELD_ORDERS = ("year-first", "day-first", "month-first")
_LEAP_YEAR = 2000
"""Assumed for names without a year, so that February 29 is valid."""
_MAX_TWO_DIGIT_YEAR_RANGE_DAYS = 50 * 366
_MAX_RANGE_RATIO = 5


@dataclass(frozen=True)
class _DateFormat:
    """A pattern, and the meaning of its groups under each of `_FIELD_ORDERS`.

    `Y` is a year, `y` a two-digit year, `m` a month, `d` a day, `w` a week and `q` a quarter.
    """

    pattern: str
    layouts: tuple[str, ...]
    is_distinctive: bool
    """Whether a match is unlikely to be anything else, such as a counter or a version."""

    @functools.cached_property
    def regex(self) -> re.Pattern[str]:
        """Compiled on first use, since most sources have no dated names."""
        return re.compile(self.pattern, re.IGNORECASE | re.ASCII)


def _compile_format(template: str, layouts: str, *, is_distinctive: bool = False) -> _DateFormat:
    """`layouts` has one word for all field orders, or one for each; `-` excludes an order."""
    pattern = re.sub("<([A-Z]+)>", lambda match: _PLACEHOLDERS[match[1]], template)
    # A match does not start or end inside a number.
    pattern = rf"(?:(?<!\d)|(?!\d)){pattern}(?!(?<=\d)\d)"
    return _DateFormat(pattern, tuple((layouts.split() * 3)[:3]), is_distinctive)


_YEAR_FIRST_FORMAT = _compile_format(
    "<YYYY>(?=<SAME>)<SEP><NUM><SEP><NUM>", "Ymd", is_distinctive=True
)
# The lookahead excludes `7/01/2025-10-30`, where the year starts a file's name.
_YEAR_LAST_FORMAT = _compile_format(
    "<NUM>(?=<SAME>)<SEP><NUM><SEP><YYYY>(?!(?<=/....)[-_.][0-9]+[-_.][0-9])",
    "- dmY mdY",
    is_distinctive=True,
)
# The first format that matches a name applies to it.
_FORMATS = (
    _compile_format("<YYYY><GAP><MONTH><GAP><DAY>", "Ymd", is_distinctive=True),
    _compile_format("<MONTH><GAP><DAY><GAP><YYYY>", "mdY", is_distinctive=True),
    _compile_format("<DAY><GAP><MONTH><GAP><YYYY>", "dmY", is_distinctive=True),
    _YEAR_FIRST_FORMAT,
    _YEAR_LAST_FORMAT,
    _compile_format(r"<YYYY>(0[1-9]|1[0-2])<NN>(?:\d\d){0,3}", "Ymd"),
    _compile_format(r"<NN><NN><YYYY>(?:\d\d){0,3}", "- dmY mdY"),
    _compile_format("<MONTH><GAP><YYYY>", "mY", is_distinctive=True),
    _compile_format("<YYYY><GAP><MONTH>", "Ym", is_distinctive=True),
    _compile_format("<DAY><GAP><MONTH><GAP><NN>", "ymd dmy dmy"),
    _compile_format("<MONTH><GAP><DAY>[-_., ]+<NN>", "mdy"),
    _compile_format("<NUM>[-_/ ]<NUM>[-_/ ]<NUM>", "ymd dmy mdy"),
    _compile_format(r"<NN>\.<NN>\.<NN>", "ymd dmy mdy"),
    _compile_format("(?<![a-z])q([1-4])<GAP><YYYY>", "qY"),
    _compile_format("(?<![a-z])(?:w|wk|cw|week)<GAP><NUM><SEP><YYYY>", "wY"),
    _compile_format("<YYYY><SEP><NUM>", "Ym"),
    _compile_format("<NUM><SEP><YYYY>", "mY"),
    _compile_format("<NN><NN><NN>", "ymd dmy mdy"),
    _compile_format("<DAY><GAP><MONTH>", "ym dm dm"),
    _compile_format("<MONTH><GAP><DAY>", "my md md"),
    _compile_format("<MONTH>", "m"),
)


class _DatedName(NamedTuple):
    name: str
    match: re.Match[str]
    date_format: _DateFormat
    dates: tuple[date | None, ...]
    """One for each of `_FIELD_ORDERS`; None where the date would be invalid."""


def get_natural_key(text: str) -> tuple[list[Any], str]:
    """Return a sort key that compares digit sequences as integers, so that `2` precedes `10`."""
    pieces: list[Any] = _NUMBER.split(text)
    pieces[1::2] = map(int, pieces[1::2])
    return pieces, text


def list_candidate_orders(names: Collection[str]) -> list[list[str]]:
    """Sort `names` under each plausible interpretation of their dates.

    A date sorts as if it were written `YYYY-MM-DD`; the text around it sorts naturally.

    Returns:
        The distinct orders, at least one. More than one means that the dates are ambiguous; the
        natural order is then first if it is among them.
    """
    natural_order = sorted(names, key=get_natural_key)
    start = _get_search_start(natural_order)
    if _are_iso_dates(natural_order, start):
        return [natural_order]
    dated_names = _find_dates([n for n in natural_order if _DATE_HINT.search(n, start)], start)
    if len(dated_names) < 2:
        return [natural_order]
    # A match that may be a counter is a date only if most names match, and all matches are valid.
    if not (2 * len(dated_names) > len(names) and all(any(d.dates) for d in dated_names)):
        dated_names = [d for d in dated_names if d.date_format.is_distinctive and any(d.dates)]
    orders = []
    for dates in _list_interpretations(dated_names):
        keys = {
            dated.name: _normalize_name(dated, day)
            for dated, day in zip(dated_names, dates, strict=True)
        }
        sort_keys = {name: get_natural_key(keys.get(name, name))[0] for name in natural_order}
        order = sorted(natural_order, key=sort_keys.__getitem__)
        if order not in orders:
            orders.append(order)
    return sorted(orders, key=lambda order: order != natural_order) or [natural_order]


def _get_search_start(names: list[str]) -> int:
    """Skip the directories that all `names` share, except final ones that may begin a date."""
    directories = os.path.commonprefix(names).split("/")[:-1]  # noqa: RUF071
    while directories and _DATE_FIELD.fullmatch(directories[-1]):
        directories.pop()
    return sum(len(directory) + 1 for directory in directories)


def _are_iso_dates(names: list[str], start: int) -> bool:
    """Return whether `names` share a prefix followed by `YYYY-MM-DD`, which sorts naturally."""
    prefixes = {(match := _ISO_DATE.match(name, start)) and match[1] for name in names}
    if len(prefixes) > 1 or None in prefixes:
        return False
    return not any(_TWELVE_HOUR_TIME.search(name, start) for name in names)


def _find_dates(names: list[str], start: int) -> list[_DatedName]:
    """Return the names that match a date format at or after index `start`."""
    dated_names = [dated for name in names if (dated := _find_date(name, start, _FORMATS))]
    if not any(dated.date_format is _YEAR_FIRST_FORMAT for dated in dated_names):
        return dated_names
    # `12-31-2025-10-30` is a date and a time, or two counters and a date. The date varies more.
    alternatives = []
    for dated in dated_names:
        other = _find_date(dated.name, start, [_YEAR_LAST_FORMAT])
        alternatives.append(other if other and other.match.start() < dated.match.start() else dated)

    def count_dates(candidates: list[_DatedName]) -> tuple[int, int]:
        dates = [dated.dates for dated in candidates if any(dated.dates)]
        return len(dates), len(set(dates))

    return max(dated_names, alternatives, key=count_dates)


def _find_date(name: str, start: int, formats: Sequence[_DateFormat]) -> _DatedName | None:
    for date_format in formats:
        if match := date_format.regex.search(name, start):
            dates = {layout: _parse_date(match, layout) for layout in set(date_format.layouts)}
            return _DatedName(name, match, date_format, tuple(map(dates.get, date_format.layouts)))
    return None


def _parse_date(match: re.Match[str], layout: str) -> date | None:
    if layout == "-":
        return None
    fields = {
        field: int(text) if text.isdigit() else _MONTH_NUMBERS[text[:3].lower()]
        for field, text in zip(layout, match.groups(), strict=True)
    }
    year = fields.get("Y", _LEAP_YEAR)
    if "y" in fields:
        if len(match[layout.index("y") + 1]) != 2:
            return None
        year = fields["y"] + (1900 if fields["y"] >= 69 else 2000)  # The pivot of POSIX strptime.
    try:
        if "w" in fields:
            return date.fromisocalendar(year, fields["w"], 4)
        return date(year, fields.get("m", 3 * fields.get("q", 0)), fields.get("d", 1))
    except ValueError:
        return None


def _list_interpretations(dated_names: list[_DatedName]) -> list[list[date]]:
    """Return the dates under each field order that is plausible, and valid for all names."""
    if not dated_names:
        return []
    interpretations: list[list[date]] = []
    has_two_digit_years = False
    for index in range(len(_FIELD_ORDERS)):
        dates = [day for dated in dated_names if (day := dated.dates[index])]
        if len(dates) < len(dated_names) or dates in interpretations:
            continue
        fields = {field for dated in dated_names for field in dated.date_format.layouts[index]}
        has_two_digit_years |= "y" in fields
        interpretations += [dates] if fields & {"Y", "y"} else _infer_years(dates)
    if not interpretations and all(dated.date_format.is_distinctive for dated in dated_names):
        # Day-first and month-first names are mixed.
        return [
            [next(filter(None, dated.dates[::step])) for dated in dated_names] for step in (1, -1)
        ]
    if not has_two_digit_years:
        return interpretations
    # Reading the day as the year spreads consecutive days over decades.
    ranges = [(max(dates) - min(dates)).days for dates in interpretations]
    limit = min(max(366, _MAX_RANGE_RATIO * min(ranges)), _MAX_TWO_DIGIT_YEAR_RANGE_DAYS)
    return [dates for dates, days in zip(interpretations, ranges, strict=True) if days <= limit]


def _infer_years(dates: list[date]) -> list[list[date]]:
    """Dates without a year may continue past December: the series then starts after a gap."""
    ordered = sorted(dates)
    gap_days, first = max(
        (((current - previous).days, current) for previous, current in itertools.pairwise(ordered)),
        default=(0, ordered[0]),
    )
    if gap_days <= max(31, 366 - (ordered[-1] - ordered[0]).days):
        return [dates]
    wrapped = [day if day >= first else day.replace(year=_LEAP_YEAR + 4) for day in dates]
    is_contiguous = (ordered[0].month, ordered[-1].month) == (1, 12) and gap_days > 183
    return [wrapped] if is_contiguous else [dates, wrapped]


def _normalize_name(dated: _DatedName, day: date) -> str:
    """Return the name with its date in ISO 8601, without a weekday, and with a 24-hour time."""

    def convert_time(match: re.Match[str]) -> str:
        return f"{int(match[1]) % 12 + (12 if match[3] in 'pP' else 0):02}{match[2]}"

    prefix = _WEEKDAY_SUFFIX.sub("", dated.name[: dated.match.start()])
    suffix = dated.name[dated.match.end(len(dated.match.groups())) :]
    return f"{prefix}{day.isoformat()}-{_TWELVE_HOUR_TIME.sub(convert_time, suffix)}"
