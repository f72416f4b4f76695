import datetime
import decimal
import os
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from spanwise import split_builder, tfrecord_io
from spanwise.core import ConfigError, DataError
from spanwise.loader import BatchLoader, _prefetch

ROW_COUNT = 900
TABLE = pa.table(
    {
        "id": np.arange(ROW_COUNT),
        "fare": np.random.default_rng(0).random(ROW_COUNT),
        "tip": pa.array(np.arange(ROW_COUNT), pa.int16(), mask=np.arange(ROW_COUNT) % 3 == 0),
        "city": ["Oslo", None, ""] * 300,
        "stops": [[1, 2], [], None] * 300,
        "day": [datetime.date(2024, 1, 1)] * ROW_COUNT,
        "driver": [{"age": 30, "name": "a"}, None] * 450,
    }
)


@pytest.fixture(autouse=True)
def _use_small_tasks(monkeypatch):
    monkeypatch.setattr(_prefetch, "_READ_TASK_BYTES", 9000)
    monkeypatch.setattr(_prefetch, "_BUILD_TASK_BYTES", 30_000)


def read_table(path, **options):
    loader = BatchLoader(path, format="arrow", batch_size=100, **{"buffer_bytes": 40_000} | options)
    return pa.Table.from_batches(loader)


@pytest.mark.parametrize(
    ("file_format", "compression"),
    [
        ("tfrecord", None),
        ("tfrecord", "gzip"),
        ("tfrecord", "zlib"),
        ("array_record", "zstd"),
        ("parquet", "zstd"),
    ],
)
def test_dataset_rows_equal_those_of_load(tmp_path, file_format, compression):
    path, options = tmp_path / "dataset", {"file_format": file_format, "compression": compression}
    split_builder.build_dataset(path, {"train": TABLE, "eval": TABLE[:9]}, num_shards=3, **options)
    for split in ["train", "train[10%:75%]+eval"]:
        expected = split_builder.load(path, split).to_table()
        assert read_table(path, split=split, shuffle=False).equals(expected)
        shuffled = read_table(path, split=split, columns=["fare", "id"])
        assert shuffled["id"] != expected["id"]
        assert shuffled.sort_by("id").equals(expected.select(["fare", "id"]).sort_by("id"))


@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_plain_tfrecord_files(tmp_path, suffix):
    table = TABLE.select(["id", "tip", "city", "stops"])
    tfrecord_io.write_table(table[:500], tmp_path / f"a.tfrecord{suffix}")
    tfrecord_io.write_table(table[500:], tmp_path / f"b.tfrecord{suffix}")
    (tmp_path / "c.tfrecord").touch()
    (tmp_path / "README.md").write_text("not data")
    assert read_table(tmp_path).sort_by("id").equals(tfrecord_io.read_table(tmp_path))
    assert read_table(tmp_path, schema=table.schema).sort_by("id").equals(table)
    batch = next(iter(BatchLoader(tmp_path, columns=["id", "tip"])))
    assert list(batch) == ["id", "tip", "tip/is_null"]


@pytest.mark.parametrize(("row_group_size", "is_copied"), [(5, False), (ROW_COUNT, True)])
def test_plain_parquet_files(tmp_path, row_group_size, is_copied):
    table = TABLE.append_column("price", pa.array([decimal.Decimal("1.25")] * ROW_COUNT))
    encoded = table.set_column(3, "city", table["city"].dictionary_encode())
    for name, rows in {"a": encoded[:500], "b": encoded[:0], "c": table[500:]}.items():
        pq.write_table(rows, tmp_path / f"{name}.parquet", row_group_size)
    pattern, cache = tmp_path / "*.parquet", tmp_path / "cache"
    assert read_table(pattern, cache_directory=cache).sort_by("id").equals(table)
    assert read_table(pattern, shuffle=False, columns=["driver"]).equals(table.select(["driver"]))
    assert (max(path.stat().st_size for path in cache.iterdir()) > 20_000) == is_copied
    batch = next(iter(BatchLoader(pattern, columns=["id", "tip"])))
    assert list(batch) == ["id", "tip", "tip/is_null"]


def test_parquet_schemas_are_unified(tmp_path):
    pq.write_table(pa.table({"x": pa.array([1], pa.int8())}), tmp_path / "a.parquet")
    pq.write_table(pa.table({"x": [300], "y": [7]}), tmp_path / "b.parquet")
    (batch,) = BatchLoader(tmp_path, shuffle=False)
    arrays = {key: values.tolist() for key, values in batch.items()}
    assert arrays == {"x": [1, 300], "y": [0, 7], "y/is_null": [True, False]}
    assert read_table(tmp_path, shuffle=False, columns=["y"]).to_pydict() == {"y": [None, 7]}
    pq.write_table(pa.table({"x": ["text"]}), tmp_path / "c.parquet")
    with pytest.raises(DataError, match="no common schema"):
        BatchLoader(tmp_path)


def test_parent_of_a_dataset_is_not_read_as_plain_files(sorted_dataset):
    with pytest.raises(ConfigError, match="pass that directory as path"):
        BatchLoader(sorted_dataset.parent)


def test_invalid_plain_files_are_rejected(tmp_path):
    (tmp_path / "a.tfrecord").touch()
    with pytest.raises(DataError, match="has no rows"):
        BatchLoader(tmp_path)
    with pytest.raises(ConfigError, match="requires a dataset"):
        BatchLoader(tmp_path, "eval")
    (tmp_path / "b.parquet").write_bytes(b"PAR1 truncated")
    with pytest.raises(DataError, match="select files of one format"):
        BatchLoader(tmp_path)
    with pytest.raises(DataError, match=r"b\.parquet is not valid Parquet"):
        BatchLoader(tmp_path / "b.parquet")


def test_corruption_after_indexing_names_the_record(tmp_path):
    split_builder.build_dataset(tmp_path / "dataset", {"train": TABLE})
    BatchLoader(tmp_path / "dataset", buffer_bytes=40_000)
    (shard,) = (tmp_path / "dataset").glob("*.tfrecord-*")
    content = bytearray(shard.read_bytes())
    content[-6] ^= 1
    shard.write_bytes(content)
    with pytest.raises(DataError, match=f"{shard.name}: record 899 is corrupt"):
        read_table(tmp_path / "dataset")


def test_cache_is_reused_rebuilt_and_evicted(tmp_path, monkeypatch):
    path, cache = tmp_path / "dataset", tmp_path / "cache"
    split_builder.build_dataset(path, {"train": TABLE}, compression="gzip")
    loader = BatchLoader(path, cache_directory=cache, format="arrow")
    shutil.rmtree(cache)
    assert sum(map(len, loader)) == ROW_COUNT

    BatchLoader(path, cache_directory=cache)
    idle_entry, unrelated_file = cache / "idle.blocks", cache / "notes.txt"
    for file in (idle_entry, unrelated_file):
        file.touch()
        os.utime(file, (0, 0))
    monkeypatch.delattr(tfrecord_io, "iter_record_arrays")
    assert sum(map(len, BatchLoader(path, cache_directory=cache, format="arrow"))) == ROW_COUNT
    assert (idle_entry.exists(), unrelated_file.exists()) == (False, True)


def test_dataset_without_recorded_checksums_is_versioned_by_content(tmp_path):
    versions = set()
    for first_row in (0, 1):
        path = tmp_path / str(first_row)
        split_builder.build_dataset(path, {"train": TABLE.select(["id"]).slice(first_row, 50)})
        (path / "spanwise.json").unlink()  # TFDS writes only the other files.
        assert sorted(read_table(path)["id"].to_pylist()) == list(range(first_row, first_row + 50))
        versions.add(BatchLoader(path).version)
    assert len(versions) == 2
