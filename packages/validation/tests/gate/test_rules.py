import datetime

import numpy as np
import pyarrow as pa
import pytest

ROW_COUNT = 400
CITIES = np.array(["Oslo", "Lima", "Malmö", "New York"])


def make_day(day, row_count=ROW_COUNT):
    rng = np.random.default_rng(day)
    date = datetime.date(2024, 1, 24) + datetime.timedelta(day)
    return {
        "row": np.arange(row_count) + day * 1000,
        "d": np.full(row_count, date.day),
        "m": np.full(row_count, date.month),
        "fare": rng.gamma(4, 3, row_count).round(2),
        "riders": rng.integers(1, 5, row_count),
        "delay": rng.normal(rng.normal(20, 8), 10, row_count),
        "celsius": rng.normal(15, 3, row_count),
        "city": rng.choice(CITIES, row_count),
        "payment": rng.choice(["cash", "card"], row_count),
        "code": np.array([f"AB-{number}" for number in rng.integers(1e6, size=row_count)]),
    }


def replace_rows(values, fraction, replacement):
    return [replacement if i < fraction * len(values) else v for i, v in enumerate(values.tolist())]


def misencode(values):
    return [value.encode().decode("cp1252") for value in values]


@pytest.fixture(scope="module")
def gates(make_gate):
    return {length: make_gate(map(make_day, range(8 - length, 8))) for length in (1, 8)}


# The column, its change, the kind and a phrase of the finding, and whether the break is gross.
BREAKS = {
    "times 100": ("fare", lambda v: v * 100, "SCALE_CHANGED", "about 100 times the usual", True),
    "divided": ("fare", lambda v: v / 1000, "SCALE_CHANGED", "1/1,000 of the usual", True),
    "kilometers": ("fare", lambda v: v * 1.8, "SCALE_CHANGED", "times the usual", False),
    "integers": ("riders", lambda v: v * 100, "SCALE_CHANGED", "100 times", True),
    "counter": ("row", lambda v: v * 100, "SCALE_CHANGED", "100 times", True),
    "volatile": ("delay", lambda v: v * 60, "SCALE_CHANGED", "times the usual", True),
    "kelvin": ("celsius", lambda v: v + 273, "SCALE_CHANGED", "left their usual range", False),
    "sign": ("fare", lambda v: -v - 20, "SCALE_CHANGED", "unit or sign", False),
    "zeroed": ("fare", lambda v: v * 0, "CONSTANT_COLUMN", "every value is 0", True),
    "one label": ("payment", lambda v: ["cash"] * len(v), "CONSTANT_COLUMN", "'cash'", True),
    "nulls": ("fare", lambda v: replace_rows(v, 0.5, None), "MISSING_RATE_JUMP", "50%", True),
    "NaN": ("fare", lambda v: replace_rows(v, 0.3, np.nan), "MISSING_RATE_JUMP", "30%", False),
    "-999": ("delay", lambda v: replace_rows(v, 0.1, -999), "SENTINEL_VALUE", "are -999", True),
    "zeros": ("delay", lambda v: replace_rows(v, 0.4, 0), "SENTINEL_VALUE", "are 0", False),
    "N/A": ("city", lambda v: replace_rows(v, 0.4, "N/A"), "SENTINEL_VALUE", "'N/A'", True),
    "case": ("payment", np.char.upper, "TEXT_FORMAT_CHANGED", "case", True),
    "padding": ("city", lambda v: np.char.add(v, " "), "TEXT_FORMAT_CHANGED", "padding", True),
    "encoding": ("city", misencode, "TEXT_FORMAT_CHANGED", "encoding", False),
    "format": (
        "code",
        lambda v: np.char.replace(v, "-", "/"),
        "TEXT_FORMAT_CHANGED",
        "format",
        True,
    ),
    "labels": ("payment", lambda v: np.char.add(v, "x"), "VALUES_REPLACED", "replaced", False),
}


@pytest.mark.parametrize(
    ("name", "history_length"),
    [(name, length) for name, case in BREAKS.items() for length in (1, 8) if case[4] or length > 1],
)
def test_break_is_one_error_on_its_column(gates, name, history_length):
    column, change, kind, phrase, _ = BREAKS[name]
    day = make_day(8)
    result = gates[history_length](day | {column: change(day[column])})
    (finding,) = [f for f in result.findings if f.severity == "error" or f.feature == column]
    assert (finding.feature, finding.kind, finding.severity) == (column, kind, "error")
    assert phrase in finding.message


@pytest.mark.parametrize("history_length", [1, 8])
@pytest.mark.parametrize("columns", [("fare", "riders"), ("city", "payment")])
def test_swap_is_one_finding_that_names_both_columns(gates, columns, history_length):
    day, (first, second) = make_day(8), columns
    result = gates[history_length](day | {first: day[second], second: day[first]})
    (finding,) = [f for f in result.findings if f.severity == "error" or f.feature in columns]
    assert (finding.kind, finding.feature, finding.observed) == ("COLUMNS_SWAPPED", *columns)


@pytest.mark.parametrize("history_length", [1, 8])
@pytest.mark.parametrize(
    ("day", "rows", "kind"),
    [
        (8, np.arange(30), "SPAN_TRUNCATED"),
        (8, np.arange(500) % ROW_COUNT, "DUPLICATE_ROWS"),
        (7, np.arange(ROW_COUNT)[::-1], "SPAN_REPEATED"),
    ],
)
def test_break_of_the_span_is_the_only_finding(gates, history_length, day, rows, kind):
    result = gates[history_length](pa.table(make_day(day)).take(rows))
    assert [(f.feature, f.kind, f.severity) for f in result.findings] == [(None, kind, "error")]


def test_constant_column_is_the_cause_of_the_duplicates_that_it_creates(make_gate):
    result = make_gate([{"x": np.arange(ROW_COUNT)}])({"x": [0] * ROW_COUNT})
    assert [(f.feature, f.kind) for f in result.findings] == [("x", "CONSTANT_COLUMN")]


def test_partly_repeated_span_names_the_original(gates):
    rows = pa.concat_tables([pa.table(make_day(5))[:340], pa.table(make_day(8))[:60]])
    (finding,) = gates[8](rows).findings
    assert (finding.kind, finding.observed) == ("SPAN_REPEATED", "5")


@pytest.mark.parametrize("seed", range(8, 14))
def test_clean_span_has_no_finding(gates, seed):
    calendar = {name: make_day(8)[name] for name in ("row", "d", "m")}
    assert gates[8](make_day(seed) | calendar).findings == ()
    assert not gates[1](make_day(seed) | calendar).fails()


def test_drift_beyond_the_history_is_a_warning(gates):
    day = make_day(8)
    result = gates[8](day | {"celsius": day["celsius"] + 3, "delay": day["delay"] + 8})
    assert [(f.feature, f.severity) for f in result.findings] == [("celsius", "warning")]
    statuses = {entry.feature: entry.status for entry in result.drift}
    assert (statuses["celsius"], statuses["delay"]) == ("drifted", "stable")


@pytest.mark.parametrize(
    "options",
    [
        {"drift": False},
        {"constraints": {"fare": {"drift": False}}},
        {"constraints": {"fare": {"severity": "warning"}}},
        {"severities": {"SCALE_CHANGED": "warning"}},
        {"severities": {"SCALE_CHANGED": "ignore"}},
    ],
)
def test_options_apply_to_breaks(gates, options):
    day = make_day(8)
    assert not gates[8](day | {"fare": day["fare"] * 100}, **options).fails()


def test_declared_presence_is_enforced_regardless_of_history(gates):
    day = make_day(8)
    day["fare"] = replace_rows(day["fare"], 0.3, None)
    assert not gates[8](day, constraints={"fare": {"presence": 0.5}}).fails()
    (finding,) = gates[8](day, constraints={"fare": {"presence": 0.9}}).findings
    assert finding.kind == "FEATURE_TYPE_LOW_FRACTION_PRESENT"


def test_trend_is_ordinary_and_its_reversal_is_drift(make_gate):
    def make_span(level):
        return {"x": np.random.default_rng(level).normal(100 + 2 * level, 1, ROW_COUNT)}

    gate = make_gate(map(make_span, range(10, 20)))
    assert gate(make_span(20)).findings == ()
    assert gate(make_span(3)).verdict == "warnings"


@pytest.mark.parametrize(
    ("day_count", "row_count", "verdict"),
    [(19, 100, "passed"), (21, 400, "passed"), (21, 100, "warnings"), (19, 40, "failed")],
)
def test_row_count_follows_the_weekday(make_gate, day_count, row_count, verdict):
    def make_span(day, count):
        return {"x": np.random.default_rng(day).normal(size=count + day % 5)}

    gate = make_gate(make_span(day, 100 if day % 7 >= 5 else 400) for day in range(day_count))
    assert gate(make_span(99, row_count)).verdict == verdict


def test_new_values_stop_only_a_closed_vocabulary(make_gate):
    def make_span(day, new_fraction=0.0):
        rng = np.random.default_rng(day)
        names = [f"{chr(97 + n % 26)}{chr(97 + n // 26)}" for n in rng.zipf(1.6, ROW_COUNT) % 90]
        columns = {"tail": np.array(names), "closed": rng.choice(["cash", "card"], ROW_COUNT)}
        return {name: replace_rows(v, new_fraction, "other") for name, v in columns.items()}

    result = make_gate(map(make_span, range(8)))(make_span(8, 0.15))
    assert [f.feature for f in result.findings if f.severity == "error"] == ["closed"]
