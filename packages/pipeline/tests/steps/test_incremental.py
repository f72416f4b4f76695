import json
from pathlib import Path

import numpy as np
import pytest

from spanwise import core, split_builder, stats

SOURCE = "source.path=days/{span}.csv"
DAILY = (SOURCE, "experiment=daily", "source.window=4")
TRANSFORM = ("transform=auto", "transform.export=[]")


def read_row_counts():
    return json.loads(Path("out/run.json").read_text())["rows"]


def list_inodes(name):
    return {path.stat().st_ino for path in Path("out", name).glob("dataset-train*")}


@pytest.fixture
def _separate_spans(monkeypatch):
    monkeypatch.setattr("spanwise.split_builder._incremental._GROUP_BYTES", 1)


@pytest.fixture
def read_spans(monkeypatch):
    """The set of spans whose files have been read."""
    spans, read = set(), core.FilePartition.read

    def record_read(partition, *arguments):
        spans.add(partition.span)
        return read(partition, *arguments)

    monkeypatch.setattr(core.FilePartition, "read", record_read)
    return spans


@pytest.mark.usefixtures("_separate_spans")
@pytest.mark.parametrize("dataset", ["tfrecord", "columnar"])
def test_daily_run_reads_and_writes_only_the_new_span(command, write_trips, read_spans, dataset):
    arguments = (*DAILY, f"dataset={dataset}", *TRANSFORM, "transform.refit=never")
    arguments += ("validation.constraints={hour: {max: 23}}",)
    for day in range(1, 6):
        read_spans.clear()
        previous = {name: list_inodes(name) for name in ("dataset", "transformed")}
        write_trips(
            f"days/{day}.csv",
            seed=day,
            user_id=np.arange(600) % 40,
            **({"hour": [99, *np.arange(599) % 24]} if day == 3 else {}),
        )
        command(*arguments, "validation.fail_on=never")
    assert read_spans == {"5"}
    (note,) = json.loads(Path("out/run.json").read_text())["notes"]
    assert (note["kind"], len(note["examples"])) == ("ENTITY_OVERLAP", 4)
    assert (read_row_counts()["quarantined"], read_row_counts()["reused"]) == (1, 1799)
    assert [len(list_inodes(name) - inodes) for name, inodes in previous.items()] == [1, 1]

    previous = {name: list_inodes(name) for name in previous}
    command(*arguments, "validation.fail_on=never", "transform.refit=always")
    assert list_inodes("dataset") == previous["dataset"]
    assert list_inodes("transformed").isdisjoint(previous["transformed"])


@pytest.mark.usefixtures("_separate_spans")
def test_time_split_rewrites_only_the_spans_that_a_boundary_crosses(command, write_trips):
    arguments = (SOURCE, "dataset.incremental=true", "split=time", "split.column=trip")
    for day in range(1, 12):
        write_trips(f"days/{day}.csv", rows=100, seed=day)
        if day >= 10:
            command(*arguments)
    # The boundaries move from rows 800 and 900 to rows 880 and 990.
    assert read_row_counts()["reused"] == 800
    assert read_row_counts()["splits"] == {"train": 880, "eval": 110, "test": 110}


@pytest.mark.parametrize("failed_day", [None, 3])
def test_old_spans_are_summarized_from_the_cache(command, write_trips, monkeypatch, failed_day):
    digest_calls, compute_digest = [], stats.StatisticsPlan.compute_digest

    def record_call(plan, states):
        digest_calls.append(states)
        return compute_digest(plan, states)

    monkeypatch.setattr(stats.StatisticsPlan, "compute_digest", record_call)
    arguments = (SOURCE, "pipeline=validate", "validation.fail_on=never")
    for day in range(1, 6):
        write_trips(
            f"days/{day}.csv", seed=day, **({"fare": [-9.5] * 600} if day == failed_day else {})
        )
        if day == 5:
            command(*arguments, "baseline=out", "output=uncached", "cache=none")
        digest_calls.clear()
        command(*arguments)
    assert len(digest_calls) == 1
    cached, uncached = (
        json.loads(Path(name, "run.json").read_text()) for name in ("out", "uncached")
    )
    assert cached["validation"] == uncached["validation"]
    failed_spans = {f["span"] for f in cached["validation"]["findings"] if f["severity"] == "error"}
    assert failed_spans == ({"3"} if failed_day else set())
    for name in ("baseline.json", "report.html"):
        assert cached["files"][name] == uncached["files"][name]


def test_small_spans_share_shards(command, write_trips):
    for day in range(1, 42):
        write_trips(f"days/{day}.csv", rows=50, seed=day)
        if day >= 40:
            command(SOURCE, "dataset.incremental=true", "dataset.shard_bytes=20000")
    assert 2 <= len(list_inodes("dataset")) <= 14
    assert read_row_counts()["reused"] >= 1000
    command(SOURCE, "dataset.incremental=true")
    assert len(list_inodes("dataset")) == 1


@pytest.mark.usefixtures("_separate_spans")
def test_tfds_loads_an_incremental_dataset(command, write_trips):
    tfds = pytest.importorskip("tensorflow_datasets")
    for day in (1, 2, 3):
        write_trips(f"days/{day}.csv", seed=day)
        command(*DAILY, "source.window=2")
    examples = tfds.builder_from_directory("out/dataset").as_dataset("train")
    expected = split_builder.load("out/dataset", "train").to_table()["trip"]
    assert sorted(example["trip"] for example in examples.as_numpy_iterator()) == sorted(
        np.asarray(expected)
    )


def test_kept_fit_is_unchanged_and_rejects_another_recipe(
    command, write_trips, read_directory_files
):
    arguments = (*DAILY, "transform=recipe", "transform.export=[]", "transform.refit=never")
    fits = []
    for day in (1, 2):
        write_trips(f"days/{day}.csv", seed=day)
        command(*arguments, "transform.columns={fare: [z_score]}")
        fits.append(read_directory_files("out/transform"))
    assert fits[0] == fits[1] != {}
    assert split_builder.load("out/transformed").num_rows == 1200
    result = command(*arguments, "transform.columns={hour: [z_score]}", status=1)
    assert "transform.refit=always" in result.err


@pytest.mark.parametrize("dataset", ["tfrecord", "columnar"])
def test_kept_preprocessing_fn_gives_the_rows_of_its_first_run(command, write_trips, dataset):
    pytest.importorskip("tensorflow")
    Path("incremental_features.py").write_text(
        "from spanwise import transform\n"
        "def scale_fare(inputs):\n"
        "    return {'trip': inputs['trip'], 'z': transform.scale_to_z_score(inputs['fare'])}\n"
    )
    arguments = ("--config-dir", ".", *DAILY, f"dataset={dataset}", "transform=function")
    arguments += ("transform.preprocessing_fn._target_=incremental_features.scale_fare",)
    rows = []
    for day in (1, 2):
        write_trips(f"days/{day}.csv", seed=day)
        command(*arguments, "transform.refit=never")
        columns = split_builder.load("out/transformed").to_table().to_pydict()
        rows.append(dict(zip(columns["trip"], columns["z"], strict=True)))
    assert rows[0].items() < rows[1].items()


def test_saved_model_is_exported_beside_a_columnar_dataset(command, write_trips):
    tf = pytest.importorskip("tensorflow")
    write_trips("days/1.csv")
    command(*DAILY, "dataset=columnar", "transform=auto", "transform.export=[saved_model]")
    assert "serving_default" in tf.saved_model.load("out/transform/transform_fn").signatures
