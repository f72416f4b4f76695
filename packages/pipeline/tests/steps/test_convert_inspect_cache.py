import json
import os
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from spanwise import table_io, tfrecord_io


def flip_bit(path, offset=30):
    content = bytearray(Path(path).read_bytes())
    content[offset] ^= 1
    Path(path).write_bytes(content)


@pytest.mark.parametrize("suffix", ["parquet", "arrow"])
def test_convert_through_tfrecord_keeps_the_rows_in_order(command, write_trips, suffix):
    table = write_trips("trips.csv")
    command("pipeline=convert", "source.path=trips.csv", "output=a.tfrecord.gz")
    assert Path("a.tfrecord.gz").read_bytes()[:2] == b"\x1f\x8b"
    command("pipeline=convert", "source.path=a.tfrecord.gz", f"output=b.{suffix}")
    converted = table_io.read_table(f"b.{suffix}")
    assert converted.select(["trip", "tip"]) == table.select(["trip", "tip"])
    assert sorted(os.listdir()) == ["a.tfrecord.gz", f"b.{suffix}", "trips.csv"]


@pytest.mark.parametrize(("later", "is_dictionary"), [(["a", "b"], True), (["c", "a"], False)])
def test_convert_to_arrow_accepts_changing_dictionaries(command, later, is_dictionary):
    for number, words in enumerate([["a", "b"], later]):
        pq.write_table(pa.table({"x": pa.array(words).dictionary_encode()}), f"{number}.parquet")
    command("pipeline=convert", "source.path=*.parquet", "output=all.arrow")
    column = pa.ipc.open_file("all.arrow").read_all()["x"]
    assert column.to_pylist() == ["a", "b", *later]
    assert pa.types.is_dictionary(column.type) == is_dictionary


def test_convert_replaces_only_its_own_output(command, write_trips):
    arguments = ["pipeline=convert", "source.path=trips.csv", "output=a.tfrecord"]
    for rows in (5, 7):
        write_trips("trips.csv", rows=rows)
        command(*arguments)
    assert tfrecord_io.count_records("a.tfrecord") == 7
    Path("a.tfrecord").write_text("mine")
    assert "not a previous conversion" in command(*arguments, status=1).err
    assert Path("a.tfrecord").read_text() == "mine"
    assert ".parquet" in command(*arguments[:2], status=1).err


def test_convert_rejects_lossy_float32_cast(command):
    Path("times.csv").write_text("t\n1700000001.5\n1700000002.5\n")
    arguments = ["pipeline=convert", "source.path=times.csv", "output=t.tfrecord"]
    assert "float64" in command(*arguments, status=1).err
    assert os.listdir() == ["times.csv"]
    command(*arguments, "float64=exact")
    assert tfrecord_io.count_records("t.tfrecord") == 2


def test_inspect_shows_head_count_and_damage(command, write_trips):
    tfrecord_io.write_table(write_trips("trips.csv"), "trips.tfrecord")
    for name in ("trips.csv", "trips.tfrecord"):
        result = command("pipeline=inspect", f"source.path={name}", "head=2").out
        assert all(word in result for word in ("600", "payment", "row 1", "intact"))
        assert "row 2" not in result
    flip_bit("trips.tfrecord")
    assert "record 0" in command("pipeline=inspect", "source.path=trips.tfrecord", status=1).out


def test_inspect_shows_other_payloads_as_bytes(command):
    tfrecord_io.write_records([b"plain words"], "words.tfrecord")
    assert "plain words" in command("pipeline=inspect", "source.path=words.tfrecord").out


@pytest.mark.parametrize("directory", ["out", "out/dataset"])
def test_inspect_verifies_checksums(command, write_trips, directory):
    write_trips("trips.csv")
    command("source.path=trips.csv")
    command("pipeline=inspect", f"source.path={directory}")
    shard = next(Path("out/dataset").glob("*train*"))
    flip_bit(shard)
    assert shard.name in command("pipeline=inspect", f"source.path={directory}", status=1).out


def test_cache_is_listed_and_pruned(command, write_trips):
    write_trips("trips.csv")
    arguments = ["pipeline=profile", "source.path=trips.csv"]
    command(*arguments)
    assert "last used" in command("pipeline=cache", "keep_days=1").out
    assert "1 of 1 results reused" in command(*arguments, "stats.num_top_values=2").out
    assert "Holds        0 entries" in command("pipeline=cache", "keep_bytes=0").out
    assert "0 of 1 results reused" in command(*arguments).out


def test_inspect_shows_timestamps_outside_datetime_range(command):
    pq.write_table(pa.table({"far": pa.array([253_402_300_800], pa.timestamp("s"))}), "t.parquet")
    assert "10000-01-01" in command("pipeline=inspect", "source.path=t.parquet").out


def test_interrupted_conversion_can_be_repeated(command, write_trips, monkeypatch):
    def interrupt_after(*names):
        os.rename(*names)
        raise KeyboardInterrupt

    write_trips("trips.csv")
    arguments = ["pipeline=convert", "source.path=trips.csv", "output=a.parquet"]
    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", interrupt_after)
        command(*arguments, status=130)
    command(*arguments)
    assert sorted(os.listdir()) == ["a.parquet", "trips.csv"]


def test_ascii_terminal_gets_escape_sequences(tmp_path):
    (tmp_path / "a.csv").write_text("city,n\nZürich,1\n", encoding="utf-8")
    arguments = [sys.executable, "-m", "spanwise.pipeline", "pipeline=inspect", "source.path=a.csv"]
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    assert rb"Z\xfcrich" in subprocess.check_output(arguments, cwd=tmp_path, env=environment)


def test_column_declared_as_string_keeps_nested_json_values(command):
    conversations = [
        [{"content": "text", "arguments": {"a": 0.5}}],
        [{"content": [{"text": "é"}], "arguments": {"unit": "km", "a": 131}}],
    ] * 300
    lines = [json.dumps({"messages": messages}) for messages in conversations]
    Path("tools.jsonl").write_text("\n".join(lines))
    command("source.path=tools.jsonl", "source.types={messages: string}", "dataset=columnar")
    command("pipeline=convert", "source.path=out/dataset", "output=exact.jsonl")
    rows = map(json.loads, Path("exact.jsonl").read_text().splitlines())
    actual = [json.dumps(json.loads(row["messages"])) for row in rows]
    assert sorted(actual) == sorted(map(json.dumps, conversations))
