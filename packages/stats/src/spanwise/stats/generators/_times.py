"""Detection of dates and times that are stored as strings or integers."""

import calendar
import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from tensorflow_metadata.proto.v0.schema_pb2 import TimeDomain
from tensorflow_metadata.proto.v0.statistics_pb2 import FeatureNameStatistics

from spanwise.core.arrow.leaves import Path
from spanwise.stats._features.arrays import get_values, to_numbers
from spanwise.stats._features.types import ValueKind
from spanwise.stats._segments import Array
from spanwise.stats.generators import _base as base
from spanwise.stats.summaries import Moments

_MIN_TIME, _MAX_TIME = (calendar.timegm((year, 1, 1, 0, 0, 0)) for year in (1990, 2040))
_TICKS_PER_SECOND = {
    TimeDomain.UNIX_SECONDS: 1,
    TimeDomain.UNIX_MILLISECONDS: 1e3,
    TimeDomain.UNIX_MICROSECONDS: 1e6,
    TimeDomain.UNIX_NANOSECONDS: 1e9,
}
_DIRECTIVES = {
    "%Y": r"\d{4}",
    "%y": r"\d\d",
    "%m": "(0[1-9]|1[0-2])",
    "%B": "(January|February|March|April|May|June|July|August|September|October|November|December)",
    "%d": r"(0[1-9]|[12]\d|3[01])",
    "%H": r"([01]\d|2[0-3])",
    "%M": r"[0-5]\d",
    "%S": r"([0-5]\d|60)",
    "%f": r"\d{1,9}",
    "%z": r"(Z|[+-]\d\d:?\d\d)",
}
_DATES = [
    *("%Y-%m-%d", "%Y/%m/%d", "%Y%m%d", "%y-%m-%d", "%m/%d/%Y", "%m/%d/%y", "%m-%d-%Y"),
    *("%d/%m/%Y", "%d/%m/%y", "%d-%m-%Y", "%d.%m.%Y", "%d-%B-%Y"),
]
_TIMES = [time + zone for zone in ("", "%z") for time in ("%H:%M", "%H:%M:%S", "%H:%M:%S.%f")]
# Formats are grouped by prefix, so that one failed match excludes many. The first wins a tie.
_FORMATS = {
    **{date: [date, *(date + sep + time for sep in "T " for time in _TIMES)] for date in _DATES},
    "%H:%M": _TIMES,
}
_DOMAINS = [
    *(f"integer_format: {unit}" for unit in _TICKS_PER_SECOND),
    *(f"string_format: '{fmt}'" for formats in _FORMATS.values() for fmt in formats),
]


@dataclass(frozen=True, kw_only=True)
class TimeDomains(base.FeatureGenerator[Moments], base.MetricGenerator):
    """Detects features that mostly match one time format, or Unix times from 1990 to 2039."""

    def compute_metrics(self, batch: pa.RecordBatch) -> Iterator[tuple[Path, str, Array]]:
        for path, kind in self._iter_features(batch, ValueKind.TEXT, ValueKind.INTEGER):
            values = get_values(batch, path).values
            yield path, "values", np.array([len(values)])
            count_matches = _count_unix_times if kind == ValueKind.INTEGER else _count_formats
            matches = count_matches(values)
            yield from ((path, domain, np.array([count])) for domain, count in matches if count)

    def add_stats(self, feature: FeatureNameStatistics, metrics: dict[str, base.Metric]) -> None:
        if candidates := [domain for domain in _DOMAINS if domain in metrics]:
            best = max(candidates, key=lambda domain: metrics[domain].sum)
            match_count, value_count = metrics[best].sum, metrics["values"].sum
            if base.matches_domain(match_count, value_count):
                feature.custom_stats.add(name="domain_info", str=f"time_domain {{{best}}}")
                feature.custom_stats.add(name="time_match_ratio", num=match_count / value_count)


def _count_unix_times(array: pa.Array) -> Iterator[tuple[str, int]]:
    values = to_numbers(array)
    for unit, ticks in _TICKS_PER_SECOND.items():
        in_range = (values >= float(_MIN_TIME * ticks)) & (values < float(_MAX_TIME * ticks))
        yield f"integer_format: {unit}", int(in_range.sum())


def _count_formats(values: pa.Array) -> Iterator[tuple[str, int]]:
    distinct, counts = pc.value_counts(values).flatten()
    any_prefix = "|".join(map(_to_regex, _FORMATS))
    is_candidate = pc.match_substring_regex(distinct, f"^({any_prefix})")
    distinct, counts = distinct.filter(is_candidate), counts.filter(is_candidate)
    for prefix, formats in _FORMATS.items():
        if len(distinct) and pc.match_substring_regex(distinct, f"^{_to_regex(prefix)}").true_count:
            for fmt in formats:
                mask = pc.match_substring_regex(distinct, f"^{_to_regex(fmt)}$")
                yield f"string_format: '{fmt}'", pc.sum(counts.filter(mask), min_count=0).as_py()


@functools.cache
def _to_regex(time_format: str) -> str:
    return re.sub(r"%.|\.", lambda match: _DIRECTIVES.get(match[0], r"\."), time_format)
