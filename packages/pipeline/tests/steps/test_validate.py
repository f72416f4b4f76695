import json
import os
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import csv

from spanwise import split_builder, validation


def load_manifest(directory="out"):
    return json.loads(Path(directory, "run.json").read_text())


def load_findings(directory="out", *fields):
    findings = load_manifest(directory)["validation"]["findings"]
    return {tuple(finding[field] for field in fields or ["feature"]) for finding in findings}


@pytest.fixture
def previous_run(command, write_trips):
    write_trips("trips.csv")
    command("source.path=trips.csv")


def test_valid_day_passes_against_previous_run(command, write_trips, previous_run):
    write_trips("trips.csv", seed=1)
    command("source.path=trips.csv")
    assert load_manifest()["validation"]["verdict"] == "passed"


def test_failed_validation_keeps_previous_output(
    command, write_trips, read_directory_files, previous_run
):
    rewritten = ("run.json", "report.html", "anomalies.pbtxt")
    previous_files = read_directory_files("out", rewritten)
    write_trips("trips.csv", seed=1, fare=pa.nulls(600))
    assert "Kept" in command("source.path=trips.csv", status=3).out
    assert read_directory_files("out", rewritten) == previous_files
    assert "fare" in Path("out/anomalies.pbtxt").read_text()
    command("pipeline=inspect", "source.path=out")
    write_trips("trips.csv", seed=2)
    command("source.path=trips.csv")
    assert load_manifest()["validation"]["verdict"] == "passed"


@pytest.mark.parametrize(("fail_on", "status"), [("error", 0), ("warning", 3), ("never", 0)])
def test_drift_is_a_warning(command, write_trips, previous_run, fail_on, status):
    write_trips("today.csv", seed=1, fare=np.linspace(5.5, 40.5, 600))
    arguments = ["pipeline=validate", "source.path=today.csv", "baseline=out", "output=checked"]
    command(*arguments, f"validation.fail_on={fail_on}", status=status)
    assert load_findings("checked", "feature", "severity") == {("fare", "warning")}


def test_empty_delivery_fails(command, write_trips, previous_run):
    write_trips("trips.csv", rows=0)
    command("source.path=trips.csv", status=3)
    assert split_builder.load("out/dataset").num_rows == 600


def test_baseline_none_ignores_previous_run(command, write_trips, previous_run):
    write_trips("other.csv")
    command("source.path=other.csv", "baseline=none")
    assert load_manifest()["validation"]["verdict"] == "no baseline"


def test_text_files_inherit_baseline_types(command, write_trips):
    write_trips(
        "trips.csv", fare=[2.5] + [3, 4] * 299 + [4], zone=["A1"] + ["12", "13"] * 299 + ["12"]
    )
    command("source.path=trips.csv")
    schema = split_builder.load("out/dataset").schema
    write_trips("trips.csv", seed=1, fare=[3, 4] * 300, zone=[12, 13] * 300)
    command("source.path=trips.csv")
    assert split_builder.load("out/dataset").schema == schema


def test_accepted_change_passes_on_later_runs(command, write_trips, previous_run):
    arguments = ["source.path=trips.csv", "split.keys=[trip]"]
    command(*arguments, "baseline=none")
    csv.write_csv(write_trips("trips.csv").drop_columns("hour"), "trips.csv")
    command(*arguments, status=3)
    command(*arguments, "validation.fail_on=never")
    command(*arguments, status=3)
    command(*arguments, "validation.accept=true")
    command(*arguments)
    assert load_manifest()["validation"]["verdict"] == "passed"


def test_edited_baseline_is_rejected(command, previous_run):
    with open("out/schema.pbtxt", "a") as schema:
        schema.write("# edited\n")
    for choice in (["baseline=none"], ["baseline=out", "output=other"]):
        assert "validation.schema=FILE" in command("source.path=trips.csv", *choice, status=1).err
    os.rename("out/schema.pbtxt", "curated.pbtxt")
    command("source.path=trips.csv", "validation.schema=curated.pbtxt")
    assert load_manifest()["validation"]["verdict"] == "passed"


def test_constraints_give_example_rows_and_can_quarantine_them(command, write_trips):
    write_trips("trips.csv", fare=np.where(np.arange(600) == 17, -3.5, 9.5))
    arguments = ["source.path=trips.csv", "validation.constraints.fare.min=0"]
    command(*arguments, status=3)
    assert load_manifest()["validation"]["findings"][0]["examples"][0]["row"] == 17
    assert not Path("out/dataset").exists()
    command(*arguments, "experiment=daily")
    assert pq.read_table("out/quarantine.parquet")["trip"].to_pylist() == [17]
    rows = load_manifest()["rows"]
    assert (rows["read"], rows["quarantined"], rows["written"]) == (600, 1, 599)


def test_only_new_span_is_read_and_validated(command, write_trips):
    for day in range(1, 31):
        write_trips(f"days/{day}/part.csv", seed=day)
    arguments = ["pipeline=validate", "source.path=days/{span}/*.csv", "source.window=30"]
    command(*arguments)
    write_trips("days/31/part.csv", seed=31)
    command(*arguments)
    assert load_manifest()["validation"]["verdict"] == "passed"
    write_trips("days/32/part.csv", seed=32, hour=np.arange(600) % 6)
    command(*arguments)
    cache = load_manifest()["cache"]
    assert cache["hits"] == 29 * cache["misses"] > 0
    assert load_findings("out", "feature", "span") == {("hour", "32")}


def test_rewritten_span_is_validated_again(command, write_trips):
    for day in range(10):
        write_trips(f"days/{day}.csv", seed=day)
    command("pipeline=validate", "source.path=days/{span}.csv")
    write_trips("days/3.csv", seed=3, payment=["voucher"] * 600)
    command("pipeline=validate", "source.path=days/{span}.csv", status=3)
    assert load_findings("out", "feature", "span") == {("payment", "3")}


def test_resharded_delivery_has_no_finding(command, write_trips):
    for day in range(3):
        write_trips("data/all.csv", rows=3000, seed=day)
        command("source.path=data", "source.exclude=trip")
    os.remove("data/all.csv")
    for shard in range(10):
        write_trips(f"data/{shard}.csv", rows=300, seed=10 + shard)
    command("source.path=data", "source.exclude=trip")
    assert load_findings() == set()


def test_null_column_takes_type_of_first_values(command, write_trips):
    write_trips("trips.csv", toll=pa.nulls(600))
    command("source.path=trips.csv")
    write_trips("trips.csv", seed=1, toll=[1.5, None] * 300)
    command("source.path=trips.csv", "validation.accept=true")
    command("source.path=trips.csv")
    assert split_builder.load("out/dataset").schema.field("toll").type == pa.float64()


def test_empty_span_fails_first_run(command, write_trips):
    for day in range(4):
        write_trips(f"days/{day}.csv", rows=0 if day == 2 else 600, seed=day)
    command("source.path=days/{span}.csv", status=3)
    assert load_findings("out", "kind", "span") == {("NO_DATA_IN_SPAN", "2")}


def test_column_is_validated_after_accepted_type_change(command, write_trips):
    arguments = ["source.path=trips.csv", "split.keys=[trip]"]
    for hours, options, status in (
        (np.arange(600) % 2, [], 0),
        (["early", "late"] * 300, ["validation.accept=true"], 0),
        (["junk"] * 600, [], 3),
    ):
        write_trips("trips.csv", hour=hours)
        command(*arguments, *options, status=status)
    assert ("hour", "ENUM_TYPE_UNEXPECTED_STRING_VALUES") in load_findings("out", "feature", "kind")


@pytest.mark.parametrize("data", [{"rows": 0}, {"hour": ["early", "late"] * 300}])
def test_accept_does_not_publish_empty_dataset(command, write_trips, previous_run, data):
    write_trips("trips.csv", **data)
    command("source.path=trips.csv", "experiment=daily", "validation.accept=true", status=3)
    assert load_findings("out", "severity", "feature") & {("error", "fare")} == set()
    assert split_builder.load("out/dataset").num_rows == 600


def test_severities_apply_to_the_layout(command, write_trips, previous_run):
    write_trips("trips.csv", seed=1, hour=np.arange(600) % 24 + (np.arange(600) == 7) / 2)
    command("source.path=trips.csv", status=3)
    command("source.path=trips.csv", "validation.severities.DATASET_LAYOUT=warning")
    assert ("DATASET_LAYOUT", "warning") in load_findings("out", "kind", "severity")


def test_constraints_apply_to_unsampled_rows(command, write_trips):
    trips = np.where(np.arange(600) == 18, 0, np.arange(600))
    write_trips("trips.csv", trip=trips, fare=np.where(np.arange(600) == 17, -3.5, 9.5))
    rules = "validation.constraints={fare:{min:0,max:10},trip:{unique:true}}"
    command("source.path=trips.csv", "stats.sample_rate=0.1", rules, status=3)
    assert load_findings("out", "kind", "rows_affected") == {
        ("FLOAT_TYPE_SMALL_FLOAT", 1),
        ("DUPLICATE_VALUES", 1),
    }


def test_unique_constraint_spans_all_days(command, write_trips):
    arguments = ["pipeline=validate", "source.path=days/{span}.csv", "stats.exact_limit=100"]
    for day, status in enumerate([0, 3]):
        write_trips(f"days/{day}.csv", rows=20_000, trip=np.arange(20_000) + day * 19_990)
        command(*arguments, "validation.constraints.trip.unique=true", status=status)
    assert ("DUPLICATE_VALUES", 10) in load_findings("out", "kind", "rows_affected")


def test_new_row_check_runs_on_old_spans(command, write_trips):
    Path("mine/validation").mkdir(parents=True)
    Path("mine/own_checks.py").write_text(
        "def not_first(batch):\n    return batch['trip'].to_numpy() > 0\n"
    )
    Path("mine/validation/own.yaml").write_text(
        "defaults: [default, _self_]\n"
        "row_checks: [{_target_: own_checks.not_first, _partial_: true}]"
    )
    arguments = ["pipeline=validate", "source.path=days/{span}.csv"]
    write_trips("days/0.csv")
    command(*arguments)
    write_trips("days/1.csv", seed=1)
    command(*arguments, "-cd", "mine", "validation=own", status=3)
    assert load_findings("out", "constraint", "span") == {("not_first", "0")}


@pytest.mark.parametrize("appended", [False, True])
def test_files_of_one_delivery_are_validated_together(command, write_trips, appended):
    def write_day(day, status=0, **more):
        name = day * appended
        write_trips(f"data/{name}-a.csv", seed=2 * day, payment=["cash"] * 600, tip=pa.nulls(600))
        write_trips(f"data/{name}-b.csv", seed=2 * day + 1, payment=["card"] * 600, **more)
        write_trips(f"data/{name}-c.csv", rows=0)
        command("pipeline=validate", "source.path=data", "source.exclude=trip", status=status)
        return load_findings()

    assert write_day(0) == write_day(1) == set()
    assert write_day(2, status=3, fare=np.full(600, 950.5)) == {("fare",)}


@pytest.mark.parametrize(
    ("removed_days", "is_reported"), [([0], False), ([3], True), (range(5), True)]
)
def test_lost_spans_are_reported_unless_oldest(command, write_trips, removed_days, is_reported):
    for day in range(7):
        write_trips(f"days/{day}.csv", seed=day)
    command("pipeline=validate", "source.path=days/{span}.csv")
    for day in removed_days:
        os.remove(f"days/{day}.csv")
    command("pipeline=validate", "source.path=days/{span}.csv")
    assert load_findings("out", "kind") == ({("SPANS_LOST",)} if is_reported else set())


def test_first_run_builds_drift_history_from_spans(command, write_trips):
    random = np.random.default_rng(0)

    def write_day(day, weather):
        write_trips(f"days/{day}.csv", seed=day, delay=random.normal(weather, 1, 600))

    arguments = ["pipeline=validate", "source.path=days/{span}.csv"]
    for day, weather in enumerate([0.6, -0.5, 0.3, -0.7, 0.5, -0.4, 0.1]):
        write_day(day, weather)
    command(*arguments)
    write_day(7, weather=0.7)
    write_day(8, weather=3)
    command(*arguments)
    assert load_findings("out", "feature", "span") == {("delay", "8")}


@pytest.mark.parametrize("known_days", [1, 2])
def test_schema_change_does_not_mark_old_spans_new(command, write_trips, known_days):
    arguments = ["pipeline=validate", "source.path=days/{span}.csv", "experiment=daily"]
    for day in range(known_days):
        write_trips(f"days/{day}.csv", seed=day)
    command(*arguments)
    write_trips("days/2.csv", seed=2, extra=np.arange(600), hour=np.arange(600) % 24 + 0.5)
    assert "of which 1 new" in command(*arguments, status=3).out
    assert load_findings("out", "span") == {("2",)}


def test_accept_does_not_publish_empty_window(command, write_trips):
    for day, (rows, status) in enumerate([(600, 0), (0, 0), (0, 3)]):
        write_trips(f"days/{day}.csv", rows=rows)
        arguments = ["source.path=days/{span}.csv", "source.window=2", "validation.accept=true"]
        command(*arguments, status=status)
    assert split_builder.load("out/dataset").num_rows == 600


@pytest.mark.parametrize("fraction", [0, 0.5])
def test_accepted_missing_column_passes_on_later_days(command, write_trips, fraction):
    def write_day(day, fraction):
        is_missing = np.random.default_rng(day).random(600) >= fraction
        columns = {"toll": pa.array(np.arange(600) % 7, mask=is_missing)} if fraction else {}
        write_trips(f"days/{day}.csv", seed=day, **columns)

    arguments = ["pipeline=validate", "source.path=days/{span}.csv"]
    for day in range(8):
        write_day(day, 1)
    command(*arguments)
    write_day(8, fraction)
    command(*arguments, status=3)
    command(*arguments, "validation.accept=true")
    for day in (9, 10):
        write_day(day, fraction)
        command(*arguments)
    write_day(11, 1)
    command(*arguments)
    write_day(12, 0)
    command(*arguments, status=3)


def test_missing_history_file_is_an_error(command, write_trips, previous_run):
    os.remove("out/baseline.json")
    write_trips("trips.csv", fare=pa.nulls(600))
    assert "baseline=none" in command("source.path=trips.csv", status=1).err
    command("source.path=trips.csv", "baseline=none")


def test_only_new_or_changed_small_files_are_validated(command, write_trips, monkeypatch):
    monkeypatch.setattr("spanwise.pipeline.steps._profile._MAX_SUMMARIZED_FILES", 4)
    monkeypatch.setattr("spanwise.pipeline.steps._profile.MAX_HISTORY_LENGTH", 2)
    arguments = ["pipeline=validate", "source.path=data", "source.exclude=trip"]
    for day in range(4):
        write_trips(f"data/{day}.csv", seed=day)
    command(*arguments)
    for day in (4, 5):
        write_trips("data/0.csv")
        write_trips(f"data/{day}.csv", seed=day)
        assert "of which 1 new" in command(*arguments).out
        assert load_findings() == set()
    write_trips("data/1.csv", seed=1, payment=["voucher", "cash"] * 300)
    command(*arguments)
    assert load_findings("out", "feature", "span") == {
        ("payment", str(Path("data/1.csv").resolve()))
    }
    for day in range(2):
        os.remove(f"data/{day}.csv")
    assert "of which 0 new" in command(*arguments).out


@pytest.fixture
def many_files(write_trips, monkeypatch):
    monkeypatch.setattr("spanwise.pipeline.steps._profile._MAX_SUMMARIZED_FILES", 1)
    for day in range(3):
        write_trips(f"data/{day}.csv", seed=day)


def test_many_files_read_with_other_options_are_new(command, many_files):
    command("source.path=data")
    command("source.path=data", "source.exclude=trip", "validation.accept=true", status=3)
    assert ("SPLIT_MOVED",) in load_findings("out", "kind")


def test_many_files_that_a_schema_retypes_are_compared_with_the_dataset(command, many_files):
    command("source.path=data")
    Path("text.pbtxt").write_text('feature { name: "hour" type: BYTES }')
    result = command("source.path=data", "validation.schema=text.pbtxt", "validation.accept=true")
    assert "Comparing splits" in result.err
    assert ("SPLIT_MOVED",) not in load_findings("out", "kind")


@pytest.mark.parametrize("change", [{"rows": 8000}, {"extra": np.arange(600)}])
def test_small_files_stay_known_beside_large_or_wider_file(
    command, write_trips, many_files, change
):
    arguments = ["pipeline=validate", "source.path=data", "validation.fail_on=never"]
    command(*arguments)
    write_trips("data/3.csv", seed=3, **change)
    assert "of which 1 new" in command(*arguments).out
    os.remove("data/3.csv")
    assert "of which 0 new" in command(*arguments).out


def test_small_files_are_new_when_quarantine_changes_rows(command, many_files):
    arguments = ["pipeline=validate", "source.path=data", "validation.quarantine=true"]
    command(*arguments)
    assert "of which 3 new" in command(*arguments, "validation.constraints.fare.max=45").out


def test_dataset_shards_stay_known(command, many_files):
    command("source.path=data", "output=made")
    for new in (3, 0):
        assert f"of which {new} new" in command("pipeline=validate", "source.path=made/dataset").out


def test_accepting_violated_constraint_keeps_schema(command, write_trips):
    arguments = ["pipeline=validate", "source.path=days/{span}.csv", "validation.accept=true"]
    write_trips("days/0.csv")
    command(*arguments)
    previous = validation.load_schema("out/schema.pbtxt").feature[2]
    write_trips("days/1.csv", seed=1, hour=pa.array(np.arange(600) % 24, mask=np.arange(600) < 3))
    command(*arguments, "validation.constraints.hour.presence=1.0")
    assert validation.load_schema("out/schema.pbtxt").feature[2].presence == previous.presence
