"""The order of spans whose names contain dates."""

from datetime import date, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spanwise import core
from spanwise.core._sources.span_order import get_natural_key, list_candidate_orders

DAILY_FORMATS = """%m-%d-%Y|%d-%m-%Y|%d.%m.%Y|%m_%d_%Y|%-m-%-d-%Y|%d%m%Y|%m%d%Y|%d-%m-%y|%m-%d-%y
%d.%m.%y|%d%m%y|%m%d%y|%y-%m-%d|%y%m%d|%Y-%m-%d|%Y%m%d|%Y_%m_%d|%d%b%Y|%d-%b-%y|%b %-d, %Y|%B_%d_%Y
%Y-%b-%d|%a %d %b %Y|%A_%m-%d-%Y|date=%m-%d-%Y|export_%d-%m-%Y_v2|%m-%d-%Y-10-30|%d_%m_%Y_10_30
%d.%m.%Y_10_30|/data/%m/%d/%Y/a.csv|/data/%Y/%B/%d/a.csv|year=%Y/month=%b/day=%d|%Y/%m/%d/01
/run-01-02-2020/%d-%m-%Y/part-123456.csv|/7/01/%Y-%m-%d|%Y%m%d1030|%b %d %y
%Y_%m_%d_2000|%Y/%m/%d/1930.csv|shard-1-2-%Y-%m-%d|%Y-%m/%d|%Y/%d-%m-%Y/a.csv|%Y-%m-%dT10:30"""


@pytest.mark.parametrize("date_format", DAILY_FORMATS.replace("\n", "|").split("|"))
@given(start=st.dates(date(1995, 1, 1), date(2040, 1, 1)), day_count=st.integers(40, 70))
def test_daily_names_are_chronological(date_format, start, day_count):
    names = [(start + timedelta(index)).strftime(date_format) for index in range(day_count)]
    assert list_candidate_orders(names[::-1]) == [names]


@pytest.mark.parametrize(
    "names",
    [
        "30-12-25 31-12-25 01-01-26 02-01-26",
        "25-12-30 25-12-31 26-01-01 26-01-02",
        "01-01-2026 01-02-2026 01-03-2026",
        "11-2025 12-2025 01-2026",
        "112025 122025 012026",
        "Nov-2025 Dec-2025 Jan-2026",
        "Nov-25 Dec-25 Jan-26",
        "2025-Nov 2025-Dec 2026-Jan 2026-Feb",
        "Q3-2025 Q4-2025 Q1-2026",
        "W51-2025 W52-2025 W01-2026",
        "31st-Dec-2025 1st-Jan-2026 2nd-Jan-2026",
        "2025/Jan/a.csv 2025/Feb/a.csv 2025/Dec/a.csv",
        "january february march april",
        "Dec-30 Dec-31 Jan-01 Jan-02",
        "12-31-2025 2026-01-01 02Jan2026",
        "12-31-2025 01-01-2026 latest",
    ],
)
def test_examples_are_chronological(names):
    assert list_candidate_orders(names.split()[::-1]) == [names.split()]


@pytest.mark.parametrize("date_format", ["%m-%d-%Y_%I%p", "%Y-%m-%d %I.%M %p", "%d%b%YT%H%M"])
def test_hourly_names_are_chronological(date_format):
    names = [(datetime(2025, 12, 31) + timedelta(hours=n)).strftime(date_format) for n in range(48)]
    assert list_candidate_orders(names[::-1]) == [names]


@pytest.mark.parametrize(
    "template",
    ["{}", "{:06}", "{:08}", "day-{}", "part-{:05}-of-02000", "v1.2.{}", "1-2-{}", "2025-W{:02}"],
)
@given(start=st.integers(0, 130_000) | st.integers(0, 40), count=st.integers(1, 120))
def test_counters_keep_natural_order(template, start, count):
    names = [template.format(start + index) for index in range(count)]
    assert list_candidate_orders(names) == [names]


@pytest.mark.parametrize(
    "names",
    [
        "201011 201012 201101",
        "2025-51 2025-52 2026-01",
        "2025-364 2025-365 2026-001",
        "1.9.12 1.10.11 2.1.10",
        "1767139200 1767225600 1767312000",
        "a-2026-01-01 b-2025-01-01",
        "apple mar market may zebra",
    ],
)
def test_other_names_keep_natural_order(names):
    assert list_candidate_orders(names.split()) == [sorted(names.split(), key=get_natural_key)]


@pytest.fixture
def list_names(tmp_path):
    def create_and_list(names, pattern="{span}/*.csv", **options):
        for name in names.split():
            core.resolve_location(tmp_path / name / "a.csv").write_bytes(b"x")
        spans = core.list_spans(f"{tmp_path}/{pattern}", **options)
        return " ".join(span.files[0].parent.name for span in spans)

    return create_and_list


@pytest.mark.parametrize("pattern", ["{span}/*.csv", "**/{span}/a.csv", "*/a.csv", ""])
def test_window_uses_older_spans_to_determine_field_order(list_names, pattern):
    names = "12-31-2025 01-02-2026 02-01-2026"
    assert list_names(names, pattern, window=2) == "01-02-2026 02-01-2026"


@pytest.mark.parametrize("names", ["01-02-2026 02-01-2026", "13-01-2026 01-14-2026 02-01-2026"])
@pytest.mark.parametrize(("pattern", "window"), [("{span}", None), ("{span}", 1), ("*", 1)])
def test_ambiguous_order_is_rejected(list_names, names, pattern, window):
    with pytest.raises(core.ConfigError, match=r"ambiguous.*02-01-2026.*YYYY-MM-DD"):
        list_names(names, pattern, window=window)


def test_ambiguity_is_accepted_if_it_does_not_affect_the_result(list_names):
    assert list_names("01-02-2026 02-01-2026 05-05-2026", window=1) == "05-05-2026"
    assert list_names("", "*") == "01-02-2026 02-01-2026 05-05-2026"


def test_patterns_with_common_span_names_are_merged_in_order(list_names, tmp_path):
    list_names("a/2 a/3 b/1 b/2 b/3", "*")
    spans = core.list_spans([f"{tmp_path}/{name}/{{span}}" for name in "ab"], window=2)
    assert [(span.name, len(span.files)) for span in spans] == [("2", 2), ("3", 2)]
