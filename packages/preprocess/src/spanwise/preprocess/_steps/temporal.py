"""Calendar fields of dates and timestamps."""

import bisect
import datetime
import functools
import itertools

import numpy as np
import pyarrow as pa

from spanwise.core import ConfigError
from spanwise.preprocess._steps.context import StepContext, gather_values
from spanwise.preprocess.program import Node, Search, find_inputs

TIME_PART_SIZES = {"hour": 24, "day_of_week": 7, "day_of_month": 31, "month": 12}

_TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_SECONDS_PER_DAY = 86_400
_DAYS_FROM_MARCH_OF_YEAR_0 = 719_468
_DAYS_PER_400_YEARS = 146_097
_TRANSITION_DAYS = range(-25_567, 47_483)
"""The days from 1900 to 2100. Outside them, a time zone keeps its nearest UTC offset."""


def extract_time_part(
    x: Node, context: StepContext, part: str, time_zone: str | None = None
) -> Node:
    context.id_range = 0, TIME_PART_SIZES[part] - 1
    unit = next(iter(find_inputs([x]).values())).time_unit or "s"
    x = x.cast("int64")
    seconds = x * _SECONDS_PER_DAY if unit == "D" else x // _TICKS_PER_SECOND[unit]
    if time_zone is not None:
        transitions, offsets = find_utc_offsets(time_zone)
        periods = seconds.apply(Search(pa.array(transitions, pa.int64()), len(transitions)))
        seconds += gather_values(periods, np.array(offsets))
    if part == "hour":
        return seconds % _SECONDS_PER_DAY // 3600
    days = seconds // _SECONDS_PER_DAY
    if part == "day_of_week":
        return (days + 3) % 7
    # With years that start in March, the leap day comes last and month lengths are periodic.
    day = (days + _DAYS_FROM_MARCH_OF_YEAR_0) % _DAYS_PER_400_YEARS
    year = (day - day // 1460 + day // 36_524 - day // 146_096) // 365
    day -= year * 365 + year // 4 - year // 100
    month = (day * 5 + 2) // 153
    return (month + 2) % 12 if part == "month" else day - (month * 153 + 2) // 5


def parse_time_zone(name: str) -> datetime.tzinfo:
    """Return the time zone of an IANA name, or of an offset such as `+09:00`."""
    try:
        time_zone: datetime.tzinfo | None = pa.scalar(0, pa.timestamp("s", name)).as_py().tzinfo
    except ValueError, KeyError, TypeError, ImportError:
        time_zone = None
    if time_zone is None:
        raise ConfigError(f"time_zone must be an IANA name or a UTC offset, not {name!r}")
    return time_zone


@functools.cache
def find_utc_offsets(name: str) -> tuple[list[int], list[int]]:
    """Return the Unix times at which the UTC offset changes, and the offset in each period."""
    time_zone = parse_time_zone(name)
    epoch = datetime.datetime.fromtimestamp(0, datetime.UTC)

    def get_offset(seconds: int) -> int:
        offset = (epoch + datetime.timedelta(seconds=seconds)).astimezone(time_zone).utcoffset()
        return int(offset.total_seconds()) if offset else 0

    def find_transition(start: int, stop: int) -> int:
        initial = get_offset(start)
        return start + bisect.bisect(
            range(start, stop), False, key=lambda t: get_offset(t) != initial
        )

    samples = [
        (day * _SECONDS_PER_DAY, get_offset(day * _SECONDS_PER_DAY)) for day in _TRANSITION_DAYS
    ]
    transitions = [
        find_transition(start, stop)
        for (start, before), (stop, after) in itertools.pairwise(samples)
        if before != after
    ]
    return transitions, [samples[0][1], *map(get_offset, transitions)]
