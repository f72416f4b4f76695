"""Incremental datasets and retained versions on S3 and GCS servers on loopback."""

import json

import pytest

from spanwise import core, split_builder
from spanwise.core.fs.commit import copy_file

DAILY = ("source.path=days/{span}.csv", "experiment=daily", "source.window=3")


def list_shards(directory):
    entries = directory.list_children(recursive=True)
    return {e.path: e.mtime_ns for e in entries if e.is_file and "/dataset-train" in e.path}


def read_version(output):
    return json.loads((output / "run.json").read_bytes())["version"]


@pytest.fixture(autouse=True)
def _separate_spans(monkeypatch):
    monkeypatch.setattr("spanwise.split_builder._incremental._GROUP_BYTES", 1)


@pytest.mark.parametrize("dataset", ["tfrecord", "columnar"])
def test_unchanged_shards_stay_in_place(command, store, write_trips, tmp_path, dataset):
    output, arguments = store / "out", (*DAILY, f"dataset={dataset}")
    for day in (1, 2, 3):
        write_trips(f"days/{day}.csv", seed=day)
    command(*arguments, f"output={output}")
    previous_shards, previous_version = list_shards(output), read_version(output)
    source = split_builder.load(output / "dataset")
    expected = source.to_table()
    stream = source.partitions[0].input_file.open()
    stream.read(10)

    write_trips("days/4.csv", seed=4)
    command(*arguments, f"baseline={output}", "output=fresh")
    command(*arguments, f"output={output}")
    assert read_version(output) == read_version(core.resolve_location("fresh"))
    assert len(list_shards(output / "dataset").items() & previous_shards.items()) == 2
    assert [len(list_shards(output / name)) for name in ("dataset", "versions")] == [3, 1]
    assert source.to_table() == expected
    assert len(stream.read()) == stream.size() - 10
    assert split_builder.load(output / "dataset", version=previous_version).to_table() == expected

    if dataset == "tfrecord":
        tfds = pytest.importorskip("tensorflow_datasets")
        for name in core.list_relative_paths(output / "dataset"):
            copy_file(output / "dataset" / name, core.resolve_location(tmp_path / "copy" / name))
        examples = tfds.builder_from_directory(tmp_path / "copy").as_dataset("all")
        trips = split_builder.load("fresh/dataset").to_table()["trip"].to_pylist()
        assert sorted(example["trip"] for example in examples.as_numpy_iterator()) == sorted(trips)


def test_beam_writes_the_same_bytes_incrementally(command, write_trips):
    pytest.importorskip("apache_beam")
    for day in (1, 2):
        write_trips(f"days/{day}.csv", seed=day)
        command(*DAILY, "dataset=columnar", "output=local")
        command(
            *DAILY, "dataset=columnar", "output=beam", f"runner={'beam' if day == 2 else 'local'}"
        )
    local, beam = map(core.resolve_location, ("local", "beam"))
    assert read_version(beam) == read_version(local)
    assert json.loads((beam / "run.json").read_bytes())["rows"]["reused"] == 600
