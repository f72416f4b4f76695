"""The audit and deduplication, as the command runs them."""

import json
import re
import shlex
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import csv

from spanwise import core, pipeline


def read_manifest():
    return json.loads(Path("out/run.json").read_text())


def write_chats(path="chats.jsonl"):
    rows = (
        {"id": f"c{i}", "messages": [{"role": "user", "content": f"Please explain item {i % 700}"}]}
        for i in range(1000)
    )
    Path(path).write_text("".join(f"{json.dumps(row)}\n" for row in rows))


def test_leak_is_a_warning_that_its_remedy_removes(command, write_trips):
    table = write_trips("trips.csv")
    write_trips("trips.csv", is_costly=table["fare"].to_numpy() > 15, year=[2024] * 600)
    shown = command("source.path=trips.csv", "label=is_costly").out
    assert "Passed with warnings" in shown
    assert "Every row has the same value in year" in shown
    (finding,) = read_manifest()["validation"]["findings"]
    assert (finding["kind"], finding["feature"]) == ("LABEL_LEAKAGE", "fare")
    (remedy,) = shlex.split(re.search(r"use ('.*')", finding["message"])[1])
    command("source.path=trips.csv", "label=is_costly", remedy, "baseline=none")
    assert read_manifest()["validation"]["verdict"] == "no baseline"
    assert read_manifest()["notes"][-1]["kind"] == "CONSTANT_COLUMN"


@pytest.mark.parametrize(
    ("option", "status", "verdict"),
    [
        ("audit=false", 0, "no baseline"),
        ("validation.severities={SPLIT_OVERLAP:ignore}", 0, "no baseline"),
        ("validation=strict", 3, "warnings"),
    ],
)
def test_options_decide_what_a_warning_does(command, option, status, verdict):
    write_chats()
    command("source.path=chats.jsonl", option, status=status)
    assert read_manifest()["validation"]["verdict"] == verdict


def test_overlap_equals_that_of_the_written_splits_and_its_remedy_removes_it(command):
    write_chats()
    result = pipeline.prepare("chats.jsonl")
    seen, expected = set(), 0
    for split in ("train", "eval", "test"):
        chats = list(map(str, result.load(split).to_table()["messages"].to_pylist()))
        expected += sum(chat in seen for chat in chats)
        seen.update(chats)
    (finding,) = result.findings
    assert finding.rows_affected == expected
    assert "'deduplicate=[messages]'" in finding.message
    shown = command("source.path=chats.jsonl", "deduplicate=[messages]").out
    assert "300 of 1,000 rows removed" in shown
    manifest = read_manifest()
    assert "SPLIT_OVERLAP" not in str(manifest["validation"])
    assert [manifest["rows"][key] for key in ("read", "duplicates", "written")] == [1000, 300, 700]


def test_overlap_between_the_files_own_splits_is_found(command, write_trips):
    train = write_trips("data/train.csv")
    test = write_trips("data/test.csv", rows=80, seed=1)
    csv.write_csv(pa.concat_tables([test, train[:20]]), "data/test.csv")
    (finding,) = pipeline.prepare("data", split="source").findings
    assert (finding.kind, finding.rows_affected) == ("SPLIT_OVERLAP", 20)
    assert [example["split"] for example in finding.examples[:2]] == ["train", "test"]


def test_frequent_rows_that_are_spread_on_purpose_do_not_overlap(command):
    rng = np.random.default_rng(0)
    table = pa.table({"a": rng.integers(0, 3, 900), "b": rng.integers(0, 2, 900)})
    result = pipeline.prepare(table, label="b")
    assert "Repeated" in result.run.facts
    assert result.verdict == "no baseline"
    assert "CLASS_ABSENT" not in [note.kind for note in result.notes]


def test_shared_scan_equals_a_separate_pass(command, write_trips, monkeypatch):
    write_trips("trips.csv", user_id=np.arange(600) % 40, hour=[-999, 1, 2] * 200)
    assert "Auditing" not in command("source.path=trips.csv", "label=payment", "cache=none").err
    shared = pipeline.prepare("trips.csv", label="payment", output="a")
    monkeypatch.setattr(pipeline.steps.PlanAudit, "run", lambda step, run: None)
    assert pipeline.prepare("trips.csv", label="payment", output="b").notes == shared.notes
    assert [note.kind for note in shared.notes] == ["ENTITY_OVERLAP", "SENTINEL_VALUE"]


def test_pinned_plan_gives_the_notes_of_a_first_run(command, write_trips):
    def describe_notes(result):
        return [(note.kind, note.feature, note.message) for note in result.notes]

    for day in range(1, 4):
        write_trips(
            f"days/{day}.csv", seed=day, user_id=np.arange(600) % 40, tip=[None, 1, 2] * 200
        )
        daily = pipeline.prepare("days/{span}.csv", label="tip")
    first = pipeline.prepare("days/{span}.csv", label="tip", output="first")
    assert describe_notes(daily) == describe_notes(first)
    rows = core.as_source(daily.run.settled()).to_table().to_pylist()
    examples = [example for note in daily.notes for example in note.examples]
    assert len(examples) > 4
    for example in examples:
        assert example["row"] >= 1200
        assert example["values"]["trip"] == rows[example["row"]]["trip"]
    options = {"label": "tip", "baseline": "out"}
    cached = pipeline.prepare("days/{span}.csv", output="a", **options)
    uncached = pipeline.prepare("days/{span}.csv", output="b", cache=None, **options)
    assert cached.notes == uncached.notes == daily.notes


@pytest.mark.parametrize("change", ["rewrite", "add_column"])
def test_plan_is_made_again_if_the_oldest_span_or_the_schema_changes(command, write_trips, change):
    columns = {"user_id": np.zeros(600, int)} if change == "rewrite" else {}
    for day in (1, 2):
        write_trips(f"days/{day}.csv", seed=day, **columns)
    assert "ENTITY_OVERLAP" not in [note.kind for note in pipeline.prepare("days/{span}.csv").notes]
    write_trips(f"days/{1 if change == 'rewrite' else 3}.csv", seed=3, user_id=np.arange(600) % 40)
    assert "ENTITY_OVERLAP" in [note.kind for note in pipeline.prepare("days/{span}.csv").notes]


def test_files_are_planned_once(command, write_trips, monkeypatch):
    planned_sources, plan = [], core.FileSource.plan

    def record_plan(source, *arguments):
        planned_sources.append(source)
        return plan(source, *arguments)

    monkeypatch.setattr(core.FileSource, "plan", record_plan)
    write_trips("trips.csv")
    command("source.path=trips.csv", "cache=none")
    assert len(planned_sources) == 1


def test_column_that_a_later_file_makes_text_is_noted(command, write_trips):
    write_trips("days/1.csv", rows=9000)
    write_trips("days/2.csv", seed=1, hour=["late", *map(str, range(599))])
    (note,) = pipeline.prepare("days/{span}.csv").notes
    assert (note.kind, note.feature, note.rows_affected) == ("NUMERIC_TEXT", "hour", 1)


def test_unknown_label_is_an_error_and_a_lost_label_is_a_finding(command, write_trips):
    table = write_trips("trips.csv")
    with pytest.raises(core.ConfigError, match=r"no column 'tips'.*tip"):
        pipeline.prepare(table, label="tips")
    pipeline.prepare(table, label="payment")
    result = pipeline.prepare(table.drop_columns("payment"), label="payment")
    assert "SCHEMA_MISSING_COLUMN" in [finding.kind for finding in result.findings]


def test_results_do_not_depend_on_the_cache_or_workers(command, write_trips):
    for day in range(3):
        write_trips(f"days/{day}.csv", seed=day % 2, trip=np.arange(600) + 1000 * day)
    runs = [
        pipeline.prepare("days/{span}.csv", label="payment", output=f"out{index}", **options)
        for index, options in enumerate([{}, {}, {"cache": None, "runner": core.LocalRunner(1)}])
    ]
    assert "SPLIT_OVERLAP" in [finding.kind for finding in runs[0].findings]
    assert all((run.findings, run.notes) == (runs[0].findings, runs[0].notes) for run in runs)
    assert runs[1].run.cache_counts["misses"] == 0


def test_excluded_column_is_in_no_output_or_cache_entry(command, write_trips, read_directory_files):
    write_trips("trips.csv", secret=["SECRET-a", "secret-A"] * 300, tip=[None] * 10 + [1] * 590)
    command("source.path=trips.csv", "source.exclude=[secret]", "label=tip", "deduplicate=true")
    assert read_manifest()["notes"][0]["examples"]
    files = read_directory_files("out") | read_directory_files("../cache")
    assert [name for name, content in files.items() if b"SECRET" in content] == []


def test_deduplicate_keeps_the_oldest_span_and_reuses_its_states(command, write_trips):
    first = write_trips("days/9.csv")
    options = {"deduplicate": ["trip"], "split": {"keys": ["trip"]}}
    pipeline.prepare("days/{span}.csv", **options)
    second = write_trips("days/10.csv", seed=1, trip=np.arange(500, 1100))
    result = pipeline.prepare("days/{span}.csv", **options)
    expected = pa.concat_tables([first, second[100:]])
    assert result.load().to_table().sort_by("trip")["fare"].equals(expected["fare"])
    assert result.run.rows["duplicates"] == 100
    assert result.run.profile.new_spans == ["10"]
    assert result.run.cache_counts["hits"]


@pytest.mark.parametrize("deduplicate", [True, {"exclude": ["trip"]}])
def test_window_that_drops_the_oldest_copy_keeps_the_next(command, write_trips, deduplicate):
    tables = [write_trips(f"days/{day}.csv", seed=day) for day in range(2)]
    csv.write_csv(pa.concat_tables([tables[0][:50], tables[1]]), "days/1.csv")
    options = {"deduplicate": deduplicate, "source": {"window": 2}}
    assert pipeline.prepare("days/{span}.csv", **options).run.rows["duplicates"] >= 50
    write_trips("days/2.csv", seed=2)
    result = pipeline.prepare("days/{span}.csv", **options)
    assert result.accepted
    assert set(range(50)) <= set(result.load().to_table()["trip"].to_pylist())


@pytest.mark.parametrize("value", ["trip", "[]", "[trp]", "{only:[trip]}", "{exclude:[trp]}"])
def test_invalid_deduplicate_is_rejected(command, write_trips, value):
    write_trips("trips.csv")
    assert "deduplicate" in command("source.path=trips.csv", f"deduplicate={value}", status=1).err


def test_note_names_the_column_whose_values_are_all_missing(command, write_trips):
    write_trips("trips.csv", coupon=[None] * 600)
    assert "All values of coupon are missing." in command("source.path=trips.csv").out
