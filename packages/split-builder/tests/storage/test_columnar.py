import datetime
import decimal
import uuid

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from pyarrow import fs

from spanwise import split_builder as sb
from spanwise.core import DataError, LocalRunner, Location, as_source
from spanwise.split_builder._storage import formats

RULE = sb.HashSplit({"train": 0.8, "eval": 0.1, "hold-out": 0.1}, keys=["id"])
WORDS = pa.array(["a", None, "é"])
COLUMNS = {
    "uint64": pa.array([2**64 - 1, None, 0], pa.uint64()),
    "float64": pa.array([0.1 + 0.2, None, -np.inf]),
    "float16": pa.array(np.array([1.5, 2, 3], np.float16)),
    "bool": pa.array([True, None, False]),
    "null": pa.nulls(3),
    "decimal": pa.array([decimal.Decimal("1.50"), None, decimal.Decimal("-0.01")]),
    "seconds": pa.array([1, None, 3], pa.timestamp("s", "Asia/Tokyo")),
    "nanoseconds": pa.array([1, None, 3], pa.timestamp("ns")),
    "time": pa.array([1, None, 3], pa.time32("s")),
    "duration": pa.array([1, None, 3], pa.duration("s")),
    "date64": pa.array([datetime.date(2024, 2, 29), None, None], pa.date64()),
    "binary": pa.array([b"\xff", None, b""], pa.large_binary()),
    "uuid": pa.array([uuid.UUID(int=1).bytes, None, bytes(16)], pa.uuid()),
    "dictionary": WORDS.dictionary_encode().cast(pa.dictionary(pa.int8(), pa.string())),
    "run ends": pc.run_end_encode(WORDS),
    "view": WORDS.cast(pa.string_view()),
    "nulls in lists": pa.array([[[1, None], None, []], None, []]),
    "list view": pa.array([[1, 2], None, []], pa.list_view(pa.int8())),
    "fixed list": pa.array([[1, None], None, [3, 4]], pa.list_(pa.float32(), 2)),
    "tensor": pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(12.0).reshape(3, 2, 2)),
    "struct": pa.array([{"a": None, "b": [{"c": "x"}, None]}, None, {"a": 1, "b": None}]),
    "struct.a": pa.array([1, 2, 3]),
    "map": pa.array([[("k", None), ("l", 1)], None, []], pa.map_(pa.string(), pa.timestamp("s"))),
    "nested dictionary": pa.ListArray.from_arrays([0, 2, 2, 3], WORDS.dictionary_encode()),
}


def build_columnar(path, splits, **options):
    return sb.build_dataset(path, splits, file_format="columnar", **options)


@pytest.mark.parametrize("memory_bytes", [1, 1 << 28])
@pytest.mark.parametrize("is_local", [True, False])
def test_types_and_values_round_trip(tmp_path, memory_bytes, is_local):
    table = pa.table(COLUMNS)
    store = Location(fs.SubTreeFileSystem(str(tmp_path), fs.LocalFileSystem()), "dataset")
    path = tmp_path / "dataset" if is_local else store
    splits = {"train": table, "test": table[1:]}
    build_columnar(path, splits, disable_shuffling=True, num_shards=4, memory_bytes=memory_bytes)
    for name, expected in splits.items():
        loaded = sb.load(path, name).to_table()
        assert loaded.schema == as_source(table).settled().schema
        for column in COLUMNS.keys() - {"nanoseconds"}:
            assert loaded[column].to_pylist() == expected[column].to_pylist(), column
        assert loaded["nanoseconds"].equals(expected["nanoseconds"])
    assert sb.load(path, "train").to_table(["struct.a"]).to_pydict() == {"struct.a": [1, 2, 3]}
    assert sb.verify_dataset(path).ok


def test_rows_have_the_splits_and_order_of_tfrecord(tmp_path, trips):
    build_columnar(tmp_path / "columnar", trips, rule=RULE, num_shards=3)
    sb.build_dataset(tmp_path / "tfrecord", trips, rule=RULE)
    for split in (*RULE.names, "train[10%:30%]"):
        actual, expected = (sb.load(tmp_path / name, split) for name in ("columnar", "tfrecord"))
        assert actual.to_table().equals(expected.to_table())


def test_bytes_do_not_depend_on_runner_memory_or_batches(
    tmp_path, trips, pickling_runner, read_files, monkeypatch
):
    monkeypatch.setattr(formats, "_GROUP_BYTES_PER_COLUMN", 1)
    monkeypatch.setattr(formats, "_COLUMNAR_GROUP_BYTES", 20_000)
    table = trips.append_column("tags", pa.array([["a"] * (n % 4) or None for n in range(5000)]))
    table = pa.concat_tables([table] * 4)
    build_columnar(tmp_path / "expected", table.combine_chunks(), rule=RULE, num_shards=2)
    for index, runner in enumerate([pickling_runner, LocalRunner(1)]):
        chunked = pa.Table.from_batches(table.to_batches(777))
        path = tmp_path / str(index)
        build_columnar(path, chunked, rule=RULE, num_shards=2, runner=runner, memory_bytes=1)
        assert read_files(path) == read_files(tmp_path / "expected")
    assert pq.read_metadata(next(path.glob("*-train.*"))).num_row_groups > 10


def test_generators_and_declared_features(output_directory):
    examples = [(key, {"x": key, "label": "good", "v": np.ones(2)}) for key in (2, 0, 1, 2)]
    features = {"label": sb.ClassLabel(names=["bad", "good"]), "v": sb.Tensor([2], "float32")}
    options = {"ignore_duplicates": True, "disable_shuffling": True}
    build_columnar(output_directory, {"train": examples}, features=features, **options)
    expected = [{"x": key, "label": 1, "v": [1.0, 1.0]} for key in range(3)]
    assert sb.load(output_directory).to_table().to_pylist() == expected


def test_unsupported_type_names_the_column(output_directory):
    union = pa.UnionArray.from_sparse(pa.array([0], pa.int8()), [pa.array([1])])
    with pytest.raises(DataError, match=r"column 'mixed' has type .* Parquet cannot hold"):
        build_columnar(output_directory, {"train": pa.table({"mixed": union})})


def test_damage_is_detected(output_directory, trips):
    build_columnar(output_directory, {"train": trips})
    (shard,) = output_directory.glob("*.parquet")
    content = bytearray(shard.read_bytes())
    content[1000] ^= 1
    shard.write_bytes(content)
    assert not sb.verify_dataset(output_directory).ok
    with pytest.raises(DataError, match="damaged"):
        sb.load(output_directory).to_table()


@pytest.mark.parametrize("library", ["polars", "duckdb", "pandas", "datasets"])
def test_other_libraries_read_each_split(tmp_path, output_directory, trips, library):
    module = pytest.importorskip(library)
    nested = pa.array([[{"role": "user", "text": str(n)}] * (n % 3) for n in range(len(trips))])
    table = trips.append_column("messages", nested)
    build_columnar(output_directory, table, rule=RULE, num_shards=2, compression="snappy")
    for split in RULE.names:
        pattern = f"dataset-{split}.*.parquet"
        if library == "polars":
            actual = module.read_parquet(output_directory / pattern).to_arrow()
        elif library == "duckdb":
            actual = module.read_parquet(str(output_directory / pattern)).to_arrow_table()
        elif library == "pandas":
            paths = sorted(output_directory.glob(pattern))
            actual = pa.table(module.read_parquet(paths, dtype_backend="pyarrow"))
        else:
            splits = module.load_dataset(str(output_directory), cache_dir=str(tmp_path / "cache"))
            assert list(splits) == ["train", "eval", "hold_out"]
            actual = splits[split.replace("-", "_")].data.table
        assert actual.to_pylist() == sb.load(output_directory, split).to_table().to_pylist()


def test_required_fields_round_trip(output_directory):
    point = pa.struct([pa.field("x", pa.int8(), nullable=False)])
    schema = pa.schema([pa.field("id", pa.int64(), nullable=False), ("point", point)])
    table = pa.table({"id": [1, 2], "point": [{"x": 1}, None]}, schema)
    build_columnar(output_directory, {"train": table}, disable_shuffling=True)
    assert sb.load(output_directory).to_table().equals(table)
