"""Files written by previous releases load without loss.

Each archive in `stored/` was written by running this file under the release that introduced its
format version: `python tests/test_stored_formats.py tests/stored/version-N.zip`.
"""

import contextlib
import datetime
import decimal
import json
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import csv

from spanwise import pipeline, split_builder, stats, tfrecord_io, validation

ARCHIVES = [Path(__file__).parent / "stored" / f"version-{version}.zip" for version in (1,)]
SPLITS = ("train", "eval", "test")
DAILY_ARGUMENTS = ["source.path=days/{span}/*.csv", "transform=auto", "cache=none", "output=out"]
ALL_TYPES_TABLE = pa.table(
    {
        "count": pa.array([1, None, -3], pa.int16()),
        "flag": [True, False, None],
        "seconds": [1700000002.5, 1700000003.25, None],
        "price": pa.array([decimal.Decimal("1.10"), None, decimal.Decimal("-2.05")]),
        "day": [datetime.date(2020, 2, 29), None, datetime.date(1969, 12, 31)],
        "name": pa.array(["é", "", None]).dictionary_encode(),
        "blob": [b"\x00\xff", None, b""],
        "vector": pa.array([[1, 2], [3, 4], [5, 6]], pa.list_(pa.float32(), 2)),
        "ragged": [[[1], [2, 3]], [], [[], [4]]],
        "place": [{"x": 1, "y": "a"}, None, {"x": None, "y": None}],
    }
)
REQUESTS = pa.table({"fare": [3.0, 40.5, 12.0], "payment": ["card", "unseen", "cash"]})


def write_day(day):
    rng = np.random.default_rng(day)
    trips = {
        "fare": rng.gamma(2, 24, 200).round() / 4 + 2.25,  # Quarters are exact in float32.
        "payment": rng.choice(["cash", "card", "voucher"], 200, p=[0.5, 0.3, 0.2]),
        "tip": pa.array(rng.integers(0, 9, 200), mask=rng.random(200) < 0.2),
    }
    Path(f"days/{day}").mkdir(parents=True)
    csv.write_csv(pa.table(trips), f"days/{day}/trips.csv")


def preprocessing_fn(inputs):
    from spanwise import transform

    return {
        "z": transform.scale_to_z_score(inputs["fare"]),
        "bucket": transform.bucketize(inputs["fare"], 4),
        "id": transform.compute_and_apply_vocabulary(inputs["payment"], num_oov_buckets=2),
    }


def write_all_formats():
    """Write every stored format, and the transform's outputs, to the current directory."""
    from spanwise import transform

    for day in (1, 2):
        write_day(day)
        assert pipeline.main(DAILY_ARGUMENTS) == 0
    split_builder.build_dataset("types", {"train": ALL_TYPES_TABLE}, disable_shuffling=True)
    statistics = stats.generate_statistics(ALL_TYPES_TABLE)
    for name in ("types.pb", "types.pbtxt", "types.tfrecord"):
        stats.write_statistics(statistics, name)
    tfrecord_io.write_records([b"first", b"", b"third"], "records.tfrecord")
    tfrecord_io.RecordIndex("records.tfrecord").save("records.index")
    fitted = transform.analyze(preprocessing_fn, load_split("out/dataset", "train"))
    fitted.save("fitted")
    pq.write_table(fitted.apply(REQUESTS), "answers.parquet")


def load_split(directory, split="all"):
    return split_builder.load(directory, split).to_table()


def serialize_rows(table):
    """Serialize each row as JSON, so that NaN values compare equal."""
    return [json.dumps(row, sort_keys=True) for row in table.to_pylist()]


@pytest.fixture(params=ARCHIVES, ids=lambda archive: archive.stem, autouse=True)
def _unpack_archive(request, command):
    shutil.unpack_archive(request.param)


def test_dataset_loads_all_types():
    assert split_builder.verify_dataset("types").ok
    loaded = load_split("types")
    assert (loaded.schema, loaded.to_pylist()) == (
        ALL_TYPES_TABLE.schema,
        ALL_TYPES_TABLE.to_pylist(),
    )


@pytest.mark.parametrize("name", ["types.pb", "types.pbtxt", "types.tfrecord"])
def test_statistics_load_and_match_inferred_schema(name):
    statistics = stats.load_statistics(name)
    (dataset,) = statistics.datasets
    assert dataset.num_examples == 3
    assert {feature.path.step[0] for feature in dataset.features} == set(
        ALL_TYPES_TABLE.column_names
    )
    schema = validation.infer_schema(statistics)
    assert not validation.validate_statistics(
        stats.generate_statistics(ALL_TYPES_TABLE), schema
    ).anomaly_info


def test_record_index_locates_records():
    index = tfrecord_io.RecordIndex.load("records.index", "records.tfrecord")
    assert index.take([2, 0]).to_pylist() == [b"third", b"first"]


def test_transforms_reproduce_stored_outputs():
    from spanwise import transform

    applied = transform.load("fitted").apply(REQUESTS)
    assert serialize_rows(applied) == serialize_rows(pq.read_table("answers.parquet"))
    applied = transform.load("out/transform").apply(load_split("out/dataset"))
    assert serialize_rows(applied) == serialize_rows(load_split("out/transformed"))


def test_stored_output_is_valid_baseline(command):
    previous_rows = {
        split: set(serialize_rows(load_split("out/dataset", split))) for split in SPLITS
    }
    write_day(3)
    command(*DAILY_ARGUMENTS, "baseline=out")
    manifest = json.loads(Path("out/run.json").read_text())
    assert (manifest["validation"]["verdict"], manifest["rows"]["written"]) == ("passed", 600)
    for split in SPLITS:
        assert previous_rows[split] < set(serialize_rows(load_split("out/dataset", split)))


def test_stored_baseline_detects_missing_column(command):
    Path("today.csv").write_text("fare,payment\n" + "5.5,cash\n" * 200)
    arguments = ["pipeline=validate", "source.path=today.csv", "baseline=out", "output=checked"]
    assert "tip" in command(*arguments, status=3).out


if __name__ == "__main__":
    archive = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        write_all_formats()
        shutil.make_archive(str(archive.with_suffix("")), "zip")
