"""A daily run continues from an output of the last release.

`stored/daily-390e1a5.zip` was written by running this file under that commit:
`python tests/test_released_output.py tests/stored/daily-390e1a5.zip`.
"""

import contextlib
import json
import shutil
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import csv

from spanwise import pipeline, split_builder

ARCHIVE = Path(__file__).parent / "stored" / "daily-390e1a5.zip"
SPLITS = ("train", "eval", "test")
ROW_COUNT = 300
DAILY = ["source.path=days/{span}.csv", "transform=auto", "cache=none", "output=out"]
CLICKS = ["source.path=clicks/{span}.csv", "cache=none", "output=out-clicks"]
STRATIFIED = [DAILY[0], "split=stratified", "split.column=payment", "cache=none", "output=strata"]


def write_table(path, columns):
    Path(path).parent.mkdir(exist_ok=True)
    csv.write_csv(pa.table(columns), path)


def write_trips(day, fare_correction=0.0):
    random = np.random.default_rng(day)
    columns = {
        "trip": np.arange(ROW_COUNT) + day * ROW_COUNT,
        "fare": (random.gamma(4, 3, ROW_COUNT) + fare_correction).round(2),
        "latitude": 41.88 + random.normal(0, 0.001, ROW_COUNT),
        "payment": random.choice(["cash", "card", "voucher"], ROW_COUNT, p=[0.5, 0.3, 0.2]),
        "tip": pa.array(random.integers(0, 9, ROW_COUNT), mask=random.random(ROW_COUNT) < 0.2),
    }
    write_table(f"days/{day}.csv", columns)


def write_clicks(day):
    random = np.random.default_rng(day)
    columns = {
        "device": random.choice(["ios", "web"], 1000),
        "clicked": random.integers(0, 2, 1000),
    }
    write_table(f"clicks/{day}.csv", columns)


def load_rows(directory, split="all"):
    return split_builder.load(directory, split).to_table()


def load_splits_by_trip(output):
    return {
        trip: split
        for split in SPLITS
        for trip in load_rows(f"{output}/dataset", split)["trip"].to_pylist()
    }


def load_manifest(output):
    return json.loads(Path(output, "run.json").read_text())


@pytest.fixture(autouse=True)
def _unpack_archive(command):
    shutil.unpack_archive(ARCHIVE)


@pytest.mark.parametrize(("arguments", "output"), [(DAILY, "out"), (STRATIFIED, "strata")])
def test_next_day_has_no_finding_and_keeps_splits(command, arguments, output):
    previous_splits = load_splits_by_trip(output)
    write_trips(3)
    command(*arguments)
    validation = load_manifest(output)["validation"]
    assert (validation["verdict"], validation["findings"]) == ("passed", [])
    splits = load_splits_by_trip(output)
    assert len(splits) == 3 * ROW_COUNT
    assert previous_splits.items() <= splits.items()


@pytest.mark.parametrize(("arguments", "output"), [(DAILY, "out"), (STRATIFIED, "strata")])
def test_incremental_run_takes_over_and_retains_the_output(command, arguments, output):
    previous_splits, previous_rows = load_splits_by_trip(output), load_rows(f"{output}/dataset")
    if output == "out":  # The released fit is a SavedModel.
        pytest.importorskip("tensorflow")
    keeps_fit = ["transform.refit=never"] if output == "out" else []
    for day in (3, 4):
        write_trips(day)
        command(
            *arguments,
            "experiment=daily",
            "keep_versions=3",
            "dataset.shard_bytes=9000",
            *keeps_fit,
        )
        assert previous_splits.items() < load_splits_by_trip(output).items()
    manifest = load_manifest(output)
    assert manifest["rows"]["reused"] == 3 * ROW_COUNT
    version = manifest["versions"][-1]["version"]
    assert split_builder.load(f"{output}/dataset", version=version).to_table() == previous_rows


@pytest.mark.parametrize("has_tensorflow", [False, True])
def test_next_day_keeps_token_ids(command, monkeypatch, has_tensorflow):
    def load_token_ids():
        tokens, ids = (load_rows(f"out/{name}")["payment"] for name in ("dataset", "transformed"))
        return set(zip(tokens.to_pylist(), ids.to_pylist(), strict=True))

    if not has_tensorflow:
        for module in ("tensorflow", "spanwise.transform"):
            monkeypatch.setitem(sys.modules, module, None)
    expected, previous_schema = load_token_ids(), load_rows("out/transformed").schema
    write_trips(3)
    command(*DAILY)
    assert load_token_ids() == expected
    assert load_rows("out/transformed").schema == previous_schema
    assert load_manifest("out")["validation"]["findings"] == []
    assert Path("out/transform/transform_fn").exists() == has_tensorflow


def test_saved_config_continues_from_its_output(command):
    previous_splits = load_splits_by_trip("out")
    write_trips(3)
    command("--config-dir", "out", "--config-name", "config", DAILY[0], "output=out")
    assert load_manifest("out")["validation"]["verdict"] == "passed"
    assert previous_splits.items() < load_splits_by_trip("out").items()


def test_corrected_span_keeps_splits(command):
    previous_splits = load_splits_by_trip("strata")
    write_trips(2, fare_correction=0.01)
    command(*STRATIFIED)
    assert load_splits_by_trip("strata") == previous_splits


def test_identical_rows_keep_splits_and_new_spans_get_the_fractions(command):
    def count_rows():
        splits = load_manifest("out-clicks")["rows"]["splits"]
        return Counter(
            (split, *row.values())
            for split in splits
            for row in load_rows("out-clicks/dataset", split).to_pylist()
        )

    previous_counts = count_rows()
    write_clicks(2)
    command(*CLICKS)
    counts = count_rows()
    assert previous_counts <= counts
    new_splits = Counter(split for split, *_ in (counts - previous_counts).elements())
    assert [new_splits[split] for split in SPLITS] == pytest.approx([800, 100, 100], abs=35)


if __name__ == "__main__":
    archive = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        write_clicks(1)
        assert pipeline.main(CLICKS) == 0
        for day in (1, 2):
            write_trips(day)
            assert pipeline.main(DAILY) == pipeline.main(STRATIFIED) == 0
        shutil.make_archive(str(archive.with_suffix("")), "zip")
