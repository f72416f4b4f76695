"""The `source` options, through the command."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from spanwise import pipeline, split_builder, table_io, tfrecord_io


def load_split(split="all"):
    return split_builder.load("out/dataset", split).to_table()


def read_manifest():
    return json.loads(Path("out/run.json").read_text())


def write_parquet(path, **columns):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path)


def test_rows_are_counted_and_their_rates_are_watched(command, write_trips):
    Path("fees.csv").write_text("payment,fee\ncash,0\ncard,1\n")
    arguments = (
        "source.path=days/{span}.csv",
        "source.join=[{path: fees.csv, keys: [payment]}]",
        "source.derive={total €: fare + coalesce(fee, 0)}",
        'source.filter=tip IS NOT NULL AND "total €" > 0',
    )
    trips = write_trips("days/1.csv")
    output = command(*arguments).out
    rows, filtered_count = read_manifest()["rows"], trips["tip"].null_count
    assert (rows["read"], rows["filtered"], rows["written"]) == (
        600,
        filtered_count,
        600 - filtered_count,
    )
    assert rows["unmatched"] == [trips["payment"].to_pylist().count("voucher")]
    assert f"{filtered_count} of 600 rows are dropped" in output
    write_trips("days/2.csv", seed=1, tip=pa.array(np.ones(600, int), mask=np.arange(600) < 400))
    command(*arguments, "validation.fail_on=never")
    findings = read_manifest()["validation"]["findings"]
    (message,) = (f["message"] for f in findings if f["kind"] == "SOURCE_RATE_DRIFT")
    assert message.startswith("66.7% of the rows of 2 are dropped by source.filter")


def test_changed_lookup_is_not_served_from_the_cache(command, write_trips):
    write_trips("trips.csv")
    arguments = (
        "source.path=trips.csv",
        "source.join=[{path: fees.csv, keys: payment}]",
        "baseline=none",
    )
    for fee, expects_hits in ((1, False), (1, True), (2, False)):
        Path("fees.csv").write_text(f"payment,fee\ncash,{fee}\n")
        command(*arguments)
        assert set(load_split()["fee"].to_pylist()) == {fee, None}
        assert bool(read_manifest()["cache"]["hits"]) == expects_hits


def test_excluded_column_leaves_no_value(command, write_trips, tmp_path):
    write_trips("trips.csv", email=[f"secret{n % 7}@example.org" for n in range(600)])
    Path("fees.csv").write_text("payment,email\ncash,secret@example.org\n")
    arguments = ("source.path=trips.csv", "source.exclude=[email]")
    join = "source.join=[{path: fees.csv, keys: [payment]}]"
    command(*arguments, join, "source.derive.domain=split_part(email, '@', 2)")
    assert load_split().column_names[-2:] == ["tip", "domain"]
    failure = command(*arguments, "source.filter=CAST(email AS INT) > 0", status=1)
    assert "fails for a row" in failure.err
    assert "secret" not in failure.err
    files = [path for path in tmp_path.rglob("*") if path.is_file() and path.suffix != ".csv"]
    assert not [path for path in files if b"secret" in path.read_bytes()]


def test_expressions_apply_to_a_frame(command):
    result = pipeline.prepare(pd.DataFrame({"x": range(50)}), source={"filter": "x < 20"})
    assert (result.load().num_rows, result.run.rows["filtered"]) == (20, 30)


def test_existing_splits_are_kept_or_pooled_on_request(command):
    write_parquet("data/train-00000-of-00001.parquet", id=range(200))
    write_parquet("data/test-00000-of-00001.parquet", id=range(200, 300))
    assert "split=source" in command("source.path=data", status=1).err
    command("source.path=data", "split=source", "source.filter=id != 200")
    assert sorted(load_split("test")["id"].to_pylist()) == list(range(201, 300))
    assert load_split("train").shape == (200, 1)
    assert Path("out/statistics-test.pb").exists()
    command("source.path=data", "source.pool_splits=true", "baseline=none")
    assert "already split" in command("source.path=data").err


def test_image_directory_becomes_a_dataset(command):
    for index in range(8):
        path = Path(
            "images", ("train", "test")[index % 2], ("cat", "dog")[index // 4], f"{index}.png"
        )
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (4, 4), index).save(path)
    command("source.path=images", "split=source")
    rows = load_split("test").to_pylist()
    labels = {Image.open(io.BytesIO(row["image"])).getpixel((0, 0)): row["label"] for row in rows}
    assert labels == {1: "cat", 3: "cat", 5: "dog", 7: "dog"}


@pytest.mark.parametrize(("days", "expected"), [(["31", "01"], {31, 1}), (["09", "10"], {"10"})])
def test_partition_type_is_inherited(command, days, expected):
    window = f"source.window={len(expected)}"
    for month, day in enumerate(days, 10):
        write_parquet(
            f"table/month={month}/day={day}/a.parquet",
            x=np.random.default_rng(month).normal(size=200),
        )
        command("source.path=table/month={span}", window)
    assert set(load_split()["day"].to_pylist()) == expected


def test_date_order_and_index_are_inherited(command):
    frame = pd.DataFrame({"x": np.random.default_rng(0).normal(size=200)})
    frame.assign(day="03/31/2024").to_csv("1.csv")
    frame.assign(day="04/01/2024").to_csv("2.csv")
    command("source.path=1.csv", "source.keep_index=true", "split.keys=[x]")
    command("source.path=2.csv", "split.keys=[x]")
    assert load_split().column_names == ["column_1", "x", "day"]
    assert str(load_split()["day"][0]) == "2024-04-01"


def test_chat_messages_load_back_exactly(command):
    call = {"id": "c", "function": {"name": "f", "arguments": {}}}
    messages = [
        {"role": "user", "content": "", "refusal": None},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "content": "ok", "tool_call_id": "c", "tool_calls": []},
    ]
    rows = [
        {"id": n, "messages": messages[: n % 4], "metadata": {} if n % 2 else None}
        for n in range(40)
    ]
    Path("chat.jsonl").write_text("\n".join(map(json.dumps, rows)))
    for _ in range(2):
        command("source.path=chat.jsonl")
    assert load_split().sort_by("id") == table_io.read_table("chat.jsonl")


def test_expressions_apply_to_tfrecords_and_datasets(command):
    table = pa.table({"id": range(100), "tags": [[n] * (n % 3) for n in range(100)]})
    tfrecord_io.write_table(table, "records/a.tfrecord")
    command("source.path=records", "source.filter=id < 60 AND len(tags) = 2", "output=first")
    command("source.path=first/dataset", "source.derive.id=id + 1")
    assert sorted(load_split()["id"].to_pylist()) == list(range(3, 61, 3))


def test_source_split_works_with_later_steps(command, write_trips):
    write_trips("data/train.csv")
    write_trips("data/val.csv", rows=200, seed=1)
    options = ("deduplicate=true", "transform=auto", "label=payment", "source.filter=fare > 0")
    command("source.path=data", "split=source", *options)
    assert read_manifest()["rows"]["splits"] == {"train": 600, "val": 200}
    assert split_builder.load("out/transformed", "val").num_rows == 200
