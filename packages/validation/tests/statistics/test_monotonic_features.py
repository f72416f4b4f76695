import datetime
import uuid

import numpy as np
import pyarrow as pa
import pytest

from spanwise import validation

ROW_COUNT = 3000


def make_daily_events(rng, day):
    start = datetime.datetime(2024, 1, 30) + datetime.timedelta(days=day)
    seconds = np.sort(rng.integers(86_400, size=ROW_COUNT))
    times = [start + datetime.timedelta(seconds=int(second_size)) for second_size in seconds]
    unix = 1_706_572_800 + day * 86_400 + seconds
    sessions = [str(uuid.UUID(bytes=rng.bytes(16))) for _ in range(300)]
    return {
        "n": np.arange(ROW_COUNT) + day * ROW_COUNT,
        "orderId": np.repeat(np.arange(ROW_COUNT // 3), 3) + day * ROW_COUNT,
        "line": np.arange(ROW_COUNT) + day * 1_000_000,
        "batch_id": [day + 1] * ROW_COUNT,
        "at": times,
        "on": [start.date()] * ROW_COUNT,
        "created": unix,
        "created_ms": unix * 1000.0,
        "iso": [time.isoformat() for time in times],
        "hourly": [time.strftime("%Y-%m-%d %H:00") for time in times],
        "american": [f"{start.month}/{start.day}/{start.year}"] * ROW_COUNT,
        "yyyymmdd": [int(start.strftime("%Y%m%d"))] * ROW_COUNT,
        "month": [start.month] * ROW_COUNT,
        "day": [start.day] * ROW_COUNT,
        "weekday": [start.strftime("%A")] * ROW_COUNT,
        "run": [sessions[0]] * ROW_COUNT,
        "session": rng.choice(sessions, ROW_COUNT),
        "export": [f"batch-{day:04}"] * ROW_COUNT,
    }


@pytest.mark.parametrize("day_offset", [1, 2, 40])
def test_advancing_ids_and_timestamps_are_not_drift(rng, validate_pair, day_offset):
    result = validate_pair(make_daily_events(rng, 0), make_daily_events(rng, day_offset))
    assert result.findings == ()
    assert {d.feature: d.status for d in result.drift}["at"] == "moves_forward"


@pytest.mark.parametrize("day", [0, 2, 3, 5])
def test_backfilled_span_is_not_drift(rng, compute_statistics, day):
    window = pa.concat_tables(pa.table(make_daily_events(rng, index)) for index in (0, 1, 3, 4))
    span = compute_statistics(make_daily_events(rng, day))
    assert not validation.validate(
        span, None, compute_statistics(window), previous_span_rows=[ROW_COUNT] * 4
    ).findings


def test_decrease_or_unit_change_is_drift(rng, validate_pair):
    today, yesterday = make_daily_events(rng, 1), make_daily_events(rng, 0)
    flagged = {finding.feature for finding in validate_pair(today, yesterday).findings}
    assert flagged >= {"n", "orderId", "at", "created", "hourly"}
    today["created"], today["n"] = today["created"] * 1000, today["n"] * 1000
    assert {finding.feature for finding in validate_pair(yesterday, today).findings} == {
        "created",
        "n",
    }


@pytest.mark.parametrize(
    ("name", "typical", "sentinel"),
    [
        ("zip", ["10001", "60601", "94105"], "99999"),
        ("store_id", [1, 2, 3], 99),
        ("born", ["1980-01-05", "1991-07-30"], "9999-12-31"),
        ("born", ["1980-01-05", "1991-07-30"], "30/07/1992"),
    ],
)
def test_sentinel_value_is_drift(validate_pair, name, typical, sentinel):
    assert validate_pair({name: typical * 300}, {name: [sentinel] * 900}).findings


def test_count_per_day_is_not_a_calendar_field(rng, validate_pair):
    assert validate_pair(
        {"visits_per_day": rng.integers(20, size=ROW_COUNT)}, {"visits_per_day": [0] * ROW_COUNT}
    ).findings


@pytest.mark.parametrize(
    ("name", "low", "high", "constant"),
    [("day_calls", 0, 160, 0), ("hours_week", 10, 50, 0), ("birth_year", 1950, 2005, 1970)],
)
def test_calendar_word_in_a_name_does_not_hide_drift(rng, validate_pair, name, low, high, constant):
    before = {name: rng.integers(low, high, ROW_COUNT)}
    assert validate_pair(before, {name: [constant] * ROW_COUNT}).findings


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (range(536_000, 536_100), range(536_100, 536_200)),
        ([202412], [202501]),
        ([31], [1]),
        ([2023], [2024]),
        (range(1, 8), range(8, 15)),
        (["May"], ["June"]),
    ],
)
def test_counters_and_calendar_fields_are_recognized_by_value(rng, validate_pair, before, after):
    result = validate_pair(*({"x": rng.choice(side, 600)} for side in (before, after)))
    assert (result.findings, result.drift[0].status) == ((), "moves_forward")
