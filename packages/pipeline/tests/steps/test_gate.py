import json
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import csv

from spanwise import split_builder, validation
from spanwise.pipeline.steps import _gate

SOURCE = "source.path=days/{span}/*.csv"
VALIDATE = ("pipeline=validate", SOURCE)


def load_findings(*fields):
    findings = json.loads(Path("out/run.json").read_text())["validation"]["findings"]
    return [tuple(finding[field] for field in fields or ("kind", "span")) for finding in findings]


def load_history():
    stored = json.loads(Path("out/baseline.json").read_text())["metrics"]
    return validation.parse_history(stored)


@pytest.fixture
def write_day(write_trips):
    def write_span(day, fare_factor=1, **columns):
        fares = np.random.default_rng(day + 99).gamma(4, 3, columns.get("rows", 600)).round(2)
        columns = {"seed": day, "fare": (fares + 0.25) * fare_factor} | columns
        return write_trips(f"days/{day}/part.csv", **columns)

    return write_span


@pytest.fixture
def week(write_day):
    for day in range(1, 8):
        write_day(day)


def test_break_stops_the_run_and_offers_choices_in_order(command, write_day, week):
    command(SOURCE)
    write_day(8, fare_factor=100)
    write_day(9)
    output = " ".join(command(SOURCE, status=3).out.split())
    assert load_findings("kind", "feature", "span") == [("SCALE_CHANGED", "fare", "8")]
    assert "about 100 times the usual" in output
    choices = ["Fix the data", "source.exclude_spans=['8']", "validation.accept=true"]
    assert sorted(choices, key=output.index) == choices
    assert split_builder.load("out/dataset").num_rows == 7 * 600
    command(SOURCE, choices[1])
    assert load_findings() == []
    assert split_builder.load("out/dataset").num_rows == 8 * 600


@pytest.mark.parametrize("path", [SOURCE, "source.path=days"])
@pytest.mark.parametrize("resolution", ["fix", "accept"])
def test_error_is_reported_until_resolved(command, write_day, week, path, resolution):
    arguments = ["pipeline=validate", path]
    command(*arguments)
    write_day(8, fare_factor=100)
    command(*arguments, "validation.fail_on=never")
    history_length = len(load_history())
    write_day(9)
    command(*arguments, "validation.fail_on=never")
    assert len(load_history()) == history_length + 1
    command(*arguments, status=3)
    assert [(kind, "8" in span) for kind, span in load_findings()] == [("SCALE_CHANGED", True)]
    if resolution == "fix":
        write_day(8)
    else:
        command(*arguments, "validation.accept=true")
    command(*arguments)
    assert load_findings() == []


def test_error_outlives_the_history_that_showed_it(command, write_day, week, monkeypatch):
    monkeypatch.setattr(_gate, "MAX_HISTORY_LENGTH", 2)
    command(*VALIDATE)
    shutil.copytree("days/7", "days/8")
    for day in range(9, 12):
        write_day(day)
    command(*VALIDATE, "validation.fail_on=never")
    assert [span.name for span in load_history()] == ["10", "11"]
    assert "the same rows as 7" in command(*VALIDATE, status=3).out
    command(*VALIDATE, "validation.severities.SPAN_REPEATED=ignore")


def test_accepted_unit_is_the_new_normal(command, write_day, week):
    command(*VALIDATE)
    write_day(8, fare_factor=100)
    command(*VALIDATE, "validation.accept=true")
    write_day(9, fare_factor=100)
    command(*VALIDATE)
    assert load_findings() == []


@pytest.mark.parametrize("broken_day", [1, 4, 7])
def test_first_run_compares_its_spans(command, write_day, week, broken_day):
    write_day(broken_day, fare_factor=100)
    command(*VALIDATE, status=3)
    assert load_findings() == [("SCALE_CHANGED", str(broken_day))]


def test_first_run_allows_a_column_that_was_added_later(command, write_day):
    for day in range(1, 11):
        write_day(day, **({"toll": np.arange(600) % 7} if day > 3 else {}))
    command(*VALIDATE)
    assert load_findings() == []


def test_first_run_has_no_baseline_if_its_spans_agree(command, week):
    assert "No baseline" in command(*VALIDATE).out
    assert len(load_history()) == 7


@pytest.mark.parametrize("fail_on", ["error", "warning"])
def test_failing_spans_are_left_out_on_request(command, write_day, week, fail_on):
    arguments = [SOURCE, "validation.skip_failed_spans=true", f"validation.fail_on={fail_on}"]
    command(*arguments)
    write_day(8, fare_factor=100)
    write_day(9, hour=["noon"] * 600)
    write_day(10)
    for _ in range(2):
        assert "Left out" in command(*arguments).out
        assert set(load_findings("span", "severity")) == {("8", "warning"), ("9", "warning")}
        assert split_builder.load("out/dataset").num_rows == 8 * 600
    write_day(8)
    write_day(9)
    command(*arguments)
    assert load_findings() == []
    assert split_builder.load("out/dataset").num_rows == 10 * 600


def test_run_fails_if_no_span_would_remain(command, write_day):
    arguments = [*VALIDATE, "source.window=1", "validation.skip_failed_spans=true"]
    write_day(1)
    command(*arguments)
    write_day(2, fare_factor=100)
    command(*arguments, status=3)


@pytest.mark.parametrize("path", [SOURCE, "source.path=days"])
def test_file_delivered_twice_is_one_finding(command, week, path):
    command("pipeline=validate", path)
    shutil.copy("days/4/part.csv", "days/4/part (1).csv")
    command("pipeline=validate", path, status=3)
    ((kind, message),) = load_findings("kind", "message")
    assert kind == "DUPLICATE_FILE"
    assert "part (1).csv has the same bytes as" in message


def test_previous_file_is_detected_despite_its_partition_date(command, write_trips):
    source = "source.path=days/date={span}/*.csv"
    write_trips("days/date=2024-06-12/part.csv")
    command("pipeline=validate", source)
    write_trips("days/date=2024-06-13/part.csv")
    assert "same rows as 2024-06-12" in command("pipeline=validate", source, status=3).out


def test_run_without_new_span_says_so_and_can_fail(command, week):
    assert "No new span" not in command(*VALIDATE, "validation.require_new_spans=true").out
    assert "No new span" in command(*VALIDATE).out
    command(*VALIDATE, "validation.require_new_spans=true", status=3)
    assert load_findings() == [("NO_NEW_SPANS", None)]


def test_first_null_is_a_warning_that_names_the_rows_and_the_span(command, write_day, week):
    command(SOURCE, "transform=auto")
    write_day(8, hour=pa.array(np.arange(600) % 24, mask=np.arange(600) < 2))
    command(SOURCE, "transform=auto")
    finding, *_ = load_findings("kind", "feature", "span", "severity", "message")
    assert finding[:4] == ("FIRST_NULL", "hour", "8", "warning")
    assert "2 rows, in 8" in finding[4]
    assert "shape [-1]" in finding[4]
    assert split_builder.load("out/dataset").to_table()["hour"].null_count == 2
    write_day(9)
    command(SOURCE, "transform=auto")
    assert load_findings() == []


def test_sparse_column_may_be_empty_for_a_day(command, write_day):
    def write_gusts(day, fraction):
        rng = np.random.default_rng(day)
        write_day(day, gust=pa.array(rng.normal(25, 3, 600), mask=rng.random(600) >= fraction))

    for day in range(7):
        write_gusts(day, 0.25)
    command(*VALIDATE)
    write_gusts(7, 0)
    command(*VALIDATE)
    assert load_findings("feature", "severity") == [("gust", "warning")]


def test_accepted_column_passes_the_next_day_and_can_break(command, write_day, week):
    command(*VALIDATE)
    write_day(8, toll=np.arange(600) % 7)
    command(*VALIDATE, "validation.accept=true")
    write_day(9, toll=np.arange(600) % 7)
    command(*VALIDATE)
    assert load_findings() == []
    write_day(10, toll=pa.nulls(600))
    command(*VALIDATE, status=3)


def test_small_sample_passes_against_a_training_set(command, write_trips):
    write_trips("train.csv", rows=6000, day=np.arange(6000) % 30 + 1)
    command("pipeline=validate", "source.path=train.csv")
    write_trips("today.csv", rows=300, seed=1, day=[3] * 300)
    command("pipeline=validate", "source.path=today.csv", "baseline=out", "output=checked")


@pytest.mark.parametrize("window", ["null", "1"])
def test_baseline_without_metrics_continues(command, write_day, week, window):
    arguments = [*VALIDATE, f"source.window={window}"]
    command(*arguments)
    stored = json.loads(Path("out/baseline.json").read_text())
    del stored["metrics"], stored["failed_spans"]
    Path("old").mkdir()
    Path("old/baseline.json").write_text(json.dumps(stored))
    for name in ("schema.pbtxt", "statistics.pb"):
        shutil.copy(f"out/{name}", "old")
    write_day(8, fare_factor=100)
    command(*arguments, "baseline=old", status=3)
    write_day(8)
    command(*arguments, "baseline=old")
    assert load_findings() == []
    assert len(load_history()) == (1 if window == "1" else 8)


def test_history_of_wide_data_is_shorter(command, write_day, monkeypatch):
    monkeypatch.setattr(_gate, "_MAX_FEATURE_RECORDS", 40)
    for day in range(12):
        write_day(day)
    command(*VALIDATE)
    assert [span.name for span in load_history()] == [str(day) for day in range(4, 12)]


def test_history_forgets_an_excluded_column(command, write_day, week):
    command(*VALIDATE, "source.window=1")
    table = write_day(8)
    csv.write_csv(table.set_column(3, "payment", [["secret"] * 600]), "days/8/part.csv")
    command(*VALIDATE, "source.window=1", "validation.fail_on=never")
    assert b"secret" in Path("out/baseline.json").read_bytes()
    write_day(9)
    command(*VALIDATE, "source.window=1", "source.exclude=payment")
    previous, _ = load_history()
    assert (previous.frequent_values, previous.row_hashes, previous.digest) == ({}, [], "")
    for text in (b"payment", b"secret"):
        assert text not in Path("out/baseline.json").read_bytes()


def test_loss_of_the_older_half_is_reported_without_a_window(command, write_day):
    for day in range(10):
        write_day(day)
    command(*VALIDATE)
    for day in range(5):
        shutil.rmtree(f"days/{day}")
    command(*VALIDATE)
    assert load_findings() == [("SPANS_LOST", None)]
