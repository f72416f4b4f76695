import json
import os
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from spanwise import split_builder, stats, tfrecord_io

SPLITS = ("train", "eval", "test")


def load_manifest(directory="out"):
    return json.loads(Path(directory, "run.json").read_text())


def load_trips_by_split(directory="out"):
    tables = {
        split: split_builder.load(f"{directory}/dataset", split).to_table() for split in SPLITS
    }
    return {split: set(table["trip"].to_pylist()) for split, table in tables.items()}


def test_output_has_every_row_once_with_statistics(command, write_trips):
    table = write_trips("trips.csv")
    result = command("source.path=trips.csv")
    loaded = split_builder.load("out/dataset").to_table().sort_by("trip")
    assert loaded.select(table.column_names).drop("fare") == table.drop("fare")
    np.testing.assert_allclose(loaded["fare"], table["fare"], rtol=1e-7)
    counts = load_manifest()["rows"]["splits"]
    assert counts == {split: len(trips) for split, trips in load_trips_by_split().items()}
    for split, count in counts.items():
        assert stats.load_statistics(f"out/statistics-{split}.pb").datasets[0].num_examples == count
    assert load_manifest()["validation"]["verdict"] == "no baseline"
    assert "out/report.html" in result.out
    assert "float32" not in result.out
    assert sorted(os.listdir()) == ["out", "trips.csv"]


def test_formats_are_detected_and_give_equal_splits(command, write_trips):
    table = write_trips("trips.csv")
    pq.write_table(table, "columns")
    tfrecord_io.write_table(table, "records", compression="gzip")
    for name in ("trips.csv", "columns", "records"):
        command(f"source.path={name}", f"output={name}.out", "split.keys=[trip]")
    command("source.path=trips.csv.out/dataset", "split.keys=[trip]")
    assert load_trips_by_split() == load_trips_by_split("trips.csv.out")
    assert (
        load_trips_by_split()
        == load_trips_by_split("columns.out")
        == load_trips_by_split("records.out")
    )


def test_output_is_independent_of_workers_and_cache(command, write_trips, read_directory_files):
    for day in range(3):
        write_trips(f"days/{day}.csv", seed=day)
    variants = {"a": ["cache=none", "runner.workers=1"], "b": [], "c": ["runner.workers=3"]}
    for output, options in variants.items():
        command("source.path=days", f"output={output}", *options)
    a, b, c = (read_directory_files(name, ("run.json", "config.yaml")) for name in variants)
    assert a == b == c
    assert load_manifest("b")["cache"]["hits"] == load_manifest("c")["cache"]["misses"] == 0
    assert load_manifest("c")["cache"]["hits"] == load_manifest("b")["cache"]["misses"] > 0


def test_new_column_keeps_row_splits(command, write_trips):
    write_trips("trips.csv")
    command("source.path=trips.csv")
    previous = load_trips_by_split()
    write_trips("trips.csv", extra=np.arange(600) % 7)
    command("source.path=trips.csv", "validation.fail_on=never")
    assert load_trips_by_split() == previous
    train = stats.load_statistics("out/statistics-train.pb").datasets[0]
    assert train.num_examples == len(previous["train"])


def test_second_day_reuses_cached_states(command, write_trips):
    for day in range(2):
        write_trips(f"days/{day}.csv", seed=day)
        command("source.path=days")
    assert load_manifest()["cache"] == {"hits": 6, "misses": 6}


def test_float64_exact_keeps_every_digit(command, write_trips):
    table = write_trips("trips.csv")
    command("source.path=trips.csv", "float64=exact")
    assert split_builder.load("out/dataset").to_table().sort_by("trip")["fare"] == table["fare"]


def test_columns_are_selected_or_excluded(command, write_trips):
    write_trips("trips.csv")
    for option in ("source.exclude=[tip,payment,hour]", "source.columns=[trip,fare]"):
        command("source.path=trips.csv", option, "baseline=none")
        assert set(split_builder.load("out/dataset").schema.names) == {"trip", "fare"}
    error = command("source.path=trips.csv", "source.exclude=paymnt", status=1).err
    assert "Did you mean payment?" in error


def test_unsupported_nesting_fails_prepare_but_not_profile(command):
    pq.write_table(pa.table({"id": [1, 2], "deep": [[{"": 1}], []]}), "nested.parquet")
    error = command("source.path=nested.parquet", status=1).err
    assert "deep" in error
    assert "source.exclude" in error
    assert "deep" in command("source.path=nested.parquet", "pipeline=profile").out


def test_missing_source_creates_no_output(command):
    assert "absent.csv: no such file" in command("source.path=absent.csv", status=1).err
    assert os.listdir() == []


def test_damaged_record_fails_or_is_skipped(command, write_trips):
    tfrecord_io.write_table(write_trips("trips.csv"), "trips.tfrecord")
    content = bytearray(Path("trips.tfrecord").read_bytes())
    content[20] ^= 1
    Path("trips.tfrecord").write_bytes(content)
    error = command("source.path=trips.tfrecord", "output=deep/out", status=1).err
    assert "trips.tfrecord" in error
    assert "record 0" in error
    assert sorted(os.listdir()) == ["trips.csv", "trips.tfrecord"]
    command("source.path=trips.tfrecord", "source.on_bad_rows=skip")
    assert load_manifest()["rows"]["written"] == 599
    assert json.loads(Path("out/set-aside.jsonl").read_text())["record"] == 0


@pytest.mark.parametrize("pipeline", ["prepare", "profile", "inspect"])
def test_terminal_output_escapes_names_and_values(command, pipeline):
    Path("odd.csv").write_text("[red]a\x1b[2J,b\n1e300,\x1b]0;x\x07[/b]\n0.7,y\n")
    result = command("source.path=odd.csv", f"pipeline={pipeline}")
    assert "\x1b" not in result.out + result.err
    assert "[red]a" in result.out


def test_nesting_up_to_the_limit_is_prepared_and_checked(command):
    Path("deep.jsonl").write_text(('{"a":' * 59 + "1" + "}" * 59 + "\n") * 40)
    command("source.path=deep.jsonl")
    assert "Passed" in command("source.path=deep.jsonl").out
